"""The vLLM engine's step loop, on a mock of the vllm package that generates scripted tokens."""

import importlib
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from mocks.tiny_models import build_local_config, generate_replies, save_weights, save_word_tokenizer
from social_balance.engines.base import Request, chat


class ScriptedLLMEngine:
    """Returns two tokens of `script` per request and step, as vLLM does with speculative decoding."""

    model_config = SimpleNamespace(dtype="float32", max_model_len=100)
    vllm_config = SimpleNamespace(speculative_config=None)

    def __init__(self, script):
        self.script, self.remaining_tokens = script, {}

    def add_request(self, request_id, prompt, sampling_params):
        self.remaining_tokens[request_id] = self.script

    def abort_request(self, request_ids):
        del self.remaining_tokens[request_ids[0]]

    def step(self):
        outputs = []
        for request_id, tokens in self.remaining_tokens.items():
            completion = SimpleNamespace(token_ids=tokens[:2], finish_reason="abort")
            outputs.append(SimpleNamespace(request_id=request_id, outputs=[completion], finished=len(tokens) <= 2))
        self.remaining_tokens = {key: tokens[2:] for key, tokens in self.remaining_tokens.items() if tokens[2:]}
        return outputs


@pytest.fixture
def engine(tmp_path, monkeypatch):
    save_word_tokenizer(tmp_path)
    save_weights(tmp_path)
    monkeypatch.setattr("os.environ.setdefault", lambda name, value: None)
    for name in ("vllm", "vllm.inputs", "vllm.platforms", "vllm.sampling_params"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    yield importlib.import_module("social_balance.engines.vllm").VllmEngine(build_local_config(tmp_path))
    del sys.modules["social_balance.engines.vllm"]


def test_each_request_finishes_once(engine):
    engine.llm = SimpleNamespace(llm_engine=ScriptedLLMEngine(engine.tokenizer.encode("w1 w2 w3 w4 w5 <end>")))
    step_token_counts = []
    engine.on_step = step_token_counts.append
    request = Request(chat("w0"), max_tokens=20)
    early_request = request._replace(stop_condition=lambda text: "w3" in text)
    complete, early, too_long = generate_replies(engine, [request, early_request, request._replace(max_tokens=200)])
    assert (complete.text, complete.finish_reason) == ("w1 w2 w3 w4 w5", "stop")
    assert (early.text, early.finish_reason) == ("w1 w2 w3", "verdict")
    assert "context of 100" in too_long.cause and step_token_counts == [4, 4, 2]


def test_aborted_request_is_rejected(engine):
    engine.llm = SimpleNamespace(llm_engine=ScriptedLLMEngine(engine.tokenizer.encode("w1 w2 w3")))
    [result] = generate_replies(engine, [Request(chat("w0"), max_tokens=20)])
    assert "ended the answer early (abort)" in result.cause


@pytest.mark.parametrize(
    ("capability", "fields", "user_value", "expected"),
    [
        (90, {}, None, "1"),
        (75, {}, None, "0"),
        (90, {"quantization_config": {"quant_method": "awq"}}, None, "0"),
        (90, {"mamba_d_state": 16}, None, "0"),
        (90, {}, "0", "0"),
    ],
)
def test_batch_invariance_is_the_default_where_supported(engine, monkeypatch, capability, fields, user_value, expected):
    module = sys.modules["social_balance.engines.vllm"]
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "")
    monkeypatch.setattr(module, "_USER_BATCH_INVARIANT", user_value)
    module.current_platform.has_device_capability = lambda minimum: capability >= minimum
    module.LLM.side_effect = lambda **_: MagicMock(mode=os.environ["VLLM_BATCH_INVARIANT"])
    engine.hf_config.update(fields)
    assert engine.llm.mode == expected
