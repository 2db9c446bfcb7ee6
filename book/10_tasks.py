# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MuJoCo and the spread of bias
#
# The paper's largest study takes its best remedy, RMSProp with the KL term, to five tasks. It also measures the bias directly, as the distance between a biased and an unbiased update from the same start.
# **Does the remedy shrink that distance, and does the distance matter to the return?**

# %% tags=["hide-input"]
from pathlib import Path

import numpy as np
import torch

from rlbias_core import results, views
from rlbias_core.policy import (
    bias_spread,
    collect,
    final_return,
    relative_spread,
    train_policy,
)
from rlbias_core.problems import control
from rlbias_core.statistics import bootstrap
from rlbias_core.views import explorers

study = results.load("results/tasks.npz")
budgets = [c["epochs"] * c["episodes"] * c["max_steps"] for c in study.config.values()]
assert max(budgets) == 1_200_000
explorers.results_explorer(study)

# %% [markdown]
# **Figure 10.1.** Stored runs on five tasks, with five seeds for each arm. `rlbias reproduce tasks` remakes them. With so few seeds the intervals are wide, and cannot allow for a collapse that none of the five met, so look at the single seeds too.
#
# ## The tasks

# %% tags=["hide-input"]
views.Picture(
    Path("results/tasks-strips.png").read_bytes(),
    "Six frames from each task: a pole on a cart, an arm, a swimmer, a hopper and a double pole.",
)

# %% [markdown]
# **Figure 10.2.** One episode of the first seed of "biased, RMSProp + KL", acting on its mean action. Only the single pendulum is solved. The swimmer makes one stroke and stops, and the hopper leans forward until it falls.
#
# These are Gymnasium's v5 tasks, cut at 200 steps; Reacher keeps its own 50. The protocol is that of [Chapter 9](09_corrections.ipynb), with the rates of the paper's Table 1. It is small by modern standards, with no critic and at most 1.2 million steps.
#
# ## Performance


# %%
def final(task, bias, remedy):
    return final_return(study[f"{task}: {bias}, {remedy}"]["returns"])


FIX = "RMSProp + KL"
harm = {
    t: bootstrap(final(t, "unbiased", "SGD") - final(t, "biased", "SGD"))
    for t in control.TASKS
}
cure = {
    t: bootstrap(final(t, "biased", FIX) - final(t, "biased", "SGD"))
    for t in control.TASKS
}
left = {
    t: bootstrap(final(t, "unbiased", FIX) - final(t, "biased", FIX))
    for t in control.TASKS
}

# %% tags=["hide-input"]
rows = [
    (
        t.removesuffix("-v5"),
        f"{final(t, 'biased', 'SGD').mean():.1f}",
        *(f"{each[t]:+.1f}" for each in (harm, cure, left)),
    )
    for t in control.TASKS
]
views.table(
    [
        "task",
        "biased SGD",
        "gain from γᵗ",
        "gain from the remedy",
        "gain from γᵗ, with the remedy",
    ],
    rows,
)

# %%
PENDULUM, REACHER, SWIMMER, HOPPER, DOUBLE = control.TASKS
assert all(each.low < 0 < each.high for each in harm.values())
assert {t for t in harm if harm[t].mean > 0} == {PENDULUM, REACHER}
assert all(each.mean > 0 for each in cure.values())
assert {t for t in cure if cure[t].low > 0} == {DOUBLE}
assert left[REACHER].high < 0
assert all(left[t].low < 0 < left[t].high for t in (PENDULUM, SWIMMER, HOPPER, DOUBLE))

failures = {
    arm: (runs["status"] != "finished").sum() for arm, runs in study.arms.items()
}
assert not any(count for arm, count in failures.items() if FIX in arm)
views.table(
    ["arm", "seeds that collapsed"], [row for row in failures.items() if row[1]]
)

