# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The Bellman loss and its two updates
#
# Q-learning is usually introduced as a way to minimise a loss. The figure below runs two updates on the same loss, with the same data, from the same two starting points.
# The *residual gradient* is ordinary gradient descent, and here converges to the nearer minimum. The *semi-gradient* is the update that Q-learning really uses, for instance in the deep Q-network (DQN) of [Mnih et al. (2015)](https://doi.org/10.1038/nature14236). It avoids that minimum: one run converges to another, and one diverges.
# **If the semi-gradient is not descending the loss, what is it doing?**
#
# Part I answers that question, following [Yin et al. (2024)](https://arxiv.org/abs/2406.08148). This chapter defines the two updates, finds what lets the semi-gradient diverge, and shows that it is not the gradient of any loss.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.problems import four_states
from rlbias_core.value import trajectories

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
starts = [(-2, 1), (-2, 3)]
runs = {}
for method in ("residual", "semi"):
    runs[method] = trajectories(
        batch, gamma, starts, steps=25_000, lr=0.1, method=method, every=20
    )

figure, (left, right) = views.panels(2, height=4)
views.draw_loss(left, batch, gamma, four_states.box(batch), "Paths over the loss")
for method, run in runs.items():
    views.draw_paths(left, run.theta, method)
views.curves(
    right,
    runs["semi"].steps,
    {
        "residual gradient": runs["residual"].loss[1],
        "semi-gradient": runs["semi"].loss[1],
    },
    title="From the upper start, the semi-gradient diverges",
    xlabel="step",
    ylabel="Bellman loss L",
    yscale="log",
)
views.show(
    figure,
    "Two updates take different paths over one loss, and the semi-gradient's loss "
    "grows exponentially.",
)

# %% [markdown]
# <a id="fig-two-updates"></a>
# **Two updates on one loss** (Figures 1a and 1c of Yin et al., with the paths of their Figure 1b). Left: contours of the loss over the model's two parameters. The loss is zero at both stars, and dots mark the starts. Both residual-gradient paths end at the green star, and neither semi-gradient path does. Right: from the upper start, the semi-gradient's loss falls at first and then grows exponentially.

