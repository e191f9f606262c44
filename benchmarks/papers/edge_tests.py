"""The null distribution and false-discovery rate of the edge tests."""

from collections.abc import Iterator

import numpy as np
from cvxgraph.simulate import nearest_neighbour, tensor_normal, triangle
from numpy.random import Generator

import cvxgraph as cg
from benchmarks.papers.study import Row, Study, format_mean, format_table
from benchmarks.papers.tlasso import draw_modes

FDR = 0.1
CASES = {  # the graphs, and the shape of the data
    "Triangle, 30 x 25 x 20, n = 20": (triangle, (20, 30, 25, 20)),
    "Nearest neighbour, 30 x 25 x 20, n = 20": (nearest_neighbour, (20, 30, 25, 20)),
    "Triangle, p = 30, n = 100": (triangle, (100, 30)),
    "Nearest neighbour, p = 30, n = 100": (nearest_neighbour, (100, 30)),
    "Triangle, p = 80, n = 60": (triangle, (60, 80)),
    "Nearest neighbour, p = 80, n = 60": (nearest_neighbour, (60, 80)),
}


def report_calibration(study: Study) -> Iterator[str]:
    rows = study.repeat(measure_edge_statistics, CASES)
    yield "## Edge tests"
    yield f"{study.replicates} replicates, tested at `fdr={FDR}` and pooled over the modes."
    lines = []
    for (case, estimate), runs in rows.groupby(["setting", "estimate"], sort=False):
        z, square, rejected = np.average(runs[["z", "square", "rejected"]], 0, runs.nulls)
        lines.append(
            {
                "Data": case,
                "Estimate": estimate,
                "Null s.d.": f"{np.sqrt(square - z**2):.3f}",
                "Null share with p < 0.05": f"{rejected:.3f}",
                "False-discovery rate": format_mean(runs.groupby("seed").false.mean()),
                "Power": f"{runs.power.mean():.3f}",
            }
        )
    yield format_table(lines)


def measure_edge_statistics(rng: Generator, case: str) -> Iterator[Row]:
    graph, (n, *sizes) = CASES[case]
    truth = draw_modes(graph, sizes, rng)
    X = tensor_normal(truth, n, seed=rng) + 100 * rng.normal(size=sizes)
    fits = {"Its own": None} | ({"No edges": [np.eye(80)]} if sizes == [80] else {})
    for estimate, fit in fits.items():
        for tests, precision in zip(cg.edge_tests(X, fit, fdr=FDR), truth, strict=True):
            pairs = np.triu_indices(len(precision), 1)
            edge, kept = precision[pairs] != 0, tests.adjacency[pairs]
            null = tests.z[pairs][~edge]
            yield {
                "estimate": estimate,
                "nulls": len(null),
                "z": null.mean(),
                "square": np.mean(null**2),
                "rejected": np.mean(tests.p_values[pairs][~edge] < 0.05),
                "false": (kept & ~edge).sum() / max(kept.sum(), 1),
                "power": kept[edge].mean(),
            }
