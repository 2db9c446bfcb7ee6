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
# In [Chapter 1](01_bellman_loss.ipynb) the semi-gradient avoided a solution at which the loss is zero. The effective landscape of [Chapter 2](02_landscape.ipynb) shows why. On that landscape the solution is not a minimum but a **saddle**: the surface curves up in one direction, and down in the other.
# This is the semi-gradient's implicit bias, made visible. **Which solutions does the update turn into saddles, and is there a rule?**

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
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force
from rlbias_core.views import explorers

gamma = four_states.GAMMA
sigma = four_states.SIGMA

# The nine batches and their landscapes, by their figure's number in Yin et al.
batches = {}
for number, states in four_states.FIGURES.items():
    batches[number] = four_states.batch(*states)
forces = [linear_force(batch, gamma) for batch in batches.values()]
boxes = [four_states.box(batch) for batch in batches.values()]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", LandscapeWarning)
    lands = dict(zip(batches, solve_landscapes(forces, boxes, sigma), strict=True))


def gallery(*numbers):
    named = {four_states.name(number): batches[number] for number in numbers}
    landscapes = [lands[number] for number in numbers]
    return views.loss_and_landscape(named, gamma, landscapes)[0]


explorers.landscape_explorer()

# %% [markdown]
# <a id="fig-nine-batches"></a>
# **The loss and the landscape, for each of nine batches.** Click near the green star, above it and then below it, to start both updates there. Then turn on the flux, and lower the noise.

# %% [markdown]
# [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) make a batch from two transitions of [the four-state MDP](01_bellman_loss.ipynb#fig-four-states), one for each action. Any of three states can take $a_1$, and any can take $a_2$, so there are nine batches.
# We name each by those two states: Chapter 1's batch is $(s_1, s_1)$. Here it is, above $(s_2, s_2)$.

# %% tags=["hide-input"]
views.show(
    gallery(4, 5),
    "For two batches the loss has two minima. In the effective landscape one of them "
    "lies in a valley, and at the other a contour crosses itself: it is a saddle.",
)

# %% [markdown]
# <a id="fig-minimum-to-saddle"></a>
# **A minimum becomes a saddle** (Figures 4 and 5 of Yin et al.). Each loss has two minima (left). In each landscape (right) one of them is a saddle, where the bold contour crosses itself. Which one depends on the batch.
#
# The other solution lies in a valley of $U$, which reaches a wall of the box, where reflected runs pile up. In the upper landscape, $U$ still has a minimum at that solution. In the lower one it has none inside the box: the solution is only 1 unit from the left wall, and both minima of $U$ are on walls. In a box 12 wide, or with a quarter of the noise, there is a minimum at the solution again.
#
# The force has a saddle too, which owes nothing to the noise or the walls. We can see it by drawing the streamlines. Such a picture is a **phase portrait**, and a saddle organises it by two curves.
#
# - The **unstable manifold** is the curve along which runs leave the saddle.
# - The **stable manifold** is the curve along which runs approach it. It is also called the **separatrix**, because runs that start on its two sides go to different places.
#
# All the starts from which training converges to one fixed point make up that point's **basin of attraction**. The separatrix is the basin's edge.

# %% tags=["hide-input"]
figure, axes = views.panels(2, height=4.2)
for ax, number in zip(axes, (4, 5), strict=True):
    title = f"{four_states.name(number)}: phase portrait"
    views.draw_flow(ax, batches[number], gamma, lands[number].grid, title)
views.show(
    figure,
    "For both batches, streamlines on one side of a dashed separatrix through the "
    "saddle lead to the stable solution, and those on the other side leave the box.",
)

# %% [markdown]
# <a id="fig-phase-portraits"></a>
# **The semi-gradient's phase portraits,** for the same two batches. On one side of the separatrix, every run converges to the other solution. On the other side, every run diverges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from scipy.ndimage import minimum_filter

from rlbias_core.value import fixed_points


