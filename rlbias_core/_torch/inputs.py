"""Data as a module takes it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.devices import converted
from rlbias_core._torch.tracing import SHORT, Trace

Form = Callable[[nn.Module, Array], Tensor]


def _first_trainable(module: nn.Module) -> Tensor:
    for parameter in module.parameters():
        if parameter.requires_grad and parameter.is_floating_point():
            return parameter
    raise ValueError("The network needs a real parameter that learns, whose precision its inputs take.")


def as_tensor(module: nn.Module, values: Array | Tensor) -> Tensor:
    """Return values on a module's device. Floats take its precision; whole numbers and flags keep their type."""
    like = _first_trainable(module)
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, device="cpu")
    return converted(tensor, like.device, like.dtype if tensor.is_floating_point() else tensor.dtype)


def as_floats(module: nn.Module, values: Array) -> Tensor:
    """Return values of any type on a module's device, in its precision."""
    return _first_trainable(module).new_tensor(values)


def _as_indices(module: nn.Module, states: Array) -> Tensor:
    return as_tensor(module, states).long()


def _as_features(module: nn.Module, states: Array) -> Tensor:
    return as_floats(module, states[:, None] if states.ndim == 1 else states)


def input_form(module: nn.Module, states: Array, name: str) -> tuple[Form, object]:
    """Return the first way to pass some states that a module accepts, and what it then returns.

    Arrays of whole numbers go as they are if they can, since a network may scale bytes itself. Failing that, or if its
    arithmetic on them would wrap around, they go as indices, and then as floats. A state that is one whole number goes
    as an index if it can, and any other single number as a row of one feature.
    """
    forms: list[Form] = [_as_features]
    if states.dtype.kind in "iu":
        forms = [as_tensor, _as_indices, *forms] if states.ndim > 1 else [_as_indices, *forms]
    failures = []

    def first_that_runs() -> tuple[Form, object]:
        for form in forms:
            inputs = form(module, states)
            try:
                with Trace() as trace:
                    outputs = module(inputs)
            except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
                failures.append(error)
                continue
            if not (trace.wraps and inputs.dtype in SHORT):
                return form, outputs
        causes = " Or: ".join(dict.fromkeys(map(str, failures)))
        raise ValueError(f"{name} cannot take states of shape {tuple(inputs.shape[1:])}: {causes}") from failures[-1]

    with torch.no_grad(), evaluating(module):
        return rehearse(module, first_that_runs)
