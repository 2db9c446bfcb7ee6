"""CUDA and MPS, simulated with the CPU's own numbers. A mark on a tensor's memory says where it pretends to be.

It refuses what the real devices refuse: tensors from two devices in one operation, NumPy's view of one, float64 on MPS,
and a gradient through cuDNN's recurrent layers. It also refuses a scattered sum that CUDA might take in any order.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "_parse_to", "view_as", "expand_as"}
SCATTERS = {"index_add", "index_add_"}
SCATTER_BACKWARDS = {"gather", "index_select", "conv1d", "conv2d"}


def memory(tensor):
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor.untyped_storage()


def place(tensor):
    return getattr(memory(tensor), "place", "cpu")


def tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class Devices(TorchFunctionMode):
    """``allocations`` counts the tensors that were made off the CPU, and ``products`` lists where each layer ran."""

    def __init__(self):
        self.allocations = 0
        self.products = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name == "device" and function is not torch.device:
            return torch.device("cpu") if place(args[0]) == "cpu" else torch.device(place(args[0]), 0)
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{place(args[0])}"
        if name in MAY_MIX or function is torch.device:
            return function(*args, **kwargs)
        if name in ("to", "cpu") or (name == "numpy" and kwargs.get("force")):
            return self.move(name, *args, **kwargs)
        given = tensors((args, kwargs))
        where = self.common_place(name, given)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            where = torch.device(kwargs["device"]).type
            kwargs["device"] = "cpu"
        if name == "as_tensor" and given:
            return self.move("to", given[0], where, kwargs.get("dtype"))
        if name == "as_tensor" and where != "cpu":
            function = torch.tensor
        self.check(name, where, given)
        return self.mark(function(*args, **kwargs), where)

    def common_place(self, name, given):
        if name in ("__getitem__", "__setitem__", "new_tensor") and place(given[0]) != "cpu":  # indices may be anywhere
            return place(given[0])
        places = {place(each) for each in given if each.ndim or place(each) != "cpu"}
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {places}.")
        return places.pop() if places else "cpu"

    def check(self, name, where, given):
        if name in ("linear", "addmm", "matmul"):
            self.products.append(where)
        if name in ("numpy", "__array__") and where != "cpu":
            raise TypeError(f"can't convert {where} device type tensor to numpy.")
        if where != "cuda":
            return
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in given)
        if name in ("lstm", "gru", "rnn_tanh", "rnn_relu") and learns and torch.backends.cudnn.enabled:
            raise RuntimeError("cudnn RNN backward can only be called in training mode, and only once.")
        if name in ("scaled_dot_product_attention", "multi_head_attention_forward") and learns:
            strict = torch.get_deterministic_debug_mode() == 2
            assert strict or not torch.backends.cuda.mem_efficient_sdp_enabled(), "Attention would not repeat."
        scatters = name in SCATTERS or (name in SCATTER_BACKWARDS and learns)
        if name in ("put_", "cumsum") or (scatters and not torch.are_deterministic_algorithms_enabled()):
            raise AssertionError(f"{name} would not be deterministic.")

    def move(self, name, tensor, *args, copy=False, **kwargs):
        if name != "to":
            moved = self.move("to", tensor, "cpu")
            return moved if name == "cpu" else moved.numpy(force=True)
        if args and isinstance(args[0], Tensor):
            args = (place(args[0]), args[0].dtype)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        where = place(tensor) if device is None else device.type
        if place(tensor) == "mps" and dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64.")
        return self.mark(tensor.to(dtype=dtype, copy=copy or where != place(tensor)), where)

    def mark(self, result, where):
        for tensor in tensors(result) if where != "cpu" else []:
            if where == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64.")
            memory(tensor).place = where
            self.allocations += 1
        return result


@contextmanager
def simulated():
    """Give torch one CUDA device and one of MPS."""
    with ExitStack() as undo, Devices() as devices:
        answers = {"is_available": True, "is_initialized": True, "device_count": 1, "current_device": 0}
        for name, answer in answers.items():
            undo.enter_context(patch.object(torch.cuda, name, lambda answer=answer: answer))
        replacements = {
            "torch.accelerator.current_accelerator": lambda **_: None,  # or an optimiser's step asks the real driver
            "torch.cuda.memory_stats": lambda _: {"allocation.all.allocated": devices.allocations},
            "torch.accelerator.device_index": nullcontext,
            "torch.backends.cudnn.is_acceptable": lambda _: False,
            "rlbias_core._waiting.SMALL": float("inf"),  # another thread would not see the marks
        }
        for kind in ("cuda", "mps"):
            generator = torch.Generator()
            replacements |= {
                f"torch.{kind}.manual_seed": generator.manual_seed,
                f"torch.{kind}.get_rng_state": lambda _, generator=generator: generator.get_state(),
                f"torch.{kind}.set_rng_state": lambda state, _, generator=generator: generator.set_state(state),
            }
        for name, replacement in replacements.items():
            undo.enter_context(patch(name, replacement))
        yield devices
