"""Random whole models with every shortcut forced on, against no shortcuts and plain CVXPY.

python -m benchmarks.shortcuts [COUNT [FIRST_SEED]]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks.differential import PLAIN, WRONG
from benchmarks.timing import print_table
from cvxgraph._typing import Array
from cvxgraph.evaluate.resampling import Resampler
from cvxgraph.modeling import subproblem, working_set
from cvxgraph.settings.modeling import WORKING_SET
from cvxgraph.settings.numerics import BLOCK_SPARSE, SPARSE_CHOLESKY
from cvxgraph.settings.solvers import ADMM, CANONICALIZATION
from cvxgraph.solvers import session
from cvxgraph.solvers.canonicalization import partition
from cvxgraph.solvers.canonicalization.compiler import CompiledProblem

LAM, RESAMPLES = 0.12, 3


class GraphView(NamedTuple):
    """One graph as a term sees it. `plain` builds constants with NumPy, not with CVXPY's atoms."""

    matrix: cp.Expression
    edges: cp.Expression
    covariance: Array
    plain: bool

    @property
    def correlation(self) -> Array:
        return get_correlation(self.covariance)

    @property
    def column(self) -> cp.Expression:
        """The strict upper triangle, as `upper_tri` shapes it."""
        return self.take_upper(self.matrix)

    def take_upper(self, matrix: Any) -> Any:
        rows, cols = np.triu_indices(len(self.covariance), 1)
        return matrix[rows, cols][:, None] if self.plain else cp.upper_tri(matrix)

    @property
    def functions(self) -> Any:
        return np if self.plain else cp


def get_correlation(covariance: Array) -> Array:
    deviations = np.sqrt(covariance.diagonal())
    return covariance / np.outer(deviations, deviations)


def _add_adaptive_lasso(g: GraphView) -> cp.Expression:
    weights = 0.2 * g.take_upper(1 / (0.2 + abs(g.correlation)))
    return cp.sum(cp.multiply(weights, cp.abs(g.column)))


def _add_weighted_ridge(g: GraphView) -> cp.Expression:
    weights = g.functions.maximum(g.functions.abs(g.correlation), 0.2).T
    return cp.sum(cp.multiply(weights, cp.square(g.matrix))) / 2


def _bound_by_variable(g: GraphView) -> tuple[cp.Expression, list[cp.Constraint]]:
    bound = cp.Variable(name="bound")
    return 2 * bound, [cp.abs(g.edges) <= bound]


def _add_hidden_offset(g: GraphView) -> cp.Expression:
    offset = cp.Variable(nonneg=True, name="offset")
    return cp.sum_squares(cp.diag(g.matrix) - offset) + cp.square(offset)


# Each maps the first and the last graph to a term, or to a term and constraints.
TERMS: dict[str, Callable[[GraphView, GraphView], Any]] = {
    "ridge": lambda a, b: cp.sum_squares(a.edges),
    "Huber": lambda a, b: cp.sum(cp.huber(b.edges, 0.1)),
    "adaptive lasso": lambda a, b: _add_adaptive_lasso(b),
    "weighted ridge": lambda a, b: _add_weighted_ridge(a),
    "target": lambda a, b: cp.sum_squares(a.column + 0.5 * a.take_upper(a.correlation)),
    "linear reward": lambda a, b: 0.5 * a.matrix[0, -1],
    "product": lambda a, b: cp.sum_squares(a.correlation @ a.matrix) / 4,
    "column norms": lambda a, b: cp.sum(cp.norm(b.matrix, axis=0)) / 2,
    "maximum": lambda a, b: cp.max(cp.abs(a.edges)),
    "fused": lambda a, b: cp.norm1(a.column - 0.9 * b.column) / 2,
    "group": lambda a, b: cp.sum(cp.norm(cp.hstack([a.column, b.column]), axis=1)) / 2,
    "auxiliary bound": lambda a, b: _bound_by_variable(a),
    "auxiliary offset": lambda a, b: _add_hidden_offset(b),
}
# Small multiples of a chain, or of the identity, satisfy them all.
CONSTRAINTS: dict[str, Callable[[GraphView, GraphView], cp.Constraint]] = {
    "ordered edges": lambda a, b: b.edges <= a.edges,
    "ordered diagonals": lambda a, b: cp.diag(a.matrix) <= 1.1 * cp.diag(b.matrix),
    "signs": lambda a, b: a.column <= 0,
    "bounds": lambda a, b: cp.abs(b.column) <= 0.3,
    "bounds from data": lambda a, b: cp.abs(a.column) <= 0.1 + a.take_upper(abs(a.correlation)) / 2,
    "trace": lambda a, b: cp.trace(a.matrix) <= 0.9 * len(a.covariance),
    "largest eigenvalue": lambda a, b: cp.lambda_max(b.matrix) <= 1.8,
}


