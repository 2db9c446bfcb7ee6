import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.optimize import minimize_scalar

from rlbias_core.policy import collect, exact_return
from rlbias_core.problems import alias
from rlbias_core.problems.corridor import Corridor
from rlbias_core.problems.forager import GAMMA, Forager
from rlbias_core.statistics import bootstrap


def linear(weights, biases):
    policy = torch.nn.Linear(1, 2)
    policy.weight.data[:, 0] = torch.tensor(weights)
    policy.bias.data[:] = torch.tensor(biases)
    return policy


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env", [Forager(0.5), Corridor(3)])
def test_gymnasium_accepts_it(env):
    assert check_env(env, skip_render_check=True) is None


def test_the_corridor_has_the_rewards_of_its_table():
    example = alias.corridor(0.8, 3)
    played = collect(Corridor(3), linear([0, 0], [np.log(0.7), np.log(0.3)]), 2000)
    seen = bootstrap(played.totals(0.8), level=0.999)
    assert seen.low < exact_return(example.mdp, example.policy, 0.7) < seen.high


@pytest.mark.parametrize("blur", [0, 0.4, 1])
def test_the_quadrature_agrees_with_play_and_with_the_closed_form(blur):
    task = Forager(blur)
    soft = linear([2, 0], [-0.5, 0])
    seen = bootstrap(collect(lambda: Forager(blur), soft, 500).totals(GAMMA), level=0.999)
    assert seen.low < task.policy_return(soft) < seen.high
    assert task.policy_return(linear([1e5, 0], [-3e4, 0])) == pytest.approx(task.threshold_return(0.3), abs=2e-3)


@pytest.mark.parametrize("gamma", [GAMMA, 1])
@pytest.mark.parametrize("blur", [0.2, 0.5, 0.8])
def test_no_other_threshold_does_better(blur, gamma):
    task = Forager(blur)
    best = minimize_scalar(lambda threshold: -task.threshold_return(threshold, gamma), bounds=(-2, 2))
    assert task.threshold(gamma) == pytest.approx(best.x, abs=1e-3)
