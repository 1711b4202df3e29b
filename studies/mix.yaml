# Three language-model agents among three that follow the classical homophily rule.
# tables/kinds.csv has the ties within and between the two kinds.
grid:
  model: [mixed]
  interaction: [opinion]
  mechanism: [homophily]
  size: [6]
  seed: {count: 2}

iterations: 4

models:
  smollm2: {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false}
  heider: {engine: rule, name: homophily}
  mixed: {engine: mix, agents: {smollm2: 3, heider: 3}}
