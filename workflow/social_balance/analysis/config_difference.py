"""The differences between two stored studies in everything that can change a result."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow.parquet as pq

from social_balance.analysis.stored_study import StoredStudy
from social_balance.cache.usage_records import METADATA_KEY
from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.networks.readers.network import read_waves
from social_balance.networks.starts.from_file import FromFile
from social_balance.parsing.corrections import read_corrections
from social_balance.utils.files import hash_file, hash_value
from social_balance.workflow.archive_inputs import collect_node_attributes, collect_personas

_OPERATIONAL_KEYS = {"cells_per_job", "jobs_per_model", "store", "replay", "budget"}
_RESOLVED_KEYS = ("engine", "revision", "dtype")  # which a config may leave to the machine
_ABSENT = "—"


@dataclass(frozen=True)
class _InputFile:
    """An input file, compared by what is read from it, since an archive renames and rewrites its inputs."""

    digest: str
    name: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name} (content {self.digest[:6]})"


def _describe_file(name: object, read_content: Callable[[], Any]) -> object:
    """Return an `_InputFile`, or `name` if the file can no longer be read."""
    try:
        return _InputFile(hash_value(read_content()), str(name))
    except StudyError:
        return name


def _describe_entry(study: Study, model_key: str, saved: dict[str, Any]) -> dict[str, Any]:
    entry = study.models[model_key]
    keys = {key: value for key, value in saved.items() if key not in entry.operational_keys - {"base_url"}}
    if isinstance(entry, PromptedAgentConfig):
        readers: dict[str, Callable[[], Any]] = {
            "prompt": lambda: load_prompt_templates(entry.prompt, "opinion").model_dump(),
            "personas": lambda: collect_personas(study).get(keys["personas"]),
            "chat_template": lambda: hash_file(keys["chat_template"]),
        }
        keys |= {key: _describe_file(keys[key], read) for key, read in readers.items() if keys.get(key)}
    return keys


def _read_network(study: Study, start: FromFile) -> Any:
    waves = [(wave.names, sorted(wave.signs.items())) for wave in read_waves(start).values()]
    return start.absent, waves, collect_node_attributes(study, start)


def describe_config(stored: StoredStudy) -> dict[str, Any]:
    """Return the config without its operational keys, with each file's content and each model as it was resolved."""
    study = stored.results.study
    config = {key: value for key, value in study.to_dict().items() if key not in _OPERATIONAL_KEYS}
    load_prompt_templates.cache_clear()  # Both studies may have a prompt file at the same relative path.
    with chdir(stored.directory):
        config["models"] = {key: _describe_entry(study, key, saved) for key, saved in config["models"].items()}
        for name in config["networks"]:
            if isinstance(start := study.networks[name], FromFile):
                config["networks"][name] = _describe_file(", ".join(start.path), partial(_read_network, study, start))
        if study.corrections:
            config["corrections"] = _describe_file(study.corrections, partial(read_corrections, study.corrections))
    for file in {item.model: file for item, file in stored.results.files.items()}.values():
        origins = json.loads(pq.read_metadata(file).metadata.get(METADATA_KEY.encode(), "{}"))
        for model_key in origins.keys() & config["models"].keys():
            identity = origins[model_key]["model"]
            config["models"][model_key] |= {key: identity[key] for key in _RESOLVED_KEYS if identity.get(key)}
    return config


def _format_value(value: Any) -> str:
    match value:
        case {"engine": engine, "name": name}:
            return f"{engine}: {name}"
        case [int(first), _, _, *_] if value == list(range(first, first + len(value))):
            return f"{first} to {value[-1]}"
    return str(value) if isinstance(value, str | _InputFile) else json.dumps(value, ensure_ascii=False, default=str)


def list_differences(a: Mapping[str, Any], b: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield the dotted key and both formatted values of each difference between two nested mappings."""
    for key in {**a, **b}:
        if isinstance(a.get(key), dict) and isinstance(b.get(key), dict):
            yield from list_differences(a[key], b[key], f"{prefix}{key}.")
        elif a.get(key) != b.get(key):
            first, second = (_format_value(side[key]) if key in side else _ABSENT for side in (a, b))
            yield f"{prefix}{key}", first, second
