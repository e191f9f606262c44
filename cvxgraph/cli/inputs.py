"""Read the files that a model needs: one table, one for each group, or a tensor."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cvxgraph import files
from cvxgraph.data.frames import align_labels, format_labels, match_labels
from cvxgraph.data.labelled import LabelledTensor
from cvxgraph.data.ordinal import find_ordinal_columns
from cvxgraph.data.statistics import Groups
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.data.tensors import Tensors
from cvxgraph.errors import InputError, Keyword
from cvxgraph.models.model import Model
from cvxgraph.settings.cli import SUMMARY

TEXT_FLAGS = "header", "footer", "decimal", "ignore"
ARRAY_FLAGS = "sample", "modes", "value"
DATA_FLAGS = "standardize", "assume_centered", "n_samples", "missing"
SOLVER_FLAGS = "selection", "solver", "tol", "max_iter", "time_limit", "n_jobs"


class Inputs(NamedTuple):
    """`X` and `keywords` are the arguments of the model's `fit`."""

    X: Any
    keywords: dict[str, Any]
    labels: list[list[Any]]  # for each mode; a table has one
    description: list[str]


def read_inputs(args: Namespace, model: Model) -> Inputs:
    is_tensor, is_grouped = model.reads in (Tensors, TensorGroups), issubclass(model.reads, Groups)
    if is_grouped != (len(args.files) > 1):
        expected = "one file for each of two or more groups" if is_grouped else "one file"
        raise ValueError(f"{type(model).__name__} reads {expected}, not {len(args.files)}.")
    if is_tensor and (args.covariance or args.n_samples is not None or args.ordinal):
        raise ValueError("A tensor model takes none of --covariance, --n-samples and --ordinal.")
    tables = [_apply_labels(args, _read_file(args, path, is_tensor)) for path in args.files]
    for path, table in zip(args.files[1:], tables[1:], strict=True):
        if not is_tensor:
            match_labels(table.columns, tables[0].columns, path, positional=False)
    labels = tables[0].labels if is_tensor else [list(tables[0].columns)]
    graph_count = len(labels) if is_tensor else len(tables) if is_grouped else None
    for flag in "lam", "mask":
        if (values := getattr(args, flag)) and (len(values) > 1 or (is_tensor and flag == "mask")):
            expand_repeated_flag(values, f"--{flag}", graph_count)
    keywords = get_passed_flags(args, DATA_FLAGS + SOLVER_FLAGS)
    if args.n_samples:
        keywords["n_samples"] = args.n_samples if len(args.n_samples) > 1 else args.n_samples[0]
        expand_repeated_flag(
            args.n_samples, "--n-samples", len(tables) if len(args.n_samples) > 1 else 1, "files"
        )
    if args.ordinal:
        keywords["ordinal"] = _parse_ordinal(args.ordinal, tables[0])
    X = tables if is_grouped else tables[0]
    if args.covariance:
        X, keywords["covariances" if is_grouped else "covariance"] = None, X
    lines = [line for table in tables for line in _describe_data(table, args.covariance)]
    if not (is_tensor or args.covariance or args.ordinal):
        lines += suggest_transpose(args, tables[0])
        lines += _suggest_ordinal(tables[0], args.missing)
        lines += _suggest_standardize(tables[0]) if args.lam and args.standardize is None else []
    return Inputs(X, keywords, labels, lines)


def read_node_groups(args: Namespace, labels: list[list[Any]]) -> list[list[str] | None]:
    """Return each mode's `--groups`, in the order of its nodes."""
    groups: list[Any] = []
    paths = expand_repeated_flag(args.groups, "--groups", len(labels))
    for path, nodes in zip(paths, labels, strict=True):
        table = files.read_groups(path) if path else None
        groups.append(table and align_labels(table, nodes, str(path)).tolist())
    return groups


def expand_repeated_flag(
    values: list[Any] | None, flag: str, count: int | None, noun: str = "modes"
) -> list[Any]:
    """Return a repeated flag's value for each graph. If `count` is None, the model checks it."""
    if values and count is not None and len(values) != count:
        expected = "once" if count == 1 else f"once for each of the {count} {noun} (- for none)"
        raise ValueError(f"Give {flag} {expected}; there are {len(values)}.")
    return [None if value == "-" else value for value in values or ["-"] * (count or 1)]


