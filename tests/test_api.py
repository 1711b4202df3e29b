"""`run_setting` and `run_study`."""

import asyncio
import os

import pytest

from social_balance import api
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError


def test_run_setting_inside_event_loop(tmp_path, server):
    entry = {"engine": "openai", "name": "x", "base_url": server.url}

    async def run_notebook_cell():
        return api.run_setting(entry, size=4, seeds=[0, 1], iterations=2, results=tmp_path / "results")

    assert asyncio.run(run_notebook_cell())["answer"].count() == 2 * 2 * 12
    server.fault = lambda body: (400, {}, {"error": {"message": "too long"}})
    with pytest.raises(EngineError, match="too long"):
        api.run_setting(entry, size=5, results=tmp_path / "results")


def test_run_study_from_dict_without_leaking_secrets(tmp_path, server):
    entry = {"engine": "openai", "name": "x", "base_url": server.url, "options": {"apiKey": "not-for-any-file"}}
    config = {
        "grid": {"mechanism": "homophily", "size": "camps", "seed": [0, 1]},
        "iterations": 2,
        "models": {"m": entry | {"vary": {"events": {"calm": [], "shock": [{"at": 1, "flip": [0, 1]}]}}}},
        "networks": {"camps": {"generate": "factions", "agents": 4}},
    }
    environment = dict(os.environ)
    tables = api.run_study(config, tmp_path, target="results/tables/balance.csv")
    assert os.environ == environment
    assert tables["balance"].select("model", "runs").rows() == [("m-calm", 2), ("m-shock", 2)]
    assert {body["apiKey"] for body in server.requests} == {"not-for-any-file"}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"not-for-any" in path.read_bytes()]
    assert api.run_study(config | {"iterations": 3}, tmp_path, target="status") == {}
    with pytest.raises(StudyError, match="Cannot read absent"):
        api.run_study(config | {"corrections": "absent.csv"}, tmp_path)
    server.fault = lambda body: (400, {}, {"error": {"message": "too long"}})
    with pytest.raises(EngineError, match="too long"):
        api.run_study(config | {"grid": config["grid"] | {"size": 5}}, tmp_path, target="cells")


def test_reject_legacy_store_in_custom_results_directory(tmp_path, server):
    entry = {"engine": "openai", "name": "x", "base_url": server.url}
    expected = api.run_setting(entry, iterations=1, results=tmp_path / "output")
    (legacy_store := tmp_path / "output" / "store").parent.mkdir(exist_ok=True)
    (tmp_path / "answers").rename(legacy_store)
    server.requests.clear()
    with pytest.raises(StudyError, match=r"output/store holds answers.*answers\. Move its contents there"):
        api.run_setting(entry, iterations=1, results=tmp_path / "output")
    legacy_store.rename(tmp_path / "answers")
    assert api.run_setting(entry, iterations=1, results=tmp_path / "output").equals(expected) and not server.requests


def test_reject_surrogate_in_run_setting(tmp_path):
    with pytest.raises(StudyError, match="Use run_study"):
        api.run_setting({"engine": "surrogate", "name": "m"}, results=tmp_path / "results")
