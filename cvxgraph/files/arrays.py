"""Read a matrix or a tensor from a file in any supported format."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxgraph._keywords import check_keywords, forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.frames import format_labels
from cvxgraph.data.labelled import PARENTHESIZED_NUMBER, LabelledTensor, infer_column_roles
from cvxgraph.errors import InputError, Keyword
from cvxgraph.files import archives, layout, notation
from cvxgraph.files.cells import check_size, prefix_errors_with_path
from cvxgraph.files.read import TextTable, read_table
from cvxgraph.limits import MAX_ARRAY_BYTES

if TYPE_CHECKING:
    import pandas as pd


def is_archive(path: str | Path) -> bool:
    """Test whether a file name ends in .npy, .npz or .mat.

    Parameters
    ----------
    path : str | Path
        The file name. The file is not opened.

    Returns
    -------
    bool
        True for those suffixes, in any letter case.
    """
    return Path(path).suffix.lower() in archives.SUFFIXES


@forward_keywords(read_table)
def read_array(
    path: str | Path, *, value: str | None = None, **options: Any
) -> Array | pd.DataFrame:
    """Read .npy, .npz or .mat as a float array of any shape, and other files with `read_table`.

    Parameters
    ----------
    path : str | Path
        The file to read.
    value : str | None
        The array's name, where a file holds several.

    Returns
    -------
    ndarray | pd.DataFrame
        An array from an archive, or a frame from a table.
    """
    check_keywords("read_array", options, inspect.signature(read_array).parameters)
    if not is_archive(path):
        return read_table(path, **options)
    with prefix_errors_with_path(path):
        arrays = archives.read_archive(Path(path), MAX_ARRAY_BYTES)
        return _to_float_array(arrays[_select_array(arrays, value)], options.get("finite", True))


def read_argument(path: str | Path) -> Any:
    """Read a matrix or a vector. A vector with a header row or a column of labels is a Series."""
    import pandas as pd

    array = read_array(path)
    if 1 not in array.shape:
        return array
    if not isinstance(array, pd.DataFrame):
        return np.ravel(array)
    if len(array) == 1:
        return array.iloc[0]
    table = TextTable.of(path, None, None)
    ignored = (
        table.cells[:, table.get_column_names(()).index(name)] for name in array.attrs["ignored"]
    )
    labels = next((cells for cells in ignored if any(map(layout.is_text_cell, cells))), None)
    return pd.Series(np.ravel(array), labels)


@forward_keywords(read_table, exclude=["keep"])
def read_tensor(
    path: str | Path,
    *,
    sample: str | None = None,
    modes: Sequence[str] | None = None,
    value: str | None = None,
    finite: bool = True,
    **options: Any,
) -> LabelledTensor:
    """Read tensor samples from a long table (see `LabelledTensor.from_long`), .npy, .npz or .mat.

    Parameters
    ----------
    path : str | Path
        The file to read.
    sample : str | None
        For a long table, the column that identifies the sample. For the others, the samples' axis:
        "first" or "last".
    modes : Sequence[str] | None
        For a long table, the column of each mode. For the others, the vector that labels each mode,
        or "-" for none.
    value : str | None
        The column of numbers in a long table, or the array's name.

    Returns
    -------
    LabelledTensor
        The samples, with their labels.
    """
    check_keywords("read_tensor", options, inspect.signature(read_tensor).parameters)
    with prefix_errors_with_path(path):
        if is_archive(path):
            return _read_tensor_archive(Path(path), sample, modes, value, finite)
        return _read_long_table(path, sample, modes, value, finite, **options)


def _read_long_table(
    path: str | Path,
    sample: str | None,
    modes: Sequence[str] | None,
    value: str | None,
    finite: bool,
    header: bool | None = None,
    footer: int | None = None,
    decimal: str | None = None,
    ignore: Collection[str] = (),
) -> LabelledTensor:
    import pandas as pd

    table = TextTable.of(path, header, footer)
    names = table.get_column_names(ignore)
    # R and pandas write row numbers under an empty heading.
    used = [n for n, label in zip(names, table.labels, strict=True) if label or not table.header]
    used = [n for n in used if n not in ignore and any(table.cells[:, names.index(n)])]
    columns = {name: table.cells[:, names.index(name)] for name in used}
    cardinalities = {n: len(set(cells)) for n, cells in columns.items() if _is_numeric(cells)}
    sample, mode_columns, value = infer_column_roles(used, sample, modes, value, cardinalities)
    values = table.parse_columns([names.index(value)], decimal)[:, 0]
    notation.check_column(columns[value], values, value, table.lines, finite=False, required=True)
    keys = {key: _to_categorical(columns[key]) for key in (sample, *mode_columns)}
    frame = pd.DataFrame(keys | {value: values}, index=pd.Index(table.lines, name="line"))
    return LabelledTensor.from_long(frame, sample=sample, modes=modes, value=value, finite=finite)


def _is_numeric(cells: Array) -> bool:
    """Whether a long table's column can be the values, even in a notation that is rejected."""
    distinct = [cell for cell in set(cells) if not notation.MISSING.fullmatch(cell)]
    if 2 * sum(map(layout.is_text_cell, distinct)) < len(distinct):
        return True
    quantities = list(filter(layout.QUANTITY.fullmatch, distinct))
    # Labels such as "8 h" repeat in every sample; values such as "0.5%" rarely do.
    return 2 * len(quantities) > len(cells) or any(map(PARENTHESIZED_NUMBER.fullmatch, quantities))


