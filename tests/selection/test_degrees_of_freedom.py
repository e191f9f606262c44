"""Degrees of freedom, against counts computed directly from each solution."""

from math import comb, log

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg
from cvxgraph import recipes
from cvxgraph.selection.path_point import PathPoint
from cvxgraph.settings.modeling import WORKING_SET
from cvxgraph.settings.selection import DEGREES_OF_FREEDOM
from cvxgraph.settings.solvers import CANONICALIZATION


def build_tridiagonal(p, value=0.4):
    return np.eye(p) - value * (np.eye(p, k=1) + np.eye(p, k=-1))


def draw_chain_groups(p, *sample_counts):
    return [
        cg.simulate.gaussian(build_tridiagonal(p), n, seed=k) for k, n in enumerate(sample_counts)
    ]


def build_toeplitz_constraints(T):
    return [T[1:, 1:] == T[:-1, :-1]]


def solve_path_point(model, X, **keywords):
    model, data, options = model.prepare(X, **keywords)
    step = model.create_step(data)
    point = PathPoint.from_iterate(step, step.run(None, options).last)
    return point, np.array([np.asarray(M) for M in point.solutions])


def get_upper_triangle(Ms):
    return Ms[(..., *np.triu_indices(Ms.shape[-1], 1))]


def count_distinct_nonzeros(values):
    values = np.sort(values[abs(values) > 1e-5])
    return np.count_nonzero(np.diff(values, prepend=-np.inf) > 1e-5)


def compute_rank(M):
    return np.count_nonzero(abs(np.linalg.eigvalsh(M)) > 1e-4)


@pytest.mark.parametrize(
    "hooks",
    [
        {},
        {"extra": lambda T: 0.1 * cp.sum_squares(T)},
        {"constraints": lambda T: [cp.norm1(T) <= 1e3, T >> 0.01 * np.eye(8)]},
        {"constraints": lambda T: [cp.diag(T) == 1]},
    ],
)
def test_smooth_terms_and_inactive_constraints_preserve_the_edge_count(hooks):
    point, Ts = solve_path_point(cg.GraphicalLasso(cg.L1(0.15), **hooks), *draw_chain_groups(8, 80))
    k = np.count_nonzero(get_upper_triangle(Ts))
    assert 4 < k == point.complexity.degrees_of_freedom <= 14
    assert point.complexity.log_model_count == pytest.approx(log(comb(28, k)))


@pytest.mark.parametrize(
    ("solver", "units"), [("auto", 1.0), ("auto", 1e3), ("SCS", 1e3), ("CLARABEL", 1.0)]
)
def test_fused_entries_count_once(solver, units):
    model = recipes.fused.model(cg.L1(0.08 * units**2), mu=0.03 * units**2)
    point, Ts = solve_path_point(
        model, [units * X for X in draw_chain_groups(6, 80, 80, 80)], solver=solver
    )
    assert (
        point.complexity.degrees_of_freedom
        == sum(map(count_distinct_nonzeros, get_upper_triangle(Ts).T * units**2))
        < point.edge_count
    )


def test_time_varying_model_counts_constant_segments():
    point, Ts = solve_path_point(
        recipes.time_varying.model(cg.L1(0.08), mu=0.05), draw_chain_groups(6, *[60] * 5)
    )
    entries = get_upper_triangle(Ts)
    starts = (abs(np.diff(entries, axis=0, prepend=0)) > 1e-5) & (abs(entries) > 1e-5)
    assert point.complexity.degrees_of_freedom == starts.sum() < point.edge_count


def test_group_model_count_is_hierarchical():
    point, Ts = solve_path_point(
        recipes.group.model(cg.L1(0.05), mu=0.3), draw_chain_groups(8, *[80] * 4)
    )
    members = np.count_nonzero(abs(get_upper_triangle(Ts)) > 1e-6, axis=0)
    members = members[members > 0]
    model_count = comb(28, len(members)) * np.prod([comb(4, min(m, 2)) for m in members])
    assert point.complexity.degrees_of_freedom == members.sum()
    assert point.complexity.log_model_count == pytest.approx(log(model_count))


