"""Where work goes, and that it runs there, on simulated devices."""

import copy
from functools import partial

import numpy as np
import on_gpu
import paths
import pytest
import torch
from numpy.testing import assert_allclose
from simulated import simulated
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from rlbias_core._torch.devices import CUDA_FROM
from rlbias_core.diagnose import diagnose_policy, diagnose_q, diagnose_update
from rlbias_core.experiments import PROTOCOLS, Protocol, run_sweep
from rlbias_core.experiments.cli import main
from rlbias_core.policy import collect, exact_gradient, sampled_gradients, train_policy, train_policy_ensemble
from rlbias_core.problems import alias, switching
from rlbias_core.results import load
from rlbias_core.sb3 import pick_device, policy_of, update_of
from rlbias_core.value import Phase, TDUpdate, spectrum, train_q, train_q_ensemble, train_update

BATCH, CONFIG = paths.BATCH, paths.CONFIG
MDP = alias.corridor(0.9, 3).mdp
STEPS = [Phase("semi", 4, 0.01, momentum=0.5)]


@pytest.fixture
def devices(monkeypatch):
    monkeypatch.setenv("RLBIAS_DEVICE", "")
    with simulated() as seen:
        yield seen


def places(devices, work):
    """Return where each layer of some work ran."""
    devices.products.clear()
    work()
    return list(devices.products)


