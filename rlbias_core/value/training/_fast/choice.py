"""Which fast path suits an update."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._torch import agree, count_trainable, dense_layers, rehearse, trainable
from rlbias_core.value._fast import can_merge
from rlbias_core.value.linear import COMPILED_UP_TO
from rlbias_core.value.training._fast.compiled import CompiledStepper
from rlbias_core.value.training._fast.dense import DenseStepper
from rlbias_core.value.training._fast.live import SORT_FROM, LiveUnitStepper
from rlbias_core.value.training._fast.table import TableStepper
from rlbias_core.value.training.stepper import Stepper
from rlbias_core.value.update import TDUpdate, is_q_learning


def stepper_for(update: TDUpdate) -> Stepper | None:
    """Return the fastest stepper that gives an update's own steps, if any does."""
    layers = _layers_by_hand(update)
    if not layers:
        return TableStepper(update) if can_merge(update) else None
    size = count_trainable(update.model)
    on_cpu = update.weights.is_cpu
    if on_cpu and len(layers) == 1 and len(update) * size <= COMPILED_UP_TO:
        return CompiledStepper(update, layers[0])
    if on_cpu and size >= SORT_FROM:
        return LiveUnitStepper(update, layers)
    return DenseStepper(update, layers)


def _layers_by_hand(update: TDUpdate) -> Sequence[nn.Linear]:
    """Return the layers, if this is Q-learning by SGD on δ², with a network that is exactly Linear, ReLU, …, Linear."""
    q = update.model
    usual = update.lagged is None and update.optimizer is None and update.loss is torch.square
    layers = dense_layers(q, nn.ReLU)
    if not (usual and is_q_learning(update) and layers):
        return []
    parameters = trainable(q)
    if [id(each) for layer in layers for each in layer.parameters()] != list(map(id, parameters)):
        return []  # some are shared or frozen
    inputs = update.distinct_inputs

    def plain(picked: Array) -> Tensor:
        return q(inputs[picked])

    def by_hand(picked: Array) -> Tensor:
        signal = inputs[picked]
        for layer in layers[:-1]:
            signal = nn.functional.linear(signal, layer.weight, layer.bias).relu()
        return nn.functional.linear(signal, layers[-1].weight, layers[-1].bias)

    is_matrix = inputs.ndim == 2 and inputs.is_floating_point()
    return layers if is_matrix and rehearse(q, lambda: agree(plain, by_hand, len(inputs), parameters)) else []
