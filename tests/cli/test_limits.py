"""Oversized input is refused before it can use the memory."""

import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is a Linux one")

CAPPED = (
    "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)); "
    "from svm_cvx.cli.main import main; main()"
)
MANY_ROWS = "".join(f"{i % 2} 1:{i}\n" for i in range(60_000))
MANY_TEXTS = "name,y\n" + "".join(f"n{i},{i % 2}\n" for i in range(60_000))


def refusal(folder, arguments):
    command = [sys.executable, "-c", CAPPED, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("content", "options", "limit"),
    [
        ("1 1:1\n-1 2000000000:1\n", "", "60,000,000"),
        (MANY_ROWS, "--kernel rbf --solver clarabel", "5,000 rows"),
        (MANY_ROWS, "--loss zero_one", "2,000 rows"),
        (MANY_TEXTS, "--keep name", "encoding is 2,000"),
    ],
    ids=["index", "gram", "zero_one", "texts"],
)
def test_oversized_data(tmp_path, content, options, limit):
    (tmp_path / "data").write_text(content)
    assert limit in refusal(tmp_path, f"compare data {options}")


def test_a_model_file_that_unpacks_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", "{}")
        archive.writestr("0.npy", "")
        archive.getinfo("0.npy").file_size = 5 * 2**30
    assert "limit is 4 GiB" in refusal(tmp_path, "predict model data")
