"""A model's own ``train()``, one gradient step at a time, as the ``step`` of its update."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from stable_baselines3.common.logger import Logger
from torch import nn

NEVER = 10**12  # steps between the updates of a target network that has none


class Train(nn.Module):
    """Takes a step on a shallow copy of a model, which shares its networks, and has its own counters and logger.

    It is a module so that a forecast restores its count of steps, and the whole policy with it.

    Args:
        model: An off-policy model.
        discount_scale: Multiplies each transition's discount.
    """

    def __init__(self, model: Any, discount_scale: float = 1.0) -> None:
        super().__init__()
        self.policy = model.policy
        self.updates = model._n_updates
        self.original = model
        self.discount_scale = discount_scale
        self.twin = copy.copy(model)
        self.twin.set_logger(Logger(None, []))
        self.twin.tau = 0.0  # the update's schedule moves the target networks
        self.twin.replay_buffer = SimpleNamespace(sample=self._sample)

    def forward(self) -> None:
        self.twin._n_updates = self.updates
        actor = getattr(self.original, "actor", None)
        with kept(getattr(actor, "action_dist", SimpleNamespace())):
            self.twin.train(gradient_steps=1, batch_size=self.twin.batch_size)
        self.updates += 1

    def _sample(self, batch_size: int, env: object) -> object:
        sample = self.original.replay_buffer.sample(batch_size, env=env)
        if self.discount_scale == 1:
            return sample
        discounts = self.original.gamma if sample.discounts is None else sample.discounts
        return sample._replace(discounts=self.discount_scale * discounts)


@contextmanager
def kept(holder: object) -> Iterator[None]:
    """Restore an object's attributes afterwards, such as the noise that a distribution is exploring with."""
    saved = dict(vars(holder))
    try:
        yield
    finally:
        vars(holder).update(saved)


def schedule(model: Any, algorithm: str) -> dict[str, Any]:
    """Return ``refresh_every`` and ``tau``. The model collects a rollout, and then takes a burst of gradient steps."""
    rollout, unit = model.train_freq.frequency, model.train_freq.unit.value
    if unit == "episode":
        rollout *= model.num_timesteps / max(model._episode_num, 1)
    burst = model.gradient_steps if model.gradient_steps >= 0 else rollout * model.n_envs
    tau = model.tau
    if algorithm == "CrossQ":  # which has no target network
        return {}
    if not (burst and tau):  # it never learns, or never updates its target network
        return {"refresh_every": NEVER}
    if algorithm == "TD3":
        period: float = model.policy_delay
    elif algorithm in ("SAC", "TQC"):  # each burst counts its steps afresh, and updates the target at the first
        period = burst / math.ceil(burst / model.target_update_interval)
    else:  # a DQN updates its target during a rollout, so never within a burst, and perhaps several times
        updates = rollout / max(model.target_update_interval // model.n_envs, 1)
        period = burst / min(updates, 1)
        tau = 1 - (1 - tau) ** updates if updates > 1 else tau
    steps = max(round(period), 1)
    return {"refresh_every": steps if steps > 1 or tau == 1 else None, "tau": tau if tau < 1 else None}
