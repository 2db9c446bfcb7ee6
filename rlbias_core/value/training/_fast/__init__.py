"""Faster ways to take the plain stepper's steps. ``benchmarks/fast_paths.py`` measures each against it."""

from rlbias_core.value.training._fast.choice import stepper_for
from rlbias_core.value.training._fast.stacked import StackedStepper, stacked_stepper_for

__all__ = ["StackedStepper", "stacked_stepper_for", "stepper_for"]
