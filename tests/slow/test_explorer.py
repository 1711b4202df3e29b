"""Browser tests of the report's explorer. Every test fails on a script error."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import permutations

import polars as pl
import pytest

from conftest import Project
from mocks.entries import build_constant_entry, build_failing_entry
from social_balance.parsing.corrections import compute_answer_id
from social_balance.report import explorer
from support.explorer_page import render_explorer_page
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)> \\input{x} $5 & 50% | _a_ ^~# 中"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
MIDPOINTS_SCRIPT = """lines => lines.map((line) => {
  const { x, y } = line.getPointAtLength(line.getTotalLength() / 2).matrixTransform(line.getScreenCTM());
  return [line.parentNode.dataset.tie, x, y];
})"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def open_page(browser):
    errors = []
    with ExitStack() as contexts:

        def open_url(file, query="", device=DESKTOP):
            page = contexts.enter_context(browser.new_context(offline=True, **device)).new_page()
            for event in ("console", "pageerror", "dialog", "requestfailed"):
                page.on(event, lambda error: errors.append(error))
            page.goto(file.as_uri() + (query and f"#explorer?{query}"))
            return wait_until_rendered(page)

        yield open_url
    assert not errors


def wait_until_rendered(page):
    page.locator("#explorer[aria-busy=false]").wait_for()
    return page


def get_text(page, name):
    return wait_until_rendered(page).locator(f"#{name}").inner_text()


def select_options(page, **values):
    for name, value in values.items():
        wait_until_rendered(page).select_option(f"#{name}", value)


def get_control_values(page):
    names = ("setting", "seed", "run", "t", "agent", "tie", "picture")
    return {name: wait_until_rendered(page).input_value(f"#{name}") for name in names} | {
        "title": get_text(page, "tie-title")
    }


def get_tie_midpoints(page):
    page.locator("#network").evaluate("picture => picture.scrollIntoView({block: 'center'})")
    return {name: (x, y) for name, x, y in page.locator(".tie .line").evaluate_all(MIDPOINTS_SCRIPT)}


def get_factions(page):
    return [
        line.locator("[data-agent]").all_inner_texts()
        for line in wait_until_rendered(page).locator("#members .chips").all()
    ]


def build_page(directory, models, grid=None, max_bytes=10**7, **options):
    """Simulate a study, and return the path of its explorer page and the rows of its cells."""
    results = simulate_study(build_study(directory, models, grid, **{"iterations": 2} | options))[0]
    (file := directory / "explorer.html").write_text(render_explorer_page(results, max_bytes), encoding="utf-8")
    return file, read_cell_rows(results)


def find_row(cells, **conditions):
    return cells.filter(**conditions).row(0, named=True)


