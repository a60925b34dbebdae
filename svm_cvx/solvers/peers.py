"""LIBSVM and LIBLINEAR, through scikit-learn, wherever they solve the same problem."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays, clock, inputs
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.forms.textbook import nu_of, row_costs
from svm_cvx.kernels.functions import Gaussian, Polynomial
from svm_cvx.model.answer import Answer
from svm_cvx.model.given_answer import completed
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import (
    EpsilonInsensitive,
    Hinge,
    Logistic,
    SquaredEpsilonInsensitive,
    SquaredHinge,
)
from svm_cvx.model.tasks import NuClassification, NuRegression, OneClass, Regression
from svm_cvx.model.term_loss import TermLoss
from svm_cvx.problems.tube import MEDIAN
from svm_cvx.solvers.entry import ITERATION_LIMIT, OPTIMAL, TIME_LIMIT, Settings, Solver

_TOL_FACTOR = 10  # both stop on a gradient; on public tables, asking for more certified no more
_LIBSVM_STEPS = 10_000_000  # its own limit, which scikit-learn lifts
_LIBLINEAR_EPOCHS = 100_000  # scikit-learn's 1,000 are too few for a gap of 1e-6
_NO_LIMIT = 2**31 - 1  # the most that both can count
_ITERATION_WORK = 20  # multiplications for each entry of X, which one iteration of either may take
_REGRESSION = (EpsilonInsensitive, SquaredEpsilonInsensitive)
_GROWTH = (2.0, 100.0)  # the range of factors by which a limit on iterations is raised


def _run_libsvm(instance: Instance, form: str, settings: Settings) -> Answer:
    X, kernel = _libsvm_kernel(instance)
    model = _libsvm_model(instance)
    # Its own tolerance is in the units of the margins.
    tol = _TOL_FACTOR * settings.tol * min(instance.task.unit, 1.0)
    status = _fit(
        model.set_params(tol=tol, max_iter=_LIBSVM_STEPS, **kernel), X, instance, settings
    )
    return replace(libsvm_answer(model, instance, model.support_), status=status)


def libsvm_answer(model: Any, instance: Instance, support: Array) -> Answer:
    """Return, in terms, the answer of a fitted LIBSVM model with these support vectors."""
    coefficients = arrays.dense(model.dual_coef_)[0]
    w = None if instance.features.kernel else arrays.dense(model.coef_)[0]
    b = float(model.intercept_[0])
    return answer_from_coefficients(instance, support, coefficients, w=w, b=b)


def answer_from_coefficients(
    instance: Instance, support: Array, coefficients: Array, *, w: Array | None, b: float
) -> Answer:
    """Return the same from LIBSVM's numbers themselves."""
    task = instance.task
    scale = 1.0
    if type(task) is NuClassification:  # LIBSVM has divided by rho, which alpha's total reveals
        assert instance.alpha_total
        scale = instance.alpha_total / float(np.abs(coefficients).sum())
    is_regression = isinstance(task, Regression)
    alpha = np.zeros(len(row_costs(instance)))
    alpha[support] = scale * (coefficients if is_regression else np.abs(coefficients))
    stated = Answer(w=None if w is None else scale * w, b=scale * b, alpha=alpha)
    return completed(instance, task.in_terms(stated))


def _libsvm_model(instance: Instance) -> Any:
    with clock.paused():
        from sklearn import svm

    match instance.task:
        case NuRegression():
            return svm.NuSVR(nu=nu_of(instance))
        case Regression(epsilon=epsilon):
            return svm.SVR(epsilon=epsilon)
        case OneClass():
            return svm.OneClassSVM(nu=nu_of(instance))
        case NuClassification():
            return svm.NuSVC(nu=nu_of(instance))
    return svm.SVC()


def _libsvm_kernel(instance: Instance) -> tuple[Matrix, dict[str, Any]]:
    """Return the rows and LIBSVM's own kernel, or the Gram matrix of one that it lacks."""
    X = instance.rows.once.X
    match instance.features.kernel:
        case None:
            return X, {"kernel": "linear"}
        case Gaussian(gamma=gamma):
            return X, {"kernel": "rbf", "gamma": gamma}
        case Polynomial(gamma=gamma, degree=degree, coef0=coef0):
            return X, {"kernel": "poly", "gamma": gamma, "degree": degree, "coef0": coef0}
    return instance.features.gram(instance.rows).once.matrix, {"kernel": "precomputed"}


def _run_liblinear(instance: Instance, form: str, settings: Settings) -> Answer:
    with clock.paused():
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC, LinearSVR

    l1_ratio = instance.penalty.l1
    if isinstance(instance.loss, Logistic):
        model = LogisticRegression(solver="liblinear", l1_ratio=l1_ratio)
    elif isinstance(instance.task, Regression):
        model = LinearSVR(epsilon=instance.task.epsilon, loss=instance.loss.name)
    else:
        model = LinearSVC("l1" if l1_ratio else "l2", instance.loss.name)
    tol = _TOL_FACTOR * settings.tol
    model.set_params(tol=tol, max_iter=_LIBLINEAR_EPOCHS, fit_intercept=False, random_state=0)
    status = _fit(model, instance.rows.once.X, instance, settings)
    return replace(settings.optimal_multipliers(instance), w=model.coef_.ravel(), status=status)


def _fit(model: Any, X: Matrix, instance: Instance, settings: Settings) -> str:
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
            _fit_once(model.set_params(max_iter=limit), X, instance, settings)
        iterations = int(np.max(model.n_iter_))
        if iterations < limit or limit >= int(most) or settings.expired:
            break
        limit = int(min(most, limit * np.clip(allowed / (clock.now() - began), *_GROWTH)))
        clock.forget_since(began)

    settings.ledger.count(iterations)
    if iterations < limit:
        return OPTIMAL
    return TIME_LIMIT if settings.expired else ITERATION_LIMIT


def _fit_once(model: Any, X: Matrix, instance: Instance, settings: Settings) -> None:
    y = instance.task.y if isinstance(instance.task, Regression) else instance.signs
    try:
        model.fit(X, y, sample_weight=row_costs(instance))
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


def _has_quantile(instance: Instance) -> bool:
    return isinstance(instance.task, Regression) and instance.task.quantile != MEDIAN


def _libsvm_objection(instance: Instance) -> str | None:
    if not instance.fit_intercept and not isinstance(instance.task, OneClass):
        return "a problem with fit_intercept=False"
    if _has_quantile(instance):
        return "a quantile"
    has_kernel = isinstance(instance.features.kernel, Gaussian | Polynomial)
    return None if has_kernel else instance.features.explicit_objection()


def _liblinear_objection(instance: Instance) -> str | None:
    if instance.features.kernel:
        return "a problem with a kernel"
    if instance.fit_intercept:
        return "a problem with a free intercept, which it would penalise; use fit_intercept=False"
    if isinstance(instance.task, Regression) and (instance.penalty.l1 or _has_quantile(instance)):
        return "regression with L1 or a quantile"
    if 0 < instance.penalty.l1 < 1:
        return "the elastic net"
    return "the hinge loss with L1" if instance.penalty.l1 and _soft_hinge(instance.loss) else None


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
    takes_nu=False,
    own_objection=_liblinear_objection,
    option_names=frozenset({"tol", "max_iter", "dual", "random_state"}),
    **_PEER,
)
ENTRIES = [LIBSVM, LIBLINEAR]
