"""Attributes: their sources, their sentences in prompts, their events, and the errors in their input."""

import json
import re
from collections import Counter

import networkx as nx
import pytest

from social_balance.analysis.attribute_gap import compute_gap_pct
from social_balance.config.attribute_values import get_attribute_values
from social_balance.config.schema import Study
from social_balance.exceptions import StudyError
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

PARTY = {"party": ["Red", "Blue"]}
PRIVATE_PARTY = {"party": {"values": ["Red", "Blue"], "private": True}}
STATED_PARTY = {"party": {"agents": {0: "Red", 1: "Blue", 2: "Red", 3: "Blue"}}}


def build_entry_study(directory, keys, grid=None, **options):
    return build_study(directory, {"m": MOCK_ENTRY | keys}, {"size": 4} | (grid or {}), **{"iterations": 2} | options)


def get_values(study, cell_index=0, t=0):
    return [item.get_values(t) for item in get_attribute_values(study, study.list_cells()[cell_index])]


def read_prompts(study, i=0, j=3):
    return read_cell_rows(simulate_study(study)[0]).filter(i=i, j=j)["prompt"].drop_nulls().to_list()


@pytest.mark.parametrize("mechanism", ["homophily", "influence", "reciprocal", "conversation"])
def test_prompt_states_each_mentioned_agent_once(tmp_path, mechanism):
    study = build_entry_study(tmp_path, {"attributes": STATED_PARTY, "memory": 1}, {"mechanism": mechanism})
    expected = ["Your party is Red.", *(f"Individual {n}'s party is {['Red', 'Blue'][n % 2]}." for n in (1, 2, 3))]
    for prompt in read_prompts(study):
        assert [prompt.count(sentence) for sentence in expected] == [1] * 4


def test_prompt_omits_agents_that_it_does_not_mention(tmp_path):
    (tmp_path / "net.csv").write_text("0,3,1\n0,1,1\n1,3,-1\n2,3,1\n")
    networks = {"net": {"path": str(tmp_path / "net.csv"), "directed": False}}
    prompt = read_prompts(build_entry_study(tmp_path, {"attributes": PARTY}, {"size": "net"}, networks=networks))[0]
    assert re.findall(r"(\d)'s party", prompt) == ["3", "1"]


def test_prompt_file_places_attributes_and_text_stays_text(tmp_path):
    (path := tmp_path / "words.yaml").write_text(
        'group: "{facts}\\n[{attributes}] {question}"\nmy_attribute: "I am {value}."'
    )
    attributes = {"party": {"agents": dict.fromkeys(range(4), "{who} %s"), "private": True}}
    assert (
        "\n[I am {who} %s.] Will"
        in read_prompts(build_entry_study(tmp_path, {"attributes": attributes, "prompt": str(path)}))[0]
    )


def test_events_reveal_and_change_values_in_later_prompts(tmp_path):
    attributes = {"party": STATED_PARTY["party"] | {"private": True}}
    events = [{"at": 1, "reveal": "party", "agent": 3}, {"at": 2, "agent": 3, "attribute": "party", "value": "red"}]
    keys = {
        "attributes": attributes,
        "events": [*events, {"at": 3, "reveal": "party"}],
        "options": {"say": "Positive."},
    }
    stated = [
        re.findall(r"(\d)'s party is (\w+)", prompt)
        for prompt in read_prompts(build_entry_study(tmp_path, keys, iterations=4))
    ]
    assert stated == [[], [("3", "Blue")], [("3", "Red")], [("3", "Red"), ("1", "Blue"), ("2", "Red")]]


def test_assignment_has_stated_shares_and_differs_by_seed(tmp_path):
    attributes = {"sector": {"public": 0.75, "private": 0.25}, "team": "A, B, C"}
    study = build_entry_study(tmp_path, {"attributes": attributes}, {"size": 8, "seed": {"count": 5}})
    sectors, teams = zip(*(get_values(study, index) for index in range(5)), strict=True)
    assert all(Counter(values) == {"public": 6, "private": 2} for values in sectors)
    assert all(sorted(Counter(values).values()) == [2, 3, 3] for values in teams) and len(set(map(tuple, teams))) == 5
    assert Study.from_dict(study.to_dict()) == study


