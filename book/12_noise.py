# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Real noise and escape times
#
# Part I drew its landscapes with a noise that we added ourselves, and ended on a density that depends on the box. Q-learning has a noise of its own, and no box. **How long does it stay at a stable solution?**
# Below, a hundred runs start at the stable solution of the paper's example. Each step uses one transition, with a noisy reward. Press Play. Then lower the step size by one notch, and see what happens to the time.

# %% tags=["hide-input"]
import copy
import warnings

import numpy as np
import torch
from scipy.optimize import minimize

from rlbias_core import views
from rlbias_core.landscape import (
    Grid,
    LandscapeWarning,
    first_passage,
    solve_landscape,
)
from rlbias_core.problems import four_states
from rlbias_core.problems.sampled import SampledQ
from rlbias_core.statistics import bootstrap, proportion
from rlbias_core.value import (
    Phase,
    TDUpdate,
    fixed_points,
    linear_force,
    linear_q,
    train_update,
)
from rlbias_core.views import explorers

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
force = linear_force(batch, gamma)
stable, saddle = (point.theta for point in fixed_points(batch, gamma))

explorers.escape_explorer()

# %% [markdown]
# **Figure 12.1.** The runs are simulated in your browser. They wander around the orange star until, one by one, they cross the saddle and diverge. The dashed curve is fitted to nothing: it assumes a steady rate of escape, with the mean time that this chapter computes.
#
# ## The noise of one sample
#
# The batch is that of the paper's Figure 4, from [Chapter 3](03_saddles.ipynb). It has one row for each action, and both rows have the feature $\phi = 0.1$. A step draws one row $i$, adds Gaussian noise of standard deviation $\kappa$ to its reward, and moves that row's parameter with step size $\eta$:
#
# $$
# \Delta\theta_i = -2 \eta \phi\, (\delta_i - \kappa \xi), \qquad \xi \sim \mathcal{N}(0, 1) .
# $$
#
# Here $\delta_i$ is the row's error without the noise. Our step sizes look large only because the feature is small: a step removes the share $2 \eta \phi^2$ of the distance to its target, which is 2% at $\eta = 1$.
#
# Each row is drawn half of the time, so the mean and the mean square of a step are
#
# $$
# \mathbb{E}\, \Delta\theta_i = -\eta \phi \delta_i = \eta F_i, \qquad \mathbb{E}\, \Delta\theta_i^2 = 2 \eta^2 \phi^2 (\delta_i^2 + \kappa^2) .
# $$
#
# A step never moves both parameters, so $\mathbb{E}\, \Delta\theta_1 \Delta\theta_2 = 0$. Now let one step take the time $\eta$. In that time, a diffusion like that of [Chapter 2](02_landscape.ipynb) moves by $\eta F_i$ on average, and its noise has the mean square $2 D_i \eta$. The two match if
#
# $$
# d\theta_i = F_i\, dt + \sqrt{2 D_i(\theta)}\, dW_i, \qquad D_i(\theta) = \eta\, \phi^2 \big(\delta_i(\theta)^2 + \kappa^2\big) .
# $$
#
# So the paper's constant $\sigma$ becomes a function. It grows with the step size, with the rewards' noise, and with the error. A step's noise is set by where it starts, which is called Itô's convention. (Exercise 1 shows why we matched the mean square, and not the variance.)
#
# `solve_landscape` takes the shape of the noise as `diffusion`, and multiplies it by `sigma`. At a solution $\delta = 0$, so $\eta = 10$ and $\kappa = 0.2$ give $D = 0.004$ there, which is about the paper's $\sigma = 2^{-8}$.


# %%
def shape(theta, kappa=0.2):
    phi = batch.states[:, 0]
    best_next = batch.next_states[:, 0] * theta.max(-1, keepdims=True)
    delta = phi * theta - batch.rewards - gamma * best_next
    return phi**2 * (delta**2 + kappa**2)


