"""A change to an algorithm or a protocol must not leave stale results in the book."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.diagnose import Forecast, forecasting
from rlbias_core.experiments import PROTOCOLS
from rlbias_core.problems import switching, zoo
from rlbias_core.results import STORED, load
from rlbias_core.value import Phase, train_q

POLICY_STUDIES = ("features", "corrections", "off-policy", "tasks")


@pytest.mark.parametrize("name", sorted(PROTOCOLS.keys() - {"saddles"}))
def test_the_stored_configuration_is_the_protocols(name):
    study = load(STORED / f"{name}.npz")
    assert (study.config, study.seeds) == PROTOCOLS[name].plan()
    assert all(len(array) == len(study.seeds[arm]) for arm in study.arms for array in study[arm].values())


@pytest.mark.parametrize("name", POLICY_STUDIES)
def test_the_first_epochs_of_a_run_of_every_arm_recompute(name):
    study, rng = load(STORED / f"{name}.npz"), np.random.default_rng(0)
    assert study.config.keys() == PROTOCOLS[name].arms.keys()
    for arm, settings in study.config.items():
        row = rng.integers(len(study.seeds[arm]))
        fresh = PROTOCOLS[name].run(settings | {"epochs": 2}, study.seeds[arm][row], "cpu")
        assert fresh.keys() == study[arm].keys() >= {"returns", "step_sizes"}
        for measure in fresh.keys() - {"status", "theta", "reached"}:
            # Returns are checked after one update too; the second update can amplify another CPU's rounding.
            epochs = 2 if measure.endswith("returns") else 1
            assert_allclose(
                fresh[measure][:epochs],
                study[arm][measure][row, :epochs],
                rtol=1e-3,
                err_msg=f"{arm}: {measure}",
            )


@pytest.mark.parametrize(
    ("name", "arm", "row"), [("escapes", "paper", 0), ("escapes", "others", 13), ("stretched", "stretched", 4)]
)
def test_the_first_steps_in_the_grid_world_recompute(name, arm, row):
    study = load(STORED / f"{name}.npz")
    settings, seed = study.config[arm], study.seeds[arm][row]
    problem = switching.grid_world(*settings.get("seed_pair", (seed, seed)), stretch=settings.get("stretch", 1))
    fresh = train_q(problem.q, problem.batch, problem.gamma, [Phase(**settings["phases"][0] | {"steps": 11})])
    assert_allclose(fresh.loss, study[arm]["first_losses"][row], rtol=1e-3)


def test_the_first_problems_of_every_arm_of_the_survey_recompute():
    study = load(STORED / "survey.npz")
    for arm, settings in study.config.items():
        fresh = PROTOCOLS["survey"].run(settings | {"block": 4}, 0, "cpu")
        assert fresh.keys() == study[arm].keys()
        for measure, values in fresh.items():
            assert_allclose(values, study[arm][measure][0, :4], rtol=1e-4, atol=1e-6, err_msg=f"{arm}: {measure}")


@pytest.mark.parametrize("arm", ["half the states, both actions, F = 4", "every state, both actions, F = 32"])
def test_a_network_of_the_survey_recomputes(arm):
    study = load(STORED / "survey-networks.npz")
    fresh = PROTOCOLS["survey-networks"].run(study.config[arm], study.seeds[arm][3], "cpu")
    assert_allclose(fresh["first_losses"], study[arm]["first_losses"][3], rtol=1e-6)
    assert fresh["verdict"] == study[arm]["verdict"][3]


def test_a_new_field_of_the_settings_leaves_the_stored_studies_current(tmp_path):
    shutil.copytree(STORED.parents[1] / "rlbias_core", tmp_path / "rlbias_core")
    source = tmp_path / "rlbias_core" / "policy" / "config.py"
    last_field = "    standardize: bool = True\n"
    text = source.read_text(encoding="utf-8").replace(last_field, f"{last_field}    novelty: float = 0.5\n")
    source.write_text(text, encoding="utf-8")
    for name in POLICY_STUDIES:
        shutil.copy(STORED / f"{name}.npz", tmp_path)
    code = f"""
from rlbias_core.experiments import PROTOCOLS, run_sweep
from rlbias_core.experiments.policy_studies import _arm
assert _arm(novelty=1)["novelty"] == 1
print(sum(len(run_sweep(PROTOCOLS[name], ".").arms) for name in {POLICY_STUDIES}))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.stdout == f"{sum(len(PROTOCOLS[name].arms) for name in POLICY_STUDIES)}\n", done.stderr


