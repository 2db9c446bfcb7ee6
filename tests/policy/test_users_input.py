"""Policies and episodes as people make them."""

import gymnasium
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.policy import (
    Episodes,
    PolicyConfig,
    PolicyNetwork,
    bias_spread,
    collect,
    sampled_gradients,
    train_policy,
    train_policy_ensemble,
)
from rlbias_core.problems import alias

SHORT = PolicyConfig(epochs=4, episodes=2, max_steps=5, lr=1e-4)
STEPS = {"observations": np.ones((4, 1)), "actions": [0, 1, 1, 0], "rewards": [1, 2, 4, 8]}
JOINED_LATE = STEPS | {"time": [0, 1, 5, 6], "truncated": [False, True]}


def test_an_episode_that_starts_part_way_keeps_its_t():
    episodes = Episodes(**JOINED_LATE)
    assert episodes.returns(0.5).tolist() == [2, 2, 8, 8] and episodes.totals().tolist() == [3, 12]
    policy = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(policy.weight)  # so each step's score for the first weight is ±½
    assert_allclose(sampled_gradients(policy, episodes, 0.5)[:, 0], [(2 - 2 / 2) / 2, (-8 / 32 + 8 / 64) / 2])


def test_lists_tensors_and_columns_are_copied():
    rewards = torch.tensor([[1.0], [2], [4], [8]], requires_grad=True)
    episodes = Episodes(**JOINED_LATE | {"rewards": rewards, "time": [0.0, 1.0, 5.0, 6.0], "truncated": [0, 1]})
    rewards.data.zero_()
    assert episodes.totals().tolist() == [3, 12] and episodes.truncated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [1, 2, 3]}, "rewards must have one value for each of the 4 steps"),
        ({"rewards": [1, np.nan, 3, 4]}, "rewards must be finite"),
        ({"observations": []}, "observations is empty"),
        ({"actions": [0, 1]}, "actions must have one row"),
        ({"actions": [0, 1, 2, 0]}, "from 0 to 1, but row 2"),
        ({"actions": [0, 0.5, 1, 0]}, "from 0 to 1, but row 1"),
        ({"time": [0, 1, -1, 0]}, "time must be whole numbers"),
        ({"time": [0, 2, 4, 6]}, "each of the 4 episodes"),
        ({"truncated": [0, 0, 0, 1]}, "each of the 2 episodes"),
        ({"truncated": [0, 2]}, "True or False"),
    ],
)
def test_bad_episodes_name_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        sampled_gradients(nn.Linear(1, 2), Episodes(**JOINED_LATE | change), 0.9)


class Screen(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, as_bytes=True, sound_steps=np.inf):
        self.observation_space = gymnasium.spaces.Box(0, 255, (3,), np.uint8 if as_bytes else float)
        self.as_bytes, self.sound_steps = as_bytes, sound_steps

    def look(self):
        pixels = self.np_random.integers(256, size=3, dtype=np.uint8)
        return pixels if self.as_bytes else pixels / 255

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        self.sound_steps -= 1
        return self.look(), action if self.sound_steps >= 0 else np.nan, False, False, {}


class ScalesBytes(nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(3, 2)

    def forward(self, x):
        return super().forward(x.float() / 255 if x.dtype == torch.uint8 else x)


@pytest.mark.parametrize(
    "result",
    [
        lambda env: diagnose_policy(env, ScalesBytes(), episodes=10, max_steps=4).biased,
        lambda env: train_policy(env, SHORT, policy=ScalesBytes()).step_sizes,
        lambda env: train_policy_ensemble(env, SHORT, [0, 1], policy=ScalesBytes, device="cpu")[1].step_sizes,
    ],
)
def test_bytes_reach_a_policy_as_bytes(result):
    assert_allclose(result(Screen()), result(Screen(as_bytes=False)), rtol=1e-3)


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16])
def test_the_gradient_of_a_half_precision_policy_is_exact(precision):
    policy = nn.Linear(1, 2).to(precision)
    episodes = Episodes(**JOINED_LATE | {"rewards": [1e5, 1, 2, 3]})
    in_half = sampled_gradients(policy, episodes, 0.9)
    assert_allclose(in_half, sampled_gradients(policy.double(), episodes, 0.9))


