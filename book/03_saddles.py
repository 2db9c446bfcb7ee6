# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Two solutions and a saddle
#
# In [Chapter 1](01_bellman_loss.ipynb) the semi-gradient avoided a perfectly good minimum of the loss. The effective landscape shows
# why: to the semi-gradient, that minimum is a mountain pass. **Which solutions does it reject, and is there a rule?**

# %% tags=["hide-input"]
import warnings

import numpy as np

from rlbias_core import views
from rlbias_core.landscape import (
    Grid,
    LandscapeWarning,
    solve_landscape,
    solve_landscapes,
)
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, linear_force, segment_cosine
from rlbias_core.views import explorers, live

gamma, sigma = four_states.GAMMA, four_states.SIGMA
batches = {
    number: four_states.batch(*states) for number, states in four_states.FIGURES.items()
}
with warnings.catch_warnings(
    record=True, action="always", category=LandscapeWarning
) as caught:
    forces = [linear_force(batch, gamma) for batch in batches.values()]
    lands = dict(
        zip(
            batches,
            solve_landscapes(
                forces, list(map(four_states.box, batches.values())), sigma
            ),
            strict=True,
        )
    )


def gallery(*numbers):
    named = {four_states.name(number): batches[number] for number in numbers}
    return views.loss_and_landscape(
        named, gamma, [lands[number] for number in numbers]
    )[0]


explorers.landscape_explorer()

# %% [markdown]
# **Figure 3.1.** Each of the paper's nine batches. Release both updates near the blue star, on either side of it. Then turn on the flux, and lower the noise.

# %% tags=["hide-input"]
views.show(
    gallery(4, 5),
    "For two batches the loss has two minima, and the effective landscape has one minimum and a saddle.",
)

# %% [markdown]
# **Figure 3.2** (Figures 4 and 5 of Yin et al.). A batch is named by the state that takes $a_1$ and the state that takes $a_2$. Each loss
# has two minima (left). Each landscape keeps one and turns the other into a saddle (right). Which one depends on the batch.
#
# ## When are there two solutions?
#
# Take one transition for each action, both with the same reward $r < 0$. For transition $i$, write $\phi_i > 0$ for its state's feature, and
# $v_i = \gamma \phi(s_i') \ge 0$ for its successor's, discounted. Write $\theta_i$ for $\theta(a_i)$, and $m = \max(\theta_1, \theta_2)$. Then
#
# $$
# \delta_i = \phi_i \theta_i - r - v_i m, \qquad F_i = -\phi_i \delta_i .
# $$
#
# Everything turns on the **gap** $g_i = \phi_i - v_i$. When the greedy action's parameter rises by 1, its prediction rises by $\phi_i$ and its
# target by $v_i$. If the gap is positive, the prediction catches up with its target. If it is negative, the target runs away.
#
# Under $\pi_1$ we have $m = \theta_1$. So $\delta_1 = 0$ gives $\theta_1 = r / g_1$, and $\delta_2 = 0$ gives $\theta_2 = (r + v_2 \theta_1) / \phi_2$.
# This is a solution only if it lies where $\pi_1$ is greedy. The lead of $a_1$ is
#
# $$
# \theta_1 - \theta_2 = \frac{r}{\phi_2} \left( \frac{g_2}{g_1} - 1 \right),
# $$
#
# and $r$ is negative, so **$\theta_{\pi_1}$ exists when $g_2 / g_1 \le 1$**. By symmetry, $\theta_{\pi_2}$ exists when $g_1 / g_2 \le 1$. That is the paper's Lemma 5.2.
# Two distinct solutions need gaps of opposite signs.
#
# ## Which one attracts?
#
# Near a solution the force is its Jacobian matrix times the displacement. A displacement along an eigenvector grows if the eigenvalue is positive, and
# decays if it is negative. Under $\pi_1$ the Jacobian is triangular, so its eigenvalues are on the diagonal:
#
# $$
# \frac{\partial F}{\partial \theta} = \begin{pmatrix} -\phi_1 g_1 & 0 \\ \phi_2 v_2 & -\phi_2^2 \end{pmatrix}.
# $$
#
# One is always negative. So **a solution is stable if its greedy action's gap is positive, and a saddle if it is negative.**
# `fixed_points` knows nothing of gaps: it tries each policy and computes the eigenvalues. The two agree on all nine `batches`, which we number by the paper's figures.


