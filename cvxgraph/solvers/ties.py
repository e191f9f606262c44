"""Make the variables that an equality ties exactly equal, as zeros are exactly zero."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from cvxgraph._typing import Array
from cvxgraph.solvers.program import Program


def equalize_ties(program: Program, x: Array, is_user_variable: Array) -> Array:
    """x, with one value on each set of variables that rows a (x_i - x_j) = 0 connect.

    A row may also have auxiliary variables that are zero, such as a fused lasso's differences.
    """
    count = program.cones.zero
    columns = np.flatnonzero(is_user_variable | (x != 0))
    rows = sp.csr_array(program.G[:count][:, columns])
    rows.eliminate_zeros()
    is_tie = (np.diff(rows.indptr) == 2) & (rows.sum(axis=1) == 0) & (program.h[:count] == 0)
    first, second = columns[rows[is_tie].indices].reshape(-1, 2).T
    if (x[first] == x[second]).all():
        return x
    links = sp.coo_array((np.ones(len(first)), (first, second)), (len(x), len(x)))
    _, component = connected_components(links, directed=False)
    values = np.bincount(component, x) / np.bincount(component)
    is_active = program.f.is_active(x)
    values[component[is_active]] = x[is_active]
    return program.f.clip(values[component])
