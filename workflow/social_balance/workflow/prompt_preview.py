"""The `prompts` command: renders each setting's prompts without a model, a key or the store."""

from collections import defaultdict
from collections.abc import Iterator

from social_balance.config.robustness_design import RobustnessDesign, get_original_key
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell, Setting
from social_balance.engines.base import STOP
from social_balance.parsing.verdicts import Verdict
from social_balance.simulation.exchanges import Answer, Question
from social_balance.simulation.factory import SimulationFactory
from social_balance.simulation.recognition import RECOGNITION_PREFIX

_PLACEHOLDER_ANSWER = Answer("[The agent's message.]", Verdict(1), STOP)


def _find_last_iteration(study: Study, setting: Setting) -> int:
    """Return the last iteration in which a new form of prompt can first appear: with memory, or after a handover."""
    handovers = (event.at for event in study.models[setting.model].events if event.becomes)
    has_memory = any(entry.memory for entry in study.get_model_members(setting.model).values())
    return max(handovers, default=0) + 1 + has_memory


def _get_form(question: Question) -> str:
    if question.parse_context:
        return "Rating"
    return "Guess at the experiment" if question.prompt.startswith(RECOGNITION_PREFIX) else "Message"


def _collect_questions(factory: SimulationFactory, cell: Cell, count: int) -> dict[str, list[Question]]:
    """Return up to `count` distinct questions of each form in `cell`, by heading. Every verdict is set to positive."""
    study, simulation = factory.study, factory.create_simulation(cell)
    steps, last_iteration = simulation.run_steps(), _find_last_iteration(study, cell.setting)
    members, first_iterations = study.get_answering_models(cell.model), dict[tuple[str, str, bool], int]()
    groups: dict[str, dict[tuple[str | None, str], Question]] = defaultdict(dict)
    questions = next(steps, None)
    while questions is not None and (t := max(history.t for history in simulation.histories)) <= last_iteration:
        for question in questions:
            key, form = question.model_key, _get_form(question)
            if first_iterations.setdefault((key, form, t > 1 and bool(members[key].memory)), t) == t:
                stage = f"iteration {t}" if t else "to fit a surrogate"
                condition = ", had every earlier verdict been positive" if t > 1 else ""
                group = groups[f"{form} by {get_original_key(key)}, {stage}{condition}"]
                if len(group) < count:
                    group[question.system, question.prompt] = question
        if groups and not study.get_model_members(cell.model):
            break  # Once they are fitted, surrogates are shown no prompt.
        try:
            questions = steps.send([_PLACEHOLDER_ANSWER] * len(questions))
        except StopIteration:
            break
    return {heading: list(group.values()) for heading, group in groups.items()}


def _format_setting(factory: SimulationFactory, setting: Setting, count: int) -> Iterator[str]:
    if not factory.study.get_answering_models(setting.model):
        yield "Its agents are shown no prompt."
        return
    for heading, questions in _collect_questions(factory, Cell(*setting, factory.study.grid.seed[0]), count).items():
        for question in questions:
            system = f"[system]\n{question.system}\n" if question.system else ""
            yield f"--- {heading} ---\n{system}[user]\n{question.prompt}"


def format_prompts(study: Study, count: int, includes_audit: bool = False) -> Iterator[str]:
    """Yield, for the first seed of each setting, a heading and then up to `count` prompts of each form.

    With `includes_audit`, each setting is followed by its variants in the robustness audit.
    """
    design = RobustnessDesign(study) if includes_audit else None
    factory = SimulationFactory(design.study if design else study)
    for setting in study.list_settings():
        yield f"=== {'/'.join(setting)} ==="
        yield from _format_setting(factory, setting, count)
        for variant, derived in list(design.settings.get(setting, {}).items())[1:] if design else []:
            levels = (f"{factor} {level}" for factor, level in variant._asdict().items() if level)
            yield f"=== {'/'.join(setting)}, with {', '.join(levels)} ==="
            yield from _format_setting(factory, derived, count)
