# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The grid world
#
# The last experiment of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) repeats the switch of [Chapter 5](05_switching.ipynb) with 1.6 million parameters, on one pair of seeds. The loss falls almost to zero, lies still, and then jumps.
# **Is that a saddle, and does it happen for other seeds?**
#
# The run below is at full size, and takes a minute or two.

# %% tags=["hide-input"]
import copy
import itertools

import numpy as np

from rlbias_core import views
from rlbias_core.problems import switching
from rlbias_core.value import spectrum, train_q
from rlbias_core.views import explorers

world = switching.grid_world()
batch = world.batch
gamma = world.gamma
switch = world.phases[0].steps
watched_steps = itertools.count(0, 250)
copies = []


def watch(q):
    """Return the top eigenvalue, and keep a copy of the network at the switch."""
    if next(watched_steps) == switch:
        copies.append(copy.deepcopy(q))
    return spectrum(q, batch, gamma)[0].real


run = train_q(world.q, batch, gamma, world.phases, watch=watch, watch_every=250)
(q_at_switch,) = copies
explorers.switch_explorer(run, list(switching.MOVES))

# %% [markdown]
# <a id="fig-grid-switch"></a>
# **The switch in the grid world** (Figures 9 and 16 of Yin et al., with the top eigenvalue of Chapter 5's matrix $M$ added). Drag the step past 10,000. The eigenvalue turns positive while the loss is still tiny. Then the loss peaks, every state's value moves, and some greedy actions change.

# %% [markdown]
# ## The experiment
#
# The world is the paper's Example 4.1. The agent moves up, down, left or right on a small grid. Entering one cell pays $+1$, and entering any of three others pays $-1$.

# %% tags=["hide-input"]
views.show(
    views.grid_world_diagram(),
    "A grid of 19 states. The eleven in the batch are grey. Three cells pay minus "
    "one, and one pays plus one.",
)

# %% [markdown]
# <a id="fig-grid-world"></a>
# **The grid world** (the paper's Figure 8). The batch holds all four moves from each grey state: 44 transitions. A move off the edge stays put, and a move into an unmarked cell pays −0.01.

# %% [markdown]
# The network sees each state as a random unit vector of 15 numbers, its *embedding*. It has three hidden ReLU layers, of 512, 1024 and 1024 units, and $\gamma = 0.98$. It takes 10,000 residual steps with momentum, then 15,000 plain semi-gradient steps.
#
# Notice that the batch leads *into* $s_{12}, \dots, s_{15}$ but never out of them. Their values appear in the targets, and no transition says what they should be.
# All three parts of [the deadly triad](01_bellman_loss.ipynb#the-deadly-triad) are here. There is also a whole family of solutions, one for each choice of those values, and the update is free to drift among them.
#
# The first cell has left us the problem's `batch` and `gamma`, the run's history `run`, the step of the `switch`, and `q_at_switch`, a copy of the network at that step.
# We look in the history for the three marks of [Chapter 5](05_switching.ipynb#the-experiment): a peak in the loss, a shift in the values, and a change of policy.

# %%
import numpy as np

low = run.loss[switch : run.peak].min()
peak = run.loss[run.peak]
print(f"The loss rises from {low:.0e} to {peak:.0e} at step {run.peak:,}.")

before = run.values[switch, 0]
after = run.values[-1, 0]
print(f"V(s₁) goes from {before:.2f} to {after:.2f}.")

nearest_change = np.abs(run.crossings - run.peak).min()
print(f"A greedy action changes {nearest_change} steps from the peak.")

# %% tags=["hide-input"]
figure, (upper, lower) = views.panels(1, 2, height=2.3, sharex=True)
around = (run.peak - 1500, run.peak + 1500)
views.draw_history_loss(upper, run, ylim=(peak / 1e3, 3 * peak))
upper.lines[0].remove()  # the residual phase ends before this window
views.style.legend(upper)
views.draw_greedy(lower, run, list(switching.MOVES), xlim=around, xlabel="step")
views.show(figure, "The loss and each state's greedy action, around the peak.")

