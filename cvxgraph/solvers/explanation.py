"""Describe how a problem would be solved, without solving it."""

from collections import Counter

import cvxpy as cp

from cvxgraph.errors import InfeasibleError, NoOptimumError, TooLargeError
from cvxgraph.settings.solvers import COST_MODEL
from cvxgraph.solvers.builtin.dispatch import describe_method
from cvxgraph.solvers.canonicalization.inspection import describe_expression
from cvxgraph.solvers.external.simplex import is_linear
from cvxgraph.solvers.fallback import prefers_builtin
from cvxgraph.solvers.session import Session
from cvxgraph.solvers.solver_choice import AUTO, SolverChoice


def explain_problem(problem: cp.Problem, method: SolverChoice) -> str:
    """One line for each term and constraint, the method, and the estimated memory."""
    session = Session(problem, validate=False)
    try:
        session.select_form(method)
        program = session.read().program
        if not method.builtin:
            name = f"{method.name}, on the cone form"
        elif method.name == AUTO and not prefers_builtin(program):
            name = f"{cp.HIGHS if is_linear(program) else cp.SCS}, on the cone form"
        else:
            name = describe_method(program)
        if session.compiled.linearized:
            name += ", in a loop that linearises the smooth constraints"
        dense_count = sum(p.order**2 for p in program.patterns if not p.is_diagonal)
        byte_count = session.compiled.parts.total.byte_count
        byte_count += COST_MODEL.bytes_per_dense_entry * dense_count
        summary = [f"Method: {name}", f"Estimated memory: {round(byte_count / 1e6, 2):,} MB"]
    except (TooLargeError, InfeasibleError, NoOptimumError) as error:
        summary = [f"Method: none. {error}"]
    compiled = session.compiled
    rows = [(describe_expression(atom), "log-determinant") for atom in compiled.log_dets]
    rows += [(describe_expression(c.original), c.treatment) for c in compiled.linearized]
    internal = {id(parameter) for c in compiled.linearized for parameter in c.parameters}
    for node, treatment in compiled.treatments:
        if node.variables() and internal.isdisjoint(map(id, node.parameters())):
            rows.append((describe_expression(compiled.atoms.get(id(node), node)), treatment))
    # The terms of a Python loop can have equal descriptions.
    counts = Counter(f"{name}\n    {treatment}" for name, treatment in rows)
    listed = [line + f" ({count} times)" * (count > 1) for line, count in counts.items()]
    return "\n".join([*listed, *summary])
