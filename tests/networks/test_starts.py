"""Generated networks, and networks with waves."""

import os
import random
import subprocess
import sys
from collections import Counter
from itertools import chain, permutations

import networkx as nx
import numpy as np
import pytest

from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from social_balance.networks.balance import classify_balance
from social_balance.utils.fields import validate_config
from support.studies import MOCK_ENTRY, build_study, read_cell_rows, simulate_study

GENERATED = [
    {"generate": "random", "agents": 9, "positive": 0.3, "density": 0.5},
    {"generate": "factions", "agents": 9, "factions": 3, "noise": 0.2},
    {"generate": "small_world", "agents": 9, "rewire": 0.3},
    {"generate": "Scale_Free", "agents": 9, "attach": 3},
]
WAVES = "source,target,week,sign\nA,B,2,1\nB,C,2,-1\nA,B,9,-1\nB,D,9,1\nA,C,10,1\nC,D,10,-1\n"


def build_start(**keys):
    grid = {"model": "m", "interaction": "opinion", "mechanism": "homophily", "size": "net", "seed": [0]}
    config = {"grid": grid, "models": {"m": {"engine": "rule", "name": "keep"}}, "networks": {"net": keys}}
    study = validate_config(Study, config, "The config")
    study.get_initializer("net").validate_network("net")
    assert Study.from_dict(study.to_dict()).get_initializer("net") == study.get_initializer("net")
    return study.get_initializer("net")


def build_file_start(tmp_path, text, **keys):
    (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.csv").write_text(text)
    return build_start(**{"path": str(path), "directed": True} | keys)


def get_signs(group):
    pairs = zip(group.ties.i.tolist(), group.ties.j.tolist(), strict=True)
    return dict(zip(pairs, group.states[0].tolist(), strict=True))


def sample_groups(start, count):
    return [start.build_run_groups(seed)[0] for seed in range(count)]


@pytest.mark.parametrize("keys", GENERATED)
def test_generated_network_is_sorted_mutual_and_of_configured_size(keys):
    start = build_start(**keys)
    samples = [get_signs(group) for group in sample_groups(start, 20)]
    for ties in samples:
        assert list(ties) == sorted(ties) and len(ties) == start.count_updates()
        assert all(a != b and ties[b, a] == sign for (a, b), sign in ties.items())
    assert start.depends_on_seed and len(set(map(str, samples))) == 20
    assert start.get_wave_transitions() == [] and "9 agents" in start.describe_networks("net")


def test_generation_is_reproducible_across_processes():
    code = f"""
from social_balance.networks.starts import select_initializer_class
for keys in {GENERATED}:
    print(select_initializer_class(keys)(**keys).build_run_groups(5))
"""
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stdout
    assert printed == "".join(f"{build_start(**keys).build_run_groups(5)}\n" for keys in GENERATED)


@pytest.mark.parametrize("mutual", [True, False])
def test_positive_fraction_matches_config(mutual):
    groups = sample_groups(build_start(generate="random", agents=20, positive=0.8, mutual=mutual), 30)
    states = np.concatenate([group.states for group in groups])
    assert states.shape == (30, 380)
    assert (states == 1).mean() == pytest.approx(0.8, abs=0.02)
    assert (states == states[:, groups[0].ties.reverse]).mean() == pytest.approx(1 if mutual else 0.68, abs=0.02)


@pytest.mark.parametrize(("factions", "sizes"), [(2, [5, 6]), (3, [3, 4, 4])])
def test_noise_reverses_configured_fraction_of_signs(factions, sizes):
    clean, noisy = (
        sample_groups(build_start(generate="factions", agents=11, factions=factions, noise=n), 60) for n in (0, 0.1)
    )
    for group in clean:
        balance = classify_balance(*group)
        assert balance.balanced[0] and balance.structural[0] == (factions == 2)
        friends = nx.Graph([tie for tie, sign in get_signs(group).items() if sign > 0])
        assert sorted(map(len, nx.connected_components(friends))) == sizes
    reversed_signs = [a.states != b.states for a, b in zip(clean, noisy, strict=True)]
    assert np.mean(reversed_signs) == pytest.approx(0.1, abs=0.02)


def test_ring_and_scale_free_topologies():
    ring = get_signs(build_start(generate="small_world", agents=8, neighbours=2, rewire=0).build_run_groups(0)[0])
    assert set(ring) == {(agent, (agent + step) % 8) for agent in range(8) for step in (1, -1)}
    degrees = Counter(a for a, _ in get_signs(build_start(generate="scale_free", agents=500).build_run_groups(0)[0]))
    assert np.median(list(degrees.values())) <= 3 and max(degrees.values()) > 20


def test_minimum_density_keeps_one_pair():
    assert [len(group.ties) for group in sample_groups(build_start(generate="random", agents=4, density=0.001), 5)] == [
        2
    ] * 5


def test_deterministic_generator_is_seed_independent():
    assert not build_start(generate="random", agents=5, positive=1).depends_on_seed
    assert not build_start(generate="small_world", agents=9, rewire=0, positive=0).depends_on_seed
    assert build_start(generate="random", agents=5, positive=1, density=0.5).depends_on_seed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"generate": "faction", "agents": 9, "noise": 0.1}, "Did you mean 'factions'"),
        ({"generate": "random", "agents": 9, "noise": 0.1}, "unknown key 'noise'. 'generate: random' takes agents"),
        ({"generate": "small_world", "agents": 9, "density": 0.5}, "unknown key 'density'"),
        ({"generate": "random", "agents": 9, "path": "a.csv"}, "unknown key 'path'"),
        ({"agents": 9}, "needs 'generate'"),
        ({"generate": "random"}, "agents: Field required"),
        ({"generate": "random", "agents": 9, "positive": 30}, "positive: .* less than or equal to 1"),
        ({"generate": "factions", "agents": 3, "factions": 4}, "'factions' must be less than 'agents' \\(3\\), got 4"),
        ({"generate": "small_world", "agents": 9, "neighbours": 3}, "multiple of 2"),
        ({"generate": "small_world", "agents": 4}, "'neighbours' must be less than"),
        ({"generate": "scale_free", "agents": 4, "attach": 4}, "'attach' must be less than"),
        ({"generate": "random", "agents": 100_000}, "limit of 1,000,000 directed ties"),
        ({"generate": "small_world", "agents": 5000, "neighbours": 100}, "triangles"),
        ({"path": "a.csv", "waves": [1, 2]}, "'waves' needs 'wave'"),
        ({"path": ["a.csv", "b.csv"], "wave": "week"}, "Remove 'wave'"),
        ({"path": []}, "at least 1 item"),
        ({"path": "a.csv", "codes": {True: "positive"}}, "in quotes"),
    ],
)
def test_invalid_network_config_is_rejected(keys, message):
    with pytest.raises(StudyError, match=message):
        build_start(**keys)


