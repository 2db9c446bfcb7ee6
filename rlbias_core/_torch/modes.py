"""Ways to run a user's code that change how torch treats it."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Function = TypeVar("Function", bound=Callable[..., Any])
NARROW = (torch.float32, torch.float16, torch.bfloat16)
DETACHING = (Tensor.detach, torch.detach)


def with_gradients(function: Function) -> Function:
    """Let a function use autograd, even if it is called under ``no_grad`` or ``inference_mode``."""
    return torch.inference_mode(False)(torch.enable_grad()(function))


class Float64(TorchFunctionMode):
    """Keeps code in float64, though it may call ``.float()`` or hold float32 tensors of its own.

    Attributes:
        needed: Whether it has had to widen anything.
    """

    needed = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.float:
            self.needed = True
            func = Tensor.double
        return self.call(func, args, kwargs)

    def call(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a function with its arguments and its result in float64."""
        named = {key: self._widen(value) for key, value in (kwargs or {}).items()}
        return self._widen(func(*map(self._widen, args), **named))

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype in NARROW:
            self.needed = True
            return value.double()
        if type(value) in (list, tuple):
            return type(value)(map(self._widen, value))
        if isinstance(value, torch.dtype) and value in NARROW:
            self.needed = True
            return torch.float64
        return value


class _ScriptedFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return Float64().call(func, args, kwargs)


def scripts_in_float64(module: nn.Module) -> AbstractContextManager[object]:
    """Do the same for a module's scripted parts, whose operations never pass through Python."""
    scripted = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
    return _ScriptedFloat64() if scripted else nullcontext()


class _Undetached(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in DETACHING or func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0]
        with torch.inference_mode(False), torch.enable_grad():
            return func(*args, **(kwargs or {}))


def undetached(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return a function that, where gradients are wanted, ignores its own ``detach`` and ``no_grad``."""

    @functools.wraps(function)
    def differentiable(*arguments: Any) -> Tensor:
        if not torch.is_grad_enabled():
            return function(*arguments)
        with torch.enable_grad(), _Undetached():
            return function(*arguments)

    return differentiable
