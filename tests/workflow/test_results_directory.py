"""A results directory holds one study's outputs, independent of Snakemake's metadata, and keeps the user's files."""

import json
import random
import shutil
import subprocess
import tarfile
import threading
from copy import deepcopy

import polars as pl
import pytest
import yaml

from conftest import ROOT, Project
from social_balance import api
from social_balance.config.loading import replace_merged_entries
from social_balance.exceptions import StudyError
from social_balance.workflow.results_directory import compute_code_digest
from support.studies import MOCK_ENTRY, build_rule_entry, wait_until

CONSTANT_MODELS = {
    word: MOCK_ENTRY | {"options": {"say": f"{word.title()}. Trust varies."}} for word in ("positive", "negative")
}


def read_tables(project):
    return {path.name: path.read_bytes() for path in project.results.glob("tables/*")}


def copy_project(project, directory):
    """Copy with `cp -r *`, which drops .snakemake/, hard links and timestamps."""
    copy = Project(directory)
    copy.config, copy.grid = project.config, project.grid
    subprocess.run(["cp", "-r", *project.directory.glob("[!.]*"), directory], check=True)
    return copy


def test_rebuild_copied_results_after_config_change_and_touch(project, tmp_path):
    project.config["models"] = {"m": CONSTANT_MODELS["positive"]}
    project.run(*(targets := ["results/tables/balance.csv", "results/tables/keywords.csv"]))
    copy = copy_project(project, tmp_path / "copy")
    copy.config |= {"models": {"m": CONSTANT_MODELS["negative"]}, "keywords": ["trust"]}
    copy.grid["seed"] = [0, 1, 2]
    copy.run(*targets, "--touch")
    copy.run(*targets)
    assert copy.load_table("balance").select("runs", "all_positive", "balanced").row(0) == (192, 0, 192)
    assert copy.load_table("keywords").select("keyword", "pct").rows() == [("trust", 100)]


def test_remove_outputs_of_previous_study(project, server, served):
    project.config["models"] = {"m": served, "removed": build_rule_entry("keep")}
    project.run("exact", "provenance")
    (user_file := project.results / "tables" / "user_file.csv").write_text("a user's file")
    project.grid["size"], project.config["models"] = [4], {"m": CONSTANT_MODELS["positive"]}
    project.run("provenance")
    assert list(project.results.glob("*/**/*.csv")) == [user_file] and not list(project.results.glob("figures/*"))
    assert list(project.read_cells()) == ["m/opinion/homophily/4/0"] and not list(project.results.glob("probes/**/*.*"))
    with pytest.raises(StudyError, match="no table 'exact'"):
        project.load_table("exact")

    text = (project.results / "provenance.json").read_text()
    provenance, (cell,) = json.loads(text), project.read_cells().values()
    assert provenance["spent"]["generations"] == cell["prompt"].drop_nulls().n_unique() > 0
    assert list(provenance["entries"]) == list(provenance["config"]["models"]) == ["m"] and server.url not in text
    assert provenance["entries"]["m"]["example"] == [{"role": "user", "content": cell["prompt"].drop_nulls()[0]}]
    shutil.rmtree(project.results / "batches")
    project.run("provenance")
    assert json.loads((project.results / "provenance.json").read_text()) == provenance


def test_lock_directory_during_any_writing_run(project, server, served):
    project.run("results/tables/balance.csv")
    second = Project(project.directory)
    second.config = deepcopy(project.config) | {"shuffles": 5}
    project.grid["size"], release_event, request_count = [3, 4], threading.Event(), len(server.requests)
    server.fault = lambda body: release_event.wait(200) and None
    first = project.start("cells")
    try:
        wait_until(lambda: len(server.requests) > request_count)
        assert "1 done, 0 failed, 1 pending" in project.run("status", "partial")
        assert "Another run is using" in second.run("results/tables/balance.csv", fails=True)
        assert not read_tables(project)
    finally:
        release_event.set()
    assert first.communicate(timeout=200) and first.returncode == 0


def test_take_whole_entry_from_last_config_file(project):
    project.config["models"] = {
        "m": CONSTANT_MODELS["positive"] | {"temperature": 1, "persona": "Cross."},
        "k": build_rule_entry("keep"),
    }
    (second := project.directory / "second.yaml").write_text(yaml.safe_dump({"models": {"m": MOCK_ENTRY}}))
    project.run("save_config", more_configs=[second])
    models = json.loads((project.results / "config.json").read_text())["models"]
    assert [models["m"][key] for key in ("temperature", "persona", "options")] == [0, None, {}] and "k" in models
    command_line = {"models": {"m": {"memory": 2}}}
    assert replace_merged_entries(project.config, [second, second], command_line)["models"]["m"] == MOCK_ENTRY | {
        "memory": 2
    }


