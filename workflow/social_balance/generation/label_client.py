"""Requests the one-word replies of judges and follow-ups, which are stored and budgeted like any others."""

from social_balance.cache.schema import CacheKey
from social_balance.cache.usage_records import UsageRecord
from social_balance.config.entries.models import ModelConfig
from social_balance.engines.base import LENGTH, Messages, Reply
from social_balance.generation.client import CachedModel
from social_balance.generation.requests import GenerationRequest

_MAX_TOKENS = 16

type Usage = tuple[UsageRecord, ...]


class LabelClient:
    """Asks `entry` at temperature 0. If `may_skip_thinking` is True, a local model is asked without thinking."""

    def __init__(self, entry: ModelConfig, may_skip_thinking: bool) -> None:
        self._entry, self._skips_thinking = entry, may_skip_thinking and entry.local

    async def generate_label(
        self, model: CachedModel, prompt: str, draw: str = "", messages: Messages | None = None
    ) -> tuple[str, Usage]:
        """Return the reply to `prompt`, or to the `messages` that it identifies. An unusable reply gives no text."""
        key = CacheKey(None, prompt, draw, 0.0, self._entry.thinking, _MAX_TOKENS)
        if self._skips_thinking and await self._can_skip_thinking(model, key):
            key = key._replace(thinking="off")
        reply, usage = await model.generate(self._build_request(key)._replace(messages=messages))
        return "" if reply.finish_reason == LENGTH and not self._is_usable(reply) else reply.text, usage

    async def _can_skip_thinking(self, model: CachedModel, key: CacheKey) -> bool:
        """Return False if the model's chat template lacks the level "off"."""
        key_without_thinking = key._replace(thinking="off")
        if key_without_thinking.lookup_key in model.store:
            return True
        if not model.dispatcher:  # without an engine, only a stored reply shows which level was used
            return key.lookup_key not in model.store
        # The level is checked with a short prompt, since that of `key` may be rejected for its length.
        return not await model.check_request(self._build_request(key_without_thinking._replace(prompt="Say yes.")))

    def _build_request(self, key: CacheKey) -> GenerationRequest:
        entry = self._entry
        return GenerationRequest(key, key.lookup_key, _MAX_TOKENS + entry.extra_tokens, entry.local, self._is_usable)

    def _is_usable(self, reply: Reply) -> bool:
        """A server's truncated reply may be thinking without markers, in which any label can occur."""
        return self._entry.local and bool(reply.text.strip())
