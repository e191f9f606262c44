"""Generate problems: fit a model to data, and store the solution if it is certified."""

import hashlib
from dataclasses import fields, is_dataclass, replace
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from cvxgraph._typing import Array
from cvxgraph.certify.candidate import MatrixRequirements
from cvxgraph.certify.suite.cases import Case
from cvxgraph.certify.suite.stored import Problem
from cvxgraph.certify.verifier import SolutionVerifier
from cvxgraph.data.statistics import Groups
from cvxgraph.errors import (
    ConvergenceWarning,
    InfeasibleError,
    NoOptimumError,
    suppress_warnings,
    warn,
)
from cvxgraph.fitting.loop import create_progress_bar
from cvxgraph.fitting.options import Options
from cvxgraph.modeling import penalties
from cvxgraph.models.model import Model
from cvxgraph.settings.certify import REFERENCE_SOLVE, SUITE


def generate_problem(
    name: str, model: Model, X: Any, metadata: dict[str, Any], **keywords: Any
) -> Problem:
    """Solve one problem. `metadata` holds its descriptive fields, and `keywords` the data's."""
    verifier = SolutionVerifier(model, X, keywords)
    step, all_requirements = verifier.problem.step, verifier.problem.requirements
    suffix_stem = "_mode" if step.per_mode else "_graph"
    suffixes = (
        [f"{suffix_stem}{k}" for k in range(len(all_requirements))]
        if verifier.has_several_graphs
        else [""]
    )
    lams = [getattr(h, "lam", np.nan) for h in step.penalties]
    first = step.penalties[0]
    shape = list(first.get_params().values())[1:] if isinstance(first, penalties.Family) else []
    sample_count = len(step.data.samples) if step.per_mode else step.data.n_samples
    arrays = metadata | {
        "n_samples": sample_count or 0,
        "penalty": type(first).__name__,
        "lam": [np.nan if np.ndim(lam) else lam for lam in lams],
        "parameter": shape[0] if shape and isinstance(shape[0], Real) else np.nan,
        **_get_data_fields(verifier),
    }
    with suppress_warnings(ConvergenceWarning):
        fit = model.fit(
            X,
            **verifier.keywords,
            tol=REFERENCE_SOLVE.tol,
            time_limit=SUITE.reference_timeout_seconds,
            progress=False,
        )
    graphs = zip(suffixes, all_requirements, step.penalties, fit.matrices, strict=True)
    for suffix, requirements, h, M in graphs:
        l1_penalty = penalties.L1(h.lam) if isinstance(h, penalties.Family) else h
        arrays["weights" + suffix] = penalties.compute_weights(l1_penalty, 0 * M)
        arrays["mask" + suffix] = requirements.graph.allowed.astype(float)
        arrays["reference" + suffix] = _threshold_rounding_errors(M, requirements)
    report = verifier.report([arrays["reference" + suffix] for suffix in suffixes], explain=False)
    if not report.ok:
        raise cp.SolverError("The reference solution is not certified.")
    arrays |= {"gap": report.relative_gap, "objective": report.objective}
    return Problem(name, {key: np.asarray(value) for key, value in arrays.items()})


def _threshold_rounding_errors(M: Array, requirements: MatrixRequirements) -> Array:
    """Set the entries of the size of rounding error to zero. Degenerate problems have them."""
    return np.where(requirements.compute_relative_magnitudes(M, M) > REFERENCE_SOLVE.tol, M, 0.0)


def _get_data_fields(verifier: SolutionVerifier) -> dict[str, Array]:
    """The samples as given, and the covariance from `Model.summarise`."""
    data = verifier.problem.step.data
    arrays: dict[str, Any] = {}
    is_grouped = isinstance(data, Groups)
    pairs = zip(verifier.X, data, strict=True) if is_grouped else [(verifier.X, data)]
    for k, (samples, part) in enumerate(pairs):
        suffix = f"_group{k}" * is_grouped
        arrays |= {"S" + suffix: getattr(part, "covariance", None), "X" + suffix: samples}
    return {key: value for key, value in arrays.items() if value is not None}


def generate_problems(model: Model, cases: list[Case]) -> list[Problem]:
    """Solve each case. Names end in a digest, so a solution file matches only its own problem."""
    model_name, problems, skipped = type(model).__name__.lower().strip("_")[:20], [], []
    numeric_fields = {
        f.name: x for f in fields(model) if isinstance(x := getattr(model, f.name), Real)
    }
    with create_progress_bar(Options(), "references", len(cases)) as bar:
        for case, tags, description, X in cases:
            digest = _compute_digest(describe_model(model), *(X if type(X) is list else [X]))
            name = f"{model_name}_{case}_{digest}"
            metadata = {"model": model_name, "tags": tags, "description": description}
            try:
                problem = generate_problem(name, model, X, metadata, assume_centered=True)
            except (NoOptimumError, InfeasibleError, cp.SolverError) as error:
                skipped.append(f"{case}: {error}")
            else:
                reserved_names = {*problem.fields, "name", "shape"}
                extra_fields = {
                    k + "_" * (k in reserved_names): np.asarray(x, float)
                    for k, x in numeric_fields.items()
                }
                extra_fields["settings"] = np.asarray(describe_model(model))
                problems.append(
                    replace(problem, _fields=problem.fields | extra_fields, _model=model)
                )
            bar.update()
    if not problems:
        raise ValueError(
            f"The model has no certified reference solution on any data set. {skipped[0]}"
        )
    if skipped:
        warn(UserWarning("Skipped, with no certified reference solution:\n" + "\n".join(skipped)))
    return problems


def describe_model(value: Any) -> str:
    """Describe a model by its field values. A function is described only by its type."""
    if is_dataclass(value) and not isinstance(value, type):
        values = {field.name: getattr(value, field.name) for field in fields(value)}
        parts = [f"{name}={describe_model(x)}" for name, x in values.items() if x is not None]
        return f"{type(value).__name__}({', '.join(parts)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe_model, value))}]"
    if isinstance(value, Real | str):
        return value if isinstance(value, str) else repr(float(value))
    return f"<array {_compute_digest(value)}>" if np.ndim(value) else f"<{type(value).__name__}>"


def _compute_digest(*parts: Any) -> str:
    """Hash in single precision, so that rounding differences between machines have no effect."""
    arrays = [np.asarray(part) for part in parts]
    chunks = [
        x.astype("<f4").tobytes() if x.dtype.kind in "fiub" else str(x).encode() for x in arrays
    ]
    return hashlib.sha256(b"".join(chunks)).hexdigest()[:6]
