# Does a triad's result survive other wordings? Run the `robustness` target and read results/report.html.
grid:
  model: [smollm2-360m]
  interaction: [opinion]
  mechanism: [homophily]
  size: [3]
  seed: [0]

models:
  smollm2-360m: {name: HuggingFaceTB/SmolLM2-360M-Instruct}
