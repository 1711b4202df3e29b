"""Faster linear layers for x86 CPUs, with no loss of precision."""

from functools import cache
from typing import Any

import torch
from torch.nn.functional import linear

_MIN_ROWS_TO_UPCAST = 3  # for fewer rows, converting the weights takes longer than torch's default kernel
_CHUNK_SIZE = 2**21  # weights converted at a time, few enough to stay in the CPU cache


class PackedLinear(torch.nn.Linear):
    """A linear layer that multiplies through oneDNN, with the operators that torch's compiler emits.

    torch's default BLAS leaves AVX-512 unused on AMD, and is slow for a few rows.
    """

    weight: torch.nn.Parameter

    def forward(self, input: torch.Tensor) -> Any:
        # The weight is packed at first use, since a model may read a layer's weight without ever calling the layer.
        if not self.weight.is_mkldnn:
            packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.detach())
            self.weight = torch.nn.Parameter(packed, requires_grad=False)
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


class UpcastLinear(torch.nn.Linear):
    """Keeps 16-bit weights but multiplies in float32, for a CPU on which torch only emulates 16-bit products."""

    scratch: torch.Tensor  # shared by a model's layers, because allocating it takes longer than the product

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.numel() < _MIN_ROWS_TO_UPCAST * self.in_features:
            return linear(input, self.weight, self.bias)
        float_input, product = input.float(), input.new_empty(*input.shape[:-1], self.out_features)
        step = len(self.scratch) // self.in_features
        for start in range(0, self.out_features, step):
            features = slice(start, start + step)
            weight = self.weight[features]
            weight = self.scratch[: weight.numel()].view_as(weight).copy_(weight)
            bias = None if self.bias is None else self.bias[features].float()
            product[..., features] = linear(float_input, weight, bias)
        return product


@cache
def _supports_packing(dtype: torch.dtype) -> bool:
    """Return whether torch's private oneDNN operators exist and give the right product for `dtype` on this CPU."""
    layer = PackedLinear(32, 16, dtype=dtype).requires_grad_(False)
    rows = torch.linspace(-1, 1, 4 * 32, dtype=dtype).view(2, 2, 32)
    expected, tolerance = linear(rows, layer.weight, layer.bias), 16 * torch.finfo(dtype).eps
    try:
        return bool(torch.allclose(layer(rows), expected, rtol=tolerance, atol=tolerance))
    except AttributeError, RuntimeError, TypeError:
        return False


def optimize_linear_layers(model: Any) -> None:
    """Replace each linear layer of `model` with the fastest implementation that works on this CPU."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    scratch = torch.empty(_CHUNK_SIZE, dtype=torch.float32)
    for layer in (module for module in model.modules() if type(module) is torch.nn.Linear):
        if _supports_packing(layer.weight.dtype):
            layer.__class__ = PackedLinear
        elif layer.weight.dtype in (torch.bfloat16, torch.float16):
            layer.__class__, layer.scratch = UpcastLinear, scratch
    with torch.inference_mode():
        model(torch.zeros(1, 1, dtype=torch.long), use_cache=False)  # loads and packs the weights
    if any(weight.is_mkldnn for weight in model.parameters()):
        # The memory-mapped weight files stay resident for as long as any tensor points into them.
        for tensor in (*model.parameters(), *model.buffers()):
            if not tensor.is_mkldnn:
                tensor.data = tensor.data.clone()
