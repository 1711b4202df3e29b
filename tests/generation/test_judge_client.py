"""When a judge is asked, and with which thinking level."""

from contextlib import closing
from itertools import chain

import pytest

from mocks.generation import TruncatingEngine, build_entry
from social_balance.config.entries.models import CustomModelConfig
from social_balance.engines.base import Rejected
from social_balance.generation.router import ModelRouter
from social_balance.parsing import judge
from social_balance.parsing.verdicts import ParseContext
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Question
from social_balance.workflow.simulate import JobContext
from support.studies import MOCK_ENTRY, build_study

UNCLEAR_ANSWER = "They insulted my friend, so I can't stand them any more."
LABELS = dict(
    zip(
        chain(*judge.build_calibration_prompts()),
        (item["label"] for item in chain(*judge.load_calibration_set())),
        strict=True,
    )
)


def build_script(is_competent):
    """Return a script that gives an unclear answer to 6 of a triad's prompts, and also judges."""

    def script(request):
        if request.prompt in LABELS:
            return LABELS[request.prompt] if is_competent else "positive"
        if len(request.messages) > 1:
            return "undecided"  # fails the calibration of follow-ups
        if UNCLEAR_ANSWER in request.prompt:
            return "Negative"
        return UNCLEAR_ANSWER if request.prompt.count("positive") == 4 else "Positive."

    return script


def test_judge_own_answers_after_passing_calibration(run_triad):
    table, requests = run_triad(build_script(is_competent=True))
    assert table.filter(read_by="judge").select("sign", "doubt").rows() == [(-1, "judged")] * 6
    assert len(requests) == 48 + len(LABELS) + 3  # one judge request for each agent asked about
    assert not run_triad(None)[1]


def test_skip_judge_that_fails_calibration_unless_named(run_triad):
    table, requests = run_triad(build_script(is_competent=False))
    assert table.filter(doubt="unclear")["sign"].to_list() == [None] * 6
    assert sum(request.prompt in LABELS for request in requests) == len(judge.build_calibration_prompts()[0])
    named = {"j": build_entry(TruncatingEngine, revision="another")}
    table, requests = run_triad(build_script(is_competent=False), named, judge="j")
    assert table.filter(read_by="judge")["sign"].to_list() == [-1] * 6 and len(requests) == 3


def test_skip_calibration_without_unclear_answer_or_with_judge_none(run_triad):
    assert len(run_triad(lambda _: "I would rather not say.")[1]) == 48
    table, requests = run_triad(build_script(is_competent=True), judge="none", revision="2")
    assert len(requests) == 48 and table["sign"].null_count() == 6


@pytest.fixture
def local_study(tmp_path, monkeypatch):
    """A study whose model counts as local, and so judges its own answers with thinking off if it can."""
    monkeypatch.setattr(CustomModelConfig, "local", True)
    monkeypatch.setattr(TruncatingEngine, "generate", reject_or_generate)
    TruncatingEngine.set_script(lambda request: LABELS.get(request.prompt) or request.system or "Negative")
    return build_study(tmp_path, {"m": build_entry(TruncatingEngine)})


def reject_or_generate(engine, requests, deliver, generate=TruncatingEngine.generate):
    for index, request in enumerate(requests):
        if rejected := engine.check(request):
            deliver(index, rejected)
        else:
            generate(engine, [request], lambda _, reply, index=index: deliver(index, reply))


def get_result(router, answer):
    """Return the result of a question to which the model gives `answer`."""
    (result,) = router.answer_questions([Question("m", answer, "Well?", ParseContext("Bo"), "")]).values()
    return result


def get_judge_levels():
    return {request.thinking for request in TruncatingEngine.requests if not request.system}


def test_keep_thinking_level_after_rejected_judge_prompt(tmp_path, local_study, monkeypatch):
    def check(engine, request):
        return Rejected("too long") if "and on" in request.prompt else None

    monkeypatch.setattr(TruncatingEngine, "check", check)
    with closing(ModelRouter(local_study, Paths(tmp_path), JobContext())) as router:
        assert get_result(router, f"{UNCLEAR_ANSWER} On and on.") == Rejected("The judge gave no answer. too long")
        assert get_result(router, UNCLEAR_ANSWER).verdict.sign == -1
    assert get_judge_levels() == {"off"}


def test_use_configured_thinking_level_if_template_lacks_off(tmp_path, local_study, monkeypatch):
    def check(engine, request):
        return Rejected("always thinks") if request.thinking == "off" else None

    monkeypatch.setattr(TruncatingEngine, "check", check)
    for job in (JobContext(), None):  # the second pass only reads the store
        with closing(ModelRouter(local_study, Paths(tmp_path), job)) as router:
            assert get_result(router, UNCLEAR_ANSWER).verdict.sign == -1
    assert get_judge_levels() == {"auto"}


def test_advise_naming_a_judge_after_unclear_answers(project):
    project.grid["size"], project.config["models"] = [4], {"vague": MOCK_ENTRY | {"options": {"say": UNCLEAR_ANSWER}}}
    assert "Some answers of vague were too unclear" in (output := project.simulate()) and "`judge: NAME`" in output
