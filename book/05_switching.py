# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Switching updates
#
# Yin et al. test for a saddle with an experiment. Train with the residual gradient until the loss is nearly zero. Then change one thing, the `.detach()`, and carry on.
# If the point is a saddle of the semi-gradient, training will leave it. **Can we know beforehand that it will leave, and how fast?**

# %% tags=["hide-input"]
from dataclasses import replace

import numpy as np
import torch

from rlbias_core import views
from rlbias_core.landscape import Grid
from rlbias_core.problems import four_states, switching
from rlbias_core.statistics import proportion
from rlbias_core.value import (
    Phase,
    fixed_points,
    linear_q,
    spectrum,
    stability,
    train_q,
    trajectories,
)
from rlbias_core.views import explorers

linear = switching.linear()
batch, gamma = linear.batch, linear.gamma
run = train_q(
    linear.q,
    batch,
    gamma,
    linear.phases,
    watch=lambda q: q.weight.detach().numpy().flatten(),
    watch_every=100,
)

figure, axes = views.panels(3, height=3.1)
views.draw_loss(axes[0], batch, gamma, four_states.box(batch))
views.draw_paths(axes[0], run.watched[:251], "residual")
views.draw_paths(axes[0], run.watched[250:], "semi")
axes[0].get_legend().remove()
views.curves(
    axes[1],
    run.steps,
    dict(zip(["V(s₁)", "V(s₂)", "V(s₃)"], run.values.T, strict=True)),
    xlabel="step",
)
views.draw_history_loss(axes[2], run, xlabel="step")
views.show(
    figure,
    "The residual gradient reaches one solution. After the switch the semi-gradient crosses to the other, the state values change sign and the loss peaks.",
)

# %% [markdown]
# **Figure 5.1** (Figure 6 of Yin et al.). The batch $(s_1, s_1)$ of Chapter 3, from $(-2, 1)$. After 25,000 residual steps (red) the semi-gradient (blue) leaves
# the blue star for the orange one. The state values $V(s) = \max_a Q(s, a)$ change sign, and the loss climbs to a peak on the way.
#
# ## The experiment
#
# `train_q` takes a network, a batch and a list of phases. It records the loss, the state values and the greedy actions at every step.

# %%
q = linear_q(batch, theta=[-2, 1])
phases = [Phase("residual", steps=25_000, lr=0.1), Phase("semi", steps=25_000, lr=0.1)]
history = train_q(q, batch, gamma, phases)

assert history.peak == history.crossings[-1]
print(f"The policy changes at step {history.crossings[-1]:,}, where the loss peaks.")

# %% [markdown]
# The peak has a simple cause. By the paper's Theorem 5.6, proved in Chapter 3, the update runs along the segment between the solutions. There each error $\delta$ is zero at both ends and linear on either side of
# the policy boundary, so it is largest on the boundary.
#
# ## The eigenvalue gives the rate
#
# A **fixed point** is a place where the force vanishes, as it does at every solution. Near one, the displacement along a **mode**, an eigenvector of the force's Jacobian, with eigenvalue $\lambda$ is multiplied by $1 + \eta\lambda$ at each step. The loss is quadratic in the displacement.
# So once the top eigenvalue dominates,
#
# $$
# L_{n+1} = (1 + \eta\lambda)^2 L_n .
# $$
#
# For a network we need $\lambda$ without a matrix of parameters × parameters. Let $G$ have a row $\nabla Q(s, a)$ for each of the $N$ transitions, and let $G'$ have the rows $\nabla \max Q(s', \cdot)$.
# The semi-gradient's force is $-\frac{2}{N} G^\top \delta$. A small move $\Delta\theta$ changes the errors by $(G - \gamma G') \Delta\theta$. So, in time $t = \eta \times \text{steps}$, the errors obey
#
# $$
# \frac{d\delta}{dt} = M \delta, \qquad M = -\frac{2}{N} (G - \gamma G')\, G^\top .
# $$
#
# $M$ is only $N \times N$. Where $\delta = 0$ it has the same non-zero eigenvalues as the force's Jacobian. For the residual gradient the last factor would be $(G - \gamma G')^\top$, and $M$ would have the form $-BB^\top$,
# which has no positive eigenvalue. The semi-gradient has no such protection.
#
# The matrix is not ours. [Achiam, Knight and Abbeel (2019)](https://arxiv.org/abs/1903.08894) analysed deep Q-learning through this linear approximation, in which $GG^\top$ is the *neural tangent kernel*.
# [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) used its top eigenvalue to predict divergence in offline training. We apply it to the saddles of Yin et al.
#
# Here is $M$ for the paper's second experiment: the same batch, and a network with 100 hidden units, which all start alike.

# %%
small = switching.small_network(torch.float64)
q, (residual, semi) = small.q, small.phases
train_q(q, batch, gamma, [residual])


def gradient(value):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(value, [*q.parameters()])]
    )


