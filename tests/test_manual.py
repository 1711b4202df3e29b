"""The manual's config and code samples, run on rule agents and mocks; its figures, links and generated reference."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import polars as pl
import pytest

from conftest import ROOT
from docs.generate_reference import REFERENCE_DIRECTORY, build_reference, read_meanings
from social_balance.analysis.registry import TABLES
from social_balance.config.loading import load_study, read_yaml
from social_balance.workflow.validation import check_study
from support.manual import BLOCKS, FILES, PAGES, assert_matches_excerpt, list_blocks, load_example, write_example_files
from support.stored_studies import write_results
from support.studies import MOCK_ENTRY, build_study, measure_study, read_cell_rows, simulate_study

# The studies whose results the manual quotes. Each has a test of its own.
QUOTED_STUDIES = ["sweep.yaml", "shock.yaml", "club.yaml", "drivers.yaml", "class.yaml", "voters.yaml", "heat.yaml"]
STUDIES = [name for name, text in FILES.items() if "\ngrid:" in text]


@pytest.fixture
def examples(tmp_path, monkeypatch, server):
    """Change to a directory with the manual's files."""
    write_example_files(tmp_path, server.url)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_KEY", "mock")


def assert_documented(page, text):
    assert text.replace("-", "−") in " ".join(PAGES[page].replace("-", "−").split())


def assert_rows_documented(page, rows, decimals):
    assert len(rows)
    for row in rows.rows():
        values = (f"{value:.{decimals}f}" if isinstance(value, float) else value for value in row)
        assert_documented(page, f"| {' | '.join(values)} |")


def run_python_sample(keyword):
    (code,) = (text for text in list_blocks("python") if keyword in text)
    exec(code, variables := {})
    return variables


def test_reference_is_current():
    for name, text in build_reference(read_meanings()).items():
        assert (REFERENCE_DIRECTORY / name).read_text() == text, "Run `python -m docs.generate_reference`"


def test_reference_rejects_column_without_meaning(monkeypatch):
    monkeypatch.setitem(TABLES["balance"].columns, "turnover", int)
    with pytest.raises(ValueError, match="'balance' has no meaning for turnover"):
        build_reference(read_meanings())


def test_reference_rejects_meaning_without_column(monkeypatch):
    monkeypatch.delitem(TABLES["entries"].columns, "model")
    meanings = read_meanings()
    meanings["tables"]["entries"]["model"] = "The entry"
    with pytest.raises(ValueError, match="'entries' describes model"):
        build_reference(meanings)


def test_links_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in (re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings), (
                page,
                anchor,
            )


def test_every_sample_has_test():
    assert {language for language, _ in BLOCKS} <= {"sh", "console", "yaml", "csv", "python", "snakemake", "text"}
    assert set(list_blocks("yaml", "csv")) <= set(FILES.values())
    extensions = {"networks/starts/outcast.py", "config/entries/prompted.py", "agreeable.py"}
    extensions.add("analysis/measures/turnover.py")  # run by tests/analysis/test_registry.py
    assert FILES.keys() - STUDIES == {"class.csv", "prompts/neutral.yaml", *extensions}
    imports = [re.search(r"api import (\w+)", text)[1] for text in list_blocks("python") if text not in FILES.values()]
    assert sorted(imports) == ["load_table", "run_setting", "run_study", "scan_messages"]


@pytest.mark.parametrize("name", [name for name in STUDIES if name not in QUOTED_STUDIES])
def test_study_sample_runs(examples, name):
    Path("original.yaml").write_text(FILES[name])
    check_study(load_study(ROOT / "config.yaml", read_yaml("original.yaml")))
    study = load_example(name)
    assert read_cell_rows(simulate_study(study)[0])["t"].max() == study.iterations


def test_prompt_file_sample_offers_neutral(examples, tmp_path):
    study = build_study(tmp_path, {"m": MOCK_ENTRY | {"prompt": "prompts/neutral.yaml"}}, iterations=1)
    prompts = read_cell_rows(simulate_study(study)[0]).filter(t=1)["prompt"]
    assert prompts.str.contains("negative, neutral or positive?", literal=True).all()


def test_sweep_gives_documented_effects(examples):
    effects = measure_study(load_example("sweep.yaml"))["effects"].filter(outcome="balanced_pct")
    assert_rows_documented("experiments", effects["level", "difference", "ci_low", "ci_high", "conclusion"], 1)


def test_events_give_documented_outcomes(examples):
    first, second = measure_study(load_example("shock.yaml"))["recovery"]["model", "outcome"].rows()
    assert_documented("experiments", "`{}` as `{}` and `{}` as `{}`".format(*first, *second))


def test_waves_give_documented_scores(examples):
    scores = measure_study(load_example("club.yaml"))["prediction"]
    entry, baseline = (scores.filter(predictor=name)["correct", "ties"].sum() for name in ("friendly", "no change"))
    assert_documented("experiments", '{} of {} ties right, and "no change" {}.'.format(*entry.row(0), baseline[0, 0]))


def test_drivers_give_documented_fits(examples):
    fits = measure_study(load_example("drivers.yaml"), drivers=True)["fits"]
    assert_rows_documented("experiments", fits["model", "constant_pct", "earlier_pct", "paths_pct", "last_fact_pct"], 0)


