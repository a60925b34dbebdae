"""LIBSVM and LIBLINEAR, through scikit-learn, wherever they solve the same problem."""

import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.given_answer import completed
from svm_cvx.core.losses import (
    EpsilonInsensitive,
    Hinge,
    Logistic,
    SquaredEpsilonInsensitive,
    SquaredHinge,
    TermLoss,
)
from svm_cvx.core.program import Program
from svm_cvx.core.terms import MEDIAN
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.kernels.functions import Gaussian, Polynomial
from svm_cvx.models.table import BY_CLASS
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import ITERATION_LIMIT, OPTIMAL, TIME_LIMIT, Settings, Solver

_TOL_FACTOR = 10  # both stop on a gradient; on public tables, asking for more certified no more
_LIBSVM_STEPS = 10_000_000  # its own limit, which scikit-learn lifts
_LIBLINEAR_EPOCHS = 100_000  # scikit-learn's 1,000 are too few for a gap of 1e-6
_NO_LIMIT = 2**31 - 1  # the most that both can count
_ITERATION_WORK = 20  # multiplications for each entry of X, which one iteration of either may take
_REGRESSION = (EpsilonInsensitive, SquaredEpsilonInsensitive)
_GROWTH = (2.0, 100.0)  # the range of factors by which a limit on iterations is raised


def _run_libsvm(program: Program, form: str, settings: Settings) -> Answer:
    X, kernel = _libsvm_kernel(program)
    model = _libsvm_model(program)
    # Its own tolerance is in the units of the margins.
    tol = _TOL_FACTOR * settings.tol * min(program.model.unit, 1.0)
    status = _fit(model.set_params(tol=tol, max_iter=_LIBSVM_STEPS, **kernel), X, program, settings)
    return replace(libsvm_answer(model, program, model.support_), status=status)


def libsvm_answer(model: Any, program: Program, support: Array) -> Answer:
    """Return the internal answer of a fitted LIBSVM model with these support vectors."""
    coefficients = arrays.dense(model.dual_coef_)[0]
    w = None if program.features.kernel else arrays.dense(model.coef_)[0]
    b = float(model.intercept_[0])
    return answer_from_coefficients(program, support, coefficients, w=w, b=b)


def answer_from_coefficients(
    program: Program, support: Array, coefficients: Array, *, w: Array | None, b: float
) -> Answer:
    """Return the same from LIBSVM's numbers themselves."""
    scale = 1.0
    if program.may_vanish and program.fit_intercept:
        assert program.totals  # LIBSVM has divided by rho, which alpha's total reveals
        scale = program.totals.total / float(np.abs(coefficients).sum())

    alpha = np.zeros(program.rows.n)
    alpha[support] = scale * coefficients * program.row_signs[support]
    stated = Answer(w=None if w is None else scale * w, b=scale * b, alpha=alpha)
    return completed(program, program.model.internal(stated))


def _libsvm_model(program: Program) -> Any:
    with clock.paused():
        from sklearn import svm

    kind = getattr(svm, BY_CLASS[program.model.name].scikit_learn)
    arguments = program.model.arguments(program)
    shared = arguments.keys() & inspect.signature(kind).parameters
    return kind(**{name: arguments[name] for name in shared})


def _libsvm_kernel(program: Program) -> tuple[Matrix, dict[str, Any]]:
    """Return the rows and LIBSVM's own kernel, or the Gram matrix of one that it lacks."""
    X = program.rows.X
    match program.features.kernel:
        case None:
            return X, {"kernel": "linear"}
        case Gaussian(gamma=gamma):
            return X, {"kernel": "rbf", "gamma": gamma}
        case Polynomial(gamma=gamma, degree=degree, coef0=coef0):
            return X, {"kernel": "poly", "gamma": gamma, "degree": degree, "coef0": coef0}
    assert program.features.K
    return program.features.K.matrix, {"kernel": "precomputed"}


def _run_liblinear(program: Program, form: str, settings: Settings) -> Answer:
    with clock.paused():
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC, LinearSVR

    l1_ratio = program.penalty.l1
    if isinstance(program.loss, Logistic):
        model = LogisticRegression(solver="liblinear", l1_ratio=l1_ratio)
    elif isinstance(program.loss, _REGRESSION):
        model = LinearSVR(epsilon=program.model.epsilon, loss=program.loss.name)
    else:
        model = LinearSVC("l1" if l1_ratio else "l2", program.loss.name)
    tol = _TOL_FACTOR * settings.tol
    model.set_params(tol=tol, max_iter=_LIBLINEAR_EPOCHS, fit_intercept=False, random_state=0)
    status = _fit(model, program.rows.X, program, settings)
    return replace(settings.optimal_multipliers(program), w=model.coef_.ravel(), status=status)


