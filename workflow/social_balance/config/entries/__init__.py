"""The config classes of the entries under `models`. An entry's `engine` selects its class."""

from typing import Any

from social_balance.config.entries.base import AgentConfig, MixConfig, RuleConfig
from social_balance.config.entries.models import CustomModelConfig, LocalModelConfig, ServedModelConfig
from social_balance.config.entries.surrogate import SurrogateConfig
from social_balance.exceptions import suggest_choice

CONFIG_CLASSES: dict[str, type[AgentConfig]] = dict.fromkeys(("auto", "vllm", "transformers"), LocalModelConfig)
CONFIG_CLASSES |= {"openai": ServedModelConfig, "custom": CustomModelConfig, "rule": RuleConfig, "mix": MixConfig}
CONFIG_CLASSES["surrogate"] = SurrogateConfig


def select_config_class(entry: dict[str, Any]) -> type[AgentConfig]:
    if (engine := str(entry.get("engine", "auto")).strip().lower()) not in CONFIG_CLASSES:
        raise ValueError(f"engine: '{entry['engine']}' is not valid. {suggest_choice(engine, CONFIG_CLASSES)}")
    return CONFIG_CLASSES[engine]
