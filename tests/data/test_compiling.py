import os
import subprocess
import sys

import numba

import svm_cvx.data.compiling  # noqa: F401 (it listens to Numba from here on)


def test_another_library_can_compile_a_function_that_has_no_module():
    def double(x):
        return 2 * x

    double.__module__ = None
    assert numba.njit(double)(4) == 8


def test_with_no_writable_cache_a_loop_is_compiled_all_the_same(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from svm_cvx.data.compiling import compiled\n"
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