def test_rebuild_corrupt_files_without_requests(project, server, served):
    project.grid |= {"size": [4], "seed": [0, 1]}
    project.config["cells_per_job"] = 1
    project.simulate()
    cells, request_count = project.read_cells(), len(server.requests)
    cell = project.results / "cells/served/opinion/homophily/4/0.parquet"
    (cell_batch,) = (batch for batch in project.list_batches() if any(map(cell.samefile, batch.iterdir())))
    (other_batch,) = project.list_batches() - {cell_batch}
    cell.write_bytes(cell.read_bytes()[:500])  # its batch holds the same file
    cell.unlink()
    metadata_files = [project.directory / "answers/format.json", *project.directory.glob("answers/*/model.json")]
    for path in (*metadata_files, other_batch / "manifest.json", project.results / ".study"):
        path.write_text("")
    project.simulate()
    assert (
        all(cells[name].equals(cell) for name, cell in project.read_cells().items()) and len(project.read_cells()) == 2
    )
    assert all(json.loads(path.read_text()) for path in metadata_files)
    shutil.rmtree(project.results)
    project.simulate()
    assert len(project.read_cells()) == 2 and len(server.requests) == request_count


def read_stored_lines(directory):
    return sorted(line for path in directory.glob("**/*.jsonl") for line in path.read_text().splitlines())


def test_migrate_v0_1_store_without_regeneration(project):
    with tarfile.open(ROOT / "tests" / "data" / "released-0.1.0.tar.gz") as archive:
        archive.extractall(project.directory, filter="data")
    # Neither the server nor the weights can be reached, so any request fails the run.
    project.config = None
    project.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(project.directory / "hub")}
    rows, answers = api.scan_cells(project.results).collect(), read_stored_lines(project.results)
    rows = rows.select(column.name for column in rows if column.count())  # Release 0.1 wrote fewer columns.
    balance = project.load_table("balance").select("model", "runs", "balanced", "refused")
    project.run("results/tables/balance.csv")
    assert api.scan_cells(project.results).select(rows.columns).collect().equals(rows)
    assert project.load_table("balance").select(balance.columns).equals(balance)
    assert read_stored_lines(project.directory / "answers") == answers and not (project.results / "store").exists()
    shutil.rmtree(project.results)
    project.simulate()
    assert len(project.read_cells()) == 7 and read_stored_lines(project.directory) == answers


def edit_config_randomly(project, rng):
    config, grid = project.config, project.grid
    sampled = MOCK_ENTRY | {"temperature": 0.7, "max_tokens": rng.choice([50, 512])}
    entries = [
        *CONSTANT_MODELS.values(),
        MOCK_ENTRY,
        sampled,
        MOCK_ENTRY | {"explain": False},
        build_rule_entry("chance"),
    ]
    changes = [
        lambda: config["models"].update({rng.choice("ab"): rng.choice(entries)}),
        lambda: config.update(models={rng.choice("ab"): rng.choice(entries)}),  # a second study
        lambda: config.update(keywords=rng.sample(["trust", "cognitive", "eases"], 2)),
        lambda: config.update(iterations=rng.randint(1, 3)),
        lambda: grid.update(seed=rng.sample(range(3), rng.randint(1, 2))),
        lambda: grid.update(size=rng.choice([[3], [4], ["net"], [4, "net"]])),
        lambda: (project.directory / "net.csv").write_text(f"A,B,-1\nB,C,{rng.choice([1, -1])}\nA,C,1\nC,D,1\n"),
    ]
    for change in rng.sample(changes, rng.randint(1, 3)):
        change()


