"""How often the bootstrap's intervals hold the truth, and how many stable edges are false."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from cvxgraph.simulate import nearest_neighbour, tensor_normal, triangle
from numpy.random import Generator
from scipy.signal import lfilter

import cvxgraph as cg
from benchmarks.papers.study import Row, Study, format_mean, format_table, summarize_rows
from benchmarks.papers.tlasso import draw_modes
from cvxgraph import recipes, simulate
from cvxgraph._typing import Array
from cvxgraph.evaluate.debias import compute_edge_weights

RESAMPLES = 20


def draw_weak_chain(p: int, seed: Generator) -> Array:
    """A chain whose partial correlations are Uniform(0, 0.25), so that a fit misses many."""
    upper = np.diag(seed.uniform(0, 0.25, p - 1), 1)
    return np.eye(p) - upper - upper.T


def draw_lattice(p: int, seed: Generator) -> Array:
    return simulate.grid(4, p // 4, seed=seed)


def draw_heavy_tailed(truth: list[Array], n: int, seed: Generator) -> Array:
    return simulate.student_t(tensor_normal(truth, n, seed=seed), 5, seed=seed)


def draw_autoregressive(truth: list[Array], n: int, seed: Generator) -> Array:
    return lfilter([1], [1, -0.6], tensor_normal(truth, n + 50, seed=seed), axis=0)[50:]


def draw_groups(truth: list[Array], n: int, seed: Generator) -> list[Array]:
    return [simulate.gaussian(precision, n, seed=seed) for precision in truth]


def with_factor(truth: list[Array], n: int, seed: Generator) -> Array:
    """The truth is the precision given one hidden variable."""
    X = tensor_normal(truth, n, seed=seed)
    return X + seed.normal(size=(n, 1)) * X.std()


def with_holes(truth: list[Array], n: int, seed: Generator) -> Array:
    X = tensor_normal(truth, n, seed=seed)
    return np.where(seed.random(X.shape) < 0.2, np.nan, X)


def draw_kronecker_sum(truth: list[Array], n: int, seed: Generator) -> Array:
    A, B = truth
    whole = np.kron(A, np.eye(len(B))) + np.kron(np.eye(len(A)), B)
    return simulate.gaussian(whole, n, seed=seed).reshape(n, len(A), len(B))


def draw_shifted_mode(p: int, seed: Generator) -> Array:
    """A Kronecker sum's modes are identified by their equal lowest eigenvalues."""
    precision = triangle(p, seed=seed)
    return precision + (0.05 - np.linalg.eigvalsh(precision)[0]) * np.eye(p)


class Case(NamedTuple):
    model: cg.Model
    graph: Any
    shape: tuple[int, ...]  # n, and each graph's size
    sample: Any = tensor_normal
    keywords: Any = ()


