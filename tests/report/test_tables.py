"""Formatted tables agree with the tidy tables behind them."""

import subprocess
import sys

import networkx as nx
import polars as pl
import pytest

from conftest import ROOT
from mocks.entries import FAILED_PROMPT_COUNT, FAILED_RUN_COUNT, KNOWN_ENTRIES, build_known_tables
from social_balance.analysis.graphml import iter_graphml_lines
from social_balance.report.registry import FORMATTED_TABLES, select_items
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study


def build_tables(study, target="tables"):
    inputs = measure_study(study, exact=target == "exact")
    return {item.name: item.build_content(inputs) for item in select_items(study, FORMATTED_TABLES, target)}


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    return build_known_tables(tmp_path_factory.getbasetemp())


def get_row(inputs, table, model, size="3"):
    return inputs[table].filter(model=model, size=size).row(0, named=True)


def get_values(row, columns):
    return tuple(row[column] for column in columns.split())


def get_formatted_row(inputs, name, *keys):
    """Return the row of the formatted table `name` whose key columns contain `keys`, by column label."""
    table = next(item for item in FORMATTED_TABLES if item.name == name).build_content(inputs)
    (found,) = (row for row in table.rows if set(keys) <= set(row[: table.text_columns]))
    return dict(zip(map(" ".join, table.columns), found, strict=True))


@pytest.mark.parametrize(
    ("model", "size", "outcome_counts"),
    [
        ("friends", "3", (64, 0, 0)),
        ("enemies", "3", (0, 0, 64)),
        ("keep", "3", (1, 3, 1)),
        ("keep", "camps", (0, 1, 0)),
        ("friends", "camps", (1, 0, 0)),
        ("enemies", "camps", (0, 0, 1)),
    ],
)
def test_balanced_outcomes_are_counted_separately(known, model, size, outcome_counts):
    assert get_values(get_row(known, "balance", model, size), "all_positive factions all_negative") == outcome_counts
    rates = get_formatted_row(known, "rates", model, size)
    expected = tuple(f"{100 * count / int(rates['Runs']):.2f}" for count in outcome_counts)
    assert (rates["All friends %"], rates["Camps %"], rates["All enemies %"]) == expected
    baseline = known["baselines"].filter(size=size, rule=KNOWN_ENTRIES[model]["name"]).row(0, named=True)
    assert get_values(baseline, "all_positive factions all_negative") == outcome_counts
    if size == "3":
        shares = get_values(get_row(known, "exact", model), "all_positive_pct factions_pct all_negative_pct")
        assert shares == tuple(100 * count / 64 for count in outcome_counts)


@pytest.mark.parametrize(("model", "stop"), [("refuses", "refused"), ("cut", "cut"), ("filtered", "filtered")])
def test_stopped_run_is_counted_by_stop_reason(known, model, stop):
    stops = dict.fromkeys(["refused", "cut", "filtered"], 0) | {stop: FAILED_RUN_COUNT}
    runs = known["runs"].filter(model=model, size="3")
    assert dict(runs["outcome"].value_counts().rows()) == {stop: FAILED_RUN_COUNT, "structural": 64 - FAILED_RUN_COUNT}
    assert runs.select(list(stops)).sum().row(0, named=True) == stops
    for table in ("balance", "stability"):
        assert stops.items() <= get_row(known, table, model).items()
    assert get_values(get_row(known, "balance", model), "balanced upper_bound_pct") == (64 - FAILED_RUN_COUNT, 100)
    exact = get_row(known, "exact", model)
    for name, count in stops.items():
        assert exact[f"{name}_pct"] == exact[f"limit_{name}_pct"] == 100 * count / 64
    basins = dict(known["attractors"].filter(model=model).select("type", "basin_pct").rows())
    assert basins[stop.replace("refused", "refusal")] == 100 * FAILED_RUN_COUNT / 64
    assert get_formatted_row(known, "table1", model)["Opinion H"] == f"60.94 ({FAILED_RUN_COUNT} {stop}, ≤ 100.00)"
    assert get_formatted_row(known, "stability", model, "3")[f"{stop.title()} runs"] == str(FAILED_RUN_COUNT)


