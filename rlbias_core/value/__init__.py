"""Temporal-difference updates: their forces, their training runs, and the stability of their fixed points."""

from rlbias_core.value.ensemble import train_q_ensemble
from rlbias_core.value.equilibria import FixedPoint, fixed_points, segment_cosine
from rlbias_core.value.linear import linear_force, linear_loss, linear_q
from rlbias_core.value.paths import Trajectories, trajectories
from rlbias_core.value.perturbation import Flow
from rlbias_core.value.spectra import spectrum
from rlbias_core.value.steps import Phase
from rlbias_core.value.training import History, train_q, train_update
from rlbias_core.value.update import TDUpdate, bellman_force, bellman_loss
from rlbias_core.value.verdict import Stability, stability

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
