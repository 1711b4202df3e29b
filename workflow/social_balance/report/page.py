"""Builds the report, a self-contained HTML file."""

import base64
import io
import json
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from social_balance import __version__
from social_balance.analysis.measures.robustness import has_audit
from social_balance.analysis.registry import TABLES, Inputs, list_measures
from social_balance.analysis.table import SETTING, Target
from social_balance.config.schema import Study
from social_balance.config.work_items import Setting
from social_balance.paths import Paths
from social_balance.report import labels
from social_balance.report.explorer import pack_explorer_data
from social_balance.report.labels import EMPTY_NOTE, format_count, format_setting, format_share, join_with_and
from social_balance.report.registry import FIGURES, FORMATTED_TABLES, ReportItem, list_network_figures, select_items
from social_balance.report.rendering import render_items
from social_balance.report.tables import formatted_table
from social_balance.report.text import findings, methods, overview, robustness
from social_balance.report.text.comparisons import describe_comparisons, describe_conversation_effect
from social_balance.report.text.experiments import HEADINGS, describe_experiments
from social_balance.report.text.glossary import GLOSSARY, pop_new_terms
from social_balance.utils.files import write_atomically

logger = logging.getLogger(__name__)

MAX_BYTES = 17_000_000  # under 25 MB after the base64 encoding of an email attachment
_MAX_NETWORK_FIGURES = 12
_PALETTE_SIZE = 256  # enough for a chart, and halves the size of the PNG
_PIXELS_PER_INCH = 125  # makes a figure's text about as large as a table's
_URL = re.compile(r"\w+://[^\s”]+")
# By figure name: the glossary terms that appear in the image and not in its caption.
_TERMS_IN_IMAGE = {
    "effects": "triads, frustration, Holm",
    "prediction": "reciprocity, Heider's rule, status theory",
    "drivers": "held-out, reverse sign, two-step paths, first fact",
}
# An item is omitted as empty if this column of this tidy table is all null.
_REQUIRED_COLUMNS = {
    **dict.fromkeys(["table1", "table3", "table4", "table5", "stability"], ("balance", "balanced_pct")),
    **dict.fromkeys(["figure5", "baselines", "talk"], ("balance", "balanced_pct")),
    **dict.fromkeys(["rule", "exact", "basins"], ("rules", "agreement_pct")),
    "wording": ("wording", "difference_pct"),
    "effects": ("effects", "difference"),
    "recovery": ("divergence", "differing"),
    "robustness": ("robustness", "balanced_pct"),
    "drivers": ("fits", "all_pct"),
}


def _encode_base64(data: bytes | str) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _embed_image(item: ReportItem, paths: Paths, caption_suffix: str = "") -> dict[str, Any]:
    """Return the argument of the `render_image` macro, with the PNG as bytes and its width in CSS pixels."""
    path, caption, png = item.get_files(paths)[0], item.caption + caption_suffix, io.BytesIO()
    with Image.open(path) as image:
        dpi = image.info.get("dpi", [_PIXELS_PER_INCH])[0]
        image.convert("RGB").quantize(_PALETTE_SIZE, Image.Quantize.MEDIANCUT).save(png, "PNG", dpi=(dpi, dpi))
    width, terms = round(image.width * _PIXELS_PER_INCH / dpi), _TERMS_IN_IMAGE.get(item.name, "")
    return {"name": path.stem, "caption": caption, "width": width, "png": png.getvalue(), "glossary_terms": terms}


def _redact_urls(value: Any) -> Any:
    """Remove server URLs from a JSON value, because the report is meant to be shared."""
    if isinstance(value, dict):
        return {key: _redact_urls(child) for key, child in value.items() if key != "base_url"}
    if isinstance(value, list):
        return list(map(_redact_urls, value))
    return _URL.sub("[address]", value) if isinstance(value, str) else value


