"""Read samples, matrices and group labels from tables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import format_labels
from cvxgraph.errors import InputError, Keyword
from cvxgraph.files import layout, notation
from cvxgraph.files.cells import Rows, prefix_errors_with_path, read_rows
from cvxgraph.files.summaries import check_no_summary

if TYPE_CHECKING:
    import pandas as pd

GROUP_HEADING = re.compile(
    r"(.*[ _])?(group|sector|class|cluster|category|community|industry|module|type)s?", re.I
)


class TextTable(NamedTuple):
    """A table's cells as text, without its title, unit and footer rows."""

    header: bool
    labels: list[str]
    cells: Array
    lines: list[int]
    skipped: list[int]
    delimiter: str

    @classmethod
    def of(cls, path: str | Path, header: bool | None, footer: int | None) -> TextTable:
        rows, delimiter = read_rows(Path(path))
        skipped = layout.drop_titles(rows)
        rows = rows if header is False else layout.merge_header_levels(rows)
        header = layout.has_header(rows) if header is None else header
        skipped += layout.drop_units_and_footnotes(rows, header)
        if not 0 <= (footer or 0) < len(rows):
            raise InputError(Keyword("footer"), f" must be from 0 to {len(rows) - 1}")
        skipped += [rows.popitem()[0] for _ in range(footer or 0)]
        return cls(header, *_split_header(rows, header), list(rows), sorted(skipped), delimiter)

    def get_column_names(self, required: Collection[str]) -> list[str]:
        """Return the column names for messages and options. Each of `required` must be one."""
        names = [label or f"column {j + 1}" for j, label in enumerate(self.labels)]
        if unknown := set(required) - set(names):
            raise ValueError(f"there is no column {min(unknown)!r} among {format_labels(names)}")
        return names

    def parse_columns(self, columns: list[int], decimal: str | None) -> Array:
        cells = self.cells[:, columns]
        separator = decimal or notation.detect_decimal_separator(cells, self.lines, self.delimiter)
        return np.array([notation.parse_floats(column, separator) for column in cells.T]).T


def read_table(
    path: str | Path,
    *,
    header: bool | None = None,
    footer: int | None = None,
    decimal: str | None = None,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    finite: bool = True,
) -> pd.DataFrame:
    """Read a text or .xlsx table as floats, with one column for each variable.

    Parameters
    ----------
    path : str | Path
        The file to read.
    header : bool | None
        Whether a table's first row is a header. None infers it.
    footer : int | None
        The number of last rows of a table to omit. With None, a last row of totals is an error.
    decimal : str | None
        A table's decimal separator, "." or ",". None infers it.
    ignore : Collection[str]
        Columns of a table to omit. Columns without a label are called "column 1" and so on.
    keep : Collection[str]
        Columns of a table to read although they look like dates or row numbers.
    finite : bool
        If False, an empty cell or "NA" is read as NaN, and inf is accepted.

    Returns
    -------
    pd.DataFrame
        The table. `attrs["ignored"]` lists the omitted columns, and `attrs["skipped"]` the omitted
        lines. The row labels of a square matrix become the index, and are not listed.
    """
    import pandas as pd

    with prefix_errors_with_path(path):
        table = TextTable.of(path, header, footer)
        names, cells, row_labels = (
            table.get_column_names([*ignore, *keep]),
            table.cells,
            table.cells[:, 0],
        )
        is_labelled_matrix = table.header and sorted(row_labels) == sorted(table.labels[1:])
        is_matrix = is_labelled_matrix or np.array_equal(cells[0], row_labels)
        candidates = [j for j, name in enumerate(names) if name not in ignore]
        values = np.full(cells.shape, np.nan)
        values[:, candidates] = table.parse_columns(candidates, decimal)
        if is_matrix:
            used = [j for j in candidates if j or not is_labelled_matrix]
        else:
            used = _select_variable_columns(table, values, candidates, keep)
        consumed = {0, *used} if is_labelled_matrix else set(used)  # column 0 labels the rows
        ignored = [n for j, n in enumerate(names) if j not in consumed and not _is_blank(table, j)]
        if not used:
            raise ValueError(f"no column holds a numeric variable (ignored: {ignored[:5]})")
        if footer is None and not is_matrix:
            check_no_summary(cells[:, used], values[:, used], row_labels, table.lines)
        for j in used:
            notation.check_column(cells[:, j], values[:, j], names[j], table.lines, finite)
            if table.header and not table.labels[j]:
                raise ValueError(f"{names[j]} has values but no label; give it one")
        columns = _check_unique([table.labels[j] for j in used]) if table.header else None
    frame = pd.DataFrame(values[:, used], columns=columns)
    if is_labelled_matrix:
        frame = frame.set_axis(list(row_labels)).loc[frame.columns]
    frame.attrs.update(ignored=ignored, skipped=table.skipped)
    return frame


