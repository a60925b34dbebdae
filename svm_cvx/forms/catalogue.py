"""Which forms a problem has."""

from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.model.instance import Instance

FORMS = ("primal", "hinge", "dual")


def forms_of(instance: Instance) -> list[str]:
    """Return the forms that this problem has."""
    return [form for form in FORMS if _objection(instance, form) is None]


def require_form(instance: Instance, form: str) -> None:
    """Refuse a form that is unknown or that this problem does not have."""
    if not isinstance(form, str) or form not in FORMS:
        raise InvalidProblemError(f"Unknown form {form!r}. The forms are {', '.join(FORMS)}.")
    if reason := _objection(instance, form):
        raise UnsupportedError(
            f"There is no {form} form here: {reason}. Use {' or '.join(forms_of(instance))}."
        )
    if refusal := instance.loss.size_objection(instance.rows.n):
        raise UnsupportedError(refusal)


def _objection(instance: Instance, form: str) -> str | None:
    if form == "dual" and instance.constraints and instance.constraints.nonlinear:
        return f"constraint {instance.constraints.nonlinear[0]!r} is not affine"
    if form == "dual" and instance.beyond_rows:
        return f"no formula gives the dual of {instance.beyond_rows}"
    return instance.loss.form_objection(form)
