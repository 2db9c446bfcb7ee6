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
# Part I showed that the semi-gradient need not be the gradient of any loss, and that it can diverge from a point where every TD error is zero. Yet temporal-difference (TD) learning, which uses the same update, trains agents every day. **What keeps TD stable, and what has to change before it fails?**
#
# Below, TD learns the values of a random walk on three states, with two parameters. The slider sets one thing: the share of the data that comes from the first state, $s_1$. Raise it, and watch the minimum.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.landscape import Grid
from rlbias_core.views import explorers, style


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
    fixed_point, rates = np.linalg.solve(key, b), np.linalg.eigvals(-2 * key).real
    note = f"The Jacobian's eigenvalues have real parts {rates.min():+.2f} and {rates.max():+.2f}."
    distances = np.linalg.norm(paths - fixed_point, axis=-1)
    return explorers.Scene(
        force, paths, distances, [(fixed_point, rates.max() < 0)], note
    )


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
# **Off-policy data turn a minimum into a saddle.** The effective landscape of [Chapter 2](02_landscape.ipynb), with six noise-free runs of TD. The walk spends a third of its time in $s_1$. While the data are near that share, every run converges to one fixed point. As the share grows, the fixed point moves out of the picture, and then returns from the other side as a saddle. The features, the rewards and the update never change.

# %% [markdown]
# ## The TD fixed point
#
# This chapter studies **policy evaluation**: the policy is fixed, and we only have to learn its values. So the target has no maximum over actions, and the states form a Markov chain. The chain goes from $s$ to $s'$ with probability $P(s, s')$, and the mean reward on leaving $s$ is $r(s)$.
#
# A vector $v$ gives each state a value. The **Bellman operator** $T$ replaces each of those values by its mean target:
#
# $$
# T v = r + \gamma P v .
# $$
#
# The true values $V$ satisfy the Bellman equation, $V = TV$. Our example is a random walk on a ring of three states, with $\gamma = 0.9$.

# %%
import numpy as np

gamma = 0.9
r = np.array([1.0, 1.0, -1.0])
Phi = np.array([[1.0, 0.0], [2.0, 1.0], [2.0, -1.0]])  # one row for each state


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
# **The ring, walked either way.** States show their two features and their reward $r$, and arrows their probabilities.

# %% [markdown]
# The model is linear. Its values are $v = \Phi\theta$, where row $s$ of the matrix $\Phi$ is the feature vector $\phi(s)$. Two parameters cannot fit these three values, so some TD error must remain.
#
# The data have a state distribution $\mu$: a share $\mu(s)$ of the transitions start in $s$. Let $D$ be the diagonal matrix with $\mu$ on its diagonal. A transition's TD error is $\delta = v(s) - r - \gamma v(s')$. (As in Chapter 1, that is prediction minus target, the opposite sign to Sutton and Barto's.) The mean of $\delta$ in state $s$ is $(v - Tv)(s)$.
#
# TD's update for one transition is [the semi-gradient](01_bellman_loss.ipynb#one-loss-two-updates), $-2\delta\,\phi(s)$. Its mean over the data is the force:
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
# If $K$ is invertible, the force is zero at just one point, the **TD fixed point** $\theta_\text{TD} = K^{-1} b$. The force's Jacobian is $A = -2K$. So the matrix $K$ decides both where the fixed point lies and whether it is stable. (Sutton and Barto write $\mathbf{A}$ for our $K$.)
#
# One choice of $\mu$ is special. The chain's **stationary distribution** $d$ is the share of its time that a long walk spends in each state. One more transition leaves those shares unchanged, so $P^\top d = d$. The data are on-policy if $\mu = d$, so $d$ is also called the on-policy distribution. On the ring, $d$ is a third for each state.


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
# To check, we train on a batch that has each possible transition once, with the weight $\mu(s)\, P(s, s')$.

# %%
from rlbias_core.mdp import Transitions
from rlbias_core.value import Phase, linear_q, train_q


def batch_of(mu, P, Phi=Phi, r=r):
    s, after = np.nonzero(P)
    never = np.zeros(len(s), bool)  # no transition is terminal
    weights = mu[s] * P[s, after]
    return Transitions(Phi[s], 0 * s, r[s], Phi[after], never, weights=weights)


