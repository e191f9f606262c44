"""Validate the translation of a problem at seeded random points.

A check at the solution cannot detect a mistranslated term that is zero there. These checks compare
the cone data with CVXPY's evaluation of the user's expressions, the presolved program with the cone
data, and the preconditioned program with that. Log dets and the terms that CVXPY compiles are
replaced by random numbers, so the points need not lie in any domain. The composite function is
replaced by 0, and checked near the solution.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality

from cvxgraph._typing import Array
from cvxgraph.settings.solvers import CERTIFICATE
from cvxgraph.solvers.canonicalization.compiler import CompiledProblem, ConeData
from cvxgraph.solvers.canonicalization.expressions import evaluate
from cvxgraph.solvers.canonicalization.inspection import describe_expression
from cvxgraph.solvers.cones import create_slices
from cvxgraph.solvers.operators.finite_differences import find_slope_mismatch
from cvxgraph.solvers.preconditioning import Preconditioning
from cvxgraph.solvers.presolve import Presolve
from cvxgraph.solvers.program import PrimalDualPoint, Program

Point = dict[int, Array]  # values by id(node)


def find_translation_error(compiled: CompiledProblem, data: ConeData) -> str | None:
    """Name the first part of the problem that `data` does not represent."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        for x in _draw_points(data, rng):
            point = _assign_variables(compiled, x)
            checks = (
                _check_objective(compiled, data, x, point, rng),
                _check_constraints(compiled, data, x, point),
                _check_log_dets(compiled, data, x, point),
                _check_compiler_input(compiled, point),
            )
            if error := next((error for check in checks for error in check), None):
                return error
    return None


def find_presolve_error(presolve: Presolve, data: ConeData, program: Program) -> str | None:
    """Name the first part of `data` that the presolved `program` does not represent."""
    f, cones, magnitudes = program.f, data.cones, abs(data.A)
    removed = np.arange(cones.size) < cones.zero + cones.nonneg
    removed[presolve.cone_rows] = False
    points = _draw_points(data, np.random.default_rng(0))
    for random, bound in zip(points, (f.lower, f.upper), strict=True):
        reduced = np.where(np.isfinite(bound), bound, f.clip(random[presolve.columns]))
        x = presolve.restore(data, program, PrimalDualPoint(reduced, np.zeros(len(program.h)))).x
        rows = program.G @ reduced + program.h
        # The operators are passed on unchanged, so only their rows are compared.
        squares = rows[program.smooth_rows][~program.in_operator]
        value = f.value(reduced) + squares @ squares / 2 + presolve.compute_offset(data)
        terms = _get_objective_terms(data, x, data.c, data.offset)
        quadratic = 0.0 if data.P is None else abs(x) @ (abs(data.P) @ abs(x))
        expected = terms.sum() + (0.0 if data.P is None else x @ (data.P @ x) / 2)
        size = abs(terms).sum() + quadratic + abs(presolve.compute_offset(data)) + squares @ squares
        if not _is_close(value, expected, size) or program.weights != data.weights:
            return "the objective"

        slack, sizes = data.b - data.A @ x, abs(data.b) + magnitudes @ abs(x)
        allowance = CERTIFICATE.translation_tol * np.nan_to_num(sizes, posinf=0) + 2 * data.rounding
        active = removed & (abs(slack) <= allowance)
        satisfied = active | ((slack > 0) & (np.arange(cones.size) >= cones.zero))
        # A variable that was eliminated, or is on a bound, must occur in an active row.
        constrained = np.r_[presolve.eliminated, presolve.columns[np.isfinite(bound)]]
        kept = presolve.cone_rows
        if not (
            satisfied[removed].all()
            and (program.cones.soc, program.cones.power) == (cones.soc, cones.power)
            and program.cones.epigraphs == cones.epigraphs
            and (active @ magnitudes)[constrained].all()
            and _is_close(rows[: len(kept)], slack[kept], sizes[kept])
        ):
            return "the constraints"
        first = program.smooth_rows.stop - len(data.smooth.h)
        parts = data.smooth, data.logs
        expected = np.concatenate([part.G @ x + part.h for part in parts])
        sizes = np.concatenate([abs(part.G) @ abs(x) + abs(part.h) for part in parts])
        if program.operators != data.smooth.operators or not _is_close(
            rows[first:], expected, sizes
        ):
            return "the argument of a log_det or a smooth term"
    return None


