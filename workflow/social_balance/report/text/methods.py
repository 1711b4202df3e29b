"""The report's methods text, generated from the config, the cells and the provenance."""

from collections.abc import Collection, Iterator

import polars as pl

from social_balance.analysis.baselines import has_fixed_answers
from social_balance.analysis.cells import Results, scan_cell_files
from social_balance.analysis.control_noise import has_random_answers
from social_balance.cache.repeat_checks import has_passed_repeat_check
from social_balance.config.entries.base import TRIAD_RULES, RuleConfig
from social_balance.config.entries.models import ModelConfig
from social_balance.config.grid import CONVERSATION
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.report.labels import (
    format_count,
    format_size,
    group_values,
    join_sentences,
    join_with_and,
    quote_text,
)
from social_balance.report.text.entries import (
    EntryDescriber,
    EntryProvenance,
    list_members,
    name_entries,
    scope_to_grid,
    scope_to_members,
)
from social_balance.report.text.events import describe_event
from social_balance.report.text.identity import describe_attributes
from social_balance.report.text.robustness import describe_audit
from social_balance.simulation.draws import has_answer_pool
from social_balance.simulation.tasks import TRIAD_PROMPT_COUNT

_FACTS_BY_MECHANISM = {
    "homophily": "its tie to the other, and both their ties to each third agent",
    "influence": "its tie to the other, the other's tie to each third agent, and how that third agent saw it",
    "reciprocal": "how the other saw it, and both their ties to each third agent",
}
_ANSWER_CONDITIONS = {
    "thinking": pl.col("thinking") != "",
    "judged": pl.col("read_by") == "judge",
    "followed_up": pl.col("read_by") == "follow-up",
    "corrected": pl.col("read_by") == "correction",
    "no_verdict": pl.col("sign").is_null(),
}
# The description of each experiment's analysis, by the name of its formatted table.
_EXPERIMENT_METHODS = {
    "effects": "Each value of a varied option was compared with its first value, run by run. Where a difference had "
    "sampling error, we used Bonett and Price's adjustment, which adds one observation at each end of the outcome's "
    "range, and Holm's correction. No p-value was below the sign test's, and the intervals allowed for every way in "
    "which stopped runs could have ended.",
    "recovery": "Each run with events was compared with its control, the run with the same seed but without "
    "them. It had recovered if it equalled the control in at least its last two states, or five after a relapse.",
    "accuracy": "The verdicts of each run's first iteration were scored against the next wave, and compared with those "
    "of four baselines and with chance, which shuffles the verdicts among ties that had the same sign. The intervals "
    "come from a jackknife that leaves out one person at a time.",
}


def _find_entries(cells: Results) -> dict[str, set[str]]:
    """Return, for each key of `_ANSWER_CONDITIONS`, the entries with at least one answer that meets the condition."""
    flags = {name: condition.any() for name, condition in _ANSWER_CONDITIONS.items()}
    scans = map(scan_cell_files, cells.group_files_by_setting().values())
    frame = pl.concat(scan.group_by("kind").agg(**flags).collect() for scan in scans)
    return {name: set(frame.filter(name)["kind"]) for name in flags}


def _get_language_models(study: Study) -> dict[str, ModelConfig]:
    return {name: entry for model in study.grid.model for name, entry in study.get_model_members(model).items()}


def list_server_caveats(provenance: EntryProvenance) -> list[str]:
    """Return a sentence for each case in which a server did not honor an entry's options."""
    served = ((name, server) for name, record in provenance.items() for server in record.get("served", ()))
    caveats = (f"For “{name}”: {server['caveat'].rstrip('.')}." for name, server in served if server.get("caveat"))
    return list(dict.fromkeys(caveats))


def _describe_events(study: Study) -> list[str]:
    """Return a sentence for each distinct list of events, which names the arms that have it."""
    arms: dict[str, list[str]] = {}
    for name in study.grid.model:
        if (entry := study.models[name]).events:
            arm = f"the arm “{entry.levels['events']}”" if "events" in entry.levels else f"“{entry.sweep or name}”"
            events = sorted(entry.events, key=lambda event: event.at)
            arms.setdefault(join_with_and(map(describe_event, events)), []).append(arm)
    return [f"In {join_with_and(dict.fromkeys(names))}, {description}." for description, names in arms.items()]


