# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Diagnose your own agent
#
# You have a Q-network that is training, or a policy and an environment. **Will the values diverge, and what would stop them? How much return do you lose by dropping $\gamma^t$?**
#
# Each of the book's two semi-gradients has its own report:
#
# | Update | It does not differentiate through | The risk | Call |
# |---|---|---|---|
# | Q-learning | Its targets | The values diverge | `diagnose_update`, or the quicker `forecast` |
# | The policy gradient without $\gamma^t$ | Its state distribution | It converges to a worse policy | `diagnose_policy` |
#
# We start with values: a healthy agent, a diverging one and its cures, in a plain torch loop and then in Stable-Baselines3. The second half is about policies.
#
# ## In a plain loop
#
# Here is an ordinary deep Q-network (DQN) for CartPole, in four short pieces. Only the last piece uses our package. The first defines a network and a replay buffer. (The argument `middle` leaves room for a layer that we add later.)

# %%
import torch
from torch import nn


def q_network(middle):
    first = [nn.Linear(4, 64), middle(64), nn.ReLU()]
    second = [nn.Linear(64, 64), middle(64), nn.ReLU()]
    return nn.Sequential(*first, *second, nn.Linear(64, 2))


def empty_buffer(size=50_000):
    return {
        "states": torch.zeros(size, 4),
        "actions": torch.zeros(size, 1, dtype=torch.long),
        "rewards": torch.zeros(size),
        "next_states": torch.zeros(size, 4),
        "terminated": torch.zeros(size),
    }


# %% [markdown]
# The agent takes 500 random actions, and from then on acts greedily with probability 0.9. `play` stores each transition, and yields the number of steps so far. The flag that it stores must mean *terminated*. An episode that a time limit *truncated* would have gone on, so its last target must still bootstrap, and its flag stays 0.

# %%
from itertools import count

import gymnasium


def play(q, buffer):
    env = gymnasium.make("CartPole-v1")
    state, _ = env.reset(seed=0)
    for t in count(1):
        if t <= 500 or torch.rand(()) < 0.1:
            action = torch.randint(2, ()).item()
        else:
            action = q(torch.tensor(state)).argmax().item()
        next_state, reward, terminated, truncated, _ = env.step(action)
        transition = (state, action, reward, next_state, terminated)
        for column, value in zip(buffer.values(), transition, strict=True):
            column[t - 1] = torch.tensor(value)
        state = env.reset()[0] if terminated or truncated else next_state
        yield t


# %% [markdown]
# The loss on a minibatch takes its targets from a [target network](12_counterexamples.ipynb#tsitsiklis-and-van-roy), called `lagged` in the code. The `.detach()` is the stop-gradient of [Chapter 1](01_bellman_loss.ipynb), which makes the update a semi-gradient. We will try the squared TD error, and the Huber loss, which is linear in a large TD error.

# %%
SQUARED = nn.MSELoss(reduction="none")
HUBER = nn.HuberLoss(reduction="none")


def take(buffer, rows):
    return {name: column[rows] for name, column in buffer.items()}


def td_loss(q, lagged, rows, loss, gamma):
    predictions = q(rows["states"]).gather(1, rows["actions"])[:, 0]
    best_next = lagged(rows["next_states"]).amax(1).detach()
    targets = rows["rewards"] + gamma * (1 - rows["terminated"]) * best_next
    return loss(predictions, targets).mean()


# %% [markdown]
# After the first 500 steps, the loop takes one Adam step for each step in the environment. It copies the network to the target network once every `period` steps. Every 100 steps it pauses and yields a `TDUpdate`, which describes its update to our package. `Transitions` accepts the buffer as it is: tensors, a column of actions, and flags that are floats.

# %%
from copy import deepcopy

from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate


def dqn(period, loss=HUBER, gamma=0.99, middle=nn.Identity):
    torch.manual_seed(0)
    q = q_network(middle)
    lagged = deepcopy(q)
    adam = torch.optim.Adam(q.parameters(), lr=1e-3)
    buffer = empty_buffer()
    for t in play(q, buffer):
        if t <= 500:
            continue
        minibatch = take(buffer, torch.randint(t, (64,)))
        adam.zero_grad()
        td_loss(q, lagged, minibatch, loss, gamma).backward()
        adam.step()
        if t % period == 0:
            lagged.load_state_dict(q.state_dict())
        if t % 100 == 0:
            batch = Transitions(**take(buffer, slice(t)))
            how = dict(loss=loss, optimizer=adam, refresh_every=period, batch_size=64)
            yield TDUpdate.q_learning(q, batch, gamma, lagged, **how)


