import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from pathlib import Path

import polars as pl
import pytest

from mocks.engines import MockChatServer
from mocks.generation import TruncatingEngine, build_entry
from mocks.planted_rules import parse_facts
from social_balance.cache.repeat_checks import has_passed_repeat_check, read_measured_study
from social_balance.config.repeatability import Repeatability
from social_balance.engines.base import EngineError, Reply
from social_balance.exceptions import StudyError
from social_balance.generation.repeat_sample import Reference, has_model_changed, select_sample
from social_balance.paths import Paths
from social_balance.simulation.exchanges import Question
from social_balance.workflow.dry_run import count_uncached_requests
from social_balance.workflow.estimate import SAMPLE_COUNT, CostEstimator
from social_balance.workflow.simulate import JobContext
from support.studies import build_study, simulate_study, wait_until


def answer_positive(request):
    return "Positive. I like them."


def answer_negative(request):
    return "Negative. I dislike them."


def build_noisy_script():
    """Answer positive, except for a fair coin in the one situation in which all three ties are positive."""
    rng = random.Random(0)

    def answer(request):
        is_noisy = all(sign > 0 for _, _, sign in parse_facts(request.prompt)[1])
        return (answer_negative if is_noisy and rng.random() < 0.5 else answer_positive)(request)

    return answer


def build_triad_study(directory, grid=None, entry=None, **keys):
    models = {"m": build_entry(TruncatingEngine, **{"repeat_check": 64} | (entry or {}))}
    return build_study(directory, models, grid, **{"iterations": 3, "draws": 5} | keys)


def run_study(study, script, items=None):
    """Return the entry's outcome, the results, and the number of requests for each prompt."""
    TruncatingEngine.set_script(script)
    results, _ = simulate_study(study, items)
    outcome = read_measured_study(study, results.files.values()).models["m"].repeatability
    return outcome, results, Counter(request.prompt for request in TruncatingEngine.requests)


def read_stored_answers(study):
    return {path: path.read_bytes() for path in Path(study.store).glob("*/*.jsonl")}


def test_repeatable_model_passes_and_rerun_sends_no_request(tmp_path):
    study = build_triad_study(tmp_path, {"seed": [0, 1]})
    outcome, results, counts = run_study(study, answer_positive)
    assert outcome == Repeatability(compared=48)
    assert has_passed_repeat_check(read_measured_study(study, results.files.values()), "m")
    assert list(counts.values()) == [2] * 48
    assert [bool(request.stop_condition) for request in TruncatingEngine.requests] == [False] * 48 + [True] * 48
    assert sum(text.count(b"\n") for text in read_stored_answers(study).values()) == 48
    assert run_study(study, answer_negative)[::2] == (outcome, {})


@pytest.mark.parametrize(("repeat_check", "size"), [(0, 3), (5, 3), (20, 5)])
def test_repeat_check_limits_the_repetitions(tmp_path, repeat_check, size):
    study = build_triad_study(tmp_path, {"size": size}, {"repeat_check": repeat_check})
    outcome, _, counts = run_study(study, answer_positive)
    assert counts.total() - len(counts) == outcome.compared == repeat_check
    assert outcome.has_passed == bool(repeat_check)


def test_noisy_situation_is_sampled_from_a_pool_of_draws(tmp_path):
    study = build_triad_study(tmp_path, {"seed": [0, 1]})
    items = [*study.list_cells(), *study.list_probes()]
    outcome, results, counts = run_study(study, build_noisy_script(), items)
    assert outcome.is_sampled and outcome.draws == 5
    assert 162 * 5 < counts.total() <= 162 * 5 + 64
    rows = pl.concat(pl.read_parquet(results.files[cell]) for cell in study.list_cells()).filter(pl.col("t") > 0)
    assert rows.group_by("prompt").agg(pl.n_unique("sign"))["sign"].max() == 2
    assert len(pl.read_parquet(results.files[items[-1]])) == 162 * 5
    assert run_study(study, answer_negative, items)[::2] == (outcome, {})


def test_noisy_model_gets_a_new_answer_for_each_update_of_a_larger_group(tmp_path):
    rng = random.Random(0)
    study = build_triad_study(tmp_path, {"size": 4}, iterations=6)
    outcome, _, counts = run_study(study, lambda request: rng.choice(["Positive.", "Negative."]))
    assert outcome.is_sampled
    assert counts.total() >= 12 * 6


@pytest.mark.parametrize("repeat_check", [64, 0], ids=["after a passed check", "in a store without a check"])
def test_changed_model_stops_before_any_answer_is_stored(tmp_path, repeat_check):
    run_study(build_triad_study(tmp_path, entry={"repeat_check": repeat_check}), answer_positive)
    study = build_triad_study(tmp_path, {"size": 4 if repeat_check else [3, 4]})
    stored = read_stored_answers(study)
    with pytest.raises(EngineError, match=r"contradicts its stored answers: 48 of 48 .* new 'revision' label"):
        run_study(study, answer_negative)
    assert read_stored_answers(study) == stored
    assert len(TruncatingEngine.requests) <= 64
    assert run_study(study, answer_positive)[0].has_passed
    assert run_study(build_triad_study(tmp_path, entry={"revision": "2"}), answer_negative)[0].has_passed


