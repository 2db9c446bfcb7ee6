# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # When to trust a landscape
#
# A landscape depends on more than the force. We also chose a box, a noise level, a grid and a way to solve the equation. Here is the first of those choices at work: one force, one $\sigma$, and a box that you can widen.
# **Which features of a landscape belong to the update, and which to us?**

# %% tags=["hide-input"]
import warnings

import numpy as np

from rlbias_core import views
from rlbias_core.landscape import LandscapeWarning
from rlbias_core.views import explorers

# This chapter provokes the solver's warnings on purpose.
warnings.simplefilter("ignore", LandscapeWarning)

explorers.wall_explorer()

# %% [markdown]
# <a id="fig-widen-the-box"></a>
# **Widen the box.** The batch $(s_1, s_1)$, of the paper's Figure 4. In the paper's box, 9.5 wide, the mass gathers around the orange star. Widen the box to 16, and it is at the top wall, beyond the saddle.

# %% [markdown]
# We take the choices in turn. Each time we change one of them, and compare the result with something that we know to be right. The starting point is always the setting of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148): a box 9.5 wide, 100 cells an axis, and $\sigma = 1/256$.
#
# ## The walls
#
# A saddle has two ways down. In [Chapter 3](03_saddles.ipynb) we followed the one that leads to the stable solution. On the other, the force points away from both solutions, and grows with distance.
# A run that gets well past the saddle almost never returns, and noise takes every run there in the end. So without walls there is no stationary density at all.
#
# With walls, the runs that escape pile up against one. The farther away it is, the fewer come back. To see it, we solve the landscape in boxes of several widths, and add up the mass above the saddle.

# %%
from rlbias_core.landscape import solve_landscapes
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
sigma = four_states.SIGMA
force = linear_force(batch, gamma)
stable, saddle = fixed_points(batch, gamma)

widths = [9.5, 11, 12, 13, 14, 15, 16, 18]
boxes = [four_states.box(batch, width=width, cells=120) for width in widths]
lands = solve_landscapes(force, boxes, sigma)

escaped = {}
for width, land in zip(widths, lands, strict=True):
    beyond = land.grid.points[..., 1] > saddle.theta[1]
    escaped[width] = land.density[beyond].sum() * land.grid.cell_volume

# %% tags=["hide-input"]
figure, ax = views.panels()
views.curves(
    ax,
    widths,
    {
        "beyond the saddle": list(escaped.values()),
        "held_mass": [land.held_mass for land in lands],
    },
    dashed={"wall_mass": [land.wall_mass for land in lands]},
    marker="o",
    xlabel="width of the box",
    ylabel="share of the mass",
)
views.show(
    figure,
    "The mass beyond the saddle rises from almost none to almost all as the box "
    "widens from 13 to 16.",
)

# %% [markdown]
# <a id="fig-mass-beyond-saddle"></a>
# **The box decides where the mass is.** The mass beyond the saddle is under 0.1% in the paper's box, 14% at width 14 and 95% at width 16. The other two curves are the solver's own measures, described below.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert escaped[9.5] < 0.001
assert round(escaped[14], 2) == 0.14 and round(escaped[16], 2) == 0.95

# At width 9.5, the lowest cell is in the bottom row, and the star is barely higher.
U = lands[0].potential
assert U[:, 0].min() == 0 and U[boxes[0].cell_of(stable.theta)] < 0.01

