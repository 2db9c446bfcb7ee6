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
# The effective landscape $U = -\ln \rho$ of [Chapter 2](02_landscape.ipynb) depends on more than the update's force. To compute the stationary density $\rho$, we also chose a box, a noise level $\sigma$, a grid and a numerical method.
# The explorer keeps the force and the noise fixed, and lets you change only the box. **Which features of a landscape belong to the update, and which to our choices?**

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
# **Widen the box.** The semi-gradient on the batch $(s_1, s_1)$, as in Figure 4 of Yin et al. In their box, 9.5 wide, the probability mass gathers around the stable solution $\theta_{\pi_1}$. Widen the box to 16, and the mass moves to the top wall, beyond the saddle.

# %% [markdown]
# We test the choices in turn: the box, the noise, the grid, and then two other numerical methods. Each test starts from the settings of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148): a box 9.5 wide, 100 cells along each axis, and $\sigma = 1/256$.
#
# ## The walls
#
# Without the box's reflecting walls, the batch $(s_1, s_1)$ has no stationary density at all. The reason is the saddle $\theta_{\pi_2}$, which a run can leave in two opposite directions.
# [Chapter 3](03_saddles.ipynb) followed the direction that leads to the stable solution. In the other direction the force points away from both solutions, and grows with distance.
# Sooner or later, noise carries every run out that way. A run that gets well past the saddle almost never returns.
#
# A wall stops those runs, and they accumulate against it. The farther the wall is from the saddle, the fewer of them come back.
# To measure this, we compute the density in boxes of several widths. In each we add up the *mass*, or probability, of the cells whose $\theta(a_2)$ is above the saddle's.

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
figure, (left, right) = views.panels(2, height=4)
views.draw_flow(
    left, batch, gamma, boxes[6], "Beyond the saddle, runs flow to the wall"
)
(label,) = (text for text in left.texts if text.get_text() == "unstable manifold")
label.xy = (-2.5, -0.5)
(x0, x1), (y0, y1) = boxes[0].bounds
left.fill(
    [x0, x1, x1, x0], [y0, y0, y1, y1], fill=False, color=views.style.PURPLE, lw=2
)
views.style.label_at(left, (x0 + 3.2, y0 - 0.8), "Yin et al.'s box, 9.5 wide")

percent = {width: 100 * mass for width, mass in escaped.items()}
right.plot(widths, list(percent.values()), "o-", color=views.style.INK)
views.style.label_at(right, (9.5, percent[9.5]), "Yin et al.'s box", (26, 14))
for width in (14, 16):
    views.style.label_at(
        right, (width, percent[width]), f"{percent[width]:.0f}%", (-18, 5)
    )
views.style.finish(
    right,
    "A wide box moves the mass beyond the saddle",
    xlabel="width of the box",
    ylabel="stationary mass beyond the saddle (%)",
)
views.show(
    figure,
    "Left: streamlines above the separatrix lead to the top wall. Right: the mass "
    "beyond the saddle rises from almost none to almost all as the box widens from 13 "
    "to 16.",
)

# %% [markdown]
# <a id="fig-mass-beyond-saddle"></a>
# **The box decides where the mass is.** Left: the phase portrait in a box 16 wide. The top wall of Yin et al.'s box is close to the saddle, so runs that cross the separatrix soon return. Right: the mass beyond the saddle is under 0.1% in their box, 14% at width 14 and 95% at width 16.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert escaped[9.5] < 0.001
assert round(escaped[14], 2) == 0.14 and round(escaped[16], 2) == 0.95

# At width 9.5, the lowest cell is in the bottom row, and θ_π1 is barely higher.
U = lands[0].potential
assert U[:, 0].min() == 0 and U[boxes[0].cell_of(stable.theta)] < 0.01

# %% [markdown]
# Yin et al. call $\theta_{\pi_1}$ the global minimum of $U$. That statement depends on the box, and even in their box it is a close call. On the 120² cells used here, a spot where the flux meets the bottom wall is lower still, by less than 0.01.
# The semi-gradient's implicit bias, in contrast, does not depend on the box: $\theta_{\pi_1}$ is stable and $\theta_{\pi_2}$ is a saddle because of the force alone.
#
# In a new problem you seldom know where the saddle is. So the solver reports two diagnostics that do not need its position.
#
# - `wall_mass` is the mass in the outer 5% of the box along each axis. It is high when runs accumulate at a wall, but also when a stable solution merely lies near one, as in Yin et al.'s box.
# - `held_mass` is the part of `wall_mass` that the force presses into a wall. The solver warns when it exceeds 10% of all the mass.

