"""A solution must satisfy the original problem, however it was canonicalised."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    draw_chain_samples,
    solve_reference_glasso,
)

import cvxgraph as cg
from cvxgraph.solvers import presolve
from cvxgraph.solvers.canonicalization import compiler, cvxpy_compiler, expressions
from cvxgraph.solvers.canonicalization.registry import SMOOTH_RULES

S = compute_covariance(draw_chain_samples(40, 5))


def fit_glasso(c=1.0, extra=None, constraints=None):
    return cg.glasso(
        covariance=c * S,
        penalty=cg.L1(0.05 * c),
        extra=extra and (lambda T: extra(c * T)),
        constraints=constraints and (lambda T: constraints(c * T)),
    )


def log1p(T):
    return -0.3 * cp.sum(cp.log1p(cp.diag(T)))


@pytest.mark.parametrize(
    "extra",
    [
        log1p,
        lambda T: -0.3 * cp.log1p(T[0, 0]),
        lambda T: 0.3 * cp.lambda_sum_largest(T, 2),  # derives from lambda_max
        lambda T: 0.1 * cp.sum(cp.cumsum(cp.diag(T))),
        lambda T: 0.3 * np.ones(5) @ cp.abs(T) @ np.ones(5),  # multiply derives from matmul
    ],
)
def test_an_atom_is_not_matched_as_its_base_class(extra):
    assert_close(
        fit_glasso(extra=extra).precision,
        solve_reference_glasso(S, 0.05 * build_off_diagonal(5), extra)[0],
    )


def test_an_exponent_is_not_rounded():
    x = cp.Variable()
    cg.solve(cp.Problem(cp.Minimize(cp.power(x, np.pi) - 50 * cp.log(x))))
    assert x.value == pytest.approx((50 / np.pi) ** (1 / np.pi), rel=1e-8)


@pytest.mark.filterwarnings("ignore:Power atom")
@pytest.mark.parametrize(("p", "expected"), [(3, 0), (4, -1), (6, 0)])
def test_a_power_keeps_the_domain_that_cvxpy_gives_it(p, expected):
    x = cp.Variable()
    cg.solve(cp.Problem(cp.Minimize(cp.power(x, p) + p * x)))
    assert x.value == pytest.approx(expected, abs=1e-7)


def mistranslate_log1p(monkeypatch):
    monkeypatch.delitem(SMOOTH_RULES, cp.log1p)

    def rule(node):
        return cp.log(node.args[0]) if type(node) is cp.log1p else node

    monkeypatch.setattr(
        cvxpy_compiler, "prepare_for_compiler", lambda node: expressions.rewrite(node, rule)
    )
    return {"extra": log1p}


def mistranslate_weight(monkeypatch):
    data = compiler.CompiledProblem.data
    monkeypatch.setattr(
        compiler.CompiledProblem, "data", lambda self: replace(data(self), weights=(1.0001,))
    )
    return {"extra": lambda T: 0.1 * cp.sum_squares(T)}


def mistranslate_bound(monkeypatch):
    initialize = presolve.Bounds.__init__

    def loosen_bounds(self, *args):
        initialize(self, *args)
        self.lower = np.where(self.lower == 0, -1e-5 * self.upper[0], self.lower)

    monkeypatch.setattr(presolve.Bounds, "__init__", loosen_bounds)
    return {"constraints": lambda T: [T[0, 0] <= 9, T[0, 1] >= 0]}


def mistranslate_cone(monkeypatch):
    monkeypatch.delitem(SMOOTH_RULES, type(cp.pnorm(cp.Variable(2), 3)))

    def rule(node):
        return cp.norm_inf(node.args[0]) if isinstance(node, cp.Pnorm) else node

    monkeypatch.setattr(
        cvxpy_compiler, "prepare_for_compiler", lambda node: expressions.rewrite(node, rule)
    )
    return {"constraints": lambda T: [cp.pnorm(cp.diag(T), 3) - 1.5 <= 0]}


@pytest.mark.parametrize(
    ("inject_fault", "c"),
    [
        (mistranslate_log1p, 1e-9),
        (mistranslate_weight, 1e9),
        (mistranslate_bound, 1e-9),
        (mistranslate_bound, 1e9),
        (mistranslate_cone, 1e9),
    ],
)
def test_a_fault_in_the_rewriting_is_caught(inject_fault, c, monkeypatch):
    hooks = inject_fault(monkeypatch)
    with pytest.warns(cg.ConvergenceWarning):
        faulty = fit_glasso(c, **hooks)
    monkeypatch.undo()
    correct = fit_glasso(c, **hooks)
    assert correct.converged and not faulty.converged and faulty.error_bound == np.inf
    assert c * abs(faulty.precision - correct.precision).max() > 1e-5


def test_the_warning_names_what_cvxpy_disagrees_with(monkeypatch):
    T = cp.Variable((5, 5), symmetric=True)
    constraints = mistranslate_cone(monkeypatch)["constraints"](T)
    problem = cp.Problem(cp.Minimize(cp.trace(S @ T) - cp.log_det(T)), constraints)
    with pytest.warns(cg.ConvergenceWarning, match="norm.*differs from its translation"):
        assert not cg.solve(problem).converged
    assert problem.status == cp.OPTIMAL_INACCURATE


def test_cones_written_out_are_checked_without_a_solver():
    x, y, z = (cp.Variable() for _ in range(3))
    cones = [cp.ExpCone(x, cp.Constant(1), y), cp.PowCone3D(y, cp.Constant(1), z, 0.25)]
    cg.solve(cp.Problem(cp.Maximize(x + z - 1.25 * y), [*cones, cp.SOC(cp.Constant(2), z)]))
    np.testing.assert_allclose([x.value, y.value, z.value], [0, 1, 1], atol=1e-7)
