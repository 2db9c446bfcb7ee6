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
# Part I drew its landscapes by adding noise to the parameters, and ended on a density that depends on the box. Q-learning has no box, and its noise comes from the transition that it samples and the reward that it meets. **How long does it stay at a stable solution?**
# Below, a hundred runs start at the stable solution of the main example of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148), which this chapter calls the paper. Each step uses one transition. The paper's rewards are certain, and with those no run would ever leave, so we have added noise to them. Press Play. Then lower the step size by one notch, and see what happens to the time.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.views import explorers

explorers.escape_explorer()

# %% [markdown]
# <a id="fig-escape-explorer"></a>
# **A hundred runs escape.** The runs are simulated in your browser. They wander around the orange star until, one by one, they cross the saddle and diverge. The dashed curve is fitted to nothing: it assumes a steady rate of escape, with the mean time that this chapter computes. With little reward noise that time is too short, for a reason that we will meet.

# %% [markdown]
# We first turn the noise of sampling into a diffusion. That gives an equation for the time to escape, which we test on real runs. Then we ask why the time is so sensitive to the step size, and whether practical optimisers change the story.
#
# ## The noise of one sample
#
# The batch is that of the paper's Figure 4, from [Chapter 3](03_saddles.ipynb). It has one row for each action, and both rows have the feature $\phi = 0.1$. It has two solutions.

# %%
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
force = linear_force(batch, gamma)

stable, saddle = (point.theta for point in fixed_points(batch, gamma))
print(f"The stable solution is {stable.round(2)}, and the saddle {saddle.round(2)}.")

# %% [markdown]
# So far every step has used both rows. A sampled step draws one row $i$ at random, and we add Gaussian noise of standard deviation $\kappa$ to its reward. **That added noise is most of the noise in this chapter.** The reward is $-0.1$, and $\kappa$ will be 2 to 10 times as large, so that runs escape soon enough to be counted. The step moves that row's parameter, $\theta_i = \theta(a_i)$, with step size $\eta$:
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
# Here $\delta_i$ is the row's error without the noise. Our step sizes look large only because the feature is small: a step removes the share $2 \eta \phi^2$ of the distance to its target, which is 2% at $\eta = 1$.
#
# Each row is drawn half of the time, and otherwise its parameter stays put. So the mean and the mean square of a step are
#
# $$
# \begin{aligned}
# \mathbb{E}\, \Delta\theta_i &= -\eta \phi \delta_i = \eta F_i, \\
# \mathbb{E}\, \Delta\theta_i^2 &= 2 \eta^2 \phi^2 (\delta_i^2 + \kappa^2) .
# \end{aligned}
# $$
#
# A step never moves both parameters, so $\mathbb{E}\, \Delta\theta_1 \Delta\theta_2 = 0$.
#
# Compare the noisy update of [Chapter 2](02_landscape.ipynb), where one step takes the time $\eta$. That step has the mean $\eta F_i$, and its noise has the mean square $2 \sigma \eta$. The means already agree. The mean squares agree if we replace the constant $\sigma$ by a function $D_i$, one for each parameter:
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
# The first line is the usual shorthand for such a **diffusion**: over a short time $dt$, each $dW_i$ is an independent Gaussian of variance $dt$. The noise grows with the step size, with the rewards' noise, and with the error. A step's noise is set by where it starts, which is called Itô's convention. (Exercise 1 shows why we matched the mean square, and not the variance.)
#
# At a solution $\delta = 0$, so $\eta = 10$ and $\kappa = 0.2$ give $D = 0.004$ there, which is about the paper's $\sigma = 2^{-8}$. We solve the landscape with each kind of noise. `solve_landscape` takes the noise's shape, $D / \eta$, as `diffusion`, and multiplies it by `sigma`.

# %%
from rlbias_core.landscape import solve_landscape


def shape(theta, kappa=0.2):
    phi = batch.states[:, 0]
    best_next = batch.next_states[:, 0] * theta.max(-1, keepdims=True)
    delta = phi * theta - batch.rewards - gamma * best_next
    return phi**2 * (delta**2 + kappa**2)


