# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Why TD usually converges
#
# Part I showed that the semi-gradient descends no loss, and can run away from a perfect solution. Yet temporal-difference (TD) learning trains agents every day. **What keeps it stable, and what has to change before it fails?**
#
# Below, TD learns the values of three states with two parameters. The dial changes one thing: how much of the data comes from the first state. Turn it, and watch the bowl.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.landscape import Grid
from rlbias_core.views import explorers


def ring_scene(clockwise, first):
    """The ring of the next section, when a share `first` of the data is from s₁."""
    phi = np.array([[1.0, 0.0], [2.0, 1.0], [2.0, -1.0]])
    turn = np.roll(np.eye(3), 1, axis=1)
    backup = np.eye(3) - 0.9 * (clockwise * turn + (1 - clockwise) * turn.T)
    weighted = phi.T * [first, (1 - first) / 2, (1 - first) / 2]
    key, b = weighted @ backup @ phi, weighted @ [1, 1, -1]

    def force(theta):
        return 2 * (b - theta @ key.T)

    path = [np.array([[-4.0, 4], [0, 5], [4, 4], [4, -4], [0, -5], [-4, -4]])]
    for _ in range(300):
        path.append(path[-1] + 0.02 * force(path[-1]))
    paths = np.stack(path[::5], axis=1)
    rest, rates = np.linalg.solve(key, b), np.linalg.eigvals(-2 * key).real
    note = f"The Jacobian's eigenvalues have real parts {rates.min():+.2f} and {rates.max():+.2f}."
    distances = np.linalg.norm(paths - rest, axis=-1)
    return explorers.Scene(force, paths, distances, [(rest, rates.max() < 0)], note)


shares = {"33%, on-policy": 1 / 3} | {f"{n}%": n / 100 for n in range(40, 95, 5)}
scenes = {
    walk: {name: ring_scene(clockwise, share) for name, share in shares.items()}
    for walk, clockwise in (("either way", 0.5), ("clockwise", 1.0))
}
labels = dict(menu="The walk", dial="Data from s₁", x="θ₁", y="θ₂")
explorers.scene_explorer(
    scenes,
    Grid([(-6, 6)] * 2, 48),
    sigma=1.0,
    steps=300,
    labels=labels | {"error": "distance to the fixed point"},
)

# %% [markdown]
# <a id="fig-bowl-to-saddle"></a>
# **From a bowl to a saddle.** The effective landscape of [Chapter 2](02_landscape.ipynb), with six runs of the mean update. While the data are near the walk's own proportions, every run ends at one point. As $s_1$ takes over, the bowl flattens, and its bottom slides out of the picture. Then it comes back from the other side, as a saddle. The features, the rewards and the update never changed.

# %% [markdown]
# ## The TD fixed point
#
# We fix the policy, so there is no maximum over actions, and we only have to learn its values. This is called *policy evaluation*. The policy moves from state $s$ to $s'$ with probability $P(s, s')$, and is paid $r(s)$ on average. A vector $v$ gives each state a value, and the **Bellman operator** $T$ replaces each value by its mean target:
#
# $$
# T v = r + \gamma P v .
# $$
#
# The true values $V$ are the solution of $V = TV$. Our example is a walk round a ring of three states, with $\gamma = 0.9$.

# %%
import numpy as np

gamma = 0.9
r = np.array([1.0, 1.0, -1.0])
Phi = np.array([[1.0, 0.0], [2.0, 1.0], [2.0, -1.0]])  # a row of features a state


def ring(clockwise=0.5, states=3):
    turn = np.roll(np.eye(states), 1, axis=1)
    return clockwise * turn + (1 - clockwise) * turn.T


P = ring()
V = np.linalg.solve(np.eye(3) - gamma * P, r)
print("The true values:", V.round(2))

# %% tags=["hide-input"]
names = ["s₁\n(1, 0)\nr = 1", "s₂\n(2, 1)\nr = 1", "s₃\n(2, −1)\nr = −1"]
places = dict(zip(names, [(0, 0), (2.2, 1), (2.2, -1)], strict=True))
edges = [(names[i], names[j], "½") for i, j in np.argwhere(P)]
views.show(
    views.mdp_diagram(places, edges),
    "Three states in a ring. Each leads to each of the other two with probability one half.",
)