@dataclass(frozen=True)
class Specification:
    """What one seed draws."""

    seed: int
    route: str
    laplacian: bool
    masked: bool
    graph_count: int
    size: int
    terms: tuple[str, ...]
    constraints: tuple[str, ...]

    @classmethod
    def draw(cls, seed: int) -> Specification:
        rng, route = np.random.default_rng(seed), list(ROUTES)[seed % len(ROUTES)]
        tensor, masked = route == "tlasso", bool(rng.random() < 0.4)
        count = 1 if tensor else int(rng.integers(1, 4))
        # `edges` holds the allowed pairs alone, so it corresponds only under equal masks.
        constraints = [name for name in CONSTRAINTS if not (masked and name == "ordered edges")]
        chosen = (
            tuple(map(str, rng.choice(names, rng.integers(3), replace=False)))
            for names in (list(TERMS), constraints)
        )
        laplacian = not tensor and bool(rng.random() < 0.3)
        return cls(seed, route, laplacian, masked, count, int(rng.integers(4, 8)), *chosen)

    def draw_samples(self, *shape: int) -> Array:
        """The last axis has a chain graph."""
        lags = abs(np.subtract.outer(np.arange(self.size), np.arange(self.size)))
        noise = np.random.default_rng(self.seed).standard_normal((*shape, self.size))
        return noise @ np.linalg.cholesky(0.5**lags).T

    def get_mask(self, covariance: Array) -> Array:
        lags = abs(np.subtract.outer(*[np.arange(len(covariance))] * 2))
        return (abs(get_correlation(covariance)) > 0.15 * self.masked - 1e-9) | (lags <= 1)

    def write_additions(self, graphs: list[GraphView]) -> tuple[Any, list[cp.Constraint]]:
        first, last = graphs[0], graphs[-1]
        total, constraints = 0, [CONSTRAINTS[name](first, last) for name in self.constraints]
        for name in self.terms:
            term = TERMS[name](first, last)
            term, own = term if isinstance(term, tuple) else (term, [])
            total, constraints = total + term, constraints + own
        return total, constraints

    def write_subproblem(self, covariances: list[Array], mu: float) -> cg.Subproblem:
        kind = cg.LaplacianVariable if self.laplacian else cg.PrecisionVariable
        graphs = [kind(S, mask=self.get_mask(S) if self.masked else None) for S in covariances]
        views = [GraphView(g.matrix, g.edges, g.covariance, plain=False) for g in graphs]
        extra, constraints = self.write_additions(views)
        loss = sum(graph.trace - graph.log_det for graph in graphs)
        return cg.Subproblem(graphs, loss, mu * extra, constraints)

    def solve_plain(self, covariances: list[Array], mu: float, options: dict) -> list[Array]:
        """The textbook problem, through none of our code."""
        objective, constraints, views = 0, [], []
        for S in covariances:
            M, mask = cp.Variable(S.shape, symmetric=True), self.get_mask(S)
            entries = M[np.nonzero(np.triu(mask, 1))]
            constraints += [cp.multiply(~mask, M) == 0]
            objective += cp.trace(S @ M) - cp.log_det(M + self.laplacian / len(S))
            objective += LAM * (1 if self.laplacian else 2) * cp.norm1(entries)
            if self.laplacian:
                constraints += [cp.sum(M, axis=1) == 0, entries <= 0]
            views.append(GraphView(M, -entries if self.laplacian else entries, S, plain=True))
        extra, added = self.write_additions(views)
        cp.Problem(cp.Minimize(objective + mu * extra), constraints + added).solve(**options)
        return [view.matrix.value for view in views]

    def measure_error(
        self, matrices: Iterable[Array], covariances: list[Array], mu: float, scaled: bool = False
    ) -> float:
        """The relative distance from plain CVXPY. A second solver is asked if the first differs."""
        error, ours = np.inf, np.array(list(matrices))
        for options in PLAIN:
            try:
                expected = np.array(self.solve_plain(covariances, mu, options), float)
            except cp.SolverError:
                continue
            expected /= np.linalg.norm(expected) if scaled else 1
            if (error := min(error, get_distance(ours, expected))) < WRONG:
                break
        return error


