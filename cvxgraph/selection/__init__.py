"""Choose a penalty's strength, or any other field of a model, from the data."""

from cvxgraph.selection.cross_validation import CrossValidation
from cvxgraph.selection.ebic import EBIC
from cvxgraph.selection.edge_count import Edges
from cvxgraph.selection.path import Path
from cvxgraph.selection.stars import StARS
from cvxgraph.selection.strength_search import select_strength
from cvxgraph.selection.tiered_bic import TieredBIC
from cvxgraph.selection.tuning import tune
from cvxgraph.selection.tuning_result import Tuning

__all__ = [
    "EBIC",
    "CrossValidation",
    "Edges",
    "Path",
    "StARS",
    "TieredBIC",
    "Tuning",
    "select_strength",
    "tune",
]
