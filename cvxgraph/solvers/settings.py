"""The method, tolerance and deadline of one solve."""

import time
from typing import NamedTuple

import numpy as np

from cvxgraph.errors import InputError, Keyword
from cvxgraph.resources import is_expired
from cvxgraph.settings.solvers import RETRY
from cvxgraph.solvers.solver_choice import SolverChoice


class SolveSettings(NamedTuple):
    """The built-in solver may stop early, at the tolerance `inexact_tol`."""

    method: SolverChoice
    tol: float
    deadline: float  # a time.monotonic() value
    inexact_tol: float = 0.0

    @classmethod
    def of(
        cls,
        method: SolverChoice,
        tol: float,
        time_limit: float | None,
        started: float | None = None,
    ) -> SolveSettings:
        if not 0 < tol < np.inf:
            raise InputError(Keyword("tol"), f" must be positive and finite, not {tol}.")
        if time_limit is not None and not time_limit >= 0:
            cause = f" must be a number of seconds, not {time_limit}."
            raise InputError(Keyword("time_limit"), cause)
        started = time.monotonic() if started is None else started
        return cls(method, tol, np.inf if time_limit is None else started + time_limit)

    def tighten(self, retry_count: int) -> SolveSettings:
        """The settings for a solve whose certificate has failed `retry_count` times at `tol`."""
        return self._replace(tol=self.tol / RETRY.margin / RETRY.factor**retry_count)

    @property
    def expired(self) -> bool:
        return is_expired(self.deadline)
