"""Very many classes, whose pairs are far more than their rows."""

import numpy as np
from sklearn.svm import SVC

from svm_cvx import CertifiedSVC
from tests.support import peak_bytes


def test_votes_are_counted_in_chunks_and_agree_with_svc():
    rng = np.random.default_rng(0)
    y = np.arange(300) // 3
    X = rng.normal(size=(100, 10))[y] + rng.normal(size=(300, 10)) / 2
    new = rng.normal(size=(6_000, 10))
    model = CertifiedSVC(kernel="rbf").fit(X, y)
    assert not model.fit_status_
    assert peak_bytes(lambda: model.predict(new)) < 8 * len(new) * 4_950 / 3
    peer = SVC(tol=1e-9).fit(X, y)
    np.testing.assert_array_equal(model.predict(new[:900]), peer.predict(new[:900]))
    expected = peer.decision_function(new[:900])
    np.testing.assert_allclose(model.decision_function(new[:900]), expected, atol=1e-5)
