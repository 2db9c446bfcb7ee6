# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Conclusion: one bias, twice
#
# We began with two papers that seem to have little in common. One is about values and the other about policies; one finds saddles, and the other a missing factor. **What is the one thing that both describe, and what should you do about it?**
#
# ## One function
#
# In each case the parameters enter an objective twice. Write it as $f(\theta, \bar\theta)$, with a separate name for the second place. The objective that we care about is $f(\theta, \theta)$, and its gradient has a term for each place. A **semi-gradient** keeps the first, and holds $\bar\theta$ still:
#
# <a id="eq-one-bias"></a>
#
# $$
# F(\theta) = \nabla_\theta f(\theta, \bar\theta) \,\Big|_{\bar\theta = \theta} .
# $$
#
# Here are the book's two smallest examples in that form. For Q-learning it is [a state worth $w$ that leads to one worth $2w$](11_counterexamples.ipynb), and $f$ is minus the loss. For the policy gradient it is [the aliased pair of states](07_alias.ipynb#two-states-that-look-alike), and $f = \sum_s m(s) V(s)$, by [the theorem](07_alias.ipynb#thm-semi-gradient). That is the undiscounted return $J_1$, and not the $J$ that $\gamma^t$ serves; here both peak at $p = \tfrac12$.

# %%
import torch


def q_learning(w, held, gamma=0.9):
    target = gamma * 2 * held
    return -((w - target) ** 2)


def policy_gradient(p, held, gamma=0.5):
    visits = [1, (1 - gamma) * held]  # m(s₁) and m(s₂)
    values = [gamma * p * (1 - p), 1 - p]
    return visits[0] * values[0] + visits[1] * values[1]


for f, start in [(q_learning, 1.0), (policy_gradient, 0.4)]:
    theta = torch.tensor(start, requires_grad=True)
    (whole,) = torch.autograd.grad(f(theta, theta), theta)
    (semi,) = torch.autograd.grad(f(theta, theta.detach()), theta)
    print(f"{f.__name__}: gradient {whole:+.2f}, semi-gradient {semi:+.2f}")

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views

cases = [
    (q_learning, 1.0, np.linspace(-0.5, 2.2, 100), "Q-learning", "w", "−L"),
    (policy_gradient, 0.4, np.linspace(0, 1, 100), "Policy gradient", "p", "J₁"),
]
figure, axes = views.panels(2)
for ax, (f, start, x, title, xlabel, ylabel) in zip(axes, cases, strict=True):
    ax.plot(x, f(x, x), color=views.style.VERMILION, label="the objective")
    ax.plot(x, f(x, start), color=views.style.BLUE, label="with one part held still")
    ax.plot(start, f(start, start), "ko")
    views.style.finish(ax, title, xlabel=xlabel, ylabel=ylabel)
views.show(
    figure,
    "In each panel two hills cross at the present parameter. Their tops lie on opposite sides of it.",
)

# %% [markdown]
# <a id="fig-one-bias"></a>
# **The objective's hill, and the one that we climb.** They meet at the present parameter (dot), and here slope opposite ways. After each step the blue hill is drawn afresh through the new point, so the update chases a top that moves.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.mdp import Transitions
from rlbias_core.policy import exact_gradient, exact_return
from rlbias_core.problems import alias
from rlbias_core.value import linear_force


def slope(f, at, release=0.0, **settings):
    """Differentiate f, with a share `release` of the held part's slope let through."""
    theta = torch.tensor(at, dtype=torch.float64, requires_grad=True)
    held = release * theta + (1 - release) * theta.detach()
    return torch.autograd.grad(f(theta, held, **settings), theta)[0].item()


batch = Transitions([1.0], [0], [0.0], [2.0], [False])
assert np.allclose(slope(q_learning, 1.0), linear_force(batch, 0.9)([1.0]))
assert np.allclose(
    slope(q_learning, 1.0, 1), linear_force(batch, 0.9, "residual")([1.0])
)

example = alias.corridor(0.5)
given = (example.mdp, example.policy, 0.4)
assert np.isclose(slope(policy_gradient, 0.4), exact_gradient(*given, "uniform"))
assert np.isclose(policy_gradient(0.4, 0.4), exact_return(*given, gamma=1))

assert slope(q_learning, 1.0) > 0 > slope(q_learning, 1.0, 1)
assert slope(policy_gradient, 0.4) < 0 < slope(policy_gradient, 0.4, 1)

