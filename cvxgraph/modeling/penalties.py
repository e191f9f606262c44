"""Penalties: increasing concave functions h of an entry's size t.

A scalar `lam` applies off the diagonal. A matrix `lam` applies entry by entry, its diagonal
included. With no `lam`, the strength is chosen from the data.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from cvxgraph._keywords import inherit_parameters
from cvxgraph._typing import Array
from cvxgraph.data.frames import convert_labelled, format_labels
from cvxgraph.data.tables import Labels, validate_symmetric
from cvxgraph.errors import InputError, Keyword
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix, SparsityPattern

LARGE = 1e150  # stands for an infinite entry


class Penalty(Protocol):
    """Any object with these two methods. Each maps the p x p sizes to a p x p array."""

    def value(self, t: Array, /) -> Array: ...

    def derivative(self, t: Array, /) -> Array: ...


@dataclass(frozen=True)
class Custom:
    """Your own penalty, from two functions.

    Parameters
    ----------
    value : callable
        h(t), which maps the p x p array of absolute entries to a p x p array.
    derivative : callable
        h'(t), likewise. It must be finite, nonnegative and nonincreasing.
    """

    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]


@dataclass(eq=False, repr=False)
class Family:
    """A penalty with a strength. Subclass it as a dataclass to have yours chosen from the data.

    Parameters
    ----------
    lam : float, array_like or None
        The nonnegative regularisation parameter. A number applies off the diagonal. A symmetric
        matrix applies entry by entry, its diagonal included. None has it chosen from the data.
        A vector suits only `apply_penalty`.
    """

    lam: Any = None

    def __init_subclass__(cls) -> None:
        inherit_parameters(cls)
        # A dataclass keeps the methods that its class already has. These suit a matrix lam.
        for name in {"__eq__", "__hash__", "__repr__"} - vars(cls).keys():
            setattr(cls, name, getattr(cls, name))

    def __post_init__(self) -> None:
        if self.lam is None:
            return
        self.lam = convert_labelled(self.lam)
        lam = np.asarray(self.lam)
        if lam.dtype.kind not in "fiub" or not (np.isfinite(lam) & (lam >= 0)).all():
            cause = " must be finite and nonnegative. To forbid an edge, use "
            raise InputError(Keyword("lam"), cause, Keyword("mask", None), ".")
        if hasattr(self.lam, "iloc") and lam.ndim == 2:  # a frame is checked once aligned
            return
        if not lam.ndim:
            return
        is_symmetric = lam.shape == lam.T.shape and np.allclose(lam, lam.T, atol=0)
        if lam.ndim > 2 or not is_symmetric or hasattr(self.lam, "iloc"):
            raise ValueError(
                f"lam must be a number or a symmetric matrix; its shape is {lam.shape}."
            )
        self.lam = np.asarray(lam, float)

    def _require_above(self, name: str, bound: float) -> None:
        value = getattr(self, name)
        if not np.all(np.isfinite(value) & np.greater(value, bound)):
            needs = f"{type(self).__name__} needs "
            raise InputError(needs, Keyword(name), f" > {bound}, not {value}.")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `set_params`, this lets scikit-learn search over `penalty__lam`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        vars(self).update(vars(replace(self, **params)))
        return self

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and all(
            np.array_equal(value, getattr(other, name)) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        """Dataclasses refuse a field whose default has no hash, and a model's penalty is one."""
        return hash(type(self))

    def __repr__(self) -> str:
        shown = [
            f"{name}={_format_value(v)}" for name, v in self.get_params().items() if v is not None
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass
class L1(Family):
    """The lasso: h(t) = lam t.

    Examples
    --------
    >>> cg.L1(0.5).value(np.array([0.0, 2.0])).tolist()
    [0.0, 1.0]
    """

    def value(self, t: Array) -> Array:
        return self.lam * t

    def derivative(self, t: Array) -> Array:
        return self.lam * np.ones_like(t, dtype=float)


@dataclass
class MCP(Family):
    """The minimax concave penalty (Zhang, 2010): h'(t) = max(lam - t / gamma, 0).

    On standardised entries, the default gamma comes close to a fixed price for each edge.

    Parameters
    ----------
    gamma : float
        The concavity parameter, above 0. Entries beyond gamma * lam are not shrunk.

    Examples
    --------
    >>> cg.MCP(1.0, gamma=2.0).derivative(np.array([0.0, 1.0, 3.0])).tolist()
    [1.0, 0.5, 0.0]
    """

    gamma: float = 1.01

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above("gamma", 0)

    def value(self, t: Array) -> Array:
        t = np.minimum(t, self.gamma * self.lam)
        return t * (self.lam - t / (2 * self.gamma))

    def derivative(self, t: Array) -> Array:
        return np.maximum(self.lam - t / self.gamma, 0)


@dataclass
class SCAD(Family):
    """Fan and Li's penalty (2001): h'(t) = lam up to t = lam, then falling to 0 at t = a lam.

    Parameters
    ----------
    a : float
        The concavity parameter, above 1. Entries beyond a * lam are not shrunk.
    """

    a: float = 3.7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above("a", 1)

    def value(self, t: Array) -> Array:
        t = np.minimum(t, self.a * self.lam)
        return self.lam * t - np.maximum(t - self.lam, 0) ** 2 / (2 * (self.a - 1))

    def derivative(self, t: Array) -> Array:
        return np.clip((self.a * self.lam - t) / (self.a - 1), 0, self.lam)


@dataclass
class LogSum(Family):
    """h(t) = lam log(1 + t / eps).

    Parameters
    ----------
    eps : float
        The offset, above 0. The slope at zero is lam / eps.
    """

    eps: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_above("eps", 0)

    def value(self, t: Array) -> Array:
        return self.lam * np.log1p(t / self.eps)

    def derivative(self, t: Array) -> Array:
        return self.lam / (t + self.eps)


@dataclass(frozen=True, eq=False)
class Scaled:
    """factor * h(unit * t): a penalty on standardised entries, stated in the data's units.

    Parameters
    ----------
    penalty : Penalty
        The penalty h.
    unit : float or array_like
        The multiplier of each entry: a number or a symmetric matrix.
    factor : float or array_like
        The multiplier of h: a number or a symmetric matrix.
    on : str
        What the repr calls unit * t.
    """

    penalty: Penalty
    unit: Any = 1.0
    factor: float = 1.0
    on: str = "standardised entries"  # what unit * t is called

    def value(self, t: Array) -> Array:
        return self.factor * self.penalty.value(self.unit * t)

    def derivative(self, t: Array) -> Array:
        at_zero = np.ndim(t) == 0 and t == 0  # needs no p x p product
        return self.unit * (self.factor * self.penalty.derivative(t if at_zero else self.unit * t))

    @property
    def lam(self) -> Any:
        """The strength in the data's units, or None if it is left to be chosen."""
        lam = getattr(self.penalty, "lam", 1.0)
        return None if lam is None else self.factor * self.unit * lam

    def __repr__(self) -> str:
        return f"{self.penalty!r} on {self.on}"


class Chosen(Scaled):
    """A penalty whose strength was chosen on standardised entries."""


def is_standardised(penalty: Any) -> bool:
    """Whether the strength was chosen on standardised entries, or is left to be."""
    if isinstance(penalty, list | tuple):
        return all(map(is_standardised, penalty))
    return isinstance(penalty, Chosen) or (isinstance(penalty, Family) and penalty.lam is None)


def needs_strength(penalty: Penalty) -> bool:
    """Whether the strength is left to be chosen. Raises if this is no penalty at all."""
    methods = getattr(penalty, "value", None), getattr(penalty, "derivative", None)
    if isinstance(penalty, type) or not all(map(callable, methods)):
        raise ValueError(
            f"{penalty!r} is not a penalty. Pass, for example, cg.L1(0.1), cg.MCP(), or an object "
            "with the methods value(t) and derivative(t)."
        )
    if isinstance(penalty, Scaled):
        return needs_strength(penalty.penalty)
    return isinstance(penalty, Family) and penalty.lam is None


def with_strength(penalty: Any, lam: float) -> Penalty:
    """Fill in the missing strength. A `Scaled` keeps only the ratios within `unit` and `factor`."""
    if not isinstance(penalty, Scaled):
        return replace(penalty, lam=lam)
    unit, factor = (x / _compute_positive_median(x) for x in (penalty.unit, penalty.factor))
    return Scaled(with_strength(penalty.penalty, lam), unit, factor, "weighted entries")


def get_selection_unit(penalty: Penalty, unit: Array) -> Any:
    """The unit of the entries on which a strength is chosen.

    A `Scaled` penalty gets one unit for all entries, so the result is a multiple of its weights.
    """
    return _compute_positive_median(unit) if isinstance(penalty, Scaled) else unit


def _compute_positive_median(values: Any) -> float:
    positive = np.asarray(values)[np.greater(values, 0)]
    return float(np.median(positive)) if positive.size else 1.0


def to_lasso(penalty: Any, factor: float = 1.0) -> Penalty:
    """The l1 penalty at `factor` times this one's `lam`, inside the same scalings."""
    if hasattr(penalty, "penalty") and not isinstance(penalty, Family):
        return replace(penalty, penalty=to_lasso(penalty.penalty, factor))
    return L1(factor * penalty.lam)


def is_l1(penalty: Penalty) -> bool:
    return isinstance(_strip_scaling(penalty), L1)


def check_diagonal(penalty: Penalty, variances: Array, labels: Labels) -> None:
    """A variance S_ii <= 0 leaves T_ii unbounded unless the penalty's slope exceeds -S_ii."""
    if variances.min() > 0:
        return
    slopes = np.zeros(len(variances))
    if not needs_strength(penalty):
        slopes = compute_weights(
            align_penalty(penalty, labels), LARGE * np.eye(len(variances))
        ).diagonal()
    if unbounded := np.flatnonzero(variances + slopes <= 0).tolist():
        raise InputError(
            f"No positive variance in column {format_labels([labels[i] for i in unbounded])}: the "
            f"covariance has {variances[unbounded[0]]:.3g} on its diagonal. Remove that column, or "
            "use L1 with a matrix ",
            Keyword("lam"),
            " whose diagonal, added to the covariance's, is positive.",
        )


def align_penalty(penalty: Penalty, labels: Labels) -> Penalty:
    """The penalty, with each labelled matrix among its fields put in the nodes' order."""
    if not isinstance(penalty, Family | Scaled):
        return penalty
    changes = {}
    for field in fields(penalty):
        value = convert_labelled(getattr(penalty, field.name))
        if field.name == "penalty":
            value = align_penalty(value, labels)
        elif hasattr(value, "columns") or (isinstance(penalty, Scaled) and np.ndim(value)):
            value = validate_symmetric(value, field.name, labels)
        if value is not getattr(penalty, field.name):
            changes[field.name] = value
    return replace(penalty, **changes) if changes or isinstance(penalty, Family) else penalty


def prepare_penalties(penalty: Any, graphs: Sequence[Any]) -> list[Penalty]:
    """One checked penalty for each graph. Graphs with the same nodes share a single one."""
    listed = isinstance(penalty, list | tuple)
    if listed and len(penalty) != len(graphs):
        raise ValueError(f"penalty must be one penalty, or a list of {len(graphs)}.")
    own: list[Penalty] = []
    for graph, h in zip(graphs, penalty if listed else [penalty] * len(graphs), strict=True):
        shared = own and not listed and graph.labels == graphs[0].labels
        needs_strength(h)
        own.append(own[0] if shared else align_penalty(h, graph.labels))
        check_concave(own[-1], graph)
    return own


def is_linear(penalty: Penalty, size: int) -> bool:
    """Whether the weights never change, so that one step is enough."""
    shape = () if _is_builtin(penalty) else (size, size)
    first, last = (_strip_scaling(penalty).derivative(np.full(shape, t)) for t in (0.0, LARGE))
    return np.array_equal(first, last)


def check_concave(penalty: Penalty, graph: Any) -> None:
    """Reweighting descends only if h' never rises. Test that around the data's scale."""
    if isinstance(penalty, Scaled) or _is_builtin(penalty) or needs_strength(penalty):
        return
    unit = graph.unit
    sizes = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)
    slopes = [
        compute_weights(penalty, multiple * sizes) for multiple in (0, 1e-3, 0.03, 0.3, 1, 30)
    ]
    if any((after > before * (1 + 1e-9)).any() for before, after in pairwise(slopes)):
        raise ValueError(
            "A penalty must be concave, but this one's derivative rises. "
            "Add a convex term, such as a ridge, with extra=."
        )


