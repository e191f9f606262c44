"""Files stored by version 0.2.0 load unchanged, and new pickles do not depend on module paths."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from conftest import run_python

import cvxgraph as cg

RELEASED = Path(__file__).parent / "released" / "0.2.0"


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((RELEASED / "stored.pickle").read_bytes())


def get_attributes(fit):
    texts = {"text": fit, "penalty": fit.penalty, "model": fit.model, "path": fit.path}
    arrays = {"matrices": fit.matrices, "variables": fit.variables}
    return {name: repr(v) for name, v in texts.items()} | arrays | {"support": (*fit.support(0),)}


def test_pickled_fits_load_unchanged_and_round_trip(stored):
    for name, expected in stored["facts"].items():
        fit = stored["objects"][name]
        np.testing.assert_equal(get_attributes(fit), expected, name)
        np.testing.assert_equal(get_attributes(pickle.loads(pickle.dumps(fit))), expected, name)
    assert stored["objects"]["tuned"].model.fit(stored["X"]).converged


@pytest.mark.parametrize("name", ["default.npz", "tlasso.npz", "tuned.npz", "indefinite.mat"])
def test_saved_fits_load_unchanged(name, stored):
    np.testing.assert_equal(
        get_attributes(cg.load(RELEASED / name)), stored["facts"][Path(name).stem]
    )


def test_other_pickled_results_load(stored):
    objects, X = stored["objects"], stored["X"]
    for name, expected in stored["scores"].items():
        samples = X.reshape(20, 3, 4) if "tensor" in name else X
        assert objects[name].score(samples) == pytest.approx(expected, rel=1e-12)
    for name in "bootstrap", "solution", "certificate":
        assert repr(objects[name]) == stored["texts"][name]
    assert objects["function"](X, cg.L1(0.1), mu=0.2).converged
    assert objects["statistics"].incomplete.missing_mask.sum() == 9
    assert objects["options"].solve_settings.tol == 1e-8 and not objects["report"].ok


def test_new_pickles_name_only_stable_modules(stored):
    names = [*stored["facts"], *stored["scores"], "bootstrap", "report"]
    for name in names:
        modules = set(
            re.findall(rb"\x8c.(cvxgraph\.[a-z_.]+)\x94", pickle.dumps(stored["objects"][name]))
        )
        assert b"cvxgraph.storage" in modules
        assert modules <= {b"cvxgraph.storage", b"cvxgraph.estimators"}, name


def test_pickle_loads_before_the_package_is_imported():
    output = run_python(f"""
        import pickle
        print(pickle.load(open({str(RELEASED / "stored.pickle")!r}, "rb"))["objects"]["tuned"])
    """)
    assert "4 nodes" in output
