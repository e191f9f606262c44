"""Tlasso against R, and against the paper's equations with explicit Kronecker products."""

from functools import reduce

import numpy as np
import pytest
from conftest import (
    SOLVERS,
    TUTORIAL_DATA,
    assert_close,
    assert_laplacian,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_mode_covariance,
    compute_tlasso_residual,
    draw_chain_samples,
    get_support,
    load_reference,
    multiply_mode,
    normalize_matrix,
    solve_reference_glasso,
)

import cvxgraph as cg


def create_l1_derivative(lam):
    return lambda t, mode: lam * build_off_diagonal(len(t))


def assert_same_modes(fit, expected, tol=1e-6):
    for actual, reference_matrix in zip(fit.precisions, expected, strict=True):
        assert_close(actual, reference_matrix, tol)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@pytest.mark.parametrize(
    ("solver", "polish", "sweeps"),
    [
        ("auto", True, 1),
        *((s, True, 4) for s in SOLVERS),
        ("SCS", False, 4),
        ("CLARABEL", False, 4),
    ],
)
def test_matches_r_tlasso(solver, polish, sweeps):
    R = load_reference("tlasso")
    penalties = [
        cg.L1(np.full((m, m), rho / m)) for rho, m in zip(R["rho"], (8, 6, 5), strict=True)
    ]
    fit = cg.tlasso(
        R["X"], penalties, assume_centered=True, max_iter=sweeps, solver=solver, polish=polish
    )
    assert len(fit.history) == sweeps
    for k, omega in enumerate(fit.precisions):
        np.testing.assert_allclose(omega, R[f"sweeps{sweeps}_mode{k}"], rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@pytest.mark.parametrize(
    "start",
    [None, [build_ar_covariance(4), 3 * build_ar_covariance(3, -0.3), build_ar_covariance(2)]],
)
def test_unaccelerated_sweeps_match_algorithm_1(start):
    X, iterates = draw_chain_samples(6, 4, 3, 2), []
    options = {"max_iter": 2, "accelerate": False, "callback": iterates.append}
    cg.tlasso(X, cg.L1(0.02), assume_centered=True, init=start, **options)
    omegas = list(start or map(np.eye, X.shape[1:]))
    assert len(iterates) == 2
    for sweep in iterates:
        for k, m in enumerate(X.shape[1:]):
            omegas[k] = normalize_matrix(
                solve_reference_glasso(
                    compute_mode_covariance(X, omegas, k), m * 0.02 * build_off_diagonal(m)
                )[0]
            )
            assert_close(sweep.matrices[k], omegas[k])


@pytest.mark.parametrize(
    "shape", [(20, 5), (8, 5, 4), (1, 6, 5, 4), (3, 3, 4, 2, 3), (10, 4, 1), (1, 7, 7)]
)
def test_converges_to_a_fixed_point_at_any_order(shape):
    X = draw_chain_samples(*shape)
    fit = cg.tlasso(X, cg.L1(0.02), assume_centered=True)
    assert fit.converged and compute_tlasso_residual(X, create_l1_derivative(0.02), fit) < 1e-7
    np.testing.assert_allclose([np.linalg.norm(omega) for omega in fit.precisions], 1)


def test_one_mode_is_the_graphical_lasso_with_the_factor_m():
    X = draw_chain_samples(30, 5)
    fit = cg.tlasso(X, cg.L1(0.02))
    assert_close(fit.scale * fit.precision, cg.glasso(X, cg.L1(0.1)).precision)


def test_no_penalty_gives_the_flip_flop_estimate_and_its_scale():
    X, omegas = 7 * draw_chain_samples(10, 4, 3), [np.eye(4), np.eye(3)]
    for k in [0, 1] * 100:
        omegas[k] = np.linalg.inv(compute_mode_covariance(X, omegas, k))
    fit = cg.tlasso(X, cg.L1(0), assume_centered=True)
    assert_close(fit.scale * np.kron(*fit.precisions), np.kron(*omegas))


def test_objective_is_equation_2_2():
    X = draw_chain_samples(8, 4, 3, 2)
    fit, rows = cg.tlasso(X, cg.L1(0.02), assume_centered=True), X.reshape(8, 24)
    expected = np.sum(rows.T @ rows / 8 * reduce(np.kron, fit.precisions)) / 24
    for omega in fit.precisions:
        expected += 0.02 * abs(omega * build_off_diagonal(len(omega))).sum()
        expected -= np.linalg.slogdet(omega)[1] / len(omega)
    assert fit.objective == pytest.approx(expected, abs=1e-9)


def test_centring_removes_a_mean_tensor():
    X = draw_chain_samples(8, 4, 3)
    fit = cg.tlasso(X + 100 * draw_chain_samples(1, 4, 3, seed=1), cg.L1(0.02))
    assert compute_tlasso_residual(X - X.mean(axis=0), create_l1_derivative(0.02), fit) < 1e-7


def test_standardized_fit_is_invariant_to_slice_scales():
    X = draw_chain_samples(10, 4, 3)
    other = multiply_mode(
        np.diag([1e-3, 1, 10, 1e4]), multiply_mode(np.diag([5, 1, 0.01]), X, 1), 0
    )
    fits = [cg.tlasso(data, cg.L1(0.02), standardize=True) for data in (X, other)]
    assert_same_modes(fits[0], fits[1].precisions)


def test_mask_and_penalty_apply_per_mode():
    fit = cg.tlasso(
        draw_chain_samples(30, 5, 4, 3),
        [cg.L1(0), cg.L1(9), cg.L1(0)],
        mask=[build_chain_mask(5), None, None],
    )
    np.testing.assert_array_equal(get_support(fit.precisions[0]), build_chain_mask(5))
    assert [len(fit.edges(k)) for k in range(3)] == [4, 0, 3]


def test_mode_can_be_a_laplacian():
    X = draw_chain_samples(200, 5, 4).cumsum(axis=1)
    fit = cg.tlasso(X, cg.L1(0.001), subproblems=[cg.LaplacianProblem, cg.GlassoProblem])
    assert fit.converged and fit.kinds == ("laplacian", "precision")
    assert_laplacian(fit.matrices[0])


def test_paper_penalties_match_the_formula():
    lams = [penalty.lam for penalty in cg.paper_penalties((50, 10, 20))]
    np.testing.assert_allclose(lams, 20 * np.sqrt(np.log([10, 20]) / (50 * 200 * np.r_[10, 20])))


def test_serology_is_certified():
    X = np.load(TUTORIAL_DATA / "serology.npy")
    fit = cg.tlasso(X, cg.L1(0.005))
    assert (
        fit.converged
        and compute_tlasso_residual(X - X.mean(axis=0), create_l1_derivative(0.005), fit) < 1e-7
    )


@pytest.mark.parametrize("penalty", [None, cg.MCP()])
def test_serology_is_certified_with_selected_lams(penalty):
    X = np.load(TUTORIAL_DATA / "serology.npy")
    fit = cg.tlasso(X, penalty)

    def compute_derivative(t, mode):
        return fit.penalty[mode].derivative(t) * build_off_diagonal(len(t))

    assert (
        fit.converged
        and compute_tlasso_residual(X - X.mean(axis=0), compute_derivative, fit) < 1e-7
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"penalty": [cg.L1(0.1)]}, "penalty must be a list"),
        ({"mask": np.ones((2, 2))}, "mask must be a list"),
        ({"mask": [np.ones((3, 3)), None]}, "4 x 4"),
        ({"init": [-np.eye(4), None]}, r"init\[0\]"),
        ({"init": [None, np.eye(4)]}, r"init\[1\]"),
        ({"labels": [list("abcd"), list("xxy")]}, "distinct"),
        ({"labels": [list("abcd"), list("xxyz")]}, "distinct"),
    ],
)
def test_invalid_argument_is_named_in_the_error(keywords, message):
    with pytest.raises(ValueError, match=message):
        cg.tlasso(draw_chain_samples(8, 4, 3), **{"penalty": cg.L1(0.1), **keywords})