# %% [markdown]
# So "$\theta_{\pi_1}$ is the global minimum" is a fact about the box. That it attracts, and that $\theta_{\pi_2}$ is a saddle, are facts about the force.
# Even in the paper's box it is a close call: on these 120² cells, a spot where the flux meets the bottom wall is lower than the star, by less than 0.01.
#
# You seldom know where the saddle is, so each landscape carries two measures that need no such knowledge.
#
# - `wall_mass` is the mass in the outer 5% of the box along each axis. It is also high when a harmless basin merely lies near a wall, as in the paper's box.
# - `held_mass` is the part of that which the force presses into a wall. The solver warns when it passes 10%.
#
# There is also a better question, whose answer does not depend on the walls: how *long* does a run stay? [Chapter 13](13_noise.ipynb) answers it, for this noise and for Q-learning's own.
#
# ## Less noise
#
# We added the noise only to get a picture, so we would like to take it away again. But $U$ grows like $1 / \sigma$: for a force with a loss it is $L / \sigma$. The thing that can converge as $\sigma \to 0$ is $\sigma U$.
#
# Near a stable solution we know its limit. The force there is $Ax$, where $A$ is the Jacobian and $x$ the displacement. For such a force the density is a Gaussian, with a covariance $\sigma C$ that [an exercise of Chapter 2](02_landscape.ipynb#exercises) derives.
# Minus the logarithm of a Gaussian is a quadratic, so
#
# <a id="eq-basin-limit"></a>
#
# $$
# \begin{aligned}
# &\sigma U \to \tfrac12\, x^\top C^{-1} x, \\
# &\text{where } AC + CA^\top = -2I .
# \end{aligned}
# $$
#
# The second line is called a Lyapunov equation, and SciPy solves it. We take $A$ from [Chapter 3's proposition](03_saddles.ipynb#which-one-attracts), and work out the limit in every cell.

# %%
import numpy as np
from scipy.linalg import solve_continuous_lyapunov

phi = batch.states[:, 0]
v = gamma * batch.next_states[:, 0]
A = np.array([[-phi[0] * (phi[0] - v[0]), 0], [phi[1] * v[1], -(phi[1] ** 2)]])
C = solve_continuous_lyapunov(A, -2 * np.eye(2))

fine = four_states.box(batch, cells=160)
x = fine.points - stable.theta
limit = np.sum(x @ np.linalg.inv(C) * x, axis=-1) / 2

# %% [markdown]
# Now we lower the noise, and compare $\sigma U$ with that limit within a distance 0.7 of the solution. We also follow the height of the pass.

# %% tags=["hide-input"]
from rlbias_core.landscape import solve_landscape

near = np.linalg.norm(x, axis=-1) < 0.7
pass_height = {}
basin_error = {}
for inverse in (64, 256, 1024, 4096):
    height = solve_landscape(force, fine, 1 / inverse).potential / inverse
    pass_height[inverse] = height[fine.cell_of(saddle.theta)]
    basin_error[inverse] = np.ptp((height - limit)[near]) / limit[near].max()

