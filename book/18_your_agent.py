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
# You have a Q-network that is training, or a policy and an environment. **Will the values diverge, and what would stop them? What does dropping $\gamma^t$ cost you?**
#
# This chapter is the book as a recipe. There is one report for each of the two semi-gradients:
#
# | Your update holds still | The risk | Ask |
# |---|---|---|
# | Its targets | The values diverge | `diagnose_update`, or the quicker `forecast` |
# | Its visits to the states | The policy ends in the wrong place | `diagnose_policy` |
#
# We ask the first of a healthy agent and of a diverging one, which we catch early, change and rerun. We do so in a plain torch loop, and then in Stable-Baselines3. The second half of the chapter turns to policies.
#
# ## In a plain loop
#
# Here is an ordinary DQN for CartPole, in four short pieces. Only the last lines of the last piece use our package. First, a network and a replay buffer. (`middle` leaves room for a layer that we add later.)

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
# The agent plays 500 random steps, and then acts greedily nine times in ten. `play` stores each step, and yields the number of steps so far. The flag that it stores must mean *terminated*. An episode that a time limit cut short still has a future, so its flag stays 0.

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
# The loss on a minibatch takes its targets from a target network. The `.detach()` is the semi-gradient of [Chapter 1](01_bellman_loss.ipynb). We will try two losses of an error: its square, and the Huber loss, which clips the pull of a large one.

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
# The loop learns at every step after the first 500, with Adam. Every 100 steps it pauses, and hands us a `TDUpdate`, which describes the update that it takes. The buffer goes into `Transitions` as it is: tensors, a column of actions, and flags that are floats.

# %%
from copy import deepcopy

from rlbias_core.mdp import Transitions
from rlbias_core.value import TDUpdate


def dqn(refresh, loss=HUBER, gamma=0.99, middle=nn.Identity):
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
        if t % refresh == 0:
            lagged.load_state_dict(q.state_dict())
        if t % 100 == 0:
            batch = Transitions(**take(buffer, slice(t)))
            how = dict(loss=loss, optimizer=adam, refresh_every=refresh, batch_size=64)
            yield TDUpdate.q_learning(q, batch, gamma, lagged, **how)


# %% [markdown]
# ### A healthy agent
#
# Refresh the target network every 200 steps, and ask for a report after 200 steps of learning.

# %%
from rlbias_core.diagnose import diagnose_update

training = dqn(refresh=200)
next(training)  # the first 100 steps
calm = diagnose_update(next(training))
calm

# %% [markdown]
# <a id="fig-healthy-report"></a>
# **The report on a healthy DQN.** Run ahead as in [Chapter 16](16_forecast.ipynb), its values rise, as CartPole's should, and stay under the alarm's threshold. The landscape is that of [Chapter 2](02_landscape.ipynb), on a plane through the parameters; it is left out when nearly all the motion leaves that plane.

# %% [markdown]
# The first sentence is the verdict. The table behind it answers three questions.
#
# 1. **Has it gone wrong already?** Compare the values with those that the rewards allow.
# 2. **Is it about to?** The alarm is on if, in the run ahead, the values pass twice that range.
# 3. **Is the learning rate to blame?** A step that is too long jumps past its target, and can diverge with no help from the triad. The report gives the multiple of your rate at which that starts.
#
# A network in training never rests. For one that does, the report adds the eigenvalues of [Chapter 12](12_counterexamples.ipynb).
#
# ### A diverging one, caught early
#
# Now refresh the target every 20 steps. It seems a harmless way to learn faster.

# %%
training = dqn(refresh=20)
next(training)
update = next(training)
report = diagnose_update(update)
report

# %% [markdown]
# <a id="fig-sick-report"></a>
# **The report on a diverging DQN.** Left: the values are still well inside their range, and the run ahead leaves it within a few hundred steps. Right: [cures](15_cures.ipynb) and other changes to the update, each run ahead in the same way, and [ranked](16_forecast.ipynb#which-cure-to-try).