def test_each_wave_except_last_starts_a_run(tmp_path):
    start = build_file_start(tmp_path, WAVES, wave="week")
    assert start.get_agent_names() == ["A", "B", "C", "D"] and start.count_updates() == 4 and not start.depends_on_seed
    assert [get_signs(group) for group in start.build_run_groups(0)] == [
        {(0, 1): 1, (1, 2): -1},
        {(0, 1): -1, (1, 3): 1},
    ]
    assert [(wave.name, wave.next_name, get_signs(wave.next_network)) for wave in start.get_wave_transitions()] == [
        ("2", "9", {(0, 1): -1, (1, 3): 1}),
        ("9", "10", {(0, 2): 1, (2, 3): -1}),
    ]


def test_absent_pairs_are_neutral_among_the_agents_of_a_wave(tmp_path):
    start = build_file_start(tmp_path, WAVES, wave="week", absent="neutral")
    assert get_signs(start.build_run_groups(0)[1]) == {
        (0, 1): -1,
        (0, 3): 0,
        (1, 0): 0,
        (1, 3): 1,
        (3, 0): 0,
        (3, 1): 0,
    }
    assert get_signs(start.get_wave_transitions()[1].next_network) == {
        (0, 2): 1,
        (0, 3): 0,
        (2, 0): 0,
        (2, 3): -1,
        (3, 0): 0,
        (3, 2): 0,
    }
    assert start.count_updates() == 12
    loner = build_file_start(tmp_path, "0,-1,0\n-1,0,0\n0,0,0\n", absent="neutral")
    assert get_signs(loner.build_run_groups(0)[0]) == {
        (0, 1): -1,
        (0, 2): 0,
        (1, 0): -1,
        (1, 2): 0,
        (2, 0): 0,
        (2, 1): 0,
    }


