"""A model's replay buffer: a sample of it, the value bounds that it gives, and whether it can be read."""

from typing import Any

import numpy as np
from torch import Tensor

from rlbias_core._checks import Array, check_fits
from rlbias_core.diagnose.bounds import ValueBounds
from rlbias_core.value.data import Rows


def sample_of(model: Any, rows: int) -> Rows:
    """Draw transitions as ``train()`` does. Each key of a dictionary observation gets its own column."""
    buffer = model.replay_buffer
    if buffer is None or buffer.size() == 0:
        raise ValueError("The model's replay buffer is empty. Call learn() or load_replay_buffer() first.")
    observation = sum(each[0, 0].nbytes for each in _parts(buffer.observations))
    check_fits(f"{rows:,} of these transitions", 2 * rows * observation, "Ask for fewer rows.")
    try:
        sample = buffer.sample(rows, env=model.get_vec_normalize_env())
    except RuntimeError as error:  # hindsight replay needs a whole episode
        raise ValueError(f"The model's replay buffer cannot be sampled yet: {error}") from error
    gamma = model.gamma if sample.discounts is None else sample.discounts
    return {
        **_as_columns("states", sample.observations),
        **_as_columns("next_states", sample.next_observations),
        "actions": sample.actions,
        "rewards": sample.rewards.flatten(),
        "discounts": ((1 - sample.dones) * gamma).flatten(),
    }


def _as_columns(name: str, observations: Tensor | Rows) -> Rows:
    if isinstance(observations, dict):
        return {f"{name}.{key}": part for key, part in observations.items()}
    return {name: observations}


def nested(rows: Rows) -> dict[str, Any]:
    """Gather the columns of a dictionary observation again."""
    gathered: dict[str, Any] = {}
    for column, values in rows.items():
        name, dot, key = column.partition(".")
        gathered[name] = gathered.get(name, {}) | {key: values} if dot else values
    return gathered


def bounds_of_buffer(model: Any, sample: Rows, bonus: tuple[float, float]) -> tuple[float, float, float]:
    """Return the least and greatest value, and the largest absolute reward, given the least and greatest entropy bonus.

    A rare reward may be missing from a sample, and a reward in hindsight is missing from the buffer. So both count.
    """
    buffer = model.replay_buffer
    filled = slice(buffer.size())
    rewards = buffer.rewards[filled]
    if (normaliser := model.get_vec_normalize_env()) is not None:
        rewards = normaliser.normalize_reward(rewards)
    ended = buffer.dones[filled] * (1 - buffer.timeouts[filled])
    rewards = np.append(rewards, sample["rewards"].cpu())
    discounts = np.append(model.gamma * (1 - ended.astype(float)), sample["discounts"].cpu())
    lowest, highest = (ValueBounds.of(rewards + discounts * each, discounts, np.ones(len(rewards))) for each in bonus)
    return lowest.low, highest.high, max(lowest.reward, highest.reward)


def check_normaliser(model: Any) -> None:
    """Refuse a model whose buffer would now be read on another scale than the one that it was trained on."""
    normaliser = model.get_vec_normalize_env()
    if normaliser is None and _had_normaliser(model):
        raise ValueError(
            "The model was trained under VecNormalize, and now has none. Load the normaliser with VecNormalize.load, "
            "and pass it as the model's env."
        )
    if normaliser is not None and not (normaliser.training or normaliser.norm_reward):
        raise ValueError(
            "The model's VecNormalize is set for evaluation, so we cannot tell whether it normalised the rewards in "
            "training. Set its training to True, and its norm_reward as it was then."
        )


def _had_normaliser(model: Any) -> bool:
    """A model saves its last raw observation: with a normaliser the one that it is at, and otherwise the one before."""
    buffer = model.replay_buffer
    if buffer is None or buffer.size() == 0 or model._last_original_obs is None:
        return False

    def is_last(stored: Array | dict[str, Array] | None) -> bool:
        if stored is None:
            return False
        pairs = zip(_parts(stored), _parts(model._last_original_obs), strict=True)
        return all(_same(column[buffer.pos - 1], last) for column, last in pairs)

    is_its_own = model.num_timesteps // model.n_envs % buffer.buffer_size == buffer.pos
    return not is_last(buffer.observations) and (is_its_own or is_last(getattr(buffer, "next_observations", None)))


def _same(stored: Array, given: Array) -> bool:
    return np.array_equal(stored.ravel(), np.asarray(given, stored.dtype).ravel())


def _parts(observations: Array | dict[str, Array]) -> list[Array]:
    return [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]