def find_scaling_error(preconditioning: Preconditioning, source: Program, x: Array) -> str | None:
    """Name the first part of `source` that its preconditioned program changes, near x."""
    if preconditioning.is_identity:
        return None
    scaled, unit, origin = (
        preconditioning.program(source),
        preconditioning.unit,
        preconditioning.origin,
    )
    z = preconditioning.scale_point(x) + np.random.default_rng(0).uniform(-1, 1, len(x))
    x, sizes = origin + unit * z, abs(origin) + abs(unit * z)
    f, g, gain = source.f, scaled.f, unit / preconditioning.factor
    for own, other in (f.left, g.left), (f.right, g.right):
        size = gain * (abs(own) + f.curvature * sizes)
        if not _is_close(other + g.curvature * z, gain * (own + f.curvature * x), size):
            return "the objective"
    for own, other in (f.lower, g.lower), (f.upper, g.upper):
        if not _is_close(origin + unit * other, own, abs(own) + sizes):
            return "the constraints"
    rows, row_sizes = source.G @ x + source.h, abs(source.G) @ sizes + abs(source.h)
    for step in preconditioning.maps:
        rows, row_sizes = step @ rows, abs(step) @ row_sizes
    return None if _is_close(scaled.G @ z + scaled.h, rows, row_sizes) else "an affine expression"


def _draw_points(data: ConeData, rng: np.random.Generator) -> tuple[Array, Array]:
    """A signed point at which every column costs about 1, and a positive one of uniform scale."""
    costs = abs(data.c) + data.l1_weights + np.sqrt(data.curvature)
    typical = np.median(costs[costs > 0]) if costs.any() else 1.0
    first, second = rng.uniform(0.5, 1.5, (2, len(costs)))
    signs = np.where(rng.random(len(costs)) < 0.5, -1, 1)
    return signs * first / np.where(costs > 0, costs, typical), second / typical


def _assign_variables(compiled: CompiledProblem, x: Array) -> Point:
    """The variables' values at x. Those that lifting added are set, in x, by their definitions."""
    parts = compiled.parts
    point = {id(v): compiled.get_value(v, x) for v in compiled.problem.variables()}
    for variable, definition in parts.definitions:
        point[id(variable)] = evaluate(definition, point)
        x[parts.extractor.variable_columns[variable.id]] = point[id(variable)].ravel(order="F")
    return point


def _get_objective_terms(data: ConeData, x: Array, c: Array, offset: float) -> Array:
    """The summands of the objective, other than the log dets, the smooth operators and x'Px/2."""
    return np.concatenate([c * x, data.l1_weights * abs(x), data.curvature * x**2 / 2, [offset]])


def _iterate_smooth_terms(data: ConeData, x: Array) -> Iterator[tuple[Any, Array]]:
    """Each smooth operator, and its argument at x."""
    operators, rows = data.smooth.operators, data.smooth.G @ x + data.smooth.h
    spans = create_slices([operator.size for operator in operators])
    return zip(operators, (rows[span] for span in spans), strict=True)


def _build_zero_atoms(compiled: CompiledProblem) -> Point:
    """Values that remove the composite function from the objective."""
    atoms = (atom.original for part in compiled.parts.smooth for atom in part.node.atoms)
    return {id(atom): np.zeros(atom.shape) for atom in atoms}


