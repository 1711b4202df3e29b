"""Keeps a study within its budget by reserving the maximum cost of each request before it is sent."""

import threading
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from social_balance.cache.identity import normalize_identity
from social_balance.cache.usage_log import JobUsage, TokenCounts, UsageLog
from social_balance.config.entries.models import ModelConfig, Price
from social_balance.config.schema import Study
from social_balance.engines.base import EngineError, Rejected, Reply, Request
from social_balance.exceptions import StudyError
from social_balance.generation.prices import compute_cost_usd, get_peak_price, get_price
from social_balance.paths import Paths
from social_balance.utils.files import hash_value

_MAX_TEMPLATE_TOKENS = 64  # that a chat template adds to a prompt, which itself has at most one token per byte
_MAX_RESERVED_FRACTION = 1 / 2  # of the remaining budget, so that other jobs can reserve too
_WRITE_INTERVAL = 1  # seconds between writes of the usage log, if no budget depends on it
_MAX_REPLIES_PER_WRITE = 16  # under a budget. Each write blocks all connections, so more writes would be slow
_LIMIT_OPTIONS = ("max_tokens", "max_completion_tokens")


def format_amount(value: float, unit: str) -> str:
    """Format an amount in the unit "tokens" or "usd"."""
    if unit == "tokens":
        return f"{value:,.0f} tokens"
    return f"${value:,.2f}" if value >= 1 or not value else f"${value:.6f}".rstrip("0").ljust(len("$0.00"), "0")


def _get_used_models(study: Study) -> dict[str, ModelConfig]:
    return {key: entry for model in study.grid.model for key, entry in study.get_language_models(model).items()}


def _get_account_key(entry: ModelConfig) -> str:
    """Identify a model by name and address, so that changing its entry's key, options or revision resets nothing."""
    return hash_value([entry.name, normalize_identity({"base_url": dict(entry).get("base_url")})["base_url"]])


def _get_max_usage(entry: ModelConfig, request: Request) -> TokenCounts:
    prompt_tokens, answer_tokens = _MAX_TEMPLATE_TOKENS, request.max_tokens
    for message in request.messages:
        prompt_tokens += len(message["content"].encode())
    if entry.options:
        limits = [limit for name in _LIMIT_OPTIONS if isinstance(limit := entry.options.get(name), int)]
        answer_tokens = max([answer_tokens, *limits])
    return TokenCounts(prompt_tokens, answer_tokens)


def _get_billed_usage(entry: ModelConfig, request: Request, reply: Reply) -> TokenCounts:
    """Return the token counts of `reply`. A count that the engine did not report is taken at its maximum."""
    if reply.prompt_tokens and (reply.answer_tokens or not (reply.text or reply.thinking)):
        return TokenCounts(reply.prompt_tokens, reply.answer_tokens)
    maximum = _get_max_usage(entry, request)
    return TokenCounts(reply.prompt_tokens or maximum.prompt, reply.answer_tokens or maximum.answer)


def check_budget(study: Study) -> None:
    """Raise StudyError if the study has a budget that cannot be enforced."""
    if not study.budget:
        return
    for key, entry in _get_used_models(study).items():
        if study.budget.usd is not None and not get_price(entry):
            raise StudyError(
                f"budget.usd needs the price of '{entry.name}', which is not known. Give models.{key} "
                "`price: {input: 2, output: 8}` with its US dollars per million tokens, or use budget.tokens"
            )
        if "max_tokens" in entry.options and not any(map(entry.options.get, _LIMIT_OPTIONS)):
            raise StudyError(f"A budget needs a limit on each answer, but models.{key}.options removes max_tokens")


