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
# We ask the first question of a healthy agent and of a sick one, which we catch early, mend and rerun. We do so in a plain torch loop, and then in Stable-Baselines3. The second half of the chapter turns to policies.

# %% tags=["hide-input"]
import copy
from itertools import count, islice

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from torch import nn

from rlbias_core import views
from rlbias_core.diagnose import diagnose_policy, diagnose_update, forecast
from rlbias_core.mdp import FiniteMDP, Transitions
from rlbias_core.policy import PolicyConfig, train_policy
from rlbias_core.sb3 import Watch, policy_of, update_of
from rlbias_core.value import TDUpdate
from rlbias_core.views import live

# %% [markdown]
# ## In a plain loop
#
# This is an ordinary DQN for CartPole, with a target network and Adam. It plays 500 random steps, and then learns at every step. Only its last lines use our package: every 100 steps they describe the update that the loop takes.


# %%
def dqn(refresh, loss, middle=nn.Identity, gamma=0.99):
    torch.manual_seed(0)
    q = nn.Sequential(
        *(nn.Linear(4, 64), middle(64), nn.ReLU()),
        *(nn.Linear(64, 64), middle(64), nn.ReLU()),
        nn.Linear(64, 2),
    )
    target = copy.deepcopy(q)
    adam = torch.optim.Adam(q.parameters(), lr=1e-3)
    S, S2 = torch.zeros(2, 10_000, 4)
    R, D = torch.zeros(2, 10_000)
    A = torch.zeros(10_000, 1, dtype=torch.long)
    env = gymnasium.make("CartPole-v1")
    state, _ = env.reset(seed=0)

    for t in count(1):
        row = t - 1
        S[row] = torch.tensor(state)
        explore = t <= 500 or torch.rand(()) < 0.1
        A[row] = torch.randint(2, ()) if explore else q(S[row]).argmax()
        state, R[row], D[row], truncated, _ = env.step(int(A[row]))
        S2[row] = torch.tensor(state)
        if D[row] or truncated:
            state, _ = env.reset()
        if t <= 500:
            continue

        i = torch.randint(t, (64,))
        goal = R[i] + gamma * (1 - D[i]) * target(S2[i]).amax(1).detach()
        adam.zero_grad()
        loss(q(S[i]).gather(1, A[i])[:, 0], goal).mean().backward()
        adam.step()
        if t % refresh == 0:
            target.load_state_dict(q.state_dict())

        if t % 100 == 0:
            buffer = Transitions(S[:t], A[:t], R[:t], S2[:t], D[:t])
            yield TDUpdate.q_learning(
                q, buffer, gamma, lagged=target, loss=loss, optimizer=adam
            )


HUBER = nn.HuberLoss(reduction="none")
SQUARED = nn.MSELoss(reduction="none")

# %% [markdown]
# The buffer goes in as it is: tensors, a column of actions, and flags that are floats. The flag must mean *terminated*. An episode that a time limit cut short still has a future, so its flag stays 0.
#
# ### A healthy agent
#
# Refresh the target network every 100 steps, and ask for a report after 200 steps of learning.

# %%
training = dqn(refresh=100, loss=HUBER)
next(training)
calm = diagnose_update(next(training))
calm

# %% [markdown]
# **Figure 16.1.** The values are possible, the alarm is off, and the steps do not overshoot. The landscape is that of [Chapter 2](02_landscape.ipynb), on a plane through the parameters; it is left out when nearly all the motion leaves that plane.
#
# The last row of the table says "not a fixed point". That is no fault: a network in training never rests. The eigenvalues of [Chapter 11](11_counterexamples.ipynb) are printed only for one that does.
#
# ### A sick one, caught early
#
# Now refresh the target every 20 steps. It seems a harmless way to learn faster.

# %%
training = dqn(refresh=20, loss=HUBER)
next(training)
update = next(training)
report = diagnose_update(update)
report

# %% [markdown]
# **Figure 16.2.** The values are still well inside their range, but the alarm is on, on all five samples of the rows. No few rows are to blame: each gives a small part of the score.
#
# The report scores three changes. To score one of your own, describe the update that you *would* run. In CartPole only the rare last row of an episode holds the values down, and its error is large, so the Huber loss clips its pull. What if we had the squared error?

# %%
columns = ("states", "actions", "rewards", "next_states")
ended = update.rows["discounts"] == 0
buffer = Transitions(*(update.rows[name] for name in columns), ended)
unclipped = forecast(TDUpdate.q_learning(update.model, buffer, 0.99, loss=SQUARED))
print(f"The score would go from {report.forecast.score:.2g} to {unclipped.score:.2g}.")

# %% [markdown]
# ### Mended, and rerun
#
# A score is about one snapshot, so the test of a remedy is a rerun. `forecast` is the quick part of the report, and can go inside a training loop.

# %%
LOOKS = (100, 200, 400, 700, 1000)


def watch(training):
    updates = zip(count(100, 100), islice(training, 10))
    return {step: forecast(update) for step, update in updates if step in LOOKS}


