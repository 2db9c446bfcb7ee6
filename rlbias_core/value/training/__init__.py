"""Take an update's steps, through a list of phases."""

from rlbias_core.value.training.ensemble import train_q_ensemble
from rlbias_core.value.training.history import History
from rlbias_core.value.training.loop import fastest_stepper, train_q, train_update
from rlbias_core.value.training.phases import Phase, longest_chunk

__all__ = ["History", "Phase", "fastest_stepper", "longest_chunk", "train_q", "train_q_ensemble", "train_update"]