def find_composite_error(compiled: CompiledProblem, data: ConeData, centre: Array) -> str | None:
    """Compare the composite function with its terms near `centre`, a point in its domain.

    Raise an InputError if the gradient of a user's function does not match its value.
    """
    if not compiled.parts.smooth:
        return None
    terms = [part.node.original for part in compiled.parts.smooth]
    zeros = _build_zero_atoms(compiled)
    atoms = (atom for part in compiled.parts.smooth for atom in part.node.atoms)
    restricted = [atom.argument for atom in atoms if atom.is_restricted]
    signed = _draw_points(data, np.random.default_rng(0))[0]
    with np.errstate(all="ignore"):
        for length, direction in product(10.0 ** -np.arange(2, 13, 2), (signed, abs(signed))):
            point = _assign_variables(compiled, x := centre + length * direction)
            *_, (function, z) = _iterate_smooth_terms(data, x)
            value, gradient, *_ = function.differentiate(z)
            if not np.isfinite(value) or any((evaluate(u, point) < 0).any() for u in restricted):
                continue
            *_, (_, origin) = _iterate_smooth_terms(data, centre)
            function.check_user_gradients(origin, z)
            expected = np.array(
                [[evaluate(t, at).item() for t in terms] for at in (point, point | zeros)]
            )
            # A matrix function loses digits in proportion to the condition number.
            size = 1e4 * abs(expected).sum() + abs(gradient) @ abs(z)
            if not _is_close(value, (expected[0] - expected[1]).sum(), size):
                return "a smooth term"
            return (
                None
                if _is_gradient_valid(function, z, gradient, origin)
                else "a smooth term's gradient"
            )
    return None


def _is_gradient_valid(function: Any, z: Array, gradient: Array, origin: Array) -> bool:
    def compute_value(point: Array) -> Array:
        return function.differentiate(point).value

    direction, rounding = (z - origin) / 100, CERTIFICATE.translation_tol
    return find_slope_mismatch(compute_value, z, gradient, direction, rounding) is None


def find_projection_error(program: Program, solution: PrimalDualPoint) -> str | None:
    """Test that the multipliers of the residuals lie in the epigraphs' dual cones."""
    cones = program.cones
    if not cones.epigraphs:
        return None
    multipliers = cones.project_dual(given := solution.y[: cones.size])
    for block, rows in cones.epigraph_blocks:
        Y, sizes = (y[rows].reshape(block.count, -1) for y in (multipliers, abs(given)))
        violations = block.operator.measure_dual_violation(-Y[:, block.argument], Y[:, 0])
        if not (violations <= CERTIFICATE.subgradient_tol * sizes.sum(axis=1)).all():
            return "a proximal operator"
    return None


def _check_objective(
    compiled: CompiledProblem, data: ConeData, x: Array, point: Point, rng: np.random.Generator
) -> Iterator[str]:
    conic, objective, opaque = compiled.parts.conic, compiled.problem.objective, dict(point)
    zeros = point | _build_zero_atoms(compiled)
    for part in compiled.parts.smooth:  # other terms may share an atom, such as a product
        node = compiled.atoms[id(part.node.original)]
        opaque[id(node)] = evaluate(node, zeros)
    # Each opaque node gets a value at which it adds about 1.
    weighted = [(-w, node) for w, node in zip(data.weights, compiled.log_dets, strict=True)]
    for term in conic.terms if conic else ():
        if (node := compiled.atoms.get(id(term))) is not None:
            weighted.append((evaluate(term, {id(node): np.ones(node.shape)}).item(), node))
    for weight, node in weighted:
        opaque[id(node)] = np.full(node.shape, rng.uniform(1, 2) / (weight or 1))
    c, offset = (data.c - conic.c, data.offset - conic.offset) if conic else (data.c, data.offset)
    terms = _get_objective_terms(data, x, c, offset)
    quadratics = [
        f.differentiate(z).value for f, z in _iterate_smooth_terms(data, x) if f.is_quadratic
    ]
    terms = np.r_[
        terms, quadratics, [weight * opaque[id(node)].item() for weight, node in weighted]
    ]
    size = abs(terms).sum() + (abs(conic.c * x).sum() + abs(conic.offset) if conic else 0) / 1e3
    sign = -1.0 if isinstance(objective, cp.Maximize) else 1.0
    if not _is_close(terms.sum(), sign * evaluate(objective.expr, opaque).item(), size):
        yield "the objective"


