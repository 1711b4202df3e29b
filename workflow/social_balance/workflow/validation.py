"""Validates a study's input files, events and size limits before any job starts."""

from pathlib import Path

from social_balance.config.entries.base import Event
from social_balance.config.entries.models import LocalModelConfig, ModelConfig
from social_balance.config.entries.prompted import get_system_prompts
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.schema import Study
from social_balance.config.secrets import is_redacted
from social_balance.config.work_items import Setting
from social_balance.exceptions import StudyError
from social_balance.generation.budget import check_budget
from social_balance.parsing.corrections import read_corrections
from social_balance.simulation.costs import check_cell_size, count_questions_per_iteration, count_transcript_tokens
from social_balance.simulation.history import find_pair_ties
from social_balance.utils.spreadsheets import read_text
from social_balance.workflow.attribute_validation import check_attributes

MAX_QUOTED_TOKENS = 400_000_000  # summed over the conversation prompts of one cell


def _check_model(name: str, entry: ModelConfig) -> None:
    """Check that the entry has no redacted value, and that its local files exist."""
    if any(map(is_redacted, [*dict(entry).values(), *entry.options.values()])):
        raise StudyError(f"models.{name} has a value that was hidden when it was saved. Replace it with the original")
    if isinstance(entry, LocalModelConfig):
        if entry.name.startswith((".", "/", "~")) and not Path(entry.name).is_dir():
            raise StudyError(f"models.{name}.name: there is no directory {entry.name}")
        if entry.chat_template:
            read_text(entry.chat_template)


def _check_agents(entry: ModelConfig, study: Study, agents: list[str]) -> None:
    """Check that the entry's personas and agent names cover all `agents`."""
    get_system_prompts(entry, agents)
    for interaction in study.grid.interaction:
        if 0 < (name_count := len(load_prompt_templates(entry.prompt, interaction).names)) < len(agents):
            raise StudyError(f"{entry.prompt} has {name_count} names, but there are {len(agents)} agents")


def _check_event(event: Event, study: Study, size: str) -> None:
    """Check that the event occurs within the run, and that the agents and ties it names exist."""
    if event.at > study.iterations:
        raise StudyError(f"'at: {event.at}' comes after the last iteration, which is {study.iterations}")
    if event.becomes and event.at == study.iterations:
        raise StudyError(f"'at: {event.at}' is the last iteration, so '{event.becomes}' would never answer")
    if event.reveal and event.agent is None:
        return
    initializer = study.get_initializer(size)
    indices = event.resolve_agent_indices(initializer.get_agent_names())
    if not event.pair:
        return
    pair = " and ".join(event.pair)
    if indices[0] == indices[1]:
        raise StudyError(f"{pair} are one agent")
    for seed in study.grid.seed if initializer.depends_on_seed else study.grid.seed[:1]:
        if not all(len(find_pair_ties(group.ties, indices)) for group in initializer.build_run_groups(seed)):
            detail = f" in the start of seed {seed}" if initializer.depends_on_seed else ""
            raise StudyError(f"{pair} have no tie{detail}")


def _check_size(study: Study, size: str) -> None:
    """Check one value of `grid.size` against the row limit and against every entry in the grid."""
    initializer = study.get_initializer(size)
    initializer.validate_network(size)
    check_cell_size(study, size)
    agents, events = initializer.get_agent_names(), dict[Event, str]()
    for model in study.grid.model:
        entry = study.models[model]
        if len(entry.shares) > len(agents):
            raise StudyError(f"models.{model} mixes {len(entry.shares)} kinds, but size {size} has fewer agents")
        for member in study.get_answering_models(model).values():
            _check_agents(member, study, agents)
        events |= dict.fromkeys(entry.events, entry.sweep or model)
    for event, name in events.items():
        try:
            _check_event(event, study, size)
        except StudyError as error:
            raise StudyError(f"models.{name}.events, at size {size}: {error}") from None


def _check_transcripts(study: Study, setting: Setting) -> None:
    """Check that the transcripts quoted in one cell's prompts stay within MAX_QUOTED_TOKENS."""
    if not (tokens_per_prompt := count_transcript_tokens(study, setting)):
        return
    token_count = tokens_per_prompt * count_questions_per_iteration(study, setting) * study.iterations
    if token_count > MAX_QUOTED_TOKENS:
        raise StudyError(
            f"The prompts of {'/'.join(setting)} could quote {token_count:,} tokens of transcript in one cell; the "
            f"limit is {MAX_QUOTED_TOKENS:,}. Lower the size, 'iterations', 'memory' or 'message_tokens'"
        )


def check_study(study: Study) -> None:
    """Raise StudyError for any error that the config schema cannot detect, such as a missing file."""
    check_budget(study)
    read_corrections(study.corrections)
    for model in [] if study.replay else study.grid.model:
        for name, entry in study.get_language_models(model).items():
            _check_model(name, entry)
    for size in study.grid.size:
        _check_size(study, str(size))
    check_attributes(study)
    for setting in study.list_settings():
        _check_transcripts(study, setting)
