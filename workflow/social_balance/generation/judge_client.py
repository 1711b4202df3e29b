"""Asks a model to read the answers that the grammar finds unclear."""

import asyncio
from collections.abc import Awaitable, Callable

from social_balance.config.entries.models import ModelConfig
from social_balance.engines.base import EngineError
from social_balance.generation.client import CachedModel
from social_balance.generation.label_client import LabelClient, Usage
from social_balance.parsing.judge import (
    build_calibration_prompts,
    build_judge_prompt,
    is_calibration_passing,
    parse_judge_label,
    parse_judge_sign,
)
from social_balance.parsing.verdict_parser import UNCLEAR
from social_balance.parsing.verdicts import ParseContext, Verdict


class JudgeClient:
    """The judge of one entry. Its replies are stored like any others.

    A model that judges its own answers must first pass the calibration set. A judge that the config names need not.
    """

    def __init__(self, entry: ModelConfig, get_model: Callable[[], Awaitable[CachedModel]], is_named: bool) -> None:
        self._get_model, self._is_named = get_model, is_named
        self._label_client = LabelClient(entry, may_skip_thinking=not is_named)
        self._calibration: asyncio.Task[bool] | None = None
        self._calibration_usage: Usage = ()

    async def judge_answer(self, answer: str, context: ParseContext) -> tuple[Verdict | None, Usage]:
        """Return the verdict of `answer`, or None if the judge failed calibration, and the usage behind either."""
        self._calibration = self._calibration or asyncio.create_task(self._run_calibration())
        if not await self._calibration:
            return None, self._calibration_usage
        try:
            text, usage = await self._generate_label(build_judge_prompt(answer, context))
        except EngineError as error:
            raise EngineError(f"The judge gave no answer. {error}") from None
        # Only the word "none" means that the agent gave no verdict. A reply without any label is the judge's failure.
        sign = parse_judge_sign(text, answer)
        doubt = "judged" if sign is not None else "no verdict" if parse_judge_label(text) else UNCLEAR
        return Verdict(sign, "judge", doubt), self._calibration_usage + usage

    async def _run_calibration(self) -> bool:
        """Return True if the judge may be used. An engine error is raised, so that an outage changes no verdict."""
        texts: list[str] = []
        for prompts in [] if self._is_named else build_calibration_prompts():
            try:
                results = await asyncio.gather(*map(self._generate_label, prompts))
            except EngineError as error:
                raise EngineError(f"The judge's calibration failed to run; `judge: none` skips it. {error}") from None
            for text, usage in results:
                texts.append(text)
                self._calibration_usage += usage
            if not is_calibration_passing(texts):
                return False
        return True

    async def _generate_label(self, prompt: str) -> tuple[str, Usage]:
        return await self._label_client.generate_label(await self._get_model(), prompt)