def test_swap_exchanges_labels_of_same_groups(tmp_path):
    swapped = {"party": {"values": ["Red", "Blue"], "swap": True}}
    (first,), (second,) = (get_values(build_entry_study(tmp_path, {"attributes": item})) for item in (PARTY, swapped))
    assert set(zip(first, second, strict=True)) == {("Red", "Blue"), ("Blue", "Red")}


def test_triad_with_drawn_attributes_has_distinct_seeds_and_no_probe(tmp_path):
    study = build_entry_study(tmp_path, {"attributes": PARTY}, {"size": 3})
    assert not study.list_probes() and not study.is_seed_independent(study.list_settings()[0])
    study = build_entry_study(tmp_path, {"attributes": {"party": {"agents": dict(enumerate("aab"))}}}, {"size": 3})
    assert study.is_seed_independent(study.list_settings()[0])


def test_mix_takes_attributes_of_its_members(tmp_path):
    models = {"mix": {"engine": "mix", "agents": ["m", "rule"]}, "m": MOCK_ENTRY | {"attributes": STATED_PARTY}}
    study = build_study(
        tmp_path, models | {"rule": build_rule_entry("identity")}, {"model": "mix", "size": 4}, iterations=1
    )
    rows = read_cell_rows(simulate_study(study)[0]).filter(t=1)
    assert rows.filter(i=3)["state"].to_list() == [-1, 1, -1] and "Your party is Red." in rows["prompt"][0]


@pytest.mark.parametrize(
    "text",
    [
        "agent,persona,party\n0,Kind.,Red\n1,Shy.,Blue\n2,Bold.,Red\n3,Calm.,Blue\n",
        "\ufeffClass\n\nPARTY;Agent;Persona\r\nBlue;3;Calm.\r\n;;\r\n red ;2;Bold.\r\nBLUE;1;Shy.\r\nRed;0;Kind.\r\n",
        "agent\tparty\n0\tRed\n1\tBlue\n2\tRed\n3\tBlue\n",
    ],
)
def test_values_come_from_personas_file(tmp_path, text):
    (path := tmp_path / "people.csv").write_text(text, encoding="utf-8")
    study = build_entry_study(tmp_path, {"attributes": PARTY, "personas": str(path)})
    assert get_values(study) == [["Red", "Blue", "Red", "Blue"]]


@pytest.mark.parametrize("extension", ["graphml", "gml", "gexf", "csv"])
def test_values_come_from_network_nodes(tmp_path, extension):
    graph, path = nx.cycle_graph(["Cy", "Ann", "Bo"]), tmp_path / f"net.{extension}"
    nx.set_edge_attributes(graph, 1, "sign")
    nx.set_node_attributes(graph, {"Ann": "left", "Bo": "right", "Cy": "left"}, "Wing")
    network = {"path": str(path)}
    if extension == "csv":
        path.write_text("source,target,sign\nCy,Ann,1\nAnn,Bo,1\nBo,Cy,1\n")
        (nodes := tmp_path / "nodes.csv").write_text("Id,Wing\nCy,left\nann,left\nBo,right\n")
        network |= {"directed": False, "nodes": str(nodes)}
    else:
        getattr(nx, f"write_{extension}")(graph, path)
    study = build_entry_study(tmp_path, {"attributes": ["wing"]}, {"size": "net"}, networks={"net": network})
    assert get_values(study) == [["left", "right", "left"]]


def test_misnamed_node_attribute_is_not_replaced_by_random_values(tmp_path):
    graph, path = nx.cycle_graph(3), tmp_path / "net.graphml"
    nx.set_edge_attributes(graph, 1, "sign")
    nx.set_node_attributes(graph, {0: 1.0, 1: 2.0, 2: 1.0}, "school_class")
    nx.write_graphml(graph, path)

    def build_network_study(attributes):
        networks = {"net": {"path": str(path)}}
        return build_entry_study(tmp_path, {"attributes": attributes}, {"size": "net"}, networks=networks)

    with pytest.raises(StudyError, match="has no 'class', but its 'school_class' has the same values"):
        build_network_study({"class": [1, 2]})
    assert get_values(build_network_study({"school_class": None, "team": [1, 2]}))[0] == ["1", "2", "1"]
    assert set(*get_values(build_network_study({"class": {"values": [1, 2], "source": "seed"}}))) == {"1", "2"}


