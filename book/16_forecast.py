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
# Your Q-network has trained for 200 steps, and its values look reasonable. **Can you tell now whether they are going to blow up?**
# Below, each dot is an agent at step 200, placed by a measure that might tell. Its row says what became of it. Pick a measure, move its threshold, and click a dot to see that agent's run.

# %% tags=["hide-input"]
from rlbias_core import results, views
from rlbias_core.diagnose import Forecast
from rlbias_core.problems import zoo
from rlbias_core.views import explorers

fates = zoo.Fates(results.load(results.STORED / "zoo.npz"))
explorers.zoo_explorer(fates, Forecast.threshold)

# %% [markdown]
# <a id="fig-zoo-explorer"></a>
# **Measures and fates.** A lower threshold catches more of the diverging agents, and raises more false alarms on the healthy ones. Scores beyond the axis, negative ones too, are drawn at its edge. The **size** of $|Q|$ is the largest value as a share of the largest that the rewards allow, which is $r / (1 - \gamma)$ for the largest reward $r$.

# %% [markdown]
# ## The idea: an eigenvalue
#
# Baird's star in [Chapter 12](12_counterexamples.ipynb) diverged because the [deadly triad](01_bellman_loss.ipynb#the-deadly-triad) was whole. Every DQN has all three parts too, and many do not diverge. To tell them apart we need a quantity, and the star suggests one: the top eigenvalue of its Jacobian. For small moves a network is a linear model too, whose features are its gradients.
#
# As in [Chapter 5](05_switching.ipynb), let $G$ have a row $\nabla Q(s, a)$ for each of the $N$ transitions, and let $G'$ have the rows $\nabla \max Q(s', \cdot)$. Move the parameters by a small vector $u$. The predictions then change by $G u$, and their targets by $\gamma G' u$. The semi-gradient moves each prediction towards its target, so a step of size $\eta$ takes
#
# <a id="eq-forecast-step"></a>
#
# $$
# u \;\leftarrow\; u + \frac{2\eta}{N}\, G^\top (\gamma G' - G)\, u .
# $$
#
# The part $-G^\top G$ is plain regression, which shrinks $u$. The part $\gamma G^\top G'$ is the targets running away. If the whole matrix has an eigenvalue with a positive real part, some change in the values feeds itself. In a linear model the gradients are just the features, so here is the star's.

# %%
import numpy as np

from rlbias_core.problems import counterexamples

star = counterexamples.baird()
features, next_features = star.batch.states, star.batch.next_states

matrix = 2 / 7 * features.T @ (star.gamma * next_features - features)
top = np.linalg.eigvals(matrix).real.max()
print(f"The top eigenvalue is {top:.4f}.")

# %% [markdown]
# [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) linearised deep Q-learning in this way. [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) proposed the top eigenvalue as an early sign of divergence, and named it SEEM.
#
# For a linear model, with small steps and fixed greedy actions, its sign settles the matter. For a real agent it does not. The gradients change as the network learns, so a mode can appear or fade. And the matrix knows nothing of Adam, of a target network, or of an actor.
#
# ## Running ahead
#
# There is a way to take all of those in: **let the agent's own update run, and look.** Applying a matrix again and again is the *power method*, which brings out its top eigenvector. Taking the update's steps does the same, with nothing left out.
#
# A real run takes thousands of steps to diverge, so we speed it up. Ten times the learning rate, with a tenth of the steps between refreshes of the target network, covers the same ground in a tenth of the steps. Here is that on the star, for an SGD rate of 0.01 and two periods.


