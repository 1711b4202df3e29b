"""The part of the methods text that describes each entry of a study."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from social_balance.config.entries.base import RuleConfig
from social_balance.config.entries.models import LocalModelConfig, ModelConfig
from social_balance.config.schema import Study
from social_balance.config.secrets import is_redacted, redact_config
from social_balance.report.labels import format_count, group_values, join_sentences, join_with_and, quote_text
from social_balance.simulation.factory import assign_models

type EntryProvenance = Mapping[str, Mapping[str, Any]]  # by entry name: its engine, revision and dtype

_REVISION_LENGTH = 12
_MAX_LISTED_NAMES = 8
_PROMPT_PHRASES = {"llama": "the paper's prompt for Llama", "mistral": "the paper's prompt for Mistral"}
_ENGINE_PHRASES = {"openai": "through a chat API", "custom": "on a custom engine", "vllm": "on vLLM"}
_RULE_PHRASES = {
    "keep": "kept every tie as it was",
    "positive": "made every tie positive",
    "negative": "made every tie negative",
    "chance": "tossed a fair coin for every tie",
    "homophily": "liked those who mostly agreed with it about third agents",
    "influence": "liked those whom its friends mostly liked and its enemies mostly disliked",
    "identity": "liked those who shared its attribute and disliked the others, with probability {weight:g} in each "
    "update, and otherwise liked those who mostly agreed with it about third agents",
    "local_triad": "followed local triad dynamics with propensity {propensity:g} (Antal, Krapivsky and Redner), in "
    "which one random triad is updated at a time, as many per iteration as there are pairs",
    "constrained_triad": "followed constrained triad dynamics (Antal, Krapivsky and Redner), in which one random pair "
    "at a time flips unless that adds unbalanced triads",
}


def _describe_engine_options(entry: ModelConfig) -> str:
    """List `entry.options`. A value that may be an API key is withheld, as in every saved file."""
    options = redact_config({"options": entry.options})["options"]
    shown = (f"{name} = {'[withheld]' if is_redacted(value) else json.dumps(value)}" for name, value in options.items())
    return f"the option{'s' if len(options) > 1 else ''} {', '.join(shown)}"


@dataclass(frozen=True)
class EntryDescriber:
    """Describes the entries of a study."""

    study: Study
    provenance: EntryProvenance
    thinking_entries: set[str]  # the entries with thinking in at least one answer

    def _describe_model(self, name: str) -> str:
        """Describe the model, the rule or the members of the entry `name`."""
        entry = self.study.models[name]
        if isinstance(entry, RuleConfig):
            noise = ", with heat-bath noise at temperature {temperature:g} (Malarz and Hołyst)"
            template = _RULE_PHRASES[entry.name] + (noise if dict(entry).get("temperature") else "")
            return f"a fixed rule that {template.format_map(dict(entry))}"
        if entry.engine == "surrogate":
            return f"a surrogate of “{dict(entry)['name']}” (a rule fitted to its verdicts), not the model itself"
        if not isinstance(entry, ModelConfig):
            return f"a mix of {join_with_and(map(quote_text, entry.shares))} in one group"
        revision, engine, dtype = map(self.provenance.get(name, {}).get, ("revision", "engine", "dtype"))
        revision = revision and f"at revision {revision[:_REVISION_LENGTH]}"
        engine = engine and _ENGINE_PHRASES.get(engine, f"on {engine}")
        return join_sentences(entry.name, revision, engine, dtype not in (None, "auto") and f"in {dtype}")

    def _describe_splits(self, shares: list[int]) -> str:
        """Describe the number of agents per member of a mix, for each population size."""
        counts = sorted({len(self.study.get_initializer(size).get_agent_names()) for size in self.study.grid.size})
        splits = {count: ":".join(map(str, np.bincount(assign_models(shares, count)))) for count in counts}
        return join_with_and(f"{split} among {count} agents" for count, split in splits.items())

    def _describe_options(self, name: str) -> dict[str, str]:
        """Return the phrases that follow "run with", by config key."""
        entry = self.study.models[name]
        phrases = self._describe_model_options(name, entry) if isinstance(entry, ModelConfig) else {}
        phrases["agents"] = entry.shares and f"a split of {self._describe_splits(list(entry.shares.values()))}"
        phrases["order"] = entry.order == "random" and "one tie updated at a time in random order"
        return {key: phrase for key, phrase in phrases.items() if phrase}

    def _describe_model_options(self, name: str, entry: ModelConfig) -> dict[str, Any]:
        """Return a phrase for each config key of a language model, or a falsy value if the key needs no mention."""
        thinking_sweeps = {self.study.models[other].sweep or other for other in self.thinking_entries}
        purpose = "to think or to reach a verdict" if (entry.sweep or name) in thinking_sweeps else "to reach a verdict"
        extra_tokens = f" (and up to {entry.extra_tokens:,} more {purpose})" if entry.extra_tokens else ""
        template = entry.chat_template if isinstance(entry, LocalModelConfig) else None
        return {
            "prompt": _PROMPT_PHRASES.get(entry.prompt, f"the prompt file {PurePath(entry.prompt).name}"),
            "chat_template": template and f"the chat template {PurePath(template).name}",
            "temperature": f"temperature {entry.temperature:g}",
            "max_tokens": not entry.token_limit_option
            and f"at most {entry.max_tokens:,} tokens for an answer{extra_tokens}",
            "thinking": entry.thinking != "auto" and f"thinking set to {entry.thinking}",
            "explain": self._describe_explain(entry),
            "reuse": not entry.reuse and "a fresh answer for every update",
            "memory": entry.memory is not None and f"a memory of {format_count(entry.memory, 'earlier iteration')}",
            "persona": entry.persona and f"the system prompt {quote_text(entry.persona)}",
            "personas": entry.personas and f"each agent's system prompt from {PurePath(entry.personas).name}",
            "no_verdict": entry.no_verdict == "keep" and "a tie left unchanged where its answer had no verdict",
            "options": entry.options and _describe_engine_options(entry),
        }

    def _describe_explain(self, entry: ModelConfig) -> str:
        """Describe the `explain` key, or return "" if every answer is generated in full."""
        starts = map(self.study.get_initializer, self.study.grid.size)
        shares = {entry.get_explained_fraction(start.is_triad) for start in starts}
        if min(shares) == 1:
            return ""
        if not entry.explain:
            return "each answer stopped at its verdict"
        scope = " in groups of more than three" if len(shares) > 1 else ""
        chosen = f"{100 * entry.explain:g}% of the prompts{scope}"
        return f"whole answers to {chosen} (a hash chose them, and the others stopped at their verdict)"

    def _describe_level(self, name: str, key: str) -> str:
        """Describe the entry's level of the varied `key`, with its meaning unless the level is the value itself."""
        entry = self.study.models[name]
        level, value = entry.levels[key], getattr(entry, key, None)
        if isinstance(value, int | float) and not isinstance(value, bool) and level == f"{value:g}":
            return level
        is_model_key = key in ("name", "revision", "engine", "dtype")
        meaning = self._describe_model(name) if is_model_key else self._describe_options(name).get(key)
        return quote_text(level) + (f" ({meaning})" if meaning else "")

    def _describe_group(self, names: list[str]) -> Iterator[str]:
        """Yield the sentences on one entry, or on all entries of one sweep."""
        first, *others = map(self._describe_options, names)
        shared = [phrase for key, phrase in first.items() if all(other.get(key) == phrase for other in others)]
        description = " or ".join(dict.fromkeys(map(self._describe_model, names)))
        description += f", run with {join_with_and(shared)}" if shared else ""
        if len(names) == 1:
            yield f"{quote_text(names[0])} was {description}."
            return
        span = f"The {len(names)} conditions from {quote_text(names[0])} to {quote_text(names[-1])}"
        yield f"{span if len(names) > _MAX_LISTED_NAMES else join_with_and(map(quote_text, names))} were {description}."
        for key in (keys := self.study.models[names[0]].levels):
            levels = dict.fromkeys(self._describe_level(name, key) for name in names)
            yield f"The levels of {key} were {join_with_and(levels)}."
        if len(keys) > 1:
            yield "Every combination was run, and a condition's name gives its levels in this order."

    def describe_entries(self, judges: list[str]) -> Iterator[str]:
        """Yield the sentences on the grid's entries, their members and `judges`."""
        study, models = self.study, self.study.grid.model
        if len(models) > 1:
            yield f"We compared {len(models)} conditions, which are named here as in the tables."
            yield "Each ran apart from the others, in groups of its own and from the same starting states."
        names = dict.fromkeys([*models, *list_members(study)])
        imitated = [dict(entry)["name"] for name in names if (entry := study.models[name]).engine == "surrogate"]
        names |= dict.fromkeys(imitated)
        for group in group_values((study.models[name].sweep or name, name) for name in names).values():
            yield from self._describe_group(group)
        yield from (f"The judge “{judge}” was {self._describe_model(judge)}." for judge in judges if judge not in names)


