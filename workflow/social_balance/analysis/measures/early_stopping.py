"""How often stopping at the verdict would change the result, measured on the answers that were generated in full."""

from collections import Counter

from social_balance.analysis.cells import Results
from social_balance.analysis.measures.keywords import compute_share_pct, read_explained_answers
from social_balance.analysis.table import PER_SETTING, Measure, Rows, Table, define_columns
from social_balance.config.entries.prompted import PromptedAgentConfig
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.parsing.verdicts import ParseContext

_COUNT_COLUMNS = define_columns(int, "whole_answers early_verdicts sign_differs states_both_signs")
EARLY_TABLE = Table(
    "early",
    PER_SETTING | _COUNT_COLUMNS | {"sign_differs_pct": float},
    title="Distinct whole answers, those that could have stopped early, and how many of these went on to differ.",
)


def _get_explaining_members(study: Study, model_key: str) -> dict[str, PromptedAgentConfig]:
    """Return the entry's language models that complete their answers to only a sample of the prompts."""
    return {key: config for key, config in study.get_model_members(model_key).items() if config.explains_sample}


def compute_early_stopping_tables(results: Results) -> dict[str, Rows]:
    from social_balance.parsing import grammar  # Compiling its patterns would slow the start of every other job.

    study, rows = results.study, []
    for setting, files in results.group_files_by_setting().items():
        if not (configs := _get_explaining_members(study, setting.model)):
            continue
        counts = Counter(dict.fromkeys(_COUNT_COLUMNS, 0))
        for model_key, config in configs.items():
            templates = load_prompt_templates(config.prompt, setting.interaction)
            fraction = config.get_explained_fraction(study.get_initializer(setting.size).is_triad)
            answers = read_explained_answers(files, model_key, fraction)
            counts["whole_answers"] += len(answers)
            for answer, j, sign, doubt in answers.select("answer", "j", "sign", "doubt").iter_rows():
                if prefix := grammar.truncate_at_verdict(answer, context := ParseContext.from_templates(templates, j)):
                    counts["early_verdicts"] += 1
                    counts["sign_differs"] += grammar.parse_verdict(prefix, context).sign != sign
                    counts["states_both_signs"] += doubt == "states both signs"
        sign_differs_pct = compute_share_pct(counts["sign_differs"], counts["early_verdicts"])
        rows.append({**setting._asdict(), **counts, "sign_differs_pct": sign_differs_pct})
    return {"early": rows}


def _has_explain_share(study: Study) -> bool:
    return any(_get_explaining_members(study, model) for model in study.grid.model)


EARLY_STOPPING = Measure("early", compute_early_stopping_tables, [EARLY_TABLE], is_applicable=_has_explain_share)
