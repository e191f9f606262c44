"""From CVXPY expressions to cone data with native log-det blocks."""
