"""Writes the parts of each input file that a study read, for its replication archive."""

import csv
import json
import shutil
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml

from social_balance.config.attribute_values import get_attributes, list_personas_files
from social_balance.config.loading import read_yaml
from social_balance.config.personas import read_personas
from social_balance.config.prompt_templates import BUILT_IN_PROMPTS
from social_balance.config.schema import DEFAULT_STORE, Study
from social_balance.networks.names import make_name_key
from social_balance.networks.readers.base import NO_TIE
from social_balance.networks.readers.network import read_waves
from social_balance.networks.starts.from_file import FromFile
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.corrections import compute_answer_id, read_corrections

_MODEL_FILE_KEYS = ("prompt", "personas", "chat_template")

type _Personas = dict[str, dict[str, str]]  # by agent and then by column


def _write_csv(path: Path, rows: Iterable[Iterable[str]]) -> Path:
    """Write `rows` with every field quoted, so that no row is read back as a comment. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    return path


def _export_network(start: FromFile, path: Path) -> dict[str, Any]:
    """Write the parsed ties of the selected waves as an edge list, and return the config entry that reads it.

    An agent without ties is declared by a row from itself to itself whose sign is "absent".
    """
    waves = read_waves(start)
    rows = [["source", "target", "sign", "wave"]]
    for wave, (names, signs, directed, agents) in waves.items():
        rows += [[names[i], names[j], SIGN_NAMES[sign], wave] for (i, j), sign in signs.items() if directed or i < j]
        rows += [[names[i], names[i], NO_TIE, wave] for i in sorted(set(agents).difference(*signs))]
    codes = {name: name for name in (*SIGN_NAMES.values(), NO_TIE)}
    _write_csv(path, (row if start.has_waves else row[:-1] for row in rows))
    keys = {"path": path, "layout": "edges", "directed": directed, "codes": codes, "absent": start.absent}
    return keys | ({"wave": "wave", "waves": list(waves)} if start.has_waves else {})


def collect_node_attributes(study: Study, start: FromFile) -> dict[str, list[str]]:
    """Return those node attributes of `start` that an entry of the grid uses."""
    used = {make_name_key(name) for model_key in study.grid.model for name in get_attributes(study, model_key)}
    return {name: values for name, values in start.get_node_attributes(0).items() if name in used} if used else {}


def collect_personas(study: Study) -> dict[str, _Personas]:
    """Return, for each personas file, the rows of the study's agents."""
    agents = [make_name_key(name) for size in study.grid.size for name in study.get_initializer(size).get_agent_names()]
    personas: dict[str, _Personas] = defaultdict(dict)
    for path in {path for model_key in study.grid.model for path in list_personas_files(study, model_key)}:
        columns = read_personas(path).columns
        for agent in agents:
            personas[path][agent] = {name: values[agent] for name, values in columns.items() if agent in values}
    return personas


def _copy_prompt_file(source: str, path: Path) -> Path:
    """Write the prompt file `source` to `path` without its comments. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(read_yaml(source), sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def export_inputs(study: Study, files: Iterable[Path], directory: Path) -> dict[str, Any]:
    """Write the inputs of `study`, whose result `files` are given. Return a config that refers to them by Path."""
    config: dict[str, Any] = study.to_dict() | {"store": directory / DEFAULT_STORE, "replay": True, "corrections": None}
    for name in config["networks"]:
        if isinstance(start := study.networks[name], FromFile):
            keys = _export_network(start, directory / "inputs" / "networks" / f"{name}.csv")
            if attributes := collect_node_attributes(study, start):
                table = [("agent", *attributes), *zip(start.get_agent_names(), *attributes.values(), strict=True)]
                keys["nodes"] = _write_csv(directory / "inputs" / "nodes" / f"{name}.csv", table)
            config["networks"][name] = keys
    personas = collect_personas(study)
    numbers: dict[str, int] = {}  # Each source file gets a numbered directory, since file names may collide.
    for entry, key in product(config["models"].values(), _MODEL_FILE_KEYS):
        if not (source := entry.get(key)) or (key == "prompt" and source.lower() in BUILT_IN_PROMPTS):
            continue
        number = numbers.setdefault(source, len(numbers) + 1)
        entry[key] = path = directory / "inputs" / str(number) / Path(source).name
        path.parent.mkdir(parents=True, exist_ok=True)
        if key == "chat_template":
            shutil.copyfile(source, path)
        elif key == "prompt":
            _copy_prompt_file(source, path)
        elif source in personas:  # Unlike CSV, JSON keeps each persona's whitespace.
            entry[key] = path.with_name("personas.json")
            entry[key].write_text(json.dumps(personas[source], indent=1, ensure_ascii=False), encoding="utf-8")
        else:  # An entry that only judges never reads its personas.
            entry[key] = None
    for entry in config["models"].values():
        for index, source in enumerate(entry.get("paraphrases", [])):
            number = numbers.setdefault(source, len(numbers) + 1)
            entry["paraphrases"][index] = _copy_prompt_file(
                source, directory / "inputs" / str(number) / Path(source).name
            )
    if corrections := read_corrections(study.corrections):
        tables = (pq.read_table(file, columns=["prompt", "answer"]).drop_null().to_pydict() for file in files)
        used_ids = {compute_answer_id(*pair) for table in tables for pair in set(zip(*table.values(), strict=True))}
        rows = [(key, "none" if s is None else SIGN_NAMES[s]) for key, s in corrections.items() if key in used_ids]
        config["corrections"] = _write_csv(directory / "corrections.csv", [("id", "correction"), *rows])
    return config