def _fit(model: Any, X: Matrix, program: Program, settings: Settings) -> str:
    """Fit, and return the status.

    Neither library can watch the clock. So a fit gets the iterations that should fit in the time
    left, and starts again with more while time remains. Only the last fit's time counts.
    """
    from sklearn.exceptions import ConvergenceWarning

    if sp.issparse(X):  # this gives it the 32-bit indices that both need
        X = sp.csr_matrix((X.data, X.indices, X.indptr), X.shape)
    most = model.set_params(**settings.options).max_iter
    most = inputs.as_number("max_iter", _NO_LIMIT if most == -1 else most, 0)
    work = _ITERATION_WORK * max(arrays.stored(X), 1)
    limit = int(min(most, 1 + clock.work_until(settings.deadline) / work))
    while True:
        began = clock.now()
        allowed = settings.seconds_left
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            _fit_once(model.set_params(max_iter=limit), X, program, settings)
        iterations = int(np.max(model.n_iter_))
        if iterations < limit or limit >= int(most) or settings.expired:
            break
        limit = int(min(most, limit * np.clip(allowed / (clock.now() - began), *_GROWTH)))
        clock.forget_since(began)

    settings.ledger.count(iterations)
    if iterations < limit:
        return OPTIMAL
    return TIME_LIMIT if settings.expired else ITERATION_LIMIT


def _fit_once(model: Any, X: Matrix, program: Program, settings: Settings) -> None:
    y = program.model.arguments(program)["y"]
    try:
        model.fit(X, y, sample_weight=program.row_costs)
    except ValueError as error:
        if not settings.options:
            raise
        raise InvalidProblemError(
            f"scikit-learn did not accept solver_options={dict(settings.options)}: {error}"
        ) from error


def _soft_hinge(loss: TermLoss) -> bool:
    return type(loss) in (Hinge, EpsilonInsensitive)


def _liblinear_loss(loss: TermLoss) -> bool:
    return type(loss) in (Hinge, SquaredHinge, Logistic) or isinstance(loss, _REGRESSION)


def _has_quantile(program: Program) -> bool:
    return getattr(program.model, "quantile", MEDIAN) != MEDIAN


def _libsvm_objection(program: Program) -> str | None:
    if not program.fit_intercept and not program.model.predicts_by_beta:
        return "a problem with ⟦fit_intercept=False⟧"
    if _has_quantile(program):
        return "a quantile"
    has_kernel = isinstance(program.features.kernel, Gaussian | Polynomial)
    return None if has_kernel else program.features.explicit_objection()


def _liblinear_objection(program: Program) -> str | None:
    if program.features.kernel:
        return "a problem with a kernel"
    if program.fit_intercept:
        return "a problem with a free intercept, which it would penalise; use ⟦fit_intercept=False⟧"
    if isinstance(program.loss, _REGRESSION) and (program.penalty.l1 or _has_quantile(program)):
        return "regression with L1 or a quantile"
    if 0 < program.penalty.l1 < 1:
        return "the elastic net"
    return "the hinge loss with L1" if program.penalty.l1 and _soft_hinge(program.loss) else None


_PEER: dict[str, Any] = {
    "takes_constraints": False,
    "takes_penalty": False,
    "explicit_features": False,
    "is_peer": True,
    "module": "sklearn",
    "distribution": "scikit-learn",
}

LIBSVM = Solver(
    name="libsvm",
    run=_run_libsvm,
    forms=("dual",),
    takes_loss=_soft_hinge,
    takes_l1=False,
    own_objection=_libsvm_objection,
    option_names=frozenset({"tol", "max_iter", "shrinking", "cache_size"}),
    **_PEER,
)
LIBLINEAR = Solver(
    name="liblinear",
    run=_run_liblinear,
    forms=("primal",),
    takes_loss=_liblinear_loss,
    takes_totals=False,
    own_objection=_liblinear_objection,
    option_names=frozenset({"tol", "max_iter", "dual", "random_state"}),
    **_PEER,
)
ENTRIES = [LIBSVM, LIBLINEAR]
