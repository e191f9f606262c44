"""Whatever CVXPY accepts is solved as CVXPY solves it, and results describe what is returned."""

import tracemalloc
from dataclasses import dataclass
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from conftest import (
    assert_close,
    assert_rejected,
    build_off_diagonal,
    compute_covariance,
    compute_mode_covariance,
    draw_chain_samples,
    draw_random_walks,
    normalize_matrix,
    solve_reference_glasso,
    solve_reference_laplacian,
)
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import partial_optimize

import cvxgraph as cg
from cvxgraph.solvers import fallback

X = draw_chain_samples(40, 5)
S = compute_covariance(X)


def minimize_over_offset(T):
    offset = cp.Variable()
    inner = cp.Problem(cp.Minimize(cp.sum_squares(cp.diag(T) - offset)), [offset <= 1])
    return partial_optimize(inner, opt_vars=[offset])


def use_one_name_twice(T):
    u, v = cp.Variable(name="u"), cp.Variable(5, name="u")
    return cp.square(T[0, 1] - u) + cp.square(u) + cp.sum_squares(v - cp.diag(T)) + cp.norm1(v)


HOOKS = {
    "upper_tri": {"constraints": lambda T: [cp.abs(cp.upper_tri(T)) <= 0.2]},
    "zero times convex": {"constraints": lambda T: [cp.trace(T) + 0.0 * cp.norm1(T) <= 3]},
    "zero in a norm": {"extra": lambda T: cp.norm(T[0] + 0.0 * cp.abs(T[1])) / 5},
    "indicator": {"extra": lambda T: indicator([T[0, 1] >= -0.1])},
    "partial_optimize": {"extra": minimize_over_offset},
    "repeated name": {"extra": use_one_name_twice},
}


@pytest.mark.parametrize("name", HOOKS)
def test_every_interface_takes_the_expression(name):
    model = cg.GraphicalLasso(cg.L1(0.05), **HOOKS[name])
    expected, _ = solve_reference_glasso(S, 0.05 * build_off_diagonal(5), **HOOKS[name])
    assert_close(model.fit(X, init=np.eye(5)).precision, expected)
    fit = cg.tune(model, X, {"penalty__lam": [0.05, 5]}, selection=cg.CrossValidation(2))
    assert np.isfinite(fit.tuning.scores).all()
    assert_close(
        fit.precision,
        solve_reference_glasso(S, fit.penalty.lam * build_off_diagonal(5), **HOOKS[name])[0],
    )
    assert cg.certify.model(model, X, expected, tol=1e-6).ok


@pytest.mark.parametrize("name", ["upper_tri", "indicator", "partial_optimize"])
def test_verification_does_not_ignore_the_expression(name):
    model = cg.GraphicalLasso(cg.L1(0.05), **HOOKS[name])
    assert_rejected(model, X, cg.glasso(X, cg.L1(0.05)))


def test_an_indicator_on_a_working_set_is_its_constraint():
    samples, bounds = draw_chain_samples(300, 200), lambda T: [T >= -0.2]
    fit = cg.glasso(samples, cg.L1(0.25), extra=lambda T: indicator(bounds(T)))
    assert fit.precision.min() == pytest.approx(-0.2)
    assert_close(fit.precision, cg.glasso(samples, cg.L1(0.25), constraints=bounds).precision)


def test_variables_with_one_name_are_all_returned():
    fit = cg.glasso(X, cg.L1(0.05), extra=use_one_name_twice)
    assert fit.variables["u"] == pytest.approx(fit.precision[0, 1] / 2)
    assert_close(fit.variables["u_2"], (fit.precision.diagonal() - 0.5).clip(0))
    fit = cg.tlasso(
        draw_chain_samples(10, 5, 5), cg.L1(0.05), extra=lambda T, _: use_one_name_twice(T) / 5
    )
    assert list(fit.variables) == ["u", "u_2", "u_3", "u_4"]


