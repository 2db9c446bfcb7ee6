"""The semi-gradient near a point: its spectrum and kinks, the verdict, the forecast, and sections of its force."""

from rlbias_core.value.stability.forecasting import FORECAST_ROWS, Forecast, forecast
from rlbias_core.value.stability.jacobian import MAX_ROWS, spectrum
from rlbias_core.value.stability.kinks import Flow
from rlbias_core.value.stability.overshoot import headroom
from rlbias_core.value.stability.precise import precisely, rewards_of
from rlbias_core.value.stability.ranges import possible_values
from rlbias_core.value.stability.ranking import largest_first, ranks
from rlbias_core.value.stability.scales import Scales
from rlbias_core.value.stability.sections import Section, row_growth, section
from rlbias_core.value.stability.verdict import Stability, judge, stability

__all__ = [
    "FORECAST_ROWS",
    "MAX_ROWS",
    "Flow",
    "Forecast",
    "Scales",
    "Section",
    "Stability",
    "forecast",
    "headroom",
    "judge",
    "largest_first",
    "possible_values",
    "precisely",
    "ranks",
    "rewards_of",
    "row_growth",
    "section",
    "spectrum",
    "stability",
]
