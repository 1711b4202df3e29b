"""Loads a model with transformers, and decodes its requests with continuous batching."""

import logging
from collections import deque
from functools import cached_property
from statistics import mean
from typing import Any

import numpy as np
import psutil
import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.utils.logging import disable_progress_bar

from social_balance.config.entries.models import LocalModelConfig
from social_balance.engines.local import LocalEngine, RequestState
from social_balance.engines.transformers.cpu_linear import optimize_linear_layers
from social_balance.engines.transformers.decode_batch import MIN_GROWTH_TOKENS, DecodeBatch, get_capacity
from social_balance.engines.transformers.ngram_proposer import NgramProposer

log = logging.getLogger(__name__)

_MAX_CPU_CACHE_BYTES = 6 * 2**30  # a cluster job may be allowed less memory than the machine has free
_MAX_BATCH_SIZE = 1024
_TYPICAL_ANSWER_TOKENS = 3 * MIN_GROWTH_TOKENS  # a longer answer uses the memory that finished rows release

# A few dozen rows of a large model saturate a CPU, and more rows only delay every answer.
_CPU_ROW_PARAMETERS_PER_THREAD = 100 * 10**9  # rows times parameters: 66 rows of a 3B model on two threads
_MIN_CPU_BATCH_SIZE = 32
_FIRST_BATCH_FRACTION = 1 / 4  # a small first batch returns the first answers early
_THINKING_WINDOW = 64  # replies over which the thinking length is averaged
# New rows per running row: at least `_MIN_JOIN_RATIO`, and at least `_REFILL_RATIO` unless no others are waiting.
_MIN_JOIN_RATIO, _REFILL_RATIO = 1 / 8, 3
_VERDICT_TOKENS = 24  # a reply that stops at its verdict usually does so within this many tokens
_MIN_LENGTH_RATIO = 3 / 4  # a batch with this fraction of another's length wastes little padding when they merge


def _get_sampling_values(state: RequestState, offset: int = 0) -> tuple[float, float]:
    """Return the temperature and the uniform random number for the token at `offset` after the generated ones.

    The number depends only on the request's seed and the token's position, and not on the batch or on speculation.
    """
    if not state.request.temperature:
        return 0, 0
    bit_generator = np.random.PCG64(state.request.seed).advance(len(state.output_tokens) + offset)
    return state.request.temperature, np.random.Generator(bit_generator).random()


def _sample_tokens(logits: torch.Tensor, sampling_values: list[tuple[float, float]]) -> list[int]:
    """Pick one token per row of `logits`: greedily at temperature 0, and otherwise by the inverse CDF."""
    tokens = logits.max(-1).indices  # on a CPU, this is three times as fast as argmax
    if sampled_rows := [row for row, (temperature, _) in enumerate(sampling_values) if temperature]:
        temperature, uniform = torch.tensor(sampling_values, device=logits.device)[sampled_rows].T[:, :, None]
        cumulative = (logits[sampled_rows].float() / temperature).softmax(-1).cumsum(-1)
        tokens[sampled_rows] = torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).flatten()
    return list(tokens.tolist())


def _estimate_final_length(state: RequestState, thinking_tokens: int) -> int:
    """Return the tokens of cache to plan for a request, since one that exceeds its batch must be prefilled again."""
    generated = len(state.output_tokens)
    answer_tokens = MIN_GROWTH_TOKENS if state.request.stop_condition else _TYPICAL_ANSWER_TOKENS
    remaining = min(max(thinking_tokens - generated, generated) + answer_tokens, state.max_tokens - generated)
    return max(get_capacity(state.token_count), state.token_count + remaining)


def _is_near_verdict(batch: DecodeBatch) -> bool:
    return any(state.request.stop_condition and len(state.output_tokens) < _VERDICT_TOKENS for state in batch.states)


def _list_active_slots(batch: DecodeBatch) -> list[int]:
    return [slot for slot, state in enumerate(batch.states) if not state.is_finished]


