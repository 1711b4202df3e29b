"""Pins hashes of the prompts, cache keys, verdicts and tables of a study with every kind of entry and network.

A change to any of them must increment its version in `config/fingerprints.py`, or users' stale cells would
not be rebuilt. Then `python tests/test_pinned.py` pins the new behavior.
"""

import json
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from conftest import Project
from social_balance.config import fingerprints
from support.studies import MOCK_ENTRY, build_rule_entry

PINNED = Path(__file__).parent / "data" / "pinned.json"
VERSIONS = {"protocol": fingerprints.PROTOCOL_VERSION, "reader": fingerprints.PARSER_VERSION}
CELL_COLUMNS = {
    "prompts": ["run", "t", "i", "j", "system", "prompt", "source", "target", "kind", "target_kind"],
    "readings": ["answer", "finish_reason", "sign", "state"],
}
MODELS = {
    "plain": MOCK_ENTRY | {"options": {"refusals": 0.01}},
    "mistral": MOCK_ENTRY
    | {"prompt": "mistral", "persona": "Be calm.", "no_verdict": "keep", "options": {"refusals": 0.1}},
    "sampled": MOCK_ENTRY | {"temperature": 0.7},
    "mindful": MOCK_ENTRY | {"memory": 1, "order": "random"},
    "coin": build_rule_entry("chance"),
    "heider": build_rule_entry("homophily"),
    "mixed": {"engine": "mix", "agents": {"plain": 2, "heider": 1}},
}


def hash_rows(rows):
    return sha256(json.dumps(rows).encode()).hexdigest()[:16]


def run_study(project):
    (project.directory / "net.csv").write_text("Ann,Bo,1\nBo,Cy,-1\nAnn,Cy,-1\nCy,Ann,0\nCy,Di,1\nDi,Bo,-1\n")
    project.grid |= {"mechanism": ["homophily", "influence", "reciprocal"], "size": [3, 5, "net"], "seed": [1]}
    project.config |= {"models": MODELS, "draws": 2, "store": "kept", "iterations": 3}
    project.config["networks"] = {"net": {"path": "net.csv", "directed": True}}
    project.run("tables", "exact", "audit", timeout=600)


def compute_digests(project, columns):
    """`columns` names the pinned columns of each table, so that a new column breaks no pin."""
    cells = project.read_cells()
    digests = {
        name: hash_rows([cells[label].select(column_names).rows() for label in sorted(cells)])
        for name, column_names in CELL_COLUMNS.items()
    }
    lines = (line for path in project.directory.glob("kept/*/*.jsonl") for line in path.read_text().splitlines())
    digests["store keys"] = hash_rows(sorted({json.loads(line)["key"] for line in lines}))
    for name, column_names in columns.items():
        table = project.load_table(name).select(column_names).with_columns(pl.col(pl.Float64).round(4))
        digests[f"{name}.csv"] = hash_rows(sorted(map(str, table.rows())))
    return digests


def test_behavior_changes_only_with_its_version(project):
    pinned = json.loads(PINNED.read_text())
    run_study(project)
    assert compute_digests(project, pinned["columns"]) == pinned["digests"]
    assert pinned["versions"] == VERSIONS


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        run_study(study := Project(Path(directory)))
        old = json.loads(PINNED.read_text())
        new = compute_digests(study, old["columns"])
    changed = [name for name, digest in old["digests"].items() if new[name] != digest]
    incremented = {name for name, version in VERSIONS.items() if version != old["versions"][name]}
    # The key of an answer that stops at its verdict contains the parser's version.
    for name, versions in {"prompts": ["protocol"], "store keys": list(VERSIONS), "readings": ["reader"]}.items():
        if name in changed and incremented.isdisjoint(versions):
            raise SystemExit(f"The {name} have changed. Increment the {' or '.join(versions)} version first")
    print("Changed:", ", ".join(changed) or "nothing")
    PINNED.write_text(json.dumps(old | {"versions": VERSIONS, "digests": new}, indent=1) + "\n")
