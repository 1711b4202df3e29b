"""Writes a study's directory as the target `cells` leaves it, without Snakemake."""

from social_balance.paths import Paths
from social_balance.utils.files import write_json
from social_balance.workflow.simulate import JobContext, simulate_items


def write_results(study, directory):
    """Simulate the cells of `study` under `directory`/results, and return their files."""
    paths = Paths(directory / "results")
    files = {cell: paths.results / cell.path for cell in study.list_cells()}
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
    simulate_items(study, paths, files, JobContext())
    write_json(paths.config, study.to_dict())
    return files
