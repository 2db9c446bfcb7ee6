# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Three corrections
#
# If the usual policy gradient is biased, why does it work? Pan et al. answer that three common habits correct the bias by accident: a small learning rate, an adaptive optimiser, and a penalty on changing the policy.
# Each habit has a literature of its own, which they survey. RMSProp and Adam come from supervised learning, and were little studied in reinforcement learning. The penalty comes from the trust regions of [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477), where its job is to keep a step safe. Work on off-policy learning had already used it against a bias, and Pan et al. extend that to the missing $\gamma^t$.
#
# The habits do help. **But do they remove the bias, or only take safer steps?**

# %% tags=["hide-input"]
import copy
import itertools

import numpy as np
import torch

from rlbias_core import results, views
from rlbias_core.landscape import Grid
from rlbias_core.policy import exact_gradient, exact_return, filled, loss_surfaces
from rlbias_core.statistics import proportion
from rlbias_core.views import explorers

study = results.load(results.STORED / "corrections.npz")
off_policy = results.load(results.STORED / "off-policy.npz")
presets = {
    "Bias, or step size?": ["biased, SGD", "unbiased, SGD", "matched, SGD"],
    "Half the rate": ["biased, SGD", "biased, half rate", "unbiased, half rate"],
    "Optimisers": [
        "biased, SGD",
        "biased, RMSProp",
        "biased, Adam",
        "biased, momentum",
    ],
    "Penalties": ["biased, SGD", "biased, KL", "biased, reverse KL"],
    "The best remedy": ["biased, RMSProp + KL", "unbiased, RMSProp + KL"],
    "Distorted sampling": list(off_policy.arms),
}
explorers.results_explorer(study, off_policy, presets=presets)

# %% [markdown]
# <a id="fig-corrections-explorer"></a>
# **Stored runs on the pendulum,** where the best return is 200. An *arm* is one method, run on 20 to 400 seeds, and each mean here is over all of them. "Matched" is the biased update with a smaller step: compare it with "unbiased". Then tick "single seeds". Plain SGD does not learn badly so much as it *collapses*, on some seeds and not on others.

# %% [markdown]
# ## The three remedies
#
# The task, the network and the epochs are those of [Chapter 8](08_features.ipynb#training-a-policy-network). The first remedy needs no more: halve the learning rate $\eta$.
#
# The second is an **adaptive optimiser**. RMSProp keeps a running mean $v$ of the square of each component $g$ of the gradient, and divides by its root:
#
# <a id="eq-rmsprop"></a>
#
# $$
# v \leftarrow 0.99\, v + 0.01\, g^2, \qquad \theta \leftarrow \theta + \eta\, \frac{g}{\sqrt{v}} .
# $$
#
# So every parameter moves by about $\eta$ a step, whatever the size of its gradient. Adam is much the same, with momentum added.
#
# ### A penalty on change
#
# The paper describes an epoch as *maximising* the surrogate $S$ of [the last chapter](08_features.ipynb#eq-epoch-objective); that is the paper's equation 5. But $S$ uses the old policy's visits and values, so it is right only near that policy. The third remedy keeps $\pi$ there. The divergence $\mathrm{KL}(p \,\|\, q) = \mathbb{E}_p \ln(p / q)$ is zero for equal distributions and positive otherwise, and each state pays a penalty (the paper's equation 10):
#
# <a id="eq-penalised"></a>
#
# $$
# \mathbb{E}_{a \sim \pi} [q_\text{old}] - \alpha\, \mathrm{KL}(\pi_\text{old} \,\|\, \pi) .
# $$
#
# [Chapter 7's example](07_alias.ipynb#two-states-that-look-alike) shows why. It has one probability $p$, and at $\gamma = \tfrac12$ the best is $\tfrac12$. The surrogate is a straight line in $p$, whose slope is the update. We maximise it exactly, eight times over.

# %%
from scipy.special import rel_entr

from rlbias_core.problems import alias

example = alias.corridor(gamma=0.5)
candidates = np.linspace(0.001, 0.999, 999)


def maximise(old, alpha):
    slope = exact_gradient(example.mdp, example.policy, old, "uniform")
    kl = rel_entr(old, candidates) + rel_entr(1 - old, 1 - candidates)
    visits = 1 + old  # each visit pays the penalty
    return candidates[np.argmax(slope * candidates - alpha * visits * kl)]


for alpha in (0, 0.3):
    path = [0.8]
    for _ in range(8):
        path.append(maximise(path[-1], alpha))
    print(f"α = {alpha}:", np.round(path, 2))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert abs(path[-1] - 1 / 3) < 0.002
assert maximise(0.999, 0) == 0.001 and np.isclose(maximise(0.001, 0), 0.999)
for end in (0.0, 1.0):
    assert exact_return(example.mdp, example.policy, end) == 0

# The unbiased slope has the same signs at the two ends, so it would jump as well.
slopes = [exact_gradient(example.mdp, example.policy, end) for end in (0.001, 0.999)]
assert slopes[0] > 0 > slopes[1]

