"""Settings of the solvers and their certificates."""

from dataclasses import dataclass


@dataclass(slots=True)
class CanonicalizationSettings:
    """The translation of CVXPY expressions to cone data."""

    max_expanded_coefficients: int = 20_000
    """A product A X B with more coefficients stays in factored form."""
    min_product_graph_rows: int = 1500
    """Inside a non-smooth term or a constraint, that needs at least this many rows too."""
    min_loop_size: int = 8
    """This many matching terms or constraints are merged into one vectorised expression."""
    max_default_backend_coefficients: int = 50_000
    """CVXPY compiles a larger problem with its COO backend."""


CANONICALIZATION = CanonicalizationSettings()


@dataclass(slots=True)
class CostModelSettings:
    """Measured peak memory and durations, from translation to the end of a solve."""

    bytes_per_coefficient: int = 150
    """The memory for each non-zero coefficient of the cone form."""
    bytes_per_row: int = 400
    """The memory for each cone row."""
    seconds_per_coefficient: float = 4e-7
    """The compilation time for each non-zero coefficient."""
    seconds_per_row: float = 2.5e-6
    """The compilation time for each cone row."""
    bytes_per_factor_entry: int = 20
    """The memory for each entry of a sparse LDL' factor."""
    factor_flop_rate: float = 8e8
    """QDLDL's operations per second."""
    supernodal_speedup: int = 40
    """The speed of a supernodal factorisation, relative to QDLDL."""
    bytes_per_dense_entry: int = 50
    """The memory for each entry of an interior-point method's dense PSD block."""
    dense_flop_rate: float = 5e10
    """The operations per second on those dense blocks."""


COST_MODEL = CostModelSettings()


@dataclass(slots=True)
class PreconditioningSettings:
    """Rescaling of the program at the current iterate."""

    max_drift: float = 30.0
    """The factor by which magnitudes may change before preconditioning is redone."""
    max_unchecked_distance: float = 0.1
    """Without a log det, that is not checked within this scaled distance of the last check."""
    max_coefficient_spread: float = 1e3
    """Without a log det, the objective's scale is at most this times the median coefficient."""
    min_data_size: float = 1e-12
    """A scale from a linear cost is rounding error if it is below this times the median one."""
    max_offset: float = 10.0
    """A variable beyond this multiple of its unit is measured from its current value."""
    log_det_offset_factor: float = 100.0
    """Beside a log det, that multiple is this much larger."""
    min_size_fraction: float = 1e-6
    """The units are then at least this fraction of the largest variable."""
    max_passes: int = 12
    """The number of preconditionings in one solve."""
    max_condition: float = 300.0
    """A dense log-det argument with a larger condition number is whitened."""
    off_diagonal_weight: float = 0.1
    """The weight of a PSD cone's off-diagonal entries in the fit of its scales."""


PRECONDITIONING = PreconditioningSettings()


@dataclass(slots=True)
class FallbackSettings:
    """The order of the solvers, and their iteration limits."""

    max_iters: int = 10_000
    """The built-in solver's default `max_iters`."""
    first_attempt_iters: int = 1000
    """Its iteration limit on a program small enough for an interior-point method."""
    max_warm_start_error: float = 0.1
    """A solution with a larger error is worse than a cold start."""
    simplex_tol: float = 1e-10
    """The primal and dual feasibility tolerances of HiGHS, which allows none smaller."""
    max_interior_point_order: int = 25
    """The largest matrix order at which an interior-point method is fast."""


FALLBACK = FallbackSettings()


