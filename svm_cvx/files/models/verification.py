"""Checking a stored model against its training data: its proofs, and all else that it holds.

The kernel, the labels, the margins and the rest are derived again from the parameters, the point
(w, b, alpha) and the data, so that the model that predicts is the one that was proved.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.evaluation import (
    Evaluation,
    best_of,
    evaluate,
    evaluate_given,
    relative_gap,
    w_distance_bound,
)
from svm_cvx.certificate.vicinity import vicinity_at
from svm_cvx.core.given_answer import checked_parts
from svm_cvx.core.problem import program_in
from svm_cvx.core.program import Program, stated_answer
from svm_cvx.core.solution import Certificate, RowView, Solution, answer_of, record_of
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.rows import over_rows
from svm_cvx.errors import InvalidProblemError
from svm_cvx.estimators.base import (
    CertifiedEstimator,
    extent_of,
    solved_by,
    stated_for,
    training_of,
)
from svm_cvx.estimators.fitting import batch_of
from svm_cvx.solving.attempts import predictor_of
from svm_cvx.solving.exact_check import exact_certificate, require_provable

_SAME = 1e-12  # a data file may hold the rows to fewer digits than the fit had them
_SAME_BOUND = 1e-9  # the allowance for rounding depends on how the rows are split into blocks
_SAME_MEAN = 1e-9  # a sum over millions of rows depends on their order
_SAME_SCORE = 1e-6  # prediction takes faster and rougher sums than the certificate does
_SCORE_ROUNDING = 1e3  # and so may be off by this many of the certificate's allowances


def verify_estimator(
    estimator: CertifiedEstimator, X: Matrix, y: Any, tol: float | None, exact: bool
) -> list[Certificate]:
    """Return a new certificate for each problem. Raise if they hold of another model.

    Without a `tol`, it is that of the fit.
    """
    solutions = estimator.solutions_
    fit = solved_by(estimator)
    stated = stated_for(estimator, X, y)
    tol = tol or inputs.as_number("tol", stated.estimator.tol, 0, 1)
    split, batch = batch_of(*stated)
    _require(split.scheme == fit.scheme, "binary problems")
    added = stated.X.shape[1] > X.shape[1]
    _require(
        training_of(estimator).constant == (arrays.dense(stated.X[:1])[0, -1] if added else 0),
        "intercept_scaling",
    )
    if split.classes is not None and split.classes.tolist() != estimator.classes_.tolist():
        raise InvalidProblemError("The labels of the data are not those of the model.")
    count = len(split.members)
    _require(count == len(solutions) == len(fit.rows), "binary problems")
    certificates = []
    for member, rows, stored_rows, solution in zip(
        split.members, split.rows, fit.rows, solutions, strict=True
    ):
        same_rows = stored_rows is None if rows is None else _close(stored_rows, rows)
        _require(same_rows, "rows of a binary problem")
        certificates.append(_verify_solution(program_in(batch.state(member)), solution, tol, exact))
    if all(certificate.holds for certificate in certificates):
        if split.class_weight is not None:
            _require(_close(estimator.class_weight_, split.class_weight), "class weights")
        _require(estimator.n_features_in_ == X.shape[1], "number of features")
        _verify_support_vectors(estimator, X)
    return certificates


def verify_scaler(scaler: Any) -> None:
    """Check the scales, since the training rows cannot confirm that of a constant column."""
    if getattr(scaler, "with_std", False):
        own = np.isclose(scaler.scale_, np.sqrt(scaler.var_), rtol=_SAME, atol=0)
        _require(bool((own | (scaler.scale_ == 1)).all()), "scales of the features")


def verify_imputed_means(means: Array, X: Matrix) -> None:
    """Check the means, since the proof confirms only those that filled a training cell."""
    errors = np.abs(means - np.asarray(X.mean(axis=0)))
    _require(bool((errors <= _SAME_MEAN * arrays.column_maxima(X)).all()), "imputed means")


def verify_weights(estimator: CertifiedEstimator, weights: Array) -> None:
    """Check the stored weights against those of the file."""
    _require(_close(training_of(estimator).sample_weight, weights), "weights of the rows")


def verify_feature_names(estimator: CertifiedEstimator, names: list[str]) -> None:
    """Refuse stored names that would put a frame's columns in another order than the data's."""
    for solution in estimator.solutions_:
        stored = list(map(str, record_of(solution).predictor.feature_names or names))
        _require(stored == names or set(stored) != set(names), "order of the features")


def _verify_solution(program: Program, solution: Solution, tol: float, exact: bool) -> Certificate:
    if exact:
        require_provable(program)
    answer = answer_of(solution)
    parts = checked_parts(program, w=answer.w, b=answer.b, alpha=answer.alpha)
    _require((solution.w is None) == bool(program.features.kernel), "kernel")
    stated = replace(stated_answer(program, solution), **parts)
    answer = program.model.internal(stated)
    evaluation = evaluate_given(program, answer, tol)
    certificate = evaluation.certificate
    if exact:
        certificate = exact_certificate(program, stated, certificate)
    if certificate.holds:
        _verify_predictor(program, solution, evaluation)
        if solution.certificate.tol != tol:  # the tolerance chooses how carefully sums are taken
            evaluation = evaluate(program, answer, solution.certificate.tol)
        if answer.w is None and _claims_more(solution.certificate, evaluation.certificate):
            precise = evaluate(program, answer, solution.certificate.tol, precise=True)
            evaluation = best_of(evaluation, precise)
        _verify_record(solution.certificate, evaluation.certificate, program.penalty.l2)
        _verify_vicinity(program, solution, evaluation)
        low, high = solution.b_interval
        _require(bool(np.all((low <= solution.b) & (solution.b <= high))), "range of intercepts")
        record = record_of(solution)
        _require(record.piecewise_linear == program.loss.piecewise_linear, "loss")
        _require(_close(record.costs, program.model.row_costs(program)), "costs")
        _require(_everywhere(record.signs * program.row_signs >= 0), "labels")
        _verify_view(record.view, program.model.view(evaluation.answer))
    return certificate


def _verify_predictor(program: Program, solution: Solution, evaluation: Evaluation) -> None:
    stored = record_of(solution).predictor
    derived = predictor_of(program, program.model.stated(evaluation.answer))
    _require(np.asarray(stored.classes).tolist() == np.asarray(derived.classes).tolist(), "classes")
    _require(stored.columns == derived.columns, "number of features")
    _require(np.array_equal(stored.weights, derived.weights), "weights")
    _require(type(stored.kernel) is type(derived.kernel), "kernel")
    _require(bool(stored.monomials) == bool(derived.monomials), "kernel")
    if derived.kernel:
        _require(_close(stored.references, derived.references), "support vectors")
    kernels = [p.monomials.kernel if p.monomials else p.kernel for p in (stored, derived)]
    for name in ("gamma", "degree", "coef0"):
        _require(_close(*(getattr(kernel, name, 0) for kernel in kernels)), name)

    # The centres change scores only through rounding, which the training rows bring out.
    view = program.model.view(evaluation.answer)
    margins = program.model.row_margins(program, evaluation.answer, evaluation.margins)
    rounding_error = evaluation.margin_error + arrays.EPS * np.abs(derived.b).max()
    allowed = _SAME_SCORE * (view.unit + abs(margins)) + _SCORE_ROUNDING * rounding_error
    predicted = solution.decision_function(program.rows.X)
    if program.is_joint:
        best_rivals = predicted.max(axis=1, where=~program.is_own, initial=-np.inf)
        errors = predicted[program.is_own] - best_rivals - margins
    else:
        errors = predicted - (view.products(margins, program.row_signs, derived.b) + derived.b)
    _require(_everywhere(abs(errors) <= allowed), "predictions")
    if record_of(solution).margins is not None:
        _require(np.shape(solution.margins) == margins.shape, "margins")
        _require(_everywhere(abs(margins - solution.margins) <= allowed), "margins")


def _verify_view(stored: RowView, derived: RowView) -> None:
    _require(type(stored) is type(derived), "kind of model")
    for name, value in vars(derived).items():
        own = getattr(stored, name)
        # The spread comes from a sample, which depends on how the rows are split into blocks.
        is_dropped = name == "y" and own is None
        agrees = (
            name == "spread" or is_dropped or (own is None if value is None else _close(own, value))
        )
        _require(agrees, "targets" if name == "y" else name)


def _verify_record(recorded: Certificate, found: Certificate, l2: float) -> None:
    """The recorded certificate is what `load_model` shows, so it may claim nothing more."""
    upper = recorded.primal_objective
    lower = recorded.dual_objective
    if found.primal_objective == math.inf:
        _require(upper == math.inf and not recorded.holds, "recorded bounds")
        return
    _require(not _claims_more(recorded, found), "recorded bounds")
    looser = max(_leeway(found), recorded.tol * abs(found.primal_objective))
    _require(upper - found.primal_objective <= looser, "recorded bounds")
    _require(found.dual_objective - lower <= looser, "recorded bounds")
    gap = 0.0 if upper == lower == found.primal_objective == 0 else relative_gap(lower, upper)
    _require(_close(recorded.relative_gap, gap), "recorded gap")
    _require(recorded.relative_gap <= recorded.tol or not recorded.holds, "recorded verdict")
    distance = w_distance_bound(lower, upper, l2)
    _require(recorded.w_distance_bound >= (1 - _SAME) * distance, "recorded distance of w")


def _verify_vicinity(program: Program, solution: Solution, evaluation: Evaluation) -> None:
    """Nor may the recorded bounds on the optimum. Half the gap leaves room for other rounding."""
    record = record_of(solution)
    is_by_weight = record.vicinity.w is not None or record.vicinity.zero_weights is not None
    if is_by_weight and not program.rows.in_memory:  # as they were when those were found
        return
    recorded = solution.certificate
    narrower = replace(
        recorded,
        primal_objective=(recorded.primal_objective + recorded.dual_objective) / 2,
        w_distance_bound=recorded.w_distance_bound / 2,
    )
    lenient = replace(evaluation, certificate=narrower, margin_error=0.0)
    answered = program.as_answered(evaluation.answer)
    derived = vicinity_at(answered, lenient, centre=record.predictor.centre, thorough=True)
    leeway = _SAME * record.view.unit
    for (low, high), (least, most) in zip(record.vicinity[:2], derived[:2], strict=True):
        _require(bool(np.all((low <= least + leeway) & (most - leeway <= high))), "bounds on b")
    if record.vicinity.w is not None:
        radii = narrower.w_distance_bound if derived.w is None else derived.w
        _require(bool(np.all(radii <= record.vicinity.w)), "bounds on w")
    if (is_zero := record.vicinity.zero_weights) is not None and is_zero.any():
        can_be_proved = derived.zero_weights is not None and derived.zero_weights[is_zero].all()
        _require(bool(can_be_proved), "weights that are zero at every optimum")


def _claims_more(recorded: Certificate, found: Certificate) -> bool:
    upper_holds = recorded.primal_objective >= found.primal_objective - _leeway(found)
    lower_holds = recorded.dual_objective <= found.dual_objective + _leeway(found)
    return not (upper_holds and lower_holds)


def _leeway(found: Certificate) -> float:
    """Another release may allow for rounding differently, but never by more than the gap."""
    return max(_SAME_BOUND, found.relative_gap / 2) * abs(found.primal_objective)


def _verify_support_vectors(estimator: CertifiedEstimator, X: Matrix) -> None:
    if is_lazy(X) or estimator.kernel == "precomputed" or not estimator.keeps_rows:
        return
    rows = X[estimator.support_]
    extent = training_of(estimator).extent
    if extent is None:
        _require(_close(estimator.support_vectors_, rows), "support vectors")
    else:  # an entry that has lost digits in the data file may have crossed a power of two
        least, most = (extent_of(rows * (1 + side * _SAME)) for side in (-1, 1))
        _require(_everywhere((least <= extent) & (extent <= most)), "extent")


def _everywhere(holds: RowVector) -> bool:
    return not over_rows(np.add, ~holds)


def _close(stored: Any, derived: Any) -> bool:
    """Compare numbers or vectors entry by entry, and matrices by the size of each column."""
    derived = derived.compute() if is_lazy(derived) else derived
    if np.shape(stored) != np.shape(derived):
        return False
    if np.ndim(derived) < 2:
        return bool(np.allclose(stored, derived, rtol=_SAME, atol=0))
    if sp.issparse(stored) or sp.issparse(derived):
        stored = sp.csr_array(stored)
        derived = sp.csr_array(derived)
    errors = arrays.column_maxima(stored - derived)
    return bool((errors <= _SAME * arrays.column_maxima(derived)).all())


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise InvalidProblemError(
            f"The model file does not agree with its own proof on this data, in its {what}. The "
            "file was changed, or was fitted on other data. Fit it again."
        )
