"""A long call can be stopped, a vast one is refused, and neither loses what was done."""

import signal
import threading

import numpy as np
import pytest
import torch

from rlbias_core._waiting import interruptibly
from rlbias_core.diagnose import diagnose_q
from rlbias_core.problems import four_states
from rlbias_core.value import Phase, linear_q, spectrum, stability, train_q

BATCH = four_states.batch()


@pytest.mark.parametrize(
    "call",
    [
        lambda q: train_q(q, BATCH, 0.9, [Phase("semi", 10**12, 0.1)]),
        lambda q: stability(q, BATCH, 0.9, flow_steps=10**12),
        lambda q: diagnose_q(q, BATCH, 0.9, probes=10**5),
    ],
)
def test_what_cannot_fit_is_refused(call):
    with pytest.raises(ValueError, match="past the limit of"):
        call(linear_q(BATCH, [0, 1]))


def test_ctrl_c_does_not_wait_for_the_call_to_end():
    release, ended = threading.Event(), threading.Event()

    def endless(matrix):
        signal.raise_signal(signal.SIGINT)
        release.wait(60)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        interruptibly(endless, np.eye(600))
    assert not ended.is_set()
    release.set()


def test_the_eigenvalues_are_found_where_ctrl_c_can_leave_them(monkeypatch):
    monkeypatch.setattr("rlbias_core._waiting.SMALL", 0)
    threads = []
    eigh = torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: threads.append(threading.current_thread()) or eigh(matrix))
    spectrum(linear_q(BATCH, [0, 1]), BATCH, 0.9)
    assert threads and threading.current_thread() not in threads


def test_a_watch_that_cannot_take_a_diverged_network_loses_nothing():
    def watch(q):
        return spectrum(q, BATCH, 0.9)[0].real

    q = linear_q(BATCH, [0, 4]).float()
    q.register_forward_hook(lambda *_: None)  # keeps every step in float32
    run = train_q(q, BATCH, 0.9, [Phase("semi", 2, 0.1), Phase("semi", 9, 3e38, 0.9)], watch=watch, watch_every=1)
    assert run.diverged and len(run.loss) == 3 and np.isfinite(run.watched).all() and q.weight.isfinite().all()
