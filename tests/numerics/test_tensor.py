"""Mode products against explicit Kronecker products."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxgraph.numerics.kronecker import estimate_kronecker_sum
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.numerics.tensor import (
    kronecker_apply,
    mode_covariance,
    mode_product,
)
from cvxgraph.settings.numerics import TENSOR

SHAPES = [(7, 4), (1, 5), (1, 3, 4), (6, 3, 4, 5), (3, 1, 4, 1), (2, 2, 3, 2, 3), (2, 20, 15)]


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with one_blas_thread():
        yield


def kron(matrices):
    return reduce(np.kron, matrices, np.eye(1))


def draw_example(shape):
    rng = np.random.default_rng(0)
    roots = [rng.normal(size=(m, m)) for m in shape[1:]]
    return rng.normal(size=shape), [root @ root.T for root in roots]


@pytest.mark.parametrize("shape", SHAPES)
def test_mode_product_is_a_kronecker_product_with_identities(shape):
    X, _ = draw_example(shape)
    for mode, size in enumerate(shape[1:]):
        factors = [np.eye(m) for m in shape[1:]]
        factors[mode] = np.random.default_rng(1).normal(size=(size + 2, size))
        expected = (X.reshape(len(X), -1) @ kron(factors).T).reshape(len(X), *map(len, factors))
        assert_allclose(mode_product(X, factors[mode], mode), expected, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_kronecker_apply(shape):
    X, matrices = draw_example(shape)
    matrices = [np.triu(matrix) for matrix in matrices]
    expected = X.reshape(len(X), -1) @ kron(matrices).T
    assert_allclose(kronecker_apply(X, matrices), expected.reshape(shape), atol=1e-10)


@pytest.mark.parametrize("block", [1, 50, 2**18])
@pytest.mark.parametrize("shape", SHAPES)
def test_mode_covariance_follows_its_definition(shape, block, monkeypatch):
    monkeypatch.setattr(TENSOR, "block_entries", block)
    X, matrices = draw_example(shape)
    for mode, size in enumerate(shape[1:]):
        others = kron(matrices[:mode] + matrices[mode + 1 :])
        unfoldings = [np.moveaxis(sample, mode, 0).reshape(size, -1) for sample in X]
        expected = sum(U @ others @ U.T for U in unfoldings) * size / X.size
        S = mode_covariance(X, [*matrices[:mode], None, *matrices[mode + 1 :]], mode)
        assert_allclose(S, expected, atol=1e-10)
        assert_array_equal(S, S.T)


def test_small_integers_do_not_overflow():
    assert_allclose(mode_covariance(np.full((3, 2), 200, np.uint8), [None], 0), 40000)


@pytest.mark.parametrize(("shape", "copies"), [((8, 60, 60, 60), 0.6), ((1, 130, 130, 130), 1.3)])
def test_working_memory(shape, copies):
    X, matrices = draw_example(shape)
    tracemalloc.start()
    for mode in range(3):
        mode_covariance(X, matrices, mode)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < copies * X.nbytes


def test_bad_input_is_named():
    X, matrices = draw_example((5, 3, 4))
    with pytest.raises(ValueError, match="no mode -1"):
        mode_product(X, matrices[1], -1)
    with pytest.raises(ValueError, match="Mode 0 has size 3"):
        mode_product(X, matrices[1], 0)
    with pytest.raises(ValueError, match="Mode 1 has size 4"):
        mode_covariance(X, matrices[::-1], 0)
    with pytest.raises(ValueError, match="need 2 matrices"):
        mode_covariance(X, matrices[:1], 0)
    with pytest.raises(ValueError, match="empty"):
        mode_covariance(X[:0], matrices, 0)


def test_kronecker_sum_estimate_recovers_the_matrix_from_its_exact_covariances():
    rng = np.random.default_rng(0)
    A, B = (R @ R.T + 0.01 * np.eye(len(R)) for R in (rng.normal(size=(m, m)) for m in (4, 3)))
    expected = np.kron(A, np.eye(3)) + np.kron(np.eye(4), B)
    C = np.linalg.inv(expected).reshape(4, 3, 4, 3)
    A, B = estimate_kronecker_sum([np.einsum("ikjk->ij", C) / 3, np.einsum("kikj->ij", C) / 4])
    np.testing.assert_allclose(np.kron(A, np.eye(3)) + np.kron(np.eye(4), B), expected, atol=1e-4)
