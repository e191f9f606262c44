"""Fits that use operators, against plain CVXPY and against the same fits on cones."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from conftest import assert_close, assert_rejected, compute_covariance, draw_chain_samples

import cvxgraph as cg
from benchmarks import against_corpus, by_hand
from benchmarks.corpus import CORPUS, remove_diagonal
from cvxgraph.selection.degrees_of_freedom import compute_complexity
from cvxgraph.settings.solvers import ADMM, CANONICALIZATION
from cvxgraph.solvers.canonicalization import partition, smooth_terms
from cvxgraph.solvers.session import Session

X = draw_chain_samples(60, 7)
S = compute_covariance(X)


@pytest.fixture
def forbid_cone_fallback(monkeypatch):
    monkeypatch.setattr(Session, "_recompile_to_cones", lambda _: pytest.fail("Cones were used."))


def solve_with_scs(problem):
    problem.solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10)
    assert problem.status == cp.OPTIMAL


@pytest.mark.parametrize("name", [name for name in CORPUS if name != "von Neumann"])
def test_corpus_matches_plain_cvxpy_within_its_error_bound(name, forbid_cone_fallback):
    objective = CORPUS[name]
    covariance = against_corpus.load_covariance(objective.data, 8)
    fit = against_corpus.fit_ours(objective, covariance, None)
    problem, M = against_corpus.build_by_hand(objective, covariance)
    solve_with_scs(problem)
    error = np.linalg.norm(fit.matrices[0] - M.value) / np.linalg.norm(M.value)
    assert fit.converged and fit.error_bound < 1e-4
    assert error < min(1e-6, fit.error_bound + 2e-8)  # SCS has an error too


def test_every_objective_of_the_corpus_can_be_screened():
    """Only large problems are screened, and that restates the terms on other variables."""
    is_screenable = {}
    for name, (_, extra, constraints) in CORPUS.items():
        problem = cg.GlassoProblem(S, extra=extra, constraints=constraints)
        is_screenable[name] = problem.screenable
    assert is_screenable["diagonal entropy"] and not is_screenable["von Neumann"]


def test_a_laplacians_warm_up_keeps_its_operators(forbid_cone_fallback):
    """The first few ADMM iterates are disconnected graphs, whose error is infinite."""
    fit = cg.laplacian(
        covariance=against_corpus.load_covariance("modular", 50),
        penalty=cg.L1(0),
        standardize=False,
        extra=lambda L: -0.3 * cp.sum(cp.entr(cp.diag(L))),
        constraints=lambda L: [cp.lambda_max(L) <= 1.8],
    )
    assert np.linalg.eigvalsh(fit.laplacian)[-1] == pytest.approx(1.8)


def test_a_broadcast_sum_is_not_written_out_for_each_entry():
    T = cp.Variable((120, 120), symmetric=True)
    objective = cp.sum_squares(T - cp.trace(T) / 120 * np.eye(120)) - cp.log_det(T)
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(T, axis=0) <= cp.sum(T) / 100])
    assert Session(problem).read().program.G.nnz < 4 * T.size


def test_a_product_of_a_broadcast_sum_is_not_refused_for_its_expanded_size():
    """Written out, the norm's argument has 6e8 coefficients."""
    T, A = cp.Variable((150, 150), symmetric=True), draw_chain_samples(180, 150)
    holdings = cp.sum(T, axis=1) - cp.sum(T) * np.full(150, 1 / 150)
    problem = cp.Problem(cp.Minimize(cp.trace(T) - cp.log_det(T)), [cp.norm(A @ holdings) / 9 <= 1])
    assert Session(problem).read().program.G.nnz < 4 * T.size


def test_von_neumann_entropy_has_the_eigenvalues_of_the_closed_form(forbid_cone_fallback):
    fit = cg.glasso(covariance=S, penalty=cg.L1(0), extra=lambda T: -cp.von_neumann_entr(T))
    e = np.linalg.eigvalsh(fit.precision)[::-1]
    assert np.linalg.eigvalsh(S) - 1 / e + np.log(e) + 1 == pytest.approx(0, abs=1e-7)


