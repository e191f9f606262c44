"""Import a library that only one extra installs."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Return the module, or raise an ImportError that gives the install command."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This feature needs {module.partition('.')[0]}. "
            f'In the cvxgraph source directory, run: pip install ".[{extra}]"'
        ) from error
