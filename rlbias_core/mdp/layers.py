"""Check that nothing around a toy-text table, wrapper or subclass, makes it untrue.

A wrapper's ``step`` may act once in a million calls, so one that we do not know is refused. Every other override is
probed: from the same state and the same random numbers, it must give what the method under it gives.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlbias_core._gym import encode

HARMLESS = (  # Gymnasium's own wrappers
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
)
TRIALS = 2000  # of each probe, since an override may be random


def check_layers(env: Any) -> None:
    """Raise a ValueError that names the innermost layer of an environment that departs from its table."""
    if env is env.unwrapped:
        if fault := _fault_of_subclass(env):
            raise ValueError(
                f"env is a {type(env).__name__}, whose {fault} departs from its table. Make the change in P and "
                "initial_state_distrib alone, or build the FiniteMDP from your own tables."
            )
        return
    check_layers(env.env)
    if fault := _fault_of_wrapper(env):
        raise ValueError(
            f"env is wrapped in {type(env).__name__}, whose {fault} its table ignores. Pass env.unwrapped for the "
            "bare environment, or sample the wrapped one with Transitions.from_gymnasium."
        )


def _fault_of_subclass(env: Any) -> str | None:
    """Hold a subclass of Gymnasium's environments to its parent. Any other class is taken at its word."""
    from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

    parent = next((kind for kind in (CliffWalkingEnv, FrozenLakeEnv, TaxiEnv) if isinstance(env, kind)), None)
    if parent is None:
        return None
    if not _inherits(env, "reset", [parent]) and not _resets_agree(env, env, partial(parent.reset, env)):
        return "reset"
    if _inherits(env, "step", [parent]):
        return None
    env.reset()
    pairs = [(state, action) for state, actions in env.P.items() for action in actions]
    for trial in range(max(TRIALS, len(pairs))):
        state, action = pairs[trial % len(pairs)]
        outcomes = []
        for step in (env.step, partial(parent.step, env)):
            env.np_random = np.random.default_rng(trial)
            env.s = state
            outcomes.append([*step(action)[:3], env.s])
        if not all(map(np.array_equal, *outcomes)):
            return "step"
    return None


def _fault_of_wrapper(wrapper: Any) -> str | None:
    import gymnasium

    known = [gymnasium.Wrapper, gymnasium.ObservationWrapper, *(getattr(gymnasium.wrappers, name) for name in HARMLESS)]
    if not _inherits(wrapper, "step", known):
        return "step"
    if wrapper.action_space != wrapper.env.action_space:
        return "action space"
    if not _shows_the_state(wrapper):
        return "observations"
    if not _inherits(wrapper, "reset", known) and not _resets_agree(wrapper.unwrapped, wrapper, wrapper.env.reset):
        return "reset"
    return None


def _inherits(layer: Any, name: str, kinds: list[Any]) -> bool:
    """Whether a layer's method is the very one of some known class."""
    return getattr(getattr(layer, name), "__func__", None) in [getattr(kind, name) for kind in kinds]


def _resets_agree(base: Any, layer: Any, reset_below: Callable[..., Any]) -> bool:
    """Whether a layer starts where the method under it starts, shows that state, and leaves the table alone."""
    tables = repr([base.P, list(base.initial_state_distrib)])
    for trial in range(TRIALS):
        starts = []
        seed = trial if trial % 2 else None
        for reset in (layer.reset, reset_below):
            base.np_random = np.random.default_rng(trial)
            starts.append((reset(seed=seed)[0], getattr(base, "s", None)))
        (seen, state), (seen_below, state_below) = starts
        if state != state_below or not np.array_equal(seen, _recoded(layer, seen_below)):
            return False
    return tables == repr([base.P, list(base.initial_state_distrib)])


def _recoded(layer: Any, observation: Any) -> Any:
    from gymnasium import ObservationWrapper

    return layer.observation(observation) if isinstance(layer, ObservationWrapper) else observation


def _shows_the_state(wrapper: Any) -> bool:
    """Whether a policy sees, through a wrapper, what it would see in the FiniteMDP: the state, one-hot."""
    from gymnasium import ObservationWrapper

    if not isinstance(wrapper, ObservationWrapper):
        return bool(wrapper.observation_space == wrapper.env.observation_space)
    layers: list[Any] = [wrapper]  # from the inside out
    while layers[0] is not wrapper.unwrapped:
        layers.insert(0, layers[0].env)
    space: Any = layers[0].observation_space
    for state in (np.arange(max(TRIALS, space.n)) % space.n + space.start).tolist():
        seen = state
        try:
            for layer in layers:
                seen = _recoded(layer, seen)
            features = encode(wrapper.observation_space, seen)
        except (ValueError, TypeError, LookupError, AttributeError):  # it needs more than the state
            return False
        if not np.array_equal(features.ravel(), encode(space, state)):
            return False
    return True
