import numpy as np
import pytest
import torch
from torch import nn

from rlbias_core.diagnose.headroom import headroom
from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate, linear_q


@pytest.mark.parametrize("lag", [False, True])
@pytest.mark.parametrize("options", [{}, {"momentum": 0.8, "dampening": 0.3}, {"momentum": 0.8, "nesterov": True}])
def test_torchs_own_steps_overshoot_just_past_the_headroom(options, lag):
    batch = Transitions([[1, 0], [1, 2]], [0, 0], [0, 0], [[0, 1], [0.5, 0]], [0, 0])

    def update_at(lr):
        q = linear_q(batch, [1, 1])
        optimizer = torch.optim.SGD(q.parameters(), lr, **options)
        return TDUpdate.q_learning(q, batch, 0.9, linear_q(batch, [0, 0]) if lag else None, optimizer=optimizer)

    limit = 0.01 * headroom(update_at(0.01), np.random.default_rng(0))
    for factor in (0.95, 1.05):
        update = update_at(factor * limit)
        for _ in range(200):
            update.optimizer.zero_grad()
            update.objective().backward()
            update.optimizer.step()
        assert (update.model.weight.norm() > 1) == (factor > 1)


@pytest.mark.parametrize(("kind", "limit"), [(torch.optim.Adam, 38), (torch.optim.RMSprop, 2 * 0.1)])
def test_an_adaptive_optimiser_is_judged_by_its_present_scale(kind, limit):
    """Adam's limit of 38 / lr is that of Cohen et al. (arXiv 2207.14484). The curvature is 2, and the gradient 6."""
    batch = Transitions([[1.0]], [0], [0], [[0.0]], [1])
    q = linear_q(batch, [3])
    update = TDUpdate.q_learning(q, batch, 0.9, optimizer=kind(q.parameters(), 0.01))
    assert np.isnan(headroom(update, np.random.default_rng(0)))
    update.objective().backward()
    update.optimizer.step()
    assert headroom(update, np.random.default_rng(0)) == pytest.approx(limit * 6 / 2 / 0.01, rel=0.01)


def test_batch_norm_has_a_headroom_only_in_the_mode_that_is_analysed():
    q = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    batch = Transitions.from_gymnasium("CartPole-v1", 40, 0)
    update = TDUpdate.q_learning(q, batch, 0.9, optimizer=torch.optim.SGD(q.parameters(), 1e-3))
    assert np.isnan(headroom(update, np.random.default_rng(0)))
    q.eval()
    assert headroom(update, np.random.default_rng(0)) > 1
