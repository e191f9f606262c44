"""Momentum and Anderson acceleration of the outer loop, which keeps only accepted proposals."""

from typing import Any, Protocol

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.anderson import Anderson
from cvxgraph.settings.fitting import OUTER_LOOP

Matrices = tuple[Any, ...]  # arrays, or sparse forms that NumPy takes as arrays


class Coordinates(Protocol):
    """A step's points as standardised vectors, which are comparable while `layout` is the same."""

    @property
    def layout(self) -> Any: ...

    def flatten(self, point: Matrices) -> list[Array]: ...

    def unflatten(self, parts: list[Array]) -> Matrices: ...

    def accepts(self, trial: Any, current: Any) -> bool: ...


class Extrapolation:
    """Momentum while the support changes or the values drift, and Anderson mixing after that.

    Anderson mixing is also attracted to saddle points, so a proposal that opposes the step is
    reflected. The first `plain_steps` determine the basin of attraction, and are not accelerated.
    """

    def __init__(self, step: Coordinates, plain_steps: int = 2) -> None:
        self.step, self.plain_steps = step, plain_steps
        self.step_count = 0
        self.reject()

    def reject(self) -> None:
        self.mixer: Anderson | None = None
        self.previous: Matrices | None = None
        self.stable_count = 0

    def propose(self, point: Matrices, image: Matrices) -> Matrices | None:
        """The start of the next step, given that the last step led from `point` to `image`."""
        self.step_count += 1
        if self.step_count <= self.plain_steps:
            return None
        parts = self.step.flatten(image)
        x, g = np.concatenate(self.step.flatten(point)), np.concatenate(parts)
        if self.mixer is None or self.layout != self.step.layout:
            self.mixer = Anderson(len(g), OUTER_LOOP.anderson_memory)
            self.layout: Any = self.step.layout
        mixed, before, self.previous = self.mixer.propose(x, g), self.previous, image
        if before is None:
            return None
        previous = np.concatenate(self.step.flatten(before))
        self.stable_count = self.stable_count + 1 if np.array_equal(g != 0, previous != 0) else 0
        residual, is_stable = g - x, self.stable_count >= 2
        if is_stable and (mixed - x) @ residual <= 0:
            mixed = g + OUTER_LOOP.reflection_factor * (g - mixed)
        elif not (is_stable and (mixed - g) @ residual > 0):
            if (g - previous) @ residual <= 0:
                return None
            mixed = 2 * g - previous
        ends = np.cumsum(list(map(len, parts)))[:-1]
        return self.step.unflatten(np.split(mixed * (mixed * g > 0), ends))
