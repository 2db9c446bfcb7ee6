"""A zoo of small Q-learning agents, of which some diverge: DQNs, and critics of continuous actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbias_core._checks import Array, count, one_of
from rlbias_core._torch.devices import seeded
from rlbias_core.problems._zoo_learners import ACT_EVERY, BATCH, DQN, ActorCritic, Rows
from rlbias_core.results import Study
from rlbias_core.value import TDUpdate

__all__ = ["CHOICES", "Agent", "Fates", "Recipe", "SLOW_TARGETS"]

EPISODE = 200  # steps, at most
TEST_SEED = 10**6  # far from any agent's own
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
SLOW_TARGETS = ((100, 1.0), (250, 1.0), (1000, 1.0), (2000, 1.0), (1, 0.005), (1, 0.02))  # a period, and τ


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
        tau: The share of the way that a refresh moves the target network. Below 1 it is Polyak averaging.
        n_steps: How many rewards a target adds up before it bootstraps.
        weight_decay: AdamW's, for the critics.
        mix: The residual gradient's share in Baird's mix.
        tdc: Whether to add TDC's correction instead, from a linear head on each critic's last hidden layer.
        tdc_ridge: The ridge on that head's weights: 0 is TDC, and 1 is TDRC.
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
    tau: float = 1.0
    n_steps: int = 1
    weight_decay: float = 0.0
    mix: float = 0.0
    tdc: bool = False
    tdc_ridge: float = 0.0

    @staticmethod
    def draw(task: str, critic: bool, seed: int, slow: bool = False) -> "Recipe":
        """Draw each other setting from ``CHOICES``, independently.

        Args:
            task: As above.
            critic: As above.
            seed: For the draw, which also depends on the task.
            slow: Whether to draw the target network from ``SLOW_TARGETS``. A third then get three-step returns.
        """
        rng = np.random.default_rng([count("seed", seed, 0), critic, *task.encode()])
        drawn = {name: each[rng.integers(len(each))] for name, each in CHOICES.items()}
        if slow:
            drawn["period"], drawn["tau"] = SLOW_TARGETS[rng.integers(len(SLOW_TARGETS))]
            drawn["n_steps"] = int(rng.choice([1, 1, 3]))
        return Recipe(task, critic, **drawn)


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
        self._episode_start = 0
        for _ in range(recipe.rows):
            self._play(exploration=1.0)
        seen = self._buffer["states"][: self._size]
        self._centre = seen.mean(0)
        self._linear_policy = self._rng.standard_normal((self._learner.outputs, seen.shape[1])) / (seen.std(0) + 1e-3)
        if recipe.data in ("narrow", "fixed"):
            self._size = self._episode_start = 0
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
            if self.steps % self.recipe.period == 0:
                self._learner.refresh(self.recipe.tau)
            if self.steps % ACT_EVERY == 0:
                self._learner.improve(rows["states"])
                if self.recipe.data == "online":
                    self._play(EXPLORATION["online"])

    def reseed(self, seed: int) -> None:
        """Draw other minibatches, and other random actions, from here on.

        Args:
            seed: For those.
        """
        self._rng = np.random.default_rng([count("seed", seed, 0), self.steps])

    def forget(self, transitions: Array) -> None:
        """Remove some transitions from its buffer.

        Args:
            transitions: Their numbers.
        """
        self._buffer = self._rows(np.setdiff1d(np.arange(self._size), transitions))
        self._size = self._episode_start = len(self._buffer["rewards"])

    def update(self) -> TDUpdate:
        """Return its update, on its whole buffer and with a copy of its optimisers.

        The networks are its own, so they go on changing as it trains.
        """
        if self.recipe.weight_decay or self.recipe.mix or self.recipe.tdc:
            raise ValueError("An agent with weight_decay, mix or tdc can be trained and tested, but gives no update.")
        update = self._learner.update(self._rows(slice(self._size)))
        update.steps_taken = self.steps
        return update

    def size(self) -> float:
        """Return the largest absolute value at 500 transitions, as a share of the largest that the rewards allow."""
        rows = self._rows(slice(self._size))
        bound = np.abs(rows["rewards"] / (1 - rows["discounts"])).max()
        values = self._learner.values(self._rows(slice(0, self._size, max(self._size // 500, 1))))
        return float(np.abs(values).max() / bound)

    def test(self, episodes: int) -> tuple[float, float, float]:
        """Play its greedy policy, from the same starts for every agent, and keep nothing. Its own episode starts anew.

        Args:
            episodes: How many.

        Returns:
            The mean return, in the task's units; and in its own, the mean discounted return and its prediction of that.
        """
        returns, earned, predicted = [], [], []
        for episode in range(count("episodes", episodes)):
            state = self._env.reset(seed=TEST_SEED + episode)[0]
            rewards: list[float] = []
            ended = False
            while not ended:
                states = state[None].astype(np.float32)
                action, move = self._learner.act(self._learner.policy(states)[0])
                if not rewards:
                    predicted.append(self._learner.values({"states": states, "actions": action[None]})[0])
                state, reward, terminated, truncated, _ = self._env.step(move)
                rewards.append(float(reward))
                ended = terminated or truncated
            returns.append(sum(rewards))
            earned.append(self.recipe.reward_scale * self.recipe.gamma ** np.arange(len(rewards)) @ rewards)
        self._state = self._env.reset()[0]
        self._episode_start = self._size
        return float(np.mean(returns)), float(np.mean(earned)), float(np.mean(predicted))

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
        paid = np.float32(self.recipe.reward_scale * float(reward))
        discount = np.float32(0 if terminated else self.recipe.gamma)
        for earlier in range(max(self._episode_start, self._size + 1 - self.recipe.n_steps), self._size):
            self._buffer["rewards"][earlier] += self._buffer["discounts"][earlier] * paid
            self._buffer["discounts"][earlier] *= discount
            self._buffer["next_states"][earlier] = next_state
        self._keep(states=state, actions=action, rewards=paid, next_states=np.float32(next_state), discounts=discount)
        self._state = next_state
        if terminated or truncated:
            self._state = self._env.reset()[0]
            self._episode_start = self._size

    def _keep(self, **row: Array | np.generic) -> None:
        for name, value in row.items():
            column = self._buffer.setdefault(name, np.array([value]))
            if self._size == len(column):
                self._buffer[name] = column = np.concatenate([column, column])
            column[self._size] = value
        self._size += 1


@dataclass(frozen=True)
class Fates:
    """The study ``zoo`` or ``zoo-sb3``, with one entry an agent. ``fates["width"]`` gives any measure or setting.

    Args:
        study: The stored study.
    """

    study: Study

    def __getitem__(self, name: str) -> Array:
        study = self.study
        return np.concatenate(
            [
                runs[name] if name in runs else [study.config[arm][name]] * len(study.seeds[arm])
                for arm, runs in study.arms.items()
            ]
        )

    @property
    def schedule(self) -> dict[str, Any]:
        """The first arm's settings. All the arms share some, such as the ``looks`` and the ``headline`` one."""
        return next(iter(self.study.config.values()))

    @property
    def steps(self) -> Array:
        """The steps at which the ``sizes`` were taken. A size is as in ``Agent.size``, and NaN after the run's end."""
        return self.schedule["every"] * (1 + np.arange(self["sizes"].shape[1]))

    @property
    def held_out(self) -> Array:
        """Whether each agent was kept out of the forecast's design."""
        return self["held_out"]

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
        return self._sizes_at([self.schedule["headline"]])[:, 0] <= 1

    @property
    def measures(self) -> dict[str, Array]:
        """The forecast's score and those of its rivals that the study has, at the headline look."""
        headline = self.schedule["headline"]
        before, now = self._sizes_at([headline - self.schedule["every"], headline]).T
        stored = next(iter(self.study.arms.values()))
        measures = {"forecast": self["scores"][:, self.schedule["looks"].index(headline)]}
        if "eigenvalue" in stored:
            measures["top eigenvalue"] = self["eigenvalue"]
            measures["SEEM"] = self["eigenvalue"] / self["length"] ** 4  # the kernel of three layers grows as |θ|⁴
        return measures | {"|Q|": now, "growth of |Q|": now / before}

    @property
    def watched(self) -> Array:
        """The highest score of all its looks. For an agent that diverged, only those while its size was at most 1."""
        in_time = self._sizes_at(self.schedule["looks"]) <= 1
        return np.fmax.reduce(np.where(in_time | ~self.diverged[:, None], self["scores"], np.nan), axis=1)

    def threshold(self, measure: str = "forecast") -> float:
        """Return the value that 8% of the healthy agents pass, on the tasks for design.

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

    def _sizes_at(self, steps: list[int]) -> Array:
        return self["sizes"][:, self.steps.searchsorted(steps)]
