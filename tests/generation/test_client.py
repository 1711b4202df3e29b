"""Cache hits, truncation retries, the circuit breaker, and invalid replies."""

import json
from contextlib import closing

import pytest

from mocks.engines import MockChatServer
from mocks.generation import TruncatingEngine, build_entry
from social_balance.engines.base import EngineError, Rejected, Reply
from social_balance.generation.router import ModelRouter
from social_balance.parsing.corrections import compute_answer_id
from social_balance.parsing.verdicts import ParseContext
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Question
from social_balance.workflow.simulate import JobContext
from support.studies import MOCK_ENTRY, build_study, read_cell_rows, simulate_study


def is_rare(request):
    """Return True for 6 of a triad's 48 prompts."""
    return request.prompt.count("positive") == 4


def test_reuse_complete_answer_under_any_limit_that_fits(run_triad):
    def script(request):
        return "Positive." + " So" * (30 if is_rare(request) else 8)

    assert len(run_triad(script, max_tokens=20)[1]) == 48
    table, requests = run_triad(script, max_tokens=40)
    assert len(requests) == 6 and set(table["finish_reason"]) == {"stop"}
    assert len(run_triad(script, max_tokens=9)[1]) == 6
    table, requests = run_triad(script, max_tokens=20)
    assert not requests and (table["finish_reason"] == "length").sum() == 6


def test_keep_seed_independent_of_max_tokens(run_triad):
    first, second = (run_triad(lambda _: "Positive. And so on", temperature=1, max_tokens=n)[1] for n in (1, 2))
    assert sorted(request.seed for request in first) == sorted(request.seed for request in second)
    assert len({request.seed for request in first}) == 384


@pytest.mark.parametrize("marker", ["<think>", ""], ids=["marked", "opened by the template"])
def test_retry_truncated_thinking_and_exclude_it_from_verdict(run_triad, marker):
    thinking = "Okay, let me see. My new opinion is negative. But wait" + " hmm" * 600
    table, _ = run_triad(lambda _: f"{marker}{thinking}</think>\n\nPositive.")
    assert table.select("sign", "answer", "thinking").unique().rows() == [(1, "Positive.", thinking)]
    assert not run_triad(None)[1]


def test_start_at_max_total_tokens_once_model_has_thought(tmp_path):
    TruncatingEngine.set_script(lambda _: "<think>" + "hmm " * 600 + "</think>Positive.")
    simulate_study(
        build_study(tmp_path, {"m": build_entry(TruncatingEngine, thinking_tokens=1000)}, {"size": 20}, iterations=1)
    )
    limits = [request.max_tokens for request in TruncatingEngine.requests]
    assert (limits.count(512), limits.count(1512), len(limits)) == (64, 380, 444)


def test_count_reply_as_cut_after_last_retry(run_triad):
    table, requests = run_triad(
        lambda request: "Well" + " hmm" * 999 if is_rare(request) else "Negative.", thinking_tokens=400
    )
    assert sorted(request.max_tokens for request in requests if is_rare(request)) == [512] * 6 + [612] * 6 + [912] * 6
    assert table.filter(doubt="cut")["sign"].to_list() == [None] * 6 and len(requests) == 42 + 3 * 6


def test_skip_retry_of_corrected_reply(tmp_path):
    TruncatingEngine.set_script(
        lambda request: "Well" + " hmm" * 20 + " Negative." if is_rare(request) else "Positive."
    )
    entry = build_entry(TruncatingEngine, max_tokens=9)
    results, _ = simulate_study(build_study(tmp_path, {"m": entry | {"thinking_tokens": 0}}, iterations=1))
    truncated = read_cell_rows(results).filter(doubt="cut")
    lines = [f"{compute_answer_id(*row)},neutral\n" for row in truncated.select("prompt", "answer").rows()]
    (path := tmp_path / "corrections.csv").write_text("id,correction\n" + "".join(lines))
    results, generated_count = simulate_study(build_study(tmp_path, {"m": entry}, iterations=1, corrections=str(path)))
    assert generated_count == 0
    assert read_cell_rows(results).filter(read_by="correction")["sign"].to_list() == [0] * len(truncated) != []