# %%
def gaps(batch):
    return (batch.states - gamma * batch.next_states)[:, 0]


def predict(g):
    return [
        ("stable" if g[i] > 0 else "saddle") for i in (0, 1) if g[1 - i] / g[i] <= 1
    ]


rows = []
for number, batch in batches.items():
    points = fixed_points(batch, gamma)
    assert [point.kind for point in points] == predict(gaps(batch))
    kinds = {int(point.theta.argmax()): point.kind for point in points}
    rows.append(
        (
            four_states.name(number),
            number,
            *gaps(batch),
            kinds.get(0, "–"),
            kinds.get(1, "–"),
        )
    )

assert (
    sum("–" not in row for row in rows) == 4
)  # four batches have two solutions, and five have one
views.table(["batch", "paper's figure", "g₁", "g₂", "under π₁", "under π₂"], rows)

# %% tags=["hide-input"]
# The moves that the caption asks for.
(alone,) = fixed_points(four_states.batch(1, 1), gamma=0.5)
assert alone.kind == "stable"
for phi3, expected in (
    (four_states.FEATURES[2], ["saddle"]),
    (0.09, ["saddle", "stable"]),
):
    moved = four_states.batch(1, 1, [four_states.FEATURES[0], 0.13, phi3])
    assert [point.kind for point in fixed_points(moved, gamma)] == expected
explorers.saddle_explorer()

# %% [markdown]
# **Figure 3.3.** Lower $\gamma$ until the saddle leaves. Press Reset, and raise $\phi(s_2)$ to 0.13: now the stable solution leaves. Then lower $\phi(s_3)$ to 0.09: there are two again, with their kinds swapped.
# The cosine under the plots is explained at the end of the chapter.

# %% tags=["hide-input"]
plane = Grid([(-0.08, 0.18), (-0.08, 0.18)], 52)


def census(g):
    batch = Transitions(
        [0.2, 0.2], [0, 1], [-0.1, -0.1], (0.2 - g) / gamma, [False, False]
    )
    return " and ".join(sorted(point.kind for point in fixed_points(batch, gamma)))


pairs = plane.points.reshape(-1, 2)
found = np.array([census(g) for g in pairs])
assert all(
    kinds == " and ".join(sorted(predict(g)))
    for kinds, g in zip(found, pairs, strict=True)
    if g[0] != g[1]
)
figure, ax = views.panels(height=4.4)
views.draw_regions(ax, plane, found, xlabel="gap g₁", ylabel="gap g₂")
for number, batch in batches.items():
    ax.plot(*gaps(batch), "k.")
    ax.annotate(
        str(number), gaps(batch), xytext=(3, 3), textcoords="offset points", fontsize=9
    )
views.show(
    figure,
    "Phase diagram: one stable solution for two positive gaps, one saddle for two negative gaps, otherwise one of each.",
)

# %% [markdown]
# **Figure 3.4.** The solutions that `fixed_points` finds, as the two gaps vary at $\phi_1 = \phi_2 = 0.2$. Dots are the nine batches, with the paper's figure
# numbers. As a gap passes through zero, one solution leaves for infinity, and only the other remains.
#
# ## The other seven batches

# %% tags=["hide-input"]
views.show(
    gallery(12, 13),
    "Two more batches with two solutions; in each landscape one of them is a saddle.",
)

# %% [markdown]
# **Figure 3.5** (the paper's Figures 12 and 13). Two solutions again, and again one is a saddle.

# %% tags=["hide-input"]
views.show(
    gallery(3, 10, 14, 15),
    "Four batches whose loss and landscape each have one minimum, at the same point.",
)

