"""Programs in plain CVXPY, declarations and problems that are written as one: their solve."""
