"""What a surrogate's fit starts from. It is pinned in the store, so that every job and rerun fits the same rule."""

from pathlib import Path
from typing import NamedTuple

from social_balance.config.attribute_values import get_attribute_values, get_attributes
from social_balance.config.entries.attributes import SEED
from social_balance.config.entries.models import ModelConfig
from social_balance.config.entries.surrogate import SurrogateConfig, list_fitted_sizes
from social_balance.config.fingerprints import Fingerprints
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting
from social_balance.utils.files import read_json

PLAN_DIRECTORY = "surrogates"  # in the store
MAX_REAL_ITERATIONS = 10


class FitPlan(NamedTuple):
    stored_runs: list[tuple[str, int, int]]  # the size, the seed and the number of iterations whose answers are stored
    prompt_agents: int | None  # the most agents in a prompt, or None if every prompt fits


class FitTarget(NamedTuple):
    """The surrogate `model_key`, as it is used in `setting`, whose entry is that surrogate or has it as a member.

    All networks of a sweep share the target of the largest.
    """

    study: Study
    setting: Setting
    model_key: str

    @property
    def config(self) -> SurrogateConfig:
        config = self.study.models[self.model_key]
        assert isinstance(config, SurrogateConfig)
        return config

    @property
    def source(self) -> ModelConfig:
        """The imitated entry."""
        return self.study.get_answering_models(self.model_key)[self.config.name]

    @property
    def sizes(self) -> list[str]:
        return list_fitted_sizes(self.study, self.setting.size)

    def get_cell(self, size: str, seed: int) -> Cell:
        """Return a cell of the imitated entry."""
        return Cell(self.config.name, self.setting.interaction, self.setting.mechanism, size, seed)

    def build_study(self, size: str, iterations: int) -> Study:
        """Return a study that runs the imitated entry at `size`, with the setting's attributes and their events."""
        attributes = get_attributes(self.study, self.setting.model)
        events = [event for event in self.study.models[self.setting.model].events if event.attribute or event.reveal]
        if size not in self.sizes:
            # Another group has other agents, so it draws the same values from its seed.
            for name, labels, *_ in get_attribute_values(self.study, Cell(*self.setting, 0)):
                values = attributes[name].values or dict.fromkeys(labels, 1)
                attributes[name] = attributes[name].model_copy(update={"values": values, "source": SEED, "agents": {}})
            events = [event for event in events if event.agent is None]
        changes = {"attributes": attributes, "events": events, "order": "simultaneous"}
        models = self.study.models | {self.config.name: self.source.model_copy(update=changes)}
        return self.study.model_copy(update={"models": models, "iterations": iterations})

    def get_plan_path(self) -> Path:
        return Path(
            self.study.store,
            PLAN_DIRECTORY,
            f"{Fingerprints(self.study)(Cell(*self.setting, 0))}-{self.model_key}.json",
        )

    def read_plan(self) -> FitPlan:
        """Return the pinned plan, or else one that relies on no stored answer."""
        pinned = read_json(self.get_plan_path())
        return FitPlan(pinned.get("stored_runs", []), pinned.get("prompt_agents", self.config.prompt_agents))


def get_fit_setting(study: Study, setting: Setting) -> Setting:
    """Return the setting whose fits serve `setting`."""
    return setting._replace(size=list_fitted_sizes(study, setting.size)[0])


def list_fit_targets(study: Study, setting: Setting) -> list[FitTarget]:
    """Return a target for each surrogate among the members of the setting's entry."""
    members = study.get_members(setting.model).items()
    model_keys = [model_key for model_key, config in members if isinstance(config, SurrogateConfig)]
    return [FitTarget(study, get_fit_setting(study, setting), model_key) for model_key in model_keys]
