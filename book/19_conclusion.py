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
# We began with two papers that seem to have little in common. Yin et al. study the implicit bias of Q-learning, and find saddles. Pan et al. study the state distribution of the policy gradient, and find a missing factor. **What is the one thing that both describe, and what should you do about it?**
#
# ## One function
#
# In each case the parameters enter an objective twice. Write it as $f(\theta, \bar\theta)$, with a separate name for the second argument. The objective that we care about is $f(\theta, \theta)$, and its gradient has a term for each argument. A **semi-gradient** keeps only the first term, by putting a stop-gradient on $\bar\theta$:
#
# <a id="eq-one-bias"></a>
#
# $$
# F(\theta) = \nabla_\theta f(\theta, \bar\theta) \,\Big|_{\bar\theta = \theta} .
# $$
#
# That is the usual account of Q-learning. For the policy gradient it is due to [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073). We can now derive [the picture on the front page](index.ipynb), which puts the book's two smallest examples in this form.
#
# - **Q-learning** has one transition, from a state with the value $w$ to a state with the value $2w$, as in [Chapter 12](12_counterexamples.ipynb). Here $f$ is minus the Bellman loss, and the target takes the second argument.
# - **The policy gradient** has [the aliased pair of states](07_alias.ipynb#state-aliasing), and its parameter is the probability $p$ of $a_1$. By [Chapter 7's theorem](07_alias.ipynb#thm-semi-gradient), $f$ is a sum of discounted values, $\sum_s m(s) V(s)$. The weights $m$ come from the state distribution, and take the second argument. This $f$ is the undiscounted return $J_1$, and not the discounted return $J$; in this example both are largest at $p = \tfrac12$.

# %%
import torch


def q_learning(w, fixed, gamma=0.9):
    target = gamma * 2 * fixed
    return -((w - target) ** 2)


def policy_gradient(p, fixed, gamma=0.5):
    weights = [1, (1 - gamma) * fixed]  # m(s₁) and m(s₂)
    values = [gamma * p * (1 - p), 1 - p]
    return weights[0] * values[0] + weights[1] * values[1]


for f, start in [(q_learning, 1.0), (policy_gradient, 0.4)]:
    theta = torch.tensor(start, requires_grad=True)
    (whole,) = torch.autograd.grad(f(theta, theta), theta)
    (semi,) = torch.autograd.grad(f(theta, theta.detach()), theta)
    print(f"{f.__name__}: gradient {whole:+.2f}, semi-gradient {semi:+.2f}")

# %% [markdown]
# In both examples the semi-gradient and the gradient have opposite signs. On the front page, the orange curve is $f(\theta, \theta)$, and the blue curve is $f(\theta, \bar\theta)$ with $\bar\theta$ at the present parameter. Each step moves $\bar\theta$ too, so the update chases a maximum that moves.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
import numpy as np

from rlbias_core import views
from rlbias_core.mdp import Transitions
from rlbias_core.policy import exact_gradient, exact_return
from rlbias_core.problems import alias
from rlbias_core.value import linear_force


def slope(f, at, release=0.0, **settings):
    """Differentiate f, with a share `release` of the dropped term put back."""
    theta = torch.tensor(at, dtype=torch.float64, requires_grad=True)
    fixed = release * theta + (1 - release) * theta.detach()
    return torch.autograd.grad(f(theta, fixed, **settings), theta)[0].item()


batch = Transitions([1.0], [0], [0.0], [2.0], [False])
assert np.allclose(slope(q_learning, 1.0), linear_force(batch, 0.9)([1.0]))
assert np.allclose(
    slope(q_learning, 1.0, 1), linear_force(batch, 0.9, "residual")([1.0])
)

example = alias.corridor(0.5)
given = (example.mdp, example.policy, 0.4)
assert np.isclose(slope(policy_gradient, 0.4), exact_gradient(*given, "uniform"))
assert np.isclose(policy_gradient(0.4, 0.4), exact_return(*given, gamma=1))