# %% [markdown]
# <a id="fig-grid-peak"></a>
# **The steps around the peak** (the paper's Figure 9a). The loss, and each state's greedy action. The steps depend on rounding, so they differ between machines.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(batch) == 44
assert round(sum(p.numel() for p in world.q.parameters()) / 1e6, 1) == 1.6

assert low < 1e-9 and peak > 1e-5 and run.loss[-1] < peak / 100
assert after > before + 1
assert (run.crossings > switch).any()
assert run.watched[-1] < 0 < run.watched[run.watched_steps > switch].max()

# %% [markdown]
# All three marks are there. The paper points to the change of policy at the peak. But [the whole run](#fig-grid-switch) has others far from the peak, so that is weaker evidence than in Chapter 5. The eigenvalue, which drops below zero at the peak, is clearer.
#
# ## A saddle that hides
#
# [Chapter 5](05_switching.ipynb) saw its saddle coming, in the matrix $M$ of [the errors' equation](05_switching.ipynb#eq-error-matrix), which we took from [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) and [Yue et al. (2023)](https://arxiv.org/abs/2310.04411).
# It is made of $G$, the gradients of the predictions, and $G'$, those of the next states' values. Here it is only 44 × 44, for all the network's size. At the switch it says something surprising:

# %%
from rlbias_core.value import stability

report = stability(q_at_switch, batch, gamma, flow_steps=3000)
print(f"Top eigenvalue at the switch: {report.eigenvalues[0].real:+.4f}")

# %% [markdown]
# Every eigenvalue is negative, and yet the run leaves. The catch is a hypothesis of [the proposition about that matrix](05_switching.ipynb#thm-error-matrix): $M$ is made of derivatives, and this point sits where they jump. We call such a place a **kink**. There are two kinds:
#
# - Two actions tie in a next state. Then $\nabla \max Q(s', \cdot)$, a row of $G'$, depends on the side from which we look.
# - A ReLU's input is zero. Then rows of both $G$ and $G'$ do.
#
# The first kind is easy to look for. In each next state, we take the lead of the best action over the second best.

# %%
import torch

next_states = np.unique(batch.next_states, axis=0)
with torch.no_grad():
    values = q_at_switch(torch.tensor(next_states, dtype=torch.float32))
best, second_best = values.topk(2).values.T
leads = best - second_best
print(f"The smallest lead is {leads.min():.0e}, and the largest {leads.max():.0e}.")
print(f"stability counts {report.ties} ties, and {report.bends} ReLU inputs at zero.")

# %% [markdown]
# Values chosen at random would hardly ever tie. But these were chosen by gradient descent. The loss has creases, and [some are valleys](01_bellman_loss.ipynb#which-force-is-continuous). Descent can fall into one and slide along it, and in a large network there are a great many.
#
# This run ended on hundreds at once. Many smooth pieces of the network meet there, and each piece has its own $M$. One of them tells us nothing about the piece that the update will enter.
#
# So `stability` never says "stable" on a kink. It nudges a copy of the network, follows the update for up to `flow_steps` steps, and reports what it saw.

# %%
print(report.verdict)
print(report.reason)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert report.eigenvalues[0].real < 0
assert report.on_kink and report.ties > 0 and report.bends > 200
assert leads.min() < 1e-4
assert report.verdict == "saddle"
assert report.flow.top[-1] > 0 and report.flow.loss.max() < 1e-7

# %% [markdown]
# The copy slides off the kinks, into a piece with a positive eigenvalue, while its loss is still below $10^{-7}$. So the point is unstable, as the paper concludes, though not through an eigenvalue of its own.
# We had to follow the update to see it, and one Jacobian would have said the opposite.
#
# ## How often does it happen?
#
# One run shows that a thing *can* happen. To learn how often, we repeated the experiment with 20 other pairs of seeds for the embeddings and the network, $(0, 0)$ to $(19, 19)$.
#
# The seeds and the criterion were fixed beforehand. A run has **escaped** if, after the switch, its loss rises a hundredfold, to above $10^{-8}$, and some state's value moves by 0.1.
# The runs are stored with the package, and `rlbias reproduce escapes` remakes them. Each measure is an array with one entry for each run.

