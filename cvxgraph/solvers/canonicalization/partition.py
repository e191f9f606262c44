"""Partition a problem into natively canonicalised parts and those left to CVXPY's compiler."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import cvxpy as cp
from cvxpy.constraints import Inequality

from cvxgraph.resources import require_resources
from cvxgraph.solvers.canonicalization.coefficients import (
    CoefficientExtractor,
    UnsupportedExpressionError,
    get_sign,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import Power
from cvxgraph.solvers.canonicalization.cvxpy_compiler import CvxpyConeForm
from cvxgraph.solvers.canonicalization.expressions import ParameterSnapshot, find_parameters
from cvxgraph.solvers.canonicalization.lifting import KINDS, ConeRows, Context, LiftedNodes, Lifting
from cvxgraph.solvers.canonicalization.products import (
    has_expansion,
    has_large_product,
    match_product,
)
from cvxgraph.solvers.canonicalization.smooth_terms import SmoothTerm
from cvxgraph.solvers.canonicalization.user_functions import find_user_atom
from cvxgraph.solvers.size import Size, add_sizes, check_expansion, estimate_size, is_semidefinite

CONE_FALLBACK = "cone fallback: expanded by CVXPY's compiler"
UNSUPPORTED_USE = (
    "it needs a real affine argument of at most two dimensions, in variables with no attribute but "
    "symmetric, PSD, nonneg or nonpos. "
    "A SmoothFunction cannot be inside a non-smooth atom"
)


class CachedPart:
    """The result of `read` on one node of a problem, cached until the node's parameters change."""

    def __init__(self, node: Any, read: Callable[[Any], Any]) -> None:
        self.node, self.read, self.parameters = node, read, find_parameters(node)
        self._read_value()

    def _read_value(self) -> None:
        self.value = self.read(self.node)
        self.snapshot = ParameterSnapshot(self.parameters)

    def refresh(self) -> bool:
        """Return whether the value may have changed."""
        if changed := not self.snapshot.is_current():
            self._read_value()
        return changed


