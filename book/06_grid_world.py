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
# The last experiment of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) looks for the semi-gradient's implicit bias in a network with 1.6 million parameters. As in [Chapter 5](05_switching.ipynb), they train with the residual gradient until the Bellman loss is almost zero, and then switch to the semi-gradient.
# The loss climbs to a peak, and the network moves to a different solution. They show one run, from one pair of random seeds. **Was the first solution a saddle, and does the same happen with other seeds?**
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
# **The switch in the grid world** (Figures 9 and 16 of Yin et al.). The last panel adds the top eigenvalue of Chapter 5's function-space Jacobian $M$; near a solution, a positive value means that the semi-gradient's TD errors grow. Drag the step past the switch at 10,000. The eigenvalue turns positive while the loss is still tiny. Then the loss peaks, every state's value shifts, and some greedy actions change.

# %% [markdown]
# ## The experiment
#
# The environment is Yin et al.'s Example 4.1. The agent moves up, down, left or right on a grid of 19 states, and $\gamma = 0.98$. Entering $s_{15}$ gives a reward of $+1$, and entering $s_{12}$, $s_{13}$ or $s_{14}$ gives $-1$.

# %% tags=["hide-input"]
figure = views.grid_world_diagram()
figure.axes[0].set_title(
    "Grey: the batch has all four actions from this state\n"
    "−1 and +1: the reward for entering this state",
    fontsize=9,
)
views.show(
    figure,
    "A grid of 19 states. The eleven in the batch are grey. Entering any of three "
    "states gives a reward of minus one, and entering one other gives plus one.",
)

# %% [markdown]
# <a id="fig-grid-world"></a>
# **The grid world** (Figure 8 of Yin et al.). The batch has all four actions from each of the eleven grey states: 44 transitions. Every reward that is not shown is −0.01, and an action that would leave the grid keeps the agent where it is. No transition is terminal. Training plays no episodes, so the label *start* and the white states play no part.

# %% [markdown]
# The network's input for each state is a random unit vector of 15 numbers, the state's *embedding*. One seed draws the embeddings, and another the initial weights. The network has three hidden ReLU layers, of 512, 1024 and 1024 units.
# It takes 10,000 residual-gradient steps with momentum, and then 15,000 semi-gradient steps without.
#
# This batch does not determine the values. It has transitions *into* $s_{12}, \dots, s_{15}$ but none out of them, so their values appear in the targets, and nothing says what they should be. Each choice of those four values gives a different solution, with zero loss.
# Which solution training reaches is therefore a matter of the update's implicit bias. The semi-gradient might even diverge, since all three parts of [the deadly triad](01_bellman_loss.ipynb#the-deadly-triad) are present.
#
# We look for [Chapter 5's three signs of an escape](05_switching.ipynb#the-experiment): a peak in the loss, a shift in the state values, and a change of greedy policy at the peak.
# In the code, `run` is the history of the run above, on `batch` with the discount `gamma`. The switch is at step `switch`, and `q_at_switch` is a copy of the network at that step.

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
figure, (upper, lower) = views.panels(1, 2, height=2.5, sharex=True)
around = (run.peak - 1500, run.peak + 1500)
views.draw_history_loss(upper, run, ylim=(peak / 1e3, 3 * peak))
upper.lines[0].remove()  # the residual-gradient phase is over before this window
views.style.finish(upper, "Few greedy actions change around the peak")
moves = list(switching.MOVES)
views.draw_greedy(lower, run, moves, xlim=around, xlabel="training step")
lower.axvline(run.peak, color=views.style.INK, linestyle=":")
views.show(figure, "The loss and each state's greedy action, around the peak.")

# %% [markdown]
# <a id="fig-grid-peak"></a>
# **The steps around the peak** (Figure 9a of Yin et al.). Each band shows one state's greedy action, so a change of colour along it is a change of policy. The exact steps depend on rounding, and differ between machines.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(batch) == 44
assert round(sum(p.numel() for p in world.q.parameters()) / 1e6, 1) == 1.6

assert low < 1e-9 and peak > 1e-5 and run.loss[-1] < peak / 100
assert after > before + 1
assert (run.crossings > switch).any()
assert run.watched[-1] < 0 < run.watched[run.watched_steps > switch].max()

# %% [markdown]
# All three signs are present. Yin et al. point to the change of policy at the peak. But in [the whole run](#fig-grid-switch) the policy also changes far from the peak, so this sign is weaker evidence than it was in Chapter 5. The top eigenvalue is clearer: it drops below zero at the peak.
#
# ## A saddle at a non-differentiable point
#
# Chapter 5 detected its saddle before the switch, from the function-space Jacobian $M$ of [the TD errors' equation](05_switching.ipynb#eq-error-matrix), following [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) and [Yue et al. (2023)](https://arxiv.org/abs/2310.04411).
# That matrix is built from the prediction gradients $G$ and the target gradients $G'$, and has one row for each transition. So here it is only 44 × 44, despite the network's size. We compute its top eigenvalue at the switch.

