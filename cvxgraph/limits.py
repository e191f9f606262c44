"""Every size limit. Input that exceeds one is rejected before any computation."""

from cvxgraph._typing import Array
from cvxgraph.errors import Keyword, TooLargeError

# The most variables in one graph. An interior-point solver holds a dense matrix with 4 p^4
# entries, so Clarabel's limit also applies to the solvers not listed.
SIZE_LIMITS = {"LOGDET": 10_000, "SCS": 500, "CLARABEL": 64}
MAX_COUPLED_ENTRIES = 4000  # of the modes of a Sylvester model, which share one dense quadratic
MAX_FACTOR_FLOPS = 1e10  # of one sparse factorisation, which a solve repeats many times
MAX_PRODUCT_COEFFICIENTS = 5e6  # of the matrix products inside terms that CVXPY compiles
MAX_FIT_BYTES = 8 * 10**9  # of a saved fit, unpacked
MAX_GRID_POINTS = 100_000
MAX_MISSING_PAIRS = 10**8  # under EM: the sum of the samples' squared missing-value counts
MAX_ENTRIES = 3000 * 3001 // 2  # variables of one graph in a problem; all entries at p = 3000
MAX_TABLE_BYTES = 128 * 10**6
MAX_ARRAY_BYTES = 10**9
MAX_LEVELS = 20  # of an ordinal column


def get_variable_limit(solver: str) -> int:
    return SIZE_LIMITS.get("LOGDET" if solver == "AUTO" else solver, SIZE_LIMITS["CLARABEL"])


def check_variables(count: int, solver: str = "LOGDET") -> None:
    """Reject a matrix for which `solver` would need hours, or more than typical memory."""
    if count <= (limit := get_variable_limit(solver)):
        return
    advice = f'Use solver="auto", which takes up to {SIZE_LIMITS["LOGDET"]}.'
    if count > SIZE_LIMITS["LOGDET"]:
        advice = "No solver takes more; check that variables are columns, or use fewer."
    name = "LOGDET" if solver == "AUTO" else solver
    raise TooLargeError(f"{count} variables are past {name}'s limit of {limit}. {advice}")


def check_coupled_entries(count: int) -> None:
    if count > MAX_COUPLED_ENTRIES:
        raise TooLargeError(
            f"The modes have {count} free entries in all, past this model's limit of "
            f"{MAX_COUPLED_ENTRIES}. The Kronecker sum and Tlasso take larger tensors."
        )


def check_missing_counts(counts: Array) -> None:
    """EM holds the covariance of each sample's missing values."""
    if (pairs := int(counts @ counts)) > MAX_MISSING_PAIRS:
        raise TooLargeError(
            f"The samples' counts of missing values, squared, add up to {pairs:.1e}, past EM's "
            f"limit of {MAX_MISSING_PAIRS:.0e}. Remove the samples with the most missing values, "
            "or for a table use ",
            Keyword("missing", "pairwise"),
            ".",
        )


def check_entries(count: int, cause: str) -> None:
    if count > MAX_ENTRIES:
        raise TooLargeError(
            f"{cause} needs {count} unknown entries at once, past the limit of {MAX_ENTRIES} "
            "(3000 variables). Use a mask, a stronger penalty or fewer variables."
        )
