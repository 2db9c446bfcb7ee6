"""The NTKs GGᵀ and G′Gᵀ, for networks whose parameters are all in dense layers or LayerNorms, however wired.

A transition's gradient in a dense layer is (backward signal) ⊗ (input), so inner products of gradients factorise, and
one backward pass serves all the transitions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rlbias_core._torch.modes import DenseCall, Trace
from rlbias_core._torch.parameters import flat_gradient, trainable
from rlbias_core.value.update import TDUpdate

HEIGHT = 256  # rows in a block


@dataclass(frozen=True)
class _Factors:
    """A call of a dense layer, and the ``signal`` that comes back to its outputs."""

    call: DenseCall
    signal: Tensor


def factorised_ntks(update: TDUpdate) -> tuple[Tensor, Tensor] | None:
    """Return the two matrices, or None if autograd does not confirm them."""
    parameters = trainable(update.model)
    predictions, prediction_factors = _factorise(update.predictions)
    targets, target_factors = _factorise(update.targets)
    ntk = _kernel(prediction_factors, prediction_factors, predictions)
    target_ntk = _kernel(target_factors, prediction_factors, predictions)
    # The probe: for any vectors u, u′ and v, (uᵀG + u′ᵀG′)Gᵀv is the inner product of two gradients.
    numbers = torch.arange(1, 3 * len(update) + 1, dtype=predictions.dtype, device=predictions.device)
    u, u_target, v = numbers.square().sin().chunk(3)
    left = flat_gradient(u @ predictions + u_target @ targets, parameters)
    right = flat_gradient(v @ predictions, parameters)
    error = (u @ ntk + u_target @ target_ntk) @ v - left @ right
    return (ntk, target_ntk) if error.abs() <= 1e-10 * left.norm() * right.norm() else None


def _factorise(side: Callable[[], Tensor]) -> tuple[Tensor, list[_Factors]]:
    """Return the predictions or the targets, and the factors of each dense layer that has a row a transition."""
    with Trace() as trace:
        outputs = side()
    every = trace.dense + trace.norms
    calls = [call for call in every if call.outputs.requires_grad and call.inputs.shape[:-1] == outputs.shape]
    if not calls or not outputs.requires_grad:
        return outputs, []
    signals = torch.autograd.grad(outputs.sum(), [call.outputs for call in calls], retain_graph=True, allow_unused=True)
    return outputs, [_Factors(call, signal) for call, signal in zip(calls, signals, strict=True) if signal is not None]


@torch.no_grad()
def _kernel(lefts: list[_Factors], rights: list[_Factors], like: Tensor) -> Tensor:
    """Fill the matrix a few rows at a time, so that no other is as large. Of a symmetric one, compute only half."""
    total = like.new_zeros(len(like), len(like))
    pairs = [(left, right) for left in lefts for right in rights if left.call.weight is right.call.weight]
    for start in range(0, len(like), HEIGHT):
        rows = slice(start, start + HEIGHT)
        columns = slice(rows.stop if lefts is rights else None)
        for left, right in pairs:
            _add_layer(total[rows, columns], left, rows, right, columns)
        if lefts is rights:
            total[:start, rows] = total[rows, :start].T
    return total


def _add_layer(block: Tensor, left: _Factors, rows: slice, right: _Factors, columns: slice) -> None:
    """Add the inner products of the gradients in one layer's parameters."""
    weight, bias = left.call.weight, left.call.bias
    left_inputs, right_inputs = left.call.inputs[rows], right.call.inputs[columns]
    left_signal, right_signal = left.signal[rows], right.signal[columns]
    signals = left_signal @ right_signal.T
    if bias is not None and bias.requires_grad:
        block += signals
    if weight.requires_grad and weight.ndim == 2:
        block.addcmul_(left_inputs @ right_inputs.T, signals)
    elif weight.requires_grad:  # a LayerNorm's weight scales each input by itself
        block.addmm_(left_signal * left_inputs, (right_signal * right_inputs).T)
