# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does the missing γᵗ matter in PPO?
#
# Part II studied an update that nobody runs: single samples, whole-episode returns, no learned values. You probably run proximal policy optimisation, PPO, and it drops $\gamma^t$ too. **Should you put it back?**
# Below, the PPO of the library Stable-Baselines3 has learned one small task with and without it. A forager should go to the meadow in the morning and to the wood afterwards, and can tell the time only by a blurred reading of the light. Turn the blur from 0 to 1. Then change the return that is shown.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import results, views
from rlbias_core.views import explorers

dial = results.load(results.STORED / "ppo-dial.npz")
explorers.dial_explorer(dial)

# %% [markdown]
# <a id="fig-dial-explorer"></a>
# **The forager's dial.** Means over 10 seeds. With a sharp sense the two agree. As morning and afternoon come to look alike, plain PPO gives the doubtful readings to the wood, and the weighted one gives them to the meadow. Each wins on one of the two returns.

# %% [markdown]
# ## What PPO adds
#
# [Chapter 7](07_alias.ipynb#baselines) judged an action by its advantage, $A_t = q(s_t, a_t) - V(s_t)$. With it, the biased update and the gradient of the discounted return $J$ are
#
# <a id="eq-with-advantages"></a>
#
# $$
# \begin{aligned}
# F &= \mathbb{E} \sum_t A_t \nabla \ln \pi(a_t \mid s_t), \\
# \nabla J &= \mathbb{E} \sum_t \gamma^t A_t \nabla \ln \pi(a_t \mid s_t) .
# \end{aligned}
# $$
#
# PPO, of [Schulman et al. (2017)](https://arxiv.org/abs/1707.06347), follows $F$. It plays a fixed number of steps in each of several environments, which is a **rollout**. It learns from random minibatches of those steps for a few passes, and then plays again. It has three devices that Part II lacked.
#
# **A critic.** A second network, $\hat V$, learns the states' values by regression on estimates of the return. It serves as the baseline. It also stands in for the future, so a rollout may stop in the middle of an episode.
#
# **An estimate of the advantage.** The critic's error at one step is $\delta_t = \hat V(s_t) - r_t - \gamma \hat V(s_{t+1})$. If the critic is right, $-\delta_t$ has the advantage as its mean. If it is wrong, that estimate is biased, and later rewards can correct it. The *generalised advantage estimate* (GAE) of [Schulman et al. (2015)](https://arxiv.org/abs/1506.02438) adds the later errors, with weights that fade:
#
# <a id="eq-gae"></a>
#
# $$
# \hat A_t = -\sum_{k \ge 0} (\gamma \lambda_\text{GAE})^k\, \delta_{t+k} .
# $$
#
# At $\lambda_\text{GAE} = 0$ it trusts the critic for all but one reward. At 1, the critic's later values cancel in pairs, and it is the real return less the baseline. The library's default is 0.95.
#
# **Clipping.** As in [Chapter 8](08_features.ipynb), a step of the rollout is reused with the ratio $\rho = \pi / \pi_\text{old}$ of its action's new probability to its old one. In place of $\rho \hat A$, PPO climbs
#
# <a id="eq-clipped"></a>
#
# $$
# \min\big(\rho \hat A,\; \operatorname{clip}(\rho, 0.8, 1.2)\, \hat A\big) .
# $$
#
# So a sample stops pulling once its action's probability has moved by a fifth in the direction that it wants.
#
# All three change how an update is estimated, or how far it goes. None of them knows the time $t$, so none puts back the $\gamma^t$.
#
# ## The correction
#
# By [the two updates](#eq-with-advantages), the correction is to multiply each advantage by $\gamma^t$. The one difficulty is $t$. It counts from the start of the *episode*, which may lie in an earlier rollout. So each environment needs a clock that outlives the rollout. Here is one, on two rollouts of four steps, in which a 1 marks the start of an episode.

