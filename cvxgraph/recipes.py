"""Published variants, as functions. Each is a `Model` of about a page, in `cvxgraph.models`.

`latent(X, penalty, mu=0.2)` is `Latent(penalty, mu=0.2).fit(X)`, and `latent.model` is the class.
"""

from cvxgraph.models.attractive import MTP2, DiagonallyDominant
from cvxgraph.models.conditional import Conditional
from cvxgraph.models.functions import FitFunction
from cvxgraph.models.fused_tlasso import FusedTlasso
from cvxgraph.models.hubs import Hub, PerturbedNodes, SharedHubs
from cvxgraph.models.joint import Fused, Group, TimeVarying, TimeVaryingLaplacian
from cvxgraph.models.known_zeros import CovarianceSelection
from cvxgraph.models.kronecker_sum import TeraLasso
from cvxgraph.models.latent import Latent
from cvxgraph.models.markets import Bipartite, FixedDegree, KComponents, StudentT
from cvxgraph.models.quadratic import Concord, Differential, DTrace
from cvxgraph.models.rank_correlation import RankCorrelation
from cvxgraph.models.smooth_signals import SmoothSignals
from cvxgraph.models.student_tlasso import StudentTlasso
from cvxgraph.models.sylvester import Sylvester
from cvxgraph.models.tensor_laplacian import TensorLaplacian

bipartite = FitFunction(Bipartite)
concord = FitFunction(Concord)
conditional = FitFunction(Conditional)
covariance_selection = FitFunction(CovarianceSelection)
d_trace = FitFunction(DTrace)
diagonally_dominant = FitFunction(DiagonallyDominant)
differential = FitFunction(Differential)
fixed_degree = FitFunction(FixedDegree)
fused = FitFunction(Fused)
fused_tlasso = FitFunction(FusedTlasso)
group = FitFunction(Group)
hub = FitFunction(Hub)
k_components = FitFunction(KComponents)
kronecker_sum = FitFunction(TeraLasso)
latent = FitFunction(Latent)
mtp2 = FitFunction(MTP2)
perturbed_nodes = FitFunction(PerturbedNodes)
rank_correlation = FitFunction(RankCorrelation)
shared_hubs = FitFunction(SharedHubs)
smooth_signals = FitFunction(SmoothSignals)
student_t = FitFunction(StudentT)
student_tlasso = FitFunction(StudentTlasso)
sylvester = FitFunction(Sylvester)
tensor_laplacian = FitFunction(TensorLaplacian)
time_varying = FitFunction(TimeVarying)
time_varying_laplacian = FitFunction(TimeVaryingLaplacian)

__all__ = sorted(name for name, value in vars().items() if isinstance(value, FitFunction))
