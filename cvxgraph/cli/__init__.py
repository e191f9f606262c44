"""The `cvxgraph` command: dispatch to a subcommand, and map each outcome to an exit status."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from importlib.metadata import version

import cvxpy as cp

from cvxgraph import _startup
from cvxgraph.cli import arguments, suite
from cvxgraph.cli.messages import Status, print_message
from cvxgraph.cli.model import locate_in_user_code
from cvxgraph.errors import redirect_warnings


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may be unable to encode a label
        sys.stdout.reconfigure(errors="backslashreplace")
    flags: dict[str, object] = {}
    try:
        _startup.restore_interrupt_handler()
        try:
            args = create_parser().parse_args(argv)
        except SystemExit as system_exit:  # argparse has printed the help or a usage error
            return int(system_exit.code or 0)
        flags = vars(args)
        with redirect_warnings(Warning, partial(_print_warning, flags, set())):
            status = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("cvxgraph: interrupted", file=sys.stderr)
        return Status.INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.CLOSED_PIPE
    except MemoryError, BrokenExecutor:
        print_message(
            "error", "Out of memory, or a worker was killed. Use fewer variables or workers."
        )
    except Exception as error:
        if location := locate_in_user_code(error):
            print_message("error", f"{location}: {type(error).__name__}: {error}")
        elif isinstance(error, cp.SolverError):
            print_message("error", f"The solver failed: {error}")
        elif isinstance(error, ValueError | ImportError | OSError):
            print_message("error", error, flags)
        else:
            raise
    return Status.ERROR


def _print_warning(flags: dict[str, object], printed: set[str], warning: Warning) -> None:
    """Print each message once: the points of a grid may all give the same one."""
    if str(warning) not in printed:
        printed.add(str(warning))
        print_message("warning", warning, flags)


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cvxgraph", description="Learn sparse graphs from data, with a certificate."
    )
    parser.add_argument("--version", action="version", version=f"cvxgraph {version('cvxgraph')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    arguments.add_commands(commands)
    suite.add_commands(commands)
    return parser