@pytest.mark.parametrize(
    ("name", "arm"),
    [
        ("zoo", "CartPole-v1 DQN, slow target"),
        ("zoo", "Pendulum-v1 critic, slow target"),
        ("zoo", "Pusher-v5 DQN"),
        ("zoo-sb3", "Acrobot-v1 DQN, varied"),
        ("zoo-sb3", "Pusher-v5 TD3, varied"),
    ],
)
def test_the_first_look_at_an_agent_recomputes(name, arm):
    """A look-ahead run that stays within the bound is the least sensitive to another CPU's rounding."""
    study = load(STORED / f"{name}.npz")
    runs = study[arm]
    row = runs["scores"][:, 0].argmin()
    fresh = PROTOCOLS[name].run(study.config[arm] | {"steps": 300}, study.seeds[arm][row], "cpu")
    assert fresh["sizes"][0] == pytest.approx(runs["sizes"][row, 0], rel=0.05)
    assert fresh["scores"][0] == pytest.approx(runs["scores"][row, 0], rel=0.3)


@pytest.mark.parametrize(("arm", "rank"), [("healthy", 0), ("healthy", 1), ("diverged", 3)])
def test_the_start_of_an_agent_with_each_cure_recomputes(arm, rank):
    study = load(STORED / "cures.npz")
    fresh = PROTOCOLS["cures"].run(study.config[arm] | {"steps": 500}, rank, "cpu")
    assert fresh.keys() == study[arm].keys() and fresh["cures"] == study[arm]["cures"][rank].tolist()
    ratios = np.array(fresh["sizes"])[:, 0] / study[arm]["sizes"][rank, :, 0]
    assert np.median(np.abs(ratios - 1)) < 0.05  # 500 steps can amplify another CPU's rounding
    untrained = fresh["cures"].index("no learning")
    assert fresh["predicted"][untrained] == pytest.approx(study[arm]["predicted"][rank, untrained], rel=1e-3)


@pytest.mark.parametrize("arm", ["CartPole-v1 DQN", "Swimmer-v5 critic"])
def test_a_reports_advice_recomputes(arm):
    study = load(STORED / "advice.npz")
    row = np.nanargmax(study[arm]["score"][:, 0])
    fresh = PROTOCOLS["advice"].run(study.config[arm] | {"steps": 500}, study.seeds[arm][row], "cpu")
    assert fresh.keys() == study[arm].keys()
    assert np.array_equal(fresh["score"] > 2, study[arm]["score"][row] > 2)
    assert np.array_equal(fresh["rank"] == 1, study[arm]["rank"][row] == 1)


@pytest.mark.parametrize("kind", ["plain", "γᵗ-weighted", "step-matched"])
def test_a_run_on_the_dial_recomputes(kind):
    study, arm = load(STORED / "ppo-dial.npz"), f"blur 0.5 {kind}"
    fresh = PROTOCOLS["ppo-dial"].run(study.config[arm], study.seeds[arm][3], "cpu")
    assert fresh.keys() == study[arm].keys()
    assert_allclose(fresh["meadow"], study[arm]["meadow"][3], atol=0.05)
    if kind == "plain":
        assert_allclose(fresh["gain_lost"][0], study[arm]["gain_lost"][3, 0], rtol=1e-3)


def test_the_first_look_at_ppo_on_a_task_recomputes():
    study, arm = load(STORED / "ppo-tasks.npz"), "CartPole-v1 γᵗ-weighted"
    fresh = PROTOCOLS["ppo-tasks"].run(study.config[arm] | {"looks": 1}, study.seeds[arm][3], "cpu")
    assert fresh["discounted"][0] == pytest.approx(study[arm]["discounted"][3, 0], rel=0.05)


def test_the_reliability_that_a_forecast_quotes_is_the_zoos():
    fates = zoo.Fates(load(STORED / "zoo.npz"))
    alarms, judged = fates.measures["forecast"] > Forecast.threshold, fates.held_out & fates.in_range
    assert round(alarms[judged & fates.diverged].mean(), 2) == forecasting.TRUE_POSITIVE_RATE
    assert round(alarms[judged & fates.healthy].mean(), 2) == forecasting.FALSE_POSITIVE_RATE
    lateness = ((fates.first_step_above(2) - 200) / fates["onsets"][:, 0].clip(min=1))[judged & fates.diverged & alarms]
    assert np.mean((lateness >= 1) & (lateness <= forecasting.LATEST)) > 0.7
