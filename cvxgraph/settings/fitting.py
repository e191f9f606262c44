"""Settings of the outer loop and its steps."""

from dataclasses import dataclass


@dataclass(slots=True)
class OuterLoopSettings:
    """Stopping, inexact steps and extrapolation."""

    max_stalled_steps: int = 10
    """The loop stops after this many steps that lower neither the objective nor the residual."""
    forcing_factor: float = 0.1
    """An inexact step is solved to this multiple of the current error."""
    max_forcing_error: float = 0.02
    """The current error counts as at most this, so that inexact steps stay in one basin."""
    anderson_memory: int = 5
    """The number of earlier steps that Anderson acceleration combines."""
    reflection_factor: float = 2.0
    """A reflected proposal moves this many times its distance from the saddle point."""
    redraw_seconds: float = 1.0
    """The interval at which a progress bar is redrawn during a long step."""


@dataclass(slots=True)
class ReweightingSettings:
    """Iteratively reweighted l1 within one block."""

    first_step_entries_per_node: int = 32
    """The size of working set that suffices for an inexact first step."""
    unpenalised_start_tol: float = 1e-3
    """The tolerance of the unpenalised fit from which an overshrunk Laplacian restarts."""
    descent_tol: float = 1e-13
    """The rise of the objective, for each variable, that counts as rounding error."""
    max_negligible_rise: float = 1e-7
    """With cones, a rise within the tolerance counts as the solver's error, up to this."""


@dataclass(slots=True)
class NewtonExtrapolationSettings:
    """Trust-region Newton steps on the objective with its concave penalty."""

    max_error: float = 0.02
    """They are proposed below this KKT residual,"""
    min_reduction: float = 30.0
    """starting only if it exceeds this multiple of the tolerance."""
    initial_radius: float = 0.3
    """The first limit on a step's local norm."""
    max_radius: float = 1.0
    """The limit doubles after each success, up to this."""
    backtracking_factor: float = 0.4
    """A step that raises the objective is shortened by this factor,"""
    max_backtracking_steps: int = 3
    """at most this many times."""


@dataclass(slots=True)
class BlockCoordinateSettings:
    """Sweeps over the modes of a tensor."""

    pilot_strength: float = 0.7
    """The lasso that is fitted before selection, as a multiple of the noise level."""
    pilot_tol: float = 1e-2
    """The tolerance of that fit."""
    pilot_sweeps: int = 2
    """The limit on its sweeps."""
    pilot_fibres_per_node: float = 5
    """It is omitted if every mode has this many fibres for each node."""
    selection_sweeps: int = 3
    """After this many sweeps the chosen penalties stay fixed, so that the sweeps can converge."""
    unaccelerated_sweeps: int = 5
    """The number of sweeps before any extrapolation."""
    max_inner_steps: int = 1000
    """The limit on reweighting steps in one solve of a mode."""


@dataclass(slots=True)
class KroneckerSumSettings:
    """The step of the Kronecker sum."""

    pilot_ridge: float = 0.05
    """The ridge on each covariance of the estimate that precedes selection, in noise levels."""
    convex_forcing_factor: float = 1.0
    """With no choice of basin, a sweep's accuracy is this multiple of the KKT residual."""
    floor_weights: tuple[float, ...] = (1.0, 0.3, 0.0)
    """Backtracking from the floor that matches the curvature (1) to the global bound (0)."""


@dataclass(slots=True)
class EmSettings:
    """Expectation-maximisation for missing values."""

    initial_steps: int = 3
    """Unpenalised EM steps that give the first expected covariance."""
    max_batched_order: int = 100
    """Larger blocks of missing values are factorised one by one."""


@dataclass(slots=True)
class SerializationSettings:
    """Saved fits."""

    max_dense_nodes: int = 2000
    """A larger graph is stored by its non-zero entries alone."""


OUTER_LOOP = OuterLoopSettings()
REWEIGHTING = ReweightingSettings()
NEWTON_EXTRAPOLATION = NewtonExtrapolationSettings()
BLOCK_COORDINATE = BlockCoordinateSettings()
KRONECKER_SUM = KroneckerSumSettings()
EM = EmSettings()
SERIALIZATION = SerializationSettings()
