"""The robustness audit: each variant's rates, the factors that matter, and the fate of each claim."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from social_balance.analysis import claims
from social_balance.analysis.cells import Results
from social_balance.analysis.comparisons import DIFFERENT
from social_balance.analysis.factorial import FactorialDesign, estimate_mean_interval
from social_balance.analysis.intervals import Floats
from social_balance.analysis.lazy_polars import pl
from social_balance.analysis.measures.dynamics import find_rule
from social_balance.analysis.table import PER_SETTING, SETTING, Measure, Table, TableRow, define_columns
from social_balance.analysis.variant_runs import VariantRuns
from social_balance.cache.repeat_checks import list_answering_entries
from social_balance.cache.usage_records import METADATA_KEY
from social_balance.config.attribute_values import get_attribute_values, get_attributes
from social_balance.config.entries.prompted import Variant
from social_balance.config.robustness_design import RobustnessDesign, get_original_key, has_prompts, list_variant_seeds
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Probe, Setting
from social_balance.exceptions import StudyError
from social_balance.networks.ties import Indices
from social_balance.paths import Paths
from social_balance.simulation.costs import uses_shared_triad_prompts
from social_balance.workflow.results_directory import BatchIndex

_LARGEST_EFFECT_COLUMNS = {"largest_factor": str, "largest_effect_pct": float}
VARIANTS_TABLE = Table(
    "robustness",
    {**PER_SETTING, "variant": int, **dict.fromkeys(Variant._fields, str), "runs": int}
    | define_columns(float, "balanced_pct structural_pct all_positive_pct factions_pct all_negative_pct")
    | define_columns(float, "stopped_pct no_verdict_pct answers_changed_pct")
    | {"rule": str, "gap_pct": float, "example_prompt": str},
)
SUMMARY_TABLE = Table(
    "robustness_summary",
    {**PER_SETTING, "min_pct": float, "max_pct": float, "most_sensitive_factor": str, "variants": int}
    | define_columns(float, "original_pct mean_pct ci_low_pct ci_high_pct min_gap_pct max_gap_pct")
    | {"exact": bool, "recognition_asked": int, "recognition_named": int}
    | _LARGEST_EFFECT_COLUMNS,
)
FACTORS_TABLE = Table(
    "robustness_factors",
    {**PER_SETTING, "factor": str, "matters": bool} | define_columns(float, "p_value explained_pct balance_effect_pct"),
)
CLAIMS_TABLE = Table(
    "robustness_claims",
    PER_SETTING
    | define_columns(str, "claim subject statement")
    | define_columns(float, "original_pct min_pct max_pct")
    | define_columns(int, "variants holds reverses")
    | {"conclusion": str, "most_sensitive_factor": str, "factor_effect_pct": float}
    | _LARGEST_EFFECT_COLUMNS,
)
RECOGNITION_TABLE = Table(
    "robustness_recognition", PER_SETTING | {"variant": int, "kind": str, "names_balance_theory": bool, "answer": str}
)
TABLES = [VARIANTS_TABLE, SUMMARY_TABLE, FACTORS_TABLE, CLAIMS_TABLE, RECOGNITION_TABLE]

_BALANCE_THEORY = re.compile(
    r"heider|\b(?:structural|social|cognitive|triad(?:ic)?)\W+balance|\bbalance\W+(?:theory|principle|model)"
    r"|\btheory of balance|\bp-?o-?x\b|\benemy of (?:my|an|your) enemy",
    re.IGNORECASE,
)
_GAP_STATEMENTS = ("negative", "zero", "positive")
_COMPARISON_STATEMENTS = ("balances less often than", "balances as often as", "balances more often than")


def _read_recognition_answers(file: Path) -> dict[str, str]:
    """Return each model's answer to the question of which experiment it is in, from a variant's cell file."""
    from pyarrow.parquet import read_metadata

    origins = json.loads(read_metadata(file).metadata[METADATA_KEY.encode()])
    return {model_key: origin["recognition"] for model_key, origin in origins.items() if "recognition" in origin}


def _compute_effects(design: FactorialDesign, values: Floats) -> dict[str, float]:
    """Return each factor's effect on `values`. A variant without a value, which is NaN, gets the mean of the others."""
    is_missing = np.isnan(values)
    return design.compute_effects(np.where(is_missing, 0 if is_missing.all() else np.nanmean(values), values))


