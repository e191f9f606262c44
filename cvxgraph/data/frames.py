"""Convert data frames of any library to pandas, and match labelled arguments by label."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cvxgraph.errors import InputError

Labels = Sequence[Hashable]


def is_xarray(X: Any) -> bool:
    return hasattr(type(X), "dims") and hasattr(type(X), "coords")


def format_labels(labels: Labels, max_count: int = 6) -> str:
    """Format the first `max_count` labels for a message."""
    suffix = f" and {len(labels) - max_count} more" if len(labels) > max_count else ""
    return ", ".join(map(repr, labels[:max_count])) + suffix


def convert_frame(values: Any) -> Any:
    """Return a polars or pyarrow table as a pandas frame, and a column as an array.

    Other values are returned unchanged. Polars' own conversion would require pyarrow.
    """
    if hasattr(values, "iloc") or isinstance(values, np.ndarray | float):
        return values
    wrapped = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return np.asarray(_convert_column(wrapped))
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, nw.DataFrame):
        return values
    import pandas as pd

    return pd.DataFrame({column.name: _convert_column(column) for column in wrapped.iter_columns()})


def convert_labelled(values: Any) -> Any:
    """As `convert_frame`, and convert a labelled xarray vector or matrix to pandas."""
    if is_xarray(values) and getattr(values, "ndim", 0) in (1, 2):
        return values.to_pandas() if values.indexes else values.values
    return convert_frame(values)


def match_labels(
    given: Labels, expected: Labels, name: str, *, subset: bool = False, positional: bool = True
) -> list[int] | None:
    """Return the index in `given` of each expected label, or None to keep the given order.

    Labels also match by their text, as 7203 and "7203" do. With `subset`, `given` may have more.
    With `positional`, the default labels 0, 1, ... on either side match any others by position.
    """
    given, expected = list(given), list(expected)
    if given == expected:
        return None
    positional = positional and any(_is_range(labels) for labels in (given, expected))
    subset = subset and not (positional and _is_range(given))
    for keys, targets in (given, expected), (list(map(str, given)), list(map(str, expected))):
        indices = {key: index for index, key in enumerate(keys)}
        if indices.keys() == set(targets) or (subset and indices.keys() > set(targets)):
            if repeated := [key for key, count in Counter(keys).items() if count > 1]:
                raise InputError(f"{name} has repeated labels: {format_labels(repeated)}.")
            return [indices[target] for target in targets]
    if positional:
        return None
    given_set, expected_set = set(given), set(expected)
    missing = [label for label in expected if label not in given_set]
    unknown = [label for label in given if label not in expected_set and not subset]
    details = [f"no entry for {format_labels(missing)}"] * bool(missing)
    details += [f"unknown {format_labels(unknown)}"] * bool(unknown)
    raise InputError(f"{name} and the data have different labels: {'; '.join(details)}.")


def align_labels(
    values: Any, labels: Labels | None, name: str = "The argument", *, positional: bool = True
) -> Any:
    """Return a vector or a square matrix with its entries in the order of `labels`.

    Parameters
    ----------
    values : mapping, or a pandas, xarray, polars or pyarrow object
        A vector may have further labels, which are dropped. Values without labels are returned
        unchanged.
    labels : Labels | None
        The nodes' labels. None orders a matrix's rows like its columns.
    name : str
        The argument's name in error messages.
    positional : bool
        Whether the default labels 0, 1, ... match any others by position.

    Returns
    -------
    array_like
        The reordered values.
    """
    values = convert_labelled(values)
    if hasattr(values, "iloc") and values.ndim == 2:
        return _align_matrix(values, labels, name)
    if labels is None or not (isinstance(values, Mapping) or hasattr(values, "iloc")):
        return values
    is_mapping = isinstance(values, Mapping)
    entries = np.fromiter(values.values(), object) if is_mapping else values.to_numpy()
    positional = positional and not is_mapping
    order = match_labels(list(values.keys()), labels, name, subset=True, positional=positional)
    entries = entries if order is None else entries[order]
    return np.array(entries.tolist()) if is_mapping else entries


def _align_matrix(frame: Any, labels: Labels | None, name: str) -> Any:
    rows, columns = list(frame.index), list(frame.columns)
    if len(rows) != len(columns):
        return frame  # the caller reports the shape
    if set(map(str, rows)) == set(map(str, columns)):
        order = match_labels(rows, columns, name)
        frame = frame if order is None else frame.iloc[order]
    elif _is_range(columns):
        columns = rows
    elif not _is_range(rows):
        # R rewrites some column labels, so only a label at two different indices is an error.
        column_set = set(columns)
        if misaligned := [
            a for a, b in zip(rows, columns, strict=True) if a != b and a in column_set
        ]:
            raise InputError(
                f"{name} has different row and column labels, at {format_labels(misaligned)}."
            )
    order = None if labels is None else match_labels(columns, labels, name)
    return frame if order is None else frame.iloc[order, order]


def _is_range(labels: list[Hashable]) -> bool:
    return labels == list(range(len(labels)))


def _convert_column(column: Any) -> Any:
    import pandas as pd

    if column.dtype in (nw.Categorical, nw.Enum):
        ordered = nw.is_ordered_categorical(column)
        categories = column.cat.get_categories().to_list() if ordered else None
        return pd.Categorical(column.to_list(), categories, ordered)
    if column.dtype == nw.Decimal or (column.dtype == nw.Boolean and column.null_count()):
        column = column.cast(nw.Float64)
    return column.to_numpy()
