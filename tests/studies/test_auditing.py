"""`audit` judges the problem that the estimator really had."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC

import svm_cvx
from tests.support import blobs


def mixed_table():
    X, y = blobs(200)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(town=[f"t{i % 41}" for i in range(200)])
    return frame.mask(np.eye(200, 5, dtype=bool) & (frame.columns == "a")), y


@pytest.mark.parametrize("nested", [False, True])
def test_audit_refuses_a_step_that_transformed_its_training_rows_differently(nested):
    frame, y = mixed_table()
    encoder = TargetEncoder()
    step = make_column_transformer((encoder, ["town"])) if nested else encoder
    pipeline = make_pipeline(step, LogisticRegression()).fit(frame[["town"]], y)
    with pytest.raises(svm_cvx.UnsupportedError, match="fit_transform"):
        svm_cvx.audit(pipeline, frame[["town"]], y)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_audit_takes_ordinary_steps(sparse_threshold):
    frame, y = mixed_table()
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler(), PCA(3)), list("abcd")),
        (OneHotEncoder(), ["town"]),
        sparse_threshold=sparse_threshold,
    )
    pipeline = make_pipeline(columns, "passthrough", LogisticRegression(tol=1e-10, max_iter=999))
    assert svm_cvx.audit(pipeline.fit(frame, y), frame, y).suboptimality < 1e-8


def test_audit_does_not_read_gamma_zero_as_scale():
    X, y = blobs()
    with pytest.raises(svm_cvx.UnsupportedError, match="gamma=0"):
        svm_cvx.audit(SVC(gamma=0.0).fit(X, y), X, y)
    linear = SVC(kernel="linear", gamma=0.0, tol=1e-9).fit(X, y)
    assert svm_cvx.audit(linear, X, y).suboptimality < 1e-5


def test_audit_takes_a_kernel_function():
    rows, labels = blobs()
    by_function = svm_cvx.audit(SVC(kernel=rbf_kernel).fit(rows, labels), rows, labels)
    by_name = svm_cvx.audit(SVC(gamma="auto").fit(rows, labels), rows, labels)
    found, expected = by_function.certificate, by_name.certificate
    assert found.primal_objective == pytest.approx(expected.primal_objective)
    assert found.dual_objective == pytest.approx(expected.dual_objective)
