"""Settings of the plots."""

from dataclasses import dataclass


@dataclass(slots=True)
class AxisSettings:
    """Ticks and ranges."""

    log_floor: float = 1e-16
    """The value at which an error of zero is drawn on a logarithmic axis."""
    max_heatmap_ticks: int = 30
    """The maximum number of tick labels on each axis of a heatmap."""
    max_tuning_ticks: int = 9
    """The maximum number of tick labels on each axis of a tuning plot."""


@dataclass(slots=True)
class NetworkPlotSettings:
    """The node-link diagram and its force-directed layout."""

    max_labelled_nodes: int = 40
    """By default, the nodes are labelled only if there are at most this many."""
    gravity: float = 0.1
    """The weight of the invisible edges that attract every node to the centre."""


AXES = AxisSettings()
NETWORK_PLOT = NetworkPlotSettings()
