"""`SVCProblem`: the user's statement of the problem, validated once and frozen."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Matrix, RowVector, is_lazy
from svm_cvx.data.rows import MemoryRows
from svm_cvx.data.training import TrainingData, read_in_memory
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.arguments import resolve_kernel
from svm_cvx.kernels.gram import Gram, make_gram
from svm_cvx.model.constraints.tracing import trace
from svm_cvx.model.custom_loss import resolve_loss
from svm_cvx.model.features import Features, KernelFeatures, LinearFeatures
from svm_cvx.model.instance import Instance
from svm_cvx.model.loss_interface import Loss
from svm_cvx.model.losses import HardMargin
from svm_cvx.model.penalty import Penalty
from svm_cvx.model.term_loss import ConvexLoss, TermLoss
from svm_cvx.model.terms import CLASS_TARGET, Block, Terms


@dataclass(frozen=True, eq=False, repr=False, init=False)
class SVCProblem:
    """A two-class support vector machine, stated but not yet solved.

    With margins ``m_i = y_i (x_i . w + b)`` and costs ``c_i = C * sample weight * class weight``::

        minimise  (1 - l1_ratio)/2 |w|^2 + l1_ratio |w|_1 + penalty(w, b) + sum_i c_i loss(m_i)

    Parameters
    ----------
    X : array, list, data frame, SciPy sparse matrix, or row-chunked Dask array or frame
        One row per sample. With the linear kernel a float64 X is not copied, so leave it
        unchanged while in use. Integers that float64 would round are refused.
    y : array
        Any two labels. The greater one is the positive class.
    C : float
        The cost of a unit of loss. `math.inf` is the hard margin.
    fit_intercept : bool
        Whether b is free (and never penalised) or zero.
    sample_weight : array, optional
        A weight of 2 equals a repeated row, and a weight of 0 a dropped one.
    class_weight : dict or "balanced", optional
    loss : "hinge", "squared_hinge", "logistic", "exponential", "zero_one" or a `Loss`
    kernel : "linear", "rbf", "poly", "laplacian", "precomputed" or a function of two matrices
    gamma, degree, coef0
        As in scikit-learn's `SVC`; each applies only to the kernels that have it.
    l1_ratio : float
        From 0 to 1.
    constraints : function, optional
        Takes the CVXPY variables w and b, and returns a dict or list of convex constraints.
    penalty : function, optional
        Takes the same, and returns a convex scalar that is added to the objective. It and the
        constraints may use CVXPY variables of their own, and share them.

    Attributes
    ----------
    classes : array
        The two labels, sorted.
    signs, costs : array
        Each row's label as -1 or +1, and its cost.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], ["no", "no", "yes", "yes"])
    >>> problem.signs
    array([-1., -1.,  1.,  1.])
    >>> problem.replace(C=10).costs
    array([10., 10., 10., 10.])
    """

    X: Matrix
    y: RowVector
    C: float
    fit_intercept: bool
    sample_weight: RowVector | None
    class_weight: Any
    loss: str | Loss
    kernel: str | Callable[..., Any]
    gamma: str | float
    degree: int
    coef0: float
    l1_ratio: float
    constraints: Callable[..., Any] | None
    penalty: Callable[..., Any] | None
    _data: TrainingData
    _instance: Instance

    def __init__(
        self,
        X: Any,
        y: Any,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        loss: str | Loss = "hinge",
        kernel: str | Callable[..., Any] = "linear",
        gamma: str | float = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        l1_ratio: float = 0.0,
        constraints: Callable[..., Any] | None = None,
        penalty: Callable[..., Any] | None = None,
    ) -> None:
        C = _checked_cost(C)
        fit_intercept = inputs.as_flag("fit_intercept", fit_intercept)
        l1_ratio = inputs.as_number("l1_ratio", l1_ratio, 0, 1, closed=True)
        term_loss = resolve_loss(loss)
        linear = isinstance(kernel, str) and kernel == "linear"
        _refuse_meaningless(
            convex=isinstance(term_loss, ConvexLoss),
            linear=linear,
            ridge_only=not l1_ratio and constraints is None and penalty is None,
            lazy=is_lazy(X),
        )
        if math.isinf(C):
            term_loss = _hard_margin(term_loss)

        weights = {"sample_weight": sample_weight, "class_weight": class_weight}
        if is_lazy(X):
            from svm_cvx.data.dask_training import read_lazy

            data = read_lazy(X, y, **weights, may_centre=fit_intercept)
        else:
            # A Gram matrix is prepared from X now and the predictor later, so X must not change.
            may_centre = fit_intercept and linear
            data = read_in_memory(X, y, **weights, may_centre=may_centre, copy=not linear)
        rows = data.rows
        terms = _terms(data, C)

        features: Features = LinearFeatures()
        if function := resolve_kernel(kernel, gamma, degree, coef0, rows.X, data.sample_weight):
            features = KernelFeatures(make_gram(function, rows.X, np.flatnonzero(terms.costs)))
        traced = None
        if constraints is not None or penalty is not None:
            traced = trace(constraints, penalty, rows.d, fit_intercept)
        instance = Instance(
            terms=terms,
            loss=term_loss,
            fit_intercept=fit_intercept,
            penalty=Penalty(l1=l1_ratio),
            features=features,
            constraints=traced,
        )
        vars(self).update(
            X=rows.X,
            y=data.y,
            C=C,
            fit_intercept=fit_intercept,
            sample_weight=data.sample_weight,
            class_weight=dict(class_weight) if isinstance(class_weight, dict) else class_weight,
            loss=loss,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            l1_ratio=l1_ratio,
            constraints=constraints,
            penalty=penalty,
            _data=data,
            _instance=instance,
        )

    @property
    def classes(self) -> Array:
        return self._data.classes

    @property
    def signs(self) -> RowVector:
        return self._instance.terms.signs

    @property
    def costs(self) -> RowVector:
        return self._instance.terms.costs

    def replace(self, **changes: Any) -> "SVCProblem":
        """Return a copy with some arguments changed."""
        arguments = _arguments(vars(self))
        if unknown := sorted(changes.keys() - arguments.keys()):
            raise InvalidProblemError(
                f"SVCProblem has no argument {unknown[0]!r}. It has {', '.join(arguments)}."
            )
        C = _checked_cost(changes["C"]) if changes.keys() == {"C"} else math.inf
        if math.isfinite(C) and math.isfinite(self.C):
            # A path over C need not check the data or the kernel again.
            instance = replace(self._instance, terms=_terms(self._data, C))
            return _changed(self, C=C, _instance=instance)
        changed = SVCProblem(**(arguments | changes))
        if "X" not in changes:
            _name_features(changed, self._data.feature_names)
        return changed

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle. One from release 0.1.0 has other private parts, which are built anew."""
        if "_kernel" in state:
            rebuilt = SVCProblem(**_arguments(state | {"penalty": None}))
            _name_features(rebuilt, state["_data"].feature_names)
            state = vars(rebuilt)
        vars(self).update(state)

    def __repr__(self) -> str:
        instance = self._instance
        kernel = self.kernel if isinstance(self.kernel, str) else "callable"
        parts = [f"{instance.rows.n:,} x {instance.rows.d:,}", f"C={self.C:g}"]
        parts += [f"loss={instance.loss.name!r}", f"kernel={kernel!r}"]
        if not self.fit_intercept:
            parts.append("fit_intercept=False")
        if self.l1_ratio:
            parts.append(f"l1_ratio={self.l1_ratio:g}")
        if instance.constraints and instance.constraints.stated:
            parts.append(f"constraints={instance.constraints.stated}")
        if self.penalty is not None:
            parts.append(f"penalty={getattr(self.penalty, '__name__', 'callable')}")
        return f"SVCProblem({', '.join(parts)})"


