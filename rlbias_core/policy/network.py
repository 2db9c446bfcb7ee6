"""The paper's policy network, and what we ask of any other policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Normal

from rlbias_core._checks import Array, count
from rlbias_core._torch import (
    FEW,
    as_floats,
    evaluating,
    is_repeatable,
    rehearse,
    rows_are_independent,
    seeded,
    trainable,
)

HIDDEN = 16


@dataclass(frozen=True)
class Spaces:
    """An environment's observation shape, and its number of choices or of continuous action components."""

    observation: tuple[int, ...]
    actions: int
    discrete: bool


class PolicyNetwork(nn.Module):
    """Two hidden layers of 16 ReLU units, in float64. It maps observations ``(N, ...)`` to a distribution.

    That is a softmax if ``discrete``, and otherwise a Gaussian whose log standard deviation is learned, starts at
    0 and does not depend on the state.

    Args:
        inputs: The size of a flattened observation.
        actions: The number of choices, or of continuous components.
        discrete: Whether the action is a choice.
        seed: For the first weights.
    """

    def __init__(self, inputs: int, actions: int, *, discrete: bool = False, seed: int = 0) -> None:
        super().__init__()
        self.widths = (count("inputs", inputs), HIDDEN, HIDDEN, count("actions", actions))
        self.discrete = discrete
        self.log_std = nn.Parameter(torch.zeros(0 if discrete else actions, dtype=torch.float64, device="cpu"))
        with seeded(count("seed", seed, 0)):
            self.layers = nn.ModuleList(nn.Linear(*pair, device="cpu").double() for pair in pairwise(self.widths))

    def features(self, observations: Tensor) -> list[Tensor]:
        """Return the outputs of the two hidden layers.

        Args:
            observations: Shape ``(N, ...)``.
        """
        first = self.layers[0](observations.flatten(1).to(self.log_std)).relu()
        return [first, self.layers[1](first).relu()]

    def output(self, observations: Tensor) -> Tensor:
        """Return the logits, or the Gaussian's mean.

        Args:
            observations: Shape ``(N, ...)``.
        """
        return self.layers[2](self.features(observations)[1])

    def forward(self, observations: Tensor) -> Distribution:
        """Return the distribution of the action.

        Args:
            observations: Shape ``(N, ...)``.
        """
        output = self.output(observations)
        if self.discrete:
            return Categorical(logits=output, validate_args=False)
        return Normal(output, self.log_std.exp(), validate_args=False)


def distribution(policy: Callable[[Tensor], Any], observations: Tensor) -> Distribution:
    """Call a policy. It returns a torch distribution or, for discrete actions, logits."""
    output = policy(observations)
    return Categorical(logits=output, validate_args=False) if isinstance(output, Tensor) else output


def log_probability(policy: Callable[[Tensor], Any], observations: Tensor, actions: Tensor) -> Tensor:
    """Return ln π(a | s), shape (N,), from actions of shape (N, components). A choice is one component."""
    given = distribution(policy, observations)
    shape = (*given.batch_shape, *given.event_shape)
    return given.log_prob(actions.reshape(shape)).reshape(len(actions), -1).sum(1)


@contextmanager
def unchecked() -> Iterator[None]:
    """Let distributions take any numbers: a run that overflows is recorded, and a GPU need not wait."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def check_policy(policy: nn.Module, spaces: Spaces) -> None:
    """Refuse a policy that does not fit an environment, or whose choice in one state depends on the other states."""
    trainable(policy, "policy")
    log_pi = partial(probe_log_probability, policy, spaces)

    def check() -> None:
        _check_output(policy, spaces)
        # Rows cannot be compared across two passes of a network that is noisy by design.
        if is_repeatable(log_pi, FEW) and not rows_are_independent(log_pi, FEW, trainable(policy)):
            raise ValueError(
                "policy's output for one observation depends on the others. Look for a softmax() or mean() along "
                "dim=0, or a recurrent layer that runs along the batch."
            )

    with evaluating(policy), unchecked():
        rehearse(policy, check)


def probe_samples(spaces: Spaces) -> tuple[Array, Array]:
    """Return a few observations and actions, always the same, on which to probe a policy."""
    observations = np.random.default_rng(0).random((FEW, *spaces.observation))
    if spaces.discrete:
        return observations, np.arange(FEW, dtype=float)[:, None] % spaces.actions
    return observations, np.full((FEW, spaces.actions), 0.5)


def probe_log_probability(policy: nn.Module, spaces: Spaces, picked: Array) -> Tensor:
    """Return ln π at some of the ``probe_samples``."""
    observations, actions = probe_samples(spaces)
    return log_probability(policy, as_floats(policy, observations[picked]), as_floats(policy, actions[picked]))


@torch.no_grad()
def _check_output(policy: nn.Module, spaces: Spaces) -> None:
    n = spaces.actions + 2  # so that no axis can pass for another
    try:
        output = policy(as_floats(policy, np.zeros((n, *spaces.observation))))
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"policy cannot take observations of shape {spaces.observation}: {error}") from error
    shape = None
    if spaces.discrete and isinstance(output, Tensor | Categorical):
        shape = tuple((output if isinstance(output, Tensor) else output.logits).shape)
    elif not spaces.discrete and isinstance(output, Distribution) and not isinstance(output, Categorical):
        shape = (*output.batch_shape, *output.event_shape)
    if shape != (n, spaces.actions):
        wanted = "logits or a Categorical" if spaces.discrete else "a distribution, such as a Normal,"
        returned = f"{type(output).__name__} of shape {shape}" if shape else type(output).__name__
        raise ValueError(
            f"policy must return {wanted} of shape ({n}, {spaces.actions}) for {n} observations, but returned "
            f"a {returned}."
        )
    if isinstance(output, Tensor) and (output > 0).all() and (output.sum(1) - 1).abs().max() < 1e-6:
        raise ValueError("policy returns probabilities. Return logits, or Categorical(probs=...).")
