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
# [Chapter 3](03_saddles.ipynb) found the semi-gradient's implicit bias in a model with two parameters: of two solutions that fit the batch equally well, one is stable and the other is a saddle. A neural network has too many parameters for us to draw its landscape.
# So [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) test for a saddle with an experiment. They train with the residual gradient until the Bellman loss is nearly zero. Then they *switch* to the semi-gradient, by adding the stop-gradient `.detach()`, and continue.
#
# If the solution is a saddle of the semi-gradient, training will leave it. **Can we know before the switch that it will leave, and how fast?**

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
views.draw_loss(left, batch, gamma, four_states.box(batch), "The run leaves a solution")
views.draw_paths(left, run.watched[:251], "residual")
views.draw_paths(left, run.watched[250:], "semi")
views.draw_history_loss(middle, run, xlabel="training step")
middle.set_title("The loss peaks", fontsize=10)
for ax in (left, middle):
    ax.get_legend().remove()

colours = views.style.UPDATE
label_at = views.style.label_at
label_at(left, (-3.7, 0.2), "residual\ngradient", colour=colours["residual"])
label_at(left, (1.1, -1.7), "semi-gradient", colour=colours["semi"])
label_at(middle, (9000, 3e-6), "residual\ngradient", colour=colours["residual"])
label_at(middle, (32_000, 4e-8), "semi-gradient", colour=colours["semi"])

for name, values in zip(["V(s₁)", "V(s₂)", "V(s₃)"], run.values.T, strict=True):
    right.plot(run.steps[:25_000], values[:25_000], color=colours["residual"])
    right.plot(run.steps[25_000:], values[25_000:], color=colours["semi"])
    label_at(right, (47_000, values[-1]), name, (0, 8))
views.style.finish(
    right, "The values change sign", xlabel="training step", ylabel="state value"
)
views.show(
    figure,
    "The residual gradient reaches one solution. After the switch the semi-gradient "
    "crosses to the other, the loss peaks and the state values change sign.",
)

# %% [markdown]
# <a id="fig-linear-switch"></a>
# **The switch, with two parameters** (Figure 6 of Yin et al.). The batch $(s_1, s_1)$ of [the four-state MDP](01_bellman_loss.ipynb#fig-four-states), from the start $(-2, 1)$. The first panel shows the path on the contours of the loss. In 25,000 steps, the residual gradient approaches the solution $\theta_{\pi_2}$. The semi-gradient then leaves it for $\theta_{\pi_1}$. As the path crosses the policy boundary, the loss peaks and the state values $V(s) = \max_a Q(s, a)$ change sign.