# %% [markdown]
# ## One loss, two updates
#
# A **batch** is a fixed set of $N$ **transitions** $(s, a, r, s')$: in state $s$ the agent took action $a$, received reward $r$ and arrived in $s'$. A model with parameters $\theta$ gives action values $Q_\theta(s, a)$.
# Q-learning wants each *prediction* $Q_\theta(s, a)$ to equal its *target*: the reward, plus the best value of the next state, discounted by $\gamma$.
#
# The model therefore appears twice, once in the prediction and once in the target. To keep the two apart, we write $\bar\theta$ for the parameters in the target.
# Each transition has a temporal-difference error, or **TD error**, $\delta$. The **Bellman loss** is the mean of its square:
#
# <a id="eq-bellman-loss"></a>
#
# $$
# \begin{aligned}
# \delta &= Q_\theta(s, a) - \underbrace{\big(r + \gamma \max_{a'} Q_{\bar\theta}(s', a')\big)}_{\text{target}}, \\
# L(\theta, \bar\theta) &= \frac{1}{N} \sum \delta^2 .
# \end{aligned}
# $$
#
# The sum is over the batch, and the maximum counts as zero when $s'$ is terminal. There is only one model, so the loss that we measure and draw is $L(\theta) = L(\theta, \theta)$.
#
# **A note on the sign.** Our TD error is *prediction minus target*, as in Yin et al. and as is usual in regression. Sutton and Barto, and most papers, use *target minus prediction*. Their $\delta$ is minus ours, so their updates have $+\delta\, \nabla Q$ where ours have $-\delta\, \nabla Q$. The loss is the same.
#
# An update takes steps $\theta \leftarrow \theta + \eta F(\theta)$. The number $\eta$ is the **learning rate**, which Sutton and Barto call the step size $\alpha$. The vector $F$ is the update's direction. With Yin et al., who borrow the word from physics, we call it the **force**. There are two natural choices of force.
#
# The **residual gradient** of [Baird (1995)](https://doi.org/10.1016/B978-1-55860-377-6.50013-X) differentiates both the prediction and the target. It is plain gradient descent on $L(\theta)$, and the chain rule gives one term for each:
#
# <a id="eq-residual-gradient"></a>
#
# $$
# \begin{aligned}
# F_\text{res} &= -\nabla L(\theta) \\
# &= -\frac{2}{N} \sum \delta \, \nabla Q_\theta(s, a) \\
# &\quad + \frac{2 \gamma}{N} \sum \delta \, \nabla \max_{a'} Q_\theta(s', a') .
# \end{aligned}
# $$
#
# The first term moves each prediction towards its target. The second moves each target towards its prediction.
#
# The **semi-gradient** keeps only the first term. It differentiates $L(\theta, \bar\theta)$ in its first argument, and only afterwards sets $\bar\theta = \theta$:
#
# <a id="eq-semi-gradient"></a>
#
# $$
# \begin{aligned}
# F_\text{semi} &= -\nabla_\theta L(\theta, \bar\theta) \Big|_{\bar\theta = \theta} \\
# &= -\frac{2}{N} \sum \delta \, \nabla Q_\theta(s, a) .
# \end{aligned}
# $$
#
# **A semi-gradient differentiates one part of an objective, and treats another part as a constant.** Q-learning does not differentiate through its target. Deep-learning libraries call this a **stop-gradient**.
# The target is constant only while we differentiate: the step changes $\theta$, and so the target moves after all. [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073) showed that the everyday policy gradient is a semi-gradient too, as [Chapter 7](07_alias.ipynb) explains.
#
# Two terms will be needed throughout the book.
#
# - A **fixed point** of an update is a $\theta$ at which its force is zero, so that training stays there.
# - A **solution** is a $\theta$ at which every TD error is zero. It solves the Bellman equation on the batch, and its loss is zero.
#
# A solution is a fixed point of both updates. When the model has no solution, their fixed points [can differ](03_saddles.ipynb#with-all-the-data). When it has several solutions, the loss gives no reason to prefer one, and yet an update may converge to some and never to others. Such a preference, which comes from the algorithm and not from its objective, is the algorithm's **implicit bias**. Part I studies the semi-gradient's.
#
# ## The smallest example
#
# Example 3.1 of Yin et al. is a Markov decision process (MDP) with four states and two actions. Every transition has the reward $r = -0.1$, and $\gamma = 0.9$.

# %% tags=["hide-input"]
views.show(
    views.four_state_diagram(),
    "Four states joined by arrows for two actions; the fourth state is terminal.",
)

# %% [markdown]
# <a id="fig-four-states"></a>
# **The four-state MDP** (Figure 2 of Yin et al.). The number in each state is its one feature, $\phi(s)$. In such diagrams each arrow is a transition, the second action's arrows are dashed, and a grey square is a terminal state.

# %% [markdown]
# The model is linear: $Q(s, a) = \phi(s)\,\theta(a)$. It is the last layer of a Q-network, shrunk to one input. It has two parameters, $\theta_1 = \theta(a_1)$ and $\theta_2 = \theta(a_2)$, so we can draw everything in a plane.
#
# Every $\phi$ is positive, so all states share one greedy action: the one with the larger parameter. Below the diagonal $\theta_1 = \theta_2$, the greedy policy always takes $a_1$, and we call it $\pi_1$. Above the diagonal it is $\pi_2$, which always takes $a_2$.
# The diagonal is the **policy boundary**, dotted in our figures.
#
# An agent's data cover only part of its environment. Our batch has just the two transitions out of $s_1$: by $a_1$ to $s_2$, and by $a_2$ to $s_3$.
# Here is its loss $L(\theta, \bar\theta)$ in PyTorch. The two updates differ by one `.detach()`, which is PyTorch's stop-gradient.

