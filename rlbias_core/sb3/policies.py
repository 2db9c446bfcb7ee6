"""The policy and the critic of a PPO or an A2C, as functions of the environment's own observations."""

from functools import partial
from inspect import signature
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import maybe_transpose
from torch import Tensor, nn
from torch.distributions import AffineTransform, Distribution, TanhTransform, TransformedDistribution

from rlbias_core.policy import ActorCritic
from rlbias_core.sb3.stepping import kept


def policy_of(model: OnPolicyAlgorithm) -> ActorCritic:
    """Return a model's policy, critic and discount, for ``diagnose_policy`` or ``collect``. It shares the weights.

    Give those the Gymnasium environment, or ``model.get_env()``. The policy itself applies the model's
    ``VecNormalize``, turns images channel-first and squashes actions, as training does. With gSDE, the noise is drawn
    afresh at each step, which is what PPO's own probabilities assume. The discount is that of the rollout buffer,
    which makes the advantages.

    Args:
        model: A ``PPO`` or an ``A2C``; or sb3-contrib's ``MaskablePPO``, whose masks come from the environment's
            ``action_masks()``. Its actions are a ``Discrete`` or a ``Box``.

    Example:
        >>> from stable_baselines3 import PPO
        >>> policy = policy_of(PPO("MlpPolicy", "CartPole-v1", device="cpu"))
        >>> policy(torch.zeros(1, 4)).probs.tolist()
        [[0.5, 0.5]]
    """
    if not isinstance(model, OnPolicyAlgorithm):
        raise ValueError(
            f"model must be Stable-Baselines3's PPO or A2C, but is a {type(model).__name__}. "
            "For a DQN, TD3 or SAC, use update_of."
        )
    arguments = signature(model.policy.get_distribution).parameters
    if "lstm_states" in arguments:
        raise ValueError(
            f"model is a {type(model).__name__}, whose {type(model.policy).__name__} is recurrent. "
            "Only a policy that is a function of one observation can be studied."
        )
    if model._last_original_obs is not None and model.get_vec_normalize_env() is None:
        raise ValueError(
            "model was trained under a VecNormalize, which it now lacks. Load it with env=VecNormalize.load(...)."
        )
    masked = "action_masks" in arguments
    actor = _Actor(model, masked)
    normalized = model.env is not None and any(model.env.env_is_wrapped(NormalizeObservation))
    wrapper = partial(_AsTrained, policy=model.policy, masked=masked, normalized=normalized)
    return ActorCritic(actor, actor.values, model.rollout_buffer.gamma, wrapper=wrapper)


class _AsTrained(gymnasium.ObservationWrapper):
    """Gives images channel-first, and adds the action mask for a policy that takes one."""

    def __init__(self, env: gymnasium.Env, policy: Any, masked: bool, normalized: bool) -> None:
        super().__init__(env)
        self._space = policy.observation_space
        self._masked = masked
        if spaces.flatdim(env.observation_space) != spaces.flatdim(self._space) or (
            env.action_space != policy.action_space
        ):
            raise ValueError(
                f"env observes {env.observation_space} and acts in {env.action_space}, but the model observes "
                f"{self._space} and acts in {policy.action_space}. Wrap env as it was in training. Of the wrappers "
                "of a VecEnv, only VecNormalize and VecTransposeImage are followed: not VecFrameStack."
            )
        if normalized and not (env.has_wrapper_attr("obs_rms") and env.get_wrapper_attr("obs_rms").count >= 1):
            raise ValueError(
                "The model was trained under NormalizeObservation, but env lacks those statistics. Pass the "
                "environment that it was trained in, such as model.get_env()."
            )
        if masked and not env.has_wrapper_attr("action_masks"):
            raise ValueError("The model takes action masks, but env has no action_masks(). Wrap it in ActionMasker.")
        self.observation_space = self._space
        if masked:
            self.observation_space = spaces.Tuple([self._space, spaces.MultiBinary(spaces.flatdim(env.action_space))])

    def observation(self, observation: Any) -> Any:
        seen = _channel_first(self._space, observation)
        if self._masked:
            return seen, np.ravel(self.env.get_wrapper_attr("action_masks")())
        return seen


def _channel_first(space: spaces.Space, observation: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _channel_first(part, observation[key]) for key, part in space.items()}
    return maybe_transpose(np.asarray(observation), space)


class _Actor(nn.Module):
    """Takes observations as ``collect`` encodes them, and calls the model's own policy."""

    def __init__(self, model: OnPolicyAlgorithm, masked: bool) -> None:
        super().__init__()
        self.policy: Any = model.policy
        self.normalizer: Any = model.get_vec_normalize_env()
        self.masked = masked

    def forward(self, observations: Tensor) -> Distribution:
        masks = [observations[:, -self.policy.action_space.n :] != 0] if self.masked else []
        with kept(self.policy.action_dist):
            given = self.policy.get_distribution(self._inputs(observations), *masks).distribution
        if not self.policy.squash_output:
            return given
        low = given.mean.new_tensor(self.policy.action_space.low).flatten()
        high = given.mean.new_tensor(self.policy.action_space.high).flatten()
        return TransformedDistribution(given, [TanhTransform(), AffineTransform((high + low) / 2, (high - low) / 2)])

    def values(self, observations: Tensor) -> Tensor:
        values = self.policy.predict_values(self._inputs(observations))
        if self.normalizer is None:
            return values
        return values * float(self.normalizer.unnormalize_reward(1.0))

    def _inputs(self, observations: Tensor) -> Any:
        space = self.policy.observation_space
        if self.masked:
            observations = observations[:, : -self.policy.action_space.n]
        inputs = _decoded(space, observations)
        if self.normalizer is None or not self.normalizer.norm_obs:
            return inputs
        statistics = self.normalizer.obs_rms
        if isinstance(statistics, dict):
            return inputs | {key: self._normalized(inputs[key], each) for key, each in statistics.items()}
        return self._normalized(inputs, statistics)

    def _normalized(self, inputs: Tensor, statistics: Any) -> Tensor:
        dtype = torch.float32 if inputs.is_mps else None  # MPS has no float64
        mean = torch.as_tensor(statistics.mean, dtype=dtype, device=inputs.device)
        deviation = torch.as_tensor(
            np.sqrt(statistics.var + self.normalizer.epsilon), dtype=dtype, device=inputs.device
        )
        return ((inputs - mean) / deviation).clamp(-self.normalizer.clip_obs, self.normalizer.clip_obs)


def _decoded(space: Any, rows: Tensor) -> Any:
    """Undo the encoding: part a dictionary's entries, and turn one-hot codes back into numbers."""
    if isinstance(space, spaces.Dict):
        parts = rows.split([spaces.flatdim(part) for part in space.values()], dim=1)
        return {key: _decoded(space[key], part) for key, part in zip(space, parts, strict=True)}
    if isinstance(space, spaces.Discrete):
        return rows.argmax(1)
    if isinstance(space, spaces.MultiDiscrete):
        return torch.stack([code.argmax(1) for code in rows.split(space.nvec.tolist(), dim=1)], dim=1)
    return rows.reshape(len(rows), *space.shape)