# %% tags=["hide-input"]
rows = []
for width, land in zip(widths, lands, strict=True):
    if width in (9.5, 12, 14, 16):
        shares = (escaped[width], land.wall_mass, land.held_mass)
        rows.append((f"{width}", *(f"{share:.2%}" for share in shares)))
views.table(
    ["width of the box", "mass beyond the saddle", "wall_mass", "held_mass"], rows
)

# %% [markdown]
# In the narrow boxes, `held_mass` is the better guide to the mass beyond the saddle. In the wide ones, both diagnostics detect it.
#
# To avoid the walls altogether, ask instead how *long* a run stays near the stable solution. [Chapter 13](13_noise.ipynb) computes that time, for this added noise and for Q-learning's own.
#
# ## Less noise
#
# We added the noise only to get a picture, so we would like to let $\sigma \to 0$. But $U$ grows like $1 / \sigma$: for gradient descent on a loss $L$, it equals $L / \sigma$. The quantity that can have a limit is therefore $\sigma U$.
#
# Near a stable solution we can derive that limit. The force there is $Ax$, where $A$ is its Jacobian and $x$ is the displacement from the solution.
# The stationary density of such a force is a Gaussian, whose covariance $\sigma C$ is derived in [an exercise of Chapter 2](02_landscape.ipynb#exercises). Minus the logarithm of a Gaussian is a quadratic, so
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
# The second line is a **Lyapunov equation**, a linear equation for the matrix $C$, which SciPy can solve. We take $A$ from [Chapter 3](03_saddles.ipynb#which-one-attracts), and evaluate the quadratic in every cell.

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
# Now we lower the noise, and follow two numbers. The first compares $\sigma U$ with the quadratic, within a distance 0.7 of the stable solution: it is the range of their difference, as a share of the quadratic's largest value there.
# The second is $\sigma U$ at the saddle. Since the minimum of $U$ is 0, this measures the **barrier** that a run must cross to leave the basin of attraction.

# %% tags=["hide-input"]
from rlbias_core.landscape import solve_landscape

near = np.linalg.norm(x, axis=-1) < 0.7
barriers = {}
basin_error = {}
for inverse in (64, 256, 1024, 4096):
    height = solve_landscape(force, fine, 1 / inverse).potential / inverse
    barriers[inverse] = height[fine.cell_of(saddle.theta)]
    basin_error[inverse] = np.ptp((height - limit)[near]) / limit[near].max()

