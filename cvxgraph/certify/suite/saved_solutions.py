"""Read solutions from files, and verify them."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cvxgraph.certify.suite.catalogue import resolve_problems
from cvxgraph.certify.suite.exporting import NOTICE_SUFFIX
from cvxgraph.certify.suite.loading import check_version, load
from cvxgraph.certify.suite.results import Result, Results
from cvxgraph.certify.suite.stored import FORMAT_VERSION, Problem
from cvxgraph.data.tables import format_labels
from cvxgraph.files import read_array
from cvxgraph.files.cells import MAX_TABLE_BYTES, check_size, prefix_errors_with_path
from cvxgraph.models.model import Model
from cvxgraph.solvers.certificates.certificate import TOL

MATRIX_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".npy")
ARCHIVE_SUFFIXES = (".npz", ".mat")
VERSION_2_TAG = "cover"  # the tag of the problems that format version 1 lacks


class SavedSolution(NamedTuple):
    """An array or the path of its file, and that file's modification time."""

    solution: Any
    modified_time: float


def check(
    path: str | Path, problems: Iterable[Problem | str] | Model | None = None, *, tol: float = TOL
) -> Results:
    """Check a file or a directory of solutions, each named after its problem.

    Parameters
    ----------
    path : str | Path
        The file or directory.
    problems : Iterable[Problem | str] | Model | None
        The problems to check. Each needs a solution that is no older than its export: the one that
        it was loaded from, or else any beside a set of solutions. By default, the stored suite, or
        the one problem that a single file is named after.
    tol : float
        The tolerance at which a solution is certified.

    Returns
    -------
    Results
        A result for each problem.
    """
    path = Path(path)
    selection = list(problems) if isinstance(problems, Iterator) else problems
    selected = resolve_problems(selection, tol)
    problems_by_name = {
        p.name + suffix: p
        for p in resolve_problems(None, tol) + selected
        for suffix in ("", *p.suffixes)
    }
    is_single_file = path.is_file() and path.stem in problems_by_name
    if problems is None and is_single_file:
        selected = [problems_by_name[path.stem]]
    saved_solutions, ignored = _collect_solutions(path, set(problems_by_name))
    if not saved_solutions:
        others = f" (found {format_labels(ignored, 3)})" if ignored else ""
        raise ValueError(
            f"{path} holds no solutions to these problems{others}. Name each file or variable "
            f"after its problem, as in {selected[0].name}{selected[0].suffixes[0]}.csv."
        )
    export_times = {} if is_single_file else _find_adjacent_export_times(path)
    export_times |= _get_export_times(selected)
    solved_names, remarks = {problems_by_name[name].name for name in saved_solutions}, []
    by_name = isinstance(selection, list | tuple) and any(isinstance(p, str) for p in selection)
    version_2_names = {p.name for p in selected if VERSION_2_TAG in p.tags and not by_name}
    version_1_problems = [p for p in selected if p.name not in version_2_names]
    lacks_version_2 = version_2_names and not version_2_names & (solved_names | export_times.keys())
    if (
        lacks_version_2
        and version_1_problems
        and all(p.name in solved_names for p in version_1_problems)
    ):
        selected = version_1_problems
        remarks.append(
            f"The solutions cover format version 1. Export again for {len(version_2_names)} more."
        )
    results = (
        _check_problem(p, saved_solutions, export_times.get(p.name, -np.inf), tol) for p in selected
    )
    return Results(tuple(results), tol, tuple(ignored), tuple(remarks))


def _get_export_times(problems: Iterable[Problem]) -> dict[str, float]:
    return {p.name: float(p._fields["exported"]) for p in problems if "exported" in p._fields}


