"""The registry, the CVXPY entries and the native solvers."""
