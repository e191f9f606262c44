"""Every tuned number, defined once: one dataclass for each algorithm, and one instance of it.

Code reads a field when it needs it, as in `OUTER_LOOP.max_stalled_steps`. So an experiment or a
test can assign another value, which then applies to the whole process but not to its workers.
The size limits are in `cvxgraph.limits`.
"""
