"""The verifier on user-defined models, against solutions from plain CVXPY."""

from dataclasses import dataclass
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import norm

import cvxgraph as cg
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.solvers.session import Session

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

P, LASSO = 6, cg.L1(0.05)
X = cg.simulate.gaussian(cg.simulate.triangle(P, seed=0), 80, seed=0)
X = (X - X.mean(axis=0)) / X.std(axis=0)
S, OFF_DIAGONAL = X.T @ X / len(X), 1 - np.eye(P)
TENSORS = cg.simulate.tensor_normal([cg.simulate.triangle(m, seed=m) for m in (3, 4)], 20, seed=0)


@dataclass(frozen=True)
class Hub(cg.Model):
    mu: float = 0.1

    def subproblem(self, data):
        T = cg.PrecisionVariable(data.covariance)
        columns = cp.sum(cp.norm(T.matrix - cp.diag(cp.diag(T.matrix)), axis=0))
        return cg.Subproblem([T], T.trace - T.log_det, extra=self.mu * columns)


def evaluate_hub_objective(T, mu=0.1):
    off = T * OFF_DIAGONAL
    loss = np.vdot(S, T) - np.linalg.slogdet(T)[1]
    return loss + 0.05 * abs(off).sum() + mu * norm(off, axis=0).sum()


def solve_with_cvxpy(extra=lambda T: 0, constraints=lambda T: [], lam=0.05):
    T = cp.Variable((P, P), symmetric=True)
    lasso = lam * cp.sum(cp.abs(cp.multiply(OFF_DIAGONAL, T)))
    objective = cp.trace(S @ T) - cp.log_det(T) + lasso + extra(T)
    cp.Problem(cp.Minimize(objective), constraints(T)).solve("SCS", eps=1e-11)
    return T.value


@cache
def solve_glasso_with_cvxpy():
    return solve_with_cvxpy()


def solve_hub_with_cvxpy(mu=0.1, lam=0.05):
    return solve_with_cvxpy(
        lambda T: mu * cp.sum(cp.norm(cp.multiply(OFF_DIAGONAL, T), axis=0)), lam=lam
    )


def add_noise(M, size, seed=0):
    noise = np.random.default_rng(seed).uniform(-size, size, M.shape)
    return M * (1 + (noise + noise.T) / 2)


@pytest.fixture(scope="module")
def hub():
    return solve_hub_with_cvxpy()


@pytest.fixture(scope="module")
def hub_report(hub):
    return cg.certify.model(Hub(LASSO), X, hub)


def test_cvxpy_solution_is_certified_with_its_support(hub, hub_report):
    report = hub_report
    assert report.ok and report.objective == pytest.approx(evaluate_hub_objective(hub), rel=1e-12)
    assert report.comparison.missing == report.comparison.extra == []
    present, absent, _ = report.support()
    assert (abs(hub[present]) > 1e-7).all() and (abs(hub[absent]) < 1e-7).all()


@pytest.mark.parametrize("size", [1e-5, 1e-3, 1e-1])
def test_bounds_hold_and_noise_is_diagnosed_as_early_stopping(hub, hub_report, size):
    M = add_noise(hub, size)
    report = cg.certify.model(Hub(LASSO), X, M)
    excess = evaluate_hub_objective(M) - evaluate_hub_objective(hub)
    assert not report.ok and excess - 1e-9 <= report.gap <= excess + 1e-8
    reference_bound = hub_report.error_bound  # of the reference solve
    assert -1e-9 <= report.error_bound - norm(M - hub) / norm(M) <= 1.1 * reference_bound < 1e-4
    assert report.diagnosis == "stopped early"


@pytest.mark.parametrize(
    ("keywords", "fragment"),
    [
        ({"mu": 0.2}, "mu doubled"),
        ({"mu": 0.0}, "mu at zero"),
        ({"mu": 0.13}, "mu times 1.3"),
        ({"lam": 0.025}, "the penalty halved"),
    ],
)
def test_diagnosis_names_the_changed_model_field(keywords, fragment):
    report = cg.certify.model(Hub(LASSO), X, solve_hub_with_cvxpy(**keywords))
    assert report.diagnosis == "another problem" and fragment in str(report)


@pytest.mark.parametrize("unit", [1.0, 1e5, 1e-5])
def test_constraint_violation_is_reported_in_any_units(unit):
    def constraints(T):
        return [cp.trace(T) <= 100 / unit**2, T[0, 1] >= 0]

    model = cg.GraphicalLasso(cg.L1(0.05 * unit**2), constraints=constraints)
    optimum = solve_with_cvxpy(constraints=lambda T: [T[0, 1] >= 0])
    unconstrained = solve_glasso_with_cvxpy()
    assert cg.certify.model(model, unit * X, optimum / unit**2).ok
    report = cg.certify.model(model, unit * X, unconstrained / unit**2)
    (violation,) = report.violations
    assert (violation.number, violation.amount) == (
        1,
        pytest.approx(-unconstrained[0, 1] / unit**2),
    )
    assert not report.ok and report.gap == np.inf and "constraint 1" in str(report)
    assert report.conventions == ("its constraints left out",)


