"""Settings of the input checks, and of the estimates for missing values and ordinal columns."""

from dataclasses import dataclass


@dataclass(slots=True)
class InputCheckSettings:
    """Validation of arrays, covariances and covariates."""

    symmetry_tolerance: float = 1e-6
    """The accepted asymmetry, relative to the diagonal: the rounding error of single precision."""
    tile_size: int = 128
    """Symmetry is checked in blocks of this size, so that a block and its transpose stay cached."""
    hash_block_bytes: int = 2**24
    """Data are hashed in blocks of this size, which bounds the copy of a non-contiguous array."""
    max_variance: float = 1e100
    """Each variance must lie between this and its reciprocal."""
    collinearity_tolerance: float = 1e-10
    """Covariates are collinear if their correlation matrix has an eigenvalue below this."""
    min_collinear_loading: float = 1e-4
    """The error lists the covariates whose loading on that eigenvector exceeds this."""


@dataclass(slots=True)
class SubsampleSettings:
    """The statistics of a fold or a resample."""

    min_variance_ratio: float = 0.1
    """A variable is nearly constant in a training set that has less than this of its variance."""


@dataclass(slots=True)
class PairwiseSettings:
    """Pairwise-complete correlations, their regularisation and their effective sample size."""

    min_pair_count: int = 3
    """A correlation is unknown if fewer samples than this observe both variables."""
    max_standard_error_ratio: float = 2.0
    """A correlation is regularised if its standard error exceeds this multiple of the median."""
    max_adjustment: float = 4.0
    """Regularisation changes a correlation by at most this many standard errors."""
    eigenvalue_floor: float = 0.1
    """Eigenvalues are clipped at this multiple of the norm of the excess noise."""
    sample_size_eigenvalue_floor: float = 2.0
    """As `eigenvalue_floor`, for the matrix that the effective sample size inverts."""
    propagated_variance_exponent: float = 0.75
    """The weight of the propagated variance in its geometric mean with the direct variance.

    This value matches simulated errors on graphs with weak and with strong edges.
    """


@dataclass(slots=True)
class MaxDeterminantSettings:
    """ADMM for the matrix of maximum determinant in a box around the pairwise correlations."""

    step_size: float = 0.2
    """The step of the proximal operator of -log det."""
    tolerance: float = 1e-4
    """The iterations stop when the primal and dual residuals are below this in every entry."""
    max_iterations: int = 100
    """The iteration limit."""


@dataclass(slots=True)
class PolychoricSettings:
    """Detection of ordinal columns, and Fisher scoring for their latent correlations."""

    max_auto_levels: int = 7
    """ordinal="auto" selects the integer columns that have at most this many levels."""
    outer_threshold: float = 8.0
    """This value replaces the infinite thresholds of the first and the last level."""
    max_correlation: float = 0.9999
    """The bound on the absolute value of a latent correlation."""
    continuity_correction: float = 0.5
    """The count that is moved into the empty cells of a perfectly monotone contingency table."""
    batch_cell_count: int = 500_000
    """Contingency tables are processed in batches of this many cells, which bounds the memory."""
    max_step_ratio: float = 0.7
    """Bisection replaces a scoring step that exceeds this multiple of the previous step."""
    tolerance: float = 1e-7
    """The iterations stop at a step below this."""


@dataclass(slots=True)
class SliceScalingSettings:
    """Sinkhorn scaling, which standardises the slices of a tensor."""

    tolerance: float = 1e-12
    """The iterations stop when the mean square of every slice is within this of 1."""
    max_iterations: int = 200
    """The iteration limit."""


@dataclass(slots=True)
class OffsetSettings:
    """Samples that sum to zero by design."""

    max_residual: float = 2e-5
    """The variance of that sum, as a fraction of the variables' total, that rounding explains."""


INPUT_CHECKS = InputCheckSettings()
SUBSAMPLE = SubsampleSettings()
PAIRWISE = PairwiseSettings()
MAX_DETERMINANT = MaxDeterminantSettings()
POLYCHORIC = PolychoricSettings()
SLICE_SCALING = SliceScalingSettings()
OFFSET = OffsetSettings()
