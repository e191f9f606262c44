"""Solve one CVXPY problem many times, by any method, as its parameters change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InputError, NoOptimumError, TooLargeError, warn_not_certified
from cvxgraph.resources import is_expired
from cvxgraph.settings.solvers import ADMM, CERTIFICATE, LINEARIZATION, PRECONDITIONING
from cvxgraph.solvers.builtin import newton
from cvxgraph.solvers.builtin.admm import refine_point
from cvxgraph.solvers.builtin.dispatch import choose_starting_point, needs_admm
from cvxgraph.solvers.canonicalization.compiler import CompiledProblem, ConeData
from cvxgraph.solvers.canonicalization.expressions import ParameterSnapshot, get_value, set_value
from cvxgraph.solvers.canonicalization.user_functions import UserAtom, find_user_atom
from cvxgraph.solvers.certificates.certificate import Certificate
from cvxgraph.solvers.certificates.certifier import Certifier, PresolvedProblem
from cvxgraph.solvers.certificates.residuals import compute_error
from cvxgraph.solvers.certificates.suboptimality import is_worse_than_zero
from cvxgraph.solvers.certificates.translation_check import find_translation_error
from cvxgraph.solvers.equilibration import Equilibration, compute_cold_start, get_diagonal
from cvxgraph.solvers.fallback import FallbackSolver, SolveResult
from cvxgraph.solvers.iteration_log import log_iteration
from cvxgraph.solvers.preconditioning import Preconditioning
from cvxgraph.solvers.presolve import Presolve
from cvxgraph.solvers.program import EvaluatedPoint, PrimalDualPoint, Program
from cvxgraph.solvers.settings import SolveSettings
from cvxgraph.solvers.solver_choice import LOGDET, SolverChoice
from cvxgraph.solvers.ties import equalize_ties


class UnboundedRelaxationError(InputError):
    """This proves nothing of the problem itself."""


class Session:
    """Caches the compiled problem and the last solution, `solution`, which is the next warm start.

    `solver` names every solver that contributed to that solution, as in "SCS+LOGDET".
    """

    preconditioning: Preconditioning
    # `solution` after preconditioning, where its duals have full precision.
    scaled_solution: PrimalDualPoint

    def __init__(self, problem: cp.Problem, validate: bool = True) -> None:
        """`validate=False` skips the check before the first solve, for a caller with its own."""
        self.fallback, self.validated = FallbackSolver(self._needs_rescaling), not validate
        self.solver = LOGDET
        self._compile(problem, native=True)

    def _compile(self, problem: cp.Problem, native: bool, uses_operators: bool = True) -> None:
        self.compiled = CompiledProblem(problem, native, uses_operators)
        self.problem = self.compiled.problem
        self.presolve: Presolve | None = None
        self.solution: PrimalDualPoint | None = None
        self._certifier: Certifier | None = None
        # The data that passed the translation check, and the parameters then.
        self._checked: tuple[ConeData, ParameterSnapshot] | None = None

    def _validate(self) -> None:
        """Fall back on CVXPY's compiler if the native translation fails its check."""
        compiled = self.compiled
        if not find_translation_error(compiled, data := compiled.data()):
            self._checked = data, ParameterSnapshot(compiled.parameters)
        elif compiled.native:
            self._compile(compiled.original, native=False)
        self.validated = True

    def _find_user_atom(self) -> UserAtom | None:
        return find_user_atom([self.problem.objective, *self.problem.constraints])

    def _recompile_to_cones(self) -> None:
        self._compile(self.compiled.original, native=True, uses_operators=False)
        self.validated = False

    def read(self) -> PresolvedProblem:
        data = self.compiled.data()
        if self.presolve is None or not self.presolve.is_valid_for(data):
            previous, self.presolve = self.presolve, Presolve(data)
            if previous is not None and previous.latest.G.shape != self.presolve.latest.G.shape:
                self.solution = None
        return PresolvedProblem(data, self.presolve, self.presolve.program(data))

    @property
    def needs_admm(self) -> bool:
        """Whether the built-in solver would start with ADMM."""
        with self._report_largest_part():
            return needs_admm(self.read().program)

    @property
    def has_cones(self) -> bool:
        """Whether the solver's iterates can be infeasible."""
        with self._report_largest_part():
            return bool(self.read().program.cones.size)

    def _read_start(self) -> tuple[PresolvedProblem, PrimalDualPoint]:
        """The program, and the variables' values as a warm start, with NaN where there is none."""
        if not self.validated:
            self._validate()
        data, presolve, program = presolved = self.read()
        x = self.compiled.start(len(data.c))[presolve.columns]
        last = self.solution or PrimalDualPoint(x, np.zeros(len(program.h)))
        return presolved, PrimalDualPoint(np.where(np.isnan(x), last.x, x), last.y)

    def initialize(self) -> None:
        """Set the variables to the starting point that every method would use."""
        with self._report_largest_part():
            presolved, start = self._read_start()
        point = PrimalDualPoint(choose_starting_point(presolved.program, start).x, start.y)
        self.compiled.unpack(*presolved.restore(point))

    def estimate_units(self) -> dict[int, Array]:
        """The scale of each variable's entries near its current value, by the variable's id."""
        data, presolve, program = presolved = self.read()
        x = self.compiled.start(len(data.c))[presolve.columns]
        x = np.where(np.isnan(x), compute_cold_start(program), x)
        if program.blocks:
            unit = Equilibration(program, get_diagonal(program, x)).unit
        else:
            unit = Preconditioning(program, x.copy, self._find_user_variables()).unit
        return presolved.split_by_variable(self.compiled, unit)

    def adopt_solution(self, other: Session) -> None:
        """Take another session's primal-dual point, if its dimensions match this program's.

        The problems need not be equal: `certify` checks the point against this one.
        """
        if other.solution is None:
            return
        if not other.compiled.uses_operators and self.compiled.has_operators:
            self._recompile_to_cones()
        for ours, theirs in zip(self.compiled.linearized, other.compiled.linearized, strict=False):
            for parameter, source in zip(ours.parameters, theirs.parameters, strict=False):
                if source.shape == parameter.shape:
                    parameter.value = source.value
        program = self._read_start()[0].program
        if program.G.shape == (len(other.solution.y), len(other.solution.x)):
            self.solution, self.solver = other.solution, other.solver
            # Undoing a preconditioning loses digits of the duals, so keep it if possible.
            if transferred := other.preconditioning.transfer(program):
                self.preconditioning, self.scaled_solution = transferred, other.scaled_solution
            else:
                self._precondition(program, self.solution, self.solution.x.copy)

    def solve(
        self, method: SolverChoice, tol: float, deadline: float, inexact_tol: float = 0.0
    ) -> bool:
        """Set the problem's values and duals. Return whether the method converged.

        The built-in solver may stop at `inexact_tol`.
        """
        method.check_size(self.compiled.order)
        with self._report_largest_part():
            self.select_form(method)
            settings = SolveSettings(method, tol, deadline, inexact_tol)
            if not self.compiled.has_operators:
                return self._solve(*settings)
            if self._find_user_atom() is None:
                return self._solve_or_recompile(settings)
            self._check_user_gradients()
            return self._solve_with_operators(settings)

    def select_form(self, method: SolverChoice) -> None:
        """Replace operators by cones, if the method needs that."""
        if not method.builtin and self.compiled.has_operators:
            if (atom := self._find_user_atom()) is not None:
                atom.refuse_cone_form(f"{method.name} cannot use it, so leave the solver as it is")
            self._recompile_to_cones()

    def _check_user_gradients(self) -> None:
        if self.solution is None:
            presolved, start = self._read_start()
            point = choose_starting_point(presolved.program, start)
            if not np.isfinite(point.smooth.value):
                raise InputError(
                    "A smooth term's value or gradient is not finite at the starting point. Assign "
                    "the variables values in its domain, or pass init to a model."
                )
            presolved.find_composite_error(self.compiled, start._replace(x=point.x))

    def _solve_or_recompile(self, settings: SolveSettings) -> bool:
        """If operators fail, as at a kink or on the boundary of a domain, use cones."""
        variables = self.problem.variables()
        initial_values = list(map(get_value, variables))
        presolved, start = self._read_start()
        is_in_domain = not presolved.program.has_composite or np.isfinite(
            choose_starting_point(presolved.program, start).smooth.value
        )
        self.fallback.can_recompile = True
        try:
            finished = self._solve_with_operators(settings)
            is_limited = settings.expired or settings.method.options
            if finished or (is_limited and is_in_domain):
                return finished
        except UnboundedRelaxationError:
            pass
        finally:
            self.fallback.can_recompile = False
        for variable, value in zip(variables, initial_values, strict=True):
            set_value(variable, value)  # the last iterate may have diverged
        state = vars(self).copy()
        self._recompile_to_cones()
        with suppress(TooLargeError):
            return self._solve(*settings)
        vars(self).update(state)
        return self._solve_with_operators(settings)

    def _solve_with_operators(self, settings: SolveSettings) -> bool:
        """Repeat the solve until the tangents of any smooth constraints stop changing."""
        if not (constraints := self.compiled.linearized):
            return self._solve(*settings)
        error = 1.0
        for _ in range(LINEARIZATION.max_iters):
            tol = max(settings.tol, LINEARIZATION.forcing_factor * min(error, 1) ** 2)
            try:
                finished = self._solve(*settings._replace(tol=tol, inexact_tol=0.0))
            except NoOptimumError:
                raise UnboundedRelaxationError(
                    "The problem has no optimum once its smooth constraints are linearised. Add a "
                    "term or a linear constraint that bounds the variables."
                ) from None
            for constraint in constraints:
                constraint.read_multipliers()
            error = self.certify(validate=False).error
            log_iteration("linearisation", error, 0)
            if not finished or error <= 2 * settings.tol:
                return finished
        return False

    @contextmanager
    def _report_largest_part(self) -> Iterator[None]:
        try:
            yield
        except TooLargeError as error:
            raise TooLargeError(*error.args, " ", self.compiled.describe_largest_part()) from None

    def _solve(self, method: SolverChoice, tol: float, deadline: float, inexact_tol: float) -> bool:
        presolved, start = self._read_start()
        source = presolved.program
        # A log_det that was left to CVXPY's compiler is now a PSD cone of twice its order.
        method.check_size(max(source.cones.psd, default=0) // 2)
        if method.builtin and not newton.is_applicable(source):
            inexact_tol = min(ADMM.inexact_factor * inexact_tol, ADMM.max_inexact_tol)
        is_inexact = bool(
            method.builtin and source.blocks and source.cones.size and inexact_tol > tol
        )
        tol = max(tol, inexact_tol * method.builtin)
        if self.solution and source.cones.psd and inexact_tol:
            start = self.solution  # extrapolation would leave the face that the multipliers expose
        elif self.solution and not (source.cones.size or np.array_equal(start.x, self.solution.x)):
            # An extrapolation of an ill-conditioned matrix is often not positive definite.
            start = min(self.solution, start, key=lambda s: EvaluatedPoint(source, s.x).value)
        if self.solution is None or not self.preconditioning.is_valid_for(source, start.x):
            self._precondition(source, start, lambda: choose_starting_point(source, start).x)
        start = PrimalDualPoint(self.preconditioning.scale_point(start.x), self.scaled_solution.y)
        result = SolveResult(start, False, tuple(self.solver.split("+")) if self.solution else ())
        for remaining in reversed(range(PRECONDITIONING.max_passes)):
            self.rescalings_left = remaining
            result = self.fallback.solve(
                self.preconditioning.program(source), result, method, tol, deadline, is_inexact
            )
            self.scaled_solution, solution = (
                result.solution,
                self.preconditioning.undo(source, result.solution),
            )
            GTy = self.preconditioning.apply_adjoint(result.solution.y)
            is_scaled = self.preconditioning.is_valid_for(source, solution.x)
            if is_scaled or not self._needs_rescaling(result.solution):
                break
            self._precondition(source, solution, solution.x.copy)
            result, is_scaled = result._replace(solution=self.scaled_solution), True
            if (method.builtin and method.options) or is_expired(deadline):
                break
        self.solution, self.solver = solution, "+".join(result.solvers)
        if result.finished and source.cones.zero and tol <= CERTIFICATE.max_pruning_tol:
            self._equalize_ties(source, solution, tol)
        self.compiled.unpack(*presolved.restore(self.solution, GTy))
        return result.finished and is_scaled

    def _equalize_ties(self, source: Program, solution: PrimalDualPoint, tol: float) -> None:
        """Make ties exact, if the certificate's error stays within 3 `tol`."""
        if (x := equalize_ties(source, solution.x, self._find_user_variables())) is solution.x:
            return
        scaled = self.scaled_solution._replace(x=self.preconditioning.scale_point(x))
        if compute_error(self.preconditioning.program(source), scaled) <= 3 * tol:
            self.solution, self.scaled_solution = solution._replace(x=x), scaled

    def _needs_rescaling(self, scaled: PrimalDualPoint) -> bool:
        """Whether `scaled` has drifted from the preconditioning point, and can replace it."""
        if not (self.preconditioning.depends_on_point and self.rescalings_left):
            return False
        source, x = self.read().program, self.preconditioning.unscale_point(scaled.x)
        if self.preconditioning.is_valid_for(source, x) or is_worse_than_zero(source, x):
            return False
        return bool(np.isfinite(EvaluatedPoint(source, x).value))

    def _precondition(
        self, source: Program, solution: PrimalDualPoint, point: Callable[[], Array]
    ) -> None:
        self.preconditioning = Preconditioning(source, point, self._find_user_variables())
        self.scaled_solution = self.preconditioning.transform(solution)

    def _find_user_variables(self) -> Array:
        """A mask of the program's variables that are the user's, as opposed to auxiliary."""
        data, presolve, _ = self.read()
        return data.is_user_variable[presolve.columns]

    def certify(
        self,
        bounded: Sequence[cp.Variable] = (),
        bases: Sequence[sp.sparray] = (),
        validate: bool = True,
    ) -> Certificate:
        """Certify the last solution at the parameters' current values.

        Variables assigned since the solve count with their new values. For the `bounded` variables,
        the certificate includes an error bound and the proved support, which can cost as much as
        the solve. With `bases`, the error is that of basis @ variable, such as the matrix of a
        graph's free entries. `validate=False` skips the translation check, for an intermediate
        step.
        """
        is_tangent = all(constraint.update() for constraint in self.compiled.linearized)
        presolved, start = self._read_start()
        source = presolved.program
        if self.solution is None or not is_tangent:
            return Certificate(np.inf, np.inf, source.size, bound=False)
        # Without a log det the preconditioning sets the residuals' units, so it is checked too.
        if not self.preconditioning.is_valid_for(source) or (
            validate
            and not (source.blocks or self.preconditioning.check_drift(source, self.solution.x))
        ):
            self._precondition(source, self.solution, self.solution.x.copy)
        if not np.array_equal(start.x, self.solution.x):
            self.solution = start
            self.scaled_solution = self.scaled_solution._replace(
                x=self.preconditioning.scale_point(start.x)
            )
        if not (
            self._certifier and self._certifier.is_valid_for(presolved.data, self.scaled_solution)
        ):
            self._certifier = Certifier(
                self.compiled, presolved, self.preconditioning, self.solution, self.scaled_solution
            )
        data, parameters = self._checked or (None, None)
        is_checked = data is presolved.data and bool(parameters and parameters.is_current())
        return self._certifier.certify(bounded, bases, validate, is_checked, refine_point)

    def set_final_status(self, certificate: Certificate, tol: float) -> bool:
        """Return whether the certificate holds. If so set the status "optimal"; if not, warn."""
        converged = certificate.holds(tol)
        self.compiled.set_status(cp.OPTIMAL if converged else cp.OPTIMAL_INACCURATE)
        if not converged:
            message = f"Not certified: the error is {certificate.error:.1e} and tol is {tol:.1e}."
            cause = f" The cause is that {certificate.cause}." if certificate.cause else ""
            warn_not_certified(message + cause)
        return converged
