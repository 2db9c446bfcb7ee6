# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Classic counterexamples
#
# [The last chapter](11_convergence.ipynb) showed why on-policy data keep TD stable. Long before these landscapes, a few tiny problems showed that the semi-gradient can diverge. They are collected by [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), chapter 11, and we take their forms and names from there.
# Their answers are known, so they make a good first test of a tool for unknown ones. **Given only a network and a batch, can one call say that training will diverge, and which transitions are to blame?**

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.problems import counterexamples
from rlbias_core.value import Phase, train_q

TITLES = {"semi": "semi-gradient", "residual": "residual gradient"}
last_w8 = {}
last_values = {}
figure, axes = views.panels(2)
for ax, (method, title) in zip(axes, TITLES.items(), strict=True):
    star = counterexamples.baird()
    run = train_q(
        star.q,
        star.batch,
        star.gamma,
        [Phase(method, steps=1000, lr=0.005)],
        watch=lambda q: q.weight[0].tolist(),
        watch_every=10,
    )
    last_w8[method] = star.q.weight[0, 7].item()
    last_values[method] = run.values[-1]
    lines = {
        "w₁ to w₆": run.watched[:, 0],
        "w₇": run.watched[:, 6],
        "w₈": run.watched[:, 7],
    }
    views.curves(
        ax, run.watched_steps, lines, title=title, xlabel="step", ylabel="weight"
    )
views.show(
    figure,
    "Under the semi-gradient the weights grow without bound. Under the residual gradient they settle.",
)

# %% [markdown]
# <a id="fig-star-runs"></a>
# **Baird's star.** A linear model with eight weights learns the values of seven states. Every reward is zero, so zero weights would be perfect. They start at $(1, 1, 1, 1, 1, 1, 10, 1)$. The semi-gradient runs away all the same (left). The residual gradient stays bounded (right), but is slow: these weights look settled, yet they give every state a value near 2, and not 0.

# %% [markdown]
# ## The triad in one matrix
#
# [Chapter 1](01_bellman_loss.ipynb#the-deadly-triad) named the deadly triad: function approximation, bootstrapping and off-policy data. The examples here are small enough to show where each of the three enters.
#
# Each has one action, so there is no maximum and no kink, and $Q$ is just the value of a state. The model is linear, $Q(s) = \phi(s)^\top w$, where we follow Sutton and Barto in writing $w$ for the parameters. We call a transition a *row*, and let rows count unequally in the loss. Row $i$ of the batch leads from a state with features $\phi_i$ to one with features $\phi_i'$, and has the share $\mu_i$ of the batch's weight. Its error is $\delta_i = (\phi_i - \gamma \phi_i')^\top w - r_i$. So the semi-gradient of [Chapter 1's formula](01_bellman_loss.ipynb#eq-semi-gradient), $F = -2 \sum_i \mu_i \delta_i \phi_i$, has the same Jacobian everywhere:
#
# <a id="eq-triad"></a>
#
# $$
# A = 2 \sum_i \mu_i\, \phi_i\, (\gamma \phi_i' - \phi_i)^\top .
# $$
#
# Small steps diverge if $A$ has an eigenvalue with a positive real part. Each member of the triad is one part of it.
#
# | Member | In the matrix | Without it |
# |---|---|---|
# | Function approximation | The features $\phi$ of different states overlap | A step on one state moves no other |
# | Bootstrapping | The term $\gamma \phi'$ | The update is regression on fixed targets |
# | Off-policy data | The shares $\mu$ are not how often the states are reached | A state that is often a target is often corrected |
#
# We first meet the three together, in the smallest case. Then we take each away in turn. Last, we try two remedies that keep all three: fitting the targets exactly, and the residual gradient. [Chapter 15](15_cures.ipynb) has the others.
#
# Sutton and Barto descend $\tfrac12\delta^2$ with a step $\alpha$, and we descend $\delta^2$. So our rate is $\eta = \alpha / 2$, and our eigenvalues are twice theirs.
#
# ## From $w$ to $2w$
#
# One transition leads from a state with value $w$ to one with value $2w$, and pays nothing. The whole triad is there. The two states share a weight; the second gives the first its target; and the batch has no row for the second, though the transition always reaches it.
#
# With $\phi = 1$ and $\phi' = 2$, [the Jacobian](#eq-triad) is the number $A = 2(2\gamma - 1)$, and a step multiplies $w$ by $1 + \alpha(2\gamma - 1)$. For $\gamma > \tfrac12$, raising the prediction raises the target by more. `stability` should say the same at the solution, $w = 0$:

# %%
from rlbias_core.problems import counterexamples
from rlbias_core.value import linear_q, stability

