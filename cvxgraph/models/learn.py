"""Subproblems without a model: the two standard ones, and a fit for any."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Unpack

from cvxgraph._keywords import (
    check_keywords,
    describe_parameters,
    forward_keywords,
    inherit_parameters,
)
from cvxgraph.data.copying import copy_arrays
from cvxgraph.data.frames import convert_labelled
from cvxgraph.data.incomplete import get_incomplete_data
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import Labels, get_labels, validate_symmetric
from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.options import Options, fit_keywords
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.reweighting import Majorise
from cvxgraph.limits import check_variables
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Refresh, Subproblem
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.keyword_types import OptionKeywords
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model, run_fit
from cvxgraph.numerics.linalg import one_blas_thread


@describe_parameters(fit_keywords, PrecisionVariable, Subproblem)
class StandardProblem(Subproblem):
    """A model's subproblem, made from a covariance. `graph.matrix` is the unknown.

    Parameters
    ----------
    extra : callable
        A function of the matrix that returns a convex scalar CVXPY expression to add.
    constraints : callable
        A function of the matrix that returns a list of CVXPY constraints.
    mask : array_like of bool
        True where an edge is allowed.
    """

    model_class: ClassVar[Any]

    def __init__(
        self,
        covariance: Any,
        *,
        extra: Any = None,
        constraints: Any = None,
        mask: Any = None,
        labels: Labels | None = None,
        refresh: Refresh | None = None,
    ) -> None:
        model = self.model_class(extra=extra, constraints=constraints, mask=mask)
        covariance = convert_labelled(covariance)
        S = validate_symmetric(covariance, "The covariance")
        named = labels is not None or hasattr(covariance, "columns")
        names = get_labels(covariance, len(S)) if labels is None else list(labels)
        # A tensor model that is writing one mode has that mode's labels and mask to give.
        vars(self).update(vars(model.stated(Statistics(S, names if named else []))))
        if refresh:
            self.refresh, self.model = refresh, None


@inherit_parameters
class GlassoProblem(StandardProblem):
    """The weighted graphical lasso. `problem` is the CVXPY problem."""

    model_class = GraphicalLasso


@inherit_parameters
class LaplacianProblem(StandardProblem):
    """The weighted-l1 Laplacian problem. `problem` is the CVXPY problem."""

    model_class = Laplacian


@forward_keywords(fit_keywords, exclude=["extra", "constraints", "mask"])
@one_blas_thread()
def learn(
    subproblem: Subproblem,
    penalty: Penalty,
    data: Statistics | None = None,
    *,
    init: Any = None,
    **options: Unpack[OptionKeywords],
) -> Fit:
    """Reweight a subproblem that is already written, until its solution is a fixed point.

    A `Model` can do more, since it can write its problem again for other data.

    Parameters
    ----------
    subproblem : Subproblem
        The convex problem.
    penalty : Penalty
        The penalty. If its `lam` is omitted, it is chosen from `data`.
    data : Statistics | None
        The result of `statistics`. Required only to choose `lam`.

    Returns
    -------
    Fit
        The graphs, with `converged`, `gap`, `kkt` and `error_bound`.

    Examples
    --------
    >>> problem = cg.GlassoProblem([[1.0, 0.5], [0.5, 1.0]])
    >>> cg.learn(problem, cg.L1(0.1)).covariance.round(3).tolist()
    [[1.0, 0.4], [0.4, 1.0]]
    """
    if any(incomplete.missing_mask.any() for incomplete in get_incomplete_data(data)):
        raise InputError(Keyword("missing", "em"), " needs the problem written as a cg.Model.")
    check_keywords("learn", options, [field.name for field in fields(Options)])
    settings = Options(**options)
    check_variables(
        max(graph.size for graph in subproblem.graphs), settings.solve_settings.method.name
    )
    model = copy_arrays((subproblem.model or _PenaltyHolder()).with_params(penalty=penalty))
    with settings.activate():
        return run_fit(Majorise(model, data, subproblem), init, settings)


@dataclass(frozen=True)
class _PenaltyHolder(Model):
    """Holds the penalty of a subproblem that no model wrote."""

    def subproblem(self, data: Any) -> Subproblem:
        raise ValueError(
            "Cross-validation, StARS and refits need the problem for other data. Write it as a "
            'cg.Model, or use selection="ebic".'
        )
