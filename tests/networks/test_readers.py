"""Network files of every format: the ties that are read, and the errors for bad input."""

import gzip
import random
import re
import zipfile
from itertools import permutations

import networkx as nx
import pytest

from social_balance.analysis.measures.factions import compute_faction_tables
from social_balance.config.entries.models import LocalModelConfig
from social_balance.config.entries.prompted import get_system_prompts
from social_balance.exceptions import StudyError
from social_balance.networks.readers.base import NetworkFile
from social_balance.networks.readers.network import read_waves
from social_balance.utils import spreadsheets
from support.studies import MOCK_ENTRY, build_rule_entry, build_study, read_cell_rows, simulate_study

CLEAN = "Ann,Bo,1\nBo,Cy,-1\nAnn,Cy,-1\nCy,Dé,1\n"
NUMBERED = "0,1,1\n1,2,-1\n0,2,-1\n2,3,1\n"
MATRIX = "0,1,-1,0\n1,0,-1,0\n-1,-1,0,1\n0,0,1,0\n"
LABELLED = ",Ann,Bo,Cy,Dé\nAnn,0,1,-1,0\nBo,1,0,-1,0\nCy,-1,-1,0,1\nDé,0,0,1,0\n"
PAJEK = '*Vertices 4\n1 "Ann" 0.1 0.2\n2 "Bo"\n3 Cy\n4 "Dé"\n'


def read_content(tmp_path, content, directed=False, name="net.csv", **keys):
    """Write `content` to a new directory, so that the reader's cache cannot depend on mtime resolution, and read it."""
    (directory := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_waves(NetworkFile(path=str(directory / name), directed=directed, **keys))["1"]


def build_workbook(tmp_path, **sheets):
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"strings_to_numbers": True}) as book:
        for name, text in sheets.items():
            sheet = book.add_worksheet(name)
            for number, line in enumerate(text.split("\n")):
                sheet.write_row(number, 0, line.split(","))
    return (tmp_path / "book.xlsx").read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n").strip(),
        CLEAN.replace(",", ";").replace("1\n", "0,5\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").replace("-1", "−2.5e0"),
        CLEAN.replace("-1", "Negative").replace("1", "+"),
        CLEAN.replace("Bo,Cy", "BO,Cy").replace("é", "e\u0301"),
        CLEAN + "Bo,Ann,1\n",
        "Friends of mine, 2026\n\nSource,Target,Weight\n,,\n" + CLEAN + "\n,,\n",
        "Our class of 2026 and its ties\nwho,whom,how\n" + CLEAN,
        "Class survey 2024\n" + CLEAN.replace(",", " "),
        "Class survey 3\nsource target sign\n" + CLEAN.replace(",", " "),
        '# a "comment\na,b,sign,when\n' + CLEAN.replace("\n", ",2020\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# Directed graph\n# FromNodeId\tToNodeId\tSign\n" + CLEAN.replace(",", "\t"),
        "% sym signed\n% 4 4 4\n" + CLEAN.replace(",", " ").replace("\n", " 1700000000\n"),
        "Id,Weight,TARGET,Source\n0,1,Bo,Ann\n1,-1,Cy,Bo\n2,-1,Cy,Ann\n3,1,Dé,Cy\n",
        "# source, target, wave, sign\nAnn,Bo,1,1\nBo,Cy,1,-1\nAnn,Cy,1,-1\nCy,Dé,1,1\n",
        "# Ties from one to another\n" + CLEAN,
        '"from" "to" "sign"\n"1" Ann Bo 1\n"2" Bo Cy -1\n"3" Ann Cy -1\n"4" Cy Dé 1\n',
        "0,1,2\n" + CLEAN,
        "# target, source, wave, sign\nBo\tAnn\t1\t1\nCy\tBo\t1\t-1\nCy\tAnn\t1\t-1\nDé\tCy\t1\t1\n",
        CLEAN.replace("Bo,Cy", "B\u00ado,\ufeffCy\u200b"),
        ",source,target,polarity\n0,Ann,Bo,1\n1,Bo,Cy,-1\n2,Ann,Cy,-1\n3,Cy,Dé,1\n",
        "source,target,sign,year\nAnn,Bo,1,1990\nBo,Cy,-1,1991\nAnn,Cy,-1,1992\nCy,Dé,1,1992\n",
        LABELLED,
        "Our class\n\nwho" + LABELLED.replace(",0", ","),
        LABELLED[1:].replace(",", " ").replace(" 0", " NA"),
        LABELLED.split("\n", 1)[1],
        "Ann,Bo,Cy,Dé\n" + MATRIX,
        ",Dé,Cy,Bo,Ann\nAnn,0,-1,1,0\nBo,0,-1,0,1\nCy,1,0,-1,-1\nDé,0,1,0,0\n",
        ",Ann,Bo,Cy,Dé\nAnn\nBo,1\nCy,-1,-1\nDé,0,0,1\n",
        PAJEK + "*Arcs\n*Edges\n1 2\n2 3 -1 c Red\n1 3 -1.0\n3 4 1\n",
        "*Network ours\n" + PAJEK + "*Matrix\n" + MATRIX.replace(",", " "),
    ],
)
def test_formatting_variants_give_same_network(tmp_path, text):
    assert read_content(tmp_path, text) == read_content(tmp_path, CLEAN)


