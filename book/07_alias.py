# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The missing discount and state alias
#
# Part II follows a second paper, [Pan et al. (2023)](https://arxiv.org/abs/2301.08442), and a second family of methods. A *policy gradient* method learns no table of values: it adjusts the probabilities of the actions directly, up the gradient of the return.
#
# That gradient weights the step at time $t$ by $\gamma^t$. Almost every implementation leaves the factor out, and still learns.
# The paper shows a case in which it then learns the wrong policy. **When does the missing $\gamma^t$ matter, and what does the update follow without it?**

# %% tags=["hide-input"]
import itertools

import numpy as np
from scipy.optimize import brentq

from rlbias_core import views
from rlbias_core.landscape import Grid, solve_landscape
from rlbias_core.views import explorers

explorers.alias_explorer()

# %% [markdown]
# <a id="fig-alias-explorer"></a>
# **The usual update stops short.** An agent can walk down a corridor to a reward, but cannot tell its two ends apart. The true gradient stops at the top of the hill, and the usual update before it. Shorten the corridor, or raise $\gamma$, and the gap closes.

# %% [markdown]
# ## The policy gradient theorem
#
# A policy $\pi(a \mid s)$, with parameters $\theta$, gives the probability of each action in each state. An episode starts in a state drawn from $d_0$, and we assume that it ends. We want to raise the **discounted return**
#
# $$
# J(\theta) = \mathbb{E} \sum_t \gamma^t r_t = \sum_s d_0(s)\, V(s) .
# $$
#
# Here $V(s)$ is the expected discounted return from $s$, and $q(s, a)$ will be the same after taking $a$ there. Unlike Part I's $Q$, these are no model's estimates. They are the true values of the present policy.
#
# Differentiating $J$ looks hard, because $\theta$ changes which states the agent meets, and we do not know the world's dynamics. The next theorem, of [Sutton et al. (1999)](https://papers.nips.cc/paper/1713-policy-gradient-methods-for-reinforcement-learning-with-function-approximation), says that we need only *count* the visits, and never differentiate them.
#
# <a id="thm-policy-gradient"></a>
#
# > **Theorem (the policy gradient).** Let $d_\gamma(s) = \sum_t \gamma^t \Pr(s_t = s)$ be the discounted visits to $s$. Then
# >
# > $$ \nabla J = \sum_s d_\gamma(s) \sum_a \nabla \pi(a \mid s)\, q(s, a) . $$
#
# *Proof.* A state's value is $V(s) = \sum_a \pi(a \mid s)\, q(s, a)$. The product rule gives two terms. The first, $u(s) = \sum_a \nabla \pi(a \mid s)\, q(s, a)$, is the gain from choosing better *in $s$ itself*. In the second, $q$ depends on $\theta$ only through the value of the next state. So, if $P(s, s')$ is the chance that the policy steps from $s$ to $s'$,
#
# <a id="eq-value-gradient"></a>
#
# $$
# \nabla V(s) = u(s) + \gamma \sum_{s'} P(s, s')\, \nabla V(s') .
# $$
#
# This is a Bellman equation, with $u$ in the place of the reward. So $\nabla V(s)$ is the expected discounted sum of $u$ along an episode from $s$. Averaging over the start gives $\nabla J = \mathbb{E} \sum_t \gamma^t u(s_t) = \sum_s d_\gamma(s)\, u(s)$. ∎
#
# The discount enters twice: inside $q$, and in the weight $d_\gamma$ of each state. The second has a plain reason. A better choice at time $t$ raises the return *from then on*, but $J$ is measured from time 0, and feels only $\gamma^t$ of that.
#
# ## The log-derivative trick
#
# An agent cannot sum over all states and actions. It has only the episodes that it played. But $\nabla \ln \pi = \nabla \pi / \pi$, and that turns the sum over actions into an average over the actions that the policy takes:
#
# $$
# \begin{aligned}
# u(s) &= \sum_a \pi(a \mid s)\, \nabla \ln \pi(a \mid s)\, q(s, a) \\
# &= \mathbb{E}_{a \sim \pi} \big[ q(s, a)\, \nabla \ln \pi(a \mid s) \big] .
# \end{aligned}
# $$
#
# The vector $\nabla \ln \pi(a \mid s)$ is the action's **score**: the direction that makes it more likely. We do not know $q$ either, but the return that actually followed, $G_t = r_t + \gamma r_{t+1} + \dots$, has $q(s_t, a_t)$ as its mean. So one episode gives an estimate of the gradient:
#
# <a id="eq-reinforce"></a>
#
# $$
# \nabla J = \mathbb{E} \sum_t \gamma^t\, G_t\, \nabla \ln \pi(a_t \mid s_t) .
# $$
#
# This is the REINFORCE of [Williams (1992)](https://doi.org/10.1007/BF00992696): make each action more likely, in proportion to the return that followed it. Now picture the program. It pours the steps of all its episodes into one array, and treats every row alike. The time $t$ is gone, and $\gamma^t$ with it. What the program follows is
#
# <a id="eq-biased-update"></a>
#
# $$
# F = \mathbb{E} \sum_t G_t\, \nabla \ln \pi(a_t \mid s_t) = \sum_s d_1(s)\, u(s) ,
# $$
#
# where $d_1(s) = \sum_t \Pr(s_t = s)$ counts every visit as 1. With the paper, we call $F$ the **biased** update, and $\nabla J$ the **unbiased** one. Its equations 1 to 4 give the visits and $\nabla J$.
#
# If each state has parameters of its own, the weights only set how fast each state learns, and both updates reach an optimal policy. The weights matter when states *share* parameters and want different things. Then they decide who wins.
#
# ## Baselines
#
# A sampled estimate is noisy, and much of the noise is needless. If every return is large, every action taken is pushed up hard, and learning rests on the small differences between the pushes. The cure is to subtract a **baseline** $b(s)$ from each return. It leaves the mean of either update as it was, because the probabilities sum to 1:
#
# $$
# \mathbb{E}_{a \sim \pi} \big[ b(s)\, \nabla \ln \pi(a \mid s) \big] = b(s)\, \nabla \sum_a \pi(a \mid s) = 0 .
# $$
#
# The usual choice is $b = V$. Then an action is judged by its **advantage**, $q(s, a) - V(s)$: by how much it beats the policy's average. Take one state with two actions, which pay 11 and 10, and let the parameter $p$ be the probability of the first. Then $J = 10 + p$, and the gradient is 1.

