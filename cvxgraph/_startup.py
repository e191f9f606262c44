"""Imported first, so that Ctrl-C ends the command quietly even while CVXPY is still loading."""

import signal
import sys
from pathlib import Path

# Under `python -m cvxgraph`, argv[0] is "-m" while the package loads.
_PROGRAM_NAME = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else Path(sys.argv[0]).stem
if _PROGRAM_NAME == "cvxgraph":
    signal.signal(signal.SIGINT, lambda *_: sys.exit(130))


def restore_interrupt_handler() -> None:
    """Restore the default SIGINT handler, once the command can catch `KeyboardInterrupt`."""
    if _PROGRAM_NAME == "cvxgraph":
        signal.signal(signal.SIGINT, signal.default_int_handler)
