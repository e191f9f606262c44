"""Fault injection: the suite must reject each faulty solver wherever the fault applies."""

from dataclasses import replace
from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import cvxgraph as cg

COVER = cg.suite.problems(tags="cover")
SHAPE_PARAMETERS = {cg.MCP: "gamma", cg.SCAD: "a", cg.LogSum: "eps"}


def ignore_shape(h):
    return type(h)(h.lam)


def perturb_shape(h):
    return replace(h, **{SHAPE_PARAMETERS[type(h)]: 1.1 * getattr(h, SHAPE_PARAMETERS[type(h)])})


def replace_with_l1(h):
    return cg.L1(h.derivative(0.0))


def average_lam(h):
    return replace(h, lam=np.full_like(h.lam, h.lam.mean()))


def reverse_lam(h):
    return replace(h, lam=h.lam[::-1, ::-1])


def drop_diagonal(h):
    return replace(h, lam=h.lam - np.diag(h.lam.diagonal()))


FAULTS = {
    "concave": [ignore_shape, perturb_shape, replace_with_l1],
    "weighted": [average_lam, reverse_lam, drop_diagonal],
}


def solve_variant(problem, change=lambda h: h, masked=True, **options):
    penalty = problem.penalty
    penalty = list(map(change, penalty)) if isinstance(penalty, list) else change(penalty)
    model = cg.suite.MODELS[problem.model](penalty, mask=problem.mask if masked else None)
    data = (
        {"X": problem.X, "assume_centered": True}
        if problem.suffixes[0]
        else {"covariance": problem.S}
    )
    return model.fit(**data | {"tol": 1e-6} | options).precisions


def test_every_combination_is_covered():
    def get_category(problem):
        fields = problem.fields
        return (
            problem.model,
            str(fields["penalty"]),
            np.isnan(fields["lam"]).any(),
            problem.mask is not None,
        )

    families = "L1", "MCP", "SCAD", "LogSum"
    expected = set(product(cg.suite.MODELS, families, [False, True], [False, True]))
    assert set(map(get_category, cg.suite.problems())) == expected


@pytest.mark.parametrize("problem", COVER, ids=str)
def test_each_applicable_fault_is_rejected(problem):
    """The solvers start at the reference and the tolerance is loose, which both favour them."""
    start = {"init": problem.reference, "tol": 1e-4}
    faults = [fault for tag in problem.tags for fault in FAULTS.get(tag, [])]
    if problem.model == "laplacian" and drop_diagonal in faults:
        faults.remove(drop_diagonal)  # a Laplacian's diagonal carries no penalty
    solutions = {fault.__name__: solve_variant(problem, fault, **start) for fault in faults}
    if "mask" in problem.tags:
        solutions["mask ignored"] = unmasked = solve_variant(problem, masked=False, **start)
        masks = problem.mask if problem.suffixes[0] else [problem.mask]
        solutions["mask applied afterwards"] = [
            M * mask for M, mask in zip(unmasked, masks, strict=True)
        ]
    verifier = problem.create_verifier(tol=1e-5)
    assert verifier.report(problem.reference).ok
    assert [
        name for name, solution in solutions.items() if verifier.report(solution, explain=False)
    ] == []


CHAIN, GRID = cg.suite.problem("glasso_chain"), cg.suite.problem("laplacian_l1")
MCP, BAND = cg.suite.problem("laplacian_cover_mcp"), cg.suite.problem("glasso_band")


def run_admm(problem, steps, threshold=1.0):
    S, R = problem.S, problem.weights
    Z, U = np.eye(len(S)), np.zeros_like(S)
    for _ in range(steps):
        e, Q = np.linalg.eigh(Z - U - S)
        T = (Q * (e + np.sqrt(e**2 + 4)) / 2) @ Q.T
        Z = np.maximum(T + U - R, 0) + np.minimum(T + U + threshold * R, 0)
        U += T - Z
    return Z


VARIANTS = {
    "the penalty times 1.3": (CHAIN, lambda p: solve_variant(p, lambda h: cg.L1(1.3 * h.lam))),
    "S + 0.02 I": (CHAIN, lambda p: solve_variant(p, covariance=p.S + 0.02 * np.eye(20))),
    "0.01 times the sum of the squared entries": (
        CHAIN,
        lambda p: p.solve(extra=lambda T: 0.01 * cp.sum_squares(T)),
    ),
    "solution times 1.05": (CHAIN, lambda p: 1.05 * p.reference),
    "covariance: its inverse": (CHAIN, lambda p: np.linalg.inv(p.reference)),
    "covariance: its": (GRID, lambda p: np.linalg.pinv(p.reference)),
    "adjacency matrix: its": (GRID, lambda p: np.maximum(-p.reference, 0)),
    "in an adjacency matrix": (CHAIN, lambda p: p.solve().adjacency()),
    "signs of its edges": (GRID, lambda p: abs(p.reference)),
    "without its mask": (BAND, lambda p: solve_variant(p, masked=False)),
    "gamma times 1.1": (MCP, lambda p: solve_variant(p, perturb_shape)),
    "l1 in place": (MCP, lambda p: solve_variant(p, replace_with_l1)),
}


@pytest.mark.parametrize("fragment", VARIANTS)
def test_diagnosis_names_the_variant(fragment):
    problem, solver = VARIANTS[fragment]
    report = problem.check(solver(problem))
    assert report.diagnosis == "another problem" and fragment in str(report), report
    assert "early" not in str(report)


@pytest.mark.parametrize("steps", [8, 15, 30])
def test_early_stopping_is_diagnosed(steps):
    report = CHAIN.check(run_admm(CHAIN, steps))
    assert report.diagnosis == "stopped early" and "stopped early" in str(report), report


def test_unknown_fault_is_not_diagnosed_as_early_stopping():
    problem = cg.suite.problem("glasso_neighbours")
    assert problem.check(run_admm(problem, 500)).ok
    assert problem.check(run_admm(problem, 500, threshold=0.9)).diagnosis == "unexplained"
