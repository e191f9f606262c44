"""Array algebra, independent of graphs and of CVXPY."""
