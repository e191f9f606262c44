"""The result of a fit: plain, picklable data, of one shape whatever the model."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import get_parts
from cvxgraph.errors import Keyword, warn_not_certified
from cvxgraph.fitting import pickling, serialization
from cvxgraph.fitting.em import get_imputed_data
from cvxgraph.fitting.graph import Graph, Support, collect_proved_pairs, format_count
from cvxgraph.fitting.loop import CERTIFIED, Iterate, Record, Run
from cvxgraph.fitting.options import fit_keywords
from cvxgraph.fitting.step import Step
from cvxgraph.modeling.marginalization import OFFSET_NOTE
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.solvers.certificates.certificate import Certificate

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """One or more learned graphs, with their certificate.

    `precision`, `laplacian`, `covariance` and `matrices` give dense arrays. Where there are several
    graphs, the methods take the graph's index.

    Attributes
    ----------
    graphs : tuple[Graph, ...]
        Each graph's sparse matrix, labels, penalty and proofs.
    converged : bool
        True only if the certificate holds for these very matrices, and any search that led to them
        finished.
    ending : str
        "certified", or the reason why the fit stopped.
    gap : float
        The duality gap.
    kkt : float
        The largest relative violation of the optimality conditions.
    error_bound : float
        A proved bound on |solution - optimum|_F / |solution|_F for the last convex subproblem, or
        infinity.
    objective : float
        The objective value.
    history : list[Record]
        Each outer step's objective, gap, KKT residual and seconds.
    solver : str
        Every solver that shaped the solution.
    model : Model
        The model that was fitted.
    variables : dict[str, ndarray]
        The values of the variables that are not graphs, by name.
    per_mode : bool
        Whether the graphs are the modes of a tensor.
    scale : float
        For Tlasso, the precision is this times the Kronecker product of the matrices.
    variances : list[ndarray] | None
        What standardising divided out, for the table, each group or each mode.
    notes : tuple[str, ...]
        Caveats about the data and the chosen graph.
    imputed : array_like, list or None
        Under missing="em", X with its missing values imputed. It is never pickled.
    tuning : Tuning or None
        The table of the grid points, if the fit comes from `tune`.
    data : Statistics, Groups, Tensors or None
        What the model read. It is never stored.

    Examples
    --------
    >>> truth = cg.simulate.precision_from(cg.simulate.chain(5, seed=0))
    >>> X = cg.simulate.gaussian(truth, 500, seed=0)
    >>> fit = cg.glasso(X, cg.L1(0.1))
    >>> list(fit.edges().columns)
    ['source', 'target', 'weight']
    >>> np.allclose(fit.covariance @ fit.precision, np.eye(5))
    True
    """

    graphs: tuple[Graph, ...]
    converged: bool
    ending: str
    gap: float
    kkt: float
    error_bound: float
    objective: float
    history: list[Record]
    solver: str
    model: Any = None
    variables: dict[str, Array] = field(default_factory=dict)
    per_mode: bool = False
    scale: float = 1.0
    variances: list[Array] | None = None
    notes: tuple[str, ...] = ()
    imputed: Any = None
    tuning: Any = None
    data: Any = None

    @classmethod
    def of(cls, step: Step, run: Run, tol: float, **fields: Any) -> Fit:
        """The fit that a run ended with. Warns unless it is certified.

        Parameters
        ----------
        step : Step
            The step that was run.
        run : Run
            The result of `step.run`.
        tol : float
            The tolerance at which the certificate must hold.
        **fields : Any
            Attributes that replace the computed ones.

        Returns
        -------
        Fit
            The fit.
        """
        last, certificate = run.last, step.prove(run.last)
        cut_short = any(path and not path.finished for path in step.paths)
        converged = certificate.holds(tol) and not cut_short
        ending = "the time limit cut the choice of lam short" if cut_short else run.ending
        if not converged and ending == CERTIFIED:  # overruled by checks that only `prove` makes
            ending = certificate.cause or "its final check failed"
        if not converged:
            warn_not_certified(
                f"The fit is not certified, because {ending}: gap/p is "
                f"{certificate.relative_gap:.1e}, the KKT residual is {certificate.kkt:.1e}, the "
                f"error bound is {certificate.error_bound:.1e}, and ",
                Keyword("tol"),
                f" is {tol:.1e}.",
            )
        given = {
            "graphs": tuple(
                _create_graph(step, last, certificate, k) for k in range(len(step.graphs))
            ),
            "converged": converged,
            "ending": CERTIFIED if converged else ending,
            "gap": certificate.gap,
            "kkt": certificate.kkt,
            "error_bound": certificate.error_bound,
            "objective": last.objective,
            "history": run.history,
            "solver": "+".join(last.solvers) or "custom",
            "model": step.model,
            "variables": last.variables,
            "per_mode": step.per_mode,
            "scale": last.scale,
            "notes": _collect_notes(step),
            "variances": getattr(step.data, "original_variances", None),
            "imputed": get_imputed_data(step.e_step, step.data),
            "data": step.data,
        }
        return cls(**given | fields)

    @cached_property
    def matrices(self) -> tuple[Array, ...]:
        return tuple(graph.matrix.toarray() for graph in self.graphs)

    @property
    def kinds(self) -> tuple[str, ...]:
        return tuple(graph.kind for graph in self.graphs)

    @property
    def labels(self) -> list[Any]:
        """`nodes()`; for a tensor, or for graphs with different nodes, a list of them."""
        each = [graph.labels for graph in self.graphs]
        return each if self.per_mode or any(own != each[0] for own in each) else each[0]

    @property
    def axis_labels(self) -> list[list[Hashable]]:
        """The labels along each axis of one sample. A table has one axis."""
        return self.labels if self.per_mode else [self.nodes(0)]

    @property
    def precision(self) -> Array:
        if len(self.graphs) > 1:
            raise ValueError(f"This fit has {len(self.graphs)} graphs: use .precisions.")
        return self.matrices[0]

    @property
    def precisions(self) -> list[Array]:
        return list(self.matrices)

    @property
    def covariance(self) -> Array:
        """The fitted covariance of a fit to one table. See `covariances`."""
        covariances = self.covariances
        if len(covariances) > 1:
            raise ValueError(f"This fit has {len(covariances)} covariances: use .covariances.")
        return covariances[0]

    @property
    def covariances(self) -> list[Array]:
        """The fitted covariance of each group, in the units of the fitted matrices.

        It is the inverse of the likelihood's precision, or a Laplacian's pseudo-inverse. For a
        tensor, the Kronecker product of the list is the covariance of `X.reshape(n, -1)`. A model
        without a Gaussian likelihood raises a ValueError. Each access computes the inverses.
        """
        if not hasattr(self.model, "compute_covariances"):
            raise ValueError(
                "This fit does not hold its model. Call model.compute_covariances(fit)."
            )
        return self.model.compute_covariances(self)

    @property
    def laplacian(self) -> Array:
        if self.kinds != ("laplacian",):
            raise AttributeError("This fit has no single Laplacian. Use .matrices.")
        return self.matrices[0]

    @property
    def penalty(self) -> Any:
        """The penalty as it was used, in the form that a model takes: one, or a list."""
        return self._collapse([graph.penalty for graph in self.graphs])

    @property
    def path(self) -> Any:
        """How the strength was chosen, if it was. A tensor has one path for each mode."""
        paths = [graph.path for graph in self.graphs]
        return paths if self.per_mode and any(paths) else next(filter(None, paths), None)

    def _collapse(self, values: list[Any]) -> Any:
        return values if self.per_mode or any(v is not values[0] for v in values) else values[0]

    def graph(self, graph: int | None = None) -> Graph:
        """Get one of `graphs`.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        Graph
            That graph.
        """
        count = len(self.graphs)
        if graph is None and count == 1:
            return self.graphs[0]
        if graph is None or not -count <= graph < count:
            raise ValueError(f"This fit has {count} graphs: give a number from 0 to {count - 1}.")
        return self.graphs[graph]

    def nodes(self, graph: int | None = None) -> list[Hashable]:
        """The labels of one graph, or those that all share.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if all graphs have the same labels.

        Returns
        -------
        list[Hashable]
            The labels, in the order of the matrix's rows.
        """
        first = self.graphs[0].labels
        shared = graph is None and all(other.labels == first for other in self.graphs)
        return first if shared else self.graph(graph).labels

    def adjacency(self, graph: int | None = None) -> sp.csr_array:
        """Compute the edge weights, as `Graph.adjacency` defines them.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        sp.csr_array
            A symmetric sparse matrix with a zero diagonal.
        """
        return self.graph(graph).adjacency()

    def edges(self, graph: int | None = None) -> pd.DataFrame:
        """List the edges in the columns source, target and weight, strongest first.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        pd.DataFrame
            One row for each edge, with the weights of `adjacency`.
        """
        return self.graph(graph).edges()

    def support(self, graph: int | None = None) -> Support:
        """Which edges are proved present, proved absent, and undecided.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        Support
            Symmetric Boolean matrices `present`, `absent` and `undecided`.
        """
        return self.graph(graph).support()

    def to_frame(self, graph: int | None = None) -> pd.DataFrame:
        """Convert one graph's matrix to a frame.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        pd.DataFrame
            The dense matrix, with the labels as its index and columns.
        """
        return self.graph(graph).to_frame()

    def to_networkx(self, graph: int | None = None) -> Any:
        """Convert one graph to networkx.

        Parameters
        ----------
        graph : int | None
            The graph's index. It may be omitted if there is only one.

        Returns
        -------
        networkx.Graph
            Every node, and the edges with the attribute `weight`.
        """
        return self.graph(graph).to_networkx()

    @forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
    def refit(self, X: Any = None, **keywords: Any) -> Fit:
        """The same edges without the penalty, which shrinks them. Other terms of the model stay.

        Parameters
        ----------
        X : array_like, or a list of them
            The samples. Required only by a stored fit, by data keywords, or to refit on other
            samples.
        **keywords : Any
            The model's own fields: `mu=0` removes a term too.

        Returns
        -------
        Fit
            The refit.
        """
        if not hasattr(self.model, "refit"):
            raise ValueError("This fit does not hold its model. Call model.refit(fit, X).")
        return self.model.refit(self, X, **keywords)

    def save(
        self, path: str | Path, *, overwrite: bool = False, include_imputed: bool = False
    ) -> None:
        """Write one .npz or .mat file, which `cvxgraph.load`, R and MATLAB open.

        Parameters
        ----------
        path : str | Path
            The file, whose suffix selects the format.
        overwrite : bool
            Whether to replace an existing file.
        include_imputed : bool
            Whether to store `imputed`, which holds the samples themselves.
        """
        serialization.save(self, path, overwrite, include_imputed)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """The packages' `versions` and `data_sha256`. A loaded fit has those it was saved with."""
        return serialization.get_provenance(self.data)

    def as_iterate(self) -> Iterate:
        """The solution in the form that a step starts from, or scores.

        Returns
        -------
        Iterate
            The matrices, the objective, and a certificate with the gap and the KKT residual.
        """
        certificate = Certificate(self.gap, self.kkt, len(self.graphs[0].labels))
        return Iterate(
            self.matrices, self.objective, certificate, variables=self.variables, scale=self.scale
        )

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps `data` and `imputed`."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = copy.copy(self)
        vars(other).update(copy.deepcopy(vars(self) | {"data": None}, memo), data=self.data)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return pickling.get_pickle_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickling.restore_pickle_state(state))

    def __repr__(self) -> str:
        def format_lines(name: str, value: Any) -> list[str]:
            values = value if isinstance(value, list) else [value]
            if len(values) == 1:
                return [f"  {name:<11}{values[0]}"]
            return [f"  {f'{name} {k}':<11}{value}" for k, value in enumerate(values)]

        steps = format_count(len(self.history), "step")
        accuracy = f"error bound {self.error_bound:.1e}, gap {self.gap:.1e}"
        return "\n".join(
            [
                "Fit: converged" if self.converged else f"Fit: NOT converged ({self.ending})",
                *format_lines("graph", list(self.graphs)),
                *format_lines("penalty", self.penalty),
                *(format_lines("tuning", self.tuning.summary) if self.tuning else ()),
                *format_lines("objective", f"{self.objective:.10g}"),
                *format_lines("accuracy", f"{accuracy}, KKT residual {self.kkt:.1e}"),
                *format_lines(
                    "solver", f"{self.solver}, {steps}, {self.history[-1].seconds:.2f} s"
                ),
                *(row for note in self.notes for row in format_lines("note", note)),
            ]
        )


