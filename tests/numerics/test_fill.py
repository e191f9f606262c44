"""The bound on a sparse factor's size, against QDLDL."""

import numpy as np
import pytest
import qdldl
import scipy.sparse as sp

from cvxgraph.numerics.fill import bound_factor_cost


@pytest.mark.parametrize("kind", ["grid", "random", "arrow"])
def test_the_fill_bound_is_close_to_a_real_factorization(kind):
    path = sp.eye_array(30, k=1)
    upper = {
        "grid": sp.kronsum(path, path),
        "random": sp.triu(sp.random_array((900, 900), density=0.01, rng=0), 1),
        "arrow": sp.coo_array((np.ones(899), (np.zeros(899, int), np.arange(1, 900))), (900, 900)),
    }[kind]
    matrix = sp.csr_array(upper + upper.T + 900 * sp.eye_array(900))
    actual = qdldl.Solver(sp.csc_matrix(matrix)).factors()[0].nnz + 900
    estimate = min(bound.entry_count for bound in bound_factor_cost(matrix))
    assert actual / 1.5 < estimate < 2 * actual
