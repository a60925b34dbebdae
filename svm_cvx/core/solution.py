"""What `solve` returns: the `Solution`, its `Certificate`, and the words for its rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, NoReturn

import numpy as np

from svm_cvx.core.answer import Answer, Multipliers
from svm_cvx.core.scoring import Predictor, Reach
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Numbers, RowVector, is_lazy
from svm_cvx.data.rows import marked_rows, over_rows
from svm_cvx.errors import InvalidProblemError, NotKnownError
from svm_cvx.kernels.functions import Precomputed
from svm_cvx.kernels.rounding import widened
from svm_cvx.pickling import Pickled

if TYPE_CHECKING:
    import pandas as pd

CERTIFIED = "certified"

ON_MARGIN = 1e-4  # about how well a gap of 1e-6 to 1e-8 locates a margin

_FINEST_TUBE = 1e-2  # of the targets' spread; roles are not told apart on a finer scale than this

_NEGLIGIBLE = 1e-6  # an alpha below this share of its range is a solver's trace
_SURELY_SUPPORT = 0.5  # one above this share counts, however far outside the margin its row is
_COLUMNS = {"slack": "slack", "alpha": "alpha", "mu": "mu", "role": "roles"}  # and their attributes
_UNBOUNDED = arrays.read_only(np.array([-np.inf, np.inf]))

# How much of the plain model's account of the rows still holds after a declaration was changed.
Known = Literal["all", "scores", "nothing"]


class Residuals(dict[str, float]):
    """A dict that cannot be changed. On its own it pickles as a plain one."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A certificate's residuals are read-only.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return dict, (dict(self),)


@dataclass(frozen=True, repr=False)
class Certificate(Pickled):
    """A proof of how far an answer is from the optimum.

    ``dual_objective <= optimum <= primal_objective``, with rounding error allowed for in both.
    The upper bound is the objective at a feasible point, and is infinite if none was found.

    For a program that maximises, the feasible point gives the lower bound.

    Attributes
    ----------
    primal_objective, dual_objective : float
    relative_gap : float
        (primal - dual) over the larger of their sizes, which is primal unless one is negative.
    holds : bool
        Whether the gap and every feasibility residual are at most `tol`.
    kkt : mapping
        The residual of each KKT condition at the answer as given, free of units.
    w_distance_bound : float
        A bound on the distance from w to the optimal w.
    independent : bool
        False if the lower bound rests on a solver's word, as it does for the 0/1 loss alone.
    tol : float
    worst_rows : tuple of int
        Up to five rows whose broken complementarity adds more than `tol` / rows to the gap.
    diagonal_shift : float
        What was added to the diagonal of a kernel matrix or a quadratic form, if rounding had left
        it indefinite or too nearly so to tell. The proof is of the problem with that matrix.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> certificate = svm_cvx.certify(problem, w=[2], b=-4)
    >>> certificate.holds, round(certificate.relative_gap, 6)
    (False, 0.75)
    """

    primal_objective: float
    dual_objective: float
    relative_gap: float
    holds: bool
    kkt: Mapping[str, float]
    w_distance_bound: float
    independent: bool
    tol: float
    worst_rows: tuple[int, ...]
    diagonal_shift: float = 0.0
    _exact: bool = False
    _has_bounds: bool = True  # which a stored check of the KKT conditions does not

    def __repr__(self) -> str:
        lines = [
            *self._verdict(),
            f"  {'relative_gap':<29}{self.relative_gap:.1e}",
            *(f"  {name:<29}{residual:.1e}" for name, residual in self.kkt.items()),
        ]
        if self.worst_rows and not self.holds:
            lines.append(f"  rows most at fault: {', '.join(map(str, self.worst_rows))}")
        return "\n".join(lines)

    def _verdict(self) -> list[str]:
        if not self._has_bounds:
            return [f"No proof was stored, only the objective {self.primal_objective:.10g}"]
        verdict = "holds" if self.holds else "does not hold"
        method = ", in ball arithmetic" if self._exact else ""
        caveat = "" if self.independent else " (its lower bound comes from a solver)"
        if self.diagonal_shift:
            caveat += f", for the matrix with {self.diagonal_shift:.2g} added to its diagonal"
        return [
            f"Certificate {verdict} at tol={self.tol:g}{method}{caveat}",
            f"  {self.dual_objective:.10g} <= optimum <= {self.primal_objective:.10g}",
        ]


