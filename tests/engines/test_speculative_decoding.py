"""Speculative decoding saves forward passes, and never changes a reply."""

import pytest

from mocks.tiny_models import PROMPTS, build_engine, generate_replies
from social_balance.engines.base import Request, chat
from social_balance.engines.transformers.ngram_proposer import MAX_DRAFT_TOKENS, NgramProposer
from social_balance.engines.transformers.ragged_forward import SUPPORTED_MODEL_TYPES, RaggedForward

ARCHITECTURES = {
    "Granite": {},
    "Llama": {},
    "Mistral": {"sliding_window": None},
    "Olmo2": {},
    "Phi3": {"pad_token_id": 0},
    "Qwen2": {},
    "Qwen3": {},
    "Qwen3Moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "SmolLM3": {"pad_token_id": 0, "no_rope_layer_interval": 2},
}


@pytest.fixture
def pass_sizes(monkeypatch):
    """The number of tokens in each pass."""
    counts, compute_logits = [], RaggedForward.compute_logits

    def record_pass(forward, tokens):
        counts.append(len(tokens))
        return compute_logits(forward, tokens)

    monkeypatch.setattr(RaggedForward, "compute_logits", record_pass)
    return counts


def train_proposer(*answers):
    proposer = NgramProposer()
    for tokens in answers:
        for index, token in enumerate(tokens):
            proposer.record_token(tokens[:index], token)
    return proposer


def test_every_supported_model_type_is_tested():
    assert {architecture.lower() for architecture in ARCHITECTURES} == {
        model_type.replace("_", "") for model_type in SUPPORTED_MODEL_TYPES
    }


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_output_equals_generate_with_accepted_and_rejected_drafts(tmp_path, architecture, pass_sizes, monkeypatch):
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

    monkeypatch.setattr("social_balance.engines.local.AutoTokenizer", PreTrainedTokenizerFast)  # not Qwen2's class
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    engine, prompts, expected = build_engine(tmp_path, architecture, **ARCHITECTURES[architecture]), PROMPTS[:5], []
    reference_model, engine.stop_tokens = AutoModelForCausalLM.from_pretrained(tmp_path), set()
    for prompt in prompts:
        tokens = engine.tokenizer(prompt, return_tensors="pt")["input_ids"]
        output = reference_model.generate(tokens, max_new_tokens=20, do_sample=False, pad_token_id=0, eos_token_id=None)
        expected.append(output[0, tokens.shape[1] :].tolist())
    corrupted = [[*tokens[: 6 + n], (tokens[6 + n] + 1) % 22, *tokens[7 + n :]] for n, tokens in enumerate(expected)]
    engine._proposer = train_proposer(*corrupted * 5)
    replies = generate_replies(engine, [Request(chat(prompt), max_tokens=20) for prompt in prompts])
    texts = engine.tokenizer.batch_decode(expected, skip_special_tokens=True)
    assert [reply.text.split() for reply in replies] == [text.split() for text in texts]
    assert len(pass_sizes) < 19 and sum(pass_sizes) > 5 * 19


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_repeated_request_takes_fewer_passes_with_same_reply(tmp_path, temperature, pass_sizes):
    engine = build_engine(tmp_path)
    engine.stop_tokens = set()
    request = Request(chat(PROMPTS[3]), 100, temperature, choices=(("w1", "w2"), ("w3", "w4")))
    engine._proposer.propose_tokens = lambda *arguments: []
    [expected] = generate_replies(engine, [request])
    assert pass_sizes == [1] * 99
    del engine._proposer.propose_tokens
    for _ in range(3):
        pass_sizes.clear()
        [reply] = generate_replies(engine, [request])
        assert reply._replace(chances=()) == expected._replace(chances=())
        assert reply.chances == pytest.approx(expected.chances, abs=1e-4) and reply.chances
    assert len(pass_sizes) < 20
    stopped = request._replace(stop_condition=lambda text: len(text.split()) >= 7)
    assert generate_replies(engine, [stopped])[0].text.split() == expected.text.split()[:7]


def test_draft_length_follows_acceptance_rate():
    sequence, diverging = list(range(60)), [[0, 1, 100 + n] for n in range(20)]
    assert (
        train_proposer(*[sequence] * 20).propose_tokens(sequence[:10], max_count=99, batch_size=1)
        == sequence[10 : 10 + MAX_DRAFT_TOKENS]
    )
    assert train_proposer(*[sequence] * 20).propose_tokens(sequence[:10], max_count=3, batch_size=1) == sequence[10:13]
    assert train_proposer(*diverging).propose_tokens([7], max_count=99, batch_size=1) == []
    uncertain_proposer = train_proposer(*([*sequence[:n], -n] for n in range(1, 12)), sequence)
    assert len(uncertain_proposer.propose_tokens(sequence[:2], max_count=99, batch_size=500)) < len(
        uncertain_proposer.propose_tokens(sequence[:2], max_count=99, batch_size=1)
    )
