# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A landscape for a force with no loss
#
# A loss is useful because it can be drawn: its landscape shows where training ends and what lies in the way. The semi-gradient has no loss, as [Chapter 1](01_bellman_loss.ipynb) showed.
# But add a little noise to the update and follow thousands of runs. They settle into a distribution over the parameters, which is dense where the update tends to stay and thin elsewhere. **Can that distribution stand in for the missing loss?**

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.landscape import solve_landscape
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force

batch = four_states.batch(1, 2)
gamma = four_states.GAMMA
grid = four_states.box(batch)
land = solve_landscape(linear_force(batch, gamma), grid, four_states.SIGMA)
residual = linear_force(batch, gamma, "residual")

figure, (left, right) = views.panels(2, height=4.2)
views.draw_loss(left, batch, gamma, grid, "Residual gradient: the Bellman loss")
views.draw_streamlines(left, grid, residual(grid.points), views.style.VERMILION)
views.draw_potential(
    right, land, batch, gamma, "Semi-gradient: the effective landscape"
)
views.draw_streamlines(right, grid, land.force)
views.show(
    figure,
    "The loss's contours have corners on the policy boundary, and the effective "
    "landscape's are smooth. Each update's streamlines lead to the one solution.",
)

# %% [markdown]
# <a id="fig-loss-and-landscape"></a>
# **A loss, and the landscape that this chapter builds** (Figure 3 of Yin et al.). The batch has two transitions of [the four-state MDP](01_bellman_loss.ipynb#fig-four-states): $s_1$ takes $a_1$, and $s_2$ takes $a_2$. Dark is low. The coloured curves are *streamlines*, the paths that an update follows with small steps. Left: the residual gradient crosses the contours of the loss at right angles. Right: the semi-gradient also runs downhill on its landscape, but not by the steepest way. The solution is marked *stable* because nearby runs converge to it.

# %% [markdown]
# ## From noisy steps to a density
#
# Add noise to each step. Let $\xi$ hold one standard Gaussian number for each parameter, drawn afresh every time. (A step of this form is called *Langevin dynamics*.)
#
# <a id="eq-noisy-step"></a>
#
# $$
# \theta \leftarrow \theta + \eta F(\theta) + \sqrt{2 \sigma \eta}\; \xi .
# $$
#
# The **diffusion constant** $\sigma$ sets the strength of the noise. Why the square root? Count time as $t = \eta \times \text{steps}$. Each step adds a variance of $2 \sigma \eta$, and independent variances add up.
# So by time $t$ the noise has added $2 \sigma t$, whatever the learning rate, and small steps have a limit that does not depend on $\eta$.
#
# One noisy run is unpredictable, but the distribution of many runs is not. Let $\rho(\theta, t)$ be their probability density at time $t$. We describe its motion by the **probability current** $j$: a vector that says which way runs are passing a point, and how many pass in unit time. It has two parts.
#
# - **Drift.** The force carries the runs along at velocity $F$. That makes a current $F \rho$.
# - **Diffusion.** Noise moves each run either way with equal probability. So more runs leave a crowded place than enter it, which makes a current $-\sigma \nabla \rho$.
#
# No run is created or lost, so the density falls wherever more current leaves than arrives. The net outflow from a point is $\nabla \cdot j = \partial j_1 / \partial \theta_1 + \partial j_2 / \partial \theta_2$. Together these give the **Fokker–Planck equation**:
#
# <a id="eq-fokker-planck"></a>
#
# $$
# \begin{aligned}
# j &= F \rho - \sigma \nabla \rho, \\
# \frac{\partial \rho}{\partial t} &= -\nabla \cdot j .
# \end{aligned}
# $$
#
# We confine the parameters to a rectangle, the **box**, whose **walls** reflect any run that meets them. (The standard name is *reflecting boundary conditions*.) Then we wait until the density stops changing, so that $\nabla \cdot j = 0$. From here on $\rho$ means this **stationary density**.
#
# ## From the density to a landscape
#
# Suppose first that the force does have a loss, $F = -\nabla L$. Try $\rho \propto e^{-L/\sigma}$. The chain rule gives $\sigma \nabla \rho = -\rho \nabla L = F\rho$, so the two currents cancel everywhere, and the density is stationary.
# This is the Boltzmann, or Gibbs, distribution, and the loss can be read back from it: $-\ln \rho = L / \sigma$, up to a constant.
#
# A force with no loss still has a stationary density, so we can turn that formula into a definition. [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) do so in their Appendix A, and credit the idea to Wang, Xu and Wang (2008). For *any* force, the **effective landscape** is
#
# <a id="eq-landscape"></a>
#
# $$
# U = -\ln \rho ,
# $$
#
# shifted so that its minimum is 0. Where $U$ is higher by 1, noisy runs are $e$ times less likely to be found. Physicists call $U$ a *potential*, which is its name in our code.
#
# How much of the force does $U$ explain? Divide the current in [the Fokker–Planck equation](#eq-fokker-planck) by $\rho$, and use $\nabla \rho / \rho = -\nabla U$. The force splits into two parts:
#
# <a id="eq-gradient-and-flux"></a>
#
# $$
# F = \underbrace{-\sigma \nabla U}_{\text{gradient}} + \underbrace{j / \rho}_{\text{flux}} .
# $$
#
# The first part points straight down the landscape. The second is the **flux**. For a force with a loss, $j$ is zero and there is no flux. But a stationary density does not need a zero current: runs can circulate for ever without changing the density, like water in a stirred cup.
# The flux is that circulation. It is the part of the force that the landscape does not show.

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2, height=4.2)
views.draw_field(left, grid, land.potential, "The gradient runs straight downhill")
views.draw_streamlines(left, grid, land.gradient, views.style.INK)
views.draw_field(right, grid, land.potential, "The flux circulates")
views.draw_streamlines(right, grid, land.flux, views.style.INK)
views.show(
    figure,
    "Over one landscape, the gradient's streamlines lead to the minimum, and the "
    "flux's go round it clockwise.",
)