# %% [markdown]
# ## The experiment
#
# We begin with the linear model, whose saddle we already know. `train_q` takes any torch module, a batch and a list of *phases*, each of which names an update, a number of steps and a learning rate. At every step it records the loss, the state values and the greedy actions.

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
# It is no coincidence that both happen at the same step. By [Chapter 3's theorem](03_saddles.ipynb#thm-segment), the semi-gradient moves along the segment from one solution to the other.
# Each TD error $\delta$ is zero at both ends of the segment, and changes linearly on either side of the policy boundary. So every $|\delta|$, and with them the loss, is largest on the boundary.
#
# An *escape* from the saddle thus leaves three signs that we can look for in any network: the loss rises and falls again, the state values shift, and the greedy policy changes at the peak of the loss.
#
# ## The eigenvalue gives the rate
#
# Near a solution, the force's Jacobian $A = \partial F / \partial \theta$ governs the motion, as in [Chapter 3](03_saddles.ipynb#which-one-attracts). Split the displacement from the solution into components along the eigenvectors of $A$, which are also called **eigenmodes**.
# A step at the learning rate $\eta$ multiplies each component by $1 + \eta\lambda$, where $\lambda$ is that eigenmode's eigenvalue.
# The **top eigenvalue** is the one with the largest real part, since that part decides between growth and decay.
#
# After enough steps, the top eigenvalue's component dominates the others. The loss is quadratic in the displacement. So if the top eigenvalue $\lambda$ is real, the loss at step $n$ obeys
#
# <a id="eq-escape-rate"></a>
#
# $$
# L_{n+1} = (1 + \eta\lambda)^2 L_n .
# $$
#
# The top eigenvalue therefore answers both of our questions: its sign says whether the run leaves, and its size says how fast.
# But $A$ has a row and a column for every parameter, so for a large network it is too big to store. The way out is to follow the network's *outputs* on the batch's $N$ transitions, in place of its parameters. This is called working in **function space**.
#
# ### The neural tangent kernel
#
# How does one step change the outputs? For a small step, the answer lies in their gradients with respect to the parameters. We collect these in two matrices, each with a row for every transition $(s, a, r, s')$ and a column for every parameter.
#
# - The **prediction gradients** $G$ have the rows $\nabla Q(s, a)$.
# - The **target gradients** $G'$ have the rows $\nabla \max_{a'} Q(s', a')$, or zero if $s'$ is terminal.
#
# A small change $\Delta\theta$ then changes the $N$ predictions by $G \Delta\theta$, and the $N$ targets by $\gamma G' \Delta\theta$.
#
# Stack the TD errors, each a prediction minus its target, in a vector $\delta$. By [its definition](01_bellman_loss.ipynb#eq-semi-gradient), the semi-gradient's force is $F = -\frac{2}{N} G^\top \delta$. So one step, $\Delta\theta = \eta F$, changes the predictions by
#
# $$
# G \Delta\theta = -\frac{2\eta}{N}\, G G^\top \delta .
# $$
#
# The $N \times N$ matrix $GG^\top$ is the **neural tangent kernel (NTK)** of [Jacot et al. (2018)](https://arxiv.org/abs/1806.07572). Its entry $(i, j)$ is the dot product of the gradients of predictions $i$ and $j$.
# That entry measures generalisation: it says how far a step that corrects prediction $j$ also moves prediction $i$.
#
# Two familiar models are special cases. A tabular model does not generalise, so its NTK on distinct state–action pairs is the identity matrix. In our linear model, the entry is the product of the two states' features if their actions are the same, and zero otherwise.
# A network's gradients depend on its parameters, so its NTK changes during training. We always evaluate it at the current parameters, which gives the *empirical* NTK.
#
# ### The function-space Jacobian
#
# The same step also changes the targets, by $-\frac{2\eta}{N}\, \gamma\, G' G^\top \delta$. The matrix $G'G^\top$ holds dot products too: its entry $(i, j)$ says how correcting prediction $j$ moves target $i$.
# Subtract the targets' change from the predictions', and count time as $t = \eta \times \text{steps}$. The TD errors then obey
#
# <a id="eq-error-matrix"></a>
#
# $$
# \begin{aligned}
# \frac{d\delta}{dt} &= M \delta, \\
# M &= -\frac{2}{N} \big( G G^\top - \gamma\, G' G^\top \big) .
# \end{aligned}
# $$
#
# We call $M$ the **function-space Jacobian**. Its first term moves the predictions towards their targets. Its second term is the targets' own movement, which can outrun the predictions.
# However large the network is, $M$ is only $N \times N$, and it has the eigenvalues that we need.
#
# <a id="thm-error-matrix"></a>
#
# > **Proposition (the two Jacobians share their eigenvalues).** Let every TD error be zero at a point, and let the predictions and the targets be twice differentiable there. Then the function-space Jacobian $M$ and the semi-gradient's Jacobian $A$ have the same non-zero eigenvalues.
#
# *Proof.* Differentiate $F = -\frac{2}{N} G^\top \delta$. The term in which $G$ changes is multiplied by $\delta$, which is zero. The derivative of $\delta$ is $G - \gamma G'$, which leaves $A = -\frac{2}{N} G^\top (G - \gamma G')$.
#
# So $A = XY$ and $M = YX$, with $X = -\frac{2}{N} G^\top$ and $Y = G - \gamma G'$. If $XYx = \lambda x$ for some $x \ne 0$ and $\lambda \ne 0$, then $Yx$ is not zero, and $YX\,(Yx) = \lambda\, Yx$. The same argument works with $X$ and $Y$ exchanged. ∎
#
# The matrix also shows where the implicit bias comes from. The residual gradient's force is $-\frac{2}{N} Y^\top \delta$, so its function-space Jacobian is $-\frac{2}{N} YY^\top$.
# That matrix is symmetric and has no positive eigenvalue, so no solution repels the residual gradient. The stop-gradient replaces the factor $Y^\top$ by $G^\top$. The symmetry is then lost, and some solutions can have a positive eigenvalue.
#
# This analysis is not ours. [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) studied deep Q-learning through the same linear approximation. [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) used its top eigenvalue to predict divergence in *offline* training, that is, on a fixed batch. We apply it to the saddles of Yin et al.
#
# ### A test on a small network
#
# Yin et al.'s second experiment keeps the same batch, and replaces the linear model by a network with one hidden layer. The layer has 100 **ReLU** units, each of which outputs $\max(0, x)$ for its input $x$, and all 100 start with the same weights.
# We run the residual-gradient phase, and build $M$ at its last step.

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
ntk = G @ G.T
M = -2 / len(batch) * (ntk - gamma * G_next @ G.T)
print("eigenvalues of M:", np.linalg.eigvals(M).round(3))

