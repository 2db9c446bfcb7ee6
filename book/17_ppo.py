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
# Part II studied a simple policy gradient, with single samples, whole-episode returns and no learned values. In practice, most people run **proximal policy optimisation (PPO)**. It too leaves out $\gamma^t$, so it too follows the biased update of [Chapter 7](07_alias.ipynb). **Should you put the factor back?**
#
# Below, the PPO of the library Stable-Baselines3 has learned one small task, with and without $\gamma^t$. A forager should go to the meadow in the morning, and to the wood in the afternoon. It can tell the time only from a noisy reading of the light, and the *blur* sets how noisy. Move the blur from 0 to 1. Then switch between the two returns.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import results, views
from rlbias_core.views import explorers

dial = results.load(results.STORED / "ppo-dial.npz")
explorers.dial_explorer(dial)

# %% [markdown]
# <a id="fig-dial-explorer"></a>
# **PPO on the forager, with and without $\gamma^t$.** Means over 10 seeds. With no blur, the two versions agree. As the blur grows, morning and afternoon become aliased: they give similar readings. On an ambiguous reading, plain PPO then chooses the wood, and $\gamma^t$-weighted PPO the meadow. Plain PPO earns more undiscounted return, and weighted PPO more discounted return.

# %% [markdown]
# ## What PPO adds
#
# [Chapter 7](07_alias.ipynb#baselines) weighted each action by its advantage, $A_t = q(s_t, a_t) - V(s_t)$. In those terms, the biased update $F$ and the unbiased update, which is the gradient of the discounted return $J$, are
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
# PPO, of [Schulman et al. (2017)](https://arxiv.org/abs/1707.06347), estimates $F$. It first collects a **rollout**: a fixed number of time steps from each of several copies of the environment. It stores those samples in a *buffer*, makes a few passes over them in random minibatches (`n_epochs` in code), and collects the next rollout. PPO has three components that Part II's method lacked.
#
# **A critic.** The critic is a second network, $\hat V$, which learns the state values by regression on estimates of the return. It serves as the baseline. It also estimates the rest of an unfinished episode's return, so a rollout may stop in the middle of an episode.
#
# **Generalised advantage estimation (GAE).** The critic's TD error is $\delta_t = \hat V(s_t) - r_t - \gamma \hat V(s_{t+1})$. As in Chapter 1, that is prediction minus target, the opposite of Sutton and Barto's sign. If the critic is exact, the mean of $-\delta_t$ is the advantage. If it is not, that estimate is biased, and later rewards can correct it. So the GAE of [Schulman et al. (2015)](https://arxiv.org/abs/1506.02438) adds the later TD errors, with decaying weights:
#
# <a id="eq-gae"></a>
#
# $$
# \hat A_t = -\sum_{k \ge 0} (\gamma \lambda_\text{GAE})^k\, \delta_{t+k} .
# $$
#
# At $\lambda_\text{GAE} = 0$, the estimate uses one reward, and relies on the critic for the rest. At 1, the critic's later values cancel in pairs, which leaves the sampled return minus the baseline. The library's default is 0.95.
#
# **A clipped surrogate objective.** As in [Chapter 8](08_features.ipynb#importance-sampling), PPO reuses a sample by importance sampling, with the ratio $\rho = \pi / \pi_\text{old}$ of its action's new probability to its old one. But in place of $\rho \hat A$, it maximises
#
# <a id="eq-clipped"></a>
#
# $$
# \min\big(\rho \hat A,\; \operatorname{clip}(\rho, 0.8, 1.2)\, \hat A\big) .
# $$
#
# So a sample's gradient becomes zero once its action's probability has changed by 20% in the direction that its advantage favours.
#
# These components change how the update is estimated, or how far it moves the policy. None depends on the time $t$, so none corrects the state distribution.
#
# ## The correction
#
# By [the formula for the two updates](#eq-with-advantages), the correction is to multiply each advantage by $\gamma^t$. Here $t$ counts from the start of the *episode*, which may lie in an earlier rollout. So each environment needs a step counter that persists between rollouts. The code below runs one over two rollouts of four steps, in which a 1 marks the start of an episode.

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
# The package's `DiscountedRolloutBuffer` keeps those counters and applies the weights. It works with PPO and with its simpler relative A2C, which does not clip the ratio. The buffer must also stop PPO from cancelling the weights, which PPO would do in two ways.
#
# - **PPO normalises the advantages** of each minibatch, to mean 0 and standard deviation 1. If all the samples are late in their episodes, that scales their small weights up again. So the buffer normalises first, and applies the weights afterwards. It subtracts the advantages' weighted mean, since their plain mean [would add variance](09_corrections.ipynb#an-unweighted-baseline-would-handicap-the-unbiased-update).
# - **PPO clips** both the ratio and the gradient's norm. So a rollout of late samples changes the policy about as much as a rollout of early ones, whatever their weights. The weights have an effect only if early and late samples are in the same update. So if no episode ends during a rollout, the buffer keeps its samples until a rollout in which one does. Meanwhile only the critic learns.
#
# The weights $\gamma^t$ also lower the effective learning rate, which is the learning rate times the mean sample weight. [Chapter 9](09_corrections.ipynb) showed that this alone can raise the return. Its *matched* control gave every sample the mean weight, and so kept the bias.
#
# PPO's optimiser, Adam, would cancel such a constant weight, though unequal weights still shrink its updates. So here the matched control shuffles the weights $\gamma^t$ among the samples of an update, which makes them independent of $t$. We compare three arms, or experimental conditions: *plain* PPO, *weighted* PPO and that control, which the code calls `"step-matched"`.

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
# We first test the arms on a task whose fixed points we know: the corridor of [Chapter 7's diagram](07_alias.ipynb#fig-corridor). Every state gives the same observation, so the policy is one number, the probability $p$ of action $a_1$. With $\gamma = 0.85$ and a length of 10, the biased update converges to $p = 0.164$, and the unbiased update to $p = 0.5$. We train each arm for 60 rollouts, and record $p$ after each.

