"""Run other packages on our problems, in our conventions.

Each runner returns the answer and the seconds of the solve alone: start-up, imports, compilation
by numba and the transfer of data are not counted. A peer runs in a process of its own, so that it
can be stopped: past `timeout` seconds, start-up included, the runner raises `TimeoutError`. A
script that calls the Python peers needs an `if __name__ == "__main__"` guard.
"""

import contextlib
import functools
import importlib.util
import io
import multiprocessing
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cvxgraph._typing import Array

PYTHON_MODULES = {"scikit-learn": "sklearn", "GGLasso": "gglasso"}
R_PACKAGES = {
    "R glasso": "glasso",
    "R glassoFast": "glassoFast",
    "R huge": "huge",
    "R sparseGraph": "sparseGraph",
    "R Tlasso": "Tlasso",
}
NAMES = (*PYTHON_MODULES, *R_PACKAGES)
TIMEOUT = 600.0
MAX_ITER = 10_000


@functools.cache
def is_installed(name: str) -> bool:
    """Say whether the peer, one of `NAMES`, is on this machine."""
    if name not in NAMES:
        raise ValueError(f"Unknown peer {name!r}. Choose from {', '.join(NAMES)}.")
    if name in PYTHON_MODULES:
        return importlib.util.find_spec(PYTHON_MODULES[name]) is not None
    if shutil.which("Rscript") is None:
        return False
    command = ["Rscript", "-e", f"library({R_PACKAGES[name]})"]
    return subprocess.run(command, capture_output=True).returncode == 0


def run_scikit_learn(
    S: Array,
    lam: float,
    tolerance: float = 1e-8,
    *,
    enet_tol: float | None = None,
    timeout: float = TIMEOUT,
) -> tuple[Array, float]:
    """Precision for `L1(lam)` by `graphical_lasso`.

    Its inner lasso stops at `enet_tol`, which caps the accuracy whatever the outer tolerance is.
    So `enet_tol` follows `tolerance` unless it is given.
    """
    inner = tolerance / 100 if enet_tol is None else enet_tol
    return _run_python(_call_scikit_learn, (S, lam, tolerance, inner), timeout)


def run_gglasso(
    S: Array, lam: float, tolerance: float = 1e-8, *, timeout: float = TIMEOUT
) -> tuple[Array, float]:
    """Precision for `L1(lam)` by `block_SGL`: ADMM on each connected component.

    `tolerance` bounds the relative residuals.
    """
    return _run_python(_call_gglasso, (S, lam, tolerance), timeout)


def run_gglasso_edited(
    kind: str, S: Array, lam: float, mu: float, tolerance: float, *, timeout: float = TIMEOUT
) -> tuple[Array, float]:
    """The sparse precisions of GGLasso's "latent", "GGL" (group) or "FGL" (fused) model.

    S is a stack of covariances, with one for "latent".
    """
    return _run_python(_call_gglasso_edited, (kind, S, lam, mu, tolerance), timeout)


def run_r_glasso(
    S: Array, lam: float, tolerance: float = 1e-8, *, timeout: float = TIMEOUT
) -> tuple[Array, float]:
    """Precision for `L1(lam)`; `tolerance` is glasso's `thr`."""
    (precision,), seconds = _run_r("glasso", timeout, S=S, lam=lam, tolerance=tolerance)
    return _symmetrize(precision), seconds


def run_r_glassofast(
    S: Array, lam: float, tolerance: float = 1e-4, *, timeout: float = TIMEOUT
) -> tuple[Array, float]:
    """Precision for `L1(lam)`; `tolerance` is glassoFast's `thr`, and defaults to its own."""
    rho = lam * (1 - np.eye(len(S)))
    (precision,), seconds = _run_r("glassoFast", timeout, S=S, rho=rho, tolerance=tolerance)
    return _symmetrize(precision), seconds


def run_r_huge(S: Array, lam: float, *, timeout: float = TIMEOUT) -> tuple[Array, float]:
    """Precision for `L1(np.full((p, p), lam))`, as huge always penalises the diagonal.

    Pass `S - lam * I` to get the problem of `L1(lam)` on S. The tolerance is fixed inside huge.
    """
    (precision,), seconds = _run_r("huge", timeout, S=S, lam=lam)
    return _symmetrize(precision), seconds


def run_r_huge_select(
    tables: Sequence[Array], criteria: Sequence[str], *, timeout: float = TIMEOUT
) -> tuple[list[list[Array]], float]:
    """For each table, the adjacency matrix that each of "ebic", "stars" and "ric" chooses from
    huge's graphical lasso path. Every setting is huge's default."""
    numbers = [1 + ("ebic", "stars", "ric").index(name) for name in criteria]
    inputs = {f"table{k:05d}": X for k, X in enumerate(tables)}
    graphs, seconds = _run_r("huge_select", timeout, criteria=numbers, **inputs)
    each = [np.maximum(graph, graph.T) for graph in graphs]
    return [each[k : k + len(criteria)] for k in range(0, len(each), len(criteria))], seconds


