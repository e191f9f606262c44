"""The results of the bootstrap: selection frequencies, intervals and stability selection."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import squareform

from cvxgraph._typing import Array
from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.graph import Graph, format_count
from cvxgraph.fitting.result import Fit

if TYPE_CHECKING:
    import pandas as pd

WEIGHT_BOUNDS = {"precision": (-1, 1), "laplacian": (0, np.inf)}  # of a true weight


class Spread(NamedTuple):
    """One graph's selection frequencies and intervals: symmetric, with zero diagonals."""

    frequency: Array
    estimate: Array
    lower: Array
    upper: Array

    @classmethod
    def of(
        cls, graph: Graph, frequency: Array, estimate: Array, margin: Array, *, every_pair: bool
    ) -> Self:
        """Build the matrices from their strict upper triangles."""
        if not every_pair:  # a refit gives no estimate outside its support
            selected = squareform(graph.matrix.toarray(), checks=False) != 0
            estimate = np.where(selected, estimate, np.nan)
        bounds = WEIGHT_BOUNDS.get(graph.kind, (-np.inf, np.inf))
        weights = np.clip([estimate, estimate - margin, estimate + margin], *bounds)
        return cls(*map(squareform, [frequency, *weights]))


@dataclass(frozen=True, eq=False)
class Stable:
    """The edges with a frequency of at least `threshold`.

    On average, at most `false_edges` of them are false.
    """

    adjacency: Array = field(repr=False)
    edges: pd.DataFrame = field(repr=False)
    threshold: float
    false_edges: float


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """`frequency`, `estimate`, `lower` and `upper` are p x p, or lists if there are several graphs.

    Weights are those of `fit.adjacency()`. If `every_pair`, each has an interval for its true
    weight. Otherwise only the fit's edges have one, for their weight in the model on those edges.

    Attributes
    ----------
    fit : Fit
        The fit to all the data.
    graphs : tuple[Spread, ...]
        The frequencies and intervals of each graph.
    pairs : tuple[int, ...]
        The number of edges that each graph allows.
    resamples : int
        The number of resamples drawn.
    failures : dict[int, str]
        The error message of each failed resample, by its index.
    uncertified : int
        The number of fits that count although their certificate does not hold.
    level : float
        The coverage of the intervals.
    halves : bool
        Whether the resamples were disjoint halves.
    every_pair : bool
        Whether every pair has an interval, or only the fit's edges.
    """

    fit: Fit
    graphs: tuple[Spread, ...]
    pairs: tuple[int, ...]
    resamples: int
    failures: dict[int, str]
    uncertified: int
    level: float
    halves: bool
    every_pair: bool

    @property
    def frequency(self) -> Any:
        """The fraction of the resamples in which each edge was selected."""
        return self._get_matrices("frequency")

    @property
    def estimate(self) -> Any:
        """The weights without shrinkage, on which the intervals are centred."""
        return self._get_matrices("estimate")

    @property
    def lower(self) -> Any:
        return self._get_matrices("lower")

    @property
    def upper(self) -> Any:
        return self._get_matrices("upper")

    def _get_matrices(self, name: str) -> Any:
        matrices = [getattr(spread, name) for spread in self.graphs]
        return matrices if len(matrices) > 1 or self.fit.per_mode else matrices[0]

    def edges(self, graph: int | None = None, *, all_pairs: bool = False) -> pd.DataFrame:
        """The edges that any fit selected, or every pair, with the most frequent first.

        `weight` is the penalised fit's.
        """
        import pandas as pd

        weight, spread = self.fit.adjacency(graph).toarray(), self.graphs[graph or 0]
        nodes = pd.Index(self.fit.nodes(graph), tupleize_cols=False)
        i, j = np.nonzero(np.triu((weight != 0) | (spread.frequency > 0) | all_pairs, 1))
        order = np.lexsort([-abs(weight[i, j]), -spread.frequency[i, j]])
        i, j = i[order], j[order]
        columns = {name: M[i, j] for name, M in {"weight": weight, **spread._asdict()}.items()}
        return pd.DataFrame({"source": nodes[i], "target": nodes[j], **columns})

    def stable(
        self, graph: int | None = None, *, false_edges: float = 1.0, threshold: float | None = None
    ) -> Stable:
        """Stability selection (Meinshausen and Bühlmann, 2010).

        If fits to halves have q edges of the P allowed, then on average at most
        q^2 / ((2 threshold - 1) P) false ones reach the threshold. Give the threshold, or the
        number of false edges that you accept.
        """
        if not self.halves:
            raise InputError(
                "The bound on false edges holds only for halves. Pass ",
                Keyword("halves", True),
                " to bootstrap.",
            )
        table, frequency = self.edges(graph), self.graphs[graph or 0].frequency
        min_bound = table.frequency.sum() ** 2 / max(self.pairs[graph or 0], 1)
        if threshold is None:
            threshold = _compute_threshold(min_bound, false_edges)
        elif not 0.5 < threshold <= 1:
            raise InputError(Keyword("threshold"), f" must lie in (0.5, 1], not {threshold}.")
        stable_edges = table[table.frequency >= threshold]
        return Stable(
            frequency >= threshold, stable_edges, threshold, float(min_bound / (2 * threshold - 1))
        )

    def __repr__(self) -> str:
        noun = "halves" if self.halves else "resamples"
        lines = [f"Bootstrap: {self.resamples} {noun}, {len(self.failures)} failed"]
        for graph, spread in zip(self.fit.graphs, self.graphs, strict=True):
            masks = graph.adjacency().toarray(), spread.frequency >= 0.9
            edges, frequent = (int(np.count_nonzero(M)) // 2 for M in masks)
            significant_count = np.count_nonzero((spread.lower > 0) | (spread.upper < 0)) // 2
            lines.append(
                f"  {format_count(edges, 'edge')} in the fit; {frequent} in 90% of the {noun}; "
                f"{significant_count} with a {100 * self.level:g}% interval that excludes zero"
            )
        return "\n".join(lines)


def _compute_threshold(min_bound: float, false_edges: float) -> float:
    if not false_edges > 0:
        raise InputError(Keyword("false_edges"), f" must be positive, not {false_edges}.")
    if min_bound > false_edges:
        raise InputError(
            f"The fits are too dense for that bound: even the edges selected in all of them may "
            f"include {min_bound:.3g} false ones. Use a stronger penalty, or raise ",
            Keyword("false_edges"),
            ".",
        )
    return max(float(1 + min_bound / false_edges) / 2, 0.5 + 1e-9)
