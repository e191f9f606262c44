"""The estimators: likelihoods against scipy.stats, and scikit-learn's estimator checks."""

import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.covariance import GraphicalLasso as SklearnLasso
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import cvxgraph as cg
from cvxgraph import simulate
from cvxgraph.estimators import GraphEstimator, GraphicalLasso, LaplacianGraph, TensorLasso

TABLE = simulate.gaussian(simulate.triangle(5, seed=0), 90, seed=0) * [1, 2, 0.5, 3, 1] + 7
FACTORS = [simulate.triangle(3, seed=1), simulate.triangle(4, seed=2)]
TENSOR = simulate.tensor_normal(FACTORS, 90, seed=1) * [1, 2, 0.5, 3] - 4
MODELS = [(GraphicalLasso, TABLE), (LaplacianGraph, TABLE), (TensorLasso, TENSOR)]
parametrize_model = pytest.mark.parametrize(
    ("model", "X"), MODELS, ids=["glasso", "laplacian", "tlasso"]
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [GraphicalLasso(), LaplacianGraph(), GraphEstimator(cg.GraphicalLasso(cg.L1(0.1)))]
)
def test_estimator_passes_scikit_learn_checks(estimator):
    check_estimator(estimator)


def compute_loss(precision, samples):
    return (
        np.trace(samples @ precision @ samples.T) / len(samples) - np.linalg.slogdet(precision)[1]
    )


def test_any_model_is_scored_by_its_own_loss():
    model, train = cg.recipes.latent.model(cg.L1(0.1), mu=0.05), TABLE[:60]
    fitted = GraphEstimator(model, standardize=True).fit(train)
    low_rank = fitted.fit_.variables["low_rank"]
    assert low_rank.trace() > 0.1
    expected = compute_loss(
        fitted.fit_.precision - low_rank, (TABLE[60:] - train.mean(0)) / train.std(0)
    )
    assert fitted.score(TABLE[60:]) == pytest.approx(-expected)


