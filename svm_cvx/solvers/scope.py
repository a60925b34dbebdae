"""The losses, penalties and problems that a registered solver says it takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from svm_cvx.errors import InvalidProblemError
from svm_cvx.model.custom_loss import CustomLoss
from svm_cvx.model.instance import Instance
from svm_cvx.model.loss_interface import Loss
from svm_cvx.model.losses import LOSSES, REGRESSION_LOSSES, HardMargin
from svm_cvx.model.tasks import (
    CLASSIFICATION,
    NuClassification,
    NuRegression,
    OneClass,
    Regression,
    Task,
)
from svm_cvx.model.term_loss import ConvexLoss, TermLoss

HARD_MARGIN = "hard_margin"
ELASTIC_NETS = ("l2", "l1", "elastic_net")  # an l1_ratio of 0, of 1, and in between
OWN_PENALTY = "own"
CONSTRAINTS = "constraints"
PENALTIES = (*ELASTIC_NETS, OWN_PENALTY, CONSTRAINTS)
PROBLEMS = tuple(
    task.problem_name for task in (Task, Regression, NuClassification, NuRegression, OneClass)
)
DECLARATION = "Declaration"

_CONVEX = [name for name, loss in LOSSES.items() if isinstance(loss, ConvexLoss)]


@dataclass(frozen=True, kw_only=True)
class Scope:
    """`losses` holds names and subclasses of `Loss`, or is None for every convex loss."""

    losses: tuple[str | type[Loss], ...] | None
    penalties: tuple[str, ...]
    problems: tuple[str, ...]

    def takes_loss(self, loss: TermLoss) -> bool:
        """Say whether the loss is among those declared."""
        if self.losses is None:
            return isinstance(loss, ConvexLoss)
        if isinstance(loss, CustomLoss):
            classes = tuple(item for item in self.losses if isinstance(item, type))
            return isinstance(loss.argument, classes)
        return (HARD_MARGIN if isinstance(loss, HardMargin) else loss.name) in self.losses

    def objection(self, instance: Instance) -> str | None:
        """Name what else in the problem was not declared, if anything."""
        if (kind := instance.task.problem_name) not in self.problems:
            return f"{'an' if kind.startswith('S') else 'a'} {kind}"
        l1_ratio = instance.penalty.l1
        name = {0.0: "l2", 1.0: "l1"}.get(l1_ratio, "elastic_net")
        if name not in self.penalties:
            return f"the {name} penalty (l1_ratio={l1_ratio:g})"
        return None


def checked_scope(losses: Any, penalties: Any, problems: Any, *, is_function: bool) -> Scope:
    """Check the declarations. A function that makes none takes no penalty of the user's own."""
    usual_penalties = [name for name in PENALTIES if not (is_function and name == OWN_PENALTY)]
    possible = [*PROBLEMS] if is_function else [*PROBLEMS, DECLARATION]
    usual_problems = [CLASSIFICATION] if is_function else possible
    problems = usual_problems if problems is None else _listed("problems", problems)
    return Scope(
        losses=None if losses is None else tuple(map(_checked_loss, _listed("losses", losses))),
        penalties=among(
            "penalties",
            usual_penalties if penalties is None else _listed("penalties", penalties),
            PENALTIES,
        ),
        problems=among("problems", [getattr(p, "__name__", p) for p in problems], possible),
    )


def among(argument: str, given: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    """Return the names that were given, if all are known."""
    chosen = (given,) if isinstance(given, str) else tuple(given)
    if not all(name in tuple(known) for name in chosen):
        raise InvalidProblemError(f"{argument} must be among {', '.join(known)}, not {given!r}.")
    return chosen


def _listed(argument: str, given: Any) -> list[Any]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise InvalidProblemError(f"{argument} is empty. Name some, or leave it out.")
    return items


def _checked_loss(loss: Any) -> str | type[Loss]:
    if isinstance(loss, Loss):
        return type(loss)
    if isinstance(loss, type) and issubclass(loss, Loss):
        return loss
    return among(
        "losses, besides subclasses of Loss,", [loss], [*_CONVEX, HARD_MARGIN, *REGRESSION_LOSSES]
    )[0]
