"""Seeded replicates, and their summaries in Markdown."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import cvxgraph as cg
from cvxgraph.fitting.parallel import run_in_workers

Row = dict[str, Any]
Trial = Callable[..., Iterator[Row]]  # called with a random generator and one setting's values


@dataclass(frozen=True)
class Study:
    replicates: int
    slow_replicates: int
    jobs: int
    output: Path

    def compare(self, *arguments: Any, **keywords: Any) -> pd.DataFrame:
        """`cg.compare`, with this study's replicates and workers."""
        return cg.compare(*arguments, **{"seeds": self.replicates, "n_jobs": self.jobs} | keywords)

    def repeat(self, trial: Trial, settings: Iterable[str]) -> pd.DataFrame:
        """Rows that are not scores of an estimate, for each setting and replicate."""
        jobs = list(product([trial], settings, range(self.replicates)))
        each = run_in_workers(_run_replicate, jobs, cg.Options(n_jobs=self.jobs), "replicates")
        return self.keep(trial.__name__, map(pd.DataFrame, each))

    def keep(self, name: str, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        """Join the tables, and save them as a CSV."""
        rows = pd.concat(parts, ignore_index=True)
        rows.to_csv(self.output / f"{name}.csv", index=False)
        return rows

    def show(self, figure: Figure, name: str, description: str) -> str:
        """Save the figure, and return its Markdown."""
        figure.savefig(self.output / f"{name}.png", dpi=130)
        return f"![{description}]({name}.png)"


def _run_replicate(trial: Trial, setting: str, seed: int) -> list[Row]:
    rng = np.random.default_rng([seed, zlib.crc32(setting.encode())])
    return [{"setting": setting, "seed": seed, **row} for row in trial(rng, setting)]


def format_mean(values: pd.Series, digits: int = 3) -> str:
    """The mean, with its standard error if there are replicates."""
    error = f" ({values.sem():.{digits}f})" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{error}"


def format_certified_count(rows: pd.DataFrame) -> str:
    flags = rows.converged.dropna()
    return f"Certified fits: {flags.sum()} of {len(flags)}."


def format_table(rows: Iterable[Row]) -> str:
    body = list(rows)
    head, *lines = (f"| {' | '.join(map(str, r))} |" for r in [body[0], *map(dict.values, body)])
    return "\n".join([head, "|---" * len(body[0]) + "|", *lines])


def summarize_rows(
    rows: pd.DataFrame, by: dict[str, str], columns: dict[str, str]
) -> Iterator[Row]:
    """The mean of some columns in each group. Both dictionaries go from a heading to a column."""
    for keys, runs in rows.groupby(list(by.values()), sort=False):
        means = {
            title: format_mean(runs[c], 1 if c == "edges" else 3) for title, c in columns.items()
        }
        yield dict(zip(by, keys, strict=True)) | means