# %% [markdown]
# With no penalty, $p$ leaps between 0 and 1, and neither earns anything. The unbiased update would do the same. With the penalty it settles. Notice where: at $\tfrac13$, the biased update's resting point.
#
# To use the penalty on samples, write it as a mean over the old policy's actions. With the ratio $\rho = \pi / \pi_\text{old}$,
#
# $$
# \begin{aligned}
# -\mathrm{KL}(\pi_\text{old} \,\|\, \pi) &= \mathbb{E}_{a \sim \pi_\text{old}} [\ln \rho] \\
# &= \mathbb{E}_{a \sim \pi_\text{old}} [\ln \pi] + \text{a constant},
# \end{aligned}
# $$
#
# which gives the paper's equation 11. The divergence can also be taken the other way round. That mean is over $\pi$, so it needs the ratio (the paper's Appendix B):
#
# $$
# -\mathrm{KL}(\pi \,\|\, \pi_\text{old}) = -\sum_a \pi \ln \rho = \mathbb{E}_{a \sim \pi_\text{old}} [-\rho \ln \rho] .
# $$
#
# The first, "KL", forbids the policy to abandon an action that it used to take. The second, "reverse KL", forbids it to favour one that it never took.
#
# ## The protocol
#
# One formula now holds every arm. Each step draws a sample, and goes up the gradient of
#
# <a id="eq-surrogate"></a>
#
# $$
# w \Big( \rho\, \hat A + \alpha \ln \pi - \beta \rho \ln \rho \Big) .
# $$
#
# Here $\hat A$ is the sample's standardised return, and $\alpha$ and $\beta$ are the strengths of the two penalties. The weight $w$ is 1 for the biased update, and $\gamma^t$ for the unbiased one. These are the paper's equations 23 and 24. Here is Chapter 8's epoch with RMSProp and $\alpha = 0.3$, from a policy that has had 20 epochs already.

# %%
from rlbias_core.policy import collect, train_policy
from rlbias_core.problems import control


def one_epoch(old):
    played = collect(control.PENDULUM, old, episodes=10, max_steps=200)
    states = torch.tensor(played.observations)
    actions = torch.tensor(played.actions)
    returns = torch.tensor(played.returns(gamma=0.99))
    advantages = (returns - returns.mean()) / returns.std()
    log_old = old(states).log_prob(actions).detach()

    D = len(played)
    policy = copy.deepcopy(old)
    optimizer = torch.optim.RMSprop(policy.parameters(), 3e-4 * 1000 / D, maximize=True)
    for i in np.random.default_rng(0).integers(D, size=(D, 1)):
        log_pi = policy(states[i]).log_prob(actions[i])
        ratio = (log_pi - log_old[i]).exp()
        optimizer.zero_grad()
        (ratio * advantages[i] + 0.3 * log_pi).sum().backward()
        optimizer.step()
    return policy, optimizer


early = train_policy(control.PENDULUM, control.config(epochs=20), seed=0).policy
policy, optimizer = one_epoch(early)

# %% [markdown]
# The paper fixes $\alpha = 0.3$ and the rates (its Table 1), which a whole run cuts by a fifth every 30 epochs. **The rest is our reading:** $\gamma = 0.99$; 300 epochs; $\beta = 0.3$; momentum 0.9; a Gaussian whose spread is learned but does not depend on the state;
# and returns standardised in each epoch. We standardise because, taken literally, the protocol does not learn, as an exercise shows. We found no code from the authors, so every verdict below is *under this reading*.
#
# One detail of that standardising can decide a comparison. Returns fall with $t$, since less of the episode is left. So if we centre them by their plain mean, and then weight them by $\gamma^t$, the positive ones count for more. Take an episode that lasts all 200 steps:

