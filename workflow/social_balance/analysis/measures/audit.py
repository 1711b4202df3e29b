"""The audit: each distinct answer with its parse result, doubtful answers first, within a spreadsheet's limits."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from social_balance.analysis.cells import Results, add_missing_columns, scan_chunks
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_SETTING, SETTING, Measure, Rows, Table, define_columns
from social_balance.config.work_items import Setting
from social_balance.engines.base import FILTERED, LENGTH
from social_balance.exceptions import StudyError
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.corrections import compute_answer_id

logger = logging.getLogger(__name__)

AUDIT_TABLE = Table(
    "audit",
    PER_SETTING
    | {"id": str, "doubt": str, "sign": int, "correction": str, "words": str, "uses": int, "answer": str}
    | {"prompt": str, "finish_reason": str, "read_by": str, "thinking": str, "sign_probability": float},
)
COVERAGE_TABLE = Table("audit_coverage", PER_SETTING | {"doubt": str} | define_columns(int, "answers listed left_out"))

MAX_AUDIT_ROWS, MAX_AUDIT_BYTES = 50_000, 40_000_000
_MAX_TEXT_LENGTH = 32_000  # in UTF-16 code units, of which an Excel cell holds 32,767
_ROW_OVERHEAD_BYTES = 160  # an upper bound for a row's columns other than its setting and texts

# The audit's order: answers without a verdict, then those whose verdict may be wrong, then the rest.
_NO_VERDICT_DOUBTS = ["no verdict", "unclear", "cut", "filtered"]
_RESOLVED_DOUBTS = ["followed up without calibration", "followed up", "judged"]
_DOUBT_ORDER = [
    *_NO_VERDICT_DOUBTS,
    *_RESOLVED_DOUBTS,
    "states both signs",
    "no new tie stated",
    "neutral",
    "corrected",
    None,
]
_TEXT_COLUMNS = ["prompt", "answer", "thinking"]
_KEY_COLUMNS = [*_TEXT_COLUMNS, "sign"]  # equal values make two answers of a setting the same audit row
_DETAIL_COLUMNS = [*SETTING, "finish_reason", "read_by", "doubt", "words", "sign_probability"]


def _get_doubt_rank() -> pl.Expr:
    """Return an expression for a row's index in _DOUBT_ORDER. An unknown doubt sorts first."""
    return pl.col("doubt").replace_strict(_DOUBT_ORDER, range(len(_DOUBT_ORDER)), default=-1, return_dtype=pl.Int8)


def _select_answers(rows: pl.LazyFrame, uses: int) -> pl.LazyFrame:
    """Return the rows that have an answer, each with the weight `uses` and a hash `key` of _KEY_COLUMNS."""
    answers = add_missing_columns(rows).drop_nulls("answer")
    return answers.select(*_KEY_COLUMNS, *_DETAIL_COLUMNS, uses=uses, key=pl.struct(_KEY_COLUMNS).hash())


def _deduplicate_answers(answers: pl.LazyFrame) -> pl.DataFrame:
    """Merge equal answers. Nulls are skipped, so a file of release 0.1 cannot hide a newer file's parse result."""
    return answers.group_by(*SETTING, "key").agg(pl.exclude("uses").first(ignore_nulls=True), pl.sum("uses")).collect()


def _build_audit_rows(chunks: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """Return an audit row with untruncated texts for each distinct answer, the most used first."""
    answers = _deduplicate_answers(pl.concat(map(_deduplicate_answers, chunks)).lazy())
    sign_name = pl.col("sign").replace_strict(SIGN_NAMES, default="none", return_dtype=pl.String)
    # Release 0.1 stored no `read_by` or `doubt`. Its missing and neutral verdicts are flagged from `sign`.
    stop_doubt = pl.col("finish_reason").replace_strict({LENGTH: "cut", FILTERED: "filtered"}, default="no verdict")
    inferred_doubt = pl.when(pl.col("sign").is_null()).then(stop_doubt).when(sign=0).then(sign_name)
    ids = [compute_answer_id(*texts) for texts in answers.select("prompt", "answer").iter_rows()]
    audit = answers.with_columns(
        id=pl.Series(ids, dtype=pl.String),
        correction=pl.when(read_by="correction").then(sign_name),
        doubt=pl.coalesce("doubt", pl.when(pl.col("read_by").is_null()).then(inferred_doubt)),
    )
    return AUDIT_TABLE.build_frame(audit.sort("uses", *_KEY_COLUMNS, *SETTING, descending=True))


def build_audit(rows: pl.LazyFrame) -> pl.DataFrame:
    """Return the audit of any rows of cell files, without row or text limits."""
    return _build_audit_rows([_select_answers(rows.lazy(), uses=1)]).sort(_get_doubt_rank(), maintain_order=True)


def _truncate_middle(text: str) -> str:
    """Shorten `text` to _MAX_TEXT_LENGTH. Both ends are kept, since the question or verdict may be at either."""
    encoded = text.encode("utf-16-le")
    if len(encoded) <= 2 * _MAX_TEXT_LENGTH:
        return text
    halves = encoded[:_MAX_TEXT_LENGTH], encoded[-_MAX_TEXT_LENGTH:]
    head, tail = (half.decode("utf-16-le", "ignore") for half in halves)
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters are left out]\n{tail}"


