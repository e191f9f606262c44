"""The error bound and the proved edges, against problems whose optimum is known exactly."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_laplacian,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    compute_laplacian_objective,
    compute_laplacian_residual,
    compute_squared_distances,
    draw_chain_samples,
    draw_random_walks,
    get_support,
)

import cvxgraph as cg
from cvxgraph.settings.modeling import CLOSED_FORM, WORKING_SET

LAM = 0.1


def generate_known_optimum(kind, p, seed):
    """Return a sparse matrix, and a covariance for which it satisfies the KKT conditions."""
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((p, p)) < 2 / p, 1) | np.eye(p, k=1, dtype=bool)
    weights, slack = edges * rng.uniform(0.2, 2, (p, p)), np.triu(rng.uniform(0.1, 0.9, (p, p)), 1)
    weights, slack = weights + weights.T, (slack + slack.T) * ~(edges | edges.T)
    if kind == "laplacian":
        M = build_laplacian(weights)
        return M, np.linalg.pinv(M) + LAM * (1 - slack) * build_off_diagonal(p) / 2
    signs = np.triu(rng.choice([-1, 1], (p, p)), 1)
    M = (signs + signs.T) * weights
    M += (0.3 - np.linalg.eigvalsh(M)[0]) * np.eye(p)
    return M, np.linalg.inv(M) - LAM * (signs + signs.T) * (1 - slack)


def certify_matrix(kind, S, M):
    subproblem = (cg.LaplacianProblem if kind == "laplacian" else cg.GlassoProblem)(S)
    subproblem.graph.weights, subproblem.graph.value = LAM * build_off_diagonal(len(S)), M
    return subproblem.certify(proofs=True)


def compute_relative_error(M, exact):
    return np.linalg.norm(M - exact) / np.linalg.norm(M)


@pytest.mark.parametrize("kind", ["precision", "laplacian"])
@pytest.mark.parametrize("noise", [0, 1e-10, 1e-6, 1e-3, 3e-2, 0.3])
@pytest.mark.parametrize("fill_in", [0, 1e-3])
def test_bounds_and_support_proofs_are_sound(kind, noise, fill_in):
    objective = compute_laplacian_objective if kind == "laplacian" else compute_glasso_objective
    for seed in range(5):
        exact, S = generate_known_optimum(kind, 12, seed)
        E = np.triu(np.random.default_rng(seed).uniform(-1, 1, exact.shape))
        M = exact * (1 + noise * (E + E.T) / 2) - fill_in * noise * abs(E + E.T)
        M = build_laplacian(-M * build_off_diagonal(12)) if kind == "laplacian" else M
        certificate = certify_matrix(kind, S, M)
        assert certificate.error_bound >= compute_relative_error(M, exact)
        excess = objective(S, LAM * build_off_diagonal(12), M) - objective(
            S, LAM * build_off_diagonal(12), exact
        )
        assert certificate.gap >= excess - 1e-13
        assert not np.triu(certificate.present[0] & (exact == 0)).any()
        assert not np.triu(certificate.absent[0] & (exact != 0), 1).any()
        if 0 < noise <= 1e-3 and not fill_in:
            local_distance = np.linalg.norm(
                np.linalg.eigvals(np.linalg.pinv(M, 1e-9) @ (M - exact))
            )
            assert local_distance <= certificate.distance <= 10 * local_distance
            assert np.triu(certificate.present[0], 1).sum() == get_support(exact).sum() / 2


@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])
@pytest.mark.parametrize("p", [12, 160])
def test_fit_certifies_its_error_and_support(model, p):
    exact, S = generate_known_optimum(
        "laplacian" if model is cg.laplacian else "precision", p, seed=0
    )
    fit = model(covariance=S, penalty=cg.L1(LAM))
    assert compute_relative_error(fit.matrices[0], exact) <= fit.error_bound <= 1e-6
    proved = fit.support()
    np.testing.assert_array_equal(proved.present, get_support(exact))
    np.testing.assert_array_equal(proved.absent, exact == 0)
    assert "support proved" in repr(fit) and "0 undecided" in repr(proved)


def test_exact_tie_stays_undecided():
    S = np.array([[1, 0.1, 0], [0.1, 1, 0], [0, 0, 1]])
    proved = cg.glasso(covariance=S, penalty=cg.L1(0.1)).support()
    assert proved.undecided.sum() == 2 and proved.undecided[0, 1] and not proved.present.any()


def test_small_gap_is_insufficient_for_a_certificate():
    exact, S = generate_known_optimum("precision", 12, seed=0)
    certificate = certify_matrix("precision", S, exact * (1 + 3e-5))
    assert certificate.relative_gap < 1e-8 and not certificate.holds(1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_few_samples_in_mixed_units_are_certified(seed):
    X = np.random.default_rng(seed).standard_normal((10, 40)) * np.logspace(0, 3, 40)
    assert cg.glasso(X, cg.L1(0.1)).error_bound <= 1e-6


@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
def test_default_fits_have_an_error_bound_below_1e_6(model):
    X = {
        cg.glasso: draw_chain_samples(100, 15),
        cg.laplacian: draw_random_walks(100, 15),
        cg.tlasso: draw_chain_samples(20, 6, 5),
    }[model]
    assert 0 < model(X).error_bound <= 1e-6


def test_unconverged_tensor_fit_bounds_the_error_of_its_last_subproblem():
    X = draw_chain_samples(20, 5, 4)
    with pytest.warns(cg.ConvergenceWarning):
        fit = cg.tlasso(X, cg.L1(0.01), max_iter=3, assume_centered=True)
    S = cg.tensor.mode_covariance(X, fit.precisions, 0)
    expected = cg.glasso(covariance=S, penalty=cg.L1(0.05), tol=1e-12).precision
    assert (
        0
        < compute_relative_error(fit.precisions[0], expected / np.linalg.norm(expected))
        <= fit.error_bound
        < 1
    )


# Working sets


@pytest.mark.parametrize("penalty", [cg.L1(0.12), cg.MCP(0.25, 3), cg.LogSum(0.02)], ids=repr)
@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])
def test_working_set_solution_satisfies_kkt_conditions_on_every_entry(model, penalty):
    X = draw_chain_samples(150, 130)
    mask = np.random.default_rng(0).random((130, 130)) < 0.9
    mask &= mask.T
    M = model(X, penalty, mask=mask).matrices[0]
    residual = compute_glasso_residual if model is cg.glasso else compute_laplacian_residual
    assert (
        residual(
            compute_covariance(X), penalty.derivative(abs(M)) * build_off_diagonal(130), M, mask
        )
        < 1e-7
    )
    assert not M[~mask & (build_off_diagonal(130) == 1)].any()


def test_only_the_working_set_is_compiled_unless_a_term_prevents_screening():
    sizes = []

    class Spy(cg.GraphicalLasso):
        def subproblem(self, data):
            subproblem = super().subproblem(data)
            sizes.append(subproblem.graph.entries.size)
            return subproblem

    X = draw_chain_samples(600, 140)
    unmodified = Spy(cg.L1(0.2)).fit(X).precision
    assert max(sizes) < 140 * 141 / 20 and unmodified[0, 139] == 0
    modified = Spy(cg.L1(0.2), extra=lambda T: T[0, 139]).fit(X).precision
    shifted = compute_covariance(X) + np.eye(140)[::-1] * np.isin(range(140), [0, 139]) / 2
    assert (
        modified[0, 139] < 0
        and compute_glasso_residual(shifted, 0.2 * build_off_diagonal(140), modified) < 1e-7
    )


@pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])
def test_blockwise_inverse_gives_the_same_fit(model, monkeypatch):
    X = draw_chain_samples(300, 140)
    monkeypatch.setattr(WORKING_SET, "min_order", 1000)
    unrestricted = model(X, cg.L1(0.01 if model is cg.laplacian else 0.15))
    monkeypatch.undo()
    monkeypatch.setattr(CLOSED_FORM, "max_inverse_order", 0)
    fit = model(X, unrestricted.penalty)
    assert_close(fit.matrices[0], unrestricted.matrices[0])
    np.testing.assert_array_equal(fit.support().absent, unrestricted.support().absent)


def test_large_tree_mask_matches_the_closed_form():
    X = draw_random_walks(50, 200)
    tree = abs(np.subtract.outer(range(200), range(200))) == 1
    L = cg.laplacian(X, cg.L1(0.1), mask=tree).laplacian
    assert_close(-L[tree], 1 / (compute_squared_distances(compute_covariance(X))[tree] + 0.1))


MODIFICATIONS = {
    "ridge": (True, lambda M: 0.3 * cp.sum_squares(M), None),
    "huber and trace": (True, lambda M: cp.sum(cp.huber(M, 0.1)) + cp.trace(M), None),
    "magnitude bounds": (True, None, lambda M: [cp.abs(M[0]) <= 0.5, cp.upper_tri(M) >= -0.3]),
    "linear term": (False, lambda M: 0.5 * M[0, -1], None),
    "shifted ridge": (False, lambda M: cp.sum_squares(M + 0.2), None),
    "forced edge": (False, None, lambda M: [M[0, -1] <= -0.1]),
    "equal entries": (False, None, lambda M: [M[0, -1] == M[0, 1]]),
    "log of the diagonal": (None, lambda M: -cp.sum(cp.log(cp.diag(M))), None),
    "fixed diagonal": (None, None, lambda M: [cp.diag(M) == 3]),
}


@pytest.mark.parametrize("model", [cg.GraphicalLasso, cg.Laplacian])
@pytest.mark.parametrize("name", MODIFICATIONS)
def test_modified_problem_uses_a_working_set_only_if_screenable(model, name, monkeypatch):
    """A Laplacian's diagonal depends on its edges, and a precision's does not."""
    is_screenable, extra, constraints = MODIFICATIONS[name]
    X = draw_chain_samples(200, 12)
    modified = model(
        cg.L1(0.15 * (model is cg.GraphicalLasso)), extra=extra, constraints=constraints
    )
    unrestricted = modified.fit(X)
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    monkeypatch.setattr(WORKING_SET, "min_screened_order", 0)
    screened = not modified.create_step(cg.statistics(X)).working_set.is_unrestricted
    assert screened == (model is cg.GraphicalLasso if is_screenable is None else is_screenable)
    fit = modified.fit(X)
    assert_close(fit.matrices[0], unrestricted.matrices[0])
    error = compute_relative_error(fit.matrices[0], unrestricted.matrices[0])
    assert error <= fit.error_bound + unrestricted.error_bound
    assert not (fit.support().absent & unrestricted.support().present).any()


# Rounding


def test_error_bound_covers_the_rounding_of_the_solution():
    for variance in range(3, 40, 2):
        fit = cg.glasso(covariance=[[variance]], penalty=cg.L1(0))
        solution = Fraction(fit.precision.item())
        assert 0 < abs(solution - Fraction(1, variance)) / solution <= fit.error_bound


@pytest.mark.parametrize("seed", range(3))
def test_bound_stays_tight_when_the_matrix_is_ill_conditioned(seed):
    exact, S = generate_known_optimum("precision", 12, seed)
    subgradient = np.linalg.inv(exact) - S
    exact = exact - (0.3 - 1e-2) * np.eye(12)
    E = np.random.default_rng(seed).uniform(-1, 1, exact.shape)
    M = exact * (1 + 1e-9 * (E + E.T))
    local_distance = np.linalg.norm(np.linalg.eigvals(np.linalg.solve(M, M - exact)))
    certificate = certify_matrix("precision", np.linalg.inv(exact) - subgradient, M)
    assert local_distance <= certificate.distance <= 1.1 * local_distance


@pytest.mark.parametrize("init", [None, build_laplacian(np.eye(40, k=1) + np.eye(40, k=-1))])
def test_zeros_caused_by_an_extra_term_are_certified(init, monkeypatch):
    """The ridge penalises every edge through the degrees, which the likelihood's check omits."""
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    monkeypatch.setattr(WORKING_SET, "min_screened_order", 0)
    X, penalty = draw_random_walks(400, 40), cg.MCP(0.05)
    L = cg.laplacian(X, penalty, extra=lambda L: 0.01 * cp.sum_squares(L), init=init).laplacian
    assert (
        compute_laplacian_residual(
            compute_covariance(X) + 0.02 * L, penalty.derivative(abs(L)) * build_off_diagonal(40), L
        )
        < 1e-6
    )
