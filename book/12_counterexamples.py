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
# [The last chapter](11_convergence.ipynb) showed that TD is stable on on-policy data. This one studies the classic small problems in which an update fails. In three, the data are off-policy and the semi-gradient diverges. In the fourth, the residual gradient learns the wrong values. We take their forms and names from [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), chapter 11.
#
# Their answers are known, so they also make a good first test of a diagnostic tool. **Given only a model and a batch, can one function call say that training will diverge, and which transitions are responsible?**

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.problems import counterexamples
from rlbias_core.value import Phase, train_q

TITLES = {
    "semi": "The semi-gradient diverges",
    "residual": "The residual gradient stays bounded",
}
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
    colour = {"semi": views.style.BLUE, "residual": views.style.VERMILION}[method]
    for name, index in {"w₁ to w₆": 0, "w₇": 6, "w₈": 7}.items():
        ax.plot(run.watched_steps, run.watched[:, index], color=colour)
        ax.text(1010, run.watched[-1, index], name, va="center", fontsize=9)
    ax.set(xlabel="training step", ylabel="parameter", xlim=(0, 1200))
    ax.set_title(title, fontsize=10)
views.show(
    figure,
    "Under the semi-gradient the parameters pass 300 and keep growing. Under the residual gradient they level off below 10.",
)

# %% [markdown]
# <a id="fig-star-runs"></a>
# **The two updates on Baird's star,** [a problem](#bairds-star) with seven states and a linear model with parameters $w_1$ to $w_8$. Every reward is zero, so $w = 0$ is a solution. From the start $(1, 1, 1, 1, 1, 1, 10, 1)$, the semi-gradient diverges all the same. The residual gradient stays bounded, but is slow. Its parameters seem to have converged, yet they give every state a value near 2, and the true value is 0.

# %% [markdown]
# ## The triad in one matrix
#
# [Chapter 1](01_bellman_loss.ipynb#the-deadly-triad) introduced the deadly triad: function approximation, bootstrapping and off-policy data. For a linear model, one matrix decides stability, and each member of the triad is one part of that matrix.
#
# Every example here has one action. So the target has no maximum, and $Q(s)$ is just the value of a state. The model is $Q(s) = \phi(s)^\top w$, where we follow Sutton and Barto in writing $w$ for the parameters.
#
# Transition $i$ of the batch leads from a state with features $\phi_i$ to one with features $\phi_i'$. Its TD error is $\delta_i = (\phi_i - \gamma \phi_i')^\top w - r_i$. We let transitions count unequally in the loss: transition $i$ has the **weight** $\mu_i$, and the weights sum to 1. [The semi-gradient](01_bellman_loss.ipynb#one-loss-two-updates) is then $F = -2 \sum_i \mu_i \delta_i \phi_i$. That force is linear in $w$, so its Jacobian is the same everywhere:
#
# <a id="eq-triad"></a>
#
# $$
# A = 2 \sum_i \mu_i\, \phi_i\, (\gamma \phi_i' - \phi_i)^\top .
# $$
#
# If $A$ has an eigenvalue with a positive real part, the update diverges, however small the learning rate.
#
# | Member of the triad | Where it is in $A$ | Without it |
# |---|---|---|
# | Function approximation | Different states share features $\phi$ | An update to one state's value changes no other |
# | Bootstrapping | The term $\gamma \phi'$ | The update is regression on fixed targets |
# | Off-policy data | The weights $\mu$ are not the on-policy distribution | A state that is often used in a target is updated just as often |
#
# We first meet all three members together, and then remove each in turn. Last, we try two changes to the update that keep all three: fitting the targets exactly, and the residual gradient. [Chapter 15](15_cures.ipynb) tries others.
#
# To compare our numbers with Sutton and Barto's, note that they descend $\tfrac12\delta^2$ and we descend $\delta^2$. So our learning rate $\eta$ is half their $\alpha$, and our eigenvalues are twice theirs.
#
# ## From $w$ to $2w$
#
# The smallest example has one parameter and one transition.

# %% tags=["hide-input"]
views.show(
    views.mdp_diagram({"w": (0, 0), "2w": (2.2, 0)}, [("w", "2w", "r = 0")]),
    "A state with value w leads to a state with value 2w, with no reward.",
)

# %% [markdown]
# <a id="fig-w-to-2w"></a>
# **From $w$ to $2w$.** Each circle is a state, labelled with the model's value for it. The batch holds only this transition.

