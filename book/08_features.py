# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # State aliasing inside a network
#
# [Chapter 7](07_alias.ipynb) imposed state aliasing by hand. Pan et al. argue that a neural network aliases states by itself. Early in training, they say, its hidden layers map states that need different actions to nearly the same **features**, or hidden activations.
# **Does a network alias states, and how can we measure it?**
#
# Here is their evidence, remade. We train a policy to balance a pole, and save a **checkpoint** of it when its return reaches 20, 50, 100 and 190. We then plot each checkpoint's features along their first two **principal components**, the directions in which the features vary most.

# %% tags=["hide-input"]
import numpy as np
import torch
from torch.nn.utils import vector_to_parameters

from rlbias_core import results, views
from rlbias_core.policy import PolicyNetwork, collect
from rlbias_core.problems import control
from rlbias_core.statistics import Interval, bootstrap

study = results.load(results.STORED / "features.npz")
STAGES = study.config["stages"]["stages"]  # the return at each checkpoint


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
    """Return the first two principal components, each signed to have positive skew."""
    centred = features - features.mean(0)
    components = centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return components * np.sign((components**3).mean(0))


runs = []  # for each seed, the policy at each checkpoint
for thetas in study["stages"]["theta"]:
    runs.append(dict(zip(STAGES, map(network, thetas), strict=True)))
samples = [sample(run[100], seed) for seed, run in enumerate(runs)]

states, actions = samples[0]
maps = [{}, {}]
for layer, row in enumerate(maps, 1):
    last = project(features(runs[0][190], states, layer))
    for stage in STAGES[1:]:
        points = project(features(runs[0][stage], states, layer))
        agreement = np.sign((points * last).sum(0))
        row[f"layer {layer}, return {stage}"] = points * agreement
figure = views.feature_maps(maps, actions)
figure.suptitle(
    "In this seed, training barely changes how features separate the actions"
)
views.show(
    figure,
    "Eight scatter plots of the same states, coloured by action. The colours are ordered along the first axis, a little more cleanly at the later checkpoints.",
)

# %% [markdown]
# <a id="fig-feature-maps"></a>
# **The features of one set of states, at four checkpoints** (Figure 9 of Pan et al.; the two ends of the lower row are their Figure 2). Each dot is a state, coloured by the action taken there, so aliasing would show as mixed colours. $r_x$ and $r_y$ are the absolute correlations of the action with the two axes. This is the first of our 20 seeds, and its checkpoints differ only a little.

# %% [markdown]
# ## Training a policy network
#
# The task is InvertedPendulum, or *the pendulum* for short. The agent pushes a cart to keep a pole upright, and earns a reward of 1 a step. An episode lasts until the pole falls, or for 200 steps. So a checkpoint's return, which is undiscounted, is about the length of its episodes.

# %% tags=["hide-input"]
figure, ax = views.panels(height=2.0)
ink, grey = views.style.INK, views.style.GREY
ax.plot([-2.6, 2.6], [0, 0], color=grey)
ax.fill_between([-0.45, 0.45], 0, 0.4, facecolor="#D5D5D5", edgecolor=ink)
ax.plot([0, 0], [0.4, 1.8], ":", color=grey)
ax.plot([0, 0.35], [0.4, 1.75], color=ink, linewidth=4)
ax.annotate("", (-0.47, 0.2), (-1.5, 0.2), arrowprops={"arrowstyle": "-|>", "fc": ink})
ax.text(-0.65, 0.35, "action: a push", fontsize=9, ha="right")
ax.text(0.5, 1.25, "state of the pole: its angle\nand angular velocity", fontsize=9)
ax.text(0.6, 0.12, "state of the cart: its\nposition and velocity", fontsize=9)
ax.set(aspect="equal")
ax.axis("off")
views.show(
    figure, "A cart on a rail carries a tilted pole, and is pushed from the side."
)

# %% [markdown]
# <a id="fig-pendulum"></a>
# **InvertedPendulum.** A state is four real numbers, and an action is one.

