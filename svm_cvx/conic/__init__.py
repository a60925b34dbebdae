"""Any convex CVXPY program as a cone program, and the check of a solver's point on it.

This knows nothing of SVMs. It serves declarations that the user may have changed in any way.
"""
