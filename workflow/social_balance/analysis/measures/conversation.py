"""The messages of conversations, and how often they contain each keyword."""

from social_balance.analysis.cells import Results, add_missing_columns
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.keywords import compute_share_pct, match_keyword
from social_balance.analysis.table import PER_SETTING, Measure, Rows, Table, define_columns
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell

_COUNT_COLUMNS = define_columns(int, "turns messages distinct_messages hits")
SPOKEN_TABLE = Table("spoken", PER_SETTING | {"keyword": str} | _COUNT_COLUMNS | {"pct": float})


def extract_messages(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return one row per turn in `rows` of cell files. `message` is the part of `answer` that the others saw."""
    text_fields = ["speaker", "kind", "message", "prompt", "answer", "finish_reason", "thinking"]
    turn_dtype = pl.Struct({"turn": pl.Int32, "i": pl.Int32, **dict.fromkeys(text_fields, pl.String)})
    turns = pl.col("messages").str.json_decode(pl.List(turn_dtype))
    conversations = add_missing_columns(rows).drop_nulls("messages").select(*Cell._fields, "run", "t", turns)
    return conversations.explode("messages").unnest("messages")


def has_conversation(study: Study) -> bool:
    return any(map(study.has_conversation, study.list_settings()))


def count_spoken_keywords(results: Results) -> dict[str, Rows]:
    rows = []
    for setting, files in results.group_files_by_setting().items():
        if not results.study.has_conversation(setting):
            continue
        # The turns include their prompts, so cells are decoded one at a time to bound memory.
        scans = (extract_messages(pl.scan_parquet(file, glob=False)) for file in files)
        turns = pl.concat(scan.select("message").collect() for scan in scans)
        texts, uses = turns.filter(pl.col("message") != "").group_by("message").len()
        row = setting._asdict() | {"turns": len(turns), "messages": uses.sum(), "distinct_messages": len(texts)}
        for keyword in results.study.keywords:
            hits = int(uses.filter(match_keyword(texts, keyword)).sum())
            rows.append(row | {"keyword": keyword, "hits": hits, "pct": compute_share_pct(hits, int(uses.sum()))})
    return {"spoken": rows}


CONVERSATION = Measure("talk", count_spoken_keywords, [SPOKEN_TABLE], is_applicable=has_conversation)
