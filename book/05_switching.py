# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Switching updates
#
# A network has too many parameters for a landscape. So [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) test for a saddle with an experiment. Train with the residual gradient until the loss is nearly zero. Then change one thing, the `.detach()`, and carry on.
# If the point is a saddle of the semi-gradient, training will leave it. **Can we know beforehand that it will leave, and how fast?**

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.problems import four_states, switching
from rlbias_core.value import train_q
from rlbias_core.views import explorers

linear = switching.linear()
batch = linear.batch
gamma = linear.gamma
run = train_q(
    linear.q,
    batch,
    gamma,
    linear.phases,
    watch=lambda q: q.weight.detach().numpy().flatten(),
    watch_every=100,
)

figure, (left, middle, right) = views.panels(3, height=3.1)
views.draw_loss(left, batch, gamma, four_states.box(batch))
views.draw_paths(left, run.watched[:251], "residual")
views.draw_paths(left, run.watched[250:], "semi")
left.get_legend().remove()
values = dict(zip(["V(s₁)", "V(s₂)", "V(s₃)"], run.values.T, strict=True))
views.curves(middle, run.steps, values, xlabel="step")
views.draw_history_loss(right, run, xlabel="step")
views.show(
    figure,
    "The residual gradient reaches one solution. After the switch the semi-gradient "
    "crosses to the other, the state values change sign and the loss peaks.",
)

# %% [markdown]
# <a id="fig-linear-switch"></a>
# **The switch, with two parameters** (Figure 6 of Yin et al.). The batch $(s_1, s_1)$ of [Chapter 3](03_saddles.ipynb), from $(-2, 1)$. After 25,000 residual steps (red) the semi-gradient (blue) leaves the blue star for the orange one. The state values $V(s) = \max_a Q(s, a)$ change sign, and the loss climbs to a peak on the way.

# %% [markdown]
# ## The experiment
#
# We begin with the linear model, where we know the answer. `train_q` takes any torch module, a batch and a list of phases. It records the loss, the state values and the greedy actions at every step.

# %%
from rlbias_core.problems import four_states
from rlbias_core.value import Phase, linear_q, train_q

batch = four_states.batch(1, 1)
gamma = four_states.GAMMA
q = linear_q(batch, theta=[-2, 1])
phases = [Phase("residual", steps=25_000, lr=0.1), Phase("semi", steps=25_000, lr=0.1)]
history = train_q(q, batch, gamma, phases)