def write_with_attributes(**attributes):
    T = cp.Variable((5, 5), **attributes)
    return T, cp.trace(S @ T) - cp.log_det(T)


def write_batch():
    T = cp.Variable((2, 5, 5), PSD=True)
    return T, sum(cp.trace((k + 1) * S @ T[k]) - cp.log_det(T[k]) for k in range(2))


def write_diagonal_parameter():
    T, weights = cp.Variable((5, 5), symmetric=True), cp.Parameter((5, 5), diag=True)
    weights.value = sp.diags_array(np.arange(1.0, 6))
    return T, cp.trace(S @ T) - cp.log_det(T) + cp.sum_squares(weights @ T) / 9


def write_sparse():
    T = cp.Variable((5, 5), sparsity=np.diag_indices(5))
    return T, cp.trace(S @ T) - cp.log_det(T)


@pytest.mark.filterwarnings("ignore:Reading from a sparse", "ignore:The problem has an expression")
@pytest.mark.parametrize(
    "write",
    [
        lambda: write_with_attributes(diag=True),
        lambda: write_with_attributes(symmetric=True, nonneg=True),
        lambda: write_with_attributes(symmetric=True, bounds=[-0.2, 1.2]),
        lambda: write_with_attributes(PSD=True),
        write_batch,
        write_diagonal_parameter,
        write_sparse,
    ],
)
def test_leaves_with_attributes_are_solved_as_by_cvxpy(write):
    T, objective = write()
    problem = cp.Problem(cp.Minimize(objective))
    solution, actual = cg.solve(problem), sp.coo_array(T.value).toarray()
    problem.solve(solver="SCS", eps_abs=1e-9, eps_rel=1e-9)
    expected = problem.solution.opt_val
    assert solution.converged and solution.value == pytest.approx(expected, rel=1e-7)
    assert_close(actual, sp.coo_array(T.value).toarray())