# %% [markdown]
# The report also describes the transitions that drive the growth. CartPole's features are the cart's position and velocity, and then the pole's angle and angular velocity. So these are transitions in which the pole is already falling fast. Their next states lie further out than most of the data, where the network extrapolates.
#
# ### Changed, and rerun
#
# A forecast is about one snapshot, so the test of a remedy is a rerun, and a long one. We rerun the agent as it is, and with the report's first choice, its last, and the slower target. Most get 6,000 steps. A slow target slows everything, so that run gets 42,000. `forecast` is quick enough to go inside the loop.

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
    "no change": watch(dqn(refresh=20)),
    "LayerNorm": watch(dqn(refresh=20, middle=nn.LayerNorm)),
    "the squared loss": watch(dqn(refresh=20, loss=SQUARED)),
    "ten times the lag": watch(dqn(refresh=200), steps=42_000),
}

# %% tags=["hide-input"]
from rlbias_core import views

views.show(
    views.watched_runs(runs),
    "Unchanged, the values pass ten times their range. With the squared loss they leave it slowly. The other two stay near it, or inside.",
)

# %% [markdown]
# <a id="fig-mended"></a>
# **Three changes, rerun,** on one seed. Black is the real run, and each coloured line is a run ahead from one of its dots. With the squared loss the values look safe at step 1,000, and then leave the range, as the report foresaw. With LayerNorm they stay near its edge. With the slow target they level off near the edge, where a good CartPole policy's values belong. So close to it, a run ahead can pass the threshold, and that is a false alarm.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert not calm.forecast.alarm and calm.headroom > 1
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
# `report.as_dict()` gives the figures for your logger, and `report.save("report.html")` writes one file that you can send. For another kind of update, write its two sides as a `TDUpdate`, as Exercise 2 does. [Chapter 16](16_forecast.ipynb#an-agent-with-an-actor) does so for a SAC.
#
# ## In Stable-Baselines3
#
# If your agent comes from Stable-Baselines3, the library of [Raffin et al. (2021)](https://github.com/DLR-RM/stable-baselines3), there is nothing to describe. With `pip install ".[sb3]"`, `update_of` reads the update from a DQN, TD3 or SAC, or from sb3-contrib's QR-DQN, TQC or CrossQ. The forecast then runs the model's own `train()`, and puts everything back.
#
# The callback `Watch` forecasts as the model learns, and sends the figures to its logger as `rlbias/score` and so on. By default it looks as often as 3% of the training time allows. These runs are short, so we ask for every 1,000 steps.

# %%
from stable_baselines3 import DQN

from rlbias_core.sb3 import Watch, pick_device


def learn(steps, **settings):
    settings |= dict(learning_rate=1e-3, learning_starts=500, train_freq=1)
    model = DQN("MlpPolicy", "CartPole-v1", seed=0, device=pick_device(), **settings)
    callback = Watch(every=1000)
    model.learn(steps, callback=callback)
    return model, callback.forecasts


model, hasty = learn(6750, target_update_interval=20)
print(hasty[min(hasty)])

# %% [markdown]
# That is the first look. We let the model run on, to see whether the alarm was right. Here is the first paragraph of its report at the end:

# %%
from rlbias_core.sb3 import update_of

last_report = diagnose_update(update_of(model, rows=500), probes=5)
print(last_report.reading[0])

# %% [markdown]
# A remedy that the report cannot try is *five-step returns*. Their target adds up five real rewards before it uses the network's value, so it bootstraps less: that value has $\gamma^5$ in front of it. We try those, and a slower target.

# %%
_, five_steps = learn(6750, target_update_interval=20, n_steps=5)
_, patient = learn(20_750, target_update_interval=100)
print(f"With the slower target, the size ends at {patient[20_701].size:.2f}.")

# %% tags=["hide-input"]
watched = {
    "refresh 20": hasty,
    "refresh 20, 5 steps": five_steps,
    "refresh 100": patient,
}
rows = []
for step in hasty:
    cells = [
        f"{looks[step].size:,.2f}{', alarm' * looks[step].alarm}"
        for looks in watched.values()
    ]
    rows.append((step, *cells))
views.table(["step", *watched], rows)