# %%
gamma = 0.8
t = 0
for rollout in ([1, 0, 0, 0], [0, 0, 1, 0]):
    weights = []
    for starts_an_episode in rollout:
        t = 0 if starts_an_episode else t + 1
        weights.append(round(gamma**t, 2))
    print(weights)

# %% [markdown]
# `DiscountedRolloutBuffer` keeps those clocks and applies the weights, for PPO and for its simpler relative, A2C, which does not clip the ratio. It must also keep PPO from undoing them, because PPO rescales what it is given.
#
# - **PPO normalises the advantages** of each minibatch, to mean 0 and standard deviation 1. If all of them are late, that blows their small weights up again. So the buffer has the normalisation come first, and the weights afterwards. It centres the advantages by their weighted mean, for [Chapter 9's reason](09_corrections.ipynb#the-protocol).
# - **PPO clips** the ratio, and the length of the gradient. So a rollout of late steps moves the policy about as far as one of early steps, whatever their weights. The weights count only if the two meet in one update. So if no episode ends in a rollout, its samples wait for the next in which one does, and meanwhile only the critic learns.
#
# Uneven weights also shrink the step, and [Chapter 9](09_corrections.ipynb) showed how that can pass for a cure. So we need a **step-matched** control, with the same weights and the old bias. One constant weight will not do, because PPO's optimiser, Adam, divides it out. Our control shuffles the weights among the steps of an update. That makes three kinds of PPO:

# %%
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from rlbias_core.sb3 import DiscountedRolloutBuffer, pick_device

KINDS = {
    "plain": {},
    "γᵗ-weighted": {"rollout_buffer_class": DiscountedRolloutBuffer},
    "step-matched": {
        "rollout_buffer_class": DiscountedRolloutBuffer,
        "rollout_buffer_kwargs": {"weighting": "shuffled"},
    },
}


def ppo(make_env, kind, **settings):
    envs = make_vec_env(make_env, n_envs=16)
    return PPO(
        "MlpPolicy", envs, seed=0, device=pick_device(), **KINDS[kind], **settings
    )


# %% [markdown]
# First we check them where the answer is known. In the corridor of [Chapter 7](07_alias.ipynb#a-long-corridor) every state looks the same, so the policy is one number, the chance $p$ of action $a_1$. With $\gamma = 0.85$ and a length of 10, the biased update ends at $p = 0.164$ and the best policy is $p = 0.5$. We train for 60 rollouts, and read $p$ after each.

# %%
import torch

from rlbias_core.problems.corridor import Corridor
from rlbias_core.sb3 import policy_of


def learn_the_corridor(kind, **settings):
    settings |= dict(gamma=0.85, n_steps=64, batch_size=1024, n_epochs=4)
    settings |= dict(learning_rate=5e-3, policy_kwargs={"net_arch": []})
    model = ppo(lambda: Corridor(length=10), kind, **settings)
    policy = policy_of(model)
    chances = []
    for _ in range(60):
        model.learn(1024, reset_num_timesteps=False)
        chances.append(policy(torch.ones(1, 1, device=model.device)).probs[0, 0].item())
    return np.array(chances)


chances = {kind: learn_the_corridor(kind) for kind in KINDS}

# %% tags=["hide-input"]
from rlbias_core.policy import ascend
from rlbias_core.problems import alias

corridor = alias.corridor(gamma=0.85, length=10)
exact = {}
for update, weighting in (("biased", "uniform"), ("unbiased", "discounted")):
    exact[update] = float(ascend(corridor.mdp, corridor.policy, 0.4, weighting).theta)
views.show(
    views.ppo_corridor(chances, exact),
    "Plain and step-matched PPO fall to the exact biased end. The weighted one settles near one half.",
)

# %% [markdown]
# <a id="fig-ppo-corridor"></a>
# **PPO in the corridor.** One seed of each. PPO has the bias, for all its clipping and its critic. The weights remove it, after an early overshoot, and the control does not.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(list(exact.values()), [0.164, 0.5], atol=1e-3)
for kind, update in zip(KINDS, ("biased", "unbiased", "biased"), strict=True):
    assert abs(chances[kind][-20:].mean() - exact[update]) < 0.06

