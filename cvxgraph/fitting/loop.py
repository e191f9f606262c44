"""The one outer loop: step, record, stop, report progress."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from cvxgraph.fitting.acceleration import Extrapolation, Matrices
from cvxgraph.fitting.options import Options
from cvxgraph.settings.fitting import OUTER_LOOP
from cvxgraph.solvers.certificates.certificate import Certificate
from cvxgraph.solvers.iteration_log import log_iteration

CERTIFIED = "certified"  # the `ending` of a loop whose certificate holds


@dataclass(frozen=True)
class Iterate:
    """The outcome of one step of the outer loop.

    Parameters
    ----------
    matrices : tuple of arrays
        One for each graph.
    objective : float
        The model's objective at `matrices`.
    certificate : Certificate
        That of the convex subproblem which is tangent to the objective there.
    stuck : bool, default False
        Whether the solver stalled or reached its iteration limit.
    loss : float, default nan
        The part of the objective that selection scores.
    solvers : tuple of str, default ()
        Every solver that contributed.
    variables : dict, default {}
        The values of the variables that are not graphs, by name.
    scale : float, default 1.0
        A tensor's precision is this times the Kronecker product of `matrices`.
    """

    matrices: Matrices
    objective: float
    certificate: Certificate
    stuck: bool = False
    loss: float = np.nan
    solvers: tuple[str, ...] = ()
    variables: dict[str, Any] = field(default_factory=dict)
    scale: float = 1.0

    def to_dense(self) -> Iterate:
        return replace(self, matrices=tuple(map(np.asarray, self.matrices)))


class Record(NamedTuple):
    """One line of a fit's history."""

    objective: float
    gap: float
    kkt: float
    seconds: float


class Run(NamedTuple):
    """The last iterate, the history, and why the loop ended."""

    last: Iterate
    history: list[Record]
    ending: str


def iterate(
    step: Callable[[Matrices, float], Iterate],
    start: Matrices,
    options: Options,
    extrapolation: Extrapolation | None = None,
) -> Run:
    """Repeat `step(matrices, accuracy)` until its certificate shows a fixed point.

    Parameters
    ----------
    step : callable
        Maps matrices and an accuracy to an `Iterate`. It may stop at that accuracy, unless it is 0.
    start : tuple of arrays
        The argument of the first step.
    options : Options
        The tolerance, the limits, and the callback.
    extrapolation : Extrapolation, optional
        Proposes the start of each step. A proposal that the step rejects is discarded.

    Returns
    -------
    Run
        The `last` iterate, the `history` of all steps, and the `ending`: why the loop stopped.
    """
    extrapolation = extrapolation if options.accelerate else None
    history: list[Record] = []
    point, current = start, None
    with create_progress_bar(options, "steps") as bar:
        while True:
            is_inexact = options.accelerate and len(history) + 1 < options.max_iter
            error = (
                min(current.certificate.error, OUTER_LOOP.max_forcing_error)
                if current
                else OUTER_LOOP.max_forcing_error
            )
            trial = step(point, OUTER_LOOP.forcing_factor * error if is_inexact else 0.0)
            proposed = current is not None and point is not current.matrices
            if (
                extrapolation
                and current
                and proposed
                and not extrapolation.step.accepts(trial, current)
            ):
                extrapolation.reject()
                point = current.matrices
                continue
            current, certificate = trial, trial.certificate
            seconds = time.monotonic() - options.started
            history.append(Record(current.objective, certificate.gap, certificate.kkt, seconds))
            bar.set_postfix_str(f"error {certificate.error:.1e}", refresh=False)
            bar.update()
            log_iteration(f"outer step {len(history)}", certificate.error, 0)
            if options.callback and options.callback(current.to_dense()) is True:
                return Run(current, history, "the callback stopped it")
            if ending := _get_termination_reason(current, history, options):
                return Run(current, history, ending)
            proposal = extrapolation.propose(point, current.matrices) if extrapolation else None
            point = proposal or current.matrices


def _get_termination_reason(
    current: Iterate, history: list[Record], options: Options
) -> str | None:
    """The reason to stop, if there is one."""
    # Another solver is not asked for more than the certificate needs.
    certificate = current.certificate
    if certificate.error <= options.tol or (
        not options.solve_settings.method.builtin and certificate.holds(options.tol)
    ):
        return CERTIFIED
    if options.expired:
        return "the time limit was reached"
    if current.stuck:
        return f"the solver stalled or reached max_iters at KKT residual {certificate.kkt:.0e}"
    if len(history) >= options.max_iter:
        return "max_iter was reached"
    if len(history) > OUTER_LOOP.max_stalled_steps:
        before, recent = (
            history[: -OUTER_LOOP.max_stalled_steps],
            history[-OUTER_LOOP.max_stalled_steps :],
        )
        is_closer = min(r.kkt for r in recent) < min(r.kkt for r in before)
        gain = min(r.objective for r in before) - min(r.objective for r in recent)
        noise = 1e-12 * current.certificate.size
        # Tlasso's normalised sweeps can leave an unstable fixed point with a rising objective.
        is_drifting = (np.diff([r.objective for r in recent]) > noise).all()
        if not (is_closer or is_drifting or gain > noise):
            return "the steps stopped making progress"
    return None


def create_progress_bar(options: Options, unit: str, total: int | None = None) -> Any:
    """A bar that, unless asked for, appears only after two seconds and never in a log file."""
    if options.progress is None:
        return _ProgressBar(total=total, unit=f" {unit}", delay=2, leave=False, disable=None)
    return _ProgressBar(total=total, unit=f" {unit}", disable=not options.progress)


class _ProgressBar(tqdm):
    """tqdm draws only when it is updated, so one long step would look like a hang."""

    def __init__(self, **keywords: Any) -> None:
        self._closed = threading.Event()
        super().__init__(miniters=0, smoothing=0, **keywords)
        if not self.disable:
            threading.Thread(target=self._tick, daemon=True).start()

    def _tick(self) -> None:
        while not self._closed.wait(OUTER_LOOP.redraw_seconds):
            with self.get_lock():
                self.update(0)

    def close(self) -> None:
        self._closed.set()
        with self.get_lock():
            super().close()
