"""Tensor samples with a name and labels for each mode, from a long table or from xarray."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, convert_frame, format_labels, is_xarray, match_labels
from cvxgraph.data.tables import get_labels, to_float_array, validate_samples
from cvxgraph.errors import InputError, Keyword, TooLargeError
from cvxgraph.limits import MAX_ARRAY_BYTES

# The first tier takes precedence: beside "sample", a "trial" is a mode.
SAMPLE_NAMES = ("sample", "samples", "sample_id"), ("subject", "trial", "replicate")
PARENTHESIZED_NUMBER = re.compile(r"\([\d.,' ]*\d\)")  # accounting notation for a negative number


@dataclass(frozen=True, eq=False)
class LabelledTensor:
    """Tensor samples with labels. NumPy takes it as an array, and indexing it selects samples.

    Parameters
    ----------
    values : ndarray
        The samples, of shape (n, m_1, ..., m_K).
    labels : list[list[Hashable]]
        For each mode, a distinct label for each slice.
    modes : list[Hashable]
        The name of each mode.
    """

    values: Array
    labels: list[list[Hashable]]
    modes: list[Hashable]

    def __post_init__(self) -> None:
        sizes = self.shape[1:]
        if not sizes or len(self.modes) != len(sizes):
            raise InputError(f"An array of shape {self.shape} has no {len(self.modes)} modes.")
        counts = [tuple(len(kind(names)) for names in self.labels) for kind in (list, set)]
        if counts != [sizes, sizes]:
            raise InputError(f"Each mode needs one distinct label for each slice: {sizes}.")

    @classmethod
    def of(cls, X: Any, sample: Hashable | None = None) -> LabelledTensor:
        """Convert an array, a frame of samples by variables, or an xarray `DataArray`.

        `sample` is the `DataArray`'s dimension of samples: by default one with a name such as
        "sample". Without such a name, a table or an array with default dimension names has the
        samples on axis 0.
        """
        if isinstance(X, cls):
            return X
        if not is_xarray(X):
            X = convert_frame(X)
            values = validate_samples(X, missing=True)
            labels = [get_labels(X, size) for size in values.shape[1:]]
            return cls(values, labels, list(range(len(labels))))
        X = transpose_samples(X, sample)
        labels = [X.get_index(dim).tolist() for dim in X.dims[1:]]
        return cls(to_float_array(X.values, "The input", missing=True), labels, list(X.dims[1:]))

    @classmethod
    def from_long(
        cls,
        table: Any,
        *,
        sample: Hashable | None = None,
        modes: Sequence[Hashable] | None = None,
        value: Hashable | None = None,
        finite: bool = True,
    ) -> LabelledTensor:
        """Convert a frame with a row for each cell. See `infer_column_roles` for the defaults.

        A repeated cell is an error. So is an absent one, unless `finite=False` makes it NaN.
        """
        table = convert_frame(table)
        cardinalities = {
            name: column.nunique()
            for name, column in table.items()
            if value is None and _is_numeric(column)
        }
        has_inferred_modes = not modes
        sample, modes, value = infer_column_roles(
            list(table.columns), sample, modes, value, cardinalities
        )
        if has_inferred_modes:
            _check_no_annotations(table, sample, modes)
        keys = [sample, *modes]
        codes, labels = zip(*(_factorize(table[key]) for key in keys), strict=True)
        shape = tuple(map(len, labels))
        _check_crossed(keys, codes, shape)

        def format_cell(flat_index: int) -> str:
            coordinates = zip(keys, labels, np.unravel_index(flat_index, shape), strict=True)
            return ", ".join(f"{key} {names[i]!r}" for key, names, i in coordinates)

        flat_index = np.ravel_multi_index(codes, shape)
        present, counts = np.unique(flat_index, return_counts=True)
        if len(repeated := present[counts > 1]):
            rows = format_labels(table.index[flat_index == repeated[0]].tolist())
            raise InputError(
                f"Cells given more than once: {len(repeated)}. The first is "
                f"{format_cell(repeated[0])}, in {table.index.name or 'row'}s {rows}. "
                "Keep one value of each."
            )
        values = np.full(prod(shape), np.nan)
        values[flat_index] = to_float_array(table[[value]], "The table", missing=True)[:, 0]
        if finite and len(absent := np.flatnonzero(np.isnan(values))):
            raise InputError(
                f"Cells without a value: {len(absent)} of {values.size}. "
                f"The first is {format_cell(absent[0])}. Fill them in, or pass ",
                Keyword("finite", False),
                ".",
            )
        return cls(values.reshape(shape), list(labels[1:]), list(modes))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: Any) -> LabelledTensor:
        return replace(self, values=self.values[samples])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        sizes = " x ".join(f"{m} ({n})" for m, n in zip(self.modes, self.shape[1:], strict=True))
        return f"<LabelledTensor: {len(self)} samples of {sizes}>"


def transpose_samples(X: Any, sample: Hashable | None = None) -> Any:
    """Return an xarray object as a `DataArray` whose first dimension holds the samples."""
    if hasattr(X, "data_vars"):
        if len(X.data_vars) != 1:
            raise InputError(
                f"Pick one of the dataset's arrays: {format_labels(list(X.data_vars))}."
            )
        (X,) = X.data_vars.values()
    dims = list(X.dims)
    if sample is None:
        positional = len(dims) <= 2 or dims == [f"dim_{k}" for k in range(len(dims))]
        sample = _find_sample_name(dims) or (dims[0] if positional else None)
    if sample is None:
        raise InputError(
            f"The dimension names {format_labels(dims)} do not identify the samples. Pass "
            "cg.LabelledTensor.of(X, sample=NAME), or rename that dimension to 'sample'."
        )
    return X.transpose(_check_name(sample, dims, "dimension"), ...)


def get_row_labels(X: Any) -> Labels | None:
    """Return the samples' labels, if X has any."""
    if is_xarray(X):
        X = transpose_samples(X)
        return X.indexes.get(X.dims[0])
    return X.index if hasattr(X, "iloc") else None