# %% [markdown]
# ### A healthy agent
#
# We set the target-update period to 200, and ask for a report after 200 gradient steps.

# %%
from rlbias_core.diagnose import diagnose_update

training = dqn(period=200)
next(training)  # the first 100 steps
healthy = diagnose_update(next(training))
healthy

# %% [markdown]
# <a id="fig-healthy-report"></a>
# **The report on a healthy DQN.** In the look-ahead run of [Chapter 16](16_forecast.ipynb), the values rise, as CartPole's should, and stay below the alarm threshold.

# %% [markdown]
# The report measures values against the value bound, the largest $|Q|$ that the rewards allow. CartPole's reward is 1 a step, so here the bound is $1 / (1 - \gamma) = 100$. As in [Chapter 15](15_cures.ipynb), normalised $|Q|$ is the largest $|Q|$ divided by that bound.
#
# The first sentence under the figure is the verdict. The table gives the evidence; its brackets show how a number varies over five random samples of the transitions. It answers three questions.
#
# 1. **Has training gone wrong already?** Compare the values now with those that the rewards allow.
# 2. **Is it about to?** The alarm is on if the predicted peak of normalised $|Q|$ is above 2.
# 3. **Is the learning rate to blame?** With too large a learning rate, each step overshoots its target, and training can diverge without the deadly triad. The table gives the multiple of your learning rate at which that starts. Here it is well above 1.
#
# ### A diverging one, caught early
#
# Now we shorten the target-update period to 20, which seems a harmless way to learn faster.

# %%
training = dqn(period=20)
next(training)
update = next(training)
report = diagnose_update(update)
report

# %% [markdown]
# <a id="fig-diverging-report"></a>
# **The report on a diverging DQN.** Left, on the same axes as [the healthy agent's figure](#fig-healthy-report): the values start well within the bound, and the look-ahead run passes the threshold within a few hundred steps. It stops at ten times the bound. Right: the predicted peak with each of several [cures](15_cures.ipynb), in the order of [the report's ranking](16_forecast.ipynb#which-cure-to-try).

# %% [markdown]
# The report also describes the transitions that drive the growth. A CartPole state's entries 0 to 3 are the cart's position and velocity, and the pole's angle and angular velocity. Entry 3 stands out most, so these are transitions in which the pole is already falling fast. Their next states lie outside most of the data, where the network extrapolates.
#
# Only the look-ahead run tells these two agents apart. Both are far from any fixed point, with rising values and a positive top eigenvalue. On a small plane around either one's parameters, the force points the same way everywhere, to within 5°. An effective landscape would be a featureless slope, so neither report draws one. At a fixed point, the report does give the eigenvalues and a phase portrait, as it did in [Chapter 12](12_counterexamples.ipynb).

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
import numpy as np

for each in (healthy, report):
    force = each.landscape.force.reshape(-1, 2)
    directions = force / np.linalg.norm(force, axis=1, keepdims=True)
    mean = force.mean(0) / np.linalg.norm(force.mean(0))
    assert (directions @ mean).min() > np.cos(np.radians(5))
    assert each.stability.verdict == "not a fixed point"
    assert each.stability.eigenvalues[0].real > 0
    assert each.forecast.sizes[-1] > each.forecast.sizes[0]
    assert np.isclose(each.possible[1], 100)

# %% [markdown]
# ### Changed, and rerun
#
# A forecast starts from one moment of training, and has a limited horizon. So the real test of a cure is a long rerun. We rerun the agent unchanged, and with three of the report's changes: LayerNorm, which it ranked first; the squared loss, which it ranked last; and ten times the period.
#
# Each run gets 6,000 gradient steps, except that the longer period slows all learning, and so gets 42,000. `forecast` is quick enough to call inside the loop.