def test_waves_key_selects_waves(tmp_path):
    for waves, pairs in [("9..10", [("9", "10")]), ([10, 2], [("10", "2")]), (9, [])]:
        assert [
            wave[:2] for wave in build_file_start(tmp_path, WAVES, wave="week", waves=waves).get_wave_transitions()
        ] == pairs
    chosen, alone = (
        build_file_start(tmp_path, WAVES, wave="week", waves=9),
        build_file_start(tmp_path, "A,B,-1\nB,D,1\n"),
    )
    assert chosen.get_agent_names() == alone.get_agent_names()
    assert list(map(get_signs, chosen.build_run_groups(0))) == list(map(get_signs, alone.build_run_groups(0)))


def test_wave_gives_same_prompts_as_separate_file(tmp_path):
    rng = random.Random(0)
    weeks = [[f"{a},{b},{rng.choice([-1, 0, 1])},{week}" for a, b in permutations("ABCD", 2)] for week in range(3)]

    def collect_prompts(name, lines, **keys):
        (path := tmp_path / f"{name}.csv").write_text("\n".join(["source,target,sign,week", *lines]))
        networks = {name: {"path": str(path), "directed": True, **keys}}
        results, _ = simulate_study(
            build_study(tmp_path, {"m": MOCK_ENTRY}, {"size": name}, networks=networks, iterations=1)
        )
        return read_cell_rows(results).filter(t=1).sort("run", "source", "target")["prompt"].to_list()

    together = collect_prompts("all", chain(*weeks), wave="week")
    assert len(together) == 24 and together == collect_prompts("first", weeks[0]) + collect_prompts("second", weeks[1])


def build_wave_csv(labels):
    rows = [f"{tie},{label},-1\n" for label in labels for tie in ("A,B", "B,C")]
    random.Random(0).shuffle(rows)
    return "source,target,wave,sign\n" + "".join(rows)


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "0.25", "0.5", "2", "10"],
        ["2019-12-31", "2020-01-02", "2020-02-01"],
        ["30/12/2019", "02/01/2020", "01/02/2020"],
        ["12/30/2019", "1/2/2020", "2/1/2020"],
        ["Dec 2019", "Jan 2020", "Feb 2020"],
        ["T1", "T2", "T10"],
        ["2019-Q4", "2020-Q1", "2020-Q2"],
        ["46-49", "47-50", "96-99"],
        ["11.2020", "01.2021", "03.2021"],
        ["9.2020", "10.2020", "1.2021"],
        ["2020.9", "2020.10", "2021.1"],
        ["2020.09", "2020.11", "2021.01"],
        ["2020.25", "2020.5", "2020.75"],
        ["1.9", "1.10", "1.11"],
        ["1.5", "2.5", "10.5"],
        ["101", "102", "201"],
        ["500", "1000", "1500"],
        ["202011", "202012", "202101"],
        ["20201130", "20201201", "20210101"],
        ["30.12.2019", "02.01.2020"],
    ],
)
def test_waves_sort_chronologically(tmp_path, labels):
    observed = build_file_start(tmp_path, build_wave_csv(labels), wave="wave").get_wave_transitions()
    assert [wave.name for wave in observed] + [observed[-1].next_name] == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["before", "after"],
        ["02/01/2020", "01/02/2020"],
        ["96-99", "00-03"],
        ["Q4 2019", "Q1 2020"],
        ["2020.9", "2020.11"],
        ["11.20", "01.21"],
        ["11-20", "01-21"],
        ["20-11-30", "21-01-05"],
        ["28.02", "01.03"],
        ["11.202", "1.2021"],
        ["122020", "112021"],
        ["30122020", "15012021"],
    ],
)
def test_ambiguous_wave_order_requires_waves_key(tmp_path, labels):
    with pytest.raises(StudyError, match="order of the waves is ambiguous"):
        build_file_start(tmp_path, build_wave_csv(labels), wave="wave")
    assert (
        list(
            build_file_start(tmp_path, build_wave_csv(labels), wave="wave", waves=labels).get_wave_transitions()[0][:2]
        )
        == labels
    )


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (WAVES, {}, "Add 'wave: week'"),
        (build_wave_csv([1, 2]), {}, "Add 'wave: wave'"),
        (WAVES.replace("week", "visit"), {}, "add 'wave: COLUMN'"),
        (WAVES, {"wave": "weak"}, "Did you mean 'week'"),
        (WAVES, {"wave": "week", "waves": "2..11"}, "no wave '11'"),
        (WAVES, {"wave": "week", "waves": "9..2"}, "earlier wave"),
        (WAVES, {"wave": "week", "waves": [2, 2]}, "twice"),
        (WAVES + "A,D,,1", {"wave": "week"}, "line 8: the wave is missing"),
        (WAVES + "A,B,2,-1", {"wave": "week"}, "line 8: .* another sign at line 2"),
        (build_wave_csv([1]), {"wave": "wave"}, "a single wave"),
    ],
)
def test_invalid_wave_config_is_rejected(tmp_path, text, keys, message):
    with pytest.raises(StudyError, match=message):
        build_file_start(tmp_path, text, **keys)


