import pytest

from rlbias_core.landscape import chains


@pytest.fixture(params=["compiled", "torch"])
def route(request, monkeypatch):
    """Run a test on the CPU's own elimination, and on the one that a GPU runs."""
    if request.param == "torch":
        monkeypatch.setattr(chains, "COMPILE_AFTER", float("inf"))