def test_directedness_is_read_from_file(tmp_path):
    gephi = "Source,Target,Type,Weight\n" + CLEAN.replace(",1", ",Undirected,1").replace(",-1", ",Undirected,-1")
    graph = nx.Graph([(a, b, {"sign": int(s)}) for a, b, s in (line.split(",") for line in CLEAN.split())])
    clean = read_content(tmp_path, CLEAN)
    assert clean.names == ["Ann", "Bo", "Cy", "Dé"] and len(clean.signs) == 8
    assert read_content(tmp_path, gephi, None) == clean
    assert read_content(tmp_path, "% sym\n" + CLEAN, None) == clean
    assert read_content(tmp_path, "\n".join(nx.generate_graphml(graph)), None, "net.graphml") == clean
    assert len(read_content(tmp_path, "% asym\n" + CLEAN, None).signs) == 4
    with pytest.raises(StudyError, match="directed: false"):
        read_content(tmp_path, CLEAN, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\nBo,Bo,1", "line 6: 'Bo' is tied to itself"),
        (CLEAN + "Bo,Ann,-1", "line 5: .* another sign at line 1"),
        (CLEAN + "Bo,Dé,", "line 5: the sign or an agent is missing"),
        ("Bo,Dé\n" + CLEAN, "line 1: the sign or an agent is missing"),
        (CLEAN + "Bo,Dé,nan", "line 5: 'nan' is not a sign"),
        ("Ann,Bo\nBo,Cy", "line 1: expected rows of source, target and sign"),
        ("", "expected rows"),
        ("id,a,b,polarity\n0,1,2,-1\n1,2,3,1", "line 1: cannot tell which columns hold the ties"),
        ("source,target,weight,rating\nA,B,3,-1", "line 1: the sign column could be weight or rating"),
        ("source,target,type,weight\nA,B,negative,3", "line 2: the type 'negative'"),
        (CLEAN.replace("-1", '-1,"open', 1), "line 2: .*unclosed quote"),
        (CLEAN + "#metoo,Bo,1\nAnn,#metoo,1", "line 6: .*read as a comment"),
        ("7,8\n0,1,1\n1,2,1", "line 1: the sign or an agent is missing"),
        (CLEAN.replace("1\n", "0,5\n"), "line 1: .*decimal comma"),
        (CLEAN + "#N/A,Bo,1", "line 5: an agent is missing"),
        (NUMBERED + "NA,1,1", "line 5: an agent is missing"),
        (LABELLED.replace("Ann,0,1", "Ann,0,?"), r"line 2: '\?' is not a sign"),
        ("source,target,year\n2,20,1950\n2,365,1950", "no clear sign column.* 'year' is negative"),
        (",source,target\n0,A,B\n1,B,C", "no sign column"),
        ("% sym signed\n1 2 1\n1 3 2\n2 3 2\n3 4 1", "map each to its meaning"),
        ("source,target,sign\nA,B,1\nB,C,2", "map each to its meaning"),
        ("A,B,1\nB,C,0", "map each to its meaning"),
        ("source,target,weight,polarity\nA,B,1,1\nB,C,1,-1", "name it with 'sign: COLUMN'"),
        ("A,B,1,1\nB,C,1,-1", "name it with 'sign: COLUMN'"),
        ("% bip signed\n1 2 1\n1 3 -1\n2 3 -1\n3 1 1", "two-mode"),
        ("*Vertices 4 2\n*Edges\n1 3 -1\n2 4 1", "line 1: .*two-mode"),
        (PAJEK + "*Edges\n1 5 -1", "line 7: .*two of the \\*Vertices"),
        (PAJEK + "*Arcslist\n1 2 3", "line 6: cannot read this \\*Arcslist"),
        (MATRIX.replace("-1", "0"), "no value in the matrix is negative"),
        (MATRIX.replace("0", "1", 1), "the diagonal has '0' and '1'"),
        ("1,0.4,-0.3,0.7\n0.4,1,-0.5,0.1\n-0.3,-0.5,1,0.2\n", "must be square"),
        (",x,y,z\nAnn,0,1,-1\nBo,1,0,-1\nCy,-1,-1,0", "same labels"),
        ("0,1,-1\n1,0,-1\n2,1,0", "layout: matrix"),
        ("0,1,2,3\n1,0,1,-1\n2,1,0,-1\n3,-1,-1,0", "could be labels or ties"),
        ("DL n=3 format=fullmatrix\ndata:\n0 1 -1\n1 0 -1\n-1 -1 0", "UCINET's DL format"),
        ("%%MatrixMarket matrix coordinate\n3 3 2\n1 2 -1\n2 3 1", "Matrix Market"),
    ],
)
def test_invalid_file_error_names_line_and_cause(tmp_path, text, message):
    with pytest.raises(StudyError, match=message):
        read_content(tmp_path, text)