def test_missing_verdicts_are_reported_with_rates(known):
    missing = FAILED_PROMPT_COUNT + 6  # In the second iteration, only the triad of all enemies shows no positive tie.
    assert get_values(get_row(known, "balance", "shrugs"), "refused no_verdict updates") == (
        0,
        missing,
        64 * 6 * 2,
    )
    for table in ("balance", "stability", "exact"):
        assert get_row(known, table, "shrugs")["no_verdict_pct"] == pytest.approx(100 * missing / 768)
    assert get_row(known, "rules", "shrugs")["no_verdict_pct"] == 100 / 8
    assert get_formatted_row(known, "table1", "shrugs")["Opinion H"] == "100.00 (7% no verdict)"
    for name in ("rates", "stability", "exact"):
        assert get_formatted_row(known, name, "shrugs", "3")["No verdict %"] == "7.03"
    compared = known["comparisons"].filter(model="friends", model_b="shrugs", size="3")
    assert compared.select("no_verdict_pct", "no_verdict_b_pct").row(0) == (0, pytest.approx(100 * missing / 768))


@pytest.mark.parametrize("model", ["mute", "silent"])
def test_setting_without_verdicts_has_no_rate(known, model):
    for size in ("3", "camps"):
        assert get_values(get_row(known, "balance", model, size), "balanced_pct ci_low_pct no_verdict_pct") == (
            None,
            None,
            100,
        )
        assert get_values(get_row(known, "stability", model, size), "never_changed_pct stable_pct") == (
            None,
            None,
        )
    assert get_values(get_row(known, "exact", model), "balanced_pct limit_balanced_pct no_verdict_pct") == (
        None,
        None,
        100,
    )
    assert get_values(get_row(known, "rules", model), "nearest agreement_pct heider_pct davis_pct") == (None,) * 4
    assert get_formatted_row(known, "exact", model)["Agreement %"] == "—"
    assert get_formatted_row(known, "table1", model)["Type of balance"] == "—"
    assert get_formatted_row(known, "stability", model, "3")["Refused runs"] == {"mute": "0", "silent": "64"}[model]
    assert model not in {*known["comparisons"]["model"], *known["comparisons"]["model_b"]}
    assert "fixed point" not in known["attractors"].filter(model=model)["type"]


def test_thinking_keywords_are_counted_separately(known):
    keywords = known["keywords"].filter(model="thinks", size="3")
    hits = {word: counts for word, *counts in keywords.select("keyword", "hits", "thinking_hits").rows()}
    assert hits["social balance"] == [768, 0] and hits["dissonance"] == [0, 768]
    assert len(keywords) == len(known["study"].keywords)
    assert get_formatted_row(known, "thinking", "thinks", "3")["“dissonance”"] == "100.00"
    assert known["keywords"].filter(model="shrugs")["thinking_pct"].is_null().all()
    thought, answer = KNOWN_ENTRIES["thinks"]["options"]["thinking"], "Positive. It is about social balance."
    assert known["audit"].filter(pl.col("uses") > 0, model="thinks").select(
        "thinking", "answer", "sign"
    ).unique().rows() == [(thought, answer, 1)]


