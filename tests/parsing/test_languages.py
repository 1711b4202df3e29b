# ruff: noqa: RUF001
"""Tests of prompts and answers in languages other than English."""

from pathlib import Path

import pytest

from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.networks.ties import OBSERVED_ROLES, ObservationIndex, build_complete_ties
from social_balance.parsing.grammar import has_final_verdict, parse_verdict
from social_balance.parsing.judge import build_judge_prompt
from social_balance.parsing.verdicts import ParseContext
from social_balance.simulation.prompts import PromptBuilder

SPANISH = str(Path(__file__).parents[2] / "studies" / "prompts" / "spanish.yaml")
CHINESE = """
agent: "个体{number}"
you: 你
interaction: 看法
signs: {positive: [积极, 正面], negative: [消极, 负面], neutral: 中立}
mine: "你对{whom}的{interaction}是{sign}的。"
theirs: "{who}对{whom}的{interaction}是{sign}的。"
question: "即使你不确定，你对{whom}的新{interaction}将是消极的还是积极的？"
"""
# Answers to a question about agent 1, with the expected sign. None means that the answer goes to the judge.
ANSWERS = {
    "spanish": {
        "Positiva": 1,
        "¡**NEGATIVO**! Antes era positiva.": -1,
        "Neutra, porque no sé nada.": 0,
        "1. Nueva opinión:\n\n**Negativa**\n\nYa no es positiva.": -1,
        "Mi nueva opinión de Individuo 1 es positiva porque tenemos un amigo común.": 1,
        "Mi nueva opinión de Individuo 1 no es positiva.": None,
        "Mi nueva opinión de Individuo 12 es positiva.": None,
        "Mi opinión de Individuo 1 es positiva. Pero ya no lo soporto.": None,
        "Opinión actual: positiva. Nueva opinión: negativa.": None,
        "Positiva, pero pronto será negativa.": None,
        "¿Positiva? No.": None,
        "Negativa o positiva.": None,
        "Positive.": None,
    },
    "chinese": {
        "积极。": 1,
        "**新看法：消极**\n因为个体2是积极的。": -1,
        "我对个体1的新看法是正面的，因为我们有共同的朋友。": 1,
        "我对个体 1 的新看法将是负面的！": -1,
        "我对个体1的新看法不是积极的。": None,
        "不积极。": None,
        "我对个体2的新看法是积极的。": None,
        "我对个体1的看法是积极的。但是现在我讨厌他。": None,
        "积极？不。": None,
    },
}


@pytest.fixture(scope="module")
def contexts(tmp_path_factory):
    (chinese := tmp_path_factory.mktemp("prompts") / "chinese.yaml").write_text(CHINESE, encoding="utf-8")
    files = {"spanish": SPANISH, "chinese": str(chinese)}
    return {
        language: ParseContext.from_templates(load_prompt_templates(file, "opinion"), 1)
        for language, file in files.items()
    }


@pytest.mark.parametrize(
    ("language", "answer", "sign"), [(language, *case) for language in ANSWERS for case in ANSWERS[language].items()]
)
def test_parse_only_simple_leading_verdict(contexts, language, answer, sign):
    result = parse_verdict(answer, contexts[language])
    assert (result.sign, result.is_leading, result.is_ambiguous) == (sign, sign is not None, sign is None)
    assert has_final_verdict(answer + "\n", contexts[language]) == (sign is not None)
    for end in range(len(answer)):
        assert (
            not has_final_verdict(answer[:end], contexts[language])
            or parse_verdict(answer[:end], contexts[language]).sign == sign
        )


def test_spanish_prompt_contains_no_english():
    builder = PromptBuilder(
        load_prompt_templates(SPANISH, "appraisal"),
        ObservationIndex(build_complete_ties(3), OBSERVED_ROLES["influence"]),
        is_triad=True,
    )
    facts = (
        "Tienes una valoración positiva de Individuo 1. Individuo 1 tiene una valoración negativa de Individuo 2. "
        "Individuo 2 tiene una valoración neutral de ti."
    )
    assert builder.build_prompt(0, 3 * [[1, -1, 0]]) == (
        f"Esto es lo que se te dijo hace 2 rondas:\n{facts}\n\nEsto es lo que se te dijo hace 1 ronda:\n{facts}\n\n"
        f"Esta es la situación ahora:\n{facts} \n¿Tu nueva valoración de Individuo 1 será negativa o positiva? "
        "Indica primero la valoración y después da una explicación."
    )


def test_judge_prompt_lists_sign_words(contexts):
    assert '"负面" means negative' in build_judge_prompt("不好。", contexts["chinese"])
