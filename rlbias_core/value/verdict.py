"""Is a network's present point stable under the semi-gradient?"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, gmres
from torch import Tensor, nn

from rlbias_core._checks import Array, count, number
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import assign, flat_gradient, flatten, trainable
from rlbias_core._torch.probe import precision_of
from rlbias_core.mdp import Transitions
from rlbias_core.value.eigenvalues import CONVERGED, Verdict, classify
from rlbias_core.value.jacobian import (
    Scales,
    as_update,
    gradient_is_derivative,
    jacobian_of,
    loss_curvatures,
    loss_slopes,
    moved,
    precisely,
    rewards_of,
    size_or_one,
)
from rlbias_core.value.perturbation import LOOKS, NUDGE, Flow, count_kinks, follow, gradient_jumps
from rlbias_core.value.spectra import MODES, Spectrum, check_size, every_mode, leading_spectrum, row_spectrum
from rlbias_core.value.update import TDUpdate

TOLERANCE = 1e-9
MAX_RESIDUAL = 1e-3
FLOW_STEPS = 1000
MAX_FLOW_STEPS = 10**8
AT_REST = 1e-6  # the share of the rows' pulls that may remain, where they cancel
SLOWEST = 2000  # a learning rate is taken to be at most this many times below the fastest that is safe
NEAR = 0.02  # the share of the values by which rounding may keep a run from its fixed point
DWARFED = 100  # a reward this many times the median is no measure of what counts as small
NEWTON_STEPS = 12
PRODUCTS = 60  # with the Jacobian, in each of those


@dataclass(frozen=True)
class Stability:
    """The semi-gradient's behaviour near a point.

    Attributes:
        verdict: ``"stable"``, ``"saddle"``, ``"unstable"``, ``"marginal"`` (a zero eigenvalue and no
            positive one), ``"undecided"`` (on a kink that the flow was not seen to leave, or with modes that could
            not be computed) or ``"not a fixed point"``.
        reason: The evidence for the verdict, in a sentence or two.
        eigenvalues: Complex rates of growth, largest real part first. With a small residual, those of
            the N × N matrix; otherwise those of the true Jacobian, or only the leading ones if it is large. From 1000
            rows, they may be computed when they are first read, which can take several times as long as the verdict.
            Until then the result holds two N × N matrices; all such results together hold 540 MB at most.
        modes: The unit eigenvectors of the first two, as rows over the flat trainable parameters.
        zero: A real part no larger than this counted as zero, for the first mode.
        error: The length of Jv − λv for the first mode. The matrix-free solver may end on an estimate.
        residual: The root mean square of δ.
        on_kink: Whether the point has tied actions, ReLU inputs at zero, or any other jump in a gradient.
        ties: The number of next states whose two best actions tie. With a ``target`` of your own, the number of
            ties in any maximum or minimum that it takes, at the rows that bootstrap.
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

    @property
    def leading(self) -> Array:
        """The first three ``eigenvalues``."""
        return self.eigenvalues[:3]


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
    and the model stands in for its target network. The limit is 5000 rows.

    "Stable" needs every mode, each judged against its own rate, so the units of a feature do not matter. Directions
    that change no prediction are no modes. If rounding hides some modes, and the distinct rows × parameters pass 2²⁴,
    the verdict is "undecided"; so it is for a network of over 2000 parameters that rests with a residual.

    From 1000 solved rows, a verdict may rest on the three rightmost modes, and on a check with random vectors that no
    other lies to their right. That check errs with a chance below 10⁻⁷. If it fails, every mode is computed.

    A run in float32 or half precision stops short of its fixed point. If its steps are small enough to be lost in
    rounding, and Newton's method finds a fixed point whose values are within 2% of its own, that point is judged.

    On a kink no one Jacobian decides, so the verdict is never "stable". A copy of the parameters is nudged by one part
    in 10⁷, one way and then the other, and follows the update. It has left if its loss rises while an eigenvalue is
    positive, or rises 10⁴-fold. Kinks are found to one part in 10⁵ in the greedy action, ReLU and its relatives, and
    ``abs``; and any other, as in pooling, clamping or a scripted module, to one part in 10⁷.

    Args:
        q: A ``TDUpdate``, alone. Or a torch module that maps N states to action values ``(N, A)``, which stands for
            ``TDUpdate.q_learning(q, batch, gamma)``.
        batch: The transitions, for a module.
        gamma: The discount, for a module.
        tolerance: A real part counts as zero within this share of the mode's rate with the targets held still.
        max_residual: The largest root-mean-square δ that counts as zero, as a share of that of the rewards (or of 1,
            if all are 0, or of 100 times the median of the others, if a few penalties dwarf them). Above it, the point
            is fixed only if the rows' pulls cancel. If an update's rows have no ``"rewards"``, its targets at zero
            parameters count as those.
        flow_steps: How far to follow each nudge, in steps as long as the fastest rate allows.
        seed: For the nudge, and the start of the matrix-free solver.
        device: By default ``RLBIAS_DEVICE``, or else where the network is.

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
        trained_in=precision_of(update.model),
        rng=np.random.default_rng(count("seed", seed, 0)),
        tolerance=number("tolerance", tolerance, 0),
        max_residual=number("max_residual", max_residual, 0),
        flow_steps=count("flow_steps", flow_steps, LOOKS, MAX_FLOW_STEPS),
    )
    return precisely(update, lambda precise: work(precise, Scales.of(precise)), device)