box = four_states.box(batch)
papers = solve_landscape(force, box, sigma=2**-8)
real = solve_landscape(force, box, sigma=10, diffusion=shape)

# %% tags=["hide-input"]
assert np.allclose(
    shape(box.points), SampledQ(batch, gamma, 10, 0.2).diffusion(box.points)
)
passes = [
    land.potential[box.cell_of(saddle)] - land.potential[box.cell_of(stable)]
    for land in (papers, real)
]
assert np.round(passes, 1).tolist() == [7.6, 6.1]
assert [round(land.potential.max()) for land in (papers, real)] == [60, 20]
figure, axes = views.panels(2, height=4.1)
titles = ("U, with the paper's constant noise", "U, with Q-learning's own noise")
for ax, land, title in zip(axes, (papers, real), titles, strict=True):
    views.draw_field(ax, box, land.potential, title, high=papers.potential.max())
    views.draw_solutions(ax, batch, gamma)
views.show(
    figure,
    "The two landscapes have the same basin and saddle. With Q-learning's own noise the far slopes are much lower.",
)

# %% [markdown]
# **Figure 12.2** (left: Figure 4b of Yin et al.). The two share their contour levels. The basin and the saddle keep their places. Away from the solutions the errors are large, and so is $D$, which flattens the slopes: the saddle's height falls from 7.6 to 6.1, and the highest corner's from 60 to 20. The next section tests this diffusion, and finds that it overdoes the flattening.
#
# ## How long it stays
#
# Say that a run has **escaped** when it enters the region $\theta(a_2) > 7$, well beyond the saddle. We call such a region an **exit**. (The code's word is `targets`, which has nothing to do with Q-learning's.) Let $T(\theta)$ be the mean time to get there from $\theta$. After a short time $dt$, the run has used up $dt$ and stands somewhere else, so $T(\theta) = dt + \mathbb{E}\, T(\theta + d\theta)$. Expand $T$ to second order:
#
# $$
# F \cdot \nabla T + \sum_i D_i \frac{\partial^2 T}{\partial \theta_i^2} = -1, \qquad T = 0 \text{ in the exit.}
# $$
#
# `first_passage` solves this on a grid, by the same elimination as the landscape. It returns $\ln T$, because $T$ can be far too large for a float. `SampledQ` holds the force and the noise that we derived, and can also take the real steps, so we can check one against the other.

# %%
grid = Grid([(-16, 16), (-20, 8)], cells=(160, 140))
escaped = grid.points[..., 1] > 7


def predicted_steps(learner):
    passage = first_passage(
        learner.force, grid, learner.lr, [escaped], diffusion=learner.diffusion
    )
    return np.exp(passage.log_time[grid.cell_of(stable)]) / learner.lr


def simulated_steps(learner, runs=2000):
    return learner.run(np.tile(stable, (runs, 1)), grid, [escaped]).steps


learner = SampledQ(batch, gamma, lr=4, reward_noise=0.6)
print(f"Predicted: {predicted_steps(learner):,.0f} steps.")
print(f"Simulated: {bootstrap(simulated_steps(learner)):,.0f}.")

# %% [markdown]
# The bracket is a 95% interval. Here is the mean number of steps at six settings, which we chose to show both where the prediction works and where it fails. For comparison we add the paper's kind of noise, a constant $\sigma = \eta \phi^2 \kappa^2$.

# %% tags=["hide-input"]
rows = []
ratios = []
for lr, kappa in [(1, 1.0), (2, 0.8), (4, 0.6), (16, 0.3), (8, 0.3), (6, 0.3)]:
    learner = SampledQ(batch, gamma, lr, kappa)
    predicted = predicted_steps(learner)
    steps = simulated_steps(learner)
    assert steps.max() < 10**7  # every run escaped
    ratios.append(bootstrap(steps / predicted))
    constant = first_passage(force, grid, lr * 0.1**2 * kappa**2, [escaped])
    by_constant = np.exp(constant.log_time[grid.cell_of(stable)]) / lr
    excess = by_constant / steps.mean() - 1
    assert excess > 0.15 if kappa == 0.3 else abs(excess) < 0.1
    counts = [f"{each:,.0f}" for each in (by_constant, predicted, steps.mean())]
    rows.append((lr, kappa, *counts, f"{ratios[-1]:.2f}"))

