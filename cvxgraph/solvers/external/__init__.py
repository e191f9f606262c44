"""CVXPY's conic solvers, refined to full accuracy without the built-in solver."""
