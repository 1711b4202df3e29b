"""Identifies a file's format and reads it. The readers of Pajek, GraphML, GML and GEXF are here."""

import io
import re
from typing import Any

from social_balance.exceptions import StudyError
from social_balance.networks.names import select_node_names
from social_balance.networks.readers.base import Edge, EdgeListing, NetworkFile
from social_balance.networks.readers.edge_list import find_sign_column, find_time_column, read_edge_list
from social_balance.networks.readers.matrix import Matrix, find_matrix, read_matrix
from social_balance.networks.readers.values import parse_number
from social_balance.networks.ties import MAX_TIES
from social_balance.utils.spreadsheets import Row, get_extension, read_bytes, read_sheet, read_text

_UNSUPPORTED_EXTENSIONS = {
    "UCINET's DL format": "dl",
    "UCINET's binary format": "##h ##d",
    "Excel's .xls or .xlsb format": "xls xlsb",
    "R's data format": "rds rda rdata",
    "Stata's format": "dta",
    "SPSS's format": "sav",
    "the .{} format": "vna ods npy npz pkl pickle gpickle mtx parquet json jsonl cyjs dot gv gdf gephi gt",
}
_ARCHIVE_EXTENSIONS = ("zip", "tar", "tgz", "bz2", "xz", "zst", "7z", "rar")

# These formats share their extensions (.txt, .dat, .mat) with others, so they are identified by content.
_SIGNATURE_BYTES = 10_000
_UNSUPPORTED_SIGNATURES = {
    "UCINET's DL format": re.compile(rb"\W*dl\b[\s,]*(n[rcm]?\s*=|n\s+\d|format\b)", re.IGNORECASE),
    "the Matrix Market format": re.compile(rb"%%MatrixMarket", re.IGNORECASE),
}
_PAJEK_SIGNATURE = re.compile(rb"^\W*\*vertices\b", re.IGNORECASE | re.MULTILINE)
_PAJEK_FIELD = re.compile(r'"[^"]*"|\S+')
# A Pajek project's other objects describe the vertices, and may have a *Vertices section of their own.
_PAJEK_OBJECTS = ("*partition", "*vector", "*permutation", "*cluster", "*hierarchy")
_GRAPH_FORMATS = {"graphml": "GraphML", "xml": "GraphML", "gml": "GML", "gexf": "GEXF"}  # by extension


def _parse_graph(path: str, format_name: str) -> Any:
    import networkx as nx

    try:
        if format_name == "GML":
            return nx.parse_gml(read_text(path), label=None)
        # An XML file declares its own encoding, so it is passed as bytes.
        return (nx.read_gexf if format_name == "GEXF" else nx.read_graphml)(io.BytesIO(read_bytes(path)))
    except (SyntaxError, ValueError, LookupError, TypeError, AttributeError, nx.NetworkXError) as error:
        raise StudyError(f"Cannot read {path} as {format_name}: {error}") from None


def _read_graph(file: NetworkFile, format_name: str) -> EdgeListing:
    """Read the nodes and edges of a file in one of _GRAPH_FORMATS. Signs and waves come from edge attributes."""
    file.reject_keys(f"a {format_name} file", "source", "layout")
    graph = _parse_graph(file.filename, format_name)
    labels = {str(node): str(data.get("label") or data.get("name", node)) for node, data in graph.nodes(data=True)}
    names, defaults = select_node_names(labels), graph.graph.get("edge_default", {})
    ties = [(names[str(u)], names[str(v)], defaults | data) for u, v, data in graph.edges(data=True)]
    attributes = list(dict.fromkeys(key for *_, data in ties for key in data))
    sign, time = find_sign_column(file, attributes, file.filename), find_time_column(file, attributes)
    if sign is None:
        hint = f"Name one of {', '.join(attributes)} with 'sign: NAME'" if attributes else "Add one named 'sign'"
        raise StudyError(f"{file.filename}: no edge attribute is named as a sign. {hint}")
    sign_key, time_key = attributes[sign], None if time is None else attributes[time]
    # Gephi omits a weight of 1, which is GEXF's default.
    default_value = 1 if (format_name, sign_key) == ("GEXF", "weight") else ""
    directed = graph.is_directed()
    edges = [
        Edge(f"edge {u} - {v}", u, v, str(data.get(sign_key, default_value)), directed, str(data.get(time_key, "")))
        for u, v, data in ties
    ]
    is_sign = bool(file.sign) or sign_key.lower() == "sign"
    nodes = {names[str(node)]: graph.graph.get("node_default", {}) | data for node, data in graph.nodes(data=True)}
    return EdgeListing(file.filename, edges, list(nodes), f"the attribute '{sign_key}'", is_sign, time_key, nodes)