@pytest.mark.parametrize("max_dense_rows", [0, 1000])
def test_a_rectangular_block_of_low_rank_has_its_manifolds_dimension(max_dense_rows, monkeypatch):
    monkeypatch.setattr(DEGREES_OF_FREEDOM, "max_dense_rows", max_dense_rows)
    model = cg.GraphicalLasso(cg.L1(0), extra=lambda T: 0.7 * cp.normNuc(T[:4, 4:]))
    point, (T,) = solve_path_point(model, *draw_chain_groups(9, 80))
    rank = np.linalg.matrix_rank(T[:4, 4:], 1e-6)
    assert 0 < rank < 4
    assert point.complexity.degrees_of_freedom == comb(9, 2) - (4 - rank) * (5 - rank)


def test_zeros_of_a_positive_part_norm_do_not_count():
    model = cg.GraphicalLasso(cg.L1(0), extra=lambda T: 5 * cp.norm(cp.pos(cp.upper_tri(T)), 2))
    point, Ts = solve_path_point(model, *draw_chain_groups(8, 80))
    edge_count = np.count_nonzero(get_upper_triangle(Ts) < -1e-6)
    assert point.complexity.degrees_of_freedom == edge_count < comb(8, 2)


def test_a_factored_product_counts_as_its_coefficients_do(monkeypatch):
    A = np.random.default_rng(0).standard_normal((3, 7))
    model = cg.GraphicalLasso(cg.L1(0), extra=lambda T: 0.3 * cp.norm1(A @ T))
    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    counts = []
    for min_rows in 0, np.inf:
        monkeypatch.setattr(CANONICALIZATION, "min_product_graph_rows", min_rows)
        point, _ = solve_path_point(model, *draw_chain_groups(7, 80))
        counts.append(point.complexity.degrees_of_freedom)
    assert counts[0] == counts[1] < comb(7, 2)


def test_toeplitz_counts_its_bands():
    point, (T,) = solve_path_point(
        cg.GraphicalLasso(cg.L1(0.07), constraints=build_toeplitz_constraints),
        *draw_chain_groups(9, 80),
    )
    bands = np.count_nonzero(abs(T[0, 1:]) > 1e-6)
    assert 1 < bands == point.complexity.degrees_of_freedom < point.edge_count
    assert point.complexity.log_model_count == pytest.approx(log(comb(8, min(bands, 4))))


def test_fixed_degrees_remove_one_degree_of_freedom_per_node():
    X = cg.simulate.laplacian_gmrf(cg.simulate.erdos_renyi(8, 0.5, seed=0), 200, seed=0)
    point, _ = solve_path_point(recipes.fixed_degree.model(cg.L1(0), degree=10), X)
    assert point.complexity.degrees_of_freedom == point.edge_count - 8 > 0


def test_entries_at_a_bound_are_not_free():
    model = cg.GraphicalLasso(cg.L1(0.05), constraints=lambda T: [T >= -0.25])
    point, Ts = solve_path_point(model, *draw_chain_groups(8, 200))
    active_count = np.count_nonzero(get_upper_triangle(Ts) < -0.25 + 1e-6)
    assert active_count and point.complexity.degrees_of_freedom == point.edge_count - active_count


def test_active_norm_constraint_removes_one_degree_of_freedom():
    model = cg.GraphicalLasso(cg.L1(0.05), constraints=lambda T: [cp.norm(T, "fro") <= 2])
    point, _ = solve_path_point(model, *draw_chain_groups(8, 200))
    assert point.complexity.degrees_of_freedom == point.edge_count - 1


def draw_factor_samples():
    rng = np.random.default_rng(0)
    return draw_chain_groups(8, 300)[0] + rng.normal(size=(300, 2)) @ rng.normal(size=(2, 8))


@pytest.fixture(params=[400, 0], ids=["eliminated", "large"])
def max_dense_rows(request, monkeypatch):
    monkeypatch.setattr(DEGREES_OF_FREEDOM, "max_dense_rows", request.param)


def test_low_rank_part_adds_its_manifold_dimension(max_dense_rows):
    point, _ = solve_path_point(recipes.latent.model(cg.L1(0.15), mu=0.5), draw_factor_samples())
    r = compute_rank(point.iterate.variables["low_rank"])
    assert 0 < r < 8 and point.complexity.degrees_of_freedom == point.edge_count + 8 * r - comb(
        r, 2
    )