@dataclass(frozen=True)
class RandomModel(cg.Model):
    specification: Any = field(kw_only=True)
    mu: float = 0.3

    def subproblem(self, data: Any) -> cg.Subproblem:
        return self.specification.write_subproblem(self.covariances(data), self.mu)


@dataclass(frozen=True)
class RandomGroupModel(RandomModel):
    reads = cg.Groups


@dataclass(frozen=True)
class RandomTensorModel(RandomModel, cg.Tlasso):
    """The first mode has the random problem, and the second the graphical lasso."""

    def subproblem(self, data: Any) -> cg.Subproblem:
        return cg.GlassoProblem(data.covariance) if data.mode else super().subproblem(data)


class Result(NamedTuple):
    """`values` must not depend on the shortcuts. `measure` gives the error against plain CVXPY."""

    converged: bool
    values: list[Array]
    measure: Callable[[], float]


def _prepare_tables(spec: Specification) -> tuple[RandomModel, Any, Array]:
    tables = spec.draw_samples(spec.graph_count, 60)
    kind = RandomGroupModel if spec.graph_count > 1 else RandomModel
    X = list(tables) if spec.graph_count > 1 else tables[0]
    return kind(cg.L1(LAM), specification=spec), X, tables


def _get_covariances(tables: Iterable[Array]) -> list[Array]:
    return [X.T @ X / len(X) for X in tables]


def run_fit(spec: Specification) -> Result:
    model, X, tables = _prepare_tables(spec)
    fit = model.fit(X, assume_centered=True)
    arguments = fit.matrices, _get_covariances(tables), model.mu
    return Result(fit.converged, list(fit.matrices), lambda: spec.measure_error(*arguments))


def run_tlasso(spec: Specification) -> Result:
    X, model = spec.draw_samples(20, 3).mT, RandomTensorModel(cg.L1(LAM), specification=spec)
    fit = model.fit(X, assume_centered=True, max_iter=100)
    first, second = fit.matrices
    S = np.einsum("nia,ab,njb->ij", X, second, X) / (3 * len(X))
    scaled = bool(abs(np.linalg.norm(first) - 1) < 1e-12)
    arguments = [first], [S], model.mu, scaled
    return Result(fit.converged, [first, second], lambda: spec.measure_error(*arguments))


def run_tune(spec: Specification) -> Result:
    model, X, tables = _prepare_tables(spec)
    grid, selection = {"mu": [0.1, 0.4, 1.6]}, cg.CrossValidation(2)
    fit = cg.tune(model, X, grid, selection=selection, assume_centered=True)
    arguments = fit.matrices, _get_covariances(tables), fit.model.mu
    # Grid points are solved to 1e-3, not 1e-8, so their scores are compared to 100 times WRONG.
    scores = 100 + fit.tuning.scores / (spec.size * spec.graph_count)
    return Result(fit.converged, [scores], lambda: spec.measure_error(*arguments))


def run_bootstrap(spec: Specification) -> Result:
    model, X, tables = _prepare_tables(spec)
    with mock.patch.object(cg.Reweight, "prove", autospec=True, side_effect=cg.Reweight.prove) as p:
        result = cg.bootstrap(model, X, resamples=RESAMPLES, assume_centered=True)
    strata = np.repeat(np.arange(spec.graph_count), 60)
    resamples = Resampler(strata, 1, False).generate(RESAMPLES, 0)
    tables_by_resample = [np.split(np.vstack(tables)[rows], len(tables)) for rows in resamples]
    # The solutions whose edges the frequencies count: one for each resample, in order.
    penalized = [c.args[1] for c in p.call_args_list if c.args[0].model.penalty == model.penalty]
    solutions = [list(map(np.asarray, last.matrices)) for last in penalized[-RESAMPLES:]]

    def measure() -> float:
        each = zip(solutions, map(_get_covariances, tables_by_resample), strict=True)
        return max(spec.measure_error(*pair, model.mu) for pair in each)

    converged = result.fit.converged and not result.uncertified and not result.failures
    return Result(converged, [np.array(solutions)], measure)


