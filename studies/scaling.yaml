# How does balance depend on size? A surrogate of the model stands in for it, beside Heider's rule.
# Read the surrogate's validation first: it says whether the other results apply to the model.
grid:
  model: [surrogate, heider]
  interaction: [opinion]
  mechanism: [homophily]
  size: [town]
  seed: {count: 10}

networks:
  town: {generate: random, mutual: false, vary: {agents: [10, 20, 50, 100]}}

models:
  smollm2-360m: {name: HuggingFaceTB/SmolLM2-360M-Instruct, explain: false, no_verdict: keep}
  # These two limits suit a laptop. With a GPU, remove them.
  surrogate: {engine: surrogate, name: smollm2-360m, prompts: 500, prompt_agents: 10}
  heider: {engine: rule, name: homophily}
