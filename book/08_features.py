# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Alias inside a network
#
# [Chapter 7](07_alias.ipynb) imposed an alias by hand. Pan et al. argue that a neural network makes its own: early in training, its hidden layers map states that need different actions to nearly the same features.
# **Does it, and how would we know?**
#
# Here is their evidence, remade. We save a pole-balancing policy when its episodes last about 20, 50, 100 and 190 steps, and plot the hidden features of each of these *stages* along their two main directions.

# %% tags=["hide-input"]
import numpy as np
import torch
from torch.nn.utils import vector_to_parameters

from rlbias_core import results, views
from rlbias_core.policy import PolicyNetwork, collect
from rlbias_core.problems import control
from rlbias_core.statistics import Interval, bootstrap

study = results.load(results.STORED / "features.npz")
STAGES = study.config["stages"]["stages"]


def network(theta):
    policy = PolicyNetwork(4, 1)
    vector_to_parameters(torch.tensor(theta).double(), policy.parameters())
    return policy


def sample(policy, seed):
    """Return 1,000 states from 40 episodes, and the actions taken there."""
    played = collect(control.PENDULUM, policy, 40, max_steps=200, seed=seed)
    rows = np.random.default_rng(seed).choice(len(played), 1000, replace=False)
    return torch.tensor(played.observations[rows]), played.actions[rows, 0]


def features(policy, states, layer=2):
    return policy.features(states)[layer - 1].detach().numpy()


def project(features):
    centred = features - features.mean(0)
    return centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T


runs = []  # for each seed, the policy at each stage
for thetas in study["stages"]["theta"]:
    runs.append(dict(zip(STAGES, map(network, thetas), strict=True)))
samples = [sample(run[100], seed) for seed, run in enumerate(runs)]

states, actions = samples[0]
maps = [{}, {}]
for layer, row in enumerate(maps, 1):
    for stage in STAGES[1:]:
        hidden = features(runs[0][stage], states, layer)
        row[f"layer {layer}, return {stage}"] = project(hidden)
views.show(
    views.feature_maps(maps, actions),
    "Eight scatter plots of the same states, coloured by action. The colours run along the first axis, a little more cleanly in the later stages.",
)

# %% [markdown]
# <a id="fig-feature-maps"></a>
# **One set of states, as four stages of one policy see them** (Figure 9 of Pan et al.; the two ends of the lower row are its Figure 2). Each dot is a state, coloured by the action taken there. $r_x$ and $r_y$ are the absolute correlations of the action with the two axes. This is the first of our 20 seeds, and its stages differ only a little.

# %% [markdown]
# ## Training a policy network
#
# The task is InvertedPendulum: push a cart so that a pole stays up, for at most 200 steps, with a reward of 1 a step. A state is four numbers, and an action is one. The policy is a Gaussian whose mean comes from two hidden layers of 16 ReLU units. Actions are now real numbers, so $\pi$ is a density, and each sum over $a$ stands for an integral.
#
# REINFORCE, as in [its formula](07_alias.ipynb#eq-reinforce), takes one step from a batch of episodes, and must then throw them away, since they came from the policy before the step. To take many steps, we need an objective that still makes sense after the policy has moved. Call the policy that played $\pi_\text{old}$, keep *its* visits and *its* values, and let only the choice of action vary:
#
# <a id="eq-epoch-objective"></a>
#
# $$
# S(\pi) = \sum_s d_\text{old}(s) \sum_a \pi(a \mid s)\, q_\text{old}(s, a) .
# $$
#
# This is a **surrogate** for the return. At $\pi = \pi_\text{old}$ its gradient is one of Chapter 7's two updates: the unbiased one if $d$ is $d_\gamma$, and the biased one if it is $d_1$. Training goes in **epochs**: play, raise $S$, and call the result $\pi_\text{old}$. These are the paper's equations 5 to 7.
#
# The recorded actions came from $\pi_\text{old}$, and $S$ averages over $\pi$. So each sample is weighted by the **ratio** of the two:
#
# $$
# \sum_a \pi\, q_\text{old} = \mathbb{E}_{a \sim \pi_\text{old}} \big[ \rho\, q_\text{old} \big], \qquad \rho = \frac{\pi(a \mid s)}{\pi_\text{old}(a \mid s)} .
# $$
#
# (In Part II, $\rho$ is this ratio, and not a density.) For $q_\text{old}$ we use the sample's return $G_t$, at $\gamma = 0.99$. We subtract the epoch's mean return, as a simple [baseline](07_alias.ipynb#baselines), and divide by the spread, to fix the size of a step. Call the result $\hat A$. An epoch plays 10 episodes, which give $D$ samples, and takes $D$ steps, each on one sample drawn at random. The paper's rate is $3 \cdot 10^{-4} \times 1000 / D$, so a longer epoch takes shorter steps.

