"""The same elimination, compiled for a CPU.

It takes one box at a time, depth first, so that small boxes stay in the cache.
"""

from rlbias_core.landscape._fast.solve import log_solutions, serves

__all__ = ["log_solutions", "serves"]