def test_network_file_ends_in_documented_factions(examples):
    members = measure_study(load_example("class.yaml"))["members"].filter(t=10)
    first, second = (" and ".join(members.filter(faction=faction)["agent"]) for faction in (1, 2))
    assert_documented("networks", f"{first} in one faction, and {second} in the other")


def test_identity_rule_gives_documented_measures(examples):
    identity = measure_study(load_example("voters.yaml"))["identity"]
    values = identity.pivot("measure", index="model", values="value_pct")["model", "gap", "identity wins"]
    assert_rows_documented("identity", values.with_columns(pl.col("gap").round().cast(int).cast(float)), 0)


def test_heat_bath_gives_documented_transition(examples):
    transition = measure_study(load_example("heat.yaml"))["transitions"].filter(outcome="balanced_triads_pct")
    assert_documented("scaling", "between {:.0f} and {:.0f}".format(*transition["ci_low", "ci_high"].row(0)))


def test_scan_cells_sample_prints_flip(examples, capsys):
    study = load_example("mine.yaml")
    write_results(study, Path())
    Path("results/tables").mkdir()
    TABLES["balance"].write(measure_study(study)["balance"], Path("results/tables"))
    run_python_sample("scan_cells")
    assert "New opinion" in capsys.readouterr().out


def test_conversation_has_documented_prompt_and_messages(examples, capsys):
    files = write_results(load_example("talk.yaml"), Path())
    run_python_sample("scan_messages")
    assert "shape: (8, 3)" in capsys.readouterr().out  # 4 agents and 2 iterations
    prompt = pl.read_parquet([*files.values()][-1]).filter(t=1, i=0, j=1)["prompt"].item()
    assert_matches_excerpt(prompt, *list_blocks("text"))


def test_run_setting_sample_returns_rows(examples):
    assert run_python_sample("run_setting")["rows"]["seed"].unique().sort().to_list() == list(range(5))


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(ROOT / "workflow" / "social_balance", tmp_path / "social_balance")


def insert_text(file, after, line):
    text = file.read_text()
    assert after in text
    file.write_text(text.replace(after, after + line, 1))


def run_python(package, code):
    env = os.environ | {"PYTHONPATH": f"{package.parent}{os.pathsep}{ROOT / 'tests'}"}
    preamble = "from pathlib import Path; from support.studies import *; directory = Path.cwd()\n"
    return subprocess.check_output([sys.executable, "-c", preamble + code], cwd=package.parent, env=env, text=True)


def test_documented_initializer_runs(package):
    starts = package / "networks" / "starts"
    (starts / "outcast.py").write_text(FILES["networks/starts/outcast.py"])
    insert_text(starts / "__init__.py", "import Any\n", "from social_balance.networks.starts.outcast import Outcast\n")
    insert_text(starts / "__init__.py", "list[type[NetworkInitializer]] = [", "Outcast, ")
    code = """
study = build_study(directory, {"m": build_rule_entry("keep")}, {"size": "five"}, networks={"five": {"lonely": 5}})
print(read_cell_rows(simulate_study(study)[0]).filter(t=10, state=-1).select("i", "j").rows())"""
    assert run_python(package, code).strip() == "[(1, 0), (2, 0), (3, 0), (4, 0)]"


def test_documented_agent_option_enters_fingerprint(package):
    insert_text(
        package / "config/entries/prompted.py",
        "    reuse: bool = True\n",
        textwrap.indent(FILES["config/entries/prompted.py"], "    "),
    )
    code = """
from social_balance.config.fingerprints import Fingerprints
for keys in ({}, {"mood": "calm", "gpus": 2, "price": {"input": 1, "output": 1}}, {"mood": "cross"}):
    study = build_study(directory, {"m": MOCK_ENTRY | keys})
    print(Fingerprints(study)(study.list_cells()[0]))"""
    default, same, cross = run_python(package, code).split()
    assert default == same != cross


def test_documented_custom_engine_runs(tmp_path, monkeypatch):
    (tmp_path / "agreeable.py").write_text(FILES["agreeable.py"])
    monkeypatch.syspath_prepend(tmp_path)
    entry = {"engine": "custom", "name": "agreeable:Agreeable", "options": {"answer": "Negative."}}
    assert set(read_cell_rows(simulate_study(build_study(tmp_path, {"m": entry}))[0]).filter(t=1)["sign"]) == {-1}


def test_findings_match_their_data():
    page, directory = (ROOT / "docs" / "findings.md").read_text(), ROOT / "docs" / "findings"
    for row in pl.read_csv(directory / "robustness_summary.csv").to_dicts():
        figures = "{original_pct:.0f} | {min_pct:.0f} to {max_pct:.0f} | {mean_pct:.0f} ({ci_low_pct:.0f} to "
        assert (figures + "{ci_high_pct:.0f}) |").format(**row) in page
    triads = pl.read_csv(directory / "robustness.csv").filter(size=3)
    assert triads["factions_pct"].max() == 100 * 3 / 64
    for row in pl.read_csv(directory / "identity.csv").filter(measure="gap").to_dicts():
        assert "({ci_low_pct:+.0f} to {ci_high_pct:+.0f})".format(**row).replace("-", "−") in page
