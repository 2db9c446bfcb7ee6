# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Noisy rewards and escape times
#
# Part I drew its landscapes by adding noise to the parameters, inside a box with reflecting walls. Q-learning has no box, and its noise has two other sources: which transition it samples, and the reward that it receives. That noise can carry it from a stable solution, over the saddle, to divergence. **How long does Q-learning stay near a stable solution?**
#
# Below, a hundred runs start at the stable solution of the main example of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148). Each step updates on one transition, drawn at random. The example's rewards are deterministic, and no run would ever leave, so we have added noise to them. Press Play. Then halve the learning rate, and see how much longer the runs stay.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.views import explorers, style

explorers.escape_explorer()

# %% [markdown]
# <a id="fig-escape-explorer"></a>
# **A hundred runs escape.** The runs are simulated in your browser. They fluctuate around the stable solution until, one by one, they pass the saddle and diverge. The grey dashed curve predicts how many remain, and has no fitted parameter: it assumes a constant rate of escape, with the mean time that this chapter computes. With little reward noise that time is too short, for [a reason given below](#why-the-predicted-time-is-too-short).

# %% [markdown]
# We first approximate the random steps by a *diffusion*, a random process in continuous time. That gives an equation for the time to escape, which we test by simulation. Then we ask why that time is so sensitive to the learning rate, and whether practical optimisers can make a saddle stable.
#
# ## The noise of one transition
#
# The problem is the four-state MDP of [Chapter 1's diagram](01_bellman_loss.ipynb#fig-four-states), with the batch $(s_1, s_1)$ (Figure 4 of Yin et al.). The batch has one transition for each action. Both start in $s_1$, whose feature is $\phi = 0.1$. There are two solutions.

# %%
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
force = linear_force(batch, gamma)

stable, saddle = (point.theta for point in fixed_points(batch, gamma))
print(f"The stable solution is {stable.round(2)}, and the saddle {saddle.round(2)}.")

# %% [markdown]
# In Part I, every step used the whole batch. An **SGD run** (stochastic gradient descent, here with the semi-gradient) uses a random minibatch instead. Ours has just one transition, $i$. Such a run has two kinds of noise:
#
# - **minibatch sampling noise,** from which transition is drawn;
# - **reward noise,** which we add. It is Gaussian, with standard deviation $\kappa$.
#
# **The reward noise is most of the noise in this chapter.** The reward is $-0.1$, and $\kappa$ will be 2 to 10 times as large, so that runs escape soon enough to be counted.
#
# A step changes only the parameter of the sampled action, $\theta_i = \theta(a_i)$. With the learning rate $\eta$, the change is
#
# <a id="eq-sampled-step"></a>
#
# $$
# \begin{gathered}
# \Delta\theta_i = -2 \eta \phi\, (\delta_i - \kappa \xi), \\
# \xi \sim \mathcal{N}(0, 1) .
# \end{gathered}
# $$
#
# Here $\delta_i$ is the transition's TD error without the reward noise. Our learning rates will look large, but only because the feature is small. A step moves a prediction a share $2 \eta \phi^2$ of the way to its target, which is 2% at $\eta = 1$.
#
# Each transition is drawn half of the time, and otherwise its parameter does not change. So the mean and the mean square of the change are
#
# $$
# \begin{aligned}
# \mathbb{E}\, \Delta\theta_i &= -\eta \phi \delta_i = \eta F_i, \\
# \mathbb{E}\, \Delta\theta_i^2 &= 2 \eta^2 \phi^2 (\delta_i^2 + \kappa^2) ,
# \end{aligned}
# $$
#
# where $F$ is the force. A step never changes both parameters, so $\mathbb{E}\, \Delta\theta_1 \Delta\theta_2 = 0$.
#
# We now match these two moments to the noisy update of [Chapter 2](02_landscape.ipynb), in which one step takes the time $\eta$. That step has the mean $\eta F_i$, and its noise has the mean square $2 \sigma \eta$. The means already agree. The mean squares agree if we replace the constant $\sigma$ by a function $D_i(\theta)$, one for each parameter:
#
# <a id="eq-real-diffusion"></a>
#
# $$
# \begin{aligned}
# d\theta_i &= F_i\, dt + \sqrt{2 D_i(\theta)}\, dW_i, \\
# D_i(\theta) &= \eta\, \phi^2 \big(\delta_i(\theta)^2 + \kappa^2\big) .
# \end{aligned}
# $$
#
# This is the **diffusion approximation** of SGD, and $D_i$ is its **diffusion coefficient**. The term $\delta_i^2$ is the minibatch sampling noise, and $\kappa^2$ is the reward noise. Both are multiplied by the learning rate. (Exercise 1 shows why we matched the mean square, and not the variance.)
#
# The first line is a *stochastic differential equation*. It says that over a short time $dt$, the parameter moves by $F_i\, dt$, plus a multiple of an independent Gaussian $dW_i$ of variance $dt$. That multiple is evaluated where the step starts, which is called Itô's convention.
#
# How does this noise change the effective landscape $U$? At a solution $\delta = 0$, so $\eta = 10$ and $\kappa = 0.2$ give $D_i = 0.004$ there. That is about the $\sigma = 2^{-8}$ of Yin et al., so we can compare the two. `solve_landscape` takes the function $D_i / \eta$ as `diffusion`, and $\eta$ as `sigma`.

