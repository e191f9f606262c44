"""The points of a parameter grid, and their grouping into warm-started lines."""

from collections.abc import Iterable, Mapping
from itertools import batched, product
from numbers import Real
from typing import Any

from cvxgraph.errors import InputError, Keyword, TooLargeError
from cvxgraph.limits import MAX_GRID_POINTS

type Parameters = dict[str, Any]  # a value for each of some fields of a model


class Grid:
    """Every combination of the values, with the last name changing fastest."""

    def __init__(self, grid: Any) -> None:
        if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
            example = """ must map fields to their values, as in {"mu": [0.1, 0.3]}."""
            raise InputError(Keyword("grid"), example)
        self.values, count = {}, 1
        for name, values in grid.items():
            is_list = isinstance(values, Iterable) and not isinstance(values, str)
            self.values[name] = list(values) if is_list else []
            if not (count := count * len(self.values[name])):
                raise InputError(Keyword("grid"), f" needs a list of values for {name}.")
        if count > MAX_GRID_POINTS:
            raise TooLargeError(f"The grid has {count} points; the limit is {MAX_GRID_POINTS}.")
        self.indices = list(product(*(range(len(values)) for values in self.values.values())))
        self.points: list[Parameters] = [
            {name: self.values[name][k] for name, k in zip(grid, index, strict=True)}
            for index in self.indices
        ]

    @property
    def axis(self) -> str:
        """The name that varies along a line: the one with the most values, or a penalty's."""
        return max(self.values, key=lambda n: (len(self.values[n]), is_penalty(n)), default="")

    def split_lines(self, max_length: int) -> list[list[int]]:
        """The points' indices, in lines along the axis. Values fall, so graphs start sparse."""
        lines: dict[tuple[int, ...], list[int]] = {}
        for point, index in enumerate(self.indices):
            others = (k for name, k in zip(self.values, index, strict=True) if name != self.axis)
            lines.setdefault(tuple(others), []).append(point)
        for line in lines.values():
            if all(isinstance(self.points[point].get(self.axis), Real) for point in line):
                line.sort(key=lambda point: -self.points[point][self.axis])
        parts = (batched(line, max_length, strict=False) for line in lines.values())
        return [list(part) for line in parts for part in line]


def is_penalty(name: str) -> bool:
    return name.split("__")[0] == "penalty"
