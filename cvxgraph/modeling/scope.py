"""The context that gives a model's graph variables their labels, mask and working set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.tables import Labels
from cvxgraph.modeling.sparse_matrix import SparsityPattern


@dataclass(frozen=True)
class Scope:
    """Applies to every graph variable that is created while a model states its problem.

    `mask` is one matrix, or a list with one for each variable. `patterns` limits each variable
    to some of its entries: None gives it all of them, and an empty list the smallest valid set.
    """

    labels: Labels = ()
    mask: Any = None
    patterns: Sequence[SparsityPattern] | None = None
    covariances: Sequence[Array] = ()  # that have been checked already
    graphs: list[Any] = field(default_factory=list)
    outer: Scope | None = None

    @classmethod
    def get_current(cls) -> Scope:
        return _SCOPE.get() or cls()

    @contextmanager
    def activate(self) -> Iterator[Scope]:
        """One scope inside another, as when a model builds on another, adds to the outer one."""
        outer = _SCOPE.get()
        scope = replace(self, labels=self.labels or outer.labels, outer=outer) if outer else self
        token = _SCOPE.set(scope)
        try:
            yield scope
        finally:
            _SCOPE.reset(token)

    @property
    def has_mask_list(self) -> bool:
        return isinstance(self.mask, list | tuple) and any(np.ndim(m) != 1 for m in self.mask)

    def register(self, graph: Any) -> list[Any]:
        """Record a new variable, and return its masks."""
        mask = next(iter(self.mask[len(self.graphs) :]), None) if self.has_mask_list else self.mask
        self.graphs.append(graph)
        return [mask, *(self.outer.register(graph) if self.outer else ())]

    def get_pattern(self, graph: Any) -> SparsityPattern | None:
        """The one given for a new variable, unless it is of a graph of another shape."""
        given = list(self.patterns or ())[graph.index : graph.index + 1]
        return next(
            (p for p in given if (p.structure, p.size) == (graph.structure, graph.size)), None
        )

    def check(self, listed: Sequence[Any]) -> None:
        if self.has_mask_list and len(self.mask) != len(listed):
            raise ValueError(f"mask must be one matrix, or a list of {len(listed)}.")
        if set(self.graphs) - set(listed):
            raise ValueError("Every graph variable must be listed in the Subproblem.")
        if self.has_mask_list and self.graphs != list(listed):
            raise ValueError(
                "With a list of masks, list the graphs in the order they were created."
            )


_SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)
