"""Reference problems with certified solutions, and the validation of any solver on them."""

from cvxgraph.certify.suite.catalogue import problem, problems
from cvxgraph.certify.suite.exporting import export
from cvxgraph.certify.suite.loading import load
from cvxgraph.certify.suite.results import Result, Results
from cvxgraph.certify.suite.saved_solutions import check
from cvxgraph.certify.suite.stored import FORMAT_VERSION, MODELS, Problem
from cvxgraph.certify.suite.validation import validate

__all__ = [
    "FORMAT_VERSION",
    "MODELS",
    "Problem",
    "Result",
    "Results",
    "check",
    "export",
    "load",
    "problem",
    "problems",
    "validate",
]
