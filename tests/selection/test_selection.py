"""Selection of the regularisation parameter `lam` from the data."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    compute_laplacian_objective,
    draw_chain_samples,
    draw_random_walks,
    get_support,
    load_reference,
    multiply_mode,
    normalize_matrix,
)
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from scipy.special import comb

import cvxgraph as cg

DATA = {
    cg.glasso: draw_chain_samples(500, 8),
    cg.laplacian: draw_random_walks(500, 8),
    cg.tlasso: draw_chain_samples(100, 6, 5),
}
CRITERIA = {
    "auto": "auto",
    "ebic": cg.EBIC(),
    "cv": cg.CrossValidation(folds=2),
    "stars": cg.StARS(subsamples=3),
}
parametrize_model = pytest.mark.parametrize("model", DATA)
parametrize_graph_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])
parametrize_criterion = pytest.mark.parametrize("selection", CRITERIA.values(), ids=CRITERIA)


@cache
def fit_default(model, selection):
    return model(DATA[model], selection=selection)


def assert_same_graphs(matrices, expected):
    for actual, expected_matrix in zip(matrices, expected, strict=True):
        np.testing.assert_array_equal(get_support(actual), get_support(expected_matrix))
        assert_close(normalize_matrix(actual), normalize_matrix(expected_matrix), 1e-5)


@parametrize_model
@pytest.mark.parametrize("penalty", [cg.MCP(), cg.SCAD(), cg.LogSum()], ids=repr)
def test_concave_penalty_recovers_the_chain(model, penalty):
    is_default = penalty == cg.MCP()
    fit = fit_default(model, "auto") if is_default else model(DATA[model], penalty)
    for M in fit.matrices:
        np.testing.assert_array_equal(get_support(M), build_chain_mask(len(M)))


@parametrize_model
@parametrize_criterion
@pytest.mark.simulation
def test_selection_keeps_true_edges(model, selection):
    for M in fit_default(model, selection).matrices:
        assert (
            get_support(M)[build_chain_mask(len(M))].all()
            and not get_support(M)[build_off_diagonal(len(M)) == 1].all()
        )


@parametrize_criterion
def test_laplacian_selection_is_scale_invariant(selection):
    scaled_fit = cg.laplacian(1e-5 * DATA[cg.laplacian], selection=selection)
    assert_same_graphs(scaled_fit.matrices, fit_default(cg.laplacian, selection).matrices)


@pytest.mark.parametrize("model", [cg.glasso, cg.tlasso])
@parametrize_criterion
def test_selection_is_invariant_to_common_and_per_variable_scaling(model, selection):
    """Each mode's `units` have geometric mean 1, so they do not cancel the common factor."""
    scaled = 1e-5 * DATA[model]
    units = [np.logspace(-3, 3, m) for m in scaled.shape[1:]]
    for k, unit in enumerate(units):
        scaled = multiply_mode(np.diag(unit), scaled, k)
    fit, other = fit_default(model, selection), model(scaled, selection=selection)
    rescaled = [M * np.outer(unit, unit) for M, unit in zip(other.matrices, units, strict=True)]
    assert_same_graphs(rescaled, fit.matrices)


def test_default_laplacian_recovers_the_modular_graph():
    R = load_reference("modular100")
    actual, truth = (
        get_support(cg.laplacian(covariance=R["S"], n_samples=2000).laplacian),
        get_support(R["truth"]),
    )
    assert 2 * (actual & truth).sum() / (actual.sum() + truth.sum()) >= 0.99


@pytest.mark.parametrize("penalty", [cg.L1(), cg.MCP()], ids=repr)
def test_independent_variables_get_no_edges(penalty):
    X = np.random.default_rng(0).standard_normal((200, 5, 4))
    assert cg.glasso(X.reshape(200, 20), penalty).edges().empty
    assert not any(get_support(M).any() for M in cg.tlasso(X, penalty).matrices)


@parametrize_graph_model
def test_selection_accepts_covariance_and_n_samples(model):
    X = DATA[model]
    assert_same_graphs(
        model(covariance=compute_covariance(X), n_samples=len(X)).matrices,
        fit_default(model, "auto").matrices,
    )
    with pytest.raises(ValueError, match="n_samples"):
        model(covariance=compute_covariance(X))
    for selection in ("cv", "stars"):
        with pytest.raises(ValueError, match="samples themselves"):
            model(covariance=compute_covariance(X), n_samples=len(X), selection=selection)