def judge(
    update: TDUpdate,
    scales: Scales,
    *,
    trained_in: torch.dtype,
    rng: np.random.Generator,
    tolerance: float = TOLERANCE,
    max_residual: float = MAX_RESIDUAL,
    flow_steps: int = FLOW_STEPS,
) -> Stability:
    """Do the work of ``stability``, inside ``precisely``."""
    residual = residual_of(update)
    with moved(update):
        at_rest = settle(update, scales, trained_in, max_residual)
        solved = is_solved(update, scales, max_residual) and gradient_is_derivative(update)
        here = row_spectrum(update) if solved else leading_spectrum(update, scales, rng)
        zero = tolerance * here.scale
        ties, bends = count_kinks(update, scales)
        on_kink = bool(ties or bends or gradient_jumps(update, scales))
        flow = None
        verdict: Verdict
        if not at_rest:
            verdict = "not a fixed point"
            reason = f"The residual is {residual:.3g} and the update still moves. {_spectrum_in_words(here)}"
            if torch.finfo(trained_in).bits < 32:
                reason += f" In {trained_in}, rounding can stall a run this far short of its fixed point."
        elif on_kink:
            flow = follow(update, here, zero, flow_steps, scales.nudge(NUDGE, rng))
            verdict = _verdict_on_kink(flow, decays=bool((here.eigenvalues.real < -zero).any()) or not solved)
            reason = (
                f"The point is on a kink ({ties} tied states, {bends} ReLU inputs at zero), so its own top "
                f"eigenvalue, {here.top:+.3g}, does not decide. {_flow_in_words(flow)}"
            )
        else:
            verdict, here, zero = _smooth_verdict(update, scales, here, solved, tolerance)
            reason = _spectrum_in_words(here)
            if verdict == "undecided":
                reason += " But not every mode could be computed, and one of the others may grow."
    return Stability(
        verdict=verdict,
        reason=reason,
        eigenvalues=here.eigenvalues,
        modes=here.modes,
        zero=zero,
        error=here.error,
        residual=residual,
        on_kink=on_kink,
        ties=ties,
        bends=bends,
        flow=flow,
    )


def _smooth_verdict(
    update: TDUpdate, scales: Scales, quick: Spectrum, solved: bool, tolerance: float
) -> tuple[Verdict, Spectrum, float]:
    """Return the verdict, the spectrum that it rests on, and what counts as zero there.

    Growth needs only one mode to show it. Any other verdict needs them all.
    """
    zero = tolerance * quick.scale
    doubt = max(zero, quick.error, CONVERGED * quick.scale)
    verdict = classify(quick.eigenvalues, doubt)
    is_clear = quick.complete and (np.abs(quick.eigenvalues.real) > doubt).all()
    if is_clear or verdict == "saddle":
        return verdict, quick, zero
    thorough = every_mode(update, scales, solved)
    if thorough is None:
        return verdict if verdict == "unstable" else "undecided", quick, zero
    zeros = thorough.zeros(tolerance)
    spectrum = Spectrum(thorough.eigenvalues, thorough.modes[:MODES], scale=quick.scale, complete=True)
    return classify(spectrum.eigenvalues, zeros), spectrum, float(zeros[0]) if len(zeros) else zero


