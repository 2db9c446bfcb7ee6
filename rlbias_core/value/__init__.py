"""The temporal-difference update, its two forces, and where they come to rest."""

from rlbias_core.value.linear import (
    FixedPoint,
    Trajectories,
    fixed_points,
    linear_force,
    linear_loss,
    linear_q,
    segment_cosine,
    trajectories,
)
from rlbias_core.value.stability import Flow, Stability, spectrum, stability
from rlbias_core.value.training import History, Phase, train_q, train_q_ensemble, train_update
from rlbias_core.value.update import TDUpdate, bellman_force, bellman_loss

__all__ = [
    "FixedPoint",
    "Flow",
    "History",
    "Phase",
    "Stability",
    "TDUpdate",
    "Trajectories",
    "bellman_force",
    "bellman_loss",
    "fixed_points",
    "linear_force",
    "linear_loss",
    "linear_q",
    "segment_cosine",
    "spectrum",
    "stability",
    "train_q",
    "train_q_ensemble",
    "train_update",
    "trajectories",
]
