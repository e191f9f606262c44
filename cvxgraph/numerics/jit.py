"""Numba, for the loops that NumPy cannot express.

Loading it takes about half a second. So the modules that import this one are themselves imported
inside functions, once a problem is known to be large.
"""

from collections.abc import Callable
from typing import Any

import numba

# Sums may be reordered, so that loops use vector instructions. Infinity and NaN keep their meaning.
OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError:  # no writable cache directory, so each process compiles
        return numba.njit(**OPTIONS)(function)