# %%
import torch

from rlbias_core.problems.corridor import Corridor
from rlbias_core.sb3 import policy_of


def learn_the_corridor(kind, rollouts=60, **settings):
    settings |= dict(gamma=0.85, n_steps=64, batch_size=1024, n_epochs=4)
    settings |= dict(learning_rate=5e-3, policy_kwargs={"net_arch": []})
    model = ppo(lambda: Corridor(length=10), kind, **settings)
    policy = policy_of(model)
    ps = []
    for _ in range(rollouts):
        model.learn(1024, reset_num_timesteps=False)
        ps.append(policy(torch.ones(1, 1, device=model.device)).probs[0, 0].item())
    return np.array(ps)


ps = {kind: learn_the_corridor(kind) for kind in KINDS}

# %% tags=["hide-input"]
from rlbias_core.policy import ascend
from rlbias_core.problems import alias

corridor = alias.corridor(gamma=0.85, length=10)
exact = {}
for update, weighting in (("biased", "uniform"), ("unbiased", "discounted")):
    exact[update] = float(ascend(corridor.mdp, corridor.policy, 0.4, weighting).theta)
figure = views.ppo_corridor(ps, exact)
figure.axes[0].set_title("Only γᵗ removes PPO's bias", fontsize=10)
views.show(
    figure,
    "Plain PPO and the matched control converge to the biased fixed point. Weighted PPO overshoots, and then converges to the unbiased fixed point at one half.",
)

