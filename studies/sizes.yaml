# Does balance grow with model size? Run the `exact` target.
grid:
  model: [smollm2-135m, smollm2-360m, smollm2-1.7b]
  interaction: [relationship, appraisal, opinion]
  mechanism: [homophily, influence]
  size: [3]
  seed: [0]

models:
  smollm2-135m: {name: HuggingFaceTB/SmolLM2-135M-Instruct, explain: false}
  smollm2-360m: {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
  smollm2-1.7b: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, explain: false}