# %%
t = np.arange(200)
G = (1 - 0.99 ** (200 - t)) / (1 - 0.99)
offset = np.average((G - G.mean()) / G.std(), weights=0.99**t)
print(f"The weighted advantages have a mean of {offset:+.1f} standard deviations.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.policy import Episodes

full = Episodes(np.zeros((200, 4)), np.zeros((200, 1)), np.ones(200), t, [True])
own = control.config(weighting="discounted").estimator.advantages(full)
assert round(offset, 1) == 0.5 and np.allclose(own, (G - G.mean()) / G.std() - offset)

# %% [markdown]
# So the plain mean is a poor [baseline](07_alias.ipynb#baselines) for them. It hardly moves the mean update, but it adds noise, and only to the arm with $\gamma^t$, where it would pass for a cost of the correction. Therefore **each arm's baseline is the mean return under that arm's own weights.** All of them divide by the plain standard deviation.
#
# The long runs are stored. `rlbias reproduce corrections` and `rlbias reproduce off-policy` remake them. The settings were fixed beforehand, with two exceptions. We added seeds where a first look was inconclusive, and every run counts. And we chose the weighted baseline after seeing, on these seeds, that the plain one put $\gamma^t$ behind its control. Under SGD the mean return is still rising slowly after 300 epochs, so these are comparisons at a fixed budget. Here is the start of one run, live:

# %%
short = train_policy(control.PENDULUM, control.config(epochs=3), seed=0)
short.returns

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(short.returns[:2], study["biased, SGD"]["returns"][0, :2])

# %% [markdown]
# ## The paper's comparison

# %% tags=["hide-input"]
views.show(
    views.corrections(study),
    "Nine panels of learning curves, biased against unbiased. RMSProp and Adam come near 200, momentum fails, and the rest lie between.",
)

# %% [markdown]
# <a id="fig-remedies"></a>
# **Each remedy, with and without $\gamma^t$** (Figure 5 of Pan et al.). Means over the first 20 seeds, as many as the paper has, with 95% bands.

# %% [markdown]
# A run's *final return* is its mean over the last ten epochs. It has *collapsed* if by then it has given back nine tenths of what it once gained, and more than three standard errors of its first epoch's return.
#
# Arms share their seeds, so we compare them seed by seed. `bootstrap` gives the mean of the differences, with a 95% interval in brackets. If that includes zero, the comparison is **inconclusive**.

# %%
from rlbias_core.policy import final_return
from rlbias_core.statistics import bootstrap

study = results.load(results.STORED / "corrections.npz")
unbiased = final_return(study["unbiased, SGD"]["returns"])  # one for each seed
biased = final_return(study["biased, SGD"]["returns"])
print(f"On 20 seeds, γᵗ gains {bootstrap(unbiased[:20] - biased[:20]):.0f}.")

# %% [markdown]
# Here is every remedy, on the same first 20 seeds. (So SGD's row differs from [the explorer](#fig-corrections-explorer), which uses all 400.)


# %% tags=["hide-input"]
def final(arm, measure="returns"):
    return final_return(study[arm][measure])


def difference(first, second, seeds=slice(20), measure="returns"):
    return bootstrap(final(first, measure)[seeds] - final(second, measure)[seeds])


def failed(arm):
    return study[arm]["status"] != "finished"


remedies = [arm.split(", ")[1] for arm in study.arms if arm.startswith("biased")]
gap = {r: difference(f"unbiased, {r}", f"biased, {r}") for r in remedies}
gain = {r: difference(f"biased, {r}", "biased, SGD") for r in remedies}

rows = []
for r in remedies:
    level = bootstrap(final(f"biased, {r}")[:20], bounds=(0, 200))
    over_sgd = "" if r == "SGD" else f"{gain[r]:+.0f}"
    lost = [failed(f"{bias}, {r}")[:20].sum() for bias in ("biased", "unbiased")]
    rows.append((r, f"{level:.0f}", over_sgd, f"{gap[r]:+z.0f}", *lost))
header = ["remedy, 20 seeds", "biased: final return", "its gain over SGD"]
header += ["gain from γᵗ", "collapses: biased", "unbiased"]
views.table(header, rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert f"{gap['SGD']:.0f}" == "57 (3 to 105)"
assert all(gain[r].low > 0 for r in ("KL", "reverse KL", "RMSProp", "Adam"))
assert gain["half rate"].low < 0 and f"{gain['half rate']:.0f}" == "21 (-18 to 61)"
assert not failed("biased, half rate").any() and failed("biased, SGD")[:20].sum() == 8
assert {r for r in remedies if gap[r].high < 0} == {"half rate", "reverse KL"}
assert {r for r in remedies if gap[r].low > 0} == {"SGD", remedies[-1]}
assert f"{gap['half rate']:.0f}" == "-18 (-32 to -7)"
for arm in ("biased, SGD", "unbiased, SGD", "matched, SGD"):
    earlier = final_return(study[arm]["returns"][:, :-50])
    assert 5 < np.mean(final(arm) - earlier) < 10
assert max(gain, key=lambda r: gain[r].mean) == "RMSProp + KL"
best = difference("biased, RMSProp + KL", "biased, RMSProp")
assert best.low < 0 < best.high < 3
assert f"{difference('biased, Adam', 'biased, RMSProp'):.0f}" == "-21 (-60 to 4)"
spreads = {arm: round(final(arm)[:20].std(ddof=1)) for arm in study.arms}
steady = [spreads[arm] for arm in spreads if arm.endswith((", KL", ", reverse KL"))]
assert (min(steady), max(steady)) == (39, 45)
assert (spreads["biased, SGD"], spreads["biased, RMSProp"]) == (77, 2)
slow = gain["momentum at a tenth of the rate"]
assert gain["momentum"].high < 0 and slow.low < 0 < slow.high

# %% [markdown]
# Most of what the paper observed is here.
#
# - KL, reverse KL, RMSProp and Adam all lift the biased update. RMSProp with KL has the highest mean, though its lead over RMSProp alone is inconclusive, and under 3.
# - Half the rate takes the collapses from 8 to none. Its gain in return is inconclusive, and could be up to 61.
# - Momentum fails, but it also multiplies the step by ten. At a tenth of the rate we cannot tell it from SGD.
#
# The paper puts Adam slightly ahead of RMSProp. Our difference is inconclusive: −21 (−60 to 4). It also finds the KL arms very steady. Their final returns have a standard deviation over seeds of 39 to 45, which is below biased SGD's 77, and far above biased RMSProp's 2.
#
# One observation does not repeat. The paper finds the two updates alike at half the rate, but here the *biased* one is ahead. It seems to be with reverse KL too, though among nine gaps one may be chance. If small steps are what help, that is no surprise: $\gamma^t$ shrinks them further, and they can be too small.
#
# The harm that is to be explained is there: unbiased SGD is ahead of biased SGD, as it is with slow momentum. But on 20 seeds that gap is 57 (3 to 105), which could be next to nothing or half of the best return. That calls for more seeds, and for a control.
#
# ## Bias, or step size?
#
# The weights $\gamma^t$ do two things at once. They shift attention to early steps, which is the correction. They are also below 1, so they *shrink the step*. The paper's comparison cannot tell these apart. Three controls can:
#
# | Arm | Weight $w$ | Corrects the bias | Shrinks the step |
# |---|---|---|---|
# | biased | 1 | no | no |
# | unbiased | $\gamma^t$ | yes | yes |
# | matched | the mean of $\gamma^t$, for every sample | no | yes |
# | rescaled | $\gamma^t$ over its mean | yes | no |
# | sampled | 1, but drawn in proportion to $\gamma^t$ | yes | no |
#
# If the bias does the harm, "unbiased" should beat "matched", whose mean weight, or *step size*, is the same, and "sampled" should beat "biased". If the step does it, neither should.
#
# How many seeds does that take? Between two SGD arms, one seed's difference has a standard deviation $s$ of about 100. A study of $n$ seeds finds an effect of $2.8\, s / \sqrt{n}$ four times in five. So 20 seeds resolve 63, and 400 resolve 14. "Rescaled" has 100, and the other four arms have 400.

# %% tags=["hide-input"]
pairs = [("unbiased", "biased"), ("matched", "biased")]
pairs += [("unbiased", "matched"), ("sampled", "biased")]


def compare(seeds=slice(400), measure="returns"):
    return {
        f"{a} − {b}": difference(f"{a}, SGD", f"{b}, SGD", seeds, measure)
        for a, b in pairs
    }


plain = compare()
discounted = compare(measure="discounted_returns")
arms = ("biased", "sampled", "unbiased", "matched")
collapses = {arm: proportion(failed(f"{arm}, SGD")) for arm in arms}

figure, axes = views.panels(3, height=2.3)
views.draw_intervals(axes[0], plain, title="Final return", xlabel="difference")
views.draw_intervals(axes[1], discounted, title="Discounted", xlabel="difference")
views.draw_intervals(axes[2], collapses, title="Collapses", xlabel="share of the seeds")
views.show(
    figure,
    "The unbiased and matched arms, whose steps are smaller, gain over the biased one and collapse less. At equal steps, removing the bias gains nothing.",
)

# %% [markdown]
# <a id="fig-matched"></a>
# **The smaller step explains the gain.** The upper two differences shrink the step. The lower two remove the bias at an equal step. Over 400 paired seeds, with 95% intervals. The unbiased update aims at the *discounted* return, so the middle panel scores that.

# %% [markdown]
# We chose 400 after seeing the first 100 seeds, so the table also gives the other 300 alone.

# %% tags=["hide-input"]
later = compare(slice(100, 400))
rows = [
    (name, *(f"{each[name]:+.1f}" for each in (plain, later, discounted)))
    for name in plain
]
header = ["difference", "return, 400 seeds", "the last 300", "discounted, 400 seeds"]
views.table(header, rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(len(final(f"{arm}, SGD")) == 400 for arm in arms)
assert 80 < np.std(unbiased - biased) < 120
for each in (plain, later, discounted):
    unbiased_gain, matched_gain, at_small_step, at_full_step = each.values()
    assert unbiased_gain.low > 0 and matched_gain.low > 0
    assert at_small_step.high < 1 and at_full_step.low < 0 < at_full_step.high
quoted = ["34 (25 to 43)", "42 (33 to 50)", "-7 (-15 to 0)", "-1 (-11 to 10)"]
assert [f"{each:.0f}" for each in plain.values()] == quoted
assert later["unbiased − matched"].high < 0 < plain["unbiased − matched"].high
for small, whole_step in itertools.product(arms[2:], arms[:2]):
    assert collapses[small].high < collapses[whole_step].low

# %% [markdown]
# The paper's observation is right, for $\gamma^t$ gains 34 (25 to 43) over plain SGD. But the step size is enough to explain that. "Matched" has all of the bias, and gains 42 (33 to 50). **At the same step size we find no gain from $\gamma^t$: it changes the return by −7 (−15 to 0).**
#
# That interval just includes zero, and that of the last 300 seeds just leaves it out. Even a real loss would not mean that the bias helps, because uneven weights also make each step noisier. "Sampled" removes the bias with no uneven weights, and so is the cleanest test, though it too makes less use of the late samples. It changes the return by −1 (−11 to 10). So whether the bias costs anything here is inconclusive, but correcting it in this way gains no more than 10, of a best return of 200.
#
# The remaining arms have fewer seeds. "Rescaled" has uneven weights at the full step. [Che et al. (2023)](https://arxiv.org/abs/2306.13284) offer a correction with less variance: fit a weight $w(s)$ to $\gamma^t$ by regression, and use that. This is our "learned" arm. It shrinks the step as well, so its fair rival is "matched".

# %% tags=["hide-input"]
rivals = {"rescaled": "biased", "learned": "matched"}
effects = {}
rows = []
for arm, rival in rivals.items():
    seeds = len(final(f"{arm}, SGD"))
    effects[arm] = difference(f"{arm}, SGD", f"{rival}, SGD", slice(seeds))
    rows.append((f"{arm} − {rival}", seeds, f"{effects[arm]:+.1f}"))
views.table(["difference", "seeds", "final return"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(each.low < 0 < each.high for each in effects.values())

# %% [markdown]
# Both are inconclusive: neither shows a gain from removing the bias, and each rules out only a gain above its interval.
#
# ### Where the answer is known
#
# On the pendulum we do not know the best policy. In [Chapter 7](07_alias.ipynb)'s example we do: it is $p = \tfrac12$, and the biased update stops at $\tfrac13$. A remedy that removed the bias would move that point. We give each one the exact update, with no noise, for 400 epochs of five steps.


# %% tags=["hide-input"]
def settle(weighting, make=torch.optim.SGD, lr=0.02, alpha=0.0):
    p = torch.tensor(0.8, dtype=torch.float64)
    optimizer = make([p], lr=lr, maximize=True)
    for epoch in range(400):
        old = p.clone()
        update = exact_gradient(example.mdp, example.policy, p, weighting)
        optimizer.param_groups[0]["lr"] = lr * 0.995**epoch
        for _ in range(5):  # the second term is the slope of −α KL(π_old ‖ π)
            p.grad = float(update) - alpha * (p - old) / (p * (1 - p))
            optimizer.step()
    return float(p)


ends = {
    "SGD": settle("uniform"),
    "half rate": settle("uniform", lr=0.01),
    "RMSProp": settle("uniform", torch.optim.RMSprop, lr=0.001),
    "Adam": settle("uniform", torch.optim.Adam, lr=0.002),
    "KL": settle("uniform", alpha=0.3),
    "γᵗ weights": settle("discounted"),
}
views.table(["remedy", "final p"], ends.items())

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(list(ends.values()), 5 * [1 / 3] + [1 / 2], atol=0.002)

# %% [markdown]
# None of them moves it, and with exact updates none could. A rate multiplies the update by a positive number, and RMSProp multiplies each component by a positive number of its own. A KL term has no slope at $\pi = \pi_\text{old}$. So wherever the biased update is zero, each remedied update is zero too. (Noise can move the point where RMSProp settles, since a sample's size enters its own divisor. That shift takes no account of $t$, so it is no substitute for $\gamma^t$.)
#
# ## Why the remedies may help
#
# The paper gives one account of the penalty, and two of RMSProp.
#
# ### The KL term digs a well
#
# The paper draws the loss around the policy at epoch 20. No return is known for actions that were not taken, so it fits a model $T(s, a)$ to the returns of many episodes, and draws $-\mathbb{E}\, T(s, a)$ with $a$ from the moved policy.
# The plane has two random directions, scaled unit by unit to the size of the weights: the "filter normalisation" of [Li et al. (2018)](https://papers.nips.cc/paper/7875-visualizing-the-loss-landscape-of-neural-nets). Like the paper, we look at one policy.

# %% tags=["hide-input"]
# Ten times the episodes of its training, as in the paper.
many = collect(control.PENDULUM, early, episodes=2000, max_steps=200, seed=1)
plane = Grid([(-2, 2)] * 2, 31)
surfaces = loss_surfaces(early, many, 0.99, plane.axes[0])
bare = surfaces.loss
held = surfaces.loss + control.KL * surfaces.kl
print(f"T explains {surfaces.explained:.0%} of the variance of held-out returns.")

figure, axes = views.panels(3, height=3.0)
for ax, name, surface in [(axes[0], "Without KL", bare), (axes[1], "With KL", held)]:
    views.draw_field(ax, plane, surface, name, ("first direction", "second direction"))
    ax.plot(0, 0, "k*", markersize=10)
views.curves(
    axes[2],
    plane.axes[0],
    {"without KL": bare.diagonal(), "with KL": held.diagonal()},
    title="Along the diagonal",
    xlabel="both directions",
    ylabel="loss",
    box_aspect=1,
)
views.show(
    figure,
    "Near the policy the two surfaces agree. Further out, the one with the KL term rises steeply.",
)

# %% [markdown]
# <a id="fig-well"></a>
# **The penalty's well** (the paper's Figure 3). The star is the policy. Near it the surfaces agree; far from it, the KL term raises walls. They stop a *long* step in any direction, biased or not. The paper's equation 32 adds an entropy, which would only shift our surface by a constant, so we draw the KL term that its training uses (see the [errata](errata.md)).

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
radius = np.linalg.norm(plane.points, axis=-1)
near = radius < 0.2
far = radius > 1.8
assert (held - bare)[near].max() < 0.2 * np.ptp(bare[near])
assert np.median((held - bare)[far]) > 100 * (held - bare)[near].mean()
assert held[far].min() > held[near].max()  # a well: uphill in every direction
assert bare[far].min() < bare[near].min()

# %% [markdown]
# ### Does RMSProp damp oscillation?
#
# The paper's first account of RMSProp is that the bias makes training oscillate, and that RMSProp damps this and so prevents collapses. The usual picture is a ravine, steep across and gentle along. A step that suits the floor overshoots the walls.


# %%
def descend(make, lr):
    theta = torch.tensor([-1.0, 0.05], requires_grad=True)
    optimizer = make([theta], lr=lr)
    path = []
    for _ in range(60):
        path.append(theta.tolist())
        along, across = theta
        optimizer.zero_grad()
        (along**2 + 51 * across**2).backward()
        optimizer.step()
    return np.array(path)


sgd = descend(torch.optim.SGD, lr=0.02)
rmsprop = descend(torch.optim.RMSprop, lr=0.02)

# %% tags=["hide-input"]
figure, ax = views.panels()
for name, path, colour in [
    ("SGD", sgd, views.style.PURPLE),
    ("RMSProp", rmsprop, views.style.GREEN),
]:
    ax.plot(*path.T, ".-", color=colour, linewidth=0.8, label=name)
ax.plot(0, 0, "k*", markersize=12)
views.style.finish(ax, xlabel="along the ravine", ylabel="across it")
views.show(
    figure,
    "SGD zigzags across the ravine ever more widely. RMSProp's zigzag dies away, and it follows the floor to the minimum.",
)

# %% [markdown]
# <a id="fig-ravine"></a>
# **A ravine,** which we made just too steep for SGD at this rate. Its zigzag grows. RMSProp keeps one $v$ for each direction. Its first step across is too long, but the large gradient that follows enlarges that $v$, and the zigzag dies away.

# %% [markdown]
# So RMSProp can damp an oscillation. But this one came from a long step on a true gradient, with no bias in sight. What about the pendulum? The paper gives no measure, so we chose one before computing it: average a run's returns in blocks of ten epochs, and add up all the *falls* from one block to the next. A run that only improves scores 0.


# %% tags=["hide-input"]
def falls(arm):
    curves = filled(study[arm]["returns"])
    blocks = curves.reshape(len(curves), -1, 10).mean(-1)
    return np.maximum(-np.diff(blocks), 0).sum(1)


changes = {
    "RMSProp for SGD, both biased": ("biased, RMSProp", "biased, SGD"),
    "γᵗ, at the same step size": ("unbiased, SGD", "matched, SGD"),
}
calming = {}
rows = []
for name, (changed, original) in changes.items():
    after = falls(changed)
    before = falls(original)[: len(after)]
    calming[name] = bootstrap(after - before)
    rows.append((name, len(after), f"{before.mean():.0f}", f"{calming[name]:+.0f}"))
views.table(["change", "seeds", "falls without it", "difference with it"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert abs(sgd[-1, 1]) > 5 * abs(sgd[0, 1]) and np.abs(rmsprop[-1]).max() < 0.01
quoted = ["-5 (-35 to 25)", "-5 (-10 to 0)"]
assert [f"{each:.0f}" for each in calming.values()] == quoted
assert round(falls("biased, SGD")[:20].mean()) == 73
assert round(falls("matched, SGD").mean()) == 57
assert not failed("biased, RMSProp").any()

# %% [markdown]
# Both are inconclusive. RMSProp's curves may fall less than SGD's, but by no more than half. And removing the bias may lessen SGD's falls, but by at most 10 out of 57, so the bias is not the main cause of these swings. (The measure has a limit: a run that has collapsed has no further to fall.) What does hold is the paper's conclusion. RMSProp's runs recover from their falls, and none of the 20 collapsed, against 8 of SGD's.
#
# ### RMSProp and the Fisher matrix
#
# The second account is about geometry. The **Fisher matrix**, $\mathcal{I} = \mathbb{E}[\nabla \ln \pi\, \nabla \ln \pi^\top]$, says how much a step in the parameters changes the policy. The step that gains most for a given change in the policy is $\mathcal{I}^{-1} \nabla J$, the **natural gradient**. The paper reads RMSProp's $v$, in [its rule](#eq-rmsprop), as the diagonal of $\mathcal{I}$, which would make RMSProp a cheap natural gradient (its equations 20 to 22).
#
# But a sample's gradient is $\hat A\, \nabla \ln \pi$, so $v$ tracks $\mathbb{E}[\hat A^2 (\nabla \ln \pi)^2]$. We repeat our epoch above on 20 seeds, and compare the $v$ that it leaves behind with $\mathcal{I}$, from 100 fresh episodes of the same policy.


# %% tags=["hide-input"]
def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors]).numpy()


def scores_of(policy, played):
    """∇ ln π, with a row for each sample."""

    def log_pi(parameters, state, action):
        pi = torch.func.functional_call(policy, parameters, state[None])
        return (-((action - pi.mean) ** 2) / (2 * pi.variance) - pi.stddev.log()).sum()

    parameters = {name: p.detach() for name, p in policy.named_parameters()}
    samples = map(torch.tensor, (played.observations, played.actions))
    parts = torch.vmap(torch.func.grad(log_pi), (None, 0, 0))(parameters, *samples)
    return torch.cat([part.flatten(1) for part in parts.values()], 1).numpy()


def against_fisher(seed):
    old = train_policy(control.PENDULUM, control.config(epochs=20), seed).policy
    policy, optimizer = one_epoch(old)
    v = flat(optimizer.state[p]["square_avg"] for p in policy.parameters())
    fresh = collect(control.PENDULUM, policy, episodes=100, max_steps=200, seed=2)
    scores = scores_of(policy, fresh)
    returns = fresh.returns(0.99)
    fisher = scores.T @ scores / len(scores)
    used = (v > 0) & (fisher.diagonal() > 0)  # a unit that never fires has neither
    diagonal = fisher.diagonal()[used]
    low, high = np.quantile(v[used] / diagonal, [0.1, 0.9])

    gradient = (returns - returns.mean()) @ scores
    natural = np.linalg.solve(fisher + 1e-3 * np.eye(len(gradient)), gradient)

    def cosine(step):
        lengths = (step @ fisher @ step) * (natural @ fisher @ natural)
        return step @ fisher @ natural / np.sqrt(lengths)

    return (
        np.corrcoef(np.log(v[used]), np.log(diagonal))[0, 1],
        np.median(v[used] / diagonal),
        np.median(((returns[:, None] * scores) ** 2).mean(0)[used] / diagonal),
        high / low,
        cosine(gradient),
        cosine(np.where(used, gradient, 0) / (np.sqrt(v) + 1e-8)),
    )


measures = np.transpose([against_fisher(seed) for seed in range(20)])
correlation, typical, raw, variation, plain_cosine, rmsprop_cosine = measures
names = [
    "correlation of ln v with the logarithm of the Fisher diagonal",
    "v over that diagonal, for the median parameter",
    "the same, with raw returns",
    "that ratio's 90th percentile of the parameters, over its 10th",
    "cosine of the plain gradient with the natural one",
    "cosine of RMSProp's step with the natural gradient",
]
rows = [
    (name, np.median(values), values.min(), values.max())
    for name, values in zip(names, measures, strict=True)
]
closer = bootstrap(rmsprop_cosine - plain_cosine)
print(f"RMSProp changes the cosine by {closer:+.2f}.")
views.table(["over 20 policies", "median", "least", "most"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.median(correlation) > 0.7 and np.median(raw) > 50
assert 30 < np.median(variation) < 300 and variation.max() > 100
assert closer.low > 0 and closer.high < 0.15 and rmsprop_cosine.max() < 0.95
assert correlation[0] > 0.7 and variation[0] > 10 and raw[0] > 50  # the policy above
assert 0.5 < np.median(plain_cosine) < np.median(rmsprop_cosine) < 0.8

# The scores that we wrote out are those of the policy's own density.
few = collect(control.PENDULUM, policy, episodes=1, max_steps=200)
total = policy(torch.tensor(few.observations)).log_prob(torch.tensor(few.actions)).sum()
by_autograd = flat(torch.autograd.grad(total, list(policy.parameters())))
assert np.allclose(scores_of(policy, few).sum(0), by_autograd)


def first_steps(arm):
    return np.median(study[arm]["step_sizes"][:20, :30])


assert first_steps("biased, RMSProp") > 2 * first_steps("biased, SGD")

# %% [markdown]
# $v$ ranks the parameters much as $\mathcal{I}$ does, but it is a poor estimate. Over the middle 80% of the parameters alone, their ratio typically varies several tens of times, and at some policies over a hundredfold. One likely cause is that $v$ remembers only about a hundred samples. The two are of one order only because we standardise the returns.
# RMSProp also takes a square root, which the paper's equation 21 omits, and ignores everything off the diagonal. The cosines measure steps by their effect on the policy, with $\mathcal{I}$ as the metric. **RMSProp's step is only slightly closer to the natural gradient than the plain gradient is,** and most of the gap remains.
#
# Nor are its steps simply smaller: over the first 30 epochs they move the policy more than twice as far as SGD's. What it does do is *bound* them. One sample with a huge ratio $\rho$ can throw SGD anywhere, but it also enlarges the $v$ that RMSProp divides by.
#
# ## Another kind of bias
#
# The paper's last experiment distorts the states on purpose: a sample whose cart is within 0.01 of the centre is drawn five times as often. Here $\alpha = 0.5$.

# %% tags=["hide-input"]
views.show(
    views.off_policy(off_policy),
    "With distorted sampling, plain SGD collapses. Every remedy learns, and RMSProp with KL reaches 200.",
)

# %% [markdown]
# <a id="fig-off-policy"></a>
# **The remedies under distorted sampling** (the paper's Figure 7). Means over 20 seeds, where the paper has five, with 95% bands.

# %% tags=["hide-input"]
ends = {arm: final_return(runs["returns"]) for arm, runs in off_policy.arms.items()}
gains = {arm: bootstrap(end - ends["SGD"]) for arm, end in ends.items() if arm != "SGD"}
lost = {arm: (off_policy[arm]["status"] != "finished").sum() for arm in ends}
views.table(
    ["remedy, 20 seeds", "gain over SGD", "collapses"],
    [(arm, f"{gains[arm]:+.0f}" if arm in gains else "", lost[arm]) for arm in ends],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert list(lost.values()) == [17, 0, 1, 0, 0]
assert all(each.low > 0 for each in gains.values())

# %% [markdown]
# As the paper found, SGD collapses, and every remedy helps. But stabilisers would do just that, whatever the source of the trouble. The experiment does not show that they undo the distortion.
#
# ## In a running notebook
#
# Choose an optimiser and a rate, and press Train. Both updates run from the same seed.

# %%
from rlbias_core.views import live

live.policy_panel()

# %% [markdown]
# ## What held
#
# - **Equations 10 and 11 and Appendix B hold,** with two [misprints](errata.md) in the appendix. Equation 5, an exact maximum in each epoch, can cycle without the penalty. The paper's experiments take gradient steps instead.
# - **Most of the observations of its Figure 5 hold.** $\gamma^t$ helps plain SGD. KL, reverse KL, RMSProp and Adam help the biased update. Half the rate prevents the collapses, though its gain in return is inconclusive, and the biased update is then the better one.
# - **The explanation, that the bias does the harm, does not hold.** A biased update with a matched step gains as much, and removing the bias at the full step shows no gain. Whether the bias has a small cost of its own is inconclusive. The steps are matched in their mean weight, which is not quite their effect on the policy.
# - **The remedies do not remove the bias.** In the exact example, none moves the biased fixed point. Whether they lessen its harm on the pendulum is inconclusive, as we found no harm to lessen.
# - **The paper's Figures 3 and 7 hold.** Both fit the simpler account: the remedies stop long steps.
# - **RMSProp prevents the collapses.** Whether it damps oscillation on the pendulum is inconclusive by our measure. At 20 early policies, its second moment ranks the parameters much as the Fisher diagonal does, but is a poor estimate of it, and brings the step only slightly closer to the natural gradient.
# - **The limits.** This is one task and 300 epochs, under our reading of the protocol. Where the policy cannot tell two distant states apart, as in Chapter 7, the bias does matter.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Show that one step of RMSProp, by [its rule](#eq-rmsprop), moves no parameter by more than $10\eta$, however large its gradient. When is that bound reached?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# The new v is at least 0.01 g², so |g| / √v is at most 10.
# It is reached when g dwarfs all the gradients before it, as at the first step.
theta = torch.zeros(1, dtype=torch.float64)
optimizer = torch.optim.RMSprop([theta], lr=1.0, maximize=True)
moves = []
for g in [*np.ones(1000), 1e9]:
    before = theta.item()
    theta.grad = torch.tensor([g], dtype=torch.float64)
    optimizer.step()
    moves.append(theta.item() - before)
assert max(moves) <= 10 + 1e-9 and np.allclose(moves[-2:], [1, 10], rtol=1e-3)
print(f"A steady gradient moves it by {moves[-2]:.0f}η.")
print(f"One that is a billion times as large moves it by {moves[-1]:.0f}η.")

# %% [markdown]
# ### Exercise 2: implement
#
# Take one state with three actions, and any two policies. Write both penalties as means over $\pi_\text{old}$, as in [the surrogate](#eq-surrogate), and check them against `scipy.stats.entropy`, which computes a divergence.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from scipy.stats import entropy


def penalties(new, old):
    rho = new / old
    constant = -old @ np.log(old)  # which equation 11 of the paper drops
    return old @ np.log(new) + constant, old @ (-rho * np.log(rho))


old = np.array([0.5, 0.3, 0.2])
new = np.array([0.001, 0.6, 0.399])
forward, reverse = penalties(new, old)
assert np.allclose([forward, reverse], [-entropy(old, new), -entropy(new, old)])
print(
    f"Abandoning an action costs {-forward:.2f} in KL, and {-reverse:.2f} in reverse."
)

# %% [markdown]
# ### Exercise 3: explore
#
# Take the protocol literally: pass `standardize=False` to `control.config`. Train five seeds of SGD for 60 epochs. What happens, and why?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
literal = control.config(epochs=60, standardize=False)
runs = [train_policy(control.PENDULUM, literal, seed) for seed in range(5)]
lasts = [final_return(run.returns) for run in runs]
standardised = final_return(study["biased, SGD"]["returns"][:, :60])
assert np.median(lasts) < standardised.mean() / 2
print(f"Final returns: {np.round(lasts)}.")
print("With no baseline, every return is positive.")
print("So every step raises its sample's ratio, without limit.")

# %% [markdown]
# ### Exercise 4: explore
#
# With 20 seeds, how often would an experiment like [the paper's](#fig-remedies) find a significant gap between unbiased and biased SGD? Resample our 400.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
rng = np.random.default_rng(0)
significant = []
for _ in range(300):
    experiment = rng.choice(unbiased - biased, 20)
    significant.append(bootstrap(experiment, resamples=500).low > 0)
assert np.mean(significant) < 0.5
print(f"About {np.mean(significant):.0%} of the time.")
print("The gap is real, and 20 seeds usually miss it.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477) give the theory behind a KL term: kept near the old policy, a gain in the surrogate is a gain in the return.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) correct the visits with less variance than $\gamma^t$, and report gains on standard benchmarks.
# - [Kunstner et al. (2019)](https://arxiv.org/abs/1905.12558) argue that squared gradients, as in Adam, are in general a poor stand-in for the Fisher matrix.
# - [Colas et al. (2018)](https://arxiv.org/abs/1806.08295) explain how to choose the number of seeds from the effect that you want to resolve.