def compute_weights(penalty: Penalty, matrix: Array) -> Array:
    """h'(|matrix|): the weights of the l1 penalty that majorises h and is tangent to it here."""
    return _check_slopes(penalty, _evaluate(penalty, penalty.derivative, matrix))


def compute_values(penalty: Penalty, matrix: Array) -> Array:
    """h(|matrix|), entry by entry."""
    return _evaluate(penalty, penalty.value, matrix)


class PenaltyOnPattern:
    """A penalty as a function of some entries' sizes, without p x p work where that is known safe.

    A user's penalty always gets whole matrices, as the `Penalty` protocol promises.
    """

    def __init__(self, penalty: Penalty, pattern: SparsityPattern) -> None:
        self.penalty, self.pattern = penalty, pattern
        self.covered = (pattern.rows != pattern.cols) | _covers_diagonal(penalty, pattern.size)
        self.own = self._restrict(penalty) if _is_builtin(penalty) else None

    def _restrict(self, penalty: Any) -> Any:
        restricted, pattern = copy.copy(penalty), self.pattern
        for name, value in vars(penalty).items():
            if name == "penalty":
                value = self._restrict(value)
            elif np.ndim(value):
                value = np.broadcast_to(value, (pattern.size,) * 2)[pattern.rows, pattern.cols]
            vars(restricted)[name] = value
        return restricted

    def compute_weights(self, sizes: Array) -> Array:
        if self.own:
            return _check_slopes(self.penalty, self.covered * self.own.derivative(sizes))
        return self._evaluate_on_matrix(compute_weights, sizes)

    def compute_values(self, sizes: Array) -> Array:
        return (
            self.covered * self.own.value(sizes)
            if self.own
            else self._evaluate_on_matrix(compute_values, sizes)
        )

    def _evaluate_on_matrix(
        self, function: Callable[[Penalty, Array], Array], sizes: Array
    ) -> Array:
        matrix = np.asarray(SparseSymmetricMatrix(self.pattern, sizes))
        return function(self.penalty, matrix)[self.pattern.rows, self.pattern.cols]

    @cached_property
    def weights_at_zero(self) -> Array:
        """h'(0) for every pair."""
        shape = (self.pattern.size,) * 2
        if self.own:
            return np.broadcast_to(self.penalty.derivative(np.zeros(())), shape)
        return compute_weights(self.penalty, np.zeros(shape))

    def with_pattern(self, pattern: SparsityPattern) -> PenaltyOnPattern:
        other = PenaltyOnPattern(self.penalty, pattern)
        other.weights_at_zero = self.weights_at_zero
        return other


