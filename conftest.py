"""Tests and the chapters' kernels get one thread each, also when pytest is started without ``make``."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
