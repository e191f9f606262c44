"""Assemble the smooth atoms of all the terms into one `CompositeFunction`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxgraph._typing import Array
from cvxgraph.solvers.canonicalization.coefficients import (
    CONSTANT,
    FIRST_PLACEHOLDER,
    POWER_STRIDE,
    AffineCoefficients,
    CoefficientExtractor,
    evaluate_constant,
)
from cvxgraph.solvers.canonicalization.cvxpy_compat import MulExpression
from cvxgraph.solvers.cones import create_slices
from cvxgraph.solvers.operators.composite import CompositeFunction, Node


class SmoothAtom(NamedTuple):
    """The placeholder `output` is the operator `create(*constants)` of `argument`'s columns."""

    original: cp.Expression
    output: cp.Variable
    argument: cp.Expression
    create: Callable[..., Any]
    constants: tuple[cp.Expression, ...]
    is_restricted: bool  # whether the atom equals the operator only where `argument` >= 0


class AtomCoefficients(NamedTuple):
    operator: Any
    argument: AffineCoefficients
    shape: tuple[int, int]  # the argument's size and count of groups
    columns: Array  # of the output


class SmoothCoefficients(NamedTuple):
    """A term's atoms, innermost first, and its weights on their outputs."""

    atoms: list[AtomCoefficients]
    weights: AffineCoefficients


class SmoothTerm(NamedTuple):
    """A term whose lifted `expression` is a cost plus a weighted sum of its atoms' outputs."""

    original: cp.Expression
    expression: cp.Expression
    atoms: list[SmoothAtom]

    @property
    def is_linear(self) -> bool:
        return all(type(atom.original) is MulExpression for atom in self.atoms)

    def read(self, extractor: CoefficientExtractor) -> SmoothCoefficients:
        atoms = [
            AtomCoefficients(
                atom.create(*map(evaluate_constant, atom.constants)),
                extractor.read_affine(atom.argument),
                atom.argument.shape,
                extractor.variable_columns[atom.output.id],
            )
            for atom in self.atoms
        ]
        return SmoothCoefficients(atoms, _split_placeholders(extractor.read(self.expression))[1])

    def read_costs(self, extractor: CoefficientExtractor) -> AffineCoefficients:
        """The part without placeholders. Products alone are linear, and count by their gradient."""
        costs = _split_placeholders(extractor.read(self.expression))[0]
        if not (self.atoms and self.is_linear):
            return costs
        columns, function = assemble_composite([self.read(extractor)])
        offset, gradient, *_ = function.differentiate(np.zeros(len(columns)))
        rows, values = np.zeros(len(columns) + 1, int), np.r_[gradient, offset]
        linear = AffineCoefficients(rows, np.r_[columns, CONSTANT], values)
        return AffineCoefficients.concatenate([costs, linear])

    def compute_jacobian(self, extractor: CoefficientExtractor, x: Array) -> Array:
        """For an `expression` that is a vector. It is NaN outside the domain."""
        form = _split_placeholders(extractor.read_affine(self.expression))[0]
        jacobian = form.split((self.expression.size, len(x)))[0].toarray()
        columns, nodes, weights = _assemble_nodes([self.read(extractor)], len(jacobian))
        function = CompositeFunction(len(columns), nodes, np.zeros(weights.shape[1]))
        jacobian[:, columns] += function.compute_jacobian(x[columns], weights)
        return jacobian


def _split_placeholders(form: AffineCoefficients) -> tuple[AffineCoefficients, AffineCoefficients]:
    """The coefficients of everything else, and those of the placeholders."""
    mask = (form.cols >= FIRST_PLACEHOLDER) & (form.cols < POWER_STRIDE)
    return form.take(~mask, form.rows[~mask]), form.take(mask, form.rows[mask])


def assemble_composite(terms: Sequence[SmoothCoefficients]) -> tuple[Array, CompositeFunction]:
    """The columns of x that the terms use, and their sum as a function of those."""
    columns, nodes, weights = _assemble_nodes(terms, 1)
    return columns, CompositeFunction(len(columns), nodes, weights.toarray().ravel())


