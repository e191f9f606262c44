"""Inputs that break other packages. Each gets the right value, or an error that names the cause."""

from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conftest import (
    SOLVERS,
    assert_close,
    build_ar_covariance,
    build_chain_mask,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_objective,
    compute_glasso_residual,
    compute_laplacian_residual,
    compute_tlasso_residual,
    draw_chain_samples,
    get_support,
    solve_reference_glasso,
    solve_reference_laplacian,
)

import cvxgraph as cg
from cvxgraph.numerics.linalg import one_blas_thread

each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
each_graph_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])
INDEFINITE = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])


def draw_noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def draw_table():
    return pd.DataFrame(draw_noise(30, 5), columns=["ant", "bee", "cat", "dog", "eel"])


@each_solver
@pytest.mark.parametrize(
    ("model", "plain"),
    [(cg.glasso, solve_reference_glasso), (cg.laplacian, solve_reference_laplacian)],
)
def test_any_units(model, plain, solver):
    expected, _ = plain(build_ar_covariance(5), 0.1 * build_off_diagonal(5))
    for c in (1e-60, 1e-8, 1e-4, 1e4, 1e8, 1e60):
        fit = model(covariance=c * build_ar_covariance(5), penalty=cg.L1(0.1 * c), solver=solver)
        assert_close(c * fit.matrices[0], expected)


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@each_graph_model
@pytest.mark.parametrize("solver", ["SCS", "CLARABEL"])
@pytest.mark.parametrize("c", [1e-8, 1e8])
def test_any_units_without_polish(model, solver, c):
    fit = model(
        covariance=c * build_ar_covariance(5), penalty=cg.L1(0.1 * c), solver=solver, polish=False
    )
    expected = model(covariance=build_ar_covariance(5), penalty=cg.L1(0.1)).matrices[0]
    assert_close(c * fit.matrices[0], expected, 1e-4)


@each_solver
def test_variables_in_very_different_units(solver):
    X = draw_chain_samples(40, 6) * np.logspace(-5, 5, 6)
    T = cg.glasso(X, cg.L1(0.1), solver=solver).precision
    assert compute_glasso_residual(compute_covariance(X), 0.1 * build_off_diagonal(6), T) < 1e-7


@each_solver
def test_laplacian_with_weights_of_very_different_sizes(solver):
    X = (draw_noise(50, 6) * np.logspace(-1.5, 1.5, 6)).cumsum(axis=1)
    L = cg.laplacian(X, cg.L1(0), solver=solver).laplacian
    assert compute_laplacian_residual(compute_covariance(X), 0, L) < 1e-7


@each_model
def test_a_huge_mean(model):
    X = np.round(64 * draw_chain_samples(30, 5)) / 64
    assert_close(model(X + 2.0**40, cg.L1(0.05)).matrices[0], model(X, cg.L1(0.05)).matrices[0])


@each_solver
@pytest.mark.parametrize(
    ("S", "lam"),
    [
        (
            compute_covariance(draw_noise(2, 5)),
            0.009 * abs(compute_covariance(draw_noise(2, 5)) * build_off_diagonal(5)).max(),
        ),
        (np.corrcoef(draw_noise(5, 15).T), 0.01),
        (np.corrcoef(draw_noise(3, 12).T), 0.001),
        (np.ones((6, 6)), 0.01),
        (build_ar_covariance(8, 0.9999), 1e-4),
        (INDEFINITE, 0.5),
    ],
    ids=["2 x 5", "5 x 15", "3 x 12", "all identical", "nearly identical", "indefinite"],
)
def test_singular_covariance_has_a_certified_optimum(S, lam, solver):
    fit = cg.glasso(covariance=S, penalty=cg.L1(lam), solver=solver)
    assert (
        fit.converged
        and compute_glasso_residual(S, lam * build_off_diagonal(len(S)), fit.precision) < 1e-7
    )


@pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 2, 3, 5, 100])
def test_gap_is_a_true_bound(steps):
    S, R = compute_covariance(draw_noise(40, 20)), 0.01 * build_off_diagonal(20)
    best = cg.glasso(covariance=S, penalty=cg.L1(0.01)).precision
    options = {"max_iter": 1, "solver_options": {"max_iters": steps}}
    fit = cg.glasso(covariance=S, penalty=cg.L1(0.01), **options)
    assert compute_glasso_residual(S, R, best) < 1e-7 and fit.gap >= 0
    assert (
        compute_glasso_objective(S, R, fit.precision) - compute_glasso_objective(S, R, best)
        <= fit.gap + 1e-12
    )


UNPENALIZED = {
    "plain": {"penalty": cg.L1(0)},
    "matrix strength": {"penalty": cg.L1(np.diag([0.1, 0, 0, 0, 0]))},
    "mask": {"penalty": cg.L1(0), "mask": ~np.eye(5, dtype=bool)[::-1]},
    "constraint": {"penalty": cg.L1(0), "constraints": lambda T: [T[0, 1] <= 0]},
}


@pytest.mark.parametrize(
    ("case", "solver"), [*product(UNPENALIZED, ["auto", "CLARABEL"]), ("constraint", "SCS")]
)
def test_too_few_samples_for_no_penalty(case, solver):
    with pytest.raises(cg.NoOptimumError, match=r"singular.*positive lam"):
        cg.glasso(draw_noise(3, 5), solver=solver, time_limit=3, **UNPENALIZED[case])


@each_solver
@pytest.mark.parametrize("lam", [0, 0.1, 0.39])
def test_indefinite_covariance_at_a_small_penalty(lam, solver):
    """The best dual point has off-diagonals of size 0.9 - lam, and is definite from lam = 0.4."""
    with pytest.raises(cg.NoOptimumError, match=r"indefinite.*unbounded"):
        cg.glasso(covariance=INDEFINITE, penalty=cg.L1(lam), solver=solver, time_limit=3)


@each_model
@pytest.mark.parametrize("level", [0.0, 0.1, 1e9])
def test_constant_column_is_named(model, level):
    with pytest.raises(ValueError, match="'cat'"):
        model(draw_table().assign(cat=level), cg.L1(0.1))


def test_constant_slice_is_named():
    X = draw_noise(10, 4, 3)
    X[:, :, 1] = 0.3
    with pytest.raises(ValueError, match=r"mode 1.*'y'"):
        cg.tlasso(X, cg.L1(0.1), labels=[list("abcd"), list("xyz")])


@pytest.mark.parametrize("shift", [0, 0.1])
@pytest.mark.parametrize("penalty", [None, cg.MCP(0.5), cg.SCAD(0.5), cg.L1(0), cg.LogSum(0.5)])
def test_identical_columns_are_named_in_a_laplacian(penalty, shift):
    with pytest.raises(cg.NoOptimumError, match="'bee' and 'dog'"):
        cg.laplacian(draw_table().assign(dog=draw_table().bee + shift), penalty)


def test_identical_columns_are_fine_where_an_optimum_exists():
    X = draw_table().assign(dog=draw_table().bee).to_numpy()
    assert (
        compute_laplacian_residual(
            compute_covariance(X), 0.1, cg.laplacian(X, cg.L1(0.1)).laplacian
        )
        < 1e-7
    )
    L = cg.laplacian(X, cg.L1(0), mask=build_chain_mask(5)).laplacian
    assert compute_laplacian_residual(compute_covariance(X), 0, L, build_chain_mask(5)) < 1e-7
    capped = cg.laplacian(X, cg.MCP(0.5), constraints=lambda L: [cp.upper_tri(L) >= -9]).laplacian
    assert capped[1, 3] == pytest.approx(-9)


