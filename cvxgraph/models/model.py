"""The base class of every model, ours and yours."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from itertools import islice, repeat
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np

from cvxgraph._keywords import (
    check_keywords,
    describe_parameters,
    format_suggestion,
    forward_keywords,
    inherit_parameters,
)
from cvxgraph._typing import Array
from cvxgraph.data.copying import copy_arrays
from cvxgraph.data.frames import align_labels
from cvxgraph.data.labelled import align_variables
from cvxgraph.data.offsets import allow_offsets
from cvxgraph.data.statistics import Groups, Statistics
from cvxgraph.data.tables import check_unmodified, get_parts, validate_symmetric
from cvxgraph.data.tensor_groups import TensorGroups
from cvxgraph.fitting.em import has_missing_values
from cvxgraph.fitting.loop import Matrices
from cvxgraph.fitting.options import Options, fit_keywords
from cvxgraph.fitting.recording import SubproblemRecord, record_subproblems
from cvxgraph.fitting.result import Fit
from cvxgraph.fitting.reweighting import Majorise
from cvxgraph.fitting.step import Step
from cvxgraph.limits import check_variables
from cvxgraph.modeling.gaussian import create_non_gaussian_error
from cvxgraph.modeling.marginalization import marginalize_offsets
from cvxgraph.modeling.penalties import (
    MCP,
    Penalty,
    check_diagonal,
    is_standardised,
    needs_strength,
    prepare_penalties,
    with_strength,
)
from cvxgraph.modeling.scope import Scope
from cvxgraph.modeling.sparse_matrix import SparsityPattern
from cvxgraph.modeling.subproblem import Subproblem, as_constraint_list, as_scalar_expression
from cvxgraph.modeling.units import check_units
from cvxgraph.modeling.variables import GraphVariable
from cvxgraph.models.covariance import compute_covariances
from cvxgraph.models.support import restrict_to_support
from cvxgraph.numerics.linalg import one_blas_thread
from cvxgraph.resources import enforce_limits
from cvxgraph.selection import CrossValidation, select_strength
from cvxgraph.solvers.explanation import explain_problem


@describe_parameters(fit_keywords)
@dataclass(frozen=True)
class Model(ABC):
    """A frozen dataclass whose fields are its hyper-parameters, and which writes its problem.

    Subclass it, and implement `subproblem`.
    """

    penalty: Any = MCP()
    _: KW_ONLY
    extra: Callable[..., Any] | None = field(default=None, repr=False)
    constraints: Callable[..., Any] | None = field(default=None, repr=False)
    mask: Any = field(default=None, repr=False)

    reads: ClassVar[Any] = Statistics  # or Groups, or Tensors
    step: ClassVar[type[Step]] = Majorise  # what happens between solves
    likelihood_fields: ClassVar[tuple[str, ...]] = ()  # `tune` may compare losses across these
    # The penalty that a command's `--lam` alone selects. Subclasses do not inherit it.
    implied_penalty: ClassVar[Any] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        inherit_parameters(cls)

    @abstractmethod
    def subproblem(self, data: Any) -> Subproblem:
        """The convex problem, in CVXPY. The penalty enters as each graph's `l1`.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The result of `summarise`. A tensor model that solves mode by mode gets that mode's
            `Statistics`.

        Returns
        -------
        Subproblem
            The graph variables, the loss, and any other terms and constraints.
        """

    def summarise(self, data: Any) -> Any:
        """What `subproblem` is given. Override it to replace the covariance by another estimate.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The result of `reads.of`.

        Returns
        -------
        Statistics, Groups or Tensors
            By default, `data` itself.
        """
        return data

    def compute_location(self, samples: Array) -> Array:
        """The centre that `prepare` subtracts, which an estimator applies to held-out samples too.

        Parameters
        ----------
        samples : ndarray
            The training samples, on the first axis.

        Returns
        -------
        ndarray
            By default, their mean.
        """
        return np.nanmean(samples, axis=0)

    def start(self, data: Any) -> Matrices | None:
        """One matrix for each graph to start from, if the step's own start is unsuitable.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The result of `summarise`.

        Returns
        -------
        tuple of ndarray, or None
            By default None, which leaves the starting point to the step.
        """
        return None

    @forward_keywords(Statistics.of, fit_keywords, variadic=True)
    @one_blas_thread()
    def fit(self, X: Any = None, *, init: Any = None, **keywords: Any) -> Fit:
        """Learn the graphs from X.

        Parameters
        ----------
        X : array_like, or a list of them
            The samples, as the model reads them: a table of shape (n, p), a list with a table for
            each group, or a tensor of shape (n, m_1, ..., m_K).
        **keywords : Any
            The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors
            takes the data keywords of `Groups.of` or `Tensors.of` in place of those above.

        Returns
        -------
        Fit
            The graphs, with `gap`, `kkt` and `error_bound`. Unless `converged`, a warning is
            issued.

        Examples
        --------
        >>> truth = cg.simulate.precision_from(cg.simulate.chain(5, seed=0))
        >>> X = cg.simulate.gaussian(truth, 500, seed=0)
        >>> cg.GraphicalLasso(cg.L1(0.1)).fit(X, standardize=True).converged
        True
        """
        model, data, options = self.prepare(X, **keywords)
        with options.activate():
            return run_fit(model.create_step(data), init, options)

    @forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
    @one_blas_thread()
    def explain(self, X: Any = None, **keywords: Any) -> str:
        """Describe how `fit` would solve each subproblem, without solving it.

        Parameters
        ----------
        X : array_like, or a list of them
            The samples, as for `fit`.
        **keywords : Any
            The model's own fields, and the keywords of `fit`.

        Returns
        -------
        str
            Each term's and constraint's operator or cone fallback, the method, and the estimated
            memory.

        Examples
        --------
        >>> import cvxpy as cp
        >>> model = cg.GraphicalLasso(cg.L1(0.1), extra=cp.tr_inv)
        >>> "smooth operator: tr_inv" in model.explain(covariance=[[1, 0.5], [0.5, 1]])
        True
        """
        model, data, options = self.prepare(X, **keywords)
        return explain_step(model.create_step(data), options)

    @forward_keywords(Statistics.of, fit_keywords, exclude=["accelerate"], variadic=True)
    @one_blas_thread()
    def iterate_subproblems(
        self, X: Any = None, *, init: Any = None, **keywords: Any
    ) -> Iterator[SubproblemRecord]:
        """Run the outer loop without acceleration, and give each convex problem that it solved.

        An omitted `lam` is chosen first, by a whole fit.

        Parameters
        ----------
        X : array_like, or a list of them
            The samples, as for `fit`.
        **keywords : Any
            The model's own fields, and the keywords of `fit`.

        Returns
        -------
        Iterator[SubproblemRecord]
            Each has a standalone `problem`, our `objective` and `matrices`, and a tensor's `mode`.

        Examples
        --------
        >>> model = cg.GraphicalLasso(cg.MCP(0.1))
        >>> step = next(model.iterate_subproblems(covariance=[[1, 0.5], [0.5, 1]]))
        >>> bool(abs(step.problem.solve(solver="CLARABEL") - step.objective) < 1e-6)
        True
        """
        model, data, options = self.prepare(X, **keywords)
        with options.activate():
            if (step := model.create_step(data)).needs_selection:
                chosen = run_fit(step, init, options).penalty
                step = model.with_params(penalty=chosen).create_step(data)
            return iter(record_subproblems(step, _get_start(step, init), options))

    @forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
    @one_blas_thread()
    def refit(self, fit: Fit, X: Any = None, **keywords: Any) -> Fit:
        """Fit this model without its penalty, on the edges of `fit`. `Fit.refit` calls this.

        Parameters
        ----------
        fit : Fit
            The fit whose edges are allowed.
        X : array_like, or a list of them
            The samples. By default, the data that `fit` holds.
        **keywords : Any
            The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors
            takes the data keywords of `Groups.of` or `Tensors.of` in place of those above.

        Returns
        -------
        Fit
            The refit.
        """
        model = restrict_to_support(self, fit)
        if X is not None or keywords.keys() & {"covariance", "covariances"}:
            keywords.setdefault("standardize", fit.variances is not None)
            if fit.per_mode:
                keywords.setdefault("labels", fit.labels)
            X = (
                _align_data(fit, X, keywords)
                if self.reads is not TensorGroups
                else _align_groups(fit, X)
            )
            model, data, options = model.prepare(X, **keywords)
            step = model.create_step(allow_offsets(data, is_standardised(fit.penalty)))
        elif fit.data is None:
            raise ValueError("This fit does not hold its data, as a stored one never does. Pass X.")
        else:
            model, options = model._split_keywords(keywords)
            if keywords:
                raise TypeError(f"Without the data, refit takes no keyword {min(keywords)!r}.")
            check_unmodified(fit.data)
            step = model.step(model, fit.data)
        with options.activate():
            return Fit.of(step, step.run(_continue_from(step, fit), options), options.tol)

    @forward_keywords(Statistics.of, fit_keywords, exclude=["init"], variadic=True)
    def prepare(self, X: Any = None, **keywords: Any) -> tuple[Self, Any, Options]:
        """Check the arguments of `fit`, and read the data.

        Parameters
        ----------
        X : array_like, or a list of them
            The samples, as the model reads them: a table of shape (n, p), a list with a table for
            each group, or a tensor of shape (n, m_1, ..., m_K).
        **keywords : Any
            The model's own fields, such as `mu` or `penalty__lam`. A model of groups or tensors
            takes the data keywords of `Groups.of` or `Tensors.of` in place of those above.

        Returns
        -------
        tuple[Model, Any, Options]
            This model with any fields changed, the result of `reads.of`, and the options.
        """
        model, options = self._split_keywords(keywords)
        with enforce_limits(options.solve_settings.deadline):
            data = model.reads.of(*([] if X is None else [X]), **keywords)
        # With a given `lam`, the objective stays as it is written.
        data = allow_offsets(data, is_standardised(model.penalty))
        modes = data.labels if isinstance(data.labels[0], list) else [data.labels]
        check_variables(max(map(len, modes)), options.solve_settings.method.name)
        if isinstance(options.selection, CrossValidation):
            options = replace(options, selection=options.selection.align_groups(X))
        return model, data, options

    def _split_keywords(self, keywords: dict[str, Any]) -> tuple[Self, Options]:
        """Take the fields and the options out of the keywords."""
        check_fit_keywords(type(self), keywords)
        own = {f.name for f in fields(self)}
        changes = {k: keywords.pop(k) for k in list(keywords) if k.split("__")[0] in own}
        model = self.with_params(**{k: v for k, v in changes.items() if v is not None})
        model = copy_arrays(model)
        settings = {f.name for f in fields(Options)} & keywords.keys()
        options = Options(**{name: keywords.pop(name) for name in settings})
        return model, options

    def create_step(self, data: Any) -> Step:
        """Create this model's step.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The result of `reads.of`.

        Returns
        -------
        Step
            The step, on the result of `summarise`.
        """
        tables = get_parts(data)
        listed = isinstance(self.penalty, list | tuple)
        for table, h in zip(tables, self.penalty if listed else repeat(self.penalty), strict=False):
            if isinstance(table, Statistics) and not table.has_samples:
                check_diagonal(h, table.covariance.diagonal(), table.labels)
        step = self.step(self, self.summarise(data))
        if has_missing_values(data) and not step.e_step:
            raise create_non_gaussian_error(self)
        return step

    def with_params(self, **params: Any) -> Self:
        """Copy the model with some fields changed.

        Parameters
        ----------
        **params : Any
            New values by field name. `penalty__lam` and `penalty__0__lam` set nested fields.

        Returns
        -------
        Model
            The copy.

        Examples
        --------
        >>> cg.GraphicalLasso(cg.L1(0.1)).with_params(penalty__lam=0.2)
        GraphicalLasso(penalty=L1(lam=0.2))
        """
        model = self
        for name in sorted(params, key=lambda name: name.count("__")):
            model = _replace_field(model, name.split("__"), params[name])
        return model

    def stated(self, data: Any, patterns: Sequence[SparsityPattern] | None = None) -> Subproblem:
        """The whole subproblem: `subproblem(data)` with the labels, mask, term and constraints.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The argument of `subproblem`.
        patterns : Sequence[SparsityPattern] | None
            For each graph, the working set of entries to state. None states every allowed entry.

        Returns
        -------
        Subproblem
            The subproblem, with `extra` and `constraints` added.
        """
        mode = getattr(data, "mode", None)
        edited = self.extra is not None or self.constraints is not None
        mask = self.mask if mode is None or self.mask is None else self.mask[mode]
        given = self.covariances(data)
        with Scope(data.labels, mask, patterns, given).activate() as scope:
            subproblem = self.subproblem(data)
        if not isinstance(subproblem, Subproblem):
            raise ValueError(f"subproblem must return a cg.Subproblem, not {subproblem!r}.")
        scope.check(subproblem.graphs)
        if edited:
            self._add_user_terms(subproblem, mode)
        if any(getattr(part, "offset", None) for part in get_parts(data)):
            marginalize_offsets(subproblem, get_parts(data))
        subproblem.model = self
        return subproblem

    def _add_user_terms(self, subproblem: Subproblem, mode: int | None) -> None:
        arguments: list[Any] = [graph.matrix for graph in subproblem.graphs]
        arguments += [] if mode is None else [mode]
        # A mode's problem is the whole objective times that mode's rank.
        factor = 1 if mode is None else subproblem.graphs[0].rank
        subproblem.extra += factor * as_scalar_expression(
            _call_user_function(self.extra, "extra", arguments), "extra"
        )
        subproblem.constraints += as_constraint_list(
            _call_user_function(self.constraints, "constraints", arguments)
        )

    def covariances(self, data: Any) -> list[Array]:
        """List the input covariances.

        Parameters
        ----------
        data : Statistics, Groups or Tensors
            The argument of `subproblem`.

        Returns
        -------
        list[ndarray]
            The covariance of the table, or of each group. Empty for `Tensors`.
        """
        parts = data if isinstance(data, Groups) else [data]
        return [part.covariance for part in parts if hasattr(part, "covariance")]

    def compute_covariances(self, fit: Fit) -> list[Array]:
        """Compute `fit.covariances`. Override it if the loss is not tr(S P) - log det P.

        Parameters
        ----------
        fit : Fit
            A fit of this model.

        Returns
        -------
        list[ndarray]
            The fitted covariance of each group, or the Kronecker factor of each mode.
        """
        return compute_covariances(self, fit)

    def penalties(self, graphs: Sequence[GraphVariable], data: Any) -> list[Penalty]:
        """Each graph's penalty, checked, and in the order of its nodes.

        Parameters
        ----------
        graphs : Sequence[GraphVariable]
            The graph variables of the subproblem.
        data : Statistics, Groups or Tensors
            The argument of `subproblem`, whose `mode` selects from a list of penalties.

        Returns
        -------
        list[Penalty]
            One penalty for each graph.
        """
        mode, listed = getattr(data, "mode", None), isinstance(self.penalty, list | tuple)
        return prepare_penalties(
            self.penalty[mode] if listed and mode is not None else self.penalty, graphs
        )


def run_fit(step: Step, init: Any, options: Options) -> Fit:
    """Choose any missing strength, and run the step to its fixed point."""
    return Fit.of(step, step.run(_get_start(step, init), options, select_strength), options.tol)


def _get_start(step: Step, init: Any) -> Matrices | None:
    check_units(step.graphs, step.data)
    if isinstance(init, Fit):
        return _continue_from(step, init)
    return step.model.start(step.data) if init is None else _read_init(init, step.graphs)


def _continue_from(step: Step, fit: Fit) -> Matrices:
    """Give the step the fit's other variables, and return its matrices."""
    if [g.labels for g in step.graphs] != [g.labels for g in fit.graphs]:
        raise ValueError("The data must have the fit's variables, in the same order.")
    values = iter(fit.variables.values())  # unnamed variables differ in their names
    for block in step.blocks:
        block.start_values = list(islice(values, len(block.variables)))
        each = zip(block.variables.items(), block.start_values, strict=False)
        for (name, variable), value in each:
            if np.shape(value) != variable.shape:
                raise ValueError(f"init has no value of shape {variable.shape} for {name!r}.")
    return fit.matrices


