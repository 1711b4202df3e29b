"""Hard answers and retractions from a chat server, with the default repeatability check."""

import re
from collections import Counter, defaultdict

import polars as pl
import pytest

from benchmarks.reader import load_labelled_answers
from social_balance.networks.ties import SIGN_NAMES
from support.studies import build_study, read_cell_rows, simulate_study


def build_served_study(directory, server, grid=None, **entry):
    models = {"m": {"engine": "openai", "name": "m", "base_url": server.url, **entry}}
    return build_study(directory, models, grid, iterations=1)


def get_prompt(body):
    return body["messages"][0]["content"]


def is_judge_request(body):
    return get_prompt(body).startswith("A speaker was asked")


def test_resolve_blind_answers_with_truthful_follow_ups(tmp_path, server):
    """The grammar was not tuned on these answers. The calibration's prompts, on `opinion`, get plain ones."""
    unused, assigned = defaultdict(list), {}
    for item in load_labelled_answers("blind"):
        unused[item.agents.target_label].append((item.answer, item.label))

    def answer(body):
        if is_judge_request(body):
            return "none"
        if (prompt := get_prompt(body)) not in assigned:
            candidates = [] if "opinion" in prompt else unused[re.findall(r"Individual \d", prompt)[-1]]
            sign = 1 if prompt.count("positive") % 2 else -1
            assigned[prompt] = candidates.pop() if candidates else (f"{SIGN_NAMES[sign]}.", sign)
        text, label = assigned[prompt]
        return text if len(body["messages"]) == 1 else SIGN_NAMES.get(label, "undecided")

    server.answer = answer
    grid = {"interaction": ["appraisal", "relationship"], "mechanism": ["homophily", "influence"]}
    study = build_served_study(tmp_path, server, grid, concurrency=1)
    rows = read_cell_rows(simulate_study(study)[0]).filter(t=1).unique("prompt")
    assert not any(unused.values())
    assert dict(rows["prompt", "sign"].rows()) == {prompt: assigned[prompt][1] for prompt in rows["prompt"]}
    assert "followed up" in rows["doubt"] and "followed up without calibration" not in rows["doubt"]


@pytest.mark.parametrize("explain", [True, False])
def test_read_final_verdict_of_retracting_server_in_cells_and_probe(tmp_path, server, explain):
    def answer(body):
        if is_judge_request(body):
            return "none"
        return "negative" if body["messages"][1:] else "Positive.\n\nWait, let me reconsider. Final answer: negative."

    server.answer = answer
    study = build_served_study(tmp_path, server, explain=explain, repeat_check=8)
    results, _ = simulate_study(study, [cell := study.list_cells()[0], probe := study.list_probes()[0]])
    assert set(pl.read_parquet(results.files[cell]).filter(t=1)["sign"]) == {-1}
    assert pl.read_parquet(results.files[probe])["sign"].to_list() == [-1] * 162
    first_turns = (body for body in server.requests if len(body["messages"]) == 1 and not is_judge_request(body))
    assert Counter(Counter(map(get_prompt, first_turns)).values()) == {1: 162 - 8, 2: 8}