assert np.isclose(
    policy_gradient(0.3, 0.4), (0.3 + 0.4) * (1 - 0.3) / 2
)  # as on the front page
assert slope(q_learning, 1.0) > 0 > slope(q_learning, 1.0, 1)
assert slope(policy_gradient, 0.4) < 0 < slope(policy_gradient, 0.4, 1)

# %% [markdown]
# ## An asymmetric Jacobian
#
# That form alone says nothing, since $f = \theta \cdot F(\bar\theta)$ puts any force into it. What matters is the Jacobian $A$, which also has a term for each argument:
#
# <a id="eq-one-jacobian"></a>
#
# $$
# \frac{\partial F}{\partial \theta} = \underbrace{\frac{\partial^2 f}{\partial \theta\, \partial \theta}}_{\text{symmetric}} + \underbrace{\frac{\partial^2 f}{\partial \theta\, \partial \bar\theta}}_{\text{cross term}} .
# $$
#
# Each update's cross term is a sum of products: the gradient of the part that is differentiated, times the transposed gradient of the part that is treated as a constant.
#
# - For Q-learning, by [its Jacobian](01_bellman_loss.ipynb#eq-semi-jacobian), the cross term is a multiple of $\gamma \sum \nabla Q\, (\nabla Q')^\top$.
# - For the policy gradient, by [its Jacobian](07_alias.ipynb#eq-policy-jacobian), it is $(1 - \gamma) \sum \nabla V\, \nabla d_1^\top$.
#
# The two gradients in each product are of different things, so nothing makes the sum symmetric. And **a force with an asymmetric Jacobian is the gradient of no function.** Asymmetry needs at least two parameters. So we check it on Chapter 1's batch, and on the aliased pair with a separate probability for each state.

# %%
from torch.autograd.functional import hessian


def two_actions(theta, fixed, gamma=0.9):
    targets = -0.1 + gamma * torch.tensor([11 / 180, 29 / 180]) * fixed.max()
    return -((0.1 * theta - targets) ** 2).mean()


def two_states(p, fixed, gamma=0.5):
    return gamma * p[0] * (1 - p[1]) + (1 - gamma) * fixed[0] * (1 - p[1])


