"""Time `read_data` against `pandas.read_csv`: python benchmarks/reading.py [--quick].

Each table is written to a temporary folder, and the two readers take turns on it, each with its
default threads.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import svm_cvx

SHAPES = [(40, 7_000), (1_000_000, 20)]
QUICK_SHAPES = [(40, 70), (1_000, 20)]
_REPEATS = 3

# By what the cells hold: how to draw them, and the arguments of pandas that write and read them.
_CELLS: dict[str, tuple[Callable[..., Any], dict[str, str]]] = {
    "all digits": (lambda rng, shape: rng.normal(size=shape), {}),
    "three decimals": (lambda rng, shape: rng.normal(size=shape).round(3), {}),
    "small integers": (lambda rng, shape: rng.integers(100, size=shape), {}),
    "decimal commas": (
        lambda rng, shape: rng.normal(size=shape).round(3),
        {"sep": ";", "decimal": ","},
    ),
}


def measure(rows: int, columns: int, cells: str, folder: Path) -> dict[str, Any]:
    """Return the best time of each reader, on a table with row numbers and a label."""
    draw, layout = _CELLS[cells]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(draw(rng, (rows, columns))).add_prefix("x")
    path = folder / "table.csv"
    frame.assign(kind=rng.choice(["no", "yes"], rows)).to_csv(path, **layout)
    if not np.array_equal(svm_cvx.read_data(path).X, frame):
        raise RuntimeError(f"read_data misread {rows} x {columns} cells of {cells}")

    readers = {
        "ours": lambda: svm_cvx.read_data(path),
        "pandas": lambda: pd.read_csv(path, **layout),
    }
    seconds = dict.fromkeys(readers, np.inf)
    for _ in range(_REPEATS):
        for name, read in readers.items():
            began = time.perf_counter()
            read()
            seconds[name] = min(seconds[name], time.perf_counter() - began)
    shape = f"{rows:,} x {columns:,}"
    return {"shape": shape, "cells": cells, **seconds, "ratio": seconds["ours"] / seconds["pandas"]}


def main() -> None:
    """Print a line for each table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="on small tables, to see that it runs")
    shapes = QUICK_SHAPES if parser.parse_args().quick else SHAPES
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(*shape, cells, Path(folder)) for shape in shapes for cells in _CELLS]
    print(pd.DataFrame(results).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
