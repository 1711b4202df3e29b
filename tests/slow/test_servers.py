"""A tiny study on each real server. Both are started with a repetition penalty, which must not apply."""

import json
import os
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

import pytest

from support.studies import SMALL_MODEL, VLLM, VLLM_ON_CPU, wait_until

pytestmark = pytest.mark.slow

LLAMA_VENV = VLLM.parents[1] / ".venv-llama"


@contextmanager
def run_server(*command):
    """Start a server on a free loopback port, and yield the config of a model that uses it."""
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    address_arguments = ["--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen([*command, *address_arguments], env=os.environ | VLLM_ON_CPU, start_new_session=True)

    def is_healthy():
        assert server.poll() is None
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    try:
        wait_until(is_healthy, seconds=900, interval=1)
        yield {"engine": "openai", "name": SMALL_MODEL, "base_url": f"http://127.0.0.1:{port}/v1", "judge": "none"}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def assert_study_results(project, model_config):
    (project.directory / "ties.csv").write_text("source,target,sign\nA,B,1\nB,C,-1\nA,C,1\n")
    project.config |= {"iterations": 1, "networks": {"three": {"path": "ties.csv", "directed": True}}}
    project.grid["size"] = ["three"]
    short_config = model_config | {"max_tokens": 24, "thinking_tokens": 0}
    project.config["models"] = {
        "whole": short_config,
        "streamed": model_config | {"explain": False},
        "penalized": short_config | {"options": {"repetition_penalty": None, "repeat_penalty": None}},
        # With thinking_tokens, the token limit exceeds the server's context length.
        "thinking": model_config | {"thinking": "on", "explain": False},
    }
    project.run("cells", timeout=1200)
    cells = {name.split("/")[0]: cell.filter(t=1) for name, cell in project.read_cells().items()}
    assert cells["whole"]["sign"].null_count() == 0
    assert cells["whole"]["sign"].equals(cells["streamed"]["sign"])
    assert cells["whole"]["sign"].equals(cells["thinking"]["sign"])
    assert "verdict" in cells["streamed"]["finish_reason"]
    assert not cells["whole"]["answer"].equals(cells["penalized"]["answer"])
    files = project.directory.glob("answers/*/*.jsonl")
    records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {record["model"] for record in records} == {SMALL_MODEL}
    assert len({(record["prompt"], record["prompt_tokens"]) for record in records}) == 3


def test_study_on_vllm_server(project):
    # `vllm serve` runs this module, but does not recognize the CPU build's package name.
    command = [VLLM / "python", "-m", "vllm.entrypoints.openai.api_server", "--model", SMALL_MODEL]
    command += ["--enforce-eager", "--dtype", "float32", "--max-model-len", "1024"]
    with run_server(*command, "--override-generation-config", '{"repetition_penalty": 2}') as model_config:
        assert_study_results(project, model_config)
        project.config["models"] = {
            "long": model_config | {"persona": "Be brief. " * 500},
            "misspelled": model_config | {"name": "x"},
        }
        output = project.simulate(fails=True)
        assert "long failed: The prompt is too long" in output and "has a model named x" in output


def test_study_on_llama_cpp_server(project):
    command = [LLAMA_VENV / "bin" / "llama-server", "--model", LLAMA_VENV / "small.gguf", "--alias", SMALL_MODEL]
    with run_server(*command, "--ctx-size", "1024", "--threads", "1", "--repeat-penalty", "2") as model_config:
        assert_study_results(project, model_config)
        project.config["models"] = {"long": model_config | {"persona": "Be brief. " * 500}}
        assert "long failed: The prompt is too long" in project.simulate(fails=True)