def test_integer_names_sort_numerically(tmp_path):
    assert read_content(tmp_path, "10,2.0,1\n2,1.0,-1").names == ["1", "2", "10"]


@pytest.mark.parametrize(
    "text",
    [
        MATRIX,
        "0,1,2,3\n" + MATRIX,
        "1,0.4,-0.3,0\n0.4,1,-0.5,0\n-0.3,-0.5,1,0.2\n0,0,0.2,1\n",
        "Ties of 2024\n" + MATRIX.replace(",", ";").replace("1", "1,5e+00"),
        NUMBERED.replace("\n", ",7\n"),
        "0,1,2\n" + NUMBERED,
        NUMBERED.replace("2,3", "2.000e+00,\N{FULLWIDTH DIGIT THREE}"),
        MATRIX.replace("0", "0E+00", 1),
    ],
)
def test_unlabelled_matrix_is_distinguished_from_edge_list(tmp_path, text):
    assert read_content(tmp_path, text) == read_content(tmp_path, NUMBERED)


def test_correlation_matrix_gives_tie_per_cell(tmp_path):
    network = read_content(tmp_path, "1,.4,-.3,.7\n.4,1,-.5,-.1\n-.3,-.5,1,.2\n.7,-.1,.2,1\n", None)
    assert network.names == ["0", "1", "2", "3"] and not network.directed
    assert [sign for (a, b), sign in network.signs.items() if a < b] == [1, -1, 1, -1, -1, 1]


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_year_after_neutral_tie_is_not_a_decimal_part(tmp_path, separator):
    text = "7,9,0,2019\n9,12,-1,2019\n7,12,1,2019\n".replace(",", separator)
    assert read_content(tmp_path, text, True).signs == {(0, 1): 0, (0, 2): 1, (1, 2): -1}