pairs = zip(torch.tensor(batch.states), batch.actions, strict=True)
G = torch.stack([gradient(q(s)[a]) for s, a in pairs])
G_next = torch.stack([gradient(q(s).max()) for s in torch.tensor(batch.next_states)])
by_hand = np.sort(np.linalg.eigvals(-2 / len(batch) * (G - gamma * G_next) @ G.T))[::-1]
by_hand

# %% [markdown]
# `stability` computes the same, checks that the point is fixed and not on a crease, and gives a verdict. It does so *before* any semi-gradient step is taken.

# %%
report = stability(q, batch, gamma)
assert report.verdict == "saddle" and np.allclose(report.eigenvalues, by_hand)

after = train_q(q, batch, gamma, [semi])
escapes = {
    "linear": (
        history.loss[25_000:],
        0.1,
        fixed_points(batch, gamma)[1].eigenvalues[0].real,
        (2000, 4000),
    ),
    "network": (after.loss, semi.lr, report.eigenvalues[0].real, (1000, 3000)),
}
rows = [
    (name, top, (np.sqrt(loss[b] / loss[a]) ** (1 / (b - a)) - 1) / lr)
    for name, (loss, lr, top, (a, b)) in escapes.items()
]
assert all(abs(measured / top - 1) < 0.02 for _, top, measured in rows)
views.table(["model", "top eigenvalue", "rate measured from the loss"], rows)

# %% tags=["hide-input"]
figure, axes = views.panels(2)
for ax, (name, (loss, lr, top, (a, _))) in zip(axes, escapes.items(), strict=True):
    steps = np.arange(10_000)
    line = loss[a] * (1 + lr * top) ** (2.0 * (steps - a))
    views.curves(
        ax,
        steps,
        {"semi-gradient": loss[:10_000]},
        dashed={"slope from the eigenvalue": np.where(line < 1, line, np.nan)},
        title=name,
        xlabel="steps after the switch",
        ylabel="loss",
        yscale="log",
    )
views.show(
    figure,
    "On a logarithmic axis, both losses climb along the straight line that the eigenvalue predicts.",
)

# %% [markdown]
# **Figure 5.2.** The eigenvalue predicts the rate of escape to within 2%. Only the height of each dashed line is fitted.
#
# ## The paper's network, whole

# %% tags=["hide-input"]
small = switching.small_network(torch.float32)
single = train_q(
    small.q,
    batch,
    gamma,
    small.phases,
    watch=lambda q: spectrum(q, batch, gamma)[0].real,
)
assert (single.values[9_999] > 0).all() and (single.values[-1] < 0).all()
assert (
    np.abs(single.crossings - single.peak).min() <= 2
    and single.watched[-1] < 0 < single.watched[10]
)
explorers.switch_explorer(single)

# %% [markdown]
# **Figure 5.3** (the paper's Figure 7, with the top eigenvalue of $M$ added). Drag the step through the run. The eigenvalue is positive long before the switch; the residual gradient simply does not feel it.
# The run ends at a point with a negative eigenvalue, and stays.
#
# ## One unit, a hundred times
#
# The paper offers this network as evidence from a high dimension. But its hidden units all start with the same weights, so they get the same gradients and stay equal for ever. It is one unit copied a hundred times, and has 6 distinct parameters, not 402.
# What does a network with a hundred *different* units do? We repeat the experiment from 20 of torch's default random starts, with a shorter second phase.

# %%
hidden, output = small.q[0], small.q[2]
units = torch.column_stack([hidden.weight, hidden.bias, output.weight.T])
assert torch.allclose(units, units[0], rtol=1e-4)

others = []
for seed in range(20):
    q = switching.relu_network((1, 100, 2), seed).double()
    first = train_q(q, batch, gamma, [residual])
    top = spectrum(q, batch, gamma)[0].real
    second = train_q(q, batch, gamma, [replace(semi, steps=2000)])
    top = max(top, spectrum(q, batch, gamma)[0].real)
    others.append((first.loss[-1], top, second.loss.max(), second.loss[-1]))

# %% tags=["hide-input"]
at_switch, tops, highest, last = np.transpose(others)
assert sum(p.numel() for p in small.q.parameters()) == 402
assert (tops < -1).all() and (highest < 2 * at_switch).all()
assert (last < at_switch / 1000).all() and 1e-6 < np.median(at_switch) < 1e-4
print(f"Saddles: {np.sum(tops > 0)} of 20, or {proportion(tops > 0):.0%}.")
print(f"At the switch and at the end, no eigenvalue is above {tops.max():.1f}.")
print(f"The median loss is {np.median(at_switch):.0e}, then {np.median(last):.0e}.")

