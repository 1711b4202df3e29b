"""Answers that an earlier release stored wrongly, and stores in an earlier release's location."""

import json

import pytest

from social_balance.cache.migrations import check_stores, migrate_store
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.workflow.status import format_status
from support.studies import MOCK_ENTRY, build_study, read_cell_rows, simulate_study

PROMPT_COUNT = 48  # distinct prompts of a triad's first iteration


def rewrite_as_v0_2(directory, changes):
    """Make every stored line one of release 0.2.0, and apply `changes` to the first."""
    (path,) = directory.glob("store/*/*.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        del line["version"]
    lines[0] |= changes
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def served_study(tmp_path, server):
    server.answer = lambda body: "Positive."

    def create_study(**keys):
        return build_study(
            tmp_path,
            {"m": {"engine": "openai", "name": "x", "base_url": server.url, "repeat_check": 0} | keys},
            iterations=1,
        )

    return create_study


@pytest.mark.parametrize(
    ("changes", "explain"),
    [
        ({"text": "", "answer_tokens": 0}, True),
        ({"text": " \n"}, True),
        ({"text": "", "thinking": "Positive. It is balanced."}, True),  # "Positive. <reasoning>...</reasoning>"
        ({"text": "Negative.", "thinking": "Hm.</think>Positive. Unless"}, True),  # split at a later marker
        ({"text": "<think>Negative, perhaps."}, True),
        ({"text": ""}, False),
        ({"text": "◁think▷Negative.", "finish_reason": "verdict"}, False),
    ],
)
def test_regenerate_wrong_answer_once(tmp_path, served_study, changes, explain):
    study = served_study(explain=explain)
    assert simulate_study(study)[1] == PROMPT_COUNT
    rewrite_as_v0_2(tmp_path, changes)
    for expected_count in (1, 0):
        results, generated_count = simulate_study(study)
        assert generated_count == expected_count
        assert set(read_cell_rows(results).filter(t=1)["sign"]) == {1}


@pytest.mark.parametrize(
    "text",
    ["◁think▷Negative.◁/think▷Positive.", "<seed:think>Negative.</seed:think>Positive.", "Negative.</think>Positive."],
)
def test_repair_unsplit_thinking_without_request(tmp_path, served_study, text):
    simulate_study(study := served_study())
    rewrite_as_v0_2(tmp_path, {"text": text})
    results, generated_count = simulate_study(study)
    assert generated_count == 0
    assert set(read_cell_rows(results).filter(t=1).select("sign", "thinking").rows()) == {(1, None), (1, "Negative.")}


@pytest.mark.parametrize(
    "changes",
    [
        {"text": "I would rather not say."},
        {"text": "", "finish_reason": "content_filter", "prompt_tokens": 0, "answer_tokens": 0},
        {"thinking": "Negative, perhaps."},
        {"text": "", "thinking": "Hm.", "version": 2},
    ],
)
def test_keep_all_other_answers(tmp_path, served_study, changes):
    simulate_study(study := served_study(judge="none"))
    rewrite_as_v0_2(tmp_path, changes)
    assert simulate_study(study)[1] == 0


def test_keep_empty_answer_of_in_process_model(tmp_path):
    simulate_study(study := build_study(tmp_path, {"m": MOCK_ENTRY | {"judge": "none"}}, iterations=1))
    rewrite_as_v0_2(tmp_path, {"text": ""})
    assert simulate_study(study)[1] == 0


@pytest.mark.parametrize("is_symlink", [False, True])
def test_move_v0_1_store_once(tmp_path, monkeypatch, is_symlink):
    monkeypatch.chdir(tmp_path)
    old_study = build_study(tmp_path / "results", {"m": MOCK_ENTRY})
    generated_count = simulate_study(old_study)[1]
    if is_symlink:
        (tmp_path / "results/store").rename("shared")
        (tmp_path / "results/store").symlink_to(tmp_path / "shared")
    check_stores(old_study, Paths())
    study = old_study.model_copy(update={"store": "answers"})
    for _ in range(2):
        migrate_store(study, Paths())

    assert not (tmp_path / "results/store").exists()
    assert len(list(tmp_path.glob("shared/*/*.jsonl"))) == is_symlink
    assert generated_count and simulate_study(study)[1] == 0
    assert f" {162 - generated_count + study.models['m'].repeat_check} more for" in format_status(study, Paths())
    with pytest.raises(StudyError, match=f"results/store does not exist.* to {tmp_path / 'answers'}"):
        check_stores(old_study, Paths())
