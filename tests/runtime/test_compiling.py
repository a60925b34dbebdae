import os
import subprocess
import sys

import numba
import pytest

import svm_cvx.runtime.compiling  # noqa: F401 (it listens to Numba from here on)


def test_another_library_can_compile_a_function_that_has_no_module():
    def double(x):
        return 2 * x

    double.__module__ = None
    assert numba.njit(double)(4) == 8


def test_with_no_writable_cache_a_loop_is_compiled_all_the_same(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from svm_cvx.runtime.compiling import compiled\n"
        "@compiled\n"
        "def double(x):\n"
        "    return 2 * x\n"
        "print(double(4), len(double.signatures), double.stats.cache_path)\n"
    )
    blocked = tmp_path / "__pycache__"  # a file in the place of a folder stops even root
    blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    command = [sys.executable, tmp_path / "loop.py"]
    done = subprocess.run(command, env=os.environ | places, capture_output=True, text=True)
    assert done.stdout.split() == ["8", "1", "None"], done.stderr


LOOP = """
from svm_cvx.runtime.compiling import compiled
@compiled
def double(x):
    return 2 * x
print(double(4), sum(double.stats.cache_hits.values()))
"""
# Past this limit a write fails with an OSError, as it does on a full disk.
NO_ROOM = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""


def run_loop(folder, prelude=""):
    command = [sys.executable, "-c", f"{prelude}\nimport loop"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


@pytest.mark.parametrize(("files", "damage"), [("*.nbi", b""), ("*.nbc", b""), ("*.nb?", b"junk")])
def test_a_damaged_cache_is_replaced(files, damage, tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)
    assert run_loop(tmp_path) == "8 0"
    for file in tmp_path.rglob(files):
        file.write_bytes(damage)
    assert run_loop(tmp_path) == "8 0"
    assert run_loop(tmp_path) == "8 1"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_with_no_room_for_the_cache_a_loop_is_compiled_all_the_same(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)
    assert run_loop(tmp_path, "import numba, svm_cvx.runtime.compiling" + NO_ROOM) == "8 0"
    assert not list(tmp_path.rglob("*.nbc"))
