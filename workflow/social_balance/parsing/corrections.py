"""Loads the user's corrections, which override the grammar and the judge."""

import re

from social_balance.exceptions import StudyError, suggest_choice
from social_balance.networks.ties import SIGN_SPELLINGS
from social_balance.utils.files import hash_value
from social_balance.utils.spreadsheets import read_columns

Corrections = dict[str, int | None]  # maps an answer ID to its sign, or to None for no verdict

_SIGN_BY_LABEL: dict[str, int | None] = {**SIGN_SPELLINGS, "none": None}


def compute_answer_id(prompt: str, answer: str) -> str:
    """Return an answer's ID in the audit table. The letter prefix stops spreadsheets from parsing it as a number."""
    return "a" + hash_value([prompt, answer])[:14]


def read_corrections(path: str | None, column: str = "correction") -> Corrections:
    """Read the columns `id` and `column` of `path`, skipping rows in which `column` is empty.

    Raises:
        StudyError: If an ID or a correction is invalid, or one ID has two different corrections.
    """
    corrections: Corrections = {}
    for line_number, values in read_columns(path, "id", column) if path else []:
        (row_id, label), location = map(str.lower, values), f"{path}, line {line_number}"
        if not label:
            continue
        if label not in _SIGN_BY_LABEL:
            hint = suggest_choice(label, _SIGN_BY_LABEL)
            raise StudyError(f"{location}: {column} must be a sign or 'none', got '{label}'. {hint}")
        if not re.fullmatch("a[0-9a-f]{14}", row_id):
            raise StudyError(f"{location}: id must be copied unchanged from audit.csv or a sample, got '{row_id}'.")
        if corrections.setdefault(row_id, _SIGN_BY_LABEL[label]) != _SIGN_BY_LABEL[label]:
            raise StudyError(f"{location}: {row_id} already has another {column}. Delete one of the two rows.")
    return corrections
