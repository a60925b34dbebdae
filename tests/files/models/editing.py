"""Changing one fact in a model file."""

from svm_cvx.files.models.archive import read_archive, write_archive


def edited(path, place, change, folder):
    """Return a copy of the file in which the value at a place such as "fit.costs" is changed."""
    content = read_archive(path)
    *parents, last = [int(key) if key.isdigit() else key for key in place.split(".")]
    holder = content
    for key in parents:
        holder = holder[key]
    holder[last] = change(holder[last])
    write_archive(content, folder / "edited.svm")
    return folder / "edited.svm"


def shift_last(values):
    """Change the last entry. In a row of three.csv, that is a column of zeros."""
    values = values.copy()
    values.flat[-1] += 1
    return values