# %% [markdown]
# <a id="fig-ring"></a>
# **The ring,** with each state's two features and its reward $r$, and the chance of each move. The explorer's other walk always goes from $s_1$ to $s_2$ to $s_3$, and back to $s_1$.

# %% [markdown]
# The model is linear: its values are $v = \Phi\theta$, where row $s$ of $\Phi$ is the feature vector $\phi(s)$. Two parameters cannot fit three values, so some error must remain.
#
# The data hold state $s$ with probability $\mu(s)$. This is their **state distribution**, and $D$ is the diagonal matrix that holds it. Each transition has the **TD error** $\delta = v(s) - r - \gamma v(s')$. (That is prediction minus target. Sutton and Barto use the opposite sign.) Its mean in state $s$ is $(v - Tv)(s)$, so the mean of [the semi-gradient](01_bellman_loss.ipynb#one-loss-two-updates), $-2\delta\,\phi(s)$, is
#
# <a id="eq-td-force"></a>
#
# $$
# \begin{aligned}
# F(\theta) &= -2\,\Phi^\top D\,(v - Tv) = 2\,(b - K\theta), \\
# K &= \Phi^\top D\,(I - \gamma P)\,\Phi, \qquad b = \Phi^\top D\, r .
# \end{aligned}
# $$
#
# If $K$ is invertible, the force vanishes at the **TD fixed point**, $\theta_\text{TD} = K^{-1} b$. Its Jacobian is $A = -2K$, so the matrix $K$ decides both where TD rests and whether it stays. (Sutton and Barto write $\mathbf{A}$ for our $K$.)
#
# The data are **on-policy** if $\mu$ is the walk's own *stationary distribution* $d$: the share of its time that it spends in each state. One more step leaves that unchanged, so $P^\top d = d$. On the ring, $d$ is a third for each state.


# %%
def td_system(mu, P, Phi=Phi, r=r, gamma=gamma):
    weighted = Phi.T * mu  # ΦᵀD
    return weighted @ (Phi - gamma * P @ Phi), weighted @ r


def lopsided(first):
    """The state distribution in which s₁ has a given share."""
    return np.array([first, (1 - first) / 2, (1 - first) / 2])


d = lopsided(1 / 3)
K, b = td_system(d, P)
theta_td = np.linalg.solve(K, b)
print("The TD fixed point:", theta_td.round(3))

# %% [markdown]
# The package works from transitions. We give it one for each move, weighted by how often the data hold that move, and let it train.

# %%
from rlbias_core.mdp import Transitions
from rlbias_core.value import Phase, linear_q, train_q


def batch_of(mu, P, Phi=Phi, r=r):
    s, after = np.nonzero(P)
    never = np.zeros(len(s), bool)  # no move ends the walk
    weights = mu[s] * P[s, after]
    return Transitions(Phi[s], 0 * s, r[s], Phi[after], never, weights=weights)


q = linear_q(batch_of(d, P), [4, 4])
train_q(q, batch_of(d, P), gamma, [Phase("semi", steps=500, lr=0.02)])
print("Training ends at:", q.weight.detach().numpy()[0].round(3))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.value import linear_force, stability

assert np.allclose(q.weight.detach(), theta_td, atol=1e-4)
for walk, clockwise in (("either way", 0.5), ("clockwise", 1.0)):
    for name, share in shares.items():
        mu = lopsided(share)
        batch, scene = batch_of(mu, ring(clockwise)), scenes[walk][name]
        assert np.allclose(
            scene.force(scene.paths), linear_force(batch, gamma)(scene.paths)
        )
        ((rest, attracts),) = scene.points
        verdict = stability(linear_q(batch, rest), batch, gamma).verdict
        assert verdict == ("stable" if attracts else "saddle")
        assert walk == "clockwise" or attracts == (share < 0.62)