box = four_states.box(batch)
with_constant = solve_landscape(force, box, sigma=2**-8)
with_real = solve_landscape(force, box, sigma=10, diffusion=shape)

# %% tags=["hide-input"]
landscapes = {
    "U, with the paper's constant noise": with_constant,
    "U, with sampled steps and noisy rewards": with_real,
}
figure, axes = views.panels(2, height=4.1)
for ax, (title, land) in zip(axes, landscapes.items(), strict=True):
    views.draw_field(ax, box, land.potential, title, high=with_constant.potential.max())
    views.draw_solutions(ax, batch, gamma)
views.show(
    figure,
    "The two landscapes have the same basin and saddle. With sampled steps and noisy rewards the far slopes are much lower.",
)

# %% [markdown]
# <a id="fig-real-noise"></a>
# **The landscape under sampling and reward noise** (left: Figure 4b of Yin et al.). The two share their contour levels. The basin and the saddle keep their places. Away from the solutions the errors are large, and so is $D$, which flattens the slopes: the saddle's height falls from 7.6 to 6.1, and the highest corner's from 60 to 20. The next section tests this diffusion, and finds that it overdoes the flattening.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.problems.sampled import SampledQ


def saddle_height(land):
    U = land.potential
    return U[land.grid.cell_of(saddle)] - U[land.grid.cell_of(stable)]


packaged = SampledQ(batch, gamma, lr=10, reward_noise=0.2)
assert np.allclose(shape(box.points), packaged.diffusion(box.points))
assert [round(saddle_height(land), 1) for land in landscapes.values()] == [7.6, 6.1]
assert [round(land.potential.max()) for land in landscapes.values()] == [60, 20]

# %% [markdown]
# ## How long it stays
#
# Say that a run has **escaped** when it enters the region $\theta(a_2) > 7$, well beyond the saddle. We call such a region an **exit**. (The code's word is `targets`, which has nothing to do with Q-learning's.) Let $T(\theta)$ be the mean time to get there from $\theta$.
#
# $T$ obeys a Bellman equation, in which the only cost is time. After a short time $dt$, the run has used up $dt$ and stands somewhere else:
#
# $$
# T(\theta) = dt + \mathbb{E}\, T(\theta + d\theta) .
# $$
#
# Expand $T$ to second order in $d\theta$. By [the diffusion](#eq-real-diffusion), $d\theta_i$ has the mean $F_i\, dt$ and the mean square $2 D_i\, dt$, and the cross term has mean zero. Cancel $T(\theta)$, and divide by $dt$:
#
# <a id="eq-mean-time"></a>
#
# $$
# F \cdot \nabla T + \sum_i D_i \frac{\partial^2 T}{\partial \theta_i^2} = -1 ,
# $$
#
# with $T = 0$ in the exit. `first_passage` solves this on a grid, by the same elimination as the landscape. It returns $\ln T$, because $T$ can be far too large for a float. It refines the grid until the times are right to 10%, from every cell or from the `starts` that we name. A step takes the time $\eta$, so the number of steps is $T / \eta$. `SampledQ` holds the force and the noise that we derived.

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
print(f"Predicted: {predicted_steps(learner):,.0f} steps.")

# %% [markdown]
# `SampledQ` can also take real steps, by [the rule for one sample](#eq-sampled-step), so we can check one against the other. We start 2,000 runs at the stable solution, and count the steps of each. The bracket is a 95% interval for their mean.

# %%
from rlbias_core.statistics import bootstrap


def simulated_steps(learner, runs=2000):
    starts = np.tile(stable, (runs, 1))
    return learner.run(starts, grid, [escaped]).steps


print(f"Simulated: {bootstrap(simulated_steps(learner)):,.0f} steps.")

# %% [markdown]
# Here is the mean number of steps at seven settings, with 2,000 runs each. We chose them to show both where the prediction works and where it fails.