def status_of(certificate: Certificate) -> str:
    """Return the word that tables and solutions use for a certificate's verdict."""
    return CERTIFIED if certificate.holds else "uncertified"


@dataclass(frozen=True, kw_only=True, eq=False)
class RowView:
    """A classifier's rows, whose margins y f(x) should reach 1 or, in nu-SVC, rho."""

    roles: ClassVar[Array] = np.array(["misclassified", "inside", "on_margin", "outside"])

    rho: float | None = None

    @property
    def target(self) -> float:
        return CLASS_TARGET if self.rho is None else self.rho

    @property
    def unit(self) -> float:
        """The size that the distances from the margin are judged by."""
        return abs(self.target) or 1.0

    def distances(self, margins: RowVector) -> RowVector:
        """Return how far each row is from paying anything, which is negative if it does."""
        return margins - self.target

    def ceilings(self, costs: RowVector, alpha: RowVector) -> RowVector:
        """Return the cost that bounds each alpha."""
        return costs

    def role_numbers(self, margins: RowVector) -> RowVector:
        """Return each row's place in `roles`."""
        return 1 * (margins > 0) + self._sides(margins)

    def width(self, length: float) -> float:
        """Return the width of the margin, for a w of this length."""
        return 2 * self.target / length if length else math.inf

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        """Return each row's x.w."""
        return signs * margins - b

    def columns(self, margins: RowVector) -> dict[str, Any]:
        """Return the columns of a solution's table that stand before the slack."""
        return {"margin": margins}

    def _sides(self, margins: RowVector) -> RowVector:
        """Return 0 for a row that pays, 1 for one on the margin, and 2 for the rest."""
        distances = self.distances(margins) / self.unit
        return 1 * (distances >= -ON_MARGIN) + (distances > ON_MARGIN)


@dataclass(frozen=True, kw_only=True, eq=False)
class JointView(RowView):
    """The rows of the joint model, whose own score should lead the best rival's by 1."""

    labels: Array  # the position of each row's class

    def width(self, length: float) -> float:
        """No two classes' w are further apart than the root of 2 times the length of all."""
        return super().width(math.sqrt(2) * length)


def joint_coefficients(alpha: Array, labels: Array) -> Array:
    """Return what each row is multiplied by in each class's w. Its own class has no alpha."""
    coefficients = -alpha
    coefficients[np.arange(len(alpha)), labels] = alpha.sum(axis=1)
    return coefficients


def rows_with_alpha(alpha: Array) -> Array:
    """Return the numbers of the rows that a kernel model refers to."""
    is_used: Any = alpha.any(axis=1) if alpha.ndim == 2 else alpha
    return np.asarray(is_used.nonzero()[0])


def used_rows(alpha: Array, index: Array | None) -> Array:
    """Return their numbers among the training rows, for a model on the rows `index` of those."""
    used = rows_with_alpha(alpha)
    return used if index is None else index[used]


def by_row(alpha: RowVector) -> RowVector:
    """Return each row's alpha, which in the joint model is the total over its rivals."""
    return alpha.sum(axis=1) if alpha.ndim == 2 else alpha


@dataclass(frozen=True, kw_only=True, eq=False)
class BoundaryView(RowView):
    """The rows of one class, whose margins x.w should reach rho."""

    roles = np.array(["outlier", "on_boundary", "inlier"])

    def role_numbers(self, margins: RowVector) -> RowVector:
        """A row is an outlier just where it is flagged."""
        scores = self.distances(margins)
        return 1 * (scores > 0) + (scores > ON_MARGIN * self.unit)

    def width(self, length: float) -> float:
        return super().width(length) / 2

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        return margins

    def columns(self, margins: RowVector) -> dict[str, Any]:
        return {"score": self.distances(margins), "margin": margins}


