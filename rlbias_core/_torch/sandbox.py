"""Let a user's own training code run at speed, and then undo all that it did.

Nobody lists what a training step touches, and a forgotten actor would stay trained. So torch's global hooks find each
module as it is first called, and each optimiser as it first steps, and save it then.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any
from warnings import catch_warnings, filterwarnings

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim import SGD, RMSprop
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from rlbias_core._torch.calling import uncompiled
from rlbias_core._torch.devices import all_seeded

Group = dict[str, Any]


class Sandbox:
    """Saves modules and optimisers on first sight, and makes each step of an optimiser count for ``speed`` steps."""

    def __init__(self, speed: float) -> None:
        self.speed = speed
        self.undo = ExitStack()
        self._thread = get_ident()  # another thread may be training a model of its own
        self._seen: dict[int, object] = {}
        self._settings: list[list[Group]] = []  # for each step under way: an optimiser may wrap another

    def keep(self) -> None:
        """Let the changes stand, for an outer sandbox to undo."""
        self.undo.pop_all()

    def save_module(self, module: nn.Module, _inputs: object = None) -> None:
        """Save a module's tensors, gradients and attributes, and those of its parts."""
        if not self._is_new(module):
            return
        self._save_dictionary(vars(module))
        if not isinstance(module, torch.jit.ScriptModule):
            self._save_dictionary(module._buffers)  # a buffer may be replaced, and not changed in place
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if self._save_tensor(tensor) and tensor.is_leaf:
                self.undo.callback(setattr, tensor, "grad", tensor.grad)
                tensor.grad = None
        for part in module.children():
            self.save_module(part)

    def before_step(self, optimizer: Optimizer, *_arguments: object) -> None:
        """Save an optimiser, and speed it up for this one step, since the code around it may set its lr afresh."""
        if get_ident() != self._thread:
            return
        if self._is_new(optimizer):
            self._save_optimizer(optimizer)
        self._settings.append([dict(group) for group in optimizer.param_groups])
        if len(self._settings) == 1 and self.speed != 1:
            for group in optimizer.param_groups:
                group.update(_faster(optimizer, group, self.speed))

    def after_step(self, optimizer: Optimizer, *_arguments: object) -> None:
        """Put its settings back."""
        if get_ident() == self._thread:
            for group, saved in zip(optimizer.param_groups, self._settings.pop(), strict=True):
                group.update({name: saved[name] for name in ("lr", "betas", "momentum") if name in saved})

    def _is_new(self, thing: object) -> bool:
        if id(thing) in self._seen or get_ident() != self._thread:
            return False
        self._seen[id(thing)] = thing  # which also keeps its id from being used again
        return True

    def _save_optimizer(self, optimizer: Optimizer) -> None:
        for dictionary in (optimizer.state, *optimizer.state.values(), *optimizer.param_groups):
            self._save_dictionary(dictionary)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if self._save_tensor(parameter):  # it is in no module, as SAC's temperature is not
                    self.undo.callback(setattr, parameter, "grad", None)

    def _save_dictionary(self, dictionary: dict[Any, Any]) -> None:
        self.undo.callback(dictionary.update, dict(dictionary))
        self.undo.callback(dictionary.clear)
        for value in dictionary.values():
            if isinstance(value, Tensor):
                self._save_tensor(value)

    def _save_tensor(self, tensor: Tensor) -> bool:
        is_new = self._is_new(tensor)
        is_expanded = tensor.layout == torch.strided and 0 in tensor.stride()  # so it cannot be written to
        if is_new and not (is_expanded or tensor.is_inference()):
            self.undo.callback(tensor.detach().copy_, tensor.detach().clone())
        return is_new


def _faster(optimizer: Optimizer, group: Group, speed: float) -> Group:
    """Return the settings with which one step goes as far as ``speed`` steps, and forgets as much of its momentum."""
    settings = {"lr": speed * group["lr"]}
    if "betas" in group:
        first, *others = group["betas"]
        settings["betas"] = (first**speed, *others)
    elif isinstance(optimizer, SGD | RMSprop) and 0 < group["momentum"] < 1:
        settings["momentum"] = group["momentum"] ** speed
        settings["lr"] *= (1 - settings["momentum"]) / (1 - group["momentum"])  # this velocity is a sum, and no mean
    return settings


@contextmanager
def sandbox(module: nn.Module, speed: float = 1.0) -> Iterator[Sandbox]:
    """Undo what a block does to a module, to any other that it calls, and to any optimiser that it steps."""
    box = Sandbox(speed)
    with (
        box.undo,
        register_module_forward_pre_hook(box.save_module),
        register_optimizer_step_pre_hook(box.before_step),
        register_optimizer_step_post_hook(box.after_step),
    ):
        box.save_module(module)
        yield box


@contextmanager
def repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and restore them afterwards. Nothing is compiled."""
    with all_seeded(seed, device), uncompiled(), catch_warnings():
        filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
        yield