views.table(
    ["σ", "relative difference from the quadratic", "barrier: σU at the saddle"],
    [(f"1/{n}", f"{basin_error[n]:.2%}", barriers[n]) for n in barriers],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(force(stable.theta + 0.1 * np.eye(2)).T / 0.1, A)
assert basin_error[256] > 0.1 and basin_error[4096] < 0.02
assert round(barriers[256] / barriers[4096], 1) == 0.9
assert abs(barriers[1024] / barriers[4096] - 1) < 0.02

# %% [markdown]
# Near the solution, $\sigma U$ does converge to the quadratic. At Yin et al.'s $\sigma = 1/256$ the two still differ by more than 10%, probably because the density is wide enough to reach the bottom wall.
# With less noise than theirs, the barrier rises by about a tenth and then levels off. [Chapter 13](13_noise.ipynb) finds its limit without a grid.
#
# ## The grid
#
# Less noise needs smaller cells. The solver replaces a run's motion by jumps between cells of width $h$, at the rates of [the jump formula](02_landscape.ipynb#eq-jump-rate).
# Those jumps have the mean velocity $h (k_+ - k_-) = (2\sigma / h) \sinh(hF / 2\sigma)$ along an axis. This is close to the force $F$ only while $hF / \sigma$ is small, and is otherwise too fast. The largest value of that ratio is the **Péclet number**,
#
# <a id="eq-peclet"></a>
#
# $$
# \text{Pe} = \frac{h \max |F|}{\sigma} .
# $$
#
# It says how strongly the force outweighs the noise across one cell.
#
# A large Péclet number may or may not matter. On a line between two walls it does no harm, because the density depends only on the ratio of the jump rates up and down.
# Where the force circulates, it distorts the density: the grid speeds runs up most where the force is strongest, and in a plane it also changes their direction.
# So the Péclet number warns of a **discretisation error**, the error due to the cells' width, but cannot say how large it is. We have to measure it.
#
# Our test is a force with a *limit cycle*: it draws runs to the unit circle, and carries them round it. Rotation does not change a round density, so the landscape has a closed form, $U = (|x|^2 - 1)^2 / 4\sigma$. We take $\sigma = 0.03$.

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
# As in Chapter 2, the solver's error is its total variation distance from the exact density: the share of the mass that is misplaced. The argument `tolerance=None` makes the solver use our cells as they are.
#
# Most forces have no closed form to compare with, but two grids are enough to estimate the error. The error is proportional to $h^2$, so cells twice as wide have four times as much.
# The densities on the two grids then differ by three times the error of the finer one. A third of that `difference` is **Richardson's estimate** of the error.


# %%
def plain_masses(cells):
    land = solve_landscape(cycle, square(cells), sigma=0.03, tolerance=None)
    return land.density * land.grid.cell_volume


def distance(first, second):
    return np.abs(first - second).sum() / 2


def difference(cells):
    half = cells // 2
    in_blocks = plain_masses(cells).reshape(half, 2, half, 2).sum(axis=(1, 3))
    return distance(in_blocks, plain_masses(half))


# %% tags=["hide-input"]
sizes = [24, 50, 100, 200, 400]
true_errors = np.array([distance(plain_masses(n), exact_masses(n)) for n in sizes])
differences = np.array([difference(n) for n in sizes])

figure, ax = views.panels()
views.curves(
    ax,
    sizes,
    {
        "difference from cells twice as wide": differences,
        "true error, from the closed form": true_errors,
    },
    dashed={"proportional to h²": true_errors[-1] * (sizes[-1] / np.array(sizes)) ** 2},
    marker="o",
    title="On fine grids, the difference is about 3 × the error",
    xlabel="cells along each axis",
    ylabel="total variation distance",
    xscale="log",
    yscale="log",
    ylim=(0.002, 1),
)
ax.set_xticks(sizes, labels=map(str, sizes))
ax.set_xticks([], minor=True)
views.style.legend(ax, loc="lower left")
views.show(
    figure,
    "On fine grids the true error falls as the square of the cell's width, and the "
    "difference between two grids is about three times as large.",
)

# %% [markdown]
# <a id="fig-richardson"></a>
# **Two grids reveal the error.** On fine grids the true error is proportional to $h^2$, and the difference between two grids is about three times as large. On coarse grids that factor is lost. But the difference is then large, so it still shows that the cells are too wide.
#
# The solver makes this comparison on every call. It reports the whole difference as `error`, and so keeps the factor of three as a safety margin.
# It also compares $U$ in every cell, because a picture shows $U$ even where there is almost no mass. For that comparison it caps the jump rates on the coarser grid: otherwise two grids that are both far too coarse could agree on a wrong $U$.
#
# While `error` is above `tolerance`, which is 2% by default, the solver splits each cell and solves again. It uses the $h^2$ law to choose how finely to split, and returns the result on the cells that we gave it.

# %%
land = solve_landscape(cycle, square(100), sigma=0.03)
refined = distance(land.density * land.grid.cell_volume, exact_masses(100))
plain = distance(plain_masses(100), exact_masses(100))
print(f"Without splitting, 100² cells give a distance of {plain:.1%}.")
print(f"With splitting, {refined:.1%}. The solver's own estimate is {land.error:.1%}.")

# %% [markdown]
# With much less noise, the tolerance would need more cells than the limit of 2048². The solver then refuses, and says what to change:

# %%
try:
    solve_landscape(cycle, square(100), sigma=0.001)
except ValueError as error:
    refusal = str(error)
    print(refusal)

# %% [markdown]
# The nine landscapes of Yin et al. need no splitting: on their grid, each has an estimated error of about 1% or less. The [API page](api.md#landscapes-rlbias_corelandscape) says how often the estimate bounds the true error.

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
# Yin et al. do not solve for the stationary density directly. They *propagate* a starting density: they follow [the Fokker–Planck equation](02_landscape.ipynb#from-noisy-steps-to-a-density) to the time $t = 10^5$, and take the result as stationary. We do the same, to see how close it comes.
#
# List the cells' masses in a vector $p$. Each cell gains the mass that jumps in, and loses the mass that jumps out. So $dp/dt = Rp$ for a matrix $R$, the **generator** of the jumps.
# Its off-diagonal entries are the jump rates between cells. Each diagonal entry is minus that cell's total rate of leaving.
# To advance by a time $\tau$, we solve $(I - \tau R)\, p_\text{new} = p$. This is the *implicit Euler* method, which is numerically stable however large $\tau$ is.
#
# Their text does not give the starting density. In [their code](https://github.com/dayhost/FPE) it is the Gaussian $\exp(-|x|^2 / w^2)$, where $x$ is measured from the centre of the box and the width is $w = 0.3$.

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
# The table compares the propagated density with the stationary one in two ways: by their total variation distance, and by the largest error in $U$. Its last column tries a broader start, $w = 1.5$.


# %% tags=["hide-input"]
def shortfall(data, width, noise, w):
    force = linear_force(data, gamma)
    box = four_states.box(data, width=width)
    masses = propagate(force, box, noise, w)
    stationary = solve_landscape(force, box, noise, tolerance=None)  # the same cells
    final = stationary.density.ravel() * box.cell_volume
    return np.abs(masses - final).sum() / 2, np.abs(np.log(masses / final)).max()


settings = {
    "their Figure 4": (batch, 9.5, sigma),
    "the same, in a box 16 wide": (batch, 16.0, sigma),
    "the same, with a quarter of the noise": (batch, 9.5, sigma / 4),
    "their Figure 11": (four_states.batch(2, 1), 9.5, sigma),
}
narrow = [shortfall(*setting, w=0.3) for setting in settings.values()]
broad = [shortfall(*setting, w=1.5) for setting in settings.values()]
narrow_mass, narrow_error = np.transpose(narrow)
broad_mass, broad_error = np.transpose(broad)
views.table(
    [
        "landscape",
        "total variation distance, w = 0.3",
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
# With Yin et al.'s settings, the time is long enough for eight of the nine batches. For their Figure 4 it is long enough from the broader start too. The exception is their Figure 11, where a fifth of the mass has still to move.
#
# With other settings the time can be far too short, because the time needed to cross a barrier grows exponentially with the barrier's height in $U$.
# In the box 16 wide, most of the mass has yet to cross the saddle. Propagation would therefore hide the effect of the walls that we found above.
#
# With a quarter of the noise, the total variation distance is almost zero, and yet $U$ is wrong beyond the saddle. The starting mass trapped there is tiny, but far more than the stationary density puts there, and $U$, being a logarithm, shows the ratio.
# **That error depends on the start:** it is about 4 from Yin et al.'s Gaussian, and over 10 from the broader one.
#
# ## What an eigen-solve gets wrong
#
# The stationary masses obey $Rp = 0$, so they form the generator's eigenvector with eigenvalue zero. Why not call a standard eigen-solver?
# The trouble is that its rounding errors can be as large as $10^{-16}$ of the *largest* entry, and $U$ takes the logarithm of the smallest entries too. A cell with $U = 60$ has only $10^{-26}$ of the peak density. We try it, and compare the result with `solve_landscape`.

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
        "cells where its U is off by over 0.01",
    ],
    rows,
)

# %% [markdown]
# At Yin et al.'s $\sigma = 1/256$, the eigen-solve is still right in nearly every cell. With less noise it fails, and gives many cells a negative mass.

# %% tags=["hide-input"]
# The last row of the table, along the diagonal from the top left of the box.
along = grid.axes[0]
true_cut = np.fliplr(exact).diagonal()
eigs_cut = np.fliplr(by_eigs).diagonal()
no_logarithm = np.isnan(eigs_cut)

figure, ax = views.panels()
purple = {"color": views.style.PURPLE, "markersize": 4}
ax.plot(along, true_cut, color=views.style.INK, label="U from solve_landscape")
ax.plot(along, eigs_cut, "o", label="U from the eigen-solve", **purple)
ax.plot(
    along[no_logarithm],
    np.full(no_logarithm.sum(), -40),
    "|",
    label="eigenvector ≤ 0, so no U",
    **purple,
)
views.style.finish(
    ax,
    "The eigen-solve finds U only where the density is high",
    xlabel="θ(a₁), from the box's top left corner to its bottom right",
    ylabel="U at σ = 1/4096",
)
views.style.legend(ax, loc="upper center")
views.show(
    figure,
    "Along a diagonal of the box, the eigen-solve's landscape matches the true one "
    "near the bottom, and elsewhere is wrong or missing.",
)

# %% [markdown]
# <a id="fig-eigen-solve"></a>
# **A cut across the box.** The eigen-solve follows $U$ only near the bottom. Higher up, its eigenvector is rounding error. Ticks mark the cells where that is not positive, and so has no logarithm.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert wrong > 0.3
assert np.isfinite(exact).all() and exact.max() > 745  # e⁻⁷⁴⁵ is the least float64

# %% [markdown]
# The error comes from subtraction. The eigen-solver relies on Gaussian elimination, which updates the generator's diagonal by subtracting nearly equal numbers. Such a subtraction loses most of their digits.
#
# `solve_landscape` uses the **GTH algorithm**, of Grassmann, Taksar and Heyman, which eliminates cells without using the diagonal. Write $k_{ij}$ for the rate of jumps from cell $i$ to cell $j$.
# To eliminate a cell $n$, send every run that would enter it straight on to the cell that it would visit next:
#
# <a id="eq-reroute"></a>
#
# $$
# k_{ij} \leftarrow k_{ij} + k_{in}\, \frac{k_{nj}}{\sum_{l \ne n} k_{nl}} .
# $$
#
# The sum is over the cells that remain, and their stationary masses change only by a common factor. When one cell is left, put the others back in reverse order. The mass of each is its inflow, divided by its total rate of leaving.
#
# The algorithm only adds, multiplies and divides positive numbers, so every cell's mass keeps nearly all its digits. When the masses span a wider range than float64 can represent, `solve_landscape` runs the same algorithm on numbers that cannot underflow, such as their logarithms.
#
# ## What held
#
# - **Yin et al.'s settings are sound** for their Figure 4: the grid is fine enough for the noise, and the propagation reaches the stationary density. For their Figure 11, or with less noise, time $10^5$ is too short.
# - **"Global minimum" depends on the box.** The stable solution's basin has most of the mass up to width 14, but not at width 16. Without walls, the semi-gradient on this batch has no stationary density.
# - **How to use a landscape.** Find basins and saddles with it, and confirm them with the Jacobian's eigenvalues. Before comparing the depths of two basins, widen the box. The solver controls the discretisation error itself.
# - **Our choices.** The broader start, the tolerance and the threshold of the warning about walls are ours. We propagate in float64 and Yin et al. in float32, so their pictures may have errors that ours do not.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# On a line, the force $x - x^3$ has a landscape with two equal wells. Show that the barrier between them has the height $1 / 4\sigma$ in $U$. At $\sigma = 10^{-4}$, the density at the top of the barrier underflows to zero. Does `solve_landscape` still give each well half of the mass?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The force is $-dL/dx$ for the loss $L = x^4/4 - x^2/2$, so $U = L / \sigma$, up to a constant. The wells are at $x = \pm 1$, where $L = -1/4$. The top of the barrier is at $x = 0$, where $L = 0$.
# So the barrier's height is $1 / 4\sigma = 2500$. Since $L$ is even, the wells must have equal masses, and the solver finds that they do.

# %%
line = Grid([(-1.5, 1.5)], 3000)
cold = solve_landscape(lambda x: x - x**3, line, sigma=1e-4)
barrier = cold.potential[1500]
left = cold.density[:1500].sum() * line.cell_volume
assert np.isclose(barrier, 2500, rtol=1e-4) and cold.density[1500] == 0
assert np.isclose(left, 0.5, atol=1e-9)
print(f"The barrier is {barrier:.0f} high, and the left well has mass {left:.9f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the GTH algorithm for a dense matrix of jump rates, using [the elimination rule](#eq-reroute). Compare it with `solve_landscape` for the semi-gradient on the batch $(s_1, s_1)$, on 20 × 20 cells with `tolerance=None`. The rates $k_{ij}$ are `generator(force, box, sigma).toarray().T`.

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The first loop eliminates the cells from the last to the second. The second loop gives the first cell a mass of 1, and puts the others back by balancing inflow and outflow:
#
# $$
# p_n = \frac{\sum_{i < n} p_i\, k_{in}}{\sum_{j < n} k_{nj}} .
# $$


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
# The batch $(s_1, s_2)$ has two positive [gaps](03_saddles.ipynb#when-are-there-two-solutions), and so one stable solution and no saddle. Does its stationary density depend on the box? Compare the peak density in boxes 10 and 20 wide.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# No. Far from the solution the force leads back to it, so almost no mass reaches the walls of either box.

# %%
no_saddle = four_states.batch(1, 2)
peaks = {}
for width in (10, 20):
    box = four_states.box(no_saddle, width=width, cells=10 * width)
    peaks[width] = solve_landscape(
        linear_force(no_saddle, gamma), box, sigma
    ).density.max()
    print(f"In a box {width} wide, the peak density is {peaks[width]:.4f}.")
assert np.isclose(peaks[10], peaks[20], rtol=0.001)

# %% [markdown]
# ## Further reading
#
# - [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) show that the limit of $\sigma U$ as the noise vanishes is the *quasi-potential* of large-deviation theory, which [Chapter 13](13_noise.ipynb) explains. They also show that it matters whether time or noise goes to its limit first.
# - [Holubec et al. (2018)](https://arxiv.org/abs/1804.01285) propagate a density by jumps between cells, as Yin et al. do, and test the result against simulated runs.
# - QuantEcon's [`gth_solve`](https://github.com/QuantEcon/QuantEcon.py/pull/79) implements the GTH algorithm for any Markov chain. We know the work of Grassmann, Taksar and Heyman (1985) from that library's account of it.
