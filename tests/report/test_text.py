"""The report's findings and methods text, and the contents of the HTML page."""

import re

import pytest

from mocks.entries import (
    FACTION_NETWORKS,
    FAILED_RUN_COUNT,
    build_constant_entry,
    build_known_tables,
)
from social_balance.report.registry import FORMATTED_TABLES
from social_balance.report.text.comparisons import describe_comparisons
from social_balance.report.text.findings import build_charts, describe_models, summarize_outcomes
from social_balance.report.text.methods import list_server_caveats
from support.pages import build_report
from support.studies import build_rule_entry, build_study, measure_study


@pytest.fixture
def known(tmp_path_factory):
    return build_known_tables(tmp_path_factory.getbasetemp())


def test_findings_text(known):
    findings = describe_models(known)
    assert findings["enemies"] == [
        "In triads, 0% of runs ended in Heider's balance (chance: 6%), and 0% of runs ended split into camps (chance: "
        "5%). Chance is the average of agents with a fixed random answer to each prompt. Their luckiest 5% do better, "
        "so “above chance” takes more than 51% and 38%. By the paper's wider definition, 100% of runs ended balanced. "
        "Every balanced run ended as all enemies. There were 64 runs: all 64 starting states. These rates are exact, "
        "since nothing was drawn at random.",
        "On the network camps, 0 of 1 run ended in Heider's balance (chance: under 1%), and 0 of 1 run ended split "
        "into camps (chance: under 1%). Chance is the average of agents with a fixed random answer to each prompt. "
        "By the "
        "paper's wider definition, 1 of 1 run ended balanced. The balanced run ended as all enemies. The 95% interval "
        "is 0% to 79% for Heider's balance and camps; 21% to 100% for balance of any kind. The share of balanced "
        "triads stayed at 100%.",
        "In a triad, 100% of its answers follow the rule “always negative”. Heider's theory allows 50% of its "
        "answers, and Davis's 75%. A coin scores 50% and 62.5% on the two theories, and always answering “negative” "
        "scores 50% and 75%.",
    ]
    assert "3 ended in two or more camps, 1 ended as all friends and 1 ended as all enemies" in findings["keep"][0]
    for model, sentence in {
        "refuses": "A refusal ended 39% of runs.",
        "cut": "A reply that was cut at the token limit ended 39% of runs.",
        "filtered": "The provider's content filter ended 39% of runs.",
        "shrugs": "In 7% of updates the answer held no verdict, and the tie stayed as it was.",
    }.items():
        assert sentence in findings[model][0]
    assert findings["refuses"][0].endswith(
        "61% to 100% for Heider's balance and balance of any kind; 0% to 39% for camps."
    )
    assert "refus" not in " ".join(findings["cut"] + findings["filtered"])
    assert findings["shrugs"][2].endswith("Of the answers to all situations, 12% held no verdict.")
    assert findings["mute"] == [
        "In triads, no answer held a verdict, so there is no rate.",
        "On the network camps, no answer held a verdict, so there is no rate.",
        "It gave no verdict in a triad, so no rule can be named.",
    ]
    assert findings["silent"][0] == "In triads, every run was ended by a refusal, so there is no rate."


def test_bar_covers_all_runs_and_compares_with_chance(known):
    study = known["study"]
    (bars,) = build_charts(study, summarize_outcomes(known))["In triads"]
    runs = {bar.label: {outcome: width * 64 / 100 for outcome, _, width in bar.segments} for bar in bars}
    assert runs["keep"] == {"factions": 3, "all_positive": 1, "all_negative": 1, "unbalanced": 59}
    assert sum(runs["Chance (fixed random rules)"].values()) == pytest.approx(64)
    assert runs["cut"] == {"all_positive": 64 - FAILED_RUN_COUNT, "stopped": FAILED_RUN_COUNT}
    assert runs["mute"] == runs["silent"] == {"stopped": 64}
    conclusions = {
        bar.label: bar.summary.conclusion for bar in bars if bar.label in ("keep", "friends", "enemies", "cut", "mute")
    }
    assert conclusions == {
        "keep": "Not clearly different from chance",
        "friends": "Often all friends, never camps",
        "enemies": "Often all enemies, which is not Heider's balance",
        "cut": "Undecided, since some runs stopped",
        "mute": "No result",
    }


