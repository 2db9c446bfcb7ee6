"""The zoo's two kinds of learner. Each says how it acts, takes a step, and gives its update to the forecast.

NumPy trains their networks, and torch reads them, in the same memory. The zoo takes millions of steps on networks so
small that torch's overhead would be most of the cost. It also means that no agent's fate depends on the code that
forecasts it.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core._torch.parameters import flatten, unflatten
from rlbias_core.mdp import Transitions
from rlbias_core.value.update import TDUpdate, td_target

if TYPE_CHECKING:
    from rlbias_core.problems.zoo import Recipe

Rows = dict[str, Array]
ACTOR_WIDTH = 64


class Network:
    """Two hidden ReLU layers, with or without LayerNorm, and Adam.

    Attributes:
        module: The torch module.
        theta: Its parameters, as one vector.
    """

    def __init__(self, inputs: int, outputs: int, width: int, layer_norm: bool = False) -> None:
        self.module = nn.Sequential()
        for size in (inputs, width):
            self.module.append(nn.Linear(size, width))
            if layer_norm:
                self.module.append(nn.LayerNorm(width))
            self.module.append(nn.ReLU())
        self.module.append(nn.Linear(width, outputs))
        parameters = list(self.module.parameters())
        theta = flatten(parameters)
        gradient = torch.zeros_like(theta)
        views = {}
        for parameter, part, slope in zip(
            parameters, unflatten(theta, parameters), unflatten(gradient, parameters), strict=True
        ):
            parameter.data = part
            views[parameter] = (part.numpy(), slope.numpy())
        self._layers = [(type(layer), [views[each] for each in layer.parameters()]) for layer in self.module]
        self.theta = theta.numpy()
        self._gradient = gradient.numpy()
        self._moments = np.zeros((2, len(theta)), np.float32)
        self._steps = 0
        self._kept: list[tuple[Array, Array | None]] = []

    def __call__(self, x: Array) -> Array:
        """Return the outputs for a minibatch, and keep what ``backward`` needs."""
        self._kept = []
        for kind, parameters in self._layers:
            if kind is nn.ReLU:
                self._kept.append((x, None))
                x = np.maximum(x, 0)
                continue
            (weight, _), (bias, _) = parameters
            if kind is nn.Linear:
                self._kept.append((x, None))
                x = _times(x, weight.T) + bias
            else:
                x = x - _row_means(x)
                spread = np.sqrt(_row_means(x * x) + 1e-5)
                x /= spread
                self._kept.append((x, spread))
                x = x * weight + bias
        return x

    def backward(self, signal: Array) -> Array:
        """Turn a loss's gradient in the last outputs into that in the parameters, and return that in the inputs."""
        for (kind, parameters), (x, spread) in zip(self._layers[::-1], self._kept[::-1], strict=True):
            if kind is nn.ReLU:
                signal = signal * (x > 0)
                continue
            (weight, weight_slope), (_, bias_slope) = parameters
            signal.sum(0, out=bias_slope)
            if kind is nn.Linear:
                np.matmul(signal.T, x, out=weight_slope)
                signal = _times(signal, weight)
            else:
                (signal * x).sum(0, out=weight_slope)
                signal = signal * weight
                signal = (signal - _row_means(signal) - x * _row_means(signal * x)) / spread
        return signal

    def step(self, lr: float) -> None:
        """Take one step of Adam, with torch's defaults, down the last gradient."""
        self._steps += 1
        _adam(self.theta, self._gradient, *self._moments, lr, self._steps)


class Learner:
    """Some critics, and their target networks. With a period of 1, each critic is its own."""

    def __init__(self, recipe: "Recipe", inputs: int, outputs: int, critics: int) -> None:
        def make() -> list[Network]:
            return [Network(inputs, outputs, recipe.width, recipe.layer_norm) for _ in range(critics)]

        self.recipe = recipe
        self.critics = make()
        self.lagged = make() if recipe.period > 1 else self.critics
        self.loss = nn.HuberLoss(reduction="none") if recipe.huber else torch.square
        self.schedule: dict[str, Any] = {"refresh_every": recipe.period} if recipe.period > 1 else {}
        self.refresh()

    def refresh(self) -> None:
        """Copy the critics into their target networks."""
        for critic, lagged in zip(self.critics, self.lagged, strict=True):
            lagged.theta[:] = critic.theta

    def slopes(self, values: Array, rows: Rows, next_values: Array) -> Array:
        """Return the mean loss's derivative in each transition's value."""
        errors = values - rows["rewards"] - rows["discounts"] * next_values
        return (errors.clip(-1, 1) if self.recipe.huber else 2 * errors) / len(errors)


