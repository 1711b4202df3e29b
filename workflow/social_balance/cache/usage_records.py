"""The cost and source of each generation. Cell files keep these records, so provenance does not need the store."""

import base64
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from social_balance.cache.schema import StoreRecord
from social_balance.utils.files import read_json

METADATA_KEY = "social_balance_origin"  # in a cell file's Parquet metadata
COST_DTYPE = np.dtype(
    [("key", "<u8"), ("prompt_tokens", "<u4"), ("answer_tokens", "<u4"), ("seconds", "<f4"), ("disputed", "?")]
)


class UsageRecord(NamedTuple):
    """The usage of one generation."""

    source: str  # JSON: the model, what its server reported, and the job that sent the request
    cost: tuple[int, int, int, float, bool]  # the fields of COST_DTYPE

    @classmethod
    def from_record(cls, record: StoreRecord, records: list[StoreRecord], model_json: str) -> UsageRecord:
        """Return the usage of `record`. It is disputed if one of `records` has the same key and another text."""
        reply, key = record.reply, record.key
        disputed = len(records) > 1 and any(other.key == key and other.reply.text != reply.text for other in records)
        served = reply.model, reply.provider, reply.system_fingerprint, reply.caveat
        cost = int(key[:16], 16), reply.prompt_tokens, reply.answer_tokens, record.seconds, disputed
        return cls(_serialize_source(model_json, record.file, served), cost)


@cache
def _serialize_source(model_json: str, file: str, served: tuple[str, ...]) -> str:
    names = "model", "provider", "system_fingerprint", "caveat"
    reported = {name: value for name, value in zip(names, served, strict=True) if value}
    job = {"id": Path(file).stem} | read_json(Path(file).with_suffix(".json"))
    return json.dumps({"model": json.loads(model_json), "served": reported, "job": job})


def encode_costs(usage_records: Iterable[UsageRecord]) -> dict[str, str]:
    """Return the distinct costs of each source as a base64 array, which is far smaller than JSON."""
    by_source: dict[str, list[Any]] = {}
    for source, cost in dict.fromkeys(usage_records):
        by_source.setdefault(source, []).append(cost)
    return {
        source: base64.b64encode(np.array(costs, COST_DTYPE).tobytes()).decode() for source, costs in by_source.items()
    }


def decode_costs(encoded: str) -> NDArray[np.void]:
    """Decode one source's costs from `encode_costs`."""
    return np.frombuffer(base64.b64decode(encoded), COST_DTYPE)
