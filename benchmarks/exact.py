"""Compares two probes of a sampled model: 20 full answers per prompt, and verdicts with their probabilities.

A model's true rate is unknown, so no interval could be checked against it. Its real answers therefore
become the population of a simulated agent, whose rate is known and which can be probed many times.
"""

from argparse import Namespace
from contextlib import closing
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.real_model import build_model_config
from benchmarks.timing import Rows
from social_balance.analysis import chain
from social_balance.analysis.chain import TriadChain, TriadPolicy, apply_control_variate, estimate_balance_interval
from social_balance.analysis.intervals import Floats
from social_balance.config.schema import Study
from social_balance.engines.base import VERDICT, Rejected
from social_balance.generation.router import ModelRouter
from social_balance.networks.ties import OBSERVED_ROLES
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Answer
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.tasks import TRIAD_PROMPT_COUNT, Situation
from social_balance.workflow import devices
from social_balance.workflow.simulate import JobContext

_FULL_ANSWER_DRAWS, _DRAWS = 20, (4, 8, 12, 20)
_ITERATIONS = 10
_WORDS, _OUTCOMES = np.eye(chain.SIGN_COUNT), np.eye(chain.OUTCOME_COUNT)

SampledAnswers = dict[Situation, Answer]


def _sample_answers(study: Study, directory: Path, gpus: int) -> tuple[SampledAnswers, SampledAnswers]:
    """Return verdict-only and full answers. A prompt with a neutral tie, which runs seldom ask, gets one verdict."""
    probing = SimulationFactory(study).create_probe(study.list_probes()[0])
    questions = {
        situation: question._replace(verdict_only=situation.draw < study.draws - 1)
        for situation, question in zip(probing.situations, probing.questions, strict=True)
        if 0 not in situation.signs or situation.draw == 0
    }
    with (
        devices.lease_devices(gpus) as leased,
        closing(ModelRouter(study, Paths(directory), JobContext(leased))) as answerer,
    ):
        answers = answerer.answer_questions(questions.values())
    verdicts: SampledAnswers = {}
    full_answers: SampledAnswers = {}
    for situation, question in questions.items():
        if isinstance(answer := answers[question], Rejected):
            raise SystemExit(answer.cause)
        (verdicts if question.verdict_only else full_answers)[situation] = answer
    return verdicts, full_answers


class _EmpiricalAgent:
    """Answers each prompt with a random one of its real answers, whose first sign word is resampled."""

    def __init__(self, samples: SampledAnswers, mechanism: str) -> None:
        self._answer_counts = np.zeros((len(chain.TRIAD_TIES), chain.SITUATION_COUNT, 1), int)
        shape = (*self._answer_counts.shape[:2], 1 + max(situation.draw for situation in samples))
        self._probabilities = np.zeros((*shape, chain.SIGN_COUNT))
        self._outcome_by_word = np.zeros((*shape, chain.SIGN_COUNT), int)  # the outcome after each word
        for (tie, signs, draw), answer in samples.items():
            index, verdict = (tie, int(chain.encode_situation(np.array(signs))), draw), answer.verdict
            outcome = chain.SIGN_COUNT if verdict.sign is None else verdict.sign + 1
            self._answer_counts[index[:2]] += 1
            self._outcome_by_word[index] = outcome if verdict.probability is None else range(chain.SIGN_COUNT)
            # An answer without a sign word gets one with probability 1, so its control variate is zero.
            control_variate = np.array(verdict.control_variates or (0, 0, 0))
            word = control_variate.argmax() if verdict.probability is None else outcome
            self._probabilities[index] = _WORDS[word] - control_variate
        counts = np.einsum("tsdw,tsdwo->tso", self._probabilities, _OUTCOMES[self._outcome_by_word])
        self.truth = TriadPolicy(counts, OBSERVED_ROLES[mechanism], keeps_without_verdict=True)

    def simulate_probe(self, draws: int, with_probabilities: bool, rng: np.random.Generator) -> TriadPolicy:
        answer_indices = rng.integers(self._answer_counts, size=(*self._answer_counts.shape[:2], draws))[..., None]
        probabilities, outcome_by_word = (
            np.take_along_axis(array, answer_indices, axis=2) for array in (self._probabilities, self._outcome_by_word)
        )
        words = (rng.random(answer_indices.shape) > probabilities.cumsum(axis=-1)[..., :-1]).sum(axis=-1)
        outcomes = _OUTCOMES[np.take_along_axis(outcome_by_word, words[..., None], axis=-1)[..., 0].astype(np.intp)]
        adjusted_counts = apply_control_variate(outcomes, _WORDS[words] - probabilities) if with_probabilities else None
        return self.truth._replace(counts=outcomes.sum(axis=2), sampled=True, adjusted_outcomes=adjusted_counts)


def _average_token_counts(samples: SampledAnswers) -> Floats:
    """Return the mean prompt and output tokens per answer, over the prompts without a neutral tie."""
    signed = [answer for situation, answer in samples.items() if 0 not in situation.signs]
    costs = [record.cost[1:3] for answer in signed for record in answer.usage_records]
    return np.asarray(np.sum(costs, axis=0) / len(signed))


def benchmark_exact_dynamics(scratch: Path, options: Namespace) -> Rows:
    config = build_model_config(options, {"temperature": options.temperature})
    study = Study.model_validate(config | {"store": str(scratch / "answers"), "draws": options.draws + 1})
    verdicts, full_answers = _sample_answers(study, scratch, options.gpus)
    population = _EmpiricalAgent(verdicts, study.list_probes()[0].mechanism)
    truth, rng = TriadChain(population.truth).compute_balance_rate(_ITERATIONS), np.random.default_rng(0)
    answers = verdicts.values()
    yield "Real answers: verdicts; full", f"{len(verdicts)}; {len(full_answers)}"
    yield "Verdicts that stopped their answer", f"{mean(answer.finish_reason == VERDICT for answer in answers):.0%}"
    yield "Verdicts that one word decided", f"{mean(answer.verdict.probability is not None for answer in answers):.0%}"
    yield "Answers without a verdict", f"{mean(answer.verdict.sign is None for answer in answers):.0%}"
    yield "The balance rate of this population", f"{truth:.1%}"
    yield f"**Over {options.probes} probes**", "**Prompt tokens; output tokens; the interval's width; its coverage**"
    designs = [(f"{_FULL_ANSWER_DRAWS} full answers, counted", full_answers, _FULL_ANSWER_DRAWS)]
    designs += [(f"{draws} verdicts with their probabilities", verdicts, draws) for draws in _DRAWS]
    for name, samples, draws in designs:
        probes = (population.simulate_probe(draws, samples is verdicts, rng) for _ in range(options.probes))
        low, high = np.transpose([estimate_balance_interval(agent, _ITERATIONS) for agent in probes])
        prompt_tokens, output_tokens = TRIAD_PROMPT_COUNT * draws * _average_token_counts(samples)
        covered = np.mean((low <= truth) & (truth <= high))
        yield name, f"{prompt_tokens:,.0f}; {output_tokens:,.0f}; {100 * np.mean(high - low):.1f} points; {covered:.0%}"
