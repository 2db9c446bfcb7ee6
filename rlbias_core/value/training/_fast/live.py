"""The fast path for large ReLU networks on a CPU: skip the units that are off in every state.

On a small batch there are many. The units are sorted, live ones first, and each product takes only the leading block.
The rest would have contributed exact zeros.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core.value.sgd import Rule
from rlbias_core.value.training._fast.dense import DenseStepper, Layer
from rlbias_core.value.training.stepper import flush_denormals
from rlbias_core.value.update import TDUpdate

SORT_FROM = 2**17  # parameters


class LiveUnitStepper(DenseStepper):
    """Steps a sorted copy of the layers, and writes it back at the end of each run.

    Attributes:
        live: How many leading units of each hidden layer matter. It grows as units wake.
    """

    def __init__(self, update: TDUpdate, linears: Sequence[nn.Linear]) -> None:
        super().__init__(update, linears)
        self.live: list[int] = []
        # The semi-gradient reaches only the first states: those in which an action was taken.
        self.predicted = int(self.taken.max()) // linears[-1].out_features + 1

    def run(self, rule: Rule, steps: int) -> tuple[Tensor, Tensor]:
        home = self.layers
        coasts = bool(rule.momentum)
        orders = self._liveliest_first(coasts)
        self.layers = _permuted(home, orders, coasts)
        try:
            records = super().run(rule, steps)
            unsorted = _permuted(self.layers, [order.argsort() for order in orders], coasts)
        finally:
            self.layers = home
        for layer, moved in zip(home, unsorted, strict=True):
            for tensor, value in zip(layer, moved, strict=True):
                if tensor is not None and value is not None:
                    tensor.copy_(value)
        return records

    def flush(self) -> None:
        for layer in self.layers:
            flush_denormals(each for each in (layer.weight_velocity, layer.bias_velocity) if each is not None)

    def forward(self) -> tuple[list[Tensor], Tensor]:
        signals = [self.inputs]
        outputs = self.layers[0].forward(self.inputs)
        for depth, layer in enumerate(self.layers[1:]):
            signal = outputs.relu_()
            woken = np.flatnonzero(signal.numpy()[:, self.live[depth] :].any(0))
            if len(woken):
                self.live[depth] += int(woken[-1]) + 1
            signals.append(signal[:, : self.live[depth]])
            outputs = layer._replace(weight=layer.weight[: self.live[depth]]).forward(signals[-1])
        return signals, outputs

    def backward(self, layers: list[Layer], signals: list[Tensor], back: Tensor, rule: Rule) -> None:
        widths = [self.inputs.shape[1], *self.live, back.shape[1]]
        blocks = [_leading_block(layer, *sizes) for layer, sizes in zip(layers, pairwise(widths), strict=True)]
        if rule.method == "semi":
            back = back[: self.predicted]
            signals = [signal[: self.predicted] for signal in signals]
        super().backward(blocks, signals, back, rule)

    def _liveliest_first(self, coasts: bool) -> list[Tensor]:
        """Order each layer's units. The hidden ones that momentum still moves come first, and count as live."""
        signal = self.inputs
        orders = [torch.arange(signal.shape[1], device="cpu")]
        self.live = []
        for layer, following in pairwise(self.layers):
            outputs = layer.forward(signal)
            moving = torch.zeros_like(outputs[0], dtype=torch.bool)
            if coasts:
                moving = layer.weight_velocity.any(0) | following.weight_velocity.any(1)
            if coasts and layer.bias_velocity is not None:
                moving |= layer.bias_velocity != 0
            orders.append(outputs.amax(0).masked_fill(moving, torch.inf).argsort(descending=True, stable=True))
            self.live.append(int(moving.sum()))
            signal = outputs.relu_()
        return [*orders, torch.arange(self.layers[-1].weight.shape[1], device="cpu")]


def _permuted(layers: list[Layer], orders: list[Tensor], coasts: bool) -> list[Layer]:
    """Return the layers with their units in other orders. Without momentum, the velocities are never read."""
    permuted = []
    for layer, (inputs, outputs) in zip(layers, pairwise(orders), strict=True):
        names = ("weight", "bias", "weight_velocity", "bias_velocity") if coasts else ("weight", "bias")
        changes = {name: _reordered(getattr(layer, name), inputs, outputs) for name in names}
        permuted.append(layer._replace(**changes))  # type: ignore[arg-type]
    return permuted


def _reordered(tensor: Tensor | None, inputs: Tensor, outputs: Tensor) -> Tensor | None:
    if tensor is None:
        return None
    return tensor[outputs] if tensor.ndim == 1 else tensor.contiguous().index_select(0, inputs).index_select(1, outputs)


def _leading_block(layer: Layer, inputs: int, outputs: int) -> Layer:
    return Layer(
        weight=layer.weight[:inputs, :outputs],
        weight_velocity=layer.weight_velocity[:inputs, :outputs],
        bias=None if layer.bias is None else layer.bias[:outputs],
        bias_velocity=None if layer.bias_velocity is None else layer.bias_velocity[:outputs],
    )
