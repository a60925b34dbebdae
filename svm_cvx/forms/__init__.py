"""The primal, hinge and dual forms, each declared as its own CVXPY problem."""
