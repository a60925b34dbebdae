"""CVXPY expressions in mathematical notation, for losses and for what the user wrote."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms import Pnorm, QuadForm
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints import PSD, Equality, Inequality, NonNeg, NonPos, Zero

from svm_cvx.data.arrays import Array
from svm_cvx.forms.formula import Line, number, space, subscript, superscript

CONSTANT = "constant"  # the label of a line that defines a letter

_WRITTEN_OUT = 4  # entries of a constant vector; a longer one gets a letter
_RELATIONS_TO_ZERO = {Zero: "=", NonNeg: "≥", NonPos: "≤", PSD: "⪰"}
_SETTINGS = ("p", "k", "M", "alpha", "axis")  # what a function may have besides its arguments


class _Binding(IntEnum):
    """How tightly a piece holds together, which decides where it needs brackets."""

    SUM = 0
    PRODUCT = 1
    POWER = 2
    ATOM = 3


@dataclass(frozen=True)
class _Piece:
    text: str
    binding: _Binding = _Binding.ATOM

    def within(self, binding: _Binding) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Notation:
    """Writes expressions. `constants` defines the letters that it gave to large constants."""

    def __init__(self, letters_taken: int = 0) -> None:
        self._letters_taken = letters_taken
        self.constants: list[Line] = []
        self._letters: dict[bytes, str] = {}
        self._written: dict[int, tuple[Any, _Piece]] = {}  # by id; keeping the node keeps its id

    def call(self, expression: cp.Expression, text: str) -> None:
        """Write this expression as this text from now on."""
        binding = _Binding.PRODUCT if " " in text else _Binding.ATOM
        self._written[id(expression)] = expression, _Piece(text, binding)

    def expression(self, expression: cp.Expression) -> str:
        """Write an expression that stands alone, or in a sum."""
        return self._piece(expression).text

    def factor(self, expression: cp.Expression) -> str:
        """Write an expression so that it can follow a coefficient."""
        return self._piece(expression).within(_Binding.PRODUCT)

    def constraint(self, constraint: cp.Constraint) -> str:
        """Write a comparison with its constant side on the right, or a cone by its name."""
        if isinstance(constraint, Inequality | Equality):
            left, right = (self._piece(side).text for side in constraint.args)
            if isinstance(constraint, Equality):
                return f"{left} = {right}"
            return f"{right} ≥ {left}" if constraint.args[0].is_constant() else f"{left} ≤ {right}"
        if relation := _RELATIONS_TO_ZERO.get(type(constraint)):
            return f"{self._piece(constraint.args[0]).text} {relation} 0"
        return self._function(constraint).text

    def _piece(self, node: Any) -> _Piece:
        if id(node) not in self._written:
            self._written[id(node)] = node, self._write(node)
        return self._written[id(node)][1]

    def _write(self, node: Any) -> _Piece:
        if isinstance(node, cp.Variable):
            return _Piece(node.name())
        if isinstance(node, Promote | Wrap):
            return self._piece(node.args[0])
        if not node.variables() and not isinstance(node, NegExpression):
            return self._constant(node.value)
        return self._arithmetic(node) or self._norm(node) or self._function(node)

    def _arithmetic(self, node: Any) -> _Piece | None:
        first = self._piece(node.args[0])
        match node:
            case AddExpression():
                terms = [self._piece(term).text for term in node.args]
                text = " + ".join(term for term in terms if term not in ("0", "−0"))
                return _Piece(text.replace("+ −", "− "), _Binding.SUM)
            case NegExpression():
                return _Piece(f"−{first.within(_Binding.PRODUCT)}", _Binding.SUM)
            case MulExpression():
                return self._product(node)
            case DivExpression():
                divisor = self._piece(node.args[1]).within(_Binding.POWER)
                return _Piece(f"{first.within(_Binding.PRODUCT)}/{divisor}", _Binding.PRODUCT)
            case Power():
                base = first.within(_Binding.ATOM)
                return _Piece(base + exponent(float(node.p.value)), _Binding.POWER)
            case cp.entr():
                text = f"−{first.within(_Binding.POWER)} ln({first.text})"
                return _Piece(text, _Binding.SUM)
            case cp.logistic():
                return _Piece(f"ln(1 + exp({first.text}))")
            case cp.transpose() if node.ndim == 2:
                return _Piece(f"{first.within(_Binding.ATOM)}ᵀ", _Binding.POWER)
            case index() | special_index():
                return _Piece(f"{first.within(_Binding.ATOM)}[{self._key(node)}]")
        return None

    def _product(self, node: Any) -> _Piece:
        sides = sorted(node.args, key=lambda side: not _is_number(side))
        left, right = map(self._piece, sides)
        if _is_number(sides[0]):
            coefficient = {"1": "", "−1": "−"}.get(left.text, f"{left.text} ")
            factor = right.within(_Binding.PRODUCT)
            if factor[0].isdigit():  # two numbers in a row would read as one
                factor = f"({factor})"
            return _Piece(coefficient + factor, min(left.binding, _Binding.PRODUCT))
        operator = "·" if sides[0].ndim == 1 else " "
        if isinstance(node, cp.multiply):
            operator = " ∘ "
        text = left.within(_Binding.POWER) + operator + right.within(_Binding.POWER)
        return _Piece(text, _Binding.PRODUCT)

    def _norm(self, node: Any) -> _Piece | None:
        if getattr(node, "axis", None) is not None:
            return None
        x = self._piece(node.args[0])
        match node:
            case cp.abs():
                return _Piece(f"|{x.text}|")
            case cp.norm1():
                return _Piece(f"‖{x.text}‖₁", _Binding.POWER)
            case cp.norm_inf():
                return _Piece(f"max(|{x.text}|)")
            case Pnorm() if node.p == 2:
                return _Piece(f"‖{x.text}‖")
            case cp.quad_over_lin():
                divisor = self._piece(node.args[1]).within(_Binding.POWER)
                return _Piece(f"‖{x.text}‖²/{divisor}".removesuffix("/1"), _Binding.PRODUCT)
            case QuadForm():
                vector = x.within(_Binding.ATOM)
                matrix = self._piece(node.args[1]).text
                return _Piece(f"{vector}ᵀ {matrix} {vector}", _Binding.PRODUCT)
        return None

    def _function(self, node: Any) -> _Piece:
        """Write anything else as a call, under the name that it has in CVXPY."""
        name = type(node).__name__.removesuffix("Approx").removesuffix("Atom")
        arguments = list(node.args)
        if isinstance(node, cp.maximum | cp.minimum):
            name = name.removesuffix("imum")
            arguments.sort(key=lambda argument: not argument.is_constant())
        elif not isinstance(node, cp.Constraint):
            name = "ln" if name == "log" else re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
        texts = [self._piece(argument).text for argument in arguments]
        for setting in _SETTINGS:
            if (value := getattr(node, setting, None)) is not None:
                texts.append(f"{setting} = {self._constant(getattr(value, 'value', value)).text}")
        if isinstance(node, cp.reshape):
            if node.size == 1 or max(node.ndim, node.args[0].ndim) < 2:  # no change to speak of
                return self._piece(node.args[0])
            texts += ["×".join(map(str, node.shape)) or "1", f"order = {node.order}"]
        return _Piece(f"{name}({', '.join(texts)})")

    def _key(self, node: Any) -> str:
        """Write an index as in Python, counting from 0, or else the positions that it picks."""
        source = node.args[0]
        if isinstance(node, index):
            return ", ".join(map(_slice, node.key, source.shape))
        picked = [self._constant(axis[node.key]).text for axis in np.indices(source.shape)]
        return ", ".join(picked).replace("(", "[").replace(")", "]")

    def _constant(self, value: Any) -> _Piece:
        if sp.issparse(value):
            entries = sp.coo_array(value)
            return self._letter(value.shape, np.append(entries.data, entries.coords))
        entries = np.asarray(value, complex if np.iscomplexobj(value) else float)
        if entries.size == 1:
            text = number(entries.item())
            if np.iscomplexobj(entries):
                return _Piece(f"({text})")
            if text.startswith("−"):
                return _Piece(text, _Binding.SUM)
            return _Piece(text, _Binding.PRODUCT if "e" in text else _Binding.ATOM)
        if entries.ndim == 1 and entries.size <= _WRITTEN_OUT:
            return _Piece(f"({', '.join(map(number, entries))})")
        return self._letter(entries.shape, entries)

    def _letter(self, shape: tuple[int, ...], entries: Array) -> _Piece:
        """Name a constant. Equal constants share their letter."""
        content = np.append(shape, entries).tobytes()
        if content not in self._letters:
            position = self._letters_taken + len(self._letters) + 1
            letter = ("a" if len(shape) == 1 else "A") + subscript(position)
            self._letters[content] = letter
            self.constants.append(Line(mathematics=f"{letter} ∈ {space(shape)}", label=CONSTANT))
        return _Piece(self._letters[content])


def exponent(power: float) -> str:
    """Write a power, to follow its base."""
    return superscript(int(power)) if power >= 0 and power % 1 == 0 else f"^({number(power)})"


def _is_number(node: Any) -> bool:
    return bool(node.is_constant() and (node.size == 1 or isinstance(node, Promote)))


def _slice(span: slice, length: int) -> str:
    """Write a slice that CVXPY has resolved, where a stop of -1 lies before the first entry."""
    step = span.step or 1
    end = length if step > 0 else -1
    stop = end if span.stop is None else span.stop
    if len(range(span.start, stop, step)) == 1:
        return str(span.start)
    text = f"{span.start}:{stop if stop >= 0 else ''}"
    return text if step == 1 else f"{text}:{number(step)}"
