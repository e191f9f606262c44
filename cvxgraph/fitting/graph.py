"""One learned graph: a sparse matrix, its labels, and what is proved about its edges."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxgraph._optional import require
from cvxgraph._typing import Array

if TYPE_CHECKING:
    import pandas as pd


class Support(NamedTuple):
    """Symmetric Boolean matrices that sort the pairs by what is proved of the exact optimum."""

    present: Array
    absent: Array
    undecided: Array

    @classmethod
    def from_upper(cls, present: Any, undecided: Any) -> Support:
        """From the masks above the diagonal."""
        present, undecided = (sp.csr_array(M + M.T).toarray() for M in (present, undecided))
        return cls(present, ~(present | undecided | np.eye(len(present), dtype=bool)), undecided)

    def __repr__(self) -> str:
        present, absent, undecided = (np.count_nonzero(marks) // 2 for marks in self)
        return f"{present} edges proved present, {absent} proved absent, {undecided} undecided"


def collect_proved_pairs(
    present: Array, absent: Array, allowed: Array
) -> tuple[sp.csr_array, sp.csr_array]:
    """The pairs proved present and the undecided ones, sparsely, from a certificate's masks."""
    marks = present, allowed & ~(present | absent)
    found = []
    for rows, cols in (np.divmod(np.flatnonzero(M), len(M)) for M in marks):
        upper = rows[rows < cols], cols[rows < cols]
        found.append(sp.csr_array((np.ones(len(upper[0]), bool), upper), shape=present.shape))
    return found[0], found[1]


@dataclass(frozen=True, repr=False, eq=False)
class Graph:
    """One learned graph.

    Attributes
    ----------
    matrix : sp.csr_array
        The symmetric sparse matrix.
    kind : str
        "precision", "laplacian" or "symmetric".
    labels : list[Hashable]
        The nodes' labels.
    penalty : Penalty
        The penalty as it was used.
    path : Path or None
        The search for `lam`, if it was chosen.
    present, undecided : sp.csr_array
        The pairs above the diagonal that are proved to be edges, and those that are undecided.
        Every other pair is proved absent.
    """

    matrix: sp.csr_array
    kind: str
    labels: list[Hashable]
    penalty: Any
    path: Any
    present: sp.csr_array
    undecided: sp.csr_array

    def support(self) -> Support:
        """Classify the pairs by what is proved of the exact optimum.

        Returns
        -------
        Support
            Symmetric Boolean matrices `present`, `absent` and `undecided`.
        """
        return Support.from_upper(self.present, self.undecided)

    def adjacency(self) -> sp.csr_array:
        """Edge weights: a Laplacian's own, a precision's partial correlations, or the entries.

        Returns
        -------
        sp.csr_array
            A symmetric sparse matrix with a zero diagonal.
        """
        upper = sp.triu(self.matrix, 1, format="coo")
        weights = upper.data if self.kind == "symmetric" else -upper.data
        if self.kind == "precision":
            root = np.sqrt(self.matrix.diagonal())
            weights = weights / (root[upper.row] * root[upper.col])
        upper = sp.csr_array((weights, upper.coords), shape=upper.shape)
        return sp.csr_array(upper + upper.T)

    def edges(self) -> pd.DataFrame:
        """The columns source, target and weight, strongest edge first.

        Returns
        -------
        pd.DataFrame
            One row for each edge, with the weights of `adjacency`.
        """
        import pandas as pd

        upper, nodes = sp.triu(self.adjacency()), pd.Index(self.labels, tupleize_cols=False)
        order = np.argsort(-abs(upper.data), kind="stable")
        ends = {"source": nodes[upper.row[order]], "target": nodes[upper.col[order]]}
        return pd.DataFrame({**ends, "weight": upper.data[order]})

    def to_frame(self) -> pd.DataFrame:
        """The matrix with its labels.

        Returns
        -------
        pd.DataFrame
            The dense matrix, with the labels as its index and columns.
        """
        import pandas as pd

        return pd.DataFrame(self.matrix.toarray(), index=self.labels, columns=self.labels)

    def to_networkx(self) -> Any:
        """Convert the graph to networkx.

        Returns
        -------
        networkx.Graph
            Every node, and the edges with the attribute `weight`.
        """
        network = require("networkx", "networkx").Graph()
        network.add_nodes_from(self.labels)
        network.add_weighted_edges_from(self.edges().itertuples(index=False))
        return network

    def __repr__(self) -> str:
        edges, present, undecided = (
            sp.triu(self.matrix, 1).nnz,
            self.present.nnz,
            self.undecided.nnz,
        )
        support = f"{present} proved present, {format_count(undecided, 'pair')} undecided"
        support = "support proved" if present == edges and not undecided else support
        return f"{self.kind}, {len(self.labels)} nodes, {format_count(edges, 'edge')} ({support})"


def format_count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
