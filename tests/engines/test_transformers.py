"""The transformers engine on tiny random weights, compared with the library's `generate`."""

import json
from types import SimpleNamespace

import pytest

from mocks.tiny_models import (
    PROMPTS,
    SHAPE,
    build_engine,
    generate_replies,
    load_engine,
    save_weights,
    save_word_tokenizer,
)
from social_balance.engines.base import DeviceAllocation, EngineError, Request, chat
from social_balance.engines.local import RequestState


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("Llama", {}),
        ("Llama", {"attention_bias": True}),
        ("Mistral", {"sliding_window": 6}),
        ("Lfm2", {"layer_types": ["conv", "full_attention"], "tie_word_embeddings": False}),
    ],
)
def test_batched_output_equals_unbatched_generate(tmp_path, architecture, config):
    from transformers import AutoModelForCausalLM

    engine = build_engine(tmp_path, architecture, **config)
    reference_model = AutoModelForCausalLM.from_pretrained(tmp_path).to(engine.model.device)
    engine._compute_token_budget = lambda: 1200  # forces several batches, cache growth and preemption
    replies = generate_replies(
        engine, [Request(chat(prompt), max_tokens=80, stop_condition=lambda text: False) for prompt in PROMPTS]
    )
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        tokens = engine.tokenizer(prompt, return_tensors="pt")["input_ids"].to(reference_model.device)
        expected_tokens = reference_model.generate(tokens, max_new_tokens=80, do_sample=False, pad_token_id=0)[
            0, tokens.shape[1] :
        ]
        assert reply.text == engine.tokenizer.decode(expected_tokens, skip_special_tokens=True)
    assert len({reply.answer_tokens for reply in replies}) > 3
    # The random Lfm2 always stops before the limit.
    assert architecture == "Lfm2" or {reply.finish_reason for reply in replies} == {"stop", "length"}


@pytest.mark.parametrize(("steps_between_submits", "budget"), [(1, 10_000), (3, 1500), (30, 10_000)])
def test_requests_joining_running_batch_get_same_replies(tmp_path, steps_between_submits, budget):
    engine = build_engine(tmp_path)
    requests = [Request(chat(prompt), max_tokens=80) for prompt in PROMPTS]
    expected, replies = [generate_replies(engine, [request])[0] for request in requests], {}
    engine._compute_token_budget = lambda: budget
    for first, last in [(0, 4), (4, 20), (20, 22), (22, 23), (23, 32)]:
        engine.submit(requests[first:last], lambda index, reply, first=first: replies.update({first + index: reply}))
        for _ in range(steps_between_submits):
            engine.work(0)
    while engine.work(0):
        caches = [batch.cache.layers[0].buffers[0] for batch in engine._batches]
        assert sum(cache.shape[0] * cache.shape[2] for cache in caches) <= budget
    assert [replies[index] for index in range(len(requests))] == expected


def test_long_replies_stay_within_cache_budget_with_linear_copying(tmp_path, monkeypatch):
    import torch

    from social_balance.engines.transformers.decode_batch import PreallocatedLayer

    engine = build_engine(tmp_path, num_hidden_layers=1)
    sizes, allocate_buffers = [], PreallocatedLayer._allocate_buffers
    engine.stop_tokens, engine._compute_token_budget = set(), lambda: 1000

    def record_allocation(layer, *arguments):
        allocate_buffers(layer, *arguments)
        sizes.append(layer.buffers[0].shape[0] * layer.buffers[0].shape[2])

    monkeypatch.setattr(PreallocatedLayer, "_allocate_buffers", record_allocation)
    replies = generate_replies(engine, [Request(chat(prompt), max_tokens=300) for prompt in PROMPTS[:4]])
    assert {reply.answer_tokens for reply in replies} == {300} and 500 < max(sizes) <= 1000
    layer, token, sizes[:] = PreallocatedLayer(1, 1), torch.zeros(1, 1, 1, 1), []
    for _ in range(8700):
        layer.update(token, token)
    assert sum(sizes) < 12 * 8700