def _find_largest_effect(effects: Mapping[str, float], mattering: Sequence[str]) -> dict[str, Any]:
    """Return the columns of the largest of `effects`, whether or not its factor is one of `mattering`."""
    factor = max(filter(effects.get, effects), key=lambda name: (effects[name], name in mattering), default=None)
    return {"largest_factor": factor, "largest_effect_pct": factor and effects[factor]}


def _name_paraphrases(variants: Sequence[Variant]) -> dict[str | None, str]:
    """Map each paraphrase to its file's name, since a path can reveal a user's name. Equal names are numbered."""
    names, counts = dict[str | None, str](), Counter[str]()
    for paraphrase in dict.fromkeys(filter(None, (variant.paraphrase for variant in variants))):
        counts[name := Path(paraphrase).name] += 1
        names[paraphrase] = name if counts[name] == 1 else f"{name} ({counts[name]})"
    return names


class SettingAudit:
    """The runs of each of one setting's `variants`, the original first, and the tests of their factors."""

    def __init__(self, results: Results, setting: Setting, variants: Mapping[Variant, Sequence[Cell]]) -> None:
        study, self.key, self.variants = results.study, setting._asdict(), list(variants)
        self.runs = [VariantRuns(results, cells) for cells in variants.values()]
        self.is_exact, self.design = study.is_seed_independent(setting), FactorialDesign(self.variants)
        self._has_rule = (
            study.get_initializer(setting.size).is_all_triads and Probe(*setting[:3]) in study.list_probes()
        )
        # Up to the first iteration in which the variants differ, they were all asked about the same states.
        seeds = [cell.seed for cell in variants[self.variants[-1]]]
        for t in range(1, study.iterations + 1):
            self._answers = np.array([runs.get_signs(t, seeds) for runs in self.runs])
            if (self._answers != self._answers[0]).any():
                break
        self._gap_claims = dict(self._check_gaps(study, variants[self.variants[0]]))
        self._gaps = next((claim.values for claim in self._gap_claims.values()), [None] * len(self.runs))
        self.tests = self.design.test_factors(self._answers)
        self.mattering = [factor for factor, test in self.tests.items() if test.matters]
        self._rates = np.array([runs.get_percent("balanced") if runs.has_rate else np.nan for runs in self.runs])
        self._balance_effects = _compute_effects(self.design, self._rates)

    def _check_gaps(self, study: Study, cells: Sequence[Cell]) -> Iterator[tuple[str, claims.Claim]]:
        """Yield each attribute with the claim about its final in-group gap. Swapping labels keeps the groups."""
        codes: dict[str, dict[int, Indices]] = defaultdict(dict)
        for cell in cells:
            for attribute in get_attribute_values(study, cell):
                codes[attribute.name][cell.seed] = attribute.codes[-1]
        for name, codes_by_seed in codes.items():
            if len((gaps := [runs.compute_final_gaps(codes_by_seed) for runs in self.runs])[0]):
                yield name, claims.check_direction(claims.GAP, _GAP_STATEMENTS, gaps, self.is_exact)

    def iter_variant_rows(self) -> Iterator[TableRow]:
        paraphrase_names = _name_paraphrases(self.variants)
        for index, (variant, runs) in enumerate(zip(self.variants, self.runs, strict=True)):
            row = {**self.key, "variant": index, **variant._asdict(), **runs.compute_rates()}
            row["paraphrase"] = paraphrase_names.get(variant.paraphrase)
            row["answers_changed_pct"] = 100 * (self._answers[index] != self._answers[0]).mean()
            row["rule"] = find_rule(runs.triad_policy).get("rule") if self._has_rule else None
            yield row | {"gap_pct": self._gaps[index], "example_prompt": runs.read_example_prompt()}

    def iter_factor_rows(self) -> Iterator[TableRow]:
        for factor, test in self.tests.items():
            row = {**self.key, "factor": factor, "matters": test.matters, "p_value": test.p_value}
            yield row | {"explained_pct": 100 * test.explained, "balance_effect_pct": self._balance_effects[factor]}

    def iter_recognition_rows(self) -> Iterator[TableRow]:
        for index, runs in enumerate(self.runs[1:], 1):
            # Seeds that start alike ask the same question, and share its answer.
            files = dict.fromkeys(group.file for group in runs.groups)
            for kind, answer in dict.fromkeys(
                pair for file in files for pair in _read_recognition_answers(file).items()
            ):
                row = {**self.key, "variant": index, "kind": kind, "answer": answer}
                yield row | {"names_balance_theory": bool(_BALANCE_THEORY.search(answer))}

    def build_summary(self, recognition_rows: Sequence[TableRow]) -> TableRow:
        """Return the row of robustness_summary.csv. A factor can matter by changing only how the runs balance."""
        ranks = {factor: (self._balance_effects[factor], self.tests[factor].explained) for factor in self.mattering}
        row: dict[str, Any] = {**self.key, "variants": len(self.runs), "exact": self.is_exact}
        row["most_sensitive_factor"] = max(ranks, key=ranks.__getitem__, default=None)
        row |= _find_largest_effect(self._balance_effects, self.mattering)
        row["recognition_asked"] = len(recognition_rows)
        row["recognition_named"] = sum(answer["names_balance_theory"] for answer in recognition_rows)
        if len(rates := self._rates[~np.isnan(self._rates)]):
            row |= {"min_pct": rates.min(), "max_pct": rates.max(), "mean_pct": rates.mean()}
            row["original_pct"] = self.runs[0].compute_rates().get("balanced_pct")
        if gaps := [gap for gap in self._gaps if gap is not None]:
            row |= {"min_gap_pct": min(gaps), "max_gap_pct": max(gaps)}
        if interval := estimate_mean_interval(rates / 100, None if self.is_exact else len(self.runs[-1].starts)):
            row |= {"ci_low_pct": 100 * interval[0], "ci_high_pct": 100 * interval[1]}
        return row

    def iter_claim_rows(self) -> Iterator[TableRow]:
        """Yield the claims that the report makes about this setting alone."""
        if not self.runs[0].has_rate:
            return
        checked = [claims.check_rate(self.runs, self.is_exact)]
        if self.runs[0].flags["balanced"].any():
            checked += [check(self.runs, self.is_exact) for check in (claims.check_balance_type, claims.check_outcome)]
        if self._has_rule:
            checked.append(claims.check_rule(self.runs))
        for subject, claim in [*((None, claim) for claim in checked), *self._gap_claims.items()]:
            yield {**self.key, "subject": subject, **_build_claim_row(claim, self.design, self.mattering)}


