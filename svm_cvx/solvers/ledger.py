"""What one attempt spent, added up over all the runs of its solver."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from svm_cvx.data import clock


@dataclass(kw_only=True, slots=True)
class Ledger:
    """`iterations` is None unless the solver counts them."""

    iterations: int | None = None
    build_seconds: float = 0.0  # on stating the problem as the solver takes it
    certificate_seconds: float = 0.0  # on the first proof, unless a collapse steers by it
    extras: dict[str, Any] = field(default_factory=dict)  # that a registered function returned

    def count(self, iterations: int | None) -> None:
        """Add some iterations."""
        if iterations is not None:
            self.iterations = (self.iterations or 0) + int(iterations)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Book the time of a block of code as building."""
        began = clock.now()
        try:
            yield
        finally:
            self.build_seconds += clock.now() - began