def test_nuclear_norm_adds_the_manifold_dimension(max_dense_rows):
    class Nuclear(cg.Model):
        def subproblem(self, data):
            T, R = cg.PrecisionVariable(data.covariance), cp.Variable((8, 8), symmetric=True)
            loss = T.trace - cp.trace(data.covariance @ R) - cp.log_det(T.matrix - R)
            return cg.Subproblem([T], loss, extra=0.5 * cp.normNuc(R))

    point, _ = solve_path_point(Nuclear(cg.L1(0.15)), draw_factor_samples())
    r = compute_rank(*point.iterate.variables.values())
    assert 0 < r < 8 and point.complexity.degrees_of_freedom == point.edge_count + 8 * r - comb(
        r, 2
    )


def test_working_set_changes_no_count(monkeypatch):
    (X,) = draw_chain_groups(30, 200)
    model = cg.GraphicalLasso(cg.L1(0.25), extra=lambda T: 0.05 * cp.sum_squares(T))
    unrestricted, _ = solve_path_point(model, X)
    monkeypatch.setattr(WORKING_SET, "min_order", 0)
    monkeypatch.setattr(WORKING_SET, "min_screened_order", 0)
    screened, _ = solve_path_point(model, X)
    assert len(screened.solutions[0].pattern) < len(unrestricted.solutions[0].pattern)
    assert (
        screened.complexity.degrees_of_freedom,
        screened.complexity.log_model_count,
    ) == pytest.approx(
        (unrestricted.complexity.degrees_of_freedom, unrestricted.complexity.log_model_count)
    )


def test_every_sample_of_unequal_groups_counts_once():
    Xs = draw_chain_groups(5, 20, 50, 400)
    point, Ts = solve_path_point(recipes.fused.model(cg.L1(0.05), mu=0.02), Xs)
    deviance = sum(
        len(X) * (np.vdot(np.cov(X.T, bias=True), T) - np.linalg.slogdet(T).logabsdet)
        for X, T in zip(Xs, Ts, strict=True)
    )
    assert cg.Groups.of(Xs).n_samples * point.loss == pytest.approx(deviance)


def test_larger_group_gets_a_smaller_lam():
    fit = recipes.group(draw_chain_groups(5, 50, 800), mu=0.01)
    small_group_lam, large_group_lam = (h.penalty.lam for h in fit.penalty)
    assert small_group_lam == pytest.approx(4 * large_group_lam)


def test_multiple_of_the_likelihood_gets_the_same_graph():
    class Summed(cg.Model):
        def subproblem(self, data):
            T = cg.PrecisionVariable(data.covariance)
            return cg.Subproblem([T], data.n_samples / 2 * (T.trace - T.log_det))

    (X,) = draw_chain_groups(8, 200)
    np.testing.assert_allclose(Summed().fit(X).precision, cg.glasso(X).precision, atol=1e-4)


def assert_recovers_chain(fit):
    for T in fit.matrices:
        assert np.diagonal(T, 1).all() and np.count_nonzero(np.triu(T, 2)) <= 2


@pytest.mark.parametrize("recipe", ["fused", "group", "time_varying"])
@pytest.mark.simulation
def test_default_recovers_eight_chains(recipe):
    fit = getattr(recipes, recipe)(draw_chain_groups(15, *[80] * 8), mu=0.2)
    # The group norm shares the support but not the values, so one table's weak edge can be lost.
    assert sum(np.count_nonzero(T.diagonal(1) == 0) for T in fit.matrices) <= 2 * (
        recipe == "group"
    )
    assert not np.triu(fit.matrices, 2).any()


def test_default_recovers_a_toeplitz_chain():
    X = cg.simulate.gaussian(build_tridiagonal(15, 0.25), 80, seed=0)
    assert_recovers_chain(cg.glasso(X, constraints=build_toeplitz_constraints))


def test_l1_with_ebic_recovers_every_edge_of_eight_chains():
    fit = recipes.fused(draw_chain_groups(15, *[80] * 8), cg.L1(), mu=0.2, selection="ebic")
    assert all(np.diagonal(T, 1).all() for T in fit.matrices)
