import hashlib
import json
import os
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import cvxgraph as cg

LABELS = ["a ", "é✓", 7, ("x", 1), pd.Timestamp("2020-01-31")]
X = pd.DataFrame(cg.simulate.gaussian(cg.simulate.triangle(5, seed=0), 60, seed=0), columns=LABELS)
TENSOR = cg.simulate.tensor_normal([cg.simulate.triangle(m, seed=m) for m in (3, 4)], 30, seed=0)
MASK = pd.DataFrame(~np.eye(5, dtype=bool)[::-1], LABELS, LABELS)
FITS = {
    "selected": lambda: cg.glasso(X, cg.MCP(), selection=cg.StARS(3), mask=MASK),
    "empty": lambda: cg.glasso(X.to_numpy(), cg.L1(np.full((5, 5), 99))),
    "tensor": lambda: cg.tlasso(TENSOR, [cg.L1(), cg.SCAD(0.01)], standardize=True),
    "groups": lambda: cg.recipes.fused([X[:30], X[30:]], cg.L1(0.1), mu=0.1),
    "imputed": lambda: cg.glasso(X.mask(X > 3), cg.L1(0.1), missing="em"),
    "tuned": lambda: cg.tune(cg.GraphicalLasso(cg.L1()), X, grid={"penalty__lam": [0.1, 1]}),
    "latent": lambda: cg.recipes.latent(X, cg.L1(0.1), mu=0.1),
}
parametrize_format = pytest.mark.parametrize("name", ["fit.npz", "fit.mat"])


@dataclass(frozen=True)
class Ridge(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        return cg.Subproblem([T], T.trace - T.log_det, extra=self.mu * cp.sum_squares(T.matrix))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fit():
    return cg.glasso(X, cg.L1(0.1))


def assert_deep_equal(a, b):
    if is_dataclass(a):
        assert type(a) is type(b)
        for field in fields(a):
            if field.name != "data":
                assert_deep_equal(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, list | tuple | dict):
        assert (type(a), len(a)) == (type(b), len(b))
        for key in a if isinstance(a, dict) else range(len(a)):
            assert_deep_equal(a[key], b[key])
    elif isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b, check_exact=True)
    elif sp.issparse(a):
        assert_array_equal(a.toarray(), b.toarray(), strict=True)
    else:
        assert_array_equal(a, b, strict=isinstance(a, np.ndarray))


@pytest.mark.parametrize("kind", FITS)
def test_save_and_load_round_trip(kind):
    fit = FITS[kind]()
    for name in "fit.npz", "fit.mat":
        fit.save(name, include_imputed=True)
        loaded = cg.load(name)
        assert_deep_equal(fit, loaded)
        assert (repr(loaded), loaded.provenance) == (repr(fit), fit.provenance)


@parametrize_format
def test_fit_with_lambdas_and_a_custom_class_round_trips(name):
    penalty = cg.Custom(lambda t: 0.1 * t, lambda t: 0.1 + 0 * t)
    fit = Ridge(penalty, mu=0.2, constraints=lambda T: [T[0, 1] == 0]).fit(X)
    fit.save(name)
    cg.load(name).save(name, overwrite=True)
    loaded = cg.load(name)
    assert_array_equal(loaded.precision, fit.precision)
    assert (loaded.model.mu, repr(loaded.model)) == (0.2, repr(fit.model))
    assert not isinstance(loaded.model, Ridge)
    assert loaded.provenance == fit.provenance
    with pytest.raises(ValueError, match="must be a function"):  # never fitted without them
        cg.load(name, Ridge).model.fit(X, penalty=cg.L1(0.1))


def test_arrays_are_readable_without_the_json_metadata(fit):
    fit.save("fit.npz")
    fit.save("fit.mat")
    with np.load("fit.npz", allow_pickle=False) as archive:
        arrays = dict(archive)
    matlab = loadmat("fit.mat", simplify_cells=True)
    assert list(arrays["labels1"]) == list(map(str, LABELS))
    assert list(matlab["labels1"][:3]) == ["a ", r"\u00e9\u2713", "7"]
    for stored in arrays, matlab:
        assert_array_equal(stored["graph1"], fit.precision)
        assert stored["error_bound"] == fit.error_bound
        rows, cols, values = stored["matrix_entries_1"].T
        assert_array_equal(fit.precision[rows.astype(int) - 1, cols.astype(int) - 1], values)


def test_sparse_fit_is_stored_compactly():
    samples = np.random.default_rng(0).normal(size=(300, 150))
    fit = cg.glasso(samples, cg.L1())
    fit.save("fit.npz")
    assert_deep_equal(fit, cg.load("fit.npz"))
    assert os.path.getsize("fit.npz") < fit.precision.nbytes / 2


def test_provenance_has_the_sha256_of_the_input(fit):
    expected = hashlib.sha256(X.to_numpy().tobytes()).hexdigest()
    for result in fit, cg.laplacian(X, cg.L1(0), standardize=True), cg.tlasso(X, cg.L1(0)):
        assert result.provenance["data_sha256"] == expected
    assert fit.provenance["versions"]["cvxpy"] == cp.__version__


def test_save_is_atomic_and_does_not_overwrite_by_default(fit, monkeypatch):
    Path("fit.npz").write_text("original")
    with pytest.raises(ValueError, match="overwrite=True"):
        fit.save("fit.npz")
    with pytest.raises(ValueError, match=r"\.npz or \.mat"):
        fit.save("fit.pkl")

    def write_and_interrupt(file, **arrays):
        file.write(b"partial")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez_compressed", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.save("fit.npz", overwrite=True)
    assert (os.listdir(), Path("fit.npz").read_text()) == (["fit.npz"], "original")


@parametrize_format
def test_corrupted_file_raises_or_loads_unchanged(fit, name):
    fit.save(name)
    content = Path(name).read_bytes()
    for offset in range(0, len(content), 97):
        for corrupted in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 0x55]) + content[offset + 1 :],
        ):
            Path(name).write_bytes(corrupted)
            try:
                assert_deep_equal(fit, cg.load(name))
            except ValueError as error:
                assert str(error).startswith(f"{name}: ")


def test_load_handles_newer_formats_other_archives_and_unknown_classes(fit):
    fit.save("fit.npz")
    arrays = dict(np.load("fit.npz"))
    np.savez("newer.npz", **arrays | {"cvxgraph_fit": 2})
    with pytest.raises(ValueError, match=r"format version 2.* install a newer"):
        cg.load("newer.npz")
    np.savez("data.npz", X=X)
    with pytest.raises(ValueError, match="not a saved fit"):
        cg.load("data.npz")
    contents = json.loads(arrays["contents"].item())
    contents["fit"]["fields"]["model"] |= {"class": "pathlib.Path", "text": "unknown"}
    np.savez("unknown.npz", **arrays | {"contents": json.dumps(contents)})
    assert repr(cg.load("unknown.npz").model) == "unknown"


@parametrize_format
def test_format_version_1_file_loads(name):
    loaded = cg.load(Path(__file__).with_name(f"version1_{name}"))
    assert loaded.model == cg.recipes.latent.model(cg.L1(), mu=5.0)
    assert (loaded.labels, loaded.converged) == (LABELS, True)
    assert loaded.path.strength == loaded.penalty.penalty.lam
    refitted = loaded.model.fit(X, penalty=loaded.penalty)
    assert_allclose(loaded.precision, refitted.precision, atol=1e-5)
    assert_allclose(loaded.variables["low_rank"], refitted.variables["low_rank"], atol=1e-5)
    assert len(loaded.provenance["data_sha256"]) == 64
