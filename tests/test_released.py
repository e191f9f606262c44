"""Programs written for version 0.1.0 still run, and the files that it stored still load."""

import json
import pickle
import shutil
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import TUTORIAL_DATA, assert_close, run_python
from sklearn.base import clone

import cvxgraph as cg

RELEASED = Path(__file__).parent / "released"
EXAMPLES = json.loads((RELEASED / "examples.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def stored():
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns about a version mismatch
        return pickle.loads((RELEASED / "stored.pickle").read_bytes())


def call_with_legacy_defaults(call, fits, *arguments, **keywords):
    """Call `call` with the 0.1.0 defaults given in the changelog, and append its fit to `fits`."""
    if call.__name__ in ("glasso", "tlasso") and len(arguments) < 2:
        keywords.setdefault("penalty", cg.L1())
    fits.append(call(*arguments, **{"selection": "ebic"} | keywords))
    return fits[-1]


@pytest.mark.documentation
@pytest.mark.parametrize("page", EXAMPLES)
def test_manuals_examples_give_the_same_results(page, tmp_path, monkeypatch):
    shutil.copytree(TUTORIAL_DATA, tmp_path / "tutorials" / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    fits = []
    for name in "glasso", "laplacian", "tlasso", "learn":
        monkeypatch.setattr(cg, name, partial(call_with_legacy_defaults, getattr(cg, name), fits))
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        exec(block, namespace)
    with np.load(RELEASED / "examples.npz") as released:
        for key in (key for key in released if key.startswith(page)):
            _, call, graph = key.split("/")
            fit = fits[int(call)]
            assert fit.converged
            if fit.kinds == ("laplacian",) and len(released[key]) >= 50:
                fit = refit_from_released_solution(fit, released[key])
            assert_close(fit.matrices[int(graph)], released[key], 1e-5)


def refit_from_released_solution(fit, solution):
    """Which of many near-equal stationary points MCP reaches on the stocks depends on how early
    steps are rounded. The released one must still be one, at the `lam` that 0.1.0 selected."""
    penalty = fit.penalty
    if fit.path:
        (lam,) = fit.path.strengths[abs(fit.path.strengths - 0.15315259) < 1e-7]
        penalty = cg.Scaled(cg.MCP(lam), penalty.unit)
    return fit.model.fit(covariance=fit.data.covariance, penalty=penalty, init=solution)


def assert_attributes_equal(fit, expected):
    paths = fit.path if isinstance(fit.path, list) else [fit.path]
    derived = {
        "history": [tuple(record) for record in fit.history],
        "penalty": repr(fit.penalty),
        "paths": [path and get_path_attributes(path) for path in paths],
        "edges": [fit.edges(k).to_numpy().tolist() for k in range(len(fit.graphs))],
    }
    np.testing.assert_equal({k: derived.get(k) or getattr(fit, k) for k in expected}, expected)
    assert fit.error_bound == np.inf and not fit.support(0).present.any()
    assert fit.solver in repr(fit)


def get_path_attributes(path):
    matrices = [[M.toarray() for M in point] for point in path.matrices]
    scored = path.strengths, path.scores, path.edges
    return path.criterion, *scored, path.chosen, path.frequencies, matrices


def test_pickled_fits_load_unchanged_and_round_trip(stored):
    for fit, expected in stored["fits"].values():
        assert_attributes_equal(fit, expected)
        assert_attributes_equal(pickle.loads(pickle.dumps(fit)), expected)


def test_pickled_estimators_score_and_refit(stored):
    for estimator, X, expected in stored["estimators"].values():
        assert_attributes_equal(estimator.fit_, expected["fit"])
        assert estimator.score(X) == pytest.approx(expected["score"], rel=1e-12)
        parameters = estimator.get_params(deep=False)
        assert {name: repr(parameters[name]) for name in expected["params"]} == expected["params"]
        assert clone(estimator).fit(X).converged_


def test_pickle_loads_before_the_package_is_imported():
    output = run_python(f"""
        import pickle
        print(pickle.load(open({str(RELEASED / "stored.pickle")!r}, "rb"))["fits"]["glasso"][0])
        from cvxgraph.simulate import chain
        from cvxgraph.suite import problems
    """)
    assert "4 nodes" in output