# %% tags=["hide-input"]
SETTINGS = [(1, 1.0), (2, 0.8), (4, 0.6), (16, 0.3), (8, 0.3), (6, 0.3), (16, 0.2)]
stays = {}
ratios = []
rows = []
for lr, kappa in SETTINGS:
    learner = SampledQ(batch, gamma, lr, kappa)
    predicted = predicted_steps(learner)
    steps = simulated_steps(learner)
    stays[lr, kappa] = steps
    ratios.append(bootstrap(steps / predicted))
    counts = (f"{predicted:,.0f}", f"{steps.mean():,.0f}")
    rows.append((lr, kappa, *counts, f"{ratios[-1]:.2f}"))
views.table(["η", "κ", "predicted", "runs", "runs ÷ predicted"], rows)

# %% [markdown]
# In the first three rows the rewards' noise is 6 to 10 times the reward, and the prediction is within 5% of the runs. In the others it is smaller, and the errors $\delta$ supply more of $D$. Real runs then stay longer than predicted: by up to about a third at $\kappa = 0.3$, and by about half at $\kappa = 0.2$. At one $\kappa$, **the miss is larger for the smaller steps**, so it is not the usual error of a coarse step.
#
# Would the paper's kind of noise do better? It leaves $\delta$ out, and keeps the constant $\sigma = \eta \phi^2 \kappa^2$.

# %% tags=["hide-input"]
excess = {}
rows = []
for (lr, kappa), steps in stays.items():
    constant = lr * 0.1**2 * kappa**2
    passage = first_passage(force, grid, constant, [escaped], starts=stable)
    predicted = np.exp(passage.log_time[grid.cell_of(stable)]) / lr
    excess[lr, kappa] = predicted / steps.mean() - 1
    rows.append((lr, kappa, f"{predicted:,.0f}", f"{steps.mean() / predicted:.2f}"))
