"""Settings of graph variables, working sets and the closed-form certificate."""

from dataclasses import dataclass


@dataclass(slots=True)
class WorkingSetSettings:
    """Stating a problem on a subset of its entries."""

    min_order: int = 128
    """Below this order, a working set saves less than restating the problem costs."""
    min_screened_order: int = 200
    """The same for a problem with added terms or constraints."""
    max_entries_per_nonzero: int = 3
    """A larger working set drops its zero entries."""
    dense_start_tol: float = 0.1
    """The tolerance of a first step on very many weak edges."""
    near_violation: float = 0.02
    """An entry whose scaled KKT violation exceeds minus this is added, if there is room."""
    min_predicted_degree: int = 30
    """With this many entries entering at each node of a diagonal matrix, more are predicted."""
    max_predicted_order: int = 1500
    """Above this order, the prediction's dense product costs too much."""
    max_added_fraction: float = 0.7
    """If a larger fraction of all entries is to be added, every entry is."""
    tied_violation: float = 1e-5
    """An entry whose violation is this close to zero is always added."""
    bytes_per_entry: float = 250
    """The measured memory for each entry that is stated."""
    seconds_per_entry: float = 3e-7
    """The measured time for each entry that is stated."""


@dataclass(slots=True)
class MajorizationSettings:
    """The tangents of non-convex terms."""

    max_slope: float = 1e4
    """An infinite slope becomes this, divided by the typical size of that entry of the argument."""
    zero_tol: float = 1e-7
    """Under such a slope, an entry is zero within this relative change of the variables."""
    probe_count: int = 3
    """The number of random changes that measure that."""
    max_unit_ratio: float = 10.0
    """A variable's unit has at most this times the effect of the other terms of an expression."""
    kink_offset: float = 1e-9
    """At a kink at zero, the first tangent is taken at this multiple of a dense estimate."""
    dense_start_size: float = 0.1
    """Under an infinite slope, the start's standardised entries are this far from zero."""
    semidefinite_tol: float = 1e-3
    """A spectral penalty extends to negative eigenvalues of this size relative to the largest."""


@dataclass(slots=True)
class ClosedFormSettings:
    """The certificate of a standard problem."""

    block_rows: int = 128
    """The number of rows of the inverse that are examined at a time."""
    flops_per_entry: float = 500
    """The floating-point operations that take as long as examining one entry."""
    max_dense_product_order: int = 400
    """Up to this order, a sparse matrix times a dense one is faster than two sparse ones."""
    max_inverse_order: int = 2500
    """A larger inverse is never held whole."""
    max_refined_entries: int = 2500
    """The most non-zero entries for the tighter bound, whose cost is cubic in their number."""


@dataclass(slots=True)
class GraphVariableSettings:
    """Starting points, and the detection of problems with no optimum."""

    min_sparse_order: int = 200
    """Up to this order, sparse arithmetic costs more than it saves."""
    max_table_order: int = 500
    """Up to this order, a sparse matrix is built from a dense copy."""
    infeasibility_factor: float = 30.0
    """Under constraints, an inexact step's tolerance t is at most this times t^2."""
    divergence_threshold: float = 1e4
    """A standardised entry above this, in an unfinished solve, suggests unboundedness."""
    singular_tol: float = 1e-12
    """A correlation matrix with a smaller relative eigenvalue is singular."""
    nearly_singular_tol: float = 1e-9
    """Below this, rounding error alone exceeds the default tolerance."""
    inverse_start_tol: float = 1e-6
    """Below this, an unpenalised precision starts from the inverse and not from a diagonal."""
    invariance_tol: float = 1e-9
    """The relative tolerance of the numerical tests of scale invariance and screening."""


@dataclass(slots=True)
class LaplacianSettings:
    """Laplacian variables."""

    min_start_degree: int = 64
    """The least number of edges at each node in the first working set under a penalty."""
    start_edge_count: int = 250_000
    """The number of edges in that working set, if it gives each node more."""
    overshrunk_ratio: float = 0.8
    """A fit with tr(S L) / (p - 1) below this is restarted. The ratio is 1 with no shrinkage."""
    zero_cost_tol: float = 1e-14
    """A mean squared difference below this fraction of the two variances is zero."""
    max_variance_spread: float = 100
    """A larger spread of the columns' variances suggests different units."""
    max_increment_correlation: float = 0.5
    """In a random walk, no increment correlates more with an earlier column."""


WORKING_SET = WorkingSetSettings()
CLOSED_FORM = ClosedFormSettings()
GRAPH_VARIABLE = GraphVariableSettings()
LAPLACIAN_VARIABLE = LaplacianSettings()
MAJORIZATION = MajorizationSettings()