# %% [markdown]
# <a id="fig-ppo-corridor"></a>
# **PPO in the corridor.** One seed of each arm. Plain PPO converges to the biased fixed point, despite its critic and its clipping, and so does the matched control. Weighted PPO reaches the unbiased fixed point, after an early overshoot.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(list(exact.values()), [0.164, 0.5], atol=1e-3)
for kind, update in zip(KINDS, ("biased", "unbiased", "biased"), strict=True):
    assert abs(ps[kind][-20:].mean() - exact[update]) < 0.06

defaults = ppo(Corridor, "plain")
assert defaults.gae_lambda == 0.95 and defaults.clip_range(1) == 0.2

# %% [markdown]
# ## A task in which the bias matters
#
# The corridor's policy had one parameter. The forager has PPO's usual network, with two layers of 64 units, and its state aliasing comes from noisy observations.
# An episode is a day of 20 steps, and $\gamma = 0.8$. The meadow gives a reward of 1 in the first 5 steps, and the wood gives it in the other 15.

# %% tags=["hide-input"]
first, second = "t = 0\nto 4", "t = 5\nto 19"
figure = views.mdp_diagram(
    {first: (0, 0), second: (2.4, 0), "end": (4.7, 0)},
    [(first, second, "meadow, r = 1"), (second, "end", "meadow, r = 0")],
    dashed=[(first, second, "wood, r = 0"), (second, "end", "wood, r = 1")],
    terminal=["end"],
)
[ax] = figure.axes
for x, name in ((0, "morning"), (2.4, "afternoon")):
    ax.text(x, 0.6, name, ha="center", fontweight="bold", fontsize=9)
ax.set_ylim(-0.55, 0.85)
figure.set_figheight(1.3)
views.show(
    figure,
    "Five morning steps, in which the meadow is rewarded, lead to fifteen afternoon steps, in which the wood is rewarded, and then to the end of the day.",
)

# %% [markdown]
# <a id="fig-forager"></a>
# **The forager.** The state is the time $t$. Each circle stands for several successive states, and its arrows give the reward in each of them. Either action advances the time by one step.

# %% [markdown]
# The forager does not observe the time. It observes only a reading of the light,
#
# $$
# x = \pm \sqrt{1 - b} + \sqrt{b}\, z .
# $$
#
# The sign is $+$ in the morning and $-$ in the afternoon, and $z$ is standard normal noise. The **blur** $b$ is the fraction of the reading that is noise, in mean square. At $b = 0$ the reading tells morning from afternoon, and at $b = 1$ the forager is blind.
#
# Actions do not affect the next state, so we can find each update's best policy in closed form. Let $w_+$ be the total weight that the update's state distribution gives to the morning, and $w_-$ the total for the afternoon.
# At a reading $x$, the update favours the meadow if $w_+$ times the morning's probability density of $x$ exceeds $w_-$ times the afternoon's. That holds above a threshold (Exercise 1):
#
# <a id="eq-forager-threshold"></a>
#
# $$
# x^* = \frac{b}{2\sqrt{1 - b}} \ln \frac{w_-}{w_+} .
# $$
#
# The biased update weights every step by 1, and the unbiased update by $\gamma^t$. Here are their total weights and thresholds at $b = 0.5$.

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
# The afternoon is longer, so the biased update gives it more weight. The morning comes first, so the unbiased update gives the morning more. The two thresholds therefore lie on opposite sides of zero, and they separate as the blur grows. At $b = 1$ they are infinite: the biased update always chooses the wood, and the unbiased one always chooses the meadow.
#
# To see whether PPO finds these thresholds, we trained each arm for 16,000 time steps, at five blurs and on 10 seeds. We computed each final policy's expected return by integrating over the noise. The study is stored, and `rlbias reproduce ppo-dial` remakes it.

# %% tags=["hide-input"]
figure = views.ppo_dial(dial)
figure.axes[0].set_title("γᵗ raises the discounted return", fontsize=10)
figure.axes[1].set_title("γᵗ lowers the undiscounted return", fontsize=10)
views.show(
    figure,
    "PPO's results lie on the closed forms. As the blur grows, plain PPO and the matched control earn less discounted return than weighted PPO, and more undiscounted return.",
)

