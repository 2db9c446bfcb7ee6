"""The temporal-difference update that an off-policy model really takes."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor, nn

from rlbias_core._checks import count
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.devices import numpy_seeded, seeded
from rlbias_core._torch.parameters import tensors_of
from rlbias_core.diagnose.remedies import SMALLER_GAMMA, with_smaller_gamma
from rlbias_core.sb3.replay import bounds_of_buffer, check_normaliser, nested, sample_of
from rlbias_core.sb3.stepping import Train, kept, schedule
from rlbias_core.value.data import Rows
from rlbias_core.value.update import TDUpdate, altered, greedy_target, td_target, value_taken

MAX_ROWS = 1_000_000
DESCRIBED = ("DQN", "TD3", "SAC")  # whose loss is a function of one TD error a transition and critic
ONLY_RUN = ("QRDQN", "TQC", "CrossQ")  # from sb3-contrib


class ModelUpdate(TDUpdate):
    """An update whose ``step`` is a model's own ``train()``."""

    step: Train


@with_smaller_gamma.register
def _(update: ModelUpdate) -> TDUpdate:
    return altered(update, step=Train(update.step.original, SMALLER_GAMMA))


def update_of(model: OffPolicyAlgorithm, rows: int = 2000, seed: int = 0) -> TDUpdate:
    """Return the update that a model's ``train()`` takes on its Q-network, or on its critics.

    Its ``step`` is that ``train()``, so ``forecast`` trains any actor and temperature too, on the whole replay buffer.
    QR-DQN, TQC and CrossQ can only be forecast: their losses are no function of one TD error, so ``force`` and
    ``stability`` refuse them.

    The transitions come from the buffer's own ``sample``, so n-step returns, time limits and ``VecNormalize`` act as
    they do in training. BatchNorm uses the statistics of the sample, as it does there. In ``force``, the gradient is
    the one before any clipping, the actor stays fixed, and its noise is drawn once. With k critics each transition
    appears k times, once for each. The model and the global generators are left untouched.

    The update has the model's optimiser, ``batch_size`` and ``tau``. Its ``refresh_every`` counts gradient steps, where
    a DQN's ``target_update_interval`` counts steps of the environment. An uneven period is replaced by its mean.

    The columns of ``rows`` are named ``states``, ``actions``, ``rewards``, ``next_states`` and ``discounts``.
    Each key of a dictionary observation has its own, such as ``states.image``.

    Args:
        model: A ``DQN``, ``TD3``, ``DDPG`` or ``SAC``, or sb3-contrib's ``QRDQN``, ``TQC`` or ``CrossQ``, with
            something in its replay buffer. One that was trained under ``VecNormalize`` needs it, set as it was then.
        rows: How many transitions to draw: at most a million, and 8 GB.
        seed: For that draw, and for the actor's noise.

    Example:
        >>> from stable_baselines3 import DQN
        >>> model = DQN("MlpPolicy", "CartPole-v1", n_steps=3, device="cpu").learn(50)
        >>> len(update_of(model, rows=100))
        100
    """
    algorithm_of(model)
    check_normaliser(model)
    return update_in_training(model, count("rows", rows, 1, MAX_ROWS), count("seed", seed, 0, 2**32 - 1))


def algorithm_of(model: object) -> str:
    """Name the class whose ``train`` a model has. Refuse any that we do not know, a subclass's too."""
    train = getattr(type(model), "train", None)
    name = getattr(train, "__qualname__", "").partition(".")[0]
    if name not in DESCRIBED + ONLY_RUN or not train.__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        raise ValueError(
            f"model must be a DQN, TD3, DDPG, SAC, QRDQN, TQC or CrossQ, with their own train(), but is a "
            f"{type(model).__name__}. If it learns by temporal differences, write its update as a TDUpdate."
        )
    return name


def update_in_training(model: Any, rows: int, seed: int = 0) -> TDUpdate:
    """Return the update of a model whose normaliser is known to be as it trains with."""
    algorithm = algorithm_of(model)
    settings = schedule(model, algorithm) | {"step": Train(model)}
    bonus = (0.0, 0.0)
    with numpy_seeded(seed), seeded(seed, model.device):  # the buffers draw from one, and the actors from the other
        columns = sample_of(model, rows)
        if algorithm in ("DQN", "QRDQN"):
            update = _q_update(model, columns, settings)
        else:
            with torch.no_grad(), evaluating(model.policy):
                columns |= rehearse(model.policy, lambda: _next_actions(model, nested(columns), algorithm))
            update = _critics_update(model, columns, algorithm, settings)
            if algorithm == "TD3":
                update.other_targets = dict(zip(tensors_of(model.actor_target), tensors_of(model.actor), strict=True))
            else:
                bonus = _bonus_bounds(model, columns["bonus"])
    update.known_range = bounds_of_buffer(model, columns, bonus)
    if algorithm in ONLY_RUN:
        update.loss = update.penalty = _refuse
    return update


