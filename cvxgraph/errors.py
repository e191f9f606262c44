"""Exceptions and warnings. Each interface formats the keywords in a message in its own syntax."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Keyword(NamedTuple):
    """A keyword that a message names, with the value to give it if there is one.

    The value None is printed as an empty assignment, as in `mask=`.
    """

    name: str
    value: Any = ...

    def __str__(self) -> str:
        if self.value is ...:
            return self.name
        return f"{self.name}={'' if self.value is None else repr(self.value)}"


class KeywordMessage(Exception):
    """A message in parts: `InputError("Pass ", Keyword("standardize", True), ".")`."""

    def format_message(self, format_keyword: Callable[[Keyword], str] = str) -> str:
        """Return the message, with `format_keyword` applied to each `Keyword`."""
        return "".join(
            format_keyword(part) if isinstance(part, Keyword) else str(part) for part in self.args
        )

    def __str__(self) -> str:
        return self.format_message()


class InputError(KeywordMessage, ValueError):
    """The data or a keyword cannot be used."""


class NoOptimumError(InputError):
    """The objective is unbounded below, so no solution exists."""


class InfeasibleError(InputError):
    """No positive definite matrix satisfies the constraints."""


class TooLargeError(InputError):
    """The problem exceeds a size limit, the available memory or the time limit."""


class ConvergenceWarning(KeywordMessage, UserWarning):
    """The certificate does not hold for the returned solution."""


class SelectionWarning(KeywordMessage, UserWarning):
    """The selected graph is unreliable."""


WarningHandler = Callable[[Warning], object]
_HANDLERS: ContextVar[tuple[tuple[type[Warning], WarningHandler], ...]] = ContextVar(
    "warning_handlers", default=()
)


@contextmanager
def redirect_warnings(category: type[Warning], handler: WarningHandler) -> Iterator[None]:
    """Pass this package's warnings of `category` to `handler`, in the current thread only.

    `warnings.catch_warnings` swaps process-wide filters, which concurrent threads corrupt.
    """
    token = _HANDLERS.set(((category, handler), *_HANDLERS.get()))
    try:
        yield
    finally:
        _HANDLERS.reset(token)


def suppress_warnings(category: type[Warning]) -> AbstractContextManager[None]:
    return redirect_warnings(category, lambda _: None)


def warn(warning: Warning) -> None:
    """Warn at the first caller outside the package, so that the user sees their own line."""
    for category, handler in _HANDLERS.get():
        if isinstance(warning, category):
            handler(warning)
            return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("cvxgraph", "contextlib"):
        level, frame = level + 1, frame.f_back
    warnings.warn(warning, stacklevel=level)


def warn_not_certified(*message: str | Keyword) -> None:
    warn(ConvergenceWarning(*message))
