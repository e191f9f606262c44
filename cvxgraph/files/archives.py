"""Read the arrays in .npy, .npz and .mat files. Nothing is ever unpickled."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.files.cells import check_size
from cvxgraph.limits import MAX_ARRAY_BYTES

SUFFIXES = (".npy", ".npz", ".mat")
CODEC_ERRORS = zlib.error, lzma.LZMAError, zstd.ZstdError  # a damaged zip header can name any codec
MAT_READ_ERRORS = (
    ValueError,
    TypeError,
    IndexError,
    EOFError,
    OSError,
    NotImplementedError,
    zlib.error,
)


def read_archive(path: Path, limit: int) -> dict[str, Array]:
    """Return each numeric or text array by name. A struct's fields are named "struct.field"."""
    check_size(path.stat().st_size, limit)
    suffix = path.suffix.lower()
    return (
        _read_npy(path)
        if suffix == ".npy"
        else (_read_npz if suffix == ".npz" else _read_mat)(path, limit)
    )


def _read_npy(path: Path) -> dict[str, Array]:
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"this is not a valid .npy file of numbers ({error})") from None
    return {"array": stored}


def _read_npz(path: Path, limit: int) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_size(sum(member.file_size for member in members), limit)
            for member in members:
                with archive.open(member) as file:
                    if b"'|O'" not in file.read(128):  # objects are stored as pickles
                        file.seek(0)
                        arrays[member.filename[:-4]] = np.lib.format.read_array(file)
    except (EOFError, RuntimeError, zipfile.BadZipFile, *CODEC_ERRORS) as error:
        raise ValueError(f"this is not a valid .npz file ({error})") from None
    if {"format", "shape", "data"} <= arrays.keys():  # as scipy.sparse.save_npz writes
        return {"matrix": _to_dense(sp.load_npz(path))}
    return arrays


def _read_mat(path: Path, limit: int) -> dict[str, Array]:
    from scipy import io

    try:
        size = 8 * sum(prod(shape) for _, shape, _ in io.whosmat(path))
        stored = io.loadmat(path, spmatrix=False) if size <= limit else {}
    except (*MAT_READ_ERRORS, io.matlab.MatReadError):
        raise ValueError(
            "this is not a valid .mat file of version 7 or below; in MATLAB or Octave, "
            "save it with the option -v7"
        ) from None
    check_size(size, limit)
    variables = (item for item in stored.items() if not item[0].startswith("__"))
    return dict(pair for name, value in variables for pair in _flatten_matlab_value(name, value))


def _flatten_matlab_value(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Flatten MATLAB structs and cell arrays. A cell array has one matrix for each sample."""
    if sp.issparse(value):
        yield name, _to_dense(value)
    elif value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _flatten_matlab_value(f"{name}.{field}", value[field].item())
    elif value.dtype.kind == "U":
        yield name, np.char.rstrip(value)  # the rows of a char matrix are padded
    elif value.dtype.kind != "O":
        yield name, value
    elif len({(np.shape(cell), np.asarray(cell).dtype.kind) for cell in value.flat}) == 1:
        stacked = np.stack([_to_dense(c) if sp.issparse(c) else c for c in value.flat])
        yield name + "{}" * (stacked.dtype.kind != "U"), stacked


def _to_dense(matrix: Any) -> Array:
    check_size(8 * prod(matrix.shape), MAX_ARRAY_BYTES)
    return matrix.toarray()
