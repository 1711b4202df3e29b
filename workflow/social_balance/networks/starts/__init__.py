"""Network initializers: each provides the agents, ties and initial signs of a cell's runs."""

from typing import Any

from social_balance.exceptions import suggest_choice
from social_balance.networks.starts.base import NetworkInitializer
from social_balance.networks.starts.from_file import FromFile, FromWaves
from social_balance.networks.starts.generated import Factions, GeneratedNetwork, RandomTies, ScaleFree, SmallWorld

# An entry under `networks` is parsed as the first class that matches its keys.
INITIALIZERS: list[type[NetworkInitializer]] = [RandomTies, Factions, SmallWorld, ScaleFree, FromWaves, FromFile]


def select_initializer_class(keys: dict[str, Any]) -> type[NetworkInitializer]:
    """Return the class for an entry under `networks`, given its lowercase `keys`."""
    selected = next(initializer for initializer in INITIALIZERS if initializer.matches_config(keys))
    if "generate" in keys and issubclass(selected, FromFile):
        names = [other.generator_name for other in INITIALIZERS if issubclass(other, GeneratedNetwork)]
        raise ValueError(f"generate: '{keys['generate']}' is not valid. {suggest_choice(keys['generate'], names)}")
    return selected
