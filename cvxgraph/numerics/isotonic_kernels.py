"""The compiled pool-adjacent-violators algorithm, for weighted sums of sorted entries."""

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.jit import kernel


@kernel
def solve_isotonic_prox(
    keys: Array, ends: Array, weights: Array, heights: Array, slopes: Array, floor: float
) -> tuple[Array, Array]:
    """For each group of decreasing `keys`, find s >= 0 with w'u(s) = height + slope s.

    u(s) is the decreasing isotonic regression of keys - s w, clipped below at `floor`. As s grows,
    pools only merge or reach the floor. So w'u(s) is convex and piecewise linear, and Newton's
    method on s stays below the root and ends after finitely many steps. Return each s, and u.
    """
    steps, values, first = np.zeros(len(ends)), np.empty(len(keys)), 0
    key_sums, weight_sums, sizes = np.empty((3, len(weights)))  # of each pool
    for group, end in enumerate(ends):
        count, step = end - first, 0.0
        for k in range(count):
            key_sums[k], weight_sums[k], sizes[k] = keys[first + k], weights[k], 1.0
        while True:
            excess, rate = -heights[group], slopes[group]
            for k in range(count):
                mean_weight = weight_sums[k] / sizes[k]
                excess += mean_weight * key_sums[k]
                rate += mean_weight * weight_sums[k]
            step, previous_count, count = max(step, excess / rate), count, 0
            for k in range(previous_count):
                key_sum, weight_sum, size = key_sums[k], weight_sums[k], sizes[k]
                while count and (key_sum - step * weight_sum) * sizes[count - 1] > size * (
                    key_sums[count - 1] - step * weight_sums[count - 1]
                ):
                    count -= 1
                    key_sum += key_sums[count]
                    weight_sum += weight_sums[count]
                    size += sizes[count]
                key_sums[count], weight_sums[count], sizes[count] = key_sum, weight_sum, size
                count += 1
            while count and key_sums[count - 1] - step * weight_sums[count - 1] <= floor:
                count -= 1
            if count == previous_count:
                break
        for k in range(count):
            mean = (key_sums[k] - step * weight_sums[k]) / sizes[k]
            for _ in range(int(sizes[k])):
                values[first] = mean
                first += 1
        values[first:end] = floor
        steps[group], first = step, end
    return steps, values
