"""The config class of a surrogate: a rule that is fitted to the verdicts of a language model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from social_balance.config.entries.base import AgentConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.exceptions import suggest_choice
from social_balance.networks.ties import TRIAD_SIZE

if TYPE_CHECKING:  # The schema imports this module.
    from social_balance.config.schema import Study


class SurrogateConfig(AgentConfig):
    """Agents that follow a fitted rule and need no prompt, so that large groups are affordable."""

    engine: Literal["surrogate"]
    name: str
    """The entry whose verdicts are fitted. It need not be in the grid."""
    prompts: int = Field(2000, ge=400, le=1_000_000)
    """The maximum number of new prompts per setting, for fitting and validation together."""
    prompt_agents: int | None = Field(None, ge=TRIAD_SIZE)
    """The maximum number of agents in one prompt. By default it is as many as fit the model's context."""

    @property
    def deterministic(self) -> bool:
        return False

    @property
    def memoryless(self) -> bool:
        return False  # Exact dynamics would describe the fit and not the model.

    def check_source(self, model_key: str, models: dict[str, AgentConfig], mechanisms: Sequence[str]) -> None:
        """Raise ValueError unless `name` is a language model whose verdicts depend only on what a surrogate sees."""
        choices = [name for name, config in models.items() if isinstance(config, ModelConfig)]
        if not isinstance(source := models.get(self.name), ModelConfig):
            hint = suggest_choice(self.name, choices) if choices else "Add one under 'models'."
            raise ValueError(f"models.{model_key}.name must name a language model's entry, got '{self.name}'. {hint}")
        if keys := [key for key in ("memory", "personas") if getattr(source, key)]:
            cause = f"a surrogate sees only the current ties and attributes, but '{self.name}' sets '{keys[0]}'"
            raise ValueError(f"models.{model_key}: {cause}. Name an entry without it")
        if "conversation" in mechanisms:
            raise ValueError(f"models.{model_key}: a surrogate reads no messages. Remove the mechanism 'conversation'")


def list_surrogates(study: Study) -> dict[str, str]:
    """Map each surrogate that the grid uses, alone or in a mix, to the entry that it imitates."""
    members = (item for model_key in study.grid.model for item in study.get_members(model_key).items())
    return {model_key: config.name for model_key, config in members if isinstance(config, SurrogateConfig)}


def list_fitted_sizes(study: Study, size: str) -> list[str]:
    """Return the sizes that share a surrogate's fit with `size`: the networks of its sweep, the largest first."""
    if not (origin := study.network_sweeps.get(size)):
        return [size]
    sizes = [name for name, other in study.network_sweeps.items() if other.sweep == origin.sweep]
    return sorted(sizes, key=lambda name: (-study.get_initializer(name).count_updates(), name))
