"""What a result file can hold unaltered. Anything else is refused, by name."""

import math
import reprlib
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from rlbias_core._checks import Array

MAX_DEPTH = 100  # of lists and dictionaries in each other
MAX_NAME = 10_000  # characters; a zip file has room for 65,535 bytes


def as_json(name: str, value: Any) -> Any:
    """Return a copy of a value as a result file holds it: tuples and arrays become lists, and NumPy's numbers Python's.

    Args:
        name: What to call the value in an error.
        value: None, a bool, a number, a string, or lists, tuples, arrays and dictionaries of them.

    Raises:
        ValueError: If JSON would alter any part of it, such as NaN, a set, a path, an enum or a key that is no string.
    """
    return _as_json(name, value, 0)


def _as_json(name: str, value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"{name[:80]} is nested more than {MAX_DEPTH} deep. Does it contain itself?")
    if hasattr(type(value), "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str) or isinstance(key, Enum):
                raise ValueError(f"{name} has the key {key!r}, which JSON would alter. Use strings as keys.")
        return {str(key): _as_json(f"{name}['{key}']", item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(f"{name}[{index}]", item, depth + 1) for index, item in enumerate(value)]
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"{name} is NaN, which is no JSON and would not equal its stored copy. Use None.")
    if not isinstance(value, str | int | float | None) or isinstance(value, Enum):
        raise ValueError(
            f"{name} is {reprlib.repr(value)}, a {type(value).__name__}, which JSON cannot hold as it is. "
            "Give a string, a number or a list that stands for it."
        )
    return value


def as_measures(owner: str, measures: Mapping[str, Any]) -> dict[str, Array]:
    """Copy named values into arrays that a result file can hold.

    Args:
        owner: Whose measures they are, for an error.
        measures: By name: numbers, strings, arrays, tensors on any device, or lists of them.

    Raises:
        ValueError: If a name or a value would not come back as it is.
    """
    if not hasattr(measures, "items"):
        raise ValueError(f"The measures of {owner} must be a dictionary of arrays, but are {reprlib.repr(measures)}.")
    arrays = {}
    for name, value in measures.items():
        try:
            _check_name(name)
            arrays[name] = _as_array(value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The measure {name!r} of {owner} cannot be stored: {error}") from error
    return arrays


def _check_name(name: object) -> None:
    if not isinstance(name, str) or isinstance(name, Enum) or "\0" in name or len(name) > MAX_NAME:
        raise ValueError(f"its name must be a string of at most {MAX_NAME:,} characters, with no NUL.")
    name.encode()  # raises for half of a surrogate pair


def _as_array(value: Any) -> Array:
    if isinstance(value, list | tuple) and not all(isinstance(item, float) for item in value):
        return stacked("item", {index: _as_array(item) for index, item in enumerate(value)})
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if np.ma.is_masked(value):
        raise ValueError("its mask would be lost. Use its filled(np.nan).")
    array = np.asarray(value).copy()
    if array.dtype.hasobject:
        raise ValueError(f"{reprlib.repr(value)} is no array of numbers or strings. For a missing number, use NaN.")
    if isinstance(value, str | bytes) and array.item() != value:
        raise ValueError(f"NumPy would turn {value!r} into {array.item()!r}. Use a plain string, with no final NUL.")
    return array


def stacked(unit: str, rows: Mapping[int, Array]) -> Array:
    """Stack arrays of one shape, in a dtype that keeps every value.

    Args:
        unit: What a row is, such as ``"seed"``, for an error.
        rows: The arrays, by number.

    Raises:
        ValueError: If the shapes differ, or the common dtype would alter a value.
    """
    first = next(iter(rows))
    for number, row in rows.items():
        if row.shape != rows[first].shape:
            raise ValueError(
                f"{unit} {number} has shape {row.shape}, but {unit} {first} has {rows[first].shape}. "
                "Pad them to one shape, as with NaN."
            )
    dtypes = {row.dtype: number for number, row in rows.items()}
    mixture = " and ".join(f"{dtype} at {unit} {number}" for dtype, number in dtypes.items())
    refusal = ValueError(f"no one dtype keeps the values of {mixture}. Give them one type.")
    try:
        whole = np.array(list(rows.values()), dtype=np.result_type(*dtypes))
    except TypeError as error:
        raise refusal from error
    if not all(_is_kept(row, whole.dtype) for row in rows.values()):
        raise refusal
    return whole


def _is_kept(array: Array, dtype: np.dtype) -> bool:
    """Whether a dtype holds an array's values. Python's numbers compare exactly, where NumPy's would be rounded."""
    if array.dtype == dtype:
        return True
    before = array.astype(object)
    after = array.astype(dtype).astype(object)
    both_nan = (before != before) & (after != after)
    return bool(np.all((before == after) | both_nan))