print(f"The greedy action changes at step {history.crossings[-1]:,}.")
print(f"The loss peaks at step {history.peak:,}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert history.peak == history.crossings[-1]

# %% [markdown]
# That is no coincidence. By [the theorem on the road between the solutions](03_saddles.ipynb#thm-segment), the update runs along the segment from one solution to the other.
# Each error $\delta$ is zero at both ends of it, and linear on either side of the policy boundary. So it is largest on the boundary.
#
# The experiment thus leaves three marks that we can look for in any network: the loss rises and falls again, the values move, and the policy changes at the peak.
#
# ## The eigenvalue gives the rate
#
# A **fixed point** is a place where the force vanishes, as it does at every solution. Near one, the force's Jacobian $A$ governs the motion, as in [Chapter 3](03_saddles.ipynb#which-one-attracts). We call its eigenvectors **modes**.
# Each step multiplies the displacement along a mode by $1 + \eta\lambda$, where $\lambda$ is its eigenvalue. (An eigenvalue can be complex. The *top* one is that with the largest real part, and the real part decides between growth and decay.)
#
# In time the top mode outgrows the others. The loss is quadratic in the displacement from a solution, so if $\lambda$ is real, then from one step to the next,
#
# <a id="eq-escape-rate"></a>
#
# $$
# L_{n+1} = (1 + \eta\lambda)^2 L_n .
# $$
#
# So the top eigenvalue answers both of our questions. But $A$ has a row and a column for each parameter, which is too many for a large network. The way out is to follow the $N$ errors in place of the parameters.
#
# Let the matrix $G$ have a row $\nabla Q(s, a)$ for each of the $N$ transitions, and let $G'$ have the rows $\nabla \max_{a'} Q(s', a')$. Stack the errors in a vector $\delta$. We need two facts.
#
# 1. The errors move the parameters. By [its definition](01_bellman_loss.ipynb#eq-semi-gradient), the semi-gradient's force is $F = -\frac{2}{N} G^\top \delta$.
# 2. The parameters move the errors. A small move $\Delta\theta$ changes the predictions by $G \Delta\theta$ and the targets by $\gamma G' \Delta\theta$, so it changes $\delta$ by $(G - \gamma G') \Delta\theta$.
#
# Put the step $\Delta\theta = \eta F$ into the second. In time $t = \eta \times \text{steps}$, the errors then obey
#
# <a id="eq-error-matrix"></a>
#
# $$
# \begin{aligned}
# \frac{d\delta}{dt} &= M \delta, \\
# M &= -\frac{2}{N} (G - \gamma G')\, G^\top .
# \end{aligned}
# $$
#
# This **error matrix** $M$ is only $N \times N$, and it loses nothing that we need.
#
# <a id="thm-error-matrix"></a>
#
# > **Proposition (the error matrix has the Jacobian's eigenvalues).** Let every $\delta$ be zero at a point, and let the predictions and the targets be twice differentiable there. Then $M$ and the semi-gradient's Jacobian $A$ have the same non-zero eigenvalues.
#
# *Proof.* Differentiate $F = -\frac{2}{N} G^\top \delta$. The term in which $G$ changes is multiplied by $\delta$, which is zero. That leaves $A = -\frac{2}{N} G^\top (G - \gamma G')$.
# So $A = XY$ and $M = YX$, with $X = -\frac{2}{N} G^\top$ and $Y = G - \gamma G'$. If $XYx = \lambda x$ for some $x \ne 0$ and $\lambda \ne 0$, then $Yx$ is not zero, and $YX\,(Yx) = \lambda\, Yx$. The same holds with $X$ and $Y$ exchanged. ∎
#
# The matrix also shows what the `.detach()` costs. For the residual gradient the last factor of $M$ would be $Y^\top$, and $M$ would be $-\frac{2}{N} YY^\top$. Such a matrix has no positive eigenvalue, so the errors could never grow. The semi-gradient has no such protection.
#
# The matrix is not ours. [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) analysed deep Q-learning through this linear approximation. In it $GG^\top$, which says how a step on one transition moves the prediction of another, is the *neural tangent kernel*.
# [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) used its top eigenvalue to predict divergence in offline training. We apply it to the saddles of Yin et al.
#
# The paper's second experiment has the same batch, and a network with 100 hidden ReLU units, which all start alike. We run its residual phase, and build $M$ where that ends.

# %%
import numpy as np
import torch

from rlbias_core.problems import switching

small = switching.small_network(torch.float64)
q = small.q
residual_phase, semi_phase = small.phases
train_q(q, batch, gamma, [residual_phase])


def gradient(value):
    parts = torch.autograd.grad(value, list(q.parameters()))
    return torch.cat([part.flatten() for part in parts]).numpy()


states = torch.tensor(batch.states)
next_states = torch.tensor(batch.next_states)
G = np.array([gradient(q(s)[a]) for s, a in zip(states, batch.actions, strict=True)])
G_next = np.array([gradient(q(s).max()) for s in next_states])
M = -2 / len(batch) * (G - gamma * G_next) @ G.T
print("eigenvalues of M:", np.linalg.eigvals(M).round(3))

# %% [markdown]
# One is positive, so this is a saddle, and we know it *before* any semi-gradient step is taken. The package's `stability` computes the same. It also checks that the point is fixed and not on a crease, and gives a verdict.

# %%
from rlbias_core.value import stability

report = stability(q, batch, gamma)
print(report.verdict, report.eigenvalues.real.round(3))

# %% [markdown]
# Now we switch, and test the prediction. Between two steps of the escape, [the loss's growth](#eq-escape-rate) can be solved for $\lambda$.


# %%
def measured_rate(loss, lr, start, stop):
    growth_in_a_step = (loss[stop] / loss[start]) ** (1 / (stop - start))
    return (np.sqrt(growth_in_a_step) - 1) / lr


after = train_q(q, batch, gamma, [semi_phase])
network_rate = measured_rate(after.loss, semi_phase.lr, start=1000, stop=3000)
linear_rate = measured_rate(history.loss[25_000:], 0.1, start=2000, stop=4000)

# %% tags=["hide-input"]
from rlbias_core.value import fixed_points

linear_top = fixed_points(batch, gamma)[1].eigenvalues[0].real
network_top = report.eigenvalues[0].real
views.table(
    ["model", "top eigenvalue", "rate measured from the loss"],
    [("linear", linear_top, linear_rate), ("network", network_top, network_rate)],
)


# %% tags=["hide-input"]
def draw_escape(ax, title, loss, lr, top, fitted_at):
    steps = np.arange(10_000)
    line = loss[fitted_at] * (1 + lr * top) ** (2.0 * (steps - fitted_at))
    views.curves(
        ax,
        steps,
        {"semi-gradient": loss[:10_000]},
        dashed={"slope from the eigenvalue": np.where(line < 1, line, np.nan)},
        title=title,
        xlabel="steps after the switch",
        ylabel="loss",
        yscale="log",
    )


figure, (left, right) = views.panels(2)
draw_escape(left, "linear", history.loss[25_000:], 0.1, linear_top, fitted_at=2000)
draw_escape(right, "network", after.loss, semi_phase.lr, network_top, fitted_at=1000)
views.show(
    figure,
    "On a logarithmic axis, both losses climb along the straight line that the "
    "eigenvalue predicts.",
)

# %% [markdown]
# <a id="fig-escape-rate"></a>
# **The eigenvalue predicts the rate of escape,** to within 2%. Only the height of each dashed line is fitted.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
by_hand = np.sort(np.linalg.eigvals(M))[::-1]
assert report.verdict == "saddle" and np.allclose(report.eigenvalues, by_hand)
assert abs(linear_rate / linear_top - 1) < 0.02
assert abs(network_rate / network_top - 1) < 0.02

# %% [markdown]
# ## The paper's network, whole
#
# Here is that network's experiment from start to finish, in torch's default precision. It leaves the same three marks as the linear model. We also record the top eigenvalue of $M$ as it goes, with the package's `spectrum`.

# %% tags=["hide-input"]
from rlbias_core.value import spectrum


def top_eigenvalue(q):
    return spectrum(q, batch, gamma)[0].real


small = switching.small_network(torch.float32)
single = train_q(small.q, batch, gamma, small.phases, watch=top_eigenvalue)
explorers.switch_explorer(single)

# %% [markdown]
# <a id="fig-network-switch"></a>
# **The switch, with a network** (the paper's Figure 7, with the top eigenvalue of $M$ added). Drag the step through the run. The eigenvalue is positive long before the switch; the residual gradient simply does not feel it. The run ends at a point with a negative eigenvalue, and stays.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (single.values[9_999] > 0).all() and (single.values[-1] < 0).all()
assert np.abs(single.crossings - single.peak).min() <= 2
assert single.watched[-1] < 0 < single.watched[10]

# %% [markdown]
# ## One unit, a hundred times
#
# The paper offers this network as evidence from a high dimension. But its hidden units all start with the same weights, so they get the same gradients and stay equal for ever.
# It is one unit copied a hundred times, and has 6 distinct parameters, not 402: the unit's weight and bias, its two outgoing weights, and the two outputs' biases.
#
# What does a network with a hundred *different* units do? We repeat the experiment from 20 of torch's default random starts, with a shorter second phase. `train_q_ensemble` trains them as one batch. We take the top eigenvalue at the switch and at the end, and keep the larger.

# %%
from rlbias_core.value import spectrum, train_q_ensemble

qs = [switching.relu_network((1, 100, 2), seed).double() for seed in range(20)]
first_phases = train_q_ensemble(qs, batch, gamma, [residual_phase])
tops_at_switch = [spectrum(q, batch, gamma)[0].real for q in qs]

short_phase = Phase("semi", steps=2000, lr=semi_phase.lr)
second_phases = train_q_ensemble(qs, batch, gamma, [short_phase])
tops_at_end = [spectrum(q, batch, gamma)[0].real for q in qs]

tops = np.maximum(tops_at_switch, tops_at_end)

# %% tags=["hide-input"]
from rlbias_core.statistics import proportion

at_switch = np.array([first.loss[-1] for first in first_phases])
highest = np.array([second.loss.max() for second in second_phases])
last = np.array([second.loss[-1] for second in second_phases])
print(f"Saddles: {np.sum(tops > 0)} of 20, or {proportion(tops > 0):.0%}.")
print(f"At the switch and at the end, no eigenvalue is above {tops.max():.1f}.")
print(f"The median loss is {np.median(at_switch):.0e}, then {np.median(last):.0e}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# After training, the paper's hundred units are still alike.
hidden, _, output = small.q
units = torch.column_stack([hidden.weight, hidden.bias, output.weight.T])
assert torch.allclose(units, units[0], rtol=1e-4)
assert units.shape[1] + len(output.bias) == 6
assert sum(p.numel() for p in small.q.parameters()) == 402

assert (tops < -1).all() and (highest < 2 * at_switch).all()
assert (last < at_switch / 1000).all() and 1e-6 < np.median(at_switch) < 1e-4

# %% [markdown]
# None stops on a saddle. The bracket is a 95% interval for the share of such starts that would find one.
#
# The residual phase is slower from these starts, and leaves each one short of a solution, where $M$ has no positive eigenvalue. The semi-gradient then finishes the descent: no loss so much as doubles, and each falls a thousandfold.
#
# Would they find a saddle if the first phase went all the way? We start the same 20 again, and give it momentum and a longer step.

# %%
qs = [switching.relu_network((1, 100, 2), seed).double() for seed in range(20)]
thorough = Phase("residual", steps=10_000, lr=0.02, momentum=0.99)
solved = train_q_ensemble(qs, batch, gamma, [thorough])

verdicts = [stability(q, batch, gamma).verdict for q in qs]
print(f"The largest loss is {max(each.loss[-1] for each in solved):.0e}.")
print(f"Stable: {verdicts.count('stable')} of 20.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert verdicts == ["stable"] * 20 and all(each.loss[-1] < 1e-20 for each in solved)

# %% [markdown]
# All 20 reach a solution, and every one is stable. So the paper's Figure 7 shows that a network *can* stop on a saddle, from a start chosen by hand. On its batch, we found no ordinary start that does. [Chapter 14](14_good.ipynb) counts how often they do on other batches.
#
# ## The time of the peak is an accident
#
# A displacement of size $\varepsilon$ that grows as $e^{\lambda t}$ reaches size 1 after a time $\ln(1/\varepsilon) / \lambda$. So the better the first phase converges, the later the escape.
# The network's first phase converges until rounding stops it. Its escape must then depend on the precision of the arithmetic.
#
# We have run it in both: in float64 for [the rate of escape](#fig-escape-rate), and in float32 for [the whole experiment](#fig-network-switch). We compare their losses 1,000 steps after the switch, once the decaying mode has died.
# By [the loss's growth](#eq-escape-rate), a loss that is smaller by a factor $f$ needs $\tfrac12 \ln f \,/ \ln(1 + \eta\lambda)$ more steps to catch up.

# %% tags=["hide-input"]
loss32 = single.loss[11_000]
loss64 = after.loss[1000]
delay32 = single.peak - 10_000
delay64 = after.peak
predicted = np.log(loss32 / loss64) / (2 * np.log1p(semi_phase.lr * network_top))

print(f"The eigenvalue predicts a difference of {predicted:.0f} steps.")
print(f"The difference is {delay64 - delay32}.")
views.table(
    ["precision", "loss 1,000 steps in", "steps from the switch to the peak"],
    [("float32", loss32, delay32), ("float64", loss64, delay64)],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert delay64 - delay32 > 100 and abs(delay64 - delay32 - predicted) < 20

# %% [markdown]
# So a replication should match the event and its rate, and not the step at which it happens. If you lengthen the first phase in float64, the run can end within rounding of the saddle, and the second phase then seems to do nothing. `train_q` warns when that happens: nudge the parameters, and the run leaves.
#
# ## Which way does it fall?
#
# A saddle has two ways down. One leads to the other solution. On the other, the target outruns the prediction for ever. The residual phase never quite arrives, so it decides which, by the side from which it approaches.
#
# We return to the linear model, and run the experiment from every point of a grid. The second phase runs four times as long in $t$, so that each fate is decided.

# %%
from rlbias_core.landscape import Grid
from rlbias_core.value import trajectories


def final_points(starts, method, steps, lr):
    paths = trajectories(
        batch, gamma, starts, steps=steps, lr=lr, method=method, every=steps
    )
    return paths.theta[..., -1, :]  # NaN for a run that diverged


plane = Grid(four_states.box(batch).bounds, 48)
handed_over = final_points(plane.points, "residual", steps=25_000, lr=0.1)
ends = final_points(handed_over, "semi", steps=10_000, lr=1.0)

at_saddle = handed_over[..., 1] > handed_over[..., 0]
diverged = np.isnan(ends[..., 0])
print(f"Of the runs that go to the saddle, {diverged[at_saddle].mean():.0%} diverge.")

# %% tags=["hide-input"]
fate = np.select(
    [diverged, at_saddle],
    ["diverges", "crosses to the stable solution"],
    default="already at the stable solution",
)
figure, ax = views.panels(height=4.8)
views.draw_regions(ax, plane, fate, xlabel="starting θ(a₁)", ylabel="starting θ(a₂)")
views.draw_solutions(ax, batch, gamma)
ax.plot(-2, 1, "ko")
views.show(
    figure,
    "A map of starts: those at the top diverge, those in the middle cross over, and "
    "those below the diagonal were at the stable solution already.",
)

# %% [markdown]
# <a id="fig-fate-of-starts"></a>
# **The fate of each start,** under both phases. The black dot is the paper's start. No start stays at the saddle.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
stable, saddle = fixed_points(batch, gamma)
assert (np.linalg.norm(ends[~diverged] - stable.theta, axis=-1) < 0.01).all()
assert (diverged == (handed_over[..., 1] > saddle.theta[1])).all()
assert 0.05 < diverged[at_saddle].mean() < 0.5

# %% [markdown]
# ## What held
#
# - **The paper's Figures 6 and 7 hold.** The run leaves, the values move, and the loss peaks where the policy changes.
# - **The saddle need not be inferred.** The $N \times N$ matrix of Achiam et al. and Yue et al. shows it before the switch, and gives the rate of escape.
# - **The paper's Figure 7 is not evidence from a high dimension.** The network is one unit, copied. From 20 random starts we met no saddle, whether the residual phase stopped where the paper's does or went on to a solution.
# - **Two more caveats.** The step of the network's peak depends on rounding. And the escape ends well only from one side.
# - **Our choice.** The paper does not give its precision; [our version](#fig-network-switch) uses torch's default, float32.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# Double the residual phase of the linear experiment. From how much further the loss falls, predict how much later after the switch the peak comes.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# The loss is quadratic in the distance to the saddle.
# So if the loss falls by a further factor f, the distance shrinks by √f.
# The escape must win that back, and each step multiplies the distance by 1 + ηλ.
# The extra steps n obey (1 + ηλ)ⁿ = √f, so n = ln √f / ln(1 + ηλ).
longer = [Phase("residual", steps=50_000, lr=0.1), phases[1]]
patient = train_q(linear_q(batch, [-2, 1]), batch, gamma, longer)
shrunk = np.sqrt(patient.loss[25_000] / patient.loss[50_000])
predicted = np.log(shrunk) / np.log1p(0.1 * linear_top)
measured = (patient.peak - 50_000) - (history.peak - 25_000)
assert abs(measured - predicted) < 10
print(f"Predicted {predicted:.0f} steps later; measured {measured}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write the matrix $M$ of [the errors' equation](#eq-error-matrix) for the linear model, in NumPy, as a function of $\theta$. At both solutions, compare its eigenvalues with `spectrum`, and with the Jacobian's from `fixed_points`.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def error_matrix(theta):
    # The gradient of φ(s) θ(a) has φ(s) in the place of action a, and 0 elsewhere.
    place = np.eye(2)
    G = batch.states * place[batch.actions]
    G_next = batch.next_states * place[theta.argmax()]
    return -2 / len(batch) * (G - gamma * G_next) @ G.T


for point in fixed_points(batch, gamma):
    eigenvalues = np.sort(np.linalg.eigvals(error_matrix(point.theta)))[::-1]
    q = linear_q(batch, point.theta)
    assert np.allclose(eigenvalues, spectrum(q, batch, gamma))
    assert np.allclose(eigenvalues, point.eigenvalues)
    print(point.kind, eigenvalues)

# %% [markdown]
# ### Exercise 3: explore
#
# Start the experiment from $(0, 4)$, with a long second phase. What does `train_q` report, and what is left in the network?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
q = linear_q(batch, [0, 4])
lost = train_q(q, batch, gamma, [phases[0], Phase("semi", steps=100_000, lr=0.1)])
assert lost.diverged and q.weight.isfinite().all()
print(f"The run diverges, and train_q stops it at step {len(lost.loss):,}.")
print("It keeps the history and the last sound weights.")

# %% [markdown]
# ## Further reading
#
# - [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) ask when the linearised update of a deep Q-network is a contraction, and build from the answer an algorithm that needs no target network.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) use the top eigenvalue to predict divergence in offline training, and find that LayerNorm prevents it.
# - [Jacot et al. (2018)](https://arxiv.org/abs/1806.07572) introduce the neural tangent kernel, and with it the idea of following a network's outputs in place of its parameters.
