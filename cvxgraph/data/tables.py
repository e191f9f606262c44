"""Validate, centre and hash the user's arrays and frames."""

import hashlib
from collections.abc import Hashable, Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.data.frames import Labels, align_labels, convert_frame, format_labels, is_xarray
from cvxgraph.errors import InputError, Keyword
from cvxgraph.settings.data import INPUT_CHECKS

NON_REAL_KINDS = {"c": "complex", "m": "durations", "M": "dates"}


def nonnegative(**named: float) -> float:
    """Check that one value is finite and nonnegative: `nonnegative(mu=mu)`.

    Parameters
    ----------
    **named : float
        Exactly one keyword. The ValueError for an invalid value names it.

    Returns
    -------
    float
        The value.
    """
    ((name, value),) = named.items()
    if not 0 <= value < np.inf:
        raise InputError(Keyword(name), f" must be finite and nonnegative, not {value}.")
    return value


def validate_samples(X: Any, missing: bool = False) -> Array:
    """Return X as a float array with the samples on axis 0. `missing` allows NaN."""
    values = to_float_array(X, "The input", missing=True)
    if values.ndim < 2 or not values.size:
        raise InputError(f"The input needs samples on its first axis; its shape is {values.shape}.")
    if not missing and np.isnan(values).any():
        alternative = (" or, for a faster estimate, ", Keyword("missing", "pairwise")) * (
            values.ndim == 2
        )
        advice = " If they are missing values, pass ", Keyword("missing", "em"), *alternative, "."
        raise InputError(_describe_nonfinite(X, np.isnan(values), "The input"), *advice)
    is_square = values.ndim == 2 and len(values) == values.shape[1] > 1
    if is_square and values.diagonal().min() > 0 and _is_symmetric(values):
        advice = " Pass it as ", Keyword("covariance", None), " instead."
        raise InputError("The input is a symmetric matrix, not samples.", *advice)
    return values


def center_samples(X: Any, assume_centered: bool) -> Array:
    """Return the samples X minus their mean, or unchanged if `assume_centered`."""
    X = validate_samples(X)
    if assume_centered:
        return X
    check_can_center(X)
    # Subtracting a sample first makes a constant variable exactly zero.
    X = X - X[0]
    X -= X.mean(axis=0)
    return X


def check_can_center(X: Array) -> None:
    if len(X) == 1:
        advice = " If the mean is zero, pass ", Keyword("assume_centered", True), "."
        raise InputError("With 1 sample, centring leaves only zeros.", *advice)


def check_variances(variances: Array, labels: Labels, kind: str) -> None:
    if (variances <= 0).any():
        names = format_labels([labels[i] for i in np.flatnonzero(variances <= 0).tolist()])
        raise ValueError(
            f"No positive variance in {kind} {names}. Remove constant variables, or rescale "
            "values whose squares underflow."
        )
    limit = INPUT_CHECKS.max_variance
    if not 1 / limit < variances.min() <= variances.max() < limit:
        raise ValueError(
            f"A variance is outside the range {1 / limit:g} to {limit:g}. Rescale the data."
        )


def to_float_array(values: Any, name: str, missing: bool = False) -> Array:
    """Return `values` as a finite float64 array, without a copy if possible.

    `missing` allows NaN. `name` identifies the argument in error messages.
    """
    values = convert_frame(values)
    raw = values.toarray() if sp.issparse(values) else values
    if hasattr(values, "select_dtypes"):
        _check_columns(values.infer_objects(), name)
        raw = values.to_numpy(float, na_value=np.nan)
    try:
        if str(getattr(raw, "dtype", "")) == "category":
            raise TypeError("its values are categories")
        raw = np.asanyarray(raw)
        if kind := NON_REAL_KINDS.get(raw.dtype.kind) or _detect_datetimes(raw):
            raise TypeError(f"its values are {kind}")
        array = np.ma.filled(raw.astype(float, copy=False), np.nan).view(np.ndarray)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
    with np.errstate(over="ignore", invalid="ignore"):
        may_be_nonfinite = not np.isfinite(array.sum())  # avoids a temporary array
    if (
        may_be_nonfinite
        and (nonfinite := np.isinf(array) if missing else ~np.isfinite(array)).any()
    ):
        raise InputError(_describe_nonfinite(values, nonfinite, name))
    return array


def validate_symmetric(values: Any, name: str, labels: Labels | None = None) -> Array:
    """Validate and symmetrise a square matrix. A labelled one is reordered to match `labels`.

    An exactly symmetric array of doubles is not copied, so never write to the result.
    """
    matrix = to_float_array(align_labels(values, labels, name), name)
    size = len(labels) if labels is not None else len(np.atleast_1d(matrix))
    if matrix.shape != (size, size) or not size:
        expected = "square" if labels is None else f"{size} x {size}"
        raise InputError(f"{name} must be a {expected} matrix, not of shape {matrix.shape}.")
    if all(np.array_equal(block, transposed) for block, transposed in _iterate_block_pairs(matrix)):
        return matrix
    if not _is_symmetric(matrix):
        i, j = np.unravel_index(abs(matrix - matrix.T).argmax(), matrix.shape)
        raise ValueError(
            f"{name} is not symmetric: entry ({i}, {j}) is {matrix[i, j]:.6g}, "
            f"but ({j}, {i}) is {matrix[j, i]:.6g}."
        )
    mean = matrix + matrix.T
    mean /= 2
    return mean


