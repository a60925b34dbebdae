"""Which solvers can take a problem, and the refusal of one that cannot."""

from collections.abc import Iterable, Iterator

from svm_cvx.errors import UnsupportedError
from svm_cvx.forms.catalogue import forms_of
from svm_cvx.model.instance import Instance
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.registry import SOLVERS


def able_solvers(instance: Instance, forms: list[str]) -> list[Solver]:
    """Return the installed solvers that can take the problem in one of these forms, but no peer."""
    able = capable(SOLVERS, instance, forms)
    return [entry for entry in able if entry.installed and not entry.is_peer]


def require_able(entry: Solver, instance: Instance, forms: list[str]) -> None:
    """Refuse a solver that cannot take the problem, and name those that can."""
    reason = entry.objection(instance)
    if reason is None and not forms_for(entry, forms):
        reason = f"the {' or '.join(forms)} form, only the {' or '.join(entry.forms)}"
    if reason:
        raise UnsupportedError(f"{entry.name} cannot solve {reason}. {who_can(instance, forms)}")


def forms_for(entry: Solver, forms: list[str]) -> list[str]:
    """Return those of these forms that the solver has."""
    return [form for form in forms if form in entry.forms]


def capable(names: Iterable[str], instance: Instance, forms: list[str]) -> Iterator[Solver]:
    """Yield those of these solvers that could take the problem, installed or not."""
    for name in names:
        entry = SOLVERS[name]
        if forms_for(entry, forms) and not entry.objection(instance):
            yield entry


def who_can(instance: Instance, forms: list[str]) -> str:
    """Name the solvers that can take the problem, for a refusal."""
    if able := able_solvers(instance, forms):
        return f"Installed solvers that can: {', '.join(sorted(entry.name for entry in able))}."
    if able := able_solvers(instance, forms_of(instance)):
        return f'With form="auto", these can: {", ".join(sorted(entry.name for entry in able))}.'
    return "No installed solver can. Use fewer rows."
