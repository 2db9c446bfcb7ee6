"""Faster ways to take the plain stepper's steps, for Q-learning with a network that is Linear, ReLU, …, Linear.

A lone layer takes the linear model's compiled steps, in float64. A deeper network is backpropagated by hand, which
never stores a weight's gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch.calling import dense_layers, rehearse
from rlbias_core._torch.parameters import count_trainable, trainable
from rlbias_core._torch.probe import agree
from rlbias_core.value._descent import COMPILED_UP_TO, CompiledRows, descend
from rlbias_core.value.data import QData
from rlbias_core.value.steps import Greedy, Rule, Stepper
from rlbias_core.value.update import (
    TDUpdate,
    distinct_inputs,
    is_q_learning,
    on_values,
    state_numbers,
    uses_minibatches,
)

MOST_ACTIONS = 128  # with more, copying the table of action values costs more than the rest saves


class CompiledStepper(Stepper):
    """A bias counts as the weight of a feature that is always 1."""

    def __init__(self, update: TDUpdate, layer: nn.Linear) -> None:
        super().__init__(update)
        assert isinstance(update.data, QData)
        columns = update.data.columns
        distinct = update.data.distinct
        self.width = layer.in_features
        self.features = distinct.states.reshape(-1, self.width).astype(float)
        if layer.bias is not None:
            self.features = np.column_stack([self.features, np.ones(len(self.features))])
        self.rows = CompiledRows(
            features=self.features[distinct.of_state],
            successor=self.features[distinct.of_next_state] * columns["discounts"][:, None],
            actions=columns["actions"],
            rewards=columns["rewards"],
            weights=update.data.shares,
        )

    def run(self, rule: Rule, steps: int, recorded: slice = slice(0)) -> tuple[Tensor, Greedy | None]:
        start = self._joined(self.parameters)
        velocity = self._joined(self.velocities) if rule.momentum else np.zeros_like(start)
        no_ceiling = np.array([np.inf])  # the log decides where a run has diverged
        (path,), (losses,) = descend(self.rows, start[None], velocity[None], rule, np.arange(steps + 1), no_ceiling)
        self._write(path[-1], into=self.parameters)
        if rule.momentum:
            self._write(velocity, into=self.velocities)
        tables = torch.from_numpy(path[:-1][recorded]) @ torch.from_numpy(self.features.T)
        return torch.from_numpy(losses[:-1]), tables.max(1)

    def _joined(self, tensors: Sequence[Tensor]) -> Array:
        """Return a weight (A, F) and any bias (A,) side by side."""
        return np.column_stack([tensor.detach().double().numpy() for tensor in tensors])

    def _write(self, joined: Array, into: Sequence[Tensor]) -> None:
        for tensor, part in zip(into, (joined[:, : self.width], joined[:, -1]), strict=False):
            tensor.detach().copy_(torch.from_numpy(part))


class Layer(NamedTuple):
    """Views of a dense layer's parameters and their velocities. A weight has shape (inputs, outputs)."""

    weight: Tensor
    weight_velocity: Tensor
    bias: Tensor | None = None
    bias_velocity: Tensor | None = None

    def forward(self, signal: Tensor) -> Tensor:
        return signal @ self.weight if self.bias is None else torch.addmm(self.bias, signal, self.weight)

    def descend(self, signal: Tensor, back: Tensor, rule: Rule) -> None:
        """Apply the rule. The weight's gradient, signalᵀ · back, is added as it is computed."""
        if self.bias is not None and self.bias_velocity is not None:
            rule.apply(self.bias, self.bias_velocity, back.sum(0))
        if rule.momentum:
            _add_product(self.weight_velocity, signal.T, back, beta=rule.momentum, alpha=rule.gain)
            self.weight.add_(self.weight_velocity, alpha=-rule.lr)
        else:
            _add_product(self.weight, signal.T, back, beta=1, alpha=-rule.lr)


def _add_product(total: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> None:
    """Do as ``addmm_``, which on CUDA fails for a transposed matrix with one row."""
    if len(total) == 1:
        total[0].addmv_(right.T, left[0], beta=beta, alpha=alpha)
    else:
        total.addmm_(left, right, beta=beta, alpha=alpha)


class DenseStepper(Stepper):
    """Evaluates each distinct state once. The update's own loss gives the gradient in that table of action values."""

    def __init__(self, update: TDUpdate, linears: Sequence[nn.Linear]) -> None:
        super().__init__(update)
        velocity_of: dict[Tensor, Tensor] = dict(zip(self.parameters, self.velocities, strict=True))
        self.layers = []
        for linear in linears:
            layer = Layer(linear.weight.detach().T, velocity_of[linear.weight].T)
            if linear.bias is not None:
                layer = layer._replace(bias=linear.bias.detach(), bias_velocity=velocity_of[linear.bias])
            self.layers.append(layer)
        self.inputs = distinct_inputs(update)
        self.numbers = state_numbers(update)

    def step(self, rule: Rule, record: bool) -> tuple[Tensor, Greedy | None]:
        signals = [self.inputs]  # each layer's input
        for layer in self.layers[:-1]:
            signals.append(layer.forward(signals[-1]).relu_())
        table = self.layers[-1].forward(signals[-1]).requires_grad_()
        loss = on_values(self.update, *table.index_select(0, self.numbers).chunk(2)).objective(rule.method)
        (back,) = torch.autograd.grad(loss, table)
        for layer, signal in zip(self.layers[:0:-1], signals[:0:-1], strict=True):
            below = (back @ layer.weight.T).mul_(signal.sign())
            layer.descend(signal, back, rule)
            back = below
        self.layers[0].descend(signals[0], back, rule)
        return loss.detach(), table.detach().max(1) if record else None


def fastest_stepper(update: TDUpdate, seed: int = 0) -> Stepper:
    """Return the fastest stepper that gives an update's own steps."""
    layers = _layers_by_hand(update)
    if not layers:
        return Stepper(update, seed)
    size = count_trainable(update.model)
    on_cpu = update.weights.is_cpu
    if on_cpu and len(layers) == 1 and update.loss is torch.square and len(update) * size <= COMPILED_UP_TO:
        return CompiledStepper(update, layers[0])
    return DenseStepper(update, layers)


def _layers_by_hand(update: TDUpdate) -> Sequence[nn.Linear]:
    """Return the layers, if this is Q-learning by a phase's full-batch steps, on a network that we may imitate."""
    q = update.model
    usual = update.lagged is update.optimizer is update.penalty is None and not uses_minibatches(update)
    layers = dense_layers(q, nn.ReLU)
    if not (usual and is_q_learning(update) and layers and layers[-1].out_features <= MOST_ACTIONS):
        return []
    parameters = trainable(q)
    if [id(each) for layer in layers for each in layer.parameters()] != list(map(id, parameters)):
        return []  # some are shared or frozen
    inputs = distinct_inputs(update)

    def plain(picked: Array) -> Tensor:
        return q(inputs[picked])

    def by_hand(picked: Array) -> Tensor:
        signal = inputs[picked]
        for layer in layers[:-1]:
            signal = nn.functional.linear(signal, layer.weight, layer.bias).relu()
        return nn.functional.linear(signal, layers[-1].weight, layers[-1].bias)

    is_matrix = inputs.ndim == 2 and inputs.is_floating_point()
    return layers if is_matrix and rehearse(q, lambda: agree(plain, by_hand, len(inputs), parameters)) else []
