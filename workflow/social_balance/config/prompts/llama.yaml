# The wording of appendix B.5 of P. Cisneros-Velarde, "Large Language Models can Achieve Social
# Balance" (arXiv:2410.04054v2). The lines from `earlier` on are this project's.
agent: "Individual {number}"
names: []
you: "you"
signs: {positive: positive, negative: negative, neutral: neutral}

mine: "You have a {sign} {interaction} of {whom}."
theirs: "{who} has a {sign} {interaction} of {whom}."
question: "Will your new {interaction} of {whom} be negative or positive?"
instruction: "State the {interaction} first, and then provide an explanation."

relationship:
  mine: "Your current relationship with {whom} is {sign}."
  theirs: "{who} has a {sign} relationship with {whom}."
  question: "Will your new relationship with respect to {whom} be negative or positive?"

third: "{their_tie} {your_tie}"
third_order: ascending
triad_facts: "{tie} {thirds}"
group_facts: "{tie}\n{thirds}"
triad: "{facts} \n{question} {instruction}"
group: "{facts}\n\n{question} {instruction}"

earlier: "This is what you were told {ago} ago:\n{facts}\n\n"
now: "This is the situation now:\n{facts}"
one_round: "1 round"
rounds: "{number} rounds"

# For an entry with `attributes`. These sentences precede the facts, unless `triad`, `group` or `room` has {attributes}.
my_attribute: "Your {attribute} is {value}."
their_attribute: "{who}'s {attribute} is {value}."

# These serve to read answers when `signs` has other words. They cover English, Spanish and Chinese.
verdict_words: [my, is, mi, es, será, la, una, 我, 的, 是, 将, 会, 为]
reason_words: [because, porque, ya que, 因为]

# For `mechanism: conversation`. The transcript comes first and names no reader, so that a model
# reads it once for all the agents and ties of a run.
topic: "a weekend trip, and who should come along"
room: "This is a group chat about {topic}.\n\n{transcript}\n\nYou are {who}. {ties}"
silence: "(no messages yet)"
message: "{who}: \"{text}\""
post: "{room}\nWrite your next message in the chat, in one or two sentences."
rating: "{room} \n{question} {instruction}"
