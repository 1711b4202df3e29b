"""Computes a cell's fingerprint: a hash of everything that can change its result, and of nothing else."""

from functools import cache
from typing import Any

from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.entries.surrogate import list_fitted_sizes
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe, Setting, WorkItem
from social_balance.utils.files import hash_value

# Increment a version when its behavior changes. Cells are then rebuilt from the stored answers.
PROTOCOL_VERSION = 1  # prompts and tie updates
PARSER_VERSION = 3  # the verdict parser
RECORD_VERSION = 2  # how a line of the store is written, repaired or invalidated


class Fingerprints:
    """Maps each work item of a study to its fingerprint. A file with that name is the item's result in any study."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._get_entry_data = cache(lambda model_key: study.models[model_key].get_fingerprint_data())
        self._get_network_identity = cache(lambda size: study.get_initializer(size).get_identity())
        self._get_setting_hash = cache(self._hash_setting)

    def _describe_entry(self, model_key: str, interaction: str) -> Any:
        config, data = self.study.models[model_key], self._get_entry_data(model_key)
        if not isinstance(config, PromptedAgentConfig):
            return model_key, data, None
        return model_key, data, load_prompt_templates(config.prompt, interaction).model_dump()

    def _hash_setting(self, setting: Setting) -> str:
        study, model = self.study, setting.model
        model_keys = dict.fromkeys([model, *study.get_members(model), *study.get_language_models(model)])
        entries = [self._describe_entry(model_key, setting.interaction) for model_key in model_keys]
        versions = PROTOCOL_VERSION, PARSER_VERSION, RECORD_VERSION
        has_surrogate = any(config.engine == "surrogate" for config in study.get_members(model).values())
        sizes = list_fitted_sizes(study, setting.size) if has_surrogate else [setting.size]
        return hash_value([versions, setting, entries, *map(self._get_network_identity, sizes)])

    def __call__(self, item: WorkItem) -> str:
        study, setting_hash = self.study, self._get_setting_hash(item.setting)
        if not isinstance(item, Probe):
            return hash_value([setting_hash, item.seed, study.iterations])
        # A probe takes complete answers from the triad runs, so their length decides which of its answers are complete.
        iterations = study.iterations if study.has_reusable_triad_answers(item.model) else 0
        return hash_value([setting_hash, {"draws": study.get_draw_count(item.model), "iterations": iterations}])
