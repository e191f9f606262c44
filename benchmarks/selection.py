"""What choosing lam costs: in single fits, and against R huge."""

from collections.abc import Iterator
from functools import partial

from sklearn.datasets import load_breast_cancer

import cvxgraph as cg
from benchmarks import cases, peers
from benchmarks.timing import measure_seconds, print_table


def measure_default_cost() -> Iterator[list]:
    stocks = {"covariance": cases.load_stocks195(), "n_samples": 1257}
    work = {
        "glasso, chain, p = 300": partial(
            cg.glasso, covariance=cases.draw_chain(300), n_samples=600
        ),
        "glasso, 195 stocks": partial(cg.glasso, **stocks),
        "glasso, breast cancer": partial(cg.glasso, load_breast_cancer().data),
        "laplacian, modular, p = 100": partial(
            cg.laplacian, covariance=cases.draw_modular(100), n_samples=2000
        ),
        "laplacian, 195 stocks": partial(cg.laplacian, **stocks),
        "tlasso, s1": partial(cg.tlasso, cases.draw_tensors(*cases.SCENARIOS["s1"])),
        "tlasso, s3": partial(cg.tlasso, cases.draw_tensors(*cases.SCENARIOS["s3"])),
    }
    for name, call in work.items():
        fit, seconds = measure_seconds(call)
        _, single = measure_seconds(partial(call, penalty=fit.penalty))
        yield [name, seconds, single, seconds / single]


def compare_with_huge(p: int = 250, n: int = 500) -> Iterator[list]:
    """huge scores its default path of ten strengths. Ours ends with a certified fit as well."""
    graphs = {
        "chain": cg.simulate.chain(p, seed=0),
        "scale-free": cg.simulate.scale_free(p, seed=0),
    }
    for name, graph in graphs.items():
        truth = cg.simulate.precision_from(graph, 0.9)
        X = cg.simulate.gaussian(truth, n, seed=1)
        for criterion, ours in ("ebic", "auto"), ("stars", "stars"):
            ((found,),), theirs = peers.run_r_huge_select([X], [criterion])
            for penalty, selection in (cg.L1(), criterion), (cg.MCP(), ours):
                label = f"{penalty}, {selection}"
                fit, seconds = measure_seconds(partial(cg.glasso, X, penalty, selection=selection))
                scores = (cg.metrics.f_score(M, truth) for M in (fit.precision, found))
                yield [
                    name,
                    label,
                    seconds,
                    f"{criterion}, {theirs:.3g}",
                    theirs / seconds,
                    *scores,
                ]


def main() -> None:
    if peers.is_installed("R huge"):
        header = ["Graph", "Ours", "Ours, s", "huge, s", "Speed-up", "Our F-score", "huge's"]
        print_table("An automatic lam at p = 250, n = 500", header, compare_with_huge())
    print_table(
        "Cost of the default selection",
        ["Work", "Default, s", "Single fit, s", "Ratio"],
        measure_default_cost(),
    )
