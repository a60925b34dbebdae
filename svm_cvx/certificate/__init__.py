"""The proof that comes with every answer. It knows no form and no solver.

The bounds on the optimum rest on these files, which are best read in this order:

    dual_point.py   makes any alpha feasible
    bounds.py       what each term adds to P and to D
    linear.py       the two bounds for linear features
    kernel.py       the two bounds for a kernel
    rounding.py     every allowance for rounding that those use
    zero.py         an optimum of exactly zero
    verdict.py      whether the bounds are close enough

residuals.py measures the KKT conditions. It can make a certificate fail, but cannot move a bound.
"""
