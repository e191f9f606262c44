"""Settings of the command line."""

from dataclasses import dataclass


@dataclass(slots=True)
class SummarySettings:
    """The summary that a command prints."""

    edge_count: int = 5
    """This many of each graph's strongest edges are listed."""
    max_variance_ratio: float = 100.0
    """--standardize is suggested if the ratio of two variances exceeds this."""


SUMMARY = SummarySettings()
