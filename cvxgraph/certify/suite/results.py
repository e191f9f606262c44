"""A solver's result on each problem, and their table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from cvxgraph.certify.report import Report
from cvxgraph.certify.suite.stored import FORMAT_VERSION
from cvxgraph.data.tables import format_labels

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {  # a record's key: its heading and its format
    "problem": ("problem", ""),
    "status": ("status", ""),
    "gap_per_p": ("gap/p", ".1e"),
    "kkt": ("KKT", ".1e"),
    "error_bound": ("error bound", ".1e"),
    "distance": ("distance", ".1e"),
    "missing_edges": ("missing", "d"),
    "extra_edges": ("extra", "d"),
    "seconds": ("seconds", ".3f"),
    "note": ("note", ""),
}


class Moment(NamedTuple):
    """One point of a convergence trace: the elapsed time and the bounds. `gap` is gap/p."""

    seconds: float
    accuracy: float
    gap: float
    error_bound: float


@dataclass(frozen=True)
class Result:
    """The result on one problem. If the solver or its file failed, `error` gives the cause.

    Attributes
    ----------
    name : str
        The problem's name.
    status : str
        "ok", or the kind of failure.
    report : Report | None
        The verifier's report, if there was a solution to verify.
    seconds : float | None
        The solver's time, if it was measured.
    error : str
        Why the solver or its file failed, or "".
    trace : tuple[Moment, ...]
        The time and the certified accuracy of each solution that was measured.
    """

    name: str
    status: str
    report: Report | None = None
    seconds: float | None = None
    error: str = ""
    trace: tuple[Moment, ...] = ()

    @classmethod
    def of(cls, name: str, report: Report, seconds: float | None = None) -> Result:
        return cls(name, "ok" if report.ok else report.verdict, report, seconds)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def format_status(self) -> str:
        """Return the status as printed, with a verdict in the words of `Report.format_verdict`."""
        if self.report is not None and self.status == self.report.verdict:
            return self.report.format_verdict()
        return self.status

    def seconds_to(self, accuracy: float) -> float:
        """The shortest time to a solution certified at `accuracy`, or infinity."""
        return min(
            (point.seconds for point in self.trace if point.accuracy <= accuracy), default=math.inf
        )

    def to_record(self) -> dict[str, Any]:
        """One row of the table. Unavailable values are None."""
        report = self.report
        row: dict[str, Any] = dict.fromkeys([*COLUMNS, "excess", "accuracy", "diagnosis"])
        row.update(problem=self.name, status=self.status, seconds=self.seconds, note=self.error)
        if report is not None:
            row.update(gap_per_p=report.relative_gap, kkt=report.kkt)
            row.update(error_bound=report.error_bound, accuracy=report.accuracy)
            row["diagnosis"] = report.diagnosis
            notes = [self.error] * bool(self.error) + report.notes
            if report.comparison:
                distance, excess, missing, extra = report.comparison
                row.update(distance=distance, excess=excess)
                row.update(missing_edges=len(missing), extra_edges=len(extra))
                if report.ok and not report.convex and distance > 10 * math.sqrt(report.tol):
                    kind = "fixed point of the sweep" if report.normalised else "stationary point"
                    notes.append(f"Another {kind}: objective {excess:+.2g}.")
            row["note"] = " ".join(notes)
        return row


@dataclass(frozen=True, repr=False)
class Results:
    """A result for each problem; index it by name. True if every problem is certified.

    Attributes
    ----------
    results : tuple[Result, ...]
        The result of each problem.
    tol : float
        The tolerance of the verdicts.
    ignored : tuple[str, ...]
        The files and variables that match no problem.
    remarks : tuple[str, ...]
        Further notes.
    """

    results: tuple[Result, ...]
    tol: float
    ignored: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return bool(self.results) and not self.failures

    @property
    def failures(self) -> list[Result]:
        return [result for result in self if not result.ok]

    def __bool__(self) -> bool:
        return self.ok

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, name: str) -> Result:
        """Look up a result by name. A generated problem's digest suffix may be omitted."""
        by_prefix = {result.name.rpartition("_")[0]: result for result in self}
        unique_prefixes = by_prefix if len(by_prefix) == len(self) else {}
        return (unique_prefixes | {result.name: result for result in self})[name]

    def seconds_to(self, accuracy: float) -> pd.Series:
        """For each problem, the time to a solution certified at `accuracy`."""
        import pandas as pd

        return pd.Series({result.name: result.seconds_to(accuracy) for result in self})

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame([result.to_record() for result in self]).set_index("problem")

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON: a value that is not finite becomes None."""
        rows = [
            {
                k: None if isinstance(x, float) and not math.isfinite(x) else x
                for k, x in row.items()
            }
            for row in (result.to_record() for result in self)
        ]
        summary = {"format_version": FORMAT_VERSION, "ok": self.ok, "tol": self.tol}
        return {
            **summary,
            "results": rows,
            "ignored": list(self.ignored),
            "remarks": list(self.remarks),
        }

    def __repr__(self) -> str:
        records = [result.to_record() | {"status": result.format_status()} for result in self]
        columns = []
        for key, (heading, format_spec) in COLUMNS.items():
            if any(record[key] not in (None, "") for record in records):
                cells = [
                    heading,
                    *("-" if r[key] is None else format(r[key], format_spec) for r in records),
                ]
                width = max(map(len, cells))
                columns.append([c.rjust(width) if format_spec else c.ljust(width) for c in cells])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        if self.ignored:
            lines.append(f"Not named after a problem, so ignored: {format_labels(self.ignored)}.")
        passed = len(self) - len(self.failures)
        summary = f"{passed} of {len(self)} certified at tol {self.tol:g}."
        return "\n".join([*lines, *self.remarks, summary])
