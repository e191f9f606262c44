"""The fused Tlasso, against plain CVXPY on each mode and against Tlasso on pooled samples."""

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close
from scipy import stats
from scipy.linalg import block_diag

import cvxgraph as cg
from cvxgraph import recipes, simulate
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.cli import main

LAM, MU = 0.004, 0.003


def draw_groups(counts, sizes, seed=0):
    """The groups share every mode but the first. The truth is listed as the fit's graphs are."""
    rng = np.random.default_rng(seed)
    first, *shared = (simulate.triangle(size, seed=rng) for size in sizes)
    firsts = [first, *(simulate.triangle(sizes[0], seed=rng) for _ in counts[1:])]
    each = zip(firsts, counts, strict=True)
    Xs = [simulate.tensor_normal([own, *shared], n, seed=rng) for own, n in each]
    return Xs, [*firsts, *(M for M in shared for _ in counts)]


Xs, _ = draw_groups((30, 20), (4, 5))


def fit_model(samples=Xs, mu=MU, **keywords):
    return recipes.fused_tlasso(samples, cg.L1(LAM), mu=mu, assume_centered=True, **keywords)


def solve_mode_with_cvxpy(covariances, mu):
    size, sizes = len(covariances[0]), [stats.gmean(S.diagonal()) for S in covariances]
    covariances = [S * stats.gmean(sizes) / own for S, own in zip(covariances, sizes, strict=True)]
    A, B = omegas = [cp.Variable((size, size), symmetric=True) for _ in covariances]
    loss = sum(cp.trace(S @ M) - cp.log_det(M) for S, M in zip(covariances, omegas, strict=True))
    sizes = LAM * (cp.abs(A) + cp.abs(B)) + mu * cp.abs(A - B)
    objective = loss / size + cp.sum(cp.multiply(1 - np.eye(size), sizes))
    cp.Problem(cp.Minimize(objective)).solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10)
    return np.array([A.value, B.value]) / np.linalg.norm([A.value, B.value])


@pytest.mark.parametrize(("seed", "mu"), [(0, [MU, MU]), (1, [0, 5 * MU]), (2, [MU, 0])])
def test_each_mode_solves_its_fused_graphical_lasso(seed, mu):
    samples, _ = draw_groups((30, 20), (4, 5), seed)
    fit = fit_model(samples, mu)
    first, second = fit.precisions[:2], fit.precisions[2:]
    rows = [
        np.einsum("nia,ab,njb->ij", X, B, X) / (5 * len(X))
        for X, B in zip(samples, second, strict=True)
    ]
    columns = [
        np.einsum("nai,ab,nbj->ij", X, A, X) / (4 * len(X))
        for X, A in zip(samples, first, strict=True)
    ]
    assert fit.converged and fit.error_bound < 1e-4
    assert_close(np.array(first), solve_mode_with_cvxpy(rows, mu[0]), 1e-6)
    assert_close(np.array(second), solve_mode_with_cvxpy(columns, mu[1]), 1e-6)


