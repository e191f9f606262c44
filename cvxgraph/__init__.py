"""Sparse graph learning as editable, certified CVXPY problems."""

from cvxgraph import _startup  # noqa: F401

# isort: split
import sys
from importlib import import_module
from types import ModuleType

from cvxgraph import certify, recipes
from cvxgraph.certify import suite
from cvxgraph.certify.suite import validate
from cvxgraph.data.frames import align_labels
from cvxgraph.data.labelled import LabelledTensor
from cvxgraph.data.statistics import Groups, Statistics, prepare, statistics
from cvxgraph.data.tables import nonnegative
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.data.tensors import Tensors
from cvxgraph.errors import (
    ConvergenceWarning,
    InfeasibleError,
    NoOptimumError,
    SelectionWarning,
    TooLargeError,
)
from cvxgraph.evaluate import inference, metrics, simulate
from cvxgraph.evaluate.bootstrap import bootstrap
from cvxgraph.evaluate.bootstrap_result import Bootstrap
from cvxgraph.evaluate.compare import compare
from cvxgraph.evaluate.inference import edge_tests
from cvxgraph.fitting.block_coordinate import Alternate
from cvxgraph.fitting.graph import Graph
from cvxgraph.fitting.grouped_modes import AlternateGroups
from cvxgraph.fitting.loop import Iterate, iterate
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.recording import SubproblemRecord
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.reweighting import Majorise, Reweight
from cvxgraph.fitting.step import Step
from cvxgraph.modeling.laplacian import LaplacianVariable
from cvxgraph.modeling.penalties import L1, MCP, SCAD, Custom, Family, LogSum, Penalty, Scaled
from cvxgraph.modeling.penalty_terms import apply_penalty, apply_spectral_penalty
from cvxgraph.modeling.precision import PrecisionVariable
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import SymmetricVariable
from cvxgraph.models.functions import glasso, laplacian, tlasso
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.learn import GlassoProblem, LaplacianProblem, learn
from cvxgraph.models.model import Model
from cvxgraph.models.tlasso import Tlasso, paper_penalties
from cvxgraph.numerics import tensor
from cvxgraph.selection import EBIC, CrossValidation, Edges, Path, StARS, TieredBIC, Tuning, tune
from cvxgraph.solvers.canonicalization.user_functions import ProximalFunction, SmoothFunction
from cvxgraph.solvers.certificates.certificate import Certificate
from cvxgraph.solvers.solve import Solution, solve
from cvxgraph.storage import load

__all__ = [
    "EBIC",
    "L1",
    "MCP",
    "SCAD",
    "Alternate",
    "AlternateGroups",
    "Bootstrap",
    "Certificate",
    "ConvergenceWarning",
    "CrossValidation",
    "Custom",
    "Edges",
    "Family",
    "Fit",
    "GlassoProblem",
    "Graph",
    "GraphicalLasso",
    "Groups",
    "InfeasibleError",
    "Iterate",
    "LabelledTensor",
    "Laplacian",
    "LaplacianProblem",
    "LaplacianVariable",
    "LogSum",
    "Majorise",
    "Model",
    "NoOptimumError",
    "Options",
    "Path",
    "Penalty",
    "PrecisionVariable",
    "ProximalFunction",
    "Reweight",
    "Scaled",
    "SelectionWarning",
    "SmoothFunction",
    "Solution",
    "StARS",
    "Statistics",
    "Step",
    "Subproblem",
    "SubproblemRecord",
    "SymmetricVariable",
    "TensorGroups",
    "Tensors",
    "TieredBIC",
    "Tlasso",
    "TooLargeError",
    "Tuning",
    "align_labels",
    "apply_penalty",
    "apply_spectral_penalty",
    "bootstrap",
    "certify",
    "compare",
    "edge_tests",
    "glasso",
    "inference",
    "iterate",
    "laplacian",
    "learn",
    "load",
    "metrics",
    "nonnegative",
    "paper_penalties",
    "prepare",
    "recipes",
    "simulate",
    "solve",
    "statistics",
    "suite",
    "tensor",
    "tlasso",
    "tune",
    "validate",
]

# These modules are imported by their short names, as in `from cvxgraph.simulate import chain`.
for _module in inference, metrics, simulate, suite, tensor:
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module


def __getattr__(name: str) -> ModuleType:
    """Load on first use the modules that need optional libraries."""
    if name in ("estimators", "plot"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