class DQN(Learner):
    """One value for each of a few moves. On a continuous task, a move pushes one control fully, or none."""

    def __init__(self, recipe: "Recipe", inputs: int, space: Any) -> None:
        if hasattr(space, "n"):
            self.moves = np.arange(space.n)
        else:
            self.moves = np.array([*np.diag(space.low), 0 * space.low, *np.diag(space.high)])
        self.outputs = len(self.moves)
        super().__init__(recipe, inputs, self.outputs, critics=1)
        self.policy = self.critics[0]

    def act(self, preferences: Array) -> tuple[Any, Any]:
        """Return the action for a policy's outputs: as the replay buffer keeps it, and as the task takes it."""
        action = preferences.argmax()
        return action, self.moves[action]

    def step(self, rows: Rows) -> None:
        """Take one step of Q-learning."""
        (q,), (lagged,) = self.critics, self.lagged
        every = np.arange(len(rows["actions"]))
        ahead = lagged(rows["next_states"])
        chooser = q(rows["next_states"]) if self.recipe.double and lagged is not q else ahead
        values = q(rows["states"])
        taken = every, rows["actions"]
        signal = np.zeros_like(values)
        signal[taken] = self.slopes(values[taken], rows, ahead[every, chooser.argmax(1)])
        q.backward(signal)
        q.step(self.recipe.lr)

    def values(self, rows: Rows) -> Array:
        """Return each transition's prediction."""
        return self.critics[0](rows["states"])[np.arange(len(rows["actions"])), rows["actions"]]

    def improve(self, states: Array) -> None:
        """Do nothing: the policy follows from the values."""

    def update(self, rows: Rows) -> TDUpdate:
        """Return the update that ``step`` takes."""
        batch = Transitions(
            states=rows["states"],
            actions=rows["actions"],
            rewards=rows["rewards"],
            next_states=rows["next_states"],
            terminated=rows["discounts"] == 0,
            n_actions=self.outputs,
        )
        q, lagged = self.critics[0].module, self.lagged[0].module
        return TDUpdate.q_learning(q, batch, self.recipe.gamma, lagged, self.recipe.double, self.loss, **self.schedule)


class ActorCritic(Learner):
    """One or two critics of a continuous action, and an actor that climbs the first. Its methods are ``DQN``'s."""

    def __init__(self, recipe: "Recipe", inputs: int, space: Any) -> None:
        self.reach = space.high
        self.outputs = len(self.reach)
        super().__init__(recipe, inputs + self.outputs, 1, critics=2 if recipe.double else 1)
        self.policy = Network(inputs, self.outputs, ACTOR_WIDTH)

    def act(self, preferences: Array) -> tuple[Any, Any]:
        action = np.tanh(preferences).astype(np.float32)
        return action, action * self.reach

    def step(self, rows: Rows) -> None:
        ahead = self._with_actions(rows["next_states"])
        next_values = np.min([lagged(ahead)[:, 0] for lagged in self.lagged], axis=0)
        inputs = np.hstack([rows["states"], rows["actions"]])
        for critic in self.critics:
            critic.backward(self.slopes(critic(inputs)[:, 0], rows, next_values)[:, None])
            critic.step(self.recipe.lr)

    def values(self, rows: Rows) -> Array:
        return self.critics[0](np.hstack([rows["states"], rows["actions"]]))[:, 0]

    def improve(self, states: Array) -> None:
        inputs = self._with_actions(states)
        critic = self.critics[0]
        slopes = critic.backward(np.full_like(critic(inputs), -1 / len(inputs)))
        self.policy.backward((slopes * (1 - inputs**2))[:, -self.outputs :])
        self.policy.step(self.recipe.lr)

    def update(self, rows: Rows) -> TDUpdate:
        """The actor is fixed, and two critics take alternate transitions."""
        columns = {
            "inputs": np.hstack([rows["states"], rows["actions"]]),
            "next_inputs": self._with_actions(rows["next_states"]),
            "rewards": rows["rewards"],
            "discounts": rows["discounts"],
            "critic": np.arange(len(rows["rewards"])) % len(self.critics),
        }
        q = _SideBySide(each.module for each in self.critics)
        lagged = None if self.lagged is self.critics else _SideBySide(each.module for each in self.lagged)
        return TDUpdate(q, columns, _own_critic, _least_next, lagged, self.loss, **self.schedule)

    def _with_actions(self, states: Array) -> Array:
        return np.hstack([states, np.tanh(self.policy(states))])


class _SideBySide(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([critic(inputs) for critic in self], dim=1)


def _own_critic(q: nn.Module, rows: dict[str, Tensor]) -> Tensor:
    return q(rows["inputs"]).gather(1, rows["critic"][:, None])


def _least_next(q: nn.Module, lagged: nn.Module, rows: dict[str, Tensor]) -> Tensor:
    return td_target(rows["rewards"], rows["discounts"], lagged(rows["next_inputs"]).amin(1))


def _times(x: Array, matrix: Array) -> Array:
    """Torch's products take longer to start than NumPy's, and are faster once started."""
    return x @ matrix if matrix.size < 2**13 else (torch.from_numpy(x) @ torch.from_numpy(matrix)).numpy()


def _row_means(x: Array) -> Array:
    return x.sum(1, keepdims=True) / x.shape[1]


@compiled(error_model="numpy")
def _adam(theta: Array, gradient: Array, mean: Array, square: Array, lr: float, steps: int) -> None:
    rate = np.float32(lr / (1 - 0.9**steps))
    unbias = np.float32(1 / (1 - 0.999**steps))
    for i in range(len(theta)):
        mean[i] += np.float32(0.1) * (gradient[i] - mean[i])
        square[i] += np.float32(0.001) * (gradient[i] * gradient[i] - square[i])
        theta[i] -= rate * mean[i] / (np.sqrt(square[i] * unbias) + np.float32(1e-8))
