"""An archive holds only what the study read, and replays to the same cells."""

import gzip
import random
from pathlib import Path
from zipfile import ZipFile

import networkx as nx
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from conftest import ROOT
from mocks.generation import TruncatingEngine, build_entry
from mocks.planted_rules import make_planted_config
from social_balance.cache.repeat_checks import read_measured_study
from social_balance.config.loading import load_study, read_yaml
from social_balance.config.robustness_design import RobustnessDesign
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError
from social_balance.networks.readers.network import read_waves
from social_balance.parsing.corrections import compute_answer_id
from social_balance.paths import Paths
from social_balance.simulation.surrogate.plan import list_fit_targets
from social_balance.workflow import archive
from support.studies import MOCK_ENTRY, build_study, read_cell_rows, simulate_study

TIES = [("#Ann", "Bo; Jr.", 3), ("Bo; Jr.", "010", -2), ("#Ann", "010", 1)]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, table in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(table):
                sheet.write_row(index, 0, row)


@pytest.fixture
def pack_and_replay(tmp_path, monkeypatch):
    """A function that runs, packs and replays a study. It returns the unpacked study and the archive's text."""
    monkeypatch.chdir(tmp_path)

    def run_round_trip(study, has_probes=False):
        results, _ = simulate_study(study)
        probes = simulate_study(study, study.list_probes())[0].files if has_probes else {}
        monkeypatch.setattr(archive, "_find_finished_files", lambda study, paths: results.files | probes)
        archive.pack_study(study, Paths(tmp_path), tmp_path / "study.zip")
        with ZipFile(tmp_path / "study.zip") as zip_file:
            zip_file.extractall(unpacked := tmp_path / "unpacked")
            text = "".join(name + zip_file.read(name).decode() for name in zip_file.namelist())
        monkeypatch.chdir(unpacked)
        packed = load_study(ROOT / "config.yaml", read_yaml("config.yaml"))
        replayed, generated = simulate_study(packed)
        assert read_cell_rows(replayed).equals(read_cell_rows(results)) and not generated
        return packed, text

    return run_round_trip


def write_network_files(directory):
    """Write one network file per format. Every part that is not read contains the word PRIVATE."""
    table = [("source", "target", "weight", "comment"), *((*tie, "PRIVATE") for tie in TIES)]
    write_workbook(directory / "book.xlsx", ties=table, people=[("PRIVATE",)])
    graph = nx.DiGraph([(a, b, {"weight": weight, "note": "PRIVATE"}) for a, b, weight in TIES])
    graph.add_node("Isolated", phone="PRIVATE")
    nx.write_graphml(graph, directory / "net.graphml")
    nx.write_gexf(graph, directory / "net.gexf")
    nx.write_gml(graph, directory / "net.gml")
    waves = "source,target,month,sign\nA,B,2020.9,1\nB,C,2020.9,-1\nD,A,2020.9,9\nA,C,2020.10,0\nA,PRIVATE,2020.11,1\n"
    (directory / "waves.csv.gz").write_bytes(gzip.compress(waves.encode()))
    (directory / "net.paj").write_text("*Network PRIVATE\n*Vertices 4\n*Arcs\n1 2 -1\n*Edges\n2 3 1 l PRIVATE\n")
    (directory / "first.txt").write_text("# PRIVATE\n0 1 -1\n1 0 0\n-1 0 0\n")
    (directory / "second.txt").write_text("PRIVATE title\n0 1 1\n-1 0 1\n1 1 0\n")


@pytest.mark.parametrize(
    "keys",
    [
        {"path": "book.xlsx", "sheet": "ties", "directed": False},
        {"path": "net.graphml", "absent": "neutral"},
        {"path": "net.gexf"},
        {"path": "net.gml"},
        {"path": "net.paj"},
        {"path": ["first.txt", "second.txt"]},
        {
            "path": "waves.csv.gz",
            "directed": True,
            "wave": "month",
            "waves": "2020.9..2020.10",
            "codes": {1: 1, -1: -1, 0: 0, 9: "absent"},
            "absent": "neutral",
        },
    ],
)
def test_archive_holds_only_parsed_ties(tmp_path, pack_and_replay, keys):
    write_network_files(tmp_path)
    study = build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": "net"}, networks={"net": keys}, iterations=1)
    waves, description = read_waves(study.networks["net"]), study.networks["net"].describe_networks("net")
    packed, text = pack_and_replay(study)
    exported = packed.networks["net"]
    assert "PRIVATE" not in text and exported.describe_networks("net") == description
    assert read_waves(exported) == waves


