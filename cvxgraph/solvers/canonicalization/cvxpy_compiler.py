"""The part of a problem that CVXPY's compiler converts to cone data, and the inverse mapping.

A log-det argument that is not supported natively is passed as a marker: a constraint `matrix >= 0`
that only serves to compute its coefficients, and whose rows are then removed.
"""

from collections.abc import Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.resources import require_resources
from cvxgraph.settings.solvers import CANONICALIZATION
from cvxgraph.solvers.canonicalization.coefficients import (
    CONSTANT,
    AffineCoefficients,
    CoefficientExtractor,
    get_storage_indices,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import ScsForm
from cvxgraph.solvers.canonicalization.expressions import (
    ParameterSnapshot,
    find_parameters,
    prepare_for_compiler,
)
from cvxgraph.solvers.cones import Cones
from cvxgraph.solvers.size import Size

SYMMETRIC = "symmetric", "PSD", "NSD"


class CvxpyConeForm:
    """Minimise x'Px/2 + c'x with `form` in the cones. The extractor's columns come first in x."""

    def __init__(
        self,
        terms: Sequence[cp.Expression],
        constraints: Sequence[cp.Constraint],
        matrices: Sequence[cp.Expression],
        extractor: CoefficientExtractor,
        size: Size,
    ) -> None:
        self.extractor, self.terms, self.constraints = extractor, terms, constraints
        self.markers = [cp.constraints.NonNeg(cp.vec(matrix, order="F")) for matrix in matrices]
        objective = cp.Minimize(sum(terms[1:], terms[0]) if terms else 0)
        originals = [objective, *constraints, *self.markers]
        prepared = list(map(prepare_for_compiler, originals))
        # Each argument in its original form, and as passed to the compiler.
        self.prepared = [
            pair
            for old, new in zip(originals, prepared, strict=True)
            for pair in zip(old.args, new.args, strict=True)
        ]
        # For SCS, CVXPY compiles no problem without a constraint.
        self.problem = cp.Problem(prepared[0], prepared[1:] or [cp.Constant(0) <= 0])
        if not self.problem.variables():  # CVXPY compiles nothing then
            self.problem += cp.Problem(cp.Minimize(0 * cp.sum(extractor.variables[0])))
        self.parameters = find_parameters(self.problem)
        # CVXPY's default backend compiles once and re-evaluates parameters, but its memory can
        # grow as the square of the problem's size, and it crashes if an allocation fails.
        self.backend = (
            None
            if size.coefficient_count < CANONICALIZATION.max_default_backend_coefficients
            else cp.COO_CANON_BACKEND
        )
        self.seconds = size.seconds
        self._compile()

    def is_current(self) -> bool:
        return self.snapshot.is_current()

    def refresh(self) -> bool:
        """Update to the parameters' current values. Return whether any had changed."""
        if changed := not self.is_current():
            if len(self.parameters) > len(self.problem.parameters()):
                # CVXPY caches the values of the parameters that it does not list.
                self.problem = cp.Problem(self.problem.objective, self.problem.constraints)
            self._compile()
        return changed

    def _compile(self) -> None:
        require_resources("Compiling the problem", seconds=self.seconds / 2)
        compiled = self.compiled = ScsForm.compile(self.problem, self.backend)
        self.columns, self.offset, dims = (
            self._map_columns(len(compiled.c)),
            compiled.offset,
            compiled.dims,
        )
        self.size = max(self.extractor.size, self.columns.max() + 1)
        self.c, self.P = np.bincount(self.columns, compiled.c, self.size), None
        if compiled.P is not None:
            P = compiled.P.tocoo()
            self.P = sp.csc_array((P.data, self.columns[[P.row, P.col]]), (self.size, self.size))

        A, b = compiled.A.tocoo(), compiled.b
        nonzero = np.flatnonzero(b)
        constants = AffineCoefficients(nonzero, np.full(len(nonzero), CONSTANT), b[nonzero])
        form = AffineCoefficients.concatenate(
            [AffineCoefficients(A.row.astype(np.intp), self.columns[A.col], -A.data), constants]
        )
        self.kept, self.matrices = np.ones(len(b), bool), []
        for marker in self.markers:
            first = compiled.first_rows[marker.id]
            self.kept[first : first + marker.size] = False
            selection = np.flatnonzero((form.rows >= first) & (form.rows < first + marker.size))
            self.matrices.append(form.take(selection, form.rows[selection] - first))
        selection = np.flatnonzero(self.kept[form.rows])
        self.form = form.take(selection, (np.cumsum(self.kept) - 1)[form.rows[selection]])
        cones = Cones(
            dims.zero, dims.nonneg, tuple(dims.soc), tuple(dims.psd), dims.exp, tuple(dims.p3d)
        )
        self.cones = replace(cones, nonneg=dims.nonneg - sum(m.size for m in self.markers))
        self.snapshot = ParameterSnapshot(self.parameters)

    def _map_columns(self, count: int) -> Array:
        """The native column index for each of CVXPY's columns."""
        columns = np.full(count, -1)
        for variable in self.extractor.variables:
            if (cvxpy_columns := self._find_cvxpy_columns(variable)) is not None:
                columns[cvxpy_columns] = self.extractor.variable_columns[variable.id]
        others = np.flatnonzero(columns < 0)
        columns[others] = self.extractor.size + np.arange(len(others))
        return columns

    def _find_cvxpy_columns(self, variable: cp.Variable) -> Array | None:
        first = self.compiled.find_first_column(variable)
        partly_stored = variable.attributes["diag"] or variable.sparse_idx is not None
        partly_stored |= variable.ndim > 2 and any(map(variable.attributes.get, SYMMETRIC))
        if first is None or variable.is_complex() or partly_stored:
            return None
        return first + get_storage_indices(variable)

    def positions(self, variable: cp.Variable) -> Array:
        """As `CompiledProblem.positions`, for a variable that only CVXPY's compiler handles."""
        cvxpy_columns = self._find_cvxpy_columns(variable)
        return np.full(variable.size, -1) if cvxpy_columns is None else self.columns[cvxpy_columns]

    def values(self, x: Array, y: Array) -> tuple[dict[int, Array], dict[int, Array]]:
        """The values of this part's variables and duals, by their ids."""
        duals = np.zeros(len(self.kept))
        duals[self.kept] = y
        return self.compiled.invert(x[self.columns], duals)
