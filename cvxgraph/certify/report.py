"""The result of verifying a solution, as printable plain data."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cvxgraph.fitting.graph import Support


class Entry(NamedTuple):
    """One entry of the solution, and its relative violation of optimality.

    Attributes
    ----------
    mode : int | None
        The index of its graph, where there are several.
    row, column : Hashable
        The labels of its two nodes.
    value : float
        The entry.
    violation : float
        Its relative violation of optimality.
    """

    mode: int | None
    row: Hashable
    column: Hashable
    value: float
    violation: float

    def describe(self, measure: str = "residual") -> str:
        location = f"{format_graph_prefix(self.mode)}({self.row!r}, {self.column!r})"
        return f"{location} = {self.value:.6g}, {measure} {self.violation:.1e}"

    def __str__(self) -> str:
        return self.describe()


class Violation(NamedTuple):
    """A violated constraint.

    Attributes
    ----------
    number : int
        Its number among the model's own constraints.
    constraint : str
        Its description.
    place : tuple[int, ...]
        The index of its largest violation.
    amount : float
        The violation, in the constraint's own units.
    relative : float
        The violation without units.
    """

    number: int
    constraint: str
    place: tuple[int, ...]
    amount: float
    relative: float

    def __str__(self) -> str:
        location = f" at index {', '.join(map(str, self.place))}" if self.place else ""
        name = f"constraint {self.number}, {self.constraint}"
        return f"It breaks {name}, by {self.amount:.3g}{location}."


class Comparison(NamedTuple):
    """The differences between a solution and the reference.

    Attributes
    ----------
    distance : float
        The relative Frobenius distance in the units of the reference's diagonal, in the furthest
        graph.
    excess : float
        The objective minus the reference's.
    missing, extra : list[tuple]
        The edges that only the reference has, and those that only the solution has: (row, column),
        or (graph, row, column) where there are several graphs.
    """

    distance: float
    excess: float
    missing: list[tuple]
    extra: list[tuple]


@dataclass(frozen=True, repr=False)
class Report:
    """Whether a solution is certified and, if not, why. Its truth value is `ok`.

    Attributes
    ----------
    tol : float
        The tolerance of the verdict.
    size, unit : int, float
        The order p and the weight of the log det, which `relative_gap` divides out.
    convex : bool
        Whether the problem is convex.
    accuracy : float
        The smallest `tol` at which the solution is certified.
    gap : float
        For a `convex` problem, a bound on the excess objective. Otherwise the same bound for the
        convex problem that is tangent to it at the solution, which is zero at a stationary point
        or, for `normalised` modes, at a fixed point of the sweep.
    kkt : float
        The largest relative violation of the optimality conditions. For an edited problem, that of
        the solution's constraints, or of the reference solve's conditions.
    distance, error_bound : float
        As in `Certificate`; the second bounds the relative Frobenius error.
    objective : float
        The objective value.
    faults : tuple[str, ...]
        Why the solution is infeasible. If it is, the certificate's values are infinite, and the
        others describe the solution after any repair.
    violations : tuple[Violation, ...]
        The model's own constraints that it violates.
    repaired_gap : float | None
        The gap after the repair of an infeasible solution.
    worst : tuple[Entry, ...]
        The entries with the largest violations of optimality.
    conventions : tuple[str, ...]
        The changes to the problem that would make the solution right.
    mistakes : tuple[str, ...]
        Any other explanation, such as a `lam` or a ridge that was fitted to it.
    early : bool
        Whether its errors are like those of too few iterations.
    remarks : tuple[str, ...]
        Further notes.
    near_zeros : int
        The number of tiny entries that `kkt` and `comparison` treat as zeros.
    comparison : Comparison | None
        The comparison with a reference solution, if there is one.
    orders : tuple[int, ...]
        The order of each graph, if the solution could be read.
    proofs : tuple[Any, ...]
        The pairs proved present and the undecided ones, as `Graph` holds them.
    edited : bool
        Whether it was verified against a reference solve, for lack of a closed form.
    normalised : bool
        Whether the model normalises its modes. Then only a fixed point of the sweep is certified,
        which need not be a stationary point of the objective.
    """

    tol: float
    size: int
    convex: bool
    accuracy: float = np.inf
    gap: float = np.inf
    unit: float = 1.0
    kkt: float = np.inf
    distance: float = np.inf
    error_bound: float = np.inf
    objective: float = np.nan
    faults: tuple[str, ...] = ()
    violations: tuple[Violation, ...] = ()
    repaired_gap: float | None = None
    worst: tuple[Entry, ...] = ()
    conventions: tuple[str, ...] = ()
    mistakes: tuple[str, ...] = ()
    early: bool = False
    remarks: tuple[str, ...] = ()
    near_zeros: int = 0
    comparison: Comparison | None = None
    orders: tuple[int, ...] = ()
    proofs: tuple[Any, ...] = field(default=(), compare=False)
    edited: bool = False
    normalised: bool = False

    @property
    def feasible(self) -> bool:
        return not self.faults

    @property
    def ok(self) -> bool:
        return self.feasible and bool(self.accuracy <= self.tol)

    @property
    def relative_gap(self) -> float:
        return self.gap / self.unit / self.size

    def support(self, graph: int | None = None) -> Support:
        """Which edges of the optimum are proved present, proved absent, and undecided."""
        if not (count := len(self.orders)):
            raise ValueError(f"This candidate gives no support certificate. {self.faults[0]}")
        if not -count <= (count * (count > 1) if graph is None else graph) < count:
            raise ValueError(f"There are {count} graphs: give a number from 0 to {count - 1}.")
        if len(self.proofs) == count:
            return Support.from_upper(*self.proofs[graph or 0])
        pairs = np.triu(np.ones((self.orders[graph or 0],) * 2, bool), 1)
        return Support.from_upper(np.zeros_like(pairs), pairs)

    @property
    def diagnosis(self) -> str | None:
        """The likely reason for a failure, in one of four phrases."""
        if self.ok:
            return None
        if self.conventions or self.mistakes:
            return "another problem"
        if not self.feasible:
            return "infeasible"
        return "stopped early" if self.early else "unexplained"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdict(self) -> str:
        """One of "optimal", "stationary", either after "not ", and "infeasible".

        If the modes are `normalised`, "stationary" stands for a fixed point of the sweep.
        """
        if not self.feasible:
            return "infeasible"
        return ("" if self.ok else "not ") + ("optimal" if self.convex else "stationary")

    def format_verdict(self) -> str:
        """Return the verdict as printed, which tells a fixed point from a stationary point."""
        if self.normalised:
            return self.verdict.replace("stationary", "a fixed point of the sweep")
        return self.verdict

    @property
    def notes(self) -> list[str]:
        """The findings about the solution, most important first."""
        notes = [*self.mistakes, *self.faults, *self.remarks]
        if self.conventions:
            notes.insert(0, f"It solves the problem with {' and '.join(self.conventions)}.")
        if self.diagnosis == "stopped early":
            notes.append("No other problem explains its residuals: it probably stopped early.")
        if self.repaired_gap is not None:
            gap = self.repaired_gap / self.unit / self.size
            notes.append(f"Once repaired, it has gap/p {gap:.1e}.")
        if self.feasible and self.gap == np.inf:
            notes.append("It is too far from optimal for its gap to be bounded.")
        if self.near_zeros:
            notes.append(f"Near-zero entries instead of exact zeros: {self.near_zeros}.")
        return notes

    def __repr__(self) -> str:
        rows = [("", note) for note in self.notes]
        if self.feasible:
            rows += [
                ("gap", f"{self.gap:.1e} (gap/p {self.relative_gap:.1e}, tol {self.tol:.1e})"),
                ("error", f"at most {self.error_bound:.1e}"),
                ("violation" if self.edited else "KKT", f"{self.kkt:.1e}"),
                ("objective", f"{self.objective:.10g}"),
            ]
            for k in range(count := len(self.proofs)):
                rows.append((f"support {k}" if count > 1 else "support", f"{self.support(k)}"))
        measure = "relative difference from ours" if self.edited else "residual"
        rows += [("worst", entry.describe(measure)) for entry in self.worst if not self.ok]
        if self.comparison:
            distance, excess, missing, extra = self.comparison
            rows.append(("reference", f"distance {distance:.1e}, objective {excess:+.1e}"))
            rows += [("missing", _format_edges(missing)), ("extra", _format_edges(extra))]
        lines = [f"  {name:<11}{text}" if name else f"  {text}" for name, text in rows]
        heading = f"{'Certified' if self.ok else 'NOT certified'}: {self.format_verdict()}"
        if self.ok and self.normalised:
            heading += ", which need not be a stationary point of the objective"
        return "\n".join([heading, *lines])


def format_graph_prefix(number: int | None, graph_label: str = "Graph") -> str:
    return "" if number is None else f"{graph_label} {number}: "


def _format_edges(edges: list[tuple]) -> str:
    text = ", ".join(map(str, edges[:3])) + ", ..." * (len(edges) > 3)
    return f"{len(edges)} edge{'s' * (len(edges) != 1)}" + (f": {text}" if edges else "")
