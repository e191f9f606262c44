"""Verify a solution from any solver. An invalid problem raises a ValueError; an incorrect candidate
never does.
"""

from collections.abc import Mapping
from typing import Any

from cvxgraph._keywords import forward_keywords
from cvxgraph.certify.report import Comparison, Entry, Report, Violation
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.fitting.options import fit_keywords
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import Penalty, needs_strength
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model
from cvxgraph.models.tensor_laplacian import MixedModes
from cvxgraph.models.tlasso import Tlasso

__all__ = ["Comparison", "Entry", "Report", "Violation", "glasso", "laplacian", "model", "tlasso"]


@forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
def model(
    model: Model,
    X: Any = None,
    candidate: Any = None,
    *,
    variables: Mapping[str, Any] | None = None,
    reference: Any = False,
    **keywords: Any,
) -> Report:
    """Verify `candidate` as a solution of `model.fit(X, **keywords)`.

    Parameters
    ----------
    model : Model
        The model that defines the problem.
    X : array_like, or a list of them
        The samples, as the model reads them: a table of shape (n, p), a list with a table for each
        group, or a tensor of shape (n, m_1, ..., m_K).
    candidate : array_like, list or Fit
        The solution to verify: a matrix, a list with one for each graph, or a `Fit`.
    variables : mapping
        Values of the model's other variables, by name. Those omitted are minimised out.
    reference : bool, array_like, list or Fit
        True to compare with our own fit, or a solution to compare with.
    **keywords : Any
        The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors takes
        the data keywords of `Groups.of` or `Tensors.of` in place of those above.

    Returns
    -------
    Report
        The verdict, the certificate's values, and a diagnosis of a wrong solution.

    Examples
    --------
    >>> S, model = np.array([[1.0, 0.5], [0.5, 1.0]]), cg.GraphicalLasso(cg.L1(0.1))
    >>> candidate = np.linalg.inv([[1.0, 0.4], [0.4, 1.0]])
    >>> cg.certify.model(model, candidate=candidate, covariance=S).ok
    True
    """
    if not isinstance(model, Model):
        raise ValueError(f"Pass a model such as cg.GraphicalLasso(cg.L1(0.1)), not {model!r}.")
    penalties = model.penalty if isinstance(model.penalty, list | tuple) else [model.penalty]
    if isinstance(candidate, Fit) and any(map(needs_strength, penalties)):
        keywords = {"penalty": candidate.penalty} | keywords
    return SolutionVerifier(model, X, keywords).report(candidate, variables, reference)


@forward_keywords(model, exclude=["model", "X", "covariance", "missing", "ordinal"])
def glasso(S: Any, penalty: Penalty, candidate: Any, **keywords: Any) -> Report:
    """Verify a precision matrix as a solution of `cg.glasso(covariance=S, penalty=penalty)`.

    Parameters
    ----------
    S : array_like of shape (p, p)
        The covariance matrix.
    penalty : Penalty
        The penalty. It needs its `lam`, unless `candidate` is a `Fit`.
    candidate : array_like or Fit
        The matrix to verify.

    Returns
    -------
    Report
        The verdict, the certificate's values, and a diagnosis of a wrong solution.
    """
    return model(GraphicalLasso(penalty), None, candidate, covariance=S, **keywords)


@forward_keywords(glasso)
def laplacian(S: Any, penalty: Penalty, candidate: Any, **keywords: Any) -> Report:
    """Verify a Laplacian as a solution of `cg.laplacian(covariance=S, penalty=penalty)`.

    Returns
    -------
    Report
        The verdict, the certificate's values, and a diagnosis of a wrong solution.
    """
    return model(Laplacian(penalty), None, candidate, covariance=S, **keywords)


@forward_keywords(
    Tensors.of,
    model,
    MixedModes,
    exclude=["model", "candidate", "covariance", "n_samples", "ordinal"],
)
def tlasso(
    X: Any, penalty: Any, candidates: Any, *, subproblems: Any = None, **keywords: Any
) -> Report:
    """Verify one unit-norm matrix for each mode as a fixed point of `cg.tlasso`'s sweep.

    Parameters
    ----------
    candidates : list of array_like, or Fit
        The matrices to verify, one for each mode.

    Returns
    -------
    Report
        The verdict, the certificate's values, and a diagnosis of a wrong solution.
    """
    tensor_model = (
        Tlasso(penalty) if subproblems is None else MixedModes(penalty, subproblems=subproblems)
    )
    return model(tensor_model, X, candidates, **keywords)
