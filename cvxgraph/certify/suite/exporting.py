"""Write problems for other languages: one .npz or .mat file, or a directory of CSV files."""

import csv
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.suite.catalogue import resolve_problems
from cvxgraph.certify.suite.loading import INDEX_FILE, Fields, find_matrix_files, load
from cvxgraph.certify.suite.stored import FORMAT_VERSION, Problem
from cvxgraph.files import atomic, check_writable
from cvxgraph.models.model import Model
from cvxgraph.solvers.certificates.certificate import TOL

NOTICE_SUFFIX = ".NOTICE.txt"  # of the file with the data's sources and licences


def export(
    path: str | Path, problems: Iterable[Problem] | Model | None = None, *, overwrite: bool = False
) -> None:
    """Write problems to files, for a solver in any language.

    Parameters
    ----------
    path : str | Path
        A .npz or .mat file. A path with no suffix becomes a directory of CSV files.
    problems : Iterable[Problem] | Model | None
        By default the stored problems; for a `Model`, its own.
    overwrite : bool
        Whether to replace an existing export.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in (".npz", ".mat"):
        if suffix and not path.is_dir():
            raise ValueError(
                f"cannot write {path}: name a .npz or .mat file, or a directory for CSV"
            )
        _write_directory(path.resolve(), problems, overwrite)
        return
    notice = path.with_suffix(NOTICE_SUFFIX)
    with atomic(path, overwrite=overwrite) as temporary_path:
        if not (notice.is_file() and notice.read_bytes() == _read_notice()):
            check_writable(notice, overwrite)
        (write_npz if suffix == ".npz" else _write_mat)(
            temporary_path, _get_timestamped_fields(problems, temporary_path.parent)
        )
        with atomic(notice, overwrite=True) as temporary_notice:
            temporary_notice.write_bytes(_read_notice())


def _read_notice() -> bytes:
    return (files(__package__) / f"suite{NOTICE_SUFFIX}").read_bytes()


def _get_timestamped_fields(problems: Any, new_directory: Path) -> Fields:
    """Add the export time, by the file system's clock, which also dates the solution files."""
    timestamp = {"exported": np.asarray(new_directory.stat().st_mtime)}
    return {problem.name: problem.fields | timestamp for problem in resolve_problems(problems, TOL)}


def write_npz(path: Path, fields: Fields) -> None:
    arrays: dict[str, Any] = {f"{n}/{key}": x for n in fields for key, x in fields[n].items()}
    with path.open("wb") as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def _write_mat(path: Path, fields: Fields) -> None:
    from scipy.io import savemat

    # MATLAB rounds any arithmetic that involves an integer type.
    doubles = {n: f | {"n_samples": float(f["n_samples"])} for n, f in fields.items()}
    with path.open("wb") as file:
        savemat(file, {"format_version": float(FORMAT_VERSION), **doubles}, do_compression=True)


def _write_directory(directory: Path, problems: Any, overwrite: bool) -> None:
    """Create a new directory atomically. In an existing one, replace only an earlier export."""
    if directory.exists() and not directory.is_dir():
        raise ValueError(f"{directory} is a file; name a directory")
    check_writable(
        directory / INDEX_FILE if (exists := directory.exists()) else directory, overwrite
    )
    parent = directory if exists else directory.parent
    with tempfile.TemporaryDirectory(dir=parent, prefix=".cvxgraph-") as temporary:
        temporary_path = Path(temporary, "suite")
        temporary_path.mkdir()
        _write_tables(temporary_path, _get_timestamped_fields(problems, temporary_path))
        (temporary_path / INDEX_FILE).with_suffix(NOTICE_SUFFIX).write_bytes(_read_notice())
        if not exists:
            temporary_path.rename(directory)
            return
        previous_files: list[Path] = []
        with suppress(ValueError, OSError):
            previous_files = [
                file
                for old in load(directory)
                for file in find_matrix_files(directory, old.name).values()
            ]
        names = sorted(
            os.listdir(temporary_path), key=lambda name: name == INDEX_FILE
        )  # the index goes last
        for name in names:
            check_writable(directory / name, overwrite)
        for name in names:
            os.replace(temporary_path / name, directory / name)
        for file in previous_files:
            if file.name not in names:
                file.unlink()


def _write_tables(directory: Path, fields: Fields) -> None:
    index = []
    for name, values in fields.items():
        shape = next(values[key].shape for key in ("X", "S", "X_group0") if key in values)
        row = {
            "format_version": FORMAT_VERSION,
            "name": name,
            "shape": _format_cell(np.array(shape)),
        }
        for key, value in values.items():
            if value.ndim < 2:
                row[key] = _format_cell(value)
            else:  # by columns, as R, MATLAB and Julia reshape
                table = value.reshape(len(value), -1, order="F")
                np.savetxt(directory / f"{name}_{key}.csv", table, fmt="%.17g", delimiter=",")
        index.append(row)
    with (directory / INDEX_FILE).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for row in index for key in row}))
        writer.writeheader()
        writer.writerows(index)


def _format_cell(value: Array) -> str:
    """Space-separated values, or "" if all are NaN."""
    items = value.ravel().tolist()
    return " ".join(map(str, items)) if any(x == x for x in items) else ""
