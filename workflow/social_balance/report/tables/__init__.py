"""Builds formatted tables from tidy tables, and renders them as Markdown, LaTeX and CSV."""