def inner_minima(number, width=9.5, noise=sigma):
    """The minima of U that touch no wall, as distances from the stable solution."""
    batch = batches[number]
    box = four_states.box(batch, width=width)
    U = solve_landscape(linear_force(batch, gamma), box, noise).potential
    lowest = (minimum_filter(U, 3) == U)[1:-1, 1:-1]
    (stable,) = (p.theta for p in fixed_points(batch, gamma) if p.kind == "stable")
    return np.linalg.norm(box.points[1:-1, 1:-1][lowest] - stable, axis=1)


assert len(inner_minima(5)) == 0
assert (minimum_filter(lands[5].potential, 3) == lands[5].potential).sum() == 2
for found in (inner_minima(4), inner_minima(5, 12), inner_minima(5, noise=sigma / 4)):
    assert len(found) == 1 and found[0] < 0.2
left_wall = lands[5].grid.bounds[0][0]
assert round(fixed_points(batches[5], gamma)[1].theta[0] - left_wall, 1) == 1

# %% [markdown]
# ## When are there two solutions?
#
# With two parameters we can solve everything by hand. We keep the notation of [Chapter 1](01_bellman_loss.ipynb#which-force-is-continuous). Transition $i$ takes action $a_i$, whose parameter is $\theta_i$.
# Its state has the feature $\phi_i$, and $v_i$ is $\gamma$ times the feature of its next state. With $m = \max(\theta_1, \theta_2)$, the TD errors and the semi-gradient's force are
#
# <a id="eq-two-errors"></a>
#
# $$
# \begin{aligned}
# \delta_i &= \phi_i \theta_i - r - v_i m, \\
# F_i &= -\phi_i \delta_i .
# \end{aligned}
# $$
#
# If action $i$ is greedy and $\theta_i$ rises by 1, its prediction rises by $\phi_i$ and its target by $v_i$. Everything turns on the difference, which we call the **gap**:
#
# <a id="eq-gap"></a>
#
# $$
# g_i = \phi_i - v_i .
# $$
#
# If the gap is positive, the prediction catches up with its target. If it is negative, the target moves faster than the prediction, and the TD error grows. That is the feedback of [the deadly triad](01_bellman_loss.ipynb#the-deadly-triad), reduced to one number.
#
# The three results of this chapter share one set of hypotheses, Assumption 5.1 of Yin et al. Call a batch **simple** if it has one transition for each of the two actions, both with the same reward $r < 0$, and if $\phi_i > 0$, $v_i \ge 0$ and $g_i \ne 0$ for both. All nine batches are simple.
#
# <a id="thm-solutions"></a>
#
# > **Lemma (the solutions; Lemma 5.2 of Yin et al.).** A simple batch has at most one solution under each policy. Let $k$ be the policy's greedy action, and $l$ the other action.
# > The solution $\theta_{\pi_k}$ exists exactly when $g_l / g_k \le 1$. Its parameters are then $\theta_k = r / g_k$ and $\theta_l = (r + v_l \theta_k) / \phi_l$.
#
# *Proof.* Under $\pi_k$ we have $m = \theta_k$. So $\delta_k = g_k \theta_k - r$, which vanishes only at $\theta_k = r / g_k$. Then $\delta_l$ vanishes only at the $\theta_l$ given.
# This point is a solution if and only if action $k$ really is greedy there, which depends on the sign of
#
# $$
# \begin{aligned}
# \theta_k - \theta_l &= \frac{g_l \theta_k - r}{\phi_l} \\
# &= \frac{r}{\phi_l} \left( \frac{g_l}{g_k} - 1 \right) .
# \end{aligned}
# $$
#
# Since $r / \phi_l$ is negative, this difference is at least zero exactly when $g_l / g_k \le 1$. ∎
#
# So there are three cases, as Yin et al. note in their Remark 5.3. If the gaps have opposite signs, both ratios are negative, and there are two solutions. If they have the same sign and differ, only one ratio is below 1, and there is one.
# If they are equal, the two solutions are one point on the policy boundary.
#
# ## Which one attracts?
#
# The standard way to classify a fixed point is **linear stability analysis**. Near the point, the force is a matrix times the displacement $x$ from it: $F = Ax$, where $A = \partial F / \partial \theta$ is the [Jacobian](01_bellman_loss.ipynb#the-semi-gradient-is-not-a-gradient). One step therefore multiplies $x$ by $I + \eta A$.
# A displacement along an eigenvector of $A$, with eigenvalue $\lambda$, is multiplied by $1 + \eta \lambda$. For a small learning rate, it decays if $\lambda$ is negative and grows if $\lambda$ is positive. (For a complex eigenvalue, the sign of its real part decides.)
#
# A fixed point is **stable** if every eigenvalue is negative: all nearby runs converge to it. It is a saddle if there is one eigenvalue of each sign. The two eigenvectors are then the directions of its stable and unstable manifolds.
#
# <a id="thm-gap-rule"></a>
#
# > **Proposition (the gap decides).** In a simple batch with $g_1 \ne g_2$, suppose that the solution $\theta_{\pi_k}$ exists. The semi-gradient's Jacobian there has the eigenvalues $-\phi_k g_k$ and $-\phi_l^2$.
# > So the solution is stable if its greedy action's gap $g_k$ is positive, and a saddle if it is negative.
#
# *Proof.* The gaps differ, so $\theta_k \ne \theta_l$, and $m = \theta_k$ all round the solution. Take $k = 1$; the other case is its mirror image. Differentiating [the force](#eq-two-errors) gives
#
# $$
# A = \begin{pmatrix} -\phi_1 g_1 & 0 \\ \phi_2 v_2 & -\phi_2^2 \end{pmatrix}.
# $$
#
# The matrix is triangular, so its eigenvalues are on the diagonal. The second is always negative, and the first has the sign opposite to $g_1$. ∎
#
# Two solutions need gaps of opposite signs. So **whenever there are two, one is stable and the other is a saddle.** That is the implicit bias in this example: the semi-gradient converges only to a solution whose greedy action has a positive gap. The lemma and the proposition fit in a few lines of code.