views.table(["η", "κ", "predicted, constant σ", "runs ÷ predicted"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(steps.max() < 10**7 for steps in stays.values())  # every run escaped
assert all(abs(ratio.mean - 1) < 0.05 for ratio in ratios[:3])
times_the_reward = [round(kappa / -four_states.REWARD) for _, kappa in SETTINGS]
assert times_the_reward == [10, 8, 6, 3, 3, 3, 2]
assert ratios[3].high < min(ratios[4].low, ratios[5].low)
assert 1.2 < ratios[5].mean < 1.4 and 1.4 < ratios[6].mean < 1.7
assert all(abs(excess[setting]) < 0.1 for setting in SETTINGS[:3])
assert all(excess[setting] > 0.15 for setting in SETTINGS[3:])

# %% [markdown]
# Where the rewards' noise is large, constant noise does about as well. Where it is small, constant noise misses on the other side. So the term $\delta^2$ helps a run to escape, but less than the diffusion says.
#
# That term is the luck of which row is drawn, and the diffusion treats it as a Gaussian push in either direction. But that luck changes only how fast a parameter approaches its target. Only the reward can push it away. Matching two moments describes the usual steps well, and an escape is made of unusual ones. With $\kappa = 0$, and steps that do not overshoot ($2\eta\phi^2 \le 1$), a run never escapes at all (Exercise 3).
#
# ## From where it reaches which
#
# A run that starts near the saddle has two fates, so give it two exits: escape, or a disc of radius 1 around the stable solution. Let $p(\theta)$ be the chance of reaching one of them first. A short step does not change that chance on average, so $p(\theta) = \mathbb{E}\, p(\theta + d\theta)$. This is [the equation for the time](#eq-mean-time), with 0 in place of $-1$. Now $p$ is 1 in that exit and 0 in the other. One solve gives the chances from every start.

# %%
home = np.linalg.norm(grid.points - stable, axis=-1) < 1
learner = SampledQ(batch, gamma, lr=2, reward_noise=0.6)
passage = first_passage(
    learner.force, grid, learner.lr, [home, escaped], diffusion=learner.diffusion
)

chance_of_escape = passage.chances[..., 1]
print(f"From the saddle, {chance_of_escape[grid.cell_of(saddle)]:.0%} escape first.")

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion

heights = np.arange(-2.1, 6, 0.8)  # the centres of cells
starts = {}
exits = {}
shares = {}
for across in (0.1, 4.1):
    starts[across] = np.column_stack([np.full_like(heights, across), heights])
    repeated = np.repeat(starts[across][:, None], 1000, axis=1)
    exits[across] = learner.run(repeated, grid, [home, escaped]).target
    shares[across] = [proportion(reached == 1) for reached in exits[across]]
chances = {across: chance_of_escape[grid.cell_of(starts[across])] for across in starts}

figure, (left, right) = views.panels(2, height=4.1)
window = Grid([(-8, 8), (-8, 8)], cells=80)
in_window = chance_of_escape[grid.cell_of(window.points)]
views.draw_chances(left, window, in_window, "Chance of escaping first")
views.draw_solutions(left, batch, gamma)
views.curves(
    right,
    heights,
    {f"predicted, from θ(a₁) = {across}": chances[across] for across in starts},
    xlabel="starting θ(a₂)",
    ylabel="chance of escaping first",
)
for across, colour in zip(starts, views.style.SERIES, strict=False):
    left.plot(*starts[across].T, ".", color=colour, markersize=4)
    views.draw_estimates(right, heights, shares[across], colour)
views.show(
    figure,
    "The chance of escape rises from 0 to 1 across a band through the saddle. Simulated shares lie on the predicted curves.",
)

# %% [markdown]
# <a id="fig-escape-chances"></a>
# **Which fate comes first.** Without noise, a sharp line through the saddle would divide the two fates. Noise widens it to a band. On the right, each dot is the share of 1,000 real runs from one of the starts marked on the left, with its 95% interval. All 22 are within 0.04 of the prediction.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
misses = []
for across in starts:
    assert (exits[across] >= 0).all()  # every run reached an exit
    simulated = [share.mean for share in shares[across]]
    misses.extend(simulated - chances[across])
assert len(misses) == 22 and np.abs(misses).max() < 0.04

# %% [markdown]
# ## The time does not depend on the box
#
# In [Chapter 4](04_trust.ipynb), widening the box moved almost all of the mass across the saddle. That is because a stationary density weighs the time to escape against the time to come *back*, and the wall sets the second. The time to escape needs no return. We repeat that experiment, with the paper's constant noise, and an exit at $\theta(a_2) = 3.5$ so that it fits in the paper's box.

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
views.table(["box's width", "mass beyond the saddle", "time to escape"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert masses[0] < 0.001 and masses[-1] > 0.999
assert np.ptp(times) < 0.01 * times[0] and round(times[0] / 1e5) == 31

# %% [markdown]
# The mass goes from none to all, and the mean time changes by less than 1%. So the statement that belongs to the update is this: at the paper's noise, the stable solution holds a run for a time of about three million. That is 31 times as long as the paper follows its density.
#
# ## The height of the saddle
#
# Why is the time so sensitive to the step size? To escape, the noise must carry a run against the force for a long way. Let us price such a journey, with constant noise $\sigma$.
#
# Suppose that a path has the velocity $\dot\theta$. Over a short time $dt$ the force supplies $F\, dt$ of its move, so the noise must supply the push $(\dot\theta - F)\, dt$. The noise is Gaussian, with variance $2\sigma\, dt$, so that push has a density proportional to $\exp(-\lVert \dot\theta - F \rVert^2 dt / 4\sigma)$. The pushes are independent, so their exponents add. The chance of following the whole path falls as $e^{-S / \sigma}$, where
#
# <a id="eq-action"></a>
#
# $$
# S = \frac14 \int \big\lVert \dot\theta - F(\theta) \big\rVert^2 \, dt
# $$
#
# is the path's **action**, in the physicist's sense. A path that goes with the force is free. As $\sigma$ falls, the cheapest path outweighs all the others. Its action, from the stable solution to a point, is that point's **quasi-potential** $S^*$. This is the theory of Freidlin and Wentzell, as cited by [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088), and Yin et al. name it as a relative of their landscape. For our saddle, the theory says that as $\sigma \to 0$:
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
# We can find $S^*$ with no grid and no noise. Expand the square in [the action](#eq-action). A piece $d\theta$ of the path, crossed in the time $dt$, costs
#
# $$
# \frac{\lVert d\theta \rVert^2}{4\, dt} + \frac{\lVert F \rVert^2 dt}{4} - \frac{F \cdot d\theta}{2} .
# $$
#
# The best $dt$ makes the first two terms equal, so that the speed is $\lVert F \rVert$. The piece then costs $\frac12 ( \lVert F \rVert \lVert d\theta \rVert - F \cdot d\theta )$, and only the path's shape is left to choose. We take a path of 40 points, evenly spaced in $\theta(a_2)$, and start with the straight one.


# %%
def action(path):
    pieces = np.diff(path, axis=0)
    F = force((path[1:] + path[:-1]) / 2)  # at the middle of each piece
    lengths = np.linalg.norm(F, axis=1) * np.linalg.norm(pieces, axis=1)
    work = np.sum(F * pieces, axis=1)
    return np.sum(lengths - work) / 2


straight = np.linspace(stable, saddle, 40)
print(f"The straight path costs {action(straight):.4f}.")

# %% [markdown]
# Now let an optimiser move the inner points sideways.

# %%
from scipy.optimize import minimize


def bent(sideways):
    path = straight.copy()
    path[1:-1, 0] += sideways
    return path


best = minimize(lambda sideways: action(bent(sideways)), np.zeros(38))
quasi_potential = best.fun
print(f"The cheapest costs {quasi_potential:.4f}.")

# %% [markdown]
# To test [the two limits](#eq-quasi-potential), we solve for $U$ and $T$ at five values of $\sigma$. Against $1 / \sigma$, the saddle's height and $\ln T$ should both rise with the slope $S^*$.

# %% tags=["hide-input"]
fine = Grid([(-7, 3), (-8, 4)], cells=(200, 240))
sigmas = 2.0 ** -np.array([7, 8, 9, 10, 11])
barriers = []
log_times = []
for sigma in sigmas:
    U = solve_landscape(force, fine, sigma).potential
    barriers.append(U[fine.cell_of(saddle)] - U[fine.cell_of(stable)])
    beyond = fine.points[..., 1] > 3.5
    log_time = first_passage(force, fine, sigma, [beyond], starts=stable).log_time
    log_times.append(log_time[fine.cell_of(stable)])

figure, (left, right) = views.panels(2, height=4.1)
views.draw_potential(left, with_constant, batch, gamma, "The cheapest way out")
left.plot(*bent(best.x).T, color=views.style.PURPLE, linewidth=2, label="up, by noise")
left.plot(*straight.T, color=views.style.BLUE, linewidth=2, label="down, by the force")
views.style.legend(left, loc="lower right")
views.curves(
    right,
    1 / sigmas,
    {"ln T": log_times, "U at the saddle, less U at the solution": barriers},
    dashed={"S* / σ": quasi_potential / sigmas},
    marker="o",
    xlabel="1 / σ",
    title="Two heights with one slope",
)
views.show(
    figure,
    "The cheapest path up is curved, and the path down is straight. Against one over sigma, the barrier and the logarithm of the time both rise with the slope of the least action.",
)

# %% [markdown]
# <a id="fig-cheapest-path"></a>
# **The cheapest way out.** Left: the way up is not the way down reversed, as it would be for a gradient. Right: at the smallest $\sigma$, the saddle's $\sigma U$ and the slope of $\ln T$ are both within 2% of $S^*$. The gap between the lines is a constant factor in $T$, which the theory leaves out.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
slope = (log_times[-1] - log_times[-2]) / (1 / sigmas[-1] - 1 / sigmas[-2])
assert abs(slope / quasi_potential - 1) < 0.02
assert abs(sigmas[-1] * barriers[-1] / quasi_potential - 1) < 0.02

# %% [markdown]
# So the height of the saddle, unlike the mass behind it, is a property of the force. And the stay grows as $e^{S^* / \sigma}$, where for sampled Q-learning $\sigma$ is roughly $\eta \phi^2 \kappa^2$, if the rewards' noise dominates. **Halve the step size, and you double the exponent.**
#
# ## A target network, momentum and Adam
#
# That was the climb to the saddle. What of a run that starts on it, as in [Chapter 5](05_switching.ipynb)? Practical Q-learning does not take plain steps. Could one of its devices make the saddle hold?
#
# We drop the noise, and use both rows again. Near this saddle $a_2$ is greedy, so the displacement $x$ of its parameter obeys a rule of its own. Its prediction moves by $\phi x$. Its target moves by $v \bar x$, where $v = \gamma \phi(s_3) = 0.145$ and $\bar x$ is the displacement that the target uses. A plain step is
#
# $$
# x \leftarrow x - \eta \phi\, (\phi x - v \bar x) .
# $$
#
# With $\bar x = x$, each step multiplies $x$ by $1 + \eta\lambda$, where $\lambda = \phi (v - \phi) > 0$ is the saddle's eigenvalue. Each device changes that rule.
#
# - **A target network** freezes $\bar x$ for $K$ steps. Each of them closes the share $\eta \phi^2$ of the distance from $x$ to $(v / \phi) \bar x$. So a period multiplies $x$ by $v / \phi - (v / \phi - 1)(1 - \eta \phi^2)^K$. That lies between 1 and $v / \phi = 1.45$, so a long period slows the escape and never stops it.
# - **Momentum** adds the share $\beta$ of the last move: $x_{n+1} = x_n + \eta \lambda x_n + \beta (x_n - x_{n-1})$. Try $x_n = z^n$, which works if $z^2 - (1 + \beta + \eta\lambda) z + \beta = 0$. The left side is negative at $z = 1$, so one root is above 1. For small steps it is that of plain steps of size $\eta / (1 - \beta)$, which is our control.
# - **Adam** divides the force by its recent size. It moves by about its own step size at each step, however weak the force is, until the force falls to its $\epsilon = 10^{-8}$.
#
# To test them, we nudge $\theta(a_2)$ below the saddle, and train with torch's own optimisers. A `TDUpdate` describes such an update: the model, its transitions, its optimiser, and any target network with its period.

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
# We start each update twice: 0.01 from the saddle, and a hundred times closer. If a step multiplies $x$ by $z$, the closer start should cost $\ln 100 / \ln z$ more steps.

# %%
from torch.optim import SGD, Adam

updates = {
    "plain, η = 2": dict(optimizer=SGD, lr=2, steps=1200),
    "target network, K = 100": dict(optimizer=SGD, lr=2, period=100, steps=3000),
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
padded = {}
for name, x in nearer.items():
    close = np.maximum.accumulate(x) < 2  # a curve stops once it has left
    padded[name] = np.full(3000, np.nan)
    padded[name][: len(x)] = np.where(close, x, np.nan)

figure, ax = views.panels()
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
# <a id="fig-optimisers-leave"></a>
# **Five ways to leave a saddle,** from 0.0001 below it. All of them leave. The target network climbs a staircase, one stair a period. Momentum is quicker than plain steps, but slower than its control, so its speed comes from the longer step.

# %% [markdown]
# The table counts the steps until a run is 1 away, from each of the two starts. The delay is their difference, and its prediction is in brackets.

# %% tags=["hide-input"]
LAMBDA = 0.1 * (0.145 - 0.1)
growth = {
    "plain, η = 2": 1 + 2 * LAMBDA,
    "target network, K = 100": (1.45 - 0.45 * (1 - 2 * 0.01) ** 100) ** (1 / 100),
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
views.table(["update", "from 0.01", "from 0.0001", "delay"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(x.max() > 1 for x in nearer.values())
for name, predicted in predicted_delays.items():
    assert abs(delays[name] / predicted - 1) < 0.02
assert abs(delays["Adam, η = 0.01"]) < 10

plain, lagged, momentum, control, _ = left_at.values()
assert control < momentum < plain < lagged

# %% [markdown]
# Each delay is as predicted, and Adam hardly notices how close it starts. (Its step size has other units, so do not compare its time with theirs.) So on this saddle, Adam has none of the long, quiet wait that came before the peaks of Part I. We have not tried it on a network.
#
# ## What held
#
# - **The paper's picture describes Q-learning with noisy rewards**, on this batch. Its constant $\sigma$ is then about $\eta \phi^2 \kappa^2$. With the paper's own certain rewards, sampling alone makes no run escape.
# - **Ask for a time, and not for a mass.** The time to escape does not depend on the box. Its exponent is the saddle's quasi-potential, over the noise.
# - **The diffusion predicts sampled Q-learning** to within 5% in the three settings where the added noise is 6 to 10 times the reward. With less of it, the predicted stay is too short, and more so for small steps. The agreement is for stays of up to about 20,000 steps, and longer ones are extrapolations.
# - **A target network, momentum and Adam change how fast a run leaves this saddle, and not whether.**
# - **Our choices.** All of this is beyond the paper. The Gaussian rewards, the exits and the settings are ours. The noise is this simple only with one feature: with more, a step moves several parameters together, which the solver does not model.
#
# The stable solution holds a run for a long time. [Chapter 14](14_good.ipynb) asks whether it deserves to.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# In the batch $(s_1, s_2)$, action $a_2$ ends the episode, so its target is the reward alone. Derive the stationary variance of $\theta(a_2)$ under the real steps, and under the diffusion. Check it on a landscape.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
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
# ### Exercise 2: implement
#
# Average two sampled rows in each step, with $\eta = 8$ and $\kappa = 0.6$. That halves a step's variance. Predict the stay with `predicted_steps`, and then write the simulation in NumPy.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def mean_stay(lr, kappa, runs=2000):
    rng = np.random.default_rng(0)
    theta = np.tile(stable, (runs, 1))
    total_steps = 0
    while len(theta):
        best_next = batch.next_states[:, 0] * theta.max(1, keepdims=True)
        delta = 0.1 * theta - batch.rewards - gamma * best_next
        draws = rng.multinomial(2, [0.5, 0.5], size=len(theta))  # of each row
        noise = kappa * np.sqrt(draws) * rng.normal(size=theta.shape)
        theta = theta - lr * 0.1 * (draws * delta - noise)
        total_steps += len(theta)
        theta = theta[theta[:, 1] <= 7]  # the runs that have yet to escape
    return total_steps / runs


# The noise is nearly that of η = 4, and each step takes twice the time.
predicted = predicted_steps(SampledQ(batch, gamma, lr=4, reward_noise=0.6)) / 2
simulated = mean_stay(lr=8, kappa=0.6)
assert abs(simulated / predicted - 1) < 0.1
print(f"Predicted {predicted:.0f} steps; 2,000 runs took {simulated:.0f} on average.")

# %% [markdown]
# ### Exercise 3: explore
#
# Remove the rewards' noise. The choice of row is still random. Start just below the saddle with a step as large as $\eta = 50$, and try to make a run escape. Why can none?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# While both parameters are below the saddle's θ(a₂) = 20/9, so is the value that
# each row pulls its parameter towards. If 2ηφ² ≤ 1, a step does not pass that
# value. So both stay below 20/9, in whatever order the rows come.
quiet = SampledQ(batch, gamma, lr=50, reward_noise=0)
just_below = np.tile(saddle - [0, 1e-6], (1000, 1))
ends = quiet.run(just_below, grid, [home, escaped])
assert (ends.target == 0).all()
print("All 1,000 runs went to the stable solution.")

# %% [markdown]
# ## Further reading
#
# - [Li et al. (2015)](https://arxiv.org/abs/1511.06251) make a method of replacing stochastic gradient steps by a diffusion, as we did here, and use it to tune an optimiser as it runs.
# - [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) show that the quasi-potential is the landscape's limit as the noise vanishes, and compare both with a third construction.
# - [Fellows et al. (2023)](https://arxiv.org/abs/2302.12537) give conditions under which a target network does make temporal-difference learning converge, though it could not hold our saddle.
# - [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give others, for a linear model with more parameters than it needs.
