import html
import json

import numpy as np
import pytest
import torch
from gymnasium.envs.toy_text import FrozenLakeEnv
from numpy.testing import assert_allclose

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy import PolicyNetwork, exact_return
from rlbias_core.problems import alias
from rlbias_core.problems.corridor import Corridor
from rlbias_core.problems.forager import Forager


def softmax(logits):
    return logits.softmax(-1)


def test_the_return_lost_to_an_alias():
    example = alias.corridor(0.5)
    report = diagnose_policy(example.mdp, example.policy, 0.4)
    assert_allclose([end.theta for end in report.ends.values()], [1 / 3, 1 / 2], atol=1e-5)
    assert report.lost == pytest.approx(1 / 8 - 1 / 9, abs=1e-6)
    assert report.angle.mean == pytest.approx(180) and report.ratio.mean == pytest.approx(1)
    assert "The bias costs 0.0139" in str(report) and "<img" in report._repr_html_()


def test_an_update_stops_at_the_edge_of_the_policies():
    worst = alias.worst_case()
    report = diagnose_policy(worst.mdp, worst.policy, 0.5)
    assert_allclose([end.theta for end in report.ends.values()], [0, 1], atol=1e-9)
    assert all(end.at_edge for end in report.ends.values())


def test_no_cost_is_claimed_before_both_ends_are_reached():
    example = alias.corridor(0.5)
    report = diagnose_policy(example.mdp, example.policy, 0.4, steps=3)
    assert np.isnan(report.lost)
    assert repr(report.table()).count("undecided") == 3
    assert "is undecided" in report.reading[1] and "Pass more steps" in report.reading[1]
    labels = [label.get_text() for label in report.figure().axes[1].get_xticklabels()]
    assert labels == ["start", "biased,\nundecided", "unbiased,\nundecided"]


def test_without_discounting_there_is_no_bias():
    report = diagnose_policy(alias.corridor(0.5).mdp, lambda x: alias.choices(x.sigmoid()), [0.3, 0.1], gamma=1)
    assert report.angle.mean == 0 and report.lost == 0 and "costs nothing" in str(report)


def test_the_sampled_interval_holds_the_exact_answer():
    def lake():
        return FrozenLakeEnv(desc=["SF", "HG"], is_slippery=False)

    torch.manual_seed(0)
    policy = torch.nn.Linear(4, 4)
    exact = diagnose_policy(FiniteMDP.from_gymnasium(lake, 0.5), policy, steps=5)
    sampled = diagnose_policy(lake, policy, gamma=0.5, episodes=3000)
    for name in ("angle", "ratio"):
        assert 0 < getattr(sampled, name).low < getattr(exact, name).mean < getattr(sampled, name).high
    assert_allclose(sampled.biased, exact.biased, atol=0.02)
    assert sampled.lost is None and "Sampling noise" in str(sampled) and "<img" in sampled._repr_html_()


def test_episodes_with_no_reward():
    report = diagnose_policy(lambda: FrozenLakeEnv(desc=["SH", "HG"]), PolicyNetwork(4, 4, discrete=True), episodes=10)
    assert (report.angle.low, report.angle.high) == (0, 180)
    assert "no reward is ever seen" in report._repr_html_()


def test_a_function_needs_a_finite_mdp_and_its_theta():
    example = alias.corridor(0.5)
    for arguments in ((example.mdp, example.policy), ("CartPole-v1", example.policy, 0.5)):
        with pytest.raises(ValueError, match="a function with its theta"):
            diagnose_policy(*arguments)


def test_a_large_first_update_does_not_end_the_ascent_early():
    report = diagnose_policy(FiniteMDP.from_gymnasium("Taxi-v4", 0.99), lambda x: x.softmax(-1), np.zeros((500, 6)))
    assert [end.value for end in report.ends.values()] == pytest.approx([report.best] * 2, rel=5e-4)


