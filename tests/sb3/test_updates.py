import copy
import csv
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.nn.utils import parameters_to_vector

from rlbias_core.diagnose import diagnose_update, forecast
from rlbias_core.diagnose.remedies import with_smaller_gamma
from rlbias_core.sb3 import Watch, update_of
from rlbias_core.sb3 import watch as watching

VECTOR = spaces.Box(3, 9, (3,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
SEEN = {
    "MlpPolicy": VECTOR,
    "CnnPolicy": IMAGE,
    "MultiInputPolicy": spaces.Dict(image=IMAGE, place=VECTOR, room=spaces.Discrete(3)),
}


class Noise(gymnasium.Env):
    """Episodes end by chance, or are cut short."""

    def __init__(self, observations, discrete):
        self.observation_space = observations
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-2, 2, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {}

    def step(self, action):
        chance = self.np_random.random()
        return self.observation_space.sample(), 5 * chance, chance < 0.1, chance > 0.9, {}


def trained(algorithm, policy="MlpPolicy", normalize=False, callback=None, shared=False, **options):
    env = make_vec_env(lambda: Noise(SEEN[policy], algorithm in (DQN, QRDQN)), n_envs=2, seed=0)
    network = {"net_arch": [8]} | ({"share_features_extractor": True} if shared else {})
    if policy != "MlpPolicy":
        network["features_extractor_kwargs"] = {"features_dim" if policy == "CnnPolicy" else "cnn_output_dim": 4}
    options |= {"max_grad_norm": np.inf} if algorithm is DQN else {}
    options |= {"buffer_size": 100, "learning_starts": 40, "batch_size": 8, "seed": 0, "device": "cpu"}
    model = algorithm(policy, VecNormalize(env) if normalize else env, policy_kwargs=network, **options)
    return model.learn(56, callback=callback)


def gradient_of_train(model, monkeypatch, rows, seed):
    q, optimizer = (
        (model.q_net, model.policy.optimizer) if type(model) is DQN else (model.critic, model.critic.optimizer)
    )
    taken = []

    def step():
        taken.extend(0 * each.detach() if each.grad is None else each.grad.clone() for each in q.parameters())

    model.policy.zero_grad()
    monkeypatch.setattr(optimizer, "step", step)
    np.random.seed(seed)  # noqa: NPY002
    torch.manual_seed(seed)
    model.train(gradient_steps=1, batch_size=rows)
    return parameters_to_vector(taken).numpy()


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *[(each, {"n_steps": 3, "normalize": True}) for each in (DQN, TD3, SAC)],
        *[(each, {"policy": policy}) for each in (DQN, TD3, SAC) for policy in ("CnnPolicy", "MultiInputPolicy")],
        (DDPG, {}),
        (SAC, {"use_sde": True, "ent_coef": 0.3}),
        (SAC, {"policy": "CnnPolicy", "shared": True}),
    ],
)
def test_the_gradient_is_the_one_that_train_takes(monkeypatch, algorithm, options):
    model = trained(algorithm, **options)
    update = update_of(model, rows=12, seed=3)
    force = update.force()
    risk = forecast(update, max_rows=6)
    assert np.isfinite([risk.score, *risk.possible]).all() and risk.bootstraps and not risk.assumed
    expected = gradient_of_train(model, monkeypatch, rows=12, seed=3)
    assert_allclose(force, -expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (DQN, {"target_update_interval": 40, "train_freq": 4}),
        (DQN, {"target_update_interval": 16, "train_freq": 2, "gradient_steps": 3, "tau": 0.5}),
        (DQN, {"target_update_interval": 4, "train_freq": 8, "gradient_steps": -1, "tau": 0.1}),
        (TD3, {"policy_delay": 3}),
        (DDPG, {"tau": 0.02}),
        (SAC, {}),
        (SAC, {"target_update_interval": 3}),
        (SAC, {"target_update_interval": 3, "gradient_steps": 6}),
    ],
)
def test_the_target_network_moves_as_often_and_as_far_as_in_training(algorithm, options, spy):
    model = trained(algorithm, **options)
    update = update_of(model, rows=20)
    moves = spy(sys.modules[algorithm.train.__module__], "polyak_update")
    steps = spy(update.optimizer, "step")
    model.learn(240, reset_num_timesteps=False)
    calls_a_move = 4 if isinstance(model, TD3) else 2  # parameters and batch statistics, of each network
    periods = len(steps) / (update.refresh_every or 1)
    if model.tau == 1:
        assert update.tau is None and len(moves) / calls_a_move == periods
    else:
        kept = (1 - model.tau) ** (len(moves) / calls_a_move)
        assert (1 - update.tau) ** periods == pytest.approx(kept)
    assert update.batch_size == 8 * len(update) // 20