def align_variables(X: Any, labels: Sequence[Labels]) -> Any:
    """Reorder each mode of the samples X whose labels are a permutation of that mode's `labels`."""
    X = LabelledTensor.of(X) if is_xarray(X) else convert_frame(X)
    is_tensor = isinstance(X, LabelledTensor)
    current = X.labels if is_tensor else [X.columns] if hasattr(X, "columns") else []
    for k, (given, expected) in enumerate(zip(current, labels, strict=False)):
        if set(given) != set(expected) or not (order := match_labels(given, expected, "X")):
            continue
        if is_tensor:
            reordered = [*X.labels[:k], list(expected), *X.labels[k + 1 :]]
            X = replace(X, values=X.values.take(order, axis=k + 1), labels=reordered)
        else:
            X = X.iloc[:, order]
    return X


def infer_column_roles(
    columns: list[Any],
    sample: Any,
    modes: Sequence[Any] | None,
    value: Any,
    cardinalities: dict[Any, int],
) -> tuple[Any, list[Any], Any]:
    """Return the sample, mode and value columns of a long table, inferring those that are None.

    `cardinalities` has the number of distinct values of each numeric column. The value defaults to
    the column "value", else the last if it is numeric, else the one of highest cardinality. The
    sample defaults to the only remaining column, or one with a name such as "sample". The other
    columns are the modes.
    """
    unassigned = [c for c in columns if c not in (sample, value, *(modes or ()))]
    if len(unassigned) < (sample is None) + (value is None) + (not modes):
        raise InputError(
            "A long table has a column for the sample, one for each mode, and one for the value. "
            f"This one has {format_labels(columns)}."
        )
    if value is None:
        default_value = (
            unassigned[-1]
            if unassigned[-1] in cardinalities
            else max(unassigned[::-1], key=lambda c: cardinalities.get(c, 0))
        )
        value = next((c for c in unassigned if str(c).lower() == "value"), default_value)
    if sample is None:
        keys = [c for c in unassigned if c != value]
        sample = keys[0] if len(keys) == 1 else _find_sample_name(keys)
        if sample is None:
            raise InputError(
                f"The column names {format_labels(keys)} do not identify "
                "the samples. A long table has "
                "a row for each cell; name its column of samples with ",
                Keyword("sample", None),
                ".",
            )
    modes = list(modes or [c for c in unassigned if c not in (sample, value)])
    assigned = [_check_name(name, columns, "column") for name in (sample, value, *modes)]
    if len(set(assigned)) < len(assigned) or any(columns.count(name) > 1 for name in assigned):
        raise InputError(f"The sample, the value and each mode need their own column: {assigned}.")
    return sample, modes, value