defaults = ppo(Corridor, "plain")
assert defaults.gae_lambda == 0.95 and defaults.clip_range(1) == 0.2

# %% [markdown]
# ## Where the bias binds
#
# In the corridor the policy was one number. The forager's alias lies in what it senses, with PPO's usual network of two layers of 64 units.
# Its day has 20 steps, and $\gamma = 0.8$. In the first 5 steps the meadow pays 1, and in the other 15 the wood does. It sees only the light,
#
# $$
# x = \pm \sqrt{1 - b} + \sqrt{b}\, z ,
# $$
#
# where the sign is $+$ in the morning, $z$ is standard normal noise, and the **blur** $b$ is our dial.
#
# A choice does not change what comes next, so we can solve the task. At a reading $x$, the morning pulls towards the meadow and the afternoon towards the wood. Each pulls with the total weight of its steps, $w_+$ or $w_-$, times its chance of giving that reading. The two pulls balance at one reading (Exercise 1), and the meadow wins above it:
#
# <a id="eq-forager-threshold"></a>
#
# $$
# x^* = \frac{b}{2\sqrt{1 - b}} \ln \frac{w_-}{w_+} .
# $$
#
# The biased update counts every step as 1, and the gradient counts it as $\gamma^t$. Here are their weights and thresholds at $b = 0.5$.

# %%
from rlbias_core.problems.forager import Forager

blur = 0.5
for update, counts in (("biased", np.ones(20)), ("unbiased", 0.8 ** np.arange(20))):
    morning = counts[:5].sum()
    afternoon = counts[5:].sum()
    threshold = blur / (2 * np.sqrt(1 - blur)) * np.log(afternoon / morning)
    earns = Forager(blur).threshold_return(threshold)
    print(f"{update}: w₊ = {morning:.2f} and w₋ = {afternoon:.2f},")
    print(f"    so x* = {threshold:+.2f}, with a discounted return of {earns:.2f}.")

# %% [markdown]
# The afternoon is longer, but the discount makes the morning count for more. So the two thresholds lie on opposite sides of zero, and they part as the blur grows. At $b = 1$ they are infinite, and the heavier side gets every reading.
#
# Does PPO find them? We trained each kind for 16,000 steps at five blurs, on 10 seeds, and computed the return of each final policy by integrating over the noise. The study is stored; `rlbias reproduce ppo-dial` makes it again.

# %% tags=["hide-input"]
views.show(
    views.ppo_dial(dial),
    "PPO's results lie on the closed forms. Plain PPO loses discounted return as the blur grows, and keeps more undiscounted return.",
)

# %% [markdown]
# <a id="fig-ppo-dial"></a>
# **What the bias costs the forager.** Marks are means over 10 seeds. Bars are 95% intervals, and most are smaller than their marks. On average, PPO ends within 4% of the discounted return that the thresholds predict. Dropping $\gamma^t$ costs from nothing to 53% of the discounted return (left), and never lowers the undiscounted one (right). The control stays with plain PPO, so that is the bias, and not the step size.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
BLURS = (0, 0.25, 0.5, 0.75, 1)


def on_the_dial(kind, measure):
    """One row for each seed, and one column for each blur."""
    return np.column_stack([dial[f"blur {blur:g} {kind}"][measure] for blur in BLURS])


assert np.allclose([morning, afternoon], [3.36, 1.58], atol=0.005)
assert np.isclose(threshold, Forager(0.5).threshold(0.8))

plain, weighted, control = (on_the_dial(kind, "discounted") for kind in KINDS)
assert len(plain) == len(weighted) == len(control) == 10
losses = 1 - plain / weighted
assert np.round(100 * losses.mean(0)).tolist() == [0, 2, 11, 26, 53]
assert np.abs(control.mean(0) - plain.mean(0)).max() < 0.05
for runs, gamma in ((plain, 1), (weighted, 0.8)):
    tasks = [Forager(blur) for blur in BLURS]
    theory = [task.threshold_return(task.threshold(gamma)) for task in tasks]
    assert np.allclose(runs.mean(0), theory, rtol=0.04)

