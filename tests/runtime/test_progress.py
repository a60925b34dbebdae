"""What `verbose` prints."""

import re
import time

import numpy as np
import pytest

import svm_cvx
from svm_cvx.runtime import progress
from svm_cvx.solvers import smo
from tests.support import blobs


def test_a_long_solve_tells_its_solver_and_its_gap(monkeypatch, capsys):
    look_over = smo.Search.look_over
    monkeypatch.setattr(progress, "_INTERVAL", 0.002)
    monkeypatch.setattr(smo.Search, "look_over", lambda *a: time.sleep(0.01) or look_over(*a))
    svm_cvx.solve(svm_cvx.SVCProblem(*blobs(3_000), kernel="rbf"), verbose=True)
    printed = capsys.readouterr()
    assert re.search(r"s, smo at iteration [\d,]+ with a gap of about \de", printed.err)
    assert printed.err.endswith("finished\n")
    assert not printed.out


def test_estimators_and_searches_count_their_work_only_when_asked(capsys):
    X, y = blobs()[0], np.arange(60) % 3
    svm_cvx.CertifiedSVC().fit(X, y)
    assert not capsys.readouterr().err
    svm_cvx.CertifiedSVC(verbose=2).fit(X, y)
    assert "3 of 3 done" in capsys.readouterr().err
    svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVR(), Cs=[1], verbose=True).fit(X, y)
    assert "5 of 5 done" in capsys.readouterr().err


def test_verbose_is_checked():
    with pytest.raises(svm_cvx.InvalidProblemError, match="verbose"):
        svm_cvx.CertifiedSVC(verbose="yes").fit(*blobs())