def explain_step(step: Step, options: Options) -> str:
    """Describe each block's problem, with its parameters at the start of a fit."""
    sections = []
    for k, block in enumerate(step.blocks):
        block.working_set.load([graph.compute_start() for graph in block.graphs])
        block.set_penalties(
            [with_strength(h, 1.0) if needs_strength(h) else h for h in block.penalties]
        )
        block.update_surrogate()
        title = [f"Mode {k}"] * (block.mode is not None or step.per_mode)
        if not all(graph.is_unrestricted for graph in block.graphs):
            title.append("Stated on a working set of entries, which grows during the fit")
        text = explain_problem(block.subproblem.problem, options.solve_settings.method)
        sections.append("\n".join([*title, text]))
    return "\n\n".join(sections)


def _read_init(init: Any, graphs: Sequence[GraphVariable]) -> Matrices:
    """A matrix or None for each graph. With one graph, `init` may be its matrix alone."""
    is_list = len(graphs) > 1 or np.ndim(init) == 3
    if not (is_list or (isinstance(init, list | tuple) and any(M is None for M in init))):
        return (validate_symmetric(init, "init", graphs[0].labels),)
    if len(init) != len(graphs) or getattr(init, "ndim", 1) == 2:
        raise ValueError(f"init must be a list of {len(graphs)} matrices, one for each graph.")
    return tuple(
        None if M is None else validate_symmetric(M, f"init[{k}]", graph.labels)
        for k, (M, graph) in enumerate(zip(init, graphs, strict=True))
    )