def test_a_hook_that_clips_acts_on_each_sampled_gradient():
    policy = nn.Linear(1, 2)
    policy.bias.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    assert np.abs(sampled_gradients(policy, Episodes(**JOINED_LATE), 0.9)[:, 2:]).max() == pytest.approx(1e-3)


def test_a_parameter_that_only_a_closure_reaches_is_named():
    policy = nn.Linear(1, 2, bias=False)
    policy.forward = lambda x, weight=policy.weight: x @ weight.T
    with pytest.raises(ValueError, match="other than through the module"):
        bias_spread(policy, Episodes(**JOINED_LATE), SHORT)


def test_biases_that_sum_to_one_are_still_logits():
    policy = nn.Linear(4, 2)
    nn.init.constant_(policy.bias, 0.5)
    assert len(collect("CartPole-v1", policy, 1, max_steps=2)) == 2


class Noisy(nn.Linear):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x))


@pytest.mark.parametrize("env", ["CartPole-v1", alias.corridor(0.5, 3).mdp])
def test_a_policy_that_stays_random_gets_no_report(env):
    inputs = 4 if isinstance(env, str) else len(env.start)
    with pytest.raises(ValueError, match="random even in evaluation mode"):
        diagnose_policy(env, Noisy(inputs, 2), episodes=10)


def test_a_checkpoint_does_not_follow_a_closure_to_the_trained_policy():
    class Closure(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 2)
            self.logits = lambda x: self.layer(x)

        def forward(self, x):
            return self.logits(x)

    policy, x = Closure(), torch.ones(1, 3)
    before = policy(x)
    run = train_policy(Screen(as_bytes=False), SHORT, policy=policy, checkpoints=[0])
    assert torch.equal(run.checkpoints[0](x), before) and not torch.equal(policy(x), before)


@pytest.mark.parametrize(
    "train", [train_policy, lambda *given: train_policy_ensemble(*given, 0, device="cpu")[0]], ids=["one", "ensemble"]
)
def test_a_late_nan_from_the_environment_keeps_the_earlier_epochs(train):
    with pytest.warns(UserWarning, match="after 2 epochs: env's reward must be finite"):
        run = train(Screen(sound_steps=25), SHORT)
    assert run.status == "non-finite" and np.isnan(run.returns[2:]).all()
    assert_allclose(run.returns[:2], train(Screen(), SHORT).returns[:2])
    with pytest.raises(ValueError, match="env's reward must be finite"):
        train(Screen(sound_steps=0), SHORT)


@pytest.mark.parametrize("checked", [False, True])
def test_a_late_nan_from_the_policy_keeps_the_earlier_epochs(checked):
    class Fails(ScalesBytes):
        factor = 1.0

        def forward(self, x):
            return torch.distributions.Categorical(logits=self.factor * super().forward(x), validate_args=checked)

    def break_it(epoch, policy, episodes):
        if epoch == 2:
            policy.factor = np.nan

    with pytest.warns() if checked else np.errstate():
        run = train_policy(Screen(), SHORT, policy=Fails(), watch=break_it)
    assert run.status == "non-finite" and np.isfinite(run.step_sizes[:2]).all() and run.policy.weight.isfinite().all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: PolicyConfig(epochs=10**12),
        lambda: PolicyConfig(episodes=10**12),
        lambda: PolicyNetwork(10**12, 2),
        lambda: collect("CartPole-v1", nn.Linear(4, 2), 10**12),
        lambda: collect(alias.corridor(0.5, 200).mdp, nn.Linear(len(alias.corridor(0.5, 200).mdp.start), 2), 10**7),
    ],
)
def test_what_cannot_fit_is_refused(call):
    with pytest.raises(ValueError, match="past the limit of"):
        call()
