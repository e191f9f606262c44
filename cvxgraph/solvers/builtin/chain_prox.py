"""The exact proximal operator of a separable function plus total variation along chains.

A level set {x > t} of the solution depends only on the terms' derivatives at t. So the positive
part solves a problem that has each variable's right slope alone, and the negative part one that has
its left slope.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.numerics.chain_kernels import compute_positive_part, find_chains, find_partial_sums
from cvxgraph.settings.solvers import ADMM
from cvxgraph.solvers.program import Separable


class ChainProx:
    """For f(x) + g(D x), where D has two entries in each row. It covers the rows `rows` of D.

    g must be piecewise linear, and f's bounds on those variables zero or infinite.
    """

    def __init__(self, f: Separable, g: Separable, D: sp.csr_array) -> None:
        ends, gains = D.indices.astype(np.intp).reshape(-1, 2), D.data.reshape(-1, 2)
        self.columns, self.scales, links, factors = find_chains(
            ends, gains, D.shape[1], ADMM.max_chain_scale
        )
        self.is_linked = links >= 0
        self.rows, self.factors = links[self.is_linked], factors[self.is_linked]
        self.f = f[self.columns].rescale(self.scales)
        slopes = g.left[links] * factors, g.right[links] * factors
        self.low, self.high = np.minimum(*slopes), np.maximum(*slopes)

    def create_prox(self, rho: Array) -> Callable[[Array], Array]:
        """The map from v to the minimiser's entries at `columns`."""
        f, weights = self.f, rho[self.columns] * self.scales
        curvatures = f.curvature + weights * self.scales
        # A cost that exceeds the slopes of both links holds a variable on one side of zero.
        largest = np.maximum(abs(self.low), abs(self.high))
        limit = 2 * (largest + np.roll(largest, 1))
        parts = f.right, f.upper, self.low, self.high
        reflected = -f.left, -f.lower, -self.high, -self.low
        sides = [
            (sign, sign * weights * (bound > 0), np.where(bound > 0, slope, limit), low, high)
            for sign, (slope, bound, low, high) in ((1, parts), (-1, reflected))
            if bound.any()
        ]

        def compute_prox(v: Array) -> Array:
            x, v = np.zeros(len(weights)), v[self.columns]
            for sign, gain, slope, low, high in sides:
                x += sign * compute_positive_part(curvatures, slope - gain * v, low, high)
            return x * self.scales

        return compute_prox

    def split_subgradient(self, x: Array, subgradient: Array) -> tuple[Array, Array]:
        """For a subgradient of the whole function at x: the `rows` of D x, and g's subgradient."""
        x, f = x[self.columns] / self.scales, self.f
        differences = np.diff(x, append=0)
        differences[abs(differences) <= 1e-15 * abs(x)] = 0  # the rounding error of the scaling
        smooth = f.curvature * x - subgradient[self.columns] * self.scales
        sums = find_partial_sums(
            np.where(x == f.lower, -np.inf, smooth + np.where(x > 0, f.right, f.left)),
            np.where(x == f.upper, np.inf, smooth + np.where(x < 0, f.left, f.right)),
            np.where(differences > 0, self.high, self.low),
            np.where(differences < 0, self.low, self.high),
        )
        return self.factors * differences[self.is_linked], sums[self.is_linked] / self.factors
