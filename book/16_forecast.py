# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Forecasting divergence
#
# Your Q-network has trained for 200 steps, and its values look reasonable. **Can you tell now whether they will diverge?**
#
# We test the answers on [the zoo](15_cures.ipynb#the-zoo), Chapter 15's benchmark of agents. Recall that an agent's [normalised \|Q\|](15_cures.ipynb#measuring-divergence) is the largest magnitude of its values, divided by the value bound $r_\text{max} / (1 - \gamma)$. A run is *healthy* if that never exceeds 2, and has *diverged* if it reaches 10. Otherwise its outcome is *unclear*.
#
# To predict the outcome, we measure one number at step 200, and raise an **alarm** if it exceeds a threshold. The **true-positive rate** is the share of the diverging agents that get an alarm. An alarm on a healthy agent is a **false alarm**, and the share of the healthy agents that get one is the **false-positive rate**. We compare five measures.
#
# | Measure | What it is |
# |---|---|
# | forecast | The peak of normalised \|Q\| in a short, accelerated trial of the agent's own update. This is the chapter's method |
# | top eigenvalue | The largest real part among the eigenvalues of the update's Jacobian |
# | SEEM | The *self-excite eigenvalue measure*: that eigenvalue, divided by a power of the parameters' norm |
# | \|Q\| | Normalised \|Q\| at step 200 |
# | growth of \|Q\| | Normalised \|Q\| at step 200, divided by that at step 100 |
#
# We designed the forecast and chose the thresholds on nine **development tasks**, and tested them on five **held-out tasks**. In the explorer, pick a measure and move its threshold. Click an agent's dot to see its run.

# %% tags=["hide-input"]
from rlbias_core import results, views
from rlbias_core.diagnose import Forecast
from rlbias_core.problems import zoo
from rlbias_core.views import explorers

fates = zoo.Fates(results.load(results.STORED / "zoo.npz"))
explorers.zoo_explorer(fates, Forecast.threshold)

# %% [markdown]
# <a id="fig-zoo-explorer"></a>
# **Five measures against the outcomes.** Each dot is an agent, placed across by its measure at step 200, in the row of its outcome. Agents in the shaded region get an alarm. A lower threshold raises both the true-positive rate and the false-positive rate. Measures beyond the axis, including negative ones, are drawn at its edge.

# %% [markdown]
# ## The idea: an eigenvalue
#
# Baird's star, drawn in [Chapter 12's diagram](12_counterexamples.ipynb#fig-bairds-star), diverges because it has the whole [deadly triad](01_bellman_loss.ipynb#the-deadly-triad). But every DQN has the whole triad too, and many do not diverge. To tell them apart we need a quantity. The star suggests one: the top eigenvalue of the force's Jacobian.
#
# That eigenvalue also exists for a network. For small changes of its parameters, a network is a linear model whose features are its gradients. As in [Chapter 5](05_switching.ipynb), let $G$ hold the prediction gradients, with a row $\nabla Q(s, a)$ for each of the $N$ transitions. Let $G'$ hold the target gradients, with the rows $\nabla \max Q(s', \cdot)$.
#
# Now displace the parameters by a small vector $u$. The predictions change by $G u$, and their targets by $\gamma G' u$. The semi-gradient moves each prediction towards its target, so one step at the learning rate $\eta$ takes
#
# <a id="eq-forecast-step"></a>
#
# $$
# u \;\leftarrow\; u + \frac{2\eta}{N}\, G^\top (\gamma G' - G)\, u .
# $$
#
# The term $-G^\top G$ is plain regression, which shrinks $u$. The term $\gamma G^\top G'$ comes from the movement of the targets, and can enlarge $u$. If their sum has an eigenvalue with a positive real part, a displacement along its eigenvector grows exponentially.
#
# For the star, the gradients are just the features.

# %%
import numpy as np

from rlbias_core.problems import counterexamples

star = counterexamples.baird()
features, next_features = star.batch.states, star.batch.next_states

matrix = 2 / 7 * features.T @ (star.gamma * next_features - features)
top = np.linalg.eigvals(matrix).real.max()
print(f"The top eigenvalue is {top:.4f}.")