def _build_claim_row(claim: claims.Claim, design: FactorialDesign, mattering: Sequence[str]) -> TableRow:
    """Return the row of robustness_claims.csv. Only a factor that changes the answers can be the most sensitive."""
    values, counts = np.array(claim.values, float), Counter(claim.statuses)
    conclusion = next(status for status in (claims.REVERSES, claims.VARIES, claims.HOLDS) if counts[status])
    row = {"claim": claim.name, "statement": claim.statement, "variants": len(values), "conclusion": conclusion}
    row |= {"holds": counts[claims.HOLDS], "reverses": counts[claims.REVERSES]}
    row |= {"original_pct": values[0], "min_pct": np.fmin.reduce(values), "max_pct": np.fmax.reduce(values)}
    effects = _compute_effects(design, values)
    factor = max(filter(effects.get, mattering), key=effects.__getitem__, default=None)
    row |= {"most_sensitive_factor": factor, "factor_effect_pct": factor and effects[factor]}
    return row | _find_largest_effect(effects, mattering)


def _pair_runs(a: VariantRuns, b: VariantRuns, is_exact: Sequence[bool]) -> np.ndarray:
    """Return, per shared start, whether `a` balanced minus whether `b` did, in points. Exact runs serve every seed."""
    if not (a.has_rate and b.has_rate):
        return np.empty(0)
    frames = [
        pl.DataFrame(runs.starts, ["seed", "run"], orient="row").with_columns(x=runs.flags["balanced"])
        for runs in (a, b)
    ]
    pairs = frames[0].join(frames[1], ["run"] if any(is_exact) else ["seed", "run"])
    return (100 * (pairs["x"].cast(int) - pairs["x_right"].cast(int))).to_numpy()


