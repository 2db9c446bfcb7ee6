"""Named protocols, the sweep runner and the ``rlbias`` command."""

from rlbias_core.experiments.catalogue import PROTOCOLS, reproduce
from rlbias_core.experiments.protocol import Protocol
from rlbias_core.experiments.sweep import run_sweep
from rlbias_core.experiments.value_studies import escaped

__all__ = ["PROTOCOLS", "Protocol", "escaped", "reproduce", "run_sweep"]
