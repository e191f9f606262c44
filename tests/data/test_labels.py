"""Labelled arguments in any order and from any library give the result of plain arrays."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from conftest import (
    assert_close,
    build_off_diagonal,
    compute_covariance,
    compute_glasso_residual,
    draw_chain_samples,
    draw_random_walks,
)

import cvxgraph as cg
from cvxgraph import recipes
from cvxgraph.cli import main
from cvxgraph.estimators import GraphicalLasso, TensorLasso
from cvxgraph.plot.groups import encode_groups

NAMES, ORDER = list("abcde"), [3, 0, 4, 2, 1]
SHUFFLED = [NAMES[i] for i in ORDER]
X = pd.DataFrame(draw_chain_samples(60, 5), columns=NAMES)
WEIGHTS = np.add.outer(*[[0.01, 0.2, 0.03, 0.1, 0.0]] * 2)
MASK = np.add.outer(range(5), range(5)) != 3
TENSOR = xr.DataArray(draw_chain_samples(30, 5, 3), {"gene": NAMES}, ("sample", "gene", "hour"))


def shuffle_frame(matrix):
    return pd.DataFrame(matrix, NAMES, NAMES).iloc[ORDER, ORDER]


MATRIX_TYPES = {
    "pandas": lambda M: shuffle_frame(M).iloc[::-1],
    "xarray": lambda M: xr.DataArray(shuffle_frame(M).iloc[::-1]),
    "polars": lambda M: pl.DataFrame(shuffle_frame(M).to_dict("list")),
    "pyarrow": lambda M: pa.table(shuffle_frame(M).to_dict("list")),
}
VECTOR_TYPES = {
    "pandas": lambda v: pd.Series(v, NAMES).iloc[ORDER],
    "xarray": lambda v: xr.DataArray(pd.Series(v, NAMES).iloc[ORDER]),
    "dict": lambda v: pd.Series(v, NAMES).iloc[ORDER].to_dict(),
    "unlabelled polars": pl.Series,
    "unlabelled xarray": xr.DataArray,
}
each_matrix_type = pytest.mark.parametrize("convert", MATRIX_TYPES.values(), ids=MATRIX_TYPES)
each_vector_type = pytest.mark.parametrize("convert", VECTOR_TYPES.values(), ids=VECTOR_TYPES)
each_table_type = pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table])


@each_matrix_type
def test_mask_and_lam_are_matched_by_label_and_survive_saving(convert, tmp_path):
    fit = cg.glasso(X, cg.L1(convert(WEIGHTS)), mask=convert(MASK))
    assert not fit.precision[~MASK].any()
    assert (
        compute_glasso_residual(compute_covariance(X.values), WEIGHTS, fit.precision, MASK) < 1e-7
    )
    fit.save(tmp_path / "fit.npz")
    assert_close(cg.load(tmp_path / "fit.npz").model.fit(X).precision, fit.precision)


@each_matrix_type
def test_scaled_weights_are_matched_by_label(convert):
    for penalty in cg.Scaled(cg.L1(1), 1, convert(WEIGHTS)), cg.Scaled(cg.L1(1), convert(WEIGHTS)):
        precision = cg.glasso(X, penalty).precision
        assert (
            compute_glasso_residual(
                compute_covariance(X.values), WEIGHTS * build_off_diagonal(5), precision
            )
            < 1e-7
        )


@each_matrix_type
def test_init_candidate_metrics_and_edge_tests_are_matched_by_label(convert):
    T = cg.glasso(X, cg.L1(0.1)).precision
    one_step = {"max_iter": 1, "accelerate": False, "tol": 1e3}
    actual, expected = (cg.glasso(X, cg.MCP(0.3), init=M, **one_step) for M in (convert(T), T))
    np.testing.assert_array_equal(actual.precision, expected.precision)
    assert cg.certify.model(cg.GraphicalLasso(cg.L1(0.1)), X, convert(T)).ok
    assert cg.metrics.frobenius_error(convert(T), pd.DataFrame(T, NAMES, NAMES)) == 0
    assert_close(cg.edge_tests(X, [convert(T)])[0].z, cg.edge_tests(X.values, [T])[0].z)


@each_matrix_type
def test_covariances_are_matched_by_label(convert):
    S = compute_covariance(X.values)
    fit = cg.glasso(covariance=convert(S), penalty=cg.L1(0.1))
    assert (
        compute_glasso_residual(
            S, 0.1 * build_off_diagonal(5), fit.to_frame().loc[NAMES, NAMES].values
        )
        < 1e-7
    )
    labelled = cg.glasso(X, cg.L1(0.1))
    assert_close(labelled.refit(covariance=convert(S)).precision, labelled.refit().precision)
    groups = cg.Groups.of(covariances=[X.cov(), convert(S)])
    np.testing.assert_array_equal(groups[1].covariance, S)


@each_vector_type
def test_side_and_degree_are_matched_by_label(convert, tmp_path):
    Y = pd.DataFrame(draw_random_walks(60, 5), columns=NAMES)
    side, degree = np.array([1, 1, 0, 0, 0]), np.array([1.0, 2.0, 1.5, 1.2, 0.8])
    L = recipes.bipartite(Y, cg.L1(0), side=convert(side)).laplacian
    assert not (L * build_off_diagonal(5))[np.equal.outer(side, side)].any()
    recipes.fixed_degree(Y, cg.L1(0), degree=convert(degree)).save(tmp_path / "fit.npz")
    fit = cg.load(tmp_path / "fit.npz")
    assert_close(fit.laplacian.diagonal(), degree)
    assert_close(fit.refit(Y).laplacian.diagonal(), degree)


@each_vector_type
def test_node_groups_are_matched_by_label(convert):
    groups = np.array([0, 0, 1, 1, 1])
    two_cliques = pd.DataFrame(np.equal.outer(groups, groups) * build_off_diagonal(5), NAMES, NAMES)
    expected = 1 - (2 / 8) ** 2 - (6 / 8) ** 2
    assert cg.metrics.modularity(two_cliques, convert(groups)) == pytest.approx(expected)
    assert encode_groups(convert(groups), NAMES)[1].tolist() == groups.tolist()


def test_a_fit_as_candidate_is_matched_by_label():
    assert cg.certify.model(cg.GraphicalLasso(cg.L1(0.1)), X, cg.glasso(X[SHUFFLED], cg.L1(0.1))).ok


def test_other_variables_of_a_candidate_are_matched_by_label():
    model = recipes.latent.model(cg.L1(0.1), mu=0.05)
    fit = model.fit(X)
    variables = {"low_rank": shuffle_frame(fit.variables["low_rank"])}
    assert fit.variables["low_rank"].any()
    assert cg.certify.model(model, X, fit.precision, variables=variables, tol=1e-6).ok


def test_compare_matches_the_truth_by_label():
    truth = pd.DataFrame(WEIGHTS + np.eye(5), NAMES, NAMES)
    table = cg.compare({"oracle": lambda _: shuffle_frame(truth.values)}, truth, 5, seeds=1)
    assert table.error.tolist() == [0]


def test_later_samples_are_matched_to_the_fit_by_label():
    reordered, fit = TENSOR.isel(gene=ORDER), cg.tlasso(TENSOR, cg.L1(0.02))
    assert_close(fit.refit(reordered).matrices[0], fit.refit().matrices[0])
    assert_close(cg.edge_tests(reordered, fit)[0].z, cg.edge_tests(TENSOR.values, fit)[0].z)
    estimator = TensorLasso(cg.L1(0.02)).fit(TENSOR)
    assert estimator.score(reordered) == pytest.approx(estimator.score(TENSOR.values))
    assert_close(cg.Groups.of([X, X[SHUFFLED]])[1].covariance, compute_covariance(X.values), 1e-12)


@pytest.mark.parametrize("convert", [lambda series: series, xr.DataArray])
def test_covariates_and_fold_groups_are_matched_by_row_label(convert):
    rng = np.random.default_rng(1)
    table, order = X.set_axis([f"row {i}" for i in range(60)]), rng.permutation(60)
    z, sites = table.a + rng.normal(size=60), pd.Series(np.arange(60) // 20, table.index)
    residuals = (
        X.values
        - np.polynomial.polynomial.polyval(
            z.values, np.polynomial.polynomial.polyfit(z.values, X.values, 1)
        ).T
    )
    fit = recipes.conditional(table, cg.L1(0), covariates=convert(z.iloc[order]))
    assert_close(fit.precision, np.linalg.inv(compute_covariance(residuals)), 1e-5)
    actual, expected = (
        cg.glasso(table, cg.L1(), selection=cg.CrossValidation(3, groups=groups)).path.scores
        for groups in (convert(sites.iloc[order]), sites.values)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.Series(1, list("abcdx")), "no entry for 'e'"),
        (pd.Series(1, list("abcdea")), "repeated labels: 'a'"),
        (pd.DataFrame(1, list("abcdx"), list("abcdx")), "no entry for 'e'; unknown 'x'"),
        (pd.DataFrame(1, list("bacdx"), NAMES), "different row and column labels"),
    ],
)
def test_labels_that_do_not_match_are_an_error(values, message):
    with pytest.raises(ValueError, match=message):
        cg.align_labels(values, NAMES)


def test_the_command_matches_a_vector_file_by_label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.to_csv("X.csv", index=False)
    degree = pd.Series([1.0, 2.0, 1.5, 1.2, 0.8], NAMES, name="degree")
    degree.iloc[ORDER].to_csv("column.csv", index_label="node")
    degree.iloc[ORDER].to_frame().T.to_csv("row.csv", index=False)
    pd.read_csv("column.csv").iloc[:, ::-1].to_csv("labels_last.csv", index=False)
    for name in "column", "row", "labels_last":
        command = f"fit fixed_degree X.csv --lam 0 --set degree=@{name}.csv --save {name}.npz"
        assert main(command.split()) == 0
        assert_close(cg.load(f"{name}.npz").laplacian.diagonal(), degree.values)


@each_table_type
def test_other_libraries_give_the_labels_and_solution_of_pandas(make_table):
    table = make_table(X.to_dict("list"))
    for fit in cg.glasso(table, cg.L1(0.1)), GraphicalLasso(cg.L1(0.1)).fit(table).fit_:
        assert fit.labels == NAMES
        assert (
            compute_glasso_residual(
                compute_covariance(X.values), 0.1 * build_off_diagonal(5), fit.precision
            )
            < 1e-7
        )
    assert cg.tlasso(table, cg.L1(0.1)).labels == [NAMES]
    assert cg.edge_tests(table)[0].labels == NAMES


@each_table_type
@pytest.mark.parametrize(
    "make_value",
    [
        lambda i: datetime.date(2020, 1, 1) + datetime.timedelta(i),
        lambda i: datetime.datetime(2020, 1, 1, 0, i, tzinfo=datetime.UTC),
        lambda i: datetime.time(0, i),
        datetime.timedelta,
        str,
    ],
)
def test_a_column_that_is_not_numeric_is_named(make_table, make_value):
    table = make_table(X.to_dict("list") | {"when": list(map(make_value, range(60)))})
    with pytest.raises(ValueError, match="columns that are not numbers: 'when'"):
        cg.glasso(table, cg.L1(0.1))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_nulls_and_ordered_categories_are_read_as_in_pandas(convert):
    levels = ["low", "mid", "high"]
    table = X.assign(
        a=(10 * X.a).round().astype("Int64").mask(X.index < 5),
        b=(X.b > 0).astype("boolean").mask(X.index > 55),
        c=pd.cut(X.c, [-9, -0.5, 0.5, 9], labels=levels).mask(X.index == 9),
    )
    other = convert(table)
    if isinstance(other, pl.DataFrame):
        other = other.cast({"c": pl.Enum(levels)})
    actual, expected = (
        cg.statistics(source, missing="pairwise", ordinal=["b", "c"]) for source in (other, table)
    )
    assert_close(actual.covariance, expected.covariance, 1e-12)


@each_table_type
def test_a_long_table_from_another_library(make_table):
    long = TENSOR.to_dataframe("level").reset_index()
    tensor = cg.LabelledTensor.from_long(make_table(long.to_dict("list")))
    np.testing.assert_array_equal(tensor.values, TENSOR.values)
    assert tensor.labels == [NAMES, [0, 1, 2]]
