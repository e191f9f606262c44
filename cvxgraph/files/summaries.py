"""Detect trailing rows of totals, means or standard deviations, with any label."""

import re

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError, Keyword
from cvxgraph.files.layout import is_text_cell

SUMMARY_LABEL = re.compile(r"((grand )?totals?|sum|mean|average|median):?", re.I)


def check_no_summary(cells: Array, values: Array, labels: Array, lines: list[int]) -> None:
    """Raise if one of the last rows is labelled as a summary, or aggregates the rows above it."""
    for count in range(min(len(values) - 1, 5), 0, -1):
        if SUMMARY_LABEL.fullmatch(labels[-count]) or _is_aggregate_row(
            values[:-count], values[-count], cells[-count]
        ):
            description = repr(labels[-count]) if is_text_cell(labels[-count]) else "this row"
            raise InputError(
                f"line {lines[-count]}: {description} seems to summarise the rows above. Pass ",
                Keyword("footer", count),
                " to end the table before it, or ",
                Keyword("footer", 0),
                " if it is a sample",
            )


def _is_aggregate_row(above: Array, row: Array, cells: Array) -> bool:
    """Whether each number is its column's sum, mean or standard deviation, up to rounding."""
    usable = np.isfinite(row) & (np.isfinite(above).sum(axis=0) > 3)
    if usable.sum() < 2:
        return False
    above, row = np.where(np.isfinite(above), above, np.nan)[:, usable], row[usable]
    fractions = [re.sub(r"^.*[.,]|^[^.,]*$", "", cell) for cell in cells[usable]]
    rounding = np.array([0.6 * 10.0 ** -len(digits.rstrip("0")) for digits in fractions])
    deviations = np.nanstd(above, axis=0, ddof=1)
    # Among coarse values, such as ratings, an ordinary sample would match by chance.
    tolerance = np.clip(
        rounding, 1e-5 * deviations, [0.1 if f else 0.01 for f in fractions] * deviations
    )
    summaries = np.nanmean(above, axis=0), deviations, np.nanstd(above, axis=0)
    match = (abs(summaries - row) <= tolerance).any(axis=0)
    match |= abs(np.nansum(above, axis=0) - row) <= tolerance * np.sqrt(len(above))
    return bool(match.all() and not (above == row).all(axis=1).any())
