"""Copy the arrays in a model's fields, so that a fit does not change with the caller's arrays."""

import copy
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph.data.frames import is_xarray


def copy_arrays(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """Copy every array in nested lists, tuples, dicts and dataclasses, and share everything else.

    `copy.deepcopy` would also duplicate CVXPY variables and the objects behind callbacks.
    An object that occurs twice is copied once.
    """
    memo = {} if memo is None else memo
    if id(value) not in memo:
        memo[id(value)] = _copy_value(value, memo)
    return memo[id(value)]


def _copy_value(value: Any, memo: dict[int, Any]) -> Any:
    is_array = isinstance(value, np.ndarray) or sp.issparse(value)
    if is_array or is_xarray(value) or hasattr(type(value), "iloc"):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(copy_arrays(item, memo) for item in value)
    if type(value) is dict:
        return {key: copy_arrays(item, memo) for key, item in value.items()}
    if not is_dataclass(type(value)) or not hasattr(value, "__dict__"):
        return value
    copies = {name: copy_arrays(item, memo) for name, item in vars(value).items()}
    if all(copies[name] is item for name, item in vars(value).items()):
        return value
    other = copy.copy(value)
    vars(other).update(copies)
    return other
