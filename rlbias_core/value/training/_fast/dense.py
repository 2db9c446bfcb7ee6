"""The fast path for plain ReLU networks: backpropagation by hand, which never stores a weight's gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rlbias_core.value._fast import numbered
from rlbias_core.value.sgd import Rule
from rlbias_core.value.training.stepper import Stepper
from rlbias_core.value.update import TDUpdate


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
            self.weight_velocity.addmm_(signal.T, back, beta=rule.momentum, alpha=rule.gain)
            self.weight.add_(self.weight_velocity, alpha=-rule.lr)
        else:
            self.weight.addmm_(signal.T, back, alpha=-rule.lr)


class DenseStepper(Stepper):
    """Steps Q-learning on δ², for a network that is Linear, ReLU, …, Linear."""

    def __init__(self, update: TDUpdate, linears: Sequence[nn.Linear]) -> None:
        super().__init__(update)
        velocity_of: dict[Tensor, Tensor] = dict(zip(self.parameters, self.velocities, strict=True))
        self.layers = []
        for linear in linears:
            layer = Layer(linear.weight.detach().T, velocity_of[linear.weight].T)
            if linear.bias is not None:
                layer = layer._replace(bias=linear.bias.detach(), bias_velocity=velocity_of[linear.bias])
            self.layers.append(layer)
        rows = numbered(update).rows
        n_actions = linears[-1].out_features
        self.inputs = update.distinct_inputs
        self.next_state = rows["next_states"]
        self.rewards = rows["rewards"]
        self.discounts = rows["discounts"]
        self.twice_weights = 2 * update.weights
        # Places in the flattened table of action values: of Q(s, a), and of Q(s′, first action).
        self.taken = rows["states"] * n_actions + rows["actions"]
        self.ahead = self.next_state * n_actions

    def step(self, rule: Rule) -> tuple[Tensor, Tensor]:
        signals, table = self.forward()
        best, greedy = table.max(1)
        predictions = table.flatten().index_select(0, self.taken)
        errors = predictions - torch.addcmul(self.rewards, self.discounts, best[self.next_state])
        pull = self.twice_weights * errors
        back = table.new_zeros(table.numel()).index_add_(0, self.taken, pull)  # put_ has no deterministic form on CUDA
        if rule.method == "residual":
            back.index_add_(0, self.ahead + greedy[self.next_state], -self.discounts * pull)
        self.backward(self.layers, signals, back.view_as(table), rule)
        return pull @ errors / 2, table

    def forward(self) -> tuple[list[Tensor], Tensor]:
        """Return each layer's input, and the table of action values."""
        signals = [self.inputs]
        for layer in self.layers[:-1]:
            signals.append(layer.forward(signals[-1]).relu_())
        return signals, self.layers[-1].forward(signals[-1])

    def backward(self, layers: list[Layer], signals: list[Tensor], back: Tensor, rule: Rule) -> None:
        """Carry the loss's gradient in the table back through the layers, and move each as it passes."""
        for layer, signal in zip(layers[:0:-1], signals[:0:-1], strict=True):
            below = (back @ layer.weight.T).mul_(signal.sign())
            layer.descend(signal, back, rule)
            back = below
        layers[0].descend(signals[0], back, rule)