# %% [markdown]
# <a id="fig-ppo-dial"></a>
# **What the bias costs the forager.** Lines are the closed forms, and marks are means over 10 seeds. Bars are 95% confidence intervals, and most are smaller than their marks.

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
# PPO follows the theory: its mean discounted return is within 4% of the closed form. Compared with weighted PPO, plain PPO loses none of the discounted return at blur 0, and 53% of it at blur 1. The matched control does as plain PPO does, so the cause is the bias, and not the effective learning rate.
#
# The undiscounted return reverses the ranking. Leaving out $\gamma^t$ never lowers it, and the blind forager earns 15 a day with plain PPO, against 5 with weighted PPO. So if you want the total reward, and chose $\gamma$ only to make learning easier, the correction does harm here.
# The reason is that the forager's actions do not affect its state distribution. In that special case, the biased update is [exactly the gradient of the undiscounted return](07_alias.ipynb#when-the-mismatch-is-harmless). In general it is the gradient of no function.
#
# ## Can a diagnostic predict the loss?
#
# Training with and without $\gamma^t$ is costly, so we would like to tell from one policy how much return the bias will lose. The package's `diagnose_policy` runs the policy for some episodes, estimates both updates, and reports the angle $\psi$ between them.
#
# Among all small updates of equal norm, the one along $\nabla J$ raises $J$ most. An update at an angle $\psi$ to it gains $\cos \psi$ times as much. So we call $1 - \cos \psi$ the **gain given up**. Above 100%, the biased update lowers $J$. Here is the report on plain PPO, early in training:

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
# **The report on the forager, at blur 0.5.** The two updates point in very different directions. The cause is their weights: the afternoon, from $t = 5$, has three quarters of the biased update's weight, and a third of the unbiased update's.

# %% [markdown]
# The stored study made this report three times in each run of plain PPO, with the default 200 episodes: before training, after 3,200 time steps, and at the end. The table compares the gain given up in the first two reports with the discounted return that plain PPO finally lost, relative to weighted PPO. All are percentages: means over the 10 seeds, with 95% confidence intervals.

# %% tags=["hide-input"]
from rlbias_core.statistics import bootstrap

arms = [dial[f"blur {blur:g} plain"] for blur in BLURS]
given_up = np.stack([runs["gain_lost"][:, :2, 0] for runs in arms], axis=1)
rows = []
for i, blur in enumerate(BLURS):
    shares = (given_up[:, i, 0], given_up[:, i, 1], losses[:, i])
    rows.append((f"{blur:g}", *(f"{bootstrap(100 * share):.0f}" for share in shares)))
views.table(
    ["blur", "gain given up, untrained", "at step 3,200", "final return lost"], rows
)

# %% [markdown]
# **The report ranks the five blurs correctly, but does not predict the size of the loss.** At blur 0, the first update gives up 10% of the gain, yet no return is lost: both updates converge to the same policy, by different paths. At blur 0.25, an update soon gives up about half of the gain, and the final loss is 2%. The gain given up describes one update, whereas the loss depends on where training converges.
#
# At the end of training, the report offers another sign. It calls a policy **stalled** if the biased update is indistinguishable from zero, while the unbiased update is not. That is what we expect at a biased fixed point from which $J$ could still rise. The report found a stall in 28 of the 30 runs at the three middle blurs (10, 9 and 9), and in none at blur 0 or 1.
#
# This sign has two weaknesses. Too few episodes can mimic a stall, so confirm one with more episodes. And the sign missed blur 1, where the loss is largest. There, as at blur 0, the final policy hardly ever tries the other action, and the report says only that the angle is unknown. Run the diagnostic early in training, too.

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
# ## Three standard tasks show no gain
#
# We designed the forager to suffer from the bias. To see whether ordinary tasks suffer too, we ran the three arms on CartPole, Acrobot and MuJoCo's Hopper, with 20 seeds each (`rlbias reproduce ppo-tasks`).