q = linear_q(batch_of(d, P), [4, 4])
train_q(q, batch_of(d, P), gamma, [Phase("semi", steps=500, lr=0.02)])
print("Training converges to:", q.weight.detach().numpy()[0].round(3))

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
        ((fixed_point, attracts),) = scene.points
        verdict = stability(linear_q(batch, fixed_point), batch, gamma).verdict
        assert verdict == ("stable" if attracts else "saddle")
        assert walk == "clockwise" or attracts == (share < 0.62)

# %% [markdown]
# ## The projected Bellman equation
#
# At the TD fixed point the TD errors are not zero, so in what sense does it fit? The answer is geometric. Define the norm of a vector of values by weighting each state as the data do: $\|v\|_\mu^2 = \sum_s \mu(s)\, v(s)^2$. The **projection** $\Pi v$ is the closest vector to $v$, in that norm, that the model can represent. It is a weighted least-squares fit, $\Pi = \Phi\,(\Phi^\top D \Phi)^{-1} \Phi^\top D$.
#
# The factor $\Phi^\top D$ is also in [the force's formula](#eq-td-force). So the force is zero exactly when $\Pi(v - Tv) = 0$. The model's own values have $\Pi v = v$, which gives the **projected Bellman equation**:
#
# <a id="eq-projected-bellman"></a>
#
# $$
# v = \Pi\, T v .
# $$
#
# **At the TD fixed point, the best fit to the model's targets is the model itself.** We now have three measures of a model's error. In general a different $\theta$ minimises each.
#
# | Name | Definition | What minimises it |
# |---|---|---|
# | Value error | $\lVert v - V \rVert_\mu^2$ | Regression on sampled returns (Monte Carlo), which finds $\Pi V$ |
# | Bellman error | $\lVert v - Tv \rVert_\mu^2$ | The residual gradient, given [two independent next states](#it-needs-double-sampling) for each state |
# | Projected Bellman error | $\lVert \Pi(v - Tv) \rVert_\mu^2$ | The TD fixed point, where it is zero |
#
# Applying $T$ and then $\Pi$ fits the model to its current targets. Does repeating that lead to the fixed point? To draw the answer, we take a smaller chain, with two states and one parameter.

# %% tags=["hide-input"]
s1, s2 = "s₁\nφ = 1\nr = 1", "s₂\nφ = 2\nr = 0"
edges = [(s1, s1, "0.2"), (s1, s2, "0.8"), (s2, s1, "0.2"), (s2, s2, "0.8")]
views.show(
    views.mdp_diagram({s1: (0, 0), s2: (2.4, 0)}, edges),
    "Two states. From either, the chain goes to the first with probability 0.2 and to the second with probability 0.8.",
)

# %% [markdown]
# <a id="fig-two-state-chain"></a>
# **A chain of two states,** each with its one feature $\phi$ and its reward $r$. From either state it goes to $s_2$ with probability 0.8, so on-policy data have 20% from $s_1$.

# %% tags=["hide-input"]
line, rewards = np.array([1.0, 2.0]), np.array([1.0, 0.0])
chain = np.array([[0.2, 0.8], [0.2, 0.8]])
truth = np.linalg.solve(np.eye(2) - gamma * chain, rewards)


def draw_iteration(ax, mu, start, repeats):
    """Draw v → Tv → ΠTv, repeatedly. Return the slope of that map."""
    fit = np.outer(line, line * mu) / (line**2 @ mu)
    ax.axline((0, 0), line, color=style.GREY)
    v = start * line
    ax.plot(*v, "o", color=style.INK)
    style.label_at(ax, v, "start", (-20, 0))
    arrows = []
    for _ in range(repeats):
        target = rewards + gamma * chain @ v
        arrows.append(
            [(v, target, "T", style.GREEN), (target, fit @ target, "Π", style.PURPLE)]
        )
        v = fit @ target
    for tail, head, _, colour in sum(arrows, []):
        arrow = dict(arrowstyle="-|>", color=colour, shrinkA=0, shrinkB=0)
        ax.annotate("", head, tail, arrowprops=arrow)
    longest = max(arrows, key=lambda pair: pair[0][1][0])
    for (tail, head, name, colour), along in zip(longest, (0.6, 0.7), strict=True):
        style.label_at(ax, tail + along * (head - tail), name, colour=colour)
    fixed_point = np.linalg.solve(np.eye(2) - gamma * fit @ chain, fit @ rewards)
    for point, name, offset in (
        (truth, "true values V", (38, -6)),
        (fit @ truth, "best fit ΠV", (-36, 0)),
        (fixed_point, "TD fixed point", (38, -12)),
    ):
        ax.plot(*point, "*", color="white", mec=style.INK, markersize=13, zorder=5)
        style.label_at(ax, point, name, offset)
    ax.set(xlabel="value of s₁", ylabel="value of s₂")
    return np.trace(fit @ chain) * gamma