def run_r_sparsegraph(
    S: Array, lam: float, gamma: float, tolerance: float = 1e-8, *, timeout: float = TIMEOUT
) -> tuple[Array, float]:
    """Laplacian for `MCP(lam, gamma)`, from sparseGraph's own start; `tolerance` is `reltol`."""
    # sparseGraph counts each edge twice.
    (laplacian,), seconds = _run_r(
        "sparseGraph", timeout, S=S, alpha=lam / 2, gamma=2 * gamma, tolerance=tolerance
    )
    return laplacian, seconds


def run_r_tlasso(
    X: Array,
    lams: Sequence[float],
    sweeps: int = 1,
    tolerance: float = 0.0,
    *,
    timeout: float = TIMEOUT,
) -> tuple[list[Array], float]:
    """Precisions of unit norm for X of shape (n, m_1, ..., m_K), which is not centred.

    Mode k has `L1(np.full((m_k, m_k), lams[k]))`, diagonal included. The sweeps end early once
    the Frobenius changes of the modes sum to less than `tolerance`. The time includes the
    garbage collections that huge makes for each mode.
    """
    precisions, seconds = _run_r(
        "Tlasso",
        timeout,
        X=np.moveaxis(X, 0, -1),
        lambdas=np.multiply(lams, X.shape[1:]),
        sweeps=sweeps,
        tolerance=tolerance,
    )
    return [_symmetrize(precision) for precision in precisions], seconds


def load_stocks452() -> Array:
    """Daily log returns of 452 S&P 500 stocks over 1257 days, from 2003 to 2008.

    The prices are `stockdata` in R huge (Zhao, Liu, Roeder, Lafferty, Wasserman, JMLR 2012).
    """
    (returns,), _ = _run_r("stocks", TIMEOUT)
    return returns


def _call_scikit_learn(
    S: Array, lam: float, tolerance: float, enet_tol: float
) -> tuple[Array, float]:
    from sklearn.covariance import graphical_lasso

    start = time.perf_counter()
    _, precision = graphical_lasso(S, lam, tol=tolerance, enet_tol=enet_tol, max_iter=MAX_ITER)
    return precision, time.perf_counter() - start


def _call_gglasso(S: Array, lam: float, tolerance: float) -> tuple[Array, float]:
    from gglasso.solver.single_admm_solver import block_SGL

    def solve(S: Array) -> Array:
        # The absolute tolerance is multiplied by p^2/2, so it would hide the relative one.
        fit = block_SGL(S, lam, np.eye(len(S)), tol=0.0, rtol=tolerance, max_iter=MAX_ITER)
        return fit["Theta"]

    with contextlib.redirect_stdout(io.StringIO()):
        solve(np.eye(3) + 2 * lam)  # One connected block, so that numba compiles everything.
        start = time.perf_counter()
        precision = solve(S)
        seconds = time.perf_counter() - start
    return _symmetrize(precision), seconds


def _call_gglasso_edited(
    kind: str, S: Array, lam: float, mu: float, tolerance: float
) -> tuple[Array, float]:
    from gglasso.solver.admm_solver import ADMM_MGL
    from gglasso.solver.single_admm_solver import ADMM_SGL

    def solve(S: Array) -> Array:
        start = np.array([np.eye(S.shape[1])] * len(S))
        limits = {"tol": 0.0, "rtol": tolerance, "max_iter": MAX_ITER}
        if kind == "latent":
            return ADMM_SGL(S[0], lam, start[0], latent=True, mu1=mu, **limits)[0]["Theta"][None]
        return ADMM_MGL(S, lam, mu, kind, start, **limits)[0]["Theta"]

    with contextlib.redirect_stdout(io.StringIO()):
        solve(S[:, :3, :3].copy())  # so that numba compiles everything
        start = time.perf_counter()
        precisions = solve(S)
        return precisions, time.perf_counter() - start


def _run_python(
    solve: Callable[..., tuple[Array, float]], arguments: tuple, timeout: float
) -> tuple[Array, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(solve, arguments).get(timeout)
        except multiprocessing.TimeoutError:
            raise TimeoutError(f"{solve.__name__.lstrip('_')} took over {timeout} s.") from None


def _run_r(task: str, timeout: float, **inputs: ArrayLike) -> tuple[list[Array], float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, value in inputs.items():
            _write_array(np.asarray(value, dtype=float), folder / key)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), task, name]
        try:
            process = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"R {task} took over {timeout} s.") from None
        if process.returncode != 0:
            raise RuntimeError(f"R {task} failed:\n{process.stderr}")
        answers = [_read_array(path) for path in sorted(folder.glob("answer*"))]
        return answers, float(_read_array(folder / "seconds"))


def _write_array(array: Array, path: Path) -> None:
    np.concatenate([[array.ndim], array.shape, array.ravel(order="F")]).tofile(path)


def _read_array(path: Path) -> Array:
    values = np.fromfile(path)
    _, shape, entries = np.split(values, [1, 1 + int(values[0])])
    return entries.reshape(shape.astype(int), order="F").copy()


def _symmetrize(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2
