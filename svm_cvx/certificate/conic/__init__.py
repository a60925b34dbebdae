"""The proof for any cone program. Its files are best read in this order:

rounding.py   the slack, the objective and the gradient, each with its error
peeling.py    which cones a variable of their own can always satisfy
upper.py      a point that is exactly feasible, and the objective there
lower.py      the bound that the multipliers give, less what their residual can hide
reach.py      how far the unknowns can go, which limits that
proof.py      calls them in turn

residuals.py measures the KKT conditions. It can make a certificate fail, but cannot move a bound.
"""
