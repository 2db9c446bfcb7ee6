"""Compute the report on a temporal-difference update."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.interpolate import RegularGridInterpolator
from torch import Tensor, nn

from rlbias_core._checks import Array, as_array, count, number, positive
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import assign, count_trainable, flatten, trainable
from rlbias_core.diagnose.angles import angle_between
from rlbias_core.diagnose.features import headroom
from rlbias_core.diagnose.forecasting import FORECAST_ROWS, Forecast, forecast
from rlbias_core.diagnose.q_report import PLAIN_SCOPE, QReport
from rlbias_core.landscape import Grid, Landscape, LandscapeWarning, solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.value import stability
from rlbias_core.value.eigenvalues import orthogonalise
from rlbias_core.value.jacobian import Scales, jacobian_of, moved, precisely, rewards_of
from rlbias_core.value.spectra import MAX_ROWS
from rlbias_core.value.update import Method, TDUpdate, check_update, decay_as_penalty, force_of

CELLS = 80
MAX_PROBES = 500
SAMPLES = 5  # of the transitions, to show how much the figures move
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


def diagnose_update(
    update: TDUpdate,
    *,
    plane: ArrayLike | None = None,
    radius: float | None = None,
    sigma: float | None = None,
    probes: int = 21,
    max_rows: int = 2000,
    seed: int = 0,
    device: Device = None,
) -> QReport:
    """Report on a semi-gradient update at its model's present parameters. The model is left untouched.

    It says whether the values are possible, and gives the ``forecast``, with the transitions responsible and what would
    help. If the update has an optimiser, it checks the learning rate. The verdict is that of ``stability``, on the
    whole update. The modes and the landscape are for small steps, with a target that follows the model.

    Args:
        update: What to report on.
        plane: Two directions over the flat trainable parameters; by default, those of the two leading modes.
        radius: How far the picture reaches; by default, until the values have changed by up to a tenth.
        sigma: The landscape's noise; by default the force's largest size times half a cell's width.
        probes: The force is computed at this many points an axis, at most 500, and interpolated between them.
        max_rows: A longer update is sampled down to this many transitions, at most 5000.
        seed: For that sample, and for ``stability``.
        device: By default ``RLBIAS_DEVICE``, or else where the model is. The landscape is solved there too.

    Example:
        >>> from rlbias_core.problems import counterexamples
        >>> star = counterexamples.baird()
        >>> update = TDUpdate.q_learning(star.q, star.batch, star.gamma, loss=nn.HuberLoss(reduction="none"))
        >>> diagnose_update(update).forecast.alarm
        True
    """
    check_update(update)
    size = count_trainable(update.model)
    given_plane = None if plane is None else _checked_plane(plane, size)
    radius = None if radius is None else positive("radius", radius)
    sigma = None if sigma is None else positive("sigma", sigma)
    probes = count("probes", probes, 3, MAX_PROBES)
    seed = count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    max_rows = count("max_rows", number("max_rows", max_rows, 1, MAX_ROWS))
    rows = update.data.sample(max_rows, rng)
    sample = update.take(rows)
    risk, room = _outlook(update, max_rows, seed, device)
    others = (
        _other_samples(update, max_rows, seed, device) if len(risk.rows) < np.count_nonzero(update.data.shares) else []
    )
    # The modes let the target follow the model. The forces themselves come from the real target network.
    lagged_forces = None if update.lagged is None else _forces(sample)

    found = stability(sample, seed=seed, device=device)

    def examine(precise: TDUpdate) -> QReport:
        scales = Scales.of(precise)
        semi, residual = _forces(precise) if lagged_forces is None else lagged_forces
        only_rounding = found.residual <= 1e-13 * rewards_of(precise).abs().max()
        growth = np.zeros(len(rows))
        frozen_rate = 0.0
        if len(found.modes):
            growth = contributions(precise, scales, found.modes[0])
            frozen_rate = float(contributions(precise, scales, found.modes[0], "semi").sum())
        basis = given_plane
        if basis is None:
            modes = [part for mode in found.modes for part in (mode.real, mode.imag)]
            basis = _orthonormal([*modes, semi, residual, *rng.standard_normal((2, size))])
        predictions = precise.predictions().detach()
        on_plane = section(precise, basis, radius, probes)
        return QReport(
            semi=semi,
            residual=residual,
            angle=np.nan if only_rounding else angle_between(semi, residual),
            stability=found,
            rows=rows,
            total_rows=len(update),
            growth=growth,
            frozen_rate=frozen_rate,
            plane=basis,
            landscape=_landscape(on_plane, sigma, precise.weights.device),
            leak=on_plane.leak,
            scope=_scope(update),
            values=(float(predictions.min()), float(predictions.max())),
            possible=risk.possible,
            forecast=risk,
            headroom=room,
            others=others,
        )

    return precisely(sample, examine, device)


def diagnose_q(
    q: nn.Module,
    batch: Transitions,
    gamma: float,
    *,
    plane: ArrayLike | None = None,
    radius: float | None = None,
    sigma: float | None = None,
    probes: int = 21,
    max_rows: int = 2000,
    seed: int = 0,
    device: Device = None,
) -> QReport:
    """Report on plain Q-learning: ``diagnose_update`` on ``TDUpdate.q_learning(q, batch, gamma)``.

    Args:
        q: Any torch module that maps N states to action values of shape ``(N, A)``.
        batch: The transitions.
        gamma: The discount.
        plane: Two directions over the flat trainable parameters; by default, those of the two leading modes.
        radius: How far the picture reaches.
        sigma: The landscape's noise.
        probes: The force is computed at this many points an axis.
        max_rows: A longer batch is sampled down to this many transitions, at most 5000.
        seed: For that sample, and for ``stability``.
        device: By default ``RLBIAS_DEVICE``, or else where q is.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> from rlbias_core.value import linear_q
        >>> batch = four_states.batch()
        >>> diagnose_q(linear_q(batch, [2 / 9, 20 / 9]), batch, gamma=0.9).stability.verdict
        'saddle'
    """
    update = TDUpdate.q_learning(q, batch, gamma)
    return diagnose_update(
        update, plane=plane, radius=radius, sigma=sigma, probes=probes, max_rows=max_rows, seed=seed, device=device
    )


def _outlook(update: TDUpdate, max_rows: int, seed: int, device: Device) -> tuple[Forecast, float]:
    """Return the forecast and the learning rate's headroom, from one sample of the transitions."""
    risk = forecast(update, max_rows=min(max_rows, FORECAST_ROWS), seed=seed, device=device)
    return risk, headroom(update.take(risk.rows), np.random.default_rng(seed), device)


