"""The library's messages speak of arguments. On the command line they speak of flags."""

import re

# Arguments that no sentence uses as a plain word, so that each mention becomes the flag.
_UNMISTAKABLE = {
    "Cs": "--Cs",
    "class_weight": "--class-weight",
    "cv": "--cv",
    "first_index": "--first-index",
    "fit_intercept": "--intercept",
    "gammas": "--gammas",
    "l1_ratio": "--l1-ratio",
    "n_jobs": "--n-jobs",
    "na_values": "--na-values",
    "random_state": "--seed",
    "skip_rows": "--skip-rows",
    "time_limit": "--time-limit",
    "tol": "--tol",
}
# These become flags only as name=value, as "the argument name", or where they open a message.
_WORDS = (
    *("C", "categorical", "coef0", "decimal", "degree", "drop", "epsilon", "form", "format"),
    *("gamma", "header", "kernel", "label", "loss", "missing", "multiclass", "nu", "quantile"),
    *("encoding", "group", "keep", "weight"),
    *("reduce", "repeats", "scheduler", "scoring", "separator", "solver"),
)
_FLAGS = _UNMISTAKABLE | {word: f"--{word}" for word in _WORDS}
_PHRASES = {
    "Use X.compute().": "Leave out --scheduler.",
    "rows into memory with .compute().": "rows into memory by leaving out --scheduler.",
    "with CertifiedSVC.": "with `svm-cvx fit`.",
    "so standardise X.": "so add --standardize.",
    "pass reduce=False.": "leave out --reduce.",
    'Leave solver at "auto"': 'Leave --solver at "auto"',
    "Try the exact check,": "Try `svm-cvx verify --exact`,",
}

_QUOTED = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")"""
_ALONE = r"(?<![\w./\\-])"  # not within a word, a path or a flag
_NAMED = re.compile(r"[Tt]he argument (?P<named>\w+)")
_MENTION = re.compile(
    # The user's own text comes first, so that nothing within it is taken for an argument.
    rf"{_QUOTED}|^Cannot \w+ .*?:(?= )|(?:one of|columns): .*"
    rf"|{_ALONE}(?P<set>\w+)=(?P<value>{_QUOTED}|[\w.+-]*\w)"
    rf"|{_NAMED.pattern}"
    rf"|^(?P<opening>{'|'.join(_WORDS)})(?= )"
    rf"|{_ALONE}(?P<bare>{'|'.join(_UNMISTAKABLE)})(?![\w/-]|\.\w)"
)


def in_flags(message: str) -> str:
    """Return a message of the library as the command says it."""
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _MENTION.sub(_as_flag, message)


def note_in_flags(note: str) -> str:
    """Do the same for a reader's note, where any other word may be a column's name."""
    return _NAMED.sub(lambda mention: _FLAGS.get(mention["named"], mention[0]), note)


def _as_flag(mention: re.Match[str]) -> str:
    flag = _FLAGS.get(mention["set"] or mention["named"] or mention["opening"] or mention["bare"])
    value = mention["value"]
    if flag is None:
        return mention[0]
    if value in (None, "True"):
        return flag
    if value == "False":
        return flag.replace("--", "--no-")
    needs_no_quotes = re.fullmatch(r"""['"][\w.,-]+['"]""", value)
    return f"{flag} {value[1:-1] if needs_no_quotes else value}"
