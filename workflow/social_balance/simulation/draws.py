"""Limits the cost of a triad whose model failed the repeatability check, by sharing `draws` answers per prompt."""

from hashlib import blake2b

from social_balance.config.attribute_values import get_attributes
from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.grid import CONVERSATION
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.networks.starts.base import NetworkInitializer

_PROBE_PREFIX = "exact/"


def get_pool_size(entry: PromptedAgentConfig, mechanism: str, initializer: NetworkInitializer) -> int:
    """Return the number of answers per prompt that all updates choose from, or 0 if `entry` uses no pool."""
    has_few_prompts = initializer.is_all_triads and not entry.memory and mechanism != CONVERSATION
    return entry.repeatability.draws if has_few_prompts else 0


def has_answer_pool(study: Study, setting: Setting) -> bool:
    """Return True if the runs of `setting` share a pool of sampled answers, and so are not independent."""
    entries, initializer = study.get_model_members(setting.model).values(), study.get_initializer(setting.size)
    return any(get_pool_size(entry, setting.mechanism, initializer) for entry in entries)


def is_pool_of_probe(study: Study, setting: Setting) -> bool:
    """Return True if all runs of `setting` use only the answers of its probe: `draws` for each of 162 prompts."""
    is_unmixed = list(study.get_members(setting.model)) == [setting.model]
    return is_unmixed and has_answer_pool(study, setting) and not get_attributes(study, setting.model)


def select_draw(sample_id: str, pool_size: int) -> str:
    """Map `sample_id` to one of `pool_size` draws, uniformly. A probe's ids map to one draw each.

    Draw 0 is "", so the answer that was stored before the check failed is part of the pool.
    """
    if not (pool_size and sample_id):
        return sample_id
    if sample_id.startswith(_PROBE_PREFIX):
        index = int(sample_id.removeprefix(_PROBE_PREFIX))
    else:
        index = int.from_bytes(blake2b(sample_id.encode(), digest_size=8).digest()) % pool_size
    return f"{_PROBE_PREFIX}{index}" if index else ""
