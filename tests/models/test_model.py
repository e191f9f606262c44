"""User-defined models support every feature of the built-in ones."""

import pickle
from dataclasses import FrozenInstanceError, dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    compute_mode_covariance,
    draw_chain_samples,
    draw_random_walks,
    get_support,
    normalize_matrix,
    solve_reference_glasso,
)

import cvxgraph as cg

X = pd.DataFrame(draw_chain_samples(200, 5), columns=list("abcde"))
S = compute_covariance(X.to_numpy())
FOLDS, STARS = cg.CrossValidation(folds=2), cg.StARS(subsamples=2)


def sum_column_norms(T):
    return cp.sum(cp.norm(T - cp.diag(cp.diag(T)), axis=0))


@dataclass(frozen=True)
class Hub(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        return cg.Subproblem([T], T.trace - T.log_det, extra=self.mu * sum_column_norms(T.matrix))


@pytest.mark.parametrize("solver", SOLVERS)
def test_custom_model_matches_plain_cvxpy(solver):
    model = Hub(cg.L1(0.05), mu=0.2)
    fit = model.fit(X, solver=solver)
    expected, objective = solve_reference_glasso(
        S, 0.05 * build_off_diagonal(5), lambda T: 0.2 * sum_column_norms(T)
    )
    assert_close(fit.precision, expected)
    assert fit.objective == pytest.approx(objective, abs=1e-6)
    assert fit.model == model and fit.graphs[0].labels == list("abcde")
    np.testing.assert_array_equal(fit.graphs[0].matrix.toarray(), fit.precision)


def test_custom_model_takes_mask_extra_and_constraints():
    mask = abs(np.subtract.outer(range(5), range(5))) <= 2
    fit = Hub(cg.L1(0.01)).fit(X, mask=mask, extra=cp.trace, constraints=lambda T: [T[0, 0] <= 0.5])
    expected, _ = solve_reference_glasso(
        S,
        0.01 * build_off_diagonal(5),
        lambda T: 0.1 * sum_column_norms(T) + cp.trace(T),
        lambda T: [T[0, 0] <= 0.5, cp.multiply(~mask, T) == 0],
    )
    assert_close(fit.precision, expected)


def test_with_params_returns_a_modified_copy():
    model = Hub([cg.L1(0.1), cg.MCP(0.2)])
    changed = model.with_params(mu=1, penalty__1__gamma=3, penalty__lam=0.5)
    assert changed == Hub([cg.L1(0.5), cg.MCP(0.5, 3)], mu=1)
    assert model == Hub([cg.L1(0.1), cg.MCP(0.2)])
    with pytest.raises(FrozenInstanceError):
        model.mu = 1
    with pytest.raises(ValueError, match=r"no field 'nu'.*mu"):
        model.with_params(nu=1)
    with pytest.raises(TypeError, match="standardise"):
        Hub().fit(X, standardise=True)


@pytest.mark.parametrize(
    ("call", "data", "keywords", "selection"),
    [
        (Hub(cg.L1(), mu=0.01).fit, X, {}, FOLDS),
        (Hub(cg.L1(), mu=0.01).fit, X, {}, STARS),
        # Cross-validation uses each model's loss. StARS depends only on the number of graphs.
        (cg.recipes.group, [X[:120], X[120:]], {"mu": 0.01, "penalty": cg.L1()}, STARS),
        (cg.recipes.latent, X, {"mu": 0.5, "penalty": cg.L1()}, FOLDS),
        (cg.recipes.rank_correlation, X, {"standardize": True}, FOLDS),
        (cg.recipes.group, [X[:120], X[120:]], {"mu": 0.01, "penalty": cg.L1()}, FOLDS),
        (cg.recipes.student_t, draw_random_walks(200, 5), {}, FOLDS),
        (cg.recipes.k_components, draw_random_walks(200, 5), {"k": 1}, FOLDS),
    ],
)
def test_resampling_criteria_support_any_model(call, data, keywords, selection):
    fit = call(data, selection=selection, **keywords)
    assert all(get_support(M)[build_chain_mask(5)].all() for M in fit.matrices)
    assert np.isfinite(fit.path.scores).all()


def test_groups_have_their_own_penalties_masks_and_variances():
    groups, penalties = [X[:120], 3 * X[120:]], [cg.L1(0.05), cg.L1(0.2)]
    masks = [build_chain_mask(5), None]
    fit = cg.recipes.fused(groups, penalties, mu=0, mask=masks, standardize=True)
    for k, group in enumerate(groups):
        separate = cg.glasso(group, penalties[k], mask=masks[k], standardize=True)
        assert_close(fit.precisions[k], separate.precision)
        assert_close(fit.variances[k], group.var(ddof=0).to_numpy(), 1e-12)
    assert fit.penalty == penalties


@pytest.mark.parametrize("variable", [cg.SymmetricVariable, cg.PrecisionVariable])
def test_symmetric_graph_reports_entries_as_weights(variable):
    """The nearest sparse matrix to A is A, soft-thresholded."""
    A = 0.5 * build_chain_mask(5) - 0.05 * build_off_diagonal(5)

    @dataclass(frozen=True)
    class Nearest(cg.Model):
        def subproblem(self, data):
            D = variable(data.covariance)
            return cg.Subproblem([D], cp.sum_squares(D.matrix - A + np.eye(5)) / 2)

    fit = Nearest(cg.L1(0.1)).fit(X)
    assert fit.kinds == ("symmetric",) and len(fit.edges()) == 4
    assert_close(fit.edges().weight.to_numpy(), np.full(4, 0.35))


def test_subclass_may_change_the_loss():
    class WeightedLogDetProblem(cg.GlassoProblem):
        def __init__(self, S):
            super().__init__(S)
            self.loss = self.graph.trace - 2 * self.graph.log_det

    fit = cg.learn(WeightedLogDetProblem(S), cg.L1(0.1))
    assert (
        fit.converged
        and compute_glasso_residual(S, 0.1 * build_off_diagonal(5), fit.precision / 2) < 1e-6
    )


def test_assigned_problem_is_the_one_solved_and_certified():
    subproblem = cg.GlassoProblem(S)
    (unconstrained,) = subproblem.solve()
    bound = subproblem.graph.matrix[0, 0] <= unconstrained[0, 0] / 2
    subproblem.problem = cp.Problem(subproblem.problem.objective, [bound])
    assert not subproblem.certify().holds()
    (T,) = subproblem.solve()
    assert T[0, 0] == pytest.approx(unconstrained[0, 0] / 2) and subproblem.certify().holds()


def test_solve_at_iteration_limit_warns():
    subproblem = cg.GlassoProblem(S)
    with pytest.warns(cg.ConvergenceWarning):
        subproblem.solve(solver_options={"max_iters": 1})
    assert subproblem.problem.status == cp.OPTIMAL_INACCURATE


@pytest.mark.parametrize("uses_the_data", [False, True])
def test_custom_tensor_model_receives_current_mode_covariance(uses_the_data):
    def build_term(S, T):
        return cp.trace((S if uses_the_data else np.eye(len(S))) @ T) + 0.1 * cp.sum_squares(T)

    @dataclass(frozen=True)
    class CustomModel(cg.Tlasso):
        def subproblem(self, data):
            T = cg.PrecisionVariable(data.covariance)
            return cg.Subproblem([T], T.trace - T.log_det, build_term(data.covariance, T.matrix))

    Y = draw_chain_samples(30, 3, 2)
    fit = CustomModel(cg.L1(0.05)).fit(Y, assume_centered=True)
    for k, omega in enumerate(fit.precisions):
        S_k = compute_mode_covariance(Y, fit.precisions, k)
        expected, _ = solve_reference_glasso(
            S_k, 0.05 * build_off_diagonal(len(S_k)), lambda T, S_k=S_k: build_term(S_k, T)
        )
        assert_close(omega, normalize_matrix(expected))


def test_custom_step_reaches_its_fixed_point():
    def compute_weights(T):
        return 0.2 * build_off_diagonal(5) / (1 + abs(T * build_off_diagonal(5)).sum())

    class CoupledReweight(cg.Reweight):
        def reweight(self):
            (T,) = self.graphs
            T.weights = compute_weights(T.value)
            return 0.2 * np.log1p(abs(T.value * build_off_diagonal(5)).sum())

    @dataclass(frozen=True)
    class CustomModel(cg.GraphicalLasso):
        step = CoupledReweight

    T = CustomModel(cg.L1(0)).fit(X).precision
    assert (
        compute_glasso_residual(S, compute_weights(T), T)
        < 1e-7
        < compute_glasso_residual(S, compute_weights(0 * T), T)
    )


def test_pickled_fit_keeps_its_model():
    fit = Hub(cg.L1(0.1), mu=0.3).fit(X)
    assert pickle.loads(pickle.dumps(fit)).model == fit.model
    restored = pickle.loads(pickle.dumps(fit.model.fit(X, extra=lambda T: T[0, 0])))
    assert "mu=0.3" in repr(restored.model) and restored.converged


def test_model_that_requires_samples_rejects_covariance():
    with pytest.raises(ValueError, match="samples themselves"):
        cg.recipes.student_t(covariance=S, penalty=cg.L1(0))


def test_objective_counts_a_term_on_the_upper_triangle_once():
    target = np.full((10, 1), 0.1)
    fit = cg.glasso(X, cg.L1(0), extra=lambda T: cp.sum_squares(cp.upper_tri(T) - target))
    T = fit.precision
    extra_value = ((T[np.triu_indices(5, 1)] - 0.1) ** 2).sum()
    assert fit.objective == pytest.approx(np.sum(S * T) - np.linalg.slogdet(T)[1] + extra_value)


@pytest.mark.parametrize("lam", [1e-3, 1e-10])
def test_weak_penalty_does_not_round_entries_to_zero(lam):
    Y, tol = draw_chain_samples(30, 5, 4), max(lam, 1e-8)
    unconstrained = cg.recipes.sylvester(Y, cg.L1(0))
    assert_close(
        cg.recipes.sylvester(Y, cg.L1(lam), tol=tol).matrices[1], unconstrained.matrices[1], 0.01
    )