# %% [markdown]
# ## What that point means
#
# Measure the length of a vector of values as the data do: $\|v\|_\mu^2 = \sum_s \mu(s)\, v(s)^2$. The **projection** $\Pi v$ is the model's best fit to $v$ in that length. It is a weighted least-squares fit, $\Pi = \Phi\,(\Phi^\top D \Phi)^{-1} \Phi^\top D$.
#
# The factor $\Phi^\top D$ is also in [the force](#eq-td-force). So the force vanishes exactly when $\Pi(v - Tv) = 0$. Since $\Pi v = v$ for the model's own values, this is
#
# <a id="eq-projected-bellman"></a>
#
# $$
# v = \Pi\, T v .
# $$
#
# **TD rests where the best fit to the targets is the model itself.** That gives us three different errors, each with its own best $\theta$.
#
# | Name | Definition | Who minimises it |
# |---|---|---|
# | Value error | $\lVert v - V \rVert_\mu^2$ | Regression on true returns (Monte Carlo), which finds $\Pi V$ |
# | Bellman error | $\lVert v - Tv \rVert_\mu^2$ | The residual gradient, given two samples of each move (see below) |
# | Projected Bellman error | $\lVert \Pi(v - Tv) \rVert_\mu^2$ | It is zero at the TD fixed point |
#
# The ring's values need three axes. To draw the whole geometry on a page, take two states and one parameter, with features 1 and 2. The first pays 1, and from either the walk goes to the second with probability 0.8.

# %% tags=["hide-input"]
line, pays = np.array([1.0, 2.0]), np.array([1.0, 0.0])
moves = np.array([[0.2, 0.8], [0.2, 0.8]])
truth = np.linalg.solve(np.eye(2) - gamma * moves, pays)
growth = {}
figure, axes = views.panels(2, height=4.6)
for ax, mu, title in zip(
    axes,
    ([0.2, 0.8], [0.9, 0.1]),
    ("On-policy data", "90% of the data from s₁"),
    strict=True,
):
    fit = np.outer(line, line * mu) / (line**2 @ mu)
    growth[title] = np.trace(fit @ moves) * gamma
    ax.axline((0, 0), line, color=views.style.GREY, label="the model's values, Φθ")
    v = line * (2.6 if mu[0] < 0.5 else 0.1)
    ax.plot(*v, "o", color=views.style.INK, label="start")
    for _ in range(22 if mu[0] < 0.5 else 3):
        target = pays + gamma * moves @ v
        for start, end, colour in (
            (v, target, views.style.GREEN),
            (target, fit @ target, views.style.PURPLE),
        ):
            arrow = dict(arrowstyle="-|>", color=colour, shrinkA=0, shrinkB=0)
            ax.annotate("", end, start, arrowprops=arrow, annotation_clip=False)
        v = fit @ target
    ax.plot([], [], color=views.style.GREEN, label="Bellman operator T")
    ax.plot([], [], color=views.style.PURPLE, label="projection Π")
    rest = np.linalg.solve(np.eye(2) - gamma * fit @ moves, fit @ pays)
    for point, name in ((truth, "V"), (fit @ truth, "ΠV"), (rest, "TD fixed point")):
        ax.plot(
            *point, "*", color="white", mec=views.style.INK, markersize=13, zorder=5
        )
        shift = (
            dict(xytext=(8, -10), ha="left")
            if name != "ΠV"
            else dict(xytext=(-8, 0), ha="right")
        )
        ax.annotate(name, point, textcoords="offset points", **shift)
    ax.set(xlim=(-2.6, 6.2), ylim=(-4.6, 7.2), xlabel="v(s₁)", ylabel="v(s₂)")
    ax.set_title(title, fontsize=10)
    views.style.legend(ax, loc="lower right")
views.show(
    figure,
    "A zigzag leaves the line of the model's values and returns to it. On-policy it closes in on the TD fixed point. Off-policy it climbs away.",
)

# %% [markdown]
# <a id="fig-projection"></a>
# **Back up, and project.** The model can only give values on the grey line. $T$ takes them off it, towards the true values $V$, and $\Pi$ brings them back, at an angle that the weights $\mu$ set. Left: the data are mostly from $s_2$, so the projection keeps $v(s_2)$ nearly as it is, and the zigzag closes in. Right: they are mostly from $s_1$, so the projection keeps $v(s_1)$. It does so by raising $v(s_2)$, which is the main part of the next target. Compare the picture in section 11.4 of [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html).

