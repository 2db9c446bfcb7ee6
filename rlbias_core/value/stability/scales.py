"""How much each parameter matters, so that no tolerance depends on the units of a feature."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlbias_core._torch import assign, flat_gradient, flatten, trainable
from rlbias_core.value.stability.precise import size_or_one
from rlbias_core.value.update import TDUpdate

MIXTURES = 6


@dataclass(frozen=True)
class Scales:
    """Typical sizes at a point.

    Attributes:
        value: That of the predictions and targets.
        terms: That of the terms which sum to a value, and so set its rounding. They are larger if they cancel.
        gradient: That of a prediction's derivative in each parameter, roughly; 0 where it is only rounding.
        parameter: That of each parameter, but no more than would change the values by their own size.
    """

    value: float
    terms: float
    gradient: Tensor
    parameter: Tensor

    @staticmethod
    def of(update: TDUpdate) -> "Scales":
        """Measure them."""
        predictions, targets = update.sides("residual")
        value = size_or_one(torch.cat([predictions, targets])[update.weights.repeat(2) > 0])
        gradient = _gradient_sizes(update, predictions)
        influence = gradient.maximum(_gradient_sizes(update, targets))
        parameters = trainable(update.model)
        terms = max(value, float((flatten(parameters) * influence).norm()))
        sizes = flatten([each.abs().clamp(min=size_or_one(each)) for each in parameters])
        return Scales(value=value, terms=terms, gradient=gradient, parameter=sizes.minimum(value / influence))

    def nudge(self, share: float, rng: np.random.Generator) -> Tensor:
        """Return a random move of the parameters, by about this share of their sizes."""
        return share * self.parameter * self.parameter.new_tensor(rng.standard_normal(len(self.parameter)))


def _gradient_sizes(update: TDUpdate, outputs: Tensor) -> Tensor:
    """Estimate the root mean square, over the rows, of the outputs' derivative in each parameter."""
    parameters = trainable(update.model)
    mixtures = outputs.new_tensor(np.random.default_rng(0).standard_normal((MIXTURES, len(update))))
    square = torch.zeros_like(flatten(parameters))
    for mixture in mixtures * update.weights.sqrt():
        mixed = flat_gradient(outputs, parameters, mixture)
        square.addcmul_(mixed, mixed)
    # A derivative that is zero but for rounding comes out differently from three times the signal.
    rounding = mixed - flat_gradient(outputs, parameters, 3 * mixture) / 3
    return (square / MIXTURES).sqrt() * (rounding.square() < 1e-6 * square)


@contextmanager
def moved(update: TDUpdate, shift: Tensor | float = 0.0) -> Iterator[None]:
    """Shift the parameters, and put them back afterwards, wherever they have gone meanwhile."""
    parameters = trainable(update.model)
    home = flatten(parameters)
    assign(parameters, home + shift)
    try:
        yield
    finally:
        assign(parameters, home)
