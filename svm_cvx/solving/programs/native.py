"""A recognised program as the core's own, for `ipm` and the collapse.

The core has only terms, so the two other parts of a shape become terms too. A constraint is a term
so dear that it is never paid. A linear cost on w is a term so far inside its margin that it is
always paid. How dear and how far is a guess, which the answer's multipliers then test.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.cone_program import ConePoint
from svm_cvx.core.losses import Hinge
from svm_cvx.core.program import Program
from svm_cvx.core.recognition import Shape
from svm_cvx.core.terms import Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, power_of_two_near
from svm_cvx.data.rows import MemoryRows
from svm_cvx.models.general import General
from svm_cvx.solvers import ipm
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.attempts import Workbench
from svm_cvx.solving.plan import Reduce, should_collapse

# The guesses, in turn. Most constraints bind lightly or not at all, and a cost far above the others
# takes the method many more steps.
_DEAR = (0.0, 4.0, 4e3, 4e6)  # times the total cost
_FEW_TERMS = 10  # a constraint always costs as much as this many
_FAR = (4.0, 4e2, 4e4, 4e6)  # times the unit of a margin
_TIGHTER = 0.1  # of tol, since the guesses add to the core's objective
_FILLED = 4  # a matrix that stores one entry in this many is faster dense
_UNPAID = 0.5  # of its cost; a constraint with a larger multiplier was too cheap
_PAID = 1 - 1e-3  # of its cost; the linear term's alpha must be above this


class Native:
    """Solves one shape. Its rows are centred on the columns of beta, as on an intercept's."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        rows = shape.constraints
        length = _typical_length(shape.A) if len(shape.targets) else _typical_length(rows.G)
        self._twice = np.flatnonzero(rows.equality)
        self._row_scales = length / np.sqrt(arrays.squared_norms(rows.G))
        G = arrays.scale_rows(rows.G, self._row_scales)
        h = self._row_scales * rows.h
        A = sp.vstack([shape.A, -G, G[self._twice]], format="csr") if len(h) else shape.A
        self._targets = np.concatenate([shape.targets, -h, h[self._twice]])

        d = shape.d
        self._signs = _intercept_signs(shape)
        self._shifts = np.zeros((A.shape[1] - d, d + 1))  # beta is the core's, less this on (w, -1)
        is_dense = _FILLED * A.nnz >= np.prod(A.shape)
        self._X, self._E = A[:, :d].toarray() if is_dense else A[:, :d], A[:, d:].toarray()
        if is_dense and self._signs is None:
            moments = np.column_stack([self._E.T @ self._X, self._targets @ self._E])
            self._shifts = np.linalg.lstsq(self._E.T @ self._E, moments)[0]
            self._X = self._X - self._E @ self._shifts[:, :d]
            self._targets = self._targets - self._E @ self._shifts[:, d]
        self._on_w = shape.g[:d] - shape.g[d:] @ self._shifts[:, :d]

        sizes = np.abs(self._targets[self._targets != 0])
        self._unit = power_of_two_near(float(np.median(sizes))) if len(sizes) else 1.0
        # Without any cost, this is about the alpha at which one term would move its own margin.
        self._total_cost = shape.costs.sum() or len(h) * self._unit / length**2

    def should_collapse(self, reduce: Reduce) -> bool:
        """Resolve the `reduce` argument, which no guess changes."""
        return should_collapse(self._program(self._total_cost, self._unit), reduce)

    def solve(self, collapse: bool, settings: Settings) -> tuple[ConePoint, Answer]:
        """Return the cone program's point and the core's answer, or raise `NoPointError`."""
        plan = Plan(form="primal", solver=ipm.ENTRY, collapse=collapse)
        tighter = replace(settings, tol=_TIGHTER * settings.tol)
        least = _FEW_TERMS * self._total_cost / max(len(self._shape.costs), 1)
        costs = [max(share * self._total_cost, least) for share in _DEAR]
        targets = [share * self._unit for share in _FAR]
        while costs and targets:
            program = self._program(costs[0], targets[0])
            if reason := ipm.ENTRY.objection(program):
                raise NoPointError(f"it cannot solve {reason}")
            settings.ledger.rows = program.terms.n
            if plan.collapse or settings.polish:
                answer = Workbench(program).solve(plan, tighter).answer
            else:
                answer = run_solver(program, plan, tighter)
            alpha, multipliers, on_linear = self._split(answer.alpha)
            is_cheap = (np.abs(multipliers) > _UNPAID * costs[0]).any()
            is_near = (on_linear < _PAID * self._total_cost).any()
            if settings.expired or not (is_cheap or is_near):
                w = answer.weights[: self._shape.d]
                beta = answer.beta if self._signs is None else answer.b
                z = np.append(w, beta - self._shifts @ np.append(w, -1.0))
                return self._shape.point(z, alpha, multipliers * self._row_scales), answer
            costs, targets = costs[int(is_cheap) :], targets[int(is_near) :]
        raise NoPointError("no finite cost stands for its constraints and its linear term")

    def _program(self, constraint_cost: float, linear_target: float) -> Program:
        shape = self._shape
        X, E, targets = self._X, self._E, self._targets
        costs = np.full(len(E), constraint_cost)
        costs[: len(shape.targets)] = shape.costs[shape.slacks]
        if self._on_w.any():
            row = -self._on_w[None] / self._total_cost
            X = arrays.stack([X, sp.csr_array(row) if arrays.is_sparse(X) else row])
            E = np.pad(E, ((0, 1), (0, 0)))
            targets = np.append(targets, linear_target)
            costs = np.append(costs, self._total_cost)
        n = len(costs)
        has_b = self._signs is not None
        if self._signs is not None:
            X, E = arrays.scale_rows(X, self._signs), E[:, 1:]
        further = len(shape.costs) + np.arange(n - len(shape.slacks))
        terms = Terms(
            rows=MemoryRows(X if shape.d else np.zeros((n, 1)), weights=costs, may_centre=has_b),
            signs=np.ones(n) if self._signs is None else self._signs,
            targets=targets,
            costs=costs,
            E=E if E.shape[1] else None,
            slacks=np.append(shape.slacks, further)
            if len(shape.costs) < len(shape.slacks)
            else None,
        )
        model = General(unit=self._unit)
        return Program(
            terms=terms,
            g=shape.g[shape.d + has_b :],
            loss=Hinge(),
            fit_intercept=has_b,
            model=model,
        )

    def _split(self, by_term: Array) -> tuple[Array, Array, Array]:
        """Return the alpha of the shape's terms, of its constraints, and of any linear term."""
        sizes = [len(self._shape.targets), len(self._row_scales), len(self._twice)]
        alpha, multipliers, opposite, on_linear = np.split(by_term.copy(), np.cumsum(sizes))
        multipliers[self._twice] -= opposite
        return alpha, multipliers, on_linear


def _intercept_signs(shape: Shape) -> Array | None:
    """Return the terms' signs, if beta is only an intercept. The collapse then needs no sample."""
    if len(shape.g) != shape.d + 1 or shape.g.any() or len(shape.constraints.h):
        return None
    signs = shape.A[:, [-1]].toarray().ravel()
    return signs if (np.abs(signs) == 1).all() and np.ptp(signs) else None


def _typical_length(rows: Array) -> float:
    return float(np.sqrt(arrays.squared_norms(rows).mean())) or 1.0
