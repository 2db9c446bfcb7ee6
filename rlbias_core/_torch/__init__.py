"""All handling of a user's module: calling it, its inputs, precision, devices, seeds, and the probe.

We call the module itself, and never a copy of it, which a closure would not follow. Where other parameters or another
precision are needed, it holds them for the length of a call. Every shortcut is first probed against its plain pass.
"""

from rlbias_core._torch.calling import (
    call_with,
    copies_of,
    dense_layers,
    evaluating,
    has_hooks,
    is_stock,
    on_copies,
    rehearse,
    set_mode,
)
from rlbias_core._torch.cuda import cuda_allocations, cuda_flags
from rlbias_core._torch.devices import Device, as_setting, asked_for, device_of, pick_device, with_float64
from rlbias_core._torch.inputs import Form, as_floats, as_tensor, input_form
from rlbias_core._torch.modes import Float64, scripts_in_float64, undetached, with_gradients
from rlbias_core._torch.moving import device_for, device_for_large_work, on_device
from rlbias_core._torch.parameters import assign, count_trainable, flat_gradient, flatten, trainable, unflatten
from rlbias_core._torch.precision import check_copies, in_float64, precision_of
from rlbias_core._torch.probe import (
    FEW,
    agree,
    close,
    is_pure,
    is_repeatable,
    rows_are_independent,
    two_orders,
)
from rlbias_core._torch.seeds import generators_of, numpy_seeded, seeded
from rlbias_core._torch.snapshots import snapshot
from rlbias_core._torch.stacking import Stack, check_stackable
from rlbias_core._torch.threads import interruptibly
from rlbias_core._torch.tracing import DenseCall, Trace

__all__ = [
    "FEW",
    "DenseCall",
    "Device",
    "Float64",
    "Form",
    "Stack",
    "Trace",
    "agree",
    "as_floats",
    "as_setting",
    "as_tensor",
    "asked_for",
    "assign",
    "call_with",
    "check_copies",
    "check_stackable",
    "close",
    "copies_of",
    "count_trainable",
    "cuda_allocations",
    "cuda_flags",
    "dense_layers",
    "device_for",
    "device_for_large_work",
    "device_of",
    "evaluating",
    "flat_gradient",
    "flatten",
    "generators_of",
    "has_hooks",
    "in_float64",
    "input_form",
    "interruptibly",
    "is_pure",
    "is_repeatable",
    "is_stock",
    "numpy_seeded",
    "on_copies",
    "on_device",
    "pick_device",
    "precision_of",
    "rehearse",
    "rows_are_independent",
    "scripts_in_float64",
    "seeded",
    "set_mode",
    "snapshot",
    "trainable",
    "two_orders",
    "undetached",
    "unflatten",
    "with_float64",
    "with_gradients",
]
