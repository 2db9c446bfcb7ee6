"""The policy network of Pan et al., and what we ask of any other policy.

A policy may pass its draw through transforms. Rounding makes tanh(u) exactly 1 from u = 9, and the action then no
longer tells what was drawn, so the draw is kept. A transform that does not learn adds nothing to ∇ ln π.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal, Transform, TransformedDistribution

from rlbias_core._checks import Array, NotFinite, check_fits, count, number
from rlbias_core._torch.calling import Form, input_form
from rlbias_core._torch.devices import seeded
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import as_floats

HIDDEN = 16


@dataclass(frozen=True)
class Spaces:
    """An environment's observation shape and type, and its number of choices or of continuous action components."""

    observation: tuple[int, ...]
    actions: int
    discrete: bool
    dtype: DTypeLike = float


class Drawn(NamedTuple):
    """Actions, as they were before so many ``fixed`` last transforms of the policy, which learn nothing."""

    actions: Array
    fixed: int = 0


class PolicyNetwork(nn.Module):
    """Pan et al.'s policy: two hidden layers of 16 ReLU units, in float64.

    It maps observations ``(N, ...)`` to a distribution over actions. That is a softmax if ``discrete``, and otherwise a
    Gaussian whose log standard deviation is learned, starts at 0 and does not depend on the state.

    Args:
        inputs: The size of a flattened observation.
        actions: The number of discrete actions, or of an action's continuous components.
        discrete: Whether the actions are discrete.
        seed: For the initial weights.
    """

    def __init__(self, inputs: int, actions: int, *, discrete: bool = False, seed: int = 0) -> None:
        super().__init__()
        self.widths = (count("inputs", inputs), HIDDEN, HIDDEN, count("actions", actions))
        check_fits("The weights", 8 * HIDDEN * sum(self.widths), "Give fewer inputs or actions.")
        self.discrete = discrete
        self.log_std = nn.Parameter(torch.zeros(0 if discrete else actions, dtype=torch.float64, device="cpu"))
        with seeded(count("seed", seed, 0)):
            self.layers = nn.ModuleList(nn.Linear(*pair, device="cpu").double() for pair in pairwise(self.widths))

    def features(self, observations: Tensor) -> list[Tensor]:
        """Return the outputs of the two hidden layers.

        Args:
            observations: Shape ``(N, ...)``.
        """
        first = self.layers[0](observations.flatten(1).to(self.log_std)).relu()
        return [first, self.layers[1](first).relu()]

    def output(self, observations: Tensor) -> Tensor:
        """Return the logits, or the Gaussian's mean.

        Args:
            observations: Shape ``(N, ...)``.
        """
        return self.layers[2](self.features(observations)[1])

    def forward(self, observations: Tensor) -> Distribution:
        """Return the distribution of the action.

        Args:
            observations: Shape ``(N, ...)``.
        """
        output = self.output(observations)
        if self.discrete:
            return Categorical(logits=output, validate_args=False)
        return Normal(output, self.log_std.exp(), validate_args=False)


def observation_form(policy: nn.Module, observations: Array) -> Form:
    """Return how a policy takes observations like these. Whole numbers, such as bytes, go as they are if they can."""
    if observations.dtype.kind not in "iu":
        return as_floats
    with unchecked():
        return input_form(policy, observations[[0, -1, 0]], "policy")[0]


def as_observations(policy: nn.Module, observations: Array) -> Tensor:
    """Return observations as a policy takes them."""
    return observation_form(policy, observations)(policy, observations)


def distribution(policy: Callable[[Tensor], Any], observations: Tensor) -> Distribution:
    """Call a policy. It returns a torch distribution or, for discrete actions, logits."""
    output = policy(observations)
    return Categorical(logits=output, validate_args=False) if isinstance(output, Tensor) else output


