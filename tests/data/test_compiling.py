import numba

import svm_cvx.data.compiling  # noqa: F401 (it listens to Numba from here on)


def test_another_library_can_compile_a_function_that_has_no_module():
    def double(x):
        return 2 * x

    double.__module__ = None
    assert numba.njit(double)(4) == 8
