"""Every joblib backend gives the serial result and leaves the warning filters unchanged."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import joblib
import numpy as np
import pytest
from conftest import draw_chain_samples

import cvxgraph as cg
from cvxgraph.fitting.parallel import catch_failure

pytestmark = pytest.mark.multiprocess

X = draw_chain_samples(60, 5)


def fit_uncertified():
    return cg.glasso(X, cg.MCP(0.2), max_iter=1)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_tune_gives_the_serial_scores_and_later_fits_still_warn(backend):
    model = cg.GraphicalLasso(cg.L1(), extra=lambda T: 0.01 * cp.sum_squares(T))
    grid = {"penalty": [cg.L1(0.1), cg.Custom(lambda t: 0.3 * t, lambda t: 0.3 + 0 * t)]}
    expected = cg.tune(model, X, grid).tuning.scores
    with warnings.catch_warnings(record=True, action="always") as caught:
        with joblib.parallel_config(backend=backend):
            actual = cg.tune(model, X, grid, n_jobs=2).tuning.scores
        fit_uncertified()
    np.testing.assert_array_equal(actual, expected)
    assert [w.category for w in caught].count(cg.ConvergenceWarning) == 1


def test_warning_suppression_is_thread_local():
    barrier = threading.Barrier(2, timeout=30)

    def fit_between_barriers():
        barrier.wait()
        barrier.wait()
        return fit_uncertified()

    with warnings.catch_warnings(record=True, action="always") as caught:
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(catch_failure, fit_between_barriers)
            barrier.wait()
            fit_uncertified()
            barrier.wait()
        assert not future.result().converged
    assert [w.category for w in caught] == [cg.ConvergenceWarning]