assert all(abs(ratio.mean - 1) < 0.05 for ratio in ratios[:3])
assert ratios[3].high < min(ratios[4].low, ratios[5].low)
assert 1.2 < ratios[5].mean < 1.4
views.table(
    ["η", "κ", "with constant noise", "predicted", "2,000 runs", "runs ÷ predicted"],
    rows,
)

# %% [markdown]
# In the first three rows the rewards' noise is large, and the prediction is within 5% of the runs. Constant noise does about as well. In the last three it is smaller, and the errors $\delta$ supply more of $D$. Real runs then stay longer than predicted, by up to about a third. **The miss is larger for the smaller steps**, so it is not the usual error of a coarse step. Constant noise, which leaves $\delta$ out, misses on the other side.
#
# The cause is the term $\delta^2$. It is the luck of which row is drawn, and the diffusion treats it as a Gaussian push in either direction. But that luck changes only how fast a parameter approaches its target. Only the reward can push it away. Matching two moments describes the usual steps well, and an escape is made of unusual ones. With $\kappa = 0$ a run never escapes at all (Exercise 3).
#
# ## From where it reaches which
#
# Now give the run two exits: escape, or a disc of radius 1 around the stable solution. The chance $p(\theta)$ of reaching one of them first obeys the same equation, with 0 in place of $-1$. It is 1 in that exit and 0 in the other. One solve gives the chances from every start.

# %%
home = np.linalg.norm(grid.points - stable, axis=-1) < 1
learner = SampledQ(batch, gamma, lr=2, reward_noise=0.6)
passage = first_passage(
    learner.force, grid, learner.lr, [home, escaped], diffusion=learner.diffusion
)
chance_of_escape = passage.chances[..., 1]

# %% tags=["hide-input"]
heights = np.arange(-2.1, 6, 0.8)  # the centres of cells
lines = {}
for across in (0.1, 4.1):
    starts = np.column_stack([np.full_like(heights, across), heights])
    ends = learner.run(np.repeat(starts[:, None], 1000, axis=1), grid, [home, escaped])
    assert (ends.target >= 0).all()
    lines[across] = (starts, [proportion(each == 1) for each in ends.target])

misses = [
    share.mean - chance_of_escape[grid.cell_of(start)]
    for starts, shares in lines.values()
    for start, share in zip(starts, shares, strict=True)
]
assert len(misses) == 22 and np.abs(misses).max() < 0.04

figure, (left, right) = views.panels(2, height=4.1)
window = Grid([(-8, 8), (-8, 8)], cells=80)
in_window = chance_of_escape[grid.cell_of(window.points)]
views.draw_chances(left, window, in_window, "Chance of escaping first")
views.draw_solutions(left, batch, gamma)
predictions = {
    f"predicted, from θ(a₁) = {across}": chance_of_escape[grid.cell_of(starts)]
    for across, (starts, _) in lines.items()
}
views.curves(
    right,
    heights,
    predictions,
    xlabel="starting θ(a₂)",
    ylabel="chance of escaping first",
)
for (starts, shares), colour in zip(lines.values(), views.style.SERIES, strict=False):
    left.plot(*starts.T, ".", color=colour, markersize=4)
    views.draw_estimates(right, heights, shares, colour)
views.show(
    figure,
    "The chance of escape rises from 0 to 1 across a band through the saddle. Simulated shares lie on the predicted curves.",
)