# %% [markdown]
# The whole triad is present. The two states share a parameter. The second state's value is the first one's target. And the batch has no transition from the second state, although the agent always reaches it.
#
# With $\phi = 1$ and $\phi' = 2$, [the Jacobian's formula](#eq-triad) gives the number $A = 2(2\gamma - 1)$. Each step multiplies $w$ by $1 + \eta A$. For $\gamma > \tfrac12$ that factor is above 1, because raising the prediction $w$ raises the target $2\gamma w$ by more. `stability` should agree, at the solution $w = 0$:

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
# (*Marginal* means that a small displacement neither grows nor decays.) The same mechanism made the saddle of [Chapter 3](03_saddles.ipynb): a state is updated, and the state that it leads to, whose feature is larger, is not.
#
# ## Baird's star
#
# Is it enough, then, to update every state? The star of [Baird (1995)](https://doi.org/10.1016/B978-1-55860-377-6.50013-X) shows that it is not.

# %% tags=["hide-input"]
angles = np.linspace(np.pi, 0, 6)
outer = {
    f"2w{i}\n+ w₈": (2.2 * np.cos(angle), 2.2 * np.sin(angle))
    for i, angle in zip("₁₂₃₄₅₆", angles, strict=True)
}
centre = "w₇\n+ 2w₈"
states = outer | {centre: (0, 0)}
views.show(
    views.mdp_diagram(states, [(state, centre, "") for state in states]),
    "Six outer states each lead to one central state, which leads to itself.",
)

# %% [markdown]
# <a id="fig-bairds-star"></a>
# **Baird's star.** Six outer states lead to a central state, which leads to itself. Each is labelled with the model's value for it. Every reward is 0, and $\gamma = 0.99$.

# %% [markdown]
# The batch holds one transition from each state, all with the same weight. So every state is updated, but the data are still off-policy. The central state is used in all seven targets, and it gets only a seventh of the updates.
#
# We write out [the Jacobian](#eq-triad), and look for positive eigenvalues.

# %%
star = counterexamples.baird()
features = star.batch.states  # φ, one row for each transition
next_features = star.batch.next_states  # φ′

jacobian = 2 / 7 * features.T @ (star.gamma * next_features - features)
eigenvalues = np.linalg.eigvals(jacobian).real
print("Positive eigenvalues:", eigenvalues[eigenvalues > 1e-9].round(4))

# %% [markdown]
# Two eigenvalues are positive, so a displacement along either eigenvector grows. `diagnose_q` finds such eigenvalues for any network, with no formula from us. We ask for its report at the solution $w = 0$; [Chapter 18](18_your_agent.ipynb) reads one in full. Like `stability`, it ignores directions that change no value in the batch, whose eigenvalue is zero.

# %%
from rlbias_core.diagnose import diagnose_q

solution = linear_q(star.batch, np.zeros(8))
report = diagnose_q(solution, star.batch, star.gamma)

print("Verdict:", report.stability.verdict)
print("Top three eigenvalues:", report.stability.leading.real.round(4))
print("Transitions that drive the growth, counted from 0:", report.drivers)

# %% [markdown]
# The solution is a saddle, because other eigenvalues are negative. One decaying eigenvector raises $w_1$ and lowers $w_2$ by as much. We draw the report on the plane of that direction and the top eigenvector.

# %% tags=["hide-input"]
top_eigenvector = report.stability.modes[0].real
decaying = np.array([1, -1, 0, 0, 0, 0, 0, 0])
sliced = diagnose_q(solution, star.batch, star.gamma, plane=[top_eigenvector, decaying])

figure = sliced.figure()
figure.axes[0].set(
    xlabel="displacement along the top eigenvector",
    ylabel="displacement along w₁ − w₂",
)
figure.axes[0].set_title("The solution w = 0 is a saddle", fontsize=10)
figure.axes[1].set_yticks(range(7), [*(f"{i}: outer" for i in range(6)), "6: central"])
views.show(
    figure,
    "Left: streamlines approach the solution from above and below, and leave it to the left and right. Right: the six outer transitions have equal positive bars, and the central one has a small negative bar.",
)

# %% [markdown]
# <a id="fig-star-report"></a>
# **The saddle of Baird's star.** Left: the semi-gradient removes any difference between $w_1$ and $w_2$, and carries the parameters away along the top eigenvector. Eigenvectors span this plane and the force is linear, so a run that starts in the plane stays in it. Right: each transition's contribution to the top eigenvalue, which we derive next.

