"""Each way to factorise a diagonal matrix plus B'B, against a dense solve."""

import numpy as np
import pytest
import scipy.sparse as sp

from cvxgraph.numerics.woodbury import Form, WoodburySystem
from cvxgraph.settings.numerics import WOODBURY

rng = np.random.default_rng(0)
DIFFERENCES = sp.eye_array(599, 600) - sp.eye_array(599, 600, k=1)
ROWS = {
    "disjoint": sp.kron(sp.eye_array(300), np.ones((1, 2))),
    "dense": rng.standard_normal((20, 600)),
    "banded": DIFFERENCES,
    "shared unknown": sp.hstack([sp.eye_array(599), np.ones((599, 1))]),
    "tall": sp.random_array((700, 600), density=0.05, rng=0),
    "tall in blocks": sp.kron(sp.eye_array(20), rng.standard_normal((40, 30))),
    "a few dense rows": sp.vstack([DIFFERENCES, rng.standard_normal((3, 600))]),
}


@pytest.mark.parametrize("name", ROWS)
def test_solution_matches_a_dense_solve(name, monkeypatch):
    monkeypatch.setattr(WOODBURY, "max_dense_rows", 2)
    B, (scales, v) = sp.csr_array(ROWS[name]), np.random.default_rng(1).uniform(0.1, 9, (2, 600))
    scales[::7] = 0
    system, free = WoodburySystem(scales, B), scales > 0
    expected, dense = np.zeros(600), B.toarray()[:, free]
    expected[free] = np.linalg.solve(np.diag(1 / scales[free]) + dense.T @ dense, v[free])
    forms = {"shared unknown": Form.AUGMENTED, "tall": Form.COLUMNS, "tall in blocks": Form.COLUMNS}
    assert system.form is forms.get(name, Form.ROWS)
    assert system.factorize()(v) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ROWS)
def test_a_reused_symbolic_factorization_gives_the_new_systems_solution(name, monkeypatch):
    monkeypatch.setattr(WOODBURY, "max_dense_rows", 2)
    B, (old, new, v) = sp.csr_array(ROWS[name]), np.random.default_rng(2).uniform(0.1, 9, (3, 600))
    (previous := WoodburySystem(old, B)).factorize()
    x = WoodburySystem(new, B).factorize(previous)(v)
    assert x / new + B.T @ (B @ x) == pytest.approx(v, abs=1e-8)
