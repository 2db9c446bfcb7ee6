"""Gymnasium's conventions, in one place. The core imports it only when an environment is used."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from rlbias_core._checks import Array

STATISTICS = ("obs_rms", "return_rms")  # where Gymnasium's normalisers keep their running means and variances
ENOUGH = 100  # samples, for those to be of use as they are
SETTLED = 1e18  # a count of samples that no further ones can move


def is_instance(env: Any) -> bool:
    """Whether ``env`` is an environment itself, rather than an id or a factory."""
    return not isinstance(env, str | type) and hasattr(env, "step")


@contextmanager
def opened(env: Any, *, vec_env: bool = False) -> Iterator[Any]:
    """Yield an environment from an id, a factory or itself. Close it only if we made it.

    With ``vec_env``, it may be a ``VecEnv`` of Stable-Baselines3.
    """
    import gymnasium

    instance = env
    try:
        if isinstance(env, str):
            instance = gymnasium.make(env)
        elif callable(env) and not is_instance(env):
            instance = env()
    except gymnasium.error.DependencyNotInstalled as error:
        raise ImportError(f"{env!r} needs a package that is missing: {error}") from error
    except gymnasium.error.Error as error:
        raise ValueError(f"env {env!r} is not an environment that Gymnasium can make: {error}") from error
    if hasattr(instance, "step_async") and not isinstance(instance, gymnasium.vector.VectorEnv):
        if not vec_env:
            raise ValueError("env is a VecEnv. Pass its Gymnasium id, or a function that makes one plain environment.")
    elif not isinstance(instance, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise ValueError(f"env must be a Gymnasium id, an environment or a function that makes one, but is {env!r}.")
    try:
        yield instance
    finally:
        if instance is not env:
            instance.close()


def autoreset_mode(env: Any) -> Any:
    """Return a vector environment's mode. Its attribute comes first: metadata can be shared by all of a class."""
    from gymnasium.vector import AutoresetMode

    listed = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", listed))


@contextmanager
def normalisers_frozen(env: Any) -> Iterator[None]:
    """Give each normaliser in an environment a copy of its statistics, which stays fixed unless it is nearly new."""

    def stand_in(statistics: Any) -> Any:
        copied = copy.deepcopy(statistics)
        if copied.count >= ENOUGH:
            copied.count = SETTLED
        return copied

    with ExitStack() as undo:
        for layer in _layers(env):
            own = vars(layer)
            if "_update_running_mean" in own:
                undo.callback(own.update, own.copy())
                own.update({name: stand_in(own[name]) for name in STATISTICS if name in own})
            if "parent_pipes" in own:  # its environments are in other processes
                for name in STATISTICS:
                    if all(layer.call("has_wrapper_attr", name)):
                        originals = layer.get_attr(name)
                        undo.callback(layer.set_attr, name, originals)
                        layer.set_attr(name, list(map(stand_in, originals)))
        yield


def _layers(env: Any) -> Iterator[Any]:
    """Yield an environment, and all that it wraps or holds."""
    yield env
    own = vars(env)
    for inner in (own.get("env"), own.get("venv"), *own.get("envs", ())):
        if is_instance(inner):
            yield from _layers(inner)


def encode(space: Any, observation: Any) -> Array:
    """Copy an observation into an array. A Box keeps its shape; the rest is flat, with one-hot discrete parts."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        parts = [encode(part, observation[key]) for key, part in space.items()]
    elif isinstance(space, spaces.Tuple):
        parts = [encode(*pair) for pair in zip(space, observation, strict=True)]
    elif isinstance(space, spaces.Box):
        array = np.array(observation)
        if array.shape != space.shape:
            raise ValueError(f"env gave an observation of shape {array.shape}, but its space is {space}.")
        return np.atleast_1d(array)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        if not space.contains(np.asarray(observation, dtype=space.dtype)):
            raise ValueError(f"env gave the observation {observation}, which is outside its space, {space}.")
        return np.asarray(spaces.flatten(space, np.asarray(observation)), dtype=np.float32)
    else:
        raise ValueError(
            f"env's observation space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary, "
            "or a Dict or Tuple of them."
        )
    return np.concatenate([part.ravel() for part in parts])