def _align_data(fit: Fit, X: Any, keywords: dict[str, Any]) -> Any:
    """Return X with its variables in the fit's order. Covariances in `keywords` are reordered."""
    nodes = fit.nodes(0)
    if "covariance" in keywords:
        keywords["covariance"] = align_labels(keywords["covariance"], nodes, "covariance")
    if "covariances" in keywords:
        keywords["covariances"] = [
            align_labels(S, nodes, "covariances") for S in keywords["covariances"]
        ]
    if isinstance(X, list | tuple):
        return [align_variables(table, [nodes]) for table in X]
    return align_variables(X, fit.axis_labels)


def _align_groups(fit: Fit, Xs: Any) -> Any:
    """As `_align_data`, for groups of tensors, whose graphs are listed mode by mode."""
    labels = [graph.labels for graph in fit.graphs[:: len(Xs)]]
    return [align_variables(X, labels) for X in Xs]


def _call_user_function(function: Any, name: str, arguments: list[Any]) -> Any:
    if function is not None and (not callable(function) or isinstance(function, cp.Expression)):
        raise ValueError(f"{name} must be a function of the matrix, such as lambda M: ...")
    if function is None:
        return None
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        expected = "a matrix for each graph" + " and then the mode" * isinstance(arguments[-1], int)
        raise TypeError(f"{name} must take {len(arguments)} arguments: {expected}.") from None
    return function(*arguments)