# %% [markdown]
# ## Why on-policy data are safe
#
# Let $u = \theta - \theta_\text{TD}$. Small steps follow $\dot u = -2Ku$, so the squared distance $|u|^2$ changes at the rate $-4\,u^\top K u$. If that is negative for every $u \ne 0$, we call $K$ **positive definite**, whether or not it is symmetric. Then every step leads closer.
#
# Write $e = \Phi u$ for the change in the values. Then $u^\top K u = \sum_s \mu(s)\, e(s)^2 - \gamma \sum_{s, s'} \mu(s) P(s, s')\, e(s)\, e(s')$. Replace each product by $e\,e' = \tfrac12\big(e^2 + e'^2 - (e - e')^2\big)$, and collect the squares of each state:
#
# <a id="eq-balance"></a>
#
# $$
# \begin{aligned}
# u^\top K u = {} & \sum_s \Big[ \mu(s) - \gamma\, \frac{\mu(s) + \mu'(s)}{2} \Big]\, e(s)^2 \\
# & + \frac{\gamma}{2} \sum_{s, s'} \mu(s)\, P(s, s')\, \big(e(s) - e(s')\big)^2 .
# \end{aligned}
# $$
#
# Here $\mu' = P^\top \mu$ is the distribution of the *next* states. The second sum is never negative. So everything turns on the bracket, which compares how often a state is **corrected**, $\mu$, with how often it is **used as a target**, $\mu'$. On-policy the two are equal, since every state that the walk reaches is also one that it leaves. Each bracket is then $(1 - \gamma)\, d(s)$.
#
# <a id="thm-on-policy"></a>
#
# > **Theorem (on-policy TD is stable).** Let $\gamma < 1$, let the columns of $\Phi$ be independent, and let every state have some weight. If $\mu'(s) < (2/\gamma - 1)\,\mu(s)$ in every state, as holds on-policy, then $K$ is positive definite. So small steps of the mean update converge to the TD fixed point, from any start.
#
# It asks nothing else of the features, however badly they fit. [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove the harder half: with shrinking step sizes, the noisy update along one long walk converges too.
#
# The margin that it grants is thin: at $\gamma = 0.99$, a state may be a target only 2% more often than it is corrected. But the second sum helps as well. On the ring the theorem covers up to 42% of the data from $s_1$, and TD is in fact stable up to 62%. How much slack is usual? We draw 2,000 chains with 10 states and 3 features, and move their data from $d$ towards a lopsided random distribution.

# %%
rng = np.random.default_rng(0)
off_policy = np.linspace(0, 1, 11)


def diverges(features):
    moves = rng.dirichlet(np.full(10, 0.2), size=10)
    own = np.linalg.matrix_power((np.eye(10) + moves) / 2, 2**20)[0]  # d
    other = rng.dirichlet(np.full(10, 0.2))
    mixtures = [(1 - share) * own + share * other for share in off_policy]
    keys = [td_system(mu, moves, features, np.zeros(10), 0.99)[0] for mu in mixtures]
    return np.linalg.eigvals(keys).real.min(1) < 0


kinds = {"of either sign": rng.standard_normal, "between 0 and 1": rng.random}
unstable = {
    kind: np.array([diverges(draw((10, 3))) for _ in range(2000)])
    for kind, draw in kinds.items()
}

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion

figure, ax = views.panels()
for (kind, found), colour in zip(unstable.items(), views.style.SERIES, strict=False):
    views.draw_estimates(ax, off_policy, [proportion(each) for each in found.T], colour)
    ax.plot(off_policy, found.mean(0), color=colour, label=f"features {kind}")
views.style.finish(
    ax,
    xlabel="share of the data that is off-policy",
    ylabel="share of chains on which TD diverges",
)
views.show(
    figure,
    "No chain diverges on-policy. Off-policy, few do with features of either sign, and many with positive features.",
)

