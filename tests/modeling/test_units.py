"""A Laplacian of columns in different units requires an explicit `standardize`."""

import numpy as np
import pytest
from conftest import (
    compute_covariance,
    compute_laplacian_residual,
    draw_chain_samples,
    draw_random_walks,
)

import cvxgraph as cg
from cvxgraph import recipes, simulate
from cvxgraph.cli import main
from cvxgraph.estimators import GraphEstimator, LaplacianGraph
from cvxgraph.modeling.units import has_mixed_units

SCALES = np.repeat([1, 100], 3)
X = draw_chain_samples(80, 6) * SCALES
MESSAGE = "standardize=True if their units differ, or standardize=False"


class CustomModel(cg.Model):
    reads = cg.Groups

    def subproblem(self, data):
        graphs = [cg.LaplacianVariable(group.covariance) for group in data]
        return cg.Subproblem(graphs, sum(L.trace - L.log_det for L in graphs))


PENALTY = cg.MCP(0.1)
INTERFACES = {
    "fixed lam": lambda **kw: cg.laplacian(X, PENALTY, **kw),
    "selected lam": lambda **kw: cg.laplacian(X, **kw),
    "covariance": lambda **kw: cg.laplacian(
        covariance=compute_covariance(X), penalty=PENALTY, **kw
    ),
    "recipe": lambda **kw: recipes.student_t(X, cg.L1(0), **kw),
    "tensor": lambda **kw: recipes.tensor_laplacian(
        draw_chain_samples(30, 3, 6) * SCALES, cg.L1(0), modes=[1], **kw
    ),
    "custom": lambda **kw: CustomModel(PENALTY).fit([X / SCALES, X], **kw),
    "tune": lambda **kw: cg.tune(cg.Laplacian(), X, {"penalty__lam": [0.1]}, **kw),
    "bootstrap": lambda **kw: cg.bootstrap(cg.Laplacian(PENALTY), X, resamples=2, **kw).fit,
    "estimator": lambda **kw: LaplacianGraph(PENALTY, **kw).fit(X).fit_,
    "generic estimator": lambda **kw: GraphEstimator(cg.Laplacian(PENALTY), **kw).fit(X).fit_,
}


@pytest.mark.parametrize("interface", INTERFACES)
def test_every_interface_requires_standardize(interface):
    with pytest.raises(ValueError, match=MESSAGE):
        INTERFACES[interface]()
    assert INTERFACES[interface](standardize=False).variances is None


def test_standardize_selects_the_covariance_or_the_correlation():
    for standardize, S in (False, compute_covariance(X)), (True, np.corrcoef(X.T)):
        fit = cg.laplacian(X, cg.L1(0), standardize=standardize)
        assert compute_laplacian_residual(S, 0, fit.laplacian) < 1e-6
        assert fit.refit(X).converged
        assert cg.certify.laplacian(S, cg.L1(0), fit.laplacian, reference=True).ok


def test_command_names_both_flags(tmp_path, capsys):
    np.save(tmp_path / "X.npy", X)
    command = ["laplacian", str(tmp_path / "X.npy"), "--lam", "0.1"]
    assert main(command) == 2
    assert "--standardize if their units differ, or --no-standardize" in capsys.readouterr().err
    assert main([*command, "--no-standardize"]) == main([*command, "--standardize"]) == 0


def test_precision_graphs_accept_any_units():
    assert cg.glasso(X, cg.L1(0.1)).converged
    assert recipes.tensor_laplacian(
        draw_chain_samples(30, 3, 6) * SCALES, cg.L1(0), modes=[0]
    ).converged


@pytest.mark.parametrize("p", [10, 400])
def test_true_laplacian_samples_are_accepted_and_rescaled_ones_are_not(p):
    rng = np.random.default_rng(0)
    leaves = rng.normal(size=(50, p)) * (np.arange(p) > 0)
    samples = [
        draw_random_walks(50, p),
        rng.normal(size=(50, p)).cumsum(axis=1),
        leaves - leaves.mean(axis=1, keepdims=True),
        simulate.laplacian_gmrf(simulate.barabasi_albert_tree(p, seed=0), 50, seed=0),
    ]
    for Y in samples:
        assert not has_mixed_units(compute_covariance(Y))
        assert has_mixed_units(compute_covariance(Y * np.resize([1, 100], p)))


def test_graded_increments_are_accepted_and_graded_units_are_not():
    noise, scales = np.random.default_rng(0).normal(size=(200, 8)), np.logspace(-2, 2, 8)
    assert not has_mixed_units(compute_covariance((noise * scales).cumsum(axis=1)))
    assert has_mixed_units(compute_covariance(noise * scales))
    assert has_mixed_units(compute_covariance(noise.cumsum(axis=1) * scales))
    assert has_mixed_units(compute_covariance(noise * np.repeat([1, 100], 4)))
