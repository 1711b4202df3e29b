"""The design of the robustness audit: each setting's variants, and the entries and cells that simulate them."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import product

from social_balance.config import prompt_variants
from social_balance.config.attribute_values import get_attributes
from social_balance.config.entries.attributes import swap_labels
from social_balance.config.entries.base import AgentConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.config.entries.prompted import ORIGINAL, REVERSED, Variant, get_system_prompts
from social_balance.config.fingerprints import Fingerprints
from social_balance.config.grid import CONVERSATION
from social_balance.config.prompt_templates import PromptTemplates, load_prompt_templates
from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting, WorkItem
from social_balance.exceptions import StudyError
from social_balance.networks.ties import TRIAD_SIZE
from social_balance.utils.files import hash_value

# A row per variant: the level of the labels, and of up to four two-level factors. These columns are an orthogonal
# array, and the first three are a full factorial. Each block of four rows gets one paraphrase.
_BLOCKS = (
    ((0, 0, 0, 0, 0), (0, 0, 1, 1, 1), (1, 1, 0, 0, 1), (2, 1, 1, 1, 0)),
    ((1, 0, 0, 1, 1), (2, 0, 1, 0, 1), (0, 1, 0, 1, 0), (1, 1, 1, 0, 0)),
    ((2, 0, 0, 0, 0), (1, 0, 1, 1, 0), (2, 1, 0, 1, 1), (0, 1, 1, 0, 1)),
)
_SEPARATOR = "@"  # in the key of a derived entry. No key of a config can contain it.


def get_original_key(model_key: str) -> str:
    """Return the key of the entry from which the audit derived `model_key`, or `model_key` itself."""
    return model_key.partition(_SEPARATOR)[0]


def has_prompts(study: Study) -> bool:
    """Return True if the audit has anything to vary in `study`."""
    return any(map(study.get_model_members, study.grid.model))


def _build_variants(paraphrases: Sequence[str], labels: Sequence[str], order_factors: Sequence[str]) -> list[Variant]:
    """Return the distinct variants, the original first. `paraphrases` and `labels` are levels, the original first."""
    if len(paraphrases) < len(_BLOCKS):
        blocks = [(paraphrase, block) for paraphrase in paraphrases for block in _BLOCKS]
    else:  # An added paraphrase adds a block, and leaves the earlier variants as they are.
        blocks = [(paraphrase, _BLOCKS[index % len(_BLOCKS)]) for index, paraphrase in enumerate(paraphrases)]
    variants = (
        Variant(
            paraphrase if len(paraphrases) > 1 else None,
            labels[label] if labels else None,
            **{factor: (ORIGINAL, REVERSED)[levels[index]] for index, factor in enumerate(order_factors)},
        )
        for paraphrase, block in blocks
        for label, *levels in block
    )
    return list(dict.fromkeys(variants))


def _list_paraphrases(config: ModelConfig, interaction: str) -> Iterator[str]:
    """Yield the paraphrases that apply to `config`. Raise StudyError for a user's file that is unusable."""
    yield from (
        name
        for name in prompt_variants.BUNDLED_PARAPHRASES
        if prompt_variants.get_paraphrase(config, name, interaction)
    )
    original = load_prompt_templates(config.prompt, interaction)
    for path in config.paraphrases:
        templates = original.model_copy(update=prompt_variants.get_paraphrase(config, path, interaction))
        if templates.names != original.names:
            raise StudyError(f"The paraphrase file {path} must not set 'names', since the audit varies the labels")
        if templates != original:  # A file may reword only some interactions.
            yield path


def check_paraphrases(study: Study) -> None:
    """Raise StudyError if a file under any used entry's `paraphrases` is unusable."""
    for model_key, interaction in product(study.grid.model, study.grid.interaction):
        for config in study.get_model_members(model_key).values():
            if config.paraphrases:
                list(_list_paraphrases(config, interaction))


def _mentions_labels(config: ModelConfig, templates: PromptTemplates, agents: Sequence[str]) -> bool:
    """Return True if a persona or the topic refers to an agent by its label, which a variant would leave undefined."""
    text = "\n".join(filter(None, {templates.topic, *get_system_prompts(config, agents)}))
    labels = "|".join(re.escape(templates.get_label(agent)) for agent in range(len(agents)))
    return bool(re.search(rf"(?<!\w)(?:{labels})(?!\w)", text))


def list_variants(study: Study, setting: Setting) -> list[Variant]:
    """Return the variants of `setting`, the original first, over the factors that apply to any of its models."""
    configs, agents = (
        study.get_model_members(setting.model).values(),
        study.get_initializer(setting.size).get_agent_names(),
    )
    if not configs:
        return []
    templates = [load_prompt_templates(config.prompt, setting.interaction) for config in configs]
    paraphrases = (name for config in configs for name in _list_paraphrases(config, setting.interaction))
    labels = list(dict.fromkeys([prompt_variants.get_label_kind(templates[0]), "numbers", "letters", "names"]))
    if any(_mentions_labels(*pair, agents) for pair in zip(configs, templates, strict=True)):
        labels = []
    is_conversation = setting.mechanism == CONVERSATION
    applies = {
        "option_order": any(map(prompt_variants.reverse_options, templates)),
        "fact_order": not is_conversation and any(map(prompt_variants.reverse_facts, templates)),
        "third_order": is_conversation or len(agents) > TRIAD_SIZE,
        "attribute_labels": bool(get_attributes(study, setting.model)),
    }
    return _build_variants([ORIGINAL, *dict.fromkeys(paraphrases)], labels, list(filter(applies.get, applies)))