def _name_prompted_agents(study: Study) -> str:
    """Return "agent", followed by the entries that were prompted unless all were."""
    prompted = _get_language_models(study)
    return "agent" if len(prompted) == len(list_members(study)) else f"agent of {name_entries(study, prompted)}"


def _describe_conversation(study: Study) -> Iterator[str]:
    settings = filter(study.has_conversation, study.list_settings())
    speakers = [(entry, setting) for setting in settings for entry in study.get_model_members(setting.model).values()]
    if speakers:
        templates = (load_prompt_templates(entry.prompt, setting.interaction) for entry, setting in speakers)
        topics = dict.fromkeys(quote_text(template.topic) for template in templates)
        lengths = " or ".join(map(str, sorted({entry.message_tokens for entry, _ in speakers})))
        has_memory = any(entry.memory is not None for entry, _ in speakers)
        span = "from the start, or as far back as its stated memory" if has_memory else "from the start"
        yield f"Under conversation, each {_name_prompted_agents(study)} first posted one message of about {lengths}"
        yield f"tokens at most on the topic {' or '.join(topics)}, in a random order,"
        yield "and then rated its ties in private."
        yield f"It was shown only its own ties, and the messages of those that it had a tie to, {span}."


def _describe_design(study: Study, version: str) -> Iterator[str]:
    """Yield the sentences on the starts, the update order and the prompts."""
    grid = study.grid
    rules = {name: entry.name for name, entry in study.models.items() if isinstance(entry, RuleConfig)}
    sequential = [model for model in grid.model if study.models[model].order == "random"]
    order = "one at a time" if len(sequential) == len(grid.model) else "all at the same time"
    order += f" except in {name_entries(study, sequential)}" if 0 < len(sequential) < len(grid.model) else ""
    yield f"We used social-balance {version}, which builds on the protocol of Cisneros-Velarde (arXiv:2410.04054)."
    yield "Agents held directed ties to each other, which were positive, negative or neutral."
    first, *others = (study.get_initializer(size).describe_networks(str(size)) for size in grid.size)
    yield f"We started {first}." + (f" We also started {'; '.join(others)}." if others else "")
    yield f"A run had {format_count(study.iterations, 'iteration')}."
    updating = [model for model in grid.model if rules.get(model) not in TRIAD_RULES]
    yield scope_to_grid(study, updating, f"In each iteration every tie was updated once, {order}.")
    if _get_language_models(study):
        interactions = join_with_and(map(quote_text, grid.interaction))
        yield f"The prompts called a tie {interactions}{', in separate runs' if len(grid.interaction) > 1 else ''}."
        mechanisms = (name for name in grid.mechanism if name != CONVERSATION)
        agent = _name_prompted_agents(study)
        yield from (f"Under {name}, an {agent} was shown {_FACTS_BY_MECHANISM[name]}." for name in mechanisms)
    if unprompted := [name for name in list_members(study) if name not in _get_language_models(study)]:
        yield scope_to_members(study, unprompted, "No prompt was used: new signs were computed from the ties.")
    yield from _describe_conversation(study)


def _describe_repeatability(study: Study) -> Iterator[str]:
    """Yield the sentences on the reuse of answers at temperature 0, and on the check behind it."""
    entries = {name: entry for name, entry in _get_language_models(study).items() if entry.reuses_answers}
    for check, names in group_values((entry.repeatability, name) for name, entry in entries.items()).items():
        reuse = "Each distinct prompt was answered once at temperature 0, and its answer was reused"
        repeated = f"{format_count(check.compared, 'prompt')} that we asked again"
        if check.refuses_temperature:
            text = "The server refused temperature 0, so the answers were treated as sampled."
        elif check.differed:
            text = f"The sign changed at temperature 0 in {check.differed:,} of {repeated}, so the answers were "
            text += "treated as sampled."
        elif check.compared:
            text = f"{reuse}; the sign changed in none of {repeated}."
        else:
            text = f"{reuse}, with no check that a prompt gets the same sign when it is asked again."
        yield scope_to_members(study, names, text)
    pooled = dict.fromkeys(setting.model for setting in study.list_settings() if has_answer_pool(study, setting))
    text = f"Each update in a triad drew one of {study.draws:,} stored answers to its prompt, and the intervals were "
    yield scope_to_grid(study, pooled, f"{text}widened for the sampling error of those answers.")


