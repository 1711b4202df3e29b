import shutil
from contextlib import closing

import pytest

from social_balance.cache import identity
from social_balance.cache.schema import CacheKey
from social_balance.cache.store import AnswerStore
from social_balance.config.entries.models import LocalModelConfig
from social_balance.engines.base import EngineError, Reply
from social_balance.exceptions import StudyError


def create_lockfile(directory):
    return identity.ModelLockfile(directory / "results", directory / "store", writable=True)


def test_local_identity_covers_weights_dtype_engine_and_template(tmp_path):
    (model_directory := tmp_path / "model").mkdir()
    (model_directory / "model.safetensors").write_text("old")
    (template := tmp_path / "chat.jinja").write_text("old")

    def get_identity(**keys):
        return LocalModelConfig(name=str(model_directory), chat_template=str(template), **keys).get_identity()

    first = get_identity()
    assert get_identity(gpus=2, options={"max_model_len": 2048}) == first
    for keys in ({"dtype": "float16"}, {"engine": "vllm"}, {"options": {"quantization": "fp8"}}):
        assert get_identity(**keys) != first
    template.write_text("new")
    assert (second := get_identity()) != first
    (model_directory / "model.safetensors").write_text("new")
    assert get_identity() != second


def test_model_directory_is_identified_by_content(tmp_path):
    (original := tmp_path / "model").mkdir()
    (original / "model.safetensors").write_bytes(weights := bytes(2_000_000))
    lockfile, cache_key = create_lockfile(tmp_path), CacheKey(None, "prompt", "", 0.0)

    def open_store(model_directory):
        config = LocalModelConfig(name=str(model_directory))
        return AnswerStore(tmp_path / "answers", config.get_identity(), identity.get_stored_identity(config, lockfile))

    with closing(open_store(original)) as store:
        store.add_record(cache_key, cache_key.lookup_key, Reply("Positive."), 0.1, dict)
    shutil.copytree(original, copy := tmp_path / "copy", copy_function=shutil.copy)
    assert cache_key.lookup_key in open_store(copy)
    (copy / "model.safetensors").write_bytes(weights[:1_234_567] + b"\1" + weights[1_234_568:])
    assert cache_key.lookup_key not in open_store(copy)


def test_auto_engine_depends_on_node_and_stays_pinned(tmp_path, monkeypatch):
    def resolve_engine(on_gpu, study="first"):
        config = LocalModelConfig(name=str(tmp_path))
        return identity.resolve_model(config, create_lockfile(tmp_path / study), lambda: on_gpu).engine

    monkeypatch.setattr(identity, "find_spec", lambda name: name != "vllm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(StudyError, match="vLLM is not installed"):
        resolve_engine(on_gpu=True)
    monkeypatch.setattr(identity, "find_spec", lambda name: True)
    assert resolve_engine(on_gpu=True) == "vllm"
    monkeypatch.setattr(identity, "find_spec", lambda name: name != "vllm")
    assert (resolve_engine(on_gpu=False), resolve_engine(on_gpu=False, study="second")) == ("vllm", "transformers")


def test_damaged_pin_is_restored_from_copy_or_reported(tmp_path):
    lockfile = create_lockfile(tmp_path)
    assert lockfile.resolve_pin({"name": "m"}, lambda: "first") == "first"
    for pin in tmp_path.glob("*/*.json"):
        pin.write_text("")
        assert lockfile.resolve_pin({"name": "m"}, lambda: "second") == "first"
    for pin in tmp_path.glob("*/*.json"):
        pin.write_text("")
    with pytest.raises(EngineError, match=f"{pin.name}: damaged.*Delete it"):
        lockfile.resolve_pin({"name": "m"}, lambda: "second")
