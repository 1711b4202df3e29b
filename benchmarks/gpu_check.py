"""`make test-gpu`: runs the default study on this machine's GPUs, and writes one file to attach to a bug report."""

import argparse
import json
import os
import re
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.real_model import benchmark_model, format_agreement
from benchmarks.timing import create_study_directory, time_workflow
from social_balance.api import scan_cells
from social_balance.config.loading import read_yaml
from social_balance.paths import DEFAULT_CONFIG, Paths
from social_balance.workflow import devices
from social_balance.workflow.simulate import JobContext

ENGINES = ("vllm", "transformers")
_NO_GPU_MESSAGE = "No NVIDIA GPU is visible on this machine, so nothing was checked. `make test` needs none."
_MAX_LOG_CHARACTERS = 6000
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|HIDDEN", re.IGNORECASE)
_MIN_SECRET_LENGTH = 8
# A Hugging Face token, an API key, and the user or the query of a URL.
_SECRET_TEXT = re.compile(r"\b(?:hf_|sk-)[\w-]{8,}|(?<=://)[^/\s]+(?=@)|(?<=\?)\w[\w-]*=\S+")


class CheckError(Exception):
    """A check's result differs from the expected one."""


class CheckResult(NamedTuple):
    name: str
    has_passed: bool
    seconds: float
    details: str


def redact_report(text: str) -> str:
    """Replace the secrets, the home directory, and the names of the user and the host in `text`."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _MIN_SECRET_LENGTH:
            text = text.replace(value, "[hidden]")
    # A container may have no user name, and "/" as its home directory.
    names = os.path.expanduser("~"), socket.gethostname(), *(os.environ.get(key, "") for key in ("USER", "LOGNAME"))
    for name in (name for name in names if len(name) > 1):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "[hidden]", text)
    return _SECRET_TEXT.sub("[hidden]", text)


def _read_provenance(directory: Path) -> Any:
    return json.loads(Paths(directory / "results").provenance.read_text())


def _read_signs(directory: Path) -> dict[str, int | None]:
    return dict(scan_cells(directory / "results").drop_nulls("prompt").select("prompt", "sign").collect().rows())


def run_default_study(directory: Path, engine: str, model: str | None, gpu_ids: list[str]) -> str:
    """Run the default study to its report. If it fails, the error includes the end of each job's log."""
    config = read_yaml(DEFAULT_CONFIG)
    for entry in config["models"].values():
        entry |= {"engine": engine} | ({"name": model} if model else {})
    try:
        time_workflow(create_study_directory(directory, config), "--resources", f"gpu={len(gpu_ids)}")
    except SystemExit as error:
        logs = sorted(Paths(directory / "results").logs.glob("simulate/*.log"))
        tails = (f"{log.name}:\n{log.read_text(errors='replace')[-_MAX_LOG_CHARACTERS:]}" for log in logs)
        raise CheckError("\n".join([str(error), *tails])) from None
    spent = _read_provenance(directory)["spent"]
    return f"{spent['generations']:,} answers of {spent['answer_tokens']:,} tokens in all, and the report"


def check_pinning(directory: Path, engine: str, gpu_ids: list[str]) -> str:
    """Check that each job was pinned to one of `gpu_ids`, and the model to `engine` and to one revision."""
    provenance = _read_provenance(directory)
    leases = [job["hardware"]["devices"] for job in provenance["jobs"]]
    if not leases or not all(len(lease) == 1 and lease[0] in gpu_ids for lease in leases):
        raise CheckError(f"Each job must lease one of the GPUs {gpu_ids}, got {leases}.")
    (entry,) = provenance["entries"].values()
    if entry["engine"] != engine or not (entry["revision"] or Path(entry["name"]).is_dir()):
        raise CheckError(f"The pins must be {engine} and a revision, got {entry['engine']} and {entry['revision']}.")
    return f"GPUs by job: {leases}. Revision {entry['revision']}, dtype {entry['dtype']}"


def check_repeatability(directory: Path) -> str:
    """Check that repeatability was measured. A GPU need not repeat itself, so differing signs are only reported."""
    (entry,) = _read_provenance(directory)["entries"].values()
    if not (outcome := entry.get("repeat_check")) or not outcome["compared"]:
        raise CheckError(f"repeat_check must compare at least one prompt, got {outcome}.")
    return f"{outcome['differed']} of {outcome['compared']} prompts got another sign when they were asked again"


