"""A Python function as an agent. A function cannot be passed to a job, so only `api.run_setting` accepts one."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from social_balance.config.entries.base import AgentConfig
from social_balance.exceptions import StudyError
from social_balance.networks.ties import SIGN_NAMES, Signs, Ties
from social_balance.simulation.agents import RuleAgent

# Takes the matrix of current signs, the agents i and j, and a seeded generator. Returns i's new sign for j.
type AgentFunction = Callable[[NDArray[np.int32], int, int, np.random.Generator], int]


class FunctionConfig(AgentConfig):
    """Agents whose ties are updated by `function`."""

    engine: Literal["function"] = "function"
    function: AgentFunction = Field(exclude=True)

    @property
    def deterministic(self) -> bool:
        return False


class FunctionAgent(RuleAgent):
    """Calls a function once for each update."""

    def __init__(self, function: AgentFunction, ties: Ties) -> None:
        super().__init__("function", ties)
        self._function, self._ties = function, ties

    def compute_signs(self, state: Signs, ties: range, rng: np.random.Generator) -> Signs:
        """Return the new signs of `ties` for each run in `state`. Raise StudyError if the function returns no sign."""
        sources, targets, agent_count = self._ties.i, self._ties.j, self._ties.agent_count
        pairs = list(zip(sources[ties].tolist(), targets[ties].tolist(), strict=True))
        new_signs = np.empty((len(state), len(ties)), np.int8)
        for run, current_signs in enumerate(state):
            # With int8, a product such as `signs[i] @ signs[j]` would overflow from 130 agents.
            matrix = np.zeros((agent_count, agent_count), np.int32)
            matrix[sources, targets], matrix.flags.writeable = current_signs, False
            for index, (i, j) in enumerate(pairs):
                sign = self._function(matrix, i, j, rng)
                if not isinstance(sign, int | float | np.number) or isinstance(sign, bool) or sign not in SIGN_NAMES:
                    raise StudyError(f"The agent function must return 1, -1 or 0, got {sign!r:.60} for i={i}, j={j}.")
                new_signs[run, index] = sign
        return new_signs