def _find_adjacent_export_times(path: Path) -> dict[str, float]:
    """Each problem's earliest export time, among the exports in or next to `path`."""
    export_times: dict[str, float] = {}
    directory = path.resolve().parent
    for notice in [*directory.glob(f"*{NOTICE_SUFFIX}"), *directory.glob(f"*/*{NOTICE_SUFFIX}")]:
        stem = notice.name.removesuffix(NOTICE_SUFFIX)
        is_adjacent = notice.parent in (directory, path.resolve())
        archives = [notice.with_name(stem + suffix) for suffix in ARCHIVE_SUFFIXES if is_adjacent]
        for export in [notice.parent, *archives]:
            with suppress(ValueError, OSError):
                times = _get_export_times(load(export))
                export_times |= {
                    name: min(t, export_times.get(name, t)) for name, t in times.items()
                }
    return export_times


def _collect_solutions(
    path: Path, known_names: set[str]
) -> tuple[dict[str, SavedSolution], list[str]]:
    saved_solutions, ignored = {}, []
    for name, solution, file in _iterate_contents(path, known_names):
        if name not in known_names:
            ignored.append(name)
        elif name in saved_solutions:
            raise ValueError(f"{path} holds more than one solution named {name}; keep one")
        else:
            saved_solutions[name] = SavedSolution(solution, file.stat().st_mtime)
    return saved_solutions, ignored


def _check_problem(
    problem: Problem, saved_solutions: dict[str, SavedSolution], exported: float, tol: float
) -> Result:
    parts = [problem.name + suffix for suffix in problem.suffixes]
    is_combined = problem.name in saved_solutions
    if is_combined and problem.suffixes[0] and any(part in saved_solutions for part in parts):
        raise ValueError(f"{problem.name} has both a combined and a per-graph solution; keep one")
    if not is_combined and (absent := [part for part in parts if part not in saved_solutions]):
        return Result(problem.name, "missing", error=f"No solution named {', '.join(absent)}.")
    saved = [saved_solutions[name] for name in ([problem.name] if is_combined else parts)]
    if min(each.modified_time for each in saved) < exported:
        return Result(problem.name, "stale", error="The solution is older than the export.")
    try:
        solutions = [_load_solution(each.solution) for each in saved]
    except ValueError as error:
        return Result(problem.name, "unreadable", error=str(error))
    return Result.of(problem.name, problem.check(solutions[0] if is_combined else solutions, tol))


def _load_solution(solution: Any) -> Any:
    """Read a path as an array without labels, since the suite's variables are positional."""
    return (
        np.asarray(read_array(solution, finite=False)) if isinstance(solution, Path) else solution
    )


def _iterate_contents(path: Path, known_names: set[str]) -> Iterator[tuple[str, Any, Path]]:
    """Yield each name, its array or the path of its table, and its file."""
    if not path.exists():
        raise ValueError(f"there is no file or directory {path}")
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        suffix = file.suffix.lower()
        if file != path and file.name.startswith("."):
            continue
        if not file.is_file() or suffix not in MATRIX_SUFFIXES + ARCHIVE_SUFFIXES:
            yield file.name, None, file
        elif suffix in MATRIX_SUFFIXES:
            yield file.stem if file.stem in known_names else file.name, file, file
        else:
            variables = _read_variables(file)
            if file.stem in known_names and not known_names & set(variables):
                values = list(variables.values())
                variables = {file.stem: values[0] if len(values) == 1 else values}
            yield from ((name, value, file) for name, value in variables.items())


def _read_variables(file: Path) -> dict[str, Any]:
    try:
        check_size(file.stat().st_size, MAX_TABLE_BYTES)
        variables = _read_npz(file) if file.suffix.lower() == ".npz" else _read_mat(file)
    except NotImplementedError:
        raise ValueError(f"{file} is in MATLAB's format 7.3; save it with '-v7'") from None
    except Exception as error:  # the parsers raise many exception types for a corrupt file
        raise ValueError(f"{file} is not a readable {file.suffix} file: {error}") from None
    with prefix_errors_with_path(file):
        check_version(variables.pop("format_version", FORMAT_VERSION))
    return variables


def _read_npz(file: Path) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), MAX_TABLE_BYTES)
    with np.load(file, allow_pickle=False) as arrays:
        return dict(arrays)


def _read_mat(file: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    return {
        name: list(value.ravel()) if value.dtype == object else value  # a cell array of modes
        for name, value in loadmat(file, spmatrix=False).items()
        if not name.startswith("__")
    }
