"""Parse a candidate solution, describe its infeasibilities, and repair them where possible."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from cvxgraph._typing import Array
from cvxgraph.data.frames import align_labels
from cvxgraph.data.tables import Labels, format_labels, to_float_array
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.sparse_matrix import SYMMETRIC
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.settings.certify import FEASIBILITY


class Candidate(NamedTuple):
    """One graph's matrix as given, and its projection onto the structure, if that is feasible."""

    faults: list[str]
    given: Array | None = None
    repaired: Array | None = None


class MatrixRequirements(NamedTuple):
    """The structural constraints on one graph's matrix.

    `definite` is true if the objective contains its log det, and `masked` if the mask applies.
    """

    graph: GraphVariable
    definite: bool
    masked: bool = True

    @classmethod
    def from_subproblem(cls, subproblem: Subproblem) -> list[MatrixRequirements]:
        return [cls(g, subproblem.get_coefficients(g).log_det > 0) for g in subproblem.graphs]

    def compute_entry_scales(self, M: Array) -> Array:
        """The scale of each entry: from M's diagonal if M is definite, else from the variances."""
        diagonal = abs(M.diagonal())
        if not self.definite:
            variances = SYMMETRIC.compute_scale(*[self.graph.covariance.diagonal()] * 3)
            diagonal = (normalise_by_diagonal(M, np.diag(1 / variances)).max() or 1) / variances
        return np.outer(diagonal**0.5, diagonal**0.5)

    def compute_relative_magnitudes(self, values: Array, M: Array) -> Array:
        """The absolute `values`, relative to the entry scales of M."""
        return np.where(values == 0, 0, abs(values) / self.compute_entry_scales(M))

    def project(self, M: Array) -> Array:
        """M with disallowed entries set to zero. A Laplacian's diagonal is recomputed."""
        M = np.where(self.graph.allowed, M, 0.0) if self.masked else M.copy()
        if self.graph.structure.nullity:
            M = np.minimum(M, 0)
            np.fill_diagonal(M, 0)
            np.fill_diagonal(M, -M.sum(axis=1))
        return M


def normalise_by_diagonal(values: Array, M: Array) -> Array:
    """The absolute `values`, with entry (i, j) divided by sqrt(|M_ii M_jj|)."""
    root = np.sqrt(abs(M.diagonal()))
    return np.where(values == 0, 0, abs(values) / root / root[:, None])


def split_candidate(
    candidate: Any, names: Sequence[str], is_convex: bool
) -> tuple[Any, dict[str, Any]]:
    """Separate the graphs' matrices from the values of the auxiliary variables in `names`.

    If the problem `is_convex`, the matrices determine the best values, so a fit's are ignored.
    """
    if isinstance(candidate, Fit):
        own = {} if is_convex else candidate.variables
        values = {name: own[name] for name in own.keys() & names}
        return [graph.to_frame() for graph in candidate.graphs], values
    if isinstance(candidate, Mapping) and len(other_keys := candidate.keys() - set(names)) == 1:
        return candidate[other_keys.pop()], {
            name: candidate[name] for name in candidate.keys() & names
        }
    return candidate, {}


def read_candidates(
    candidate: Any, all_requirements: Sequence[MatrixRequirements]
) -> list[Candidate]:
    """Parse one `Candidate` for each graph."""
    if isinstance(candidate, list | tuple):
        is_list = len(all_requirements) > 1 or (
            len(candidate) == 1 and len(getattr(candidate[0], "shape", ())) == 2
        )
    else:
        is_list = getattr(candidate, "ndim", 0) == 3 or getattr(candidate, "dtype", 0) == "O"
    if not is_list and len(all_requirements) == 1:
        candidate = [candidate]
    elif not is_list or len(candidate) != len(all_requirements):
        actual = len(candidate) if is_list else type(candidate).__name__
        return [
            Candidate(
                [f"Expected {len(all_requirements)} matrices, one for each graph, not {actual}."]
            )
        ]
    return [
        _read_candidate(matrix, requirements)
        for matrix, requirements in zip(candidate, all_requirements, strict=True)
    ]