# %%
from rlbias_core import results
from rlbias_core.experiments import escaped

study = results.load(results.STORED / "escapes.npz")
others = study["others"]
gone = escaped(others)
print(f"{gone.sum()} of {len(gone)} escaped.")

# %% [markdown]
# But the paper's claim is about leaving a *solution*, and not every run had reached one. The runs fall into two groups, which we separated only afterwards.
# At the switch, nine have a loss below $10^{-9}$, like the paper's. The other eleven, with the one that escaped, are still above $10^{-7}$, and `stability` calls them "not a fixed point". So we count again among the nine.

# %%
from rlbias_core.statistics import proportion

solved = others["verdict"] != "not a fixed point"
print(f"{solved.sum()} of the 20 reached a solution.")
print(f"{gone[solved].sum()} of those escaped: {proportion(gone[solved]):.0%}.")

# %% [markdown]
# The figure that bears on the claim is **0 of 9**. Its 95% interval, in brackets, is wide: nine runs show that an escape is not the rule, but not that it is rare.

# %% tags=["hide-input"]
paper = study["paper"]
views.show(
    views.escape_study(study, {"paper": escaped(paper), "others": gone}),
    "Of 21 runs, only the paper's and one other have a loss that rises a hundredfold "
    "after the switch, and only their eigenvalues rise well above zero.",
)

# %% [markdown]
# <a id="fig-grid-escapes"></a>
# **All 21 stored runs.** Two meet the criterion: the paper's, and one that had not reached a solution. The loss of a run that stayed can also jump at the switch, but less than fiftyfold, and none of its values moves by 0.1.

# %% [markdown]
# Could we have told which? The table sorts the 20 runs by what was known at the switch, and by what came soon after. The top eigenvalue was recorded every 250 steps.