def read_groups(path: str | Path, *, header: bool | None = None) -> dict[str, str]:
    """Read a table with a label and a group in each row.

    Parameters
    ----------
    path : str | Path
        The file to read.
    header : bool | None
        Whether the first row is a header. By default, a heading such as "sector" marks one.

    Returns
    -------
    dict[str, str]
        The group of each label.
    """
    with prefix_errors_with_path(path):
        rows, _ = read_rows(Path(path))
        layout.drop_titles(rows)
        first, *rest = rows.values()
        below = {cell for cells in rest for cell in cells}
        group_columns = [
            j for j, c in enumerate(first) if GROUP_HEADING.fullmatch(c) and c not in below
        ]
        _, cells = _split_header(
            rows, bool(group_columns or not first[0]) if header is None else header
        )
        used = [j for j, column in enumerate(cells.T) if any(column) or j in group_columns]
        if len(used) > 2 and all(map(str.isdigit, cells[:, used[0]])):  # row numbers
            del used[0]
        if len(group_columns) == 1 and len(first) == cells.shape[1]:
            used = [j for j in used if j not in group_columns][:1] + group_columns
        cells = cells[:, used]
        for line, row in zip(rows, cells.tolist(), strict=True):
            if len(row) != 2 or not all(row):
                raise ValueError(f"line {line}: expected a label and a group, found {row[:5]}")
        return dict(zip(_check_unique(list(cells[:, 0])), cells[:, 1], strict=True))


def read_labels(path: str | Path, count: int) -> list[str]:
    """Read `count` labels from one row, or from one column that may have a heading.

    Parameters
    ----------
    path : str | Path
        The file to read.
    count : int
        The expected number of labels.

    Returns
    -------
    list[str]
        The labels.
    """
    with prefix_errors_with_path(path):
        rows = list(read_rows(Path(path), split_on_spaces=False)[0].values())
        if all(len(cells) == 2 and cells[0].isdigit() for cells in rows[1:]) and len(rows) > 1:
            rows = [cells[-1:] for cells in rows]  # R and pandas number the rows
        if len(rows) > 1 and min(map(len, rows)) > 1:
            raise ValueError("expected one row or one column of labels, but found a table")
        labels = rows[0] if len(rows) == 1 else [", ".join(cells) for cells in rows]
        if len(labels) not in (count, count + (len(rows) > 1)):
            raise ValueError(f"expected {count} labels, one to a line, but found {len(labels)}")
        return _check_unique(labels[-count:])


def _check_unique(labels: list[str]) -> list[str]:
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"the label {repeated[0]!r} appears more than once; rename one")
    return labels


def _select_variable_columns(
    table: TextTable, values: Array, candidates: list[int], keep: Collection[str]
) -> list[int]:
    """Return the indices of the columns that are not empty, text, row numbers or dates."""
    used: list[int] = []
    names = table.get_column_names(())
    for j in candidates:
        name, cells, numbers, is_leading = names[j], table.cells[:, j], values[:, j], not used
        empty = np.isnan(numbers).all() and all(map(notation.MISSING.fullmatch, cells))
        if name in keep or not (
            (empty and (table.header or (is_leading and not any(cells))))
            or (is_leading and table.header and not table.labels[j])
            or layout.is_identifier(name, numbers, is_leading)
            or layout.is_text_column(cells, numbers, is_leading)
            or layout.is_row_index(name, numbers, is_leading)
        ):
            used.append(j)
    return used


def _is_blank(table: TextTable, j: int) -> bool:
    return not (table.labels[j] or any(table.cells[:, j]))


def _split_header(rows: Rows, header: bool) -> tuple[list[str], Array]:
    """Remove the header from `rows`, and return it with the other rows as a padded array."""
    labels = rows.pop(min(rows)) if header else []
    if not rows:
        raise ValueError("there is a header but no data")
    widths = Counter(map(len, rows.values()))
    if header and labels[0] and set(widths) == {len(labels) + 1}:
        starts = [cells[0] for cells in rows.values()]
        has_fractions = any(notation.is_number(cell) and not cell.isdigit() for cell in starts)
        if has_fractions or len(set(starts)) < len(rows):
            raise ValueError("the header is one cell short; give every column a label")
        labels.insert(0, "")  # R writes no heading above its row names
    width = max(len(labels), widths.most_common(1)[0][0])
    for line, cells in rows.items():
        if len(cells) > width:
            raise ValueError(f"line {line} has {len(cells)} cells, but the table has {width}")
    padded = [cells + [""] * (width - len(cells)) for cells in rows.values()]
    return labels + [""] * (width - len(labels)), np.array(padded, dtype=object)
