"""The inputs and outputs of a fit: labels, edge lists, summaries and pickles."""

import pickle
from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from conftest import (
    SOLVERS,
    assert_close,
    build_chain_mask,
    build_off_diagonal,
    draw_chain_samples,
    get_support,
)

import cvxgraph as cg

LABELS = ["z", "b", "é", "=a", "m"]
FRAME = pd.DataFrame(draw_chain_samples(60, 5), columns=LABELS)
PENALTY = cg.L1(0.03)
parametrize_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian, cg.tlasso])
parametrize_graph_model = pytest.mark.parametrize("model", [cg.glasso, cg.laplacian])


def build_shuffled_frame(matrix):
    """Return `matrix` as a labelled frame, with different row and column permutations."""
    return pd.DataFrame(matrix, LABELS, LABELS).iloc[[2, 0, 4, 1, 3], [1, 3, 0, 2, 4]]


@parametrize_model
def test_every_output_is_the_same_labelled_graph(model):
    fit = model(FRAME, PENALTY)
    M, edges, network = fit.matrices[0], fit.edges(), fit.to_networkx()
    scale = 1 if model is cg.laplacian else np.sqrt(np.outer(M.diagonal(), M.diagonal()))
    weights = pd.DataFrame(-M * build_off_diagonal(5) / scale, LABELS, LABELS)
    pd.testing.assert_frame_equal(fit.to_frame(), pd.DataFrame(M, LABELS, LABELS))
    assert sp.issparse(fit.adjacency()) and fit.adjacency().nnz == get_support(M).sum()
    assert_close(fit.adjacency().toarray(), weights.to_numpy(), 1e-14)
    assert list(network) == fit.nodes() == LABELS
    assert len(edges) == network.number_of_edges() == get_support(M).sum() / 2
    assert edges.weight.abs().is_monotonic_decreasing
    for source, target, weight in edges.itertuples(index=False):
        assert weight == network[source][target]["weight"]
        assert weight == pytest.approx(weights.loc[source, target])


@pytest.mark.parametrize(
    "columns",
    [
        [40, 10, 30, 20, 0],
        [1, "1", 2.5, "b", 3],
        pd.MultiIndex.from_arrays([list("aabbc"), range(5)]),
        pd.date_range("2020", periods=5),
    ],
)
def test_labels_of_any_type_are_preserved(columns):
    fit = cg.glasso(FRAME.set_axis(columns, axis=1), PENALTY)
    assert fit.labels == list(fit.to_frame()) == list(fit.to_networkx()) == list(columns)
    assert set(fit.edges().source) | set(fit.edges().target) == set(columns)


def test_graph_without_edges_keeps_its_nodes():
    fit = cg.glasso(FRAME, cg.L1(9))
    assert fit.edges().empty and list(fit.edges()) == ["source", "target", "weight"]
    assert list(fit.to_networkx()) == LABELS


@parametrize_graph_model
def test_labelled_covariance_mask_and_init_are_aligned_by_label(model):
    expected = model(FRAME.to_numpy(), PENALTY, mask=build_chain_mask(5)).matrices[0]
    fit = model(
        covariance=build_shuffled_frame(FRAME.cov(ddof=0)),
        penalty=PENALTY,
        mask=build_shuffled_frame(build_chain_mask(5)),
        init=build_shuffled_frame(expected),
    )
    assert_close(fit.to_frame().loc[LABELS, LABELS].to_numpy(), expected)


@parametrize_model
def test_labelled_lam_is_aligned_by_label(model):
    lam = 0.5 * build_chain_mask(5)
    fit = model(FRAME, cg.L1(build_shuffled_frame(lam)))
    assert_close(fit.matrices[0], model(FRAME, cg.L1(lam)).matrices[0])


def test_mask_with_different_labels_is_rejected():
    mask = pd.DataFrame(True, list("abcde"), list("abcde"))
    with pytest.raises(ValueError, match="different labels"):
        cg.glasso(FRAME, PENALTY, mask=mask)


def test_tlasso_outputs_are_indexed_by_mode():
    labels = [list("abcd"), list("xyz")]
    fit = cg.tlasso(draw_chain_samples(20, 4, 3), PENALTY, labels=labels)
    assert [list(fit.to_frame(k)) for k in (0, 1)] == fit.labels == labels
    assert set(fit.edges(1).source) <= set("xyz")
    for access in (fit.edges, lambda: fit.precision, lambda: fit.adjacency(2)):
        with pytest.raises(ValueError, match="2 graphs"):
            access()
    assert not hasattr(fit, "laplacian")


@parametrize_model
def test_repr_reports_status_size_penalty_solver_and_gap(model):
    fit = model(FRAME, PENALTY)
    for expected in [
        "converged",
        f"5 nodes, {len(fit.edges())} edges",
        "L1(lam=0.03)",
        "LOGDET",
        "gap",
    ]:
        assert expected in repr(fit)


@parametrize_model
@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_with_a_lambda_hook_is_picklable(model, solver):
    penalty = cg.MCP() if solver == "auto" else PENALTY  # a path stores no solver state
    fit = model(FRAME, penalty, extra=lambda M, *_: 0.01 * cp.sum_squares(M), solver=solver)
    saved = pickle.dumps(fit)
    assert b"cvxpy" not in saved
    assert repr(pickle.loads(saved)) == repr(fit)
    pd.testing.assert_frame_equal(pickle.loads(saved).edges(), fit.edges())


def test_fit_copies_its_penalty():
    penalty = cg.L1(0.1)
    fit = cg.glasso(FRAME, penalty)
    penalty.set_params(lam=0.5)
    assert fit.penalty.lam == 0.1


@parametrize_model
@pytest.mark.parametrize("assume_centered", [False, True])
def test_inputs_are_not_modified(model, assume_centered):
    X, penalty = draw_chain_samples(60, 5), cg.MCP()
    X.flags.writeable = False
    model(X, penalty, assume_centered=assume_centered, standardize=True)
    assert penalty == cg.MCP()


INTEGER_SAMPLES = np.round(100 + 20 * draw_chain_samples(30, 4))


@cache
def fit_integer_samples(model):
    return model(INTEGER_SAMPLES, PENALTY)


@parametrize_model
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        sp.csr_array,
        np.ma.array,
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(np.float32),
        lambda X: pd.DataFrame(X, dtype="Int64"),
        lambda X: pd.DataFrame(X, dtype=object),
    ],
)
def test_any_container_gives_the_same_fit(model, convert):
    fit = model(convert(INTEGER_SAMPLES), PENALTY)
    assert_close(fit.matrices[0], fit_integer_samples(model).matrices[0], 1e-9)


def test_ending_names_a_failed_final_check(monkeypatch):
    prove = cg.Reweight.prove
    monkeypatch.setattr(cg.Reweight, "prove", lambda *args: replace(prove(*args), gap=np.inf))
    with pytest.warns(cg.ConvergenceWarning, match="its final check failed"):
        fit = cg.glasso(covariance=np.eye(3), penalty=cg.L1(0.1))
    assert not fit.converged and fit.ending == "its final check failed"