# %% [markdown]
# **Figure 3.6** (the paper's Figures 3, 10, 14 and 15). Both gaps are positive. There is one solution, and it is stable.

# %% tags=["hide-input"]
views.show(
    gallery(11),
    "A loss with one minimum, beside a landscape that slopes down into a corner of the box.",
)

# %% [markdown]
# **Figure 3.7** (the paper's Figure 11). Both gaps are negative. The only solution is a saddle, nothing attracts, and the landscape's lowest point is
# a corner of the box. This is the one batch for which the solver warned, when it made the nine landscapes above:

# %%
assert len(caught) == 1 and lands[11].held_mass > 0.9
print(caught[0].message)

# %% [markdown]
# The pass in that landscape is visibly off the star, which the paper puts down to numerical error near the policy boundary. Its two sources of error are the grid and $\sigma$, and we can separate them. A finer grid leaves the pass where it is, and less
# noise moves it closer. So in the stationary landscape, in this box, the offset comes from the finite $\sigma$ and not from the grid: a stationary point of $U$ need not be one of $F$. (The paper's own picture had not quite reached that state, as [Chapter 4](04_trust.ipynb) shows.)

# %%
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import root


def distance_of_pass(cells, noise):
    (saddle,) = fixed_points(batches[11], gamma)
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        land = solve_landscape(
            linear_force(batches[11], gamma),
            four_states.box(batches[11], cells=cells),
            noise,
        )
    slope = RegularGridInterpolator(
        land.grid.axes, land.gradient, bounds_error=False, fill_value=None
    )
    return np.linalg.norm(
        root(lambda theta: slope(theta)[0], saddle.theta).x - saddle.theta
    )


rows = [
    (cells, noise, distance_of_pass(cells, noise))
    for cells, noise in [(100, sigma), (200, sigma), (200, sigma / 4)]
]
assert abs(rows[1][2] - rows[0][2]) < 0.01 and rows[2][2] < rows[0][2] / 2
views.table(["cells an axis", "σ", "distance from the pass of U to the solution"], rows)

# %% [markdown]
# ## With all the data
#
# The paper ties its saddles to *partial* data: a negative gap needs a successor whose own transitions do not hold it in check. The control is the batch of all six transitions.

# %%
parts = [four_states.batch(state, state) for state in (1, 2, 3)]
columns = ("states", "actions", "rewards", "next_states", "terminated")
whole = Transitions(
    *(np.concatenate([getattr(part, name) for part in parts]) for name in columns)
)
(only,) = fixed_points(whole, gamma)
assert only.kind == "stable" and only.loss > 0

# %% [markdown]
# Now the force vanishes at just one point, and it is stable. Two parameters cannot fit six transitions, so the loss there is not zero. That is this example's luck and not a law: Baird's star, in [Chapter 11](11_counterexamples.ipynb), has every state in its batch, and diverges.
#
# ## The road from one solution to the other
#
# Theorem 5.6 says that if both transitions have the same feature, $\phi_1 = \phi_2$, then the force on the segment between the solutions
# points exactly along it, from the saddle to the stable solution. Here is a short proof, which also covers unequal features.
#
# Both solutions lie on the straight line $\theta_i(u) = (r + v_i u) / \phi_i$, at the two values of $u$ for which $m = u$. On that line $\delta_i = v_i (u - m)$, so
#
# $$
# F_i = (m - u)\, \phi_i v_i .
# $$
#
# Now $m - u$ is a maximum of two linear functions of $u$, so it is convex. It is zero at both solutions, and therefore negative between them. The force thus has one fixed direction,
# $-(\phi_1 v_1, \phi_2 v_2)$, all along the segment. It leads towards smaller $u$: from the saddle, where $u = r / g > 0$, to the stable solution, where $u < 0$. The line itself has direction
# $(v_1 / \phi_1, v_2 / \phi_2)$, so the angle $\psi$ between the force and the road has
#
# $$
# \cos \psi = \frac{v_1^2 + v_2^2}{\lVert (\phi_1 v_1, \phi_2 v_2) \rVert \; \lVert (v_1 / \phi_1, v_2 / \phi_2) \rVert} .
# $$
#
# This is 1 when $\phi_1 = \phi_2$, which proves the theorem. `segment_cosine` measures the angle against $\theta_{\pi_1} - \theta_{\pi_2}$, as the paper does, so
# its sign is positive when $\theta_{\pi_1}$ is the stable one.