runs = {
    "refresh 100, Huber": watch(dqn(100, HUBER)),
    "refresh 20, Huber": watch(dqn(20, HUBER)),
    "refresh 20, squared": watch(dqn(20, SQUARED)),
}

# %% tags=["hide-input"]
healthy, sick, mended = runs.values()
assert not calm.forecast.alarm and calm.headroom > 1
assert report.spread["score"][0] > report.forecast.threshold
assert report.forecast.size < 0.5 and len(report.forecast.drivers) > 10
assert unclipped.score < report.forecast.score / 2
assert round(sick[100].size, 1) == 0.1
assert all(risk.alarm for risk in sick.values()) and sick[1000].size > 5
assert all(risk.size < 1 for risk in [*healthy.values(), *mended.values()])
views.show(
    views.watched_runs(runs),
    "The sick agent's score is high from the first look, and its values then leave their range. The others stay in it.",
)

# %% [markdown]
# **Figure 16.3.** The sick agent's score is far above the threshold from the first look, when its values are a tenth of the largest that is possible. With the squared error the same agent stays in range. (Here "healthy" means only that, for these 1,000 steps.) The other two scores wander, and can cross the threshold: trust an alarm most when it is loud, as this one is.
#
# `report.as_dict()` gives the figures for your logger, and `report.save("report.html")` writes one file that you can send. For another kind of update, such as a continuous critic's, write its two sides as a `TDUpdate` (see [Developing](developing.md)).
#
# ## In Stable-Baselines3
#
# With `pip install ".[sb3]"`, there is nothing to describe. `update_of` reads the update from a DQN, TD3 or SAC, with its own loss, n-step returns and normalisation. The callback `Watch` forecasts as the model learns, and sends the figures to its logger as `rlbias/score` and so on.
# By default it looks as often as 3% of the training time allows. These runs are short, so we ask for every 300 steps.


# %%
def learn(**settings):
    settings |= {"learning_rate": 1e-3, "learning_starts": 500, "train_freq": 1}
    model = DQN("MlpPolicy", "CartPole-v1", seed=0, device="cpu", **settings)
    callback = Watch(every=300)
    model.learn(1400, callback=callback)
    return model, callback.forecasts


_, healthy = learn(target_update_interval=100)
model, sick = learn(target_update_interval=20)
print(sick[min(sick)])

# %% [markdown]
# That is the first look at the sick model. We let it run on, to see whether the alarm was right:

# %%
print(diagnose_update(update_of(model, rows=500), probes=5).reading[0])

# %% [markdown]
# This library's DQN always uses the Huber loss, so we need another remedy. The report's first one is a smaller $\gamma$, but that changes the task. Five-step returns keep $\gamma$, though they lean towards the policy that filled the buffer. They put $\gamma^5$ in front of the target, and up to five times as many rows reach the end of an episode.

# %%
_, mended = learn(target_update_interval=20, n_steps=5)

# %% tags=["hide-input"]
first = min(sick)
assert sick[first].alarm and sick[first].size < 1 < sick[max(sick)].size / 2
assert all(risk.size < 1 for risk in [*healthy.values(), *mended.values()])
assert not any(risk.alarm for risk in mended.values())
watched = {"refresh 100": healthy, "refresh 20": sick, "refresh 20, 5 steps": mended}
views.table(
    ["run", "step", "largest |Q| ÷ possible", "score", "alarm"],
    [
        (name, step, risk.size, risk.score, "on" if risk.alarm else "off")
        for name, looks in watched.items()
        for step, risk in looks.items()
    ],
)

# %% [markdown]
# The steps here are the environment's, of which the first 500 are random.
#
# ## FrozenLake, exactly
#
# A toy-text environment carries its own table, so nothing need be sampled. On the 4 × 4 FrozenLake the ice is slippery, and only the goal pays. First give every state its own logits:

# %%
lake = FiniteMDP.from_gymnasium("FrozenLake-v1", gamma=0.9)
free = diagnose_policy(lake, lambda logits: logits.softmax(-1), np.zeros((16, 4)))

best = lake.optimal_values()[0]
assert all(end.value > 0.999 * best for end in free.ends.values())
print(
    f"The updates start {free.angle.mean:.1f}° apart. Both reach the best return, {best:.4f}."
)

# %% [markdown]
# With no alias the bias costs nothing, as [Chapter 7](07_alias.ipynb) said. Now let the agent see only its column, or only its row, or nothing at all. We try each on slippery ice and on firm ice.

# %%
cells, aliased = np.arange(16), {}
for ice in ("slippery", "firm"):
    env = gymnasium.make("FrozenLake-v1", is_slippery=ice == "slippery")
    mdp = FiniteMDP.from_gymnasium(env, gamma=0.9)
    for name, seen in {
        "column": cells % 4,
        "row": cells // 4,
        "nothing": 0 * cells,
    }.items():
        aliased[ice, name] = diagnose_policy(
            mdp, lambda logits, seen=seen: logits[seen].softmax(-1), np.zeros((4, 4))
        )

