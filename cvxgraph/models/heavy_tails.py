"""What the Student-t models share: the check of nu, and a centre that one outlier cannot move."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from cvxgraph._typing import Array
from cvxgraph.fitting.options import Options
from cvxgraph.models.model import Model


def check_degrees_of_freedom(nu: float) -> None:
    if not 0 < nu < np.inf:
        raise ValueError(f"nu must be positive and finite, not {nu}.")


class RobustlyCentered(Model):
    """A model that centres its samples by a mean that discounts outliers."""

    def compute_location(self, samples: Array) -> Array:
        """A weighted mean. The entrywise median would lose a tensor's Kronecker structure."""
        deviations = abs(samples - np.median(samples, axis=0)).reshape(len(samples), -1)
        spreads = np.median(deviations, axis=0)
        q = np.square(deviations / np.where(spreads > 0, spreads, 1)).sum(axis=1)
        return np.average(samples, axis=0, weights=1 / np.maximum(q, np.median(q) or 1))

    def prepare(self, X: Any = None, **keywords: Any) -> tuple[Self, Any, Options]:
        """Read the data, and centre the samples by `compute_location`."""
        model, data, options = super().prepare(X, **keywords)
        if data.samples is not None and not keywords.get("assume_centered"):
            data = replace(data, samples=data.samples - self.compute_location(data.samples))
        return model, data, options
