"""Keep a module as it is now, while it goes on learning."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from rlbias_core._torch.calling import call_with, copies_of, evaluating, rehearse
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import flat_gradient, trainable


class Snapshot(nn.Module):
    """Calls a module, in evaluation mode, with the parameters and buffers that it once had."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        vars(self)["module"] = module  # and so it is no child of this one
        copies = copies_of(module)
        self.kept = nn.ParameterList(copies[parameter] for parameter in module.parameters())
        for number, buffer in enumerate(module.buffers()):
            self.register_buffer(f"buffer{number}", copies[buffer])

    def forward(self, *inputs: Any) -> Any:
        module = vars(self)["module"]
        present = [*module.parameters(), *module.buffers()]
        substitutes = dict(zip(present, [*self.parameters(), *self.buffers()], strict=True))
        with evaluating(module):
            return call_with(module, substitutes, lambda: module(*inputs))


@with_gradients
def snapshot(module: nn.Module, outputs_of: Callable[[nn.Module], Tensor]) -> nn.Module:
    """Return a deep copy, unless none can be made, or a closure in it still leads to the module's own parameters."""
    with suppress(RuntimeError, TypeError):
        twin = copy.deepcopy(module)
        both = nn.ModuleList([module, twin])
        if not rehearse(both, lambda: flat_gradient(outputs_of(twin).sum(), trainable(module))).any():
            return twin
    return Snapshot(module)
