"""The shared keywords as `TypedDict`s, for editors and type checkers, which run no decorators.

Defaults and descriptions belong to `Options`, `Model` and the data classes. A test keeps the names
here equal to theirs.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from cvxgraph.data.tables import Labels


class OptionKeywords(TypedDict, total=False):
    solver: str
    solver_options: Mapping[str, Any] | None
    polish: bool
    tol: float
    max_iter: int
    time_limit: float | None
    accelerate: bool
    callback: Callable[[Any], object] | None
    progress: bool | None
    selection: Any
    n_jobs: int | None
    verbose: bool


class FitKeywords(OptionKeywords, total=False):
    extra: Callable[..., Any] | None
    constraints: Callable[..., Any] | None
    mask: Any
    init: Any
    assume_centered: bool
    standardize: bool | None
    missing: str | None


class TableKeywords(FitKeywords, total=False):
    covariance: ArrayLike | None
    n_samples: float | None
    ordinal: bool | str | Sequence[Hashable]


class TensorKeywords(FitKeywords, total=False):
    labels: Sequence[Labels | None] | None
