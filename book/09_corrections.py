# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Three remedies
#
# The usual policy gradient is biased, because it omits the weight $\gamma^t$ ([Chapter 7](07_alias.ipynb)). Why does it work all the same? Pan et al. answer that three common practices reduce the bias by accident: a lower learning rate, an adaptive optimiser, and a penalty on changing the policy. We call these the **remedies**, and we call restoring $\gamma^t$ the **correction**.
#
# **Do the remedies remove the bias, or do they only stabilise training?** The argument has three steps.
#
# 1. On [Chapter 8](08_features.ipynb)'s pendulum the remedies help, and so does the correction. That seems to show that the bias does the harm.
# 2. But $\gamma^t$ is below 1, so the correction also acts as a lower learning rate. A *matched* control, which lowers the learning rate equally and keeps all of the bias, gains as much.
# 3. In a problem whose best policy is known, no remedy moves the biased update's fixed point.
#
# So we find that the remedies stabilise training, and leave the bias in place. The [audits](#audits) at the end test Pan et al.'s other claims, and our own choices.

# %% tags=["hide-input"]
import copy
import itertools

import numpy as np
import torch

from rlbias_core import results, views
from rlbias_core.landscape import Grid
from rlbias_core.policy import (
    exact_gradient,
    exact_return,
    filled,
    final_return,
    loss_surfaces,
)
from rlbias_core.statistics import bootstrap, proportion
from rlbias_core.views import explorers

study = results.load(results.STORED / "corrections.npz")
off_policy = results.load(results.STORED / "off-policy.npz")
presets = {
    "Bias, or learning rate?": ["biased, SGD", "unbiased, SGD", "matched, SGD"],
    "Half the learning rate": [
        "biased, SGD",
        "biased, half rate",
        "unbiased, half rate",
    ],
    "Optimisers": [
        "biased, SGD",
        "biased, RMSProp",
        "biased, Adam",
        "biased, momentum",
    ],
    "KL penalties": ["biased, SGD", "biased, KL", "biased, reverse KL"],
    "The best remedy": ["biased, RMSProp + KL", "unbiased, RMSProp + KL"],
    "Off-policy sampling": list(off_policy.arms),
}
explorers.results_explorer(study, off_policy, presets=presets)

# %% [markdown]
# <a id="fig-corrections-explorer"></a>
# **The matched control learns as well as the unbiased update.** These are stored runs of stochastic gradient descent (SGD) on the pendulum, whose best return is 200. An **arm** is one experimental condition, run on 20 to 400 random seeds. Each line is an arm's mean over all its seeds, with a 95% confidence band. Tick "single seeds": on some seeds biased SGD learns, and on others its return rises and then collapses. The menu's other arms are explained below.

# %% [markdown]
# ## The three remedies
#
# The task, the network and the training epochs are those of [Chapter 8](08_features.ipynb#training-a-policy-network). The first remedy is a **lower learning rate**: halve $\eta$.
#
# The second is an **adaptive optimiser**, which gives each parameter a learning rate of its own. **RMSProp** keeps a running mean $v$ of the square of each component $g$ of the gradient, and divides by its root:
#
# <a id="eq-rmsprop"></a>
#
# $$
# v \leftarrow 0.99\, v + 0.01\, g^2, \qquad \theta \leftarrow \theta + \eta\, \frac{g}{\sqrt{v}} .
# $$
#
# So each parameter changes by about $\eta$ a step, however large its gradient. **Adam** is much the same, with **momentum** added: each step carries on a share of the step before. Both optimisers come from supervised learning, and Pan et al.'s survey finds them little studied in reinforcement learning.
#
# ### KL regularisation
#
# The third remedy keeps the policy near $\pi_\text{old}$, the policy that played the epoch's episodes. The surrogate objective of [Chapter 8's formula](08_features.ipynb#eq-epoch-objective) uses that policy's state distribution and action values, so it is accurate only near $\pi_\text{old}$.
#
# The **Kullback–Leibler (KL) divergence** measures how far the policy has moved: $\mathrm{KL}(\pi_\text{old} \,\|\, \pi) = \mathbb{E}_{a \sim \pi_\text{old}} \ln(\pi_\text{old} / \pi)$. It is zero for equal policies, and positive otherwise. **KL regularisation** subtracts it from the objective in each state, with a strength $\alpha$ (Pan et al.'s equation 10):
#
# <a id="eq-penalised"></a>
#
# $$
# \mathbb{E}_{a \sim \pi} [q_\text{old}] - \alpha\, \mathrm{KL}(\pi_\text{old} \,\|\, \pi) .
# $$
#
# This penalty comes from the trust regions of [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477), where its job is to keep each policy change safe. Work on off-policy learning had already used it against a bias, and Pan et al. extend that use to the missing $\gamma^t$.
#
# To estimate the penalty from samples, write it as a mean over the old policy's actions. With the importance-sampling ratio $\rho = \pi / \pi_\text{old}$, this gives their equation 11:
#
# $$
# \begin{aligned}
# -\mathrm{KL}(\pi_\text{old} \,\|\, \pi) &= \mathbb{E}_{a \sim \pi_\text{old}} [\ln \rho] \\
# &= \mathbb{E}_{a \sim \pi_\text{old}} [\ln \pi] + \text{a constant} .
# \end{aligned}
# $$
#
# The **reverse KL** swaps the two policies. It is a mean over $\pi$, so it needs importance sampling (their Appendix B):
#
# $$
# -\mathrm{KL}(\pi \,\|\, \pi_\text{old}) = -\sum_a \pi \ln \rho = \mathbb{E}_{a \sim \pi_\text{old}} [-\rho \ln \rho] .
# $$
#
# The KL penalty stops the policy from abandoning an action that it used to take. The reverse KL penalty stops it from favouring an action that it never took.
#
# ## The protocol
#
# One objective covers every arm (Pan et al.'s equations 23 and 24). Each step draws one sample, and ascends the gradient of
#
# <a id="eq-surrogate"></a>
#
# $$
# w \Big( \rho\, \hat A + \alpha \ln \pi - \beta \rho \ln \rho \Big) .
# $$
#
# Here $\hat A$ is the sample's advantage estimate, and $\alpha$ and $\beta$ are the strengths of the two penalties. The **sample weight** $w$ is 1 for the biased update, and $\gamma^t$ for the unbiased update. The code below runs one epoch of the biased update with RMSProp and $\alpha = 0.3$, from a policy that has trained for 20 epochs:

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
# Pan et al. fix $\alpha = 0.3$ and the learning rate, which drops by a fifth every 30 epochs (their Table 1). We found no code from them, so **the other settings are our reading, and every verdict below depends on it:**
#
# - We take $\gamma = 0.99$, $\beta = 0.3$ and a momentum of 0.9.
# - The policy is a Gaussian whose standard deviation is learned, but does not depend on the state.
# - We standardise the returns in each epoch. Without that, SGD does not learn, as [Exercise 3](#exercise-3-explore) shows. The mean that each arm subtracts is weighted by its own $w$.
# - We train for 300 epochs. SGD's mean return is then still rising slowly, so we compare the arms at a fixed budget.
#
# We fixed the settings beforehand, with two exceptions. We added seeds where the first results could not settle a comparison, and every run counts. We also chose that weighted mean after seeing, on these seeds, that the plain mean put the unbiased update behind the matched control. [An audit](#an-unweighted-baseline-would-handicap-the-unbiased-update) gives the reason for that choice.
#
# The long runs are stored, and `rlbias reproduce corrections` remakes them. Here are the mean returns of one run's first three epochs, computed now:

