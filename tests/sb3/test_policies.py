import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch.nn.utils import parameters_to_vector

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.policy import collect
from rlbias_core.sb3 import policy_of

VECTOR = spaces.Box(3, 9, (3,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
SEEN = {
    "vector": ("MlpPolicy", VECTOR),
    "matrix": ("MlpPolicy", spaces.Box(0, 1, (2, 3))),
    "choice": ("MlpPolicy", spaces.Discrete(5)),
    "choices": ("MlpPolicy", spaces.MultiDiscrete([2, 3])),
    "bits": ("MlpPolicy", spaces.MultiBinary(4)),
    "image": ("CnnPolicy", IMAGE),
    "dictionary": ("MultiInputPolicy", spaces.Dict(image=IMAGE, place=VECTOR, room=spaces.Discrete(3))),
}
SHORT = {"n_steps": 8, "seed": 0, "device": "cpu", "learning_rate": 0.01}


class Recorder(gymnasium.Env):
    """Shows random observations for four steps, and keeps those that were acted on, with their masks."""

    def __init__(self, observations, actions=None):
        self.observation_space = observations
        self.action_space = spaces.Discrete(3) if actions is None else actions
        self.log = []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.t = 0
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        self.log.append((self.seen, self.action_masks(), action))
        self.t += 1
        self.seen = self.observation_space.sample()
        return self.seen, 5 * float(np.sum(action)), False, self.t == 4, {}

    def action_masks(self):
        return np.arange(3) != self.t % 3


def assert_the_models_own(model, env):
    """Compare with what the model computes, one observation at a time, by its own route."""
    agent = policy_of(model)
    played = collect(env, agent, 3)
    normalizer = model.get_vec_normalize_env()
    ours = torch.as_tensor(played.observations)
    for row, (seen, mask, _) in enumerate(env.log):
        inputs = model.policy.obs_to_tensor(normalizer.normalize_obs(seen) if normalizer else seen)[0]
        masks = [mask] if isinstance(model, MaskablePPO) else []
        with torch.no_grad():
            chances = model.policy.get_distribution(inputs, *masks).distribution.probs
            value = model.policy.predict_values(inputs).numpy()
            assert_allclose(agent(ours).probs[row], chances[0], atol=1e-5)
            expected = normalizer.unnormalize_reward(value) if normalizer else value
            assert_allclose(agent.critic(ours)[row], expected[0], rtol=1e-3, atol=1e-4)
    assert len(env.log) == 12
    assert np.isfinite(diagnose_policy(env, agent, episodes=10).unbiased).all()


@pytest.mark.parametrize("name", SEEN)
def test_any_kind_of_observation_reaches_the_model_as_in_training(name):
    network, space = SEEN[name]
    assert_the_models_own(A2C(network, Recorder(space), **SHORT).learn(16), Recorder(space))


@pytest.mark.parametrize(("name", "keys"), [("vector", None), ("dictionary", ["place"])])
def test_normalised_observations_and_rewards(name, keys):
    network, space = SEEN[name]
    envs = VecNormalize(make_vec_env(lambda: Recorder(space), 2), norm_obs_keys=keys)
    assert_the_models_own(A2C(network, envs, **SHORT).learn(32), Recorder(space))


@pytest.mark.parametrize("name", ["vector", "choice", "image", "dictionary"])
def test_masked_actions_are_never_played(name):
    network, space = SEEN[name]
    env = Recorder(space)
    assert_the_models_own(MaskablePPO(network, Recorder(space), batch_size=8, n_epochs=1, **SHORT).learn(8), env)
    assert all(mask[action] for _, mask, action in env.log)


def test_squashed_actions_fill_the_environments_range_even_when_saturated():
    actions = spaces.Box(1, 5, (2,))
    options = {"use_sde": True, "policy_kwargs": {"squash_output": True, "log_std_init": -3}}
    model = A2C("MlpPolicy", Recorder(VECTOR, actions), **options, **SHORT)
    model.policy.action_net.bias.data[:] = torch.tensor([0.5, 30.0])
    env = Recorder(VECTOR, actions)
    report = diagnose_policy(env, policy_of(model), episodes=50)
    typical = model.predict(np.array([seen for seen, _, _ in env.log]), deterministic=True)[0]
    assert_allclose(np.median([action for _, _, action in env.log], axis=0), np.median(typical, axis=0), atol=0.1)
    assert np.isfinite(report.unbiased).all() and report.obstacle != "unexplored"


def test_the_angle_on_pendulum_is_measured_with_the_default_episodes():
    model = PPO("MlpPolicy", "Pendulum-v1", gamma=0.98, seed=0, device="cpu")
    before = parameters_to_vector(model.policy.parameters())
    report = diagnose_policy("Pendulum-v1", policy_of(model))
    assert report.angle.high - report.angle.low < 15 and report.gamma == 0.98
    assert "the critic values what would have followed" in str(report)
    assert torch.equal(before, parameters_to_vector(model.policy.parameters())) and model.policy.training


def test_the_report_does_not_change_how_training_goes_on():
    def trained(look):
        model = A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), **SHORT).learn(16)
        look(model)
        return parameters_to_vector(model.learn(16, reset_num_timesteps=False).policy.parameters())

    looked_at = trained(lambda model: diagnose_policy("CartPole-v1", policy_of(model), episodes=10))
    assert torch.equal(looked_at, trained(lambda model: None))


