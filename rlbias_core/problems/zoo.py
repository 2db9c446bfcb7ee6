"""The zoo, our benchmark of small Q-learning agents, of which some diverge: DQNs, and critics of continuous actions."""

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
HEALTHY = 2  # the largest normalised |Q| that a healthy agent ever reaches
FALSE_ALARMS = 0.08  # the false-positive rate of a fitted threshold: a little under the aim of a tenth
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
SLOW_TARGETS = ((100, 1.0), (250, 1.0), (1000, 1.0), (2000, 1.0), (1, 0.005), (1, 0.02))  # target-update period, and τ


@dataclass(frozen=True)
class Recipe:
    """How to build and train one agent. It has two hidden ReLU layers, and takes Adam steps on minibatches of 32.

    Attributes:
        task: A Gymnasium task with flat observations.
        critic: Whether to learn Q(s, a) beside an actor, as DDPG and TD3 do. Otherwise the agent is a DQN. On a
            continuous task, a DQN's actions set one control to either of its limits, or all to zero.
        data: ``"online"``, or the behaviour policy of an offline batch: ``"random"`` actions, a ``"fixed"`` linear
            policy, or ``"narrow"``, which is that policy with a tenth of its actions random.
        width: The number of units in each hidden layer.
        layer_norm: Whether each hidden layer has LayerNorm.
        double: For a DQN, double Q-learning. For a critic, the lesser of two critics, as in TD3.
        period: The target-update period. With 1, and ``tau`` at 1, there is no target network.
        gamma: The discount.
        reward_scale: Multiplies every reward.
        lr: Adam's learning rate.
        huber: Whether the loss is Huber's, and not δ².
        rows: The number of transitions in an offline batch. An online agent starts with as many random ones.
        tau: The share of the way to the model that each target update moves. Below 1 it is Polyak averaging.
        n_steps: The n of n-step returns: how many rewards a target adds up before it bootstraps.
        weight_decay: AdamW's, for the critics.
        mix: The residual gradient's share in Baird's mix of it with the semi-gradient.
        tdc: Whether to add the gradient-correction term of TDC instead, from a linear head on each critic's last
            hidden layer.
        tdc_ridge: The ridge penalty on that head's weights: 0 is TDC, and 1 is TDRC.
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
            task: As in ``Recipe``.
            critic: As in ``Recipe``.
            seed: For the draw, which also depends on the task.
            slow: Whether to draw a long target-update period or Polyak averaging, from ``SLOW_TARGETS``. A third of
                such agents get three-step returns.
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
        seed: For its networks, its data and its minibatches.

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
        """Take more gradient steps.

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
            seed: For the minibatches and the actions.
        """
        self._rng = np.random.default_rng([count("seed", seed, 0), self.steps])

    def forget(self, transitions: Array) -> None:
        """Remove some transitions from its buffer.

        Args:
            transitions: Their indices.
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
        """Return its normalised ``|Q|``: the largest ``|Q|`` at 500 transitions, divided by the value bound."""
        rows = self._rows(slice(self._size))
        bound = np.abs(rows["rewards"] / (1 - rows["discounts"])).max()
        values = self._learner.values(self._rows(slice(0, self._size, max(self._size // 500, 1))))
        return float(np.abs(values).max() / bound)

    def test(self, episodes: int) -> tuple[float, float, float]:
        """Play its greedy policy, from the same starts for every agent, and keep nothing. Its own episode starts anew.

        Args:
            episodes: How many.

        Returns:
            The mean return, in the task's units. Then the mean discounted return, and the agent's prediction of that,
            both multiplied by ``reward_scale``.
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
        scaled = np.float32(self.recipe.reward_scale * float(reward))
        discount = np.float32(0 if terminated else self.recipe.gamma)
        for earlier in range(max(self._episode_start, self._size + 1 - self.recipe.n_steps), self._size):
            self._buffer["rewards"][earlier] += self._buffer["discounts"][earlier] * scaled
            self._buffer["discounts"][earlier] *= discount
            self._buffer["next_states"][earlier] = next_state
        self._keep(states=state, actions=action, rewards=scaled, next_states=np.float32(next_state), discounts=discount)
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
    """The outcomes of the study ``zoo`` or ``zoo-sb3``. ``fates["width"]`` gives any measure or setting, by agent.

    The forecast is checked at the steps in ``schedule["looks"]``. The main results are for the first check, at step
    ``schedule["headline"]``.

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
        """The first arm's settings. All the arms share some, such as ``looks`` and ``headline``."""
        return next(iter(self.study.config.values()))

    @property
    def steps(self) -> Array:
        """The steps at which normalised ``|Q|`` was recorded, in ``fates["sizes"]``. That is NaN after a run's end."""
        return self.schedule["every"] * (1 + np.arange(self["sizes"].shape[1]))

    @property
    def held_out(self) -> Array:
        """Whether each agent was held out from the forecast's development."""
        return self["held_out"]

    @property
    def diverged(self) -> Array:
        """Whether each agent's normalised ``|Q|`` reached 10."""
        return np.nanmax(self["sizes"], axis=1) >= self.schedule["diverged"]

    @property
    def healthy(self) -> Array:
        """Whether its normalised ``|Q|`` never passed 2. An agent that is neither has an unclear outcome."""
        return np.nanmax(self["sizes"], axis=1) <= HEALTHY

    @property
    def in_range(self) -> Array:
        """Whether its values were within the bound at the first check, so that there was something to forecast."""
        return self._sizes_at([self.schedule["headline"]])[:, 0] <= 1

    @property
    def measures(self) -> dict[str, Array]:
        """The forecast's predicted peak, and the rival predictors that the study has, at the first check."""
        headline = self.schedule["headline"]
        before, now = self._sizes_at([headline - self.schedule["every"], headline]).T
        stored = next(iter(self.study.arms.values()))
        measures = {"forecast": self["scores"][:, self.schedule["looks"].index(headline)]}
        if "eigenvalue" in stored:
            measures["top eigenvalue"] = self["eigenvalue"]
            measures["SEEM"] = self["eigenvalue"] / self["length"] ** 4  # the NTK of three layers grows as |θ|⁴
        return measures | {"|Q|": now, "growth of |Q|": now / before}

    @property
    def watched(self) -> Array:
        """Its highest predicted peak over all checks. If it diverged, only checks made within the bound count."""
        in_time = self._sizes_at(self.schedule["looks"]) <= 1
        return np.fmax.reduce(np.where(in_time | ~self.diverged[:, None], self["scores"], np.nan), axis=1)

    def threshold(self, measure: str = "forecast") -> float:
        """Return a measure's threshold for a false-positive rate of 8%, among healthy agents on the development tasks.

        Args:
            measure: One of ``measures``.
        """
        fitted = self.healthy & self.in_range & ~self.held_out
        return float(np.quantile(self.measures[measure][fitted], 1 - FALSE_ALARMS))

    def first_step_above(self, size: float) -> Array:
        """Return the first step after the first check at which each agent passed a value; NaN if it never did.

        Args:
            size: The value of normalised ``|Q|``.
        """
        above = (self["sizes"] > size) & (self.steps > self.schedule["headline"])
        return np.where(above.any(1), self.steps[above.argmax(1)], np.nan)

    def _sizes_at(self, steps: list[int]) -> Array:
        return self["sizes"][:, self.steps.searchsorted(steps)]
