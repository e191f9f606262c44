"""Presolve cone data to a `Program` with an explicit separable term, and postsolve solutions."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.errors import InfeasibleError
from cvxgraph.numerics.dense import eigendecompose
from cvxgraph.solvers.canonicalization.compiler import ConeData, LogDets
from cvxgraph.solvers.cones import create_slices
from cvxgraph.solvers.program import PrimalDualPoint, Program, Separable
from cvxgraph.solvers.reductions import Bounds, PiecewiseLinearTerms, Rows, Squares


class Presolve:
    """The reductions for one set of rows. Costs and log-det constants may change between uses."""

    def __init__(self, data: ConeData) -> None:
        self.data = data
        rows = Rows(data)
        self.squares, self.piecewise = Squares(rows), PiecewiseLinearTerms(rows, data.b)
        kept = np.ones(len(data.b), bool)
        kept[self.squares.rows] = kept[self.piecewise.rows[0]] = kept[self.piecewise.rows[1]] = (
            False
        )
        if (data.b[: rows.linear] == -np.inf).any() or np.isinf(data.b[: rows.zero]).any():
            raise InfeasibleError("The constraints are infeasible: one requires an infinite value.")
        kept[: rows.linear] &= data.b[: rows.linear] < np.inf  # drop infinite bounds
        self.bounds = Bounds(rows, data.b, kept, data.rounding)
        kept[self.bounds.rows] = False
        columns = np.ones(len(data.c), bool)
        columns[self.squares.columns] = columns[self.piecewise.columns] = False
        self.columns, self.eliminated = np.flatnonzero(columns), np.flatnonzero(~columns)
        self.lower, self.upper = self.bounds.lower[columns], self.bounds.upper[columns]
        self._keep_cones(rows, kept)
        self.latest, self.source = self._assemble(rows), data

    def _keep_cones(self, rows: Rows, kept: Array) -> None:
        data, cones, psd = self.data, self.data.cones, []
        for order, block in zip(cones.psd, cones.psd_rows, strict=True):
            # A PSD constraint on a log det's argument is implied by its domain.
            if _is_log_det(rows.G[block], data.b[block], order, data.logs):
                kept[block] = False
            else:
                psd.append(order)
        self.cone_rows = np.flatnonzero(kept)
        zero, nonneg = (int(kept[cones.rows[name]].sum()) for name in ("zero", "nonneg"))
        self.cones = replace(cones, zero=zero, nonneg=nonneg, psd=tuple(psd))

    def _assemble(self, rows: Rows) -> Program:
        data, squares, columns = self.data, self.squares, self.columns
        parts = [rows.G[self.cone_rows]] if len(self.cone_rows) else []
        parts += [data.smooth.G] * bool(data.smooth.operators) + [data.logs.G]
        parts = [part[:, columns] if len(self.eliminated) else part for part in parts]
        self.curvature, self.n_squares = np.zeros(len(columns)), 0
        # A square of several variables keeps its offset, which would cancel if it were expanded.
        self.is_row = np.zeros(0, bool)
        if len(squares.rows) or rows.P.nnz:
            self.Z = (sp.diags_array(-1 / squares.pivot) @ squares.G)[:, columns]
            root = sp.csr_array(sp.diags_array(np.sqrt(squares.curvature)) @ self.Z)
            self.is_row = np.diff(root.indptr) > 1
            self.curvature, F = _factor_quadratic(rows.P[columns][:, columns])
            self.curvature += root[~self.is_row].power(2).sum(axis=0)
            F = sp.vstack([root[self.is_row], F], format="csr")
            self.n_squares = F.shape[0]
            parts.insert(bool(len(self.cone_rows)), F)
        G = sp.vstack([part.tocsc() for part in parts], "csc") if len(parts) > 1 else parts[0]
        f, h = self._compute_costs(data)
        count, logs = self.n_squares + len(data.smooth.h), data.logs
        structure = self.cones, count, logs.patterns, data.weights, data.smooth.operators
        is_outside = np.diff(logs.G.indptr) == 0
        return Program(
            f, G, h, *structure, bool((is_outside & data.is_user_variable)[columns].any())
        )

    def is_valid_for(self, data: ConeData) -> bool:
        """Whether these reductions are also valid for `data`."""
        old = self.data
        compared_rows = old.cones.rows["psd" if old.cones.psd else "nonneg"].stop
        return data is self.source or (
            old.cones == data.cones
            and _is_same_matrix(old.A, data.A)
            and _is_same_matrix(old.P, data.P)
            and _is_same_matrix(old.logs.G, data.logs.G)
            and old.logs.patterns == data.logs.patterns
            and np.array_equal(old.b[:compared_rows], data.b[:compared_rows])
            and (len(old.cones.psd) == len(self.cones.psd) or old.logs is data.logs)
            and (old.smooth is data.smooth or not data.smooth.operators)
            and np.array_equal(old.curvature[self.eliminated], data.curvature[self.eliminated])
            and not data.l1_weights[self.eliminated].any()
        )

    def program(self, data: ConeData) -> Program:
        if data is not self.source:
            f, h = self._compute_costs(data)
            self.source = data
            self.latest = self.latest.replace_costs(f, h, data.weights)
        return self.latest

    def _compute_costs(self, data: ConeData) -> tuple[Separable, Array]:
        squares, columns = self.squares, self.columns
        left, right = self.piecewise.compute_slopes(data.c)
        left, right = (left - data.l1_weights)[columns], (right + data.l1_weights)[columns]
        offsets = np.zeros(self.n_squares)
        if len(squares.rows):
            offset = -data.b[squares.rows] / squares.pivot
            linear = (data.c[squares.columns] + squares.curvature * offset * ~self.is_row) @ self.Z
            left, right = left + linear, right + linear
            offsets[: self.is_row.sum()] = (np.sqrt(squares.curvature) * offset)[self.is_row]
        h = np.concatenate([data.b[self.cone_rows], offsets, data.smooth.h, data.logs.h])
        curvature = self.curvature + data.curvature[columns]
        return Separable(left, right, curvature, self.lower, self.upper), h

    def compute_offset(self, data: ConeData) -> float:
        """The compiled objective minus the program's objective."""
        squares = self.squares
        offset = -data.b[squares.rows] / squares.pivot
        expanded = squares.curvature * offset * ~self.is_row
        return data.offset + offset @ (data.c[squares.columns] + expanded / 2)

    def restore(
        self, data: ConeData, program: Program, solution: PrimalDualPoint, GTy: Array | None = None
    ) -> PrimalDualPoint:
        """Postsolve: map `solution` to the compiled problem's variables and rows.

        `GTy` is G'y, if it is known to more digits than y would give.
        """
        f, GTy = program.f, program.GT @ solution.y if GTy is None else GTy
        negative_gradient = GTy - f.curvature * solution.x
        low = np.where(f.lower > 0, f.right, f.left)
        slope = np.minimum(
            np.maximum(negative_gradient, low), np.where(f.upper < 0, f.left, f.right)
        )
        x, fraction, bound_multipliers = np.zeros((3, len(data.c)))
        x[self.columns] = solution.x
        fraction[self.columns] = (slope - f.left) / np.maximum(f.right - f.left, 1e-300)
        bound_multipliers[self.columns] = slope - negative_gradient
        y = np.zeros(len(data.b))
        y[self.cone_rows] = solution.y[: self.cones.size]
        self.squares.restore(data, x, y)
        self.piecewise.restore(data.c, fraction, x, y)
        self.bounds.restore(bound_multipliers, y)
        return PrimalDualPoint(x, y)