plain_total = on_the_dial("plain", "undiscounted").mean(0)
weighted_total = on_the_dial("γᵗ-weighted", "undiscounted").mean(0)
assert (plain_total > weighted_total)[1:].all()
assert min(plain_total[0], weighted_total[0]) > 19.99
assert round(plain_total[-1]) == 15 and round(weighted_total[-1]) == 5

# %% [markdown]
# Now look at the undiscounted return in [the same figure](#fig-ppo-dial). The blind forager earns 15 a day with the bias, and 5 without it. If you wanted the total reward, and chose $\gamma$ only to make learning easier, the correction does harm here. That is because these choices have no later effects, which makes the biased update the exact gradient of the total. In general it is the gradient of nothing.
#
# ## Does the report see it coming?
#
# Training twice is costly. Could we tell from one policy whether the bias will matter? `diagnose_policy` plays some episodes, and estimates both updates from them.
#
# Of all steps of one small length, the one along $\nabla J$ gains most. A step at an angle $\psi$ to it gains $\cos \psi$ as much, so it **gives up** the share $1 - \cos \psi$. Above 100%, it goes downhill. Here is the report on plain PPO, early in its training:

# %%
from functools import partial

from rlbias_core.diagnose import diagnose_policy

make_forager = partial(Forager, blur=0.5)
settings = dict(gamma=0.8, n_steps=40, batch_size=320, learning_rate=1e-3)
model = ppo(make_forager, "plain", **settings).learn(3200)

early = diagnose_policy(make_forager, policy_of(model))
early

# %% [markdown]
# <a id="fig-forager-report"></a>
# **The report on the forager.** The afternoon carries three quarters of the biased update's weight, and a third of the gradient's. Morning and afternoon now contest the same readings, so the two point far apart.

# %% [markdown]
# The study asked for this report three times in each plain run, with the default 200 episodes: at the start, after 3,200 steps, and at the end. The table sets the share given up at the first two looks against the share of the return that was finally lost. All are percentages: means over the 10 seeds, with 95% intervals.

# %% tags=["hide-input"]
from rlbias_core.statistics import bootstrap

arms = [dial[f"blur {blur:g} plain"] for blur in BLURS]
given_up = np.stack([runs["gain_lost"][:, :2, 0] for runs in arms], axis=1)
rows = []
for i, blur in enumerate(BLURS):
    shares = (given_up[:, i, 0], given_up[:, i, 1], losses[:, i])
    rows.append((f"{blur:g}", *(f"{bootstrap(100 * share):.0f}" for share in shares)))
views.table(["blur", "given up at first", "at step 3,200", "lost"], rows)

# %% [markdown]
# **The report ranks the five blurs rightly, and does not predict the size of the loss.** At blur 0 the first step gives up 10%, and nothing is lost in the end: the policy takes another road to the same place. At blur 0.25 a step soon gives up about half, and the loss is 2%. The share describes one step, and the loss depends on where all the steps lead.
#
# At the end of training there is another sign. The report calls a policy **stalled** if the biased update cannot be told from zero while the gradient can. That is how the end of biased training looks if $J$ could still rise. The report saw it in 28 of the 30 runs at the three middle blurs (10, 9 and 9), and in none at blur 0 or 1.
#
# But too few episodes can look the same, so confirm a stall with more. And the sign missed the worst case. At blur 1, as at blur 0, the final policy hardly ever tries the other action, and the report says only that the angle is unknown. So ask early, too.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert early.angle.low > 45
assert (np.diff(given_up.mean(0), axis=0) > 0).all()
assert round(100 * given_up[:, 0, 0].mean()) == 10
assert round(100 * given_up[:, 1, 1].mean()) == 53

stalled = [np.sum(runs["obstacle"][:, -1] == "stalled") for runs in arms]
assert stalled == [0, 10, 9, 9, 0]
for runs in (arms[0], arms[-1]):
    assert np.isnan(runs["gain_lost"][:, -1, 0]).all()