def test_a_triangular_constraint_needs_no_square_of_its_size():
    root, L = (
        np.linalg.cholesky(compute_covariance(draw_chain_samples(300, 120))).T,
        cp.Variable((120, 120)),
    )
    objective = cp.sum_squares(root @ L) - 2 * cp.sum(cp.log(cp.diag(L)))
    tracemalloc.start()
    solution = cg.solve(cp.Problem(cp.Minimize(objective), [cp.upper_tri(L) == 0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.converged and peak < 7140**2
    assert_close(L.value, np.linalg.cholesky(np.linalg.inv(root.T @ root)))


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
def test_a_named_solver_works_without_the_builtin_one(solver, monkeypatch):
    monkeypatch.setattr(fallback, "solve_builtin", None)
    samples, ridge = draw_random_walks(60, 6), lambda L: 30 * cp.sum_squares(L)
    fit = cg.laplacian(samples, cg.L1(0), extra=ridge, solver=solver, polish=False)
    assert fit.solver == solver
    assert_close(
        fit.laplacian,
        solve_reference_laplacian(compute_covariance(samples), 0 * build_off_diagonal(6), ridge)[0],
    )


@pytest.mark.parametrize("init", [None, np.eye(5)])
def test_a_refresh_reads_the_current_values_of_other_variables(init):
    @dataclass(frozen=True)
    class LogOffset(cg.Model):
        """The term log(1 + u), by its tangent."""

        def subproblem(self, data):
            T, u = cg.PrecisionVariable(data.covariance), cp.Variable(nonneg=True, name="u")
            slope = cp.Parameter(value=1.0)

            def refresh(matrix):
                slope.value = 1 / (1 + u.value)
                return np.log1p(u.value) - slope.value * u.value

            loss = T.trace - T.log_det + slope * u + cp.square(u - 2)
            return cg.Subproblem([T], loss, refresh=refresh)

    fit = LogOffset(cg.L1(0.1)).fit(X, init=init)
    assert fit.variables["u"] == pytest.approx((1 + np.sqrt(7)) / 2, rel=1e-7)


TENSORS = draw_chain_samples(20, 5, 4)


def bound_edges(T):
    return cp.abs(cp.upper_tri(T)) <= 0.05


def fix_diagonal(T):
    return cp.diag(T) == 1


@pytest.mark.parametrize(
    ("constraint", "modes"), [(bound_edges, [0]), (fix_diagonal, [1]), (fix_diagonal, [0, 1])]
)
def test_a_constrained_mode_keeps_its_scale(constraint, modes):
    model = cg.Tlasso(cg.L1(0.01), constraints=lambda T, k: [constraint(T)] * (k in modes))
    fit = model.fit(TENSORS, assume_centered=True)
    normalized, sizes = list(map(normalize_matrix, fit.precisions)), []
    for k, omega in enumerate(fit.precisions):
        weights, own = (
            0.01 * len(omega) * build_off_diagonal(len(omega)),
            partial(model.constraints, k=k),
        )
        expected, _ = solve_reference_glasso(
            compute_mode_covariance(TENSORS, normalized, k), weights, None, own
        )
        assert_close(omega, expected if k in modes else normalize_matrix(expected))
        sizes.append(np.linalg.norm(expected))
    size = fit.scale * np.linalg.norm(np.kron(*fit.precisions))
    assert size == pytest.approx(np.sqrt(np.prod(sizes)), rel=1e-6)
    assert cg.certify.model(model, TENSORS, fit, assume_centered=True).ok
    assert not cg.certify.model(model, TENSORS, normalized, assume_centered=True).ok


def test_a_mode_whose_constraints_are_a_cone_has_unit_norm():
    fit = cg.tlasso(TENSORS, cg.L1(0.01), constraints=lambda T, _: [cp.abs(T[0, 1]) <= T[0, 0] / 9])
    for omega in fit.precisions:
        assert np.linalg.norm(omega) == pytest.approx(1)
        assert omega[0, 1] == pytest.approx(-omega[0, 0] / 9)


def test_a_kronecker_sum_refuses_a_constraint_on_its_undetermined_diagonal():
    with pytest.raises(ValueError, match=r"mode \d depends on the diagonal"):
        cg.recipes.kronecker_sum(
            TENSORS, cg.L1(0.05), constraints=lambda T, k: [cp.trace(T) == 9] * k, max_iter=20
        )


def test_a_pair_that_is_never_observed_together_proves_nothing():
    samples = draw_chain_samples(200, 4)
    samples[:100, 0] = samples[100:, 1] = np.nan
    model, start = cg.GraphicalLasso(cg.L1(0)), np.eye(4)
    start[0, 1] = start[1, 0] = -0.5
    fits = [model.fit(samples, missing="em", init=init) for init in (np.eye(4), start)]
    assert abs(fits[0].precision - fits[1].precision).max() > 0.1
    for result in *fits, cg.certify.model(model, samples, fits[0], missing="em"):
        assert result.error_bound == np.inf and result.support().undecided[0, 1]
    # With that edge fixed at zero, the rest is determined.
    mask = start >= 0
    fits = [model.fit(samples, missing="em", mask=mask, init=c * np.eye(4)) for c in (1, 3)]
    assert fits[0].error_bound < 1e-6
    assert_close(fits[0].precision, fits[1].precision)


def test_a_mode_may_have_a_perspective_in_its_constraints():
    def bound_entry(T, mode):
        x, s = cp.Variable(), cp.Variable(nonneg=True)
        return [cp.perspective(cp.square(x), s) + cp.abs(x - T[0, 1]) <= 0.01, s <= 1]

    fit = cg.tlasso(TENSORS, cg.L1(0.01), constraints=bound_entry)
    assert [omega[0, 1] for omega in fit.precisions] == pytest.approx([-0.1, -0.1], rel=1e-6)