# %% [markdown]
# **Figure 12.3.** Without noise, a sharp line through the saddle would divide the two fates. Noise widens it to a band. On the right, each dot is the share of 1,000 real runs from one of the starts marked on the left, with its 95% interval. All 22 are within 0.04 of the prediction.
#
# ## The time does not depend on the box
#
# In [Chapter 4](04_trust.ipynb), widening the box moved almost all of the mass across the saddle. That is because a stationary density weighs the time to escape against the time to come *back*, and the wall sets the second. The time to escape needs no return. We repeat that experiment, with the paper's constant noise, and an exit at $\theta(a_2) = 3.5$ so that it fits in the paper's box.

# %% tags=["hide-input"]
rows = []
for width in (9.5, 12, 14, 16, 24):
    wide = four_states.box(batch, width=width, cells=round(10 * width))
    height = wide.points[..., 1]
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        mass = solve_landscape(force, wide, 2**-8).density * wide.cell_volume
    log_time = first_passage(force, wide, 2**-8, [height > 3.5]).log_time
    rows.append(
        (width, mass[height > saddle[1]].sum(), np.exp(log_time[wide.cell_of(stable)]))
    )

_, masses, times = np.transpose(rows)
assert masses[0] < 0.001 and masses[-1] > 0.999
assert np.ptp(times) < 0.01 * times[0] and round(times[0] / 1e5) == 31
views.table(
    ["width of the box", "mass beyond the saddle", "mean time to escape"],
    [(width, f"{mass:.2%}", f"{time / 1e6:.2f} million") for width, mass, time in rows],
)

# %% [markdown]
# The mass goes from none to all, and the time changes by less than 1%. So the statement that belongs to the update is this: at the paper's noise, the stable solution holds a run for a time of about three million. That is 31 times as long as the paper follows its density.
#
# ## The height of the saddle
#
# Why is the time so sensitive to the step size? To escape, the noise must carry a run against the force for a long way. With constant noise $\sigma$, the chance that it follows a given path falls as $e^{-S / \sigma}$, where
#
# $$
# S = \frac14 \int \big\lVert \dot\theta - F(\theta) \big\rVert^2 \, dt
# $$
#
# is the path's **action**, in the physicist's sense. It adds up the squares of the pushes that the noise must supply, so a path that goes with the force is free. As $\sigma$ falls, the cheapest path outweighs all the others. Its action, from the stable solution to a point, is that point's **quasi-potential** $S^*$, in the theory of Freidlin and Wentzell. Yin et al. name it as a relative of their landscape. For our saddle, the theory says that as $\sigma \to 0$:
#
# $$
# \sigma \big( U_\text{saddle} - U_\text{stable} \big) \to S^*, \qquad \sigma \ln T \to S^* .
# $$
#
# We can find $S^*$ with no grid and no noise. Expand the square. Along a given curve, $S$ is least when the speed is $\lVert F \rVert$, and then a piece $d\theta$ costs $\frac12 ( \lVert F \rVert \lVert d\theta \rVert - F \cdot d\theta )$. We take a path of 40 points, evenly spaced in $\theta(a_2)$, and let an optimiser move them sideways.

# %%
straight = np.linspace(stable, saddle, 40)


def bent(sideways):
    path = straight.copy()
    path[1:-1, 0] += sideways
    return path


def action(path):
    pieces = np.diff(path, axis=0)
    F = force((path[1:] + path[:-1]) / 2)
    lengths = np.linalg.norm(F, axis=1) * np.linalg.norm(pieces, axis=1)
    return np.sum(lengths - np.sum(F * pieces, axis=1)) / 2


best = minimize(lambda sideways: action(bent(sideways)), np.zeros(38))
least = best.fun
print(f"The straight path costs {action(straight):.4f}, and the cheapest {least:.4f}.")