class Budget:
    """A study's limits by unit, and the usage of all jobs of its results directory. Without limits, it only counts."""

    def __init__(self, study: Study, paths: Paths) -> None:
        self.limits = study.budget.limits_by_unit if study.budget else {}
        self.usage_log = UsageLog(Path(study.store), paths.results)
        self.lock = threading.RLock()  # a blocking engine's replies are charged by the delivering thread
        self._entries: dict[str, list[ModelConfig]] = {}
        for entry in _get_used_models(study).values():
            self._entries.setdefault(_get_account_key(entry), []).append(entry)
        self._accounts: dict[str, BudgetAccount] = {}

    @cached_property
    def _peak_prices(self) -> dict[str, list[Price]]:
        return {key: list(filter(None, map(get_peak_price, entries))) for key, entries in self._entries.items()}

    def get_max_cost(self, account_key: str, tokens: TokenCounts, unit: str) -> float:
        """Return the cost of `tokens` at the highest price that they can have."""
        if account_key not in self._entries:
            return 0  # the log also has models that only another study in this directory used
        if unit == "tokens":
            return sum(tokens)
        return max((compute_cost_usd(price, *tokens) for price in self._peak_prices[account_key]), default=0)

    def read_totals(self, unit: str) -> tuple[float, float]:
        """Return the amount that all jobs have spent, and the amount that running jobs have reserved."""
        spent = reserved = 0.0
        for usage in self.usage_log.read_usage():
            entries, unpriced = self._entries.get(usage.model), usage.paid
            # A listed price can depend on the hour, so it was applied per reply. A price in the config overrides it.
            if unit == "usd" and entries and not any(entry.price for entry in entries):
                spent, unpriced = spent + usage.usd, usage.paid.add_counts(usage.priced, -1)
            spent += self.get_max_cost(usage.model, unpriced, unit)
            reserved += self.get_max_cost(usage.model, usage.reserved, unit)
        return spent, reserved

    def build_error(self, unit: str, spent: float, needed: float) -> EngineError:
        return EngineError(
            f"The budget of {format_amount(self.limits[unit], unit)} is reached: {format_amount(spent, unit)} spent, "
            f"and the next request may cost {format_amount(needed, unit)}. Every answer is stored. "
            f"Raise budget.{unit} and rerun to continue; the `estimate` target says how much is still needed"
        )

    def get_account(self, entry: ModelConfig) -> BudgetAccount:
        key = _get_account_key(entry)
        return self._accounts.setdefault(key, BudgetAccount(self, key))


