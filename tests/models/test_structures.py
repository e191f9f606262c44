"""Hubs, quadratic losses, known zeros and covariates, against other packages and plain CVXPY."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conftest import (
    assert_close,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    draw_chain_samples,
    get_support,
    load_reference,
)

import cvxgraph as cg
from cvxgraph import recipes

REFERENCE = load_reference("recipes")
X, Y = REFERENCE["X"], REFERENCE["Y"]
CYCLE = build_chain_mask(8) | np.eye(8, k=7, dtype=bool) | np.eye(8, k=-7, dtype=bool)
TWO_FOLDS = cg.CrossValidation(folds=2)
FITS = {
    "hub": lambda **k: recipes.hub(X, cg.L1(0.05), beta=0.2, mu=0.45, **k),
    "perturbed_nodes": lambda **k: recipes.perturbed_nodes([X, Y], cg.L1(0.08), mu=0.4, **k),
    "concord": lambda **k: recipes.concord(X, cg.L1(0.1), **k),
    "d_trace": lambda **k: recipes.d_trace(X, cg.L1(0.1), **k),
    "differential": lambda **k: recipes.differential([X, Y], cg.L1(np.full((8, 8), 0.15)), **k),
    "covariance_selection": lambda **k: recipes.covariance_selection(X, mask=CYCLE, **k),
}


def solve_with_scs(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver="SCS", eps_abs=1e-10, eps_rel=1e-10)
    assert problem.status == cp.OPTIMAL


def create_symmetric_variable(p=8):
    return cp.Variable((p, p), symmetric=True)


def build_l1_norm(M):
    return cp.sum(cp.multiply(build_off_diagonal(M.shape[0]), cp.abs(M)))


def build_gaussian_loss(table, T):
    return cp.trace(compute_covariance(table) @ T) - cp.log_det(T)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("name", FITS)
def test_matches_the_reference_implementation(name, solver):
    actual, expected = np.vstack(FITS[name](solver=solver).matrices), REFERENCE[name]
    assert_close(actual, expected, 1e-4 if name == "differential" else 1e-6)  # reference accuracy
    assert (abs(expected) < 1e-7).any()
    np.testing.assert_array_equal(actual != 0, abs(expected) > 1e-7)


def test_hub_matches_plain_cvxpy():
    T, V = create_symmetric_variable(), cp.Variable((8, 8))
    columns = cp.sum(cp.norm(cp.multiply(build_off_diagonal(8), V), axis=0))
    solve_with_scs(
        build_gaussian_loss(X, T)
        + 0.25 * build_l1_norm(T - V - V.T)
        + 0.1 * build_l1_norm(V)
        + 0.45 * columns
    )
    assert_close(FITS["hub"]().precision, T.value)


def test_hub_model_recovers_the_hub():
    truth = np.eye(20)
    truth[0, 1:] = truth[1:, 0] = 0.2
    data = np.random.default_rng(0).multivariate_normal(np.zeros(20), np.linalg.inv(truth), 2000)
    fit = recipes.hub(data, cg.L1(0.02), beta=0.2, mu=0.5, standardize=True)
    column_norms = np.linalg.norm(fit.variables["hubs"], axis=0)
    assert column_norms.argmax() == 0 and get_support(fit.precision)[0, 1:].all()


def test_perturbed_nodes_with_three_groups_matches_plain_cvxpy():
    tables, Ts = (
        [X[:, :5], Y[:, :5], draw_chain_samples(60, 5)],
        [create_symmetric_variable(5) for _ in range(3)],
    )
    Vs = [cp.Variable((5, 5)) for _ in range(3)]
    splits = [A - B == V + V.T for (A, B), V in zip(combinations(Ts, 2), Vs, strict=True)]
    objective = sum(
        build_gaussian_loss(table, T) + 0.08 * build_l1_norm(T)
        for table, T in zip(tables, Ts, strict=True)
    )
    solve_with_scs(objective + 0.1 * sum(cp.sum(cp.norm(V, axis=0)) for V in Vs), splits)
    fit = recipes.perturbed_nodes(tables, cg.L1(0.08), mu=0.1)
    assert_close(np.array(fit.precisions), [T.value for T in Ts])


def test_shared_hubs_matches_plain_cvxpy():
    Ts, Vs = (
        [create_symmetric_variable(), create_symmetric_variable()],
        [cp.Variable((8, 8)), cp.Variable((8, 8))],
    )
    splits = [cp.multiply(build_off_diagonal(8), T) == V + V.T for T, V in zip(Ts, Vs, strict=True)]
    objective = (
        build_gaussian_loss(X, Ts[0])
        + build_gaussian_loss(Y, Ts[1])
        + 0.05 * (build_l1_norm(Ts[0]) + build_l1_norm(Ts[1]))
    )
    solve_with_scs(objective + 0.5 * cp.sum(cp.norm(cp.vstack(Vs), axis=0)), splits)
    fit = recipes.shared_hubs([X, Y], cg.L1(0.05), mu=0.5)
    assert_close(np.array(fit.precisions), [T.value for T in Ts])


def test_quadratic_losses_match_plain_cvxpy():
    T, data = create_symmetric_variable(), 3 * X
    squares = cp.sum_squares(data @ T) / 120
    solve_with_scs(squares - cp.sum(cp.log(cp.diag(T))) + 0.3 * build_l1_norm(T))
    assert_close(recipes.concord(data, cg.L1(0.3)).precision, T.value)
    solve_with_scs(squares - cp.trace(T) + 0.1 * build_l1_norm(T), [T >> 0.06 * np.eye(8)])
    floored = recipes.d_trace(data, cg.L1(0.1), floor=0.06).precision
    assert_close(floored, T.value)
    assert np.linalg.eigvalsh(floored)[0] == pytest.approx(0.06, rel=1e-6)


def test_differential_network_matches_plain_cvxpy():
    D = create_symmetric_variable()
    squares = cp.sum_squares(np.linalg.qr(X).R @ D @ np.linalg.qr(Y).R.T) / 60**2
    solve_with_scs(
        squares / 2
        - cp.trace(D @ (compute_covariance(X) - compute_covariance(Y)))
        + 0.15 * cp.sum(cp.abs(D))
    )
    assert_close(FITS["differential"]().matrices[0], D.value)


def test_unpenalised_quadratic_losses_give_the_inverse():
    inverses = np.linalg.inv(compute_covariance(X)), np.linalg.inv(compute_covariance(Y))
    assert_close(recipes.d_trace(X, cg.L1(0)).precision, inverses[0])
    assert_close(recipes.differential([X, Y], cg.L1(0)).matrices[0], inverses[1] - inverses[0])


@pytest.mark.parametrize("recipe", [recipes.concord, recipes.d_trace])
def test_selected_lam_recovers_the_chain_at_any_scale(recipe):
    data = draw_chain_samples(600, 8)
    supports = [
        get_support(recipe(unit * data, selection=TWO_FOLDS).precision) for unit in (1e-3, 1e3)
    ]
    np.testing.assert_array_equal(*supports)
    assert supports[0][build_chain_mask(8)].all() and supports[0].sum() <= 2 * 9


def test_differential_network_recovers_the_changed_edge():
    first = np.eye(8) + 0.1 * build_off_diagonal(8)
    second = first.copy()
    second[0, 1] = second[1, 0] = -0.4
    rng = np.random.default_rng(0)
    Xs = [rng.multivariate_normal(np.zeros(8), np.linalg.inv(T), 1500) for T in (first, second)]
    edges = recipes.differential(Xs, selection=TWO_FOLDS).edges()
    assert edges.iloc[0].tolist() == [0, 1, pytest.approx(-0.5, abs=0.1)]
    assert (edges.weight[1:].abs() < 0.1).all()  # cross-validation admits some weak edges
    with pytest.raises(ValueError, match="2 groups, not 3"):
        recipes.differential([X, Y, X], cg.L1(0.1))


def test_covariance_selection_matches_the_covariance_on_the_mask():
    W, allowed = (
        np.linalg.inv(FITS["covariance_selection"]().precision),
        CYCLE | (build_off_diagonal(8) == 0),
    )
    assert_close(W[allowed], compute_covariance(X)[allowed])
    with pytest.raises(ValueError, match="mask="):
        recipes.covariance_selection(X)


Z = draw_chain_samples(300, 2, seed=7)
RESPONSES = draw_chain_samples(300, 8) + 2 * Z[:, :1] + Z[:, 1:] * (np.arange(8) % 2)


def test_conditional_matches_plain_cvxpy():
    S, T, E = (
        compute_covariance(np.c_[RESPONSES, Z]),
        create_symmetric_variable(),
        cp.Variable((8, 2)),
    )
    explained = cp.matrix_frac(E @ np.linalg.cholesky(S[8:, 8:]), T)
    loss = build_gaussian_loss(RESPONSES, T) + 2 * cp.trace(S[8:, :8] @ E) + explained
    solve_with_scs(loss + 0.05 * build_l1_norm(T) + 0.1 * cp.sum(cp.abs(E)))
    fit = recipes.conditional(RESPONSES, cg.L1(0.05), covariates=Z, mu=0.1)
    assert_close(fit.precision, T.value)
    assert_close(fit.variables["effects"], E.value)


def test_unpenalised_covariates_equal_glasso_on_least_squares_residuals():
    design = np.c_[np.ones(300), Z]
    residuals = RESPONSES - design @ np.linalg.lstsq(design, RESPONSES)[0]
    fit = recipes.conditional(RESPONSES, cg.L1(0.1), covariates=Z * [1e-4, 1e4])
    assert_close(fit.precision, cg.glasso(residuals, cg.L1(0.1)).precision)


@pytest.mark.parametrize("selection", ["auto", TWO_FOLDS])
def test_covariates_are_resampled_with_their_samples(selection):
    frame = pd.DataFrame(RESPONSES, columns=list("abcdefgh"))
    fit = recipes.conditional(frame, cg.MCP(), covariates=Z, selection=selection)
    assert fit.labels == list("abcdefgh")
    assert get_support(fit.precision)[build_chain_mask(8)].all() and len(fit.edges()) <= 9


def test_bootstrap_accepts_covariates():
    model = recipes.conditional.model(cg.L1(0.25))
    frequency = np.asarray(
        cg.bootstrap(model, RESPONSES, covariates=Z, resamples=5, seed=0).frequency
    )
    assert frequency[build_chain_mask(8)].mean() > 0.9 and np.triu(frequency, 3).mean() < 0.05


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (None, "covariates="),
        (Z[1:], "equal length"),
        (np.c_[Z, Z[:, 0] > 0, Z[:, 0] <= 0], "dependent: 'covariate 2', 'covariate 3'"),
        (np.ones(300), "covariate 0"),
        (pd.DataFrame(Z, range(2, 302)), "different labels: no entry for 1"),
    ],
)
def test_invalid_covariates_are_rejected(covariates, message):
    with pytest.raises(ValueError, match=message):
        recipes.conditional(
            pd.DataFrame(RESPONSES, range(1, 301)), cg.L1(0.1), covariates=covariates
        )
