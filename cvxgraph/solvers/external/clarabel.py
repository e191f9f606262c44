"""Clarabel with Ctrl-C support. Through CVXPY's interface, it finishes its solve first."""

import signal
import threading
from typing import Any

import clarabel

from cvxgraph.solvers.canonicalization.cvxpy_compat import ClarabelInterface


def run_interruptibly(*arguments: Any) -> Any:
    """Build and run `clarabel.DefaultSolver(*arguments)`."""
    solver = clarabel.DefaultSolver(*arguments)
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return solver.solve()
    # An exception raised inside the callback would be lost, so the signal only sets a flag.
    interrupted = threading.Event()
    solver.set_termination_callback(lambda _: interrupted.is_set())
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        result = solver.solve()
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
    return result


INTERFACE = ClarabelInterface(run_interruptibly)
