"""The simulation of a cell that has surrogates among its agents."""

from collections.abc import Iterator
from typing import Any

from social_balance.simulation.exchanges import Answer, Question, Steps
from social_balance.simulation.surrogate.fit import SurrogateFit
from social_balance.simulation.tasks import Simulation
from social_balance.simulation.updaters import TieUpdater

VALIDATION_KEY = "social_balance_surrogates"  # in a cell file's metadata


class SurrogateSimulation(Simulation):
    """Finishes `fits` before its first iteration. Their answers count as this cell's, for provenance and archives."""

    def __init__(self, updaters: list[TieUpdater], fits: list[SurrogateFit]) -> None:
        super().__init__(updaters)
        self._fits = fits

    def run_steps(self) -> Steps:
        for fit in self._fits:
            yield from fit.run_steps()
        yield from super().run_steps()

    def iter_exchanges(self) -> Iterator[tuple[Question, Answer]]:
        for fit in self._fits:
            yield from fit.exchanges
        yield from super().iter_exchanges()

    def get_first_exchange(self, model_key: str) -> tuple[Question, Answer]:
        first_exchanges = {fit.target.config.name: fit.exchanges[0] for fit in self._fits}
        return first_exchanges.get(model_key) or super().get_first_exchange(model_key)

    def get_metadata(self) -> dict[str, Any]:
        return {VALIDATION_KEY: {fit.target.model_key: fit.validation for fit in self._fits}}
