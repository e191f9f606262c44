"""The operator of each convex or concave CVXPY atom.

A rule gives the operator and its argument, as a matrix with one column for each output. It gives
None for a case that is left to CVXPY's cones. Atoms are matched by exact type.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.coefficients import COPIES
from cvxgraph.solvers.canonicalization.cvxpy_compat import (
    GeoMean,
    GeoMeanApprox,
    HuberAtom,
    NegExpression,
    Pnorm,
    PnormApprox,
    Power,
    PowerApprox,
    Sum,
)
from cvxgraph.solvers.canonicalization.expressions import (
    draw_value,
    evaluate,
    find_parameters,
    is_symmetric,
)
from cvxgraph.solvers.canonicalization.user_functions import (
    ProximalFunction,
    SmoothFunction,
    UserAtom,
)
from cvxgraph.solvers.operators import smooth
from cvxgraph.solvers.operators.interfaces import ProximalOperator
from cvxgraph.solvers.operators.positive_part_norm import PositivePartNorm
from cvxgraph.solvers.operators.proximal import SortedWeightedSum
from cvxgraph.solvers.operators.spectral import (
    EigenvalueFunction,
    InverseTrace,
    LogDeterminant,
    MatrixEntropy,
    MatrixFraction,
    SingularValueFunction,
)
from cvxgraph.solvers.operators.user import UserProximalOperator, UserSmoothOperator
from cvxgraph.solvers.pattern import triangle


class SmoothMatch(NamedTuple):
    """The atom is `gain` times the operator that `create` makes from the values of `constants`.

    With `needs_nonneg`, the operator extends the atom beyond its domain, `argument` >= 0.
    """

    create: Callable[..., Any]
    argument: cp.Expression
    constants: tuple[cp.Expression, ...] = ()
    gain: float = 1.0
    needs_nonneg: bool = False


class ProximalMatch(NamedTuple):
    """The atom is `gain` times the operator. The Euclidean norm, a native cone, has None."""

    operator: ProximalOperator | None
    argument: cp.Expression
    gain: float = 1.0


def arrange_groups(u: cp.Expression, axis: Any = None) -> cp.Expression:
    """The entries that an atom with this `axis` reduces together, as columns."""
    if axis is None or u.ndim < 2:
        return cp.reshape(u, (u.size, 1), order="F")
    return u.T if axis == 1 else u


def _arrange_entries(u: cp.Expression) -> cp.Expression:
    return cp.reshape(u, (1, u.size), order="F")


def strip_absolute_value(node: cp.Expression) -> cp.Expression | None:
    """An expression u such that the node is |u|, if there is one."""
    if type(node) is cp.abs:
        return None if node.args[0].is_complex() else node.args[0]
    if type(node) not in COPIES | {cp.multiply} or not node.variables():
        return None
    args = [
        (arg if arg.is_nonneg() else None) if arg.is_constant() else strip_absolute_value(arg)
        for arg in node.args
    ]
    return None if any(arg is None for arg in args) else node.copy(args)


def strip_positive_part(node: cp.Expression) -> cp.Expression | None:
    """An expression u such that the node is max(u, 0), if there is one."""
    if type(node) is NegExpression and type(inner := node.args[0]) is cp.minimum:  # cp.neg
        node = cp.maximum(*(-arg for arg in inner.args))
    if type(node) is not cp.maximum or len(node.args) != 2:
        return None
    u, other = node.args[::-1] if node.args[0].is_zero() else node.args
    return u if other.is_constant() and other.is_zero() and u.shape == node.shape else None


def _unwrap_absolute_value(node: cp.Expression) -> cp.Expression:
    return node if (u := strip_absolute_value(node)) is None else u


# Smooth atoms.


def _create_sum(function: Callable[..., Any], *constants: Any) -> smooth.SeparableSum:
    return smooth.SeparableSum(function, tuple(np.asarray(c, float).item() for c in constants))


def _match_elementwise(function: Callable[..., Any], atom: Any) -> SmoothMatch:
    return SmoothMatch(partial(_create_sum, function), _arrange_entries(atom.args[0]))


def _match_xexp(atom: Any) -> SmoothMatch:
    return _match_elementwise(smooth.differentiate_xexp, atom)._replace(needs_nonneg=True)


def _match_huber(atom: Any) -> SmoothMatch:
    u = _arrange_entries(_unwrap_absolute_value(atom.args[0]))
    return SmoothMatch(partial(_create_sum, smooth.differentiate_huber), u, (atom.M,))


def _match_convex_power(base: cp.Expression, p: float, arrange: Callable[..., Any]) -> SmoothMatch:
    """CVXPY restricts the base to be nonnegative, unless p is a power of 2."""
    function, needs_nonneg = smooth.differentiate_absolute_power, False
    if (u := strip_positive_part(base)) is not None:
        function = smooth.differentiate_positive_part_power
    elif (u := strip_absolute_value(base)) is None:
        u, needs_nonneg = base, not np.log2(p).is_integer()
    return SmoothMatch(partial(_create_sum, function, p), arrange(u), needs_nonneg=needs_nonneg)


def _match_power(atom: Any) -> SmoothMatch | None:
    if atom.p_used in (None, 0, 1):
        return None
    base, p = atom.args[0], float(atom.p.value)
    if p < 1:
        create = partial(_create_sum, smooth.differentiate_concave_or_negative_power, p)
        return SmoothMatch(create, _arrange_entries(base))
    match = _match_convex_power(base, p, _arrange_entries)
    # The exact atom's cone, unlike its documented domain, admits a negative base at an even power.
    return None if match.needs_nonneg and type(atom) is Power and p % 2 == 0 else match


def _match_quad_over_lin(atom: Any) -> SmoothMatch:
    x, y = atom.args
    if type(y) is cp.Constant and y.value > 0:
        match = _match_convex_power(x, 2, partial(arrange_groups, axis=atom.axis))
        return match._replace(gain=1 / y.value.item())
    groups = arrange_groups(_unwrap_absolute_value(x), atom.axis)
    denominators = cp.reshape(y, (1, 1), order="F") @ np.ones((1, groups.shape[1]))
    return SmoothMatch(smooth.QuadraticOverLinear, cp.vstack([groups, denominators]))


def _match_relative_entropy(slope: float, atom: Any) -> SmoothMatch:
    pair = [_arrange_entries(arg + np.zeros(atom.shape)) for arg in atom.args]
    return SmoothMatch(partial(smooth.RelativeEntropy, slope), cp.vstack(pair))


def _match_log_sum_exp(atom: Any) -> SmoothMatch:
    return SmoothMatch(smooth.LogSumExp, arrange_groups(atom.args[0], atom.axis))


def _match_smooth_norm(atom: Any) -> SmoothMatch | None:
    if atom.p == 2:
        return None
    u = _unwrap_absolute_value(atom.args[0]) if atom.p > 1 else atom.args[0]
    return SmoothMatch(partial(smooth.PNorm, float(atom.p)), arrange_groups(u, atom.axis))


def _match_geo_mean(atom: Any) -> SmoothMatch | None:
    groups, weights = arrange_groups(atom.args[0], atom.axis), tuple(map(float, atom.w))
    is_complete = len(weights) == groups.shape[0]  # CVXPY drops the entries of weight 0
    return SmoothMatch(partial(smooth.GeometricMean, weights), groups) if is_complete else None


def _match_matrix_fraction(atom: Any) -> SmoothMatch | None:
    X, P = atom.args
    argument = cp.vstack([arrange_groups(X), arrange_groups(P)])
    return SmoothMatch(partial(MatrixFraction, P.shape[0]), argument) if is_symmetric(P) else None


def _match_matrix_function(operator: Callable[[int], Any], atom: Any) -> SmoothMatch | None:
    P = atom.args[0]
    return (
        SmoothMatch(partial(operator, P.shape[0]), arrange_groups(P)) if is_symmetric(P) else None
    )


def _match_user_smooth(atom: Any) -> SmoothMatch | None:
    if not isinstance(f := atom.function, SmoothFunction):
        return None
    create = partial(UserSmoothOperator, f.value, f.gradient, f.hessian_product, atom.args[0].shape)
    return SmoothMatch(create, arrange_groups(atom.args[0]))


SMOOTH_RULES: dict[type, Callable[[Any], SmoothMatch | None]] = {
    cp.exp: partial(_match_elementwise, smooth.differentiate_exp),
    cp.log: partial(_match_elementwise, smooth.differentiate_log),
    cp.log1p: partial(_match_elementwise, smooth.differentiate_log1p),
    cp.entr: partial(_match_elementwise, smooth.differentiate_entr),
    cp.logistic: partial(_match_elementwise, smooth.differentiate_logistic),
    cp.xexp: _match_xexp,
    HuberAtom: _match_huber,
    Power: _match_power,
    PowerApprox: _match_power,
    cp.quad_over_lin: _match_quad_over_lin,
    cp.rel_entr: partial(_match_relative_entropy, 0.0),
    cp.kl_div: partial(_match_relative_entropy, 1.0),
    cp.log_sum_exp: _match_log_sum_exp,
    Pnorm: _match_smooth_norm,
    PnormApprox: _match_smooth_norm,
    GeoMean: _match_geo_mean,
    GeoMeanApprox: _match_geo_mean,
    cp.MatrixFrac: _match_matrix_fraction,
    cp.tr_inv: partial(_match_matrix_function, InverseTrace),
    cp.log_det: partial(_match_matrix_function, LogDeterminant),
    cp.von_neumann_entr: partial(_match_matrix_function, MatrixEntropy),
    UserAtom: _match_user_smooth,
}


# Non-smooth atoms.


def _create_sorted_sum(weights: Array, is_absolute: bool) -> tuple[SortedWeightedSum, float]:
    """The operator with weights of unit norm, and that norm."""
    gain = float(np.linalg.norm(weights))
    return SortedWeightedSum((np.sort(weights)[::-1] / gain).tobytes(), is_absolute), gain


def _build_top_weights(size: int, k: float) -> Array:
    """The weights of the k largest entries, where k may be fractional."""
    return (k - np.arange(size, dtype=float)).clip(0, 1)


def _match_largest(u: cp.Expression, k: float, axis: Any, is_absolute: bool) -> ProximalMatch:
    if (stripped := strip_absolute_value(u)) is not None:
        u, is_absolute = stripped, True
    groups = arrange_groups(u, axis)
    operator, gain = _create_sorted_sum(_build_top_weights(groups.shape[0], k), is_absolute)
    return ProximalMatch(operator, groups, gain)


def _match_minimum(atom: Any) -> ProximalMatch:
    return _match_largest(-atom.args[0], 1, atom.axis, False)._replace(gain=-1.0)


def _match_absolute_sum(atom: Any) -> ProximalMatch | None:
    u = strip_absolute_value(atom.args[0])
    return None if u is None else _match_largest(u, np.inf, atom.axis, True)


def _match_dotsort(atom: Any) -> ProximalMatch | None:
    u, W = atom.args
    if find_parameters(W) or not (given := evaluate(W).ravel()).any():
        return None
    stripped = strip_absolute_value(u) if given.min() >= 0 else None
    weights = np.r_[given, np.zeros(u.size - given.size)]
    operator, gain = _create_sorted_sum(weights, stripped is not None)
    return ProximalMatch(operator, arrange_groups(u if stripped is None else stripped), gain)


def _match_euclidean_norm(atom: Any) -> ProximalMatch | None:
    if atom.p != 2:
        return None
    if (u := strip_positive_part(atom.args[0])) is not None:
        return ProximalMatch(PositivePartNorm(), arrange_groups(u, atom.axis))
    return ProximalMatch(None, arrange_groups(_unwrap_absolute_value(atom.args[0]), atom.axis))


def _match_eigenvalues(M: cp.Expression, k: float, is_absolute: bool) -> ProximalMatch | None:
    if not is_symmetric(M):
        return None
    order = M.shape[0]
    function, gain = _create_sorted_sum(_build_top_weights(order, k), is_absolute)
    entries = triangle(order).basis.T @ cp.vec(M, order="F")
    return ProximalMatch(EigenvalueFunction(function, order), arrange_groups(entries), gain)


def _match_singular_values(k: float, atom: Any) -> ProximalMatch | None:
    M = atom.args[0]
    if (match := _match_eigenvalues(M, k, True)) or M.ndim != 2:
        return match
    function, gain = _create_sorted_sum(_build_top_weights(min(M.shape), k), True)
    return ProximalMatch(SingularValueFunction(function, M.shape[::-1]), arrange_groups(M), gain)


def _match_user_proximal(atom: Any) -> ProximalMatch | None:
    """Also check the prox, on values that the argument can take."""
    if not isinstance(f := atom.function, ProximalFunction):
        return None
    u, rng = atom.args[0], np.random.default_rng(0)
    operator = UserProximalOperator(f.value, f.prox, u.shape)
    leaves = [*u.variables(), *find_parameters(u)]
    V, other = (
        evaluate(u, {id(v): draw_value(v, rng) for v in leaves}).ravel(order="F")[None]
        for _ in range(2)
    )
    step = 1e-6 * float(np.linalg.norm(V)) or 1.0
    slope = float(np.linalg.norm(V - operator.compute_prox(V, step))) / step
    operator = replace(operator, gain=slope if 0 < slope < 1e5 else 1.0)
    for scale in (0.01, 1, 100) if V.any() else ():
        operator.check(scale * V, scale * other)
    return ProximalMatch(operator, arrange_groups(u), operator.gain)


PROXIMAL_RULES: dict[type, Callable[[Any], ProximalMatch | None]] = {
    cp.max: lambda atom: _match_largest(atom.args[0], 1, atom.axis, False),
    cp.min: _match_minimum,
    cp.sum_largest: lambda atom: _match_largest(atom.args[0], atom.k, atom.axis, False),
    cp.norm_inf: lambda atom: _match_largest(atom.args[0], 1, atom.axis, True),
    cp.norm1: lambda atom: _match_largest(atom.args[0], np.inf, atom.axis, True),
    Sum: _match_absolute_sum,
    cp.dotsort: _match_dotsort,
    Pnorm: _match_euclidean_norm,
    PnormApprox: _match_euclidean_norm,
    # lambda_max is one PSD cone, whose projection can reuse an eigendecomposition.
    cp.lambda_sum_largest: lambda atom: _match_eigenvalues(atom.args[0], atom.k, False),
    cp.sigma_max: partial(_match_singular_values, 1),
    cp.normNuc: partial(_match_singular_values, np.inf),
    UserAtom: _match_user_proximal,
}


def find_match[Match](rules: dict[type, Callable[[Any], Match | None]], atom: Any) -> Match | None:
    """Apply the atom's rule. None has complex entries, or an axis of a tensor."""
    if type(atom) not in rules or any(arg.is_complex() or not arg.size for arg in atom.args):
        return None
    if getattr(atom, "axis", None) is not None and atom.args[0].ndim > 2:
        return None
    return rules[type(atom)](atom)
