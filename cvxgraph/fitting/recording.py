"""Record each convex problem of the unaccelerated outer loop, as a standalone CVXPY problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.fitting.step import Step
from cvxgraph.solvers.canonicalization.expressions import (
    evaluate,
    find_parameters,
    get_value,
    prepare_for_compiler,
    substitute,
)


@dataclass(frozen=True)
class SubproblemRecord:
    """One convex problem that the outer loop solved, and our solution of it.

    Attributes
    ----------
    problem : cp.Problem
        The problem on all entries. It has its own variables and parameters, and is unsolved.
    expressions : tuple[cp.Expression, ...]
        Each graph's matrix in `problem`, whose `value` is set once you solve it.
    objective : float
        The optimal value of `problem`, by our solver.
    matrices : tuple[ndarray, ...]
        Our solution for each graph. A tensor's mode is not yet normalised.
    mode : int | None
        The mode that the problem updates, for a tensor.
    """

    problem: cp.Problem
    expressions: tuple[cp.Expression, ...]
    objective: float
    matrices: tuple[Array, ...]
    mode: int | None

    @classmethod
    def from_block(cls, block: Reweight) -> SubproblemRecord:
        """The block's problem, at the parameters of its last solve."""
        subproblem = block.subproblem
        objective, constraints = subproblem.problem.objective, list(subproblem.problem.constraints)
        leaves = [*subproblem.problem.variables(), *find_parameters(subproblem.problem)]
        copies = {id(leaf): _copy_leaf(leaf) for leaf in leaves}
        # A capped slope is an exact penalty, which other solvers take better as a constraint.
        for tangent in subproblem.majorization.tangents:
            for (u, _, slope), is_capped in zip(tangent.arguments, tangent.capped, strict=False):
                if is_capped.any():
                    copies[id(slope)].value = np.where(is_capped, 0, slope.value)
                    signed = cp.multiply(tangent.sign * np.sign(slope.value) * is_capped, u)
                    constraints.append(cp.vec(signed, order="C")[np.flatnonzero(is_capped)] <= 0)

        def copy_nodes(nodes: Sequence[Any]) -> list[Any]:
            return [prepare_for_compiler(substitute(node, copies)) for node in nodes]

        return cls(
            cp.Problem(*copy_nodes([objective]), copy_nodes(constraints)),
            tuple(copy_nodes([graph.matrix for graph in subproblem.graphs])),
            evaluate(
                subproblem.objective_and_constraints[0].expr, subproblem.majorization.evaluate({})
            ).item(),
            subproblem.values,
            block.mode,
        )


def record_subproblems(
    step: Step, start: Matrices | None, options: Options
) -> list[SubproblemRecord]:
    """Run the step on all entries, with exact solves and no extrapolation."""
    records: list[SubproblemRecord] = []
    for block in step.blocks:
        block.working_set.include_all_entries()
        block.on_solve = lambda solved: records.append(SubproblemRecord.from_block(solved))
    step.run(start, replace(options, accelerate=False))
    return records


def _copy_leaf(leaf: Any) -> Any:
    attributes = {key: value for key, value in leaf.attributes.items() if value is not False}
    if isinstance(leaf, cp.Variable):
        return cp.Variable(leaf.shape, leaf.name(), **attributes)
    return cp.Parameter(leaf.shape, leaf.name(), np.array(get_value(leaf)), **attributes)
