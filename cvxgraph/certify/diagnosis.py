"""Distinguish a candidate that stopped early from one that solves a variant of the problem."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.linalg import norm
from scipy.sparse.csgraph import connected_components

from cvxgraph._typing import Array
from cvxgraph.certify import variants
from cvxgraph.certify.candidate import MatrixRequirements, read_candidates
from cvxgraph.certify.problem import VerificationProblem
from cvxgraph.settings.certify import DIAGNOSIS, FEASIBILITY

VARIANT_ERRORS = ValueError, ArithmeticError, TimeoutError, cp.SolverError

Names = tuple[str, ...]


def detect_other_representation(
    problem: VerificationProblem, given: list[Array], read: Callable[[Any], list[Array]]
) -> str | None:
    """Detect a candidate that is another representation of the solution, such as its inverse."""
    for checker in problem.reference_checkers:
        checker.set_budget(DIAGNOSIS.residual_floor)
    for name, convert in variants.REPRESENTATIONS.items():
        with suppress(*VARIANT_ERRORS):
            matrices = read(
                [convert(M, f) for M, f in zip(given, problem.requirements, strict=True)]
            )
            residual_norm = norm(problem.compute_residuals(matrices)) if matrices else np.inf
            if residual_norm <= DIAGNOSIS.max_variant_residual:
                as_given = read(given)
                given_norm = norm(problem.compute_residuals(as_given)) if as_given else np.inf
                if residual_norm < given_norm / DIAGNOSIS.min_convention_ratio:
                    return f"It is {name}."
    if all(M.any() and not M.diagonal().any() for M in given) and problem.requirements[0].definite:
        return "Its diagonal is zero, as in an adjacency matrix."
    return None


def detect_other_factors(
    problem: VerificationProblem, candidate: Any, read: Callable[[Any], list[Array]]
) -> str | None:
    """Detect the exact factors of a tensor's precision, in reverse order or in another scaling."""
    if not (problem.is_block_coordinate and isinstance(candidate, list | tuple)):
        return None

    def is_exact(factors: Sequence[Any]) -> bool:
        with suppress(*VARIANT_ERRORS):
            if matrices := read(factors):
                return bool(norm(problem.compute_residuals(matrices)) <= DIAGNOSIS.exact_residual)
        return False

    if not is_exact(candidate):
        modes = [candidate[indices] for _, indices in problem.step.iterate_blocks()]
        is_reversed = is_exact([M for mode in reversed(modes) for M in mode])
        return "It is the solution with its modes reversed." if is_reversed else None
    given = [own.given for own in read_candidates(candidate, problem.requirements)]
    each = enumerate(problem.step.stack_groups(given))
    norms = [norm(omega) for k, omega in each if problem.step.is_scale_free(k)]
    if np.allclose(norms, 1, atol=FEASIBILITY.rounding_tol):
        return None
    return "It is the solution in another scaling: each mode should have unit Frobenius norm."


def diagnose(
    problem: VerificationProblem,
    matrices: list[Array],
    given: list[Array],
    residuals: Sequence[Array],
    toggle_keyword: variants.KeywordToggle,
) -> tuple[Names, Names]:
    """The `conventions` under which the matrices are optimal, or else the `mistakes` found."""

    def compute_residuals(
        create_problem: Callable[[], VerificationProblem], candidate: Sequence[Array] = matrices
    ) -> Array:
        with suppress(*VARIANT_ERRORS):
            return create_problem().compute_residuals(candidate)
        return np.full(sum(M.size for M in matrices), np.inf)

    stated_norm = _compute_residual_norm(compute_residuals(lambda: problem))
    limit = min(DIAGNOSIS.max_variant_residual, stated_norm / DIAGNOSIS.min_convention_ratio)
    for checker in problem.reference_checkers:
        checker.set_budget(min(1e-5, max(limit, DIAGNOSIS.residual_floor) / 100))
    if problem.step.model.mask is not None and any(
        map(_violates_mask, given, problem.requirements, strict=True)
    ):
        return (), _diagnose_ignored_mask(problem, given)
    if not limit >= DIAGNOSIS.residual_floor or stated_norm > DIAGNOSIS.max_stated_residual:
        return (), ()

    convention_norms = {
        n: _compute_residual_norm(compute_residuals(create_problem))
        for n, create_problem in _generate_conventions(problem, matrices, residuals, toggle_keyword)
    }
    convention_norms = {names: value for names, value in convention_norms.items() if value <= limit}
    best_convention_norm = min(convention_norms.values(), default=np.inf)

    # An arbitrary lam or scale factor may be close to a convention's by chance.
    families = [variants.RESCALED_SOLUTION]
    if best_convention_norm >= stated_norm / DIAGNOSIS.conclusive_ratio:
        families += variants.get_families(problem)

    def compute_family_residuals(family: variants.Family, c: float) -> Array:
        return compute_residuals(
            partial(family.transform_problem, problem, c), family.transform_candidate(matrices, c)
        )

    fits = [
        (*_fit_parameter(partial(compute_family_residuals, family)), family) for family in families
    ]
    best_fitted_norm = min(value for value, _, _ in fits)
    if convention_norms and best_fitted_norm >= best_convention_norm / DIAGNOSIS.tie_ratio:
        max_norm = DIAGNOSIS.tie_ratio * best_convention_norm
        tied = [names for names, value in convention_norms.items() if value <= max_norm]
        return min(tied, key=len), ()
    fitted_limit = min(DIAGNOSIS.max_variant_residual, stated_norm / DIAGNOSIS.min_fitted_ratio)
    if best_fitted_norm > fitted_limit:
        return (), ()
    _, c, family = next(fit for fit in fits if fit[0] <= DIAGNOSIS.tie_ratio * best_fitted_norm)
    return (), (family.describe(c),)