@parametrize_model
def test_selected_penalty_reproduces_the_fit(model):
    fit = model(3 * DATA[model])
    init = (
        fit.laplacian if model is cg.laplacian else None
    )  # under MCP, the solution depends on init
    assert_same_graphs(model(3 * DATA[model], fit.penalty, init=init).matrices, fit.matrices)


@pytest.mark.parametrize("model", [cg.glasso, cg.tlasso])
def test_selected_lam_is_in_data_units(model):
    fit = model(3 * DATA[model], cg.L1())
    if model is cg.glasso:
        equivalent = cg.L1(fit.penalty.lam * build_off_diagonal(8))
    else:
        equivalent = [
            cg.L1(penalty.lam * build_off_diagonal(len(penalty.lam))) for penalty in fit.penalty
        ]
    assert_same_graphs(model(3 * DATA[model], equivalent).matrices, fit.matrices)


@parametrize_model
@pytest.mark.parametrize("selection", ["ebic", "cv"])
def test_selection_supports_extra_constraints_and_mask(model, selection):
    def build_constraints(M, *_):
        return [M[0, 1] >= -0.05]

    X = DATA[model]
    mask = ~np.eye(X.shape[1], dtype=bool)[::-1] | (model is cg.laplacian and build_chain_mask(8))
    fit = model(
        X,
        extra=lambda M, *_: 0.001 * cp.sum_squares(M),
        constraints=build_constraints,
        mask=[mask, None] if model is cg.tlasso else mask,
        selection=CRITERIA[selection],
    )
    path, M = fit.path[0] if model is cg.tlasso else fit.path, fit.matrices[0]
    assert fit.converged and M[0, 1] >= -0.05 - 1e-8 and not M[~mask].any()
    assert min(matrices[0][0, 1] for matrices in path.matrices) == pytest.approx(-0.05, abs=1e-4)


def test_selection_supports_fixed_degrees():
    fit = cg.laplacian(draw_chain_samples(200, 6), constraints=lambda L: [cp.diag(L) == 1])
    assert_close(fit.laplacian.diagonal(), np.ones(6), 1e-7)


@pytest.mark.parametrize(
    ("model", "loss"),
    [(cg.glasso, compute_glasso_objective), (cg.laplacian, compute_laplacian_objective)],
)
@pytest.mark.parametrize("gamma", [0, 1])
def test_path_scores_match_the_extended_bic(model, loss, gamma):
    X = DATA[model]
    path = model(X, selection=cg.EBIC(gamma)).path
    matrices = [M.toarray() for (M,) in path.matrices]
    edges = np.array([get_support(M).sum() / 2 for M in matrices])
    model_costs = edges * np.log(500) + 2 * gamma * np.log(comb(28, np.minimum(edges, 14)))
    scores = 500 * np.array([loss(compute_covariance(X), 0, M) for M in matrices]) + model_costs
    np.testing.assert_array_equal(path.edges, edges)
    np.testing.assert_allclose(path.scores, scores, rtol=1e-9)
    assert (np.diff(path.strengths) < 0).all() and scores[path.chosen] <= scores.min() + 0.1
    assert repr(path).count("chosen") == 1


def test_path_lams_are_on_the_correlation_scale():
    S, path = compute_covariance(DATA[cg.glasso]), cg.glasso(DATA[cg.glasso], cg.L1()).path
    unit = np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    for lam, (T,) in zip(path.strengths, path.matrices, strict=True):
        assert compute_glasso_residual(S, lam * unit * build_off_diagonal(8), T.toarray()) < 1e-2


def test_leave_one_out_score_is_the_held_out_loss():
    X = draw_chain_samples(10, 3)
    path = cg.glasso(X, cg.L1(), assume_centered=True, selection=cg.CrossValidation(folds=10)).path
    losses = []
    for i, x in enumerate(X):
        S = (X.T @ X - np.outer(x, x)) / 9
        lam = path.strength * np.sqrt(np.outer(S.diagonal(), S.diagonal())) * build_off_diagonal(3)
        T = cg.glasso(covariance=S, penalty=cg.L1(lam)).precision
        assert i or compute_glasso_residual(S, lam, T) < 1e-7
        losses.append(compute_glasso_objective(np.outer(x, x), 0, T))
    assert path.scores[path.chosen] == pytest.approx(np.mean(losses), rel=1e-2)


