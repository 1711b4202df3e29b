"""The config's top-level schema: a grid of cells, and the models and networks that it refers to."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import reduce
from itertools import product
from math import prod
from operator import not_, or_
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, model_validator
from pydantic.json_schema import SkipJsonSchema

from social_balance.config import entries, secrets
from social_balance.config.attribute_values import has_random_attributes
from social_balance.config.entries.base import TRIAD_RULES, AgentConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.config.entries.surrogate import SurrogateConfig
from social_balance.config.grid import (
    CONVERSATION,
    MAX_CELLS,
    MAX_NAME_LENGTH,
    Grid,
    NetworkLevels,
    expand_network_sweeps,
    expand_sweeps,
)
from social_balance.config.work_items import Cell, Probe, Setting
from social_balance.exceptions import suggest_choice
from social_balance.networks import starts
from social_balance.networks.starts.base import NetworkInitializer
from social_balance.networks.starts.generated import create_complete_initializer
from social_balance.utils.fields import AsList, BaseConfig, FilePath, lowercase_keys, parse_list
from social_balance.utils.files import hash_value

_PAPER_KEYWORDS = ["structural balance", "clustering balance", "social balance", "cognitive", "dissonance"]
DEFAULT_STORE = "answers"


def _create_union_validator(classes: Iterable[type], select_class: Callable[..., type[BaseConfig]]) -> BeforeValidator:
    """Return a validator that parses a mapping as one of `classes`, so that errors refer to that class alone."""

    def parse_mapping(value: Any) -> Any:
        if isinstance(value, BaseConfig):
            return value
        if not isinstance(value, dict):
            raise ValueError(f"must be a mapping of the form 'key: value', got {type(value).__name__}.")
        return select_class(lowercase_keys(value)).model_validate(value)

    return BeforeValidator(parse_mapping, json_schema_input_type=reduce(or_, classes))


def _validate_directory_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name) or len(name) > MAX_NAME_LENGTH:
        form = f"a directory name of up to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-'"
        raise ValueError(f"must be {form} that starts with a letter or digit, got '{name}'.")
    return name


def _parse_cells_per_job(value: Any) -> Any:
    text = str(value).lower()
    if text != "auto" and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"must be 'auto' or a positive integer, got '{value}'.")
    return text if text == "auto" else int(text)


def _deduplicate_keywords(keywords: list[str]) -> list[str]:
    normalized = (" ".join(keyword.split()) for keyword in keywords)
    return list({keyword.lower(): keyword for keyword in normalized if keyword}.values())


def _check_reference(requirement: str, value: str, choices: Collection[str]) -> None:
    """Raise ValueError, starting with `requirement`, unless `value` is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{requirement}, got '{value}'. {suggest_choice(value, choices)}")


Keywords = Annotated[list[str], AsList, AfterValidator(_deduplicate_keywords)]
DirectoryName = Annotated[str, AfterValidator(_validate_directory_name)]
_AsAgentConfig = _create_union_validator(entries.CONFIG_CLASSES.values(), entries.select_config_class)
_AsInitializer = _create_union_validator(starts.INITIALIZERS, starts.select_initializer_class)


