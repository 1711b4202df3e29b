"""Predicates on a study that decide whether a formatted table can have rows. The Snakefile imports this module."""

import re

from social_balance.analysis.measures.conversation import has_conversation
from social_balance.analysis.parameters import list_curves
from social_balance.analysis.transitions import MIN_LEVELS
from social_balance.config.entries.models import ModelConfig
from social_balance.config.schema import Study

# The pattern that matches each of the paper's models in an entry's lowercase `name`.
_PAPER_MODELS = {
    "Llama 3 70B": r"llama-?3[-:]70b",
    "Llama 3 8B": r"llama-?3[-:]8b",
    "Mistral": r"mistral[-:]7b-instruct-v0\.2",
}


def find_paper_model(study: Study, model: str) -> str | None:
    """Return the paper's name for the entry `model`. An entry with events runs another experiment, and has none."""
    entry = study.models[model]
    name = entry.name.lower() if isinstance(entry, ModelConfig) and not entry.events else ""
    return next((label for label, pattern in _PAPER_MODELS.items() if re.search(pattern, name)), None)


def has_paper_model(study: Study) -> bool:
    return any(find_paper_model(study, model) for model in study.grid.model)


def has_triads(study: Study) -> bool:
    return study.has_triads


def has_larger_groups(study: Study) -> bool:
    return not all(study.get_initializer(size).is_all_triads for size in study.grid.size)


def has_language_model(study: Study) -> bool:
    return any(map(study.get_model_members, study.grid.model))


def has_triad_answers(study: Study) -> bool:
    return study.has_triads and has_language_model(study)


def has_group_answers(study: Study) -> bool:
    return has_larger_groups(study) and has_language_model(study)


def has_mixed_group(study: Study) -> bool:
    return any(len(study.get_members(model)) > 1 for model in study.grid.model)


def has_compared_settings(study: Study) -> bool:
    """Return True if two settings differ in one axis other than the size, and are not entries of one sweep."""
    grid = study.grid
    models = {study.models[model].sweep or model for model in grid.model}
    return max(len(models), len(grid.interaction), len(grid.mechanism)) > 1


def has_compared_conversation(study: Study) -> bool:
    return has_conversation(study) and len(study.grid.mechanism) > 1


def has_probed_variants(study: Study) -> bool:
    """Return True if two entries with exact dynamics have the same engine and name."""
    entries = [study.models[model] for model in {probe.model for probe in study.list_probes()}]
    return len({(entry.engine, dict(entry)["name"]) for entry in entries}) < len(entries)


def can_show_transition(study: Study) -> bool:
    return any(len(curve.values) >= MIN_LEVELS for curve in list_curves(study))
