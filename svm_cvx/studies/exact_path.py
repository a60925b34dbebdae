"""The exact path of a problem: its pieces on the distinct rows, and a `Solution` anywhere on it."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

from svm_cvx.certificate.evaluation import evaluate_given, relative_gap
from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Solution
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.errors import UnsupportedError
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS
from svm_cvx.models.svc import SVCProblem
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import one_blas_thread
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.homotopy import FREE, INSIDE, OUTSIDE, Piece, pieces_of
from svm_cvx.solvers.smo import with_cache
from svm_cvx.solving.batch import solution_at
from svm_cvx.solving.polish import polish

SOURCE = "path"  # in the place of a solver's name
CHANGES = {"to_outside": OUTSIDE, "to_margin": FREE, "to_inside": INSIDE}  # columns of the table
Changes = dict[str, tuple[int, ...]]

_SAME_C = 1e-7  # changes within this share of C are one breakpoint, which only tie-breaking parted
_AT_BOUND = 1e-9  # of its cost; a free alpha that stays so near a bound is at it


class ExactPath(Sequence[Solution]):
    """The solutions at the breakpoints, each of which is built when it is asked for.

    Equal rows of a class are one term, whose alpha they share in proportion to their weights.
    """

    def __init__(self, problem: Problem, tol: float) -> None:
        program = program_of(problem)
        is_plain = program.loss.piecewise_linear and program.ridge_only and not program.is_written
        if not (isinstance(problem, SVCProblem) and is_plain):
            raise UnsupportedError(
                "The exact path needs an SVCProblem with the hinge loss, and with no ⟦l1_ratio⟧, "
                "penalty or constraints. For any other model, list the ⟦Cs⟧."
            )
        program.rows.require_in_memory("The exact path needs the rows in memory.")
        self.problem = problem
        self.pieces: list[Piece] = []
        self.breakpoints: list[float] = []
        self._program = program
        self.tol = tol
        self._counted = np.flatnonzero(program.model.weights)
        X = arrays.take(program.rows.X, self._counted)
        first, self._terms = find_duplicates(X, program.signs[self._counted])
        self._rows = self._counted[first]
        self._weights = np.bincount(self._terms, program.model.weights[self._counted])
        if len(first) > MAX_FACTORED_ROWS:
            raise UnsupportedError(
                f"The exact path takes at most {MAX_FACTORED_ROWS:,} distinct rows, and there are "
                f"{len(first):,}. List the ⟦Cs⟧, or use a sample of the rows."
            )

    def __len__(self) -> int:
        return len(self.breakpoints)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.breakpoints[index]
        return list(map(self.at, chosen)) if isinstance(chosen, list) else self.at(chosen)

    def entry(self) -> dict[str, Any]:
        """Return what a pickle holds of it."""
        pieces = list(map(tuple, self.pieces))
        return {"problem": self.problem, "tol": self.tol, "pieces": pieces, "Cs": self.breakpoints}

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        """Return the path of an entry."""
        path = cls(entry["problem"], entry["tol"])
        path.pieces = list(map(Piece._make, entry["pieces"]))
        path.breakpoints = entry["Cs"]
        return path

    @property
    def end(self) -> float:
        """The C up to which the path was followed, which is infinite if it is complete."""
        return self.pieces[-1].C

    def follow(self) -> Iterator[tuple[float, Solution, Changes]]:
        """Find the pieces, for as long as their ends are certified, and yield each breakpoint.

        It has its C, its solution, and the rows that join each of the three sets there.
        """
        program = self._program
        K = program.gram.block(self._rows)
        found = pieces_of(K, program.signs[self._rows], self._weights, program.fit_intercept)
        sets = None
        with one_blas_thread():
            current = next(found)
            for following in found:
                if following.C <= (1 + _SAME_C) * current.C:
                    current = following
                    continue
                before, sets = sets, self._sets_on(current, following.C)
                self.pieces.append(current)
                if before is not None and (before != sets).any():
                    solution = self.at(current.C)
                    if not solution.certificate.holds:
                        self.pieces.pop()
                        return
                    self.breakpoints.append(current.C)
                    yield current.C, solution, self._joining(before, sets)
                current = following
            self.pieces.append(current)

    def at(self, C: float) -> Solution:
        """Certify the path's point at C, which lies before its end."""
        began = clock.now()
        program = self._program.model.at_cost(self._with_values, C)
        piece = self.pieces[bisect_right(self.pieces, C, key=attrgetter("C")) - 1]
        by_term, b = piece.at(C, self._weights)
        alpha = np.zeros(program.rows.n)
        shares = (by_term / (C * self._weights))[self._terms]
        alpha[self._counted] = shares * program.costs[self._counted]
        answer = program.with_w(Answer(w=None, b=b, alpha=alpha))
        own = evaluate_given(program, answer, self.tol)
        if own.certificate.holds:
            return solution_at(program, own, SOURCE, began)
        # At a large C the sum that gives w loses its digits, though alpha is right.
        polished = polish(program, own, Settings(tol=self.tol)).polished_from(own)
        gap = relative_gap(own.certificate.dual_objective, polished.certificate.primal_objective)
        return solution_at(program, polished if gap <= self.tol else own, SOURCE, began)

    @cached_property
    def _with_values(self) -> Program:
        """The program with a cache of its kernel's values, which every certificate needs."""
        return with_cache(self._program, Settings(tol=self.tol))

    def _sets_on(self, piece: Piece, end: float) -> Array:
        """Return each term's set by its alpha. One that only holds b in place is not free."""
        middle = (piece.C + end) / 2 if end < math.inf else 2 * piece.C
        alpha, _ = piece.at(middle, self._weights)
        costs = middle * self._weights
        is_zero = alpha <= _AT_BOUND * np.minimum(costs, alpha.max())
        return np.select([is_zero, alpha >= (1 - _AT_BOUND) * costs], [OUTSIDE, INSIDE], FREE)

    def _joining(self, before: Array, after: Array) -> Changes:
        has_changed = (before != after)[self._terms]
        rows, sets = self._counted[has_changed], after[self._terms][has_changed]
        return {name: tuple(rows[sets == own].tolist()) for name, own in CHANGES.items()}
