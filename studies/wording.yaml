# How far does the wording move the result? Run the `exact` target and read tables/wording.md.
# The first entry is the reference. All four share one load of the weights.
grid:
  model: [paper, swapped, reordered, named]
  interaction: [opinion]
  mechanism: [homophily]
  size: [3]
  seed: [0]

models:
  paper: &paper {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
  swapped: {<<: *paper, prompt: studies/prompts/swapped.yaml}
  reordered: {<<: *paper, prompt: studies/prompts/reordered.yaml}
  named: {<<: *paper, prompt: studies/prompts/named.yaml}
