"""Measures follow-ups on the answers that a study's models give to a triad's prompts.

python -m benchmarks.follow_ups STUDY.yaml

It generates the 48 first answers under `opinion` and `homophily` unless the study's store has them, and adds the
triad's other complete answers in that store. Each plain or doubtful answer gets a follow-up, which is stored too.
So do that model's labelled answers in tests/data that are doubtful.
"""

import argparse
import asyncio
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.reader import DATA, classify_outcome
from social_balance.config.loading import load_study, read_yaml
from social_balance.config.schema import Study
from social_balance.config.work_items import Probe
from social_balance.generation.agent_client import AgentClient
from social_balance.generation.follow_up_client import build_calibration_questions
from social_balance.generation.requests import Completion
from social_balance.generation.router import ModelRouter
from social_balance.networks.ties import SIGN_NAMES, SIGNS
from social_balance.parsing.follow_up import get_plain_sign, parse_follow_up_label
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.verdicts import ParseContext
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.workflow.simulate import JobContext


async def _measure_entry(
    client: AgentClient, probe_questions: list[Question], plain_limit: int, is_stored_only: bool
) -> list[str]:
    lines, questions = [], {}
    if not is_stored_only:
        calibration = await client.follow_ups.get_calibration()
        outcome = "passed" if calibration.has_passed else "failed"
        lines = [f"Calibration {outcome}: {calibration.error_count} wrong of {calibration.answer_counts.total()}"]
        questions = {question.prompt: question for question in build_calibration_questions(client.entry)}
    for question in probe_questions:
        if isinstance(client.model.get_cached(client.build_request(question)), Completion):
            questions.setdefault(question.prompt, question)
    requests = map(client.build_request, questions.values())
    completions = await asyncio.gather(*map(client.model.generate, requests))
    plain, doubtful = [], []
    for question, (reply, _) in zip(questions.values(), completions, strict=True):
        assert question.parse_context
        if sign := get_plain_sign(reply.text, question.parse_context):
            plain.append((question, reply.text, sign))
        elif parse_verdict(reply.text, question.parse_context).is_ambiguous:
            doubtful.append((question, reply.text, 0))
    lines.append(f"{len(questions)} answers: {len(plain)} plain, {len(doubtful)} doubtful")
    asked = plain[:plain_limit] + doubtful
    replies = await asyncio.gather(*(client.follow_ups.request_reply(question, text) for question, text, _ in asked))
    outcomes: dict[int, Counter[str]] = {1: Counter(), -1: Counter()}
    for (question, text, sign), (reply_text, _) in zip(asked, replies, strict=True):
        assert question.parse_context
        label = parse_follow_up_label(reply_text, question.parse_context) or "unreadable"
        if sign:
            outcomes[sign][{sign: "same", -sign: "opposite"}.get(SIGNS.get(label, 0), label)] += 1
        else:
            lines.append(f"Doubtful, on {question.parse_context.target_label}: {text!r}\n  follow-up: {reply_text!r}")
    return lines + [f"Follow-ups on {SIGN_NAMES[sign]} answers: {dict(counts)}" for sign, counts in outcomes.items()]


async def _score_labelled_answers(client: AgentClient) -> str:
    """Compare the follow-ups on the model's doubtful answers in tests/data with their labels."""

    async def score_answer(row: dict[str, Any], context: ParseContext) -> str:
        reply, _ = await client.follow_ups.request_reply(Question("", None, row["prompt"], context, ""), row["answer"])
        return classify_outcome(SIGNS.get(parse_follow_up_label(reply, context) or "none"), row["label"])

    lines = (line for path in sorted(DATA.glob("answers_*.jsonl")) for line in path.read_text("utf-8").splitlines())
    rows = [
        row for row in map(json.loads, lines) if row.get("model") == Path(client.entry.name).name and "prompt" in row
    ]
    cases = [(row, ParseContext(f"Individual {row['j']}")) for row in rows]
    doubtful = [
        score_answer(row, context) for row, context in cases if parse_verdict(row["answer"], context).is_ambiguous
    ]
    outcomes = Counter(await asyncio.gather(*doubtful))
    return f"Follow-ups on {len(doubtful)} doubtful of {len(rows)} labelled answers: {dict(outcomes)}"


def measure_follow_ups(study: Study, plain_limit: int, is_stored_only: bool) -> Iterator[str]:
    """Yield the report's lines. At most `plain_limit` plain answers of each entry get a follow-up."""
    with TemporaryDirectory() as directory, closing(ModelRouter(study, Paths(Path(directory)), JobContext())) as router:
        for model_key in study.grid.model:
            probe = SimulationFactory(study).create_probe(Probe(model_key, "opinion", "homophily"))
            yield f"## {model_key}"
            client = router.get_client(model_key)
            yield from router.loop.run_coroutine(_measure_entry(client, probe.questions, plain_limit, is_stored_only))
            yield router.loop.run_coroutine(_score_labelled_answers(client))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--plain", type=int, default=48, help="the most plain answers that get a follow-up")
    parser.add_argument("--stored", action="store_true", help="use only stored answers, and skip the calibration")
    options = parser.parse_args()
    study = load_study(Path(__file__).parents[1] / "config.yaml", read_yaml(options.study))
    for line in measure_follow_ups(study, options.plain, options.stored):
        print(line, flush=True)


if __name__ == "__main__":
    main()
