"""The force at many places, by hand and in float32, which is enough for a picture."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlbias_core._torch import flatten
from rlbias_core.value.stability._fast.chain import Chain
from rlbias_core.value.stability.losses import loss_slopes
from rlbias_core.value.update import TDUpdate

Force = Callable[[Tensor], Tensor]  # from the flat parameters
AGREED = 1e-4  # the error allowed, as a share of the largest force that the probe saw


def force_for(update: TDUpdate, plain: Force, places: Tensor, axes: Tensor) -> Force | None:
    """Return a faster force, if it agrees with the plain one at a few places, both in all and along some axes."""
    chain = Chain.of(update)
    if chain is None:
        return None
    expected = torch.stack([plain(place) for place in places])
    for dtype in (torch.float32, torch.float64):  # near a fixed point, δ may be lost in float32's rounding
        force = ChainForce(chain, dtype)
        forces = torch.stack([force(place) for place in places])
        if _agree(forces, expected) and _agree(forces @ axes.T, expected @ axes.T):
            return force
    return None


def _agree(forces: Tensor, expected: Tensor) -> bool:
    return bool((forces - expected).norm(dim=1).max() <= AGREED * expected.norm(dim=1).max())


class ChainForce:
    """The semi-gradient's force on a chain, with the layers computed in some precision."""

    def __init__(self, chain: Chain, dtype: torch.dtype) -> None:
        self.chain = chain
        self.states, self.next_states = chain.states(dtype)
        self.taken = chain.marks(chain.update.rows["actions"]).to(dtype)

    def __call__(self, place: Tensor) -> Tensor:
        chain = self.chain
        rows = chain.update.rows
        layers = chain.layers(place.to(self.states))
        best_next = chain.forward(layers, self.next_states)[-1].amax(0)
        *inputs, values = chain.forward(layers, self.states)
        errors = values.mul_(self.taken).sum(0) - torch.addcmul(rows["rewards"], rows["discounts"], best_next)
        pulls = -chain.update.weights * loss_slopes(chain.update, errors).detach()
        backs = chain.backward(layers, inputs, pulls.to(values) * self.taken)
        parts = [part for back, signal in zip(backs, inputs, strict=True) for part in (back @ signal.T, back.sum(1))]
        return flatten(parts).to(place)
