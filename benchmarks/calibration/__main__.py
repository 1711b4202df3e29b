"""Prints the calibration table as Markdown. Exits with status 1 if a claim is not calibrated."""

import logging
import os
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.calibration.harness import find_families, run_family


def main() -> None:
    families, parser = find_families(), ArgumentParser("python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("families", nargs="*", choices=list(families), help="the modules to run (default: all)")
    parser.add_argument("--fraction", type=float, default=1.0, help="the fraction of the trials to run (default: 1)")
    parser.add_argument("--workers", type=int, help="the modules to run at once (default: one per core)")
    options, failures = parser.parse_args(), []
    names = options.families or list(families)
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")  # for the workers, whose arrays are tiny
    print("| Claim | Agents and design | Measured | Rate | Trials |\n|---|---|---|---|---|", flush=True)
    # Each failed repeat check logs a warning.
    with ProcessPoolExecutor(options.workers, initializer=partial(logging.disable, logging.WARNING)) as pool:
        for name, (results, seconds) in zip(
            names, pool.map(partial(run_family, fraction=options.fraction), names), strict=True
        ):
            for claim, truth, metric, hits in results:
                rate = f"{sum(hits) / len(hits):.0%}" if hits else "none"
                print(f"| {claim} | {truth} | {metric} | {rate} | {len(hits)} |", flush=True)
            print(f"{name}: {seconds:.0f} CPU seconds", file=sys.stderr)
            failures += [f"{result.claim} ({result.truth})" for result in results if not result.is_calibrated]
    sys.exit(f"Not calibrated: {'; '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
