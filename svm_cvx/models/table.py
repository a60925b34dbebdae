"""The one table of the models. It holds only names, so reading it imports nothing heavy."""

from dataclasses import dataclass

from svm_cvx.pickling import is_ours


@dataclass(frozen=True, kw_only=True)
class Listing:
    """What one model is called in each place."""

    problem: str  # its public classes
    estimator: str
    in_files: str  # which never changes
    task: str  # the command's --task. Of two models with one task, --nu chooses.
    scikit_learn: str  # the class in sklearn.svm that solves the same problem
    libsvm: str  # its svm_type, as svm-train writes it
    libsvm_needs: tuple[str, ...]  # the arguments that such a file does not record
    libsvm_allows: tuple[str, ...] = ()  # and those of them that have a default


MODELS = (
    Listing(
        problem="SVCProblem",
        estimator="CertifiedSVC",
        in_files="svc",
        task="classify",
        scikit_learn="SVC",
        libsvm="c_svc",
        libsvm_needs=("C",),
        libsvm_allows=("class_weight",),
    ),
    Listing(
        problem="SVRProblem",
        estimator="CertifiedSVR",
        in_files="svr",
        task="regress",
        scikit_learn="SVR",
        libsvm="epsilon_svr",
        libsvm_needs=("C",),
        libsvm_allows=("epsilon",),
    ),
    Listing(
        problem="NuSVCProblem",
        estimator="CertifiedNuSVC",
        in_files="nu_svc",
        task="classify",
        scikit_learn="NuSVC",
        libsvm="nu_svc",
        libsvm_needs=("nu",),
    ),
    Listing(
        problem="NuSVRProblem",
        estimator="CertifiedNuSVR",
        in_files="nu_svr",
        task="regress",
        scikit_learn="NuSVR",
        libsvm="nu_svr",
        libsvm_needs=("C", "nu"),
    ),
    Listing(
        problem="OneClassProblem",
        estimator="CertifiedOneClassSVM",
        in_files="one_class",
        task="outliers",
        scikit_learn="OneClassSVM",
        libsvm="one_class",
        libsvm_needs=("nu",),
    ),
)

BY_CLASS = {name: model for model in MODELS for name in (model.problem, model.estimator)}


def listing_of(item: object) -> Listing:
    """Return the model of a problem or an estimator, which may be of a user's subclass."""
    names = [kind.__name__ for kind in type(item).__mro__ if is_ours(kind)]
    return BY_CLASS[names[0]]