# %%
from rlbias_core.problems import four_states


def gaps(batch):
    return (batch.states - gamma * batch.next_states)[:, 0]


def predict_kinds(g):
    kinds = []
    for greedy, other in [(0, 1), (1, 0)]:
        if g[other] / g[greedy] <= 1:  # the solution exists
            kinds.append("stable" if g[greedy] > 0 else "saddle")
    return kinds


gamma = four_states.GAMMA
batch = four_states.batch(1, 1)
print("gaps:", gaps(batch), "predict", predict_kinds(gaps(batch)))

# %% [markdown]
# The package's `fixed_points` knows nothing of gaps. It tries each policy, solves for the point where the force vanishes, and computes the eigenvalues there.

# %%
from rlbias_core.value import fixed_points

for point in fixed_points(batch, gamma):
    print(point.kind, "at", point.theta.round(2), "eigenvalues", point.eigenvalues)

# %% [markdown]
# It agrees with the gaps on all nine batches. Four have two solutions, and five have one. The last two columns give the kind of the solution under each policy.

# %% tags=["hide-input"]
rows = []
for number, batch in batches.items():
    kinds = ["–", "–"]
    for point in fixed_points(batch, gamma):
        kinds[point.theta.argmax()] = point.kind
    rows.append((four_states.name(number), number, *gaps(batch), *kinds))
views.table(["batch", "figure of Yin et al.", "g₁", "g₂", "under π₁", "under π₂"], rows)

# %% [markdown]
# We can now explain the runs of [Chapter 1's first figure](01_bellman_loss.ipynb#fig-two-updates).

# %% tags=["hide-input"]
views.show(
    views.two_updates(batches[4], gamma, starts=[(-2, 1), (-2, 3)]),
    "On the loss, both residual paths end at the same minimum. On the landscape, the "
    "two semi-gradient paths turn away from the saddle, in opposite directions.",
)