# %% [markdown]
# The paper finds that the bias does severe harm on the pendulum and Reacher. Our means lean that way, through a few collapsed seeds, but five seeds cannot tell either gain from zero. On the other three tasks the means lean the other way, and are unresolved too.
#
# The remedy never collapses, and its mean is higher on all five tasks. But the gain is clear only on the double pendulum: on the other four it is unresolved with five seeds. (On the single pendulum, the 20 seeds of [Chapter 9](09_corrections.ipynb) do resolve it.) With the remedy, $\gamma^t$ loses a little on Reacher. Its effect on the other four, even the large loss on Hopper, cannot be told from zero.
#
# ## The spread of bias
#
# Returns show the bias only after it has built up over a whole run. The paper's Figure 4 sketches a more direct probe. At each epoch of an unbiased SGD run, copy the policy four times. Train each copy for one epoch on the same episodes: biased or unbiased, with SGD or with the remedy.
# Then measure how far the biased copy $\pi'$ is from its unbiased twin $\pi$, by the *expected absolute ratio deviation* over those episodes (the paper's equation 25):
#
# $$
# \mathrm{EARD} = \mathbb{E} \left| \frac{\pi(a \mid s)}{\pi'(a \mid s)} - 1 \right| .
# $$
#
# Call it $\mathrm{dis}_1$ for the remedy and $\mathrm{dis}_2$ for SGD. Their contrast, $\mathrm{dis\%} = (\mathrm{dis}_1 - \mathrm{dis}_2) / (\mathrm{dis}_1 + \mathrm{dis}_2)$, is negative if the remedy feels the bias less. Here is one probe, live:

# %%
config = control.config(epochs=20, weighting="discounted")
run = train_policy(control.PENDULUM, config, seed=0)
assert np.allclose(
    run.returns[:2], study[f"{control.PENDULUM}: unbiased, SGD"]["returns"][0, :2]
)

played = collect(control.PENDULUM, run.policy, 10, max_steps=200)
probe = bias_spread(run.policy, played, config, epoch=20)
contrast = relative_spread(probe.corrected, probe.plain)
print(f"dis₁ = {probe.corrected:.3f}, dis₂ = {probe.plain:.3f}, dis% = {contrast:+.2f}")
print(f"Two unbiased copies, with their samples in another order: {probe.noise:.3f}")

# %% [markdown]
# The last line is our control. Two *unbiased* copies also end apart, if they draw their samples in a different order. So our four copies share one order. The paper does not say whether its copies did. Each also starts with a new optimiser.

# %% tags=["hide-input"]
views.show(
    views.five_tasks(study),
    "For each of five tasks: the four learning curves, the three distances, and dis% over the epochs.",
)

# %% [markdown]
# **Figure 10.3** (Figure 6 of Pan et al.). Left: returns. Middle: the two distances, and the control. Right: dis%. Bands are 95% intervals over five seeds, after a five-epoch moving average. Where the seeds disagree, a band can reach past the values that are possible.
#
# The study stores $\mathrm{dis}_1$ as `corrected`, $\mathrm{dis}_2$ as `plain`, and the control as `noise`. The two `_step` entries say how far each unbiased copy moved from its start.


# %%
def over_seeds(task, first, second):
    """Contrast two distances, as dis% does, and average over each run's epochs."""
    runs = study[f"{task}: unbiased, SGD"]
    return bootstrap(np.nanmean(relative_spread(runs[first], runs[second]), axis=1))


spread = {t: over_seeds(t, "corrected", "plain") for t in control.TASKS}
step = {t: over_seeds(t, "corrected_step", "plain_step") for t in control.TASKS}
noise = {t: over_seeds(t, "noise", "plain") for t in control.TASKS}

# %% tags=["hide-input"]
rows = [
    (t.removesuffix("-v5"), *(f"{each[t]:+.2f}" for each in (spread, step, noise)))
    for t in control.TASKS
]
views.table(
    ["task", "dis%", "remedy's step against SGD's", "sample order against bias"], rows
)

# %%
assert {t for t in spread if spread[t].high < 0} == {DOUBLE}
assert all(spread[t].mean < 0 < spread[t].high for t in (PENDULUM, REACHER))
assert spread[SWIMMER].low > 0 and spread[HOPPER].low < 0 < spread[HOPPER].high
assert all(step[t].low > 0 for t in (SWIMMER, HOPPER, DOUBLE))
assert all(each.mean > 0 for each in noise.values())
assert sum(each.low > 0 for each in noise.values()) == 4

# %% [markdown]
# Each column is a contrast like dis%, averaged over a run: from −1 to 1, and positive if the first thing is the larger.
#
# The paper reports a negative dis% on all five tasks. We find it clearly on one, the double pendulum. On the single pendulum and Reacher the mean is negative, but unresolved with five seeds. On Hopper it cannot be told from zero, and on Swimmer it is positive. The last column gives the scale: in one epoch of SGD, merely reordering the samples moves the policy further than the bias does, and clearly so on four tasks. But that noise averages away over the epochs, and the bias does not.
#
# ### What the distance measures
#
# The middle column suggests that dis% is unfair to the remedy, whose steps are clearly longer on three tasks: twins that go further also end further apart. So divide each distance by its own step. Both analyses in this section were chosen after we saw the results.


