"""The `status` target: which cells are done, and the maximum number of generations that the others need."""

from itertools import groupby

from social_balance.cache.migrations import migrate_store
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Probe
from social_balance.paths import Paths
from social_balance.workflow.dry_run import count_uncached_requests
from social_balance.workflow.results_directory import BatchIndex


def format_status(study: Study, paths: Paths) -> str:
    """Return the cells that are done, pending and failed, and an upper bound on the generations still needed."""
    migrate_store(study, paths)
    batch_index, lines = BatchIndex(study, paths), []
    cells_by_heading: dict[str, list[Cell]] = {"Done:": [], "Pending:": []}
    for cell in study.list_cells():
        heading = "Done:" if batch_index.find_file(cell) else "Pending:"
        if error := batch_index.get_error(cell):
            heading = f"Failed: {error}"
        cells_by_heading.setdefault(heading, []).append(cell)
    for heading, cells in cells_by_heading.items():
        lines += [heading] if cells else []
        for setting, group in groupby(cells, key=lambda cell: cell.setting):
            lines.append(f"  {'/'.join(setting)}: seed {', '.join(str(cell.seed) for cell in group)}")
    done_count, pending_count, *failed_counts = map(len, cells_by_heading.values())
    lines.append(f"{done_count} done, {sum(failed_counts)} failed, {pending_count} pending.")
    counts = count_uncached_requests(study, paths, batch_index.list_unfinished())
    probe_count = sum(count for item, count in counts.items() if isinstance(item, Probe))
    suffix = f", and {probe_count:,} more for the exact dynamics" if probe_count else ""
    lines.append(f"At most {sum(counts.values()) - probe_count:,} generations are still to pay for{suffix}.")
    return "\n".join(lines)
