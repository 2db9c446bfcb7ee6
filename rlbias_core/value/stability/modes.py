"""Every mode of an update's Jacobian, from each row's own gradient. It serves where rounding hides some."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch import flat_gradient, trainable
from rlbias_core.value.graded import Resolved, resolve
from rlbias_core.value.stability.derivatives import gradient_is_derivative, jacobian_of, single_row
from rlbias_core.value.stability.losses import loss_curvatures, loss_slopes
from rlbias_core.value.stability.scales import Scales
from rlbias_core.value.update import TDUpdate, altered

MODES = 2
MAX_NUMBERS = 2**24  # distinct rows × parameters
MAX_PARAMETERS = 2000  # where the whole Jacobian is needed


@dataclass(frozen=True)
class Spectrum:
    """Some eigenvalues of the Jacobian.

    Attributes:
        eigenvalues: Largest real part first.
        modes: The unit eigenvectors of the first few, as rows.
        scale: The fastest rate.
        error: The length of Jv − λv for the first mode.
        complete: Whether every direction in which the update can move has its eigenvalue here.
        solve: If these are only the first few, of a point that they show to be stable or a saddle: computes them all.
    """

    eigenvalues: Array
    modes: Array
    scale: float
    error: float = 0.0
    complete: bool = False
    solve: Callable[[], Array] | None = None

    @property
    def top(self) -> float:
        """The largest real part; −∞ if there is no eigenvalue."""
        return float(self.eigenvalues.real.max(initial=-np.inf))

    def in_full(self) -> "Spectrum":
        """Return the spectrum with no eigenvalue left to ``solve`` for."""
        return self if self.solve is None else replace(self, eigenvalues=self.solve(), solve=None)


def every_mode(update: TDUpdate, scales: Scales, solved: bool) -> Resolved | None:
    """Return them all, or None if we cannot. If ``solved``, the Jacobian's term in δ is left out."""
    factorises = solved or _is_linear(update, scales)
    rows = _distinct_rows(update, scales) if factorises or len(scales.parameter) <= MAX_PARAMETERS else None
    if rows is None:
        return None
    gradients, stiffness, error_gradients = rows
    if factorises:
        return resolve(gradients, stiffness, right=error_gradients)
    jacobian = jacobian_of(update, scales)
    units = torch.eye(len(scales.parameter)).to(scales.parameter)
    transposed = torch.stack([jacobian.times(unit) for unit in units]).cpu().numpy()
    return resolve(gradients, stiffness, right=-np.eye(len(units)), left=transposed, accuracy=jacobian.accuracy)


def _is_linear(update: TDUpdate, scales: Scales) -> bool:
    """Whether the Jacobian's term in δ, Σ w loss′(δ) ∇²prediction, is exactly zero."""
    slopes = loss_slopes(update, update.errors().detach()).detach()
    held_pulls = altered(update, weights=update.weights * slopes, loss=Tensor.clone)
    curvature = jacobian_of(held_pulls, scales).times(scales.nudge(1.0, np.random.default_rng(0)))
    return not curvature.any() and gradient_is_derivative(update)


def _distinct_rows(update: TDUpdate, scales: Scales) -> tuple[Array, Array, Array] | None:
    """Return G's distinct rows and, summed over the rows that share each, W and W(G − G′). None if too many."""
    parameters = trainable(update.model)
    matters = scales.gradient > 0
    stiffness = (update.weights * loss_curvatures(update)).tolist()
    totals: dict[bytes, tuple[float, Array]] = {}
    for row in np.flatnonzero(update.data.shares).tolist():
        prediction, target = (side[0] for side in single_row(update, row).sides("residual"))
        own, ahead = ((flat_gradient(side, parameters) * matters).cpu().numpy() for side in (prediction, target))
        weight, weighted = totals.get(own.tobytes(), (0.0, 0.0 * own))
        totals[own.tobytes()] = (weight + stiffness[row], weighted + stiffness[row] * (own - ahead))
        if len(totals) * len(own) > MAX_NUMBERS:
            return None
    weights, error_gradients = map(np.array, zip(*totals.values(), strict=True))
    return np.array([np.frombuffer(own) for own in totals]), weights, error_gradients
