"""Run the benchmark: python benchmarks/run.py [--quick] [--part PART] [--output FOLDER].

Each cell runs in its own process. Finished cells are kept in results.csv, so that an interrupted
run resumes where it stopped; use another folder, or delete that file, to start afresh.
"""

import argparse
import csv
import importlib.metadata
import multiprocessing
import os
import platform
import sys
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_KEY = ["part", "data", "model", "C", "contender"]
_FIGURES = ["seconds", "status", "solver_status", "gap", "peer_tol", "passes"]
_FIGURES += ["one_row_seconds", "all_rows_seconds", "score", "pickle_mb", "alpha_mb"]
_COLUMNS = [*_KEY, *_FIGURES, "peak_mb", "client_mb", "data_mb", "versions", "hardware"]
_PACKAGES = ["svm_cvx", "numpy", "scipy", "numba", "cvxpy", "clarabel", "scikit-learn", "rehline"]
_UNTIMED_SECONDS = 1_800  # for loading data, finding the optimum and the Dask cell


def main() -> None:
    """Measure the cells that the CSV lacks, then write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="under two minutes, with no files")
    parser.add_argument("--part", action="append", help="only this part; repeatable")
    parser.add_argument("--output", type=Path, help="default: benchmarks/results/full or quick")
    parser.add_argument("--threads", type=int, default=1, help="for every contender")
    parser.add_argument("--cap", type=float, default=60.0, help="seconds for one fit")
    arguments = parser.parse_args()
    for name in ("OMP", "OPENBLAS", "MKL"):  # these must be set before NumPy is imported
        os.environ[f"{name}_NUM_THREADS"] = str(arguments.threads)

    import datasets
    import pandas as pd
    from cells import PARTS, all_cells
    from report import write_report

    cells = [c for c in all_cells(arguments.quick) if c.part in (arguments.part or PARTS)]
    if not cells or not set(arguments.part or ()) <= set(PARTS):
        parser.error(f"--part must be among {', '.join(PARTS)}, and have cells in this run")
    if absent := sorted({cell.data for cell in cells if not datasets.is_available(cell.data)}):
        print(f"Left out, since their files are absent: {', '.join(absent)}.", file=sys.stderr)
        cells = [cell for cell in cells if cell.data not in absent]
    default = Path(__file__).parent / "results" / ("quick" if arguments.quick else "full")
    folder = arguments.output or default
    folder.mkdir(parents=True, exist_ok=True)
    path, setting = folder / "results.csv", _setting(arguments.threads, arguments.cap)

    with path.open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        earlier = list(csv.DictReader(file))
        if any(row[name] != value for row in earlier for name, value in setting.items()):
            parser.error(f"{path} is from another setting. Use another --output.")
        done = {tuple(row[name] for name in _KEY) for row in earlier}
        writer = csv.DictWriter(file, _COLUMNS)
        if not file.tell():
            writer.writeheader()
        for number, cell in enumerate(cells, start=1):
            key = tuple(map(str, asdict(cell).values()))
            if key not in done:
                row = run_cell(cell, arguments.cap, arguments.quick)
                writer.writerow(asdict(cell) | row | setting)
                file.flush()
                print(f"{number}/{len(cells)}", *key, row["status"], row.get("seconds"), flush=True)
    print(write_report(pd.read_csv(path), folder))


def run_cell(cell: Any, cap: float, quick: bool) -> dict[str, Any]:
    """Measure a cell in a child process, which is killed if one fit outlasts the cap."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["svm_cvx.solving.solve", "pandas", "sklearn.svm", "sklearn.linear_model"]
    )
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(cell, sender, quick))
    process.start()
    sender.close()
    try:
        message: Any = False
        while isinstance(message, bool):
            if not receiver.poll(cap if message else _UNTIMED_SECONDS):
                return {"status": "timed out", "seconds": cap}
            message = receiver.recv()
        return dict(message) | ({"seconds": cap} if message["status"] == "never reached" else {})
    except EOFError:
        return {"status": "crashed"}
    finally:
        process.kill()
        process.join()


def _child(cell: Any, pipe: Connection, quick: bool) -> None:
    from measure import measure

    try:
        pipe.send(measure(cell, pipe.send, quick))
    except Exception as error:
        pipe.send({"status": f"failed: {error}"[:120]})


def _setting(threads: int, cap: float) -> dict[str, str]:
    from svm_cvx.studies.benchmarking import hardware

    installed = {
        d.name.lower().replace("svm-", "svm_"): d.version
        for d in importlib.metadata.distributions()
    }
    names = [*_PACKAGES, "scikit-learn-intelex", "skglm", "dask"]
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    machine = hardware()
    described = f"{machine['processor']}, {machine['cores']} cores, {machine['system']}"
    return {
        "versions": f"Python {platform.python_version()}, {versions}",
        "hardware": f"{described}; threads {threads}, cap {cap:g} s",
    }


if __name__ == "__main__":
    main()
