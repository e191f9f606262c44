"""The record of a search for a strength."""

from dataclasses import dataclass
from typing import Any

from cvxgraph._typing import Array


@dataclass(frozen=True, repr=False, eq=False)
class Path:
    """The strengths tried, largest first and on standardised entries, and how each scored.

    Attributes
    ----------
    criterion : str
        The name of the criterion.
    strengths : ndarray
        The values of `lam`.
    scores : ndarray
        The criterion's score at each.
    edges : ndarray
        The number of edges at each.
    matrices : list[Any]
        For each, a tuple of sparse matrices, solved to a low accuracy.
    chosen : int
        The index of the chosen value.
    frequencies : ndarray | None
        Under StARS, each edge's frequency at the chosen value.
    finished : bool
        False if the time limit ended the search.
    notes : tuple[str, ...]
        Caveats about the chosen graph.
    """

    criterion: str
    strengths: Array
    scores: Array
    edges: Array
    matrices: list[Any]
    chosen: int
    frequencies: Array | None
    finished: bool = True
    notes: tuple[str, ...] = ()

    @property
    def strength(self) -> float:
        return float(self.strengths[self.chosen])

    def __repr__(self) -> str:
        rows = zip(self.strengths, self.edges, self.scores, strict=True)
        lines = [f"{lam:10.4g} {edges:7d} {score:16.8g}" for lam, edges, score in rows]
        lines[self.chosen] += "  <- chosen"
        return "\n".join([f"{'strength':>10} {'edges':>7} {self.criterion:>16}", *lines])