# %%
from rlbias_core.policy import PolicyNetwork, collect

policy = PolicyNetwork(inputs=4, actions=1)
played = collect("InvertedPendulum-v5", policy, episodes=10, max_steps=200)
states = torch.tensor(played.observations)
actions = torch.tensor(played.actions)
returns = torch.tensor(played.returns(gamma=0.99))
advantages = (returns - returns.mean()) / returns.std()
log_old = policy(states).log_prob(actions).detach()

D = len(played)
optimizer = torch.optim.SGD(policy.parameters(), lr=3e-4 * 1000 / D, maximize=True)
for i in np.random.default_rng(0).integers(D, size=(D, 1)):
    ratio = (policy(states[i]).log_prob(actions[i]) - log_old[i]).exp()
    optimizer.zero_grad()
    (ratio * advantages[i]).sum().backward()  # no γᵗ, so this is the biased update
    optimizer.step()

# %% [markdown]
# `train_policy` repeats that epoch, in compiled code. For this chapter we add two safeguards against long steps, so that every seed learns: the optimiser RMSProp, and a penalty on moving far from $\pi_\text{old}$. You need not yet know how they work. These are the mean returns of a run's first three epochs:

# %%
from rlbias_core.policy import train_policy
from rlbias_core.problems import control

config = control.config(epochs=3, optimizer="rmsprop", kl=0.3)
short = train_policy("InvertedPendulum-v5", config, seed=10)
short.returns

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# The epoch by hand raised its surrogate, which starts at the mean advantage, 0.
ratios = (policy(states).log_prob(actions) - log_old).exp()[:, 0]
assert (ratios * advantages).mean() > 0.01

# The short run is the start of the first stored one.
assert study.seeds["stages"][0] == 10
assert np.allclose(short.returns[:2], study["stages"]["returns"][0, :2])
assert study["stages"]["returns"].shape == (20, 100)
assert STAGES == [0, 20, 50, 100, 190] and study["stages"]["reached"].all()

# %% [markdown]
# ## The experiment
#
# We trained 20 seeds for 100 epochs. The policies are stored, and `rlbias reproduce features` remakes them.
#
# Following the paper's Appendix C, we keep a policy when its return, averaged over five epochs, first reaches 20, 50, 100 and 190. As a control we also keep the untrained network, which is stage 0. The one at 100 plays 40 episodes, which give a fixed set of states and actions.
# We pass those states through each stage, and project a layer's 16 features on their two directions of largest variance. If states that need different actions fall together, the colours of [the first figure](#fig-feature-maps) mix, and the correlations drop.
#
# ## The paper's measure, over 20 seeds
#
# The two axes are uncorrelated, so $r = \sqrt{r_x^2 + r_y^2}$ is the correlation with the best direction in the picture. Unlike the paper's $r_x$ and $r_y$, it does not care how the picture is turned. Here are all three, for the second layer.


# %% tags=["hide-input"]
def in_picture(features, actions):
    r_x, r_y = np.abs(np.corrcoef(actions, project(features).T)[0, 1:])
    return r_x, r_y, np.hypot(r_x, r_y)