@dataclass(frozen=True, kw_only=True, eq=False)
class TubeView(RowView):
    """A regression's rows, whose margins are the residuals y - f(x)."""

    roles = np.array(["above_tube", "on_tube", "inside_tube", "below_tube"])

    y: RowVector
    epsilon: float
    quantile: float
    spread: float  # of y

    @property
    def unit(self) -> float:
        return float(min(max(self.epsilon, _FINEST_TUBE * self.spread), self.spread))

    def distances(self, margins: RowVector) -> RowVector:
        return self.epsilon - np.abs(margins)

    def ceilings(self, costs: RowVector, alpha: RowVector) -> RowVector:
        share = (alpha < 0) * (1 - self.quantile) + (alpha >= 0) * self.quantile
        return 2 * costs * share

    def role_numbers(self, margins: RowVector) -> RowVector:
        sides = self._sides(margins)
        return sides + 3 * ((sides == 0) & (margins < 0))

    def width(self, length: float) -> float:
        return 2 * self.epsilon

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        return (self.y - b) - margins

    def columns(self, margins: RowVector) -> dict[str, Any]:
        return {"target": self.y, "prediction": self.y - margins, "residual": margins}


@dataclass(frozen=True, kw_only=True)
class Attempt(Pickled):
    """One try of `solve`. `rows` is how many the solver saw; `status` is "failed" with no point."""

    form: str
    solver: str
    status: str
    solver_status: str
    relative_gap: float
    rows: int
    seconds: float
    unit_scale: bool = False
    solver_gap: float = math.nan  # of the solver's own answer, before any polish
    iterations: int | None = None
    polished: bool = False  # whether that answer fell short, and the polish replaced it
    extras: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)


