"""How the stored problems were made. To store new ones, from the project's root:

    python -m benchmarks.make_suite tutorials/data

The data are stored beside the references, because a seed does not fix NumPy's draws for ever.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.suite.catalogue import problems
from cvxgraph.certify.suite.exporting import write_npz
from cvxgraph.certify.suite.generation import generate_problem
from cvxgraph.certify.suite.stored import MODELS, Problem
from cvxgraph.data.statistics import statistics
from cvxgraph.data.tables import center_samples
from cvxgraph.evaluate import simulate
from cvxgraph.files import read_array
from cvxgraph.modeling.penalties import L1, MCP, SCAD, LogSum
from cvxgraph.models.tlasso import paper_penalties

STOCKS = "S&P 500 returns, from the R package huge (Zhao et al., JMLR 2012)"
SEROLOGY = (
    "COVID-19 serology (Zohar et al., Cell 2020; Tan et al., Mol Syst Biol 2021; via TensorLy, MIT)"
)

Sample = tuple[Array, int]  # S or X, and the number of samples (0 for a population covariance)
Recipe = tuple[Any, ...]  # name, tags, description, sample, penalty, and perhaps a mask


def iterate_glasso_recipes(returns: Array) -> Iterator[Recipe]:
    chain = S, n = _sample(simulate.precision_from(simulate.chain(20, seed=1)), 100, seed=1)
    near = _sample(simulate.nearest_neighbour(40, seed=2), 200, seed=2, standardize=True)
    few = _sample(simulate.triangle(40, seed=3), 10, seed=3, standardize=True)
    star = np.zeros((40, 40))
    star[np.arange(2, 40) % 2, np.arange(2, 40)] = 1
    hubs = _sample(simulate.precision_from(star + star.T, 0.95), 150, seed=4)
    blocks = _sample(np.kron(np.eye(5), simulate.triangle(6, seed=5)), 400, 5, standardize=True)
    rng = np.random.default_rng(6)
    units, weights = 10 ** rng.uniform(-4, 4, 20), rng.uniform(0, 0.15, (20, 20))
    units = np.outer(units, units)
    alike = 0.1 * units * (_compute_lags(20) > 0)
    twins = returns[:, :20].copy()
    twins[:, 1] = twins[:, 0] + 1e-3 * twins[:, 1]
    ties = 0.1 * (1 + np.resize([1e-4, -1e-4, 1e-6, -1e-6, 0], 19))
    tied = np.eye(20) + np.diag(ties, 1) + np.diag(ties, -1)
    indefinite = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    pair, stocks = np.array([[2, 0.6], [0.6, 1]]), _compute_correlation(returns[:, :80])

    yield "pair", "easy", "Two variables, with a closed form", (pair, 0), L1(0.1)
    yield "chain", "easy", "A chain", chain, L1(0.1)
    yield "neighbours", "easy", "A nearest-neighbour graph", near, L1(0.1)
    yield "empty", "easy", "A penalty so large that no edge is left", chain, L1(5.0)
    yield "unpenalised", "easy", "No penalty: the inverse of S", chain, L1(0.0)
    yield "blocks", "easy", "Five components", blocks, L1(0.2)
    yield "hubs", "hubs", "Two hubs of degree 19", hubs, L1(0.1)
    yield "few_samples", "singular", "10 samples of 40 variables", few, L1(0.1)
    yield "few_samples_dense", "singular ill_conditioned", "n < p, weak penalty", few, L1(0.005)
    yield "correlated", "ill_conditioned", "0.999^|i-j|", (0.999 ** _compute_lags(30), 0), L1(0.001)
    yield (
        "twins",
        "ill_conditioned",
        f"Two near copies; {STOCKS}",
        _compute_correlation(twins),
        L1(0.001),
    )
    yield "indefinite", "indefinite", "An indefinite S with an optimum", (indefinite, 0), L1(0.5)
    yield "tiny_units", "units", "The chain times 1e-8", (1e-8 * S, n), L1(1e-9)
    yield "huge_units", "units", "The chain times 1e8", (1e8 * S, n), L1(1e7)
    yield "mixed_units", "units", "Units from 1e-4 to 1e4", (units * S, n), L1(alike)
    yield "raw_units", "units", "Units from 0.1 to 10, one lam", (units**0.25 * S, n), L1(0.1)
    yield "near_ties", "ties", "Covariances within 1e-4, 1e-6 and 0 of lam", (tied, 0), L1(0.1)
    yield "weighted", "", "A lam for each entry, diagonal too", chain, L1(weights + weights.T)
    yield "band", "", "Edges only within a band", chain, L1(0.02), _compute_lags(20) <= 3
    yield "stocks", "real", f"80 stocks; {STOCKS}", stocks, L1(0.1)
    yield "mcp", "", "A nearest-neighbour graph under MCP", near, MCP(0.15, 3.0)
    yield "scad", "", "The chain under SCAD", chain, SCAD(0.15, 3.7)


def iterate_laplacian_recipes(returns: Array) -> Iterator[Recipe]:
    lattice, tree = simulate.grid(5, 5, seed=11), simulate.barabasi_albert_tree(40, seed=12)
    grid = S, n = _sample(lattice, 200, seed=11)
    hubs, few = _sample(tree, 400, seed=12), _sample(lattice, 5, seed=13)
    modules = _sample(simulate.modular(48, 4, 0.4, 0.01, seed=14), 1000, seed=14)
    path = np.diag(np.logspace(-2, 2, 14), 1)
    uneven = _sample(np.diag((path + path.T).sum(0)) - path - path.T, 200, seed=15)
    exact = np.linalg.pinv(simulate.grid(4, 4, seed=16)), 0

    yield "grid", "easy", "A 5 x 5 lattice, no penalty", grid, L1(0.0)
    yield "l1", "easy", "The lattice under l1, which makes it denser", grid, L1(0.05)
    yield "tree_mask", "easy hubs", "A known tree, where w = 1 / cost", hubs, L1(0.1), tree != 0
    yield "band", "", "Edges only within a band", grid, L1(0.01), _compute_lags(25) <= 5
    yield "few_samples", "singular", "5 samples of 25 nodes", few, L1(0.0)
    yield "uneven", "ill_conditioned", "Weights from 0.01 to 100", uneven, L1(0.0)
    yield "ties", "ties", "An exact covariance: every absent edge is a tie", exact, L1(0.0)
    yield "tiny_units", "units", "The lattice times 1e-8", (1e-8 * S, n), L1(1e-10)
    yield "huge_units", "units", "The lattice times 1e8", (1e8 * S, n), L1(1e6)
    yield "stocks", "real", f"60 stocks; {STOCKS}", _compute_correlation(returns[:, :60]), L1(0.0)
    yield "tree_mcp", "hubs", "A Barabasi-Albert tree under MCP", hubs, MCP(0.5, 1.01)
    yield "modules_mcp", "", "Four modules under MCP", modules, MCP(0.25, 1.01)
    yield "logsum", "", "The lattice under a log penalty", grid, LogSum(0.02, 0.1)


def iterate_tlasso_recipes(serology: Array) -> Iterator[Recipe]:
    def tensors(sizes: tuple[int, ...], n: int, seed: int) -> Sample:
        truth = [simulate.triangle(size, seed=seed + k) for k, size in enumerate(sizes)]
        return simulate.tensor_normal(truth, n, seed=seed), n

    matrices = X, n = tensors((6, 8), 30, seed=21)
    cubes, single = tensors((5, 6, 7), 15, seed=22), tensors((10, 10, 10), 1, seed=23)
    long, real = tensors((30, 3), 5, seed=24), (center_samples(serology, False), len(serology))
    bands = [_compute_lags(6) <= 2, _compute_lags(8) <= 1]

    yield "matrix", "easy", "Two modes", matrices, [L1(0.1), L1(0.05)]
    yield "cube", "easy", "Three modes, the paper's rule", cubes, paper_penalties(cubes[0].shape)
    yield "one_sample", "singular", "A single tensor", single, [L1(0.1)] * 3
    yield "long_mode", "singular", "A mode of 30 with 15 fibres", long, [L1(0.05), L1(0.1)]
    yield "huge_units", "units", "Two modes, times 1e4", (1e4 * X, n), [L1(1e7), L1(5e6)]
    yield "band", "", "Edges only within bands", matrices, [L1(0.02)] * 2, bands
    yield "serology", "real ill_conditioned", SEROLOGY, real, [L1(0.002)] * 2
    yield "mcp", "", "Two modes under MCP", matrices, [MCP(0.1, 1.0)] * 2


def iterate_cover_recipes(model: str) -> Iterator[Recipe]:
    """Every penalty family, with and without a matrix lam and a mask, on one small data set.

    No shape parameter is a default or used twice, and entries lie where each of them matters.
    """
    rng = np.random.default_rng(31)
    if model == "tlasso":
        truth = [simulate.triangle(size, seed=size) for size in (5, 6)]
        sample, lam = (simulate.tensor_normal(truth, 12, seed=31), 12), 0.05
    elif model == "laplacian":
        sample, lam = _sample(simulate.grid(3, 3, seed=31) / 4, 60, seed=31), 0.15
    else:
        sample, lam = _sample(simulate.triangle(9, seed=31), 40, 31, standardize=True), 0.1
    sizes = sample[0].shape[1:]
    lams = [lam * (U + U.T) for U in (rng.uniform(0.1, 0.9, (m, m)) for m in sizes)]
    masks = [(_compute_lags(m) <= 3) & (np.add.outer(range(m), range(m)) % 4 != 3) for m in sizes]
    shapes = {L1: (), MCP: (2 / lam,), SCAD: (1.8 / lam,), LogSum: (0.6,)}
    for k, (family, weighted, masked) in enumerate(product(shapes, [False, True], [False, True])):
        if family is L1 and not (weighted or masked):
            continue  # the plain problems cover it
        shape = [round(x * (0.7 + 0.04 * k), 2) for x in shapes[family]]
        each = [family(matrix if weighted else lam, *shape) for matrix in lams]
        name = f"cover_{family.__name__.lower()}" + "_weighted" * weighted + "_masked" * masked
        about = family.__name__ + ", a lam for each entry" * weighted + ", a mask" * masked
        penalty, mask = (each, masks) if model == "tlasso" else (each[0], masks[0])
        yield name, "cover", about, sample, penalty, mask if masked else None


def build(data: Path) -> Iterator[Problem]:
    """Every problem; those already stored, as they are. `data` is the tutorials' folder of data."""
    returns = np.asarray(read_array(data / "sp500_returns.csv"))
    stored = {problem.name: problem for problem in problems()}
    for model, (name, *recipe) in iterate_recipes(
        returns, np.asarray(read_array(data / "serology.npy"))
    ):
        yield stored.get(f"{model}_{name}") or _solve_recipe(model, name, *recipe)


def iterate_recipes(returns: Array, serology: Array) -> Iterator[tuple[str, Recipe]]:
    """The last of each model is from format version 1, so that a script which stops at a later
    addition cannot be taken for one that answers all of that version."""
    own = (
        iterate_glasso_recipes(returns),
        iterate_laplacian_recipes(returns),
        iterate_tlasso_recipes(serology),
    )
    for model, (*first, last) in zip(MODELS, own, strict=True):
        yield from ((model, recipe) for recipe in (*first, *iterate_cover_recipes(model), last))


def _solve_recipe(
    model: str, name: str, tags: str, about: str, sample: Sample, penalty: Any, mask: Any = None
) -> Problem:
    (data, n), tensor = sample, model == "tlasso"
    first = penalty[0] if tensor else penalty
    kinds = {
        "concave": not isinstance(first, L1),
        "weighted": np.ndim(first.lam) > 0,
        "mask": mask is not None,
    }
    needs = [kind for kind in kinds if kinds[kind]] or ["plain"]
    fields = {"model": model, "tags": " ".join([*needs, *tags.split()]), "description": about}
    stated, name = MODELS[model](penalty, mask=mask), f"{model}_{name}"
    if tensor:
        return generate_problem(name, stated, data, fields, assume_centered=True)
    return generate_problem(name, stated, None, fields, covariance=data, n_samples=n or None)


def _sample(precision: Array, n: int, seed: int, standardize: bool = False) -> Sample:
    X = simulate.gaussian(precision, n, seed=seed)
    return statistics(X, standardize=standardize).covariance, n


def _compute_correlation(X: Array) -> Sample:
    return statistics(X, standardize=True).covariance, len(X)


def _compute_lags(p: int) -> Array:
    return abs(np.subtract.outer(range(p), range(p)))


if __name__ == "__main__":
    built = {problem.name: problem.fields for problem in build(Path(sys.argv[1]))}
    write_npz(Path("cvxgraph/certify/suite/suite.npz"), built)