def _to_categorical(cells: Array) -> Any:
    """Return the cells as categories, in numeric order if all are numbers."""
    import pandas as pd

    order = list(dict.fromkeys(filter(None, cells)))
    if np.isfinite(numbers := notation.parse_floats(np.array(order, object), ".")).all():
        order = [order[i] for i in np.argsort(numbers)]
    return pd.Categorical([cell or None for cell in cells], order)


def _read_tensor_archive(
    path: Path, sample: str | None, modes: Sequence[str] | None, value: str | None, finite: bool
) -> LabelledTensor:
    arrays = archives.read_archive(path, MAX_ARRAY_BYTES)
    name = _select_array(arrays, value)
    values = _to_float_array(arrays[name], finite)
    # MATLAB and R users put the samples last as often as first.
    is_ambiguous = path.suffix.lower() == ".mat" and values.ndim > 2 and not name.endswith("{}")
    if sample not in ("first", "last") and (is_ambiguous or sample is not None):
        raise InputError(
            f"{name} has shape {values.shape}; specify which axis holds the samples with ",
            Keyword("sample", "first"),
            " or ",
            Keyword("sample", "last"),
        )
    if values.ndim < 2:
        raise ValueError(f"the array has shape {values.shape}; save samples by variables")
    values = np.moveaxis(values, -1 if sample == "last" else 0, 0)
    sizes = values.shape[1:]
    modes = modes or [_find_label_vector(arrays, size, values.shape) for size in sizes]
    if len(modes) != len(sizes):
        raise InputError(Keyword("modes"), f" must name a vector for each of {len(sizes)} modes")
    labels: list[Any] = [
        list(range(size))
        if mode == "-"
        else arrays[_check_array_name(mode, arrays)].ravel().tolist()
        for mode, size in zip(modes, sizes, strict=True)
    ]
    return LabelledTensor(values, labels, [k if m == "-" else m for k, m in enumerate(modes)])


def _find_label_vector(arrays: dict[str, Array], size: int, shape: tuple[int, ...]) -> str:
    """Name the only vector of distinct strings whose length matches only this axis, or "-"."""
    texts = {name: array for name, array in arrays.items() if array.dtype.kind == "U"}
    candidates = [name for name, text in texts.items() if text.size == len(set(text.flat)) == size]
    return candidates[0] if len(candidates) == shape.count(size) == 1 else "-"


def _select_array(arrays: dict[str, Array], name: str | None) -> str:
    """Return `name` if it is given, or else that of the only array with the most axes."""
    if name is not None:
        return _check_array_name(name + "{}" if name + "{}" in arrays else name, arrays)
    ndims = {n: np.squeeze(a).ndim for n, a in arrays.items() if a.dtype.kind not in "US"}
    candidates = [name for name in ndims if ndims[name] == max(ndims.values())]
    if not candidates:
        raise ValueError("the file holds no array of numbers")
    if len(candidates) > 1:
        advice = "; name one, as in ", Keyword("value", candidates[0])
        raise InputError(f"the file holds the arrays {format_labels(candidates)}", *advice)
    return candidates[0]


def _check_array_name(name: str, arrays: dict[str, Array]) -> str:
    if name not in arrays:
        raise ValueError(
            f"there is no array {name!r} of numbers or text, only {format_labels([*arrays])}"
        )
    return name


def _to_float_array(stored: Array, finite: bool) -> Array:
    check_size(8 * stored.size, MAX_ARRAY_BYTES)
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"the array holds {stored.dtype}, not real numbers")
    if finite and len(nonfinite := np.argwhere(~np.isfinite(stored))):
        advice = "; fill it in, or pass ", Keyword("finite", False)
        raise InputError(f"entry {nonfinite[0].tolist()} is missing or infinite", *advice)
    return np.array(stored, dtype=float)
