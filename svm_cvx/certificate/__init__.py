"""The proof that comes with every answer. It knows no form and no solver.

The bounds on the optimum rest on these files, which are best read in this order:

    dual_point.py   makes any alpha feasible
    bounds.py       P and D, for linear features and for a kernel
    rounding.py     every allowance for rounding that those use
    zero.py         an optimum of exactly zero
    evaluation.py   calls them in turn, and says whether the bounds are close enough

residuals.py measures the KKT conditions. It can make a certificate fail, but cannot move a bound.
"""