def test_a_report_takes_the_update():
    report = diagnose_update(update_of(trained(TD3), rows=20), probes=3)
    assert report.total_rows == 40 and report.headroom > 1 and "unlikely to diverge" in report.reading[0]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        *[(each, {"train_freq": 1}) for each in (DQN, QRDQN)],
        (SAC, {"use_sde": True, "normalize": True}),
        (TD3, {"policy_delay": 3}),
        (TQC, {}),
        (CrossQ, {}),
    ],
)
def test_watching_changes_nothing_in_the_run(algorithm, options):
    watch = Watch(every=4)
    watched, plain = trained(algorithm, callback=watch, **options), trained(algorithm, **options)
    assert list(watch.forecasts) == [50]
    torch.testing.assert_close(watched.get_parameters(), plain.get_parameters(), rtol=0, atol=0)
    assert watched._n_updates == plain._n_updates and watched.tau == plain.tau
    assert np.array_equal(watched.replay_buffer.actions, plain.replay_buffer.actions)


def test_the_figures_reach_the_models_own_logger(tmp_path):
    model, watch = trained(DQN), Watch(every=1000)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(300, watch, log_interval=1, reset_num_timesteps=False)
    assert not watch.forecasts  # the first look is after 200 gradient steps
    model.gradient_steps = 50
    model.learn(100, watch, log_interval=1, reset_num_timesteps=False)
    model.logger.close()  # or its file would warn in whichever later test collects it
    rows = csv.DictReader((tmp_path / "progress.csv").read_text(encoding="utf-8").splitlines())
    logged = [float(row["rlbias/score"]) for row in rows if row["rlbias/score"]]
    assert logged == [risk.score for risk in watch.forecasts.values()] and len(logged) == 1


def test_a_watch_can_serve_a_second_model():
    watch = Watch(every=4)
    trained(DQN, callback=watch, train_freq=1)
    trained(DQN, callback=watch, train_freq=1, gradient_steps=4)
    assert min(watch.forecasts) == 44


def test_a_model_that_cannot_be_forecast_goes_on_learning(monkeypatch):
    model = trained(DQN, train_freq=1)
    monkeypatch.setattr("rlbias_core._checks.MEMORY", 100)
    with pytest.warns(UserWarning, match="will not check again.*past the limit") as caught:
        assert model.learn(60, Watch(every=1)).num_timesteps == 60
    assert len(caught) == 1


def test_other_algorithms_are_refused_by_name():
    class DoubleDQN(DQN):
        def train(self, gradient_steps, batch_size=100):
            raise AssertionError

    for algorithm in (PPO, DoubleDQN):
        model = algorithm("MlpPolicy", "CartPole-v1", device="cpu")
        with pytest.raises(ValueError, match=f"is a {algorithm.__name__}"):
            update_of(model)
        with pytest.raises(ValueError, match=f"is a {algorithm.__name__}"):
            model.learn(10, Watch())


def test_an_empty_buffer_is_named():
    with pytest.raises(ValueError, match="replay buffer is empty"):
        update_of(DQN("MlpPolicy", "CartPole-v1", device="cpu"))


SMALL = {"seed": 0, "device": "cpu", "batch_size": 16, "policy_kwargs": {"net_arch": [16]}}


@pytest.mark.parametrize("algorithm", [QRDQN, TQC, CrossQ])
def test_contribs_algorithms_are_forecast_and_no_more(algorithm):
    update = update_of(trained(algorithm), rows=20)
    report = diagnose_update(update)
    assert report.forecast.horizon > 1000 and "only be forecast" in report.left_out
    with pytest.raises(ValueError, match="only be forecast"):
        update.force()


@pytest.mark.parametrize("algorithm", [DQN, QRDQN])
@pytest.mark.parametrize(("interval", "diverges"), [(1, True), (10**9, False)])
def test_the_forecast_meets_the_models_own_fate(algorithm, interval, diverges):
    """Every next state is twice as far out as its state."""
    model = algorithm("MlpPolicy", "CartPole-v1", target_update_interval=interval, learning_rate=3e-3, **SMALL)
    model.learn(0)
    for state in np.random.default_rng(0).standard_normal((200, 1, 4)):
        model.replay_buffer.add(state, 2 * state, np.zeros(1), np.ones(1), np.zeros(1), [{}])
    model.gamma = 0.9
    update = update_of(model, rows=100)
    report = diagnose_update(update, probes=3)
    for _ in range(800):
        model.train(1, 16)
        model._on_step()
    assert report.forecast.alarm == diverges == bool(update.predictions().abs().max() > 20)
    assert sorted(report.forecast.remedies) == diverges * ["layer_norm", "slower_target", "smaller_gamma"]


def test_a_smaller_gamma_reaches_the_models_own_step():
    def sizes(change):
        return forecast(change(trained(DQN, train_freq=1, target_update_interval=2, gamma=0.9))).sizes

    def by_hand(model):
        update = update_of(model)
        model.gamma = update.step.twin.gamma = 0.81
        return update

    assert_allclose(sizes(lambda model: with_smaller_gamma(update_of(model))), sizes(by_hand), rtol=1e-3)


