"""The fast path for a lone dense layer: the linear model's compiled steps, in float64."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core.value.data import QData
from rlbias_core.value.linear import CompiledRows, descend
from rlbias_core.value.sgd import Rule
from rlbias_core.value.training.stepper import Stepper
from rlbias_core.value.update import TDUpdate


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

    def run(self, rule: Rule, steps: int) -> tuple[Tensor, Tensor]:
        start = self._joined(self.parameters)
        velocity = self._joined(self.velocities) if rule.momentum else np.zeros_like(start)
        no_ceiling = np.array([np.inf])  # the log decides where a run has diverged
        (path,), (losses,) = descend(self.rows, start[None], velocity[None], rule, np.arange(steps + 1), no_ceiling)
        self._write(path[-1], into=self.parameters)
        if rule.momentum:
            self._write(velocity, into=self.velocities)
        tables = torch.from_numpy(path[:-1]) @ torch.from_numpy(self.features.T)
        return torch.from_numpy(losses[:-1]), tables.mT

    def _joined(self, tensors: Sequence[Tensor]) -> Array:
        """Return a weight (A, F) and any bias (A,) side by side."""
        return np.column_stack([tensor.detach().double().numpy() for tensor in tensors])

    def _write(self, joined: Array, into: Sequence[Tensor]) -> None:
        for tensor, part in zip(into, (joined[:, : self.width], joined[:, -1]), strict=False):
            tensor.detach().copy_(torch.from_numpy(part))
