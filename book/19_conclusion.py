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
# That is the usual account of Q-learning. For the policy gradient it is due to [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073). Here are the book's two smallest examples in that form. For Q-learning it is [a state worth $w$ that leads to one worth $2w$](12_counterexamples.ipynb), and $f$ is minus the loss. For the policy gradient it is [the aliased pair of states](07_alias.ipynb#two-states-that-look-alike), and $f = \sum_s m(s) V(s)$, by [the theorem](07_alias.ipynb#thm-semi-gradient). That is the undiscounted return $J_1$, and not the $J$ that $\gamma^t$ serves; here both peak at $p = \tfrac12$.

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
# ## An asymmetric Jacobian
#
# That form alone says nothing, since $f = \theta \cdot F(\bar\theta)$ puts any force into it. The content is in the Jacobian, which has a term for each place:
#
# <a id="eq-one-jacobian"></a>
#
# $$
# \frac{\partial F}{\partial \theta} = \underbrace{\frac{\partial^2 f}{\partial \theta\, \partial \theta}}_{\text{symmetric}} + \underbrace{\frac{\partial^2 f}{\partial \theta\, \partial \bar\theta}}_{\text{cross term}} .
# $$
#
# Both cross terms have one form: a sum of the gradient of what is differentiated, times the transposed gradient of what is held still. For Q-learning it is a multiple of $\gamma \sum \nabla Q\, (\nabla Q')^\top$, by [its Jacobian](01_bellman_loss.ipynb#eq-semi-jacobian). For the policy gradient it is $(1 - \gamma) \sum \nabla V\, \nabla d_1^\top$, by [its own](07_alias.ipynb#eq-policy-jacobian). The two gradients are of different things, so nothing makes the sum symmetric. And **a force with an asymmetric Jacobian is the gradient of no function.** To see it takes two parameters: those of Chapter 1's batch, and a probability for each state of the aliased pair.

# %%
from torch.autograd.functional import hessian


def two_actions(theta, held, gamma=0.9):
    targets = -0.1 + gamma * torch.tensor([11 / 180, 29 / 180]) * held.max()
    return -((0.1 * theta - targets) ** 2).mean()