def test_json_personas_keep_booleans_and_report_null_as_missing(tmp_path):
    keys = {"attributes": "smoker", "personas": str(path := tmp_path / "people.json")}
    path.write_text(json.dumps({agent: {"smoker": agent < 1} for agent in range(4)}))
    assert get_values(build_entry_study(tmp_path, keys)) == [["True", "False", "False", "False"]]
    path.write_text(path.read_text().replace("true", "null"))
    with pytest.raises(StudyError, match="no 'smoker' for agent '0'"):
        build_entry_study(tmp_path, keys)


@pytest.mark.parametrize(
    ("generator", "alignment", "expected"),
    [("factions", 1, 100), ("factions", 0, 0), ("random", 0.6, 60), ("small_world", 1, 100)],
)
def test_generated_start_has_stated_alignment(tmp_path, generator, alignment, expected):
    networks = {"net": {"generate": generator, "agents": 100, "align": PARTY, "alignment": alignment}}
    study = build_study(
        tmp_path, {"m": build_rule_entry("keep", attributes="party")}, {"size": "net"}, networks=networks
    )
    (group,), (party,) = study.networks["net"].build_run_groups(0), get_attribute_values(study, study.list_cells()[0])
    assert compute_gap_pct(group.ties, group.states, party.codes[0]) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(
    ("keys", "personas", "message"),
    [
        ({}, "agent,persona,group\n0,a,x\n1,a,x\n2,a,x\n3,a,x", "unknown column 'group'"),
        ({"attributes": "party"}, "agent,party\n0,x\n1,\n2,x\n3,y", "no 'party' for agent '1'"),
        ({"attributes": "party"}, "agent,party\n0,x\n1,N/A\n2,x\n3,y", "no 'party' for agent '1', got 'N/A'"),
        ({"attributes": "party"}, "agent,party\n0,x\n1,x\n2,x\n3,y\nZed,y", "line 6: there is no agent 'Zed'"),
        ({"attributes": "party"}, "agent,party\n0,far-left\n1,Far left\n2,x\n3,x", "may be the same 'party'"),
        ({"attributes": "party"}, "agent,party,Party\n0,x,y", "'party' occurs twice"),
        ({"attributes": PARTY}, "agent,party\n0,Red\n1,Bleu\n2,Red\n3,Red", "'Bleu', which is not a listed value"),
        ({"attributes": "party"}, None, "'party' is not a column of the personas file or a node attribute"),
        ({"attributes": {"party": ["Red"]}}, None, "must have 2 to 100 values"),
        ({"attributes": {"party": ["Red", "red"]}}, None, "'red' is listed 2 times"),
        ({"attributes": {"party": {"values": "a, b", "privat": True}}}, None, "Did you mean 'private'"),
        ({"attributes": {"party": {"agents": {0: "a", 7: "b"}}}}, None, "there is no agent '7'"),
        ({"attributes": PARTY, "events": {"at": 1, "reveal": "party"}}, None, "already public"),
        ({"attributes": PRIVATE_PARTY, "events": {"at": 1, "reveal": "prty"}}, None, "Did you mean 'party'"),
        (
            {"attributes": PARTY, "events": {"at": 1, "agent": 0, "attribute": "party", "value": "Green"}},
            None,
            "not a value",
        ),
    ],
)
def test_invalid_attributes_are_rejected(tmp_path, keys, personas, message):
    if personas:
        (path := tmp_path / "people.csv").write_text(personas)
        keys = keys | {"personas": str(path)}
    with pytest.raises(StudyError, match=message):
        build_entry_study(tmp_path, keys)


def test_identity_rule_needs_attributes(tmp_path):
    with pytest.raises(StudyError, match="needs 'attributes'"):
        build_study(tmp_path, {"m": build_rule_entry("identity")})