@dataclass(slots=True)
class NewtonSettings:
    """Projected Newton-CG, and the box-constrained quadratic program of each step."""

    max_steps: int = 200
    """The number of Newton steps in one run."""
    armijo_constant: float = 1e-3
    """The fraction of the predicted decrease that the line search requires."""
    max_backtracking_steps: int = 40
    """The number of times that the line search halves a step."""
    max_curvature_ratio: float = 1e2
    """In the KKT error, a composite function's curvature is at most this times the log dets'."""
    boundary_curvature: float = 1e50
    """A larger curvature shows that a variable is on the boundary of an operator's domain."""
    damping: float = 1e-4
    """Without a log det, the curvature assumed where a composite function is flat."""
    max_single_precision_tol: float = 1e-5
    """A looser solve has Hessian products in double precision. Its result depends on their
    rounding, which would make a non-convex fit's graph depend on the order of the columns."""
    max_direct_steps: int = 5
    """The number of direct solves far from the optimum, if another method can take over."""
    max_gradient_steps: int = 1
    """The number of scaled gradient steps in one run. They converge more slowly than ADMM."""
    proportioning_ratio: float = 2.0
    """Variables leave the active set once their KKT residual is this times the free ones'."""
    active_set_stable_error: float = 3e-3
    """Below this KKT error, the active set changes little."""
    max_stalled_error: float = 1e-6
    """A smaller certificate error that no method can reduce is attributed to rounding."""
    active_set_iters: int = 4
    """The number of active-set updates in one step."""
    large_decrease: float = 1.0
    """A predicted decrease this large implies a point far from the optimum."""
    min_decrease: float = 1e-11
    """A safeguarded step that predicts a smaller decrease is rejected."""
    max_cg_iters: int = 200
    """The iteration limit of one conjugate-gradient solve."""
    max_cg_directions: int = 40
    """The number of its first directions that it keeps for reorthogonalisation,"""
    max_cg_stored_entries: int = 500_000
    """if they have at most this many entries in all."""
    min_cg_iters: int = 15
    """A direct solve takes over once they have cost as much: this many iterations at least,"""
    direct_size_unit: int = 70
    """plus the square of the Hessian's order in these units."""
    max_dual_bounds: int = 200
    """With a formed Hessian, a step is exact if at most this many bounds need multipliers,"""
    max_dual_rounds: int = 20
    """and they are found in this many rounds."""
    inflation_per_direct_variable: float = 0.05
    """Direct steps come first if the median variance inflation exceeds this for each variable,"""
    max_direct_start_size: int = 1000
    """the starting point has fewer non-zero variables than this,"""
    max_direct_start_error: float = 1.0
    """and its KKT error is below this."""
    max_eager_direct_size: int = 600
    """For an extrapolation, a Hessian of up to this order is factorised at once."""


NEWTON = NewtonSettings()


@dataclass(slots=True)
class HessianSettings:
    """Hessian products, and the preconditioners of Newton-CG."""

    max_variables_per_diagonal: int = 20
    """With more variables in each diagonal entry, a Jacobi preconditioner is too weak."""
    min_woodbury_variables: int = 2000
    """With fewer variables, Hessian products are cheaper than a Woodbury factorisation."""
    min_woodbury_fraction: float = 1e-10
    """Its diagonal is at least this times that of the low-rank part, to limit cancellation."""
    max_direct_size: int = 2500
    """The largest Hessian that is formed and factorised."""
    ridges: tuple[float, ...] = 0, 1e-12, 1e-9, 1e-3
    """Relative diagonal shifts for that factorisation, tried in order."""
    min_diagonal_fraction: float = 0.3
    """The fraction of a log det's curvature that stays on the preconditioner's diagonal."""
    barrier_ratio: float = 30.0
    """Squares with this times the log dets' curvature get a diagonal preconditioner."""
    entry_cost: float = 0.25
    """Approximate nanoseconds of W V W, per entry of V and row of a dense W."""


HESSIAN = HessianSettings()


@dataclass(slots=True)
class CoordinateDescentSettings:
    """Block coordinate descent. Its compiled loops are tuned in `numerics/lasso_kernels.py`."""

    max_newton_cost_ratio: float = 0.06
    """Newton runs first if a Hessian product takes at most this times p^2.25 nanoseconds."""
    max_cycles: int = 300
    """The number of cycles over the columns."""
    min_dual_density: float = 0.5
    """With more non-zero entries than this fraction, a column solves its lasso's dual,"""
    min_dual_order: int = 30
    """from this matrix order,"""
    min_dual_variance: float = 1e-4
    """if every variable has a larger fraction of its variance unexplained."""
    work_per_chunk: float = 4e6
    """The operations between checks for the deadline and Ctrl-C."""
    min_column_change: float = 1e-14
    """A smaller change in a column of the dual matrix is rounding error."""


