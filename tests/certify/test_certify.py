"""Verification of external solutions, against R's results, closed forms and the objective."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cvxgraph as cg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = Path(__file__).parents[1] / "reference"
GLASSO, LAPLACIAN = np.load(DATA / "glasso.npz"), np.load(DATA / "laplacian.npz")
S, T = GLASSO["S"], (GLASSO["precision"] + GLASSO["precision"].T) / 2  # from R glasso
LASSO, P = cg.L1(0.1), len(S)
X = cg.simulate.tensor_normal([cg.simulate.triangle(m, seed=m) for m in (4, 5)], 12, seed=0)
GRID = cg.simulate.laplacian_gmrf(cg.simulate.grid(3, 3, seed=0), 60, seed=0)
C = np.cov(GRID.T, bias=True)


@pytest.fixture(scope="module")
def L():
    return cg.laplacian(covariance=C, penalty=LASSO, tol=1e-11).laplacian


@pytest.fixture(scope="module")
def omegas():
    return cg.tlasso(X, LASSO).precisions


def add_noise(M, size, seed=0):
    noise = np.random.default_rng(seed).uniform(-size, size, M.shape)
    return M * (1 + (noise + noise.T) / 2)


def rebuild_diagonal(M):
    off = M - np.diag(M.diagonal())
    return off - np.diag(off.sum(axis=1))


def replace_entry(M, i, j, value):
    M = M.copy()
    M[i, j] = M[j, i] = value
    return M


def evaluate_glasso_objective(M):
    return np.sum(S * M) - np.linalg.slogdet(M)[1] + 0.1 * (abs(M).sum() - np.trace(M))


def evaluate_laplacian_objective(M):
    return np.sum(C * M) - np.linalg.slogdet(M + 1 / len(M))[1] + 0.1 * abs(np.triu(M, 1)).sum()


def test_solutions_from_r_are_certified():
    report = cg.certify.glasso(S, LASSO, GLASSO["precision"], reference=True)
    assert report.ok and report.kkt < 1e-9 and str(report).startswith("Certified: optimal")
    assert report.objective == pytest.approx(evaluate_glasso_objective(T), rel=1e-12)
    assert report.comparison.distance < 1e-8
    assert report.comparison.missing == report.comparison.extra == []
    assert pickle.loads(pickle.dumps(report)) == report
    assert cg.certify.laplacian(LAPLACIAN["S"], cg.L1(0), LAPLACIAN["mle"], tol=1e-6).ok
    report = cg.certify.laplacian(LAPLACIAN["S"], cg.MCP(0.5, 0.505), LAPLACIAN["mcp"], tol=1e-4)
    assert report.verdict == "stationary"
    assert report.objective == pytest.approx(-32.0774, abs=1e-4)


@pytest.mark.parametrize("size", [1e-6, 1e-4, 1e-2, 1e-1])
def test_gap_bounds_suboptimality_and_noise_matches_no_convention(size, L):
    for seed in range(3):
        M = add_noise(T, size, seed)
        report = cg.certify.glasso(S, LASSO, M)
        assert (
            np.inf > report.gap >= evaluate_glasso_objective(M) - evaluate_glasso_objective(T) > 0
        )
        assert not report.ok and not report.conventions
        M = rebuild_diagonal(add_noise(L, size, seed))
        report = cg.certify.laplacian(C, LASSO, M)
        assert (
            np.inf
            > report.gap
            >= evaluate_laplacian_objective(M) - evaluate_laplacian_objective(L)
            > 0
        )
        assert not report.ok and not report.conventions


def test_rounding_error_is_accepted_and_added_to_the_gap(L):
    draw_noise = np.random.default_rng(0).standard_normal
    assert cg.certify.glasso(S, LASSO, T + 1e-13 * draw_noise(T.shape)).ok
    assert cg.certify.laplacian(C, LASSO, L + 1e-13 * draw_noise(L.shape)).ok
    assert cg.certify.laplacian(C, LASSO, L.astype(np.float32), tol=1e-5).ok
    shifted = L - 5e-7 * np.diag(L.diagonal())
    report = cg.certify.laplacian(C, LASSO, shifted)
    assert report.feasible and not report.ok
    # With a common component in S, nonzero row sums change only the trace term.
    lifted = L + 5e-7 * np.diag(L.diagonal())
    excess = (
        100 * lifted.sum() + evaluate_laplacian_objective(lifted) - evaluate_laplacian_objective(L)
    )
    assert cg.certify.laplacian(C + 100, LASSO, lifted).gap >= excess > 1e-3


def test_gap_bound_holds_for_a_bridge_below_machine_precision():
    covariance = np.eye(4)
    for weight in np.linspace(0.1, 3, 30):
        w = np.array([weight, 1e-300, weight])
        path = rebuild_diagonal(-np.diag(w, 1) - np.diag(w, -1))
        objective = 2 * w.sum() - np.log(w).sum() - np.log(4)  # a tree has one spanning tree
        gap = cg.certify.laplacian(covariance, cg.L1(0), path).gap
        assert gap >= objective - 3  # w = 1/4 gives the objective 3


def test_near_zero_entries_contribute_their_magnitude_to_kkt(L):
    report = cg.certify.glasso(S, LASSO, np.where(T == 0, 1e-11, T), reference=T)
    assert report.ok and report.kkt < 1e-9 and report.comparison.extra == []
    assert report.near_zeros == np.triu(T == 0).sum() and "instead of exact zeros" in str(report)
    report = cg.certify.laplacian(C, LASSO, rebuild_diagonal(np.where(L == 0, -1e-11, L)))
    assert report.ok and report.kkt < 1e-9 and report.near_zeros == np.triu(L == 0).sum() > 0


CORRUPTIONS = {
    "None": lambda M: None,
    "numbers": lambda M: "text",
    "shape": lambda M: M[1:, 1:],
    "NaN": lambda M: replace_entry(M, 0, 1, np.nan),
    "infinite": lambda M: replace_entry(M, 0, 0, np.inf),
    "complex": lambda M: M + 1j,
    "symmetric": np.triu,
    "definite|disconnected": lambda M: -M,
}


@pytest.mark.parametrize("expected", CORRUPTIONS)
def test_malformed_candidate_is_reported(expected, L, omegas):
    corrupt = CORRUPTIONS[expected]
    for report in (
        cg.certify.glasso(S, LASSO, corrupt(T), reference=T),
        cg.certify.laplacian(C, LASSO, corrupt(L)),
        cg.certify.tlasso(X, LASSO, [omegas[0], corrupt(omegas[1])]),
    ):
        assert not report and not report.feasible and report.gap == report.kkt == np.inf
        assert any(fragment in str(report) for fragment in expected.split("|"))
    assert report.faults[0].startswith("Mode 1")


@pytest.mark.parametrize("factor", [0, 1e-310, 1e-200, 1e200, 1e306])
def test_extreme_scales_fail_without_warnings(factor, L, omegas):
    assert not cg.certify.glasso(S, LASSO, factor * T, reference=T)
    assert not cg.certify.laplacian(C, cg.MCP(0.1), factor * L, reference=L)
    assert not cg.certify.tlasso(X, LASSO, [factor * omega for omega in omegas])


def test_each_structural_violation_is_reported(L, omegas):
    def get_faults(M, **keywords):
        return " ".join(cg.certify.laplacian(C, LASSO, M, **keywords).faults)

    assert "eigenvalue" in str(cg.certify.glasso(S, LASSO, replace_entry(T, 0, 1, 100)))
    assert "mask" in str(cg.certify.glasso(S, LASSO, T, mask=np.eye(P)))
    assert "sum to zero" in get_faults(L + 1e-3 * np.eye(9))
    assert "positive off the diagonal" in get_faults(rebuild_diagonal(replace_entry(L, 0, 8, 0.1)))
    assert "mask" in get_faults(L, mask=replace_entry(np.ones((9, 9)), 0, 1, 0))
    assert "contains 0." in get_faults(rebuild_diagonal(replace_entry(L, 0, slice(None), 0)))
    report = cg.certify.tlasso(X, LASSO, [2 * omegas[0], omegas[1]])
    assert report.faults == ("Mode 0: Its Frobenius norm is 2, not 1.",)
    assert report.repaired_gap < 1e-7
    for candidates in (None, omegas[:1], omegas[0], 3):
        assert "Expected 2 matrices" in str(cg.certify.tlasso(X, LASSO, candidates))


def test_entries_are_aligned_by_label():
    names = ["a", "b", "c"]
    frame = pd.DataFrame([[2, 0.6, 0], [0.6, 1, 0], [0, 0, 4]], names, names)
    exact = pd.DataFrame(np.linalg.inv([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 4]]), names, names)
    assert cg.certify.glasso(frame, LASSO, exact.iloc[[2, 0, 1], [1, 2, 0]]).ok
    assert cg.certify.glasso(frame, LASSO, sp.csr_array(exact)).ok
    assert "different labels" in str(cg.certify.glasso(frame, LASSO, exact.add_prefix("x")))
    incorrect = replace_entry(np.diag([0.5, 1, 0.25]), 1, 2, 0.02)
    report = cg.certify.glasso(frame, LASSO, incorrect, reference=True)
    assert report.worst[0][1:3] == ("a", "b")
    assert (report.comparison.missing, report.comparison.extra) == ([("a", "b")], [("b", "c")])
    assert 0 < report.comparison.excess <= report.gap


@pytest.mark.parametrize("penalty", [cg.L1(), cg.MCP(), cg.SCAD(0.2)], ids=repr)
def test_fits_are_certified_with_their_selected_penalty(penalty):
    Y = X.reshape(-1, 5) * [1e-2, 1, 1, 1, 1e2]
    fit = cg.glasso(Y, penalty)
    report = cg.certify.glasso(np.cov(Y.T, bias=True), fit.penalty, fit)
    assert report.ok and report.objective == pytest.approx(fit.objective)
    fit = cg.laplacian(GRID, penalty)
    report = cg.certify.laplacian(C, fit.penalty, fit.laplacian)
    assert report.ok and report.objective == pytest.approx(fit.objective)
    fit = cg.tlasso(X, penalty)
    report = cg.certify.tlasso(X, fit.penalty, fit.precisions)
    assert report.ok and report.objective == pytest.approx(fit.objective)
    assert not cg.certify.tlasso(X, fit.penalty, [np.eye(m) / m**0.5 for m in (4, 5)])


@pytest.mark.parametrize(
    "keywords",
    [
        {"assume_centered": True},
        {"standardize": True},
        {"mask": [np.eye(4), None]},
        {"subproblems": [cg.GlassoProblem, cg.LaplacianProblem]},
    ],
    ids=lambda keywords: next(iter(keywords)),
)
def test_tlasso_keywords_are_part_of_the_problem(keywords):
    fit = cg.tlasso(X, LASSO, **keywords)
    report = cg.certify.tlasso(X, LASSO, fit.precisions, reference=True, **keywords)
    assert report.ok and report.comparison.distance < 1e-6
    assert not cg.certify.tlasso(X, LASSO, fit.precisions)


def test_any_stationary_multiple_is_accepted():
    # With one mode, inv(S) is stationary once its entry is past MCP's knot. Its small multiples
    # have the full l1 weight, so the objective along the ray has a second minimum.
    Y = np.linalg.cholesky([[1, 0.9], [0.9, 1]]).T * 2**0.5
    inverse = np.linalg.inv(Y.T @ Y / 2)
    omega = inverse / np.linalg.norm(inverse)
    assert cg.certify.tlasso(Y, cg.MCP(2.0, 1.0), [omega], assume_centered=True).ok
    assert not cg.certify.tlasso(Y, cg.MCP(2.0, 9.0), [omega], assume_centered=True)


@pytest.mark.parametrize(
    ("covariance", "penalty", "expected"),
    [
        (S + 0.1 * np.eye(P), LASSO, ["the diagonal penalised"]),
        (S, cg.L1(0.2), ["the penalty doubled"]),
        (S, cg.L1(0.05), ["the penalty halved"]),
        (S * 50 / 49, LASSO, ["the covariance with divisor n - 1"]),
        (S + 0.2 * np.eye(P), cg.L1(0.2), ["the diagonal penalised", "the penalty doubled"]),
        (S, cg.L1(0.13), []),
        (S, cg.L1(0.185), []),
        (S * 50 / 49, cg.L1(0.1 * 50 / 49), []),  # only 0.98 times the optimum
    ],
)
def test_glasso_conventions(covariance, penalty, expected):
    solution = add_noise(cg.glasso(covariance=covariance, penalty=penalty).precision, 1e-4)
    for n in 50, None:
        report = cg.certify.glasso(S, LASSO, solution, n_samples=n)
        assert not report.ok and [name.split(",")[0] for name in report.conventions] == expected
        assert all(fragment in str(report) for fragment in expected)


def test_other_conventions():
    full = cg.L1(np.full((P, P), 0.1))
    assert cg.certify.glasso(S, full, T).conventions == ("the diagonal not penalised",)
    solution = cg.glasso(GRID, LASSO, standardize=True)
    assert "correlation" in cg.certify.glasso(C, LASSO, solution).conventions[0]
    solution = add_noise(cg.laplacian(GRID, cg.L1(0.2)).laplacian, 1e-4)
    assert cg.certify.laplacian(C, LASSO, solution).conventions == ("the penalty doubled",)
    solution = cg.glasso(covariance=S, penalty=cg.MCP(0.2, 3))
    assert cg.certify.glasso(S, cg.MCP(0.1, 3), solution).conventions == ("lam doubled",)


@pytest.mark.parametrize(
    ("expected", "data", "lams", "center_samples"),
    [
        ("without its factor m_k", X, [0.1 / 4, 0.1 / 5], False),
        ("m_k applied twice", X, [0.4, 0.5], False),
        ("diagonal penalised", X, [np.full((m, m), 0.1) for m in (4, 5)], False),
        ("n - 1", X * (12 / 11) ** 0.5, [0.1, 0.1], False),
        ("not centred", X, [0.1, 0.1], True),
    ],
)
def test_tlasso_conventions(expected, data, lams, center_samples):
    fit = cg.tlasso(data, [replace(LASSO, lam=lam) for lam in lams], assume_centered=center_samples)
    (convention,) = cg.certify.tlasso(
        X, LASSO, [add_noise(M, 1e-4) for M in fit.precisions]
    ).conventions
    assert expected in convention


@pytest.mark.parametrize(
    ("expected", "call"),
    [
        ("no regularisation parameter", lambda: cg.certify.glasso(S, cg.L1(), T)),
        ("not a penalty", lambda: cg.certify.glasso(S, 0.1, T)),
        ("not symmetric", lambda: cg.certify.glasso(np.triu(S), LASSO, T)),
        ("lam has shape", lambda: cg.certify.glasso(S, cg.L1(np.ones((2, 2))), None)),
        ("tol", lambda: cg.certify.glasso(S, LASSO, T, tol=np.nan)),
        ("reference", lambda: cg.certify.glasso(S, LASSO, T, reference=-T)),
        ("singular", lambda: cg.certify.glasso(C, cg.L1(0), np.eye(9))),
        ("indefinite", lambda: cg.certify.glasso([[1, 2], [2, 1]], LASSO, np.eye(2))),
        ("disconnected", lambda: cg.certify.laplacian(C, LASSO, None, mask=np.eye(9))),
        ("identical", lambda: cg.certify.laplacian(np.ones((2, 2)), cg.MCP(0.1), None)),
        ("each of 2 modes", lambda: cg.certify.tlasso(X, [LASSO], None)),
        ("assume_centered", lambda: cg.certify.tlasso(X[:1], LASSO, None)),
    ],
)
def test_invalid_problem_raises(expected, call):
    with pytest.raises(ValueError, match=expected):
        call()


@pytest.mark.parametrize(
    "model",
    [
        cg.Tlasso(LASSO),
        cg.Tlasso(cg.MCP(0.1)),
        cg.Tlasso(LASSO, constraints=lambda omega, mode: [omega[0, 0] <= 5]),
        cg.recipes.student_tlasso.model(LASSO),
        cg.recipes.tensor_laplacian.model(LASSO, modes=[0]),
    ],
    ids=["l1", "mcp", "scale_dependent", "student", "laplacian"],
)
def test_report_of_normalised_modes_claims_only_a_fixed_point(model):
    matrices = model.fit(X).matrices
    report = cg.certify.model(model, X, matrices)
    assert str(report).splitlines()[0] == (
        "Certified: a fixed point of the sweep, "
        "which need not be a stationary point of the objective"
    )
    assert report.verdict == "stationary"


def test_failed_report_of_normalised_modes_denies_a_fixed_point(omegas):
    report = cg.certify.tlasso(X, cg.L1(0.01), omegas)
    assert str(report).splitlines()[0] == "NOT certified: not a fixed point of the sweep"
    assert report.verdict == "not stationary"
    assert str(cg.certify.tlasso(X, LASSO, omegas[:1])).startswith("NOT certified: infeasible\n")

    results = cg.suite.Results((cg.suite.Result.of("tensor", report),), report.tol)
    assert "not a fixed point of the sweep" in str(results) and "stationary" not in str(results)
    assert results["tensor"].status == results.to_dict()["results"][0]["status"] == "not stationary"


def test_distant_fixed_point_is_not_called_stationary(omegas):
    report = cg.certify.tlasso(X, LASSO, omegas, reference=cg.tlasso(X, cg.L1(0.01)))
    note = cg.suite.Result.of("tensor", report).to_record()["note"]
    assert note.startswith("Another fixed point of the sweep: objective")


def test_report_of_kronecker_sum_claims_a_stationary_point():
    model = cg.recipes.kronecker_sum.model(cg.MCP(0.1))
    assert str(cg.certify.model(model, X, model.fit(X))).startswith("Certified: stationary\n")
