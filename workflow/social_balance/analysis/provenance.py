"""Collects the models, jobs and token usage behind a study's answers from the metadata of its cell files."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from social_balance.cache import usage_records
from social_balance.config.schema import Study
from social_balance.engines.base import TEMPLATE_DATE

type UsageArray = NDArray[np.void]  # one structured record per answer


def _sum_usage(usage: UsageArray) -> dict[str, Any]:
    tokens = {name: int(usage[name].sum()) for name in ("prompt_tokens", "answer_tokens")}
    return {"generations": len(usage), **tokens, "seconds": round(float(usage["seconds"].sum()), 2)}


def collect_provenance(study: Study, files: Iterable[Path]) -> dict[str, Any]:
    """Return the contents of provenance.json for the cell and probe `files`."""
    entries: dict[str, dict[str, Any]] = {}
    usage_by_source: dict[str, list[UsageArray]] = defaultdict(list)
    for file in files:
        metadata = json.loads(pq.read_metadata(file).metadata[usage_records.METADATA_KEY.encode()])
        for model_key, origin in metadata.items():
            entry = entries.setdefault(model_key, origin["model"] | {"served": [], "example": origin["example"]})
            for source_json, packed_usage in origin["costs"].items():
                usage_by_source[source_json].append(usage_records.decode_costs(packed_usage))
                source = json.loads(source_json)
                # A judge's answers count in the usage, but its served name does not describe this entry's model.
                is_entry_model = source["model"]["name"] == entry["name"]
                if is_entry_model and source["served"] and source["served"] not in entry["served"]:
                    entry["served"].append(source["served"])
    jobs: dict[str, dict[str, Any]] = {}
    distinct_usage = [np.empty(0, usage_records.COST_DTYPE)]
    for source_json, arrays in usage_by_source.items():
        source, usage = json.loads(source_json), np.concatenate(arrays)
        # An answer that many cells use was generated once, so one record is kept per cache key.
        distinct_usage.append(usage := usage[np.unique(usage["key"], return_index=True)[1]])
        job = jobs.setdefault(source["job"]["id"], source["job"] | {"models": []})
        job["models"].append(source["model"] | {"served": source["served"]} | _sum_usage(usage))
    total_usage = np.concatenate(distinct_usage)
    return {
        "config": study.to_dict(),
        "entries": entries,
        "template_date": TEMPLATE_DATE.isoformat(),
        "spent": _sum_usage(total_usage),
        "disagreements": int(total_usage["disputed"].sum()),
        "jobs": list(jobs.values()),
    }
