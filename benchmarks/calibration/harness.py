"""Runs seeded studies of agents with a known truth through the real pipeline, in this process."""

import pkgutil
import random
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from math import nan
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from scipy.special import bdtr

from social_balance.analysis.registry import MEASURES, Inputs, write_tables
from social_balance.analysis.table import TableRow
from social_balance.config.entries.models import CustomModelConfig
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.engines.base import Deliver, Engine, Reply, Request
from social_balance.networks.ties import SIGN_NAMES
from social_balance.paths import Paths
from social_balance.utils.fields import validate_config
from social_balance.workflow.simulate import JobContext, simulate_items
from social_balance.workflow.validation import check_study

# Called as policy(request, rng, **parameters). Returns a sign, the text of an answer, or a whole reply.
type Policy = Callable[..., int | str | Reply]

_DEFAULT_GRID = {"interaction": "opinion", "mechanism": "homophily", "size": 3, "seed": [0]}
_ROUNDING_ERROR = 1e-6  # of the percentages in a CSV file
_TOLERANCE = 0.01  # A result fails if a rate at its limit gives this many errors with a lower probability.


class Metric(StrEnum):
    FALSE_POSITIVES = "false positives"  # a hit is a claim that is false
    COVERAGE = "coverage"  # a hit is an interval that contains the truth
    POWER = "power"  # a hit is a planted effect that was found


_MAX_ERROR_RATES = {Metric.FALSE_POSITIVES: 0.05, Metric.COVERAGE: 0.1, Metric.POWER: 0.2}


class Result(NamedTuple):
    """One row of the calibration table."""

    claim: str  # what the report states
    truth: str  # the agents and the design
    metric: Metric
    hits: Sequence[bool]  # one per trial

    @property
    def error_count(self) -> int:
        return sum(self.hits) if self.metric == Metric.FALSE_POSITIVES else len(self.hits) - sum(self.hits)

    @property
    def is_calibrated(self) -> bool:
        """Whether the error rate is within sampling error of the limit for `metric`, or below it."""
        errors = self.error_count
        return not errors or bool(1 - bdtr(errors - 1, len(self.hits), _MAX_ERROR_RATES[self.metric]) >= _TOLERANCE)


class PolicyEngine(Engine):
    """Answers with the function `options.policy`. Its `rng` is seeded, and differs each time a prompt is repeated."""

    def __init__(self, entry: CustomModelConfig) -> None:
        self._policy: Policy = pkgutil.resolve_name(entry.options["policy"])
        self._options, self._request_counts = entry.options, Counter[str]()

    def generate(self, requests: Sequence[Request], deliver: Deliver) -> None:
        for index, request in enumerate(requests):
            self._request_counts[key := f"{request.messages}{request.seed}"] += 1
            rng = random.Random(f"{self._options}{key}{self._request_counts[key]}")
            answer = self._policy(request, rng, **self._options["parameters"])
            text = answer if isinstance(answer, str | Reply) else f"{SIGN_NAMES[answer].title()}."
            deliver(index, Reply(text) if isinstance(text, str) else text)


class _JobWithoutProvenance(JobContext):
    """Skips the lookup of library versions, which takes a tenth of a small study's time."""

    def describe_environment(self) -> dict[str, Any]:
        return {"versions": {}, "hardware": {}}


