"""The zoo's two kinds of learner. Each says how it acts, takes a step, and gives its update to the forecast.

NumPy trains their networks, and torch reads them, in the same memory. The zoo takes millions of steps on networks so
small that torch's overhead would be most of the cost. It also means that no agent's outcome depends on the code that
forecasts it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core._torch.parameters import flatten, unflatten
from rlbias_core.value.update import TDUpdate, double_target, greedy_target, td_target, value_taken

if TYPE_CHECKING:
    from rlbias_core.problems.zoo import Recipe

Rows = dict[str, Array]
ACTOR_WIDTH = 64
BATCH = 32
ACT_EVERY = 2  # steps of the critic for each step of the actor, and for each online step in the task


class Network:
    """Two hidden ReLU layers, with or without LayerNorm, and Adam.

    Attributes:
        module: The torch module.
        theta: Its parameters, as one vector.
        gradient: The last that ``backward`` found, likewise.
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
        self.gradient = gradient.numpy()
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
                deviation = np.sqrt(_row_means(x * x) + 1e-5)
                x /= deviation
                self._kept.append((x, deviation))
                x = x * weight + bias
        return x

    @property
    def features(self) -> Array:
        """The last hidden layer, in the last call."""
        return self._kept[-1][0]

    def backward(self, signal: Array) -> Array:
        """Turn a loss's gradient in the last outputs into that in the parameters, and return that in the inputs."""
        for (kind, parameters), (x, deviation) in zip(self._layers[::-1], self._kept[::-1], strict=True):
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
                signal = (signal - _row_means(signal) - x * _row_means(signal * x)) / deviation
        return signal

    def step(self, lr: float, weight_decay: float = 0.0) -> None:
        """Take one step of AdamW, with torch's other defaults, down the last gradient."""
        self._steps += 1
        if weight_decay:
            self.theta *= 1 - lr * weight_decay
        _adam(self.theta, self.gradient, *self._moments, lr, self._steps)

    def adam_state(self) -> dict[Tensor, dict[str, Tensor]]:
        """Return a copy of Adam's state, as torch keeps it."""
        parameters = list(self.module.parameters())
        means, squares = (unflatten(torch.tensor(moment), parameters) for moment in self._moments)
        return {
            parameter: {"step": torch.tensor(float(self._steps)), "exp_avg": mean, "exp_avg_sq": square}
            for parameter, mean, square in zip(parameters, means, squares, strict=True)
        }


class Head:
    """TDC's second set of weights: a ridge regression of the loss's slope on a critic's features, for each output."""

    def __init__(self, recipe: "Recipe", outputs: int) -> None:
        self.recipe = recipe
        self.weight = np.zeros((outputs, recipe.width), np.float32)
        self._moments = np.zeros((2, self.weight.size), np.float32)
        self._steps = 0

    def estimate(self, features: Array, taken: Array, slopes: Array) -> Array:
        """Return the estimates of some transitions' slopes, and then take one step of Adam towards those."""
        estimates = (features * self.weight[taken]).sum(1)
        signal = np.eye(len(self.weight), dtype=np.float32)[taken] * (estimates - slopes)[:, None]
        gradient = signal.T @ features / len(slopes) + self.recipe.tdc_ridge * self.weight
        self._steps += 1
        _adam(self.weight.ravel(), gradient.ravel(), *self._moments, self.recipe.lr, self._steps)
        return estimates


def adam_of(networks: list[Network], lr: float) -> torch.optim.Adam:
    """Return torch's Adam, as it would be if it had trained some networks so far."""
    state = {parameter: each for network in networks for parameter, each in network.adam_state().items()}
    adam = torch.optim.Adam(list(state), lr)
    adam.state.update(state)
    return adam


