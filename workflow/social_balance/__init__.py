"""How language-model agents form friendships, enmities and factions."""

from pathlib import Path

__version__ = "0.3.0"

# Passes `estimate --precision` through Snakemake to its job.
PRECISION_VARIABLE = "SOCIAL_BALANCE_PRECISION"


def get_workflow_root() -> Path:
    """Return the Snakefile's directory, which is inside the package in a wheel and above it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "_workflow" if (package / "_workflow").is_dir() else package.parents[1]


def snakefile() -> str:
    """Return the Snakefile's path, for Snakemake's `include` or `module`."""
    return str(get_workflow_root() / "Snakefile")