@pytest.mark.parametrize("text", ["A,B,1\nB,C,1", "A,B,+\nB,C,positive", "source,target,sign,n\nA,B,1,3\nB,C,1,4"])
def test_explicit_signs_need_no_negative_value(tmp_path, text):
    assert set(read_content(tmp_path, text).signs.values()) == {1}


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (CLEAN.replace("-1", "2"), {"codes": {1: "Positive", 2: -1}}),
        (CLEAN.replace("-1", "Foe").replace("1", "pal"), {"codes": {"pal": "positive", "foe": "negative"}}),
        ("Ann,Bo,1\nBo,Cy,8\nAnn,Cy,9\nCy,Dé,2.5\nBo,Dé,99", {"codes": {"1..3": 1, "7..9": -1, 99: "absent"}}),
        (LABELLED.replace("-1", "2"), {"codes": {1: "positive", 2: "negative"}}),
        ("source,target,weight,mood\n" + CLEAN.replace(",1", ",1,1").replace(",-1", ",1,-1"), {"sign": "Mood"}),
        (CLEAN.replace(",1", ",5,1").replace(",-1", ",5,-1"), {"sign": 4}),
        ("n,a,b,how\n7," + CLEAN.strip().replace("\n", "\n7,"), {"source": "a", "target": "b", "sign": "how"}),
        (
            '"V1" "V2" "V3"\n"1" Ann Bo 1\n"2" Bo Cy -1\n"3" Ann Cy -1\n"4" Cy Dé 1\n',
            {"source": "V1", "target": "V2", "sign": "V3"},
        ),
        ("1,Bo,Ann\n-1,Cy,Bo\n-1,Cy,Ann\n1,Dé,Cy", {"source": 3, "target": 2, "sign": 1}),
    ],
)
def test_config_selects_columns_and_codes(tmp_path, text, keys):
    assert read_content(tmp_path, text, True, **keys) == read_content(
        tmp_path, CLEAN if text[0] != "," else LABELLED, True
    )


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("source,target,mood\n" + CLEAN, {"sign": "moood"}, "no column 'moood'.* Did you mean 'mood'"),
        (CLEAN, {"wave": 5}, "no column '5'.* Use 1 to 3"),
        ("source,target,sign\n" + CLEAN, {"sign": "source"}, "must be different columns"),
        (CLEAN, {"codes": {1: "positive"}}, "line 2: '-1' is not under 'codes'"),
        (CLEAN, {"codes": {1: "positive", "-1..1": "negative"}}, "both negative and positive"),
        (LABELLED, {"wave": "week"}, "a matrix, to which the key 'wave' does not apply"),
        (CLEAN, {"sheet": "ties"}, "'sheet' does not apply"),
        (CLEAN, {"layout": "matrix"}, "not a square matrix"),
        (CLEAN, {"name": "net.rds"}, "R's data format"),
        (b"MATLAB 5.0 MAT-file\0\1", {"name": "net.mat"}, "MATLAB's format"),
        (CLEAN, {"name": "net.parquet"}, "the .parquet format"),
        (CLEAN, {"name": "net.XLS"}, "Excel's .xls"),
        (CLEAN, {"name": "net.tar.bz2"}, "archive"),
        (CLEAN, {"name": "net.csv.gz"}, "Not a gzipped file"),
        (gzip.compress(CLEAN.encode())[:-9], {"name": "net.csv.gz"}, "Cannot read"),
        (CLEAN, {"name": "net.xlsx"}, "as an Excel workbook"),
        (CLEAN, {"name": "net.gml"}, "as GML"),
        (CLEAN, {"name": "net.gexf"}, "as GEXF"),
    ],
)
def test_invalid_key_or_format_is_rejected(tmp_path, text, keys, message):
    with pytest.raises(StudyError, match=message):
        read_content(tmp_path, text, **keys)


def test_pajek_distinguishes_arcs_from_edges(tmp_path):
    network = read_content(tmp_path, "*Vertices 3\n*Arcs\n1 2 -1\n*Edges\n2 3 1\n", None, "net.net")
    assert network.signs == {(0, 1): -1, (1, 2): 1, (2, 1): 1}


