"""Responses and covariates, stored as one table so that they are resampled together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.data.frames import convert_labelled, format_labels, is_xarray, match_labels
from cvxgraph.data.labelled import get_row_labels, transpose_samples
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tables import get_labels, to_float_array
from cvxgraph.errors import InputError, Keyword
from cvxgraph.settings.data import INPUT_CHECKS


@dataclass(frozen=True)
class WithCovariates(Statistics):
    """The statistics of the first `responses` columns, and of the covariates after them."""

    responses: int = 0

    @classmethod
    @forward_keywords(Statistics.of)
    def of(cls, X: Any = None, *, covariates: Any = None, **keywords: Any) -> Self:  # type: ignore[override]
        """Compute the joint statistics of a table and its covariates. Both are required.

        Parameters
        ----------
        covariates : array_like
            A table, or one column, with a row for each row of X.

        Returns
        -------
        WithCovariates
            The statistics of the columns of X followed by the covariates.
        """
        import pandas as pd

        if X is None or covariates is None:
            raise InputError("This model needs the samples, and ", Keyword("covariates", None), ".")
        rows, covariate_rows = get_row_labels(X), get_row_labels(covariates)
        X, covariates = (
            convert_labelled(transpose_samples(table) if is_xarray(table) else table)
            for table in (X, covariates)
        )
        if np.ndim(covariates) == 1:
            covariates = pd.DataFrame(covariates)
        tables = [
            to_float_array(X, "The input", True),
            to_float_array(covariates, "covariates", True),
        ]
        if any(table.ndim != 2 for table in tables) or len(tables[0]) != len(tables[1]):
            shapes = " and ".join(str(table.shape) for table in tables)
            raise InputError(f"The data and covariates must be tables of equal length: {shapes}.")
        if rows is not None and covariate_rows is not None:
            order = match_labels(covariate_rows, rows, "The index of covariates")
            tables[1] = tables[1] if order is None else tables[1][order]
        labels = get_labels(X, tables[0].shape[1])
        names = [f"covariate {name}" for name in get_labels(covariates, tables[1].shape[1])]
        columns = pd.Index([*labels, *names], tupleize_cols=False)
        joint = super().of(pd.DataFrame(np.hstack(tables), columns=columns), **keywords)
        _check_independent(joint.covariance[len(labels) :, len(labels) :], names)
        return replace(joint, responses=len(labels))

    @property
    def original_variances(self) -> list[Array] | None:
        return None if self.variances is None else [self.variances[: self.responses]]


def _check_independent(S: Array, names: list[str]) -> None:
    deviations = np.sqrt(S.diagonal())
    eigenvalues, vectors = np.linalg.eigh(S / np.outer(deviations, deviations))
    if eigenvalues[0] < INPUT_CHECKS.collinearity_tolerance:
        has_loading = abs(vectors[:, 0]) > INPUT_CHECKS.min_collinear_loading
        collinear = [names[j] for j in np.flatnonzero(has_loading)]
        raise InputError(
            f"The covariates are linearly dependent: {format_labels(collinear)}. "
            "Use fewer covariates "
            "than samples, and omit one level of each category."
        )
