"""Steps for a sequence of models or data sets, which share compiled problems."""

from dataclasses import fields, replace
from typing import Any

from cvxgraph.fitting.step import Step


class StepSequence:
    """Each step states its own problems. `modeling/cache.py` decides which compiled ones fit.

    With `parameterize`, the coefficients of the terms of `extra` may differ between the models.
    """

    def __init__(self, parameterize: bool = False) -> None:
        self.parameterize = parameterize
        self._previous: tuple[Step, Any] | None = None  # the last step, and its data as read
        self._summary_ignores_penalty: bool | None = None

    def create_step(self, model: Any, data: Any) -> Step:
        previous, previous_data = self._previous or (None, None)
        if previous and previous_data is data and self._shares_summary(previous.model, model, data):
            step = model.step(model, previous.data)
        else:
            step = model.create_step(data)
        cached_blocks = iter(previous.blocks if previous else ())
        for block in step.blocks:
            if self.parameterize:
                block.working_set.parameterize()
            if cached := next(cached_blocks, None):
                block.working_set.adopt_cache(cached.working_set)
        self._previous = step, data
        return step

    def clear(self) -> None:
        """Forget the last step, whose problems an error may have left half solved."""
        self._previous = None

    def _shares_summary(self, before: Any, after: Any, data: Any) -> bool:
        """`summarise` can be slow. It is not repeated if only an unread penalty has changed."""
        names = (field.name for field in fields(before) if field.name != "penalty")
        if any(getattr(before, name) is not getattr(after, name) for name in names):
            return False
        if self._summary_ignores_penalty is None:
            try:
                replace(before, penalty=_AccessGuard()).summarise(data)
                self._summary_ignores_penalty = True
            except Exception:
                self._summary_ignores_penalty = False
        return self._summary_ignores_penalty


class _AccessGuard:
    """Raises on any attribute access."""

    def __getattribute__(self, name: str) -> Any:
        raise LookupError(name)
