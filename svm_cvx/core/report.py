"""The `Certificate` that users see."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from svm_cvx.pickling import Pickled

PASSED = ("certified", "checked")  # the best status of a problem, and of a declaration


class Residuals(dict[str, float]):
    """A dict that cannot be changed. On its own it pickles as a plain one."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A certificate's residuals are read-only.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return dict, (dict(self),)


@dataclass(frozen=True, repr=False)
class Certificate(Pickled):
    """A proof of how far an answer is from the optimum.

    ``dual_objective <= optimum <= primal_objective``, with rounding error allowed for in both.
    The upper bound is the objective at a feasible point, and is infinite if none was found.

    For a solved `Declaration` it is only a check of the KKT conditions: the two objectives bound
    nothing, and `holds` is false.

    Attributes
    ----------
    primal_objective, dual_objective : float
    relative_gap : float
        (primal - dual) over the larger of their sizes, which is primal unless one is negative.
    holds : bool
        Whether the gap and every feasibility residual are at most `tol`.
    kkt : mapping
        The residual of each KKT condition at the answer as given, free of units.
    w_distance_bound : float
        A bound on the distance from w to the optimal w.
    independent : bool
        False if the lower bound rests on a solver's word: nonlinear constraints, a penalty or
        variables of your own, and the 0/1 loss.
    tol : float
    worst_rows : tuple of int
        Up to five rows whose broken complementarity adds more than `tol` / rows to the gap.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> certificate = svm_cvx.certify(problem, w=[2], b=-4)
    >>> certificate.holds, round(certificate.relative_gap, 6)
    (False, 0.75)
    """

    primal_objective: float
    dual_objective: float
    relative_gap: float
    holds: bool
    kkt: Mapping[str, float]
    w_distance_bound: float
    independent: bool
    tol: float
    worst_rows: tuple[int, ...]
    _exact: bool = False
    _check_passes: bool | None = None  # if it is a check, and no proof

    def __repr__(self) -> str:
        lines = [
            *(self._proof() if self._check_passes is None else self._check()),
            f"  {'relative_gap':<29}{self.relative_gap:.1e}",
            *(f"  {name:<29}{residual:.1e}" for name, residual in self.kkt.items()),
        ]
        if self.worst_rows and not self.holds:
            lines.append(f"  rows most at fault: {', '.join(map(str, self.worst_rows))}")
        return "\n".join(lines)

    def _proof(self) -> list[str]:
        verdict = "holds" if self.holds else "does not hold"
        method = ", in ball arithmetic" if self._exact else ""
        caveat = "" if self.independent else " (its lower bound comes from a solver)"
        return [
            f"Certificate {verdict} at tol={self.tol:g}{method}{caveat}",
            f"  {self.dual_objective:.10g} <= optimum <= {self.primal_objective:.10g}",
        ]

    def _check(self) -> list[str]:
        verdict = "passes" if self._check_passes else "fails"
        return [
            f"KKT check {verdict} at tol={self.tol:g} (a check is not a proof)",
            f"  {'objective':<29}{self.primal_objective:.10g}",
        ]


def status_of(certificate: Certificate) -> str:
    """Return the word that tables and solutions use for a certificate's verdict."""
    if certificate.holds:
        return "certified"
    return "checked" if certificate._check_passes else "uncertified"  # noqa: SLF001 (its own class)
