"""Builds Arrow arrays from raw buffers. `pyarrow.array` would import pandas, which costs each job half a second."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def encode_numbers(values: NDArray[Any], is_null: NDArray[np.bool_] | None = None) -> pa.Array:
    validity = None if is_null is None else pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def encode_floats(values: Sequence[float | None], indices: NDArray[np.integer]) -> pa.Array:
    """Return `values[index]` for each of `indices`, as float32. The index -1 gives null."""
    column = np.array([*values, None], np.float32)[indices]
    return encode_numbers(column, np.isnan(column))


def encode_strings(values: Sequence[str | None], indices: NDArray[np.integer]) -> pa.DictionaryArray:
    """Return `values[index]` for each of `indices`, dictionary-encoded. The index -1 gives null."""
    distinct = [text for text in dict.fromkeys(values) if text is not None]
    code_by_text = dict(zip([None, *distinct], range(-1, len(distinct)), strict=True))
    codes = np.array([*map(code_by_text.__getitem__, values), -1], np.int32)[indices]
    encoded = [text.encode() for text in distinct]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    dictionary = pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))
    return pa.DictionaryArray.from_arrays(encode_numbers(codes, codes < 0), dictionary, safe=False)