# %%
import torch

from rlbias_core.problems import four_states

phi1, phi2, phi3 = four_states.FEATURES
reward = -0.1
gamma = 0.9


def loss(theta, theta_bar):
    predictions = phi1 * theta  # Q(s₁, a₁) and Q(s₁, a₂)
    targets = reward + gamma * theta.new_tensor([phi2, phi3]) * theta_bar.max()
    return ((predictions - targets) ** 2).mean()


theta = torch.tensor([-2.0, 1.0], dtype=torch.float64, requires_grad=True)
(full_gradient,) = torch.autograd.grad(loss(theta, theta), theta)
(semi_gradient,) = torch.autograd.grad(loss(theta, theta.detach()), theta)
print("residual force:     ", -full_gradient.numpy())
print("semi-gradient force:", -semi_gradient.numpy())

# %% [markdown]
# The point $(-2, 1)$ is the lower start of [the opening figure](#fig-two-updates). There the two forces differ only in their second component, because $a_2$ is greedy, and so $\theta_2$ is the only parameter in the targets. The difference looks small, and yet the two runs converge to different solutions.
#
# The book's package, `rlbias_core`, has both forces in closed form, for any number of features and actions. `linear_force` returns a force as a function of $\theta$, and `fixed_points` finds the semi-gradient's fixed points.

# %%
from rlbias_core.value import fixed_points, linear_force

batch = four_states.batch(1, 1)  # s₁ takes a₁, and s₁ takes a₂
residual = linear_force(batch, gamma, "residual")
semi = linear_force(batch, gamma, "semi")
print("semi-gradient force:", semi([-2, 1]))

under_pi1, under_pi2 = fixed_points(batch, gamma)
print("solution under π₁:  ", under_pi1.theta.round(2))
print("solution under π₂:  ", under_pi2.theta.round(2))

# %% [markdown]
# There is one solution on each side of the policy boundary: $\theta_{\pi_1}$, the yellow star, and $\theta_{\pi_2}$, the green one.
# The runs of the opening figure took 25,000 steps at $\eta = 0.1$. Both residual-gradient runs converged to $\theta_{\pi_2}$. One semi-gradient run converged to $\theta_{\pi_1}$, and the other diverged. So the two updates have different implicit biases.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.value import bellman_force, linear_loss, linear_q

assert (reward, gamma) == (four_states.REWARD, four_states.GAMMA)

# Our torch code, the closed form and the package's force for any module all agree.
start = [-2, 1]
by_autograd = bellman_force(linear_q(batch, start), batch, gamma, "semi")
assert np.allclose(semi(start), -semi_gradient.numpy())
assert np.allclose(by_autograd, -semi_gradient.numpy())
assert np.allclose(residual(start), -full_gradient.numpy())
assert np.isclose(semi(start)[0], residual(start)[0])
assert not np.isclose(semi(start)[1], residual(start)[1])

assert np.allclose(linear_loss(batch, gamma)([under_pi1.theta, under_pi2.theta]), 0)
assert np.allclose(runs["residual"].theta[:, -1], under_pi2.theta, atol=0.05)
assert np.allclose(runs["semi"].theta[0, -1], under_pi1.theta, atol=0.05)
assert runs["semi"].loss[1, -1] > 1e6  # from (−2, 3)