# %%
short = train_policy(control.PENDULUM, control.config(epochs=3), seed=0)
short.returns

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(short.returns[:2], study["biased, SGD"]["returns"][0, :2])

# %% [markdown]
# ## The remedies help, and so does the correction
#
# We judge a run in two ways. Its **final return** is its mean return over the last ten epochs. The run has suffered a **performance collapse** if by then it has lost nine tenths of what it once gained. To exclude mere noise, that drop must also exceed three standard errors of its first epoch's return.


# %% tags=["hide-input"]
def final(arm, measure="returns"):
    return final_return(study[arm][measure])


def difference(first, second, seeds=slice(20), measure="returns"):
    return bootstrap(final(first, measure)[seeds] - final(second, measure)[seeds])


def failed(arm):
    return study[arm]["status"] != "finished"


remedies = [arm.split(", ")[1] for arm in study.arms if arm.startswith("biased")]
order = ["SGD", "half rate", "KL", "reverse KL", "Adam", "RMSProp", "RMSProp + KL"]
order += ["momentum", "momentum at a tenth of the rate"]

figure, ax = views.panels(height=4.4)
for update, shift in (("biased", -0.14), ("unbiased", 0.14)):
    levels = [bootstrap(final(f"{update}, {r}")[:20], bounds=(0, 200)) for r in order]
    mean, low, high = np.transpose([(x.mean, x.low, x.high) for x in levels])
    places = np.arange(len(order)) + shift
    colour = views.style.RESERVED[update]
    ax.hlines(places, low, high, color=colour)
    ax.plot(mean, places, "o", color=colour, markersize=5, label=f"{update} update")
reference = final("biased, SGD")[:20].mean()
ax.axvline(reference, color=views.style.BLUE, linestyle=":", linewidth=1)
ax.text(reference - 3, 5, "biased SGD", color=views.style.BLUE, ha="right", fontsize=9)
ax.set_yticks(range(len(order)), [r.replace("at a ", "at a\n") for r in order])
views.style.finish(
    ax,
    "Most remedies lift the biased update,\nand the correction lifts plain SGD",
    xlabel="final return (mean, 95% confidence interval)",
    ylim=(len(order) - 0.5, -0.5),
)
ax.legend(fontsize=8, loc="center right", bbox_to_anchor=(1, 0.17))
views.show(
    figure,
    "Final returns of nine methods, biased and unbiased. Biased SGD reaches about 74 and unbiased SGD about 130. Both KL penalties, Adam and RMSProp lift the biased update to 150 or more. Momentum fails.",
)

# %% [markdown]
# <a id="fig-remedies"></a>
# **Each method, with and without $\gamma^t$** (the end points of Pan et al.'s Figure 5). Every row uses our first 20 seeds, as many as they ran, whereas the explorer uses all 400 for SGD. "Half rate" is SGD at half the learning rate.

# %% [markdown]
# The arms share their seeds, so we compare two arms seed by seed. `bootstrap` returns the mean of the differences, with its 95% **confidence interval** in brackets: the range of true means that the data support. If the interval includes zero, we call the comparison **inconclusive**.

# %%
from rlbias_core.policy import final_return
from rlbias_core.statistics import bootstrap

study = results.load(results.STORED / "corrections.npz")
unbiased = final_return(study["unbiased, SGD"]["returns"])  # one for each seed
biased = final_return(study["biased, SGD"]["returns"])
print(f"On 20 seeds, γᵗ gains {bootstrap(unbiased[:20] - biased[:20]):.0f}.")

