"""Is a network's present point stable under its update?

First the update must be at a fixed point (``rest``). The Jacobian's eigenvalues there (``spectra``) give the verdict
for small steps, unless the point is not differentiable (``perturbation``). An optimiser and a target network can then
change that verdict either way (``whole``).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array, count, number
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import trainable
from rlbias_core._torch.probe import precision_of
from rlbias_core.mdp import Transitions
from rlbias_core.value.eigenvalues import CONVERGED, GROWS, Verdict, classify
from rlbias_core.value.jacobian import Scales, as_update, gradient_is_derivative, precisely
from rlbias_core.value.optimizers import is_linear, moved_by, twin_maker
from rlbias_core.value.perturbation import LOOKS, NUDGE, Flow, count_boundaries, follow, gradient_jumps
from rlbias_core.value.rest import imbalance, is_solved, lost_in_rounding, residual_of, settle
from rlbias_core.value.spectra import MODES, Spectrum, check_size, every_mode, leading_spectrum, ntk_spectrum
from rlbias_core.value.update import TDUpdate, altered, uses_minibatches
from rlbias_core.value.whole import Finding, Point, has_lag, judge_whole

MAX_FLOW_STEPS = 10**8


@dataclass(frozen=True)
class Stability:
    """An update's behaviour near a point.

    Attributes:
        verdict: ``"stable"``; ``"saddle"`` (some modes grow); ``"unstable"`` (all do); ``"marginal"`` (none grows, but
            one does not decay); ``"undecided"``; or ``"not a fixed point"``.
        reason: The evidence for the verdict. For ``"undecided"``, it says what to supply, if anything would help.
        multiplier: The most that one step of the update's SGD multiplies a mode by, on average over the target
            network's period. Below 1, the mean update is stable. It is NaN unless the verdict came from it.
        eigenvalues: The complex rates of growth for small steps and a target that follows the model, largest real
            part first. With a small residual and no penalty, those of the N × N matrix of ``spectrum``; otherwise
            those of the Jacobian, or only the leading ones if it is large.
        modes: The unit eigenvectors of the first two, as rows over the flat trainable parameters.
        zero: A real part no larger than this counted as zero, for the first mode.
        error: The length of Jv − λv for the first mode. The matrix-free solver may end on an estimate.
        residual: The root mean square of the TD errors.
        on_kink: Whether the point is non-differentiable: it has tied actions, ReLU inputs at zero, or any other jump
            in a gradient.
        ties: The number of next states whose two best actions tie. With a ``target`` of your own, the number of
            ties in any maximum or minimum that it takes, at the transitions that bootstrap.
        bends: The number of ReLU inputs at zero.
        flow: Where small steps led from a non-differentiable fixed point with no penalty; otherwise None.
    """

    verdict: Verdict
    reason: str
    multiplier: float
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
    tolerance: float = 1e-9,
    max_residual: float = 1e-3,
    flow_steps: int = 1000,
    seed: int = 0,
    device: Device = None,
) -> Stability:
    """Judge a network's parameters as a fixed point of its semi-gradient update, in float64 and evaluation mode.

    The verdict is for the whole update, at its optimiser's present settings, and with a target network that has caught
    up with the model. Nothing of the update is changed. The limit is 5000 transitions.

    * **With no optimiser**, it is for small steps.
    * **For SGD** it is exact, with any momentum, weight decay, penalty, target period or Polyak averaging. With
      minibatches that is so for the mean update, and a run checks that their sampling noise does not overturn it.
    * **For any other optimiser**, a copy of the update is perturbed and run. "Stable" then means that it stayed,
      within the shaking of its own steps, for as many steps as the reason says.
    * **If a target network's schedule or learning rate was not given**, about 50 are tried. Unless they all agree, the
      verdict is "undecided". So it is without trying, for an adaptive optimiser or over 200 modes.

    "Stable" needs every mode, each judged against its own rate, so the units of a feature do not matter to small
    steps. Directions that change no prediction and no penalty are no modes. We cannot have every mode if rounding hides
    some and the distinct transitions × parameters pass 2²⁴; if a network of over 2000 parameters rests with a residual
    or a penalty; or if over 1000 modes have a target network, or several learning rates. Growth may still be found,
    and otherwise the verdict is "undecided".

    A run stops short of its fixed point when its steps are lost in rounding, in minibatch noise, or in an adaptive
    optimiser's shaking. If Newton's method then finds a fixed point whose values are within 2%, that point is judged.

    At a non-differentiable point no one Jacobian decides, so the verdict is never "stable". The parameters are nudged
    by one part in 10⁷, one way and then the other, and take small steps. They have left if the loss rises while an
    eigenvalue is positive, or rises 10⁴-fold. Such points are found to one part in 10⁵ in the greedy action, ReLU and
    its relatives, and ``abs``; and any other, as in pooling, clamping or a scripted module, to one part in 10⁷.

    Args:
        q: A ``TDUpdate``, alone. Or a torch module that maps N states to action values ``(N, A)``, which stands for
            ``TDUpdate.q_learning(q, batch, gamma)``.
        batch: The transitions, for a module.
        gamma: The discount, for a module.
        tolerance: A real part counts as zero within this share of the mode's rate with constant targets.
        max_residual: The largest root-mean-square TD error that counts as zero, as a share of that of the rewards (or
            of 1, if all are 0, or of 100 times the median of the others, if a few dwarf them). Above it, the point is
            fixed only if the transitions' gradients cancel. If an update's rows have no ``"rewards"``, its targets at
            zero parameters count as those.
        flow_steps: How many small steps follow each nudge, each as long as the fastest rate allows. A run of the
            update's own steps takes ten times as many, which must span 20 lags of a target network to show stability.
        seed: For the nudges, the minibatches, and the start of the matrix-free solver.
        device: By default ``RLBIAS_DEVICE``, or else where the network is.

    Example:
        >>> from rlbias_core.problems import counterexamples, four_states
        >>> from rlbias_core.value import linear_q
        >>> batch = four_states.batch()
        >>> stability(linear_q(batch, [2 / 9, 20 / 9]), batch, gamma=0.9).verdict
        'saddle'

        A slow enough target network makes Baird's star converge:

        >>> star = counterexamples.baird()
        >>> q, lagged = (linear_q(star.batch, [0] * 8) for _ in range(2))
        >>> sgd = torch.optim.SGD(q.parameters(), lr=0.01)
        >>> for period in (10, 100):
        ...     found = stability(TDUpdate.q_learning(q, star.batch, 0.99, lagged, optimizer=sgd, refresh_every=period))
        ...     print(found.verdict, round(found.multiplier**period, 3))
        saddle 1.028
        stable 0.982
    """
    update = as_update(q, batch, gamma)
    check_size(update)
    moving = moved_by(update.optimizer, update.model)
    optimizer = update.optimizer if any(moving) else None  # a learning rate that has decayed to 0 is as good as none
    judge = _Judge(
        given=altered(update, optimizer=optimizer),
        twin=None if optimizer is None else twin_maker(optimizer, update.model),
        trained_in=precision_of(update.model),
        tolerance=number("tolerance", tolerance, 0),
        max_residual=number("max_residual", max_residual, 0),
        flow_steps=count("flow_steps", flow_steps, LOOKS, MAX_FLOW_STEPS),
        rng=np.random.default_rng(count("seed", seed, 0)),
    )
    return precisely(update, judge.point if optimizer is None else partial(judge.part_of, moving), device)


@dataclass(frozen=True)
class _Judge:
    """One call of ``stability``. Its methods take the update that ``precisely`` gives."""

    given: TDUpdate
    twin: Callable[[], torch.optim.Optimizer] | None
    trained_in: torch.dtype
    tolerance: float
    max_residual: float
    flow_steps: int
    rng: np.random.Generator

    def part_of(self, moving: list[bool], ideal: TDUpdate) -> Stability:
        """Freeze the parameters that the optimiser never moves, judge the rest, and give the modes over them all."""
        everything = trainable(ideal.model)
        for parameter, is_moved in zip(ideal.model.parameters(), moving, strict=True):
            parameter.requires_grad_(is_moved)
        moves = np.repeat([each.requires_grad for each in everything], [each.numel() for each in everything])
        found = self.point(ideal)
        modes = np.zeros((len(found.modes), len(moves)), complex)
        modes[:, moves] = found.modes.reshape(len(modes), moves.sum())
        return replace(found, modes=modes)

    def point(self, ideal: TDUpdate) -> Stability:
        """Judge the point that an update is at."""
        scales = Scales.of(ideal)
        residual = residual_of(ideal)
        rounding = lost_in_rounding(scales, self.trained_in)
        is_exactly_on = imbalance(ideal, scales) <= rounding
        is_noisy = uses_minibatches(self.given) or not is_linear(self.given.optimizer)
        at_rest = settle(ideal, scales, math.inf if is_noisy else rounding, self.max_residual)

        solved = ideal.penalty is None and is_solved(ideal, scales, self.max_residual) and gradient_is_derivative(ideal)
        spectrum = ntk_spectrum(ideal) if solved else leading_spectrum(ideal, scales, self.rng)
        zero = self.tolerance * spectrum.scale
        ties, bends = count_boundaries(ideal, scales)
        point = Point(
            given=self.given,
            twin=self.twin,
            ideal=ideal,
            scales=scales,
            spectrum=spectrum,
            zeros=np.full(len(spectrum.eigenvalues), zero),
            solved=solved,
            is_smooth=not (ties or bends or gradient_jumps(ideal, scales)),
        )

        flow = None
        if not at_rest:
            found = self.still_moving(residual, spectrum)
        elif point.is_smooth:
            found, point = self.by_eigenvalues(point)
        else:
            if ideal.penalty is None:
                flow = follow(ideal, spectrum, zero, self.flow_steps, scales.nudge(NUDGE, self.rng))
            decays = bool((spectrum.eigenvalues.real < -zero).any()) or not solved
            found = _at_boundary(flow, spectrum, ties, bends, decays)
        if at_rest and not _small_steps_decide(point, found):
            whole = judge_whole(point, self.flow_steps, self.rng)
            found = whole._replace(reason=f"{whole.reason} For small steps and no lag: {_lowered(found.reason)}")

        reason = found.reason
        if is_exactly_on and point.is_smooth and found.verdict in GROWS:
            reason += (
                f" The parameters are within {self.trained_in}'s rounding of the fixed point, and rounding may keep a "
                "run there. Nudge them to see it leave."
            )
        return Stability(
            verdict=found.verdict,
            reason=reason,
            multiplier=found.multiplier,
            eigenvalues=point.spectrum.eigenvalues,
            modes=point.spectrum.modes,
            zero=float(point.zeros[0]) if len(point.zeros) else zero,
            error=point.spectrum.error,
            residual=residual,
            on_kink=not point.is_smooth,
            ties=ties,
            bends=bends,
            flow=flow,
        )

    def still_moving(self, residual: float, here: Spectrum) -> Finding:
        """Describe a point that is not fixed."""
        reason = f"The TD errors are about {residual:.3g}, and the update still moves. {_spectrum_in_words(here)}"
        if torch.finfo(self.trained_in).bits < 32:
            reason += f" In {self.trained_in}, rounding can stall a run this far short of its fixed point."
        return Finding("not a fixed point", reason)

    def by_eigenvalues(self, point: Point) -> tuple[Finding, Point]:
        """Return the verdict for small steps, and the point with the spectrum that this rests on.

        Growth needs only one mode to show it. Any other verdict needs them all, as does an optimiser or a lag.
        """
        quick = point.spectrum
        doubt = max(self.tolerance * quick.scale, quick.error, CONVERGED * quick.scale)
        found = Finding(classify(quick.eigenvalues, doubt), _spectrum_in_words(quick))
        is_clear = quick.complete and (np.abs(quick.eigenvalues.real) > doubt).all()
        if is_clear or (found.verdict == "saddle" and _small_steps_decide(point, found)):
            return found, point

        thorough = every_mode(point.ideal, point.scales, point.solved)
        if thorough is None:
            if found.verdict not in GROWS:
                caveat = "But not every mode could be computed, and one of the others may grow."
                found = Finding("undecided", f"{found.reason} {caveat}")
            return found, replace(point, spectrum=replace(quick, complete=False), zeros=point.zeros.clip(min=doubt))
        zeros = thorough.zeros(self.tolerance)
        every = Spectrum(thorough.eigenvalues, thorough.modes[:MODES], scale=quick.scale, complete=True)
        found = Finding(classify(every.eigenvalues, zeros), _spectrum_in_words(every))
        return found, replace(point, spectrum=every, zeros=zeros)


def _small_steps_decide(point: Point, found: Finding) -> bool:
    """Whether the verdict for small steps is that of the whole update."""
    update = point.given
    if has_lag(update):
        return False
    if point.is_smooth:
        return update.optimizer is None
    if point.ideal.penalty is not None:  # then no small steps were taken
        return False
    # Where small steps leave a non-differentiable point, so do SGD's.
    return update.optimizer is None or (found.verdict in GROWS and is_linear(update.optimizer))


def _at_boundary(flow: Flow | None, here: Spectrum, ties: int, bends: int, decays: bool) -> Finding:
    reason = (
        f"The point is non-differentiable ({ties} tied states, {bends} ReLU inputs at zero), so its own top "
        f"eigenvalue, {here.top:+.3g}, does not decide."
    )
    if flow is None:
        return Finding("undecided", reason)
    fate = "was leaving" if flow.left else "was not seen to leave"
    reason += (
        f" Followed for time {flow.time[-1]:.3g}, the update {fate}: "
        f"the loss went from {flow.loss[0]:.2g} to {flow.loss[-1]:.2g}, and the top eigenvalue to {flow.top[-1]:+.3g}."
    )
    if not flow.left:
        return Finding("undecided", reason)
    return Finding("saddle" if decays else "unstable", reason)


def _spectrum_in_words(here: Spectrum) -> str:
    if not here.eigenvalues.size:
        return "No parameter moves Q."
    text = f"The largest real part of an eigenvalue is {here.top:+.3g}."
    if here.error > CONVERGED * here.scale:
        text += f" That is an estimate: its mode misses the eigenvalue equation by {here.error:.1g}."
    return text


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
