"""The HTTP engine, against mocks of each provider."""

import asyncio
import json
import logging
import os
import socket
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest
import tenacity

from mocks import providers
from mocks.providers import ANSWER, API_KEY, PROVIDERS, THINKING, Provider, build_error
from social_balance.config.entries.models import ServedModelConfig
from social_balance.engines.base import FILTERED, LENGTH, STOP, VERDICT, EngineError, Rejected, Reply, Request, chat
from social_balance.engines.openai import OpenAIEngine
from social_balance.engines.openai.adapter import NEUTRAL_SAMPLING, TEMPERATURE_CAVEAT, RequestAdapter
from social_balance.engines.openai.connection import APIStatusError, Connection, is_loopback
from social_balance.engines.thinking import split_thinking
from support.studies import build_study, read_cell_rows, simulate_study

HIDDEN_THINKING_PROVIDERS = (providers.OpenAI, providers.Anthropic, providers.Gemini)


@pytest.fixture(autouse=True)
def configure_environment(monkeypatch):
    """Set API keys, unset proxies and disable the backoff."""
    monkeypatch.setenv("MY_KEY", API_KEY)
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Mine: private-header")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("social_balance.engines.openai.engine._BACKOFF", tenacity.wait_none())


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda provider_class=Provider: stack.enter_context(provider_class())


def build_config(base_url, **fields):
    return ServedModelConfig(engine="openai", name="m", base_url=base_url, **fields)


def build_requests(count=1, prompt="Will your new opinion be positive?", **fields):
    """Return requests whose prompts start with their three-digit index."""
    return [Request(chat(f"{index:03} {prompt}"), **fields) for index in range(count)]


def run_engine(engine, requests):
    async def gather_results():
        results = await asyncio.gather(*map(engine.generate_reply, requests), return_exceptions=True)
        await engine.close_connections()
        return results

    return asyncio.run(gather_results())


def generate_all(server, requests, **config_fields):
    defaults = {"base_url": server.url, "api_key_env": "MY_KEY" if server.key else None}
    results = run_engine(OpenAIEngine(build_config(**defaults | config_fields)), requests)
    if errors := [result for result in results if isinstance(result, Exception)]:
        raise errors[0]
    return results


def generate_one(server, config_fields=None, **request_fields):
    return generate_all(server, build_requests(**request_fields), **config_fields or {})[0]


def inject_faults(server, *faults):
    """Make the server's next responses `faults`, in order."""
    remaining = iter(faults)
    server.fault = lambda body: next(remaining, None)


def has_verdict(text):
    return "." in text or "," in text


with_and_without_streaming = pytest.mark.parametrize("stop_condition", [None, has_verdict], ids=["whole", "streamed"])


@with_and_without_streaming
@pytest.mark.parametrize("provider_class", PROVIDERS)
def test_adapt_to_each_provider_once(start_server, provider_class, stop_condition):
    server = start_server(provider_class)
    replies = generate_all(server, build_requests(12, stop_condition=stop_condition))
    expected = ("Positive.", VERDICT) if stop_condition else (ANSWER, STOP)
    assert {(reply.text.strip(), reply.finish_reason) for reply in replies} == {expected}
    metadata = {(reply.model, reply.system_fingerprint, reply.prompt_tokens) for reply in replies}
    assert metadata == {("m-0125", "fp_1", 14)}
    assert {reply.provider for reply in replies} == {"Somebody" if provider_class is providers.OpenRouter else ""}
    assert len(server.answered) == 12 and len(server.requests) <= 12 + 12


@pytest.mark.parametrize("level", ["auto", "off", "on", "high"])
@pytest.mark.parametrize("provider_class", PROVIDERS)
def test_send_thinking_level_to_each_provider(start_server, provider_class, level):
    server = start_server(provider_class)
    reply = generate_one(server, thinking=level, max_tokens=8704, spare_tokens=8192)
    is_thinking = server.is_thinking(body := server.answered[0])
    if level == "auto":
        assert not body.keys() & {"thinking", "reasoning", "reasoning_effort", "chat_template_kwargs"}
    else:
        assert is_thinking == (level != "off")
    assert level != "high" or body["reasoning_effort"] == "high"
    assert reply.text == ANSWER and reply.answer_tokens == 12 + 5 * is_thinking
    assert reply.thinking == (THINKING if is_thinking and not isinstance(server, HIDDEN_THINKING_PROVIDERS) else "")
    assert reply.thinking_tokens == (5 if is_thinking and not isinstance(server, providers.Anthropic) else 0)


