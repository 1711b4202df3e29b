"""The `estimate` target: generates a few real answers, and extrapolates the cost of the rest of the study."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from social_balance.cache.migrations import migrate_store
from social_balance.cache.repeat_checks import list_answering_entries
from social_balance.cache.usage_records import COST_DTYPE, UsageRecord
from social_balance.config.entries.models import ModelConfig, ServedModelConfig
from social_balance.config.robustness_design import get_original_key, has_prompts
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Probe, Setting, WorkItem
from social_balance.engines.base import LENGTH, EngineError, Rejected, Reply
from social_balance.generation.agent_client import AgentClient
from social_balance.generation.budget import Budget, format_amount
from social_balance.generation.prices import compute_cost_usd, get_price
from social_balance.generation.repeat_check import RepeatChecker, count_max_repetitions, list_checked_entries
from social_balance.generation.requests import Completion, GenerationRequest
from social_balance.generation.router import ModelRouter
from social_balance.generation.surrogate_plans import pin_surrogate_plans
from social_balance.paths import Paths
from social_balance.simulation.costs import count_questions_per_iteration
from social_balance.simulation.exchanges import Question
from social_balance.utils.files import hash_value
from social_balance.workflow import devices
from social_balance.workflow.dry_run import DryRun, QuestionType, Samples, classify_question, count_uncached_requests
from social_balance.workflow.results_directory import BatchIndex
from social_balance.workflow.simulate import JobContext, start_job

SAMPLE_COUNT = 12  # real answers for each question type
_FULL_CHECK_COUNT = 48  # the prompts that the run's repeatability check compares in a single triad setting
_DEFAULT_TOKENS_PER_BYTE = 1 / 4
_MIN_LENGTH_RATIO = 1.3  # of the longest sampled prompt to the shortest, above which tokens per byte are fitted
_PROMPT_MARGIN = 1.1  # on the longest prompt, whose token count is only estimated from its bytes
_MAX_DRY_RUN_UPDATES = 300_000  # further seeds are assumed to cost as much as the last ones in the dry run
_LABEL_READERS = ("judge", "follow-up")  # the values of `read_by` that cost a further request
_AUDIT_HINT = "The robustness audit is not included. `social-balance estimate --target robustness` adds it."
_SECONDS_PER_HOUR = 3600


class Cost(NamedTuple):
    """A number of answers with their tokens, price and duration. `usd` is NaN if a price is unknown."""

    answers: float = 0
    prompt_tokens: float = 0
    answer_tokens: float = 0
    usd: float = 0
    seconds: float = 0

    @property
    def tokens(self) -> float:
        return self.prompt_tokens + self.answer_tokens

    def add_scaled(self, other: Cost, factor: float = 1) -> Cost:
        """Return `self + factor * other`."""
        return Cost(*(left + factor * right for left, right in zip(self, other, strict=True))) if factor else self


def _count_prompt_bytes(question: Question) -> int:
    return len(f"{question.system or ''}{question.prompt}".encode())


def _build_cost(entry: ModelConfig, prompt_tokens: float, answer_tokens: float, seconds: float) -> Cost:
    usd = compute_cost_usd(price, prompt_tokens, answer_tokens) if (price := get_price(entry)) else np.nan
    return Cost(0, prompt_tokens, answer_tokens, usd, seconds)


def _needs_retry(request: GenerationRequest, reply: Reply) -> bool:
    return reply.finish_reason == LENGTH and not request.is_usable(reply)


def _tabulate_costs(usage_records: Iterable[UsageRecord]) -> np.recarray:
    return np.array([record.cost for record in usage_records], COST_DTYPE).view(np.recarray)


class CostModel:
    """The cost of one more answer like `samples`, including its retries and its judge."""

    def __init__(self, study: Study, client: AgentClient, samples: Samples) -> None:
        self._entry = entry = client.entry
        requests, count = list(map(client.build_request, samples)), len(samples)
        completions = [cached for cached in map(client.model.get_cached, requests) if isinstance(cached, Completion)]
        replies, usages = zip(*completions, strict=True)
        attempts = _tabulate_costs(record for records in usages for record in records)
        # A complete answer may have served a request for its verdict, but a new request would stop at the verdict.
        trimmed_tokens = sum(
            (reply.answer_tokens - reply.thinking_tokens) * (1 - len(answer.text) / len(reply.text))
            for reply, answer in zip(replies, samples.values(), strict=True)
            if reply.text
        )
        self._mean_attempts, self._max_attempts = len(attempts) / count, max(map(len, usages))
        self._answer_tokens = (attempts.answer_tokens.sum() - trimmed_tokens) / count

        sizes = np.array(list(map(_count_prompt_bytes, samples)))
        prompt_tokens = _tabulate_costs(records[0] for records in usages).prompt_tokens
        self._slope = min(_DEFAULT_TOKENS_PER_BYTE, prompt_tokens.sum() / sizes.sum())
        if sizes.max() > _MIN_LENGTH_RATIO * sizes.min():
            self._slope = max(0, np.polyfit(sizes, prompt_tokens, 1)[0])
        self._intercept = prompt_tokens.mean() - self._slope * sizes.mean()

        # The slowest answer is excluded, since it includes loading the model.
        self._seconds = (attempts.seconds.sum() - attempts.seconds.max() * (count > 1)) / max(1, count - 1)
        self._seconds *= 1 - trimmed_tokens / max(1, attempts.answer_tokens.sum())
        # A small sample does not use all of a server's concurrency.
        is_small = isinstance(entry, ServedModelConfig) and count <= SAMPLE_COUNT
        self._speedup = max(1, entry.initial_batch_size / count) if is_small else 1

        token_limit = requests[0].cache_key.max_tokens
        if any(reply.thinking or reply.thinking_tokens for reply in replies):
            token_limit = requests[0].max_total_tokens
        elif self._max_attempts > 1 or any(map(_needs_retry, requests, replies, strict=True)):
            token_limit *= 3  # a first attempt, and a retry with twice the limit
        self._max_answer_tokens = max(token_limit, *(_tabulate_costs(usage).answer_tokens.sum() for usage in usages))

        judged = [answer.usage_records[-1] for answer in samples.values() if answer.verdict.read_by in _LABEL_READERS]
        self._judged_fraction, self._judge_cost = len(judged) / count, Cost()
        if judged:
            judge = study.models[entry.named_judge] if entry.named_judge else entry
            assert isinstance(judge, ModelConfig)
            usage = _tabulate_costs(judged)
            means = usage.prompt_tokens.mean(), usage.answer_tokens.mean(), usage.seconds.mean()
            self._judge_cost = _build_cost(judge, *means)

    def estimate_likely(self, prompt_bytes: float) -> Cost:
        """Return the cost of an answer with the samples' mean length, retries and share of judged answers."""
        prompt_tokens = max(0, self._intercept + self._slope * prompt_bytes) * self._mean_attempts
        cost = _build_cost(self._entry, prompt_tokens, self._answer_tokens, self._seconds / self._speedup)
        return cost._replace(answers=1).add_scaled(self._judge_cost, self._judged_fraction)

    def estimate_maximum(self, prompt_bytes: float) -> Cost:
        """Return the cost of an answer that reaches its token limit, with the retries and judge seen in the samples."""
        prompt_tokens = max(0, self._intercept + self._slope * prompt_bytes) * _PROMPT_MARGIN * self._max_attempts
        seconds = self._seconds * max(1, self._max_answer_tokens / max(1, self._answer_tokens))
        cost = _build_cost(self._entry, prompt_tokens, self._max_answer_tokens, seconds)
        return cost._replace(answers=1).add_scaled(self._judge_cost)