# %% [markdown]
# Each entry is the largest $|Q|$ over the largest that is possible. The steps here are the environment's, of which the first 500 are random. On this seed **five-step returns only put the divergence off.** The first look sees nothing, and the values are in range a thousand steps later, when a short trial would have called this a cure. The second look raises the alarm, and it is right. The slower target was run three times as long, and its values end near the edge of their range.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert hasty[701].alarm and hasty[701].size < 1 and last_report.forecast.diverged
assert (
    not five_steps[701].alarm and five_steps[1701].alarm and five_steps[1701].size < 1
)
assert five_steps[6701].diverged and 0.7 < patient[20_701].size < 1.5

# %% [markdown]
# ## FrozenLake, exactly
#
# Now for policies. `diagnose_policy` compares the biased update with the true gradient. If it is given an environment's table of transitions, nothing need be sampled, and it can follow both updates to their ends.
#
# Gymnasium's toy-text environments carry such a table. In FrozenLake the agent crosses a 4 × 4 grid with holes in it. The ice is slippery, and only the goal pays. We pass the table, a function from parameters to probabilities, and the parameters to start from. First give every state its own logits:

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
# With no alias the bias costs nothing, as [Chapter 7](07_alias.ipynb) said. Now let the agent see only its column, or only its row, or nothing at all. States that look alike then share a row of logits. We try each on slippery ice and on firm ice.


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
# The table gives the angle between the updates at the start, the return where the unbiased one ends, and the share of it that the biased one loses.

# %% tags=["hide-input"]
lost = {}
rows = []
for case, exact in aliased.items():
    unbiased_return = exact.ends["unbiased"].value
    lost[case] = exact.lost / unbiased_return
    angle = f"{exact.angle.mean:.1f}°"
    rows.append((*case, angle, unbiased_return, f"{lost[case]:.2%}"))
views.table(["ice", "sees", "angle", "return", "lost"], rows)

# %% [markdown]
# Here is the whole report for the worst of them.

# %%
aliased["firm", "column"]

# %% [markdown]
# <a id="fig-lake-report"></a>
# **An exact report.** The agent is on firm ice, and sees only its column. The best aliased policy must mix its actions, and the bias shifts the mixture. That costs up to 3% of the return.

# %% [markdown]
# On slippery ice the updates also start several degrees apart, but both end at the same deterministic policy, and nothing is lost. [Pan et al. (2023)](https://arxiv.org/abs/2301.08442) conclude that under an alias the biased update *always* does worse. That is true of their example, but in general an alias makes a loss possible, not certain.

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
# Most environments have no table, and the two updates must be estimated from episodes. We train the small policy of Pan et al. on CartPole for a few epochs, and ask at that point.

# %%
from rlbias_core.policy import PolicyConfig, train_policy

config = PolicyConfig(epochs=5, episodes=10, lr=3e-4, optimizer="rmsprop", kl=0.3)
run = train_policy("CartPole-v1", config, seed=0)

sampled = diagnose_policy("CartPole-v1", run.policy, gamma=0.99, episodes=2000)
sampled

# %% [markdown]
# <a id="fig-sampled-report"></a>
# **A sampled report.** The bias is real, since its interval excludes zero, and it is a few degrees. Sampling noise is about as large even with 2,000 episodes, and training uses 10 at a time.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert 0 < sampled.angle.low < sampled.angle.high < 15 and sampled.ratio.low > 1
assert 0.5 < sampled.noise / sampled.angle.mean < 2

# %% [markdown]
# Noise lengthens an average of gradients and bends the angle between two of them, so the report subtracts what the noise adds. Its intervals are cautious, because a few long episodes carry most of the difference between the two updates, and a sample can miss them. The [API page](api.md) gives their measured coverage.
#
# For your own agent, pass a function that makes the environment, and your own module. It should return logits, or a torch distribution. `train_policy` takes the same two. The report also allows for masked actions, and for a `TanhTransform` that saturates.
#
# ## A PPO, with its critic
#
# `policy_of` takes the policy, the critic and $\gamma$ from a PPO or an A2C, as in [Chapter 17](17_ppo.ipynb). Here is an untrained one, on Pendulum, a swing-up task that is not Part II's:

# %%
from stable_baselines3 import PPO

from rlbias_core.sb3 import policy_of

model = PPO("MlpPolicy", "Pendulum-v1", seed=0, device=pick_device())
pendulum = diagnose_policy("Pendulum-v1", policy_of(model))
print(pendulum)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert pendulum.angle.high < 5 and pendulum.truncated == 200