def two_states(p, held, gamma=0.5):
    return gamma * p[0] * (1 - p[1]) + (1 - gamma) * held[0] * (1 - p[1])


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
# So neither update is the gradient of a loss. Some function may still fall along it, but that must be found case by case. We used other tools: eigenvalues near a resting point, and a landscape or a time of escape further off.
#
# Asymmetry is not itself the harm. On-policy TD has it, and [converges](11_convergence.ipynb#why-on-policy-data-are-safe). The force of `two_states` has it, and is only the true gradient with a different rate for each state. And with one parameter there is none, yet both examples of [the first figure](#fig-one-bias) go wrong: each is then the gradient of a function that we did not want. The asymmetry shows that no objective will explain the dropped term away. Whether that term does harm depends on shared parameters, and on the state distribution of the data.
#
# ## What each holds still, and when that matters
#
# | | Q-learning | The policy gradient |
# |---|---|---|
# | The objective | The Bellman loss | The undiscounted return |
# | What is differentiated | The prediction | The states' discounted values |
# | What is held still | The target | The visits |
# | The dropped term has the factor | $\gamma$ | $1 - \gamma$ |
# | Why we drop it | With one sample of each random transition, the full gradient [finds the wrong values](12_counterexamples.ipynb#what-the-residual-gradient-gets-wrong) | Each alternative is noisier: undiscounted returns, or the weights $\gamma^t$ |
# | What changes | Points where every TD error is zero stay, but some [stop attracting](03_saddles.ipynb#which-one-attracts). If the model cannot fit the batch, the resting point [moves](03_saddles.ipynb#with-all-the-data) | The resting point [moves](07_alias.ipynb#two-states-that-look-alike) |
# | It matters when states share parameters, and | the batch leaves [a target unchecked](01_bellman_loss.ipynb#the-deadly-triad) | states that look alike are [a horizon apart](07_alias.ipynb#a-long-corridor), and need different actions |
# | At worst | The values diverge | It finds [the worst policy](07_alias.ipynb#the-worst-case) |
#
# In a table, where each state has parameters of its own, neither does harm. **Both biases need shared parameters,** through which an update meant for one state reaches another.
#
# They are not equally pressing. Q-learning's was easy to provoke: saddles are common on partial batches, and so was divergence among our small agents. Nor did we find it a helpful bias. In linear models with up to four features it tends to keep the solution with lower values, and that is [the better policy only about half of the time](14_good.ipynb#thousands-of-problems). The grid world's network went the other way, to higher values.
#
# The policy gradient's can cost over half of the *discounted* return in tasks that we built for it. It did so [even with PPO](17_ppo.ipynb#where-the-bias-binds). But in that task the biased update is the exact gradient of the *undiscounted* return, and earns 15 of that against 5. On standard tasks we found no gain from correcting it, once [the size of the step](09_corrections.ipynb#bias-or-step-size) was matched. Those runs are short, at 300 epochs or, for PPO, at most 74,000 steps, and many agents were still improving. They leave room for a gain: up to 10 out of 200 on the pendulum; [on Reacher](10_tasks.ipynb#performance) up to 8, where training gains over 30; and up to 8% for PPO on Hopper.
#
# ## One reweighting
#
# One reweighting of the states makes the policy gradient exact, and makes linear TD stable, if the data hold every move. [Emphatic TD](15_cures.ipynb#emphatic-td) weights the states by $(I - \gamma P^\top)^{-1} \mu$, where $\mu$ is the distribution of the data. The [policy gradient theorem](07_alias.ipynb#the-policy-gradient-theorem) weights them by $d_\gamma = \sum_t \gamma^t (P^\top)^t d_0$, where $d_0$ is the distribution of the start. That geometric series is $(I - \gamma P^\top)^{-1} d_0$. So each is an *emphasis* $e$, with
#
# <a id="eq-one-reweighting"></a>
#
# $$
# e = i + \gamma P^\top e ,
# $$
#
# and they differ only in the **interest** $i$: where we care about the values. A state matters for its own sake, and for the sake of each state whose value is built on it.
#
# The sampled forms agree too. Emphatic TD's follow-on trace is $M_t = c_t + \gamma \rho_{t-1} M_{t-1}$, where $c_t$ is how much we care about step $t$. Then $i(s)$ is the expected sum of $c_t$ over the steps in $s$, and Chapter 15 took $c_t = 1$. Now act on-policy, so that $\rho = 1$, and care about the start alone. Then $M_t = \gamma^t$. **The missing $\gamma^t$ is a follow-on trace, and each update goes wrong by weighting the states as its data happen to.** The two cures also share their price: the weights are uneven, so fewer samples count.
#
# ### An actor–critic with both biases
#
# Take [the aliased pair](07_alias.ipynb#two-states-that-look-alike) once more, at $\gamma = 0.9$. With probability $p$ the *actor* goes on from $s_1$ to $s_2$, and there it is paid 1 with probability $1 - p$. The return is $\gamma p(1 - p)$, so the best $p$ is ½. The actor does not know the value of $s_2$, and asks a *critic*. That has one weight, and gives $s_1$ and $s_2$ the values $w$ and $2w$.
#
# Each learns from exact mean updates, with its own weights on the two states. The data may be on-policy, or come from a replay buffer in which only a tenth of the states are $s_2$.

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
chances = {name: path[:, 0] for name, path in runs.items()}
errors = {name: np.abs(path[:, 1] - (1 - path[:, 0])) for name, path in runs.items()}
best = {"the best policy": np.full(3000, 0.5)}
views.curves(
    left,
    steps,
    chances,
    dashed=best,
    title="The actor",
    xlabel="step",
    ylabel="p",
    ylim=(-0.35, 1.05),
    yticks=[0, 0.5, 1],
)
views.style.legend(
    left, loc="lower right", ncols=2, fontsize=8, columnspacing=0.6, handlelength=1.2
)
views.curves(
    right,
    steps,
    errors,
    title="The critic",
    xlabel="step",
    ylabel="error in the value of s₂",
    yscale="log",
    ylim=(0.003, 100),
)
views.show(
    figure,
    "From the replay buffer the actor goes to the worst policy and the critic diverges. With both reweighted, the actor ends nearest to the best policy.",
)

# %% [markdown]
# <a id="fig-actor-critic"></a>
# **An actor and a critic, each with the wrong state distribution, feed each other.** The buffer underweights $s_2$, so the actor overlooks the cost of $a_1$ there, and raises $p$. Past $p = 0.8$ the critic is in the case $w \to 2w$, and diverges. Its soaring value of $s_2$ then holds the actor at $p = 1$, which earns nothing. Reweighting only the critic ends at $p = 0.90$, and only the actor at 0.36. On-policy data are safe, but without $\gamma^t$ they *over*weight $s_2$. With true values that would give 0.47, and the critic's error takes it to 0.45. One reweighting of both gives 0.48. The rest of the gap is the critic's error at $s_2$: the emphasis makes it stable, and not exact.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [path[-1, 0].round(2) for path in runs.values()] == [1, 0.9, 0.36, 0.45, 0.48]
assert [each[-1] > 100 for each in errors.values()] == [True] + [False] * 4
assert (
    round(0.9 / (1 + 0.9), 2) == 0.47
)  # where the biased update rests, given the true values
assert np.isclose(runs["both reweighted"][-1, 0], (4 * 0.9 - 1) / (6 * 0.9))


