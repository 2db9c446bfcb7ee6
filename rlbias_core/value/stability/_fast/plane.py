"""The force at many places, by hand and in float32, which is enough for a picture."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlbias_core._torch import flatten
from rlbias_core.value.stability._fast.chain import EVERY, RELU, Chain
from rlbias_core.value.stability.losses import loss_slopes
from rlbias_core.value.update import TDUpdate

Force = Callable[[Tensor], Tensor]  # from the flat parameters
AGREED = 1e-4  # the error allowed, as a share of the largest force that the probe saw
HEADROOM = 1e8  # for larger forces between the places that it saw


def force_for(update: TDUpdate, plain: Force, places: Tensor, axes: Tensor) -> Force | None:
    """Return a faster force, if it agrees with the plain one at a few places, both in all and along some axes.

    It holds only between those ``places``, so they must include the corners.
    """
    chain = Chain.of(update)
    if chain is None:
        return None
    expected = torch.stack([plain(place) for place in places])
    live = _live_units(chain, places)
    for dtype in (torch.float32, torch.float64):  # near a fixed point, δ may be lost in float32's rounding
        if expected.abs().max() > torch.finfo(dtype).max / HEADROOM:
            continue
        force = ChainForce(chain, live, dtype)
        forces = torch.stack([force(place) for place in places])
        if _agree(forces, expected) and _agree(forces @ axes.T, expected @ axes.T):
            return force
    return None


def _agree(forces: Tensor, expected: Tensor) -> bool:
    return bool((forces - expected).norm(dim=1).max() <= AGREED * expected.norm(dim=1).max())


def _live_units(chain: Chain, places: Tensor) -> list[Tensor | slice]:
    """Return each hidden layer's units, but for ReLUs of the second that are off everywhere between some places.

    A first-layer output lies between relu(z) and, as a straight line under that, z or 0. With the largest weights, this
    bounds the second layer's input by a convex function of the parameters, which is largest at one of the places.
    """
    live: list[Tensor | slice] = [EVERY] * len(chain.activations)
    if chain.activations[:2] != [RELU, RELU]:
        return live
    states = torch.cat(chain.states(places.dtype), dim=1)
    is_on = chain.layers(places.mean(0))[0](states) > 0
    weight, bias = chain.layers(places.amax(0))[1]
    highest = []
    for place in places:
        z = chain.layers(place)[0](states)
        bound = (weight.clamp(min=0) @ z.relu()).addmm_(weight.clamp(max=0), z.mul_(is_on))
        highest.append(bound.amax(1) + bias)
    live[1] = torch.stack(highest).amax(0) > 0
    return live


class ChainForce:
    """The semi-gradient's force on a chain, from its ``live`` units, computed in some precision."""

    def __init__(self, chain: Chain, live: list[Tensor | slice], dtype: torch.dtype) -> None:
        self.chain, self.live = chain.keeping(live)
        self.states, self.next_states = chain.states(dtype)
        self.taken = chain.marks(chain.update.rows["actions"]).to(dtype)

    def __call__(self, place: Tensor) -> Tensor:
        chain = self.chain
        rows = chain.update.rows
        layers = chain.layers(place.index_select(0, self.live).to(self.states))
        best_next = chain.forward(layers, self.next_states)[-1].amax(0)
        *inputs, values = chain.forward(layers, self.states)
        errors = values.mul_(self.taken).sum(0) - torch.addcmul(rows["rewards"], rows["discounts"], best_next)
        pulls = -chain.update.weights * loss_slopes(chain.update, errors).detach()
        backs = chain.backward(layers, inputs, pulls.to(values) * self.taken)
        parts = [part for back, signal in zip(backs, inputs, strict=True) for part in (back @ signal.T, back.sum(1))]
        return torch.zeros_like(place).index_copy_(0, self.live, flatten(parts).to(place))
