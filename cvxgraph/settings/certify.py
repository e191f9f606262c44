"""Settings of the verifier, its diagnosis and the reference suite."""

from dataclasses import dataclass


@dataclass(slots=True)
class FeasibilitySettings:
    """The checks of a candidate's structure and of the model's constraints."""

    rounding_tol: float = 1e-6
    """A relative violation up to this counts as single-precision rounding error."""
    double_rounding_tol: float = 1e-13
    """A repair up to this relative size adds nothing to the duality gap."""
    max_magnitude: float = 1e120
    """The largest dimensionless entry. The squares of larger ones may overflow."""
    finite_difference_step: float = 1e-6
    """The relative perturbation of each entry that estimates a constraint's sensitivity."""


@dataclass(slots=True)
class ClosedFormCheckSettings:
    """The verification of a standard subproblem by its closed-form certificate."""

    max_near_zero: float = 1e-2
    """No entry above this, relative to the diagonal, is treated as an inexact zero."""


@dataclass(slots=True)
class ReferenceSolveSettings:
    """The high-accuracy solves with which a candidate is compared."""

    tol: float = 1e-11
    """The target tolerance of a reference solve, and of the suite's reference solutions."""
    fit_tol: float = 1e-10
    """The tolerance of the fit that `reference=True` requests."""
    max_refresh_steps: int = 100
    """The iteration limit of the fixed-point iteration on the auxiliary variables."""
    max_log10_scale: float = 20
    """The largest scale mismatch with the data, in decades. A loss majorised beyond it stalls."""
    max_near_zero: float = 1e-5
    """An entry up to this relative size is not an edge where the reference is zero."""
    default_timeout_seconds: float = 5.0
    """The timeout of an optional solve, until a reference solve has been timed."""


@dataclass(slots=True)
class DiagnosisSettings:
    """Model selection among the problem variants, by the norm of a candidate's residuals."""

    max_variant_residual: float = 1e-2
    """The largest residual norm at which a candidate solves a variant."""
    exact_residual: float = 1e-4
    """The largest residual norm at which reordered or rescaled factors are the solution."""
    min_convention_ratio: float = 5
    """A named variant must reduce the stated problem's residual norm by this factor."""
    conclusive_ratio: float = 50
    """If a named variant reduces it by this factor, no penalty or model parameter is fitted."""
    min_fitted_ratio: float = 20
    """A variant with a fitted parameter must reduce it by this factor."""
    tie_ratio: float = 2
    """Two variants tie if their residual norms are within this factor."""
    residual_floor: float = 1e-6
    """Residual norms below this are indistinguishable."""
    max_stated_residual: float = 1e3
    """No variant is tried if the stated problem's residual norm is larger."""
    max_early_stop_violation: float = 0.1
    """The largest entrywise violation that is attributed to too few iterations."""
    worst_entry_count: int = 5
    """The number of entries in `Report.worst`."""


@dataclass(slots=True)
class SuiteSettings:
    """Problem generation, and the runs of a solver under test."""

    reference_timeout_seconds: float = 30
    """The time limit of the fit that gives a generated problem its reference solution."""
    iterate_spacing: float = 1.05
    """The ratio between the indices of consecutive iterates that are verified."""
    max_tracked_arrays: int = 200
    """The number of input arrays checked for writes. A solver may request one in every step."""
    grace_seconds: float = 0.5
    """The extra time for a worker process to deliver a solution, or to exit."""


FEASIBILITY = FeasibilitySettings()
CLOSED_FORM_CHECK = ClosedFormCheckSettings()
REFERENCE_SOLVE = ReferenceSolveSettings()
DIAGNOSIS = DiagnosisSettings()
SUITE = SuiteSettings()
