"""The workflow's targets, `init`, and use as a Snakemake module."""

import subprocess
import sys

import networkx as nx
import pytest

from social_balance import api, cli
from support.studies import MOCK_ENTRY, build_rule_entry


def test_build_all_outputs_with_default_target(project):
    (project.directory / "net.csv").write_text("A,<b>B</b>,1\n<b>B</b>,$C_,-1\nA,$C_,-1\n")
    project.grid["size"] = [3, "net"]
    project.config["networks"] = {"net": {"path": "net.csv", "directed": False}}
    project.config["models"] = {
        "keep": build_rule_entry("keep"),
        "talks": MOCK_ENTRY
        | {"persona": "Be {nice}, it's $5 `x`.", "options": {"say": "Positive. <script>x</script>"}},
    }
    (project.directory / "config.yaml").write_text("samples: of another workflow")
    export = "results/graphml/talks/opinion/homophily/net/0/run0-t2.graphml"
    project.run("all", export, "results/audits/talks/opinion/homophily/net/0/t2.csv", "--resources", "gpu=4")

    expected_columns = {
        "runs": ["seed", "run"],
        "balance": ["runs", "refused", "balanced", "structural", "balanced_pct"],
        "triads": ["triad", "count"],
        "stability": ["started_balanced", "never_changed", "stable"],
        "keywords": ["keyword", "answers", "distinct_answers", "truncated", "hits", "pct"],
        "exact": ["balanced_pct"],
    }
    setting = ["model", "interaction", "mechanism", "size"]
    for name, columns in expected_columns.items():
        assert project.load_table(name).columns[: 4 + len(columns)] == setting + columns
    assert project.load_table("networks").row(0)[:4] == ("net", 3, 3, 0)
    cells = api.scan_cells(project.results).collect()
    assert cells.columns[:13] == [*setting, "seed", "run", "t", "i", "j", "sign", "prompt", "answer", "finish_reason"]
    assert len(cells) == 2 * (64 + 1) * 3 * 6

    page = (project.results / "report.html").read_text()
    assert " 8% of runs ended balanced" in page and "follow the rule “always positive”" in page
    assert "<script>x" not in page and "<b>B" not in page
    assert len(list(project.results.glob("figures/**/*.pdf"))) == 9
    assert nx.read_graphml(project.directory / export).edges["$C_", "<b>B</b>"]["sign"] == 1
    assert "Nothing to be done" in project.run()


def test_draw_figures_for_triads_only(project):
    project.config["models"] = {"keep": build_rule_entry("keep")}
    project.run("figures")
    figure_names = {path.stem for path in project.results.glob("figures/**/*.png")}
    assert figure_names == {"heatmap", "figure3", "figure5", "table2"}


def test_init_study_and_use_as_module(tmp_path):
    cli.init_study(directory := tmp_path / "new")
    with pytest.raises(FileExistsError, match="already has Snakefile"):
        cli.init_study(directory)
    dry_run_command = [sys.executable, "-m", "snakemake", "-n", "--cores", "2"]
    assert (
        "results/report.html"
        in subprocess.run(dry_run_command, cwd=directory, capture_output=True, text=True, timeout=200).stdout
    )
    (directory / "config.yaml").unlink()
    (directory / "Snakefile").write_text(
        "import social_balance\n\n"
        "module balance:\n"
        "    snakefile: social_balance.snakefile()\n"
        "    config: {'grid': {'size': 3, 'seed': [0]}, 'models': {'k': {'engine': 'rule', 'name': 'keep'}}}\n\n"
        "use rule * from balance as balance_*\n"
    )
    command = [sys.executable, "-m", "snakemake", "results/tables/balance.csv", "--cores", "2"]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stderr
    assert api.load_table("balance", directory / "results")["balanced"].to_list() == [5] * 2
