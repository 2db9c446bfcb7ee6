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
# **Does it, and would their picture show it if it did?**

# %% tags=["hide-input"]
import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from rlbias_core import views
from rlbias_core.policy import collect, train_policy
from rlbias_core.problems import control
from rlbias_core.statistics import bootstrap

config = control.config(epochs=100, optimizer="rmsprop", kl=control.KL)
STAGES, SEEDS = (20, 50, 100, 190), range(8)


def prepare(seed):
    """Return the policy at each stage, and states and actions from the middle one."""
    run = train_policy(control.PENDULUM, config, seed, checkpoints=range(config.epochs))
    smooth = uniform_filter1d(run.returns, 5)
    policies = {
        k: run.checkpoints[np.argmax(smooth >= min(k, smooth.max()))] for k in STAGES
    }
    played = collect(control.PENDULUM, policies[100], 40, max_steps=200, seed=seed)
    return policies, torch.tensor(played.observations), played.actions[:, 0]


def features(policy, states, layer=2):
    return policy.features(states)[layer - 1].detach().numpy()


def project(features):
    centred = features - features.mean(0)
    return centred @ np.linalg.svd(centred, full_matrices=False).Vh[:2].T


prepared = [prepare(seed) for seed in SEEDS]
policies, states, actions = prepared[0]
maps = [
    {
        f"layer {layer}, return {stage}": project(features(policy, states, layer))
        for stage, policy in policies.items()
    }
    for layer in (1, 2)
]
views.show(
    views.feature_maps(maps, actions),
    "Eight scatter plots of the same states, coloured by action. The colours run along the first axis, a little more cleanly in the later stages.",
)

# %% [markdown]
# **Figure 8.1** (Figure 9 of Pan et al.; the two ends of the lower row are its Figure 2). One set of states, as four stages of one policy see them. Each dot is a state, coloured by the action taken there.
# $r_x$ and $r_y$ are the absolute correlations of the action with the two axes. This is our first seed, and its stages differ only a little.
#
# ## The experiment
#
# The task is InvertedPendulum: push a cart so that a pole stays up, for at most 200 steps, with a reward of 1 a step. A state is four numbers, and an action is one. The policy is a Gaussian whose mean comes from two hidden layers of 16 ReLU units.
# [Chapter 9](09_corrections.ipynb) describes the training.
#
# Following the paper's Appendix C, we keep the policy when its return, averaged over five epochs, first reaches 20, 50, 100 and 190. The one at 100 plays 40 episodes, which give a fixed set of states and actions.
# We pass those states through each stage, and project a layer's 16 features on their two directions of largest variance. If states that need different actions fall together, the colours mix and the correlations drop.
#
# The folded cell above does this. Its `features` reads a layer, and `project` takes the two directions. `prepared` holds, for each seed, the `policies` by stage, and the `states` and `actions`.
#
# ## Over eight seeds
#
# One picture is one seed, so we repeat everything. The two axes are uncorrelated, so $r = \sqrt{r_x^2 + r_y^2}$ is the correlation with the best direction in the picture. Unlike $r_x$ and $r_y$, it does not care how the picture is turned.


# %%
def in_picture(features, target):
    r_x, r_y = np.abs(np.corrcoef(target, project(features).T)[0, 1:])
    return r_x, r_y, np.hypot(r_x, r_y)


# seeds × stages × (r_x, r_y, r), for the second layer
r = np.array(
    [
        [in_picture(features(policy, states), actions) for policy in policies.values()]
        for policies, states, actions in prepared
    ]
)
gain = [bootstrap(r[:, -1, k] - r[:, 0, k]) for k in range(3)]
assert gain[0].low > 0 and gain[2].low > 0 and gain[1].mean < gain[0].mean

# %% tags=["hide-input"]
rows = [
    [stage, *(f"{bootstrap(column):.2f}" for column in r[:, i].T)]
    for i, stage in enumerate(STAGES)
]
rows.append(["190 minus 20", *(f"{each:+.2f}" for each in gain)])
views.table(["return", "r_x", "r_y", "r"], rows)