@dataclass(frozen=True)
class _TemporaryPinPaths(Paths):
    """The results directory with its pins elsewhere, so that an estimate writes nothing there."""

    pins: Path = Path()


def _sample_by_length(questions: Iterable[Question], count: int) -> list[Question]:
    """Return up to `count` questions, evenly spaced by length. Entries with the same prompts get the same ones."""
    ordered = sorted(questions, key=lambda question: (_count_prompt_bytes(question), hash_value(question[1:])))
    count = min(count, len(ordered))
    return [ordered[int((index + 0.5) * len(ordered) / count)] for index in range(count)]


def _get_label(model_key: str) -> str:
    """Return the row of the estimate that counts an entry's cost."""
    return model_key if (original := get_original_key(model_key)) == model_key else f"{original} (robustness audit)"


def _get_max_cost(*costs: Cost) -> Cost:
    """Return the maximum of each field. An unknown price stays unknown."""
    return Cost(*np.max(costs, axis=0).tolist())


def _weight_items(study: Study, items: list[WorkItem]) -> dict[WorkItem, float]:
    """Select the items of the dry run, and return how many of `items` each one represents."""
    cells: list[WorkItem] = [item for item in items if isinstance(item, Cell)]
    cells_by_setting = {setting: list(group) for setting, group in groupby(cells, key=lambda cell: cell.setting)}
    weights: dict[WorkItem, float] = {}
    for setting, group in cells_by_setting.items():
        if not study.get_model_members(setting.model):  # the seeds of a surrogate share one fit
            weights[group[0]] = 1
            continue
        update_count = max(1, count_questions_per_iteration(study, setting) * study.iterations)
        affordable_count = _MAX_DRY_RUN_UPDATES // len(cells_by_setting) // update_count
        count = min(len(group), max(1 + (update_count < _MAX_DRY_RUN_UPDATES), affordable_count))
        # The first seeds generate the prompts that all seeds share, so only the later ones represent the rest.
        early, late = group[: count // 2], group[count // 2 : count]
        weights |= dict.fromkeys(early, 1) | dict.fromkeys(late, (len(group) - len(early)) / len(late))
    return weights | {item: 1 for item in items if isinstance(item, Probe)}


class CostEstimator:
    """Estimates the cost of a study's pending work items, for each entry of the grid."""

    def __init__(self, study: Study, paths: Paths, includes_audit: bool = False) -> None:
        batch_index = BatchIndex(study, paths)
        unfinished = batch_index.list_unfinished()
        if includes_audit:
            study = batch_index.design.study
            unfinished += [cell for cell in batch_index.design.cells if not batch_index.find_file(cell)]
        self._study, self._paths = study, paths
        self._pending = [item for item in unfinished if study.get_answering_models(item.model)]
        self._weights = _weight_items(study, self._pending)
        self._samples: Samples = {}
        self.generated_count = 0

    def _choose_questions(self, items: list[WorkItem]) -> list[Question]:
        """Return the questions to sample next. Those that the study is certain to ask come first."""
        with closing(ModelRouter(self._study, self._paths, job=None)) as router:
            dry_run, certain = DryRun(self._study, router, items, self._samples), []
            for question_type, questions in dry_run.next_questions.items():
                samples = dry_run.samples[question_type]
                certain += _sample_by_length(questions - samples.keys(), SAMPLE_COUNT - len(samples))
            if certain:
                return certain
            # The prompts of an agent that joins later, or of a later phase, depend on future answers. Use likely ones.
            likely: dict[QuestionType, list[Question]] = defaultdict(list)
            for question in (question for item in items for question in dry_run.find_uncached_questions(item)):
                if not dry_run.samples[question_type := classify_question(question)]:
                    likely[question_type].append(question)
        for question_type in likely:
            # A stored complete answer shows the cost of its verdict without a request.
            if question_type.verdict_only and (complete := dry_run.samples[question_type._replace(verdict_only=False)]):
                likely[question_type] = [
                    question._replace(verdict_only=True, skips_sample=True) for question in complete
                ]
        return [question for questions in likely.values() for question in _sample_by_length(questions, SAMPLE_COUNT)]

    def generate_samples(self, model_keys: list[str], job: JobContext) -> None:
        """Generate answers until each question type of these entries, which share one job, has its samples."""
        items = [item for item in self._weights if get_original_key(item.model) in model_keys]
        with closing(ModelRouter(self._study, self._paths, job)) as router:
            for model_key in list_answering_entries(self._study, {item.model for item in items}):
                router.get_model(model_key)  # pins a local model's revision, by which its answers are found
            self._study = router.read_measured_study(self._study, items)
            # The first sample is asked twice, since a model that does not repeat itself costs many times more.
            is_checked = router.can_generate and list_checked_entries(self._study, items)
            if is_checked and (questions := self._choose_questions(items)):
                router.loop.run_coroutine(RepeatChecker(self._study, router, items).run_checks(questions))
                self._study = router.read_measured_study(self._study, items)
            pin_surrogate_plans(self._study, items, router)
            while questions := self._choose_questions(items):
                answers = router.loop.run_coroutine(router.answer_timed_sample(questions))
                for question, answer in zip(questions, answers, strict=True):
                    if isinstance(answer, Rejected):
                        raise EngineError(f"{question.model_key}: {answer.cause}")
                    self._samples[question] = answer
            self.generated_count += router.generated_count

    def estimate_costs(self) -> tuple[dict[str, Cost], dict[str, Cost], Cost]:
        """Return each entry's likely cost, each entry's maximum cost, and the likely cost of the exact dynamics."""
        study, probe_cost = self._study, Cost()
        likely = {_get_label(item.model): Cost() for item in self._pending}
        prompt_sizes: dict[str, list[int]] = defaultdict(list)  # of each entry's uncached questions
        maximum, max_per_answer = dict(likely), defaultdict[Setting, Cost](Cost)
        with closing(ModelRouter(study, self._paths, job=None)) as router:
            dry_run = DryRun(study, router, self._weights, self._samples)
            sampled = ((key, samples) for key, samples in dry_run.samples.items() if samples)
            cost_models = {key: CostModel(study, router.get_client(key.model_key), samples) for key, samples in sampled}
            for item, weight in self._weights.items():
                cost, questions, label = Cost(), dry_run.find_uncached_questions(item), _get_label(item.model)
                for question in questions:
                    if cost_model := cost_models.get(classify_question(question)):
                        cost = cost.add_scaled(cost_model.estimate_likely(_count_prompt_bytes(question)))
                        prompt_sizes[question.model_key].append(_count_prompt_bytes(question))
                likely[label] = likely[label].add_scaled(cost, weight)
                probe_cost = probe_cost.add_scaled(cost, isinstance(item, Probe))
                questions += dry_run.factory.create_task(item).build_longest_questions()
                max_bytes = max(map(_count_prompt_bytes, questions), default=0)
                members = list_answering_entries(study, [item.model])
                used = (model for key, model in cost_models.items() if key.model_key in members)
                costs = (model.estimate_maximum(max_bytes) for model in used)
                max_per_answer[item.setting] = _get_max_cost(max_per_answer[item.setting], *costs)
        unchecked_keys = self._list_unchecked_keys()
        for item, count in count_uncached_requests(study, self._paths, self._pending, unchecked_keys).items():
            label = _get_label(item.model)
            maximum[label] = maximum[label].add_scaled(max_per_answer[item.setting], count)
        for model_key, item, count in count_max_repetitions(study, self._pending):
            types = [QuestionType(model_key, has_verdict=True, verdict_only=value) for value in (True, False)]
            if prompt_sizes[model_key] and (cost_model := next(filter(None, map(cost_models.get, types)), None)):
                label, cost = _get_label(item.model), cost_model.estimate_likely(min(prompt_sizes[model_key]))
                prompt_count = len(prompt_sizes[model_key]) + sum(len(dry_run.samples[key]) for key in types)
                likely[label] = likely[label].add_scaled(cost, min(count, prompt_count))
        return likely, {key: _get_max_cost(maximum[key], likely[key]) for key in likely}, probe_cost

    def _list_unchecked_keys(self) -> list[str]:
        """Return the entries that have not yet had a full repeatability check, which the run may therefore fail."""
        return [
            model_key
            for model_key, entry in list_checked_entries(self._study, self._pending).items()
            if entry.repeatability.compared < min(entry.repeat_check, _FULL_CHECK_COUNT)
        ]

    def describe_repeat_checks(self) -> Iterator[str]:
        """Yield a sentence on each checked entry that has pending work items."""
        for model_key, entry in list_answering_entries(self._study, {item.model for item in self._pending}).items():
            if (outcome := entry.repeatability).is_sampled:
                yield (
                    f"{model_key}: {outcome.describe_result()}. It is therefore sampled: a triad takes up to "
                    f"{outcome.draws:,} answers per prompt (`draws`), and a larger group one per update."
                )
            elif model_key in self._list_unchecked_keys():
                yield (
                    f"{model_key}: {outcome.describe_result() if outcome.has_passed else 'not checked yet'}. "
                    '"Likely" assumes that it passes the run\'s repeatability check, and "at most" that it fails.'
                )
            elif outcome.has_passed:
                yield f"{model_key}: {outcome.describe_result()}. The figures assume that it keeps repeating itself."


def _format_row(label: str, case: str, cost: Cost) -> list[str]:
    counts = (f"{count:,.0f}" for count in (cost.answers, cost.prompt_tokens, cost.answer_tokens, cost.tokens))
    usd = "no price" if math.isnan(cost.usd) else format_amount(round(cost.usd, 2) or cost.usd, "usd")
    return [label, case, *counts, usd, f"{cost.seconds / _SECONDS_PER_HOUR:,.2f}"]


def _format_table(costs: list[tuple[str, Cost, Cost]]) -> Iterator[str]:
    """Yield aligned lines with each label's likely and maximum cost."""
    rows = [["entry", "", "answers", "prompt tokens", "answer tokens", "in all", "dollars", "hours"]]
    for label, likely, maximum in costs:
        rows += [_format_row(label, "likely", likely), _format_row(label, "at most", maximum)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(text.ljust(widths[i]) if i < 2 else text.rjust(widths[i]) for i, text in enumerate(row))


def _compare_with_budget(budget: Budget, likely: Cost, maximum: Cost) -> Iterator[str]:
    """Yield a sentence for each limit of the budget. Its unit of measure is "usd" or "tokens"."""
    for unit, limit in budget.limits.items():
        spent, _ = budget.read_totals(unit)
        if (needed := spent + getattr(likely, unit)) <= limit:
            outlook = "covers the rest" if spent + getattr(maximum, unit) <= limit else "likely covers the rest"
        else:
            outlook = f"is too low: the study likely needs {format_amount(needed, unit)}"
        yield f"{format_amount(spent, unit)} spent so far. The budget of {format_amount(limit, unit)} {outlook}."


def estimate_study(
    study: Study, paths: Paths, model_groups: list[tuple[list[str], int]], includes_audit: bool = False
) -> str:
    """Return the estimate as text. `model_groups` lists the entries that share an engine, with its number of GPUs."""
    migrate_store(study, paths)
    max_gpu_count = max((gpu_count for _, gpu_count in model_groups), default=0)
    with TemporaryDirectory() as pin_directory, devices.lease_devices(max_gpu_count) as leased_gpus:
        if paths.pins.is_dir():
            shutil.copytree(paths.pins, pin_directory, dirs_exist_ok=True)
        estimator = CostEstimator(study, _TemporaryPinPaths(paths.results, Path(pin_directory)), includes_audit)
        for model_keys, gpu_count in model_groups:
            with start_job(study, model_keys[0], model_keys, leased_gpus[:gpu_count]) as job:
                estimator.generate_samples(model_keys, job)
        likely, maximum, probe_cost = estimator.estimate_costs()
    audit_hint = [_AUDIT_HINT] if has_prompts(study) and not includes_audit else []
    if not likely:
        return "\n".join(["The study is finished, so nothing is left to pay for.", *audit_hint])
    likely_total, max_total = (reduce(Cost.add_scaled, costs.values()) for costs in (likely, maximum))
    entry_costs = [(key, likely[key], maximum[key]) for key in likely if len(likely) > 1]
    lines = [f"Asked {estimator.generated_count:,} prompts, and stored their answers. Still to pay for:"]
    lines += _format_table([*entry_costs, ("Total", likely_total, max_total)])
    if probe_cost.tokens:
        tokens = format_amount(probe_cost.tokens, "tokens")
        lines.append(f"The exact dynamics take {tokens} of the likely total. The targets cells and tables skip them.")
    if math.isnan(likely_total.usd):
        lines.append("For dollars, give each entry without a price its `price: {input: …, output: …}`.")
    lines += [*estimator.describe_repeat_checks(), *audit_hint]
    return "\n".join([*lines, *_compare_with_budget(Budget(study, paths), likely_total, max_total)])
