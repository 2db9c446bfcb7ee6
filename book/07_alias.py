# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The missing discount and the state distribution
#
# Part II follows [Pan et al. (2023)](https://arxiv.org/abs/2301.08442), and turns from Q-learning to **policy gradient** methods. These adjust the probabilities of the actions directly, along the gradient of the return.
#
# That gradient is a sum over states, and the weights in the sum are a *state distribution*. The correct distribution counts a visit at time $t$ as $\gamma^t$. Almost every implementation leaves that factor out, and counts all visits equally. We call the result the *biased* update, and the true gradient the *unbiased* one.
# The biased update usually still learns, but Pan et al. show a case in which it learns the wrong policy. **When does the wrong state distribution matter, and what does the biased update follow?**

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
# **The biased update converges to a worse policy.** An agent earns a reward if it walks down a corridor and changes its action at the far end. Its probabilities of an action at the two ends can differ by at most $\varepsilon$. The unbiased update converges to the maximum of the return, and the biased update to a point left of it. Shorten the corridor, or raise $\gamma$, and the two fixed points approach each other.

# %% [markdown]
# ## Two state distributions
#
# A policy $\pi(a \mid s)$, with parameters $\theta$, gives the probability of each action in each state. An episode starts in a state drawn from the distribution $d_0$, and we assume that it ends. Running the policy then defines two ways to weight the states:
#
# <a id="eq-state-distributions"></a>
#
# $$
# \begin{aligned}
# d_1(s) &= \sum_t \Pr(s_t = s), \\
# d_\gamma(s) &= \sum_t \gamma^t \Pr(s_t = s) .
# \end{aligned}
# $$
#
# The **undiscounted state distribution** $d_1$ is the expected number of visits to $s$ in one episode. Divided by its sum, it is Sutton and Barto's on-policy distribution.
# The **discounted state distribution** $d_\gamma$ counts a visit at time $t$ as only $\gamma^t$. Like Pan et al., we call both of them distributions, although neither is normalised to sum to 1.
#
# The difference between the two is the **state distribution mismatch**, which Pan et al. call a *shift*. It is large for states that are visited after the **effective horizon** $1 / (1 - \gamma)$, the time over which $\gamma^t$ decays to roughly $1/e$.

# %% tags=["hide-input"]
times = np.arange(201)
figure, ax = views.panels(height=2.8)
ax.plot(times, np.ones(201), color=views.style.BLUE)
ax.plot(times, 0.99**times, color=views.style.VERMILION)
ax.text(200, 1.04, "undiscounted, $d_1$", color=views.style.BLUE, ha="right")
ax.text(200, 0.31, "discounted, $d_γ$", color=views.style.VERMILION, ha="right")
ax.vlines(100, 0, 1, color=views.style.GREY, linestyle=":")
ax.text(97, 0.06, "effective horizon", fontsize=9, ha="right")
views.style.finish(
    ax,
    "The two distributions disagree about late states",
    xlabel="time step t at which the state is visited",
    ylabel="weight of the state",
    ylim=(0, 1.2),
)
views.show(
    figure,
    "The undiscounted weight is 1 at every time step. The discounted weight decays from 1 to about a third at the effective horizon, and on towards zero.",
)

# %% [markdown]
# <a id="fig-state-distributions"></a>
# **The state distribution mismatch,** at $\gamma = 0.99$, for an episode that visits a new state at every step.

