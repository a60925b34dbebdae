"""Time small multiclass RBF problems against SVC: python benchmarks/many_classes.py."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import svm_cvx

_REPEATS = 5


def median_seconds(work: Callable[[], object]) -> float:
    """Return the median of some runs, after one that warms up."""
    work()
    return statistics.median(timeit.repeat(work, number=1, repeat=_REPEATS))


def main() -> None:
    """Print a Markdown row for each data set's fit, and for predicting one of its rows."""
    for name, load in (("iris", load_iris), ("wine", load_wine), ("digits", load_digits)):
        X, y = load(return_X_y=True)
        models = svm_cvx.CertifiedSVC(kernel="rbf"), SVC()
        for work, arguments in (("fit", (X, y)), ("predict", (X[:1],))):
            ours, theirs = (median_seconds(partial(getattr(m, work), *arguments)) for m in models)
            print(f"| {name} | {work} | {ours:.3g} | {theirs:.3g} | {ours / theirs:.0f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
