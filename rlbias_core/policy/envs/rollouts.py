"""Play episodes with a policy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array, NotFinite, check_fits, count
from rlbias_core._torch import cuda_flags, device_of, evaluating, seeded
from rlbias_core.policy._fast import is_compiled
from rlbias_core.policy.envs import _fast
from rlbias_core.policy.envs.simulators import ENDED, Simulator, simulator
from rlbias_core.policy.episodes import MAX_EPISODES, Episodes
from rlbias_core.policy.network import Spaces, distribution, observation_form, unchecked
from rlbias_core.policy.probe import check_policy, probe_samples
from rlbias_core.policy.squashing import draw

ENDLESS = 20_000  # steps of one episode, if nothing limits it
# From the live episodes and their observations to their actions and, if those are squashed, the draws behind them.
Actor = Callable[[Array, Array], tuple[Array, Array | None]]


def collect(env: Any, policy: nn.Module, episodes: int, *, max_steps: int | None = None, seed: int = 0) -> Episodes:
    """Play episodes with a policy, in evaluation mode.

    Args:
        env: As in ``train_policy``.
        policy: As in ``train_policy``.
        episodes: How many to play, at most 10⁷.
        max_steps: Where to cut an episode short; by default, at the environment's own limit.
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
    with simulator(env, episodes, policy) as world:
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
    fates: Array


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
        self.make_actor = _fast.compiled_actor if is_compiled(policy) else plain_actor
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
            truncated=joined("fates")[is_last] != ENDED,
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
            next_observations, rewards, fates = self.world.step(live, actions)
            steps.append(
                _Step(
                    episode=episodes,
                    observations=observations,
                    actions=actions,
                    draws=draws,
                    rewards=rewards,
                    fates=fates,
                )
            )
            observations = next_observations
            if np.count_nonzero(fates):
                going = fates == 0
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
