"""The temporal-difference update that a DQN, TD3 or SAC really takes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from stable_baselines3 import DQN, SAC, TD3
from torch import Tensor, nn

from rlbias_core._checks import count
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.devices import numpy_seeded, seeded
from rlbias_core.value.update import TDUpdate, greedy_target, td_target, value_taken

Rows = dict[str, Tensor]
MAX_ROWS = 1_000_000


def update_of(model: DQN | TD3 | SAC, rows: int = 2000, seed: int = 0) -> TDUpdate:
    """Return the update that a model's ``train()`` takes on its Q-network, or on its critics.

    The rows come from the buffer's own ``sample``, so n-step returns, time limits and ``VecNormalize`` act as they do
    in training. The gradient is the one before any clipping. The actor stays fixed, and its noise is drawn once.
    With k critics each transition makes k rows, one for each. The model and the global generators are left untouched.

    The update has the model's optimiser, ``batch_size`` and ``tau``. Its ``refresh_every`` counts gradient steps, where
    a DQN's ``target_update_interval`` counts steps of the environment. Uneven refreshes get their mean period.

    The rows are named ``states``, ``actions``, ``rewards``, ``next_states`` and ``discounts``. Each key of a
    dictionary observation has its own, such as ``states.image``.

    Args:
        model: A ``DQN``, ``TD3``, ``DDPG`` or ``SAC``, with something in its replay buffer.
        rows: How many transitions to draw, at most a million.
        seed: For that draw, and for the actor's noise.

    Example:
        >>> model = DQN("MlpPolicy", "CartPole-v1", n_steps=3, device="cpu").learn(50)
        >>> len(update_of(model, rows=100))
        100
    """
    check_algorithm(model)
    rows = count("rows", rows, 1, MAX_ROWS)
    buffer = model.replay_buffer
    if buffer is None or buffer.size() == 0:
        raise ValueError("The model's replay buffer is empty. Call learn() or load_replay_buffer() first.")
    seed = count("seed", seed, 0, 2**32 - 1)
    with numpy_seeded(seed), seeded(seed, model.device):  # the buffers draw from one, and the actors from the other
        sample = buffer.sample(rows, env=model.get_vec_normalize_env())
        gamma = getattr(sample, "discounts", None)
        columns = {
            **_as_columns("states", sample.observations),
            **_as_columns("next_states", sample.next_observations),
            "actions": sample.actions,
            "rewards": sample.rewards.flatten(),
            "discounts": ((1 - sample.dones) * (model.gamma if gamma is None else gamma)).flatten(),
        }
        if isinstance(model, DQN):
            return TDUpdate(
                model=model.q_net,
                rows=columns,
                predict=lambda q, rows: value_taken(q, _nested(rows)),
                target=lambda q, lagged, rows: greedy_target(q, lagged, _nested(rows)),
                lagged=model.q_net_target,
                loss=nn.SmoothL1Loss(reduction="none"),
                optimizer=model.policy.optimizer,
                batch_size=model.batch_size,
                **_schedule(model),
            )
        with torch.no_grad(), evaluating(model.policy):
            return _critics_update(model, columns | rehearse(model.policy, lambda: _next_actions(model, sample)))


def check_algorithm(model: object) -> None:
    """Refuse any ``train`` but the three that we know, a subclass's too."""
    if getattr(type(model), "train", None) not in (DQN.train, TD3.train, SAC.train):
        raise ValueError(
            f"model must be Stable-Baselines3's DQN, TD3, DDPG or SAC, with their own train(), but is a "
            f"{type(model).__name__}. If it learns by temporal differences, write its update as a TDUpdate."
        )


def _as_columns(name: str, observations: Tensor | Rows) -> Rows:
    if isinstance(observations, dict):
        return {f"{name}.{key}": part for key, part in observations.items()}
    return {name: observations}


