"""Run many fits through joblib. Send models and data: CVXPY's problems do not survive pickling."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import length_hint
from typing import Any, NamedTuple

import cvxpy as cp
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import get_active_backend

from cvxgraph.errors import ConvergenceWarning, suppress_warnings
from cvxgraph.fitting.loop import create_progress_bar
from cvxgraph.fitting.options import Options
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.resources import enforce_limits
from cvxgraph.solvers.canonicalization.cvxpy_compat import get_id


class Failure(NamedTuple):
    """Why one fit among many gave no solution."""

    message: str


def run_in_workers[R](
    function: Callable[..., R],
    jobs: Iterable[tuple[Any, ...]],
    options: Options,
    unit: str,
    job_count: int | None = None,
) -> Iterator[R]:
    """`function(*job)` for each job, in order, on `options.n_jobs` workers and with a bar.

    A job that shares nothing with the others gives the same result on any number of workers.
    """
    ids_used = get_id()
    # Dask would send even one worker's jobs away, and those may hold what cannot be pickled.
    is_serial = effective_n_jobs(options.n_jobs) == 1
    if is_serial or get_active_backend()[0].supports_return_generator:
        tasks = (
            delayed(_run_job)(ids_used, options.solve_settings.deadline, function, job)
            for job in jobs
        )
        backend = "sequential" if is_serial else None
        run = Parallel(options.n_jobs, backend=backend, return_as="generator")
    else:  # the multiprocessing backend, whose plain pickle cannot send lambdas either
        calls = (
            partial(_run_job, ids_used, options.solve_settings.deadline, function, job)
            for job in jobs
        )
        tasks = (delayed(_call_serialized)(_serialize(call)) for call in calls)
        run = Parallel(options.n_jobs)
    with create_progress_bar(options, unit, job_count or length_hint(jobs)) as bar:
        for result in run(tasks):
            bar.update()
            yield result


def _serialize(value: Any) -> Any:
    """Wrap a value so that pickle sends it with cloudpickle, and the receiver gets it unwrapped."""
    return wrap_non_picklable_objects(value, keep_wrapper=False)


def _call_serialized(call: Callable[[], Any]) -> Any:
    return _serialize(call())


def _run_job(
    ids_used: int, deadline: float, function: Callable[..., Any], job: tuple[Any, ...]
) -> Any:
    # A variable that `extra` captured would merge with any new one of the same id.
    while get_id() < ids_used:
        pass
    with one_blas_thread(), enforce_limits(deadline):
        return function(*job)


def catch_failure[R](function: Callable[..., R], *arguments: Any) -> R | Failure:
    """The result, or why the data allow none. The caller reports what is not certified."""
    with suppress_warnings(ConvergenceWarning):
        try:
            return function(*arguments)
        except (ValueError, ArithmeticError, cp.SolverError) as error:
            return Failure(f"{type(error).__name__}: {error}")