def truncate_long_texts(audit: pl.DataFrame) -> pl.DataFrame:
    """Shorten the prompts, answers and thinking in `audit` that exceed a spreadsheet's cell."""
    columns = [name for name in _TEXT_COLUMNS if name in audit.columns]
    long_columns = [name for name in columns if (audit[name].str.len_bytes() > _MAX_TEXT_LENGTH).any()]
    return audit.with_columns(pl.col(name).map_elements(_truncate_middle, pl.String) for name in long_columns)


def write_iteration_audit(cell_file: Path, t: int, output: Path) -> None:
    """Write the audit of all answers of iteration `t` of one cell. Raise StudyError if there are none."""
    audit = build_audit(pl.scan_parquet(cell_file, glob=False).filter(t=t))
    if audit.is_empty():
        raise StudyError(f"{cell_file} has no answer at t = {t}. Answers start at t = 1, and rule agents give none")
    replace(AUDIT_TABLE, name=output.stem).write(truncate_long_texts(audit), output.parent)


def _estimate_row_bytes() -> pl.Expr:
    """Return an upper bound on a row's size in the CSV file: quotes are doubled, and a UTF-16 unit takes 3 bytes."""
    texts = pl.col(*_TEXT_COLUMNS, "words", *SETTING)
    sizes = texts.str.len_bytes() + texts.str.count_matches('"', literal=True)
    return pl.sum_horizontal(sizes.clip(upper_bound=3 * _MAX_TEXT_LENGTH)).cast(pl.Int32) + _ROW_OVERHEAD_BYTES


def _rank_candidates(chunks: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    """Return a setting's distinct answers without their texts. `rank` is 0 for the most used answer of each doubt."""
    selection = "key", "uses", pl.col("doubt").cast(pl.Categorical), _estimate_row_bytes().alias("bytes")
    answers = pl.concat(chunk.select(selection).collect() for chunk in chunks)
    distinct = answers.group_by("key").agg(pl.first("doubt", "bytes"), pl.sum("uses"))
    # The key is a hash, so the order among equally used answers is a sample from all seeds and iterations.
    return distinct.sort("uses", "key", descending=True).with_columns(rank=pl.row_index().cast(pl.Int32).over("doubt"))


def _apply_limits(candidates: pl.DataFrame) -> pl.DataFrame:
    """Select candidates round-robin across settings and doubts, up to the limits. Those without a doubt come last."""
    ordered = candidates.sort(pl.col("doubt").is_null(), "rank", maintain_order=True).head(MAX_AUDIT_ROWS)
    return ordered.filter(pl.col("bytes").cast(pl.Int64).cum_sum() <= MAX_AUDIT_BYTES)


def compute_audit_tables(cells: Results, probes: Results) -> dict[str, Rows]:
    """Select the audit's rows in a first pass and read their texts in a second, as all texts may not fit in memory."""
    cell_files, probe_files = cells.group_files_by_setting(), probes.group_files_by_setting()

    def scan_answers(setting: Setting) -> Iterator[pl.LazyFrame]:
        for files, uses in ((cell_files, 1), (probe_files, 0)):  # A probe's answer is not a use in a run.
            yield from (_select_answers(chunk, uses) for chunk in scan_chunks(files.get(setting, [])))

    selected, counts, audits = pl.DataFrame(), [], []
    for index, setting in enumerate(cell_files | probe_files):
        candidates = _rank_candidates(scan_answers(setting)).with_columns(setting=index)
        selected = _apply_limits(pl.concat([selected, _apply_limits(candidates)], how="diagonal"))
        axes = {axis: pl.lit(value) for axis, value in setting._asdict().items()}
        counts.append(candidates.group_by("doubt").len("answers").with_columns(setting=index, **axes))
    for index, setting in enumerate(cell_files | probe_files):
        is_selected = pl.col("key").is_in(selected.filter(setting=index)["key"].implode())
        audit = _build_audit_rows(chunk.filter(is_selected) for chunk in scan_answers(setting))
        audits.append(truncate_long_texts(audit))

    listed = selected.group_by("setting", "doubt").len("listed")
    coverage = pl.concat(counts).join(listed, ["setting", "doubt"], "left", nulls_equal=True)
    coverage = coverage.with_columns(pl.col("listed").fill_null(0), pl.col("doubt").cast(pl.String))
    coverage = coverage.with_columns(left_out=pl.col("answers") - pl.col("listed")).sort("setting", _get_doubt_rank())
    if coverage["left_out"].sum():
        logger.info(
            f"To fit a spreadsheet, audit.csv lists {coverage['listed'].sum():,} of {coverage['answers'].sum():,} "
            f"answers, and leaves out {coverage.drop_nulls('doubt')['left_out'].sum():,} doubtful ones. "
            "audit_coverage.csv counts them by setting. For all answers of one iteration, request the target "
            "results/audits/MODEL/INTERACTION/MECHANISM/SIZE/SEED/t1.csv"
        )
    return {"audit": pl.concat(audits).sort(_get_doubt_rank(), maintain_order=True), "audit_coverage": coverage}


AUDIT = Measure("readings", compute_audit_tables, [AUDIT_TABLE, COVERAGE_TABLE], ["cells", "probes"], target="audit")
