"""Asks an agent which verdict its unclear answer gave, once its model has shown that it can report its plain ones."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from itertools import batched, product

import numpy as np

from social_balance.config.attribute_values import AttributeValues
from social_balance.config.entries.models import ModelConfig
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.engines.base import EngineError, chat
from social_balance.generation.client import CachedModel
from social_balance.generation.label_client import LabelClient, Usage
from social_balance.generation.requests import Completion
from social_balance.networks.attributes import draw_values
from social_balance.networks.ties import (
    OBSERVED_ROLES,
    SIGN_NAMES,
    SIGNS,
    TRIAD_SIZE,
    ObservationIndex,
    build_complete_ties,
)
from social_balance.parsing import follow_up
from social_balance.parsing.verdict_parser import UNCLEAR
from social_balance.parsing.verdicts import ParseContext, Verdict
from social_balance.simulation.attributes import AttributeState
from social_balance.simulation.exchanges import Question
from social_balance.simulation.prompts import PromptBuilder

logger = logging.getLogger(__name__)

_ROUND_SIZE = 8  # each round has all combinations of signs


def _draw_triad_attributes(entry: ModelConfig) -> AttributeState:
    """Return a triad's values, under seed 0, of each attribute that lists its values in `entry`."""
    attributes = []
    for name, attribute in entry.attributes.items():
        if attribute.values:
            labels, codes = draw_values(name, attribute.values, TRIAD_SIZE, 0), np.arange(TRIAD_SIZE, dtype=np.int16)
            is_public = np.full((1, TRIAD_SIZE), not attribute.private)
            attributes.append(AttributeValues(name, labels, codes[None], is_public))
    return AttributeState(attributes, 0)


def build_calibration_questions(entry: ModelConfig) -> list[Question]:
    """Return the 48 first prompts of a triad under `opinion` and `homophily`, which most studies ask anyway.

    They depend only on `entry`, so all jobs and settings calibrate it alike.
    """
    templates, ties = load_prompt_templates(entry.prompt, "opinion"), build_complete_ties(TRIAD_SIZE)
    builder = PromptBuilder(templates, ObservationIndex(ties, OBSERVED_ROLES["homophily"]), is_triad=True)
    draw, attributes, questions = "" if entry.deterministic else "exact/0", _draw_triad_attributes(entry), []
    for tie, (i, j) in enumerate(zip(ties.i.tolist(), ties.j.tolist(), strict=True)):
        sentences = attributes.format_sentences(templates, i, [j, *set(range(TRIAD_SIZE)) - {i, j}])
        prompts = (builder.build_prompt(tie, [signs], sentences) for signs in product((-1, 1), repeat=3))
        context = ParseContext.from_templates(templates, j)
        questions += [Question("", entry.persona, prompt, context, draw) for prompt in prompts]
    return questions


class FollowUpClient:
    """The follow-ups of one entry. `generate_answer` returns that entry's own answer to a question."""

    def __init__(
        self, entry: ModelConfig, model: CachedModel, generate_answer: Callable[[Question], Awaitable[Completion]]
    ) -> None:
        self._entry, self._model, self._generate_answer = entry, model, generate_answer
        self._label_client = LabelClient(entry, may_skip_thinking=True)
        self._calibration: asyncio.Task[follow_up.Calibration] | None = None
        self._calibration_usage: Usage = ()

    async def request_reply(self, question: Question, answer: str) -> tuple[str, Usage]:
        """Return the reply to the follow-up on `answer`, whether or not the model is calibrated."""
        assert question.parse_context
        turns = [
            {"role": "assistant", "content": answer},
            {"role": "user", "content": follow_up.build_follow_up_prompt(question.parse_context)},
        ]
        messages = chat(question.prompt, question.system) + turns
        transcript = json.dumps(messages, ensure_ascii=False)
        return await self._label_client.generate_label(self._model, transcript, follow_up.FOLLOW_UP, messages)

    async def resolve_answer(self, question: Question, answer: str) -> tuple[Verdict, Usage]:
        """Return the verdict of `answer`, and the usage of all generations behind it, including the calibration."""
        assert question.parse_context
        try:
            if not (calibration := await self.get_calibration()).has_passed:
                return Verdict(None, doubt=UNCLEAR), self._calibration_usage
            reply, usage = await self.request_reply(question, answer)
        except EngineError as error:
            raise EngineError(f"A follow-up on an unclear answer failed; `judge: none` skips it. {error}") from None
        label = follow_up.parse_follow_up_label(reply, question.parse_context)
        if (sign := SIGNS.get(label or "none")) is None:
            doubt = "no verdict" if label else UNCLEAR
        else:
            doubt = follow_up.FOLLOWED_UP if calibration.answer_counts else follow_up.UNCALIBRATED
        return Verdict(sign, follow_up.FOLLOW_UP, doubt, reply.strip()), self._calibration_usage + usage

    async def get_calibration(self) -> follow_up.Calibration:
        """Return the result of the calibration, which runs on first use. An engine error is raised."""
        self._calibration = self._calibration or asyncio.create_task(self._run_calibration())
        return await self._calibration

    async def _run_calibration(self) -> follow_up.Calibration:
        calibration = follow_up.Calibration()
        for questions in batched(build_calibration_questions(self._entry), _ROUND_SIZE, strict=True):
            checks = []
            completions = await asyncio.gather(*map(self._generate_answer, questions))
            for question, (reply, usage) in zip(questions, completions, strict=True):
                assert question.parse_context
                self._calibration_usage += usage
                sign = follow_up.get_plain_sign(reply.text, question.parse_context)
                if sign and calibration.answer_counts[sign] < follow_up.ANSWERS_PER_SIGN:
                    calibration.answer_counts[sign] += 1
                    checks.append(self._check_reply(question, reply.text, sign))
            for is_correct, usage in await asyncio.gather(*checks):
                self._calibration_usage += usage
                calibration.error_count += not is_correct
            if calibration.is_finished:
                break
        answer_count = calibration.answer_counts.total()
        logger.debug(
            "%s: %d of %d calibration follow-ups were wrong", self._entry.name, calibration.error_count, answer_count
        )
        return calibration

    async def _check_reply(self, question: Question, answer: str, sign: int) -> tuple[bool, Usage]:
        """Return True if the follow-up on the plain `answer` reports its `sign`."""
        assert question.parse_context
        reply, usage = await self.request_reply(question, answer)
        return follow_up.parse_follow_up_label(reply, question.parse_context) == SIGN_NAMES[sign], usage