# %% [markdown]
# The policy is a Gaussian, whose mean comes from two hidden layers of 16 ReLU units. Since actions are now real numbers, $\pi$ is a density, and each sum over $a$ stands for an integral.
#
# ### The surrogate objective
#
# The gradient estimate in [REINFORCE's formula](07_alias.ipynb#eq-reinforce) is valid only for the policy that collected the episodes. So after one gradient step, it needs new ones. To take many steps on the same episodes, we need an objective that still makes sense after the policy has changed.
#
# Call the policy that collected the episodes $\pi_\text{old}$. Treat its state distribution and its action values as constants, and let only the action probabilities vary:
#
# <a id="eq-epoch-objective"></a>
#
# $$
# S(\pi) = \sum_s d_\text{old}(s) \sum_a \pi(a \mid s)\, q_\text{old}(s, a) .
# $$
#
# This is a **surrogate objective**, which we maximise in place of the return. At $\pi = \pi_\text{old}$, its gradient is one of Chapter 7's two updates. It is the unbiased update if $d_\text{old}$ is the discounted state distribution, and the biased update if $d_\text{old}$ is the undiscounted one.
#
# Training goes in **epochs**. Each epoch collects episodes, takes gradient steps on $S$, and makes the result the next $\pi_\text{old}$. These are equations 5 to 7 of Pan et al.
#
# ### Importance sampling
#
# The surrogate averages over the actions of $\pi$, but the recorded actions came from $\pi_\text{old}$. **Importance sampling** estimates a mean under one distribution from samples of another. It weights each sample by the ratio of its two probabilities:
#
# $$
# \begin{aligned}
# \sum_a \pi\, q_\text{old} &= \mathbb{E}_{a \sim \pi_\text{old}} \big[ \rho\, q_\text{old} \big], \\
# \rho &= \frac{\pi(a \mid s)}{\pi_\text{old}(a \mid s)} .
# \end{aligned}
# $$
#
# In Part II, $\rho$ is this **importance-sampling ratio**, and not Part I's density. The ratio corrects the distribution of the *actions* only. It does nothing about the state distribution mismatch.
#
# ### One epoch
#
# An epoch collects 10 episodes, which give $D$ samples. For each sample, we estimate $q_\text{old}$ by the discounted return $G_t$, at $\gamma = 0.99$. We subtract the epoch's mean $G_t$ as a simple [baseline](07_alias.ipynb#baselines), and divide by the standard deviation, so that the update does not depend on the scale of the returns. This standardised return is our **advantage estimate** $\hat A$.
#
# The epoch then takes $D$ gradient steps on $\rho \hat A$, each with one sample drawn at random. All samples are equally likely, so this is the biased update. Pan et al.'s learning rate is $3 \cdot 10^{-4} \times 1000 / D$, and so falls as episodes lengthen.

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
# The package's `train_policy` repeats that epoch, in compiled code. So that every seed learns, this chapter adds two safeguards against large updates: the optimiser RMSProp, and a penalty on moving far from $\pi_\text{old}$. [Chapter 9](09_corrections.ipynb) explains both. Here are the mean returns of a run's first three epochs:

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
# We trained 20 seeds for 100 epochs each. The checkpoints are stored, and `rlbias reproduce features` remakes them.
#
# We follow Appendix C of Pan et al. A run saves a checkpoint when its return, averaged over five epochs, first reaches 20, 50, 100 and 190. As a control, we also save the untrained network. The checkpoint at return 100 then runs for 40 episodes, which give a fixed set of states and actions.
#
# We pass those same states through every checkpoint, and project a layer's 16 features on their first two principal components. A principal component's sign is arbitrary. In [the first figure](#fig-feature-maps), we choose it to agree with the last checkpoint's.
#
# ## Pan et al.'s measure, over 20 seeds
#
# Aliasing should weaken the action's correlation with the components, so Pan et al. report $r_x$ and $r_y$. Those two correlations change if the picture rotates, so we add a third that does not. The components are uncorrelated, so $r = \sqrt{r_x^2 + r_y^2}$ is the action's correlation with the best direction in their plane. The table gives all three for the second layer, as means over the seeds with 95% confidence intervals.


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
rows.append(["change, 20 to 190", *(f"{each:+.2f}" for each in gain)])
views.table(["checkpoint's return", "r_x", "r_y", "r"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(r) == 20
assert gain[0].low > 0 and gain[2].low > 0 and gain[1].mean < 0
assert r[..., 2].mean(0).argmin() == 0

# In the first figure, no axis flips between the panels of a row.
for first, *later in (row.values() for row in maps):
    assert all(((first * points).sum(0) > 0).all() for points in later)

# %% [markdown]
# Pan et al. observe a lower correlation early in training. That holds for $r_x$ and for $r$. The correlation with the second component, $r_y$, is weak at every checkpoint, and on average it decreases.
#
# But a low correlation need not mean aliasing, for two reasons. The projection omits 14 of the 16 dimensions, while the policy's last layer uses them all. And the recorded actions are noisy samples from a half-trained policy, so they are not the actions that the states need.
#
# ## A direct measure of aliasing
#
# States are aliased when they have similar features but need different actions. Write $a^*$ for the action that a state needs. Take the 1% of all pairs of states whose features are closest, and compare their disagreement in $a^*$ with that of all pairs. We call the ratio the **aliasing index**:
#
# <a id="eq-alias-measure"></a>
#
# $$
# \text{index} = \frac{\text{mean } (a^*_i - a^*_j)^2, \text{ closest pairs}}{\text{mean } (a^*_i - a^*_j)^2, \text{ all pairs}} .
# $$
#
# The index is near 0 if states with similar features need similar actions. It is 1 if similar features say nothing about the action. Multiplying all the features by one number does not change it.
#
# A simpler and more usual measure is a **linear probe**. It fits $a^*$ to all the features by least squares, and reports the correlation between the fit and $a^*$.

# %%
from scipy.spatial.distance import pdist


def aliasing_index(features, needed, share=0.01):
    distances = pdist(features)
    disagreements = pdist(needed[:, None], "sqeuclidean")
    closest = distances <= np.quantile(distances, share)
    return disagreements[closest].mean() / disagreements.mean()


def linear_probe(features, needed):
    inputs = np.column_stack([features, np.ones(len(features))])
    fitted = inputs @ np.linalg.lstsq(inputs, needed)[0]
    return np.corrcoef(needed, fitted)[0, 1]


# %% [markdown]
# ### A test on synthetic features
#
# We test both measures on features whose aliasing we know. For each of 2,000 states, draw the needed action $a^*$ and an irrelevant variable $z$ from independent standard Gaussians.
#
# - **Hard aliasing** loses information. There is one feature, $\sqrt{1 - c}\, a^* + \sqrt{c}\, z$. That feature leaves a fraction $c$ of the variance of $a^*$ unexplained, so the index should be $c$.
# - **Soft aliasing** keeps the information, but at a small scale. There are two features, $k a^*$ and $z$. As $k$ shrinks from 1, the index should rise from near 0 to 1.
#
# Soft aliasing slows learning. To recover $a^*$, the last layer needs a weight of $1/k$. Gradient descent is slow to reach that weight, since the larger feature limits its learning rate. Until then, the policy acts almost alike in states that need different actions, as under Chapter 7's limit $\varepsilon$.

# %% tags=["hide-input"]
needed, z = np.random.default_rng(0).normal(size=(2, 2000))
hard = {c: np.c_[np.sqrt(1 - c) * needed + np.sqrt(c) * z] for c in (0, 0.1, 0.5, 1)}
soft = {k: np.c_[k * needed, z] for k in (1, 0.1, 0.01, 0.001)}

examples = {
    "No aliasing (k = 1):\nneighbours need similar actions": soft[1].T,
    "Soft aliasing (k = 0.1):\nthe actions are ordered, but close": soft[0.1].T,
    "Hard aliasing (c = 0.5):\nthe actions overlap": (hard[0.5][:, 0], 0 * z),
}
figure, axes = views.panels(3, height=3.0)
for ax, (title, (x, y)) in zip(axes, examples.items(), strict=True):
    marks = (
        {"s": 4, "linewidths": 0}
        if y.any()
        else {"s": 600, "marker": "|", "linewidths": 0.5}
    )
    dots = ax.scatter(x, y, c=needed, vmin=-2, vmax=2, **marks)
    ax.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="first feature", ylabel="second feature")
    ax.set_title(title, fontsize=9)
axes[2].set(xlabel="the only feature", ylabel="", yticks=[])
axes[2].spines["left"].set_visible(False)
figure.colorbar(dots, ax=axes[2], label="needed action a*", aspect=15)
views.show(
    figure,
    "Three plots of states, coloured by the needed action. With no aliasing the colours are ordered across a wide disc. With soft aliasing they are ordered across a narrow strip. With hard aliasing they are mixed along one line.",
)

# %% [markdown]
# <a id="fig-synthetic-aliasing"></a>
# **Synthetic features with known aliasing.** Each mark is a state. Aliasing puts states of different colours close together.

# %% tags=["hide-input"]
known = {f"hard, c = {c}": hidden for c, hidden in hard.items()}
known |= {f"soft, k = {k}": hidden for k, hidden in soft.items()}
rows = [
    (
        name,
        f"{aliasing_index(hidden, needed):.2f}",
        f"{linear_probe(hidden, needed):.2f}",
    )
    for name, hidden in known.items()
]
views.table(["features", "aliasing index", "linear probe's correlation"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(abs(aliasing_index(hidden, needed) - c) < 0.02 for c, hidden in hard.items())
squeezed = [aliasing_index(hidden, needed) for hidden in soft.values()]
assert squeezed == sorted(squeezed) and squeezed[0] < 0.01 and squeezed[-1] > 0.95
assert all(linear_probe(hidden, needed) > 0.9999 for hidden in soft.values())

# %% [markdown]
# The aliasing index detects both kinds. The linear probe misses soft aliasing: least squares rescales a small feature at no cost, so the correlation stays at 1 however close the states are.
#
# ## The pendulum's networks
#
# We now apply both measures to the second layer of the checkpoints. For $a^*$ we take the mean action of the *other* 19 seeds' trained policies, so that no network is judged against itself.
#
# There are three controls. The first uses the raw state as its features, and the second is the untrained network. The third is aliased on purpose: it is the trained network, with the pole's angle and angular velocity set to zero in its input.
# We designed the index on eight other seeds, and fixed it before these 20 were trained.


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


def draw_training(ax, means):
    """Draw a measure at each checkpoint, with two controls as horizontal bands."""
    _, *checkpoints, _ = means.values()
    places = range(len(checkpoints))
    views.draw_estimates(ax, places, checkpoints)
    ax.plot(places, [each.mean for each in checkpoints], color=ink, linewidth=1)
    for name, colour in (
        ("raw state", views.style.GREEN),
        ("pole hidden", views.style.PURPLE),
    ):
        ax.axhline(means[name].mean, color=colour, linestyle="--", linewidth=1)
        ax.axhspan(means[name].low, means[name].high, color=colour, alpha=0.2, lw=0)
        ax.text(5.2, means[name].high, name, fontsize=9, ha="right", va="bottom")
    ax.set_xticks(places, ["untrained", *STAGES[1:]])
    ax.set(xlim=(-0.4, 5.2), xlabel="checkpoint, by its return")


indices = {name: over_seeds(aliasing_index, name) for name in cases[0][0]}
probes = {name: over_seeds(linear_probe, name) for name in cases[0][0]}

figure, (left, right) = views.panels(2)
draw_training(left, {name: geometric_mean(values) for name, values in indices.items()})
left.set(yscale="log", ylim=(0.003, 1), ylabel="aliasing index")
left.set_title("Aliasing peaks early in training", fontsize=10)
draw_training(
    right, {name: bootstrap(values, bounds=(-1, 1)) for name, values in probes.items()}
)
right.set(ylim=(0.5, 1.05), ylabel="linear probe's correlation with a*")
right.set_title("The linear probe hardly changes", fontsize=10)
views.show(
    figure,
    "The aliasing index rises from the untrained network to the first checkpoint, then decreases about tenfold, to below that of the raw state. The probe's correlation is above 0.9 for all but the network with the pole hidden.",
)

# %% [markdown]
# <a id="fig-alias-measure"></a>
# **Aliasing first rises, and then decreases.** Bars and bands are 95% confidence intervals over 20 seeds. The index is a geometric mean, on a logarithmic axis. The probe's correlation is above 0.9 even for the raw state and the untrained network, so a high value says nothing about what training did.

# %% tags=["hide-input"]
early = indices["return 20"]
controls = ("return 190", "untrained", "raw state", "pole hidden")
times = {name: geometric_mean(early / indices[name]) for name in controls}
views.table(
    ["features", "index at return 20 ÷ index of these features"],
    [(name, f"{each:.2f}") for name, each in times.items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert times["return 190"].low > 7 and times["pole hidden"].high < 1 / 3
assert times["untrained"].low > 1 and times["raw state"].low > 1
assert round(float(geometric_mean(early).mean), 1) == 0.1
assert geometric_mean(indices["return 50"] / indices["untrained"]).high < 1
assert all(probes[name].mean() > 0.9 for name in probes.keys() - {"pole hidden"})

# %% [markdown]
# These results support Pan et al. At return 20, the aliasing index is about ten times its final value. It is also higher than for the raw state, and higher than *before training*, so the first updates make the aliasing worse. The correlation $r$ does not show that rise, since it is lowest for the untrained network.
#
# One caveat concerns $a^*$. It comes from trained networks, and so may favour their features. The comparison of return 20 with the untrained network does not have this weakness.
#
# The aliasing is mild. At its peak the index is about 0.1. It is a ratio of squares, so the needed actions of the closest pairs differ about a third as much as those of a random pair. Hiding the pole gives an index several times as high. The aliasing is also brief: by return 50, the index is below the untrained network's. So it is unlike the permanent limit $\varepsilon$ of Chapter 7.
#
# Nor have we shown that this aliasing costs any return. By Chapter 7, a large cost needs aliased states at very different *times*. But early episodes last about 20 steps, against an effective horizon of 100. [Chapter 9](09_corrections.ipynb) looks for the cost.
#
# ## What held
#
# - **The observation of Pan et al.'s Figures 2 and 9 holds** for the first principal component. Its correlation with the action rises during training.
# - **Their explanation holds too, with a caveat.** By our index, the early network does alias states more than the raw state and the untrained network do. But the aliasing is mild, and training reduces it about tenfold. We tried one optimiser, and did not show that the aliasing costs any return.
# - **Our choices.** The aliasing index, its 1% and the needed action are ours. So are $\gamma$ and the standardised returns. Pan et al. do not say how they trained this policy. We use the biased update with RMSProp and a penalty, as that learns reliably.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# A sample contributes $\rho \hat A$ to the surrogate objective, where $\rho$ is its importance-sampling ratio. Show that at $\pi = \pi_\text{old}$, the gradient of that term is REINFORCE's $\hat A\, \nabla \ln \pi$. How do the two differ once the policy has changed?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Both $\hat A$ and the denominator of $\rho$ are constants. So the log-derivative trick gives
#
# $$
# \nabla (\rho \hat A) = \hat A\, \frac{\nabla \pi}{\pi_\text{old}} = \rho\, \hat A\, \nabla \ln \pi .
# $$
#
# At $\pi = \pi_\text{old}$ the ratio is 1, and this is REINFORCE's term. Later, a sample counts for more if its action has become more likely, and for less if it has become less likely.

# %%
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
# The aliasing index, in [its definition](#eq-alias-measure), uses the closest pairs overall, so it mostly measures the regions where features are dense. Write a version that pairs *every* state with its nearest neighbour. Does it also recover $c$ for the synthetic features with hard aliasing?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# It does. The denominator needs no pairs, because the mean of $(a^*_i - a^*_j)^2$ over all pairs is twice the variance of $a^*$.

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
# We found more aliasing at return 20 than in the untrained network. Does that depend on our choice of the closest 1% of pairs? Repeat the comparison with 0.1%, and with 10%. The code of [the last figure](#fig-alias-measure) has what you need.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The size of the rise depends on that choice, but both confidence intervals for the ratio of the two indices lie above 1.

# %%
for share in (0.001, 0.1):
    trained = over_seeds(aliasing_index, "return 20", share=share)
    untrained = over_seeds(aliasing_index, "untrained", share=share)
    ratio = geometric_mean(trained / untrained)
    assert ratio.low > 1
    print(f"Over the closest {share:.1%}, the ratio is {ratio:.2f}.")

# %% [markdown]
# ### Exercise 4: explore
#
# Which hidden layer adds the aliasing at return 20? Compute the first layer's aliasing index, and compare it with the raw state's and the second layer's.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The second layer adds most of it. For each layer, we divide the index of its output by the index of its input.

# %%
first = [
    aliasing_index(features(run[20], states, layer=1), needed)
    for run, (states, _), (_, needed) in zip(runs, samples, cases, strict=True)
]
added = geometric_mean(early / first)
before = geometric_mean(first / indices["raw state"])
assert added.low > before.high
print(f"The second layer multiplies the index by {added:.2f},")
print(f"and the first layer by {before:.2f}.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477) ask how far a surrogate objective can be trusted, and build an algorithm, TRPO, on the answer.
# - [Alain and Bengio (2016)](https://arxiv.org/abs/1610.01644) study hidden layers with linear probes.
# - [Moalla et al. (2024)](https://arxiv.org/abs/2405.00662) find that a policy network's features can also lose their diversity *late* in training, and tie that to sudden, large drops in return.