def check_rerun(directory: Path) -> str:
    """Check that the store alone rebuilds the same cells, with no new answer."""
    # The copy has no results, so its model is resolved from the store's pins.
    copy = shutil.copytree(directory, directory.with_name(f"{directory.name}-rerun"), ignore=lambda *_: ["results"])
    time_workflow(copy, "cells")
    sizes = [sum(path.stat().st_size for path in root.glob("answers/*/*.jsonl")) for root in (directory, copy)]
    if sizes[0] != sizes[1]:
        raise CheckError(f"The store must keep its {sizes[0]:,} bytes, got {sizes[1]:,}.")
    expected_rows, rows = (scan_cells(root / "results").collect() for root in (directory, copy))
    if not rows.equals(expected_rows):
        raise CheckError("The rebuilt cells differ from the first ones.")
    return f"{len(expected_rows):,} rows are equal, and no answer was generated"


def compare_engines(directories: list[Path]) -> str:
    return f"Equal signs on shared prompts: {format_agreement(*map(_read_signs, directories))}"


def race_reference_script(directory: Path, model: str | None) -> str:
    """Time the product against the reference script on one GPU, with full explanations."""
    (default_entry,) = read_yaml(DEFAULT_CONFIG)["models"].values()
    engine = "vllm" if find_spec("vllm") else "transformers"
    options: dict[str, Any] = {"model": model or default_entry["name"], "engine": engine, "options": {}}
    options |= {"dtype": "bfloat16", "gpus": 1}
    options |= {"interactions": ["opinion"], "mechanisms": ["homophily", "influence"], "sizes": [3, 6, 10], "seeds": 3}
    options |= {"iterations": 3, "max_tokens": 512, "contenders": ["careful", "ours"], "repeats": 1, "rows": 256}
    rows = benchmark_model(directory, argparse.Namespace(**options, sample=0, vllm_python=sys.executable))
    return "\n".join([f"On {engine}", *(f"{label}: {value}" for label, value in rows)])


def _run_check(name: str, check: Callable[[], str]) -> CheckResult:
    print(f"{name} ...", flush=True)
    start_time = time.monotonic()
    try:
        has_passed, details = True, check()
    except (Exception, SystemExit) as error:  # The report is most needed after an unexpected error.
        has_passed, details = False, f"{type(error).__name__}: {error}"
    print(f"  {'passed' if has_passed else 'FAILED'}", flush=True)
    return CheckResult(name, has_passed, time.monotonic() - start_time, details)


def run_checks(scratch: Path, model: str | None, gpu_ids: list[str]) -> Iterator[CheckResult]:
    """Yield the result of each check. An engine that is not installed is skipped, and so is a failed study."""
    finished = []
    for engine in filter(find_spec, ENGINES):
        run_study = partial(run_default_study, directory := scratch / engine, engine, model, gpu_ids)
        yield (result := _run_check(f"The default study on {engine}", run_study))
        if result.has_passed:
            finished.append(directory)
            yield _run_check(f"Pinning on {engine}", partial(check_pinning, directory, engine, gpu_ids))
            yield _run_check(f"Repeatability on {engine}", partial(check_repeatability, directory))
            yield _run_check(f"A rerun from the store on {engine}", partial(check_rerun, directory))
    if len(finished) == len(ENGINES):
        yield _run_check("Agreement between the engines", partial(compare_engines, finished))
    yield _run_check("The race against the reference script", partial(race_reference_script, scratch / "race", model))


def format_report(environment: dict[str, Any], results: list[CheckResult]) -> str:
    """Return the report as Markdown. Details are indented as code, so that a log stays text."""
    sections = {"Environment": json.dumps(environment, indent=1)}
    for name, has_passed, seconds, details in results:
        sections[f"{name}: {'passed' if has_passed else 'FAILED'}, {seconds:.0f} s"] = details
    blocks = (f"## {title}\n\n    " + "\n    ".join(text.splitlines()) for title, text in sections.items())
    return redact_report("\n\n".join(["# GPU check of social-balance", *blocks]) + "\n")


def main(arguments: list[str]) -> int:
    """Run the checks, and return the exit status: 1 if one of them failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a model's name or directory (default: that of the default study)")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"), help="default: gpu-check.md")
    options = parser.parse_args(arguments)
    if not (devices.query_installed_gpus() and (gpu_ids := devices.list_visible_devices())):
        print(_NO_GPU_MESSAGE)
        return 0
    model = os.path.abspath(options.model) if options.model and os.path.isdir(options.model) else options.model
    environment, results = JobContext(gpu_ids).describe_environment(), list[CheckResult]()
    options.output.write_text(format_report(environment, results), encoding="utf-8")
    with TemporaryDirectory() as scratch:
        for result in run_checks(Path(scratch), model, gpu_ids):
            results.append(result)
            # The file is rewritten after each check, so that it survives a later one that hangs.
            options.output.write_text(format_report(environment, results), encoding="utf-8")
    passed_count = sum(result.has_passed for result in results)
    print(f"{passed_count} of {len(results)} checks passed. Attach {options.output.absolute()} to a bug report.")
    return int(passed_count < len(results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
