"""A module's trainable parameters and gradients as flat vectors, and data in their precision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.devices import converted
from rlbias_core._torch.modes import with_gradients


def trainable(module: nn.Module, name: str = "model") -> list[nn.Parameter]:
    """Return the parameters that training moves. ``name`` is the module's, for errors."""
    if not isinstance(module, nn.Module):
        raise ValueError(f"{name} must be a torch.nn.Module, but is a {type(module).__name__}.")
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError(f"{name} has no parameter with requires_grad=True. Pass the network that learns, unfrozen.")
    if any(map(nn.parameter.is_lazy, parameters)):
        raise ValueError(f"{name} has lazy layers with no weights yet. Call it once first.")
    return parameters


def tensors_of(module: nn.Module) -> list[Tensor]:
    """Return all of a module's parameters, and then its buffers."""
    return [*module.parameters(), *module.buffers()]


def count_trainable(module: nn.Module) -> int:
    """Return how many numbers training moves."""
    return sum(parameter.numel() for parameter in trainable(module))


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Return tensors, one after another, as a new vector with no graph."""
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def unflatten(vector: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return views of a flat vector, in the parameters' shapes."""
    parts = vector.split([parameter.numel() for parameter in parameters])
    return [part.view(parameter.shape) for parameter, part in zip(parameters, parts, strict=True)]


def assign(parameters: Sequence[Tensor], vector: Tensor) -> None:
    """Copy a flat vector into parameters, which keep their own memory and device."""
    for parameter, part in zip(parameters, unflatten(vector, parameters), strict=True):
        parameter.detach().copy_(part)


@with_gradients
def flat_gradient(
    outputs: Tensor, parameters: Sequence[Tensor], mix: Tensor | None = None, *, create_graph: bool = False
) -> Tensor:
    """Return Σᵢ mixᵢ ∇outputsᵢ as one vector, with zeros for unused parameters. A scalar needs no ``mix``."""
    if not outputs.requires_grad:
        return torch.zeros_like(flatten(parameters))
    if mix is not None and not mix.requires_grad:  # given a mix, autograd imports SymPy, which outlasts a small call
        outputs = (mix * outputs).sum()
        mix = None
    try:
        parts = torch.autograd.grad(
            outputs, parameters, mix, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
    except RuntimeError as error:
        raise ValueError(f"torch cannot take the network's gradient: {error}") from error
    return torch.cat([part.to_dense().flatten() for part in parts])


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


def gradient_rows(outputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the flat gradient of each entry of a vector, as rows, from one batched backward pass."""
    n = len(outputs)
    parts: Sequence[Tensor | None] = [None] * len(parameters)
    if outputs.requires_grad:
        units = torch.eye(n, dtype=outputs.dtype, device=outputs.device)
        parts = torch.autograd.grad(
            outputs, parameters, units, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
    pairs = zip(parameters, parts, strict=True)
    return torch.cat(
        [each.new_zeros(n, each.numel()) if part is None else part.reshape(n, -1) for each, part in pairs], 1
    )