def test_scheduler_starts_small_on_cpu_and_reserves_cache_for_thinking(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    engine = build_engine(tmp_path)
    engine.model = SimpleNamespace(device=SimpleNamespace(type="cpu"), num_parameters=lambda: 3 * 10**9)
    engine._waiting = [RequestState(print, Request([]), None, "", [1] * 400, set(), 8700)] * 576
    engine._token_budget = 87_000
    assert len(engine._pop_waiting_requests()) == 16
    engine._thinking_lengths.append(0)
    assert len(engine._pop_waiting_requests()) == 66
    engine._thinking_lengths.append(6000)
    assert len(engine._pop_waiting_requests()) == 87_000 // (400 + 3000 + 192)
    assert len(engine._waiting) == 576 - 16 - 66 - 24


@pytest.mark.parametrize("bias", [True, False])
def test_upcast_linear_returns_rounded_exact_product(bias):
    import torch

    from social_balance.engines.transformers.cpu_linear import UpcastLinear

    torch.manual_seed(0)
    layer = UpcastLinear(16, 50, bias=bias, dtype=torch.bfloat16).requires_grad_(False)
    layer.scratch = torch.empty(16 * 7 + 3)  # several slices, the last of them short
    for shape in [(1, 1), (5, 1), (3, 4)]:
        rows = torch.randn(*shape, 16).bfloat16()
        exact = rows.double() @ layer.weight.double().T + (layer.bias.double() if bias else 0)
        torch.testing.assert_close(layer(rows), exact.bfloat16())


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_default_linear_is_kept_if_onednn_operator_changes(tmp_path, monkeypatch, fault):
    import torch

    from social_balance.engines.transformers import cpu_linear

    requests = [Request(chat("w1 w2"), max_tokens=8)]
    expected = generate_replies(build_engine(tmp_path), requests)
    changed = (
        None if fault == "missing" else lambda rows, weight, *args: rows.new_zeros(*rows.shape[:-1], weight.shape[0])
    )
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed)
    monkeypatch.setattr(cpu_linear, "_supports_packing", cpu_linear._supports_packing.__wrapped__)
    engine = load_engine(tmp_path)
    assert generate_replies(engine, requests) == expected and type(engine.model.lm_head) is torch.nn.Linear


def test_sampling_depends_only_on_seed(tmp_path):
    engine = build_engine(tmp_path)
    requests = [Request(chat("w1 w2"), max_tokens=8, temperature=2, seed=seed) for seed in range(10)]
    batch_replies = generate_replies(engine, requests)
    assert len(set(batch_replies)) > 5
    assert batch_replies[3:5] == generate_replies(engine, requests[3:5])


def test_multimodal_model_answers_text_prompt(tmp_path):
    import torch
    from transformers import Mistral3Config, Mistral3ForConditionalGeneration

    torch.manual_seed(0)
    save_word_tokenizer(tmp_path)
    text = SHAPE | {"model_type": "mistral", "vocab_size": 22, "initializer_range": 0.5, "sliding_window": None}
    config = Mistral3Config(text_config=text, vision_config=SHAPE | {"model_type": "pixtral"})
    reference_model = Mistral3ForConditionalGeneration(config).eval()
    reference_model.generation_config.eos_token_id = 0
    reference_model.save_pretrained(tmp_path)
    engine = load_engine(tmp_path)
    [reply] = generate_replies(engine, [Request(chat(PROMPTS[-1]), max_tokens=8)])
    tokens = engine.tokenizer(PROMPTS[-1], return_tensors="pt")["input_ids"]
    expected_tokens = reference_model.generate(tokens, max_new_tokens=8, do_sample=False, pad_token_id=0)[
        0, tokens.shape[1] :
    ]
    assert reply.text == engine.tokenizer.decode(expected_tokens, skip_special_tokens=True) != ""


CUSTOM_CODE = """
from transformers import LlamaConfig, LlamaForCausalLM

class CustomConfig(LlamaConfig):
    model_type = "custom"

class CustomModel(LlamaForCausalLM):
    config_class = CustomConfig
"""