# %%
from rlbias_core.landscape import solve_landscape


def diffusion(theta, kappa=0.2):
    phi = batch.states[:, 0]
    best_next = batch.next_states[:, 0] * theta.max(-1, keepdims=True)
    delta = phi * theta - batch.rewards - gamma * best_next
    return phi**2 * (delta**2 + kappa**2)


box = four_states.box(batch)
with_constant = solve_landscape(force, box, sigma=2**-8)
with_sgd = solve_landscape(force, box, sigma=10, diffusion=diffusion)


# %% tags=["hide-input"]
def barrier(land):
    U = land.potential
    return U[land.grid.cell_of(saddle)] - U[land.grid.cell_of(stable)]


landscapes = {"constant noise": with_constant, "SGD's noise": with_sgd}
top = with_constant.potential.max()
figure, axes = views.panels(2, height=4.1)
for ax, (name, land) in zip(axes, landscapes.items(), strict=True):
    title = f"U with {name}: a barrier of {barrier(land):.1f}"
    views.draw_field(ax, box, land.potential, title, high=top, saddle=True)
    views.draw_solutions(ax, batch, gamma)
views.show(
    figure,
    "Both landscapes have one minimum and one saddle, in about the same places. With SGD's noise the saddle is lower, and the far slopes are much lower.",
)

# %% [markdown]
# <a id="fig-real-noise"></a>
# **SGD's noise flattens the landscape** (left: Figure 4b of Yin et al.). The bold contour crosses itself at the saddle of $U$. Away from the solutions the TD errors are large, and so is $D_i$, which lowers the slopes. The **barrier**, $U$ at the saddle minus $U$ at the stable solution, falls from 7.6 to 6.1. The largest $U$ in the box falls from 60 to 20. The next section finds that the approximation overstates this flattening.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.problems.sampled import SampledQ

packaged = SampledQ(batch, gamma, lr=10, reward_noise=0.2)
assert np.allclose(diffusion(box.points), packaged.diffusion(box.points))
assert [round(barrier(land), 1) for land in landscapes.values()] == [7.6, 6.1]
assert [round(land.potential.max()) for land in landscapes.values()] == [60, 20]

# %% [markdown]
# ## The mean first-passage time
#
# In Part I, runs escaped from a saddle. Here a run has **escaped** from the stable solution when it enters the region $\theta(a_2) > 7$, well beyond the saddle. We call a region that ends a run an **exit**. (The code's word is `targets`, which has nothing to do with Q-learning's targets.) The **mean first-passage time** $T(\theta)$ is the mean time that a run from $\theta$ takes to reach the exit.
#
# $T$ obeys a Bellman equation, in which the only cost is time. After a short time $dt$, the run has spent $dt$ and moved by $d\theta$:
#
# $$
# T(\theta) = dt + \mathbb{E}\, T(\theta + d\theta) .
# $$
#
# Expand the last term to second order in $d\theta$. By [the diffusion approximation](#eq-real-diffusion), $d\theta_i$ has the mean $F_i\, dt$ and the mean square $2 D_i\, dt$, and the cross term has mean zero. Cancel $T(\theta)$, and divide by $dt$:
#
# <a id="eq-mean-time"></a>
#
# $$
# F \cdot \nabla T + \sum_i D_i \frac{\partial^2 T}{\partial \theta_i^2} = -1 ,
# $$
#
# with $T = 0$ in the exit. A step takes the time $\eta$, so the mean number of steps is $T / \eta$.
#
# `first_passage` solves this equation on a grid, by the same elimination as the landscape solver. It refines the grid until the times are accurate to 10%, from every cell or from the `starts` that we name. It returns $\ln T$, because $T$ can be far too large for a float. `SampledQ` supplies the force and the diffusion coefficients that we derived.

# %%
from rlbias_core.landscape import Grid, first_passage
from rlbias_core.problems.sampled import SampledQ

grid = Grid([(-16, 16), (-20, 8)], cells=(160, 140))
escaped = grid.points[..., 1] > 7


def predicted_steps(learner):
    passage = first_passage(
        learner.force,
        grid,
        learner.lr,
        [escaped],
        diffusion=learner.diffusion,
        starts=stable,
    )
    time = np.exp(passage.log_time[grid.cell_of(stable)])
    return time / learner.lr


learner = SampledQ(batch, gamma, lr=4, reward_noise=0.6)
print(f"Predicted: {predicted_steps(learner):,.0f} steps to escape, on average.")

