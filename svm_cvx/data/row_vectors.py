"""Operations on a vector with an entry for each row, which may be on Dask.

NumPy would pass them on to Dask, whose own versions fail under query planning.
"""

import numpy as np

from svm_cvx.data.arrays import RowVector, is_lazy


def over_rows(operation: np.ufunc, vector: RowVector) -> float:
    """Reduce a vector by `np.add` or `np.maximum`, starting from zero."""
    if is_lazy(vector):
        from svm_cvx.data.dask_graphs import of_each_chunk

        vector = of_each_chunk(lambda chunk: operation.reduce(chunk, initial=0), vector)
    return float(operation.reduce(vector, initial=0))


def marked_rows(mask: RowVector) -> RowVector:
    """Return the numbers of the rows that a mask marks; for a mask on Dask, lazily."""
    if not is_lazy(mask):
        return np.flatnonzero(mask)
    from svm_cvx.data.dask_graphs import per_chunk

    numbers = per_chunk(lambda start, chunk: start + np.arange(len(chunk)), mask.chunks[0], mask)
    return numbers.astype(int)[mask]


def end_to_end(first: RowVector, second: RowVector) -> RowVector:
    """Join two vectors."""
    if not is_lazy(first):
        return np.concatenate([first, second])
    from svm_cvx.data.dask_graphs import joined

    return joined(first, second)
