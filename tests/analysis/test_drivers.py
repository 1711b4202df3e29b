"""The table of updates, and the regressions on it."""

import numpy as np
import polars as pl
import pytest

from mocks.planted_rules import make_planted_config, parse_facts, parse_paths
from social_balance.analysis.measures import drivers as drivers_module
from social_balance.analysis.measures.drivers import PATH_SIGNS, TERMS, fit_verdicts, iter_update_frames
from social_balance.report.registry import FIGURES
from social_balance.report.text.experiments import describe_experiments
from support.legibility import find_legibility_problems
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, measure_study, read_cell_rows, simulate_study

REORDERED_TEMPLATES = 'third: "{your_tie} {their_tie}"\ngroup_facts: "{thirds}\\n{tie}"\nthird_order: descending\n'


@pytest.mark.parametrize("order", ["simultaneous", "random"])
@pytest.mark.parametrize("reordered", [False, True])
def test_update_features_match_prompt_text(tmp_path, order, reordered):
    (prompt := tmp_path / "prompt.yaml").write_text(REORDERED_TEMPLATES if reordered else "you: you")
    events = [{"at": 1, "flip": [0, 1]}, {"at": 2, "agent": 2, "becomes": "other"}]
    model = MOCK_ENTRY | {"options": {"refusals": 0.1}, "judge": "none", "no_verdict": "keep", "order": order}
    models = {"m": model | {"events": events, "prompt": str(prompt)}, "other": model | {"memory": 1}}
    grid = {"model": "m", "mechanism": ["homophily", "influence", "reciprocal"], "size": "ring"}
    edges = ["0,1", "1,0", "0,2", "2,1", "1,2", "3,0", "0,3", "3,1", "1,3", "2,3", "3,4", "4,5"]
    (file := tmp_path / "ring.csv").write_text("".join(f"{edge},{(-1) ** n}\n" for n, edge in enumerate(edges)))
    networks = {"ring": {"path": str(file), "directed": True}}
    results, _ = simulate_study(build_study(tmp_path, models, grid, iterations=3, networks=networks))
    joined = pl.concat(iter_update_frames(results)).join(
        read_cell_rows(results), on=["mechanism", "t", "i", "j", "kind"]
    )
    assert len(joined) == 3 * 3 * len(edges)
    for row in joined.iter_rows(named=True):
        subject, facts = parse_facts(row["prompt"])
        signs, paths = [sign for *_, sign in facts] or [None], parse_paths(row["prompt"])
        assert (row["verdict"], row["first_fact"], row["last_fact"]) == (row["sign"], signs[0], signs[-1])
        assert [row[name] for name in PATH_SIGNS] == [paths.count(path) for path in PATH_SIGNS.values()]
        products = [yours * theirs for yours, theirs in paths] or [None]
        assert (row["first_path"], row["last_path"], row["same_group"]) == (products[0], products[-1], None)
        assert row["paths_neutral"] == sum(0 in path for path in paths)
        shown = {(source, target): sign for source, target, sign in facts}
        if row["mechanism"] == "reciprocal":
            assert row["reverse"] == shown.get((subject, "you"))
        else:
            assert row["earlier"] == shown["you", subject]
    group = joined.filter(kind="m").group_by("mechanism")
    assert group.agg(same=pl.n_unique("situation") == pl.n_unique("prompt"))["same"].all()