# %% [markdown]
# Brackets hold 95% intervals for the mean over seeds. Each is the smallest that holds both Student's $t$ interval and one from resampling the seeds. The paper's observation holds for the first axis and for the picture as a whole: the correlation is lower early in training.
# The second axis says little at any stage.
#
# ## Is the information gone?
#
# A projection throws away 14 of the 16 dimensions, but the policy's last layer sees them all. States are aliased only if *no* last layer could tell them apart. So ask directly: how well can a linear readout of all the features give the action that a good policy would take?
#
# The recorded actions are a poor target for that, as they are noisy draws around the mean of a half-trained policy. We use the mean action of the last stage. That favours the last stage, whose readout is perfect by construction; the question is how far below it the early ones are.


# %%
def in_all(features, target):
    inputs = np.column_stack([features, np.ones(len(features))])
    return np.corrcoef(target, inputs @ np.linalg.lstsq(inputs, target)[0])[0, 1]


def both_views(policies, states, layer=2):
    target = policies[190].output(states).detach().numpy()[:, 0]
    seen = [features(policy, states, layer) for policy in policies.values()]
    return [(in_picture(each, target)[2], in_all(each, target)) for each in seen]


two, sixteen = np.array([both_views(*each[:2]) for each in prepared]).transpose(2, 0, 1)
assert bootstrap(two[:, -1] - two[:, 0]).low > 0.1
assert sixteen[:, 0].mean() > 0.9 and bootstrap(sixteen[:, 0] - two[:, 0]).low > 0.05

# %% tags=["hide-input"]
figure, ax = views.panels(height=3.4)
views.draw_intervals(
    ax,
    {
        f"return {stage}, {name}": bootstrap(values[:, i])
        for name, values in (("2 components", two), ("all 16 features", sixteen))
        for i, stage in enumerate(STAGES)
    },
    zero=False,
    xlabel="correlation with the trained policy's action",
)
views.show(
    figure,
    "With two components the correlation climbs through training. With all sixteen features its mean is above 0.9 from the first stage.",
)

# %% [markdown]
# **Figure 8.2.** Means over eight seeds, with 95% intervals. The picture improves greatly with training. On average, the readout from all the features is above 0.9 from the start.
#
# So the early network has not lost the distinction. It holds it in directions of small variance, which the picture omits, and by the end it lies in the largest ones. That still matters: gradient descent is slow along small directions, so for a while the policy may act *as if* the states were aliased.
# But it is a soft alias, which training removes, and not the fixed limit $\varepsilon$ of Chapter 7.
#
# ## What held
#
# - **Figures 2 and 9 hold as pictures.** Features line up with the action as training goes on.
# - **They do not show an alias.** Most of the effect belongs to the projection. Four inputs pass through 16 units with little loss; a network that compresses images may well differ.
# - **Our choices.** The paper does not say how this policy was trained. We use Chapter 9's best remedy, RMSProp with a KL term, for 100 epochs, as that learns reliably, and take the best epoch of a seed that has not yet reached 190.
#
# ## Exercises
#
# Each runs in under a second.
#
# **1.** Can the *first* layer's features give the trained action, at the first stage?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
first = bootstrap([both_views(*each[:2], layer=1)[0][1] for each in prepared])
assert first.low > 0.95
print(f"Yes: the correlation is {first:.3f}.")

# %% [markdown]
# **2.** Make a real alias. Hide the pole's angle and its rate (observations 1 and 3) from the trained network, and repeat the readout.


# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
def blinded(policies, states, _):
    target = policies[190].output(states).detach().numpy()[:, 0]
    return in_all(features(policies[190], states * torch.tensor([1, 0, 1, 0])), target)


lost = bootstrap([blinded(*each) for each in prepared])
assert lost.high < sixteen[:, 0].mean()
print(f"It falls to {lost:.2f}, below that of any stage of training.")
