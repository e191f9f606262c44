"""The limits on the effort of one solve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cvxgraph.resources import is_expired


@dataclass
class Budget:
    iterations: int
    deadline: float  # a time.monotonic() value
    is_inexact: bool = False  # then ADMM's own residual may end it, without a certificate

    @property
    def expired(self) -> bool:
        return is_expired(self.deadline)

    @property
    def exhausted(self) -> bool:
        return self.iterations <= 0 or self.expired

    @contextmanager
    def limit(self, iterations: int) -> Iterator[Budget]:
        """A budget of at most `iterations`, whose use counts against this one."""
        limited = replace(self, iterations=(allowed := min(iterations, self.iterations)))
        yield limited
        self.iterations -= allowed - limited.iterations

    def spend(self) -> bool:
        """Consume one iteration. Return whether one was available."""
        available = not self.exhausted
        self.iterations -= 1
        return available
