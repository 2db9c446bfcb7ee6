# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is the semi-gradient's implicit bias good?
#
# A batch can have several solutions, at each of which every TD error is zero. The Bellman loss cannot tell them apart, but the semi-gradient is attracted to the stable ones, and moves away from the *unstable* ones, such as saddles. That preference is its *implicit bias*, and [Chapter 3](03_saddles.ipynb) showed how it arises. **Does the implicit bias prefer the better solution?**
#
# Each dot below is a small random MDP, with a linear model that has both a stable and an unstable solution. We know each MDP in full, so we can judge both.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import results, views
from rlbias_core.views import style

study = results.load(results.STORED / "survey.npz")


def stored(arm):
    """Join an arm's blocks of problems."""
    return {name: np.concatenate(blocks) for name, blocks in study[arm].items()}


def with_both_kinds(arm):
    """An arm's measures: in column 0 of the stable solution, in 1 of the unstable."""
    measures = stored(arm)
    both = ~np.isnan(measures["level"][:, 0])
    return {name: values[both] for name, values in measures.items()}


pictured = with_both_kinds("2 features, negative rewards")
figure, axes = views.panels(2, height=4.1)
panels = [
    ("level", "mean Q", (-25, 25), "The stable solution has the lower values"),
    ("earned", "true return", (-9.5, -0.5), "Its policy is no better"),
]
for ax, (measure, name, limits, title) in zip(axes, panels, strict=True):
    at_stable, at_unstable = pictured[measure].T
    ax.scatter(at_stable, at_unstable, s=5, color=style.INK, alpha=0.5, linewidths=0)
    ax.axline((0, 0), (1, 1), color=style.GREY, linewidth=1)
    for word, compare, place in (
        ("lower", np.less, (0.2, 0.96)),
        ("higher", np.greater, (0.78, 0.04)),
    ):
        share = compare(at_stable, at_unstable).mean()
        place = limits[0] + np.ptp(limits) * np.array(place)
        style.label_at(ax, place, f"stable is {word}: {share:.0%}")
    ax.set_xlabel(f"{name} of the stable solution")
    ax.set_ylabel(f"{name} of the unstable solution")
    style.finish(ax, title, xlim=limits, ylim=limits, box_aspect=1)
views.show(
    figure,
    "Nearly all the dots of the values lie above the diagonal. The dots of the true returns lie evenly on both sides of it.",
)

# %% [markdown]
# <a id="fig-kept-and-rejected"></a>
# **The implicit bias prefers low values, and not good policies.** Of 3,000 stored problems with two features and negative rewards, one seed each, these 919 have both kinds of solution. Left: each solution's mean action value on the batch (6% of the dots lie outside the frame). Right: the true return of its greedy policy. On the diagonal, the two solutions would tie.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(stored("2 features, negative rewards")["level"]) == 3000
assert len(pictured["level"]) == 919
outside = np.abs(pictured["level"]).max(1) > 25
assert round(outside.mean(), 2) == 0.06

# %% [markdown]
# We first explain these two panels, and then ask how common saddles are, in linear models and in networks.
#
# ## In the four-state MDP
#
# We start with the MDP of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148), drawn in [Chapter 1](01_bellman_loss.ipynb#fig-four-states). Every reward is $-0.1$, so no policy has a positive value anywhere. The best policy is $\pi_2$, which always takes $a_2$ and ends the episode within two steps. The worst is $\pi_1$, which never ends it.
#
# Five of the nine batches of [Chapter 3](03_saddles.ipynb) have a saddle. For each of their solutions, the table gives the model's *estimate* of the value of $s_1$, which is $\max_a Q(s_1, a)$. Beside it is the *true return* of the solution's greedy policy from $s_1$.

# %% tags=["hide-input"]
from rlbias_core.mdp import FiniteMDP
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points