def assemble_smooth_rows(
    terms: Sequence[SmoothCoefficients],
) -> tuple[AffineCoefficients, CompositeFunction]:
    """Rows that are linear in x, and the terms' sum as a function of those.

    They are copies of variables, unless the atoms read far fewer sums, such as a graph's degrees.
    """
    columns, function = assemble_composite(terms)
    size, nodes = len(columns), function.nodes
    rows = AffineCoefficients(np.arange(size), columns, np.ones(size))
    if sum(node.b.size for node in nodes) > size / 2:
        return rows, function
    sums = sp.vstack([node.A[:, :size] for node in nodes], format="csr")
    is_used = np.diff(sums.indptr) > 0
    inputs, count = sums[is_used].tocoo(), int(is_used.sum())
    selection = sp.eye_array(len(is_used), format="csr")[:, is_used]
    spans = create_slices([node.b.size for node in nodes])
    nodes = tuple(
        replace(
            node,
            A=sp.hstack([selection[span], node.A[:, size:]], format="csr"),
            outputs=slice(node.outputs.start + count - size, node.outputs.stop + count - size),
        )
        for node, span in zip(nodes, spans, strict=True)
    )
    rows = AffineCoefficients(inputs.row.astype(np.intp), columns[inputs.col], inputs.data)
    return rows, CompositeFunction(count, nodes, np.r_[np.zeros(count), function.weights[size:]])


def _assemble_nodes(
    terms: Sequence[SmoothCoefficients], row_count: int
) -> tuple[Array, tuple[Node, ...], sp.csr_array]:
    """The columns of x, the nodes, and the weights on the state for each row of the terms.

    Atoms with equal operators at the same depth share a node, so many small terms cost as one.
    """
    atoms = [atom for term in terms for atom in term.atoms]
    # Both are indexed by placeholder column.
    depths, positions = np.zeros(
        (2, max(a.columns[-1] for a in atoms) + 1 - FIRST_PLACEHOLDER), int
    )
    batches, inputs = defaultdict(list), []
    for atom in atoms:
        others, inner = _split_placeholders(atom.argument)
        depth = 1 + int(depths[inner.cols - FIRST_PLACEHOLDER].max(initial=0))
        depths[atom.columns - FIRST_PLACEHOLDER] = depth
        batches[depth, atom.operator, atom.shape[0]].append(atom)
        inputs.append(others.cols[others.cols != CONSTANT])
    columns = np.flatnonzero(np.bincount(np.concatenate(inputs)))
    ordered = [batches[key] for key in sorted(batches, key=lambda key: key[0])]
    outputs = np.concatenate([atom.columns for batch in ordered for atom in batch])
    state_size = len(columns) + len(outputs)
    positions[outputs - FIRST_PLACEHOLDER] = np.arange(len(columns), state_size)

    def map_to_state(form: AffineCoefficients) -> AffineCoefficients:
        cols = np.where(form.cols == CONSTANT, CONSTANT, columns.searchsorted(form.cols))
        inner = form.cols >= FIRST_PLACEHOLDER
        cols[inner] = positions[form.cols[inner] - FIRST_PLACEHOLDER]
        return form._replace(cols=cols)

    nodes, first = [], len(columns)
    for batch in ordered:
        ends = np.cumsum([0, *(np.prod(atom.shape) for atom in batch)])
        forms = [atom.argument.shift_rows(end) for atom, end in zip(batch, ends, strict=False)]
        A, b = map_to_state(AffineCoefficients.concatenate(forms)).split((ends[-1], state_size))
        span = slice(first, first := first + sum(len(atom.columns) for atom in batch))
        nodes.append(Node(batch[0].operator, A.tocsr(), b.reshape(-1, batch[0].shape[0]), span))
    weights = map_to_state(AffineCoefficients.concatenate([term.weights for term in terms]))
    return columns, tuple(nodes), weights.split((row_count, state_size))[0].tocsr()
