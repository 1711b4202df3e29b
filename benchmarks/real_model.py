"""Times a real model with the product, the reference script and an unbatched loop."""

import json
import os
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.timing import (
    Rows,
    create_study_directory,
    format_median,
    format_ratios,
    load_final_states,
    read_output,
    time_module,
    time_workflow,
)
from social_balance.api import scan_cells
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.verdicts import ParseContext
from social_balance.workflow import devices

Signs = dict[str, int | None]  # by prompt

CONTENDERS: dict[str, dict[str, Any]] = {
    "careful": {},
    "ours": {},
    "ours-share": {"explain": 0.05},
    "ours-verdict": {"explain": False},
    "careful-short": {"max_tokens": 16},
}


def build_model_config(options: Namespace, overrides: dict[str, Any]) -> dict[str, Any]:
    # With `keep`, a weak model's runs go on, so that every contender does all of the work.
    name = os.path.abspath(options.model) if os.path.isdir(options.model) else options.model
    entry = {"engine": options.engine, "name": name, "dtype": options.dtype, "gpus": options.gpus}
    entry |= {"max_tokens": options.max_tokens, "no_verdict": "keep"}
    entry |= {"options": options.options} if (entry | overrides)["engine"] == "vllm" else {}
    # The reference script has no judge, never retries and asks no prompt twice, so the product does none of these.
    entry |= {"judge": "none", "thinking_tokens": 0, "repeat_check": 0}
    axes = {"model": ["m"], "interaction": options.interactions, "mechanism": options.mechanisms}
    axes |= {"size": options.sizes, "seed": {"count": options.seeds}}
    return {"grid": axes, "iterations": options.iterations, "models": {"m": entry | overrides}}


def _load_distinct_prompts(directory: Path) -> pl.DataFrame:
    """Return the product's distinct prompts, with the number of updates that used each."""
    by_prompt = scan_cells(directory / "results").drop_nulls("prompt").group_by("prompt")
    return by_prompt.agg(pl.first("j", "sign", "finish_reason"), uses=pl.len()).sort("prompt").collect()


def _run_unbatched_loop(directory: Path, count: int, python: str) -> tuple[Signs, float]:
    """Answer a sample of prompts one at a time. Return their signs, and the extrapolated time for all updates."""
    prompts = _load_distinct_prompts(directory)
    sample = prompts.sample(min(count, len(prompts)), seed=0)
    (directory / "sample.json").write_text(json.dumps(sample["prompt"].to_list()))
    time_module(directory, "benchmarks.reference_script", "study.json", "out.json", 1, "sample.json", python=python)
    sample = sample.hstack(pl.DataFrame(read_output(directory)))
    signs = {
        prompt: parse_verdict(text, ParseContext(f"Individual {j}")).sign
        for prompt, j, text in sample.select("prompt", "j", "text").rows()
    }
    per_update = float((sample["seconds"] * sample["uses"]).sum()) / float(sample["uses"].sum())
    return signs, per_update * float(prompts["uses"].sum())


def format_agreement(actual: dict[str, Any], reference: dict[str, Any]) -> str:
    shared = actual.keys() & reference.keys()
    decided = [key for key in shared if (actual[key], reference[key]) != (None, None)]
    suffix = f", and {len(shared) - len(decided)} where neither has a verdict" if len(decided) < len(shared) else ""
    return f"{sum(actual[key] == reference[key] for key in decided)} of {len(decided)}{suffix}"


def _get_overrides(contender: str) -> dict[str, Any]:
    name, _, engine = contender.partition("@")
    return CONTENDERS[name] | ({"engine": engine} if engine else {})


def benchmark_model(scratch: Path, options: Namespace) -> Rows:
    # Every contender gets the same GPUs.
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices.list_visible_devices()[: options.gpus])
    time_workflow(create_study_directory(scratch / "download", build_model_config(options, {})), "download")
    ours = [name for name in options.contenders if name.startswith("ours")]
    seconds: dict[str, list[float]] = defaultdict(list)
    signs: dict[str, Signs] = {}
    final, interpreters = {}, {}
    for repeat in range(options.repeats):
        for name in options.contenders:
            directory = create_study_directory(
                scratch / f"{name}{repeat}", config := build_model_config(options, _get_overrides(name))
            )
            python = options.vllm_python if config["models"]["m"]["engine"] == "vllm" else sys.executable
            interpreters[name] = python
            if name in ours:
                seconds[name].append(time_workflow(directory, "cells", "save_config", python=python).seconds)
                signs[name] = dict(_load_distinct_prompts(directory).select("prompt", "sign").rows())
                final[name] = load_final_states(directory)
            else:
                timing = time_module(
                    directory, "benchmarks.reference_script", "study.json", "out.json", options.rows, python=python
                )
                seconds[name].append(timing.seconds)
                signs[name], final[name] = read_output(directory)["signs"], read_output(directory)["final"]

    for name in options.contenders:
        yield f"{name}, s", format_median(seconds[name])
    for rival in (name for name in options.contenders if name not in ours):
        for name in ours:
            yield f"Ratio of {rival} to {name}", format_ratios(seconds[rival], seconds[name])
    for name in ours:
        finish_reasons = _load_distinct_prompts(scratch / f"{name}0")["finish_reason"].value_counts(sort=True)
        yield (
            f"{name}: how the answers ended",
            ", ".join(f"{count} {reason}" for reason, count in finish_reasons.rows()),
        )
    first, *others = options.contenders
    for name in others:
        yield f"{name}: signs as in {first}", format_agreement(signs[name], signs[first])
        yield f"{name}: cells that end as in {first}", format_agreement(final[name], final[first])
    if options.sample and ours:
        unbatched_signs, unbatched_seconds = _run_unbatched_loop(
            scratch / f"{ours[0]}0", options.sample, interpreters[ours[0]]
        )
        yield f"unbatched loop, s (once, scaled from {len(unbatched_signs)} prompts)", f"{unbatched_seconds:,.0f}"
        for name in options.contenders:
            yield f"{name}: signs as in the unbatched loop", format_agreement(signs[name], unbatched_signs)
