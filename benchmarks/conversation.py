"""Times a conversation on a real model, against the reference script, which batches each turn over the runs."""

import os
from argparse import Namespace
from pathlib import Path

from benchmarks.real_model import build_model_config, format_agreement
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
from social_balance.workflow import devices


def benchmark_conversation(scratch: Path, options: Namespace) -> Rows:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices.list_visible_devices()[: options.gpus])
    config = build_model_config(options, {"message_tokens": options.message_tokens})
    config["grid"]["mechanism"] = ["conversation"]
    time_workflow(create_study_directory(scratch / "download", config), "download")
    product_seconds, script_seconds = [], []
    for repeat in range(options.repeats):
        product_directory, script_directory = (
            create_study_directory(scratch / f"{name}{repeat}", config) for name in ("product", "careful")
        )
        product_seconds.append(time_workflow(product_directory, "cells").seconds)
        script_seconds.append(
            time_module(script_directory, "benchmarks.reference_script", "study.json", "out.json", options.rows).seconds
        )
    signs = dict(
        scan_cells(product_directory / "results").drop_nulls("prompt").select("prompt", "sign").collect().rows()
    )
    yield "social-balance, s", format_median(product_seconds)
    yield "Reference script, s", format_median(script_seconds)
    yield "Ratio", format_ratios(script_seconds, product_seconds)
    yield (
        "Ratings, with the same transcript in both",
        f"{len(signs.keys() & read_output(script_directory)['signs'])} of {len(signs)}",
    )
    yield "Of those, the same sign", format_agreement(signs, read_output(script_directory)["signs"])
    yield (
        "Cells that end the same",
        format_agreement(load_final_states(product_directory), read_output(script_directory)["final"]),
    )
