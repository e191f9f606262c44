"""Reproduce the Tlasso and NGL papers, as Markdown tables and figures."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.papers import consistency, coverage, edge_tests, ngl, tlasso
from benchmarks.papers.study import Study

EXPERIMENTS = {
    "tlasso": tlasso.report_simulations,
    "r-tlasso": tlasso.compare_with_r,
    "rate": consistency.report_convergence_rate,
    "one-sample": consistency.report_one_sample,
    "l1": ngl.report_l1_density,
    "concave": ngl.compare_concave_with_l1,
    "stocks": ngl.report_stocks,
    "inference": edge_tests.report_calibration,
    "coverage": coverage.report_coverage,
    "stability": coverage.report_stability,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=EXPERIMENTS, help="run this experiment; may be repeated")
    add("--replicates", type=int, default=100, help="for each setting (default: %(default)s)")
    add(
        "--slow-replicates",
        type=int,
        default=5,
        help="for R, and for Glasso on 1000 variables; 0 leaves them out (default: %(default)s)",
    )
    add("--jobs", type=int, default=-1, help="joblib workers (default: one for each core)")
    add("--output", type=Path, default="build/papers", help="directory (default: %(default)s)")
    args = parser.parse_args()
    if args.replicates < 1 or args.slow_replicates < 0 or args.jobs == 0:
        parser.error("Use --replicates >= 1, --slow-replicates >= 0 and a nonzero --jobs.")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output must be a writable directory: {error}")
    return args


def main() -> None:
    args = parse()
    study = Study(args.replicates, args.slow_replicates, args.jobs, args.output)
    for name in args.only or EXPERIMENTS:
        started = time.monotonic()
        report = "\n\n".join(EXPERIMENTS[name](study)) + "\n"
        (study.output / f"{name}.md").write_text(report, encoding="utf-8")
        print(report, flush=True)
        print(f"{name}: {time.monotonic() - started:.0f} s, in {study.output}\n", file=sys.stderr)


if __name__ == "__main__":
    main()