# %% [markdown]
# <a id="fig-paths-on-landscape"></a>
# **Each update on its own surface** (Figures 1a and 1b of Yin et al.). Left: the residual gradient takes both starts to $\theta_{\pi_2}$. Right: $\theta_{\pi_2}$ is a saddle of $U$. The two starts lie on opposite sides of the separatrix in [the phase portrait](#fig-phase-portraits), so one run converges to the stable solution, and the other diverges.

# %% [markdown]
# The gaps depend on the discount and on the features, so changing those moves the saddle.

# %% tags=["hide-input"]
explorers.saddle_explorer()

# %% [markdown]
# <a id="fig-move-the-saddle"></a>
# **Move the saddle.** Lower $\gamma$ until the saddle disappears. Press Reset, and raise $\phi(s_2)$ to 0.13: now the stable solution disappears. Then lower $\phi(s_3)$ to 0.09: there are two solutions again, with their kinds swapped. The *segment* is the straight line between them, and the *cosine* says how closely the force follows it; [the theorem](#thm-segment) will explain both.

# %% tags=["hide-input"]
from rlbias_core.mdp import Transitions


def kinds_of(batch, gamma):
    return [point.kind for point in fixed_points(batch, gamma)]


def with_gaps(g):
    return Transitions(
        states=[0.2, 0.2],
        actions=[0, 1],
        rewards=[-0.1, -0.1],
        next_states=(0.2 - g) / gamma,
        terminated=[False, False],
    )


plane = Grid([(-0.08, 0.18), (-0.08, 0.18)], 52)
pairs = plane.points.reshape(-1, 2)
census = [sorted(kinds_of(with_gaps(g), gamma)) for g in pairs]
regions = np.array([" and ".join(kinds) for kinds in census])

figure, ax = views.panels(height=4.4)
views.draw_regions(
    ax,
    plane,
    regions,
    title="The signs of the gaps decide",
    xlabel="gap g₁",
    ylabel="gap g₂",
)
views.style.legend(ax, loc="center right", bbox_to_anchor=(1, 0.75))
for number, batch in batches.items():
    ax.plot(*gaps(batch), "k.")
    ax.annotate(
        str(number), gaps(batch), xytext=(3, 3), textcoords="offset points", fontsize=9
    )
views.show(
    figure,
    "Phase diagram: one stable solution for two positive gaps, one saddle for two "
    "negative gaps, otherwise one of each.",
)

# %% [markdown]
# <a id="fig-gap-phases"></a>
# **Every case at once.** The kinds of solution that `fixed_points` finds, as the two gaps vary at $\phi_1 = \phi_2 = 0.2$. Dots are the nine batches, numbered by their figures in Yin et al. As a gap passes through zero, the solution at $r / g$ moves off to infinity, and only the other remains.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# The rule holds for the nine batches, and over the phase diagram.
for batch in batches.values():
    assert kinds_of(batch, gamma) == predict_kinds(gaps(batch))
counts = [len(fixed_points(batch, gamma)) for batch in batches.values()]
assert counts.count(2) == 4 and counts.count(1) == 5
for g, kinds in zip(pairs, census, strict=True):
    if g[0] != g[1]:
        assert kinds == sorted(predict_kinds(g))

# The eigenvalues are those of the proposition.
for batch in batches.values():
    phi = batch.states[:, 0]
    for point in fixed_points(batch, gamma):
        k = point.theta.argmax()
        derived = [-phi[k] * gaps(batch)[k], -(phi[1 - k] ** 2)]
        assert np.allclose(np.sort(point.eigenvalues), np.sort(derived))

# The moves that the explorer's caption asks for.
phi1, _, phi3 = four_states.FEATURES
raised = four_states.batch(1, 1, features=[phi1, 0.13, phi3])
swapped = four_states.batch(1, 1, features=[phi1, 0.13, 0.09])
assert kinds_of(four_states.batch(1, 1), gamma=0.5) == ["stable"]
assert kinds_of(raised, gamma) == ["saddle"]
assert kinds_of(swapped, gamma) == ["saddle", "stable"]

