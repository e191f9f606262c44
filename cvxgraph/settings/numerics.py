"""Settings of the linear algebra. Constants that numba compiles in are beside their kernels."""

from dataclasses import dataclass


@dataclass(slots=True)
class DenseSettings:
    """Dense Cholesky factorisation and inversion."""

    pivot_tol: float = 1e-15
    """A pivot below this times the order and its diagonal entry is rounding error."""
    cached_entries: int = 16_000
    """The entries of a matrix that are computed at a time, so that temporaries stay in cache."""
    block_rows: int = 256
    """The rows of an inverse that are symmetrised at a time, to avoid a second matrix."""


@dataclass(slots=True)
class KroneckerEstimateSettings:
    """The unpenalised estimate of a Kronecker sum."""

    max_steps: int = 200
    """The number of Newton steps."""
    decrement_tol: float = 1e-12
    """They end at a smaller squared Newton decrement."""


DENSE = DenseSettings()


@dataclass(slots=True)
class SparseCholeskySettings:
    """The choice between sparse and dense factorisation, and of the dense core's size."""

    min_order: int = 250
    """Below this order, a sparse factor saves less time than loading numba takes."""
    max_density: float = 0.15
    """Above this fraction of non-zeros, a factor is assumed to fill in."""
    max_edges_per_cubed_order: float = 1e-5
    """Ordering this times p^3 edges takes half the time of a dense inverse."""
    max_reused_row_length: int = 12
    """Up to this many entries per row of the triangle, many factorisations are expected."""
    ordering_seconds: float = 6e-9
    """The duration of the ordering, per node and edge, for a graph that fills in."""
    pair_cost: float = 2.5
    """Approximate nanoseconds per pair of a sparse column's rows."""
    core_cost: float = 0.04
    """Approximate nanoseconds per cube of the dense core's order."""
    dense_row_ratio: int = 20
    """A row with this times the mean number of entries is dense, and is ordered last."""
    max_pairs: int = 5 * 10**7
    """The limit on the pairs of rows in all sparse columns, whose indices are stored."""


SPARSE_CHOLESKY = SparseCholeskySettings()


@dataclass(slots=True)
class FillBoundSettings:
    """The bound on the cost of a sparse LDL' factorisation."""

    max_rounds: int = 100
    """The number of elimination rounds that refine the bound."""
    ordering_flops: int = 12
    """The ordering's cost in equivalent operations, per pair of a node's neighbours."""
    max_pattern_entries: int = 10**7
    """The limit on the entries of one round's Schur complement."""


FILL_BOUND = FillBoundSettings()


@dataclass(slots=True)
class TensorSettings:
    """Mode products and mode covariances."""

    block_entries: int = 2**17
    """The entries processed at a time: enough for BLAS, and few compared with large data."""
    min_slice_entries: int = 256
    """With fewer entries, a BLAS call for each slice costs more than a copy."""


TENSOR = TensorSettings()


@dataclass(slots=True)
class BlockSparseSettings:
    """The dense blocks of a sparse matrix."""

    min_entries: int = 40_000
    """With fewer entries in long rows, finding the blocks costs more than it saves."""
    min_width: int = 20
    """The columns of a block."""
    min_height: int = 4
    """The rows of a block."""


BLOCK_SPARSE = BlockSparseSettings()


@dataclass(slots=True)
class WoodburySettings:
    """Linear systems in a diagonal matrix plus B'B."""

    max_growth: int = 6
    """If B B' has more than this times the entries of B, the augmented system is factorised."""
    max_dense_growth: int = 20
    """That is, unless a dense B B' has at most this times the entries of B."""
    min_dense_fraction: float = 0.05
    """With more non-zeros than this fraction, BLAS forms B B' faster than a sparse product."""
    min_long_row: int = 20
    """B'B itself is factorised if B has more rows than columns, of this mean length."""
    max_small_order: int = 700
    """Up to this order, a system with rows of that length is factorised as a dense one."""
    max_dense_rows: int = 500
    """With more dense rows, a sparse system is factorised with a dense core."""


WOODBURY = WoodburySettings()
KRONECKER_ESTIMATE = KroneckerEstimateSettings()