# %% [markdown]
# ## Where we could not find it
#
# The forager was built for the bias. What about tasks that were not? We ran the three kinds of PPO on CartPole, Acrobot and MuJoCo's Hopper, on 20 seeds each (`rlbias reproduce ppo-tasks`).
#
# The settings are ours, and the same for all: $\gamma = 0.99$, 16 environments of 128 steps, minibatches of 256, a rate of 0.001, and normalised observations and rewards. One pilot run of plain PPO on each task set its length. Before the study we fixed the seeds and the measure: the mean return of 16 fresh episodes at the end, compared seed by seed.

# %% tags=["hide-input"]
study = results.load(results.STORED / "ppo-tasks.npz")
views.show(
    views.ppo_tasks(study),
    "On CartPole and Hopper the three kinds end together. On Acrobot the weighted one and its control are behind plain PPO.",
)

# %% [markdown]
# <a id="fig-ppo-tasks"></a>
# **Three standard tasks, in short runs.** Means over 20 seeds, with 95% bands. On CartPole and Hopper the three kinds end together. On Acrobot the weighted one and its control are behind plain PPO.

# %% [markdown]
# The tables give where plain PPO ends, and how far the weighted one is ahead of it and of the control, over the same 20 seeds. First the discounted return, which the correction is meant to raise:

# %% tags=["hide-input"]
from rlbias_core.problems.control import return_bounds

TASKS = ("CartPole-v1", "Acrobot-v1", "Hopper-v5")


def final(task, kind, measure):
    return study[f"{task} {kind}"][measure][:, -1]


def gain(task, rival, measure):
    return final(task, "γᵗ-weighted", measure) - final(task, rival, measure)


def comparison(measure):
    rows = []
    for task in TASKS:
        gamma = 0.99 if measure == "discounted" else 1
        bounds = return_bounds({"task": task}, gamma)
        columns = (
            bootstrap(final(task, "plain", measure), bounds=bounds),
            bootstrap(gain(task, "plain", measure)),
            bootstrap(gain(task, "step-matched", measure)),
        )
        cells = [f"{each:.1f}" for each in columns]
        rows.append((task.partition("-")[0], *cells))
    return views.table(["task", "plain", "γᵗ less plain", "γᵗ less control"], rows)


comparison("discounted")

# %% [markdown]
# And the undiscounted return, which is the score that people report:

# %% tags=["hide-input"]
comparison("undiscounted")

# %% [markdown]
# None of the twelve comparisons shows a gain from $\gamma^t$. An interval that includes zero does not show that there is none, but its upper end rules out a larger one. The intervals are 95% for each comparison alone.
#
# - **CartPole: inconclusive.** A gain above 1.8 in discounted return is ruled out, or above 68 in undiscounted. That says little, since plain PPO is already near the most that can be earned, 99.3 and 500.
# - **Acrobot: the correction slows learning.** It changes the discounted return by −11 (−21 to −5). The control, which keeps the bias, loses about as much. Both take shorter steps than plain PPO, and fewer, since they wait for episodes of up to 500 steps to end.
# - **Hopper: inconclusive.** The correction changes the discounted return by −1 (−13 to 15), so a gain above 8% is ruled out.
# - **Allowing for twelve comparisons** widens every interval, since among twelve, one may well miss by chance. Acrobot's loss of discounted return remains, and all the rest is inconclusive. On Hopper, only a gain above 28 is then ruled out.
#
# **These runs are short:** 33,000 steps of CartPole, 41,000 of Acrobot and 74,000 of Hopper. On all three, plain PPO is still improving at the end. So we have measured how far each kind gets in a given time, and not where it would end.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from itertools import product


def ruled_out(measure, level=0.95):
    """The upper end of the gain over plain PPO, on each task."""
    gains = [gain(task, "plain", measure) for task in TASKS]
    return np.array([bootstrap(runs, level=level).high for runs in gains])


