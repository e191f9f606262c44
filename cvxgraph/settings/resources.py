"""Settings of the memory and time checks."""

from dataclasses import dataclass


@dataclass(slots=True)
class ResourceSettings:
    """Which steps are checked, and how much time is reserved before a deadline."""

    min_checked_bytes: float = 5e7
    """A smaller allocation is not checked against the available memory."""
    min_checked_seconds: float = 0.2
    """A shorter step is not checked against the deadline."""
    min_timed_flops: float = 1e8
    """The duration of a dense step is estimated only above this operation count."""
    grace_seconds: float = 1.5
    """A step may end this long after the deadline."""
    final_step_count: int = 3
    """Time is reserved for this many dense steps, which certify the last iterate."""


RESOURCES = ResourceSettings()