# %% [markdown]
# The table makes the same comparison for each method. Gains are in final return.

# %% tags=["hide-input"]
corrected = {r: difference(f"unbiased, {r}", f"biased, {r}") for r in remedies}
gain = {r: difference(f"biased, {r}", "biased, SGD") for r in remedies}

rows = []
for r in order:
    level = bootstrap(final(f"biased, {r}")[:20], bounds=(0, 200))
    over_sgd = "" if r == "SGD" else f"{gain[r]:+.0f}"
    lost = [failed(f"{bias}, {r}")[:20].sum() for bias in ("biased", "unbiased")]
    rows.append((r, f"{level:.0f}", over_sgd, f"{corrected[r]:+z.0f}", *lost))
header = ["method, 20 seeds", "biased: final return", "its gain over SGD"]
header += ["gain from γᵗ", "collapses: biased", "collapses: unbiased"]
views.table(header, rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert sorted(order) == sorted(remedies)
assert f"{corrected['SGD']:.0f}" == "57 (3 to 105)"
assert all(gain[r].low > 0 for r in ("KL", "reverse KL", "RMSProp", "Adam"))
assert gain["half rate"].low < 0 and f"{gain['half rate']:.0f}" == "21 (-18 to 61)"
assert not failed("biased, half rate").any() and failed("biased, SGD")[:20].sum() == 8
assert {r for r in remedies if corrected[r].high < 0} == {"half rate", "reverse KL"}
assert {r for r in remedies if corrected[r].low > 0} == {"SGD", remedies[-1]}
assert f"{corrected['half rate']:.0f}" == "-18 (-32 to -7)"
for arm in ("biased, SGD", "unbiased, SGD", "matched, SGD"):
    earlier = final_return(study[arm]["returns"][:, :-50])
    assert 5 < np.mean(final(arm) - earlier) < 10
assert max(gain, key=lambda r: gain[r].mean) == "RMSProp + KL"
best = difference("biased, RMSProp + KL", "biased, RMSProp")
assert best.low < 0 < best.high < 3
assert f"{difference('biased, Adam', 'biased, RMSProp'):.0f}" == "-21 (-60 to 4)"
deviations = {arm: round(final(arm)[:20].std(ddof=1)) for arm in study.arms}
steady = [
    deviations[arm] for arm in deviations if arm.endswith((", KL", ", reverse KL"))
]
assert (min(steady), max(steady)) == (39, 45)
assert (deviations["biased, SGD"], deviations["biased, RMSProp"]) == (77, 2)
slow = gain["momentum at a tenth of the rate"]
assert gain["momentum"].high < 0 and slow.low < 0 < slow.high

# %% [markdown]
# The remedies help the biased update, as Pan et al. observed. Both KL penalties, RMSProp and Adam raise its final return. Half the learning rate reduces the collapses from 8 runs in 20 to none, though its gain in return is inconclusive, and could be up to 61. SGD with momentum fails, but a momentum of 0.9 also makes a steady update ten times as large. At a tenth of the learning rate, we cannot tell it from SGD.
#
# The correction helps too: unbiased SGD is ahead of biased SGD. Pan et al. read this difference as harm that the bias does, and that the remedies undo. But on 20 seeds the difference is 57 (3 to 105), which could be almost nothing, or half of the best return. To interpret it we need more seeds, and a control.
#
# ## A lower effective learning rate explains the gain
#
# The weights $\gamma^t$ do two things at once. They make early time steps count for more than late ones, which changes the update's *direction* and removes the bias. They are also below 1, which makes the update smaller. We call $\eta$ times the mean sample weight the **effective learning rate**.
#
# To separate these two effects, we add two **controls**, arms that each have one effect alone:
#
# | Arm | Sample weight $w$ | Direction | Effective learning rate |
# |---|---|---|---|
# | biased | 1 | biased | full |
# | **sampled** | 1, with samples drawn in proportion to $\gamma^t$ | unbiased | full |
# | **matched** | the mean of $\gamma^t$, for every sample | biased | lowered |
# | unbiased | $\gamma^t$ | unbiased | lowered |
#
# If the bias does the harm, then "sampled" should beat "biased", and "unbiased" should beat "matched". If the learning rate does the harm, then the last two arms should beat the first two.
#
# The test needs many seeds. Between two SGD arms, the difference in final return has a standard deviation (SD) over seeds of about 100. A study of $n$ seeds detects a true difference of $2.8\, \mathrm{SD} / \sqrt{n}$ four times in five; that probability is its **statistical power**. So 20 seeds can detect a difference of 63, and 400 seeds a difference of 14. We ran 400.

# %% tags=["hide-input"]
arms = ("biased", "sampled", "unbiased", "matched")
levels = {arm: bootstrap(final(f"{arm}, SGD")) for arm in arms}
collapses = {arm: proportion(failed(f"{arm}, SGD")) for arm in arms}
directions = {"biased": ("biased", "matched"), "unbiased": ("sampled", "unbiased")}

figure, (left, right) = views.panels(2)
for ax, estimates, slope in ((left, levels, 1), (right, collapses, -1)):
    for (direction, names), side in zip(directions.items(), (-1, 1), strict=True):
        colour = views.style.RESERVED[direction]
        x = np.array([0, 1]) + 0.05 * side
        views.draw_estimates(ax, x, [estimates[name] for name in names], colour)
        y = [estimates[name].mean for name in names]
        ax.plot(x, y, color=colour, linewidth=1, label=f"{direction} direction")
        for name, *place in zip(names, x, y, strict=True):
            views.style.label_at(
                ax, place, name, (28 * side, -7 * side * slope), colour
            )
    ax.set_xticks([0, 1], ["full", "lowered by the mean of γᵗ"])
    ax.set(xlim=(-0.5, 1.5), xlabel="effective learning rate")
views.style.finish(
    left,
    "The return follows the learning rate, not the direction",
    ylabel="final return",
    ylim=(0, 150),
)
views.style.finish(
    right, "So do the collapses", ylabel="share of runs that collapse", ylim=(0, 0.5)
)
views.show(
    figure,
    "The matched and unbiased arms, whose effective learning rate is lower, have higher final returns and fewer collapses than the biased and sampled arms. At an equal learning rate, the direction makes little difference.",
)

# %% [markdown]
# <a id="fig-matched"></a>
# **Lowering the effective learning rate helps, with or without the bias.** Each dot is one SGD arm, over 400 seeds, with its 95% confidence interval. If the bias did the harm, the two lines would lie far apart.

# %% [markdown]
# The table gives the differences, seed by seed. We chose to run 400 seeds after seeing the first 100, so it also gives the other 300 alone. Its last column uses the *discounted* return, which is the unbiased update's own objective.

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
later = compare(slice(100, 400))
rows = [
    (name, *(f"{each[name]:+.1f}" for each in (plain, later, discounted)))
    for name in plain
]
header = ["difference", "final return", "on the last 300 seeds", "discounted return"]
views.table(header, rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(len(final(f"{arm}, SGD")) == 400 for arm in arms)
assert 80 < np.std(unbiased - biased) < 120
for each in (plain, later, discounted):
    unbiased_gain, matched_gain, at_lowered_rate, at_full_rate = each.values()
    assert unbiased_gain.low > 0 and matched_gain.low > 0
    assert at_lowered_rate.high < 1 and at_full_rate.low < 0 < at_full_rate.high
quoted = ["34 (25 to 43)", "42 (33 to 50)", "-7 (-15 to 0)", "-1 (-11 to 10)"]
assert [f"{each:.0f}" for each in plain.values()] == quoted
assert later["unbiased − matched"].high < 0 < plain["unbiased − matched"].high
for lowered, full in itertools.product(arms[2:], arms[:2]):
    assert collapses[lowered].high < collapses[full].low

# %% [markdown]
# Pan et al.'s observation is right: $\gamma^t$ raises SGD's final return by 34 (25 to 43). But the lower effective learning rate is enough to explain that gain. The matched control has all of the bias, and gains 42 (33 to 50). **At the same effective learning rate we find no gain from $\gamma^t$: it changes the final return by −7 (−15 to 0).**
#
# That interval just includes zero, and the interval for the last 300 seeds just excludes it. Even a real loss would not show that the bias helps, because unequal sample weights also add variance to the update.
#
# The sampled control is the cleanest test, since it removes the bias with equal weights, though it too makes less use of the late samples. It changes the final return by −1 (−11 to 10). So whether the bias costs anything here is inconclusive. Removing it in this way gains at most 10, where the best return is 200.
#
# ## No remedy moves the biased fixed point
#
# The pendulum shows no clear harm from the bias, so it cannot show whether a remedy removes the bias. We need a problem where the bias is known to matter. In the two-state MDP of [Chapter 7's diagram](07_alias.ipynb#fig-alias-example), we alias the states fully, so the policy is a single probability $p$ of taking $a_1$. At $\gamma = \tfrac12$ the best policy is $p = \tfrac12$, and the biased update converges to $p = \tfrac13$.
#
# A remedy that removed the bias would move that fixed point. We give each remedy the exact update, with no sampling noise, for 400 epochs of five steps.

# %% tags=["hide-input"]
from rlbias_core.problems import alias

example = alias.corridor(gamma=0.5)


def train_exactly(weighting, make=torch.optim.SGD, lr=0.02, alpha=0.0):
    p = torch.tensor(0.8, dtype=torch.float64)
    optimizer = make([p], lr=lr, maximize=True)
    path = []
    for epoch in range(400):
        old = p.clone()
        update = exact_gradient(example.mdp, example.policy, p, weighting)
        optimizer.param_groups[0]["lr"] = lr * 0.995**epoch
        for _ in range(5):  # the second term is the slope of −α KL(π_old ‖ π)
            p.grad = float(update) - alpha * (p - old) / (p * (1 - p))
            optimizer.step()
        path.append(float(p))
    return path


paths = {
    "biased, SGD": train_exactly("uniform"),
    "biased, half rate": train_exactly("uniform", lr=0.01),
    "biased, RMSProp": train_exactly("uniform", torch.optim.RMSprop, lr=0.001),
    "biased, Adam": train_exactly("uniform", torch.optim.Adam, lr=0.002),
    "biased, KL": train_exactly("uniform", alpha=0.3),
    "unbiased, SGD": train_exactly("discounted"),
}
dashes = ["-", "--", "-.", (0, (6, 1)), ":", "-"]

figure, ax = views.panels()
for (arm, path), style in zip(paths.items(), dashes, strict=True):
    colour = views.style.colour_of(arm, views.style.INK)
    ax.plot(range(1, 401), path, color=colour, linestyle=style, label=arm)
ax.text(400, 1 / 2 + 0.015, "best policy, 1/2", ha="right", fontsize=9)
ax.text(400, 1 / 3 - 0.045, "biased fixed point, 1/3", ha="right", fontsize=9)
views.style.finish(
    ax,
    "Every remedy converges to the biased fixed point",
    xlabel="epoch (logarithmic axis)",
    ylabel="probability p of action a₁",
    xscale="log",
    ylim=(0.26, 1),
    yticks=np.arange(0.3, 0.85, 0.1),
)
ax.legend(fontsize=8, ncols=2, loc="upper center", handlelength=3)
views.show(
    figure,
    "Five versions of the biased update fall from p = 0.8 to one third, at different speeds. The unbiased update converges to one half.",
)

# %% [markdown]
# <a id="fig-fixed-point"></a>
# **The remedies change the path of learning, and not its end point.** Only the unbiased update converges to the best policy.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
ends = [path[-1] for path in paths.values()]
assert np.allclose(ends, 5 * [1 / 3] + [1 / 2], atol=0.002)

# %% [markdown]
# With exact updates, no remedy could move the fixed point. A learning rate multiplies the update by a positive number. RMSProp multiplies each component by a positive number of its own. A KL penalty has zero gradient at $\pi = \pi_\text{old}$. So wherever the biased update is zero, it is zero under each remedy too.
#
# Sampling noise can shift the point to which RMSProp converges, because each sample's gradient enters its own divisor $\sqrt{v}$. But that shift takes no account of $t$, so it is no substitute for $\gamma^t$.
#
# ## In a running notebook
#
# Choose an optimiser and a learning rate, and press Train. The biased and the unbiased update start from the same seed.

# %%
from rlbias_core.views import live

live.policy_panel()

# %% [markdown]
# ## Audits
#
# The first three of these folded sections add detail and controls to our comparison. The other five test Pan et al.'s remaining claims about the remedies.

# %% [markdown] tags=["fold"]
# ### Most of the detailed observations repeat

# %% tags=["hide-input"]
figure = views.corrections(study)
figure.suptitle("Under most remedies, both updates learn faster than biased SGD")
views.show(
    figure,
    "Nine panels of learning curves, biased against unbiased, each with biased SGD for reference. RMSProp and Adam come near 200, momentum fails, and the rest lie between.",
)

# %% [markdown]
# <a id="fig-remedy-curves"></a>
# **The learning curves behind the final returns** (Pan et al.'s Figure 5). Each line is a mean over the first 20 seeds.

# %% [markdown]
# Pan et al. make four finer observations. We test them by the final returns of the first 20 seeds.
#
# - **RMSProp with KL is best.** It has our highest mean too. Its lead over RMSProp alone is inconclusive, and under 3.
# - **Adam is slightly ahead of RMSProp.** Our difference, Adam minus RMSProp, is inconclusive: −21 (−60 to 4).
# - **The KL arms vary very little between seeds.** Their standard deviations over seeds are 39 to 45. That is below biased SGD's 77, but far above biased RMSProp's 2.
# - **At half the learning rate, the two updates do equally well.** This observation does not repeat: here the *biased* update is ahead, by 18 (7 to 32).
#
# The biased update also seems to be ahead under reverse KL, though one of nine comparisons may exclude zero by accident. Neither result is surprising if what matters is the effective learning rate: $\gamma^t$ lowers it further, and it can be too low. Besides plain SGD, the only method that gains from $\gamma^t$ is momentum at a tenth of the learning rate.

# %% [markdown] tags=["fold"]
# ### An unweighted baseline would handicap the unbiased update

# %% [markdown]
# Standardising subtracts a mean return, which acts as a [baseline](07_alias.ipynb#baselines). The choice of that mean can decide a comparison. Returns decrease with $t$, since less of the episode is left. So if we subtract their plain mean, the early samples have positive advantages $\hat A$, and $\gamma^t$ gives those samples the most weight. Take an episode that lasts all 200 time steps:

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
# So the plain mean is a poor baseline for the weighted samples. The offset hardly changes the mean update, but it adds variance. It does so only in the arm with $\gamma^t$, where it would be mistaken for a cost of the correction. Therefore **each arm's baseline is the mean return under that arm's own sample weights.** All the arms divide by the unweighted standard deviation.

# %% [markdown] tags=["fold"]
# ### Two other ways to remove the bias are inconclusive

# %% [markdown]
# Two more arms remove the bias, and have fewer seeds. The **rescaled** arm weights each sample by $\gamma^t$ divided by the mean of $\gamma^t$. It keeps the full effective learning rate, so we compare it with the biased arm.
#
# The **learned** arm follows [Che et al. (2023)](https://arxiv.org/abs/2306.13284), whose correction has less variance. It fits a function $w(s)$ to $\gamma^t$ by regression, and uses that as the sample weight. This lowers the effective learning rate, so we compare it with the matched control.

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
# Both comparisons are inconclusive: each rules out only a gain above its interval.

# %% [markdown] tags=["fold"]
# ### Without a KL penalty, exact maximisation can cycle

# %% [markdown]
# Pan et al.'s equation 5 describes an epoch as *maximising* the surrogate objective. The two-state MDP shows why that needs the KL penalty. There the surrogate objective is a straight line in $p$, whose slope is the update. We maximise it exactly for eight epochs, first without the penalty and then with it.

# %%
from scipy.special import rel_entr

candidates = np.linspace(0.001, 0.999, 999)


def maximise(old, alpha):
    slope = exact_gradient(example.mdp, example.policy, old, "uniform")
    kl = rel_entr(old, candidates) + rel_entr(1 - old, 1 - candidates)
    states = 1 + old  # the mean number of states in an episode, each penalised
    return candidates[np.argmax(slope * candidates - alpha * states * kl)]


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
# Without the penalty, $p$ jumps between 0 and 1, and both policies have a return of zero. The unbiased update would do the same. With the penalty $p$ converges, but to the biased fixed point $\tfrac13$.

# %% [markdown] tags=["fold"]
# ### The KL penalty resists large policy changes in every direction

# %% [markdown]
# Pan et al. explain the KL penalty by drawing the loss around the policy at epoch 20. The returns of actions that were not taken are unknown. So they fit a model $T(s, a)$ to the returns of many episodes, and take the loss to be $-\mathbb{E}\, T(s, a)$, with $a$ drawn from the changed policy.
#
# The loss is drawn over a plane of parameters, spanned by two random directions. Each direction is scaled, unit by unit, to the norm of the network's weights. This is the **filter normalisation** of [Li et al. (2018)](https://papers.nips.cc/paper/7875-visualizing-the-loss-landscape-of-neural-nets). Like Pan et al., we examine one policy.

# %% tags=["hide-input"]
# Ten times the episodes of its training, as in Pan et al.
many = collect(control.PENDULUM, early, episodes=2000, max_steps=200, seed=1)
plane = Grid([(-2, 2)] * 2, 31)
surfaces = loss_surfaces(early, many, 0.99, plane.axes[0])
bare = surfaces.loss
penalised = surfaces.loss + control.KL * surfaces.kl
print(f"T explains {surfaces.explained:.0%} of the variance of held-out returns.")

figure, axes = views.panels(3, height=3.0)
fields = {"Without KL: a far minimum": bare, "With KL: a well nearby": penalised}
for ax, (name, surface) in zip(axes[:2], fields.items(), strict=True):
    views.draw_field(ax, plane, surface, name, ("first direction", "second direction"))
    ax.plot(0, 0, "ko", markersize=5)
    views.style.label_at(ax, (0, 0), "policy", (20, 0))
views.curves(
    axes[2],
    plane.axes[0],
    {"without KL": bare.diagonal(), "with KL": penalised.diagonal()},
    title="They differ only far away",
    xlabel="position along the diagonal",
    ylabel="loss",
    box_aspect=1,
)
views.show(
    figure,
    "Near the policy the two surfaces agree. Further out, the one with the KL penalty rises steeply.",
)

# %% [markdown]
# <a id="fig-well"></a>
# **The KL penalty makes a well around the policy** (Pan et al.'s Figure 3). The contours show the loss. Darker is lower, on a separate scale in each panel. Near the policy the two losses agree.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
radius = np.linalg.norm(plane.points, axis=-1)
near = radius < 0.2
far = radius > 1.8
assert (penalised - bare)[near].max() < 0.2 * np.ptp(bare[near])
assert np.median((penalised - bare)[far]) > 100 * (penalised - bare)[near].mean()
assert penalised[far].min() > penalised[near].max()  # a well: uphill in every direction
assert bare[far].min() < bare[near].min()

# %% [markdown]
# Far from the policy, the penalised loss is higher in every direction. So the penalty resists any large policy change, whether the update is biased or not.
#
# Pan et al.'s equation 32 defines this surface with an entropy term, which would only shift ours by a constant. We draw the KL penalty that their training uses (see the [errata](errata.md)).

# %% [markdown] tags=["fold"]
# ### RMSProp prevents collapses, but its damping of oscillation is inconclusive

# %% [markdown]
# Pan et al. give two accounts of RMSProp. The first is that the bias makes training oscillate, and that RMSProp damps the oscillation and so prevents collapses. The usual illustration is a **ravine**: a loss that curves steeply in one direction and gently in another. A learning rate that suits the gentle direction overshoots in the steep one.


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
ax.plot(0, 0, "ko", markersize=5)
views.style.label_at(ax, (0, 0), "minimum", (4, 12))
views.style.label_at(ax, sgd[0], "start", (0, 12))
views.style.finish(
    ax,
    "SGD's oscillation grows, and RMSProp's dies away",
    xlabel="parameter along the ravine",
    ylabel="parameter across the ravine",
    xlim=(-1.1, 0.15),
)
views.show(
    figure,
    "SGD zigzags across the ravine ever more widely. RMSProp's zigzag dies away, and it follows the floor to the minimum.",
)

# %% [markdown]
# <a id="fig-ravine"></a>
# **A ravine,** which we made just too steep for SGD at this learning rate. RMSProp's first update across it overshoots too. But the large gradient that follows enlarges that parameter's $v$, and so shrinks its later updates.

# %% [markdown]
# So RMSProp can damp an oscillation. But this oscillation came from a high learning rate on an exact gradient, and no bias was involved.
#
# Does the same happen on the pendulum? Pan et al. give no measure of oscillation, so we chose one before computing it. We average a run's returns in blocks of ten epochs, and sum every **drop in return** from one block to the next. The sum is 0 for a run that only improves. The measure has a limit: a run that has collapsed cannot drop further.


# %% tags=["hide-input"]
def drops(arm):
    curves = filled(study[arm]["returns"])
    blocks = curves.reshape(len(curves), -1, 10).mean(-1)
    return np.maximum(-np.diff(blocks), 0).sum(1)


changes = {
    "from SGD to RMSProp, both biased": ("biased, RMSProp", "biased, SGD"),
    "γᵗ, at the same effective learning rate": ("unbiased, SGD", "matched, SGD"),
}
damping = {}
rows = []
for name, (changed, original) in changes.items():
    after = drops(changed)
    before = drops(original)[: len(after)]
    damping[name] = bootstrap(after - before)
    rows.append((name, len(after), f"{before.mean():.0f}", f"{damping[name]:+.0f}"))
views.table(["change", "seeds", "summed drops before", "effect of the change"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert abs(sgd[-1, 1]) > 5 * abs(sgd[0, 1]) and np.abs(rmsprop[-1]).max() < 0.01
quoted = ["-5 (-35 to 25)", "-5 (-10 to 0)"]
assert [f"{each:.0f}" for each in damping.values()] == quoted
assert round(drops("biased, SGD")[:20].mean()) == 73
assert round(drops("matched, SGD").mean()) == 57
assert not failed("biased, RMSProp").any()

# %% [markdown]
# Both effects are inconclusive. RMSProp reduces SGD's summed drops by at most half. Removing the bias reduces them by at most 10 out of 57, so the bias is not their main cause.
#
# Pan et al.'s conclusion does hold. RMSProp's runs recover from their drops, and none of the 20 collapsed, against 8 of SGD's.

# %% [markdown] tags=["fold"]
# ### RMSProp is far from the natural gradient

# %% [markdown]
# Pan et al.'s second account of RMSProp is geometric. The **Fisher information matrix**, $\mathcal{I} = \mathbb{E}[\nabla \ln \pi\, \nabla \ln \pi^\top]$, measures how much a change in the parameters changes the policy. The update that gains the most return for a given policy change is $\mathcal{I}^{-1} \nabla J$, the **natural gradient**. They read the $v$ of [RMSProp's rule](#eq-rmsprop) as the diagonal of $\mathcal{I}$, which would make RMSProp a cheap natural gradient (their equations 20 to 22).
#
# But a sample's gradient is $\hat A\, \nabla \ln \pi$, so $v$ tracks $\mathbb{E}[\hat A^2 (\nabla \ln \pi)^2]$, which has an extra factor. To see how close the two are, we run [the protocol's](#the-protocol) `one_epoch` on 20 seeds. We compare each final $v$ with $\mathcal{I}$, estimated from 100 fresh episodes of the same policy. The cosines compare two updates by their effect on the policy, with $\mathcal{I}$ as the inner product.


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
    "v ÷ that diagonal, for the median parameter",
    "the same, with raw returns",
    "that ratio's 90th percentile over parameters ÷ its 10th",
    "cosine of the plain gradient with the natural gradient",
    "cosine of RMSProp's update with the natural gradient",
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

# The score functions that we wrote out are those of the policy's own density.
few = collect(control.PENDULUM, policy, episodes=1, max_steps=200)
total = policy(torch.tensor(few.observations)).log_prob(torch.tensor(few.actions)).sum()
by_autograd = flat(torch.autograd.grad(total, list(policy.parameters())))
assert np.allclose(scores_of(policy, few).sum(0), by_autograd)


def early_policy_change(arm):
    return np.median(study[arm]["step_sizes"][:20, :30])


assert early_policy_change("biased, RMSProp") > 2 * early_policy_change("biased, SGD")

# %% [markdown]
# RMSProp's $v$ ranks the parameters much as the diagonal of $\mathcal{I}$ does, but it is a poor estimate of that diagonal. Across the middle 80% of the parameters, the ratio of the two typically varies by a factor of several tens, and at some policies by over a hundred. One likely cause is that $v$ averages over only about a hundred samples. The two have the same order of magnitude only because we standardise the returns.
#
# RMSProp also takes a square root, which Pan et al.'s equation 21 omits, and it ignores everything off the diagonal. **Its update is only slightly closer to the natural gradient than the plain gradient is,** and most of the difference remains.
#
# Nor does RMSProp simply make smaller updates. Over the first 30 epochs, its median policy change in an epoch is more than twice SGD's. What RMSProp does is *bound* the update ([Exercise 1](#exercise-1-derive)). One sample with a huge importance-sampling ratio can move SGD's parameters any distance. Under RMSProp, that sample also enlarges the $v$ that divides it.

# %% [markdown] tags=["fold"]
# ### The remedies also help under off-policy sampling

# %% [markdown]
# Pan et al.'s last experiment imitates off-policy learning by distorting the state distribution. A sample whose cart is within 0.01 of the centre is drawn five times as often as the others. Here $\alpha = 0.5$, and `rlbias reproduce off-policy` remakes the runs.

# %% tags=["hide-input"]
figure = views.off_policy(off_policy)
figure.axes[0].set_title("Plain SGD collapses, and every remedy learns", fontsize=10)
views.show(
    figure,
    "With distorted sampling, plain SGD collapses. Every remedy learns, and RMSProp with KL reaches 200.",
)

# %% [markdown]
# <a id="fig-off-policy"></a>
# **The remedies under a distorted state distribution** (Pan et al.'s Figure 7). Lines are means over 20 seeds, where they ran five. Bands are 95% confidence intervals.

# %% tags=["hide-input"]
ends = {arm: final_return(runs["returns"]) for arm, runs in off_policy.arms.items()}
gains = {arm: bootstrap(end - ends["SGD"]) for arm, end in ends.items() if arm != "SGD"}
lost = {arm: (off_policy[arm]["status"] != "finished").sum() for arm in ends}
views.table(
    ["method, 20 seeds", "gain in final return over SGD", "collapses"],
    [(arm, f"{gains[arm]:+.0f}" if arm in gains else "", lost[arm]) for arm in ends],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert list(lost.values()) == [17, 0, 1, 0, 0]
assert all(each.low > 0 for each in gains.values())

# %% [markdown]
# As Pan et al. found, SGD collapses and every remedy helps. But anything that stabilises training would help, whatever caused the collapses. The experiment does not show that the remedies undo the distortion.

# %% [markdown]
# ## What held
#
# - **Most of the observations in Pan et al.'s Figure 5 hold.** The correction helps plain SGD. Both KL penalties, RMSProp and Adam help the biased update. Half the learning rate prevents the collapses, though its gain in return is inconclusive, and the biased update is then the better one.
# - **Their explanation, that the bias does the harm, does not hold.** The matched control gains as much as the unbiased update, and removing the bias at the full effective learning rate shows no gain. Whether the bias has a small cost of its own is inconclusive.
# - **The remedies do not remove the bias.** In the two-state MDP, none moves the biased fixed point. Whether they lessen its harm on the pendulum is inconclusive, as we found no harm to lessen.
# - **Their equations 10 and 11 and Appendix B hold,** with two [misprints](errata.md) in the appendix. The exact maximisation of their equation 5 can cycle without the KL penalty. Their experiments take gradient steps instead.
# - **Their Figures 3 and 7 hold.** Both fit the simpler account, that the remedies prevent large policy changes.
# - **RMSProp prevents the collapses.** By our measure, whether it damps oscillation on the pendulum is inconclusive. At 20 early policies, its $v$ ranks the parameters much as the Fisher diagonal does, but estimates it poorly. Its update is only slightly closer to the natural gradient than the plain gradient is.
# - **The limits.** This is one task and 300 epochs, under our reading of the protocol. The control matches the mean sample weight, which is not quite the same as matching the policy change. And the bias does matter where a policy cannot tell apart two states that are far apart in time, as in Chapter 7.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Show from [its rule](#eq-rmsprop) that one step of RMSProp changes no parameter by more than $10\eta$, however large its gradient. When is that bound reached?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The old $v$ is never negative, so the new $v$ is at least $0.01\, g^2$. The change in the parameter is therefore
#
# $$
# \eta\, \frac{|g|}{\sqrt{v}} \le \eta\, \frac{|g|}{0.1\, |g|} = 10\eta .
# $$
#
# The bound is reached when the old $v$ is zero, as at the first step. It is nearly reached whenever $g$ is far larger than all the gradients before it.

# %%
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
# Take one state with three actions, and any two policies $\pi$ and $\pi_\text{old}$. Write the KL and the reverse KL penalty as means over $\pi_\text{old}$, as in [the protocol's objective](#eq-surrogate). Check them against `scipy.stats.entropy`, which computes a KL divergence when it is given two distributions.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The reverse KL term is $\sum_a \pi_\text{old}\, (-\rho \ln \rho)$. The KL term is $\sum_a \pi_\text{old} \ln \pi$ plus the constant $-\sum_a \pi_\text{old} \ln \pi_\text{old}$, which the objective drops and the check needs. Our new policy nearly abandons the first action, so its KL divergence is the larger of the two.

# %%
from scipy.stats import entropy


def penalties(new, old):
    rho = new / old
    constant = -old @ np.log(old)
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
# Take Pan et al.'s protocol literally, with raw returns: pass `standardize=False` to `control.config`. Train five seeds of biased SGD on the pendulum for 60 epochs. What happens, and why?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The policy does not learn. Every return $G_t$ is positive, and no baseline is subtracted. So every step on $\rho\, G_t$ raises that sample's importance-sampling ratio $\rho$, whether its action was good or bad, and nothing limits the rise.

# %%
literal = control.config(epochs=60, standardize=False)
runs = [train_policy(control.PENDULUM, literal, seed) for seed in range(5)]
lasts = [final_return(run.returns) for run in runs]
standardised = final_return(study["biased, SGD"]["returns"][:, :60])
assert np.median(lasts) < standardised.mean() / 2
print(f"Final returns: {np.round(lasts)}.")

# %% [markdown]
# ### Exercise 4: explore
#
# Pan et al. ran 20 seeds. How often would an experiment of that size find that unbiased SGD beats biased SGD, with a confidence interval above zero? Estimate this statistical power by resampling our 400 differences, `unbiased - biased`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# We draw 20 of the differences at random, compute their confidence interval, and repeat 300 times. Our estimate of the difference, 34, is well below the 63 that 20 seeds detect reliably. So the difference is real, and 20 seeds usually miss it.

# %%
rng = np.random.default_rng(0)
significant = []
for _ in range(300):
    experiment = rng.choice(unbiased - biased, 20)
    significant.append(bootstrap(experiment, resamples=500).low > 0)
assert np.mean(significant) < 0.5
print(f"About {np.mean(significant):.0%} of the time.")

# %% [markdown]
# ## Further reading
#
# - [Schulman et al. (2015)](https://arxiv.org/abs/1502.05477) give the theory behind the KL penalty: near the old policy, a gain in the surrogate objective is a gain in the return.
# - [Che et al. (2023)](https://arxiv.org/abs/2306.13284) correct the state distribution mismatch with less variance than $\gamma^t$, and report gains on standard benchmarks.
# - [Kunstner et al. (2019)](https://arxiv.org/abs/1905.12558) argue that squared gradients, as in Adam, are in general a poor approximation to the Fisher information matrix.
# - [Colas et al. (2018)](https://arxiv.org/abs/1806.08295) explain how to choose the number of seeds from the effect that you want to detect.