jacobians = {}
theta = torch.tensor([0.4, 0.6])
for f in (two_actions, two_states):
    (symmetric, cross), _ = hessian(f, (theta, theta))
    jacobians[f] = A = symmetric + cross
    print(f"{f.__name__}: A₁₂ = {A[0, 1]:z.4f}, but A₂₁ = {A[1, 0]:z.4f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.problems import four_states


def by_differences(force, at=(0.4, 0.6), h=1e-6):
    return np.transpose([force(at + step) - force(at) for step in h * np.eye(2)]) / h


forces = {
    two_actions: linear_force(four_states.batch(1, 1), 0.9),
    two_states: lambda p: exact_gradient(example.mdp, alias.choices, p, "uniform"),
}
for f, A in jacobians.items():
    assert np.allclose(A, by_differences(forces[f]), atol=1e-5)
    assert abs(A[0, 1] - A[1, 0]) > 0.005

# %% [markdown]
# So in general neither update is the gradient of a loss. Some function may still decrease along it (a *Lyapunov function*), but that must be found case by case. We used other tools: the Jacobian's eigenvalues near a fixed point, and further away the effective landscape and the mean first-passage time.
#
# Asymmetry is not itself the harm. On-policy TD has it, and [converges](11_convergence.ipynb#why-on-policy-td-is-stable). The force of `two_states` has it, and is only the true gradient with a different learning rate for each state. And our two examples with one parameter have no asymmetry, yet both go wrong: each is the gradient of a function that we did not want. Asymmetry shows only that no other objective can account for the update. Whether dropping a term does harm depends on shared parameters, and on the state distribution of the data.
#
# ## The two biases, side by side
#
# | | Q-learning | The policy gradient |
# |---|---|---|
# | The objective | The Bellman loss | The undiscounted return |
# | What is differentiated | The prediction | The states' discounted values |
# | What is treated as a constant | The target | The state distribution |
# | The dropped term has the factor | $\gamma$ | $1 - \gamma$ |
# | Why we drop it | With one sample of each stochastic transition, the full gradient [finds the wrong values](12_counterexamples.ipynb#what-the-residual-gradient-gets-wrong) | Each alternative has more variance: undiscounted returns, or the weights $\gamma^t$ |
# | What changes | Every solution is still a fixed point, but some [become saddles](03_saddles.ipynb#which-one-attracts). If the model has no solution, the fixed point [moves](03_saddles.ipynb#with-all-the-data) | The fixed point [moves](07_alias.ipynb#state-aliasing) |
# | When it matters | A state's value is [used as a target, and seldom corrected](01_bellman_loss.ipynb#the-deadly-triad) | Aliased states need different actions, and are [an effective horizon apart](07_alias.ipynb#a-long-corridor) |
# | At worst | The values diverge | It converges to [the worst policy](07_alias.ipynb#the-worst-case) |
#
# In a tabular model neither does harm. **Both biases need shared parameters,** through which an update meant for one state changes another.
#
# The two are not equally pressing. Q-learning's was easy to provoke: saddles are common on partial batches, and so was divergence among our small agents. Nor did we find its implicit bias helpful. In linear models with up to four features it tends to favour the solution with lower values, which has [the better policy only about half of the time](14_good.ipynb#thousands-of-problems). Chapter 6's network went the other way, to higher values.
#
# The policy gradient's bias can cost over half of the *discounted* return in tasks that we built for it, [even with PPO](17_ppo.ipynb#a-task-in-which-the-bias-matters). But in the PPO task the biased update is the exact gradient of the *undiscounted* return, and by that measure it earns 15 where the unbiased update earns 5.
#
# On standard tasks we found no gain from restoring $\gamma^t$, once the [effective learning rate](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) was matched. Those runs are short, at 300 epochs or, for PPO, at most 74,000 steps, and many agents were still improving. Their confidence intervals leave room for a gain in return: up to 10 out of 200 on the pendulum; up to 8 [on Reacher](10_tasks.ipynb#the-remedy-raises-the-return-on-most-tasks), where training gains over 30; and up to 8% for PPO on Hopper.
#
# ## One reweighting
#
# Both updates go wrong through the state distribution, and one change to it repairs both. It makes the policy gradient exact, and it makes linear TD stable, if the data hold every transition.
#
# - [Emphatic TD](15_cures.ipynb#emphatic-td) weights the states by $(I - \gamma P^\top)^{-1} \mu$, where $\mu$ is the state distribution of the data.
# - The [policy gradient theorem](07_alias.ipynb#the-policy-gradient-theorem) weights them by the discounted state distribution $d_\gamma = \sum_t \gamma^t (P^\top)^t d_0$, where $d_0$ is the start distribution. That geometric series is $(I - \gamma P^\top)^{-1} d_0$.
#
# So each weighting is an *emphasis* $e$ (Chapter 15's $m$):
#
# <a id="eq-one-reweighting"></a>
#
# $$
# e = i + \gamma P^\top e .
# $$
#
# The two differ only in the **interest** $i$, which says in which states we care about the values. The equation says that a state matters for its own sake, and for the sake of each state that bootstraps from it.
#
# The sampled forms agree too. Emphatic TD's follow-on trace is $M_t = c_t + \gamma \rho_{t-1} M_{t-1}$. Here $\rho$ is the importance-sampling ratio, and $c_t$ is how much we care about step $t$, so that $i(s)$ is the expected sum of $c_t$ over the steps in $s$. Chapter 15 took $c_t = 1$. Now act on-policy, so that $\rho = 1$, and care about the first step alone. Then $M_t = \gamma^t$.
#
# **The missing $\gamma^t$ is a follow-on trace. Each update goes wrong by using the state distribution that its data happen to have.** The two reweightings also have the same price: the weights are uneven, so the estimates have more variance.
#
# ### An actor–critic with both biases
#
# Take [the aliased pair](07_alias.ipynb#state-aliasing) once more, at $\gamma = 0.9$. In both states the actor takes $a_1$ with probability $p$. That action leads from $s_1$ to $s_2$, where only $a_2$ gives a reward, of 1. The return is $\gamma p(1 - p)$, so the best $p$ is ½. The actor does not know the value of $s_2$, and takes it from a critic. The critic has one weight $w$, and gives $s_1$ and $s_2$ the values $w$ and $2w$.
#
# Each learns from exact mean updates, weighted by the on-policy distribution, by the emphasis, or by a replay buffer in which only a tenth of the states are $s_2$.

# %%
WEIGHTS = {
    "replay": lambda p: np.array([0.9, 0.1]),
    "on-policy": lambda p: np.array([1, p]),
    "reweighted": lambda p: np.array([1, 0.9 * p]),  # e, with interest in the start
}


def actor_critic(actor, critic, gamma=0.9, steps=3000):
    p, w, path = 0.3, 0.0, []
    for _ in range(steps):
        path.append((p, 2 * w))
        td_errors = np.array([w - gamma * p * 2 * w, 2 * w - (1 - p)])
        gains = np.array([gamma * 2 * w, -1])  # of a₁ over a₂, in each state
        w -= 0.05 * WEIGHTS[critic](p) @ (td_errors * [1, 2])
        p = np.clip(p + 0.01 * WEIGHTS[actor](p) @ gains, 0, 1)
    return np.array(path)


runs = {
    "both from the replay buffer": actor_critic("replay", "replay"),
    "the critic reweighted": actor_critic("replay", "reweighted"),
    "the actor reweighted": actor_critic("reweighted", "replay"),
    "both on-policy, with no γᵗ": actor_critic("on-policy", "on-policy"),
    "both reweighted": actor_critic("reweighted", "reweighted"),
}

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2, height=3.9)
steps = np.arange(3000)
probabilities = {name: path[:, 0] for name, path in runs.items()}
errors = {name: np.abs(path[:, 1] - (1 - path[:, 0])) for name, path in runs.items()}
best = {"the best policy": np.full(3000, 0.5)}
views.curves(
    left,
    steps,
    probabilities,
    dashed=best,
    title="Reweighting both comes nearest the best policy",
    xlabel="step",
    ylabel="p, the probability of a₁",
    ylim=(0.25, 1.05),
)
left.get_legend().remove()
views.curves(
    right,
    steps,
    errors,
    title="With the buffer alone, the critic diverges",
    xlabel="step",
    ylabel="error in the value of s₂",
    yscale="log",
    ylim=(0.003, 100),
)
right.get_legend().remove()
figure.legend(
    *left.get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8
)
views.show(
    figure,
    "From the replay buffer the actor goes to the worst policy and the critic diverges. With both reweighted, the actor ends nearest to the best policy.",
)

