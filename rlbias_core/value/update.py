"""The one place that describes a temporal-difference update: its TD error, its loss and its schedule."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, count, number, one_of, positive
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.modes import undetached, with_gradients
from rlbias_core._torch.parameters import as_floats, flat_gradient, tensors_of, trainable
from rlbias_core.mdp import Transitions
from rlbias_core.value.data import Data, QData, Rows
from rlbias_core.value.optimizers import check_optimizer, decay_rates

Method = Literal["semi", "residual"]
METHODS: tuple[Method, Method] = ("semi", "residual")
Penalty = Callable[[Any, Rows], Tensor]
Update = TypeVar("Update", bound="TDUpdate")
Values = TypeVar("Values", Tensor, Array)


class TDUpdate:
    """A temporal-difference update: it descends Σ w loss(δ) + penalty. The TD error is δ = prediction − target.

    The semi-gradient does not differentiate through the target, and the residual gradient does. Each call's ``method``
    alone sets the stop-gradient: a ``detach`` or ``no_grad`` inside ``target`` changes nothing.

    Args:
        model: The torch module that learns. It is used as it is, and not copied.
        rows: N transitions, as a dictionary of tensors or arrays with one row for each. They are copied to the
            model's device, and floats take its precision.
        predict: ``predict(model, rows)`` returns one number a transition, shape ``(N,)``.
        target: ``target(model, lagged, rows)`` returns each transition's target, likewise. Without a target network,
            it gets the model twice.
        lagged: The target network, which neither gradient moves.
        loss: Maps each TD error to its loss; δ² by default. One of torch's, with ``reduction="none"``, also works.
        weights: Each transition's weight w; equal by default. They are scaled to sum to 1.
        optimizer: The torch optimiser that takes the model's steps, for a ``Phase`` with no learning rate of its own.
            Its weight decay is part of the update.
        refresh_every: The target-update period: the number of gradient steps between copies of the model into the
            target network.
        tau: For Polyak averaging: after each step, the target network moves this share of the way to the model. With
            ``refresh_every`` too, it does so only that often, as in TD3. The module's buffers are copied whole.
        batch_size: The size of a minibatch, which each step draws by the weights and with replacement. By default, or
            if this is N or more, each step uses all the transitions.
        penalty: ``penalty(model, rows)`` returns a scalar, which is added to the loss. It gets the step's own
            minibatch, and a ``detach`` inside it is honoured.
        step: Your own training step, if it does more than the above, such as training an actor or fitting quantiles.
            ``forecast`` then runs ``step()``, and no other call does. It must draw its own minibatch, and leave the
            target network to ``refresh_every`` or ``tau``. Afterwards ``forecast`` restores every module that it
            called, every optimiser that it stepped, and the global random generators. Nothing else is restored, so
            leave out counters, schedulers and replay priorities, and draw only from those generators.

    Example:
        One transition, with the prediction θ and the target 1 + ½ · 4θ, at θ = 1:

        >>> model = nn.Linear(1, 1, bias=False)
        >>> model.weight.data[:] = 1
        >>> update = TDUpdate(
        ...     model,
        ...     {"state": [[1.0]], "reward": [1.0], "next": [[4.0]]},
        ...     predict=lambda model, rows: model(rows["state"])[:, 0],
        ...     target=lambda model, lagged, rows: rows["reward"] + 0.5 * lagged(rows["next"])[:, 0],
        ... )
        >>> update.force("semi").tolist(), update.force("residual").tolist()
        ([4.0], [-4.0])
    """

    def __init__(
        self,
        model: nn.Module,
        rows: Mapping[str, Any] | QData,
        predict: Callable[[Any, Rows], Tensor],
        target: Callable[[Any, Any, Rows], Tensor],
        lagged: nn.Module | None = None,
        loss: Callable[..., Tensor] | None = None,
        weights: ArrayLike | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        refresh_every: int | None = None,
        tau: float | None = None,
        batch_size: int | None = None,
        penalty: Penalty | None = None,
        step: Callable[[], object] | None = None,
    ) -> None:
        trainable(model)
        check_optimizer(optimizer, model)
        if not (lagged is None or isinstance(lagged, nn.Module)):
            raise ValueError(f"lagged must be a torch.nn.Module or None, but is a {type(lagged).__name__}.")
        if not (callable(predict) and callable(target)):
            raise ValueError("predict and target must be functions, of (model, rows) and (model, lagged, rows).")
        if not (penalty is None or callable(penalty)):
            raise ValueError(f"penalty must be a function of (model, rows), but is {penalty!r}.")
        if not (step is None or callable(step)):
            raise ValueError(f"step must be a function with no arguments, but is {step!r}.")
        self.model = model
        self.step = step
        self.lagged = None if lagged is model else lagged
        self.optimizer = optimizer
        self.loss = _loss_of_error(loss, model)
        self.predict = predict
        self.target = target
        self.penalty = penalty
        self.refresh_every = None if refresh_every is None else count("refresh_every", refresh_every)
        self.tau = None if tau is None else number("tau", positive("tau", tau), 0, 1)
        self.batch_size = None if batch_size is None else count("batch_size", batch_size)
        self.steps_taken = 0  # by train_update, so that a later call goes on with the schedule
        # What an adapter may know besides: the least and greatest value and the largest reward's size, over a whole
        # replay buffer; and any other network's target tensors, such as an actor's, each mapped to its own.
        self.known_range: tuple[float, float, float] | None = None
        self.other_targets: dict[Tensor, Tensor] = {}
        self.data = (rows if isinstance(rows, QData) else Data.of(rows)).weighted(weights)
        check_schedule(self)
        if not is_q_learning(self):
            self.target = undetached(target)
            first = self.take(slice(self.batch_size)) if uses_minibatches(self) else self
            with torch.no_grad():
                read(self, first.errors)

    @staticmethod
    def q_learning(
        q: nn.Module,
        batch: Transitions,
        gamma: float,
        lagged: nn.Module | None = None,
        double: bool = False,
        loss: Callable[..., Tensor] | None = None,
        weights: ArrayLike | None = None,
        optimizer: torch.optim.Optimizer | None = None,
        refresh_every: int | None = None,
        tau: float | None = None,
        batch_size: int | None = None,
        penalty: Penalty | None = None,
        step: Callable[[], object] | None = None,
    ) -> "TDUpdate":
        """Return Q-learning's update, with δ = Q(s, a) − r − γ max Q(s′, ·). A tie goes to the first action.

        Args:
            q: Any torch module that maps N states to action values of shape ``(N, A)``. States that are whole
                numbers, such as bytes, reach it as they are if it takes them, and otherwise as floats.
            batch: The transitions.
            gamma: The discount.
            lagged: The target network, which then gives the values at s′.
            double: Whether to use double Q-learning: q chooses the action at s′, and the target network values it.
            loss: As in ``TDUpdate``.
            weights: Each transition's weight, in place of the batch's own.
            optimizer: As in ``TDUpdate``.
            refresh_every: As in ``TDUpdate``.
            tau: As in ``TDUpdate``.
            batch_size: As in ``TDUpdate``.
            penalty: As in ``TDUpdate``. Its ``rows`` hold ``states``, ``actions``, ``rewards``, ``next_states`` and
                ``discounts``, which are γ, or 0 where the episode ended.
            step: As in ``TDUpdate``.

        Example:
            >>> from rlbias_core.problems import four_states
            >>> from rlbias_core.value import linear_q
            >>> batch = four_states.batch()
            >>> TDUpdate.q_learning(linear_q(batch, [-2, 1]), batch, gamma=0.9).force().round(4).tolist()
            [0.0155, -0.0055]
        """
        return TDUpdate(
            model=q,
            rows=QData.of_batch(q, batch, gamma),
            predict=value_taken,
            target=double_target if double else greedy_target,
            lagged=lagged,
            loss=loss,
            weights=weights,
            optimizer=optimizer,
            refresh_every=refresh_every,
            tau=tau,
            batch_size=batch_size,
            penalty=penalty,
            step=step,
        )

    def __len__(self) -> int:
        return len(self.data.shares)

    @cached_property
    @with_gradients
    def rows(self) -> Rows:
        """The transitions, as tensors that the model takes. For other transitions, make another update."""
        return self.data.rows_for(self.model)

    @cached_property
    @with_gradients
    def weights(self) -> Tensor:
        """Each transition's weight, shape ``(N,)``."""
        return as_floats(self.model, self.data.shares)

    def predictions(self) -> Tensor:
        """Return each transition's prediction, shape ``(N,)``."""
        predictions = self._one_a_row("predict", self.predict(self.model, self._copied_rows()))
        if torch.is_grad_enabled() and not predictions.requires_grad:
            raise ValueError(
                "No gradient leads from the predictions to the parameters. Look for a detach(), a no_grad() or "
                "frozen layers."
            )
        return predictions

    def targets(self) -> Tensor:
        """Return each transition's target, shape ``(N,)``, with its dependence on the model."""
        lagged = self.model if self.lagged is None else self.lagged
        return self._one_a_row("target", self.target(self.model, lagged, self._copied_rows()))

    def sides(self, method: Method = "semi") -> tuple[Tensor, Tensor]:
        """Return the predictions and the targets, as one of the two gradients sees them.

        Args:
            method: ``"semi"`` stops the gradient at the targets, and ``"residual"`` does not.
        """
        one_of("method", method, METHODS)
        predictions = self.predictions()
        if method == "residual":
            return predictions, self.targets()
        with torch.no_grad():
            return predictions, self.targets().detach()

    def errors(self, method: Method = "semi") -> Tensor:
        """Return each transition's TD error δ, shape ``(N,)``.

        Args:
            method: As in ``sides``. It changes the gradient of δ, and not its value.
        """
        predictions, targets = self.sides(method)
        return predictions - targets

    def objective(self, method: Method = "semi") -> Tensor:
        """Return Σ w loss(δ) + penalty, ready for ``backward``. An optimiser adds its weight decay itself.

        Args:
            method: As in ``errors``.
        """
        total = (self.weights * self.loss(self.errors(method))).sum()
        return total if self.penalty is None else total + penalty_of(self)

    @with_gradients
    def force(self, method: Method = "semi") -> Array:
        """Return the update's mean direction, as one flat vector over the model's trainable parameters.

        It includes the penalty's gradient and the optimiser's weight decay, unless that is decoupled, as AdamW's is.
        The networks are read in evaluation mode, and left untouched.

        Args:
            method: ``"semi"`` gives −Σ w loss′(δ) ∇prediction, and ``"residual"`` gives −Σ w loss′(δ) ∇δ.
        """
        force = read(self, lambda: force_of(decay_as_penalty(self), method))
        return force.to(torch.promote_types(force.dtype, torch.float32)).cpu().numpy()

    def values(self) -> Tensor:
        """Return Q-learning's action values ``(M, A)`` at its distinct states; otherwise, predictions ``(N, 1)``."""
        if isinstance(self.data, QData):
            return self.model(self._distinct_inputs.clone())
        return self.predictions()[:, None]

    def take(self, rows: Array | slice) -> Self:
        """Return the update on some of its transitions, in its model's present precision and on its device.

        Args:
            rows: Their indices, or a slice. Their weights are scaled to sum to 1 again.
        """
        taken = altered(self, data=self.data.take(rows))
        for converted in ("rows", "weights", "_distinct_inputs"):
            vars(taken).pop(converted, None)
        return taken

    @cached_property
    @with_gradients
    def _distinct_inputs(self) -> Tensor:
        return distinct_inputs(self)

    def _copied_rows(self) -> Rows:
        """A network may scale its input in place, so each call gets copies."""
        return {name: column.clone() for name, column in self.rows.items()}

    def _one_a_row(self, name: str, result: object) -> Tensor:
        n = len(self.weights)
        if isinstance(result, Tensor) and result.shape in ((n,), (n, 1)):
            return result.flatten()
        returned = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise ValueError(
            f"{name} must return a tensor with one number for each of the {n} transitions that it is given, "
            f"but returned {returned}. Take every input from rows, and do not add a column to a vector."
        )


