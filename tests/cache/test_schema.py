"""Pins every name and hash that reaches a stored file. The expected hashes were computed by release 0.2.0."""

import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from social_balance.cache import identity, usage_records
from social_balance.cache.schema import CacheKey, StoreRecord, get_lookup_key, parse_record, serialize_record
from social_balance.cache.usage_log import JobUsage, TokenCounts, UsageLog
from social_balance.config.entries.models import CustomModelConfig, LocalModelConfig, ServedModelConfig
from social_balance.engines.base import Reply
from social_balance.utils.files import hash_value
from support.studies import MOCK_ENTRY, build_study, simulate_study

CACHE_KEY = CacheKey("Be calm.", "Friend or foe?", "0/1/2", 0.7, "low", 100, 2)
REPLY = Reply(
    text="Positive.",
    finish_reason="verdict",
    prompt_tokens=11,
    answer_tokens=7,
    thinking="Hm.",
    thinking_tokens=3,
    raw_text="<think>Hm.</think>Positive.",
    model="m-1",
    provider="p",
    system_fingerprint="fp",
    shown="<user>Friend or foe?",
    caveat="A caveat.",
    chosen=2,
    chosen_at=1,
    chances=[0.1, 0.2, 0.7],
)
LINE = {
    "key": "e13b5c54d22301176508b48ca0fe8369",
    "version": 2,
    "time": 5,
    "seconds": 0.25,
    "system": "Be calm.",
    "prompt": "Friend or foe?",
    "draw": "0/1/2",
    "temperature": 0.7,
    "thinking_level": "low",
    "max_tokens": 100,
    "cut_by_reader": 2,
    "text": "Positive.",
    "finish_reason": "verdict",
    "prompt_tokens": 11,
    "answer_tokens": 7,
    "thinking": "Hm.",
    "thinking_tokens": 3,
    "raw_text": "<think>Hm.</think>Positive.",
    "model": "m-1",
    "provider": "p",
    "system_fingerprint": "fp",
    "shown": "<user>Friend or foe?",
    "caveat": "A caveat.",
    "chosen": 2,
    "chosen_at": 1,
    "chances": [0.1, 0.2, 0.7],
}
SETTING_COLUMNS = "model:string interaction:string mechanism:string size:string "
EXCHANGE_COLUMNS = "sign:int8 prompt:string answer:string finish_reason:string system:string "
VERDICT_COLUMNS = "thinking:string read_by:string doubt:string words:string sign_probability:float "


def test_cache_key_hashes():
    assert (CACHE_KEY.key, CACHE_KEY.lookup_key) == (LINE["key"], "72afa8e6fdfdcbd36891c93d13dd2584")
    plain_key = CacheKey(None, "Friend or foe?", "", 0.0)
    assert plain_key.key == plain_key.lookup_key == "b3277cca07052c4d3d83ad5b8b56f2eb"


def test_line_round_trip():
    assert all(REPLY), "give every field of Reply a value, so that one missing from the schema fails this test"
    record = StoreRecord(REPLY, CACHE_KEY.key, 100, 2, 0.25, "job.jsonl", 5)
    assert serialize_record(CACHE_KEY, record) == LINE
    assert parse_record(LINE, "job.jsonl") == record
    assert get_lookup_key(LINE) == CACHE_KEY.lookup_key


@pytest.mark.parametrize("raw_text", ["", "Positive."])
def test_plain_answer_is_stored_once(raw_text):
    record = StoreRecord(Reply("Positive.", raw_text=raw_text), CACHE_KEY.key, 100, 2, 0.25, "job.jsonl", 5)
    line = serialize_record(CACHE_KEY, record)
    assert json.dumps(line).count("Positive.") == 1


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (
            LocalModelConfig(name="a/b", engine="vllm", options={"max_model_len": 9, "seed": 1}),
            "b9c4c321b48c63b42a5acf49",
        ),
        (ServedModelConfig(name="m", engine="openai", base_url="http://127.0.0.1/v1"), "1441c85ac738eee5fe0e9167"),
        (
            ServedModelConfig(name="m", engine="openai", base_url="http://127.0.0.1/v1", revision="1"),
            "a0bec1a14cb909ed98c72454",
        ),
        (CustomModelConfig(name="a:B", engine="custom"), "3f2263fc963d25ac5962f47f"),
    ],
)
def test_model_directory_names(config, expected):
    assert hash_value(config.get_identity()) == expected


def test_pin_keys(tmp_path):
    queries = {
        "revision": {"name": "a/b", "revision": None},
        "runtime": {"name": "a/b", "engine": "auto", "dtype": "auto", "on_cpu": False},
    }
    values = {"revision": "abc", "runtime": {"engine": "vllm", "dtype": "float16"}}
    for name, query in queries.items():
        (tmp_path / f"{hash_value(query)}.json").write_text(json.dumps({"asked": query, "resolved": values[name]}))
    resolved = identity.resolve_model(
        LocalModelConfig(name="a/b"), identity.ModelLockfile(tmp_path, tmp_path, False), lambda: False
    )
    assert (resolved.revision, resolved.engine, resolved.dtype) == ("abc", "vllm", "float16")


def test_usage_file_keys(tmp_path):
    with closing(UsageLog(tmp_path / "answers", tmp_path / "results")) as usage_log:
        usage_log.write_usage(
            usage := JobUsage("m", TokenCounts(1, 2), TokenCounts(30, 40), TokenCounts(5, 6), TokenCounts(1, 1), 0.5)
        )
        assert list(usage_log.read_usage()) == [usage]
    (path,) = tmp_path.glob("answers/spending/a531230575bcf32ce77014e3/*.json")
    expected = {"model": "m", "paid": [1, 2], "held": [30, 40], "in_flight": [5, 6], "priced": [1, 1], "usd": 0.5}
    assert json.loads(path.read_text()) == expected
    assert list(usage_log.read_usage()) == [
        JobUsage("m", TokenCounts(6, 8), TokenCounts(), TokenCounts(), TokenCounts(1, 1), 0.5)
    ]


def test_cell_and_probe_file_schemas(tmp_path):
    study = build_study(tmp_path, {"m": MOCK_ENTRY}, iterations=1)
    cell_file, probe_file = simulate_study(study, [*study.list_cells(), *study.list_probes()])[0].files.values()
    expected_columns = {
        cell_file: f"{SETTING_COLUMNS} seed:int32 run:int32 t:int32 i:int32 j:int32 {EXCHANGE_COLUMNS} state:int8 "
        f"kind:string target_kind:string source:string target:string {VERDICT_COLUMNS} messages:string",
        probe_file: f"{SETTING_COLUMNS} draw:int32 i:int32 j:int32 first:int8 theirs:int8 yours:int8 "
        f"{EXCHANGE_COLUMNS} {VERDICT_COLUMNS} luck_negative:float luck_neutral:float luck_positive:float",
    }
    for file, expected in expected_columns.items():
        assert [f"{field.name}:{field.type}" for field in pq.read_schema(file)] == expected.split()
        metadata = pq.read_metadata(file).metadata
        assert metadata[b"social_balance_format"] == b"1"
        origin = json.loads(metadata[b"social_balance_origin"])["m"]
        assert list(origin) == ["model", "example", "costs"]
        assert [list(json.loads(source)) for source in origin["costs"]] == [["model", "served", "job"]]


def test_cost_encoding():
    costs = usage_records.decode_costs("AQAAAAAAAAACAAAAAwAAAAAAAD8B")
    assert costs.dtype.names == ("key", "prompt_tokens", "answer_tokens", "seconds", "disputed")
    assert costs.tolist() == [(1, 2, 3, 0.5, True)]
