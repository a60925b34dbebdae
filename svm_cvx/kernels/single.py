"""Kernel values in single precision, for a solver's rough steps. No bound rests on them."""

import math

from svm_cvx.kernels.functions import Gaussian
from svm_cvx.kernels.gram import Gram

SINGLE_ACCURACY = 2e-3  # the noise in a score that such steps can bear

_NOISE = 2**29 / 20  # a value's typical error, relative to the worst case in double precision
_FEWEST_ROWS = 4_096  # a smaller K is soon in a cache, where precision matters little


def in_single_precision(gram: Gram, largest_weight: float) -> Gram | None:
    """Return a K that is several times as fast, if its noise is small for weights of this size."""
    n = len(gram.once.sizes)
    is_one_product = isinstance(gram.kernel, Gaussian) and gram.kernel.centre is not None
    if gram.cache or n < _FEWEST_ROWS or not is_one_product:
        return None
    typical_error = gram.once.errors @ gram.once.errors / n * _NOISE
    if not typical_error * math.sqrt(n) * largest_weight <= SINGLE_ACCURACY:
        return None
    return gram.with_factors(gram.left.astype("f4"), gram.right.astype("f4"))