class Partition:
    """The parts of a problem, by how they are canonicalised.

    `costs` are the native terms, `products` the large sums of squares, `smooth` the other smooth
    terms, `rows` the constraints, and `logs` the log dets' arguments, by their index in `matrices`.
    `conic` has everything else, which is the whole problem with `native=False`.
    """

    def __init__(
        self,
        problem: cp.Problem,
        terms: list[cp.Expression],
        matrices: list[cp.Expression],
        native: bool,
        uses_operators: bool,
        treatments: list[tuple[Any, str]],
    ) -> None:
        """How each part is treated is added to `treatments`, even if a later one is too large."""
        self.treatments = treatments
        treatments.clear()
        self.uses_operators, self.has_log_det = uses_operators, bool(matrices)
        self.total = Size(0, 0)  # estimated, for the parts so far
        self._reserve(Size(sum(variable.size for variable in problem.variables()), 0))
        self.extractor = extractor = CoefficientExtractor(problem.variables())
        self.costs: list[CachedPart] = []
        self.products: list[CachedPart] = []
        self.smooth: list[CachedPart] = []
        self.rows: list[tuple[ConeRows, CachedPart]] = []
        self.definitions: list[tuple[cp.Variable, cp.Expression]] = []
        self.substitutes: LiftedNodes = {}
        terms = sorted(terms, key=_has_power)  # after any absolute value of the same argument
        for variable in filter(get_sign, extractor.variables):
            rows = ConeRows("nonneg", get_sign(variable) * variable)
            self.rows.append((rows, CachedPart(rows.expression, extractor.read_affine)))
        logs = (self._try_part(M, extractor.read_affine) for M in matrices if native)
        self.logs = {k: part for k, part in enumerate(logs) if part}
        constraints = {constraint.id: constraint for constraint in problem.constraints}.values()
        # CVXPY emits the cone of any PSD variable that occurs in the problem.
        definite = [0 * v[0, 0] for v in extractor.variables if v.attributes["PSD"]]
        delegated = (
            [term for term in terms if not (native and self._extract_term(term))] + definite,
            [c for c in constraints if not (native and self._extract_constraint(c))],
            [M for k, M in enumerate(matrices) if k not in self.logs],
        )
        treatments += [(node, CONE_FALLBACK) for nodes in delegated for node in nodes]
        if (atom := find_user_atom(node for nodes in delegated for node in nodes)) is not None:
            atom.refuse_cone_form(UNSUPPORTED_USE)
        extractor = self.extractor
        sizes = [estimate_size(node) for nodes in delegated for node in nodes]
        sizes += [Size(0, v.size) for v in problem.variables() if is_semidefinite(v)]
        check_expansion(size := add_sizes(sizes))
        self.conic = (
            CvxpyConeForm(*delegated, extractor, self._reserve(size)) if any(delegated) else None
        )
        self.size = self.conic.size if self.conic else extractor.size

    @property
    def has_operators(self) -> bool:
        """Whether some part is not in a form that conic solvers take."""
        return bool(self.smooth) or any(rows.operator for rows, _ in self.rows)

    def _reserve(self, size: Size) -> Size:
        self.total = add_sizes([self.total, size])
        require_resources("Compiling the problem", self.total.byte_count, self.total.seconds, 0)
        return size

    def _try_part(self, expression: cp.Expression, read: Callable[[Any], Any]) -> CachedPart | None:
        self._reserve(estimate_size(expression, expanded=False))
        with suppress(UnsupportedExpressionError):
            return CachedPart(expression, read)
        return None

    def _extract_term(self, term: cp.Expression) -> bool:
        extractor = self.extractor
        if not term.is_affine() and (found := match_product(term, extractor)):
            self.products.append(
                CachedPart(found[0], partial(type(found[0]).read, extractor=extractor))
            )
            self.costs.append(CachedPart(found[1], extractor.read))
            self.treatments.append((term, "smooth operator: KroneckerQuadratic"))
            return True
        if self.uses_operators and has_large_product(term) and self._lift(term, True):
            return True
        if not term.is_affine() and has_expansion(term) and self._lift(term, False):
            return True
        if part := self._try_part(term, extractor.read):
            self.costs.append(part)
            self.treatments.append((term, "linear" if term.is_affine() else "separable"))
            return True
        return self._lift(term, False)

    def _extract_constraint(self, constraint: cp.Constraint) -> bool:
        if type(constraint) not in KINDS:
            return False
        if not constraint.expr.is_affine():
            if not has_expansion(constraint.expr):  # or else lifting counts the coefficients
                self._reserve(estimate_size(constraint, expanded=False))
            return type(constraint) is Inequality and self._lift(constraint, False)
        is_long = has_expansion(constraint.expr) or has_large_product(constraint.expr)
        if is_long and self._lift(constraint, False):
            return True
        rows = ConeRows(KINDS[type(constraint)], -constraint.expr, constraint.id)
        if part := self._try_part(rows.expression, self.extractor.read_affine):
            self.rows.append((rows, part))
            self.treatments.append((constraint, "linear"))
        return bool(part)

    def _lift(self, node: Any, defers_products: bool) -> bool:
        """Add a term or a constraint with auxiliary variables. Return whether that is possible."""
        lifting = Lifting(
            self.extractor, self.uses_operators, defers_products, self.has_log_det, self.substitutes
        )
        extractor, costs, smooth = lifting.extractor, [], []
        try:
            if isinstance(node, cp.Constraint):
                lifting.lift_constraint(node)
            else:
                term = SmoothTerm(node, lifting.lift(node, Context.COST), lifting.smooth_atoms)
                costs = [CachedPart(term, partial(SmoothTerm.read_costs, extractor=extractor))]
                if not term.is_linear:
                    smooth = [CachedPart(term, partial(SmoothTerm.read, extractor=extractor))]
            # Presolve recognises CVXPY's form of the piecewise-linear atoms.
            is_affine = isinstance(node, cp.Constraint) and node.expr.is_affine()
            is_piecewise_linear = {rows.kind for rows in lifting.rows} == {"nonneg"}
            if is_piecewise_linear and not (lifting.has_operators or is_affine):
                return False
            parts = [CachedPart(rows.expression, extractor.read_affine) for rows in lifting.rows]
        except UnsupportedExpressionError:
            return False
        self.extractor, self.substitutes = extractor, lifting.substitutes
        self.treatments.append((node, lifting.describe()))
        self.definitions += lifting.definitions
        self.costs += costs
        self.smooth += smooth
        self.rows += zip(lifting.rows, parts, strict=True)
        return True


def _has_power(node: Any) -> bool:
    return isinstance(node, Power) or any(map(_has_power, node.args))


def refresh_parts(parts: Iterable[CachedPart]) -> bool:
    """Update every part. Return whether any may have changed."""
    return bool(sum(part.refresh() for part in parts))
