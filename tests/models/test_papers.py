"""The claims of the two papers, and the command that reproduces their experiments."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import build_chain_mask, draw_random_walks, get_support

import cvxgraph as cg
from cvxgraph import metrics, simulate

TREE = simulate.barabasi_albert_tree(30, seed=0)
SIGNALS = simulate.laplacian_gmrf(TREE, 600, seed=1)

ignore_convergence_warning = pytest.mark.filterwarnings("ignore::cvxgraph.ConvergenceWarning")


@pytest.mark.parametrize("multiple", [1, 100])
@pytest.mark.parametrize("n", [5, 600])
def test_large_lam_gives_a_complete_graph_with_the_theorems_bound(n, multiple):
    S = np.cov(SIGNALS[:n].T, bias=True)
    p, s1, s2 = len(S), S.diagonal().max(), S.min()
    lam = multiple * (2 + 2 * np.sqrt(2)) * (p + 1) * (s1 - s2)
    weights = -cg.laplacian(SIGNALS[:n], cg.L1(lam)).laplacian[np.triu_indices(p, 1)]
    assert weights.min() >= 1 / ((s1 - (p + 1) * s2 + lam) * p) > 0


def test_l1_edge_count_increases_with_lam():
    edges = [len(cg.laplacian(SIGNALS, cg.L1(lam)).edges()) for lam in (0, 0.01, 0.1, 1, 10)]
    assert (np.diff(edges) > 0).all()


@pytest.mark.parametrize("penalty", [cg.MCP(), cg.SCAD()])
def test_concave_penalty_outperforms_l1_on_a_tree(penalty):
    L = cg.laplacian(SIGNALS, penalty).laplacian
    assert metrics.f_score(L, TREE) > 0.95
    for lam in (0, 0.01, 0.1, 1):
        l1 = cg.laplacian(SIGNALS, cg.L1(lam)).laplacian
        assert metrics.f_score(l1, TREE) < 0.7
        assert metrics.frobenius_error(L, TREE) < metrics.frobenius_error(l1, TREE)


def compute_tlasso_error(n, m):
    """The Frobenius error of the paper's Tlasso, averaged over three modes and three draws."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(3):
        truth = [simulate.triangle(m, seed=rng) for _ in range(3)]
        X = simulate.tensor_normal(truth, n, seed=rng)
        fit = cg.tlasso(X, cg.paper_penalties(X.shape), max_iter=1, assume_centered=True)
        errors += map(metrics.frobenius_error, fit.precisions, truth, strict=True)
    return np.mean(errors)


@ignore_convergence_warning
def test_one_sample_error_decreases_with_tensor_size():
    sizes = np.array([10, 20, 40])
    errors = np.array([compute_tlasso_error(1, m) for m in sizes])
    assert (np.diff(errors / np.sqrt(np.log(sizes) / sizes)) < 0).all()  # Theorem 3.5's rate


@ignore_convergence_warning
def test_error_has_root_n_rate():
    sizes = [10, 100, 1000]
    errors = [compute_tlasso_error(n, 10) for n in sizes]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_experiment_command_runs_and_replicates_are_reproducible(tmp_path, monkeypatch, capsys):
    arguments = ["--only", "l1", "--replicates", "2", "--jobs", "1", "--output", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["papers", *arguments])
    runpy.run_module("benchmarks.papers", run_name="__main__")
    output = capsys.readouterr().out
    assert "| The theorem's threshold | 1225.0 (0.0) |" in output
    assert output.strip() == (tmp_path / "l1.md").read_text().strip()
    assert (tmp_path / "l1.png").read_bytes().startswith(b"\x89PNG")

    first, second = pd.read_csv(tmp_path / "l1.csv").query("model == '0.1'").edges
    repeated = cg.compare(cg.Laplacian(cg.L1(0.1)), simulate.barabasi_albert_tree, 1000, seeds=[1])
    assert first != second == repeated.edges.item()


def test_students_t_recovers_a_chain_exactly():
    Y = draw_random_walks(1000, 15) / np.sqrt(np.random.default_rng(1).chisquare(3, (1000, 1)) / 3)
    np.testing.assert_array_equal(
        get_support(cg.recipes.student_t(Y, nu=3).laplacian), build_chain_mask(15)
    )


def test_students_t_has_smaller_weight_error_than_gaussian_model():
    """Heavy tails rarely affect the support at 1000 samples, but increase the weights' error."""

    def draw_heavy_tailed(L, n, seed):
        return simulate.student_t(simulate.gaussian(L, n, seed=seed), 3, seed=seed)

    def compute_shape_error(estimate, truth):
        """Normalise by the trace: the Gaussian model estimates 3 times the scatter matrix."""
        return metrics.frobenius_error(estimate / estimate.trace(), truth / truth.trace())

    models = {"t": cg.recipes.student_t.model(nu=3), "Gaussian": cg.Laplacian()}
    steps = np.diff(np.eye(15))
    scores = {"shape": compute_shape_error}
    table = cg.compare(
        models, steps @ steps.T, 1000, seeds=6, sample=draw_heavy_tailed, metrics=scores
    )
    robust, gaussian = (table[table.model == name] for name in models)
    assert robust.f_score.mean() >= gaussian.f_score.mean()
    # The criterion admits one false edge in one of the six draws.
    assert sorted(robust.f_score) == pytest.approx([28 / 29, 1, 1, 1, 1, 1])
    assert (robust["shape"].to_numpy() < gaussian["shape"].to_numpy()).all()