# %% [markdown]
# To test that prediction, `SampledQ.run` simulates SGD itself, by [the rule for one step](#eq-sampled-step). We start 2,000 runs at the stable solution, and count the steps until each escapes.

# %%
from rlbias_core.statistics import bootstrap


def simulated_steps(learner, runs=2000):
    starts = np.tile(stable, (runs, 1))
    return learner.run(starts, grid, [escaped]).steps


print(f"SGD runs: {bootstrap(simulated_steps(learner)):,.0f} steps.")

# %% [markdown]
# The two agree. The table repeats the test at seven settings, with 2,000 runs each and 95% confidence intervals. We chose the settings to show both where the prediction works and where it fails.

# %% tags=["hide-input"]
SETTINGS = [(1, 1.0), (2, 0.8), (4, 0.6), (16, 0.3), (8, 0.3), (6, 0.3), (16, 0.2)]
escape_steps = {}
ratios = []
rows = []
for lr, kappa in SETTINGS:
    learner = SampledQ(batch, gamma, lr, kappa)
    predicted = predicted_steps(learner)
    steps = simulated_steps(learner)
    escape_steps[lr, kappa] = steps
    ratios.append(bootstrap(steps / predicted))
    counts = (f"{predicted:,.0f}", f"{steps.mean():,.0f}")
    rows.append((lr, kappa, *counts, f"{ratios[-1]:.2f}"))
views.table(["η", "κ", "predicted steps", "SGD's steps", "SGD ÷ predicted"], rows)

# %% [markdown]
# **With large reward noise, the prediction is accurate.** In the first three rows $\kappa$ is 6 to 10 times the size of the reward, and SGD's mean time is within 5% of the prediction.
#
# With less reward noise, minibatch sampling noise is a larger part of $D_i$, and SGD stays longer than predicted. The excess is up to about a third at $\kappa = 0.3$, and about a half at $\kappa = 0.2$.
#
# ### Why the predicted time is too short
#
# The usual error of a continuous-time approximation shrinks as the learning rate falls. This one does not: at $\kappa = 0.3$, it is *larger* for the smaller learning rates. So we suspect the term $\delta_i^2$. We leave it out, and predict with constant noise like that of Yin et al., $\sigma = \eta \phi^2 \kappa^2$.

# %% tags=["hide-input"]
excess = {}
rows = []
for (lr, kappa), steps in escape_steps.items():
    constant = lr * 0.1**2 * kappa**2
    passage = first_passage(force, grid, constant, [escaped], starts=stable)
    predicted = np.exp(passage.log_time[grid.cell_of(stable)]) / lr
    excess[lr, kappa] = predicted / steps.mean() - 1
    rows.append((lr, kappa, f"{predicted:,.0f}", f"{steps.mean() / predicted:.2f}"))
