"""Running many independent cases, each a line of a CSV file, so that a run can be resumed."""

import argparse
import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

RESULTS = Path(__file__).parent / "results"

_LINES = 20  # of progress in a run


def parser_for(description: str | None, name: str) -> argparse.ArgumentParser:
    """Return a parser with the options that `run_cases` needs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=1, help="processes, of one thread each")
    parser.add_argument("--output", type=Path, default=RESULTS / f"{name}.csv")
    return parser


def run_cases(
    work: Callable[[Any], dict[str, Any]], cases: Iterable[Any], path: Path, jobs: int
) -> pd.DataFrame:
    """Run the cases that the file lacks, and return the rows of all of them."""
    cases = list(cases)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+", newline="", encoding="utf-8") as file:
        file.seek(0)
        done = {row["case"] for row in csv.DictReader(file)}
        left = [case for case in cases if str(case) not in done]
        calls = (delayed(_on_one_thread)(work, case) for case in left)
        for number, row in enumerate(Parallel(jobs, return_as="generator_unordered")(calls), 1):
            writer = csv.DictWriter(file, row)
            if not file.tell():
                writer.writeheader()
            writer.writerow(row)
            file.flush()
            if number % max(len(left) // _LINES, 10) == 0:
                print(f"{number:,} of {len(left):,}", flush=True)
    table = pd.read_csv(path, dtype={"case": str})
    return table[table["case"].isin(map(str, cases))]


def _on_one_thread(work: Callable[[Any], dict[str, Any]], case: Any) -> dict[str, Any]:
    with threadpool_limits(1):
        return {"case": case} | work(case)
