"""The Kronecker sum and the Sylvester model, against the explicit full matrix."""

from functools import cache, reduce

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    draw_chain_samples,
    get_support,
    load_reference,
    multiply_mode,
)

import cvxgraph as cg
from cvxgraph import recipes
from cvxgraph.numerics.kronecker import KroneckerSum

REFERENCE = load_reference("recipes")


def embed_factors(matrices, kron=np.kron):
    """Return I x ... x M_k x ... x I for each mode k."""
    eyes = [np.eye(M.shape[0]) for M in matrices]
    return [reduce(kron, [*eyes[:k], M, *eyes[k + 1 :]]) for k, M in enumerate(matrices)]


def compute_kronecker_sum(matrices):
    return sum(embed_factors(matrices))


def draw_samples(n, *sizes, power=0.5, seed=0, min_eigenvalue=None):
    """Samples whose precision is a sum of chains, or with power 1 its square."""
    spectra, bases = zip(
        *(np.linalg.eigh(np.linalg.inv(build_ar_covariance(size))) for size in sizes), strict=True
    )
    X = np.random.default_rng(seed).standard_normal((n, *sizes))
    eigenvalues = reduce(np.add.outer, spectra)
    X /= (eigenvalues - (eigenvalues.min() - min_eigenvalue if min_eigenvalue else 0)) ** power
    for k, basis in enumerate(bases):
        X = multiply_mode(basis, X, k)
    return X


def solve_with_cvxpy(X, build_loss, lam, constraints=lambda Ps: []):
    Ps = [cp.Variable((size, size), symmetric=True) for size in X.shape[1:]]
    Omega = sum(embed_factors(Ps, cp.kron))
    penalty = lam * cp.sum(cp.multiply(build_off_diagonal(X[0].size), cp.abs(Omega)))
    rows = (X - X.mean(axis=0)).reshape(len(X), -1)
    problem = cp.Problem(cp.Minimize(build_loss(rows, Omega) + penalty), constraints(Ps))
    problem.solve(solver="SCS", eps_abs=1e-10, eps_rel=1e-10)
    return Omega.value, problem.value


def build_gaussian_loss(rows, Omega):
    return cp.trace(compute_covariance(rows) @ Omega) - cp.log_det(Omega)


X = draw_samples(12, 3, 4)


@pytest.fixture(scope="module")
def reference_solution():
    return solve_with_cvxpy(X, build_gaussian_loss, 0.03)