def instance_of(problem: SVCProblem) -> Instance:
    """Return the numerical problem behind the user's."""
    if not isinstance(problem, SVCProblem):
        raise InvalidProblemError(
            f"Expected an SVCProblem, not {type(problem).__name__}. Make one: SVCProblem(X, y)."
        )
    return problem._instance  # noqa: SLF001 (this module's own class)


def data_of(problem: SVCProblem) -> TrainingData:
    """Return a problem's checked data."""
    return problem._data  # noqa: SLF001 (this module's own class)


def on_rows(
    problem: SVCProblem,
    rows: Array | None,
    *,
    is_positive: Array,
    classes: Array,
    weights: Array,
    gram: Gram | None,
) -> SVCProblem:
    """Return the same model on some of its rows, or on all, with other labels and weights.

    Nothing is checked again. With a kernel, `gram` is the Gram matrix of those rows.
    """
    X = problem.X if rows is None else arrays.read_only(arrays.take(problem.X, rows))
    may_centre = problem.fit_intercept and gram is None
    data = TrainingData(
        rows=MemoryRows(X, weights=weights, may_centre=may_centre),
        y=classes.take(is_positive),
        signs=arrays.read_only(2.0 * is_positive - 1.0),
        weights=weights,
        sample_weight=weights,
        classes=arrays.read_only(classes),
        class_factors=np.ones(2),
        feature_names=None,
    )
    features = KernelFeatures(gram) if gram else LinearFeatures()
    instance = replace(instance_of(problem), terms=_terms(data, problem.C), features=features)
    return _changed(problem, X=X, y=data.y, sample_weight=weights, _data=data, _instance=instance)


