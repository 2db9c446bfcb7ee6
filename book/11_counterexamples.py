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
# Long before these landscapes, a few tiny problems showed that the semi-gradient can diverge. They are collected in Chapter 11 of Sutton and Barto's *Reinforcement Learning: An Introduction* (2018).
# Their answers are known, so they make a good first test of a tool for unknown ones. **Given only a network and a batch, can one call say that training will diverge, and which transitions are to blame?**

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.diagnose import diagnose_q
from rlbias_core.mdp import Transitions
from rlbias_core.problems import counterexamples
from rlbias_core.value import (
    Phase,
    bellman_loss,
    linear_q,
    spectrum,
    stability,
    train_q,
)

runs = {}
for method in ("semi", "residual"):
    star = counterexamples.baird()
    weights = train_q(
        star.q,
        star.batch,
        star.gamma,
        [Phase(method, 1000, 0.005)],
        watch=lambda q: q.weight[0].tolist(),
        watch_every=10,
    )
    runs[method] = weights, star.q.weight[0, 7].item()

figure, axes = views.panels(2)
for ax, (method, (run, _)) in zip(axes, runs.items(), strict=True):
    lines = {
        "w₁ to w₆": run.watched[:, 0],
        "w₇": run.watched[:, 6],
        "w₈": run.watched[:, 7],
    }
    views.curves(
        ax,
        run.watched_steps,
        lines,
        title=f"{method} gradient".replace("semi ", "semi-"),
        xlabel="step",
        ylabel="weight",
    )
views.show(
    figure,
    "Under the semi-gradient the weights grow without bound. Under the residual gradient they settle.",
)

# %% [markdown]
# **Figure 11.1.** Baird's star, in which every reward is zero and zero weights would be perfect. They start at $(1, 1, 1, 1, 1, 1, 10, 1)$. The semi-gradient runs away all the same.
#
# Each example here has one action, so there is no maximum and no kink. Sutton and Barto descend $\tfrac12\delta^2$ with a step $\alpha$, and we descend $\delta^2$. So our rate is $\eta = \alpha / 2$, and our eigenvalues are twice theirs.
#
# ## From $w$ to $2w$
#
# One transition leads from a state with value $w$ to one with value $2w$, and pays nothing. The error is $\delta = w - 2\gamma w$, and a step multiplies $w$ by $1 + \alpha(2\gamma - 1)$.
# For $\gamma > \tfrac12$, raising the prediction raises the target by more.

# %%
for gamma, verdict in ((0.4, "stable"), (0.5, "marginal"), (0.9, "unstable")):
    batch = counterexamples.w_to_2w(gamma).batch
    found = stability(linear_q(batch, [0]), batch, gamma)
    assert found.verdict == verdict and np.allclose(
        found.eigenvalues, 2 * (2 * gamma - 1)
    )
    print(f"γ = {gamma}: {found.verdict}")

# %% [markdown]
# This is the saddle of [Chapter 3](03_saddles.ipynb) with everything else stripped away: a state is updated, and the larger state that it leads to is not.
#
# ## Baird's star
#
# Six states have values $2w_i + w_8$, and a seventh has $w_7 + 2w_8$. The batch holds one transition from each, and all lead to the seventh; $\gamma = 0.99$. Now *every* state is updated. The example is `star = counterexamples.baird()`. We ask for a report at the perfect solution, $w = 0$.

# %%
report = diagnose_q(linear_q(star.batch, np.zeros(8)), star.batch, star.gamma)
report

# %% [markdown]
# **Figure 11.2.** The report. Its score and alarm are the subject of [Chapter 14](14_forecast.ipynb). On the plane of the two leading modes, the force leads away from the solution, and the lowest ground is at the edges. Other modes decay, so as a whole it is a saddle. Nothing leaves the plane, because the force is linear and the plane is spanned by modes.
#
# The bars split the top eigenvalue among the transitions. For a unit mode $v$, the rate of growth is $v^\top A v$, where $A$ is the force's Jacobian. $A$ is a sum over rows, so the rate is too. Here row $i$ gives
#
# $$
# \frac{2}{N} \big( \gamma\, \Delta Q(s'_i) - \Delta Q(s_i) \big)\, \Delta Q(s_i) ,
# $$
#
# where $\Delta Q$ is the change in a value along $v$. **A row drives the mode when its target moves further than its prediction, in the same direction.** The six outer rows do. The seventh pulls back, but it is outvoted:
# the batch visits that state a seventh of the time, though every transition ends there.

# %%
assert report.stability.verdict == "saddle" and report.leak < 1e-9
assert np.allclose(report.stability.eigenvalues[:2] / 2, [0.23925, 0.02218], atol=1e-5)
assert sorted(report.drivers) == [0, 1, 2, 3, 4, 5]
assert round(runs["semi"][1], 3) == 335.001  # w₈ at the end of Figure 11.1

