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
# A landscape depends on more than the force. We also chose a box, a noise level, a grid and a way to solve the equation. Here is
# the first of those choices at work: one force, one $\sigma$, and a box that you can widen. **Which features of a landscape belong to the update, and which to us?**

# %% tags=["hide-input"]
import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigs, splu

from rlbias_core import views
from rlbias_core.landscape import (
    Grid,
    LandscapeWarning,
    generator,
    solve_landscape,
    solve_landscapes,
)
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force
from rlbias_core.views import explorers

# This chapter provokes both warnings on purpose.
warnings.simplefilter("ignore", LandscapeWarning)
batch, gamma, sigma = four_states.batch(1, 1), four_states.GAMMA, four_states.SIGMA
force, (stable, saddle) = linear_force(batch, gamma), fixed_points(batch, gamma)

explorers.wall_explorer()

# %% [markdown]
# **Figure 4.1.** The batch of the paper's Figure 4. In the paper's box, 9.5 wide, the mass gathers around the orange star. Widen the box to 16, and
# it is at the top wall, beyond the saddle.
#
# ## The walls
#
# Beyond the saddle the force points away from both solutions, and grows with distance. A run that gets well past it almost never returns, and noise takes every run there in the end.
# Without walls there is no stationary density at all. With them, runs that escape pile up at a wall, and the farther away it is, the fewer come back.


# %%
def beyond_saddle(land):
    return (
        land.density[land.grid.points[..., 1] > saddle.theta[1]].sum()
        * land.grid.cell_volume
    )


widths = [9.5, 11, 12, 13, 14, 15, 16, 18]
boxes = solve_landscapes(
    force, [four_states.box(batch, width=width, cells=120) for width in widths], sigma
)
escaped = dict(zip(widths, map(beyond_saddle, boxes), strict=True))
assert (
    escaped[9.5] < 0.001
    and round(escaped[14], 2) == 0.14
    and round(escaped[16], 2) == 0.95
)
# At width 9.5, the lowest cell is in the bottom row, and the star is barely higher.
U, distance = (
    boxes[0].potential,
    np.linalg.norm(boxes[0].grid.points - stable.theta, axis=-1),
)
assert U[:, 0].min() == 0 and U.flat[distance.argmin()] < 0.01

# %% tags=["hide-input"]
figure, ax = views.panels()
views.curves(
    ax,
    widths,
    {
        "beyond the saddle": list(escaped.values()),
        "held_mass": [land.held_mass for land in boxes],
    },
    dashed={"wall_mass": [land.wall_mass for land in boxes]},
    marker="o",
    xlabel="width of the box",
    ylabel="share of the mass",
)
views.show(
    figure,
    "The mass beyond the saddle rises from almost none to almost all as the box widens from 13 to 16.",
)

# %% [markdown]
# **Figure 4.2.** The mass beyond the saddle is under 0.1% in the paper's box, 14% at width 14 and 95% at width 16.
#
# So "$\theta_{\pi_1}$ is the global minimum" is a fact about the box. That it attracts, and that $\theta_{\pi_2}$ is a saddle, are facts about the force.
# Even in the paper's box it is a close call: on these 120² cells, a spot where the flux meets the bottom wall is lower than the star, by less than 0.01.
#
# There is a better question, whose answer does not depend on the walls: how *long* does a run stay? [Chapter 12](12_noise.ipynb) answers it, for this noise and for Q-learning's own.
#
# Each result carries two measures of this. `wall_mass` is the mass in the outer 5% of the box along each axis; it is also high when a harmless
# basin merely lies near a wall, as in the paper's box. `held_mass` is the part that the force presses into a wall. The solver warns when that passes 10%.
#
# ## Less noise
#
# $U$ grows like $1 / \sigma$, so the thing that can converge as $\sigma \to 0$ is $\sigma U$. Near a stable solution we know its limit. The force is
# linear there, with Jacobian $A$, and the density is a Gaussian with covariance $\sigma C$, where $AC + CA^\top = -2I$.
# So $\sigma U$ tends to $\tfrac12 x^\top C^{-1} x$, where $x$ is the displacement. We compare the two near $\theta_{\pi_1}$, and also follow the height of the pass.

# %%
from scipy.linalg import solve_continuous_lyapunov

fine = four_states.box(batch, cells=160)
offset = fine.points - stable.theta
distance = np.linalg.norm(offset, axis=-1)
jacobian = force(stable.theta + 0.1 * np.eye(2)).T / 0.1
limit = (
    np.einsum(
        "...i,ij,...j",
        offset,
        np.linalg.inv(solve_continuous_lyapunov(jacobian, -2 * np.eye(2))),
        offset,
    )
    / 2
)
at_saddle = np.linalg.norm(fine.points - saddle.theta, axis=-1).argmin()

rows = []
for power in (6, 8, 10, 12):
    height = 2.0**-power * solve_landscape(force, fine, 2.0**-power).potential
    error = np.ptp((height - limit)[distance < 0.7]) / limit[distance < 0.7].max()
    rows.append((f"1/{2**power}", height.flat[at_saddle], error))

