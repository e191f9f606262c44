"""Compiled loops for total variation along chains of variables.

Chains are stored end to end. Position i links to i + 1 at the cost max(low_i d, high_i d) for
d = x_i+1 - x_i. The last position of a chain has low = high = 0.
"""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel


@kernel
def find_chains(ends: Array, gains: Array, size: int, max_scale: float) -> tuple[Array, ...]:
    """Cover links by disjoint chains. Link k is the value gains[k] @ x[ends[k]].

    For each position, return its variable, a scale s, its link (or -1) and a factor c. In the
    variables z = x / s, that link's value is c (z_i+1 - z_i). A link that would branch, close a
    cycle or need a scale beyond `max_scale` is left out.
    """
    incident, opposite_end = np.full((size, 2), -1), np.arange(size)
    for link in range(len(ends)):
        i, j = ends[link]
        if incident[i, 1] < 0 and incident[j, 1] < 0 and opposite_end[i] != j:
            incident[i, int(incident[i, 0] >= 0)] = incident[j, int(incident[j, 0] >= 0)] = link
            first, last = opposite_end[i], opposite_end[j]
            opposite_end[first], opposite_end[last] = last, first
    variables, links = np.empty(size, np.intp), np.full(size, -1)
    scales, factors, count = np.ones(size), np.zeros(size), 0
    for start in range(size):
        if incident[start, 0] < 0 or incident[start, 1] >= 0 or opposite_end[start] < start:
            continue
        node, link = start, incident[start, 0]
        while link >= 0:
            side = int(ends[link, 1] == node)
            variables[count], factor = node, -gains[link, side] * scales[count]
            scale = factor / gains[link, 1 - side]
            if 1 / max_scale < abs(scale) < max_scale:
                links[count], factors[count], scales[count + 1] = link, factor, scale
            node, count = ends[link, 1 - side], count + 1
            link = incident[node, int(incident[node, 0] == link)]
        variables[count], count = node, count + 1
    return variables[:count], scales[:count], links[:count], factors[:count]


@kernel
def compute_positive_part(curvatures: Array, costs: Array, low: Array, high: Array) -> Array:
    """max(x, 0), for the x that minimises sum(curvatures x^2 / 2 + costs x) plus the links."""
    x, upper, deque = np.zeros(len(costs)), np.empty(len(costs)), np.empty((2 * len(costs) + 2, 3))
    start, has_descent = 0, False
    for i in range(len(costs)):
        # Zero is optimal on a chain that has no negative cost.
        has_descent |= costs[i] < 0 or low[i] > 0 or high[i] < 0
        if low[i] == high[i] == 0:
            if has_descent:
                _minimize_on_chain(curvatures, costs, low, high, start, i + 1, x, upper, deque)
            start, has_descent = i + 1, False
    return x


@kernel
def _minimize_on_chain(
    curvatures: Array,
    costs: Array,
    low: Array,
    high: Array,
    start: int,
    stop: int,
    x: Array,
    upper: Array,
    deque: Array,
) -> None:
    """Write the minimiser's positive part to x[start:stop], by dynamic programming (Johnson, 2013).

    The derivative of the minimum over the earlier positions is piecewise linear. The deque holds
    its knots, each with the change of slope and of intercept there.
    """
    first = last = stop - start + 1
    previous_low = previous_high = 0.0
    for i in range(start, stop):
        left_slope = right_slope = curvatures[i]
        left, right = costs[i] + previous_low, costs[i] + previous_high
        while first < last and left_slope * deque[first, 0] + left < low[i]:
            left_slope, left = left_slope + deque[first, 1], left + deque[first, 2]
            first += 1
        while first < last and right_slope * deque[last - 1, 0] + right > high[i]:
            last -= 1
            right_slope, right = right_slope - deque[last, 1], right - deque[last, 2]
        x[i], upper[i] = (low[i] - left) / left_slope, (high[i] - right) / right_slope
        first, last, previous_low, previous_high = first - 1, last + 1, low[i], high[i]
        deque[first, 0], deque[first, 1], deque[first, 2] = x[i], left_slope, left - low[i]
        deque[last - 1, 0], deque[last - 1, 1] = upper[i], -right_slope
        deque[last - 1, 2] = high[i] - right
    value = x[stop - 1]
    for i in range(stop - 1, start - 1, -1):
        value = min(max(value, x[i]), upper[i])
        x[i] = max(value, 0)


@kernel
def find_partial_sums(least: Array, most: Array, low: Array, high: Array) -> Array:
    """Numbers low_i <= s_i <= high_i with least_i <= s_i - s_i-1 <= most_i, where s_-1 = 0."""
    lower, upper = np.zeros((2, len(low) + 1))
    for i in range(len(low)):
        lower[i + 1] = min(max(lower[i] + least[i], low[i]), high[i])
        upper[i + 1] = min(max(upper[i] + most[i], low[i]), high[i])
    sums = low.copy()
    for i in range(len(low) - 1, 0, -1):
        middle = (max(lower[i], sums[i] - most[i]) + min(upper[i], sums[i] - least[i])) / 2
        sums[i - 1] = min(max(middle, lower[i]), upper[i])
    return sums