figure, (left, right) = views.panels(2, height=4.1)
on_policy_slope = draw_iteration(left, [0.2, 0.8], start=2.6, repeats=22)
off_policy_slope = draw_iteration(right, [0.9, 0.1], start=0.1, repeats=3)
style.label_at(left, (3.05, 6.1), "the model's values, Φθ", (-56, 0), style.GREY)
style.label_at(right, (-0.9, -1.8), "the model's values, Φθ", (58, 0), style.GREY)
style.finish(left, "On-policy data: ΠT converges", xlim=(-0.8, 5.6), ylim=(-0.2, 6.5))
style.finish(
    right, "90% of the data from s₁: ΠT diverges", xlim=(-2.6, 6.2), ylim=(-4.8, 7.2)
)
views.show(
    figure,
    "A zigzag leaves the line of the model's values and returns to it. On-policy it converges to the TD fixed point. Off-policy it moves ever further away.",
)

# %% [markdown]
# <a id="fig-projection"></a>
# **The Bellman operator and the projection, applied in turn.** The model can represent only the grey line. $T$ moves the values off that line, and $\Pi$ brings them back, at an angle that $\mu$ sets. Left: most of the data are from $s_2$, so $\Pi$ hardly changes $v(s_2)$, and the values converge. Right: most are from $s_1$, so $\Pi$ nearly preserves $v(s_1)$, by raising $v(s_2)$. That raises the next targets, and the values diverge. Compare section 11.4 of [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html).

# %% [markdown]
# ## Why on-policy TD is stable
#
# Let $u = \theta - \theta_\text{TD}$ be the displacement from the fixed point. With a small learning rate, it follows $du/dt = -2Ku$, so the squared distance $|u|^2$ changes at the rate $-4\,u^\top K u$. The distance therefore shrinks if $u^\top K u > 0$ for every $u \ne 0$. We call such a $K$ **positive definite**, whether or not it is symmetric.
#
# To find the sign of $u^\top K u$, write $e = \Phi u$ for the displacement of the values. Then $u^\top K u = \sum_s \mu(s)\, e(s)^2 - \gamma \sum_{s, s'} \mu(s) P(s, s')\, e(s)\, e(s')$. Rewrite each product with the identity $xy = \tfrac12\big(x^2 + y^2 - (x - y)^2\big)$, and collect the squares of each state:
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
# Here $\mu' = P^\top \mu$ is the distribution of the *next* states. The second sum is never negative, so it is enough that every square bracket is positive. A bracket compares how often a state is **updated**, $\mu(s)$, with how often it is **used in a target**, $\mu'(s)$. On-policy the two are equal, because the walk leaves every state that it enters. Each bracket is then $(1 - \gamma)\, d(s)$. The theorem's inequality just says that the bracket is positive.
#
# <a id="thm-on-policy"></a>
#
# > **Theorem (on-policy TD is stable).** Let $\gamma < 1$, let the columns of $\Phi$ be independent, and let every state have $\mu(s) > 0$. If $\mu'(s) < (2/\gamma - 1)\,\mu(s)$ in every state, as is true on-policy, then $K$ is positive definite. So with a small learning rate, the mean update converges to the TD fixed point from any start.
#
# The theorem asks nothing else of the features, however badly they fit the true values. It covers only the mean update. [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove the harder result: with a decreasing learning rate, TD also converges on the sampled transitions of one long walk.