# %% [markdown]
# ## Tsitsiklis and Van Roy
#
# Perhaps small steps are the trouble, and we should fit the targets exactly before moving them. That is the limit of a slow target network. Take $w \to 2w$ again, and let the second state stay put with probability $1 - \varepsilon$, and otherwise end.
# With the targets fixed at $w$, least squares gives
#
# $$
# w' = \frac{1 \cdot 2\gamma w + 2 \cdot 2\gamma(1 - \varepsilon) w}{1^2 + 2^2} = \frac{\gamma(6 - 4\varepsilon)}{5}\, w .
# $$

# %%
example = counterexamples.tsitsiklis_van_roy(gamma=0.9, epsilon=0.05)
batch, gamma = example.batch, example.gamma
x, ahead = batch.states[:, 0], batch.next_states[:, 0] * ~batch.terminated

# Least squares on fixed targets multiplies w by this.
factor = batch.weights @ (x * gamma * ahead) / (batch.weights @ x**2)
assert np.isclose(factor, gamma * (6 - 4 * 0.05) / 5) and factor > 1
assert np.allclose(spectrum(example.q, batch, gamma), 5 * (factor - 1))
print(f"Each exact fit multiplies w by {factor:.3f}.")

# %% [markdown]
# Exact fitting diverges too, and for just those $\gamma$ and $\varepsilon$ at which the semi-gradient's eigenvalue, $\gamma(6 - 4\varepsilon) - 5$, is positive. With more parameters the two conditions can differ.
#
# ## What the residual gradient gets wrong
#
# The residual gradient descends a loss, so it never diverges like this. Why not always use it? Because when transitions are random, it descends the wrong loss.
#
# In the *A-split*, state A leads to B or to C, with equal chances. B ends and pays 1; C ends and pays 0. With $\gamma = 1$, the true values are $(\tfrac12, 1, 0)$. The table has an entry for each state, so nothing is approximated.

# %%
rows = []
for method, known in (("semi", [0.5, 1, 0]), ("residual", [0.5, 0.75, 0.25])):
    split = counterexamples.a_split()
    run = train_q(split.q, split.batch, split.gamma, [Phase(method, 1000, 0.2)])
    assert np.allclose(run.values[-1], known)
    rows.append(
        [method, *run.values[-1].round(6), bellman_loss(split.q, split.batch, 1)]
    )
assert rows[1][-1] < rows[0][-1]
views.table(["update", "V(A)", "V(B)", "V(C)", "loss"], rows)

# %% [markdown]
# The semi-gradient finds the truth. The residual gradient finds a lower loss and the wrong values. The reason is that a mean square has two parts:
#
# $$
# \mathbb{E}[\delta^2 \mid s] = \big(\mathbb{E}[\delta \mid s]\big)^2 + \gamma^2 \operatorname{Var}\big(V(s') \mid s\big) ,
# $$
#
# here with a reward that $s$ fixes. We want the first part to vanish. The residual gradient also shrinks the second, by pulling $V(B)$ and $V(C)$ together. Part I never met this, because its transitions were certain.
#
# ## What held
#
# - **All four known answers are reproduced.**
# - **One call finds Baird's instability**, and the rows behind it, with no training.
# - **Neither update is safe.** When the model can hold the true values, the semi-gradient has the right fixed point, but may not stay there. The residual gradient is stable, but at the wrong point when transitions are random.
#
# ## Exercises
#
# Each runs in about a second.
#
# **1.** The report blames the outer rows. Give the seventh row more weight, in steps of 1. What is the least that makes Baird's star stable?


# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
def verdict(weight):
    b = star.batch
    rows = (b.states, b.actions, b.rewards, b.next_states, b.terminated)
    batch = Transitions(*rows, weights=[1] * 6 + [weight])
    return stability(linear_q(batch, np.zeros(8)), batch, star.gamma).verdict


least = next(weight for weight in range(1, 1000) if verdict(weight) == "stable")
assert least > 6 and verdict(1000) == "stable"
print(f"{least}: the batch must be close to the states that the transitions visit.")

# %% [markdown]
# **2.** In the A-split, replace A's two rows by one, whose next state is the *mean* of B's and C's features. What does the residual gradient find?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
a, b, c, end = np.eye(4, 3)
mean = Transitions([a, b, c], [0, 0, 0], [0, 1, 0], [(b + c) / 2, end, end], [0, 1, 1])
run = train_q(linear_q(mean, [0, 0, 0]), mean, 1, [Phase("residual", 1000, 0.2)])
assert np.allclose(run.values[-1, :3], [0.5, 1, 0])
print(
    "The true values. The variance is gone, but that took a model of the transitions."
)