def _read_candidate(candidate: Any, requirements: MatrixRequirements) -> Candidate:
    graph, laplacian = requirements.graph, requirements.graph.structure.nullity
    try:
        given = _convert_matrix(candidate, graph.labels)
    except Exception as error:  # converting a third-party object can raise any exception
        return Candidate([str(error) or type(error).__name__])
    M = given / 2 + given.T / 2
    defects = {
        "It is not symmetric: it differs from its transpose": given - given.T,
        "It violates the mask: it is not zero": np.where(graph.allowed, 0, M),
    }
    if laplacian:
        defects["It is positive off the diagonal"] = np.triu(np.maximum(M, 0), 1)
        defects["Its rows do not sum to zero: the diagonal is wrong"] = np.diag(M.sum(axis=1))
    faults = [
        text
        for name, defect in defects.items()
        if (text := _describe_defect(name, defect, M, requirements))
    ]
    M, describe_singularity = (
        requirements.project(M),
        _describe_disconnection if laplacian else _describe_indefiniteness,
    )
    if requirements.definite and (cause := describe_singularity(M, graph.labels)):
        return Candidate([*faults, cause], given)
    largest = abs(M).max() * (abs(graph.covariance.diagonal()).max() or 1)
    if (
        not requirements.definite / FEASIBILITY.max_magnitude
        <= largest
        <= FEASIBILITY.max_magnitude
    ):
        return Candidate([*faults, "Its entries are out of range for double precision."], given)
    return Candidate(faults, given, M)


def _convert_matrix(candidate: Any, labels: Labels) -> Array:
    if candidate is None:
        raise ValueError("The candidate is None.")
    M = to_float_array(align_labels(candidate, labels, "The candidate"), "The candidate")
    if M.shape != (len(labels),) * 2:
        raise ValueError(f"The candidate has shape {M.shape}, not {(len(labels),) * 2}.")
    return M


def _describe_defect(
    name: str, defect: Array, M: Array, requirements: MatrixRequirements
) -> str | None:
    """Describe the entries of `defect` that exceed rounding error. All should be zero."""
    sizes = np.triu(requirements.compute_relative_magnitudes(defect, M))
    labels = requirements.graph.labels
    if not (count := int(np.count_nonzero(~(sizes <= FEASIBILITY.rounding_tol)))):
        return None
    i, j = divmod(int(sizes.argmax()), len(M))
    positions = f"{count} position{'s' * (count > 1)}"
    return f"{name} in {positions}, by {abs(defect[i, j]):.2g} at ({labels[i]!r}, {labels[j]!r})."


def _describe_indefiniteness(T: Array, labels: Labels) -> str | None:
    if nonpositive := np.flatnonzero(T.diagonal() <= 0).tolist():
        names = format_labels([labels[i] for i in nonpositive])
        return f"It is not positive definite: the diagonal is not positive at {names}."
    scaled = np.sign(T) * np.minimum(normalise_by_diagonal(T, T), 1e100)
    if np.isfinite(Cholesky(scaled).log_det):
        return None
    min_eigenvalue = np.linalg.eigvalsh(scaled)[0]
    cause = f"on a unit diagonal, it has the eigenvalue {min_eigenvalue:.2g}"
    return f"It is not positive definite: {cause}."


def _describe_disconnection(L: Array, labels: Labels) -> str | None:
    count, component = connected_components(L < 0, directed=False)
    if count == 1:
        return None
    smallest = [
        labels[i] for i in np.flatnonzero(component == np.bincount(component).argmin()).tolist()
    ]
    nodes = format_labels(smallest)
    return f"The graph is disconnected, in {count} components; the smallest contains {nodes}."
