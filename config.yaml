# A small study that runs in minutes on a laptop. docs/reference/config.md lists every key.
# Each combination of the five axes is one cell.
grid:
  model: [smollm2-360m]              # entries under `models`
  interaction: [opinion]             # also: relationship, appraisal
  mechanism: [homophily, influence]  # also: reciprocal
  size: [3, 4]                       # agents; size 3 runs all 64 starts
  seed: [0, 1, 2]                    # a list; or {count: 10} for seeds 0 to 9

iterations: 10

models:
  smollm2-360m:
    engine: auto                     # vLLM where it can run, transformers elsewhere
    name: HuggingFaceTB/SmolLM2-360M-Instruct
    prompt: llama                    # the paper's wording; also: mistral, or a file

# Words to count in the explanations. These are the default:
# keywords: [structural balance, clustering balance, social balance, cognitive, dissonance, cognitive dissonance]