def critic_force(p, weights):
    """The package's semi-gradient at w = 1, on the task's four transitions."""
    shares = np.repeat(weights, 2) * [p, 1 - p, p, 1 - p]
    ends = [False, True, True, True]
    moves = Transitions(
        [1, 1, 2, 2], [0] * 4, [0, 0, 0, 1], [2, 0, 0, 0], ends, weights=shares
    )
    return linear_force(moves, 0.9)([1.0])[0] - linear_force(moves, 0.9)([0.0])[0]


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
# | $Q$ passes the largest value that the rewards allow | Some states are [targets more often than they are corrected](11_convergence.ipynb#why-on-policy-data-are-safe) | [LayerNorm, TDC, TDRC or the residual mix](15_cures.ipynb#what-the-study-says), each of which held over nine agents in ten. LayerNorm held five in six of a second set, so [let the report choose](16_forecast.ipynb#which-cure-to-try). Five-step returns or a smaller $\gamma$ held about half |
# | It diverges after you lower the learning rate | [Too little fitting between refreshes](15_cures.ipynb#target-networks) of the target network | Lengthen the period to match. We showed this on a linear model |
# | With a slower target network, $Q$ is in range and still rising | The divergence may only be delayed | Run for many more periods, or use a cure from the first row |
# | $Q$ stays near zero, and the policy is no better than at the start | The cure has stopped the learning, as [strong weight decay](15_cures.ipynb#what-the-study-says) does | Weaken it, or change it. Judge a cure by the return too |
# | $Q$ is in range, and the policy is still poor | The batch lacks the moves that the policy would make | No cure that we tried supplies them. Collect more data |
# | The loss is near zero, and then leaps | The run was resting on [a saddle](05_switching.ipynb) | `stability` confirms it. Add transitions out of the states in its targets |
# | The loss is low, and the values are too close together | The residual gradient, with [one sample of a random move](11_convergence.ipynb#it-needs-two-samples-of-each-move) | TDC, or the semi-gradient |
# | A policy neglects its first steps, when episodes outlast the horizon and states look alike | [The missing $\gamma^t$](07_alias.ipynb#a-long-corridor) | First tell the states apart, for instance by adding the time to the observation. Use $\gamma^t$ [only if you want the discounted return](17_ppo.ipynb#should-you-change-your-ppo); in our short runs on standard tasks it showed no gain |
# | Adding $\gamma^t$ helps on a standard task | It has also [shrunk the step](09_corrections.ipynb#bias-or-step-size) | Compare with a matched step size, on enough seeds |
#
# Know the largest value that your rewards allow, since a falling loss is no proof of health. Log the [forecast](16_forecast.ipynb) as you train, and test any cure by a long rerun. [Chapter 18](18_your_agent.ipynb) shows the calls.
#
# ## What we do not know
#
# Our networks are small and our runs short, and few of them see images. The landscapes have two dimensions. We have no proof of where a network's saddles lie, and no early sign of slow divergence. We measured the cures one at a time, each at one or two strengths. And we showed the two biases acting together only in a toy.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# Find the semi-gradient of each example above as a function of $\gamma$. For which discounts does Q-learning's resting point attract? For which is the policy gradient's at the best policy, $p = \tfrac12$? Can one $\gamma$ mend both?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# Q-learning: F = −2 (1 − 2γ) w, so w = 0 attracts only if γ < ½.
# The policy gradient: F = γ (1 − 2p) − (1 − γ) p, which is zero at p = γ / (1 + γ).
# That nears ½ only as γ nears 1. So the two ask for opposite things.
for gamma in (0.3, 0.6, 0.99):
    rest = gamma / (1 + gamma)
    assert np.isclose(slope(q_learning, 1.0, gamma=gamma), -2 * (1 - 2 * gamma))
    assert np.isclose(slope(policy_gradient, rest, gamma=gamma), 0)
    print(f"γ = {gamma}: w = 0 attracts: {gamma < 0.5}; p rests at {rest:.3f}")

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
print("It soon levels off at 1 / (1 − γ), so the weights are nearly equal.")
print("Leaving γᵗ out is much like caring about every state, and not just the start.")

# %% [markdown]
# ### Exercise 3: explore
#
# A target network holds the target still for many steps, and an epoch of policy training does the same for the visits. In each example, climb the blue hill all the way to its top before drawing it again. Does holding still for longer remove the bias?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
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
# - [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) are the source of this book's thesis. They ask whether the policy gradient is a gradient, and answer that it is a semi-gradient.
