"""The work items of a study: cells and probes. Their field names are columns of the result files."""

from typing import NamedTuple

from social_balance.networks.ties import TRIAD_SIZE


class Setting(NamedTuple):
    """One combination of the grid's axes other than the seed. Each row of a summary table describes one."""

    model: str
    interaction: str
    mechanism: str
    size: str  # an agent count, or a key of `networks`


class Cell(NamedTuple):
    """A setting and a seed: the runs that succeed, fail and are rerun together."""

    model: str
    interaction: str
    mechanism: str
    size: str
    seed: int

    @property
    def setting(self) -> Setting:
        return Setting(*self[:4])

    @property
    def label(self) -> str:
        return "/".join(map(str, self))

    @property
    def path(self) -> str:
        """The cell's file, relative to the results directory."""
        return f"cells/{self.label}.parquet"


class Probe(NamedTuple):
    """A model's answers to every prompt of a triad, from which its exact dynamics are computed."""

    model: str
    interaction: str
    mechanism: str

    @property
    def setting(self) -> Setting:
        return Setting(*self, str(TRIAD_SIZE))

    @property
    def label(self) -> str:
        return "/".join((*self.setting, "exact"))

    @property
    def path(self) -> str:
        return f"probes/{'/'.join(self)}.parquet"


WorkItem = Cell | Probe  # a job writes one file for each