def _check_constraints(
    compiled: CompiledProblem, data: ConeData, x: Array, point: Point
) -> Iterator[str]:
    conic, cones = compiled.parts.conic, data.cones
    slack, sizes = data.b - data.A @ x, abs(data.b) + abs(data.A) @ abs(x)
    unchecked = np.ones(cones.size, bool)
    unchecked[compiled.conic_rows] = False
    delegated = {constraint.id for constraint in conic.constraints} if conic else set()
    originals = {c.id: c for c in compiled.problem.constraints if c.id not in delegated}
    if missing := originals.keys() - {rows.id for rows, _ in compiled.row_spans}:
        yield f"the constraint {describe_expression(originals[min(missing)])}"
    margins = slack.copy()  # with t - f(u) in each row t
    margins[cones.heads] = cones.compute_margins(slack)
    for rows, span in compiled.row_spans:
        unchecked[span], margin, size = False, margins[span], _add_floor(sizes[span])
        if rows.has_heads:
            length = rows.expression.shape[0]
            margin, size = margin[::length], size.reshape(-1, length).sum(axis=1)
        if (constraint := originals.get(rows.id)) is not None:
            left, right = (evaluate(side, point) for side in constraint.args)
            expected = (right - left) / rows.gain
            name = f"the constraint {describe_expression(constraint)}"
            inequality_kind = rows.kind if rows.has_heads else "nonneg"
            kind = "zero" if type(constraint) is Equality else inequality_kind
        else:  # a lifted variable's definition lies on the boundary of its cone
            expected = evaluate(rows.expression, point) if rows.kind == "nonneg" else 0.0
            name, kind = "the argument of a non-smooth atom or a square", rows.kind
        is_located = cones.rows[kind].start <= span.start <= span.stop <= cones.rows[kind].stop
        if not (is_located and _is_close(margin, np.ravel(expected, order="F"), size)):
            yield name
    if unchecked.any():
        yield "the constraints"


def _check_log_dets(
    compiled: CompiledProblem, data: ConeData, x: Array, point: Point
) -> Iterator[str]:
    logs = data.logs
    values, sizes = logs.G @ x + logs.h, abs(logs.G) @ abs(x) + abs(logs.h)
    spans = create_slices([pattern.size for pattern in logs.patterns])
    for node, pattern, span in zip(compiled.log_dets, logs.patterns, spans, strict=True):
        atom = node if type(node) in (cp.log_det, cp.log) else node.args[0]
        matrix, size = evaluate(atom.args[0], point), _add_floor(sizes[span])
        expected, outside = matrix.ravel(order="F"), 0.0
        if type(atom) is cp.log_det:
            entries = np.array(expected)
            expected = (entries[pattern.flat] + entries[pattern.mirror]) * pattern.scale / 2
            entries[pattern.flat] = entries[pattern.mirror] = 0
            outside = max(entries.max(), -entries.min())
        if not (_is_close(values[span], expected, size) and _is_close(outside, 0.0, size.min())):
            yield f"the term {describe_expression(node)}"


def _check_compiler_input(compiled: CompiledProblem, point: Point) -> Iterator[str]:
    """CVXPY's compiler is trusted, so check what it was given."""
    if not (conic := compiled.parts.conic):
        return
    if not conic.is_current():
        yield "a parameter"
    for original, prepared in conic.prepared:
        if prepared is not original:
            expected, actual = (_evaluate_or_nan(node, point) for node in (original, prepared))
            if not np.allclose(actual, expected, rtol=1e-9, atol=0, equal_nan=True):
                yield f"the expression {describe_expression(original)}"


def _evaluate_or_nan(expression: cp.Expression, point: Point) -> Any:
    try:
        return evaluate(expression, point)
    except ValueError, ArithmeticError:  # outside the domain
        return np.nan


def _add_floor(sizes: Array) -> Array:
    """A row whose coefficients cancel exactly still has rounding error when it is evaluated."""
    return sizes + CERTIFICATE.row_floor * sizes.max(initial=0, where=np.isfinite(sizes))


def _is_close(actual: Any, expected: Any, size: Any) -> bool:
    """Equal infinities are close."""
    with np.errstate(invalid="ignore"):
        tolerance = CERTIFICATE.translation_tol * np.where(size < np.inf, size, 0)
        return bool(((actual == expected) | (abs(actual - expected) <= tolerance)).all())
