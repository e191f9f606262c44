"""Models as functions: `glasso(X, penalty, ...)` is `GraphicalLasso(penalty).fit(X, ...)`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from cvxgraph._keywords import forward_keywords, merge_docstrings, merge_signatures, parse_sections
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.fitting.options import fit_keywords
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.keyword_types import TableKeywords, TensorKeywords
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model, check_fit_keywords
from cvxgraph.models.tensor_laplacian import MixedModes
from cvxgraph.models.tlasso import Tlasso


class FitFunction:
    """Call it with the data, a penalty, the `model`'s other fields, and the keywords of `fit`."""

    def __init__(self, model: type[Model]) -> None:
        self.model, self.__name__ = model, model.__name__
        sources = model, model.reads.of, fit_keywords
        self.__signature__ = merge_signatures(self.__call__, sources, exclude=["Xs"])
        summary = f"{parse_sections(model.__doc__)[0]}\n\nThe default penalty is {model.penalty!r}."
        result = "The graphs, with `converged`, `gap`, `kkt` and `error_bound`."
        docstring = f"{summary}\n\nReturns\n-------\nFit\n    {result}"
        names = self.__signature__.parameters
        self.__doc__ = merge_docstrings(docstring, [*sources, Model.fit], names)

    def __call__(
        self, X: Any = None, penalty: Penalty | Sequence[Penalty] | None = None, **keywords: Any
    ) -> Fit:
        return _fit_model(self.model, X, penalty, keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """`help` prints a signature only for routines, which include non-data descriptors."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FitFunction.__init__(self, state["model"])

    def __repr__(self) -> str:
        return f"<fits {self.model.__name__}>"


def _fit_model(model: type[Model], X: Any, penalty: Any, keywords: Mapping[str, Any]) -> Fit:
    names = {field.name for field in fields(model)}
    check_fit_keywords(model, keywords, "init")  # first, since a required field may be misspelt
    own = {name: value for name, value in keywords.items() if name in names}
    others = {name: value for name, value in keywords.items() if name not in names}
    return model(**own).fit(X, penalty=penalty, **others)


@forward_keywords(Statistics.of, fit_keywords)
def glasso(
    X: ArrayLike | None = None, penalty: Penalty | None = None, **keywords: Unpack[TableKeywords]
) -> Fit:
    """Learn a sparse precision matrix T by the graphical lasso.

        minimise  tr(S T) - log det T + sum over i != j of h(|T_ij|)

    Pass X or `covariance`. The penalty h defaults to `MCP()`.

    Returns
    -------
    Fit
        T is `fit.precision`.

    Examples
    --------
    >>> truth = cg.simulate.precision_from(cg.simulate.chain(5, seed=0))
    >>> X = cg.simulate.gaussian(truth, 500, seed=0)
    >>> fit = cg.glasso(X, standardize=True)
    >>> fit.converged, len(fit.edges())
    (True, 4)
    """
    return _fit_model(GraphicalLasso, X, penalty, keywords)


@forward_keywords(Statistics.of, fit_keywords)
def laplacian(
    X: ArrayLike | None = None, penalty: Penalty | None = None, **keywords: Unpack[TableKeywords]
) -> Fit:
    """Learn a sparse connected graph with edge weights w >= 0.

        minimise  tr(S L(w)) - log det(L(w) + J) + sum over i < j of h(w_ij)

    Pass X or `covariance`. The penalty h defaults to `MCP()`; `L1` makes the graph denser.

    Returns
    -------
    Fit
        L is `fit.laplacian`.

    Examples
    --------
    >>> truth = cg.simulate.chain(5, seed=0)
    >>> fit = cg.laplacian(cg.simulate.laplacian_gmrf(truth, 500, seed=0))
    >>> cg.metrics.f_score(fit.laplacian, truth)
    1.0
    """
    return _fit_model(Laplacian, X, penalty, keywords)


@forward_keywords(Tensors.of, fit_keywords, MixedModes)
def tlasso(
    X: ArrayLike,
    penalty: Penalty | Sequence[Penalty] | None = None,
    *,
    subproblems: Sequence[Callable[[Any], Subproblem]] | None = None,
    **keywords: Unpack[TensorKeywords],
) -> Fit:
    """Learn one sparse precision matrix for each mode of tensor samples.

    `penalty` is one penalty or one for each mode, and defaults to `MCP()`. `mask`, `init`, `labels`
    and `subproblems` hold one entry for each mode. `extra(omega, mode)` is added to the objective,
    and `constraints(omega, mode)` binds omega before it is normalised, and a mode that would break
    its constraints at unit norm is returned as solved.

    Returns
    -------
    Fit
        `fit.precisions` otherwise have unit Frobenius norm. The precision of `X.reshape(n, -1)` is
        `fit.scale` times their Kronecker product.

    Examples
    --------
    >>> truth = [cg.simulate.triangle(size, seed=0) for size in (4, 3)]
    >>> fit = cg.tlasso(cg.simulate.tensor_normal(truth, 100, seed=0), cg.L1(0.01))
    >>> [precision.shape for precision in fit.precisions]
    [(4, 4), (3, 3)]
    """
    model = Tlasso() if subproblems is None else MixedModes(subproblems=subproblems)
    return model.fit(X, penalty=penalty, **keywords)
