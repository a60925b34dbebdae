"""What the benchmark measures: one cell per problem and contender."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import svm_cvx

PARTS = (
    *(
        "everyday",
        "large",
        "threads",
        "limits",
        "forms",
        "collapse",
        "peers",
        "smooth",
        "hard",
        "family",
    ),
    *("loo", "linear", "programs", "growth", "features", "dask"),
)
SUITE = ("a9a", "w8a", "mushrooms", "magic", "skin", "news20", "gaussian-200000x50")
EVERYDAY = (
    *("iris", "wine", "cancer", "digits", "sonar", "pima"),
    *("vehicle", "spam", "svmguide1", "letter", "shuttle", "fashion"),
)
_LOGISTIC = ["svm_cvx", "lbfgs", "newton-cholesky", "newton-cg", "liblinear-primal"]


@dataclass(frozen=True)
class Cell:
    """`model` is "hinge", "no-intercept", "rbf", "constrained" or the name of another loss.

    In the part "collapse" it may also be "group-lasso".
    In the part "hard" it may also be "l1-" and a loss, "quadratic" or "rbf-logistic".
    In the part "everyday" it is a kernel, "many" for RBF on many classes, "grid", or a command:
    "help" or "predict". "large" and "threads" have some of those.
    In the part "loo" it is the gamma of an RBF kernel, where "auto" is one over the columns.
    In the part "linear" it is the `multi_class` of `LinearSVC`.
    In the part "programs" it names a model that programs.py writes in plain CVXPY.
    In the parts "family" and "limits" it is a kernel and a model, such as "rbf-nu_svr".
    """

    part: str
    data: str
    model: str
    C: float
    contender: str


def all_cells(quick: bool) -> list[Cell]:
    """List the cells of the full or the quick benchmark."""
    peers = {"rehline": "rehline", "intelex": "sklearnex", "skglm": "skglm", "dask": "distributed"}
    groups = _quick() if quick else _full()
    return [
        Cell(part, data, model, C, contender)
        for part, data, model, C, contenders in groups
        for contender in contenders
        if contender not in peers or find_spec(peers[contender])
    ]


_Groups = Iterator[tuple[str, str, str, float, list[str]]]


def _pairs() -> list[str]:
    table = svm_cvx.list_solvers()
    able = table[table["installed"] & table["losses"].str.match(r"hinge\b")]
    # These problems have an intercept, and two classes.
    able = able[~able["solver"].isin(["liblinear", "joint"])]
    return [f"{form}/{row.solver}" for row in able.itertuples() for form in row.forms.split(", ")]


def _everyday(fitted: Iterable[str], searched: Iterable[str]) -> _Groups:
    for data in fitted:
        for kernel, C in (("rbf", 1.0), ("rbf", 100.0), ("linear", 1.0)):
            yield "everyday", data, kernel, C, ["svm_cvx", "libsvm", "intelex"]
    for data in searched:
        yield "everyday", data, "grid", 1.0, ["svm_cvx", "libsvm"]
    for command in ("help", "predict"):
        yield "everyday", "iris", command, 1.0, ["svm_cvx", "imports"]


def _at_scale() -> _Groups:
    for data in ("gaussian-10000x50", "magic", "a9a", "w8a", "skin-100000"):
        for C in (1.0, 100.0):
            yield "large", data, "rbf", C, ["svm_cvx", "intelex"]
    for data, model, C in (
        *(("a9a", "rbf", 1.0), ("gaussian-10000x500", "rbf", 1.0), ("magic", "rbf", 100.0)),
        *(("fashion", "rbf", 1.0), ("vehicle", "grid", 1.0)),
    ):
        yield "threads", data, model, C, ["one-thread", "two-threads"]
    for model in ("svc", "svr", "nu_svc", "nu_svr", "one_class"):
        yield "limits", "gaussian-100000x50", f"rbf-{model}", 1.0, ["svm_cvx"]
    yield "limits", "gaussian-4000x10", "precomputed-svc", 1.0, ["svm_cvx"]


def _smooth() -> _Groups:
    for data in ("a9a", "magic", SUITE[-1], "gaussian-200x1900"):
        yield "smooth", data, "logistic", 1.0, _LOGISTIC
    for data in ("a9a", "magic", SUITE[-1]):
        yield "smooth", data, "squared_hinge", 1.0, ["svm_cvx", "liblinear-primal"]
    yield "smooth", "news20-raw", "squared_hinge", 1.0, ["svm_cvx", "liblinear", "liblinear-primal"]


def _hard() -> _Groups:
    for data in ("colon-cancer", "news20", "a9a", "gaussian-3000x2100"):
        yield "hard", data, "l1-logistic", 1.0, ["svm_cvx", "liblinear-primal", "skglm"]
        yield "hard", data, "l1-squared_hinge", 1.0, ["svm_cvx", "liblinear-primal"]
    shuttles = [f"shuttle-{name}" for name in ("Rad.Flow", "Fpv.Close", "Fpv.Open")]
    for data in ("gaussian-2000x500", "a9a", *shuttles):
        yield "hard", data, "l1-hinge", 1.0, ["svm_cvx", "textbook"]
    yield "hard", "magic", "quadratic", 1.0, ["svm_cvx", "libsvm"]
    yield "hard", "magic", "rbf-logistic", 1.0, ["svm_cvx"]


def _family() -> _Groups:
    both = ["svm_cvx", "libsvm"]
    for data in ("diamonds", "diamonds-dollars"):
        yield "family", data, "linear-svr", 1.0, both
        yield "family", data, "linear-svr-no-intercept", 1.0, ["svm_cvx", "liblinear", "rehline"]
    for data in ("concrete", "diamonds-10000"):
        for model in ("rbf-svr", "rbf-nu_svr"):
            for C in (1.0, 10.0):
                yield "family", data, model, C, both
    yield "family", "svmguide1", "rbf-nu_svc", 1.0, both
    for data in ("concrete", "svmguide1", "diamonds-10000"):
        yield "family", data, "rbf-one_class", 1.0, both


def _full() -> _Groups:
    searched = ["sonar", "pima", "vehicle", "svmguide1", "digits", "letter-2000"]
    yield from _everyday(EVERYDAY, searched)
    yield "everyday", "classes-100", "many", 1.0, ["svm_cvx", "libsvm"]
    for data in ("sonar", "pima", "vehicle", "spam-2000"):
        yield "loo", data, "auto", 1.0, ["svm_cvx", "libsvm"]
    for data in ("sonar", "pima", "vehicle"):
        yield "loo", data, "scale", 1.0, ["svm_cvx", "libsvm"]
    yield from _at_scale()
    for data in ("gaussian-20000x50", "a9a"):
        yield "collapse", data, "hinge", 1.0, ["collapsed-clarabel", "textbook"]
    yield "collapse", "gaussian-100000x50", "group-lasso", 1.0, ["collapsed-clarabel", "textbook"]
    yield "peers", "heart_scale", "hinge", 1.0, ["svm_cvx", "libsvm", "textbook"]
    for data in SUITE:
        for C in (0.01, 1.0, 100.0):
            others = ["libsvm", "textbook"] if data in ("a9a", "magic") and C == 1 else []
            yield "peers", data, "hinge", C, ["svm_cvx", *others]
            yield "peers", data, "no-intercept", C, ["svm_cvx", "liblinear", "rehline"]
    yield from _smooth()
    yield from _hard()
    yield from _family()
    for data in ("news20", "news20-raw", "embeddings-10000", "embeddings-50000"):
        yield "linear", data, "ovr", 1.0, ["svm_cvx", "liblinear"]
    for data in ("news20", "letter", "fashion-pixels"):
        yield "linear", data, "crammer_singer", 1.0, ["svm_cvx", "liblinear"]
    for model in ("hinge", "pinball", "ordinal", "svdd", "robust", "logistic", "least-squares"):
        yield "programs", "gaussian-30000x50", model, 1.0, ["svm_cvx", "clarabel"]
    for shape in ("10000x50", "100000x50", "1000000x50", "20000x10", "20000x100", "20000x300"):
        yield "growth", f"gaussian-{shape}", "hinge", 1.0, ["svm_cvx", "X@w"]
    for model in ("hinge", "constrained"):
        yield "features", SUITE[-1], model, 1.0, ["svm_cvx"]
    yield "features", "a9a", "hinge", 1.0, ["warm-path", "cold-path"]
    yield "features", "cancer", "hinge", 1.0, ["import-svm_cvx", "import-cvxpy"]
    yield "features", "cancer", "rbf", 1.0, ["first-fit", "later-fit"]
    for number in range(5):
        yield "features", f"n60d2ATj{number}", "zero_one", 1.0, ["svm_cvx"]
    for data, C in (
        ("heart_scale", 1.0),
        ("german.numer", 100.0),
        ("cancer-raw", 1.0),
        ("breast-cancer", 1.0),
    ):
        yield "forms", data, "hinge", C, _pairs()
    yield "dask", "gaussian-20000000x50", "hinge", 1.0, ["dask"]


def _quick() -> _Groups:
    yield from _everyday(["wine"], searched=[])
    yield "loo", "iris", "auto", 1.0, ["svm_cvx", "libsvm"]
    yield "forms", "cancer", "hinge", 0.1, _pairs()
    yield "collapse", "gaussian-5000x20", "hinge", 1.0, ["collapsed-clarabel", "textbook"]
    yield "collapse", "gaussian-5000x20", "group-lasso", 1.0, ["collapsed-clarabel", "textbook"]
    yield "peers", "gaussian-5000x20", "no-intercept", 0.1, ["svm_cvx", "liblinear", "rehline"]
    yield "peers", "gaussian-2000x20", "hinge", 1.0, ["svm_cvx", "libsvm", "textbook"]
    yield "peers", "gaussian-2000x20", "rbf", 1.0, ["svm_cvx", "libsvm"]
    yield "hard", "gaussian-60x600", "l1-logistic", 1.0, ["svm_cvx", "liblinear-primal"]
    yield "hard", "gaussian-300x20", "l1-hinge", 1.0, ["svm_cvx", "textbook"]
    yield "hard", "gaussian-1000x3", "quadratic", 1.0, ["svm_cvx", "libsvm"]
    yield "family", "gaussian-3000x5", "linear-svr-no-intercept", 0.1, ["svm_cvx", "liblinear"]
    yield "family", "cancer", "rbf-nu_svc", 1.0, ["svm_cvx", "libsvm"]
    yield "linear", "wine", "crammer_singer", 1.0, ["svm_cvx", "liblinear"]
    yield "programs", "gaussian-2000x20", "ordinal", 1.0, ["svm_cvx", "clarabel"]
    for shape in ("10000x50", "100000x50"):
        yield "growth", f"gaussian-{shape}", "hinge", 1.0, ["svm_cvx", "X@w"]
