"""Folds and subsamples give identical results on every backend."""

from functools import cache

import cvxpy as cp
import joblib
import numpy as np
import pytest
from conftest import draw_chain_samples, draw_random_walks
from cvxpy.lin_ops import lin_utils
from distributed import Client, LocalCluster

import cvxgraph as cg

pytestmark = pytest.mark.multiprocess

CASES = {
    "glasso": (cg.glasso, draw_chain_samples(80, 6), cg.StARS(subsamples=4)),
    "laplacian": (cg.laplacian, draw_random_walks(80, 5), cg.CrossValidation(folds=3)),
    "tlasso": (cg.tlasso, draw_chain_samples(15, 4, 3), cg.CrossValidation(folds=2)),
}
parametrize_case = pytest.mark.parametrize("case", CASES)


def compute_results(case, n_jobs):
    model, X, selection = CASES[case]
    weight = 0.01  # the hook is a closure, as users' hooks are
    keywords = {"selection": selection, "n_jobs": n_jobs}
    penalty = cg.MCP() if model is cg.laplacian else cg.L1()
    fit = model(X, penalty, extra=lambda M, *_: weight * cp.sum_squares(M), **keywords)
    paths = fit.path if model is cg.tlasso else [fit.path]
    return [*fit.matrices, *((path.strengths, path.scores, path.frequencies) for path in paths)]


@cache
def compute_serial_results(case):
    return compute_results(case, 1)


@pytest.fixture(scope="module")
def client():
    cluster_options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.mark.parametrize(
    ("case", "backend", "n_jobs"), [*((c, "loky", 2) for c in CASES), ("glasso", "threading", 3)]
)
def test_selection_is_independent_of_backend_and_n_jobs(case, backend, n_jobs):
    expected = compute_serial_results(case)
    with joblib.parallel_config(backend=backend):
        np.testing.assert_equal(compute_results(case, n_jobs), expected)


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@parametrize_case
def test_selection_on_a_dask_cluster_matches_the_serial_result(case, client):
    expected, before = compute_serial_results(case), count_executed_tasks(client)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_equal(compute_results(case, -1), expected)
    assert count_executed_tasks(client) > before


def compute_tuning_results(n_jobs):
    """Tune two fields, one of which is a parameter of the compiled problem. `mu=-1` fails."""
    grid = {"mu": [0.3, -1, 0.1, 0.03], "penalty__lam": [0.05, 0.2]}
    model, Xs = (
        cg.recipes.fused.model(cg.L1(), mu=0),
        [draw_chain_samples(40, 4, seed=k) for k in (0, 1)],
    )
    fit = cg.tune(model, Xs, grid, selection=cg.CrossValidation(folds=2), n_jobs=n_jobs)
    return [*fit.matrices, *vars(fit.tuning).values()]


@pytest.fixture(scope="module")
def serial_tuning_results():
    return compute_tuning_results(1)


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 2), ("threading", 3), ("dask", -1)])
def test_tuning_is_independent_of_backend_and_n_jobs(
    backend, n_jobs, client, serial_tuning_results
):
    expected, before = serial_tuning_results, count_executed_tasks(client)
    with joblib.parallel_config(backend=backend):
        np.testing.assert_equal(compute_tuning_results(n_jobs), expected)
    assert (count_executed_tasks(client) > before) == (backend == "dask")


@pytest.mark.parametrize("grid", [None, {"penalty__lam": [0.05, 0.2]}])
def test_hook_variable_ids_do_not_collide_in_workers(grid, client):
    """CVXPY objects sent to a worker must not share an id with those created there.

    CVXPY takes variable ids from a counter. The workers' counters are reset so that they would
    reissue the ids of the hook's variables, as a new worker's counter can.
    """
    cost, bounds = cp.Parameter(nonneg=True, value=0.01), [cp.Variable() for _ in range(20)]
    first_id = bounds[0].id
    model = cg.GraphicalLasso(
        cg.L1(),
        extra=lambda T: cost * sum(bounds),
        constraints=lambda T: [T[k % 4, k % 4] <= bound for k, bound in enumerate(bounds)],
    )

    def compute_scores(n_jobs):
        keywords = {"selection": cg.CrossValidation(folds=2), "n_jobs": n_jobs}
        if grid is None:
            return model.fit(draw_chain_samples(60, 4), **keywords).path.scores
        return cg.tune(model, draw_chain_samples(60, 4), grid, **keywords).tuning.scores

    expected = compute_scores(1)
    client.run(lambda: setattr(lin_utils.ID_COUNTER, "count", first_id))
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(compute_scores(-1), expected)
