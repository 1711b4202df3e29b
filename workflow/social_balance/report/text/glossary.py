"""The glossary. The report defines each term just before its first use."""

import re

# By the regular expression that matches a use: the term as a first sentence, and then its definition.
GLOSSARY = {
    r"\bverdict": "Verdict. The new sign that an agent's answer gives a tie.",
    r"\brefus": "Refusal. A whole answer that states no new sign, or is too unclear to read.",
    r"\btriad": "Triad. Three agents and the ties among them. It is balanced if every tie is mutual and no two "
    "enemies have a common friend.",
    r"\bsettings?\b|\bmechanism": "Setting. One model at one size, with one interaction (the word for a tie, such as "
    "“opinion”) and one mechanism (which ties an agent is shown).",
    r"\bstarting states?\b": "Starting state. The signs of all ties before the first iteration. A triad has 64, since "
    "each of its six ties can be positive or negative.",
    r"\bfactions?\b": "Faction. Another word for a camp: agents who are friends of each other.",
    r"tokens?\b": "Token. A word or a part of one, the unit in which a model's text is limited and billed.",
    r"\bmax_tokens\b": "max_tokens. The option that limits the length of an answer.",
    r"\btemperature\b": "Temperature. How much chance enters an agent's answer. At 0 it gives the likeliest one.",
    r"\bseeds?\b": "Seed. The number that fixes all that is random in a run. Each seed repeats the experiment.",
    r"\bhomophily\b": "Homophily. To rate another, an agent is shown its own tie to them, and what each of the two "
    "thinks of every third agent.",
    r"\binfluence\b": "Influence. To rate another, an agent is shown its own tie to them, what they think of every "
    "third agent, and what that third agent thinks of it.",
    r"\breciprocal\b": "Reciprocal. As homophily, but an agent is shown the other's tie to it in place of its own.",
    r"\bconversation|\bwith talk\b": "Conversation. The agents talk in a group chat. Each knows its own ties and what "
    "it has heard, and is told no other tie.",
    r"\bstructural": "Structural balance. Another name for Heider's balance, which has at most two camps.",
    r"\bclustering\b": "Clustering balance. Balance with any number of camps, so three mutual enemies count too.",
    r"\bfrustration\b": "Frustration. The fewest ties that must change sign to leave at most two camps. Since it "
    "assumes two camps, it can rise in a run that becomes balanced with three or more.",
    r"\bheider(['’]s(?! balance| stricter)|\s%|\sand|,)": "Heider's theory. A friend's friend and an enemy's enemy are "
    "friends. A friend's enemy and an enemy's friend are enemies.",
    r"\bdavis\b": "Davis's theory. As Heider's, except that an enemy's enemy may be a friend or an enemy.",
    r"product of signs": "Product of signs. The rule that Heider's theory predicts: like those who agree with you.",
    r"“keep”": "Keep. The rule that leaves every tie as it was.",
    r"\bcopy (their|my|the third)": "Copy rules. Those that give a tie the sign of one other tie. “I” am the agent "
    "that answers, “they” the agent that is rated, and “the third” the remaining one.",
    r"\battractor": "Attractor. A state, or a set of states, that a run never leaves once it is there.",
    r"positive cycles": "Positive cycle. Three ties that run round a triad, of which none or two are negative.",
    r"\bwaves?\b": "Wave. One of the times at which a real network was observed.",
    r"\breciprocity\b": "Reciprocity. The guess that a tie takes the sign of the tie in return.",
    r"\bstatus theory\b": "Status theory. The guess that positive ties point up in rank, and negative ones down.",
    r"\bheld-out\b": "Held-out verdicts. Those that a statistical fit had not seen when it predicted them.",
    r"(?<!-)\bcontrols?\b": "Control. The same run, with the same seed, without the events.",
    r"\b(first|last) fact\b": "First and last fact. The signs of the first and the last tie that a prompt states.",
    r"\breverse sign\b": "Earlier and reverse sign. The tie's own sign before an update, and that of the tie in "
    "return.",
    r"\bholm\b": "p (Holm). A p-value, corrected for the number of tests. Below 0.05, a difference is called clear.",
}


def pop_new_terms(glossary: dict[str, str], text: str) -> list[list[str]]:
    """Remove the terms that `text` uses from `glossary`, a copy of `GLOSSARY`. Return each with its definition."""
    return [glossary.pop(regex).split(". ", 1) for regex in list(glossary) if re.search(regex, text, re.IGNORECASE)]
