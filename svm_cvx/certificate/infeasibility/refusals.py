"""Proving that constraints contradict each other, or that a hard margin has no solution."""

from dataclasses import replace

import numpy as np

from svm_cvx.certificate.constrained.existence import MAX_ENTRIES
from svm_cvx.certificate.infeasibility.farkas import ExactRows, as_fractions, find_witness
from svm_cvx.certificate.infeasibility.rays import has_dual_ray
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import with_zero_columns
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.errors import InfeasibleError, NotSeparableError
from svm_cvx.kernels.functions import Function, Kernel, Polynomial, Precomputed
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS
from svm_cvx.kernels.monomials import Monomials


def require_consistent(program: Program, deadline: float) -> None:
    """Raise `InfeasibleError` if the constraints contradict each other."""
    constraints = program.constraints
    if constraints is None:
        return
    if not constraints.u and not constraints.worst_violation(np.zeros(program.rows.d + 1)):
        return
    A, target, owners = as_inequalities(constraints)
    witness = None
    if (target > 0).any():  # or else zero meets every row
        witness = find_witness(A, target, np.zeros(A.shape[1] - 1), deadline)
    if witness is not None:
        names = sorted({owners[i] for i in np.flatnonzero(witness)})
    elif constraints.nonlinear and has_dual_ray(constraints):
        names = list(constraints.named)
    else:
        return
    raise InfeasibleError(f"No w and b satisfy the constraints {names}. Relax or remove one.")


def as_inequalities(constraints: Constraints) -> tuple[Matrix, Array, list[str]]:
    """Write the affine constraints as A (w, u, b) >= target, with each row's name."""
    rows = constraints.all_rows
    twice = np.flatnonzero(rows.equality)
    owners = rows.owners + [rows.owners[i] for i in twice]
    return arrays.stack([-rows.G, rows.G[twice]]), np.append(-rows.h, rows.h[twice]), owners


def require_separable(program: Program, deadline: float, *, among: Array | None = None) -> None:
    """Raise if the terms, or those with these numbers, show that a hard margin is impossible."""
    if not isinstance(program.loss, HardMargin):
        return
    terms = program.terms
    chosen = terms.costs > 0 if among is None else terms.scatter(among, np.ones(len(among), bool))
    block, numbers = terms.originals(chosen)
    kernel = program.features.kernel
    if program.features.written_out:  # a witness must hold before rounding
        block = replace(block, X=arrays.take(program.features.X, numbers))
        kernel = program.features.written_out.kernel
    weights = _contradictory_pair(block.X, block.signs)
    if weights is None:
        weights = _common_point(program, kernel, block, numbers, deadline)
    if weights is not None:
        # With an intercept the classes' weights are equal, so this makes each add up to 1.
        weights *= (2 if program.fit_intercept else 1) / weights.sum()
        error = NotSeparableError(
            f"The classes cannot be separated: a weighted average of {np.count_nonzero(weights)} "
            "rows shows that they overlap. The hard margin (⟦C=inf⟧) has no solution; use a "
            "finite C."
        )
        error.witness = program.terms.scatter(numbers, weights)
        raise error
    if program.constraints:
        G, target, _ = as_inequalities(program.constraints)
        auxiliary = G.shape[1] - terms.d - 1
        on_margins = with_zero_columns(block.margin_matrix(program.fit_intercept), auxiliary)
        A = arrays.stack([on_margins, G])
        target = np.append(block.targets, target)
        centre = np.append(terms.centre, np.zeros(auxiliary))
        if find_witness(A, target, centre, deadline) is not None:
            raise InfeasibleError(
                "No hyperplane that satisfies the constraints separates the classes. Use a finite "
                "C, or relax the constraints."
            )


def _contradictory_pair(X: Matrix, signs: Array) -> Array | None:
    """Find equal rows of opposite classes, which no kernel separates."""
    first, groups = find_duplicates(X, np.zeros(len(signs)))
    opposed = np.flatnonzero(signs != signs[first[groups]])
    if not len(opposed):
        return None
    return np.bincount([opposed[0], first[groups[opposed[0]]]], minlength=len(signs)).astype(float)


def _common_point(
    program: Program, kernel: Kernel | None, block: Block, numbers: Array, deadline: float
) -> Array | None:
    """Look for the witness in features that span the same functions as the kernel."""
    intercept = program.fit_intercept
    match kernel:
        case None:
            A = block.margin_matrix(intercept)
            return find_witness(A, block.targets, program.rows.centre, deadline)
        case Polynomial(semidefinite=True):
            found = _monomials(kernel, block.X, block.signs, intercept)
            if found is None:
                return None
            A, exact_rows = found
            return find_witness(A, block.targets, np.zeros(A.shape[1] - 1), deadline, exact_rows)
        case Precomputed() | Function() if len(numbers) <= MAX_FACTORED_ROWS:
            # Here the matrix is the data, and is not a rounded image of them.
            K = program.gram.block(numbers)
            A = replace(block, X=K).margin_matrix(intercept)
            return find_witness(A, block.targets, np.zeros(len(numbers)), deadline)
    return None  # the RBF and Laplacian kernels, at least, separate any distinct rows


def _monomials(
    kernel: Polynomial, X: Matrix, signs: Array, intercept: bool
) -> tuple[Array, ExactRows] | None:
    """Return the kernel's signed features, rounded and exactly, unless they are too many."""
    every_degree = kernel.coef0 > 0
    monomials = Monomials(kernel=kernel, columns=X.shape[1])
    if len(signs) * monomials.count > MAX_ENTRIES:
        return None
    X = arrays.dense(X)
    # The polynomials up to a degree are the same about any origin, and in any units.
    origin = np.median(X, axis=0) * every_degree
    maxima = arrays.column_maxima(X - origin)
    units = 2.0 ** np.ceil(np.log2(np.where(maxima, maxima, 1.0)))

    def features(rows: Array, row_signs: Array) -> Array:
        ones = row_signs**2
        products = np.column_stack([rows, ones])[:, monomials.factors].prod(axis=2)
        return np.asarray(np.column_stack([products, ones * intercept]) * row_signs[:, None])

    def exact_rows(support: Array) -> Array:
        rows = (as_fractions(X[support]) - as_fractions(origin)) / as_fractions(units)
        return features(rows, as_fractions(signs[support]))

    return features((X - origin) / units, signs), exact_rows
