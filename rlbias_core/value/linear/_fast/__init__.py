"""Steps of a small linear model, compiled."""

from rlbias_core.value.linear._fast.descent import COMPILED_UP_TO, CompiledRows, descend, follow

__all__ = ["COMPILED_UP_TO", "CompiledRows", "descend", "follow"]
