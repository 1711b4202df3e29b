"""Drives a task's generator with the answers of an asynchronous handler."""

import asyncio
from collections.abc import Awaitable, Callable

from social_balance.engines.base import Rejected
from social_balance.simulation.early_stopping import guard_early_stopping
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.tasks import Task

type RoundHandler = Callable[[list[Question]], Awaitable[list[Answer | Rejected]]]


async def replay_task(task: Task, answer_round: RoundHandler) -> Rejected | None:
    """Drive the generator of `task` to its end, or until a round has a rejected question, and return that rejection."""
    steps = guard_early_stopping(task.run_steps())
    questions = next(steps, None)
    while questions is not None:
        answers = []
        for result in await answer_round(questions):
            if isinstance(result, Rejected):
                return result
            answers.append(result)
        try:
            questions = steps.send(answers)
        except StopIteration:
            break
        await asyncio.sleep(0)  # a long series of cache hits must not block the loop
    return None