views.table(
    ["σ", "σU at the saddle", "relative distance from the limit, in the basin"],
    [(f"1/{n}", pass_height[n], basin_error[n]) for n in pass_height],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(force(stable.theta + 0.1 * np.eye(2)).T / 0.1, A)
assert basin_error[256] > 0.1 and basin_error[4096] < 0.02
assert round(pass_height[256] / pass_height[4096], 1) == 0.9
assert abs(pass_height[1024] / pass_height[4096] - 1) < 0.02

# %% [markdown]
# The basin does reach its limit. At the paper's $\sigma = 1/256$ it is still more than 10% away, probably because the cloud is wide enough to feel the wall below it.
# The height of the pass rises by about a tenth from there, and then settles. [Chapter 13](13_noise.ipynb) finds its limit without a grid.
#
# ## The grid
#
# Less noise needs smaller cells. In [Chapter 2](02_landscape.ipynb) we matched the rates of [the jump formula](02_landscape.ipynb#eq-jump-rate) to the force by putting $e^x \approx 1 + x$, which needs a small exponent. The measure of that is the **Péclet number**,
#
# <a id="eq-peclet"></a>
#
# $$
# \text{Pe} = \frac{h \max |F|}{\sigma} .
# $$
#
# It says how strongly the force outweighs the noise across one cell of width $h$. Without the approximation, the jumps' mean velocity along an axis is $(2\sigma / h) \sinh(hF / 2\sigma)$, which is faster than $F$.
# Between two walls on a line that does no harm, since only the ratio of the jumps up and down matters. Wherever the force circulates, it does: runs are hurried most where the force is strongest, and in a plane they drift in the wrong direction.
# So the Péclet number warns of trouble, but cannot say how much. This **discretisation error** has to be measured.
#
# Take a force with a *limit cycle*. It draws runs to the unit circle, and carries them round it. The rotation leaves a round density as it is, so $U = (r^2 - 1)^2 / 4\sigma$ exactly, at the radius $r$.

# %%
from rlbias_core.landscape import Grid, solve_landscape


def cycle(points):
    inward = points * (1 - np.sum(points**2, axis=-1, keepdims=True))
    return inward + 3 * points @ np.array([[0, 1], [-1, 0]])


def square(cells):
    return Grid([(-1.6, 1.6), (-1.6, 1.6)], cells)


def exact_masses(cells):
    r_squared = np.sum(square(cells).points ** 2, axis=-1)
    weights = np.exp(-((r_squared - 1) ** 2) / (4 * 0.03))
    return weights / weights.sum()


# %% [markdown]
# That is for $\sigma = 0.03$. With `tolerance=None`, the solver takes our cells as they are. We measure its error by the share of the mass that it puts in the wrong cell.
#
# For most forces there is no exact answer to compare with. But the error falls as $h^2$, so cells twice as wide have four times the error. The two solutions then differ by three times the error of the finer one, and that difference needs no exact answer. This is **Richardson's estimate**:


# %%
def plain_masses(cells):
    land = solve_landscape(cycle, square(cells), sigma=0.03, tolerance=None)
    return land.density * land.grid.cell_volume


def misplaced(first, second):
    return np.abs(first - second).sum() / 2


def difference(cells):
    half = cells // 2
    in_blocks = plain_masses(cells).reshape(half, 2, half, 2).sum(axis=(1, 3))
    return misplaced(in_blocks, plain_masses(half))


# %% tags=["hide-input"]
sizes = [24, 50, 100, 200, 400]
true_errors = np.array([misplaced(plain_masses(n), exact_masses(n)) for n in sizes])
differences = np.array([difference(n) for n in sizes])

figure, ax = views.panels()
views.curves(
    ax,
    sizes,
    {"difference from half the cells": differences, "true error": true_errors},
    dashed={"falling as h²": true_errors[-1] * (sizes[-1] / np.array(sizes)) ** 2},
    marker="o",
    xlabel="cells an axis",
    ylabel="share of the mass",
    xscale="log",
    yscale="log",
    ylim=(0.002, 1),
)
ax.set_xticks(sizes, labels=map(str, sizes))
ax.set_xticks([], minor=True)
views.show(
    figure,
    "On fine grids the true error falls as the square of the cell's width, and the "
    "difference between two grids is about three times as large.",
)

# %% [markdown]
# <a id="fig-richardson"></a>
# **An error that can be seen without the answer.** On fine grids, the difference from a grid of half the cells is about three times the true error. On coarse ones the law of $h^2$ fails, and that margin is lost. But the difference is then large, so it still says that the cells are too wide.
#
# The solver does this on every call, and returns the whole difference as `error`, to keep the margin. It compares $U$ too, in every cell, because a picture shows $U$ where there is next to no mass. And it caps the rates of the coarser solve. Without that, two grids that are both far too coarse could agree on a wrong $U$.
# While `error` is above the `tolerance`, which is 2% by default, it splits each cell and solves again. The law of $h^2$ tells it how finely. The result comes back on our own cells:

# %%
land = solve_landscape(cycle, square(100), sigma=0.03)
refined = misplaced(land.density * land.grid.cell_volume, exact_masses(100))
plain = misplaced(plain_masses(100), exact_masses(100))
print(f"As they are, 100² cells misplace {plain:.1%} of the mass.")
print(f"Refined, they misplace {refined:.1%}, and the estimate is {land.error:.1%}.")

# %% [markdown]
# With much less noise, even the limit of 2048² cells is too few. Then the solver refuses:

# %%
try:
    solve_landscape(cycle, square(100), sigma=0.001)
except ValueError as error:
    refusal = str(error)
    print(refusal)

# %% [markdown]
# The [API page](api.md#landscapes-rlbias_corelandscape) says how often the estimate bounds the true error. The paper's nine landscapes need no refinement: on its grid, each has an estimated error of about 1% or less.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
margins = differences / true_errors
assert 2.5 < margins[-1] < 3.5 and margins[0] < 1.5 and differences[:2].min() > 0.1
assert 3.5 < true_errors[-2] / true_errors[-1] < 4.5
assert refined < land.error < 0.02 < plain and "past the limit" in refusal

nine = {}
for number, states in four_states.FIGURES.items():
    nine[number] = four_states.batch(*states)
for data in nine.values():
    problem = (linear_force(data, gamma), four_states.box(data), sigma)
    assert solve_landscape(*problem, tolerance=None).error < 0.0105

# %% [markdown]
# ## Is time 100,000 long enough?
#
# The paper does not solve for the stationary state. It starts from a cloud, follows [the Fokker–Planck equation](02_landscape.ipynb#from-noisy-steps-to-a-density) to $t = 10^5$, and takes the result as stationary. We can do the same, and see how close it comes.
#
# List the cells' masses in a vector $p$. Each cell gains what jumps in and loses what jumps out, so $dp/dt = Rp$ for a matrix $R$, the **generator**.
# Off its diagonal are the jump rates. On its diagonal is minus each cell's total rate of leaving. To advance by a time $\tau$, we solve $(I - \tau R)\, p_\text{new} = p$, which is stable however long the step is.
#
# The paper does not give its start. In the [authors' code](https://github.com/dayhost/FPE) it is the Gaussian $\exp(-|x|^2 / w^2)$, where $x$ is measured from the centre of the box and $w = 0.3$.

# %%
from scipy import sparse
from scipy.sparse.linalg import splu

from rlbias_core.landscape import generator


def propagate(force, box, noise, w, time=1e5, steps=200):
    x = box.points - np.mean(box.bounds, axis=1)
    masses = np.exp(-np.sum(x**2, axis=-1) / w**2).ravel()
    masses /= masses.sum()

    R = generator(force, box, noise)
    identity = sparse.eye_array(len(masses), format="csc")
    step = splu(identity - time / steps * R)
    for _ in range(steps):
        masses = step.solve(masses)
    return masses


# %% [markdown]
# We compare the result with the stationary state in two ways: by the share of the mass that is still in the wrong place, and by the largest error in $U$. We also try a broader start, $w = 1.5$.


# %% tags=["hide-input"]
def shortfall(data, width, noise, w):
    force = linear_force(data, gamma)
    box = four_states.box(data, width=width)
    masses = propagate(force, box, noise, w)
    stationary = solve_landscape(force, box, noise, tolerance=None)  # the same cells
    final = stationary.density.ravel() * box.cell_volume
    return np.abs(masses - final).sum() / 2, np.abs(np.log(masses / final)).max()


settings = {
    "the paper's Figure 4": (batch, 9.5, sigma),
    "in a box 16 wide": (batch, 16.0, sigma),
    "with a quarter of the noise": (batch, 9.5, sigma / 4),
    "the paper's Figure 11": (four_states.batch(2, 1), 9.5, sigma),
}
narrow = [shortfall(*setting, w=0.3) for setting in settings.values()]
broad = [shortfall(*setting, w=1.5) for setting in settings.values()]
narrow_mass, narrow_error = np.transpose(narrow)
broad_mass, broad_error = np.transpose(broad)
views.table(
    [
        "landscape",
        "mass still misplaced, w = 0.3",
        "largest error in U, w = 0.3",
        "largest error in U, w = 1.5",
    ],
    zip(settings, narrow_mass, narrow_error, broad_error, strict=True),
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
paper, wide, quiet, eleven = range(4)  # the table's rows
assert narrow_error[paper] < 1e-6 and broad_error[paper] < 1e-6
assert narrow_mass[wide] > 0.5
assert narrow_mass[quiet] < 0.001
assert round(narrow_error[quiet]) == 4 and broad_error[quiet] > 10
assert round(narrow_mass[eleven], 1) == round(broad_mass[eleven], 1) == 0.2

for number in nine.keys() - {4, 11}:
    _, error = shortfall(nine[number], 9.5, sigma, w=0.3)
    assert error < 1e-3

# %% [markdown]
# For the paper's Figure 4 the time is long enough, from either start. From the authors' start it is also enough for seven of the other eight batches. The exception is their Figure 11, where a fifth of the mass has yet to settle.
#
# The time needed to cross a pass grows exponentially with its height, so the answer changes quickly with the settings. In the wider box most of the mass has yet to escape, and propagation would hide the trouble with the walls.
#
# With a quarter of the noise the mass looks settled, and yet $U$ is wrong beyond the saddle. A little of the starting mass is trapped there: too little to see, but far more than belongs there, and $U$ is a logarithm.
# **There the error depends on the start:** it is about 4 from the authors' Gaussian, and over 10 from the broader one.
#
# ## What an eigen-solve gets wrong
#
# The stationary masses obey $Rp = 0$. They are the generator's eigenvector with eigenvalue zero, so why not call an eigen-solver?
# Because its errors can be as large as $10^{-16}$ of the *largest* entry, and we take the logarithm of the smallest. A cell with $U = 60$ holds only $10^{-26}$ of the peak density. Here is the attempt.

# %%
from scipy.sparse.linalg import eigs


def masses_by_eigs(force, box, noise):
    R = generator(force, box, noise)
    # SciPy's sigma is not our noise: it asks for the eigenvalue nearest to it.
    _, vectors = eigs(R, k=1, sigma=1e-9, v0=np.ones(R.shape[0]))
    masses = vectors.real.reshape(box.cells)
    return masses / masses.flat[np.abs(masses).argmax()]  # the largest becomes 1


# %% tags=["hide-input"]
grid = four_states.box(batch)
rows = []
for inverse in (256, 1024, 4096):
    exact = solve_landscape(force, grid, 1 / inverse, tolerance=None).potential
    masses = masses_by_eigs(force, grid, 1 / inverse)
    by_eigs = -np.log(np.where(masses > 0, masses, np.nan))
    negative = np.mean(masses <= 0)
    wrong = np.mean(~np.isclose(by_eigs, exact, rtol=0, atol=0.01))
    rows.append((f"1/{inverse}", exact.max(), f"{negative:.1%}", f"{wrong:.1%}"))

views.table(
    [
        "σ",
        "highest U",
        "cells where the eigenvector is ≤ 0",
        "cells where its U is off by 0.01",
    ],
    rows,
)

# %% [markdown]
# At the paper's $\sigma$ the eigen-solve is still right in nearly every cell. With less noise it is not, and many of its "masses" are negative.

# %% tags=["hide-input"]
# The last row of the table, along the box's other diagonal.
figure, ax = views.panels()
views.curves(
    ax,
    grid.axes[0],
    {
        "solve_landscape": np.fliplr(exact).diagonal(),
        "eigen-solve, where positive": np.fliplr(by_eigs).diagonal(),
    },
    marker=".",
    xlabel="θ(a₁), from the top left corner to the bottom right",
    ylabel="U at σ = 1/4096",
)
views.show(
    figure,
    "Along a diagonal of the box, the eigen-solve's potential departs from the true "
    "one or is missing.",
)

# %% [markdown]
# <a id="fig-eigen-solve"></a>
# **A cut across the box.** The eigen-solve follows $U$ only near the bottom. Higher up, its eigenvector is rounding error; where that is negative it has no logarithm, and no point is drawn.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert wrong > 0.3
assert np.isfinite(exact).all() and exact.max() > 745  # e⁻⁷⁴⁵ is the least float64

# %% [markdown]
# The error comes from subtraction. Ordinary elimination updates the generator's diagonal by subtracting nearly equal numbers, and that loses their digits.
#
# `solve_landscape` uses the method of Grassmann, Taksar and Heyman, which never needs the diagonal. Write $k_{ij}$ for the rate of jumps from cell $i$ to cell $j$.
# To remove a cell $n$, send every run that would enter it straight on to wherever it would go next:
#
# <a id="eq-reroute"></a>
#
# $$
# k_{ij} \leftarrow k_{ij} + k_{in}\, \frac{k_{nj}}{\sum_{l \ne n} k_{nl}} .
# $$
#
# The sum is over the cells that remain. Those cells keep their masses, up to a common factor. When only one is left, put the others back in reverse order: each one's mass is its inflow, divided by its rate of leaving.
#
# There are only sums, products and quotients of positive numbers here, so every cell keeps nearly all its digits. When the densities span more than float64 can hold, `solve_landscape` takes the same steps with numbers that cannot underflow, such as their logarithms.
#
# ## What held
#
# - **The paper's settings are sound** for its Figure 4: its grid resolves its noise, and its propagation reaches the stationary state. For its Figure 11, or with less noise, time $10^5$ is too short.
# - **"Global minimum" depends on the box.** The stable solution's basin holds most of the mass up to width 14, and not at 16. Without walls the semi-gradient on this batch has no stationary state.
# - **Use** a landscape to find basins and passes, and confirm them with eigenvalues. Before comparing the depths of two basins, widen the box. The solver sees to the cells.
# - **Our choices.** The broader start, the tolerance and the threshold for the walls' warning are ours. We propagate in float64, and the authors in float32, so their pictures may have errors that ours do not.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# The force $x - x^3$ has two equal wells. Show that the barrier between them is $1 / 4\sigma$ high. At $\sigma = 10^{-4}$ the density at its top underflows to zero. Does the solver still give each well half of the mass?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# The force is −dL/dx for L = x⁴/4 − x²/2, so U = L / σ, up to a constant.
# The wells are at x = ±1, where L = −1/4. The top is at x = 0, where L = 0.
# So the barrier is 1 / 4σ = 2500. L is even, so the wells hold equal masses.
line = Grid([(-1.5, 1.5)], 3000)
cold = solve_landscape(lambda x: x - x**3, line, sigma=1e-4)
barrier = cold.potential[1500]
left = cold.density[:1500].sum() * line.cell_volume
assert np.isclose(barrier, 2500, rtol=1e-4) and cold.density[1500] == 0
assert np.isclose(left, 0.5, atol=1e-9)
print(f"The barrier is {barrier:.0f} high, and the left well holds {left:.9f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the elimination of [the rerouting rule](#eq-reroute), for a dense matrix of rates. Compare it with `solve_landscape` for this chapter's force, on 20 × 20 cells with `tolerance=None`. The rates are `generator(force, box, sigma).toarray().T`.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def masses_without_subtracting(rates):
    k = rates.copy()  # k[i, j] is from i to j; its diagonal is never read
    cells = len(k)
    for n in range(cells - 1, 0, -1):
        k[:n, :n] += np.outer(k[:n, n], k[n, :n]) / k[n, :n].sum()

    masses = np.ones(cells)
    for n in range(1, cells):
        masses[n] = masses[:n] @ k[:n, n] / k[n, :n].sum()
    return masses / masses.max()


coarse = four_states.box(batch, cells=20)
masses = masses_without_subtracting(generator(force, coarse, sigma).toarray().T)
expected = solve_landscape(force, coarse, sigma, tolerance=None).potential.ravel()
assert np.allclose(-np.log(masses), expected, rtol=0, atol=1e-9)
print(f"They agree in every cell, down to a mass {masses.min():.0e} of the largest.")

# %% [markdown]
# ### Exercise 3: explore
#
# Does the box matter for the batch $(s_1, s_2)$, whose gaps are both positive?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# No. Far from the solution the force leads back to it, so the mass stays put.
calm = four_states.batch(1, 2)
peaks = {}
for width in (10, 20):
    box = four_states.box(calm, width=width, cells=10 * width)
    peaks[width] = solve_landscape(linear_force(calm, gamma), box, sigma).density.max()
    print(f"In a box {width} wide, the peak density is {peaks[width]:.4f}.")
assert np.isclose(peaks[10], peaks[20], rtol=0.001)

# %% [markdown]
# ## Further reading
#
# - [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) show that the limit of a landscape as the noise vanishes is the *quasi-potential* of large-deviation theory, and that it matters whether time or noise goes to its limit first.
# - [Holubec et al. (2018)](https://arxiv.org/abs/1804.01285) follow a density in time by jumps between cells, as the paper does, and test the result against simulated runs.
# - QuantEcon's [`gth_solve`](https://github.com/QuantEcon/QuantEcon.py/pull/79) is the elimination without subtraction, for any Markov chain. We know the method of Grassmann, Taksar and Heyman (1985) from that library's account of it.
