"""Turn a fit into JSON and named arrays, and back. Nothing in either can run.

Numbers, text and lists stand as they are. Anything else is an object with the key "type".
"""

import datetime
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.data.frames import convert_labelled


class Stored:
    """A placeholder for an object whose code is not in the file: a lambda, or a class of your own.
    It prints as the original did, and has the original's fields as attributes."""

    def __init__(self, description: str, name: str, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields, _stored=(description, name, fields))

    def __repr__(self) -> str:
        return vars(self)["_stored"][0]


class Encoder:
    """`arrays` collects the arrays, each named after its field: "scores_1", "scores_2"."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.counts: Counter[str] = Counter()
        self.seen: dict[int, tuple[int, Any]] = {}  # holds each record, so no id is used twice

    def __call__(self, value: Any, name: str) -> Any:
        import pandas as pd

        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": str(value)}  # JSON has no such numbers
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self(item, name) for item in value]
        if isinstance(value, tuple | range) and not hasattr(value, "_fields"):
            return {"type": "tuple", "items": self(list(value), name)}
        if isinstance(value, Mapping):
            items = [self(item, str(key)) for key, item in value.items()]
            return {"type": "dict", "keys": self(list(value), name), "items": items}
        if isinstance(value, datetime.date | np.datetime64):
            return {"type": "time", "text": pd.Timestamp(value).isoformat()}
        value = convert_labelled(value)
        if isinstance(value, pd.Series):
            parts = {"index": list(value.index), "items": value.to_numpy()}
            return {"type": "series"} | {key: self(part, name) for key, part in parts.items()}
        if isinstance(value, pd.DataFrame):
            columns = [np.asarray(column) for _, column in value.items()]
            parts = {"index": list(value.index), "columns": list(value.columns), "items": columns}
            return {"type": "frame"} | {key: self(part, name) for key, part in parts.items()}
        if sp.issparse(value):
            return self._encode_sparse(sp.coo_array(value), name)
        if isinstance(value, np.ndarray | pd.Index):
            return self._encode_array(np.asarray(value), name)
        return self._record(value)

    def _encode_array(self, array: Array, name: str) -> dict[str, Any]:
        if array.dtype.kind not in "biuf":
            return {"type": "objects", "shape": array.shape, "items": self([*array.flat], name)}
        if array.ndim == 2 and len(array) == len(array.T) > 100 and array.dtype == float:
            root = np.sqrt(abs(array.diagonal()))
            if all(np.array_equal(row, r * root) for row, r in zip(array, root, strict=True)):
                # As a chosen penalty's units are. They would be larger than a whole sparse fit.
                return {"type": "outer", "vector": self._encode_array(root, f"{name}_root")}
        stem = re.sub(r"^[^A-Za-z]*|\W", "", name, flags=re.ASCII)[:40] or "array"  # for MATLAB
        self.counts[stem] += 1
        self.arrays[key := f"{stem}_{self.counts[stem]}"] = array
        return {"type": "array", "name": key, "shape": array.shape, "dtype": array.dtype.name}

    def _encode_sparse(self, matrix: sp.coo_array, name: str) -> dict[str, Any]:
        entries = np.column_stack([matrix.row + 1.0, matrix.col + 1.0, matrix.data])
        parts = {"shape": matrix.shape, "dtype": matrix.dtype.name}
        return {
            "type": "sparse",
            "entries": self._encode_array(entries, f"{name}_entries"),
            **parts,
        }

    def _record(self, value: Any) -> dict[str, Any]:
        if id(value) in self.seen:  # as when graphs share one penalty
            return {"type": "same", "id": self.seen[id(value)][0]}
        self.seen[id(value)] = (number := len(self.seen)), value
        text, name, own = (
            vars(value)["_stored"] if isinstance(value, Stored) else _describe_record(value)
        )
        encoded = {key: self(item, key) for key, item in own.items()}
        return {"type": "record", "id": number, "class": name, "text": text, "fields": encoded}


class Decoder:
    """Only the `classes` given are ever made. Any other record becomes a `Stored`."""

    def __init__(self, arrays: Mapping[str, Array], classes: Iterable[type]) -> None:
        self.arrays, self.classes = arrays, {get_class_name(cls): cls for cls in classes}
        self.seen: dict[int, Any] = {}

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["text"])
            case "tuple":
                return tuple(self(node["items"]))
            case "dict":
                return dict(zip(self(node["keys"]), self(node["items"]), strict=True))
            case "array":
                return self.arrays[node["name"]].astype(node["dtype"]).reshape(node["shape"])
            case "outer":
                return np.outer(*[self(node["vector"])] * 2)
            case "objects":
                return np.fromiter(self(node["items"]), object).reshape(node["shape"])
            case "sparse":
                rows, cols, values = self(node["entries"]).T
                indices = rows.astype(int) - 1, cols.astype(int) - 1
                return sp.csr_array((values.astype(node["dtype"]), indices), tuple(node["shape"]))
            case "time" | "series" | "frame":
                return self._decode_pandas(node)
            case "same":
                return self.seen[node["id"]]
            case "record":
                return self.seen.setdefault(node["id"], self._record(node))
        raise ValueError(f"there is no type {node['type']!r}")

    def _decode_pandas(self, node: dict[str, Any]) -> Any:
        import pandas as pd

        if node["type"] == "time":
            return pd.Timestamp(node["text"])
        if node["type"] == "series":
            return pd.Series(self(node["items"]), self(node["index"]))
        frame = pd.DataFrame(dict(enumerate(self(node["items"]))), index=self(node["index"]))
        return frame.set_axis(self(node["columns"]), axis=1)

    def _record(self, node: dict[str, Any]) -> Any:
        own = {key: self(item) for key, item in node["fields"].items()}
        cls = self.classes.get(node["class"])
        return cls(**own) if cls else Stored(node["text"], node["class"], own)


def get_class_name(cls: type) -> str:
    """Ours are "cvxgraph.L1" wherever they are defined, so moving one never invalidates a file."""
    return "cvxgraph." * cls.__module__.startswith("cvxgraph.") + cls.__name__


def _describe_record(value: Any) -> tuple[str, str, dict[str, Any]]:
    names = getattr(type(value), "_fields", ())
    if is_dataclass(type(value)):
        names = [field.name for field in fields(value) if field.init]
    return repr(value), get_class_name(type(value)), {name: getattr(value, name) for name in names}
