"""The graphical lasso for any monotone margins (Liu, Han, Yuan, Lafferty and Wasserman, 2012).

S_ij = 2 sin(pi rho_ij / 6) from Spearman's rho, or sin(pi tau_ij / 2) from Kendall's tau
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import scipy

from cvxgraph.data.statistics import Statistics
from cvxgraph.models.glasso import GraphicalLasso


@dataclass(frozen=True)
class RankCorrelation(GraphicalLasso):
    """The graphical lasso on rank correlations. It requires the samples X.

    Parameters
    ----------
    method : {"spearman", "kendall"}
        The rank correlation coefficient.
    """

    method: str = "spearman"

    def summarise(self, data: Statistics) -> Statistics:
        ranks = scipy.stats.rankdata(data.rows, axis=0)
        varying = np.flatnonzero(np.ptp(ranks, axis=0))  # in a small fold, a column may not vary
        S = np.eye(ranks.shape[1])
        if self.method == "spearman":
            rho = np.corrcoef(ranks[:, varying].T)
            S[np.ix_(varying, varying)] = 2 * np.sin(np.pi / 6 * rho)
        elif self.method == "kendall":
            for i, j in combinations(varying, 2):
                test = scipy.stats.kendalltau(ranks[:, i], ranks[:, j], method="asymptotic")
                S[i, j] = S[j, i] = np.sin(np.pi / 2 * test.statistic)
        else:
            raise ValueError(f'method must be "spearman" or "kendall", not {self.method!r}.')
        return replace(data, covariance=(S + S.T) / 2, variances=None)
