"""Reject a step that would exhaust the memory or exceed the time limit, before it starts.

Compiled code can be neither interrupted nor relied on to report a failed allocation. So each long
or large step states its estimated cost here first.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from cvxgraph.errors import Keyword, TooLargeError
from cvxgraph.settings.resources import RESOURCES

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass
class _TimeLimit:
    deadline: float  # on the clock of time.monotonic
    reserve: float = 0.0  # seconds for the steps that follow the last iteration


_TIME_LIMIT: ContextVar[_TimeLimit | None] = ContextVar("time_limit", default=None)


@contextmanager
def enforce_limits(deadline: float) -> Iterator[None]:
    """Apply the deadline to every long step inside, and report a failed allocation."""
    token = _TIME_LIMIT.set(_TimeLimit(deadline) if deadline < np.inf else _TIME_LIMIT.get())
    try:
        yield
    except MemoryError as error:
        raise TooLargeError(f"The problem does not fit in memory. {error}") from None
    finally:
        _TIME_LIMIT.reset(token)


def get_deadline() -> float:
    return limit.deadline if (limit := _TIME_LIMIT.get()) else np.inf


def is_expired(deadline: float) -> bool:
    """Whether iterations must stop. Where steps are long, that is some time before the deadline."""
    limit = _TIME_LIMIT.get()
    reserve = max(limit.reserve - RESOURCES.grace_seconds / 2, 0) if limit else 0
    return time.monotonic() + reserve > deadline


def has_resources(byte_count: float = 0, seconds: float = 0) -> bool:
    has_memory = byte_count < RESOURCES.min_checked_bytes or byte_count <= get_available_memory()
    return has_memory and (
        seconds < RESOURCES.min_checked_seconds
        or time.monotonic() + seconds <= get_deadline() + RESOURCES.grace_seconds
    )


def has_time_for(flop_count: float) -> bool:
    """Whether optional dense linear algebra would end before the deadline."""
    deadline = get_deadline()
    return deadline == np.inf or time.monotonic() + flop_count / measure_flop_rate() < deadline


def require_resources(
    step: str, byte_count: float = 0, seconds: float = 0, repeats: int = 1
) -> None:
    """Raise `TooLargeError` unless the step fits in the memory and the time that are left.

    Iterations then stop early enough for `repeats` more such steps.
    """
    if not has_resources(byte_count):
        raise TooLargeError(
            f"{step} needs about {byte_count / 1e9:.2g} GB of memory, and "
            f"{get_available_memory() / 1e9:.2g} GB are available."
        )
    if not has_resources(seconds=seconds):
        remaining = max(get_deadline() - time.monotonic(), 0)
        raise TooLargeError(
            f"{step} takes about {seconds:.2g} s and cannot be interrupted, but ",
            Keyword("time_limit"),
            f" leaves {remaining:.2g} s.",
        )
    if limit := _TIME_LIMIT.get():
        limit.reserve = max(limit.reserve, repeats * seconds)


def require_flops(step: str, flop_count: float, byte_count: float = 0) -> None:
    """As `require_resources`, for dense linear algebra."""
    timed = flop_count > RESOURCES.min_timed_flops and _TIME_LIMIT.get()
    seconds = flop_count / measure_flop_rate() if timed else 0
    require_resources(step, byte_count, seconds, RESOURCES.final_step_count)


def get_available_memory() -> float:
    """The bytes left under the machine's memory, a container's limit and `ulimit -v`."""
    process, available = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        available.append(int(CGROUP_LIMIT.read_text()) - used.rss)
    if hasattr(process, "rlimit") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        available.append(cap - used.vms)
    return max(min(available), 0)


@cache
def measure_flop_rate() -> float:
    """Floating-point operations per second in a matrix product on this machine."""
    matrix, durations = np.ones((300, 300)), []
    for _ in range(3):
        started = time.perf_counter()
        matrix @ matrix
        durations.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(durations)
