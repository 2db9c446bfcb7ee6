"""Look into an update: which rows drive a mode, and the force on a plane through the parameters."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import assign, flat_gradient, flatten, trainable
from rlbias_core.value._fast import merge_if_it_pays
from rlbias_core.value.stability import _fast
from rlbias_core.value.stability.derivatives import jacobian_of
from rlbias_core.value.stability.precise import rewards_of
from rlbias_core.value.stability.scales import Scales, moved
from rlbias_core.value.update import Method, TDUpdate

REACH = 0.1  # by default, a plane extends until the values have changed by this share of their size


def row_growth(
    update: TDUpdate, mode: Array, targets_as_in: Method = "residual", scales: Scales | None = None
) -> Array:
    """Return each row's term of Re v*Jv. For a unit eigenvector v, they sum to the eigenvalue's real part.

    With ``targets_as_in="semi"``, J is that of targets which stay where they are. Any ``scales`` are reused.
    """
    jacobian = jacobian_of(update, Scales.of(update) if scales is None else scales, targets_as_in)
    parts = [update.weights.new_tensor(part) for part in (mode.real, mode.imag) if part.any()]
    return torch.stack([jacobian.row_terms(part) for part in parts]).sum(0).cpu().numpy()


@dataclass(frozen=True)
class Section:
    """The semi-gradient on a plane.

    Attributes:
        offsets: Where it was probed, along each axis.
        force: Its part within the plane at those places.
        leak: The length of its part that leaves the plane, as a share of the whole.
    """

    offsets: Array
    force: Array
    leak: float


def section(update: TDUpdate, basis: Array, radius: float | None, probes: int) -> Section:
    """Probe the force at θ + u · basis, for u in a square. The rows of ``basis`` are orthonormal."""
    parameters = trainable(update.model)
    home = flatten(parameters)
    axes = home.new_tensor(basis)
    if radius is None:
        radius = _reach(update, axes)
    offsets = np.linspace(-radius, radius, probes)
    places = np.stack(np.meshgrid(*[offsets] * len(basis), indexing="ij"), -1)
    coordinates = home.new_tensor(places.reshape(-1, len(basis)))
    plain = partial(_force_at, merge_if_it_pays(update))
    corners_and_centre = home + coordinates[[0, probes - 1, -probes, -1, len(coordinates) // 2]] @ axes
    fast = _fast.force_for(update, plain, corners_and_centre, axes)
    force_at = plain if fast is None else fast
    within = []
    leaving = home.new_zeros(())  # the sum of squares
    for place in coordinates:
        force = force_at(home + place @ axes)
        within.append(axes @ force)
        leaving += (force - within[-1] @ axes).square().sum()
    assign(parameters, home)
    on_plane = torch.stack(within).cpu().numpy().reshape(places.shape)
    total = float(leaving) + (on_plane**2).sum()
    return Section(offsets, on_plane, float(np.sqrt(float(leaving) / total)) if total else 0.0)


def _force_at(update: TDUpdate, place: Tensor) -> Tensor:
    """Move the parameters to a place, and return the force there."""
    parameters = trainable(update.model)
    assign(parameters, place)
    return -flat_gradient(update.objective("semi"), parameters)


@torch.no_grad()
def _reach(update: TDUpdate, axes: Tensor) -> float:
    """Halve a radius, from half of θ's length, until no step of it along an axis changes the values by much."""
    home = flatten(trainable(update.model))
    here = torch.stack(update.sides())  # and not every action's value, since some may be masked
    typical = float(here.square().mean() + rewards_of(update).square().mean())

    def changes_much(shift: Tensor) -> bool:
        with moved(update, shift):
            return bool((torch.stack(update.sides()) - here).square().mean() > REACH**2 * typical)

    radius = float(home.norm()) / 2 if home.any() else 1.0
    while typical and any(changes_much(radius * direction) for direction in (*axes, *-axes)):
        radius /= 2
    return radius
