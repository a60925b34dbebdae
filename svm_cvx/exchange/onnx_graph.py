"""Building an ONNX graph one operator at a time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import compose, helper, numpy_helper

OPSET = 17  # that of 2022, which every current runtime has
ROWS = "rows"  # the name of the dimension that can have any length
OUTPUTS = ("prediction", "scores", "probabilities")

_OWN = "svm_cvx/"  # before each name within the graph, so that no table's column has it too


class Graph:
    """The nodes and constants so far. A value in the graph is known by its name."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def apply(
        self,
        operator: str,
        *inputs: Any,
        name: str | None = None,
        title: str = "",
        **attributes: Any,
    ) -> str:
        """Add a node, and return its result. An input is a name, or else a constant.

        `name` is that of the result, and `title` that of the node.
        """
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = name or self.new_name(operator.lower())
        self._nodes.append(helper.make_node(operator, names, [name], name=title, **attributes))
        return name

    def include(self, model: Any, X: str) -> str:
        """Add another model, with X as its one input, and return its one output."""
        other = compose.add_prefix_graph(model.graph, self.new_name("step") + "/")
        self.apply("Identity", X, name=other.input[0].name)
        self._nodes += other.node
        self._constants += other.initializer
        return str(other.output[0].name)

    def new_name(self, word: str) -> str:
        """Return a name that nothing else has."""
        return f"{_OWN}{word}_{next(self._numbers)}"

    def inner(self) -> "Graph":
        """Start the body of a loop, whose names differ from all of this graph's."""
        return Graph(self._numbers)

    def finish(self, title: str, inputs: list[Any], outputs: list[Any]) -> Any:
        """Return the graph, given the descriptions of its inputs and outputs."""
        return helper.make_graph(self._nodes, title, inputs, outputs, self._constants)

    def _constant(self, value: Any) -> str:
        name = self.new_name("constant")
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def described(name: str, dtype: Any, shape: list[int | str]) -> Any:
    """Describe an input or an output. A dimension that is text can have any length."""
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
