"""The semi-gradient on a plane through the parameters, and its effective landscape there."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rlbias_core._checks import Array, as_array
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import assign, flatten, trainable
from rlbias_core.landscape import Grid, Landscape, LandscapeWarning, solve_landscape
from rlbias_core.value.eigenvalues import orthogonalise
from rlbias_core.value.jacobian import moved, rewards_of
from rlbias_core.value.update import TDUpdate, force_of

CELLS = 80
REACH = 0.1  # by default, a plane extends until the values have changed by this share of their size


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


def orthonormal(candidates: list[Array]) -> Array:
    """Return the first two independent directions, or the only one, made orthonormal."""
    kept: list[Array] = []
    for vector in candidates:
        rest, _ = orthogonalise(vector, np.reshape(kept, (-1, len(vector))))
        if len(kept) < 2 and np.linalg.norm(rest) > 1e-6 * np.linalg.norm(vector):
            kept.append(rest / np.linalg.norm(rest))
    return np.array(kept)


def checked_plane(plane: ArrayLike, size: int) -> Array:
    """Return a user's two directions over so many parameters, made orthonormal."""
    directions = as_array("plane", plane)
    if directions.shape != (2, size):
        raise ValueError(
            f"plane must be two directions over the parameters, shape (2, {size}), but has shape {directions.shape}."
        )
    basis = orthonormal(list(directions))
    if len(basis) < 2:
        raise ValueError("plane must be two independent directions, but they are parallel, or one is zero.")
    return basis


def landscape_of(on_plane: Section, sigma: float | None, device: Device) -> Landscape:
    """Solve for the effective landscape of a section."""
    dimensions = on_plane.force.shape[-1]
    grid = Grid([on_plane.offsets[[0, -1]]] * dimensions, CELLS)
    if sigma is None:
        strongest = np.abs(on_plane.force).max()
        sigma = float(strongest * grid.spacing[0] / 2) if strongest else 1.0
    force = scipy.interpolate.RegularGridInterpolator([on_plane.offsets] * dimensions, on_plane.force)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* held by a wall", LandscapeWarning)  # the figure then leaves it out
        return solve_landscape(force, grid, sigma, device=device)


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
    within = []
    leaving = home.new_zeros(())  # the sum of squares
    for place in coordinates:
        assign(parameters, home + place @ axes)
        force = force_of(update)
        within.append(axes @ force)
        leaving += (force - within[-1] @ axes).square().sum()
    assign(parameters, home)
    on_plane = torch.stack(within).cpu().numpy().reshape(places.shape)
    total = float(leaving) + (on_plane**2).sum()
    return Section(offsets, on_plane, float(np.sqrt(float(leaving) / total)) if total else 0.0)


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
