# Does it matter that an agent sees the last two states of the ties in question?
grid:
  model: [forgetful, mindful]
  interaction: [opinion]
  mechanism: [homophily]
  size: [4]
  seed: {count: 2}

iterations: 4

models:
  forgetful: &model {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
  mindful: {<<: *model, memory: 2}
