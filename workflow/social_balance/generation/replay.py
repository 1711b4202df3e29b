"""Answers a round of questions from the store alone, under `replay: true`, and names the answers that it lacks."""

import textwrap

import numpy as np

from social_balance.config.work_items import WorkItem
from social_balance.engines.base import Rejected
from social_balance.generation.router import ModelRouter
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.tasks import Simulation, Task

_MAX_LISTED_TIES = 30
_MAX_PROMPT_LENGTH = 600


def _list_waiting_ties(simulation: Simulation, missing: set[Question]) -> dict[Question, str]:
    """Return a label such as "Ann about Bo in run 2" for the first update that waits for each of `missing`."""
    labels: dict[Question, str] = {}
    for history in simulation.histories:
        names, ties, indices = history.population.names, history.population.ties, history.question_indices[:, history.t]
        for run, tie in np.argwhere(indices >= len(history.answers)).tolist():
            if (question := history.questions[indices[run, tie]]) in missing:
                suffix = f" in run {history.first_run + run}" if history.first_run or len(indices) > 1 else ""
                labels.setdefault(question, f"agent {names[ties.i[tie]]} about {names[ties.j[tie]]}{suffix}")
    return labels


def _describe_missing_answers(item: WorkItem, task: Task, missing: list[Question]) -> str:
    """Return an error message with the cell, the iteration and the ties of the `missing` questions."""
    location, count = item.label, len(missing)
    if isinstance(task, Simulation):
        labels = list(_list_waiting_ties(task, set(missing)).values())
        if len(labels) > _MAX_LISTED_TIES:
            labels[_MAX_LISTED_TIES:] = [f"and {len(labels) - _MAX_LISTED_TIES:,} more"]
        t = max(history.t for history in task.histories)
        location += f", iteration {t}: {', '.join(labels) or 'messages'}" if t else ", before its first iteration"
    return (
        f"{'1 answer is' if count == 1 else f'{count:,} answers are'} not stored for {location}. "
        f"The first prompt is: “{textwrap.shorten(missing[0].prompt, _MAX_PROMPT_LENGTH)}” A correction or a changed "
        "config leads to prompts that the packed study never sent. To generate their answers, remove `replay: true` "
        "from the config"
    )


async def replay_round(
    router: ModelRouter, item: WorkItem, task: Task, questions: list[Question]
) -> list[Answer | Rejected]:
    """Return the stored answers to `questions`, or a single `Rejected` that names the missing ones.

    An answer that was stopped at its verdict replaces a missing complete one. A triad's probe has one for every
    prompt, so a correction can lead its runs to any state.
    """
    results = dict(zip(questions, await router.answer_round(questions), strict=True))
    ratings = [key for key, result in results.items() if isinstance(result, Rejected) and key.parse_context]
    verdicts = await router.answer_round([key._replace(verdict_only=True, skips_sample=True) for key in ratings])
    results.update(zip(ratings, verdicts, strict=True))
    missing = [question for question, result in results.items() if isinstance(result, Rejected)]
    # A rejection without a cache miss has another cause, such as a damaged pin.
    if missing and router.uncached_keys:
        return [Rejected(_describe_missing_answers(item, task, missing))]
    return [results[question] for question in questions]