# %% tags=["hide-input"]
fine = Grid([(-7, 3), (-8, 4)], cells=(200, 240))
sigmas = 2.0 ** -np.array([7, 8, 9, 10, 11])
barriers = []
log_times = []
for sigma in sigmas:
    U = solve_landscape(force, fine, sigma).potential
    barriers.append(U[fine.cell_of(saddle)] - U[fine.cell_of(stable)])
    log_time = first_passage(force, fine, sigma, [fine.points[..., 1] > 3.5]).log_time
    log_times.append(log_time[fine.cell_of(stable)])

slope = (log_times[-1] - log_times[-2]) / (1 / sigmas[-1] - 1 / sigmas[-2])
assert (
    abs(sigmas[-1] * barriers[-1] / least - 1) < 0.02 and abs(slope / least - 1) < 0.02
)

figure, (left, right) = views.panels(2, height=4.1)
views.draw_potential(left, papers, batch, gamma, "The cheapest way out")
left.plot(*bent(best.x).T, color=views.style.PURPLE, linewidth=2, label="up, by noise")
left.plot(*straight.T, color=views.style.BLUE, linewidth=2, label="down, by the force")
views.style.legend(left, loc="lower right")
views.curves(
    right,
    1 / sigmas,
    {"ln T": log_times, "U at the saddle, less U at the solution": barriers},
    dashed={"S* / σ": least / sigmas},
    marker="o",
    xlabel="1 / σ",
    title="Two heights with one slope",
)
views.show(
    figure,
    "The cheapest path up is curved, and the path down is straight. Against one over sigma, the barrier and the logarithm of the time both rise with the slope of the least action.",
)

# %% [markdown]
# **Figure 12.4.** Left: the way up is not the way down reversed, as it would be for a gradient. Right: at the smallest $\sigma$, the saddle's $\sigma U$ and the slope of $\ln T$ are both within 2% of $S^*$. The gap between the lines is a constant factor in $T$, which the theory leaves out.
#
# So the height of the saddle, unlike the mass behind it, is a property of the force. And the stay grows as $e^{S^* / \sigma}$, where for real Q-learning $\sigma$ is roughly $\eta \phi^2 \kappa^2$, if the rewards' noise dominates. **Halve the step size, and you double the exponent.**
#
# ## A target network, momentum and Adam
#
# That was the climb to the saddle. What of a run that starts on it, as in [Chapter 5](05_switching.ipynb)? Practical Q-learning does not take plain steps. Could one of its devices make the saddle hold?
#
# We drop the noise. Near this saddle $a_2$ is greedy, and its parameter's displacement $x$ obeys a rule of its own. A plain step is $x \leftarrow x - \eta \phi (\phi x - v \bar x)$, where $v = \gamma \phi(s_3) = 0.145$ and $\bar x$ is the displacement that the target uses. With $\bar x = x$, each step multiplies $x$ by $1 + \eta\lambda$, where $\lambda = \phi (v - \phi) > 0$.
#
# - **A target network** freezes $\bar x$ for $K$ steps, in which $x$ moves towards $(v / \phi) \bar x$. Each period multiplies it by $v / \phi - (v / \phi - 1)(1 - \eta \phi^2)^K$. That lies between 1 and $v / \phi = 1.45$, so a long period slows the escape and never stops it.
# - **Momentum** $\beta$ gives $x_{n+1} = x_n + \eta \lambda x_n + \beta (x_n - x_{n-1})$. Then $x$ grows as $z^n$, where $z^2 - (1 + \beta + \eta\lambda) z + \beta = 0$. The left side is negative at $z = 1$, so one root is above 1. For small steps it is that of plain steps of size $\eta / (1 - \beta)$, which is our control.
# - **Adam** divides the force by its recent size. It moves by about its own step size at each step, however weak the force is, until the force falls to its $\epsilon = 10^{-8}$.


