"""The one place that says what δ is, and what is held still.

Q-learning from one table of action values, at the distinct states.

δ is not written again here. The update's own functions run, with states replaced by their numbers and the network by a
look-up in the table.
"""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rlbias_core._checks import Array, one_of
from rlbias_core._torch.calling import evaluating, rehearse
from rlbias_core._torch.modes import undetached, with_gradients
from rlbias_core._torch.parameters import as_floats, flat_gradient, trainable
from rlbias_core.mdp import Transitions
from rlbias_core.value.data import Data, QData, Rows

Method = Literal["semi", "residual"]
METHODS: tuple[Method, Method] = ("semi", "residual")
Update = TypeVar("Update", bound="TDUpdate")


class TDUpdate:
    """A temporal-difference update: it descends Σ w loss(δ), where δ = prediction − target.

    The semi-gradient holds the target still, and the residual gradient differentiates it. Only that choice says what
    is held still: a ``detach`` or ``no_grad`` inside ``target`` changes nothing.

    Args:
        model: The torch module that learns. It is used as it is, and not copied.
        rows: A dictionary of tensors or arrays, each with N rows. They are copied to the model's device, and
            floats take its precision.
        predict: ``predict(model, rows)`` returns one number a row, shape ``(N,)``.
        target: ``target(model, lagged, rows)`` returns the same. Without a target network, it gets the model twice.
        lagged: The target network, which neither gradient moves.
        loss: Maps each row's δ to its loss; δ² by default. One of torch's, with ``reduction="none"``, also works.
        weights: Each row's weight w; equal by default. They are scaled to sum to 1.
        optimizer: The torch optimiser that takes the model's steps, for a ``Phase`` with no rate of its own.

    Example:
        One row, whose value w predicts a reward of 1 and half of the next value, 4w:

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
    ) -> None:
        trainable(model)
        check_optimizer(optimizer, model)
        if not (lagged is None or isinstance(lagged, nn.Module)):
            raise ValueError(f"lagged must be a torch.nn.Module or None, but is a {type(lagged).__name__}.")
        if not (callable(predict) and callable(target)):
            raise ValueError("predict and target must be functions, of (model, rows) and (model, lagged, rows).")
        self.model = model
        self.lagged = None if lagged is model else lagged
        self.optimizer = optimizer
        self.loss = loss_of_error(loss, model)
        self.predict = predict
        self.target = target
        self.data = (rows if isinstance(rows, QData) else Data.of(rows)).weighted(weights)
        if not (isinstance(rows, QData) and _are_q_learnings(predict, target)):
            self.predict = _on_copied_rows(predict)
            self.target = undetached(_on_copied_rows(target))
            with torch.no_grad():
                read(self, self.errors)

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
    ) -> "TDUpdate":
        """Return Q-learning's update, with δ = Q(s, a) − r − γ max Q(s′, ·). A tie goes to the first action.

        Args:
            q: Any torch module that maps N states to action values of shape ``(N, A)``. States that are whole
                numbers, such as bytes, reach it as they are if it takes them, and otherwise as floats.
            batch: The transitions.
            gamma: The discount.
            lagged: The target network, which then gives the values at s′.
            double: Whether q chooses the action at s′, for the target network to value.
            loss: As in ``TDUpdate``.
            weights: Each row's weight, in place of the batch's own.
            optimizer: As in ``TDUpdate``.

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
            predict=_value_taken,
            target=_chosen_next if double else _best_next,
            lagged=lagged,
            loss=loss,
            weights=weights,
            optimizer=optimizer,
        )

    def __len__(self) -> int:
        return len(self.data.shares)

    @cached_property
    @with_gradients
    def rows(self) -> Rows:
        """The rows, as the model takes them. For other rows, make another update."""
        return self.data.rows_for(self.model)

    @cached_property
    @with_gradients
    def weights(self) -> Tensor:
        """Each row's weight, shape ``(N,)``."""
        return as_floats(self.model, self.data.shares)

    def predictions(self) -> Tensor:
        """Return each row's prediction, shape ``(N,)``."""
        predictions = self._one_a_row("predict", self.predict(self.model, self.rows))
        if torch.is_grad_enabled() and not predictions.requires_grad:
            raise ValueError(
                "No gradient leads from the predictions to the parameters. Look for a detach(), a no_grad() or "
                "frozen layers."
            )
        return predictions

    def targets(self) -> Tensor:
        """Return each row's target, shape ``(N,)``, with its dependence on the model."""
        lagged = self.model if self.lagged is None else self.lagged
        return self._one_a_row("target", self.target(self.model, lagged, self.rows))

    def sides(self, method: Method = "semi") -> tuple[Tensor, Tensor]:
        """Return the predictions and the targets, as one of the two gradients sees them.

        Args:
            method: ``"semi"`` holds the targets still, and ``"residual"`` lets them move with the model.
        """
        one_of("method", method, METHODS)
        predictions = self.predictions()
        if method == "residual":
            return predictions, self.targets()
        with torch.no_grad():
            return predictions, self.targets().detach()

    def errors(self, method: Method = "semi") -> Tensor:
        """Return each row's δ, shape ``(N,)``.

        Args:
            method: As in ``sides``. It changes the gradient of δ, and not its value.
        """
        predictions, targets = self.sides(method)
        return predictions - targets

    def objective(self, method: Method = "semi") -> Tensor:
        """Return Σ w loss(δ), ready for ``backward``.

        Args:
            method: As in ``errors``.
        """
        return (self.weights * self.loss(self.errors(method))).sum()

    @with_gradients
    def force(self, method: Method = "semi") -> Array:
        """Return the direction of a step, as one flat vector over the model's trainable parameters.

        The networks are read in evaluation mode, and left untouched.

        Args:
            method: ``"semi"`` gives −Σ w loss′(δ) ∇prediction, and ``"residual"`` gives −Σ w loss′(δ) ∇δ.
        """
        gradient = read(self, lambda: flat_gradient(self.objective(method), trainable(self.model)))
        return -gradient.to(torch.promote_types(gradient.dtype, torch.float32)).cpu().numpy()

    def values(self) -> Tensor:
        """Return Q-learning's action values ``(M, A)`` at its distinct states; otherwise, predictions ``(N, 1)``."""
        if isinstance(self.data, QData):
            return self.model(self.distinct_inputs.clone())
        return self.predictions()[:, None]

    def take(self, rows: Array | slice) -> Self:
        """Return the update on some of its rows, in the precision and on the device that its model now has.

        Args:
            rows: Their numbers, or a slice. Their weights are scaled to sum to 1 again.
        """
        taken = altered(self, data=self.data.take(rows))
        for converted in ("rows", "weights", "distinct_inputs"):
            vars(taken).pop(converted, None)
        return taken

    @cached_property
    @with_gradients
    def distinct_inputs(self) -> Tensor:
        """Q-learning's M distinct states, as the model takes them."""
        if not isinstance(self.data, QData):
            raise ValueError("Only an update from TDUpdate.q_learning knows its states.")
        return self.data.form(self.model, self.data.distinct.states)

    def _one_a_row(self, name: str, result: object) -> Tensor:
        n = len(self.weights)
        if isinstance(result, Tensor) and result.shape in ((n,), (n, 1)):
            return result.flatten()
        returned = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise ValueError(
            f"{name} must return a tensor with one number for each of the {n} rows that it is given, "
            f"but returned {returned}. Take every input from the rows, and do not add a column to a vector."
        )


