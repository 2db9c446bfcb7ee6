"""A verdict from a few modes is the one from all of them, and the others are there when they are read."""

import copy
import dataclasses
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from torch import nn

from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.problems import switching
from rlbias_core.value import Phase, Stability, spectrum, stability, train_q
from rlbias_core.value.stability import _fast, deferred, jacobian
from rlbias_core.value.stability._fast import leading

ROWS = 300


@pytest.fixture(autouse=True)
def few_rows_are_enough(monkeypatch):
    monkeypatch.setattr(leading, "PAYS_FROM", 100)


def solved(seed=0, features=4, gamma=0.9, activation=nn.Tanh, distinct=ROWS):
    rng = np.random.default_rng(seed)
    q = switching.relu_network((features, 48, 48, 2), seed).double()
    q[1] = q[3] = activation()
    picked = np.arange(ROWS) % distinct
    states = rng.normal(size=(2, ROWS, features))[:, picked]
    actions = rng.integers(2, size=ROWS)[picked]
    now, then = q(torch.tensor(states)).detach().numpy()
    rewards = now[range(ROWS), actions] - gamma * then.max(1)
    return q, Transitions(states[0], actions, rewards, states[1], np.zeros(ROWS), 2, rng.uniform(1, 2, ROWS)), gamma


def plainly(monkeypatch, *problem, **options):
    with monkeypatch.context() as patch:
        patch.setattr(_fast, "leading_modes", lambda *_: None)
        return stability(*problem, **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("options", "verdict"), [({}, "saddle"), ({"features": 30, "gamma": 0.3}, "stable")])
def test_the_verdict_and_modes_are_the_plain_ones(options, verdict, seed, spy, monkeypatch):
    problem = solved(seed, **options)
    full_solves = spy(jacobian, "_solve")
    fast = stability(*problem)
    assert fast.is_deferred and not full_solves
    plain = plainly(monkeypatch, *problem)
    assert fast.verdict == plain.verdict == verdict and fast.reason == plain.reason and not plain.is_deferred
    assert_allclose(fast.leading, plain.leading, rtol=1e-6)
    assert_allclose(abs((fast.modes.conj() * plain.modes).sum(1)), 1, atol=1e-8)
    assert fast.zero == pytest.approx(plain.zero, rel=1e-9)
    assert_allclose(fast.eigenvalues, plain.eigenvalues, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({"distinct": 40}, {}),
        ({"distinct": ROWS - 1, "features": 30, "gamma": 0.3}, {}),  # a zero is its rightmost eigenvalue
        ({}, {"tolerance": 0.01}),
    ],
)
def test_what_a_few_modes_cannot_decide_is_solved_in_full(options, arguments, monkeypatch):
    result = stability(*solved(**options), **arguments)
    plain = plainly(monkeypatch, *solved(**options), **arguments)
    assert not result.is_deferred and result.verdict == plain.verdict
    assert_array_equal(result.eigenvalues, plain.eigenvalues)


def test_a_kink_is_followed_as_it_is_plainly(spy, monkeypatch):
    q, batch, gamma = solved(activation=nn.ReLU)
    q[0].weight.data[0] = q[0].bias.data[0] = 0
    arguments = {"max_residual": 10, "flow_steps": 10}
    plain = plainly(monkeypatch, q, batch, gamma, **arguments)
    full_solves = spy(jacobian, "_solve")
    fast = stability(q, batch, gamma, **arguments)
    assert fast.on_kink and fast.verdict == plain.verdict and len(full_solves) < len(fast.flow.top)
    assert_allclose(fast.flow.top, plain.flow.top, rtol=1e-6)
    assert_allclose(fast.flow.time, plain.flow.time, rtol=1e-6)