# %% [markdown]
# <a id="fig-slack"></a>
# **The slack depends on the features.** Random chains at $\gamma = 0.99$, with 95% intervals. None diverges on-policy. With features of either sign, under 1% do when half of the data are off-policy. With positive features, like those after a ReLU, over 10% do. Such features can nearly make a constant, and for a constant $e$ the second sum is zero.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def both_sums(mu, P, e):
    brackets = mu - gamma * (mu + P.T @ mu) / 2
    return brackets @ e**2 + gamma / 2 * mu @ (P * (e[:, None] - e) ** 2).sum(1)


for _ in range(20):
    mu, moves, u = rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3), rng.normal(size=2)
    assert np.isclose(u @ td_system(mu, moves)[0] @ u, both_sums(mu, moves, Phi @ u))
covered = [
    np.all(P.T @ lopsided(x) < (2 / gamma - 1) * lopsided(x)) for x in (0.415, 0.425)
]
assert covered == [True, False] and round(2 / 0.99 - 1, 2) == 1.02
lowest = [np.linalg.eigvals(td_system(lopsided(x), P)[0]).min() for x in (0.615, 0.625)]
assert lowest[0] > 0 > lowest[1]
assert growth["On-policy data"] < 1 < growth["90% of the data from s₁"]
signed, positive = (each.mean(0) for each in unstable.values())
assert signed[0] == positive[0] == 0 and signed[5] < 0.01 and positive[5] > 0.1

# %% [markdown]
# ## How good is the fixed point?
#
# Stable is not the same as right. To bound the error we need one more fact: on-policy, $P$ makes no vector longer. A mean's square is at most the mean of the squares, so
#
# $$
# \|P e\|_d^2 \le \sum_{s, s'} d(s)\, P(s, s')\, e(s')^2 = \|e\|_d^2 .
# $$
#
# A projection makes none longer either. Now let $v$ be the TD fixed point. By [its equation](#eq-projected-bellman), $v - \Pi V = \Pi\,(Tv - TV) = \gamma\, \Pi P\,(v - V)$, whose length is at most $\gamma \|v - V\|_d$. That vector lies among the model's values, and $\Pi V - V$ is at right angles to them, when angles too are measured with the weights $d$. So by Pythagoras $\|v - V\|_d^2 \le \gamma^2 \|v - V\|_d^2 + \|\Pi V - V\|_d^2$, which gives:
#
# <a id="thm-td-bound"></a>
#
# > **Theorem (the error bound).** On-policy, the TD fixed point $v$ has $\|v - V\|_d \le \|\Pi V - V\|_d \,/\, \sqrt{1 - \gamma^2}$.
#
# So TD's error is within a fixed factor of the least that the features allow: 2.3 at $\gamma = 0.9$, and 7.1 at 0.99. If the model can hold the true values, TD finds them. Off-policy there is no such factor.


# %%
def error_ratio(mu):
    fixed_point = np.linalg.solve(*td_system(mu, P))
    best_fit = np.linalg.solve(Phi.T * mu @ Phi, Phi.T * mu @ V)
    td_error, least = (mu @ (Phi @ each - V) ** 2 for each in (fixed_point, best_fit))
    return np.sqrt(td_error / least)


for first in (1 / 3, 0.6, 0.618):
    ratio = error_ratio(lopsided(first))
    print(f"With {first:.1%} of the data from s₁, the factor is {ratio:.1f}.")

# %% [markdown]
# All three are stable. As an eigenvalue of $K$ nears zero, $K^{-1}b$ grows without limit, which is why the bottom of the bowl slid away in [the explorer](#fig-bowl-to-saddle). **Before off-policy TD diverges, it can converge to values that are as wrong as you like.**

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (1 / np.sqrt(1 - np.array([0.9, 0.99]) ** 2)).round(1).tolist() == [2.3, 7.1]
assert 1 < error_ratio(d) < 2.3 < error_ratio(lopsided(0.6))
assert error_ratio(lopsided(0.618)) > 100
assert np.linalg.eigvals(td_system(lopsided(0.618), P)[0]).min() > 0

