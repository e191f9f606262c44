"""State a problem only on the entries that can be non-zero, and check all the others.

Most entries of a large graph end at zero, and compiling them costs more than the solve. So the
model states its problem on a working set. The certificate covers every entry, and those that
violate the KKT conditions join the set. Components of the graph separate by themselves.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.limits import MAX_ENTRIES
from cvxgraph.modeling.cache import have_equal_masks, parameterize_factors, update_if_equal
from cvxgraph.modeling.optimality import KktConditions
from cvxgraph.modeling.sparse_matrix import SparseSymmetricMatrix, SparsityPattern, merge_indices
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.settings.modeling import WORKING_SET
from cvxgraph.solvers.canonicalization.expressions import set_value
from cvxgraph.solvers.settings import SolveSettings

# States a problem on a pattern for each graph: with [] on the smallest, with None on every entry.
type ProblemFactory = Callable[[Sequence[SparsityPattern] | None], Subproblem]
NO_ENTRIES = np.empty(0, np.intp)


class WorkingSet:
    """`subproblem` is the problem on the current working set, which `build_problem` gave."""

    def __init__(self, build_problem: ProblemFactory) -> None:
        self.build_problem, self._uses_cache = build_problem, True
        self._cached: Subproblem | None = None  # the last one that was compiled
        self._uncached_subproblem: Subproblem | None = (
            None  # what `subproblem` stands in for, if reused
        )
        self._reset()

    def _reset(self) -> None:
        self.subproblem = self.build_problem([])
        if not self._is_certifiable(self.subproblem):
            self.subproblem = self.build_problem(None)
        self._pending = [NO_ENTRIES] * len(self.graphs)  # the entries to add next
        self._has_unlisted_violations = False  # whether more entries violate than are pending

    def _is_certifiable(self, subproblem: Subproblem) -> bool:
        """Whether a certificate can cover the entries that this statement excludes."""
        if all(graph.is_unrestricted for graph in subproblem.graphs) or subproblem.standard:
            return True
        order = max(graph.size for graph in subproblem.graphs)
        return order >= WORKING_SET.min_screened_order and subproblem.screenable

    @property
    def graphs(self) -> tuple[GraphVariable, ...]:
        return self.subproblem.graphs

    @property
    def is_unrestricted(self) -> bool:
        return all(graph.is_unrestricted for graph in self.graphs)

    def include_all_entries(self) -> None:
        if not self.is_unrestricted:
            self._set_patterns(None)

    # The problem cache.

    def parameterize(self) -> None:
        """From now on, give the terms of `extra` parameters for their coefficients."""
        build_problem = self.build_problem
        self.build_problem = lambda patterns: parameterize_factors(build_problem(patterns))
        parameterize_factors(self.subproblem)

    def restate(self, build_problem: ProblemFactory) -> None:
        """Change to the problem for other data, on the current working set."""
        self.build_problem = build_problem
        self._replace(self.subproblem, self._state_like(self.subproblem))

    def adopt_cache(self, other: WorkingSet) -> None:
        """Continue from the working set and the compiled problem of a similar model or data."""
        previous, fresh = other.subproblem, self.subproblem
        if previous.refresh or fresh.refresh:
            return
        if not (self.is_unrestricted and other.is_unrestricted):
            fresh = self._state_like(previous)
        if len(other._pending) == len(self._pending):
            self._pending = other._pending
        self._cached = other._cached
        self._replace(previous, fresh)

    def _state_like(self, previous: Subproblem) -> Subproblem:
        if all(graph.is_unrestricted for graph in previous.graphs):
            return self.build_problem(None)
        return self.build_problem(
            [g.pattern for g in sorted(previous.graphs, key=lambda g: g.index)]
        )

    def _replace(self, previous: Subproblem, fresh: Subproblem) -> None:
        """Take `fresh` as the problem, or the cached one if the two are equal."""
        cached = self._cached = previous if previous.is_compiled else self._cached
        if self._uses_cache and cached and update_if_equal(cached, fresh):
            self.subproblem, self._uncached_subproblem = cached, fresh
            return
        self.subproblem, self._uncached_subproblem = fresh, None
        if not (
            self.is_unrestricted
            or (have_equal_masks(previous, fresh) and self._is_certifiable(fresh))
        ):
            self._reset()
        self.subproblem.warm_start_from(cached)

    def bypass_cache(self) -> None:
        """Replace a reused problem by the one that the model stated for the current data."""
        if self._uncached_subproblem:
            self._cached, self.subproblem, self._uncached_subproblem = (
                self.subproblem,
                self._uncached_subproblem,
                None,
            )
            self.subproblem.warm_start_from(self._cached)

    def disable_cache(self) -> None:
        self._uses_cache = False

    # Solving, and growing the working set.

    def load(self, point: Sequence[Any] | None, for_solve: bool = True) -> None:
        """Give the graphs these values, or none. Before a solve, update the working set too."""
        each = zip(self.graphs, point or (), strict=False)
        solutions = [SparseSymmetricMatrix.of(graph.structure, M) for graph, M in each]
        if solutions and not self.is_unrestricted:
            # An entry that an added term holds at zero would violate the check if it were dropped.
            may_shrink = for_solve and self.subproblem.standard
            pending = self._pending if may_shrink else [None] * len(solutions)
            self._set_patterns(
                list(map(_compute_covering_pattern, self.graphs, solutions, pending, strict=True))
            )
        for variable in self.subproblem.variables:
            set_value(variable, None)  # an `extra` function may share one with another problem
        for k, graph in enumerate(self.graphs):
            is_usable = solutions and solutions[k].values.any()  # zero is no warm start
            graph.set_entries(solutions[k].get_values(graph.pattern) if is_usable else None)

    def solve(self, settings: SolveSettings, entries_per_node: float = np.inf) -> bool:
        """Solve, adding violating entries up to `entries_per_node`. Return whether it converged."""
        if self.is_unrestricted:
            return self.subproblem.run_solver(settings)
        if any(graph.entries.value is None for graph in self.graphs):
            self.load([graph.compute_start() for graph in self.graphs])
            if settings.inexact_tol and not self._is_below_entry_limit(entries_per_node):
                settings = settings._replace(
                    inexact_tol=max(settings.inexact_tol, WORKING_SET.dense_start_tol)
                )
        tol, is_standard = max(settings.tol, settings.inexact_tol), self.subproblem.standard
        entries_per_node = entries_per_node if is_standard else np.inf
        violation = self.find_violations(0) if self._is_below_entry_limit(entries_per_node) else 0.0
        may_include_all = not is_standard and all(
            graph.pair_count < MAX_ENTRIES / 4 for graph in self.graphs
        )
        # ADMM is dense on any working set, and slow on a Laplacian that lacks its weak edges.
        is_incomplete = self._has_unlisted_violations or any(
            g.structure.nullity for g in self.graphs
        )
        if may_include_all and is_incomplete and self.subproblem.session.needs_admm:
            self.include_all_entries()
            return self.subproblem.run_solver(settings)
        while True:
            each = zip(self.graphs, self._pending, strict=True)
            self._set_patterns([graph.extend_pattern(pending) for graph, pending in each])
            # While many entries are still missing, accuracy on the others is wasted.
            inexact_tol = max(
                settings.inexact_tol, 0.03 * violation * self._has_unlisted_violations
            )
            finished = self.subproblem.run_solver(settings._replace(inexact_tol=inexact_tol))
            if not self._is_below_entry_limit(entries_per_node) or settings.expired:
                return finished
            violation = self.find_violations(max(tol, inexact_tol))
            if self._has_unlisted_violations and may_include_all:
                self.include_all_entries()  # the added terms hold most entries at zero
                return self.subproblem.run_solver(settings)
            if violation <= tol and (inexact_tol <= tol or not finished):
                return finished

    def _is_below_entry_limit(self, entries_per_node: float) -> bool:
        return any(len(graph.pattern) < entries_per_node * graph.size for graph in self.graphs)

    def find_violations(self, tol: float) -> float:
        """The largest KKT violation among the excluded entries.

        If it exceeds `tol`, the entries that violate, or nearly do, become pending.
        """
        if self.is_unrestricted:
            return 0.0
        checks = list(map(self.subproblem.check_optimality, self.graphs))
        violation = max(0, *(check.max_excluded_violation for check in checks))
        self._has_unlisted_violations = any(c.scan.max_unlisted_violation > 0 for c in checks)
        if violation > tol or self._has_unlisted_violations:
            self._pending = list(map(_choose_additions, self.graphs, checks, strict=True))
        return float(violation)

    def _set_patterns(self, patterns: Sequence[SparsityPattern] | None) -> None:
        """State the problem on another working set, or on every entry."""
        previous, self._pending = self.graphs, [NO_ENTRIES] * len(self.graphs)
        if patterns is not None:
            each = sorted(zip(previous, patterns, strict=True), key=lambda pair: pair[0].index)
            if all(pattern is graph.pattern for graph, pattern in each):
                return
            patterns = [pattern for _, pattern in each]
        self.subproblem, self._uncached_subproblem, self._cached = (
            self.build_problem(patterns),
            None,
            None,
        )
        for new, old in zip(self.graphs, previous, strict=True):
            new.copy_state(old)


def _choose_additions(graph: GraphVariable, check: KktConditions) -> Array:
    """If most entries are to be added, adding all of them saves a further solve."""
    entering = graph.find_entering_entries(check)
    if len(entering) <= WORKING_SET.max_added_fraction * graph.pair_count:
        return entering
    return SparsityPattern.from_allowed(graph.structure, graph.size, graph.mask).flat


def _compute_covering_pattern(
    graph: GraphVariable, solution: SparseSymmetricMatrix, pending: Array | None
) -> SparsityPattern:
    """A pattern that holds the solution and the pending entries, and is not mostly zero."""
    pattern, needed = graph.pattern, solution.nonzero.pattern.flat
    if graph.mask is not None:
        needed = needed[graph.mask.take(needed)]
    if graph.is_unrestricted or not len(needed):
        return pattern
    max_size = WORKING_SET.max_entries_per_nonzero * (len(needed) + 4 * graph.size)
    if pending is not None and len(pattern) > max_size:
        flat = merge_indices([needed, pending, graph.compute_sparsest().pattern.flat])
        return replace(pattern, flat=flat)
    missing = (
        NO_ENTRIES if solution.pattern is pattern else np.setdiff1d(needed, pattern.flat, True)
    )
    return graph.extend_pattern(missing if pending is None else np.r_[missing, pending])