class TransformersEngine(LocalEngine):
    """Runs a transformers model with a custom decode loop.

    Only the newest batch is decoded. Its verdicts come first, because they let the simulations send more prompts.
    It then merges with the older batches, as soon as that takes little padding.
    """

    def __init__(self, model_config: LocalModelConfig) -> None:
        super().__init__(model_config)
        self._batches: list[DecodeBatch] = []
        self._token_budget = 0
        self._thinking_lengths: deque[int] = deque(maxlen=_THINKING_WINDOW)
        self._proposer = NgramProposer()

    @cached_property
    def model(self) -> Any:
        self._require_gpu()
        disable_progress_bar()  # it would fill the job's log
        has_cuda, config = torch.cuda.is_available(), self.hf_config
        # Some multimodal chat models, such as Mistral Small, have no text-only class.
        is_multimodal = hasattr(config, "vision_config") and type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        model = (AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM).from_pretrained(
            self._get_model_directory(weights=True),
            dtype=self.model_config.dtype,
            device_map="auto" if has_cuda else None,
            max_memory=self._get_memory_limits() or None,
            **self.trust_options,
        )
        if has_cuda and any(weight.device.type != "cuda" for weight in model.parameters()):
            raise RuntimeError("the weights do not fit in GPU memory")
        if not has_cuda:
            optimize_linear_layers(model)
        log.info("Loaded %s on %s in %s", self.model_config.name, model.device, model.dtype)
        self.on_step(0)
        return model

    @cached_property
    def _cpu_batch_size(self) -> int:
        """The number of rows that saturate the CPU."""
        size: int = _CPU_ROW_PARAMETERS_PER_THREAD * torch.get_num_threads() // self.model.num_parameters()
        return max(_MIN_CPU_BATCH_SIZE, size)

    def _get_memory_limits(self) -> dict[int, int]:
        """Return the bytes that this model may use on each GPU. Empty if it is the job's only local model."""
        device_ids, fraction = self.devices
        return {device: int(fraction * torch.cuda.mem_get_info(device)[1]) for device in device_ids if fraction}

    def _compute_token_budget(self) -> int:
        """Return how many tokens of KV cache fit in half of the free memory."""
        model, config = self.model, self.model.config.get_text_config()
        head_count = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        bytes_per_token: int = 2 * config.num_hidden_layers * head_count * head_dim * model.dtype.itemsize
        if model.device.type == "cpu":
            # Linux counts memory-mapped weights as available, although every decode step reads all of them.
            mapped_bytes = getattr(psutil.Process().memory_info(), "shared", 0)
            free_bytes = max(0, psutil.virtual_memory().available - mapped_bytes)
            return int(min(free_bytes // 2, _MAX_CPU_CACHE_BYTES) // bytes_per_token)
        torch.cuda.empty_cache()
        devices = (memory_limits := self._get_memory_limits()) or range(torch.cuda.device_count())
        free_bytes = min(torch.cuda.mem_get_info(device)[0] for device in devices) * len(devices)
        if memory_limits:
            free_bytes = min(free_bytes, sum(memory_limits.values()) - model.get_memory_footprint())
        return int(free_bytes // 2 // bytes_per_token)

    def _step_model(self) -> bool:
        if not self._batches and not self._waiting:
            return False
        if not self._batches:
            self._token_budget = self._compute_token_budget()
        with torch.inference_mode():
            if not self._batches or (self._batches[-1].allows_gaps and not _is_near_verdict(self._batches[-1])):
                self._schedule_batches()
            self._decode_batch(self._batches[-1])
        return bool(self._batches or self._waiting)

    def _schedule_batches(self) -> None:
        """Prefill a new batch of waiting requests, or else merge older batches into the newest."""
        if self._waiting and (states := self._pop_waiting_requests()):
            if self._batches:
                self._batches[-1].merge_batches([])  # frees the memory of its finished rows
            self._batches.append(DecodeBatch(self.model, states))
        elif mergeable := self._select_mergeable_batches():
            self._batches[-1].merge_batches(mergeable)
            self._batches = [batch for batch in self._batches if batch not in mergeable]

    def _pop_waiting_requests(self) -> list[RequestState]:
        """Remove and return the first waiting requests that fit in the token budget beside the running ones.

        Return none if they are too few to justify the cache copy that merges them.
        """
        waiting, running = self._waiting, [state for batch in self._batches for state in batch.states]
        max_size = _MAX_BATCH_SIZE
        if self.model.device.type == "cpu":
            fraction = 1 if self._thinking_lengths else _FIRST_BATCH_FRACTION
            max_size = min(int(self._cpu_batch_size * fraction), max_size)
        max_count = max_size - len(running)
        min_count = max(len(running) * _MIN_JOIN_RATIO, min(len(waiting), len(running) * _REFILL_RATIO))
        if min(max_count, len(waiting)) < min_count:
            return []
        thinking_tokens, max_length, count = int(mean(self._thinking_lengths or [0])), 0, 0
        running_length = max((_estimate_final_length(state, thinking_tokens) for state in running), default=0)
        for state in waiting[:max_count]:
            max_length = max(max_length, _estimate_final_length(state, thinking_tokens))
            if (count or running) and (count + 1) * max_length + len(running) * running_length > self._token_budget:
                break
            count += 1
        if count < min_count:
            return []
        self._waiting = waiting[count:]
        return waiting[:count]

    def _select_mergeable_batches(self) -> list[DecodeBatch]:
        *older, newest = self._batches
        row_count, length, selected = len(newest.states), newest.max_length, []
        for batch in reversed(older):
            used_tokens = sum(other.capacity for other in older if other is not batch and other not in selected)
            merged_rows, merged_length = row_count + len(batch.states), max(length, batch.max_length)
            fits = merged_rows * get_capacity(merged_length + 1) <= self._token_budget - used_tokens
            if fits and (row_count <= len(batch.states) or length >= batch.max_length * _MIN_LENGTH_RATIO):
                row_count, length = merged_rows, merged_length
                selected.append(batch)
        return selected

    def _decode_batch(self, batch: DecodeBatch) -> None:
        """Generate a token per row, plus any accepted draft tokens. Rows that exceed the memory are preempted."""
        states, initial_token_count = batch.states, sum(state.token_count for state in batch.states)
        tokens = _sample_tokens(batch.logits, list(map(_get_sampling_values, states)))
        for state, token, logits in zip(states, tokens, batch.logits, strict=True):
            self._append_token(state, token, logits, batch.supports_speculation)
        active_slots = _list_active_slots(batch)
        free_tokens = self._token_budget - sum(older.capacity for older in self._batches[:-1])
        while len(active_slots) > max(1, free_tokens // batch.row_capacity):
            self._waiting.append(states[active_slots.pop()])
        if active_slots:
            batch.keep_slots(active_slots)
            if batch.supports_speculation:
                drafts = [self._propose_tokens(state, len(active_slots), free_tokens) for state in batch.states]
                batch.verify_draft_tokens(drafts, self._accept_draft_tokens)
            else:
                batch.append_tokens([state.output_tokens[-1] for state in batch.states])
        self.on_step(sum(state.token_count for state in states) - initial_token_count)
        if active_slots and (active_slots := _list_active_slots(batch)):
            batch.keep_slots(active_slots)
        else:
            self._batches.pop()

    def _append_token(self, state: RequestState, token: int, logits: torch.Tensor, is_speculating: bool = True) -> None:
        if is_speculating:
            self._proposer.record_token(state.output_tokens, token)
        if reply := state.append_token(token, lambda tokens: logits[tokens].tolist()):
            self._thinking_lengths.append(reply.thinking_tokens)
            state.deliver(reply)

    def _propose_tokens(self, state: RequestState, batch_size: int, free_tokens: int) -> list[int]:
        """Return the row's last token, which the model has not read yet, followed by its draft tokens."""
        # A row stays within its share of the memory, or it would preempt other rows.
        spare_capacity = free_tokens // batch_size - get_capacity(state.token_count + MIN_GROWTH_TOKENS)
        max_count = min(state.max_tokens - len(state.output_tokens), spare_capacity)
        return [state.output_tokens[-1], *self._proposer.propose_tokens(state.output_tokens, max_count, batch_size)]

    def _accept_draft_tokens(self, state: RequestState, tokens: list[int], logits: torch.Tensor) -> int:
        """Append the draft tokens up to the first that the model would not sample. Return how many `tokens` stay."""
        draft = tokens[1:]
        sampled = _sample_tokens(logits[:-1], [_get_sampling_values(state, offset) for offset in range(len(draft))])
        for offset, token in enumerate(draft):
            if token != sampled[offset] or state.is_finished:
                return 1 + offset
            self._append_token(state, token, logits[offset])
        return len(tokens)
