"""Runs one job: `python job.py COMMAND FILE [ARGUMENT ...]`."""

import atexit
import gc
import importlib.util
import os
import sys
from pathlib import Path


def import_package() -> None:
    """Import `social_balance` by file path, because a rule's conda environment does not have it installed.

    The package is a sibling of this directory in a checkout, and an ancestor in a wheel. Adding its parent to
    `sys.path` instead would mix the installation's libraries with those of the conda environment.
    """
    script_path = Path(__file__).resolve()
    checkout_path = script_path.parents[1] / "social_balance"
    init_path = (checkout_path if checkout_path.is_dir() else script_path.parents[3]) / "__init__.py"
    spec = importlib.util.spec_from_file_location("social_balance", init_path)
    assert spec and spec.loader
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def reduce_gc_frequency() -> None:
    """Run the garbage collector rarely, and not at exit. By default it repeatedly scans the imported libraries."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


if __name__ == "__main__":
    # Snakemake allots one core to a measure. By default polars starts a thread, with its own buffers, per core.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    reduce_gc_frequency()
    import_package()
    from social_balance.jobs import main

    main(*sys.argv[1:])
