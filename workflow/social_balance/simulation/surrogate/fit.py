"""Fits and validates one surrogate within its limit of prompts. Like a simulation, it yields questions."""

from collections.abc import Callable, Generator, Sequence
from itertools import product
from math import perm
from typing import Any

import numpy as np

from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.networks.triangles import get_triangles
from social_balance.simulation.exchanges import Answer, Question, Steps
from social_balance.simulation.history import History, SpillFile
from social_balance.simulation.surrogate.plan import MAX_REAL_ITERATIONS, FitTarget
from social_balance.simulation.surrogate.policy import Policy, SurrogateAgent, fit_policy
from social_balance.simulation.surrogate.samples import QuestionSampler, Sample, get_extractor, iter_run_samples
from social_balance.simulation.tasks import Simulation
from social_balance.simulation.updaters import TieUpdater

# The shares of the prompts that the repeatability check leaves. The remaining tenth is for unclear answers.
_RUN_SHARE, _ROUND_SHARE, _ROUND_COUNT, _VALIDATION_SHARE = 0.4, 0.07, 5, 0.15
_SUFFICIENT_AGREEMENT = 0.99  # on a round's new prompts, which ends the fit
_MIN_REAL_RUNS, _MAX_REAL_RUNS = 4, 20
_REAL_SIZES = range(4, 11)
_REPLICATE_COUNT = 10  # surrogate runs from each real run's start
_MAX_VISITED_TIES, _MAX_VISITED_SEEDS = 20_000, 10  # over the runs whose states are sampled

RUN_MEASURES = ("positive", "balanced_triads", "changing")

type _Returning[T] = Generator[list[Question], list[Answer], T]


def _measure_final_states(histories: Sequence[History]) -> dict[str, float]:
    """Return the mean of each of RUN_MEASURES: the shares of positive ties, of Heider's triads and of changed ties."""
    before, final = np.concatenate([history.states[:, -2:] for history in histories]).swapaxes(0, 1)
    triangles = get_triangles(histories[0].population.ties)
    balanced = triangles.count_types(triangles.get_pair_signs(final))[:, [0, 2]].sum(axis=1) / triangles.triangle_count
    return dict(zip(RUN_MEASURES, map(float, map(np.mean, (final > 0, balanced, final != before))), strict=True))