def _replace_field(holder: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    if isinstance(holder, list | tuple):
        indices = range(len(holder)) if not name.isdigit() else [int(name)]
        inner = rest if name.isdigit() else path
        changed = {k: _replace_field(holder[k], inner, value) if inner else value for k in indices}
        return [changed.get(k, item) for k, item in enumerate(holder)]
    known = list(getattr(holder, "__dataclass_fields__", ()))
    if name not in known or name in Model.__annotations__.keys() - {f.name for f in fields(Model)}:
        names = ", ".join(f.name for f in fields(holder)) if known else "none"
        lack = f"{type(holder).__name__} has no field {name!r}. Its fields: {names}."
        if name not in known and name in inspect.get_annotations(type(holder)):
            lack += " Put @dataclass(frozen=True) above the class."
        elif hasattr(getattr(holder, "penalty", None), name):
            lack += f" The penalty's is called 'penalty__{name}'."
        elif known:
            lack += format_suggestion(name, (f.name for f in fields(holder)))
        raise ValueError(lack)
    return replace(
        holder, **{name: _replace_field(getattr(holder, name), rest, value) if rest else value}
    )


def check_fit_keywords(model: type[Model], keywords: Iterable[str], *others: str) -> None:
    """Raise a TypeError for a keyword that is no field, option, data keyword or one of `others`."""
    restricted = inspect.signature(model.reads.of).parameters
    if all(p.kind is not p.VAR_KEYWORD for p in restricted.values()):
        own = [f.name for f in fields(model)]
        names = (name for name in keywords if name.split("__")[0] not in own)
        options = [f.name for f in fields(Options)]
        check_keywords(model.__name__, names, [*own, *restricted, *options, *others])