def _collect_notes(step: Step) -> tuple[str, ...]:
    """The notes on the data and on each search for a strength, without repeats."""
    notes = (
        f"Mode {k}: {note}" if step.per_mode else note
        for k, path in enumerate(step.paths)
        for note in (path.notes if path else ())
    )
    tables = get_parts(step.data)
    own = (table.pairwise.note for table in tables if getattr(table, "pairwise", None))
    offsets = (
        (f"Mode {k}: " if step.per_mode else "") + OFFSET_NOTE
        for k, graph in enumerate(step.graphs)
        if graph.offset_direction is not None
    )
    return tuple(dict.fromkeys([*own, *offsets, *notes]))


def _create_graph(step: Step, last: Iterate, certificate: Certificate, k: int) -> Graph:
    variable = step.graphs[k]
    matrix = SparseSymmetricMatrix.of(variable.structure, last.matrices[k]).sparse
    unproved = np.zeros(matrix.shape, bool)
    masks = [known[k] if known else unproved for known in (certificate.present, certificate.absent)]
    # Without a log det, nothing keeps the diagonal positive, and partial correlations need that.
    plain = variable.kind == "precision" and matrix.diagonal().min() <= 0
    return Graph(
        matrix,
        "symmetric" if plain else variable.kind,
        variable.labels,
        step.penalties[k],
        step.paths[k],
        *collect_proved_pairs(masks[0], masks[1], variable.allowed),
    )
