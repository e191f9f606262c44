"""Any model as a scikit-learn estimator, and the three main ones by name."""

import copy
import math
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from cvxgraph._keywords import describe_parameters
from cvxgraph._optional import require
from cvxgraph._typing import Array
from cvxgraph.data.frames import convert_frame, is_xarray
from cvxgraph.data.labelled import LabelledTensor, align_variables
from cvxgraph.data.ordinal import encode_categories
from cvxgraph.data.statistics import Groups
from cvxgraph.data.tensors import Tensors, divide_by_deviations
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import L1
from cvxgraph.models import glasso
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model
from cvxgraph.models.tlasso import Tlasso
from cvxgraph.numerics.tensor import kronecker_apply

__all__ = ["GraphEstimator", "GraphicalLasso", "LaplacianGraph", "TensorLasso"]

BaseEstimator: Any = require("sklearn.base", "sklearn").BaseEstimator
validation = require("sklearn.utils.validation", "sklearn")


@describe_parameters(Model.fit)
@dataclass(repr=False, eq=False)
class GraphEstimator(BaseEstimator):
    """A `Model` and the keywords of its `fit`. A search reaches its fields as `model__mu` and
    `model__penalty__lam`. For a model of several groups, `y` gives each sample's group.

    Parameters
    ----------
    model : Model
        The model to fit.
    """

    model: Model
    _: KW_ONLY
    init: Any = None
    assume_centered: bool = False
    standardize: bool | None = None
    missing: str | None = None
    ordinal: Any = False
    selection: Any = Options.selection
    solver: str = Options.solver
    solver_options: Any = None
    tol: float = Options.tol
    max_iter: int = Options.max_iter
    time_limit: float | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    _min_features: ClassVar[int] = 1

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        return params | (
            _get_nested_params("model", self.model) if deep and "model" in params else {}
        )

    def set_params(self, **params: Any) -> Self:
        """As usual, but `model__mu` and the like change a copy of the model."""
        names = [name for name in params if name.startswith("model__")]
        if changes := {name.removeprefix("model__"): params.pop(name) for name in names}:
            params["model"] = params.get("model", self.model).with_params(**changes)
        return super().set_params(**params)

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Fit to the samples X. `fit_params`, such as `covariates`, go to the model."""
        table = self._validate_input(X, reset=True)
        if self.model.reads is Groups:
            self.classes_ = np.unique(self._validate_groups(table, y))
        parts = self._split_groups(table, y)
        means = [
            self.model.compute_location(part.values) * (not self.assume_centered) for part in parts
        ]
        keywords = self.get_params(deep=False)
        keywords.pop("model", None)
        passed = {name: v for name, v in keywords.items() if v is not None and v is not False}
        passed |= {} if self.standardize is None else {"standardize": self.standardize}
        self.fit_ = fit = self.model.fit(self._to_model_input(parts), **passed | fit_params)
        self.n_iter_, self.converged_ = len(fit.history), fit.converged
        self.location_ = np.array(means) if self.model.reads is Groups else means[0]
        sizes = table.shape[1:] * len(parts)
        self.variances_ = fit.variances or [np.ones(size) for size in sizes]
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative of the model's loss on held-out samples. Larger is better."""
        fit, parts = self._get_fit(), self._split_groups(self._validate_input(X, reset=False), y)
        if self.ordinal is not False:  # latent variables have no mean or scale to reuse
            keywords = {"ordinal": self.ordinal}
        else:
            keywords, grouped = {"assume_centered": True}, self.model.reads is Groups
            means = self.location_ if grouped else [self.location_]
            variances = [[v] for v in self.variances_] if grouped else [self.variances_]
            parts = [
                replace(part, values=divide_by_deviations(part.values - mean, part_variances))
                for part, mean, part_variances in zip(parts, means, variances, strict=True)
            ]
        keywords |= {"missing": self.missing} if self.missing else {}
        data = self.model.reads.of(self._to_model_input(parts), **keywords)
        held_out = data.take(np.arange(len(data.strata)), training=False)
        return (
            -self.model.with_params(penalty=L1(0))
            .create_step(held_out)
            .compute_loss(fit.as_iterate())
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = self.model.reads is Tensors
        tags.input_tags.allow_nan = bool(self.missing)
        tags.target_tags.required = self.model.reads is Groups
        return tags

    def _get_fit(self) -> Fit:
        validation.check_is_fitted(self)
        return self.fit_

    def _validate_input(self, X: Any, reset: bool) -> LabelledTensor:
        """Apply scikit-learn's validation, which drops labels, and return X with its labels."""
        X = convert_frame(X)
        if not reset and not hasattr(X, "columns"):  # scikit-learn checks a frame's column order
            fit = self._get_fit()
            X = align_variables(X, fit.axis_labels)
        X = X if self.ordinal is False else encode_categories(X, self.ordinal)
        X = LabelledTensor.of(X) if is_xarray(X) else X
        values = validation.validate_data(
            self,
            X.values if isinstance(X, LabelledTensor) else X,
            reset=reset,
            dtype=float,
            allow_nd=self.model.reads is Tensors,
            ensure_all_finite="allow-nan" if self.missing else True,
            ensure_min_features=self._min_features if reset else 1,
        )
        labelled = isinstance(X, LabelledTensor) or hasattr(X, "select_dtypes")
        table = LabelledTensor.of(X if labelled or np.asarray(X).dtype.kind in "mM" else values)
        if not reset and table.shape[1:] != (shape := self.location_.shape[1 - table.ndim :]):
            raise ValueError(f"X has samples of shape {table.shape[1:]}, but the fit has {shape}.")
        return table

    def _validate_groups(self, table: LabelledTensor, y: Any) -> Array:
        if y is None or np.shape(y) != (len(table),):
            raise ValueError(f"{type(self.model).__name__} needs y, the group of each sample.")
        return np.asarray(y)

    def _split_groups(self, table: LabelledTensor, y: Any) -> list[LabelledTensor]:
        if self.model.reads is not Groups:
            return [table]
        y = self._validate_groups(table, y)
        if not np.array_equal(np.unique(y), self.classes_):
            raise ValueError(f"y must hold each of the fit's groups, {self.classes_.tolist()}.")
        return [table[y == group] for group in self.classes_]

    def _to_model_input(self, parts: list[LabelledTensor]) -> Any:
        return parts if self.model.reads is Groups else parts[0]


@dataclass(repr=False, eq=False)
class _GaussianEstimator(GraphEstimator):
    """A fixed model, with its fields as parameters, scored by its likelihood. A table is a tensor
    with one mode, so one formula serves all three."""

    model: ClassVar[Model]  # type: ignore[misc]
    _default_penalty: ClassVar[Any] = L1()  # the penalty if only penalty__lam is set
    penalty: Any = None
    _: KW_ONLY
    extra: Any = None
    constraints: Any = None
    mask: Any = None

    def set_params(self, **params: Any) -> Self:
        """As usual, but `penalty__lam` and the like change a copy of the penalty."""
        if any(name.startswith("penalty__") for name in params):
            penalty = params.get("penalty", self.penalty)
            default = self.model.penalty if "penalty__gamma" in params else self._default_penalty
            params["penalty"] = copy.copy(default if penalty is None else penalty)
            if not hasattr(params["penalty"], "set_params"):
                raise ValueError(f"{penalty!r} has no parameters to set. Vary `penalty` itself.")
        return super().set_params(**params)

    def score_samples(self, X: Any) -> Array:
        """The Gaussian log-likelihood of each sample, in the units of X."""
        fit, X = self._get_fit(), self._validate_input(X, reset=False).values
        if self.ordinal is not False or np.isnan(X).any():
            raise ValueError("Only complete, continuous samples have this likelihood. Use score.")
        Z = divide_by_deviations(X - self.location_, self.variances_)
        squares = fit.scale * (Z * kronecker_apply(Z, fit.matrices)).reshape(len(Z), -1).sum(1)
        modes = list(
            map(_compute_rank_and_log_det, fit.matrices, fit.kinds, self.variances_, strict=True)
        )
        dimension = math.prod(rank for rank, _ in modes)
        log_det = dimension * (np.log(fit.scale) + sum(value / rank for rank, value in modes))
        return (log_det - dimension * np.log(2 * np.pi) - squares) / 2

    def score(self, X: Any, y: Any = None) -> float:
        """The mean held-out log-likelihood; with `missing` or `ordinal`, the negative loss."""
        if self.missing or self.ordinal is not False:
            return super().score(X)
        return float(self.score_samples(X).mean())


@describe_parameters(Model.fit)
class GraphicalLasso(_GaussianEstimator):
    """`cvxgraph.glasso` as an estimator, with the same keywords. `fit_` is the whole result."""

    model = glasso.GraphicalLasso()  # type: ignore[misc]

    @property
    def precision_(self) -> Array:
        return self._get_fit().precision

    @property
    def covariance_(self) -> Array:
        return np.linalg.inv(self.precision_)


@describe_parameters(Model.fit)
class TensorLasso(_GaussianEstimator):
    """`cvxgraph.tlasso` as an estimator, for X of shape (n, m_1, ..., m_K)."""

    model = Tlasso()  # type: ignore[misc]

    @property
    def precisions_(self) -> list[Array]:
        return self._get_fit().precisions

    @property
    def scale_(self) -> float:
        return self._get_fit().scale


@describe_parameters(Model.fit)
class LaplacianGraph(_GaussianEstimator):
    """`cvxgraph.laplacian` as an estimator. Its likelihood has p - 1 dimensions."""

    model = Laplacian()  # type: ignore[misc]
    _min_features, _default_penalty = 2, model.penalty

    @property
    def laplacian_(self) -> Array:
        return self._get_fit().laplacian


def _compute_rank_and_log_det(M: Array, kind: str, variances: Array) -> tuple[int, float]:
    """Return the rank and log pseudo-determinant of M / (s s'), where s = sqrt(variances)."""
    log_variance_sum = np.log(variances).sum()
    if kind == "precision":
        return len(M), np.linalg.slogdet(M).logabsdet - log_variance_sum
    # All cofactors of a Laplacian are equal (Kirchhoff), and M / (s s') has the null vector s.
    log_cofactor = np.linalg.slogdet(M[1:, 1:]).logabsdet
    return len(M) - 1, log_cofactor + np.log(variances.sum()) - log_variance_sum


def _get_nested_params(prefix: str, instance: Any) -> dict[str, Any]:
    """Return a dataclass's fields, recursively, under scikit-learn's nested parameter names."""
    params: dict[str, Any] = {}
    for field in fields(instance) if is_dataclass(instance) else ():
        name, value = f"{prefix}__{field.name}", getattr(instance, field.name)
        params |= {name: value} | _get_nested_params(name, value)
    return params