COMPOSITIONS = {
    "smooth of smooth": lambda T: cp.log_sum_exp(cp.square(T - 1)) + cp.exp(cp.tr_inv(T) / 10),
    "smooth of norms": lambda T: cp.sum(cp.power(cp.norm(T, axis=0), 1.5)) / 10,
    "smooth and sorted": lambda T: cp.tr_inv(T) / 5 + cp.sum_largest(cp.abs(T), 9) / 10,
    "norm of maxima": lambda T: cp.norm(cp.max(cp.abs(T), axis=1)),
    "maximum of hinges": lambda T: (
        cp.max(cp.pos(cp.diag(T) - 1)) + cp.sum(cp.norm1(T, axis=0)) / 20
    ),
    "concave of concave": lambda T: -cp.sqrt(cp.min(cp.diag(T))),
    "Python loop": lambda T: sum(cp.exp(T[i, 0]) + cp.norm_inf(T[i]) for i in range(7)) / 10,
    "zero weight": lambda T: 0 * cp.tr_inv(T) + 0 * cp.max(T),
    "products": lambda T: cp.sum(cp.logistic(X @ T @ S) - cp.multiply(X, X @ T)) / 200,
    "shared product": lambda T: (cp.sum(cp.logistic(Z := X @ T)) - cp.sum(cp.multiply(X, Z))) / 200,
    "norm of products": lambda T: (
        cp.norm(S @ T - T @ S + np.eye(7), "fro") + cp.sum(cp.norm(X @ T, axis=0)) / 50
    ),
    "rectangular norms": lambda T: cp.normNuc(T[:3, 2:]) / 5 + cp.sigma_max(T[1:] - T[:-1]) / 5,
    "signed norms": lambda T: cp.sum(cp.norm(cp.pos(T), axis=0) + cp.norm(cp.neg(T), axis=0)) / 9,
    "running maximum": lambda T: cp.max(cp.cummax(u := S @ cp.sum(T, axis=1)) - u) / 5,
    "smooth of few sums": lambda T: cp.exp(cp.log_sum_exp(T[:3] @ S[0]) / 4 + T[6, 6] / 9),
    "repeated entries": lambda T: (
        cp.sum(cp.abs(u := T[1:, 1:] - T[:-1, :-1]) + cp.huber(u, 0.1)) / 9
    ),
    "antisymmetric entries": lambda T: cp.norm1(T[:3, 3:6] - T[3:6, :3]) / 20,
    "broadcast mean": lambda T: cp.sum_squares(T - cp.sum(T) / 20) / 9,
    "branching links": lambda T: (cp.norm1(cp.diff(T, axis=0)) + cp.norm1(T[0] + 2 * T[3])) / 30,
    "products in norms": lambda T: (
        cp.normNuc(X[:5] @ T @ S[:, :4] - 1) / 40 + cp.norm1(S @ T - T @ S) / 30
    ),
    "hinges": lambda T: cp.sum(cp.pos(1 - X @ T @ S[0])) / 99 - cp.sum(cp.minimum(T, T[0])) / 30,
    "power and l1 of a sum": lambda T: (
        cp.sum(cp.power(u := cp.abs(T @ S[0] - 0.3), 1.5)) / 5 + cp.sum(u) / 3
    ),
    "logistic and l1 of antisymmetric entries": lambda T: (
        cp.norm1(u := T[:3, 3:6] - T[3:6, :3]) / 99 + cp.sum(cp.logistic(u + S[:3, 1:4]))
    ),
    "linear product": lambda T: cp.sum(cp.multiply(X, X @ T + 1)) / 100,
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_composition_matches_plain_cvxpy(name, monkeypatch, forbid_cone_fallback):
    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    monkeypatch.setattr(CANONICALIZATION, "min_product_graph_rows", 0)
    monkeypatch.setattr(ADMM, "min_chain_links", 1)
    monkeypatch.setattr(
        partition, "CvxpyConeForm", lambda *_: pytest.fail("CVXPY compiled a term.")
    )
    problem, T = by_hand.with_term(*by_hand.build_glasso(S, 0.05), COMPOSITIONS[name])
    solve_with_scs(problem)
    expected, value, T.value = T.value, problem.value, None
    assert cg.solve(problem).value == pytest.approx(value, abs=1e-7)
    assert_close(T.value, expected)


CONSTRAINTS = {
    "rows": lambda T: cp.sum(cp.abs(remove_diagonal(T)), axis=1) <= np.linspace(0.2, 2, 7),
    "column": lambda T: cp.max(T, axis=1, keepdims=True) <= 1.2,
    "norms": lambda T: cp.norm(T, axis=0) <= 1.5,
    "two sides": lambda T: 2 * cp.max(cp.diag(T)) <= cp.min(cp.diag(T)) + 1,
    "eigenvalues": lambda T: cp.lambda_sum_largest(T, 2) <= 3,
    "smooth": lambda T: cp.tr_inv(T) <= 5,
    "smooth rows": lambda T: cp.log_sum_exp(T, axis=0) <= np.linspace(2, 3, 7),
    "smooth entries": lambda T: cp.exp(T[:2, :3]) <= 2,
    "squares": lambda T: cp.sum_squares(T) <= 4,
    "broadcast bound": lambda T: cp.sum(T, axis=1) <= cp.sum(T) / 6.9,
    "broadcast equality": lambda T: cp.sum(T[1:], axis=1) == cp.sum(T) / 6,
    "product": lambda T: cp.abs(S @ T - np.eye(7)) <= 0.03,
    "product equality": lambda T: X[:2] @ T[:, :4] == X[:2, :4],
    "inactive": lambda T: cp.tr_inv(T) <= 1e3,
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraint_has_the_solution_and_duals_of_plain_cvxpy(
    name, monkeypatch, forbid_cone_fallback
):
    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    monkeypatch.setattr(CANONICALIZATION, "min_product_graph_rows", 0)
    base, T = by_hand.build_glasso(S, 0.05)
    problem = cp.Problem(cp.Maximize(-base.objective.expr), [constraint := CONSTRAINTS[name](T)])
    solve_with_scs(problem)
    expected, duals, value, T.value = T.value, constraint.dual_value, problem.value, None
    solution = cg.solve(problem)
    assert solution.value == pytest.approx(value, abs=1e-7) and solution.error_bound < 1e-4
    assert_close(T.value, expected)
    assert np.shape(constraint.dual_value) in (constraint.shape, np.shape(duals))
    assert np.ravel(constraint.dual_value) == pytest.approx(np.ravel(duals), abs=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("name", ["tr_inv", "3-norm", "SLOPE", "row budget", "variance budget"])
def test_solution_is_independent_of_units(name, scale, forbid_cone_fallback):
    extra, constraints = CORPUS[name][1:]
    expected = cg.glasso(covariance=S, penalty=cg.L1(0.05), extra=extra, constraints=constraints)
    fit = cg.glasso(
        covariance=scale * S,
        penalty=cg.L1(0.05 * scale),
        extra=extra and (lambda T: extra(scale * T)),
        constraints=constraints and (lambda T: constraints(scale * T)),
    )
    assert_close(scale * fit.precision, expected.precision)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_logistic_regression_without_a_log_det_in_any_units(scale, forbid_cone_fallback):
    signs, w = np.sign(X[:, 0]), cp.Variable(6)

    def build_problem(weight, unit):
        loss = cp.sum(cp.logistic(-cp.multiply(signs, unit * X[:, 1:] @ w)))
        return cp.Problem(cp.Minimize(weight * (loss + 2 * unit * cp.norm1(w))))

    solve_with_scs(build_problem(1, 1))
    expected = w.value
    for weight, unit in (scale, 1), (1, scale):
        w.value = None
        assert cg.solve(build_problem(weight, unit)).converged
        assert_close(unit * w.value, expected)
        assert np.array_equal(w.value != 0, abs(expected) > 1e-7)


@pytest.mark.parametrize(
    "extra",
    [
        lambda T: 3 * cp.pnorm(remove_diagonal(T)[0], 3),  # at a kink
        lambda T: cp.sum(cp.inv_pos(cp.diag(T) - 5)),  # the cold start is outside the domain
    ],
)
def test_cones_take_over_where_an_operator_fails(extra):
    problem, T = by_hand.with_term(*by_hand.build_glasso(S, 0.05), extra)
    solve_with_scs(problem)
    assert_close(cg.glasso(covariance=S, penalty=cg.L1(0.05), extra=extra).precision, T.value)


@pytest.mark.parametrize("solver", ["auto", "LOGDET"])
def test_smooth_constraint_may_be_all_that_bounds_the_problem(solver):
    keywords = {"penalty": cg.L1(0), "constraints": lambda T: [cp.pnorm(T, 4) <= 2]}
    fit = cg.glasso(covariance=np.ones((3, 3)), solver=solver, **keywords)
    assert fit.converged and np.sum(fit.precision**4) == pytest.approx(16)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda T: [cp.max(cp.abs(T)) <= 1, T[0, 0] + T[1, 1] >= 3],
        lambda T: [cp.lambda_sum_largest(T, 2) <= -1],
        lambda T: [cp.sum(cp.exp(cp.diag(T))) <= 1],
    ],
)
def test_infeasible_constraints_raise(constraints):
    with pytest.raises(cg.InfeasibleError):
        cg.glasso(X, cg.L1(0.1), constraints=constraints)


@pytest.mark.parametrize("extra", [cp.tr_inv, lambda T: cp.max(-cp.diag(T))])
def test_unbounded_objective_raises(extra):
    with pytest.raises(cg.NoOptimumError):
        cg.glasso(covariance=np.ones((3, 3)), penalty=cg.L1(0), extra=extra)


@pytest.mark.parametrize(
    "name",
    [
        "tr_inv",
        "row maxima",
        "row budget",
        "SLOPE",
        "largest edges",
        "diagonal range",
        "largest column",
        "Ky Fan",
        "condition bound",
        "variance budget",
    ],
)
def test_degrees_of_freedom_equal_those_on_cones(name):
    _, extra, constraints = CORPUS[name]
    counts = []
    for solver in "auto", "CLARABEL":
        model = cg.GraphicalLasso(cg.L1(0.05), extra=extra, constraints=constraints)
        model, data, options = model.prepare(X, solver=solver)
        (step := model.create_step(data)).run(None, options)
        counts.append(compute_complexity(step.subproblem).degrees_of_freedom)
    assert counts[0] == counts[1]


def test_mistranslated_smooth_term_is_not_certified(monkeypatch):
    assemble = smooth_terms._assemble_nodes

    def inflate_weights(*arguments):
        columns, nodes, weights = assemble(*arguments)
        return columns, nodes, 1.0001 * weights

    monkeypatch.setattr(smooth_terms, "_assemble_nodes", inflate_weights)
    with pytest.warns(cg.ConvergenceWarning, match="smooth term differs from its translation"):
        assert not cg.solve(
            by_hand.with_term(*by_hand.build_glasso(S, 0.05), cp.tr_inv)[0]
        ).converged


def add_mixed_terms(T, mode=None):
    return 0.1 * cp.tr_inv(T) + 0.05 * cp.sum(cp.max(cp.abs(remove_diagonal(T)), axis=1))


def bound_exponentials(T, mode=None):
    return [cp.log_sum_exp(cp.diag(T)) <= np.log(T.shape[0]) + 1]


@pytest.mark.parametrize("hooks", [{"extra": add_mixed_terms}, {"constraints": bound_exponentials}])
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (cg.GraphicalLasso(cg.MCP(0.1, 3)), X),
        (cg.Tlasso(cg.L1(0.01)), draw_chain_samples(20, 3, 2)),
    ],
    ids=["MCP", "Tlasso"],
)
def test_outer_loops_and_the_verifier_agree_with_cones(model, data, hooks):
    model = model.with_params(**hooks)
    fit, expected = (model.fit(data, solver=solver) for solver in ("auto", "CLARABEL"))
    for actual, matrix in zip(fit.matrices, expected.matrices, strict=True):
        assert_close(actual, matrix)
    assert cg.certify.model(model, data, fit, tol=1e-6).ok
    unedited = type(model)(model.penalty).fit(data)
    assert_rejected(model, data, unedited)


