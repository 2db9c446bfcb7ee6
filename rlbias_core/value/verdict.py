"""Is a network's present point stable under its update?

First the update must be at a fixed point (``convergence``). The Jacobian's eigenvalues there (``spectra``) give the
verdict for a small learning rate, unless the point is not differentiable (``perturbation``). An optimiser and a target
network can then change that verdict either way (``whole``).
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
from rlbias_core.value.convergence import imbalance, is_solved, lost_in_rounding, residual_of, settle
from rlbias_core.value.eigenvalues import CONVERGED, GROWS, Verdict, classify
from rlbias_core.value.jacobian import Scales, as_update, gradient_is_derivative, precisely
from rlbias_core.value.optimizers import is_linear, moved_by, twin_maker
from rlbias_core.value.perturbation import CHECKS, PERTURBATION, Flow, count_boundaries, follow, gradient_jumps
from rlbias_core.value.spectra import MODES, Spectrum, check_size, every_mode, leading_spectrum, ntk_spectrum
from rlbias_core.value.update import TDUpdate, altered, uses_minibatches
from rlbias_core.value.whole import Finding, Point, has_lag, judge_whole

MAX_FLOW_STEPS = 10**8


@dataclass(frozen=True)
class Stability:
    """What ``stability`` found. An *eigenmode* is an eigenvector of the force's Jacobian, which grows or decays alone.

    Attributes:
        verdict: ``"stable"`` (every eigenmode decays); ``"saddle"`` (some grow); ``"unstable"`` (all do);
            ``"marginal"`` (none grows, but one does not decay); ``"undecided"``; or ``"not a fixed point"``.
        reason: The evidence for the verdict. For ``"undecided"``, it says what to supply, if anything would help.
        multiplier: The largest factor by which one step of the update's SGD multiplies an eigenmode, on average over a
            target-update period. Below 1, the mean update is stable. It is NaN unless the verdict came from it.
        eigenvalues: The complex rates of growth, for a small learning rate and no target network, largest real part
            first. With small TD errors and no penalty, they are those of ``spectrum``. Otherwise they are those of the
            Jacobian in the parameters, or only its top few if it is large.
        modes: The unit eigenvectors of the first two eigenvalues, as rows over the flat trainable parameters.
        zero: The threshold below which the top eigenvalue's real part counted as zero.
        error: The norm of Jv − λv for the top eigenvalue λ, its eigenvector v and the Jacobian J. It is above rounding
            if the matrix-free solver ended on an estimate.
        residual: The root mean square of the TD errors.
        on_kink: Whether the point is non-differentiable: it has tied actions, ReLU inputs at zero, or any other jump
            in a gradient.
        ties: The number of next states whose two best actions tie. With a ``target`` of your own, the number of
            ties in any maximum or minimum that it takes, at the transitions that bootstrap.
        bends: The number of ReLU inputs at zero.
        flow: For a non-differentiable fixed point with no penalty, the path that started beside it; otherwise None.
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
    up with the model. The update is left untouched. The limit is 5000 transitions.

    * **With no optimiser**, the verdict is for a small learning rate.
    * **For SGD** it is exact, with any momentum, weight decay, penalty, target-update period or Polyak averaging. With
      minibatches it is exact for the mean update, and a run checks that their sampling noise does not overturn it.
    * **For any other optimiser**, a copy of the update is perturbed and run. "Stable" then means that the run stayed
      near the point, up to the optimiser's own oscillation, for as many steps as the reason says.
    * **If there is a target network, but its schedule or the learning rate was not given**, about 50 settings are
      tried. Unless they all agree, the verdict is "undecided". With an adaptive optimiser, or over 200 eigenmodes, it
      is "undecided" without trying.

    "Stable" needs every eigenmode to decay. Each is judged against its own rate, so at a small learning rate the units
    of a feature do not matter. Directions that change no prediction and no penalty do not count. In three cases we
    cannot compute every eigenmode. Growth may still be found there, and otherwise the verdict is "undecided":

    * Rounding hides some eigenmodes, and distinct transitions × parameters is above 2²⁴.
    * The network has over 2000 parameters, and its fixed point has TD errors or a penalty.
    * There are over 1000 eigenmodes, with a target network or several learning rates.

    Rounding, minibatch sampling noise or an adaptive optimiser's oscillation can keep a run from reaching its fixed
    point. If Newton's method then finds a fixed point whose values are within 2% of the run's, that point is judged.

    At a non-differentiable point no one Jacobian decides, so the verdict is never "stable". The parameters are
    perturbed by one part in 10⁷, one way and then the other, and trained at a small learning rate. They have left the
    point if the loss rises while an eigenvalue is positive, or rises 10⁴-fold. Such points are detected to one part in
    10⁵ for the greedy action, ReLU and its relatives, and ``abs``; and to one part in 10⁷ for any other cause, such as
    pooling, clamping or a scripted module.

    Args:
        q: A ``TDUpdate``, alone. Or a torch module that maps N states to action values ``(N, A)``, which stands for
            ``TDUpdate.q_learning(q, batch, gamma)``.
        batch: The transitions, for a module.
        gamma: The discount, for a module.
        tolerance: An eigenvalue's real part counts as zero within this share of the rate at which its eigenmode would
            decay if the targets were constant.
        max_residual: The largest root-mean-square TD error that counts as zero, as a share of the rewards' root mean
            square. That unit is 1 if every reward is 0, and at most 100 times the median size of the non-zero ones.
            With a larger TD error, the point is fixed only if the transitions' gradients cancel. If an update's
            ``rows`` have no ``"rewards"``, its targets at zero parameters stand in for them.
        flow_steps: How many steps follow each perturbation of a non-differentiable point, at the largest learning rate
            that overshoots no eigenmode. A run of the update's own optimiser takes ten times as many. To show
            stability, that run must last 20 times the target network's lag.
        seed: For the perturbations, the minibatches, and the start of the matrix-free solver.
        device: By default ``RLBIAS_DEVICE``, or else where the network is.

    Example:
        >>> from rlbias_core.problems import counterexamples, four_states
        >>> from rlbias_core.value import linear_q
        >>> batch = four_states.batch()
        >>> stability(linear_q(batch, [2 / 9, 20 / 9]), batch, gamma=0.9).verdict
        'saddle'

        A long enough target-update period makes Baird's star converge:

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
        flow_steps=count("flow_steps", flow_steps, CHECKS, MAX_FLOW_STEPS),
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
        """Freeze the parameters that the optimiser never moves, judge the rest, and pad the eigenvectors with zeros."""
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
        is_fixed = settle(ideal, scales, math.inf if is_noisy else rounding, self.max_residual)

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
        if not is_fixed:
            found = self.not_fixed(residual, spectrum)
        elif point.is_smooth:
            found, point = self.by_eigenvalues(point)
        else:
            if ideal.penalty is None:
                flow = follow(ideal, spectrum, zero, self.flow_steps, scales.perturbation(PERTURBATION, self.rng))
            decays = bool((spectrum.eigenvalues.real < -zero).any()) or not solved
            found = _at_boundary(flow, spectrum, ties, bends, decays)
        if is_fixed and not _small_lr_decides(point, found):
            whole = judge_whole(point, self.flow_steps, self.rng)
            small_lr = f"At a small learning rate, and with no target network: {_lowered(found.reason)}"
            found = whole._replace(reason=f"{whole.reason} {small_lr}")

        reason = found.reason
        if is_exactly_on and point.is_smooth and found.verdict in GROWS:
            reason += (
                f" The parameters are within {self.trained_in}'s rounding of the fixed point, and rounding may keep a "
                "run there. Perturb them to see it leave."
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

    def not_fixed(self, residual: float, here: Spectrum) -> Finding:
        """Describe a point that is not fixed."""
        reason = f"The TD errors are about {residual:.3g}, and the force is not zero. {_spectrum_in_words(here)}"
        if torch.finfo(self.trained_in).bits < 32:
            reason += f" In {self.trained_in}, rounding can stall a run this far short of its fixed point."
        return Finding("not a fixed point", reason)

    def by_eigenvalues(self, point: Point) -> tuple[Finding, Point]:
        """Return the verdict for a small learning rate, and the point with the spectrum behind that verdict.

        Growth needs only one eigenmode to show it. Any other verdict needs them all, as does an optimiser or a lag.
        """
        quick = point.spectrum
        doubt = max(self.tolerance * quick.scale, quick.error, CONVERGED * quick.scale)
        found = Finding(classify(quick.eigenvalues, doubt), _spectrum_in_words(quick))
        is_clear = quick.complete and (np.abs(quick.eigenvalues.real) > doubt).all()
        if is_clear or (found.verdict == "saddle" and _small_lr_decides(point, found)):
            return found, point

        thorough = every_mode(point.ideal, point.scales, point.solved)
        if thorough is None:
            if found.verdict not in GROWS:
                caveat = "But not every eigenmode could be computed, and one of the others may grow."
                found = Finding("undecided", f"{found.reason} {caveat}")
            return found, replace(point, spectrum=replace(quick, complete=False), zeros=point.zeros.clip(min=doubt))
        zeros = thorough.zeros(self.tolerance)
        every = Spectrum(thorough.eigenvalues, thorough.modes[:MODES], scale=quick.scale, complete=True)
        found = Finding(classify(every.eigenvalues, zeros), _spectrum_in_words(every))
        return found, replace(point, spectrum=every, zeros=zeros)


def _small_lr_decides(point: Point, found: Finding) -> bool:
    """Whether the verdict for a small learning rate is that of the whole update."""
    update = point.given
    if has_lag(update):
        return False
    if point.is_smooth:
        return update.optimizer is None
    if point.ideal.penalty is not None:  # then no path was followed
        return False
    # Where a small learning rate leaves a non-differentiable point, so does SGD at any other.
    return update.optimizer is None or (found.verdict in GROWS and is_linear(update.optimizer))


def _at_boundary(flow: Flow | None, here: Spectrum, ties: int, bends: int, decays: bool) -> Finding:
    reason = (
        f"The point is non-differentiable ({ties} states with tied actions, {bends} ReLU inputs at zero), so its own "
        f"top eigenvalue, {here.top:+.3g}, does not decide."
    )
    if flow is None:
        return Finding("undecided", reason)
    outcome = "was leaving" if flow.left else "was not seen to leave"
    reason += (
        f" Perturbed, and trained for a time of {flow.time[-1]:.3g} (steps × learning rate), the network {outcome}: "
        f"the loss went from {flow.loss[0]:.2g} to {flow.loss[-1]:.2g}, and the top eigenvalue to {flow.top[-1]:+.3g}."
    )
    if not flow.left:
        return Finding("undecided", reason)
    return Finding("saddle" if decays else "unstable", reason)


def _spectrum_in_words(here: Spectrum) -> str:
    if not here.eigenvalues.size:
        return "No parameter moves Q."
    text = f"The top eigenvalue's real part is {here.top:+.3g}."
    if here.error > CONVERGED * here.scale:
        text += f" That is an estimate: its eigenvector misses the eigenvalue equation by {here.error:.1g}."
    return text


def _lowered(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:]