def _changed(problem: SVCProblem, **attributes: Any) -> SVCProblem:
    changed = object.__new__(SVCProblem)
    vars(changed).update(vars(problem), **attributes)
    return changed


def _terms(data: TrainingData, C: float) -> Terms:
    """Return one term for each row: its label is the sign, and C times its weight is the cost."""

    def costs_at_C(block: Block) -> tuple[Array, bool]:
        weights = block.costs
        if math.isinf(C):
            return np.where(weights > 0, C, 0.0), True
        with np.errstate(over="ignore"):
            costs = C * weights
        none_vanished = np.count_nonzero(costs) == np.count_nonzero(weights)
        return costs, bool(none_vanished and costs.max(initial=0.0) < math.inf)

    terms = Terms(rows=data.rows, signs=data.signs, targets=CLASS_TARGET, costs=data.weights)
    costs, representable = terms.map_blocks(costs_at_C, read_X=False)
    if not all(representable):
        raise InvalidProblemError("C times a weight is outside float64's range. Rescale them.")
    return replace(terms, costs=arrays.read_only(costs))


def _arguments(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f.name: attributes[f.name] for f in fields(SVCProblem) if not f.name.startswith("_")}


def _name_features(problem: SVCProblem, names: tuple[Any, ...] | None) -> None:
    """Restore the column names, which `problem.X` no longer has."""
    vars(problem)["_data"] = replace(data_of(problem), feature_names=names)


def _checked_cost(C: Any) -> float:
    if isinstance(C, numbers.Real) and float(C) == math.inf:
        return math.inf
    return inputs.as_number("C", C, 0)


def _hard_margin(loss: TermLoss) -> HardMargin:
    if not loss.piecewise_linear:
        raise UnsupportedError(
            f"C=inf is the hard margin, which has no loss, so loss={loss.name!r} has no meaning "
            'there. Use a finite C, or loss="hinge".'
        )
    return HardMargin()


def _refuse_meaningless(*, convex: bool, linear: bool, ridge_only: bool, lazy: bool) -> None:
    if not linear and not ridge_only:
        raise UnsupportedError(
            "l1_ratio, penalty and constraints apply to the weights w, and a kernel model has "
            'none. Use kernel="linear", on explicit features if you need a curved boundary.'
        )
    if not convex and not (linear and ridge_only):
        raise UnsupportedError(
            "The 0/1 loss takes only the linear kernel, with no l1_ratio, penalty or constraints. "
            'A convex loss such as "hinge" takes them all.'
        )
    if lazy and not (linear and convex):
        raise UnsupportedError(
            "Dask data takes the linear kernel and a convex loss. For anything else, bring the "
            "rows into memory with .compute()."
        )
