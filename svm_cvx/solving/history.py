"""A solver's iterates, certified off the clock: for a trace, or to end a race."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.core.answer import Answer
from svm_cvx.core.solution import Certificate
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Ledger, Listener

if TYPE_CHECKING:
    import pandas as pd

RESULT = "result"  # the stage of an answer that no solver gave as it is
_STOPPED = "stopped at tol"  # the status of a solver that a race has ended

# A certificate can cost far more than an iteration, so a long run is thinned.
_EVERY_POINT = 200  # points of one attempt, before any is skipped
_SPACING = 1.02  # then iterations must grow by this factor, which is even on a logarithmic axis


class _Arrival(NamedTuple):
    """The first iterate that is certified."""

    evaluation: Evaluation
    time: float
    certificate_seconds: float
    iterations: int | None


class History:
    """Collects a row for each point. Iterations and seconds run on from attempt to attempt."""

    def __init__(self, began: float, ledgers: Iterable[Ledger] = ()) -> None:
        self._began = began
        self._rows: list[dict[str, Any]] = []
        self._ledgers = list(ledgers)
        self._first: _Arrival | None = None  # of the present attempt

    def listener(
        self, solver: str, ledger: Ledger, evaluate: Callable[[Answer], Evaluation]
    ) -> Listener:
        """Return what listens to a new attempt."""
        self._ledgers.append(ledger)
        self._first = None
        first = len(self._rows)

        def listen(point: Callable[[], Answer], is_last: bool) -> bool:
            count = len(self._rows) - first
            previous = self._rows[-1]["iteration"] if count else None
            if (
                count >= _EVERY_POINT
                and not is_last
                and self._iteration < _SPACING * (previous or 0)
            ):
                return False
            now = clock.now()
            evaluation = evaluate(point())
            certificate = evaluation.certificate
            if self._iteration == previous:  # the solver has returned its last iterate
                self._rows.pop()
            self.add(solver, certificate, now)
            if certificate.holds and not (is_last or self._first):
                self._first = _Arrival(evaluation, now, clock.now() - now, ledger.iterations)
            clock.forget_since(now)
            return certificate.holds

        return listen

    def run(self, solve: Callable[[], Evaluation]) -> Evaluation:
        """Carry out the attempt that was last listened to."""
        return solve()

    def add(self, stage: str, certificate: Certificate, now: float) -> None:
        """Add a row."""
        self._rows.append(
            {
                "iteration": self._iteration,
                "seconds": now - self._began,
                "primal_objective": certificate.primal_objective,
                "dual_objective": certificate.dual_objective,
                "relative_gap": certificate.relative_gap,
                "stage": stage,
            }
        )

    def table(self, final: Certificate) -> "pd.DataFrame":
        """Return the rows, which end with the bounds of the answer that is returned."""
        now = clock.now()
        ends = [(row["primal_objective"], row["dual_objective"]) for row in self._rows[-1:]]
        if ends != [(final.primal_objective, final.dual_objective)]:
            self.add(RESULT, final, now)
        import pandas as pd

        table = pd.DataFrame(self._rows)
        clock.forget_since(now)
        return table

    @property
    def _iteration(self) -> int:
        return sum(ledger.iterations or 0 for ledger in self._ledgers)


class _Arrived(BaseException):
    """Like an interrupt, it passes a solver's own `except Exception`."""


class Race(History):
    """Counts an attempt's time only up to its first certified iterate.

    The solver is told of that one, and may return. If it reports another, it is stopped.
    """

    def listener(
        self, solver: str, ledger: Ledger, evaluate: Callable[[Answer], Evaluation]
    ) -> Listener:
        listen = super().listener(solver, ledger, evaluate)

        def until_first(point: Callable[[], Answer], is_last: bool) -> bool:
            if self._first and not is_last:
                raise _Arrived
            return not is_last and listen(point, is_last)

        return until_first

    def run(self, solve: Callable[[], Evaluation]) -> Evaluation:
        returned = None
        with suppress(_Arrived):
            returned = solve()
        if not (first := self._first):
            assert returned
            return returned
        ledger = self._ledgers[-1]
        ledger.iterations = first.iterations
        ledger.certificate_seconds = first.certificate_seconds
        clock.forget_since(first.time + first.certificate_seconds)
        answer = replace(first.evaluation.answer, status=_STOPPED)
        if returned:
            answer = replace(
                answer, status=returned.answer.status, reported=returned.answer.reported
            )
        return replace(first.evaluation, answer=answer)
