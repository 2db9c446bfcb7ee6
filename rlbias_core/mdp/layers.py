"""Check that nothing around a toy-text table, wrapper or subclass, makes it untrue."""

import copy
from types import MethodType
from typing import Any

import numpy as np

from rlbias_core._gym import encode
from rlbias_core.mdp.overrides import TABLES, passes_on, remembers

HARMLESS = (  # Gymnasium's wrappers, and not their subclasses
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
)
LOOKS = 5000  # observations to try, since a wrapper may be random


def check_layers(env: Any) -> None:
    """Raise a ValueError that names any layer of an environment that may do what its table does not say."""
    base = env.unwrapped
    wrappers: list[Any] = []  # from the inside out
    while env is not base:
        wrappers.insert(0, env)
        env = env.env
    if fault := _overriding(base):
        raise ValueError(
            f"env is a {type(base).__name__}, whose {fault}, so its table may be untrue. Make the change in P and "
            "initial_state_distrib alone, or build the FiniteMDP from your own tables."
        )
    for wrapper in wrappers:
        if fault := _overriding(wrapper) or _replacing(wrapper, base):
            raise _refusal([wrapper], fault)
    recoders = [wrapper for wrapper in wrappers if _recodes(wrapper)]
    if recoders and not _shows_the_state(recoders, base):
        raise _refusal(recoders, "observations are not the table's states, as numbers or one-hot, in their order")


def _refusal(wrappers: list[Any], fault: str) -> ValueError:
    names = " and ".join(type(wrapper).__name__ for wrapper in wrappers)
    return ValueError(
        f"env is wrapped in {names}, whose {fault}. Its table ignores that. Pass env.unwrapped for the bare "
        "environment, or sample the wrapped one with Transitions.from_gymnasium."
    )


def _overriding(layer: Any) -> str | None:
    """Say how a layer's ``step`` or ``reset`` may depart from the table, if it may."""
    from gymnasium import ObservationWrapper

    for name in ("step", "reset"):
        if getattr(layer, name) != MethodType(getattr(type(layer), name), layer):
            return f"{name} was replaced on the instance"
        for method in _overrides(type(layer), name):
            # What an ObservationWrapper notes in its step or reset could change its later observations.
            if isinstance(layer, ObservationWrapper) or not passes_on(layer, method, name):
                return f"{name} cannot be seen, in its source, to only pass the call on and return the result"
    return None


def _overrides(kind: type, name: str) -> list[Any]:
    """Return the versions of a method that lie over a known one. An environment of the user's own has none."""
    import gymnasium
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

    known = [gymnasium.Wrapper, gymnasium.ObservationWrapper, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv]
    known += [getattr(gymnasium.wrappers, wrapper) for wrapper in HARMLESS]
    if not issubclass(kind, tuple(known)):
        return []
    parents = [parent for parent in kind.__mro__ if parent not in known and parent is not gymnasium.Env]
    return [vars(parent)[name] for parent in parents if name in vars(parent)]


def _replacing(wrapper: Any, base: Any) -> str | None:
    """Say what a wrapper has of its own, in place of the environment's."""
    if wrapper.action_space != base.action_space:
        return f"action space is {wrapper.action_space}, not {base.action_space}"
    for name in TABLES:
        table = getattr(base, name)
        own = getattr(wrapper, name, table)
        if own is not table and not np.array_equal(own, table):
            return f"{name} is not the environment's"
    return None


def _recodes(wrapper: Any) -> bool:
    from gymnasium import ObservationWrapper

    return isinstance(wrapper, ObservationWrapper) or wrapper.observation_space != wrapper.env.observation_space


def _shows_the_state(recoders: list[Any], base: Any) -> bool:
    """Whether a policy sees, through these wrappers, what it would see in the FiniteMDP."""
    from gymnasium import ObservationWrapper

    space = base.observation_space
    states = np.random.default_rng(0).permutation(max(LOOKS, space.n)) % space.n + space.start
    recodings = [copy.copy(wrapper).observation for wrapper in recoders if isinstance(wrapper, ObservationWrapper)]
    if any(map(remembers, recodings)):
        return False
    for state in states.tolist():
        seen = state
        try:
            for recode in recodings:
                seen = recode(seen)
            features = encode(recoders[-1].observation_space, seen)
        except (ValueError, TypeError, LookupError, AttributeError):  # it needs more than the state
            return False
        if not np.array_equal(features.ravel(), encode(space, state)):
            return False
    return True
