"""`estimate --precision`: the seeds for an interval of a given width, and the cost of the study with that many."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

from social_balance.analysis.cells import Results
from social_balance.analysis.precision import SeedPlanner, SeedRequirement
from social_balance.cache.repeat_checks import read_measured_study
from social_balance.config.grid import MAX_CELLS
from social_balance.config.schema import Study
from social_balance.config.work_items import WorkItem
from social_balance.paths import Paths
from social_balance.report.labels import format_count, format_share
from social_balance.workflow.results_directory import BatchIndex


def _describe_requirement(requirement: SeedRequirement, is_paired: bool, points: float) -> str:
    seed_count, _, settings, share, pilot_count = requirement
    subject = "each paired difference between balance rates" if is_paired else "each balance rate"
    names = " against ".join("/".join(setting) for setting in settings)
    if is_paired and len(settings) == 1:
        names += " against a second setting, whose own cost is not included"
    assumption = f"{format_share(100 * share)} of its {'pairs end differently' if is_paired else 'runs balance'}"
    basis = "as for two unrelated rates of 50%" if is_paired else "which is the worst case"
    if pilot_count:
        basis = f"a cautious figure from {format_count(pilot_count, 'finished pair' if is_paired else 'finished run')}"
    return (
        f"For a 95% interval of ±{points:g} points on {subject}: {format_count(seed_count, 'seed')}.\n"
        f"Set `seed: {{count: {seed_count}}}` under `grid`. The widest interval is that of {names}. The count "
        f"assumes that {assumption}, {basis}."
    )


def estimate_precision(study: Study, paths: Paths, points: float, estimate: Callable[[Study], str]) -> Iterator[str]:
    """Yield paragraphs with the seeds for intervals of ±`points`. `estimate` returns the cost of a study as text."""
    find_file = BatchIndex(study, paths).find_file
    files: dict[WorkItem, Path] = {cell: file for cell in study.list_cells() if (file := find_file(cell))}
    measured = read_measured_study(study, files.values())
    planner = SeedPlanner(Results(measured, files), points / 100)

    def estimate_cost(seed_count: int, draw_count: int) -> str:
        if not any(map(study.get_language_models, study.grid.model)):
            return "No agent is a language model, so the seeds cost no tokens."
        allowed_count, lines = min(seed_count, MAX_CELLS // len(study.list_settings())), []
        if draw_count > study.draws:
            lines.append(f"Also set `draws: {draw_count}`: a triad's runs share that many answers to each prompt.")
        if allowed_count < seed_count:
            lines.append(f"A study is limited to {MAX_CELLS:,} cells, so split it. {allowed_count:,} seeds fit in one:")
        grid = study.grid.model_copy(update={"seed": list(range(allowed_count))})
        return "\n".join([*lines, estimate(study.model_copy(update={"grid": grid, "draws": draw_count}))])

    if not (rates := planner.list_rate_requirements()):
        yield (
            f"1 seed is enough for ±{points:g} points, on rates and on paired differences: every seed gives the same "
            f"runs, which cover every start.\n{estimate_cost(1, study.draws)}"
        )
        return
    for is_paired, requirements in ((False, rates), (True, planner.list_pair_requirements())):
        widest = max(requirements, key=attrgetter("seed_count"))
        cost = estimate_cost(widest.seed_count, max(requirement.draw_count for requirement in requirements))
        yield f"{_describe_requirement(widest, is_paired, points)}\n{cost}"
