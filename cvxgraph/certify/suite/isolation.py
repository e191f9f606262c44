"""Run a solver under test in a subprocess, so that a crash or a hang fails only one problem."""

import multiprocessing
import pickle
import signal
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend.utils import kill_process_tree

from cvxgraph._typing import Array
from cvxgraph.certify.suite.stored import Problem
from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.result import Fit
from cvxgraph.settings.certify import SUITE

Solver = Callable[[Problem], Any]


class Event(NamedTuple):
    """A solution and the solver's elapsed time, or a failure if `status` is set."""

    seconds: float
    solution: Any = None
    status: str = ""
    error: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class TrackedProblem(Problem):
    """A problem that tracks the arrays that it returns, to detect writes to them."""

    tracked_arrays: list[tuple[str, Array, Array]] = field(default_factory=list)

    def _copy(self, key: str, value: Array) -> Array:
        copy = np.array(value)
        if len(self.tracked_arrays) < SUITE.max_tracked_arrays:
            self.tracked_arrays.append((key, value, copy))
        return copy

    @property
    def modified_field(self) -> str | None:
        inputs = (
            item for item in self.tracked_arrays if item[1].ndim > 1 and "reference" not in item[0]
        )
        return next((key for key, value, copy in inputs if not np.array_equal(value, copy)), None)


def run_solver(solver: Solver, problem: Problem, time_limit: float) -> Generator[Event]:
    """Yield a solver's solution or iterates. The time to verify each is excluded."""
    tracked = TrackedProblem(problem.name, problem._fields, problem._model)
    start = time.perf_counter()

    def create_event(seconds: float, solution: Any) -> Event:
        if key := tracked.modified_field:
            return Event(
                seconds, None, "wrote to input", f"It changed problem.{key}: copy it first."
            )
        if seconds > time_limit:
            return _create_timeout_event(time_limit)
        return Event(seconds, list(solution.matrices) if isinstance(solution, Fit) else solution)

    try:
        output, next_index = solver(tracked), 0.0
        pending: Any = time.perf_counter() - start, None
        for count, solution in enumerate(output if isinstance(output, Iterator) else [output], 1):
            seconds = time.perf_counter() - start
            pending = seconds, solution
            if count >= next_index or seconds > time_limit:
                yield create_event(*pending)
                next_index = count * SUITE.iterate_spacing
                pending = None
                start = time.perf_counter() - seconds
        if pending:
            yield create_event(*pending)
    except KeyboardInterrupt, GeneratorExit:
        raise
    except BaseException as error:  # sys.exit() too
        yield _create_crash_event(time.perf_counter() - start, error)


def _create_crash_event(seconds: float, error: BaseException) -> Event:
    return Event(seconds, None, "crashed", " ".join(f"{type(error).__name__}: {error}".split()))


def _create_timeout_event(time_limit: float) -> Event:
    return Event(time_limit, None, "timed out", f"It was stopped after {time_limit:g} s.")


class Worker:
    """A subprocess that runs successive problems, and is restarted after a crash or a timeout."""

    def __init__(
        self, solvers: Sequence[Solver], problems: Sequence[Problem], time_limit: float
    ) -> None:
        self.arguments, self.time_limit = (solvers, problems, time_limit), time_limit
        self.process: Any = None

    def run_solver(self, solver_index: int, problem_index: int) -> Generator[Event]:
        """Call the function `run_solver` in the subprocess, by solver and problem index."""
        if not self.process:
            self._start()
        self.pipe.send((solver_index, problem_index))
        seconds = 0.0
        while event := self._receive(seconds):
            try:
                yield event
            except GeneratorExit:
                self._reply(False)
                raise
            if not self._reply(True):
                return
            seconds = event.seconds

    def _start(self) -> None:
        self.pipe, child_pipe = multiprocessing.Pipe()
        # Forking a process that has threads can deadlock. loky starts a new interpreter.
        process = get_context("loky").Process(target=_serve, args=(child_pipe, *self.arguments))
        try:
            process.start()
        except (pickle.PicklingError, TypeError) as error:
            cause = f"The solver cannot be sent to another process ({error}). Pass "
            raise InputError(cause, Keyword("isolate", False), ".") from error
        finally:
            child_pipe.close()
        self.process = process
        with suppress(EOFError):
            self.pipe.recv()  # excludes the process's start-up from the solver's time

    def _reply(self, should_continue: bool) -> bool:
        if self.process:
            with suppress(OSError):
                self.pipe.send(should_continue)
        return bool(self.process)

    def _receive(self, seconds: float) -> Event | None:
        started, timeout = time.monotonic(), self.time_limit - seconds + SUITE.grace_seconds
        if not wait([self.pipe, self.process.sentinel], timeout if timeout < 1e6 else None):
            self.close(kill=True)
            return _create_timeout_event(self.time_limit)
        seconds += time.monotonic() - started
        try:
            event = self.pipe.recv() if self.pipe.poll() else self._create_exit_event(seconds)
        except EOFError, OSError:
            return self._create_exit_event(seconds)
        except Exception as error:  # the solution cannot be unpickled
            return _create_crash_event(seconds, error)
        if event is KeyboardInterrupt:
            raise KeyboardInterrupt
        return event

    def _create_exit_event(self, seconds: float) -> Event:
        process = self.process
        self.close()
        code = process.exitcode or 0
        cause = f"{signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        return Event(seconds, None, "crashed", f"Its process ended: {cause}.")

    def close(self, *, kill: bool = False) -> None:
        if process := self.process:
            self.process = None
            self.pipe.close()
            process.join(0 if kill else SUITE.grace_seconds)
            if process.is_alive():
                kill_process_tree(process)


def _serve(
    pipe: Any, solvers: Sequence[Solver], problems: Sequence[Problem], time_limit: float
) -> None:
    with suppress(EOFError, OSError):  # the parent closed the pipe
        try:
            pipe.send(None)
            while True:
                solver, problem = pipe.recv()
                _send_events(run_solver(solvers[solver], problems[problem], time_limit), pipe)
        except KeyboardInterrupt:
            pipe.send(KeyboardInterrupt)


def _send_events(events: Generator[Event], pipe: Any) -> None:
    with closing(events):
        for event in events:
            sys.stdout.flush()
            try:
                pipe.send(event)
            except Exception as error:  # the solution cannot be pickled
                pipe.send(_create_crash_event(event.seconds, error))
            if not pipe.recv():
                return
    pipe.send(None)
