"""Q-learning with a network that is Linear, activation, …, Linear: its passes, written by hand.

A signal has one column for each row of the batch, since matrix products are faster that way round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlbias_core._torch import count_trainable, dense_layers, flatten, trainable, unflatten
from rlbias_core.value.data import QData
from rlbias_core.value.update import TDUpdate, is_q_learning

PAYS_FROM = 10**6  # rows × parameters
EVERY = slice(None)
DISTINCT = 0.5  # states a row. With fewer, it is faster to evaluate each state once


class Activation(NamedTuple):
    """A function h = σ(z), with its derivatives in terms of h.

    Attributes:
        apply: σ, in place.
        times_slope: Given a signal and h, multiplies the signal by σ′, in place.
        bend: Maps h to σ″ / σ′; None if that is zero.
    """

    apply: Callable[[Tensor], Tensor]
    times_slope: Callable[[Tensor, Tensor], Tensor]
    bend: Callable[[Tensor], Tensor] | None


def _through_relu(signal: Tensor, h: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward.grad_input(signal, h, 0, grad_input=signal)


def _through_tanh(signal: Tensor, h: Tensor) -> Tensor:
    return torch.ops.aten.tanh_backward.grad_input(signal, h, grad_input=signal)


RELU = Activation(torch.relu_, _through_relu, None)
ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: RELU,
    nn.Tanh: Activation(torch.tanh_, _through_tanh, lambda h: -2 * h),
}


class Layer(NamedTuple):
    """A dense layer's parameters, or a change in them."""

    weight: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return (self.weight @ inputs).add_(self.bias[:, None])


@dataclass(frozen=True)
class Chain:
    """An update whose network has a dense layer before and after each of these activations."""

    update: TDUpdate
    parameters: Sequence[Tensor]
    activations: list[Activation]

    @staticmethod
    def of(update: TDUpdate) -> "Chain | None":
        """Return the chain, if an update has one and is large enough to gain from it."""
        q = update.model
        if not is_q_learning(update) or update.lagged is not None or type(q) is not nn.Sequential:
            return None
        assert isinstance(update.data, QData)
        parameters = trainable(q)
        is_large = len(update) * count_trainable(q) >= PAYS_FROM
        linears = dense_layers(q, *ACTIVATIONS)
        if not (is_large and linears):
            return None
        if [id(each) for linear in linears for each in (linear.weight, linear.bias)] != list(map(id, parameters)):
            return None  # some are shared, frozen or absent
        if update.rows["states"].ndim != 2 or len(update.data.distinct.states) < DISTINCT * len(update):
            return None
        return Chain(update, parameters, [ACTIVATIONS[type(part)] for part in list(q)[1::2]])

    def states(self, dtype: torch.dtype) -> list[Tensor]:
        """Return s and s′, as columns."""
        return [self.update.rows[name].T.contiguous().to(dtype) for name in ("states", "next_states")]

    def layers(self, flat: Tensor) -> list[Layer]:
        """Return views of a flat vector, a layer at a time."""
        parts = unflatten(flat, self.parameters)
        return [Layer(weight, bias) for weight, bias in zip(parts[::2], parts[1::2], strict=True)]

    def forward(self, layers: list[Layer], states: Tensor) -> list[Tensor]:
        """Return each layer's input, and then the action values."""
        signals = [states]
        for layer, activation in zip(layers, self.activations, strict=False):
            signals.append(activation.apply(layer(signals[-1])))
        return [*signals, layers[-1](signals[-1])]

    def backward(self, layers: list[Layer], signals: list[Tensor], last: Tensor) -> list[Tensor]:
        """Return a gradient in each layer's outputs, given the ``last`` of them."""
        backs = [last]
        for k in reversed(range(len(self.activations))):
            backs.insert(0, self.activations[k].times_slope(layers[k + 1].weight.T @ backs[0], signals[k + 1]))
        return backs

    def keeping(self, live: Sequence[Tensor | slice]) -> tuple["Chain", Tensor]:
        """Return the chain of some units of each hidden layer, and its parameters' places in the flat vector."""
        flat = flatten(self.parameters)
        numbered = self.layers(torch.arange(len(flat), device=flat.device))
        units = [EVERY, *live, EVERY]
        places = []
        for k, layer in enumerate(numbered):
            places += [layer.weight[units[k + 1]][:, units[k]], layer.bias[units[k + 1]]]
        return replace(self, parameters=[flat[each] for each in places]), flatten(places)

    def marks(self, actions: Tensor) -> Tensor:
        """Return a table like that of the action values, which is true at one action a column."""
        return torch.arange(len(self.parameters[-1]), device=actions.device)[:, None] == actions
