"""Eigenvalues that a verdict did not need, and that are computed when someone first reads them."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from rlbias_core._checks import Array

Class = TypeVar("Class", bound=type)
MAX_HELD = 2**29  # bytes, for all the results that wait


class Deferred:
    """Holds what is needed to compute every eigenvalue, and lets that go when it has. It stands in for the array.

    Args:
        leading: The first few eigenvalues.
        solve: Computes them all.
        held: The bytes that ``solve`` keeps alive. If too many are held already, it runs at once.
    """

    def __init__(self, leading: Array, solve: Callable[[], Array], held: int) -> None:
        self.leading = leading
        self.held = held
        self._source: Callable[[], Array] | Array = solve
        _EVERY.add(self)
        if sum(each.held for each in _EVERY) > MAX_HELD:
            self.get()

    def get(self) -> Array:
        """Return every eigenvalue."""
        source = self._source
        eigenvalues = source() if callable(source) else source
        self._source = eigenvalues
        self.held = 0
        return eigenvalues

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.get(), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.get()[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.get(),)

    def __repr__(self) -> str:
        return f"<{self.leading} and more>" if callable(self._source) else repr(self._source)


_EVERY: WeakSet[Deferred] = WeakSet()


def deferrable(name: str) -> Callable[[Class], Class]:
    """Let one field of a dataclass be given a ``Deferred``. It is still read as an array."""

    def read(instance: object) -> Array:
        stored = vars(instance)[name]
        return stored.get() if isinstance(stored, Deferred) else stored

    def store(instance: object, value: Array | Deferred) -> None:
        vars(instance)[name] = value

    def decorate(cls: Class) -> Class:
        setattr(cls, name, property(read, store))
        return cls

    return decorate