class Vicinity(NamedTuple):
    """What is proved of every exact optimum, besides the distance of its w from the answer's."""

    # The least and the greatest change, from the answer. This b goes with the centred rows.
    b: Array = _UNBOUNDED
    rho: Array = _UNBOUNDED
    w: Array | None = None  # how far each weight can be, where that says more than the distance
    zero_weights: Array | None = None  # marks, under L1


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """What a `Solution` keeps for the package's own use."""

    margins: RowVector  # None where an estimator keeps no number for each row
    costs: RowVector
    signs: RowVector  # 0 where a stored model does not hold the label
    piecewise_linear: bool
    predictor: Predictor
    reported: float  # the objective that the solver claimed
    advice: str = ""  # on what to try next, if the answer is not certified
    view: RowView
    vicinity: Vicinity = Vicinity()  # noqa: RUF009 (which cannot be changed)
    known: Known = "all"
    slack: Array | None = None  # a changed declaration's own, where the margins do not give it


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Solution(Pickled):
    """An answer and its certificate. Row-wise fields have one entry per input row.

    That of a changed `Declaration` lacks whatever would hold only for the plain model, and says so.
    That of a `MulticlassProblem` has a row of `w`, an entry of `b` and a column of `alpha` for each
    class. A row's margin is its lead over its best rival, and its alpha elsewhere is their total.
    That of a CVXPY program has no model and no rows, since its answer is in its variables.

    Attributes
    ----------
    w : array, or None with a kernel
    monomial_weights : array or None
        The weights of a polynomial kernel's monomials, if it was solved on them. They then give the
        scores and the upper bound, and `certify` takes them as `w`.
    b : float
    alpha, mu, slack : array
        The multipliers of the margins and of the slacks (cost - alpha), and max(0, 1 - margin).
        In a nu model rho stands for the 1. In regression `alpha` is the textbook's alpha - alpha*,
        which is positive above the fit, and `slack` is how far the row lies outside the tube.
    margins : array
        y times the score. A margin is 1 on the margin, and negative on the wrong side.
        For one class it is x.w, and for regression the residual y - f(x).
    margin_width : float
        2 / |w|, the distance between the two margins. With a kernel it is in feature space.
        It is 2 rho / |w| for nu-SVC, rho / |w| for one class, and 2 epsilon for regression.
    rho, epsilon : float or None
        The margin of nu-SVC or one class, and the half-width of a regression's tube.
    table : pandas.DataFrame
        Each row's `label`, `margin`, `slack`, `alpha`, `mu` and `role`. One class has `score`
        in the place of `label`, and regression starts with `target`, `prediction` and `residual`.
        For Dask data it brings those columns into memory.
    objective : float
        The certificate's primal objective.
    status : "certified" or "uncertified"
    certificate : Certificate
    form, solver, solver_status : str
        What gave this answer, and what the solver said of it, if anything. The solver is "stand-in"
        if the best constant, or a first estimate, was better than every solver's answer.
    attempts : tuple
        Every try, with its `form`, `solver`, `status`, `solver_status`, `relative_gap`, `rows`,
        `seconds` and `unit_scale`. `solver_gap` is the gap of the solver's own answer, and
        `polished` says whether that fell short and the polish replaced it. `iterations` is None if
        the solver counts none, and `extras` holds a registered function's keys of its own.
    history : pandas.DataFrame or None
        With ``trace=True``, the `iteration`, `seconds`, `primal_objective`, `dual_objective` and
        `relative_gap` of each point. Its `stage` is the solver's name, or "result" for a last
        point that the polish or a stand-in gave.
    seconds : float
    support : array
        The rows whose alpha exceeds 1e-6 of the smaller of their cost and the largest alpha.
    roles : array
        "outside", "on_margin" (within 1e-4 of 1), "inside" or "misclassified" (margin <= 0).
        One class has "inlier", "on_boundary" and "outlier". Regression has "inside_tube",
        "on_tube", "above_tube" and "below_tube".
    b_interval : (float, float)
        The range of intercepts that are optimal with this w. A certified b is its middle.
    w_bounds : (array, array), or None with a kernel
        A lower and an upper bound on each weight of every exact optimum. Under L1, both are 0 for a
        weight that is proved to be zero at every optimum.
    multipliers : dict
        Of the user's constraints, by name.

    Examples
    --------
    >>> solution = svm_cvx.solve(svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1]))
    >>> solution.support, solution.predict([[2.5]])
    (array([1, 2]), array([1]))
    >>> solution.margins.round(6), round(solution.margin_width, 6)
    (array([2., 1., 1., 3.]), 2.0)
    """

    w: Array | None
    b: Numbers
    alpha: RowVector
    certificate: Certificate
    form: str
    solver: str
    solver_status: str
    attempts: tuple[Attempt, ...]
    seconds: float
    b_interval: tuple[Numbers, Numbers]
    multipliers: Multipliers
    history: "pd.DataFrame | None" = None
    _record: Record
    _proved: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        """Bind the point to its certificate, so that `dataclasses.replace` cannot part them."""
        parts = (self.w, self.b, self.alpha, self.multipliers, self.certificate)
        if self._proved is None:
            object.__setattr__(self, "_proved", parts)
        elif not all(map(_same, parts, self._proved)):
            raise InvalidProblemError(
                "A Solution's point and its certificate belong together, so neither can be "
                "replaced. To certify another point, use certify(problem, w=..., b=...)."
            )
        for array in (self.w, self.b, self.alpha, self.monomial_weights):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    @property
    def status(self) -> str:
        return status_of(self.certificate)

    @property
    def objective(self) -> float:
        return self.certificate.primal_objective

    @property
    def monomial_weights(self) -> Array | None:
        predictor = self._record.predictor
        return predictor.weights if predictor.monomials else None

    @property
    def margins(self) -> RowVector:
        self._require_scores("margins")
        if self._record.margins is None:
            raise NotKnownError(
                "LinearSVC and LinearSVR keep no margins, so that they stay small. Their "
                "decision_function and predict give each row's score."
            )
        return arrays.read_only(self._record.margins)

    @property
    def rho(self) -> float | None:
        return self._record.view.rho

    @property
    def epsilon(self) -> float | None:
        view = self._record.view
        return view.epsilon if isinstance(view, TubeView) else None

    @property
    def w_bounds(self) -> tuple[Array, Array] | None:
        self._require_scores("w_bounds")
        if self.w is None:
            return None
        vicinity = self._record.vicinity
        radii = self.certificate.w_distance_bound if vicinity.w is None else vicinity.w
        bounds = np.array([-widened(-self.w, radii), widened(self.w, radii)])
        if (is_zero := vicinity.zero_weights) is not None:
            bounds[:, is_zero] = 0.0
        return bounds[0], bounds[1]

    @cached_property
    def margin_width(self) -> float:
        self._require_plain_rows("margin_width")
        return self._record.view.width(length_of_w(self))

    @cached_property
    def mu(self) -> RowVector:
        self._require_plain_rows("mu")
        view = self._record.view
        alpha = np.abs(self.alpha) if isinstance(view, TubeView) else by_row(self.alpha)
        return view.ceilings(self._record.costs, self.alpha) - alpha

    @cached_property
    def slack(self) -> RowVector:
        if self._record.slack is not None:
            return self._record.slack
        self._require_plain_rows("slack")
        return np.maximum(0.0 - self._record.view.distances(self.margins), 0.0)

    @cached_property
    def support(self) -> RowVector:
        self._require_plain_rows("support")
        return marked_rows(is_support(self))

    @cached_property
    def roles(self) -> RowVector:
        self._require_plain_rows("roles")
        names = self._record.view.roles
        places = self._record.view.role_numbers(self.margins)
        return places.map_blocks(names.take, meta=names[:0]) if is_lazy(places) else names[places]

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        record = self._record
        columns = {} if record.known == "nothing" else record.view.columns(self.margins)
        for column, attribute in _COLUMNS.items():
            with suppress(NotKnownError):
                columns[column] = by_row(getattr(self, attribute))
        in_memory = {name: np.asarray(column) for name, column in columns.items()}
        classes = record.predictor.classes
        if classes is None or isinstance(record.view, BoundaryView):
            return pd.DataFrame(in_memory)
        signs = np.asarray(record.signs)
        positions = record.view.labels if isinstance(record.view, JointView) else signs > 0
        labels = classes.take(positions) if signs.all() else None
        return pd.DataFrame({"label": labels, **in_memory})

    def decision_function(self, X: Any) -> RowVector:
        """Return each row's score, which is positive for the second class or for an inlier."""
        self._require_scores("decision_function")
        return self._record.predictor.decision_function(X)

    def score_bounds(self, X: Any) -> tuple[Array, Array]:
        """Return a lower and an upper bound on the score that every exact optimum gives each row.

        They allow for rounding, and hold whether or not the answer is certified. They are infinite
        where the gap proves nothing: under pure L1, with the 0/1 loss, for an intercept beside a
        part that you wrote in CVXPY, and with a kernel that theory does not make semidefinite.
        The joint model's intercepts can all move alike, so its optima are taken with the sum that
        `b` has.
        """
        self._require_scores("score_bounds")
        predictor = self._record.predictor
        chunks = predictor.scorer().enclosed(predictor.checked(X), reaches_of(self))
        _, lower, upper = np.concatenate(list(chunks), axis=1)
        return (lower, upper) if np.ndim(self.b) else (lower[:, 0], upper[:, 0])

    def predict(self, X: Any) -> RowVector:
        """Return each row's label: for one class 1 or -1, and for regression its score."""
        self._require_scores("predict")
        return self._record.predictor.predict(X)

    def __repr__(self) -> str:
        return (
            f"Solution({self.status}, objective={self.objective:.10g}, "
            f"relative_gap={self.certificate.relative_gap:.1e}, form={self.form!r}, "
            f"solver={self.solver!r}, seconds={self.seconds:.3g}{self._help()})"
        )

    def _require_scores(self, wanted: str) -> None:
        if self._record.known == "nothing":
            raise NotKnownError(
                f"This solution has no {wanted}. It is of your own program, or of a declaration in "
                "which a row's score may no longer be x.w + b, so svm_cvx cannot know what it is. "
                "Compute it from the values of the variables."
            )

    def _require_plain_rows(self, wanted: str) -> None:
        if not len(self.alpha):
            self._require_scores(wanted)
        if self._record.known != "all":
            raise NotKnownError(
                f"This solution has no {wanted}. The declaration changed what holds a row or what "
                "the row pays, so the plain model's would be wrong. Use Solution.multipliers and "
                "the values of the declaration's variables."
            )

    def _help(self) -> str:
        """Say where the collapse or the polish did a part of the solver's work, or K was mended."""
        own = [a for a in self.attempts if (a.form, a.solver) == (self.form, self.solver)]
        answered = [attempt for attempt in own if attempt.status != "failed"]
        notes = ""
        if shift := self.certificate.diagonal_shift:
            notes += f", with {shift:.2g} added to the diagonal of a rounded matrix"
        for attempt in sorted(answered, key=lambda attempt: attempt.relative_gap)[:1]:
            if attempt.rows < len(self.alpha):
                notes += f", collapsed to {attempt.rows:,} of {len(self.alpha):,} rows"
            if attempt.polished:
                notes += f", polished from a gap of {attempt.solver_gap:.1e}"
        return notes