def log_probability(policy: Callable[[Tensor], Any], observations: Tensor, actions: Tensor, fixed: int = 0) -> Tensor:
    """Return ln π(a | s), shape (N,), from actions of shape (N, components). A choice is one component.

    With ``fixed``, they are as in ``Drawn``, and the terms of those transforms are left out.
    """
    given = distribution(policy, observations)
    if fixed:
        base, transforms = unwrapped(given)
        given = TransformedDistribution(base, transforms[:-fixed])
    shape = (*given.batch_shape, *given.event_shape)
    return given.log_prob(actions.reshape(shape)).reshape(len(actions), -1).sum(1)


@contextmanager
def unchecked() -> Iterator[None]:
    """Let distributions take any numbers: a run that overflows is recorded, and a GPU need not wait."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    except ValueError as error:
        if "to satisfy the constraint" in str(error):  # from a distribution that was made with validate_args=True
            raise NotFinite(f"policy gives no valid distribution: {error}") from error
        raise
    finally:
        Distribution.set_default_validate_args(before)


class ActorCritic(nn.Module):
    """A policy with its critic. Calling it calls the actor. ``diagnose_policy`` also uses the critic.

    Args:
        actor: A policy, as in ``train_policy``.
        critic: Maps the same N observations to their N values. A report fits their units to the rewards that it sees.
        gamma: The discount that the critic was trained for.
        wrapper: Wraps each copy of a Gymnasium environment as it was wrapped in training, such as by a normaliser.

    Example:
        >>> agent = ActorCritic(nn.Linear(4, 2), nn.Linear(4, 1), gamma=0.99)
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: Callable[[Tensor], Tensor],
        gamma: float,
        *,
        wrapper: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(actor, nn.Module) or not callable(critic):
            raise ValueError(
                f"actor must be a torch module and critic a function or a module, but they are a "
                f"{type(actor).__name__} and a {type(critic).__name__}."
            )
        self.actor = actor
        self.critic = critic
        self.gamma = number("gamma", gamma, 0, 1)
        self.wrapper = wrapper

    def forward(self, observations: Tensor) -> Any:
        """Return the actor's output.

        Args:
            observations: Shape ``(N, ...)``.
        """
        return self.actor(observations)


def unwrapped(given: Distribution) -> tuple[Distribution, list[Transform]]:
    """Return the distribution that is really drawn from, and the transforms that then make the action."""
    kind = type(given)
    if kind is Independent:
        return unwrapped(given.base_dist)  # type: ignore[attr-defined]
    if isinstance(given, TransformedDistribution) and (kind.sample, kind.log_prob) == (
        TransformedDistribution.sample,
        TransformedDistribution.log_prob,
    ):
        base, transforms = unwrapped(given.base_dist)
        return base, [*transforms, *given.transforms]
    return given, []


def draw(given: Distribution) -> tuple[Tensor, Tensor]:
    """Return actions, and the draws that they were made from."""
    base, transforms = unwrapped(given)
    _check_probabilities(base)
    actions = draws = base.sample()
    for transform in transforms:
        actions = transform(actions)
    return actions, draws


@with_gradients
def before_fixed_transforms(policy: nn.Module, observations: Array, draws: Array) -> Drawn:
    """Take some draws through a policy's transforms, as far as the last that learns."""
    with unchecked():
        base, transforms = unwrapped(policy(as_observations(policy, observations)))
    kept = value = as_floats(policy, draws).reshape(*base.batch_shape, *base.event_shape)
    fixed = 0
    for transform in transforms:
        value = transform(value.detach())
        kept, fixed = (value, 0) if value.requires_grad else (kept, fixed + 1)
    return Drawn(kept.detach().reshape(len(draws), -1).cpu().double().numpy(), fixed)


def _check_probabilities(given: Distribution) -> None:
    """On CUDA, a choice among NaNs is an assertion on the device, after which no call to it works."""
    if isinstance(given, Categorical) and not (given.probs >= 0).all():
        raise NotFinite("policy gives a distribution that cannot be sampled: its probabilities are NaN or negative.")
    for part in vars(given).values():
        if isinstance(part, Distribution):
            _check_probabilities(part)