# %%
from rlbias_core.diagnose import forecast


def watch(training, steps=6000):
    forecasts = {}
    for step in range(100, steps + 1, 100):
        update = next(training)
        if step == 200 or step % (steps // 6) == 0:
            forecasts[step] = forecast(update)
            if forecasts[step].diverged:
                break
    return forecasts


runs = {
    "no change": watch(dqn(period=20)),
    "LayerNorm": watch(dqn(period=20, middle=nn.LayerNorm)),
    "the squared loss": watch(dqn(period=20, loss=SQUARED)),
    "ten times the period": watch(dqn(period=200), steps=42_000),
}

# %% tags=["hide-input"]
from rlbias_core import views

views.show(
    views.watched_runs(runs),
    "Unchanged, the values pass ten times the value bound. With the squared loss they pass the bound slowly. With LayerNorm, or ten times the period, they level off near the bound.",
)

# %% [markdown]
# <a id="fig-cures-rerun"></a>
# **Three changes, rerun,** on one seed. Each dot on a training run is a check, and the thin line that starts there is its look-ahead run.

# %% [markdown]
# The unchanged agent diverges. With the squared loss, which did not remove the alarm, the values are within the bound at step 1,000, and then rise slowly past it. With LayerNorm they stay near the bound.
#
# With the longer period they level off near the bound too, which is where the values of a good CartPole policy belong. From so close to the bound, a look-ahead run can pass the threshold, and give a false alarm.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert not healthy.forecast.alarm and healthy.headroom > 1
assert report.spread["score"][0] > report.forecast.threshold
assert report.forecast.size < 0.5 and report.forecast.onset < 500
assert "states[3]" in report.traits[0]
remedies = report.forecast.remedies
assert list(remedies)[0] == "layer_norm" and list(remedies)[-1] == "squared_loss"
assert remedies["squared_loss"] > max(
    1, remedies["smaller_gamma"], remedies["slower_target"]
)

unchanged, normalised, squared, slow = runs.values()
assert unchanged[200].alarm and unchanged[max(unchanged)].diverged
assert squared[1000].size < 1 < squared[max(squared)].size
assert all(risk.size < 2 for risk in normalised.values())
assert 0.7 < slow[42_000].size < min(1.3, slow[35_000].size + 0.15)

# %% [markdown]
# `report.as_dict()` gives the report's numbers for your logger, and `report.save("report.html")` writes one file that you can send. For another kind of update, write its prediction and its target as a `TDUpdate`, as Exercise 2 does. [Chapter 16](16_forecast.ipynb#an-agent-with-an-actor) does so for soft actor–critic (SAC).
#
# ## In Stable-Baselines3
#
# If your agent comes from Stable-Baselines3, the library of [Raffin et al. (2021)](https://github.com/DLR-RM/stable-baselines3), you need not describe its update. Install the extra with `pip install ".[sb3]"`. Then `update_of` reads the update from a DQN, TD3 or SAC, or from sb3-contrib's QR-DQN, TQC or CrossQ. The forecast runs the model's own `train()`, and afterwards restores the model.
#
# The callback `Watch` makes such checks as the model learns. It sends the results to the model's logger, where the predicted peak is `rlbias/score`. By default it spends at most 3% of the training time on checks. Our runs are short, so we ask for a check every 1,000 steps. Here is the first check of a DQN whose target-update period is 20.

# %%
from stable_baselines3 import DQN

from rlbias_core.sb3 import Watch, pick_device


def learn(steps, **settings):
    settings |= dict(learning_rate=1e-3, learning_starts=500, train_freq=1)
    model = DQN("MlpPolicy", "CartPole-v1", seed=0, device=pick_device(), **settings)
    callback = Watch(every=1000)
    model.learn(steps, callback=callback)
    return model, callback.forecasts


model, short_period = learn(6750, target_update_interval=20)
print(short_period[min(short_period)])

# %% [markdown]
# The model went on training after that alarm. Here is the first paragraph of a report at the end of the run:

# %%
from rlbias_core.sb3 import update_of

last_report = diagnose_update(update_of(model, rows=500), probes=5)
print(last_report.reading[0])

# %% [markdown]
# The alarm was right. We now try two cures. One is a target-update period of 100. The other is **five-step returns**, which the report cannot try for itself. A five-step target sums five real rewards before it uses the network's value. That value then has the factor $\gamma^5$ in place of $\gamma$, so the update bootstraps less.

# %%
_, five_steps = learn(6750, target_update_interval=20, n_steps=5)
_, long_period = learn(20_750, target_update_interval=100)
print(f"With a period of 100, normalised |Q| ends at {long_period[20_701].size:.2f}.")

# %% [markdown]
# The table gives normalised $|Q|$ at each check, and says whether that check raised the alarm. It counts steps in the environment, of which the first 500 are random.

# %% tags=["hide-input"]
watched = {
    "period 20": short_period,
    "period 20, five-step returns": five_steps,
    "period 100": long_period,
}
rows = []
for step in short_period:
    cells = [
        f"{checks[step].size:,.2f}{', alarm' * checks[step].alarm}"
        for checks in watched.values()
    ]
    rows.append((step, *cells))
views.table(["step", *watched], rows)

# %% [markdown]
# On this seed, **five-step returns only delay the divergence.** The first check raises no alarm. A thousand steps later the values are still within the bound, so a short trial would have called this a cure. But the second check raises the alarm, and the values go on to diverge.
#
# We ran the longer period for three times as many steps. Its values end near the bound, and no check finds them above twice the bound. So the early alarms in its column are all false.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (
    short_period[701].alarm
    and short_period[701].size < 1
    and last_report.forecast.diverged
)
assert (
    not five_steps[701].alarm and five_steps[1701].alarm and five_steps[1701].size < 1
)
assert five_steps[6701].diverged and 0.7 < long_period[20_701].size < 1.5
assert all(risk.size < 2 for risk in long_period.values())

