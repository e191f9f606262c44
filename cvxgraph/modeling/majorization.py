"""Replace an objective's non-convex terms by their tangents, and choose the first tangent point."""

from collections.abc import Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.errors import InputError
from cvxgraph.modeling.tangent import Tangent, UnitEstimator
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.modeling import MAJORIZATION
from cvxgraph.solvers.canonicalization.expressions import (
    Substitutions,
    evaluate,
    find_parameters,
    get_value,
    project_value,
)
from cvxgraph.solvers.canonicalization.inspection import (
    check_numbers,
    check_values,
    describe_expression,
    split_terms,
)


class Majorization:
    """The tangents of some graphs' objective. `undefined` lists those whose last update failed."""

    def __init__(self, graphs: Sequence[GraphVariable]) -> None:
        self.graphs, self.is_defined_at_zero = graphs, True
        self.tangents: list[Tangent] = []
        self.undefined: list[Tangent] = []
        self._starts: dict[Tangent, Substitutions] = {}

    def convexify(self, expression: cp.Expression) -> cp.Expression:
        """The scalar `expression` with each non-convex term replaced by a new tangent."""
        terms = list(split_terms(expression, 1.0))
        if all(self._is_likelihood_term(*pair) or _is_convex(*pair) for pair in terms):
            return expression
        parts = []
        for factor, term in terms:
            constant = factor if isinstance(factor, cp.Expression) else cp.Constant(factor)
            if _is_convex(constant, term):
                parts.append(constant * term)
            elif not constant.is_zero():
                check_values(find_parameters(term))
                check_numbers(cp.Problem(cp.Minimize(constant * term)))
                self.tangents.append(tangent := Tangent(constant, term))
                self._examine_zero(tangent)
                parts.append(tangent.surrogate)
        return sum(parts, cp.Constant(0.0))

    def infer_units(self, objective: cp.Expression) -> None:
        """Decide whether the graphs are precisions, correlations or covariances.

        That needs an `objective` that is infinite at zero. Each gives a diagonal matrix to try.
        """
        if any(self._is_likelihood_term(*pair) for pair in split_terms(objective, 1.0)):
            return
        graphs = [graph for graph in self.graphs if not graph.structure.nullity]
        leaves = [*objective.variables(), *find_parameters(objective)]
        entries = {id(graph.entries) for graph in self.graphs}
        if any(id(leaf) not in entries and get_value(leaf) is None for leaf in leaves):
            return

        def evaluate_diagonal(exponent: int) -> float:
            for graph in graphs:
                graph.set_unit_exponent(exponent)
            with np.errstate(all="ignore"):
                return np.nan_to_num(evaluate(objective, self._get_sparsest()).item(), nan=np.inf)

        evaluate_diagonal(min((1, -1, 0), key=evaluate_diagonal))

    def _get_sparsest(self) -> dict[int, Array]:
        return {id(g.entries): g.compute_sparsest().get_values(g.pattern) for g in self.graphs}

    def _is_likelihood_term(self, factor: Any, term: cp.Expression) -> bool:
        """A graph's trace or negated log det is convex, and CVXPY takes 0.1 ms to confirm that."""
        is_negated = isinstance(factor, float) and factor < 0
        return any(term is g.trace or (is_negated and term is g.log_det_term) for g in self.graphs)

    def _examine_zero(self, tangent: Tangent) -> None:
        values = tangent.evaluate_arguments(_create_zeros(tangent))
        if tangent.compute_slopes(values) is None:
            tangent.has_infinite_slopes = tangent.is_defined(values)
            self.is_defined_at_zero &= tangent.has_infinite_slopes

    @property
    def has_infinite_slopes(self) -> bool:
        """Whether a term would keep every zero of a warm start."""
        return any(tangent.has_infinite_slopes for tangent in self.tangents)

    @property
    def is_tangent(self) -> bool:
        return not self.undefined

    def update(self, previous: Substitutions, estimate_units: UnitEstimator) -> None:
        """Take the tangents at the variables' values, or else at `previous`, or at the start."""
        self.undefined = []
        for tangent in self.tangents:
            unset = [id(v) for v in tangent.term.variables() if get_value(v) is None]
            needs_start = not previous.keys() >= set(unset)
            known = (
                {**self._find_start(tangent, estimate_units), **previous}
                if needs_start
                else previous
            )
            if not tangent.update({key: known[key] for key in unset}, estimate_units):
                self.undefined.append(tangent)

    def get_graph_units(self) -> dict[int, Array]:
        """The magnitudes of the graphs' entries that the data suggest, by the variables' ids."""
        return {id(g.entries): 1 / g.entry_scales for g in self.graphs}

    def check_domain(self, location: str, advice: str) -> None:
        """Raise if the last update failed."""
        if self.undefined:
            raise InputError(
                f"The non-convex term {describe_expression(self.undefined[0].term)} is undefined "
                f"or has no finite slope at {location}. {advice}"
            )

    def evaluate(self, at: Substitutions) -> dict[int, Array]:
        """See `Tangent.evaluate`."""
        return {key: u for each in self.tangents for key, u in each.evaluate(at).items()}

    def _find_start(self, tangent: Tangent, estimate_units: UnitEstimator) -> Substitutions:
        if tangent not in self._starts:
            self._starts[tangent] = self._choose_start(tangent, estimate_units)
        return self._starts[tangent]

    def _choose_start(self, tangent: Tangent, estimate_units: UnitEstimator) -> Substitutions:
        """A sparse point if the slopes there are finite, or else one with fewest u_i at zero."""
        zero = _create_zeros(tangent)
        for point in self._resolve_kink(tangent, zero), zero | self._get_sparsest():
            if tangent.compute_slopes(tangent.evaluate_arguments(point)):
                return point

        def count_zeros(point: Substitutions) -> float:
            values = tangent.evaluate_arguments(point)
            return sum((u == 0).sum() for u in values) if tangent.is_defined(values) else np.inf

        return min(self._iterate_dense_starts(tangent, estimate_units()), key=count_zeros)

    def _iterate_dense_starts(
        self, tangent: Tangent, units: dict[int, Array]
    ) -> Iterator[Substitutions]:
        """The dense estimates moved away from zero, and then points with entries of one sign.

        An infinite slope may act on a difference, so one point has unequal entries throughout.
        """
        size, sparsest = MAJORIZATION.dense_start_size, self._get_sparsest()
        steps = {key: size * unit for key, unit in (units | self.get_graph_units()).items()}
        estimates = {}
        for graph in self.graphs:
            key, values = id(graph.entries), graph.compute_dense_estimate().values
            estimates[key] = values + np.where(values < 0, -1, 1) * steps[key]
        rng = np.random.default_rng(0)
        unequal = {key: step * rng.uniform(1, 3, step.shape) for key, step in steps.items()}
        for sign, given in (1, estimates), (1, unequal | estimates), (1, {}), (-1, {}):
            point = {key: sparsest.get(key, 0) + sign * step for key, step in steps.items()} | given
            yield {id(v): project_value(v, point[id(v)]) for v in tangent.term.variables()}

    def _resolve_kink(self, tangent: Tangent, zero: dict[int, Array]) -> Substitutions:
        """Zero, or at a kink a point next to it, in the direction of the data.

        A non-zero subgradient at a kink, as of an eigenvalue, would depend on the columns' order.
        """
        slopes = tangent.compute_slopes(tangent.evaluate_arguments(zero))
        if not slopes or not any(slope.any() for slope in slopes):
            return zero
        estimates = {id(g.entries): g.compute_dense_estimate().values for g in self.graphs}
        near = zero | {key: MAJORIZATION.kink_offset * value for key, value in estimates.items()}
        others = tangent.compute_slopes(tangent.evaluate_arguments(near)) or slopes
        each = zip(slopes, others, strict=True)
        is_continuous = all(abs(a - b).max() <= 1e-3 * abs(a).max() for a, b in each)
        return zero if is_continuous else near


def _create_zeros(tangent: Tangent) -> dict[int, Array]:
    return {id(variable): np.zeros(variable.shape) for variable in tangent.term.variables()}


def _is_convex(factor: Any, term: cp.Expression) -> bool:
    """CVXPY takes 0 * term for affine, whatever the term is."""
    if term.is_affine():
        return True
    if isinstance(factor, float):
        return term.is_convex() if factor >= 0 else term.is_concave()
    return (factor.is_nonneg() and term.is_convex()) or (factor.is_nonpos() and term.is_concave())
