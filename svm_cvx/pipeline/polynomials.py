"""When a polynomial kernel is solved on its monomials, and not through its Gram matrix."""

from svm_cvx.data import arrays
from svm_cvx.model.instance import Instance

MOST_MONOMIALS = 6_000  # which admits a cubic kernel on 30 columns
MOST_ENTRIES = 50_000_000  # of their matrix, which is 400 MB

_FEW = 200  # so few make a linear problem that is quick for any number of rows
_ROWS_PER_MONOMIAL = 10  # with this many rows for each, the linear problem is the quicker anyway
_STIFF = 1e6  # beyond this cost times k(x, x), scores summed from alpha lose too many digits


def has_few_monomials(instance: Instance) -> bool:
    """Say whether the problem has a polynomial kernel whose monomials can be written out."""
    monomials = instance.features.monomials
    most = min(MOST_MONOMIALS, MOST_ENTRIES // instance.rows.n)
    return monomials is not None and monomials.count <= most


def starts_on_monomials(instance: Instance, reduce: bool | str) -> bool:
    """Say whether even the first attempt should be on them. Only they can be collapsed."""
    monomials = instance.features.monomials
    if not monomials or not has_few_monomials(instance):
        return False
    if reduce is True or monomials.count <= max(_FEW, instance.rows.n // _ROWS_PER_MONOMIAL):
        return True
    sizes = instance.features.gram(instance.rows).sizes
    cost = arrays.largest(instance.costs) / instance.task.unit
    return bool(cost > _STIFF / max((sizes**2).mean(), arrays.TINY**0.5))
