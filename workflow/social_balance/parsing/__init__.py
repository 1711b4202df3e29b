"""Extracts the verdict from an answer, using the grammar, a judge model or a user's correction."""