# %% [markdown]
# Pendulum's returns depend far more on where an episode starts than on any one action. So the report subtracts a [baseline](07_alias.ipynb#baselines), the return to be expected from each state and time, which leaves the mean gradient as it was. Every episode here meets a time limit, and the critic values what would have followed, as it does in training.
#
# Where learning has slowed, the gradient is small, and 200 episodes may not be enough. The report then says that the angle is unknown. Like the report on a Q-network, it has `as_dict` and `save`.
#
# ## A PPO of your own
#
# A single-file PPO has already played its episodes, so the report needs no new ones. Keep two things beside the usual arrays: what each step led to, and each environment's $t$. Gymnasium spends the step after an episode's end on the reset, and a $t$ of −1 marks it.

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
# Ask before the update, while the policy is still the one that played. The critic values the episodes that the rollout cut short, and the report allows for those missing ends. The critic may have learnt from normalised or rescaled rewards, since the report fits its units to the rewards that it is given.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
afresh = diagnose_policy("CartPole-v1", actor, gamma=0.9, episodes=1000)
assert own.angle.low < afresh.angle.high and afresh.angle.low < own.angle.high
assert abs(own.mean_return / afresh.mean_return - 1) < 0.1

# %% [markdown]
# ## In a running notebook
#
# This panel trains a few epochs with and without $\gamma^t$. Give it your own environment and settings, as here.

# %%
from rlbias_core.views import live

live.policy_panel("CartPole-v1", PolicyConfig(epochs=15, optimizer="rmsprop", kl=0.3))

# %% [markdown]
# ## What to keep in mind
#
# - **A report is local.** It describes one point in the parameters, and one batch or one policy's episodes. Ask at several times in training.
# - **The forecast is a warning, and no proof.** [Chapter 16](16_forecast.ipynb) counts its misses and false alarms. An agent whose alarm is off can still diverge after its horizon, or learn a poor policy.
# - **An angle is not a loss.** Only the exact report follows both updates to their ends. [Chapter 17](17_ppo.ipynb) sets the sampled one against what PPO really loses.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# An episode has $n$ steps, and all look alike. At each, one action pays 1 and the other nothing, and neither changes what comes next. Derive the angle between the two updates, and the ratio of their lengths. Check them with an exact report.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# Every step pulls the shared logits with the same vector u. So the biased update
# is n u, and the gradient is (1 + γ + … + γⁿ⁻¹) u. The angle is 0, and the ratio
# is n (1 − γ) / (1 − γⁿ). A ratio above 1 is no sign of harm by itself.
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
# `TDUpdate.q_learning` is a shortcut. Write the two sides of the diverging agent's `update` yourself, as `predict(q, rows)` and `target(q, lagged, rows)`, and make a `TDUpdate` of them. Does `forecast` give the same verdict? What does it assume, if you do not give it the optimiser and the schedule?

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def predict(q, rows):
    return q(rows["states"]).gather(1, rows["actions"][:, None])[:, 0]


def target(q, lagged, rows):
    # Each row's discount is γ, or 0 where the episode ended.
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
# How does the CartPole report of [the small policy](#fig-sampled-report) change at $\gamma = 0.9$?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
short = diagnose_policy("CartPole-v1", run.policy, gamma=0.9, episodes=2000)
assert short.ratio.low > sampled.ratio.high and short.angle.low > sampled.angle.high
print(f"The ratio grows to {short.ratio:.1f}, as episodes now outlast the horizon.")
print(f"The angle is {short.angle:.0f} degrees: only γᵗ ignores the late steps.")

# %% [markdown]
# ## Further reading
#
# - [Raffin et al. (2021)](https://github.com/DLR-RM/stable-baselines3) describe Stable-Baselines3, whose tested agents are a good thing to compare your own with.
# - [Pardo et al. (2017)](https://arxiv.org/abs/1712.00378) explain why a time limit is not the end of an episode, and how confusing the two makes training unstable.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) make the case for LayerNorm, if your agent learns from a fixed batch and diverges.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how to judge a remedy from a handful of runs. This chapter's reruns have only one seed.
