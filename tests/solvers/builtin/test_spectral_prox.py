"""Proximal operators that reuse an eigendecomposition."""

import numpy as np
import pytest

from cvxgraph.solvers.builtin.spectral_prox import EigenvalueEpigraphProjection, LogDetProx
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.operators.proximal import SortedWeightedSum
from cvxgraph.solvers.operators.spectral import EigenvalueFunction
from cvxgraph.solvers.pattern import triangle


@pytest.mark.parametrize("step_size", [0, 0.5])
def test_the_reused_eigendecomposition_is_accurate_to_second_order(step_size):
    rng = np.random.default_rng(0)
    v, change = rng.standard_normal((2, 21))
    prox = LogDetProx(triangle(6), step_size)
    prox(v)
    approximate = prox(v + 1e-5 * change, error=1)
    assert 0 < abs(approximate - prox(v + 1e-5 * change)).max() < 1e-8


@pytest.mark.parametrize("is_absolute", [False, True])
def test_reused_projection_onto_a_spectral_epigraph_is_accurate_to_second_order(is_absolute):
    v, change = np.random.default_rng(1).standard_normal((2, 22))
    function, weight = (
        SortedWeightedSum(np.r_[3.0, 2, 1, 1, 0, 0].tobytes(), is_absolute),
        np.ones(1),
    )
    projection = EigenvalueEpigraphProjection(triangle(6), Epigraphs(function, 1, 7), weight)
    projection.project(v, 0)
    expected = Epigraphs(EigenvalueFunction(function, 6), 1, 22).project(v + 1e-5 * change, weight)
    assert 0 < abs(projection.project(v + 1e-5 * change, 1) - expected).max() < 1e-8