# %% [markdown]
# ### Which transitions are responsible?
#
# Let $u$ be the top eigenvector, with unit length. Then $Au = \lambda u$, so the top eigenvalue is $\lambda = u^\top A u$. The matrix $A$ is a sum over the transitions, and therefore so is $\lambda$.
#
# Write $\Delta Q(s) = \phi(s)^\top u$ for the change in a state's value when the parameters move by $u$. With $N$ transitions of equal weight, the **contribution** of transition $i$ to the eigenvalue is
#
# <a id="eq-row-growth"></a>
#
# $$
# \frac{2}{N} \big( \gamma\, \Delta Q(s'_i) - \Delta Q(s_i) \big)\, \Delta Q(s_i) .
# $$
#
# Here $\gamma\, \Delta Q(s'_i)$ is the change in the target, and $\Delta Q(s_i)$ is the change in the prediction. So **a transition drives divergence when its target moves further than its prediction, in the same direction.**
#
# These contributions are the bars of [the report's figure](#fig-star-report). The six outer transitions contribute equally. The central transition's target moves only $\gamma$ times as far as its prediction, so its contribution is negative, but too small to cancel theirs.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert report.stability.verdict == "saddle" and report.leak < 1e-9
leading = report.stability.eigenvalues[:2]
assert np.allclose(leading / 2, [0.23925, 0.02218], atol=1e-5)
assert np.allclose(np.sort(eigenvalues[eigenvalues > 1e-9])[::-1], leading)
assert sliced.leak < 1e-9 and np.allclose(jacobian @ decaying, -8 / 7 * decaying)
assert report.drivers.tolist() == [0, 1, 2, 3, 4, 5]
assert np.allclose(report.growth[:6], report.growth[0]) and report.growth[6] < 0
assert round(last_w8["semi"], 3) == 335.001  # in the chapter's first figure
assert np.allclose(last_values["residual"], 2, atol=0.1)

# %% [markdown]
# ### Take one member away
#
# If the triad is the cause, then removing any one member should make the star stable. We try each.
#
# - **No function approximation.** Make the model tabular, with one parameter for each state.
# - **No bootstrapping.** Use the true return as the target. Here that is 0, which is also the target when $\gamma = 0$.
# - **No off-policy data.** Weight the transitions by the on-policy distribution. The agent goes to the central state and stays there, so that state gets all the weight.

# %%
from dataclasses import replace

one_hot = np.eye(7)
tabular = replace(star.batch, states=one_hot, next_states=one_hot[[6] * 7])
on_policy = replace(star.batch, weights=[0, 0, 0, 0, 0, 0, 1])

cases = {
    "the whole triad": stability(solution, star.batch, star.gamma),
    "a tabular model": stability(linear_q(tabular, np.zeros(7)), tabular, star.gamma),
    "true returns": stability(solution, star.batch, gamma=0),
    "on-policy data": stability(solution, on_policy, star.gamma),
}
for name, case in cases.items():
    print(f"With {name}: {case.verdict}")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [case.verdict for case in cases.values()] == ["saddle"] + ["stable"] * 3

# %% [markdown]
# Any two of the three members are harmless here. But each is costly to give up. A tabular model cannot generalise, true returns need whole episodes, and on-policy data rule out a replay buffer. So it is natural to keep all three, and to change the update.
#
# ## Tsitsiklis and Van Roy
#
# Perhaps the trouble is that the targets move after every step. A **target network** prevents that. It is a frozen copy of the model, which supplies the targets, and is replaced by a new copy only now and then. The number of steps between copies is the **target-update period**.
#
# With a very long period, the model fits its targets exactly before they move. The counterexample of Tsitsiklis and Van Roy shows that even this can diverge. It extends $w \to 2w$ with transitions from the second state.

# %% tags=["hide-input"]
diagram = views.mdp_diagram(
    {"w": (0, 0), "2w": (2, 0.5), "end": (4, 0)},
    [("w", "2w", "1"), ("2w", "2w", "1 − ε"), ("2w", "end", "ε")],
    terminal=["end"],
)
views.show(
    diagram,
    "The state with value w leads to the state with value 2w. That leads to itself with probability 1 − ε, and to the end with probability ε.",
)

# %% [markdown]
# <a id="fig-tsitsiklis-van-roy"></a>
# **The counterexample of Tsitsiklis and Van Roy.** The arrows show transition probabilities, and every reward is 0. The batch gives the two states equal weight.

# %% [markdown]
# Freeze the targets at the present $w$. The first state has the feature 1 and the target $2\gamma w$. The second has the feature 2 and the mean target $2\gamma(1 - \varepsilon) w$. The least-squares fit is the sum of feature times target, divided by the sum of the squared features:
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
# The next cell makes that fit from $w = 1$. Its batch has one transition for each arrow, with weights $\tfrac12$, $(1 - \varepsilon) / 2$ and $\varepsilon / 2$. For comparison, `spectrum` gives the eigenvalue of the plain semi-gradient.

