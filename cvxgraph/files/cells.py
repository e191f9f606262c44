"""Split a text file or a workbook into rows of text cells."""

import csv
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median_high
from unicodedata import normalize

from cvxgraph._optional import require
from cvxgraph.errors import InputError
from cvxgraph.files.write import unescape_formula
from cvxgraph.limits import MAX_TABLE_BYTES

Rows = dict[int, list[str]]  # by line number, which error messages quote


@contextmanager
def prefix_errors_with_path(path: str | Path) -> Iterator[None]:
    """Report any failure to read as an InputError that starts with the file's name."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: ", *error.args) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_rows(path: Path, split_on_spaces: bool = True) -> tuple[Rows, str]:
    """Return the non-empty rows, without their trailing empty cells, and the delimiter.

    With `split_on_spaces`, whitespace delimits a text file that has no other delimiter.
    """
    check_size(path.stat().st_size, MAX_TABLE_BYTES)
    is_workbook = path.suffix.lower() == ".xlsx"
    rows, delimiter = (
        (_read_workbook_rows(path), "") if is_workbook else _read_text_rows(path, split_on_spaces)
    )
    for cells in rows.values():
        while cells and not cells[-1]:
            cells.pop()
    if not any(rows.values()):
        raise ValueError("the file is empty")
    return {line: cells for line, cells in rows.items() if cells}, delimiter


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{size / 1e6:.0f} MB of data is past the limit of {limit / 1e6:.0f} MB")


def _read_text_rows(path: Path, split_on_spaces: bool) -> tuple[Rows, str]:
    try:
        lines = normalize("NFC", path.read_text(encoding="utf-8-sig")).split("\n")
    except UnicodeDecodeError:
        raise ValueError('this is not UTF-8 text; save it as "CSV UTF-8" or .xlsx') from None
    delimiter = _detect_delimiter([line.strip() for line in lines if line.strip()][:50]) or (
        " " if split_on_spaces else ","
    )
    if delimiter == " ":  # np.savetxt puts "# " before its header
        lines = [line.removeprefix("# ").replace("\t", " ").strip() for line in lines]
    terminated = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(terminated, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, start = {}, 1
    try:
        for row in reader:
            rows[start] = list(
                map(str.strip, map(unescape_formula, row) if "'" in "".join(row) else row)
            )
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start}: {error}; check the quotes") from None
    return rows, delimiter


def _detect_delimiter(lines: list[str]) -> str:
    """Return the first delimiter that most lines contain outside quotes, or "".

    The comma is tried last, because it may be a decimal separator.
    """
    unquoted = ["".join(line.split('"')[::2]) for line in lines] or [""]
    return next(
        (candidate for candidate in "\t;|," if median_high(candidate in s for s in unquoted)), ""
    )


def _read_workbook_rows(path: Path) -> Rows:
    openpyxl = require("openpyxl", "excel")
    sheets = {}
    try:
        with path.open("rb") as file:
            uncompressed_size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            check_size(uncompressed_size, MAX_TABLE_BYTES)
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record a wrong extent
                values = enumerate(sheet.iter_rows(values_only=True), start=1)
                rows = {line: [_format_cell(value) for value in row] for line, row in values}
                if any(map(any, rows.values())):
                    sheets[sheet.title] = rows
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"this is not a readable .xlsx workbook ({error})") from None
    if len(sheets) > 1:
        raise ValueError(f"several sheets hold data, {list(sheets)}; save one as a separate file")
    return next(iter(sheets.values()), {})


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", str(value)):
        return f"{value}0"  # so that the point is never read as a thousands separator
    return "" if value is None else normalize("NFC", str(value)).strip()
