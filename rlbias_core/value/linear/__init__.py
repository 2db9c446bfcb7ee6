"""The closed-form model Q(s, a) = φ(s) · θ(a): its force, fixed points and trajectories."""

from rlbias_core.value.linear._fast import COMPILED_UP_TO, CompiledRows, descend
from rlbias_core.value.linear.equilibria import FixedPoint, fixed_points, segment_cosine
from rlbias_core.value.linear.model import LinearProblem, linear_force, linear_loss, linear_q
from rlbias_core.value.linear.paths import Trajectories, trajectories

__all__ = [
    "COMPILED_UP_TO",
    "CompiledRows",
    "FixedPoint",
    "LinearProblem",
    "Trajectories",
    "descend",
    "fixed_points",
    "linear_force",
    "linear_loss",
    "linear_q",
    "segment_cosine",
    "trajectories",
]