def test_the_critics_errors_alone_give_no_verdict():
    model = A2C("MlpPolicy", "MountainCar-v0", seed=0, device="cpu").learn(80)
    report = diagnose_policy("MountainCar-v0", policy_of(model), max_steps=20)
    assert report.obstacle == "even" and np.isnan(report.angle.mean) and report.as_dict()["mean_return"] == -20


def test_the_discount_is_the_buffers():
    model = A2C("MlpPolicy", "CartPole-v1", gamma=0.9, device="cpu")
    model.gamma = 0.99
    assert policy_of(model).gamma == 0.9


def test_a_model_that_has_lost_its_normaliser_is_refused(tmp_path):
    A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1")), **SHORT).learn(8).save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize, which it now lacks"):
        policy_of(A2C.load(tmp_path / "model", device="cpu"))
    model = A2C("MlpPolicy", gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1")), **SHORT).learn(8)
    with pytest.raises(ValueError, match="NormalizeObservation"):
        diagnose_policy("CartPole-v1", policy_of(model))
    assert diagnose_policy(model.get_env(), policy_of(model), episodes=10).episodes == 10


def test_the_models_own_vector_environment_gives_what_its_id_does():
    model = A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 16)), **SHORT).learn(128)
    by_id, by_vector = (collect(env, policy_of(model), 20) for env in ("CartPole-v1", model.get_env()))
    assert_allclose(by_vector.observations, by_id.observations)
    with pytest.raises(ValueError, match="wrappers only by policy_of"):
        collect(model.get_env(), torch.nn.Linear(4, 2), 20)
    with pytest.raises(ValueError, match="policy_of"):
        diagnose_policy("CartPole-v1", model.policy)


def test_what_cannot_be_studied_is_named():
    with pytest.raises(ValueError, match="RecurrentPPO.*recurrent"):
        policy_of(RecurrentPPO("MlpLstmPolicy", "CartPole-v1", device="cpu"))
    with pytest.raises(ValueError, match="update_of"):
        policy_of(DQN("MlpPolicy", "CartPole-v1", buffer_size=10, device="cpu"))
    stacked = A2C("MlpPolicy", VecFrameStack(make_vec_env("CartPole-v1"), 2), device="cpu")
    with pytest.raises(ValueError, match="VecFrameStack"):
        diagnose_policy("CartPole-v1", policy_of(stacked))
    with pytest.raises(ValueError, match=r"policy_of\(model\)"):
        diagnose_policy("CartPole-v1", stacked)
    with pytest.raises(ValueError, match="ActionMasker"):
        diagnose_policy("CartPole-v1", policy_of(MaskablePPO("MlpPolicy", "CartPole-v1", device="cpu")))
