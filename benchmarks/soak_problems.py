"""The soak's problems. Each is a function of its seed alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.random import Generator
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx

LOSSES = ("hinge", "hinge", "squared_hinge", "logistic", "exponential")


@dataclass(frozen=True, kw_only=True)
class Case:
    """The arguments of a problem and of its solve, and what is known of it by construction."""

    X: Any
    y: Any
    model: dict[str, Any]
    kind: Any = svm_cvx.SVCProblem
    options: dict[str, Any] = field(default_factory=dict)
    chunk_rows: int | None = None  # if given, the rows go on Dask
    feasible: bool | None = True  # whether the constraints leave a point; None if unknown
    # For plain CVXPY: the same problem in units of 1, and the factor between their objectives.
    reference: "Case | None" = None
    factor: float = 1.0
    plain_penalty: Callable[..., Any] | None = None  # with no auxiliary variable, to evaluate

    def problem(self) -> Any:
        """State the problem. One class has no y."""
        data = (self.X,) if self.y is None else (self.X, self.y)
        return self.kind(*data, **self.model)


class HuberHinge(svm_cvx.Loss):
    """The hinge with its corner rounded, as a loss that the exact check does not know."""

    name = "huber_hinge"

    def value(self, margins: Any) -> Any:
        u = -self.derivative(margins)
        return u * (1 - margins) - u**2 / 4

    def derivative(self, margins: Any) -> Any:
        return -np.clip(2 * (1 - margins), 0, 1)

    def second_derivative(self, margins: Any) -> Any:
        return 2.0 * ((margins > 0.5) & (margins < 1))

    def dual(self, u: Any) -> Any:
        return u - u**2 / 4

    def expression(self, margins: Any) -> Any:
        return cp.huber(cp.pos(1 - margins), 0.5)

    def dual_expression(self, u: Any) -> Any:
        return u - cp.square(u) / 4


def make_case(seed: int) -> tuple[str, Case]:
    """Return the family's name and the problem."""
    family = _SCHEDULE[seed % len(_SCHEDULE)]
    return family, FAMILIES[family][0](np.random.default_rng(seed))


