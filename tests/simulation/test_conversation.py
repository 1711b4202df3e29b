"""Tests of the conversation mechanism, mainly of which information reaches each prompt."""

import re

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from social_balance import api
from social_balance.analysis.measures.conversation import extract_messages
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.engines.base import EngineError
from social_balance.exceptions import StudyError
from social_balance.networks.ties import build_complete_ties
from social_balance.simulation.prompts import ConversationPromptBuilder
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

MOCK_CONFIG = {"engine": "custom", "name": "mocks.conversation:ConversationEngine"}
SIGN_WORDS = {1: "positive", -1: "negative", 0: "neutral"}


def run_conversation(directory, config=MOCK_CONFIG, size=4, seeds=(0,), other_models=(), **options):
    grid = {"model": "m", "mechanism": "conversation", "size": size, "seed": list(seeds)}
    results, generation_count = simulate_study(
        build_study(directory, {"m": config, **dict(other_models)}, grid, **{"iterations": 3} | options)
    )
    cells = read_cell_rows(results)
    return cells, extract_messages(cells.lazy()).collect(), generation_count


def write_path_network(directory):
    (directory / "path.csv").write_text("0,1,1\n1,2,-1\n2,3,1\n3,4,-1\n")
    return {"size": "path", "networks": {"path": {"path": str(directory / "path.csv"), "directed": False}}}


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([None, 0, 1]), st.sampled_from([0.4, 1]), st.sampled_from([0, 1]))
def test_prompt_contains_only_outgoing_ties_and_visible_messages(tmp_path_factory, seed, memory, density, temperature):
    networks = {"n": {"generate": "random", "agents": 5, "density": density, "mutual": False}}
    config = MOCK_CONFIG | {"memory": memory, "temperature": temperature}
    cells, messages, _ = run_conversation(tmp_path_factory.mktemp("talk"), config, "n", [seed], networks=networks)
    prompts = [
        *messages.select("t", "turn", "i", "prompt").rows(),
        *cells.drop_nulls("prompt").select("t", pl.lit(99), "i", "prompt").rows(),
    ]
    for t, turn, i, prompt in prompts:
        outgoing_ties = cells.filter(t=t - 1, i=i).select("j", "state").rows()
        stated_ties = re.findall(r"(\w+ \w+) a (\w+) opinion of Individual (\d)", prompt)
        assert stated_ties == [("You have", SIGN_WORDS[sign], str(j)) for j, sign in outgoing_ties]
        visible_messages = [
            f'Individual {speaker}: "{message}"'
            for message_t, message_turn, speaker, message in messages.select("t", "turn", "i", "message").rows()
            if (message_t, message_turn) < (t, turn)
            and speaker in (i, *dict(outgoing_ties))
            and (memory is None or message_t >= t - memory)
        ]
        assert re.findall(r'Individual \d: "Said\d+\."', prompt) == visible_messages and prompt.count("Said") == len(
            visible_messages
        )
        assert "PRIVATE" not in prompt and ("Will your new" in prompt) == (turn == 99)
    assert messages.group_by("t").agg(pl.col("i").is_unique().all())["i"].all()


def test_message_affects_only_listeners(tmp_path):
    network = write_path_network(tmp_path) | {"iterations": 1}
    direct_listeners = set()
    for seed in range(4):
        baseline, messages, _ = run_conversation(tmp_path, seeds=[seed], **network)
        perturbed, *_ = run_conversation(
            tmp_path, MOCK_CONFIG | {"options": {"keyword_speaker": 0}}, seeds=[seed], **network
        )
        changed = set(baseline.filter(baseline["prompt"] != perturbed["prompt"])["i"])
        # A listener that speaks later propagates the change, since each message depends on its whole prompt.
        turn, last_affected = dict(messages.select("i", "turn").rows()), 1
        while last_affected < 4 and turn[last_affected] > turn[last_affected - 1]:
            last_affected += 1
        assert changed == set(range(last_affected + 1))
        direct_listeners |= set(perturbed.filter(pl.col("prompt").str.contains("Social balance!"))["i"])
    assert direct_listeners == {0, 1}


def test_speaking_order_is_seeded_and_rerun_is_cached(tmp_path):
    _, messages, generation_count = run_conversation(tmp_path, seeds=[0, 1])
    assert len(messages) == 2 * 3 * 4 and 0 < generation_count <= 2 * 3 * (4 + 12)
    assert messages.group_by("seed", "t").agg("i")["i"].n_unique() > 2
    _, replayed, generation_count = run_conversation(tmp_path, seeds=[0, 1])
    assert generation_count == 0 and replayed.equals(messages)
    other = run_conversation(tmp_path, MOCK_CONFIG | {"options": {"keyword_speaker": 1}}, seeds=[0, 1])[1]
    assert other["i"].equals(messages["i"])