@pytest.mark.parametrize("persona", ['Be "kind",\n# and calm.', "Be kind. \nBe calm."])
def test_archive_holds_only_used_personas_and_no_prompt_comments(tmp_path, pack_and_replay, persona):
    table = [("agent", "persona"), *((agent, persona) for agent in "012"), ("3", "PRIVATE")]
    write_workbook(tmp_path / "people.xlsx", people=table)
    (tmp_path / "judges.csv").write_text("agent,persona\n0,PRIVATE\n")
    (prompt := tmp_path / "words.yaml").write_text("# PRIVATE\ninstruction: Say positive or negative.\n")
    entry = MOCK_ENTRY | {"personas": "people.xlsx", "prompt": str(prompt), "judge": "judge"}
    models = {"m": entry, "judge": MOCK_ENTRY | {"personas": "judges.csv"}}
    _, text = pack_and_replay(build_study(tmp_path, models, {"model": "m"}, iterations=1))
    assert "PRIVATE" not in text and "calm." in text


def test_archive_holds_only_applied_corrections(tmp_path, pack_and_replay):
    cell = read_cell_rows(simulate_study(build_study(tmp_path, {"m": MOCK_ENTRY}, iterations=1))[0]).filter(t=1)
    applied, unused = compute_answer_id(*cell.select("prompt", "answer").row(0)), compute_answer_id("another", "study")
    (tmp_path / "fixes.csv").write_text(f"id,correction,note\n{applied},neutral,PRIVATE\n{unused},none,\n")
    _, text = pack_and_replay(build_study(tmp_path, {"m": MOCK_ENTRY}, iterations=1, corrections="fixes.csv"))
    assert applied in text and unused not in text and "PRIVATE" not in text


def test_replay_mismatch_is_rejected(tmp_path):
    results, _ = simulate_study(study := build_study(tmp_path, {"m": MOCK_ENTRY}, iterations=1))
    study = study.model_copy(update={"replay": True})
    archive._verify_replay(study, results.files)

    (file,) = results.files.values()
    pq.write_table(pq.read_table(file).slice(1), file)
    with pytest.raises(StudyError, match="do not reproduce"):
        archive._verify_replay(study, results.files)


def test_archive_holds_only_used_attributes(tmp_path, pack_and_replay):
    graph = nx.DiGraph([(a, b, {"weight": weight}) for a, b, weight in TIES])
    for index, node in enumerate(graph):
        graph.nodes[node].update(Party=["Red", "Blue"][index % 2], phone="PRIVATE")
    nx.write_graphml(graph, tmp_path / "net.graphml")
    write_workbook(
        tmp_path / "jobs.xlsx", people=[("agent", "job"), *zip(graph, ["cook", "pilot", "cook"], strict=True)]
    )
    models = {"m": MOCK_ENTRY | {"attributes": ["party", "job"], "personas": "jobs.xlsx"}}
    study = build_study(tmp_path, models, {"size": "net"}, networks={"net": {"path": "net.graphml"}}, iterations=1)
    _, text = pack_and_replay(study)
    assert "PRIVATE" not in text and "Blue" in text and "pilot" in text


def correct_first_answer(study):
    """Return a copy of `study` in which the first signed answer is corrected to neutral."""
    rows = read_cell_rows(simulate_study(study)[0]).filter(t=1)
    answer_id = compute_answer_id(*rows.select("prompt", "answer").row(0))
    Path("fixes.csv").write_text(f"id,correction\n{answer_id},neutral\n")
    return study.model_copy(update={"corrections": "fixes.csv"})