# %% [markdown]
# ## The policy gradient theorem
#
# Our objective is the expected **discounted return**,
#
# $$
# J(\theta) = \mathbb{E} \sum_t \gamma^t r_t = \sum_s d_0(s)\, V(s) .
# $$
#
# Here $r_t$ is the reward for the action at time $t$. $V(s)$ is the expected discounted return from $s$, and $q(s, a)$ is the same after taking $a$ there. Unlike Part I's $Q$, both are the current policy's true values.
#
# Differentiating $J$ looks hard, because $\theta$ changes the state distribution, through transition probabilities that we do not know. [Sutton et al. (1999)](https://papers.nips.cc/paper/1713-policy-gradient-methods-for-reinforcement-learning-with-function-approximation) showed that the gradient needs only the discounted state distribution itself, and not its derivative.
#
# <a id="thm-policy-gradient"></a>
#
# > **Theorem (the policy gradient).** The gradient of the discounted return weights each state by the discounted state distribution:
# >
# > $$ \nabla J = \sum_s d_\gamma(s) \sum_a \nabla \pi(a \mid s)\, q(s, a) . $$
#
# *Proof.* Differentiate $V(s) = \sum_a \pi(a \mid s)\, q(s, a)$ by the product rule. The first term is $u(s) = \sum_a \nabla \pi(a \mid s)\, q(s, a)$, which we call the **per-state gradient**: the effect of changing the policy in $s$ alone. In the second term, $q$ depends on $\theta$ only through the value of the next state. So, if $P(s, s')$ is the probability of a transition from $s$ to $s'$ under the policy,
#
# <a id="eq-value-gradient"></a>
#
# $$
# \nabla V(s) = u(s) + \gamma \sum_{s'} P(s, s')\, \nabla V(s') .
# $$
#
# This is a Bellman equation, with $u$ in the place of the reward. So $\nabla V(s)$ is the expected discounted sum of $u$ along an episode from $s$. Averaging over the start state gives $\nabla J = \mathbb{E} \sum_t \gamma^t u(s_t) = \sum_s d_\gamma(s)\, u(s)$. ∎
#
# The discount thus enters the gradient twice: inside $q$, and in the state distribution. Why the second? A better action at time $t$ raises the return *from time $t$ on*. But $J$ is measured from time 0, so it gains only $\gamma^t$ times as much.
#
# ## The log-derivative trick
#
# An agent cannot sum over all states and actions, so it must estimate the gradient from sampled episodes. The **log-derivative trick**, $\nabla \pi = \pi\, \nabla \ln \pi$, turns the sum over actions into an expectation over the actions that the policy takes:
#
# $$
# \begin{aligned}
# u(s) &= \sum_a \pi(a \mid s)\, \nabla \ln \pi(a \mid s)\, q(s, a) \\
# &= \mathbb{E}_{a \sim \pi} \big[ q(s, a)\, \nabla \ln \pi(a \mid s) \big] .
# \end{aligned}
# $$
#
# The vector $\nabla \ln \pi(a \mid s)$ is the **score function**: the direction in the parameters that makes $a$ more likely. The agent does not know $q$ either. But it sees the return that follows each action, $G_t = r_t + \gamma r_{t+1} + \dots$, whose mean is $q(s_t, a_t)$. So each episode gives an estimate of the gradient:
#
# <a id="eq-reinforce"></a>
#
# $$
# \nabla J = \mathbb{E} \sum_t \gamma^t\, G_t\, \nabla \ln \pi(a_t \mid s_t) .
# $$
#
# This estimator is the **REINFORCE** of [Williams (1992)](https://doi.org/10.1007/BF00992696). It makes each action more likely, in proportion to the return that followed it.
#
# Now consider a typical implementation. Each time step gives one **sample**, $(s_t, a_t, G_t)$. The program collects the samples of all its episodes in one array, and weights them equally. It no longer knows $t$, so it drops $\gamma^t$. Its states therefore follow $d_1$ in place of $d_\gamma$, and its mean update is
#
# <a id="eq-biased-update"></a>
#
# $$
# F = \mathbb{E} \sum_t G_t\, \nabla \ln \pi(a_t \mid s_t) = \sum_s d_1(s)\, u(s) .
# $$
#
# Pan et al. call $F$ the **biased update**, and $\nabla J$ the **unbiased update**. Their equations 1 to 4 give the two distributions and $\nabla J$. "Bias" here has its statistical meaning: the estimator's mean is not the gradient. It is not the implicit bias of Part I, which was a preference among solutions.
#
# The two updates differ only in their weights. If each state has parameters of its own, its weight only sets how fast it learns, and both updates reach an optimal policy. The weights matter when states *share* parameters and their per-state gradients conflict. The state distribution then decides the compromise.
#
# ## Baselines
#
# REINFORCE has a high variance. If every return is large, every sample calls for a large increase in its action's probability, and the gradient is the small difference between those large terms. So implementations subtract a **baseline** $b(s)$ from each return. A baseline changes the mean of neither update, because the probabilities sum to 1:
#
# $$
# \mathbb{E}_{a \sim \pi} \big[ b(s)\, \nabla \ln \pi(a \mid s) \big] = b(s)\, \nabla \sum_a \pi(a \mid s) = 0 .
# $$
#
# The usual choice is $b = V$. Each action is then weighted by an estimate of its **advantage**, $q(s, a) - V(s)$: how much better it is than the policy's average.
#
# Take one state with two actions, whose rewards are 11 and 10. Let the parameter $p$ be the probability of the first. Then $J = 10 + p$, and the true gradient is 1.

