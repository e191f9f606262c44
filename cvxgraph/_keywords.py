"""Copy shared keywords into signatures and docstrings, and suggest names for misspelt ones.

A keyword's type, default and description are stated by the callable that consumes it, such as
`Options` or `Statistics.of`. A function that only passes it on has `forward_keywords`.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import cache, wraps
from inspect import Parameter
from typing import Any, cast

_SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\S.*?)( : .*)?((?:\n .*)+)", re.MULTILINE)


class UnknownKeywordError(TypeError):
    """Its arguments are the callable's name, the keyword, and then every valid keyword."""

    def __str__(self) -> str:
        owner, keyword, *valid = self.args
        return f"{owner} takes no keyword {keyword!r}.{format_suggestion(keyword, valid)}"


def format_suggestion(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the closest valid name, or "" if none is close."""
    matches = get_close_matches(name, set(valid) - {name}, n=1, cutoff=0.7)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def check_keywords(owner: str, keywords: Iterable[str], valid: Collection[str]) -> None:
    if unknown := set(keywords).difference(valid):
        raise UnknownKeywordError(owner, min(unknown), *valid)


def forward_keywords[F: Callable[..., Any]](
    *sources: Any, exclude: Collection[str] = (), variadic: bool = False
) -> Callable[[F], F]:
    """Show the parameters of `sources` in place of the decorated function's `**keywords`.

    `exclude` names those that do not apply. `variadic` keeps `**keywords` too, for a function that
    accepts further names. An `UnknownKeywordError` from the call can suggest any name shown.
    """

    def decorate(function: F) -> F:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except UnknownKeywordError as error:
                error.args += tuple(signature.parameters)
                raise

        signature = merge_signatures(function, sources, exclude, variadic)
        vars(call)["__signature__"] = signature
        call.__doc__ = merge_docstrings(function.__doc__, sources, signature.parameters)
        return cast(F, call)

    return decorate


def describe_parameters[F: Callable[..., Any]](*sources: Any) -> Callable[[F], F]:
    """Add to a callable's docstring the entries of `sources` for the parameters that it takes."""

    def decorate(target: F) -> F:
        names = _get_signature(target).parameters
        target.__doc__ = merge_docstrings(target.__doc__, sources, names)
        return target

    return decorate


def inherit_parameters[C: type](cls: C) -> C:
    """Add to a class's docstring the parameters that its base classes describe."""
    if cls.__doc__:
        bases = reversed(cls.__mro__[:2])
        names = [name for base in bases for name in parse_parameters(base.__doc__)]
        cls.__doc__ = merge_docstrings(cls.__doc__, cls.__mro__[1:], names)
    return cls


@cache
def _get_signature(source: Any) -> inspect.Signature:
    return inspect.signature(source, annotation_format=Format.FORWARDREF)


def merge_signatures(
    function: Any, sources: Iterable[Any], exclude: Collection[str] = (), variadic: bool = False
) -> inspect.Signature:
    """Return the signature of `function`, with the parameters of `sources` as keyword-only."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    *named, variadic_parameter = signature.parameters.values()
    merged = {parameter.name: parameter for parameter in named}
    for source in sources:
        for name, parameter in _get_signature(source).parameters.items():
            if name not in exclude and parameter.kind is not Parameter.VAR_KEYWORD:
                merged.setdefault(name, parameter.replace(kind=Parameter.KEYWORD_ONLY))
    return signature.replace(parameters=[*merged.values(), *[variadic_parameter] * variadic])


def merge_docstrings(docstring: str | None, sources: Iterable[Any], names: Iterable[str]) -> str:
    """Return `docstring` with a Parameters entry for each name: its own, or the first source's."""
    entries: dict[str, str] = {}
    for text in docstring, *(source.__doc__ for source in sources):
        entries = parse_parameters(text) | entries
    summary, sections = parse_sections(docstring)
    parameters = "\n".join(entries[name] for name in dict.fromkeys(names) if name in entries)
    sections = {"Parameters": ""} | sections | {"Parameters": parameters}
    blocks = (f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items() if body)
    return "\n\n".join([summary, *blocks])


def parse_sections(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Split a NumPy-style docstring into its leading text and its sections by title."""
    summary, *parts = map(str.strip, _SECTION_HEADING.split(inspect.cleandoc(docstring or "")))
    return summary, dict(zip(parts[::2], parts[1::2], strict=True))


@cache
def parse_parameters(docstring: str | None, section: str = "Parameters") -> dict[str, str]:
    """Return each entry of a docstring's section by the parameter's name."""
    entries = _ENTRY.findall(parse_sections(docstring)[1].get(section, ""))
    return {
        name.lstrip("*"): name + annotation + description
        for names, annotation, description in entries
        for name in names.split(", ")
    }
