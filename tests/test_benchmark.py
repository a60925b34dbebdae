import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

RUN = [sys.executable, Path(__file__).parent.parent / "benchmarks/run.py", "--quick"]


def test_the_benchmark_writes_its_report_and_resumes(tmp_path):
    command = [*RUN, "--part", "collapse", "--output", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    header, first, *_ = (tmp_path / "results.csv").read_text().splitlines()
    (tmp_path / "results.csv").write_text(f"{header}\n{first}\n")
    subprocess.run(command, check=True, capture_output=True)
    assert (tmp_path / "results.csv").read_text().splitlines()[1] == first
    assert list(pd.read_csv(tmp_path / "results.csv")["status"]) == ["certified", "reached"] * 2
    assert "textbook" in (tmp_path / "report.md").read_text()


def test_everyday_work_is_reported_for_every_contender(tmp_path):
    command = [*RUN, "--part", "everyday", "--part", "loo", "--output", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["status"]) == {"certified", "done"}
    assert results.loc[results["part"] == "loo", "score"].max() == 1
    seconds = results.pivot_table("seconds", ["model", "C"], "contender").loc["linear", 1.0]
    ratio = seconds.drop("svm_cvx").min() / seconds["svm_cvx"]
    assert f"| {float(f'{ratio:.3g}'):g} | certified |" in (tmp_path / "report.md").read_text()


def test_many_classes_are_raced_with_their_memory_and_pickles(tmp_path):
    subprocess.run(
        [*RUN, "--part", "linear", "--output", tmp_path], check=True, capture_output=True
    )
    results = pd.read_csv(tmp_path / "results.csv")
    assert set(results["status"]) == {"certified", "done"}
    assert (results["pickle_mb"] > 0).all()
    assert "crammer_singer" in (tmp_path / "report.md").read_text()


def test_each_of_scikit_learns_own_tests_passes_or_has_its_reason():
    command = [sys.executable, RUN[1].with_name("sklearn_tests.py")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert int(re.search(r"^ *(\d+) passed$", result.stdout, re.MULTILINE)[1]) >= 150


def test_a_cell_past_the_cap_is_a_row(tmp_path):
    command = [*RUN, "--part", "collapse", "--cap", "1e-4", "--output", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    assert set(pd.read_csv(tmp_path / "results.csv")["status"]) == {"timed out"}


def test_reading_is_raced_against_pandas():
    command = [sys.executable, RUN[1].with_name("reading.py"), "--quick"]
    header, *rows = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    assert (header.split()[-3:], len(rows)) == ([b"ours", b"pandas", b"ratio"], 8)


def test_a_small_fit_makes_few_calls():
    command = [sys.executable, RUN[1].with_name("calls.py")]
    _, *lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    counts = {
        int(classes): (int(calls), int(files)) for classes, calls, files in map(bytes.split, lines)
    }
    assert 0 < counts[2][0] <= 400
    assert counts[2][1] <= 35
    assert counts[10][0] <= 2_500
