"""Exports a blind, stratified sample of a study's answers for a person to label.

The sample's file shows neither the model nor the parser's verdict. Those go to a key under `results/samples/`, so the
labels can still be scored after corrections have changed the cells.
"""

from pathlib import Path

from social_balance.analysis.cells import Results, scan_chunks
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.audit import truncate_long_texts
from social_balance.analysis.table import Table, escape_formulas
from social_balance.exceptions import StudyError
from social_balance.networks.ties import SIGN_NAMES
from social_balance.parsing.corrections import compute_answer_id
from social_balance.paths import Paths
from social_balance.utils.files import hash_value, write_atomically

KEY_COLUMNS = {"id": str, "stratum": str, "stratum_size": int, "sign": int}
_MIN_STRATUM_SAMPLE = 2
_TEXT_COLUMNS = ["prompt", "answer"]


def get_key_directory(paths: Paths) -> Path:
    return paths.results / "samples"


def allocate_sample(answers: pl.DataFrame, count: int) -> pl.DataFrame:
    """Select `count` of `answers` by ascending `order` within each `stratum`, and add the column `stratum_size`.

    Strata get shares in proportion to the square roots of their sizes, by the Sainte-Laguë method. The rare strata,
    which have most of the errors, are thereby oversampled. Raise StudyError if `count` cannot cover every stratum.
    """
    ranked = answers.sort("order").with_columns(
        stratum_size=pl.len().over("stratum"), rank=pl.row_index().over("stratum")
    )
    is_required = pl.col("rank") < _MIN_STRATUM_SAMPLE
    if count < (required_count := len(ranked.filter(is_required))):
        raise StudyError(f"--count must be at least {required_count} to cover every type of verdict, got {count}.")
    quotient = pl.col("stratum_size").sqrt() / (pl.col("rank") + 0.5)
    return ranked.sort(is_required, quotient, descending=True, maintain_order=True).head(count)


def export_sample(results: Results, paths: Paths, output: Path, count: int, seed: int) -> tuple[int, int]:
    """Write a sample of the distinct answers in `results` to `output`. Return its size and that of the population.

    Raises:
        StudyError: `output` exists, or the study has no answer that the parser read.
    """
    if output.exists():
        raise StudyError(f"{output} exists and may hold labels. Name another file with --output")

    def scan_answers() -> list[pl.LazyFrame]:
        is_parsed = pl.col("answer").is_not_null() & pl.col("read_by").ne_missing("correction")
        order = pl.struct(_TEXT_COLUMNS).hash(seed)
        return [chunk.filter(is_parsed).with_columns(order=order) for chunk in scan_chunks(results.files.values())]

    sign_name = pl.col("sign").replace_strict(SIGN_NAMES, default="none", return_dtype=pl.String)
    doubt = pl.when(pl.col("doubt") != sign_name).then("doubt")
    stratum = pl.concat_str(sign_name, doubt, separator=", ", ignore_nulls=True).cast(pl.Categorical)
    # The texts are read in a second pass, because all of them may not fit in memory.
    chunks = (chunk.select("order", "sign", stratum=stratum).unique("order").collect() for chunk in scan_answers())
    if (answers := pl.concat(chunks).unique("order", keep="first")).is_empty():
        raise StudyError("The study has no answer to label. Only language models give answers")
    selected = allocate_sample(answers, count)
    is_selected = pl.col("order").is_in(selected["order"].implode())
    texts = pl.concat(chunk.filter(is_selected).select("order", *_TEXT_COLUMNS).collect() for chunk in scan_answers())
    sample = selected.join(texts.unique("order"), "order")
    ids = [compute_answer_id(*pair) for pair in sample.select(_TEXT_COLUMNS).iter_rows()]
    # An id is a hash that is independent of `order`, so a row's position reveals nothing about its stratum.
    sample = sample.with_columns(id=pl.Series(ids)).sort("id")
    Table(hash_value(sorted(ids)), KEY_COLUMNS).write(sample, get_key_directory(paths))
    blind = truncate_long_texts(sample.select("id", *_TEXT_COLUMNS, label=pl.lit(None, pl.String)))
    with write_atomically(output) as temporary_path:
        blind.with_columns(escape_formulas()).write_csv(temporary_path, include_bom=True)
    return len(sample), len(answers)
