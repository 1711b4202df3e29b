"""The transformers engine, which runs on any machine."""

import os

# torch reads this at its first allocation. Without huge pages, page faults take a fifth of the prefill time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

from social_balance.engines.transformers.engine import TransformersEngine

__all__ = ["TransformersEngine"]