# %% tags=["hide-input"]
plane = Grid([(-6, 6)] * 2, 48)
figure, (left, right) = views.panels(2, height=4.1)
for ax, first, title, name in (
    (left, 1 / 3, "On-policy: the distance always shrinks", "stable fixed point"),
    (right, 0.9, "90% of the data from s₁: it can grow", "saddle"),
):
    matrix, constant = td_system(lopsided(first), P)
    fixed_point = np.linalg.solve(matrix, constant)
    distance = np.linalg.norm(plane.points - fixed_point, axis=-1)
    ax.contour(*plane.axes, distance.T, [2, 4], colors=style.GREY, linewidths=1)
    style.draw_streamlines(ax, plane, 2 * (constant - plane.points @ matrix.T))
    ax.plot(*fixed_point, "*", color="white", mec=style.INK, markersize=13, zorder=5)
    style.label_at(ax, fixed_point, name, (0, -16))
    style.label_at(ax, fixed_point + [2.8, 2.8], "|u| = 4", colour=style.GREY)
    style.finish(ax, title, xlabel="θ₁", ylabel="θ₂", box_aspect=1)
    ax.set(xlim=(-6, 6), ylim=(-6, 6))
right.axvline(fixed_point[0], color=style.INK, linestyle="--", linewidth=2)
style.label_at(right, (fixed_point[0], -4.8), "separatrix")
views.show(
    figure,
    "On-policy, every streamline crosses the circles round the fixed point inwards. Off-policy the fixed point is a saddle, and the streamlines leave to the left and right.",
)

# %% [markdown]
# <a id="fig-ring-portraits"></a>
# **Phase portraits of TD on the ring of three states.** Grey circles are at constant distances $|u|$ from the TD fixed point. Left: $K$ is positive definite, so every streamline crosses them inwards. Right: $s_2$ and $s_3$ are used in targets far more often than they are updated. The fixed point is a saddle, and every run that is not on its separatrix diverges.

# %% [markdown]
# ### How far off-policy can the data be?
#
# The theorem allows very little. At $\gamma = 0.99$, a state may be used in a target only 2% more often than it is updated. But that condition ignores the second sum, which also helps. On the ring, the theorem covers up to 42% of the data from $s_1$, and TD is in fact stable up to 62%.
#
# To see what is typical, we draw 2,000 random chains, each with 10 states and 3 features. The data of each are a mixture of its on-policy distribution $d$ and a random, very uneven distribution. TD diverges if an eigenvalue of $K$ has a negative real part.

# %%
rng = np.random.default_rng(0)
off_policy = np.linspace(0, 1, 11)


def diverges(features):
    chain = rng.dirichlet(np.full(10, 0.2), size=10)
    stationary = np.linalg.matrix_power((np.eye(10) + chain) / 2, 2**20)[0]
    other = rng.dirichlet(np.full(10, 0.2))
    mixtures = [(1 - share) * stationary + share * other for share in off_policy]
    Ks = [td_system(mu, chain, features, np.zeros(10), 0.99)[0] for mu in mixtures]
    return np.linalg.eigvals(Ks).real.min(1) < 0


kinds = {"of either sign": rng.standard_normal, "between 0 and 1": rng.random}
unstable = {
    kind: np.array([diverges(draw((10, 3))) for _ in range(2000)])
    for kind, draw in kinds.items()
}

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion

figure, ax = views.panels()
for (kind, found), colour in zip(
    unstable.items(), (style.INK, style.PURPLE), strict=True
):
    views.draw_estimates(ax, off_policy, [proportion(each) for each in found.T], colour)
    ax.plot(off_policy, found.mean(0), color=colour)
    style.label_at(ax, (0.8, found.mean(0)[8]), f"features {kind}", (-45, 22), colour)
for axis in (ax.xaxis, ax.yaxis):
    axis.set_major_formatter("{x:.0%}")
style.finish(
    ax,
    "Off-policy, positive features diverge far more often",
    xlabel="share of the data that is off-policy",
    ylabel="share of chains on which TD diverges",
)
views.show(
    figure,
    "No chain diverges on-policy. Off-policy, few do with features of either sign, and many with positive features.",
)

