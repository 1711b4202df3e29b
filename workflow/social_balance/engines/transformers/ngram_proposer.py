"""Proposes draft tokens for speculative decoding, from the n-grams of the job's other replies."""

from collections import Counter
from collections.abc import Iterator

MAX_DRAFT_TOKENS = 24  # per row and step
_NGRAM_SIZES = (32, 16, 8, 4, 2)  # the longest match is used
_MAX_STREAK = 3
_MAX_NGRAMS = 500_000  # about 80 MB
# A draft token is proposed if its acceptance probability reaches a threshold. That is `_LARGE_BATCH_THRESHOLD` in a
# large batch, and half of it at `_HALF_THRESHOLD_ROWS`: a small batch is memory-bound, so extra tokens cost little.
_LARGE_BATCH_THRESHOLD, _HALF_THRESHOLD_ROWS = 0.75, 16

# The n-gram's size, how many consecutive times the same token followed it, and whether another token ever did.
type MatchType = tuple[int, int, bool]


def _hash_suffixes(tokens: list[int]) -> Iterator[tuple[int, int]]:
    """Yield each n-gram size with the hash of the suffix of that size."""
    return ((size, hash((size, *tokens[-size:]))) for size in _NGRAM_SIZES)


class NgramProposer:
    """Stores the token that last followed each n-gram, and the acceptance rate of each type of match."""

    def __init__(self) -> None:
        self._continuations: dict[int, tuple[int, int, bool]] = {}  # the token, its streak, and whether it varied
        self._proposed_counts: Counter[MatchType] = Counter()
        self._accepted_counts: Counter[MatchType] = Counter()

    def _predict_token(self, tokens: list[int]) -> tuple[int, MatchType] | None:
        for size, key in _hash_suffixes(tokens):
            if continuation := self._continuations.get(key):
                return continuation[0], (size, *continuation[1:])
        return None

    def record_token(self, tokens: list[int], next_token: int) -> None:
        """Record that the model generated `next_token` after `tokens`."""
        if prediction := self._predict_token(tokens):
            predicted_token, match_type = prediction
            self._proposed_counts[match_type] += 1
            self._accepted_counts[match_type] += predicted_token == next_token
        if len(self._continuations) > _MAX_NGRAMS:
            self._continuations.clear()
        for _, key in _hash_suffixes(tokens):
            last_token, streak, has_varied = self._continuations.get(key, (next_token, 0, False))
            is_same = last_token == next_token
            streak = min(streak + 1, _MAX_STREAK) if is_same else 1
            self._continuations[key] = next_token, streak, has_varied or not is_same

    def propose_tokens(self, tokens: list[int], max_count: int, batch_size: int) -> list[int]:
        """Return up to `max_count` draft tokens to follow `tokens`, for as long as their acceptance is likely."""
        draft: list[int] = []
        probability, threshold = 1.0, _LARGE_BATCH_THRESHOLD * batch_size / (batch_size + _HALF_THRESHOLD_ROWS)
        context = tokens[-_NGRAM_SIZES[0] :]
        while len(draft) < min(max_count, MAX_DRAFT_TOKENS) and (prediction := self._predict_token(context + draft)):
            token, match_type = prediction
            probability *= self._accepted_counts[match_type] / (self._proposed_counts[match_type] + 1)
            if probability < threshold:
                break
            draft.append(token)
        return draft
