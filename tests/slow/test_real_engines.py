"""One triad setting on a real model, on each engine."""

import pytest

from conftest import Project
from support.studies import SMALL_MODEL, VLLM, VLLM_ON_CPU

pytestmark = pytest.mark.slow


def simulate_signs(project, entry):
    """Return the signs of the 48 prompts, after checking that stopping at the verdict changes none."""
    project.config["iterations"] = 1
    project.config["models"] = {"explained": entry | {"max_tokens": 24}, "stopped": entry | {"explain": False}}
    project.run("cells", timeout=1200)
    explained, stopped = (
        project.read_cells()[f"{name}/opinion/homophily/3/0"].filter(t=1) for name in ("explained", "stopped")
    )
    assert "verdict" in stopped["finish_reason"] and "verdict" not in explained["finish_reason"]
    assert explained["sign"].null_count() == 0 and explained["sign"].equals(stopped["sign"])
    return dict(explained.select("prompt", "sign").rows())


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return simulate_signs(Project(tmp_path_factory.mktemp("transformers")), {"name": SMALL_MODEL})


def assert_signs_agree(actual, reference, engine):
    equal_count = sum(actual[prompt] == sign for prompt, sign in reference.items())
    print(f"{engine}: {equal_count} of {len(reference)} signs agree with transformers")
    assert len(reference) == 48 and set(reference.values()) == {-1, 1} and equal_count >= 46


def test_vllm_in_process(tmp_path, reference):
    project = Project(tmp_path, python=VLLM / "python")
    project.env |= VLLM_ON_CPU
    actual = simulate_signs(project, {"name": SMALL_MODEL, "options": {"enforce_eager": True, "max_model_len": 1024}})
    assert "engine vllm" in next(project.results.glob("logs/simulate/*")).read_text()  # `auto` selected it
    assert_signs_agree(actual, reference, "vllm")
