"""The Sylvester model, SyGlasso (Wang, Jang and Hero, 2020): a tensor that solves O x = noise.

O is the Kronecker sum of one sparse matrix P_k for each mode, so the precision is O squared.
The estimate is CONCORD's, with O for T:

    minimise  mean_i |O x_i|^2 / 2 - sum_j log O_jj + sum_k (m / m_k) h(P_k)

Adding c I to one mode and taking it from another leaves O as it is. So the modes are given equal
mean diagonals.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph.data.tensors import Tensors
from cvxgraph.fitting.reweighting import Majorise
from cvxgraph.limits import check_coupled_entries
from cvxgraph.modeling.penalties import Penalty
from cvxgraph.modeling.subproblem import Subproblem
from cvxgraph.modeling.variables import SymmetricVariable
from cvxgraph.models.model import Model
from cvxgraph.numerics.kronecker import compute_gram_matrix


class AllModesAtOnce(Majorise):
    per_mode = True


@dataclass(frozen=True)
class Sylvester(Model):
    """The P_k, as `fit.matrices`, from X of shape (n, m_1, ..., m_K)."""

    reads = Tensors
    step = AllModesAtOnce

    def summarise(self, data: Tensors) -> Tensors:
        """Every fibre is a sample of its mode."""
        return replace(data, n_samples=round(data.n_samples * _compute_mean_fibre_count(data)))

    def subproblem(self, data: Tensors) -> Subproblem:
        X, sizes = data.samples, data.samples.shape[1:]
        check_coupled_entries(sum(size * (size + 1) // 2 for size in sizes))
        m, modes = math.prod(sizes), range(len(sizes))
        deviation = math.prod(v.mean() for v in data.variances) ** 0.5  # O's unit is its inverse
        Ps = [SymmetricVariable(deviation * np.eye(len(own)), labels=own) for own in data.labels]

        bases = [P.pattern.basis for P in Ps]
        G = np.block(
            [[bases[k].T @ compute_gram_matrix(X, k, j) @ bases[j] for j in modes] for k in modes]
        )
        squares = cp.quad_form(cp.hstack([P.entries for P in Ps]), cp.psd_wrap((G + G.T) / 2))
        cells = np.indices(sizes).reshape(len(sizes), m)
        diagonal = sum(cp.diag(P.matrix)[index] for P, index in zip(Ps, cells, strict=True))

        fibres = _compute_mean_fibre_count(
            data
        )  # dividing by it gives each mode the size of one table
        loss = (squares / 2 - cp.sum(cp.log(diagonal))) / fibres
        l1 = sum(m / P.size / fibres * P.l1 for P in Ps)
        means = [cp.trace(P.matrix) / P.size for P in Ps]
        return Subproblem(Ps, loss, constraints=[a == b for a, b in pairwise(means)], l1=l1)

    def penalties(self, graphs: Sequence[Any], data: Tensors) -> list[Penalty]:
        """Modes differ in size, so none shares its penalty."""
        return list(map(copy.copy, super().penalties(graphs, data)))


def _compute_mean_fibre_count(data: Tensors) -> float:
    """The geometric mean of m / m_k."""
    return float(data.samples[0].size ** (1 - 1 / len(data.labels)))
