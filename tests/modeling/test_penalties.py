"""The penalties' formulas, and each of them in each model."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from conftest import (
    assert_close,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    compute_laplacian_objective,
    compute_laplacian_residual,
    compute_tlasso_residual,
    draw_chain_samples,
    get_support,
)
from scipy.integrate import quad

import cvxgraph as cg

# Each family, and an independent formula for its derivative.
FAMILIES = {
    "L1": (cg.L1, lambda lam, t: lam + 0 * t),
    "MCP": (lambda lam: cg.MCP(lam, gamma=4), lambda lam, t: np.maximum(lam - t / 4, 0)),
    "SCAD": (
        lambda lam: cg.SCAD(lam, a=5),
        lambda lam, t: np.where(t <= lam, lam, np.maximum(5 * lam - t, 0) / 4),
    ),
    "LogSum": (lambda lam: cg.LogSum(lam, eps=0.7), lambda lam, t: lam / (t + 0.7)),
}
parametrize_family = pytest.mark.parametrize(
    ("family", "derivative"), FAMILIES.values(), ids=FAMILIES
)
parametrize_lam_form = pytest.mark.parametrize("form", ["scalar", "matrix"])
ARCTAN = cg.Custom(lambda t: 0.08 * np.arctan(t), lambda t: 0.08 / (1 + t**2))


def build_lam(form, lam, p):
    """Return the `lam` argument and the equivalent weight matrix."""
    if form == "scalar":
        return lam, lam * build_off_diagonal(p)
    A = np.random.default_rng(p).uniform(0.2, 0.8, (p, p))
    return (lam * (A + A.T),) * 2


@parametrize_family
def test_derivative_follows_the_formula_and_value_is_its_integral(family, derivative):
    t, penalty = np.array([0, 0.1, 0.3, 0.5, 1.2, 1.5, 9.0]), family(0.3)
    np.testing.assert_allclose(penalty.derivative(t), derivative(0.3, t), atol=1e-15)
    integrals = [quad(lambda u: derivative(0.3, u), 0, end, points=[0.3, 1.2, 1.5])[0] for end in t]
    np.testing.assert_allclose(penalty.value(t), integrals, atol=1e-10)


@parametrize_family
@parametrize_lam_form
def test_glasso_is_stationary(family, derivative, form):
    X, (lam, lam_matrix) = draw_chain_samples(60, 7), build_lam(form, 0.12, 7)
    fit = cg.glasso(X, family(lam))
    T = fit.precision
    assert compute_glasso_residual(compute_covariance(X), derivative(lam_matrix, abs(T)), T) < 1e-7
    assert 0 < get_support(T).sum() < 42
    penalty = family(lam_matrix).value(abs(T)).sum()
    assert fit.objective == pytest.approx(
        compute_glasso_objective(compute_covariance(X), 0, T) + penalty, abs=1e-9
    )


@parametrize_family
@parametrize_lam_form
def test_laplacian_is_stationary(family, derivative, form):
    X, (lam, lam_matrix) = draw_chain_samples(60, 7), build_lam(form, 0.12, 7)
    fit = cg.laplacian(X, family(lam))
    L = fit.laplacian
    assert (
        compute_laplacian_residual(compute_covariance(X), derivative(lam_matrix, abs(L)), L) < 1e-7
    )
    penalty = np.triu(family(lam_matrix).value(abs(L)), 1).sum()
    assert fit.objective == pytest.approx(
        compute_laplacian_objective(compute_covariance(X), 0, L) + penalty, abs=1e-9
    )


@parametrize_family
@parametrize_lam_form
def test_tlasso_is_stationary(family, derivative, form):
    X = draw_chain_samples(12, 5, 4)
    # The check recovers each mode's scale from its diagonal, which must be unpenalised.
    lam_matrix = [build_lam(form, 0.01, m)[1] * build_off_diagonal(m) for m in (5, 4)]
    penalty = family(0.01) if form == "scalar" else [family(lam) for lam in lam_matrix]
    fit = cg.tlasso(X, penalty, assume_centered=True)
    assert compute_tlasso_residual(X, lambda t, k: derivative(lam_matrix[k], t), fit) < 1e-7


def test_custom_penalty_is_stationary_in_each_model():
    def compute_derivative(t, mode=None):
        return 0.08 / (1 + t**2) * build_off_diagonal(len(t))

    X, tensors = draw_chain_samples(60, 7), draw_chain_samples(12, 5, 4)
    T, L = cg.glasso(X, ARCTAN).precision, cg.laplacian(X, ARCTAN).laplacian
    assert compute_glasso_residual(compute_covariance(X), compute_derivative(T), T) < 1e-7
    assert compute_laplacian_residual(compute_covariance(X), compute_derivative(L), L) < 1e-7
    assert (
        compute_tlasso_residual(
            tensors, compute_derivative, cg.tlasso(tensors, ARCTAN, assume_centered=True)
        )
        < 1e-7
    )


def test_object_with_value_and_derivative_is_a_penalty():
    class Lasso:
        def value(self, t):
            return 0.1 * t

        def derivative(self, t):
            return 0.1

    X = draw_chain_samples(60, 6)
    assert_close(cg.glasso(X, Lasso()).precision, cg.glasso(X, cg.L1(0.1)).precision, 1e-12)


def test_lam_is_selected_for_a_custom_family():
    @dataclass(eq=False, repr=False)
    class Exponential(cg.Family):
        def value(self, t):
            return self.lam**2 * -np.expm1(-t / self.lam)

        def derivative(self, t):
            return self.lam * np.exp(-t / self.lam)

    fit = cg.glasso(draw_chain_samples(1000, 6), Exponential())
    np.testing.assert_array_equal(get_support(fit.precision), build_chain_mask(6))


@pytest.mark.parametrize(
    ("create_penalty", "message"),
    [
        (lambda: cg.L1(-0.1), "nonnegative"),
        (lambda: cg.L1(np.nan), "finite"),
        (lambda: cg.L1(np.inf), "mask"),
        (lambda: cg.L1("0.1"), "lam"),
        (lambda: cg.glasso(covariance=np.eye(2), penalty=cg.L1([0.1, 0.2])), "symmetric matrix"),
        (lambda: cg.L1(np.triu(np.ones((3, 3)))), "symmetric matrix"),
        (lambda: cg.MCP(0.1, gamma=0), "gamma"),
        (lambda: cg.SCAD(0.1, a=1), "a > 1"),
        (lambda: cg.LogSum(0.1, eps=0), "eps"),
        (lambda: cg.MCP(0.1).set_params(gamma=-1), "gamma"),
    ],
)
def test_invalid_parameter_is_named_in_the_error(create_penalty, message):
    with pytest.raises(ValueError, match=message):
        create_penalty()


@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
@pytest.mark.parametrize(
    ("penalty", "message"),
    [
        (0.1, "not a penalty"),
        ("l1", "not a penalty"),
        (cg.L1, "not a penalty"),
        (cg.L1(np.ones((3, 3))), "shape"),
        (cg.Custom(lambda t: -t, lambda t: -1 + 0 * t), "nonnegative"),
        (cg.Custom(lambda t: t**2, lambda t: 2 * t), "concave"),
        (cg.Custom(np.sqrt, lambda t: np.where(t > 0, 1.0, np.inf)), "finite"),
    ],
)
def test_invalid_penalty_is_rejected(model, penalty, message):
    with pytest.raises(ValueError, match=message):
        model(draw_chain_samples(30, 5), penalty)


def test_penalties_support_equality_repr_and_pickle():
    penalty = cg.MCP(0.5, gamma=1.01)
    assert pickle.loads(pickle.dumps(penalty)) == penalty != cg.MCP(0.5, gamma=3)
    assert cg.L1(0.5) != cg.LogSum(0.5)
    assert repr(penalty) == "MCP(lam=0.5, gamma=1.01)"
    assert repr(cg.L1(np.ones((3, 3)))) == "L1(lam=<3 x 3 matrix>)"