rivals = ("plain", "step-matched")
for task, rival, measure in product(TASKS, rivals, ("discounted", "undiscounted")):
    gains = gain(task, rival, measure)
    assert len(gains) == 20 and bootstrap(gains).low < 0

assert round(ruled_out("discounted")[0], 1) == 1.8
assert np.ceil(ruled_out("undiscounted")[0]) == 68
assert round(return_bounds({"task": "CartPole-v1"}, 0.99)[1], 1) == 99.3
assert final("CartPole-v1", "plain", "discounted").mean() > 98

acrobot = gain("Acrobot-v1", "plain", "discounted")
assert f"{bootstrap(acrobot):.0f}" == "-11 (-21 to -5)"
control_loss = bootstrap(acrobot - gain("Acrobot-v1", "step-matched", "discounted"))
assert f"{control_loss:.0f}" == "-13 (-20 to -8)"

hopper = bootstrap(gain("Hopper-v5", "plain", "discounted"))
assert f"{hopper:.0f}" == "-1 (-13 to 15)"
baseline = final("Hopper-v5", "plain", "discounted")
assert round(100 * hopper.high / baseline.mean()) == 8

for_twelve = 1 - 0.05 / 12
assert np.ceil(ruled_out("discounted", for_twelve)).tolist() == [3, -1, 28]
assert ruled_out("undiscounted", for_twelve).min() > 0

for task, steps in zip(TASKS, (33_000, 41_000, 74_000), strict=True):
    schedule = study.config[f"{task} plain"]
    assert round(schedule["looks"] * schedule["every"], -3) == steps
    returns = study[f"{task} plain"]["undiscounted"]
    assert bootstrap(returns[:, -1] - returns[:, -2]).low > 0

