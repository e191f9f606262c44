"""Random terms and constraints in any units, against plain CVXPY in good ones.

python -m benchmarks.differential [COUNT [FIRST SEED]]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxgraph as cg
from benchmarks.atoms import TERMS, Parts
from benchmarks.timing import print_table
from cvxgraph._typing import Array

MODELS = "glasso", "laplacian", "tlasso"
WRONG = 1e-4  # a relative error well above plain CVXPY's own
PLAIN = [
    {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
    {"solver": "SCS", "eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 100_000},
]


class Outcome(NamedTuple):
    verdict: str  # "certified", "uncertified", "wrong", "false verdict" or "no reference"
    error: float = np.nan
    error_bound: float = np.inf


class Case:
    """One seed's model, data, units, term and constraint. Seeds take the atoms in turn."""

    def __init__(self, seed: int) -> None:
        rng, names = np.random.default_rng(seed), list(TERMS)
        self.model = MODELS[(seed + seed // len(names)) % 3]
        self.p, self.units = int(rng.integers(4, 8)), 10 ** rng.uniform(-6, 6)
        self.lam, self.weight = rng.choice([0, 0.03, 0.1]), rng.uniform(0.05, 0.3)
        self.outside = bool(rng.integers(2))  # where the change of units is written
        first, second = names[seed % len(names)], str(rng.choice(names))
        self.term, self.bounded = [(first, None), (None, first), (first, second)][rng.integers(3)]
        lags = abs(np.subtract.outer(np.arange(self.p), np.arange(self.p)))
        shape = (12, 3, self.p) if self.model == "tlasso" else (40, self.p)
        self.X = rng.standard_normal(shape) @ np.linalg.cholesky(0.5**lags).T
        self.X = np.swapaxes(self.X, 1, -1)
        self.level = 0.0
        if self.bounded:
            self.level = self._level(rng.uniform(0.2, 0.8))

    def __repr__(self) -> str:
        return (
            f"{self.model}, p = {self.p}, data times {self.units:.0e}, "
            f"term {self.term}, bound on {self.bounded}"
        )

    def _level(self, share: float) -> float:
        """A bound that some matrix meets with room to spare, and the free answer does not."""
        centre = np.eye(self.p) - (self.model == "laplacian") / self.p
        free = self.plain(self.covariance(np.eye(3) / 3**0.5), PLAIN[0], hooked=False)
        values = [
            cp.Problem(cp.Minimize(self.atom(self.bounded, cp.Constant(M), 1))).solve(cp.CLARABEL)
            for M in (free, centre / 2, centre, 2 * centre, free / 2, 2 * free)
        ]
        return min(values) + share * max(values[0] - min(values), 0.05)

    def atom(self, name: Any, M: cp.Expression, c: float) -> cp.Expression:
        """The function of c M, with c written inside it or, where it can be, outside."""
        function, degree = TERMS[name]
        if self.outside and degree is not None:
            return c**degree * function(Parts(M, self.model == "laplacian"))
        return function(Parts(c * M, self.model == "laplacian"))

    def extra(self, M: cp.Expression, c: float) -> Any:
        return self.weight * self.atom(self.term, M, c) if self.term else 0

    def constraints(self, M: cp.Expression, c: float) -> list[cp.Constraint]:
        return [self.atom(self.bounded, M, c) <= self.level] if self.bounded else []

    def covariance(self, other: Array) -> Array:
        """For Tlasso, that of the first mode, given the other mode's precision."""
        if self.model != "tlasso":
            return self.X.T @ self.X / len(self.X)
        return np.einsum("nia,ab,njb->ij", self.X, other, self.X) / (3 * len(self.X))

    def plain(self, S: Array, options: dict[str, Any], hooked: bool = True) -> Any:
        """The textbook problem's answer in good units, or None if the solver finds none."""
        p, M = self.p, cp.Variable(S.shape, symmetric=True)
        size, constraints = cp.norm1(cp.upper_tri(M)), self.constraints(M, 1) if hooked else []
        if self.model == "laplacian":
            objective = self.lam * size - cp.log_det(M + 1 / p)
            constraints += [cp.sum(M, axis=1) == 0, cp.upper_tri(M) <= 0]
        else:
            objective = 2 * self.lam * size - cp.log_det(M)
        objective += cp.trace(S @ M) + (self.extra(M, 1) if hooked else 0)
        try:
            cp.Problem(cp.Minimize(objective), constraints).solve(**options)
        except cp.SolverError:
            return None
        return M.value

    def fit(self, **options: Any) -> cg.Fit:
        c, p, X = self.units**2, self.p, self.units * self.X
        if self.model == "tlasso":
            return cg.tlasso(
                X,
                [cg.L1(c * self.lam / p), cg.L1(0.01 * c)],
                extra=lambda M, mode: 0 if mode else self.extra(M, c) / p,
                constraints=lambda M, mode: [] if mode else self.constraints(M, c),
                assume_centered=True,
                **options,
            )
        return getattr(cg, self.model)(
            X,
            cg.L1(c * self.lam),
            extra=lambda M: self.extra(M, c),
            constraints=lambda M: self.constraints(M, c),
            assume_centered=True,
            **options,
        )

    def judge(self, **options: Any) -> Outcome:
        """Every case has an optimum. The second plain solver is asked if the first disagrees."""
        try:
            fit = self.fit(**options)
        except cg.NoOptimumError, cg.InfeasibleError:
            return Outcome("false verdict")
        if not fit.converged:
            return Outcome("uncertified")
        ours, errors = fit.matrices[0], []
        for settings in PLAIN:
            theirs = self.plain(self.covariance(fit.matrices[-1]), settings)
            if theirs is not None:
                size = self.units**2
                if self.model == "tlasso":  # a mode has unit norm, unless its constraints forbid it
                    size = np.linalg.norm(theirs) / np.linalg.norm(ours)
                errors.append(np.linalg.norm(size * ours - theirs) / np.linalg.norm(theirs))
                if errors[-1] < WRONG:
                    return Outcome("certified", errors[-1], getattr(fit, "error_bound", np.inf))
        return Outcome("wrong", min(errors)) if errors else Outcome("no reference")


def run_seed(seed: int) -> tuple[Case, Outcome]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of CVXPY's approximations, and of uncertified fits
        case = Case(seed)
        return case, case.judge()


def main(seeds: Iterable[int] = range(30 * len(TERMS))) -> None:
    counts: dict[str, Counter[str]] = {model: Counter() for model in MODELS}
    for seed in seeds:
        case, result = run_seed(seed)
        counts[case.model].update(["cases", result.verdict])
        counts[case.model]["bound under 1e-5"] += result.error_bound < 1e-5
        if result.verdict != "certified":
            print(f"Seed {seed} ({case}): {result.verdict}", flush=True)
    columns = "cases", "certified", "uncertified", "wrong", "false verdict", "no reference"
    header = [*columns, "bound under 1e-5"]
    rows = [[model, *(count[name] for name in header)] for model, count in counts.items()]
    print_table("Random atoms in random units", ["Model", *header], rows)


if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), 0][:2] if sys.argv[1:] else (30 * len(TERMS), 0)
    main(range(first, first + count))
