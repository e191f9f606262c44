"""Overwriting an input after the fit never changes the fit or its refit silently."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from conftest import (
    assert_close,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
    draw_random_walks,
)

import cvxgraph as cg
from cvxgraph.data import tables
from cvxgraph.settings.data import INPUT_CHECKS

X, CENTERED = draw_chain_samples(40, 5), {"assume_centered": True}
INCOMPLETE = np.where(np.eye(40, 5) == 1, np.nan, X)
REFERENCED = {
    "samples": (X, lambda a: cg.glasso(a, cg.L1(0.2), **CENTERED)),
    "frame": (X, lambda a: cg.glasso(pd.DataFrame(a, copy=False), cg.L1(0.2), **CENTERED)),
    "covariance": (compute_covariance(X), lambda a: cg.glasso(covariance=a, penalty=cg.L1(0.2))),
    "missing": (INCOMPLETE, lambda a: cg.glasso(a, cg.L1(0.2), missing="em", standardize=True)),
    "groups": (X, lambda a: cg.recipes.fused([X, a], cg.L1(0.2), mu=0.1, **CENTERED)),
    "tensor": (draw_chain_samples(20, 3, 4), lambda a: cg.tlasso(a, cg.L1(0.02), **CENTERED)),
}


@pytest.mark.parametrize("case", REFERENCED)
def test_refit_raises_after_referenced_data_are_overwritten(case):
    original, run_fit = REFERENCED[case]
    array = original.copy()
    fit = run_fit(array)
    array.flat[-1] += 1
    with pytest.raises(ValueError, match="modified after the fit"):
        fit.refit()
    if case != "groups":
        assert fit.provenance["data_sha256"] == hashlib.sha256(original.tobytes()).hexdigest()
    array[:] = original
    assert fit.refit().converged


@pytest.mark.parametrize("keywords", [{}, CENTERED | {"standardize": True}])
def test_refit_uses_the_original_values_if_preprocessing_copied_them(keywords):
    array = X.copy()
    fit = cg.glasso(array, cg.L1(0.2), **keywords)
    array[:] = draw_chain_samples(40, 5, seed=1)
    unit_columns = X / np.linalg.norm(X, axis=0)
    S = unit_columns.T @ unit_columns if keywords else compute_covariance(X)
    assert compute_glasso_residual(S, 0, fit.refit().precision, fit.precision != 0) < 1e-7


def test_fit_copies_the_arrays_of_its_model():
    Y, degree, lam, mask = (
        draw_random_walks(60, 4),
        np.full(4, 2.0),
        np.full((4, 4), 0.01),
        np.ones((4, 4)),
    )
    fit = cg.recipes.fixed_degree(Y, cg.L1(lam), degree=degree, mask=mask)
    scaled = cg.glasso(X[:, :4], cg.Scaled(cg.L1(1), 1, lam))
    tuned = cg.tune(cg.GraphicalLasso(cg.L1(0.1)), X[:, :4], {"mask": [mask]}, selection="ebic")
    degree[:], lam[:], mask[:] = 5, 9, 0
    assert_close(fit.refit().laplacian.diagonal(), np.full(4, 2.0))
    assert (fit.penalty.lam == 0.01).all() and (scaled.penalty.factor == 0.01).all()
    assert fit.model.mask.all() and tuned.model.mask.all()


def test_hash_is_independent_of_block_size_and_memory_order(monkeypatch):
    monkeypatch.setattr(INPUT_CHECKS, "hash_block_bytes", 100)
    assert tables.compute_sha256(np.asfortranarray(X)) == hashlib.sha256(X.tobytes()).hexdigest()
