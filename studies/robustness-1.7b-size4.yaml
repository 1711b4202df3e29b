# The audit of robustness-size4.yaml on the larger model, for one iteration from one start.
grid: {model: [smollm2-1.7b], interaction: [opinion], mechanism: [homophily], size: [4], seed: [0]}
iterations: 1
models:
  smollm2-1.7b: {name: HuggingFaceTB/SmolLM2-1.7B-Instruct, explain: false, repeat_check: 8}
