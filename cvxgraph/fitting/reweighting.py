"""Iteratively reweighted l1 and majorisation-minimisation: the step for one block."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.fitting.acceleration import Extrapolation
from cvxgraph.fitting.em import has_missing_values
from cvxgraph.fitting.em_table import TableEStep
from cvxgraph.fitting.loop import Iterate, Matrices, Run, iterate
from cvxgraph.fitting.newton_extrapolation import NewtonExtrapolation
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.step import Selector, Step
from cvxgraph.modeling.optimality import factorize
from cvxgraph.modeling.penalties import L1, Penalty, is_linear, needs_strength
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix
from cvxgraph.modeling.subproblem import ObjectiveValue, Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.modeling.working_set import WorkingSet
from cvxgraph.settings.fitting import REWEIGHTING
from cvxgraph.solvers.canonicalization.cvxpy_compat import save_value
from cvxgraph.solvers.canonicalization.expressions import get_value, project_value, set_value
from cvxgraph.solvers.certificates.certificate import Certificate


class Reweight(Step):
    """Solve with the l1 weights h'(|current|), and repeat (Ying, Cardoso and Palomar, 2020).

    This is the local linear approximation (LLA) of Zou and Li (2008).
    The default start is zero, so that the first step is the lasso with the weights h'(0).
    For a step of your own, override `reweight` or `majorise`.

    Parameters
    ----------
    model : Model
        The model whose `subproblem` is solved.
    data : Statistics, Groups or Tensors
        What the model has read.
    subproblem : Subproblem, optional
        A problem that is already written, in place of the model's.
    """

    e_step: TableEStep | None = None
    mode: int | None = None  # of the tensor, if this is the block of one mode
    cluster_size: int = 1  # the number of consecutive rows of the data that may be dependent
    on_solve: Callable[[Reweight], Any] | None = None  # called before the surrogate moves on
    start_values: Sequence[Array] = ()  # of `variables`, for the first surrogate
    reserved_names: Collection[str] = ()  # that `Fit.variables` uses for other values
    _scales: tuple[Any, list[Array]] = None, []  # a layout, and its `_get_scales`

    def __init__(self, model: Any, data: Any, subproblem: Subproblem | None = None) -> None:
        super().__init__(model, data)
        if subproblem is not None:
            self.working_set = WorkingSet(lambda _: subproblem)
        elif has_missing_values(data):
            self.e_step = TableEStep(model, data)
            self.reserved_names = self.e_step.mean_names
            self.working_set = WorkingSet(self.e_step.build_problem)
        else:
            self.working_set = WorkingSet(partial(model.stated, data))
        if not all(self.subproblem.get_coefficients(graph).l1 > 0 for graph in self.graphs):
            raise ValueError("The objective must hold each graph's `l1`, which is its penalty.")
        self.requested_penalties = self.penalties = model.penalties(self.graphs, data)
        self.paths = [None] * len(self.graphs)
        self._recent: list[Iterate] = []  # the last two steps, of which the loop may reject one
        self._variable_values: list[Array] = []  # of `variables`, at the graphs' values
        self._proposal: tuple[Matrices | None, list[Array]] = None, []  # and its `variables`
        self._unmasked: Matrices = ()  # the matrices of `set_values`, if they violate the masks

    @property
    def blocks(self) -> Sequence[Reweight]:
        return (self,)

    @property
    def subproblem(self) -> Subproblem:
        return self.working_set.subproblem

    @property
    def graphs(self) -> Sequence[GraphVariable]:
        return self.subproblem.graphs

    @property
    def variables(self) -> dict[str, cp.Variable]:
        """The variables that are not graphs, by name. A repeated name gets a suffix: R, R_2."""
        named: dict[str, cp.Variable] = {}
        for variable in self.subproblem.variables:
            names = (variable.name() + f"_{k}" * (k > 1) for k in count(1))
            name = next(n for n in names if n not in named and n not in self.reserved_names)
            named[name] = variable
        return named

    def get_variable_values(self) -> dict[str, Array]:
        return {name: get_value(variable) for name, variable in self.variables.items()}

    @property
    def noise_scales(self) -> list[Array]:
        """For each graph, the standard error of its entries' gradients, up to a common factor."""
        if not self.e_step:
            return [graph.unit for graph in self.graphs]
        each = zip(self.graphs, self.e_step.observed_fractions, strict=True)
        return [graph.unit * np.sqrt(fraction) for graph, fraction in each]

    @property
    def has_linear_penalties(self) -> bool:
        each = zip(self.graphs, self.penalties, strict=True)
        return all(is_linear(penalty, graph.size) for graph, penalty in each)

    @property
    def is_convex(self) -> bool:
        """Whether one solve minimises the objective, so that the start has no effect."""
        return self.has_linear_penalties and not self.subproblem.is_surrogate

    def set_penalties(self, penalties: Sequence[Penalty], paths: Sequence[Any] = ()) -> None:
        self.penalties, self.paths = list(penalties), list(paths or self.paths)

    # The surrogate: the convex subproblem that is tangent to the objective at the current values.

    def reweight(self) -> float:
        """Set each graph's weights from its value, which is zero before the first solve.

        Return the penalty there.
        """
        each = zip(self.graphs, self.penalties, strict=True)
        return sum(self.subproblem.get_coefficients(g).l1 * g.reweight(h) for g, h in each)

    def majorise(self) -> float:
        """Make the loss tangent to the true one at the graphs' values. Return their difference."""
        if self.subproblem.refresh:
            raise ValueError("A subproblem with a refresh needs `step = cg.Majorise`.")
        return 0.0

    def _update_loss(self) -> float:
        return self.e_step.run_e_step() if self.e_step else self.majorise()

    def update_surrogate(self) -> tuple[float, float]:
        """Make the subproblem tangent at the current values. Return the loss offset and penalty."""
        has_values = all(graph.entries.value is not None for graph in self.graphs)
        if (majorization := self.subproblem.majorization).tangents:
            each = zip(self.subproblem.variables, self._variable_values, strict=False)
            previous = {id(variable): value for variable, value in each if value is not None}
            majorization.update(previous if has_values else {}, self.subproblem.estimate_units)
        return (self._update_loss() if has_values else 0.0), self.reweight()

    def _get_unset_variables(self) -> list[tuple[cp.Variable, Array]]:
        """Before a solve, the variables that are not graphs have their previous values, or zero."""
        previous, variables = dict(enumerate(self._variable_values)), self.subproblem.variables
        unset = ((v, previous.get(k)) for k, v in enumerate(variables) if get_value(v) is None)
        return [(v, np.zeros(v.shape) if value is None else value) for v, value in unset]

    def evaluate(self, offsets: tuple[float, float] | None = None) -> ObjectiveValue:
        """The true loss and objective. `offsets` is the result of `update_surrogate`, if known."""
        loss_offset, penalty = offsets or self.update_surrogate()
        loss, objective = self.subproblem.evaluate(self._unmasked)
        loss += loss_offset * self.subproblem.refreshes_loss
        return ObjectiveValue(loss, objective + loss_offset + penalty)

    # The outer loop.

    def run(self, start: Matrices | None, options: Options, select: Selector | None = None) -> Run:
        if start and any(matrix is None for matrix in start):
            raise ValueError("init must hold a matrix for every graph of this model, not None.")
        if select and any(map(needs_strength, self.penalties)):
            self.apply_selection(selection := select(self, start, options))
            start = selection.start
        run = self.descend(start, options)
        if start is not None or not run.last.certificate.holds(options.tol):
            return run
        if self._is_empty_under_steep_tangent(run) or self._is_overshrunk():
            return self._restart(run, options)
        return run

    def descend(
        self, start: Matrices | None, options: Options, penalties: Sequence[Penalty] = ()
    ) -> Run:
        """Run the outer loop with these `penalties`, or else the current ones."""
        self.set_penalties(penalties or self.penalties)
        self._options, self._recent = options, self._recent if start else []
        self._repeat_count = 0  # of consecutive solves of the same convex problem
        self._solvers: dict[str, None] = {}
        self._scales = None, []
        if self.subproblem.standard:
            for graph, penalty in zip(self.graphs, self.penalties, strict=True):
                graph.check_penalty(penalty)
        return iterate(self, start or (), options, self._create_extrapolation())

    def _create_extrapolation(self) -> Extrapolation:
        """Newton's method needs the penalty to be the surrogate's only approximation."""
        is_plain = type(self).reweight is Reweight.reweight
        is_plain &= type(self).majorise in (Reweight.majorise, Majorise.majorise)
        has_other_parts = self.e_step or self.subproblem.is_surrogate or self.subproblem.variables
        if is_plain and not has_other_parts and self._options.solve_settings.method.builtin:
            return NewtonExtrapolation(self, self._options.tol)
        return Extrapolation(self)

    @property
    def latest(self) -> Iterate:
        return self._recent[-1]

    def __call__(self, point: Matrices, accuracy: float) -> Iterate:
        """Update the weights at `point`, solve to `accuracy`, and certify at the new weights."""
        if self.e_step:
            self.e_step.start_step(point)
        self.working_set.load(point)
        origin = [step for step in self._recent if step.matrices is point] or self._recent[-1:]
        self._variable_values = self._find_variable_values(point)
        self._unmasked = ()
        self.update_surrogate()
        if not (majorization := self.subproblem.majorization).is_tangent:
            if not self._recent:
                majorization.check_domain("the starting point", "Pass an init inside its domain.")
            if origin[0].matrices is point:  # so it is not a proposal, which the loop would reject
                advice = "Keep it defined by a constraint, or an offset as in log(eps + abs(u))."
                majorization.check_domain("the solution of a step", advice)
            return Iterate(point, np.inf, self.subproblem.certify(), stuck=True)

        inexact_tol = 0.0 if self._repeat_count or self.is_convex else accuracy
        settings = self._options.solve_settings.tighten(self._repeat_count)
        settings = settings._replace(inexact_tol=inexact_tol)
        # An inexact step descends on any working set. Violating entries join the next one.
        entries_per_node = 0 if point else REWEIGHTING.first_step_entries_per_node
        finished = self.working_set.solve(settings, entries_per_node if inexact_tol else np.inf)
        if self.on_solve:
            self.on_solve(self)
        self._solvers |= dict.fromkeys(self.subproblem.session.solver.split("+"))

        before = self._get_parameter_values()
        current = self._create_iterate()
        unchanged = map(np.array_equal, before, self._get_parameter_values(), strict=True)
        self._repeat_count = self._repeat_count + 1 if not inexact_tol and all(unchanged) else 0
        if point:  # the second step prunes the first one's graph, which changes the violations
            self.working_set.find_violations(current.certificate.kkt / 3)
        self._recent = [*origin, current]
        if inexact_tol and self._has_failed_to_descend(point):
            return self(point, 0.0)
        return replace(current, stuck=not finished or self._repeat_count > 2)

    def _has_failed_to_descend(self, point: Matrices) -> bool:
        """An inexact solve can rise under ADMM, or stay at an ill-conditioned start."""
        *origin, current = self._recent
        if not self.subproblem.majorization.is_tangent:
            return True
        if any(step.certificate.kkt == current.certificate.kkt for step in origin):
            return True
        before = (step.objective for step in origin if step.matrices is point)
        rise = (current.objective - next(before, np.inf)) / current.certificate.size
        return rise > REWEIGHTING.descent_tol and self.subproblem.session.has_cones

    def _create_iterate(self) -> Iterate:
        """The surrogate moves to the solution first, so the certificate covers the fixed point."""
        offsets = self.update_surrogate()
        certificate = self.subproblem.certify(validate=False)  # caches the log det for `evaluate`
        loss, objective = self.evaluate(offsets)
        current = Iterate(
            tuple(graph.solution for graph in self.graphs),
            objective,
            certificate,
            loss=loss,
            solvers=tuple(self._solvers),
            variables=self.get_variable_values(),
        )
        return self.e_step.extend_iterate(current) if self.e_step else current

    def _get_parameter_values(self) -> list[Array]:
        return list(map(get_value, self.subproblem.parameters))

    def _is_empty_under_steep_tangent(self, run: Run) -> bool:
        """A steep tangent at zero keeps every edge out. An infinite one has a dense start."""
        if not (majorization := self.subproblem.majorization).tangents:
            return False
        each = zip(self.graphs, run.last.matrices, strict=True)
        is_empty = all(M.edge_count <= graph.structure.nullity * graph.rank for graph, M in each)
        return is_empty and not majorization.has_infinite_slopes

    def _is_overshrunk(self) -> bool:
        is_concave = self.subproblem.standard and not self.has_linear_penalties
        return is_concave and any(graph.is_overshrunk() for graph in self.graphs)

    def _restart(self, run: Run, options: Options) -> Run:
        """The better of this run and one from a dense start. `on_solve` ends with that one."""
        on_solve, self.on_solve, penalties = self.on_solve, None, self.penalties
        is_improved = False
        with suppress(InputError):
            start = self._find_dense_start(options)
            other = self.descend(start, options, penalties)
            gain = (run.last.objective - other.last.objective) / run.last.certificate.size
            is_improved = other.last.certificate.holds(options.tol) and gain > options.tol
        self.set_penalties(penalties)
        if not is_improved and not self.subproblem.standard:
            run = self.descend(None, options)  # its certificate needs the multipliers again
        self.on_solve = on_solve
        if not is_improved:
            return run
        return self.descend(start, options) if on_solve else other

    def _find_dense_start(self, options: Options) -> Matrices:
        if not self.subproblem.standard:
            return tuple(graph.compute_dense_estimate() for graph in self.graphs)
        one_step = options.for_inner_loop(REWEIGHTING.unpenalised_start_tol, 1)
        return self.descend(None, one_step, [L1(0)] * len(self.graphs)).last.matrices

    # Solutions from earlier steps, or from elsewhere.

    def set_values(self, other: Iterate) -> None:
        """Give every variable its value in `other`."""
        previous = {id(v): get_value(v) for v in self.subproblem.variables}
        self.working_set.load(other.matrices, for_solve=False)
        self._unmasked = ()
        for graph, matrix in zip(self.graphs, other.matrices, strict=True):
            graph.value = entries = SparseSymmetricMatrix.of(graph.structure, matrix)
            if np.count_nonzero(graph.entries.value) < np.count_nonzero(entries.values):
                self._unmasked = tuple(map(np.asarray, other.matrices))
        self._variable_values = list(other.variables.values())
        for variable, value in zip(self.subproblem.variables, self._variable_values, strict=False):
            # Projecting a value again would change its last digits, and outdate its certificate.
            (save_value if value is previous.get(id(variable)) else set_value)(variable, value)

    def certify(self, last: Iterate, proofs: bool, final: bool) -> Certificate:
        """Certify a solution on the current problem. A `final` certificate trusts no shortcut."""
        if final:
            self.working_set.bypass_cache()
        self.set_values(last)
        if self._unmasked:
            return Certificate(np.inf, np.inf, sum(graph.size for graph in self.graphs))
        self.update_surrogate()
        return self.subproblem.certify(proofs, validate=final)

    def prove(self, last: Iterate, proofs: bool = True) -> Certificate:
        certificate = self.certify(last, proofs, final=True)
        return self.restrict_certificate(certificate) if proofs else certificate

    def compute_loss(self, other: Iterate) -> float:
        with self.e_step.fix_means(other.variables) if self.e_step else nullcontext():
            self.set_values(other)
            offset = self._update_loss() * self.subproblem.refreshes_loss
            return offset + self.subproblem.evaluate(self._unmasked).loss

    # The coordinates in which the loop extrapolates: the working set's entries, standardised.

    @property
    def layout(self) -> Any:
        return [graph.pattern for graph in self.graphs]

    def _get_scales(self) -> list[Array]:
        """For each graph and then each other variable, the factors that standardise its entries.

        They stay fixed with the layout. If they followed a covariance that `refresh` changes, its
        drift would be extrapolated too.
        """
        if self._scales[0] != self.layout:
            scales = list(map(_compute_scale, self.graphs))
            # The tangents depend on the other variables, whose units are taken to be the graphs'.
            if self.subproblem.majorization.tangents and not self.e_step:
                scales += [np.median(scales[0])] * len(self.subproblem.variables)
            self._scales = self.layout, scales
        return self._scales[1]

    def flatten(self, point: Matrices) -> list[Array]:
        each = zip(self.graphs, point, strict=True)
        values = [SparseSymmetricMatrix.of(g.structure, M).get_values(g.pattern) for g, M in each]
        values += map(np.ravel, self._find_variable_values(point))
        parts = list(map(np.multiply, self._get_scales(), values, strict=False))
        return parts + self.e_step.flatten(point) if self.e_step else parts

    def _find_variable_values(self, point: Matrices) -> list[Array]:
        """The values of `variables` that go with a step's matrices, a proposal or the start."""
        if point is self._proposal[0]:
            return self._proposal[1]
        steps = [step for step in self._recent if step.matrices is point] or self._recent[-1:]
        return list(steps[0].variables.values() if steps else self.start_values)

    def unflatten(self, parts: list[Array]) -> Matrices:
        """No proposal, if `refresh` would get a matrix outside the domain of its log det."""
        values = list(map(np.divide, parts, self._get_scales(), strict=False))
        point = tuple(map(SparseSymmetricMatrix, self.layout, values, strict=False))
        for graph, matrix in zip(self.graphs, point, strict=True):
            has_log_det = self.subproblem.refresh and graph.log_det_term is not None
            if has_log_det and not np.isfinite(factorize(matrix).log_det):
                return ()
        if self.e_step:
            return self.e_step.unflatten(point, parts[len(point) :])
        if others := values[len(point) :]:
            pairs = zip(self.subproblem.variables, others, strict=True)
            self._proposal = point, [project_value(v, x.reshape(v.shape)) for v, x in pairs]
        return point

    def accepts(self, trial: Iterate, current: Iterate) -> bool:
        """Whether the step from a proposal descended.

        With cones, the objective is only as accurate as the solver, and within that the KKT
        residual decides.
        """
        rise = (trial.objective - current.objective) / current.certificate.size
        is_closer = trial.certificate.kkt < current.certificate.kkt
        max_rise = min(self._options.solve_settings.tol, REWEIGHTING.max_negligible_rise)
        is_negligible = is_closer and rise <= max_rise
        return rise <= REWEIGHTING.descent_tol or (
            is_negligible and self.subproblem.session.has_cones
        )


class Majorise(Reweight):
    """Reweight, and let the subproblem's `refresh` update a convex bound on its loss.

    This is majorisation-minimisation, and the default step of a model.

    Parameters
    ----------
    model : Model
        The model whose `subproblem` is solved.
    data : Statistics, Groups or Tensors
        What the model has read.
    subproblem : Subproblem, optional
        A problem that is already written, in place of the model's.
    """

    def majorise(self) -> float:
        if not self.subproblem.refresh:
            return 0.0
        for variable, value in (unset := self._get_unset_variables()):
            set_value(variable, value)
        offset = self.subproblem.run_refresh(self._unmasked or self.subproblem.values)
        for variable, _ in unset:
            set_value(variable, None)
        return offset


def _compute_scale(graph: GraphVariable) -> Array:
    """The factors under which the entries' 2-norm is the standardised matrix's Frobenius norm."""
    return graph.entry_scales * graph.pattern.multiplicity**0.5
