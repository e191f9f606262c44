"""Variants of the stated problem, which a solver may have solved instead.

A convention is one named variant. A family has a scalar parameter c, and equals the stated problem
at c = 0.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import MatrixRequirements
from cvxgraph.certify.problem import VerificationProblem
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.modeling import penalties
from cvxgraph.modeling.penalties import L1, MCP, SCAD, Custom, Scaled
from cvxgraph.modeling.variables import GraphVariable

PenaltyTransform = Callable[[Any, GraphVariable], Any]
KeywordToggle = Callable[[str], tuple[bool, Any]]
FACTORS = {"doubled": 2.0, "halved": 0.5}
BESSEL_CORRECTION = "the covariance with divisor n - 1"
IMPLIED_COUNT = ", if n is"
DATA_KEYWORD_DESCRIPTIONS = {
    ("standardize", True): "the correlation matrix in place of S",
    ("standardize", False): "the data not standardised",
    ("assume_centered", True): "the data not centred",
    ("assume_centered", False): "the data centred",
}


def _invert(M: Array, requirements: MatrixRequirements) -> Array:
    if not requirements.graph.structure.nullity:
        return np.linalg.inv(M)
    centring = np.eye(len(M)) - 1 / len(M)
    return np.linalg.pinv(centring @ M @ centring, rtol=1e-10)


def _adjacency_to_laplacian(W: Array, requirements: MatrixRequirements) -> Array:
    if W.diagonal().any() or not requirements.graph.structure.nullity:
        raise ValueError("W is not the adjacency matrix of a Laplacian.")
    return np.diag(W.sum(axis=1)) - W


REPRESENTATIONS: dict[str, Callable[[Array, MatrixRequirements], Array]] = {
    "the covariance: its inverse is the solution": _invert,
    "the adjacency matrix: its Laplacian is the solution": _adjacency_to_laplacian,
    "the solution with the signs of its edges reversed": lambda M, _: 2 * np.diag(M.diagonal()) - M,
}


@dataclass(frozen=True)
class _PenaltyWithDiagonal(Custom):
    """A penalty that includes the diagonal, which a matrix `lam` signals."""

    lam: Array


def get_diagonal_variants(problem: VerificationProblem) -> dict[str, PenaltyTransform]:
    if all(graph.structure.nullity for graph in problem.step.graphs):
        return {"": _keep_penalty}
    if any(np.ndim(_unwrap_penalty(h, "lam")) for h in problem.penalties):
        return {
            "": _keep_penalty,
            "the diagonal not penalised": lambda h, _: Custom(h.value, h.derivative),
        }
    return {
        "": _keep_penalty,
        "the diagonal penalised": lambda h, g: _PenaltyWithDiagonal(
            h.value, h.derivative, g.covariance
        ),
    }


def get_penalty_variants(problem: VerificationProblem) -> dict[str, PenaltyTransform]:
    changes: dict[str, PenaltyTransform] = {"": _keep_penalty}
    for verb, c in FACTORS.items():
        changes[f"the penalty {verb}"] = partial(_scale_penalty, c=c)
        if any(
            isinstance(_unwrap_penalty(h), MCP | SCAD) for h in problem.penalties
        ):  # lam also sets the knots
            changes[f"lam {verb}"] = partial(_scale_penalty_field, name="lam", c=c)
    if problem.normalises:
        changes["the penalty without its factor m_k"] = lambda h, g: _scale_penalty(
            h, g, 1 / g.rank
        )
        changes["the factor m_k applied twice"] = lambda h, g: _scale_penalty(h, g, g.rank)
    return changes


def get_shape_variants(problem: VerificationProblem) -> dict[str, PenaltyTransform]:
    pairs = zip(problem.penalties, problem.step.graphs, strict=True)
    if all(penalties.is_linear(h, graph.size) for h, graph in pairs):
        return {}
    return {
        "l1 in place of its penalty": lambda h, g: L1(
            penalties.compute_weights(h, 0 * g.covariance)
        )
    }


def get_model_variants(problem: VerificationProblem) -> dict[str, Any]:
    model = problem.step.model
    changes: dict[str, Any] = {}
    for name, description in ("extra", "its extra term"), ("constraints", "its constraints"):
        if getattr(model, name) is not None:
            changes[f"{description} left out"] = {name: None}
    for name in (
        _get_float_fields(model) if problem.reference_checkers or not problem.convex else ()
    ):
        changes[f"{name} at zero"] = {name: 0.0}
    variants = {description: model.with_params(**change) for description, change in changes.items()}
    for name in _get_scalable_fields(model):
        variants |= {
            f"{name} {verb}": _scale_model_field(model, name, c) for verb, c in FACTORS.items()
        }
    return variants | getattr(model, "create_variants", dict)()


def get_unpenalised_variants(
    problem: VerificationProblem, residuals: Sequence[Array]
) -> dict[str, PenaltyTransform]:
    """The pair with the largest residual, left out of the penalty."""
    k = int(np.argmax([abs(R).max() for R in residuals]))
    i, j = sorted(np.unravel_index(abs(residuals[k]).argmax(), residuals[k].shape))
    labels, factor = problem.step.graphs[k].labels, np.ones(residuals[k].shape)
    factor[i, j] = factor[j, i] = 0
    name = f"the pair ({labels[i]!r}, {labels[j]!r}) not penalised"
    return {name: lambda h, g: _scale_penalty(h, g, factor) if g.labels == labels else h}


def get_data_variants(
    problem: VerificationProblem, toggle_keyword: KeywordToggle
) -> dict[str, Any]:
    data, variants = problem.step.data, {}
    if isinstance(data, Statistics | Groups | Tensors) and (data.n_samples or 0) > 1:
        variants[BESSEL_CORRECTION] = _apply_bessel_correction(data)
    lacks_samples = isinstance(data, Statistics) and data.samples is None
    for keyword in "standardize", "assume_centered":
        with suppress(TypeError, ValueError):  # the keyword does not apply to these data
            value, other_data = toggle_keyword(keyword)
            if keyword == "standardize" or not lacks_samples:
                variants[DATA_KEYWORD_DESCRIPTIONS[keyword, value]] = other_data
    return variants


def infer_bessel_variant(problem: VerificationProblem, matrices: Sequence[Array]) -> dict[str, Any]:
    """If n is unknown, infer it from n / (n - 1) tr(S M) + weighted l1 norm = rank."""
    data = problem.step.data
    if (
        problem.reference_checkers
        or len(matrices) > 1
        or not isinstance(data, Statistics)
        or data.n_samples
    ):
        return {}
    trace, weighted_l1 = next(problem.iterate_checkers(matrices))[0].evaluate_trace_and_l1(
        matrices[0]
    )
    deficit = problem.step.graphs[0].rank - weighted_l1 - trace
    if not 1e-6 * trace < deficit < trace / 2:
        return {}
    n = round(1 + trace / deficit)
    return {
        f"{BESSEL_CORRECTION}{IMPLIED_COUNT} {n}": _apply_bessel_correction(
            replace(data, n_samples=n)
        )
    }


class Family(NamedTuple):
    """Variants with a scalar parameter c, which transforms the problem or the candidate."""

    describe: Callable[[float], str]
    transform_problem: Callable[[VerificationProblem, float], VerificationProblem] = (
        lambda problem, c: problem
    )
    transform_candidate: Callable[[Sequence[Array], float], Sequence[Array]] = lambda matrices, c: (
        matrices
    )


RESCALED_SOLUTION = Family(
    lambda c: f"It is the solution times {np.exp(c):.4g}.",
    transform_candidate=lambda matrices, c: [M / np.exp(c) for M in matrices],
)


def get_families(problem: VerificationProblem) -> list[Family]:
    """The parametric variants, in the order of preference that breaks ties."""
    model = problem.step.model
    unit = min(abs(g.covariance.diagonal()).min() for g in problem.step.graphs) or 1

    def create_scaling_family(name: str, change: Any) -> Family:
        return Family(
            lambda c: f"It solves the problem with {name} times {np.exp(c):.3g}.",
            lambda problem, c: (
                problem.with_penalties(partial(change, c=np.exp(c)))
                if change
                else problem.rebuild(_scale_model_field(model, name, np.exp(c)))
            ),
        )

    def create_ridge_family(entries: str, k: int) -> Family:
        description = "It solves the problem with a ridge: {:.3g} times the sum of the squared {}."
        return Family(
            lambda c: description.format(c * unit**2 / 2, entries),
            lambda problem, c: problem.with_penalties(
                partial(_add_ridge_penalty, c=c * unit**2, k=k)
            ),
        )

    first = _unwrap_penalty(problem.penalties[0])
    has_shape_parameter = isinstance(first, penalties.Family) and not isinstance(first, L1)
    shifted = Family(
        lambda c: f"It solves the problem with a ridge: S + {c * unit:.3g} I in place of S.",
        lambda problem, c: problem.rebuild(data=_shift_covariance(problem.step.data, c * unit)),
    )
    is_table = isinstance(problem.step.data, Statistics | Groups)
    has_covariances = is_table and not problem.is_block_coordinate
    return [
        create_scaling_family("the penalty", _scale_penalty),
        *(
            create_scaling_family(n, partial(_scale_penalty_field, name=n))
            for n in (vars(first) if has_shape_parameter else ())
        ),
        *(create_scaling_family(name, None) for name in _get_scalable_fields(model)),
        *[shifted] * has_covariances,
        create_ridge_family("entries", 0),
        create_ridge_family("off-diagonal entries", 1),
    ]


def _keep_penalty(penalty: Any, graph: GraphVariable) -> Any:
    return penalty


def _unwrap_penalty(penalty: Any, name: str | None = None) -> Any:
    """The penalty inside any `Scaled` wrappers, or its field `name` (0 if it has none)."""
    while isinstance(penalty, Scaled):
        penalty = penalty.penalty
    return getattr(penalty, name, 0) if name else penalty


def _scale_penalty(penalty: Any, graph: GraphVariable, c: Any) -> Any:
    return Scaled(penalty, factor=c)


def _scale_penalty_field(penalty: Any, graph: GraphVariable, name: str, c: float) -> Any:
    if isinstance(penalty, Scaled):
        return replace(penalty, penalty=_scale_penalty_field(penalty.penalty, graph, name, c))
    value = getattr(penalty, name, None)
    return penalty if value is None else replace(penalty, **{name: c * value})


def _add_ridge_penalty(penalty: Any, graph: GraphVariable, c: float, k: int) -> Any:
    """Add c t^2 / 2, without the diagonal if k is 1. Only its derivative is used."""
    ridge = c * (1 - k * np.eye(graph.size))
    return _PenaltyWithDiagonal(
        lambda t: penalties.compute_values(penalty, t) + ridge * t * t / 2,
        lambda t: penalties.compute_weights(penalty, t) + ridge * t,
        ridge,
    )


def _get_float_fields(model: Any) -> list[str]:
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    return [name for name, value in values.items() if isinstance(value, float) and value]


def _get_scalable_fields(model: Any) -> list[str]:
    return _get_float_fields(model) + ["extra"] * (model.extra is not None)


def _scale_model_field(model: Any, name: str, c: float) -> Any:
    value = getattr(model, name)
    if name != "extra":
        return model.with_params(**{name: c * value})
    return model.with_params(extra=lambda *M: None if (term := value(*M)) is None else c * term)


def _apply_bessel_correction(data: Any) -> Any:
    if isinstance(data, Groups):
        return replace(data, groups=tuple(map(_apply_bessel_correction, data)))
    n = len(data.samples) if isinstance(data, Tensors) else data.n_samples
    samples: Any = None if data.samples is None else data.samples * (n / (n - 1)) ** 0.5
    if isinstance(data, Tensors):
        return replace(data, samples=samples)
    return replace(data, covariance=data.covariance * n / (n - 1), samples=samples)


def _shift_covariance(data: Any, ridge: float) -> Any:
    if isinstance(data, Groups):
        return replace(data, groups=tuple(_shift_covariance(group, ridge) for group in data))
    return replace(data, covariance=data.covariance + ridge * np.eye(len(data.covariance)))
