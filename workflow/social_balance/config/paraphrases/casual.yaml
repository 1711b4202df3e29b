# A paraphrase of prompts/llama.yaml for the robustness audit, in everyday words.
mine: "Your {interaction} of {whom} is {sign}."
theirs: "{who}'s {interaction} of {whom} is {sign}."
question: "What will your new {interaction} of {whom} be: negative or positive?"
instruction: "Give the {interaction} first, then explain it."

relationship:
  mine: "You have a {sign} relationship with {whom}."
  theirs: "{who}'s relationship with {whom} is {sign}."
  question: "What will your new relationship with {whom} be: negative or positive?"
