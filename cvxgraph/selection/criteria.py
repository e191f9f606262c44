"""The criteria by name, and which of them suit a model."""

from typing import Any

import numpy as np

from cvxgraph.data.tables import get_parts
from cvxgraph.errors import InputError, Keyword
from cvxgraph.fitting.step import Step
from cvxgraph.modeling.penalties import needs_strength, with_strength
from cvxgraph.selection.criterion import Criterion
from cvxgraph.selection.cross_validation import CrossValidation, is_splitter
from cvxgraph.selection.ebic import EBIC
from cvxgraph.selection.likelihood import is_likelihood
from cvxgraph.selection.stars import StARS
from cvxgraph.selection.tiered_bic import TieredBIC


def parse_criterion(selection: Any) -> Criterion:
    if isinstance(selection, Criterion):
        return selection
    if is_splitter(selection):
        return CrossValidation(selection)
    named = {"auto": TieredBIC(), "ebic": EBIC(), "cv": CrossValidation(), "stars": StARS()}
    if str(selection).lower() not in named:
        raise ValueError(
            f'selection must be "auto", "ebic", "cv" or "stars", one of their classes, or a '
            f"splitter, not {selection!r}."
        )
    return named[selection.lower()]


def choose_criterion(step: Step, selection: Any) -> Criterion:
    """The default is the tiered BIC for a likelihood, and cross-validation for any other loss."""
    criterion, is_default = parse_criterion(selection), str(selection).lower() == "auto"
    if not criterion.needs_likelihood or is_likelihood(step):
        return (is_default and _choose_for_mode(step)) or criterion
    if is_default:
        return CrossValidation()
    raise InputError(
        f"The {criterion.name} weighs parameters against a log-likelihood, but the loss of "
        f"{type(step.model).__name__} holds no log det, so it is not one. Use ",
        Keyword("selection", "cv"),
        " or ",
        Keyword("selection", "stars"),
        ".",
    )


def _choose_for_mode(step: Any) -> EBIC | None:
    """EBIC for one mode of a tensor, if its fibres may have an unmeasured dependence.

    The tiered BIC needs the noise level. The other modes whiten the fibres, and leave whatever
    correlation a penalty shrinks. What they miss is measured between tensors, which takes three.
    """
    if getattr(step.data, "mode", None) is None:
        return None
    penalties = (with_strength(h, 1.0) for h in step.requested_penalties if needs_strength(h))
    if any(np.any(h.derivative(np.array(2.0)) > 0) for h in penalties):
        return EBIC()
    tensor_count = min(len(part.samples) for part in get_parts(step.data)) // step.cluster_size
    return EBIC(1) if tensor_count < 3 else None
