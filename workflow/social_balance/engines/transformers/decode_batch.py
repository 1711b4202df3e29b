"""The KV cache of a batch of requests, and the prefill and decode passes that fill it.

Unlike `generate`, it computes a shared prefix once, writes the KV cache in place and drops finished rows.
"""

import math
import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, DynamicLayer
from transformers.cache_utils import DynamicSlidingWindowLayer

from social_balance.engines.local import RequestState
from social_balance.engines.transformers.ragged_forward import SUPPORTED_MODEL_TYPES, RaggedForward

MIN_GROWTH_TOKENS = 64
_GROWTH_FRACTION = 1 / 8  # geometric growth keeps the total copying linear in the sequence length
_PREFILL_TOKENS_PER_PASS = 512  # enough to saturate the cores
_MIN_CHUNK, _MAX_DIVERGING_CHUNK = 8, 16  # tokens; chunks are short where prompts diverge, so little is recomputed
_PAD = -1

# Takes a request, its new tokens and their logits. Returns how many of those tokens are accepted.
type _DraftVerifier = Callable[[RequestState, list[int], Tensor], int]


def get_capacity(length: int) -> int:
    """Return the number of tokens to allocate for a sequence of `length` tokens."""
    return length + max(MIN_GROWTH_TOKENS, int(length * _GROWTH_FRACTION))


def _allocate_buffer(like: Tensor, row_count: int, capacity: int) -> Tensor:
    """Return zeros. On a CPU they are mapped directly, because malloc retains freed buffers and doubles the memory."""
    shape = row_count, like.shape[1], capacity, like.shape[3]
    if like.device.type != "cpu":
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.element_size(), flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


class PreallocatedLayer(DynamicLayer):
    """One layer's keys and values, as views of larger buffers of shape (row, head, token, head dimension).

    They are written in place, whereas transformers' dynamic layer is copied at every token.
    """

    def __init__(self, row_count: int, length: int) -> None:
        super().__init__()
        self._initial_size = row_count, length
        self.buffers: list[Tensor] = []

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
            self._allocate_buffers(*self._initial_size, key_states, value_states)
        keys, values = self._resize_views(len(key_states), start + key_states.shape[2])
        keys[:, :, start:], values[:, :, start:] = key_states, value_states
        return keys, values

    def write_tokens(self, slots: Tensor, columns: Tensor, length: int, *states: Tensor) -> tuple[Tensor, Tensor]:
        """Write the key and value `states` of a flat token sequence, each token to its slot and column."""
        keys, values = self._resize_views(len(self.keys), length)
        keys[slots, :, columns], values[slots, :, columns] = (state[0].transpose(0, 1) for state in states)
        return keys, values

    def _resize_views(self, row_count: int, length: int) -> tuple[Tensor, Tensor]:
        """Make `keys` and `values` cover `length` tokens, and reallocate the buffers if they are too short."""
        if length > (capacity := self.buffers[0].shape[2]):
            old_buffers = self.buffers
            self._allocate_buffers(row_count, length, *old_buffers)
            for buffer, old_buffer in zip(self.buffers, old_buffers, strict=True):
                buffer[:, :, :capacity] = old_buffer[:row_count]
        keys, values = (buffer[:row_count, :, :length] for buffer in self.buffers)
        self.keys, self.values = keys, values
        return keys, values

    def _allocate_buffers(self, row_count: int, length: int, *examples: Tensor) -> None:
        self.buffers = [_allocate_buffer(example, row_count, get_capacity(length)) for example in examples]

    def reorder_cache(self, beam_idx: Tensor) -> None:
        length, moved_slots = self.get_seq_length(), (beam_idx != torch.arange(len(beam_idx))).nonzero().flatten()
        for buffer in self.buffers:
            buffer[moved_slots, :, :length] = buffer[beam_idx[moved_slots], :, :length]
        self._resize_views(len(beam_idx), length)

    def merge_layers(self, layers: Sequence[PreallocatedLayer], columns: Sequence[Tensor]) -> None:
        """Replace the contents with the rows of `layers`. Each row keeps only its `columns`, aligned to the left."""
        row_count, length = sum(map(len, columns)), max(indices.shape[1] for indices in columns)
        sources = [(layer.keys, layer.values) for layer in layers]
        for layer in layers:
            layer.buffers, layer.keys, layer.values = [], None, None
        self._allocate_buffers(row_count, length, *sources[0])
        start = 0
        for states, indices in zip(sources, columns, strict=True):
            for buffer, state in zip(self.buffers, states, strict=True):
                selected = state[torch.arange(len(indices))[:, None], :, indices].transpose(1, 2)
                buffer[start : start + len(indices), :, : indices.shape[1]] = selected
            start += len(indices)
        self._resize_views(row_count, length)


