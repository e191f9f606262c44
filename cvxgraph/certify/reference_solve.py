"""Verify a candidate for a non-standard subproblem against a certified reference solve.

Let R be the reference, with the gap g and the error bound e, and f the objective. For a feasible M,

    f(M) - minimum <= f(M) - f(R) + g,          |M - optimum|_F <= |M - R|_F + e |R|_F.

Both f and the constraints are the model's own CVXPY expressions, as CVXPY evaluates them.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from numpy.linalg import norm

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import MatrixRequirements
from cvxgraph.certify.closed_form import compute_local_distance, transfer_error_bound
from cvxgraph.certify.constraints import complete_variables, find_violations, get_weighted_terms
from cvxgraph.certify.evidence import UNKNOWN_CERTIFICATE, Evidence, SubproblemChecker, Variables
from cvxgraph.errors import NoOptimumError
from cvxgraph.fitting.loop import Iterate
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.reweighting import Reweight
from cvxgraph.settings.certify import DIAGNOSIS, FEASIBILITY, REFERENCE_SOLVE
from cvxgraph.solvers.canonicalization.compiler import get_log_det_argument
from cvxgraph.solvers.canonicalization.expressions import evaluate, get_value, set_value
from cvxgraph.solvers.canonicalization.inspection import describe_expression


class SolveBudget(NamedTuple):
    """The tolerance, warm start and time limits of the low-accuracy solves in `residuals`."""

    tol: float
    start: Sequence[Array] | None  # never the candidate
    timeout: float  # of each solve, in seconds
    deadline: float  # of all solves, by time.monotonic


class ReferenceSolveChecker(SubproblemChecker):
    def __init__(self, step: Reweight, options: Options) -> None:
        super().__init__(step, options)
        self.reference: Iterate | None = None
        self.reference_data: Any = None  # a mode's data change with the other modes
        self.timeout = REFERENCE_SOLVE.default_timeout_seconds  # of each optional solve
        self.solve_budget = SolveBudget(DIAGNOSIS.residual_floor, None, self.timeout, np.inf)

    def measure(self, matrices: Sequence[Array], variables: Variables) -> Evidence:
        self.update_surrogate(matrices)
        sizes = [
            abs(M * g.unit).max() or 1 for M, g in zip(matrices, self.step.graphs, strict=True)
        ]
        if (
            self.step.subproblem.is_surrogate
            and max(abs(np.log10(np.array(sizes)))) > REFERENCE_SOLVE.max_log10_scale
        ):
            return _create_inconclusive_evidence(
                matrices, "Its scale is far from the scale of the data."
            )
        if not self.step.subproblem.majorization.is_tangent:
            return _create_inconclusive_evidence(
                matrices, "It is outside a non-convex term's domain."
            )
        try:
            if not (self.reference and self.convex and self.reference_data is self.step.data):
                self.reference, self.reference_data = self._solve_reference(), self.step.data
            if self.step.subproblem.is_surrogate and self.step.subproblem.variables:
                self._converge_auxiliary_variables(self.reference, matrices, variables)
                self.reference = self._solve_reference()
        except NoOptimumError:
            if self.convex:
                raise
            cause = "The convex surrogate at this candidate has no optimum."
            return _create_inconclusive_evidence(matrices, cause)
        return self._compare_with_reference(self.reference, matrices, variables)

    def _converge_auxiliary_variables(
        self, reference: Iterate, matrices: Sequence[Array], given: Variables
    ) -> None:
        """Iterate the auxiliary variables and their surrogate to a fixed point."""
        self.assign_matrices(matrices)
        previous: Any = np.inf
        deadline = time.monotonic() + 10 * self.timeout
        for _ in range(REFERENCE_SOLVE.max_refresh_steps):
            self._complete_variables(given, reference, np.inf)
            self.step.update_surrogate()
            current = np.hstack([np.ravel(x) for x in self.step.get_variable_values().values()])
            converged = norm(current - previous) <= self.options.tol / 100 * norm(current)
            if converged or time.monotonic() > deadline:
                return
            previous = current

    def _solve(self, tol: float, timeout: float = np.inf) -> None:
        deadline = min(self.options.solve_settings.deadline, time.monotonic() + timeout)
        self.step.working_set.solve(
            self.options.solve_settings._replace(tol=tol, deadline=deadline)
        )

    def _solve_reference(self) -> Iterate:
        """Solve from the default start, so that the result is independent of the candidate."""
        self.step.working_set.load(None)
        started, tol = time.monotonic(), self.options.tol
        self._solve(min(tol, 1e-8) / 4)
        first, self.timeout = self._get_iterate(), 1 + 4 * (time.monotonic() - started)
        self._solve(max(min(tol / 100, REFERENCE_SOLVE.tol), 1e-13), self.timeout)
        return min(self._get_iterate(), first, key=lambda iterate: iterate.certificate.error)

    def _get_iterate(self) -> Iterate:
        subproblem = self.step.subproblem
        values = self.step.get_variable_values()
        return Iterate(subproblem.values, np.nan, subproblem.certify(proofs=True), variables=values)

    def _compare_with_reference(
        self, reference: Iterate, matrices: Sequence[Array], variables: Variables
    ) -> Evidence:
        self.step.set_values(reference)
        reference_certificate = reference.certificate
        reference_terms = self._evaluate_terms()
        centres = self._evaluate_log_dets()
        # Without a log det to set the objective's scale, the size of its terms does.
        unit = max(
            (w for w, _ in centres),
            default=sum(abs(v) for _, v in reference_terms) / reference_certificate.size or 1,
        )
        self.assign_matrices(matrices)
        feasibility_tol = max(FEASIBILITY.rounding_tol, 10 * self.options.tol)
        faults = self._complete_variables(variables, reference, feasibility_tol)
        violations, candidate_terms = find_violations(self.step.subproblem), self._evaluate_terms()
        significant_violations = tuple(
            each for each in violations if not each.relative <= feasibility_tol
        )
        undefined_terms = [
            describe_expression(term) for term, value in candidate_terms if not np.isfinite(value)
        ]
        faults += [f"It is outside the domain of the term {name}." for name in undefined_terms[:1]]

        excess = abs(sum(v for _, v in candidate_terms) - sum(v for _, v in reference_terms)) / unit
        pairs = [(M, C) for (_, M), (_, C) in zip(self._evaluate_log_dets(), centres, strict=True)]
        distance = max((compute_local_distance(M, C) for M, C in pairs), default=0.0)
        relative_distance = max((float(norm(M - C) / norm(C)) for M, C in pairs), default=0.0)
        errors = map(
            partial(transfer_error_bound, bound=reference_certificate.error_bound),
            matrices,
            reference.matrices,
            strict=True,
        )
        if reference_certificate.error_bound < 1:  # the graphs are unique too
            graph_pairs = zip(matrices, reference.matrices, strict=True)
            relative_distance = max(
                relative_distance,
                *(float(norm(M - R) / norm(R)) for M, R in graph_pairs if R.any()),
                0,
            )
        certificate = replace(
            reference_certificate,
            gap=float(np.inf if undefined_terms else excess + reference_certificate.gap),
            kkt=max([reference_certificate.kkt, *(each.relative for each in violations)]),
            distance=(reference_certificate.distance + distance) / (1 - distance)
            if distance < 1
            else np.inf,
            error_bound=max(errors),
        )
        # The reference's distance bound may be loose, so the verdict uses the measured distances.
        measured = replace(
            certificate, bound=True, distance=min(distance, 1e300), error_bound=relative_distance
        )
        accuracy = max(measured.accuracy, reference_certificate.accuracy)
        residuals = self._compute_differences(matrices, reference.matrices)
        each = zip(matrices, reference.matrices, residuals, strict=True)
        edges = [
            (M != 0) & ((R != 0) | (abs(D) > REFERENCE_SOLVE.max_near_zero)) for M, R, D in each
        ]
        shortfall = (
            f"The reference solve reached only accuracy {reference_certificate.accuracy:.0e}."
        )
        remarks = () if reference_certificate.holds(self.options.tol) else (shortfall,)
        return Evidence(
            certificate,
            accuracy,
            float(unit),
            residuals,
            edges,
            significant_violations,
            tuple(faults),
            remarks,
        )

    def _complete_variables(
        self, given: Variables, reference: Iterate, feasibility_tol: float
    ) -> list[str]:
        """Assign the `given` auxiliary variables, minimise over the rest, and return any faults."""
        subproblem, faults, free = self.step.subproblem, [], {}
        reference_values = reference.variables.values()
        for (name, variable), value in zip(
            self.step.variables.items(), reference_values, strict=True
        ):
            if name in given:
                if not (fault := _assign_variable(variable, name, given, feasibility_tol)):
                    continue
                faults.append(fault)
            free[variable] = value
            set_value(variable, value)

        def assign_and_score(values: Sequence[Array]) -> tuple[float, float]:
            for variable, value in zip(free, values, strict=True):
                set_value(variable, value)
            worst = max((each.relative for each in find_violations(subproblem)), default=0.0)
            total = sum(value for _, value in self._evaluate_terms())
            return max(worst, self.options.tol), total if np.isfinite(total) else np.inf

        if free:
            solve_settings = self.options.solve_settings._replace(tol=REFERENCE_SOLVE.tol)
            trials = complete_variables(subproblem, list(free), solve_settings, self.timeout)
            assign_and_score(min([list(free.values()), *trials], key=assign_and_score))
        return faults

    def _evaluate_terms(self) -> list[tuple[cp.Expression, float]]:
        """Each term of the objective, with its weighted value."""
        at = self.step.subproblem.majorization.evaluate({})
        return [
            (term, weight * _evaluate_term(term, at))
            for weight, term in get_weighted_terms(self.step.subproblem)
        ]

    def _evaluate_log_dets(self) -> list[tuple[float, Array]]:
        """The weight and the argument of each log det. That argument is equal at all optima."""
        arguments = [
            (-weight, get_log_det_argument(term))
            for weight, term in get_weighted_terms(self.step.subproblem)
        ]
        values = [(weight, evaluate(M)) for weight, M in arguments if M is not None]
        return [(weight, np.diag(M) if M.ndim == 1 else M) for weight, M in values]

    def _compute_differences(
        self, matrices: Sequence[Array], optimum: Sequence[Array]
    ) -> list[Array]:
        each = zip(
            MatrixRequirements.from_subproblem(self.step.subproblem), matrices, optimum, strict=True
        )
        return [(M - R) / requirements.compute_entry_scales(R) for requirements, M, R in each]

    def set_budget(self, tol: float) -> None:
        """Set the tolerance of a diagnosis, and limit it to ten times the timeout of one solve."""
        start = self.reference and self.reference.matrices
        self.solve_budget = SolveBudget(
            tol, start or None, self.timeout, time.monotonic() + 10 * self.timeout
        )

    def compute_residuals(self, matrices: Sequence[Array]) -> list[Array]:
        self.update_surrogate(matrices)
        tol, start, timeout, deadline = self.solve_budget
        self.step.working_set.load(start)
        if (timeout := min(timeout, deadline - time.monotonic())) <= 0:
            raise TimeoutError
        self._solve(tol, timeout)
        return self._compute_differences(matrices, self.step.subproblem.values)

    def find_stationary_scales(self, matrices: Sequence[Array]) -> list[float]:
        """The least-squares c between c M and the mode's solution, warm-started from M."""
        graphs, M = self.step.graphs, np.array(matrices)
        size = np.vdot([g.covariance for g in graphs], M) / sum(g.rank for g in graphs)
        start = None if self.convex or not size > 0 else tuple(M / size)
        result = self.step.descend(start, self.options.for_inner_loop(self.options.tol / 30, 1000))
        return [float(np.vdot(result.last.to_dense().matrices, M) / np.vdot(M, M))]


