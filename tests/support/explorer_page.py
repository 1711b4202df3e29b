"""Renders the explorer as a standalone page, without the tables and figures of the report."""

from social_balance.report.explorer import pack_explorer_data
from social_balance.report.page import create_jinja_environment

TEMPLATE = """<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<style>{% include "page.css" %}{% include "explorer.css" %}</style>{% include "explorer.html" %}"""


def render_explorer_page(results, max_bytes=10**7):
    return create_jinja_environment().from_string(TEMPLATE).render(explorer=pack_explorer_data(results, max_bytes))
