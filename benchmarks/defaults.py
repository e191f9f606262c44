"""How often a call with no strength finds the true graph, beside the peers' own defaults.

python -m benchmarks.defaults [--size 40] [--seed 2]
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.covariance import GraphicalLassoCV

import cvxgraph as cg
from benchmarks import peers
from benchmarks.timing import print_table
from cvxgraph import simulate
from cvxgraph._typing import Array

GRAPHS: dict[str, Callable[..., Array]] = {
    "hubs": lambda p, seed: simulate.hubs(p, p // 10, seed=seed),
    "scale-free": simulate.scale_free,
    "geometric": simulate.geometric,
    "small-world": simulate.small_world,
    "blocks": lambda p, seed: simulate.modular(p, p // 10, 0.4, 0.005, seed=seed),
}
RATIOS = 0.5, 2, 10, 50  # of samples to variables
KINDS = "plain", "weak", "heavy-tailed"
PEERS = "huge EBIC", "huge StARS", "huge RIC", "GraphicalLassoCV"
OTHER_MODE = 5


class Case(NamedTuple):
    family: str
    ratio: float
    kind: str
    truth: Array
    X: Array


def draw_precision(family: str, p: int, kind: str, rng: np.random.Generator) -> Array:
    weak = kind == "weak"
    if family == "no edges":
        return np.eye(p)
    if family == "factors":
        signs = rng.choice([-1, 1], p) if weak else np.ones(p)
        return np.outer(signs, signs) * simulate.factors(p, p // 10, 0.5 if weak else 0.7, seed=rng)
    truth = simulate.precision_from(GRAPHS[family](p, seed=rng), 0.7 if weak else 0.95)
    return simulate.mixed_signs(truth, seed=rng) if weak else truth


def draw_laplacian(family: str, p: int, kind: str, rng: np.random.Generator) -> Array:
    weights = -np.triu(GRAPHS[family](p, seed=rng), 1)
    if kind == "weak":
        weights *= 10 ** rng.uniform(-1, 0, weights.shape)
    return np.diag((weights + weights.T).sum(axis=1)) - weights - weights.T


def draw_cases(truths: Callable[..., Array], families: list[str], p: int, seed: int) -> list[Case]:
    rng, drawn = np.random.default_rng(seed), []
    for family, ratio, kind in product(families, RATIOS, KINDS):
        truth = truths(family, p, kind, rng)
        X = simulate.gaussian(truth, int(ratio * p), seed=rng)
        X = simulate.student_t(X, 5, seed=rng) if kind == "heavy-tailed" else X
        drawn.append(Case(family, ratio, kind, truth, X))
    return drawn


def stack_into_tensors(X: Array) -> Array:
    """The rows, five to a tensor, and correlated along that new mode."""
    root = np.linalg.cholesky(np.linalg.inv(simulate.triangle(OTHER_MODE, seed=0)))
    return root @ X.reshape(-1, OTHER_MODE, X.shape[1])


MODELS: dict[str, Callable[[Array], cg.Fit]] = {
    "glasso": cg.glasso,
    "tlasso": lambda X: cg.tlasso(stack_into_tensors(X), assume_centered=True),
    "laplacian": cg.laplacian,
}


def fit_cross_validated(X: Array) -> Array:
    """The empty graph, where scikit-learn refuses an ill-conditioned problem."""
    with suppress(FloatingPointError):
        return GraphicalLassoCV().fit(X).precision_
    return np.eye(X.shape[1])


def fit_peers(drawn: list[Case]) -> list[list[Array]]:
    """Both packages get standardised columns, which their choices assume."""
    tables = [(case.X - case.X.mean(axis=0)) / case.X.std(axis=0) for case in drawn]
    huge, _ = peers.run_r_huge_select(tables, ["ebic", "stars", "ric"])
    with warnings.catch_warnings(action="ignore"):
        folds = list(map(fit_cross_validated, tables))
    return [[*graphs, (T + T.T) / 2] for graphs, T in zip(huge, folds, strict=True)]


def score_graph(estimate: Array, truth: Array) -> tuple[float, int]:
    """The F-score, and the number of false and missed edges. Finding nothing in nothing is 1."""
    wrong = np.count_nonzero(np.triu((estimate != 0) != (truth != 0), 1))
    return (cg.metrics.f_score(estimate, truth) if wrong else 1.0), wrong


def summarize_scores(drawn: list[Case], graphs: list[list[Array]]) -> Iterator[list[str]]:
    each = zip(drawn, graphs, strict=True)
    scores = np.array([[score_graph(graph, case.truth) for graph in found] for case, found in each])
    edged = np.array([case.family != "no edges" for case in drawn])
    enough = np.array([case.ratio >= 2 for case in drawn]) | ~edged
    groups = {}
    for field, name in ("family", "{}"), ("ratio", "n = {} p"), ("kind", "{}"):
        values = np.array([getattr(case, field) for case in drawn], object)
        for value in dict.fromkeys(values):
            groups[name.format(value)] = (values == value) & (
                enough if field == "family" else edged
            )
    for name, chosen in (groups | {"all": edged}).items():
        yield [name, *(f"{f:.2f} ({wrong:.0f})" for f, wrong in scores[chosen].mean(axis=0))]


def add_serial_dependence(X: Array, coefficient: float | Array) -> Array:
    """Filter each column as a stationary first-order autoregression."""
    series = X.copy()
    for t in range(1, len(X)):
        series[t] = coefficient * series[t - 1] + np.sqrt(1 - coefficient**2) * X[t]
    return series


def draw_hard_cases(p: int, seed: int) -> list[Case]:
    """Tables with the faults of real data. The condition numbers are those of the precision."""
    rng, drawn = np.random.default_rng(seed), []
    transforms: dict[str, Callable[[Array], Array]] = {
        "serial, 0.5": lambda X: add_serial_dependence(X, 0.5),
        "serial, 0.8": lambda X: add_serial_dependence(X, 0.8),
        "zero-sum rows": lambda X: X - X.mean(axis=1, keepdims=True),
        "skewed counts": lambda X: rng.poisson(np.exp(3 + X / X.std(axis=0))).astype(float),
    }
    for ratio, family in product((2, 10), ("scale-free", "geometric", "small-world")):
        truth = draw_precision(family, p, "plain", rng)
        for name, transform in transforms.items():
            X = transform(simulate.gaussian(truth, ratio * p, seed=rng))
            drawn.append(Case(f"{name}, n = {ratio} p", ratio, "plain", truth, X))
        L = GRAPHS[family](p, seed=rng)
        for exponent in 4, 6:
            truth = L + np.linalg.norm(L, 2) / 10**exponent * np.eye(p)
            X = simulate.gaussian(truth, ratio * p, seed=rng)
            drawn.append(Case(f"condition 1e{exponent}, n = {ratio} p", ratio, "plain", truth, X))
    return drawn


def score_fit(fit: cg.Fit, truths: list[Array]) -> float:
    pairs = zip(fit.matrices, truths, strict=True)
    return float(np.mean([score_graph(estimate, truth)[0] for estimate, truth in pairs]))


def fit_best_fixed(fit: Callable[..., cg.Fit], truths: list[Array], n: float) -> cg.Fit:
    """The fit with the highest F-score among five fixed values of MCP's lam."""
    fits = []
    for level in 0.7, 1.0, 1.4, 2.0, 2.8:
        with suppress(cg.NoOptimumError):
            penalty = cg.MCP(level * np.sqrt(np.log(len(truths[0])) / n))
            fits.append(fit(penalty, standardize=True, tol=1e-3))
    return max(fits, key=lambda fit: score_fit(fit, truths))