# %% tags=["hide-input"]
joints = {
    "CartPole: keep the pole upright\nreward 1 a step": [(0, 0.3), (0.3, 1.8)],
    "Acrobot: swing the tip above the line\nreward −1 a step": [
        (-0.5, 1),
        (-0.1, 0.4),
        (0.6, 0.6),
    ],
    "Hopper: hop forwards\nreward for speed and staying up": [
        (0.1, 1.9),
        (0, 1.3),
        (0.25, 0.7),
        (-0.1, 0.1),
        (0.4, 0.1),
    ],
}
figure, axes = views.panels(3, height=2.0)
for ax, (title, points), line in zip(axes, joints.items(), (0, 1.7, 0), strict=True):
    ax.axhline(line, color=views.style.GREY)
    ax.plot(*np.transpose(points), "o-", color=views.style.INK, lw=4, mfc="white")
    ax.set(xlim=(-1.5, 1.5), ylim=(-0.1, 2.1), aspect="equal")
    ax.set_title(title, fontsize=9)
    ax.axis("off")
axes[0].fill_between(
    [-0.4, 0.4], 0, 0.3, facecolor="#D5D5D5", edgecolor=views.style.INK
)
axes[1].text(-0.65, 1, "pivot", ha="right", va="center", fontsize=9)
views.show(
    figure,
    "Sketches of a pole on a cart, of two links that hang from a pivot below a line, and of one jointed leg.",
)

# %% [markdown]
# <a id="fig-ppo-sketches"></a>
# **The three tasks.** CartPole is like Chapter 8's pendulum, but has only two actions, left and right. The agent turns Acrobot's middle joint, and Hopper's three joints.

# %% [markdown]
# The settings are ours, and the same for every task. We use $\gamma = 0.99$, rollouts of 128 steps in 16 environments, minibatches of 256, a learning rate of 0.001, and normalised observations and rewards. One pilot run of plain PPO on each task set the length of training.
# Before the study, we fixed the seeds and the measure: the mean return of 16 new episodes at the end of training, compared between arms seed by seed.

# %% tags=["hide-input"]
study = results.load(results.STORED / "ppo-tasks.npz")
figure = views.ppo_tasks(study)
findings = (
    "CartPole: no clear difference",
    "Acrobot: plain PPO learns faster",
    "Hopper: no clear difference",
)
for ax, finding in zip(figure.axes, findings, strict=False):
    ax.set_title(finding, fontsize=10)
views.show(
    figure,
    "On CartPole and Hopper the three arms end with similar returns. On Acrobot, weighted PPO and the matched control are behind plain PPO.",
)

# %% [markdown]
# <a id="fig-ppo-tasks"></a>
# **Learning curves on three standard tasks.** Means over 20 seeds, with 95% confidence bands. On Acrobot, the matched control is about as slow as weighted PPO.

# %% [markdown]
# The tables give plain PPO's final return, and weighted PPO's gain over the other two arms. The first table is for the discounted return, which the correction is meant to raise:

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
    return views.table(
        ["task", "plain", "weighted − plain", "weighted − matched"], rows
    )


comparison("discounted")

# %% [markdown]
# The second is for the undiscounted return, which is what papers usually report:

# %% tags=["hide-input"]
comparison("undiscounted")

