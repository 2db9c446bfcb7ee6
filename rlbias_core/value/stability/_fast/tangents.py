"""Products with the Jacobian, by hand, from one stored pass.

A move of the parameters changes every signal of the forward and the backward pass. The product rule carries those
changes through the same passes, and the change in the force is Jv.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rlbias_core._torch import close, flatten
from rlbias_core.value.stability._fast.chain import EVERY, RELU, Chain, Layer
from rlbias_core.value.stability.losses import loss_curvatures, loss_slopes
from rlbias_core.value.stability.scales import Scales
from rlbias_core.value.update import Method, TDUpdate


def jacobian_for(
    update: TDUpdate, targets_as_in: Method, few: TDUpdate, plain: Callable[[Tensor], Tensor], scales: Scales
) -> "ByHand | None":
    """Return the Jacobian by hand, if on a ``few`` of the update's rows that gives the ``plain`` product."""
    chain = Chain.of(update)
    if chain is None:
        return None
    direction = scales.nudge(1.0, np.random.default_rng(0))
    product = ByHand(replace(chain, update=few), targets_as_in).times(direction)
    agrees = close(scales.parameter * product, scales.parameter * plain(direction))
    return ByHand(chain, targets_as_in) if agrees else None


def _live_units(chain: Chain) -> list[Tensor | slice]:
    """Return each hidden layer's units, but for the ReLUs that are off at every s and s′. They have no part in J."""
    flat = flatten(chain.parameters)
    _, *hidden, _ = chain.forward(chain.layers(flat), torch.cat(chain.states(flat.dtype), dim=1))
    return [
        signal.amax(1) > 0 if kind is RELU else EVERY for kind, signal in zip(chain.activations, hidden, strict=True)
    ]


class ByHand:
    """The Jacobian of a chain's force, as ``Autograd`` gives it."""

    accuracy = 1e-14

    def __init__(self, chain: Chain, targets_as_in: Method) -> None:
        update = chain.update
        rows = update.rows
        chain, self.live = chain.keeping(_live_units(chain))
        self.chain = chain
        self.layers = chain.layers(flatten(chain.parameters))
        states, next_states = chain.states(update.weights.dtype)
        *self.inputs, values = chain.forward(self.layers, states)
        *self.next_inputs, next_values = chain.forward(self.layers, next_states)
        best_next, greedy = next_values.max(0)
        self.taken = chain.marks(rows["actions"]).to(values)
        errors = (self.taken * values).sum(0) - rows["rewards"] - rows["discounts"] * best_next
        self.stiffness = update.weights * loss_curvatures(update)
        pulls = -update.weights * loss_slopes(update, errors).detach()
        self.backs = chain.backward(self.layers, self.inputs, pulls * self.taken)
        discounts = rows["discounts"] if targets_as_in == "residual" else torch.zeros_like(errors)
        self.next_backs = chain.backward(self.layers, self.next_inputs, discounts * chain.marks(greedy))
        self.bends = [
            None if activation.bend is None else (layer.weight.T @ back).mul_(activation.bend(signal))
            for activation, layer, back, signal in zip(
                chain.activations, self.layers[1:], self.backs[1:], self.inputs[1:], strict=True
            )
        ]

    def times(self, vector: Tensor) -> Tensor:
        """Return Jv."""
        product = vector.new_empty(len(self.live))
        parts = self.chain.layers(product)
        for k, input_change, back_change in self._changes(self.chain.layers(vector.index_select(0, self.live))):
            parts[k].bias.copy_(back_change.sum(1))
            parts[k].weight.copy_(back_change @ self.inputs[k].T)
            if input_change is not None:
                parts[k].weight.addmm_(self.backs[k], input_change.T)
        return torch.zeros_like(vector).index_copy_(0, self.live, product)

    def row_terms(self, vector: Tensor) -> Tensor:
        """Return each row's term of vᵀJv."""
        moves = self.chain.layers(vector.index_select(0, self.live))
        terms = torch.zeros_like(self.stiffness)
        for k, input_change, back_change in self._changes(moves):
            terms += (back_change * moves[k](self.inputs[k])).sum(0)
            if input_change is not None:
                terms += (self.backs[k] * (moves[k].weight @ input_change)).sum(0)
        return terms

    def _changes(self, moves: list[Layer]) -> Iterator[tuple[int, Tensor | None, Tensor]]:
        """Yield, from the last layer down, its number and the changes in its input and in its backward signal."""
        activations = self.chain.activations
        input_changes = []  # of each layer but the first, since the states do not change
        change = moves[0](self.inputs[0])
        for k, activation in enumerate(activations, 1):
            input_changes.append(activation.times_slope(change, self.inputs[k]))
            change = moves[k](self.inputs[k]).addmm_(self.layers[k].weight, input_changes[-1])

        error_change = (self.taken * change).sum(0)
        for move, signal, back in zip(moves, self.next_inputs, self.next_backs, strict=True):
            error_change -= (move.weight.T @ back).mul_(signal).sum(0) + move.bias @ back

        back_change = -(self.stiffness * error_change) * self.taken
        for k in range(len(activations), 0, -1):
            input_change = input_changes.pop()
            yield k, input_change, back_change
            below = (self.layers[k].weight.T @ back_change).addmm_(moves[k].weight.T, self.backs[k])
            back_change = activations[k - 1].times_slope(below, self.inputs[k])
            if (bend := self.bends[k - 1]) is not None:
                back_change.addcmul_(bend, input_change)
        yield 0, None, back_change