def _split_pajek_sections(text: str) -> list[tuple[Row, list[Row]]]:
    """Return each heading (a line that starts with *) of a network, with the rows below it."""
    sections: list[tuple[Row, list[Row]]] = []
    is_network = True
    for line_number, line in enumerate(text.split("\n"), 1):
        row = Row(line_number, [field.strip('"') for field in _PAJEK_FIELD.findall(line)])
        if line.lstrip().startswith("*"):
            keyword = row.fields[0].lower()
            is_network = keyword == "*network" or (is_network and keyword not in _PAJEK_OBJECTS)
            sections += [(row, [])] if is_network else []
        elif is_network and sections and row.fields and not line.lstrip().startswith(("%", "#")):
            sections[-1][1].append(row)
    return sections


def _parse_vertices(location: str, counts: list[str], rows: list[Row]) -> dict[str, str]:
    """Map vertex numbers to agent names. `counts` are the arguments of the *Vertices heading."""
    if len(counts) > 1:
        raise StudyError(f"{location}: this is a two-mode network. Ties must lie within one set of agents")
    if not counts or not counts[0].isdecimal() or int(counts[0]) > MAX_TIES:
        raise StudyError(f"{location}: *Vertices needs the number of agents, up to {MAX_TIES:,}")
    labels = {fields[0]: fields[1] for _, fields in rows if len(fields) > 1}
    first = 0 if "0" in labels else 1
    return select_node_names({node: labels.get(node, node) for node in map(str, range(first, first + int(counts[0])))})


def _read_pajek(file: NetworkFile) -> EdgeListing:
    """Read the *Vertices, *Arcs, *Edges and *Matrix sections of a Pajek file's only network. A weight defaults to 1.

    networkx's reader is not used, because it treats the *Edges that follow *Arcs as directed, and Pajek writes both.
    """
    file.reject_keys("a Pajek file", "source", "sign", "wave", "layout")
    names: dict[str, str] = {}
    edges = []
    for (line, (heading, *arguments)), rows in _split_pajek_sections(read_text(file.filename)):
        location, keyword = f"{file.filename}, line {line}", heading.lower()
        if keyword == "*vertices" and not names:
            names = _parse_vertices(location, arguments, rows)
        elif keyword == "*matrix" and len(rows) == len(names):
            edges += read_matrix(file, Matrix(rows, list(names.values()), list(names.values()))).edges
        elif keyword in ("*arcs", "*edges"):
            for line, fields in rows:
                if len(fields) < 2 or not set(fields[:2]) <= names.keys():
                    raise StudyError(f"{file.filename}, line {line}: a tie needs the numbers of two of the *Vertices")
                value = fields[2] if fields[2:] and parse_number(fields[2]) is not None else "1"
                edges.append(Edge(f"line {line}", names[fields[0]], names[fields[1]], value, keyword == "*arcs"))
        elif keyword != "*network" and (rows or keyword == "*vertices"):
            raise StudyError(f"{location}: cannot read this {heading}. Save one network, with *Arcs or *Edges")
    return EdgeListing(file.filename, edges, list(names.values()), "the ties' weights")


def read_listing(file: NetworkFile) -> EdgeListing:
    """Read the edges of `file`, which has a single path, with the reader for its format."""
    path, extension = file.filename, get_extension(file.filename)
    if extension in _ARCHIVE_EXTENSIONS:
        raise StudyError(f"{path} is a .{extension} archive. Extract it, and give the path of the network inside")
    unsupported = [name for name, extensions in _UNSUPPORTED_EXTENSIONS.items() if extension in extensions.split()]
    prefix = b"" if unsupported else read_bytes(path)[:_SIGNATURE_BYTES]
    unsupported += [name for name, signature in _UNSUPPORTED_SIGNATURES.items() if signature.match(prefix)]
    if extension == "mat" and (prefix.startswith(b"MATLAB") or b"\0" in prefix):
        unsupported.append("MATLAB's format")
    if unsupported:
        hint = "Export it as a CSV edge list or matrix, or as .xlsx, Pajek, GraphML, GML or GEXF"
        raise StudyError(f"{path} is in {unsupported[0].format(extension)}, which is not supported. {hint}")
    if extension != "xlsx":
        file.reject_keys("not an .xlsx workbook", "sheet")
    if extension in _GRAPH_FORMATS:
        return _read_graph(file, _GRAPH_FORMATS[extension])
    if _PAJEK_SIGNATURE.search(prefix):
        return _read_pajek(file)
    sheet = read_sheet(path, min_columns=3, sheet_name=file.sheet)
    matrix = None if file.layout == "edges" else find_matrix(file, sheet.rows)
    return read_matrix(file, matrix) if matrix else read_edge_list(file, sheet)
