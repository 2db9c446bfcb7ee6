"""The plain way to take steps: autograd, on any update."""

import copy
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from rlbias_core._torch import evaluating, generators_of, trainable, with_gradients
from rlbias_core.value.sgd import Rule
from rlbias_core.value.update import Method, TDUpdate, networks

FLUSH_EVERY = 50


class Stepper:
    """Moves an update's model in place. Each fast path replaces one of its methods."""

    def __init__(self, update: TDUpdate) -> None:
        self.update = update
        self.parameters = trainable(update.model)
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._networks = networks(update)
        self._generators = generators_of(self.parameters[0].device)

    @with_gradients
    def run(self, rule: Rule, steps: int) -> tuple[Tensor, Tensor]:
        """Take some steps. Return the loss (steps,) and the update's values (steps, M, A) before each."""
        losses = []
        tables = []
        for index in range(steps):
            if rule.momentum and index % FLUSH_EVERY == 0:
                self.flush()
            loss, values = self.step(rule)
            losses.append(loss)
            tables.append(values)
        return torch.stack(losses), torch.stack(tables)

    def step(self, rule: Rule) -> tuple[Tensor, Tensor]:
        """Take one step, by the rule or by the update's own optimiser. Return the loss and values before it."""
        loss, values = self.evaluate(rule.method)
        optimizer = self.update.optimizer
        if optimizer is None:
            for parameter, velocity, gradient in zip(
                self.parameters, self.velocities, self._gradients(loss), strict=True
            ):
                if gradient is not None:  # the loss may never use a head
                    rule.apply(parameter, velocity, gradient)
        else:
            optimizer.zero_grad()
            loss.backward(inputs=self.parameters)
            optimizer.step()
        return loss.detach(), values

    def evaluate(self, method: Method) -> tuple[Tensor, Tensor]:
        """Return the loss, with its graph, and a copy of the values in evaluation mode."""
        with torch.no_grad(), evaluating(self.update.model):
            values = self.update.values().clone()
        return self.update.objective(method), values

    def _gradients(self, loss: Tensor) -> list[Tensor | None]:
        """Run ``backward``, which alone calls every kind of hook, and leave each ``grad`` as it was."""
        before = [parameter.grad for parameter in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        try:
            loss.backward(inputs=self.parameters)
            return [parameter.grad for parameter in self.parameters]
        finally:
            for parameter, gradient in zip(self.parameters, before, strict=True):
                parameter.grad = gradient

    def flush(self) -> None:
        """Set the tiniest velocities to zero."""
        flush_denormals(self.velocities)

    def is_finite(self) -> bool:
        """Whether every parameter is."""
        return all(parameter.isfinite().all() for parameter in self.parameters)

    def checkpoint(self) -> Callable[[], None]:
        """Save everything that steps change, and return the function that restores it."""
        optimizer = self.update.optimizer
        state = (*self._networks.parameters(), *self._networks.buffers(), *self.velocities)
        tensors = [tensor.detach() for tensor in state]
        saved_tensors = [tensor.clone() for tensor in tensors]
        saved_optimizer = copy.deepcopy(optimizer.state_dict()) if optimizer else {}
        saved_generators = {generator: generator.get_state() for generator in self._generators}

        def restore() -> None:
            for tensor, saved in zip(tensors, saved_tensors, strict=True):
                tensor.copy_(saved)
            if optimizer:
                optimizer.load_state_dict(saved_optimizer)
            for generator, saved in saved_generators.items():
                generator.set_state(saved)

        return restore


def flush_denormals(velocities: Iterable[Tensor]) -> None:
    """An idle unit's velocity decays into denormal numbers, which slow a CPU down. Stop it short of them."""
    for velocity in velocities:
        velocity.copy_(velocity.hardshrink(torch.finfo(velocity.dtype).tiny ** (2 / 3)))
