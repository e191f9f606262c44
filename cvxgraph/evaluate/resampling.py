"""Stratified block resampling: the circular block bootstrap, and complementary pairs of halves."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError, Keyword
from cvxgraph.settings.evaluate import BOOTSTRAP


@dataclass(frozen=True)
class Resampler:
    """Resamples within each stratum, in runs of `block` consecutive samples."""

    strata: Array
    block: int
    halves: bool

    def __post_init__(self) -> None:
        if self.block_count < BOOTSTRAP.min_block_count:
            raise InputError(
                f"Resampling needs at least {BOOTSTRAP.min_block_count * self.block} samples with ",
                Keyword("block", self.block),
                f", but there are {np.bincount(self.strata).min()}.",
            )

    @property
    def block_count(self) -> int:
        """The number of disjoint blocks in the smallest stratum."""
        return int(np.bincount(self.strata).min() // self.block)

    def generate(self, count: int, seed: int | np.random.Generator | None) -> Iterator[Array]:
        """Lazily draw the row indices of `count` resamples."""
        rng = np.random.default_rng(seed)
        draw = self._draw_complementary_halves if self.halves else self._draw_circular_blocks
        generators = [draw(np.flatnonzero(self.strata == k), rng) for k in np.unique(self.strata)]
        return (np.hstack([next(rows) for rows in generators]) for _ in range(count))

    def _draw_circular_blocks(self, rows: Array, rng: np.random.Generator) -> Iterator[Array]:
        """The circular block bootstrap (Politis and Romano, 1992)."""
        n = len(rows)
        while True:
            starts = rng.integers(n, size=(-(-n // self.block), 1))
            yield rows.take(starts + np.arange(self.block), mode="wrap").ravel()[:n]

    def _draw_complementary_halves(self, rows: Array, rng: np.random.Generator) -> Iterator[Array]:
        """Complementary pairs of disjoint halves (Shah and Samworth, 2013)."""
        count = len(rows) // self.block
        while True:
            starts = rng.integers(len(rows)) + self.block * rng.permutation(count)
            for half in starts[: count - count % 2].reshape(2, -1, 1):
                yield np.sort(rows.take(half + np.arange(self.block), mode="wrap"), axis=None)
