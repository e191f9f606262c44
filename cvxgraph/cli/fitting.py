"""The `fit`, `tune` and `certify` commands."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from cvxgraph import certify as verification
from cvxgraph import files
from cvxgraph.cli import inputs, output
from cvxgraph.cli.messages import Status
from cvxgraph.cli.model import build_model_and_keywords, check_type, parse_assignment
from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.serialization import is_saved_fit
from cvxgraph.models.model import Model
from cvxgraph.selection import tuning
from cvxgraph.storage import load


def run_fit(args: Namespace) -> int:
    if args.selection and args.lam and "-" not in args.lam:
        raise ValueError(
            "--selection and --lam both set the regularisation parameter. Pass only one."
        )
    return _fit_and_report(args, lambda model, X, **keywords: model.fit(X, **keywords))


def run_tune(args: Namespace) -> int:
    grid: dict[str, list[Any]] = {}
    for text in args.grid:
        name, _, values = text.partition("=")
        pairs = [parse_assignment(f"{name}={value}") for value in values.split(",")]
        key = "penalty__lam" if pairs[0][0] == "lam" else pairs[0][0]
        grid.setdefault(key, []).extend(value for _, value in pairs)

    def search(model: Model, X: Any, **keywords: Any) -> Fit:
        for name, values in grid.items():
            for value in values:
                check_type(model, name, value)
        return tuning.tune(model, X, grid=grid, **keywords)

    return _fit_and_report(args, search, **{name: values[0] for name, values in grid.items()})


def run_certify(args: Namespace) -> int:
    model, keywords = build_model_and_keywords(args)
    data = inputs.read_inputs(args, model)
    solutions = [_read_solution(path) for path in args.answer]
    candidate = solutions if len(solutions) > 1 else solutions[0]
    report = verification.model(model, data.X, candidate, **data.keywords | keywords)
    print(*data.description, report, sep="\n")
    return Status.OK if report.ok else Status.UNCERTIFIED


def _fit_and_report(args: Namespace, fit_model: Callable[..., Fit], **defaults: Any) -> int:
    output.check_outputs(args)
    model, keywords = build_model_and_keywords(args, **defaults)
    data = inputs.read_inputs(args, model)
    groups = inputs.read_node_groups(args, data.labels)
    try:
        result = fit_model(model, data.X, **data.keywords | keywords)
    except NoOptimumError as error:
        error.args += tuple(f"\n{line}" for line in inputs.suggest_transpose(args, data.X))
        raise
    # Each mode has one list of node groups, for each of its graphs.
    groups = [own for own in groups for _ in range(len(result.graphs) // len(groups))]
    output.write_outputs(args, result, groups)
    print(*data.description, *output.format_summary(args, result, groups), sep="\n")
    return Status.OK if result.converged else Status.UNCERTIFIED


def _read_solution(path: str) -> Any:
    """Read a saved fit or a matrix. NaN is accepted, so that the verifier reports it."""
    return load(path) if is_saved_fit(path) else files.read_array(path, finite=False)
