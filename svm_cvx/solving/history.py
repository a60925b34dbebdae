"""The trace of a solve: both true bounds at the solver's iterates, certified off the clock."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.core.answer import Answer
from svm_cvx.core.solution import Certificate
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Ledger, Listener

if TYPE_CHECKING:
    import pandas as pd

RESULT = "result"  # the stage of an answer that no solver gave as it is

# A certificate can cost far more than an iteration, so a long run is thinned.
_EVERY_POINT = 200  # points of one attempt, before any is skipped
_SPACING = 1.02  # then iterations must grow by this factor, which is even on a logarithmic axis


class History:
    """Collects a row for each point. Iterations and seconds run on from attempt to attempt."""

    def __init__(self, began: float, ledgers: Iterable[Ledger] = ()) -> None:
        self._began = began
        self._rows: list[dict[str, Any]] = []
        self._ledgers = list(ledgers)

    def listener(
        self, solver: str, ledger: Ledger, evaluate: Callable[[Answer], Evaluation]
    ) -> Listener:
        """Return what listens to a new attempt."""
        self._ledgers.append(ledger)
        first = len(self._rows)

        def listen(point: Callable[[], Answer], is_last: bool) -> None:
            count = len(self._rows) - first
            previous = self._rows[-1]["iteration"] if count else None
            if (
                count >= _EVERY_POINT
                and not is_last
                and self._iteration < _SPACING * (previous or 0)
            ):
                return
            now = clock.now()
            certificate = evaluate(point()).certificate
            if self._iteration == previous:  # the solver has returned its last iterate
                self._rows.pop()
            self.add(solver, certificate, now)
            clock.forget_since(now)

        return listen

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