def _order_by_fewest_moves(source_slots: list[int]) -> list[int]:
    """Return an order of the new rows in which as many as possible stay in the cache slot that they continue."""
    unmoved = {slot: row for row, slot in enumerate(source_slots) if slot < len(source_slots)}
    moved = iter(set(range(len(source_slots))) - set(unmoved.values()))
    return [unmoved[slot] if slot in unmoved else next(moved) for slot in range(len(source_slots))]


def _count_common_prefix(prompts: Sequence[list[int]]) -> int:
    """Return the length of the prefix that all prompts share, excluding each prompt's last token."""
    columns = zip(*(tokens[:-1] for tokens in prompts), strict=False)
    return sum(1 for _ in takewhile(lambda tokens: len(set(tokens)) == 1, columns))


def _find_chunk_end(padded: list[list[int]], groups: list[list[int]], start: int) -> int:
    """Return the end column of the next prefill chunk. Each group lists the rows that are equal up to `start`."""
    width, max_chunk = len(padded[0]), _PREFILL_TOKENS_PER_PASS // len(groups)
    end = min(start + max_chunk, width - 1)
    for first_row, *other_rows in groups:
        for row in other_rows:
            while padded[row][start:end] != padded[first_row][start:end]:
                end -= 1
    return max(end, min(start + max(_MIN_CHUNK, min(_MAX_DIVERGING_CHUNK, max_chunk)), width))