# %% [markdown]
# One eigenvalue is positive and one is negative, so this solution is a saddle. We know that *before* taking any semi-gradient step.
# The package's `stability` computes the same eigenvalues, and returns a verdict. It first checks that the parameters are at a fixed point, where the force is zero, and that the network is differentiable there.

# %%
from rlbias_core.value import stability

report = stability(q, batch, gamma)
print(report.verdict, report.eigenvalues.real.round(3))

# %% [markdown]
# Now we switch to the semi-gradient, and test the predicted rate. We measure how much the loss grows in one step of the escape, and solve [the equation for its growth](#eq-escape-rate) for $\lambda$.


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
    ["model", "top eigenvalue", "λ measured from the loss"],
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
        dashed={"predicted slope": np.where(line < 1, line, np.nan)},
        title=f"{title}: growth at the predicted λ = {top:.3g}",
        xlabel="steps after the switch",
        ylabel="Bellman loss",
        yscale="log",
    )


figure, (left, right) = views.panels(2)
draw_escape(
    left, "Linear model", history.loss[25_000:], 0.1, linear_top, fitted_at=2000
)
draw_escape(right, "Network", after.loss, semi_phase.lr, network_top, fitted_at=1000)
views.show(
    figure,
    "On a logarithmic axis, both losses climb along the straight line that the "
    "eigenvalue predicts.",
)

# %% [markdown]
# <a id="fig-escape-rate"></a>
# **The top eigenvalue predicts the rate of escape,** to within 2%. The slope of each dashed line comes from the eigenvalue, and only its height is fitted.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
by_hand = np.sort(np.linalg.eigvals(M))[::-1]
assert report.verdict == "saddle" and np.allclose(report.eigenvalues, by_hand)
assert abs(linear_rate / linear_top - 1) < 0.02
assert abs(network_rate / network_top - 1) < 0.02

# %% [markdown]
# ## The network's run in full
#
# Here is the network's experiment from start to finish, in float32, which is torch's default precision. It shows the same three signs as the linear model. We also record the top eigenvalue of $M$ along the way, with the package's `spectrum`.

# %% tags=["hide-input"]
from rlbias_core.value import spectrum


def top_eigenvalue(q):
    return spectrum(q, batch, gamma)[0].real


small = switching.small_network(torch.float32)
single = train_q(small.q, batch, gamma, small.phases, watch=top_eigenvalue)
explorers.switch_explorer(single)

# %% [markdown]
# <a id="fig-network-switch"></a>
# **The switch, with a network** (Figure 7 of Yin et al., with the top eigenvalue of $M$ added). Drag the step through the run. The eigenvalue is positive long before the switch at step 10,000, but $M$ describes the semi-gradient, so the residual gradient is unaffected. After the escape, the run converges to a solution whose top eigenvalue is negative.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (single.values[9_999] > 0).all() and (single.values[-1] < 0).all()
assert np.abs(single.crossings - single.peak).min() <= 2
assert single.watched[-1] < 0 < single.watched[10]