@pytest.mark.parametrize("level", ["low", "medium", "high"])
def test_adaptive_thinking_receives_effort(start_server, level):
    generate_one(server := start_server(providers.AdaptiveAnthropic), thinking=level)
    body = server.answered[0]
    assert (body["thinking"], body["output_config"]) == ({"type": "adaptive"}, {"effort": level})


def test_rejected_or_ignored_thinking_level_raises(start_server):
    with pytest.raises(EngineError, match="refuses 'thinking: low'"):
        generate_one(start_server(providers.Mistral), thinking="low")
    server = start_server(providers.OpenAI)
    server.fault = lambda body: not server.is_thinking(body) and build_error(400, "'reasoning_effort' cannot be 'none'")
    with pytest.raises(EngineError, match="refuses 'thinking: off'"):
        generate_one(server, thinking="off")
    server = start_server(providers.AdaptiveAnthropic)
    server.fault = lambda body: "output_config" in body and build_error(400, "output_config.effort is not supported")
    with pytest.raises(EngineError, match="refuses 'thinking: low'"):
        generate_one(server, thinking="low")
    server = start_server()
    server.is_thinking = lambda body: True
    with pytest.raises(EngineError, match="ignores 'thinking: off'"):
        generate_one(server, thinking="off")


def test_sampling_is_neutral_unless_overridden(start_server):
    generate_one(server := start_server(), {"options": {"top_p": 0.9, "min_p": None}})
    sampling = {key: value for key, value in server.answered[0].items() if key in NEUTRAL_SAMPLING}
    penalties = {"repetition_penalty": 1, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    assert sampling == {"top_p": 0.9, "top_k": 0} | penalties
    assert "top_k" in generate_one(start_server(providers.OpenAI), {"options": {"top_k": 5}}).cause


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("top_k", "Argument not supported on this model: topK"),
        ("top_p", "Top P cannot be set"),
        ("stream_options", "Unknown field streamOptions"),
        ("reasoning_effort", "Model m-reasoning does not support parameter reasoningEffort."),
        ("presence_penalty", "Penalty is not enabled for models/m"),
    ],
)
def test_drop_parameter_named_in_another_spelling(start_server, parameter, message):
    server = start_server()
    server.fault = lambda body: parameter in body and build_error(400, message)
    assert generate_one(server, stop_condition=has_verdict, thinking="off").finish_reason == VERDICT


def test_keep_accepted_parameters_after_error_of_one_prompt(start_server):
    server = start_server()
    server.fault = lambda body: "001" in str(body) and build_error(400, f"Bad request: {body}")
    results = generate_all(server, build_requests(3), concurrency=1)
    assert isinstance(results[1], Rejected) and server.answered[1].keys() == server.answered[0].keys()


@pytest.mark.parametrize(
    ("provider_class", "expected_keys"),
    [(providers.OpenAI, ["seed"]), (providers.Mistral, ["random_seed"]), (providers.Gemini, [])],
)
def test_send_seed_under_provider_name(start_server, provider_class, expected_keys):
    generate_one(server := start_server(provider_class), temperature=1, seed=77)
    assert [key for key, value in server.answered[0].items() if value == 77] == expected_keys


def test_report_rejected_temperature(start_server):
    replies = generate_all(start_server(providers.OpenAI), build_requests(3))
    assert {reply.caveat for reply in replies} == {TEMPERATURE_CAVEAT}
    with pytest.raises(EngineError, match=r"refuses temperature 0\.7\. Set 'temperature: 1'"):
        generate_one(start_server(providers.OpenAI), temperature=0.7)
    assert not generate_one(start_server(providers.OpenAI), temperature=1).caveat
    server = start_server(providers.Anthropic)
    assert not generate_one(server).caveat and server.answered[0]["temperature"] == 0


