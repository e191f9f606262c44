"""Detect a table's layout: title rows, the header, and the columns that are not variables."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median_high

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.labelled import PARENTHESIZED_NUMBER
from cvxgraph.errors import InputError, Keyword
from cvxgraph.files.cells import Rows
from cvxgraph.files.notation import MISSING, is_integer, is_number, parse_floats

MAX_HEADER_LEVELS = 5
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
QUANTITY = re.compile(rf"(?!.*{MONTH})(\W*|[A-Z]{{3}} )\d[\d,' ]*([.,]\d+)?\D*")  # 5%, $1.20, 3 kg
NUMERIC_DATE = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])([0-3]\d(\d{4}|\d{6})?)?)?")
SAMPLE_NOUN = (
    "(sample|subject|respondent|participant|patient|person|customer|student|user|case|record)"
)
ID_NAME = re.compile(
    rf"(.*[ _.-])?(id|date)|{SAMPLE_NOUN}id|index|unnamed: \d+|#|row.?(names?|num\w*)?", re.I
)
INDEX_NAME = re.compile(
    rf"idx?|no\.?|nr|obs|{SAMPLE_NOUN}(.?(no\.?|nr|number|code|#))?|"
    r"t|(date)?time(stamp)?|year|month|week|day",
    re.I,
)


def is_text_cell(cell: str) -> bool:
    """Whether a cell contains text. A zero-padded code such as 007 counts as text."""
    if PARENTHESIZED_NUMBER.fullmatch(cell):
        return cell[1:-1].isdecimal()  # (1) can be a label; (0.13) is a number
    return bool(re.fullmatch(r"0\d+", cell)) or not (is_number(cell) or MISSING.fullmatch(cell))


def drop_titles(rows: Rows) -> list[int]:
    """Remove the title rows above the table, and return their line numbers."""
    width, lines = median_high(map(len, rows.values())), list(rows)
    for count, line in enumerate(lines[:-1]):
        filled = [cell for cell in rows[line] if cell]
        below = [rows[later] for later in lines[count + 1 : count + 10]]
        if len(rows[line]) > width:  # may be the header of a mostly empty last column
            below = [row for row in below if len(row) <= width and all(map(is_text_cell, row[1:]))]
        header_follows = any(sum(map(is_text_cell, row)) >= max(width - 1, 2) for row in below)
        is_irregular = len(filled) == 1 < width or (header_follows and len(rows[line]) != width)
        if not (is_irregular and is_text_cell(filled[0])):
            return lines[:count]
        del rows[line]
    return lines[:-1]


def merge_header_levels(rows: Rows) -> Rows:
    """Join the rows of a header with several levels, as pandas writes one, into one row of labels.

    Each level has its name above the row labels. The first has repeated labels, and none has
    fractions. The last is followed by a row with no values, or by numbered rows.
    """
    lines, first = list(rows), rows[min(rows)]
    if len(set(first[1:])) == len(first[1:]):
        return rows
    for count, (previous, line) in enumerate(pairwise(lines[: MAX_HEADER_LEVELS + 1]), 1):
        cells = rows[line]
        if count > 1 and (len(cells) == 1 or line > previous + 1 or is_integer(cells[0])):
            labels = map(" ".join, zip(*(rows[k][1:] for k in lines[:count]), strict=True))
            body = lines[count + (len(cells) == 1) :]
            return {lines[0]: ["", *labels]} | {k: rows[k] for k in body}
        has_fractions = any(is_number(cell) and not is_integer(cell) for cell in cells)
        if len(cells) != len(first) or has_fractions or is_number(cells[0]):
            break
    return rows


def drop_units_and_footnotes(rows: Rows, header: bool) -> list[int]:
    """Remove a row of units below the header and any footnotes, and return their line numbers."""
    lines, dropped = list(rows)[header:], []
    number_counts = [sum(map(is_number, rows[line])) for line in lines[:3]]
    if header and any(number_counts) and not number_counts[0]:
        units, below = rows[lines[0]], rows[lines[number_counts.index(max(number_counts))]]
        pairs = zip(units, below, strict=False)
        if any((is_text_cell(a) or a == "-") and is_number(b) for a, b in pairs):
            dropped.append(lines.pop(0))
    while len(lines) > 1 and len(last := rows[lines[-1]]) == 1 < len(rows[lines[0]]):
        if not is_text_cell(last[0]):
            break
        dropped.append(lines.pop())
    for line in dropped:
        del rows[line]
    return sorted(dropped)


def has_header(rows: Rows) -> bool:
    """Whether the first row is a header. Raises `InputError` if that is ambiguous."""
    (line, first), *rest = rows.items()
    if not rest or first == [cells[0] for cells in rows.values()]:  # or a symmetric matrix
        has_integer_labels = all(map(is_integer, first[1:])) and not is_number(first[0])
        return has_integer_labels or any(map(is_text_cell, first[1:]))
    body = np.array([(cells + [""] * len(first))[: len(first)] for _, cells in rest[:50]], object)
    numeric = [j for j, column in enumerate(body.T) if not all(map(is_text_cell, column))]
    top, body = [first[j] for j in numeric], body[:, numeric]
    text_count, numbers = sum(map(is_text_cell, top)), list(filter(is_number, top))
    if not top or 2 * text_count > len(top) or (text_count and not numbers):
        return True
    all_integers, below = all(map(is_integer, numbers)), list(filter(is_number, body.ravel()))
    # Integers above mostly fractional values may be codes, such as stock tickers.
    has_integer_codes = all_integers and 2 * sum(map(is_integer, below)) <= len(below)
    is_range = len(top) > 1 and top in ([str(j + k) for j in range(len(top))] for k in (0, 1))
    if (all_integers and not first[0]) or (has_integer_codes and (text_count or is_range)):
        return True
    has_distinct_codes = has_integer_codes and len(set(numbers)) == len(top) > 1
    is_atypical = has_distinct_codes or _is_first_row_atypical(np.vstack([top, body]))
    if text_count or is_range or (is_atypical and len(rows) != len(first)):
        raise InputError(
            f"line {line} ({', '.join(first[:6])}) may be labels or a sample; specify which with ",
            Keyword("header", True),
            " or ",
            Keyword("header", False),
        )
    return False


def _is_first_row_atypical(cells: Array) -> bool:
    """Whether the first row is a monotone sequence, such as wavelengths, or an outlier."""
    values = np.array(
        [parse_floats(np.char.replace(row.astype(str), ",", "."), ".") for row in cells]
    )
    steps, rest = np.diff(values), np.ma.masked_invalid(values[1:])
    sorted_rows = abs(np.sign(steps).sum(axis=1)) == steps.shape[1]
    is_evenly_spaced = steps.shape[1] > 1 and np.allclose(steps[0], steps[0, 0])
    is_axis = sorted_rows[0] and (
        is_evenly_spaced or (steps.shape[1] > 5 and sorted_rows.mean() < 0.5)
    )
    is_outlier = (abs(values[0] - rest.mean(axis=0)) > 3 * rest.ptp(axis=0)).filled(False)
    return bool(is_axis or (len(rest) > 4 and is_outlier.mean() > 0.5))


def is_text_column(cells: Array, values: Array, is_leading: bool) -> bool:
    """Whether a column contains words, dates or labels, and no numeric measurements."""
    if 2 * (number_count := np.isfinite(values).sum()) >= len(cells):
        return False
    filled = Counter(cell for cell in cells if not MISSING.fullmatch(cell))
    # In a leading column 3M may be a row label. In other columns 12kg is a quantity.
    code_pattern = re.compile(r"\d+[^\W\d]\w*")
    quantities = [c for c in filled.elements() if QUANTITY.fullmatch(c) or is_number(c)]
    quantities = [c for c in quantities if not (is_leading and code_pattern.fullmatch(c))]
    return 2 * len(quantities) < filled.total() and (not number_count or len(filled) == len(cells))


def is_identifier(name: str, values: Array, is_leading: bool) -> bool:
    """Whether the column name denotes an identifier and the values are integers.

    "ID" counts only before the first variable, because elsewhere it may be a code (Idaho).
    """
    all_integers = not np.any(values[np.isfinite(values)] % 1)
    return bool(ID_NAME.fullmatch(name)) and (is_leading or name != "ID") and all_integers


def is_row_index(name: str, values: Array, is_leading: bool) -> bool:
    """Whether a numeric column is a row number or a date. Raises `InputError` if ambiguous."""
    if not np.isfinite(values).all():
        return False
    steps, has_index_name = np.diff(values), bool(INDEX_NAME.fullmatch(name))
    ordered = len(values) > 2 and values[0] != values[-1] and not steps.min() < 0 < steps.max()
    if ordered and (is_leading or len(values) > 5) and (has_index_name or np.all(steps == 1)):
        return True
    if np.any(values % 1):
        return False
    if all(NUMERIC_DATE.fullmatch(f"{value:.0f}") for value in values):
        return ordered or has_index_name or values.min() > 10**7
    is_counter = len(values) > 7 and (ordered or np.ptp(values) == len(values) - 1)
    if (has_index_name or (is_leading and is_counter)) and len(set(values)) == len(values):
        raise InputError(
            f"column {name!r} ({values[0]:.0f}, ...) may number the rows or be a variable; "
            "specify which with ",
            Keyword("ignore", [name]),
            " or ",
            Keyword("keep", [name]),
        )
    return False