# %% [markdown]
# <a id="fig-slack"></a>
# **The risk of off-policy data depends on the features.** Random chains at $\gamma = 0.99$; bars are 95% confidence intervals. No chain diverges on-policy. When half of the data are off-policy, under 1% diverge with features of either sign, and over 10% with positive features, like those after a ReLU. Positive features can nearly represent a constant $e$, for which the second sum in [the expansion](#eq-balance) is zero.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def both_sums(mu, P, e):
    brackets = mu - gamma * (mu + P.T @ mu) / 2
    return brackets @ e**2 + gamma / 2 * mu @ (P * (e[:, None] - e) ** 2).sum(1)


for _ in range(20):
    mu, chain, u = rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3), rng.normal(size=2)
    assert np.isclose(u @ td_system(mu, chain)[0] @ u, both_sums(mu, chain, Phi @ u))
covered = [
    np.all(P.T @ lopsided(x) < (2 / gamma - 1) * lopsided(x)) for x in (0.415, 0.425)
]
assert covered == [True, False] and round(2 / 0.99 - 1, 2) == 1.02
lowest = [np.linalg.eigvals(td_system(lopsided(x), P)[0]).min() for x in (0.615, 0.625)]
assert lowest[0] > 0 > lowest[1]
assert on_policy_slope < 1 < off_policy_slope
signed, positive = (each.mean(0) for each in unstable.values())
assert signed[0] == positive[0] == 0 and signed[5] < 0.01 and positive[5] > 0.1

# %% [markdown]
# ## How good is the fixed point?
#
# A stable fixed point need not be accurate, but on-policy we can bound its value error. First, multiplying by $P$ increases no vector's norm. The square of a mean is at most the mean of the squares, and $P^\top d = d$, so for any vector $e$
#
# $$
# \|P e\|_d^2 \le \sum_{s, s'} d(s)\, P(s, s')\, e(s')^2 = \|e\|_d^2 .
# $$
#
# A projection increases no norm either. Now let $v$ be the values at the TD fixed point, and split their error $v - V$ into two parts.
#
# - The first is $v - \Pi V$. By [the projected Bellman equation](#eq-projected-bellman), it equals $\Pi\,(Tv - TV) = \gamma\, \Pi P\,(v - V)$. So its norm is at most $\gamma \|v - V\|_d$.
# - The second is $\Pi V - V$, the error of the best fit. It is orthogonal to every vector that the model can represent, in the inner product with weights $d$. The first part is such a vector.
#
# So by Pythagoras, $\|v - V\|_d^2 \le \gamma^2 \|v - V\|_d^2 + \|\Pi V - V\|_d^2$. Rearranging gives the bound.
#
# <a id="thm-td-bound"></a>
#
# > **Theorem (the error bound).** On-policy, the values $v$ at the TD fixed point have $\|v - V\|_d \le \|\Pi V - V\|_d \,/\, \sqrt{1 - \gamma^2}$.
#
# So TD's error is at most a fixed multiple of the best fit's: 2.3 times at $\gamma = 0.9$, and 7.1 times at 0.99. In particular, if the model can represent the true values, then TD finds them. Off-policy there is no such bound. Here is the ratio of the two norms on the ring.


# %%
def error_ratio(mu):
    fixed_point = np.linalg.solve(*td_system(mu, P))
    best_fit = np.linalg.solve(Phi.T * mu @ Phi, Phi.T * mu @ V)
    by_td, least = (mu @ (Phi @ each - V) ** 2 for each in (fixed_point, best_fit))
    return np.sqrt(by_td / least)


for first in (1 / 3, 0.6, 0.618):
    ratio = error_ratio(lopsided(first))
    print(f"{first:.1%} from s₁: TD's error is {ratio:.1f} times the best fit's.")

# %% [markdown]
# The fixed point is stable in all three cases. But as an eigenvalue of $K$ nears zero, $K^{-1}b$ grows without limit. That is why the fixed point left the picture in [the explorer](#fig-bowl-to-saddle). **Before off-policy TD diverges, it can converge to values that are arbitrarily wrong.**

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (1 / np.sqrt(1 - np.array([0.9, 0.99]) ** 2)).round(1).tolist() == [2.3, 7.1]
assert 1 < error_ratio(d) < 2.3 < error_ratio(lopsided(0.6))
assert error_ratio(lopsided(0.618)) > 100
assert np.linalg.eigvals(td_system(lopsided(0.618), P)[0]).min() > 0

