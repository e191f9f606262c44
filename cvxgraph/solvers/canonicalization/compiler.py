"""From a CVXPY problem to cone data with native log-det blocks, and back.

Each term and constraint is canonicalised natively if possible (coefficients.py, lifting.py). The
others go together to CVXPY's compiler (cvxpy_compiler.py). A part is extracted again only when its
parameters change.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.coefficients import (
    CONSTANT,
    EMPTY,
    POWER_STRIDE,
    AffineCoefficients,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import Sum, save_dual_value, set_result
from cvxgraph.solvers.canonicalization.expressions import (
    evaluate,
    find_parameters,
    get_value,
    inline_transforms,
    set_value,
    to_dense,
)
from cvxgraph.solvers.canonicalization.inspection import (
    bound_rounding_error,
    check_convex,
    check_values,
    describe_expression,
    split_terms,
)
from cvxgraph.solvers.canonicalization.lifting import ConeRows
from cvxgraph.solvers.canonicalization.linearization import (
    LinearizedConstraint,
    linearize_constraints,
)
from cvxgraph.solvers.canonicalization.partition import Partition, refresh_parts
from cvxgraph.solvers.canonicalization.smooth_terms import assemble_smooth_rows
from cvxgraph.solvers.canonicalization.user_functions import find_user_atom
from cvxgraph.solvers.canonicalization.vectorization import Vectorizer
from cvxgraph.solvers.cones import NO_CONES, Cones
from cvxgraph.solvers.operators.epigraph import Epigraphs
from cvxgraph.solvers.pattern import TrianglePattern
from cvxgraph.solvers.program import SmoothTerm
from cvxgraph.solvers.size import estimate_size


class LogDets(NamedTuple):
    """The matrices M_b, stacked as G x + h on their sparsity patterns."""

    G: sp.csc_array
    h: Array
    patterns: tuple[TrianglePattern, ...]


class SmoothRows(NamedTuple):
    """Rows G x + h, which are the arguments of the `operators` in turn."""

    G: sp.csc_array
    h: Array
    operators: tuple[SmoothTerm, ...]


@dataclass(frozen=True)
class ConeData:
    """With b - Ax in the cones, minimise

    x'Px/2 + c'x + l1_weights'|x| + curvature'x^2/2 + offset + smooth - weights'log dets
    """

    P: sp.csc_array | None
    c: Array
    l1_weights: Array
    curvature: Array
    offset: float
    A: sp.csc_array
    b: Array
    cones: Cones
    smooth: SmoothRows
    logs: LogDets
    weights: tuple[float, ...]
    rounding: float  # a bound on the rounding error in sums of the constraints' constants
    is_user_variable: Array  # a mask of x, which also has auxiliary variables


class CompiledProblem:
    """A problem that is compiled once, and updated whenever its parameters change.

    With `native=False`, every term and constraint goes to CVXPY's compiler. With
    `uses_operators=False`, those that conic solvers cannot take natively do.
    """

    def __init__(
        self, problem: cp.Problem, native: bool = True, uses_operators: bool = True
    ) -> None:
        check_convex(problem)
        self.original, self.native, self.uses_operators = problem, native, uses_operators
        problem = inline_transforms(problem)
        self.vectorizer = Vectorizer()
        problem = self.vectorizer.vectorize(problem) if native else problem
        self.linearized: list[LinearizedConstraint] = []
        # Without a log det, the first linearisations tend to leave the problem unbounded.
        if native and uses_operators and problem.constraints and _prefers_linearization(problem):
            problem, self.linearized = linearize_constraints(problem)
        self.problem = problem
        self.treatments: list[tuple[Any, str]] = []  # of each term and constraint so far
        self.rounding, self.parameters = (
            bound_rounding_error(problem.constraints),
            find_parameters(problem),
        )
        sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
        self.terms, self.weights, self.matrices, self.log_dets = [], [], [], []
        self.atoms: dict[int, cp.Expression] = {}  # each term without its factor, by id(term)
        for factor, atom in split_terms(problem.objective.expr, sign):
            matrix = get_log_det_argument(atom)
            if matrix is None or _is_zero(factor):
                unit = isinstance(factor, float) and factor == 1
                self.terms.append(atom if unit else cp.multiply(factor, atom))
                self.atoms[id(self.terms[-1])] = atom
            else:
                self.weights.append(-factor)
                self.matrices.append(matrix)
                self.log_dets.append(atom)
        self.order = max((M.shape[0] for M in self.matrices if M.ndim == 2), default=0)
        self.latest: ConeData | None = None

    @cached_property
    def parts(self) -> Partition:
        """Built lazily, after the size check."""
        return Partition(
            self.problem,
            self.terms,
            self.matrices,
            self.native,
            self.uses_operators,
            self.treatments,
        )

    @property
    def has_operators(self) -> bool:
        check_values(self.parameters)
        return bool(self.linearized) or (self.native and self.parts.has_operators)

    def describe_largest_part(self) -> str:
        parts = [("term", self.atoms[id(term)], estimate_size(term)) for term in self.terms]
        parts += [("constraint", c, estimate_size(c)) for c in self.problem.constraints]
        each = zip(self.log_dets, self.matrices, strict=True)
        parts += [("term", atom, estimate_size(matrix)) for atom, matrix in each]
        kind, node, size = max(parts, key=lambda part: part[2].byte_count)
        name, count = describe_expression(node), f"{size.coefficient_count:.0e}"
        return f"The largest part is the {kind} {name}, with about {count} coefficients."

    @property
    def columns(self) -> dict[int, int]:
        """The first column of each variable without attributes, by its id."""
        extractor = self.parts.extractor
        return {
            v.id: extractor.variable_columns[v.id][0]
            for v in extractor.variables
            if not v.num_attributes
        }

    def data(self) -> ConeData:
        """The cone data at the parameters' current values."""
        check_values(self.parameters)
        weights = tuple(float(evaluate(weight).item()) for weight in self.weights)
        if min(weights, default=1) <= 0:
            raise ValueError("The weight of a log_det term must stay positive.")
        old, self.latest = self.latest, None  # an error below must not leave stale data
        parts = self.parts
        stale = bool(parts.conic and parts.conic.refresh()) or old is None
        kinds = (
            parts.costs,
            (part for _, part in parts.rows),
            parts.products + parts.smooth,
            parts.logs.values(),
        )
        costs, rows, smooth, logs = (refresh_parts(kind) or stale for kind in kinds)
        if old and not (costs or rows or smooth or logs) and weights == old.weights:
            self.latest = old
            return old
        self.latest = ConeData(
            parts.conic.P if parts.conic else None,
            *self._assemble_costs(),
            *((old.A, old.b, old.cones) if old and not rows else self._assemble_rows()),
            old.smooth if old and not smooth else self._assemble_smooth_rows(),
            old.logs
            if old and not logs
            else self._assemble_log_dets(old.logs.patterns if old else ()),
            weights,
            self.rounding,
            self._is_user_variable,
        )
        return self.latest

    @cached_property
    def _is_user_variable(self) -> Array:
        mask = np.zeros(self.parts.size + 1, bool)
        for variable in self.problem.variables():
            mask[self.positions(variable)] = True
        return mask[:-1]

    def _assemble_costs(self) -> tuple[Array, Array, Array, float]:
        conic, costs = self.parts.conic, np.zeros((3, self.parts.size + 1))
        for part in self.parts.costs:
            power = np.maximum(part.value.cols, 0) // POWER_STRIDE
            indices = part.value.cols + power * (costs.shape[1] - POWER_STRIDE)
            np.add.at(costs.reshape(-1), indices, part.value.values)
        (c, l1_weights, squares), offset = costs[:, :-1], costs.flat[CONSTANT]
        if conic:
            c, offset = c + conic.c, offset + conic.offset
        return c, l1_weights, 2 * squares, offset

    def _assemble_rows(self) -> tuple[sp.csc_array, Array, Cones]:
        """For each kind of cone, the native rows and then those from CVXPY's compiler."""
        conic = self.parts.conic
        cones = conic.cones if conic else NO_CONES
        self.conic_rows = np.arange(cones.size)
        self.row_spans: list[tuple[ConeRows, slice]] = []
        forms, counts, soc = [EMPTY], {"zero": 0, "nonneg": 0, "soc": 0}, []
        for kind in counts:
            for rows, part in (pair for pair in self.parts.rows if pair[0].kind == kind):
                first, shape = cones.rows[kind].start + sum(counts.values()), part.node.shape
                forms.append(part.value.shift_rows(first))
                counts[kind] += part.node.size
                soc += [shape[0]] * shape[1] if kind == "soc" else []
                self.row_spans.append((rows, slice(first, first + part.node.size)))
            self.conic_rows[cones.rows[kind].start :] += counts[kind]
        groups, end = defaultdict(list), cones.size + sum(counts.values())
        for rows, part in self.parts.rows:
            if rows.operator:  # equal operators are projected together
                groups[rows.operator, part.node.shape[0]].append((rows, part))
        for rows, part in chain(*groups.values()):
            forms.append(part.value.shift_rows(end))
            self.row_spans.append((rows, slice(end, end := end + part.node.size)))
        epigraphs = tuple(
            Epigraphs(operator, sum(part.node.shape[1] for _, part in parts), size)
            for (operator, size), parts in groups.items()
        )
        if conic:
            forms.append(conic.form._replace(rows=self.conic_rows[conic.form.rows]))
        zero, nonneg = cones.zero + counts["zero"], cones.nonneg + counts["nonneg"]
        cones = replace(
            cones, zero=zero, nonneg=nonneg, soc=(*soc, *cones.soc), epigraphs=epigraphs
        )
        G, b = AffineCoefficients.concatenate(forms).split((cones.size, self.parts.size))
        G.data *= -1
        return G, b, cones

    def _assemble_smooth_rows(self) -> SmoothRows:
        arguments = [part.value for part in self.parts.products]
        if self.parts.smooth:
            arguments.append(assemble_smooth_rows([part.value for part in self.parts.smooth]))
        forms, end = [EMPTY], 0
        for form, operator in arguments:
            forms.append(form.shift_rows(end))
            end += operator.size
        G, h = AffineCoefficients.concatenate(forms).split((end, self.parts.size))
        return SmoothRows(G, h, tuple(operator for _, operator in arguments))

    def _assemble_log_dets(self, known: tuple[TrianglePattern, ...]) -> LogDets:
        parts = self.parts
        compiled = iter(parts.conic.matrices if parts.conic else ())
        forms, patterns, end = [EMPTY], [], 0
        for k, matrix in enumerate(self.matrices):
            form = parts.logs[k].value if k in parts.logs else next(compiled)
            pattern, form = _restrict_to_pattern(form, matrix.shape)
            # Reuse an unchanged pattern, which caches its symbolic factorisation.
            same = known and np.array_equal(known[k].flat, pattern.flat)
            patterns.append(known[k] if same else pattern)
            forms.append(form.shift_rows(end))
            end += pattern.size
        return LogDets(
            *AffineCoefficients.concatenate(forms).split((end, parts.size)), tuple(patterns)
        )

    def start(self, size: int) -> Array:
        """The variables' current values as a compiled vector, with NaN where there is none."""
        x, extractor = np.full(size, np.nan), self.parts.extractor
        for variable in extractor.variables:
            if variable.value is not None:
                x[extractor.variable_columns[variable.id]] = np.ravel(variable.value, order="F")
        return x

    def positions(self, variable: cp.Variable) -> Array:
        """The indices of a variable's entries in x, in column-major order; -1 if unknown."""
        indices, conic = self.parts.extractor.variable_columns, self.parts.conic
        if variable.id in indices or not conic:
            return indices[variable.id]
        return conic.positions(variable)

    def get_value(self, variable: cp.Variable, x: Array) -> Array:
        """A variable's value in the compiled vector x, not projected onto its attributes."""
        positions, conic = self.positions(variable), self.parts.conic
        if conic and positions.min(initial=0) < 0:
            return to_dense(conic.values(x, np.zeros(conic.cones.size))[0][variable.id])
        return x[positions].reshape(variable.shape, order="F")

    def unpack(self, x: Array, y: Array) -> None:
        """Set the variables and duals of the user's problem. `set_status` sets its value."""
        extractor, conic = self.parts.extractor, self.parts.conic
        values, duals = conic.values(x, y[self.conic_rows]) if conic else ({}, {})
        values |= {variable.id: self.get_value(variable, x) for variable in extractor.variables}
        shapes = {constraint.id: constraint.shape for constraint in self.problem.constraints}
        for rows, span in self.row_spans:
            if rows.id is not None:
                dual = y[span].reshape(rows.expression.shape, order="F")
                if rows.has_heads:
                    dual = dual[0].reshape(shapes[rows.id], order="F") / rows.gain
                duals[rows.id] = dual[()]
        for merged in self.vectorizer.originals.keys() & duals.keys():
            originals = self.vectorizer.originals[merged]
            columns = np.reshape(duals[merged], (-1, len(originals)), order="F").T
            for constraint, dual in zip(originals, columns, strict=True):
                duals[constraint.id] = dual.reshape(constraint.shape, order="F")[()]
        for variable in self.problem.variables():
            set_value(variable, values[variable.id])
        for constraint in [*self.original.constraints, *self.problem.constraints]:
            if constraint.id in duals:
                save_dual_value(constraint, duals[constraint.id])
        set_result(self.original, cp.OPTIMAL_INACCURATE, None)

    def set_status(self, status: str) -> None:
        """Set the user's problem's status, and its objective value at the last unpacked point."""
        set_result(self.original, status, evaluate(self.problem.objective.expr).real.item())


