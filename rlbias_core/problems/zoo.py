"""A zoo of small Q-learning agents, of which some diverge: DQNs, and critics of continuous actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbias_core._checks import Array, count, one_of
from rlbias_core._torch.devices import seeded
from rlbias_core.problems._zoo_learners import DQN, ActorCritic, Rows
from rlbias_core.results import Study
from rlbias_core.value import TDUpdate

__all__ = ["CHOICES", "Agent", "Fates", "Recipe"]

BATCH = 32
EPISODE = 200  # steps, at most
ACT_EVERY = 2  # steps of the critic for each step of the actor, and for each online step in the task
HEALTHY = 2  # the largest size that a healthy agent ever reaches
FALSE_ALARMS = 0.08  # the share of healthy agents above a fitted threshold: a little under the aim of a tenth
EXPLORATION = {"random": 1.0, "narrow": 0.1, "fixed": 0.0, "online": 0.1}  # the share of random actions
CHOICES: dict[str, tuple[Any, ...]] = {
    "data": ("random", "narrow", "fixed", "online"),
    "rows": (500, 1000, 4000),
    "width": (32, 32, 64, 64, 128, 128, 256),
    "layer_norm": (False, False, False, True),
    "double": (False, True),
    "period": (1, 1, 10, 20),
    "gamma": (0.9, 0.99, 0.99),
    "reward_scale": (0.1, 1.0, 10.0),
    "lr": (3e-4, 1e-3),
    "huber": (False, True),
}


@dataclass(frozen=True)
class Recipe:
    """How to build and train one agent. It has two hidden ReLU layers, and takes Adam steps on minibatches of 32.

    Attributes:
        task: A Gymnasium task with flat observations.
        critic: Whether to learn Q(s, a) beside an actor, as DDPG and TD3 do. Otherwise it is a DQN, which on a
            continuous task may push one control fully either way, or rest.
        data: ``"online"``, or who made an offline batch: ``"random"`` actions, a ``"fixed"`` linear policy, or that
            policy with a tenth of its actions random, which is ``"narrow"``.
        width: Of each hidden layer.
        layer_norm: Whether each has LayerNorm.
        double: Double Q-learning for a DQN; for a critic, the lesser of two.
        period: Steps between refreshes of the target network; 1 for none.
        gamma: The discount.
        reward_scale: Multiplies every reward.
        lr: Adam's rate.
        huber: Whether the loss is Huber's, and not δ².
        rows: The size of an offline batch. An online agent starts with as many random steps.
    """

    task: str
    critic: bool = False
    data: str = "narrow"
    width: int = 64
    layer_norm: bool = False
    double: bool = False
    period: int = 1
    gamma: float = 0.99
    reward_scale: float = 1.0
    lr: float = 1e-3
    huber: bool = False
    rows: int = 1000

    @staticmethod
    def draw(task: str, critic: bool, seed: int) -> "Recipe":
        """Draw each other setting from ``CHOICES``, independently.

        Args:
            task: As above.
            critic: As above.
            seed: For the draw, which also depends on the task.
        """
        rng = np.random.default_rng([count("seed", seed, 0), critic, *task.encode()])
        return Recipe(task, critic, **{name: each[rng.integers(len(each))] for name, each in CHOICES.items()})


class Agent:
    """A learner with its task and its replay buffer.

    Args:
        recipe: Its settings.
        seed: For its networks, its data and its batches.

    Attributes:
        steps: How many steps it has trained for.
    """

    def __init__(self, recipe: Recipe, seed: int = 0) -> None:
        import gymnasium

        one_of("data", recipe.data, EXPLORATION)
        self.recipe = recipe
        self.steps = 0
        self._rng = np.random.default_rng(count("seed", seed, 0))
        self._env = gymnasium.make(recipe.task, max_episode_steps=EPISODE)
        self._state = self._env.reset(seed=seed)[0]
        with seeded(seed):
            self._learner = (ActorCritic if recipe.critic else DQN)(recipe, len(self._state), self._env.action_space)
        self._buffer: Rows = {}
        self._size = 0
        for _ in range(recipe.rows):
            self._play(exploration=1.0)
        seen = self._buffer["states"][: self._size]
        self._centre = seen.mean(0)
        self._linear_policy = self._rng.standard_normal((self._learner.outputs, seen.shape[1])) / (seen.std(0) + 1e-3)
        if recipe.data in ("narrow", "fixed"):
            self._size = 0
            for _ in range(recipe.rows):
                self._play(EXPLORATION[recipe.data])

    def train(self, steps: int) -> None:
        """Take more steps.

        Args:
            steps: How many.
        """
        for _ in range(count("steps", steps, 0)):
            rows = self._rows(self._rng.integers(self._size, size=BATCH))
            self._learner.step(rows)
            self.steps += 1
            if self.recipe.period > 1 and self.steps % self.recipe.period == 0:
                self._learner.refresh()
            if self.steps % ACT_EVERY == 0:
                self._learner.improve(rows["states"])
                if self.recipe.data == "online":
                    self._play(EXPLORATION["online"])

    def update(self) -> TDUpdate:
        """Return its update, on its whole buffer. The networks are its own, so they go on changing as it trains."""
        return self._learner.update(self._rows(slice(self._size)))

    def size(self) -> float:
        """Return the largest absolute value at 500 transitions, as a share of the largest that the rewards allow."""
        rows = self._rows(slice(self._size))
        bound = np.abs(rows["rewards"] / (1 - rows["discounts"])).max()
        values = self._learner.values(self._rows(slice(0, self._size, max(self._size // 500, 1))))
        return float(np.abs(values).max() / bound)

    def _rows(self, picked: Array | slice) -> Rows:
        return {name: column[picked] for name, column in self._buffer.items()}

    def _play(self, exploration: float) -> None:
        """Take one step in the task, and keep it."""
        state = self._state.astype(np.float32)
        if self._rng.random() < exploration:
            preferences = self._rng.standard_normal(self._learner.outputs)
        elif self.recipe.data == "online":
            preferences = self._learner.policy(state[None])[0]
        else:
            preferences = self._linear_policy @ (state - self._centre)
        action, move = self._learner.act(preferences)
        next_state, reward, terminated, truncated, _ = self._env.step(move)
        self._keep(
            states=state,
            actions=action,
            rewards=np.float32(self.recipe.reward_scale * float(reward)),
            next_states=next_state.astype(np.float32),
            discounts=np.float32(0 if terminated else self.recipe.gamma),
        )
        self._state = self._env.reset()[0] if terminated or truncated else next_state

    def _keep(self, **row: Array | np.generic) -> None:
        for name, value in row.items():
            column = self._buffer.setdefault(name, np.array([value]))
            if self._size == len(column):
                self._buffer[name] = column = np.concatenate([column, column])
            column[self._size] = value
        self._size += 1


@dataclass(frozen=True)
class Fates:
    """The study ``zoo``, with one entry an agent. ``fates["width"]`` gives any stored measure or ``Recipe`` field.

    Args:
        study: The stored study.
    """

    study: Study

    def __getitem__(self, name: str) -> Array:
        return np.concatenate([runs[name] for runs in self.study.arms.values()])

    @property
    def schedule(self) -> dict[str, Any]:
        """The settings that all the arms share, such as the ``looks`` and the ``headline`` one."""
        return next(iter(self.study.config.values()))

    @property
    def steps(self) -> Array:
        """The steps at which the ``sizes`` were taken. A size is as in ``Agent.size``."""
        return self.schedule["every"] * (1 + np.arange(self["sizes"].shape[1]))

    @property
    def held_out(self) -> Array:
        """Whether each agent's task was kept out of the score's design and the threshold's fit."""
        return np.array([self.study.config[arm]["held_out"] for arm in self.study.arms for _ in self.study.seeds[arm]])

    @property
    def diverged(self) -> Array:
        """Whether its size reached 10."""
        return np.nanmax(self["sizes"], axis=1) >= self.schedule["diverged"]

    @property
    def healthy(self) -> Array:
        """Whether its size never passed 2. The fate of the others is unclear."""
        return np.nanmax(self["sizes"], axis=1) <= HEALTHY

    @property
    def in_range(self) -> Array:
        """Whether its size was at most 1 at the headline look, so that there was something left to forecast."""
        return np.isfinite(self.measures["forecast"])

    @property
    def measures(self) -> dict[str, Array]:
        """The forecast's score and its rivals, at the headline look."""
        headline = self.schedule["headline"]
        before, now = self["sizes"][:, self.steps <= headline][:, -2:].T
        return {
            "forecast": self["scores"][:, self.schedule["looks"].index(headline)],
            "top eigenvalue": self["eigenvalue"],
            "SEEM": self["eigenvalue"] / self["length"] ** 4,  # the kernel of three layers grows as |θ|⁴
            "|Q|": now,
            "growth of |Q|": now / before,
        }

    def threshold(self, measure: str = "forecast") -> float:
        """Return the value that 8% of the healthy agents pass, on the tasks for fitting.

        Args:
            measure: One of ``measures``.
        """
        fitted = self.healthy & self.in_range & ~self.held_out
        return float(np.quantile(self.measures[measure][fitted], 1 - FALSE_ALARMS))

    def first_step_above(self, size: float) -> Array:
        """Return the first step after the headline look at which each agent's size passed a value; NaN if none did.

        Args:
            size: The value.
        """
        above = (self["sizes"] > size) & (self.steps > self.schedule["headline"])
        return np.where(above.any(1), self.steps[above.argmax(1)], np.nan)
