"""The four other estimators, against scikit-learn's own."""

import dask.array as da
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR, NuSVC, NuSVR, OneClassSVM
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from svm_cvx import (
    CertifiedNuSVC,
    CertifiedNuSVR,
    CertifiedOneClassSVM,
    CertifiedSearchCV,
    CertifiedSVR,
    InvalidProblemError,
)
from tests.family import GAMMA, SQUARED, noisy_plane, public

PAIRS = {
    "svr": (CertifiedSVR, SVR),
    "nu_svr": (CertifiedNuSVR, NuSVR),
    "nu_svc": (CertifiedNuSVC, NuSVC),
    "one_class": (CertifiedOneClassSVM, OneClassSVM),
}
# Their weights leave a class too light for nu=0.5. scikit-learn expects NuSVC to fail them too.
NO_FEASIBLE_NU = (
    "check_class_weight_classifiers",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
)


@parametrize_with_checks(
    [
        CertifiedSVR(),
        CertifiedSVR(kernel="rbf", loss=SQUARED),
        CertifiedNuSVR(),
        CertifiedNuSVC(kernel="rbf"),
        CertifiedOneClassSVM(),
        CertifiedSearchCV(CertifiedSVR(), Cs=[1, 10], cv=2),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    if isinstance(estimator, CertifiedNuSVC) and check.func.__name__ in NO_FEASIBLE_NU:
        with pytest.raises(InvalidProblemError, match="infeasible for these class sizes"):
            check(estimator)
    else:
        check(estimator)


@pytest.mark.parametrize("check", NO_FEASIBLE_NU[1:])
def test_weights_are_repeats_at_a_nu_that_they_admit(check):
    getattr(estimator_checks, check)("CertifiedNuSVC", CertifiedNuSVC(nu=0.3, kernel="rbf"))


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        *(
            ("svr", "concrete"),
            ("nu_svr", "concrete"),
            ("nu_svc", "sonar"),
            ("nu_svc", "svmguide1"),
        ),
        *(("one_class", "concrete"), ("one_class", "sonar"), ("one_class", "svmguide1")),
    ],
)
def test_the_scores_on_public_data_are_those_of_libsvm(kind, data, kernel):
    X, y = public(data, standardised=(kind, kernel) != ("one_class", "linear"))
    ours = PAIRS[kind][0](kernel=kernel, tol=1e-8).fit(X, y)
    theirs = PAIRS[kind][1](kernel=kernel, tol=1e-9).fit(X, y if kind != "one_class" else None)
    expected = scores_of(theirs, X)
    # LIBSVM holds its kernel values in single precision.
    np.testing.assert_allclose(scores_of(ours, X), expected, atol=1e-4 * np.abs(expected).max())
    assert ours.fit_status_ == 0


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_attributes_mean_what_they_do_in_scikit_learn(kind, kernel):
    X, y = noisy_plane(90)
    X += 2
    y = np.digitize(y, np.quantile(y, [0.3, 0.6])) if kind == "nu_svc" else y
    X = rbf_kernel(X) if kernel == "precomputed" else X
    weights = np.random.default_rng(0).uniform(0.5, 2, 90)
    ours, theirs = (
        estimator(kernel=kernel, gamma=GAMMA, tol=tol).fit(X, y, weights)
        for estimator, tol in zip(PAIRS[kind], (1e-9, 1e-10), strict=True)
    )
    names = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_"]
    names += ["coef_"] * (kernel == "linear") + ["offset_"] * (kind == "one_class")
    for name in names:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-4, 1e-3, name)
    np.testing.assert_allclose(scores_of(ours, X), scores_of(theirs, X), 1e-4, 1e-3)


@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5])
def test_at_most_nu_of_the_training_rows_are_flagged(nu):
    X, _ = noisy_plane(300)
    assert np.mean(CertifiedOneClassSVM(nu=nu).fit_predict(X) == -1) <= nu


@pytest.mark.parametrize(("multiclass", "largest"), [("ovo", 0.2), ("ovr", 0.125)])
def test_with_many_classes_the_nu_that_an_error_names_suits_every_problem(multiclass, largest):
    X, _ = noisy_plane(80)
    y = np.repeat([0, 1, 2], [30, 5, 45])
    model = CertifiedNuSVC(kernel="rbf", multiclass=multiclass)
    with pytest.raises(InvalidProblemError, match=f"works is {largest}\\. .*class 1 "):
        model.fit(X, y)
    assert model.set_params(nu=largest).fit(X, y).fit_status_ == 0


def test_a_w_of_zero_names_its_pair_of_classes():
    X, _ = noisy_plane(90)
    y = np.resize(["a", "b", "c"], 90)
    X[y == "a"] += 9
    with pytest.raises(InvalidProblemError, match="For the classes 'b' and 'c': The optimal w is"):
        CertifiedNuSVC(nu=0.2).fit(X, y)


def test_text_targets_are_refused_by_name():
    with pytest.raises(InvalidProblemError, match="Regression needs numbers in y"):
        CertifiedSVR().fit([[0], [1]], ["low", "high"])


def test_regression_on_dask_rows():
    X, y = noisy_plane(2000)
    lazy = da.from_array(X, (700, -1))
    np.testing.assert_allclose(
        CertifiedSVR().fit(lazy, y).predict(lazy), CertifiedSVR().fit(X, y).predict(X), atol=1e-3
    )
