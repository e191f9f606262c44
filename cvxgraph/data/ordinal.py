"""Detect and encode the ordinal columns of a table, such as ratings and binary items."""

from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, format_labels
from cvxgraph.errors import InputError, Keyword
from cvxgraph.limits import MAX_LEVELS
from cvxgraph.settings.data import POLYCHORIC


def encode_categories(X: Any, ordinal: Any) -> Any:
    """Return X with the categories of its ordinal columns replaced by integer codes."""
    if not hasattr(X, "select_dtypes"):
        return X
    X = X.copy(deep=False)
    for label, column in X.select_dtypes("category").items():
        if isinstance(ordinal, bool | str) or label in ordinal:
            if not column.cat.ordered and column.nunique() > 2:
                raise InputError(
                    f"The categories of column {label!r} have no order. Give them one, "
                    "with pandas.Categorical(values, categories, ordered=True)."
                )
            X[label] = column.cat.codes.where(column.notna())
    return X


def find_ordinal_columns(values: Array, labels: Labels, ordinal: Any) -> Array:
    """Return a boolean mask of the columns: all (True), those listed, or the detected ("auto")."""
    if ordinal is False:
        return np.zeros(len(labels), bool)
    levels = [np.unique(column[~np.isnan(column)]) for column in values.T]
    if isinstance(ordinal, str):
        if ordinal != "auto":
            raise InputError(Keyword("ordinal"), ' must be True, "auto" or a list of columns.')
        return np.array(
            [
                len(unique) <= POLYCHORIC.max_auto_levels and not np.any(unique % 1)
                for unique in levels
            ]
        )
    selected = labels if ordinal is True else list(ordinal)
    if unknown := [c for c in selected if c not in labels or isinstance(c, bool | np.bool_)]:
        raise InputError(
            Keyword("ordinal"), f" names no column of the data: {format_labels(unknown)}."
        )
    if invalid := [c for c in selected if len(levels[labels.index(c)]) > MAX_LEVELS]:
        raise InputError(
            f"An ordinal column has at most {MAX_LEVELS} levels, but "
            f"{format_labels(invalid)} has more. "
            "List the ordinal columns, or pass ",
            Keyword("ordinal", "auto"),
            ".",
        )
    return np.array([label in selected for label in labels])
