import pytest

from rlbias_core.landscape import _fast


@pytest.fixture(params=["compiled", "torch"])
def route(request, monkeypatch):
    """Run a test on the CPU's own elimination, and on the one that a GPU runs."""
    if request.param == "torch":
        monkeypatch.setattr(_fast, "serves", lambda device: False)