# %%
def displacement(nudge, optimizer, steps, period=None, **settings):
    q = linear_q(batch, saddle - [0, nudge])
    update = TDUpdate.q_learning(
        q,
        batch,
        gamma,
        lagged=copy.deepcopy(q) if period else None,
        optimizer=optimizer(q.parameters(), **settings),
    )
    run = train_update(update, [Phase("semi", steps)], refresh_every=period)
    return saddle[1] - run.values[:, 0] / 0.1  # V(s₁) is 0.1 θ(a₂)


SGD, Adam = torch.optim.SGD, torch.optim.Adam
learners = {
    "plain, η = 2": dict(optimizer=SGD, lr=2, steps=1200),
    "target network, K = 100": dict(optimizer=SGD, lr=2, period=100, steps=3000),
    "momentum 0.9": dict(optimizer=SGD, lr=2, momentum=0.9, steps=400),
    "plain, η = 20": dict(optimizer=SGD, lr=20, steps=400),
    "Adam, η = 0.01": dict(optimizer=Adam, lr=0.01, steps=400),
}
near = {name: displacement(1e-2, **each) for name, each in learners.items()}
nearer = {name: displacement(1e-4, **each) for name, each in learners.items()}

# %% tags=["hide-input"]
growth = [
    1 + 2 * 0.0045,
    (1.45 - 0.45 * (1 - 2 * 0.01) ** 100) ** (1 / 100),
    np.roots([1, -(1 + 0.9 + 2 * 0.0045), 0.9]).max(),
    1 + 20 * 0.0045,
    None,
]
rows = []
for name, factor in zip(learners, growth, strict=True):
    assert nearer[name].max() > 1
    first, second = ((runs[name] > 1).argmax() for runs in (near, nearer))
    delay = "–" if factor is None else round(np.log(100) / np.log(factor))
    assert factor is None or abs((second - first) / delay - 1) < 0.02
    rows.append((name, first, second, second - first, delay))

assert rows[3][2] < rows[2][2] < rows[0][2] < rows[1][2] and abs(rows[4][3]) < 10
views.table(
    ["update", "steps to leave, from 0.01", "from 0.0001", "difference", "predicted"],
    rows,
)

# %% tags=["hide-input"]
figure, ax = views.panels()
padded = {
    name: np.pad(
        np.where(np.maximum.accumulate(x) < 2, x, np.nan),
        (0, 3000 - len(x)),
        constant_values=np.nan,
    )
    for name, x in nearer.items()
}
views.curves(
    ax,
    np.arange(3000),
    padded,
    xlabel="step",
    ylabel="distance of θ(a₂) from the saddle",
    yscale="log",
)
views.show(
    figure,
    "Every update leaves the saddle. Adam, long plain steps and momentum leave within 200 steps, and the target network leaves last, in a staircase.",
)

