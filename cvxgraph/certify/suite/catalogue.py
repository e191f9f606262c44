"""Select stored problems, or generate problems for a user's model."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import as_file, files
from typing import Any

from cvxgraph.certify.suite import cases, generation
from cvxgraph.certify.suite.loading import load
from cvxgraph.certify.suite.stored import MODELS, Problem
from cvxgraph.data.tables import format_labels
from cvxgraph.fitting.options import Options
from cvxgraph.models.model import Model


def problems(
    model: str | Model | None = None,
    *,
    tags: Iterable[str] = (),
    names: Iterable[str] = (),
    data: Mapping[str, Any] | None = None,
    size: int | Sequence[int] | None = None,
) -> list[Problem]:
    """Select stored problems, or generate and solve problems for a `Model`.

    Parameters
    ----------
    model : str | Model | None
        The name of a stored problem's model, or your own `Model`.
    tags : Iterable[str]
        Tags that each problem must all have.
    names : Iterable[str]
        The names of the problems to select.
    data : mapping
        For a `Model`, each X by name. By default, ten seeded data sets.
    size : int | Sequence[int] | None
        For a `Model`, the number of variables in the seeded data sets. A tensor has one for each
        mode.

    Returns
    -------
    list[Problem]
        The problems that match.
    """
    if not isinstance(model, Model):
        if data is not None or size is not None:
            raise ValueError("data and size are for a Model: the stored problems are fixed.")
        _require_known("model", [] if model is None else [model], list(MODELS))
        return filter_problems(_load_stored_problems(), model, tags, names)
    selected, criteria = list(cases.generate_cases(model, data, size)), _to_list(tags)
    _require_known("tag", criteria, sorted({case.tag for case in selected}))
    if not (selected := [case for case in selected if set(criteria) <= {case.tag}]):
        raise ValueError(f"No problem is all of: {format_labels(criteria)}.")
    return filter_problems(generation.generate_problems(model, selected), names=names)


def problem(name: str) -> Problem:
    """The stored problem of this name.

    Parameters
    ----------
    name : str
        The problem's name.

    Returns
    -------
    Problem
        The problem, with its reference solution.
    """
    return problems(names=[name])[0]


def filter_problems(
    available: Sequence[Problem],
    model: Any = None,
    tags: Iterable[str] = (),
    names: Iterable[str] = (),
) -> list[Problem]:
    tags, names = _to_list(tags), _to_list(names)
    _require_known("tag", tags, sorted({tag for candidate in available for tag in candidate.tags}))
    _require_known("problem", names, [candidate.name for candidate in available])
    selected = [
        candidate
        for candidate in available
        if (
            model is None
            or model is candidate.model
            or (isinstance(model, str) and model == candidate.model)
        )
        and set(tags) <= set(candidate.tags)
        and (not names or candidate.name in names)
    ]
    if not selected:
        criteria = [*filter(None, [model]), *tags, *names]
        raise ValueError(f"No problem is all of: {format_labels(criteria)}.")
    return selected


def resolve_problems(selection: Any, tol: float) -> list[Problem]:
    """Validate `tol`, and convert the `problems` argument of a run to a list of problems."""
    Options(tol=tol)
    if selection is None or isinstance(selection, Model):
        return problems(selection)
    items = [selection] if isinstance(selection, Problem | str) else list(selection)
    if not items:
        raise ValueError("The list of problems is empty.")
    return [item if isinstance(item, Problem) else problem(item) for item in items]


@cache
def _load_stored_problems() -> tuple[Problem, ...]:
    with as_file(files(__package__) / "suite.npz") as path:
        return tuple(load(path))


def _to_list(values: Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _require_known(kind: str, values: list[str], known: list[str]) -> None:
    for value in values:
        if value not in known:
            suggestions = (
                known if len(known) <= 20 else get_close_matches(str(value), known, cutoff=0)
            )
            raise ValueError(f"There is no {kind} {value!r}. Try: {', '.join(suggestions)}.")