@pytest.mark.parametrize("message", ["invalid temperature: only 0.6 is allowed for k2.5", "Temperature must be 0.6."])
def test_fixed_temperature_is_named(start_server, message):
    server = start_server()
    server.fault = lambda body: body.get("temperature", 0.6) != 0.6 and build_error(400, message)
    with pytest.raises(EngineError, match=r"refuses temperature 1\. Set 'temperature: 0\.6'"):
        generate_one(server, temperature=1)
    assert not server.answered and not generate_one(server, temperature=0.6).caveat
    assert generate_one(server).caveat


def test_fixed_temperature_above_one_is_named(start_server):
    server = start_server()
    server.fault = lambda body: body.get("temperature", 1.2) != 1.2 and build_error(400, "temperature must be 1.2")
    with pytest.raises(EngineError, match=r"refuses temperature 1\. Set 'temperature: 1\.2'"):
        generate_one(server, temperature=1)


def test_omit_unsupported_temperature_of_one(start_server):
    server = start_server()
    server.fault = lambda body: "temperature" in body and build_error(400, "gpt-5.2 does not support 'temperature'")
    assert not generate_one(server, temperature=1).caveat


def test_report_temperature_that_provider_ignores():
    def record_reply(base_url, temperature, thinking=""):
        adapter = RequestAdapter(build_config(base_url))  # opens no connection
        adapter.record_success(Request(chat("Hi"), temperature=temperature), Reply(ANSWER, thinking=thinking))
        return adapter.caveat

    assert record_reply("https://api.deepseek.com", 0, THINKING) and not record_reply("https://api.deepseek.com", 0)
    with pytest.raises(EngineError, match=r"refuses temperature 1\.5"):
        record_reply("https://api.anthropic.com/v1", 1.5)


@pytest.mark.parametrize("stop_condition", [None, lambda text: False])
def test_map_finish_reasons_and_retry_aborts(start_server, stop_condition):
    server = start_server()
    for raw_reason, expected in [("model_length", LENGTH), ("content_filter: OTHER", FILTERED), ("eos", STOP)]:
        inject_faults(server, "error", "insufficient_system_resource", "aborted", raw_reason)
        assert generate_one(server, stop_condition=stop_condition).finish_reason == expected
    assert len(server.requests) == 3 * 4
    inject_faults(server, build_error(400, "Could not finish: max_tokens or model output limit was reached."))
    assert generate_one(server, stop_condition=stop_condition).finish_reason == LENGTH
    server.fault = lambda body: "abort"
    assert "after 3 attempt(s)" in generate_one(server, {"retries": 2}, stop_condition=stop_condition).cause


@with_and_without_streaming
@pytest.mark.parametrize("empty_text", ["", " \n", "<think></think>", "<think>Negative.</think>"])
def test_retry_and_bill_empty_reply(start_server, stop_condition, empty_text):
    server, texts, discarded_replies = start_server(), [ANSWER, empty_text], []
    server.answer = lambda body: texts.pop()
    engine = OpenAIEngine(build_config(server.url))
    engine.on_discarded_reply = discarded_replies.append
    [reply] = run_engine(engine, build_requests(stop_condition=stop_condition))
    assert reply.text.startswith("Positive.") and [reply.prompt_tokens for reply in discarded_replies] == [14]


@with_and_without_streaming
@pytest.mark.parametrize(
    ("provider_class", "cause"), [(Provider, "empty reply"), (providers.DeepSeek, "reasoning_content")]
)
def test_stop_when_every_reply_is_empty(start_server, stop_condition, provider_class, cause):
    server = start_server(provider_class)
    server.answer = lambda body: ""
    with pytest.raises(EngineError, match=cause):
        generate_all(server, build_requests(100, stop_condition=stop_condition), retries=2)
    assert len(server.requests) < 100


@pytest.mark.parametrize(
    "payload",
    [
        {"choices": ["text"]},
        {"choices": "text"},
        {"choices": {"message": "Negative."}},
        {"choices": [None]},
        {"choices": [{"message": "Negative."}]},
        {"choices": [{"message": {"content": ["Negative."]}}]},
        {"choices": [{"message": {"content": 5}}]},
        {"choices": [{"message": {"content": "Negative."}, "finish_reason": {}}], "usage": "none"},
        {"choices": [{"message": {"content": "Negative."}}], "usage": {"prompt_tokens": "many"}},
        {"choices": [{"message": {"content": "Negative."}}], "usage": {"completion_tokens": -1}},
        {"choices": []},
        ["Negative."],
        None,
    ],
)
def test_retry_malformed_reply(start_server, payload):
    event = f"data: {json.dumps(payload)}\n\n".encode()
    inject_faults(
        server := start_server(), (200, {}, payload), (200, {"Content-Type": "text/event-stream"}, iter([event]))
    )
    assert generate_one(server).text == ANSWER and len(server.requests) == 3