# %% [markdown]
# ## One unit, a hundred times
#
# Yin et al. offer this network as evidence that saddles occur in high dimensions. But its hidden units all start with the same weights, so they receive the same gradients and stay equal for ever.
# The network is one unit, copied a hundred times. Of its 402 parameters only 6 are distinct: the unit's weight and bias, its two outgoing weights, and the two outputs' biases.
#
# Does a network with a hundred *different* units reach a saddle too? We repeat the experiment from 20 of torch's default random initialisations. Each comes from its own **seed**, the number that fixes a run's random draws.
# `train_q_ensemble` trains the 20 networks together, and we shorten the semi-gradient phase. We count a saddle if the top eigenvalue is positive, either at the switch or at the last step.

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
print(f"Median loss at the switch: {np.median(at_switch):.0e}.")
print(f"Median loss at the end: {np.median(last):.0e}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
# After training, Yin et al.'s hundred units are still alike.
hidden, _, output = small.q
units = torch.column_stack([hidden.weight, hidden.bias, output.weight.T])
assert torch.allclose(units, units[0], rtol=1e-4)
assert units.shape[1] + len(output.bias) == 6
assert sum(p.numel() for p in small.q.parameters()) == 402

assert (tops < -1).all() and (highest < 2 * at_switch).all()
assert (last < at_switch / 1000).all() and 1e-6 < np.median(at_switch) < 1e-4

# %% [markdown]
# None of the 20 networks has a positive eigenvalue, so none reaches a saddle. The printed range, in brackets, is a 95% **confidence interval** for the probability that a randomly initialised network reaches one: it covers the values that are consistent with our count.
# In repeated experiments, at least 95% of such intervals would contain the true probability. The book writes an estimate with its interval in this way throughout.
#
# But these networks had not reached a solution at the switch, because the residual gradient is slower from a random initialisation.
# The semi-gradient simply finished the descent: no network's loss doubled, and every loss fell at least a thousandfold.
#
# Would they have reached a saddle in the end? We start the same 20 again, and let the residual gradient converge. To speed it up, we use a higher learning rate and *momentum*, which adds a fraction of the previous step to each new one.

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
# All 20 networks now reach a solution, and every one of those solutions is stable. So Yin et al.'s Figure 7 shows that the residual gradient *can* take a network to a saddle of the semi-gradient, from an initialisation chosen by hand.
# On their batch, we found no random initialisation that does. [Chapter 14](14_good.ipynb) counts how often it happens on other batches.
#
# ## The time of the peak depends on rounding
#
# The closer the residual gradient gets to the saddle, the later the escape. A displacement of size $\varepsilon$ grows as $\varepsilon\, e^{\lambda t}$, so it reaches size 1 after a time $\ln(1/\varepsilon) / \lambda$.
# In float32, the network's first phase converges until rounding errors halt it. The time of its escape must therefore depend on the precision of the arithmetic.
#
# We can check that, because [the test of the rate](#fig-escape-rate) used float64 and [the full run](#fig-network-switch) used float32. We compare their losses 1,000 steps after the switch, when the component along the decaying eigenmode has vanished.
# By [the equation for the loss's growth](#eq-escape-rate), a loss that is smaller by a factor $f$ needs $\tfrac12 \ln f \,/ \ln(1 + \eta\lambda)$ more steps to reach the peak.

# %% tags=["hide-input"]
loss32 = single.loss[11_000]
loss64 = after.loss[1000]
delay32 = single.peak - 10_000
delay64 = after.peak
predicted = np.log(loss32 / loss64) / (2 * np.log1p(semi_phase.lr * network_top))

print(f"The eigenvalue predicts that float64 peaks {predicted:.0f} steps later.")
print(f"It peaks {delay64 - delay32} steps later.")
views.table(
    [
        "precision",
        "loss 1,000 steps after the switch",
        "steps from the switch to the peak",
    ],
    [("float32", loss32, delay32), ("float64", loss64, delay64)],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert delay64 - delay32 > 100 and abs(delay64 - delay32 - predicted) < 20

# %% [markdown]
# So a replication should match the escape and its rate, but not the step at which it happens.
#
# Rounding can even hide the escape. With a longer first phase in float64, the parameters can come within rounding error of the saddle, and the semi-gradient then seems to do nothing. `train_q` warns when that happens. Perturb the parameters slightly, and the run leaves.
#
# ## Which side of the saddle?
#
# An escape need not lead to the other solution. A run leaves a saddle along its unstable manifold, which has two branches. One leads to the stable solution. Along the other, the target outruns the prediction for ever, and the run diverges.
# The residual gradient never reaches the saddle exactly, so at the switch the parameters lie on one side of the separatrix. That side decides which branch the run takes.
#
# To map the outcomes, we return to the linear model and run the experiment from every point of a grid of starts. The semi-gradient phase now lasts four times as long in $t$, so that every run has time to converge or diverge.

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
print(
    f"Of the runs that approach the saddle, {diverged[at_saddle].mean():.0%} diverge."
)

# %% tags=["hide-input"]
from matplotlib.colors import ListedColormap

figure, (left, right) = views.panels(2, height=4.1)
outcome = np.select([diverged, at_saddle], [2, 1], default=0)
shades = ListedColormap(["#FAF6C0", "#BFE7DC", "#CCCCCC"])
left.pcolormesh(*plane.axes, outcome.T, cmap=shades)
views.style.finish(
    left,
    "The outcome from each start",
    xlim=plane.bounds[0],
    ylim=plane.bounds[1],
    xlabel="starting θ(a₁)",
    ylabel="starting θ(a₂)",
    box_aspect=1,
)
views.draw_solutions(left, batch, gamma)
left.plot(-2, 1, "ko")
label_at(left, (-2, 1), "Yin et al.'s start", (-12, -12))
label_at(left, (2.3, 2.9), "saddle, then\ndiverges")
label_at(left, (-3.6, -0.8), "saddle, then\nstable solution")
label_at(left, (1.3, -1.8), "straight to the\nstable solution")

views.draw_flow(right, batch, gamma, plane, "Two approaches to the saddle")
approaches = trajectories(
    batch, gamma, [(-2, 1), (2, 3)], steps=25_000, lr=0.1, method="residual", every=100
)
views.draw_paths(right, approaches.theta, "residual")
right.get_legend().remove()
label_at(right, (-2.6, 0.2), "residual gradient", colour=colours["residual"])
views.show(
    figure,
    "Left: starts at the top right diverge, those at the left go by the saddle to the "
    "stable solution, and those below the diagonal go straight to it. Right: two "
    "residual-gradient paths approach the saddle from opposite sides of the separatrix.",
)

# %% [markdown]
# <a id="fig-fate-of-starts"></a>
# **The start decides the outcome.** Left: where each start leads, after both phases. No run stays at the saddle. Right: two residual-gradient paths, on the semi-gradient's phase portrait. The lower path stays below the separatrix, so after the switch it follows the unstable manifold down to $\theta_{\pi_1}$. The upper path follows it up, and diverges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
stable, saddle = fixed_points(batch, gamma)
assert (np.linalg.norm(ends[~diverged] - stable.theta, axis=-1) < 0.01).all()
assert (diverged == (handed_over[..., 1] > saddle.theta[1])).all()
assert 0.05 < diverged[at_saddle].mean() < 0.5

lower, upper = final_points(approaches.theta[:, -1], "semi", steps=10_000, lr=1.0)
assert np.allclose(lower, stable.theta, atol=0.01) and np.isnan(upper).all()

# %% [markdown]
# ## What held
#
# - **Yin et al.'s Figures 6 and 7 hold.** After the switch the run leaves its solution, the state values shift, and the loss peaks where the greedy policy changes.
# - **The saddle can be computed, and need not be inferred.** The function-space Jacobian $M$, from Achiam et al. and Yue et al., shows it before the switch, and gives the rate of escape.
# - **Their Figure 7 is not evidence about high dimensions.** The network is one unit, copied. From 20 random initialisations we met no saddle, whether the residual-gradient phase had their length or ran on to a solution.
# - **Two more caveats.** The step at which the network's loss peaks depends on rounding. And an escape leads to the stable solution from only one side of the saddle.
# - **Our choice.** Yin et al. do not give their floating-point precision. [Our version](#fig-network-switch) uses torch's default, float32.
#
# ## Exercises
#
# Each runs in under a second.
#
# ### Exercise 1: derive
#
# In the linear experiment, double the residual-gradient phase to 50,000 steps. The loss at the switch is then smaller by some factor $f$. From $f$ and the top eigenvalue, predict how many more steps pass between the switch and the peak of the loss. Then measure it.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The loss is quadratic in the distance from the saddle, so that distance is smaller by the factor $\sqrt f$. Each semi-gradient step multiplies it by $1 + \eta\lambda$. The number $n$ of extra steps therefore obeys $(1 + \eta\lambda)^n = \sqrt f$, and
#
# $$
# n = \frac{\ln \sqrt f}{\ln(1 + \eta\lambda)} .
# $$

# %%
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
# Write the function-space Jacobian $M$ of [the TD errors' equation](#eq-error-matrix) for the linear model, in NumPy, as a function of $\theta$. At both solutions, compare its eigenvalues with those from `spectrum`, and with those of the Jacobian $A$ from `fixed_points`.

# %% [markdown] tags=["fold"]
# #### Answer


# %% [markdown]
# The gradient of $Q(s, a) = \phi(s)\,\theta(a)$ has $\phi(s)$ in the place of action $a$, and 0 in the other. A row of $G$ uses the transition's own state and action. A row of $G'$ uses its next state and the greedy action.
#
# If action $k$ is greedy, the diagonal entry $M_{kk}$ is $-\phi_k (\phi_k - v_k) = -\phi_k g_k$, where $g_k$ is [Chapter 3's gap](03_saddles.ipynb#when-are-there-two-solutions). So $M$ extends the gap from two parameters to any model.


# %%
def function_space_jacobian(theta):
    place = np.eye(2)
    G = batch.states * place[batch.actions]
    G_next = batch.next_states * place[theta.argmax()]
    return -2 / len(batch) * (G - gamma * G_next) @ G.T


for point in fixed_points(batch, gamma):
    M = function_space_jacobian(point.theta)
    eigenvalues = np.sort(np.linalg.eigvals(M))[::-1]
    q = linear_q(batch, point.theta)
    assert np.allclose(eigenvalues, spectrum(q, batch, gamma))
    assert np.allclose(eigenvalues, point.eigenvalues)
    print(point.kind, eigenvalues)

# %% [markdown]
# ### Exercise 3: explore
#
# Start the linear experiment from $(0, 4)$, and lengthen the semi-gradient phase to 100,000 steps. What does `train_q` report, and which weights does it leave in the model?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# From this start the residual gradient approaches the saddle from above the separatrix, so the semi-gradient diverges. `train_q` sets `diverged` in the history, and leaves finite weights in the model.

# %%
q = linear_q(batch, [0, 4])
lost = train_q(q, batch, gamma, [phases[0], Phase("semi", steps=100_000, lr=0.1)])
assert lost.diverged and q.weight.isfinite().all()
print(f"The run diverges, and train_q stops it at step {len(lost.loss):,}.")
print("It returns the history so far, and the weights are finite.")

# %% [markdown]
# ## Further reading
#
# - [Achiam et al. (2019)](https://arxiv.org/abs/1903.08894) use the NTK to ask when the linearised update of a deep Q-network is a contraction. From the answer they build an algorithm that needs no target network, the lagging copy of the model that [Chapter 12](12_counterexamples.ipynb) introduces.
# - [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) use the top eigenvalue to predict divergence in offline training, and find that layer normalisation (LayerNorm) prevents it.
# - [Jacot et al. (2018)](https://arxiv.org/abs/1806.07572) introduce the neural tangent kernel, and with it the idea of following a network's outputs in place of its parameters.