# %% [markdown]
# ## When TD is a true gradient
#
# On some chains, TD does descend a loss. A linear force is a gradient exactly when its Jacobian is symmetric. The matrix $K$ is symmetric, whatever the features, if $DP$ is. With on-policy data, that condition is
#
# $$
# d(s)\, P(s, s') = d(s')\, P(s', s) .
# $$
#
# Such a chain is **reversible**: each transition occurs as often as its reverse. The ring that is walked either way is reversible. The explorer's other walk, which goes only clockwise, is not.

# %% tags=["hide-input"]
edges = [(names[i], names[j], "1") for i, j in np.argwhere(ring(clockwise=1.0))]
views.show(
    views.mdp_diagram(places, edges),
    "Three states in a ring. The first leads to the second, the second to the third, and the third to the first.",
)

# %% [markdown]
# <a id="fig-clockwise-ring"></a>
# **The clockwise ring.** Its features, rewards and stationary distribution are those of [the first ring](#fig-ring), but no transition is ever reversed.

# %% [markdown]
# Which loss does TD descend on a reversible chain? Let $e = v - V$ now be the error of the values. Since $V = TV$, we have $v - Tv = (I - \gamma P)\, e$, so [the force's formula](#eq-td-force) gives $F = -2\,\Phi^\top D (I - \gamma P)\, e$. The matrix $D (I - \gamma P)$ is symmetric, so $F$ is minus the gradient of $E = e^\top D (I - \gamma P)\, e$. By [the expansion above](#eq-balance), that loss is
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
# The first sum is the value error. The second is called the **Dirichlet form**. It measures the error in the *differences* between neighbouring states' values, and for $\gamma$ near 1 it is most of the loss. So TD descends a distance from $V$, although it never sees $V$. This result is due to [Ollivier (2018)](https://arxiv.org/abs/1805.00869). It is true of a neural network too, because we used only that $\Phi$ is the derivative of $v$.
#
# The result also gives an exact test of [the landscape solver](02_landscape.ipynb#solving-it-on-a-grid) on a TD update. When the force is a gradient, the effective landscape is the loss divided by the noise's strength, $U = E / \sigma$. And [the flux](02_landscape.ipynb#from-the-density-to-a-landscape), the part of the force that circulates, is zero.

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
worst = np.abs(lands["either way"].potential - (E - E.min())).max()
print(f"E has a range of {np.ptp(E):.0f}. U differs from E by at most {worst:.0e}.")

# %% tags=["hide-input"]
figure, axes = views.panels(2, height=4.1)
titles = ("Either way: TD goes straight downhill", "Clockwise: TD spirals downhill")
for ax, land, title in zip(axes, lands.values(), titles, strict=True):
    views.draw_field(ax, grid, land.potential, title, ("θ₁", "θ₂"))
    style.draw_streamlines(ax, grid, land.force)
    lowest_point = grid.points.reshape(-1, 2)[land.potential.argmin()]
    ax.plot(*lowest_point, "*", color="white", mec=style.INK, markersize=13, zorder=5)
    style.label_at(ax, lowest_point, "TD fixed point", (0, -17))
views.show(
    figure,
    "Both landscapes have one minimum. On the reversible ring the streamlines cross the contours at right angles. On the clockwise ring they spiral inwards.",
)

# %% [markdown]
# <a id="fig-reversible"></a>
# **On-policy TD converges, whether or not it is a gradient.** Contours show the effective landscape $U$, and blue streamlines follow the force. Left: on the reversible ring $U = E$ (up to a constant), and there is no flux. Right: on the clockwise ring $K$ has an antisymmetric part, and a flux turns the streamlines. That part adds nothing to $u^\top K u$, so [the theorem](#thm-on-policy) still applies.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
straight, circling = (
    np.abs(land.flux).max() / np.abs(land.force).max() for land in lands.values()
)
assert worst < 1e-9 and straight < 1e-9 and circling > 0.2

