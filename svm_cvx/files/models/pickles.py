"""The state in a public object's pickle: its entry, and any attributes that its user gave it."""

import inspect
from functools import cache, cached_property
from typing import Any

from svm_cvx.estimators import entries
from svm_cvx.estimators.entries import Entry
from svm_cvx.files.models.archive import VERSION, require_readable
from svm_cvx.models.table import IN_FILES
from svm_cvx.pickling import is_ours, our_name, public_class

_ENTRY = "svm_cvx"  # the key of a state that holds the entry

# These consist of tables, plain values and other public objects. Each key names an attribute.
_ATTRIBUTES = {
    "Audit": {
        name: name
        for name in (
            *("problem", "solution", "certificate", "suboptimality", "changed_predictions"),
            *("w_distance", "broken", "table"),
        )
    },
    "Benchmark": {"table": "table", "record": "record"},
    "CertifiedSearchCV": {"metric": "_metric"}
    | {
        name: name
        for name in (
            *("estimator", "Cs", "gammas", "grid", "cv", "scoring", "refit", "n_jobs"),
            "random_state",
            *("cv_results_", "n_splits_", "scorer_", "classes_", "refit_time_"),
            *("best_index_", "best_score_", "best_params_", "best_estimator_"),
            *("n_features_in_", "feature_names_in_"),
        )
    },
    "Comparison": {"verdict": "_verdict"}
    | {name: name for name in ("table", "solutions", "agree")},
    "Dataset": {"encoding": "_encoding", "means": "_means", "weights": "_weights"}
    | {name: name for name in ("X", "y", "rows", "ids", "notes")},
    "LossComparison": {"table": "table", "summary": "summary"},
    "RegularizationPath": {name: name for name in ("table", "solutions", "best_C")},
}


def state_of(item: Any) -> dict[str, Any]:
    """Return what the pickle of a public object holds."""
    kind = our_name(type(item))
    own = _own_attributes(kind)
    others = {name: value for name, value in vars(item).items() if name not in own}
    return {_ENTRY: {"version": VERSION, **_describe(item, kind)}, **others}


def attributes_from(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Return the attributes of an object of this class, from the state in any release's pickle."""
    kind = our_name(cls)
    others = dict(state)
    entry = others.pop(_ENTRY, None)
    if entry is None:
        from svm_cvx.files.models.migration import entry_of_pickle

        entry, others = entry_of_pickle(kind, state)
    else:
        require_readable(entry["version"], "This pickle")
    return _build(entry, kind) | others


@cache
def _own_attributes(kind: str) -> frozenset[str]:
    """Return the attributes that the entry gives, or that follow from it."""
    cls = public_class(kind)
    names = {*_ATTRIBUTES.get(kind, {}).values(), *inspect.signature(cls).parameters}
    for base in filter(is_ours, cls.__mro__):
        names.update(inspect.get_annotations(base))
        names.update(name for name, part in vars(base).items() if isinstance(part, cached_property))
    return frozenset(names)


# Each module is imported only for its own kinds, so that an estimator opens without CVXPY.


def _describe(item: Any, kind: str) -> Entry:
    if kind in _ATTRIBUTES:
        attributes = vars(item)
        keys = _ATTRIBUTES[kind].items()
        entry = {key: attributes[name] for key, name in keys if name in attributes}
        if kind == "Dataset":
            from svm_cvx.files.models.estimators import describe_encoding

            entry["encoding"] = describe_encoding(entry["encoding"])
        if kind == "RegularizationPath" and not isinstance(item.solutions, list):
            entry["solutions"] = item.solutions.entry()
        return entry
    if kind in IN_FILES:
        from svm_cvx.files.models.estimators import describe_estimator

        return describe_estimator(item)
    if kind.endswith("Problem") or kind == "Declaration":
        from svm_cvx.files.models.problems import describe_declaration, describe_problem

        return describe_declaration(item) if kind == "Declaration" else describe_problem(item, kind)
    describers: dict[str, Any] = {
        "Solution": entries.describe_solution,
        "Certificate": entries.describe_certificate,
        "Attempt": entries.describe_attempt,
    }
    return dict(describers[kind](item))


def _build(entry: Entry, kind: str) -> dict[str, Any]:
    if kind in _ATTRIBUTES:
        if kind == "Dataset":
            from svm_cvx.files.models.estimators import build_encoding

            entry = entry | {"encoding": build_encoding(entry["encoding"])}
        if kind == "RegularizationPath" and isinstance(entry["solutions"], dict):
            from svm_cvx.studies.exact_path import ExactPath

            entry = entry | {"solutions": ExactPath.from_entry(entry["solutions"])}
        if kind == "CertifiedSearchCV":
            entry = {"grid": None} | entry  # which came later
        return {name: entry[key] for key, name in _ATTRIBUTES[kind].items() if key in entry}
    if kind in IN_FILES:
        from svm_cvx.files.models.estimators import build_estimator

        return dict(vars(build_estimator(entry)))
    if kind.endswith("Problem") or kind == "Declaration":
        from svm_cvx.files.models.problems import build_declaration, build_problem

        built = build_declaration(entry) if kind == "Declaration" else build_problem(entry, kind)
        return vars(built)
    builders: dict[str, Any] = {
        "Solution": entries.build_solution,
        "Certificate": entries.build_certificate,
        "Attempt": entries.build_attempt,
    }
    return dict(vars(builders[kind](entry)))
