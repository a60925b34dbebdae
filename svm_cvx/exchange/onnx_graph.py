"""Building an ONNX graph one operator at a time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import helper, numpy_helper


class Graph:
    """The nodes and constants so far. A value in the graph is known by its name."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def apply(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its result. An input is a name, or else a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = name or f"{operator.lower()}_{next(self._numbers)}"
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def inner(self) -> "Graph":
        """Start the body of a loop, whose names differ from all of this graph's."""
        return Graph(self._numbers)

    def finish(self, title: str, inputs: list[Any], outputs: list[Any]) -> Any:
        """Return the graph, given the descriptions of its inputs and outputs."""
        return helper.make_graph(self._nodes, title, inputs, outputs, self._constants)

    def _constant(self, value: Any) -> str:
        name = f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def described(name: str, dtype: Any, shape: list[int | str]) -> Any:
    """Describe an input or an output. A dimension that is text can have any length."""
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
