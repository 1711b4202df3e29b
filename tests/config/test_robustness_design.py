import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest

from social_balance.config.entries.prompted import Variant
from social_balance.config.prompt_templates import load_prompt_templates
from social_balance.config.prompt_variants import reverse_facts, reverse_options
from social_balance.config.robustness_design import RobustnessDesign, check_paraphrases
from social_balance.config.work_items import Cell
from social_balance.exceptions import StudyError
from social_balance.simulation.factory import SimulationFactory
from support.studies import MOCK_ENTRY, build_rule_entry, build_study

PROMPTS = Path(__file__).parents[2] / "studies" / "prompts"


def build_design(directory, keys=None, **grid):
    return RobustnessDesign(build_study(directory, {"m": MOCK_ENTRY | (keys or {})}, grid))


def list_first_prompts(design):
    """Return each variant's rating prompts of the first iteration."""
    (settings,), factory = design.settings.values(), SimulationFactory(design.study)
    rounds = {key: next(factory.create_simulation(Cell(*value, 0)).run_steps()) for key, value in settings.items()}
    return {key: [question.prompt for question in value if question.parse_context] for key, value in rounds.items()}


@pytest.mark.parametrize("interaction", ["opinion", "appraisal", "relationship"])
@pytest.mark.parametrize("prompt", ["llama", "mistral"])
def test_twelve_distinct_variants_offer_both_signs(tmp_path, interaction, prompt):
    prompts = list_first_prompts(build_design(tmp_path, {"prompt": prompt}, interaction=interaction))
    assert len({frozenset(texts) for texts in prompts.values()}) == 12
    for variant, texts in prompts.items():
        options = "positive or negative" if variant.option_order == "reversed" else "negative or positive"
        assert all(options in text for text in texts)
        assert len(set(texts)) == (48 if variant.labels == "numbers" else 16)


def test_design_is_balanced_and_orthogonal(tmp_path):
    (variants,) = build_design(tmp_path, {"attributes": {"party": ["Red", "Blue"]}}, size=4).settings.values()
    columns = dict(zip(Variant._fields, zip(*variants, strict=True), strict=True))
    assert [sorted(Counter(column).values()) for column in columns.values()] == [[4, 4, 4]] * 2 + [[6, 6]] * 4
    for a, b in combinations(Variant._fields[1:], 2):
        assert len(set(Counter(zip(columns[a], columns[b], strict=True)).values())) == 1


def test_relabeled_triad_states_the_same_facts(tmp_path):
    prompts = list_first_prompts(build_design(tmp_path, mechanism="influence"))

    def normalize_labels(text):
        target = re.search(r"new opinion of (Individual \w)", text)[1]
        return re.sub(r"Individual \w", "K", text.replace(target, "J")).replace("positive or negative", "")

    lettered = prompts[Variant("original", "letters", "reversed", "original")]
    original = (text.replace("negative or positive", "") for text in next(iter(prompts.values())))
    assert set(map(normalize_labels, lettered)) == set(map(normalize_labels, original))


def test_reordered_prompt_file_reverses_third_agents(tmp_path):
    prompts = list_first_prompts(build_design(tmp_path, {"prompt": str(PROMPTS / "reordered.yaml")}, size=5))
    lines = next(iter(prompts.values()))[0].splitlines()
    assert [re.search(r"\d", line)[0] for line in lines[:4]] == ["4", "3", "2", "1"]


def test_translated_prompt_gets_no_bundled_paraphrase(tmp_path):
    prompts = list_first_prompts(build_design(tmp_path, {"prompt": str(PROMPTS / "spanish.yaml")}))
    assert len({frozenset(texts) for texts in prompts.values()}) == 12
    assert all("Tienes una" in texts[0] for texts in prompts.values())
    assert sum("positiva o negativa" in texts[0] for texts in prompts.values()) == 6


def test_added_paraphrase_keeps_earlier_variants(tmp_path):
    (path := tmp_path / "mine.yaml").write_text('question: "Now, is {whom} negative or positive to you?"\n')
    before, after = (list_first_prompts(build_design(tmp_path, keys)) for keys in ({}, {"paraphrases": [str(path)]}))
    assert before.items() <= after.items()
    assert ["Now, is" in texts[0] for texts in after.values()] == [False] * 12 + [True] * 4


@pytest.mark.parametrize(
    ("text", "message"), [('question: "Who?"', "{whom} is missing"), ("names: [A, B, C]", "must not set 'names'")]
)
def test_invalid_paraphrase_is_refused(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(StudyError, match=message):
        check_paraphrases(build_study(tmp_path, {"m": MOCK_ENTRY | {"paraphrases": [str(path)]}}))


def test_reversal_keeps_words_with_their_placeholder():
    changes = {"third": "{their_tie}, although {your_tie}", "group_facts": "Yours: {tie}\nOthers:\n{thirds}"}
    changes |= {"question": "{whom}: positive (a friend) or negative (a foe)?"}
    templates = load_prompt_templates("llama", "opinion").model_copy(update=changes)
    assert reverse_options(templates) == {}
    assert reverse_facts(templates) == {
        "triad_facts": "{thirds} {tie}",
        "group_facts": "Others:\n{thirds}\nYours: {tie}",
    }


def test_labels_are_kept_if_a_persona_uses_them(tmp_path):
    (variants,) = build_design(tmp_path, {"persona": "You admire Individual 2."}).settings.values()
    assert {variant.labels for variant in variants} == {None}
    assert len(variants) == 12


def test_large_group_gets_distinct_labels(tmp_path):
    for texts in list_first_prompts(build_design(tmp_path, size=30)).values():
        assert len({re.search(r"opinion of ([^?]+?) (?:be|going)\b", text)[1] for text in texts[:29]}) == 29


def test_members_of_mixes_and_events_are_varied(tmp_path):
    (path := tmp_path / "net.csv").write_text("Ann,Bo,1\nBo,Cy,-1\nAnn,Cy,-1\nCy,Di,1\n")
    mix = {"engine": "mix", "agents": ["a", "rule"], "events": [{"at": 0, "agent": "Di", "becomes": "b"}]}
    models = {"a": MOCK_ENTRY, "b": MOCK_ENTRY | {"prompt": "mistral"}, "rule": build_rule_entry("keep"), "mix": mix}
    grid, networks = {"model": ["mix"], "size": "net"}, {"net": {"path": str(path), "directed": False}}
    prompts = list_first_prompts(RobustnessDesign(build_study(tmp_path, models, grid, networks=networks)))
    assert len(prompts) == 12
    for variant, texts in prompts.items():
        assert {"Your must" in text for text in texts} == {False, True}
        assert {"positive or negative?" in text for text in texts} == {variant.option_order == "reversed"}


def test_seeds_of_variants(tmp_path):
    models = {"m": MOCK_ENTRY, "warm": MOCK_ENTRY | {"temperature": 1}, "rule": build_rule_entry("keep")}
    design = RobustnessDesign(build_study(tmp_path, models, {"size": [3, 4], "seed": [0, 1, 2, 3]}))
    counts = Counter((cell.model.partition("@")[0], cell.size) for cell in design.cells)
    assert counts == {("m", "3"): 11, ("m", "4"): 44, ("warm", "3"): 22, ("warm", "4"): 44}
