"""Count the methods' iterations, and print them for `verbose=True`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class IterationLog:
    verbose: bool
    count: int = 0
    started: float = field(default_factory=time.monotonic)


_LOG: ContextVar[IterationLog | None] = ContextVar("iteration_log", default=None)


@contextmanager
def record_iterations(verbose: bool) -> Iterator[IterationLog]:
    """Start a log. Inside a verbose one, it is verbose too."""
    outer = _LOG.get()
    token = _LOG.set(log := IterationLog(verbose or bool(outer and outer.verbose)))
    if verbose:
        print(f"{'iteration':>9}  {'method':<22}{'residual':>9}{'seconds':>9}")
    try:
        yield log
    finally:
        _LOG.reset(token)


def log_iteration(method: str, residual: float, count: int = 1) -> None:
    """Add `count` iterations, which is 0 for a step of a method that calls another."""
    if log := _LOG.get():
        log.count += count
        if log.verbose:
            seconds = time.monotonic() - log.started
            print(f"{log.count:>9}  {method:<22}{residual:>9.1e}{seconds:>9.3f}")