@pytest.mark.parametrize("lam", [0.02, 0.1, 0.3, 0.6])
@pytest.mark.parametrize("shape", [(3, 5), (5, 15), (8, 10)])
def test_mcp_with_fewer_samples_than_variables(shape, lam):
    S = np.corrcoef(draw_noise(*shape).T)
    try:
        T = cg.glasso(covariance=S, penalty=cg.MCP(lam, gamma=3), time_limit=5).precision
    except cg.NoOptimumError as error:
        assert "singular" in str(error) and "MCP" in str(error)
    else:
        assert (
            compute_glasso_residual(
                S, np.maximum(lam - abs(T) / 3, 0) * build_off_diagonal(len(S)), T
            )
            < 1e-6
        )


def test_tlasso_with_a_mode_larger_than_its_data():
    X = draw_noise(1, 8, 3)
    with pytest.raises(cg.NoOptimumError, match=r"Mode 0.*singular"):
        cg.tlasso(X, cg.L1(0), assume_centered=True)
    fit = cg.tlasso(X, cg.L1(0.02), assume_centered=True)
    assert compute_tlasso_residual(X, lambda t, mode: 0.02 * build_off_diagonal(len(t)), fit) < 1e-7


def test_mask_that_disconnects_a_laplacian_names_the_parts():
    part = np.array([0, 1, 0, 1, 1])
    with pytest.raises(ValueError, match=r"\['ant', 'cat'\].*\['bee', 'dog', 'eel'\]"):
        cg.laplacian(draw_table(), mask=part[:, None] == part)


@each_model
@pytest.mark.parametrize(
    "S",
    [
        build_ar_covariance(5),
        draw_table().corr(),
        build_ar_covariance(5).astype(np.float32) + 1e-8 * draw_noise(5, 5),
    ],
)
def test_covariance_passed_as_data(model, S):
    with pytest.raises(ValueError, match="covariance="):
        model(S, cg.L1(0.1))


@each_graph_model
def test_only_asymmetry_from_rounding_is_accepted(model):
    S, upper = compute_covariance(draw_chain_samples(30, 5)), np.triu(build_off_diagonal(5))
    expected = model(covariance=S, penalty=cg.L1(0.1)).matrices[0]
    for rounded in (S + 1e-12 * upper, S.astype(np.float32)):
        M = model(covariance=rounded, penalty=cg.L1(0.1)).matrices[0]
        assert_close(M, expected)
        np.testing.assert_array_equal(M, M.T)
    for c in (1, 1e-12):
        with pytest.raises(ValueError, match="not symmetric"):
            model(covariance=c * (S + 1e-3 * upper), penalty=cg.L1(0.1))


@each_model
@pytest.mark.parametrize(
    ("dtype", "bad"), [(float, np.nan), (float, -np.inf), ("Float64", pd.NA), (object, None)]
)
def test_missing_values_are_counted_and_located(model, dtype, bad):
    X = draw_table().astype(dtype)
    X.iloc[[7, 20], 2] = bad
    with pytest.raises(ValueError, match=r"2 NaN.*row 7, column 'cat'"):
        model(X, cg.L1(0.1))


def test_missing_values_in_a_tensor_or_covariance():
    X = np.ma.array(draw_noise(5, 4, 3))
    X[2, 1, 0] = np.ma.masked
    with pytest.raises(ValueError, match=r"1 NaN.*\(2, 1, 0\)"):
        cg.tlasso(X)
    with pytest.raises(ValueError, match=r"8 NaN.*row 0, column 1"):
        cg.glasso(
            covariance=np.where(build_chain_mask(5), np.nan, build_ar_covariance(5)),
            penalty=cg.L1(0.1),
        )


@pytest.mark.parametrize(
    ("model", "shape"), [(cg.tlasso, (1, 4, 3)), (cg.glasso, (1, 4)), (cg.laplacian, (1, 4))]
)
def test_one_sample_with_centring(model, shape):
    with pytest.raises(ValueError, match="assume_centered=True"):
        model(draw_noise(*shape), cg.L1(0.1))


