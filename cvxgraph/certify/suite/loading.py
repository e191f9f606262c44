"""Read an export of any format version back into problems."""

import csv
import re
from pathlib import Path
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.suite.generation import describe_model
from cvxgraph.certify.suite.stored import FORMAT_VERSION, Problem
from cvxgraph.data.tables import format_labels
from cvxgraph.files.archives import read_archive
from cvxgraph.files.cells import prefix_errors_with_path
from cvxgraph.limits import MAX_ARRAY_BYTES
from cvxgraph.models.model import Model

INDEX_FILE = "problems.csv"
TEXT_FIELDS = "model", "tags", "description", "penalty", "settings"
MATRIX_FIELD_PATTERN = re.compile(r"(S|X|weights|mask|reference)(_(mode|graph|group)\d+)?")
REQUIRED_FIELDS = {
    "model",
    "tags",
    "description",
    "n_samples",
    "penalty",
    "lam",
    "parameter",
    "gap",
}

Fields = dict[str, dict[str, Array]]  # by problem


def load(path: str | Path, model: Model | None = None) -> list[Problem]:
    """Read the problems of an export.

    Parameters
    ----------
    path : str | Path
        The file or directory that `export` wrote.
    model : Model | None
        Your own model, if the export was made for it and solutions are to be verified.

    Returns
    -------
    list[Problem]
        The problems.
    """
    path = Path(path)
    with prefix_errors_with_path(path):
        version, fields = (
            _read_directory_fields(path) if path.is_dir() else _read_archive_fields(path)
        )
        if not fields or not all(
            problem_fields.keys() >= REQUIRED_FIELDS for problem_fields in fields.values()
        ):
            raise ValueError("this is not a complete export of the suite")
        check_version(version)
        problems = [Problem(name, problem_fields, model) for name, problem_fields in fields.items()]
        for problem in problems:
            if not (problem.suffixes and problem._get_suffixes("reference") == problem.suffixes):
                raise ValueError(f"{problem.name} has missing matrices")
            exported_model = str(fields[problem.name].get("settings", "the stored models"))
            if model and exported_model != describe_model(model):
                raise ValueError(
                    f"it was exported for {exported_model}, not for {describe_model(model)}"
                )
    return problems


def check_version(version: Any) -> None:
    if (given := np.ravel(version).tolist()) not in [[v + 1] for v in range(FORMAT_VERSION)]:
        raise ValueError(
            f"it has format version {format_labels(given)}, but this "
            f"cvxgraph reads 1 to {FORMAT_VERSION}"
        )


def _read_archive_fields(path: Path) -> tuple[Any, Fields]:
    arrays = read_archive(path, MAX_ARRAY_BYTES)
    fields: Fields = {}
    for key, value in arrays.items():
        if len(parts := re.split(r"[/.]", key)) == 2:
            fields.setdefault(parts[0], {})[parts[1]] = _restore_shape(parts[1], value)
    return arrays.get("format_version", 0), fields


def _restore_shape(key: str, value: Array) -> Array:
    """Restore scalars and vectors, which MATLAB stores as matrices."""
    if MATRIX_FIELD_PATTERN.fullmatch(key):
        return value
    return value.ravel() if key == "lam" else value.reshape(())


def _read_directory_fields(directory: Path) -> tuple[Any, Fields]:
    with (directory / INDEX_FILE).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    if not rows or not {"format_version", "name", "shape", "lam"} <= rows[0].keys():
        return 0, {}
    fields: Fields = {}
    for row in rows:
        version, name, shape = (row.pop(key) for key in ("format_version", "name", "shape"))
        problem_fields = fields[name] = {key: _parse_cell(key, text) for key, text in row.items()}
        for key, table in find_matrix_files(directory, name).items():
            problem_fields[key] = np.loadtxt(table, delimiter=",", ndmin=2)
        if "X" in problem_fields:
            problem_fields["X"] = problem_fields["X"].reshape(
                list(map(int, shape.split())), order="F"
            )
        if not len(problem_fields["lam"]):  # every graph's lam is a matrix
            problem_fields["lam"] = np.full(
                sum(key.startswith("mask") for key in problem_fields), np.nan
            )
    return int(version), fields


def find_matrix_files(directory: Path, name: str) -> dict[str, Path]:
    """The files of one problem's matrices, by field."""
    files = {file.stem[len(name) + 1 :]: file for file in directory.glob(f"{name}_*.csv")}
    return {key: file for key, file in files.items() if MATRIX_FIELD_PATTERN.fullmatch(key)}


def _parse_cell(key: str, text: str) -> Array:
    if key in TEXT_FIELDS:
        return np.asarray(text)
    return np.array(text.split(), float) if key == "lam" else np.asarray(text or np.nan, float)