COORDINATE_DESCENT = CoordinateDescentSettings()


@dataclass(slots=True)
class AugmentedLagrangianSettings:
    """The augmented Lagrangian method. Penalties apply to equilibrated rows."""

    min_order: int = 400
    """Below this matrix order, ADMM runs first."""
    initial_penalty: float = 10.0
    """The penalty parameter of the first subproblem."""
    max_warm_start_factor: float = 1e3
    """That penalty is divided by the start's error, if that is below 1, up to this factor."""
    max_penalty: float = 1e6
    """The upper limit of the penalty parameter."""
    max_outer_iters: int = 25
    """The number of multiplier updates."""


AUGMENTED_LAGRANGIAN = AugmentedLagrangianSettings()


@dataclass(slots=True)
class AdmmSettings:
    """ADMM, as a solver and as the warm-up after which Newton resumes."""

    relaxation: float = 1.6
    """The over-relaxation parameter, between 1 and 2."""
    anderson_memory: int = 10
    """The number of earlier iterates that Anderson acceleration combines."""
    single_precision_size: int = 5000
    """Longer iterates are accelerated in single precision, which halves that cost."""
    first_epoch_iters: int = 8
    """The iterations before the first rescaling. Each later epoch is twice as long."""
    first_warm_iters: int = 32
    """The same from a warm start, whose scales are about right."""
    max_warm_error: float = 0.1
    """For an exact solve, a start with multipliers and a smaller certificate error is warm."""
    first_check_factor: float = 0.4
    """The certificate is first computed at a residual of this times the tolerance."""
    inexact_residual_factor: float = 1.0
    """An inexact solve ends, unchecked, at a residual of this times its tolerance."""
    rho_factor: float = 1.5
    """The penalty parameter, as a multiple of the estimated curvature."""
    linearization_error: float = 3.0
    """An eigendecomposition is reused while its error is below this times the residual."""
    rho_range: float = 100.0
    """Equalities have this multiple of it, and unconstrained variables this fraction."""
    spread: tuple[float, float] = 3, 1 / 3
    """Variables in the active set, and the others, have these multiples of it."""
    settled_residual: float = 1e-2
    """Below this residual the active set changes little, and `settled_spread` applies."""
    settled_spread: tuple[float, float] = 30, 1 / 9
    """Those multiples from then on."""
    max_imbalance: float = 5.0
    """A block of cones gets another penalty parameter if its secant estimate is this far off."""
    min_chain_links: int = 1000
    """With fewer fused pairs, loading numba costs more than their exact proximal step saves."""
    max_chain_scale: float = 1e3
    """A chain is cut where its variables' coefficients differ by more than this factor."""
    max_epoch_iters: int = 256
    """The upper limit of an epoch's length."""
    rounding_factor: float = 1e-2
    """With a composite function, ADMM ends if it stalls below this times the tolerance."""
    max_iterate_size: float = 1e120
    """Larger iterates end the solve, since their squares must be finite."""
    first_refinement_iters: int = 64
    """The length of the first epoch for the error bound's feasible reference point."""
    refinement_iters: int = 1000
    """The iteration limit for the error bound's feasible reference point."""
    warmup_tol: float = 0.01
    """The tolerance of the first warm-up. Each later one is ten times tighter."""
    max_linear_iters: int = 504
    """The iterations after which the augmented Lagrangian takes over linear constraints."""
    inexact_factor: float = 0.3
    """An inexact solve is this much tighter than Newton's, whose objective is more accurate."""
    max_inexact_tol: float = 1e-3
    """It has at least this accuracy."""


ADMM = AdmmSettings()


@dataclass(slots=True)
class ActiveSetNewtonSettings:
    """Newton's method on ADMM's active set."""

    max_residual: float = 3e-3
    """It is first tried below this ADMM residual."""
    retry_factor: float = 0.2
    """It is tried again once the residual has fallen by this factor."""
    min_remaining_iters: float = 35
    """It costs about this many ADMM iterations, so it is not tried if fewer seem to remain."""
    tol_factor: float = 2e-5
    """Its tolerance relative to ADMM's. The error bound then needs no further iterations."""
    max_steps: int = 6
    """The number of Newton steps on one active set."""
    max_cg_iters: int = 100
    """The iteration limit of one conjugate-gradient solve."""
    max_forcing_term: float = 0.03
    """Each such solve reduces its residual by at least this factor."""
    gain: float = 3e3
    """The square root of the penalty on the equilibrated constraints."""
    auxiliary_curvature: float = 1e-2
    """The preconditioner's curvature for a variable in which the objective is linear."""
    max_paired_size: int = 10
    """The preconditioner has only the diagonal Hessian of a cone with more non-zero rows."""


