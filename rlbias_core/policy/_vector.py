"""A vector environment, as single environments that can each play whole episodes."""

from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from rlbias_core._gym import autoreset_mode


def single_envs(env: Any, applies_vec_wrappers: bool) -> list[Any]:
    """Return the environments in a vector of them, or a list of the one that was given.

    Args:
        env: An environment, a ``VectorEnv`` or a ``VecEnv``.
        applies_vec_wrappers: Whether the policy itself does what the wrappers of a ``VecEnv`` do.
    """
    if isinstance(env, gymnasium.Env):
        return [env]
    if isinstance(env, VectorEnv):
        return list(env.envs) if isinstance(env, SyncVectorEnv) else [_OneAtATime(env)]
    if not hasattr(env.unwrapped, "envs") or not (applies_vec_wrappers or env is env.unwrapped):
        raise ValueError(
            f"env is a {type(env).__name__}. Of the VecEnvs, only a DummyVecEnv can be played, and its wrappers only "
            "by policy_of(model). Pass its Gymnasium id, or a function that makes one plain environment."
        )
    return list(env.unwrapped.envs)


class _OneAtATime(gymnasium.Env):
    """Follows each of a vector's environments in turn, for one episode. The others copy its actions."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self._mode = autoreset_mode(vector)
        self._followed = -1

    @property
    def unwrapped(self) -> Any:
        return self.vector.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._followed = (self._followed + 1) % self.vector.num_envs
        return self._own(self.vector.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        n, own = self.vector.num_envs, self._followed
        observations, rewards, terminated, truncated, info = self.vector.step(np.array([action] * n))
        observation = self._own(observations)
        ended = np.logical_or(terminated, truncated)
        if self._mode == AutoresetMode.SAME_STEP and ended[own]:
            observation = info["final_obs"][own]
        if self._mode == AutoresetMode.DISABLED and ended.any() and not ended[own]:
            self.vector.reset(options={"reset_mask": ended})
        return observation, rewards[own], terminated[own], truncated[own], {}

    def _own(self, observations: Any) -> Any:
        return next(islice(iterate(self.vector.observation_space, observations), self._followed, None))