# %% [markdown]
# With two parameters or more, such a force in general has a curl, so it is the gradient of nothing. No loss can explain it, and we used other tools: eigenvalues near a resting point, and a landscape or a time of escape further off.
#
# ## What each holds still, and when that matters
#
# | | Q-learning | The policy gradient |
# |---|---|---|
# | The objective | The Bellman loss | The undiscounted return |
# | What is differentiated | The prediction | The states' discounted values |
# | What is held still | The target | The visits |
# | The dropped term has the factor | $\gamma$ | $1 - \gamma$ |
# | Why we drop it | With random transitions, the full gradient [finds the wrong values](11_counterexamples.ipynb#what-the-residual-gradient-gets-wrong) | Each alternative is noisier: undiscounted returns, or the weights $\gamma^t$ |
# | What changes | The solutions stay, but some [stop attracting](03_saddles.ipynb#which-one-attracts) | The resting point [moves](07_alias.ipynb#two-states-that-look-alike) |
# | It matters when states share parameters, and | the batch leaves [a target unchecked](01_bellman_loss.ipynb#the-deadly-triad) | states that look alike are [a horizon apart](07_alias.ipynb#a-long-corridor), and need different actions |
# | At worst | The values diverge | It finds [the worst policy](07_alias.ipynb#the-worst-case) |
#
# In a table, where each state has parameters of its own, neither does harm. **Both biases need shared parameters,** through which an update meant for one state reaches another.
#
# They are not equally pressing. Q-learning's was easy to provoke: saddles are common on partial batches, and so was divergence among our small agents. Nor is it a helpful bias. Of two solutions it tends to keep the one with lower values, and that is [the better policy only about half of the time](13_good.ipynb#thousands-of-problems).
#
# The policy gradient's can cost over half of the *discounted* return in tasks that we built for it. It did so [even with PPO](15_ppo.ipynb#where-the-bias-binds), though there it raised the undiscounted return. On standard tasks we found no gain from correcting it, once [the size of the step](09_corrections.ipynb#bias-or-step-size) was matched. Those studies are small, and leave room for a cost: [on Reacher](10_tasks.ipynb#performance) up to 10, where training gains over 30.
#
# ## What to do
#
# **If you learn values,**
#
# 1. Know the largest value that your rewards allow, and watch for $Q$ to pass it. A falling loss is no proof of health.
# 2. Log the [forecast](14_forecast.ipynb) as you train. It sees about 3,000 steps ahead, so keep looking.
# 3. If it rings, weaken a part of the triad, and rerun for long enough: a change may only delay it. Give the batch rows that check its targets, or put less weight on the target, by $n$-step returns or a smaller $\gamma$. LayerNorm kept nearly all of our agents in range.
#
# **If you learn a policy,**
#
# 1. Decide which return you want. The weights $\gamma^t$ serve the discounted one, which is often not the one that you report.
# 2. [Leave $\gamma^t$ out by default](15_ppo.ipynb#should-you-change-your-ppo). Suspect the bias when episodes outlast the horizon and early and late states look alike. Then first try to tell them apart, for instance by adding the time to the observation.
# 3. When you test a correction, match the size of the step, and use enough seeds for the effect that you hope to see.
#
# [Chapter 16](16_your_agent.ipynb) shows the calls for both.
#
# ## What we do not know
#
# Our networks are small and our runs short, and none of them sees images. The landscapes have two dimensions. We have no proof of where a network's saddles lie, and no early sign of slow divergence. And an actor–critic makes both semi-gradients at once, each feeding the other. We studied them one at a time.
#
# ## Exercises
#
# Each runs in under a second.
#
# **1. Derive.** Find the semi-gradient of each example above as a function of $\gamma$. For which discounts does Q-learning's resting point attract? For which is the policy gradient's at the best policy, $p = \tfrac12$? Can one $\gamma$ mend both?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
# Q-learning: F = −2 (1 − 2γ) w, so w = 0 attracts only if γ < ½.
# The policy gradient: F = γ (1 − 2p) − (1 − γ) p, which is zero at p = γ / (1 + γ).
# That nears ½ only as γ nears 1. So the two ask for opposite things.
for gamma in (0.3, 0.6, 0.99):
    rest = gamma / (1 + gamma)
    assert np.isclose(slope(q_learning, 1.0, gamma=gamma), -2 * (1 - 2 * gamma))
    assert np.isclose(slope(policy_gradient, rest, gamma=gamma), 0)
    print(f"γ = {gamma}: w = 0 attracts: {gamma < 0.5}; p rests at {rest:.3f}")

# %% [markdown]
# **2. Implement.** Write an update that lies between the two: let a share $c$ of the held part's slope through. How large must $c$ be for $w = 0$ to attract at $\gamma = 0.9$?


# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
def blended(f, theta, c):
    held = c * theta + (1 - c) * theta.detach()  # θ's value, with c times its slope
    return torch.autograd.grad(f(theta, held), theta)[0]


# The force is −2 (1 − 2γ) (1 − 2γc) w, which changes sign at c = 1 / 2γ.
w = torch.tensor(1.0, requires_grad=True)
least = 1 / (2 * 0.9)
assert blended(q_learning, w, least - 0.01) > 0 > blended(q_learning, w, least + 0.01)
print(f"More than {least:.2f}.")

# %% [markdown]
# **3. Explore.** A target network holds the target still for many steps, and an epoch of policy training does the same for the visits. In each example, climb the blue hill all the way to its top before drawing it again. Does holding still for longer remove the bias?

# %% mystnb={"code_prompt_hide": "Hide solution", "code_prompt_show": "Show solution"} tags=["hide-cell"]
from scipy.optimize import minimize_scalar


def climb(f, held):
    return minimize_scalar(lambda theta: -f(theta, held)).x


w = 1.0
p = 0.4
for _ in range(20):
    w = climb(q_learning, w)
    p = climb(policy_gradient, p)
assert np.isclose(w, 1.8**20) and np.isclose(p, 1 / 3, atol=1e-4)
print(f"No. After 20 rounds w has grown to {w:,.0f}, and p rests at {p:.3f}.")

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) treat the two halves of this book in their chapters 11 and 13.
# - [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) and [Pan et al. (2023)](https://arxiv.org/abs/2301.08442) are short, and you now have all that you need to read them. Keep the [replication report](replication.md) and the [errata](errata.md) beside you.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) ask of the policy gradient the question that this book asks of both updates: is it a gradient?
