"""The `export` and `check` commands, which test solvers in other languages on the suite."""

import argparse
import json
from pathlib import Path
from typing import Any

from cvxgraph.certify import suite
from cvxgraph.certify.suite.catalogue import filter_problems
from cvxgraph.cli.messages import Status
from cvxgraph.cli.model import add_flags, build_model
from cvxgraph.files import atomic, check_writable
from cvxgraph.solvers.certificates.certificate import TOL


def add_commands(subparsers: Any) -> None:
    help_text = "write the reference problems for a solver in another language"
    parser = subparsers.add_parser("export", help=help_text, description=help_text)
    parser.add_argument(
        "output", type=Path, help="a .npz or .mat file, or a directory for CSV files"
    )
    _add_shared_flags(parser)
    parser.set_defaults(run=run_export)

    help_text = "verify solutions of the reference problems; the status is 0 only if all pass"
    parser = subparsers.add_parser("check", help=help_text, description=help_text)
    parser.add_argument(
        "solutions", type=Path, help="a file or directory of matrices, each named after its problem"
    )
    parser.add_argument(
        "--export", type=Path, metavar="PATH", help="the export whose problems were solved"
    )
    parser.add_argument("--tol", type=float, default=TOL, help=f"the tolerance (default {TOL:g})")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the table as JSON")
    parser.add_argument("--details", action="store_true", help="print each failure's full report")
    _add_shared_flags(parser)
    parser.set_defaults(run=run_check)


def run_export(args: argparse.Namespace) -> int:
    problems = suite.problems(
        _resolve_model(args), tags=args.tag, names=args.problem, size=args.size
    )
    suite.export(args.output, problems, overwrite=args.overwrite)
    count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
    print(f"Wrote {count} to {args.output}, in format version {suite.FORMAT_VERSION}.")
    return Status.OK


def run_check(args: argparse.Namespace) -> int:
    if args.json:
        check_writable(args.json, args.overwrite)
        if args.json.suffix.lower() != ".json":  # so that it never replaces a solution file
            raise ValueError(f"cannot write {args.json}: the name must end in .json")
    results = suite.check(args.solutions, _select_problems(args), tol=args.tol)
    if args.json:
        with atomic(args.json, overwrite=args.overwrite) as temporary_path:
            text = json.dumps(results.to_dict(), indent=2, allow_nan=False)
            temporary_path.write_text(text + "\n", encoding="utf-8")
    for result in results.failures if args.details else ():
        if result.report is not None:
            print(f"{result.name}\n{result.report}\n")
    print(results)
    return Status.OK if results.ok else Status.UNCERTIFIED


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        help=f"only the stored problems of {', '.join(suite.MODELS)}; or generate problems for "
        "any other model, such as latent or my_model.py:Hub",
    )
    add_flags(parser)
    parser.add_argument(
        "--size", type=int, nargs="+", help="of the generated problems; one for each mode"
    )
    parser.add_argument(
        "--tag",
        action="append",
        default=[],
        help="only problems with this tag, such as plain (l1, scalar lam, no mask); repeatable",
    )
    parser.add_argument(
        "--problem", action="append", default=[], metavar="NAME", help="only this one; repeatable"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing output")


def _resolve_model(args: argparse.Namespace) -> Any:
    """Return the name of a stored model if no flag modifies it, or else the model itself."""
    flags = argparse.ArgumentParser()
    add_flags(flags)
    changed = [
        name for name, default in vars(flags.parse_args([])).items() if vars(args)[name] != default
    ]
    if changed and not args.model:
        raise ValueError(f"--{changed[0]} needs --model.")
    return build_model(args) if changed or args.model not in (None, *suite.MODELS) else args.model


def _select_problems(args: argparse.Namespace) -> list[Any] | None:
    model = _resolve_model(args)
    if args.export:
        custom_model = None if model is None or isinstance(model, str) else model
        return filter_problems(suite.load(args.export, custom_model), model, args.tag, args.problem)
    if not (model or args.tag or args.problem or args.size):
        return None
    problems = suite.problems(model, tags=args.tag, names=args.problem, size=args.size)
    # Each stored problem that --problem names must have a solution.
    return [p.name if args.problem and isinstance(p.model, str) else p for p in problems]