# %% [markdown]
# <a id="fig-actor-critic"></a>
# **With the wrong state distribution, the actor and the critic make each other worse.** If only one is reweighted, the other uses the buffer. Right: a downward spike is a change in the error's sign.
#
# The buffer underweights $s_2$, so the actor overlooks the cost of $a_1$ there, and raises $p$. Past $p = 0.8$ the critic is in the case $w \to 2w$, and diverges. Its growing value of $s_2$ then keeps the actor at $p = 1$, whose return is zero. Reweighting only the critic gives $p = 0.90$, and reweighting only the actor gives 0.36.
#
# On-policy data keep the critic stable, but without $\gamma^t$ they *over*weight $s_2$. With true values the actor would converge to 0.47, and the critic's error takes it to 0.45. Reweighting both by the emphasis gives 0.48. What still separates that from ½ is the critic's error at $s_2$: the emphasis makes the critic stable, and not exact.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [path[-1, 0].round(2) for path in runs.values()] == [1, 0.9, 0.36, 0.45, 0.48]
assert [each[-1] > 100 for each in errors.values()] == [True] + [False] * 4
assert round(0.9 / (1 + 0.9), 2) == 0.47  # the biased fixed point, given true values
assert np.isclose(runs["both reweighted"][-1, 0], (4 * 0.9 - 1) / (6 * 0.9))