def test_stars_gives_edge_frequencies():
    path = cg.glasso(DATA[cg.glasso], cg.L1(), selection="stars").path
    f = path.frequencies
    np.testing.assert_array_equal(f, f.T)
    assert (f[build_chain_mask(8)] == 1).all() and f[~build_chain_mask(8)].mean() < 0.2
    assert path.scores[path.chosen] == pytest.approx(np.sum(2 * f * (1 - f)) / 56)
    assert path.scores[path.chosen] <= 0.05 < path.scores[path.chosen + 1]


def test_grid_extends_to_weaker_penalties():
    """Without sampling noise, the score depends only on the lasso's bias."""
    path = cg.glasso(
        covariance=build_ar_covariance(6, 0.2), n_samples=10**4, penalty=cg.L1(), selection="ebic"
    ).path
    assert 0 < path.chosen < len(path.strengths) - 1
    assert path.strength < np.sqrt(np.log(6) / 10**4)


def test_grid_extends_to_stronger_penalties():
    """A strict threshold puts the best `lam` far above the noise level, where the search starts."""
    fit = cg.glasso(draw_chain_samples(2000, 10), selection=cg.StARS(subsamples=4, threshold=1e-3))
    assert fit.path.chosen > 0 and fit.path.strength > 3 * np.sqrt(np.log(10) / 2000)
    np.testing.assert_array_equal(get_support(fit.precision), build_chain_mask(10))


def test_tlasso_selects_only_unset_lams():
    fit = cg.tlasso(DATA[cg.tlasso], [cg.L1(0.01), cg.MCP()])
    assert fit.penalty[0] == cg.L1(0.01) and fit.path[0] is None
    assert fit.path[1].edges[fit.path[1].chosen] == len(fit.edges(1)) == 4


def test_tlasso_selects_lam_from_one_sample():
    fit = cg.tlasso(draw_chain_samples(1, 12, 12, 12), cg.MCP(), assume_centered=True)
    for M in fit.matrices:
        assert (get_support(M) != build_chain_mask(12)).sum() <= 2


@parametrize_model
@pytest.mark.parametrize("shape", [(3, 2), (4, 9), (10, 25)])
def test_few_samples_still_give_a_certified_fit(model, shape):
    assert model(draw_chain_samples(*shape), cg.MCP(), time_limit=10).converged


@pytest.fixture(scope="module")
def builtin_solver_fit():
    return cg.glasso(draw_chain_samples(200, 5))


@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
def test_selection_is_independent_of_solver(solver, builtin_solver_fit, monkeypatch):
    X = draw_chain_samples(200, 5)
    expected, solve, solver_calls = builtin_solver_fit, SolvingChain.solve_via_data, []
    monkeypatch.setattr(
        SolvingChain,
        "solve_via_data",
        lambda *arguments: solver_calls.append(1) or solve(*arguments),
    )
    fit = cg.glasso(X, solver=solver, polish=False)
    assert fit.solver == solver
    assert len(solver_calls) > len(fit.history) + len(fit.path.strengths)  # includes the search
    assert fit.path.strength == pytest.approx(expected.path.strength)
    assert_same_graphs(fit.matrices, expected.matrices)


@pytest.mark.parametrize("selection", [cg.CrossValidation(), cg.StARS(subsamples=6)], ids=repr)
def test_column_constant_in_some_subsamples_is_accepted(selection):
    X = np.column_stack([draw_chain_samples(40, 4), np.arange(40) == 0])
    assert cg.glasso(X, assume_centered=True, selection=selection).converged


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (lambda: "aic", "ebic"),
        (lambda: cg.EBIC(-1), "gamma"),
        (lambda: cg.CrossValidation(folds=1), "folds"),
        (lambda: cg.CrossValidation(folds=31), "folds"),
        (lambda: cg.StARS(subsamples=1), "subsamples"),
        (lambda: cg.StARS(threshold=0.6), "threshold"),
    ],
)
def test_invalid_criterion_is_rejected(selection, message):
    with pytest.raises(ValueError, match=message):
        cg.glasso(draw_chain_samples(30, 4), selection=selection())


def test_cross_validation_is_robust_to_a_column_with_one_nonzero():
    X = draw_chain_samples(300, 6)
    rare = np.column_stack([X, np.eye(300)[0]])
    lam_with_column, lam_without_column = (
        cg.glasso(Y, cg.L1(), selection="cv").path.strength for Y in (rare, X)
    )
    assert 0.5 < lam_with_column / lam_without_column < 2


def test_tied_scores_select_an_interior_lam():
    path = cg.glasso(covariance=build_ar_covariance(5, 0.7), n_samples=5000, penalty=cg.MCP()).path
    assert path.edges[path.chosen - 3 : path.chosen + 4].tolist() == [4] * 7