class DecodeBatch:
    """Requests that share a KV cache. The constructor prefills them.

    Attributes:
        states: The request in each slot (row) of the cache.
        mask: By slot and column, whether the cache holds a token and not padding.
        logits: By slot, the logits of the next token.
        allows_gaps: Whether all layers have full attention, and so ignore padding in the middle of a row.
        supports_speculation: Whether `verify_draft_tokens` works for this model and device.
    """

    def __init__(self, model: Any, states: list[RequestState]) -> None:
        self.model, self.states = model, states
        prompts = [state.prompt_tokens + state.output_tokens for state in states]
        width, shared = max(map(len, prompts)), 0
        self.cache: Cache = DynamicCache(config=model.config)
        layer_types = {type(layer) for layer in self.cache.layers}
        self.allows_gaps = layer_types == {DynamicLayer}
        is_supported = model.device.type == "cpu" and model.config.model_type in SUPPORTED_MODEL_TYPES
        self.supports_speculation = self.allows_gaps and is_supported
        if self.allows_gaps:
            self.cache = Cache([PreallocatedLayer(len(prompts), width) for _ in self.cache.layers])
            shared = _count_common_prefix(prompts)
        # Padding follows the shared prefix, so that both are computed once.
        padded = [tokens[:shared] + [_PAD] * (width - len(tokens)) + tokens[shared:] for tokens in prompts]
        if layer_types <= {DynamicLayer, DynamicSlidingWindowLayer}:
            self.logits = self._prefill_in_chunks(padded)
        else:  # not every recurrent layer supports chunked prefill
            self.mask = torch.tensor(padded) != _PAD
            self.logits = self._run_forward(torch.tensor(padded))

    @property
    def row_capacity(self) -> int:
        """The most tokens of cache that are allocated for each row after the next step."""
        return get_capacity(self.mask.shape[1] + 1)

    @property
    def capacity(self) -> int:
        return len(self.states) * self.row_capacity

    @property
    def max_length(self) -> int:
        """The token count of the longest row, without padding."""
        return int(self.mask.sum(1).max())

    def merge_batches(self, others: Sequence[DecodeBatch]) -> None:
        """Take over the rows of `others`, remove all padding gaps, and free the memory of dropped rows."""
        batches = [self, *others]
        columns = [(~batch.mask).byte().argsort(dim=1, stable=True)[:, : batch.max_length] for batch in batches]
        for layers in zip(*(batch.cache.layers for batch in batches), strict=True):
            layers[0].merge_layers(layers, columns)
        lengths = torch.cat([batch.mask.sum(1) for batch in batches])
        self.mask = torch.arange(int(lengths.max())) < lengths[:, None]
        self.logits = torch.cat([batch.logits for batch in batches])
        self.states = [state for batch in batches for state in batch.states]

    def _prefill_in_chunks(self, padded: list[list[int]]) -> Tensor:
        """Prefill with one slot per distinct prefix, and copy a slot where its prompts diverge. Return the logits."""
        groups, start, width = [list(range(len(padded)))], 0, len(padded[0])
        while start < width:
            end = _find_chunk_end(padded, groups, start)
            subgroups: dict[tuple[int, ...], list[int]] = {}
            for slot, group in enumerate(groups):
                for row in group:
                    # Equal prompts get a slot each in the last chunk, since their sampled answers will differ.
                    subgroups.setdefault((slot, row if end == width else 0, *padded[row][start:end]), []).append(row)
            keys = list(subgroups)
            keys = [keys[index] for index in _order_by_fewest_moves([key[0] for key in keys])]
            if start and len(keys) > len(groups):
                self.cache.reorder_cache(torch.tensor([key[0] for key in keys]))
            groups = [subgroups[key] for key in keys]
            tokens = torch.tensor([padded[group[0]][:end] for group in groups])
            self.mask = tokens != _PAD
            logits = self._run_forward(tokens[:, start:], needs_logits=end == width)
            start = end
        self.states = [self.states[group[0]] for group in groups]
        return logits

    def _run_forward(self, tokens: Tensor, needs_logits: bool = True) -> Any:
        device = self.model.device
        # Without this flag, attention copies the cache once per head. For a single token the default is faster.
        os.environ["TRANSFORMERS_SDPA_FORCE_GQA"] = "1" if device.type == "cpu" and tokens.shape[1] > 1 else "0"
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        tensors = {"input_ids": tokens.clamp(min=0), "attention_mask": self.mask, "position_ids": positions}
        inputs = {name: tensor.to(device) for name, tensor in tensors.items()}
        if not needs_logits:
            return self.model.base_model(**inputs, cache=self.cache, use_cache=True)
        return self.model(**inputs, cache=self.cache, use_cache=True, logits_to_keep=1).logits[:, -1]

    def keep_slots(self, slots: list[int]) -> None:
        """Drop all other slots. The remaining rows may be reordered."""
        if len(slots) < len(self.states):
            slots = [slots[index] for index in _order_by_fewest_moves(slots)]
            self.cache.reorder_cache(torch.tensor(slots, dtype=torch.long))
            self.states = [self.states[slot] for slot in slots]
            self.mask, self.logits = self.mask[slots], self.logits[slots]

    def append_tokens(self, tokens: list[int]) -> None:
        """Run the model on one new token per slot."""
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=True)
        self.logits = self._run_forward(torch.tensor(tokens)[:, None])

    def verify_draft_tokens(self, tokens: list[list[int]], count_accepted: _DraftVerifier) -> None:
        """Run the model on several tokens per slot. Each slot keeps as many as `count_accepted` returns for it."""
        token_counts = list(map(len, tokens))
        forward = RaggedForward(self.model, self.cache.layers, self.mask, token_counts)
        logits = forward.compute_logits([token for row in tokens for token in row]).split(token_counts)
        accepted_counts = list(map(count_accepted, self.states, tokens, logits, strict=True))
        self.mask = forward.build_mask(torch.tensor(accepted_counts)[:, None])[:, 0]
        self.logits = torch.stack([row[count - 1] for row, count in zip(logits, accepted_counts, strict=True)])
