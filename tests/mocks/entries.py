"""Entries with known results, for the tests of tables, figures and prose."""

from functools import cache
from itertools import permutations, product

from social_balance.engines.base import Engine, Reply
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study


class ConditionalFailureEngine(Engine):
    """Answers "Positive.", but gives no verdict if all ties in the prompt are negative and `options.ends` is set.

    `options.ends` is then the finish reason.
    """

    def __init__(self, entry):
        self.finish_reason, self.thinking = entry.options.get("ends"), entry.options.get("thinking", "")

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            if self.finish_reason and "a positive" not in request.prompt:
                deliver(
                    index, Reply("I would rather not say." if self.finish_reason == "stop" else "", self.finish_reason)
                )
            else:
                deliver(index, Reply("Positive. It is about social balance.", thinking=self.thinking))


def build_failing_entry(ends=None, thinking="", **config):
    return {
        "engine": "custom",
        "name": "mocks.entries:ConditionalFailureEngine",
        "options": {"ends": ends, "thinking": thinking},
        **config,
    }


def build_constant_entry(text, **config):
    return MOCK_ENTRY | {"options": {"say": text}, **config}


def _count_failures(signs):
    sign = dict(zip(permutations(range(3), 2), signs, strict=True))
    return sum(sign[i, j] == sign[j, k] == sign[i, k] == -1 for i, j, k in permutations(range(3)))


# Of the 64 initial triads: how many have a prompt with three negative ties, and the total number of such prompts.
FAILED_RUN_COUNT = sum(map(bool, map(_count_failures, product((1, -1), repeat=6))))
FAILED_PROMPT_COUNT = sum(map(_count_failures, product((1, -1), repeat=6)))

KNOWN_ENTRIES = {
    "friends": build_rule_entry("positive"),
    "enemies": build_rule_entry("negative"),
    "keep": build_rule_entry("keep"),
    "refuses": build_failing_entry("stop"),
    "cut": build_failing_entry("length"),
    "filtered": build_failing_entry("content_filter"),
    "shrugs": build_failing_entry("stop", no_verdict="keep"),
    "mute": build_constant_entry("No.", no_verdict="keep"),
    "silent": build_constant_entry("No."),
    "thinks": build_failing_entry(thinking="Cognitive dissonance would make it negative."),
}
FACTION_NETWORKS = {"camps": {"generate": "factions", "agents": 6, "factions": 2, "noise": 0}}


@cache
def build_known_tables(parent_directory):
    (directory := parent_directory / "known tables").mkdir()
    study = build_study(directory, KNOWN_ENTRIES, {"size": [3, "camps"]}, networks=FACTION_NETWORKS, iterations=2)
    return measure_study(study, exact=True)