def test_equal_groups_give_tlasso():
    """Each matrix has the norm 1 / sqrt(2), which rescales the other mode's penalty."""
    fit = fit_model([Xs[0], Xs[0]])
    expected = cg.tlasso(Xs[0], cg.L1(LAM * 2**0.5), assume_centered=True)
    for k, matrix in enumerate(fit.precisions):
        assert_close(2**0.5 * matrix, expected.precisions[k // 2], 1e-6)
    rows = Xs[0].reshape(30, -1)
    precision = fit.variables["scales"][1] * np.kron(*fit.precisions[1::2])
    assert np.vecdot(rows @ precision, rows).mean() == pytest.approx(20)


def test_a_groups_units_change_only_the_scales():
    fit, rescaled = fit_model(), fit_model([7 * Xs[0], Xs[1] / 7])
    for actual, expected in zip(rescaled.precisions, fit.precisions, strict=True):
        assert_close(actual, expected, 1e-6)
    assert rescaled.variables["scales"] == pytest.approx(fit.variables["scales"] * [1 / 49, 49])


def test_a_large_mu_makes_the_edges_equal():
    A, B, C, D = fit_model(mu=[0, 1.0]).precisions
    assert_close(np.triu(C, 1), np.triu(D, 1), 1e-8)
    assert abs(np.triu(A - B, 1)).max() > 0.01


@pytest.mark.parametrize(
    "keywords", [{}, {"mu": 0.0}, {"constraints": lambda A, B, k: [A[0, 0] <= 0.9 * B[0, 0]]}]
)
def test_verifier_accepts_the_fixed_point_and_rejects_one_sweep(keywords):
    model = recipes.fused_tlasso.model(cg.L1(LAM), **{"mu": MU} | keywords)
    fit = model.fit(Xs)
    report = cg.certify.model(model, Xs, list(fit.precisions))
    assert report.ok and report.objective == pytest.approx(fit.objective, abs=1e-7)
    with pytest.warns(cg.ConvergenceWarning):
        early = model.fit(Xs, max_iter=1)
    assert not SolutionVerifier(model, Xs, {}).report(early, explain=False).ok


def test_verifier_names_a_mistake_in_groups_of_tensors():
    model = recipes.fused_tlasso.model(cg.L1(LAM), mu=MU)
    report = cg.certify.model(model, Xs, fit_model(mu=2 * MU).precisions, assume_centered=True)
    assert not report.ok and report.conventions == ("mu doubled",)
    A, B, C, D = fit_model().precisions
    for candidate, text in ([C, D, A, B], "reversed"), ([2 * A, 2 * B, C, D], "another scaling"):
        assert text in str(cg.certify.model(model, Xs, candidate, assume_centered=True))
    verifier = SolutionVerifier(model, Xs, {"assume_centered": True})
    assert not verifier.report([1.01 * A, B, C, D], explain=False).ok


def test_held_out_loss_is_the_gaussian_log_likelihood():
    model = recipes.fused_tlasso.model(cg.L1(LAM), mu=MU)
    _, data, options = model.prepare(Xs, assume_centered=True)
    last, held_out = model.create_step(data).run(None, options).last, [X[:7] + 0.1 for X in Xs]
    expected = 0.0
    for g, X in enumerate(held_out):
        covariance = np.linalg.inv(last.variables["scales"][g] * np.kron(*last.matrices[g::2]))
        log_density = stats.multivariate_normal(cov=covariance).logpdf(X.reshape(7, -1)).mean()
        expected -= 2 * log_density + 20 * np.log(2 * np.pi)
    step = model.create_step(cg.TensorGroups.of(held_out, assume_centered=True))
    assert step.compute_loss(last) == pytest.approx(expected)


@pytest.mark.parametrize("selection", ["ebic", cg.CrossValidation(2)])
def test_tuning_fuses_the_shared_mode_alone(selection):
    samples, _ = draw_groups((30, 30), (6, 8))
    samples[1] = samples[1][:, [0, 3, 1, 5, 2, 4]]  # so that the first modes have other edges
    model = recipes.fused_tlasso.model(cg.L1(0.001), mu=0)
    grid = {"mu": [(0, 0), (0, 0.1), (0.1, 0)]}
    assert cg.tune(model, samples, grid, selection=selection).model.mu == (0, 0.1)


@pytest.mark.simulation
def test_default_penalty_finds_every_edge_and_few_others():
    samples, truth = draw_groups((30, 20), (6, 5, 4))
    fit = recipes.fused_tlasso(samples, mu=0.001)
    found, expected = (abs(block_diag(*each)) > 1e-9 for each in (fit.precisions, truth))
    assert found[expected].all() and np.triu(found & ~expected).sum() <= 1  # of 38 pairs


def test_masks_constraints_and_refit_keep_the_order_of_graphs():
    mask = ~np.eye(5, k=1, dtype=bool) & ~np.eye(5, k=-1, dtype=bool)
    fit = fit_model(
        mask=[None, None, None, mask],
        constraints=lambda A, B, k: [A[0, 1] == 0] if k == 0 else [],
    )
    assert fit.precisions[0][0, 1] == 0 != fit.precisions[1][0, 1]
    assert not np.diag(fit.precisions[3], 1).any() and np.diag(fit.precisions[2], 1).all()
    for refit in fit.refit(), fit.refit(Xs, assume_centered=True):
        assert refit.converged and not np.diag(refit.precisions[3], 1).any()


def test_a_saved_fit_and_the_command_give_the_same_graphs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, X in zip("ab", Xs, strict=True):
        np.save(name, X)
    command = f"fit fused_tlasso a.npy b.npy --set mu={MU} --lam {LAM} --assume-centered -o f.npz"
    assert main(command.split()) == 0
    for actual, expected in zip(cg.load("f.npz").precisions, fit_model().precisions, strict=True):
        assert_close(actual, expected, 1e-6)


def test_callback_with_too_few_arguments_names_the_expected_ones():
    with pytest.raises(TypeError, match="3 arguments: a matrix for each graph and then the mode"):
        fit_model(constraints=lambda omega, mode: [])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"samples": Xs[0]}, "list of two or more tensors"),
        ({"samples": [Xs[0], Xs[1][:, :3]]}, r"Group 1 has samples of shape \(3, 5\)"),
        ({"mu": [1, 2, 3]}, "one entry for each of 2 modes"),
        ({"mu": -1}, "mu"),
    ],
)
def test_bad_input_names_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit_model(**keywords)
