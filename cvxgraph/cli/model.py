"""Build a model from a name such as `latent` or `my_model.py:Hub`, and from its flags."""

import ast
import inspect
import pkgutil
import runpy
import sys
import traceback
from argparse import Namespace
from dataclasses import MISSING, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from cvxgraph import files
from cvxgraph.data.tensors import Tensors
from cvxgraph.files.arrays import read_argument
from cvxgraph.fitting.options import Options
from cvxgraph.modeling.penalties import L1, MCP, SCAD, Family, LogSum
from cvxgraph.models.model import Model
from cvxgraph.storage import get_named_models

PENALTIES = {"l1": L1, "mcp": MCP, "scad": SCAD, "logsum": LogSum}
PENALTY_BY_PARAMETER = {
    field.name: name for name, family in PENALTIES.items() for field in fields(family)[1:]
}
NUMERIC_TYPES: dict[Any, tuple[type, str]] = {
    "float": (Real, "a number"),
    "int": (Integral, "an integer"),
}
USER_MODULE = "<model file>"


def add_flags(parser: Any) -> None:
    add = parser.add_argument
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a field, as in mu=0.2")
    add("--penalty", type=str.lower, choices=PENALTIES, help="default: the model's own")
    add(
        "--lam",
        action="append",
        help="the regularisation parameter (default: chosen from the data)",
    )
    add("--gamma", type=float, help=f"mcp is flat past gamma * lam (default: {MCP.gamma})")
    add("--a", type=float, help=f"scad is flat past a * lam (default: {SCAD.a})")
    add("--eps", type=float, help=f"logsum is lam log(1 + t / eps) (default: {LogSum.eps})")
    add("--mask", action="append", metavar="FILE", help="a matrix: 1 allows an edge, 0 forbids it")


def build_model(args: Namespace) -> Model:
    """Return the model that `args.model` names, configured by the flags of `add_flags`."""
    model, keywords = build_model_and_keywords(args)
    if keywords:
        raise ValueError(f"{type(model).__name__} has no field {min(keywords)!r}.")
    return model


def build_model_and_keywords(args: Namespace, **defaults: Any) -> tuple[Model, dict[str, Any]]:
    """Return the model, and the keywords of its `fit` that `--set` gives.

    `defaults` supplies the required fields that `--set` omits.
    """
    target, settings = _resolve_model(args.model), dict(map(parse_assignment, args.set))
    field_names = {field.name for field in fields(target)}
    fit_keywords = {
        *inspect.signature(target.reads.of).parameters,
        *inspect.signature(Options).parameters,
    }
    keywords = {name: settings.pop(name) for name in (fit_keywords - field_names) & settings.keys()}
    for name, value in settings.items():
        check_type(target, name, value)
    model = target if isinstance(target, Model) else _instantiate_model(target, defaults | settings)
    changes = {"penalty": _build_penalty(args, model, "penalty__lam" in defaults | settings)}
    if args.mask:
        masks = [None if path == "-" else _read_mask(path) for path in args.mask]
        changes["mask"] = masks if len(masks) > 1 or model.reads is Tensors else masks[0]
    return model.with_params(**changes | settings), keywords


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, where the value is a Python literal, a string, or @FILE for an array."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise ValueError(f"{text!r} must have the form NAME=VALUE, as in mu=0.2.")
    return name.replace("-", "_").replace(".", "__"), _parse_value(value)


def check_type(model: Any, name: str, value: Any) -> None:
    """Reject a non-numeric value for a numeric field, which would fail later in the model."""
    declared = {field.name: getattr(field.type, "__name__", field.type) for field in fields(model)}
    kind, expected = NUMERIC_TYPES.get(declared.get(name, ""), (object, ""))
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be {expected}, not {value!r}.")


def list_models(args: Namespace) -> int:
    inherited = {field.name for field in fields(Model)}
    for name, model in get_named_models().items():
        specific = [field for field in fields(model) if field.name not in inherited]
        assignments = [
            f"{f.name}=?" if f.default is MISSING else f"{f.name}={f.default}" for f in specific
        ]
        summary = (inspect.getdoc(model) or "").split("\n\n")[0].split(". ")[0].rstrip(".")
        print(" ".join([name, *assignments]), " ".join(summary.split()), sep="\n    ")
    return 0


