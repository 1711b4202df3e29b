# The audit of robustness.yaml for four agents, which also varies the order of the third agents.
grid:
  model: [smollm2-360m]
  interaction: [opinion]
  mechanism: [homophily]
  size: [4]
  seed: {count: 2}

iterations: 2

models:
  smollm2-360m: {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