# %% [markdown]
# ## When TD is a true gradient
#
# A linear force is a gradient exactly when its Jacobian is symmetric. For $K$ that holds, whatever the features, if $DP$ is symmetric. With on-policy data, that asks for
#
# $$
# d(s)\, P(s, s') = d(s')\, P(s', s) .
# $$
#
# Such a chain is **reversible**: each move is made as often as its opposite. The ring that is walked either way is reversible, and the clockwise one is not.
#
# Which loss is it? Let $e = v - V$ now be the error of the values. Since $V = TV$, we have $v - Tv = (I - \gamma P)\, e$, and [the force](#eq-td-force) is $-2\,\Phi^\top D (I - \gamma P)\, e$. With a symmetric matrix in the middle, that is minus the gradient of $E = e^\top D (I - \gamma P)\, e$. [The balance](#eq-balance) spells it out:
#
# <a id="eq-dirichlet"></a>
#
# $$
# \begin{aligned}
# E(\theta) = {} & (1 - \gamma) \sum_s d(s)\, e(s)^2 \\
# & + \frac{\gamma}{2} \sum_{s, s'} d(s)\, P(s, s')\, \big(e(s) - e(s')\big)^2 .
# \end{aligned}
# $$
#
# The second term is the *Dirichlet form*. It measures the error in the *differences* between neighbouring states, and for $\gamma$ near 1 it is most of the loss. TD descends $E$ although it never sees $V$. This is due to [Ollivier (2018)](https://arxiv.org/abs/1805.00869). We used only that $\Phi$ is the derivative of $v$, so it holds for a neural network too.
#
# It also gives an exact test of [the landscape solver](02_landscape.ipynb#solving-it-on-a-grid), on a real TD update. For a gradient, the landscape is the loss over the noise, $U = E / \sigma$, and the flux of [Chapter 2](02_landscape.ipynb#from-the-density-to-a-landscape) is zero.

# %%
from rlbias_core.landscape import Grid, solve_landscape
from rlbias_core.value import linear_force

grid = Grid([(-6, 6), (-6, 6)], cells=96)
lands = {}
for walk, clockwise in (("either way", 0.5), ("clockwise", 1.0)):
    force = linear_force(batch_of(d, ring(clockwise)), gamma)
    lands[walk] = solve_landscape(force, grid, sigma=1.0)

e = grid.points @ Phi.T - V
differences = e[..., :, None] - e[..., None, :]
E = (1 - gamma) * e**2 @ d + gamma / 2 * (P * differences**2).sum(-1) @ d
gap = np.abs(lands["either way"].potential - (E - E.min())).max()
print(f"E spans {np.ptp(E):.0f}, and U differs from it by at most {gap:.0e}.")

# %% tags=["hide-input"]
figure, axes = views.panels(2, height=4.1)
titles = ("Either way: all gradient", "Clockwise: gradient and flux")
for ax, land, title in zip(axes, lands.values(), titles, strict=True):
    views.draw_field(ax, grid, land.potential, title, ("θ₁", "θ₂"))
    views.draw_arrows(ax, grid, {"gradient": land.gradient, "flux": land.flux})
views.show(
    figure,
    "Both landscapes are bowls. On the reversible ring the force points straight downhill. On the clockwise one a flux circles the bottom.",
)

# %% [markdown]
# <a id="fig-reversible"></a>
# **Two on-policy bowls.** Left: the reversible ring has no flux, and its landscape is $E$. Right: a walk with a direction gives $K$ an antisymmetric part, so the parameters circle as they descend. That part adds nothing to $u^\top K u$, so it cannot undo [the theorem](#thm-on-policy). An update need not be a gradient to be safe.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
straight, circling = (
    np.abs(land.flux).max() / np.abs(land.force).max() for land in lands.values()
)
assert gap < 1e-9 and straight < 1e-9 and circling > 0.2

# %% [markdown]
# ## Why not the residual gradient?
#
# The residual gradient descends a loss on any data, so it needs none of this theory. People use the semi-gradient all the same, for two reasons.
#
# ### It is slow
#
# Give each of $n$ states a parameter of its own, on a reversible ring. $P$ has real eigenvalues $p$ between −1 and 1, and each is a mode of the error. TD applies $I - \gamma P$ to the error once, so that mode decays at the rate $\tfrac{2}{n}(1 - \gamma p)$. The gradient of the Bellman error applies it twice, so there the rate is $\tfrac{2}{n}(1 - \gamma p)^2$.
#
# The fastest mode limits the step size, and the slowest, with $p = 1$, sets the time. So the steps needed grow as the ratio of the two rates, the *condition number*. A ring of even length has $p = -1$, so there it is $(1 + \gamma)/(1 - \gamma)$ for TD, and **the square of that** for the residual gradient. We count them on a ring of 20 states that each pay 1. Each update gets one over its own fastest rate as its step size, and the exact mean of the next state's features.

