"""Which device a call gets: the one named, then ``RLBIAS_DEVICE``, then the default."""

import pytest
import torch

from rlbias_core._torch.devices import pick_device


@pytest.fixture
def two_cards(monkeypatch):
    monkeypatch.delenv("RLBIAS_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


@pytest.mark.parametrize(
    ("named", "setting", "gains", "expected"),
    [
        (None, "", False, "cpu"),
        (None, "  ", True, "cuda"),
        (None, "cpu", True, "cpu"),
        (None, " CUDA: 1 ", False, "cuda:1"),
        ("cpu", "cuda", True, "cpu"),
        ("cuda", "nonsense", False, "cuda"),
    ],
)
def test_the_order_of_precedence(two_cards, monkeypatch, named, setting, gains, expected):
    monkeypatch.setenv("RLBIAS_DEVICE", setting)
    assert pick_device(named, gains) == torch.device(expected)


@pytest.mark.parametrize(("setting", "cause"), [("gpu", "must be"), ("cuda:2", "absent"), ("mps", "no float64")])
def test_a_bad_setting_is_named(two_cards, monkeypatch, setting, cause):
    monkeypatch.setenv("RLBIAS_DEVICE", setting)
    with pytest.raises(ValueError, match=f"^RLBIAS_DEVICE .*{cause}"):
        pick_device(None)
