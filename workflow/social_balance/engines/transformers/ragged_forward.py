"""A forward pass on a CPU in which each row of the batch has a different number of new tokens.

The tokens pass through the model as one flat sequence, so no padding is multiplied by the weights.
Only attention separates the rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

# In these model types, tokens interact only through plain attention. A test compares each with `generate`.
SUPPORTED_MODEL_TYPES = ("granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3")
_ATTENTION_NAME = "social_balance_ragged"


class _AttentionGroup(NamedTuple):
    """Adjacent rows that share one attention call: one row per thread, which limits the padding."""

    slots: slice
    query_indices: torch.Tensor  # by row, head and new token: the index into the flat (token, head) queries
    mask: torch.Tensor


class RaggedForward:
    """Appends `token_counts[slot]` tokens to each slot of the cache, after the slot's last column in `mask`."""

    def __init__(self, model: Any, layers: Sequence[Any], mask: torch.Tensor, token_counts: list[int]) -> None:
        self._model, self._layers, self._token_counts = model, layers, torch.tensor(token_counts)
        self._row_offsets = self._token_counts.cumsum(0) - self._token_counts  # in the flat sequence
        self._row_ends = mask.shape[1] - mask.flip(1).byte().argmax(1)  # the first free column of each slot
        self._slots = torch.repeat_interleave(self._token_counts)
        offsets = torch.arange(len(self._slots)) - self._row_offsets[self._slots]
        self._columns, self._positions = self._row_ends[self._slots] + offsets, mask.sum(1)[self._slots] + offsets
        self._width = int(self._columns.max()) + 1
        self._cached_mask = torch.nn.functional.pad(mask, (0, self._width - mask.shape[1]))
        size = torch.get_num_threads()
        self._groups = [self._build_group(slice(start, start + size)) for start in range(0, len(token_counts), size)]
        self._query_order = torch.cat([group.query_indices.flatten() for group in self._groups])

    def build_mask(self, new_counts: torch.Tensor, slots: slice = slice(None)) -> torch.Tensor:
        """Return the mask (row, k, column) of the cached tokens and the first `new_counts[row, k]` new tokens."""
        columns, ends = torch.arange(self._width), self._row_ends[slots, None, None]
        return self._cached_mask[slots, None] | ((ends <= columns) & (columns < ends + new_counts[:, :, None]))

    def _build_group(self, slots: slice) -> _AttentionGroup:
        config, counts = self._model.config, self._token_counts[slots]
        head_count, width = config.num_attention_heads, int((self._row_ends[slots] + counts).max())
        # A row with fewer tokens than the others in its group repeats its last one.
        offsets = torch.arange(int(counts.max())).minimum(counts[:, None] - 1)
        indices = (self._row_offsets[slots, None] + offsets)[:, None] * head_count + torch.arange(head_count)[:, None]
        is_visible = self.build_mask(offsets + 1, slots)[:, None, :, :width]
        mask = torch.zeros(is_visible.shape, dtype=self._model.dtype).masked_fill(~is_visible, -torch.inf)
        return _AttentionGroup(slots, indices, mask.repeat(1, 1, head_count // config.num_key_value_heads, 1))

    def compute_attention(self, layer_index: int, query: Any, key: Any, value: Any, scale: float) -> torch.Tensor:
        keys, values = self._layers[layer_index].write_tokens(self._slots, self._columns, self._width, key, value)
        _, head_count, token_count, head_dim = query.shape
        queries = query.transpose(1, 2).reshape(-1, head_dim)[self._query_order]
        group_sizes, outputs = [group.query_indices.numel() for group in self._groups], []
        for (slots, indices, mask), group_queries in zip(self._groups, queries.split(group_sizes), strict=True):
            # Query heads that share a KV head are passed as more queries of that head, so its keys are read once.
            folded = group_queries.view(len(indices), keys.shape[1], -1, head_dim)
            cached = slots, slice(None), slice(mask.shape[3])
            outputs.append(scaled_dot_product_attention(folded, keys[cached], values[cached], mask, scale=scale))
        output = query.new_empty(token_count * head_count, head_dim)
        output.index_copy_(0, self._query_order, torch.cat([part.flatten(0, 2) for part in outputs]))
        return output.view(1, token_count, head_count, head_dim)

    def compute_logits(self, tokens: list[int]) -> torch.Tensor:
        """Return the logits after each of `tokens`, which are concatenated in slot order."""
        config = self._model.config
        previous_attention, config._attn_implementation = config._attn_implementation, _ATTENTION_NAME
        try:
            inputs = {"input_ids": torch.tensor([tokens]), "position_ids": self._positions[None]}
            return self._model(**inputs, use_cache=False, ragged=self).logits[0]
        finally:
            config._attn_implementation = previous_attention


def _dispatch_attention(module: Any, query: Any, key: Any, value: Any, mask: None, **kwargs: Any) -> tuple[Any, None]:
    """Implement transformers' attention interface with the `RaggedForward` that `compute_logits` passes down."""
    return kwargs["ragged"].compute_attention(module.layer_idx, query, key, value, kwargs["scaling"]), None


AttentionInterface.register(_ATTENTION_NAME, _dispatch_attention)