def test_fits_identify_planted_rules(tmp_path):
    models = {name: make_planted_config(name) for name in ("keep", "majority", "last", "last_line", "coin")} | {
        "constant": build_rule_entry("positive")
    }
    inputs = measure_study(build_study(tmp_path, models, {"size": 7, "seed": {"count": 5}}, iterations=2), drivers=True)
    fits = {row["model"]: row for row in inputs["fits"].iter_rows(named=True)}
    effects = {
        (model, term): value for model, term, value in inputs["drivers"].select("model", "term", "effect_pct").rows()
    }
    for model, source in {
        "keep": "earlier",
        "majority": "paths",
        "last": "last_fact",
        "last_line": "last_path",
    }.items():
        assert fits[model]["best"] == source and fits[model][f"{source}_pct"] > 97 and fits[model]["all_pct"] > 97
    assert fits["coin"]["all_pct"] < 60 and fits["constant"]["note"] == "always positive"
    assert effects["last", "last_fact"] > 85 and all(abs(effects["last", name]) < 10 for name in PATH_SIGNS)
    assert abs(effects["majority", "last_fact"]) < 10
    assert effects["majority", "paths_nn"] > 20 and effects["majority", "paths_pn"] < -20
    # The paper's prompt opens with the earlier sign, so no fit can tell the two apart.
    assert inputs["drivers"].filter(model="keep", term="first_fact")["note"].item() == "same as earlier"
    ((_, sentences),) = describe_experiments(inputs)
    assert "last_line: the best single guide is whether the two agree about the last third" in " ".join(sentences)
    assert "last: the best single guide is the last fact shown" in " ".join(sentences)
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "drivers")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == [
        "keep",
        "majority",
        "last",
        "last_line",
        "coin",
    ]
    assert not find_legibility_problems(figure)


def test_fit_ignores_repeated_prompts():
    rng = np.random.default_rng(0)
    noise = {name: rng.choice([-1, 1], 60) for name in ("verdict", *TERMS)}
    once = pl.DataFrame(noise | {"i": rng.integers(5, size=60), "j": rng.integers(5, 10, 60), "situation": range(60)})
    (fit, effects), (repeated, repeated_effects) = fit_verdicts(once), fit_verdicts(pl.concat([once] * 20))
    assert repeated == fit | {"updates": 1200} and repeated_effects == effects


def test_updates_skip_copied_seeds_and_sample_large_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(drivers_module, "MAX_UPDATES_PER_SETTING", 500)
    (file := tmp_path / "net.csv").write_text("a,b,1\nb,c,1\nc,d,-1\na,c,-1\n")
    networks = {"net": {"path": str(file), "directed": False}}
    study = build_study(
        tmp_path, {"m": build_rule_entry("keep")}, {"size": [3, "net", 20], "seed": [0, 1]}, networks=networks
    )
    small, large = iter_update_frames(simulate_study(study)[0])
    assert (len(small), set(small["seed"]), set(small["weight"])) == (80, {0}, {1})
    assert len(large) < 600 and large["weight"].sum() == pytest.approx(2 * 380 * 10, rel=0.15)


def test_fit_names_no_best_group_for_random_verdicts(tmp_path):
    results, _ = simulate_study(
        build_study(tmp_path, {"m": build_rule_entry("chance")}, {"size": 4, "seed": {"count": 3}})
    )
    (updates,), rng = iter_update_frames(results), np.random.default_rng(0)
    randomized = (updates.with_columns(verdict=rng.choice([-1, 1], len(updates))) for _ in range(15))
    assert sum(fit_verdicts(group)[0]["best"] is not None for group in randomized) <= 1


def test_fit_identifies_same_group(tmp_path):
    entry = build_rule_entry("identity", attributes={"party": ["Red", "Blue"]})
    inputs = measure_study(build_study(tmp_path, {"m": entry}, {"size": 8, "seed": [0, 1]}, iterations=1), drivers=True)
    assert inputs["fits"].select("best", "same_group_pct").row(0) == ("same_group", 100)
    (figure,) = (item.build_content(inputs) for item in FIGURES if item.name == "drivers")
    assert not find_legibility_problems(figure)


def test_drivers_skip_large_rule_settings(tmp_path):
    study = build_study(tmp_path, {"m": build_rule_entry("keep")}, {"size": [100, 101]})
    assert [drivers_module.has_update_features(study, setting) for setting in study.list_settings()] == [True, False]
