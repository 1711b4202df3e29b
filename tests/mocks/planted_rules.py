"""A mock engine that follows a known rule, using only the facts that it parses from the prompt."""

import random
import re

from social_balance.engines.base import Engine, Reply

SIGNS = {"positive": 1, "negative": -1, "neutral": 0}
WORDS = {sign: word for word, sign in SIGNS.items()}
FACT_PATTERN = r"(You|Individual \d+) ha(?:ve|s) a (\w+) opinion of (you|Individual \d+)"


def parse_facts(prompt):
    """Return the agent that the question is about, and each current fact as (source, target, sign)."""
    matches = re.findall(FACT_PATTERN, prompt.split("now:")[-1])
    subject = re.search(r"new opinion of (Individual \d+)", prompt)[1]
    return subject, [(source.replace("You", "you"), target, SIGNS[word]) for source, word, target in matches]


def parse_paths(prompt):
    """Return, for each third agent, the sign of its tie with the prompted agent and with the question's subject."""
    subject, facts = parse_facts(prompt)
    signs = {frozenset((source, target)): sign for source, target, sign in facts}
    thirds = [target for source, target, _ in facts if source == subject and target != "you"]
    return [(signs[frozenset(("you", third))], signs[frozenset((subject, third))]) for third in thirds]


def apply_rule(rule, request):
    """Return the sign that the rule "keep", "majority", "last", "last_line" or "coin" gives for `request`."""
    subject, facts = parse_facts(request.prompt)
    if rule == "keep":
        return next(sign for source, target, sign in facts if (source, target) == ("you", subject))
    if rule == "majority":
        return 1 if sum(yours * theirs for yours, theirs in parse_paths(request.prompt)) > 0 else -1
    if rule == "last":
        return facts[-1][2]
    if rule == "last_line":
        return facts[-2][2] * facts[-1][2]
    # The coin is fair, except under the persona "kind".
    rng = random.Random(f"{request.system}{request.prompt}{request.seed if request.temperature else ''}")
    return 1 if rng.random() < (0.98 if request.system == "kind" else 0.5) else -1


class PlantedRuleEngine(Engine):
    def __init__(self, config):
        self.rule = config.options["rule"]

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            deliver(index, Reply(f"My new opinion is {WORDS[apply_rule(self.rule, request)]}.", "stop"))


def make_planted_config(rule, **overrides):
    name = "mocks.planted_rules:PlantedRuleEngine"
    return {"engine": "custom", "name": name, "options": {"rule": rule}, "judge": "none", **overrides}