@pytest.mark.parametrize(
    ("headers", "last_event"),
    [({"Content-Length": 9999}, b""), ({}, b'data: {"error": {"message": "Overloaded"}}\n\n'), ({}, b"")],
    ids=["connection lost", "error event", "no finish reason"],
)
def test_retry_and_bill_interrupted_stream(start_server, headers, last_event):
    events = [b'data: {"choices": [{"delta": {"content": "Hm "}}]}\n\n'] * 50 + [last_event]
    server, discarded_replies = start_server(), []
    stream = 200, {"Content-Type": "text/event-stream"} | headers, iter(events)
    inject_faults(server, build_error(503, "Busy"), stream)
    engine = OpenAIEngine(build_config(server.url))
    engine.on_discarded_reply = discarded_replies.append
    [reply] = run_engine(engine, build_requests(stop_condition=has_verdict))
    [discarded_reply] = discarded_replies
    assert reply.text.startswith("Positive.")
    assert discarded_reply.answer_tokens == 50 and discarded_reply.prompt_tokens >= reply.prompt_tokens


def generate_keep_alives(data):
    while True:
        yield data
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("status", "content_type", "data"),
    [(200, "application/json", b"\n"), (200, "text/event-stream", b": ping\n\n"), (503, "text/plain", b" ")],
)
def test_timeout_covers_endless_response(start_server, status, content_type, data):
    server = start_server()
    server.fault = lambda body: (status, {"Content-Type": content_type}, generate_keep_alives(data))
    assert "did not finish the reply within 0.4 s" in generate_one(server, {"timeout": 0.4, "retries": 0}).cause


def test_check_context_length(start_server):
    server, [request] = start_server(), build_requests(prompt="word " * 3000)
    server.list_models = lambda: (200, {}, {"data": [{"id": "m", "max_model_len": 2048}]})
    assert "context is 2048" in OpenAIEngine(build_config(server.url)).check(request).cause
    server.list_models = lambda: (200, {}, generate_keep_alives(b"\n"))
    assert OpenAIEngine(build_config(server.url, timeout=0.2)).check(request) is None


@pytest.mark.parametrize(
    ("response", "expected_reason"),
    [
        (build_error(403, "Your input was flagged", code=403, metadata={"flagged_input": "unavailable"}), FILTERED),
        (build_error(400, "Filtered. Modify your prompt and retry.", code="content_filter", param="prompt"), FILTERED),
        (build_error(400, "Input data may contain inappropriate content.", code="data_inspection_failed"), FILTERED),
        (build_error(400, "Moderation is temporarily unavailable"), STOP),
        (build_error(400, "The content filter timed out"), STOP),
        (build_error(400, "The moderation service is currently down"), STOP),
        (build_error(400, "The content filter could not be reached"), STOP),
        (build_error(400, "Moderation check: upstream error"), STOP),
        (build_error(403, "Service unavailable", code="moderation_error"), STOP),
        (build_error(400, "The model is overloaded"), STOP),
        (build_error(402, "Credit is reserved", {"Retry-After": "0"}), STOP),
        (build_error(200, "Provider down", code=502), STOP),
    ],
)
def test_filter_moderated_prompt_and_retry_temporary_error(start_server, response, expected_reason):
    inject_faults(server := start_server(), response)
    assert generate_one(server).finish_reason == expected_reason


@pytest.mark.parametrize("response", [build_error(402, "No credit"), build_error(429, "No", code="insufficient_quota")])
def test_stop_without_credit(start_server, response):
    inject_faults(server := start_server(), response)
    with pytest.raises(EngineError, match="account's credit"):
        generate_one(server)