def test_the_range_counts_a_reward_that_the_sample_missed():
    model = trained(DQN, gamma=0.5)
    model.replay_buffer.rewards[3, 1], model.replay_buffer.dones[3, 1] = 1000, 0
    update = update_of(model, rows=2)
    assert update.rows["rewards"].max() < 5 and forecast(update).possible == (0, 2000)


def test_the_range_counts_a_fixed_entropy_bonus_and_not_a_runaway_one():
    fixed, tuned = trained(SAC, ent_coef=100.0, gamma=0.5), trained(SAC, ent_coef="auto_0.1", gamma=0.5)
    tuned.log_ent_coef.data[:] = 10
    assert forecast(update_of(fixed)).possible[1] == pytest.approx(10 + 100 * 2 * np.log(2), abs=1.5)
    risk = forecast(update_of(tuned))
    assert risk.possible[1] < 10.2 and risk.alarm


def test_batch_norm_uses_the_statistics_of_the_minibatch(monkeypatch):
    class Normed(FlattenExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.flatten = nn.BatchNorm1d(4)

    settings = SMALL | {"policy_kwargs": {"features_extractor_class": Normed}, "max_grad_norm": np.inf}
    model = DQN("MlpPolicy", "CartPole-v1", **settings).learn(150)
    update, before = update_of(model, rows=50, seed=3), copy.deepcopy(model.policy.state_dict())
    force = update.force()
    assert "BatchNorm" in diagnose_update(update).left_out
    torch.testing.assert_close(model.policy.state_dict(), before, rtol=0, atol=0)
    assert_allclose(force, -gradient_of_train(model, monkeypatch, rows=50, seed=3), atol=1e-6)


@pytest.mark.parametrize("steps", [150, 200])  # the second ends with an episode
@pytest.mark.parametrize("normalised", [None, {}, {"norm_obs": False}])
def test_a_loaded_model_needs_the_normaliser_that_it_had(tmp_path, steps, normalised):
    env = make_vec_env("Pendulum-v1", seed=0)
    env = env if normalised is None else VecNormalize(env, **normalised)
    model = TD3("MlpPolicy", env, buffer_size=500, **SMALL).learn(steps)
    model.save(tmp_path / "model.zip")
    model.save_replay_buffer(tmp_path / "buffer.pkl")

    def force(env):
        loaded = TD3.load(tmp_path / "model.zip", env=env, device="cpu")
        loaded.load_replay_buffer(tmp_path / "buffer.pkl")
        return update_of(loaded, rows=50).force()

    assert_allclose(force(None if normalised is None else env), update_of(model, rows=50).force())
    if normalised is not None:
        for absent in (None, make_vec_env("Pendulum-v1")):
            with pytest.raises(ValueError, match="trained under VecNormalize"):
                force(absent)
        env.training = env.norm_reward = False
        with pytest.raises(ValueError, match="set for evaluation"):
            force(env)


def test_too_many_images_are_refused_before_any_is_drawn(monkeypatch):
    model = trained(DQN, "CnnPolicy")
    monkeypatch.setattr("rlbias_core._checks.MEMORY", 10**6)
    monkeypatch.setattr(model.replay_buffer, "sample", None)
    with pytest.raises(ValueError, match="past the limit"):
        update_of(model, rows=400)


@pytest.mark.parametrize("buffer", [None, HerReplayBuffer])
def test_a_resumed_model_is_not_forecast_until_its_buffer_has_filled(tmp_path, buffer):
    def env():
        return BitFlippingEnv(n_bits=6, max_steps=6)

    DQN("MultiInputPolicy", env(), replay_buffer_class=buffer, train_freq=1, **SMALL).learn(310).save(tmp_path / "m")
    watch = Watch(every=20)
    model = DQN.load(tmp_path / "m", env=env(), device="cpu")
    model.learn(125, watch, reset_num_timesteps=buffer is not None)
    assert list(watch.forecasts) == ([121] if buffer else [411, 431])


@pytest.mark.parametrize(("step_seconds", "steps", "checks"), [(0.001, 1000, 1), (0.1, 1000, 0), (0.1, 30_000, 2)])
def test_checks_keep_to_their_share_of_the_time(monkeypatch, recwarn, step_seconds, steps, checks):
    """The model only counts its steps, on a clock that a look moves by 400 of them."""
    model, watch, risk = trained(DQN), Watch(), forecast(update_of(trained(DQN)))
    monkeypatch.setattr(watching, "forecast", lambda update: risk)
    monkeypatch.setattr(
        watching, "perf_counter", lambda: step_seconds * (model._n_updates + 400 * len(watch.forecasts))
    )
    model._total_timesteps = model.num_timesteps + steps
    watch.init_callback(model)
    for _ in range(steps):
        model._n_updates += 1
        model.num_timesteps += 1
        watch.on_step()
    assert len(watch.forecasts) == checks
    assert sum("makes no forecast" in str(each.message) for each in recwarn) == (not checks)