def test_custom_model_code_requires_trust_remote_code(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    model_directory, requests = tmp_path / "model", [Request(chat("w1 w2"), max_tokens=8)]
    expected = generate_replies(build_engine(model_directory), requests)
    (model_directory / "custom.py").write_text(CUSTOM_CODE)
    classes = {"AutoConfig": "custom.CustomConfig", "AutoModelForCausalLM": "custom.CustomModel"}
    config = json.loads((model_directory / "config.json").read_text()) | {"model_type": "custom", "auto_map": classes}
    (model_directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(EngineError, match="trust_remote_code: true"):
        load_engine(model_directory)
    assert generate_replies(load_engine(model_directory, options={"trust_remote_code": True}), requests) == expected


def test_prompt_over_context_length_fails_before_loading_weights(tmp_path):
    from social_balance.api import run_setting

    build_engine(tmp_path / "model", max_position_embeddings=100)
    (tmp_path / "model" / "model.safetensors").unlink()
    # The first iteration's prompts would fit; those with a full memory would not.
    entry = {"engine": "transformers", "name": str(tmp_path / "model"), "memory": 5, "max_tokens": 10}
    with pytest.raises(EngineError, match=r"too long.*context of 100"):
        run_setting(entry, results=tmp_path / "results")


def test_unusable_gpu_error_names_cause(tmp_path, monkeypatch):
    def raise_driver_error():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr("torch.cuda.init", raise_driver_error)
    engine = build_engine(tmp_path)
    engine.devices = DeviceAllocation((0,))
    with pytest.raises(EngineError, match=r"holds a GPU.*`gpus: 0`.*driver on your system is too old"):
        generate_replies(engine, [Request(chat("w1"))])


def test_out_of_memory_error_names_fix(tmp_path, monkeypatch):
    import torch

    def raise_out_of_memory(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory")

    engine = build_engine(tmp_path)
    monkeypatch.setattr(engine.model.model, "forward", raise_out_of_memory)
    with pytest.raises(EngineError, match="Raise 'gpus'"):
        generate_replies(engine, [Request(chat("w1"))])


def test_changed_template_or_dtype_reuses_no_answer(project):
    save_word_tokenizer(
        project.directory / "model", ["Positive" + "!" * n + "." for n in range(20)]
    )  # every token is a verdict
    save_weights(project.directory / "model")
    (project.directory / "chat.jinja").write_text("Positive. {{ messages[0].content }}")
    changes = {"same": {"gpus": 0}, "template": {"chat_template": "chat.jinja"}, "precision": {"dtype": "bfloat16"}}
    models = project.config["models"] = {
        name: {"name": "./model", "max_tokens": 2, "judge": "none"} for name in changes
    }
    project.simulate("--cores", "1")  # more threads only slow a tiny model down
    for name, change in changes.items():
        models[name] |= change
    assert "engine transformers" in project.simulate("--cores", "1")
    assert (
        sorted(len(path.read_text().splitlines()) for path in project.directory.glob("answers/*/*.jsonl")) == [48] * 3
    )


def test_onednn_operators_work_on_installed_torch(tmp_path):
    import torch

    from social_balance.engines.transformers.cpu_linear import PackedLinear

    if torch.cuda.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("oneDNN layers are used only on x86 CPUs")
    assert type(build_engine(tmp_path).model.lm_head) is PackedLinear


@pytest.mark.parametrize("generation_config", [None, {"do_sample": False}])
def test_all_stop_tokens_of_config_json_are_used(tmp_path, generation_config):
    build_engine(tmp_path)
    config_path, generation_config_path = tmp_path / "config.json", tmp_path / "generation_config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"eos_token_id": [5, 7]}))
    generation_config_path.unlink()
    if generation_config:
        generation_config_path.write_text(json.dumps(generation_config))
    assert load_engine(tmp_path).stop_tokens == {0, 5, 7}