def test_omitted_variables_are_minimised_out():
    T, R = cp.Variable((P, P), symmetric=True), cp.Variable((P, P), PSD=True)
    loss = cp.trace(S @ (T - R)) - cp.log_det(T - R) + 0.1 * cp.trace(R)
    objective = cp.Minimize(loss + 0.05 * cp.sum(cp.abs(cp.multiply(OFF_DIAGONAL, T))))
    minimum = cp.Problem(objective).solve("SCS", eps=1e-11)
    model = cg.recipes.latent.model(LASSO, mu=0.1)
    assert norm(R.value) > 0.1 and cg.certify.model(model, X, T.value).ok
    assert cg.certify.model(model, X, {"T": T.value, "low_rank": R.value}).ok
    assert not cg.certify.model(model, X, T.value, variables={"low_rank": 0.9 * R.value})
    assert "not PSD" in str(cg.certify.model(model, X, T.value, variables={"low_rank": -R.value}))
    assert "domain" in str(cg.certify.model(model, X, T.value, variables={"low_rank": 9 * T.value}))
    with pytest.raises(ValueError, match="low_rank"):
        cg.certify.model(model, X, T.value, variables={"R": R.value})

    M = add_noise(T.value, 0.05)
    partial_minimum = cp.Problem(objective, [T == M]).solve("SCS", eps=1e-11)
    assert cg.certify.model(model, X, M).gap == pytest.approx(partial_minimum - minimum, abs=1e-7)


def test_equality_coupled_variable_tolerates_rounding_error():
    def constraints(T):
        return [cp.diag(T) == cp.Variable(name="level")]

    model = cg.GraphicalLasso(LASSO, constraints=constraints)
    optimum = solve_with_cvxpy(constraints=constraints)
    assert cg.certify.model(model, X, add_noise(optimum, 1e-9)).ok
    assert cg.certify.model(model, X, add_noise(1.1 * optimum, 1e-9)).verdict == "not optimal"
    assert cg.certify.model(model, X, solve_glasso_with_cvxpy()).verdict == "infeasible"


def add_missing_values(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.03, np.nan, values)


class LogWeights(cg.Reweight):
    def reweight(self):
        self.graphs[0].weights = 0.1 * OFF_DIAGONAL / (1 + abs(self.graphs[0].value))
        return 0.1 * (OFF_DIAGONAL * np.log1p(abs(self.graphs[0].value))).sum()


class CustomStepModel(cg.GraphicalLasso):
    step = LogWeights


GROUPS = [X[:30], X[30:]]
MODELS = {
    "fused": (cg.recipes.fused.model(LASSO, mu=0.05), GROUPS, {}),
    "concave hub": (Hub(cg.MCP(0.1, 3), mu=0.05), 3 * X, {"standardize": True}),
    "student_t": (cg.recipes.student_t.model(cg.MCP(0.1, 3)), X, {}),
    "k_components": (cg.recipes.k_components.model(cg.L1(0), k=2), X, {}),
    "fixed_degree": (cg.recipes.fixed_degree.model(cg.L1(0)), X, {}),
    "smooth_signals": (cg.recipes.smooth_signals.model(), X, {}),
    "custom step": (CustomStepModel(LASSO), X, {}),
    "ranks": (cg.recipes.rank_correlation.model(LASSO), X, {}),
    "kronecker_sum": (cg.recipes.kronecker_sum.model(LASSO), TENSORS, {}),
    "sylvester": (cg.recipes.sylvester.model(LASSO), TENSORS, {}),
    "differential": (cg.recipes.differential.model(LASSO), GROUPS, {}),
    "missing values": (cg.GraphicalLasso(LASSO), add_missing_values(X), {"missing": "em"}),
    "latent with missing values": (
        cg.recipes.latent.model(LASSO, mu=0.1),
        add_missing_values(X),
        {"missing": "em"},
    ),
    "tensor with missing values": (
        cg.Tlasso(LASSO),
        add_missing_values(TENSORS),
        {"missing": "em"},
    ),
    "ridge tensor": (cg.Tlasso(LASSO, extra=lambda M, k: 0.01 * cp.sum_squares(M)), TENSORS, {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_fit_is_certified_only_on_its_training_data(name):
    model, data, keywords = MODELS[name]
    fit = model.fit(data, **keywords)
    report = cg.certify.model(model, data, fit.matrices, **keywords)
    assert report.ok and report.objective == pytest.approx(fit.objective, rel=1e-7), report
    subsample = [part[5:] for part in data] if isinstance(data, list) else data[5:]
    verifier = SolutionVerifier(model, subsample, keywords)
    assert not verifier.report(fit, explain=False).ok and not verifier.report(None).feasible


@pytest.mark.parametrize("name", ["concave hub", "latent with missing values"])
def test_extremely_scaled_candidate_matches_no_variant(name):
    model, data, keywords = MODELS[name]
    report = cg.certify.model(model, data, 1e100 * (P * np.eye(P) - 0.9), **keywords)
    assert report.diagnosis in ("unexplained", "infeasible")


def test_gap_scales_with_the_objective():
    @dataclass(frozen=True)
    class Summed(cg.Model):
        def subproblem(self, data):
            T = cg.PrecisionVariable(data.covariance)
            return cg.Subproblem([T], 80 * (T.trace - T.log_det))

    optimum = solve_glasso_with_cvxpy()
    assert cg.certify.model(Summed(cg.L1(4.0)), X, optimum).ok
    M = add_noise(optimum, 1e-3)
    excess = 80 * (evaluate_hub_objective(M, 0) - evaluate_hub_objective(optimum, 0))
    assert excess <= cg.certify.model(Summed(cg.L1(4.0)), X, M).gap <= 20 * excess


def test_standard_problems_need_no_solver(monkeypatch):
    optimum = solve_glasso_with_cvxpy()
    monkeypatch.setattr(Session, "solve", pytest.fail)
    report = cg.certify.model(cg.GraphicalLasso(LASSO), X, optimum)
    present, absent, undecided = report.support()
    assert report.ok and not undecided.any() and "proved present" in str(report)
    assert np.array_equal(present, OFF_DIAGONAL * abs(optimum) > 1e-7) and absent.any()
    assert cg.certify.glasso(S, LASSO, add_noise(optimum, 0.3)).support().undecided.any()
