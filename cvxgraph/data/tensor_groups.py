"""Several groups of tensor samples with the same shape and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.labelled import align_variables
from cvxgraph.data.statistics import Groups
from cvxgraph.data.tensors import Tensors


@dataclass(frozen=True)
class TensorGroups(Groups):
    """The checked samples of several groups of tensors: `for group in data`.

    Attributes
    ----------
    groups : tuple[Tensors, ...]
        The samples of each group, centred and standardised on their own.
    """

    groups: tuple[Tensors, ...]  # type: ignore[assignment]
    incomplete = mode = None

    @classmethod
    @forward_keywords(Tensors.of, exclude=["X", "missing"])
    def of(cls, Xs: Sequence[Any], **keywords: Any) -> Self:  # type: ignore[override]
        """Check the samples of two or more groups.

        Parameters
        ----------
        Xs : list of array_like
            One array of shape (n_g, m_1, ..., m_K) for each group.

        Returns
        -------
        TensorGroups
            The checked samples.
        """
        if not isinstance(Xs, list | tuple) or len(Xs) < 2:
            raise ValueError("This model reads groups: pass a list of two or more tensors.")
        first = Tensors.of(Xs[0], **keywords)
        for g, X in enumerate(Xs):
            if (shape := np.shape(X)[1:]) != (expected := first.samples.shape[1:]):
                raise ValueError(f"Group {g} has samples of shape {shape}, and group 0 {expected}.")
        others = (Tensors.of(align_variables(X, first.labels), **keywords) for X in Xs[1:])
        data = cls((first, *others))
        if any(group.labels != first.labels for group in data):
            raise ValueError("Every group must have the same labels on each mode.")
        return data

    @cached_property
    def samples(self) -> Array:
        return np.concatenate([group.samples for group in self.groups])

    @property
    def variances(self) -> list[Array]:
        """The slice variances of each mode, averaged over the groups."""
        each = zip(*(group.variances for group in self.groups), strict=True)
        return [np.mean(variances, axis=0) for variances in each]

    @property
    def original_variances(self) -> list[Array] | None:
        """Those of every group for mode 0, then for mode 1, and so on."""
        each = zip(*(group.original_variances or () for group in self.groups), strict=True)
        return [own for variances in each for own in variances] or None