class SurrogateFit:
    """The fit of `target`, which all of its cells in a job share.

    It asks for the model's own runs in a small group, then for rounds of ties in the states that the rule so far
    visits in the target's group (DAgger: Ross, Gordon and Bagnell, 2011), and last for held-out ties in those states.

    Attributes:
        exchanges: Every question with its answer. Only the first keeps its prompt.
        validation: The counts and means that `surrogates.csv` is built from.
    """

    def __init__(self, target: FitTarget, create_simulation: Callable[[Study, Cell], Simulation]) -> None:
        self.target, self._create_simulation = target, create_simulation
        self.exchanges: list[tuple[Question, Answer]] = []
        self.validation: dict[str, Any] = {}
        self._prompt_count = max(target.config.prompts - target.source.repeat_check, target.config.prompts // 2)
        self._run_samples: dict[Question, Sample] = {}
        self._round_samples: list[Sample] = []
        self._steps, self._questions = self._fit_and_validate(), list[Question]()
        self._is_started = False

    def get_policy(self) -> Policy:
        return self._policy

    def run_steps(self) -> Steps:
        """Yield the rounds that remain. Of concurrent callers, the first that is sent a round's answers advances."""
        if not self._is_started:
            self._is_started, self._questions = True, next(self._steps)
        while questions := self._questions:
            answers = yield [question._replace(verdict_only=True) for question in questions]
            if questions is self._questions:
                for question, answer in zip(questions, answers, strict=True):
                    without_prompt = question._replace(prompt=""), answer._replace(rendered_prompt="")
                    self.exchanges.append(without_prompt if self.exchanges else (question, answer))
                try:
                    self._questions = self._steps.send(answers)
                except StopIteration:
                    self._questions = []

    def _create_histories(self, size: str, seed: int, iterations: int) -> list[History]:
        study = self.target.build_study(size, iterations)
        return self._create_simulation(study, self.target.get_cell(size, seed)).histories

    def _run_model(self, histories: list[History]) -> Steps:
        """Let the model finish `histories`, and keep their updates as samples."""
        yield from Simulation(list(map(TieUpdater, histories))).run_steps()
        for history in histories:
            self._run_samples.update(iter_run_samples(history, self.target.setting.mechanism))

    def _run_surrogate(self, template: History, replicate_count: int = 1) -> History:
        """Return the runs of the present policy from the starts of `template`, each `replicate_count` times."""
        agent = SurrogateAgent(self.get_policy, get_extractor(template.population.ties, self.target.setting.mechanism))
        population = template.population._replace(agents_by_model={self.target.model_key: agent})
        starts = template.states[:, 0].repeat(replicate_count, axis=0)
        history = History(population, starts, template.iterations, template.seed, 0, SpillFile(), template.attributes)
        for _ in TieUpdater(history).run_iterations():
            pass  # A rule asks nothing, so any batch is empty.
        return history

    def _run_small_groups(self) -> _Returning[list[History]]:
        """Return the model's runs from seed 0 on: as many as are affordable, in the largest group that is."""
        budget = int(_RUN_SHARE * self._prompt_count)
        affordable_iterations = budget // (_MIN_REAL_RUNS * perm(_REAL_SIZES[0], 2))
        iterations = min(self.target.study.iterations, MAX_REAL_ITERATIONS, affordable_iterations)
        agent_count = len(self.target.study.get_initializer(self.target.setting.size).get_agent_names())
        costs = {size: perm(size, 2) * iterations for size in _REAL_SIZES if size <= max(agent_count, _REAL_SIZES[0])}
        size = max(size for size in costs if _MIN_REAL_RUNS * costs[size] <= budget)
        histories: list[History] = []
        asked: set[Question] = set()
        # Settled runs repeat their prompts, so they leave part of their worst case for further runs.
        while count := min((budget - len(asked)) // costs[size], _MAX_REAL_RUNS - len(histories)):
            seeds = range(len(histories), len(histories) + count)
            started = [history for seed in seeds for history in self._create_histories(str(size), seed, iterations)]
            yield from self._run_model(started)
            asked.update(question for history in started for question in history.questions)
            histories += started
        return histories

    def _compare_runs(self, histories: list[History]) -> dict[str, Any]:
        """Return how the model's finished runs ended, and how the surrogate's end from the same starts."""
        finished = [history for history in histories if not history.refused.any()]
        counts = {
            "run_agents": histories[0].population.ties.agent_count,
            "runs": len(histories),
            "finished_runs": len(finished),
        }
        if not finished:
            return counts
        replicates = [self._run_surrogate(history, _REPLICATE_COUNT) for history in finished]
        return counts | {
            "shares": {"model": _measure_final_states(finished), "surrogate": _measure_final_states(replicates)}
        }

    def _update_policy(self) -> None:
        """Fit all samples that are not held out. Those of the target's states weigh as much as all others together."""
        groups = [
            [sample for sample in samples if sample.verdict is not None and not sample.is_held_out]
            for samples in (self._run_samples.values(), self._round_samples)
        ]
        samples, sizes = [*groups[0], *groups[1]], np.array(list(map(len, groups)))
        weights = np.repeat(sizes.mean() / np.maximum(sizes, 1), sizes)
        verdicts = np.array([sample.verdict for sample in samples], np.int8)
        self._policy = fit_policy(np.array([sample.features for sample in samples]), verdicts, weights)
        self.validation["fitted"] = len(samples)

    def _ask_visited_ties(self, sampler: QuestionSampler, share: float, is_held_out: bool) -> _Returning[list[Sample]]:
        """Return the model's verdicts on ties in the states that the present policy visits in the target's group."""
        study, sizes, mechanism = self.target.study, self.target.sizes, self.target.setting.mechanism
        tie_count = sum(study.get_initializer(size).count_updates() for size in sizes)
        runs = [
            (size, self._run_surrogate(history))
            for size, seed in product(sizes, range(np.clip(_MAX_VISITED_TIES // tie_count, 1, _MAX_VISITED_SEEDS)))
            for history in self._create_histories(size, seed, study.iterations)
        ]
        path_counts = (get_extractor(history.population.ties, mechanism).paths.path_counts for _, history in runs)
        self.validation["group_agents"] = 2 + max(int(counts.max()) for counts in path_counts)
        questions = sampler.sample_questions(runs, int(share * self._prompt_count), is_held_out)
        del runs  # They are large, and the answers may take hours.
        answers = (yield list(questions)) if questions else []
        return [
            Sample(row, answer.verdict.sign, is_held_out)
            for row, answer in zip(questions.values(), answers, strict=True)
        ]

    def _score_policy(self, samples: list[Sample]) -> dict[str, int]:
        """Count the verdicts that the policy predicts, those that the most frequent verdict does, and those both do."""
        decided = [sample for sample in samples if sample.verdict is not None]
        if not decided:
            return dict.fromkeys(("verdicts", "right", "majority_right", "both_right"), 0)
        verdicts = np.array([sample.verdict for sample in decided])
        is_right = self._policy.predict_signs(np.array([sample.features for sample in decided])) == verdicts
        is_majority = verdicts == np.bincount(verdicts + 1).argmax() - 1
        counts = {"right": is_right, "majority_right": is_majority, "both_right": is_right & is_majority}
        return {"verdicts": len(decided)} | {name: int(values.sum()) for name, values in counts.items()}

    def _fit_and_validate(self) -> Steps:
        plan = self.target.read_plan()
        yield from self._run_model([history for run in plan.stored_runs for history in self._create_histories(*run)])
        stored_count = len(self._run_samples)
        real_runs = yield from self._run_small_groups()
        self._update_policy()
        sampler = QuestionSampler(self.target, plan.prompt_agents)
        for _ in range(_ROUND_COUNT):
            samples = yield from self._ask_visited_ties(sampler, _ROUND_SHARE, is_held_out=False)
            score = self._score_policy(samples)
            self._round_samples += samples
            self._update_policy()
            if score["right"] >= _SUFFICIENT_AGREEMENT * score["verdicts"]:
                break
        held_out = yield from self._ask_visited_ties(sampler, _VALIDATION_SHARE, is_held_out=True)
        new_count = len(self._run_samples) - stored_count + len(self._round_samples) + len(held_out)
        shown_count = min(self.validation["group_agents"], plan.prompt_agents or np.inf)
        self.validation |= {"stored": stored_count, "asked": new_count, "held_out": len(held_out)}
        self.validation |= {
            "prompt_agents": shown_count,
            **self._score_policy(held_out),
            **self._compare_runs(real_runs),
        }
