"""The report's first screen, and the order of what follows it."""

import base64
import html
import re

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import apply_heider_rule, apply_random_rule
from mocks.entries import build_constant_entry, build_failing_entry
from social_balance.report.text.overview import build_overview, describe_agents
from support.pages import build_report
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study


def extract_text(markup):
    markup = re.sub(r"<(script|style|pre)\b.*?</\1>", "", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"</?(?:em|code)>|(<[^>]*>)", lambda tag: " " * bool(tag[1]), markup)).split())


def get_first_screen(page):
    return extract_text(page.partition("<body>")[2].partition("<nav")[0])


def test_default_study_states_agents_paper_answer_and_limits(tmp_path):
    grid = {"mechanism": ["homophily", "influence"], "size": [3, 4], "seed": [0, 1, 2]}
    study = build_study(tmp_path, {"m": build_constant_entry("Negative.")}, grid, iterations=2)
    page = build_report(study).read_text()
    screen, text = get_first_screen(page), extract_text(page)
    for statement in (
        "Do these agents reach social balance? The agents are played by a language model (mocks.engines:MockEngine).",
        "Cisneros-Velarde",
        "must be mutual",
        "In groups of three: often all enemies, which is not Heider's balance. 0% of runs ended in Heider's balance",
        "and 100% ended as all enemies.",
        "The least certain rate (with 4 agents) rests on 6 runs",
        "twice, the model gave the same signs.",
        "rest on one wording",
    ):
        assert statement in screen
    assert len(screen.split()) < 280
    assert "There were 128 runs: all 64 starting states × 2 settings. The CSV files list 384 runs" in text
    assert not re.findall(r"\b(?:entry|entries|starts|sources?|terms?|nearest|max_tokens|copies)\b|Continued", text)
    assert re.findall(r"<figcaption>(Table \d)", page) == [f"Table {number}" for number in range(1, 6)]
    chart = base64.b64decode(re.search(r'download="endings-1.svg" href="[^,]*,([^"]*)', page)[1]).decode()
    assert all(part in chart for part in ("Often all enemies", "Unbalanced", "95% interval of its balanced share"))


def test_rule_agents_are_not_called_a_language_model(tmp_path):
    study = build_study(tmp_path, {"heider": build_rule_entry("homophily")})
    assert describe_agents(study) == "The agents are played by a fixed rule (“heider”), and not by a language model."


def test_study_of_events_opens_with_recovery(tmp_path):
    entry = build_rule_entry("keep", vary={"events": {"control": [], "shock": [{"at": 1, "flip": [0, 1]}]}})
    page = build_report(build_study(tmp_path, {"m": entry}, {"size": 5}, iterations=3)).read_text()
    screen = get_first_screen(page)
    assert screen.startswith("Does the group recover from an event?") and "1 still differed at the end" in screen
    assert "no balance found" not in screen.lower()
    assert re.findall(r'<section id="(\w+)"', page)[:3] == ["overview", "experiments", "findings"]


def test_trust_names_noise_and_stopped_runs(tmp_path):
    noisy = Trial(0, tmp_path).build_entry(apply_heider_rule, {"error_rate": 0.1})
    study = build_study(tmp_path, {"noisy": noisy, "refuses": build_failing_entry("stop")}, iterations=1, draws=2)
    trust = build_overview(measure_study(study)).findings[-1].sentences[0]
    assert "The answers of “noisy” vary when a prompt is repeated" in trust
    assert "of the answers of “refuses”, so 39% of the runs stopped early." in trust


def test_failed_surrogate_is_named_first_and_gets_no_conclusion(tmp_path):
    entry = Trial(0, tmp_path).build_entry(apply_random_rule, {"seed": 0}, repeat_check=0)
    models = {"m": entry, "copy": {"engine": "surrogate", "name": "m", "prompts": 500}}
    study = build_study(tmp_path, models, {"model": ["copy"], "size": 8}, iterations=2)
    validation, answer, *_ = build_overview(measure_study(study)).findings
    assert validation.question == "Can “copy” stand for “m”?" and "failed its validation" in validation.sentences[1]
    assert answer.sentences == ["No conclusion is drawn for “copy” where its surrogate failed its validation."]
    assert "surrogate, of the language model benchmarks" in describe_agents(study)


def test_many_models_are_grouped_by_conclusion(tmp_path):
    models = {f"m{index}": build_rule_entry("positive") for index in range(5)} | {"mock": MOCK_ENTRY}
    answer = build_overview(measure_study(build_study(tmp_path, models, iterations=1))).findings[0]
    assert len(answer.sentences) == 2
    assert answer.sentences[0].startswith("Often all friends, never camps, in 5 of 6 cases: “m0” in groups of three")