assert rows[1][2] > 0.1 and rows[3][2] < 0.02 and 0.8 < rows[1][1] / rows[3][1] < 1.2
views.table(
    [
        "σ",
        "σU at the saddle",
        "relative distance from the limit, near the stable solution",
    ],
    rows,
)

# %% [markdown]
# The basin does reach its limit. At the paper's $\sigma = 1/256$ it is still more than 10% away, probably because the cloud is wide enough to feel the wall below it.
# The height of the pass changes by less than a fifth from there to $1/4096$, though by then the cells are too coarse to call that its limit. [Chapter 12](12_noise.ipynb) finds the limit without a grid.
#
# ## The grid
#
# Less noise needs smaller cells. The measure is the **Péclet number**, $\max |F| h / \sigma$: how strongly the force outweighs the noise across one cell. When it is
# large the jumps still have the right ratio between the two directions of an axis, but no longer between the two axes. We can measure the damage on a rotating force
# whose landscape is known, as in [Chapter 2](02_landscape.ipynb), scaled to the size of the paper's forces.


# %%
def grid_error(cells, noise):
    land = solve_landscape(
        lambda p: p @ np.array([[-1, 2], [-2, -1]]) / 100,
        Grid([(-4.75, 4.75)] * 2, cells),
        noise,
    )
    radius = np.linalg.norm(land.grid.points, axis=-1)
    exact = (radius**2 - radius.min() ** 2) / (200 * noise)
    return land.peclet, np.abs(land.potential - exact)[radius < 3].max() / exact[
        radius < 3
    ].max()


rows = [
    (cells, f"1/{2**power}", *grid_error(cells, 2.0**-power))
    for cells, power in [(100, 8), (100, 10), (100, 12), (200, 10)]
]
assert rows[0][3] < 0.02 and rows[2][3] > 0.2 and rows[3][3] < rows[1][3] / 2
views.table(["cells an axis", "σ", "Péclet number", "relative error in U"], rows)

# %% [markdown]
# The paper's nine landscapes have Péclet numbers below 5, and its grid is fine for its noise. The solver warns above 20.

# %%
nine = [four_states.batch(*states) for states in four_states.FIGURES.values()]
assert all(
    solve_landscape(linear_force(each, gamma), four_states.box(each), sigma).peclet < 5
    for each in nine
)

# %% [markdown]
# ## Is time 100,000 long enough?
#
# The paper does not solve for the stationary state. It follows the equation to $t = 10^5$, and we can do the same. The cells' masses $m$ obey $dm/dt = Rm$, where the **generator** $R$ holds the jump rates. A step of length $\tau$ solves $(I - \tau R)\, m_\text{new} = m$, which is stable however long it is.
#
# The paper does not give its start. In the [authors' code](https://github.com/dayhost/FPE) it is the Gaussian $\exp(-|x|^2 / w^2)$, where $x$ is measured from the centre of the box and $w = 0.3$. We also try a broader $w = 1.5$.


# %%
def propagate(figure, box, noise, w, steps=200):
    batch = four_states.batch(*four_states.FIGURES[figure])
    force, grid = linear_force(batch, gamma), four_states.box(batch, width=box)
    rates = generator(force, grid, noise)
    step = splu(sparse.eye_array(100**2, format="csc") - 1e5 / steps * rates)
    x = grid.points - np.mean(grid.bounds, axis=1)
    mass = np.exp(-np.sum(x**2, axis=-1) / w**2).ravel()
    mass /= mass.sum()
    for _ in range(steps):
        mass = step.solve(mass)
    final = solve_landscape(force, grid, noise).density.ravel() * grid.cell_volume
    return np.abs(mass - final).sum() / 2, np.abs(np.log(mass / final)).max()


# %% tags=["hide-input"]
settings = {
    "the paper's Figure 4": (4, 9.5, sigma),
    "in a box 16 wide": (4, 16.0, sigma),
    "with a quarter of the noise": (4, 9.5, sigma / 4),
    "the paper's Figure 11": (11, 9.5, sigma),
}
narrow, broad = (
    np.array([propagate(*setting, w) for setting in settings.values()])
    for w in (0.3, 1.5)
)
assert narrow[0, 1] < 1e-6 and broad[0, 1] < 1e-6 and narrow[1, 0] > 0.5
assert narrow[2, 0] < 0.001 and round(narrow[2, 1]) == 4 and broad[2, 1] > 10
assert round(narrow[3, 0], 1) == round(broad[3, 0], 1) == 0.2
assert all(
    propagate(figure, 9.5, sigma, 0.3)[1] < 1e-3
    for figure in four_states.FIGURES.keys() - {4, 11}
)
views.table(
    [
        "landscape",
        "mass still misplaced, w = 0.3",
        "largest error in U, w = 0.3",
        "largest error in U, w = 1.5",
    ],
    list(zip(settings, *narrow.T, broad[:, 1], strict=True)),
)