LASSO, CONCAVE = cg.GraphicalLasso(cg.L1()), cg.GraphicalLasso(cg.MCP())
CASES = {
    "Lasso, triangle, p = 20, n = 200": Case(LASSO, triangle, (200, 20)),
    "MCP, nearest neighbour, p = 20, n = 200": Case(CONCAVE, nearest_neighbour, (200, 20)),
    "MCP, weak chain, p = 20, n = 200": Case(CONCAVE, draw_weak_chain, (200, 20)),
    "MCP, triangle, p = 60, n = 50": Case(CONCAVE, triangle, (50, 60)),
    "MCP, nearest neighbour, p = 60, n = 50": Case(CONCAVE, nearest_neighbour, (50, 60)),
    "Lasso, t with 5 degrees, p = 20, n = 200": Case(LASSO, triangle, (200, 20), draw_heavy_tailed),
    "Lasso, AR(0.6) in time, p = 20, n = 400": Case(
        LASSO, triangle, (400, 20), draw_autoregressive
    ),
    "The same with `block=10`": Case(
        LASSO, triangle, (400, 20), draw_autoregressive, {"block": 10}
    ),
    "Laplacian, grid, p = 20, n = 200": Case(cg.Laplacian(), draw_lattice, (200, 20)),
    "Tlasso, triangle, 8 x 6, n = 20": Case(cg.Tlasso(cg.L1()), triangle, (20, 8, 6)),
    "Kronecker sum, triangle, 6 x 5, n = 50": Case(
        recipes.kronecker_sum.model(cg.L1()), draw_shifted_mode, (50, 6, 5), draw_kronecker_sum
    ),
    "Lasso, EM with 20% missing, p = 10, n = 200": Case(
        LASSO, nearest_neighbour, (200, 10), with_holes, {"missing": "em"}
    ),
    "D-trace, triangle, p = 10, n = 200": Case(
        recipes.d_trace.model(cg.L1(0.3)), triangle, (200, 10)
    ),
    "Two fused groups, p = 10, n = 200": Case(
        recipes.fused.model(cg.L1(0.3), mu=0.1), triangle, (200, 10, 10), draw_groups
    ),
    "Latent, one factor, p = 10, n = 200": Case(
        recipes.latent.model(cg.L1(0.3), mu=1.0), triangle, (200, 10), with_factor
    ),
}
HALVES = {
    "MCP, triangle, p = 30, n = 100": Case(CONCAVE, triangle, (100, 30)),
    "MCP, nearest neighbour, p = 30, n = 200": Case(CONCAVE, nearest_neighbour, (200, 30)),
    "Lasso, triangle, p = 30, n = 100": Case(LASSO, triangle, (100, 30)),
    "`L1(0.25)`, no edges, p = 30, n = 100": Case(
        cg.GraphicalLasso(cg.L1(0.25)), lambda p, seed: np.eye(p), (100, 30)
    ),
}


def _run_bootstrap(rng: Generator, case: Case, halves: bool) -> tuple[cg.Bootstrap, Array]:
    """The result, and the true weights of each graph's pairs in turn."""
    n, *sizes = case.shape
    truth = draw_modes(case.graph, sizes, rng)
    X = case.sample(truth, n, seed=rng)
    settings = dict(case.keywords, resamples=RESAMPLES, halves=halves, progress=False)
    result = cg.bootstrap(case.model, X, seed=rng, **settings)
    return result, np.hstack(list(map(compute_edge_weights, truth, result.fit.kinds, strict=True)))


def measure_coverage(rng: Generator, case: str) -> Iterator[Row]:
    result, true = _run_bootstrap(rng, CASES[case], False)
    lower, upper = (
        np.hstack(
            [compute_edge_weights(getattr(spread, end), "symmetric") for spread in result.graphs]
        )
        for end in ("lower", "upper")
    )
    inside, given = (lower <= true) & (true <= upper), np.isfinite(lower)
    yield {
        "true": inside[true != 0].mean(),
        "absent": inside[given & (true == 0)].mean(),
        "width": (upper - lower)[given & (true != 0)].mean(),
        "failed": len(result.failures),
    }


def report_coverage(study: Study) -> Iterator[str]:
    rows = study.repeat(measure_coverage, CASES)
    yield "## Coverage of 95% intervals"
    yield f"{study.replicates} replicates of {RESAMPLES} resamples; {rows.failed.sum()} failed."
    columns = {"True edges": "true", "Absent edges": "absent", "Width on true edges": "width"}
    yield format_table(summarize_rows(rows, {"Model and data": "setting"}, columns))


def measure_stable_edges(rng: Generator, case: str) -> Iterator[Row]:
    result, true = _run_bootstrap(rng, HALVES[case], True)
    stable = result.stable(threshold=0.9)
    kept = compute_edge_weights(stable.adjacency, "symmetric") != 0
    yield {
        "bound": stable.false_edges,
        "false": np.sum(kept & (true == 0)),
        "found": np.sum(kept & (true != 0)),
        "true": np.count_nonzero(true),
    }


def report_stability(study: Study) -> Iterator[str]:
    rows = study.repeat(measure_stable_edges, HALVES)
    yield "## Stability selection"
    yield f"{study.replicates} replicates of {RESAMPLES} halves, at `threshold=0.9`."
    yield format_table(
        {
            "Model and data": case,
            "Bound": f"{runs.bound.mean():.1f}",
            "False edges": format_mean(runs.false, 2),
            "True edges found": f"{runs.found.mean():.1f} of {runs.true.mean():.1f}",
        }
        for case, runs in rows.groupby("setting", sort=False)
    )