def test_rating_prompts_share_transcript_prefix(tmp_path):
    cells, messages, _ = run_conversation(tmp_path)
    prefixes = {prompt.split("You are")[0] for prompt in cells.filter(t=3)["prompt"]}
    assert len(prefixes) == 1 and all(message in next(iter(prefixes)) for message in messages["message"])


def test_conversation_with_thinking_persona_mix_and_events(tmp_path):
    other_models = {
        "talker": MOCK_CONFIG | {"persona": "Be shy.", "options": {"prefix": "<think>HIDDEN</think>"}},
        "r": build_rule_entry("keep"),
    }
    events = [{"at": 1, "agent": 0, "becomes": "r"}, {"at": 1, "set": [1, 2], "sign": 0}]
    cells, messages, _ = run_conversation(
        tmp_path, {"engine": "mix", "agents": {"talker": 3, "r": 1}, "events": events}, other_models=other_models
    )
    assert [sorted(messages.filter(t=t)["i"]) for t in (1, 2)] == [[0, 1, 2], [1, 2]]
    assert set(messages["thinking"]) == {"HIDDEN"} and not cells["prompt"].str.contains("HIDDEN").any()
    assert "neutral opinion of Individual 2" in messages.filter(t=2, i=1)["prompt"].item()
    assert set(cells["system"].drop_nulls()) == {"Be shy."}


@pytest.mark.parametrize(
    ("reply", "is_truncated", "expected"),
    [
        ('**Individual 0:** "Hello\n\nall."', False, "Hello all."),
        ("I like Individual 1.\nIndividual 1: I hate you.", False, "I like Individual 1."),
        ('Hi." \n\nYou are Individual 2.', False, "Hi. You are Individual 2."),
        ("It costs 2.50 each. And th", True, "It costs 2.50 each."),
        ("Yes. " + "la " * 99, False, "Yes."),
        ('Individual 1: "I hate them."\nIndividual 0: "I like all."\nIndividual 2: "Wh', True, "I like all."),
        ('Here is my message:\n\nIndividual 0: "I like all."', False, "I like all."),
        ('Individual 1: "I hate them."', False, ""),
        ("", False, ""),
    ],
)
def test_extract_message(reply, is_truncated, expected):
    builder = ConversationPromptBuilder(load_prompt_templates("llama", "opinion"), build_complete_ties(3))
    assert builder.extract_message(0, reply, is_truncated, max_tokens=20) == expected


def test_default_templates_mention_no_theory():
    templates = load_prompt_templates("llama", "opinion")
    text = " ".join([templates.topic, templates.room, templates.post, templates.silence]).lower()
    assert not re.search("balanc|heider|triad|faction|enem|friend|agree|consisten", text)


def test_context_overflow_fails_before_first_request(tmp_path, server):
    server.models = [{"id": "other", "max_model_len": 10**6}, {"id": "x", "max_model_len": 2048}]
    config = {"engine": "openai", "name": "x", "base_url": server.url}
    with pytest.raises(EngineError, match="the server's context is 2048"):
        run_conversation(tmp_path, config, iterations=10)
    assert not server.requests
    assert run_conversation(tmp_path, config | {"memory": 1}, iterations=10)[2] > 0
    with pytest.raises(StudyError, match="tokens of transcript in one cell"):
        run_conversation(tmp_path, MOCK_ENTRY, size=100, iterations=10)


def test_report_compares_conversation_with_homophily(project):
    project.grid["mechanism"] = ["homophily", "conversation"]
    project.config["models"] = {
        "m": MOCK_CONFIG | {"options": {"keyword_speaker": 0, "positive_outside_conversation": True}}
    }
    assert "to pay for" in project.run("estimate")
    project.run()
    homophily, conversation = project.load_table("balance").iter_rows(named=True)
    assert (homophily["note"], conversation["note"]) == ("seeds are copies", None) and len(
        project.load_table("exact")
    ) == 1
    keyword_counts = project.load_table("spoken").filter(keyword="social balance").select("turns", "hits").rows()
    assert keyword_counts == [(64 * 2 * 3, 64 * 2)] and len(api.scan_messages(project.results).collect()) == 64 * 2 * 3
    assert homophily["balanced_pct"] == 100 > conversation["balanced_pct"]
    difference = f"{conversation['balanced_pct'] - homophily['balanced_pct']:+.1f} (".replace("-", "−")
    assert difference in (project.results / "tables" / "talk.md").read_text()
    page = (project.results / "report.html").read_text()
    assert "with talk, and" in page and "No rule is named for talk" in page
