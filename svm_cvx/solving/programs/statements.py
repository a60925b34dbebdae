"""What is solved as a cone program, and how each kind's point becomes a `Solution`.

The kinds are a user's CVXPY problem, a `Declaration`, and a problem of ours that has no formula for
its bounds: one with a loss that is a function, or with a kernel and terms on its scores.
"""

import math
from dataclasses import replace
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, w_distance_bound
from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.tracing import require_convex_program
from svm_cvx.core.problem import Problem, program_in, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.scoring import Predictor
from svm_cvx.core.solution import Certificate, Record, RowView, Solution
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.forms.extensions import build_form
from svm_cvx.forms.reading import alpha_of, joined_multipliers
from svm_cvx.solving.attempts import Outcome, make_solution, package, predictor_of
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.declarations.reading import read_declared

AS_WRITTEN = "cone"  # the form of a user's program as it stands

Stated: TypeAlias = cp.Problem | Declaration | Problem | Program


class Statement:
    """A user's CVXPY problem. Its answer is in its variables, so its solution has no model."""

    noun = "program"
    has_shape_forms = True  # whether the forms of a recognised shape count as its own

    def __init__(
        self, problem: cp.Problem, form: str = AS_WRITTEN, named: dict[str, Any] | None = None
    ) -> None:
        self.problem = problem
        self.form = form
        numbered = {f"constraint_{i}": part for i, part in enumerate(problem.constraints)}
        self.named = numbered if named is None else named
        self.sparse = problem.variables()  # those whose tiny entries may become zero
        self.rows = 0  # of the data, if they are known

    def solution(
        self, values: Any, found: Evaluation, chosen: Outcome, outcomes: list[Outcome], **more: Any
    ) -> Solution:
        """Package CVXPY's `Solution` of the problem. `more` has the advice, and further fields."""
        none = np.zeros(0)
        predictor = Predictor(
            classes=np.zeros(0),
            columns=0,
            feature_names=None,
            weights=none,
            b=math.nan,
            centre=none,
        )
        record = Record(
            margins=none,
            costs=none,
            signs=none,
            piecewise_linear=False,
            predictor=predictor,
            reported=found.answer.reported,
            advice=more.pop("advice"),
            view=RowView(),
            known="nothing",
        )
        multipliers = {name: values.dual_vars.get(c.id, math.nan) for name, c in self.named.items()}
        return make_solution(
            Answer(w=none, b=math.nan, alpha=none, multipliers=multipliers),
            found.certificate,
            record,
            chosen.attempt,
            attempts=tuple(outcome.attempt for outcome in outcomes),
            b_interval=(math.nan, math.nan),
            **more,
        )


class Declared(Statement):
    """A declaration of one of our problems, from which as much of a model is read as can be."""

    noun = "declaration"
    has_shape_forms = False

    def __init__(self, declaration: Declaration) -> None:
        source = source_of(declaration)
        super().__init__(declaration.program, source.form, declaration.constraints)
        if declaration.program.is_mixed_integer():
            raise UnsupportedError(
                "The 0/1 loss is not convex, so its declaration has no multipliers to prove it by. "
                "Use solve(problem), or declaration.program.solve()."
            )
        needed = "alpha" if source.form == "dual" else "w"
        if needed not in declaration.variables:
            raise InvalidProblemError(
                f"The declaration no longer uses {needed}, so it gives no model. Pass "
                "declaration.program to solve it for its variables alone."
            )
        if source.form == "dual":  # its model is in its multipliers, which go with alpha as it is
            self.sparse = []
        self._declaration = declaration
        self._program = program_of(source.problem)
        self.rows = self._program.rows.n

    def solution(
        self, values: Any, found: Evaluation, chosen: Outcome, outcomes: list[Outcome], **more: Any
    ) -> Solution:
        reading, margins = read_declared(self._declaration, values)
        answer = replace(reading.answer, reported=found.answer.reported)
        return package(
            self._program,
            replace(found, answer=answer, margins=margins),
            chosen,
            outcomes,
            {"advice": more.pop("advice"), "known": reading.known, "slack": reading.slack},
            b_interval=(answer.b, answer.b),
            **more,
        )