def _describe_parsing(study: Study, found: dict[str, set[str]], judged: dict[str | None, list[str]]) -> Iterator[str]:
    """Yield the sentences on how verdicts were parsed. `found` is the result of `_find_entries`."""
    entries = _get_language_models(study)

    def scope_to(names: Collection[str], sentence: str) -> str:
        return scope_to_members(study, [name for name in entries if name in names], sentence)

    yield scope_to(entries, "The verdict, which is the tie's new sign, was read from each answer by fixed rules.")
    text = "A first sample of answers was generated in full, and if one retracted its verdict, so were all others."
    yield scope_to([name for name, entry in entries.items() if entry.explain < 1], text)
    yield scope_to(found["thinking"], "Thinking was kept apart from the answer, and never read as its verdict.")
    for judge, names in judged.items():
        subject = quote_text(judge) if judge else "the model itself, which had passed a calibration test,"
        yield f"For {name_entries(study, names)}, {subject} judged the answers that these rules left in doubt."
    follow_up = "An answer that these rules left in doubt was followed by a request for its verdict in one word."
    yield scope_to(found["followed_up"], follow_up)
    yield scope_to(found["corrected"], "We corrected some readings ourselves.")
    stopped = [name for name in found["no_verdict"] if name in entries and entries[name].no_verdict != "keep"]
    yield scope_to(stopped, "An answer without a verdict ended its run, which counted as neither balanced nor stable.")
    if stopped:
        yield "No difference was named unless it held for every outcome that such runs could have had."
    yield scope_to(entries.keys() - found["no_verdict"], "Every answer in the runs held a verdict.")


def _describe_probing(study: Study) -> Iterator[str]:
    """Yield the sentences on the exact dynamics, and on the probes behind them."""
    probed = list(dict.fromkeys(probe.model for probe in study.list_probes()))
    models = list(filter(study.get_model_members, probed))
    for draw_count, names in group_values((study.get_draw_count(model), model) for model in models).items():
        prompts = f"{TRIAD_PROMPT_COUNT} prompts that a triad can give"
        draws = f", {draw_count:,} times" if draw_count > 1 else ""
        yield scope_to_grid(study, names, f"We asked each of the {prompts}{draws}.")
    if models:
        exception = ", or where a run had already answered the prompt in full"
        reuses_runs = any(map(study.has_reusable_triad_answers, models))
        yield "These answers stopped at their verdict, except in a first sample, after a model had retracted a"
        yield f"verdict{exception if reuses_runs else ''}."
    text = "We worked out the triad's balance rate as a Markov chain, from the verdict in every situation, and named a "
    text += "simple rule where at least 80% of the verdicts in the 48 situations with no neutral tie followed it."
    yield scope_to_grid(study, probed, text)
    sampled = [model for model in models if study.get_draw_count(model) > 1]
    yield scope_to_grid(study, sampled, "That rate is an estimate, and its 95% interval comes from a bootstrap.")
    local = [model for model in sampled if (entry := study.get_model_members(model)[model]).local and entry.temperature]
    yield scope_to_grid(study, local, "The probabilities of the sign words served as a control variate.")


def _describe_sampling_error(study: Study) -> Iterator[str]:
    """Yield the sentences on which settings have sampling error."""
    fixed, seed_count = list(filter(study.is_seed_independent, study.list_settings())), len(study.grid.seed)
    copies = ", so every seed gave the same runs and they counted once" if seed_count > 1 else ""
    unchecked = dict.fromkeys(item.model for item in fixed if not has_passed_repeat_check(study, item.model))
    condition = (
        f", if {name_entries(study, unchecked)} would answer each prompt the same way again" if unchecked else ""
    )
    if len(fixed) == len(study.list_settings()):
        yield f"The settings drew no starting state or verdict at random{copies}."
        yield f"The rates have no sampling error{condition}."
        return
    yield f"Each setting was run with {format_count(seed_count, 'seed')}, and its rate has a 95% Wilson interval."
    sizes_by_model = group_values((setting.model, format_size(setting.size)) for setting in fixed)
    scopes = group_values((join_with_and(dict.fromkeys(sizes)), model) for model, sizes in sizes_by_model.items())
    if scopes:
        exceptions = "; ".join(f"{name_entries(study, models)} on {sizes}" for sizes, models in scopes.items())
        exceptions += ", outside conversations" if any(map(study.has_conversation, study.list_settings())) else ""
        yield f"The exceptions were {exceptions}. These drew no starting state or verdict at random{copies}."
        yield f"Their rates have no sampling error{condition}."


