"""Read transitions and tables out of Gymnasium environments."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlbias_core._checks import Array, as_array, count
from rlbias_core._gym import encode
from rlbias_core.mdp.layers import check_layers

Behaviour = Callable[[Array], Any]
Row = tuple[Array, int, float, Array, bool]
MAX_TABLE = 2**27  # entries of P(s′ | s, a)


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

    # The attribute comes first: metadata can be shared by all the environments of a class.
    listed = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", listed))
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
        for chance, reached, *_ in entries[entries[:, 3] == 0]:
            if reached != int(reached) or not low <= reached < low + n:
                raise ValueError(f"{name} leads to state {reached:g}, which is outside {base.observation_space}.")
            transitions[state, action, int(reached) - low] += chance
    check_layers(env)
    return transitions, rewards, base.initial_state_distrib