batch = counterexamples.w_to_2w().batch
solution = linear_q(batch, [0])
for gamma in (0.4, 0.5, 0.9):
    verdict = stability(solution, batch, gamma).verdict
    print(f"γ = {gamma}: A = {2 * (2 * gamma - 1):+.1f}, and the verdict is {verdict}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
for gamma, verdict in ((0.4, "stable"), (0.5, "marginal"), (0.9, "unstable")):
    judged = stability(solution, batch, gamma)
    assert judged.verdict == verdict
    assert np.allclose(judged.eigenvalues, 2 * (2 * gamma - 1))

# %% [markdown]
# This is the saddle of [Chapter 3](03_saddles.ipynb) with everything else stripped away: a state is updated, and the larger state that it leads to is not.
#
# ## Baird's star
#
# Is it enough, then, to give every state a row? The star of [Baird (1995)](https://doi.org/10.1016/B978-1-55860-377-6.50013-X) shows that it is not. Six outer states have the values $2w_i + w_8$, and a seventh has $w_7 + 2w_8$. The batch holds one transition from each, and all lead to the seventh; $\gamma = 0.99$. Now *every* state is updated. But the data are still off-policy: the seventh state is every row's target, and it has only a seventh of the weight.
#
# We write out [the Jacobian](#eq-triad), and look for eigenvalues above zero.

# %%
star = counterexamples.baird()
own = star.batch.states  # φ, one row for each transition
ahead = star.batch.next_states  # φ′

jacobian = 2 / 7 * own.T @ (star.gamma * ahead - own)
rates = np.linalg.eigvals(jacobian).real
print("Growing modes:", rates[rates > 1e-9].round(4))

# %% [markdown]
# Two modes grow. `diagnose_q` finds them for any network, with no matrix from us. We ask it for a report at the perfect solution, $w = 0$.

# %%
from rlbias_core.diagnose import diagnose_q

perfect = linear_q(star.batch, np.zeros(8))
report = diagnose_q(perfect, star.batch, star.gamma)
report

# %% [markdown]
# <a id="fig-star-report"></a>
# **The report on Baird's star.** Its forecast is the subject of [Chapter 16](16_forecast.ipynb). Left: on the plane of the two leading modes, the force leads away from the solution, and the lowest ground is at the edges. Other modes decay, so as a whole it is a saddle. Nothing leaves the plane, because the force is linear and the plane is spanned by modes. Right: each row's part in the top eigenvalue. Rows are counted from 0, so the seventh state's is row 6.

# %% [markdown]
# ### Which rows are to blame?
#
# Let $v$ be the leading mode, of unit length. Then $Av = \lambda v$, so its rate of growth is $\lambda = v^\top A v$. Now $A$ is a sum over rows, so the rate is too. Write $\Delta Q(s) = \phi(s)^\top v$ for the change in a value along $v$. With $N$ rows of equal weight, row $i$ gives
#
# <a id="eq-row-growth"></a>
#
# $$
# \frac{2}{N} \big( \gamma\, \Delta Q(s'_i) - \Delta Q(s_i) \big)\, \Delta Q(s_i) .
# $$
#
# These are the bars of [the report](#fig-star-report). **A row drives the mode when its target moves further than its prediction, in the same direction.** The six outer rows do, and all by the same amount. The seventh is its own target, so it pulls back, but it is outvoted.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert report.stability.verdict == "saddle" and report.leak < 1e-9
leading = report.stability.eigenvalues[:2]
assert np.allclose(leading / 2, [0.23925, 0.02218], atol=1e-5)
assert np.allclose(np.sort(rates[rates > 1e-9])[::-1], leading)
assert report.drivers.tolist() == [0, 1, 2, 3, 4, 5]
assert np.allclose(report.growth[:6], report.growth[0]) and report.growth[6] < 0
assert round(last_w8["semi"], 3) == 335.001  # in the chapter's first figure
assert np.allclose(last_values["residual"], 2, atol=0.1)

# %% [markdown]
# ### Take one member away
#
# If the triad is the cause, then removing any one member should cure the star. We try each.
#
# - **No function approximation.** Give each state a weight of its own, as in a table.
# - **No bootstrapping.** Use the true return as the target. Here that is 0, which is the target that $\gamma = 0$ gives.
# - **No off-policy data.** Weight the states as the transitions visit them. They lead to the seventh and stay there, so only its row is left.

# %%
from dataclasses import replace

one_hot = np.eye(7)
tabular = replace(star.batch, states=one_hot, next_states=one_hot[[6] * 7])
on_policy = replace(star.batch, weights=[0, 0, 0, 0, 0, 0, 1])

cases = {
    "the whole triad": stability(perfect, star.batch, star.gamma),
    "a table": stability(linear_q(tabular, np.zeros(7)), tabular, star.gamma),
    "true returns": stability(perfect, star.batch, gamma=0),
    "on-policy data": stability(perfect, on_policy, star.gamma),
}
for name, case in cases.items():
    print(f"With {name}: {case.verdict}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [case.verdict for case in cases.values()] == ["saddle"] + ["stable"] * 3

# %% [markdown]
# Any two of the three are harmless here. But each cure has a price. A table cannot generalise, true returns need whole episodes, and on-policy data rule out a replay buffer. So it is natural to keep all three, and change the update.
#
# ## Tsitsiklis and Van Roy
#
# Perhaps small steps are the trouble, and we should fit the targets exactly before moving them. That is the limit of a slow *target network*: a frozen copy $\bar\theta$ that supplies the targets, and is refreshed only now and then. Take $w \to 2w$ again, and give the second state a row of equal weight: it stays put with probability $1 - \varepsilon$, and otherwise the episode ends.
#
# Hold the targets at the present $w$. The first state has the feature 1 and the target $2\gamma w$. The second has the feature 2 and the mean target $2\gamma(1 - \varepsilon) w$. Least squares gives the new weight as the sum of feature times target, over the sum of the squared features:
#
# <a id="eq-exact-fit"></a>
#
# $$
# \begin{aligned}
# w_\text{new} &= \frac{1 \cdot 2\gamma w + 2 \cdot 2\gamma(1 - \varepsilon) w}{1^2 + 2^2} \\
# &= \frac{\gamma(6 - 4\varepsilon)}{5}\, w .
# \end{aligned}
# $$
#
# Here is that fit, on the package's batch, from $w = 1$. That batch splits the second state's row in two, staying and ending, so its shares are $\tfrac12$, $(1 - \varepsilon) / 2$ and $\varepsilon / 2$. Beside it is the semi-gradient's eigenvalue, from `spectrum`.

# %%
from rlbias_core.value import spectrum

example = counterexamples.tsitsiklis_van_roy(gamma=0.9, epsilon=0.05)
batch = example.batch

features = batch.states[:, 0]
targets = example.gamma * batch.next_states[:, 0] * ~batch.terminated
factor = batch.weights @ (features * targets) / (batch.weights @ features**2)
print(f"Each exact fit multiplies w by {factor:.3f}.")

rate = spectrum(example.q, batch, example.gamma)[0].real
print(f"The semi-gradient's eigenvalue is {rate:+.2f}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.isclose(factor, 0.9 * (6 - 4 * 0.05) / 5) and factor > 1
assert np.allclose(spectrum(example.q, batch, example.gamma), 5 * (factor - 1))

# %% [markdown]
# Exact fitting diverges too, and for just those $\gamma$ and $\varepsilon$ at which the semi-gradient's eigenvalue, $\gamma(6 - 4\varepsilon) - 5$, is positive. With more parameters the two conditions can differ. Here the triad is untouched: an episode spends far longer in the second state than in the first, yet the batch weighs them alike. Exercise 1 mends that.
#
# ## What the residual gradient gets wrong
#
# The residual gradient descends a loss, so it never diverges like this, even with the whole triad. Why not always use it? Because when transitions are random, and it has one sample of each, it descends the wrong loss. Sutton and Barto call that form the **naive** residual gradient. It is the one that a batch of transitions allows, and the one that we have used so far.
#
# In the *A-split*, state A leads to B or to C, with equal chances. B ends and pays 1; C ends and pays 0. With $\gamma = 1$, the true values $V$ are $(\tfrac12, 1, 0)$. The table has an entry for each state, so nothing is approximated, and the triad plays no part. We train both updates.

# %%
from rlbias_core.value import Phase, bellman_loss, train_q

values = {}
losses = {}
for method in ("semi", "residual"):
    split = counterexamples.a_split()
    run = train_q(split.q, split.batch, split.gamma, [Phase(method, 1000, lr=0.2)])
    values[method] = run.values[-1]
    losses[method] = bellman_loss(split.q, split.batch, split.gamma)

# %% tags=["hide-input"]
views.table(
    ["update", "V(A)", "V(B)", "V(C)", "loss"],
    [(method, *values[method].round(6), losses[method]) for method in values],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(values["semi"], [0.5, 1, 0])
assert np.allclose(values["residual"], [0.5, 0.75, 0.25])
assert losses["residual"] < losses["semi"]

# %% [markdown]
# The semi-gradient finds the truth. The naive residual gradient finds a lower loss and the wrong values. With one sample of each move, its loss includes [the variance of the next value](11_convergence.ipynb#it-needs-two-samples-of-each-move), and it shrinks that by pulling $V(B)$ and $V(C)$ together. The semi-gradient cannot, because it does not differentiate the target. Part I never met this, since its transitions were certain.
#
# The fault is in the sampling, and the A-split is no evidence against Baird's full algorithm. That uses *double sampling*: one draw of the next state for $\delta$, and an independent one for $\nabla \delta$. Here is the mean update, over the two ways in which one draw can fall, and over the four in which two can.

# %%
A, B, C = np.eye(3)  # each state's features


def residual_end(draws):
    V = np.zeros(3)
    for _ in range(1000):
        from_a = np.mean([(A - one) @ V * (A - other) for one, other in draws], axis=0)
        V -= 0.2 * (from_a + (V @ B - 1) * B / 2 + (V @ C) * C / 2)
    return V


naive = residual_end([(B, B), (C, C)])
double = residual_end([(B, B), (B, C), (C, B), (C, C)])
print("One draw:  V = ({:z.2f}, {:z.2f}, {:z.2f})".format(*naive))
print("Two draws: V = ({:z.2f}, {:z.2f}, {:z.2f})".format(*double))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(naive, values["residual"]) and np.allclose(double, [0.5, 1, 0])

# %% [markdown]
# With two draws it finds the true values. But only a simulator can return to a state for a second draw.
#
# ## What held
#
# - **All four known answers are reproduced.**
# - **One call finds Baird's instability**, and the rows behind it, with no training.
# - **The star needs the whole triad.** Without any one member it is stable.
# - **Neither update is safe.** When the model can hold the true values, the semi-gradient has the right fixed point, but may not stay there. The naive residual gradient is stable, but at the wrong point when transitions are random. Double sampling corrects that, where it can be had.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# Make the example of Tsitsiklis and Van Roy on-policy. An episode visits the first state once, and the second $1 / \varepsilon$ times on average. Redo [the exact fit](#eq-exact-fit) with those weights. Can it still diverge?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# Weight the second state's terms by 1/ε. A fit then multiplies w by
#     [2γ + 4γ(1 − ε)/ε] / [1 + 4/ε] = γ (4 − 2ε) / (4 + ε).
# The fraction is below 1 for every ε > 0, so w shrinks, even at γ = 1.
epsilon = 0.05
visits = np.array([1, (1 - epsilon) / epsilon, 1])  # of the batch's three rows
fitted = visits @ (features * targets) / (visits @ features**2)
assert np.isclose(fitted, 0.9 * (4 - 2 * epsilon) / (4 + epsilon)) and fitted < 1

visited = replace(example.batch, weights=visits)
assert stability(linear_q(visited, [0]), visited, 0.9).verdict == "stable"
print(f"No. Each fit multiplies w by {fitted:.3f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a function that takes a linear batch and $\gamma$, finds the leading mode, and returns each row's part in its growth, by [the formula above](#eq-row-growth). Compare it with `report.growth`.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def row_growth(batch, gamma):
    own = batch.states
    ahead = gamma * batch.next_states
    rates, modes = np.linalg.eig(2 / len(own) * own.T @ (ahead - own))
    mode = modes[:, rates.real.argmax()].real  # the star's leading mode is real
    return 2 / len(own) * (ahead @ mode - own @ mode) * (own @ mode)


parts = row_growth(star.batch, star.gamma)
assert np.allclose(parts, report.growth)
print(parts.round(4))

# %% [markdown]
# ### Exercise 3: explore
#
# The report blames the outer rows. Give the seventh row more weight, in steps of 1. What is the least that makes Baird's star stable?

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def is_stable(weight):
    batch = replace(star.batch, weights=[1] * 6 + [weight])
    return stability(perfect, batch, star.gamma).verdict == "stable"


least = next(weight for weight in range(1, 1000) if is_stable(weight))
assert least > 6 and is_stable(1000)
print(f"{least}: the batch must be close to the states that the transitions visit.")

# %% [markdown]
# ### Exercise 4: explore
#
# In the A-split, replace A's two rows by one, whose next state is the *mean* of B's and C's features. What does the residual gradient find?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from rlbias_core.mdp import Transitions

a, b, c, end = np.eye(4, 3)
averaged = Transitions(
    states=[a, b, c],
    actions=[0, 0, 0],
    rewards=[0, 1, 0],
    next_states=[(b + c) / 2, end, end],
    terminated=[False, True, True],
)
q = linear_q(averaged, [0, 0, 0])
run = train_q(q, averaged, 1, [Phase("residual", 1000, lr=0.2)])
assert np.allclose(run.values[-1, :3], [0.5, 1, 0])
print("The true values. This is the mean update of double sampling.")

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), chapter 11, is the source of these examples.
# - [van Hasselt et al. (2018)](https://arxiv.org/abs/1812.02648) ask why DQNs, which have the whole triad, so often work, and study how each part of a DQN contributes.
# - [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give a case in which a target network does help: a linear model with parameters to spare. Baird's star is one of their tests.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) give two more reasons why a small Bellman error need not mean accurate values.