def test_a_plateau_is_set_against_the_best_return():
    report = diagnose_policy(FiniteMDP.from_gymnasium("CliffWalking-v1"), lambda x: x.softmax(-1), np.zeros((48, 4)))
    assert report.best == pytest.approx(-(1 - 0.9**13) / 0.1) and "plateau" in str(report)
    assert [end.obstacle for end in report.ends.values()] == ["endless", "plateau"]
    assert [end.value for end in report.ends.values()] == pytest.approx([-1 / 0.1] * 2, abs=1e-4)  # −1 for ever
    assert report.lost == 0 and "not at a fixed point" in str(report)


def test_on_taxi_only_the_biased_update_leaves_its_endless_loops():
    report = diagnose_policy(FiniteMDP.from_gymnasium("Taxi-v4"), softmax, np.zeros((500, 6)))
    assert [end.obstacle for end in report.ends.values()] == ["endless", "plateau"]
    assert report.ends["biased"].value == pytest.approx(report.best, abs=1e-8)
    assert report.lost == pytest.approx(-1 / 0.1 - report.best)


def test_endless_episodes_whose_runs_do_not_converge_are_undecided():
    report = diagnose_policy(FiniteMDP.from_gymnasium("Taxi-v4"), softmax, np.zeros((500, 6)), steps=100)
    assert np.isnan(report.lost) and "had become all but endless" in str(report)


def test_a_tiny_angle_keeps_an_interval():
    torch.manual_seed(0)
    assert diagnose_policy("Blackjack-v1", torch.nn.Linear(45, 2)).angle.high > 0.01


def test_the_gain_given_up_is_what_a_small_step_of_each_update_shows():
    lake = FiniteMDP.from_gymnasium("FrozenLake-v1", 0.9)
    theta = np.zeros((16, 4))
    report = diagnose_policy(lake, softmax, theta, steps=1)
    gains = [
        exact_return(lake, softmax, theta + 1e-6 * update / np.linalg.norm(update)) - exact_return(lake, softmax, theta)
        for update in (report.biased, report.unbiased)
    ]
    assert report.gain_lost.mean == pytest.approx(1 - gains[0] / gains[1], rel=1e-3)
    assert f"gives up {100 * report.gain_lost.mean:.2g}%" in str(report)


def test_a_report_gives_plain_numbers_and_one_file(tmp_path):
    example = alias.corridor(0.5)
    exact = diagnose_policy(example.mdp, example.policy, 0.4)
    expected = {"angle": 180, "gain_lost": 2, "lost": 1 / 72, "biased_return": 1 / 9, "best": 0.5}
    assert {name: exact.as_dict()[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert "lost" not in diagnose_policy(example.mdp, example.policy, 0.4, steps=3).as_dict()
    sampled = diagnose_policy("CartPole-v1", PolicyNetwork(4, 2, discrete=True))
    figures = json.loads(json.dumps(sampled.as_dict(), allow_nan=False))
    assert figures["angle_low"] <= figures["angle"] < figures["angle_high"] and figures["episodes"] == 200
    sampled.save(tmp_path / "report.html")
    assert sampled.reading[0] in html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))


def with_chance(p):
    policy = torch.nn.Linear(1, 2)
    policy.weight.data.zero_()
    policy.bias.data[:] = torch.tensor([p, 1 - p]).log()
    return policy


def test_the_biased_fixed_point_is_told_from_a_peak():
    report = diagnose_policy(lambda: Corridor(2), with_chance(0.2), gamma=0.5, episodes=1000)
    assert report.obstacle == "stalled" and "can still rise" in str(report)
    assert report.as_dict()["stalled"] == 1 and "angle_high" not in report.as_dict()
    peak = diagnose_policy(lambda: Corridor(2), with_chance(0.5), gamma=0.5, episodes=1000)
    assert not peak.obstacle and "lost in its own noise" in str(peak) and "unknown" in repr(peak.table())


def test_episodes_that_never_try_the_rare_action_give_no_angle():
    report = diagnose_policy(lambda: Forager(0), with_chance(1 - 1e-6), gamma=0.8)
    assert report.obstacle == "unexplored" and (report.angle.low, report.angle.high) == (0, 180)
