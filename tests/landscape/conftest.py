import pytest

from rlbias_core.landscape import _compiled_elimination


@pytest.fixture(params=["compiled", "torch"])
def route(request, monkeypatch):
    """Run a test on the CPU's own elimination, and on the one that a GPU runs."""
    if request.param == "torch":
        monkeypatch.setattr(_compiled_elimination, "serves", lambda device: False)
