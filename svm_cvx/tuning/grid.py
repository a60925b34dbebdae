"""The values of C and gamma to try."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.model.units import power_of_two_near

# The grid of the practical guide to LIBSVM, by Hsu, Chang and Lin.
DEFAULT_COSTS = tuple(2.0**power for power in range(-5, 16, 2))
DEFAULT_GAMMAS = tuple(2.0**power for power in range(-15, 4, 2))

# The spreads of a target that it suits. Below them its large Cs are very slow to solve, and above
# them even its largest may underfit.
_SUITED_SPREADS = (1.0, 64.0)

_TIE_BITS = 40  # mean scores that agree to here differ only by the order of their sums


def checked_costs(Cs: Any) -> list[float]:
    """Return the values of C as positive numbers."""
    values = _as_list(Cs)
    if not values:
        raise InvalidProblemError(f"Cs must list at least one C, such as [0.1, 1, 10], not {Cs!r}.")
    return [math.inf if _is_infinite(C) else inputs.as_number("Each C", C, 0) for C in values]


def costs_for_targets(y: Array, weights: Array) -> list[float]:
    """Return the default Cs for a loss under which C has the units of y."""
    deviations = np.abs(y - np.average(y, weights=weights))
    spread = power_of_two_near(float(np.average(deviations, weights=weights)))
    factor = spread / float(np.clip(spread, *_SUITED_SPREADS))
    return [factor * C for C in DEFAULT_COSTS]


def checked_gammas(gammas: Any) -> list[float | str]:
    """Return the values of gamma to try."""
    values = _as_list(DEFAULT_GAMMAS if gammas is None else gammas)
    if not values:
        raise InvalidProblemError(
            f"gammas must list at least one gamma, such as [0.01, 0.1], not {gammas!r}."
        )
    name = 'Each gamma, unless "scale" or "auto",'
    return [g if g in ("scale", "auto") else inputs.as_number(name, g, 0) for g in values]


def without_noise(means: Array) -> Array:
    """Round mean scores so that equal ones tie, in whatever units they are."""
    fractions, exponents = np.frexp(means)
    return np.asarray(np.ldexp(np.round(fractions * 2.0**_TIE_BITS), exponents - _TIE_BITS))


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []


def _is_infinite(C: Any) -> bool:
    return isinstance(C, numbers.Real) and math.inf == C
