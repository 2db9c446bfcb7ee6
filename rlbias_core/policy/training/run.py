"""What a policy's training records, and how a run is judged."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
from torch import nn

from rlbias_core._checks import Array, NotFinite
from rlbias_core.policy.config import PolicyConfig
from rlbias_core.policy.episodes import Episodes

Status = Literal["finished", "collapsed", "non-finite"]
WINDOW = 10  # epochs over which a return is averaged, to judge a run


@dataclass(frozen=True)
class PolicyRun:
    """A run of ``train_policy``. Each array has one entry for each epoch.

    Attributes:
        returns: The mean undiscounted return of the epoch's episodes, played before its update.
        discounted_returns: The same, discounted.
        steps: The environment steps of the epoch.
        step_sizes: How far its update moved the policy: the mean of ``|π_{t+1} / π_t − 1|`` over its samples.
        status: ``"non-finite"`` if an update overflowed, or the environment or the policy gave NaN after the first
            epoch; later epochs then hold NaN and 0 steps.
            ``"collapsed"`` if the last ten epochs gave back nine tenths of what the best ten had gained over the
            first epoch, and fell by over three standard errors of that first epoch. Otherwise ``"finished"``.
        policy: The trained module, or the last finite one.
        checkpoints: Copies of the policy after the numbers of epochs that were asked for.
    """

    returns: Array
    discounted_returns: Array
    steps: Array
    step_sizes: Array
    status: Status
    policy: nn.Module
    checkpoints: dict[int, nn.Module]


class Log:
    """The records of a run in progress."""

    def __init__(self, config: PolicyConfig) -> None:
        self.gamma = config.gamma
        self.epoch = 0
        self.overflowed = False
        self.returns = np.full(config.epochs, np.nan)
        self.discounted_returns = np.full(config.epochs, np.nan)
        self.steps = np.zeros(config.epochs, dtype=int)
        self.step_sizes = np.full(config.epochs, np.nan)
        self.first_standard_error = 0.0

    def add(self, episodes: Episodes, step_size: float | None) -> None:
        """Record an epoch. A step size of None means that its update overflowed."""
        totals = episodes.totals()
        if self.epoch == 0:
            self.first_standard_error = totals.std() / math.sqrt(max(len(totals) - 1, 1))
        self.overflowed = step_size is None
        self.returns[self.epoch] = totals.mean()
        self.discounted_returns[self.epoch] = episodes.totals(self.gamma).mean()
        self.steps[self.epoch] = len(episodes)
        self.step_sizes[self.epoch] = math.inf if step_size is None else step_size
        self.epoch += 1

    @contextmanager
    def keeping_earlier_epochs(self) -> Iterator[None]:
        """End the run, and not the program, if the environment or the policy gives NaN after the first epoch."""
        try:
            yield
        except NotFinite as error:
            if not self.epoch:
                raise
            self.overflowed = True
            warnings.warn(f"Training stopped after {self.epoch} epochs: {error}", stacklevel=4)

    def finish(self, policy: nn.Module, checkpoints: dict[int, nn.Module]) -> PolicyRun:
        """Judge the run, and return it."""
        return PolicyRun(
            returns=self.returns,
            discounted_returns=self.discounted_returns,
            steps=self.steps,
            step_sizes=self.step_sizes,
            status=self._status(),
            policy=policy,
            checkpoints=checkpoints,
        )

    def _status(self) -> Status:
        if self.overflowed:
            return "non-finite"
        if len(self.returns) <= WINDOW:
            return "finished"
        smooth = np.lib.stride_tricks.sliding_window_view(self.returns, WINDOW).mean(1)
        best = max(self.returns[0], smooth.max())
        gain = best - self.returns[0]
        fall = best - smooth[-1]
        return "collapsed" if fall > max(0.9 * gain, 3 * self.first_standard_error) else "finished"


def filled(returns: Array) -> Array:
    """Return curves in which a run that overflowed scores its own worst from then on.

    Args:
        returns: Curves of shape ``(..., epochs)``.
    """
    curves = np.asarray(returns, dtype=float)
    return np.where(np.isnan(curves), np.nanmin(curves, -1, keepdims=True), curves)


def final_return(returns: Array) -> Array:
    """Return the mean of the last ten epochs of each ``filled`` curve.

    Args:
        returns: Curves of shape ``(..., epochs)``.
    """
    return filled(returns)[..., -WINDOW:].mean(-1)
