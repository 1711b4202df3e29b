"""Upper bounds on the requests of a work item, and limits on its size, computed without running the simulation."""

import numpy as np

from social_balance.config.attribute_values import get_attributes
from social_balance.config.grid import CONVERSATION, MAX_PROMPTED_SIZE
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe, Setting, WorkItem
from social_balance.exceptions import StudyError
from social_balance.networks.ties import MAX_TRIANGLES
from social_balance.networks.triangles import Triangles
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.simulation.tasks import TRIAD_PROMPT_COUNT
from social_balance.simulation.updaters import count_remembered_iterations

# Per cell, which is held in memory. Every prompt lists its triangles, so prompted agents have lower limits.
MAX_ROWS, MAX_PROMPTED_ROWS, MAX_PROMPTED_TIES = 50_000_000, 6_000_000, 500_000


def _find_exceeded_prompt_limit(study: Study, size: str) -> str:
    """Return the limit for language models that the networks of `size` exceed, or "" if there is none."""
    initializer = study.get_initializer(size)
    if size.isdecimal():
        return f"{MAX_PROMPTED_SIZE} agents" if int(size) > MAX_PROMPTED_SIZE else ""
    if initializer.count_updates() > MAX_PROMPTED_TIES:
        return f"{MAX_PROMPTED_TIES:,} directed ties"
    # `validate_network` has checked the triangles of a sparse network.
    dense_ties = (group.ties for group in initializer.build_run_groups(study.grid.seed[0]) if group.ties.is_dense)
    triangle_count = sum(Triangles(ties).triangle_count for ties in dense_ties)
    return f"{MAX_TRIANGLES:,} triangles" if triangle_count > MAX_TRIANGLES else ""


def check_cell_size(study: Study, size: str) -> None:
    """Raise StudyError if the cells of `size` are too large for memory, or for a language model in the grid."""
    prompted_model = next(filter(study.get_model_members, study.grid.model), None)
    if prompted_model and (limit := _find_exceeded_prompt_limit(study, size)):
        raise StudyError(
            f"Size {size} exceeds the limit of {limit} for models.{prompted_model}, which needs a prompt for every "
            "tie. Lower the size, or use an entry with 'engine: surrogate' or 'engine: rule' in its place"
        )
    max_rows = MAX_PROMPTED_ROWS if prompted_model else MAX_ROWS
    if (row_count := study.get_initializer(size).count_updates() * (study.iterations + 1)) > max_rows:
        raise StudyError(
            f"A cell of size {size} would have {row_count:,} rows (ties x states); the limit is {max_rows:,}. "
            "Lower 'iterations'"
        )


def count_questions_per_iteration(study: Study, setting: Setting) -> int:
    """Return the maximum number of questions per iteration of one cell: a rating per tie, and any messages."""
    initializer = study.get_initializer(setting.size)
    if not study.has_conversation(setting):
        return initializer.count_updates() if study.get_model_members(setting.model) else 0
    run_count = sum(len(group.states) for group in initializer.build_run_groups(0))
    return initializer.count_updates() + run_count * len(initializer.get_agent_names())


def count_transcript_tokens(study: Study, setting: Setting) -> int:
    """Return the maximum number of transcript tokens in one prompt of `setting`."""
    if not study.has_conversation(setting):
        return 0
    groups = study.get_initializer(setting.size).build_run_groups(0)
    configs = study.get_model_members(setting.model).values()
    speaker_count = 1 + max(int(np.bincount(group.ties.i, minlength=1).max()) for group in groups)
    iteration_count = max(count_remembered_iterations(config.memory, study.iterations) for config in configs)
    return speaker_count * iteration_count * max(config.message_tokens for config in configs)


def uses_shared_triad_prompts(study: Study, setting: Setting) -> bool:
    """Return True if all runs and seeds of `setting` reuse the same 162 triad answers per model."""
    configs = study.get_model_members(setting.model).values()
    is_stateless = all(config.deterministic and not config.memory for config in configs)
    is_stateless &= not get_attributes(study, setting.model)
    return is_stateless and setting.mechanism != CONVERSATION and study.get_initializer(setting.size).is_all_triads


def count_max_generations(study: Study, item: WorkItem) -> int:
    """Return the maximum number of generations for `item` on an empty cache, excluding judge calls and retries."""
    model_count = len(study.get_model_members(item.model))
    if isinstance(item, Probe):
        return model_count * TRIAD_PROMPT_COUNT * study.get_draw_count(item.model)
    # A fit serves every seed and every network of its sweep, so it is counted with one cell.
    targets = list_fit_targets(study, item.setting) if item.seed == study.grid.seed[0] else []
    fit_count = sum(target.config.prompts for target in targets if target.setting == item.setting)
    if uses_shared_triad_prompts(study, item.setting):
        return fit_count + model_count * TRIAD_PROMPT_COUNT
    return fit_count + count_questions_per_iteration(study, item.setting) * study.iterations