class BudgetAccount:
    """One job's spending and reservations for one model."""

    def __init__(self, budget: Budget, key: str) -> None:
        self._budget, self._key = budget, key
        self._spent = self._priced = self._reserved = TokenCounts()
        self._usd = 0.0  # the cost of `_priced`
        self._reservation_count = 0
        self._max_reservation = TokenCounts()
        self._concurrency: dict[int, int] = {}  # of each engine that is billed to this account, by its entry's id
        self._max_excess = TokenCounts()  # the most that a reply has cost beyond its expected maximum
        self._has_settled = False
        self._last_write_time, self._unwritten_count = 0.0, 0

    @cached_property
    def limits(self) -> dict[str, float]:
        """The limits that this model's tokens count against."""
        limits = self._budget.limits.items()
        return {unit: limit for unit, limit in limits if self._budget.get_max_cost(self._key, TokenCounts(1, 1), unit)}

    def reserve_tokens(self, entry: ModelConfig, requests: Iterable[Request]) -> list[TokenCounts | None]:
        """Reserve the maximum usage of as many `requests` as fit now, in order. Without a limit, each gets None.

        Raises:
            EngineError: The budget is reached, so the first request will never fit.
        """
        if not self.limits:
            return [None for _ in requests]
        reservations: list[TokenCounts | None] = []
        with self._budget.lock, self._budget.usage_log.lock:
            self.flush_usage()
            logged, totals = self._reserved, {unit: self._budget.read_totals(unit) for unit in self.limits}
            for request in requests:
                # The first request goes alone, since a server may add a long system prompt or think beyond the limit.
                if self._reservation_count and not (self._has_settled or entry.local):
                    break
                tokens = _get_max_usage(entry, request).add_counts(self._max_excess)
                if not all(self._fits_limit(tokens, logged, unit, *total) for unit, total in totals.items()):
                    break
                reservations.append(tokens)
                self._reserved, self._reservation_count = self._reserved.add_counts(tokens), self._reservation_count + 1
                self._max_reservation = TokenCounts(*map(max, self._max_reservation, tokens, strict=True))
            if reservations:
                self._concurrency[id(entry)] = 0 if entry.local else entry.initial_batch_size
                self._write_usage()
        return reservations

    def _fits_limit(self, tokens: TokenCounts, logged: TokenCounts, unit: str, spent: float, reserved: float) -> bool:
        """Return True if `tokens` can be reserved. `logged` is this account's part of the total `reserved`."""
        budget, unspent = self._budget, self.limits[unit] - spent
        cost = budget.get_max_cost(self._key, self._reserved.add_counts(tokens), unit)
        available = unspent - (reserved - budget.get_max_cost(self._key, logged, unit))
        if self._reservation_count:
            return cost <= available * _MAX_RESERVED_FRACTION
        if cost > unspent:
            raise budget.build_error(unit, spent, cost)
        return cost <= available

    def settle_request(
        self, entry: ModelConfig, request: Request, reservation: TokenCounts | None, result: Reply | Rejected
    ) -> None:
        """Release the reservation of `request`, and charge its reply."""
        with self._budget.lock:
            self._has_settled = True
            self._unwritten_count += 1
            is_due = time.monotonic() - self._last_write_time > _WRITE_INTERVAL
            if isinstance(result, Reply):
                self._charge_tokens(entry, tokens := _get_billed_usage(entry, request, result))
                if reservation:
                    excess = tokens.add_counts(_get_max_usage(entry, request), -1)
                    max_excess = TokenCounts(*map(max, self._max_excess, excess, strict=True))
                    is_due |= max_excess != self._max_excess
                    self._max_excess = max_excess
            if reservation:
                self._reserved = self._reserved.add_counts(reservation, -1)
                self._reservation_count -= 1
                # Other jobs may be waiting for the last reservation to be released.
                is_due |= self._unwritten_count > self._max_unwritten_count or not self._reservation_count
            if is_due:
                self._write_usage()

    def charge_discarded(self, entry: ModelConfig, reply: Reply) -> None:
        """Charge an attempt that the engine will retry. Raise EngineError if the budget no longer covers the retry."""
        with self._budget.lock, self._budget.usage_log.lock:
            self._charge_tokens(entry, TokenCounts(reply.prompt_tokens, reply.answer_tokens))
            self._write_usage()
            for unit, limit in self.limits.items():
                spent, reserved = self._budget.read_totals(unit)
                if spent + reserved > limit:
                    raise self._budget.build_error(unit, spent, reserved)

    def _charge_tokens(self, entry: ModelConfig, tokens: TokenCounts) -> None:
        self._spent = self._spent.add_counts(tokens)
        if not (entry.local or entry.price) and (price := get_price(entry)):
            self._priced, self._usd = self._priced.add_counts(tokens), self._usd + compute_cost_usd(price, *tokens)

    def flush_usage(self) -> None:
        """Write the replies that the usage log still lacks."""
        with self._budget.lock:
            if self._unwritten_count:
                self._write_usage()

    @property
    def _max_unwritten_count(self) -> int:
        """How many replies the log may lack. It counts that many more as in flight, in case the job is killed."""
        return max(0, min(sum(self._concurrency.values()), _MAX_REPLIES_PER_WRITE) - 1)

    def _write_usage(self) -> None:
        count = min(self._reservation_count, sum(self._concurrency.values()) + self._max_unwritten_count)
        in_flight = TokenCounts().add_counts(self._max_reservation, count)
        usage = JobUsage(self._key, self._spent, self._reserved, in_flight, self._priced, self._usd)
        self._budget.usage_log.write_usage(usage)
        self._last_write_time, self._unwritten_count = time.monotonic(), 0
