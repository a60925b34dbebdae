"""The derivatives of one block's sum of cost * loss, for a smooth loss."""

from typing import Protocol

import numpy as np
import scipy.sparse as sp

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.terms import Block, Targets


class Smooth(Protocol):
    """What Newton's method needs of a loss."""

    def values(self, margins: Array, targets: Targets) -> Array: ...
    def slopes(self, margins: Array, targets: Targets) -> Array: ...
    def curvatures(self, margins: Array, targets: Targets) -> Array: ...


@np.errstate(over="ignore", invalid="ignore")
def gradient_of(loss: Smooth, block: Block, margins: Array) -> Array:
    """Return the gradient in (w, b)."""
    return block.combine(block.weigh(loss.slopes(margins, block.targets)))


def change_and_gradient(
    loss: Smooth, dz: Array, block: Block, margins: Array
) -> tuple[Array, Array]:
    """Return what a step changes in the margins, and the gradient at its end."""
    change = block.margins(dz[:-1], dz[-1])
    return change, gradient_of(loss, block, margins + change)


@np.errstate(over="ignore", invalid="ignore")
def hessian_of(loss: Smooth, stride: int, block: Block, margins: Array) -> Array:
    """Return the Hessian in (w, b), from dense rows at this spacing or from all sparse ones."""
    if stride > 1 and not sp.issparse(block.X):
        stride |= 1  # an even one would see only one of two alternating classes
        every = slice(None, None, stride)
        block = Block(
            X=block.X[every],
            signs=block.signs[every],
            targets=arrays.pick(block.targets, every),
            costs=stride * block.costs[every],
        )
        margins = margins[every]
    return arrays.weighted_gram(block.X, curvatures_of(loss, block, margins))


def derivatives_of(loss: Smooth, stride: int, block: Block, margins: Array) -> Array:
    """Return the gradient, above the Hessian."""
    return np.vstack([gradient_of(loss, block, margins), hessian_of(loss, stride, block, margins)])


def curvatures_of(loss: Smooth, block: Block, margins: Array) -> Array:
    """Return each term's second derivative in its margin."""
    return block.weigh(loss.curvatures(margins, block.targets))


@np.errstate(over="ignore", invalid="ignore")
def slope_along(loss: Smooth, length: float, block: Block, margins: Array, change: Array) -> float:
    """Return the slope along a step, at this share of its length."""
    return float(block.weigh(loss.slopes(margins + length * change, block.targets)) @ change)
