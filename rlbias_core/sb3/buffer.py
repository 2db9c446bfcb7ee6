"""A rollout buffer that gives PPO and A2C their missing γᵗ."""

import sys
from collections.abc import Generator
from functools import cache
from operator import itemgetter
from typing import Any, Literal, get_args

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from torch import Tensor
from torch.utils._pytree import tree_map

from rlbias_core._checks import Array, one_of

Weighting = Literal["discounted", "matched", "shuffled"]
UNKNOWN = -1  # in place of a t
NEGLIGIBLE = 1e-7  # a weight that float32 cannot add to 1
USUAL_TIME_LIMIT = 1000  # steps


class DiscountedRolloutBuffer(RolloutBuffer):
    """Multiply each advantage by γᵗ, where t counts from the start of its episode, in whichever rollout that was.

    A model that normalises its advantages does so first, around their weighted mean, and the weights come afterwards.
    The critic's targets and the entropy bonus are not weighted. A time limit starts a new episode, at t = 0.
    That mean includes each sample itself, so an update should hold several episodes, or else not be normalised.

    Clipping rescales each update, and so would undo the weights of a rollout that holds only early or only late steps.
    A rollout in which no episode ends therefore trains only the critic. Its samples wait, for at most 1,000 steps,
    and train the policy together with those of the next rollout in which one does.

    If training resumes inside an episode that the buffer has not followed, t is unknown, and the rest of that episode
    gets no weight. That happens after ``load(force_reset=False)``, and after a callback or Ctrl-C has stopped a
    rollout, since the model then drops a step that may have been an episode's last.

    For sb3-contrib's ``MaskablePPO``, use ``class Both(DiscountedRolloutBuffer, MaskableRolloutBuffer): ...``.

    Args:
        buffer_size: The model supplies this.
        observation_space: This too. It may be a dictionary.
        others: The rest of what ``RolloutBuffer`` takes.
        weighting: ``"discounted"`` is the correction. The other two are controls, which keep the bias and have the
            correction's effective learning rate. ``"matched"`` gives every sample the mean γᵗ. ``"shuffled"`` permutes
            the γᵗ at random, and so matches the noise too. Choose with ``rollout_buffer_kwargs={"weighting": ...}``.
        options: The rest of what ``RolloutBuffer`` takes by name.

    Attributes:
        times: The t of each sample of the last rollout, or −1 if it is unknown, shape ``(n_steps, n_envs)``.

    Raises:
        ValueError: In training, if no episode has ended after 1,000 steps and every γᵗ of a rollout is below 10⁻⁷.
            A task with no end gives the correction nothing more to learn from.

    Example:
        >>> from stable_baselines3 import A2C
        >>> model = A2C("MlpPolicy", "Pendulum-v1", rollout_buffer_class=DiscountedRolloutBuffer, device="cpu")
        >>> model.learn(10).rollout_buffer.times.ravel().tolist()
        [5, 6, 7, 8, 9]
    """

    def __new__(
        cls, buffer_size: int = 0, observation_space: spaces.Space | None = None, *others: Any, **options: Any
    ) -> "DiscountedRolloutBuffer":
        """A model picks the buffer for dictionaries itself only if it is given no class."""
        needs_twin = isinstance(observation_space, spaces.Dict) and not issubclass(cls, DictRolloutBuffer)
        return object.__new__(_for_dictionaries(cls) if needs_twin else cls)

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        *others: Any,
        weighting: Weighting = "discounted",
        **options: Any,
    ) -> None:
        super().__init__(buffer_size, observation_space, *others, **options)
        one_of("weighting", weighting, get_args(Weighting))
        self.weighting = weighting
        self.times = np.zeros((self.buffer_size, self.n_envs), dtype=np.int64)
        self._clocks = np.zeros(self.n_envs, dtype=np.int64)  # each environment's steps since a start was seen
        self._followed = np.zeros(self.n_envs, dtype=bool)  # whether no step has been missed since then
        self._has_ends = False
        self._resets = 0  # since a rollout was last finished
        self._waiting: list[Any] = []  # the samples of rollouts that have not yet trained the policy
        self._pooled: Any = None  # what this rollout trains on, if that is not just its own samples
        self._rng = np.random.default_rng(torch.initial_seed())  # its own, so that a control draws the same minibatches

    def reset(self) -> None:
        """Begin a rollout. If the one before was never finished, the clocks have missed a step."""
        super().reset()
        self._resets = getattr(self, "_resets", 0) + 1
        if self._resets > 1:
            self._followed[:] = False

    def add(self, *step: Any, **options: Any) -> None:
        """Store one step of each environment, and advance their clocks.

        Args:
            step: What ``RolloutBuffer.add`` takes.
            options: The same, by name.
        """
        row = self.pos
        super().add(*step, **options)
        starts = self.episode_starts[row].astype(bool)
        self._clocks = np.where(starts, 0, self._clocks + 1)
        self._followed |= starts
        self.times[row] = np.where(self._followed, self._clocks, UNKNOWN)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: Array) -> None:
        """Estimate the advantages as usual, and then weight them.

        Args:
            last_values: The critic's values after the rollout's last step.
            dones: Whether that step ended each episode.
        """
        super().compute_returns_and_advantage(last_values, dones)
        self._resets = 0
        self._ended = bool(self.episode_starts[1:].any() or np.any(dones))
        self._has_ends |= self._ended
        discounts = np.where(self.times == UNKNOWN, 0, self.gamma ** self.times.clip(0).astype(float))
        if discounts.max() < NEGLIGIBLE and self._clocks.min() > USUAL_TIME_LIMIT and not self._has_ends:
            raise ValueError(
                f"No episode has ended in {self._clocks.min() + 1:,} steps, and γᵗ leaves no weight to learn from. "
                "Give the environment a time limit, with gymnasium.wrappers.TimeLimit. If the task has no start that "
                "matters, it needs no correction: use the plain buffer."
            )
        weights = self._weights_from(discounts)
        self._factors = self.swap_and_flatten(np.stack([self.advantages, weights], -1).astype(np.float32))
        self.advantages *= weights

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        """Yield random minibatches, of this rollout and of any that waited for it.

        Args:
            batch_size: Samples in each; by default, as many as a rollout has.
        """
        if not self.generator_ready:  # this is the first pass over the rollout
            self._pooled = None if self._ended and not self._waiting else self._pool(next(super().get()))
        advantages, weights = self._factors.T if self._pooled is None else self._pooled.advantages.T[1:]
        shift = float((weights - weights.mean()) @ advantages / max(weights.sum(), NEGLIGIBLE))
        for batch in super().get(batch_size) if self._pooled is None else self._from_pool(batch_size):
            yield batch._replace(advantages=_Weighted.of(batch.advantages, shift))

    def _get_samples(self, batch_inds: Array, env: Any = None) -> Any:
        """Return samples whose advantages have three columns: wA, A and w."""
        samples = super()._get_samples(batch_inds, env)
        factors = self.to_torch(self._factors[batch_inds])
        return samples._replace(advantages=torch.column_stack([samples.advantages, factors]))

    def _pool(self, samples: Any) -> Any:
        """Let a rollout's samples wait, and return them with no advantage; or return them with all that waited."""
        self._waiting.append(samples)
        if not self._ended and len(self._waiting) * self.buffer_size < USUAL_TIME_LIMIT:
            return samples._replace(advantages=torch.zeros_like(samples.advantages))
        joined = tree_map(lambda *parts: torch.cat(parts), *self._waiting)
        self._waiting = []
        if self.weighting != "discounted":  # a control averages or permutes across the rollouts too
            products, advantages, weights = joined.advantages.T
            weights[:] = self.to_torch(self._weights_from(weights.cpu().numpy()))
            products[:] = weights * advantages
        return joined

    def _from_pool(self, batch_size: int | None) -> Generator[Any, None, None]:
        order = self.to_torch(self._rng.permutation(len(self._pooled.returns)))
        for rows in order.split(batch_size or self.buffer_size * self.n_envs):
            yield tree_map(itemgetter(rows), self._pooled)

    def _weights_from(self, discounts: Array) -> Array:
        match self.weighting:
            case "discounted":
                return discounts
            case "matched":
                return np.full_like(discounts, discounts.mean())
            case "shuffled":
                return self._rng.permuted(discounts)