# %% tags=["hide-input"]
top = others["top"]  # runs × times, from the switch on
signs = {
    "verdict: undecided": others["verdict"] == "undecided",
    "verdict: not a fixed point": ~solved,
    "M has a positive eigenvalue at the switch": top[:, 0] > 0,
    "M has one at any later time": (top[:, 1:] > 0).any(1),
    "M never has one": (top <= 0).all(1),
}
rows = [(name, seen.sum(), gone[seen].sum()) for name, seen in signs.items()]
views.table(["among the 20", "runs", "escaped"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# The stored run at the paper's seeds is the one that we ran above.
assert np.allclose(paper["first_losses"][0], run.loss[:11], rtol=1e-3)

assert escaped(paper).all() and gone.sum() == 1 and not others["diverged"].any()
assert others["rise"][~gone].max() < 50 and others["shift"][~gone].max() < 0.1

loss_at_switch = others["loss"][:, switch // 25]  # every 25th loss is stored
assert loss_at_switch[solved].max() < 1e-9 and loss_at_switch[~solved].min() > 1e-7
assert solved.sum() == 9 and not gone[solved].any()
assert round(float(proportion(gone[solved]).high), 2) == 0.34

assert [row[1:] for row in rows] == [(9, 0), (11, 1), (2, 0), (3, 1), (16, 0)]
assert top[gone, 0] < 0 and paper["top"][0, 0] < 0
assert min(top[gone].max(), paper["top"].max()) > 5 * top[~gone].max()

# %% [markdown]
# The nine that reached a solution all stop on kinks, from which `stability` saw no way out. It calls them undecided.
#
# The top eigenvalue at the switch does not predict the escape. It was negative in both runs that escaped (the paper's, and one of these 20), and positive in two that stayed. The two that escaped later had by far the largest eigenvalues, but that was as they left.
# So the eigenvalue describes the escape, and two escapes are too few to test it as a forecast.
#
# ## What held
#
# - **The paper's Figures 9 and 16 hold**, at its seeds: the loss peaks, the values shift and the policy changes.
# - **The point acts as a saddle, but sits on a kink.** Its own Jacobian looks stable. The update slides from it to a nearby piece that is not.
# - **It is not the rule.** Of nine other runs that reached a solution, none left it, which rules out a rate above about a third. The paper claims only that such a saddle exists. [Chapter 14](14_good.ipynb) asks why, and makes all 20 escape.
# - **Our choices.** The step reward and the lack of momentum in the second phase are not in the paper's text, and follow the authors' published code. The criterion for an escape is ours, and so is setting aside the runs that reached no solution.
#
# That ends the first paper. Holding the target still does not move the solutions, but it changes which of them training can keep. [Chapter 7](07_alias.ipynb) turns to the policy gradient, which holds something else still.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Suppose that each run escapes with chance $p$, and that none of $n$ runs does. The top of the 95% interval is the $p$ for which that outcome has a chance of 2.5%. Find it for $n = 9$. How many runs with no escape would bring it below 5%?

# %% [markdown] tags=["fold"]
# #### Answer


# %%
# The runs are independent, so none escapes with chance (1 − p)ⁿ.
# Set that to 0.025. Then p = 1 − 0.025^(1/n).
# For p < 0.05 we need 0.95ⁿ < 0.025, so n > ln 0.025 / ln 0.95.
def top_of_interval(n):
    return float(proportion(np.zeros(n, dtype=bool)).high)


for_nine = 1 - 0.025 ** (1 / 9)
needed = int(np.ceil(np.log(0.025) / np.log(0.95)))
assert np.isclose(for_nine, top_of_interval(9))
assert top_of_interval(needed) < 0.05 < top_of_interval(needed - 1)
print(f"Nine runs give {for_nine:.0%}. It takes {needed} to get below 5%.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the criterion for an escape, from the stored measures `rise`, `peak_loss` and `shift`, and compare it with `escaped`. Does the count depend on our thresholds? Vary the rise of the loss from 50 to 10,000, and the move of the values from 0.1 to 1.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def has_escaped(runs, rise=100, shift=0.1):
    loss_jumped = (runs["rise"] >= rise) & (runs["peak_loss"] > 1e-8)
    return loss_jumped & (runs["shift"] > shift)


assert np.array_equal(has_escaped(others), escaped(others))
counts = set()
for rise in (50, 1e3, 1e4):
    for shift in (0.1, 0.3, 1):
        counts.add(has_escaped(others, rise, shift).sum())
assert counts == {1}
print("No: the count is 1 every time.")

# %% [markdown]
# ### Exercise 3: explore
#
# Perhaps the negative eigenvalue at the switch was bad luck in how the ties were broken. Nudge the network at random ten times, by one part in $10^4$, and look again with `spectrum`.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
generator = torch.Generator().manual_seed(0)
tops = np.zeros(10)
for trial in range(10):
    nudged = copy.deepcopy(q_at_switch)
    with torch.no_grad():
        for parameter in nudged.parameters():
            parameter *= 1 + 1e-4 * torch.randn(parameter.shape, generator=generator)
    tops[trial] = spectrum(nudged, batch, gamma)[0].real
assert np.median(tops) < 0
print(f"{np.sum(tops < 0)} of 10 are negative.")
print("The update finds a piece that random directions tend to miss.")

# %% [markdown]
# ## Further reading
#
# - [Laurent and von Brecht (2017)](https://arxiv.org/abs/1712.10132) prove, for ReLU networks with a hinge loss, that every local minimum is on a kink unless the loss is flat there. Our loss is different, but their result suggests why kinks are no rarity.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) show that a batch with missing transitions can have a whole family of solutions, as ours does, and that they can have the wrong values.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how a few runs can mislead in deep reinforcement learning, and argue for reporting intervals.
