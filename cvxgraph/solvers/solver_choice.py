"""The choice of a solver, validated before any work is done."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral
from typing import Any

import cvxpy as cp

from cvxgraph.limits import check_variables

AUTO, LOGDET = "AUTO", "LOGDET"
_installed = cache(cp.installed_solvers)  # each call tries to import every solver


@dataclass(frozen=True)
class SolverChoice:
    """A solver's name and options, and whether the built-in solver polishes its solutions."""

    name: str = AUTO
    polish: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.builtin and self.name not in _installed():
            names = ", ".join(["auto", LOGDET, *_installed()])
            raise ValueError(f"Solver {self.name!r} is not installed. Choose from: {names}.")
        if self.builtin and (unknown := set(self.options) - {"max_iters"}):
            raise ValueError(
                f"The built-in solver's one option is max_iters, not {', '.join(sorted(unknown))}. "
                "Name another solver to pass options to it."
            )

        if self.builtin and not isinstance(self.options.get("max_iters", 0), Integral):
            raise ValueError("The built-in solver's max_iters must be a whole number.")

    @classmethod
    def of(cls, solver: str, polish: bool, options: Mapping[str, Any] | None) -> SolverChoice:
        return cls(str(solver).upper(), polish, options or {})

    @property
    def builtin(self) -> bool:
        return self.name in (AUTO, LOGDET)

    def check_size(self, order: int) -> None:
        check_variables(order, self.name)