ACTIVE_SET_NEWTON = ActiveSetNewtonSettings()


@dataclass(slots=True)
class SmoothProxSettings:
    """The Newton-CG iteration that gives ADMM the proximal operator of a composite function."""

    reduction: float = 0.03
    """The factor by which it reduces the gradient at the previous result."""
    max_steps: int = 10
    """The number of Newton steps."""
    max_cg_iters: int = 50
    """The iteration limit of one conjugate-gradient solve."""


SMOOTH_PROX = SmoothProxSettings()


@dataclass(slots=True)
class LinearizationSettings:
    """The linearly constrained Lagrangian method, for smooth constraints."""

    max_rows: int = 500
    """A constraint with more rows becomes cones, since each row costs one reverse pass."""
    max_jacobian_entries: int = 5 * 10**6
    """So does one with a larger Jacobian."""
    max_iters: int = 30
    """The number of linearisations in one solve."""
    forcing_factor: float = 1e-2
    """The tolerance of each solve is this times the square of the last error."""


LINEARIZATION = LinearizationSettings()


@dataclass(slots=True)
class UserFunctionSettings:
    """The check of a `ProximalFunction`."""

    prox_tol: float = 1e-9
    """The relative violation of the subgradient inequality at the result of a prox."""


USER_FUNCTIONS = UserFunctionSettings()


@dataclass(slots=True)
class ContinuationSettings:
    """Continuation along the central path, for nearly singular solutions."""

    min_cost_ratio: float = 1e3
    """The smallest ratio of cost to log-det weight that needs it. Unconstrained optima have 1."""
    intermediate_tol: float = 1e-3
    """The tolerance of each intermediate solve."""


CONTINUATION = ContinuationSettings()


@dataclass(slots=True)
class IterativeRefinementSettings:
    """Repeated passes of an external solver, and their local quadratic models."""

    max_solution_size: float = 1e100
    """A larger entry in the solution of an equilibrated program means that the solver diverged."""
    max_passes: int = 40
    """The number of calls to the solver in one solve."""
    initial_iters: int = 1000
    """SCS's iteration limit on the first full pass. Each later one has four times as many."""
    local_model_error: float = 1e-3
    """Below this error, a warm start needs only local models."""
    max_scaled_distance: float = 1e3
    """A local model drops the constraints beyond this multiple of its step scale."""
    max_dense_size: int = 3000
    """The limit on a local model's free variables and on the rows of one nonlinear cone."""
    eigenvalue_tol: float = 1e-6
    """An eigenvalue of a projection's Jacobian this close to 0 or 1 is rounded to it."""
    proximal_curvature: float = 1e-4
    """The regularisation of the variables that are in no log det."""


ITERATIVE_REFINEMENT = IterativeRefinementSettings()


@dataclass(slots=True)
class RetrySettings:
    """The tolerance passed to a solver, which is tighter than the certificate's."""

    margin: float = 4
    """The first attempt divides `tol` by this."""
    factor: float = 30
    """Each attempt after a failed certificate divides it by this again."""
    max_attempts: int = 3
    """The number of attempts outside an outer loop."""


RETRY = RetrySettings()


