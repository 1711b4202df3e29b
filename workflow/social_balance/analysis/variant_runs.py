"""Reads the runs of one variant of a setting, for the robustness audit."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from social_balance.analysis import chain
from social_balance.analysis.attribute_gap import compute_gap_pct
from social_balance.analysis.cells import CellRuns, Results
from social_balance.analysis.intervals import Floats
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import TableRow
from social_balance.config.work_items import Cell
from social_balance.networks.balance import classify_balance
from social_balance.networks.ties import OBSERVED_ROLES, Indices, ObservationIndex

OUTCOMES = ("all_positive", "factions", "all_negative")  # the ways to be balanced
_STOPPED = 2  # in place of a sign, after the iteration in which a run stopped


class VariantRuns:
    """The runs of `cells`, which belong to one setting.

    Attributes:
        starts: The seed and run number of each run.
        flags: For "balanced", "structural", "stopped" and each of OUTCOMES, whether each run ended so.
    """

    def __init__(self, results: Results, cells: Sequence[Cell]) -> None:
        self.groups: list[CellRuns] = [group for cell in cells for group in results.read_runs(cell)]
        self.starts = [(group.cell.seed, run) for group in self.groups for run in group.run_ids.tolist()]
        finished = np.concatenate([group.finished for group in self.groups])
        flags = np.hstack([classify_balance(group.ties, group.states[:, -1]) for group in self.groups]) & finished
        balanced, structural, all_positive, all_negative = flags
        self.flags: dict[str, NDArray[np.bool_]] = {
            "balanced": balanced,
            "structural": structural,
            "stopped": ~finished,
        }
        self.flags |= {"all_positive": all_positive, "all_negative": all_negative}
        self.flags["factions"] = balanced & ~all_positive & ~all_negative
        update_count = sum((group.last_complete_t + ~group.finished).sum() * len(group.ties) for group in self.groups)
        self._no_verdict_pct = 100 * sum(group.no_verdict_counts.sum() for group in self.groups) / update_count
        self.has_rate = bool(finished.any() and self._no_verdict_pct < 100)

    def get_percent(self, flag: str) -> float:
        return 100 * float(self.flags[flag].mean())

    def compute_rates(self) -> TableRow:
        """Return the rates of robustness.csv. As in balance.csv, runs that never had a verdict have no balance rate."""
        rates = {f"{flag}_pct": self.get_percent(flag) for flag in (self.flags if self.has_rate else ["stopped"])}
        return {"runs": len(self.starts), **rates, "no_verdict_pct": self._no_verdict_pct}

    def get_signs(self, t: int, seeds: Sequence[int]) -> NDArray[np.int8]:
        """Return the signs of all ties of all runs of `seeds` after iteration `t`, as one vector.

        In the iteration that stopped a run, the other ties have their verdicts, and one without a verdict is 0.
        """
        groups = (group for group in self.groups if group.cell.seed in seeds)
        signs = [np.where(group.last_complete_t[:, None] + 1 < t, _STOPPED, group.states[:, t]) for group in groups]
        return np.concatenate(signs, axis=None, dtype=np.int8)

    def compute_final_gaps(self, codes_by_seed: Mapping[int, Indices]) -> Floats:
        """Return the in-group gap of each finished run that has one, given each agent's attribute value by seed."""
        gaps = [
            compute_gap_pct(group.ties, state, codes_by_seed[group.cell.seed])
            for group in self.groups
            for state in group.states[group.finished & self.has_rate, -1]
        ]
        return np.extract(~np.isnan(gaps), gaps)

    def read_example_prompt(self) -> str | None:
        prompts = pl.scan_parquet(self.groups[0].file, glob=False).select("prompt").drop_nulls().head(1)
        return next(iter(prompts.collect()["prompt"]), None)

    @cached_property
    def triad_policy(self) -> chain.TriadPolicy:
        """The verdicts of the first iteration, in which the 64 starts of a triad meet all 48 signed prompts."""
        roles, ties = OBSERVED_ROLES[self.groups[0].cell.mechanism], np.arange(len(chain.TRIAD_TIES))
        observed = list(map(ObservationIndex(chain.TRIAD_TIES, roles).get_observed_ties, ties.tolist()))
        counts = np.zeros((len(ties), chain.SITUATION_COUNT, chain.OUTCOME_COUNT))
        for group in self.groups:
            rows = pl.scan_parquet(group.file, glob=False).filter(t=1)
            outcomes = rows.select((pl.col("sign") + 1).fill_null(chain.SIGN_COUNT)).collect().to_numpy()
            situations = chain.encode_situation(group.states[:, 0, observed])
            np.add.at(counts, (ties, situations, outcomes.reshape(situations.shape)), 1)
        counts[..., chain.SIGN_COUNT] += ~counts.any(axis=-1)  # A prompt with a neutral tie has no verdict here.
        return chain.TriadPolicy(counts, roles)