def _strip_scaling(penalty: Penalty) -> Penalty:
    return _strip_scaling(penalty.penalty) if isinstance(penalty, Scaled) else penalty


def _is_builtin(penalty: Penalty) -> bool:
    return type(_strip_scaling(penalty)) in (L1, MCP, SCAD, LogSum)


def _covers_diagonal(penalty: Penalty, size: int) -> bool:
    shape = np.shape(getattr(_strip_scaling(penalty), "lam", 0))
    if shape not in ((), (size, size)):
        raise ValueError(
            f"lam has shape {shape}, but there are {size} variables: it must be a number or a "
            "symmetric matrix."
        )
    return bool(shape)


def _evaluate(penalty: Penalty, function: Callable[[Array], Array], matrix: Array) -> Array:
    diagonal = _covers_diagonal(penalty, len(matrix))
    result = np.broadcast_to(function(abs(matrix)), matrix.shape).astype(float)
    if not diagonal:
        np.fill_diagonal(result, 0)
    return result


def _check_slopes(penalty: Penalty, slopes: Array) -> Array:
    if not (slopes.min() >= 0 and slopes.max() < np.inf):
        raise ValueError(
            f"The derivative of {penalty!r} must be finite and nonnegative, at 0 too. For an "
            "infinite one at 0, put cg.apply_penalty(penalty, cp.abs(...)) in extra."
        )
    return slopes


def _format_value(value: Any) -> str:
    if np.ndim(value):
        return f"<{' x '.join(map(str, np.shape(value)))} matrix>"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
