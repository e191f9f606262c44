"""Every use of CVXPY's internals: what it does not export, and its private attributes.

These are observed rather than promised, so the dependency is capped below its next minor version.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.geo_mean import GeoMean, GeoMeanApprox
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.expressions.leaf import Leaf
from cvxpy.lin_ops.lin_utils import get_id
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from cvxpy.settings import ERROR
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from cvxpy.utilities import key_utils

from cvxgraph._typing import Array

__all__ = [
    "AddExpression",
    "AffAtom",
    "Atom",
    "ClarabelInterface",
    "DivExpression",
    "Elementwise",
    "GeoMean",
    "GeoMeanApprox",
    "Hstack",
    "HuberAtom",
    "Leaf",
    "MulExpression",
    "NegExpression",
    "PartialProblem",
    "PerspectiveAtom",
    "Pnorm",
    "PnormApprox",
    "Power",
    "PowerApprox",
    "Promote",
    "QuadForm",
    "ScsForm",
    "Sum",
    "Trace",
    "Vstack",
    "Wrap",
    "broadcast_to",
    "diag_mat",
    "diag_vec",
    "get_id",
    "index",
    "indicator",
    "is_evaluated_by_numeric",
    "key_utils",
    "run_solving_chain",
    "save_dual_value",
    "save_value",
    "set_result",
    "special_index",
    "transpose",
]


SCS_INTERRUPTED = -5


def is_evaluated_by_numeric(atom: Atom) -> bool:
    """Whether the atom's value is `numeric` of its arguments' values. `suppfunc`'s is not."""
    return type(atom)._value_impl is Atom._value_impl


def set_result(problem: cp.Problem, status: str, value: float | None) -> None:
    """Set a problem's status and value.

    `Problem.unpack` would compute the value itself: every log det densely, and `upper_tri` in the
    wrong shape.
    """
    values = {variable.id: variable._value for variable in problem.variables()}
    duals = {constraint.id: constraint.dual_value for constraint in problem.constraints}
    problem._status, problem._value = status, value
    problem._solution = Solution(status, value, values, duals, {})


def set_solver_stats(
    problem: cp.Problem, name: str, seconds: float, count: int | None, extra: Any
) -> None:
    problem._solver_stats = SolverStats(name, seconds, None, count, extra)


def save_value(variable: cp.Variable, value: Any) -> None:
    """Assign a variable's value without CVXPY's validation."""
    variable.save_value(value)


def save_dual_value(constraint: cp.Constraint, value: Any) -> None:
    constraint.save_dual_value(value)


def run_solving_chain(
    problem: cp.Problem, name: str, interface: Any, options: dict[str, Any]
) -> None:
    """`problem.solve`, without its warning of inaccuracy. Ctrl-C in SCS is a KeyboardInterrupt."""
    options = dict(options)
    verbose, warm_start = options.pop("verbose", False), options.pop("warm_start", True)
    data, chain, inverse_data = problem.get_problem_data(interface, solver_opts=options)
    result = chain.solve_via_data(problem, data, warm_start, verbose, options)
    if name == cp.SCS and result["info"]["status_val"] == SCS_INTERRUPTED:
        raise KeyboardInterrupt
    if (solution := chain.invert(result, inverse_data)).status in ERROR:
        raise cp.SolverError(f"{name} stopped with status {solution.status}.")
    problem.unpack(solution)


class OpaqueAtom(Atom):
    """A scalar atom of one argument, of unknown sign and monotonicity, with no cone form."""

    def shape_from_args(self) -> tuple[int, ...]:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return False, False

    def is_atom_concave(self) -> bool:
        return not self.is_atom_convex()

    def is_incr(self, index: int) -> bool:
        return False

    is_decr = is_incr

    def _grad(self, values: list[Any]) -> list[sp.csc_array]:
        gradient = self.compute_gradient(np.asarray(values[0]))
        return [sp.csc_array(np.reshape(gradient, (-1, 1), order="F"))]

    @abstractmethod
    def compute_gradient(self, value: Array) -> Array: ...


class ClarabelInterface(CLARABEL):
    """CVXPY's interface to Clarabel, which passes `DefaultSolver`'s arguments to `run_solver`."""

    def __init__(self, run_solver: Callable[..., Any]) -> None:
        super().__init__()
        self.run_solver = run_solver

    def name(self) -> str:
        return "CLARABEL_INTERRUPTIBLE"

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Any:
        P = sp.triu(data.get("P", sp.csc_array((len(data["c"]),) * 2)), format="csc")
        cones = dims_to_solver_cones(data["dims"])
        settings = self.parse_solver_opts(verbose, solver_opts)
        return self.run_solver(P, data["c"], data["A"], data["b"], cones, settings)


class ScsForm(NamedTuple):
    """Minimise x'Px/2 + c'x + offset with b - Ax in the cones `dims`, as CVXPY compiles it."""

    P: sp.sparray | None
    c: Array
    offset: float
    A: sp.sparray
    b: Array
    dims: Any
    first_rows: dict[int, int]  # of each compiled constraint, by its id
    first_columns: dict[int, int]  # of each compiled variable, by its id
    chain: Any
    inverse_data: Any

    @classmethod
    def compile(cls, problem: cp.Problem, backend: str | None) -> ScsForm:
        # With DPP, a p x p parameter would need memory of order p^4.
        data, chain, inverse_data = problem.get_problem_data(
            cp.SCS, ignore_dpp=True, canon_backend=backend
        )
        compiled, offset = data["param_prob"], float(inverse_data[-1]["offset"])
        starts = np.cumsum([0, *(constraint.size for constraint in compiled.constraints)])
        first_rows = {c.id: start for c, start in zip(compiled.constraints, starts, strict=False)}
        arrays = data.get("P"), data["c"], offset, data["A"], data["b"], data["dims"]
        return cls(*arrays, first_rows, compiled.var_id_to_col, chain, inverse_data)

    def find_first_column(self, variable: cp.Variable) -> int | None:
        """A symmetric variable is stored from there as its upper triangle, by rows."""
        identifier = variable.id
        for reduction in self.chain.reductions:
            identifier = reduction.var_id_map.get(identifier, [identifier])[0]
        return self.first_columns.get(identifier)

    def invert(self, x: Array, y: Array) -> tuple[dict[int, Array], dict[int, Array]]:
        """The values of the problem's variables and duals at a compiled point, by their ids."""
        info = {"status_val": 1, "pobj": 0.0, "iter": 0, "solve_time": 0.0, "setup_time": 0.0}
        solution = self.chain.invert({"x": x, "y": y, "info": info}, self.inverse_data)
        return solution.primal_vars, solution.dual_vars
