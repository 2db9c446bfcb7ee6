"""Argument checks. Each error names the argument, what was wrong and what would be right."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
MEMORY = 8e9  # the most bytes that we set out to fill


class NotFinite(ValueError):
    """NaN or infinity, where a number is needed."""


def as_array(name: str, value: object, dtype: type | None = np.float64, *, finite: bool = True) -> Array:
    """Copy lists, arrays or tensors (on any device) into a real NumPy array, which by default must be finite."""
    try:
        array = _stacked(value)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} is ragged: give rows that all have the same shape.") from error
    if array.dtype == object and array.size:
        items = array.ravel().tolist()
        if all(isinstance(item, np.ndarray | list | int | float | np.number) for item in items):
            rebuilt = [float(item) if isinstance(item, int) and abs(item) >= 2**63 else item for item in items]
            stacked = as_array(name, rebuilt, dtype, finite=finite)
            return stacked.reshape(array.shape + stacked.shape[1:])
    if array.dtype.kind not in "biuf":
        kind = type(array.ravel().tolist()[0]).__name__ if array.size else array.dtype
        raise ValueError(f"{name} must hold real numbers, but holds {kind}.")
    if finite and not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        place = f" at index {where}" if where else ""
        raise NotFinite(f"{name} must be finite, but is {array[where]}{place}.")
    return array if dtype is None else array.astype(dtype, copy=False)


def _stacked(value: object) -> Array:
    """Look for tensors only if NumPy fails by itself, since a long list takes ten times as long to search."""
    with suppress(RuntimeError, TypeError, ValueError):
        if not isinstance(value, torch.Tensor):
            return np.array(value)
    return np.array(_on_host(value))


def _on_host(value: object) -> object:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(value, list | tuple):
        return [_on_host(item) for item in value]
    return value


def column(name: str, value: object, n: int, rows: str) -> Array:
    """Return one finite number for each of n ``rows``, given as a vector or as a column."""
    array = as_array(name, value)
    if array.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {n} {rows}, shape ({n},) or ({n}, 1), "
            f"but has shape {array.shape}."
        )
    return array.reshape(n)


def require(name: str, values: Array, good: Array, wanted: str) -> None:
    """Refuse the first of some values that is not good."""
    if not good.all():
        row = int(good.argmin())
        raise ValueError(f"{name} must be {wanted}, but row {row} is {values[row]:g}.")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Return one finite number in [low, high]."""
    array = as_array(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}.")
    if not low <= array <= high:
        wanted = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {wanted}, but is {float(array):g}.")
    return float(array)


def positive(name: str, value: object) -> float:
    """Return one finite number above zero."""
    result = number(name, value)
    if result <= 0:
        raise ValueError(f"{name} must be positive, but is {result:g}.")
    return result


def count(name: str, value: object, low: int = 1, limit: float = math.inf) -> int:
    """Return a whole number from ``low`` to a ``limit``; 1e4 counts as one."""
    result = number(name, value, low)
    if result > limit:
        raise ValueError(f"{name} is {result:,.0f}, past the limit of {limit:,}.")
    if result != int(result):
        raise ValueError(f"{name} must be a whole number, but is {result:g}.")
    return int(value) if isinstance(value, int | np.integer) else int(result)


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def aligned(names: str, *values: Any) -> list[list[Any]]:
    """Return lists of one length, from arguments that are each one value for all, or one for each."""
    columns = [list(value) if np.iterable(value) else [value] for value in values]
    lengths = [len(column) for column in columns]
    if 0 in lengths or len(set(lengths) - {1}) > 1:
        raise ValueError(f"{names} must have one common length or 1, but have {lengths}.")
    return [column * (max(lengths) // len(column)) for column in columns]


def check_fits(what: str, nbytes: float, remedy: str) -> None:
    """Refuse work that would fill the memory."""
    if nbytes > MEMORY:
        raise ValueError(f"{what} would take {nbytes / 1e9:,.1f} GB, past the limit of {MEMORY / 1e9:g} GB. {remedy}")
