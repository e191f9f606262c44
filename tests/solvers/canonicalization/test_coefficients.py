"""Extracted coefficients, against CVXPY's evaluation of the expressions."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from cvxgraph.solvers.canonicalization.coefficients import (
    CONSTANT,
    POWER_STRIDE,
    CoefficientExtractor,
    UnsupportedExpressionError,
)
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import SolverChoice

rng = np.random.default_rng(0)
X, x, t = (cp.Variable(s, value=rng.standard_normal(s)) for s in [(3, 4), (4,), ()])
w, g = cp.Parameter(4, nonneg=True, value=[1, 0, 2, 3]), cp.Parameter(value=-1.5)
A, E = rng.standard_normal((4, 3)), sp.coo_array(([2.0], ([2], [1])), (3, 4))
SUPPORTED = {
    "products": lambda: A @ X @ A + (X @ w)[0] - w @ X.T + (A.T @ x).T + x @ A + x @ w,
    "sparse": lambda: g * E + cp.multiply(E, X) - sp.csc_array(A.T) @ (X.T @ E) + E,
    "broadcast": lambda: (X + x) / 3 + t * A.T + cp.multiply(w, X) - g * X / A.T + g,
    "reshape": lambda: cp.reshape(X, (2, 6), order="C") + cp.reshape(X + 1, (2, 6), order="F"),
    "indices": lambda: X[::-1, 1:3] + X[:, [0, 0]] + X[X.value > 0][1] + X[[0, 2], [1, 3]],
    "diagonals": lambda: cp.diag(x[:2], 1) + cp.diag(X[:, 1:]) + cp.trace(X @ A) + cp.diag(x[1:]),
    "triangle": lambda: cp.upper_tri(X[:, :3] - 2 + cp.trace(X[:, 1:])),
    "Kronecker products": lambda: cp.kron(E, X + 1) + cp.kron(X, g * A.T),
    "stacks": lambda: cp.vstack([x, w, X]) + cp.hstack([t, 1, x[:2]]),
    "sums": lambda: cp.sum(X, 0) + cp.sum(X, 1, keepdims=True) + cp.sum(X) + cp.diff(x)[0],
    "absolute values": lambda: w @ cp.abs(-2 * x) + cp.norm1(cp.multiply(A.T, X)) + cp.abs(X).T[1],
    "cancelling": lambda: cp.abs(X[:, :3] - cp.diag(cp.diag(X[:, :3]))),
    "squares": lambda: cp.square(3 * x) + cp.sum_squares(X[0]) + cp.quad_over_lin(x, 4),
}
UNSUPPORTED = {
    "log1p": lambda: cp.log1p(x),
    "shifted abs": lambda: cp.abs(x - 1),
    "difference": lambda: cp.norm1(cp.diff(x)),
    "cube": lambda: cp.power(x, 3),
    "nested": lambda: cp.square(cp.abs(x)),
    "by axis": lambda: cp.norm1(X, axis=0),
    "attribute": lambda: cp.Variable((4, 4), diag=True),
    "bounds": lambda: cp.Variable(4, bounds=[0, 1]),
    "complex": lambda: 1j * x,
    "subclass": lambda: type("other", (cp.abs,), {})(x),
}


@pytest.mark.parametrize("name", SUPPORTED)
def test_coefficients_give_the_value_that_cvxpy_does(name):
    expression, extractor = SUPPORTED[name](), CoefficientExtractor([X, x, t])
    (rows, cols, values), v = (
        extractor.read(expression),
        np.r_[X.value.ravel("F"), x.value, t.value],
    )
    power, k = np.divmod(cols, POWER_STRIDE)
    terms = [
        1 if c == CONSTANT else (v[i], abs(v[i]), v[i] ** 2)[p]
        for c, p, i in zip(cols, power, k, strict=True)
    ]
    actual = np.bincount(rows, values * terms, expression.size)
    np.testing.assert_allclose(actual, expression.value.ravel("F"))


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_other_expressions_are_unsupported(name):
    expression = UNSUPPORTED[name]()
    with pytest.raises(UnsupportedExpressionError):
        CoefficientExtractor(expression.variables()).read(expression)


def test_repeated_solves_of_a_long_path_allocate_no_dense_matrix():
    def solve_path_graph(p):
        i, x, costs = np.arange(p - 1), cp.Variable(p - 1), cp.Parameter(p - 1)
        indices = np.r_[i * p + i, (i + 1) * (p + 1), i * p + i + 1, (i + 1) * p + i], np.tile(i, 4)
        B = sp.csc_array((np.repeat([1.0, 1, -1, -1], p - 1), indices), (p * p, p - 1))
        ground = cp.Parameter(value=2.0) * sp.coo_array(([1.0], ([0], [0])), (p, p))
        objective = costs @ x - cp.log_det(cp.reshape(B @ x, (p, p), order="F") + ground)
        session = Session(cp.Problem(cp.Minimize(objective), [x >= 0]), validate=False)
        for seed in range(2):
            costs.value = np.random.default_rng(seed).uniform(1, 3, p - 1)
            assert session.solve(SolverChoice(), 1e-10, np.inf)
            np.testing.assert_allclose(x.value, 1 / costs.value, rtol=1e-9)  # as on any tree

    solve_path_graph(300)  # loads numba
    tracemalloc.start()
    solve_path_graph(3000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2  # one byte an entry


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_of_affine_atoms(seed):
    draw, E = np.random.default_rng(seed).standard_normal, X
    steps = [
        lambda E: draw((3, E.shape[0])) @ E,
        lambda E: E @ sp.csr_array(draw((E.shape[1], 2)).clip(0)),
        lambda E: E.T - t,
        lambda E: cp.multiply(draw(E.shape), E) + draw(E.shape[1]),
        lambda E: cp.reshape(E, E.shape[::-1], order="C"),
        lambda E: cp.vstack([E, g * cp.sum(E, axis=0)]),
        lambda E: cp.hstack([E[::-1], E[:, :1] / g]),
        lambda E: cp.diag(cp.sum(E, axis=1) + E[0, -1]),
    ]
    for k in np.random.default_rng(seed).integers(len(steps), size=5):
        E = steps[k](E)
    G, h = CoefficientExtractor([X, t]).read(E).split((E.size, X.size + 1))
    value = E.value.toarray() if sp.issparse(E.value) else E.value
    np.testing.assert_allclose(
        G @ np.r_[X.value.ravel("F"), t.value] + h, value.ravel("F"), atol=1e-11
    )
