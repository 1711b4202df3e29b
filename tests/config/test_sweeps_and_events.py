"""Sweeps (`vary`) and events."""

import polars as pl
import pytest

from social_balance.config.entries.base import Event
from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.workflow.planner import BatchPlanner
from social_balance.workflow.snakemake_internals import ResourceLimits
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

ARMS = {
    "control": [],
    "shock": [{"at": 2, "flip": [0, 1]}],
    "troll": [{"at": 2, "agent": 2, "becomes": "hater"}],
}


def build_arms_study(directory, entry, **overrides):
    models = {"m": entry | {"vary": {"events": ARMS}}, "hater": build_rule_entry("negative")}
    return build_study(directory, models, {"model": "m", "size": 5, "seed": [0, 1]}, iterations=4, **overrides)


def test_sweep_expands_to_entry_per_combination(tmp_path):
    vary = {"Temperature": [0, 0.7], "thinking": [False, "high"], "persona": {"calm": "Be calm.", "plain": None}}
    study = build_study(tmp_path, {"m": MOCK_ENTRY | {"vary": vary, "memory": 1}})
    assert len(study.grid.model) == 8 and study.grid.model[:2] == ["m-0-off-calm", "m-0-off-plain"]
    last = study.models["m-0.7-high-plain"]
    assert (last.temperature, last.thinking, last.persona, last.memory) == (0.7, "high", None, 1)
    assert last.levels == {"temperature": "0.7", "thinking": "high", "persona": "plain"}
    assert Study.from_dict(study.to_dict()) == study


def test_long_levels_get_distinct_directory_names(tmp_path):
    study = build_study(
        tmp_path, {"m": MOCK_ENTRY | {"vary": {"persona": [f"{'Be calm. ' * 20}{n}" for n in range(3)]}}}
    )
    assert len(set(study.grid.model)) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vary": {"temperature": [0, 11]}}, "models.m-11.temperature: Input should be less"),
        ({"vary": {"temprature": [0, 1]}}, "Did you mean 'temperature'"),
        ({"vary": {"temperature": [1, 1]}}, "models.m.vary: temperature: '1' is listed 2 times"),
        ({"vary": {"events": [[], [{"at": 1, "flip": [0, 1]}]]}}, "events: give each level a name"),
        ({"vary": {key: list(range(1, 100)) for key in ("memory", "max_tokens", "gpus")}}, "m.vary: its 970,299"),
        ({"events": [{"at": 11, "flip": [0, 1]}]}, "models.m.events.*'at: 11' comes after the last iteration"),
        ({"events": [{"at": 1, "flip": [0, 3]}]}, "there is no agent '3'"),
        ({"events": [{"at": 1, "flip": [1, 1]}]}, "one agent"),
        ({"events": [{"at": 1, "set": [0, 1]}]}, "'set' and 'sign'"),
        ({"events": [{"at": 1, "agent": 0, "becomes": "n"}]}, "events must name an entry .* got 'n'"),
        ({"judge": "n"}, "judge must name a language model, got 'n'"),
    ],
)
def test_invalid_sweep_or_event_is_rejected(tmp_path, keys, message):
    with pytest.raises(StudyError, match=message):
        build_study(tmp_path, {"m": MOCK_ENTRY | keys})


def test_event_changes_state_and_next_prompt_but_not_verdict(tmp_path):
    (tmp_path / "net.csv").write_text("Ann,Bo,1\nBo,Cy,-1\nAnn,Cy,-1\nCy,Di,1\n")
    networks = {"net": {"path": str(tmp_path / "net.csv"), "directed": False}}
    events = [{"at": 1, "flip": ["ann", "Bo"]}, {"at": 0, "set": [2, 3], "sign": "neutral"}]
    entry = MOCK_ENTRY | {"options": {"say": "Positive."}, "events": events}
    cell = read_cell_rows(
        simulate_study(build_study(tmp_path, {"m": entry}, {"size": "net"}, networks=networks, iterations=2))[0]
    )
    changed = cell.filter(pl.col("sign") != pl.col("state")).select("t", "i", "j", "sign", "state").rows()
    assert changed == [(0, 2, 3, 1, 0), (0, 3, 2, 1, 0), (1, 0, 1, 1, -1), (1, 1, 0, 1, -1)]
    assert cell.filter(t=2, i=0, j=1)["prompt"][0].startswith("You have a negative opinion of Individual 1")
    with pytest.raises(StudyError, match="Ann and Di have no tie"):
        build_study(
            tmp_path, {"m": MOCK_ENTRY | {"events": {"at": 1, "flip": "Ann, Di"}}}, {"size": "net"}, networks=networks
        )


@pytest.mark.parametrize("keys", [{}, {"temperature": 1}, {"temperature": 1, "order": "random", "memory": 1}])
def test_arms_share_answers_until_event(tmp_path, keys):
    results, generated = simulate_study(build_arms_study(tmp_path, MOCK_ENTRY | keys))
    cells = read_cell_rows(results).partition_by("model", as_dict=True)
    control, shock, troll = (cells[f"m-{arm}",] for arm in ARMS)
    early = [arm.filter(pl.col("t") <= 2).select("sign", "prompt", "answer") for arm in (control, shock, troll)]
    assert early[0].equals(early[1]) and early[0].equals(early[2])
    assert generated <= 2 * 20 * (2 + 3 * 2)
    assert not shock.filter(t=3)["prompt"].equals(control.filter(t=3)["prompt"])
    late = troll.filter(pl.col("t") > 2, i=2)
    assert late.select("kind", "sign", "prompt").unique().rows() == [("hater", -1, None)]
    assert set(troll.filter(t=2)["kind"]) == {"m-troll"}


def test_arms_with_same_seed_share_a_job(tmp_path):
    study = build_arms_study(tmp_path, MOCK_ENTRY | {"temperature": 1, "gpus": 1})
    plan = BatchPlanner(study, Paths(tmp_path), lambda: ResourceLimits(is_cluster=True, cores=1, gpus=None))
    assert len({(cell.seed, plan.assign_batch(cell)) for cell in study.list_cells()}) == len(plan.batches) == 2


@pytest.mark.parametrize(
    ("names", "pair", "expected"),
    [
        (["1", "2", "5", "6"], [1, 5], [0, 2]),
        (["1", "2", "10"], ["01", "010"], [0, 2]),
        (["001", "008", "010"], ["001", "010"], [0, 2]),
        (["Ann", "Bo", "O'Neil"], [1, "o’neil"], [1, 2]),
    ],
)
def test_event_resolves_agents(names, pair, expected):
    assert Event(at=0, flip=pair).resolve_agent_indices(names) == expected


@pytest.mark.parametrize(
    "names", [["1", "2", "3", "5", "6", "7"], ["1", "Ann", "Bo", "Cy", "Di"], ["1", "004", "005", "006", "007"]]
)
def test_event_does_not_use_index_for_unknown_id(names):
    with pytest.raises(StudyError, match="there is no agent '4'"):
        Event(at=0, flip=[1, 4]).resolve_agent_indices(names)
