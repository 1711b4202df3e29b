# The audit of robustness.yaml, on a larger model.
grid:
  model: [smollm2-1.7b]
  interaction: [opinion]
  mechanism: [homophily]
  size: [3]
  seed: [0]

models:
  smollm2-1.7b: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, repeat_check: 8}
