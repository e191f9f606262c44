"""The names under which classes are stored, and the migration of files from earlier versions.

Saved fits and pickles identify a class by its name here, not by its module, so code can move.
Pickles refer to `cvxgraph.storage.create_instance`, which therefore must keep its name.
"""

import copyreg
import sys
from collections.abc import Iterator
from functools import partialmethod
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cvxgraph import recipes, selection
from cvxgraph.certify import report
from cvxgraph.data.incomplete import IncompleteData
from cvxgraph.data.statistics import Statistics
from cvxgraph.data.tensors import Tensors
from cvxgraph.errors import InputError
from cvxgraph.evaluate import bootstrap_result
from cvxgraph.fitting import serialization
from cvxgraph.fitting.graph import Graph
from cvxgraph.fitting.json_encoding import Stored
from cvxgraph.fitting.loop import Record
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.pickling import Described
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import Chosen, Custom, Family, Scaled
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model
from cvxgraph.models.support import _Apart
from cvxgraph.models.tlasso import Tlasso
from cvxgraph.selection.criterion import Criterion
from cvxgraph.selection.indefinite import Sloped

# For each module that the pickles of 0.1 and 0.2 name: where it is now, and its renamed classes.
MOVED_MODULES: dict[str, tuple[str, dict[str, str]]] = {
    "fit": ("fitting.result", {}),
    "loop": ("fitting.loop", {}),
    "penalties": ("modeling.penalties", {}),
    "data.holes": ("data.incomplete", {"Holes": "IncompleteData"}),
    "evaluate.resampled": ("evaluate.bootstrap_result", {}),
    "fitting.encoding": ("fitting.json_encoding", {}),
    "fitting.fit": ("fitting.result", {}),
    "fitting.pickles": ("fitting.pickling", {}),
    "models.fronts": ("models.functions", {"Front": "FitFunction"}),
    "selection.table": ("selection.tuning_result", {}),
    "selection.tiered": ("selection.tiered_bic", {}),
    "solvers.certificate": ("solvers.certificates.certificate", {}),
    "solvers.method": ("solvers.solver_choice", {"Method": "SolverChoice"}),
    "solvers.once": ("solvers.solve", {}),
    "solvers.target": ("solvers.settings", {"Target": "SolveSettings"}),
}
# The classes that the pickles of 0.1 locate in a module that still exists, but no longer has them.
MOVED_CLASSES: dict[str, list[type]] = {
    "selection.search": [selection.Path],
    "selection.criteria": [selection.EBIC, selection.CrossValidation, selection.StARS],
}
# The fields that the pickles of 0.1 and 0.2 hold under other names.
RENAMED_FIELDS: dict[Any, dict[str, str]] = {
    Statistics: {"holes": "incomplete"},
    Tensors: {"holes": "incomplete", "divided_out": "original_variances"},
    IncompleteData: {"unseen": "unobserved_variances", "free_mean": "estimates_mean"},
    Options: {"target": "solve_settings"},
}


def get_named_models() -> dict[str, type[Model]]:
    main = {"glasso": GraphicalLasso, "laplacian": Laplacian, "tlasso": Tlasso}
    return main | {name: getattr(recipes, name).model for name in recipes.__all__}


def load(path: str | Path, *classes: type) -> Fit:
    """Open a file that `fit.save` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or Path
        A .npz or .mat file.
    *classes : type
        Your own model and penalty classes. One that is not listed comes back as a placeholder
        with the same fields, and so does any function.

    Returns
    -------
    Fit
        The fit, without its data.
    """
    fit, provenance = serialization.read(path, [*SAVED_CLASSES, *classes])
    if not isinstance(fit, Fit):
        raise InputError(f"{path}: the file is damaged; it holds no fit")
    vars(fit)["provenance"] = provenance
    return fit


def create_instance(name: str, *arguments: Any) -> Any:
    """The empty object that unpickling fills with its state."""
    cls: Any = PICKLED_CLASSES[name]
    return cls.__new__(cls, *arguments)


def _reduce_by_name(instance: Any) -> tuple[Any, ...]:
    _, (cls, *arguments), *state = instance.__reduce_ex__(4)
    return create_instance, (cls.__name__, *arguments), *state


def _restore_fields(instance: Any, state: dict[str, Any], renamed: dict[str, str]) -> None:
    vars(instance).update({renamed.get(name, name): value for name, value in state.items()})


def _find_subclasses(base: Any) -> Iterator[type]:
    """Those of this package."""
    for cls in base.__subclasses__():
        if cls.__module__.startswith("cvxgraph."):
            yield cls
            yield from _find_subclasses(cls)


def _register_pickle_names() -> None:
    for cls in PICKLED_CLASSES.values():
        copyreg.pickle(cls, _reduce_by_name)
    for cls, renamed in RENAMED_FIELDS.items():
        cls.__setstate__ = partialmethod(_restore_fields, renamed=renamed)
    for name, classes in MOVED_CLASSES.items():
        vars(import_module(f"cvxgraph.{name}")).update({cls.__name__: cls for cls in classes})
    for old_name, (new_name, renamed) in MOVED_MODULES.items():
        names = vars(import_module(f"cvxgraph.{new_name}"))
        module = sys.modules[f"cvxgraph.{old_name}"] = ModuleType(f"cvxgraph.{old_name}")
        vars(module).update({name: cls for name, cls in names.items() if isinstance(cls, type)})
        vars(module).update({old: names[new] for old, new in renamed.items()})


SAVED_CLASSES: list[type] = [Fit, Graph, Record, selection.Path, selection.Tuning]
SAVED_CLASSES += [Scaled, Chosen, Sloped, Custom]
SAVED_CLASSES += [*_find_subclasses(Model), *_find_subclasses(Family)]
PICKLED_CLASSES = {
    cls.__name__: cls
    for cls in (
        *SAVED_CLASSES,
        *_find_subclasses(Criterion),
        *(Described, Stored, _Apart, bootstrap_result.Bootstrap, bootstrap_result.Spread),
        *(report.Report, report.Entry, report.Violation, report.Comparison),
    )
}
_register_pickle_names()
