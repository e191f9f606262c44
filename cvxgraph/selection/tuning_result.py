"""The record of a search over a grid, as plain data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxgraph._typing import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """One entry for each point of the grid. A point with no score has NaN, and a note on why.

    Attributes
    ----------
    criterion : str
        The name of the criterion.
    values : dict[str, list[Any]]
        Each field's value at each point. All but numbers and text are given as their repr.
    scores : ndarray
        The criterion's score at each point.
    edges : ndarray
        The number of edges at each point.
    freedom : ndarray
        The degrees of freedom at each point.
    strengths : ndarray
        The `lam` on standardised entries, where one was chosen for the whole model; otherwise NaN.
    notes : list[str]
        A note on each point, or "".
    chosen : int
        The index of the best point.
    """

    criterion: str
    values: dict[str, list[Any]]
    scores: Array
    edges: Array
    freedom: Array
    strengths: Array
    notes: list[str]
    chosen: int

    @property
    def best(self) -> dict[str, Any]:
        return {name: values[self.chosen] for name, values in self.values.items()}

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns: dict[str, Any] = {"score": self.scores, "edges": self.edges}
        columns["freedom"] = self.freedom
        if not np.isnan(self.strengths).all():
            columns["strength"] = self.strengths
        columns |= {"chosen": np.arange(len(self.scores)) == self.chosen, "note": self.notes}
        # A field may itself be called `edges`.
        fields = {name + "_" * (name in columns): values for name, values in self.values.items()}
        return pd.DataFrame(fields | columns)

    @property
    def best_as_text(self) -> str:
        return ", ".join(f"{name}={format_value(value)}" for name, value in self.best.items())

    @property
    def summary(self) -> str:
        best = self.best_as_text or "no grid"
        return f"{best}, of {len(self.scores)} tried, by {self.criterion}"

    def __repr__(self) -> str:
        frame = self.to_frame().rename(columns={"score": self.criterion})
        frame["chosen"] = np.where(frame["chosen"], "<-", "")
        frame = frame if any(self.notes) else frame.drop(columns="note")
        return str(frame.to_string(index=False, na_rep="-", float_format="{:.7g}".format))


def to_plain_value(value: Any) -> Any:
    """A grid's value in a form that any file can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, int | float | str) else repr(value)


def format_value(value: Any, digits: int = 4) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