def pick(rng: Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def blobs(rng: Generator, n: int, d: int, distance: float | None = None) -> tuple[Any, Any]:
    y = np.where(rng.random(n) < pick(rng, 0.5, 0.5, 0.1), 1.0, -1.0)
    y[:2] = 1, -1
    distance = pick(rng, 0, 1, 5) if distance is None else distance
    return rng.normal(size=(n, d)) + distance / math.sqrt(d) * y[:, None], y


def hostile(rng: Generator, X: Any) -> Any:
    """Give the rows the ills of real tables: ties, rare and redundant columns, units, offsets."""
    n, d = X.shape
    if rng.random() < 0.2:
        X = X.round()
    if rng.random() < 0.2:
        X[n // 2 :] = X[rng.integers(0, n // 2, n - n // 2)]
    if rng.random() < 0.25:
        rare = 1.0 * (np.arange(n) == rng.integers(n))
        X[:, 0] = (rare - rare.mean()) / rare.std()
    if rng.random() < 0.15:
        X[:, -1] = pick(rng, X[:, :-1].sum(axis=1), np.full(n, 0.1), np.zeros(n))
    sizes = 10 ** rng.uniform(-1, 1, pick(rng, 1, d))
    sizes = sizes ** pick(rng, 0, 1, 3, 5)
    if rng.random() < 0.25:
        return sp.csr_array(X * sizes * (rng.random(X.shape) < 0.5))
    offsets = rng.choice([-1, 0, 1], d) * 10 ** rng.uniform(0, 6, d)
    return (X + (rng.random() < 0.3) * offsets) * sizes


def _model(rng: Generator, n: int, decades: float = 4.0, **fixed: Any) -> dict[str, Any]:
    weights = rng.lognormal(0, 2, n) * ((rng.random(n) < 0.8) | (np.arange(n) < 2))
    model = {
        "C": 10 ** rng.uniform(-decades, decades),
        "loss": pick(rng, *LOSSES),
        "fit_intercept": bool(rng.random() < 0.8),
        "sample_weight": pick(rng, None, None, weights),
        "class_weight": pick(rng, None, None, "balanced"),
    }
    return model | fixed


def small_shape(rng: Generator) -> tuple[int, int]:
    return pick(rng, (4, 1), (12, 2), (30, 3), (60, 8), (6, 20))


def _linear(rng: Generator) -> Case:
    X, y = blobs(rng, *small_shape(rng))
    return Case(X=hostile(rng, X), y=y, model=_model(rng, len(y)))


def _l1(rng: Generator) -> Case:
    X, y = blobs(rng, *small_shape(rng))
    model = _model(rng, len(y), l1_ratio=pick(rng, 0.1, 0.7, 1.0, 1.0))
    return Case(X=hostile(rng, X), y=y, model=model)


def kernel_arguments(rng: Generator) -> dict[str, Any]:
    kernel = pick(rng, "rbf", "laplacian", "poly")
    gamma = pick(rng, "scale", "scale", 10 ** rng.uniform(-2, 1))
    return {
        "kernel": kernel,
        "gamma": gamma,
        "degree": int(rng.integers(1, 4)),
        "coef0": pick(rng, 0.0, 1.0),
    }


def _kernel(rng: Generator) -> Case:
    # The largest has more support vectors than one tile of the Gram matrix holds.
    X, y = blobs(rng, *(small_shape(rng) if rng.random() < 0.95 else (170, 2)))
    model = _model(rng, len(y), **kernel_arguments(rng))
    options = {"solver": "smo"} if model["loss"] == "hinge" and rng.random() < 0.2 else {}
    return Case(X=hostile(rng, X), y=y, model=model, options=options)


def _hard(rng: Generator) -> Case:
    X, y = blobs(rng, *small_shape(rng))
    shape = pick(rng, {}, {}, {"l1_ratio": pick(rng, 0.5, 1.0)}, kernel_arguments(rng))
    if rng.random() < 0.1:  # two rows of opposite classes that differ in their last digits
        X[1] = X[0] * (1 + 2.0 ** -rng.integers(30, 53))
    return Case(
        X=hostile(rng, X), y=y, model=_model(rng, len(y), C=math.inf, loss="hinge", **shape)
    )


def _wide(rng: Generator) -> tuple[Any, Any]:
    """Wide enough for the working sets, and for Newton's method in the multipliers."""
    X, y = blobs(rng, pick(rng, 8, 30), pick(rng, 230, 520))
    return hostile(rng, X), y


def _wide_l1(rng: Generator) -> Case:
    X, y = _wide(rng)
    return Case(X=X, y=y, model=_model(rng, len(y), l1_ratio=pick(rng, 0.01, 0.5, 1.0, 1.0)))


def _wide_smooth(rng: Generator) -> Case:
    X, y = _wide(rng)
    return Case(X=X, y=y, model=_model(rng, len(y), loss=pick(rng, *LOSSES[2:])))


def _polynomial(rng: Generator) -> Case:
    """High degrees on unscaled rows, which are sometimes enough for a collapse of the monomials."""
    X, y = blobs(rng, *pick(rng, (4, 1), (12, 2), (60, 1), (60, 3), (1_100, 1)))
    kernel = kernel_arguments(rng) | {"kernel": "poly", "degree": int(rng.integers(2, 6))}
    X = pick(rng, hostile(rng, X.copy()), X * 10 ** rng.uniform(0, 2))
    return Case(X=X, y=y, model=_model(rng, len(y), 3, **kernel))


def _large_cost(rng: Generator) -> Case:
    """The largest is solved by conjugate gradients, if its loss is smooth."""
    X, y = blobs(rng, 720 if rng.random() < 0.05 else 80, 2)
    kernel = {"kernel": pick(rng, "rbf", "laplacian"), "gamma": 2 ** rng.uniform(-7, 3)}
    model = _model(rng, len(y), C=2 ** rng.uniform(10, 20), **kernel)
    return Case(X=hostile(rng, X), y=y, model=model)


def _affine_constraints(rng: Generator, X: Any, intercept: bool) -> tuple[Any, bool | None]:
    """Return constraints in the units of X, and whether they leave a point."""
    X = X.toarray() if sp.issparse(X) else X
    d, mean = X.shape[1], X.mean(axis=0)
    deviation = X.std(axis=0)
    unit = 1 / np.where(deviation > 1e-9 * np.abs(mean), deviation, 1.0)
    a, level = rng.normal(size=d) / unit, rng.normal()
    tilt = 2.0 ** -rng.integers(10, 45)
    kinds: list[tuple[Callable[..., Any], bool | None]] = [
        (lambda w, b: [w <= 0], True),
        (lambda w, b: [w**1 >= 0.1 * unit], True),
        (lambda w, b: [w <= 0.1 * unit, w >= -0.1 * unit], True),
        (lambda w, b: [3 * w[0] == unit[0]], True),
        (lambda w, b: [a @ w == level, 2 * a @ w == 2 * level], True),
        (lambda w, b: [a @ w <= level, a @ w >= level], True),
        (lambda w, b: [w >= 0, (1 / unit) @ w == 1], True),
        (lambda w, b: [cp.diff(cp.hstack([0, w / unit])) >= 0], True),
        (lambda w, b: [X[1] @ w + b >= 1], intercept or None),
        (lambda w, b: [mean @ w + b == level], intercept or None),
        (lambda w, b: [b >= level], intercept or level <= 0),
        (lambda w, b: [a @ w >= 1, a @ w + tilt * w[0] / unit[0] <= 1 - tilt], None),
        (lambda w, b: [a @ w >= 1, a @ w <= 1 - tilt], False),
    ]
    return pick(rng, *kinds)


def _affine(rng: Generator) -> Case:
    hard = rng.random() < 0.2
    X, y = blobs(rng, *small_shape(rng), distance=5 if hard else None)
    X = hostile(rng, X)
    model = _model(rng, len(y), 3, l1_ratio=pick(rng, 0.0, 0.0, 0.5, 1.0))
    model["constraints"], feasible = _affine_constraints(rng, X, model["fit_intercept"])
    if hard:
        model |= {"C": math.inf, "loss": "hinge"}
    return Case(X=X, y=y, model=model, feasible=None if hard and feasible else feasible)


def _nonlinear(rng: Generator) -> Case:
    """X / R and C R^2 is the same problem, with w R times as long and P R^2 times as large."""
    X, y = blobs(rng, *pick(rng, (4, 2), (12, 2), (40, 4)))
    model, radius = _model(rng, len(y), 2), 10 ** rng.uniform(-1, 0.5)
    R = pick(rng, 1.0, 10 ** rng.uniform(-6, 9))
    model["l1_ratio"] = pick(rng, 0.0, 0.5, 1.0) if R == 1 else 0.0
    # Each takes the length of a unit of w, and a share `room` by which plain CVXPY stays inside.
    kinds: list[Callable[..., Any]] = [
        lambda w, b, R, room: [cp.norm(w) <= radius * R * (1 - room)],
        lambda w, b, R, room: [cp.norm(w - R) <= R / 10 * (1 - room)],
        lambda w, b, R, room: [cp.norm1(w) <= radius * R * (1 - room), w[0] == radius * R / 3],
        lambda w, b, R, room: [cp.log(w[0]) >= math.log(radius * R) + room],
        lambda w, b, R, room: [cp.sum_squares(w / R) + cp.square(b - 0.1) <= radius * (1 - room)],
        lambda w, b, R, room: [cp.inv_pos(w[1]) <= (1 - room) / (radius * R)],
        lambda w, b, R, room: [cp.SOC(w[0] - room * R, w[1:])],
        lambda w, b, R, room: [cp.ExpCone(w[0] + room * R, cp.Constant(R), w[1])],
        lambda w, b, R, room: [cp.bmat([[w[0], R / 2], [R / 2, w[1]]]) >> room * R * np.eye(2)],
        lambda w, b, R, room: [
            cp.sum(cp.power(cp.abs(w), 1.999, approx=not room)) <= (R / 3) ** 1.999 * (1 - room)
        ],
        lambda w, b, R, room: [cp.norm(w) <= radius * R, w[0] >= 1.01 * radius * R],
    ]
    kind = pick(rng, *kinds)
    reference = Case(X=X, y=y, model=model | {"constraints": lambda w, b: kind(w, b, 1.0, 1e-7)})
    scaled = model | {"C": model["C"] * R**2, "constraints": lambda w, b: kind(w, b, R, 0.0)}
    feasible = kind is not kinds[-1]
    return Case(X=X / R, y=y, model=scaled, feasible=feasible, reference=reference, factor=R**2)


def _penalties(rng: Generator, d: int, unit: float) -> list[tuple[Any, Any]]:
    """Pair each penalty with None, or with the same in auxiliary variables of size `unit`.

    The second returns its penalty and its constraints.
    """
    a, A = rng.normal(size=d), rng.normal(size=(d - 1, d))
    level, pull = rng.normal(), rng.uniform(0.1, 0.9)
    t, s = cp.Variable() / unit, cp.Variable(2) / unit
    u = cp.Variable(d) / unit
    up, down = (cp.Variable(d, nonneg=True) / unit for _ in range(2))
    return [
        (lambda w, b: cp.norm(w[:1]) + cp.norm(w[1:]), None),
        (lambda w, b: cp.quad_form(w, A.T @ A), None),
        (lambda w, b: cp.tv(w), None),
        (lambda w, b: cp.sum_squares(cp.neg(w)) + cp.norm(cp.pos(-A @ w - 0.1)), None),
        (lambda w, b: cp.square(cp.pos(cp.max(cp.hstack([1e-12 * w[0], -w[1]])))), None),
        (lambda w, b: cp.normNuc(cp.reshape(w, (2, d // 2), order="F")), None),
        (lambda w, b: cp.sum_squares(w - a) - 5, None),
        (lambda w, b: cp.norm1(w) + pull * cp.sum(w), None),
        (lambda w, b: cp.sum(cp.exp(w)) + cp.norm(w) - d, None),
        (lambda w, b: cp.square(w[0]) - cp.log(w[0]), None),
        (lambda w, b: cp.square(b - level), None),
        (lambda w, b: cp.abs(b - level) + pull * b, None),
        (lambda w, b: cp.sum(cp.pos(cp.abs(A @ w + b) - 0.1)), None),
        (lambda w, b: cp.abs(a @ w), lambda w, b: (t, [a @ w <= t, -t <= a @ w])),
        (lambda w, b: cp.abs(a @ w + b), lambda w, b: (t, [cp.abs(a @ w + b) <= t])),
        (lambda w, b: cp.norm1(w), lambda w, b: (cp.sum(up + down), [w == up - down])),
        (
            lambda w, b: cp.norm(w[:1]) + cp.norm(w[1:]),
            lambda w, b: (cp.sum(s), [cp.norm(w[:1]) <= s[0], cp.norm(w[1:]) <= s[1]]),
        ),
        (
            lambda w, b: cp.sum(cp.huber(w, 0.5)),
            lambda w, b: (cp.sum_squares(w - u) + cp.norm1(u), []),
        ),
    ]


def _own_penalty(rng: Generator) -> Case:
    """Plain CVXPY gets the penalty with no auxiliary variable, and in units of 1 as above."""
    X, y = blobs(rng, *pick(rng, (4, 2), (12, 2), (40, 4), (40, 4), (1_100, 2)))
    R = pick(rng, 1.0, 10 ** rng.uniform(-6, 9))
    model = _model(rng, len(y), 2, l1_ratio=pick(rng, 0.0, 0.5, 1.0) if R == 1 else 0.0)
    if len(y) > 40:
        model["loss"] = "hinge"
    strength = 10 ** rng.uniform(-3, 3)
    unit = pick(rng, 1.0, 10 ** rng.uniform(-9, 9))
    plain, lifted = pick(rng, *_penalties(rng, X.shape[1], unit))
    reference = Case(X=X, y=y, model=model | {"penalty": lambda w, b: strength * plain(w, b)})

    stated = lifted or (lambda w, b: (plain(w, b), []))
    scaled = model | {
        "C": model["C"] * R**2,
        "penalty": lambda w, b: R**2 * strength * stated(w / R, b)[0],
        "constraints": lambda w, b: stated(w / R, b)[1],
    }
    return Case(X=X / R, y=y, model=scaled, reference=reference, factor=R**2)


def _hostile_penalty(rng: Generator) -> Case:
    """No other solver can be trusted on such rows, so only the penalty's value is independent."""
    X, y = blobs(rng, *pick(rng, (4, 2), (12, 2), (40, 4)))
    model = _model(rng, len(y), 3, l1_ratio=pick(rng, 0.0, 0.0, 0.5, 1.0))
    strength = 10 ** rng.uniform(-3, 3)
    plain, lifted = pick(rng, *_penalties(rng, X.shape[1], 1.0))
    stated = lifted or (lambda w, b: (plain(w, b), []))
    model["penalty"] = lambda w, b: strength * stated(w, b)[0]
    model["constraints"] = lambda w, b: stated(w, b)[1]
    X = hostile(rng, X)
    return Case(X=X, y=y, model=model, plain_penalty=lambda w, b: strength * plain(w, b))


def _custom(rng: Generator) -> Case:
    """A loss or a kernel of the user's own. Plain CVXPY gets such a kernel's features."""
    X, y = blobs(rng, *small_shape(rng))
    model = _model(rng, len(y), 2)
    kind = pick(rng, "loss", "precomputed", "function")
    if kind == "loss":
        model |= {"loss": HuberHinge(), "l1_ratio": pick(rng, 0.0, 0.5)}
        return Case(X=X, y=y, model=model, reference=Case(X=X, y=y, model=model))
    if kind == "precomputed":
        reference = Case(X=X, y=y, model=model)
        return Case(X=X @ X.T, y=y, model=model | {"kernel": kind}, reference=reference)
    values, vectors = np.linalg.eigh(rbf_kernel(X))
    reference = Case(X=vectors * np.sqrt(values.clip(0)), y=y, model=model)
    return Case(X=X, y=y, model=model | {"kernel": rbf_kernel}, reference=reference)


def _zero_one(rng: Generator) -> Case:
    X, y = blobs(rng, *pick(rng, (5, 1), (8, 2), (10, 2)), distance=pick(rng, 0.5, 2))
    unit = pick(rng, 1.0, 10 ** rng.uniform(-6, 6))
    model = _model(rng, len(y), 3, loss="zero_one")
    model["C"] /= unit**2
    X = pick(rng, X, X, X.round(), X + 1e4, X * [1e2, 1e-2][: X.shape[1]])
    return Case(X=X * unit, y=y, model=model)


def _collapse(rng: Generator) -> Case:
    X, y = blobs(rng, int(rng.integers(1_000, 2_500)), int(rng.integers(1, 7)))
    X = hostile(rng, X)
    model = _model(rng, len(y), loss="hinge")
    extra = pick(rng, "plain", "plain", "plain", "hard", "l1", "constraints")
    feasible = True
    if extra == "hard":
        model["C"] = math.inf
    elif extra == "l1":
        model["l1_ratio"] = pick(rng, 0.5, 1.0)
    elif extra == "constraints":
        model["constraints"], feasible = _affine_constraints(rng, X, model["fit_intercept"])
    return Case(X=X, y=y, model=model, feasible=feasible)


def _blocks(rng: Generator) -> Case:
    """Rows in memory are summed in blocks of at most 32,768, and on Dask chunk by chunk."""
    on_dask = rng.random() < 0.5
    X, y = blobs(rng, 300 if on_dask else 34_000, 2)
    X = hostile(rng, X)
    X = X.toarray() if sp.issparse(X) else X
    return Case(X=X, y=y, model=_model(rng, len(y)), chunk_rows=110 if on_dask else None)


# Each family's maker, and its number of problems in every hundred.
FAMILIES: dict[str, tuple[Callable[[Generator], Case], int]] = {
    "linear": (_linear, 13),
    "l1": (_l1, 8),
    "kernel": (_kernel, 10),
    "wide l1": (_wide_l1, 5),
    "wide smooth": (_wide_smooth, 2),
    "polynomial": (_polynomial, 5),
    "kernel at large C": (_large_cost, 2),
    "hard margin": (_hard, 11),
    "affine constraints": (_affine, 10),
    "nonlinear constraints": (_nonlinear, 7),
    "own penalty": (_own_penalty, 5),
    "penalty on hostile rows": (_hostile_penalty, 3),
    "own loss or kernel": (_custom, 4),
    "0/1 loss": (_zero_one, 5),
    "collapse": (_collapse, 8),
    "several blocks": (_blocks, 2),
}
_SCHEDULE = [name for name, (_, count) in FAMILIES.items() for _ in range(count)]
