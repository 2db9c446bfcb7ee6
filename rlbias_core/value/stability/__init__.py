"""The semi-gradient near a point: its spectrum, its kinks, the verdict, and sections through its force."""

from rlbias_core.value.stability.jacobian import MAX_ROWS, spectrum
from rlbias_core.value.stability.kinks import Flow
from rlbias_core.value.stability.precise import possible_values, precisely, rewards_of
from rlbias_core.value.stability.sections import Section, row_growth, section
from rlbias_core.value.stability.verdict import Stability, judge, stability

__all__ = [
    "MAX_ROWS",
    "Flow",
    "Section",
    "Stability",
    "judge",
    "possible_values",
    "precisely",
    "rewards_of",
    "row_growth",
    "section",
    "spectrum",
    "stability",
]
