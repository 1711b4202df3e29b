"""How often answers contain each keyword, and how often one prompt got different signs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from social_balance.analysis.cells import Results, scan_chunks
from social_balance.analysis.intervals import Floats, estimate_rate_interval
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.table import PER_SETTING, Measure, Table, TableRow, define_columns
from social_balance.config.entries.prompted import is_in_explanation_sample
from social_balance.engines.base import LENGTH, VERDICT

KEYWORDS_TABLE = Table(
    "keywords",
    PER_SETTING
    | {"keyword": str, "answers": int, "distinct_answers": int, "truncated": int, "hits": int, "pct": float}
    | {"note": str, "thoughts": int, "thinking_hits": int, "thinking_pct": float, "explained": int}
    | define_columns(float, "ci_low_pct ci_high_pct"),
)
NOISE_TABLE = Table(
    "noise",
    PER_SETTING
    | define_columns(int, "repeated_prompts varying_prompts updates minority_updates")
    | define_columns(float, "varying_pct minority_pct"),
)


def compute_share_pct(count: float, total: int) -> float | None:
    return 100 * count / total if total else None


def match_keyword(texts: pl.Series, keyword: str) -> pl.Series:
    """Return whether each text contains `keyword` as a whole word or phrase, ignoring case."""
    phrase = r"\s+".join(pl.escape_regex(word) for word in keyword.split())
    # The search without word boundaries is ten times as fast, so it filters first.
    matches = texts.str.contains(f"(?i){phrase}").fill_null(False)
    if not matches.any():
        return matches
    # \b would treat Markdown's _underscores_ as part of a word.
    indices = matches.arg_true()
    return matches.scatter(indices, texts.gather(indices).str.contains(rf"(?i)(?:^|[^\pL\pN]){phrase}(?:[^\pL\pN]|$)"))


def _match_keywords(answers: pl.DataFrame, column: str, keywords: Sequence[str]) -> dict[str, pl.Series]:
    """Return one Boolean column per keyword, with a name such as "answer has dissonance"."""
    return {f"{column} has {keyword}": match_keyword(answers[column], keyword) for keyword in keywords}


def _scan_answers(files: list[Path]) -> Iterator[pl.LazyFrame]:
    return (chunk.drop_nulls("answer") for chunk in scan_chunks(files))


def _sum_uses(answers: pl.DataFrame, flag_column: str | None = None) -> int:
    """Return the total `uses` of the answers, or of those for which `flag_column` is true."""
    return int((answers["uses"].filter(answers[flag_column]) if flag_column else answers["uses"]).sum())


def _search_answers(files: list[Path], keywords: Sequence[str]) -> pl.DataFrame:
    """Return each chunk's distinct answers with their `uses` and keyword matches.

    To bound memory, `answer` is replaced by its hash and `thinking` by whether there is any.
    """
    chunks, is_truncated = [], pl.col("finish_reason").is_in([LENGTH, VERDICT])
    for chunk in _scan_answers(files):
        groups = chunk.group_by("kind", "answer", "thinking", is_stopped=pl.col("finish_reason").eq_missing(VERDICT))
        answers = groups.agg(uses=pl.len(), truncated=is_truncated.sum()).collect()
        matches = _match_keywords(answers, "answer", keywords) | _match_keywords(answers, "thinking", keywords)
        chunks.append(answers.with_columns(pl.col("answer").hash(), pl.col("thinking") != "", **matches))
    return pl.concat(chunks)


def read_explained_answers(files: list[Path], model_key: str, fraction: float) -> pl.DataFrame:
    """Return a model's distinct answers to the prompts that `explain: FRACTION` selects, with each prompt hashed.

    Answers to other prompts may be complete too, but they are not a random sample.
    """
    key_columns, chunks = ("prompt", "answer", "j", "sign", "doubt"), []
    for chunk in _scan_answers(files):
        groups = chunk.filter(pl.col("finish_reason") != VERDICT, kind=model_key).group_by(key_columns)
        answers = groups.agg(uses=pl.len(), truncated=(pl.col("finish_reason") == LENGTH).sum()).collect()
        is_selected = np.array([is_in_explanation_sample(prompt, fraction) for prompt in answers["prompt"]], bool)
        chunks.append(answers.filter(is_selected).with_columns(pl.col("prompt").hash()))
    return pl.concat(chunks).group_by(key_columns).sum()


def _count_prompt_uses(files: list[Path], *group_columns: str) -> pl.DataFrame:
    """Return the `uses` of each combination of prompt hash and `group_columns`."""
    prompts = (chunk.select(pl.col("prompt").hash(), *group_columns).collect() for chunk in _scan_answers(files))
    return pl.concat(prompts).group_by("prompt", *group_columns).len("uses")


class _KeywordSample:
    """The answers in which keywords are counted for one model and setting: all, or the explained `fraction`."""

    def __init__(self, files: list[Path], answers: pl.DataFrame, model_key: str, fraction: float, keywords: list[str]):
        self.answers = answers.filter(kind=model_key)
        self._total_uses = _sum_uses(self.answers)
        self._uses_by_prompt: Floats | None = None
        if fraction == 1:  # A triad may reuse the answers of its probe, which stop at their verdict.
            self.answers = self.answers.filter(~pl.col("is_stopped"))
        else:
            sample = read_explained_answers(files, model_key, fraction)
            prompt_index = pl.col("prompt").rank("dense") - 1
            self.answers = sample.with_columns(prompt_index, **_match_keywords(sample, "answer", keywords))
            self._uses_by_prompt = _count_prompt_uses(files, "kind").filter(kind=model_key)["uses"].to_numpy()

    def count_hits(self, keyword: str) -> tuple[float, ...]:
        """Return the hits in the sample, the estimated hits in all answers, and the interval of that estimate."""
        hits = _sum_uses(self.answers, column := f"answer has {keyword}")
        estimate = hits * self._total_uses / _sum_uses(self.answers)
        if self._uses_by_prompt is None:  # Stopped answers are no random sample, so these limits are bounds.
            return hits, estimate, hits, hits + self._total_uses - _sum_uses(self.answers)
        prompts, uses = self.answers["prompt"], self.answers["uses"]
        sample_hits, sample_uses = np.bincount(prompts, uses * self.answers[column]), np.bincount(prompts, uses)
        low, high = estimate_rate_interval(*(x.astype(float) for x in (sample_hits, sample_uses, self._uses_by_prompt)))
        return hits, estimate, low * self._total_uses, high * self._total_uses


def _count_keywords(results: Results) -> Iterator[TableRow]:
    """Yield the rows of keywords.csv."""
    study, files_by_setting = results.study, results.group_files_by_setting()
    for setting, cells in results.group_distinct_cells().items():
        files, is_triad = files_by_setting[setting], study.get_initializer(setting.size).is_triad
        answers = _search_answers([results.files[cell] for cell in cells], study.keywords)
        answers = answers.with_columns(pl.col("uses", "truncated") * (len(files) // len(cells)))
        configs = study.get_model_members(setting.model)
        fractions = {key: config.get_explained_fraction(is_triad) for key, config in configs.items()}
        model_keys = sorted(answers["kind"].unique()) if all(fractions.values()) else []
        samples = [_KeywordSample(files, answers, key, fractions[key], study.keywords) for key in model_keys]
        sample_sizes = [_sum_uses(sample.answers) for sample in samples]
        total, thinking_total, note = _sum_uses(answers), _sum_uses(answers, "thinking"), None
        if not samples:
            note = "not available: no text" if all(fractions.values()) else "not available: explain is false"
        elif not all(sample_sizes):
            is_sampled = min(fractions.values()) < 1
            cause = "the share under explain chose no prompt" if is_sampled else "every answer stopped at its verdict"
            note = f"not available: {cause}"
        truncated = sum(group["truncated"].sum() for group in [sample.answers for sample in samples] or [answers])
        counts = setting._asdict() | {"answers": total, "distinct_answers": answers["answer"].n_unique()}
        counts |= {"truncated": truncated, "note": note, "thoughts": thinking_total, "explained": sum(sample_sizes)}
        for keyword in study.keywords:
            row = counts | {"keyword": keyword}
            if not note:
                hits, estimate, low, high = np.sum([sample.count_hits(keyword) for sample in samples], axis=0).tolist()
                row |= {"hits": hits, "pct": compute_share_pct(estimate, total)}
                if sum(sample_sizes) < total:
                    row |= {"ci_low_pct": 100 * low / total, "ci_high_pct": 100 * high / total}
            if thinking_total:
                hits = _sum_uses(answers, f"thinking has {keyword}")
                row |= {"thinking_hits": hits, "thinking_pct": 100 * hits / thinking_total}
            yield row


def _measure_noise(results: Results) -> Iterator[TableRow]:
    """Yield the rows of noise.csv, for the settings in which a repeated prompt is generated again."""
    for setting, files in results.group_files_by_setting().items():
        if all(config.deterministic for config in results.study.get_model_members(setting.model).values()):
            continue
        prompts = _count_prompt_uses(files, "kind", "system", "sign").group_by("kind", "system", "prompt")
        repeated = prompts.agg(total=pl.sum("uses"), majority=pl.max("uses")).filter(pl.col("total") > 1)
        minorities = repeated["total"] - repeated["majority"]
        varying, updates, minority = int((minorities > 0).sum()), int(repeated["total"].sum()), int(minorities.sum())
        row = setting._asdict() | {"repeated_prompts": len(repeated), "updates": updates}
        row |= {"varying_prompts": varying, "varying_pct": compute_share_pct(varying, len(repeated))}
        yield row | {"minority_updates": minority, "minority_pct": compute_share_pct(minority, updates)}


def compute_keyword_tables(results: Results) -> dict[str, pl.DataFrame]:
    keywords = KEYWORDS_TABLE.build_frame(_count_keywords(results))
    return {"keywords": keywords, "noise": NOISE_TABLE.build_frame(_measure_noise(results))}


KEYWORDS = Measure("keywords", compute_keyword_tables, [KEYWORDS_TABLE, NOISE_TABLE])