def _derive_entries(study: Study, model_key: str, variant: Variant) -> dict[str, AgentConfig]:
    """Return copies of the entry `model_key`, which comes first, and of its language models that use `variant`."""
    suffix = _SEPARATOR + hash_value(variant)[:8]
    keys = {key: key + suffix for key in (model_key, *study.get_model_members(model_key))}
    entries = {}
    for key, derived_key in keys.items():
        config = study.models[key]
        events = [
            event.model_copy(update={"becomes": keys.get(event.becomes or "", event.becomes)})
            for event in config.events
        ]
        changes: dict[str, object] = {"events": events, "sweep": config.sweep or key}
        if key == model_key and variant.attribute_labels == REVERSED:
            changes["attributes"] = swap_labels(get_attributes(study, key))
        if config.shares:
            changes["agents"] = {keys.get(member, member): share for member, share in config.shares.items()}
        if isinstance(config, ModelConfig):
            changes |= {"variant": variant, "variant_of": key, "explain": False}
        entries[derived_key] = config.model_copy(update=changes)
    return entries


def list_variant_seeds(study: Study, setting: Setting) -> list[int]:
    """Return the seeds of each variant of `setting`.

    Seeds that are copies run once. A triad whose runs do not share their answers has 64 runs per seed, and uses half
    of the seeds.
    """
    seeds = study.grid.seed
    if study.is_seed_independent(setting):
        return seeds[:1]
    is_sampled = not all(config.deterministic for config in study.get_model_members(setting.model).values())
    is_costly = is_sampled or setting.mechanism == CONVERSATION
    return (
        seeds[: max(1, len(seeds) // 2)] if is_costly and study.get_initializer(setting.size).is_all_triads else seeds
    )


class RobustnessDesign:
    """The variants of all settings of a study.

    Attributes:
        study: The study with a further entry for each variant. Its own `list_cells` is not the audit's.
        settings: For each setting with a language model, the setting in `study` that simulates each variant. The
            first is the original setting.
        cells: The cells that the audit adds.
    """

    def __init__(self, study: Study) -> None:
        # The design precedes the runs, so it must not depend on the outcome of their repeatability check.
        unchecked = {
            key: config.with_repeatability(Repeatability())
            for key, config in study.models.items()
            if isinstance(config, ModelConfig)
        }
        study = study.model_copy(update={"models": study.models | unchecked})
        self.settings: dict[Setting, dict[Variant, Setting]] = {}
        self.cells: list[Cell] = []
        models, model_axis = dict(study.models), dict.fromkeys(study.grid.model)
        derive_entries = cache(lambda model_key, variant: _derive_entries(study, model_key, variant))
        for setting in study.list_settings():
            for index, variant in enumerate(list_variants(study, setting)):
                if not index:
                    self.settings[setting] = {variant: setting}
                    continue
                models |= (entries := derive_entries(setting.model, variant))
                self.settings[setting][variant] = derived = setting._replace(model=next(iter(entries)))
                model_axis[derived.model] = None
                self.cells += [Cell(*derived, seed) for seed in list_variant_seeds(study, setting)]
        grid = study.grid.model_copy(update={"model": list(model_axis)})
        self.study = study.model_copy(update={"models": models, "grid": grid})
        self._get_fingerprint, self._hash_variant = Fingerprints(self.study), cache(self._hash_templates)

    def _hash_templates(self, setting: Setting) -> str:
        agent_count = len(self.study.get_initializer(setting.size).get_agent_names())
        configs = self.study.get_model_members(setting.model).values()
        return hash_value(
            [dict(prompt_variants.load_agent_templates(config, setting, agent_count)) for config in configs]
        )

    def get_fingerprint(self, cell: WorkItem) -> str:
        """Return the fingerprint of one of `cells`, which includes its rewritten templates."""
        return hash_value([self._get_fingerprint(cell), self._hash_variant(cell.setting)])


def resolve_work_items(study: Study, paths: Collection[str]) -> tuple[Study, dict[WorkItem, str]]:
    """Return the study that can run the work items with `paths`, which may be variants, and their fingerprints."""
    all_items: list[WorkItem] = [*study.list_cells(), *study.list_probes()]
    get_fingerprint = Fingerprints(study)
    fingerprints = {item: get_fingerprint(item) for item in all_items if item.path in paths}
    if len(fingerprints) == len(paths):
        return study, fingerprints
    design = RobustnessDesign(study)
    return design.study, fingerprints | {
        cell: design.get_fingerprint(cell) for cell in design.cells if cell.path in paths
    }
