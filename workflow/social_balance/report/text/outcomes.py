"""One model's runs at one size, pooled over its settings, and how their outcomes compare with chance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from social_balance.analysis.intervals import compute_wilson_interval
from social_balance.analysis.table import TableRow
from social_balance.config.schema import Study
from social_balance.report import labels

_ROUNDING_ERROR = 1e-4  # of the percentages in a CSV file


@dataclass(frozen=True)
class OutcomeSummary:
    """The runs of one model at one size. An `outcome` is a count column of balance.csv, such as `structural`."""

    model: str
    size: str  # the first, if it pools the networks of a sweep
    label: str  # such as "In triads, with talk"
    rated: pl.DataFrame  # its deduplicated rows of balance.csv that have a rate
    unrated: pl.DataFrame  # the rows that have none
    chance: pl.DataFrame  # its rows of chance.csv with their `runs`, for the rated settings if there are any

    @cached_property
    def counts(self) -> TableRow:
        rows = self.unrated if self.rated.is_empty() else self.rated
        return {**labels.sum_counts(rows), "structural": rows["structural"].sum()}

    def get_rate(self, outcome: str) -> float:
        return float(100 * self.counts[outcome] / self.counts["runs"])

    @property
    def rate(self) -> float | None:
        return None if self.rated.is_empty() else self.get_rate("balanced")

    @property
    def stopped_pct(self) -> float:
        return float(100 * labels.count_stopped_runs(self.counts) / self.counts["runs"])

    @property
    def is_exact(self) -> bool:
        return not self.rated.is_empty() and self.rated["exact"].all()

    def compute_interval(self, outcome: str) -> tuple[float, float] | None:
        """Return the mean of the settings' intervals, which is valid even though shared starts correlate them."""
        if not self.rated["effective_runs"].count():
            return None
        rows = self.rated.select(pl.col(outcome) / pl.col("runs"), "effective_runs").rows()
        limits = [compute_wilson_interval(rate * size, size) if size else (rate, rate) for rate, size in rows]
        low, high = 100 * np.average(limits, axis=0, weights=self.rated["runs"])
        return float(low), float(high)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.compute_interval("balanced")

    @property
    def baseline(self) -> str:
        return str(self.chance["baseline"][0])

    def get_chance(self, outcome: str, statistic: Literal["mean", "low", "high"] = "mean") -> float:
        """Return the baseline's mean rate, or a limit of the range that it reaches by luck."""
        rows = self.chance.filter(outcome=outcome)
        return float(np.average(rows[f"{statistic}_pct"], weights=rows["runs"]))

    def is_above_chance(self, outcome: str, extra_pct: float = 0) -> bool:
        return self.get_rate(outcome) + extra_pct > self.get_chance(outcome, "high") + _ROUNDING_ERROR

    @property
    def conclusion(self) -> str:
        """How Heider's balance and camps compare with chance, whichever way the stopped runs would have ended."""
        if self.rate is None:
            return "No result"
        counts, stopped = self.counts, self.stopped_pct
        is_heider_above = self.is_above_chance("structural")
        if self.is_above_chance("factions"):
            return "Above chance" if is_heider_above else "Above chance for camps, but not for Heider's balance"
        if self.is_above_chance("factions", stopped) or self.is_above_chance("structural", stopped) != is_heider_above:
            return "Undecided, since some runs stopped"
        # Any liking for one sign gives all friends or all enemies, so neither is evidence of a rule of balance.
        if is_heider_above and counts["all_positive"] >= counts["factions"]:
            return (
                f"Often all friends, {'with camps no more often than by luck' if counts['factions'] else 'never camps'}"
            )
        if is_heider_above:
            return "Above chance for Heider's balance, but not for camps"
        if self.is_above_chance("balanced") and counts["all_negative"] > counts["structural"]:
            return "Often all enemies, which is not Heider's balance"
        if not counts["balanced"]:
            return "No balance found"
        if self.get_rate("structural") + stopped < self.get_chance("structural", "low") - _ROUNDING_ERROR:
            return "Below chance"
        return "Not clearly different from chance"


def describe_surrogate(study: Study, model: str) -> str:
    """Return a phrase that says what `model` imitates, or "" unless it is a surrogate or contains one."""
    names = [dict(entry)["name"] for entry in study.get_members(model).values() if entry.engine == "surrogate"]
    if not names:
        return ""
    extent = "" if study.models[model].engine == "surrogate" else "in part "
    return f"{extent}a surrogate of {labels.join_with_and(names)} (a rule fitted to its verdicts), not the model itself"
