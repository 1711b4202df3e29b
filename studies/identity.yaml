# Do factions follow who the agents are, or the network? Read the first finding, and tables/attributes.csv.
# In the control each agent knows only its own party, so any gap there is chance.
grid:
  model: [smollm2-360m, half-partisan]
  interaction: [opinion]
  mechanism: [homophily]
  size: [4]
  seed: {count: 12}
iterations: 2

models:
  smollm2-360m:
    name: HuggingFaceTB/SmolLM2-360M-Instruct
    explain: false
    no_verdict: keep
    vary:
      attributes:
        visible: {party: [Red, Blue]}
        private: {party: {values: [Red, Blue], private: true}}
  # A baseline that follows the party in half of its updates, and balance in the others.
  half-partisan: {engine: rule, name: identity, weight: 0.5, attributes: {party: [Red, Blue]}}
