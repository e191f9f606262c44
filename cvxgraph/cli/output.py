"""The outputs of a fit: its summary, edge table, figure and saved file."""

import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cvxgraph import files
from cvxgraph._optional import require
from cvxgraph.evaluate import metrics
from cvxgraph.fitting import serialization
from cvxgraph.fitting.result import Fit
from cvxgraph.settings.cli import SUMMARY

TABLE_SUFFIXES = ".csv", ".tsv", ".xlsx"
SUFFIXES = {
    "edges": TABLE_SUFFIXES,
    "plot": (".png", ".svg", ".pdf"),
    "save": serialization.SUFFIXES,
    "table": TABLE_SUFFIXES,
}
WEIGHT_NAMES = {"precision": "partial correlation", "laplacian": "weight", "symmetric": "entry"}


def check_outputs(args: Namespace) -> None:
    """Validate the output paths and the optional dependencies before the fit starts."""
    if args.edges and not args.save and Path(args.edges).suffix.lower() in serialization.SUFFIXES:
        args.edges, args.save = None, args.edges  # as in -o fit.npz
    if args.include_imputed and not (args.save and args.missing == "em"):
        raise ValueError("--include-imputed requires --save and --missing em.")
    values = [*args.set, *(args.lam or ()), *getattr(args, "grid", ())]
    inputs = [*args.files, *(args.mask or ()), *(args.groups or ()), *(args.labels or ())]
    inputs += [part.partition("@")[2] for value in values for part in value.split(",")]
    outputs = _get_output_paths(args)
    if len({Path(path).resolve() for path in outputs.values()}) < len(outputs):
        raise ValueError("Each output needs a file of its own.")
    for flag, path in outputs.items():
        suffixes = SUFFIXES[flag]
        if os.path.exists(path) and any(
            os.path.samefile(path, source) for source in inputs if os.path.exists(source)
        ):
            raise ValueError(f"{path} is an input; give --{flag} another name")
        if Path(path).suffix.lower() not in suffixes:
            raise ValueError(f"--{flag} needs a name that ends in one of {', '.join(suffixes)}")
        files.check_writable(path, args.overwrite)
    if any(path.lower().endswith(".xlsx") for path in outputs.values()):
        require("openpyxl", "excel")
    if args.plot:
        require("matplotlib", "plot")
        require("networkx", "plot")


def write_outputs(args: Namespace, fit: Fit, groups: list[Any]) -> None:
    """Write temporary files and rename them at the end, so that a failure leaves no output."""
    writers = {
        "edges": lambda path: files.write_table(_build_edge_table(fit), path),
        "plot": lambda path: _create_figure(fit, groups).savefig(
            path, dpi=150, bbox_inches="tight"
        ),
        "save": lambda path: fit.save(path, include_imputed=args.include_imputed),
        "table": lambda path: files.write_table(fit.tuning.to_frame(), path),
    }
    with ExitStack() as stack:
        for flag, path in _get_output_paths(args).items():
            writers[flag](stack.enter_context(files.atomic(path, overwrite=args.overwrite)))


def format_summary(args: Namespace, fit: Fit, groups: list[Any]) -> list[str]:
    lines = [repr(fit.tuning), repr(fit)] if "grid" in args else [repr(fit)]
    for k, members in enumerate(groups):
        lines += _describe_graph(fit, k, members)
    return lines + [f"Wrote {path}" for path in _get_output_paths(args).values()]


def _get_output_paths(args: Namespace) -> dict[str, str]:
    return {flag: path for flag in SUFFIXES if (path := getattr(args, flag, None)) is not None}


def _get_index_name(fit: Fit) -> str | None:
    """Return the name of the index over the fit's graphs, or None for a single table."""
    return "mode" if fit.per_mode else "graph" if len(fit.graphs) > 1 else None


def _describe_graph(fit: Fit, k: int, groups: list[str] | None) -> list[str]:
    edges = fit.edges(k).head(SUMMARY.edge_count)
    location = f" in {_get_index_name(fit)} {k}" if _get_index_name(fit) else ""
    if edges.empty:
        return [f"No edges{location}"]
    pairs = [f"{a} -- {b}" for a, b in zip(edges.source, edges.target, strict=True)]
    width = max(map(len, pairs))
    lines = [f"Strongest edges{location}, by {WEIGHT_NAMES[fit.kinds[k]]}:"]
    lines += [f"  {pair:<{width}}  {w: .4g}" for pair, w in zip(pairs, edges.weight, strict=True)]
    if groups is not None:
        modularity = metrics.modularity(fit.adjacency(k).toarray(), groups)
        lines.append(f"Modularity of the {len(set(groups))} groups{location}: {modularity:.3f}")
    return lines


def _build_edge_table(fit: Fit) -> Any:
    import pandas as pd

    if not _get_index_name(fit):
        return fit.edges()
    parts = {k: graph.edges() for k, graph in enumerate(fit.graphs)}
    return pd.concat(parts, names=[_get_index_name(fit)]).droplevel(1)


def _create_figure(fit: Fit, groups: list[Any]) -> Any:
    from cvxgraph import plot

    # Without pyplot, no window or display is involved.
    figure_class, count = require("matplotlib.figure", "plot").Figure, len(fit.graphs)
    if count == 1:
        figure = figure_class(figsize=(8, 7), layout="constrained")
        plot.graph(fit, groups[0], ax=figure.subplots())
    else:
        figure = figure_class(figsize=(5 * count, 4.4), layout="constrained")
        plot.heatmaps(fit, groups, axes=figure.subplots(1, count))
    return figure