@cache
def fit_with_solver(solver):
    return recipes.kronecker_sum(X, cg.L1(0.03), solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_matches_plain_cvxpy(solver, reference_solution):
    expected, value = reference_solution
    fit = fit_with_solver(solver)
    assert_close(compute_kronecker_sum(fit.precisions), expected)
    assert 12 * fit.objective == pytest.approx(value, abs=1e-7)


def test_matches_teralasso():
    fit = recipes.kronecker_sum(REFERENCE["tensors"], cg.L1(0.02))
    expected = compute_kronecker_sum([REFERENCE[f"kronecker_sum{k}"] for k in range(3)])
    assert_close(compute_kronecker_sum(fit.precisions), expected)
    np.testing.assert_array_equal(compute_kronecker_sum(fit.precisions) != 0, expected != 0)


def test_constraints_apply_to_each_mode():
    expected, _ = solve_with_cvxpy(
        X, build_gaussian_loss, 0.01, lambda Ps: [P[0, 1] >= -0.2 for P in Ps]
    )
    fit = recipes.kronecker_sum(X, cg.L1(0.01), constraints=lambda T, mode: [T[0, 1] >= -0.2])
    assert_close(compute_kronecker_sum(fit.precisions), expected)
    assert fit.precisions[0][0, 1] == pytest.approx(-0.2)


def test_one_mode_is_the_graphical_lasso():
    table = draw_samples(50, 6)
    fit = recipes.kronecker_sum(table, cg.L1(0.1))
    assert_close(fit.precisions[0], cg.glasso(table, cg.L1(0.1)).precision)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_scale_equivariance_and_equal_smallest_eigenvalues(unit):
    fit = recipes.kronecker_sum(unit * X, cg.L1(0.03 * unit**2))
    for P, expected in zip(fit.precisions, fit_with_solver("auto").precisions, strict=True):
        assert_close(P * unit**2, expected)
    first, second = (np.linalg.eigvalsh(P)[0] for P in fit.precisions)
    assert first == pytest.approx(second) and first > 0


@pytest.mark.parametrize(("penalty", "seed"), [(cg.L1(0.02), 0), (cg.MCP(0.05, gamma=20), 2)])
def test_descends_on_data_with_a_strong_common_factor(penalty, seed):
    data = draw_samples(6, 4, 3, 5, seed=seed) + np.random.default_rng(seed).normal(
        size=(6, 1, 1, 1)
    )
    objectives = [step.objective for step in recipes.kronecker_sum(data, penalty).history]
    assert np.diff(objectives).max() < 1e-11


@cache
def fit_to_tolerance(tol):
    return recipes.kronecker_sum(draw_samples(10, 5, 4, 6), cg.L1(0.02), tol=tol)


@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_certificate_bounds_the_true_error(tol):
    exact, approximate = fit_to_tolerance(1e-11), fit_to_tolerance(tol)
    for k, (P, Q) in enumerate(zip(approximate.precisions, exact.precisions, strict=True)):
        assert np.linalg.norm(P - Q) / np.linalg.norm(P) <= approximate.error_bound < 1
        proved = approximate.support(k)
        assert proved.present.any() and Q[proved.present].all() and not Q[proved.absent].any()
    assert 120 * (approximate.objective - exact.objective) <= approximate.gap


def test_dual_norm_matches_the_full_hessian():
    rng, Ps = (
        np.random.default_rng(0),
        [np.linalg.inv(build_ar_covariance(m, 0.7)) for m in (2, 3, 4)],
    )
    W, G = np.linalg.inv(compute_kronecker_sum(Ps)), rng.standard_normal((24, 24))
    G += G.T
    directions, gradients = [], []
    for k, P in enumerate(Ps):
        units = np.eye(P.size).reshape(-1, *P.shape)
        basis = [embed_factors([*Ps[:k], (E + E.T) / 2, *Ps[k + 1 :]])[k] for E in units]
        directions += basis
        gradients.append(np.reshape([np.vdot(G, D) for D in basis], P.shape))
    H = np.array([[np.vdot(W @ A @ W, B) for A in directions] for B in directions])
    g = np.concatenate([part.ravel() for part in gradients])
    expected = np.sqrt(g @ np.linalg.pinv(H, 1e-10) @ g)
    assert KroneckerSum(Ps).compute_dual_norm(gradients) == pytest.approx(expected)


def count_false_edges(fit):
    """Assert that every edge of the chains is present, and count the other edges."""
    assert all(get_support(P)[build_chain_mask(len(P))].all() for P in fit.precisions)
    return sum(get_support(P).sum() // 2 - (len(P) - 1) for P in fit.precisions)


@pytest.mark.simulation
def test_selected_lam_recovers_the_chains():
    """There are 112 absent pairs. Seed 0 is an outlier, with 7 false edges."""
    fits = (recipes.kronecker_sum(draw_samples(20, 12, 10, 8, seed=seed)) for seed in range(3))
    assert np.median(list(map(count_false_edges, fits))) <= 1


@pytest.mark.simulation
def test_cross_validation_over_fibres_recovers_the_chains():
    two_folds = cg.CrossValidation(folds=2)
    assert (
        count_false_edges(recipes.kronecker_sum(draw_samples(20, 12, 10, 8), selection=two_folds))
        <= 5
    )


@pytest.mark.simulation
def test_nearly_singular_precision_gives_few_false_edges():
    assert (
        count_false_edges(recipes.kronecker_sum(draw_samples(10, 16, 16, 16, min_eigenvalue=0.01)))
        <= 5
    )


def test_large_tensor_is_certified_without_its_matrix():
    fit = recipes.kronecker_sum(draw_samples(2, 30, 30, 30), cg.L1(0.02), assume_centered=True)
    assert fit.converged and fit.error_bound < 1e-5
    assert all(get_support(P)[build_chain_mask(30)].all() for P in fit.precisions)


def test_penalised_diagonal_is_rejected():
    with pytest.raises(ValueError, match="no diagonals of their own"):
        recipes.kronecker_sum(X, [cg.L1(np.full((3, 3), 0.1)), cg.L1(0.1)])


def test_sylvester_matches_plain_cvxpy():
    def build_loss(rows, Omega):
        return cp.sum_squares(rows @ Omega) / (2 * len(rows)) - cp.sum(cp.log(cp.diag(Omega)))

    data = draw_samples(10, 3, 2, 4, power=1)
    fit = recipes.sylvester(data, cg.L1(0.03))
    assert_close(compute_kronecker_sum(fit.matrices), solve_with_cvxpy(data, build_loss, 0.03)[0])
    assert np.ptp([P.diagonal().mean() for P in fit.matrices]) < 1e-7


def test_sylvester_matches_syglasso():
    """SyGlasso has a free diagonal, which is constant given all cyclic shifts of the samples."""
    data = np.concatenate(
        [np.roll(REFERENCE["cyclic"], shift, (1, 2)) for shift in np.ndindex(4, 5)]
    )
    fit = recipes.sylvester(data, [cg.L1(1 / 5), cg.L1(1 / 4)], assume_centered=True)
    expected = compute_kronecker_sum([REFERENCE["sylvester0"], REFERENCE["sylvester1"]])
    assert expected.any()
    assert_close(
        compute_kronecker_sum(fit.matrices), expected + REFERENCE["sylvester_diagonal"] * np.eye(20)
    )


def test_sylvester_selects_lam_and_rejects_an_oversized_mode():
    fit = recipes.sylvester(
        1e3 * draw_samples(20, 6, 5, 4, power=1), selection=cg.CrossValidation(folds=2)
    )
    for P in fit.matrices:
        assert (
            get_support(P)[build_chain_mask(len(P))].all()
            and get_support(P).sum() <= 2 * len(P) + 2
        )
    with pytest.raises(cg.TooLargeError, match="free entries"):
        recipes.sylvester(draw_samples(2, 90, 3), cg.L1(0.1))


def test_stale_eigendecompositions_cannot_certify_a_wrong_solution(monkeypatch):
    """The planted fault perturbs the eigenvalues of every Kronecker sum that may reuse some."""
    samples = draw_chain_samples(30, 5, 4)
    expected, construct = recipes.kronecker_sum(samples, cg.L1(0.05)), KroneckerSum.__init__

    def construct_with_fault(self, matrices, previous=None):
        construct(self, matrices)
        self.is_stale = previous is not None and (
            previous.is_stale
            or not all(map(np.array_equal, matrices, previous.matrices, strict=True))
        )
        self.eigenvalues *= 1.01 if self.is_stale else 1

    monkeypatch.setattr(KroneckerSum, "__init__", construct_with_fault)
    with pytest.warns(cg.ConvergenceWarning):
        fit = recipes.kronecker_sum(samples, cg.L1(0.05))
    assert abs(fit.matrices[0] - expected.matrices[0]).max() > 1e-4 and not fit.converged
