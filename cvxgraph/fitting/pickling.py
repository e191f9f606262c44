"""What a pickled fit holds, and the migration of those that version 0.1 stored."""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxgraph.fitting.graph import Graph


@dataclass(frozen=True, repr=False)
class Described:
    """A placeholder for a stored model whose code is unavailable, as with a lambda."""

    description: str

    def __repr__(self) -> str:
        return self.description


def get_pickle_state(state: dict[str, Any]) -> dict[str, Any]:
    """The model is pickled apart, so that the rest opens even where the model cannot."""
    try:
        pickled = pickle.dumps(state["model"])
    except pickle.PicklingError, AttributeError, TypeError:
        pickled = b""
    kept = {name: value for name, value in state.items() if name != "matrices"}
    return kept | {"model": (repr(state["model"]), pickled), "data": None, "imputed": None}


def restore_pickle_state(state: dict[str, Any]) -> dict[str, Any]:
    if "graphs" not in state:
        return _migrate_version_1(dict(state))
    description, pickled = state["model"]
    try:
        return state | {"model": pickle.loads(pickled)}
    except EOFError, AttributeError, ImportError:
        return state | {"model": Described(description)}


def _migrate_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """In 0.1 a fit held dense matrices, no model and no proofs; Tlasso's held a list of each."""
    matrices, labels, penalty, path = map(state.pop, ("matrices", "labels", "penalty", "path"))
    apart, per_mode, graphs = state.pop("labelled_apart"), isinstance(penalty, list), []
    for k, (M, kind) in enumerate(zip(matrices, state.pop("kinds"), strict=True)):
        own = labels[k] if apart else labels
        chosen = (penalty[k], path and path[k]) if per_mode else (penalty, path)
        pairs = np.triu(np.ones(M.shape, bool), 1)
        proofs = sp.csr_array(M.shape, dtype=bool), sp.csr_array(pairs)
        graphs.append(Graph(sp.csr_array(M), kind, own, *chosen, *proofs))
    return state | {
        "graphs": tuple(graphs),
        "per_mode": per_mode,
        "error_bound": np.inf,
        "model": None,
    }
