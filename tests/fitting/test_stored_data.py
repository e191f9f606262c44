"""A stored fit contains the samples only on request. Released files that contain them load."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close, draw_chain_samples
from numpy.testing import assert_array_equal

import cvxgraph as cg
from cvxgraph.cli import main
from cvxgraph.estimators import GraphicalLasso

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"
X, TENSOR = draw_chain_samples(12, 3), draw_chain_samples(12, 3, 2)
X[0, 1] = X[5, 2] = TENSOR[0, 1, 1] = np.nan
FITS = {
    "table": lambda: cg.glasso(X, cg.L1(0.1), missing="em"),
    "groups": lambda: cg.recipes.fused([X, X[::-1]], cg.L1(0.1), mu=0.1, missing="em"),
    "tensor": lambda: cg.tlasso(TENSOR, cg.L1(0.01), missing="em"),
}


def contains_samples(content):
    values = np.r_[X.ravel(), TENSOR.ravel()]
    return any(value.tobytes() in content for value in values[~np.isnan(values)])


def read_decompressed(path):
    with np.load(path) as arrays:
        return b"".join(array.tobytes() for array in arrays.values())


@pytest.mark.parametrize("kind", FITS)
def test_samples_are_stored_only_on_request(kind, tmp_path):
    fit = FITS[kind]()
    fit.save(tmp_path / "default.npz")
    fit.save(tmp_path / "requested.npz", include_imputed=True)
    assert not contains_samples(pickle.dumps(fit))
    assert not contains_samples(read_decompressed(tmp_path / "default.npz"))
    assert contains_samples(read_decompressed(tmp_path / "requested.npz"))
    for other in cg.load(tmp_path / "requested.npz"), copy.copy(fit), copy.deepcopy(fit):
        assert_array_equal(other.imputed, fit.imputed)


def test_pickled_estimator_contains_no_samples():
    estimator = GraphicalLasso(cg.L1(0.1), missing="em").fit(X)
    content = pickle.dumps(estimator)
    assert not contains_samples(content)
    assert pickle.loads(content).score(X) == estimator.score(X)


def test_command_stores_samples_only_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X)
    for flags, expected in ("", False), ("--include-imputed --overwrite", True):
        assert main(f"glasso X.npy --lam 0.1 --missing em --save fit.npz {flags}".split()) == 0
        assert contains_samples(read_decompressed("fit.npz")) == expected
    assert main(["glasso", "X.npy", "--missing", "em", "--include-imputed"]) == 2
    assert "requires --save" in capsys.readouterr().err


def test_released_files_load_with_their_imputed_samples():
    with warnings.catch_warnings(action="ignore"):  # scikit-learn warns about its own version
        stored = pickle.loads((RELEASED / "em.pickle").read_bytes())
    loaded = [cg.load(RELEASED / name) for name in ("em.npz", "em.mat")]
    for fit in stored["fit"], stored["estimator"].fit_, *loaded:
        assert_array_equal(fit.imputed, stored["imputed"])
        assert_array_equal(fit.precision, stored["precision"])
        assert_close(fit.model.fit(X, missing="em").precision, stored["precision"])
