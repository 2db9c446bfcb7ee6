"""Ways to run a user's code that change how torch treats it, or that record what it does."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Function = TypeVar("Function", bound=Callable[..., Any])
NARROW = (torch.float32, torch.float16, torch.bfloat16)
DETACHING = (Tensor.detach, torch.detach)
PIECEWISE = {"relu", "relu6", "leaky_relu", "prelu", "rrelu", "selu", "abs"}  # none is smooth at 0
ARITHMETIC = {"add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "neg", "pow", "square"}
SHORT = (torch.uint8, torch.int8, torch.int16)
CHOOSING = {"max": 1, "amax": 1, "argmax": 1, "maximum": 1, "min": -1, "amin": -1, "argmin": -1, "minimum": -1}


def with_gradients(function: Function) -> Function:
    """Let a function use autograd, even if it is called under ``no_grad`` or ``inference_mode``."""
    return torch.inference_mode(False)(torch.enable_grad()(function))


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """Torch's fused kernel has a wrong second derivative, and on CUDA takes its square root in float32."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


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
        if func is torch._weight_norm:
            self.needed = True
            func = _weight_norm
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


@dataclass(frozen=True)
class DenseCall:
    """One call of a dense layer, or of the scale and shift that end a LayerNorm."""

    inputs: Tensor
    weight: Tensor
    bias: Tensor | None
    outputs: Tensor


class Trace(TorchFunctionMode):
    """Records some of the torch functions that run inside its ``with`` block.

    Attributes:
        dense: The calls of dense layers.
        norms: The calls of LayerNorm that have a weight. Their ``inputs`` are already normalised.
        preactivations: The inputs of functions that are non-differentiable at zero, such as ReLU.
        choices: The options of each maximum or minimum, along a last axis, and signed so that the largest wins.
        wraps: Whether it did arithmetic in short whole numbers, such as bytes, where 0 − 1 is 255.
    """

    def __init__(self) -> None:
        super().__init__()
        self.dense: list[DenseCall] = []
        self.norms: list[DenseCall] = []
        self.preactivations: list[Tensor] = []
        self.choices: list[Tensor] = []
        self.wraps = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        given = [*args, *(kwargs or {}).values()]
        if name in PIECEWISE and given[0].requires_grad:
            self.preactivations.append(given[0].detach().clone())
        if name in CHOOSING and given[0].requires_grad:
            rival = args[1] if len(args) > 1 else (kwargs or {}).get("dim", (kwargs or {}).get("other"))
            self.choices.append(CHOOSING[name] * _options(given[0].detach(), rival))
        result = func(*args, **(kwargs or {}))
        if name in ARITHMETIC and isinstance(result, Tensor) and result.dtype in SHORT:
            self.wraps = True
        if name == "linear" and len(args) >= 2:
            bias = given[2] if len(given) > 2 else None
            self.dense.append(DenseCall(inputs=args[0], weight=args[1], bias=bias, outputs=result))
            return result.clone()  # an in-place activation must not overwrite what we keep
        if func is torch.nn.functional.layer_norm and kwargs["weight"] is not None:
            normalised = func(args[0].detach(), args[1], eps=kwargs["eps"])
            self.norms.append(
                DenseCall(inputs=normalised, weight=kwargs["weight"], bias=kwargs["bias"], outputs=result)
            )
            return result.clone()
        return result


def _options(values: Tensor, rival: object) -> Tensor:
    """A maximum is taken against a second tensor, along an axis, or else over everything."""
    if isinstance(rival, Tensor):
        return torch.stack(torch.broadcast_tensors(values, rival.detach()), dim=-1)
    return values.movedim(rival, -1) if isinstance(rival, int) else values.flatten()
