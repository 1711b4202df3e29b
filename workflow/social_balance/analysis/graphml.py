"""Exports one state as GraphML, for Gephi and networkx. Edges are streamed, since a million do not fit in a DOM."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from social_balance.analysis.cells import Results
from social_balance.config.attribute_values import get_attribute_values
from social_balance.config.schema import Study
from social_balance.config.work_items import Cell
from social_balance.exceptions import StudyError
from social_balance.paths import Paths
from social_balance.utils.files import write_atomically

_INVALID_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def iter_graphml_lines(results: Results, cell: Cell, run: int, t: int) -> Iterator[str]:
    """Yield the state of `run` at iteration `t`. Raise StudyError if the run does not exist or stopped before `t`."""
    runs = next((runs for runs in results.read_runs(cell) if run in runs.run_ids), None)
    if runs is None or t > runs.last_complete_t[run_index := run - runs.run_ids[0]]:
        raise StudyError(f"{cell.label} has no complete state at t = {t} in run {run}. iterations.csv lists its states")
    node_values = {"number": list(map(str, range(runs.ties.agent_count))), "kind": runs.read_model_keys()[t].tolist()}
    for attribute in get_attribute_values(results.study, cell):
        node_values[f"attribute {attribute.name}" if attribute.name in node_values else attribute.name] = (
            attribute.get_values(t)
        )
    yield '<?xml version="1.0" encoding="utf-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    yield '<key id="sign" for="edge" attr.name="sign" attr.type="long"/>'
    for index, name in enumerate(node_values):
        yield f'<key id="d{index}" for="node" attr.name={quoteattr(name)} attr.type="{"string" if index else "long"}"/>'
    yield '<graph edgedefault="directed">'
    ids = {agent: quoteattr(name) for agent, name in runs.agent_names.items()}
    for agent, node_id in ids.items():
        data = (
            f'<data key="d{index}">{escape(values[agent])}</data>' for index, values in enumerate(node_values.values())
        )
        yield f"<node id={node_id}>{''.join(data)}</node>"
    for i, j, sign in zip(runs.ties.i.tolist(), runs.ties.j.tolist(), runs.states[run_index, t].tolist(), strict=True):
        yield f'<edge source={ids[i]} target={ids[j]}><data key="sign">{sign}</data></edge>'
    yield "</graph>\n</graphml>"


def write_graphml(study: Study, paths: Paths, cell: Cell, run: int, t: int, path: Path) -> None:
    lines = iter_graphml_lines(Results.locate_files(study, paths, [cell]), cell, run, t)
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        file.writelines(_INVALID_IN_XML.sub("\ufffd", line) + "\n" for line in lines)