# %% [markdown]
# Why might the right gradient gain nothing? Late steps are data too. If they resemble early ones and call for the same actions, they teach the same lesson, and $\gamma^t$ throws most of it away. We did not test that explanation. Here is how our results sit with earlier work:
#
# - [Thomas (2014)](https://proceedings.mlr.press/v32/thomas14.html) found the missing factor in natural actor-critic methods, and derived versions that have it. He also showed that, in some MDPs, the biased ones are right for the average reward. The forager's undiscounted return is a simple case of the same kind.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) proved that the biased update is not a gradient, and built a task in which it finds the worst policy by both returns. So the forager's consolation is not general.
# - [Zhang et al. (2020)](https://arxiv.org/abs/2010.01069) read the extra weight on late steps as an auxiliary task, which helps the network to learn its features. We did not test that either.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) report that $\gamma^t$ works poorly where late states resemble early ones. They propose a correction with less variance, which we have not tried in PPO.
#
# ## Should you change your PPO?
#
# **By default, no.** On three standard tasks we found no gain, and on one a clear loss of speed. That evidence is from runs of at most 74,000 steps, and a longer run could differ.
#
# Try the correction when three things hold:
#
# 1. The discounted return is really what you want.
# 2. Your episodes are longer than the horizon $1 / (1 - \gamma)$.
# 3. Early and late states can look alike while they call for different actions.
#
# If you can, first remove that alias, for instance by adding the time to the observation: with a sharp sense the forager lost nothing, by either return.
#
# `diagnose_policy` is a cheap first look, early in training and again at the end. A large share given up, or a stall, is a reason to run the comparison, and no measure of what you will gain. Run it on many seeds, with the step-matched control. A task with no end needs a time limit, and the buffer refuses one that has none. [Chapter 18](18_your_agent.ipynb) takes the report to an agent of your own.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Derive [the forager's threshold](#eq-forager-threshold). At which $\gamma$ does the weighted forager put $x^*$ at zero?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# With m = √(1 − b), the pulls are w₊ exp(−(x − m)² / 2b) and w₋ exp(−(x + m)² / 2b).
# Their ratio is (w₊ / w₋) exp(2mx / b), which is 1 at x*. That is 0 if w₊ = w₋.
# With y = γ⁵, equal weights mean 1 = y + y² + y³.
y = np.roots([1, 1, 1, -1]).real.max()
assert abs(Forager(blur=0.5).threshold(y**0.2)) < 1e-9
print(f"γ = {y**0.2:.3f}. Above that, both updates lean towards the wood.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a function that takes the rewards and the critic's values along one whole episode, and returns $\gamma^t \hat A_t$, by [the estimate of the advantage](#eq-gae). Compare it with a `DiscountedRolloutBuffer` that is given the same steps.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def weighted_advantages(rewards, values, gamma, gae_lambda):
    next_values = np.append(values[1:], 0)  # nothing follows the last step
    errors = values - rewards - gamma * next_values
    advantages = np.zeros(len(rewards))
    later = 0
    for t in reversed(range(len(rewards))):
        later = -errors[t] + gamma * gae_lambda * later
        advantages[t] = gamma**t * later
    return advantages


rewards, values = np.random.default_rng(0).normal(size=(2, 5))
ours = weighted_advantages(rewards, values, gamma=0.8, gae_lambda=0.95)

spaces = (Forager(1).observation_space, Forager(1).action_space)
buffer = DiscountedRolloutBuffer(5, *spaces, gamma=0.8, gae_lambda=0.95)
for t in range(5):
    observation = action = np.zeros(1)  # the advantages use neither
    value = torch.tensor([values[t]])
    buffer.add(observation, action, rewards[t], t == 0, value, torch.zeros(1))
buffer.compute_returns_and_advantage(torch.zeros(1), dones=np.ones(1))

assert np.allclose(ours, buffer.advantages[:, 0], atol=1e-5)
print("Both give", ours.round(3))

# %% [markdown]
# ### Exercise 3: explore
#
# Train on the blind forager, with rollouts of only 5 steps. Its days all have one length, so the environments stay in step. Write a buffer that only multiplies the advantages by $\gamma^t$, and compare it with `DiscountedRolloutBuffer`. `Forager(1).policy_return(policy_of(model))` scores a model.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from stable_baselines3.common.buffers import RolloutBuffer


class OnlyWeights(RolloutBuffer):
    steps = 0

    def compute_returns_and_advantage(self, last_values, dones):
        super().compute_returns_and_advantage(last_values, dones)
        t = (self.steps + np.arange(self.buffer_size)) % 20
        self.advantages *= self.gamma ** t[:, None]
        self.steps += self.buffer_size


earned = []
for kind in (OnlyWeights, DiscountedRolloutBuffer):
    settings = dict(gamma=0.8, n_steps=5, batch_size=80, n_epochs=4, learning_rate=1e-3)
    blind = ppo(lambda: Forager(1), "plain", rollout_buffer_class=kind, **settings)
    earned.append(Forager(1).policy_return(policy_of(blind.learn(8000))))
assert earned[0] < 1.7 and earned[1] > 3.2
print(f"The weights alone earn {earned[0]:.2f}, like plain PPO. Each rollout is all")
print("morning or all afternoon, and rescaling makes them count the same.")
print(f"When the two meet in one update, it earns {earned[1]:.2f}.")

# %% [markdown]
# ### Exercise 4: explore
#
# With `gae_lambda=0`, an advantage takes one reward and trusts the critic for the rest. Where does the weighted PPO then end in the corridor, and why?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
end = learn_the_corridor("γᵗ-weighted", gae_lambda=0)[-20:].mean()
assert end > 0.62
print(f"At p = {end:.2f}. The critic cannot tell the states apart either, so it")
print("overrates going on from s₁. That is a second bias, which γᵗ leaves alone.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2017)](https://arxiv.org/abs/1707.06347) introduce PPO, and the objective that lets it take several passes over a rollout.
# - [Schulman et al. (2015)](https://arxiv.org/abs/1506.02438) introduce GAE, which accepts some bias from the critic in return for much less variance.
# - [Zhang et al. (2020)](https://arxiv.org/abs/2010.01069) look at the missing factor from the side of the features that a network learns, for both returns.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) offer the correction to try next, if $\gamma^t$ wastes too many of your samples.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how a few seeds mislead, and what to report when you run such a comparison.
