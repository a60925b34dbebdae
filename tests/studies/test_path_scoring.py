import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import svm_cvx
from svm_cvx import SVCProblem, regularization_path
from tests.support import blobs

CS = [0.02, 0.3, 5]


@pytest.mark.parametrize("scoring", ["roc_auc", "f1"])
@pytest.mark.parametrize("seed", [0, 3])
def test_scores_and_folds_are_those_of_scikit_learn(scoring, seed):
    X, y = blobs(121)
    path = regularization_path(SVCProblem(X, y), CS, 4, scoring=scoring, random_state=seed)
    folds = StratifiedKFold(4, shuffle=True, random_state=seed)
    models = [SVC(C=C, kernel="linear", tol=1e-9) for C in CS]
    expected = [cross_val_score(m, X, y, cv=folds, scoring=scoring).mean() for m in models]
    np.testing.assert_allclose(path.table["cv_score"], expected)
    assert path.best_C == CS[np.argmax(expected)]


@pytest.mark.parametrize(
    "options",
    [{"scoring": "f1"}, {"random_state": 1}, {"random_state": 1, "cv": StratifiedKFold(2)}],
)
def test_an_option_that_would_have_no_effect_is_refused(options):
    with pytest.raises(svm_cvx.UnsupportedError, match="cv"):
        regularization_path(SVCProblem(*blobs()), CS, **options)