# %%
def per_step(task):
    runs = study[f"{task}: unbiased, SGD"]
    with np.errstate(invalid="ignore"):  # an epoch that overflowed has no ratio
        shares = [runs[kind] / runs[f"{kind}_step"] for kind in ("corrected", "plain")]
    return bootstrap(np.nanmean(relative_spread(*shares), axis=1))


fair = {t.removesuffix("-v5"): per_step(t) for t in control.TASKS}
assert all(each.mean < -0.3 and each.high < 0 for each in fair.values())
views.table(
    ["task", "dis%, per length of step"], [(t, f"{x:+.2f}") for t, x in fair.items()]
)

# %% [markdown]
# Now the paper's sign holds on all five: every mean is below −0.3, and every interval below zero. But recall from Chapter 9 that $\gamma^t$ both turns the step and shrinks it. A shorter step in the same direction is a distance too, and RMSProp, which divides by the size of the gradient, cancels just that part.
# The matched control separates them: it has the biased direction, and the unbiased update's weight. We train one epoch of Swimmer from a new network, on ten seeds.


# %%
def after_one_epoch(seed, weighting, **remedy):
    """Return ln π on the epoch's own samples, which the seed fixes."""
    config, seen = control.config(SWIMMER, epochs=1, weighting=weighting, **remedy), []
    run = train_policy(
        SWIMMER, config, seed, watch=lambda *given: seen.append(given[2])
    )
    states, actions = torch.tensor(seen[0].observations), torch.tensor(seen[0].actions)
    return run.policy(states).log_prob(actions).sum(1).detach().numpy()


def distances(seed, **remedy):
    kinds = ("uniform", "matched", "discounted")
    biased, matched, unbiased = (
        after_one_epoch(seed, kind, **remedy) for kind in kinds
    )
    pairs = ((unbiased, biased), (matched, biased), (unbiased, matched))
    return [np.abs(np.expm1(first - second)).mean() for first, second in pairs]


sgd = np.array([distances(seed) for seed in range(10)])
fixed = np.array(
    [distances(seed, optimizer="rmsprop", kl=control.KL) for seed in range(10)]
)

# %% tags=["hide-input"]
names = [
    "the paper's: unbiased to biased",
    "size alone: matched to biased",
    "direction alone: unbiased to matched",
]
views.table(
    ["distance", "SGD", FIX],
    [
        (name, f"{bootstrap(a):.4f}", f"{bootstrap(b):.4f}")
        for name, a, b in zip(names, sgd.T, fixed.T, strict=True)
    ],
)

# %%
assert sgd[:, 1].mean() > sgd[:, 2].mean() and fixed[:, 1].max() < 1e-4
assert bootstrap(fixed[:, 2] - sgd[:, 2]).low > 0

# %% [markdown]
# Under SGD, more of the paper's distance comes from size than from direction. The remedy erases the first part, which was never a bias. The second part is the bias. The remedy does not shrink it: with the remedy's longer steps, it is larger.
#
# ## What held
#
# - **Figure 6's returns hold in part.** The remedy never collapses, and clearly gains on one task; five seeds leave its gain on the other four unresolved. That the bias harms SGD is not shown on any task, at the paper's five seeds.
# - **Figure 6's dis% holds on one task of five.** It is unresolved on three, and has the other sign on Swimmer. Per length of step, it holds on all five.
# - **But dis% does not isolate the bias.** It also counts the shrinking of the step, which RMSProp cancels. And in one epoch, the bias moves the policy less than the order of the samples does.
# - **Our choices.** Those of Chapter 9; the shared order of samples; new optimisers for each probe; and unbiased SGD as the run that is probed.
#
# ## Exercises
#
# Each runs in about a second.
#
# **1.** The unbiased update aims at the discounted return. Score the SGD arms by that. On which tasks does $\gamma^t$ now clearly gain?


# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
def discounted(task, bias):
    return final_return(study[f"{task}: {bias}, SGD"]["discounted_returns"])


gains = {
    t: bootstrap(discounted(t, "unbiased") - discounted(t, "biased"))
    for t in control.TASKS
}
assert all(gain.low < 0 for gain in gains.values())
print("On none.")
views.table(
    ["task", "gain from γᵗ"], [(t, f"{gain:+.1f}") for t, gain in gains.items()]
)

# %% [markdown]
# **2.** What should both distances be at $\gamma = 1$? Check with `bias_spread`.

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
none = bias_spread(run.policy, played, control.config(gamma=1))
assert none.plain == none.corrected == 0 < none.noise
print("Exactly zero, as the copies share one order. The control is not.")