# %% [markdown]
# None of the twelve comparisons shows a gain from $\gamma^t$. A confidence interval that includes zero is inconclusive: it allows a gain, but rules out any above its upper end. Each interval has 95% confidence when taken alone.
#
# - **CartPole is inconclusive.** We can rule out a gain above 1.8 in discounted return, or above 68 in undiscounted return. That says little, since plain PPO is already near the largest possible returns, 99.3 and 500.
# - **On Acrobot, the correction slows learning.** It changes the discounted return by −11 (−21 to −5). The matched control, which keeps the bias, loses about as much. Both arms make smaller updates than plain PPO. They also make fewer, since they wait for episodes of up to 500 steps to end.
# - **Hopper is inconclusive.** The correction changes the discounted return by −1 (−13 to 15). That rules out a gain above 8% of plain PPO's return.
#
# Among twelve such intervals, one may well miss the true value. [Bonferroni's correction](10_tasks.ipynb#the-remedy-raises-the-return-on-most-tasks) widens each to a confidence of $1 - 0.05/12$. Acrobot's loss of discounted return then remains, and every other comparison is inconclusive. On Hopper, we can then rule out only a gain above 28 in discounted return.
#
# **These runs are short:** 33,000 time steps of CartPole, 41,000 of Acrobot and 74,000 of Hopper. On all three tasks, plain PPO is still improving at the end. So we have measured each arm's return at a fixed budget, and not the return to which it would converge.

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
# ## Related work
#
# Why might the unbiased update gain nothing? One explanation is that $\gamma^t$ wastes data. If late states resemble early ones and need the same actions, their samples are just as informative, and $\gamma^t$ all but discards them. We did not test that explanation.
#
# - [Thomas (2014)](https://proceedings.mlr.press/v32/thomas14.html) found the factor missing from natural actor-critic methods, and derived versions that include it. He also showed that, in some MDPs, the biased versions are correct for the average reward. The forager's undiscounted return is a simple case of the same kind.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) proved that the biased update is not a gradient, and built a task in which it converges to the worst policy by both returns. So the bias does not always raise the undiscounted return, as it does for the forager.
# - [Zhang et al. (2020)](https://arxiv.org/abs/2010.01069) interpret the extra weight on late samples as an *auxiliary task*: a second objective, which helps the network to learn its features. We did not test that either.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) report that $\gamma^t$ works poorly where late states resemble early ones. They propose a correction with less variance, which we have not tried in PPO.
#
# ## Should you change your PPO?
#
# **By default, no.** On three standard tasks we found no gain from $\gamma^t$, and on one of them it clearly slowed learning. That evidence is from runs of at most 74,000 time steps, and a longer run could differ.
#
# Try the correction when all three of these conditions hold:
#
# 1. The discounted return is really what you want to maximise.
# 2. Your episodes are longer than the effective horizon, $1 / (1 - \gamma)$.
# 3. Early and late states can be aliased: they give similar observations, but need different actions.
#
# If you can, first remove that aliasing, for instance by adding the time to the observation. With no blur, plain PPO lost nothing on the forager, by either return.
#
# `diagnose_policy` is a cheap first test, to run early in training and again at the end. A large gain given up, or a stall, is a reason to compare the arms. Neither predicts how much the correction will gain. Run that comparison on many seeds, and include the matched control.
#
# The correction needs episodes that end, so give a continuing task a time limit: the buffer refuses one without. [Chapter 18](18_your_agent.ipynb) applies the diagnostic to an agent of your own.
#
# ## Exercises
#
# Each runs in less than a minute.
#
# ### Exercise 1: derive
#
# Derive [the forager's threshold](#eq-forager-threshold). At which $\gamma$ is the unbiased update's threshold zero?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The reading is Gaussian with variance $b$. Its mean is $\mu = \sqrt{1 - b}$ in the morning, and $-\mu$ in the afternoon. So the two weighted densities have the ratio
#
# $$
# \frac{w_+\, e^{-(x - \mu)^2 / 2b}}{w_-\, e^{-(x + \mu)^2 / 2b}} = \frac{w_+}{w_-}\, e^{2 \mu x / b} .
# $$
#
# Setting this ratio to 1 gives $x^*$. The threshold is zero when $w_+ = w_-$. With $y = \gamma^5$, each block of five steps weighs $y$ times as much as the block before. The morning is one block and the afternoon is three, so the weights are equal when $1 = y + y^2 + y^3$.

