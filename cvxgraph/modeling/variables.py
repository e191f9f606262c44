"""A sparse matrix as a CVXPY variable: a vector of free entries, and the terms built on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._keywords import inherit_parameters
from cvxgraph._typing import Array
from cvxgraph.data.tables import Labels, get_labels, parse_mask, validate_symmetric
from cvxgraph.limits import check_entries
from cvxgraph.modeling import penalties
from cvxgraph.modeling.optimality import ExcludedEntries, GradientScan, KktConditions, factorize
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.scope import Scope
from cvxgraph.modeling.sparse_matrix import (
    SYMMETRIC,
    SparseSymmetricMatrix,
    SparsityPattern,
    SymmetricStructure,
    merge_indices,
)
from cvxgraph.resources import require_resources
from cvxgraph.settings.modeling import WORKING_SET


class GraphVariable(ABC):
    """The unknown matrix of one graph.

    `matrix` is the p x p expression, `trace` is tr(S matrix) for the current `covariance`, and
    `l1` is the weighted l1 norm for the current `weights`. `unit * matrix` has no units.

    Parameters
    ----------
    covariance : array_like of shape (p, p)
        The covariance S, which sets the matrix's size and units.
    mask : array_like of bool
        True where an edge is allowed. Inside a model, the model's mask applies too.
    labels : Labels | None
        The nodes' labels. By default, those of the covariance or of the model's data.
    """

    kind: ClassVar[str]
    structure: ClassVar[SymmetricStructure] = SYMMETRIC
    # A working set may grow at a time by this many entries in each row, or by this many in all.
    max_additions_per_row: ClassVar[int] = 64
    max_additions: ClassVar[int] = 250_000
    l1: cp.Expression
    log_det_term: cp.Expression | None = None  # the log_det atom, where there is one
    log_constant: cp.Expression = cp.Constant(0.0)  # what it exceeds `log_det` by
    offset_direction: Array | None = None  # along which the samples are not observed
    unit_exponent = 1  # the matrix has the units of the covariance to minus this power

    def __float__(self) -> float:
        """CVXPY calls this if it is given the variable in place of an expression."""
        raise TypeError("A graph variable T is not a CVXPY expression: use T.matrix or T.edges.")

    def __init__(self, covariance: Any, mask: Any = None, labels: Labels | None = None) -> None:
        scope = Scope.get_current()
        checked = any(covariance is S for S in scope.covariances)
        self._covariance = S = (
            covariance if checked else validate_symmetric(covariance, "The covariance")
        )
        self.size, self.rank = len(S), len(S) - self.structure.nullity
        if labels is None and len(scope.labels) == self.size:
            labels = getattr(covariance, "columns", scope.labels)
        self.labels = list(get_labels(covariance, self.size) if labels is None else labels)
        masks = [parse_mask(m, self.labels) for m in (mask, *scope.register(self)) if m is not None]
        self.mask: Array | None = np.logical_and.reduce(masks) if masks else None
        self._has_own_mask = scope.has_mask_list
        self.index = len(scope.graphs) - 1  # among the variables of one subproblem
        self._check_entries()
        self.weights_at_zero: Array = np.broadcast_to(
            0.0, S.shape
        )  # the weights of entries at zero
        self.is_unrestricted = scope.patterns is None or self.size < WORKING_SET.min_order
        if self.is_unrestricted:
            check_entries(self.pair_count + self.size, "A problem with added terms or another loss")
            count = self.pair_count + self.size
            step = f"Stating a problem on {count} entries"
            require_resources(
                step, WORKING_SET.bytes_per_entry * count, WORKING_SET.seconds_per_entry * count
            )
            self.pattern = SparsityPattern.from_allowed(self.structure, self.size, self.mask)
        else:
            self.pattern = scope.get_pattern(self) or self.compute_sparsest().pattern

        count = len(self.pattern)
        check_entries(count, "So dense a graph")
        self.entries = cp.Variable(count, name=f"{self.kind}_entries")
        self._costs = cp.Parameter(count, name=f"{self.kind}_covariance")
        self._weights = cp.Parameter(count, name=f"{self.kind}_weights", nonneg=True)
        flattened = self.pattern.basis_constant @ self.entries
        self.matrix = cp.symmetric_wrap(cp.reshape(flattened, S.shape, order="F"))
        self.matrix.set_label(self.kind)
        self.trace = self._costs @ self.entries
        self.constraints: list[cp.Constraint] = []
        self._last_check: KktConditions | None = None
        self._penalty: penalties.PenaltyOnPattern | None = None
        self._set_costs()
        self.set_weights(np.zeros(count), self.weights_at_zero)

    def __repr__(self) -> str:
        shape = f"{self.size} x {self.size}"
        counts = f"{self.pair_count} allowed edges, {len(self.pattern)} free entries"
        return f"<{type(self).__name__}: {shape}, {counts}>"

    @abstractmethod
    def _check_entries(self) -> None:
        """Raise if the allowed entries admit no valid matrix."""

    @abstractmethod
    def compute_sparsest(self) -> SparseSymmetricMatrix:
        """The best matrix on the fewest entries, at the current covariance and weights."""

    def compute_start(self) -> SparseSymmetricMatrix:
        """The start on a working set, when there is no solution yet."""
        return self.compute_sparsest()

    def compute_dense_estimate(self) -> SparseSymmetricMatrix:
        """A dense point that follows the data: the inverse of S + diag(S), on the free entries."""
        root = np.sqrt(abs(self.covariance.diagonal())) + 1e-150
        scales = np.outer(root, root)
        inverse = np.linalg.pinv(self.covariance / scales + np.eye(self.size), hermitian=True)
        return self.pattern.restrict(inverse / scales**self.unit_exponent)

    @property
    def allowed(self) -> Array:
        return np.broadcast_to(True, self.weights_at_zero.shape) if self.mask is None else self.mask

    @property
    def pair_count(self) -> int:
        """The number of allowed edges."""
        entries = self.size**2 if self.mask is None else np.count_nonzero(self.mask)
        return int(entries - self.size) // 2

    @cached_property
    def edges(self) -> cp.Expression:
        """One entry for each allowed edge: T_ij for i < j, or a Laplacian's weight.

        Graphs that have a mask each have an entry for every pair, so that theirs correspond.
        """
        own, every = self.pattern, np.flatnonzero(np.triu(self.allowed | self._has_own_mask, 1))
        off = np.flatnonzero(own.rows != own.cols)
        if len(off) == len(every):
            return self.entries if len(off) == len(own) else self.entries[off]
        where = every.searchsorted(own.flat[off]), off
        return sp.csc_array((np.ones(len(off)), where), (len(every), len(own))) @ self.entries

    @property
    def covariance(self) -> Array:
        return self._covariance

    @covariance.setter
    def covariance(self, S: Array) -> None:
        self.set_checked_covariance(validate_symmetric(S, "The covariance", self.labels))

    def set_checked_covariance(self, S: Array) -> None:
        self._covariance = S
        vars(self).pop("unit", None)
        self._set_costs()

    def _set_costs(self) -> None:
        pairs = self.pattern.gather(self.covariance)
        self.costs, self.entry_units = (
            self.structure.apply_adjoint(*pairs),
            self.structure.compute_scale(*pairs) ** self.unit_exponent,
        )
        self._costs.save_value(self.pattern.multiplicity * self.costs)

    @property
    def entry_scales(self) -> Array:
        """The positive factors that standardise `entries`."""
        return np.where(self.entry_units > 0, self.entry_units, 1)

    @cached_property
    def unit(self) -> Array:
        return self._compute_covariance_scales() ** self.unit_exponent

    def _compute_covariance_scales(self) -> Array:
        variances = self.covariance.diagonal()
        return self.structure.compute_scale(self.covariance, variances[:, None], variances)

    def set_unit_exponent(self, exponent: int) -> None:
        self.unit_exponent = exponent
        self.set_checked_covariance(self.covariance)

    @property
    def weights(self) -> Array:
        R, pattern = np.array(self.weights_at_zero), self.pattern
        R[pattern.rows, pattern.cols] = R[pattern.cols, pattern.rows] = self.entry_weights
        return R

    @weights.setter
    def weights(self, R: Array) -> None:
        R = validate_symmetric(R, "The weight matrix", self.labels).copy()
        entry_weights = R[self.pattern.rows, self.pattern.cols]
        if entry_weights.min(initial=0) < 0:
            raise ValueError(f"The weights must be nonnegative, but one is {entry_weights.min()}.")
        self.set_weights(entry_weights, R)

    def set_weights(self, entry_weights: Array, weights_at_zero: Array) -> None:
        self._weights.save_value(self.pattern.multiplicity * entry_weights)
        self.entry_weights, self.weights_at_zero = entry_weights, weights_at_zero

    def reweight(self, penalty: Penalty) -> float:
        """Set the weights to h'(|value|), so that `l1` is h's tangent. Return h's total."""
        if self._penalty is None or self._penalty.penalty is not penalty:
            self._penalty = penalties.PenaltyOnPattern(penalty, self.pattern)
        sizes = abs(self.solution.values)
        self.set_weights(self._penalty.compute_weights(sizes), self._penalty.weights_at_zero)
        return float(self.pattern.multiplicity @ self._penalty.compute_values(sizes))

    def compute_penalty_curvature(self) -> Array:
        """The second derivative of the penalty's total in each entry, after `reweight`."""
        assert self._penalty
        sizes, step = abs(self.solution.values), 1e-6
        change = self._penalty.compute_weights((1 + step) * sizes) - self.entry_weights
        return self.pattern.multiplicity * change / np.where(sizes, step * sizes, 1)

    def compute_penalty_offset(self, values: Array) -> float:
        """The penalty's total minus `l1`, at these values of the entries, after `reweight`."""
        assert self._penalty
        offsets = self._penalty.compute_values(abs(values)) - self.entry_weights * abs(values)
        return float(self.pattern.multiplicity @ offsets)

    @property
    def solution(self) -> SparseSymmetricMatrix:
        """The current value; zero before there is one."""
        values = self.entries.value
        return SparseSymmetricMatrix(
            self.pattern, np.zeros(len(self.pattern)) if values is None else values
        )

    @property
    def value(self) -> Array:
        return np.asarray(self.solution)

    @value.setter
    def value(self, matrix: Any) -> None:
        self.set_entries(SparseSymmetricMatrix.of(self.structure, matrix).get_values(self.pattern))

    def set_entries(self, values: Array | None) -> None:
        """Assign without CVXPY's validation, which costs as much as a small Newton step."""
        self.entries.save_value(values)

    def substitute_matrix(self, matrix: Array) -> dict[int, Any]:
        """Values for this graph's expressions at a matrix that may have any entries."""
        values = {id(self.matrix): matrix, id(self.trace): np.vdot(self.covariance, matrix)}
        if "edges" in vars(self):
            upper = matrix[np.triu(self.allowed | self._has_own_mask, 1)]
            values[id(self.edges)] = -upper if self.structure.nullity else upper
        return values

    def draw_matrix(
        self, rng: np.random.Generator, pattern: SparsityPattern | None = None
    ) -> Array:
        """A random matrix of this kind, in the data's units, on `pattern` or else off them."""
        if pattern is None:
            chosen = np.array(self.allowed)
            chosen.flat[self.pattern.flat] = False
            pattern = SparsityPattern.from_mask(self.structure, chosen)
        units = self.unit.take(pattern.flat)
        values = rng.uniform(-2, 2, len(pattern)) / np.where(units > 0, units, 1)
        return np.asarray(
            SparseSymmetricMatrix(pattern, abs(values) if self.structure.nullity else values)
        )

    def check_optimality(self, factor: float = 1.0) -> KktConditions:
        """The KKT conditions of minimising `trace - log_det + factor * l1`, on every entry."""
        solution, last, excluded = self.solution, self._last_check, None
        if not self.is_unrestricted:
            allowance = max(self.max_additions, 3 * len(solution.nonzero.values))
            max_per_row = max(self.max_additions_per_row, allowance // self.size)
            excluded = ExcludedEntries(self.weights_at_zero, self.mask, max_per_row, factor)
        weights = factor * self.entry_weights
        if not (last and last.scan.matches(self.covariance, solution, excluded)):
            solution = replace(solution, values=solution.values.copy())  # safe from later edits
            last = KktConditions(GradientScan(self.covariance, solution, excluded), weights)
        elif not np.array_equal(weights, last.own_weights):
            last = KktConditions(last.scan, weights)
        self._last_check = last
        return last

    def find_entering_entries(self, check: KktConditions) -> Array:
        """The flat indices of the entries to add to the working set."""
        return check.scan.entering.flat

    def evaluate_log_det_term(self) -> float:
        last, solution = self._last_check and self._last_check.scan, self.solution
        known = last and last.matches(last.S, solution, last.excluded)
        return (
            last.log_det if last and known else factorize(solution).log_det
        ) + self.log_constant.value

    def copy_state(self, other: GraphVariable) -> None:
        """Take over the state of the same graph, stated on another working set."""
        if other.covariance is not self.covariance:
            self.set_checked_covariance(other.covariance)
        elsewhere = other.weights_at_zero[self.pattern.rows, self.pattern.cols]
        own = SparseSymmetricMatrix(other.pattern, other.entry_weights).get_values(
            self.pattern, elsewhere
        )
        self.set_weights(own, other.weights_at_zero)
        self._penalty = other._penalty and other._penalty.with_pattern(self.pattern)
        if "unit" in vars(other):
            self.unit = other.unit
        if other.entries.value is not None:
            self.value = other.solution

    def extend_pattern(self, flat: Array) -> SparsityPattern:
        """The current pattern, with these flat indices added."""
        own = self.pattern
        return replace(own, flat=merge_indices([own.flat, flat])) if len(flat) else own

    # What a kind of graph knows about the `standard` problem, trace - log_det + l1.

    def prepare(self, standard: bool, run_warmup: Callable[[int], object]) -> None:  # noqa: B027
        """Prepare a solve, or raise if there is no optimum. `run_warmup(k)` runs k iterations."""

    def explain_unboundedness(self) -> str | None:
        """What in the data or the weights leaves the problem with no optimum, if known."""
        return None

    def check_penalty(self, penalty: Penalty) -> None:  # noqa: B027
        """Raise if the whole objective is known to be unbounded under this penalty."""

    def is_overshrunk(self) -> bool:
        """Whether a concave penalty appears to hold the value at a poor stationary point."""
        return False


@inherit_parameters
class SymmetricVariable(GraphVariable):
    """Any symmetric matrix, such as a difference of precisions. The covariance gives its size and
    units. The penalty counts both copies of an off-diagonal entry."""

    kind = "symmetric"

    def __init__(self, covariance: Any, mask: Any = None, labels: Labels | None = None) -> None:
        super().__init__(covariance, mask, labels)
        self.l1 = self._weights @ cp.abs(self.entries)

    def _check_entries(self) -> None:
        """The diagonal is always free."""

    def compute_sparsest(self) -> SparseSymmetricMatrix:
        diagonal = SparsityPattern(
            self.structure, self.size, np.arange(self.size) * (self.size + 1)
        )
        return SparseSymmetricMatrix(
            diagonal,
            self.structure.compute_scale(*diagonal.gather(self.covariance))
            ** -float(self.unit_exponent),
        )
