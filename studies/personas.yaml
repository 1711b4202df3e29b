# No persona, one for all agents, and one for each.
grid:
  model: [plain, wary, varied]
  interaction: [opinion]
  mechanism: [homophily]
  size: [4]
  seed: {count: 2}

iterations: 4

models:
  plain: &model {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
  wary: {<<: *model, persona: You are slow to trust and quick to take offence.}
  varied: {<<: *model, personas: studies/personas.csv}