# %%
rng = np.random.default_rng(0)
p = 0.4
took_first = rng.random(100_000) < p
score = np.where(took_first, 1 / p, -1 / (1 - p))  # d ln π / dp
reward = np.where(took_first, 11, 10)

for baseline in (0, 10 + p):
    estimates = (reward - baseline) * score
    mean, deviation = estimates.mean(), estimates.std()
    print(f"b = {baseline}: mean {mean:.2f}, standard deviation {deviation:.2f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
bare = reward * score
assert abs(bare.mean() - 1) < 3 * bare.std() / np.sqrt(len(bare))
assert abs(estimates.mean() - 1) < 0.01
assert round(bare.std() / estimates.std(), -1) == 50

# %% [markdown]
# The two means agree, up to sampling error, and the baseline reduces the standard deviation about fiftyfold. But since a baseline never changes the mean, it cannot correct the state distribution.
#
# ## State aliasing
#
# Pan et al. show the harm of the mismatch in an MDP of two states.

# %% tags=["hide-input"]
views.show(
    views.alias_diagram(),
    "From the start state, the second action ends the episode and the first leads to a second state. There the first action gives a reward of 0 and the second a reward of 1.",
)

# %% [markdown]
# <a id="fig-alias-example"></a>
# **The two-state example** (Figures 1 and 8 of Pan et al.). To earn the reward, the agent must take $a_1$ in $s_1$, and then $a_2$ in $s_2$. Solid arrows are $a_1$ and dashed ones $a_2$, each with its probability. Grey squares are terminal states, labelled with the reward on arrival.

# %% [markdown]
# Let $p$ and $p'$ be the probabilities of $a_1$ in $s_1$ and $s_2$; Pan et al. write $q$ for $p'$. The return is $J = \gamma p (1 - p')$, so the optimal policy has $p = 1$ and $p' = 0$.
#
# Now suppose that the policy can hardly tell the two states apart, so that $|p - p'| \le \varepsilon$ for some small $\varepsilon$. This is **state aliasing**, and the two states are **aliased**; Pan et al. write "state alias". The best that the policy can then do is $p' = p - \varepsilon$, which leaves one parameter, $p$, for both states.
#
# The two states conflict over $p$. Raising it favours $a_1$, so each per-state gradient is $q(s, a_1) - q(s, a_2)$. That gives $u(s_1) = \gamma(1 - p')$, which is positive, and $u(s_2) = -1$. Both distributions give $s_1$ the weight 1. But $s_2$ comes one step later, so it has $d_1 = p$ and $d_\gamma = \gamma p$. The two updates are therefore
#
# $$
# \begin{aligned}
# \nabla J &= \gamma(1 - p + \varepsilon) - \gamma p, \\
# F &= \gamma(1 - p + \varepsilon) - p .
# \end{aligned}
# $$
#
# The biased update overweights $s_2$ by a factor of $1 / \gamma$.
#
# In any finite MDP, the values and each state distribution take one linear solve. Here are both updates, at $\gamma = \tfrac12$, $\varepsilon = 0$ and $p = 0.4$. The `mdp` holds the transition probabilities `transitions[s, a, s′]`, the rewards `rewards[s, a]`, and $d_0$ as `start`.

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
# At this $p$ the two updates have opposite signs. `exact_gradient` computes them for any differentiable policy. It calls the weighting by $d_\gamma$ `"discounted"`, and the weighting by $d_1$ `"uniform"`.

# %%
from rlbias_core.policy import exact_gradient

for weighting in ("discounted", "uniform"):
    update = exact_gradient(mdp, example.policy, p, weighting)
    print(f"{weighting}: {update:+.2f}")

# %% [markdown]
# Setting each update to zero gives its fixed point. The unbiased update converges to $p_\gamma = (1 + \varepsilon) / 2$, and the biased one to $p_1 = \gamma(1 + \varepsilon) / (1 + \gamma)$. So the biased update reaches only this fraction of the best return that the aliasing allows:
#
# <a id="eq-kept"></a>
#
# $$
# \frac{J(p_1)}{J(p_\gamma)} = \frac{4\gamma}{(1 + \gamma)^2} .
# $$
#
# These are equations 12 to 19 of Pan et al. Their Appendix A is the case $\varepsilon = 0$, which they credit to Nota and Thomas.
#
# The equations are right, but at a usual discount little return is lost, because the aliased states are only one step apart. The biased update reaches 99.7% of the best return at $\gamma = 0.9$, and 89% even at $\gamma = \tfrac12$. Pan et al. name no value of $\gamma$, and note that the loss shrinks as $\gamma$ nears 1.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.policy import exact_return

assert np.allclose([d_gamma @ u, d_1 @ u], [0.1, -0.1])
assert np.isclose(exact_gradient(mdp, example.policy, p), d_gamma @ u)
assert np.isclose(exact_gradient(mdp, example.policy, p, "uniform"), d_1 @ u)


def fixed_point(case, weighting, epsilon=0.0):
    """Return the p at which an update vanishes, and the return there."""
    given = (case.mdp, case.policy)
    p = brentq(lambda p: exact_gradient(*given, p, weighting), epsilon, 1, xtol=1e-13)
    return p, exact_return(*given, p)


def kept(case, epsilon=0.0):
    return (
        fixed_point(case, "uniform", epsilon)[1]
        / fixed_point(case, "discounted", epsilon)[1]
    )


for g, share in itertools.product([0.1, 0.5, 0.9, 0.99], [0, 0.3, 0.9]):
    eps = share * g
    case = alias.corridor(g, epsilon=eps)
    given = (case.mdp, case.policy, 0.95)
    assert np.isclose(exact_gradient(*given), g * (0.05 + eps) - g * 0.95)
    assert np.isclose(exact_gradient(*given, "uniform"), g * (0.05 + eps) - 0.95)
    p_gamma = (1 + eps) / 2
    p_1 = g * (1 + eps) / (1 + g)
    assert np.allclose(fixed_point(case, "discounted", eps), [p_gamma, g * p_gamma**2])
    assert np.allclose(fixed_point(case, "uniform", eps), [p_1, p_1**2])
    assert np.isclose(kept(case, eps), 4 * g / (1 + g) ** 2)

assert round(kept(alias.corridor(0.9)), 3) == 0.997
assert round(kept(example), 2) == 0.89

# %% [markdown]
# ## A long corridor
#
# Now put a corridor between the aliased states, so that $s_2$ comes $k$ steps after $s_1$.

# %% tags=["hide-input"]
start, middle, last = "s₁\nstart", "k − 1\nstates", "s₂"
places = {start: (0, 0), middle: (2.2, 0), last: (4.4, 0)}
exits = {"r = 0 ": (0, -1.8), "r = 1": (2.4, -1.8), "r = 0": (4.4, -1.8)}
figure = views.mdp_diagram(
    places | exits,
    [(start, middle, "a₁: p"), (middle, last, "a₁ or a₂"), (last, "r = 0", "a₁: p′")],
    dashed=[(start, "r = 0 ", "a₂: 1 − p"), (last, "r = 1", "a₂: 1 − p′")],
    terminal=exits,
)
views.show(
    figure,
    "The two-state example, with a chain of k minus 1 states between the first state and the second.",
)

# %% [markdown]
# <a id="fig-corridor"></a>
# **The corridor of length $k$.** In the states between $s_1$ and $s_2$, either action moves the agent on, with no reward.

# %% [markdown]
# The biased update now overweights $s_2$ by a factor of $1 / \gamma^k$. The argument is otherwise the same, so $\gamma^k$ replaces $\gamma$ in [the fraction of the best return](#eq-kept). At $\gamma = 0.99$ that gives:

# %% tags=["hide-input"]
shares = {k: kept(alias.corridor(0.99, length=k)) for k in (1, 20, 100, 200)}
views.table(
    ["corridor length k, in steps", "biased update's return, as a share of the best"],
    [(k, f"{share:.1%}") for k, share in shares.items()],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
for k, share in shares.items():
    assert np.isclose(share, 4 * 0.99**k / (1 + 0.99**k) ** 2)
assert round(shares[200], 2) == 0.42

# %% [markdown]
# Pan et al.'s experiments have episodes of up to 200 steps. In the extreme case, with aliased states a whole episode apart, the biased update reaches only 42% of the best return. **The return lost depends on the time between the aliased states, compared with the effective horizon,** which here is 100 steps.
#
# The formula needs $\varepsilon \le \gamma^k$. For a larger $\varepsilon$, the probability $p'$ reaches 0 and can go no lower. The biased update then converges to $p = \varepsilon$, and the fraction is $4\varepsilon / (1 + \varepsilon)^2$. [The explorer](#fig-alias-explorer) includes both cases.
#
# ## The worst case
#
# One might hope that the undiscounted state distribution makes the update maximise the **undiscounted return**, $J_1 = \mathbb{E} \sum_t r_t$, which is often what we care about. [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) showed that the biased update can fail at both returns.
# Here is an example in their manner. It has $\gamma = \tfrac12$, and all its states are aliased: the policy is one probability $p$ of taking $a_1$.

# %% tags=["hide-input"]
delay = "7 more\nstates"
places = {start: (0, 0), "s₂": (2.4, 0), delay: (4.4, 0)}
exits = {"r = 2": (2.4, -1.6), "r = 100": (4.4, -1.6)}
figure = views.mdp_diagram(
    places | exits,
    [(start, "s₂", "a₁, r = 1"), ("s₂", delay, "a₁"), (delay, "r = 100", "a₁ or a₂")],
    dashed=[(start, "s₂", "a₂, r = 0"), ("s₂", "r = 2", "a₂")],
    terminal=exits,
)
views.show(
    figure,
    "Both actions lead from the first state to the second, with rewards of 1 and 0. There the second action gives 2 at once, and the first gives 100 after seven more states.",
)

# %% [markdown]
# <a id="fig-worst-case"></a>
# **The worst case.** In $s_2$, the reward for $a_1$ is large, but comes seven steps late.

# %% [markdown]
# Without discounting, $a_1$ is better in both states. With discounting, the delayed reward is worth only $100\gamma^7 \approx 0.78$, so the per-state gradients are $u(s_1) = 1$ and $u(s_2) = 0.78 - 2 = -1.22$.
# The unbiased update weights $s_2$ by $\gamma = \tfrac12$, and so is positive: $a_1$ is still better. The biased update weights $s_2$ by 1, and so is negative.

# %% tags=["hide-input"]
worst = alias.worst_case()
given = (worst.mdp, worst.policy)
ps = np.linspace(0, 1, 11)
discounted = [exact_return(*given, p) for p in ps]
undiscounted = [exact_return(*given, p, gamma=1) for p in ps]
biased = [float(exact_gradient(*given, p, "uniform")) for p in ps]

rows = list(zip(ps, discounted, undiscounted, biased, strict=True))
views.table(
    ["p", "discounted return J", "undiscounted return J₁", "biased update F"], rows[::5]
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert max(biased) < 0
assert np.argmin(discounted) == np.argmin(undiscounted) == 0
assert np.allclose(biased, 1 - 1.22, atol=0.005)

# %% [markdown]
# Both returns rise with $p$, yet the biased update is negative at every $p$. It drives $p$ to 0, which is the *worst* policy by either return.
#
# ## The biased update is a semi-gradient
#
# So what does $F$ follow? Recall the semi-gradient of [Chapter 1](01_bellman_loss.ipynb). The parameters appear twice in the Bellman loss, in the prediction and in the target, and Q-learning differentiates only the prediction.
# [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) saw the same structure in the biased update. They concluded that it is best understood as a semi-gradient of the undiscounted return. The next theorem is their result in our notation.
#
# <a id="thm-semi-gradient"></a>
#
# > **Theorem (the biased update is a semi-gradient; after Nota and Thomas).** Give each state the weight $m(s) = \gamma\, d_0(s) + (1 - \gamma)\, d_1(s)$. Then the undiscounted return and the biased update are
# >
# > $$ \begin{aligned} J_1 &= \sum_s m(s)\, V(s), \\ F &= \sum_s m(s)\, \nabla V(s) . \end{aligned} $$
#
# *Proof.* Write functions of the state as vectors. Every visit to a state either starts an episode or follows another visit, so $d_1^\top = d_0^\top + d_1^\top P$. Hence
#
# $$
# d_1^\top (I - \gamma P) = d_1^\top - \gamma\, (d_1 - d_0)^\top = m^\top .
# $$
#
# For the first claim, multiply on the right by $V$. By the Bellman equation, $(I - \gamma P) V$ is the vector $r$ of each state's mean reward, and $d_1^\top r = J_1$. For the second, multiply by $\nabla V$. By [its own Bellman equation](#eq-value-gradient), $(I - \gamma P) \nabla V = u$, and $d_1^\top u = F$. ∎
#
# Both $m$ and $V$ depend on $\theta$. So the gradient of $J_1$ has two terms, and the biased update is only the first:
#
# <a id="eq-dropped-visits"></a>
#
# $$
# \nabla J_1 = F + \underbrace{(1 - \gamma) \sum_s V(s)\, \nabla d_1(s)}_{\text{dropped}} .
# $$
#
# **Q-learning does not differentiate through its target. The biased policy gradient does not differentiate through its state distribution.** It raises the values of the states that the agent now visits, and ignores the gain from moving the distribution towards better states.
#
# The unbiased update has no derivative of a state distribution either, but it drops nothing. It is $\nabla J = \sum_s d_0(s) \nabla V(s)$, and the start distribution $d_0$ really is a constant. The weight $m$, in contrast, counts each later visit as a fraction $1 - \gamma$ of a fresh start, and those visits depend on the policy.
#
# In code, the difference is once more a single stop-gradient, `.detach()`. Here is the two-state example again.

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
print(f"gradient of J₁: {whole:+.2f}, semi-gradient: {semi:+.2f}")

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
# The semi-gradient equals the biased update computed above. Dropping one term has reversed the sign.
#
# ## The biased update has no objective
#
# $F$ is the gradient of neither return, but it might still be the gradient of some other function: a stop-gradient alone [does not rule that out](01_bellman_loss.ipynb#the-semi-gradient-is-not-a-gradient). [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) proved that in general no such function exists. We use the test of Chapter 1: a gradient has a symmetric Jacobian. Differentiating the $F$ of [the theorem](#thm-semi-gradient) gives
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
# Q-learning's Jacobian, in [Chapter 1's formula](01_bellman_loss.ipynb#eq-semi-jacobian), has the same form. The first line is symmetric. The second multiplies the gradient of what the update differentiates by the gradient of what it treats as a constant, and in general it is not symmetric.
#
# An example needs two parameters. So give each state of [the two-state example](#fig-alias-example) its own **logit**, the log-odds of $a_1$: $p = \operatorname{sigmoid}(x)$ and $p' = \operatorname{sigmoid}(y)$. The components of the biased update are
#
# $$
# F_x = \gamma (1 - p')\, p(1 - p), \qquad F_y = -p\, p'(1 - p'),
# $$
#
# and the asymmetry of its Jacobian, which is its **curl**, is
#
# $$
# \frac{\partial F_y}{\partial x} - \frac{\partial F_x}{\partial y} = -(1 - \gamma)\, p(1 - p)\, p'(1 - p') .
# $$
#
# The curl is not zero. So $F$, like Q-learning's force, is the gradient of no function. With independent logits that does no harm, since $F$ is just $\nabla J$ with a higher learning rate for $y$. The harm needs shared parameters.
#
# Although $F$ has no objective, it has an effective landscape ([Chapter 2](02_landscape.ipynb)), which is lowest where noisy training spends most time. Independent logits would just grow until they reached the walls of the box. So we alias the states, by subtracting a penalty of $0.1\,(x - y)^2$ from the return.


# %% tags=["hide-input"]
def field(logits, late):
    """Return the update, when a visit to the second state has the weight `late`."""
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


def point_at(ax, text, point, place):
    box = {"fc": "white", "ec": "none", "pad": 2}
    line = {"arrowstyle": "-", "shrinkB": 6}
    ax.annotate(text, point, place, fontsize=9, bbox=box, arrowprops=line, zorder=5)


lands = {"unbiased": tied_landscape(gamma), "biased": tied_landscape(1)}
titles = ["Unbiased: the minimum is the best policy", "Biased: the minimum has moved"]
labels = ("mean of the logits, (x + y) / 2", "difference of the logits, x − y")
high = max(land.potential.max() for land in lands.values())
best = lowest(lands["unbiased"])

figure, axes = views.panels(2, height=4.2)
for ax, land, title in zip(axes, lands.values(), titles, strict=True):
    views.draw_field(ax, grid, land.potential, title, labels, high)
    ax.plot(*best, "k*", markersize=12, zorder=4)
    point_at(ax, "best policy", best, (-1.9, -0.5))
views.draw_arrows(axes[1], grid, {"flux": lands["biased"].flux}, across=13)
axes[1].legend(loc="upper left", fontsize=9, framealpha=1)
axes[1].plot(*lowest(lands["biased"]), "s", color=views.style.BLUE, mec="white", ms=8)
point_at(axes[1], "minimum of U", lowest(lands["biased"]), (-3.6, 1.1))
views.show(
    figure,
    "The unbiased update's landscape has its minimum at the best policy. The biased update's minimum is to the left of it, with a flux that circles it.",
)

# %% [markdown]
# <a id="fig-policy-landscapes"></a>
# **The effective landscapes $U$ of both updates,** at $\gamma = \tfrac12$. The star maximises the return minus the penalty. The unbiased landscape is that objective, negated and divided by the noise strength $\sigma$, and it has no flux. The biased landscape's minimum has a lower probability of $a_1$, and a flux circulates around it.


# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
def free(logits):
    return alias.choices(torch.sigmoid(logits))


at = np.array([0.4, -0.7])
assert np.allclose(field(at, 1), exact_gradient(mdp, free, at, "uniform"))
assert np.allclose(field(at, gamma), exact_gradient(mdp, free, at))

h = 1e-5 * np.eye(2)
slopes = (field(at + h, 1) - field(at - h, 1)) / 2e-5
variances = np.prod(0.25 / np.cosh(at / 2) ** 2)  # p(1 − p) p′(1 − p′)
assert np.isclose(slopes[0, 1] - slopes[1, 0], -(1 - gamma) * variances)


def weighted_values(logits, constant):
    p, p2 = torch.sigmoid(logits)
    m = [1, (1 - gamma) * torch.sigmoid(constant[0])]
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
# [Thomas (2014)](https://proceedings.mlr.press/v32/thomas14.html) drew attention to the state distribution mismatch, and much of the later work asks when it does no harm. Here are three such cases. Pan et al. survey the first two, but predate Wang et al. (2025).
#
# **The policy is tabular.** Each state then has its own parameters, and its weight only sets how fast it improves.
#
# - [Agarwal et al. (2021)](https://jmlr.org/papers/v22/19-736.html) prove that, with exact gradients, a tabular softmax policy converges to an optimal one from any start distribution that gives every state some weight. Their rates of convergence, for related methods, worsen as that distribution neglects the states which the optimal policy visits.
# - [Laroche and Tachet des Combes (2021)](https://nips.cc/virtual/2021/poster/26385) let the updates weight the states in other ways. They give a condition on those weights that is necessary and sufficient for reaching the optimum.
# - [Wang et al. (2025)](https://arxiv.org/abs/2503.22244) treat the biased update's own weights, $d_1$.
#
# **Episodes are short compared with the effective horizon.** Then $\gamma^t$ stays near 1, and the two distributions nearly agree. Wang et al. bound the difference between the updates, for non-tabular policies too, and it vanishes at least as fast as $1 - \gamma$. [Wu et al. (2022)](https://proceedings.mlr.press/v162/wu22i.html) agree that the usual update is biased. They attribute its success to the bias being small in practice, and to experience replay.
#
# **Actions do not affect the state distribution.** Then $\nabla d_1 = 0$, so the dropped term in [the gradient of the undiscounted return](#eq-dropped-visits) vanishes, and $F$ is exactly $\nabla J_1$. That is harmless if $J_1$ is the return that you want. [Chapter 17](17_ppo.ipynb#a-task-in-which-the-bias-matters) has such a task.
#
# The tabular proofs do not apply to a neural network, whose states share parameters. Pan et al. set out to cover that case, which is why their example needs state aliasing.
#
# ## What held
#
# - **Pan et al.'s equations 12 to 19 and Appendix A hold**, for every $\gamma$ and $\varepsilon$ that we tried.
# - **Their "highly suboptimal" needs a caveat.** In their example, the biased update loses 0.3% of the return at $\gamma = 0.9$. The loss becomes large when the aliased states are an effective horizon or more apart.
# - **Three results are Nota and Thomas's:** the biased update is a semi-gradient, it has no objective, and it can converge to the worst policy. We claim no part of [the theorem](#thm-semi-gradient) as new. Pan et al. cite the last two results.
# - **Our additions** are the corridor, the worst case's numbers, and the penalty and noise of [the landscapes](#fig-policy-landscapes).
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# Take the MDP of [the corridor's diagram](#fig-corridor), with $\gamma = 0.99$ and $\varepsilon = 0$. How long must it be for the biased update to lose a tenth of the best return?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Put $g = \gamma^k$. The fraction of the return that is lost is
#
# $$
# 1 - \frac{4g}{(1 + g)^2} = \left( \frac{1 - g}{1 + g} \right)^2 .
# $$
#
# Setting that to 0.1 gives
#
# $$
# g = \frac{1 - \sqrt{0.1}}{1 + \sqrt{0.1}}, \qquad k = \frac{\ln g}{\ln \gamma} .
# $$

# %%
g = (1 - np.sqrt(0.1)) / (1 + np.sqrt(0.1))
k = int(np.ceil(np.log(g) / np.log(0.99)))
assert kept(alias.corridor(0.99, k)) < 0.9 < kept(alias.corridor(0.99, k - 1))
print(f"{k} steps: about two thirds of the effective horizon.")

# %% [markdown]
# ### Exercise 2: implement
#
# Sample 20,000 episodes of the MDP in [the two-state diagram](#fig-alias-example), at $\gamma = \tfrac12$ and $p = p' = 0.4$. Estimate both updates from them, by [REINFORCE's formula](#eq-reinforce), with and without its $\gamma^t$. Compare your estimates with `exact_gradient`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The score function is $\partial \ln \pi / \partial p$, which is $1/p$ for $a_1$ and $-1/(1 - p)$ for $a_2$. Working backwards through an episode gives each return from the next, as $G_t = r_t + \gamma G_{t+1}$.


# %%
def play(p):
    """Return one episode, as the score function and the reward of each step."""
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
# Remove the aliasing from the two-state example, by giving each state its own logit. Run both updates to convergence with `rlbias_core.policy.ascend(mdp, policy, start, weighting)`, in which `policy` maps the parameters to a table of probabilities. (`alias.choices` makes that table from each state's probability of $a_1$.) The biased update still has a curl. Does it lose any return?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# It loses none. Both updates always raise $x$ and lower $y$, and the mismatch changes only how fast $y$ decreases. So both approach $p = 1$ and $p' = 0$, where the return is $\gamma$.

# %%
from rlbias_core.policy import ascend


def free(logits):
    return alias.choices(torch.sigmoid(logits))


for weighting in ("discounted", "uniform"):
    end = ascend(mdp, free, [0.0, 0.0], weighting)
    assert end.value > 0.999 * gamma
print("The paths differ, but both updates converge to the optimal policy.")

# %% [markdown]
# ## Further reading
#
# - [Sutton et al. (1999)](https://papers.nips.cc/paper/1713-policy-gradient-methods-for-reinforcement-learning-with-function-approximation) prove the policy gradient theorem, and show how a learned value function can replace the return.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) prove that the biased update is not a gradient, identify it as a semi-gradient, and survey how widely it is mistaken for a gradient.
# - [Nota (2022)](https://arxiv.org/abs/2212.14066) lets $\gamma$ rise slowly during training, and recovers the guarantees of gradient ascent on $J_1$. The factor $1 - \gamma$ of the dropped term in [the gradient of that return](#eq-dropped-visits) suggests why.