def _nested(rows: Rows) -> dict[str, Any]:
    """Gather the columns of a dictionary observation again."""
    nested: dict[str, Any] = {}
    for column, values in rows.items():
        name, dot, key = column.partition(".")
        nested[name] = nested.get(name, {}) | {key: values} if dot else values
    return nested


def _schedule(model: DQN | TD3 | SAC) -> dict[str, Any]:
    """Return ``refresh_every`` and ``tau``. The model collects a rollout, and then takes a burst of gradient steps."""
    rollout, unit = model.train_freq.frequency, model.train_freq.unit.value  # type: ignore[union-attr]
    if unit == "episode":
        rollout *= model.num_timesteps / max(model._episode_num, 1)
    burst = model.gradient_steps if model.gradient_steps >= 0 else rollout * model.n_envs
    tau = model.tau
    if not (burst and tau):  # it never learns, or never refreshes
        return {}
    if isinstance(model, TD3):
        period: float = model.policy_delay
    elif isinstance(model, SAC):  # each burst counts its steps afresh, and refreshes at the first
        period = burst / math.ceil(burst / model.target_update_interval)
    else:  # a DQN refreshes during a rollout, so never within a burst, and perhaps several times in a row
        refreshes = rollout / max(model.target_update_interval // model.n_envs, 1)
        period = burst / min(refreshes, 1)
        tau = 1 - (1 - tau) ** refreshes if refreshes > 1 else tau
    steps = max(round(period), 1)
    return {"refresh_every": steps if steps > 1 or tau == 1 else None, "tau": tau if tau < 1 else None}


def _next_actions(model: TD3 | SAC, sample: Any) -> Rows:
    """Return the action that the target values at s′, and the bonus for entropy that it adds there."""
    if isinstance(model, TD3):
        noise = torch.empty_like(sample.actions).normal_(0, model.target_policy_noise)
        noise = noise.clamp(-model.target_noise_clip, model.target_noise_clip)
        actions = (model.actor_target(sample.next_observations) + noise).clamp(-1, 1)
        return {"next_actions": actions, "bonus": actions.new_zeros(len(actions))}
    with kept(model.actor.action_dist):
        if model.use_sde:
            model.actor.reset_noise()
        model.actor.action_log_prob(sample.observations)  # as train() does, so that one seed gives both the same noise
        actions, log_probability = model.actor.action_log_prob(sample.next_observations)
    temperature = model.ent_coef_tensor if model.log_ent_coef is None else model.log_ent_coef.exp()
    return {"next_actions": actions, "bonus": -temperature * log_probability}


@contextmanager
def kept(distribution: object) -> Iterator[None]:
    """A distribution holds the noise that the agent is exploring with."""
    saved = dict(vars(distribution))
    try:
        yield
    finally:
        vars(distribution).update(saved)


def _critics_update(model: TD3 | SAC, columns: Rows) -> TDUpdate:
    critics = model.critic.n_critics
    rows = {name: column.repeat_interleave(critics, dim=0) for name, column in columns.items()}
    rows["critic"] = torch.arange(len(rows["rewards"]))[:, None] % critics
    scale = critics if isinstance(model, TD3) else critics / 2  # train() adds the critics' losses, and SAC halves that
    return TDUpdate(
        model=model.critic,
        rows=rows,
        predict=_own_critic,
        target=_least_next,
        lagged=model.critic_target,
        loss=lambda errors: scale * errors.square(),
        optimizer=model.critic.optimizer,
        batch_size=model.batch_size * critics,
        **_schedule(model),
    )


def _own_critic(critics: nn.Module, rows: Rows) -> Tensor:
    return torch.cat(critics(_nested(rows)["states"], rows["actions"]), dim=1).gather(1, rows["critic"])


def _least_next(critics: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    values = torch.cat(lagged(_nested(rows)["next_states"], rows["next_actions"]), dim=1)
    return td_target(rows["rewards"], rows["discounts"], values.min(1).values + rows["bonus"])
