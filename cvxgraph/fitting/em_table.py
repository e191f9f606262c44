"""The E-step of a model with one block, on one table or several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.data.incomplete import get_incomplete_data
from cvxgraph.fitting.em import EStep
from cvxgraph.fitting.identifiability import find_unobserved_pairs, require_identified
from cvxgraph.fitting.loop import Iterate, Matrices
from cvxgraph.fitting.posterior import Posterior, estimate_dense_precision, split_batches
from cvxgraph.modeling.gaussian import create_non_gaussian_error, find_gaussian_terms
from cvxgraph.modeling.sparse_matrix import SparsityPattern
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.numerics.kronecker import KroneckerProduct
from cvxgraph.solvers.canonicalization.expressions import evaluate, get_value
from cvxgraph.solvers.certificates.certificate import Certificate


class EmPoint(tuple[Any, ...]):
    """The graphs' matrices, and the precisions if those depend on other variables too."""

    precisions: Sequence[Array]

    def __new__(cls, matrices: Sequence[Any], precisions: Sequence[Array] = ()) -> EmPoint:
        point = super().__new__(cls, matrices)
        point.precisions = precisions
        return point


class TableEStep(EStep):
    """States the model's problem as an M-step, whose `refresh` is this E-step."""

    def __init__(self, model: Any, data: Any) -> None:
        self.model, self.data, self.tables = model, data, get_incomplete_data(data)
        if self.tables[0].raw.ndim != 2:
            raise create_non_gaussian_error(model)
        count = len(self.tables)
        self.mean_names = ["mean"] if count == 1 else [f"mean_{k}" for k in range(count)]
        self.batches = list(map(split_batches, self.tables))
        self.posteriors = []
        self.fixed_means: list[Array | None] = [None] * count
        self.covariance_changes: list[cp.Parameter] = []

    def build_problem(self, patterns: Sequence[SparsityPattern] | None) -> Subproblem:
        """Unless the graphs hold the covariances, the loss gains tr((S - initial S) precision)."""
        subproblem = self.model.stated(self.data, patterns)
        self.graphs, self.has_other_variables = subproblem.graphs, bool(subproblem.variables)
        self.gaussians = find_gaussian_terms(subproblem, [t.covariance for t in self.tables])
        if not self.gaussians:
            raise create_non_gaussian_error(self.model)
        if not all(g.in_graph for g in self.gaussians):
            if not all(graph.is_unrestricted for graph in self.graphs):
                return self.build_problem(None)  # no closed form covers the excluded entries
            self.covariance_changes = self.covariance_changes or [
                cp.Parameter(g.precision.size, "covariance_change", np.zeros(g.precision.size))
                for g in self.gaussians
            ]
            for g, change in zip(self.gaussians, self.covariance_changes, strict=True):
                subproblem.loss += g.weight * (change @ cp.vec(g.precision, order="F"))
        subproblem.refresh = lambda *_: self.run_e_step()
        return subproblem

    @cached_property
    def observed_fractions(self) -> list[Any]:
        """For each graph and pair of nodes, the fraction of the samples that observe both."""
        if len(self.tables) != len(self.graphs):
            return [1.0] * len(self.graphs)
        each = zip(self.graphs, self.tables, strict=True)
        return [
            table.compute_observed_fractions()[: graph.size, : graph.size] for graph, table in each
        ]

    @property
    def means(self) -> dict[str, Array]:
        return dict(zip(self.mean_names, (p.mean for p in self.posteriors), strict=True))

    def _get_precisions(self) -> list[Array]:
        return [g.graph.value if g.graph else evaluate(g.precision) for g in self.gaussians]

    def run_e_step(self) -> float:
        """Take the E-step at the variables' values. Return the observed loss less the bound."""
        variables = (v for g in self.gaussians for v in g.precision.variables())
        if any(get_value(v) is None for v in variables) or not self._update(self._get_precisions()):
            return 0.0
        each = zip(self.gaussians, self.posteriors, strict=True)
        return sum(g.weight * (p.log_det - p.missing_per_sample) for g, p in each)

    def _update(self, precisions: Sequence[Array], full_rank: bool = False) -> bool:
        """Set the expected covariances. Return False if a precision is not positive definite."""
        previous = [posterior.precision.matrices[0] for posterior in self.posteriors]
        if not (previous and all(map(np.array_equal, previous, precisions, strict=True))):
            products = [
                KroneckerProduct([P], [len(P) if full_rank or not g.graph else g.graph.rank])
                for P, g in zip(precisions, self.gaussians, strict=True)
            ]
            if not all(np.isfinite(product.log_det) for product in products):
                return False
            self.posteriors = list(
                map(Posterior, self.tables, self.batches, products, self.fixed_means, strict=True)
            )
        for k, (g, posterior) in enumerate(zip(self.gaussians, self.posteriors, strict=True)):
            if self.covariance_changes:
                change = posterior.covariance - self.tables[k].covariance
                self.covariance_changes[k].value = change.ravel()
            elif g.graph and g.graph.covariance is not posterior.covariance:
                g.graph.covariance = posterior.covariance
        return True

    @cached_property
    def _initial_precisions(self) -> list[Array]:
        """Dense ones. Mean imputation weakens correlations, and a concave penalty would then
        lose edges permanently."""
        return list(map(estimate_dense_precision, self.tables, self.batches, strict=True))

    def start_step(self, point: Matrices) -> None:
        """Take the E-step where the graphs' values do not determine the precisions."""
        if not point:
            self._update(self._initial_precisions, full_rank=True)
        elif isinstance(point, EmPoint) and point.precisions:
            self._update(point.precisions)

    def extend_iterate(self, current: Iterate) -> Iterate:
        precisions = self._get_precisions() if self.has_other_variables else ()
        matrices = EmPoint(current.matrices, precisions)
        return replace(current, matrices=matrices, variables=current.variables | self.means)

    @contextmanager
    def fix_means(self, variables: dict[str, Array]) -> Iterator[None]:
        """Use another fit's means, which held-out samples must not change."""
        self.posteriors, self.fixed_means = [], list(map(variables.get, self.mean_names))
        try:
            yield
        finally:
            self.posteriors, self.fixed_means = [], [None] * len(self.tables)

    def restrict_certificate(self, certificate: Certificate) -> Certificate:
        unobserved = list(map(find_unobserved_pairs, self.tables))
        if len(unobserved) != len(self.graphs):
            unobserved = [np.logical_or.reduce(unobserved)] * len(self.graphs)
        return require_identified(certificate, unobserved)

    # The precisions are extrapolated together with the graphs.

    @cached_property
    def _units(self) -> list[Array]:
        return [np.outer(*[np.sqrt(table.covariance.diagonal())] * 2) for table in self.tables]

    def flatten(self, point: Matrices) -> list[Array]:
        precisions = point.precisions if isinstance(point, EmPoint) else ()
        return [(P * unit).ravel() for P, unit in zip(precisions, self._units, strict=False)]

    def unflatten(self, matrices: Matrices, parts: Sequence[Array]) -> Matrices:
        each = zip(parts, self._units, strict=False)
        return EmPoint(matrices, [x.reshape(unit.shape) / unit for x, unit in each])