# %% [markdown]
# For the paper's Figure 4, yes, from either start. From the authors' start it is also enough for seven of the other eight. The exception is Figure 11, where a fifth of the mass has yet to settle.
#
# The time needed to cross a pass grows exponentially with its height, so the answer changes quickly with the settings. In the wider box most of the mass has yet to escape, and propagation would hide the trouble with the walls.
# With a quarter of the noise the mass looks settled, and yet $U$ is wrong beyond the saddle, where a little of the starting mass is trapped. **There the error depends on the start:** it is about 4 from the authors' Gaussian, and over 10 from the broader one.
#
# ## What an eigen-solve gets wrong
#
# The stationary density is the generator's eigenvector with eigenvalue zero, so why not call an eigen-solver? Because it promises no better than about $10^{-16}$ of the
# *largest* entry, and we take the logarithm of the smallest. A cell with $U = 60$ holds $10^{-26}$ of the peak density. At the paper's $\sigma$ the eigen-solve
# is still right in nearly every cell. With less noise it is not.

# %%
grid, rows, logs = four_states.box(batch), [], {}
for power in (8, 10, 12):
    exact = solve_landscape(force, grid, 2.0**-power).potential
    # SciPy's sigma is the shift of the eigenvalues, and not our noise.
    vector = eigs(
        generator(force, grid, 2.0**-power), k=1, sigma=1e-9, v0=np.ones(100**2)
    )[1].real.reshape(100, 100)
    vector /= vector.flat[np.abs(vector).argmax()]
    logs[power] = exact, -np.log(np.where(vector > 0, vector, np.nan))
    wrong = ~np.isclose(logs[power][1], exact, rtol=0, atol=0.01)
    rows.append(
        (
            f"1/{2**power}",
            exact.max(),
            f"{np.mean(vector <= 0):.1%}",
            f"{wrong.mean():.1%}",
        )
    )

assert (
    wrong.mean() > 0.3 and np.isfinite(exact).all() and exact.max() > 745
)  # e⁻⁷⁴⁵ is the least float64
views.table(
    [
        "σ",
        "highest U",
        "cells where the eigenvector is ≤ 0",
        "cells where its U is off by 0.01",
    ],
    rows,
)

# %% tags=["hide-input"]
figure, ax = views.panels()
exact, by_eigs = (np.fliplr(values).diagonal() for values in logs[12])
views.curves(
    ax,
    grid.axes[0],
    {"solve_landscape": exact, "eigen-solve, where positive": by_eigs},
    marker=".",
    xlabel="θ(a₁), from the top left corner to the bottom right",
    ylabel="U at σ = 1/4096",
)
views.show(
    figure,
    "Along a diagonal of the box, the eigen-solve's potential departs from the true one or is missing.",
)

# %% [markdown]
# **Figure 4.3.** A cut across the box. The eigen-solve follows $U$ only near the bottom. Higher up, its eigenvector is rounding error; where that is negative it has no logarithm, and no point is drawn.
#
# The error comes from subtraction. A cell's diagonal entry is minus its total outflow, and ordinary elimination updates it by subtracting nearly equal numbers.
# The method of Grassmann, Taksar and Heyman never updates the diagonal: it adds up the remaining outflows afresh. With only sums, products and quotients of positive numbers, every cell
# keeps nearly all its digits. When the densities span more than float64 can hold, `solve_landscape` repeats the same steps on their logarithms.
#
# ## What held
#
# - **The paper's settings are sound** for Figure 4: its grid resolves its noise, and its propagation reaches the stationary state. For Figure 11, or with less noise, time $10^5$ is too short.
# - **"Global minimum" depends on the box.** The stable solution's basin holds most of the mass up to width 14, and not at 16. Without walls the semi-gradient on this batch has no stationary state.
# - **Use** a landscape to find basins and passes, and confirm them with eigenvalues. Before comparing the depths of two basins, widen the box and double the cells.
# - **Our choices.** The broader start and the two thresholds for warnings are ours. We propagate in float64, and the authors in float32, so their pictures may have errors that ours do not.
#
# ## Exercises
#
# Each runs in a second or two.
#
# **1.** Does the box matter for the batch $(s_1, s_2)$, whose gaps are both positive?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# No. The force points inward far from the solution, so the mass stays put when the walls move.
calm = four_states.batch(1, 2)
peaks = [
    solve_landscape(
        linear_force(calm, gamma), four_states.box(calm, width=w, cells=10 * w), sigma
    ).density.max()
    for w in (10, 20)
]
assert np.isclose(*peaks, rtol=0.001)
print(
    "The peak density is {:.4f} in a box 10 wide, and {:.4f} in one 20 wide.".format(
        *peaks
    )
)

# %% [markdown]
# **2.** The force $x - x^3$ has two equal wells, with a barrier of $1 / 4\sigma$ between them. At $\sigma = 10^{-4}$ the density at the top
# underflows. Does each well still get half of the mass?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
cold = solve_landscape(lambda x: x - x**3, Grid([(-1.5, 1.5)], 3000), sigma=1e-4)
left = cold.density[:1500].sum() * cold.grid.cell_volume
assert np.isclose(left, 0.5, atol=1e-9) and np.isclose(
    cold.potential[1500], 2500, rtol=1e-4
)
print(
    f"The barrier is {cold.potential[1500]:.0f} high, and the left well holds {left:.9f}."
)