# %%
rng = np.random.default_rng(0)
p = 0.4
took_first = rng.random(100_000) < p
score = np.where(took_first, 1 / p, -1 / (1 - p))  # d ln π / dp
reward = np.where(took_first, 11, 10)

for baseline in (0, 10 + p):
    estimates = (reward - baseline) * score
    print(f"b = {baseline}: mean {estimates.mean():.2f}, spread {estimates.std():.2f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
bare = reward * score
assert abs(bare.mean() - 1) < 3 * bare.std() / np.sqrt(len(bare))
assert abs(estimates.mean() - 1) < 0.01
assert round(bare.std() / estimates.std(), -1) == 50

# %% [markdown]
# The means agree, up to sampling error, and the spread falls about fiftyfold. A baseline changes the noise and never the mean, so it cannot put back a missing $\gamma^t$.
#
# ## Two states that look alike

# %% tags=["hide-input"]
views.show(
    views.alias_diagram(),
    "From the start, one action ends the episode and the other leads to a second state. There the first action pays nothing and the second pays one.",
)

# %% [markdown]
# <a id="fig-alias-example"></a>
# **The example** (Figures 1 and 8 of Pan et al.). To be paid, the agent must take $a_1$ in $s_1$, and then $a_2$ in $s_2$.

# %% [markdown]
# Let $p$ and $p'$ be the probabilities of $a_1$ in $s_1$ and $s_2$; the paper writes $q$ for $p'$. The return is $J = \gamma p (1 - p')$, so we want $p = 1$ and $p' = 0$.
# The states are **aliased** if the policy can hardly tell them apart: $|p - p'| \le \varepsilon$. The best that it can then do is $p' = p - \varepsilon$, which leaves one parameter.
#
# Raising $p$ gains $u(s_1) = \gamma(1 - p')$ on each visit to the first state, and $u(s_2) = -1$ on each visit to the second. The first is visited once. The second has $d_1 = p$ and $d_\gamma = \gamma p$. So
#
# $$
# \begin{aligned}
# \nabla J &= \gamma(1 - p + \varepsilon) - \gamma p, \\
# F &= \gamma(1 - p + \varepsilon) - p .
# \end{aligned}
# $$
#
# The biased update hears the later state too loudly. For any finite problem, $V$ and $d$ each take one linear solve, and the two updates differ in one number. Here they are at $\gamma = \tfrac12$, $\varepsilon = 0$ and $p = 0.4$. In the code, `mdp` is the problem, a Markov decision process: `transitions[s, a, s′]` is the probability of a step, `rewards[s, a]` its reward, and `start` is $d_0$.

# %%
from rlbias_core.problems import alias

gamma = 0.5
example = alias.corridor(gamma)
mdp = example.mdp

pi = np.array([[p, 1 - p], [p, 1 - p]])  # a row for each state
P = np.einsum("sa,san->sn", pi, mdp.transitions)
V = np.linalg.solve(np.eye(2) - gamma * P, (pi * mdp.rewards).sum(1))
q = mdp.rewards + gamma * mdp.transitions @ V
u = q[:, 0] - q[:, 1]

d_gamma = np.linalg.solve(np.eye(2) - gamma * P.T, mdp.start)
d_1 = np.linalg.solve(np.eye(2) - P.T, mdp.start)
print(f"unbiased: {d_gamma @ u:+.2f}, biased: {d_1 @ u:+.2f}")

# %% [markdown]
# They point opposite ways. `exact_gradient` does this for any differentiable policy. It calls the two weightings `"discounted"` and `"uniform"`.

# %%
from rlbias_core.policy import exact_gradient

for weighting in ("discounted", "uniform"):
    update = exact_gradient(mdp, example.policy, p, weighting)
    print(f"{weighting}: {update:+.2f}")

# %% [markdown]
# Setting each update to zero gives where it stops, $p_\gamma = (1 + \varepsilon) / 2$ and $p_1 = \gamma(1 + \varepsilon) / (1 + \gamma)$. So the share of the best return that the biased update keeps is
#
# <a id="eq-kept"></a>
#
# $$
# \frac{J(p_1)}{J(p_\gamma)} = \frac{4\gamma}{(1 + \gamma)^2} .
# $$
#
# These are the paper's equations 12 to 19, and the case $\varepsilon = 0$ is its Appendix A, which it credits to Nota and Thomas. They are right, but at a usual discount the damage is slight. The paper names no $\gamma$, and notes that the loss shrinks as $\gamma$ nears 1. At 0.9 the biased policy keeps 99.7% of the return, and even at $\tfrac12$ it keeps 89%. The two states are only one step apart.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.policy import exact_return

assert np.allclose([d_gamma @ u, d_1 @ u], [0.1, -0.1])
assert np.isclose(exact_gradient(mdp, example.policy, p), d_gamma @ u)
assert np.isclose(exact_gradient(mdp, example.policy, p, "uniform"), d_1 @ u)


def rest(case, weighting, epsilon=0.0):
    """Return the p at which an update vanishes, and the return there."""
    given = (case.mdp, case.policy)
    p = brentq(lambda p: exact_gradient(*given, p, weighting), epsilon, 1, xtol=1e-13)
    return p, exact_return(*given, p)


def kept(case, epsilon=0.0):
    return rest(case, "uniform", epsilon)[1] / rest(case, "discounted", epsilon)[1]


for g, share in itertools.product([0.1, 0.5, 0.9, 0.99], [0, 0.3, 0.9]):
    eps = share * g
    case = alias.corridor(g, epsilon=eps)
    given = (case.mdp, case.policy, 0.95)
    assert np.isclose(exact_gradient(*given), g * (0.05 + eps) - g * 0.95)
    assert np.isclose(exact_gradient(*given, "uniform"), g * (0.05 + eps) - 0.95)
    p_gamma = (1 + eps) / 2
    p_1 = g * (1 + eps) / (1 + g)
    assert np.allclose(rest(case, "discounted", eps), [p_gamma, g * p_gamma**2])
    assert np.allclose(rest(case, "uniform", eps), [p_1, p_1**2])
    assert np.isclose(kept(case, eps), 4 * g / (1 + g) ** 2)

assert round(kept(alias.corridor(0.9)), 3) == 0.997
assert round(kept(example), 2) == 0.89

# %% [markdown]
# ## A long corridor
#
# Put $s_2$ at $k$ steps after $s_1$. Nothing changes in the argument, except that $\gamma^k$ takes the place of $\gamma$ in [the share that is kept](#eq-kept). At $\gamma = 0.99$:

# %% tags=["hide-input"]
shares = {k: kept(alias.corridor(0.99, length=k)) for k in (1, 20, 100, 200)}
views.table(
    ["steps between the aliased states", "share of the best return kept"],
    [(k, f"{share:.1%}") for k, share in shares.items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
for k, share in shares.items():
    assert np.isclose(share, 4 * 0.99**k / (1 + 0.99**k) ** 2)
assert round(shares[200], 2) == 0.42

# %% [markdown]
# The paper's experiments have episodes of up to 200 steps. In the extreme case, with aliased states a whole episode apart, only 42% is kept. What counts is **the time between the aliased states, against the horizon** $1 / (1 - \gamma)$.
#
# The formula needs $\varepsilon \le \gamma^k$. Past that, $p'$ reaches 0 and can fall no further. The update stops at $p = \varepsilon$, and keeps $4\varepsilon / (1 + \varepsilon)^2$. [The explorer](#fig-alias-explorer) includes both cases.
#
# ## The worst case
#
# One might hope that dropping $\gamma^t$ trades the discounted return for the undiscounted one, $J_1 = \mathbb{E} \sum_t r_t$, which is often what we care about. [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) showed that it can fail at both.
# Here is an example in their manner, with $\gamma = \tfrac12$ and one probability $p$ of $a_1$ everywhere.
#
# - In $s_1$, $a_1$ pays 1 and $a_2$ pays nothing. Both lead to $s_2$.
# - In $s_2$, $a_2$ pays 2 at once. $a_1$ pays 100 seven steps later, which is worth $100\gamma^7 \approx 0.78$.
#
# Without discounting, $a_1$ is better in both states. With it, $a_1$ gains 1 in $s_1$ and loses 1.22 in $s_2$; that loss counts half, so $a_1$ is still better. The biased update counts the loss in full.

# %% tags=["hide-input"]
worst = alias.worst_case()
given = (worst.mdp, worst.policy)
ps = np.linspace(0, 1, 11)
discounted = [exact_return(*given, p) for p in ps]
undiscounted = [exact_return(*given, p, gamma=1) for p in ps]
biased = [float(exact_gradient(*given, p, "uniform")) for p in ps]

rows = list(zip(ps, discounted, undiscounted, biased, strict=True))
views.table(["p", "discounted return", "undiscounted", "biased update"], rows[::5])

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert max(biased) < 0
assert np.argmin(discounted) == np.argmin(undiscounted) == 0

# %% [markdown]
# The biased update is negative everywhere. It drives $p$ to 0, the *worst* policy by either measure.
#
# ## The biased update is a semi-gradient
#
# So what does $F$ follow? In [Chapter 1](01_bellman_loss.ipynb) the parameters appeared twice in the loss, in the prediction and in the target, and Q-learning differentiated only the first. The same thing happens here. That insight is from [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073), who concluded that these methods are best understood as semi-gradient methods for the undiscounted return. The theorem below, with its weight $m$, is their result in our notation.
#
# <a id="thm-semi-gradient"></a>
#
# > **Theorem (the biased update is a semi-gradient; after Nota and Thomas).** Give each state the weight $m(s) = \gamma\, d_0(s) + (1 - \gamma)\, d_1(s)$. Then the undiscounted return and the biased update are
# >
# > $$ \begin{aligned} J_1 &= \sum_s m(s)\, V(s), \\ F &= \sum_s m(s)\, \nabla V(s) . \end{aligned} $$
#
# *Proof.* Write functions of the state as vectors. Every visit is either a start or a step from another visit, so $d_1^\top = d_0^\top + d_1^\top P$. Hence
#
# $$
# d_1^\top (I - \gamma P) = d_1^\top - \gamma\, (d_1 - d_0)^\top = m^\top .
# $$
#
# Multiply on the right by $V$. By Bellman's equation, $(I - \gamma P) V$ is each state's mean reward, and the visits times the rewards make $J_1$. Now multiply by $\nabla V$ instead. By [its own Bellman equation](#eq-value-gradient), $(I - \gamma P) \nabla V = u$, and $d_1^\top u$ is $F$. ∎
#
# Both $m$ and $V$ depend on $\theta$. The true gradient of $J_1$ has a term for each, and the biased update keeps one:
#
# <a id="eq-dropped-visits"></a>
#
# $$
# \nabla J_1 = F + \underbrace{(1 - \gamma) \sum_s V(s)\, \nabla d_1(s)}_{\text{dropped}} .
# $$
#
# **Q-learning holds its target still. The policy gradient holds its visits still.** It raises the value of the states that the agent now visits, and takes no account of moving those visits to better states.
#
# Did the true gradient not leave the visits alone too? Only in appearance. It is $\nabla J = \sum_s d_0(s) \nabla V(s)$, and the start $d_0$ really is a constant. The biased update counts each later visit as a fraction $1 - \gamma$ of a fresh start, and *those* starts depend on the policy.
#
# In code, the difference is once more a single `.detach()`.

# %%
import torch

transitions = torch.tensor(mdp.transitions)
rewards = torch.tensor(mdp.rewards)
d_0 = torch.tensor(mdp.start)
identity = torch.eye(2)

p = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
pi = example.policy(p)
P = torch.einsum("sa,san->sn", pi, transitions)
V = torch.linalg.solve(identity - gamma * P, (pi * rewards).sum(1))
d_1 = torch.linalg.solve(identity - P.T, d_0)
m = gamma * d_0 + (1 - gamma) * d_1

(whole,) = torch.autograd.grad(m @ V, p, retain_graph=True)
(semi,) = torch.autograd.grad(m.detach() @ V, p)
print(f"gradient of J₁: {whole:+.2f}, with the visits held still: {semi:+.2f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# Here J₁ = p (1 − p), whose slope is 1 − 2p.
assert np.isclose((m @ V).item(), 0.4 * 0.6) and np.isclose(whole, 1 - 2 * 0.4)
assert np.isclose(semi, exact_gradient(mdp, example.policy, 0.4, "uniform"))

# Both halves of the theorem again, in the worst case, with ∇V by differences.
table = worst.policy(torch.tensor(0.3, dtype=torch.float64)).numpy()
weights = 0.5 * worst.mdp.start + 0.5 * worst.mdp.visits(table, gamma=1)
step = np.array([1e-6, -1e-6])
slopes = (worst.mdp.values(table + step) - worst.mdp.values(table - step)) / 2e-6
assert np.isclose(weights @ worst.mdp.values(table), exact_return(*given, 0.3, gamma=1))
assert np.isclose(weights @ slopes, exact_gradient(*given, 0.3, "uniform"))

# %% [markdown]
# The second number is the biased update that we found above. The dropped term was enough to turn it round.
#
# ## The biased update has no objective
#
# A `.detach()` alone [proves nothing](01_bellman_loss.ipynb#the-semi-gradient-is-not-a-gradient): $F$ might still be the full gradient of something else. [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) proved that in general it is not. As in Chapter 1, the test is whether the Jacobian is symmetric. Differentiating [the theorem](#thm-semi-gradient) gives
#
# <a id="eq-policy-jacobian"></a>
#
# $$
# \begin{aligned}
# \frac{\partial F}{\partial \theta} = {} & \sum_s m(s)\, \nabla^2 V(s) \\
# & + (1 - \gamma) \sum_s \nabla V(s)\, \nabla d_1(s)^\top .
# \end{aligned}
# $$
#
# It has the form of [Q-learning's](01_bellman_loss.ipynb#eq-semi-jacobian). The first line is symmetric. The second pairs the gradient of what we differentiate with the gradient of what we hold still, and in general is not. To see that takes two parameters, so give each state of [the example](#fig-alias-example) its own logit: $p = \operatorname{sigmoid}(x)$ and $p' = \operatorname{sigmoid}(y)$. Then
#
# $$
# F_x = \gamma (1 - p')\, p(1 - p), \qquad F_y = -p\, p'(1 - p'),
# $$
#
# $$
# \frac{\partial F_y}{\partial x} - \frac{\partial F_x}{\partial y} = -(1 - \gamma)\, p(1 - p)\, p'(1 - p') .
# $$
#
# That is the curl, and it is not zero. So $F$, like Q-learning's force, is the gradient of no function. (With free logits that does no harm: $F$ is just $\nabla J$ with a higher learning rate for $y$. The harm needs shared parameters.) It does have an effective landscape, as any force does ([Chapter 2](02_landscape.ipynb)). Free logits are not aliased, and run off to the walls. So we tie them with a soft alias: their mean is free, and their difference pays a penalty of $0.1\,(x - y)^2$.


# %% tags=["hide-input"]
def field(logits, late):
    """Return the update, when the second state's visits are weighted by `late`."""
    p, p2 = np.moveaxis(1 / (1 + np.exp(-logits)), -1, 0)
    return np.stack([gamma * (1 - p2) * p * (1 - p), -late * p * p2 * (1 - p2)], -1)


mix = np.array([[1, 1], [0.5, -0.5]])  # from the mean and the difference to x and y
grid = Grid([(-4, 2), (-3, 3)], 120)


def tied_landscape(late):
    def force(points):
        return field(points @ mix, late) @ mix.T - points * [0, 0.2]

    return solve_landscape(force, grid, sigma=0.004)


def lowest(land):
    return grid.points.reshape(-1, 2)[land.potential.argmin()]


lands = {"unbiased": tied_landscape(gamma), "biased": tied_landscape(1)}
figure, axes = views.panels(2, height=4.2)
for ax, (name, land) in zip(axes, lands.items(), strict=True):
    labels = ("mean logit", "difference x − y")
    views.draw_field(ax, grid, land.potential, f"The {name} update", labels)
    ax.plot(*lowest(lands["unbiased"]), "k*", markersize=12)
views.draw_arrows(axes[1], grid, {"flux": lands["biased"].flux}, across=13)
views.show(
    figure,
    "The unbiased update's landscape has its lowest point at the best policy. The biased update's lowest point is to the left of it, with a flux that circles it.",
)

# %% [markdown]
# <a id="fig-policy-landscapes"></a>
# **The landscapes of both updates,** at $\gamma = \tfrac12$. The star is the best penalised policy. The unbiased landscape is that objective, upside down and divided by $\sigma$, and has no flux. The biased landscape's valley has moved, and a flux runs around it.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def free(logits):
    return alias.choices(torch.sigmoid(logits))


at = np.array([0.4, -0.7])
assert np.allclose(field(at, 1), exact_gradient(mdp, free, at, "uniform"))
assert np.allclose(field(at, gamma), exact_gradient(mdp, free, at))

h = 1e-5 * np.eye(2)
slopes = (field(at + h, 1) - field(at - h, 1)) / 2e-5
spread = np.prod(0.25 / np.cosh(at / 2) ** 2)  # p(1 − p) p′(1 − p′)
assert np.isclose(slopes[0, 1] - slopes[1, 0], -(1 - gamma) * spread)


def weighted_values(logits, held):
    p, p2 = torch.sigmoid(logits)
    m = [1, (1 - gamma) * torch.sigmoid(held[0])]
    return m[0] * gamma * p * (1 - p2) + m[1] * (1 - p2)


# The Jacobian's two lines are the second derivatives of Σ m V.
point = torch.tensor(at)
(symmetric, paired), _ = torch.autograd.functional.hessian(
    weighted_values, (point, point)
)
assert np.allclose(symmetric + paired, slopes.T)

assert abs(lowest(lands["unbiased"])[0]) < 0.05 and lowest(lands["biased"])[0] < -0.5
assert np.abs(lands["biased"].flux).max() > 100 * np.abs(lands["unbiased"].flux).max()

# %% [markdown]
# ## When the mismatch is harmless
#
# The literature calls the difference between $d_1$ and $d_\gamma$ a **mismatch**, or shift, of the **state distribution**. [Thomas (2014)](https://proceedings.mlr.press/v32/thomas14.html) drew attention to it, and much of the work since is on when it does no harm. Here are three such cases. Pan et al. survey the first two, without the later paper of Wang et al.
#
# - **The policy is a table.** Each state then improves by itself, and its weight only sets how fast. With exact gradients, [Agarwal et al. (2021)](https://jmlr.org/papers/v22/19-736.html) prove that a softmax table reaches an optimal policy from any start distribution that gives every state some weight. Their rates, for related methods, slow as that distribution neglects the states which the optimal policy visits. [Laroche and Tachet des Combes (2021)](https://nips.cc/virtual/2021/poster/26385) let the updates weight the states in other ways, and give a condition on those weights that is necessary and sufficient for reaching the optimum. [Wang et al. (2025)](https://arxiv.org/abs/2503.22244) treat $d_1$ itself.
# - **The discount is near 1,** against the length of an episode. The two distributions then nearly agree. Wang et al. bound the difference between the updates, for policies that are not tables too, and it vanishes at least as fast as $1 - \gamma$. [Wu et al. (2022)](https://proceedings.mlr.press/v162/wu22i.html) agree that the usual update is wrong, and put its success down to the error being small in practice, and to experience replay.
# - **Actions do not change which states are visited.** Then $\nabla d_1 = 0$, so nothing is dropped in [the gradient of the total](#eq-dropped-visits), and $F$ is exactly the gradient of the undiscounted return. That is harmless if $J_1$ is what you want. [Chapter 17](17_ppo.ipynb#where-the-bias-binds) has such a task.
#
# The proofs for tables do not reach a network, whose states share parameters. That is the gap which Pan et al. set out to fill, and why their example needs an alias.
#
# ## What held
#
# - **Equations 12 to 19 and Appendix A hold**, for every $\gamma$ and $\varepsilon$ that we tried.
# - **"Highly suboptimal" needs a caveat.** In the paper's example the loss is 0.3% at $\gamma = 0.9$. It becomes large when the aliased states are a horizon or more apart.
# - **That the update is a semi-gradient, has no objective, and can find the worst policy,** are all results of Nota and Thomas. We claim no part of [the theorem](#thm-semi-gradient) as new. Pan et al. cite the last two.
# - **Our additions.** The corridor, the worst case's numbers, and the penalty and noise of [the landscapes](#fig-policy-landscapes).
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# At $\gamma = 0.99$, how long must the corridor be for the biased update to lose a tenth of the return?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# Put g = γᵏ. Then 4g / (1 + g)² = 0.9 says that ((1 − g) / (1 + g))² = 0.1.
# So g = (1 − √0.1) / (1 + √0.1), and k = ln g / ln γ.
g = (1 - np.sqrt(0.1)) / (1 + np.sqrt(0.1))
k = int(np.ceil(np.log(g) / np.log(0.99)))
assert kept(alias.corridor(0.99, k)) < 0.9 < kept(alias.corridor(0.99, k - 1))
print(f"{k} steps: about two thirds of the horizon.")

# %% [markdown]
# ### Exercise 2: implement
#
# Play 20,000 episodes of the example in [its diagram](#fig-alias-example) at $\gamma = \tfrac12$ and $p = p' = 0.4$. Estimate both updates from them, by [the sum over an episode](#eq-reinforce) with and without its $\gamma^t$, and compare with `exact_gradient`.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def play(p):
    """Return one episode, as the score and the reward of each step."""
    if rng.random() > p:
        return [(-1 / (1 - p), 0)]
    if rng.random() < p:
        return [(1 / p, 0), (1 / p, 0)]
    return [(1 / p, 0), (-1 / (1 - p), 1)]


def reinforce(episode, late):
    """Return one episode's estimate, with the step at time t weighted by lateᵗ."""
    total = 0
    G = 0
    for t, (score, reward) in reversed(list(enumerate(episode))):
        G = reward + gamma * G
        total += late**t * G * score
    return total


episodes = [play(0.4) for _ in range(20_000)]
for weighting, late in (("discounted", gamma), ("uniform", 1)):
    mean = np.mean([reinforce(episode, late) for episode in episodes])
    exact = exact_gradient(mdp, example.policy, 0.4, weighting)
    assert abs(mean - exact) < 0.005
    print(f"{weighting}: sampled {mean:+.3f}, exact {exact:+.3f}")

# %% [markdown]
# ### Exercise 3: explore
#
# Remove the alias: give each state its own logit, and follow both updates to their ends with `rlbias_core.policy.ascend(mdp, policy, start, weighting)`. (`alias.choices` turns each state's $p$ into a policy.) Does the curl cost anything?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from rlbias_core.policy import ascend


def free(logits):
    return alias.choices(torch.sigmoid(logits))


for weighting in ("discounted", "uniform"):
    end = ascend(mdp, free, [0.0, 0.0], weighting)
    assert end.value > 0.999 * gamma
print("No. The paths differ, but both end at the best policy.")

# %% [markdown]
# ## Further reading
#
# - [Sutton et al. (1999)](https://papers.nips.cc/paper/1713-policy-gradient-methods-for-reinforcement-learning-with-function-approximation) prove the policy gradient theorem, and show how a learned value can stand in for the return.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) prove that the usual update is no gradient, identify it as a semi-gradient, and survey how widely it is taken for one.
# - [Nota (2022)](https://arxiv.org/abs/2212.14066) lets $\gamma$ rise slowly during training, and recovers the guarantees of gradient ascent on $J_1$. The factor $1 - \gamma$ in [the dropped term](#eq-dropped-visits) suggests why.
