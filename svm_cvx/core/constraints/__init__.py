"""The user's constraints and penalty, from CVXPY expressions to rows and cones."""
