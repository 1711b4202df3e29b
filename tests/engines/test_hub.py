"""Downloads, on a temporary Hugging Face cache that has no file listing."""

import json
from pathlib import Path

import pytest

from social_balance.engines import hub
from social_balance.engines.base import EngineError

COMMIT = "a" * 40
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The directory of an offline snapshot that has only the first of two shards."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    directory = tmp_path / "models--someone--model" / "snapshots" / COMMIT
    directory.mkdir(parents=True)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(SHARDS))}))
    for name in ("config.json", "tokenizer.json", SHARDS[0]):
        (directory / name).touch()
    return directory


def test_incomplete_download_is_resumed(snapshot, monkeypatch):
    def download_snapshot(name, local_files_only=False, **options):
        if not local_files_only:
            (snapshot / SHARDS[1]).touch()
        return snapshot

    monkeypatch.setattr(hub, "snapshot_download", download_snapshot)
    assert (Path(hub.download_model("someone/model", COMMIT, weights=True)) / SHARDS[1]).exists()


def test_offline_error_names_missing_shard(snapshot):
    with pytest.raises(EngineError, match=f"`download` target.*lacks {SHARDS[1]}"):
        hub.download_model("someone/model", COMMIT, weights=True)


def test_complete_download_loads_offline(snapshot):
    (snapshot / SHARDS[1]).touch()
    assert Path(hub.download_model("someone/model", COMMIT, weights=True)) == snapshot