def parse_mask(mask: Any, labels: Labels) -> Array:
    """Return a boolean matrix of the entries that may be nonzero: the mask and the diagonal."""
    if mask is None:
        return np.ones((len(labels),) * 2, bool)
    values = validate_symmetric(mask, "The mask", labels)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(
            "The mask must hold only 1 (the edge is allowed) and 0, or True and False."
        )
    return (values == 1) | np.eye(len(labels), dtype=bool)


def get_labels(table: Any, size: int) -> list[Hashable]:
    labels = list(getattr(convert_frame(table), "columns", range(size)))
    if is_xarray(table):  # a covariance
        labels = table.get_index(table.dims[-1]).tolist()
    if len(set(labels)) < size:
        repeated = dict.fromkeys(label for label in labels if labels.count(label) > 1)
        raise ValueError(
            f"Column labels must differ, but these repeat: {format_labels(list(repeated))}."
        )
    return labels


def compute_sha256(values: Array) -> str:
    """Return the hash of `values` as little-endian doubles in row-major order."""
    digest = hashlib.sha256()
    for block in np.array_split(values, values.nbytes // INPUT_CHECKS.hash_block_bytes + 1):
        digest.update(np.ascontiguousarray(block, "<f8").data)
    return digest.hexdigest()


def get_parts(data: Any) -> tuple[Any, ...]:
    """Return the statistics of each table of a `Groups`, or `(data,)` for any other data."""
    return tuple(getattr(data, "groups", (data,)))


def check_unmodified(data: Any) -> None:
    """Raise if a caller's array that `data` references has changed since it was read."""
    for part in get_parts(data):
        borrowed = getattr(part, "borrowed", None)
        if borrowed is not None and part.sha256 and compute_sha256(borrowed) != part.sha256:
            raise InputError(
                "The data were modified after the fit, which holds no copy of them. "
                "Pass the data again: fit.refit(X) or fit.refit(covariance=S)."
            )


def _check_columns(frame: Any, name: str) -> None:
    """Reject non-numeric columns, because pandas would cast dates and categories to numbers."""
    non_numeric = {
        label: dtype
        for label, dtype in frame.dtypes.items()
        if getattr(dtype, "kind", "O") not in "biuf"
    }
    if non_numeric:
        ordered = [
            label for label, dtype in non_numeric.items() if getattr(dtype, "ordered", False)
        ]
        advice = (" For ordered categories, pass ", Keyword("ordinal", ordered), ".")
        cause = f"{name} has columns that are not numbers: {format_labels(list(non_numeric))}."
        raise InputError(cause, *(advice if ordered else ()))


def _detect_datetimes(array: Array) -> str | None:
    """Detect NumPy dates and durations in an object array, which float() would accept."""
    cells = array.flat if array.dtype.kind == "O" else ()
    found = any(isinstance(cell, np.datetime64 | np.timedelta64) for cell in cells)
    return "dates or durations" if found else None


def _describe_nonfinite(values: Any, nonfinite: Array, name: str) -> str:
    index: list[int] = np.argwhere(nonfinite)[0].tolist()
    location = f"index {tuple(index)}"
    if nonfinite.ndim == 2:
        location = f"row {index[0]}, column {get_labels(values, len(nonfinite.T))[index[1]]!r}"
    return f"{name} has {nonfinite.sum()} NaN or infinite values; the first is at {location}."


def _iterate_block_pairs(matrix: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each block of the upper triangle with the same block of the transpose."""
    for rows, cols in _iterate_tiles(len(matrix)):
        yield matrix[rows, cols], matrix[cols, rows].T


def _iterate_tiles(size: int) -> Iterator[tuple[slice, slice]]:
    step = INPUT_CHECKS.tile_size
    return combinations_with_replacement([slice(i, i + step) for i in range(0, size, step)], 2)


def _is_symmetric(matrix: Array) -> bool:
    """Test symmetry up to rounding error, relative to the diagonal."""
    deviations = np.sqrt(abs(matrix.diagonal()))
    scales = (
        np.outer(deviations[rows], deviations[cols]) for rows, cols in _iterate_tiles(len(matrix))
    )
    return all(
        (abs(block - transposed) <= INPUT_CHECKS.symmetry_tolerance * (scale + abs(block))).all()
        for (block, transposed), scale in zip(_iterate_block_pairs(matrix), scales, strict=True)
    )