def get_log_det_argument(term: cp.Expression) -> cp.Expression | None:
    """M, if the term is log det M for a real affine M. A sum of logs gives a diagonal's vector."""
    if type(term) is Sum and type(term.args[0]) is cp.log:
        term = term.args[0]
    if type(term) not in (cp.log_det, cp.log) or term.is_constant():
        return None
    argument = term.args[0]
    if not argument.is_affine() or argument.is_complex():
        return None
    if type(term) is cp.log_det:
        return argument if argument.ndim == 2 else None
    return cp.vec(argument, order="F")


def _prefers_linearization(problem: cp.Problem) -> bool:
    terms = split_terms(problem.objective.expr, 1.0)
    has_log_det = any(get_log_det_argument(atom) is not None for _, atom in terms)
    return has_log_det or find_user_atom(problem.constraints) is not None


def _is_zero(factor: Any) -> bool:
    known = all(get_value(parameter) is not None for parameter in find_parameters(factor))
    return known and not evaluate(factor).any()


def _restrict_to_pattern(
    form: AffineCoefficients, shape: tuple[int, ...]
) -> tuple[TrianglePattern, AffineCoefficients]:
    """A matrix's sparsity pattern, and its symmetric part as a vector on that pattern."""
    order = shape[0]
    i, j = np.divmod(form.rows, order) if len(shape) == 2 else (form.rows, form.rows)
    flat_indices = np.concatenate(
        [np.minimum(i, j) * order + np.maximum(i, j), np.arange(order) * (order + 1)]
    )
    if 20 * len(flat_indices) > order**2:  # a table is then faster than a sort
        is_used = np.bincount(flat_indices) > 0
        flat, rows = np.flatnonzero(is_used), np.cumsum(is_used)[flat_indices] - 1
    else:
        flat, rows = np.unique(flat_indices, return_inverse=True)
    values = form.values * np.where(i == j, 1, np.sqrt(2) / 2)
    return TrianglePattern(order, flat), AffineCoefficients(rows[:-order], form.cols, values)
