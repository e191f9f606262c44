"""The proximal step along chains, against its optimality conditions and a conic solver."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from cvxgraph.solvers.builtin.chain_prox import ChainProx
from cvxgraph.solvers.program import Separable


def draw_separable(rng, size, is_bounded):
    middle, width = rng.normal(0, 0.3, size), rng.uniform(0, 1, size) * (rng.random(size) < 0.8)
    lower, upper = (np.where(rng.random(size) < 0.2 * is_bounded, 0, s * np.inf) for s in (-1, 1))
    curvature = is_bounded * rng.uniform(0, 1, size)
    return Separable(middle - width, middle + width, curvature, lower, upper)


def draw_links(rng, pairs, size):
    gains = rng.uniform(0.5, 2, pairs.shape) * rng.choice([-1, 1], pairs.shape)
    starts = 2 * np.arange(len(pairs) + 1)
    return sp.csr_array((gains.ravel(), pairs.ravel(), starts), (len(pairs), size))


def express(f, x):
    return cp.sum(cp.maximum(cp.multiply(f.left, x), cp.multiply(f.right, x)))


@pytest.mark.parametrize("seed", range(6))
def test_prox_and_subgradients_are_optimal(seed):
    """The random links branch and form cycles, so only some are covered."""
    rng, size = np.random.default_rng(seed), 40
    pairs = np.array([rng.choice(size, 2, replace=False) for _ in range(60)])
    D, f, g = draw_links(rng, pairs, size), draw_separable(rng, size, 1), draw_separable(rng, 60, 0)
    chains, rho, v = ChainProx(f, g, D), rng.uniform(0.1, 3, size), rng.normal(0, 2, size)
    x = f.prox(v, rho)
    x[chains.columns] = chains.create_prox(rho)(v)
    D, g = D[chains.rows], g[chains.rows]
    assert len(chains.rows) > size / 2

    z = cp.Variable(size)
    squares = f.curvature @ z**2 + rho @ (z - v) ** 2
    bounds = [z[f.lower == 0] >= 0, z[f.upper == 0] <= 0]
    cp.Problem(cp.Minimize(express(f, z) + express(g, D @ z) + squares / 2), bounds).solve(
        cp.CLARABEL
    )
    assert x == pytest.approx(z.value, abs=2e-3)

    u, slopes = chains.split_subgradient(x, rho * (v - x))
    assert u == pytest.approx(D @ x, abs=1e-13)
    assert 0 < np.count_nonzero(u) < len(u)
    assert abs(g.compute_min_subgradient(u, -slopes)).max() < 1e-12
    assert abs(f.compute_min_subgradient(x, rho * (x - v) + slopes @ D)).max() < 1e-12


def test_a_chain_is_cut_before_its_scales_overflow():
    """The links x_k+1 - x_k / 2 would need the scales 2^-k."""
    rng, size = np.random.default_rng(0), 3000
    D = sp.csr_array(sp.eye_array(size - 1, size, k=1) - sp.eye_array(size - 1, size) / 2)
    f, g = draw_separable(rng, size, 1), draw_separable(rng, size - 1, 0)
    chains, v = ChainProx(f, g, D), rng.normal(0, 2, size)
    x = np.empty(size)
    x[chains.columns] = chains.create_prox(np.ones(size))(v)
    slopes = chains.split_subgradient(x, v - x)[1]
    assert 0.85 * size < len(chains.rows) < size - 1
    assert abs(f.compute_min_subgradient(x, x - v + slopes @ D[chains.rows])).max() < 1e-9