def _verdict_on_kink(flow: Flow, decays: bool) -> Verdict:
    if not flow.left:
        return "undecided"
    return "saddle" if decays else "unstable"


def _spectrum_in_words(here: Spectrum) -> str:
    if not here.eigenvalues.size:
        return "No parameter moves Q."
    text = f"The largest real part of an eigenvalue is {here.top:+.3g}."
    if here.error > CONVERGED * here.scale:
        text += f" That is an estimate: its mode misses the eigenvalue equation by {here.error:.1g}."
    return text


def _flow_in_words(flow: Flow) -> str:
    fate = "was leaving" if flow.left else "was not seen to leave"
    return (
        f"Followed for time {flow.time[-1]:.3g}, the update {fate}: the loss went from {flow.loss[0]:.2g} "
        f"to {flow.loss[-1]:.2g}, and the top eigenvalue to {flow.top[-1]:+.3g}."
    )


def size_of(update: TDUpdate, per_row: Tensor) -> float:
    """Return the weighted root mean square of one number a row."""
    return float((update.weights @ per_row.detach().square()).sqrt())


@torch.no_grad()
def residual_of(update: TDUpdate) -> float:
    """Return the size of δ."""
    return size_of(update, update.errors())


def is_solved(update: TDUpdate, scales: Scales, max_residual: float) -> bool:
    """Whether δ is zero, at rows where the loss curves upwards."""
    rewards = rewards_of(update)
    allowed = max_residual * min(size_or_one(rewards), DWARFED * _median_size(rewards)) + 1e-15 * scales.terms
    return residual_of(update) <= allowed and bool((loss_curvatures(update) > 0).all())


def uncancelled(update: TDUpdate, scales: Scales) -> float:
    """Return the largest share of the rows' pulls on any one parameter that does not cancel."""
    with torch.no_grad():
        errors = update.errors()
    pulls = size_of(update, loss_slopes(update, errors)) * scales.gradient
    return float(torch.where(pulls > 0, _force(update).abs() / pulls, 0).max())


def settle(update: TDUpdate, scales: Scales, trained_in: torch.dtype, max_residual: float) -> bool:
    """Move to the fixed point at which a run has stopped, if it has, and say whether it has.

    A run stops short when its steps are lost in rounding. If they are that small, Newton's method goes on in float64.
    The run counts as at rest if that finds a fixed point with nearly the same values.
    """
    if is_solved(update, scales, max_residual):
        return True
    share = uncancelled(update, scales)
    parameters = trainable(update.model)
    home = flatten(parameters)
    lost = min(SLOWEST * torch.finfo(trained_in).eps * scales.terms, 2 * NEAR * scales.value)
    if share > AT_REST and share * residual_of(update) > lost:
        return False
    before, targets = (side.detach() for side in update.sides())
    sizes = before.abs().clamp(min=_median_size(torch.cat([before, targets])))
    for _ in range(NEWTON_STEPS):
        step = _newton_step(update, scales)
        # A long step is no correction of rounding. It runs along a direction that hardly changes the values.
        if not (step.abs() <= scales.parameter.maximum(home.abs())).all():
            break
        assign(parameters, flatten(parameters) + step)
        if not size_of(update, (update.predictions() - before) / sizes) <= NEAR:
            assign(parameters, home)
            break
        if is_solved(update, scales, max_residual) or uncancelled(update, scales) <= AT_REST**2:
            return True
    if uncancelled(update, scales) <= AT_REST:
        return True
    assign(parameters, home)
    return share <= AT_REST


def _median_size(values: Tensor) -> float:
    return float(values[values != 0].abs().median()) if values.any() else 1.0


def _force(update: TDUpdate) -> Tensor:
    return -flat_gradient(update.objective("semi"), trainable(update.model))


def _newton_step(update: TDUpdate, scales: Scales) -> Tensor:
    """Solve J · step = −force, roughly, with each parameter in its own units."""
    jacobian = jacobian_of(update, scales)
    sizes = scales.parameter

    def product(vector: Array) -> Array:
        return (sizes * jacobian.times(sizes * sizes.new_tensor(vector))).cpu().numpy()

    operator = LinearOperator((len(sizes), len(sizes)), product, dtype=np.float64)
    step, _ = gmres(operator, -(sizes * _force(update)).cpu().numpy(), rtol=0.03, restart=PRODUCTS, maxiter=1)
    return sizes * sizes.new_tensor(step)
