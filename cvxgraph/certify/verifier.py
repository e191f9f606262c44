"""Verify a candidate solution of any model: parse, measure, diagnose and compare."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.linalg import norm

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import (
    Candidate,
    MatrixRequirements,
    read_candidates,
    split_candidate,
)
from cvxgraph.certify.diagnosis import (
    detect_other_factors,
    detect_other_representation,
    diagnose,
    has_localised_residuals,
)
from cvxgraph.certify.evidence import Evidence, Variables
from cvxgraph.certify.problem import VerificationProblem
from cvxgraph.certify.report import Comparison, Entry, Report, format_graph_prefix
from cvxgraph.data.frames import align_labels, convert_labelled, format_labels
from cvxgraph.errors import ConvergenceWarning, suppress_warnings
from cvxgraph.fitting.graph import collect_proved_pairs
from cvxgraph.modeling import penalties
from cvxgraph.modeling.units import is_standardize_unset
from cvxgraph.models.model import Model
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.settings.certify import DIAGNOSIS, FEASIBILITY, REFERENCE_SOLVE
from cvxgraph.solvers.canonicalization.expressions import get_value


class SolutionVerifier:
    """Verifies any number of candidates for one problem. The arguments are `Model.fit`'s."""

    @one_blas_thread()
    def __init__(self, model: Model, X: Any, keywords: Mapping[str, Any]) -> None:
        self.X, self.keywords = X, dict(keywords)
        self.model, data, options = model.prepare(X, **keywords)
        if is_standardize_unset(data):  # verify the problem as stated, in any units
            self.keywords["standardize"] = False
        self.problem = problem = VerificationProblem(self.model.create_step(data), options)
        self.tol = options.tol
        self.graph_label = "Mode" if problem.step.per_mode else "Graph"
        self.has_several_graphs = problem.step.per_mode or len(problem.penalties) > 1
        for penalty, graph in zip(problem.penalties, problem.step.graphs, strict=True):
            if penalties.needs_strength(penalty):
                raise ValueError(
                    f"{penalty!r} has no regularisation parameter. "
                    "Give it lam, or pass a fit's .penalty."
                )
            penalties.PenaltyOnPattern(penalty, graph.pattern)  # validates a matrix lam's shape
            if not problem.reference_checkers:
                graph.check_penalty(penalty)

    @one_blas_thread()
    def report(
        self,
        candidate: Any,
        variables: Variables | None = None,
        reference: Any = False,
        explain: bool = True,
    ) -> Report:
        """Verify `candidate`. If `explain`, a failed one is also tried on the problem variants."""
        names = list(self.problem.variables)
        if unknown := sorted((variables or {}).keys() - set(names)):
            known = format_labels(names) or "none"
            raise ValueError(f"The model has no variable {unknown[0]!r}. Besides graphs: {known}.")
        if reference is True:
            reference = self._fit_model(tol=REFERENCE_SOLVE.fit_tol)
        candidate, given = split_candidate(candidate, names, self.problem.convex)
        # An incorrect candidate may overflow anywhere. Solver warnings become part of the report.
        with np.errstate(all="ignore"), suppress_warnings(Warning):
            candidates = self._read_candidates(candidate)
            report, evidence = self._measure_candidates(
                candidates, self._align_variables(given | dict(variables or {}))
            )
            if explain and not report.ok:
                report = self._add_diagnosis(report, candidate, candidates, evidence)
            if (
                explain
                and evidence
                and (reference is None or reference is False)
                and self.problem.convex
            ):
                solved = [
                    each.reference for each in self.problem.reference_checkers if each.reference
                ]
                reference = list(solved[0].matrices) if solved else None
            if reference is not None and reference is not False:
                report = self._add_comparison(
                    report,
                    candidates,
                    evidence,
                    split_candidate(reference, names, is_convex=True)[0],
                )
        return report

    def _align_variables(self, variables: Variables) -> Variables:
        """Reorder each value that is labelled by the nodes into the nodes' order."""
        nodes, aligned = self.problem.step.graphs[0].labels, dict(variables)
        for name, value in variables.items():
            value = convert_labelled(value)
            if hasattr(value, "iloc") and set(value.keys()) == set(nodes):
                aligned[name] = np.asarray(align_labels(value, nodes, name))
        return aligned

    def _fit_model(self, **changes: Any) -> Any:
        with suppress_warnings(ConvergenceWarning):
            return self.model.fit(self.X, **self.keywords | {"progress": False} | changes)

    def _read_candidates(self, candidate: Any) -> list[Candidate]:
        step = self.problem.step
        if (
            self.problem.is_block_coordinate
        ):  # a mode's mask may depend on its covariance, and so on the others
            unmasked = [
                requirements._replace(masked=False) for requirements in self.problem.requirements
            ]
            matrices = _get_repaired_matrices(read_candidates(candidate, unmasked))
            if matrices and step.is_definite(matrices):
                for k in range(len(step.blocks)):
                    step.load_block(k, self._normalise(matrices))
        candidates = read_candidates(candidate, self.problem.requirements)
        if not self.problem.is_block_coordinate or not (
            matrices := _get_repaired_matrices(candidates)
        ):
            return candidates
        if not step.is_definite(matrices):
            return [
                Candidate(["The precision matrix formed from its modes is not positive definite."])
            ]
        for k, (M, normalised) in enumerate(zip(matrices, self._normalise(matrices), strict=True)):
            if step.keeps_scale(k // step.group_count):
                continue
            if (
                step.normalises
                and not abs(norm(M) / norm(normalised) - 1) <= FEASIBILITY.rounding_tol
            ):
                candidates[k].faults.append(
                    f"Its Frobenius norm is {norm(M):.7g}, not {norm(normalised):.7g}."
                )
            candidates[k] = candidates[k]._replace(repaired=normalised)
        return candidates

    def _normalise(self, matrices: Sequence[Array]) -> tuple[Array, ...]:
        step = self.problem.step
        return step.unstack_groups(step.normalise(step.stack_groups(matrices)))

    def _read_matrices(self, candidate: Any) -> list[Array]:
        return _get_repaired_matrices(self._read_candidates(candidate))

    def _measure_candidates(
        self, candidates: list[Candidate], given: Variables
    ) -> tuple[Report, list[Evidence]]:
        problem = self.problem
        has_graph_labels = self.has_several_graphs and len(candidates) == len(
            self.problem.penalties
        )
        prefixes = [
            format_graph_prefix(k if has_graph_labels else None, self.graph_label)
            for k in range(len(candidates))
        ]
        faults = [
            prefix + fault
            for prefix, candidate in zip(prefixes, candidates, strict=True)
            for fault in candidate.faults
        ]
        size = max(graph.size for graph in problem.step.graphs)
        report = Report(
            self.tol, size, problem.convex, faults=tuple(faults), normalised=problem.normalises
        )
        if not (matrices := _get_repaired_matrices(candidates)):
            return report, []

        evidence = problem.measure(matrices, given)
        certificate = problem.compute_certificate(matrices, evidence)
        unit = max(evidence, key=lambda each: each.certificate.relative_gap).unit
        has_values = not any(e.faults for e in evidence) and all(
            get_value(v) is not None for v in problem.variables.values()
        )
        pairs = zip(matrices, _get_edge_masks(evidence), strict=True)
        supports = zip(certificate.present, certificate.absent, problem.requirements, strict=False)
        report = replace(
            report,
            size=certificate.size,
            unit=unit,
            edited=bool(problem.reference_checkers),
            objective=problem.compute_objective(matrices) if has_values else np.nan,
            faults=(*faults, *(fault for each in evidence for fault in each.faults)),
            violations=tuple(violation for each in evidence for violation in each.violations),
            remarks=tuple(remark for each in evidence for remark in each.remarks),
            worst=self._find_worst_entries(
                matrices, [R for each in evidence for R in each.residuals]
            ),
            near_zeros=sum(int(np.count_nonzero(np.triu(M, 1)) - E.sum()) for M, E in pairs),
            orders=tuple(map(len, matrices)),
            proofs=tuple(
                collect_proved_pairs(present, absent, requirements.graph.allowed)
                for present, absent, requirements in supports
            ),
        )
        if report.violations or report.faults != tuple(faults):
            return replace(report, faults=(*report.faults, *map(str, report.violations))), evidence
        if faults:
            return replace(report, repaired_gap=unit * certificate.gap), evidence

        # The bounds must also cover the distance by which the repair moved the candidate.
        repair_distance = max(map(_compute_repair_distance, candidates))
        repair_gap = (
            0.0
            if problem.is_block_coordinate
            else sum(map(_bound_repair_gap, candidates, problem.requirements, strict=True))
        )
        gap = certificate.gap + repair_gap
        return replace(
            report,
            accuracy=max(repair_gap / certificate.size, *(each.accuracy for each in evidence)),
            gap=unit * gap,
            kkt=certificate.kkt,
            distance=certificate.distance,
            error_bound=float((1 + repair_distance) * certificate.error_bound + repair_distance),
        ), evidence

    def _add_diagnosis(
        self, report: Report, original: Any, candidates: list[Candidate], evidence: list[Evidence]
    ) -> Report:
        if report.gap == np.inf and evidence and not self.problem.reference_checkers:
            self._require_optimum()  # a finite gap would have proved that there is one
        if mistake := detect_other_factors(self.problem, original, self._read_matrices):
            return replace(report, mistakes=(mistake,))
        if any(candidate.given is None for candidate in candidates):
            return report
        given = [np.asarray(candidate.given) for candidate in candidates]
        if mistake := detect_other_representation(self.problem, given, self._read_matrices):
            return replace(report, mistakes=(mistake,))
        if not evidence or report.remarks:  # a variant would be inconclusive too
            return report
        matrices = _get_repaired_matrices(candidates)
        residuals = [R for e in evidence for R in e.residuals]
        conventions, mistakes = diagnose(
            self.problem, matrices, given, residuals, self._toggle_data_keyword
        )
        is_close = all(
            entry.violation < DIAGNOSIS.max_early_stop_violation for entry in report.worst
        )
        early = is_close and report.feasible and not has_localised_residuals(matrices, residuals)
        return replace(report, conventions=conventions, mistakes=mistakes, early=early)

    def _toggle_data_keyword(self, keyword: str) -> tuple[bool, Any]:
        """Negate a Boolean data keyword. Return its new value and the resulting data."""
        value = not self.keywords.get(keyword, False)
        data = self.model.prepare(self.X, **self.keywords | {keyword: value})[1]
        return value, self.model.summarise(data)

    def _require_optimum(self) -> None:
        """Raise if the problem is unbounded even with the largest weights, h'(0)."""
        graphs = self.problem.step.graphs
        if not self.problem.is_block_coordinate and any(
            graph.explain_unboundedness() for graph in graphs
        ):
            each = zip(self.problem.penalties, graphs, strict=True)
            max_weights = [penalties.compute_weights(h, np.zeros((g.size,) * 2)) for h, g in each]
            self._fit_model(penalty=list(map(penalties.L1, max_weights)), tol=1e-4)

    def _find_worst_entries(
        self, matrices: Sequence[Array], residuals: Sequence[Array]
    ) -> tuple[Entry, ...]:
        entries = []
        for k, (M, R) in enumerate(zip(matrices, residuals, strict=True)):
            V, names = np.triu(abs(R)), self.problem.step.graphs[k].labels
            for i, j in (
                divmod(int(n), len(M))
                for n in np.argsort(-V, axis=None)[: DIAGNOSIS.worst_entry_count]
            ):
                location = k if self.has_several_graphs else None, names[i], names[j]
                entries.append(Entry(*location, float(M[i, j]), float(V[i, j])))
        entries.sort(key=lambda entry: -entry.violation)
        return tuple(
            entry for entry in entries[: DIAGNOSIS.worst_entry_count] if entry.violation > 0
        )

    def _add_comparison(
        self, report: Report, candidates: list[Candidate], evidence: list[Evidence], reference: Any
    ) -> Report:
        reference_report, reference_evidence = self._measure_candidates(
            reference_candidates := self._read_candidates(reference), {}
        )
        if reference_report.faults:
            raise ValueError(
                f"The reference is not a feasible solution. {reference_report.faults[0]}"
            )
        if not evidence:
            return report
        distance, missing, extra = 0.0, [], []
        pairs = zip(
            _get_repaired_matrices(candidates),
            _get_repaired_matrices(reference_candidates),
            self.problem.requirements,
            strict=True,
        )
        for M, R, requirements in pairs:
            error = norm(requirements.compute_relative_magnitudes(M - R, R)) / (
                norm(requirements.compute_relative_magnitudes(R, R)) or 1
            )
            distance = max(distance, float(error))
        for k, (actual, expected) in enumerate(
            zip(_get_edge_masks(evidence), _get_edge_masks(reference_evidence), strict=True)
        ):
            missing += self._label_edges(k, expected & ~actual)
            extra += self._label_edges(k, actual & ~expected)
        excess = report.objective - reference_report.objective
        return replace(report, comparison=Comparison(distance, excess, missing, extra))

    def _label_edges(self, k: int, selected: Array) -> list[tuple]:
        names, graph = self.problem.step.graphs[k].labels, (k,) * self.has_several_graphs
        return [(*graph, names[i], names[j]) for i, j in np.argwhere(selected)]


def _get_repaired_matrices(candidates: Sequence[Candidate]) -> list[Array]:
    """The repaired matrix of every graph, or [] if any is missing."""
    matrices = [candidate.repaired for candidate in candidates if candidate.repaired is not None]
    return matrices if len(matrices) == len(candidates) else []


def _get_edge_masks(evidence: Sequence[Evidence]) -> list[Array]:
    return [np.triu(support, 1) for each in evidence for support in each.edges]


def _compute_repair_distance(candidate: Any) -> float:
    return float(norm(candidate.given - candidate.repaired) / (norm(candidate.given) or 1))


def _bound_repair_gap(candidate: Any, requirements: MatrixRequirements) -> float:
    """Bound the repair's effect on the objective. An entry's derivative is below 2 S_ii."""
    change = abs(candidate.given / 2 + candidate.given.T / 2 - candidate.repaired)
    if (
        requirements.compute_relative_magnitudes(change, candidate.repaired).max()
        <= FEASIBILITY.double_rounding_tol
    ):
        return 0.0
    root = np.sqrt(abs(requirements.graph.covariance.diagonal()))
    return float(2 * root @ change @ root + np.vdot(requirements.graph.weights, change))
