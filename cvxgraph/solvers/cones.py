"""The cones of a compiled problem: their layout, and projections onto them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.operators.interfaces import ProximalOperator
from cvxgraph.solvers.pattern import count_triangle_entries, triangle


def create_slices(sizes: Sequence[int], start: int = 0) -> list[slice]:
    """Consecutive slices of the given sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=int(start)))]


@dataclass(frozen=True)
class Cones:
    """A product of cones, in the order of the fields. A user's epigraph is convex, but no cone."""

    zero: int
    nonneg: int
    soc: tuple[int, ...]  # sizes
    psd: tuple[int, ...]  # orders
    exp: int
    power: tuple[float, ...]  # exponents
    epigraphs: tuple[Epigraphs, ...] = ()

    @cached_property
    def rows(self) -> dict[str, slice]:
        sizes = {
            "zero": self.zero,
            "nonneg": self.nonneg,
            "soc": sum(self.soc),
            "psd": sum(map(count_triangle_entries, self.psd)),
            "exp": 3 * self.exp,
            "power": 3 * len(self.power),
            "epigraph": sum(block.count * block.size for block in self.epigraphs),
        }
        return dict(zip(sizes, create_slices(list(sizes.values())), strict=True))

    @cached_property
    def size(self) -> int:
        return self.rows["epigraph"].stop

    @cached_property
    def psd_rows(self) -> list[slice]:
        return create_slices(
            [count_triangle_entries(order) for order in self.psd], self.rows["psd"].start
        )

    @cached_property
    def epigraph_blocks(self) -> list[tuple[Epigraphs, slice]]:
        sizes = [block.count * block.size for block in self.epigraphs]
        return list(
            zip(self.epigraphs, create_slices(sizes, self.rows["epigraph"].start), strict=True)
        )

    @cached_property
    def blocks(self) -> list[slice]:
        """The rows of the inequalities, the second-order cones, each PSD cone and each operator."""
        vectors = self.rows["nonneg"], self.rows["soc"]
        return [*vectors, *self.psd_rows, *(rows for _, rows in self.epigraph_blocks)]

    @cached_property
    def sizes(self) -> Array:
        """The number of rows of each individual cone."""
        scalars = np.ones(self.zero + self.nonneg)
        triples = np.full(self.exp + len(self.power), 3)
        matrices, groups = (
            list(map(count_triangle_entries, self.psd)),
            self.headed_sizes[len(self.soc) :],
        )
        return np.r_[scalars, self.soc, matrices, triples, groups].astype(int)

    @cached_property
    def soc_sizes(self) -> Array:
        return np.array(self.soc, int)

    @cached_property
    def soc_heads(self) -> Array:
        return self.rows["soc"].start + np.cumsum(self.soc_sizes) - self.soc_sizes

    @cached_property
    def heads(self) -> Array:
        """The row t of each cone f(u) <= t: the second-order cones, and then the epigraphs."""
        firsts = (np.arange(r.start, r.stop, block.size) for block, r in self.epigraph_blocks)
        return np.concatenate([self.soc_heads, *firsts])

    @cached_property
    def headed_sizes(self) -> Array:
        """The sizes of those cones."""
        return np.concatenate([self.soc_sizes, *(np.full(b.count, b.size) for b in self.epigraphs)])

    @cached_property
    def headed_rows(self) -> Array:
        """The rows of those cones."""
        return np.r_[self.rows["soc"], self.rows["epigraph"]].astype(int)

    def compute_margins(self, vector: Array) -> Array:
        """t - f(u), for each of those cones."""
        squares = vector[: self.rows["soc"].stop] ** 2
        squares[self.soc_heads] = 0
        norms = np.sqrt(np.add.reduceat(squares, self.soc_heads)) if self.soc else 0
        others = (block.compute_margins(vector[rows]) for block, rows in self.epigraph_blocks)
        return np.concatenate([vector[self.soc_heads] - norms, *others])

    def mark_rows(self, condition: Callable[[ProximalOperator], bool]) -> Array:
        """A mask of the rows of the epigraphs whose operator meets the `condition`."""
        mask = np.zeros(self.size, bool)
        for block, rows in self.epigraph_blocks:
            mask[rows] = condition(block.operator)
        return mask

    @cached_property
    def is_nonconic(self) -> Array:
        return self.mark_rows(lambda operator: not operator.is_homogeneous)

    def compute_max_norms(self, vector: Array) -> Array:
        """For each row, the largest absolute entry of `vector` in the row's cone."""
        if not self.size:
            return vector
        starts = np.cumsum(self.sizes) - self.sizes
        return np.repeat(np.maximum.reduceat(abs(vector), starts), self.sizes)

    def project(self, vector: Array, skips_nonconic: bool = False) -> Array:
        """The Euclidean projection onto the cone. Rows that are skipped are zero."""
        nearest = self.project_vectors(vector)
        for order, span in zip(self.psd, self.psd_rows, strict=True):
            e, Q = eigendecompose(triangle(order).matrix(vector[span]))
            nearest[span] = triangle(order).vector((Q * e.clip(0)) @ Q.T)
        for block, span in self.epigraph_blocks:
            if block.operator.is_homogeneous or not skips_nonconic:
                nearest[span] = block.project(vector[span], np.ones(block.count))
        return nearest

    def project_vectors(self, vector: Array, head_weights: Array | float = 1.0) -> Array:
        """As `project`, but PSD blocks and epigraphs are zero. The metric weights `soc_heads`."""
        rows, nearest = self.rows, np.zeros_like(vector)
        nearest[rows["nonneg"]] = np.maximum(vector[rows["nonneg"]], 0)
        if self.soc:
            nearest[rows["soc"]] = project_soc(vector[rows["soc"]], self.soc_sizes, head_weights)
        if self.exp:
            nearest[rows["exp"]] = project_exp(vector[rows["exp"]].reshape(-1, 3).T).T.ravel()
        if self.power:
            points = vector[rows["power"]].reshape(-1, 3).T
            nearest[rows["power"]] = project_power(points, np.array(self.power)).T.ravel()
        return nearest

    def project_dual(self, vector: Array) -> Array:
        """The projection onto the dual cone, by Moreau's decomposition. Nonconic rows stay."""
        return vector + self.project(-vector, skips_nonconic=True)