class Learner:
    """Some critics, and their target networks. With a target-update period of 1, each critic is its own."""

    def __init__(self, recipe: "Recipe", inputs: int, outputs: int, critics: int) -> None:
        def make() -> list[Network]:
            return [Network(inputs, outputs, recipe.width, recipe.layer_norm) for _ in range(critics)]

        self.recipe = recipe
        self.critics = make()
        self.lagged = make() if recipe.period > 1 or recipe.tau < 1 else self.critics
        self.heads = [Head(recipe, outputs) for _ in range(critics)]
        self.loss = nn.HuberLoss(reduction="none") if recipe.huber else torch.square
        self.settings: dict[str, Any] = {"batch_size": BATCH}
        if self.lagged is not self.critics:
            self.settings |= {"refresh_every": recipe.period, "tau": recipe.tau}
        self.refresh(1.0)

    def refresh(self, share: float) -> None:
        """Move the target networks some share of the way to the critics."""
        for critic, lagged in zip(self.critics, self.lagged, strict=True):
            if lagged is not critic:
                lagged.theta[:] = critic.theta if share == 1 else lagged.theta + share * (critic.theta - lagged.theta)

    def slopes(self, values: Array, rows: Rows, next_values: Array) -> Array:
        """Return the loss's derivative in each transition's value."""
        errors = values - rows["rewards"] - rows["discounts"] * next_values
        return errors.clip(-1, 1) if self.recipe.huber else 2 * errors

    def correct(self, rows: Rows, values: list[Array], taken: Array, after: Array, pick: Callable[..., Array]) -> None:
        """Add −mean(c ∇target) to the critics' gradients. The target is their own, and not the target networks'.

        Args:
            rows: The minibatch, at which the critics were last called.
            values: Each critic's predictions there.
            taken: Which of its outputs those are.
            after: The critics' inputs at the next states.
            pick: ``np.argmax`` among a DQN's actions, or ``np.argmin`` among critics.
        """
        features = [critic.features for critic in self.critics]
        outputs = np.hstack([critic(after) for critic in self.critics])
        chosen = np.arange(len(outputs)), pick(outputs, axis=1)
        signal = np.zeros_like(outputs)
        for head, own_features, own_values in zip(self.heads, features, values, strict=True):
            slopes = self.slopes(own_values, rows, outputs[chosen])
            c = head.estimate(own_features, taken, slopes) if self.recipe.tdc else self.recipe.mix * slopes
            signal[chosen] -= rows["discounts"] * c / len(c)
        for critic, part in zip(self.critics, np.hsplit(signal, len(self.critics)), strict=True):
            semi_gradient = critic.gradient.copy()
            critic.backward(part)
            critic.gradient += semi_gradient


