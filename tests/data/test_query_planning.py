"""Dask reads its setting on import, so this runs in a process of its own."""

import os
import subprocess
import sys

SCRIPT = """
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

import svm_cvx

assert da.array_expr_enabled()
rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
y = np.where(X[:, 0] + rng.normal(size=400) > 0, 1, -1)
frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(y=y), npartitions=3)
lazy = [(da.from_array(X, (150, 2)), da.from_array(y, 100)), (frame[list("abc")], frame["y"])]
for kind in (svm_cvx.SVCProblem, svm_cvx.SVRProblem):
    expected = svm_cvx.solve(kind(X, y))
    for rows, labels in lazy:
        solution = svm_cvx.solve(kind(rows, labels))
        assert solution.certificate.holds
        np.testing.assert_allclose(solution.objective, expected.objective, rtol=2e-6)
        scores = solution.decision_function(rows).compute()
        np.testing.assert_allclose(scores, X @ solution.w + solution.b, atol=1e-12)
        support = np.flatnonzero(solution.alpha.compute())
        assert set(np.asarray(solution.support)) <= set(support)
        assert len(np.asarray(solution.slack)) == 400
        assert np.asarray(solution.predict(rows)).shape == (400,)
        repr(solution)
model = svm_cvx.CertifiedSVC().fit(*lazy[0], sample_weight=da.ones(400, chunks=70))
svm_cvx.save_model(model, "model.svm")
np.testing.assert_array_equal(svm_cvx.load_model("model.svm").predict(X), model.predict(lazy[0][0]))

from typer.testing import CliRunner
from svm_cvx.cli.main import app

frame.to_parquet("parts")
for line in ("fit parts -o m.svm --standardize", "verify m.svm parts", "path parts --Cs 1,2"):
    result = CliRunner().invoke(app, f"{line} --scheduler threads", catch_exceptions=False)
    assert result.exit_code == 0, result.output
"""


def test_rows_on_dask_with_query_planning(tmp_path):
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    command = [sys.executable, "-c", SCRIPT]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
