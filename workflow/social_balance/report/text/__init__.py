"""Generates the text of the report: findings, methods and glossary."""