successors = np.array(list(four_states.SUCCESSOR.values())) - 1
example = FiniteMDP(
    transitions=np.eye(4)[successors][..., :3],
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
            estimate = 0.1 * point.theta.max()
            true_return = earned[point.theta.argmax()]
            rows.append((four_states.name(number), point.kind, estimate, true_return))
views.table(["batch", "solution", "estimated value", "true return"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(earned, [-1, example.optimal_values()[0]])
assert len(solutions["saddle"]) == 5
assert all(theta.max() > 0 for theta in solutions["saddle"])
assert all(theta.max() <= 0 for theta in solutions["stable"])
assert sorted(theta.argmax() for theta in solutions["stable"]) == [0, 0, 1, 1]

# %% [markdown]
# **Every saddle estimates a positive value, which is impossible.** So here the implicit bias does help. The residual gradient can converge to these impossible solutions, and the semi-gradient moves away from them.
#
# It does not help with the policy, however. Four batches have two solutions. The stable one has the best policy in two of those, and the worst policy in the other two. One of the latter is the main example of Yin et al., $(s_1, s_1)$.
#
# ## Thousands of problems
#
# To see whether either finding is general, we draw random MDPs. Each has 8 states and 2 actions, and each action leads to one state, chosen at random. A state has $n$ features, uniform on $(0, 1)$, and the model is linear, with $n$ parameters for each action. The batch holds both actions of $n$ states.

# %% tags=["hide-input"]
from rlbias_core.problems import survey
from rlbias_core.views.diagrams import state_names

drawn = survey.random_problem(2, rewards="negative")
names = state_names(8)
names[:2] = [f"{name}\nin batch" for name in names[:2]]
angles = np.pi * (7 - 2 * np.arange(8)) / 8
places = dict(zip(names, 2 * np.c_[np.cos(angles), np.sin(angles)], strict=True))
first, second = (
    [(names[s], names[after], action) for s, after in enumerate(successors)]
    for action, successors in zip(
        ["a₁", "a₂"], drawn.mdp.transitions.argmax(2).T, strict=True
    )
)
views.show(
    views.mdp_diagram(places, first, dashed=second),
    "Eight states in a circle. A solid and a dashed arrow leave each state, and lead to random states.",
)

# %% [markdown]
# <a id="fig-random-mdp"></a>
# **One of the random MDPs,** without its rewards and features. With two features, the batch holds only the four transitions out of $s_1$ and $s_2$.

# %% [markdown]
# As in Yin et al., such a batch has as many transitions as the model has parameters, and its features are linearly independent. So the semi-gradient's force is zero only where every TD error is zero: every fixed point is a solution. We call a fixed point **unstable** if its Jacobian has an eigenvalue with a positive real part, as a saddle's does.
#
# Here are 300 problems with two features. `fixed_points` finds every solution, and we keep the problems that have both a stable and an unstable one.

# %%
from rlbias_core.problems import survey
from rlbias_core.value import fixed_points

gamma = 0.9
problems = [survey.random_problem(seed, rewards="negative") for seed in range(300)]

with_both = []
for problem in problems:
    points = fixed_points(problem.batch, gamma)
    stable = [point.theta for point in points if point.kind == "stable"]
    unstable = [point.theta for point in points if point.kind in survey.UNSTABLE]
    if stable and unstable:
        with_both.append((problem, stable[0], unstable[0]))
print(f"{len(with_both)} of the problems have both kinds of solution.")

# %% [markdown]
# We compare each pair of solutions in two ways: by their mean action value on the batch, and by the true return of their greedy policies. From here on, that is the discounted return from a random state, which the code calls `earned`. Brackets hold 95% confidence intervals.

# %%
from rlbias_core.statistics import proportion


def mean_value(problem, theta):
    return problem.values(theta)[problem.held].mean()  # held marks the batch


lower = []
better = []
for problem, stable, unstable in with_both:
    lower.append(mean_value(problem, stable) < mean_value(problem, unstable))
    better.append(problem.earned(stable) > problem.earned(unstable))

print(f"The stable solution has the lower values in {proportion(lower):.0%} of pairs,")
print(f"and the better policy in {proportion(better):.0%}.")

# %% [markdown]
# Our stored survey (`rlbias reproduce survey`) repeats this in 16 settings. Each has 3,000 problems, one seed each, and combines one kind of features with one kind of reward.
#
# - **Four kinds of features:** one, two or four positive ones, as above; or two *signed* ones, uniform on $(-1, 1)$.
# - **Four kinds of reward.** Three are uniform: *negative* on $(-1, 0)$, *mixed* on $(-1, 1)$ and *positive* on $(0, 1)$. The fourth is *fitted*: we draw a linear model, and set the rewards so that its values are exactly the optimal ones, $Q^*$.
#
# If a problem has several stable or several unstable solutions, the survey draws one of each at random. It also makes a third comparison: which of the two is closer to $Q^*$, by the root-mean-square difference over every state and action.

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


figure, axes = views.panels(3, height=4.0, sharey=True)
titles = {
    "lower": "Lower values: usually",
    "closer": "Closer to Q*: it depends",
    "better": "Better policy: about half",
}
for ax, (measure, title) in zip(axes, titles.items(), strict=True):
    intervals = {setting(arm): shares[arm][measure] for arm in shares}
    views.draw_intervals(
        ax, intervals, zero=False, title=title, xlabel="share of pairs"
    )
    ax.axvline(0.5, color=style.GREY, linewidth=0.8)
    ax.set(xlim=(0, 1.05), xticks=[0, 0.5, 1], xticklabels=["0%", "50%", "100%"])
axes[0].set_ylabel("features, rewards")
figure.suptitle("The stable solution, compared with the unstable one", size=11)
views.show(
    figure,
    "In every setting the stable solution has the lower values in over three quarters of the pairs. The share in which it is closer to the optimal values varies widely. The share in which its policy is better is always near a half.",
)

# %% [markdown]
# <a id="fig-survey"></a>
# **The survey's three comparisons,** with 95% confidence intervals. One of the 16 settings is missing: with one feature, positive rewards never gave a pair.

# %% [markdown]
# - **In these small linear models, the implicit bias is towards low values.** The stable solution is the lower one in every pair with one feature, and in 77% to 95% of the pairs with two or four.
# - **Lower values are not always more accurate.** With negative rewards, as in Yin et al., the stable solution is closer to $Q^*$ in 59% to 68% of the pairs. With mixed rewards it is closer in only 13% to 47%.
# - **The stable solution has the better policy about half of the time:** in 48% to 55% of the pairs.
# - **The implicit bias helps against impossible values only when the rewards are negative.** Call a solution impossible if it gives some transition of the batch a value that the range of the rewards rules out. With negative rewards, over 85% of the unstable solutions are impossible, against 44% to 87% of the stable ones. With the other rewards, the two shares are within 20 percentage points of each other.
#
# We have no such count for networks, and the two networks of Part I disagree. When the small network of Chapter 5 left its saddle, its values fell. When Chapter 6's network left its solution in the grid world, they *rose*: $V(s_1)$ went from 0.64 to 2.22.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def span(measure, words=""):
    """The least and the greatest percentage, over the arms whose names hold words."""
    means = [shares[arm][measure].mean for arm in shares if words in arm]
    return round(100 * min(means)), round(100 * max(means))


every = [fixed_points(problem.batch, gamma) for problem in problems]
assert max(point.loss for points in every for point in points) < 1e-12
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

# %% [markdown] tags=["fold"]
# ### The survey's numbers

# %% [markdown]
# For each setting, these tables give the number of problems that have a pair of solutions, and the percentages plotted in [the survey's figure](#fig-survey), with their 95% confidence intervals.


# %% tags=["hide-input"]
def percent(arm, measure):
    if arm not in shares:
        return "–"
    share = shares[arm][measure]
    return f"{100 * share.mean:.0f} ({100 * share.low:.0f} to {100 * share.high:.0f})"


views.table(
    ["features, rewards", "pairs", "lower values, %"],
    [(setting(arm), len(pairs[arm]["level"]), percent(arm, "lower")) for arm in arms],
)

# %% tags=["hide-input"]
views.table(
    ["features, rewards", "closer to Q*, %", "better policy, %"],
    [(setting(arm), percent(arm, "closer"), percent(arm, "better")) for arm in shares],
)

# %% [markdown]
# ## Why the stable solution has lower values
#
# The cause is the $\max$ in the target. We can prove this for one positive feature, with any number of actions, and any batch that tries each of them. Such a batch may have too many transitions to fit exactly. So we work with fixed points, and call one *isolated* if no others lie arbitrarily near it.
#
# Let $m = \max_a \theta(a)$. Every target is $r + \gamma \phi(s') m$, so it depends on $\theta$ only through $m$. Treat $m$ as a constant, and fit each action's parameter to its targets by least squares. The fit is linear in $m$. With sums over the transitions that take action $a$, it is
#
# $$
# \begin{aligned}
# \theta(a) &= b_a + c_a m, \\
# b_a &= \frac{\sum \phi(s)\, r}{\sum \phi(s)^2}, \\
# c_a &= \frac{\gamma \sum \phi(s)\, \phi(s')}{\sum \phi(s)^2} \ge 0 .
# \end{aligned}
# $$
#
# At a fixed point every parameter equals its fit, so the largest fit must be $m$ itself:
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
# The slope of $f$ decides which fixed points are stable. The force moves each parameter towards its fit. The greedy action's parameter is $m$, so its force is a positive multiple of $b_a + (c_a - 1) m$. The other parameters appear in no target, so the Jacobian is triangular, as in [Chapter 3](03_saddles.ipynb). Only one of its eigenvalues can be positive, and that has the sign of $c_a - 1$. So a fixed point is stable if the slope of $f$ there, $c_a$, is below 1.
#
# <a id="thm-lower-solution"></a>
#
# > **Proposition (the lower fixed point is the stable one).** With one positive feature, there are at most two isolated fixed points. If there are two, and no actions tie at either, then one is stable and one is unstable, and the stable one has no higher value for any state or action.
#
# *Proof.* A maximum of linear functions is convex, so $f(m) - m$ has at most two isolated zeros. If it has two, it is decreasing at the first and increasing at the second. So the slope of $f$ is below 1 at the smaller $m$, which is stable, and above 1 at the larger, which is unstable. And no $\theta(a) = b_a + c_a m$ decreases with $m$. ∎
#
# If the target used a minimum, $f$ would be concave, and the higher fixed point would be the stable one.
#
# ### With more features
#
# The survey shows that the proposition fails with more features, but part of the argument survives. Take any two solutions, $\theta_A$ and $\theta_B$. At $\theta_B$, each target uses the best action at its next state. So it is at least as large as it would be with $\theta_A$'s greedy action there. Call the excess that transition's *bonus*. Then **$\theta_B$ is what we would learn for $\theta_A$'s policy, if each reward were raised by its bonus.** The same is true with $A$ and $B$ exchanged.
#
# If higher rewards always gave higher values, each solution would lie above the other, which is impossible. So at one of them, raising some reward must *lower* the mean value. With one feature, that happens at the unstable solution, where $c_a > 1$, so that $m = b_a / (1 - c_a)$ falls as the rewards raise $b_a$.
#
# Is it also the unstable one with two features? As a rough test, we raise all the rewards of the batch by the same small amount, and see which way each solution moves. We use the pairs that we drew above.

# %% tags=["hide-input"]
from dataclasses import replace

from rlbias_core.value import linear_force


def rises_with_the_rewards(problem, theta):
    """Higher rewards add to the force, and the solution moves to cancel that."""
    richer = replace(problem.mdp, rewards=problem.mdp.rewards + 1)
    added = linear_force(replace(problem, mdp=richer).batch, gamma)(theta)
    force = linear_force(problem.batch, gamma)
    jacobian = force(theta + 1e-7 * np.eye(4)).T / 1e-7
    move = np.linalg.solve(-jacobian, added)
    return mean_value(problem, move) > 0


at_stable = []
at_unstable = []
for problem, stable, unstable in with_both:
    at_stable.append(rises_with_the_rewards(problem, stable))
    at_unstable.append(rises_with_the_rewards(problem, unstable))
print(f"The values rise at {proportion(at_stable):.0%} of the stable solutions,")
print(f"and at {proportion(at_unstable):.0%} of the unstable ones.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.mean(at_stable) > 0.85 and np.mean(at_unstable) < 0.6

# %% [markdown]
# At a stable solution, higher rewards nearly always give higher values. That is consistent with the other solution lying above it, although the actual bonuses differ between transitions. At an unstable solution the values can move either way.
#
# ## Why its policy is no better
#
# Stability depends only on the Jacobian, and the Jacobian depends only on the features of the batch's states and next states, and on the greedy actions. **The rewards do not appear in it.** They decide where a policy's solution lies, and whether that policy is greedy there, but not whether the solution is stable.
#
# So the $\max$ links stability to how high the values are, but nothing links stability to how good the policy is. A policy's return also depends on rewards outside the batch. We could change those at will, without moving any solution.
#
# With the three uniform kinds of reward there is also a simpler reason. Random features cannot represent $Q^*$, so neither solution has a good policy. The fitted rewards are the fair test, because there $Q^*$ is always one of the solutions, and the semi-gradient only has to prefer it.
#
# For the survey's pairs, the table gives the policies' mean **normalised return**, which is 0 for acting at random and 1 for acting optimally. It also gives the share of the pairs in which a solution is $Q^*$. Each entry has the stable solution first, and then the unstable one.

# %% tags=["hide-input"]
normalised_returns = {}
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
    normalised_returns[arm] = (
        (pairs[arm]["earned"] - aimless) / (best - aimless)
    ).mean(0)
    is_optimal[arm] = (pairs[arm]["error"] < 1e-6).mean(0)
    return_cell = "{:.2f}, {:.2f}".format(*normalised_returns[arm])
    optimal_cell = "{:.0%}, {:.0%}".format(*is_optimal[arm])
    rows.append((setting(arm), return_cell, optimal_cell))
views.table(["features, rewards", "normalised return", "share that is Q*"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.abs(normalised_returns["2 features, negative rewards"]).max() < 0.05
assert all(is_optimal[arm][1] > 1 / 3 for arm in is_optimal if "fitted" in arm)
assert np.allclose(is_optimal["4 features, fitted rewards"], [0.51, 0.37], atol=0.005)
assert shares["4 features, fitted rewards"]["better"].low > 0.5
with_one = shares["1 feature, fitted rewards"]["better"]
assert with_one.low < 0.5 < with_one.high

# %% [markdown]
# With fitted rewards, **the unstable solution is $Q^*$ itself in over a third of the pairs.** (The two shares sum to less than 100% where $Q^*$ is a third solution.) With two or four positive features the stable solution has a slight advantage, which we have not explained. With one, the solution that is not $Q^*$ takes the wrong action everywhere, so the mean return is low.
#
# With one feature, the probability that $Q^*$ is the unstable one of a pair is exactly a half. Two solutions need one action with $c_a < 1$ and one with $c_a > 1$. That condition is also sufficient, since $f(m) - m$ is then positive for large $|m|$, and $Q^*$ gives one of its zeros. The condition involves only the features and the next states, and we drew $Q^*$ independently of them. So its greedy action is equally likely to be either one.
#
# ## The smallest example
#
# The *toll gate* is a problem with two states, in which the implicit bias works against $Q^*$. Every episode starts in $s_1$. The agent can stop there with no reward, or pay a toll of 0.8 to reach $s_2$, where it can collect a reward of 2.

# %% tags=["hide-input"]
s1, s2 = "s₁\nφ = 1", "s₂\nφ = 2"
ends = {"end": (0, -1.7), " end ": (2.5, -1.7), "  end  ": (4.8, 0)}
below_s1, below_s2, prize = ends
views.show(
    views.mdp_diagram(
        {s1: (0, 0), s2: (2.5, 0)} | ends,
        [(s1, below_s1, "a₁: r = 0"), (s2, below_s2, "a₁: r = 0")],
        dashed=[(s1, s2, "a₂\nr = −0.8"), (s2, prize, "a₂\nr = 2")],
        terminal=ends,
    ),
    "In either state, the first action ends the episode with no reward. The second leads from the first state to the second with reward minus 0.8, and from there ends the episode with reward 2.",
)

# %% [markdown]
# <a id="fig-toll-gate-mdp"></a>
# **The toll gate,** with each state's feature $\phi$ and each transition's reward $r$. The batch holds only the two transitions out of $s_1$.

# %% [markdown]
# Paying the toll is optimal: with $\gamma = 0.9$, its return is $-0.8 + 0.9 \times 2 = 1$. The model $Q(s, a) = \phi(s)\, \theta(a)$ can represent $Q^*$ exactly, with $\theta = (0, 1)$.
#
# The batch's two targets are $0$ and $-0.8 + 0.9 \times 2m$. So [the equation for a fixed point](#eq-max-map) has $f(m) = \max(0, -0.8 + 1.8 m)$, and is satisfied by $m = 0$ and $m = 1$. Both are solutions, and $m = 1$ is $Q^*$. By [the proposition](#thm-lower-solution), only the lower one is stable.

# %%
gate = survey.toll_gate()
for point in fixed_points(gate.batch, gamma):
    optimal = np.allclose(gate.values(point.theta), gate.optimal)
    true_return = gate.earned(point.theta)
    print(
        f"{point.kind}: its policy's return is {true_return:.0f}. Is it Q*? {optimal}"
    )

# %% tags=["hide-input"]
from rlbias_core.landscape import Grid

figure, (left, right) = views.panels(2, height=4.1)
m = np.linspace(-0.7, 1.6, 231)
left.plot(m, np.maximum(0, -0.8 + 1.8 * m), color=style.INK)
left.plot(m, m, "--", color=style.GREY)
style.label_at(left, (1.45, 1.8), "f(m)", (-20, 0))
style.label_at(left, (-0.5, -0.5), "f(m) = m", (30, -4), style.GREY)
for height, colour, name in zip(
    (0, 1),
    style.SOLUTION,
    ("slope 0: stable", "slope 1.8: Q*, a saddle"),
    strict=True,
):
    left.plot(height, height, "*", markersize=14, color=colour, mec=style.INK)
    style.label_at(left, (height, height), name, (-3 * len(name) + 8, 14))
style.finish(
    left,
    "Only the lower crossing has a slope below 1",
    xlabel="larger parameter, m",
    ylabel="larger parameter after fitting the targets, f(m)",
    box_aspect=1,
)
plane = Grid([(-2, 2), (-1.8, 2.2)], 60)
views.draw_flow(right, gate.batch, gamma, plane, "The semi-gradient leaves Q*")
style.label_at(right, (0, 1), "Q*", (16, -13))
views.show(
    figure,
    "A convex broken line crosses the diagonal at 0 and 1. In the phase portrait the optimal solution is a saddle. Streamlines below it lead to the other solution, and those above it diverge.",
)

# %% [markdown]
# <a id="fig-toll-gate"></a>
# **In the toll gate, $Q^*$ is a saddle.** Left: $f$ crosses the diagonal at the two solutions. Right: the semi-gradient's phase portrait. The Bellman loss is zero at both stars. A run that starts just below $Q^*$ converges to the solution that never pays the toll, and one just above it diverges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.value import trajectories

stable, saddle = fixed_points(gate.batch, gamma)
assert (stable.kind, saddle.kind) == ("stable", "saddle")
assert np.allclose([stable.theta, saddle.theta], [[0, -0.8], [0, 1]])
assert max(stable.loss, saddle.loss) < 1e-20
starts = [(-0.4, 0.95), (0.4, 1.05)]
paths = trajectories(gate.batch, gamma, starts, steps=2000, lr=0.01)
assert np.allclose(paths.theta[0, -1], stable.theta, atol=1e-3)
assert paths.loss[1, -1] > 1e6

# %% [markdown]
# The larger feature of $s_2$ causes the instability. If $\theta(a_2)$ is too low by $\varepsilon$, then the prediction for paying the toll is too low by $\varepsilon$, but its target is too low by $1.8\,\varepsilon$. So the update lowers $\theta(a_2)$ further.
#
# No smaller example exists. With one action, there is no other policy to prefer. With one state, every next state has the same features as the state itself. A target then moves only $\gamma$ times as far as the greedy action's prediction, so nothing is unstable.
#
# ## Do saddles persist in higher dimensions?
#
# In their Section 3.2, Yin et al. conjecture that a saddle appears in any dimension, whenever two solutions lie on opposite sides of a policy boundary. (That is a surface in parameter space on which a greedy action changes.) For linear models we can prove it, for any two such fixed points, by showing that their Jacobians' determinants have opposite signs.
#
# <a id="thm-neighbours"></a>
#
# > **Proposition (of two neighbours, one is unstable).** In a linear model, call two isolated fixed points *neighbours* if their greedy policies differ at just one next state (or at several whose features are positive multiples of each other), with no tie at either. At least one of two neighbours is unstable.
#
# *Proof.* Call the fixed points $\theta_A$ and $\theta_B$. At the disputed state, the value of $\theta_B$'s action minus that of $\theta_A$'s is a linear function of $\theta$, say $\ell^\top \theta$. Each fixed point prefers its own action, so $\ell^\top \theta_A < 0 < \ell^\top \theta_B$.
#
# Under $\theta_A$'s policy the force is $A (\theta - \theta_A)$, where $A$ is its Jacobian. Changing the disputed action adds a multiple of $\ell^\top \theta$ to some targets. So it adds $u\, \ell^\top \theta$ to the force, for some vector $u$, and the Jacobian at $\theta_B$ is $B = A + u \ell^\top$. Both Jacobians are invertible, because the fixed points are isolated. The force is zero at $\theta_B$:
#
# $$
# A (\theta_B - \theta_A) + u\, \ell^\top \theta_B = 0 .
# $$
#
# Multiply by $\ell^\top A^{-1}$, which gives $(1 + \ell^\top A^{-1} u)\, \ell^\top \theta_B = \ell^\top \theta_A$. The factor in brackets is $\det(A^{-1} B)$. (The matrix $A^{-1} B$ multiplies the vector $A^{-1} u$ by that factor, and does not change any vector orthogonal to $\ell$.) So
#
# $$
# \frac{\det B}{\det A} = \frac{\ell^\top \theta_A}{\ell^\top \theta_B} < 0 .
# $$
#
# A determinant is the product of the eigenvalues, and a complex pair contributes a positive factor. If neither Jacobian had a positive real eigenvalue, the two determinants would have the same sign. ∎
#
# With two actions, the number of parameters is even. A negative determinant then needs real eigenvalues of both signs, so that fixed point is a saddle. The other may be unstable too.
#
# The survey looked for an exception, in the problems above and in 10,000 more that the next section describes.

# %% tags=["hide-input"]
neighbours = sum(stored(arm)["neighbours"].sum() for arm in study.arms)
exceptions = sum(stored(arm)["calm_neighbours"].sum() for arm in study.arms)
surveyed = sum(len(stored(arm)["neighbours"]) for arm in study.arms)
print(f"The {surveyed:,} problems have {neighbours:,.0f} pairs of neighbours.")
print(f"Pairs in which neither fixed point is unstable: {exceptions:.0f}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert exceptions == 0 and neighbours > 8000

# %% [markdown]
# ### How common are they?
#
# [The proposition](#thm-neighbours) says when a saddle must appear, but not how often that happens, so we count. We use random MDPs with 8 states and mixed rewards. We vary the number of features, and the batch's **coverage**: which states and actions it includes. A *full* batch has both actions of every state, and any other is *partial*.
#
# For the linear model, we take the share of each problem's fixed points that are unstable, and average it over 500 problems. With more transitions than parameters, these fixed points are generally not solutions. With fewer, each policy's fixed points form a flat set, which we count as one.
#
# We cannot list a network's fixed points, so we find one as Yin et al. do. A network with 100 ReLU units starts from torch's default weights, and takes 10,000 steps of the residual gradient. If it is then at a fixed point of the semi-gradient, `stability` classifies that point. Here is a network that converges to a saddle. The argument `both=4` puts both actions of four states in the batch.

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
# Its loss is zero to within rounding error, so this saddle is a solution. When we switch to the semi-gradient, the network leaves it.

# %%
q[0].weight.data *= 1 + 1e-9  # in case the force rounds to exactly zero
after = train_q(q, batch, gamma, [Phase("semi", steps=3000, lr=0.05)])
print(f"The loss rises from {after.loss[0]:.0e} to {after.loss.max():.0e}.")

# %% [markdown]
# We picked that network from the stored study `rlbias reproduce survey-networks`. The study trains and classifies 100 networks, one seed each, for every point on the right of [the next figure](#fig-how-common).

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
    classified = verdicts[verdicts != "not a fixed point"]
    return proportion(np.isin(classified, survey.UNSTABLE))


linear = {}
neural = {}
for coverage in coverages:
    linear[coverage] = [linear_share(f"{coverage}, F = {n}") for n in features]
    neural[coverage] = [network_share(f"{coverage}, F = {n}") for n in features]

figure, axes = views.panels(2, height=3.8, sharey=True)
titles = (
    "Linear: few saddles with many features",
    "Networks: saddles persist on partial batches",
)
for ax, lines, title in zip(axes, (linear, neural), titles, strict=True):
    shifts = (0.94, 0.98, 1.02, 1.06)  # so that no bar hides another
    for name, colour, shift in zip(
        lines, (style.INK, style.GREEN, style.PURPLE, style.GREY), shifts, strict=True
    ):
        x = shift * np.array(features)
        ax.plot(x, [share.mean for share in lines[name]], color=colour, label=name)
        views.draw_estimates(ax, x, lines[name], colour)
    style.finish(ax, title, xlabel="number of features", xscale="log")
    ax.set_xticks(features, features)
    ax.minorticks_off()
axes[0].set(ylabel="share of fixed points that are unstable", ylim=(-0.01, 0.7))
axes[0].yaxis.set_major_formatter("{x:.0%}")
style.legend(axes[0], title="The batch covers", title_fontsize=8)
axes[1].get_legend().remove()
views.show(
    figure,
    "With a partial batch, the linear share peaks at about 40% and falls to nothing at 32 features, while that of networks stays between 5% and 31%. With the full batch both are near zero.",
)

# %% [markdown]
# <a id="fig-how-common"></a>
# **How common unstable fixed points are,** for four kinds of coverage. A point has 500 seeds on the left and 100 on the right, and bars are 95% confidence intervals. Of the 2,000 networks, 206 had not reached a fixed point and are left out, most of them with one feature. Another 103 are at a non-differentiable point, where `stability` cannot decide. They count as not unstable, so the shares on the right may be too low.

# %% [markdown]
# **Coverage matters most.** With the full batch, under 4% of the linear model's fixed points are unstable, and no network was found to be unstable. Of those 500 networks, 294 were stable, 69 undecided and 137 not at a fixed point; the last group includes 95 of the 100 with one feature, hence that point's long bar. Missing actions and missing states do about equal harm. Either way, some target uses a value that no transition in the batch corrects.
#
# **In the linear model, saddles become rare with many features.** On partial batches, the unstable share peaks at 39% to 45%, where there are as many parameters as transitions. With 32 features it is under 1%.
#
# The reason is that many random features give every state a feature vector of about the same norm. The norms' standard deviation is 37% of their mean with two features, and 8% with 32. A saddle needs an update to change a next state's value by more than the state's own, as the larger feature does in the toll gate, and equal norms make that harder. As a control, we took 60 problems with 32 features, and rescaled each feature vector to the norm of its first two entries. Over a tenth of their fixed points were unstable again.
#
# **In networks, saddles persist.** On these random partial batches, 5% to 31% of the networks that reach a fixed point are at a saddle, and 32 features do not remove them. So an ordinary random start can lead to a saddle. Whether it does depends on the batch: on that of Yin et al., [all of our 20 random starts](05_switching.ipynb#one-unit-a-hundred-times) converged to stable solutions.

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
assert overall["unstable"] == 0  # each unstable network is at a saddle
covered = sum((verdicts[f"{full}, F = {n}"] for n in features), Counter())
assert covered == {"stable": 294, "undecided": 69, "not a fixed point": 137}
assert verdicts[f"{full}, F = 1"]["not a fixed point"] == 95

# The features' norms, and the control.
for n, deviation in ((2, 0.37), (32, 0.08)):
    drawn = survey.random_problem(0, states=1000, features=n).features
    norms = np.linalg.norm(drawn, axis=1)
    assert abs(norms.std() / norms.mean() - deviation) < 0.01


def with_uneven_norms(seed):
    problem = survey.random_problem(seed, features=32, both=0, single=4)
    wanted = np.linalg.norm(problem.features[:, :2], axis=1)
    scale = wanted / np.linalg.norm(problem.features, axis=1)
    return replace(problem, features=problem.features * scale[:, None])


uneven = survey.census(map(with_uneven_norms, range(60)))
assert bootstrap(uneven["unstable"] / uneven["solutions"]).low > 0.1

# %% [markdown]
# ## Why the grid world's escape is not the rule
#
# In the grid world of [Chapter 6](06_grid_world.ipynb#fig-grid-world), the network escaped from its solution with the seeds of Yin et al., and with hardly any others. That problem has both of the properties that made saddles rare above. Its coverage is nearly full: the batch has every action of its states, and only 5 of its 44 transitions lead to states outside it. And every state's feature vector has exactly the same norm.
#
# If the equal norms matter, then unequal ones should bring the saddles back. So we double the features of the four states that appear in the batch only as next states, and change nothing else. The 20 pairs of seeds and the criterion for an escape are those of Chapter 6, whose runs are the control. The study is stored, and `rlbias reproduce stretched` remakes it.

# %% tags=["hide-input"]
from rlbias_core.experiments import escaped

worlds = {
    "equal norms": results.load(results.STORED / "escapes.npz")["others"],
    "four states doubled": results.load(results.STORED / "stretched.npz")["stretched"],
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
labels = [
    "at a fixed point",
    "at a saddle",
    "top eigenvalue above 0",
    "escape",
    "diverge",
]
views.table(["of 20 runs", *worlds], zip(labels, *tallies.values(), strict=True))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
world = switching.grid_world().batch
leads_inside = (world.next_states[:, None] == world.states).all(2).any(1)
assert len(world) == 44 and np.sum(~leads_inside) == 5

assert [len(runs["verdict"]) for runs in worlds.values()] == [20, 20]
assert list(tallies.values()) == [[9, 0, 2, 1, 0], [5, 5, 17, 20, 20]]
control = worlds["equal norms"]
assert not escaped(control)[control["verdict"] == "undecided"].any()
assert not escaped(control)[control["verdict"] != "not a fixed point"].any()

# %% [markdown]
# The table's first three rows describe the moment of the switch to the semi-gradient. (Only a fixed point counts as a saddle.) Of the runs that were then at a fixed point, **0 of 9** escape with equal norms, and **5 of 5** with four states doubled. Counting every run, 1 of 20 escapes against 20 of 20. So it is the grid world's inputs that make escapes rare, and not the size of its network.
#
# The four-state example escapes to a solution with lower values, and Chapter 6's run to one with higher values. These 20 runs diverge instead, which [Chapter 16](16_forecast.ipynb) shows how to predict.
#
# ## What held
#
# - **In linear models with up to four features, the semi-gradient's implicit bias is towards low values.** For one feature we proved it ([the first proposition](#thm-lower-solution)), and with more it is a tendency. It is no rule for networks: the grid world's network escapes to higher values.
# - **In those models, the implicit bias hardly favours good policies.** Where the model can represent $Q^*$ with one feature, $Q^*$ is the unstable solution of a pair exactly as often as the stable one. With four features, it is the unstable one in 37% of the pairs and the stable one in 51%.
# - **In the example of Yin et al., the implicit bias does avoid impossible values.** That depends on their negative rewards. And in their main batch, the stable solution has the worst policy.
# - **The conjecture in their Section 3.2 held** for linear models in any dimension: of two neighbouring isolated solutions, one is unstable ([the second proposition](#thm-neighbours)). For networks we showed only that saddles are common on partial batches.
# - **Our choices.** The problems are small, deterministic and our own, and features in practice are not random. We fixed the three studies' measures and seeds before they ran, after pilots on other seeds. The settings of a study share their seeds, so their results are not independent of each other.
#
# ## Exercises
#
# Each runs in a second or two.
#
# ### Exercise 1: derive
#
# Take this chapter's random MDPs, with 8 states, one positive feature and fitted rewards. The batch holds both actions of one state. Derive the probability that $Q^*$ is unstable, and check it on 1,000 problems.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# $Q^*$ is unstable if its greedy action has $c_a > 1$, which here means $\gamma\, \phi(s') > \phi(s)$. That needs $s' \ne s$, which has probability $7/8$. The two features are then independent and uniform on $(0, 1)$, so the inequality has probability $\int_0^1 \gamma x \, dx = \gamma / 2$. The answer is the product, $7\gamma / 16$.

# %%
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
# Write a function that finds the fixed points of a batch with one positive feature, and says which are stable. Use [the equation for the largest parameter](#eq-max-map). Compare it with `fixed_points` on 100 problems.

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# If action $a$ is greedy, then $m = b_a + c_a m$, so $m = b_a / (1 - c_a)$. That is a fixed point if $a$ really has the largest fit there, and it is stable if $c_a < 1$.


# %%
def solve_by_the_map(batch):
    """Return each fixed point's m, and whether it is stable, lowest first."""
    phi = batch.states[:, 0]
    next_phi = batch.next_states[:, 0]
    taken = np.eye(batch.n_actions)[batch.actions].T  # to sum by action
    b = taken @ (phi * batch.rewards) / (taken @ phi**2)
    c = gamma * taken @ (phi * next_phi) / (taken @ phi**2)
    found = []
    for action, m in enumerate(b / (1 - c)):
        if np.argmax(b + c * m) == action:
            found.append((m, c[action] < 1))
    return sorted(found)


total = 0
for seed in range(100):
    batch = survey.random_problem(seed, features=1, both=2, rewards="negative").batch
    points = fixed_points(batch, gamma)
    expected = sorted((point.theta.max(), point.kind == "stable") for point in points)
    ours = solve_by_the_map(batch)
    assert len(ours) == len(expected) and np.allclose(ours, expected)
    total += len(ours)
print(f"The two agree on all {total} fixed points.")

# %% [markdown]
# ### Exercise 3: explore
#
# Make $Q^*$ stable in the toll gate of [the diagram](#fig-toll-gate-mdp), by adding one transition out of $s_2$ to the batch. Which one must it be? What weight does it need, if the other two each have weight 1?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The target for paying the toll uses $Q(s_2, a_2)$, so add the transition that corrects that value: $a_2$ in $s_2$, with reward 2. Give it the weight $w$. Then $Q^*$ is stable if the weighted sum of $\phi(s)\big(\phi(s) - \gamma\, \phi(s')\big)$, over the two transitions that take $a_2$, is positive. That sum is $-0.8 + 4w$, so we need $w > 0.2$.

# %%
from rlbias_core.mdp import Transitions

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
    print(f"With the weight {w}, the fixed points are: {', '.join(kinds[w])}.")
assert kinds == {0.19: ["stable", "saddle"], 0.21: ["stable"]}

# %% [markdown]
# ### Exercise 4: explore
#
# Does normalising the features remove the saddles? Take 200 of this chapter's problems with two features, and scale each state's feature vector to norm 1.

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# No, but it makes them rarer.


# %%
def normalised(problem):
    norms = np.linalg.norm(problem.features, axis=1, keepdims=True)
    return replace(problem, features=problem.features / norms)


before = proportion(survey.census(problems[:200])["unstable"] > 0)
after = proportion(survey.census(map(normalised, problems[:200]))["unstable"] > 0)
assert after.low > 0 and after.high < before.low
print(f"There is an unstable solution in {before:.0%} of the problems before,")
print(f"and in {after:.0%} after.")

# %% [markdown]
# ## Further reading
#
# - [Gopalan and Thoppe (2022)](https://arxiv.org/abs/2205.13617) study linear Q-learning that gathers its own data. They find that it too can settle on a poor policy, and give a problem in which it always finds the worst.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) show that, on a finite batch, infinitely many wrong value functions can have no Bellman error. So the loss alone cannot choose between solutions.
# - [Lu et al. (2018)](https://papers.neurips.cc/paper_files/paper/2018/hash/5fd0245f6c9ddbdf3eff0f505975b6a7-Abstract.html) find another problem with the $\max$: the targets may use a set of actions that no greedy policy of the model could take together.
