"""Check that a policy fits an environment or some episodes, and that it is a function of one observation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

from rlbias_core._checks import Array, require
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.devices import Device
from rlbias_core._torch.parameters import as_floats, trainable
from rlbias_core._torch.probe import FEW, in_float64, is_repeatable, rows_are_independent, two_orders
from rlbias_core.policy.episodes import Episodes
from rlbias_core.policy.network import (
    Drawn,
    Spaces,
    as_observations,
    before_fixed_transforms,
    distribution,
    log_probability,
    unchecked,
)

Result = TypeVar("Result")


def check_policy(policy: nn.Module, spaces: Spaces) -> None:
    """Refuse a policy that does not fit an environment, or whose choice in one state depends on the other states."""
    trainable(policy, "policy")
    log_pi = partial(probe_log_probability, policy, spaces)
    recurrent = [layer for layer in policy.modules() if isinstance(layer, nn.RNNBase | nn.RNNCellBase)]

    def check() -> None:
        _check_output(policy, spaces)
        repeatable = is_repeatable(log_pi, FEW)
        if recurrent and not repeatable:
            raise ValueError("its output changes from one call to the next.")
        # Rows cannot be compared across two passes of a network that is noisy by design.
        if repeatable and not rows_are_independent(log_pi, FEW, trainable(policy)):
            raise ValueError(
                "policy's output for one observation depends on the others. Look for a softmax() or mean() along "
                "dim=0, or a recurrent layer that runs along the batch."
            )

    try:
        with evaluating(policy), unchecked():
            rehearse(policy, check)
    except (TypeError, ValueError, RuntimeError) as error:
        if not recurrent:
            raise
        raise ValueError(
            f"policy has a recurrent layer, {type(recurrent[0]).__name__}, and must not carry its state between steps. "
            f"Give it a window of past observations in one observation. As a function of that, it failed: {error}"
        ) from error


def check_episodes(policy: nn.Module, episodes: Episodes) -> None:
    """Refuse episodes that a policy cannot have played."""
    if not isinstance(episodes, Episodes):
        raise ValueError(f"episodes must be an Episodes(...), but is a {type(episodes).__name__}.")
    trainable(policy, "policy")
    observations, actions = episodes.observations, episodes.actions
    with evaluating(policy), unchecked(), torch.no_grad():
        output = rehearse(policy, lambda: _call(policy, observations[[0, -1, 0]]))
    logits = output.logits if isinstance(output, Categorical) else output
    discrete = isinstance(logits, Tensor)
    n_actions = logits.shape[-1] if discrete else actions.shape[1]
    check_policy(policy, Spaces(observations.shape[1:], n_actions, discrete, observations.dtype))
    if discrete:
        if actions.shape[1] > 1:
            raise ValueError(f"actions must hold one choice a step, but has shape {actions.shape}.")
        choices = actions[:, 0]
        require("actions", choices, np.isin(choices, range(n_actions)), f"whole numbers from 0 to {n_actions - 1}")


def as_drawn(policy: nn.Module, episodes: Episodes, steps: slice = slice(None)) -> Drawn:
    """Return the actions of the policy that played some episodes: before any squashing, if the draws were kept."""
    if episodes.draws is None:
        return Drawn(episodes.actions[steps])
    return before_fixed_transforms(policy, episodes.observations[steps], episodes.draws[steps])


def precisely(
    policy: nn.Module, observations: Array, actions: Array, work: Callable[[], Result], device: Device = None
) -> Result:
    """Run ``work`` with a policy in float64, having probed it there on a few of some samples."""
    few = two_orders(len(actions))[0]

    def log_pi(picked: Array) -> Tensor:
        # Less 1, since the rounding of ln π does not shrink as π nears 1.
        return _log_pi(policy, observations[few[picked]], actions[few[picked]]).nan_to_num(0, 0, 0) - 1

    with unchecked():
        return in_float64(policy, log_pi, FEW, work, device)


@torch.no_grad()
def likeliest_choices(policy: nn.Module, observations: Array) -> Array:
    """Return actions at which to probe a policy. The ln π of a masked one would depend on the precision."""
    with evaluating(policy), unchecked():
        given: Any = rehearse(policy, lambda: distribution(policy, as_observations(policy, observations)))
    return given.logits.argmax(1, keepdim=True).cpu().double().numpy()


def probe_samples(spaces: Spaces) -> tuple[Array, Array]:
    """Return a few observations and actions, always the same, on which to probe a policy."""
    observations = np.random.default_rng(0).random((FEW, *spaces.observation))
    if np.issubdtype(spaces.dtype, np.integer):
        observations = observations.round().astype(spaces.dtype)
    if spaces.discrete:
        return observations, np.arange(FEW, dtype=float)[:, None] % spaces.actions
    return observations, np.full((FEW, spaces.actions), 0.5)


def probe_log_probability(policy: nn.Module, spaces: Spaces, picked: Array) -> Tensor:
    """Return ln π at some of the ``probe_samples``."""
    observations, actions = probe_samples(spaces)
    return _log_pi(policy, observations[picked], actions[picked])


def _log_pi(policy: nn.Module, observations: Array, actions: Array) -> Tensor:
    return log_probability(policy, as_observations(policy, observations), as_floats(policy, actions))


def _call(policy: nn.Module, observations: Array) -> Any:
    try:
        return policy(as_observations(policy, observations))
    except NotImplementedError as error:
        raise ValueError(
            f"policy cannot be called: {error}. Pass its actor, or an ActorCritic of its parts."
        ) from error
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"policy cannot take observations of shape {observations.shape[1:]}: {error}") from error


@torch.no_grad()
def _check_output(policy: nn.Module, spaces: Spaces) -> None:
    n = spaces.actions + 2  # so that no axis can pass for another
    observations = probe_samples(spaces)[0][np.arange(n) % FEW]
    output = _call(policy, observations)
    shape = None
    if spaces.discrete and isinstance(output, Tensor | Categorical):
        shape = tuple((output if isinstance(output, Tensor) else output.logits).shape)
    elif not spaces.discrete and isinstance(output, Distribution) and not isinstance(output, Categorical):
        shape = (*output.batch_shape, *output.event_shape)
    if shape != (n, spaces.actions):
        wanted = "logits or a Categorical" if spaces.discrete else "a distribution, such as a Normal,"
        returned = f"{type(output).__name__} of shape {shape}" if shape else type(output).__name__
        advice = " For Stable-Baselines3, pass policy_of(model)." if isinstance(output, tuple) else ""
        raise ValueError(
            f"policy must return {wanted} of shape ({n}, {spaces.actions}) for {n} observations, but returned "
            f"a {returned}.{advice}"
        )
    if isinstance(output, Tensor) and not output.is_floating_point():
        raise ValueError(f"policy must return logits, but returned {output.dtype}.")
    if isinstance(output, Tensor) and _are_probabilities(output):
        raise ValueError("policy returns probabilities. Return logits, or Categorical(probs=...).")


def _are_probabilities(output: Tensor) -> bool:
    rounding = max(1e-6, 2 * torch.finfo(output.dtype).eps)
    return bool((output >= 0).all() and (output.sum(1) - 1).abs().max() < rounding)