def _other_samples(update: TDUpdate, max_rows: int, seed: int, device: Device) -> list[dict[str, float]]:
    """Return the figures that the next few seeds would give."""
    samples = []
    for other in range(seed + 1, seed + SAMPLES):
        risk, room = _outlook(update, max_rows, other, device)
        figures = {"score": risk.score, "headroom": room}
        if max_rows < np.count_nonzero(update.data.shares):
            sample = update.take(update.data.sample(max_rows, np.random.default_rng(other)))
            figures["angle"] = angle_between(*_forces(sample))
        samples.append(figures)
    return samples


def _forces(update: TDUpdate) -> tuple[Array, Array]:
    return update.force("semi"), update.force("residual")


def _scope(update: TDUpdate) -> str:
    if update.lagged is update.optimizer is update.penalty is None and update.loss is torch.square:
        return PLAIN_SCOPE
    text = "This uses the update's own loss and target, at the present parameters."
    if update.lagged is not None:
        text += (
            " The gradients, and any check of the rate, hold the target network still. The score and the picture are "
            "for a target that has caught up with the model and follows it, so they cannot see how often yours is "
            "refreshed."
        )
    if decay_as_penalty(update).penalty is not None:
        text += " The score and the check of the rate leave out any penalty and weight decay."
    return text


def _orthonormal(candidates: list[Array]) -> Array:
    """Return the first two independent directions, or the only one, made orthonormal."""
    kept: list[Array] = []
    for vector in candidates:
        rest, _ = orthogonalise(vector, np.reshape(kept, (-1, len(vector))))
        if len(kept) < 2 and np.linalg.norm(rest) > 1e-6 * np.linalg.norm(vector):
            kept.append(rest / np.linalg.norm(rest))
    return np.array(kept)


def _checked_plane(plane: ArrayLike, size: int) -> Array:
    directions = as_array("plane", plane)
    if directions.shape != (2, size):
        raise ValueError(
            f"plane must be two directions over the parameters, shape (2, {size}), but has shape {directions.shape}."
        )
    basis = _orthonormal(list(directions))
    if len(basis) < 2:
        raise ValueError("plane must be two independent directions, but they are parallel, or one is zero.")
    return basis


def _landscape(on_plane: Section, sigma: float | None, device: Device) -> Landscape:
    dimensions = on_plane.force.shape[-1]
    grid = Grid([on_plane.offsets[[0, -1]]] * dimensions, CELLS)
    if sigma is None:
        strongest = np.abs(on_plane.force).max()
        sigma = float(strongest * grid.spacing[0] / 2) if strongest else 1.0
    force = RegularGridInterpolator([on_plane.offsets] * dimensions, on_plane.force)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* held by a wall", LandscapeWarning)  # the reading says so
        return solve_landscape(force, grid, sigma, device=device)


def contributions(update: TDUpdate, scales: Scales, mode: Array, targets_as_in: Method = "residual") -> Array:
    """Return each transition's term of Re v*Jv. For a unit eigenvector v, they sum to the eigenvalue's real part.

    With ``targets_as_in="semi"``, J is that of constant targets.
    """
    jacobian = jacobian_of(update, scales, targets_as_in)
    parts = [update.weights.new_tensor(part) for part in (mode.real, mode.imag) if part.any()]
    return torch.stack([jacobian.terms(part) for part in parts]).sum(0).cpu().numpy()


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