class Result:
    """What came of one program of a batch. A subclass builds the `Solution` only on demand."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.certified = solution.certificate.holds
        self.rho = solution.rho
        self.b = solution.b
        self.has_kernel = record_of(solution).predictor.kernel is not None

    @cached_property
    def alpha(self) -> RowVector:
        return self.solution.alpha

    @cached_property
    def costs(self) -> RowVector:
        return record_of(self.solution).costs

    @cached_property
    def is_support(self) -> Array:
        return np.asarray(is_support(self.solution))

    @cached_property
    def predictor(self) -> Predictor:
        return record_of(self.solution).predictor

    @property
    def reaches(self) -> list[Reach]:
        return reaches_of(self.solution)

    def used(self, index: Array | None) -> Array:
        """Return the training rows that its kernel refers to, if its own are the rows `index`."""
        return used_rows(self.alpha, index)


def record_of(solution: Solution) -> Record:
    """Return what a solution keeps besides its public fields."""
    return solution._record  # noqa: SLF001 (this module's own class)


def reaches_of(solution: Solution) -> list[Reach]:
    """Return how far any optimum is from the model that gives each of a solution's scores."""
    vicinity = record_of(solution).vicinity
    distance = solution.certificate.w_distance_bound
    changes = np.broadcast_to(vicinity.b.T, (np.size(solution.b), 2)).tolist()
    return [Reach(distance, vicinity.w, *change) for change in changes]


