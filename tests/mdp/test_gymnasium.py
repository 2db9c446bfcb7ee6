"""Each of Gymnasium's conventions, for both of the places that play an environment."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset, TimeLimit, TransformReward
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from rlbias_core.mdp import FiniteMDP, Transitions
from rlbias_core.policy import PolicyConfig, PolicyNetwork, collect, train_policy


class Counter(gymnasium.Env):
    """Counts up from 0, in one reused array, with its action as the reward. It ends at ``end``."""

    action_space = spaces.Discrete(3, start=-1)
    observation_space = spaces.Box(0, 99, (1,))

    def __init__(self, end=4, space=None, see=None):
        self.end, self.count, self.see = end, np.zeros(1, np.float32), see or (lambda count: count)
        self.observation_space = space or self.observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.see(self.count), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += 1
        return self.see(self.count), float(np.sum(action)), bool(self.count[0] == self.end), False, {}


def cut_short():
    return TimeLimit(Counter(), 3)


@pytest.mark.parametrize("wrap", [lambda env: env, Autoreset])
def test_truncation_is_not_termination(wrap):
    ended, cut = (Transitions.from_gymnasium(wrap(make()), 6) for make in (Counter, cut_short))
    assert ended.next_states.ravel().tolist() == [1, 2, 3, 4, 1, 2] and ended.terminated.tolist() == [0, 0, 0, 1, 0, 0]
    assert cut.states.ravel().tolist() == [0, 1, 2] * 2 and not cut.terminated.any()
    assert_array_equal(cut.next_states, cut.states + 1)
    policy = PolicyNetwork(1, 3, discrete=True)
    assert not collect(Counter, policy, 2).truncated.any() and collect(cut_short, policy, 2).truncated.all()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_row_spans_a_reset_of_a_vector_environment(mode):
    fresh = partial(Counter, see=np.copy)  # Gymnasium keeps a final observation without copying it
    env = SyncVectorEnv([fresh, lambda: TimeLimit(fresh(), 3), partial(fresh, 1)], autoreset_mode=mode)
    SyncVectorEnv([Counter])  # may overwrite the metadata that the two share
    batch = Transitions.from_gymnasium(env, 100)
    assert len(batch) == 100 and set(batch.terminated[batch.next_states[:, 0] == 4]) == {True}
    assert_array_equal(batch.next_states, batch.states + 1)
    assert_array_equal(batch.rewards, batch.actions - 1)
    assert not batch.terminated[batch.next_states[:, 0] == 3].any()


def test_cartpoles_own_vector_environment_obeys_its_physics():
    batch = Transitions.from_gymnasium(gymnasium.make_vec("CartPole-v1", 4), 300)
    assert batch.terminated.any() and (batch.rewards == 1).all()
    assert_allclose(batch.next_states[:, 0], batch.states[:, 0] + 0.02 * batch.states[:, 1], atol=1e-6)


def test_actions_count_from_zero_wherever_the_space_starts():
    batch = Transitions.from_gymnasium(Counter, 5, policy=lambda state: torch.tensor([0]))
    assert batch.n_actions == 3 and (batch.actions == 0).all() and (batch.rewards == -1).all()
    played = collect(Counter, PolicyNetwork(1, 3, discrete=True), 5)
    assert_array_equal(played.rewards, played.actions[:, 0] - 1)


@pytest.mark.parametrize(
    ("space", "see", "second"),
    [
        (spaces.Discrete(5, start=10), lambda c: int(c[0]) + 10, [0, 1, 0, 0, 0]),
        (spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Discrete(2, start=1)), lambda c: {"b": 2, "a": c}, [1, 0, 1]),
        (spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 9, (1,))]), lambda c: (np.array([1, 0]), c), [1, 0, 1]),
        (spaces.MultiDiscrete([2, 2], start=[5, 0]), lambda c: np.array([6, 0]), [0, 1, 1, 0]),
        (spaces.Box(0, 255, (2, 1, 1), np.uint8), lambda c: np.full((2, 1, 1), c, np.uint8), [[[1]], [[1]]]),
    ],
)
def test_observations_are_encoded_alike_everywhere(space, see, second):
    make = partial(Counter, 4, space, see)
    assert Transitions.from_gymnasium(make, 2).states[1].tolist() == second
    for mode in AutoresetMode:
        assert Transitions.from_gymnasium(SyncVectorEnv([make], autoreset_mode=mode), 9).states[5].tolist() == second
    assert collect(make, PolicyNetwork(np.size(second), 3, discrete=True), 1).observations[1].tolist() == second


def test_a_seed_fixes_the_batch_and_episodes_differ():
    first, again, other = (Transitions.from_gymnasium("CartPole-v1", 200, seed) for seed in (1, 1, 2))
    assert_array_equal(first.states, again.states)
    assert not np.array_equal(first.actions, other.actions)
    starts = first.states[1:][first.terminated[:-1]]
    assert len(np.unique(starts, axis=0)) == len(starts) > 2


def test_train_policy_learns_with_a_factory_and_a_users_module():
    torch.manual_seed(0)
    policy = nn.Linear(1, 3)
    run = train_policy(Counter, PolicyConfig(epochs=8, lr=1e-3), policy=policy)
    assert run.policy is policy and run.returns[-1] > max(3, run.returns[0])


def test_continuous_actions_are_clipped_only_for_the_environment():
    env = Counter()
    env.action_space = spaces.Box(-0.1, 0.1, (2, 1))
    played = collect(env, PolicyNetwork(1, 2), 3)
    assert np.abs(played.actions).max() > 0.5
    assert_allclose(played.rewards, played.actions.clip(-0.1, 0.1).sum(1), atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Pendulum-v1"}, "action space Box.* must be Discrete"),
        ({"env": "CartPole-v99"}, "not an environment that Gymnasium can make"),
        ({"env": Counter(space=spaces.Text(3), see=str)}, "observation space Text.* not supported"),
        ({"env": Counter(see=lambda c: c * np.nan)}, "states must be finite"),
        ({"env": Counter(see=lambda c: [1, 2])}, r"shape \(2,\), but its space"),
        ({"env": Counter, "steps": 0}, "steps must be at least 1"),
        ({"env": Counter, "policy": lambda s: 3}, "below 3"),
        ({"env": Counter, "policy": lambda s: [0.2, 0.8]}, "action must be one number"),
    ],
)
def test_bad_environments_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        Transitions.from_gymnasium(**arguments)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_optimal_values_solve_the_environments_own_table(name):
    table, values = gymnasium.make(name).unwrapped.P, FiniteMDP.from_gymnasium(name, gamma=0.9).optimal_values()
    for state, actions in table.items():
        backed = [sum(p * (r + 0.9 * values[s] * (not done)) for p, s, r, done in row) for row in actions.values()]
        assert values[state] == pytest.approx(max(backed), abs=1e-9)


def test_known_values():
    assert FiniteMDP.from_gymnasium("CliffWalking-v1", 1).optimal_values()[36] == pytest.approx(-13)
    assert FiniteMDP.from_gymnasium("FrozenLake-v1", 1).optimal_values()[0] == pytest.approx(14 / 17)


def tabular(entries):
    env = Counter(space=spaces.Discrete(2, start=5))
    env.action_space, env.initial_state_distrib = spaces.Discrete(1, start=1), [1, 0]
    env.P = {5: {1: entries}, 6: {1: [(1.0, 6, 1, True)]}}
    return env


def test_repeated_entries_add_and_terminal_ones_end():
    mdp = FiniteMDP.from_gymnasium(tabular([(0.25, 6, 0, False), (0.25, 6, 4, False), (0.5, 6, 2, True)]), 0.5)
    assert mdp.transitions[:, 0].tolist() == [[0, 0.5], [0, 0]] and mdp.optimal_values().tolist() == [2.25, 1]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Blackjack-v1", "no transition table"),
        (lambda: TransformReward(gymnasium.make("FrozenLake-v1"), abs), "TransformReward"),
        (lambda: gymnasium.wrappers.NormalizeReward(gymnasium.make("FrozenLake-v1")), "NormalizeReward"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (tabular([(0.5, 6, 0, False)]), r"P\[5\]\[1\] must list"),
        (tabular([(1.0, 0, 0, False)]), "leads to state 0"),
    ],
)
def test_a_table_that_would_mislead_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        FiniteMDP.from_gymnasium(env)