def test_limits_sum_over_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("social_balance.networks.ties.MAX_TRIANGLES", 1)
    build_file_start(tmp_path, WAVES, wave="week", absent="neutral", waves="2..9")
    with pytest.raises(StudyError, match=r"limit of 1 triangles\. Select fewer waves"):
        build_file_start(tmp_path, WAVES, wave="week", absent="neutral")
    with pytest.raises(StudyError, match="limit of 1 triangles"):
        build_file_start(tmp_path, "A,B,1\nB,C,-1\nA,C,1\nD,A,1\nD,B,1\n")


RSIENA_CODES = {"1..3": "positive", 4: "neutral", 5: "negative", 0: "absent", "6..9": "absent"}


def write_wave_files(tmp_path, *contents):
    paths = [tmp_path / f"wave, {index}.dat" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    return list(map(str, paths))


@pytest.mark.parametrize("diagonal", ["999", "000", "090"])
def test_list_of_paths_gives_one_wave_per_matrix(tmp_path, diagonal):
    first, second = "{} 3 5\n4 {} 2\n5 7 {}\n", "{} 2 5\n2 {} 4\n5 4 {}\n"
    paths = write_wave_files(tmp_path, first.format(*diagonal), second.format(*diagonal))
    start = build_start(path=paths, codes=RSIENA_CODES)
    assert get_signs(start.build_run_groups(0)[0]) == {(0, 1): 1, (0, 2): -1, (1, 0): 0, (1, 2): 1, (2, 0): -1}
    ((name, next_name, observed),) = start.get_wave_transitions()
    assert (name, next_name) == ("1", "2")
    assert get_signs(observed) == {(0, 1): 1, (0, 2): -1, (1, 0): 1, (1, 2): 0, (2, 0): -1, (2, 1): 0}


def test_list_of_paths_matches_agents_by_name(tmp_path):
    paths = write_wave_files(tmp_path, "A,B,1\nB,C,-1\n", "B,D,1\nA,B,-1\n", "A,C,1\nC,D,-1\n")
    single_file = build_file_start(tmp_path, WAVES, wave="week")
    start = build_start(path=paths, directed=True)
    assert list(map(get_signs, start.build_run_groups(0))) == list(map(get_signs, single_file.build_run_groups(0)))
    assert [wave[:2] for wave in build_start(path=paths, directed=True, waves="2..3").get_wave_transitions()] == [
        ("2", "3")
    ]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("0 1 -1 1\n1 0 1 1\n-1 1 0 1\n1 1 1 0\n", "differ in size"),
        ("0 1 -1\n1 0 99\n-1 1 0\n", r"wave, 1\.dat, line 2: 99"),
    ],
)
def test_invalid_wave_file_is_rejected(tmp_path, second, message):
    with pytest.raises(StudyError, match=message):
        build_start(path=write_wave_files(tmp_path, "0 1 -1\n1 0 1\n-1 1 0\n", second))


@pytest.mark.parametrize("labels", [["1120", "0121"], ["12.99", "01.00"], ["991231", "000101"]])
def test_two_digit_year_waves_require_waves_key(tmp_path, labels):
    with pytest.raises(StudyError, match="order of the waves is ambiguous"):
        build_file_start(tmp_path, build_wave_csv(labels), wave="wave")
    [transition] = build_file_start(tmp_path, build_wave_csv(labels), wave="wave", waves=labels).get_wave_transitions()
    assert [float(transition.name), float(transition.next_name)] == list(map(float, labels))