@each_solver
def test_only_a_matrix_strength_penalises_the_diagonal(solver):
    for lam, expected in [(0.5, 1), (np.full((4, 4), 0.5), 1 / 1.5)]:
        fit = cg.glasso(covariance=np.eye(4), penalty=cg.L1(lam), solver=solver)
        assert_close(fit.precision, expected * np.eye(4), 1e-8)


def test_kendall_correlation_with_a_chosen_strength():
    S = np.sin(np.pi / 2 * pd.DataFrame(np.exp(3 * draw_chain_samples(600, 8))).corr("kendall"))
    fit = cg.glasso(covariance=S, n_samples=600, penalty=cg.MCP())
    np.testing.assert_array_equal(get_support(fit.precision), build_chain_mask(8))


@pytest.mark.parametrize("penalty", [cg.L1(), cg.MCP()])
def test_indefinite_kendall_correlation_with_a_chosen_strength(penalty):
    S = np.sin(np.pi / 2 * pd.DataFrame(draw_chain_samples(15, 20)).corr("kendall")).to_numpy()
    fit = cg.glasso(covariance=S, n_samples=15, penalty=penalty)
    weights = fit.penalty.derivative(abs(fit.precision)) * build_off_diagonal(20)
    assert (
        np.linalg.eigvalsh(S)[0] < -0.01
        and compute_glasso_residual(S, weights, fit.precision) < 1e-7
    )


@one_blas_thread()
def test_laplacian_on_264_nodes():
    X = cg.simulate.laplacian_gmrf(cg.simulate.modular(264, seed=0), 3000, seed=0)
    L = cg.laplacian(X, cg.MCP(0.1, gamma=5)).laplacian
    assert (
        compute_laplacian_residual(compute_covariance(X), np.maximum(0.1 - abs(L) / 5, 0), L) < 1e-7
    )


@each_model
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (draw_noise(9), "shape"),
        (np.empty((0, 3)), "shape"),
        (np.empty((3, 0)), "shape"),
        ([[1.0, 2.0], [3.0]], "array of real numbers"),
        ("returns.csv", "numbers"),
        (1j * draw_noise(9, 3), "complex"),
        (1e200 * draw_noise(9, 3), "Rescale"),
        (1e-200 * draw_noise(9, 3), "rescale"),
        (draw_table().assign(sector="tech"), "'sector'"),
        (draw_table().assign(day=pd.date_range("2020", periods=30)), "'day'"),
        (draw_table().set_axis(list("abcab"), axis=1), "repeat"),
    ],
)
def test_bad_data_are_named(model, X, cause):
    with pytest.raises(ValueError, match=cause):
        model(X, cg.L1(0.1))


@each_graph_model
@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"X": None}, "covariance="),
        ({"covariance": build_ar_covariance(5)}, "not both"),
        ({"X": None, "covariance": draw_noise(9, 5)}, "shape"),
        ({"X": None, "covariance": -build_ar_covariance(5)}, "positive variance"),
        ({"X": None, "covariance": build_ar_covariance(5), "n_samples": 0}, "n_samples"),
        ({"X": draw_noise(9, 4, 3)}, "tlasso"),
        ({"n_samples": 7}, "n_samples"),
        ({"mask": np.ones((4, 4))}, "mask"),
        ({"mask": np.triu(np.ones((5, 5)))}, "mask is not symmetric"),
        ({"mask": build_ar_covariance(5)}, "True"),
        ({"init": np.eye(4)}, "init"),
        ({"init": np.full((5, 5), np.nan)}, "init"),
        ({"solver": "nonesuch"}, "not installed"),
        ({"solver": "OSQP"}, "OSQP"),
        ({"solver_options": {"eps_abs": 1e-3}}, "eps_abs"),
        ({"tol": 0}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_arguments_are_named(model, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        model(**{"X": draw_noise(30, 5), "penalty": cg.L1(0.1), **keywords})
