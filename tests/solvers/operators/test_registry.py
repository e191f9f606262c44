"""Every registered operator against CVXPY: value, gradient, Hessian product and prox."""

import cvxpy as cp
import numpy as np
import pytest

from cvxgraph.solvers.canonicalization.expressions import evaluate, prepare_for_compiler
from cvxgraph.solvers.canonicalization.registry import PROXIMAL_RULES, SMOOTH_RULES, find_match
from cvxgraph.solvers.canonicalization.user_functions import UserAtom
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.session import Session

X = cp.Variable((4, 3))  # positive, so X - 1 has both signs
M = cp.Variable((4, 4), symmetric=True)  # positive definite
AXES = None, 0, 1

SMOOTH_ATOMS = [
    *(atom(X) for atom in (cp.log, cp.log1p, cp.entr, cp.xexp, cp.sqrt, cp.inv_pos)),
    *(atom(X - 1) for atom in (cp.exp, cp.logistic, cp.square)),
    cp.huber(X - 1, 0.2),
    *(cp.power(X, p, approx=approx) for p in (-1.5, 0.3, 1.5, 3) for approx in (True, False)),
    *(cp.power(base(X - 1), p) for base in (cp.abs, cp.pos) for p in (1.5, 2, 3)),
    *(cp.quad_over_lin(X - 1, y, axis) for y in (2.0, M[0, 0]) for axis in AXES),
    cp.sum_squares(cp.pos(X - 1)),
    *(atom(X, y) for atom in (cp.rel_entr, cp.kl_div) for y in (2.0, X[::-1])),
    *(cp.log_sum_exp(X, axis) for axis in AXES),
    cp.pnorm(X - 1, 3, approx=False),
    *(cp.pnorm(X, p) for p in (-1, 0.5, 1.5)),
    cp.geo_mean(X[:, 0], [1, 2, 3, 4]),
    *(cp.geo_mean(X, axis=axis, approx=False) for axis in AXES),
    cp.matrix_frac(X, M),
    cp.matrix_frac(X[:, 0], M),
    *(atom(M) for atom in (cp.tr_inv, cp.log_det, cp.von_neumann_entr)),
]
PROXIMAL_ATOMS = [
    *(
        atom(u, axis=axis)
        for atom, u in [
            *((atom, X - 1) for atom in (cp.max, cp.min, cp.norm_inf, cp.norm1)),
            *((atom, cp.abs(X - 1)) for atom in (cp.max, cp.sum)),
        ]
        for axis in AXES
    ),
    *(cp.sum_largest(u, 2.5, axis) for u in (X - 1, cp.abs(X - 1)) for axis in AXES),
    cp.sum(cp.multiply(np.arange(12.0).reshape(4, 3), cp.abs(X - 1)).T, axis=0),
    cp.dotsort(X - 1, np.array([3.0, -1, 2, 2])),
    cp.dotsort(cp.abs(X - 1), np.linspace(0, 1, 9)),
    *(atom(M - 2 * np.eye(4)) for atom in (cp.sigma_max, cp.normNuc)),
    *(atom(u - 1) for atom in (cp.sigma_max, cp.normNuc) for u in (X, X.T, X[1:])),
    cp.lambda_sum_largest(M, 2.5),
    *(cp.norm(part(X - 1), 2, axis) for part in (cp.pos, cp.neg) for axis in (0, 1)),
    cp.pnorm(cp.pos(X - 1), 2, approx=False),
]


def draw_point(rng):
    root = rng.standard_normal((4, 8))
    return {id(X): rng.uniform(0.5, 1.5, X.shape), id(M): root @ root.T / 4}


def evaluate_groups(match, point):
    return np.ascontiguousarray(evaluate(match.argument, point).T, dtype=float)


def test_every_rule_has_a_case():
    assert set(map(type, SMOOTH_ATOMS)) == set(SMOOTH_RULES) - {UserAtom}
    assert set(map(type, PROXIMAL_ATOMS)) == set(PROXIMAL_RULES) - {UserAtom}


