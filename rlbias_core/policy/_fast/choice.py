"""Whether the compiled code may stand in for a policy."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from rlbias_core._checks import Array
from rlbias_core._torch import FEW, close, flatten, is_stock
from rlbias_core.policy._fast import kernel
from rlbias_core.policy.network import HIDDEN, PolicyNetwork, Spaces
from rlbias_core.policy.probe import probe_log_probability, probe_samples


@torch.no_grad()
def is_compiled(policy: nn.Module) -> bool:
    """Whether the compiled code computes exactly this policy."""
    if type(policy) is not PolicyNetwork or not is_stock(policy, PolicyNetwork, nn.ModuleList, nn.Linear):
        return False
    inputs, *_, outputs = policy.widths
    shapes: list[tuple[int, ...]] = [(0 if policy.discrete else outputs,)]
    for width, next_width in pairwise((inputs, HIDDEN, HIDDEN, outputs)):
        shapes += [(next_width, width), (next_width,)]
    parameters = list(policy.parameters())
    expected = [(shape, torch.float64, True) for shape in shapes]
    if [(each.shape, each.dtype, each.requires_grad) for each in parameters] != expected:
        return False
    spaces = Spaces((inputs,), outputs, policy.discrete)
    compiled = kernel.log_probabilities(flatten(parameters).cpu().numpy(), *probe_samples(spaces), outputs)
    return close(torch.from_numpy(compiled), probe_log_probability(policy, spaces, np.arange(FEW)).cpu())


def flat_observations(observations: Array) -> Array:
    """Return observations as the kernel takes them: float64, one flat row each."""
    if observations.ndim == 2 and observations.dtype == float:
        return observations
    return observations.reshape(len(observations), -1).astype(float)