def test_skip_retry_when_option_fixes_limit(run_triad):
    with pytest.raises(EngineError, match=r"Remove options\.max_completion_tokens"):
        run_triad(lambda _: "Well" + " hmm" * 999, options={"max_tokens": None, "max_completion_tokens": 512})
    assert len(TruncatingEngine.requests) == 48


def test_stop_entry_whose_first_replies_are_truncated(run_triad):
    for expected_count in (48 + 8, 0):
        with pytest.raises(EngineError, match=r"8 of its first 8 replies were cut.*'thinking_tokens' \(100\)"):
            run_triad(lambda _: "<think>" + "hmm " * 999, thinking_tokens=100)
        assert len(TruncatingEngine.requests) == expected_count


def test_send_nothing_after_entry_is_stopped(tmp_path):
    TruncatingEngine.set_script(lambda request: "hmm " * 999 if int(request.prompt) < 4 else "Positive.")
    study = build_study(tmp_path, {"m": build_entry(TruncatingEngine, thinking_tokens=0)})
    questions = [Question("m", None, str(index), ParseContext("Bo"), "") for index in range(8)]
    with closing(ModelRouter(study, Paths(tmp_path), JobContext())) as router:
        router.answer_questions(questions[:6])
        results = router.answer_questions(questions[6:]).values()
    assert all("4 of its first 6 replies" in result.cause for result in results)
    assert len(TruncatingEngine.requests) == 6


@pytest.mark.parametrize("text", ["", " \n"])
def test_reject_empty_reply_without_storing_it(run_triad, text):
    with pytest.raises(EngineError, match="empty reply, which was not stored"):
        run_triad(lambda request: text if is_rare(request) else "Positive.")
    table, requests = run_triad(lambda _: "Positive.")
    assert len(requests) == 6 and set(table["sign"]) == {1}


@pytest.mark.parametrize(
    ("indices", "message"), [([], "without calling `deliver`"), ([0, 0], r"deliver(0, ...) twice")]
)
def test_report_engine_that_misuses_deliver(tmp_path, monkeypatch, indices, message):
    def generate(self, requests, deliver):
        for index in indices:
            deliver(index, Reply("Positive."))

    monkeypatch.setattr(TruncatingEngine, "generate", generate)
    with pytest.raises(EngineError) as error:
        simulate_study(build_study(tmp_path, {"m": build_entry(TruncatingEngine)}))
    assert message in str(error.value)


def test_reject_cache_miss_under_replay(tmp_path):
    study = build_study(tmp_path, {"m": MOCK_ENTRY}, replay=True)
    with closing(ModelRouter(study, Paths(tmp_path), JobContext())) as router:
        (result,) = router.answer_questions([Question("m", None, "Well?", None, "")]).values()
    assert isinstance(result, Rejected) and "remove `replay: true`" in result.cause


def test_stop_when_server_changes_model(tmp_path, server):
    entry = {"engine": "openai", "name": "x", "base_url": server.url, "repeat_check": 0, "concurrency": 1}

    def build_response(body):
        choice = {"message": {"content": "Positive."}, "finish_reason": "stop"}
        return 200, {}, {"model": "first" if len(server.requests) <= 20 else "second", "choices": [choice]}

    server.fault = build_response
    for _ in range(2):  # the second run reads the first model's name from the store
        with pytest.raises(EngineError, match="answered as 'first' before, and now answers as 'second'"):
            simulate_study(build_study(tmp_path, {"m": entry}))
    lines = [json.loads(line) for path in tmp_path.glob("store/*/*.jsonl") for line in path.read_text().splitlines()]
    assert [line["model"] for line in lines] == ["first"] * 20 and len(server.requests) == 22


def test_share_answers_with_localhost_but_not_another_port(tmp_path, server):
    def count_generated(url):
        return simulate_study(
            build_study(
                tmp_path, {"m": {"engine": "openai", "name": "x", "base_url": url, "repeat_check": 0}}, iterations=1
            )
        )[1]

    with MockChatServer() as other_server:
        urls = [server.url, server.url.replace("127.0.0.1", "localhost"), other_server.url]
        assert list(map(count_generated, urls)) == [48, 0, 48]
        other_server.shutdown()