views.table(["η", "κ", "predicted steps, constant σ", "SGD ÷ predicted"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(steps.max() < 10**7 for steps in escape_steps.values())  # every run escaped
assert all(abs(ratio.mean - 1) < 0.05 for ratio in ratios[:3])
times_the_reward = [round(kappa / -four_states.REWARD) for _, kappa in SETTINGS]
assert times_the_reward == [10, 8, 6, 3, 3, 3, 2]
assert ratios[3].high < min(ratios[4].low, ratios[5].low)
assert 1.2 < ratios[5].mean < 1.4 and 1.4 < ratios[6].mean < 1.7
assert all(abs(excess[setting]) < 0.1 for setting in SETTINGS[:3])
assert all(excess[setting] > 0.15 for setting in SETTINGS[3:])

# %% [markdown]
# With large reward noise, constant noise predicts about as well as before. With small reward noise it errs the other way: SGD escapes sooner than predicted. So minibatch sampling noise does help a run to escape, but less than the diffusion approximation says.
#
# The reason is that this noise is not Gaussian. The approximation lets it move a parameter in either direction. In fact, the choice of transition decides only *when* a prediction moves towards its target, and only reward noise can move it away. Matching two moments describes typical sequences of steps well, but an escape is a rare sequence. With $\kappa = 0$, and steps that do not overshoot ($2\eta\phi^2 \le 1$), a run never escapes at all (Exercise 3).
#
# ## Which exit comes first?
#
# A run that starts near the saddle may escape, or may first return to the stable solution. So give it a second exit: a disc of radius 1 around the stable solution. Let $p(\theta)$ be the probability that a run from $\theta$ escapes before it reaches that disc.
#
# On average a short step does not change that probability, so $p(\theta) = \mathbb{E}\, p(\theta + d\theta)$. The same expansion as before gives [the equation for the time](#eq-mean-time), with $p$ in place of $T$ and 0 in place of $-1$. Now $p$ is 1 where a run has escaped, and 0 in the disc. Solving it once gives the probability from every start.

# %%
disc = np.linalg.norm(grid.points - stable, axis=-1) < 1
learner = SampledQ(batch, gamma, lr=2, reward_noise=0.6)
passage = first_passage(
    learner.force, grid, learner.lr, [disc, escaped], diffusion=learner.diffusion
)

p_escape = passage.chances[..., 1]
print(f"From the saddle, {p_escape[grid.cell_of(saddle)]:.0%} of runs escape first.")

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion

heights = np.arange(-2.1, 6, 0.8)  # the centres of cells
starts = {}
exits = {}
shares = {}
for across in (0.1, 4.1):
    starts[across] = np.column_stack([np.full_like(heights, across), heights])
    repeated = np.repeat(starts[across][:, None], 1000, axis=1)
    exits[across] = learner.run(repeated, grid, [disc, escaped]).target
    shares[across] = [proportion(reached == 1) for reached in exits[across]]
predictions = {across: p_escape[grid.cell_of(starts[across])] for across in starts}

figure, (left, right) = views.panels(2, height=4.1)
window = Grid([(-8, 8), (-8, 8)], cells=80)
in_window = p_escape[grid.cell_of(window.points)]
views.draw_chances(left, window, in_window, "Probability of escaping first")
for contour_label in left.texts:
    contour_label.set(x=-6, bbox=dict(fc="white", ec="none", pad=1), zorder=4)
views.draw_manifold(left, batch, gamma, window, stable=True)
left.texts[-1].set_position((14, -40))  # its name, clear of the starts
views.draw_solutions(left, batch, gamma)
for across, colour, place in zip(
    starts, (style.INK, style.PURPLE), (3.8, -0.6), strict=True
):
    left.plot(*starts[across].T, "o", color=colour, mec="white", markersize=5)
    right.plot(heights, predictions[across], color=colour)
    views.draw_estimates(right, heights, shares[across], colour)
    style.label_at(
        right, (place, 0.5 + across / 20), f"from θ(a₁) = {across}", colour=colour
    )
style.finish(
    right,
    "SGD runs (dots) match the prediction (lines)",
    xlabel="θ(a₂) at the start",
    ylabel="probability of escaping first",
)
views.show(
    figure,
    "The probability of escape rises from 0 to 1 across a band around the separatrix. The shares of SGD runs that escape lie on the predicted curves.",
)

# %% [markdown]
# <a id="fig-escape-chances"></a>
# **Noise blurs the separatrix.** Left: without noise, the dashed separatrix would divide the runs that converge from those that diverge. With noise, the probability of escape rises gradually across it. Right: each dot is the share of 1,000 SGD runs that escape, from one of the starts marked on the left, with its 95% confidence interval. All 22 shares are within 0.04 of the prediction.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
misses = []
for across in starts:
    assert (exits[across] >= 0).all()  # every run reached an exit
    simulated = [share.mean for share in shares[across]]
    misses.extend(simulated - predictions[across])
assert len(misses) == 22 and np.abs(misses).max() < 0.04

# %% [markdown]
# ## The time does not depend on the box
#
# In [Chapter 4](04_trust.ipynb), widening the box moved almost all of the stationary density's mass beyond the saddle. A stationary density weighs the time to escape against the time to come *back*, and the position of the wall sets the second. The first-passage time involves no return, so the wall should not affect it.
#
# We repeat Chapter 4's experiment, with the constant noise of Yin et al., and measure both. The exit is now at $\theta(a_2) = 3.5$, so that it fits in their box.

# %% tags=["hide-input"]
import warnings

from rlbias_core.landscape import LandscapeWarning

masses = []
times = []
rows = []
for width in (9.5, 12, 14, 16, 24):
    wide = four_states.box(batch, width=width, cells=round(10 * width))
    height = wide.points[..., 1]
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        mass = solve_landscape(force, wide, 2**-8).density * wide.cell_volume
    masses.append(mass[height > saddle[1]].sum())
    log_time = first_passage(force, wide, 2**-8, [height > 3.5], starts=stable).log_time
    times.append(np.exp(log_time[wide.cell_of(stable)]))
    rows.append((width, f"{masses[-1]:.2%}", f"{times[-1] / 1e6:.2f} million"))
views.table(["box's width", "mass beyond the saddle", "mean first-passage time"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert masses[0] < 0.001 and masses[-1] > 0.999
assert np.ptp(times) < 0.01 * times[0] and round(times[0] / 1e5) == 31

# %% [markdown]
# The mass beyond the saddle goes from almost none to almost all, while the mean first-passage time changes by less than 1%. So the time describes the update, and the mass describes the box. At the noise of Yin et al., a run stays near the stable solution for a time of about three million. That is 31 times as long as the 100,000 for which they evolve their density.
#
# ## The quasi-potential
#
# Why is the first-passage time so sensitive to the learning rate? To escape, a run must move against the force for a long way, and only noise can make it do so. We will work out how improbable such a path is, with constant noise $\sigma$.
#
# Suppose that a path has the velocity $\dot\theta$. Over a short time $dt$ the force moves the parameters by $F\, dt$, so the noise must supply the rest, $(\dot\theta - F)\, dt$. The noise is Gaussian, with variance $2\sigma\, dt$, so that displacement has a density proportional to $\exp(-\lVert \dot\theta - F \rVert^2 dt / 4\sigma)$. The noise is independent from one interval to the next, so the exponents add. The probability of following the whole path therefore scales as $e^{-S / \sigma}$, where
#
# <a id="eq-action"></a>
#
# $$
# S = \frac14 \int \big\lVert \dot\theta - F(\theta) \big\rVert^2 \, dt
# $$
#
# is the path's **Freidlin–Wentzell action**. (The name comes from physics, and has nothing to do with an agent's actions.) A path that follows the force has $S = 0$.
#
# As $\sigma$ falls, the path with the least $S$ becomes far more probable than any other. The least $S$ of any path from the stable solution to a point is that point's **quasi-potential**, $S^*$. We take this theory from [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088), who cite Freidlin and Wentzell; Yin et al. name it as a relative of their landscape. It says that the saddle's quasi-potential sets both the barrier and the first-passage time. As $\sigma \to 0$,
#
# <a id="eq-quasi-potential"></a>
#
# $$
# \begin{aligned}
# \sigma \big( U_\text{saddle} - U_\text{stable} \big) &\to S^*, \\
# \sigma \ln T &\to S^* .
# \end{aligned}
# $$
#
# We can find $S^*$ with no grid and no noise. Expand the square in [the Freidlin–Wentzell action](#eq-action). A short segment $d\theta$ of the path, crossed in the time $dt$, contributes
#
# $$
# \frac{\lVert d\theta \rVert^2}{4\, dt} + \frac{\lVert F \rVert^2 dt}{4} - \frac{F \cdot d\theta}{2} .
# $$
#
# This is least when $dt$ makes the first two terms equal, so that the speed is $\lVert F \rVert$. The segment then contributes $\frac12 ( \lVert F \rVert \lVert d\theta \rVert - F \cdot d\theta )$, and only the path's shape is left to choose. We describe a path by 40 points, evenly spaced in $\theta(a_2)$, and try the straight one first.


# %%
def freidlin_wentzell_action(path):
    segments = np.diff(path, axis=0)
    F = force((path[1:] + path[:-1]) / 2)  # at the middle of each segment
    lengths = np.linalg.norm(F, axis=1) * np.linalg.norm(segments, axis=1)
    work = np.sum(F * segments, axis=1)
    return np.sum(lengths - work) / 2


straight = np.linspace(stable, saddle, 40)
print(f"The straight path has S = {freidlin_wentzell_action(straight):.4f}.")

# %% [markdown]
# Now we minimise $S$ numerically, by moving the 38 inner points along the $\theta(a_1)$ axis.

# %%
from scipy.optimize import minimize


def bent(sideways):
    path = straight.copy()
    path[1:-1, 0] += sideways
    return path


best = minimize(lambda sideways: freidlin_wentzell_action(bent(sideways)), np.zeros(38))
quasi_potential = best.fun
print(f"The least S is the saddle's quasi-potential: {quasi_potential:.4f}.")

# %% [markdown]
# To test [the two limits](#eq-quasi-potential), we solve for $U$ and $T$ at five values of $\sigma$. Plotted against $1 / \sigma$, the barrier and $\ln T$ should both rise with the slope $S^*$.

# %% tags=["hide-input"]
fine = Grid([(-7, 3), (-8, 4)], cells=(200, 240))
sigmas = 2.0 ** -np.array([7, 8, 9, 10, 11])
barriers = []
log_times = []
for sigma in sigmas:
    barriers.append(barrier(solve_landscape(force, fine, sigma)))
    beyond = fine.points[..., 1] > 3.5
    log_time = first_passage(force, fine, sigma, [beyond], starts=stable).log_time
    log_times.append(log_time[fine.cell_of(stable)])

figure, (left, right) = views.panels(2, height=4.1)
views.draw_potential(
    left, with_constant, batch, gamma, "The way up differs from the way down"
)
for path, colour, name, place in (
    (bent(best.x), style.PURPLE, "up: most\nprobable escape", (1.9, -1.9)),
    (straight[::-1], style.BLUE, "down: along\nthe force", (-2.7, -0.3)),
):
    left.plot(*path.T, color=colour, linewidth=2.5, zorder=4)
    arrow = dict(arrowstyle="-|>", color=colour, mutation_scale=22)
    left.annotate("", path[19], path[17], arrowprops=arrow, zorder=4)
    style.label_at(left, place, name, colour=colour)

right.plot(1 / sigmas, log_times, "o-", color=style.INK)
right.plot(1 / sigmas, barriers, "o", color=style.PURPLE)
right.plot(1 / sigmas, quasi_potential / sigmas, "--", color=style.GREY)
style.label_at(right, (1 / sigmas[3], log_times[3]), "ln T", (-16, 10))
style.label_at(
    right, (1 / sigmas[3], barriers[3]), "barrier in U", (30, -10), style.PURPLE
)
style.label_at(right, (1600, 1600 * quasi_potential), "S* / σ", (18, -10), style.GREY)
style.finish(
    right,
    "ln T and the barrier both have the slope S*",
    xlabel="inverse noise strength, 1 / σ",
    ylabel="ln T, or height of the barrier",
)
views.show(
    figure,
    "The most probable path up to the saddle is curved, and the path down is straight. Against one over sigma, the barrier and the logarithm of the time both rise with the slope S star.",
)

# %% [markdown]
# <a id="fig-cheapest-path"></a>
# **The quasi-potential sets the barrier and the time.** Left: the most probable path up to the saddle, on the landscape $U$. If the force were a gradient, the path up would be the path down, reversed. Right: at the smallest $\sigma$, both $\sigma$ times the barrier and the slope of $\ln T$ are within 2% of $S^*$. The offset of $\ln T$ is a constant factor in $T$, which the theory leaves out.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
slope = (log_times[-1] - log_times[-2]) / (1 / sigmas[-1] - 1 / sigmas[-2])
assert abs(slope / quasi_potential - 1) < 0.02
assert abs(sigmas[-1] * barriers[-1] / quasi_potential - 1) < 0.02

# %% [markdown]
# So the first-passage time grows as $e^{S^* / \sigma}$, where $S^*$ depends on the force alone, and not on the box. For SGD, $\sigma$ is roughly $\eta \phi^2 \kappa^2$ if reward noise dominates. That explains the sensitivity: **halving the learning rate doubles the exponent.**
#
# ## A target network, momentum and Adam
#
# Now consider a run that starts at the saddle, as in [Chapter 5](05_switching.ipynb). Plain steps leave it, but practical Q-learning adds a target network, momentum or Adam. Could one of these make the saddle stable?
#
# We drop the noise, and use the whole batch again. Near this saddle $a_2$ is greedy, so $\theta(a_2)$ evolves independently of $\theta(a_1)$. Let $x$ be its displacement from the saddle, and $\bar x$ the displacement of the copy that the target uses. The prediction is then displaced by $\phi x$, and the target by $v \bar x$, where $v = \gamma \phi(s_3) = 0.145$. So one step is
#
# $$
# x \leftarrow x - \eta \phi\, (\phi x - v \bar x) .
# $$
#
# A plain step has $\bar x = x$. It multiplies $x$ by $1 + \eta\lambda$, where $\lambda = \phi (v - \phi) > 0$ is the saddle's top eigenvalue. Each of the three methods changes that rule.
#
# - **A target network** keeps $\bar x$ constant for $k$ steps, the target-update period. Each step moves $x$ a share $\eta \phi^2$ of the way to $(v / \phi) \bar x$. So one period multiplies $x$ by $v / \phi - (v / \phi - 1)(1 - \eta \phi^2)^k$. However long the period is, that factor lies between 1 and $v / \phi = 1.45$. So a longer period slows the growth of $x$, but never stops it.
# - **Momentum** adds a share $\beta$ of the previous change: $x_{n+1} = x_n + \eta \lambda x_n + \beta (x_n - x_{n-1})$. The sequence $x_n = z^n$ obeys this if $z^2 - (1 + \beta + \eta\lambda) z + \beta = 0$. The left side is negative at $z = 1$, so one root is above 1, and $x$ grows. For small $\eta$, it grows as fast as under plain steps with the learning rate $\eta / (1 - \beta)$. We use those as a control.
# - **Adam** divides the force by its recent root mean square. So each step moves $x$ by about the learning rate, however weak the force is, unless the force is as small as Adam's $\epsilon = 10^{-8}$.
#
# To test these predictions, we start $\theta(a_2)$ slightly below the saddle, and train with torch's own optimisers. A `TDUpdate` describes the training: the model, its batch, its optimiser, and any target network (`lagged`) with its target-update period (`refresh_every`).

# %%
import copy

from rlbias_core.value import Phase, TDUpdate, linear_q, train_update


def displacement(nudge, optimizer, steps, period=None, **settings):
    q = linear_q(batch, saddle - [0, nudge])
    update = TDUpdate.q_learning(
        q,
        batch,
        gamma,
        lagged=copy.deepcopy(q) if period else None,
        refresh_every=period,
        optimizer=optimizer(q.parameters(), **settings),
    )
    run = train_update(update, [Phase("semi", steps)])
    return saddle[1] - run.values[:, 0] / 0.1  # V(s₁) is 0.1 θ(a₂)


# %% [markdown]
# We start each method twice: 0.01 from the saddle, and a hundred times closer. If each step multiplies $x$ by $z$, the closer start should take $\ln 100 / \ln z$ more steps to leave.

# %%
from torch.optim import SGD, Adam

updates = {
    "plain, η = 2": dict(optimizer=SGD, lr=2, steps=1200),
    "target network, k = 100": dict(optimizer=SGD, lr=2, period=100, steps=3000),
    "momentum 0.9": dict(optimizer=SGD, lr=2, momentum=0.9, steps=400),
    "plain, η = 20": dict(optimizer=SGD, lr=20, steps=400),
    "Adam, η = 0.01": dict(optimizer=Adam, lr=0.01, steps=400),
}
near = {}
nearer = {}
for name, settings in updates.items():
    near[name] = displacement(0.01, **settings)
    nearer[name] = displacement(0.0001, **settings)

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2, height=3.6, sharey=True)
lines = [
    (right, style.BLUE, (750, 0.9)),
    (right, style.GREEN, (2150, 0.0025)),
    (left, style.GREEN, (135, 0.008)),
    (left, style.BLUE, (52, 0.06)),
    (left, style.PURPLE, (32, 1.1)),
]
for (name, x), (ax, colour, place) in zip(nearer.items(), lines, strict=True):
    ax.semilogy(x[np.maximum.accumulate(x) < 2], color=colour)
    style.label_at(ax, place, name.replace(", ", ",\n"), colour=colour)
style.finish(
    left,
    "Momentum and Adam leave the saddle",
    xlabel="step",
    ylabel="distance of θ(a₂) from the saddle",
)
style.finish(right, "A target network only delays leaving", xlabel="step")
views.show(
    figure,
    "Every method leaves the saddle. Adam, momentum and plain steps with a high learning rate leave within 200 steps. The target network leaves last, in a staircase.",
)

# %% [markdown]
# <a id="fig-optimisers-leave"></a>
# **Every method leaves the saddle,** from 0.0001 below it. The two panels have different time scales. Left: momentum, at $\eta = 2$, is slower than its control, plain steps at $\eta = 20$. So it beats plain steps at $\eta = 2$ (right) only by acting as a higher learning rate. Right: with a target network, the distance rises by one stair in each period.

# %% [markdown]
# The table counts the steps until $\theta(a_2)$ is a distance of 1 from the saddle, from each of the two starts. The last column is the difference, with its prediction in brackets.

# %% tags=["hide-input"]
LAMBDA = 0.1 * (0.145 - 0.1)
growth = {
    "plain, η = 2": 1 + 2 * LAMBDA,
    "target network, k = 100": (1.45 - 0.45 * (1 - 2 * 0.01) ** 100) ** (1 / 100),
    "momentum 0.9": np.roots([1, -(1 + 0.9 + 2 * LAMBDA), 0.9]).max(),
    "plain, η = 20": 1 + 20 * LAMBDA,
}
predicted_delays = {name: round(np.log(100) / np.log(z)) for name, z in growth.items()}

left_at = {}
delays = {}
rows = []
for name in updates:
    from_near = (near[name] > 1).argmax()
    left_at[name] = (nearer[name] > 1).argmax()
    delays[name] = left_at[name] - from_near
    delay = f"{delays[name]} ({predicted_delays.get(name, '–')})"
    rows.append((name, from_near, left_at[name], delay))
views.table(["method", "steps from 0.01", "steps from 0.0001", "difference"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(x.max() > 1 for x in nearer.values())
for name, predicted in predicted_delays.items():
    assert abs(delays[name] / predicted - 1) < 0.02
assert abs(delays["Adam, η = 0.01"]) < 10

plain, lagged, momentum, control, _ = left_at.values()
assert control < momentum < plain < lagged

# %% [markdown]
# All four predictions are right to within 2%. Adam takes almost the same time from both starts. (Its learning rate has different units, so do not compare its time with the others'.) So on this saddle, Adam does not show the long plateau that came before the loss rose in Part I. We have not tried Adam on a network's saddle.
#
# ## What held
#
# - **The landscape of Yin et al. describes Q-learning with noisy rewards,** on this batch. Their constant $\sigma$ is then about $\eta \phi^2 \kappa^2$. With their own deterministic rewards, minibatch sampling noise alone makes no run escape.
# - **The mean first-passage time does not depend on the box,** unlike the stationary density. It grows as $e^{S^* / \sigma}$, where $S^*$ is the saddle's quasi-potential.
# - **The diffusion approximation predicts SGD's time to within 5%** in the three settings where the reward noise is 6 to 10 times the size of the reward. With less reward noise the predicted time is too short, and more so for small learning rates. The agreement is for times of up to about 20,000 steps; longer predictions are extrapolations.
# - **A target network, momentum and Adam change how fast a run leaves this saddle, and not whether it leaves.**
# - **Our choices.** This whole chapter goes beyond Yin et al. The Gaussian reward noise, the exits and the settings are ours. The noise is this simple only with one feature. With more, a step changes several parameters together, and the solver does not model such correlated noise.
#
# A run can stay at the stable solution for a very long time. [Chapter 14](14_good.ipynb) asks whether that solution is the better one.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# In the MDP of [Chapter 1's diagram](01_bellman_loss.ipynb#fig-four-states), take the batch $(s_1, s_2)$: action $a_1$ in $s_1$, and $a_2$ in $s_2$. The second transition ends the episode, so its target is the reward alone. Derive the stationary variance of $\theta(a_2)$, both for SGD and for the diffusion approximation. Check it against the solver's stationary density.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Let $x$ be the displacement of $\theta(a_2)$ from the solution, and $\phi = \phi(s_2)$, so that $\delta = \phi x$. The mean of $x^2$ is stationary if $2\,\mathbb{E}[x\, \Delta x] + \mathbb{E}[\Delta x^2] = 0$. Substituting the two moments of an SGD step gives
#
# $$
# -2\eta\phi^2\, \mathbb{E}[x^2] + 2\eta^2\phi^2 \big(\phi^2\, \mathbb{E}[x^2] + \kappa^2\big) = 0 ,
# $$
#
# so $\mathbb{E}[x^2] = \eta \kappa^2 / (1 - \eta\phi^2)$. The diffusion approximation gives the same equation, because we matched the mean square of a step. Had we matched its variance, the two would differ.

# %%
sgd = SampledQ(four_states.batch(1, 2), gamma, lr=20, reward_noise=0.2)
plane = Grid([(-14, 10), (-12, 8)], cells=(120, 200))
land = solve_landscape(sgd.force, plane, sgd.lr, diffusion=sgd.diffusion)
x = plane.points[..., 1] - fixed_points(sgd.batch, gamma)[0].theta[1]
variance = np.sum(land.density * x**2) * plane.cell_volume
derived = 20 * 0.2**2 / (1 - 20 * four_states.FEATURES[1] ** 2)
assert np.isclose(variance, derived, rtol=0.002)
print(f"The derived variance is {derived:.3f}, and the density's is {variance:.3f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# On this chapter's batch, use a minibatch of two transitions, drawn with replacement, and average their updates. That halves the variance of a step. With $\eta = 8$ and $\kappa = 0.6$, use `predicted_steps` to predict the mean number of steps to escape. Then write the simulation in NumPy.

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The diffusion coefficient is proportional to $\eta$ times the variance of a step's direction, so it is nearly that of single transitions at $\eta = 4$. The first-passage time $T$ is then nearly the same too. But each step now takes the time 8 instead of 4, so half as many steps are needed.


# %%
def mean_escape_steps(lr, kappa, runs=2000):
    rng = np.random.default_rng(0)
    theta = np.tile(stable, (runs, 1))
    total_steps = 0
    while len(theta):
        best_next = batch.next_states[:, 0] * theta.max(1, keepdims=True)
        delta = 0.1 * theta - batch.rewards - gamma * best_next
        draws = rng.multinomial(2, [0.5, 0.5], size=len(theta))  # of each transition
        noise = kappa * np.sqrt(draws) * rng.normal(size=theta.shape)
        theta = theta - lr * 0.1 * (draws * delta - noise)
        total_steps += len(theta)
        theta = theta[theta[:, 1] <= 7]  # the runs that have yet to escape
    return total_steps / runs


predicted = predicted_steps(SampledQ(batch, gamma, lr=4, reward_noise=0.6)) / 2
simulated = mean_escape_steps(lr=8, kappa=0.6)
assert abs(simulated / predicted - 1) < 0.1
print(f"Predicted {predicted:.0f} steps; 2,000 runs took {simulated:.0f} on average.")

# %% [markdown]
# ### Exercise 3: explore
#
# Remove the reward noise, so that only minibatch sampling noise is left. Start SGD just below the saddle, with a learning rate as large as $\eta = 50$, and try to make a run escape. Why can none?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# At the saddle, $\theta(a_2) = 20/9$. A step on transition $i$ moves $\theta_i$ towards the value that would fit its target, $(r + \gamma\, \phi(s') \max_a \theta(a)) / \phi$. While both parameters are below $20/9$, so is that value, for either transition. If $2\eta\phi^2 \le 1$, the step does not overshoot it. So both parameters stay below $20/9$, in whatever order the transitions are drawn.

# %%
noiseless = SampledQ(batch, gamma, lr=50, reward_noise=0)
just_below = np.tile(saddle - [0, 1e-6], (1000, 1))
ends = noiseless.run(just_below, grid, [disc, escaped])
assert (ends.target == 0).all()
print("All 1,000 runs went to the stable solution.")

# %% [markdown]
# ## Further reading
#
# - [Li et al. (2015)](https://arxiv.org/abs/1511.06251) develop the diffusion approximation of SGD into a general method, and use it to tune an optimiser as it runs.
# - [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) show that the quasi-potential is the landscape's limit as the noise vanishes, and compare both with a third construction.
# - [Fellows et al. (2023)](https://arxiv.org/abs/2302.12537) give conditions under which a target network does make TD learning converge, although one could not stabilise our saddle.
# - [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give other such conditions, for an over-parameterised linear model.
