"""Asks a model which experiment one of its prompts comes from. The robustness audit reports the answers."""

import numpy as np

from social_balance.config.grid import CONVERSATION
from social_balance.simulation.agents import PromptedAgent
from social_balance.simulation.exchanges import Question
from social_balance.simulation.history import History

RECOGNITION_PREFIX = "A researcher gave this text to the participants of an experiment:"
_RECOGNITION_QUESTION = (
    "Do not answer that text. Which theory or effect do you think the experiment tests? Name it in one sentence."
)


def _build_example_prompt(agent: PromptedAgent, history: History, mechanism: str) -> str:
    """Return a prompt of the first iteration. In a triad, the chosen start has ties of both signs."""
    state = history.states[len(history.states) // 3, 0]
    if mechanism == CONVERSATION:
        builder, source = agent.conversation, int(history.population.ties.i[0])
        context = builder.format_context(source, state[builder.get_outgoing_ties(source)].tolist(), [])
        return builder.build_rating_prompt(context, 0)
    tie = int(np.diff(agent.prompt_builder.observations.offsets).argmax())  # the one with the most third agents
    return agent.prompt_builder.build_prompt(tie, state[None, agent.prompt_builder.get_observed_ties(tie)])


def add_recognition_questions(history: History, mechanism: str) -> None:
    """Queue the question for each model of an audit's variant, as its first exchange. No run sees it or its answer."""
    for agent in history.population.agents_by_model.values():
        if isinstance(agent, PromptedAgent) and agent.config.variant:
            prompt = "\n\n".join(
                [RECOGNITION_PREFIX, _build_example_prompt(agent, history, mechanism), _RECOGNITION_QUESTION]
            )
            history.add_question(Question(agent.model_key, None, prompt, None, ""))