# %% [markdown]
# ## The other seven batches
#
# The signs of the gaps say what each remaining landscape must look like. First, two more batches whose gaps have opposite signs.

# %% tags=["hide-input"]
views.show(
    gallery(12, 13),
    "Two more batches with two solutions; in each landscape one of them is a saddle.",
)

# %% [markdown]
# <a id="fig-opposite-gaps"></a>
# **Gaps of opposite signs** (Figures 12 and 13 of Yin et al.). Two solutions again, and again one is a saddle.

# %% tags=["hide-input"]
views.show(
    gallery(3, 10, 14, 15),
    "Four batches whose loss and landscape each have one minimum, at the same point.",
)

# %% [markdown]
# <a id="fig-positive-gaps"></a>
# **Two positive gaps** (Figures 3, 10, 14 and 15 of Yin et al.). There is one solution, and it is stable.

# %% tags=["hide-input"]
views.show(
    gallery(11),
    "A loss with one minimum. The landscape has a saddle near it, and slopes down into "
    "two corners of the box.",
)

# %% [markdown]
# <a id="fig-negative-gaps"></a>
# **Two negative gaps** (Figure 11 of Yin et al.). The only solution is a saddle, and the landscape's lowest point is a corner of the box.

# %% tags=["hide-input"]
figure, ax = views.panels(height=4.4)
title = f"{four_states.name(11)}: phase portrait"
views.draw_flow(ax, batches[11], gamma, lands[11].grid, title)
views.show(figure, "Streamlines turn away from a lone saddle, towards two corners.")

# %% [markdown]
# <a id="fig-lone-saddle"></a>
# **With no stable fixed point,** runs diverge on both sides of the separatrix.

# %% [markdown]
# In this last batch only the walls stop the noisy runs from diverging. It is the one batch of the nine for which the solver warns:

# %% tags=["hide-input"]
print(caught[0].message)

# %% [markdown]
# In [that landscape](#fig-negative-gaps), the bold contour does not cross itself at the star: the saddle of $U$ is displaced from the saddle of the force. Yin et al. put this down to numerical error near the policy boundary. The displacement could come from the grid or from the noise $\sigma$, and we can vary them separately.

# %% tags=["hide-input"]
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import root


def displacement(cells, noise):
    (saddle,) = fixed_points(batches[11], gamma)
    force = linear_force(batches[11], gamma)
    box = four_states.box(batches[11], cells=cells)
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        land = solve_landscape(force, box, noise)
    slope = RegularGridInterpolator(
        box.axes, land.gradient, bounds_error=False, fill_value=None
    )
    level_point = root(lambda theta: slope(theta)[0], saddle.theta).x
    return np.linalg.norm(level_point - saddle.theta)


