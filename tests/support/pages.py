"""Builds a study's report in the test process. Its figures are blank, because drawing them takes most of the time."""

from pathlib import Path

from PIL import Image

from social_balance.analysis.provenance import collect_provenance
from social_balance.paths import Paths
from social_balance.report.page import write_report
from social_balance.report.registry import FIGURES, select_items
from social_balance.utils.files import write_json
from support.studies import measure_study


def build_report(study, image_size=(2, 2)):
    """Simulate `study`, and return the path of its report."""
    paths, cells = Paths(Path(study.store).parent), measure_study(study, exact=study.has_exact, drivers=True)["cells"]
    write_json(paths.provenance, collect_provenance(study, cells.files.values()))
    (paths.figures / "networks").mkdir(parents=True)
    for item in select_items(study, FIGURES, "tables", "exact"):
        Image.new("RGB", image_size).save(item.get_files(paths)[0], dpi=(200, 200))
    write_report(study, paths)
    return paths.report