def get_passed_flags(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the flags among `names` that were set. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def _read_file(args: Namespace, path: str, is_tensor: bool) -> Any:
    is_archive = files.is_archive(path)
    text_flags = *TEXT_FLAGS, *(ARRAY_FLAGS if is_tensor else ["keep"])
    options = get_passed_flags(args, [*TEXT_FLAGS, *ARRAY_FLAGS, "keep"])
    if inapplicable := options.keys() - (ARRAY_FLAGS if is_archive else text_flags):
        raise ValueError(f"--{min(inapplicable)} does not apply to {path}, with this model.")
    reader: Any = files.read_tensor if is_archive or is_tensor else files.read_table
    try:
        data = reader(path, finite=not args.missing, **options)
    except InputError as error:  # --missing also implies finite=False
        replacement = Keyword("missing", "pairwise" if args.ordinal else "em")
        parts = (replacement if part == Keyword("finite", False) else part for part in error.args)
        raise type(error)(*parts) from None
    if is_tensor or not is_archive:
        return data
    if data.ndim > 2:
        raise ValueError(f"{path}: the array has shape {data.shape}; for tensors, use tlasso")
    import pandas as pd

    return pd.DataFrame(data.values, columns=data.labels[0])


def _apply_labels(args: Namespace, data: Any) -> Any:
    """Return `data` with its labels replaced by any `--labels`."""
    sizes = data.shape[1:]
    paths = expand_repeated_flag(args.labels, "--labels", len(sizes))
    labels: Any = [
        path and files.read_labels(path, size) for path, size in zip(paths, sizes, strict=True)
    ]
    if isinstance(data, LabelledTensor):
        return replace(data, labels=[a or b for a, b in zip(labels, data.labels, strict=True)])
    if labels[0] and args.covariance and len(data) == sizes[0]:
        data = data.set_axis(labels[0])
    return data.set_axis(labels[0], axis=1) if labels[0] else data


def _parse_ordinal(names: list[str], table: Any) -> Any:
    by_name = {str(label): label for label in table.columns}
    if names in (["all"], ["auto"]) and names[0] not in by_name:
        return names == ["all"] or "auto"
    for name in (name for name in names if name not in by_name):
        if name in table.attrs.get("ignored", ()):
            raise ValueError(
                f"The column {name!r} was ignored, so it cannot be --ordinal. "
                "If its levels are words, write them as numbers in their order."
            )
        if "," in name:
            raise ValueError(f"There is no column {name!r}. Repeat --ordinal for each column.")
    return [by_name.get(name, name) for name in names]


def suggest_transpose(args: Namespace, X: Any) -> list[str]:
    """Return a hint for a wide matrix from MATLAB, where nodes are often in the rows."""
    is_matlab = Path(args.files[0]).suffix.lower() == ".mat" and args.sample is None
    if not (is_matlab and getattr(X, "ndim", 0) == 2 and X.shape[0] < X.shape[1]):
        return []
    return [f"  the {len(X)} rows were read as samples; if they are the nodes, pass --sample last"]


def _suggest_ordinal(table: Any, missing: str | None) -> list[str]:
    """Return a hint that lists the columns that `--ordinal auto` would select, if any."""
    columns = table.columns[find_ordinal_columns(table.values, list(table.columns), "auto")]
    flags = "--ordinal auto" + " --missing pairwise" * (missing == "em")
    names = format_labels(list(columns))
    line = f"  treated as continuous: {names}; if they are ratings, pass {flags}"
    return [line] if len(columns) else []


def _suggest_standardize(table: Any) -> list[str]:
    """Return a hint if the variances differ widely, because `--lam` is in the data's units."""
    variances = table.var()
    if not variances.max() > SUMMARY.max_variance_ratio * variances.min() > 0:
        return []
    largest, smallest = str(variances.idxmax()), str(variances.idxmin())
    return [
        f"  units: the variance of {largest!r} is {variances.max() / variances.min():.0e} times "
        f"that of {smallest!r}; for --lam to treat them alike, pass --standardize"
    ]


def _describe_data(data: Any, covariance: bool) -> list[str]:
    shape = " x ".join(map(str, data.shape[1:]))
    lines = [
        f"Data: {'a covariance' if covariance else f'{len(data)} samples'} of {shape} variables"
    ]
    attributes = getattr(data, "attrs", {})
    if isinstance(data, LabelledTensor) and any(isinstance(mode, str) for mode in data.modes):
        lines.append(f"  modes: {format_labels(data.modes)}")
    if missing_count := int((data.values != data.values).sum()):
        lines.append(f"  missing values: {missing_count} of {data.values.size}")
    if attributes.get("ignored"):
        lines.append(f"  ignored columns: {format_labels(attributes['ignored'], max_count=20)}")
    if attributes.get("skipped"):
        plural = "s" * (len(attributes["skipped"]) > 1)
        lines.append(f"  skipped: line{plural} {format_labels(attributes['skipped'])}")
    return lines