as_published = displacement(100, sigma)
finer = displacement(200, sigma)
quieter = displacement(200, sigma / 4)
views.table(
    ["cells along each axis", "σ", "distance from the saddle of U to the solution"],
    [(100, sigma, as_published), (200, sigma, finer), (200, sigma / 4, quieter)],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(caught) == 1 and lands[11].held_mass > 0.9
assert abs(finer - as_published) < 0.01 and quieter < as_published / 2

# %% [markdown]
# A finer grid leaves the saddle of $U$ where it is, and less noise moves it closer. So in the stationary landscape, in this box, the displacement comes from the finite $\sigma$ and not from the grid.
# The reason is the flux. By [Chapter 2's split](02_landscape.ipynb#eq-gradient-and-flux), the force is a gradient plus a flux, so the gradient of $U$ need not vanish where the force does. (The picture of Yin et al. had not quite reached the stationary density, as [Chapter 4](04_trust.ipynb) shows.)
#
# ## With all the data
#
# Yin et al. attribute their saddles to *partial* data, that is, to the state distribution of the batch. This is the third part of [the deadly triad](01_bellman_loss.ipynb#the-deadly-triad). A negative gap lets the value of a next state grow, unless transitions out of that state correct it. To test this, we give the update all six transitions of the MDP.

# %%
from rlbias_core.mdp import Transitions
from rlbias_core.value import trajectories

phi1, phi2, phi3 = four_states.FEATURES
whole = Transitions(
    states=[phi1, phi1, phi2, phi2, phi3, phi3],
    actions=[0, 1, 0, 1, 0, 1],
    rewards=[-0.1] * 6,
    next_states=[phi2, phi3, phi1, 0, phi1, 0],
    terminated=[False, False, False, True, False, True],
)
(only,) = fixed_points(whole, gamma)
print(only.kind, "at", only.theta.round(2), f"with loss {only.loss:.4f}")

least = trajectories(whole, gamma, only.theta, steps=5000, lr=1, method="residual")
print("least loss at", least.theta[-1].round(2), f"with loss {least.loss[-1]:.4f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.value import linear_loss

parts = [four_states.batch(state, state) for state in (1, 2, 3)]
for column in ("states", "actions", "rewards", "next_states", "terminated"):
    joined = np.concatenate([getattr(part, column) for part in parts])
    assert np.array_equal(getattr(whole, column), joined.ravel())

assert only.kind == "stable" and only.loss > least.loss[-1] > 0
assert np.allclose(only.theta, [-1.63, -1.28], atol=0.005)
assert np.allclose(least.theta[-1], [-1.09, -0.43], atol=0.005)
everywhere = linear_loss(whole, gamma)(Grid([(-10, 10)] * 2, 400).points)
assert least.loss[-1] <= everywhere.min()

# %% [markdown]
# Now the semi-gradient has just one fixed point, and it is stable. Two parameters cannot fit six transitions, so this fixed point is not a solution: its loss is not zero. Nor is its loss the least. The semi-gradient converges to $(-1.63, -1.28)$, and the loss is least at $(-1.09, -0.43)$.
# **The two updates are sure to share a fixed point only where every TD error is zero.** Elsewhere the term that the semi-gradient drops is in general not zero, and dropping it moves the fixed point. [Chapter 11](11_convergence.ipynb#the-projected-bellman-equation) says what the semi-gradient's fixed point means.
#
# All the data do not guarantee stability: a batch that counts every transition once is still off-policy. Baird's counterexample, in [Chapter 12](12_counterexamples.ipynb), has every state in its batch, and diverges.
#
# ## The segment between the solutions
#
# In [the phase portraits](#fig-phase-portraits), the unstable manifold runs straight from the saddle to the stable solution. The main theorem of Yin et al. says that it always does, if the two transitions start from the same feature. Our proof also gives the angle between the force and that segment when they do not.
#
# <a id="thm-segment"></a>
#
# > **Theorem (the segment between the solutions; Theorem 5.6 of Yin et al., extended).** Let a simple batch have gaps of opposite signs, so that it has a saddle and a stable solution.
# > At every point of the segment strictly between them, the semi-gradient's force is not zero, and makes the same angle, below 90°, with the direction from the saddle to the stable solution.
# > The angle is zero exactly when $\phi_1 = \phi_2$ (the hypothesis of Yin et al.) or a $v_i$ is zero.
#
# *Proof.* Suppose that the maximum $m$ in the targets were replaced by a constant $u$. Both TD errors would then vanish at the point
#
# $$
# \theta_i(u) = \frac{r + v_i u}{\phi_i} .
# $$
#
# As $u$ varies, this point moves along a straight line. By [the lemma](#thm-solutions), it is the solution $\theta_{\pi_k}$ at $u = r / g_k$. Since $r < 0$, that $u$ is negative for the stable solution, whose gap is positive, and positive for the saddle.
# So the segment is part of the line, and from the saddle it runs towards smaller $u$, in the direction $-(v_1 / \phi_1,\, v_2 / \phi_2)$. This is not zero, because a negative gap needs $v_i > \phi_i$.
#
# Put $\theta_i(u)$ into [the TD errors and the force](#eq-two-errors), with the true maximum $m$:
#
# <a id="eq-on-the-segment"></a>
#
# $$
# \begin{aligned}
# \delta_i &= v_i (u - m), \\
# F_i &= -(u - m)\, \phi_i v_i .
# \end{aligned}
# $$
#
# It remains to find the sign of $u - m$. Since $m$ is a maximum, $u - m$ is the smaller of the two numbers $u - \theta_i(u) = (g_i u - r) / \phi_i$. For the positive gap, that number is positive when $u$ is above the stable solution's $r / g_i$.
# For the negative gap, it is positive when $u$ is below the saddle's. Between the solutions both hold, so $u - m > 0$.
#
# The force thus has one direction, $-(\phi_1 v_1,\, \phi_2 v_2)$, all along the segment. Its angle $\psi$ with the segment has
#
# <a id="eq-segment-cosine"></a>
#
# $$
# \cos \psi = \frac{v_1^2 + v_2^2}{\lVert (\phi_1 v_1, \phi_2 v_2) \rVert \; \big\lVert \big(\frac{v_1}{\phi_1}, \frac{v_2}{\phi_2}\big) \big\rVert} ,
# $$
#
# which is positive. The two directions are parallel exactly when $v_1 v_2 (\phi_1^2 - \phi_2^2) = 0$. ∎
#
# Yin et al. measure the angle against $\theta_{\pi_1} - \theta_{\pi_2}$, whichever is the saddle. So under their hypothesis the cosine is $+1$ when $g_1 > 0 > g_2$, and $-1$ when $g_2 > 0 > g_1$.
# The package's `segment_cosine` does the same, from the force itself. We compare it with [our formula](#eq-segment-cosine) on a batch outside their hypothesis.

# %%
import numpy as np

from rlbias_core.value import segment_cosine


def derived_cosine(batch):
    phi = batch.states[:, 0]
    v = gamma * batch.next_states[:, 0]
    cosine = v @ v / (np.linalg.norm(phi * v) * np.linalg.norm(v / phi))
    return cosine if gaps(batch)[0] > 0 else -cosine


batch = four_states.batch(3, 1)
along_the_segment = segment_cosine(batch, gamma, fractions=[0.1, 0.5, 0.9])
print(f"derived:  {derived_cosine(batch):.3f}")
print("measured:", along_the_segment.round(3))

# %% tags=["hide-input"]
cosines = {number: derived_cosine(batches[number]) for number in (4, 5, 12, 13)}
rows = []
for number, cosine in cosines.items():
    phi = batches[number].states[:, 0]
    same = "yes" if phi[0] == phi[1] else "no"
    rows.append((four_states.name(number), number, same, cosine))
views.table(["batch", "figure of Yin et al.", "φ₁ = φ₂?", "cosine"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
fractions = np.linspace(0.01, 0.99, 99)
for number, cosine in cosines.items():
    assert np.allclose(segment_cosine(batches[number], gamma, fractions), cosine)
assert np.allclose(list(cosines.values()), [1, -1, -1, 0.914], atol=5e-4)

# %% [markdown]
# The table has all four batches with two solutions. The first two meet the hypothesis $\phi_1 = \phi_2$. In the third a next state is terminal, so one $v_i$ is zero, and the force follows the segment all the same.
# In the last, a run bends away from the segment. But the angle is below 90°, so the force on the segment never points back towards the saddle.
#
# ## In a running notebook
#
# This panel needs JupyterLab or the like. It solves the landscape afresh for any features, discount, noise and box. Pass it a batch of your own, or a force, as in `live.landscape_panel(lambda x: x - x**3)`.

# %%
from rlbias_core.views import live

live.landscape_panel()

# %% [markdown]
# ## What held
#
# - **Lemma 5.2 of Yin et al., their Figures 4, 5 and 10 to 15, and their Theorem 5.6 hold.** Their statement and proof of that theorem have [misprints](errata.md).
# - **The saddle is exact.** They read it from contours and from the theorem. The eigenvalue $-\phi_k g_k$ establishes it with no noise and no box.
# - **The saddle needs partial data** in this example, as they say, and the gaps say which solution it is. [Chapter 14](14_good.ipynb) takes up their conjecture that saddles arise between neighbouring solutions in any dimension, and asks whether this implicit bias favours the better solution.
# - **Three caveats, all about the walls.** They call the stable solution the *global* minimum of $U$, which depends on the box, as [Chapter 4](04_trust.ipynb) shows. In our remake of their Figure 5, the stable solution is not a minimum of $U$ at all. And in their Figure 11, nearly all the probability lies against the walls.
# - **The box** is theirs: 9.5 wide, with 100² cells. We centre it on the solution, or midway between the two, as their code does.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# For the batch $(s_1, s_1)$, below which discount does the saddle disappear? Where does it go?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The saddle is the solution under $\pi_2$, and needs $g_2 = \phi(s_1) - \gamma\, \phi(s_3) < 0$. That gap changes sign at $\gamma = \phi(s_1) / \phi(s_3) = 18/29$. As $\gamma$ falls to this value, $\theta_2 = r / g_2$ goes to $+\infty$.
#
# Below it, $0 < g_2 < g_1$. So $g_1 / g_2 > 1$, and by [the lemma](#thm-solutions) there is no solution under $\pi_2$.

# %%
critical = 18 / 29
below = kinds_of(batches[4], critical - 0.01)
above = kinds_of(batches[4], critical + 0.01)
_, leaving = fixed_points(batches[4], critical + 1e-4)
assert below == ["stable"] and above == ["stable", "saddle"]
assert leaving.theta[1] > 1000
print(f"Below γ = {critical:.3f}: {below}. Just above: {above}.")
print(f"At 0.0001 above, the saddle has θ₂ = {leaving.theta[1]:,.0f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Turn [the lemma](#thm-solutions) into a function that returns the solutions of a simple batch. Compare it with `fixed_points` on all nine.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def solutions(batch):
    phi = batch.states[:, 0]
    v = gamma * batch.next_states[:, 0]
    g = phi - v
    r = batch.rewards[0]
    points = []
    for greedy, other in [(0, 1), (1, 0)]:
        if g[other] / g[greedy] <= 1:
            points.append((r + v * r / g[greedy]) / phi)  # the line θ(u), at u = r / g
    return points


total = 0
for batch in batches.values():
    for ours, point in zip(solutions(batch), fixed_points(batch, gamma), strict=True):
        assert np.allclose(ours, point.theta)
        total += 1
print(f"All {total} solutions agree.")

# %% [markdown]
# ### Exercise 3: explore
#
# Yin et al. assume $r < 0$. How many solutions do the batches $(s_1, s_1)$ and $(s_1, s_2)$ have when $r = +0.1$? Which step of the lemma's proof changes?

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The difference $\theta_k - \theta_l$ changes sign with $r$, so the condition becomes $g_l / g_k \ge 1$. Gaps of opposite signs then leave no solution at all.


# %%
def rewarded(batch):
    return Transitions(
        states=batch.states,
        actions=batch.actions,
        rewards=-batch.rewards,
        next_states=batch.next_states,
        terminated=batch.terminated,
    )


counts = {}
for number in (4, 3):
    points = fixed_points(rewarded(batches[number]), gamma)
    counts[four_states.name(number)] = len(points)
assert list(counts.values()) == [0, 1]
views.table(["batch", "solutions"], counts.items())

# %% [markdown]
# ## Further reading
#
# - [Yin et al. (2024)](https://arxiv.org/abs/2406.08148), section 5 and Appendix B, state the lemma and the theorem, and prove them by direct calculation.
# - [Gopalan and Thoppe (2022)](https://arxiv.org/abs/2205.13617) analyse a linear DQN that also gathers its own data. The policies to which it converges need not be good, and in one example it always finds the worst.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) show that with finite data the Bellman equation can have infinitely many poor solutions, so that a small loss says little about the values.