# %% [markdown]
# ## The deadly triad
#
# Why did the run from the upper start, $(-2, 3)$, diverge? Look at the batch's second transition, from $s_1$ to $s_3$. The prediction is below the target, so the update raises $\theta_2$.
# Raising it by 1 adds $\phi(s_1) = 0.1$ to the prediction. But $a_2$ is greedy, so it also adds $\gamma\,\phi(s_3) = 0.145$ to the target. The TD error grows, and so the next step is larger.
#
# That feedback needs three things at once. [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), section 11.3, call them the **deadly triad**.
#
# 1. **Function approximation.** States share parameters. Here, raising $Q(s_1, a_2)$ also raises $Q(s_3, a_2)$.
# 2. **Bootstrapping.** A target is made from the model's own estimates. Here $Q(s_3, a_2)$ is in the target of $Q(s_1, a_2)$.
# 3. **Off-policy data.** The **state distribution** of a batch gives the share of its transitions that start in each state. The data are off-policy if that differs from the *on-policy distribution*: the share of its time that the policy being valued spends in each. Here the greedy policy goes on from $s_3$, but the batch gives $s_3$ no weight. So the value of $s_3$ is used as a target, and never corrected.
#
# We can remove each of the three in turn, by changing only the batch.
#
# - To remove function approximation, make the model **tabular**: give each state a feature of its own.
# - To remove bootstrapping, replace each target by the Monte Carlo return of $\pi_2$, which for both transitions is $r + \gamma r$.
# - To make the data on-policy, use the greedy policy's own episode, which runs from $s_1$ through $s_3$ to the end.

# %%
from rlbias_core.mdp import Transitions

s1, s2, s3 = np.eye(3)
tabular = Transitions(
    states=[s1, s1],
    actions=[0, 1],
    rewards=[reward, reward],
    next_states=[s2, s3],
    terminated=[False, False],
)
returns = Transitions(
    states=[phi1, phi1],
    actions=[0, 1],
    rewards=[reward + gamma * reward] * 2,
    next_states=[0, 0],
    terminated=[True, True],  # so the target is the return alone
)
episode = Transitions(
    states=[phi1, phi3],
    actions=[1, 1],
    rewards=[reward, reward],
    next_states=[phi3, 0],
    terminated=[False, True],
)

# %% [markdown]
# `trajectories` repeats the semi-gradient step. We start each run from the same action values, those of $\theta = (-2, 3)$, and record the value that diverged, $Q(s_1, a_2)$.

# %%
from rlbias_core.value import trajectories


def follow(data, start):
    return trajectories(data, gamma, start, steps=25_000, lr=0.1, every=5000).theta


start = [-2, 3]
one_hot_start = np.outer(start, [phi1, phi2, phi3]).ravel()  # entry 3: Q(s₁, a₂)
values = {
    "all three": phi1 * follow(batch, start)[:, 1],
    "no function approximation": follow(tabular, one_hot_start)[:, 3],
    "no bootstrapping": phi1 * follow(returns, start)[:, 1],
    "no off-policy data": phi1 * follow(episode, start)[:, 1],
}

# %% tags=["hide-input"]
header = ["Q(s₁, a₂)", "at the start", "step 10,000", "step 20,000", "step 25,000"]
views.table(header, [(name, *value[[0, 2, 4, 5]]) for name, value in values.items()])

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert phi1 == 0.1 and np.isclose(gamma * phi3, 0.145)
assert phi1 * 3 < reward + gamma * phi3 * 3  # the prediction starts below its target

diverging, *settling = values.values()
assert np.allclose([value[0] for value in values.values()], 0.3)
assert diverging[-1] > 1000 and (np.diff(diverging, 2) > 0).all()
assert all(abs(value[-1] - value[-2]) < 1e-6 for value in settling)
assert np.isclose(values["no bootstrapping"][-1], reward + gamma * reward)
assert values["no function approximation"][-1] > 0

# The episode is on-policy from first to last: a₂ stays greedy.
path = trajectories(episode, gamma, start, steps=25_000, lr=0.1).theta
assert (path[:, 1] > path[:, 0]).all()

