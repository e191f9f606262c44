"""The rates of section 3 of the Tlasso paper, for its own estimator on triangle graphs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.papers import baselines, figures
from benchmarks.papers.study import Study, format_table, summarize_rows
from benchmarks.papers.tlasso import draw_modes
from cvxgraph import metrics, simulate


def average_over_modes(error: Any) -> Any:
    return lambda estimate, truth: np.mean(list(map(error, estimate, truth, strict=True)))


NORMS = {
    "Frobenius": average_over_modes(metrics.frobenius_error),
    "Max": average_over_modes(metrics.max_error),
    "Spectral": average_over_modes(metrics.spectral_error),
}


def report_convergence_rate(study: Study) -> Iterator[str]:
    yield "## Tlasso: the error against n"
    yield f"Tensors of size 10 x 10 x 10, {study.replicates} replicates."
    yield from _report(study, _measure_errors(study, [10], [10, 40, 160, 640]), "n", "rate")


def report_one_sample(study: Study) -> Iterator[str]:
    yield "## Tlasso: one sample"
    yield f"One tensor of size m x m x m, {study.replicates} replicates."
    yield from _report(study, _measure_errors(study, [5, 10, 20, 40], [1]), "m", "one-sample")


def _measure_errors(study: Study, sizes: list[int], n: list[int]) -> pd.DataFrame:
    truths = {m: partial(draw_modes, simulate.triangle, [m] * 3) for m in sizes}
    rows = study.compare([baselines.fit_one_sweep], truths, n, metrics=NORMS)
    return rows.rename(columns={"truth": "m"})


def _report(study: Study, rows: pd.DataFrame, size: str, name: str) -> Iterator[str]:
    means = study.keep(name, [rows]).groupby(size)[list(NORMS)].mean()
    lines = {norm: np.polyfit(np.log(means.index), np.log(means[norm]), 1) for norm in NORMS}
    exponents = {size: "Fitted exponent"} | {norm: f"{lines[norm][0]:.2f}" for norm in NORMS}
    yield format_table(
        [*summarize_rows(rows, {size: size}, {norm: norm for norm in NORMS}), exponents]
    )
    yield study.show(figures.plot_power_laws(means, lines), name, f"Errors against {size}")