def test_read_workbook_sheets(tmp_path):
    clean = read_content(tmp_path, CLEAN)
    assert read_content(tmp_path, build_workbook(tmp_path, ties=NUMBERED, empty=""), name="n.xlsx") == read_content(
        tmp_path, NUMBERED
    )
    book = build_workbook(
        tmp_path, ties="Our class\n\nsource,target,sign\n" + CLEAN, grid=LABELLED, bad="\n\nA,B,-1\nA,A,1"
    )
    assert read_content(tmp_path, book, name="n.xlsx", sheet="ties") == clean
    assert read_content(tmp_path, book, name="n.xlsx", sheet="grid") == clean
    with pytest.raises(StudyError, match="line 4: 'A' is tied to itself"):
        read_content(tmp_path, book, name="n.xlsx", sheet="bad")
    with pytest.raises(StudyError, match=r"'sheet'.*ties, grid, bad"):
        read_content(tmp_path, book, name="n.xlsx")


def serialize_graph(graph):
    """Return the content of `graph` in each format, by file name."""
    edges = "".join(f"{a},{b},{sign}\n" for a, b, sign in graph.edges(data="weight"))
    cells = [",".join(f"{value:g}" for value in row) for row in nx.to_numpy_array(graph)]
    labelled = [",".join(["", *graph]), *(f"{name},{row}" for name, row in zip(graph, cells, strict=True))]
    return {
        "edges.csv": edges,
        "edges.csv.gz": gzip.compress(edges.encode()),
        "bare.csv": "\n".join(cells),
        "labelled.csv": "\n".join(labelled),
        "n.net": "\n".join(nx.generate_pajek(graph)),
        "n.gml": "\n".join(nx.generate_gml(graph)),
        "n.gexf": "\n".join(nx.generate_gexf(graph)),
        "n.graphml.gz": gzip.compress("\n".join(nx.generate_graphml(graph)).encode()),
    }


@pytest.mark.parametrize("seed", range(30))
def test_random_network_round_trips_in_every_format(tmp_path, seed):
    rng, directed = random.Random(seed), bool(seed % 2)
    names = [str(agent) for agent in range(rng.randint(3, 12))]
    graph = nx.path_graph(names, nx.DiGraph if directed else nx.Graph)
    graph.add_edges_from(pair for pair in permutations(names, 2) if rng.random() < 0.3)
    nx.set_edge_attributes(graph, {pair: rng.choice([-2, -1, 1, 0.5]) for pair in graph.edges}, "weight")
    graph.edges["0", "1"]["weight"] = -1
    signs = {(int(a), int(b)): 1 if value > 0 else -1 for a, b, value in graph.to_directed().edges(data="weight")}
    for name, content in serialize_graph(graph).items():
        network = read_content(tmp_path, content, directed if "csv" in name else None, name)
        assert (network.names, network.signs, network.directed) == (names, signs, directed), name


def test_limits_apply_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr("social_balance.networks.ties.MAX_TIES", 6)
    for text in (CLEAN, LABELLED):
        with pytest.raises(StudyError, match="limit of 6 directed ties"):
            read_content(tmp_path, text)
    monkeypatch.setattr(spreadsheets, "MAX_LINES", 3)
    with pytest.raises(StudyError, match="limit of 3 lines"):
        read_content(tmp_path, CLEAN)
    monkeypatch.setattr(spreadsheets, "MAX_BYTES", 1_000_000)
    with zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", large := CLEAN.encode() * 100_000)
    for name, content in {"n.gml.gz": gzip.compress(large), "n.xlsx": (tmp_path / "large.zip").read_bytes()}.items():
        with pytest.raises(StudyError, match="limit of 1 MB"):
            read_content(tmp_path, content, name=name)


def test_editing_file_invalidates_cache(tmp_path):
    file = NetworkFile(path=str(path := tmp_path / "net.csv"), directed=True)
    for text in (CLEAN, CLEAN + "Dé,Ann,1"):
        path.write_text(text)
        assert len(read_waves(file)["1"].signs) == len(text.split())


def test_persona_preserves_line_breaks(tmp_path):
    (file := tmp_path / "personas.csv").write_text('# ours\nagent,persona\n0,"Be kind.\n# Goals"\n1,Be bold.\n')
    assert get_system_prompts(LocalModelConfig(name="x", personas=str(file)), ["0", "1"]) == [
        "Be kind.\n# Goals",
        "Be bold.",
    ]


