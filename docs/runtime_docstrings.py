"""A Griffe extension that gives the site the docstrings and signatures completed at import time."""

import inspect
import re
from typing import Any

import griffe


class RuntimeDocstrings(griffe.Extension):
    """Document each public callable from the imported object, which has the forwarded keywords."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if (obj.is_function or obj.is_class) and obj.docstring:
            update_object(obj, import_object(obj))

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        """Document an assigned callable, such as a recipe, as a function."""
        for name, member in list(mod.members.items()):
            if member.is_alias or not member.is_attribute:
                continue
            if inspect.isroutine(value := import_object(member)):
                function = griffe.Function(name, lineno=member.lineno)
                mod.set_member(name, function)
                update_object(function, value)


def import_object(obj: griffe.Object) -> Any:
    """Return None for an object that is local, foreign or needs a missing optional dependency."""
    try:
        return griffe.dynamic_import(obj.path) if obj.path.startswith("cvxgraph.") else None
    except ImportError:
        return None


def update_object(obj: griffe.Object, value: Any) -> None:
    if value is None or not value.__doc__:
        return
    # Griffe would show the first member of `name : {a, b}` as the default, despite the signature.
    docstring = re.sub(r"(?m)^( *\w+ : )\{(.*)\}", r"\1one of \2", value.__doc__)
    obj.docstring = griffe.Docstring(docstring, parent=obj, parser="numpy")
    if obj.is_function and (hasattr(value, "__signature__") or not obj.parameters):
        parameters = inspect.signature(value).parameters.values()
        obj.parameters = griffe.Parameters(*map(convert_parameter, parameters))


def convert_parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    has_default = parameter.default is not parameter.empty
    return griffe.Parameter(
        parameter.name,
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=repr(parameter.default) if has_default else None,
    )