class Closure(nn.Module):
    """It works only on the CPU."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.shift = lambda values: values + torch.ones(values.shape[1])

    def forward(self, states):
        return self.shift(self.inner(states))


@pytest.mark.parametrize("name", paths.PATHS)
def test_each_path_passes_the_gpu_check_and_restores_the_flags(devices, monkeypatch, name):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    on_gpu.check("cuda", name)
    assert torch.backends.cudnn.enabled and torch.backends.cudnn.benchmark
    assert torch.get_deterministic_debug_mode() == 0 and torch.backends.cuda.mem_efficient_sdp_enabled()


@pytest.fixture
def all_is_large(monkeypatch):
    for measure in CUDA_FROM:
        monkeypatch.setitem(CUDA_FROM, measure, 1)


def test_by_default_small_work_stays_on_the_cpu(devices):
    train_q(switching.grid_world().q, BATCH, 0.9, STEPS)
    for small in (paths.q_training, paths.policy_training, paths.forecasts, paths.slow_spectrum):
        small(None)
    for small_batch in (paths.q_ensemble, paths.policy_ensemble, paths.landscapes, paths.passages):
        small_batch(None)
    assert not devices.allocations


def test_by_default_a_wider_grid_world_goes_to_cuda(devices):
    q = switching.relu_network((15, 1024, 2048, 2048, 4), 0)
    assert "cuda" in places(devices, lambda: train_q(q, BATCH, 0.9, STEPS))


@pytest.mark.parametrize(
    ("measure", "size", "work"),
    [
        ("cells", 21 * 30, lambda members, device: paths.landscapes(device, sigmas=[1, 2][:members])),
        ("values", len(BATCH) * 400, lambda members, device: paths.q_ensemble(device, members=members)),
    ],
)
def test_a_batch_goes_to_cuda_by_its_size_in_all(devices, monkeypatch, measure, size, work):
    monkeypatch.setitem(CUDA_FROM, measure, 2 * size)
    assert [on_gpu.where_it_runs(partial(work, members), None)[1] for members in (1, 2)] == ["cpu", "cuda"]


def test_the_setting_cpu_never_so_much_as_asks_for_cuda(all_is_large, monkeypatch, tmp_path):
    monkeypatch.setenv("RLBIAS_DEVICE", "cpu")
    asked = []
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)  # torch's optimisers ask this
    for name in ("is_available", "device_count", "current_device", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, lambda name=name: asked.append(name))
    train_q(switching.grid_world().q, BATCH, 0.9, STEPS)
    for path in (paths.q_ensemble, paths.policy_ensemble, paths.landscapes, paths.slow_spectrum):
        path(None)
    run_sweep(Protocol(name="toy", run=lambda *_: {"x": 1}, arms={"a": {}}), tmp_path, jobs=1)
    assert asked == []


def test_a_default_move_breaks_no_program_that_was_written_for_the_cpu(devices, all_is_large):
    q, twin = switching.grid_world().q, switching.grid_world().q
    view = q[0].bias.detach().numpy()

    def watch(q):
        q[0].bias.data += 0.01
        return q(torch.ones(1, 15)).detach().numpy()

    moved = train_q(q, BATCH, 0.9, STEPS, watch=watch, watch_every=2)
    assert devices.allocations
    at_home = train_q(twin, BATCH, 0.9, STEPS, watch=watch, watch_every=2, device="cpu")
    assert_allclose(moved.watched, at_home.watched, atol=1e-6)
    assert_allclose(view, twin[0].bias.detach(), atol=1e-6)

    assert np.isfinite(train_q(Closure(q), BATCH, 0.9, STEPS).loss).all()
    assert len(train_q_ensemble([Closure(paths.network(seed)) for seed in (0, 1)], BATCH, 0.9, STEPS)) == 2
    assert len(train_policy_ensemble(MDP, CONFIG, [0, 1], policy=lambda: Closure(nn.Linear(4, 2)))) == 2
    update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=torch.optim.Adam(q.parameters()))
    assert "cuda" not in places(devices, lambda: train_update(update, [Phase("semi", 2)]))


def test_a_watch_finds_the_module_on_a_device_that_the_call_names(devices):
    run = train_q(paths.network(), BATCH, 0.9, STEPS, watch=lambda q: q[0].bias.is_cuda, device="cuda")
    seen = []
    train_policy(MDP, CONFIG, watch=lambda _, policy, __: seen.append(policy.log_std.is_cuda), device="cuda")
    assert run.watched.all() and seen == [True, True]


def test_buffers_come_home_in_their_own_memory(devices):
    q = nn.Sequential(nn.BatchNorm1d(15), nn.Linear(15, 4))
    q.register_buffer("expanded", torch.ones(1).expand(3))
    twin = copy.deepcopy(q)
    mean = q[0].running_mean
    train_q(twin, BATCH, 0.9, STEPS)
    train_q(q, BATCH, 0.9, STEPS, device="cuda")
    assert q[0].running_mean is mean and q.expanded.is_cpu
    assert_allclose(mean, twin[0].running_mean)


def diverging(steps):
    train_q_ensemble([paths.network(0), paths.network(1)], BATCH, 0.9, [Phase("semi", steps, 1e4)])


def unstackable(steps):
    mdp = alias.corridor(0.9, steps).mdp
    train_policy_ensemble(mdp, CONFIG, [0, 1], policy=lambda: paths.Recurrent(2), device="cuda")


def test_what_leaves_a_batch_stays_on_its_device(devices, all_is_large):
    assert places(devices, lambda: diverging(20))[-1] == "cuda"
    assert places(devices, lambda: unstackable(3))[-1] == "cuda"


def test_a_seed_also_governs_what_a_module_on_cuda_draws_on_the_cpu(devices):
    def run():
        q = paths.network()
        q.register_forward_hook(lambda _, __, values: values + torch.rand(values.shape).to(values))
        return train_q(q, BATCH, 0.9, STEPS, device="cuda").loss.tolist()

    assert run() == run()


def test_the_numba_engine_outranks_the_setting(devices, monkeypatch):
    monkeypatch.setenv("RLBIAS_DEVICE", "cuda")
    train_policy(MDP, CONFIG, engine="numba")
    assert not devices.allocations


def test_a_module_on_mps_is_trained_there_and_analysed_on_the_cpu(devices):
    q = paths.network().float().to("mps")
    assert set(places(devices, lambda: train_q(q, BATCH, 0.9, STEPS))) == {"mps"}
    assert set(places(devices, lambda: train_q_ensemble([q], BATCH, 0.9, STEPS))) == {"mps"}
    twin = copy.deepcopy(q).cpu()
    assert_allclose(spectrum(q, BATCH, 0.9), spectrum(twin, BATCH, 0.9))
    assert_allclose(diagnose_q(q, BATCH, 0.9, probes=3).semi, diagnose_q(twin, BATCH, 0.9, probes=3).semi)
    with pytest.raises(ValueError, match="analysed on the CPU"):
        spectrum(q, BATCH, 0.9, device="mps")


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_so_is_its_optimiser(devices, kind):
    def headroom(device):
        q = paths.network(smooth=True).float().to(device)
        update = TDUpdate.q_learning(q, BATCH, 0.9, optimizer=kind(q.parameters(), 1e-3))
        train_update(update, [Phase("semi", 2)])
        return diagnose_update(update, probes=3).headroom

    assert headroom("mps") == headroom("cpu") < np.inf


def test_so_is_a_policy(devices):
    policy = train_policy(MDP, CONFIG, policy=nn.Linear(4, 2).to("mps"), checkpoints=[1]).policy
    twin = copy.deepcopy(policy).cpu()
    played = collect(MDP, policy, 5)
    assert_allclose(sampled_gradients(policy, played, 0.9), sampled_gradients(twin, played, 0.9))
    assert_allclose(diagnose_policy(MDP, policy, steps=3).biased, diagnose_policy(MDP, twin, steps=3).biased)
    example = alias.corridor(0.5)
    assert exact_gradient(example.mdp, example.policy, torch.tensor(0.4, device="mps")) == pytest.approx(0.1)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_models_of_stable_baselines3(devices, device):
    ppo = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), device="cpu")
    ppo.policy.to(device)
    assert np.isfinite(diagnose_policy("CartPole-v1", policy_of(ppo), episodes=10).biased).all()
    dqn = DQN("MlpPolicy", "CartPole-v1", buffer_size=50, device="cpu").learn(50)
    dqn.policy.to(device)
    dqn.device = dqn.replay_buffer.device = torch.device(device)
    assert np.isfinite(diagnose_update(update_of(dqn, 20), probes=3).semi).all()


@pytest.mark.parametrize(
    ("setting", "flags", "used"),
    [("", [], "cpu"), ("cuda", [], "cuda"), ("cuda", ["--device", "CPU"], "cpu"), ("?", ["--device", "cuda"], "cuda")],
)
def test_the_command_obeys_the_setting_and_records_the_device(devices, monkeypatch, tmp_path, setting, flags, used):
    toy = Protocol(name="toy", run=lambda *_: {"loss": paths.q_training(None)}, arms={"a": {}})
    monkeypatch.setitem(PROTOCOLS, "toy", toy)
    monkeypatch.setenv("RLBIAS_DEVICE", setting)
    assert main(["reproduce", "toy", "--out", str(tmp_path), "--jobs", "1", *flags]) == 0
    assert load(tmp_path / "toy.npz").versions["device"] == used


def test_a_worker_that_is_used_again_gets_the_present_setting(monkeypatch, tmp_path):
    def run(settings, seed, device):
        return {"given": str(device), "picked": str(pick_device())}

    protocol = Protocol(name="toy", run=run, arms={"a": {}}, seeds=[0, 1])
    monkeypatch.setenv("RLBIAS_DEVICE", "cpu")
    assert run_sweep(protocol, tmp_path / "first", jobs=1)["a"]["given"].tolist() == ["cpu", "cpu"]

    def in_a_stale_worker(task):
        with monkeypatch.context() as worker:
            worker.setenv("RLBIAS_DEVICE", "cuda:99")
            return task()

    monkeypatch.setattr("rlbias_core.experiments.sweep._attempt", in_a_stale_worker)
    monkeypatch.delenv("RLBIAS_DEVICE")
    assert run_sweep(protocol, tmp_path / "second", jobs=1)["a"]["picked"].tolist() == ["cpu", "cpu"]


def test_a_table_replaces_its_own_cards_and_keeps_the_others(tmp_path):
    file = tmp_path / "gpu.md"
    file.touch()
    for card, text in [("Card (A)", "old"), ("Card B", "other"), ("Card (A)", "new")]:
        on_gpu.write(file, card, text)
    assert file.read_text(encoding="utf-8") == "### Card (A)\n\nnew\n\n### Card B\n\nother\n"


def test_a_failure_or_an_interrupt_loses_no_earlier_result(devices, monkeypatch, tmp_path):
    def interrupted(device):
        raise KeyboardInterrupt

    file = tmp_path / "gpu.md"
    file.touch()
    monkeypatch.setitem(CUDA_FROM, "values", 2 * len(BATCH) * 400)
    monkeypatch.setattr(paths, "PATHS", {"broken": lambda device: 1 / 0, "sound": paths.q_training})
    with pytest.raises(KeyboardInterrupt):
        on_gpu.run("cuda", file, "Card", {"one": paths.q_training, "many": paths.q_ensemble, "last": interrupted})
    text = file.read_text(encoding="utf-8")
    assert "1 of 2 paths agreed" in text and "These failed: broken." in text
    assert [row.split("|")[-2] for row in text.splitlines()[-2:]] == [" CPU ", " CUDA "]


def test_no_timing_begins_after_the_deadline(devices, monkeypatch, tmp_path):
    file = tmp_path / "gpu.md"
    file.touch()
    monkeypatch.setattr(paths, "PATHS", {})
    monkeypatch.setattr(on_gpu, "LAST_START", 0)
    assert on_gpu.run("cuda", file, "Card", {"late": lambda device: 1 / 0}) == []
    assert "| late | Not timed |" in file.read_text(encoding="utf-8")