def build_network_study(tmp_path, entry, text=CLEAN):
    (tmp_path / "net.csv").write_text(text)
    return build_study(
        tmp_path,
        {"m": entry},
        {"size": "net"},
        networks={"net": {"path": str(tmp_path / "net.csv"), "directed": False}},
    )


def test_prompts_contain_only_existing_ties(tmp_path):
    first = read_cell_rows(simulate_study(build_network_study(tmp_path, MOCK_ENTRY))[0]).filter(t=1)
    prompts = {(source, target): prompt for source, target, prompt in first.select("source", "target", "prompt").rows()}
    assert len(prompts) == 8
    assert prompts["Cy", "Dé"].startswith("You have a positive opinion of Individual 3.\n\nWill")
    assert "Individual 2" in prompts["Ann", "Bo"] and "Individual 3" not in prompts["Ann", "Bo"]


def test_faction_tables_for_network_file(tmp_path):
    tables = compute_faction_tables(
        simulate_study(build_network_study(tmp_path, build_rule_entry("keep"), CLEAN + "Bo,Dé,1\n"))[0]
    )
    assert tables["networks"].select("nodes", "ties", "frustration", "triangles_ppn", "triangles_pnn").row(0) == (
        4,
        5,
        1,
        1,
        1,
    )
    assert tables["factions"].select("t", "ties", "frustration", "balanced").rows() == [
        (0, 10, 2, False),
        (10, 10, 2, False),
    ]
    faction = dict(tables["members"].filter(t=0).select("agent", "faction").rows())
    assert faction["Ann"] == faction["Bo"] != faction["Cy"]


def build_star(values, column="rating"):
    """Return an edge list in which the agent Hub has one tie for each of `values`."""
    return f"source,target,{column}\n" + "".join(f"Hub,p{index:03},{value}\n" for index, value in enumerate(values))


@pytest.mark.parametrize(
    "values",
    [
        [1, 5, 2, -99],
        [1, 5, 2, -9],
        [1, 2, 5, -1],
        [35, 80, 100, -1],
        [-3, 3, 1, 9],
        [1, 2, 3, 4, 5, -1],
        [*range(1, 11), -9],
        [35, 80, 100, -99],
        [1, -1, 99, -99],
        [1, -1, 0, 9],
        [1, -1, 7],
        [1, -1, 0, 90],
        [1, -1, 32767],
        [1, 2, 3, 4, 5, -2],
        [1, -1, 8, 9],
        [-2, -1, 1, 2, 98],
        [-10, 4, 10, 999],
        [-100, 99, 60, -9999],
        [0.4, -0.3, "-999.0"],
        ["positive", "negative", 77],
    ],
)
def test_missing_value_code_is_rejected(tmp_path, values):
    with pytest.raises(StudyError, match=rf"line \d+: .*{values[-1]} .*missing answer.*'codes"):
        read_content(tmp_path, build_star(values), True)


@pytest.mark.parametrize(
    "values",
    [
        range(-3, 4),
        range(-9, 10),
        range(-10, 11),
        range(-100, 101),
        [-10, 9, 1],
        [-9, 10, 3],
        [-9, 9, 4],
        [-99, 99, -40, 60],
        [-1, 1, 2, 10],
        [-1, 2, 3],
        [-3, 250, 1],
        [0.99, -0.99],
    ],
)
def test_signed_scale_is_not_mistaken_for_codes(tmp_path, values):
    signs = read_content(tmp_path, build_star(values), True).signs
    assert list(signs.values()) == [(value > 0) - (value < 0) for value in values]


def test_missing_value_code_in_matrix_needs_codes(tmp_path):
    text = LABELLED.replace("Ann,0,1,-1,0", "Ann,0,1,-1,-99")
    with pytest.raises(StudyError, match=r"line 2: -99 in the matrix.*'codes"):
        read_content(tmp_path, text)
    assert read_content(tmp_path, text, codes={1: 1, -1: -1, -99: "absent"}) == read_content(tmp_path, CLEAN)


PLACEHOLDERS = [
    "N/A",
    "n.a.",
    "NA",
    "NaN",
    "inf",
    "<NA>",
    "NULL",
    "nil",
    "None",
    "No one",
    "don't know",
    "\\N",
    "?",
    "-",
    ".",
]


