"""Which cells a rerun rebuilds and which requests it sends, through the `snakemake` command."""

import json

import polars as pl

from mocks.engines import MockChatServer
from support.studies import MOCK_ENTRY


def get_cell_mtimes(project):
    return {str(path): path.stat().st_mtime_ns for path in project.results.glob("cells/**/*.parquet")}


def test_only_deleted_and_new_cells_are_built(project, server, served):
    project.grid |= {"size": [3, 4], "seed": [0, 1]}
    project.run("results/cells/served/opinion/homophily/4/1.parquet")
    assert list(project.read_cells()) == ["served/opinion/homophily/4/1"] and len(server.requests) <= 24
    project.simulate()
    before, request_count = get_cell_mtimes(project), len(server.requests)
    assert "Nothing to be done" in project.simulate()

    deleted = before.popitem()[0]
    (project.directory / deleted).unlink()
    project.simulate()
    assert deleted in get_cell_mtimes(project) and before.items() <= get_cell_mtimes(project).items()
    assert len(server.requests) == request_count

    before, project.grid["seed"] = get_cell_mtimes(project), [0, 1, 2]
    project.simulate()
    assert len(get_cell_mtimes(project)) == 6 and before.items() <= get_cell_mtimes(project).items()
    project.config["iterations"] = 4
    project.simulate()
    assert {cell["t"].max() for cell in project.read_cells().values()} == {4}
    assert len(server.answered) == len(set(server.answered)) > request_count


def test_changed_keywords_limits_or_server_address_simulate_nothing(project, server, served):
    served["revision"] = "v1"
    project.run("tables")
    batches = project.list_batches()
    project.config |= {"keywords": ["eases"], "cells_per_job": 1}
    with MockChatServer() as moved:
        served |= {"base_url": moved.url, "gpus": 0, "timeout": 5, "concurrency": 3}
        project.run("tables", "--set-resources", "simulate:runtime=7")
        assert project.list_batches() == batches and project.load_table("keywords")["keyword"].to_list() == ["eases"]
        project.grid["seed"] = [0, 1]
        project.run("cells", "provenance")
        assert len(project.read_cells()) == 2 and not moved.requests
        moved.shutdown()
    provenance = json.loads((project.results / "provenance.json").read_text())
    assert provenance["config"]["keywords"] == ["eases"]
    assert provenance["spent"]["answer_tokens"] == 10 * len(server.requests)
    assert provenance["jobs"][0]["models"][0]["revision"] == "v1" and "numpy" in provenance["jobs"][0]["versions"]


def test_changed_weights_or_decoding_regenerate_answers(project, server, served):
    project.config["iterations"] = 1
    changes = {
        "weights": {"revision": "v2"},
        "length": {"max_tokens": 9},
        "verdict": {"explain": False},
        "top": {"options": {"top_k": 1}},
    }
    models = project.config["models"] = {name: dict(served) for name in changes}
    project.simulate()
    assert len(server.requests) == 48 and len(project.list_batches()) == 1
    for name, change in changes.items():
        models[name] |= change
    project.simulate()
    assert len(server.requests) == 48 * 4  # the stored complete answers also serve `explain: false`
    verdict_only = project.read_cells()["verdict/opinion/homophily/3/0"].filter(t=1)
    assert set(verdict_only["finish_reason"]) == {"verdict"}
    assert verdict_only["sign"].equals(project.read_cells()["top/opinion/homophily/3/0"].filter(t=1)["sign"])


def test_correction_rebuilds_only_affected_cells(project):
    project.config["models"] = {"m": MOCK_ENTRY | {"options": {"refusals": 0.02}}}
    project.grid |= {"size": [4], "seed": {"count": 4}}
    project.run("audit")
    audit, before = project.load_table("audit"), get_cell_mtimes(project)
    assert audit["doubt"][0] == "no verdict" and audit["doubt"][-1] is None
    assert audit["uses"].sum() == sum(cell["answer"].count() for cell in project.read_cells().values())

    prompt = audit["prompt"][0]
    affected_count = sum(prompt in cell["prompt"] for cell in project.read_cells().values())
    (project.directory / "fixed.csv").write_text(f"My corrections\n\nID;Correction\n{audit['id'][0]};Negative\n")
    project.config["corrections"] = "fixed.csv"
    project.run("audit")
    assert 0 < len(before.items() - get_cell_mtimes(project).items()) == affected_count < 4
    assert set(pl.concat(project.read_cells().values()).filter(prompt=prompt)["sign"]) == {-1}
    assert project.load_table("audit").filter(prompt=prompt)["doubt"][0] == "corrected"

    del project.config["corrections"]
    project.simulate()
    assert set(pl.concat(project.read_cells().values()).filter(prompt=prompt)["sign"]) == {None}