def _on_copied_rows(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A network may scale its input in place, so each call gets copies. Q-learning's functions make their own."""

    def call(*arguments: Any) -> Tensor:
        *networks, rows = arguments
        return function(*networks, {name: column.clone() for name, column in rows.items()})

    return call


def _value_taken(q: nn.Module, rows: Rows) -> Tensor:
    return q(rows["states"].clone()).gather(1, rows["actions"][:, None])[:, 0]


def _best_next(q: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    return rows["rewards"] + rows["discounts"] * lagged(rows["next_states"].clone()).max(1).values


def _chosen_next(q: nn.Module, lagged: nn.Module, rows: Rows) -> Tensor:
    greedy = q(rows["next_states"].clone()).argmax(1, keepdim=True)
    return rows["rewards"] + rows["discounts"] * lagged(rows["next_states"].clone()).gather(1, greedy)[:, 0]


def _are_q_learnings(predict: Callable[..., Tensor], target: Callable[..., Tensor]) -> bool:
    return predict is _value_taken and target in (_best_next, _chosen_next)


def is_q_learning(update: TDUpdate) -> bool:
    """Whether δ is still as ``TDUpdate.q_learning`` made it. No probe could tell, since a change may touch few rows."""
    is_plain = type(update) is TDUpdate and isinstance(update.data, QData)
    return is_plain and _are_q_learnings(update.predict, update.target)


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
    """Return the weighted mean of δ², where δ = Q(s, a) − r − γ max Q(s′, ·), in evaluation mode.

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


def loss_of_error(loss: Callable[..., Tensor] | None, model: nn.Module) -> Callable[[Tensor], Tensor]:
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


def check_optimizer(optimizer: torch.optim.Optimizer | None, model: nn.Module) -> None:
    """Refuse an optimiser that would not move the model."""
    if optimizer is None:
        return
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise ValueError(f"optimizer must be a torch optimiser or None, but is a {type(optimizer).__name__}.")
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if held.isdisjoint(trainable(model)):
        raise ValueError("optimizer holds none of the model's parameters. Make it from model.parameters().")


def numbered(update: TDUpdate) -> TDUpdate:
    """Return a Q-learning update whose rows hold the numbers of their states, for ``on_table``."""
    assert isinstance(update.data, QData)
    device = update.weights.device
    numbers = {
        "states": torch.tensor(update.data.distinct.of_state, device=device),
        "next_states": torch.tensor(update.data.distinct.of_next_state, device=device),
    }
    return altered(update, rows=update.rows | numbers)


def on_table(numbered_update: TDUpdate, values: Tensor, next_values: Tensor) -> TDUpdate:
    """Return the update that reads Q(s, ·) from one table, and Q(s′, ·) from another."""

    def look_up(table: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda numbers: table.index_select(0, numbers)

    return altered(numbered_update, model=look_up(values), lagged=look_up(next_values))