def td_target(rewards: Values, discounts: Values, next_values: Values) -> Values:
    """Return r + γ V(s′). A discount is γ, or 0 where the episode ended."""
    if isinstance(next_values, Tensor):
        return torch.addcmul(rewards, discounts, next_values)
    return rewards + discounts * next_values


def value_taken(q: nn.Module, rows: Rows) -> Tensor:
    """Return Q(s, a)."""
    return q(rows["states"]).gather(1, rows["actions"].view(-1, 1))[:, 0]


def greedy_target(q: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    """Return Q-learning's target, r + γ max Q(s′, ·)."""
    return td_target(rows["rewards"], rows["discounts"], lagged(rows["next_states"]).max(1).values)


def double_target(q: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    """Return double Q-learning's target: q chooses the action at s′, and the target network values it."""
    greedy = q(rows["next_states"].clone()).argmax(1, keepdim=True)
    return td_target(rows["rewards"], rows["discounts"], lagged(rows["next_states"]).gather(1, greedy)[:, 0])


def is_q_learning(update: TDUpdate) -> bool:
    """Whether δ is still as ``TDUpdate.q_learning`` made it. No probe could tell: a change may be rare."""
    is_plain = type(update) is TDUpdate and isinstance(update.data, QData)
    return is_plain and update.predict is value_taken and update.target in (greedy_target, double_target)


def distinct_inputs(update: TDUpdate) -> Tensor:
    """Return Q-learning's M distinct states, as the model takes them."""
    assert isinstance(update.data, QData)
    return update.data.form(update.model, update.data.distinct.states)


def state_numbers(update: TDUpdate) -> Tensor:
    """Return which of those is each transition's s, and then which is each one's s′: shape (2N,)."""
    assert isinstance(update.data, QData)
    distinct = update.data.distinct
    return torch.tensor(np.append(distinct.of_state, distinct.of_next_state), device=update.weights.device)


def on_values(update: TDUpdate, values: Tensor, next_values: Tensor) -> TDUpdate:
    """Return a Q-learning update whose network has already run, and gave these Q(s, ·) and Q(s′, ·)."""
    rows = update.rows | {"states": values, "next_states": next_values}
    return altered(update, rows=rows, model=lambda given: given)


def penalty_of(update: TDUpdate) -> Tensor:
    """Return an update's penalty, which is zero if it has none."""
    if update.penalty is None:
        return update.weights.new_zeros(())
    penalty = update.penalty(update.model, update._copied_rows())
    if not isinstance(penalty, Tensor) or penalty.numel() != 1:
        returned = f"shape {tuple(penalty.shape)}" if isinstance(penalty, Tensor) else f"a {type(penalty).__name__}"
        raise ValueError(f"penalty must return a tensor with one number, such as a mean, but returned {returned}.")
    return penalty.reshape(())


def force_of(update: TDUpdate, method: Method = "semi") -> Tensor:
    """Return minus the gradient of an update's objective, as one flat vector."""
    return -flat_gradient(update.objective(method), trainable(update.model))


@with_gradients
def decay_as_penalty(update: TDUpdate) -> TDUpdate:
    """Return the update with no optimiser, and that optimiser's weight decay λ as a further penalty, ½ λ θ²."""
    rates = decay_rates(update.optimizer, update.model, lambda: read(update, update.objective))
    if not any(rates):
        return altered(update, optimizer=None)

    def penalty(model: nn.Module, rows: Rows) -> Tensor:
        terms = [rate / 2 * each.square().sum() for rate, each in zip(rates, model.parameters(), strict=True) if rate]
        decay = torch.stack(terms).sum()
        return decay if update.penalty is None else decay + update.penalty(model, rows)

    return altered(update, optimizer=None, penalty=penalty)


def uses_minibatches(update: TDUpdate) -> bool:
    """Whether a step takes only some of the transitions."""
    return update.batch_size is not None and update.batch_size < len(update)


def pieces(update: TDUpdate) -> list[TDUpdate]:
    """Cut an update into pieces of about two minibatches, or 64 transitions, so that a pass takes little memory."""
    parts = len(update) // max(2 * (update.batch_size or len(update)), 64)
    return [update] if parts < 2 else [update.take(rows) for rows in np.array_split(np.arange(len(update)), parts)]


def all_sides(update: TDUpdate) -> Tensor:
    """Return the predictions and the targets, shape (2, N), computed in pieces."""
    return torch.cat([torch.stack(piece.sides()) for piece in pieces(update)], dim=1)


def schedule_of(update: TDUpdate) -> tuple[int, float] | None:
    """Return the target-update period, and Polyak's τ. None if neither was given."""
    if update.refresh_every is None and update.tau is None:
        return None
    return update.refresh_every or 1, update.tau or 1.0


def target_pairs(update: TDUpdate) -> dict[Tensor, Tensor]:
    """Map each tensor of the target network to the model's. It is empty unless the two are of one architecture."""
    own = tensors_of(update.model)
    lagged = [] if update.lagged is None else tensors_of(update.lagged)
    alike = [each.shape for each in own] == [each.shape for each in lagged]
    return dict(zip(lagged, own, strict=True)) if alike else {}


@torch.no_grad()
def move_targets(pairs: dict[Tensor, Tensor], share: float) -> None:
    """Move each target tensor some share of the way to its own. Buffers go all the way."""
    for lagged, own in pairs.items():
        if share < 1 and isinstance(own, nn.Parameter):
            lagged.lerp_(own.to(lagged), share)
        else:
            lagged.copy_(own)


def check_schedule(update: TDUpdate) -> None:
    """Refuse a schedule with no target network for it to move."""
    if schedule_of(update) is None or target_pairs(update):
        return
    name = "tau" if update.refresh_every is None else "refresh_every"
    raise ValueError(f"{name} needs a target network with the model's own shapes. Give lagged=copy.deepcopy(model).")


def check_update(update: TDUpdate) -> None:
    """Refuse anything but an update."""
    if not isinstance(update, TDUpdate):
        raise ValueError(f"update must be a TDUpdate(...), but is a {type(update).__name__}.")


def altered(update: Update, **attributes: Any) -> Update:
    """Return an update with some attributes replaced, and not checked again."""
    result = copy.copy(update)
    vars(result).update(attributes)
    return result


def networks(update: TDUpdate) -> nn.Module:
    """Return an update's model and any target network, as one module."""
    return update.model if update.lagged is None else nn.ModuleList([update.model, update.lagged])


def read(update: TDUpdate, work: Callable[[], Tensor]) -> Tensor:
    """Run ``work`` with an update's networks in evaluation mode, and leave them untouched."""
    both = networks(update)
    with evaluating(both):
        return rehearse(both, work)


def bellman_loss(q: nn.Module, batch: Transitions, gamma: float) -> float:
    """Return the weighted mean of the squared TD error, δ = Q(s, a) − r − γ max Q(s′, ·), in evaluation mode.

    Args:
        q: Any torch module that maps N states to action values of shape ``(N, A)``.
        batch: The transitions.
        gamma: The discount.
    """
    update = TDUpdate.q_learning(q, batch, gamma)
    with torch.no_grad():
        return float(read(update, update.objective))


def bellman_force(q: nn.Module, batch: Transitions, gamma: float, method: Method = "semi") -> Array:
    """Return ``TDUpdate.q_learning(q, batch, gamma).force(method)``.

    Args:
        q: Any torch module that maps N states to action values of shape ``(N, A)``.
        batch: The transitions.
        gamma: The discount.
        method: ``"semi"`` gives −2 Σ w δ ∇Q(s, a), and ``"residual"`` gives −2 Σ w δ ∇δ = −∇L.
    """
    return TDUpdate.q_learning(q, batch, gamma).force(method)


def _loss_of_error(loss: Callable[..., Tensor] | None, model: nn.Module) -> Callable[[Tensor], Tensor]:
    """Return a loss as a function of δ. Torch's own take a prediction and a target, and use their difference."""
    if loss is None:
        return torch.square
    if not callable(loss):
        raise ValueError(f"loss must be a function of δ, but is {loss!r}.")
    errors = trainable(model)[0].new_tensor([-2.0, 0.5, 3.0])

    def against_zero(errors: Tensor) -> Tensor:
        return loss(errors, torch.zeros_like(errors))

    try:
        losses = loss(errors)
        of_error = loss
    except TypeError:
        losses = loss(errors + 1, torch.ones_like(errors))
        of_error = against_zero
    if not isinstance(losses, Tensor) or losses.shape != errors.shape:
        raise ValueError("loss must return one number for each δ. Give torch's own losses reduction='none'.")
    if not torch.allclose(losses, of_error(errors)):
        raise ValueError("loss must depend on δ = prediction − target alone.")
    return of_error
