"""The primal, the hinge form and the dual, each declared in CVXPY as a textbook states it.

primal.py, hinge.py and dual.py know only the plain classifier. svr.py, nu_svr.py, nu_svc.py and
one_class.py each hold the three forms of one other model. textbook.py chooses among them,
extensions.py changes them for other losses, L1, constraints and kernels, and reading.py takes a
solver's answer out of them.
"""