def list_members(study: Study) -> list[str]:
    """Return every entry that answers for an agent in the grid."""
    return list(dict.fromkeys(member for model in study.grid.model for member in study.get_members(model)))


def name_entries(study: Study, names: Collection[str]) -> str:
    """List the entries `names`. A sweep whose entries are all among them is listed by its own name."""
    sweeps = group_values((entry.sweep, name) for name, entry in study.models.items() if entry.sweep)
    whole = {name: sweep for sweep, members in sweeps.items() if set(members) <= set(names) for name in members}
    labels = (f"the “{whole[name]}” conditions" if name in whole else quote_text(name) for name in names)
    return join_with_and(dict.fromkeys(labels))


def _scope_sentence(study: Study, names: Collection[str], all_names: Collection[str], sentence: str) -> str:
    """Return `sentence`, which holds for the entries `names`: "" if none, and with their names unless `all_names`."""
    if not names or set(all_names) <= set(names):
        return sentence if names else ""
    return f"For {name_entries(study, names)}, {sentence[0].lower()}{sentence[1:]}"


def scope_to_grid(study: Study, names: Collection[str], sentence: str) -> str:
    """Limit a `sentence` about runs to the grid's entries `names`."""
    return _scope_sentence(study, names, study.grid.model, sentence)


def scope_to_members(study: Study, names: Collection[str], sentence: str) -> str:
    """Limit a `sentence` about agents to the entries `names`, which may be members of a mix or of an event."""
    return _scope_sentence(study, names, list_members(study), sentence)