# %%
rows = []
for number in (4, 5, 12, 13):
    batch = batches[number]
    phi, v = batch.states[:, 0], gamma * batch.next_states[:, 0]
    derived = (
        np.sign(gaps(batch)[0])
        * (v @ v)
        / (np.linalg.norm(phi * v) * np.linalg.norm(v / phi))
    )
    assert np.allclose(
        segment_cosine(batch, gamma, np.linspace(0.01, 0.99, 99)), derived
    )
    rows.append(
        (four_states.name(number), number, "yes" if phi[0] == phi[1] else "no", derived)
    )

assert np.allclose([row[-1] for row in rows], [1, -1, -1, 0.914], atol=5e-4)
views.table(["batch", "paper's figure", "φ₁ = φ₂?", "cosine"], rows)

# %% [markdown]
# Outside the hypothesis the road can bend, as in the last row. The cosine is still $\pm 1$ if a successor is terminal, as in the third, because one $v_i$ is then zero. And
# $\cos \psi$ is always positive, so the force on the segment never points back towards the saddle.
#
# ## With a kernel
#
# This panel solves the landscape afresh for any embeddings, discount, noise and box. Pass it a batch of your own, or a force, as in `live.landscape_panel(lambda x: x - x**3)`.

# %%
live.landscape_panel()

# %% [markdown]
# ## What held
#
# - **Lemma 5.2, Figures 4, 5 and 10 to 15, and Theorem 5.6 hold.** The theorem's statement and proof have [misprints](errata.md).
# - **The saddle is exact.** The paper reads it from contours and from the theorem; the eigenvalue $-\phi_i g_i$ settles it with no noise and no box.
# - **The saddle needs partial data** in this example, as the paper says, and the gaps say exactly how the features place it. [Chapter 13](13_good.ipynb) takes up its conjecture that saddles arise between neighbouring solutions in any dimension, and asks whether the stable solution is the better one.
# - **Two caveats.** The paper calls the stable solution the *global* minimum of $U$. That depends on the box, as the [next chapter](04_trust.ipynb) shows. And in its Figure 11, a wall holds the mass.
# - **The box.** Its size, 9.5 wide with 100² cells, is the paper's. We centre it on the solution, or midway between the two, as the authors' code does.
#
# ## Exercises
#
# Each runs in under a second.
#
# **1.** For the batch $(s_1, s_1)$, below which discount does the saddle disappear?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# The gap g₂ = φ(s₁) − γ φ(s₃) changes sign at γ = φ(s₁) / φ(s₃) = 18/29.
before, after = (
    [point.kind for point in fixed_points(batches[4], 18 / 29 + step)]
    for step in (-0.01, 0.01)
)
assert before == ["stable"] and after == ["stable", "saddle"]
print(f"Below γ = {18 / 29:.3f}: {before}. Above: {after}.")

# %% [markdown]
# **2.** The paper assumes $r < 0$. What do the batches $(s_1, s_1)$ and $(s_1, s_2)$ do when $r = +0.1$?


# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# The conditions flip to g₂/g₁ ≥ 1 and g₁/g₂ ≥ 1. Gaps of opposite signs now leave no solution at all.
def rewarded(batch):
    return Transitions(
        batch.states, batch.actions, -batch.rewards, batch.next_states, batch.terminated
    )


counts = {
    four_states.name(number): len(fixed_points(rewarded(batches[number]), gamma))
    for number in (4, 3)
}
assert list(counts.values()) == [0, 1]
views.table(["batch", "solutions"], counts.items())