# %% [markdown]
# None stops on a saddle. The residual phase is slower from these starts, and leaves each one short of a solution, where $M$ has no positive eigenvalue. The semi-gradient then finishes the descent: no loss so much as doubles, and each falls a thousandfold. The bracket is a 95% interval for the share of such starts that would find a saddle.
# So Figure 7 shows that a network *can* stop on a saddle, from a start chosen by hand. It does not show that wide networks tend to. [Chapter 13](13_good.ipynb) counts how often they do on other batches.
#
# ## The time of the peak is an accident
#
# An exponential takes a time $\ln(1/\varepsilon) / \lambda$ to grow from size $\varepsilon$. The better the first phase converges, the later the escape. The network's converges until rounding stops it, so its escape depends on the precision.
# The two runs above, `single` (Figure 5.3) and `after` (Figure 5.2), differ only in their precision. We compare them 1,000 steps after the switch, once the decaying mode has died.

# %%
delay = single.peak - 10_000, after.peak
predicted = (
    np.log(single.loss[11_000] / after.loss[1000]) / 2 / np.log1p(semi.lr * by_hand[0])
)
assert delay[1] - delay[0] > 100 and abs(delay[1] - delay[0] - predicted) < 20

rows = [
    ("float32", single.loss[11_000], delay[0]),
    ("float64", after.loss[1000], delay[1]),
]
print(f"The eigenvalue predicts a difference of {predicted:.0f} steps.")
views.table(
    ["precision", "loss 1,000 steps in", "steps from the switch to the peak"], rows
)

# %% [markdown]
# So a replication should match the event and its rate, and not the step at which it happens.
#
# ## Which way does it fall?
#
# A saddle has two ways down. One leads to the other solution. On the other, the target outruns the prediction for ever. The residual phase decides which, by the side from which it approaches.

# %%
plane = Grid(four_states.box(batch).bounds, 48)
stable, saddle = (point.theta for point in fixed_points(batch, gamma))


def run_from(starts, method, steps, lr):
    paths = trajectories(
        batch, gamma, starts, steps=steps, lr=lr, method=method, every=steps
    )
    return paths.theta[..., -1, :], paths.diverged


handed_over, _ = run_from(plane.points, "residual", 25_000, lr=0.1)
end, diverged = run_from(handed_over, "semi", 10_000, lr=1.0)  # four times as far
assert (np.linalg.norm(end[~diverged] - stable, axis=-1) < 0.01).all()
assert (diverged == (handed_over[..., 1] > saddle[1])).all()

# %% tags=["hide-input"]
at_saddle = handed_over[..., 1] > handed_over[..., 0]
fate = np.where(
    diverged,
    "diverges",
    np.where(
        at_saddle, "crosses to the stable solution", "already at the stable solution"
    ),
)
figure, ax = views.panels(height=4.8)
views.draw_regions(ax, plane, fate, xlabel="starting θ(a₁)", ylabel="starting θ(a₂)")
views.draw_solutions(ax, batch, gamma)
ax.plot(-2, 1, "ko")
assert 0.05 < diverged[at_saddle].mean() < 0.5
print(
    f"Of the starts that the residual phase takes to the saddle, {diverged[at_saddle].mean():.0%} then diverge."
)
views.show(
    figure,
    "A map of starts: those at the top diverge, those in the middle cross over, and those below the diagonal were at the stable solution already.",
)

# %% [markdown]
# **Figure 5.4.** The fate of each start under both phases, the second run on until it is decided. The black dot is the paper's start. No start stays at the saddle.
#
# ## What held
#
# - **Figures 6 and 7 hold.** The run leaves, the values move, and the loss peaks where the policy changes.
# - **The saddle need not be inferred.** The $N \times N$ matrix of Achiam et al. and Yue et al. shows it before the switch, and gives the rate of escape.
# - **Figure 7 is not evidence from a high dimension.** Its network is one unit, copied. From random starts, none of 20 stopped on a saddle.
# - **Two more caveats.** The step of the network's peak depends on rounding. And the escape ends well only from one side.
# - **Our choice.** The paper does not give its precision; Figure 5.3 uses torch's default, float32.
#
# ## Exercises
#
# Each runs in under a second.
#
# **1.** Double the residual phase of the linear experiment. From how much further the loss falls, predict how much later after the switch the peak comes.

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# The distance shrinks by a further factor, which the escape must win back at rate λ.
longer = [replace(phases[0], steps=50_000), phases[1]]
patient = train_q(linear_q(batch, [-2, 1]), batch, gamma, longer)
shrunk = np.sqrt(patient.loss[25_000] / patient.loss[50_000])
predicted = np.log(shrunk) / np.log1p(0.1 * escapes["linear"][2])
measured = (patient.peak - 50_000) - (history.peak - 25_000)
assert abs(measured - predicted) < 10
print(f"Predicted {predicted:.0f} steps later; measured {measured}.")

# %% [markdown]
# **2.** Start the experiment from $(0, 4)$. What does `train_q` report, and what is left in the network?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
q = linear_q(batch, [0, 4])
lost = train_q(q, batch, gamma, [phases[0], Phase("semi", 100_000, 0.1)])
assert lost.diverged and q.weight.isfinite().all()
print(
    f"It stops at step {len(lost.loss):,}, keeping the history and the last sound weights."
)