def score_strengths(fit: Callable[..., cg.Fit], truths: list[Array], n: float) -> list[float]:
    """The F-score of the default, and of the best fixed lam."""
    return [score_fit(fit(), truths), score_fit(fit_best_fixed(fit, truths, n), truths)]


def score_hard_cases(p: int, seed: int) -> Iterator[list[str]]:
    drawn, scores = draw_hard_cases(p, seed), defaultdict(list)
    for case, graphs in zip(drawn, fit_peers(drawn), strict=True):
        ours = score_strengths(partial(cg.glasso, case.X), [case.truth], len(case.X))
        scores[case.family].append(ours + [score_graph(graph, case.truth)[0] for graph in graphs])
    for name, values in scores.items():
        yield [name, *(f"{mean:.2f}" for mean in np.mean(values, axis=0))]


def score_few_samples(p: int, seed: int, draws: int) -> Iterator[list[str]]:
    rng, groups, matrices = np.random.default_rng(seed), [], []
    cycle = np.eye(12) - 0.35 * (np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), -1, axis=0))
    for _ in range(draws):
        tables = [simulate.gaussian(cycle, 25, seed=rng) for _ in range(8)]
        groups.append(score_strengths(partial(cg.recipes.group, tables, mu=0.05), [cycle] * 8, 25))
        truths = [simulate.triangle(size, seed=rng) for size in (p, p + 10)]
        X = simulate.tensor_normal(truths, 1, seed=rng)
        matrices.append(score_fit(cg.tlasso(X, assume_centered=True), truths))
    yield ["eight groups of 25 rows", *(f"{mean:.2f}" for mean in np.mean(groups, axis=0))]
    yield ["one matrix sample", f"{np.mean(matrices):.2f}", ""]


def count_empty_graphs(p: int, seed: int, draws: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(seed)
    tails: dict[str, Callable[[int], Array]] = {
        "Gaussian": lambda n: rng.standard_normal((n, p)),
        "multivariate t": lambda n: simulate.student_t(rng.standard_normal((n, p)), seed=rng),
        "t in each column": lambda n: rng.standard_t(5, (n, p)),
        "log-normal": lambda n: rng.lognormal(size=(n, p)) - np.exp(0.5),
        "serial, 0.5": lambda n: add_serial_dependence(rng.standard_normal((n, p)), 0.5),
        "serial, 0.9": lambda n: add_serial_dependence(rng.standard_normal((n, p)), 0.9),
        "serial, 0 to 0.95": lambda n: add_serial_dependence(
            rng.standard_normal((n, p)), np.linspace(0, 0.95, p)
        ),
    }
    for name, draw in tails.items():
        tables = [draw(int(ratio * p)) for ratio in RATIOS for _ in range(draws)]
        fits = ([MODELS[model](X) for X in tables] for model in ("glasso", "tlasso"))
        empty = (sum(fit.edges(-1).empty for fit in own) for own in fits)
        yield [name, *(f"{count} of {len(tables)}" for count in empty)]


def main(p: int = 40, seed: int = 2, draws: int = 5) -> None:
    warnings.simplefilter("ignore", cg.SelectionWarning)
    gaussian = draw_cases(draw_precision, [*GRAPHS, "factors", "no edges"], p, seed)
    laplacians = draw_cases(draw_laplacian, list(GRAPHS), p, seed)
    for drawn, models in (gaussian, ["glasso", "tlasso"]), (laplacians, ["laplacian"]):
        fits = [[MODELS[model](case.X) for model in models] for case in drawn]
        names = list(models)
        if drawn is gaussian:
            names.append("best fixed")
            for ours, case in zip(fits, drawn, strict=True):
                ours.append(fit_best_fixed(partial(cg.glasso, case.X), [case.truth], len(case.X)))
        both = zip(fits, fit_peers(drawn), strict=True)
        graphs = [[fit.matrices[-1] for fit in ours] + theirs for ours, theirs in both]
        print_table("F-score (wrong edges)", ["", *names, *PEERS], summarize_scores(drawn, graphs))
        certified = [fit.converged for ours in fits for fit in ours[: len(models)]]
        print(f"\nCertified: {sum(certified)} of {len(certified)}.")
    columns = ["", "default", "best fixed"]
    print_table("F-score on hard tables", [*columns, *PEERS], score_hard_cases(p, seed))
    print_table("F-score from few samples", columns, score_few_samples(p, seed, 4 * draws))
    print_table(
        "Empty graphs on noise", ["", "glasso", "tlasso"], count_empty_graphs(p, seed, draws)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("--size", type=int, default=40, help="variables; a multiple of 10")
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    main(arguments.size, arguments.seed)
