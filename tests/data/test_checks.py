import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cvxgraph as cg
from cvxgraph.data.labelled import LabelledTensor
from cvxgraph.data.tables import validate_symmetric

X = np.random.default_rng(0).normal(size=(30, 2, 3))
COUNTS = np.random.default_rng(0).integers(0, 99, (30, 3))
LABELS = [["a", "b"], [2, 8, 24]]
ARRAY = xr.DataArray(X, {"gene": LABELS[0], "hour": LABELS[1]}, ["sample", "gene", "hour"])


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "datetime64[s]", "category"])
def test_a_column_of_times_or_categories_is_not_numbers(dtype):
    frame = pd.DataFrame(COUNTS, columns=list("abc")).astype({"b": dtype})
    with pytest.raises(ValueError, match="not numbers: 'b'"):
        cg.statistics(frame)


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "datetime64[D]"])
@pytest.mark.parametrize("form", [np.array, list, xr.DataArray, lambda a: [[0.5, *r] for r in a]])
def test_an_array_of_times_is_not_numbers(dtype, form):
    with pytest.raises(ValueError, match=r"dates|durations"):
        cg.statistics(form(COUNTS.astype(dtype)))


def test_data_given_as_a_covariance():
    with pytest.raises(ValueError, match="300 x 12, which looks like data"):
        cg.statistics(covariance=np.ones((300, 12)))


def test_a_symmetric_matrix_is_checked_without_a_copy():
    S = np.add.outer(*[np.arange(1000.0)] * 2)
    tracemalloc.start()
    assert np.shares_memory(validate_symmetric(S, "S"), S)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < S.nbytes / 16
    S[999, 130] += 1
    with pytest.raises(ValueError, match=r"not symmetric: entry \(130, 999\)"):
        validate_symmetric(S, "S")


@pytest.mark.parametrize(
    "tensor",
    [
        ARRAY,
        ARRAY.transpose("gene", "hour", "sample"),
        ARRAY.rename(sample="trial").to_dataset(name="level"),
        LabelledTensor.from_long(ARRAY.to_dataframe("level").reset_index()),
    ],
)
def test_labelled_tensors_are_fitted_with_their_labels(tensor):
    fit, plain = cg.tlasso(tensor, cg.L1(0.01)), cg.tlasso(X, cg.L1(0.01), labels=LABELS)
    for mode in 0, 1:
        pd.testing.assert_frame_equal(fit.edges(mode), plain.edges(mode))


def test_a_table_in_xarray_keeps_its_labels():
    data = cg.statistics(ARRAY.sel(gene="a").T)
    assert data.labels == LABELS[1]
    assert_allclose(data.covariance, np.cov(X[:, 0].T, ddof=0))


def test_a_labelled_tensor_is_indexed_by_sample():
    tensor = LabelledTensor.of(ARRAY.rename(sample="mouse").T, sample="mouse")[[4, 2]]
    assert_array_equal(tensor, X[[4, 2]].transpose(0, 2, 1))
    assert repr(tensor) == "<LabelledTensor: 2 samples of hour (3) x gene (2)>"
    with pytest.raises(ValueError, match="one distinct label for each slice"):
        LabelledTensor(X, [["a", "a"], [1, 2, 3]], ["gene", "hour"])
