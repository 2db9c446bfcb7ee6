"""Room for an N × N matrix."""

import numpy as np
import torch
from torch import Tensor


def square_zeros(like: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a square of zeros, with as many rows as ``like`` and on its device.

    NumPy asks Linux for large pages of memory and torch does not, so NumPy's are several times quicker to fill.
    """
    shape = len(like), len(like)
    if not like.is_cpu:
        return like.new_zeros(shape, dtype=dtype)
    return torch.from_numpy(np.zeros(shape, torch.finfo(dtype).dtype))
