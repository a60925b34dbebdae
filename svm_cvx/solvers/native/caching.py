"""The cache of kernel values that `smo` and `newton` share with the certificate."""

from dataclasses import replace

from svm_cvx.kernels.cache import rows_that_fit
from svm_cvx.model.instance import Instance
from svm_cvx.solvers.entry import Settings


def with_cache(instance: Instance, settings: Settings) -> Instance:
    """Keep the rows of K, if all would fit, so that the certificate need not compute them again."""
    features = instance.features
    if features.kernel and features.width(instance.rows) <= rows_that_fit(settings.options):
        return replace(instance, features=features.cached())
    return instance
