"""The stored problems, and running a solver over them."""

import hashlib
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg
from benchmarks import make_suite as recipes

PROBLEMS = cg.suite.problems()


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_reference_is_certified(problem):
    report = problem.check(problem.reference, tol=1e-11)
    assert report.ok and problem.gap <= 1e-11 and not report.near_zeros
    assert report.objective == pytest.approx(float(problem.fields["objective"]), rel=1e-9)


# The long mode takes hundreds of sweeps.
@pytest.mark.parametrize("problem", [p for p in PROBLEMS if p.name != "tlasso_long_mode"], ids=str)
def test_builtin_solution_is_certified(problem):
    report = problem.check(problem.solve(tol=1e-7), tol=1e-7)
    assert report.ok
    assert not report.convex or report.comparison.distance < 1e-3


def test_references_match_closed_forms():
    def assert_reference(name, expected):
        np.testing.assert_allclose(cg.suite.problem(name).reference, expected, atol=1e-9)

    assert_reference("glasso_pair", np.linalg.inv([[2, 0.5], [0.5, 1]]))
    S, chain = cg.suite.problem("glasso_chain").S, cg.suite.problem("glasso_chain").reference
    assert_reference("glasso_unpenalised", np.linalg.inv(S))
    assert_reference("glasso_empty", np.diag(1 / S.diagonal()))
    assert_reference("glasso_tiny_units", 1e8 * chain)
    assert_reference(
        "laplacian_ties", np.linalg.pinv(cg.suite.problem("laplacian_ties").S, rtol=1e-10)
    )
    tree = cg.suite.problem("laplacian_tree_mask")
    cost = np.add.outer(tree.S.diagonal(), tree.S.diagonal()) - 2 * tree.S + 0.1
    assert_reference(tree.name, np.diag((tree.mask / cost).sum(axis=1)) - tree.mask / cost)


@pytest.mark.parametrize("name", ["glasso_weighted", "glasso_band", "glasso_indefinite"])
def test_plain_cvxpy_on_the_exported_fields_agrees(name):
    fields = cg.suite.problem(name).fields
    T = cp.Variable(fields["S"].shape, symmetric=True)
    terms = cp.multiply(fields["S"], T) + cp.multiply(fields["weights"], cp.abs(T))
    allowed = [cp.multiply(1 - fields["mask"], T) == 0]
    cp.Problem(cp.Minimize(cp.sum(terms) - cp.log_det(T)), allowed).solve("SCS", eps=1e-8)
    np.testing.assert_allclose(T.value, fields["reference"], atol=1e-5)


def test_stored_problems_never_change():
    def compute_digest(problems):
        total = hashlib.sha256()
        for problem in problems:
            for key, value in problem.fields.items():
                if key.split("_")[0] in ("S", "X", "weights", "mask", "parameter"):
                    total.update(f"{problem} {key}".encode() + value.astype("<f8").tobytes())
        return total.hexdigest()[:12]

    assert (
        compute_digest(p for p in PROBLEMS if "cover" not in p.tags) == "29d07a882e93"
    )  # version 1
    assert (cg.suite.FORMAT_VERSION, compute_digest(PROBLEMS)) == (2, "523324db557b")
    assert Path(cg.suite.__file__).with_name("suite.npz").stat().st_size < 10**6


def test_recipes_describe_the_stored_problems():
    rng = np.random.default_rng(0)
    generated = recipes.iterate_recipes(
        rng.standard_normal((100, 80)), rng.standard_normal((9, 6, 11))
    )
    for problem, (model, (name, _, description, _, penalty, *_)) in zip(
        PROBLEMS, generated, strict=True
    ):
        assert (problem.name, problem.description) == (f"{model}_{name}", description)
        assert repr(problem.penalty) == repr(penalty)


def test_problem_selection():
    plain = cg.suite.problems("glasso", tags="plain")
    assert all(p.penalty == cg.L1(float(p.lam)) and p.mask is None for p in plain)
    assert [p.name for p in cg.suite.problems(tags=["real", "ill_conditioned"])] == [
        "tlasso_serology"
    ]
    for fragment, call in {
        "glasso_chain": lambda: cg.suite.problem("glasso_chian"),
        "no model": lambda: cg.suite.problems("lasso"),
        "no tag": lambda: cg.suite.problems(tags=["hard"]),
        "No problem": lambda: cg.suite.problems("tlasso", tags=["ties"]),
        "empty": lambda: cg.validate(print, []),
        "not both": lambda: cg.validate(print, plain, model="glasso"),
        "function": lambda: cg.validate("glasso"),
        "tol": lambda: cg.validate(print, tol=0),
    }.items():
        with pytest.raises(ValueError, match=fragment):
            call()


def test_validate_reports_each_status():
    solvers = {
        "glasso_pair": lambda p: p.reference,
        "glasso_chain": lambda p: cg.glasso(covariance=p.S, penalty=cg.L1(2 * p.lam)),
        "glasso_hubs": lambda p: 1 / 0,
        "glasso_band": lambda p: sys.exit(0),
        "tlasso_cube": lambda p: None,
    }
    results = cg.validate(lambda p: solvers[p.name](p), solvers, isolate=False)
    assert [r.status for r in results] == ["ok", "not optimal", "crashed", "crashed", "infeasible"]
    assert not results and len(results.failures) == 4 and results["glasso_pair"].ok
    table = str(results)
    assert "penalty doubled" in table and "ZeroDivisionError" in table and "1 of 5" in table
    assert results.to_frame().loc["glasso_chain", "missing_edges"] > 0


def test_problem_is_immutable():
    problem = cg.suite.problem("glasso_chain")
    problem.S[:] = problem.reference[:] = problem.fields["S"][:] = np.eye(20)
    problem.penalty.lam = 1e9
    with pytest.raises(AttributeError):
        problem.S = np.eye(20)
    assert problem.check(problem.reference) and not problem.check(np.eye(20))


def test_another_stationary_point_is_accepted():
    def solver(problem):
        start = cg.laplacian(covariance=problem.S, penalty=cg.L1(0)).laplacian
        return problem.solve(init=100 * start)

    results = cg.validate(solver, "laplacian_modules_mcp", isolate=False)
    assert results.ok and "Another stationary point" in str(results)


@pytest.mark.parametrize(
    "call",
    [
        cg.suite.problems,
        lambda model: cg.suite.problems(model, size=(3, 4)),
        lambda model: cg.suite.problems(model, data={"own": [np.ones((5, 3, 4))] * 2}),
        lambda model: cg.validate(lambda problem: problem.reference, model=model),
    ],
    ids=["default", "size", "data", "validate"],
)
def test_model_of_tensor_groups_is_reported_as_unsupported(call):
    with pytest.raises(ValueError, match="suite does not support a model of groups of tensors"):
        call(cg.recipes.fused_tlasso.model(cg.L1(0.05), mu=0.01))