@pytest.fixture(scope="module")
def multi_size_page(tmp_path_factory):
    grid = {"size": [3, 6, 10], "mechanism": ["homophily", "influence"], "seed": [0, 1]}
    return build_page(tmp_path_factory.mktemp("groups"), {"m": MOCK_ENTRY}, grid, iterations=3)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A complete report with HTML and LaTeX markup in every user-provided and model-generated text."""
    project = Project(tmp_path_factory.mktemp("report"))
    (project.directory / "net.csv").write_text(f"A,{MARKUP},1\n{MARKUP},=C,-1\nA,=C,-1\n")
    project.grid["size"] = [3, "a_net"]
    project.config["networks"] = {"a_net": {"path": "net.csv", "directed": False}}
    project.config["models"] = {"m": build_constant_entry(f"Negative. {MARKUP}", persona=MARKUP)}
    project.run("report", timeout=900)
    return project.results / "report.html"


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
@pytest.mark.parametrize("size", [6, 10])
def test_click_on_tie_midpoint_selects_tie(open_page, multi_size_page, size, device):
    file, cells = multi_size_page
    page = open_page(file, f"setting=m/opinion/homophily/{size}&t=1", device)
    for i, j in permutations(range(size), 2):
        (page.touchscreen.tap if device is PHONE else page.mouse.click)(*get_tie_midpoints(page)[f"{i} → {j}"])
        assert get_text(page, "tie-title") == f"{i} → {j}, iteration 1"
        row = find_row(cells, mechanism="homophily", size=str(size), seed=0, t=1, i=i, j=j)
        assert [page.text_content("#prompt"), page.text_content("#answer")] == [row["prompt"], row["answer"]]


def test_url_and_reload_restore_view(open_page, multi_size_page):
    page = open_page(multi_size_page[0])
    defaults = get_control_values(page)
    select_options(page, setting="m/opinion/influence/10", seed="1", agent="7", picture="matrix")
    page.click("#next")
    expected = get_control_values(page)
    assert expected != defaults and expected["title"] == "7 → 1, iteration 1"
    assert get_control_values(open_page(multi_size_page[0], page.url.split("?")[1])) == expected
    page.reload()
    assert get_control_values(page) == expected


def test_invalid_url_opens_default_view(open_page, multi_size_page):
    invalid_query = "setting=constructor&seed=9&run=-1&t=x&from=99&to=1e9&picture=<b>"
    assert get_control_values(open_page(multi_size_page[0], invalid_query)) == get_control_values(
        open_page(multi_size_page[0])
    )


def test_back_navigation_restores_view(open_page, report, tmp_path):
    (other_page := tmp_path / "elsewhere.html").write_text("<p>Elsewhere</p>")
    page = open_page(report)
    select_options(page, setting="m/opinion/homophily/a_net", agent="2")
    page.click("#next")
    expected = get_control_values(page)
    for url in (other_page.as_uri(), f"{report.as_uri()}#methods"):
        page.goto(url)
        page.go_back()
        assert get_control_values(page) == expected and get_text(page, "answer").startswith("Negative.")
        assert abs(page.locator("#explorer").bounding_box()["y"]) < 800


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_markup_is_escaped_and_names_are_complete(open_page, report, device):
    page = open_page(report, "setting=m/opinion/homophily/a_net&t=1&from=2&to=0", device)
    assert get_factions(page) == [[MARKUP], ["=C"], ["A"]]
    assert get_text(page, "tie-title") == f"A → {MARKUP}, iteration 1"
    assert f"call it “Individual 2”, and agent {MARKUP} “Individual 0”" in get_text(page, "agents-note")
    assert [get_text(page, "answer"), get_text(page, "system")] == [f"Negative. {MARKUP}", MARKUP]
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
    ids = page.locator("[id]").evaluate_all("nodes => nodes.map((node) => node.id)")
    assert len(ids) == len(set(ids))


def test_named_network_is_grouped_by_faction(open_page, tmp_path):
    expected_factions = [["Ash", "Elm", "Oak"], ["Bay", "Fir"], ["Cob", "Ivy"]]
    faction_by_name = {name: group for group in expected_factions for name in group}
    pairs = [(a, b) for a, b in permutations(sorted(faction_by_name), 2) if a < b]
    (network_path := tmp_path / "net.csv").write_text(
        "".join(f"{a},{b},{1 if b in faction_by_name[a] else -1}\n" for a, b in pairs)
    )
    networks = {"net": {"path": str(network_path), "directed": False}}
    page = open_page(build_page(tmp_path, {"keep": build_rule_entry("keep")}, {"size": "net"}, networks=networks)[0])
    assert get_factions(page) == expected_factions and get_text(page, "balance-summary") == "Balanced, in 3 factions."
    assert page.locator(".agent text").all_text_contents() == [name for group in expected_factions for name in group]
    page.locator(".agent", has_text="Fir").locator("circle").click()
    assert get_text(page, "tie-title").startswith("Fir → ")
    assert len(get_tie_midpoints(page)) == 12 and all("Fir" in name for name in get_tie_midpoints(page))


def test_balance_summary_matches_run_outcome(open_page, tmp_path):
    page = open_page(build_page(tmp_path, {"keep": build_rule_entry("keep")})[0], "t=2")
    balanced_count = 0
    for run in range(64):
        select_options(page, run=str(run))
        is_balanced = get_text(page, "balance-summary").startswith("Balanced")
        assert is_balanced == ("unbalanced" not in get_text(page, "iteration-label"))
        for phrase in ("as all friends", "as all enemies"):
            assert (phrase in get_text(page, "balance-summary")) == (phrase in get_text(page, "iteration-label"))
        balanced_count += is_balanced
    assert balanced_count == 5


def test_large_network_opens_as_sorted_matrix(open_page, tmp_path):
    networks = {"camps": {"generate": "factions", "agents": 60, "factions": 3, "noise": 0.05}}
    file, cells = build_page(tmp_path, {"keep": build_rule_entry("keep")}, {"size": "camps"}, networks=networks)
    page = open_page(file)
    order = [int(agent) for group in get_factions(page) for agent in group]
    assert [len(group) for group in get_factions(page)] == [20, 20, 20] and page.is_visible("#matrix")
    width = page.locator("#matrix").bounding_box()["width"]
    page.click("#matrix", position={"x": width - 6, "y": width - 16})
    i, j = order[-2:]
    assert get_text(page, "tie-title") == f"{i} → {j}, iteration 0"
    assert ("positive" if find_row(cells, t=0, i=i, j=j)["state"] > 0 else "negative") in get_text(page, "sign-change")
    select_options(page, picture="circle")
    assert get_text(page, "picture-note") == f"Of 3,540 ties, only the 118 to and from agent {i} are drawn."
    assert len(get_tie_midpoints(page)) == 118


def test_large_sparse_network_shows_picture_notes(open_page, tmp_path):
    networks = {"world": {"generate": "small_world", "agents": 5000}}
    page = open_page(
        build_page(tmp_path, {"heider": build_rule_entry("homophily")}, {"size": "world"}, networks=networks)[0], "t=1"
    )
    assert get_text(page, "picture-note").startswith("With 5,000 agents, a dot covers several pairs")
    select_options(page, picture="circle", agent="4321")
    assert "agent 4321 are drawn" in get_text(page, "picture-note") and page.locator(".agent").count() < 20


def test_refused_run_opens_on_stop_answer(open_page, tmp_path):
    models = {"calm": MOCK_ENTRY, "shy": MOCK_ENTRY | {"options": {"refusals": 0.03}}}
    file, cells = build_page(tmp_path, models, {"size": 10}, iterations=6)
    stop_row = cells.filter(pl.col("state").is_null()).row(0, named=True)
    title = f"{stop_row['i']} → {stop_row['j']}, iteration {stop_row['t']}"
    assert get_text(open_page(file, "setting=shy/opinion/homophily/10"), "tie-title") == title
    page = open_page(file, "t=6&from=9&to=8")
    select_options(page, setting="shy/opinion/homophily/10")
    assert [get_text(page, "tie-title"), get_text(page, "answer")] == [title, "I would rather not say."]
    assert "ended the run" in get_text(page, "sign-change") and "of 6: ended by a refusal" in get_text(
        page, "iteration-label"
    )
    page.click("#back")
    page.click("#show-stop")
    assert get_text(page, "tie-title") == title


def test_kept_corrected_and_judged_ties_are_labeled(open_page, tmp_path):
    models = {
        "mute": build_constant_entry("No.", no_verdict="keep"),
        "sure": build_constant_entry("Positive."),
        "vague": build_constant_entry("I have grown rather fond of them.", judge="wise"),
        "wise": build_constant_entry("positive"),
    }
    row = find_row(build_page(tmp_path, models, {"size": 4})[1], model="sure", t=1, i=0, j=1)
    (corrections := tmp_path / "corrections.csv").write_text(
        f"id,correction\n{compute_answer_id(row['prompt'], 'Positive.')},negative\n"
    )
    page = open_page(build_page(tmp_path, models, {"size": 4}, corrections=str(corrections))[0], "t=1")
    assert "no verdict, so the tie was kept" in get_text(page, "sign-change")
    assert get_text(page, "no-verdict-count") == "12 answers had no verdict."
    assert page.locator(".marker text").all_text_contents() == ["?"] * 12
    select_options(page, setting="sure/opinion/homophily/4")
    assert get_text(page, "sign-change").endswith("Now: negative.") and get_text(page, "parsing-note").startswith(
        "Corrected"
    )
    select_options(page, agent="2")
    assert get_text(page, "parsing-note").startswith("The grammar read it as positive")
    select_options(page, setting="vague/opinion/homophily/4")
    assert "The judge, wise, read it as positive" in get_text(page, "parsing-note")


def test_changing_seed_or_setting_keeps_selection(open_page, multi_size_page):
    page = open_page(multi_size_page[0], "setting=m/opinion/homophily/3&run=37&t=2&from=2&to=1")
    select_options(page, setting="m/opinion/influence/3")
    assert [get_control_values(page)["run"], get_text(page, "tie-title")] == ["37", "2 → 1, iteration 2"]
    select_options(page, setting="m/opinion/influence/10", agent="8", seed="1")
    assert [get_control_values(page)["seed"], get_text(page, "tie-title")] == ["1", "8 → 1, iteration 2"]
    select_options(page, setting="m/opinion/homophily/3")
    assert get_control_values(page)["run"] == "37"
    select_options(page, setting="m/opinion/homophily/10")
    assert [get_control_values(page)["seed"], get_text(page, "tie-title")] == ["1", "8 → 1, iteration 2"]


def test_tap_on_phone_scrolls_answer_into_view(open_page, multi_size_page):
    page = open_page(multi_size_page[0], "setting=m/opinion/homophily/6&t=1", PHONE)
    page.locator("#network").evaluate("picture => picture.scrollIntoView({block: 'end'})")
    _, x, y = page.locator(".tie .line").evaluate_all(MIDPOINTS_SCRIPT)[7]
    assert page.locator("#answer").bounding_box()["y"] > 667
    page.touchscreen.tap(x, y)
    box = wait_until_rendered(page).locator("#answer").bounding_box()
    assert box["y"] >= 0 and box["y"] + box["height"] <= 667


def test_playback_stops_at_end_and_lists_changed_ties(open_page, multi_size_page):
    file, cells = multi_size_page
    page = open_page(file, "setting=m/opinion/homophily/10")
    page.clock.install()
    page.click("#play")
    for _ in range(4):
        page.clock.run_for(1000)
        wait_until_rendered(page)
    assert get_text(page, "iteration-label").startswith("Iteration 3 of 3") and get_text(page, "play") == "Play"
    cell = cells.filter(mechanism="homophily", size="10", seed=0)
    flipped = cell.filter(t=3).filter(cell.filter(t=3)["state"] != cell.filter(t=2)["state"])
    page.click("#changed-ties .more")
    names = [f"{i} → {j}" for i, j in flipped.select("i", "j").rows()]
    assert [line.split(" now")[0] for line in page.locator("#changed-ties button").all_inner_texts()] == names
    page.locator("#changed-ties button").last.click()
    assert get_text(page, "tie-title") == f"{names[-1]}, iteration 3"


def test_keyboard_reaches_every_tie(open_page, multi_size_page):
    page = open_page(multi_size_page[0], "setting=m/opinion/homophily/6")
    page.focus("#t")
    for key in ("ArrowRight", "Tab"):
        wait_until_rendered(page).keyboard.press(key)
    reached = set()
    for key in ["ArrowUp"] * 5 + (["ArrowLeft"] * 4 + ["ArrowRight"] * 4 + ["ArrowDown"]) * 6:
        page.keyboard.press(key)
        reached.add(get_text(page, "tie-title"))
    assert reached == {f"{i} → {j}, iteration 1" for i, j in permutations(range(6), 2)}


def test_mix_shows_models_thinking_and_events(open_page, tmp_path):
    (prompt_file := tmp_path / "named.yaml").write_text("names: [Alex, Sam, Robin, Casey]\n")
    events = [{"at": 1, "agent": 1, "becomes": "hater"}, {"at": 1, "flip": [0, 1]}]
    models = {
        "mix": {"engine": "mix", "agents": {"thinker": 1, "hater": 1}, "events": events},
        "thinker": build_failing_entry(thinking="Let me see.", prompt=str(prompt_file)),
        "hater": build_rule_entry("negative"),
    }
    page = open_page(build_page(tmp_path, models, {"model": "mix", "size": 4})[0], "t=1")
    assert sorted(agent for group in get_factions(page) for agent in group) == [
        "0 thinker",
        "1 thinker",
        "2 hater",
        "3 hater",
    ]
    assert get_text(page, "thinking-text") == "Let me see." and "call it “Alex”, and agent 1 “Sam”" in get_text(
        page, "agents-note"
    )
    assert get_text(page, "sign-change").endswith(
        "The agent made it positive. Then an event of the study made it negative."
    )
    page.click("#next")
    select_options(page, agent="1")
    assert "Agent 1 is played by hater" in get_text(page, "agents-note") and "follows a rule" in get_text(
        page, "sign-change"
    )
    assert page.is_hidden("#answer")


def test_each_wave_shows_its_ties(open_page, tmp_path):
    (network_path := tmp_path / "net.csv").write_text("source,target,sign,week\nA,B,1,1\nA,B,1,2\nB,C,-1,2\nA,C,1,3\n")
    networks = {"net": {"path": str(network_path), "directed": False, "wave": "week"}}
    file, cells = build_page(tmp_path, {"m": MOCK_ENTRY}, {"size": "net"}, networks=networks)
    page = open_page(file, "t=1&from=2&to=1")
    assert list(get_tie_midpoints(page)) == ["A → B", "B → A"]
    select_options(page, run="1")
    assert get_text(page, "tie-title") == "C → B, iteration 1" and len(get_tie_midpoints(page)) == 4
    assert page.locator("#run option").all_text_contents()[1].startswith("1, from wave 2: ")
    assert page.text_content("#prompt") == find_row(cells, run=1, t=1, i=2, j=1)["prompt"]


def test_transcript_marks_messages_in_prompt(open_page, tmp_path):
    (network_path := tmp_path / "path.csv").write_text("A,B,1\nB,C,1\nC,D,-1\n")
    models, grid = (
        {"m": build_constant_entry(f"Negative. {MARKUP}", memory=1)},
        {"mechanism": "conversation", "size": "path"},
    )
    page = open_page(
        build_page(
            tmp_path, models, grid, iterations=3, networks={"path": {"path": str(network_path), "directed": False}}
        )[0]
    )
    assert get_text(page, "transcript-note") == "Nobody has spoken yet."
    for _ in range(3):
        page.click("#next")
    assert get_text(page, "transcript-note").startswith("Agent A had heard 4 of these 12 messages")
    headings = page.locator("#transcript .in-prompt b").all_text_contents()
    speakers = ["A (“Individual 0”)", "B (“Individual 1”)"]
    assert sorted(headings) == [f"Iteration {t}, agent {name}: " for t in (2, 3) for name in speakers]
    assert get_text(page, "prompt").count(MARKUP) == 4 and page.locator("img[src=x]").count() == 0


def test_omitted_texts_reference_cell_file(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "_MAX_CHUNK_ROWS", 500)
    file, cells = build_page(tmp_path, {"m": MOCK_ENTRY}, {"size": 20}, max_bytes=100_000, iterations=4)
    page = open_page(file, "t=1&from=19&to=3")
    row = find_row(cells, t=1, i=19, j=3)
    assert get_text(page, "answer") == row["answer"] and page.is_visible("#omissions")
    page.locator("#t").fill("4")
    assert page.is_hidden("#prompt") and "the prompt" in get_text(page, "omission-note")
    assert get_text(page, "omission-note").endswith(
        "cells/m/opinion/homophily/20/0.parquet in the results folder, at run = 0, t = 4, i = 19 and j = 3."
    )
    (tmp_path / "results").symlink_to(tmp_path)
    _, *arguments = get_text(page, "omission-command").split()
    command = [sys.executable, "-c", "from social_balance.cli import main; main()", *arguments]
    output, row = subprocess.check_output(command, cwd=tmp_path, text=True), find_row(cells, t=4, i=19, j=3)
    assert row["prompt"] in output and row["answer"] in output


def test_stop_answer_is_kept_when_other_texts_are_omitted(open_page, tmp_path):
    page = open_page(
        build_page(tmp_path, {"m": MOCK_ENTRY | {"options": {"refusals": 0.05}}}, {"size": 20}, max_bytes=82_000)[0]
    )
    assert get_text(page, "answer") == "I would rather not say."
    page.click("#changed-ties button")
    assert "leaves out the answer" in get_text(page, "omission-note")


def test_print_shows_full_prompt_without_controls(open_page, multi_size_page, tmp_path):
    open_page(multi_size_page[0], "setting=m/opinion/influence/10&seed=1&t=2&from=4&to=7").pdf(
        path=tmp_path / "view.pdf"
    )
    printed = " ".join(subprocess.check_output(["pdftotext", tmp_path / "view.pdf", "-"], text=True).split())
    assert "m, opinion, influence, 10 agents; seed 1; run 0. Iteration 2 of 3." in printed and "Play" not in printed
    row = find_row(multi_size_page[1], mechanism="influence", size="10", seed=1, t=2, i=4, j=7)
    assert " ".join(row["prompt"].split()) in printed


def test_events_and_attributes_show_in_their_iteration(open_page, tmp_path):
    attributes = {"party": {"agents": dict(enumerate(["Red", "Red", MARKUP, MARKUP])), "private": True}}
    events = [{"at": 1, "flip": [2, 3]}, {"at": 2, "reveal": "party"}, {"at": 2, "agent": 0, "becomes": "partisan"}]
    events.append({"at": 3, "agent": 2, "attribute": "party", "value": "Red"})
    models = {
        "m": build_rule_entry("positive", attributes=attributes, events=events),
        "partisan": build_rule_entry("identity"),
    }
    page = open_page(build_page(tmp_path, models, {"model": "m", "size": 4}, iterations=3)[0])
    assert page.is_hidden("#event-note") and "party is Red, which only it knows" in get_text(page, "agents-note")
    assert page.locator("#network .agent[data-agent='0'] text").all_text_contents() == ["0", "Red"]
    notes = []
    for _ in range(3):
        page.click("#next")
        notes.append(get_text(page, "event-note").partition(": ")[2])
    assert notes == [
        "The ties between agents 2 and 3 were flipped.",
        "Every agent's party was made public. From the next iteration, partisan answers for agent 0.",
        "Agent 2's party changed to Red.",
    ]
    assert (
        get_text(page, "attribute-summary")
        == "By party, 5 of 6 ties within groups are positive, and 5 of 6 between groups."
    )
    assert f"3 Red, 1 {MARKUP}" in get_text(page, "members") and page.locator("img[src=x]").count() == 0


def test_section_links_and_back_keep_view(open_page, tmp_path):
    file, _ = build_page(tmp_path, {"m": build_rule_entry("keep")})
    section = '<a href="#methods">Methods</a><section id="methods" style="margin: 2000px 0">Text</section>'
    file.write_text(file.read_text(encoding="utf-8") + section, encoding="utf-8")
    page = open_page(file, "run=5&t=0")
    page.click("a[href='#methods']")
    page.wait_for_url(re.compile(r"#methods\?"))
    page.click("#next")
    expected = get_control_values(page)
    page.go_back()
    page.wait_for_url(re.compile("&t=1&"))
    assert get_control_values(page) == expected and expected["t"] == "1"
    page.click("a[href='#methods']")
    page.wait_for_url(re.compile(r"#methods\?"))
    page.reload()
    assert get_control_values(page) == expected and 0 <= page.locator("#methods").bounding_box()["y"] + 1 < 800


def test_first_tab_after_link_stays_in_explorer(open_page, report):
    page = open_page(report, "t=1")
    page.wait_for_function("() => document.activeElement.id === 'explorer'")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "setting"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("seed=7", "the seed “7” of m/opinion/homophily/3"),
        ("setting=<b>", "the setting “<b>”"),
        ("run=64", "the run “64”"),
    ],
)
def test_link_to_missing_run_says_so(open_page, multi_size_page, query, expected):
    page = open_page(multi_size_page[0], query)
    assert expected in get_text(page, "link-note")
    page.click("#next")
    assert page.is_hidden("#link-note")


def test_right_to_left_names_keep_arrow_direction(open_page, tmp_path):
    (path := tmp_path / "net.csv").write_text("אבא,דנה,1\nדנה,רמה,1\nאבא,רמה,-1\n", encoding="utf-8")
    networks = {"net": {"path": str(path), "directed": False}}
    page = open_page(build_page(tmp_path, {"m": MOCK_ENTRY}, {"size": "net"}, networks=networks)[0], "from=0&to=1")
    script = """(title, names) => names.map((name) => {
      const [range, node] = [new Range(), title.firstChild];
      range.setStart(node, node.data.indexOf(name));
      range.setEnd(node, node.data.indexOf(name) + 1);
      return range.getBoundingClientRect().x;
    })"""
    source, arrow, target = page.locator("#tie-title").evaluate(script, ["אבא", "→", "דנה"])
    assert source < arrow < target


def test_cell_with_too_many_ties_is_listed_and_not_read(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "_MAX_TIES", 50)
    page = open_page(build_page(tmp_path, {"m": build_rule_entry("keep")}, {"size": [4, 10]})[0])
    assert page.locator("#setting option").count() == 1 and "all 90 ties (too many" in page.text_content("#omissions")
