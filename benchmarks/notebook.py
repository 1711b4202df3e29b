"""Runs and loads the current directory's study through the API: `python -m benchmarks.notebook TABLE TARGET ...`."""

import json
import sys
import time
from pathlib import Path

import polars as pl

from social_balance.api import load_table, run_study, scan_cells


def main(table: str, *targets: str) -> None:
    for target in targets:
        run_study("study.json", target=target)
    start_time = time.monotonic()
    scan_cells().group_by("model", "t").agg(pl.mean("state"), pl.col("answer").str.len_chars().mean()).collect()
    scan_end_time = time.monotonic()
    load_table(table)
    seconds = {"scan_cells": scan_end_time - start_time, "load_table": time.monotonic() - scan_end_time}
    Path("out.json").write_text(json.dumps(seconds))


main(*sys.argv[1:])
