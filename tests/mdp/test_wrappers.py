"""A table is read only through layers that leave it true."""

import gymnasium
import numpy as np
import pytest
from gymnasium import ActionWrapper, ObservationWrapper, Wrapper, spaces, wrappers
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv
from numpy.testing import assert_equal

from rlbias_core.mdp import FiniteMDP, Transitions

FIRM_ICE = FrozenLakeEnv(is_slippery=False).P


def lake():
    return gymnasium.make("FrozenLake-v1", render_mode="ansi")


class StartsElsewhere(Wrapper):
    def reset(self, **given):
        self.env.reset(**given)
        self.unwrapped.s = 9
        return 9, {}


class SometimesStartsElsewhere(Wrapper):
    def reset(self, **given):
        state, info = self.env.reset(**given)
        if self.np_random.random() < 0.01:
            self.unwrapped.s = 9
        return state, info


class StartsElsewhereIfSeeded(StartsElsewhere):
    def reset(self, seed=None):
        return self.env.reset() if seed is None else super().reset(seed=seed)


class DrawsANewMap(Wrapper):
    def reset(self, **given):
        self.redraw()
        return self.env.reset(**given)

    def redraw(self):
        self.unwrapped.P = FIRM_ICE


class PaysLate(Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.steps > 10**7:
            reward += 1
        return observation, reward, terminated, truncated, info


class NeverEnds(wrappers.RecordEpisodeStatistics):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, False, truncated, info


class EditsTheTable(Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.starts = env.unwrapped.initial_state_distrib

    def reset(self, **given):
        self.starts[:] = 1 / 16
        return self.env.reset(**given)


class Mirrors(ActionWrapper):
    def action(self, action):
        return 3 - action


class Permutes(ObservationWrapper):
    def observation(self, observation):
        return 15 - observation


class Flickers(ObservationWrapper):
    def observation(self, observation):
        return 0 if np.random.default_rng(self.np_random).random() < 0.02 else observation


class GoesBlind(ObservationWrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def observation(self, observation):
        return observation if self.steps < 50 else 0


@pytest.mark.parametrize(
    "wrapper",
    [
        *(StartsElsewhere, SometimesStartsElsewhere, StartsElsewhereIfSeeded, DrawsANewMap, EditsTheTable),
        *(PaysLate, NeverEnds, Mirrors),
        *(Permutes, Flickers, GoesBlind, wrappers.TimeAwareObservation),
    ],
)
def test_a_wrapper_that_changes_the_problem_is_named(wrapper):
    with pytest.raises(ValueError, match=wrapper.__name__):
        FiniteMDP.from_gymnasium(wrappers.TimeLimit(wrapper(lake()), 50))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("step", lambda action: (0, 1.0, True, False, {})),
        ("reset", lambda **given: (9, {})),
        ("action_space", spaces.Discrete(2)),
        ("observation_space", spaces.Discrete(20)),
    ],
)
def test_what_is_replaced_on_an_instance_is_noticed(name, value):
    env = wrappers.RecordEpisodeStatistics(lake())
    setattr(env, name, value)
    with pytest.raises(ValueError, match="RecordEpisodeStatistics"):
        FiniteMDP.from_gymnasium(env)


class CostlyLake(FrozenLakeEnv):
    def step(self, a):
        state, reward, *rest = super().step(a)
        return state, reward - 0.01, *rest


class WindyCliff(CliffWalkingEnv):
    def step(self, a):
        result = super().step(a)
        self.s = max(self.s - 12, 0)
        return result


class ParkedTaxi(TaxiEnv):
    def reset(self, **given):
        _, info = super().reset(**given)
        return 1, info


@pytest.mark.parametrize("kind", [CostlyLake, WindyCliff, ParkedTaxi])
def test_a_subclass_that_departs_from_its_table_is_named(kind):
    with pytest.raises(ValueError, match=f"env is a {kind.__name__}"):
        FiniteMDP.from_gymnasium(kind)


class Logs(Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.lines = []

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed, options=options)
        self.lines.append(f"start at {self.unwrapped.s}")
        return observation, info


class OneHot(ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(0, 1, (16,))

    def observation(self, observation):
        return np.eye(16)[observation]


class CountingLake(FrozenLakeEnv):
    steps = 0

    def step(self, a):
        self.steps += 1
        return super().step(a)


@pytest.mark.parametrize(
    "wrap",
    [
        *(Wrapper, Logs, OneHot),
        *(wrappers.FlattenObservation, wrappers.RenderCollection, wrappers.Autoreset),
        lambda env: Logs(wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float32)),
        lambda env: wrappers.TransformObservation(env, lambda s: s + 1, spaces.Discrete(16, start=1)),
        lambda env: CountingLake(),
    ],
)
def test_a_layer_that_changes_nothing_gives_the_bare_table(wrap):
    assert_equal(vars(FiniteMDP.from_gymnasium(wrap(lake()))), vars(FiniteMDP.from_gymnasium("FrozenLake-v1")))


def test_a_change_made_in_the_table_is_reflected():
    env = Wrapper(lake())
    env.unwrapped.initial_state_distrib = np.eye(16)[9]
    assert FiniteMDP.from_gymnasium(env).start[9] == 1 and env.reset()[0] == 9


def screen():
    space = spaces.Box(0, 255, (1000, 1000, 3), np.uint8)
    return wrappers.TransformObservation(lake(), lambda _: np.zeros(space.shape, np.uint8), space)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Transitions.from_gymnasium("CartPole-v1", steps=10**12),
        lambda: Transitions.from_gymnasium(screen, steps=10_000),
        lambda: FiniteMDP(np.broadcast_to(0.0, (10**5, 4, 10**5)), np.zeros((10**5, 4)), np.ones(10**5), 0.9),
        lambda: FiniteMDP([[[0.0] * 10**5] * 4] * 10**5, [[0.0] * 4] * 10**5, [1e-5] * 10**5, 0.9),
    ],
)
def test_what_cannot_fit_is_refused_at_once(build):
    with pytest.raises(ValueError, match="limit of 8 GB"):
        build()


def test_many_actions_need_no_square_table():
    rewards = np.arange(200_000.0)[None]
    assert FiniteMDP(np.zeros((1, 200_000, 1)), rewards, [1], 0.9).optimal_values().tolist() == [199_999]
