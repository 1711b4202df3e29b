"""The `prompts` command prints what a run would send."""

from social_balance.workflow.prompt_preview import format_prompts
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study


def test_print_the_prompts_that_a_run_sends(tmp_path):
    models = {"m": MOCK_ENTRY | {"persona": "Be calm."}, "rule": build_rule_entry("keep")}
    study = build_study(tmp_path, models, {"size": [3, 4], "mechanism": ["homophily", "influence"]}, iterations=1)
    blocks = list(format_prompts(study, count=1000))
    assert not list(tmp_path.iterdir())
    printed = {block.partition("[system]\nBe calm.\n[user]\n")[2] for block in blocks if block.startswith("---")}
    assert printed == set(read_cell_rows(simulate_study(study)[0])["prompt"].drop_nulls())
    assert blocks.count("Its agents are shown no prompt.") == 4


def test_print_each_form_of_prompt_once(tmp_path):
    handover = build_rule_entry("keep", events=[{"at": 2, "agent": 0, "becomes": "late"}])
    models = {"remembers": MOCK_ENTRY | {"memory": 1}, "handover": handover, "late": MOCK_ENTRY}
    grid = {"model": ["remembers", "handover"], "size": 4, "mechanism": "conversation"}
    blocks = list(format_prompts(build_study(tmp_path, models, grid), count=1))
    headings = [block.split(" ---")[0].split(", had")[0].removeprefix("--- ") for block in blocks if block[0] == "-"]
    forms = [("remembers", 1), ("remembers", 2), ("late", 3)]
    assert headings == [f"{form} by {key}, iteration {t}" for key, t in forms for form in ("Message", "Rating")]
    assert "[The agent's message.]" in blocks[2]


def test_print_prompts_of_surrogate_fit_and_audit(tmp_path):
    models = {"m": MOCK_ENTRY, "copy": {"engine": "surrogate", "name": "m"}}
    text = "\n".join(format_prompts(build_study(tmp_path, models, {"size": 6}), count=1, includes_audit=True))
    assert text.count("Rating by m, to fit a surrogate") == 1 and text.count("Rating by m, iteration 1") >= 12
    assert "Individual B" in text and "Guess at the experiment" in text