ROUTES = {"fit": run_fit, "tlasso": run_tlasso, "tune": run_tune, "bootstrap": run_bootstrap}


def get_distance(actual: Array, expected: Array) -> float:
    return float(np.nan_to_num(np.linalg.norm(actual - expected) / np.linalg.norm(expected), nan=1))


@contextmanager
def force_shortcuts(counts: Counter[str]) -> Iterator[None]:
    """Lower every size threshold to zero, and count the shortcuts that are taken."""

    def count_successes(module: Any, name: str, shortcut: str) -> Any:
        function = getattr(module, name)

        def counted(*arguments: Any) -> Any:
            result = function(*arguments)
            counts[shortcut] += bool(result)
            return result

        return mock.patch.object(module, name, counted)

    with ExitStack() as stack:
        for patch in (
            mock.patch.object(WORKING_SET, "min_order", 0),
            mock.patch.object(WORKING_SET, "min_screened_order", 0),
            mock.patch.multiple(
                CANONICALIZATION, max_expanded_coefficients=0, min_product_graph_rows=0
            ),
            mock.patch.object(SPARSE_CHOLESKY, "min_order", 0),
            mock.patch.object(ADMM, "min_chain_links", 1),
            mock.patch.multiple(BLOCK_SPARSE, min_entries=1, min_width=2, min_height=2),
            count_successes(working_set, "update_if_equal", "cache"),
            count_successes(subproblem, "is_screenable", "screening"),
            count_successes(partition, "match_product", "product"),
            count_successes(session, "find_translation_error", "translation rejected"),
        ):
            stack.enter_context(patch)
        yield


@contextmanager
def disable_shortcuts() -> Iterator[None]:
    """Whole problems, no problem cache, and CVXPY's compiler for every term."""
    with (
        mock.patch.object(WORKING_SET, "min_order", np.inf),
        mock.patch.object(working_set, "update_if_equal", lambda *_: False),
        mock.patch.object(
            session, "CompiledProblem", lambda problem, *_: CompiledProblem(problem, False)
        ),
    ):
        yield


def check_seed(seed: int, counts: Counter[str]) -> str:
    """The verdict: "certified", "uncertified" or "wrong"."""
    spec = Specification.draw(seed)
    with warnings.catch_warnings(action="ignore"):
        with force_shortcuts(counts):
            fast = ROUTES[spec.route](spec)
        if not fast.converged:
            return "uncertified"
        with disable_shortcuts():
            slow = ROUTES[spec.route](spec)
        distances = map(get_distance, fast.values, slow.values, strict=True)
        agree = not slow.converged or max(distances) < WRONG
        counts["reference uncertified"] += not slow.converged
        return "certified" if agree and fast.measure() < WRONG else "wrong"


def main(seeds: Iterable[int] = range(1000)) -> None:
    counts: dict[str, Counter[str]] = {route: Counter() for route in ROUTES}
    for seed in seeds:
        own: Counter[str] = Counter()
        verdict, spec = check_seed(seed, own), Specification.draw(seed)
        counts[spec.route].update(["cases", verdict, *+own])
        if verdict != "certified" or own["translation rejected"]:
            print(f"{spec}: {verdict}, {dict(+own)}", flush=True)
    header = ["cases", "certified", "uncertified", "wrong", "reference uncertified"]
    header += ["cache", "screening", "product", "translation rejected"]
    rows = [[route, *(count[name] for name in header)] for route, count in counts.items()]
    print_table("Random models with every shortcut forced on", ["Route", *header], rows)


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), 0][:2] if sys.argv[1:] else (1000, 0)
    main(range(first, first + count))