NO_CONES = Cones(0, 0, (), (), 0, ())


def project_soc(vector: Array, sizes: Array, head_weight: Array | float) -> Array:
    """Project onto cones |x| <= t, stored as (t, x), in the metric head_weight t^2 + |x|^2."""
    heads = np.cumsum(sizes) - sizes
    squares = vector**2
    squares[heads] = 0
    height, norm = vector[heads], np.sqrt(np.add.reduceat(squares, heads))
    projected_norm = np.maximum((head_weight * height + norm) / (head_weight + 1), 0)
    nearest = vector * np.repeat(np.minimum(projected_norm, norm) / np.maximum(norm, 1e-300), sizes)
    nearest[heads] = np.maximum(projected_norm, height)
    return nearest


def project_exp(points: Array) -> Array:
    """Project columns (r, s, t) onto the closure of s exp(r/s) <= t.

    A projection on the curved boundary lies along (rho, 1, e^rho), with the remainder along
    (1, 1 - rho, -e^-rho). Matching t gives one increasing equation in rho (Friberg, 2023).
    """
    r, s, t = points

    def compute_residual(rho: Array) -> Array:
        along, across = (rho - 1) * r + s, r - rho * s
        return along * np.exp(rho) - across * np.exp(-rho) - t * (rho * (rho - 1) + 1)

    with np.errstate(all="ignore"):
        low = np.where(r > 0, 1 - s / r, -np.inf).clip(-200, 200)
        high = np.where(s > 0, r / s, np.inf).clip(-200, 200)
        rho = _find_roots(compute_residual, low, high)
        ray = np.stack([rho, np.ones_like(rho), np.exp(rho)])
        curved = ray * (ray * points).sum(0).clip(0) / (ray**2).sum(0)
        above = np.stack([r, s, np.where(s > 0, np.maximum(t, s * np.exp(r / s)), np.inf)])
        face = np.stack([np.minimum(r, 0), np.zeros_like(s), np.maximum(t, 0)])
        candidates = np.stack([curved, above, face])
        best = ((candidates - points) ** 2).sum(1).argmin(0)
    return candidates[best, :, np.arange(len(best))].T


def project_power(points: Array, alpha: Array) -> Array:
    """Project columns (x, y, z) onto x^alpha y^(1 - alpha) >= |z|, by finding the new |z|."""
    x, y, z = points

    def compute_bases(height: Array) -> tuple[Array, Array]:
        product = height * (abs(z) - height)
        return compute_positive_root(x, alpha * product), compute_positive_root(
            y, (1 - alpha) * product
        )

    def compute_residual(height: Array) -> Array:
        first, second = compute_bases(height)
        return height - first**alpha * second ** (1 - alpha)

    height = _find_roots(compute_residual, np.zeros_like(z), abs(z))
    return np.stack([*compute_bases(height), np.sign(z) * height])


def compute_positive_root(b: Array, c: Array | float) -> Array:
    """The root (b + sqrt(b^2 + 4 c)) / 2 of t^2 = b t + c, without cancellation."""
    larger = (abs(b) + np.sqrt(b**2 + 4 * c)) / 2
    return np.where(b > 0, larger, c / (larger + 1e-300))


def _find_roots(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Find to 56 bits where each entry of `function` changes from negative to positive.

    This is bisection, or multisection on arrays so short that the cost is NumPy's call overhead.
    """
    width = high - low
    if len(low) > 64:
        for _ in range(56):
            width = width / 2
            low = low + width * (function(low + width) < 0)
        return low
    offsets = np.arange(1.0, 16)[:, None]
    for _ in range(14):
        width = width / 16
        low = low + width * (function(low + width * offsets) < 0).sum(axis=0)
    return low