# %% [markdown]
# [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) linearised deep Q-learning in this way. [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) proposed the top eigenvalue as an early sign of divergence, and named it **SEEM**. We keep that name for their normalised version.
#
# The sign of the top eigenvalue decides the outcome for a linear model, given a small learning rate and fixed greedy actions. For a deep agent it does not, for two reasons. First, the gradients change as the network learns, so a growing eigenmode can appear or disappear. Second, the matrix leaves out the optimiser, the target network and any actor.
#
# ## Look-ahead runs
#
# One method accounts for all of those: **run the agent's own update for a while, and see whether the values grow.** We call this a **look-ahead run**. It extends the eigenvalue test. Multiplying a vector by a matrix again and again, which is **power iteration**, brings out the eigenvector that grows fastest. Repeating the update does the same, with nothing left out.
#
# Training can take thousands of steps to diverge, so we accelerate the look-ahead run. We multiply the learning rate by ten, and divide the target-update period by ten. Each step then stands for ten steps of training. Here are 320 such steps on the star, for gradient descent at a learning rate of 0.01, with two different periods.


# %%
def look_ahead(period, lr=0.01, speed=10, steps=320):
    w = star.q.weight[0].detach().numpy()
    for step in range(steps):
        if step % (period // speed) == 0:
            lagged = w
        td_errors = features @ w - star.gamma * next_features @ lagged
        w = w - speed * lr * 2 / 7 * features.T @ td_errors
    return np.abs(features @ w).max()


for period in (10, 100):
    print(f"With a period of {period}, the largest |Q| is {look_ahead(period):,.0f}.")

# %% [markdown]
# The top eigenvalue is the same for both periods, yet only the first run diverges. The look-ahead run sees the effect of the target network, and the eigenvalue does not.
#
# The function `forecast` makes a look-ahead run of any `TDUpdate`, and then restores the agent. Its measure is the **predicted peak**: the largest normalised \|Q\| in that run (`score` in code). It raises an alarm if the predicted peak exceeds 2. Its 320 steps stand for up to 3,200 steps of training: the **forecast horizon**.
#
# The star's rewards are all zero, so its value bound is zero too. In such a case `forecast` divides by a *reference value* instead: the present largest \|Q\|, plus ten times the largest TD error.

# %%
from copy import deepcopy

import torch

from rlbias_core.diagnose import forecast
from rlbias_core.value import TDUpdate


def star_update(period):
    how = dict(
        optimizer=torch.optim.SGD(star.q.parameters(), 0.01), refresh_every=period
    )
    return TDUpdate.q_learning(star.q, star.batch, star.gamma, deepcopy(star.q), **how)


print(forecast(star_update(10)), forecast(star_update(100)), sep="\n\n")

# %% [markdown]
# `forecast` adds three things to our loop.
#
# - **It adapts its acceleration.** A tenfold learning rate can diverge where the agent's own would not. So if the values grow by half within 16 steps, `forecast` undoes those steps and halves the acceleration.
# - **It shortens the optimiser's time scales too.** Momentum decays ten times as fast. Adam at a high learning rate fits its targets early, so under Adam the target network's lag is divided by about 30, and not by 10.
# - **It names the transitions that drive the growth.** The look-ahead run has moved along the top eigenvector. So the changes in a transition's prediction and target give its contribution to the eigenvalue, by [Chapter 12's formula](12_counterexamples.ipynb#eq-row-growth).
#
# Next we forecast two small DQNs, at five points of their training. Each call of `forecast` is a **check**. Both DQNs learn CartPole from the same fixed batch of random play, with the Huber loss. They differ only in their target-update period.

# %%
from rlbias_core.problems import zoo

runs = {}
for period in (500, 20):
    recipe = zoo.Recipe("CartPole-v1", data="random", period=period, huber=True)
    agent = zoo.Agent(recipe)
    checks = runs[f"Target-update period {period}"] = {}
    for step in (200, 500, 1000, 2000, 4000):
        agent.train(step - agent.steps)
        checks[step] = forecast(agent.update())

# %% tags=["hide-input"]
figure = views.watched_runs(runs)
for ax, point in zip(figure.axes, ("no alarm", "an alarm at step 200"), strict=True):
    ax.set_title(f"{ax.get_title()}: {point}", fontsize=10)
figure.axes[1].set_xlim(0, 1200)
views.show(
    figure,
    "With the long period, the training run and every look-ahead run stay within the value bound. With the short period, the first look-ahead run passes the alarm threshold, and the training run follows it.",
)

# %% [markdown]
# <a id="fig-two-agents"></a>
# **Two agents, checked as they train.** A look-ahead run starts from each dot. At step 200 both agents are within the value bound. The agent on the right exceeds it within a few hundred steps, as its first check predicts. We chose these two agents as an illustration, so they are no evidence of accuracy.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert round(top, 4) == 0.4785 and look_ahead(10) > 10_000 and look_ahead(100) < 30
assert forecast(star_update(10)).alarm and not forecast(star_update(100)).alarm

long, short = runs.values()
assert (
    short[200].alarm and short[200].size < 1 < short[500].size and short[2000].diverged
)
assert not any(risk.alarm for risk in long.values())

# %% [markdown]
# ## An agent with an actor
#
# With continuous actions, a critic $Q(s, a)$ cannot try every action to find the maximum in its target. So an actor learns to propose the best action. The actor also finds the actions that the critic overestimates, which affects divergence. A look-ahead run must therefore train the actor too.
#
# Our example is **soft actor–critic** (SAC), on a fixed batch of random play in Pendulum. SAC has two critics, and its target uses the lesser of their values. The target also includes a bonus for the entropy of the actor's policy, with the coefficient `alpha`. The next two cells build SAC in plain PyTorch, without our package, and train it for 200 steps.

# %%
import gymnasium
from torch import nn

env = gymnasium.make("Pendulum-v1")
env.action_space.seed(0)
state, played = env.reset(seed=0)[0], []
for _ in range(1000):
    action = env.action_space.sample()
    next_state, reward, _, truncated, _ = env.step(action)
    played.append((state, action / 2, reward, next_state))
    state = env.reset()[0] if truncated else next_state
columns = (torch.tensor(np.array(each)).float() for each in zip(*played, strict=True))
buffer = dict(zip(("s", "a", "r", "s2"), columns, strict=True))


def mlp(inputs, outputs):
    hidden = [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


torch.manual_seed(0)
actor, critics = mlp(3, 2), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
lagged = deepcopy(critics)
adams = [torch.optim.Adam(each.parameters(), 1e-3) for each in (critics, actor)]
alpha, gamma, tau = 0.2, 0.99, 0.005


# %%
def act(states):
    mean, log_std = actor(states).split(1, dim=1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    raw = normal.rsample()
    return raw.tanh(), normal.log_prob(raw) - (1 - raw.tanh() ** 2 + 1e-6).log()


def values(critics, states, actions):
    return torch.cat([each(torch.cat([states, actions], 1)) for each in critics], 1)


def soft_value(critics, states):
    actions, log_pi = act(states)
    return values(critics, states, actions).amin(1) - alpha * log_pi[:, 0]


def descend(adam, loss):
    adam.zero_grad()
    loss.backward()
    adam.step()


def learn():
    picked = torch.randint(1000, (64,))
    s, a, r, s2 = (column[picked] for column in buffer.values())
    targets = r + gamma * soft_value(lagged, s2).detach()
    descend(adams[0], (values(critics, s, a) - targets[:, None]).square().mean())
    descend(adams[1], -soft_value(critics, s).mean())


for _ in range(200):
    learn()
    for old, new in zip(lagged.parameters(), critics.parameters(), strict=True):
        old.data.lerp_(new.data, tau)

# %% [markdown]
# To forecast this agent, we describe it by a `TDUpdate`. The functions `predict` and `target` give the two sides of the TD error, from which `forecast` finds the values and the value bound. The argument `step` is the agent's own training step. We need not list the actor or the optimisers: `forecast` finds whatever `step` calls, accelerates it, and restores it afterwards.

# %%
update = TDUpdate(
    critics,
    buffer,
    predict=lambda critics, rows: values(critics, rows["s"], rows["a"])[:, 0],
    target=lambda _, lagged, rows: rows["r"] + gamma * soft_value(lagged, rows["s2"]),
    lagged=lagged,
    tau=tau,
    batch_size=64,
    step=learn,
)
risk = forecast(update)
print(risk)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert not risk.alarm and not risk.assumed and -1700 < risk.possible[0] < -1400
assert all(each["step"] == 200 for adam in adams for each in adam.state.values())

# %% [markdown]
# Other agents are described in the same way. A quantile DQN (QR-DQN) predicts quantiles of the return, so `predict` and `target` take the mean of those quantiles. Conservative Q-learning (CQL) only adds a term to the loss, so it needs a `penalty` and no `step`.
#
# ## The zoo
#
# We use all 720 agents of the zoo. The two rates count only the agents that were within the bound at step 200, with a normalised \|Q\| of at most 1. The other agents already have impossible values, and need no forecast.
#
# We tried about thirty-five variants of the look-ahead run on the nine development tasks. A method that is chosen on some tasks is bound to look good on them. So we then froze the method, and ran it once on the five held-out tasks: MountainCarContinuous, InvertedDoublePendulum, Pusher, HalfCheetah and Ant.
#
# The study is stored, and `rlbias reproduce zoo` repeats it in about an hour and a half on one core. We have loaded its outcomes as `fates`, whose arrays have one entry for each agent. The array `in_range` marks the agents that were within the bound at step 200.

# %%
held_out = fates.held_out
diverged = fates.diverged & fates.in_range
healthy = fates.healthy & fates.in_range

# %% tags=["hide-input"]
outcomes = {
    "healthy": healthy,
    "unclear": fates.in_range & ~diverged & ~healthy,
    "diverged": diverged,
    "beyond the bound at step 200": ~fates.in_range,
}
rows = []
for name, agents in outcomes.items():
    rows.append((name, np.sum(agents & ~held_out), np.sum(agents & held_out)))
views.table(["number of agents", "development tasks", "held-out tasks"], rows)

# %% [markdown]
# ## How well does it do?
#
# We evaluate the forecast on the held-out tasks, in two ways.
#
# - **One check** is a single forecast, at step 200.
# - **Repeated checks** are forecasts at step 200 and every 2,500 steps after it, as a user might make during training. An alarm at any check on a healthy agent is a false alarm. An alarm on a diverging agent counts only if it comes while the agent is still within the bound.
#
# The package's callback `Watch` repeats checks in this way if it is given `every=2500`. By default it checks less often, which lowers both rates. The brackets in the tables are 95% confidence intervals. The row "long lag" has the agents whose target network lags by 50 steps or more.

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion


def rates(study, scores, among, threshold=Forecast.threshold):
    """The true-positive rate and the false-positive rate."""
    judged = among & study.in_range
    outcomes = (study.diverged & judged, study.healthy & judged)
    return [
        proportion(scores[each] > threshold) if each.any() else None
        for each in outcomes
    ]


RATES = ["true-positive rate", "false-positive rate"]


def rates_table(study, groups):
    rows = []
    for name, among in groups.items():
        for checks, scores in (
            ("repeated", study.watched),
            ("one", study.measures["forecast"]),
        ):
            found = rates(study, scores, among)
            cells = [
                "none diverged" if each is None else f"{each:.0%}" for each in found
            ]
            rows.append((name if checks == "repeated" else "", checks, *cells))
    return views.table(["agents", "checks", *RATES], rows)


groups = {
    "all": held_out,
    "DQNs": held_out & ~fates["critic"],
    "critics": held_out & fates["critic"],
    "long lag": held_out & fates["slow"],
}
rates_table(fates, groups)

# %% [markdown]
# **Repeated checks detect three in four of the diverging agents, and raise a false alarm on one healthy agent in ten.** At that false-positive rate, we had aimed for a true-positive rate of 80% overall, and of 90% on DQNs. Both estimates fall short of those aims, although both aims are inside the confidence intervals. Critics are clearly harder to forecast than DQNs.
#
# One audit shows that [most missed divergences were predictable in principle](#the-outcome-is-mostly-decided-by-step-200). Another finds [similar rates on the agents of a public library](#the-rates-are-similar-on-stable-baselines3), Stable-Baselines3.
#
# ### Comparison with the other measures
#
# To judge a measure at every threshold at once, plot its true-positive rate against its false-positive rate as the threshold falls. That plot is the **ROC curve** (receiver operating characteristic). The area under the curve, the **AUC**, is the probability that the measure is higher on a random diverging agent than on a random healthy one. A perfect measure has an AUC of 1, and a random guess has 0.5.
#
# The top eigenvalue is computed on a sample of 256 transitions. Our SEEM is that eigenvalue divided by $|\theta|^4$, which is how we read the normalised SEEM of Yue et al.

# %% tags=["hide-input"]
figure = views.zoo_figure(fates, Forecast.threshold)
left, right = figure.axes
left.set_title("The eigenvalues do about as well as the forecast", fontsize=10)
right.set_title("Training takes about twice as long as predicted", fontsize=10)
true_rate, false_rate = rates(fates, fates.measures["forecast"], held_out)
point = false_rate.mean, true_rate.mean
left.plot(*point, "o", color=views.style.INK)
arrow = dict(arrowstyle="-", color=views.style.INK, linewidth=0.6)
left.annotate(
    "the alarm's\nthreshold of 2", point, (0, 0.9), arrowprops=arrow, fontsize=8
)
views.show(
    figure,
    "Left: the ROC curves of the forecast, SEEM and the top eigenvalue are close, and above the others. Right: training takes about twice as many steps to pass the threshold as the forecast predicts.",
)

# %% [markdown]
# <a id="fig-roc"></a>
# **The five measures on the held-out tasks.** Left: ROC curves, of which a higher one is better. The forecast and SEEM are close, and the top eigenvalue catches up at higher false-positive rates. Right: each dot is a diverging agent that got an alarm at step 200, and both axes count steps from then.

# %% [markdown]
# Training took about twice as long as predicted to pass the threshold. So the printed forecast gives one to three times the look-ahead run's own number of steps.
#
# To raise alarms, each of the other four measures needs a threshold. We give each the threshold that has a false-positive rate of 8% on the development tasks, and then apply it to the held-out tasks.

# %% tags=["hide-input"]
from rlbias_core.statistics import area_under_roc

areas, alarms, rows = {}, {}, []
for name, scores in fates.measures.items():
    level = Forecast.threshold if name == "forecast" else fates.threshold(name)
    areas[name] = area_under_roc(
        scores[diverged & held_out], scores[healthy & held_out]
    )
    alarms[name] = rates(fates, scores, held_out, level)
    rows.append((name, f"{areas[name]:.2f}", *(f"{each:.0%}" for each in alarms[name])))
views.table(["measure, at one check", "AUC", *RATES], rows)

# %% [markdown]
# The forecast detects about twice as many diverging agents as the top eigenvalue or SEEM. But most of that advantage comes from their thresholds, which do not transfer to new tasks. **By AUC the forecast is no better than they are,** and at the forecast's own false-positive rate SEEM is close behind it.
#
# A look-ahead run still has three advantages. Its threshold means the same on every task. It predicts when the divergence will come. And it accounts for the whole update, including the optimiser and the target network.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def percents(found):
    return [round(100 * each.mean) for each in found]


assert len(held_out) == 720 and held_out.sum() == 480
watched = {name: rates(fates, fates.watched, among) for name, among in groups.items()}
assert percents(watched["all"]) == [75, 10] and percents(watched["DQNs"]) == [87, 9]
assert watched["all"][0].high > 0.8 and watched["DQNs"][0].high > 0.9
assert watched["critics"][0].high < watched["DQNs"][0].low

true_positives, false_positives = alarms["forecast"]
assert all(
    1.8 < true_positives.mean / alarms[name][0].mean < 2.2
    for name in ("top eigenvalue", "SEEM")
)
assert all(
    areas["forecast"].low < areas[name].mean < areas["forecast"].high
    for name in ("top eigenvalue", "SEEM")
)
seem = fates.measures["SEEM"]
equal = np.quantile(seem[healthy & held_out], 1 - false_positives.mean)
assert 0 < true_positives.mean - np.mean(seem[diverged & held_out] > equal) < 0.15
alarm = fates.measures["forecast"] > Forecast.threshold
waited = fates.first_step_above(2) - 200
caught, missed = diverged & held_out & alarm, diverged & held_out & ~alarm
assert round(np.median(waited[caught] / fates["onsets"][caught, 0])) == 2

# %% [markdown]
# ## Which cure to try
#
# A look-ahead run can also test a cure before we commit to it. After an alarm, `diagnose_update` makes one such run for each change that it can apply directly. It stores their predicted peaks in `remedies`, under these names.
#
# | Name | The change |
# |---|---|
# | `layer_norm` | LayerNorm on the hidden layers |
# | `residual_mix` | [The residual mix](15_cures.ipynb#bairds-residual-mix). An update with its own `step` keeps its own loss, so it cannot take this |
# | `smaller_gamma` | A smaller discount |
# | `slower_target` | A longer lag of the target network |
# | `squared_loss` | The squared TD error, in place of the Huber loss |
# | `smaller_lr` | A lower learning rate, if the steps overshoot |
# | `without_drivers` | Leaving out the transitions that drive the growth |
#
# The changes that remove the alarm come first, ranked by their predicted peaks. A longer lag comes last among them, because merely delaying the divergence also lowers the predicted peak. The other changes follow, ordered by the same rule.
#
# Some of Chapter 15's cures are not tried. TDC and TDRC need a second model, and $n$-step returns need the order of the transitions. Weight decay [stabilised agents only by stopping their learning](15_cures.ipynb#what-the-study-says). Here is the ranking for the diverging DQN of [the two-agent example](#fig-two-agents).

# %%
from rlbias_core.diagnose import diagnose_update

agent = zoo.Agent(zoo.Recipe("CartPole-v1", data="random", period=20, huber=True))
agent.train(200)
report = diagnose_update(agent.update(), max_rows=500, probes=3)
for change, peak in report.forecast.remedies.items():
    print(f"{change:14} predicted peak {peak:5.2f}")

# %% [markdown]
# Does the first choice stabilise the agent? We fixed the ranking rule on the agents of [Chapter 15](15_cures.ipynb), and then tested it on 750 new agents, drawn from the zoo's settings. Each was diagnosed at step 200. After an alarm, we trained the agent again from its start for 20,000 steps: once unchanged, and once with each change that had been tried.
#
# We count the 120 agents that got an alarm, and whose unchanged rerun exceeded a normalised \|Q\| of 2. A change stabilised an agent if the rerun with that change was healthy.
#
# **The first choice stabilised 111 of the 120 agents,** or 92%, against our aim of 85%. On three agents in four, it also earned a higher return than the unchanged rerun. The first choice was nearly always LayerNorm or the mix. Following the ranking [did better than always choosing LayerNorm, but no better than always choosing the mix](#the-ranking-beats-always-choosing-layernorm-but-not-the-mix). We did not repeat this study on Stable-Baselines3.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert next(iter(report.forecast.remedies)) in ("layer_norm", "residual_mix")

# %% [markdown]
# ## Where it fails
#
# - **Slow divergence.** One check misses agents that diverge after its forecast horizon. The agents that it missed took a median of 4,700 further steps to exceed twice the value bound, against 700 for those that it detected. Of the diverging agents that did so within the forecast horizon, it detected 82%.
# - **Long target-update periods.** No agent of the zoo with a period of 1,000 or more diverged in its 20,000 steps. Such agents had few false alarms, but we could not measure a true-positive rate. If they diverge, they do so far beyond the forecast horizon.
# - **New data.** The look-ahead run learns from a frozen replay buffer, whereas new experience can stop an online agent from diverging. With repeated checks, the false-positive rate was 15% on online agents, against 8% on agents with a fixed batch.
# - **An incompletely described update.** Given only the TD error and the loss, `forecast` assumes Adam and a target network with no lag. One check then has a true-positive rate of 64%, and a false-positive rate of 11%.
# - **Agents unlike ours.** Our agents are small and train briefly, and the confidence intervals apply only to these tasks. Also, a healthy agent has bounded values, but need not have a good policy.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.median(waited[missed]) == 4700 and np.median(waited[caught]) == 700
assert round(alarm[diverged & held_out & (waited <= 3200)].mean(), 2) == 0.82
assert not fates.diverged[fates["period"] >= 1000].any()
online = fates["data"] == "online"
assert [
    percents(rates(fates, fates.watched, held_out & each))[1]
    for each in (online, ~online)
] == [15, 8]
assert percents(rates(fates, fates["untold"], held_out)) == [64, 11]
normalised = fates["layer_norm"] & held_out
assert normalised.sum() == 135 and not fates.diverged[normalised].any()

# %% [markdown]
# ## Audits
#
# These sections ask how accurate any forecast could be, whether ours works on agents that we did not write, and whether its ranking of cures is needed.

# %% [markdown] tags=["fold"]
# ### The outcome is mostly decided by step 200

# %% [markdown]
# No forecast can be perfect, because a run's outcome depends on the minibatches that it will draw. To measure that dependence, we reran each held-out agent from its state at step 200 to the end of training, with other minibatches. A cheaper forecast can hardly beat such a full rerun.

# %%
again = proportion(fates["rerun"][diverged & held_out] >= 10)
still = proportion(fates["rerun"][healthy & held_out] <= 2)
print(f"The rerun also diverged for {again:.0%} of the diverging agents,")
print(f"and also stayed healthy for {still:.0%} of the healthy ones.")

# %% [markdown]
# So minibatch sampling noise explains few of the divergences that the forecast misses. Most of those misses are the method's own fault.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert percents([again, still]) == [88, 98]

# %% [markdown] tags=["fold"]
# ### The rates are similar on Stable-Baselines3

# %% [markdown]
# We wrote the zoo's agents ourselves. So the study `zoo-sb3` applies the same frozen method to 322 agents from the libraries Stable-Baselines3 and sb3-contrib. They learn online, for 5,000 or 10,000 gradient steps. The look-ahead run calls each agent's own `train()`, as [Chapter 18](18_your_agent.ipynb#in-stable-baselines3) shows. There are three groups of agents.
#
# - **Varied** agents draw their learning rate, $\gamma$ and $n$-step returns at random. They also draw a target-update period of up to 2,500, or a Polyak coefficient $\tau$. They are DQNs on CartPole, MountainCar and Acrobot, and the actor–critic algorithms DDPG, TD3 and SAC on four of the held-out tasks.
# - **Image** agents are such DQNs with a convolutional network. They see CartPole as two frames of 36 × 36 pixels.
# - **Published** agents have the settings of [RL Baselines3 Zoo](https://github.com/DLR-RM/rl-baselines3-zoo), for the algorithms DQN, QR-DQN, DDPG, TD3, SAC, TQC and CrossQ.
#
# Only 9 of the first 148 agents diverged, so we added seeds to the first two groups, once. `rlbias reproduce zoo-sb3` needs sb3-contrib, and takes about an hour on one core.

# %% tags=["hide-input"]
library = zoo.Fates(results.load(results.STORED / "zoo-sb3.npz"))
is_dqn = np.char.endswith(library["algorithm"], "DQN")
kinds = {"all": library.held_out, "DQNs": is_dqn, "critics": ~is_dqn}
kinds |= {kind: library["kind"] == kind for kind in ("images", "published")}
rates_table(library, kinds)

# %% [markdown]
# With repeated checks, both rates are close to the zoo's. The confidence intervals are wider, because only 27 agents diverged. None of the 18 agents with published settings diverged, yet repeated checks raised a false alarm on 4 of them. Where divergence is rare, most alarms are false, as Exercise 3 works out.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(is_dqn) == 322 and np.sum(library.diverged & library.in_range) == 27
assert percents(rates(library, library.watched, kinds["all"])) == [74, 10]
published = kinds["published"]
assert published.sum() == 18 and library.healthy[published].all()
assert np.sum(library.watched[published] > Forecast.threshold) == 4

# %% [markdown] tags=["fold"]
# ### The ranking beats always choosing LayerNorm, but not the mix

# %% [markdown]
# The table compares [the first choice of cure](#which-cure-to-try) with always making the same change. Its last column counts only the agents on which that change had removed the alarm. `rlbias reproduce advice` repeats this study in under an hour on one core.

# %% tags=["hide-input"]
from rlbias_core.statistics import bootstrap

advice = results.load(results.STORED / "advice.npz")
rank, score, largest, returns, changes = (
    np.concatenate([runs[name] for runs in advice.arms.values()])
    for name in ("rank", "score", "largest", "returns", "changes")
)
counted = largest[:, 0] > 2  # the first column is the unchanged rerun
tried = np.isfinite(rank) & counted[:, None]
choices = {"the first choice": tried & (rank == 1)}
for column, name in enumerate(changes[0][1:], 1):
    if tried[:, column].any():
        choices[f"always {name}"] = tried & (changes == name)
stabilised = {name: proportion(largest[each] <= 2) for name, each in choices.items()}
views.table(
    ["rerun with", "agents", "stabilised", "stabilised, if it removed the alarm"],
    [
        (
            name,
            chosen.sum(),
            f"{stabilised[name]:.0%}",
            f"{proportion(largest[chosen & (score <= 2)] <= 2):.0%}",
        )
        for name, chosen in choices.items()
    ],
)

# %% [markdown]
# - **Always choosing the mix** would have done as well as the ranking, on the agents that can take it.
# - **Always choosing LayerNorm** does worse than the ranking. It stabilised 83% of these agents, and 19 of its 20 failures were DQNs. LayerNorm did better elsewhere: it stabilised 97% of Chapter 15's agents, which were selected differently, and none of the zoo's 135 held-out agents with LayerNorm diverged. But it is no guarantee.
# - **A smaller discount or a longer lag** deserves less trust. Even when it removes the alarm, it stabilises only about half of the agents.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
first = choices["the first choice"]
assert len(rank) == 750 and first.sum() == 120 and np.sum(largest[first] <= 2) == 111
assert stabilised["the first choice"].low > 0.85 and first[:, 1:3].sum() == 118
assert round(np.mean(returns[first] > returns[counted, 0]), 1) in (0.7, 0.8)
assert stabilised["always residual_mix"].mean > stabilised["the first choice"].mean
is_critic = np.repeat([each["critic"] for each in advice.config.values()], 15)
failed = tried[:, 1] & (largest[:, 1] > 2)
assert round(stabilised["always layer_norm"].mean, 2) == 0.83
assert failed.sum() == 20 and is_critic[failed].sum() == 1
both = tried[:, 1]
gain = (largest[first] <= 2).astype(int)[both[counted]] - (largest[both, 1] <= 2)
assert bootstrap(gain).low > 0
for name in ("always smaller_gamma", "always slower_target"):
    assert 0.4 < np.mean(largest[choices[name] & (score <= 2)] <= 2) < 0.6

# %% [markdown]
# ## What held
#
# - **A short, accelerated run of the agent's own update predicts most quick divergences,** at a step when normalised \|Q\| itself still predicts nothing.
# - **An alarm is more informative than its absence,** because a check covers only the forecast horizon. So repeat the checks during training.
# - **The top eigenvalue ranks agents as well as the forecast does.** But its threshold depends on the task, and it cannot see the effect of a cure such as a longer lag.
# - **Look-ahead runs can choose a cure.** After a true alarm, their first choice stabilised over nine agents in ten.
#
# [Chapter 18](18_your_agent.ipynb) applies the forecast to an agent of your own.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# The example $w \to 2w$, drawn in [Chapter 12's diagram](12_counterexamples.ipynb#fig-w-to-2w), has one transition with no reward, from the value $w$ to the value $2w$. At $\gamma = 0.9$, its alarm is raised once $w$ has grown by a factor of 18, to twice the reference value. Use [the linearised update](#eq-forecast-step) to find how many steps that takes at the learning rate $\eta = 0.001$. Compare your answer with the forecast's `onset`, the predicted number of steps until the threshold is passed.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Here $N = 1$, $G = 1$ and $G' = 2$, so each step multiplies $w$ by $1 + 2\eta\,(2\gamma - 1)$. The number of steps is therefore
#
# $$
# \frac{\ln 18}{\ln\big(1 + 2\eta\,(2\gamma - 1)\big)} \approx 1{,}808 .
# $$
#
# The forecast measures the values only once in every 160 steps of training, so its `onset` can be up to 160 steps later.

# %%
derived = np.log(18) / np.log(1 + 2 * 0.001 * (2 * 0.9 - 1))
example = counterexamples.w_to_2w()
sgd = torch.optim.SGD(example.q.parameters(), 0.001)
onset = forecast(
    TDUpdate.q_learning(example.q, example.batch, 0.9, optimizer=sgd)
).onset
assert 0 <= onset - derived < 160
print(f"The formula gives {derived:,.0f} steps, and the forecast {onset:,.0f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a search for the shortest target-update period at which `forecast` raises no alarm on Baird's star, at a learning rate of 0.01. [Chapter 15](15_cures.ipynb#target-networks) found that the star is stable from a period of 39. How close is your result? Why might the two differ?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# A period of 10 raises an alarm and a period of 100 does not, so we bisect between them. The result need not be 39, for two reasons. An unstable update may grow too slowly to pass the threshold within the forecast horizon. And a stable update may take the values past the threshold before it brings them back.

# %%
alarmed, quiet = 10, 100
while quiet - alarmed > 1:
    period = (alarmed + quiet) // 2
    if forecast(star_update(period)).alarm:
        alarmed = period
    else:
        quiet = period
assert 35 <= quiet <= 43
print(f"The shortest period with no alarm is {quiet}.")

# %% [markdown]
# ### Exercise 3: explore
#
# One check has a true-positive rate of 57%, and a false-positive rate of 4%. Suppose that one in twenty of your runs diverges, and that the others are healthy. What is the probability that a run with an alarm diverges? What is it if half of your runs diverge?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# This probability is the alarm's **precision**. Let $p$ be the share of the runs that diverge, and write TPR and FPR for the two rates. By Bayes' rule, the precision is
#
# $$
# \frac{p \cdot \text{TPR}}{p \cdot \text{TPR} + (1 - p) \cdot \text{FPR}} .
# $$
#
# At $p = 0.05$ it is below a half, and at $p = 0.5$ it is above 90%. So where divergence is rare, check again before you act on an alarm.


# %%
def precision(share):
    true_alarms = share * true_positives.mean
    return true_alarms / (true_alarms + (1 - share) * false_positives.mean)


rare = precision(0.05)
common = precision(0.5)
assert 0.3 < rare < 0.5 and common > 0.9
print(f"The precision is {rare:.0%} if 1 in 20 diverges, and {common:.0%} if half do.")

# %% [markdown]
# ## Further reading
#
# - [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) linearise the update, ask when it is a contraction, and build a stable algorithm from the answer.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) introduce SEEM, predict how fast the values will grow, and propose LayerNorm as a cure.
# - [van Hasselt et al. (2018)](https://arxiv.org/abs/1812.02648) study how each part of a DQN contributes to the triad, and to the agent's performance.
