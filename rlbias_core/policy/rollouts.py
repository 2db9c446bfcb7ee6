"""Play episodes with a policy: in a finite MDP, a Gymnasium environment or a batched MuJoCo task."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array, NotFinite, as_array, check_fits, count
from rlbias_core._gym import encode, is_instance, normalisers_frozen, opened
from rlbias_core._torch.calling import evaluating
from rlbias_core._torch.devices import cuda_flags, device_of, seeded
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy._kernel import compiled_actor, is_compiled
from rlbias_core.policy._mujoco import TASKS, BatchSimulator
from rlbias_core.policy.episodes import MAX_EPISODES, Episodes
from rlbias_core.policy.network import ActorCritic, Spaces, distribution, draw, observation_form, unchecked
from rlbias_core.policy.probe import check_policy, probe_samples

ENDED = 1
TRUNCATED = 2
MAX_COPIES = 16  # of a Gymnasium environment; further episodes wait their turn
ENDLESS = 20_000  # steps of one episode, if nothing limits it
# From the live episodes and their observations to their actions and, if those are squashed, the draws behind them.
Actor = Callable[[Array, Array], tuple[Array, Array | None]]


class Simulator(Protocol):
    """Plays up to ``width`` episodes at once. ``limit`` is its own longest episode, if it has one."""

    spaces: Spaces
    width: int

    @property
    def limit(self) -> int | None: ...

    def reset(self, n: int, rng: np.random.Generator) -> Array:
        """Start episodes 0 to n − 1, and return their observations."""

    def step(self, live: Array, actions: Array) -> tuple[Array, Array, Array]:
        """Step the episodes ``live``; return their observations, rewards and outcomes (0, ENDED or TRUNCATED)."""


class TableSimulator:
    """Samples a finite MDP. Observations are one-hot, and rewards are their expected values."""

    limit = None

    def __init__(self, mdp: FiniteMDP, width: int) -> None:
        self.mdp = mdp
        self.width = width
        self.spaces = Spaces(mdp.start.shape, mdp.rewards.shape[1], discrete=True)
        self._edges = mdp.transitions.cumsum(2)
        # One further state takes each row's missing mass. It ends the episode, and is observed as zeros.
        self._ends = np.append(mdp.terminal, True)
        self._codes = np.eye(len(self._ends), len(mdp.start))

    def reset(self, n: int, rng: np.random.Generator) -> Array:
        self._rng = rng
        self._states = rng.choice(len(self.mdp.start), n, p=self.mdp.start)
        return self._codes[self._states]

    def step(self, live: Array, actions: Array) -> tuple[Array, Array, Array]:
        pairs = (self._states[live], actions[:, 0].astype(int))
        reached = (self._edges[pairs] <= self._rng.random((len(live), 1))).sum(1)
        self._states[live] = reached
        return self._codes[reached], self.mdp.rewards[pairs], self._ends[reached]


class GymSimulator:
    """Steps separate Gymnasium environments. Each episode gets a seed of its own."""

    limit = None  # they truncate their own episodes

    def __init__(self, envs: list[Any], wrapper: Callable[[Any], Any] | None = None) -> None:
        from gymnasium import spaces

        self.envs = envs if wrapper is None else list(map(wrapper, envs))
        env = self.envs[0]
        self.width = len(envs)
        self._observation_space = env.observation_space
        self._action_space = space = env.action_space
        discrete = isinstance(space, spaces.Discrete)
        if not discrete and not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
            raise ValueError(f"env's action space {space} is not supported. Use Discrete, or a Box of floats.")
        observation = encode(self._observation_space, env.reset(seed=0)[0])
        self.spaces = Spaces(
            observation.shape, int(space.n if discrete else np.prod(space.shape)), discrete, observation.dtype
        )

    def reset(self, n: int, rng: np.random.Generator) -> Array:
        seeds = rng.integers(2**31, size=n).tolist()
        return self._stack([env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=False)])

    def step(self, live: Array, actions: Array) -> tuple[Array, Array, Array]:
        space = self._action_space
        if self.spaces.discrete:
            sent = (actions[:, 0].astype(int) + space.start).tolist()
        else:
            sent = np.nan_to_num(actions).reshape(-1, *space.shape).clip(space.low, space.high).astype(space.dtype)
        steps = [self.envs[i].step(action) for i, action in zip(live, sent, strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        checked = as_array("env's reward", rewards)
        if checked.size != len(live):
            raise ValueError(f"env's reward must be one number, but has shape {checked.shape[1:]}.")
        return self._stack(observations), checked.ravel(), np.array(list(map(_outcome, terminated, truncated)))

    def _stack(self, observations: Sequence[Any]) -> Array:
        return as_array("env's observation", [encode(self._observation_space, each) for each in observations], None)


def _outcome(terminated: bool, truncated: bool) -> int:
    if terminated:
        return ENDED
    return TRUNCATED if truncated else 0


@contextmanager
def simulator(env: Any, episodes: int, policy: nn.Module | None = None, *, frozen: bool = False) -> Iterator[Simulator]:
    """Yield the simulator for an id, a factory, an environment or a FiniteMDP, to play so many episodes at a time.

    With ``frozen``, the environment's normalisers learn nothing from them.
    """
    wrapper = policy.wrapper if isinstance(policy, ActorCritic) else None
    if isinstance(env, FiniteMDP):
        yield TableSimulator(env, episodes)
    elif isinstance(env, str) and env in TASKS and wrapper is None:
        yield BatchSimulator(env, min(episodes, 256))
    else:
        from rlbias_core.policy._vector import single_envs

        with ExitStack() as stack:
            envs: list[Any] = []
            while not envs or (len(envs) < min(episodes, MAX_COPIES) and not is_instance(env)):
                made = stack.enter_context(opened(env, vec_env=True))
                singles = single_envs(made, applies_vec_wrappers=wrapper is not None)
                if envs and singles[0].unwrapped is envs[0].unwrapped:  # a factory such as lambda: env
                    break
                if frozen:
                    stack.enter_context(normalisers_frozen(made))
                envs += singles
            yield GymSimulator(envs, wrapper)


def collect(env: Any, policy: nn.Module, episodes: int, *, max_steps: int | None = None, seed: int = 0) -> Episodes:
    """Play episodes with a policy, in evaluation mode. A normaliser in the environment keeps its statistics.

    Args:
        env: As in ``train_policy``.
        policy: As in ``train_policy``.
        episodes: How many to play, at most 10⁷.
        max_steps: Where to truncate an episode; by default, at the environment's own limit.
        seed: For the environment and the actions.

    Example:
        >>> from rlbias_core.policy import PolicyNetwork
        >>> played = collect("CartPole-v1", PolicyNetwork(4, 2, discrete=True), episodes=3, max_steps=5)
        >>> played.totals().tolist()
        [5.0, 5.0, 5.0]
    """
    episodes = count("episodes", episodes, limit=MAX_EPISODES)
    max_steps = None if max_steps is None else count("max_steps", max_steps)
    rng = np.random.default_rng(count("seed", seed, 0))
    with simulator(env, episodes, policy, frozen=True) as world:
        check_policy(policy, world.spaces)
        with evaluating(policy), cuda_flags(device_of(policy), policy):
            return Player(world, policy, max_steps).play(episodes, rng)


class _Step(NamedTuple):
    """One step of each episode that is still live."""

    episode: Array
    observations: Array
    actions: Array
    draws: Array | None
    rewards: Array
    outcomes: Array


class _Ending(NamedTuple):
    """Episodes that have just stopped, and what their last step led to."""

    episode: Array
    observations: Array


class Player:
    """A policy in a simulator."""

    def __init__(self, world: Simulator, policy: nn.Module, max_steps: int | None) -> None:
        self.world = world
        self.policy = policy
        self.limit = min((limit for limit in (max_steps, world.limit) if limit), default=None)
        self.make_actor = compiled_actor if is_compiled(policy) else plain_actor
        observation_bytes = math.prod(world.spaces.observation) * np.dtype(world.spaces.dtype).itemsize
        self._step_bytes = observation_bytes + 8 * (world.spaces.actions + 3)
        self._held = 0  # steps of the episodes being played

    def play(self, episodes: int, rng: np.random.Generator) -> Episodes:
        """Play episodes, as many at once as the simulator allows."""
        self._held = 0
        self._check_room(episodes)
        steps: list[_Step] = []
        times: list[int] = []
        endings: list[_Ending] = []
        with torch.no_grad(), unchecked(), seeded(int(rng.integers(2**31)), device_of(self.policy)):
            for first in range(0, episodes, self.world.width):
                numbers = np.arange(first, min(first + self.world.width, episodes))
                new_steps, new_endings = self._play_side_by_side(numbers, rng)
                endings += new_endings
                steps += new_steps
                times += range(len(new_steps))
        order = np.concatenate([step.episode for step in steps]).argsort(kind="stable")

        def joined(name: str) -> Array:
            return np.concatenate([getattr(step, name) for step in steps])[order]

        time = np.repeat(times, [len(step.episode) for step in steps])[order]
        is_last = np.roll(time, -1) == 0
        ended, last_observations = map(np.concatenate, zip(*endings, strict=True))
        return Episodes._as_played(
            observations=joined("observations"),
            actions=joined("actions"),
            rewards=joined("rewards"),
            time=time,
            truncated=joined("outcomes")[is_last] != ENDED,
            last_observations=last_observations[ended.argsort()],
            draws=None if steps[0].draws is None else joined("draws"),
        )

    def _check_room(self, steps: int) -> None:
        check_fits("These episodes", steps * self._step_bytes, "Play fewer, or set a lower max_steps.")

    def _play_side_by_side(self, episodes: Array, rng: np.random.Generator) -> tuple[list[_Step], list[_Ending]]:
        observations = self.world.reset(len(episodes), rng)
        live = np.arange(len(episodes), dtype=np.int32)  # the simulator's own numbers for them
        actor = self.make_actor(self.policy, self.world.spaces, len(episodes), rng)
        steps = []
        endings = []
        for _ in range(ENDLESS if self.limit is None else self.limit):
            self._held += len(live)
            self._check_room(self._held)
            actions, draws = actor(live, observations)
            next_observations, rewards, outcomes = self.world.step(live, actions)
            steps.append(
                _Step(
                    episode=episodes,
                    observations=observations,
                    actions=actions,
                    draws=draws,
                    rewards=rewards,
                    outcomes=outcomes,
                )
            )
            observations = next_observations
            if np.count_nonzero(outcomes):
                going = outcomes == 0
                endings.append(_Ending(episodes[~going], observations[~going]))
                observations = observations[going]
                live = live[going]
                episodes = episodes[going]
                if not len(live):
                    return steps, endings
        if self.limit is None:
            raise ValueError(f"An episode of env has not ended after {ENDLESS:,} steps. Set max_steps.")
        return steps, [*endings, _Ending(episodes, observations)]


def plain_actor(policy: nn.Module, spaces: Spaces, n: int, rng: np.random.Generator) -> Actor:
    """Return the function that draws actions from a policy's own distribution."""
    form = observation_form(policy, probe_samples(spaces)[0])

    def as_rows(values: Tensor, n: int) -> Array:
        return values.reshape(n, -1).cpu().double().numpy()

    def act(live: Array, observations: Array) -> tuple[Array, Array | None]:
        given = distribution(policy, form(policy, observations))
        try:
            actions, draws = draw(given)
        except RuntimeError as error:
            raise NotFinite(f"policy gives a distribution that cannot be sampled: {error}") from error
        return as_rows(actions, len(live)), None if draws is actions else as_rows(draws, len(live))

    return act
