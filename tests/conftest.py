import os

import pytest
import torch

from rlbias_core.landscape import chains

chains.COMPILE_AFTER = 0  # or a landscape's last digits would depend on the tests before it

if torch.cuda.is_available():  # or large work would miss the CPU's fast paths, which the tests look for
    os.environ["RLBIAS_DEVICE"] = "cpu"


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The thread count changes rounding, and these problems are too small to gain from more."""
    torch.set_num_threads(1)


@pytest.fixture
def spy(monkeypatch):
    """Record the calls of a function or method, which still runs."""

    def watch(owner, name):
        calls = []
        original = getattr(owner, name)

        def recording(*arguments, **options):
            calls.append(arguments)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, recording)
        return calls

    return watch