@pytest.mark.parametrize(
    ("headers", "payload", "expected_delay"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "1.5", "x-request-id": "12"}, "", 1.5),
        ({"retry-after-ms": "250"}, "", 0.25),
        ({}, [{"error": {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "17s"}]}}], 17),
        ({}, {"retry_delay": {"seconds": 21}}, 21),
        ({}, {"error": {"retry_after": 4, "code": 429}}, 4),
        ({}, "Please retry in 57.8s.", 57.8),
        ({}, "Limit 30000. Please try again in 1m30.5s. Visit the docs", 90.5),
        ({}, "Please try again in 120ms", 0.12),
        ({}, "Please retry after 2 minutes.", 120),
        ({"retry-after": "soon"}, "Limit: 500 requests", 0),
    ],
)
def test_parse_retry_delay(headers, payload, expected_delay):
    assert APIStatusError(429, payload, headers).retry_delay == pytest.approx(expected_delay)


def test_parse_retry_date():
    headers = {"retry-after": formatdate(time.time() + 1000, usegmt=True)}
    assert APIStatusError(429, "", headers).retry_delay == pytest.approx(1000, rel=0.1)


def test_wait_for_retry_delay_and_warn_once(start_server, monkeypatch, caplog):
    async def record_delay(engine, timeout):
        delays.append(timeout)

    monkeypatch.setattr(OpenAIEngine, "_sleep_until_aborted", record_delay)
    server, delays = start_server(), []
    inject_faults(server, *[build_error(429, "Quota exceeded", details=[{"retryDelay": "40s"}])] * 2)
    assert generate_one(server).text == ANSWER and delays == [40, 40]
    assert caplog.messages == [f"m: waiting 40 s to retry: HTTP 429 from {server.url}: Quota exceeded"]
    inject_faults(server, build_error(429, "Quota exceeded", details=[{"retryDelay": "7200s"}]))
    assert "Quota exceeded" in generate_one(server).cause and len(delays) == 2


def test_stop_after_rejections_unless_short_prompts_succeed(start_server):
    server = start_server()
    server.fault = lambda body: build_error(400, "No such thing")
    assert all("No such thing" in result.cause for result in generate_all(server, build_requests(500)))
    assert len(server.requests) < 50
    server.fault = lambda body: "long" in str(body) and build_error(400, "No such thing")
    results = generate_all(server, build_requests(20, "long " * 50) + build_requests(2), concurrency=2)
    assert [isinstance(result, Rejected) for result in results] == [True] * 20 + [False] * 2


def test_send_in_priority_order(start_server):
    requests = [request._replace(priority=index % 3) for index, request in enumerate(build_requests(6))]
    generate_all(server := start_server(), requests, concurrency=1)
    assert [int(body["messages"][0]["content"][:3]) for body in server.requests] == [2, 5, 1, 4, 0, 3]


def test_abort_cancels_queued_requests_and_retries(start_server):
    server, error = start_server(), EngineError("aborted")
    engine = OpenAIEngine(build_config(server.url, concurrency=2))
    # Request 1 waits to be retried, and the discarded reply of request 2 triggers the abort.
    faults = {"001": build_error(429, "Wait", {"Retry-After": "3000"}), "002": "abort"}
    server.fault = lambda body: faults.get(body["messages"][0]["content"][:3])
    engine.on_discarded_reply = lambda reply: engine.abort_queued(error)
    first, *others = run_engine(engine, build_requests(6))
    assert first.text == ANSWER and others == [error] * 5 and len(server.requests) == 3


@pytest.mark.parametrize(
    ("message", "min_limit"),
    [
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 4096]", 4096),
        ("This model's maximum context length is 4096 tokens. However, you requested {} output tokens", 4000),
        ("'max_tokens' or 'max_completion_tokens' is too large", 2048),
    ],
)
def test_reduce_only_spare_tokens(start_server, message, min_limit):
    server = start_server()
    server.fault = lambda body: body["max_tokens"] > 4096 and build_error(400, message.format(body["max_tokens"]))
    assert generate_one(server, max_tokens=8704, spare_tokens=8192).text == ANSWER
    assert min_limit <= server.answered[0]["max_tokens"] <= 4096
    assert "HTTP 400" in generate_one(server, max_tokens=8704, spare_tokens=4000).cause


def test_close_stream_at_verdict_and_count_prompt(start_server):
    server, answers = start_server(providers.DeepSeek), []
    server.chunk_delay, server.answer = 0.004, lambda body: ANSWER + " More" * 60
    requests = build_requests(4, stop_condition=lambda text: answers.append(text) or has_verdict(text))
    first, *others = generate_all(server, requests)
    assert set(answers) == {"Positive. "} and first.answer_tokens == 5 + 72
    assert all(reply.prompt_tokens == 14 and 6 <= reply.answer_tokens < 72 for reply in others)
    assert {reply.thinking for reply in others} == {THINKING}


