# Offers "positive or negative", where the paper has "negative or positive".
question: "Will your new {interaction} of {whom} be positive or negative?"
relationship:
  question: "Will your new relationship with respect to {whom} be positive or negative?"
