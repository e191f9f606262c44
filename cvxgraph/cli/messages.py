"""Exit statuses, and error messages with Python keywords formatted as command-line flags."""

import shlex
import sys
from collections.abc import Collection
from enum import IntEnum

from cvxgraph.errors import Keyword, KeywordMessage


class Status(IntEnum):
    OK = 0
    ERROR = 2  # the same as argparse
    UNCERTIFIED = 3
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def print_message(kind: str, message: object, flags: Collection[str] = ()) -> None:
    """Print an error or a warning. `flags` are the keywords that the command has a flag for."""
    if isinstance(message, KeywordMessage):
        message = message.format_message(lambda keyword: format_flag(keyword, flags))
    print(f"cvxgraph: {kind}: {message}", file=sys.stderr)


def format_flag(keyword: Keyword, flags: Collection[str]) -> str:
    """Return the command-line equivalent of a Python keyword."""
    name, value = keyword
    if name not in flags:
        settable = "set" in flags and value is not ... and value is not None
        return f"--set {name}={shlex.quote(str(value))}" if settable else str(keyword)
    flag = name.replace("_", "-")
    if value is ... or value is None or isinstance(value, bool):
        return f"--{'no-' * (value is False)}{flag}"
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(item))}" for item in values)
