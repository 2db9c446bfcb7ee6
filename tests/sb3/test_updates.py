import csv
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn.utils import parameters_to_vector

from rlbias_core.diagnose import diagnose_update, forecast
from rlbias_core.sb3 import Watch, update_of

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
    env = make_vec_env(lambda: Noise(SEEN[policy], algorithm is DQN), n_envs=2, seed=0)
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
    assert np.isfinite([risk.score, *risk.possible]).all() and risk.bootstraps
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
    assert report.total_rows == 40 and report.headroom > 1 and "inside the range" in report.reading[0]


@pytest.mark.parametrize(("algorithm", "options"), [(DQN, {"train_freq": 1}), (SAC, {"use_sde": True})])
def test_watching_changes_nothing_in_the_run(algorithm, options):
    watch = Watch(every=4)
    watched, plain = trained(algorithm, callback=watch, **options), trained(algorithm, **options)
    assert list(watch.forecasts) == [50]
    assert all(map(torch.equal, watched.policy.parameters(), plain.policy.parameters()))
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


def test_a_network_that_cannot_be_forecast_goes_on_learning():
    model = trained(DQN, train_freq=1)
    model.q_net.register_forward_hook(lambda module, inputs, values: values + torch.rand_like(values))
    with pytest.warns(UserWarning, match="will not look again.*random") as caught:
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