def _refuse(*_arguments: object) -> Tensor:
    raise ValueError("The loss of QR-DQN, TQC or CrossQ is no function of one TD error, so it can only be forecast.")


@contextmanager
def _batch_statistics(*networks: nn.Module) -> Iterator[None]:
    """``train()`` normalises by each minibatch's own statistics, whatever mode the model was left in."""
    layers = [part for network in networks for part in network.modules() if hasattr(part, "running_mean")]
    with ExitStack() as undo:
        for layer in layers:
            undo.enter_context(kept(layer))
            vars(layer).update(training=True, track_running_stats=False)
        yield


def _q_update(model: Any, columns: Rows, settings: dict[str, Any]) -> TDUpdate:
    has_quantiles = hasattr(model, "quantile_net")

    def values_of(network: nn.Module) -> Any:
        return (lambda states: network(states).mean(1)) if has_quantiles else network

    def predict(q: nn.Module, rows: Rows) -> Tensor:
        with _batch_statistics(q):
            return value_taken(values_of(q), nested(rows))

    return ModelUpdate(
        model=model.quantile_net if has_quantiles else model.q_net,
        rows=columns,
        predict=predict,
        target=lambda q, lagged, rows: greedy_target(q, values_of(lagged), nested(rows)),
        lagged=model.quantile_net_target if has_quantiles else model.q_net_target,
        loss=nn.SmoothL1Loss(reduction="none"),
        optimizer=model.policy.optimizer,
        batch_size=model.batch_size,
        **settings,
    )


def _next_actions(model: Any, rows: dict[str, Any], algorithm: str) -> Rows:
    """Return the action that the target values at s′, and the bonus for entropy that it adds there."""
    if algorithm == "TD3":
        noise = torch.empty_like(rows["actions"]).normal_(0, model.target_policy_noise)
        noise = noise.clamp(-model.target_noise_clip, model.target_noise_clip)
        actions = (model.actor_target(rows["next_states"]) + noise).clamp(-1, 1)
        return {"next_actions": actions, "bonus": actions.new_zeros(len(actions))}
    with kept(model.actor.action_dist), _batch_statistics(model.actor):
        if model.use_sde:
            model.actor.reset_noise()
        model.actor.action_log_prob(rows["states"])  # as train() does, so that one seed gives both the same noise
        actions, log_probability = model.actor.action_log_prob(rows["next_states"])
    return {"next_actions": actions, "bonus": -_temperature(model) * log_probability}


def _temperature(model: Any) -> float:
    return float(model.ent_coef_tensor if model.log_ent_coef is None else model.log_ent_coef.detach().exp())


def _bonus_bounds(model: Any, bonuses: Tensor) -> tuple[float, float]:
    """Return the least and greatest bonus, at the first temperature or less: a runaway one must not widen them."""
    temperature = _temperature(model)
    first = temperature if model.log_ent_coef is None else float(model.ent_coef.partition("_")[2] or 1)
    entropy = float(bonuses.mean().nan_to_num(0, 0, 0)) / temperature if 0 < temperature < math.inf else 0.0
    greatest_entropy = math.prod(model.action_space.shape) * math.log(2)  # of uniform actions in [−1, 1]
    return min(first, temperature) * min(entropy, 0), min(first, temperature) * greatest_entropy


def _critics_update(model: Any, columns: Rows, algorithm: str, settings: dict[str, Any]) -> TDUpdate:
    critics = model.critic.n_critics
    rows = {name: column.repeat_interleave(critics, dim=0) for name, column in columns.items()}
    rows["critic"] = torch.arange(len(rows["rewards"]))[:, None] % critics
    scale = critics if algorithm == "TD3" else critics / 2  # train() adds the critics' losses, and SAC halves that
    return ModelUpdate(
        model=model.critic,
        rows=rows,
        predict=_own_critic,
        target=_least_next,
        lagged=getattr(model, "critic_target", None),
        loss=lambda errors: scale * errors.square(),
        optimizer=model.critic.optimizer,
        batch_size=model.batch_size * critics,
        **settings,
    )


def _values(critics: nn.Module, states: Any, actions: Tensor) -> Tensor:
    """Return each critic's value, shape (N, critics). TQC's are the means of their quantiles."""
    outputs = critics(states, actions)
    return outputs.mean(2) if isinstance(outputs, Tensor) else torch.cat(outputs, dim=1)


def _own_critic(critics: nn.Module, rows: Rows) -> Tensor:
    with _batch_statistics(critics):
        return _values(critics, nested(rows)["states"], rows["actions"]).gather(1, rows["critic"])


def _least_next(critics: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    values = _values(lagged, nested(rows)["next_states"], rows["next_actions"])
    return td_target(rows["rewards"], rows["discounts"], values.min(1).values + rows["bonus"])
