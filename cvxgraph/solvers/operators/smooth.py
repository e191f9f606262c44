"""Smooth functions of vectors. Each gives NaN outside its domain."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import MACHINE_EPSILON
from cvxgraph.solvers.operators.interfaces import Derivatives

Taylor = tuple[Array, Array, Array]  # a scalar function's values, and first and second derivatives


def differentiate_exp(u: Array) -> Taylor:
    return (value := np.exp(u)), value, value


def differentiate_xexp(u: Array) -> Taylor:
    growth = np.where(u > -2, np.exp(u), np.nan)  # where it is convex
    return u * growth, (1 + u) * growth, (2 + u) * growth


def differentiate_log(u: Array) -> Taylor:
    return np.log(u), 1 / u, -1 / u**2


def differentiate_log1p(u: Array) -> Taylor:
    return np.log1p(u), 1 / (1 + u), -1 / (1 + u) ** 2


def differentiate_entr(u: Array) -> Taylor:
    positive = _apply_floor(u)
    return special.entr(u), -1 - np.log(positive), -1 / positive


def differentiate_logistic(u: Array) -> Taylor:
    decay = np.exp(-abs(u))
    larger = 1 / (1 + decay)  # of the two probabilities
    smaller = decay * larger
    return np.maximum(u, 0) + np.log1p(decay), np.where(u > 0, larger, smaller), larger * smaller


def differentiate_huber(u: Array, threshold: float) -> Taylor:
    clipped = u.clip(-threshold, threshold)
    return clipped * (2 * u - clipped), 2 * clipped, 2.0 * (clipped == u)


def differentiate_concave_or_negative_power(u: Array, p: float) -> Taylor:
    """u^p for p < 1, on u >= 0."""
    positive = _apply_floor(u) if p > 0 else u
    first = p * positive ** (p - 1)
    return np.where(u >= 0, u**p, np.nan), first, (p - 1) * first / positive


def differentiate_absolute_power(u: Array, p: float) -> Taylor:
    """|u|^p for p > 1."""
    ratio = abs(u) ** (p - 1)
    return ratio * abs(u), p * np.copysign(ratio, u), p * (p - 1) * _compute_curvature(abs(u), p)


def differentiate_positive_part_power(u: Array, p: float) -> Taylor:
    """max(u, 0)^p for p > 1."""
    value, first, second = differentiate_absolute_power(np.maximum(u, 0), p)
    return value, first, second * (u >= 0)


def _apply_floor(u: Array) -> Array:
    """Raise entries that are zero to rounding error, where a slope would be infinite."""
    return np.maximum(u, MACHINE_EPSILON * u.max() + 1e-100)


def _compute_curvature(magnitudes: Array, p: float) -> Array:
    """|u|^(p - 2), bounded near zero. Only the speed of a method depends on it."""
    if p >= 2:
        return magnitudes ** (p - 2)
    floor = MACHINE_EPSILON * magnitudes.max()
    return np.maximum(magnitudes, floor) ** (p - 2) if floor else 0 * magnitudes


def _sum_products(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)[:, None]


@dataclass(frozen=True)
class SeparableSum:
    """The sum of a scalar function over each row."""

    function: Callable[..., Taylor]
    constants: tuple[float, ...] = ()

    def differentiate(self, U: Array) -> Derivatives:
        values, first, second = self.function(U, *self.constants)
        return Derivatives(np.einsum("ij->i", values), first, second.__mul__, lambda: second)


@dataclass(frozen=True)
class LogSumExp:
    """log sum exp(u). With s its gradient, the Hessian is diag(s) - s s'."""

    def differentiate(self, U: Array) -> Derivatives:
        largest = U.max(axis=1, keepdims=True)
        terms = np.exp(U - largest)
        total = terms.sum(axis=1, keepdims=True)
        s = terms / total
        value = (largest + np.log(total)).ravel()
        return Derivatives(value, s, lambda V: s * (V - _sum_products(s, V)), lambda: s * (1 - s))


@dataclass(frozen=True)
class PNorm:
    """N = |u|_p, for p other than 1. The Hessian is (p - 1) (diag(|u / N|^(p - 2)) - g g') / N.

    At u = 0 the gradient g is taken as 0, which is a subgradient.
    """

    p: float

    def differentiate(self, U: Array) -> Derivatives:
        p, magnitudes = self.p, abs(U) if self.p > 1 else np.where(U > 0, U, np.nan)
        largest = magnitudes.max(axis=1, keepdims=True)
        relative = magnitudes / np.where(largest == 0, 1, largest)
        norm = largest * (relative**p).sum(axis=1, keepdims=True) ** (1 / p)
        inverse = np.where(norm == 0, 0, 1 / norm)
        g = np.copysign((magnitudes * inverse) ** (p - 1), U)
        diagonal = (p - 1) * inverse * _compute_curvature(magnitudes * inverse, p)

        def multiply_hessian(V: Array) -> Array:
            return diagonal * V - (p - 1) * inverse * _sum_products(g, V) * g

        return Derivatives(norm.ravel(), g, multiply_hessian, lambda: diagonal)


@dataclass(frozen=True)
class GeometricMean:
    """G = prod u^w. With g its gradient, the Hessian is g g' / G - diag(g / u)."""

    weights: tuple[float, ...]

    def differentiate(self, U: Array) -> Derivatives:
        mean = np.exp(np.log(np.where(U > 0, U, np.nan)) @ self.weights)[:, None]
        g = mean * self.weights / U

        def multiply_hessian(V: Array) -> Array:
            return g * (_sum_products(g, V) / mean - V / U)

        return Derivatives(mean.ravel(), g, multiply_hessian, lambda: g * (g / mean - 1 / U))


@dataclass(frozen=True)
class QuadraticOverLinear:
    """|x|^2 / y, for rows (x, y). Its second derivative is 2 |dx - x dy / y|^2 / y."""

    def differentiate(self, U: Array) -> Derivatives:
        y = np.where(U[:, -1:] > 0, U[:, -1:], np.nan)
        ratio = U[:, :-1] / y
        square = _sum_products(ratio, ratio)

        def multiply_hessian(V: Array) -> Array:
            change = 2 * (V[:, :-1] - ratio * V[:, -1:]) / y
            return np.hstack([change, -_sum_products(ratio, change)])

        return Derivatives(
            (square * y).ravel(),
            np.hstack([2 * ratio, -square]),
            multiply_hessian,
            lambda: 2 * np.hstack([np.ones_like(ratio), square]) / y,
        )


@dataclass(frozen=True)
class RelativeEntropy:
    """x log(x / y) + slope (y - x), for rows (x, y): `rel_entr` at slope 0, and `kl_div` at 1."""

    slope: float

    def differentiate(self, U: Array) -> Derivatives:
        x, y = U[:, 0], np.where(U[:, 1] > 0, U[:, 1], np.nan)
        positive = _apply_floor(x)
        ratio = positive / y

        def multiply_hessian(V: Array) -> Array:
            change = V[:, 0] / positive - V[:, 1] / y
            return np.column_stack([change, -ratio * change])

        return Derivatives(
            special.rel_entr(x, y) + self.slope * (y - x),
            np.column_stack([np.log(ratio) + 1 - self.slope, self.slope - x / y]),
            multiply_hessian,
            lambda: np.column_stack([1 / positive, ratio / y]),
        )