# %% [markdown]
# With all three, the value diverges. Without any one of them, it converges. How far does that hold beyond this example? Each case has its own guarantee, for a small enough learning rate.
#
# - **In a tabular model,** each step moves an entry part of the way to its target, and a target moves at most $\gamma$ times as far as the entries in it. So on a fixed batch the values converge, for any $\gamma < 1$. [Watkins and Dayan (1992)](https://doi.org/10.1007/BF00992698) prove that they reach the optimal values, if every action is tried again and again in every state.
#   On a partial batch they need not be right. Here the value stays positive although every reward is negative, because nothing corrects the initial value of $s_3$.
# - **Without bootstrapping,** $L$ does not depend on $\bar\theta$. The semi-gradient is then a true gradient, and training is ordinary regression.
# - **On-policy data** gives the narrowest guarantee. [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove convergence for a *linear* model of the values of one *fixed* policy, trained along that policy's own trajectory.
#   They also give a nonlinear model that diverges. And their theorem does not cover Q-learning, whose greedy policy can change; in our run it happened not to.
#
# The triad makes divergence possible, and not certain. The run from $(-2, 1)$ had all three, and converged. [Chapter 3](03_saddles.ipynb) finds what decides between the two outcomes in this example.
#
# ## Which force is continuous?
#
# Chapter 2 will need one more fact about the two forces. The maximum in the target is not differentiable on the policy boundary: its *value* is continuous there, but its *gradient* jumps. The semi-gradient uses only the value, inside $\delta$, so we expect it to be continuous. The residual gradient uses the gradient too, so we expect it to jump.
#
# To make that exact, take any batch of two transitions with the same reward $r$, in which transition $i$ takes action $a_i$. We need three symbols:
#
# - $\phi_i$ is the feature of transition $i$'s state. In our batch both $\phi_1$ and $\phi_2$ are $\phi(s_1)$. (The code's `phi2` is $\phi(s_2)$.)
# - $v_i$ is $\gamma$ times the feature of its next state, or 0 if that is terminal.
# - $m = \max(\theta_1, \theta_2)$ is the greedy action's parameter.
#
# With $N = 2$, the TD errors and the semi-gradient's force are
#
# <a id="eq-two-transitions"></a>
#
# $$
# \begin{aligned}
# \delta_i &= \phi_i \theta_i - r - v_i m, \\
# F_{\text{semi}, i} &= -\phi_i \delta_i .
# \end{aligned}
# $$
#
# <a id="thm-continuity"></a>
#
# > **Lemma (which force is continuous; Lemma 5.4 of Yin et al.).** In such a batch let $r < 0$, $\phi_i > 0$ and $v_i \ge 0$.
# > The semi-gradient's force is continuous everywhere. The residual gradient's is continuous off the policy boundary. On crossing the boundary from $\pi_1$ to $\pi_2$, it jumps by $(-c, c)$, where $c = v_1 \delta_1 + v_2 \delta_2$.
# > If both next states are terminal, $c$ is always zero. Otherwise the force jumps at every point of the boundary, with at most one exception.
#
# *Proof.* The maximum $m$ is a continuous function of $\theta$. So, by [the formula above](#eq-two-transitions), are $\delta_i$ and $F_\text{semi}$.
#
# The residual force adds the second term of [its definition](#eq-residual-gradient), which here is $c\, \nabla m$. The factor $c$ is continuous.
# The gradient $\nabla m$ is $(1, 0)$ under $\pi_1$ and $(0, 1)$ under $\pi_2$. So the force is continuous on each side, and changes by $c\,(-1, 1)$ between them.
#
# On the boundary $\theta_1 = \theta_2 = m$, and so
#
# $$
# c = m \sum_i v_i (\phi_i - v_i) - r\,(v_1 + v_2) .
# $$
#
# If $v_1 = v_2 = 0$, this is zero for every $m$. Otherwise it is a straight line in $m$ that is positive at $m = 0$, and such a line has at most one zero. ∎
#
# Yin et al. state that the residual force always jumps somewhere. Their assumptions allow two terminal next states, and that case must be left out.
#
# The sign of $c$ gives the shape of the loss across the boundary. Where $c > 0$ the jump points away from the boundary, so the loss has a sharp crest there. Where $c < 0$ it has a sharp valley.
# We can measure the jump by taking each force just below the boundary and just above it, at the origin. There both TD errors are $-r$, so $c = 0.02$.