class BudgetConfig(BaseConfig):
    """The maximum that a study may spend over all its runs."""

    usd: float | None = Field(None, ge=0, allow_inf_nan=False)
    tokens: int | None = Field(None, ge=0)
    """Prompt, thinking and answer tokens together."""

    def model_post_init(self, context: Any) -> None:
        if not self.limits_by_unit:
            raise ValueError("must set 'usd' or 'tokens', as in {usd: 50}.")

    @property
    def limits_by_unit(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class Study(BaseConfig):
    """A complete config, validated and with its sweeps expanded."""

    grid: Grid
    models: dict[DirectoryName, Annotated[SerializeAsAny[AgentConfig], _AsAgentConfig]]
    networks: dict[DirectoryName, Annotated[SerializeAsAny[NetworkInitializer], _AsInitializer]] = {}
    # Set by `vary` under `networks`: the origin of each generated entry.
    network_sweeps: SkipJsonSchema[dict[str, NetworkLevels]] = Field({}, exclude_if=not_)
    iterations: int = Field(10, ge=1, le=1000)
    keywords: Keywords = [*_PAPER_KEYWORDS, "cognitive dissonance"]
    """Words and phrases to count in the answers."""
    cells_per_job: Annotated[Literal["auto"] | int, BeforeValidator(_parse_cells_per_job)] = "auto"
    """1 gives every cell its own job."""
    jobs_per_model: int = Field(2, ge=1)
    """On a cluster, with `cells_per_job: auto`: the maximum number of jobs that share one model's cells."""
    store: FilePath = DEFAULT_STORE
    """The directory that stores every answer. Studies may share one."""
    replay: bool = False
    """True takes every answer from the store, and needs no model, key or GPU. `social-balance pack` sets it."""
    budget: BudgetConfig | None = None
    """The maximum to spend over all runs, in `usd` or `tokens`."""
    corrections: FilePath | None = None
    """The path of a file that overrides parsed verdicts."""
    draws: int = Field(20, ge=2, le=10_000)
    """For `exact` on a sampled model: samples per prompt."""
    frustration_seconds: float = Field(10.0, gt=0)
    """The solver's time limit for each input network, and for all simulated states and swept networks together."""
    shuffles: int = Field(100, ge=1, le=10_000)
    """The number of sign-shuffled networks that a state is compared with."""

    @classmethod
    def get_key_hint(cls, key: str) -> str:
        if any(key in config_class.model_fields for config_class in entries.CONFIG_CLASSES.values()):
            return "It belongs in an entry under 'models'."
        return "It belongs under 'grid'." if key in Grid.model_fields else super().get_key_hint(key)

    @model_validator(mode="before")
    @classmethod
    def _expand_sweeps(cls, data: Any) -> Any:
        match data := lowercase_keys(data) if isinstance(data, dict) else data:
            case {"models": dict(models), "grid": dict(grid)}:
                grid = data["grid"] = lowercase_keys(grid)
                data["models"], grid["model"] = expand_sweeps("models", models, parse_list(grid.get("model")))
                if isinstance(networks := data.get("networks"), dict) and "size" in grid:
                    data["networks"], grid["size"], origins = expand_network_sweeps(networks, parse_list(grid["size"]))
                    data["network_sweeps"] = dict(data.get("network_sweeps") or {}) | origins
        return data

    @model_validator(mode="after")
    def _validate_grid(self) -> Self:
        """Check that the grid's names are defined, and that it does not exceed MAX_CELLS."""
        for name in self.grid.model:
            _check_reference("grid.model must be a key of models", name, self.models)
        for name in (size for size in self.grid.size if isinstance(size, str)):
            _check_reference("grid.size must be an integer or a key of networks", name, self.networks)
        for name in filter(str.isdecimal, self.networks):
            raise ValueError(f"networks: the key '{name}' would be read as an agent count. Add a letter to it")
        if (cell_count := prod(len(axis) for _, axis in self.grid)) > MAX_CELLS:
            sweeps = {f"models.{sweep}" for name in self.grid.model if (sweep := self.models[name].sweep)}
            sweeps |= {f"networks.{origin.sweep}" for origin in self.network_sweeps.values()}
            cause = "".join(f" {sweep}.vary multiplies them." for sweep in sorted(sweeps))
            raise ValueError(f"grid: {cell_count:,} cells are more than the limit of {MAX_CELLS:,}.{cause}")
        for name in self.network_sweeps.keys() - set(self.grid.size):
            del self.network_sweeps[name]
        return self

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        """Check every reference from one entry to another: `agents`, an event's `becomes`, and `judge`."""
        unmixed = [name for name, config in self.models.items() if not config.shares]
        judges = ["auto", "none", *(name for name, config in self.models.items() if isinstance(config, ModelConfig))]
        for name, config in self.models.items():
            replacements = [("events", event.becomes) for event in config.events if event.becomes]
            for key, member in [*(("agents", member) for member in config.shares), *replacements]:
                _check_reference(f"models.{name}.{key} must name an entry that is not a mix", member, unmixed)
                if getattr(self.models[member], "name", None) in TRIAD_RULES:
                    raise ValueError(f"models.{name}.{key} cannot name '{member}', whose rule acts on the whole group.")
                if self.models[member].order not in ("simultaneous", config.order):
                    raise ValueError(f"models.{name}.order must be 'random', because that of its member '{member}' is.")
                if self.models[member].events and member != name:
                    raise ValueError(f"models.{name}: its member '{member}' has events. Move them to models.{name}")
            if replacements and getattr(config, "name", None) in TRIAD_RULES:
                raise ValueError(
                    f"models.{name}.events cannot use 'becomes', because its rule acts on the whole group."
                )
            if isinstance(config, ModelConfig):
                _check_reference(f"models.{name}.judge must name a language model", config.judge, judges)
        for name, config in (member for model in self.grid.model for member in self.get_members(model).items()):
            if isinstance(config, SurrogateConfig):
                config.check_source(name, self.models, self.grid.mechanism)
        return self

    def get_initializer(self, size: str | int) -> NetworkInitializer:
        """Return the network initializer for a value of `grid.size`."""
        return self.networks.get(str(size)) or create_complete_initializer(int(size))

    @property
    def has_triads(self) -> bool:
        return any(self.get_initializer(size).is_all_triads for size in self.grid.size)

    @property
    def has_exact(self) -> bool:
        """True if the default target includes the exact dynamics."""
        return self.has_triads and bool(self.list_probes())

    def list_settings(self) -> list[Setting]:
        axes = self.grid.model, self.grid.interaction, self.grid.mechanism, map(str, self.grid.size)
        return [Setting(*values) for values in product(*axes)]

    def list_cells(self) -> list[Cell]:
        return [Cell(*setting, seed) for setting in self.list_settings() for seed in self.grid.seed]

    def list_probes(self) -> list[Probe]:
        """Return a probe for each triad setting whose next state depends only on the current one."""
        models = [name for name in self.grid.model if self.models[name].memoryless]
        mechanisms = [mechanism for mechanism in self.grid.mechanism if mechanism != CONVERSATION]
        return [Probe(*values) for values in product(models, self.grid.interaction, mechanisms)]

    def get_members(self, model_key: str) -> dict[str, AgentConfig]:
        """Return the entries that control the agents of `model_key`: itself or its mix, then those of its events."""
        config = self.models[model_key]
        replacements = (event.becomes for event in config.events if event.becomes)
        return {name: self.models[name] for name in (*(config.shares or [model_key]), *replacements)}

    def get_model_members(self, model_key: str) -> dict[str, ModelConfig]:
        """Return the members of `model_key` that are language models."""
        return {name: config for name, config in self.get_members(model_key).items() if isinstance(config, ModelConfig)}

    def get_answering_models(self, model_key: str) -> dict[str, ModelConfig]:
        """Return the language models that answer for `model_key`: its members, and the sources of its surrogates."""
        members = self.get_members(model_key).items()
        names = (config.name if isinstance(config, SurrogateConfig) else name for name, config in members)
        return {name: config for name in names if isinstance(config := self.models[name], ModelConfig)}

    def get_language_models(self, model_key: str) -> dict[str, ModelConfig]:
        """Return every model that the cells of `model_key` may load: those that answer, and their judges."""
        members = self.get_answering_models(model_key)
        judges = {name: self.models[name] for config in members.values() if (name := config.named_judge)}
        return members | {name: judge for name, judge in judges.items() if isinstance(judge, ModelConfig)}

    def get_arms(self) -> dict[str, list[str]]:
        """Map each entry of the grid to those that differ from it only in their events, itself included."""
        experiments: dict[str, list[str]] = {}
        for name in self.grid.model:
            config = self.models[name]
            shared_keys = config.model_dump(exclude={*config.operational_keys, "events"})
            experiments.setdefault(hash_value(shared_keys), []).append(name)
        return {name: arms for arms in experiments.values() for name in arms}

    def get_controls(self) -> dict[str, str | None]:
        """Map each entry of the grid that has events to its arm without events, or to None."""
        arms, treated = self.get_arms(), [name for name in self.grid.model if self.models[name].events]
        return {name: next((arm for arm in arms[name] if not self.models[arm].events), None) for name in treated}

    def has_conversation(self, setting: Setting) -> bool:
        """Return True if language models exchange messages in `setting`."""
        return setting.mechanism == CONVERSATION and bool(self.get_model_members(setting.model))

    def is_seed_independent(self, setting: Setting) -> bool:
        """Return True if every seed gives the same runs, because nothing in `setting` is random."""
        has_random_order = self.models[setting.model].order == "random" or self.has_conversation(setting)
        has_random_answers = not all(config.deterministic for config in self.get_members(setting.model).values())
        has_random_start = self.get_initializer(setting.size).depends_on_seed or has_random_attributes(self, setting)
        return not (has_random_start or has_random_order or has_random_answers)

    def get_draw_count(self, model_key: str) -> int:
        """Return the number of samples that a probe takes of each prompt."""
        return 1 if self.models[model_key].deterministic else self.draws

    def has_reusable_triad_answers(self, model_key: str) -> bool:
        """Return True if the triad runs generate complete answers that a probe of `model_key` reuses."""
        members = self.get_model_members(model_key).values()
        return self.has_triads and any(config.deterministic and config.explain for config in members)

    def to_dict(self) -> dict[str, Any]:
        """Return the config as it is saved: with every default, without unused entries, and with secrets redacted."""
        data = self.model_dump(mode="json")
        used, pending = set[str](), set(self.grid.model)
        while pending:  # a judge may have a judge
            used.add(name := pending.pop())
            pending |= {*self.get_members(name), *self.get_language_models(name)} - used
        data["models"] = {name: secrets.redact_config(entry) for name, entry in data["models"].items() if name in used}
        data["networks"] = {name: entry for name, entry in data["networks"].items() if name in self.grid.size}
        return data

    def restore_secrets(self) -> Self:
        """Return a copy with the redacted secrets restored from the environment that the parent process set."""
        models = {key: old.model_copy(update=secrets.restore_secrets(dict(old))) for key, old in self.models.items()}
        return self.model_copy(update={"models": models})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Parse the output of `to_dict`, and restore its secrets."""
        return cls.model_validate(data).restore_secrets()