def _create_inconclusive_evidence(matrices: Sequence[Array], remark: str) -> Evidence:
    residuals, edges = [0 * M for M in matrices], [M != 0 for M in matrices]
    return Evidence(UNKNOWN_CERTIFICATE, np.inf, 1.0, residuals, edges, remarks=(remark,))


def _evaluate_term(term: cp.Expression, at: dict[int, Array]) -> float:
    try:
        return float(np.sum(evaluate(term, at)))
    except ValueError, ArithmeticError:  # as when an inverse does not exist
        return np.nan


def _assign_variable(
    variable: cp.Variable, name: str, given: Variables, feasibility_tol: float
) -> str | None:
    """Assign the variable its value in `given`. Return a message if that value is invalid."""
    try:
        value = np.asarray_chkfinite(given[name], float)
        if value.squeeze().shape != np.empty(variable.shape).squeeze().shape:
            raise ValueError(f"its shape is {value.shape}, not {variable.shape}")
        set_value(variable, value := value.reshape(variable.shape))
    except (TypeError, ValueError) as error:
        return f"The value of {name} cannot be used: {error}."
    # The floor accepts a matrix of rounding errors whose exact value is zero.
    projection_distance = norm(get_value(variable) - value)
    if projection_distance <= feasibility_tol * max(float(norm(value)), FEASIBILITY.rounding_tol):
        return None
    attributes = (
        ", ".join(key for key, on in variable.attributes.items() if on is True) or "in bounds"
    )
    return f"The variable {name} is not {attributes}, by {projection_distance:.2g}."
