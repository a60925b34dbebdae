"""The primal, the hinge form and the dual, each declared in CVXPY as a textbook states it.

primal.py, hinge.py and dual.py know only the plain classifier; each other model has its forms in
its own file in models/. extensions.py changes a form for other losses, L1, constraints and kernels,
and reading.py takes a solver's answer out of it.
"""
