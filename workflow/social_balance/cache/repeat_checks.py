"""Stores the outcomes of the repeatability check, and reads them from the answer store or from result files.

A *measured* study is a copy of the config whose entries carry their outcome. In it, an entry that failed the check is
not `deterministic`, so simulations and measures treat it as sampled.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from social_balance.cache.usage_records import METADATA_KEY
from social_balance.config.entries.models import ModelConfig
from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.utils.files import hash_value, read_json, write_json

OUTCOME_KEY = "repeat_check"  # in a record, and in a model's description in a result file
REBUILD_HINT = "Run the same command again: it rebuilds those cells from sampled answers"


def _rank_outcome(outcome: Repeatability) -> tuple[bool, Repeatability]:
    """Order outcomes by what they prove: a failure first, and then the larger check."""
    return outcome.is_sampled, outcome


class RepeatCheckLog:
    """The checks of one model at one thinking level. Each is a JSON file of its own, so jobs need no lock to write."""

    def __init__(self, store_root: Path, model: dict[str, Any], thinking: str) -> None:
        self.directory = store_root / "repeat_checks" / hash_value([model, thinking])

    def read_records(self) -> list[dict[str, Any]]:
        return [record for record in map(read_json, sorted(self.directory.glob("[!.]*.json"))) if OUTCOME_KEY in record]

    def read_outcome(self, model_key: str) -> Repeatability:
        """Return the outcome for an entry. Entries share their model's answers, so one's failure holds for all."""
        pairs = [(Repeatability(**record[OUTCOME_KEY]), record["entry"] == model_key) for record in self.read_records()]
        return max(pairs, key=lambda pair: (pair[0].is_sampled, pair[1], pair[0]), default=(Repeatability(),))[0]

    def add_record(self, model_key: str, outcome: Repeatability, prompts: Iterable[dict[str, Any]] = ()) -> None:
        """Store `outcome` with the `prompts` that were asked again, unless the entry has a stronger record."""
        records = (record for record in self.read_records() if record["entry"] == model_key)
        outcome, earlier = outcome._replace(draws=0), (Repeatability(**record[OUTCOME_KEY]) for record in records)
        if _rank_outcome(outcome) > max(map(_rank_outcome, earlier), default=_rank_outcome(Repeatability())):
            record = {"entry": model_key, OUTCOME_KEY: outcome._asdict(), "prompts": list(prompts)}
            write_json(self.directory / f"{uuid.uuid4().hex}.json", record)


def list_answering_entries(study: Study, model_keys: Iterable[str]) -> dict[str, ModelConfig]:
    """Return the language models whose clients answer for `model_keys`. A prompt variant uses its original's."""
    members = (item for model_key in model_keys for item in study.get_answering_models(model_key).items())
    keys = {entry.variant_of or key for key, entry in members}
    return {key: entry for key, entry in study.models.items() if key in keys and isinstance(entry, ModelConfig)}


def build_measured_study(study: Study, outcomes: Mapping[str, Repeatability]) -> Study:
    """Return a copy of `study` whose entries carry `outcomes`, by model key."""
    models = dict(study.models)
    for key, entry in study.models.items():
        if isinstance(entry, ModelConfig) and (outcome := outcomes.get(entry.variant_of or key)):
            models[key] = entry.with_repeatability(outcome)
    return study.model_copy(update={"models": models})


def read_measured_study(study: Study, files: Iterable[Path]) -> Study:
    """Return `study` with the outcomes in those cell and probe `files` that exist.

    Raises:
        StudyError: Some of an entry's files were simulated before it failed the check, and others after.
    """
    if not any(isinstance(entry, ModelConfig) and entry.reuses_answers for entry in study.models.values()):
        return study
    from pyarrow.parquet import read_metadata

    outcomes: dict[str, set[Repeatability]] = defaultdict(set)
    for file in filter(Path.exists, files):
        for model_key, origin in json.loads(
            (read_metadata(file).metadata or {}).get(METADATA_KEY.encode(), "{}")
        ).items():
            outcomes[model_key].add(Repeatability(**origin["model"].get(OUTCOME_KEY, {})))
    for model_key, found in outcomes.items():
        if len({outcome.is_sampled for outcome in found}) > 1:
            raise StudyError(
                f"models.{model_key} was found not to repeat itself after some of its cells had finished. "
                f"{REBUILD_HINT}"
            )
    return build_measured_study(study, {key: max(found, key=_rank_outcome) for key, found in outcomes.items()})


def has_passed_repeat_check(study: Study, model_key: str) -> bool:
    """Return True if every language model among the agents of `model_key` passed. `study` must be measured."""
    return all(entry.repeatability.has_passed for entry in study.get_model_members(model_key).values())
