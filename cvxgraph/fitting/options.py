"""The keywords that every model shares."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from cvxgraph._keywords import describe_parameters, forward_keywords
from cvxgraph.errors import InputError, Keyword
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.resources import enforce_limits
from cvxgraph.solvers.certificates.certificate import TOL
from cvxgraph.solvers.iteration_log import record_iterations
from cvxgraph.solvers.settings import SolveSettings
from cvxgraph.solvers.solve import solve
from cvxgraph.solvers.solver_choice import SolverChoice


@describe_parameters(solve)
@dataclass(frozen=True)
class Options:
    """The solver, outer-loop and selection settings of a fit.

    Parameters
    ----------
    max_iter : int
        The maximum number of outer steps. At the limit, the last iterate is returned.
    accelerate : bool
        Whether to solve early steps inexactly and extrapolate. False gives plain reweighting.
    callback : callable
        Called with each outer step's `Iterate`. Returning True stops the fit.
    progress : bool | None
        Whether to show a progress bar. None shows one only for long work in a terminal or notebook.
    selection : str, criterion or splitter
        How an omitted `lam` is chosen: "auto", "ebic", "cv", "stars", an instance of one of their
        classes, `Edges(k)`, or a scikit-learn splitter.
    n_jobs : int | None
        The number of joblib workers for folds and subsamples.
    started : float
        The `time.monotonic()` value from which `time_limit` counts. By default, now.
    """

    solver: str = "auto"
    solver_options: Mapping[str, Any] | None = None
    polish: bool = True
    tol: float = TOL
    max_iter: int = 1000
    time_limit: float | None = None
    accelerate: bool = True
    callback: Callable[[Any], object] | None = None
    progress: bool | None = None
    selection: Any = "auto"
    n_jobs: int | None = None
    verbose: bool = False
    started: float = field(default_factory=time.monotonic, repr=False)
    solve_settings: SolveSettings = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.max_iter, Integral) or self.max_iter < 1:
            cause = f" must be a whole number, at least 1, not {self.max_iter}."
            raise InputError(Keyword("max_iter"), cause)
        method = SolverChoice.of(self.solver, self.polish, self.solver_options)
        solve_settings = SolveSettings.of(method, self.tol, self.time_limit, self.started)
        object.__setattr__(self, "solve_settings", solve_settings)

    @property
    def expired(self) -> bool:
        return self.solve_settings.expired

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply `time_limit` and `verbose` to all the work inside."""
        with enforce_limits(self.solve_settings.deadline), record_iterations(self.verbose):
            yield

    def for_inner_loop(self, tol: float, max_iter: int) -> Options:
        """For a loop inside one step of this one, with no callback or progress bar."""
        return replace(self, tol=tol, max_iter=max_iter, callback=None, progress=False)


@forward_keywords(Options, exclude=["started"])
def fit_keywords(
    *,
    penalty: Penalty | Sequence[Penalty] | None = None,
    extra: Callable[..., Any] | None = None,
    constraints: Callable[..., Any] | None = None,
    mask: ArrayLike | None = None,
    init: ArrayLike | None = None,
    **options: Any,
) -> None:
    """Declare the keywords that every fit takes, as a source for `forward_keywords`.

    Parameters
    ----------
    penalty : Penalty or list of Penalty
        One penalty for every graph, or a list with one for each. If its `lam` is omitted, it is
        chosen from the data. As a keyword of a fit, None keeps the model's own.
    extra : callable
        A function of the graphs' matrices that returns a scalar CVXPY expression to add to
        the objective. For a tensor it takes (matrix, mode).
    constraints : callable
        A function of the same arguments that returns a list of CVXPY constraints.
    mask : array_like of bool, or a list of them
        True where an edge is allowed: one symmetric matrix, or a list with one for each graph.
    init : array_like, list of array_like or Fit
        The starting point: a matrix like the solution, a list with one for each graph, or a fit,
        which also gives the variables that are not graphs.
    """
