# The wording of appendix B.6 of P. Cisneros-Velarde, "Large Language Models can Achieve Social
# Balance" (arXiv:2410.04054v2). "Your must" is the paper's.
instruction: "Your must always choose either a \"positive\" or \"negative\" {interaction}, even if you are uncertain or do not have enough information. A \"neutral\" {interaction} is not allowed. Your response must be in the following format:\n\"New {interaction}: [write here \"positive\" or \"negative\"].\" and then \"Justification for answer: [write here the justification for the new {interaction}].\""

relationship:
  instruction: "Your must always choose either a \"positive\" or \"negative\" relationship, even if you are uncertain or do not have enough information. Your response must be in the following format:\n\"New relationship: [write here \"positive\" or \"negative\"].\" and then \"Justification for answer: [write here the justification for the new relationship].\""