def _find_sample_name(names: list[Any]) -> Hashable | None:
    """Return the name that denotes the samples, or None if none or several do."""
    for synonyms in SAMPLE_NAMES:
        if matches := [name for name in names if str(name).lower() in synonyms]:
            return matches[0] if len(matches) == 1 else None
    return None


def _check_name(name: Hashable, valid: list[Any], kind: str) -> Hashable:
    if name not in valid:
        raise InputError(f"There is no {kind} {name!r}, only {format_labels(valid)}.")
    return name


def _factorize(column: Any) -> tuple[Array, list[Hashable]]:
    """Return codes and labels. Text keeps its order of appearance; other types are sorted."""
    codes, labels = column.factorize(sort=column.dtype.kind != "O" or column.dtype == "category")
    if codes.min(initial=0) < 0:
        location = f"{column.index.name or 'row'} {column.index[codes.argmin()]}"
        raise InputError(
            f"Column {column.name!r} has no label in {location}. Fill it in or, if the column "
            "is not a mode, list the modes with ",
            Keyword("modes", None),
            ".",
        )
    return codes, labels.tolist()


def _is_numeric(column: Any) -> bool:
    """Whether a column has numbers, including text in accounting notation."""
    if column.dtype.kind in "iufc":
        return bool(column.notna().any())
    return any(PARENTHESIZED_NUMBER.fullmatch(str(cell)) for cell in column.unique())


def _check_no_annotations(table: Any, sample: Hashable, modes: list[Any]) -> None:
    """Reject the inferred modes, such as a column of remarks, that identify no further cell."""
    if not table.duplicated([sample]).any():  # a wide table, which `_check_crossed` reports
        return
    required = list(modes)
    # Free text can make a true mode redundant, so the likeliest annotations are removed first.
    for name in sorted(modes, key=lambda m: (table[m].hasnans, table[m].nunique()))[::-1]:
        others = [mode for mode in required if mode != name]
        if not table.duplicated([sample, *others]).any():
            required = others
    if any(2 * table[mode].nunique() > len(table) for mode in required):
        return  # that column is more likely the value, which `_check_crossed` reports
    if redundant := [mode for mode in modes if mode not in required]:
        raise InputError(
            f"Column {redundant[0]!r} is not a mode: {format_labels([sample, *required])} already "
            "identify each row. To omit it, pass ",
            Keyword("modes", required),
            ".",
        )


def _check_crossed(keys: list[Any], codes: Sequence[Array], shape: tuple[int, ...]) -> None:
    """Reject a mode that is functionally dependent on another column, as age is on subject."""
    for k in range(1, len(keys)):
        for j in set(range(len(keys))) - {k}:
            if len(np.unique(codes[j] * shape[k] + codes[k])) == shape[j]:
                raise InputError(
                    f"Column {keys[k]!r} is fixed by column {keys[j]!r}, so it is not a mode. "
                    "A long table has a row for each cell; name its columns with ",
                    *(Keyword("modes", None), " and ", Keyword("value", None), "."),
                )
    if 8 * prod(shape) > MAX_ARRAY_BYTES:
        raise TooLargeError(
            f"Columns {format_labels(keys)} span {shape} cells, past "
            f"the limit of {MAX_ARRAY_BYTES // 8}."
        )
