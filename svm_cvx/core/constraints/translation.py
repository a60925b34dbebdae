"""Reading a user's CVXPY constraints, so that the problem certified is the problem stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms import QuadForm
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints import Equality, NonNeg, OpRelEntrConeQuad, PowCone3D, RelEntrConeQuad, Zero
from cvxpy.expressions.leaf import Leaf
from scipy.sparse.linalg import splu

from svm_cvx.data import arrays
from svm_cvx.data.arrays import EPS, Array, Matrix
from svm_cvx.errors import UnsupportedError

# So large a point leaves no trace of the constant term, and dividing by it is exact.
_FAR = 2.0**300
_DENOMINATORS = (2**20, 2**36, 2**52)  # CVXPY's is 2**10, and each bit costs one more cone
_SAME_EXPONENT = 8 * EPS  # weights that add up to 1 are normalised with this much rounding
_SEMIDEFINITE = 1e-10  # CVXPY's own tolerance for a negative eigenvalue
_LONGEST_FITTED = 49  # entries of a constant in those formulas: log_normcdf has 7 by 7
_AGREEMENT = 1e-9  # of a matrix with its expression, which adds its terms in another order


def as_stated(subject: str, node: Any) -> Any:
    """Copy a constraint or an expression, with its own constants and no approximated atom."""
    if isinstance(node, cp.Constant):
        return cp.Constant(node.value.copy()) if isinstance(node.value, np.ndarray) else node
    if isinstance(node, Leaf):
        return node
    if isinstance(node, cp.Expression) and not isinstance(node, Atom):
        raise UnsupportedError(
            f"{subject} uses {type(node).__name__}, which hides a problem of its own. State its "
            "variables and constraints directly."
        )
    if approximation := _approximation(node):
        raise UnsupportedError(f"{subject} uses {approximation}")
    args = [as_stated(subject, arg) for arg in node.args]
    if isinstance(node, PowCone3D):  # its subclass rounds the exponent
        return PowCone3D(*args, node.alpha)
    if isinstance(node, QuadForm) and not args[1].parameters():
        return _with_unit_matrix(*args)
    if _is_rounded(node):
        return _with_full_exponent(subject, node, args)
    if isinstance(node, Power) and node.p.value in (0, 1):  # CVXPY mistranslates both
        return args[0] if node.p.value else cp.Constant(np.ones(node.shape))
    if isinstance(node, cp.real) and not args[0].is_complex():  # which no real solver takes
        return args[0]
    return node.copy(args)


def require_exact(subject: str, node: Any) -> None:
    """Refuse an expression or a constraint that CVXPY would compile into another function."""
    if isinstance(node, Leaf):
        return
    if approximation := _approximation(node):
        raise UnsupportedError(f"{subject} uses {approximation}")
    if _is_rounded(node) or (isinstance(node, PowCone3D) and type(node) is not PowCone3D):
        name = type(node).__name__.removesuffix("Approx")
        raise UnsupportedError(
            f"{subject} uses {name} with an exponent that CVXPY rounds, so no bound would be about "
            "your problem. Pass approx=False."
        )
    for argument in node.args:
        require_exact(subject, argument)


def is_approximated(node: Any) -> bool:
    """Say whether CVXPY would solve with another function than the one that was written."""
    if isinstance(node, Leaf):
        return False
    return bool(_approximation(node)) or _is_rounded(node) or any(map(is_approximated, node.args))


def _approximation(node: Any) -> str | None:
    """Name a function that CVXPY has no exact form of, and say what to do instead."""
    if getattr(node, "quad_approx", None) or isinstance(node, RelEntrConeQuad | OpRelEntrConeQuad):
        return (
            f"{type(node).__name__}, which CVXPY replaces by a quadrature, so no bound would be "
            "about your problem. Use cp.rel_entr, cp.ExpCone, or cp.von_neumann_entr without "
            "quad_approx."
        )
    if isinstance(node, cp.maximum):
        constants = _constants_in(node)
        for name, fitted in _fitted_constants().items():
            if fitted <= constants:
                return (
                    f"{name}, which CVXPY replaces by a fitted formula, so no bound would be about "
                    "your problem. State a function that CVXPY has exactly."
                )
    return None


@cache
def _fitted_constants() -> dict[str, set[float]]:
    """These two leave no atom of their own, only a maximum that is known by its constants."""
    x = cp.Variable()
    return {name: _constants_in(getattr(cp, name)(x)) for name in ("loggamma", "log_normcdf")}


def _constants_in(node: Any) -> set[float]:
    """Return the entries of its small constants that are not whole numbers or halves."""
    values = [constant.value for constant in node.constants()]
    entries = [value.data if sp.issparse(value) else np.ravel(value) for value in values]
    small = [part for part in entries if part.size <= _LONGEST_FITTED and np.isrealobj(part)]
    return {float(entry) for part in small for entry in part if entry % 0.5}


def _with_unit_matrix(x: cp.Expression, P: cp.Expression) -> cp.Expression:
    """Write x' P x with entries of P near 1, since CVXPY's test of eigenvalues is absolute.

    Otherwise a small P passes for zero, and the form for affine, whatever its signs are.
    """
    largest = float(abs(P.value).max())
    unit = 2.0 ** np.round(np.log2(largest or 1.0))
    matrix = cp.Constant(P.value / unit)
    # A wrapped matrix skips a test that can fail to converge, but may not be plainly indefinite.
    if isinstance(P, cp.psd_wrap) and _is_semidefinite(matrix.value):
        matrix = cp.psd_wrap(matrix)
    return unit * QuadForm(x, matrix)


def _is_semidefinite(matrix: Matrix) -> bool:
    if not sp.issparse(matrix):
        return bool(np.linalg.eigvalsh((matrix + matrix.T) / 2)[0] > -_SEMIDEFINITE)
    # Elimination on the diagonal alone has positive pivots just where a matrix is definite.
    shifted = sp.csc_array((matrix + matrix.T) / 2 + _SEMIDEFINITE * sp.eye_array(matrix.shape[0]))
    options = {"SymmetricMode": True}
    try:
        factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options)
    except RuntimeError:  # a pivot of zero
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())


def _is_rounded(atom: Any) -> bool:
    """Say whether CVXPY would solve with another exponent than the one that it evaluates."""
    error = getattr(atom, "approx_error", 0.0)
    return bool(error > _SAME_EXPONENT)


def _with_full_exponent(subject: str, atom: Any, args: list[Any]) -> Any:
    """Raise the exponent's denominator until nothing is lost.

    Power cones would be exact too, but ECOS has none, and Clarabel often stalls on them.
    """
    for denominator in _DENOMINATORS:
        data = [denominator if item is atom.max_denom else item for item in atom.get_data()]
        finer = type(atom)(*args, *data)
        if not _is_rounded(finer):
            return finer
    raise UnsupportedError(f"{subject} has an exponent that CVXPY rounds. Pass approx=False.")


def affine_parts(
    name: str, expression: Any, variables: Sequence[cp.Variable]
) -> tuple[Matrix, Array]:
    """Return G and h such that the expression is G z - h, with everything read column by column."""
    ends = np.cumsum([variable.size for variable in variables])

    def value(z: Array) -> Array:
        for variable, entries in zip(variables, np.split(z, ends[:-1]), strict=True):
            variable.value = entries.reshape(variable.shape, order="F")
        return np.ravel(expression.value, order="F")

    if expression.is_complex():
        raise UnsupportedError(f"Constraint {name!r} is complex. Take its cp.real and cp.imag.")
    at_zero = value(np.zeros(ends[-1]))
    G = _gradient(expression, variables)
    if G is None:
        probes = (_FAR * np.eye(1, ends[-1], j)[0] for j in range(ends[-1]))
        G = sp.vstack([sp.csr_array([(value(z) - at_zero) / _FAR]) for z in probes]).T.tocsr()

    point = _FAR * np.random.default_rng(0).normal(size=ends[-1])
    error = np.abs(value(point) - at_zero - G @ point)
    # Terms that cancel inside the expression leave rounding error where G has nothing.
    size = np.maximum(abs(G) @ np.abs(point), _FAR * (np.diff(G.indptr) == 0))
    if not (error <= _AGREEMENT * size).all():
        raise UnsupportedError(
            f"The matrix that CVXPY gives for constraint {name!r} does not reproduce its value. "
            "Write it as A @ w + c * b <= h."
        )
    return G, -at_zero


def _gradient(expression: Any, variables: Sequence[cp.Variable]) -> Matrix | None:
    """Return CVXPY's own matrix, or None where it knows none. It is faster than probing."""
    if not _only_affine_atoms(expression):
        return None
    try:
        gradients = expression.grad
    except (NotImplementedError, ValueError, AttributeError, TypeError):  # no gradient is written
        return None
    blocks = []
    for variable in variables:
        shape = variable.size, expression.size
        block = gradients.get(variable, sp.csr_array(shape))
        if block is None:  # which means unknown, and not zero
            return None
        blocks.append(sp.csr_array(block if sp.issparse(block) else np.reshape(block, shape)))
    G = sp.csr_array(sp.vstack(blocks).T)
    G.eliminate_zeros()
    return G


