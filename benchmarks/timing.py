"""Time a call, and print rows as a Markdown table."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np


def measure_seconds(
    call: Callable[[], Any], repeats: int = 5, budget: float = 4.0
) -> tuple[Any, float]:
    """The result, and the median seconds of up to `repeats` calls within the budget."""
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return (
        f"{value:.0e}" if abs(value) < 1e-3 else f"{value:.0f}" if value >= 1e3 else f"{value:.3g}"
    )
