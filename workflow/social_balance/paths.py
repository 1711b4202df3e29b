"""The layout of a study's directory and its results."""

from dataclasses import dataclass
from pathlib import Path

from social_balance import get_workflow_root

DEFAULT_CONFIG = get_workflow_root() / "config.yaml"


@dataclass(frozen=True)
class _Subpath:
    """A descriptor for a path relative to `Paths.results`."""

    relative_path: str

    def __get__(self, paths: Paths, owner: type) -> Path:
        return paths.results / self.relative_path


@dataclass(frozen=True)
class Paths:
    """The paths in one results directory. docs/outputs.md describes their contents."""

    results: Path = Path("results")

    config = _Subpath("config.json")
    provenance = _Subpath("provenance.json")
    report = _Subpath("report.html")
    findings = _Subpath("findings.txt")
    tables = _Subpath("tables")
    figures = _Subpath("figures")
    graphml = _Subpath("graphml")
    audits = _Subpath("audits")
    partial = _Subpath("partial")
    logs = _Subpath("logs")
    batches = _Subpath("batches")
    pins = _Subpath("batches/pins")
    backup = _Subpath("backup")  # edited outputs that a run had to replace
    study_hash = _Subpath(".study")  # identifies the study that the outputs belong to
    output_checksums = _Subpath(".outputs")
    lock = _Subpath(".lock")


def find_local_config(snakefile: Path, has_config_file: bool) -> Path | None:
    """Return ./config.yaml if it applies: it is beside the main `snakefile`, or the run names no config file."""
    path = Path("config.yaml")
    return path if path.exists() and (not has_config_file or snakefile.resolve().parent == Path.cwd()) else None