def locate_in_user_code(error: BaseException) -> str | None:
    """Return the file and line of the innermost traceback frame in the user's model file."""
    frames = traceback.walk_tb(error.__traceback__)
    user_frames = [(f, line) for f, line in frames if f.f_globals.get("__name__") == USER_MODULE]
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}"
    return (
        f"{user_frames[-1][0].f_code.co_filename}, line {user_frames[-1][1]}"
        if user_frames
        else None
    )


def _parse_value(text: str) -> Any:
    if text.startswith("@"):
        return read_argument(text[1:])
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except ValueError, SyntaxError:
        return text


def _resolve_model(name: str) -> Any:
    """Return the model class or instance that `name` denotes."""
    if builtin := get_named_models().get(name.replace("-", "_")):
        return builtin
    source, colon, member = name.rpartition(":")
    if name.endswith(".py") or source.endswith(".py"):
        return (
            _load_model_file(name, "") if name.endswith(".py") else _load_model_file(source, member)
        )
    if not colon:
        raise ValueError(
            f"There is no model {name!r}. Give FILE.py:CLASS, MODULE:CLASS, or one of "
            f"{', '.join(get_named_models())}."
        )
    try:
        target = pkgutil.resolve_name(name)
    except AttributeError as error:
        raise ValueError(error) from None
    if not _is_model(target):
        raise ValueError(f"{name} is not a cvxgraph.Model.")
    return target


def _load_model_file(path: str, member: str) -> Any:
    """Run `path` as a script, so that sibling imports work and its classes pickle by value."""
    if not Path(path).is_file():
        raise ValueError(f"{path}: No such file")
    sys.path.append(str(Path(path).resolve().parent))
    names = runpy.run_path(path, run_name=USER_MODULE)
    models = {name: value for name, value in names.items() if _is_model(value)}
    defined = [name for name, value in models.items() if value.__module__ == USER_MODULE]
    if (member := member or (defined[0] if len(defined) == 1 else "")) not in models:
        advice = f"name one of {', '.join(defined)} after a colon" if defined else "it defines none"
        cause = f"no cvxgraph.Model called {member!r}" if member else "no single cvxgraph.Model"
        raise ValueError(f"{path} has {cause}; {advice}.")
    return models[member]


def _is_model(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), Model)


def _instantiate_model(cls: type[Model], settings: dict[str, Any]) -> Model:
    if inspect.isabstract(cls):
        raise ValueError(f"{cls.__name__} lacks the method {min(cls.__abstractmethods__)}.")
    required = [f.name for f in fields(cls) if f.default is f.default_factory is MISSING]
    if missing := [name for name in required if name not in settings]:
        raise ValueError(f"{cls.__name__} needs a value: --set {missing[0]}=VALUE.")
    return cls(**{name: settings[name] for name in required})


def _build_penalty(args: Namespace, model: Model, has_lam: bool) -> Any:
    implied = vars(type(model)).get("implied_penalty") if args.lam or has_lam else None
    family = PENALTIES[args.penalty] if args.penalty else implied
    base = family() if family else model.penalty
    parameters = {
        name: value for name in PENALTY_BY_PARAMETER if (value := getattr(args, name)) is not None
    }
    if not (parameters or args.lam):
        return base
    if not isinstance(base, Family):
        raise ValueError("The model's own penalty has no single lam. Pass --penalty too.")
    if inapplicable := [name for name in parameters if not hasattr(base, name)]:
        name, family_name = inapplicable[0], type(base).__name__.lower()
        raise ValueError(
            f"--{name} belongs to --penalty {PENALTY_BY_PARAMETER[name]}, not {family_name}."
        )
    lams = list(map(_parse_lam, args.lam)) if args.lam else [base.lam]
    penalties = [replace(base, lam=lam, **parameters) for lam in lams]
    return penalties if len(penalties) > 1 else penalties[0]


def _parse_lam(text: str) -> Any:
    try:
        return None if text == "-" else _parse_value(text) if text.startswith("@") else float(text)
    except ValueError as error:
        cause = f"--lam must be a number such as 0.5, not {text!r}."
        raise ValueError(error if text.startswith("@") else cause) from None


def _read_mask(path: str) -> Any:
    try:
        return files.read_array(path)
    except ValueError as error:
        cause = str(error).partition("; ")[0]  # the reader's advice names flags for the data file
        raise ValueError(f"{cause}. A mask is a square matrix of 0 and 1.") from None
