"""Ctrl-C during compiled work, and the slices that let it through."""

import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rlbias_core import _waiting
from rlbias_core.mdp import Transitions
from rlbias_core.policy import PolicyConfig, train_policy
from rlbias_core.problems import four_states
from rlbias_core.value import linear as model
from rlbias_core.value import linear_force, trajectories

CALLS = ["long_path", "many_paths", "long_epoch"] + ["simulation"] * 20
WORKER = """
import signal, sys
import numpy as np
from rlbias_core.policy import _kernel as kernel
from rlbias_core.policy._mujoco import BatchSimulator
from rlbias_core.problems import four_states
from rlbias_core.value import trajectories

def long_path(scale):
    trajectories(four_states.batch(), 0.9, [(-2, 1)], steps=scale**2, lr=0.1, every=10**9)

def many_paths(scale):
    trajectories(four_states.batch(), 0.9, np.tile((-2, 1), (scale, 1)), steps=scale, lr=0.1, every=10**9)

def long_epoch(scale):
    theta = np.zeros(16 * 5001 + 16 * 17 + 2 * 17)
    samples = (np.ones((1, 5000)), np.zeros((1, 1)), np.zeros(1), np.ones(1), np.ones(1))
    settings = kernel.Settings(kernel.ADAM, 1e-9, 0.0, 0.0, 0.0, 0)
    kernel.take_epoch(theta, np.zeros((2, len(theta))), samples, np.zeros(scale, int), 2, settings)

def simulation(scale, world=BatchSimulator("Reacher-v5", 256)):
    for _ in range(scale):
        world._outcome(np.arange(256, dtype=np.int32))

signal.signal(signal.SIGINT, signal.default_int_handler)
for name in sys.argv[1:]:
    globals()[name](1)
    try:
        print("started", flush=True)
        globals()[name](10**6)
    except BaseException as error:
        print(type(error).__name__, flush=True)
"""


def test_ctrl_c_stops_each_long_call():
    with subprocess.Popen([sys.executable, "-c", WORKER, *CALLS], stdout=subprocess.PIPE, encoding="utf-8") as worker:
        try:
            for name in CALLS:
                assert worker.stdout.readline() == "started\n"
                time.sleep(0.02 if name == "simulation" else 0.5)
                patience = threading.Timer(10, worker.kill)
                patience.start()
                worker.send_signal(signal.SIGINT)
                answer = worker.stdout.readline()
                patience.cancel()
                assert answer == "KeyboardInterrupt\n", name
        finally:
            worker.kill()


def paths():
    return trajectories(four_states.batch(), 0.9, [(-2, 3), (-2, 1), (-2, 3)], steps=800, lr=20, every=7).theta


def parameters():
    run = train_policy("CartPole-v1", PolicyConfig(epochs=3, optimizer="adam"))
    return np.concatenate([each.detach().ravel() for each in run.policy.parameters()])


def forces():
    return linear_force(four_states.batch(), 0.9)(np.linspace(-3, 3, 2000).reshape(100, 10, 2))


@pytest.mark.parametrize("work", [paths, parameters, forces])
def test_slices_change_no_bit(work, monkeypatch):
    whole = work()
    monkeypatch.setattr(_waiting, "WORK_AT_ONCE", 1000)
    monkeypatch.setattr(model, "WORK_AT_ONCE", 1000)
    assert_array_equal(work(), whole)


def test_a_diverged_path_ends_at_once():
    assert trajectories(four_states.batch(), 0.9, [(-2, 3)], steps=10**13, lr=20, every=10**12).diverged.all()


@pytest.mark.parametrize(
    ("starts", "steps", "every", "message"),
    [
        ([(0, 0)], 1e30, 1e29, "limit is 10,000,000,000,000 steps"),
        (np.zeros((10**5, 2)), 10**9, 10**9, "limit is 10,000,000,000,000 steps"),
        ([(0, 0)], 10**10, 1, "more than 268,435,456 numbers"),
        (np.zeros((0, 2)), 10**12, 1, "at least one start"),
    ],
)
def test_paths_that_cannot_fit_are_refused(starts, steps, every, message):
    with pytest.raises(ValueError, match=message):
        trajectories(four_states.batch(), 0.9, starts, steps=steps, lr=0.1, every=every)


def test_a_model_that_cannot_fit_is_refused():
    states = np.ones((10**4, 100))
    zeros = np.zeros(10**4, int)
    batch = Transitions(states, zeros, zeros, states, zeros.astype(bool), n_actions=10**4)
    with pytest.raises(ValueError, match="limit of 8 GB"):
        linear_force(batch, 0.9)(np.zeros(10**6))