def test_a_reused_problem_gives_the_fits_of_separate_ones():
    @dataclass(frozen=True)
    class Bounded(cg.Model):
        mu: float = 1.0

        def subproblem(self, data):
            T = cg.PrecisionVariable(data.covariance)
            extra, constraints = self.mu * add_mixed_terms(T.matrix), bound_exponentials(T.matrix)
            return cg.Subproblem([T], T.trace - T.log_det, extra, constraints)

    model = Bounded(cg.L1(0.05))
    table = cg.tune(model, X, {"mu": [0.5, 5, 50]}, selection="ebic").tuning.to_frame()
    counts = [len(model.fit(X, mu=mu).edges()) for mu in table["mu"]]
    assert list(table["edges"]) == counts and len(set(counts)) > 1


@pytest.mark.parametrize("attributes", [{"nonneg": True}, {"nonpos": True, "symmetric": True}])
def test_signed_variable_needs_no_cones(attributes, forbid_cone_fallback):
    """The constraint is inactive where the gradient at zero has the variable's sign."""
    x, target = cp.Variable((7, 7), **attributes), np.linalg.inv(S)
    solution = cg.solve(cp.Problem(cp.Minimize(cp.sum(cp.exp(x - target) - x))))
    sign = 1 if "nonneg" in attributes else -1
    assert solution.converged and solution.solver == "LOGDET"
    assert_close(x.value, sign * np.maximum(sign * target, 0))


def test_commutator_loss_without_a_log_det_matches_plain_cvxpy(forbid_cone_fallback, monkeypatch):
    monkeypatch.setattr(CANONICALIZATION, "max_expanded_coefficients", 0)
    A = cp.Variable((7, 7), symmetric=True)
    objective = cp.sum_squares(S @ A - A @ S) + 0.01 * cp.sum(A)
    problem = cp.Problem(cp.Minimize(objective), [A >= 0, cp.diag(A) == 0, cp.sum(A, axis=1) >= 1])
    assert cg.solve(problem).converged
    actual = A.value
    solve_with_scs(problem)
    assert_close(actual, A.value)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_smooth_constraint_has_an_error_bound_in_any_units(unit):
    def fit_in_units(c):
        bound = 0.8 * np.exp(np.linalg.inv(S).diagonal() / 2).sum()
        return cg.glasso(
            covariance=c * S,
            penalty=cg.L1(0.05 * c),
            constraints=lambda T: [cp.sum(cp.exp(c * cp.diag(T) / 2)) <= bound],
        )

    fit = fit_in_units(unit)
    assert fit.converged and fit.error_bound < 1e-5
    assert_close(unit * fit.precision, fit_in_units(1).precision)
