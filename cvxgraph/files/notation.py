"""Parse numbers with one decimal separator for each file, and optional thousands separators."""

import re
from collections import Counter

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.labelled import PARENTHESIZED_NUMBER
from cvxgraph.errors import InputError, Keyword

NEUTRAL_SEPARATORS = " '\u2019\u00a0\u202f"
THOUSANDS_SEPARATORS = {".": "," + NEUTRAL_SEPARATORS, ",": "." + NEUTRAL_SEPARATORS}
NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[-+\u2212]?((\d+|[1-9]\d?\d?([{thousands}]\d{{3}})+)([{separator}]\d*)?|[{separator}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for separator, thousands in THOUSANDS_SEPARATORS.items()
}
MISSING = re.compile(r"|#?n/?a|[-+]?(nan|inf|infinity)|null|none|[-.?]", re.I)


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER_PATTERNS.values())


def is_integer(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def detect_decimal_separator(cells: Array, lines: list[int], delimiter: str) -> str:
    """Return the separator of most unambiguous cells. Raises `InputError` if all are ambiguous."""
    votes: Counter[str] = Counter()
    ambiguous = None
    for line, row in zip(lines, cells, strict=True):
        for j, cell in enumerate(row if re.search("[.,]", "".join(row)) else ()):
            if "." not in cell and "," not in cell:
                continue
            separators = [
                separator
                for separator, pattern in NUMBER_PATTERNS.items()
                if pattern.fullmatch(cell)
            ]
            if len(separators) == 1:
                votes[separators[0]] += 1
            elif separators and not ambiguous:
                ambiguous = line, j, cell
        if votes.total() > 1000:
            break
    if votes or not ambiguous:
        return "," if votes[","] > votes["."] else "."
    line, j, cell = ambiguous
    # Locales whose thousands separator is a point export with semicolons or tabs.
    if "," in cell or delimiter == ";" or (delimiter == "\t" and any(map(is_integer, cells[:, j]))):
        raise InputError(
            f"line {line}: {cell!r} may contain a decimal or a thousands separator; "
            "specify the decimal separator with ",
            Keyword("decimal", "."),
            " or ",
            Keyword("decimal", ","),
        )
    return "."


def parse_floats(cells: Array, decimal: str) -> Array:
    """Parse a column of cells, with NaN for each that is not a number."""
    if decimal == "," or re.search(r"[^-+.\deE]", "".join(cells)):
        translation = str.maketrans(decimal + "\u2212", ".-", THOUSANDS_SEPARATORS[decimal])
        match_number = NUMBER_PATTERNS[decimal].fullmatch
        texts = (
            c.translate(translation) if match_number(c) else _filter_missing_marker(c)
            for c in cells
        )
        return np.fromiter(map(_parse_float, texts), float)
    return np.fromiter(map(_parse_float, cells), float)


def check_column(
    cells: Array, values: Array, name: str, lines: list[int], finite: bool, required: bool = False
) -> None:
    """Raise at the first cell that is not a number or, if `finite`, is missing or infinite.

    For a `required` column, the message does not suggest `ignore`.
    """
    for i in np.flatnonzero(~np.isfinite(values)):
        location = f"line {lines[i]}, column {name!r}: "
        if not MISSING.fullmatch(cells[i]):
            cause = "is not a plain number like the others; correct it or delete the line"
            if PARENTHESIZED_NUMBER.fullmatch(cells[i]):
                cause = "is in parentheses; write negative numbers with a minus sign"
            advice = () if required else (", or pass ", Keyword("ignore", [name]))
            raise InputError(location, f"{cells[i][:40]!r} {cause}", *advice)
        if finite:
            cause = f"{cells[i]!r} is missing or infinite" if cells[i] else "the value is missing"
            fixes = Keyword("finite", False), " or ", Keyword("ignore", [name])
            raise InputError(location, cause, "; fill it in, or pass ", *fixes)


def _filter_missing_marker(cell: str) -> str:
    """Return a missing-value marker such as "inf" unchanged, and "" for any other text."""
    return cell if MISSING.fullmatch(cell) else ""


def _parse_float(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan
