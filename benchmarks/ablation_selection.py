"""Remove each correction of the default selection in turn, and count edges on real data.

Each input is ten real columns beside ten others whose rows are shuffled independently. An edge at a
shuffled column is false. A cell gives "edges among the real columns / false edges", summed over the
seeds. A "null" input has no edge: its columns are all shuffled, or get random signs, which keeps
the common volatility of the stocks. Name some corrections as arguments to remove only those.
"""

import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import cvxgraph as cg
from cvxgraph.selection import criteria, scorer
from cvxgraph.settings.selection import CALIBRATION, TIERED_BIC

DATA = Path(__file__).parents[1] / "tutorials" / "data"
STOCKS, CANCER = pd.read_csv(DATA / "sp500_returns.csv").to_numpy(), load_breast_cancer().data
SEROLOGY = np.load(DATA / "serology.npy")
SEED_COUNT, REAL_COUNT = 6, 10

ABLATIONS = {
    "nothing": nullcontext(),
    "effective sample size": mock.patch.object(CALIBRATION, "significance", np.inf),
    "outlier surcharge": mock.patch.object(CALIBRATION, "max_pair_ratio", np.inf),
    "refit on the support": mock.patch.object(CALIBRATION, "max_relative_slope", 2),
    "indefinite repair": mock.patch.object(CALIBRATION, "indefinite_tol", 1e3),
    "Bartlett correction": mock.patch.object(TIERED_BIC, "bartlett_correction", 0),
    "floor on log n": mock.patch.object(TIERED_BIC, "min_sample_count", 1),
    "cost of any edge": mock.patch.object(TIERED_BIC, "nonempty_cost", 0),
    "weak tier": mock.patch.object(TIERED_BIC, "weak_edge_weight", 50),
    "EBIC if indefinite": mock.patch.object(scorer, "EBIC", cg.TieredBIC),
    "EBIC for a mode": mock.patch.object(criteria, "_choose_for_mode", lambda _: None),
}


def draw_table(X, row_count, real_count, rng):
    rows, columns = rng.permutation(len(X))[:row_count], rng.permutation(X.shape[1])
    table = X[rows][:, columns[: 2 * REAL_COUNT]]
    table[:, real_count:] = rng.permuted(table[:, real_count:], axis=0)
    return table


def count_edges(matrix, real_count):
    edges = np.triu(matrix != 0, 1)
    return np.array([edges[:, :real_count].sum(), edges[:, real_count:].sum()])


def fit_table(X, row_count, real_count=REAL_COUNT, **keywords):
    def fit(rng):
        table = draw_table(X, row_count, real_count, rng)
        return count_edges(cg.glasso(table, **keywords).precision, real_count)

    return fit


def fit_random_signs(rng):
    table = STOCKS[rng.permutation(len(STOCKS))[:150], :60]
    return count_edges(cg.glasso(table * rng.choice([-1, 1], table.shape)).precision, 0)


def fit_null_tables(table_count, row_count, column_count):
    def fit(rng):
        tables = (draw_table(CANCER, row_count, 0, rng) for _ in range(table_count))
        return sum(count_edges(cg.glasso(X[:, :column_count]).precision, 0) for X in tables)

    return fit


def fit_pairwise_correlation(X, missing_fraction, sample_count):
    def fit(rng):
        table = draw_table(X, 100, REAL_COUNT, rng)
        correlation = pd.DataFrame(table).mask(rng.random(table.shape) < missing_fraction).corr()
        precision = cg.glasso(covariance=correlation, n_samples=sample_count).precision
        return count_edges(precision, REAL_COUNT)

    return fit


def fit_simulated_tensor(rng):
    """Here an edge is real if it is in the true graph."""
    truths = [cg.simulate.triangle(10, seed=rng) for _ in range(3)]
    fit = cg.tlasso(cg.simulate.tensor_normal(truths, 10, seed=rng), cg.L1())
    edges, is_true = np.triu(np.array(fit.precisions) != 0, 1), abs(np.array(truths)) > 1e-9
    return np.array([(edges & is_true).sum(), (edges & ~is_true).sum()])


def fit_tensor(rng):
    """The last five receptors are shuffled among the samples."""
    tensor = SEROLOGY[rng.permutation(len(SEROLOGY))[:40]]
    for receptor in range(6, 11):
        tensor[:, :, receptor] = rng.permutation(tensor[:, :, receptor])
    return count_edges(cg.tlasso(tensor, cg.L1()).precisions[1], 6)


INPUTS = {
    "stocks": fit_table(STOCKS, 1257),
    "stocks, L1": fit_table(STOCKS, 1257, penalty=cg.L1()),
    "null stocks": fit_random_signs,
    "null cancer, n=8": fit_null_tables(10, 8, 10),
    "null cancer, n=20": fit_null_tables(50, 20, 4),
    "cancer, n=30": fit_table(CANCER, 30),
    "cancer, pairwise": fit_pairwise_correlation(CANCER, 0.4, 100),
    "stocks, pairwise": fit_pairwise_correlation(STOCKS, 0.5, 25),
    "serology, L1": fit_tensor,
    "simulated tensor, L1": fit_simulated_tensor,
}


def measure(fit):
    try:
        real, false = sum(fit(np.random.default_rng(seed)) for seed in range(SEED_COUNT))
    except cg.NoOptimumError:
        return "no optimum"
    return f"{real} / {false}"


def main():
    print("| Removed |", " | ".join(INPUTS), "|")
    print("|---" * (len(INPUTS) + 1) + "|")
    for name in sys.argv[1:] or ABLATIONS:
        with ABLATIONS[name], warnings.catch_warnings(action="ignore"):
            print(f"| {name} |", " | ".join(map(measure, INPUTS.values())), "|", flush=True)


if __name__ == "__main__":
    main()
