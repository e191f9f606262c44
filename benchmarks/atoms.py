"""Each of CVXPY's convex and concave atoms, as a convex function of a graph's matrix."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np


class Parts:
    """What the atoms are applied to. All are linear in the matrix."""

    def __init__(self, M: cp.Expression, laplacian: bool) -> None:
        p = M.shape[0]
        self.M, self.d = M, cp.diag(M)
        self.e = cp.vec(cp.upper_tri(M), order="F")
        self.ramp = np.linspace(0.5, 1.5, p)
        self.definite = M[1:, 1:] if laplacian else M
        self.A = np.cos(np.outer(np.arange(1, 4), np.arange(self.definite.shape[0])))


class Term(NamedTuple):
    """A function, and the k for which f(c M) = c^k f(M), if there is one."""

    function: Callable[[Parts], cp.Expression]
    degree: float | None = None


def _build_perspective(m: Parts) -> cp.Expression:
    x, s = cp.Variable(), cp.Variable(nonneg=True)  # CVXPY takes only variables here
    return cp.perspective(cp.square(x), s) + 3 * cp.abs(x - m.d[0]) + cp.abs(s - m.d[1])


TERMS = {
    "abs": Term(lambda m: cp.sum(cp.abs(m.e - 0.1))),
    "cummax": Term(lambda m: cp.sum(cp.cummax(m.d)), 1),
    "cvar": Term(lambda m: cp.cvar(m.d, 0.6), 1),
    "dotsort": Term(lambda m: cp.dotsort(cp.abs(m.e), np.array([1.0, 0.6, 0.3])), 1),
    "entr": Term(lambda m: -cp.sum(cp.entr(m.d))),
    "exp": Term(lambda m: cp.sum(cp.exp(m.e))),
    "geo_mean": Term(lambda m: -cp.geo_mean(m.d), 1),
    "geo_mean, weighted": Term(lambda m: -cp.geo_mean(m.d[:3], [1, 2, 4]), 1),
    "geo_mean, exact": Term(lambda m: -cp.geo_mean(m.d, approx=False), 1),
    "harmonic_mean": Term(lambda m: -cp.harmonic_mean(m.d), 1),
    "huber": Term(lambda m: cp.sum(cp.huber(m.e, 0.2))),
    "inv_pos": Term(lambda m: cp.sum(cp.inv_pos(m.d)), -1),
    "inv_prod": Term(lambda m: cp.inv_prod(m.d[:2]), -2),
    "kl_div": Term(lambda m: cp.sum(cp.kl_div(m.d[1:], 2 * m.d[:-1])), 1),
    "lambda_max": Term(lambda m: cp.lambda_max(m.M), 1),
    "lambda_min": Term(lambda m: -cp.lambda_min(m.definite), 1),
    "lambda_sum_largest": Term(lambda m: cp.lambda_sum_largest(m.M, 2), 1),
    "lambda_sum_smallest": Term(lambda m: -cp.lambda_sum_smallest(m.M, 2), 1),
    "log": Term(lambda m: -cp.sum(cp.log(m.d))),
    "log, of a concave term": Term(lambda m: -cp.log(cp.min(m.d))),
    "log1p": Term(lambda m: -cp.sum(cp.log1p(m.d))),
    "log_det": Term(lambda m: -cp.log_det(m.M[:2, :2])),
    "log_normcdf": Term(lambda m: -cp.sum(cp.log_normcdf(m.e))),
    "log_sum_exp": Term(lambda m: cp.log_sum_exp(3 * m.d)),
    "loggamma": Term(lambda m: cp.sum(cp.loggamma(m.d[:2] + 1))),
    "logistic": Term(lambda m: cp.sum(cp.logistic(-2 * m.e))),
    "matrix_frac": Term(lambda m: cp.matrix_frac(m.A[0], m.definite), -1),
    "matrix_frac, of a matrix": Term(lambda m: cp.matrix_frac(m.A.T, m.definite), -1),
    "max": Term(lambda m: cp.max(m.d), 1),
    "maximum": Term(lambda m: cp.sum(cp.maximum(m.d[1:], m.d[:-1])), 1),
    "min": Term(lambda m: -cp.min(m.e), 1),
    "minimum": Term(lambda m: -cp.sum(cp.minimum(m.e, -0.1))),
    "mixed_norm": Term(lambda m: cp.mixed_norm(m.M - cp.diag(m.d), 2, 1), 1),
    "neg": Term(lambda m: cp.sum(cp.neg(m.e)), 1),
    "norm, 1": Term(lambda m: cp.norm(m.M, 1), 1),
    "norm, 2": Term(lambda m: cp.norm(m.e, 2), 1),
    "norm, fro": Term(lambda m: cp.norm(m.M, "fro"), 1),
    "norm, inf": Term(lambda m: cp.norm(m.e, "inf"), 1),
    "norm, nuc": Term(lambda m: cp.norm(m.M[:2, 2:], "nuc"), 1),
    "perspective": Term(_build_perspective),
    "pnorm, 1.5": Term(lambda m: cp.pnorm(m.e, 1.5), 1),
    "pnorm, 3": Term(lambda m: cp.pnorm(m.e, 3), 1),
    "pnorm, 0.5": Term(lambda m: -cp.pnorm(m.d, 0.5) / m.d.size, 1),
    "pnorm, -2": Term(lambda m: -cp.pnorm(m.d, -2), 1),
    "pos": Term(lambda m: cp.sum(cp.pos(m.d - 1))),
    "power, 1.5": Term(lambda m: cp.sum(cp.power(cp.abs(m.e), 1.5)), 1.5),
    "power, 1.1": Term(lambda m: cp.sum(cp.power(cp.abs(m.e), 1.1)), 1.1),
    "power, e": Term(lambda m: cp.sum(cp.power(m.d, np.e)) / 4, np.e),
    "power, 3": Term(lambda m: cp.sum(cp.power(cp.abs(m.e), 3)), 3),
    "power, 4": Term(lambda m: cp.sum(cp.power(m.e, 4)), 4),
    "power, 0.3": Term(lambda m: -cp.sum(cp.power(m.d, 0.3)), 0.3),
    "power, -1.7": Term(lambda m: cp.sum(cp.power(m.d, -1.7)), -1.7),
    "ptp": Term(lambda m: cp.ptp(m.d), 1),
    "quad_form": Term(lambda m: cp.quad_form(m.d, np.minimum.outer(m.ramp, m.ramp)) / 9, 2),
    "quad_over_lin": Term(lambda m: cp.quad_over_lin(m.e, m.d[0]), 1),
    "rel_entr": Term(lambda m: cp.sum(cp.rel_entr(m.d[1:], m.d[:-1])), 1),
    "scalene": Term(lambda m: cp.sum(cp.scalene(m.e, 2, 0.5)), 1),
    "sigma_max": Term(lambda m: cp.sigma_max(m.M[:2]), 1),
    "sqrt": Term(lambda m: -cp.sum(cp.sqrt(m.d)), 0.5),
    "square": Term(lambda m: cp.sum(cp.square(m.e)), 2),
    "std": Term(lambda m: cp.std(m.d), 1),
    "sum_largest": Term(lambda m: cp.sum_largest(cp.abs(m.e), 3), 1),
    "sum_smallest": Term(lambda m: -cp.sum_smallest(m.d, 2), 1),
    "sum_squares": Term(lambda m: cp.sum_squares(m.M @ m.ramp), 2),
    "tr_inv": Term(lambda m: cp.tr_inv(m.definite), -1),
    "tv": Term(lambda m: cp.tv(m.d), 1),
    "tv, of a matrix": Term(lambda m: cp.tv(m.M) / 4, 1),
    "var": Term(lambda m: cp.var(m.e), 2),
    "von_neumann_entr": Term(lambda m: -cp.von_neumann_entr(cp.psd_wrap(m.M[:2, :2]))),
    "xexp": Term(lambda m: cp.sum(cp.xexp(cp.abs(m.e)))),
}
