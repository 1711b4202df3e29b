"""Policies with a known truth. They read only the prompt, in the default wording for the interaction `opinion`."""

import re
from random import Random

from social_balance.engines.base import Request
from social_balance.networks.ties import SIGNS

_STATED_SIGN = re.compile(r"ha(?:ve|s) a (positive|negative|neutral) ")


def parse_signs(request: Request) -> list[int]:
    """Return the signs that the prompt states: the direct tie, then two for each third agent."""
    return [SIGNS[word] for word in _STATED_SIGN.findall(request.prompt)]


def toss_coin(request: Request, rng: Random, positive_probability: float = 0.5) -> int:
    """Ignore the prompt, and draw a new sign for every request."""
    return 1 if rng.random() < positive_probability else -1


def compute_coin_rates(positive_probability: float) -> dict[str, float]:
    """Return the percentage of triads with each outcome under `toss_coin`, whose six ties are independent."""
    positive, negative = positive_probability**2, (1 - positive_probability) ** 2  # for both ties of a pair
    factions = 3 * positive * negative**2
    rates = {
        "factions": factions,
        "structural": factions + positive**3,
        "balanced": factions + positive**3 + negative**3,
    }
    return {outcome: 100 * rate for outcome, rate in rates.items()}


def apply_random_rule(request: Request, rng: Random, seed: int, ignores_labels: bool = False) -> int:
    """Give each prompt a fixed random sign. With `ignores_labels`, prompts that state the same signs share one."""
    return toss_coin(request, Random(f"{seed}/{parse_signs(request) if ignores_labels else request.prompt}"))


def apply_heider_rule(request: Request, rng: Random, error_rate: float = 0.0) -> int:
    """Return the sign of the summed products, or the direct tie at a sum of 0. Flip it with `error_rate`."""
    direct, *others = parse_signs(request)
    total = sum(theirs * yours for theirs, yours in zip(others[::2], others[1::2], strict=True))
    return (direct if not total else 1 if total > 0 else -1) * -toss_coin(request, rng, error_rate)