def test_packed_triad_replays_after_correction_to_neutral(tmp_path, pack_and_replay):
    study = build_study(tmp_path, {"m": make_planted_config("keep")}, iterations=3)
    corrected = correct_first_answer(pack_and_replay(study, has_probes=True)[0])
    replayed, generated = simulate_study(corrected, [*corrected.list_cells(), *corrected.list_probes()])
    expected, _ = simulate_study(study.model_copy(update={"corrections": "fixes.csv"}))
    (cell,) = study.list_cells()
    states = pq.read_table(replayed.files[cell])["state"]
    assert not generated and states.equals(pq.read_table(expected.files[cell])["state"]) and 0 in states.to_pylist()


def test_name_missing_answers_of_larger_group(tmp_path, pack_and_replay):
    packed, _ = pack_and_replay(build_study(tmp_path, {"m": make_planted_config("keep")}, {"size": 4}, iterations=2))
    # The corrected tie from 0 to 1 is shown in its own prompt, in 0's two others, and in those of 2 and 3 about 0.
    ties = "agent 0 about 1, agent 0 about 2, agent 0 about 3, agent 2 about 0, agent 3 about 0"
    with pytest.raises(EngineError, match=f"5 answers are not stored for m/opinion/homophily/4/0, iteration 2: {ties}"):
        simulate_study(correct_first_answer(packed))


def test_archive_keeps_failed_repeat_check(tmp_path, server, pack_and_replay):
    rng = random.Random(0)
    server.answer = lambda body: rng.choice(["Positive.", "Negative."])
    entry = {"engine": "openai", "name": "x", "base_url": server.url}
    packed, _ = pack_and_replay(build_study(tmp_path, {"m": entry}, {"size": 4}, iterations=2))
    assert read_measured_study(packed, simulate_study(packed)[0].files.values()).models["m"].repeatability.is_sampled


def test_archive_replays_surrogate(tmp_path, pack_and_replay):
    # Packing rewrites the network's file, which changes the fingerprint that names the surrogate's plan.
    Path("ties.csv").write_text("".join(f"p{i},p{j},{(-1) ** (i * j)}\n" for i in range(8) for j in range(i)))
    models = {"m": make_planted_config("majority"), "copy": {"engine": "surrogate", "name": "m", "prompts": 400}}
    keys = {"networks": {"net": {"path": "ties.csv", "directed": False}}, "iterations": 2}
    simulate_study(build_study(tmp_path, models, {"model": "m", "size": "net"}, **keys))
    packed, _ = pack_and_replay(build_study(tmp_path, models, {"model": "copy", "size": "net"}, **keys))
    (target,) = list_fit_targets(packed, *packed.list_settings())
    assert target.read_plan().stored_runs


def test_archive_replays_follow_ups(tmp_path, pack_and_replay):
    def answer_request(request):
        """Fail as a judge, be unclear about Individual 3, and say in a follow-up what was meant."""
        if "Will your new" not in (prompt := request.messages[0]["content"]):
            return "none"
        if len(request.messages) == 1 and "new opinion of Individual 3" in prompt:
            return "You can guess where that leaves us."
        return "Positive." if prompt.startswith("You have a positive") else "Negative."

    TruncatingEngine.set_script(answer_request)
    packed, _ = pack_and_replay(build_study(tmp_path, {"m": build_entry(TruncatingEngine)}, {"size": 4}, iterations=1))
    TruncatingEngine.set_script(None)
    rows = read_cell_rows(simulate_study(packed)[0]).filter(t=1, j=3)
    assert rows["read_by"].to_list() == ["follow-up"] * 3 and rows["sign"].count() == 3


def test_archive_replays_audit_with_paraphrase(tmp_path, monkeypatch, pack_and_replay):
    (path := tmp_path / "mine.yaml").write_text("# PRIVATE\ninstruction: Be brief.\n")
    entry = MOCK_ENTRY | {"repeat_check": 0, "paraphrases": [str(path)]}
    design = RobustnessDesign(study := build_study(tmp_path, {"m": entry}, {"size": 4}, iterations=1))
    files = simulate_study(design.study, design.cells)[0].files
    monkeypatch.setattr(archive, "_find_audit_files", lambda study, paths: list(files.values()))
    packed, text = pack_and_replay(study)
    assert packed.models["m"].paraphrases == ["inputs/1/mine.yaml"] and "--target robustness" in text
    assert "PRIVATE" not in text and str(tmp_path) not in text