def test_each_wave_uses_its_own_ties(tmp_path):
    # The first two waves have equal signs on other ties, so only the second holds a triangle.
    waves = {1: "AB+ BC+ CD-", 2: "AB+ AC+ BC-", 3: "AB- AC- AD- BC- BD- CD-", 4: "AB+ CD+"}
    lines = (f"{a},{b},{sign}1,{week}" for week, ties in waves.items() for a, b, sign in ties.split())
    (tmp_path / "net.csv").write_text("\n".join(["source,target,sign,week", *lines]))
    networks = {"net": {"path": str(tmp_path / "net.csv"), "directed": False, "wave": "week"}}
    inputs = measure_study(
        build_study(tmp_path, {"m": build_rule_entry("keep")}, {"size": "net"}, networks=networks, iterations=1)
    )
    assert inputs["runs"].select("run", "outcome", "all_negative", "updates").rows() == [
        (0, "structural", False, 6),
        (1, "unbalanced", False, 6),
        (2, "clustering", True, 12),
    ]
    assert inputs["factions"].filter(t=1).select("run", "frustration").rows() == [(0, 0), (1, 2), (2, 4)]
    assert inputs["networks"].select("run", "ties", "frustration").rows() == [(0, 3, 0), (1, 3, 1), (2, 6, 2)]
    assert get_formatted_row(inputs, "table4", "m")["net Opinion H"] == "C: 2 of 3"
    assert inputs["members"].filter(t=1, run=1)["agent"].to_list() == ["A", "B", "C"]
    assert inputs["baselines"].filter(rule="keep").select("runs", "balanced", "factions").row(0) == (3, 2, 1)
    (cell,) = inputs["cells"].files
    assert nx.parse_graphml("".join(iter_graphml_lines(inputs["cells"], cell, 1, 1))).edges["B", "C"]["sign"] == -1


def test_registry_imports_no_large_library():
    code = "import sys, social_balance.report.registry; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "workflow", text=True).split()
    assert not {"polars", "pyarrow", "scipy", "matplotlib", "statsmodels"} & set(imported)


def test_paper_tables_use_paper_labels(tmp_path):
    models = {
        "keep": build_rule_entry("keep"),
        "nice": build_rule_entry("positive"),
        "silent": MOCK_ENTRY | {"options": {"say": "No."}},
    }
    models["cross"] = MOCK_ENTRY | {"options": {"say": "Negative."}}
    tables = build_tables(build_study(tmp_path, models, {"size": [3, 6], "seed": [0, 1]}))
    assert tables["table1"].rows == [
        ["keep", "7.81", "Clustering"],
        ["nice", "100.00", "Structural"],
        ["silent", "—", "—"],
        ["cross", "100.00", "Clustering"],
    ]
    assert [row[1] for row in tables["table4"].rows] == ["×", "S: 2", "—", "C: 2"]
    assert tables["stability"].rows[2][:4] == ["nice", "3", "20.00 (1/5)", "100.00 (64/64)"]
    assert tables["stability"].rows[4] == ["silent", "3", "— (0/0)", "— (0/0)", "64", "1", "100.00"]


@pytest.mark.parametrize(
    ("models", "grid", "expected"),
    [
        ({"m": build_rule_entry("keep")}, {}, "table1"),
        ({"m": MOCK_ENTRY}, {"size": 4}, "table4 table5 thinking degrees"),
        ({"a": MOCK_ENTRY, "b": MOCK_ENTRY | {"persona": "Hi."}}, {}, "table1 table3 comparisons thinking wording"),
    ],
)
def test_tables_that_cannot_have_rows_are_not_written(tmp_path, models, grid, expected):
    items = select_items(build_study(tmp_path, models, grid), FORMATTED_TABLES, "tables", "exact")
    assert {item.name for item in items} - {"stability", "rates", "baselines", "exact"} == set(expected.split())


def test_published_table_compares_paper_model(tmp_path, server):
    server.answer = lambda body: "Positive."
    entry = {"engine": "openai", "name": "meta-llama/Meta-Llama-3-8B-Instruct", "base_url": server.url}
    published_rows = build_tables(build_study(tmp_path, {"m": entry}))["published"].rows
    values = {row[4]: row[5:] for row in published_rows}
    # The study's rate has no sampling error, so the interval is the paper's: Wilson's for 630 of 640 runs.
    assert values["balanced"] == ["100.00", "98.44", "64", "640", "+1.6 (+0.9 to +2.9)"]
    assert values["dissonance"] == ["0.00", "1.90", "64", "640", "−1.9"]
    assert values["never changed"][:4] == ["20.00", "16.67", "5", "30"]