@dataclass(slots=True)
class CertificateSettings:
    """The checks of a solution. A change alters what a certificate guarantees."""

    translation_tol: float = 1e-12
    """The translation's error, relative to the sum of the magnitudes of the terms compared."""
    gradient_tol: float = 1e-6
    """The relative difference between a gradient and finite differences of the value."""
    subgradient_tol: float = 1e-9
    """The relative distance of a built-in proximal operator's multiplier from a subgradient."""
    row_floor: float = 1e-2
    """The minimum scale of a row in that check, relative to the largest in its constraint."""
    probe_step: float = 1e-5
    """The relative size of the perturbations that estimate an expression's scale."""
    max_rounding_violation: float = 1e-13
    """A constraint with a smaller relative violation needs no such perturbations."""
    expression_error_factor: int = 10
    """An expression can amplify the residuals, so it may have this multiple of their error."""
    offset_rounding_tol: float = 4e-15
    """The objective's rounding error, relative to the constant of its expanded squares."""
    max_unvalidated_error: float = 1e-7
    """A step that is not the last is compared with the user's expressions only below this error."""
    max_residual_for_bound: float = 1e-3
    """No error bound is attempted at a larger residual."""
    max_reference_residual: float = 1e-12
    """A reference point's smaller relative residual counts as rounding error in the constants."""
    max_model_residual: float = 1e-7
    """Below this residual, the reference point is refined on a quadratic model of the log dets."""
    max_pruning_tol: float = 1e-7
    """Negligible entries are set to zero only in a solve to this tolerance or a tighter one."""
    max_dense_flops: int = 10**9
    """The limit on rows times columns squared, for a dense least-squares problem."""


CERTIFICATE = CertificateSettings()


@dataclass(slots=True)
class BackwardErrorSettings:
    """The check of each variable against its own terms, in a program without a log det."""

    tol_factor: float = 100.0
    """That error may be this multiple of `tol`."""
    cancellation_weight: float = 1e-6
    """The weight of the terms that cancel in a gradient, so that an exact fit has a scale."""
    max_strict_error: float = 1e-5
    """At a larger tolerance those terms count in full, so that an inexact solve stays cheap."""
    min_term: float = 1e-14
    """A cost, gradient or constant that is relatively smaller may be rounding error."""
    rounding_factor: float = 16.0
    """The rounding error that is discounted, in machine epsilons of the terms' total size."""


BACKWARD_ERROR = BackwardErrorSettings()


@dataclass(slots=True)
class DualRefinementSettings:
    """The least-squares correction of the duals of a small, ill-conditioned program."""

    max_residual: float = 1e-5
    """The correction is tried below this KKT residual."""
    local_norm_factor: int = 100
    """The error in a log det's local norm may be this multiple of `tol`."""
    max_rows: int = 1300
    """The limit on the rows of the squares and of the log dets' full triangles."""
    min_mean_inverse_diagonal: float = 100.0
    """A matrix with unit diagonal is ill-conditioned if its inverse's mean diagonal is larger."""
    flops_per_cubed_row: int = 60
    """The cost of one correction, which takes two singular value decompositions."""


DUAL_REFINEMENT = DualRefinementSettings()


@dataclass(slots=True)
class SuboptimalitySettings:
    """The checks of variables in no log det, by a Newton step and along weak directions."""

    max_newton_size: int = 100
    """The limit on the free variables of that step, in a program without log dets or cones."""
    max_newton_tol: float = 1e-6
    """At a larger tolerance, only the final certificate makes the check."""
    decrement_factor: int = 100
    """Newton's method continues until its decrement is below this multiple of `tol`."""
    min_objective_size: float = 1e-8
    """The decrease is relative to the objective's terms, which count as at least this."""
    max_design_columns: int = 1000
    """The limit on the free variables outside the log dets, in the search for weak directions."""
    max_singular_value: float = 1e-5
    """A direction is weak if the equilibrated design has a smaller singular value there."""


SUBOPTIMALITY = SuboptimalitySettings()


@dataclass(slots=True)
class InfeasibilitySettings:
    """Certificates of infeasibility and unboundedness."""

    divergence_factor: float = 1e6
    """The growth of a log det's diagonal from which rays are tested."""
    ray_tol: float = 1e-10
    """The relative perturbation of each coefficient that a ray may need."""
    singular_tol: float = 1e-4
    """The same for a singular covariance, relative to the ray's largest entry."""
    noise_thresholds: tuple[float, ...] = 1e-3, 1e-6, 1e-9, 0.0
    """Entries below each of these, relative to the ray's largest, are set to zero in turn."""


INFEASIBILITY = InfeasibilitySettings()