class DQN(Learner):
    """One value for each of a few actions. On a continuous task, an action sets one control to a limit, or none."""

    def __init__(self, recipe: "Recipe", inputs: int, space: Any) -> None:
        if hasattr(space, "n"):
            self.actions = np.arange(space.n)
        else:
            self.actions = np.array([*np.diag(space.low), 0 * space.low, *np.diag(space.high)])
        self.outputs = len(self.actions)
        super().__init__(recipe, inputs, self.outputs, critics=1)
        self.policy = self.critics[0]

    def act(self, preferences: Array) -> tuple[Any, Any]:
        """Return the action for a policy's outputs: as the replay buffer keeps it, and as the task takes it."""
        action = preferences.argmax()
        return action, self.actions[action]

    def step(self, rows: Rows) -> None:
        """Take one step of Q-learning."""
        (q,), (lagged,) = self.critics, self.lagged
        every = np.arange(len(rows["actions"]))
        after = lagged(rows["next_states"])
        chooser = q(rows["next_states"]) if self.recipe.double and lagged is not q else after
        values = q(rows["states"])
        taken = every, rows["actions"]
        signal = np.zeros_like(values)
        signal[taken] = self.slopes(values[taken], rows, after[every, chooser.argmax(1)]) / len(every)
        q.backward(signal)
        if self.recipe.mix or self.recipe.tdc:
            self.correct(rows, [values[taken]], rows["actions"], rows["next_states"], np.argmax)
        q.step(self.recipe.lr, self.recipe.weight_decay)

    def values(self, rows: Rows) -> Array:
        """Return each transition's prediction."""
        return self.critics[0](rows["states"])[np.arange(len(rows["actions"])), rows["actions"]]

    def improve(self, states: Array) -> None:
        """Do nothing: the policy follows from the values."""

    def update(self, rows: Rows) -> TDUpdate:
        """Return the update that ``step`` takes."""
        (q,), (lagged,) = self.critics, self.lagged
        target = double_target if self.recipe.double else greedy_target
        adam = adam_of(self.critics, self.recipe.lr)
        return TDUpdate(q.module, rows, value_taken, target, lagged.module, self.loss, optimizer=adam, **self.settings)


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
        after = self._with_actions(rows["next_states"])
        next_values = np.min([lagged(after)[:, 0] for lagged in self.lagged], axis=0)
        inputs = np.hstack([rows["states"], rows["actions"]])
        values = [critic(inputs)[:, 0] for critic in self.critics]
        for critic, own_values in zip(self.critics, values, strict=True):
            critic.backward(self.slopes(own_values, rows, next_values)[:, None] / len(inputs))
        if self.recipe.mix or self.recipe.tdc:
            self.correct(rows, values, np.zeros(len(inputs), int), after, np.argmin)
        for critic in self.critics:
            critic.step(self.recipe.lr, self.recipe.weight_decay)

    def values(self, rows: Rows) -> Array:
        return self.critics[0](np.hstack([rows["states"], rows["actions"]]))[:, 0]

    def improve(self, states: Array) -> None:
        inputs = self._with_actions(states)
        critic = self.critics[0]
        slopes = critic.backward(np.full_like(critic(inputs), -1 / len(inputs)))
        self.policy.backward((slopes * (1 - inputs**2))[:, -self.outputs :])
        self.policy.step(self.recipe.lr)

    def update(self, rows: Rows) -> TDUpdate:
        """Its own step is ``step`` and ``improve``, in torch. In its sides, two critics take alternate transitions."""
        q = nn.ModuleList(each.module for each in self.critics)
        lagged = q if self.lagged is self.critics else nn.ModuleList(each.module for each in self.lagged)
        critics_adam, actor_adam = (adam_of(each, self.recipe.lr) for each in (self.critics, [self.policy]))
        columns = {name: torch.tensor(column) for name, column in rows.items()}
        actor = self.policy.module

        def value(critic: nn.Module, states: Tensor, actions: Tensor | None = None) -> Tensor:
            return critic(torch.cat([states, actor(states).tanh() if actions is None else actions], dim=1))[:, 0]

        def predict(q: nn.ModuleList, rows: dict[str, Tensor]) -> Tensor:
            values = torch.stack([value(critic, rows["states"], rows["actions"]) for critic in q], dim=1)
            return values.gather(1, rows["critic"][:, None])

        def target(_: nn.Module, lagged: nn.ModuleList, rows: dict[str, Tensor]) -> Tensor:
            actions = actor(rows["next_states"]).tanh()
            next_values = torch.stack([value(critic, rows["next_states"], actions) for critic in lagged])
            return td_target(rows["rewards"], rows["discounts"], next_values.amin(0))

        def step() -> None:
            picked = torch.randint(len(columns["rewards"]), (BATCH,))
            batch = {name: column[picked] for name, column in columns.items()}
            with torch.no_grad():
                targets = target(q, lagged, batch)
            errors = torch.cat([value(critic, batch["states"], batch["actions"]) - targets for critic in q])
            _descend(critics_adam, update.loss(errors).sum() / BATCH)
            if next(iter(critics_adam.state.values()))["step"] % ACT_EVERY == 0:
                _descend(actor_adam, -value(q[0], batch["states"]).mean())

        update = TDUpdate(
            model=q,
            rows=rows | {"critic": np.arange(len(rows["rewards"])) % len(q)},
            predict=predict,
            target=target,
            lagged=lagged,
            loss=self.loss,
            optimizer=critics_adam,
            step=step,
            **self.settings,
        )
        return update

    def _with_actions(self, states: Array) -> Array:
        return np.hstack([states, np.tanh(self.policy(states))])


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()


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