# %% [markdown]
# ## FrozenLake, exactly
#
# Now for policies. `diagnose_policy` compares the two updates of [Chapter 7](07_alias.ipynb). The unbiased update weights time step $t$ by $\gamma^t$, and is the gradient of the discounted return. The biased update drops that weight. Given an environment's transition probabilities, the report computes both exactly, and follows each until it converges.
#
# Gymnasium's toy-text environments, such as FrozenLake, make their transition probabilities available.

# %% tags=["hide-input"]
layout = gymnasium.make("FrozenLake-v1").unwrapped.desc.astype(str)
TILES = {
    "S": ("start", "white"),
    "F": ("", "white"),
    "H": ("hole\nr = 0", "#D5D5D5"),
    "G": ("goal\nr = 1", "#D5D5D5"),
}
figure, ax = views.panels(height=3.0)
for (row, column), tile in np.ndenumerate(layout):
    label, colour = TILES[tile]
    sides = (column - 0.5, column + 0.5)
    ax.fill_between(sides, row - 0.5, row + 0.5, fc=colour, ec=views.style.INK)
    ax.text(column, row, label, ha="center", va="center", fontsize=9)
ax.set(xticks=range(4), yticks=range(4), xlim=(-0.5, 3.5), ylim=(3.5, -0.5))
ax.set(xlabel="column", ylabel="row", aspect="equal")
views.show(
    figure,
    "A four by four grid. The start is at the top left, the goal is at the bottom right, and four cells are holes.",
)

# %% [markdown]
# <a id="fig-frozen-lake"></a>
# **FrozenLake.** The agent moves left, down, right or up. Entering a grey cell ends the episode, and only the goal gives a reward. On *firm* ice each action has its intended effect. On *slippery* ice, the default, the agent goes that way or to either side of it, each with probability $\tfrac13$.

# %% [markdown]
# We pass the MDP, a function from parameters to action probabilities, and the parameters to start from. The first policy is tabular: each of the 16 states has its own four logits.

# %%
import numpy as np

from rlbias_core.diagnose import diagnose_policy
from rlbias_core.mdp import FiniteMDP

lake = FiniteMDP.from_gymnasium("FrozenLake-v1", gamma=0.9)
free = diagnose_policy(lake, lambda logits: logits.softmax(-1), np.zeros((16, 4)))

