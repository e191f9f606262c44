"""Run a solver on problems, and verify each solution that it returns."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from cvxgraph.certify.suite import catalogue
from cvxgraph.certify.suite.isolation import Event, Solver, Worker, run_solver
from cvxgraph.certify.suite.results import Moment, Result, Results
from cvxgraph.certify.suite.stored import Problem
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.fitting.loop import create_progress_bar
from cvxgraph.fitting.options import Options
from cvxgraph.models.model import Model
from cvxgraph.solvers.certificates.certificate import TOL


def validate(
    solver: Solver | Sequence[Solver],
    problems: Iterable[Problem | str] | Model | None = None,
    *,
    model: str | Model | None = None,
    tags: Iterable[str] = (),
    tol: float = TOL,
    time_limit: float | None = 60,
    isolate: bool = True,
) -> Results:
    """Call `solver(problem)` on each problem, and certify the matrix or matrices that it returns.

    Parameters
    ----------
    solver : callable, or a list of them
        It may yield its iterates, and is then stopped at the first that is certified. A list of
        solvers, in rising effort, is run until a solution is certified.
    problems : Iterable[Problem | str] | Model | None
        The problems, in place of `model` and `tags`.
    model : str | Model | None
        Selects the problems of this model, which may be your own.
    tags : Iterable[str]
        Selects the problems that have all these tags.
    tol : float
        The tolerance at which a solution is certified.
    time_limit : float | None
        The time limit of each run, in seconds.
    isolate : bool
        Whether to run the solver in another process, where a hang or a crash fails only that
        problem.

    Returns
    -------
    Results
        A result for each problem.
    """
    solvers: list[Any] = list(solver) if isinstance(solver, list | tuple) else [solver]
    if not solvers or not all(map(callable, solvers)):
        raise ValueError(f"The solver must be a function of one problem, not {solver!r}.")
    options = Options(tol=tol, time_limit=time_limit)
    if problems is None:
        problems = catalogue.problems(model, tags=tags)
    elif model or tags:
        raise ValueError("Choose the problems by a list, or by model and tags, not both.")
    selected = catalogue.resolve_problems(problems, tol)
    timeout = np.inf if time_limit is None else time_limit
    results, worker = [], Worker(solvers, selected, timeout)
    with closing(worker), create_progress_bar(options, "problems", len(selected)) as bar:
        for i, problem in enumerate(selected):
            runs = (
                worker.run_solver(k, i) if isolate else run_solver(each, problem, timeout)
                for k, each in enumerate(solvers)
            )
            results.append(_validate_problem(problem, problem.create_verifier(tol), runs))
            bar.update()
    return Results(tuple(results), tol)


def _validate_problem(
    problem: Problem, verifier: SolutionVerifier, runs: Iterable[Generator[Event]]
) -> Result:
    trace: list[Moment] = []
    for run in runs:
        last, event = _verify_run(run, verifier, trace)
        if event.status == "wrote to input":
            return Result(problem.name, event.status, None, event.seconds, event.error)
        if event.status == "timed out" or (not event.status and trace[-1].accuracy <= verifier.tol):
            break
    report = verifier.report(last.solution, reference=problem.reference) if last else None
    if report is None or event.status:
        result = Result(problem.name, event.status, report, event.seconds, event.error)
    else:
        result = Result.of(problem.name, report, event.seconds)
    return replace(result, trace=tuple(trace))


def _verify_run(
    run: Generator[Event], verifier: SolutionVerifier, trace: list[Moment]
) -> tuple[Event | None, Event]:
    """Verify a run's iterates into `trace`. Return its last solution and its final event."""
    last = None
    with closing(run):
        for event in run:
            if event.status:
                break
            last, report = event, verifier.report(event.solution, explain=False)
            bounds = report.accuracy, report.relative_gap, report.error_bound
            trace.append(Moment(event.seconds, *map(float, bounds)))
            if report.ok:
                break
    return last, event