# %% [markdown]
# <a id="fig-gradient-and-flux"></a>
# **The two parts of the semi-gradient's force,** over the landscape $U$ of [the opening figure](#fig-loss-and-landscape). The flux runs roughly along the contours, so it carries runs round the minimum and neither towards it nor away. Streamlines show direction, and not strength.
#
# ## Solving it on a grid
#
# There is seldom a formula for $\rho$, so we compute it. Cut the box into cells of width $h$, and let a run jump from a cell to its neighbours. Along each axis it jumps up ($+$) or down ($-$) at the rates
#
# <a id="eq-jump-rate"></a>
#
# $$
# k_\pm = \frac{\sigma}{h^2} \exp\left(\pm \frac{h \bar F}{2 \sigma}\right),
# $$
#
# where $\bar F$ is the force along that axis, averaged over the two cells' centres. A rate is the mean number of jumps in unit time.
#
# These rates are chosen to imitate [the noisy step](#eq-noisy-step). Each jump has length $h$, so the mean velocity is $h (k_+ - k_-)$, and the variance grows at the rate $h^2 (k_+ + k_-)$.
# For small $h$, put $e^x \approx 1 + x$: the first becomes $F$, and the second $2\sigma$. This is the scheme of [Holubec et al. (2018)](https://arxiv.org/abs/1804.01285), which Yin et al. use too.
#
# In one dimension the stationary density is easy to find. No current passes the walls, so none passes anywhere, and as many runs jump up from cell $i$ as jump back down: $\rho_i k_+ = \rho_{i+1} k_-$. This is called **detailed balance**.
# Take logarithms, and $U_{i+1} - U_i = -h \bar F / \sigma$. So the landscape is a running sum. We try that on a force whose landscape has two minima, at $-1$ and $+1$, and compare it with the package's `solve_landscape`.

# %%
from rlbias_core.landscape import Grid, solve_landscape


def two_wells(x):
    return x - x**3


line = Grid(bounds=[(-2, 2)], cells=200)
(x,) = line.axes  # the cells' centres
(h,) = line.spacing
sigma = 0.1

mean_force = (two_wells(x[:-1]) + two_wells(x[1:])) / 2
by_hand = np.append(0, np.cumsum(-h * mean_force / sigma))
by_hand -= by_hand.min()

