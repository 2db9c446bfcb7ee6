"""Read transitions and tables out of Gymnasium environments.

A wrapper or a subclass can make a toy-text table untrue. A wrapper's ``step`` may act once in a million calls, so one
that we do not know is refused. Every other override is probed: from the same state and the same random numbers, it must
give what the method under it gives.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from rlbias_core._checks import Array, as_array, count
from rlbias_core._gym import autoreset_mode, encode

Behaviour = Callable[[Array], Any]
Row = tuple[Array, int, float, Array, bool]
MAX_TABLE = 2**27  # entries of P(s′ | s, a)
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


def discrete(space: Any, role: str) -> tuple[int, int]:
    """Return a Discrete space's size and its first value."""
    from gymnasium.spaces import Discrete

    if not isinstance(space, Discrete):
        raise ValueError(f"env's {role} space {space} is not supported here: it must be Discrete.")
    return int(space.n), int(space.start)


def stream(env: Any, seed: int, policy: Behaviour | None) -> tuple[Iterator[Row], int]:
    """Return an endless stream of an environment's real transitions, and its number of actions."""
    from gymnasium.vector import VectorEnv

    vector = isinstance(env, VectorEnv)
    n_actions, first = discrete(env.single_action_space if vector else env.action_space, "action")
    rng = np.random.default_rng([seed, 1])  # the environment's own generator starts from the bare seed

    def choose(state: Array) -> int:
        if policy is None:
            return int(rng.integers(n_actions))
        action = count("policy's action", as_array("policy's action", policy(state.copy())).squeeze(), 0)
        if action >= n_actions:
            raise ValueError(f"policy's action must be below {n_actions}, counting from 0, but is {action}.")
        return action

    return (_vector_rows if vector else _rows)(env, seed, choose, first), n_actions


def _rows(env: Any, seed: int, choose: Callable[[Array], int], first: int) -> Iterator[Row]:
    state = encode(env.observation_space, env.reset(seed=seed)[0])
    while True:
        action = choose(state)
        seen, reward, terminated, truncated, _ = env.step(action + first)
        reached = encode(env.observation_space, seen)
        yield state, action, reward, reached, terminated
        state = encode(env.observation_space, env.reset()[0]) if terminated or truncated else reached


def _vector_rows(env: Any, seed: int, choose: Callable[[Array], int], first: int) -> Iterator[Row]:
    from gymnasium.vector import AutoresetMode
    from gymnasium.vector.utils import iterate

    def split(observations: Any) -> list[Array]:
        return [encode(env.single_observation_space, each) for each in iterate(env.observation_space, observations)]

    mode = autoreset_mode(env)
    states = split(env.reset(seed=seed)[0])
    resetting = np.zeros(env.num_envs, dtype=bool)
    while True:
        actions = [choose(state) for state in states]
        seen, rewards, terminated, truncated, info = env.step(np.array(actions) + first)
        following = split(seen)
        done = np.asarray(terminated | truncated)
        for i in np.flatnonzero(~resetting):  # a step that only resets is no transition
            replaced = done[i] and mode == AutoresetMode.SAME_STEP
            reached = encode(env.single_observation_space, info["final_obs"][i]) if replaced else following[i]
            yield states[i], actions[i], rewards[i], reached, terminated[i]
        states = following
        resetting = done & (mode == AutoresetMode.NEXT_STEP)
        if mode == AutoresetMode.DISABLED and done.any():
            states = split(env.reset(options={"reset_mask": done})[0])


def tables(env: Any) -> tuple[Array, Array, Array]:
    """Return the transitions, expected rewards and start of a toy-text environment."""
    base = env.unwrapped
    if not hasattr(base, "P") or not hasattr(base, "initial_state_distrib"):
        raise ValueError(
            "env has no transition table: it needs the attributes P and initial_state_distrib, as FrozenLake, "
            "CliffWalking and Taxi have. For any other, sample it with Transitions.from_gymnasium."
        )
    if getattr(base, "fickle_passenger", False):
        raise ValueError("env has a fickle passenger, which its table ignores. Use fickle_passenger=False.")
    n, low = discrete(base.observation_space, "observation")
    n_actions, first = discrete(base.action_space, "action")
    if n * n_actions * n > MAX_TABLE:
        raise ValueError(
            f"env has {n:,} states and {n_actions} actions, past the limit of {MAX_TABLE:,} for S × A × S."
        )
    transitions = np.zeros((n, n_actions, n))
    rewards = np.zeros((n, n_actions))
    for state, action in np.ndindex(n, n_actions):
        name = f"env's P[{state + low}][{action + first}]"
        try:
            entries = as_array(name, base.P[state + low][action + first])
        except LookupError as error:
            raise ValueError(f"{name} is missing: the table needs every state and action.") from error
        if entries.shape[1:] != (4,) or (entries[:, 0] < 0).any() or abs(entries[:, 0].sum() - 1) > 1e-6:
            raise ValueError(
                f"{name} must list (probability, next state, reward, terminated), with probabilities that sum to 1."
            )
        rewards[state, action] = entries[:, 0] @ entries[:, 2]
        for probability, reached, *_ in entries[entries[:, 3] == 0]:
            if reached != int(reached) or not low <= reached < low + n:
                raise ValueError(f"{name} leads to state {reached:g}, which is outside {base.observation_space}.")
            transitions[state, action, int(reached) - low] += probability
    check_layers(env)
    return transitions, rewards, base.initial_state_distrib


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