def _describe_analysis(study: Study, table_names: Collection[str]) -> Iterator[str]:
    """Yield the sentences on the balance rate, its uncertainty, and each analysis in `table_names`."""
    yield (
        "A final state was balanced if its ties were mutual and not neutral, and its agents split into camps with "
        "positive ties within and negative ties between them. We counted apart the balanced states of all friends, of "
        "all enemies, and of two or more camps with ties of both signs."
    )
    if "baselines" not in table_names:
        yield "No setting had a balance rate, for want of verdicts."
        return
    yield "Heider's balance had at most two camps. A balance rate divides by all runs of a setting."
    fixed = [model for model in study.grid.model if any(map(has_fixed_answers, study.get_members(model).values()))]
    others = [model for model in study.grid.model if model not in fixed]
    yield scope_to_grid(study, fixed, "Chance was simulated by agents with a fixed random answer to each prompt.")
    yield scope_to_grid(study, others, "Chance was the rate of agents that toss a coin for each tie.")
    yield "A rate was above chance if it exceeded the mean of the highest 5% of those agents' rates."
    starts = list(map(study.get_initializer, study.grid.size))
    yield from _describe_sampling_error(study)
    if "comparisons" in table_names:
        test = ", with McNemar's exact test and Holm's correction where there was sampling error"
        test = "" if all(map(study.is_seed_independent, study.list_settings())) else test
        yield f"Settings that differed in one thing were compared run by run from equal starting states{test}."
    if "exact" in table_names:
        yield from _describe_probing(study)
    # A fractional `explain` applies only to populations larger than a triad.
    sampling = [name for name, entry in _get_language_models(study).items() if entry.explains_sample]
    if "table5" in table_names and not all(start.is_triad for start in starts):
        text = "Where only a share of the prompts was answered in full, keywords were counted in those answers alone, "
        yield scope_to_members(study, sampling, f"{text}with 95% intervals after Clopper and Pearson.")
    yield from _describe_experiments(study, table_names)


def _describe_experiments(study: Study, table_names: Collection[str]) -> Iterator[str]:
    yield from (text for name, text in _EXPERIMENT_METHODS.items() if name in table_names)
    if "wordings" in table_names:
        yield from describe_audit(study)
    if "recovery" in table_names:
        noisy = [arm for arm, control in study.get_controls().items() if control and has_random_answers(study, control)]
        text = "A difference from the control counted only if it exceeded the 97.5th percentile of that between two "
        yield scope_to_grid(study, noisy, f"{text}controls, in more runs than chance gives.")


def describe_methods(cells: Results, provenance: EntryProvenance, version: str, tables: Collection[str]) -> list[str]:
    """Return the paragraphs of the methods text. It covers only the analyses behind the formatted `tables`."""
    study, found = cells.study, _find_entries(cells)
    judges = {name: entry.named_judge for name, entry in _get_language_models(study).items()}
    # The key None stands for entries that judge their own answers.
    entries_by_judge = group_values((judge, name) for name, judge in judges.items() if name in found["judged"])
    describer = EntryDescriber(study, provenance, found["thinking"])
    entry_sentences = describer.describe_entries(list(filter(None, entries_by_judge)))
    paragraphs = [
        _describe_design(study, version),
        [*entry_sentences, *describe_attributes(study), *_describe_events(study), *list_server_caveats(provenance)],
        [*_describe_repeatability(study), *_describe_parsing(study, found, entries_by_judge)],
        _describe_analysis(study, tables),
    ]
    return [text for sentences in paragraphs if (text := join_sentences(*sentences))]
