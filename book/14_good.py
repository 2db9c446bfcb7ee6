# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is the bias good?
#
# When the Bellman loss has two solutions, the semi-gradient keeps one and rejects the other. Part I showed how, and never asked the obvious question. **Does it keep the better one?**
# Each dot below is a random problem, with a linear model, that has solutions of both kinds. We know its optimal values $Q^*$, so we can judge both.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import results, views

study = results.load(results.STORED / "survey.npz")


def stored(arm):
    """Join an arm's blocks of problems."""
    return {name: np.concatenate(blocks) for name, blocks in study[arm].items()}


def with_both_kinds(arm):
    """An arm's measures: in column 0 of the solution kept, in 1 of that rejected."""
    measures = stored(arm)
    both = ~np.isnan(measures["level"][:, 0])
    return {name: values[both] for name, values in measures.items()}


pictured = with_both_kinds("2 features, negative rewards")
figure, axes = views.panels(2, height=4.1)
titles = {"level": "The values that it believes", "earned": "What its policy earns"}
for ax, (measure, title) in zip(axes, titles.items(), strict=True):
    kept, rejected = pictured[measure].T
    ax.scatter(kept, rejected, s=5, color=views.style.INK, alpha=0.5, linewidths=0)
    ax.axline((0, 0), (1, 1), color=views.style.GREY, linewidth=1)
    limits = (-25, 25) if measure == "level" else (-9.5, -0.5)
    ax.set(xlabel="the solution kept", ylabel="the solution rejected", box_aspect=1)
    views.style.finish(ax, title, xlim=limits, ylim=limits)
views.show(
    figure,
    "Nearly all the dots of the values lie above the diagonal. The dots of the true returns lie evenly on both sides of it.",
)

# %% [markdown]
# <a id="fig-kept-and-rejected"></a>
# **The solution kept, against the one rejected.** Of 3,000 stored problems with two features and negative rewards, one seed each, these 919 have both. Left: the solution that is kept nearly always has the lower mean value on the batch (6% of the dots lie outside the frame). Right: that says nothing about whose policy is better.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(stored("2 features, negative rewards")["level"]) == 3000
assert len(pictured["level"]) == 919
outside = np.abs(pictured["level"]).max(1) > 25
assert round(outside.mean(), 2) == 0.06

# %% [markdown]
# The first half of the chapter explains the two panels. The second asks how common saddles are, in linear models and in networks.
#
# ## In the paper's example
#
# We start with the four-state example of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148), which this chapter calls the paper. Every reward is $-0.1$, so no policy has a positive value anywhere. The best policy is $\pi_2$, which ends the episode within two steps. The worst is $\pi_1$, which never ends it.
#
# Five of the nine batches of [Chapter 3](03_saddles.ipynb) have a saddle. For each of their solutions, the table gives the value of $s_1$ that it *believes*, $\max_a Q(s_1, a)$, and the return that its greedy policy really *earns* from there.

# %% tags=["hide-input"]
from rlbias_core.mdp import FiniteMDP
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points

moves = np.array(list(four_states.SUCCESSOR.values())) - 1
example = FiniteMDP(
    transitions=np.eye(4)[moves][..., :3],
    rewards=np.full((3, 2), -0.1),
    start=[1, 0, 0],
    gamma=four_states.GAMMA,
)
earned = [example.values(np.eye(2)[[action] * 3])[0] for action in (0, 1)]

solutions = {"saddle": [], "stable": []}
rows = []
for number, states in four_states.FIGURES.items():
    points = fixed_points(four_states.batch(*states), four_states.GAMMA)
    if any(point.kind == "saddle" for point in points):
        for point in sorted(points, key=lambda point: point.kind):
            solutions[point.kind].append(point.theta)
            believes = 0.1 * point.theta.max()
            earns = earned[point.theta.argmax()]
            rows.append((four_states.name(number), point.kind, believes, earns))
