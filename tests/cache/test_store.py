import builtins
import os
from contextlib import closing

import pytest

from social_balance.cache.schema import CacheKey
from social_balance.cache.store import AnswerStore
from social_balance.engines.base import Reply

MODEL = {"engine": "custom", "name": "a:B"}


@pytest.fixture
def stores(tmp_path):
    """A writer and a reader of one model's answers."""
    with closing(AnswerStore(tmp_path, MODEL, MODEL)) as writer, closing(AnswerStore(tmp_path, MODEL, MODEL)) as reader:
        yield writer, reader


def add_answer(store, prompt, text="Positive."):
    cache_key = CacheKey(None, prompt, "", 0.0)
    store.add_record(cache_key, cache_key.lookup_key, Reply(text), 0.1, dict)
    return cache_key.lookup_key


def find_texts(store, lookup_key):
    return [record.reply.text for record in store.find_records(lookup_key)]


def test_refresh_indexes_other_writers(stores):
    writer, reader = stores
    for prompt in ("first", "second"):
        lookup_key = add_answer(writer, prompt)
        assert lookup_key not in reader
        reader.refresh_index()
        assert find_texts(reader, lookup_key) == ["Positive."]


def test_all_readers_get_earliest_answer_first(stores):
    lookup_key = add_answer(stores[0], "prompt", "Positive.")
    add_answer(stores[1], "prompt", "Negative.")
    for store in stores:
        store.refresh_index()
        assert find_texts(store, lookup_key) == ["Positive.", "Negative."]


def test_lookups_neither_sync_nor_reopen_files(stores, monkeypatch):
    lookup_keys = [add_answer(store, f"prompt {index}") for index, store in enumerate(stores)]
    store = stores[0]
    store.refresh_index()
    for lookup_key in 2 * lookup_keys:
        store.find_records(lookup_key)
    with monkeypatch.context() as patch:
        patch.setattr(builtins, "open", None)
        patch.setattr(os, "fsync", None)
        store.refresh_index()
        texts = [find_texts(store, lookup_key) for lookup_key in [*lookup_keys, "absent"]]
    assert texts == [["Positive."], ["Positive."], []]


def test_incomplete_line_is_indexed_once_complete(stores, tmp_path):
    writer, reader = stores
    lookup_key = add_answer(writer, "prompt")
    (path,) = tmp_path.glob("*/*.jsonl")
    line = path.read_bytes()
    for content, expected in ((b"[1]\n" + line[:-9], []), (b"[1]\n" + line, ["Positive."])):
        path.write_bytes(content)
        reader.refresh_index()
        assert find_texts(reader, lookup_key) == expected
