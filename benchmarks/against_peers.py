"""Our fits against the specialised packages, each judged by our certificate."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import cvxgraph as cg
from benchmarks import cases, peers
from benchmarks.timing import measure_seconds, print_table
from cvxgraph import simulate
from cvxgraph._typing import Array
from cvxgraph.numerics.linalg import Cholesky

PENALTY = cg.MCP(0.5, gamma=0.505)
TIMEOUT, GAP, EDITED_ERROR = 40, 1e-8, 1e-9
# Each with the first tolerance to try.
FASTEST = {"R glassoFast": (peers.run_r_glassofast, 1e-8)}
OTHERS = {
    "scikit-learn": (peers.run_scikit_learn, 1e-7),
    "GGLasso": (peers.run_gglasso, 1e-7),
    "R glasso": (peers.run_r_glasso, 1e-6),
}
# Each covariance is made only if its row is asked for.
LASSOS = {
    "stocks": (lambda: np.corrcoef(peers.load_stocks452().T), 0.1),
    "chain-1000": (partial(cases.draw_chain, 1000), 0.1),
    "noise-10x300": (partial(cases.draw_noise, 10, 300), 0.28),
    "noise-10x1000": (partial(cases.draw_noise, 10, 1000), 0.28),
}
UNTUNED = {
    "serology": (cases.load_serology, 0.1),
    "grid-400": (lambda: cases.draw_correlation(simulate.precision_from(_create_grid()), 200), 0.1),
    "random-400": (
        lambda: cases.draw_correlation(simulate.precision_from(_draw_random_graph()), 800),
        0.1,
    ),
    "dense-300": (partial(cases.draw_noise, 400, 300), 0.01),
    "smooth-300": (partial(cases.draw_smooth, 300), 0.05),
    "noise-20x500": (partial(cases.draw_noise, 20, 500), 0.2),
    "hubs-500": (partial(cases.draw_hubs, 500), 0.1),
    "small-world-350": (lambda: _draw_from(simulate.small_world(350, seed=5), 250), 0.12),
    "geometric-450": (lambda: _draw_from(simulate.geometric(450, seed=5), 900), 0.06),
    "scale-free-700": (lambda: _draw_from(simulate.scale_free(700, seed=5), 200), 0.15),
    "modular-200": (lambda: _draw_from(simulate.modular(200, 8, seed=5), 100), 0.08),
    "factors-160": (partial(cases.draw_factors, 160), 0.04),
    "smooth-90": (partial(cases.draw_smooth, 90), 0.1),
}
# These were written after the solver, and have prompted no change to it.
HELD_OUT = {
    "grid-360": (lambda: _draw_from(simulate.grid(12, 30, seed=8), 150), 0.08),
    "random-260": (lambda: _draw_from(simulate.erdos_renyi(260, 0.04, seed=8), 300), 0.025),
    "tree-600": (lambda: _draw_from(simulate.barabasi_albert_tree(600, seed=8), 400), 0.09),
    "hubs-320": (partial(cases.draw_hubs, 320), 0.05),
    "noise-60x240": (partial(cases.draw_noise, 60, 240), 0.06),
    "factors-280": (partial(cases.draw_factors, 280), 0.07),
}
LAPLACIANS = {
    "stocks": cases.load_stocks195,
    "modular-300": partial(cases.draw_modular, 300),
    "grid-400": lambda: cases.draw_covariance(_create_grid(), 4000),
    "random-400": lambda: cases.draw_covariance(_draw_random_graph(), 4000),
    "serology": cases.load_serology,
    # These two are held out too.
    "geometric-250": lambda: cases.draw_covariance(simulate.geometric(250, seed=5), 1500),
    "scale-free-150": lambda: cases.draw_covariance(simulate.scale_free(150, seed=5), 600),
}
# Our recipe, GGLasso's name, the number of graphs, lam and mu.
EDITED = {
    "latent": (cg.recipes.latent, "latent", 1, 0.1, 0.5),
    "group": (cg.recipes.group, "GGL", 3, 0.05, 0.1),
    "fused": (cg.recipes.time_varying, "FGL", 3, 0.05, 0.1),
}


def _create_grid() -> Array:
    return simulate.grid(20, 20, seed=0)


def _draw_from(graph: Array, sample_count: int) -> Array:
    return cases.draw_correlation(simulate.precision_from(graph), sample_count, seed=6)


def _draw_random_graph() -> Array:
    return simulate.erdos_renyi(400, 0.02, seed=0)


def to_accuracy(
    run: Callable, error: Callable[[Array], float], tolerance: float, goal: float
) -> tuple[Array, float, float]:
    """A peer's quickest run that comes within twice the goal, or else its most accurate.

    Errors are about proportional to tolerances, so each run aims the next, three times at most.
    """
    runs = []
    for _ in range(3):
        answer, seconds = run(tolerance, timeout=TIMEOUT)
        runs.append((answer, seconds, error(answer)))
        if goal / 10 <= runs[-1][2] <= 2 * goal:
            break
        tolerance *= np.clip(0.8 * goal / max(runs[-1][2], 1e-16), 1e-3, 1e2)
    return min(runs, key=lambda run: (max(run[2], 2 * goal), run[1]))


def measure_lassos(inputs: dict, names: Sequence[str], rivals: dict) -> Iterator[list]:
    for name in names or inputs:
        if name == "stocks" and not peers.is_installed("R huge"):
            continue
        S, lam = inputs[name][0](), inputs[name][1]
        gap = partial(_compute_lasso_gap, S, lam)
        fit, seconds = measure_seconds(
            partial(cg.glasso, covariance=S, penalty=cg.L1(lam)), budget=1.5
        )
        yield [f"{name}, lam {lam}", "cvxgraph", seconds, gap(fit.precision), ""]
        for peer, (run, tolerance) in rivals.items():
            if peers.is_installed(peer):
                try:
                    _, theirs, reached = to_accuracy(partial(run, S, lam), gap, tolerance, GAP)
                    yield ["", peer, theirs, reached, theirs / seconds]
                except (TimeoutError, FloatingPointError) as error:
                    yield ["", peer, type(error).__name__, "", ""]
        if rivals is FASTEST and peers.is_installed("R glassoFast"):
            answer, theirs = peers.run_r_glassofast(S, lam)
            yield ["", "R glassoFast, default", theirs, gap(answer), theirs / seconds]
        if rivals is OTHERS and peers.is_installed("R huge"):
            answer, theirs = peers.run_r_huge(S - lam * np.eye(len(S)), lam)
            yield ["", "R huge", theirs, gap(answer), theirs / seconds]


def _compute_lasso_gap(S: Array, lam: float, T: Array) -> float:
    """gap / p, by the dual point that is inv(T) clipped: the measure that the peers know."""
    U = np.clip(np.linalg.inv(T) - S, -lam, lam) * (1 - np.eye(len(S)))
    primal = np.vdot(S, T) + lam * (abs(T).sum() - T.trace()) - Cholesky(T).log_det
    return float(primal - Cholesky(S + U).log_det) / len(S) - 1


def measure_edited_models(names: Sequence[str]) -> Iterator[list]:
    """Both sides' errors are from a fit at a far tighter tolerance.

    Newton's last step can overshoot ours, so GGLasso is also timed to the error `EDITED_ERROR`.
    """
    for name in names or EDITED:
        recipe, kind, count, lam, mu = EDITED[name]
        S = np.array([cases.draw_chain(100, seed) for seed in range(count)])
        data = {"covariance": S[0]} if count == 1 else {"covariances": list(S)}
        ours = partial(recipe, penalty=cg.L1(lam), mu=mu, **data)
        error = partial(_compute_relative_error, np.array(ours(tol=1e-11).matrices))
        fit, seconds = measure_seconds(ours, budget=1)
        own = error(np.array(fit.matrices))
        run = partial(peers.run_gglasso_edited, kind, S, lam, mu)
        _, theirs, reached = to_accuracy(run, error, own, own)
        _, coarse, _ = to_accuracy(run, error, EDITED_ERROR, EDITED_ERROR)
        yield [name, seconds, own, theirs, reached, theirs / seconds, coarse / seconds]


def _compute_relative_error(optimum: Array, answer: Array) -> float:
    return float(np.linalg.norm(answer - optimum) / np.linalg.norm(optimum))


def measure_laplacians(names: Sequence[str]) -> Iterator[list]:
    for name in names or LAPLACIANS:
        S = LAPLACIANS[name]()
        report = partial(cg.certify.laplacian, S, PENALTY)
        fit, seconds = measure_seconds(
            partial(cg.laplacian, covariance=S, penalty=PENALTY), budget=1.5
        )
        yield [name, "cvxgraph", seconds, fit.kkt, f"{fit.objective:.3f}", ""]
        if peers.is_installed("R sparseGraph"):
            run = partial(peers.run_r_sparsegraph, S, PENALTY.lam, PENALTY.gamma)
            try:
                L, theirs, kkt = to_accuracy(run, lambda L, f=report: f(L).kkt, 2e-8, 1e-6)
                yield [
                    "",
                    "R sparseGraph",
                    theirs,
                    kkt,
                    f"{report(L).objective:.3f}",
                    theirs / seconds,
                ]
            except TimeoutError:
                yield ["", "R sparseGraph", "TimeoutError", "", "", ""]


def measure_tlasso() -> Iterator[list]:
    for name, shape in cases.SCENARIOS.items():
        X = cases.draw_tensors(*shape)
        lams = [penalty.lam for penalty in cg.paper_penalties(shape)]
        penalties = [cg.L1(np.full((m, m), lam)) for m, lam in zip(shape[1:], lams, strict=True)]
        with warnings.catch_warnings(category=cg.ConvergenceWarning, action="ignore"):
            fit, seconds = measure_seconds(
                partial(cg.tlasso, X, penalties, max_iter=1, assume_centered=True)
            )
        if not peers.is_installed("R Tlasso"):
            yield [name, seconds, "", "", ""]
            continue
        omegas, theirs = peers.run_r_tlasso(X, lams)
        difference = max(abs(a - b).max() for a, b in zip(omegas, fit.precisions, strict=True))
        yield [name, seconds, theirs, float(difference), theirs / seconds]


LASSO_HEADER = ["Data", "Solver", "Seconds", "gap/p", "Theirs / ours"]
LAPLACIAN_HEADER = ["Data", "Solver", "Seconds", "KKT residual", "Objective", "Theirs / ours"]


def compare_glasso(*names: str) -> None:
    print_table("Graphical lasso", LASSO_HEADER, measure_lassos(LASSOS, names, FASTEST))


def compare_untuned_inputs(*names: str) -> None:
    """Further inputs, of more varied density and conditioning."""
    print_table(
        "Graphical lasso on untuned inputs", LASSO_HEADER, measure_lassos(UNTUNED, names, FASTEST)
    )


def compare_held_out_inputs(*names: str) -> None:
    print_table("Graphical lasso, held out", LASSO_HEADER, measure_lassos(HELD_OUT, names, FASTEST))


def compare_slower_peers(*names: str) -> None:
    """The slower packages, by default on one input alone."""
    rows = measure_lassos(LASSOS | UNTUNED, names or ["grid-400"], OTHERS)
    print_table("Graphical lasso, other packages", LASSO_HEADER, rows)


def compare_edited_models(*names: str) -> None:
    header = ["Model", "Ours, s", "Error", "GGLasso, s", "Error", "Theirs / ours", "To 1e-9"]
    print_table(
        "GGLasso's models, p = 100",
        header,
        measure_edited_models(names) if peers.is_installed("GGLasso") else (),
    )


def compare_laplacian(*names: str) -> None:
    print_table("Laplacian, MCP(0.5, gamma=0.505)", LAPLACIAN_HEADER, measure_laplacians(names))


def compare_tlasso() -> None:
    header = ["Scenario", "Ours, s", "R Tlasso, s", "Difference", "Ratio"]
    print_table("Tlasso, one sweep", header, measure_tlasso())
