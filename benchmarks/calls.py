"""Count the package's own Python calls in a small fit: python benchmarks/calls.py.

Such a fit spends its time between the compiled loops and not in them. Unlike that time, the count
is the same on every machine.
"""

import sys
from collections import Counter
from types import FrameType
from typing import Any

import pandas as pd
from sklearn.datasets import make_classification

import svm_cvx

ROWS = 200
CLASSES = (2, 10)


def calls_by_file(classes: int) -> Counter[str]:
    """Count the calls of one RBF fit. Each step of a generator is a call."""
    X, y = make_classification(
        ROWS,
        n_features=10,
        n_informative=8,
        n_redundant=0,
        n_classes=classes,
        n_clusters_per_class=1,
        random_state=0,
    )
    model = svm_cvx.CertifiedSVC(kernel="rbf")
    model.fit(X, y)  # which imports and compiles
    counts: Counter[str] = Counter()

    def count(frame: FrameType, event: str, argument: Any) -> None:
        file = frame.f_code.co_filename
        if event == "call" and file.startswith(svm_cvx.__path__[0]):
            counts[file] += 1

    sys.setprofile(count)
    try:
        model.fit(X, y)
    finally:
        sys.setprofile(None)
    return counts


def main() -> None:
    """Print a line for each number of classes."""
    counts = {classes: calls_by_file(classes) for classes in CLASSES}
    rows = [(classes, by_file.total(), len(by_file)) for classes, by_file in counts.items()]
    print(pd.DataFrame(rows, columns=["classes", "calls", "files"]).to_string(index=False))


if __name__ == "__main__":
    main()
