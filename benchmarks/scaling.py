"""Times the whole workflow, up to its report, for one group of 1,000 agents and for a sweep of networks."""

from argparse import Namespace
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.mocks import generate_heider_answer, run_mock_server
from benchmarks.timing import Rows, create_study_directory, format_median, time_workflow

_AXES = {"interaction": ["opinion"], "mechanism": ["homophily"], "seed": [0]}
_SWEEP = {
    "generate": "random",
    "vary": {"agents": [50, 100, 200], "positive": [0.5, 0.65, 0.8], "density": [0.2, 0.5, 1]},
}
_GROUPS: dict[str, tuple[str | int, dict[str, Any]]] = {
    "1,000 agents (target: 120 s, 2,000 MB)": (1000, {}),
    "27 cells of up to 200 agents (target: 60 s)": ("town", {"town": _SWEEP}),
}
# At this temperature no run settles, so no measure can skip a repeated or uniform state.
_HEAT_BATH = {"engine": "rule", "name": "influence", "temperature": 1000}


def benchmark_scaling(scratch: Path, options: Namespace) -> Rows:
    """Run each study for 10 iterations, from an empty store. Memory is the peak of all its processes together."""
    with run_mock_server(answer_prompt=generate_heider_answer) as url:
        source = {"engine": "openai", "name": "heider", "base_url": url}
        entries = {
            "heat-bath rule": _HEAT_BATH,
            "surrogate of a served mock": {"engine": "surrogate", "name": "source"},
        }
        for index, (group, agent) in enumerate(product(_GROUPS, entries)):
            (size, networks), models = _GROUPS[group], {"m": entries[agent], "source": source}
            config = {"grid": _AXES | {"model": ["m"], "size": [size]}, "models": models, "networks": networks}
            directories = (scratch / f"scaling{index}-{repeat}" for repeat in range(options.repeats))
            timings = [time_workflow(create_study_directory(directory, config)) for directory in directories]
            seconds, megabytes = (format_median(list(values), digits=0) for values in zip(*timings, strict=True))
            yield f"{group}, {agent}", f"{seconds} s, {megabytes} MB"
