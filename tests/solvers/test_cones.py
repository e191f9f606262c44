"""Projections onto the cones, against SCS."""

import cvxpy as cp
import numpy as np
import pytest

from cvxgraph.solvers.cones import Cones


def draw_points(count):
    """Points of mixed magnitudes, with exact zeros."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, 3)) * rng.choice([0, 1e-3, 1, 1, 10], (count, 3))


@pytest.mark.parametrize(
    ("cones", "constraint", "compute_violation"),
    [
        (
            Cones(0, 0, (3,) * 200, (), 0, ()),
            lambda z: cp.SOC(z[:, 0], z[:, 1:], axis=1),
            lambda t, x, y: np.hypot(x, y) - t,
        ),
        (
            Cones(0, 0, (), (), 200, ()),
            lambda z: cp.ExpCone(z[:, 0], z[:, 1], z[:, 2]),
            lambda r, s, t: np.where(
                s > 0, s * np.exp(r / np.where(s > 0, s, np.inf)) - t, np.maximum(r, -t)
            ),
        ),
        (
            Cones(0, 0, (), (), 0, (0.3,) * 200),
            lambda z: cp.PowCone3D(*z.T, np.full(200, 0.3)),
            lambda x, y, z: abs(z) - x**0.3 * y**0.7,
        ),
    ],
)
def test_projections_are_in_the_cone_and_no_farther_than_a_solvers(
    cones, constraint, compute_violation
):
    v, z = draw_points(200), cp.Variable((200, 3))
    cp.Problem(cp.Minimize(cp.sum_squares(z - v)), [constraint(z)]).solve(solver="SCS", eps=1e-10)
    nearest = cones.project(v.ravel()).reshape(v.shape)
    distances, expected = (np.linalg.norm(v - point, axis=1) for point in (nearest, z.value))
    np.testing.assert_allclose(distances, expected, atol=1e-7)
    assert (compute_violation(*nearest.T) <= 1e-12).all()
    np.testing.assert_allclose(np.vecdot(nearest, v - nearest), 0, atol=1e-9)