views.table(["batch", "solution", "believes", "earns"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(earned, [-1, example.optimal_values()[0]])
assert len(solutions["saddle"]) == 5
assert all(theta.max() > 0 for theta in solutions["saddle"])
assert all(theta.max() <= 0 for theta in solutions["stable"])
assert sorted(theta.argmax() for theta in solutions["stable"]) == [0, 0, 1, 1]

# %% [markdown]
# **Every saddle believes in a positive value, which is impossible.** So here the bias does help: it rejects solutions that the residual gradient would accept, and that cannot be true.
#
# But look at the policies. Of the four batches with two solutions, the stable one has the best policy in two, and the worst in the other two. Those include the paper's main example, $(s_1, s_1)$.
#
# ## Thousands of problems
#
# Is either finding general? We draw random problems. Each has 8 states and 2 actions, and each action leads to a random state. A state has $n$ features, uniform on $(0, 1)$, and the model is linear. As in the paper, the batch has as many rows as there are parameters: both actions of $n$ states.
#
# Here are 300 with two features. `fixed_points` finds every solution, and we keep the problems that have a stable one and an unstable one.

# %%
from rlbias_core.problems import survey
from rlbias_core.value import fixed_points

gamma = 0.9
problems = [survey.random_problem(seed, rewards="negative") for seed in range(300)]

contests = []
for problem in problems:
    points = fixed_points(problem.batch, gamma)
    stable = [point.theta for point in points if point.kind == "stable"]
    unstable = [point.theta for point in points if point.kind in survey.UNSTABLE]
    if stable and unstable:
        contests.append((problem, stable[0], unstable[0]))
print(f"{len(contests)} of the problems have both kinds.")

# %% [markdown]
# We compare the two solutions in two ways: by their mean value on the batch, and by what their policies earn. From here on, that is the true discounted return from a random state. Brackets hold 95% intervals.

# %%
from rlbias_core.statistics import proportion


def level(problem, theta):
    return problem.values(theta)[problem.held].mean()  # held marks the batch's rows


lower = []
better = []
for problem, kept, rejected in contests:
    lower.append(level(problem, kept) < level(problem, rejected))
    better.append(problem.earned(kept) > problem.earned(rejected))

print(f"The stable solution has the lower values in {proportion(lower):.0%},")
print(f"and the better policy in {proportion(better):.0%}.")

# %% [markdown]
# The stored study, `rlbias reproduce survey`, repeats this in 16 settings, with 3,000 problems (one seed each) in every one.
#
# - **Four kinds of features:** one, two or four, as above; or two *signed* ones, uniform on $(-1, 1)$.
# - **Four kinds of reward.** Three are uniform: *negative* on $(-1, 0)$, *mixed* on $(-1, 1)$ and *positive* on $(0, 1)$. The fourth is *fitted*: we draw a linear model, and set the rewards so that it is exactly $Q^*$.
#
# If a problem has several solutions of a kind, the study draws one at random. First, how many problems have a pair, and how often is the stable solution the lower one?

# %% tags=["hide-input"]
arms = [arm for arm in study.arms if arm.endswith("rewards")]
pairs = {arm: with_both_kinds(arm) for arm in arms}

shares = {}
for arm, measures in pairs.items():
    if len(measures["level"]):
        shares[arm] = {
            "lower": proportion(np.less(*measures["level"].T)),
            "closer": proportion(np.less(*measures["error"].T)),
            "better": proportion(np.greater(*measures["earned"].T)),
        }


def setting(arm):
    """Shorten "2 signed features, mixed rewards" to "2 signed, mixed"."""
    return arm.replace(" features", "").replace(" feature", "").removesuffix(" rewards")


def percent(arm, measure):
    if arm not in shares:
        return "–"
    share = shares[arm][measure]
    return f"{100 * share.mean:.0f} ({100 * share.low:.0f} to {100 * share.high:.0f})"


views.table(
    ["features, rewards", "pairs", "lower, %"],
    [(setting(arm), len(pairs[arm]["level"]), percent(arm, "lower")) for arm in arms],
)

# %% [markdown]
# **In these small linear models, the stable solution is the lower one:** always with one feature (where positive rewards never gave a pair), and in 77% to 95% of the problems with two or four. We have no such count for networks, and the two escapes of Part I disagree. The small network's values fell, and the grid world's *rose*: $V(s_1)$ went from 0.64 to 2.22.
#
# Is it also the truer one? The next table says how often the stable solution is closer to $Q^*$, by the root mean square over every state and action, and how often its policy is the better.

# %% tags=["hide-input"]
views.table(
    ["features, rewards", "closer, %", "better policy, %"],
    [(setting(arm), percent(arm, "closer"), percent(arm, "better")) for arm in shares],
)

# %% [markdown]
# - **Lower is not always truer.** With negative rewards, as in the paper, the stable solution is closer to $Q^*$ in 59% to 68%. With mixed rewards it is closer in only 13% to 47%.
# - **Its policy is the better one about half of the time:** from 48% to 55%.
# - **It sorts out impossible values only when the rewards are negative.** Call a solution impossible if it has a value in the batch that the range of the rewards rules out. With negative rewards, over 85% of the rejected solutions are, against 44% to 87% of the kept ones. With the other rewards, the two shares are within 20 points of each other.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def span(measure, words=""):
    """The least and the greatest percentage, over the arms whose names hold words."""
    means = [shares[arm][measure].mean for arm in shares if words in arm]
    return round(100 * min(means)), round(100 * max(means))


recounted = survey.census(problems[:100])["unstable"]
assert np.array_equal(recounted, study["2 features, negative rewards"]["unstable"][0])
assert [len(stored(arm)["level"]) for arm in arms] == [3000] * 16

assert span("lower", "1 feature") == (100, 100)
assert span("lower", "features") == (77, 95)
assert span("closer", "negative") == (59, 68)
assert span("closer", "mixed") == (13, 47)
assert span("better") == (48, 55)

(grid_values,) = results.load(results.STORED / "escapes.npz")["paper"]["values"]
assert np.allclose(grid_values[[0, -1], 0], [0.64, 2.22], atol=0.005)
assert (grid_values[-1] > grid_values[0]).all()

impossible = {arm: 1 - pairs[arm]["possible"].mean(0) for arm in shares}
negative = np.array([impossible[arm] for arm in shares if "negative" in arm])
assert negative[:, 1].min() > 0.85
assert np.allclose(np.sort(negative[:, 0])[[0, -1]], [0.44, 0.87], atol=0.005)
assert all(np.ptp(impossible[arm]) < 0.2 for arm in shares if "negative" not in arm)

# %% [markdown]
# ## Why the lower one
#
# The cause is the $\max$. Take one positive feature, any number of actions, and any batch that tries each of them. Let $m = \max_a \theta(a)$. Every target is $r + \gamma \phi(s') m$, so it depends on $\theta$ only through $m$.
#
# Freeze $m$, and fit each action's parameter to its targets by least squares. That gives a straight line in $m$, with sums over the rows that take the action:
#
# $$
# \begin{aligned}
# \theta(a) &= b_a + c_a m, \\
# b_a &= \frac{\sum \phi(s)\, r}{\sum \phi(s)^2}, \\
# c_a &= \frac{\gamma \sum \phi(s)\, \phi(s')}{\sum \phi(s)^2} \ge 0 .
# \end{aligned}
# $$
#
# A solution must give back the $m$ that it was given:
#
# <a id="eq-max-map"></a>
#
# $$
# \begin{gathered}
# m = f(m), \\
# f(m) = \max_a\, (b_a + c_a m) .
# \end{gathered}
# $$
#
# Which solutions are stable? The force pulls each parameter towards its fit. For the greedy action $a$, whose parameter is $m$ itself, the force is therefore a positive multiple of $b_a + (c_a - 1) m$. The other parameters only follow $m$, so the Jacobian is triangular, as in [Chapter 3](03_saddles.ipynb). Its one eigenvalue that can be positive has the sign of $c_a - 1$. So a solution is stable if the slope of $f$ there is below 1.
#
# <a id="thm-lower-solution"></a>
#
# > **Proposition (the lower solution is the stable one).** With one positive feature, there are at most two isolated solutions. If there are two, and no actions tie at either, then one is stable and one is unstable, and the stable one has no higher value for any state or action.
#
# *Proof.* A maximum of lines is convex, so $f(m) - m$ has at most two isolated zeros. If it has two, it falls through the first and rises through the second. So the slope of $f$ is below 1 at the smaller $m$, which is stable, and above 1 at the larger, which is not. Each $\theta(a) = b_a + c_a m$ grows with $m$. ∎
#
# Had the target been a minimum, $f$ would be concave, and the higher solution would be the stable one.
#
# With more features there is no such theorem, as the survey shows, but a part of the argument survives. Let $\theta_A$ and $\theta_B$ be any two solutions. Each row's target at $\theta_B$ uses the best action at its next state. So it exceeds, by some **bonus** of at least zero, the target that $\theta_A$'s greedy action would give. In other words, **$\theta_B$ is what $\theta_A$'s policy would learn if the rewards were raised by those bonuses**. The same holds with the two exchanged.
#
# They cannot each be higher than the other. So at one of them, more reward for some row must *lower* the mean value. With one feature that is the unstable one, where $m = b_a / (1 - c_a)$ and $c_a > 1$. With two features, a rough test is to raise all the rewards of the batch by the same small amount, and see which way each solution moves. We do so for the pairs that we drew above.

# %% tags=["hide-input"]
from dataclasses import replace

from rlbias_core.value import linear_force


def rises_with_the_rewards(problem, theta):
    """More reward adds a push to the force, and the solution moves to cancel it."""
    richer = replace(problem.mdp, rewards=problem.mdp.rewards + 1)
    push = linear_force(replace(problem, mdp=richer).batch, gamma)(theta)
    force = linear_force(problem.batch, gamma)
    jacobian = force(theta + 1e-7 * np.eye(4)).T / 1e-7
    move = np.linalg.solve(-jacobian, push)
    return level(problem, move) > 0


at_stable = []
at_unstable = []
for problem, kept, rejected in contests:
    at_stable.append(rises_with_the_rewards(problem, kept))
    at_unstable.append(rises_with_the_rewards(problem, rejected))
print(f"The values rise at {proportion(at_stable):.0%} of the stable solutions,")
print(f"and at {proportion(at_unstable):.0%} of the unstable ones.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.mean(at_stable) > 0.85 and np.mean(at_unstable) < 0.6

# %% [markdown]
# At a stable solution, more reward nearly always means higher values. That fits with the other solution lying above it, though the real bonuses are not equal. At an unstable one it can go either way.
#
# ## Why not the better one
#
# Look at what the Jacobian is made of: the features of the rows, those of their next states, and the greedy actions. **The rewards are not in it.** They decide where a policy's solution lies, and whether that policy is greedy there. They have no say in whether it is stable. The $\max$ ties stability to the level of the values, but nothing ties it to how good a policy is. That depends also on the rewards that the batch never sees, which we could change at will without moving any solution.
#
# With uniform rewards, there is a duller reason too: random features cannot describe $Q^*$, so neither policy is much good. The fitted rewards are the fair test. There $Q^*$ is always one of the solutions, and the semi-gradient has only to keep it. In the same stored pairs, we score a policy 0 if it earns as much as acting at random, and 1 if it is optimal. Each cell gives the kept solution, and then the rejected one.

# %% tags=["hide-input"]
scores = {}
is_optimal = {}
rows = []
for arm in (
    "2 features, negative rewards",
    "1 feature, fitted rewards",
    "2 features, fitted rewards",
    "4 features, fitted rewards",
):
    aimless = pairs[arm]["aimless"][:, None]
    best = pairs[arm]["best"][:, None]
    scores[arm] = ((pairs[arm]["earned"] - aimless) / (best - aimless)).mean(0)
    is_optimal[arm] = (pairs[arm]["error"] < 1e-6).mean(0)
    score_cell = "{:.2f}, {:.2f}".format(*scores[arm])
    optimal_cell = "{:.0%}, {:.0%}".format(*is_optimal[arm])
    rows.append((setting(arm), score_cell, optimal_cell))
views.table(["features, rewards", "mean score", "is Q*"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.abs(scores["2 features, negative rewards"]).max() < 0.05
assert all(is_optimal[arm][1] > 1 / 3 for arm in is_optimal if "fitted" in arm)
assert np.allclose(is_optimal["4 features, fitted rewards"], [0.51, 0.37], atol=0.005)
assert shares["4 features, fitted rewards"]["better"].low > 0.5
with_one = shares["1 feature, fitted rewards"]["better"]
assert with_one.low < 0.5 < with_one.high

# %% [markdown]
# With fitted rewards, the rejected solution is $Q^*$ itself in over a third of the pairs. (The two shares fall short of 100% where $Q^*$ is a third solution.) With more features the kept one has a slight edge, which we have not explained.
#
# With one feature the even odds are exact. Two solutions need one action with $c_a < 1$ and one with $c_a > 1$. That is also enough, since $f(m) - m$ then rises at both ends, and $Q^*$ is one of its zeros. We drew $Q^*$ without regard to which is which, so its greedy action is the unstable one exactly half of the time.
#
# ## The smallest example
#
# Here is a problem in which the bias rejects $Q^*$, small enough to keep in your head. We call it the *toll gate*.
#
# Every episode starts in $s_1$. There, action $a_1$ ends the episode with nothing. Action $a_2$ pays a toll of 0.8 and leads to $s_2$, where $a_1$ ends it with nothing and $a_2$ with a prize of 2. Paying is right, and is worth $-0.8 + 0.9 \times 2 = 1$. With the features $\phi(s_1) = 1$ and $\phi(s_2) = 2$, the parameters $\theta = (0, 1)$ give exactly $Q^*$.
#
# The batch holds the two actions of $s_1$. Their targets are $0$ and $-0.8 + 0.9 \times 2m$, so [the map](#eq-max-map) has $f(m) = \max(0, -0.8 + 1.8 m)$. Its solutions are $m = 0$ and $m = 1$, and by [the proposition](#thm-lower-solution) only the lower is stable.

# %%
gate = survey.toll_gate()
for point in fixed_points(gate.batch, gamma):
    optimal = np.allclose(gate.values(point.theta), gate.optimal)
    earns = gate.earned(point.theta)
    print(f"{point.kind}: its policy earns {earns:.0f}. Is it Q*? {optimal}")

# %% tags=["hide-input"]
from rlbias_core.landscape import Grid
from rlbias_core.value import trajectories

figure, (left, right) = views.panels(2, height=4.1)
m = np.linspace(-0.7, 1.6, 231)
views.curves(
    left,
    m,
    {"f(m) = max(0, −0.8 + 1.8 m)": np.maximum(0, -0.8 + 1.8 * m)},
    dashed={"m": m},
    xlabel="m, the larger parameter",
    ylabel="m after fitting its targets",
    title="A convex map crosses twice",
    box_aspect=1,
)
for height, colour in zip((0, 1), views.style.SOLUTION, strict=True):
    left.plot(height, height, "*", markersize=14, color=colour, mec=views.style.INK)
views.draw_loss(right, gate.batch, gamma, Grid([(-2, 2), (-1.8, 2.2)], 2))
starts = [(-0.4, 0.95), (0.4, 1.05)]
paths = trajectories(gate.batch, gamma, starts, steps=2000, lr=0.01)
views.draw_paths(right, paths.theta, "semi")
views.show(
    figure,
    "A convex broken line crosses the diagonal at 0 and 1. Started just below the optimal solution, the semi-gradient goes to the other; just above, it diverges.",
)

# %% [markdown]
# <a id="fig-toll-gate"></a>
# **The toll gate.** Left: the map $f$. Right: the contours are those of the Bellman loss, for which both stars are minima. The blue star is $Q^*$. Start just below it, and a little doubt about the prize is doubled by the larger feature, and feeds on itself until the agent never pays. Start just above it, and the run diverges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
kept, rejected = fixed_points(gate.batch, gamma)
assert (kept.kind, rejected.kind) == ("stable", "saddle")
assert np.allclose([kept.theta, rejected.theta], [[0, -0.8], [0, 1]])
assert np.allclose(paths.theta[0, -1], kept.theta, atol=1e-3)
assert paths.loss[1, -1] > 1e6

# %% [markdown]
# Nothing smaller will do. With one action there is no other policy to prefer. With one state, every next state has the row's own features, so a target moves only $\gamma$ times as far as the value that it follows, and nothing is unstable.
#
# ## Do saddles persist in higher dimensions?
#
# In their Section 3.2, Yin et al. conjecture that a saddle appears in any dimension, when two solutions face each other across a policy boundary. For linear models we can prove it. The idea is that crossing the boundary makes a small change to the Jacobian, which must flip the sign of its determinant.
#
# <a id="thm-neighbours"></a>
#
# > **Proposition (of two neighbours, one is unstable).** In a linear model, let the policies of two isolated solutions differ at just one next state (or at several whose features are positive multiples of each other), with no tie at either. Then at least one of the two is unstable.
#
# *Proof.* Call them $\theta_A$ and $\theta_B$. Let $\ell^\top \theta$ be the lead of $\theta_B$'s action over $\theta_A$'s at that state, so that $\ell^\top \theta_A < 0 < \ell^\top \theta_B$.
#
# Under $\theta_A$'s policy the force is $A (\theta - \theta_A)$, where $A$ is its Jacobian. Changing the one action adds the lead to some targets. So it adds $u\, \ell^\top \theta$ to the force, for some vector $u$, and the Jacobian at $\theta_B$ is $B = A + u \ell^\top$. Both are invertible, because the solutions are isolated. The force is zero at $\theta_B$:
#
# $$
# A (\theta_B - \theta_A) + u\, \ell^\top \theta_B = 0 .
# $$
#
# Multiply by $\ell^\top A^{-1}$, which gives $(1 + \ell^\top A^{-1} u)\, \ell^\top \theta_B = \ell^\top \theta_A$. The bracket is the factor by which a change of rank one multiplies a determinant. (The matrix $A^{-1} B$ multiplies the vector $A^{-1} u$ by it, and leaves alone every vector at right angles to $\ell$.) So
#
# $$
# \frac{\det B}{\det A} = \frac{\ell^\top \theta_A}{\ell^\top \theta_B} < 0 .
# $$
#
# A determinant is the product of the eigenvalues, and a complex pair contributes a positive factor. If neither matrix had a positive real eigenvalue, the two determinants would have the same sign. ∎
#
# With two actions the number of parameters is even. A negative determinant then needs real eigenvalues of both signs, so that solution is a true saddle. The other may be unstable too. The survey looked for an exception, here and in 10,000 more problems that are described below:

# %% tags=["hide-input"]
neighbours = sum(stored(arm)["neighbours"].sum() for arm in study.arms)
exceptions = sum(stored(arm)["calm_neighbours"].sum() for arm in study.arms)
surveyed = sum(len(stored(arm)["neighbours"]) for arm in study.arms)
print(f"Its {surveyed:,} problems have {neighbours:,.0f} such pairs.")
print(f"In {exceptions:.0f} of them was neither solution unstable.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert exceptions == 0 and neighbours > 8000

# %% [markdown]
# ### How common are they?
#
# [The proposition](#thm-neighbours) says when a saddle must appear, and not how often that happens. So we count. On 8 states, we vary the number of features and what the batch covers. For the linear model we take the share of each problem's solutions that are unstable, over 500 problems with mixed rewards. (With more parameters than rows, each policy's solutions form a flat set, which counts as one.)
#
# We cannot list a network's solutions, so we do as the paper does. A network with 100 ReLU units starts from torch's default weights, and takes 10,000 steps of the residual gradient. If it has then come to rest, `stability` judges it. Here is one that stops on a saddle; `both=4` puts both actions of four states in the batch.

# %%
from rlbias_core.problems import switching
from rlbias_core.value import Phase, stability, train_q

seed = 92
batch = survey.random_problem(seed, features=4, both=4).batch
q = switching.relu_network((4, 100, 2), seed).double()
train_q(q, batch, gamma, [Phase("residual", steps=10_000, lr=0.02, momentum=0.99)])

verdict = stability(q, batch, gamma).verdict
print(f"The verdict is: {verdict}.")

# %% [markdown]
# Its loss is zero to rounding. We switch to the semi-gradient, and it leaves.

# %%
q[0].weight.data *= 1 + 1e-9  # a nudge, so that rounding cannot hold it still
after = train_q(q, batch, gamma, [Phase("semi", steps=3000, lr=0.05)])
print(f"The loss rises from {after.loss[0]:.0e} to {after.loss.max():.0e}.")

# %% [markdown]
# The stored study `rlbias reproduce survey-networks` trains and judges 100 networks, one seed each, for every point on the right of [the next figure](#fig-how-common). We picked that one from among them.

# %% tags=["hide-input"]
from rlbias_core.statistics import bootstrap

networks = results.load(results.STORED / "survey-networks.npz")
features = [1, 2, 4, 8, 32]
coverages = list(dict.fromkeys(arm.split(", F")[0] for arm in networks.arms))


def linear_share(arm):
    counts = stored(arm)
    solved = counts["solutions"] > 0
    shares = counts["unstable"][solved] / counts["solutions"][solved]
    return bootstrap(shares, bounds=(0, 1))


def network_share(arm):
    verdicts = networks[arm]["verdict"]
    at_rest = verdicts[verdicts != "not a fixed point"]
    return proportion(np.isin(at_rest, survey.UNSTABLE))


linear = {}
neural = {}
for coverage in coverages:
    linear[coverage] = [linear_share(f"{coverage}, F = {n}") for n in features]
    neural[coverage] = [network_share(f"{coverage}, F = {n}") for n in features]

figure, axes = views.panels(2, height=3.8, sharey=True)
titles = ("Linear: every solution", "Networks: where training stops")
for ax, lines, title in zip(axes, (linear, neural), titles, strict=True):
    shifts = (0.94, 0.98, 1.02, 1.06)  # so that no bar hides another
    for name, colour, shift in zip(lines, views.style.SERIES, shifts, strict=False):
        x = shift * np.array(features)
        ax.plot(x, [share.mean for share in lines[name]], color=colour, label=name)
        views.draw_estimates(ax, x, lines[name], colour)
    views.style.finish(ax, title, xlabel="features", xscale="log")
    ax.set_xticks(features, features)
    ax.minorticks_off()
axes[0].set(ylabel="share that is unstable", ylim=(-0.01, 0.7))
axes[1].get_legend().remove()
views.show(
    figure,
    "With a partial batch, the linear share peaks at about 40% and falls to nothing at 32 features, while that of networks stays between 5% and 31%. With the full batch both are near zero.",
)

# %% [markdown]
# <a id="fig-how-common"></a>
# **How common saddles are.** A point has 500 seeds on the left and 100 on the right, and bars are 95% intervals. Of the 2,000 networks, 206 had not come to rest and are left out, most of them with one feature. Another 103 rest on a kink where `stability` cannot decide; they count as not unstable, so the shares on the right may be too low.

# %% [markdown]
# **Coverage matters most.** With every action of every state, under 4% of the linear solutions are unstable. No network was found unstable: of those 500, 294 were stable, 69 undecided and 137 not at rest, among them 95 of the 100 with one feature. Missing actions and missing states are about equally bad. Either way, some target uses a value that no row holds in check.
#
# **In the linear model, saddles peak and then fade.** They are commonest, at 39% to 45%, where the parameters just suffice to fit the rows. With 32 features, under 1% are left.
#
# Why do they fade? A saddle needs a next state whose value responds more than the row's own, as with the toll gate's larger feature. Many random features make that hard, since all the states' feature vectors then have about the same length: the lengths' standard deviation is 37% of their mean with two features, and 8% with 32. As a control, we gave 60 problems with 32 features the lengths of two, and over a tenth of their solutions were unstable again.
#
# **In networks, saddles persist.** On these random partial batches, 5% to 31% of the networks that come to rest are on one, from an ordinary random start, and 32 inputs do not remove them. So a network can find a saddle with no hand-made start, though it depends on the batch: on the paper's own, [all of our 20 random starts](05_switching.ipynb#one-unit-a-hundred-times) ended at stable solutions.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from collections import Counter

# The one network.
assert verdict == "saddle" and after.loss[0] < 1e-15 and after.loss.max() > 1e-4

# The linear models.
*partial, full = coverages
assert {len(stored(arm)["solutions"]) for arm in networks.arms} == {500}
means = {name: np.array([share.mean for share in linear[name]]) for name in coverages}
assert [features[means[name].argmax()] for name in partial] == [2, 4, 4]
for name in partial:
    assert 0.385 < means[name].max() < 0.455 and means[name][-1] < 0.01
assert means[full].max() < 0.04

# The networks.
assert {len(networks[arm]["verdict"]) for arm in networks.arms} == {100}
on_saddles = [share.mean for name in partial for share in neural[name]]
assert np.round([min(on_saddles), max(on_saddles)], 2).tolist() == [0.05, 0.31]
verdicts = {arm: Counter(networks[arm]["verdict"]) for arm in networks.arms}
overall = sum(verdicts.values(), Counter())
assert overall["not a fixed point"] == 206 and overall["undecided"] == 103
covered = sum((verdicts[f"{full}, F = {n}"] for n in features), Counter())
assert covered == {"stable": 294, "undecided": 69, "not a fixed point": 137}
assert verdicts[f"{full}, F = 1"]["not a fixed point"] == 95

# The features' lengths, and the control.
for n, spread in ((2, 0.37), (32, 0.08)):
    drawn = survey.random_problem(0, states=1000, features=n).features
    lengths = np.linalg.norm(drawn, axis=1)
    assert abs(lengths.std() / lengths.mean() - spread) < 0.01


def with_uneven_lengths(seed):
    problem = survey.random_problem(seed, features=32, both=0, single=4)
    wanted = np.linalg.norm(problem.features[:, :2], axis=1)
    scale = wanted / np.linalg.norm(problem.features, axis=1)
    return replace(problem, features=problem.features * scale[:, None])


uneven = survey.census(map(with_uneven_lengths, range(60)))
assert bootstrap(uneven["unstable"] / uneven["solutions"]).low > 0.1

# %% [markdown]
# ## Why the grid world's escape is not the rule
#
# In [Chapter 6](06_grid_world.ipynb), the network left its solution at the paper's seeds and at hardly any others. That problem has both of the things that made saddles scarcer here. Its batch is nearly closed: it holds every action of its states, and only 5 of its 44 rows lead outside it. And every state's features have exactly the same length.
#
# We test the second. If it matters, then we can bring the saddles back. We double the features of the four states that the batch leads to but has no rows for, and change nothing else. The 20 pairs of seeds and the criterion for an escape are those of Chapter 6, whose runs are the control. The study is stored, and `rlbias reproduce stretched` remakes it.

# %% tags=["hide-input"]
from rlbias_core.experiments import escaped

worlds = {
    "equal lengths": results.load(results.STORED / "escapes.npz")["others"],
    "four doubled": results.load(results.STORED / "stretched.npz")["stretched"],
}
tallies = {}
for name, runs in worlds.items():
    tallies[name] = [
        np.sum(runs["verdict"] != "not a fixed point"),
        np.isin(runs["verdict"], survey.UNSTABLE).sum(),
        np.sum(runs["top"][:, 0] > 0),
        escaped(runs).sum(),
        runs["diverged"].sum(),
    ]
labels = ["at rest", "on a saddle", "eigenvalue above 0", "escape", "diverge"]
views.table(["of 20 runs", *worlds], zip(labels, *tallies.values(), strict=True))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
world = switching.grid_world().batch
leads_inside = (world.next_states[:, None] == world.states).all(2).any(1)
assert len(world) == 44 and np.sum(~leads_inside) == 5

assert [len(runs["verdict"]) for runs in worlds.values()] == [20, 20]
assert list(tallies.values()) == [[9, 0, 2, 1, 0], [5, 5, 17, 20, 20]]
control = worlds["equal lengths"]
assert not escaped(control)[control["verdict"] == "undecided"].any()
assert not escaped(control)[control["verdict"] != "not a fixed point"].any()

# %% [markdown]
# The first three rows describe the moment of the switch. Of the runs that had come to rest, **0 of 9** escape with equal lengths, and **5 of 5** with four states doubled. Counting every run, it is 1 of 20 against 20 of 20. So a large network is no protection, and this one is kept calm by its inputs. Nor do these runs settle at another solution, as the four-state example does (a lower one) and Chapter 6's run does (a higher one). They diverge, which is the subject of [Chapter 16](16_forecast.ipynb).
#
# ## What held
#
# - **In linear models with up to four features, the bias is towards low values, and hardly at all towards good policies.** For one feature the low values are proved ([the first proposition](#thm-lower-solution)), and with more it is a tendency. It is no rule for networks: the grid world's escapes to higher values. Where the model can hold $Q^*$, it is rejected exactly as often as it is kept with one feature. With four, it is rejected in 37% of the pairs and kept in 51%.
# - **In the paper's example it does remove impossible values.** That needs its negative rewards. In its main batch the solution that survives has the worst policy.
# - **The conjecture of the paper's Section 3.2 holds** for linear models in any dimension: of two neighbouring isolated solutions, one is unstable ([the second proposition](#thm-neighbours)). For networks we showed only that saddles are common on partial batches.
# - **Our choices.** The problems are small, deterministic and ours, and real features are not random. We fixed the three studies' measures and seeds before they ran, after pilots on other seeds. The rows of a table share their seeds, so they are not independent of each other.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# With one feature and fitted rewards, derive the chance that $Q^*$ is unstable. Check it on 1,000 problems.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# It is unstable if its greedy action's row has γφ(s′) > φ(s). That row leads to
# another state 7 times in 8. For two uniform numbers, γφ′ > φ has the chance γ/2.
unstable = []
for seed in range(1000):
    problem = survey.random_problem(seed, features=1, both=1, rewards="fitted")
    for point in fixed_points(problem.batch, gamma):
        if np.allclose(problem.values(point.theta), problem.optimal):
            unstable.append(point.kind in survey.UNSTABLE)

share = proportion(unstable)
assert len(unstable) == 1000 and share.low < 7 / 8 * gamma / 2 < share.high
print(f"Derived {7 / 8 * gamma / 2:.0%}; counted {share:.0%}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a function that finds the solutions of a batch with one feature from [the map](#eq-max-map), and says which are stable. Compare it with `fixed_points` on 100 problems.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def solve_by_the_map(batch):
    """Return each solution's m, and whether it is stable, lowest first."""
    phi = batch.states[:, 0]
    ahead = batch.next_states[:, 0]
    taken = np.eye(batch.n_actions)[batch.actions].T  # sums over an action's rows
    b = taken @ (phi * batch.rewards) / (taken @ phi**2)
    c = gamma * taken @ (phi * ahead) / (taken @ phi**2)
    solutions = []
    for action, m in enumerate(b / (1 - c)):
        if np.argmax(b + c * m) == action:
            solutions.append((m, c[action] < 1))
    return sorted(solutions)


total = 0
for seed in range(100):
    batch = survey.random_problem(seed, features=1, both=2, rewards="negative").batch
    points = fixed_points(batch, gamma)
    expected = sorted((point.theta.max(), point.kind == "stable") for point in points)
    ours = solve_by_the_map(batch)
    assert len(ours) == len(expected) and np.allclose(ours, expected)
    total += len(ours)
print(f"The two agree on all {total} solutions.")

# %% [markdown]
# ### Exercise 3: explore
#
# Mend the toll gate with data. Which one row of $s_2$ must the batch gain, and how much weight does it need?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from rlbias_core.mdp import Transitions

# The row (s₂, a₂), which sees the prize. With w times the toll's weight, θ(a₂)
# is stable if Σ weight · φ (φ − γφ′) = −0.8 + 4w is positive: if w > 0.2.
kinds = {}
for w in (0.19, 0.21):
    batch = Transitions(
        states=[1, 1, 2],
        actions=[0, 1, 1],
        rewards=[0, -0.8, 2],
        next_states=[0, 2, 0],
        terminated=[True, False, True],
        weights=[1, 1, w],
    )
    kinds[w] = [point.kind for point in fixed_points(batch, gamma)]
    print(f"With the weight {w}, the solutions are: {', '.join(kinds[w])}.")
assert kinds == {0.19: ["stable", "saddle"], 0.21: ["stable"]}

# %% [markdown]
# ### Exercise 4: explore
#
# Does normalising the features remove the saddles? Take 200 problems with two features, and scale each state's features to length 1.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def normalised(problem):
    lengths = np.linalg.norm(problem.features, axis=1, keepdims=True)
    return replace(problem, features=problem.features / lengths)


before = proportion(survey.census(problems[:200])["unstable"] > 0)
after = proportion(survey.census(map(normalised, problems[:200]))["unstable"] > 0)
assert after.low > 0 and after.high < before.low
print(f"No, but it helps. There is an unstable solution in {before:.0%} before,")
print(f"and in {after:.0%} after.")

# %% [markdown]
# ## Further reading
#
# - [Gopalan and Thoppe (2022)](https://arxiv.org/abs/2205.13617) study linear Q-learning that gathers its own data. They find that it too can settle on a poor policy, and give a problem in which it always finds the worst.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) show that, on a finite batch, infinitely many wrong value functions can have no Bellman error. So the loss alone cannot choose between solutions.
# - [Lu et al. (2018)](https://papers.neurips.cc/paper_files/paper/2018/hash/5fd0245f6c9ddbdf3eff0f505975b6a7-Abstract.html) find another harm in the $\max$: the targets may use a set of actions that no greedy policy of the model could take together.