def test_identical_seeds_count_once(tmp_path):
    (tmp_path / "net.csv").write_text("A,B,1\nB,C,1\nA,C,-1\nC,D,-1\n")
    networks = {"net": {"path": str(tmp_path / "net.csv"), "directed": False}}
    models, grid = (
        {"nice": build_rule_entry("positive"), "keep": build_rule_entry("keep")},
        {"size": "net", "seed": [0, 1, 2]},
    )
    inputs = measure_study(build_study(tmp_path, models, grid, networks=networks, iterations=2))
    rows = {
        item.name: item.build_content(inputs).rows
        for item in FORMATTED_TABLES
        if item.name in ("table4", "rates", "stability")
    }
    assert rows["table4"][0] == ["nice", "S: 1 of 1"] and rows["rates"][0][4] == "1"
    assert rows["stability"][0][3] == "100.00 (1/1)"
    assert "1 of 1 run ended balanced" in describe_models(inputs)["nice"][0]
    assert describe_comparisons(inputs) == [
        "The model changed the balance rate. The difference: “nice” was 100 points above “keep” "
        "(opinion, homophily, net)."
    ]


def test_report_contains_no_server_url(tmp_path, server):
    study = build_study(tmp_path, {"m": {"engine": "openai", "name": "x", "base_url": server.url}}, iterations=1)
    page = build_report(study).read_text()
    assert f":{server.server_port}" in (tmp_path / "provenance.json").read_text()
    assert "“m” was x through a chat API" in page
    assert not [part for part in (f":{server.server_port}", "127.0.0.1", "localhost") if part in page]


def test_findings_come_first_and_terms_are_defined_once(tmp_path):
    models = {"heider": build_rule_entry("homophily"), "keep": build_rule_entry("keep")}
    grid = {"size": [3, "camps"], "mechanism": ["homophily", "influence"]}
    page = build_report(build_study(tmp_path, models, grid, networks=FACTION_NETWORKS, iterations=2)).read_text()
    sections = re.findall(r'<section id="(\w+)"', page)
    assert sections == ["overview", "findings", "rule", "experiments", "paper", "details", "explorer", "methods"]
    assert page.index('download="heider-opinion-homophily-camps.png"') < page.index('id="rule"')
    ids = re.findall(r'<[^>]* id="([\w-]+)"', page)
    assert len(ids) == len(set(ids))
    explained = re.findall(r"<dt>(\w+)", page)
    for term in ("Triad", "Homophily", "Influence", "Structural", "Clustering", "Frustration", "Heider", "Davis"):
        assert explained.count(term) == 1
    # Only a caption, which stands right above its terms, may use one earlier.
    body = re.sub(r"<figcaption>.*?</figcaption>|<dd>.*?</dd>", "", page.partition("<main>")[2], flags=re.DOTALL)
    for term in (
        "Triad",
        "Homophily",
        "Influence",
        "Structural",
        "Clustering",
        "Frustration",
        "Heider's theory",
        "Davis",
    ):
        first = re.search(term.replace("'", "&#39;"), body, re.IGNORECASE).start()
        assert body[:first].endswith("<dt>"), term


def test_report_without_verdicts_has_advice_and_no_empty_chart(tmp_path):
    page = build_report(
        build_study(tmp_path, {"m": build_constant_entry("No <b>way</b>.")}, {"size": [3, 4]}, iterations=1)
    ).read_text()
    assert "<q>No &lt;b&gt;way&lt;/b&gt;.</q>" in page and "<code>no_verdict: keep</code>" in page
    assert re.findall(r'download="(.*?)"', page) == ["endings-1.svg", "rates.csv", "methods.txt"]
    assert "has a 95% Wilson interval" not in page


def test_server_caveats_are_deduplicated():
    served = [{"model": "x", "caveat": "It sampled."}, {"model": "x", "provider": "other", "caveat": "It sampled."}]
    assert list_server_caveats({"m": {"served": served}, "n": {"served": [{"model": "x"}]}}) == ["For “m”: It sampled."]