# %%
from rlbias_core.value import spectrum

example = counterexamples.tsitsiklis_van_roy(gamma=0.9, epsilon=0.05)
batch = example.batch

features = batch.states[:, 0]
targets = example.gamma * batch.next_states[:, 0] * ~batch.terminated
factor = batch.weights @ (features * targets) / (batch.weights @ features**2)
print(f"Each exact fit multiplies w by {factor:.3f}.")

eigenvalue = spectrum(example.q, batch, example.gamma)[0].real
print(f"The semi-gradient's eigenvalue is {eigenvalue:+.2f}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.isclose(factor, 0.9 * (6 - 4 * 0.05) / 5) and factor > 1
assert np.allclose(spectrum(example.q, batch, example.gamma), 5 * (factor - 1))

# %% [markdown]
# Each fit makes $w$ larger, so exact fitting diverges too. It diverges exactly when the semi-gradient does: the eigenvalue is $\gamma(6 - 4\varepsilon) - 5$, which is positive just when the factor is above 1. (With more parameters the two conditions can differ.)
#
# Exact fitting fails because the data are still off-policy. An episode spends far longer in the second state than in the first, yet the batch weights them equally. Exercise 1 corrects the weights.
#
# ## What the residual gradient gets wrong
#
# The residual gradient descends a loss, so it never diverges like this, even with the whole triad. Why not always use it? When transitions are random, and it has one sample of each next state, it descends the wrong loss. Sutton and Barto call this form the **naive residual gradient**. It is the form that a batch allows, and the one that we have been using.
#
# Their *A-split* example shows the fault.

# %% tags=["hide-input"]
diagram = views.mdp_diagram(
    {"A": (0, 0), "B": (2, 0.8), "C": (2, -0.8), "end": (4, 0)},
    [("A", "B", "½"), ("A", "C", "½"), ("B", "end", "r = 1"), ("C", "end", "r = 0")],
    terminal=["end"],
)
views.show(
    diagram,
    "State A leads to B or to C, each with probability one half. B ends the episode with reward 1, and C with reward 0.",
)

# %% [markdown]
# <a id="fig-a-split"></a>
# **The A-split.** State A leads to B or to C, each with probability $\tfrac12$ and no reward. With $\gamma = 1$, the true values of A, B and C are $\tfrac12$, 1 and 0.

# %% [markdown]
# The model is tabular, so it can represent those values, and the triad plays no part. We train both updates.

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
NAMES = {"semi": "semi-gradient", "residual": "naive residual gradient"}
views.table(
    ["update", "Q(A)", "Q(B)", "Q(C)", "Bellman loss"],
    [(NAMES[method], *values[method].round(6), losses[method]) for method in values],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(values["semi"], [0.5, 1, 0])
assert np.allclose(values["residual"], [0.5, 0.75, 0.25])
assert losses["residual"] < losses["semi"]

# %% [markdown]
# The semi-gradient finds the true values. The naive residual gradient finds a lower loss and the wrong values. Its loss includes [the variance of the next state's value](11_convergence.ipynb#it-needs-double-sampling), and it reduces that variance by moving the values of B and C towards each other. The semi-gradient cannot do that, because it does not differentiate through the target. Part I never met this fault, since its transitions were deterministic.
#
# The fault is in the sampling, so the A-split is no evidence against Baird's full algorithm. That algorithm uses double sampling: one draw of the next state for $\delta$, and an independent draw for $\nabla \delta$. The next cell follows the mean update of each form. With one draw, $\delta$ and $\nabla \delta$ both use B, or both use C. With two draws, all four pairs are equally likely.

# %%
A, B, C = np.eye(3)  # each state's features


def residual_limit(draws):
    Q = np.zeros(3)
    for _ in range(1000):
        from_a = np.mean([(A - one) @ Q * (A - other) for one, other in draws], axis=0)
        Q -= 0.2 * (from_a + (Q @ B - 1) * B / 2 + (Q @ C) * C / 2)
    return Q


naive = residual_limit([(B, B), (C, C)])
double = residual_limit([(B, B), (B, C), (C, B), (C, C)])
print("One draw:  Q = ({:z.2f}, {:z.2f}, {:z.2f})".format(*naive))
print("Two draws: Q = ({:z.2f}, {:z.2f}, {:z.2f})".format(*double))

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(naive, values["residual"]) and np.allclose(double, [0.5, 1, 0])

# %% [markdown]
# With two draws, the residual gradient finds the true values. But only a simulator can return to a state for a second draw.
#
# ## What held
#
# - **All four known answers are reproduced.**
# - **One call finds the instability of Baird's star**, and the transitions that drive it, with no training.
# - **The star needs the whole triad.** Without any one member it is stable.
# - **Neither update is safe.** When the model can represent the true values, they are a fixed point of the semi-gradient, but it may be unstable. The naive residual gradient is stable, but converges to the wrong values when transitions are random. Double sampling corrects that, where a simulator allows it.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# Make the counterexample of Tsitsiklis and Van Roy on-policy. An episode visits the first state once, and the second $1 / \varepsilon$ times on average. Redo [the exact fit](#eq-exact-fit) with the states weighted in that ratio. Can it still diverge?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# No. Multiply the second state's terms by $1 / \varepsilon$, in both sums:
#
# $$
# \begin{aligned}
# w_\text{new} &= \frac{2\gamma + 4\gamma(1 - \varepsilon) / \varepsilon}{1 + 4 / \varepsilon}\, w \\
# &= \gamma\, \frac{4 - 2\varepsilon}{4 + \varepsilon}\, w .
# \end{aligned}
# $$
#
# The last fraction is below 1 for every $\varepsilon > 0$. So each fit shrinks $w$, even at $\gamma = 1$.

# %%
epsilon = 0.05
counts = np.array([1, (1 - epsilon) / epsilon, 1])  # of each transition, per episode
fitted = counts @ (features * targets) / (counts @ features**2)
assert np.isclose(fitted, 0.9 * (4 - 2 * epsilon) / (4 + epsilon)) and fitted < 1

reweighted = replace(example.batch, weights=counts)
assert stability(linear_q(reweighted, [0]), reweighted, 0.9).verdict == "stable"
print(f"Each fit multiplies w by {fitted:.3f}.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write a function that takes a linear batch with equal weights, and $\gamma$. It should find the top eigenvector, and return each transition's contribution to the top eigenvalue, by [the formula above](#eq-row-growth). On Baird's star, compare its result with `report.growth`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Build $A$, and take the eigenvector $u$ whose eigenvalue has the largest real part. For the star, that eigenvector is real. The predictions change by $\phi_i^\top u$, and the targets by $\gamma\, \phi_i'^\top u$.


# %%
def contributions(batch, gamma):
    features = batch.states
    differences = gamma * batch.next_states - features
    n = len(features)
    eigenvalues, eigenvectors = np.linalg.eig(2 / n * features.T @ differences)
    u = eigenvectors[:, eigenvalues.real.argmax()].real
    return 2 / n * (differences @ u) * (features @ u)


parts = contributions(star.batch, star.gamma)
assert np.allclose(parts, report.growth)
print(parts.round(4))

# %% [markdown]
# ### Exercise 3: explore
#
# In Baird's star, only the central transition has a negative contribution. Leave each outer transition a relative weight of 1, and give the central one 2, 3, and so on. What is the least weight that makes the star stable?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The least is 38, which is 86% of the batch's total weight. The on-policy distribution would give the central state all of it, so the data must be nearly on-policy.


# %%
def is_stable(weight):
    batch = replace(star.batch, weights=[1] * 6 + [weight])
    return stability(solution, batch, star.gamma).verdict == "stable"


least = next(weight for weight in range(1, 1000) if is_stable(weight))
assert least == 38 and is_stable(1000)
print(f"The least weight is {least}, or {least / (least + 6):.0%} of the total.")

# %% [markdown]
# ### Exercise 4: explore
#
# In the A-split, replace the two transitions from A by one, whose next state has the *mean* of the features of B and C. Which values does the residual gradient find?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# It finds the true values. The model is linear, so the new transition's TD error is $\mathbb{E}[\delta]$, and its gradient is $\mathbb{E}[\nabla \delta]$. Their product is the mean update of double sampling, and the loss has no variance term.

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
print("Q = ({:z.2f}, {:z.2f}, {:z.2f})".format(*run.values[-1, :3]))

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), chapter 11, is the source of these examples.
# - [van Hasselt et al. (2018)](https://arxiv.org/abs/1812.02648) ask why deep Q-networks (DQNs), which have the whole triad, so often work, and study how each part of a DQN contributes.
# - [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give a case in which a target network does help: an over-parameterised linear model. Baird's star is one of their tests.
# - [Fujimoto et al. (2022)](https://arxiv.org/abs/2201.12417) give two more reasons why a small Bellman error need not mean accurate values.
