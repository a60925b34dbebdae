"""The rows of a regression in a search, whose folds share one check and one Gram matrix."""

from typing import Any, cast

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.estimators.splitting import Subproblems, parts_need_no_check, stated_by, training_part
from svm_cvx.kernels.cache import rows_that_fit
from svm_cvx.model.features import KernelFeatures
from svm_cvx.problems.base import data_of, instance_of
from svm_cvx.problems.svr import RegressionProblem, on_target_rows


class TargetRows:
    """What `LabelledRows` is for a classifier."""

    def __init__(self, regressor: Any, X: Matrix, y: Array, weights: Array) -> None:
        self._regressor = regressor
        self._whole = cast(RegressionProblem, stated_by(regressor, X, y, sample_weight=weights))
        features = instance_of(self._whole).features
        self.gram = features.K.once if isinstance(features, KernelFeatures) else None

    def share_all_values(self) -> None:
        """Let all folds take their kernel values from one cache, if it can hold K."""
        options = self._regressor.solver_options
        if self.gram and len(self.gram.sizes) <= rows_that_fit(options or {}):
            self.gram = self.gram.cached()

    def can_keep(self, among: Array) -> bool:
        """A fold has one problem, which can be kept for every C."""
        return True

    def split(self, among: Array) -> Subproblems:
        """State the problem of these rows."""
        whole = self._whole
        if parts_need_no_check(self._regressor):
            part = on_target_rows(whole, among, self.gram and self.gram.subset(among))
        else:
            X = training_part(self._regressor, whole.X, among)
            part = whole.replace(X=X, y=whole.y[among], sample_weight=data_of(whole).weights[among])
        return Subproblems(problems=iter([(None, part)]))