def planted(seed, extras):
    """Return M and its ``own``. M has slow modes that grow, a crowd that decays, and these eigenvalues."""
    rng = np.random.default_rng(seed)
    rates = np.geomspace(1e-6, 1, 200)
    crowd = -rates[::2] * np.exp(1j * rng.uniform(-1, 1, 100))
    values = np.array([3e-6, 2e-6, 1.5e-6, *extras, *crowd])
    blocks = [[[z.real, z.imag], [-z.imag, z.real]] if z.imag else [[z.real]] for z in values]
    size = sum(map(len, blocks))
    basis = np.eye(size) + 0.3 * rng.standard_normal((size, size)) / np.sqrt(size)
    matrix = basis @ block_diag(*blocks) @ np.linalg.inv(basis)
    return torch.tensor(matrix), torch.tensor(np.diag(np.geomspace(2e-6, 1, size)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("extras", [[], [0.3], [0.01, 0.02], [1e-3 + 2e-3j], [1e-5 + 1e-4j], [3e-6], [0.1, 0.1]])
def test_modes_far_from_the_first_search_are_found(extras, seed, monkeypatch):
    monkeypatch.setattr(leading, "WIDTH", 80)
    matrix, own = planted(seed, extras)
    truth = np.sort(np.linalg.eigvals(matrix.numpy()).real)[::-1]
    assert_allclose(leading.leading_modes(matrix, own, 1e-9).eigenvalues.real, truth[:3], rtol=1e-6)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", [{"gamma": 0.99}, {"features": 6, "gamma": 0.3}], ids=["left", "far right"])
def test_one_check_is_enough_wherever_the_first_pole_lies(options, seed, monkeypatch):
    monkeypatch.setattr(leading, "CHECKS", 1)
    fast = stability(*solved(seed, **options))
    assert fast.is_deferred
    assert_allclose(fast.leading, plainly(monkeypatch, *solved(seed, **options)).leading, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("extra", [2.5e-6 + 0.5j, 1e-4 + 0.03j, 1.6e-6 + 1e-3j])
def test_a_mode_that_barely_grows_and_turns_fast_is_never_passed_over(extra, seed, monkeypatch):
    monkeypatch.setattr(leading, "WIDTH", 50)
    monkeypatch.setattr(leading, "CHECKS", 1)
    assert leading.leading_modes(*planted(seed, []), 1e-9) is not None
    assert leading.leading_modes(*planted(seed, [extra]), 1e-9) is None


@pytest.mark.parametrize("rates", [[-1.0] * 200, [1.0, 1.0, 1.0, 1.0] + [-1.0] * 196, [1.0] * 200])
def test_equal_modes_are_left_to_the_plain_solve(rates):
    own = torch.eye(200, dtype=torch.float64)
    assert leading.leading_modes(own * own.new_tensor(rates), own, 1e-9) is None


def test_the_result_is_still_its_dataclass_after_more_training(spy):
    q, batch, gamma = solved()
    expected = spectrum(q, batch, gamma)
    results = [stability(q, batch, gamma) for _ in range(5)]
    train_q(q, batch, 0.1, [Phase("semi", 20, 0.05)])
    full_solves = spy(jacobian, "_solve")
    shallow = copy.copy(results[0])
    assert "verdict='saddle'" in repr(shallow) and "and more" in repr(shallow) and not full_solves
    assert shallow.eigenvalues is results[0].eigenvalues and len(full_solves) == 1
    stored = pickle.dumps(results[1])
    assert len(stored) < 8 * ROWS**2 and b"Deferred" not in stored
    twins = [
        shallow,
        pickle.loads(stored),
        copy.deepcopy(results[2]),
        dataclasses.replace(results[3], reason=""),
        Stability(**dataclasses.asdict(results[4])),
    ]
    for twin in twins:
        assert type(twin.eigenvalues) is np.ndarray
        assert_array_equal(twin.eigenvalues, expected)
    assert dataclasses.fields(Stability)[2].name == "eigenvalues"
    assert dataclasses.replace(shallow, eigenvalues=np.ones(1)).leading.tolist() == [1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        shallow.eigenvalues = expected


def test_the_matrices_are_let_go_and_only_so_many_are_held(spy, monkeypatch):
    gc.collect()
    monkeypatch.setattr(deferred, "MAX_HELD", 2.5 * 16 * ROWS**2)
    calls = spy(_fast, "leading_modes")
    results = [stability(*solved()) for _ in range(4)]
    matrices = [weakref.ref(matrix) for matrix, *_ in calls]
    calls.clear()
    assert [matrix() is not None for matrix in matrices] == [True, True, False, False]
    assert_array_equal(results[0].eigenvalues, results[3].eigenvalues)
    del results[1]
    assert not any(matrix() is not None for matrix in matrices)


def test_a_report_reads_only_the_leading_eigenvalues(spy):
    full_solves = spy(jacobian, "_solve")
    report = diagnose_q(*solved(), probes=3)
    page = report._repr_html_()
    assert "and more" in page and "doubles in about" in str(report) and report.as_dict() and not full_solves
    assert report.growth.sum() == pytest.approx(report.stability.eigenvalues[0].real, rel=1e-6)


def test_ctrl_c_can_leave_a_factorisation_and_a_later_reading(monkeypatch):
    monkeypatch.setattr("rlbias_core._torch.threads.SMALL", 0)
    threads = []
    factorise = torch.linalg.lu_factor_ex

    def recording(matrix, out):
        threads.append(threading.current_thread())
        return factorise(matrix, out=out)

    monkeypatch.setattr(torch.linalg, "lu_factor_ex", recording)
    result = stability(*solved())
    assert threads and threading.current_thread() not in threads

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jacobian, "interruptibly", interrupted)
        result.eigenvalues.max()
    assert_allclose(result.eigenvalues[:3], result.leading, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-25, 1e-19, 1e21, 1e25])
def test_the_features_units_only_rescale_the_modes(unit):
    def judged(unit):
        rng = np.random.default_rng(0)
        states = unit * np.diag(10 ** rng.uniform(-1, 1, ROWS))
        q = nn.Linear(ROWS, 1, bias=False).double()
        nn.init.zeros_(q.weight)
        zeros = np.zeros(ROWS, int)
        return stability(q, Transitions(states, zeros, zeros, rng.permutation(states), zeros), 0.9)

    scaled, usual = judged(unit), judged(1)
    assert scaled.is_deferred and scaled.verdict == usual.verdict
    assert_allclose(scaled.leading / unit**2, usual.leading, rtol=1e-6)


def test_a_results_attributes_can_be_saved_as_arrays(tmp_path):
    result = stability(*solved())
    assert result.is_deferred
    np.savez(tmp_path / "result.npz", **vars(result))
    assert_array_equal(np.load(tmp_path / "result.npz")["eigenvalues"], result.eigenvalues)
    assert vars(result)["eigenvalues"][-1] == result.eigenvalues[-1]