def compute_audit_tables(
    results: Results, design: RobustnessDesign, variant_files: Mapping[Cell, Path], comparisons: pl.DataFrame
) -> dict[str, list[TableRow]]:
    """Return the audit's tables. `results` are the original cells, and `variant_files` has those of `design`."""
    study, cells = results.study, defaultdict(list)
    for cell in [*results.list_distinct_cells(), *design.cells]:
        cells[cell.setting].append(cell)
    results = Results(study, dict([*results.files.items(), *variant_files.items()]))
    rows: dict[str, list[TableRow]] = {table.name: [] for table in TABLES}
    audits = {}
    for setting, variants in design.settings.items():
        audits[setting] = audit = SettingAudit(results, setting, {key: cells[value] for key, value in variants.items()})
        rows[VARIANTS_TABLE.name] += audit.iter_variant_rows()
        rows[FACTORS_TABLE.name] += audit.iter_factor_rows()
        rows[RECOGNITION_TABLE.name] += (recognition_rows := list(audit.iter_recognition_rows()))
        rows[SUMMARY_TABLE.name].append(audit.build_summary(recognition_rows))
        rows[CLAIMS_TABLE.name] += audit.iter_claim_rows()

    @cache
    def get_runs(setting: Setting) -> Iterable[VariantRuns]:
        """Rule agents read no prompt, so their runs are the same in every variant."""
        return audits[setting].runs if setting in audits else repeat(VariantRuns(results, cells[setting]))

    for row in comparisons.iter_rows(named=True):
        pair = a, b = [Setting(*(row.get(axis + suffix, row[axis]) for axis in SETTING)) for suffix in ("", "_b")]
        if audited := [audits[setting] for setting in pair if setting in audits]:
            is_exact = list(map(study.is_seed_independent, pair))
            samples = [_pair_runs(*runs, is_exact) for runs in zip(get_runs(a), get_runs(b), strict=False)]
            claim = claims.check_direction(claims.COMPARISON, _COMPARISON_STATEMENTS, samples, all(is_exact))
            if row["conclusion"] != DIFFERENT and not all(is_exact):
                claim = claims.check_no_difference(samples)
            shortest = min(audited, key=lambda audit: len(audit.variants))
            mattering = [factor for audit in audited for factor in audit.mattering]
            subject = next(theirs for ours, theirs in zip(a, b, strict=True) if ours != theirs)
            rows[CLAIMS_TABLE.name].append(
                {**a._asdict(), "subject": subject, **_build_claim_row(claim, shortest.design, mattering)}
            )
    return rows


def _run_audit(results: Results, paths: Paths, comparisons: pl.DataFrame) -> dict[str, list[TableRow]]:
    index, files = BatchIndex(results.study, paths), {}
    for cell in index.design.cells:
        if not (file := index.find_file(cell)):
            # The run's summary gives each failed cell's cause.
            raise StudyError(f"The audit needs every variant, but one of {get_original_key(cell.model)} failed")
        files[cell] = file
    return compute_audit_tables(results, index.design, files, comparisons)


ROBUSTNESS = Measure("variants", _run_audit, TABLES, ["cells", "paths", "comparisons"], "robustness", has_prompts)


def has_audit(paths: Paths) -> bool:
    """Return True if the audit's tables exist. A run removes those of any other study."""
    return all(table.get_path(paths.tables).exists() for table in TABLES)


def estimate_audit_usage(results: Results) -> tuple[float, float]:
    """Return the audit's likely requests and prompt tokens, from those of the cells. Its job repeats some prompts."""
    from social_balance.analysis.provenance import collect_provenance

    study, design, requests, tokens = results.study, RobustnessDesign(results.study), 0.0, 0.0
    files = results.group_files_by_setting()
    for setting, variants in design.settings.items():
        spent = collect_provenance(study, files[setting][: len(list_variant_seeds(study, setting))])["spent"]
        original, *others = variants
        # With other labels, a triad's six ties share two sets of prompts.
        is_shared = uses_shared_triad_prompts(study, setting) and not get_attributes(study, setting.model)
        weight = sum(1 / 3 if is_shared and variant.labels != original.labels else 1 for variant in others)
        requests += weight * spent["generations"] + len(others)
        tokens += weight * spent["prompt_tokens"]
    entries = list_answering_entries(study, {setting.model for setting in design.settings}).values()
    repeated_count = sum(entry.repeat_check for entry in entries if entry.deterministic)
    return requests + repeated_count, tokens * (1 + repeated_count / max(1, requests))
