"""A bound on a solution's distance from the optimum, and a proof of its support.

A solution is slightly infeasible, so the proof uses a nearby reference point that is feasible up to
rounding error. The bound is that of the reference point plus the distance to it.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import compress

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.numerics.linalg import Cholesky
from cvxgraph.settings.solvers import CERTIFICATE
from cvxgraph.solvers.certificates.optimum_region import KktResiduals, OptimumRegion
from cvxgraph.solvers.equilibration import Equilibration
from cvxgraph.solvers.program import Block, EvaluatedPoint, PrimalDualPoint, Program

# Iterates from a point until a measure of its residuals is below a tolerance.
Measure = Callable[[Program, PrimalDualPoint], float]
Refine = Callable[[Program, PrimalDualPoint, float, Measure], PrimalDualPoint]


class ErrorBound:
    """The bound for a solution in the domain. Arrays have one entry per program variable.

    `centre` is the feasible reference point, and the optimum is within `radii` of it.
    """

    def __init__(
        self,
        program: Program,
        solution: PrimalDualPoint,
        refine: Refine,
        is_linearized: bool = False,
    ) -> None:
        scaling = Equilibration(program, EvaluatedPoint(program, solution.x).diagonal)
        scaled = scaling.apply(program)
        x, y = scaling.transform(solution)
        point = EvaluatedPoint(scaled, x)
        start = PrimalDualPoint(x, np.r_[y[: program.cones.size], point.dual])
        self.region = OptimumRegion(scaled, _absorb_residuals(scaled, start), is_linearized)
        # A bound needs curvature or equalities, however accurate the reference point is.
        is_curved = program.blocks or (program.f.curvature + program.quadratic_curvature).any()
        if self.region.radius == np.inf and (is_curved or program.cones.zero):
            free = np.isinf(self.region.sensitivities)
            self.region = OptimumRegion(
                scaled, _refine_reference_point(scaled, start, refine, free), is_linearized
            )
        region, f = self.region, program.f
        self.centre, self.radii = region.x * scaling.unit, region.radii * scaling.unit
        self.present = (abs(self.centre) > self.radii) | (f.lower > 0) | (f.upper < 0)
        self.absent = region.absent()
        offsets = [
            _compute_local_norm(point, block, scaled.G @ (region.x - x)) for block in scaled.blocks
        ]
        distances = np.array(offsets) + (1 + np.array(offsets)) * region.distances
        self.distance = float(distances.max()) if offsets else np.inf


def bound_relative_error(
    program: Program,
    x: Array,
    centre: Array,
    radii: Array,
    distances: Array,
    maps: Iterable[sp.csr_array],
) -> float:
    """A bound on |B (x* - x)| / |B x| for each B of `maps`.

    The optimum x* is within `radii` and `distances` of `centre`.
    """
    rows, errors = program.G @ centre + program.h, []
    direction = np.random.default_rng(0).uniform(1, 2, len(x)) * np.where(x, abs(x), abs(x).max())
    change = program.G @ direction
    lengths = [np.linalg.norm(change[block.rows]) for block in program.blocks]
    for B in maps:
        deviation, size = np.linalg.norm(abs(B) @ radii), np.linalg.norm(B @ x)
        # If B gives exactly the change of a log det's matrix M, that change is at most t |M|_2.
        is_equal = np.isclose(lengths, np.linalg.norm(B @ direction), rtol=1e-13, atol=0)
        for block, distance in compress(zip(program.blocks, distances, strict=True), is_equal):
            M = rows[block.rows]
            norm = min(np.linalg.norm(M), abs(block.triangle.sparse(M)).sum(axis=0).max())
            deviation = min(deviation, distance * norm)
        errors.append((np.linalg.norm(B @ (centre - x)) + deviation) / size if size else np.inf)
    return float(max(errors))


def _absorb_residuals(program: Program, start: PrimalDualPoint) -> PrimalDualPoint:
    """The same x, with each variable's residual absorbed by the dual of a singleton smooth row."""
    G, y = sp.csr_array(program.G), start.y.copy()
    rows = np.flatnonzero(np.diff(G.indptr) == 1)
    rows = np.setdiff1d(rows, program.cones.size + np.flatnonzero(~program.is_quadratic), True)
    rows = rows[rows >= program.cones.size][::-1]  # a log det's rows before the squares'
    columns, first = np.unique(G.indices[G.indptr[rows]], return_index=True)
    residual = program.f.compute_min_subgradient(start.x, -(program.GT @ y))
    y[rows[first]] += residual[columns] / G.data[G.indptr[rows[first]]]
    return PrimalDualPoint(start.x, y)


def _refine_reference_point(
    program: Program, start: PrimalDualPoint, refine: Refine, free: Array
) -> PrimalDualPoint:
    """Refine to rounding error. The result is verified, so `refine` need not be trusted.

    The bound tolerates an error in a log det's dual, so a sum of squares with the same gradient
    replaces each. That problem is well conditioned, and needs no eigendecomposition. It is accurate
    only near the optimum, so an inaccurate solution is first refined on the program itself.
    """
    measure = partial(_compute_max_residual, free)
    with suppress(InputError):
        if measure(program, start) > CERTIFICATE.max_model_residual:
            filled, rows = program.densify()
            y = np.r_[start.y[: program.cones.size], EvaluatedPoint(filled, start.x).dual]
            x, y = refine(
                filled, PrimalDualPoint(start.x, y), CERTIFICATE.max_model_residual / 10, measure
            )
            start = PrimalDualPoint(x, y[rows])
    cone_count, end = program.cones.size, program.smooth_rows.stop
    order = np.r_[:cone_count, end : len(program.h), cone_count:end]
    h = np.r_[program.h[:end], -(program.G @ start.x + start.y)[end:]]
    smooth_count = len(h) - cone_count
    model = Program(
        program.f,
        program.G[order],
        h[order],
        program.cones,
        smooth_count,
        (),
        (),
        program.operators,
    )
    with suppress(InputError):
        x, y = refine(
            model,
            start._replace(y=start.y[order]),
            CERTIFICATE.max_reference_residual / 3,
            measure,
        )
        return PrimalDualPoint(x, y[np.argsort(order)])
    return start


def _compute_max_residual(free: Array, program: Program, solution: PrimalDualPoint) -> float:
    """Curvature bounds the effect of a dual residual, except in the `free` variables."""
    residuals = KktResiduals(program, solution)
    dual = residuals.relative_dual * np.where(free, 1, 1e-2)
    return float(dual.max(initial=residuals.relative_primal))


def _compute_local_norm(point: EvaluatedPoint, block: Block, change: Array) -> float:
    """The norm of a change of the rows, in a block's local norm at `point`."""
    shape, D, M = block.triangle, change[block.rows], point.rows[block.rows]
    if not D.any():
        return 0.0
    product = D / M if shape.is_diagonal else Cholesky(shape.matrix(M)).solve(shape.matrix(D))
    return float(np.sqrt(abs((product * product.T).sum())))
