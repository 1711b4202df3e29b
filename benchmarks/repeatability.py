"""Runs the repeatability check on a llama.cpp server, once for each number of parallel slots, and prints a table.

python -m benchmarks.repeatability .venv-llama/bin/llama-server .venv-llama/small.gguf --slots 1 8
"""

import argparse
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from social_balance.config.repeatability import Repeatability
from social_balance.config.schema import Study
from social_balance.generation.repeat_check import RepeatChecker
from social_balance.generation.router import ModelRouter
from social_balance.paths import Paths
from social_balance.workflow.simulate import JobContext

_CONTEXT_PER_SLOT = 512  # tokens


@contextmanager
def run_server(options: argparse.Namespace, slot_count: int) -> Iterator[str]:
    """Start llama-server on a free loopback port, and yield its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [options.server, "--model", options.model, "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", slot_count, "--ctx-size", _CONTEXT_PER_SLOT * slot_count, "--threads", options.threads]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.5)
            else:
                sys.exit(f"{options.server} exited with status {server.returncode}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def run_check(url: str, slot_count: int, options: argparse.Namespace, directory: Path) -> Repeatability:
    """Run the check on the prompts of one triad setting, and return its outcome."""
    entry = {"engine": "openai", "name": "llama.cpp", "base_url": url, "concurrency": slot_count, "judge": "none"}
    entry |= {"max_tokens": options.max_tokens, "thinking_tokens": 0, "repeat_check": options.prompts}
    grid = {"model": "m", "interaction": "opinion", "mechanism": "homophily", "size": 3, "seed": [0]}
    study = Study.model_validate({"grid": grid, "models": {"m": entry}, "store": str(directory / "answers")})
    with closing(ModelRouter(study, Paths(directory), JobContext())) as router:
        checker = RepeatChecker(study, router, study.list_cells())
        router.loop.run_coroutine(checker.run_checks())
        return router.get_repeat_log("m").read_outcome("m")


def main() -> None:
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("server", help="the path of llama-server")
    parser.add_argument("model", help="the path of a GGUF file")
    parser.add_argument("--slots", nargs="+", type=int, default=[1, 8], help="parallel slots of each server")
    parser.add_argument("--prompts", type=int, default=48, help="to ask twice; a triad setting has 48")
    parser.add_argument("--threads", type=int, default=1, help="of the server")
    parser.add_argument("--max-tokens", type=int, default=20, help="of an answer")
    options, first_answers = parser.parse_args(), None
    print("| Slots | Prompts asked again | Other sign | Treated as | Texts that differ from the first server's |")
    print("|---|---|---|---|---|")
    for slot_count in options.slots:
        with run_server(options, slot_count) as url, TemporaryDirectory() as directory:
            outcome = run_check(url, slot_count, options, Path(directory))
            answers = pl.concat(pl.read_ndjson(path) for path in Path(directory).glob("answers/*/*.jsonl"))
        first_answers = answers if first_answers is None else first_answers
        changed_count = len(answers.join(first_answers, ["prompt", "text"], "anti"))
        treatment = "sampled" if outcome.is_sampled else "repeatable"
        row = slot_count, outcome.compared, outcome.differed, treatment, f"{changed_count} of {len(answers)}"
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
