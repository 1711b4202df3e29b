"""The report's methods text."""

import pytest

from benchmarks.calibration.harness import Trial
from benchmarks.calibration.policies import toss_coin
from mocks.entries import build_constant_entry, build_failing_entry
from social_balance.analysis.provenance import collect_provenance
from social_balance.report.text.methods import describe_methods
from support.studies import build_rule_entry, build_study, measure_study, simulate_study

OPTIONS = (
    "the paper's prompt for Llama, temperature 0, at most 512 tokens for an answer (and up to 8,192 more to reach a "
    "verdict)"
)


def test_methods_describe_entry_options_and_mix_split(tmp_path):
    models = {
        "old": build_constant_entry("Positive.", revision="one"),
        "new": build_constant_entry("Negative.", revision="two", no_verdict="keep", memory=1),
        "mix": {"engine": "mix", "agents": {"old": 1, "heider": 1}, "order": "random"},
        "heider": build_rule_entry("homophily"),
    }
    models["new"]["options"]["top_p"] = 0.9
    study = build_study(tmp_path, models, {"model": ["old", "new", "mix"], "size": [3, 4]}, iterations=1)
    cells = simulate_study(study)[0]
    entries = collect_provenance(study, cells.files.values())["entries"]
    entries["new"] |= {"engine": "vllm", "dtype": "bfloat16"}
    design, described, *_ = describe_methods(cells, entries, "9.9", ["baselines"])
    assert design == (
        "We used social-balance 9.9, which builds on the protocol of Cisneros-Velarde (arXiv:2410.04054). Agents held "
        "directed ties to each other, which were positive, negative or neutral. We started triads from all 64 signed "
        "states. We also started complete networks of 4 agents from random signs. A run had 1 iteration. In each "
        "iteration every tie was updated once, all at the same time except in “mix”. The prompts called a tie "
        "“opinion”. Under homophily, an agent of “old” and “new” was shown its tie to the other, and both their ties "
        "to each third agent. For “heider”, no prompt was used: new signs were computed from the ties."
    )
    assert described == (
        "We compared 3 conditions, which are named here as in the tables. Each ran apart from the others, in groups of "
        "its own and from the same starting states. "
        "“old” was mocks.engines:MockEngine at revision one on a custom engine, "
        f"run with {OPTIONS} and the option say = [withheld]. "
        "“new” was mocks.engines:MockEngine at revision two on vLLM in bfloat16, "
        f"run with {OPTIONS}, a memory of 1 earlier iteration, a tie left unchanged where its answer had no verdict "
        "and the options say = [withheld], top_p = 0.9. “mix” was a mix of “old” and “heider” in one group, run with "
        "a split of 2:1 among 3 agents and 2:2 among 4 agents and one tie updated at a time in random order. “heider” "
        "was a fixed rule that liked those who mostly agreed with it about third agents."
    )


def test_methods_name_the_entries_of_each_statement(tmp_path):
    models = {
        "plain": build_constant_entry("Positive."),
        "recalls": build_constant_entry("Negative.", memory=1, repeat_check=0),
        "noisy": Trial(0, tmp_path).build_entry(toss_coin),
        "refuses": build_constant_entry("I cannot help with that.", judge="none", temperature=1, order="random"),
        "rule": build_rule_entry("keep"),
        "mix": {"engine": "mix", "agents": ["plain", "rule"]},
    }
    cells = measure_study(build_study(tmp_path, models, iterations=1, draws=2))["cells"]
    text = " ".join(describe_methods(cells, {}, "9.9", ["baselines", "exact"]))
    for statement in (
        "For “plain”, we asked each of the 162 prompts that a triad can give.",
        "For “noisy”, we asked each of the 162 prompts that a triad can give, 2 times.",
        "For “plain”, “noisy” and “rule”, we worked out the triad's balance rate as a Markov chain",
        "For “plain”, each distinct prompt was answered once at temperature 0, and its answer was reused; the sign",
        "For “recalls”, each distinct prompt was answered once at temperature 0, and its answer was reused, with no",
        "For “noisy”, the sign changed at temperature 0 in",
        "For “noisy”, each update in a triad drew one of 2 stored answers",
        "For “refuses”, an answer without a verdict ended its run",
        "For “plain”, “recalls” and “noisy”, every answer in the runs held a verdict.",
        "Their rates have no sampling error, if “recalls” would answer each prompt the same way again.",
    ):
        assert statement in text


def test_methods_describe_thinking_judges_sweeps_and_events(tmp_path):
    arms = {"control": [], "shock": [{"at": 1, "flip": [0, 1]}, {"at": 0, "agent": 2, "becomes": "hater"}]}
    personas = {"none": None, "wary": "Trust nobody."}
    models = {
        "m": build_failing_entry(thinking="Hm.", vary={"persona": personas, "events": arms}) | {"thinking": "low"},
        "vague": build_constant_entry("Some would say positive, others negative. It is hard to tell.", judge="wise"),
        "wise": build_constant_entry("negative"),
        "hater": build_rule_entry("negative"),
    }
    study = build_study(tmp_path, models, {"model": ["m", "vague"], "size": 4, "seed": [0, 1]}, iterations=2)
    _, entries, parsing, _ = describe_methods(simulate_study(study)[0], {}, "9.9", [])
    for sentence in (
        "“m-none-control”, “m-none-shock”, “m-wary-control” and “m-wary-shock” were "
        "mocks.entries:ConditionalFailureEngine, run with",
        "(and up to 8,192 more to think or to reach a verdict), thinking set to low",
        "The levels of persona were “none” and “wary” (the system prompt “Trust nobody.”). The levels of events were",
        "“hater” was a fixed rule that made every tie negative.",
        "The judge “wise” was mocks.engines:MockEngine. In the arm “shock”, “hater” took over agent 2 at the start "
        "and the ties between agents 0 and 1 were flipped after iteration 1.",
    ):
        assert sentence in entries
    assert (
        "For the “m” conditions, thinking was kept apart" in parsing
        and "For “vague”, “wise” judged the answers" in parsing
    )


@pytest.mark.parametrize("sizes", [[3], [3, 5]])
def test_methods_describe_early_stopping(tmp_path, sizes):
    study = build_study(
        tmp_path, {"m": build_constant_entry("Positive. Why not.", explain=0.05)}, {"size": sizes}, iterations=1
    )
    methods_text = " ".join(
        describe_methods(simulate_study(study)[0], {}, "9.9", ["baselines", "exact", "early", "table5"])
    )
    assert "retracted a verdict, or where a run had already answered the prompt in full." in methods_text
    assert ("whole answers to 5% of the prompts in groups of more than three" in methods_text) == (5 in sizes)
    assert ("keywords were counted in those answers alone" in methods_text) == (5 in sizes)
