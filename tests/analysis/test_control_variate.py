"""Sign probabilities in the exact dynamics and the audit."""

import numpy as np
import polars as pl
import pytest

from mocks.sampled_model import BIASED_CONFIG, SampledModel
from social_balance.analysis import chain
from social_balance.analysis.cells import scan_chunks
from social_balance.analysis.chain import TriadChain, apply_control_variate, estimate_balance_interval
from social_balance.analysis.measures.audit import build_audit
from social_balance.analysis.measures.dynamics import compute_dynamics_tables
from social_balance.report.figures.exact import plot_rule
from social_balance.simulation.tasks import CONTROL_VARIATE_COLUMNS
from support.studies import build_study, measure_study, read_cell_rows, simulate_study


def test_control_variate_gives_exact_rate_and_old_probes_use_counts(tmp_path):
    study = build_study(tmp_path, {"m": BIASED_CONFIG | {"temperature": 1}})
    simulate_study(study, study.list_probes())
    probes, generated = simulate_study(study, study.list_probes())
    with_probabilities = compute_dynamics_tables(probes)["exact"].row(0, named=True)
    # All six ties are positive, or all are negative, or those of one agent are.
    true_rate = 100 * (0.95**6 + 0.05**6 + 3 * 0.95**2 * 0.05**4)
    assert generated == 0
    assert with_probabilities["balanced_pct"] == pytest.approx(true_rate)
    assert with_probabilities["draws"] == 20

    (file,) = probes.files.values()
    read_cell_rows(probes).drop("sign_probability", *CONTROL_VARIATE_COLUMNS).write_parquet(file)
    with_counts = compute_dynamics_tables(probes)["exact"].row(0, named=True)
    assert with_counts["balanced_pct"] != pytest.approx(true_rate)
    assert with_counts["ci_low_pct"] < true_rate < with_counts["ci_high_pct"]
    assert (
        with_probabilities["ci_high_pct"] - with_probabilities["ci_low_pct"]
        < (with_counts["ci_high_pct"] - with_counts["ci_low_pct"]) / 5
    )
    assert build_audit(pl.scan_parquet(file))["sign_probability"].is_null().all()


def test_audit_and_rule_figure_show_probability_at_temperature_0(tmp_path):
    tables = measure_study(build_study(tmp_path, {"m": BIASED_CONFIG}, iterations=1), exact=True)
    assert read_cell_rows(tables["cells"]).group_by("t").agg(pl.count("sign_probability")).sort("t").rows() == [
        (0, 0),
        (1, 384),
    ]
    assert set(tables["audit"]["sign_probability"]) == set(tables["situations"]["least_probability"]) == {0.95}
    assert tables["exact"]["balanced_pct"][0] == 100
    assert sum(text.get_text().endswith("(0.95)") for text in plot_rule(tables["situations"]).axes[0].texts) == 8


@pytest.mark.parametrize("old_index", [0, 1])
def test_scan_chunks_mixes_cells_with_and_without_probability(tmp_path, old_index):
    cells, _ = simulate_study(build_study(tmp_path, {"m": BIASED_CONFIG}, {"size": 4, "seed": [0, 1]}, iterations=1))
    files = list(cells.files.values())
    pl.read_parquet(files[old_index]).drop("sign_probability").write_parquet(files[old_index])
    (chunk,) = scan_chunks(files)
    counts = chunk.filter(t=1).group_by("seed").agg(pl.count("sign_probability")).collect()
    assert dict(counts.rows()) == {old_index: 0, 1 - old_index: 12}


def test_control_variate_ignores_uninformative_word():
    rng = np.random.default_rng(0)
    outcomes, words = np.eye(6)[rng.choice([0, 2], 3000, p=[0.1, 0.9])], np.eye(3)[rng.choice([0, 2], 3000)]
    adjusted = apply_control_variate(outcomes, words - [0.5, 0, 0.5])
    assert adjusted is None or np.abs(adjusted - outcomes).max() < 0.03


@pytest.mark.parametrize(
    "model",
    [SampledModel(6, prefix_noise=2.5), SampledModel(4, prefix_noise=1, no_verdict_rate=0.05, retraction_rate=0.1)],
)
def test_interval_coverage_with_noisy_prefixes(model, monkeypatch):
    monkeypatch.setattr(chain, "BOOTSTRAP_SAMPLES", 30)
    rng, true_rate = np.random.default_rng(0), TriadChain(model.true_policy).compute_balance_rate(10)
    intervals = [estimate_balance_interval(model.simulate_probe(4, rng), 10) for _ in range(100)]
    assert sum(low <= true_rate <= high for low, high in intervals) >= 91  # two standard errors below 95