@pytest.mark.parametrize("provider_class", HIDDEN_THINKING_PROVIDERS)
@pytest.mark.parametrize("level", ["auto", "on"])
def test_read_stream_with_hidden_thinking_to_its_usage(start_server, provider_class, level):
    server = start_server(provider_class)
    server.chunk_delay, server.thinking_token_count, server.is_thinking = 0.004, 200, lambda body: True
    server.validate_body = lambda body: None
    replies = generate_all(server, build_requests(3, stop_condition=has_verdict, thinking=level))
    assert {reply.answer_tokens for reply in replies} == {212}


@pytest.mark.parametrize("explain", [True, False])
def test_study_reads_answer_despite_empty_replies_and_inline_thinking(start_server, tmp_path, explain):
    server = start_server()
    server.answer = lambda body: f"◁think▷ Negative. Or? ◁/think▷ {ANSWER}" if len(server.requests) % 7 else ""
    model = {
        "engine": "openai",
        "name": "m",
        "base_url": server.url,
        "repeat_check": 0,
        "explain": explain,
        "concurrency": 1,
    }
    study = build_study(tmp_path, {"m": model}, iterations=1)
    results, generated_count = simulate_study(study)
    assert set(read_cell_rows(results).filter(t=1)["sign"]) == {1} and len(server.requests) > generated_count
    assert simulate_study(study)[1] == 0


def test_budget_covers_intermittent_hidden_thinking(start_server, tmp_path):
    server = start_server(providers.Anthropic)
    server.chunk_delay, server.thinking_token_count = 0.004, 400
    server.is_thinking = lambda body: len(server.answered) > 3
    server.validate_body = lambda body: None
    model = {"engine": "openai", "name": "m", "base_url": server.url, "api_key_env": "MY_KEY", "explain": False}
    with pytest.raises(EngineError, match="budget"):
        simulate_study(build_study(tmp_path, {"m": model}, budget={"tokens": 6000}))
    assert 3000 < sum(sum(usage.values()) for usage in server.usages) <= 6000


@pytest.mark.parametrize(
    "reply_format",
    [
        "<think> {} </think> {}",
        "{} </think> {}",
        "◁think▷{}◁/think▷ {}",
        "Here is my thought process: {} Here is my response: {}",
    ],
)
def test_inline_thinking_never_triggers_stop_condition(start_server, reply_format):
    server = start_server()
    server.answer = lambda body: reply_format.format(THINKING, ANSWER)
    replies = map(split_thinking, generate_all(server, build_requests(3, stop_condition=has_verdict)))
    assert {(reply.thinking, reply.text[:9]) for reply in replies} == {(THINKING, "Positive.")}


@with_and_without_streaming
def test_reject_truncated_prompt(start_server, stop_condition):
    server = start_server()
    server.prompt_tokens = lambda body: 2048
    long_requests = build_requests(2, "word " * 3000, stop_condition=stop_condition)
    results = generate_all(server, long_requests + build_requests(1, "word " * 2000, stop_condition=stop_condition))
    assert all("shortened a prompt of 3001 words to 2048" in result.cause for result in results[:2])
    assert results[2].prompt_tokens == 2048
    assert "shortened" in generate_one(server, prompt="朋友" * 5000).cause


@with_and_without_streaming
@pytest.mark.parametrize(("prompt_tokens", "is_truncated"), [(4096, True), (2050, True), (4090, True), (3500, False)])
def test_reject_prompt_that_exceeds_ollama_context(start_server, stop_condition, prompt_tokens, is_truncated):
    server = start_server()
    server.get_identity = lambda body: {"system_fingerprint": "fp_ollama"}
    loaded_models = [{"name": "other:latest", "context_length": 999}, {"name": "m:latest", "context_length": 4096}]
    server.list_models = lambda: (200, {}, {"models": loaded_models})
    server.prompt_tokens = lambda body: prompt_tokens
    result = generate_one(server, prompt="relationship " * 1500, stop_condition=stop_condition)
    assert isinstance(result, Rejected) == is_truncated