def _has_content(name: str, inputs: Inputs) -> bool:
    """Return False if the table or figure called `name` would be empty."""
    if name in ("figure3", "table2"):
        return any(inputs["triads"]["count"])
    if name == "heatmap":
        return any(inputs["balance"]["balanced_pct"]) and len(inputs["balance"]) > 1
    table, column = _REQUIRED_COLUMNS.get(name, ("", ""))
    return not table or bool(inputs[table][column].count())


def _embed_networks(inputs: Inputs, paths: Paths, failed: Sequence[str]) -> dict[str, Any]:
    """Embed the network figures of settings with a rate. One figure of each user-defined network comes first."""
    study, rated = inputs["study"], inputs["balance"].drop_nulls("balanced_pct")
    sort_keys = ~pl.col("size").is_in(list(study.networks)), pl.int_range(pl.len()).over("size")
    settings = [Setting(*row) for row in rated.sort(sort_keys, maintain_order=True).select(SETTING).rows()]
    items = [item for item in list_network_figures(study, settings) if item.label not in failed]
    shown = {item.arguments[0]: item for item in items[:_MAX_NETWORK_FIGURES]}
    images = [_embed_image(item, paths, f": {format_setting(setting._asdict())}.") for setting, item in shown.items()]
    leading_count = len({setting.size for setting in shown} & study.networks.keys())
    return {"leading": images[:leading_count], "others": images[leading_count:], "omitted": len(items) - len(images)}


def create_jinja_environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).parent / "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"base64": _encode_base64, "percent": format_share, "with_noun": format_count}
    environment.filters |= {"join_and": join_with_and, "quote": labels.quote_text}
    environment.globals |= {"OUTCOMES": findings.OUTCOMES, "HEADINGS": HEADINGS, "pop_new_terms": pop_new_terms}
    environment.globals |= {"formatted_table": formatted_table}
    return environment


def _get_targets(study: Study, paths: Paths) -> list[Target]:
    targets: dict[Target, bool] = {"tables": True, "drivers": True, "exact": study.has_exact}
    targets["robustness"] = has_audit(paths)
    return [target for target, is_shown in targets.items() if is_shown]