# %%
y = np.roots([1, 1, 1, -1]).real.max()
assert abs(Forager(blur=0.5).threshold(y**0.2)) < 1e-9
print(f"γ = {y**0.2:.3f}. For a larger γ, both thresholds favour the wood.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a function that takes the rewards and the critic's values along one whole episode, and returns $\gamma^t \hat A_t$. Compute $\hat A_t$ by [the formula for GAE](#eq-gae). Compare your result with that of a `DiscountedRolloutBuffer` which is given the same episode.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Splitting off the first term of the sum gives a recursion, which runs backwards from the end of the episode:
#
# $$
# \hat A_t = -\delta_t + \gamma \lambda_\text{GAE}\, \hat A_{t+1} .
# $$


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
# Write a rollout buffer that only multiplies the advantages by $\gamma^t$, and compare it with `DiscountedRolloutBuffer`. Train on the blind forager, `Forager(1)`, with rollouts of only 5 steps. Every episode has 20 steps, so all the environments share one value of $t$. `Forager(1).policy_return(policy_of(model))` gives a model's discounted return.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The weights alone do no better than plain PPO. Each rollout is all morning or all afternoon, and PPO's normalisation gives every rollout's advantages the same scale. So the afternoon's three rollouts outweigh the morning's one. `DiscountedRolloutBuffer` waits for the end of the episode, and puts both in one update.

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
print(f"Discounted return with the weights alone: {earned[0]:.2f}")
print(f"With DiscountedRolloutBuffer: {earned[1]:.2f}")

# %% [markdown]
# ### Exercise 4: explore
#
# With `gae_lambda=0`, an advantage estimate uses one reward, and relies on the critic for the rest. Where does $\gamma^t$-weighted PPO then converge in the corridor, and why? Use `learn_the_corridor`, with 140 rollouts.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The states are aliased for the critic too, so it learns one value $\hat V$ for all of them. An episode has on average $1 + 10p$ steps, of which $10p$ are not its last, and a mean reward of $p(1 - p)$. So the mean TD error is zero at
#
# $$
# \hat V = \frac{p(1 - p)}{1 + 10p\,(1 - \gamma)} .
# $$
#
# In $s_1$, the critic values $a_1$ at $\gamma \hat V$, which near $p = 0.5$ is more than the true $\gamma^{10} (1 - p)$. The weighted update is then $\gamma \hat V - \gamma^{10} p$, and its fixed point is above 0.5. This is a second bias, which comes from the critic, and $\gamma^t$ does not remove it. PPO first overshoots that fixed point, while its critic is still learning.

# %%
from scipy.optimize import brentq


def weighted_update(p, gamma=0.85):
    critic = p * (1 - p) / (1 + 10 * p * (1 - gamma))
    return gamma * critic - gamma**10 * p


fixed_point = brentq(weighted_update, 0.5, 1)
path = learn_the_corridor("γᵗ-weighted", rollouts=140, gae_lambda=0)
overshoot, end = path[40:60].mean(), path[-20:].mean()
assert overshoot > 0.62 and abs(end - fixed_point) < 0.04
print(f"The fixed point is p = {fixed_point:.2f}.")
print(f"PPO is at {overshoot:.2f} around rollout 50, and at {end:.2f} by the end.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2017)](https://arxiv.org/abs/1707.06347) introduce PPO, and the clipped objective that lets it make several passes over a rollout.
# - [Schulman et al. (2015)](https://arxiv.org/abs/1506.02438) introduce GAE, which accepts some bias from the critic in return for much less variance.
# - [Zhang et al. (2020)](https://arxiv.org/abs/2010.01069) study how the missing factor affects the features that a network learns, for both returns.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) offer the correction to try next, if $\gamma^t$ wastes too many of your samples.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how results from a few seeds mislead, and what to report when you compare algorithms.
