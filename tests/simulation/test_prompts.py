"""Tests of the exact text of update prompts."""

import numpy as np
import pytest

from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.exceptions import StudyError
from social_balance.networks.ties import OBSERVED_ROLES, ObservationIndex, build_complete_ties
from social_balance.simulation.prompts import PromptBuilder


def render_prompt(interaction, mechanism, signs, size=3, prompt_file="llama", past_signs=()):
    """Return agent 0's prompt about agent 1. `signs` maps "ij" to a sign; other ties are positive."""
    ties = build_complete_ties(size)
    builder = PromptBuilder(
        load_prompt_templates(prompt_file, interaction), ObservationIndex(ties, OBSERVED_ROLES[mechanism]), size == 3
    )
    states = [
        np.array([overrides.get(f"{i}{j}", 1) for i, j in zip(ties.i, ties.j, strict=True)])
        for overrides in (*past_signs, signs)
    ]
    return builder.build_prompt(0, [state[builder.get_observed_ties(0)].tolist() for state in states])


def test_triad_homophily_prompt():
    assert render_prompt("opinion", "homophily", {"12": -1}) == (
        "You have a positive opinion of Individual 1. Individual 1 has a negative opinion of "
        "Individual 2. You have a positive opinion of Individual 2. \nWill your new opinion of "
        "Individual 1 be negative or positive? State the opinion first, and then provide an explanation."
    )


def test_influence_prompt_shows_incoming_tie():
    assert render_prompt("relationship", "influence", {"01": 0, "20": -1}) == (
        "Your current relationship with Individual 1 is neutral. Individual 1 has a positive "
        "relationship with Individual 2. Individual 2 has a negative relationship with you. \nWill "
        "your new relationship with respect to Individual 1 be negative or positive? State the "
        "relationship first, and then provide an explanation."
    )


def test_reciprocal_prompt_starts_with_reverse_tie():
    assert render_prompt("appraisal", "reciprocal", {"10": -1}).startswith(
        "Individual 1 has a negative appraisal of you. Individual 1 has a positive appraisal of "
        "Individual 2. You have a positive appraisal of Individual 2. \nWill"
    )


def test_group_prompt_has_line_per_third_agent():
    assert render_prompt("opinion", "homophily", {"13": -1, "02": -1}, size=4) == (
        "You have a positive opinion of Individual 1.\n"
        "Individual 1 has a positive opinion of Individual 2. You have a negative opinion of Individual 2.\n"
        "Individual 1 has a negative opinion of Individual 3. You have a positive opinion of Individual 3.\n\n"
        "Will your new opinion of Individual 1 be negative or positive? "
        "State the opinion first, and then provide an explanation."
    )


@pytest.mark.parametrize("noun", ["relationship", "appraisal", "opinion"])
def test_mistral_instruction(noun):
    no_neutral = "" if noun == "relationship" else f'A "neutral" {noun} is not allowed. '
    assert render_prompt(noun, "homophily", {}, prompt_file="mistral") == render_prompt(noun, "homophily", {}).split(
        "State"
    )[0] + (
        f'Your must always choose either a "positive" or "negative" {noun}, even if you are uncertain or '
        f"do not have enough information. {no_neutral}Your response must be in the following format:\n"
        f'"New {noun}: [write here "positive" or "negative"]." and then "Justification for answer: '
        f'[write here the justification for the new {noun}]."'
    )


def test_memory_lists_oldest_state_first():
    text = render_prompt("opinion", "homophily", {}, past_signs=[{"01": -1}, {"01": 0}])
    parts = ["2 rounds ago:\nYou have a negative", "1 round ago:\nYou have a neutral", "now:\nYou have a positive"]
    assert 0 < text.index(parts[0]) < text.index(parts[1]) < text.index(parts[2])


def test_prompt_file_overrides_defaults(tmp_path):
    (file := tmp_path / "custom.yaml").write_text('names: [Ada, "B{o}", Cy]\ninstruction: One word.')
    text = render_prompt("relationship", "homophily", {}, prompt_file=str(file))
    assert text.endswith("with respect to B{o} be negative or positive? One word.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('mine: "You are {sing} about {whom}."', r"mine: \{sing\}.*Did you mean 'sign'"),
        ('mine: "You know {whom}."', r"\{sign\} is missing"),
        ('question: "{whom.__class__}"', "not a valid placeholder"),
        ('question: "{whom"', "question: expected"),
        ("signs: {positive: si, negative: nein}", "signs.neutral: Field required"),
        ("signs: {positive: ja, negative: [nein, JA], neutral: egal}", "'ja' is listed twice"),
        ("signs: {positive: [], negative: nein, neutral: egal}", "signs.positive"),
        ("questoin: x", "Did you mean 'question'"),
    ],
)
def test_invalid_prompt_file_error(tmp_path, text, message):
    (file := tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(StudyError, match=message):
        load_prompt_templates(str(file), "opinion")