def test_rare_noise_after_a_passed_check_switches_to_sampling(tmp_path):
    _, old_results, _ = run_study(build_triad_study(tmp_path), answer_positive)
    study = build_triad_study(tmp_path, {"size": 4})
    scripts = iter([answer_negative])
    outcome, results, _ = run_study(study, lambda request: next(scripts, answer_positive)(request))
    assert (outcome.differed, outcome.draws) == (1, 5)
    with pytest.raises(StudyError, match="Run the same command again"):
        read_measured_study(study, [*old_results.files.values(), *results.files.values()])


def test_failed_check_reruns_the_cells_that_the_store_served(tmp_path):
    run_study(build_triad_study(tmp_path, entry={"repeat_check": 0}), script := build_noisy_script())
    study = build_triad_study(tmp_path, {"size": [3, 4]})
    _, results, _ = run_study(study, script)
    for file in results.files.values():
        assert read_measured_study(study, [file]).models["m"].repeatability.is_sampled


@pytest.mark.parametrize(
    ("earlier_count", "differed", "is_consistent", "expected"),
    [(48, 1, True, True), (48, 3, False, False), (48, 20, False, True), (0, 1, True, False), (0, 20, False, False)],
)
def test_distinguish_changed_model_from_noise(earlier_count, differed, is_consistent, expected):
    assert has_model_changed(Repeatability(earlier_count), Repeatability(48, differed), is_consistent) is expected


def test_sample_covers_situations_and_then_split_ones():
    def build_reference(situation, number, sign=1, is_triad=True):
        return Reference(Question("m", None, f"{situation}{number}", None, ""), Reply(""), sign, is_triad, True)

    references = [build_reference("large", 0, is_triad=False)]
    references += [build_reference(name, n, -1 if (name, n) == ("c", 2) else 1) for name in "abc" for n in range(3)]
    prompts = [reference.question.prompt for reference in select_sample(references, 13, may_repeat=True)]
    assert prompts == ["c2", "a0", "b0", "c0", "c1", "a1", "b1", "a2", "b2", "large0", "c0", "c1", "c2"]


@pytest.mark.parametrize("repeat_check", [64, 0])
def test_server_that_refuses_temperature_zero_is_sampled(tmp_path, repeat_check):
    error = {"error": {"message": "'temperature' does not support 0. Only the default (1) value is supported."}}
    with MockChatServer() as server:
        server.fault = lambda body: (400, {}, error) if "temperature" in body else None
        server.answer = lambda body: "Positive."
        entry = {"engine": "openai", "name": "x", "base_url": server.url, "repeat_check": repeat_check}
        study = build_study(tmp_path, {"m": entry}, iterations=1, draws=2)
        assert run_study(study, None)[0] == Repeatability(refuses_temperature=True, draws=2)
        assert 48 < len(server.answered) <= 48 * 2
        server.shutdown()


def test_concurrent_jobs_use_one_outcome(tmp_path):
    study, noisy = build_triad_study(tmp_path, {"interaction": ["opinion", "appraisal"]}), build_noisy_script()
    started = set()

    def answer(request):
        started.add(is_noisy := "opinion" in request.prompt)
        wait_until(lambda: len(started) == 2)
        return noisy(request) if is_noisy else answer_positive(request)

    TruncatingEngine.set_script(answer)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda cell: simulate_study(study, [cell])[0], study.list_cells()))
    for results in outputs:
        assert read_measured_study(study, results.files.values()).models["m"].repeatability.is_sampled


def test_estimate_includes_the_pool_of_a_noisy_model(tmp_path):
    study, paths = build_triad_study(tmp_path, {"seed": [0, 1]}), Paths(tmp_path)
    signs = cycle(["Positive.", "Positive.", "Positive.", "Negative.", "Negative."])
    TruncatingEngine.set_script(script := lambda request: next(signs))
    estimator = CostEstimator(study, paths)
    estimator.generate_samples(["m"], JobContext())
    likely, maximum, _ = estimator.estimate_costs()
    assert "It is therefore sampled" in next(estimator.describe_repeat_checks())
    items = [*study.list_cells(), *study.list_probes()]
    upper_bound = sum(count_uncached_requests(study, paths, items).values())
    request_count = run_study(study, script, items)[2].total()
    assert likely["m"].answers == pytest.approx(request_count, rel=0.05)
    assert request_count <= upper_bound <= maximum["m"].answers <= 162 * 5


def test_estimate_repeats_only_its_sample_and_bounds_a_later_failure(tmp_path):
    study = build_triad_study(tmp_path)
    TruncatingEngine.set_script(answer_positive)
    estimator = CostEstimator(study, Paths(tmp_path))
    estimator.generate_samples(["m"], JobContext())
    assert list(Counter(request.prompt for request in TruncatingEngine.requests).values()) == [2] * SAMPLE_COUNT
    likely, maximum, _ = estimator.estimate_costs()
    assert '"at most" that it fails' in next(estimator.describe_repeat_checks())
    calls = count()

    def answer(request):
        """Contradict one of the first new answers."""
        return (answer_negative if next(calls) == SAMPLE_COUNT else answer_positive)(request)

    outcome, _, counts = run_study(study, answer, [*study.list_cells(), *study.list_probes()])
    assert outcome.is_sampled and likely["m"].answers <= 162 + 64 < counts.total() <= maximum["m"].answers


def test_check_that_exceeds_the_budget_does_not_pass(tmp_path):
    study = build_triad_study(tmp_path, entry={"max_tokens": 8}, budget={"tokens": 1200})
    outcome, _, counts = run_study(study, answer_positive)
    assert 48 < counts.total() < 96
    assert not outcome.has_passed