# %% [markdown]
# **Figure 12.5.** From 0.0001 below the saddle. In the table, a run has left when it is 1 away. All of them leave. The target network climbs a staircase, one stair a period. Momentum is quicker than plain steps, but slower than its control, so its speed comes from the longer step.
#
# Starting a hundred times closer delays each of these by $\ln 100$ over its rate, as predicted, except Adam, which hardly notices. (Its step size has other units, so do not compare its time with theirs.) So on this saddle, Adam has none of the long, quiet wait that came before the peaks of Part I. We have not tried it on a network.
#
# ## What held
#
# - **The paper's picture survives real noise**, on this batch. Where the rewards are noisy, its constant $\sigma$ is about $\eta \phi^2 \kappa^2$.
# - **Ask for a time, and not for a mass.** The time to escape does not depend on the box. Its exponent is the saddle's quasi-potential, over the noise.
# - **The diffusion predicts real Q-learning** to within 5% in the three settings where the rewards' noise dominates. With less of it, the predicted stay is too short, and more so for small steps. The agreement is for stays of up to about 20,000 steps, and longer ones are extrapolations.
# - **A target network, momentum and Adam change how fast a run leaves this saddle, and not whether.**
# - **Our choices.** All of this is beyond the paper. The Gaussian rewards, the exits and the settings are ours. The noise is this simple only with one feature: with more, a step moves several parameters together, which the solver does not model.
#
# ## Exercises
#
# Each runs in a second or two.
#
# **1.** In the batch $(s_1, s_2)$, action $a_2$ ends the episode, so its target is the reward alone. Derive the stationary variance of $\theta(a_2)$ under the real steps, and under the diffusion. Check it on a landscape.

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# Let x be the displacement, so that δ = φx. The mean of x² is steady if
# 2 E[x Δx] + E[Δx²] = 0, that is, if −2ηφ² E[x²] + 2η²φ² (φ² E[x²] + κ²) = 0.
# So E[x²] = η κ² / (1 − ηφ²). The diffusion gives the same equation, because
# we matched the mean square of a step. With its variance, it would not.
calm = SampledQ(four_states.batch(1, 2), gamma, lr=20, reward_noise=0.2)
plane = Grid([(-14, 10), (-12, 8)], cells=(120, 200))
land = solve_landscape(calm.force, plane, calm.lr, diffusion=calm.diffusion)
x = plane.points[..., 1] - fixed_points(calm.batch, gamma)[0].theta[1]
variance = np.sum(land.density * x**2) * plane.cell_volume
derived = 20 * 0.2**2 / (1 - 20 * four_states.FEATURES[1] ** 2)
assert np.isclose(variance, derived, rtol=0.002)
print(f"Derived {derived:.3f}; the landscape gives {variance:.3f}.")

# %% [markdown]
# **2.** Average two sampled rows in each step, with $\eta = 8$ and $\kappa = 0.6$. That halves a step's variance. Predict the stay, and then write the simulation in NumPy.

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# The noise is nearly that of η = 4, and each step takes twice the time.
predicted = predicted_steps(SampledQ(batch, gamma, lr=4, reward_noise=0.6)) / 2

rng = np.random.default_rng(0)
theta = np.tile(stable, (2000, 1))
total_steps = 0
while len(theta):
    targets = -0.1 + gamma * batch.next_states[:, 0] * theta.max(1, keepdims=True)
    draws = rng.multinomial(2, [0.5, 0.5], size=len(theta))  # of each row
    noise = 0.6 * np.sqrt(draws) * rng.normal(size=theta.shape)
    theta = theta - 8 * 0.1 * (draws * (0.1 * theta - targets) - noise)
    total_steps += len(theta)
    theta = theta[theta[:, 1] <= 7]

assert abs(total_steps / 2000 / predicted - 1) < 0.1
print(
    f"Predicted {predicted:.0f} steps; 2,000 runs took {total_steps / 2000:.0f} on average."
)

# %% [markdown]
# **3.** Remove the rewards' noise. The choice of row is still random. Start just below the saddle with a large step, and try to make a run escape. Why can none?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# While both parameters are below the saddle's θ(a₂) = 20/9, so is the value that
# each row pulls its parameter towards. If 2ηφ² ≤ 1, a step does not pass that
# value. So both stay below 20/9, in whatever order the rows come.
quiet = SampledQ(batch, gamma, lr=50, reward_noise=0)
starts = np.tile(saddle - [0, 1e-6], (1000, 1))
ends = quiet.run(starts, grid, [home, escaped])
assert (ends.target == 0).all()
print("All 1,000 runs went to the stable solution.")

# %% [markdown]
# ## Further reading
#
# - [Zhou and Li](https://arxiv.org/abs/1511.02088) show that the quasi-potential is the landscape's limit as the noise vanishes, and compare both with a third construction.
# - [Fellows, Smith and Whiteson (2023)](https://arxiv.org/abs/2302.12537) and [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give conditions under which a target network does make temporal-difference learning converge.
#
# The stable solution holds a run for a long time. The [next chapter](13_good.ipynb) asks whether it deserves to.