# %%
from rlbias_core.value import stability

report = stability(q_at_switch, batch, gamma, flow_steps=3000)
print(f"Top eigenvalue at the switch: {report.eigenvalues[0].real:+.4f}")

# %% [markdown]
# The top eigenvalue is negative, so the solution looks stable, and yet the run leaves it. The explanation is that [Chapter 5's proposition](05_switching.ipynb#thm-error-matrix) needs the predictions and the targets to be differentiable.
# This solution is a **non-differentiable point**, where their gradients jump. That can happen in two ways.
#
# - Two actions tie for the maximum in a next state. Then $\nabla \max_{a'} Q(s', a')$, a row of $G'$, depends on which of them we call greedy.
# - A ReLU's input is zero, where its slope jumps from 0 to 1. Then rows of both $G$ and $G'$ depend on which slope we take.
#
# Ties are easy to look for. In each next state we compute the greedy action's *lead*: its value minus that of the second-best action.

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
# Random parameters would hardly ever give a tie, or a ReLU input of zero. Trained parameters can, for two reasons. One is the grid itself. From $s_1, \dots, s_4$, going right and going down begin equally short routes to $s_{15}$, so at this solution those two actions have almost equal values.
#
# The other reason is gradient descent. The loss is non-differentiable along many surfaces, and [some of those are the floors of valleys](01_bellman_loss.ipynb#which-force-is-continuous). Gradient descent can fall into such a valley and slide along it. At the switch, this run lies on hundreds of the surfaces at once.
#
# The surfaces divide the parameters into **linear regions**. Within one region, every ReLU stays on or off and every greedy action stays the same, so each value is a linear function of the embedding and a smooth function of the parameters.
# Many regions meet at our solution, and each has its own $M$. The one that we happened to compute says nothing about the region that the update will enter.
#
# For that reason, `stability` never calls a non-differentiable point "stable". It perturbs a copy of the network slightly, follows the semi-gradient for up to `flow_steps` steps, and reports what happened.

# %%
print(report.verdict)
print(report.reason)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert report.eigenvalues[0].real < 0
assert report.on_kink and report.ties > 0 and report.bends > 200
assert leads.min() < 1e-4
from_top_row = q_at_switch(torch.tensor(batch.states[:16:4], dtype=torch.float32))
_, down, _, right = from_top_row.T
assert torch.allclose(down, right, atol=1e-3)
assert report.verdict == "saddle"
assert report.flow.top[-1] > 0 and report.flow.loss.max() < 1e-7

# %% [markdown]
# The copy moves into a linear region whose $M$ has a positive eigenvalue, while its loss is still below $10^{-7}$. So the solution is unstable, as Yin et al. conclude, but the positive eigenvalue belongs to a neighbouring region.
# We had to follow the update to find it. The one Jacobian at the solution would have given the opposite verdict.
#
# ## How often does it happen?
#
# One run shows that an escape *can* happen. To learn how often, we repeated the experiment with 20 other pairs of seeds for the embeddings and the initial weights, from $(0, 0)$ to $(19, 19)$.
#
# We fixed the seeds and the criterion beforehand. A run has **escaped** if two things happen after the switch: its loss rises a hundredfold, to above $10^{-8}$, and some state's value changes by more than 0.1.
# The runs are stored with the package, and `rlbias reproduce escapes` remakes them. Below, `others` maps the name of each stored measure to an array, with one entry for each of the 20 runs.

# %%
from rlbias_core import results
from rlbias_core.experiments import escaped

study = results.load(results.STORED / "escapes.npz")
others = study["others"]
gone = escaped(others)
print(f"{gone.sum()} of {len(gone)} escaped.")

# %% [markdown]
# But Yin et al.'s claim is about leaving a *solution*, and not every run had reached one. At the switch, the runs fall into two groups, which we separated only after seeing the results.
# Nine have a loss below $10^{-9}$, like Yin et al.'s run. The other eleven still have a loss above $10^{-7}$, and `stability` calls them "not a fixed point". The run that escaped is one of these eleven. So we count again among the nine.

# %%
from rlbias_core.statistics import proportion

solved = others["verdict"] != "not a fixed point"
print(f"{solved.sum()} of the 20 reached a solution.")
print(f"{gone[solved].sum()} of those escaped: {proportion(gone[solved]):.0%}.")

# %% [markdown]
# The count that bears on the claim is **0 of 9**. The 95% confidence interval for the probability of an escape, in brackets, is wide. Nine runs show that most do not escape, but not that an escape is rare.

# %% tags=["hide-input"]
paper = study["paper"]
figure = views.escape_study(study, {"paper": escaped(paper), "others": gone})
left, right = figure.axes
left.set_title("Two of 21 runs escape", fontsize=10, pad=18)
right.set_title("Only the escaping runs have large eigenvalues", fontsize=10, pad=18)
views.style.label_at(left, (6000, 1e-4), "no solution yet")
views.style.label_at(left, (2500, 3e-13), "reached a\nsolution")
views.show(
    figure,
    "Of 21 runs, only that of Yin et al. and one other have a loss that rises a "
    "hundredfold after the switch, and only their eigenvalues rise well above zero.",
)