def _factor_quadratic(P: sp.csr_array) -> tuple[Array, sp.csr_array]:
    """A diagonal d and rows F with diag(d) + F'F = P."""
    coupled = np.flatnonzero(np.diff(P.indptr) > (P.diagonal() != 0))
    diagonal = P.diagonal()
    diagonal[coupled] = 0
    eigenvalues, eigenvectors = eigendecompose(P[coupled][:, coupled].toarray())
    embedding = sp.eye_array(P.shape[0], format="csr")[coupled]
    return diagonal, sp.csr_array((eigenvectors * np.sqrt(eigenvalues.clip(0))).T) @ embedding


def _is_log_det(G: sp.csr_array, h: Array, order: int, logs: LogDets) -> bool:
    """Whether the rows G x + h of a PSD cone are the matrix of a log det."""
    for pattern, rows in zip(
        logs.patterns, create_slices([p.size for p in logs.patterns]), strict=True
    ):
        if pattern.order == order and (logs.G.nnz == G.nnz or len(logs.patterns) > 1):
            ours = sp.hstack([logs.G[rows], logs.h[rows, None]], format="csr")
            theirs = sp.hstack([G, h[:, None]], format="csr")
            excess = abs(theirs[pattern.triangle_indices] - ours) - 1e-15 * abs(ours)
            if ours.nnz == theirs.nnz and excess.max() <= 0:
                return True
    return False


def _is_same_matrix(old: sp.csc_array | None, new: sp.csc_array | None) -> bool:
    parts = "data", "indices", "indptr"
    return old is new or all(np.array_equal(getattr(old, p), getattr(new, p)) for p in parts)
