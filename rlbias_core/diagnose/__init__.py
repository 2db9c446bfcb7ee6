"""One-call reports on your own update, Q-network or policy."""

from rlbias_core.diagnose.forecasting import Forecast, forecast
from rlbias_core.diagnose.policies import diagnose_policy
from rlbias_core.diagnose.policy_report import PolicyReport
from rlbias_core.diagnose.q_report import QReport
from rlbias_core.diagnose.values import diagnose_q, diagnose_update

__all__ = ["Forecast", "PolicyReport", "QReport", "diagnose_policy", "diagnose_q", "diagnose_update", "forecast"]
