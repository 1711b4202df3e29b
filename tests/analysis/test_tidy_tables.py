"""The contents of the tidy tables, their CSV files, and the intervals in them."""

import csv

import networkx as nx
import numpy as np
import polars as pl
import pytest

from mocks.entries import build_constant_entry, build_failing_entry, build_known_tables
from social_balance.analysis import intervals
from social_balance.analysis.graphml import iter_graphml_lines
from social_balance.analysis.measures.balance import compute_balance_tables
from social_balance.analysis.measures.keywords import compute_keyword_tables
from social_balance.analysis.registry import TABLES
from social_balance.analysis.table import Table
from social_balance.api import load_table
from social_balance.exceptions import StudyError
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study, read_cell_rows, simulate_study


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return build_known_tables(tmp_path_factory.getbasetemp())


def test_refusal_takes_precedence_over_truncation(tmp_path):
    results = simulate_study(build_study(tmp_path, {"m": build_constant_entry("No.")}, {"size": 4, "seed": [0, 1]}))[0]
    for file, is_truncated in zip(results.files.values(), (pl.col("i") > 0, pl.lit(True)), strict=True):
        reason = pl.when(is_truncated & (pl.col("t") > 0)).then(pl.lit("length")).otherwise("finish_reason")
        pl.read_parquet(file).with_columns(finish_reason=reason).write_parquet(file)
    assert compute_balance_tables(results)["runs"]["outcome"].to_list() == ["refused", "cut"]


def test_audit_lists_doubtful_answers_first(known):
    assert known["audit"]["doubt"].rle().struct.field("value").to_list() == [
        "no verdict",
        "cut",
        "filtered",
        None,
    ]
    assert known["audit"].filter(model="thinks", size="3").select(pl.len(), pl.sum("uses")).row(0) == (162, 768)
    assert set(known["audit"]["read_by"]) == {"grammar"}


def test_audit_marks_corrections(tmp_path):
    first = measure_study(build_study(tmp_path, {"m": build_failing_entry("stop")}, iterations=1))["audit"]["id"][0]
    (tmp_path / "fixed.csv").write_text(f"id,correction\n{first},negative\n")
    study = build_study(
        tmp_path, {"m": build_failing_entry("stop")}, iterations=1, corrections=str(tmp_path / "fixed.csv")
    )
    corrected = measure_study(study)["audit"].drop_nulls("correction")
    assert corrected.select("id", "doubt", "sign", "correction", "read_by").rows() == [
        (first, "corrected", -1, "negative", "correction")
    ]


def test_generated_network_has_one_row_per_seed(tmp_path):
    networks = {"net": {"generate": "random", "agents": 8, "density": 0.5}}
    study = build_study(
        tmp_path, {"m": build_rule_entry("keep")}, {"size": "net", "seed": [0, 1, 2]}, networks=networks
    )
    inputs = measure_study(study)
    for seed in range(3):
        ((ties, (state,)),) = study.get_initializer("net").build_run_groups(seed)
        sides = 1 - 2 * (np.arange(2**8)[:, None] >> np.arange(8) & 1)
        frustration = (state * sides[:, ties.i] * sides[:, ties.j] < 0).sum(axis=1).min()
        assert set(inputs["factions"].filter(seed=seed).select("ties", "frustration").rows()) == {
            (len(ties), frustration)
        }
        listed = inputs["networks"].filter(seed=seed).row(0, named=True)
        assert listed["frustration"] / listed["ties"] == frustration / len(ties)


def test_events_affect_tables_but_not_baselines(tmp_path):
    events = [{"at": 0, "flip": [0, 1]}, {"at": 1, "agent": 0, "becomes": "hater"}]
    models = {"m": build_rule_entry("keep", events=events), "hater": build_rule_entry("negative")}
    networks = {"net": {"generate": "factions", "agents": 4, "factions": 2, "noise": 0}}
    inputs = measure_study(
        build_study(tmp_path, models, {"model": "m", "size": "net"}, networks=networks, iterations=2)
    )
    assert inputs["runs"].select("started_balanced", "no_verdict").row(0) == (False, 0)
    assert inputs["baselines"].filter(rule="keep")["balanced_pct"].item() == 100
    kinds = inputs["kinds"].filter(kind="hater")
    assert kinds.select("t", "target_kind", "ties", "negative").rows() == [(2, "m", 3, 3)]
    (cell,) = inputs["cells"].files
    graphs = (nx.parse_graphml("".join(iter_graphml_lines(inputs["cells"], cell, 0, t))) for t in (1, 2))
    assert [graph.nodes["0"]["kind"] for graph in graphs] == ["m", "hater"]


def test_load_table_uses_declared_schema(tmp_path):
    measure_study(build_study(tmp_path, {"007": build_constant_entry("No.")}, iterations=1), exact=True)
    written = [path.stem for path in (tmp_path / "tables").iterdir()]
    assert len(written) >= 19
    for name in written:
        declared = TABLES[name].build_frame([]).schema
        assert dict(declared).items() <= dict(load_table(name, tmp_path).schema).items()
    assert load_table("balance", tmp_path)["model"].to_list() == ["007"]
    with pytest.raises(StudyError, match="'balance'"):
        load_table("balanse", tmp_path)
    with pytest.raises(KeyError, match="no column 'rnus'"):
        TABLES["balance"].build_frame([{"rnus": 1}])


