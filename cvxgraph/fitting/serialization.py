"""A fit as one .npz or .mat file. docs/saving.md describes the format."""

import json
import platform
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.tables import compute_sha256, get_parts
from cvxgraph.files import archives, atomic
from cvxgraph.files.cells import prefix_errors_with_path
from cvxgraph.fitting.json_encoding import Decoder, Encoder
from cvxgraph.limits import MAX_FIT_BYTES
from cvxgraph.settings.fitting import SERIALIZATION

FORMAT_VERSION = 1
SUFFIXES = (".npz", ".mat")
PACKAGES = ("cvxgraph", "cvxpy", "numpy", "scipy", "scs", "clarabel")


def save(fit: Any, path: str | Path, overwrite: bool, include_imputed: bool) -> None:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise ValueError(f"cannot write {path}: the name must end in .npz or .mat")
    encode = Encoder()
    kept = replace(fit, data=None, imputed=fit.imputed if include_imputed else None)
    contents = {"provenance": fit.provenance, "fit": encode(kept, "fit")}
    stored: dict[str, Any] = encode.arrays | _build_plain_arrays(fit)
    stored |= {"cvxgraph_fit": np.array(float(FORMAT_VERSION))}
    stored |= {"contents": np.array(json.dumps(contents, allow_nan=False))}
    with atomic(path, overwrite=overwrite) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            np.savez_compressed(file, **stored)
        else:
            from scipy.io import savemat

            cells = {
                n: _to_cell_array(a) for n, a in stored.items() if a.dtype.kind == "U" and a.ndim
            }
            savemat(file, stored | cells, do_compression=True, oned_as="column")


def read(path: str | Path, classes: Iterable[type]) -> tuple[Any, dict[str, Any]]:
    """What `save` stored, made of these classes, and its provenance."""
    with prefix_errors_with_path(path):
        if Path(path).suffix.lower() not in SUFFIXES:
            raise ValueError("a saved fit has a name that ends in .npz or .mat")
        arrays = archives.read_archive(Path(path), MAX_FIT_BYTES)
        if "cvxgraph_fit" not in arrays:
            raise ValueError("this is not a saved fit, or only a part of one")
        if (found := arrays["cvxgraph_fit"].ravel().tolist()) != [FORMAT_VERSION]:
            raise ValueError(
                f"the fit has format version {', '.join(map(str, found))}, and this cvxgraph "
                f"reads version {FORMAT_VERSION}; install a newer one"
            )
        try:
            contents = json.loads(arrays["contents"].item())
            return Decoder(arrays, classes)(contents["fit"]), contents["provenance"]
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"the fit is damaged, or from a newer cvxgraph ({cause})") from None


def is_saved_fit(path: str | Path) -> bool:
    with prefix_errors_with_path(path):
        saved = Path(path).suffix.lower() in SUFFIXES
        return saved and "cvxgraph_fit" in archives.read_archive(Path(path), MAX_FIT_BYTES)


def get_provenance(data: Any) -> dict[str, Any]:
    """The packages in use, and a hash of the data if they are available."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    return {"versions": versions, "data_sha256": None if data is None else _hash_data(data)}


def _hash_data(data: Any) -> str:
    """Of X, or else of the given covariance. Groups have one each, separated by spaces."""
    parts = get_parts(data)
    return " ".join(
        part.sha256 or compute_sha256(part.covariance if part.samples is None else part.samples)
        for part in parts
    )


def _to_cell_array(texts: Array) -> Array:
    """R and Octave misread the UTF-8 that SciPy writes, so other alphabets are escaped."""
    return np.array([t if t.isascii() else json.dumps(t)[1:-1] for t in texts.tolist()], object)


def _build_plain_arrays(fit: Any) -> dict[str, Array]:
    """The main results under plain names, so that no reader needs the JSON."""
    numbers = "converged", "gap", "kkt", "error_bound", "objective", "scale", "history"
    plain = {name: np.array(getattr(fit, name), float) for name in numbers}
    plain["kinds"] = np.array(fit.kinds)
    for k, graph in enumerate(fit.graphs, start=1):
        plain[f"labels{k}"] = np.array(list(map(str, graph.labels)))
        if len(graph.labels) <= SERIALIZATION.max_dense_nodes:
            plain[f"graph{k}"] = graph.matrix.toarray()
    return plain