@pytest.mark.parametrize("name", [*PLACEHOLDERS, -99, "-99.0", -9, -1, 9, 999])
@pytest.mark.parametrize(("ties", "source"), [(CLEAN, "Ann"), (NUMBERED, 1)])
def test_placeholder_agent_is_rejected(tmp_path, ties, source, name):
    with pytest.raises(StudyError, match=f"line 6: an agent is missing, got '{re.escape(str(name))}'"):
        read_content(tmp_path, f"source,target,sign\n{ties}{source},{name},1\n")


@pytest.mark.parametrize("text", [CLEAN + "99,Ann,1", NUMBERED + "999,1,1"])
def test_missing_code_as_source_is_rejected(tmp_path, text):
    with pytest.raises(StudyError, match="line 5: an agent is missing"):
        read_content(tmp_path, text)


@pytest.mark.parametrize(
    "names", [["Ann", "Nan", "Na"], ["ZA", "BW", "NA"], ["70", "85", "99"], ["99", "1", "2"], ["-1", "-2", "-3"]]
)
def test_real_name_that_resembles_placeholder_is_kept(tmp_path, names):
    text = "source,target,sign\n{0},{1},1\n{1},{2},-1\n".format(*names)
    assert set(read_content(tmp_path, text).names) == set(names)


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("O'Neil", "O’Neil"),
        ("O'Neil", "O\u00b4Neil"),
        ("O'Neil", "O`Neil"),
        ("Li-Na", "Li–Na"),
        ("Ann", "An\u200dn"),
        ("Ann", "Ann\0"),
        ("Ann", "Ann."),
    ],
)
def test_typographic_variants_are_one_agent(tmp_path, name, variant):
    expected = read_content(tmp_path, f"{name},Bo,1\nBo,Cy,-1\nCy,{name},1\n")
    assert read_content(tmp_path, f"{name},Bo,1\nBo,Cy,-1\nCy,{variant},1\n") == expected
    assert read_content(tmp_path, f"{variant},Bo,1\nBo,Cy,-1\nCy,{name},1\n") == expected


@pytest.mark.parametrize(
    ("name", "variant"), [("01", "1"), ("P01", "P1"), ("Li-Na", "Li Na"), ("O'Neil", "ONeil"), ("Ann", "\u0410nn")]
)
def test_similar_names_are_rejected_together(tmp_path, name, variant):
    with pytest.raises(StudyError, match=f"'{name}' and '{variant}' may be the same agent"):
        read_content(tmp_path, f"{name},2,1\n2,3,-1\n3,{variant},1\n")


@pytest.mark.parametrize("names", [["A", "A'"], ["Ha", "Hà"], ["Lina", "Li Na"], ["p1.01", "p1.1"], ["P10", "P100"]])
def test_distinct_names_stay_separate(tmp_path, names):
    assert set(read_content(tmp_path, "{},Bo,1\nBo,{},-1\n".format(*names)).names) == {*names, "Bo"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.mat", PAJEK + "*Matrix\n" + MATRIX.replace(",", " ")),
        ("n.mat", LABELLED),
        ("n.paj", f"*Network a\n{PAJEK}*Edges\n1 2\n2 3 -1\n1 3 -1\n3 4\n*Partition year\n*Vertices 4\n1\n1\n2\n2\n"),
        ("n.paj", f"*Vector age\n*Vertices 2\n9\n8\n*Network a\n{PAJEK}*Matrix\n{MATRIX.replace(',', ' ')}*Cluster\n1"),
    ],
)
def test_read_pajek_matrix_and_project(tmp_path, name, text):
    assert read_content(tmp_path, text, None, name) == read_content(tmp_path, CLEAN)


def test_pajek_project_with_two_networks_is_rejected(tmp_path):
    network = f"*Network a\n{PAJEK}*Edges\n1 2 -1\n*Partition year\n*Vertices 4\n1\n1\n2\n2\n"
    with pytest.raises(StudyError, match="Save one network"):
        read_content(tmp_path, network * 2, None, "n.paj")
