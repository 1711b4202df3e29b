"""The sampling error of triad runs that share a pool of `draws` answers per prompt.

More seeds do not reduce this error. It is expressed as an effective sample size: the number of independent runs whose
rate would have the same variance.
"""

from collections.abc import Sequence
from math import inf

from social_balance.analysis.cells import Results, scan_cell_files
from social_balance.analysis.chain import TRIAD_TIES
from social_balance.analysis.lazy_polars import pl
from social_balance.config.work_items import Setting
from social_balance.simulation.draws import has_answer_pool

_RUN_KEYS = ["seed", "run"]
_MAX_RARE_SHARE = 0.5  # of a prompt's uses, below which an answer deviates from the usual one


def estimate_pool_size(results: Results, setting: Setting, outcomes: pl.DataFrame, persistence: float = 0) -> float:
    """Return the smallest effective sample size of the pool over the rates in `outcomes`, or inf if there is no pool.

    Args:
        results: The study and its cell files.
        setting: The setting whose runs are in `outcomes`.
        outcomes: The columns `seed` and `run`, and a Boolean column for each rate.
        persistence: The least probability that a deviating answer before the last iteration changes the outcome.
    """
    study = results.study
    pooled = [key for key, entry in study.get_model_members(setting.model).items() if entry.repeatability.is_sampled]
    if not pooled or not has_answer_pool(study, setting) or outcomes.is_empty():
        return inf
    rows = scan_cell_files(results.group_files_by_setting()[setting]).filter(
        pl.col("t") > 0, pl.col("kind").is_in(pooled)
    )
    prompt = pl.struct("kind", "system", "prompt").hash()
    groups = rows.group_by(*_RUN_KEYS, "sign", prompt=prompt).agg(uses=pl.len(), first_t=pl.min("t"))
    uses = groups.collect().join(outcomes, _RUN_KEYS)
    if uses.is_empty():
        return inf
    # The delta method gives no variance for an answer that was never drawn. This is the size with which Wilson's
    # interval allows for one, as often as the pools of the most used prompts could have missed it.
    shares = uses.group_by("prompt").agg(pl.sum("uses"))["uses"].to_numpy() / uses["uses"].sum()
    persistence = max(persistence, _estimate_persistence(uses, outcomes, study.iterations))
    decisive_iterations = 1 + persistence * (study.iterations - 1)
    unseen_size = float(study.draws / (shares**2).sum() / (len(TRIAD_TIES) * decisive_iterations))
    return min(unseen_size, *(study.draws * size for size in _compute_sizes_per_draw(uses, outcomes)))


def _estimate_persistence(uses: pl.DataFrame, outcomes: pl.DataFrame, iterations: int) -> float:
    """Return the largest fall in a rate among the runs that had a deviating answer in the first half of `iterations`.

    It is near 0 if the dynamics undo such an answer, and near 1 if the answer ends the run or is never reversed.
    """
    share = pl.sum("uses").over("prompt", "sign") / pl.sum("uses").over("prompt")
    deviations = uses.filter(share < _MAX_RARE_SHARE, pl.col("first_t") <= iterations / 2)
    affected, others = outcomes.join(deviations, _RUN_KEYS, "semi"), outcomes.join(deviations, _RUN_KEYS, "anti")
    if affected.is_empty() or others.is_empty():
        return 0
    return float((others.mean() - affected.mean()).drop(_RUN_KEYS).to_numpy().max())


def _compute_sizes_per_draw(uses: pl.DataFrame, outcomes: pl.DataFrame) -> Sequence[float]:
    """Return each rate's effective sample size for a pool of one draw, by the delta method.

    A rate's derivative by the probability of an answer follows from the covariance, over runs, of the outcome with
    the uses of that answer. Noise in that covariance only adds variance, so the result is conservative.
    """
    sizes = []
    for column in outcomes.drop(_RUN_KEYS):
        rate = column.sum() / len(column)
        covariance = ((pl.col(column.name) - rate) * pl.col("uses")).sum() / len(column)
        answers = uses.group_by("prompt", "sign").agg(pl.sum("uses"), covariance=covariance)
        probability = pl.col("uses") / pl.sum("uses").over("prompt")
        centered = pl.col("covariance") - probability * pl.sum("covariance").over("prompt")
        variance = answers.select((centered**2 / probability).sum()).item()
        sizes.append(float(rate) * (1 - float(rate)) / variance if variance else inf)
    return sizes


def combine_sizes(run_count: int, pool_size: float) -> float:
    """Return the effective sample size of `run_count` runs that draw their answers from a pool of `pool_size`."""
    return run_count / (1 + run_count / pool_size)