def critic_force(p, weights):
    """The package's semi-gradient at w = 1, on the task's four transitions."""
    shares = np.repeat(weights, 2) * [p, 1 - p, p, 1 - p]
    ends = [False, True, True, True]
    batch = Transitions(
        [1, 1, 2, 2], [0] * 4, [0, 0, 0, 1], [2, 0, 0, 0], ends, weights=shares
    )
    return linear_force(batch, 0.9)([1.0])[0] - linear_force(batch, 0.9)([0.0])[0]


assert critic_force(0.8, [0.9, 0.1]) < 0 < critic_force(0.81, [0.9, 0.1])
assert all(critic_force(p, WEIGHTS["reweighted"](p)) < 0 for p in (0.1, 0.5, 0.99))
example = alias.corridor(0.9)
for name, weighting in (("reweighted", "discounted"), ("on-policy", "uniform")):
    with_true_values = WEIGHTS[name](0.3) @ [0.9 * (1 - 0.3), -1]
    assert np.isclose(
        with_true_values, exact_gradient(example.mdp, example.policy, 0.3, weighting)
    )

# %% [markdown]
# ## What to do
#
# | Symptom | Likely cause | What our evidence supports |
# |---|---|---|
# | $Q$ passes the value bound, the largest value that the rewards allow | Some states are [targets more often than they are corrected](11_convergence.ipynb#why-on-policy-td-is-stable) | [LayerNorm, TDC, TDRC or the residual mix](15_cures.ipynb#what-the-study-says), each of which stabilised over nine agents in ten. In a second set of agents LayerNorm stabilised five in six, so [let the report choose](16_forecast.ipynb#which-cure-to-try). Five-step returns or a smaller $\gamma$ stabilised about half |
# | It diverges after you lower the learning rate | [Too little fitting between updates](15_cures.ipynb#target-networks) of the target network | Lengthen the target-update period to match. We showed this on a linear model |
# | With a longer target-update period, $Q$ is within the bound but still rising | The divergence may only be delayed | Run for many more periods, or use a cure from the first row |
# | $Q$ stays near zero, and the policy is no better than at the start | The cure has stopped the learning, as [strong weight decay](15_cures.ipynb#what-the-study-says) does | Weaken it, or change it. Judge a cure by the return too |
# | $Q$ is within the bound, and the policy is still poor | The batch lacks the transitions that the policy would make | No cure that we tried supplies them. Collect more data |
# | The loss is near zero, and then rises sharply | The run was at [a saddle](05_switching.ipynb) | `stability` confirms it. Add transitions out of the states in its targets |
# | The loss is low, and the values are too close together | The residual gradient, with [one sample of each stochastic transition](11_convergence.ipynb#it-needs-double-sampling) | TDC, or the semi-gradient |
# | A policy neglects its first steps, when states are aliased and episodes outlast the effective horizon | [The missing $\gamma^t$](07_alias.ipynb#a-long-corridor) | First remove the aliasing, for instance by adding the time to the observation. Use $\gamma^t$ [only if you want the discounted return](17_ppo.ipynb#should-you-change-your-ppo); in our short runs on standard tasks it showed no gain |
# | Adding $\gamma^t$ helps on a standard task | It has also [lowered the effective learning rate](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) | Compare with the matched control, on enough seeds |
#
# Know your value bound, since a falling loss does not show that the values are right. Log the [forecast](16_forecast.ipynb) as you train, and test any cure by a long rerun. [Chapter 18](18_your_agent.ipynb) shows the calls.
#
# ## What we do not know
#
# Our networks are small and our runs short, and few of them see images. The landscapes have two dimensions. We have no proof of where a network's saddles lie, and no early sign of slow divergence. We measured the cures one at a time, each at one or two strengths. And we showed the two biases acting together only in a problem with two states.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# Find the semi-gradient of each of the two one-parameter examples, as a function of $\gamma$. For which discounts is Q-learning's fixed point stable? For which is the policy gradient's fixed point the best policy, $p = \tfrac12$? Can one $\gamma$ serve both?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# For Q-learning, $F = -2 (1 - 2\gamma)\, w$, so $w = 0$ is stable only if $\gamma < \tfrac12$.
#
# For the policy gradient, $F = \gamma (1 - 2p) - (1 - \gamma)\, p$, which is zero at $p = \gamma / (1 + \gamma)$. That nears ½ only as $\gamma$ nears 1. So the two ask for opposite things.