@pytest.mark.parametrize("index", range(len(SMOOTH_ATOMS)))
def test_smooth_operator_has_the_derivatives_of_cvxpys_value(index):
    atom, rng = SMOOTH_ATOMS[index], np.random.default_rng(index)
    match = find_match(SMOOTH_RULES, atom)
    operator = match.create(*map(evaluate, match.constants))
    centre, other = draw_point(rng), draw_point(rng)
    points = [{k: v + t * (other[k] - v) for k, v in centre.items()} for t in (-1e-6, 0, 1e-6)]
    values = [evaluate(atom, point).ravel(order="F") / match.gain for point in points]
    before, here, after = (operator.differentiate(evaluate_groups(match, p)) for p in points)
    direction = evaluate_groups(match, other) - evaluate_groups(match, centre)
    assert here.value == pytest.approx(values[1], rel=1e-12)
    slopes, curvatures = (values[2] - values[0]) / 2e-6, (after.gradient - before.gradient) / 2e-6
    assert here.push_forward(direction) == pytest.approx(slopes, rel=1e-6, abs=1e-7)
    assert here.multiply_hessian(direction) == pytest.approx(curvatures, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("index", range(len(PROXIMAL_ATOMS)))
def test_proximal_operator_projects_as_a_conic_solver_does(index):
    atom, rng = PROXIMAL_ATOMS[index], np.random.default_rng(index)
    match, point = find_match(PROXIMAL_RULES, atom), draw_point(rng)
    V = evaluate_groups(match, point)
    values = match.operator.compute_value(V)
    assert match.gain * values == pytest.approx(evaluate(atom, point).ravel(order="F"), rel=1e-12)

    heights, weights = values - rng.uniform(-0.3, 3, len(V)), 10 ** rng.uniform(-1, 1, len(V))
    epigraphs = Epigraphs(match.operator, len(V), V.shape[1] + 1)
    actual = epigraphs.project(np.c_[heights, V].ravel(), weights).reshape(len(V), -1)
    t, U = cp.Variable(len(V)), match.argument.T
    distance = weights @ cp.square(t - heights) + cp.sum_squares(U - V)
    bound = cp.vec(atom, order="F") / match.gain <= t
    problem = cp.Problem(cp.Minimize(prepare_for_compiler(distance)), [bound])
    problem.solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10)
    assert actual == pytest.approx(np.c_[t.value, U.value], abs=1e-7)

    subgradients, steps = V - actual[:, 1:], weights * (actual[:, 0] - heights)
    measure = match.operator.measure_dual_violation
    assert measure(subgradients, steps) == pytest.approx(0, abs=1e-12)
    assert (
        (measure(1.01 * subgradients, steps) > 1e-6) | (steps < 1e-3) | (actual[:, 0] <= 1e-12)
    ).all()


@pytest.mark.parametrize("seed", range(20))
def test_projection_with_ties_and_zeros_satisfies_moreaus_decomposition(seed):
    rng = np.random.default_rng(seed)
    x = cp.Variable(rng.integers(1, 40))
    weights = rng.integers(0, 4, x.size) + np.eye(x.size)[0]
    operator = find_match(PROXIMAL_RULES, cp.dotsort(cp.abs(x), weights)).operator
    scales = 10.0 ** rng.integers(-8, 8, (50, 1))
    V = rng.integers(-3, 4, (50, x.size + 1)) * (rng.random((50, x.size + 1)) < rng.random())
    epigraphs = Epigraphs(operator, *V.shape)
    nearest = epigraphs.project((V * scales).ravel(), np.ones(50)).reshape(V.shape) / scales
    dual = nearest - V
    assert (epigraphs.compute_margins(nearest.ravel()) > -1e-12).all()
    assert (nearest * dual).sum(axis=1) == pytest.approx(0, abs=1e-11)
    # The dual norm is the largest ratio of partial sums, of the sorted entries and the weights.
    partial_sums = np.sort(abs(dual[:, 1:]))[:, ::-1].cumsum(axis=1)
    assert ((partial_sums / operator.weights.cumsum()).max(axis=1) <= dual[:, 0] + 1e-12).all()


def test_cached_derivatives_follow_the_point_and_the_scale():
    x = cp.Variable(3)
    (function,) = Session(cp.Problem(cp.Minimize(cp.log_sum_exp(x)))).read().program.operators
    z = np.zeros(3)
    for factor in 1.0, 2.0:
        function = function.scale(factor)
        for shift in 0, 1:
            z[0] += shift
            expected = factor * np.exp(z) / np.exp(z).sum()
            np.testing.assert_allclose(function.differentiate(z).gradient, expected)
