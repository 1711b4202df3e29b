import pytest

from mocks.generation import TruncatingEngine, build_entry
from support.studies import build_study, read_cell_rows, simulate_study


@pytest.fixture
def run_triad(tmp_path):
    """Return a function that runs one iteration of a triad, and returns its 48 distinct rows and the requests sent."""

    def run_script(script, other_models=(), **config):
        TruncatingEngine.set_script(script)
        models = {"m": build_entry(TruncatingEngine, **config), **dict(other_models)}
        results, _ = simulate_study(build_study(tmp_path, models, {"model": "m"}, iterations=1))
        return read_cell_rows(results).filter(t=1).unique("prompt"), TruncatingEngine.requests

    return run_script
