"""The interval of a triad's rate where the runs share a pool of answers."""

import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import parse_signs


def answer_neutral_sometimes(request, rng, is_reversed):
    """Answer positive, but neutral for a third of the draws among three negative ties."""
    signs = parse_signs(request)
    if signs[0] == 0 and not is_reversed:
        return 0
    return int(signs != [-1, -1, -1] or rng.random() > 1 / 3)


@pytest.mark.parametrize("is_reversed", [True, False])
def test_interval_allows_for_undrawn_answer_that_would_persist(tmp_path, is_reversed):
    trial = Trial(0, tmp_path)
    entry = trial.build_entry(answer_neutral_sometimes, {"is_reversed": is_reversed})
    rate = trial.run_study({"m": entry}, {})["balance"].row(0, named=True)
    # 120 draws among positive ties often miss an answer of probability 1%, which 45% of the runs would meet.
    assert rate["ci_low_pct"] > 75 if is_reversed else rate["ci_low_pct"] < 0.55 * rate["balanced_pct"]