# %%
from rlbias_core.value import trajectories

table, ones = np.eye(20), np.ones(20)
exact = Transitions(table, [0] * 20, ones, ring(states=20) @ table, [False] * 20)


def steps_to_converge(method, gamma):
    fastest = 2 / 20 * (1 + gamma) ** {"semi": 1, "residual": 2}[method]
    run = trajectories(
        exact, gamma, 0 * ones, steps=200_000, lr=1 / fastest, method=method, every=2
    )
    within_one_percent = np.abs(run.theta * (1 - gamma) - 1).max(1) < 0.01
    return run.steps[within_one_percent.argmax()]


counts = {
    each: [steps_to_converge(method, each) for method in ("semi", "residual")]
    for each in (0.5, 0.9, 0.99)
}

# %% tags=["hide-input"]
views.table(
    ["γ", "semi-gradient", "residual gradient"],
    [
        (each, f"{semi:,} steps", f"{residual:,} steps")
        for each, (semi, residual) in counts.items()
    ],
)

# %% [markdown]
# At $\gamma = 0.99$ it takes 200 times as long.
#
# ### It needs two samples of each move
#
# We just handed it a model of the moves. With one sampled move, it descends the mean of $\delta^2$, and a mean square is the square of the mean plus the variance. If the state fixes the reward, the only random part of $\delta$ is $\gamma v(s')$, so
#
# <a id="eq-two-parts"></a>
#
# $$
# \begin{aligned}
# \mathbb{E}[\delta^2 \mid s] = {} & \big(\mathbb{E}[\delta \mid s]\big)^2 \\
# & + \gamma^2 \operatorname{Var}\big(v(s') \mid s\big) .
# \end{aligned}
# $$
#
# The first part is the Bellman error, which we want to vanish. But the update also shrinks the second, by pulling together the values of the states that might come next. The gradient of the first part alone is $2\,\mathbb{E}[\delta]\; \mathbb{E}[\nabla \delta]$. A product of two means needs two independent draws of $s'$ from the same $s$. This is **double sampling**: a simulator can do it, and an agent in the world cannot. TD's $\delta\,\phi(s)$ has $s'$ in only one factor, so one draw is enough.
#
# Here is the ring of three with a table, which could hold the true values. For two samples we take their mean update, which uses the mean of the next state's features.

# %%
sampled = batch_of(d, P, Phi=np.eye(3))
twice = Transitions(np.eye(3), [0] * 3, r, P, [False] * 3)  # the mean over two draws


def end_of(batch, method):
    run = trajectories(batch, gamma, [0, 0, 0], steps=20_000, lr=0.5, method=method)
    return run.theta[-1]


ends = {
    "semi-gradient": end_of(sampled, "semi"),
    "residual gradient, one sample": end_of(sampled, "residual"),
    "residual gradient, two samples": end_of(twice, "residual"),
}