# %% [markdown]
# ## Why not the residual gradient?
#
# The residual gradient descends a loss on any data, so it needs none of this theory. People use the semi-gradient all the same, for two reasons.
#
# ### It is slow
#
# Take a reversible ring of $n$ states, and a tabular model, which has one parameter for each state. Split the error $v - V$ along the eigenvectors of $P$, whose eigenvalues $p$ lie between −1 and 1. TD's force applies $I - \gamma P$ to the error once, so the component with eigenvalue $p$ decays at the rate $\tfrac{2}{n}(1 - \gamma p)$. The gradient of the Bellman error applies that matrix twice, so its rate is $\tfrac{2}{n}(1 - \gamma p)^2$.
#
# The fastest component limits the learning rate, and the slowest, with $p = 1$, decides when training is done. So the number of steps is proportional to the ratio of the fastest rate to the slowest, which is called the **condition number**. If $n$ is even, the fastest component has $p = -1$. The condition number is then $(1 + \gamma)/(1 - \gamma)$ for TD, and **the square of that** for the residual gradient.

# %% tags=["hide-input"]
stops = ["s₂₀", "s₁", "s₂", "s₃ to\ns₁₉"]
around = dict(zip(stops, [(0, 0), (2, 1), (4, 0), (2, -1)], strict=True))
edges = [(stops[i], stops[j], "½") for i, j in np.argwhere(ring(states=4))]
views.show(
    views.mdp_diagram(around, edges),
    "A ring of 20 states, 17 of them drawn as one. Each leads to each of its two neighbours with probability one half.",
)

# %% [markdown]
# <a id="fig-long-ring"></a>
# **A ring of 20 states,** with 17 of them drawn as one. Each leads to either neighbour, and every reward is 1.

# %% [markdown]
# On this ring, we count the steps until every value is within 1% of the truth. Each update's learning rate is the reciprocal of its own fastest rate of decay. Each is also given the exact mean of the next state's features, so that there is no sampling.

# %%
from rlbias_core.value import trajectories

one_hot, ones = np.eye(20), np.ones(20)
exact = Transitions(one_hot, [0] * 20, ones, ring(states=20) @ one_hot, [False] * 20)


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
# At $\gamma = 0.99$, the residual gradient takes 200 times as many steps as TD.
#
# ### It needs double sampling
#
# That comparison used the transition probabilities, which an agent does not have. With one sampled next state, the residual gradient descends the Bellman *loss*, the mean of $\delta^2$. That is not the Bellman *error*, because a mean square is the square of the mean plus the variance. If the state determines the reward, the only random part of $\delta$ is $\gamma v(s')$, so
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
# The first term is the Bellman error in state $s$, which we want to be zero. But the update also reduces the second term, by moving the values of the possible next states towards each other. So it converges to the wrong values.
#
# The gradient of the first term alone is $2\,\mathbb{E}[\delta]\; \mathbb{E}[\nabla \delta]$. Both factors depend on $s'$, so an unbiased estimate of their product needs two independent draws of $s'$ from the same $s$. This is **double sampling**. A simulator can be reset to $s$ for the second draw, but a real environment cannot. TD needs only one draw, because its update $\delta\,\phi(s)$ has $s'$ in only one factor.
#
# We test this on the three-state ring of [the diagram](#fig-ring), with a tabular model, which can represent the true values. For double sampling we use its mean update, which depends only on the mean of the next state's features. The table shows each update's final values.

# %%
sampled = batch_of(d, P, Phi=np.eye(3))
twice = Transitions(np.eye(3), [0] * 3, r, P, [False] * 3)  # the mean over two draws


def final_values(batch, method):
    run = trajectories(batch, gamma, [0, 0, 0], steps=20_000, lr=0.5, method=method)
    return run.theta[-1]


