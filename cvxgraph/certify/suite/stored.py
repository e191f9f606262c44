"""One reference problem, as the arrays in which it is stored and exported."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxgraph._keywords import forward_keywords
from cvxgraph._typing import Array
from cvxgraph.certify.report import Report
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.options import Options
from cvxgraph.fitting.result import Fit
from cvxgraph.modeling.penalties import L1, MCP, SCAD, LogSum
from cvxgraph.models.glasso import GraphicalLasso
from cvxgraph.models.laplacian import Laplacian
from cvxgraph.models.model import Model
from cvxgraph.models.tlasso import Tlasso
from cvxgraph.solvers.certificates.certificate import TOL

FORMAT_VERSION = 2  # rises when problems or fields are added; a stored problem never changes
MODELS: dict[str, Any] = {"glasso": GraphicalLasso, "laplacian": Laplacian, "tlasso": Tlasso}
SUFFIX_STEMS = "", "_mode", "_graph", "_group"
FAMILIES: dict[str, Any] = {"L1": L1, "MCP": MCP, "SCAD": SCAD, "LogSum": LogSum}


@dataclass(frozen=True, repr=False, eq=False)
class Problem:
    """A named problem with its reference solution. Every attribute is a fresh copy.

    With several graphs, `lam`, `penalty`, `weights`, `mask` and `reference` are lists, and with
    data in groups so are `S` and `X`.

    Attributes
    ----------
    name : str
        The problem's name.
    """

    name: str
    _fields: Mapping[str, Array]
    _model: Model | None = None  # a user's; the fields alone describe a stored problem's

    @property
    def fields(self) -> dict[str, Array]:
        """Everything about the problem, as it is exported."""
        return {key: self._copy(key, value) for key, value in self._fields.items()}

    @property
    def model(self) -> Any:
        """What `problems` takes: a stored problem's model by name, or your own `Model`."""
        return self._model or str(self._fields["model"])

    @property
    def description(self) -> str:
        return str(self._fields["description"])

    @property
    def tags(self) -> list[str]:
        return str(self._fields["tags"]).split()

    @property
    def n_samples(self) -> int | None:
        """None where S is not a sample covariance."""
        return int(self._fields["n_samples"]) or None

    @property
    def S(self) -> Any:
        return self._get_field("S")

    @property
    def X(self) -> Any:
        """The samples, to be used as they are: pass `assume_centered=True`."""
        return self._get_field("X")

    @property
    def suffixes(self) -> list[str]:
        """The suffix of each graph in field and file names."""
        return self._get_suffixes("mask")

    @property
    def lam(self) -> Any:
        """A number, or a matrix where `lam` differs by entry."""
        return self._unwrap_single_graph(self._get_lams())

    @property
    def penalty(self) -> Any:
        if self._model:
            return copy.deepcopy(self._model.penalty)
        family, parameter = FAMILIES[str(self._fields["penalty"])], self._fields["parameter"]
        shape = [] if family is L1 else [float(parameter)]
        return self._unwrap_single_graph([family(lam, *shape) for lam in self._get_lams()])

    @property
    def weights(self) -> Any:
        """`lam` as a full matrix, with a zero diagonal unless that is penalised."""
        return self._get_field("weights")

    @property
    def mask(self) -> Any:
        """True where an entry may be non-zero; None if all may."""
        masks = [self._copy("mask", self._fields["mask" + suffix] != 0) for suffix in self.suffixes]
        return None if all(mask.all() for mask in masks) else self._unwrap_single_graph(masks)

    @property
    def reference(self) -> Any:
        return self._get_field("reference")

    @property
    def gap(self) -> float:
        """The reference's gap / p, when it was stored."""
        return float(self._fields["gap"])

    @forward_keywords(Options, exclude=["started"], variadic=True)
    def solve(self, **options: Any) -> Fit:
        """Solve the problem with cvxgraph's model."""
        model, X, keywords = self._get_fit_arguments()
        return model.fit(X, **{"standardize": False} | keywords | options)

    def create_verifier(self, tol: float = TOL) -> SolutionVerifier:
        model, X, keywords = self._get_fit_arguments()
        return SolutionVerifier(model, X, keywords | {"tol": tol})

    def check(self, answer: Any, tol: float = TOL) -> Report:
        """Verify a solution. The stored reference is compared with it, but affects no verdict."""
        return self.create_verifier(tol).report(answer, reference=self.reference)

    def _get_fit_arguments(self) -> tuple[Model, Any, dict[str, Any]]:
        """The model, and the data and keywords for its `fit`."""
        if not self._model and self.model not in MODELS:
            exported_model = self._fields.get("settings", self.model)
            raise InputError(
                f"{self.name} is a problem of {exported_model}. Pass that model as ",
                Keyword("model", None),
                ", with the same settings as for the export.",
            )
        model = self._model or MODELS[self.model](self.penalty, mask=self.mask)
        if self._get_suffixes("X"):
            return model, self.X, {"assume_centered": True}
        return model, None, {"covariance": self.S, "n_samples": self.n_samples}

    def _copy(self, key: str, value: Array) -> Array:
        return np.array(value)

    def _get_suffixes(self, key: str) -> list[str]:
        """The suffixes of the fields `key`, or `key_mode0`, `key_mode1` and so on."""
        names = [
            n for n in self._fields if n.rstrip("0123456789").removeprefix(key) in SUFFIX_STEMS
        ]
        return [name.removeprefix(key) for name in sorted(names, key=lambda n: (len(n), n))]

    def _get_field(self, key: str) -> Any:
        if not (suffixes := self._get_suffixes(key)):
            raise AttributeError(
                f"{self.name} is a {self._fields['model']} problem: it has no {key}."
            )
        arrays = [self._copy(key, self._fields[key + suffix]) for suffix in suffixes]
        return arrays if suffixes[0] else arrays[0]

    def _get_lams(self) -> list[Any]:
        pairs = zip(self._fields["lam"], self.suffixes, strict=True)
        return [
            self._copy("lam", self._fields["weights" + suffix]) if np.isnan(lam) else float(lam)
            for lam, suffix in pairs
        ]

    def _unwrap_single_graph(self, values: list[Any]) -> Any:
        return values if self.suffixes[0] else values[0]

    def __repr__(self) -> str:
        return self.name