def test_stable_covers_iterations_5_to_10(tmp_path):
    results = simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY | {"options": {"say": "Positive."}}}))[0]
    (file,) = results.files.values()
    flipped = (pl.col("t") == pl.col("run")) & (pl.col("t") > 0)  # run n differs at state n alone
    read_cell_rows(results).with_columns(state=pl.when(flipped).then(-1).otherwise("state")).write_parquet(file)
    assert compute_balance_tables(results)["runs"].filter(~pl.col("stable"))["run"].to_list() == [5, 6, 7, 8, 9, 10]


def test_keywords_match_whole_words_in_any_case_per_use(tmp_path):
    models = {"m": MOCK_ENTRY, "cut": MOCK_ENTRY | {"explain": False}}
    study = build_study(tmp_path, models, keywords=["cognitive", "cognitive dissonance", "cogni", "c++"])
    results = simulate_study(study)[0]
    keywords, answers = (
        compute_keyword_tables(results)["keywords"],
        read_cell_rows(results).filter(model="m")["answer"].drop_nulls(),
    )
    hits = sum("Cognitive  dissonance" in answer for answer in answers)
    assert keywords.filter(model="m").select("answers", "hits").rows() == [
        (3840, hits),
        (3840, hits),
        (3840, 0),
        (3840, 0),
    ]
    assert keywords["pct"][0] == 100 * hits / 3840 and keywords["distinct_answers"][0] == answers.n_unique()
    assert keywords.filter(model="cut").select("pct", "note").row(0) == (None, "not available: explain is false")


def test_identical_seeds_are_not_independent_runs(tmp_path):
    study = build_study(
        tmp_path,
        {"keep": build_rule_entry("keep"), "nice": build_rule_entry("positive")},
        {"size": [3, 6], "seed": {"count": 10}},
    )
    tables = compute_balance_tables(simulate_study(study)[0])
    balance_rows = (
        tables["balance"].filter(model="nice").select("runs", "independent_runs", "ci_low_pct", "note").rows()
    )
    assert balance_rows == [(640, 64, None, "seeds are copies"), (10, 10, pytest.approx(72.25, abs=0.01), None)]
    assert tables["comparisons"].select("pairs", "only_a", "only_b", "p_value").rows() == [
        (64, 0, 59, None),
        (10, 0, 10, pytest.approx(2 / 1024)),
    ]
    interval = tables["comparisons"].select("difference_pct", "ci_low_pct", "ci_high_pct").row(1)
    assert interval == pytest.approx((-100, -100, -52.06), abs=0.01)  # -10/12 + 1.96 sqrt((1 - 100/144) / 12)


@pytest.mark.parametrize(
    ("hits", "trials", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]
)
def test_wilson_interval(hits, trials, interval):
    assert intervals.compute_wilson_interval(hits, trials) == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize(("only_a", "only_b", "p"), [(0, 0, 1), (5, 5, 1), (0, 10, 2 / 1024), (7, 1, 2 * 9 / 256)])
def test_mcnemar_equals_binomial_tails(only_a, only_b, p):
    assert intervals.compute_mcnemar_p_value(only_a, only_b) == pytest.approx(p)


def test_paired_interval_values():
    # With one pair added to each side, the shares are 8/23 and 2/23, and the variance is (10/23 - 36/529) / 23.
    assert intervals.compute_paired_interval(7, 1, 21) == pytest.approx((0.013379, 0.508360), abs=1e-5)
    assert intervals.compute_paired_interval(1, 7, 21) == pytest.approx((-0.508360, -0.013379), abs=1e-5)
    assert intervals.compute_paired_interval(10, 0, 10)[1] == 1


@pytest.mark.parametrize("probabilities", [(0.3, 0.1), (0.1, 0.1), (0.05, 0.5)])
def test_paired_interval_coverage(probabilities):
    draws = np.random.default_rng(0).multinomial(40, [*probabilities, 1 - sum(probabilities)], 2000)
    bounds = np.array([intervals.compute_paired_interval(a, b, 40) for a, b, _ in draws])
    truth = probabilities[0] - probabilities[1]
    assert 0.935 < ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).mean() < 0.985


def test_noise_table_counts_varying_answers(tmp_path, server):
    replies = iter(["Negative.", *["Positive."] * 383])
    server.answer = lambda body: next(replies)
    entry = {"engine": "openai", "name": "x", "base_url": server.url, "reuse": False}
    results, generated = simulate_study(build_study(tmp_path, {"m": entry}, iterations=1))
    assert generated == 384 and {body["temperature"] for body in server.requests} == {0}
    noise = compute_keyword_tables(results)["noise"]
    assert noise.select("repeated_prompts", "varying_prompts", "minority_updates").row(0) == (48, 1, 1)


def test_tidy_table_guards_formulas(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "\tx", " =x", "x=1", "'plain"]
    table = Table("t", {"agent": str, "sign": int})
    table.write(pl.DataFrame({"agent": texts, "sign": -1}), tmp_path)
    with (tmp_path / "t.csv").open(newline="") as file:
        assert [row["agent"][0] + row["sign"] for row in csv.DictReader(file)] == ["'-1"] * 6 + ["x-1", "'-1"]
    assert table.read(tmp_path)["agent"].to_list() == texts