# %% tags=["hide-input"]
views.table(
    ["", "v(s₁)", "v(s₂)", "v(s₃)"],
    [(name, *values) for name, values in ({"true values": V} | ends).items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
for each, (semi, residual) in counts.items():
    condition = (1 + each) / (1 - each)
    predicted = [np.log(0.01) / np.log(1 - condition**-power) for power in (1, 2)]
    assert np.allclose([semi, residual], predicted, atol=2)
assert round(residual / semi, -1) == 200

by_td, by_one, by_two = ends.values()
assert np.allclose(by_td, V) and np.allclose(by_two, V)
assert np.ptp(by_one) < 0.8 * np.ptp(V)

# %% [markdown]
# ## What held
#
# - **On-policy, linear TD converges,** to values within a known factor of the best. The reason is a balance: each state is corrected as often as it is used as a target.
# - **On-policy and on a reversible chain, it is gradient descent,** and the solver finds that loss to rounding error.
# - **Off-policy it has some slack, and no guarantee.** Its fixed point can be very wrong while it is still stable.
# - **The residual gradient pays for its safety** with a squared condition number, and with wrong values unless each move is sampled twice.
#
# The theorems are for a linear model and a fixed policy. Tsitsiklis and Van Roy also give a nonlinear model that diverges on-policy, on a chain that is not reversible. And Q-learning is off-policy by design, since its target follows the greedy action whatever the data did. An agent that keeps acting on its own values tends to go and correct the states that it overrates. One that learns from a fixed batch cannot, and [among our agents](15_cures.ipynb#which-cure-works-on-real-agents) those diverged over three times as often. [The next chapter](12_counterexamples.ipynb) breaks the balance on purpose, and [Chapter 15](15_cures.ipynb) restores it.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# On the reversible ring, let $s_1$ have a share $x$ of the data, and the others $(1 - x)/2$ each. Work out $K$ by hand, and find the $x$ at which the bowl becomes a saddle.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# The mean next features are (2, 0), (1.5, −0.5) and (1.5, 0.5).
# By symmetry K is diagonal:
#     K₁₁ = x (1 − 1.8) + (1 − x) 2 (2 − 1.35) = 1.3 − 2.1 x
#     K₂₂ = (1 − x) (1 + 0.45)
# K₁₁ changes sign at x = 13/21.
for x in (0.2, 13 / 21, 0.9):
    by_hand = np.diag([1.3 - 2.1 * x, 1.45 * (1 - x)])
    assert np.allclose(td_system(lopsided(x), P)[0], by_hand)
print(f"At x = {13 / 21:.3f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Run TD along one walk of 50,000 steps on the clockwise ring, one transition at a time, with the step size $1 / (20 + t)$ at step $t$. Then do the same with states that are drawn 80% from $s_1$. Compare each end with its TD fixed point.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def distance_at_the_end(states, mu):
    theta = np.zeros(2)
    for t, s in enumerate(states):
        delta = (Phi[s] - gamma * Phi[(s + 1) % 3]) @ theta - r[s]
        theta -= 2 / (20 + t) * delta * Phi[s]
    return np.linalg.norm(theta - np.linalg.solve(*td_system(mu, ring(1.0))))


walked = distance_at_the_end(np.arange(50_000) % 3, d)
drawn = distance_at_the_end(rng.choice(3, 50_000, p=lopsided(0.8)), lopsided(0.8))
assert walked < 0.01 and drawn > 10
print(f"On-policy it ends {walked:.4f} away. Off-policy it ends {drawn:.0f} away.")

# %% [markdown]
# ### Exercise 3: explore
#
# An $n$-step target adds up $n$ of the policy's rewards before it uses the model. That replaces $\gamma P$ by $(\gamma P)^n$ in $K$. With 90% of the starting states at $s_1$, which $n$ make the reversible ring stable? Is a longer return always safer?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
lowest = {}
for n in range(1, 13):
    key, _ = td_system(lopsided(0.9), np.linalg.matrix_power(P, n), gamma=gamma**n)
    lowest[n] = np.linalg.eigvals(key).min()
stable = [n for n, rate in lowest.items() if rate > 0]
assert stable == list(range(4, 13)) and lowest[3] < lowest[2]
print("From n = 4 on. A long enough return is always safe, since γⁿ vanishes.")
print("But on the way there, n = 3 diverges faster than n = 2.")

# %% [markdown]
# ## Further reading
#
# - [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove convergence and an error bound for on-policy linear TD, with sampled transitions and eligibility traces.
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) derive the TD fixed point in section 9.4, and compare the three errors in sections 11.4 to 11.6.
# - [Ollivier (2018)](https://arxiv.org/abs/1805.00869) shows that TD is gradient descent for reversible policies, with any model, and even at $\gamma = 1$.
# - [Liu and Olshevsky (2021)](https://proceedings.mlr.press/v139/liu21q.html) read linear TD as a *splitting* of a gradient, so that proofs for gradient descent carry over to it.
