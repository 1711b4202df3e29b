"""Measures the verdict parser's accuracy on the held-out labelled answers in tests/data.

python -m benchmarks.reader                # from the judges' saved replies
python -m benchmarks.reader --ask MODEL    # first asks a judge for the replies that are not saved
python -m benchmarks.reader --score FILE   # scores other answers, assuming truthful follow-ups

Each line of FILE is a JSON object with `answer`, `j` (the number of the target) and `label` (1, -1, 0 or null).
"""

import argparse
import json
from collections import Counter
from itertools import takewhile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from social_balance.config.entries import select_config_class
from social_balance.config.entries.models import ModelConfig
from social_balance.engines.base import Engine, Rejected, Reply, Request, chat
from social_balance.parsing.grammar import parse_verdict
from social_balance.parsing.judge import (
    build_calibration_prompts,
    build_judge_prompt,
    count_calibration_errors,
    is_calibration_passing,
    parse_judge_sign,
)
from social_balance.parsing.verdicts import ParseContext
from social_balance.utils.files import hash_value

DATA = Path(__file__).parents[1] / "tests" / "data"
REPLIES = DATA / "answers_judged.jsonl"
JUDGE = "HuggingFaceTB/SmolLM3-3B"
WEAK_JUDGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
HELD_OUT = ("written", "real")
REPLY_TOKENS = 16


class LabelledAnswer(NamedTuple):
    """An answer with the sign that it means, if any."""

    model: str
    answer: str
    agents: ParseContext
    label: int | None


def read_labelled_answers(path: Path) -> list[LabelledAnswer]:
    rows = map(json.loads, filter(str.strip, path.read_text(encoding="utf-8").split("\n")))
    return [
        LabelledAnswer(row.get("model", ""), row["answer"], ParseContext(f"Individual {row['j']}"), row["label"])
        for row in rows
    ]


def load_labelled_answers(name: str) -> list[LabelledAnswer]:
    return read_labelled_answers(DATA / f"answers_{name}.jsonl")


def load_saved_replies(judge: str) -> dict[str, str]:
    """Return a judge's replies by the digest of their prompt, so that a changed prompt finds none."""
    rows = map(json.loads, REPLIES.read_text(encoding="utf-8").splitlines())
    return {row["prompt"]: row["reply"] for row in rows if row["judge"] == judge}


def load_calibration_replies(judge: str) -> list[str]:
    """Return the judge's saved calibration replies, up to the first missing one."""
    saved = load_saved_replies(judge)
    keys = (hash_value(prompt) for prompts in build_calibration_prompts() for prompt in prompts)
    return [saved[key] for key in takewhile(saved.__contains__, keys)]


def build_judge_prompts(answers: list[LabelledAnswer]) -> list[str]:
    return [
        build_judge_prompt(answer, agents)
        for _, answer, agents, _ in answers
        if parse_verdict(answer, agents).is_ambiguous
    ]


def classify_outcome(sign: int | None, label: int | None) -> str:
    """Compare a parsed sign with its label: it is "flipped" if they differ, and "invented" if the label is None."""
    return "right" if sign == label else "missed" if sign is None else "invented" if label is None else "flipped"


def count_outcomes(answers: list[LabelledAnswer], judge: str | None = None) -> Counter[str]:
    saved = load_saved_replies(judge) if judge else {}
    counts: Counter[str] = Counter()
    for _, answer, agents, label in answers:
        parse_result = parse_verdict(answer, agents)
        sign = parse_result.sign
        if judge and parse_result.is_ambiguous:
            if (reply := saved.get(hash_value(build_judge_prompt(answer, agents)))) is None:
                counts["not asked"] += 1
                continue
            sign = parse_judge_sign(reply, answer)
        counts[classify_outcome(sign, label)] += 1
    return counts


def score_with_follow_ups(answers: list[LabelledAnswer]) -> tuple[Counter[str], list[str]]:
    """Return the outcomes if each doubtful answer's follow-up reports its label, and a line for each error."""
    counts, errors = Counter[str](), []
    for _, answer, agents, label in answers:
        result = parse_verdict(answer, agents)
        outcome = "right by follow-up" if result.is_ambiguous else classify_outcome(result.sign, label)
        counts[outcome] += 1
        if not outcome.startswith("right"):
            errors.append(f"{outcome}: read {result.sign}, labelled {label}, on {agents.target_label}: {answer!r}")
    return counts, errors


def generate_missing_replies(judge: str, engine: Engine, prompts: list[str]) -> None:
    """Generate and save the judge's replies to those `prompts` that have no saved reply."""
    saved = load_saved_replies(judge)
    missing = [prompt for prompt in prompts if hash_value(prompt) not in saved]

    def save_reply(index: int, reply: Reply | Rejected) -> None:
        if isinstance(reply, Rejected):
            raise SystemExit(reply.cause)
        with REPLIES.open("a", encoding="utf-8") as file:
            print(json.dumps({"judge": judge, "prompt": hash_value(missing[index]), "reply": reply.text}), file=file)

    if missing:
        engine.generate([Request(chat(prompt), REPLY_TOKENS, thinking="off") for prompt in missing], save_reply)


def run_judge(judge: str, keys: dict[str, Any]) -> None:
    """Run a judge on the calibration set and, if it passes, on the doubtful answers."""
    entry = select_config_class(keys).model_validate({"name": judge} | keys)
    assert isinstance(entry, ModelConfig)
    engine = resolve_name(entry.engine_class)(entry)
    replies: list[str] = []
    for prompts in build_calibration_prompts():
        generate_missing_replies(judge, engine, prompts)
        replies += [load_saved_replies(judge)[hash_value(prompt)] for prompt in prompts]
        if not is_calibration_passing(replies):
            return
    for name in HELD_OUT:
        generate_missing_replies(judge, engine, build_judge_prompts(load_labelled_answers(name)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ask", choices=[JUDGE, WEAK_JUDGE])
    parser.add_argument("--entry", type=json.loads, default={"engine": "transformers"}, help="its keys, as JSON")
    parser.add_argument("--score", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.score:
        counts, errors = score_with_follow_ups(read_labelled_answers(options.score))
        print(*errors, f"{counts.total() - len(errors)} of {counts.total()} right: {dict(counts)}", sep="\n")
        return
    if options.ask:
        run_judge(options.ask, options.entry)
    for judge in (JUDGE, WEAK_JUDGE):
        replies = load_calibration_replies(judge)
        print(f"{judge}: {count_calibration_errors(replies)} mistakes in {len(replies)} saved calibration replies")
    answers = [item for name in HELD_OUT for item in load_labelled_answers(name)]
    for model in dict.fromkeys(item.model for item in answers):
        model_answers = [item for item in answers if item.model == model]
        print(f"{model}: {len(model_answers)} answers\n  grammar alone: {dict(count_outcomes(model_answers))}")
        print(f"  with the judge: {dict(count_outcomes(model_answers, JUDGE))}")


if __name__ == "__main__":
    main()