best = lake.optimal_values()[0]
print(f"The updates start {free.angle.mean:.1f}° apart. The best return is {best:.4f}.")
for name, end in free.ends.items():
    print(f"The {name} update reaches {end.value:.4f}.")

# %% [markdown]
# Both updates reach the best return. As Chapter 7 showed, the bias costs nothing without state aliasing, in which the policy cannot tell some states apart.
#
# To introduce aliasing, we let the agent see only its column, or only its row, or nothing at all. Aliased states then share their logits. We try each case on slippery ice and on firm ice.


# %%
def diagnose_aliased(ice, seen):
    env = gymnasium.make("FrozenLake-v1", is_slippery=ice == "slippery")
    mdp = FiniteMDP.from_gymnasium(env, gamma=0.9)
    start = np.zeros((4, 4))
    return diagnose_policy(mdp, lambda logits: logits[seen].softmax(-1), start)


cells = np.arange(16)
senses = {"column": cells % 4, "row": cells // 4, "nothing": 0 * cells}
aliased = {}
for ice in ("slippery", "firm"):
    for sense, seen in senses.items():
        aliased[ice, sense] = diagnose_aliased(ice, seen)

# %% [markdown]
# The table gives the angle between the two updates at the start, the discounted return that the unbiased update reaches, and the share of that return which the biased update loses.

# %% tags=["hide-input"]
lost = {}
rows = []
for case, exact in aliased.items():
    unbiased_return = exact.ends["unbiased"].value
    lost[case] = exact.lost / unbiased_return
    angle = f"{exact.angle.mean:.1f}°"
    rows.append((*case, angle, unbiased_return, f"{lost[case]:.2%}"))
views.table(["ice", "agent sees", "angle", "unbiased return", "lost to the bias"], rows)

# %% [markdown]
# On firm ice the bias costs up to 3% of the return. The worst case is the agent that sees only its column. Its best policy must randomise its actions, and the bias shifts their probabilities. Here is its whole report.

# %%
aliased["firm", "column"]

# %% [markdown]
# <a id="fig-lake-report"></a>
# **An exact report,** for the agent on firm ice that sees only its column. Left: the two updates at the start, drawn in the plane that they span. Right: the biased update converges to a slightly lower return.

# %% [markdown]
# On slippery ice the updates also start several degrees apart. But both converge to the same deterministic policy, and nothing is lost. [Pan et al. (2023)](https://arxiv.org/abs/2301.08442) conclude that under state aliasing the biased update *always* does worse. That is true of their example, but in general aliasing makes a loss possible, and not certain.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(end.value > 0.999 * best for end in free.ends.values())
assert max(lost, key=lost.get) == ("firm", "column")
for sense in senses:
    assert lost["slippery", sense] == 0 < lost["firm", sense] < 0.03
    biased, unbiased = aliased["slippery", sense].ends.values()
    assert unbiased.probabilities.max(1).min() > 0.99
    assert np.allclose(biased.probabilities, unbiased.probabilities, atol=1e-3)

# %% [markdown]
# ## CartPole, from samples
#
# Most environments do not reveal their transition probabilities, so the report must estimate the two updates from episodes. We train the small policy of Pan et al. on CartPole for five epochs, and ask for a report at that point.

# %%
from rlbias_core.policy import PolicyConfig, train_policy

config = PolicyConfig(epochs=5, episodes=10, lr=3e-4, optimizer="rmsprop", kl=0.3)
run = train_policy("CartPole-v1", config, seed=0)

sampled = diagnose_policy("CartPole-v1", run.policy, gamma=0.99, episodes=2000)
sampled

# %% [markdown]
# <a id="fig-sampled-report"></a>
# **A sampled report.** Left: the updates are a few degrees apart. Right: the biased update gives the late time steps more of its weight than the unbiased one does.

# %% [markdown]
# The bias is real, since the angle's 95% confidence interval excludes zero. But it is small beside the sampling noise. That noise is about as large as the bias even with 2,000 episodes, and training uses only 10 for each update.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert 0 < sampled.angle.low < sampled.angle.high < 15 and sampled.ratio.low > 1
assert 0.5 < sampled.noise / sampled.angle.mean < 2

# %% [markdown]
# Sampling noise inflates both the norm of an estimated gradient and the angle between two estimates, so the report subtracts its expected effect. The intervals are deliberately wide. A few long episodes carry most of the difference between the two updates, and a sample can miss them. The [API page](api.md) says how often the intervals contained the true value in our tests.
#
# For your own agent, pass a function that makes the environment, and your own module. The module should return logits, or a torch distribution. `train_policy` takes the same two arguments. The report also allows for masked actions, and for a `TanhTransform` that saturates.
#
# ## A PPO, with its critic
#
# `policy_of` takes the policy, the critic (here a network of state values) and $\gamma$ from Stable-Baselines3's PPO or A2C, as in [Chapter 17](17_ppo.ipynb). Here is an untrained PPO on Pendulum. (This is the swing-up task, and not the pendulum of Part II.)

# %%
from stable_baselines3 import PPO

from rlbias_core.sb3 import policy_of

model = PPO("MlpPolicy", "Pendulum-v1", seed=0, device=pick_device())
pendulum = diagnose_policy("Pendulum-v1", policy_of(model))
print(pendulum)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert pendulum.angle.high < 5 and pendulum.truncated == 200

# %% [markdown]
# The report's last paragraph names two things that this task needs. First, Pendulum's returns depend far more on where an episode starts than on any one action. So the report subtracts a [baseline](07_alias.ipynb#baselines): the expected return from each state and time. That reduces the variance, and leaves the mean gradient unchanged. Second, a time limit truncates every episode. So the critic estimates the return that would have followed, as it does in training.
#
# Where learning has slowed, the gradient is small, and the default 200 episodes may be too few to estimate it. The report then says that the angle is unknown. Like the report on a Q-network, it has `as_dict` and `save`.
#
# ## A PPO of your own
#
# A single-file PPO has already collected a rollout, so the report needs no new episodes. Record two things beside the usual arrays: the observation that each step led to, and each environment's time step $t$. Gymnasium's vector environments spend the step after an episode's end on the reset. Mark that step with $t = -1$.

# %%
import gymnasium

from rlbias_core.policy import ActorCritic, Episodes

torch.manual_seed(0)
actor, critic = nn.Linear(4, 2), nn.Linear(4, 1)
envs = gymnasium.make_vec("CartPole-v1", num_envs=64)
seen, _ = envs.reset(seed=0)
t = np.zeros(64)

steps = []
for _ in range(512):
    logits = actor(torch.as_tensor(seen))
    actions = torch.distributions.Categorical(logits=logits).sample().numpy()
    reached, rewards, terminated, truncated, _ = envs.step(actions)
    steps.append((seen, actions, rewards, terminated, reached, t))
    seen = reached
    t = np.where(terminated | truncated, -1, t + 1)

rollout = Episodes.from_rollout(*zip(*steps, strict=True))
own = diagnose_policy(rollout, ActorCritic(actor, critic, gamma=0.9))
print(own)

# %% [markdown]
# Ask for the report before PPO's update, while the policy is still the one that collected the rollout. The end of the rollout cuts some episodes short. The critic estimates the rest of their returns, and the report corrects for the late time steps that are missing. The critic may have learnt from normalised or rescaled rewards, since the report fits the critic's scale to the rewards that you pass.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
afresh = diagnose_policy("CartPole-v1", actor, gamma=0.9, episodes=1000)
assert own.angle.low < afresh.angle.high and afresh.angle.low < own.angle.high
assert abs(own.mean_return / afresh.mean_return - 1) < 0.1

# %% [markdown]
# ## In a running notebook
#
# This panel trains a policy for a few epochs, with and without $\gamma^t$. Give it your own environment and settings, as here.

# %%
from rlbias_core.views import live

live.policy_panel("CartPole-v1", PolicyConfig(epochs=15, optimizer="rmsprop", kl=0.3))

# %% [markdown]
# ## What to keep in mind
#
# - **A report is local.** It describes one value of the parameters, and one batch or one policy's episodes. Ask at several times in training.
# - **The forecast is a warning, and not a proof.** [Chapter 16](16_forecast.ipynb) measures its true-positive and false-positive rates. An agent whose alarm is off can still diverge after the forecast horizon, or learn a poor policy.
# - **An angle does not say how much return is lost.** Only the exact report follows both updates until they converge. [Chapter 17](17_ppo.ipynb) compares the sampled report with the return that PPO really loses.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# An episode passes through $n$ states, which are all aliased. In each, one action has reward 1 and the other has reward 0, and neither changes the next state. Derive the angle between the biased and the unbiased update, and the ratio of their norms. Check them with an exact report.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Let $u$ be the gradient of the probability of the rewarded action. The states share their logits, and an action changes only its own reward, so every time step contributes the same vector $u$. The biased update is therefore $n u$, and the unbiased update is
#
# $$
# (1 + \gamma + \dots + \gamma^{n - 1})\, u = \frac{1 - \gamma^n}{1 - \gamma}\, u .
# $$
#
# The angle is 0, and the ratio of the norms is $n (1 - \gamma) / (1 - \gamma^n)$. So a ratio above 1 is no sign of harm by itself.

# %%
n = 20
onward = np.eye(n, k=1)  # the last state leads nowhere
chain = FiniteMDP(
    transitions=np.stack([onward, onward], axis=1),
    rewards=np.tile([1.0, 0.0], (n, 1)),
    start=np.eye(n)[0],
    gamma=0.9,
)
alike = diagnose_policy(chain, lambda x: x.softmax(-1).expand(n, 2), np.zeros(2))
derived = n * (1 - 0.9) / (1 - 0.9**n)
assert alike.angle.mean < 1e-4 and np.isclose(alike.ratio.mean, derived)
print(f"The angle is 0. The ratio is {derived:.2f}, and the report agrees.")

# %% [markdown]
# ### Exercise 2: implement
#
# `TDUpdate.q_learning` is a shortcut. Rebuild the diverging DQN's `update` without it: write the functions `predict(q, rows)` and `target(q, lagged, rows)`, where `rows` is a dictionary of transitions, and make a `TDUpdate` of them. Does `forecast` give the same verdict? What does it assume, if you do not give it the optimiser, the period and the minibatch size?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The entry `rows["discounts"]` is $\gamma$, or 0 where the episode terminated, so the target needs no flag. Given the same settings, the forecast is the same as before. Without them it makes three assumptions, and lists them.


# %%
def predict(q, rows):
    return q(rows["states"]).gather(1, rows["actions"][:, None])[:, 0]


def target(q, lagged, rows):
    return rows["rewards"] + rows["discounts"] * lagged(rows["next_states"]).amax(1)


sides = (update.model, update.rows, predict, target, update.lagged, HUBER)
told = forecast(
    TDUpdate(*sides, optimizer=update.optimizer, refresh_every=20, batch_size=64)
)
untold = forecast(TDUpdate(*sides))
assert told.alarm and told.onset == report.forecast.onset and len(untold.assumed) == 3
print(told, untold, sep="\n\n")

# %% [markdown]
# ### Exercise 3: explore
#
# Repeat the CartPole report of [the figure above](#fig-sampled-report) with $\gamma = 0.9$ in place of 0.99. How do the angle and the ratio of the norms change?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Both grow. The effective horizon $1 / (1 - \gamma)$ is now 10 steps, and the episodes last longer than that. The unbiased update all but ignores their late steps, while the biased update counts them in full. So the biased update has a larger norm, and depends more on different states.

# %%
short = diagnose_policy("CartPole-v1", run.policy, gamma=0.9, episodes=2000)
assert short.ratio.low > sampled.ratio.high and short.angle.low > sampled.angle.high
assert short.mean_return > 10
print(f"The ratio of the norms is {short.ratio:.1f}.")
print(f"The angle is {short.angle:.0f} degrees.")

# %% [markdown]
# ## Further reading
#
# - [Raffin et al. (2021)](https://github.com/DLR-RM/stable-baselines3) describe Stable-Baselines3, whose tested agents are a good thing to compare your own with.
# - [Pardo et al. (2017)](https://arxiv.org/abs/1712.00378) explain why a time limit is not the end of an episode, and how confusing the two makes training unstable.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) make the case for LayerNorm, if your agent learns from a fixed batch and diverges.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how to judge a change from a handful of runs. This chapter's reruns have only one seed.