# %%
below = [1e-9, 0]
above = [0, 1e-9]
semi_jump = semi(above) - semi(below)
residual_jump = residual(above) - residual(below)
print("jump of the semi-gradient:     ({:z.4f}, {:z.4f})".format(*semi_jump))
print("jump of the residual gradient: ({:z.4f}, {:z.4f})".format(*residual_jump))

# %% tags=["hide-input"]
offset = np.linspace(-1, 1, 400)
walk = np.stack([-offset / 2, offset / 2], axis=-1)  # through the origin

figure, axes = views.panels(2)
for i, action in enumerate(["a₁", "a₂"]):
    lines = {
        "residual gradient": residual(walk)[:, i],
        "semi-gradient": semi(walk)[:, i],
    }
    ylabel = f"force on θ({action})"
    axes[i].axvline(0, color=views.style.INK, linestyle=":", label="policy boundary")
    views.curves(axes[i], offset, lines, xlabel="θ(a₂) − θ(a₁)", ylabel=ylabel)
    axes[i].lines[1].set_linewidth(4)  # so that it shows where the two coincide
views.show(
    figure,
    "Across the boundary the residual gradient jumps, while the semi-gradient only "
    "bends.",
)

# %% [markdown]
# <a id="fig-force-jump"></a>
# **Only the residual gradient jumps at the policy boundary.** Each panel shows one component of both forces, along a line that crosses the boundary at the origin. The semi-gradient is continuous there, though not differentiable.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.abs(semi_jump).max() < 1e-9
assert np.allclose(residual_jump, [-0.02, 0.02])

# The lemma's jump, along the boundary: on a crest, at its one zero and in a valley.
v = gamma * np.array([phi2, phi3])
slope = v @ (phi1 - v)
for m in (-3, reward * v.sum() / slope, 8):
    c = m * slope - reward * v.sum()
    jump = residual(np.add(above, m)) - residual(np.add(below, m))
    assert np.allclose(jump, [-c, c])

# With two terminal next states, nothing jumps.
no_successors = linear_force(returns, gamma, "residual")
assert np.abs(no_successors(above) - no_successors(below)).max() < 1e-9

# %% [markdown]
# ## The semi-gradient is not a gradient
#
# The semi-gradient does not minimise the Bellman loss. Does it minimise some other loss? That we made it with a stop-gradient is no evidence either way. *Any* force $F$ can be made with one, a true gradient included: differentiate $\theta \cdot F(\bar\theta)$ in $\theta$ alone.
#
# The test is the force's **Jacobian**, the matrix $A$ with $A_{ij} = \partial F_i / \partial \theta_j$. Suppose that $F = -\nabla \tilde L$ for some function $\tilde L$. Then $A_{ij}$ and $A_{ji}$ are the same mixed second derivative of $-\tilde L$. So **a gradient's Jacobian is symmetric.** Off the policy boundary, differentiating [the semi-gradient](#eq-semi-gradient) gives
#
# <a id="eq-semi-jacobian"></a>
#
# $$
# \begin{aligned}
# A = {} & -\frac{2}{N} \sum \big( \nabla Q\, \nabla Q^\top + \delta\, \nabla^2 Q \big) \\
# & + \frac{2 \gamma}{N} \sum \nabla Q\, (\nabla Q')^\top ,
# \end{aligned}
# $$
#
# where $Q$ is the prediction, $\nabla^2 Q$ its matrix of second derivatives, and $Q' = \max_{a'} Q(s', a')$. The first line is symmetric. The second pairs the gradient of the prediction with that of the target, and in general is not. With two parameters, the asymmetry is one number, the **curl**:
#
# $$
# \operatorname{curl} F = \frac{\partial F_2}{\partial \theta_1} - \frac{\partial F_1}{\partial \theta_2} .
# $$
#
# Under $\pi_1$ we have $m = \theta_1$, so both targets depend on $\theta_1$ and neither on $\theta_2$. By [the force's formula](#eq-two-transitions), $\partial F_2 / \partial \theta_1 = \phi_2 v_2$ and $\partial F_1 / \partial \theta_2 = 0$.
# So $\theta_1$ affects the force on $\theta_2$, but not the reverse. Under $\pi_2$ the roles are swapped. For our batch,
#
# <a id="eq-semi-gradient-curl"></a>
#
# $$
# \operatorname{curl} F_\text{semi} =
# \begin{cases} +\gamma\,\phi(s_1)\,\phi(s_3) & \text{under } \pi_1, \\ -\gamma\,\phi(s_1)\,\phi(s_2) & \text{under } \pi_2. \end{cases}
# $$
#
# We measure the curl at both solutions, by finite differences.


