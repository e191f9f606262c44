"""Write output files atomically, and escape labels that a spreadsheet would evaluate."""

from __future__ import annotations

import csv
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxgraph._optional import require
from cvxgraph.errors import InputError, Keyword

if TYPE_CHECKING:
    import pandas as pd

FORMULA = re.compile(r"(?![-+]\d+\.?\d*\Z)['\s]*[-+=@]")


def check_writable(path: str | Path, overwrite: bool = False) -> None:
    """Raise a ValueError if `atomic` would reject `path`. Call it before a long computation.

    Parameters
    ----------
    path : str | Path
        The file to write.
    overwrite : bool
        Whether an existing file may be replaced.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is a directory or a device; name a file")
    if os.path.lexists(path) and not overwrite:
        advice = "choose another name, or pass ", Keyword("overwrite", True)
        raise InputError(f"{path} already exists; ", *advice)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no directory {target.parent}")
    if not all(os.access(entry, os.W_OK) for entry in (target.parent, target) if entry.exists()):
        raise ValueError(f"cannot write {path}: permission denied")


@contextmanager
def atomic(path: str | Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path, whose file becomes `path` only if the block ends normally.

    Parameters
    ----------
    path : str | Path
        The file to write.
    overwrite : bool
        Whether an existing file may be replaced.

    Returns
    -------
    context manager of Path
        The temporary path to write to.
    """
    check_writable(path, overwrite)
    target = Path(path).resolve()
    # In a private directory the temporary file has its final name and default permissions.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cvxgraph-") as directory:
        temporary_path = Path(directory, Path(path).name)
        yield temporary_path
        try:
            os.link(temporary_path, target)  # unlike a rename, never replaces an existing file
        except OSError:  # the file exists, or the file system has no hard links
            check_writable(path, overwrite)
            if target.exists():
                shutil.copymode(target, temporary_path)
            os.replace(temporary_path, target)


def write_table(frame: pd.DataFrame, path: str | Path, *, overwrite: bool = False) -> None:
    """Write .csv, .tsv or .xlsx. The index is written if it has a name or is not integer.

    Parameters
    ----------
    frame : pd.DataFrame
        The table.
    path : str | Path
        The file to write.
    overwrite : bool
        Whether an existing file may be replaced.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".xlsx"):
        raise ValueError(f"cannot write {path}: the name must end in .csv, .tsv or .xlsx")
    index = frame.index.name is not None or frame.index.dtype.kind not in "iu"
    index_header = [frame.index.name or ""] if index else []
    rows = [[*index_header, *map(str, frame.columns)], *frame.itertuples(index=index, name=None)]
    with atomic(path, overwrite=overwrite) as temporary_path:
        if suffix == ".xlsx":
            _write_workbook(rows, temporary_path)
        else:
            with temporary_path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
                writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `_escape_formula`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _write_workbook(rows: list[Any], path: Path) -> None:
    openpyxl = require("openpyxl", "excel")
    workbook = openpyxl.Workbook()
    for i, row in enumerate(rows, start=1):
        for j, value in enumerate(row, start=1):
            is_number = isinstance(value, float | int | np.number) and not isinstance(value, bool)
            try:
                cell = workbook.active.cell(i, j, str(value))  # str keeps a float's 17th digit
            except openpyxl.utils.exceptions.IllegalCharacterError:
                raise ValueError(f".xlsx cannot hold the control character in {value!r}") from None
            cell.data_type = "n" if is_number and np.isfinite(value) else "s"
    workbook.save(path)
