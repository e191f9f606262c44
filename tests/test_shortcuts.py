"""No shortcut certifies a wrong solution: not the translation, screening, or a problem cache."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_mode_covariance,
    draw_chain_samples,
    get_support,
    normalize_matrix,
    solve_reference_glasso,
)

import cvxgraph as cg
from benchmarks import differential, shortcuts
from cvxgraph.evaluate.resampling import Resampler
from cvxgraph.modeling import cache, subproblem, variables, working_set
from cvxgraph.settings.modeling import WORKING_SET
from cvxgraph.settings.solvers import CANONICALIZATION, NEWTON
from cvxgraph.solvers import presolve
from cvxgraph.solvers.canonicalization import (
    coefficients,
    lifting,
    partition,
    products,
    registry,
    vectorization,
)
from cvxgraph.solvers.operators.proximal import SortedWeightedSum

X = draw_chain_samples(40, 5)
S = compute_covariance(X)


@pytest.fixture
def small_working_sets(monkeypatch):
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    monkeypatch.setattr(WORKING_SET, "min_screened_order", 0)


def test_random_models_match_plain_cvxpy_with_every_shortcut_forced():
    counts = Counter()
    assert [shortcuts.check_seed(seed, counts) for seed in range(8)] == ["certified"] * 8
    assert counts["cache"] and counts["screening"] and not counts["translation rejected"]


# Translation

WEIGHTS = np.full((5, 5), 0.01)
WEIGHTS[0, 1] = 10


@pytest.mark.parametrize("function", [cp.abs, cp.square, cp.exp], ids=["l1", "square", "conic"])
def test_constant_built_with_upper_tri_keeps_every_weight(function):
    rows, cols = np.triu_indices(5, 1)
    fit = cg.glasso(
        X,
        cg.L1(0),
        extra=lambda T: cp.sum(cp.multiply(2 * cp.upper_tri(WEIGHTS), function(cp.upper_tri(T)))),
    )
    expected, _ = solve_reference_glasso(
        S, 0, lambda T: 2 * WEIGHTS[rows, cols] @ function(T[rows, cols])
    )
    assert_close(fit.precision, expected)
    assert function is not cp.abs or len(fit.edges()) == 9


def test_value_of_a_problem_with_upper_tri_is_its_objective():
    T = cp.Variable((5, 5), symmetric=True)
    ridge = cp.sum_squares(cp.upper_tri(T) - 0.1)
    problem = cp.Problem(cp.Minimize(cp.trace(S @ T) - cp.log_det(T) + ridge))
    value = cg.solve(problem).value
    expected = compute_glasso_objective(S, 0, T.value) + np.sum(
        (T.value[np.triu_indices(5, 1)] - 0.1) ** 2
    )
    assert value == problem.value == pytest.approx(expected, rel=1e-12)


def inflate_l1_weights(monkeypatch):
    """The term is zero at the wrong solution, so only a check at other points can detect it."""
    extract = coefficients.CoefficientExtractor._separable
    monkeypatch.setattr(
        coefficients.CoefficientExtractor, "_separable", lambda *args: extract(*args).multiply(1e3)
    )
    return {"extra": lambda T: 0.02 * cp.norm1(cp.upper_tri(T))}


def inflate_lifted_norm(monkeypatch):
    define = lifting.Lifting._define
    monkeypatch.setattr(lifting.Lifting, "_define", lambda *args: 1e3 * define(*args))
    return {"extra": lambda T: 0.1 * cp.norm(cp.upper_tri(T))}


def inflate_product(monkeypatch):
    def find_product(term, reader):
        match = products.match_product(term, reader)
        return match and (match[0]._replace(weight=2 * match[0].weight), match[1])

    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    monkeypatch.setattr(partition, "match_product", find_product)
    return {"extra": lambda T: 0.1 * cp.sum_squares(S @ T)}


def tighten_inequality(monkeypatch):
    monkeypatch.setitem(partition.KINDS, cp.constraints.Inequality, "zero")
    return {"constraints": lambda T: [cp.upper_tri(T) <= 0]}


@pytest.mark.parametrize("units", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "inject_fault", [inflate_l1_weights, inflate_lifted_norm, inflate_product, tighten_inequality]
)
def test_mistranslation_falls_back_to_the_cvxpy_compiler(
    inject_fault, units, monkeypatch, compilations
):
    hooks = inject_fault(monkeypatch)
    scaled = {name: lambda T, hook=hook: hook(units * T) for name, hook in hooks.items()}
    fit = cg.glasso(covariance=units * S, penalty=cg.L1(0.05 * units), **scaled)
    assert_close(
        units * fit.precision, solve_reference_glasso(S, 0.05 * build_off_diagonal(5), **hooks)[0]
    )
    assert len(compilations) == 2


def test_mistranslated_standard_problem_is_not_certified(monkeypatch):
    inflate_l1_weights(monkeypatch)
    with pytest.warns(cg.ConvergenceWarning):
        assert not cg.glasso(X, cg.L1(0.1)).converged


def test_bound_that_presolve_tightens_is_not_certified(monkeypatch):
    initialize = presolve.Bounds.__init__

    def tighten(self, *args):
        initialize(self, *args)
        self.lower = self.lower / 10

    monkeypatch.setattr(presolve.Bounds, "__init__", tighten)
    with pytest.warns(cg.ConvergenceWarning):
        fit = cg.glasso(X, cg.L1(0.1), constraints=lambda T: [T[0, 1] >= -0.3])
    assert not fit.converged and fit.precision[0, 1] == pytest.approx(-0.03)


def test_wrong_gradient_of_a_built_in_operator_is_not_certified(monkeypatch):
    def differentiate(u):
        return np.exp(u), 1.001 * np.exp(u), np.exp(u)

    rule = partial(registry._match_elementwise, differentiate)
    monkeypatch.setitem(registry.SMOOTH_RULES, cp.exp, rule)
    monkeypatch.setattr(NEWTON, "armijo_constant", -1e9)  # so that Newton converges regardless
    with pytest.warns(cg.ConvergenceWarning):
        assert not cg.glasso(X, cg.L1(0.1), extra=lambda T: cp.sum(cp.exp(T)) / 10).converged


def test_wrong_projection_of_a_built_in_operator_is_not_certified(monkeypatch):
    """The faulty operator treats max |u| as 1000 max |u|. Both are zero at its solution."""
    solve_prox = SortedWeightedSum.solve_prox

    def solve_wrong_prox(self, *arguments):
        return solve_prox(replace(self, packed_weights=(1e3 * self.weights).tobytes()), *arguments)

    monkeypatch.setattr(SortedWeightedSum, "solve_prox", solve_wrong_prox)
    with pytest.warns(cg.ConvergenceWarning):
        fit = cg.glasso(X, cg.L1(0), extra=lambda T: 0.1 * cp.norm_inf(cp.upper_tri(T)))
    assert not fit.converged and not fit.edges().size


def test_wrongly_merged_loop_is_left_unmerged(monkeypatch):
    def add_terms(T):
        return sum(0.01 * k * cp.abs(T[k % 5, k // 5]) for k in range(25))

    build = vectorization._build
    monkeypatch.setattr(vectorization, "_build", lambda templates: build(templates[::-1]))
    fit = cg.glasso(X, cg.L1(0), extra=lambda T: add_terms(T[:, ::-1]))
    assert_close(fit.precision, solve_reference_glasso(S, 0, lambda T: add_terms(T[:, ::-1]))[0])


def test_stale_translation_is_not_certified(monkeypatch):
    monkeypatch.setattr(partition.CachedPart, "refresh", lambda self: False)
    with pytest.warns(cg.ConvergenceWarning):
        fit = cg.glasso(X, cg.MCP(0.2), extra=lambda T: 0.01 * cp.sum_squares(T))
    assert not fit.converged


def test_parameters_that_cvxpy_does_not_list_are_read_again():
    alpha, weight = cp.Parameter(value=0.5), cp.Parameter(nonneg=True, value=1.0)
    x, z, s = cp.Variable(), cp.Variable(), cp.Variable(nonneg=True)
    problem = cg.GlassoProblem(
        S,
        extra=lambda T: cp.perspective(weight * cp.square(x), s) - z,
        constraints=lambda T: [cp.PowCone3D(4 + 0 * z, 1 + 0 * z, z, alpha), x == 1, s <= 2],
    )
    unpenalised_optimum = len(S) + np.linalg.slogdet(S)[1]
    for alpha.value, weight.value in (0.5, 1.0), (0.25, 1.0), (0.25, 3.0):
        problem.solve()
        assert z.value == pytest.approx(4**alpha.value, rel=1e-6)
        assert problem.problem.value == pytest.approx(
            unpenalised_optimum + weight.value / 2 - z.value, rel=1e-6
        )


# Screening


@dataclass(frozen=True)
class Ordered(cg.Model):
    attribute: str = "edges"
    reads = cg.Groups

    def subproblem(self, data):
        A, B = (cg.PrecisionVariable(group.covariance) for group in data)
        off_diagonals = [T.matrix - cp.diag(cp.diag(T.matrix)) for T in (A, B)]
        ordered = (
            B.edges <= A.edges
            if self.attribute == "edges"
            else off_diagonals[1] <= off_diagonals[0]
        )
        return cg.Subproblem([A, B], A.trace - A.log_det + B.trace - B.log_det, 0, [ordered])


def draw_two_groups(size):
    """A chain and independent columns, so that the second needs edges only for the constraint."""
    return [draw_chain_samples(200, size), np.random.default_rng(1).standard_normal((200, size))]


def test_screening_infers_no_sign_from_an_empty_working_set():
    groups = draw_two_groups(200)
    fits = [Ordered(cg.L1(0.22), attribute).fit(groups) for attribute in ("edges", "matrix")]
    assert get_support(fits[0].precisions[1]).any()
    assert_close(fits[0].precisions, fits[1].precisions)


def test_fault_in_screening_is_not_certified(small_working_sets, monkeypatch):
    groups = draw_two_groups(12)
    expected = Ordered(cg.L1(0.22)).fit(groups)
    monkeypatch.setattr(subproblem, "is_screenable", lambda *_: True)
    with pytest.warns(cg.ConvergenceWarning):
        fit = Ordered(cg.L1(0.22)).fit(groups)
    assert not fit.converged and fit.error_bound == np.inf
    assert abs(fit.precisions[1] - expected.precisions[1]).max() > 1e-3
    with pytest.warns(cg.ConvergenceWarning):
        assert not cg.glasso(X, cg.L1(0.3), extra=lambda T: 2 * T[0, 4]).converged


def test_working_set_that_never_grows_is_not_certified(small_working_sets, monkeypatch):
    monkeypatch.setattr(
        variables.GraphVariable, "extend_pattern", lambda graph, flat: graph.pattern
    )
    monkeypatch.setattr(working_set.WorkingSet, "find_violations", lambda *_: 0.0)
    with pytest.warns(cg.ConvergenceWarning):
        assert not cg.glasso(X, cg.L1(0.1)).converged


# Problem caches


def get_mask(covariance):
    return abs(shortcuts.get_correlation(covariance)) > 0.1


def get_ridge(covariance):
    return abs(shortcuts.get_correlation(covariance)[0, 1])


@dataclass(frozen=True)
class DataDependentModel(cg.Model):
    """The covariance determines the mask if `masked`, and otherwise the ridge weight."""

    masked: bool = True

    def subproblem(self, data):
        C = data.covariance
        T = cg.PrecisionVariable(C, mask=get_mask(C) if self.masked else None)
        extra = 0 if self.masked else get_ridge(C) * cp.sum_squares(T.matrix)
        return cg.Subproblem([T], T.trace - T.log_det, extra)

    def solve_reference(self, C):
        hooks = {"extra": lambda T: get_ridge(C) * cp.sum_squares(T)}
        if self.masked:
            hooks = {"constraints": lambda T: [cp.multiply(~get_mask(C), T) == 0]}
        return solve_reference_glasso(C, self.penalty.lam * build_off_diagonal(len(C)), **hooks)[0]


@dataclass(frozen=True)
class DataDependentTlasso(DataDependentModel, cg.Tlasso):
    pass


TENSORS = draw_chain_samples(30, 6, 4)


@pytest.mark.parametrize("masked", [True, False])
def test_each_mode_is_built_from_its_current_covariance(masked):
    model = DataDependentTlasso(cg.L1(0.02), masked)
    fit = model.fit(TENSORS, assume_centered=True)
    for k, omega in enumerate(fit.precisions):
        assert get_support(omega).any()
        assert_close(
            omega,
            normalize_matrix(
                model.solve_reference(compute_mode_covariance(TENSORS, fit.precisions, k))
            ),
        )
    assert cg.certify.model(model, TENSORS, fit, assume_centered=True).ok
    diagonal = [normalize_matrix(np.diag(omega.diagonal())) for omega in fit.precisions]
    assert not cg.certify.model(model, TENSORS, diagonal, assume_centered=True).ok


def test_each_resample_has_its_own_mask():
    noise = np.random.default_rng(0).standard_normal((100, 8))
    result = cg.bootstrap(DataDependentModel(cg.L1(0)), noise, resamples=12, assume_centered=True)
    resamples = Resampler(np.zeros(100, int), 1, False).generate(12, 0)
    expected = np.mean([get_mask(noise[rows].T @ noise[rows]) for rows in resamples], axis=0)
    np.testing.assert_allclose(result.frequency, expected * build_off_diagonal(8))


def test_held_out_mask_does_not_change_the_scored_solution():
    model, criterion = DataDependentModel(cg.L1(0.02)), cg.CrossValidation(2)
    fit = cg.tune(model, X, {}, selection=criterion, assume_centered=True)
    losses = [
        compute_glasso_objective(
            X[test].T @ X[test] / 20, 0, model.solve_reference(X[train].T @ X[train] / 20)
        )
        for train, test in criterion.create_folds(cg.statistics(X))
    ]
    assert fit.tuning.scores[0] == pytest.approx(np.mean(losses), rel=1e-3)


@pytest.fixture
def faulty_cache(monkeypatch):
    """Make every cache lookup a hit."""
    monkeypatch.setattr(cache, "have_equal_masks", lambda *_: True)
    monkeypatch.setattr(cache.TreeMatcher, "pair_graphs", lambda *_: True)
    monkeypatch.setattr(cache.TreeMatcher, "match", lambda *_: True)


@pytest.mark.parametrize("masked", [True, False])
def test_fault_in_the_cache_is_not_certified(masked, faulty_cache):
    tensors = draw_chain_samples(8, 6, 4)
    model = DataDependentTlasso(cg.L1(0.02), masked)
    with pytest.warns(cg.ConvergenceWarning):
        fit = model.fit(tensors)
    assert not fit.converged and not cg.certify.model(model, tensors, fit).ok
    with pytest.warns(cg.ConvergenceWarning, match="resamples are not certified"):
        cg.bootstrap(DataDependentModel(cg.L1(0.02), masked), X, resamples=4)


def test_grid_never_assigns_to_the_users_parameters():
    weights = [cp.Parameter(nonneg=True, value=value) for value in (0.1, 2.0)]
    grid = {"extra": [lambda T, w=w: cp.sum(w * cp.square(T)) for w in weights]}
    fit = cg.tune(cg.GraphicalLasso(cg.L1(0.1)), X, grid, selection="ebic")
    assert [weight.value for weight in weights] == [0.1, 2.0]
    assert fit.tuning.scores[0] != pytest.approx(fit.tuning.scores[1], rel=1e-3)


def test_sweep_that_returns_another_matrix_is_not_certified():
    class Thresholding(cg.Tlasso.step):
        def sweep(self, omegas):
            return [normalize_matrix(M * (abs(M) > 0.05)) for M in super().sweep(omegas)]

    class Thresholded(cg.Tlasso):
        step = Thresholding

    with pytest.warns(cg.ConvergenceWarning):
        assert not Thresholded(cg.L1(0.001)).fit(TENSORS).converged


@pytest.mark.parametrize("seed", [59, 127])
def test_uncached_certificate_keeps_its_accuracy_in_extreme_units(seed):
    assert differential.run_seed(seed)[1].verdict == "certified"