@dataclass(frozen=True)
class Trial:
    """One replication of a study."""

    index: int
    directory: Path

    def list_seeds(self, count: int) -> list[int]:
        """Return `count` values for `grid.seed` that no other trial uses."""
        return list(range(self.index * count, (self.index + 1) * count))

    def build_entry(self, policy: Policy, parameters: Mapping[str, Any] | None = None, **keys: Any) -> dict[str, Any]:
        """Return an entry of `models` that answers with `policy`, a module-level function. `keys` are config keys."""
        options = {"policy": f"{policy.__module__}:{policy.__name__}", "parameters": dict(parameters or {})}
        engine = {"engine": "custom", "name": f"{__name__}:{PolicyEngine.__name__}", "judge": "none"}
        return engine | {"options": options | {"trial": self.index}} | keys

    def run_study(
        self, models: Mapping[str, Any], grid: Mapping[str, Any], measures: Sequence[str] = ("balance",), **keys: Any
    ) -> Inputs:
        """Simulate a study, compute the named `measures` in order, and return their tables. `keys` are config keys."""
        paths = Paths(directory := Path(mkdtemp(dir=self.directory)))
        config = {"grid": {"model": list(models), **_DEFAULT_GRID, **grid}, "models": models}
        study = validate_config(Study, config | {"store": str(directory / "answers"), **keys}, "The config")
        check_study(study)
        reads_probes = ["probes" in MEASURES[name].inputs for name in measures]
        probes = study.list_probes() if any(reads_probes) else []
        items: list[WorkItem] = [*([] if probes and all(reads_probes) else study.list_cells()), *probes]
        files = {item: directory / item.path for item in items}
        for file in files.values():
            file.parent.mkdir(parents=True, exist_ok=True)
        simulate_items(study, paths, files, _JobWithoutProvenance())
        inputs = Inputs.from_study(study, paths, probes)  # reads the outcome of the repeat check from the files
        for name in measures:
            write_tables(MEASURES[name], inputs)
        return inputs


@dataclass(frozen=True)
class Trials:
    """Creates trials under `directory`. A quick run has a small `fraction` of the full number."""

    directory: Path
    fraction: float = 1.0
    min_count: int = 1

    def iter_trials(self, full_count: int, min_count: int = 1) -> Iterator[Trial]:
        """Yield the trials, at least `min_count` even in a quick run. A trial's files last until the next starts."""
        for index in range(max(min_count, self.min_count, round(full_count * self.fraction))):
            yield (trial := Trial(index, Path(mkdtemp(dir=self.directory))))
            shutil.rmtree(trial.directory)


class Tally:
    """Collects the hits of several results whose trials are the same studies."""

    def __init__(self) -> None:
        self._hits: dict[tuple[str, Metric], list[bool]] = defaultdict(list)

    def add_claim(self, claim: str, is_false: object) -> None:
        self._hits[claim, Metric.FALSE_POSITIVES].append(bool(is_false))

    def add_detection(self, claim: str, is_found: object) -> None:
        self._hits[claim, Metric.POWER].append(bool(is_found))

    def add_interval(self, claim: str, limits: Iterable[float | None], truth: float, estimate: float = nan) -> None:
        """Record whether `limits` contain `truth`. Where they are null, `estimate` must equal it."""
        low, high = (estimate if limit is None else limit for limit in limits)
        self._hits[claim, Metric.COVERAGE].append(bool(low - _ROUNDING_ERROR <= truth <= high + _ROUNDING_ERROR))

    def list_results(self, truth: str) -> list[Result]:
        return [Result(claim, truth, metric, hits) for (claim, metric), hits in self._hits.items()]


def get_limits(row: TableRow, prefix: str = "ci_") -> tuple[float | None, float | None]:
    return row[f"{prefix}low_pct"], row[f"{prefix}high_pct"]


def find_families() -> dict[str, Callable[[Trials], Iterable[Result]]]:
    """Return the function `calibrate_claims` of each module that has one, by module name."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name != "__main__"]
    modules = {name: import_module(f"{__package__}.{name}") for name in names}
    return {name: module.calibrate_claims for name, module in modules.items() if hasattr(module, "calibrate_claims")}


def run_family(name: str, fraction: float = 1.0, min_count: int = 1) -> tuple[list[Result], float]:
    """Run the module `name` in a temporary directory. Return its results and the CPU seconds that they took."""
    start_time = time.process_time()
    with TemporaryDirectory() as directory:
        results = list(find_families()[name](Trials(Path(directory), fraction, min_count)))
    return results, time.process_time() - start_time