wells = solve_landscape(two_wells, line, sigma)
print(f"U between the wells, by hand: {by_hand[100]:.4f}")
print(f"and from solve_landscape:     {wells.potential[100]:.4f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(wells.potential, by_hand)

# %% [markdown]
# In two dimensions currents can circulate, so detailed balance fails. Only each cell's total inflow and outflow must balance, which is one large system of linear equations.
# `solve_landscape` solves it by Gaussian elimination, in a form that keeps even tiny densities accurate; [Chapter 4](04_trust.ipynb) explains how. Before we rely on the solver, we check it twice.
#
# ## First check: a closed form
#
# Take $F = (-x - 2y,\; 2x - y)$. It is the sum of $(-x, -y)$, which points at the origin, and a rotation, $(-2y, 2x)$. The first part alone has the loss $(x^2 + y^2) / 2$, and gives a circular Gaussian density. Rotating a circular density does not change it.
# So $U = (x^2 + y^2) / 2\sigma$, and the flux is the rotation. We measure the solver's errors in both, on finer and finer grids. By default the solver refines a grid that is too coarse, as [Chapter 4](04_trust.ipynb#the-grid) explains; `tolerance=None` turns that off.


# %%
def swirl(points):
    return points @ np.array([[-1, 2], [-2, -1]])


errors = {}
for cells in (41, 81, 161):
    square = Grid([(-3, 3), (-3, 3)], cells)
    solved = solve_landscape(swirl, square, sigma=0.2, tolerance=None)

    x, y = np.moveaxis(square.points, -1, 0)
    exact_potential = (x**2 + y**2) / (2 * 0.2)
    exact_flux = np.stack([-2 * y, 2 * x], axis=-1)
    inside = x**2 + y**2 < 1  # far from the walls, which the closed form lacks
    in_potential = np.abs(solved.potential - exact_potential)[inside].max()
    in_flux = np.abs(solved.flux - exact_flux)[inside].max()
    errors[cells] = (in_potential, in_flux)

# %% tags=["hide-input"]
views.table(
    ["cells along each axis", "largest error in U", "largest error in the flux"],
    [(cells, *pair) for cells, pair in errors.items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(np.divide(errors[81], errors[161]), 4, rtol=0.15)

# %% [markdown]
# From 81 cells to 161, halving their width divides both errors by about four. So the error goes as $h^2$, as it should: the scheme is of *second order*. The coarsest grid is too coarse to follow that law.
#
# ## Second check: the noisy updates themselves
#
# The second check uses no grid and no equation. We take the semi-gradient of [the opening figure](#fig-loss-and-landscape), with the noise $\sigma = 2^{-8}$ and the box of Yin et al., 9.5 wide. We start 20,000 runs at the solution, and apply [the noisy step](#eq-noisy-step) a thousand times.

# %%
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force

batch = four_states.batch(1, 2)  # s₁ takes a₁, and s₂ takes a₂
gamma = four_states.GAMMA
force = linear_force(batch, gamma)  # the semi-gradient's
(solution,) = fixed_points(batch, gamma)
grid = four_states.box(batch)
low, high = np.transpose(grid.bounds)
sigma = 2**-8
lr = 2.0  # the forces are weak, so this is a small step

rng = np.random.default_rng(0)
theta = np.tile(solution.theta, (20_000, 1))
for _ in range(1000):
    noise = rng.standard_normal(theta.shape)
    theta += lr * force(theta) + np.sqrt(2 * sigma * lr) * noise
    theta = low + np.abs(theta - low)  # reflect at the lower walls
    theta = high - np.abs(high - theta)  # and at the upper ones

# %% [markdown]
# We count where the runs end, in 25 × 25 bins, and compare that histogram with the solver's density. Our measure is the *total variation distance*: the share of the probability that must move to make the two agree. Even a sample drawn from the density itself is some distance from it, so we draw one as a control.


# %% tags=["hide-input"]
def distance(shares, expected):
    return np.abs(shares - expected).sum() / 2


runs = len(theta)
counted = np.histogram2d(*theta.T, bins=25, range=grid.bounds)[0] / runs
predicted = land.density.reshape(25, 4, 25, 4).sum(axis=(1, 3)) * grid.cell_volume
perfect = rng.multinomial(runs, predicted.ravel()).reshape(25, 25) / runs
print(f"From the density to the noisy runs: {distance(counted, predicted):.1%}")
print(f"To a sample drawn from the density: {distance(perfect, predicted):.1%}")

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2, height=4)
views.draw_potential(left, land, batch, gamma, "U, and where 1,000 of the runs ended")
left.plot(*theta[:1000].T, ".", color=views.style.BLUE, markersize=2)
views.curves(
    right,
    Grid(grid.bounds, 25).axes[0],
    {"semi-gradient with noise": counted.sum(1)},
    dashed={"stationary density": predicted.sum(1)},
    marker="o",
    title="All 20,000 runs match the solver",
    ylim=(0, 0.23),
    xlabel="θ(a₁)",
    ylabel="share of runs in the bin",
)
views.show(
    figure,
    "The ends of noisy runs fill the landscape's lowest contours, and their "
    "histogram matches the solver.",
)

# %% [markdown]
# <a id="fig-noisy-cloud"></a>
# **Noisy runs agree with the solver.** They fill the lowest contours of the landscape (left), and their histogram of $\theta(a_1)$ lies on the stationary density (right). The solver also gives $U$ far up the slopes, where none of our runs ever went.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert sigma == four_states.SIGMA
assert distance(counted, predicted) < 1.5 * distance(perfect, predicted)

# %% [markdown]
# ## Is the landscape smooth?
#
# In [the opening figure](#fig-loss-and-landscape), the contours of the loss have corners on the policy boundary, where the loss is not differentiable. Yin et al. remark that the effective landscape is smooth there. That is plausible, since [the semi-gradient's force is continuous](01_bellman_loss.ipynb#which-force-is-continuous), and we can test it.
#
# Where a surface is not differentiable, its slope jumps by a fixed amount between neighbouring cells, however small they are. On a smooth surface that change shrinks with the cells.
# So we find the largest change of slope near the boundary, on two grids. The loss is divided by $\sigma$, to put it in the units of $U$.

# %%
from rlbias_core.value import linear_loss


def sharpest_bend(surface, h):
    cells = len(surface)
    middle = slice(2 * cells // 5, 3 * cells // 5)  # the boundary passes through here
    slopes = np.diff(surface[middle, middle], axis=0) / h
    return np.abs(np.diff(slopes, axis=0)).max()


loss_bend = {}
landscape_bend = {}
for cells in (100, 400):
    box = four_states.box(batch, cells=cells)
    loss = linear_loss(batch, gamma)(box.points)
    potential = solve_landscape(force, box, sigma).potential
    loss_bend[cells] = sharpest_bend(loss / sigma, box.spacing[0])
    landscape_bend[cells] = sharpest_bend(potential, box.spacing[0])

# %% tags=["hide-input"]
views.table(
    ["cells along each axis", "largest change of slope in L / σ", "in U"],
    [(cells, loss_bend[cells], landscape_bend[cells]) for cells in loss_bend],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert loss_bend[400] > 0.7 * loss_bend[100]
assert landscape_bend[400] < 0.3 * landscape_bend[100]

# %% [markdown]
# With cells a quarter as wide, the change of slope in $U$ is about a quarter as large, so $U$ has no corner. In the loss it does not shrink.
#
# ## What held
#
# - **Figure 3 of Yin et al. holds:** on the policy boundary $U$ is differentiable, and the loss is not.
# - **Their Appendix A holds,** except that its last line defines the landscape as $\ln \rho$; it should be $-\ln \rho$.
# - **Our choices.** We solve for the stationary density, where they evolve the density for a long time. For the residual gradient we draw the loss itself, which is exact. The flux that they draw for it is, as they say, numerical error.
# - **A limit of the method.** The noise here is the same everywhere and in all directions. The noise of sampling minibatches is not, and it vanishes at a solution. So $U$ is a picture of the force, and does not predict where minibatch training spends its time. [Chapter 13](13_noise.ipynb) treats that noise.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# For a linear force $F = A\theta$ whose streamlines all lead to the origin, the stationary density is a Gaussian. Write its covariance as $\sigma C$, and show from [the noisy step](#eq-noisy-step) that, as $\eta \to 0$, $AC + CA^\top = -2I$.
# Check this *Lyapunov equation* for a force whose Jacobian is not symmetric.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# One step takes $\theta$ to $(I + \eta A)\,\theta + \sqrt{2 \sigma \eta}\; \xi$, and $\xi$ is independent of $\theta$. So it takes a covariance $\Sigma$ to
#
# $$
# (I + \eta A)\, \Sigma\, (I + \eta A)^\top + 2 \sigma \eta I .
# $$
#
# For small $\eta$, drop the term in $\eta^2$. The change is then $\eta\, (A \Sigma + \Sigma A^\top + 2 \sigma I)$, which is zero for the stationary density. Put $\Sigma = \sigma C$, and divide by $\sigma \eta$.

# %%
from scipy.linalg import solve_continuous_lyapunov

A = np.array([[-1.0, 0.0], [1.5, -1.0]])
C = solve_continuous_lyapunov(A, -2 * np.eye(2))

box = Grid([(-2, 2), (-3, 3)], (120, 180))
sheared = solve_landscape(lambda points: points @ A.T, box, sigma=0.1)
points = box.points.reshape(-1, 2)
measured = np.cov(points.T, aweights=sheared.density.ravel(), ddof=0)
assert np.allclose(measured, 0.1 * C, rtol=0.01)
print("σC:", (0.1 * C).round(3), "measured:", measured.round(3), sep="\n")

# %% [markdown]
# ### Exercise 2: implement
#
# Compute a two-dimensional landscape yourself. For a grid of 12 × 12 cells, put the rates of [the jump formula](#eq-jump-rate) in a matrix, and find the probabilities for which each cell's inflow equals its outflow. Compare your $U$ with `solve_landscape`, for the force `swirl` at $\sigma = 1$.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from scipy.linalg import null_space


def potential_by_hand(force, grid, sigma):
    forces = force(grid.points).reshape(-1, 2)
    number = np.arange(len(forces)).reshape(grid.cells)
    rates = np.zeros((len(forces), len(forces)))  # rates[to, from]
    for axis, h in enumerate(grid.spacing):
        lower = np.delete(number, -1, axis).ravel()
        upper = np.delete(number, 0, axis).ravel()
        mean_force = (forces[lower, axis] + forces[upper, axis]) / 2
        rates[upper, lower] = sigma / h**2 * np.exp(h * mean_force / (2 * sigma))
        rates[lower, upper] = sigma / h**2 * np.exp(-h * mean_force / (2 * sigma))
    net_inflow = rates - np.diag(rates.sum(axis=0))
    masses = np.abs(null_space(net_inflow)).reshape(grid.cells)
    return -np.log(masses / masses.max())


small = Grid([(-2, 2), (-2, 2)], 12)
by_hand = potential_by_hand(swirl, small, sigma=1.0)
packaged = solve_landscape(swirl, small, sigma=1.0, tolerance=None)
assert np.allclose(by_hand, packaged.potential)
print(f"They agree in all {by_hand.size} cells. The highest U is {by_hand.max():.2f}.")

# %% [markdown]
# ### Exercise 3: explore
#
# Join the ends of an interval into a ring, with `Grid([(0, 1)], 200, periodic=True)`. What are the landscape and the flux of a constant force on it? Then let the force vary, as $1 + \tfrac12 \cos 2\pi x$, with little noise. That force has no fixed point. Does $U$ have a minimum?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Under a constant force no place on the ring is special, so $U$ is flat and the whole force is flux. Under the uneven force, runs crowd where they move slowly, as cars do. So $U$ has a minimum near $x = \tfrac12$. A minimum of the landscape need not be a fixed point.

# %%
ring = Grid([(0, 1)], 200, periodic=True)
steady = solve_landscape(np.ones_like, ring, sigma=0.1)
assert np.allclose(steady.potential, 0) and np.allclose(steady.flux, 1)
print(f"With a constant force U is flat, and the flux is {steady.flux.mean():.3f}.")

uneven = solve_landscape(lambda x: 1 + np.cos(2 * np.pi * x) / 2, ring, sigma=0.01)
lowest = ring.axes[0][uneven.potential.argmin()]
assert abs(lowest - 0.5) < 0.05
print(f"With the uneven force, U is lowest at x = {lowest:.2f}.")

# %% [markdown]
# ## Further reading
#
# - [Rodríguez-Sánchez et al. (2019)](https://arxiv.org/abs/1903.05615) explain, by way of Escher's stairs, why a force in two dimensions seldom has a landscape of its own. It is the gentlest place to start.
# - [Wang (2015)](https://doi.org/10.1080/00018732.2015.1037068) reviews the theory of landscape and flux, and its uses in biology.
# - [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) compare three ways to give a landscape to a force that has none, and show how they are related.
# - [Holubec et al. (2018)](https://arxiv.org/abs/1804.01285) replace the Fokker–Planck equation by jumps between cells, in a way that keeps the density positive on any grid.