class _Weighted(Tensor):
    """Weighted advantages wA, for which a model's own ``(x - x.mean()) / x.std()`` gives w (A − b) / std A.

    The baseline b is the minibatch's mean A plus a shift: the whole update's weighted mean less its plain mean. A
    minibatch's own weighted mean could be little more than its earliest sample, and would cancel that one.

    Every other operation gives a plain tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    columns: Tensor  # wA, A and w
    shift: float

    @classmethod
    def of(cls, columns: Tensor, shift: float) -> "_Weighted":
        weighted = columns[:, 0].as_subclass(cls)
        weighted.columns = columns
        weighted.shift = shift
        return weighted

    def mean(self) -> Tensor:  # type: ignore[override]
        return self.columns[:, 2] * (self.columns[:, 1].mean() + self.shift)

    def std(self) -> Tensor:  # type: ignore[override]
        return self.columns[:, 1].std()


@cache
def _for_dictionaries(kind: type) -> type:
    """Return a subclass of a discounted buffer that stores dictionaries, and action masks if that buffer does."""
    maskable = sys.modules.get("sb3_contrib.common.maskable.buffers")
    masks = maskable is not None and issubclass(kind, maskable.MaskableRolloutBuffer)
    storage = maskable.MaskableDictRolloutBuffer if maskable and masks else DictRolloutBuffer
    return type(kind.__name__, (type("Storage", (DiscountedRolloutBuffer, storage), {}), kind), {})