# %% tags=["hide-input"]
share = {key: r.lost / r.ends["unbiased"].value for key, r in aliased.items()}
rows = [
    (*key, f"{r.angle.mean:.1f}°", r.ends["unbiased"].value, f"{share[key]:.2%}")
    for key, r in aliased.items()
]
views.table(
    [
        "ice",
        "the agent sees",
        "angle at the start",
        "unbiased return",
        "lost to the bias",
    ],
    rows,
)

# %%
assert all(
    share["slippery", name] == 0 < share["firm", name] < 0.03 for _, name in share
)
assert all(
    r.ends["unbiased"].probabilities.max(1).min() > 0.99
    for (ice, _), r in aliased.items()
    if ice == "slippery"
)
for name in ("column", "row", "nothing"):
    biased, unbiased = aliased["slippery", name].ends.values()
    assert np.allclose(biased.probabilities, unbiased.probabilities, atol=1e-3)
aliased["firm", "column"]

# %% [markdown]
# **Figure 16.4.** On firm ice, the best aliased policy must mix its actions, and the bias shifts the mixture. That costs up to 3% of the return.
# On slippery ice the updates also start several degrees apart, but both end at the same deterministic policy, and nothing is lost. Pan et al. conclude that under an alias the biased update *always* does worse. That is true of their example, but in general an alias makes a loss possible, not certain.
#
# ## An environment that the paper did not use
#
# Elsewhere the two gradients must be estimated from episodes. We train the paper's small policy on CartPole for a few epochs, and ask at that point.

# %%
config = PolicyConfig(epochs=5, episodes=10, lr=3e-4, optimizer="rmsprop", kl=0.3)
run = train_policy("CartPole-v1", config, seed=0)
sampled = diagnose_policy("CartPole-v1", run.policy, gamma=0.99, episodes=2000)

assert 0 < sampled.angle.low < sampled.angle.high < 15 and sampled.ratio.low > 1
sampled

# %% [markdown]
# **Figure 16.5.** The bias is real, since its interval excludes zero, and it is a few degrees. Sampling noise is about as large even with 2,000 episodes, and training uses 10 at a time.
#
# Noise lengthens an average of gradients and bends the angle between two of them, so the report subtracts what the noise adds. Its intervals are cautious, because a few long episodes carry most of the difference between the two updates, and a sample can miss them. The [API page](api.md) gives their measured coverage.
#
# For your own agent, pass a function that makes the environment, and your own module. It should return logits, or a torch distribution. `train_policy` takes the same two. The report also allows for masked actions, and for a `TanhTransform` that saturates.
#
# ## A PPO, with its critic
#
# `policy_of` takes the policy, the critic and $\gamma$ from a PPO or an A2C. Here is a new one, on Pendulum:

# %%
model = PPO("MlpPolicy", "Pendulum-v1", seed=0, device="cpu")
pendulum = diagnose_policy("Pendulum-v1", policy_of(model))
print(pendulum)

# %% tags=["hide-cell"]
assert pendulum.angle.high < 5 and pendulum.truncated == 200
assert 0.5 < sampled.noise / sampled.angle.mean < 2  # Figure 16.5

# %% [markdown]
# Pendulum's returns depend far more on where an episode starts than on any one action. So the report subtracts a **baseline**, the return to be expected from each state and time, which leaves the mean gradient as it was. Every episode here meets a time limit, and the critic values what would have followed, as it does in training. For a critic of your own, pass an `ActorCritic`.
#
# Where learning has slowed, the gradient is small, and 200 episodes may not be enough. The report then says that the angle is unknown. Like the report on a Q-network, it has `as_dict` and `save`.
#
# ## With a kernel
#
# This panel trains a few epochs with and without $\gamma^t$. Give it your own environment and settings, as here.

# %%
live.policy_panel("CartPole-v1", PolicyConfig(epochs=15, optimizer="rmsprop", kl=0.3))

# %% [markdown]
# ## What to keep in mind
#
# - **A report is local.** It describes one point in the parameters, and one batch or one policy's episodes. Ask at several times in training.
# - **The forecast is a warning, and no proof.** [Chapter 14](14_forecast.ipynb) counts its misses and false alarms. An agent whose alarm is off can still diverge later, or learn a poor policy.
# - **An angle is not a loss.** Only the exact report follows both updates to their ends. [Chapter 15](15_ppo.ipynb) sets the sampled one against what PPO really loses.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# **1.** How does the CartPole report change at $\gamma = 0.9$?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
short = diagnose_policy("CartPole-v1", run.policy, gamma=0.9, episodes=2000)
assert short.ratio.low > sampled.ratio.high and short.angle.low > sampled.angle.high
print(f"The ratio grows to {short.ratio:.1f}, as episodes now outlast the horizon.")
print(f"The angle is {short.angle:.0f} degrees: only γᵗ ignores the late steps.")

# %% [markdown]
# **2.** Yue et al. mend divergence with LayerNorm. Does it save the DQN that has the Huber loss and a refresh every 20 steps? What does the alarm say?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
normalised = watch(dqn(refresh=20, loss=HUBER, middle=nn.LayerNorm))
assert max(risk.size for risk in normalised.values()) < 2
alarms = sum(risk.alarm for risk in normalised.values())
print(f"It stays near the range. The alarm is on at {alarms} of {len(LOOKS)} looks.")
