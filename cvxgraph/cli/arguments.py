"""The flags of `fit`, `tune` and `certify`, and of the commands that are short for `fit NAME`."""

import argparse
from typing import Any

from cvxgraph.cli import fitting, model
from cvxgraph.fitting.options import Options

COMMAND_FUNCTIONS = {"tune": fitting.run_tune, "certify": fitting.run_certify}
GENERAL_COMMANDS = {
    "fit": "learn graphs with any model: a built-in name, or FILE.py:CLASS",
    "tune": "choose a model's fields on a grid, and fit it",
    "certify": "verify any solver's solution of a model on your data",
}
SHORTHAND_COMMANDS = {
    "laplacian": "learn a sparse connected graph with positive weights",
    "glasso": "learn a sparse precision matrix (the graphical lasso)",
    "tlasso": "learn a sparse precision matrix for each mode of tensor data",
}
EPILOG = (
    "For a tensor, give --lam, --mask, --labels and --groups once for each mode, with - for a "
    "mode that has none. Exit status: 0 certified, 2 error, 3 not certified, 130 interrupted."
)
REPEATABLE_FILE = {"action": "append", "metavar": "FILE"}


def add_commands(subparsers: Any) -> None:
    for name, summary in (SHORTHAND_COMMANDS | GENERAL_COMMANDS).items():
        operands = "FILE" if name in SHORTHAND_COMMANDS else "MODEL FILE [FILE ...]"
        command = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=f"%(prog)s {operands} [options]",
            epilog=EPILOG,
            allow_abbrev=False,
        )
        command.set_defaults(run=COMMAND_FUNCTIONS.get(name, fitting.run_fit))
        if name in SHORTHAND_COMMANDS:
            command.set_defaults(model=name)
        else:
            command.add_argument("model", metavar="MODEL", help="see `cvxgraph models`")
        _add_flags(command, name)
    help_text = "list the built-in models, with their fields"
    command = subparsers.add_parser("models", help=help_text, description=help_text)
    command.set_defaults(run=model.list_models)


def _add_flags(command: Any, name: str) -> None:
    add = command.add_argument
    help_text = (
        "a text table, .xlsx, .npy, .npz or .mat; one for each group, if the model has groups"
    )
    add("files", nargs="+", metavar="FILE", help=help_text)
    if name == "tune":
        values = {"action": "append", "required": True, "metavar": "NAME=A,B,..."}
        add("--grid", **values, help="the values to try of a field, or of lam; repeat for more")
        add("--table", metavar="FILE", help="write the grid and its scores: .csv, .tsv or .xlsx")
    if name == "certify":
        help_text = "the solution to verify: a saved fit, or a matrix for each graph"
        add("--answer", **REPEATABLE_FILE, required=True, help=help_text)
    _add_data_flags(command.add_argument_group("data").add_argument)
    _add_reader_flags(command.add_argument_group("reading FILE").add_argument)
    model.add_flags(command.add_argument_group("model"))
    add = command.add_argument_group("solving").add_argument
    add("--tol", type=float, help=f"the accuracy that is certified (default: {Options.tol})")
    if name != "certify":
        _add_solver_flags(add)
        _add_output_flags(command.add_argument_group("output").add_argument)


def _add_data_flags(add: Any) -> None:
    add("--covariance", action="store_true", help="FILE is a covariance or correlation matrix")
    add("--n-samples", action="append", type=int, metavar="N", help="its sample size")
    help_text = "whether to scale the variables to unit variance"
    add("--standardize", action=argparse.BooleanOptionalAction, help=help_text)
    add("--assume-centered", action="store_true", default=None, help="do not subtract the mean")
    add("--missing", type=str.lower, metavar="METHOD", help="for empty cells: em or pairwise")
    help_text = "a column of ratings or of 0 and 1 (repeat for more); or all, or auto"
    add("--ordinal", action="append", metavar="COLUMN", help=help_text)
    add("--labels", **REPEATABLE_FILE, help="the variables' labels, one to a line")


def _add_reader_flags(add: Any) -> None:
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is labels")
    add("--footer", type=int, metavar="N", help="omit the last N rows, such as totals")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal separator: . or ,")
    columns = {"action": "append", "metavar": "COLUMN"}
    add("--ignore", **columns, help="omit this column (repeat for more)")
    add("--keep", **columns, help="use this column, though it looks like a date or row number")
    add("--value", metavar="NAME", help="a long table's column of numbers, or an archive's array")
    add(
        "--sample",
        metavar="NAME",
        help="a long table's column of samples, or an archive's axis: first or last",
    )
    help_text = "a long table's column for each mode, or an archive's vector of labels for each"
    add("--modes", nargs="+", action="extend", metavar="NAME", help=help_text)


def _add_solver_flags(add: Any) -> None:
    help_text = f"how to choose: ebic, cv, stars, ... (default: {Options.selection})"
    add("--selection", type=str.lower, metavar="NAME", help=help_text)
    add("--solver", metavar="NAME", help="auto (default), LOGDET, SCS, CLARABEL or another")
    add("--max-iter", type=int, metavar="N", help=f"outer steps (default: {Options.max_iter})")
    add("--time-limit", type=float, metavar="SECONDS", help="then stop with the last iterate")
    add("--n-jobs", type=int, metavar="N", help="workers for cv and stars; -1 for every core")


def _add_output_flags(add: Any) -> None:
    add("--groups", **REPEATABLE_FILE, help="label, group: modularity and colours")
    add("-o", "--edges", metavar="FILE", help="write the edges: .csv, .tsv or .xlsx")
    add("--save", metavar="FILE", help="write the whole fit: .npz, or .mat for R and MATLAB")
    help_text = "with --save and --missing em: also store the data, with missing values filled in"
    add("--include-imputed", action="store_true", help=help_text)
    add("--plot", metavar="FILE", help="write a figure: .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="replace output files that exist")