# %%
def curl(force, at, h=1e-4):
    right, up = h * np.eye(2)
    by_theta1 = (force(at + right) - force(at - right)) / (2 * h)
    by_theta2 = (force(at + up) - force(at - up)) / (2 * h)
    return by_theta1[1] - by_theta2[0]


print(f"under π₁: {curl(semi, under_pi1.theta):+.4f}")
print(f"under π₂: {curl(semi, under_pi2.theta):+.4f}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.isclose(curl(semi, under_pi1.theta), gamma * phi1 * phi3)
assert np.isclose(curl(semi, under_pi2.theta), -gamma * phi1 * phi2)
assert np.isclose(curl(residual, under_pi1.theta), 0)
assert np.isclose(curl(residual, under_pi2.theta), 0)

# The formula for the Jacobian, under π₂. A linear Q has no second derivative.
predictions = phi1 * np.eye(2)  # ∇Q, a row for each transition
next_values = np.outer([phi2, phi3], [0, 1])  # ∇Q′
derived = -predictions.T @ predictions + gamma * predictions.T @ next_values
assert np.allclose(semi(under_pi2.theta + 1e-4 * np.eye(2)).T / 1e-4, derived)

# %% [markdown]
# The curl is not zero, so **no loss has the semi-gradient as its gradient**. We cannot explain [the opening figure](#fig-two-updates) by drawing the right loss, because there is none. [Chapter 2](02_landscape.ipynb) builds the closest thing.
#
# This idea runs through the book. An update whose Jacobian is symmetric is gradient descent on *some* function. Small steps are sure to lower it, and training converges to its minima. With an asymmetric Jacobian that guarantee is gone. The update may still converge, but that must be shown case by case, as [Chapter 11](11_convergence.ipynb) does. [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) credit Barnard (1993) with showing that TD learning is not a gradient method.
#
# ## Related work
#
# Yin et al. join three lines of work.
#
# - **Comparisons of the two updates.** For linear models, [Li (2008)](https://doi.org/10.1145/1390156.1390227) finds that the residual gradient tends to leave the smaller TD errors, and the semi-gradient the more accurate values. [Zhang et al. (2019)](https://arxiv.org/abs/1905.01072) improve a deep agent by adding residual updates to it.
# - **Implicit bias in supervised learning.** [Neyshabur et al. (2014)](https://arxiv.org/abs/1412.6614) argue that something other than a network's size decides how well it generalises. [Keskar et al. (2016)](https://arxiv.org/abs/1609.04836) find that large minibatches (the random subsets of the data used for each step) lead to sharper minima than small ones. Such studies examine the landscape of a loss, and the semi-gradient has none.
# - **Landscapes for forces that are not gradients,** from physics and biology. Yin et al. use that of Wang, Xu and Wang (2008). [Wang (2015)](https://doi.org/10.1080/00018732.2015.1037068) reviews it, and [Zhou and Li (2015)](https://arxiv.org/abs/1511.02088) compare it with two others.
#
# ## What held
#
# - **Figure 1 of Yin et al. holds.** Its caption says that the residual-gradient runs end at $\theta_{\pi_1}$; they end at $\theta_{\pi_2}$.
# - **Their Lemma 5.4 holds,** unless both next states are terminal. The semi-gradient's force is continuous, but not differentiable on the policy boundary. Their Remark 5.5 infers that its landscape is smooth, which [Chapter 2](02_landscape.ipynb) tests.
# - **Our choices.** They give no learning rate or number of steps for their Figure 1, so we took those of their Figure 6. On the boundary itself we treat $a_1$ as greedy.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# Walk once, anticlockwise, round the unit square with corners $(2, 0)$ and $(3, 1)$. The *work* that a force does on this walk is $\oint F \cdot d\theta$, and for a gradient it is zero. Predict each force's work from [the curl](#eq-semi-gradient-curl), then measure it.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The square lies under $\pi_1$, where each force is linear and its curl is constant. $F_2$ is larger on the right side than on the left by $\partial F_2 / \partial \theta_1$. We go up the right side and down the left, so those two sides contribute $+\partial F_2 / \partial \theta_1$. Likewise the bottom and the top contribute $-\partial F_1 / \partial \theta_2$.
#
# The work is therefore the curl: $\gamma\, \phi(s_1)\, \phi(s_3)$ for the semi-gradient, and 0 for the residual gradient.

# %%
corners = np.array([(2, 0), (3, 0), (3, 1), (2, 1), (2, 0)])
middles = (corners[1:] + corners[:-1]) / 2
sides = np.diff(corners, axis=0)
semi_work = np.sum(semi(middles) * sides)
residual_work = np.sum(residual(middles) * sides)

assert np.isclose(semi_work, gamma * phi1 * phi3)
assert np.isclose(residual_work, 0)
print(f"The semi-gradient does {semi_work:.4f}.")
print(f"The residual gradient does {abs(residual_work):.4f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the residual force of our batch in NumPy, with no automatic differentiation. The proof of [the lemma](#thm-continuity) has the formula. Compare it with `linear_force` on both sides of the boundary.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def residual_by_hand(theta):
    v = gamma * np.array([phi2, phi3])
    td_errors = phi1 * theta - reward - v * theta.max()
    force = -phi1 * td_errors  # the semi-gradient
    force[theta.argmax()] += v @ td_errors  # the targets' part, c ∇m
    return force


points = np.random.default_rng(0).uniform(-5, 5, (100, 2))
by_hand = np.array([residual_by_hand(point) for point in points])
assert np.allclose(by_hand, residual(points))
print(f"They agree at all {len(points)} random points.")

# %% [markdown]
# ### Exercise 3: explore
#
# Can a semi-gradient step *raise* the loss, however small the learning rate? Find the share of the square region in [the opening figure](#fig-two-updates) where it does. A grid of points over that region is `four_states.box(batch).points`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# A small step changes the loss by $\eta\, \nabla L \cdot F_\text{semi} = -\eta\, F_\text{res} \cdot F_\text{semi}$. So the loss rises wherever the angle between the two forces is over 90°.

# %%
points = four_states.box(batch).points
uphill = np.sum(semi(points) * residual(points), axis=-1) < 0
assert 0 < uphill.mean() < 0.5
print(f"The semi-gradient goes uphill in {uphill.mean():.0%} of the region.")

# %% [markdown]
# ## Further reading
#
# - [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) are the source of Part I. This chapter covers their example and their first figure; the [errata](errata.md) will help with their formulas.
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), chapter 11, set out the deadly triad, with the classic examples of divergence.
# - [Tsitsiklis and Van Roy (1997)](https://www.mit.edu/~jnt/Papers/J063-97-bvr-td.pdf) prove that linear, on-policy TD learning converges, and show that it can diverge without either condition.
# - [van Hasselt et al. (2018)](https://arxiv.org/abs/1812.02648) study what each part of the triad does to DQNs in practice.
# - [Zhang et al. (2019)](https://arxiv.org/abs/1905.01072) make residual updates work with deep networks. They also explain the residual gradient's *double-sampling problem*: in a stochastic environment it needs two independent samples of each next state.
