"""The Student-t Tlasso, against formulas on the flattened samples and SciPy's density."""

import numpy as np
import pytest
from conftest import assert_close, solve_reference_glasso
from scipy import stats

import cvxgraph as cg
from cvxgraph import metrics, recipes, simulate

LAM, NU = 0.01, 3


def draw_samples(count, *sizes, seed=0):
    rng = np.random.default_rng(seed)
    truth = [simulate.triangle(size, seed=rng) for size in sizes]
    X = simulate.tensor_normal(truth, count, seed=rng)
    return (X.T / np.sqrt(rng.chisquare(NU, count) / NU)).T, truth


X, _ = draw_samples(40, 4, 5)


def fit_model(samples=X, nu=NU, **keywords):
    return recipes.student_tlasso(samples, cg.L1(LAM), nu=nu, assume_centered=True, **keywords)


@pytest.mark.parametrize("seed", range(3))
def test_each_mode_solves_its_weighted_graphical_lasso(seed):
    samples, _ = draw_samples(40, 4, 5, seed=seed)
    fit = fit_model(samples)
    (A, B), rows = fit.precisions, samples.reshape(40, -1)
    weights = (20 + NU) / (NU + fit.scale * np.vecdot(rows @ np.kron(A, B), rows))
    assert fit.converged and weights.mean() == pytest.approx(1)  # the scale is stationary
    first = np.einsum("n,nia,ab,njb->ij", weights, samples, B, samples) / (40 * 5)
    second = np.einsum("n,nai,ab,nbj->ij", weights, samples, A, samples) / (40 * 4)
    for actual, S in (A, first), (B, second):
        expected, _ = solve_reference_glasso(S, LAM * len(S) * (1 - np.eye(len(S))))
        assert_close(actual, expected / np.linalg.norm(expected), 1e-5)


def test_loss_and_covariance_are_those_of_the_student_t_law():
    iterates = []
    fit = fit_model(callback=iterates.append)
    shape = np.linalg.inv(fit.scale * np.kron(*fit.precisions))
    log_density = stats.multivariate_t(shape=shape, df=NU).logpdf(X.reshape(-1, 20)).mean()
    assert iterates[-1].loss == pytest.approx(-2 * log_density - 20 * np.log(2 * np.pi))
    assert_close(np.kron(*fit.covariances), NU / (NU - 2) * shape)


def test_large_nu_gives_tlasso():
    expected = cg.tlasso(X, cg.L1(LAM), assume_centered=True)
    for actual, matrix in zip(fit_model(nu=1e10).precisions, expected.precisions, strict=True):
        assert_close(actual, matrix, 1e-5)


@pytest.mark.parametrize("shape", [(50, 12, 10), (20, 10, 8, 6)])
@pytest.mark.simulation
def test_default_penalty_recovers_the_graphs_under_heavy_tails(shape):
    samples, truth = draw_samples(*shape)
    robust, gaussian = recipes.student_tlasso(samples, nu=NU), cg.tlasso(samples)
    errors = [metrics.frobenius_error(fit.precisions, truth) for fit in (robust, gaussian)]
    assert robust.converged and errors[0] < errors[1]
    assert metrics.f_score(robust.precisions, truth) > 0.9


def test_an_extreme_sample_does_not_move_the_centre():
    samples, _ = draw_samples(40, 4, 5)
    fits = [
        recipes.student_tlasso(7 + np.r_[samples, factor * samples[:1]], cg.L1(LAM), nu=NU)
        for factor in (1e4, 1e6)
    ]
    assert_close(*(np.kron(*fit.precisions) for fit in fits), 1e-3)


def test_cross_validation_chooses_the_true_degrees_of_freedom():
    model = recipes.student_tlasso.model(cg.L1(LAM))
    samples, _ = draw_samples(100, 4, 5)
    fit = cg.tune(model, samples, {"nu": [0.3, NU, 30]}, selection="cv")
    assert fit.converged and fit.model.nu == NU


def test_verifier_accepts_the_solution_and_rejects_the_gaussian_one():
    fit, gaussian = fit_model(), cg.tlasso(X, cg.L1(LAM), assume_centered=True)
    assert cg.certify.model(fit.model, X, fit.precisions, assume_centered=True).ok
    assert not cg.certify.model(fit.model, X, gaussian.precisions, assume_centered=True).ok


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fit_model(nu=0), "nu must be positive"),
        (lambda: fit_model(nu=2).covariances, "only if nu > 2"),
        (lambda: fit_model(np.r_[X, 0 * X[:10]]), "10 of 50 samples equal the centre"),
        (lambda: fit_model(np.where(X > 3, np.nan, X), missing="em"), "needs a Gaussian model"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