def test_accept_low_prompt_count_without_truncation(start_server):
    server = start_server()
    for prompt, usage in [
        ("word " * 600, {"prompt_tokens": 50}),
        ("word " * 3000, {"prompt_tokens": 200, "prompt_tokens_details": {"cached_tokens": 2900}}),
        ("word " * 3000, {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1100}}),
        ("朋友的敌人" * 400, {"prompt_tokens": 1000}),
        ("дружественные отношения " * 400, {"prompt_tokens": 1000}),
        ("word " * 3000, {}),
    ]:
        server.build_usage = lambda *_, usage=usage: usage
        assert generate_one(server, prompt=prompt).text == ANSWER


def test_send_openai_variables_only_to_openai(start_server):
    def get_header_text(base_url):
        return " ".join(Connection(build_config(base_url)).client.headers.values())  # opens no connection

    header_text = get_header_text("https://api.openai.com/v1")
    assert all(f"private-{name}" in header_text for name in ("API_KEY", "ORG_ID", "PROJECT_ID"))
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1", "https://api.openai.com:8443/v1"):
        assert "private" not in get_header_text(url)
    generate_one(server := start_server())
    generate_one(server, {"api_key_env": "MY_KEY"})
    assert [headers["Authorization"] for headers in server.headers] == [None, f"Bearer {API_KEY}"]
    assert "private" not in "".join(map(str, server.headers))


def test_explain_missing_key(start_server):
    server = start_server(providers.OpenAI)
    with pytest.raises(EngineError, match=r"No key was sent.*api_key_env.*api\.openai\.com alone"):
        generate_one(server, {"api_key_env": None})
    with pytest.raises(EngineError, match=r"Set NO_SUCH_KEY.*unset"):
        generate_one(server, {"api_key_env": "NO_SUCH_KEY"})
    assert len(server.requests) == 1


def test_reject_redirect_to_another_server(start_server):
    server, other_server = start_server(providers.Azure), start_server()
    server.fault = lambda body: (307, {"Location": f"{other_server.url}/chat/completions"}, {})
    with pytest.raises(EngineError, match=f"redirects to {other_server.url.removesuffix('/v1')}"):
        generate_one(server)
    assert not other_server.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_bypasses_proxy(start_server, monkeypatch, variable, host):
    server, proxy = start_server(), start_server()
    monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
    server.list_models = lambda: (200, {}, {"data": [{"id": "m", "n_ctx": 99}]})
    base_url = server.url.replace("127.0.0.1", host)
    assert generate_one(server, {"base_url": base_url}).text == ANSWER and not proxy.requests
    assert Connection(build_config(base_url)).context_length == 99


def test_is_loopback():
    addresses = ["127.0.0.2", "127.1", "2130706433", "0.0.0.0", "::1", "::ffff:127.0.0.1", "localhost.", "a.localhost"]
    assert all(map(is_loopback, addresses)) and not is_loopback("192.0.2.1")  # none needs a DNS query


def test_proxy_error_names_proxy(start_server, monkeypatch):
    monkeypatch.setattr("social_balance.engines.openai.connection.is_loopback", lambda host: False)
    server, proxy = start_server(), start_server()
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        for port in (proxy.server_port, closed_port.getsockname()[1]):
            monkeypatch.setenv("http_proxy", f"http://user:s3cr3t@127.0.0.1:{port}")
            with pytest.raises(EngineError, match=f"through the proxy 127.0.0.1:{port}") as error:
                generate_one(server)
            assert "s3cr3t" not in str(error.value)
    assert proxy.requests and not server.requests


def test_redact_key_options_and_path_in_errors_and_logs(start_server, caplog):
    caplog.set_level(logging.INFO)
    server = start_server()
    with pytest.raises(EngineError, match="Cannot POST") as error:
        generate_one(server, {"base_url": server.url.replace("/v1", "/s3cr3t/v1?t=s3cr3t")})
    server.fault = lambda body: build_error(400, f"No: {API_KEY} {body['apiKey']}")
    cause = generate_one(server, {"api_key_env": "MY_KEY", "options": {"apiKey": "s3cr3t-option"}}).cause
    assert "No: [key] [hidden]" in cause and "s3cr3t" not in f"{error.value} {caplog.text}"