ends = {
    "semi-gradient": final_values(sampled, "semi"),
    "residual gradient, one sample": final_values(sampled, "residual"),
    "residual gradient, double sampling": final_values(twice, "residual"),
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
# With one sample, the residual gradient's values are too close together.
#
# ## What held
#
# - **On-policy, linear TD converges,** because each state is updated as often as it is used in a target. Its error is within a known multiple of the best fit's.
# - **On-policy and on a reversible chain, TD is gradient descent.** The landscape solver recovers its loss to within rounding error.
# - **Off-policy, TD is often stable, but has no guarantee.** Its fixed point can be very inaccurate while it is still stable.
# - **The residual gradient has two costs.** On a tabular ring its condition number is the square of TD's, and without double sampling it converges to the wrong values.
#
# The two theorems assume a linear model and a fixed policy, and both assumptions matter. Tsitsiklis and Van Roy give a nonlinear model that diverges on-policy, on a chain that is not reversible. And Q-learning is off-policy by design, since its target uses the greedy action, whichever action the data took.
#
# Even so, a Q-learning agent that collects its own data tends to visit the states that it overvalues, and so to correct them. An agent that learns from a fixed batch cannot. Among [the agents that we train later](15_cures.ipynb#which-cure-works-on-real-agents), those with a fixed batch diverged over three times as often. [The next chapter](12_counterexamples.ipynb) shows the classic examples of off-policy divergence, and [Chapter 15](15_cures.ipynb) shows how to prevent it.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# On the reversible ring of [the diagram](#fig-ring), let a share $x$ of the data come from $s_1$, and $(1 - x)/2$ from each other state. Work out $K$ by hand, and find the $x$ at which the TD fixed point becomes a saddle.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The rows of $P\Phi$ are the mean features of the next state: $(2, 0)$, $(1.5, -0.5)$ and $(1.5, 0.5)$. The terms of $s_2$ and $s_3$ cancel off the diagonal, so $K$ is diagonal, with
#
# $$
# \begin{aligned}
# K_{11} &= x\,(1 - 1.8) + 2\,(1 - x)(2 - 1.35) \\
# &= 1.3 - 2.1\,x, \\
# K_{22} &= (1 - x)(1 + 0.45) .
# \end{aligned}
# $$
#
# $K_{22}$ stays positive, and $K_{11}$ turns negative at $x = 13/21$.

# %%
for x in (0.2, 13 / 21, 0.9):
    by_hand = np.diag([1.3 - 2.1 * x, 1.45 * (1 - x)])
    assert np.allclose(td_system(lopsided(x), P)[0], by_hand)
print(f"The fixed point becomes a saddle at x = {13 / 21:.3f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Run TD along one walk of 50,000 transitions on the clockwise ring of [the diagram](#fig-clockwise-ring). Update after each transition, with the learning rate $1 / (20 + t)$ at step $t$. Then repeat, but draw each transition's state at random, with probability 0.8 for $s_1$ and 0.1 for each other state. How far does each run finish from its own TD fixed point?

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The walk's data are on-policy, so the first run converges, as Tsitsiklis and Van Roy's theorem says it must. With 80% of the data from $s_1$, the fixed point is unstable, and the second run diverges in spite of its decreasing learning rate.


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
assert np.linalg.eigvals(td_system(lopsided(0.8), ring(1.0))[0]).real.min() < 0
print(f"The distance is {walked:.4f} on-policy, and {drawn:.0f} off-policy.")

# %% [markdown]
# ### Exercise 3: explore
#
# An $n$-step target adds up $n$ of the policy's rewards before it bootstraps from the model's value. That replaces $\gamma P$ by $(\gamma P)^n$ in $K$. On the reversible ring of three states, let 90% of the data start in $s_1$. For which $n$ is TD stable? Does a larger $n$ always help?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# A large enough $n$ is always stable. As $\gamma^n \to 0$, the matrix $K$ tends to $\Phi^\top D \Phi$, which is positive definite. But the lowest eigenvalue of $K$ need not rise at every $n$ on the way, as the code shows.

# %%
lowest = {}
for n in range(1, 13):
    key, _ = td_system(lopsided(0.9), np.linalg.matrix_power(P, n), gamma=gamma**n)
    lowest[n] = np.linalg.eigvals(key).min()
stable = [n for n, rate in lowest.items() if rate > 0]
assert stable == list(range(4, 13)) and lowest[3] < lowest[2]
print(f"TD is stable from n = {stable[0]} on.")
print("But it diverges faster with n = 3 than with n = 2.")

# %% [markdown]
# ## Further reading
#
# - [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove convergence and an error bound for on-policy linear TD, with sampled transitions and eligibility traces.
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) derive the TD fixed point in section 9.4, and compare the three errors in sections 11.4 to 11.6.
# - [Ollivier (2018)](https://arxiv.org/abs/1805.00869) shows that TD is gradient descent for reversible policies, with any model, and even at $\gamma = 1$.
# - [Liu and Olshevsky (2021)](https://proceedings.mlr.press/v139/liu21q.html) read linear TD as a *splitting* of a gradient, so that proofs for gradient descent carry over to it.