def test_grid_search_sets_nested_model_fields():
    model = cg.recipes.latent.model(cg.L1(0.123), mu=0.5)
    pipeline = Pipeline([("identity", FunctionTransformer()), ("graph", GraphEstimator(model))])
    assert pipeline.get_params()["graph__model__penalty__lam"] == 0.123
    grid = {"graph__model__mu": [0.05, 50], "graph__model__penalty__lam": [9.0]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(TABLE)
    assert search.best_estimator_["graph"].fit_.model == type(model)(cg.L1(9.0), mu=0.05)
    assert model == type(model)(cg.L1(0.123), mu=0.5)


def test_y_defines_the_groups():
    model, y = cg.recipes.group.model(cg.L1(0.1), mu=0.1), np.array(list("ba") * 45)
    fitted, groups = (
        GraphEstimator(model).fit(TABLE[:60], y[:60]),
        [slice(1, 60, 2), slice(0, 60, 2)],
    )
    assert_allclose(fitted.fit_.precisions, model.fit([TABLE[g] for g in groups]).precisions)
    tests = [TABLE[60:][g] - TABLE[g].mean(0) for g in groups]
    expected = sum(map(compute_loss, fitted.fit_.precisions, tests, strict=True))
    assert fitted.score(TABLE[60:], y[60:]) == pytest.approx(-expected)
    with pytest.raises(ValueError, match="needs y"):
        GraphEstimator(model).fit(TABLE)


def test_generic_tensor_score_differences_match_the_likelihood():
    def compute_scores(create_estimator):
        return [
            create_estimator(cg.L1(lam)).fit(TENSOR[:60]).score(TENSOR[60:]) for lam in (0.001, 0.1)
        ]

    general, named = (
        compute_scores(lambda h: GraphEstimator(cg.Tlasso(h))),
        compute_scores(TensorLasso),
    )
    assert_allclose(np.diff(general) / 2, np.diff(named))


@pytest.mark.parametrize("ordinal", [False, True])
def test_grid_search_supports_missing_values_and_ordinal_columns(ordinal):
    X = np.digitize(stats.zscore(TABLE), [-0.5, 0.5]) if ordinal else TABLE
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    estimator = GraphicalLasso(cg.L1(), missing="pairwise", ordinal=ordinal, standardize=True)
    search = GridSearchCV(estimator, {"penalty__lam": [9, 0.1]}, cv=2, error_score="raise")
    assert search.fit(X).best_params_ == {"penalty__lam": 0.1}


def test_glasso_scores_like_scikit_learn():
    actual = GraphicalLasso(cg.L1(0.3)).fit(TABLE[:60])
    expected = SklearnLasso(0.3, tol=1e-10, enet_tol=1e-12).fit(TABLE[:60])
    assert_allclose(actual.covariance_, expected.covariance_, atol=1e-5)
    assert actual.score(TABLE[60:]) == pytest.approx(expected.score(TABLE[60:]), abs=1e-6)


@pytest.mark.parametrize("assume_centered", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("model", [GraphicalLasso, LaplacianGraph])
def test_table_likelihood_is_gaussian_in_the_data_units(model, standardize, assume_centered):
    train, test = TABLE[:60], TABLE[60:]
    fitted = model(cg.L1(0.05), standardize=standardize, assume_centered=assume_centered).fit(train)
    mean = 0 if assume_centered else train.mean(0)
    s = np.sqrt(((train - mean) ** 2).mean(0)) if standardize else np.ones(5)
    precision = fitted.fit_.precision / np.outer(s, s)
    covariance = np.linalg.pinv(precision, rcond=1e-10, hermitian=True)
    gaussian = stats.multivariate_normal(cov=covariance, allow_singular=True)
    assert gaussian.cov_object.rank == (4 if model is LaplacianGraph else 5)
    expected = gaussian.logpdf((test - mean) @ precision @ covariance)
    assert_allclose(fitted.score_samples(test), expected, rtol=1e-9)
    assert fitted.score(test) == pytest.approx(expected.mean())


def test_tensor_likelihood_is_matrix_normal():
    fitted = TensorLasso(cg.L1(0.01)).fit(TENSOR[:60])
    rows, columns = map(np.linalg.inv, fitted.precisions_)
    gaussian = stats.matrix_normal(TENSOR[:60].mean(0), rows / fitted.scale_, columns)
    assert_allclose(fitted.score_samples(TENSOR[60:]), gaussian.logpdf(TENSOR[60:]), rtol=1e-9)


def test_unpenalised_tensor_likelihood_is_invariant_to_standardize():
    X = np.random.default_rng(0).standard_normal((50, 2, 3, 2)) * [[1], [30], [0.2]] * [5, 1]
    raw, scaled = (TensorLasso(cg.L1(0), standardize=s).fit(X[:40]) for s in (False, True))
    assert_allclose(raw.score_samples(X[40:]), scaled.score_samples(X[40:]), rtol=1e-6)


@parametrize_model
def test_pickle_and_clone_preserve_the_score(model, X):
    fitted = model(cg.MCP(0.05, gamma=2)).fit(X)
    assert fitted.converged_
    assert pickle.loads(pickle.dumps(fitted)).score(X) == fitted.score(X)
    cloned = clone(fitted)
    with pytest.raises(NotFittedError):
        cloned.score(X)
    assert cloned.fit(X).score(X) == pytest.approx(fitted.score(X))


@parametrize_model
def test_grid_search_in_a_pipeline_matches_cross_val_score(model, X):
    penalty, lams = cg.L1(0.123), [5.0, 0.001]
    pipeline = Pipeline(
        [("halve", FunctionTransformer(lambda X: X / 2)), ("graph", model(penalty))]
    )
    search = GridSearchCV(pipeline, {"graph__penalty__lam": lams}, cv=2, error_score="raise")
    scores = search.fit(X).cv_results_["mean_test_score"]
    direct = [cross_val_score(model(cg.L1(lam)), X / 2, cv=2).mean() for lam in lams]
    assert_allclose(scores, direct)
    assert search.best_estimator_["graph"].penalty == cg.L1(0.001)
    assert penalty.lam == 0.123


def test_set_params_changes_a_copy_of_the_penalty():
    penalty = cg.SCAD(0.1, a=3)
    assert GraphicalLasso(penalty).set_params(penalty__lam=2).penalty == cg.SCAD(2, a=3)
    assert GraphicalLasso().set_params(penalty=penalty, penalty__a=5).penalty == cg.SCAD(0.1, a=5)
    assert penalty == cg.SCAD(0.1, a=3)
    assert LaplacianGraph().set_params(penalty__lam=2).penalty == cg.MCP(2)
    assert GraphicalLasso().set_params(penalty__lam=2).penalty == cg.L1(2)
    with pytest.raises(ValueError, match="no parameters to set"):
        TensorLasso([penalty, penalty]).set_params(penalty__lam=2)


def test_labels_masks_and_constraints_are_passed_to_the_model():
    X = pd.DataFrame(TABLE, columns=list("abcde"))
    mask = pd.DataFrame(True, index=list("edcba"), columns=list("edcba"))
    mask.loc["a", "b"] = mask.loc["b", "a"] = False
    fitted = LaplacianGraph(cg.L1(0), mask=mask, constraints=lambda L: [cp.diag(L) == 1]).fit(X)
    assert fitted.fit_.to_frame().loc["a", "b"] == 0
    assert_allclose(fitted.laplacian_.diagonal(), 1, atol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        fitted.score(X[list("edcba")])


def test_tensor_of_another_shape_is_rejected():
    with pytest.raises(ValueError, match=r"shape \(3, 1\)"):
        TensorLasso(cg.L1(0.01)).fit(TENSOR).score(TENSOR[:, :, :1])


def test_optional_libraries_load_only_when_used():
    script = """
import sys
import cvxgraph as cg
import cvxgraph.cli
cg.plot.graph
assert not {"sklearn", "matplotlib", "networkx", "scipy.optimize"} & set(sys.modules)
sys.modules["sklearn"] = None
cg.estimators
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.strip().endswith('pip install ".[sklearn]"')