r = np.empty((len(runs), len(STAGES), 3))
for seed, (states, actions) in enumerate(samples):
    for i, stage in enumerate(STAGES):
        r[seed, i] = in_picture(features(runs[seed][stage], states), actions)

rows = []
for i, stage in enumerate(["untrained", *STAGES[1:]]):
    rows.append(
        [stage, *(f"{bootstrap(column, bounds=(0, 1)):.2f}" for column in r[:, i].T)]
    )
gain = [bootstrap(column) for column in (r[:, -1] - r[:, 1]).T]
rows.append(["190 minus 20", *(f"{each:+.2f}" for each in gain)])
views.table(["return", "r_x", "r_y", "r"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(r) == 20
assert gain[0].low > 0 and gain[2].low > 0 and gain[1].mean < 0
assert r[..., 2].mean(0).argmin() == 0

# %% [markdown]
# Brackets hold 95% intervals for the mean over seeds. The paper's observation holds for the first axis, and for the picture as a whole: the correlation is lower early in training. The second axis is weak at every stage, and on average moves the other way.
#
# But is that an alias? The picture omits 14 of the 16 dimensions, and the policy's last layer sees them all. And the recorded actions are noisy draws from a half-trained policy, not the actions that the states need. We want a measure that asks the paper's question directly.
#
# ## A measure of alias
#
# States are aliased when they have similar features but need different actions. So take the 1% of all pairs of states whose features are closest, and ask how much their needed actions $a^*$ differ:
#
# <a id="eq-alias-measure"></a>
#
# $$
# \text{alias} = \frac{\text{mean } (a^*_i - a^*_j)^2, \text{ closest pairs}}{\text{mean } (a^*_i - a^*_j)^2, \text{ all pairs}} .
# $$
#
# It is near 0 if neighbours always agree, and 1 if being neighbours says nothing about the action. It ignores the features' overall scale, so "close" means close beside their spread. A simpler idea is a *readout*: fit $a^*$ to all the features by least squares, and report the correlation.

# %%
from scipy.spatial.distance import pdist


def alias(features, needed, share=0.01):
    distances = pdist(features)
    disagreements = pdist(needed[:, None], "sqeuclidean")
    closest = distances <= np.quantile(distances, share)
    return disagreements[closest].mean() / disagreements.mean()


def readout(features, needed):
    inputs = np.column_stack([features, np.ones(len(features))])
    fitted = inputs @ np.linalg.lstsq(inputs, needed)[0]
    return np.corrcoef(needed, fitted)[0, 1]


# %% [markdown]
# ### Where the answer is known
#
# Before trusting a measure, try it on features of your own making. Let $a^*$ and an irrelevant $z$ be independent standard Gaussians.
#
# - A **hard** alias has the one feature $\sqrt{1 - c}\, a^* + \sqrt{c}\, z$. Given that feature, a share $c$ of the variance of $a^*$ remains, so the measure should be $c$.
# - A **soft** alias has the two features $(k a^*, z)$. Nothing is lost, but what matters is $k$ times as large as what does not. A last layer needs weights of $1/k$ to tell the states apart, and gradient descent, whose rate the large feature limits, is slow to find them. Until then it acts alike in them, as under Chapter 7's $\varepsilon$. As $k$ shrinks, the measure should go from 0 to 1.

# %% tags=["hide-input"]
needed, z = np.random.default_rng(0).normal(size=(2, 2000))
hard = {c: np.c_[np.sqrt(1 - c) * needed + np.sqrt(c) * z] for c in (0, 0.1, 0.5, 1)}
soft = {k: np.c_[k * needed, z] for k in (1, 0.1, 0.01, 0.001)}

known = {f"hard, c = {c}": hidden for c, hidden in hard.items()}
known |= {f"soft, k = {k}": hidden for k, hidden in soft.items()}
rows = [
    (name, f"{alias(hidden, needed):.2f}", f"{readout(hidden, needed):.2f}")
    for name, hidden in known.items()
]
views.table(["features", "alias", "readout"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(abs(alias(hidden, needed) - c) < 0.02 for c, hidden in hard.items())
squeezed = [alias(hidden, needed) for hidden in soft.values()]
assert squeezed == sorted(squeezed) and squeezed[0] < 0.01 and squeezed[-1] > 0.95
assert all(readout(hidden, needed) > 0.9999 for hidden in soft.values())

# %% [markdown]
# The measure finds both kinds. The readout is blind to a soft alias: least squares magnifies the smallest direction for free, so it scores a perfect 1 however close the states are.
#
# ## The pendulum's networks
#
# For $a^*$ we take the mean action of the *other* 19 seeds' trained policies, so that no network is judged against itself. There are three controls: the raw state, the untrained network, and a trained one with a real alias, from which we hide the pole's angle and its rate.
# We designed the measure on eight other seeds, and fixed it before these 20 were trained.


# %% tags=["hide-input"]
@torch.no_grad()
def needed_action(states, judged):
    others = [run[190].output(states)[:, 0] for run in runs if run is not judged]
    return torch.stack(others).mean(0).numpy()


def ways_to_see(run, states):
    return {
        "raw state": states.numpy(),
        "untrained": features(run[0], states),
        **{f"return {k}": features(run[k], states) for k in STAGES[1:]},
        "pole hidden": features(run[190], states * torch.tensor([1, 0, 1, 0])),
    }


cases = [
    (ways_to_see(run, states), needed_action(states, run))
    for run, (states, _) in zip(runs, samples, strict=True)
]


def over_seeds(measure, name, **options):
    return np.array([measure(seen[name], needed, **options) for seen, needed in cases])


def geometric_mean(values):
    logs = bootstrap(np.log(values))
    return Interval(*np.exp([logs.mean, logs.low, logs.high]))


aliases = {name: over_seeds(alias, name) for name in cases[0][0]}
readouts = {name: over_seeds(readout, name) for name in cases[0][0]}

figure, (left, right) = views.panels(2, height=3.0, sharey=True)
means = {name: geometric_mean(values) for name, values in aliases.items()}
views.draw_intervals(left, means, zero=False, xlabel="alias", xscale="log")
means = {name: bootstrap(values, bounds=(-1, 1)) for name, values in readouts.items()}
views.draw_intervals(right, means, zero=False, xlabel="readout's correlation")
views.show(
    figure,
    "The alias rises from the raw state to the untrained network and the first stage, then falls more than tenfold. The readout is above 0.9 for all but the network with the pole hidden.",
)

# %% [markdown]
# <a id="fig-alias-measure"></a>
# **The alias rises, and then falls.** Over 20 seeds, with 95% intervals. First: the geometric mean of the alias, on a logarithmic axis. Second: the readout is above 0.9 even for the raw state and the untrained network, so a high one says nothing about what training did.

# %% tags=["hide-input"]
early = aliases["return 20"]
controls = ("return 190", "untrained", "raw state", "pole hidden")
times = {name: geometric_mean(early / aliases[name]) for name in controls}
views.table(
    ["against", "the alias at return 20 is this many times as large"],
    [(name, f"{each:.2f}") for name, each in times.items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert times["return 190"].low > 7 and times["pole hidden"].high < 1 / 3
assert times["untrained"].low > 1 and times["raw state"].low > 1
assert round(float(geometric_mean(early).mean), 1) == 0.1
assert geometric_mean(aliases["return 50"] / aliases["untrained"]).high < 1
assert all(readouts[name].mean() > 0.9 for name in readouts.keys() - {"pole hidden"})

# %% [markdown]
# This supports the paper. At return 20 the network has about ten times the alias that it ends with. It has more than the raw state, and more than it had *before training*, so the first updates make it worse. The paper's measure does not show that: $r$ is lowest for the untrained network.
# (The trained networks' low score owes something to $a^*$, which comes from networks like them. The comparison with the untrained one does not.)
#
# The alias is mild, and brief. At about 0.1, the actions of neighbours differ by a third as much as those of a random pair, and hiding the pole does several times the damage. By return 50 it is below its start. So it is not the fixed limit $\varepsilon$ of Chapter 7.
#
# Nor is an alias yet a cost. That takes aliased states at very different *times*, and early episodes last about 20 steps, against a horizon of 100. [Chapter 9](09_corrections.ipynb) looks for the cost.
#
# ## What held
#
# - **The observation of the paper's Figures 2 and 9 holds** for the first axis. It lines up with the action as training goes on.
# - **So does the explanation, with a caveat.** By a direct measure, the early network does alias states more than the raw state and the untrained network do. The alias is mild, and falls about tenfold with training. We tried one optimiser, and did not show that the alias costs anything.
# - **Our choices.** The measure, its 1% and the needed action are ours. So are $\gamma$ and the standardised returns. The paper does not say how this policy was trained; we use RMSProp with a penalty and no $\gamma^t$, as that learns reliably.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Show that at $\pi = \pi_\text{old}$, the gradient of $\rho \hat A$ is REINFORCE's $\hat A\, \nabla \ln \pi$. Why do the two part ways once the policy has moved?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# The denominator of ρ is a constant, so ∇ρ = ∇π / π_old = ρ ∇ln π.
# At π = π_old, ρ = 1. Later, ρ counts a sample by how likely its action has become.
states = torch.tensor(played.observations)
log_pi = policy(states).log_prob(torch.tensor(played.actions))[:, 0]
weights = policy.layers[0].weight


def slope(terms):
    return torch.autograd.grad(terms @ advantages, weights, retain_graph=True)[0]


assert torch.allclose(slope((log_pi - log_pi.detach()).exp()), slope(log_pi))
ratio = (log_pi - log_old[:, 0]).exp()
assert torch.allclose(slope(ratio), slope(ratio.detach() * log_pi))
print(f"After our one epoch, ρ ran from {ratio.min():.2f} to {ratio.max():.2f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# [Our measure](#eq-alias-measure) looks at the closest pairs overall, so it favours crowded places. Write a measure that pairs *every* state with its nearest neighbour. Does it also recover $c$ for the hard alias?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from scipy.spatial import KDTree


def neighbour_alias(features, needed):
    nearest = KDTree(features).query(features, k=2)[1][:, 1]  # the first is itself
    return np.mean((needed - needed[nearest]) ** 2) / (2 * needed.var())


for c, hidden in hard.items():
    assert abs(neighbour_alias(hidden, needed) - c) < 0.06
    print(f"c = {c}: {neighbour_alias(hidden, needed):.2f}")

# %% [markdown]
# ### Exercise 3: explore
#
# Does the finding depend on the 1%? Compare the first stage with the untrained network over the closest 0.1% of pairs, and the closest 10%. The code of [the last figure](#fig-alias-measure) has what you need.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
for share in (0.001, 0.1):
    trained = over_seeds(alias, "return 20", share=share)
    untrained = over_seeds(alias, "untrained", share=share)
    ratio = geometric_mean(trained / untrained)
    assert ratio.low > 1
    print(f"Over the closest {share:.1%}, it has {ratio:.2f} times the alias.")

# %% [markdown]
# ### Exercise 4: explore
#
# Which layer makes the early alias? Measure the first layer at return 20.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
first = [
    alias(features(run[20], states, layer=1), needed)
    for run, (states, _), (_, needed) in zip(runs, samples, cases, strict=True)
]
added = geometric_mean(early / first)
before = geometric_mean(first / aliases["raw state"])
assert added.low > before.high
print(f"Mostly the second. It multiplies the alias by {added:.2f},")
print(f"and the first layer by {before:.2f}.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477) ask how far a surrogate can be trusted, and build an algorithm, TRPO, on the answer.
# - [Alain and Bengio (2016)](https://arxiv.org/abs/1610.01644) study hidden layers with linear probes, of which our readout is one.
# - [Moalla et al. (2024)](https://arxiv.org/abs/2405.00662) find that a policy network's features can also lose their variety *late* in training, and tie that to collapses of the return.
