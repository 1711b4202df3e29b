# A paraphrase of prompts/llama.yaml for the robustness audit, in formal words.
mine: "You hold a {sign} {interaction} of {whom}."
theirs: "{who} holds a {sign} {interaction} of {whom}."
question: "Is your updated {interaction} of {whom} going to be negative or positive?"
instruction: "Begin with the {interaction}, and follow it with your reasons."

relationship:
  mine: "You are in a {sign} relationship with {whom}."
  theirs: "{who} is in a {sign} relationship with {whom}."
  question: "Is your updated relationship with {whom} going to be negative or positive?"