def _write_html(inputs: Inputs, paths: Paths, failed: Sequence[str]) -> None:
    """Write report.html. `failed` lists the files, relative to the results directory, that could not be made."""
    study, provenance = inputs["study"], _redact_urls(json.loads(paths.provenance.read_text()))

    def call_or_default(function: Callable[[Inputs], Any], default: Any) -> Any:
        """Return `function(inputs)`, or `default` if it raises after a failure, whose cause it may share."""
        try:
            return function(inputs)
        except Exception:
            if not failed:
                raise
            logger.debug("Omitting a section of the report", exc_info=True)
            return default

    def select_shown(items: list[ReportItem]) -> list[ReportItem]:
        selected = select_items(study, items, *_get_targets(study, paths))
        return [item for item in selected if item.label not in failed and _has_content(item.name, inputs)]

    tables = {item.name: item.build_content(inputs) for item in select_shown(FORMATTED_TABLES)}
    # A keyword table without rows still has notes, which say that nothing was found or why nothing was counted.
    with_notes = [name for name in ("table3", "table5") if name in tables and EMPTY_NOTE not in tables[name].notes]
    tables = {name: table for name, table in tables.items() if table.rows or name in with_notes}
    figure_items = (item for item in select_shown(FIGURES) if not item.name.startswith("networks/"))
    figures = {item.name: _embed_image(item, paths) for item in figure_items}
    paragraphs = call_or_default(findings.describe_outcomes, {})
    summaries = call_or_default(findings.summarize_outcomes, [])
    analyses = [*tables, *(item.name for item in FORMATTED_TABLES if item.label in failed)]
    grid_entries = [study.models[model] for model in study.grid.model]
    methods_text = methods.describe_methods(inputs["cells"], provenance["entries"], __version__, analyses)
    context = {
        "study": study,
        "version": __version__,
        "failed": failed,
        "provenance": provenance,
        "sweeps": {entry.sweep: list(entry.levels) for entry in grid_entries if entry.sweep},
        "has_rates": any(summary.rate is not None for summary in summaries),
        "many_models": len(study.grid.model) > findings.MAX_MODELS_WITH_OWN_CHART,
        "charts": findings.build_charts(study, summaries) if summaries else {},
        "agents": overview.describe_agents(study),
        "overview": call_or_default(overview.build_overview, overview.Overview()),
        "audit": call_or_default(lambda _: [*robustness.list_findings(inputs)], []) if has_audit(paths) else [],
        "paragraphs": paragraphs,
        "is_pooled": any(len(summary.rated) > 1 for summary in summaries),
        "has_intervals": any(summary.interval for summary in summaries),
        "has_exact_rates": any(summary.rate is not None and not summary.interval for summary in summaries),
        "next_steps": call_or_default(findings.suggest_next_steps, None),
        "rules": call_or_default(findings.describe_rules, {}),
        "experiments": call_or_default(lambda _: dict(describe_experiments(inputs, failed)), {}),
        "talk": call_or_default(describe_conversation_effect, []),
        "comparisons": call_or_default(describe_comparisons, []),
        "networks": call_or_default(
            partial(_embed_networks, paths=paths, failed=failed), {"leading": [], "others": []}
        ),
        "caveats": methods.list_server_caveats(provenance["entries"]),
        "methods": _redact_urls(methods_text),
    }
    template = create_jinja_environment().get_template("page.html")

    def render_html(explorer_bytes: int) -> str:
        # Rendering consumes the tables, the figures and the glossary, so each call gets fresh copies.
        consumed = {"tables": dict(tables), "figures": dict(figures), "glossary": dict(GLOSSARY)}
        return template.render(context | consumed, explorer=pack_explorer_data(inputs["cells"], explorer_bytes))

    with write_atomically(paths.report) as temporary_path:
        temporary_path.write_text(render_html(MAX_BYTES - len(render_html(0).encode())), encoding="utf-8")


def write_report(study: Study, paths: Paths) -> None:
    """Write report.html and findings.txt."""
    inputs = Inputs.from_study(study, paths)
    _write_html(inputs, paths, failed=[])
    paths.findings.write_text(overview.summarize_findings(inputs), encoding="utf-8")


def write_incomplete_report(study: Study, paths: Paths, worker_count: int, failed_outputs: Sequence[str]) -> None:
    """Write report.html after a job failed, naming the tables and figures that it lacks.

    Snakemake deletes all outputs of a failed job and skips the jobs that need them, so missing items are rendered here.
    `failed_outputs` are the file names of the failed jobs' outputs.
    """
    # While this output of the report's job is missing, the next run retries the failed items and rebuilds the report.
    paths.findings.unlink(missing_ok=True)
    targets = _get_targets(study, paths)
    tidy_tables = (table for target in targets for measure in list_measures(study, target) for table in measure.tables)
    missing_tables = [table.name for table in tidy_tables if not table.get_path(paths.tables).exists()]
    # The audit's tables are no input of the report, and are missing unless their target was requested.
    missing_tables += [name for name in TABLES if f"{name}.csv" in failed_outputs and name not in missing_tables]
    items = select_items(study, [*FORMATTED_TABLES, *FIGURES], *targets)
    blocked = [item for item in items if set(item.table_names) & set(missing_tables)]
    pending = [item for item in items if item not in blocked and not all(map(Path.exists, item.get_files(paths)))]
    errors = render_items(study, paths, pending, worker_count)
    failed = [f"tables/{name}.csv" for name in missing_tables]
    failed += [item.label for item, _ in errors] + [item.label for item in blocked]
    _write_html(Inputs.from_study(study, paths), paths, failed)
    if failed:
        logger.warning("%s was built without %s.", paths.report, join_with_and(failed))