def has_localised_residuals(matrices: Sequence[Array], residuals: Sequence[Array]) -> bool:
    """Whether many entries in the worst residual's connected component are exact.

    Too few iterations leave an error in every entry.
    """
    M, R = max(zip(matrices, map(abs, residuals), strict=True), key=lambda pair: pair[1].max())
    component = connected_components(M != 0, directed=False)[1]
    in_component = component == component[R.max(axis=1).argmax()]
    active = R[np.ix_(in_component, in_component)][M[np.ix_(in_component, in_component)] != 0]
    return bool(
        in_component.sum() >= 10
        and np.quantile(active, 0.25) < DIAGNOSIS.residual_floor * active.max()
    )


def _compute_residual_norm(residuals: Array) -> float:
    """The 2-norm, with a floor. A variant shifts many residuals, and noise has few outliers."""
    value = float(np.nan_to_num(norm(residuals), nan=np.inf, posinf=np.inf))
    return max(value, DIAGNOSIS.residual_floor)


def _violates_mask(M: Array, requirements: MatrixRequirements) -> bool:
    disallowed = np.where(requirements.graph.allowed, 0, M)
    magnitudes = requirements.compute_relative_magnitudes(disallowed, M)
    return bool(magnitudes.max() > DIAGNOSIS.residual_floor)


def _diagnose_ignored_mask(problem: VerificationProblem, given: list[Array]) -> Names:
    with suppress(*VARIANT_ERRORS):
        unmasked = problem.rebuild(problem.step.model.with_params(mask=None))
        matrices: list[Any] = [
            candidate.repaired for candidate in read_candidates(given, unmasked.requirements)
        ]
        if (
            all(M is not None for M in matrices)
            and norm(unmasked.compute_residuals(matrices)) <= DIAGNOSIS.max_variant_residual
        ):
            return ("It solves the problem without its mask.",)
    return ()


def _generate_conventions(
    problem: VerificationProblem,
    matrices: list[Array],
    residuals: Sequence[Array],
    toggle_keyword: variants.KeywordToggle,
) -> Iterator[tuple[Names, Callable[[], VerificationProblem]]]:
    """Yield each convention's problem, and their combinations if no solve is needed."""
    for name, model in variants.get_model_variants(problem).items():
        yield (name,), partial(problem.rebuild, model)
    changes = variants.get_shape_variants(problem)
    for name, change in (changes | variants.get_unpenalised_variants(problem, residuals)).items():
        yield (name,), partial(problem.with_penalties, change)

    data = {"": problem.step.data} | variants.get_data_variants(problem, toggle_keyword)
    get_problem = cache(lambda name: problem.rebuild(data=data[name]) if name else problem)
    diagonals = variants.get_diagonal_variants(problem)
    penalty_variants = variants.get_penalty_variants(problem)
    for diagonal, penalty_name in itertools.product(diagonals, penalty_variants):

        def create_variant(
            name: str, diagonal: str = diagonal, penalty_name: str = penalty_name
        ) -> VerificationProblem:
            return (
                get_problem(name)
                .with_penalties(penalty_variants[penalty_name])
                .with_penalties(diagonals[diagonal])
            )

        implied = variants.infer_bessel_variant(create_variant(""), matrices)
        covariances = [*(name for name in data if variants.IMPLIED_COUNT not in name), *implied]
        data |= implied
        for covariance in covariances:
            names = tuple(filter(None, (diagonal, penalty_name, covariance)))
            if len(names) == 1 or (names and not problem.reference_checkers):
                yield names, partial(create_variant, covariance)


def _fit_parameter(compute_residuals: Callable[[float], Array]) -> tuple[float, float]:
    """Minimise the residual norm over c by the secant method from 0. Return that norm and c."""
    points = [(c, compute_residuals(c)) for c in (0.0, 0.1)]
    for _ in range(8):
        (a, first), (b, second) = sorted(points, key=lambda point: norm(point[1]))[:2]
        slope = (second - first) / (b - a)
        step = -(slope @ first) / (slope @ slope)
        predicted_ratio = norm(first + step * slope) / norm(first)
        if (
            not predicted_ratio < (0.9 if len(points) <= 3 else 0.7)
            or norm(first) < DIAGNOSIS.residual_floor
        ):
            break
        points.append((c := a + float(np.clip(step, -1, 1)), compute_residuals(c)))
    c, best_residuals = min(points, key=lambda point: _compute_residual_norm(point[1]))
    return _compute_residual_norm(best_residuals), c
