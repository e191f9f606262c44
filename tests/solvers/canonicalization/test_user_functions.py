"""`SmoothFunction` and `ProximalFunction`, against the same terms written with CVXPY's atoms."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, draw_chain_samples
from scipy.special import expit

import cvxgraph as cg

X = draw_chain_samples(80, 6)
TARGET = np.arange(18.0).reshape(6, 3) / 50  # not symmetric, so a transposed argument would show


def compute_softplus(x):
    return np.logaddexp(0, x - TARGET).sum()


def compute_softplus_gradient(x):
    return expit(x - TARGET)


def multiply_softplus_hessian(x, v):
    return expit(x - TARGET) * expit(TARGET - x) * v


def compute_elastic_net(x):
    return abs(x - TARGET).sum() + np.sum(x**2) / 2


def compute_elastic_net_prox(v, step):
    shifted, threshold = v / (1 + step) - TARGET, step / (1 + step)
    return TARGET + shifted - shifted.clip(-threshold, threshold)


PAIRS = {
    "smooth": (
        cg.SmoothFunction(value=compute_softplus, gradient=compute_softplus_gradient),
        lambda u: cp.sum(cp.logistic(u - TARGET)),
    ),
    "smooth with a Hessian": (
        cg.SmoothFunction(compute_softplus, compute_softplus_gradient, multiply_softplus_hessian),
        lambda u: cp.sum(cp.logistic(u - TARGET)),
    ),
    "proximal": (
        cg.ProximalFunction(value=compute_elastic_net, prox=compute_elastic_net_prox),
        lambda u: cp.sum(cp.abs(u - TARGET)) + cp.sum_squares(u) / 2,
    ),
}
pairs = pytest.mark.parametrize(("function", "atoms"), PAIRS.values(), ids=list(PAIRS))


@pairs
@pytest.mark.parametrize("scale", [1, 1e3])
def test_extra_term_matches_the_atoms(function, atoms, scale):
    def fit(term, **keywords):
        extra = lambda T: 0.2 * term(scale**2 * T[:, :3])  # noqa: E731
        return cg.glasso(scale * X, cg.L1(0.05 * scale**2), extra=extra, **keywords)

    actual, expected = fit(function), fit(atoms, solver="CLARABEL")
    assert actual.converged and actual.error_bound < 1e-4
    assert actual.objective == pytest.approx(expected.objective, abs=1e-7)
    assert_close(actual.precision, expected.precision)


@pairs
def test_constraint_matches_the_atoms(function, atoms):
    bound = 0.9 * function.value(cg.glasso(X, cg.L1(0.05)).precision[:, :3])
    actual, expected = (
        cg.glasso(X, cg.L1(0.05), constraints=lambda T, f=f: [f(T[:, :3]) <= bound], solver=solver)
        for f, solver in ((function, "auto"), (atoms, "CLARABEL"))
    )
    assert_close(actual.precision, expected.precision)


@pairs
def test_solve_without_a_log_det_matches_the_atoms(function, atoms):
    B = cp.Variable(TARGET.shape)
    loss = cp.sum_squares(X @ B - X[:, :3]) / 20
    expected = cp.Problem(cp.Minimize(loss + atoms(B))).solve(cp.SCS, eps=1e-10), B.value
    B.value = None
    assert cg.solve(cp.Problem(cp.Minimize(loss + function(B)))).value == pytest.approx(expected[0])
    assert_close(B.value, expected[1])


@pairs
def test_tuning_and_the_verifier_accept_it(function, atoms):
    model, reference = (
        cg.GraphicalLasso(cg.L1(0.1), extra=lambda T, f=f: 0.02 * f(T[:, :3]))
        for f in (function, atoms)
    )
    grid = {"penalty__lam": [0.02, 0.1, 0.4]}
    actual, expected = (
        cg.tune(m, X, grid, selection=cg.CrossValidation(2)) for m in (model, reference)
    )
    assert_close(actual.precision, expected.precision)
    assert cg.certify.model(model, X, reference.fit(X).precision, tol=1e-6).ok
    assert not cg.certify.model(model, X, cg.glasso(X, cg.L1(0.1)).precision).ok


def test_loss_with_an_open_domain_gives_the_graphical_lasso():
    def compute_barrier(T):
        return -2 * np.log(np.linalg.cholesky(T).diagonal()).sum()

    barrier = cg.SmoothFunction(compute_barrier, lambda T: -np.linalg.inv(T))

    class Gaussian(cg.Model):
        def subproblem(self, data):
            T = cg.SymmetricVariable(data.covariance)
            return cg.Subproblem([T], T.trace + barrier(T.matrix))

    model = Gaussian(cg.L1(0.1))
    assert_close(model.fit(X, init=np.eye(6)).matrices[0], cg.glasso(X, cg.L1(0.1)).precision)
    T = cp.Variable((2, 2), symmetric=True)
    with pytest.raises(ValueError, match="not finite at the starting point"):
        cg.solve(cp.Problem(cp.Minimize(cp.trace(T) + barrier(T))))


@pytest.mark.parametrize("factor", [0.0, 0.5, 1.001, -1.0])
def test_wrong_gradient_is_named_before_any_iteration(factor):
    def compute_wrong_gradient(x):
        return factor * 2 * (x - np.diag(np.diag(x)))

    off_diagonal = cg.SmoothFunction(
        lambda x: np.sum(x**2) - np.sum(np.diag(x) ** 2), compute_wrong_gradient
    )
    with pytest.raises(ValueError, match="gradient compute_wrong_gradient does not match"):
        cg.glasso(X, cg.L1(0.1), extra=off_diagonal, callback=lambda _: pytest.fail("Solved."))


@pytest.mark.parametrize("factor", [0.0, 0.5, 1.01, 2.0])
def test_wrong_prox_is_named(factor):
    def compute_wrong_prox(v, step):
        return v - v.clip(-factor * step, factor * step)

    with pytest.raises(ValueError, match="prox compute_wrong_prox does not match"):
        cg.glasso(
            X, cg.L1(0), extra=cg.ProximalFunction(lambda x: abs(x).sum(), compute_wrong_prox)
        )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (cg.SmoothFunction(np.exp, np.exp), "exp must return a number"),
        (cg.SmoothFunction(np.sum, np.ravel), r"ravel must return an array of shape \(6, 6\)"),
        (cg.ProximalFunction(np.sum, lambda v, step: v * np.nan), "returned NaN"),
        (
            cg.ProximalFunction(lambda x: 0 if x.min() >= 0 else np.inf, lambda v, _: v.clip(0)),
            "must be finite everywhere",
        ),
    ],
)
def test_malformed_result_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        cg.glasso(X, cg.L1(0.1), extra=function)


@pairs
def test_conic_solvers_refuse_it(function, atoms):
    name = function.value.__name__
    with pytest.raises(ValueError, match=f"{name} has no cone form: SCS"):
        cg.glasso(X, cg.L1(0.1), extra=lambda T: function(T[:, :3]), solver="SCS")
    with pytest.raises(NotImplementedError, match="UserAtom"):  # CVXPY's own message
        cp.Problem(cp.Minimize(function(cp.Variable(TARGET.shape)))).solve()
    with pytest.raises(ValueError, match="no attribute but symmetric"):
        cg.solve(cp.Problem(cp.Minimize(function(cp.Variable(TARGET.shape, bounds=[0, 1])))))


@pairs
def test_fit_is_saved_and_pickled(function, atoms, tmp_path):
    local = replace(function, value=lambda x: function.value(x))  # a lambda cannot be pickled
    fit = cg.glasso(X, cg.L1(0.1), extra=lambda T: local(T[:, :3]))
    fit.save(tmp_path / "fit.npz")
    for restored in cg.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert np.array_equal(restored.precision, fit.precision)