def answer_of(solution: Solution) -> Answer:
    """Return the point of a solution, as it is stated."""
    w = solution.monomial_weights if solution.w is None else solution.w
    return Answer(w=w, b=solution.b, alpha=solution.alpha, multipliers=solution.multipliers)


def length_of_w(solution: Solution) -> float:
    """Return |w|, which with a kernel is in feature space."""
    if (w := answer_of(solution).w) is not None:
        return float(np.hypot.reduce(w.ravel(), initial=0.0))
    # |w|^2 is the sum of alpha y x.w, and the predictor holds each alpha y that is not zero.
    record = record_of(solution)
    weights = record.predictor.weights
    if isinstance(record.view, JointView):
        if isinstance(record.predictor.kernel, Precomputed):
            raise NotKnownError("A joint solution keeps no value of a precomputed kernel for |w|.")
        scores = record.predictor.decision_function(record.predictor.references)
        return math.sqrt(max(np.vdot(weights, scores - solution.b), 0.0))
    signs = np.ones(len(solution.alpha))
    used = np.flatnonzero(solution.alpha)
    signs[used] = weights[: len(used)] / solution.alpha[used]
    products = record.view.products(solution.margins, signs, solution.b)[used]
    if len(weights) > len(used):  # it rests on further rows than X's
        rows = arrays.take(record.predictor.references, np.arange(len(used), len(weights)))
        further = record.predictor.decision_function(rows)
        products = np.append(products, further - solution.b)
    return math.sqrt(max(weights @ products, 0.0))


def is_support(solution: Solution) -> RowVector:
    """Mark the support vectors."""
    alpha = by_row(solution.alpha)
    return marks_of_support(record_of(solution), alpha, over_rows(np.maximum, abs(alpha)))


def marks_of_support(record: Record, alpha: RowVector, largest: Any) -> RowVector:
    """Do the same from the parts of a solution, or of a stack, given the largest |alpha|."""
    view = record.view
    floor = _NEGLIGIBLE
    if record.piecewise_linear and record.margins is not None:
        # An interior-point solver leaves a trace of alpha on rows that clearly lie outside.
        distances = view.distances(record.margins) / view.unit
        floor = np.minimum(np.maximum(distances, _NEGLIGIBLE), _SURELY_SUPPORT)
    return np.abs(alpha) > floor * np.minimum(view.ceilings(record.costs, alpha), largest)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray | float):
        return np.array_equal(first, second, equal_nan=True)
    return first is second