# %%
def run_ahead(period, lr=0.01, speed=10, steps=320):
    w = star.q.weight[0].detach().numpy()
    for step in range(steps):
        if step % (period // speed) == 0:
            lagged = w
        td_errors = features @ w - star.gamma * next_features @ lagged
        w = w - speed * lr * 2 / 7 * features.T @ td_errors
    return np.abs(features @ w).max()


for period in (10, 100):
    print(f"With a period of {period}, the largest value is {run_ahead(period):,.0f}.")

# %% [markdown]
# The eigenvalue is the same for both, and their fates differ. `forecast` does this for any `TDUpdate`, and then puts everything back as it was. It sets off an **alarm** if the size passes 2.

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
# It takes 320 steps, so its **horizon** is up to 3,200 of the agent's own. It adds three things to our loop.
#
# - **It controls its speed.** Long steps can blow up where short ones would not. If the values jump by half within 16 steps, it undoes those steps, and halves the speed.
# - **It shortens every memory.** Momentum fades ten times as fast. Under Adam, whose long steps fit the targets early, the target network's lag is cut by about 30, and not 10.
# - **It names the transitions that drive the growth.** The run has moved along the top eigenvector, so each transition's part in the eigenvalue, as in [its formula](12_counterexamples.ipynb#eq-row-growth), can be read from how its prediction and its target changed.
#
# The star pays no reward, so it has no range. There the size is measured against the present values, plus ten times the largest TD error.
#
# Here is the forecast on two small DQNs, which learn CartPole from the same fixed batch of random play. They differ only in how often they refresh the target network. Both use the Huber loss.

# %%
from rlbias_core.problems import zoo

runs = {}
for period in (500, 20):
    recipe = zoo.Recipe("CartPole-v1", data="random", period=period, huber=True)
    agent = zoo.Agent(recipe)
    looks = runs[f"a period of {period}"] = {}
    for step in (200, 500, 1000, 2000, 4000):
        agent.train(step - agent.steps)
        looks[step] = forecast(agent.update())

# %% tags=["hide-input"]
views.show(
    views.watched_runs(runs),
    "With the short period each run ahead shoots up, and the real values follow. With the long one both stay low.",
)

# %% [markdown]
# <a id="fig-two-agents"></a>
# **Two agents, watched.** Black is the real run, and each coloured line is a run ahead from one of its dots. At step 200 both agents have possible values. The one with the short period leaves the range within a few hundred steps, as its first run ahead says. Two agents prove nothing, and we chose these to make the point.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert round(top, 4) == 0.4785 and run_ahead(10) > 10_000 and run_ahead(100) < 30
assert forecast(star_update(10)).alarm and not forecast(star_update(100)).alarm

slow, hasty = runs.values()
assert (
    hasty[200].alarm and hasty[200].size < 1 < hasty[500].size and hasty[2000].diverged
)
assert not any(risk.alarm for risk in slow.values())

# %% [markdown]
# ## An agent with an actor
#
# A *critic* is a network $Q(s, a)$ that takes a continuous action as an input. It cannot try every action for the $\max$ in its target, so a second network, the *actor*, learns to propose the best. An actor seeks out its critic's errors, so a forecast must train it too.
#
# Here is soft actor–critic (SAC), on a batch of random play in Pendulum. It has two critics, whose lesser value makes the target, and it adds a bonus for the actor's entropy, with the weight `alpha`. None of this uses our package.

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
    for behind, own in zip(lagged.parameters(), critics.parameters(), strict=True):
        behind.data.lerp_(own.data, tau)

# %% [markdown]
# To forecast it, give `TDUpdate` the two sides of the TD error, from which it finds the values and their range, and the agent's own `step`. You need not list the actor or the optimisers: whatever the step calls is found, sped up and restored.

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
# A quantile DQN goes the same way, with the mean of its quantiles in the two sides. Conservative Q-learning (CQL) needs no `step`, since its extra term is a `penalty`.
#
# ## The zoo
#
# To judge a forecast we need many agents whose fate is known, so we use all 720 of [the zoo](15_cures.ipynb#which-cure-works-on-real-agents). As there, an agent **diverged** if its size reached 10, and is **healthy** if that never passed 2. Its fate is otherwise **unclear**. We judge the agents whose size at step 200 was at most 1. For the others no forecast is needed.
#
# We tried about thirty-five ways to run ahead on nine tasks, and a method that was picked on some tasks is bound to look good on them. So we then froze it, and ran it once on five **fresh** tasks: MountainCarContinuous, InvertedDoublePendulum, Pusher, HalfCheetah and Ant. That study is stored, and `rlbias reproduce zoo` makes it again in about an hour and a half on one core. We have loaded it as `fates`, whose arrays have one entry for each agent.

# %%
fresh = fates.held_out
diverged = fates.diverged & fates.in_range
healthy = fates.healthy & fates.in_range

# %% tags=["hide-input"]
outcomes = {
    "healthy": healthy,
    "unclear": fates.in_range & ~diverged & ~healthy,
    "diverged": diverged,
    "out of range at step 200": ~fates.in_range,
}
rows = []
for name, agents in outcomes.items():
    rows.append((name, np.sum(agents & ~fresh), np.sum(agents & fresh)))
views.table(["of 720 agents", "design tasks", "fresh tasks"], rows)

# %% [markdown]
# ## How well does it do?
#
# An alarm's **hits** are the share of the diverging agents on which it goes off. Its **false alarms** are the share of the healthy ones on which it does.
#
# People do not look once. So the study **watched** each run: it looked at step 200, and every 2,500 steps after that. (`Watch` does so with `every=2500`. By default it looks less often, and so has fewer hits and fewer false alarms.) Any alarm on a healthy agent is then a false alarm, and a hit must come while the size is still at most 1. All intervals are 95%.

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion


def rates(study, scores, among, threshold=Forecast.threshold):
    """The share of hits, and that of false alarms."""
    judged = among & study.in_range
    fated = (study.diverged & judged, study.healthy & judged)
    return [
        proportion(scores[each] > threshold) if each.any() else None for each in fated
    ]


def rates_table(study, groups):
    rows = []
    for name, among in groups.items():
        for looks, scores in (
            ("watched", study.watched),
            ("one look", study.measures["forecast"]),
        ):
            found = rates(study, scores, among)
            cells = [
                "none diverged" if each is None else f"{each:.0%}" for each in found
            ]
            rows.append((name if looks == "watched" else "", looks, *cells))
    return views.table(["agents", "", "hits", "false alarms"], rows)


groups = {
    "all": fresh,
    "DQNs": fresh & ~fates["critic"],
    "critics": fresh & fates["critic"],
    "slow target": fresh & fates["slow"],
}
rates_table(fates, groups)

# %% [markdown]
# **Watching catches three in four of the diverging agents, with a false alarm in one healthy run in ten.** We aimed for 80% at that rate, and for 90% on DQNs. Both aims are inside the intervals, and the estimates fall short of both. Critics are clearly harder.
#
# ### The ceiling
#
# No forecast can be perfect, because the fate itself depends on which minibatches are drawn. To see how much, the study reran each agent from its snapshot at step 200, to the very end, with other minibatches. That is the best forecast that one could buy.

# %%
again = proportion(fates["rerun"][diverged & fresh] >= 10)
still = proportion(fates["rerun"][healthy & fresh] <= 2)
print(f"The rerun also diverged for {again:.0%} of the diverging agents,")
print(f"and also stayed healthy for {still:.0%} of the healthy ones.")

# %% [markdown]
# So most of an agent's fate is already fixed at step 200, and most of the forecast's misses are its own.
#
# ### The rivals
#
# To judge a measure apart from any threshold, plot its hits against its false alarms as the threshold falls. That is the **ROC curve**. The area under it is the chance that a random diverging agent scores higher than a random healthy one: 1 for a perfect measure, and 0.5 for a coin. We compare, at step 200:
#
# - the top eigenvalue, on a sample of 256 transitions;
# - that eigenvalue over $|\theta|^4$, which is our reading of Yue et al.'s normalised SEEM;
# - the size of $|Q|$, and its growth since step 100.

# %% tags=["hide-input"]
views.show(
    views.zoo_figure(fates, Forecast.threshold),
    "The ROC curves of the forecast and SEEM are close, and above the others. Real runs take about twice as long as forecast.",
)

# %% [markdown]
# <a id="fig-roc"></a>
# **The forecast and its rivals,** on the fresh tasks. Left: the forecast and SEEM run close together, and the plain eigenvalue catches up as false alarms grow. Right: for the agents that it caught, the real run took about twice as many steps as the run ahead said. So the forecast's sentence gives a span, from one to three times its own figure.

# %% [markdown]
# A rival needs a threshold. Each gets the one that 8% of the healthy agents pass on the design tasks.

# %% tags=["hide-input"]
from rlbias_core.statistics import area_under_roc

areas, alarms, rows = {}, {}, []
for name, scores in fates.measures.items():
    level = Forecast.threshold if name == "forecast" else fates.threshold(name)
    areas[name] = area_under_roc(scores[diverged & fresh], scores[healthy & fresh])
    alarms[name] = rates(fates, scores, fresh, level)
    rows.append((name, f"{areas[name]:.2f}", *(f"{each:.0%}" for each in alarms[name])))
views.table(["one look", "area", "hits", "false alarms"], rows)

# %% [markdown]
# As an alarm, the forecast catches about twice as many agents as either eigenvalue. But that comes mostly from their thresholds, which do not carry over to new tasks. **By area it is no better than they are,** and at an equal rate of false alarms SEEM is close behind. What running ahead buys is a threshold that means the same everywhere, a time, and a view of the whole update.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def percents(found):
    return [round(100 * each.mean) for each in found]


assert len(fresh) == 720 and fresh.sum() == 480
watched = {name: rates(fates, fates.watched, among) for name, among in groups.items()}
assert percents(watched["all"]) == [75, 10] and percents(watched["DQNs"]) == [87, 9]
assert watched["all"][0].high > 0.8 and watched["DQNs"][0].high > 0.9
assert watched["critics"][0].high < watched["DQNs"][0].low
assert percents([again, still]) == [88, 98]

hits, false_alarms = alarms["forecast"]
assert all(
    1.8 < hits.mean / alarms[name][0].mean < 2.2 for name in ("top eigenvalue", "SEEM")
)
assert all(
    areas["forecast"].low < areas[name].mean < areas["forecast"].high
    for name in ("top eigenvalue", "SEEM")
)
seem = fates.measures["SEEM"]
equal = np.quantile(seem[healthy & fresh], 1 - false_alarms.mean)
assert 0 < hits.mean - np.mean(seem[diverged & fresh] > equal) < 0.15
alarm = fates.measures["forecast"] > Forecast.threshold
waited = fates.first_step_above(2) - 200
caught, missed = diverged & fresh & alarm, diverged & fresh & ~alarm
assert round(np.median(waited[caught] / fates["onsets"][caught, 0])) == 2

# %% [markdown]
# ### On Stable-Baselines3
#
# The zoo's agents are ours. The study `zoo-sb3` gives the same frozen method 322 agents of Stable-Baselines3 and sb3-contrib, which learn online for 5,000 or 10,000 gradient steps. The forecast runs each model's own `train()`, as [Chapter 18](18_your_agent.ipynb#in-stable-baselines3) shows.
#
# - **Varied** agents draw their rate, $\gamma$ and $n$-step returns, and a target period of up to 2,500 or a Polyak rate. They are DQNs on CartPole, MountainCar and Acrobot, and DDPG, TD3 and SAC on four of the fresh tasks.
# - **Image** agents are such DQNs with a convolutional network, which see CartPole as two frames of 36 × 36 pixels.
# - **Published** agents have the settings of [RL Baselines3 Zoo](https://github.com/DLR-RM/rl-baselines3-zoo), for DQN, QR-DQN, DDPG, TD3, SAC, TQC and CrossQ.
#
# Only 9 of the first 148 agents diverged, so we added seeds to the first two groups, once. `rlbias reproduce zoo-sb3` needs sb3-contrib, and takes about an hour on one core.

# %% tags=["hide-input"]
library = zoo.Fates(results.load(results.STORED / "zoo-sb3.npz"))
is_dqn = np.char.endswith(library["algorithm"], "DQN")
kinds = {"all": library.held_out, "DQNs": is_dqn, "critics": ~is_dqn}
kinds |= {kind: library["kind"] == kind for kind in ("images", "published")}
rates_table(library, kinds)

# %% [markdown]
# The rates are close to the zoo's, with wider intervals, since only 27 agents diverged. No agent with published settings did, and 4 of those 18 runs had a false alarm. So where divergence is rare, most alarms are false, as Exercise 3 works out.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(is_dqn) == 322 and np.sum(library.diverged & library.in_range) == 27
assert percents(rates(library, library.watched, kinds["all"])) == [74, 10]
published = kinds["published"]
assert published.sum() == 18 and library.healthy[published].all()
assert np.sum(library.watched[published] > Forecast.threshold) == 4

# %% [markdown]
# ## Which cure to try
#
# A run ahead can also take a *changed* update. After an alarm, `diagnose_update` tries each change that it can make on the spot: LayerNorm on the hidden layers, [the residual mix](15_cures.ipynb#bairds-residual-mix), a smaller $\gamma$, a slower target, and a few others. It ranks those that end the alarm by their scores. A slower target comes last among them, since a delay also lowers a score.
#
# It does not try TDC, which needs a second model, or $n$-step returns, which need the order of the transitions. Nor does it try weight decay, which [held agents only by stopping their learning](15_cures.ipynb#what-the-study-says). An update with its own `step` keeps its own loss, so it cannot be given the mix.

# %%
from rlbias_core.diagnose import diagnose_update

agent = zoo.Agent(zoo.Recipe("CartPole-v1", data="random", period=20, huber=True))
agent.train(200)
report = diagnose_update(agent.update(), max_rows=500, probes=3)
for change, score in report.forecast.remedies.items():
    print(f"{change:14} {score:6.2f}")

# %% [markdown]
# Does the first choice hold? We fixed that ranking on the agents of [Chapter 15](15_cures.ipynb), and then drew 750 new ones from the zoo's settings. Each got a report at step 200. After an alarm it was trained again from its start for 20,000 steps, once as it was, and once with each change that the report had tried. We count the 120 alarms whose unchanged rerun passed a size of 2, and a change **held** if its rerun did not. `rlbias reproduce advice` takes under an hour on one core.

# %% tags=["hide-input"]
from rlbias_core.statistics import bootstrap

advice = results.load(results.STORED / "advice.npz")
rank, score, largest, returns, changes = (
    np.concatenate([runs[name] for runs in advice.arms.values()])
    for name in ("rank", "score", "largest", "returns", "changes")
)
counted = largest[:, 0] > 2  # the first column is the unchanged rerun
tried = np.isfinite(rank) & counted[:, None]
choices = {"its first choice": tried & (rank == 1)}
for column, name in enumerate(changes[0][1:], 1):
    if tried[:, column].any():
        choices[f"always {name}"] = tried & (changes == name)
held = {name: proportion(largest[chosen] <= 2) for name, chosen in choices.items()}
views.table(
    ["rerun with", "agents", "held", "if it had ended the alarm"],
    [
        (
            name,
            chosen.sum(),
            f"{held[name]:.0%}",
            f"{proportion(largest[chosen & (score <= 2)] <= 2):.0%}",
        )
        for name, chosen in choices.items()
    ],
)

# %% [markdown]
# **The first choice held for 111 of the 120,** against our aim of 85%, and gave three in four of them a higher return than the unchanged rerun. It was nearly always LayerNorm or the mix. Always choosing the mix would have done as well, for the agents that can take it. None of the zoo's 135 fresh agents that were built with LayerNorm diverged. But added to these agents it held 83%, against 97% in Chapter 15, whose agents were chosen otherwise. Of its 20 failures, 19 were DQNs. So it is no guarantee, and the ranking is better than always choosing it. Trust the lesser changes less: a smaller $\gamma$ or a slower target that ends the alarm holds only about half of the time. We did not repeat this study on Stable-Baselines3.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert next(iter(report.forecast.remedies)) in ("layer_norm", "residual_mix")
first = choices["its first choice"]
assert len(rank) == 750 and first.sum() == 120 and np.sum(largest[first] <= 2) == 111
assert held["its first choice"].low > 0.85 and first[:, 1:3].sum() == 118
assert round(np.mean(returns[first] > returns[counted, 0]), 1) in (0.7, 0.8)
assert held["always residual_mix"].mean > held["its first choice"].mean
is_critic = np.repeat([each["critic"] for each in advice.config.values()], 15)
failed = tried[:, 1] & (largest[:, 1] > 2)
assert round(held["always layer_norm"].mean, 2) == 0.83
assert failed.sum() == 20 and is_critic[failed].sum() == 1
both = tried[:, 1]
gain = (largest[first] <= 2).astype(int)[both[counted]] - (largest[both, 1] <= 2)
assert bootstrap(gain).low > 0
for name in ("always smaller_gamma", "always slower_target"):
    assert 0.4 < np.mean(largest[choices[name] & (score <= 2)] <= 2) < 0.6

# %% [markdown]
# ## Where it fails
#
# - **Slow divergence.** The agents that the first look missed took a median of 4,700 steps to pass twice their range, against 700 for those that it caught. Of those that passed it within the horizon, it caught 82%.
# - **Long periods.** No agent of the zoo with a period of 1,000 or more diverged in 20,000 steps. So for those we have measured few false alarms, and no hits. Their divergence, if it comes, is far past the horizon.
# - **New data.** The run ahead learns from a frozen buffer, and fresh experience can rescue an agent. Watching raised a false alarm on 15% of the healthy online agents, and 8% of the offline ones.
# - **An update that is not described.** Told only the TD error and the loss, the forecast assumes Adam and a target network with no lag. One look then has 64% hits, and 11% false alarms.
# - **Agents unlike these.** Ours are small and short-lived, and the intervals are for these tasks. "Healthy" means only in range, and not a good policy.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.median(waited[missed]) == 4700 and np.median(waited[caught]) == 700
assert round(alarm[diverged & fresh & (waited <= 3200)].mean(), 2) == 0.82
assert not diverged[fresh & (fates["period"] >= 1000)].any()
online = fates["data"] == "online"
assert [
    percents(rates(fates, fates.watched, fresh & each))[1] for each in (online, ~online)
] == [15, 8]
assert percents(rates(fates, fates["untold"], fresh)) == [64, 11]
normalised = fates["layer_norm"] & fresh
assert normalised.sum() == 135 and not fates.diverged[normalised].any()

# %% [markdown]
# ## What held
#
# - **A short, fast run of the agent's own update foresees most quick divergence,** while the size of $|Q|$ still says nothing.
# - **An alarm says more than silence does,** since silence covers only the horizon. Keep looking.
# - **The eigenvalue is the right idea, and ranks agents as well.** But its threshold depends on the task, and it cannot see a remedy such as a slower target.
# - **Running the cures ahead picks one that holds,** for over nine diverging agents in ten.
#
# [Chapter 18](18_your_agent.ipynb) uses the forecast on an agent of your own.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# The example $w \to 2w$ has one transition. From [the step](#eq-forecast-step), after how many steps has $w$ grown by a factor $F$? At $\gamma = 0.9$ the alarm needs $F = 18$. Check the forecast's `onset` for $\eta = 0.001$.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# G = 1 and G′ = 2, so a step multiplies w by 1 + 2η(2γ − 1).
derived = np.log(18) / np.log(1 + 2 * 0.001 * (2 * 0.9 - 1))
example = counterexamples.w_to_2w()
sgd = torch.optim.SGD(example.q.parameters(), 0.001)
onset = forecast(
    TDUpdate.q_learning(example.q, example.batch, 0.9, optimizer=sgd)
).onset
assert 0 <= onset - derived < 160
print(f"{derived:,.0f} steps. The forecast, which looks every 160, says {onset:,.0f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a search for the shortest period at which the star's alarm is off. How near is it to 39, from which the star is stable? Why need the two not agree?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
loud, quiet = 10, 100
while quiet - loud > 1:
    period = (loud + quiet) // 2
    if forecast(star_update(period)).alarm:
        loud = period
    else:
        quiet = period
assert 35 <= quiet <= 43
print(f"{quiet}. Slow growth may not show within the horizon,")
print("and a stable update may carry the values far before it brings them back.")

# %% [markdown]
# ### Exercise 3: explore
#
# Suppose that only one in twenty of your runs diverges. With the rates of one look, how often is an alarm right? What if half of them diverge?

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def chance_that_it_is_right(share):
    true_alarms = share * hits.mean
    return true_alarms / (true_alarms + (1 - share) * false_alarms.mean)


rare = chance_that_it_is_right(0.05)
common = chance_that_it_is_right(0.5)
assert 0.3 < rare < 0.5 and common > 0.9
print(f"{rare:.0%} of the time, and {common:.0%} if half diverge.")
print("Where divergence is rare, look again before you act.")

# %% [markdown]
# ## Further reading
#
# - [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) linearise the update, ask when it is a contraction, and build a stable algorithm from the answer.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) introduce SEEM, predict how fast the values will grow, and propose LayerNorm as a remedy.
# - [van Hasselt et al. (2018)](https://arxiv.org/abs/1812.02648) study how each part of a DQN contributes to the triad, and to the agent's performance.
