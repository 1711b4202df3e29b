"""Turns tidy tables into formatted tables, figures and the HTML report."""