class Written(Statement):
    """A problem of ours, as its primal in CVXPY.

    With a kernel, w is a sum of the features of some rows, and the unknowns are its coefficients.
    So K stands where X did, and |w|^2 is a quadratic form in K.
    """

    noun = "problem"
    has_shape_forms = False

    def __init__(self, program: Program) -> None:
        self._program = program
        self._counted = np.flatnonzero(program.row_costs)
        counted = program.subset(self._counted)
        counted = replace(counted, model=replace(counted.model, offset=0.0))
        K = None
        if scored := program.features.scored:
            K = scored.K
            counted = counted.with_rows(K[self._counted])
        elif counted.features.K:
            K = counted.features.K.matrix
            counted = counted.with_rows(K)
        form = build_form(counted, "primal")
        if K is not None:
            ridge = cp.quad_form(form.variables["w"], cp.psd_wrap(K)) / 2
            form = form.changed(penalty_term=ridge + (form.user_penalty or 0.0))
        self._form = form
        super().__init__(form.program, "primal", form.user_constraints)
        self.rows = program.rows.n

    def given(self, parts: dict[str, Any]) -> list[tuple[cp.Variable, Any]]:
        """Return the values of the form's variables, for these parts of a stated answer.

        Multipliers and slacks are no part of the model, and the proof finds its own.
        """
        program = self._program
        needed = "alpha" if program.features.kernel else "w"
        if needed not in parts:
            raise InvalidProblemError(
                f"Pass {needed}: for this problem it follows from nothing else."
            )
        variables = self._form.variables
        weights = parts[needed]
        if program.features.kernel:
            weights = weights * program.row_signs
            if not program.features.scored and not np.delete(weights, self._counted).any():
                weights = weights[self._counted]
            if len(weights) != variables["w"].size:
                raise UnsupportedError(
                    "alpha must be zero on rows of weight zero, and cannot state a model that also "
                    "rests on other rows than X's. Read the certificate that solve gave."
                )
        has_b = "b" in parts and "b" in variables
        return [(variables["w"], weights), *([(variables["b"], parts["b"])] if has_b else [])]

    def solution(
        self, values: Any, found: Evaluation, chosen: Outcome, outcomes: list[Outcome], **more: Any
    ) -> Solution:
        program = self._program
        form = self._form
        weights = values.primal_vars[form.variables["w"].id]
        b = float(values.primal_vars[form.variables["b"].id]) if "b" in form.variables else 0.0
        duals = {name: values.dual_vars[part.id] for name, part in form.constraints.items()}
        own = {name: joined_multipliers(values.dual_vars[c.id]) for name, c in self.named.items()}

        alpha = np.zeros(self.rows)
        if not program.features.kernel:
            by_term = alpha_of({}, duals)
            signed = by_term * program.signs[program.terms.of_rows(self._counted)]
            alpha[self._counted] = signed.reshape(-1, len(self._counted)).sum(axis=0)
        elif program.features.scored:
            alpha[:] = weights[: self.rows]
        else:
            alpha[self._counted] = weights
        w = None if program.features.kernel else weights
        stated = Answer(w=w, b=b, alpha=alpha * program.row_signs, multipliers=own)
        predictor = _with_further_rows(program, predictor_of(program, stated), weights[self.rows :])

        answer = replace(program.model.internal(stated), reported=found.answer.reported)
        scores = predictor.decision_function(program.rows.X) - program.model.offset
        margins = program.signs * np.resize(scores, program.terms.n)
        record = {"advice": more.pop("advice"), "predictor": predictor}
        return package(
            program,
            replace(
                found,
                answer=answer,
                margins=margins,
                certificate=self.with_distance(found.certificate),
            ),
            chosen,
            outcomes,
            record,
            b_interval=(b, b),
            **more,
        )

    def with_distance(self, certificate: Certificate) -> Certificate:
        """Add the bound on w's distance from the optimum, which the ridge gives."""
        bounds = certificate.dual_objective, certificate.primal_objective
        distance = w_distance_bound(*bounds, self._program.penalty.l2)
        return replace(certificate, w_distance_bound=float(distance))


def _with_further_rows(program: Program, predictor: Predictor, weights: Array) -> Predictor:
    """Add the rows beside X's own that a kernel model was scored at, and so rests on."""
    scored = program.features.scored
    if not (scored and weights.any()):
        return predictor
    used = np.flatnonzero(weights)
    references = arrays.stack([predictor.references, arrays.take(scored.further, used)])
    return replace(
        predictor, weights=np.append(predictor.weights, weights[used]), references=references
    )


def statement_of(stated: Stated) -> Statement:
    """Check what is to be solved as a cone program."""
    if isinstance(stated, Problem | Program):
        return Written(program_in(stated))
    if isinstance(stated, cp.Problem):
        require_convex_program(stated)
        return Statement(stated)
    source = source_of(stated)
    if source.program is None or source.program.is_joint:  # whose answer stays in its variables
        statement = Statement(stated.program, source.form, stated.constraints)
        statement.has_shape_forms = False
    else:
        statement = Declared(stated)
    require_convex_program(stated.program)
    return statement