def delete_random_files(project, rng):
    patterns = [".snakemake", "results/batches", "results/cells/**/*.parquet", "results/tables/*", "results/.study"]
    patterns += ["results/config.json", "results/batches/*/manifest.json", "answers", "results"]
    for pattern in rng.sample(patterns, rng.randint(0, 2)):
        for path in rng.sample(matches := sorted(project.directory.glob(pattern)), min(len(matches), 2)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_match_fresh_directory_after_random_history(project, tmp_path, seed):
    rng = random.Random(seed)
    # Each table costs a process in each of up to ten runs, so only the slow seeds build all of them.
    targets = ["tables"] if seed else ["cells", "results/tables/balance.csv", "results/tables/keywords.csv"]
    (project.directory / "net.csv").write_text("A,B,-1\nB,C,1\nA,C,1\n")
    project.config |= {"models": {"a": MOCK_ENTRY}, "networks": {"net": {"path": "net.csv", "directed": False}}}
    project.run(*targets)
    for step in range(3):
        if rng.random() < 0.5:
            project = copy_project(project, tmp_path / f"copy{step}")
        delete_random_files(project, rng)
        edit_config_randomly(project, rng)
        if intermediate_arguments := rng.choice([(), (), ("cells",), (*targets, "--touch")]):
            project.run(*intermediate_arguments)
        project.run(*targets)
        fresh = Project(tmp_path / f"fresh{step}")
        fresh.config = project.config
        shutil.copy(project.directory / "net.csv", fresh.directory)
        fresh.run(*targets)
        assert (
            read_tables(project) == read_tables(fresh) != {}
            and project.read_cells().keys() == fresh.read_cells().keys()
        )


def fill_in_correction(audit_path):
    """Correct the first row of an audit to "negative", and return the file's new content."""
    pl.read_csv(audit_path, infer_schema=False).head(1).with_columns(correction=pl.lit("negative")).write_csv(
        audit_path
    )
    return audit_path.read_bytes()


def test_never_delete_edited_audit(project):
    project.config["models"] = {"m": CONSTANT_MODELS["positive"]}
    iteration_audit = "results/audits/m/opinion/homophily/3/0/t1.csv"
    project.run("audit", iteration_audit)
    contents = {
        name: fill_in_correction(project.directory / name) for name in ("results/tables/audit.csv", iteration_audit)
    }
    (project.directory / "link.csv").symlink_to(iteration_audit)
    for name in ("results/tables/audit.csv", "link.csv"):
        project.config["corrections"] = name
        assert f"names {name} as an input" in project.run("audit", fails=True)
        assert {name: (project.directory / name).read_bytes() for name in contents} == contents and project.read_cells()

    del project.config["corrections"]
    assert "Moved 1 file to results/backup/" in project.run("audit", "--forceall")
    project.config["shuffles"] = 5
    assert "Moved 1 file to results/backup/" in project.run("save_config")
    assert sorted(path.read_bytes() for path in project.results.glob("backup/**/*.csv")) == sorted(contents.values())


def test_keep_user_files_after_config_change(project):
    project.grid["size"], project.config["models"] = [4], {"m": MOCK_ENTRY}
    cell = "m/opinion/homophily/4/0"
    outputs = [f"graphml/{cell}/run0-t1.graphml", f"audits/{cell}/t1.csv", "figures/networks/m-opinion-homophily-4.png"]
    outputs += [f"cells/{cell}.parquet", "partial/balance.csv"]
    project.run(*(f"results/{name}" for name in outputs[:-1]))
    project.run("partial")
    assert all((project.results / name).exists() for name in outputs)
    user_files = [f"graphml/{cell}/run0-t1-layout.graphml", "audits/copy/opinion/homophily/4/0/t1.csv", "partial/a.txt"]
    user_files += ["figures/networks/m-opinion-homophily-4-edited.png", "cells/copy/opinion/homophily/4/0.parquet"]
    user_files += ["audits/fixed.csv"]
    for name in user_files:
        (project.results / name).parent.mkdir(parents=True, exist_ok=True)
        (project.results / name).write_text("id,correction\n")
    project.config |= {"models": {"other": build_rule_entry("keep")}, "corrections": "results/audits/fixed.csv"}
    project.run("results/figures/networks/other-opinion-homophily-4.png")
    assert not [name for name in (*outputs, "backup") if (project.results / name).exists()]
    project.run("partial")
    assert {(project.results / name).read_text() for name in user_files} == {"id,correction\n"}
    (project.results / "partial" / "balance.csv").write_text("edited")
    project.run("partial")
    assert [path.read_text() for path in project.results.glob("backup/*/partial/*")] == ["edited"]


def test_include_top_level_modules_in_code_digest(tmp_path):
    digests = []
    for name in ("jobs.py", "__init__.py", "report/page.html", "__pycache__/jobs.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
        digests.append(compute_code_digest(tmp_path))
    assert len(set(digests[:3])) == 3 and digests[3] == digests[2]
