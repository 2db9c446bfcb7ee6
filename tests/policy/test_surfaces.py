import numpy as np
import torch

from rlbias_core.policy import Episodes, PolicyNetwork, loss_surfaces


def test_the_surface_of_a_bandit_whose_reward_is_its_action():
    rng, policy = np.random.default_rng(0), PolicyNetwork(2, 1)
    states, actions = rng.normal(size=(3000, 2)), rng.uniform(-9, 9, (3000, 1))
    episodes = Episodes(states, actions, actions[:, 0], np.zeros(3000, int), np.zeros(3000, bool))
    before = [p.clone() for p in policy.parameters()]
    found = loss_surfaces(policy, episodes, 0.9, [-2, 0, 2])
    assert found.explained > 0.99 and found.kl[1, 1] == 0 and all(map(torch.equal, before, policy.parameters()))
    # With unit variance, KL is half the mean square move of the mean action; the loss follows its mean move.
    moves = (found.loss - found.loss[1, 1]) * actions.std()
    assert (moves**2 / 2 <= found.kl * 1.1).all() and np.abs(moves).max() > 0.1
