"""Compute the report on a temporal-difference update."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, count, number, positive
from rlbias_core._torch.calling import multiplications
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import count_trainable
from rlbias_core.diagnose.angles import angle_between
from rlbias_core.diagnose.drivers import describe
from rlbias_core.diagnose.forecasting import FORECAST_ROWS, Forecast, forecast_at
from rlbias_core.diagnose.headroom import headroom
from rlbias_core.diagnose.q_report import QReport
from rlbias_core.diagnose.remedies import try_remedies
from rlbias_core.diagnose.sections import checked_plane, landscape_of, orthonormal, section
from rlbias_core.mdp import Transitions
from rlbias_core.value import stability
from rlbias_core.value.jacobian import Scales, jacobian_of, precisely, rewards_of
from rlbias_core.value.spectra import MAX_ROWS
from rlbias_core.value.update import Method, TDUpdate, check_update, read

MAX_PROBES = 500
SAMPLES = 5  # of the transitions, to show how much the figures move
AFFORDABLE = 5e11  # multiplications in forward passes, for the analysis of the present parameters: about a minute
OTHER_PASSES = 300  # that it takes besides the landscape's
ANALYSES = "the test for overshooting, the stability verdict, the eigenvalues, the angle and the landscape"
PLAIN_SCOPE = (
    "This is for plain Q-learning on the squared TD error. If you train with a target network, the Huber loss or "
    "Adam, give them to TDUpdate.q_learning, and pass that to diagnose_update."
)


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

    It gives the ``forecast``. After an alarm it describes the transitions responsible, and ranks some cures.
    It then analyses the present parameters: the learning rate at which steps would overshoot, the verdict of
    ``stability`` on the whole update, and the eigenvectors and the effective landscape for small steps, with a target
    that follows the model.

    That analysis is left out, by name, if it would take minutes, as on a large convolutional network, or if the values
    are not finite. It is also left out if it refuses an update that has its own ``step``.

    Args:
        update: What to report on.
        plane: Two directions over the flat trainable parameters; by default, the top two eigenvectors.
        radius: How far the plane extends; by default, until the values have changed by up to a tenth.
        sigma: The landscape's noise; by default the force's largest component times half a cell's width.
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
    given_plane = None if plane is None else checked_plane(plane, size)
    radius = None if radius is None else positive("radius", radius)
    sigma = None if sigma is None else positive("sigma", sigma)
    probes = count("probes", probes, 3, MAX_PROBES)
    seed = count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    max_rows = count("max_rows", number("max_rows", max_rows, 1, MAX_ROWS))
    rows = update.data.sample(max_rows, rng)
    sample = update.take(rows)

    def check(candidate: TDUpdate, lr_scale: float = 1.0, seed: int = seed) -> Forecast:
        return forecast_at(candidate, min(max_rows, FORECAST_ROWS), seed, device, True, lr_scale)

    risk = check(update)
    parts: dict[str, Any] = {"values": risk.values, "rows": risk.rows}
    obstacle = _obstacle(sample, risk, probes)
    if not obstacle:
        try:
            parts = _analyse(sample, given_plane, radius, sigma, probes, rng, seed, device) | {"rows": rows}
            parts["headroom"] = headroom(update.take(risk.rows), np.random.default_rng(seed), device)
        except ValueError as error:
            if update.step is None:
                raise
            obstacle = str(error)
    if not obstacle and len(risk.rows) < np.count_nonzero(update.data.shares):
        others = range(seed + 1, seed + SAMPLES)
        parts["others"] = [_figures(update, check(update, seed=other), max_rows, other, device) for other in others]
    traits = []
    if risk.alarm and not risk.diverged:
        traits = describe(update.data, risk.drivers, risk.rows) if len(risk.drivers) else []
        risk = replace(risk, remedies=try_remedies(update, risk, parts.get("headroom", np.nan) < 1, check))
    return QReport(
        forecast=risk,
        traits=traits,
        possible=risk.possible,
        total_rows=len(update),
        has_target_network=update.lagged is not None,
        scope="" if obstacle else _scope(update, len(rows)),
        left_out=obstacle and f"Left out: {ANALYSES}. {obstacle}",
        **parts,
    )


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
        plane: Two directions over the flat trainable parameters; by default, the top two eigenvectors.
        radius: How far the plane extends.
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


def _obstacle(sample: TDUpdate, risk: Forecast, probes: int) -> str:
    """Say why the present parameters cannot be analysed, if that is known beforehand."""
    if not np.isfinite(risk.values).all():
        return "They need finite values."
    few = sample.take(np.zeros(2, int))
    work = multiplications(sample.model, lambda: read(few, few.predictions)) / 2 * (probes**2 + OTHER_PASSES)
    if work * len(sample) <= AFFORDABLE:
        return ""
    remedy = f" With max_rows={int(AFFORDABLE / work)} they would not." if AFFORDABLE / work >= 2 else ""
    return f"On a network of this size they would take minutes.{remedy}"


def _analyse(
    sample: TDUpdate,
    plane: Array | None,
    radius: float | None,
    sigma: float | None,
    probes: int,
    rng: np.random.Generator,
    seed: int,
    device: Device,
) -> dict[str, Any]:
    """Return the fields of a report that describe the present parameters."""
    # The modes let the target follow the model. The forces themselves come from the real target network.
    lagged_forces = None if sample.lagged is None else _forces(sample)
    found = stability(sample, seed=seed, device=device)

    def examine(precise: TDUpdate) -> dict[str, Any]:
        scales = Scales.of(precise)
        semi, residual = _forces(precise) if lagged_forces is None else lagged_forces
        only_rounding = found.residual <= 1e-13 * rewards_of(precise).abs().max()
        growth = np.zeros(len(sample))
        frozen_rate = 0.0
        if len(found.modes):
            growth = contributions(precise, scales, found.modes[0])
            frozen_rate = float(contributions(precise, scales, found.modes[0], "semi").sum())
        basis = plane
        if basis is None:
            modes = [part for mode in found.modes for part in (mode.real, mode.imag)]
            basis = orthonormal([*modes, semi, residual, *rng.standard_normal((2, len(semi)))])
        predictions = precise.predictions().detach()
        on_plane = section(precise, basis, radius, probes)
        return {
            "semi": semi,
            "residual": residual,
            "angle": np.nan if only_rounding else angle_between(semi, residual),
            "stability": found,
            "growth": growth,
            "frozen_rate": frozen_rate,
            "plane": basis,
            "landscape": landscape_of(on_plane, sigma, precise.weights.device),
            "leak": on_plane.leak,
            "values": (float(predictions.min()), float(predictions.max())),
        }

    return precisely(sample, examine, device)


def _figures(update: TDUpdate, risk: Forecast, max_rows: int, seed: int, device: Device) -> dict[str, float]:
    """Return the figures that another seed gives."""
    figures = {"score": risk.score, "headroom": headroom(update.take(risk.rows), np.random.default_rng(seed), device)}
    if max_rows < np.count_nonzero(update.data.shares):
        sample = update.take(update.data.sample(max_rows, np.random.default_rng(seed)))
        figures["angle"] = angle_between(*_forces(sample))
    return figures


def _forces(update: TDUpdate) -> tuple[Array, Array]:
    return update.force("semi"), update.force("residual")


def _scope(update: TDUpdate, used: int) -> str:
    sentences = []
    if update.lagged is update.optimizer is update.penalty is update.step is None and update.loss is torch.square:
        sentences.append(PLAIN_SCOPE)
    if update.step is not None:
        sentences.append("The forecast ran the update's own step. The other figures use only its TD error and loss.")
    if used < len(update):
        sentences.append(f"The present parameters were analysed on a random sample of {used:,} transitions.")
    return " ".join(sentences)


def contributions(update: TDUpdate, scales: Scales, mode: Array, targets_as_in: Method = "residual") -> Array:
    """Return each transition's term of Re v*Jv. For a unit eigenvector v, they sum to the eigenvalue's real part.

    With ``targets_as_in="semi"``, J is that of constant targets.
    """
    jacobian = jacobian_of(update, scales, targets_as_in)
    parts = [update.weights.new_tensor(part) for part in (mode.real, mode.imag) if part.any()]
    return torch.stack([jacobian.terms(part) for part in parts]).sum(0).cpu().numpy()
