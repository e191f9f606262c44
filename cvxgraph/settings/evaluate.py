"""Settings of resampling and simulation."""

from dataclasses import dataclass


@dataclass(slots=True)
class BootstrapSettings:
    """Drawing resamples, and distributing their fits over workers."""

    batch_size: int = 10
    """The number of resamples that share compiled problems, for any number of workers."""
    min_block_count: int = 4
    """The minimum number of blocks in a stratum, so that each half has two."""
    min_dense_samples_per_node: float = 5
    """From this many samples for each variable, a fit on every pair needs no penalty."""


@dataclass(slots=True)
class SimulationSettings:
    """Sampling from a precision matrix."""

    rank_tol: float = 1e-12
    """An eigenvalue below this fraction of the largest is zero, on a unit diagonal."""


BOOTSTRAP = BootstrapSettings()
SIMULATION = SimulationSettings()