def _only_affine_atoms(node: Any) -> bool:
    if isinstance(node, Leaf) or not node.variables():
        return True
    return isinstance(node, AffAtom) and all(map(_only_affine_atoms, node.args))


@dataclass(frozen=True, kw_only=True)
class AffineRows:
    """G z <= h, with equality where `equality` is true. `owners` names what each row came from."""

    G: Matrix
    h: Array
    equality: Array
    owners: list[str]

    def joined(self, other: "AffineRows") -> "AffineRows":
        """Return these rows, and then the others."""
        return AffineRows(
            G=arrays.stack([self.G, other.G]),
            h=np.append(self.h, other.h),
            equality=np.append(self.equality, other.equality),
            owners=self.owners + other.owners,
        )


def read_rows(
    constraints: Sequence[tuple[str, cp.Constraint]], variables: Sequence[cp.Variable]
) -> AffineRows:
    """Read the rows off affine constraints, each with its owner. z joins the variables' entries."""
    matrices = [sp.csr_array((0, sum(variable.size for variable in variables)))]
    h: list[float] = []
    equality = []
    owners = []
    for name, constraint in constraints:
        excess = -constraint.expr if isinstance(constraint, NonNeg) else constraint.expr
        matrix, right_side = affine_parts(name, excess, variables)
        matrices.append(matrix)
        h += list(right_side)
        equality += [isinstance(constraint, Equality | Zero)] * excess.size
        owners += [name] * excess.size
    G = sp.csr_array(sp.vstack(matrices))
    G.eliminate_zeros()
    return AffineRows(G=G, h=np.array(h), equality=np.array(equality, bool), owners=owners)


def with_zero_columns(G: Matrix, count: int) -> Matrix:
    """Turn rows on (w, b) into rows on (w, u, b), where u has `count` entries."""
    if not count:
        return G
    G = sp.csr_array(G)
    return sp.hstack([G[:, :-1], sp.csr_array((G.shape[0], count)), G[:, [-1]]], format="csr")


def moved_rows(G: Matrix, centre: Array, scale: float) -> Matrix:
    """Return rows on (w, b) or (w, u, b) for the problem whose X is scale * (X - centre)."""
    d = len(centre)
    on_b = sp.csr_array(G[:, [-1]])
    on_w = scale * (G[:, :d] - on_b @ sp.csr_array(centre[None, :]))
    return sp.hstack([on_w, G[:, d:]], format="csr")