# %%
for gamma in (0.3, 0.6, 0.99):
    p = gamma / (1 + gamma)
    assert np.isclose(slope(q_learning, 1.0, gamma=gamma), -2 * (1 - 2 * gamma))
    assert np.isclose(slope(policy_gradient, p, gamma=gamma), 0)
    print(f"γ = {gamma}: w = 0 is stable: {gamma < 0.5}; p converges to {p:.3f}")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the follow-on trace for one episode, given each step's $c_t$ and $\rho_t$. Check that it gives $\gamma^t$ for an interest in the start alone. What does it give on-policy, for an interest of 1 at every step?

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def follow_on(interests, ratios, gamma=0.9):
    traces, carried = [], 0.0
    for interest, ratio in zip(interests, ratios, strict=True):
        traces.append(interest + carried)
        carried = gamma * ratio * traces[-1]
    return np.array(traces)


t, ones = np.arange(100), np.ones(100)
assert np.allclose(follow_on(t == 0, ones), 0.9**t)
assert np.allclose(follow_on(ones, ones), (1 - 0.9 ** (t + 1)) / (1 - 0.9))
print("The last two traces:", follow_on(ones, ones)[-2:].round(3))

# %% [markdown]
# With an interest of 1 at every step, the trace soon levels off at $1 / (1 - \gamma)$, so the weights are nearly equal. Leaving $\gamma^t$ out is therefore much like caring about every state, and not just the start.

# %% [markdown]
# ### Exercise 3: explore
#
# A target network keeps $\bar\theta$ fixed for many steps, and an epoch of policy training does the same for the state distribution. In each one-parameter example, maximise $f(\theta, \bar\theta)$ over $\theta$ completely before you update $\bar\theta$. Does that remove the bias?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from scipy.optimize import minimize_scalar


def climb(f, fixed):
    return minimize_scalar(lambda theta: -f(theta, fixed)).x


w = 1.0
p = 0.4
for _ in range(20):
    w = climb(q_learning, w)
    p = climb(policy_gradient, p)
assert np.isclose(w, 1.8**20) and np.isclose(p, 1 / 3, atol=1e-4)
print(f"No. After 20 rounds w has grown to {w:,.0f}, and p has converged to {p:.3f}.")

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) treat the two halves of this book in their chapters 11 and 13.
# - [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) and [Pan et al. (2023)](https://arxiv.org/abs/2301.08442) are short, and you now have all that you need to read them. Keep the [replication report](replication.md) and the [errata](errata.md) beside you.
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) are the source of this book's thesis. They ask whether the policy gradient is a gradient, and answer that it is a semi-gradient.