# %% [markdown]
# <a id="fig-grid-escapes"></a>
# **All 21 stored runs.** Two meet the criterion for an escape: the run with Yin et al.'s seeds, and one that had not reached a solution. In the other runs the loss can also jump at the switch, but less than fiftyfold, and no state's value changes by 0.1.

# %% [markdown]
# Could we have predicted which runs would escape? The table groups the 20 other runs by the verdict of `stability` at the switch, and by the top eigenvalue of $M$, recorded every 250 steps from the switch on. A run can count in several rows.

# %% tags=["hide-input"]
top = others["top"]  # runs × times, from the switch on
signs = {
    "verdict: undecided": others["verdict"] == "undecided",
    "verdict: not a fixed point": ~solved,
    "top eigenvalue positive at the switch": top[:, 0] > 0,
    "top eigenvalue positive at some later step": (top[:, 1:] > 0).any(1),
    "top eigenvalue never positive": (top <= 0).all(1),
}
rows = [(name, seen.sum(), gone[seen].sum()) for name, seen in signs.items()]
views.table(["among the 20", "runs", "escaped"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# The stored run with Yin et al.'s seeds is the one that we ran above.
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
# The nine runs that reached a solution are all at non-differentiable points. `stability` followed the update from each, and did not see it leave, so its verdict is "undecided".
#
# The top eigenvalue at the switch does not predict an escape. It was negative in both runs that escaped (Yin et al.'s, and one of these 20), and positive in two runs that did not.
# The two escaping runs did have by far the largest eigenvalues later, but only once they were leaving. So here the eigenvalue describes an escape in progress. Two escapes are too few to test it as a forecast.
#
# ## What held
#
# - **Yin et al.'s Figures 9 and 16 hold** with their seeds: the loss peaks, the state values shift and the greedy policy changes.
# - **The solution acts as a saddle, but is a non-differentiable point.** The Jacobian computed there looks stable. The update moves from it into a neighbouring linear region whose Jacobian is not.
# - **Most runs do not escape.** Of nine other runs that reached a solution, none left it, which rules out a probability above about a third. Yin et al. claim only that such a saddle exists. [Chapter 14](14_good.ipynb) asks what causes an escape, and makes all 20 runs escape.
# - **Our choices.** Yin et al.'s text gives neither the reward of −0.01 nor the lack of momentum in the second phase; both follow their published code. The criterion for an escape is ours, and so is the decision to set aside the runs that reached no solution.
#
# That completes our replication of Yin et al. The stop-gradient on the target does not move the solutions, but it changes which of them are stable. That preference is Q-learning's implicit bias.
# [Chapter 7](07_alias.ipynb) turns to the policy gradient, whose usual update also treats part of its objective as a constant.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# Suppose that each run escapes with probability $p$, and that none of $n$ runs does. The upper end of the 95% confidence interval is the $p$ for which that outcome has a probability of 2.5%. Find it for $n = 9$. How many runs with no escape would bring it below 5%?

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The runs are independent, so the probability that none escapes is $(1 - p)^n$. Setting that to 0.025 gives
#
# $$
# p = 1 - 0.025^{1/n} ,
# $$
#
# which is 34% for $n = 9$. For $p < 0.05$ we need $0.95^n < 0.025$, so $n > \ln 0.025 \,/ \ln 0.95$.


# %%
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
# Write the criterion for an escape, and compare it with `escaped`. It needs three stored measures from after the switch: `rise`, the factor by which the loss rose; `peak_loss`, the loss at its peak; and `shift`, the largest change in a state's value.
# Does the number of escapes depend on our thresholds? Vary the threshold for `rise` from 50 to 10,000, and that for `shift` from 0.1 to 1.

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
# Many linear regions meet at `q_at_switch`, and we computed $M$ in only one of them. Would a region chosen at random have shown the saddle? Perturb the network's parameters at random ten times, by one part in $10^4$, and compute the top eigenvalue each time with `spectrum`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Usually not: the median of the ten top eigenvalues is negative. The update finds an unstable region that random perturbations tend to miss.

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
print(f"{np.sum(tops < 0)} of the 10 top eigenvalues are negative.")

# %% [markdown]
# ## Further reading
#
# - [Laurent and von Brecht (2017)](https://arxiv.org/abs/1712.10132) prove, for ReLU networks with a hinge loss, that every local minimum is a non-differentiable point unless the loss is flat there. Our loss is different, but their result suggests why such points are common.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) show that a batch with missing transitions can have a whole family of solutions, as ours does, and that they can have the wrong values.
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show how a few runs can mislead in deep reinforcement learning, and argue for reporting confidence intervals.
