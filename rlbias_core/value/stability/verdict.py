"""Is a network's present point stable under the semi-gradient?"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array, count, number
from rlbias_core._torch import Device, flat_gradient, trainable
from rlbias_core.mdp import Transitions
from rlbias_core.value.eigenvalues import Verdict, classify
from rlbias_core.value.stability.jacobian import (
    Spectrum,
    check_size,
    leading_spectrum,
    loss_curvatures,
    loss_slopes,
    row_spectrum,
)
from rlbias_core.value.stability.kinks import LOOKS, Flow, count_kinks, follow
from rlbias_core.value.stability.krylov import CONVERGED
from rlbias_core.value.stability.precise import as_update, precisely, rewards_of, root_mean_square, size_or_one
from rlbias_core.value.update import TDUpdate

TOLERANCE = 1e-9
MAX_RESIDUAL = 1e-3
FLOW_STEPS = 1000
AT_REST = 1e-6  # the share of the rows' pulls that may remain, where they cancel


@dataclass(frozen=True)
class Stability:
    """The semi-gradient's behaviour near a point.

    Attributes:
        verdict: ``"stable"``, ``"saddle"``, ``"unstable"``, ``"marginal"`` (a zero eigenvalue and no
            positive one), ``"undecided"`` (on a kink, and the flow was not seen to leave) or
            ``"not a fixed point"``.
        reason: The evidence for the verdict, in a sentence or two.
        eigenvalues: Complex rates of growth, largest real part first. With a small residual, those of
            the N × N matrix; otherwise the leading ones of the true Jacobian.
        modes: The unit eigenvectors of the first two, as rows over the flat trainable parameters.
        zero: Real parts no larger than this counted as zero.
        error: The length of Jv − λv for the first mode. The matrix-free solver may end on an estimate.
        residual: The root mean square of δ.
        on_kink: Whether the point has tied actions or ReLU inputs at zero.
        ties: The number of next states whose two best actions tie. With a ``target`` of your own, the number of
            ties in any maximum or minimum that it takes, at any row.
        bends: The number of ReLU inputs at zero.
        flow: What following the update showed; None except at a fixed point on a kink.
    """

    verdict: Verdict
    reason: str
    eigenvalues: Array
    modes: Array
    zero: float
    error: float
    residual: float
    on_kink: bool
    ties: int
    bends: int
    flow: Flow | None


def stability(
    q: nn.Module | TDUpdate,
    batch: Transitions | None = None,
    gamma: float | None = None,
    *,
    tolerance: float = TOLERANCE,
    max_residual: float = MAX_RESIDUAL,
    flow_steps: int = FLOW_STEPS,
    seed: int = 0,
    device: Device = None,
) -> Stability:
    """Judge a network's parameters as a fixed point of the semi-gradient, in float64 and evaluation mode.

    The verdict is for small plain steps, with a target that follows the model: an update's optimiser plays no part,
    and the model stands in for its target network. Memory grows as N² plus the parameters, never as their product.
    The limit is 5000 rows.

    On a kink no one Jacobian decides, so the verdict is never "stable". A copy of the parameters is nudged by one part
    in 10⁷, one way and then the other, and follows the update. It has left if its loss rises while an eigenvalue is
    positive, or rises 10⁴-fold. Kinks are found to one part in 10⁵, in the greedy action, ReLU and its relatives, and
    ``abs``; not in pooling or clamping.

    Args:
        q: A ``TDUpdate``, alone. Or a torch module that maps N states to action values ``(N, A)``, which stands for
            ``TDUpdate.q_learning(q, batch, gamma)``.
        batch: The transitions, for a module.
        gamma: The discount, for a module.
        tolerance: Real parts within this share of the fastest rate count as zero.
        max_residual: The largest root-mean-square δ that counts as zero, as a share of that of the rewards (or of 1,
            if all are 0). Above it, the point is fixed only if the rows' pulls cancel. If an update's rows have no
            ``"rewards"``, its targets at zero parameters count as those.
        flow_steps: How far to follow each nudge, in steps as long as the fastest rate allows.
        seed: For the nudge, and the start of the matrix-free solver.
        device: By default, where the network is.

    Example:
        >>> from rlbias_core.problems import four_states
        >>> from rlbias_core.value import linear_q
        >>> batch = four_states.batch()
        >>> stability(linear_q(batch, [2 / 9, 20 / 9]), batch, gamma=0.9).verdict
        'saddle'
    """
    update = as_update(q, batch, gamma)
    check_size(update)
    work = partial(
        judge,
        trained_in=trainable(update.model)[0].dtype,
        rng=np.random.default_rng(count("seed", seed, 0)),
        tolerance=number("tolerance", tolerance, 0),
        max_residual=number("max_residual", max_residual, 0),
        flow_steps=count("flow_steps", flow_steps, LOOKS),
    )
    return precisely(update, work, device)


def judge(
    update: TDUpdate,
    *,
    trained_in: torch.dtype,
    rng: np.random.Generator,
    tolerance: float = TOLERANCE,
    max_residual: float = MAX_RESIDUAL,
    flow_steps: int = FLOW_STEPS,
) -> Stability:
    """Do the work of ``stability``, inside ``precisely``."""
    with torch.no_grad():
        predictions, targets = update.sides()
    residual = float((update.weights @ (predictions - targets).square()).sqrt())
    rounding = 4 * torch.finfo(trained_in).eps * root_mean_square(predictions)
    solved = residual <= max_residual * size_or_one(rewards_of(update)) + rounding
    # The N × N matrix would leave out a row at which the loss is straight.
    solved = solved and bool((loss_curvatures(update) > 0).all())
    here = row_spectrum(update) if solved else leading_spectrum(update, rng)
    zero = tolerance * here.scale
    ties, bends = count_kinks(update)

    verdict = classify(here.eigenvalues, zero)
    reason = _spectrum_in_words(here)
    flow = None
    if not solved and not _pulls_cancel(update):
        verdict = "not a fixed point"
        reason = f"The residual is {residual:.3g} and the update still moves. {reason}"
    elif ties or bends:
        flow = follow(update, here, zero, flow_steps, rng)
        decays = bool((here.eigenvalues.real < -zero).any()) or not solved
        verdict = _verdict_on_kink(flow, decays)
        reason = (
            f"The point is on a kink ({ties} tied states, {bends} ReLU inputs at zero), so its own top "
            f"eigenvalue, {here.top:+.3g}, does not decide. {_flow_in_words(flow)}"
        )
    elif _is_estimate(here) and abs(here.top) <= here.error:
        verdict = "undecided"
    return Stability(
        verdict=verdict,
        reason=reason,
        eigenvalues=here.eigenvalues,
        modes=here.modes,
        zero=zero,
        error=here.error,
        residual=residual,
        on_kink=bool(ties or bends),
        ties=ties,
        bends=bends,
        flow=flow,
    )


def _pulls_cancel(update: TDUpdate) -> bool:
    """Whether the force is tiny beside the pull of the rows with δ > 0 alone."""
    parameters = trainable(update.model)
    predictions, targets = update.sides()
    pull = update.weights * loss_slopes(update, predictions - targets).detach()
    net = flat_gradient(predictions, parameters, pull).norm()
    one_way = flat_gradient(predictions, parameters, pull.relu()).norm()
    return bool(net <= AT_REST * one_way)


def _verdict_on_kink(flow: Flow, decays: bool) -> Verdict:
    if not flow.left:
        return "undecided"
    return "saddle" if decays else "unstable"


def _is_estimate(here: Spectrum) -> bool:
    return here.error > CONVERGED * here.scale


def _spectrum_in_words(here: Spectrum) -> str:
    if not here.eigenvalues.size:
        return "No parameter moves Q."
    text = f"The largest real part of an eigenvalue is {here.top:+.3g}."
    if _is_estimate(here):
        text += f" That is an estimate: its mode misses the eigenvalue equation by {here.error:.1g}."
    return text


def _flow_in_words(flow: Flow) -> str:
    fate = "was leaving" if flow.left else "was not seen to leave"
    return (
        f"Followed for time {flow.time[-1]:.3g}, the update {fate}: the loss went from {flow.loss[0]:.2g} "
        f"to {flow.loss[-1]:.2g}, and the top eigenvalue to {flow.top[-1]:+.3g}."
    )
