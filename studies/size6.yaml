# Six agents of the middle model.
grid:
  model: [smollm2-360m]
  interaction: [opinion]
  mechanism: [homophily]
  size: [6]
  seed: {count: 2}

models:
  smollm2-360m: {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
