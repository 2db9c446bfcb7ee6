# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Cures
#
# Off-policy TD can diverge. We call a change to the algorithm that stops the divergence a **cure**. **Which cures work, and what does each one cost?**
#
# This chapter derives seven cures on linear problems, and then compares cures on 150 neural-network agents.
#
# | Cure | What it does | Its strength |
# |---|---|---|
# | Residual mix | Mixes the residual gradient into the semi-gradient | The residual gradient's share, $\omega$ |
# | TD with gradient correction (TDC), and its regularised form (TDRC) | Corrects the semi-gradient with a second model, which predicts the TD error | That model's regularisation, $\beta$; smaller is stronger |
# | Emphatic TD | Gives more weight to the transitions from which others bootstrap | The share of its weight that a transition passes on |
# | Periodic target network | Computes the targets with an old copy of the model | The steps between copies, $k$ |
# | Polyak target network | Computes the targets with a moving average of the model | The averaging coefficient, $\tau$; smaller is stronger |
# | Weight decay | Shrinks the parameters at every step | The decay coefficient, $\zeta$ |
# | Normalised features | Gives every state's features the same norm, as layer normalisation does in a network | How far the norms are equalised |
#
# The explorer applies each cure to the saddle of [Chapter 3](03_saddles.ipynb). With no cure, runs that start above the saddle diverge. Pick a cure, and raise its strength. The residual mix makes the saddle stable, weight decay moves the fixed points, and a target network only slows the runs down.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views
from rlbias_core.landscape import Grid
from rlbias_core.problems import four_states
from rlbias_core.views import explorers

# All six transitions of the four-state example. The batch holds the first two.
STATE, ACTION = np.repeat([0, 1, 2], 2), np.tile([0, 1], 3)
NEXT = np.array([1, 2, 0, 3, 0, 3])
DATA = np.array([0.5, 0.5, 0, 0, 0, 0])
STARTS = np.array([[-5, 1], [-3, 3], [2, 4], [3, 0], [-6, -3], [0, 1.5]])
LR, STEPS = 4.0, 1000


def cured_scene(note, mix=0, ridge=None, emphasis=0, period=1, tau=1, decay=0, power=0):
    """The mean update with a cure, in closed form. The sections below derive each."""
    phi = np.append(np.array(four_states.FEATURES) ** (1 - power) * 0.25**power, 0)
    feature, next_feature, taken = phi[STATE], 0.9 * phi[NEXT], np.eye(2)[ACTION]
    if ridge is not None:  # with TDC's second model at its fit
        mix = 0.005 / (0.005 + ridge)
    follows = [(NEXT[:, None] == STATE) & (a == ACTION) for a in (0, 1)]
    shares = np.array(
        [np.linalg.solve(np.eye(6) - emphasis * f.T, DATA) for f in follows]
    )
    shares /= shares.sum(1, keepdims=True)

    def errors(theta, lagged):
        targets = -0.1 + next_feature * lagged.max(-1, keepdims=True)
        return feature * theta[..., ACTION] - targets

    def step(theta, lagged):
        greedy = theta.argmax(-1)
        slopes = 2 * shares[greedy] * errors(theta, lagged)
        correction = mix * (slopes @ next_feature)[..., None] * np.eye(2)[greedy]
        return -(slopes * feature) @ taken + correction - decay * theta

    # A target network scales the force by this factor: see its section.
    fit = LR * 0.1**2
    kept = (1 - (1 - fit) ** period) / (fit * period) * tau / (tau + fit * (1 - tau))

    def force(theta):
        return kept * step(theta, theta)

    theta, lagged, path = STARTS, STARTS, [STARTS]
    for t in range(1, STEPS + 1):
        theta = theta + LR * step(theta, lagged)
        lagged = lagged + tau * (theta - lagged) if t % period == 0 else lagged
        path.append(theta)
    paths = np.stack(path[::20], axis=1)

    points = {}
    for side, probe in enumerate(np.array([[9.0, -9], [-9, 9]])):
        jacobian = (force(probe + np.eye(2)) - force(probe)).T
        point = probe - np.linalg.solve(jacobian, force(probe))
        if point[side] > point[1 - side] - 1e-9:
            points[tuple(point.round(6))] = np.linalg.eigvals(jacobian).real.max() < 0
    td_errors = np.sqrt(errors(paths, paths) ** 2 @ DATA)
    return explorers.Scene(force, paths, td_errors, list(points.items()), note)


def family(argument, words, strengths, note):
    return {words.format(x): cured_scene(note, **{argument: x}) for x in strengths}


MIXES = [0, 0.3, 0.6, 0.75, 0.9, 1]
scenes = {
    "residual mix": family(
        "mix",
        "ω = {}",
        MIXES,
        "Above ω = 0.69 the saddle becomes a stable fixed point, and no run diverges.",
    ),
    "TDRC, down to TDC": family(
        "ridge",
        "β = {}",
        [1, 0.1, 0.01, 0.003, 0.001, 0],
        "At the usual β = 1 this is nearly plain TD. At β = 0 it is the residual gradient.",
    ),
    "emphatic TD, all transitions": family(
        "emphasis",
        "passes on {}",
        [0, 0.03, 0.1, 0.3, 0.6, 0.9],
        "The weight passes to four transitions that the batch lacks, and they remove the saddle.",
    ),
    "periodic target network": family(
        "period",
        "k = {}",
        [1, 10, 20, 50, 100, 200],
        "A longer period flattens the landscape, and the saddle stays.",
    ),
    "Polyak target network": family(
        "tau",
        "τ = {}",
        [1, 0.3, 0.1, 0.03, 0.01, 0.003],
        "A smaller τ flattens the landscape, and the saddle stays.",
    ),
    "weight decay": family(
        "decay",
        "ζ = {}",
        [0, 0.001, 0.003, 0.006, 0.01, 0.02],
        "Above ζ = 0.0045 no run diverges, but the stable fixed point moves towards zero.",
    ),
    "normalised features": family(
        "power",
        "{:.0%} equalised",
        [0, 0.2, 0.4, 0.6, 0.8, 1],
        "As the norms become equal the saddle disappears, but the model can no longer tell the states apart.",
    ),
}
labels = dict(menu="Cure", dial="Strength", x="θ(a₁)", y="θ(a₂)", error="TD error")
explorers.scene_explorer(
    scenes, Grid([(-8, 5), (-8, 5)], 40), 2**-7, steps=STEPS, labels=labels
)

# %% [markdown]
# <a id="fig-cures-explorer"></a>
# **Seven cures on one saddle.** The batch is that of Figure 4 of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148). Left: the effective landscape, with six runs. Right: each run's root-mean-square TD error on the batch. A run whose TD error climbs is diverging. A run whose TD error levels off above zero has converged to a fixed point that is not a solution.

# %% [markdown]
# ## Two test problems
#
# [Chapter 11](11_convergence.ipynb#why-on-policy-td-is-stable) showed that linear TD is stable if the matrix $K = \Phi^\top D\,(I - \gamma P)\,\Phi$ is positive definite. Here $\Phi$ holds the features, $D$ the data's state distribution $\mu$, and $P$ the transition probabilities. Each cure changes one part of $K$.
#
# | Cure | What it changes in $K$ |
# |---|---|
# | The residual mix, TDC and TDRC | The left factor $\Phi^\top$, which turns TD errors into a change of the parameters |
# | Emphatic TD | The state distribution, $D$ |
# | A target network | It multiplies $K$ by another matrix |
# | Weight decay | It adds a multiple of $I$ |
# | Normalised features | The features, $\Phi$ |
# | $n$-step returns, or a smaller $\gamma$ | The term $\gamma P$, as in [an exercise of Chapter 11](11_convergence.ipynb#exercises) |
#
# We try the cures on two linear problems, on both of which plain TD diverges.
#
# - **The star** is Baird's counterexample, drawn in [Chapter 12's diagram](12_counterexamples.ipynb#fig-bairds-star). Its true values are 0. It has eight parameters for seven states, so one direction in parameter space changes no value. We ignore that direction, and an inverse means a pseudo-inverse.
# - **The saddle problem** is the explorer's batch: the two transitions from $s_1$ to $s_2$ and to $s_3$ in [Chapter 1's diagram](01_bellman_loss.ipynb#fig-four-states). Their true values are about −0.19. Training starts just above the saddle.
#
# The function `try_on_both` trains on each problem for 2,000 steps. It prints the predicted value that is furthest from zero, halfway and at the end. Its arguments specify the cure.

# %%
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from rlbias_core.problems import counterexamples, four_states
from rlbias_core.value import Phase, TDUpdate, linear_q, train_update

star = counterexamples.baird()
batch = four_states.batch()
saddle = counterexamples.Counterexample(linear_q(batch, [0.2, 3]), batch, gamma=0.9)


def update_on(problem, lr, wrap=deepcopy, weight_decay=0, **cure):
    q = wrap(problem.q)
    if "refresh_every" in cure or "tau" in cure:
        cure["lagged"] = deepcopy(q)
    sgd = torch.optim.SGD(q.parameters(), lr, weight_decay=weight_decay)
    return TDUpdate.q_learning(q, problem.batch, problem.gamma, optimizer=sgd, **cure)


def values_after(update, steps=2000):
    train_update(update, [Phase("semi", steps)])
    return update.predictions().detach().numpy()


def try_on_both(star=star, saddle=saddle, **cure):
    extremes = {}
    for name, problem, lr in (("star", star, 0.01), ("saddle", saddle, 0.5)):
        update = update_on(problem, lr, **cure)
        found = [max(values_after(update, 1000), key=abs) for _ in range(2)]
        print(f"{name:6}: {found[0]:.3g} halfway, and {found[1]:.3g} at the end")
        extremes[name] = found
    return extremes


tried = {"no cure": try_on_both()}

# %% [markdown]
# ## Baird's residual mix
#
# The semi-gradient is fast, but may diverge. The residual gradient is slow, but cannot diverge. The *residual algorithm* of [Baird (1995)](https://doi.org/10.1016/B978-1-55860-377-6.50013-X) mixes the two, so we call it the **residual mix**. It keeps a share $\omega$ of the gradient through the target. With the TD error $\delta$, its force is
#
# <a id="eq-correction"></a>
#
# $$
# F = -2\,\mathbb{E}\big[\,\delta\, \nabla Q(s, a) - c\, \nabla \text{target}\,\big], \qquad c = \omega\, \delta .
# $$
#
# The semi-gradient has $\omega = 0$, and the residual gradient has $\omega = 1$. At $\omega = 1$ the matrix that replaces $K$ is symmetric and positive definite. Its eigenvalues change continuously with $\omega$, so some $\omega$ below 1 is enough for stability.
#
# The next cure will change only the coefficient $c$. In code, its term comes from an extra loss, $\omega\,\delta^2$, with a stop-gradient on the *prediction*. `TDUpdate` takes any extra loss as a `penalty`, a function of the model and of the transitions, `rows`. Each transition's entry in `discounts` is $\gamma$, or 0 if the transition ends an episode.


# %%
def taken(q, rows):
    return q(rows["states"]).gather(1, rows["actions"][:, None])[:, 0]


def target(q, rows):
    return rows["rewards"] + rows["discounts"] * q(rows["next_states"]).max(1).values


def residual_mix(share):
    def penalty(q, rows):
        return share * (taken(q, rows).detach() - target(q, rows)).square().mean()

    return penalty


tried["residual mix, ω = 0.8"] = try_on_both(penalty=residual_mix(0.8))

# %% [markdown]
# The values stay bounded on both problems. The star needs only $\omega > 0.105$. The saddle problem needs $\omega > 0.69$, which is the ratio $\phi(s_1) / \gamma\phi(s_3)$ of its features. So no one small $\omega$ suits every problem.
#
# **The cost.** The mix inherits three faults from the residual gradient.
#
# 1. It is slow. After 2,000 steps the star still has a value above 3.
# 2. It loses the semi-gradient's implicit bias against the saddle. The run converges to that solution, whose values are positive although every reward is negative.
# 3. When transitions are random and each is sampled once, it moves the fixed point.
#
# We show the third fault on the A-split, drawn in [Chapter 12's diagram](12_counterexamples.ipynb#fig-a-split). The true value of its state B is 1.

# %%
split = counterexamples.a_split()
value_of_b = {}
for share in (0, 0.2, 0.8):
    update = update_on(split, 0.2, penalty=residual_mix(share))
    value_of_b[share] = values_after(update, 300)[2]
    print(f"With ω = {share}, B is given the value {value_of_b[share]:.3f}.")

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
from rlbias_core.value import stability

at_zero = replace(star, q=linear_q(star.batch, np.zeros(8)))
on_it = replace(saddle, q=linear_q(batch, [2 / 9, 20 / 9]))


def is_stable(problem, lr=0.01, **cure):
    verdict = stability(update_on(problem, lr, **cure)).verdict
    assert verdict in ("stable", "saddle", "unstable")
    return verdict == "stable"


for problem, shares in ((at_zero, (0.104, 0.105)), (on_it, (0.68, 0.69))):
    assert [is_stable(problem, penalty=residual_mix(x)) for x in shares] == [
        False,
        True,
    ]
assert all(np.isclose(b, (1 + x / 2) / (1 + x)) for x, b in value_of_b.items())
for x, scene in zip(MIXES, scenes["residual mix"].values(), strict=True):
    force = update_on(saddle, 1, penalty=residual_mix(x)).force()
    assert np.allclose(scene.force(np.array([0.2, 3])), force)

# %% [markdown]
# ## TDC and TDRC
#
# The mix moves the fixed point because $\delta$ and $\nabla\text{target}$ are computed from the same random next state $s'$. A second, independent draw of $s'$ would correct that, but such [double sampling](11_convergence.ipynb#it-needs-double-sampling) needs a simulator. **Gradient-TD methods** avoid it: they learn the mean of $\delta$ with a second model.
#
# These methods descend [the projected Bellman error](11_convergence.ipynb#the-projected-bellman-equation), which is zero at the TD fixed point. Let $\phi$ and $\phi'$ be the features of a state and of the next state. Write $g = \mathbb{E}[\delta\phi]$ and $C = \mathbb{E}[\phi\phi^\top]$. The projected Bellman error is then $g^\top C^{-1} g$. The derivative of $g$ is $\mathbb{E}[\phi\,(\phi - \gamma\phi')^\top]$, so half of the error's gradient is
#
# $$
# \mathbb{E}\big[(\phi - \gamma\phi')\,\phi^\top\big]\, h
# = \mathbb{E}\big[\,\delta\phi - (\phi^\top h)\, \gamma\phi'\,\big],
# \qquad h = C^{-1} g .
# $$
#
# The equality uses $\mathbb{E}[\phi\phi^\top]\, h = g$. That is the normal equation of a least-squares fit of $\delta$ on the features. So $h$ is the second model's parameter vector, and $\phi^\top h$ is its prediction of $\delta$.
#
# The resulting force has the same form as [the force of the mix](#eq-correction), with that prediction as $c$. This is **TDC**, TD with gradient correction, due to [Sutton et al. (2009)](https://doi.org/10.1145/1553374.1553501). The two models learn together. The second usually has the higher learning rate, by a factor that our code calls `speed`.
#
# **TDRC**, TD with regularised corrections, is due to [Ghiassian et al. (2020)](https://arxiv.org/abs/2007.00611). It adds a **ridge penalty** $\beta |h|^2$ to the second model's loss, and gives both models the same learning rate. A large $\beta$ shrinks $h$ to zero, which leaves plain TD.


# %%
class WithSecondModel(torch.nn.Module):
    def __init__(self, q):
        super().__init__()
        self.q, self.h = deepcopy(q), deepcopy(q)
        torch.nn.init.zeros_(self.h.weight)

    def forward(self, states):
        return self.q(states)


def gradient_td(speed=1, ridge=0):
    def penalty(model, rows):
        c, targets = taken(model.h, rows), target(model, rows)
        delta = (taken(model, rows) - targets).detach()
        fit = (c - delta).square().mean() + ridge * model.h.weight.square().sum()
        return -2 * (c.detach() * targets).mean() + speed * fit

    return dict(wrap=WithSecondModel, penalty=penalty)


tried["TDC"] = try_on_both(**gradient_td(speed=10))
by_tdc = values_after(update_on(split, 0.2, **gradient_td()), 1000)
print(f"In the A-split, TDC gives B the value {by_tdc[2]:.3f}.")

# %% [markdown]
# TDC is stable on both problems, and it finds the true values of the A-split. But like the mix, it converges to the saddle, which is a TD fixed point with false, positive values.
#
# **The cost** is a second model, and slow convergence. When the features can fit every TD error, TDC follows the residual gradient with double sampling, and is just as slow. Next we add TDRC's ridge penalty, at the usual $\beta = 1$.

# %%
tried["TDRC, β = 1"] = try_on_both(**gradient_td(ridge=1))

# %% [markdown]
# TDRC keeps the star's values bounded, but **it diverges on the saddle problem.** There $C$ is just a number, and the ridge penalty shrinks $c$ to $\delta \cdot C / (C + \beta)$, so TDRC acts as a mix with $\omega = C / (C + \beta)$. That problem's features are small, and $C$ is only 0.005. So $\beta = 1$ leaves nearly plain TD, and reaching $\omega > 0.69$ takes $\beta < 0.0022$. The usual $\beta$ assumes features whose norm is about 1.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(by_tdc, [0.5, 0.5, 1, 0], atol=1e-4)
assert is_stable(at_zero, **gradient_td(10)) and is_stable(on_it, **gradient_td(10))
assert is_stable(at_zero, **gradient_td(ridge=1))
assert np.allclose(batch.weights * batch.states[:, 0] ** 2, 0.005)  # C
ridges = (1, 0.0023, 0.0022)
assert [is_stable(on_it, **gradient_td(10, x)) for x in ridges] == [False, False, True]

# %% [markdown]
# ## Emphatic TD
#
# Emphatic TD keeps the semi-gradient, and reweights the data.
#
# [Chapter 11](11_convergence.ipynb#why-on-policy-td-is-stable) traced divergence to states that serve as targets more often than they are updated. So let each state pass its weight on, discounted by $\gamma$, to the states from which it bootstraps. The new weights $m$ are the **emphasis**:
#
# <a id="eq-emphasis"></a>
#
# $$
# m = \mu + \gamma P^\top m = (I - \gamma P^\top)^{-1} \mu .
# $$
#
# Put $m$ in place of $\mu$ in [Chapter 11's formula](11_convergence.ipynb#eq-balance). Each bracket there becomes $\tfrac12\big((1 - \gamma)\, m + \mu\big)$, which is positive. So the update is stable for any features and any $\mu$, on two conditions. The policy must be fixed, and the data must contain a transition from every state that the policy reaches.
#
# This is the **emphatic TD** of [Sutton et al. (2016)](https://jmlr.org/papers/v17/14-488.html). In code, it only changes the weights of the batch's transitions.


# %%
def emphatic(problem):
    batch = problem.batch
    greedy = problem.q(torch.tensor(batch.next_states)).argmax(1).numpy()
    same_state = (batch.next_states[:, None] == batch.states).all(-1)
    P = same_state & (greedy[:, None] == batch.actions)  # which transition comes next
    m = np.linalg.solve(np.eye(len(batch)) - problem.gamma * P.T, batch.weights)
    return replace(problem, batch=replace(batch, weights=m))


print("The star's weights:", emphatic(star).batch.weights.round(4))
tried["emphatic TD"] = try_on_both(emphatic(star), emphatic(saddle))

# %% [markdown]
# On the star, the central state gets 99% of the weight, and the values fall towards the true ones. **On the saddle problem, emphatic TD changes nothing.** The weight should pass to a transition from $s_3$, and the batch contains none. No reweighting can supply missing data.
#
# For that reason, [the explorer](#fig-cures-explorer) gives emphatic TD the MDP's other four transitions as well. Its strength there replaces $\gamma$ in the emphasis. With those transitions the saddle disappears.
#
# **The cost** is variance. An agent does not know $P$, so it must estimate the emphasis by importance sampling. The [importance-sampling ratio](08_features.ipynb#importance-sampling) $\rho_t$ is the probability of the action at step $t$ under the policy being evaluated, divided by its probability under the behaviour policy, which collects the data. Along its trajectory, the agent estimates $m / \mu$ by the **follow-on trace**
#
# $$
# M_t = 1 + \gamma \rho_{t-1} M_{t-1} .
# $$
#
# On the star, the policy being evaluated always goes to the central state. The behaviour policy takes that action with probability 1/7, and otherwise goes to an outer state. So $\rho$ is 7 on one step in seven, and 0 on the others. The mean of $\rho$ is 1, so the mean of $M_t$ converges to $1 / (1 - \gamma) = 100$. We compare that with the average over one long run.

# %%
rng = np.random.default_rng(0)
trace, traces = 0.0, []
for ratio in 7.0 * (rng.random(1_000_000) < 1 / 7):
    trace = 1 + star.gamma * ratio * trace
    traces.append(trace)
print(f"The trace's mean is 100. A million steps average {np.mean(traces):.1f}.")

# %% [markdown]
# The run's average is far too low, because nearly all of the mean comes from long streaks of $\rho = 7$. Each further step of a streak multiplies the trace by 6.9, and makes the streak 7 times as rare. The variance of the trace is therefore infinite. No run of practical length comes near its mean.
#
# [An audit](#our-tdc-and-emphatic-td-reproduce-the-published-curves) checks our TDC and emphatic TD against Sutton and Barto's curves.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert round(emphatic(star).batch.weights[6], 2) == 0.99
assert np.allclose(emphatic(saddle).batch.weights, 0.5) and np.mean(traces) < 15
assert is_stable(emphatic(at_zero))
for cure in (
    "residual mix",
    "TDRC, down to TDC",
    "emphatic TD, all transitions",
    "weight decay",
):
    weakest, *_, strongest = scenes[cure].values()
    assert weakest.errors.max() > 1000 and strongest.errors[:, -1].max() < 1
    assert {attracts for _, attracts in strongest.points} == {True}

# %% [markdown]
# ## Target networks
#
# A **target network** is a lagging copy of the model, which computes the targets. It comes in two kinds.
#
# - A periodic target network is overwritten by the model every $k$ steps. We call $k$ the **target-update period** (`refresh_every` in code).
# - Under **Polyak averaging**, the target network moves a share $\tau$ of the way to the model after every step.
#
# The target network's **lag** is $k$ steps in the first case, and about $1/\tau$ steps in the second.
#
# Within one period the targets are constant, so training is plain regression. The Hessian of its loss is $H = 2\,\Phi^\top D \Phi$. Let $u = \theta - \theta_\text{TD}$ be the displacement from the TD fixed point. The period's first step is plain TD's, $-2\eta K u$, and each later step is $I - \eta H$ times the one before. Summing the $k$ steps gives
#
# <a id="eq-preconditioner"></a>
#
# $$
# u \leftarrow (I - 2SK)\, u, \qquad S = \eta \sum_{j < k} (I - \eta H)^j .
# $$
#
# **So a target network is a preconditioner:** it replaces the learning rate by a matrix $S$, and leaves the fixed point where it was. The period sets $S$ between two limits.
#
# - For a short period $S \approx k\eta I$, which is plain TD.
# - For a long period $S \to H^{-1}$, provided that the regression's steps do not overshoot. Each period then fits the targets exactly: it applies one Bellman backup $T$ and one projection $\Pi$, as in [Chapter 11's picture](11_convergence.ipynb#fig-projection). This limit is **fitted value iteration**.
#
# Polyak averaging follows the same sequence of fits, in small increments.

# %%
tried["a period of 100"] = try_on_both(refresh_every=100)
tried["Polyak, τ = 0.01"] = try_on_both(tau=0.01)

# %% [markdown]
# Both kinds keep the star's values bounded, and fitted value iteration explains why. The star's model can fit any seven values, so the projection changes nothing. Each backup then multiplies the largest error in the values by at most $\gamma$. So a long enough lag must cure the star.
#
# How long is enough? `stability` gives the factor by which the least stable eigenmode grows in one step. The update is stable if that factor is below 1.

# %%
from rlbias_core.value import stability

for period in (10, 38, 39, 100):
    judged = stability(update_on(at_zero, 0.01, refresh_every=period))
    print(f"k = {period:3}: {judged.verdict}, with a factor of {judged.multiplier:.6f}")

# %% tags=["hide-input"]
from matplotlib.colors import ListedColormap

from rlbias_core.views import style

hessian = 2 / 7 * star.batch.states @ star.batch.states.T  # H, acting on the values
backup, same = 0.99 * np.eye(7)[[6] * 7], np.eye(7)


def factor(lr, period=1, tau=1.0):
    """The most that one period multiplies the star's values and their lagging copy by."""
    left = np.linalg.matrix_power(same - lr * hessian, period)
    model = np.hstack([left, (same - left) @ backup])
    lagged = tau * model + (1 - tau) * np.hstack([0 * same, same])
    return np.abs(np.linalg.eigvals(np.vstack([model, lagged]))).max()


def phase(lr, **lag):
    """0 if the update converges, 1 if it diverges, and 2 if the regression overshoots."""
    if lr * np.linalg.eigvalsh(hessian).max() > 2:
        return 2
    return int(factor(lr, **lag) >= 1)


rates, lags = (10**axis for axis in Grid([(-3, 0), (0, 3)], 72).axes)
colours = ListedColormap([style.GREEN, style.PURPLE, style.GREY])
kinds = [
    ("Periodic", "period k", "k η", 0.4, lambda lag: {"period": round(lag)}),
    ("Polyak", "lag 1 / τ", "η / τ", 0.25, lambda lag: {"tau": 1 / lag}),
]
figure, axes = views.panels(2, height=3.9)
for ax, (kind, lag_name, product, edge, lag_of) in zip(axes, kinds, strict=True):
    phases = [[phase(lr, **lag_of(lag)) for lr in rates] for lag in lags]
    ax.pcolormesh(rates, lags, phases, cmap=colours, vmin=0, vmax=2, alpha=0.4)
    ax.plot(rates, edge / rates, "--", color=style.INK, linewidth=1)
    ax.text(0.045, edge / 0.03, f"{product} = {edge}", fontsize=9)
    ax.text(0.04, 300, "converges", ha="center", fontsize=11)
    ax.text(0.006, 3, "diverges", ha="center", fontsize=11)
    ax.text(
        0.76, 30, "the regression overshoots", rotation=90, ha="center", va="center"
    )
    arrow = dict(arrowstyle="->", color=style.INK)
    ax.annotate("a lower η", (0.0018, 50), (0.03, 50), arrowprops=arrow, va="center")
    ax.set(xscale="log", yscale="log", xlim=(0.001, 1), ylim=(1, 1000))
    title = f"{kind}: a lower learning rate needs a longer lag"
    style.finish(ax, title, xlabel="learning rate η", ylabel=f"{lag_name} (steps)")
views.show(
    figure,
    "The star converges above a falling diagonal line, on which the lag times the learning rate is constant. An arrow to a lower learning rate crosses that line into divergence.",
)

# %% [markdown]
# <a id="fig-phase-diagram"></a>
# **Where a target network cures Baird's star.** The boundary is close to the dashed line, on which the lag times the learning rate is constant. In the grey strip, the learning rate is too high even for regression on constant targets.

# %% [markdown]
# The lag times the learning rate measures how much of the regression is done before the targets change. So **lowering the learning rate can make a stable agent diverge,** unless the lag grows to match.
#
# **The cost** is time, since the values advance by only one backup in each period. A target network also fails on some problems. On the saddle problem $H$ is a multiple of $I$, so $S$ only acts as a lower learning rate. The runs above still diverge, but more slowly, and a short trial would mistake that for a cure. On another problem, [a long period even causes divergence](#a-long-period-can-make-stable-td-diverge).

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [is_stable(at_zero, refresh_every=k) for k in (38, 39)] == [False, True]
assert [is_stable(at_zero, 0.001, refresh_every=k) for k in (100, 380, 400)] == [
    False,
    False,
    True,
]
assert [is_stable(at_zero, 0.001, tau=0.001 / x) for x in (0.23, 0.27)] == [False, True]
assert not any(is_stable(on_it, 0.5, refresh_every=k) for k in (10, 1000, 100_000))
for lr, period, tau in ((0.01, 10, 1), (0.2, 3, 1), (0.01, 1, 0.1), (0.05, 1, 0.01)):
    judged = stability(update_on(at_zero, lr, refresh_every=period, tau=tau))
    assert np.isclose(judged.multiplier**period, factor(lr, period, tau))

# %% [markdown]
# ## Weight decay
#
# **Weight decay** adds $-\zeta\theta$ to the force, which lowers every eigenvalue of the force's Jacobian by $\zeta$. So it cures any linear problem, once $\zeta$ exceeds the top eigenvalue. That eigenvalue is 0.4785 on the star, and 0.0045 on the saddle problem.

# %%
tried["weight decay, ζ = 0.6"] = try_on_both(weight_decay=0.6)

# %% [markdown]
# Weight decay shrinks the values towards zero. On the star that looks harmless, but only because the true values are zero. On the saddle problem it has erased the values, which should be about −0.19.
#
# **The cost** is a wrong fixed point. The TD fixed point is $K^{-1} b$, where $b = \Phi^\top D\, r$, and weight decay moves it to $(K + \tfrac12\zeta I)^{-1} b$. To see the effect, we give each of the star's transitions a reward of 1. Every state's true value is then 100.

# %%
rewarded = replace(star, batch=replace(star.batch, rewards=np.ones(7)))
decayed = {}
for decay in (0.52, 0.6, 1):
    decayed[decay] = values_after(update_on(rewarded, 0.1, weight_decay=decay), 3000)
    low, high = decayed[decay].min(), decayed[decay].max()
    print(f"With ζ = {decay}, the values converge to between {low:.1f} and {high:.1f}.")

# %% [markdown]
# The learnt values depend more on $\zeta$ than on the problem. Some $\zeta$ gives values near 100, but you would need to know the true values to choose it. [Manek and Kolter (2022)](https://papers.neurips.cc/paper_files/paper/2022/hash/e78457d4a04b8565f1fe5077df13cddb-Abstract-Conference.html) give problems in which no $\zeta$ gives useful values.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [is_stable(at_zero, weight_decay=x) for x in (0.478, 0.479)] == [False, True]
assert np.isclose(stability(on_it.q, batch, 0.9).eigenvalues[0], 0.0045)
for cure, setting, arguments in (
    ("weight decay", "ζ = 0.003", dict(weight_decay=0.003)),
    ("periodic target network", "k = 100", dict(refresh_every=100)),
    ("Polyak target network", "τ = 0.01", dict(tau=0.01)),
):  # the explorer's paths are the package's
    update = update_on(replace(saddle, q=linear_q(batch, STARTS[1])), LR, **arguments)
    assert np.allclose(
        values_after(update, STEPS), 0.1 * scenes[cure][setting].paths[1, -1]
    )
phi, next_phi = star.batch.states, star.batch.next_states
for decay, values in decayed.items():
    matrix = phi.T @ (phi - 0.99 * next_phi) / 7 + decay / 2 * np.eye(8)
    assert np.allclose(values, phi @ np.linalg.solve(matrix, phi.mean(0)), atol=0.01)
assert decayed[0.52].min() > 150 and decayed[1].max() < 15

# %% [markdown]
# ## LayerNorm
#
# **Layer normalisation**, or LayerNorm, standardises the outputs of each hidden layer of a network, which fixes their norm. Its analogue in a linear model is to give every state's features the same norm.
#
# To see why that might help, take one transition, and add its features $\phi$ to the parameters. The prediction rises by $|\phi|^2$. The target rises by $\gamma\,\phi^\top\phi'$, which is at most $\gamma\,|\phi|\,|\phi'|$. **So a transition can raise its own target by more than its prediction only if the next state's features have the larger norm.**
#
# That is the case in the example $w \to 2w$ of [Chapter 12's diagram](12_counterexamples.ipynb#fig-w-to-2w), and in the saddle problem, where $\phi(s_3)$ is 1.6 times $\phi(s_1)$. Equal norms rule it out.


# %%
def with_equal_norms(problem, norm=1.0):
    def scaled(features):
        return norm * features / np.linalg.norm(features, axis=1, keepdims=True)

    batch = problem.batch
    batch = replace(
        batch, states=scaled(batch.states), next_states=scaled(batch.next_states)
    )
    return replace(problem, batch=batch)


tried["normalised features"] = try_on_both(
    with_equal_norms(star, 5**0.5), with_equal_norms(saddle)
)

# %% [markdown]
# The saddle problem no longer diverges. **The cost** is the information that the norm carried, and with one feature that is all of it. The states are now aliased: the model cannot tell them apart. It gives each the value of an episode that never ends, $r / (1 - \gamma) = -1$.
#
# **The star is not cured at all,** because its features already have equal norms, $\sqrt5$. No single transition there raises its own target by more than its prediction. The star diverges because six transitions raise the central state's value together.
#
# So equal norms guarantee nothing. LayerNorm matters in practice because of how a ReLU network behaves without it. Such a network is nearly **homogeneous**: doubling a large input, or the weights of one layer, doubles the features in its last hidden layer. This has two effects.
#
# 1. Next states at the edge of the data have the features of largest norm, so their values move most.
# 2. As the values grow, so do the weights. The features then grow too, and so the values grow faster still.
#
# LayerNorm removes both effects. We measure them on a small deep Q-network (DQN), which learns CartPole from a fixed batch of random play. It minimises the **Huber loss**, which is quadratic in small TD errors and linear in large ones.

# %%
from rlbias_core.problems import zoo

dqn = zoo.Recipe("CartPole-v1", data="random", period=20, huber=True)
scales, steps = np.geomspace(0.1, 100, 13), range(100, 3001, 100)
by_scale, by_step = {}, {}


def mean_norm(q, states):
    return q[:-1](states).norm(dim=1).mean().item()  # of the last hidden layer


for name, layer_norm in (("without LayerNorm", False), ("with LayerNorm", True)):
    agent = zoo.Agent(replace(dqn, layer_norm=layer_norm))
    update = agent.update()
    q, states = update.model, update.rows["states"]
    by_step[name] = []
    for step in steps:
        agent.train(100)
        by_step[name].append(mean_norm(q, states))
        if step == 200:
            by_scale[name] = [mean_norm(q, scale * states) for scale in scales]

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2)
axis = dict(yscale="log", ylabel="mean norm of the last hidden layer")
views.curves(
    left,
    scales,
    by_scale,
    xscale="log",
    xlabel="factor by which the input states are scaled",
    title="1. LayerNorm stops growth with the input",
    **axis,
)
title = "2. LayerNorm stops growth during training"
views.curves(right, steps, by_step, xlabel="training step", title=title, **axis)
views.show(
    figure,
    "Without LayerNorm the norm of the features grows in proportion to the input, and a thousandfold during training. With LayerNorm it changes little.",
)

# %% [markdown]
# <a id="fig-lengths"></a>
# **LayerNorm bounds the features.** Left: both networks at step 200, on scaled copies of the batch's states. Right: both on the batch itself. With LayerNorm the norm still varies by a factor of two or three, because a learnt scale factor and a ReLU follow the normalisation.

# %% [markdown]
# A value is at most the norm of the features times the norm of the last layer's weights. So with LayerNorm, only that layer and the scale factor can make a value large. [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) trace divergence on a fixed batch to a network's extrapolation beyond its data. [Gallici et al. (2024)](https://arxiv.org/abs/2407.04811) give conditions under which TD with LayerNorm provably converges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(np.linalg.norm(star.batch.states, axis=1), 5**0.5)
assert round(batch.next_states[1, 0] / batch.states[1, 0], 1) == 1.6
assert np.allclose(values_after(update_on(with_equal_norms(saddle), 0.5)), -1)
for norms in (by_scale, by_step):
    plain, normalised = (max(each) / min(each) for each in norms.values())
    assert plain > 30 and normalised < 3
assert max(by_step["without LayerNorm"]) > 1000 * min(by_step["without LayerNorm"])

# %% [markdown]
# ## The linear cures, side by side
#
# In brackets is each run's value furthest from zero, after 2,000 steps. A run diverges if that value grew by over 10% in the second half of the run.


# %% tags=["hide-input"]
def in_words(halfway, end):
    return f"{'diverges' if abs(end) > 1.1 * abs(halfway) else 'bounded'} ({end:.3g})"


costs = [
    "",
    "slow; wrong values if transitions are random",
    "slow; needs a second model",
    "β must suit the norm of the features",
    "needs the missing transitions; huge variance",
    "slow; may only delay divergence, or even cause it",
    "slow; may only delay divergence",
    "wrong values",
    "loses the information in the norm",
]
verdicts = {
    name: [in_words(*each) for each in found.values()] for name, found in tried.items()
}
views.table(
    ["cure", "star (true value 0)", "saddle problem (true value −0.19)", "cost"],
    [
        (name, *found, cost)
        for (name, found), cost in zip(verdicts.items(), costs, strict=True)
    ],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
initials = ["".join(each[0] for each in pair) for pair in verdicts.values()]
assert initials == ["dd", "bb", "bb", "bd", "bd", "bd", "bd", "bb", "db"]

# %% [markdown]
# ## Which cure works on real agents?
#
# To learn what each cure does for a neural network, we need many agents that diverge, and a measure of divergence that suits every task.
#
# ### The zoo
#
# Our benchmark, **the zoo**, has 720 agents on 14 Gymnasium tasks. Each agent has two hidden layers, and trains with the Adam optimiser. There are two kinds.
#
# - A **DQN** has one output for each action. If the task's actions are continuous, each output stands for one motor at its limit, or for none.
# - A **critic** is a network $Q(s, a)$ that takes a continuous action as an input. It learns beside an **actor**, a second network that seeks the action of highest value.
#
# Each agent's seed [draws its other settings at random](#the-zoo-draws-its-settings-at-random). An agent learns either online, from its own actions, or from a fixed batch. Half of the agents have a target network with a long lag, of 50 steps or more.
#
# ### Measuring divergence
#
# No true value can exceed the **value bound** $r_\text{max} / (1 - \gamma)$ in magnitude, where $r_\text{max}$ is the largest magnitude of a reward. An agent's **normalised \|Q\|** is the largest magnitude of its predicted values, divided by that bound (`size` in code). The agent is **within the bound** while its normalised \|Q\| is at most 1.
#
# A good fit can overshoot the bound a little. So we classify the **outcome** of a whole run with wider thresholds.
#
# | Outcome | The largest normalised \|Q\| during the run |
# |---|---|
# | **Healthy** | At most 2 |
# | **Unclear** | Between 2 and 10 |
# | **Diverged** | 10 or more |
#
# We call an agent with the last outcome *diverging*: 7% of the zoo's online agents are, and 25% of those with a fixed batch. A cure has **stabilised** a diverging agent if the agent's run with that cure is healthy.
#
# Here is the CartPole DQN of [the LayerNorm section](#layernorm), after 6,000 steps with each of three cures. (The zoo's agents are written in NumPy for speed. The package's tests check their steps against penalties like those above.)

# %%
changes = {
    "no cure": {},
    "TDRC": dict(tdc=True, tdc_ridge=1.0),
    "weight decay 10": dict(weight_decay=10.0),
    "LayerNorm": dict(layer_norm=True),
}
live = {}
for name, change in changes.items():
    agent = zoo.Agent(replace(dqn, **change))
    agent.train(6000)
    live[name] = size, earned = agent.size(), agent.test(episodes=8)[0]
    print(f"{name:16} normalised |Q| {size:8.2f}, return {earned:3.0f} of 200")

# %% [markdown]
# All three cures end with a normalised \|Q\| below 2. But weight decay achieves that by keeping the values near zero, and its return stays low. An agent that learns nothing is healthy too, so we must also judge a cure by the return.
#
# ### The study
#
# We drew 100 diverging agents and 50 healthy ones from the zoo. We trained each again from its start, for 20,000 steps, once with each of ten cures. Then its greedy policy played 8 episodes. A run that diverged was stopped, and played as it was.
#
# | Cure or control | What it changes |
# |---|---|
# | residual mix | The mix, with $\omega = 0.8$ |
# | TDC; TDRC | A second model, with $\beta = 0$; or with $\beta = 1$ |
# | period 1000; Polyak 0.005 | The target network, to $k = 1000$; or to $\tau = 0.005$ |
# | weight decay 1; weight decay 10 | Weight decay, with $\zeta = 1$; or with $\zeta = 10$ |
# | LayerNorm | LayerNorm on both hidden layers |
# | 5-step returns; γ × 0.9 | The amount of bootstrapping, by five-step returns; or by a smaller discount |
# | no cure (a control) | Nothing. Like every rerun, it draws other minibatches than the zoo's run did |
# | no learning (a control) | The network stays untrained |
#
# Emphatic TD is absent. Its importance-sampling ratio is zero wherever the data's action is not the greedy one, and for a deterministic actor that is everywhere. [An audit](#the-agents-and-cures-were-fixed-before-the-study-ran) gives the rest of the protocol.
#
# The tasks' returns have no common scale. So we compare each agent with itself: its cured run **beats** a control run if it earns the higher return.

# %%
from rlbias_core import results
from rlbias_core.statistics import bootstrap, proportion

study = results.load(results.STORED / "cures.npz")
diverging, healthy = study["diverged"], study["healthy"]
cures = diverging["cures"][0].tolist()


def stays_healthy(agents, cure):
    return np.nanmax(agents["sizes"][:, cures.index(cure)], axis=1) <= 2


def beats(agents, cure, control):
    """The share of agents with the higher return. A tie counts as a half."""
    first, second = (agents["returns"][:, cures.index(x)] for x in (cure, control))
    return bootstrap((1 + np.sign(first - second)) / 2, bounds=(0, 1))


uncured = proportion(stays_healthy(diverging, "no cure"))
print(f"With no cure, {uncured:.0%} of the diverging agents stay healthy.")

# %% tags=["hide-input"]
order = sorted(
    cures,
    key=lambda cure: (cure.startswith("no "), -stays_healthy(diverging, cure).mean()),
)
questions = [
    (
        "Does it stabilise\na diverging agent?",
        "share of 100 agents\nthat stay healthy",
        lambda cure: proportion(stays_healthy(diverging, cure)),
    ),
    (
        "Does that agent\nthen learn?",
        "share of 100 that beat\ntheir untrained network",
        lambda cure: beats(diverging, cure, "no learning"),
    ),
    (
        "Does it help or harm\na healthy agent?",
        "share of 50 that beat\ntheir uncured run",
        lambda cure: beats(healthy, cure, "no cure"),
    ),
]
figure, axes = views.panels(3, height=4.6, sharey=True)
for ax, (title, xlabel, measure) in zip(axes, questions, strict=True):
    found = {
        cure.replace("residual", "Baird's residual"): measure(cure) for cure in order
    }
    axis = dict(title=title, xlim=(-0.03, 1.03), xlabel=xlabel)
    views.draw_intervals(ax, found, zero=False, **axis)
    ax.axhspan(-0.5, 3.5, color=style.GREEN, alpha=0.15, linewidth=0)
    if "beat" in xlabel:
        ax.axvline(0.5, color=style.GREY, linestyle="--", zorder=0)
        row = 10 if "untrained" in xlabel else 11  # the control, against itself
        ax.text(0.54, row, "← no difference", fontsize=8, va="center")
axes[0].text(0.05, 1.5, "these four stabilise,\nand the agent learns", va="center")
views.show(
    figure,
    "LayerNorm, TDC, TDRC and the residual mix stabilise nearly all agents, and those agents learn. Strong weight decay stabilises them too, but they do no better than untrained networks, and it harms healthy agents.",
)

# %% [markdown]
# <a id="fig-cures-study"></a>
# **Ten cures and two controls.** Further right is better. The bars are 95% confidence intervals. A tie in return counts as a half, so one half means no difference from the control.

# %% [markdown]
# ### What the study says
#
# - **Four cures work.** LayerNorm, TDC, TDRC and the residual mix each stabilise 94% or more of the diverging agents. Each also beats the untrained network on more than half of them. The study cannot rank these four by the share that they stabilise.
# - **Weight decay stabilises agents only by stopping their learning.** At $\zeta = 1$ it stabilises a third of them, and at $\zeta = 10$ it stabilises 93%. But at $\zeta = 10$ [the values stay inaccurate](#weight-decay-leaves-inaccurate-values-and-a-long-lag-leaves-rising-ones), and the agents do not beat their untrained networks. It also lowers the return of four healthy agents in five.
# - **A long lag may only delay divergence.** A period of 1,000 stabilises 86% of the agents. But such a run makes only 20 backups, and nearly all of those runs end with their values still rising. So the study cannot tell a cure from a delay. Polyak averaging at the usual $\tau = 0.005$ has a fifth of that lag, and stabilises 39%.
# - **Less bootstrapping stabilises about half of the agents:** 63% with 5-step returns, and 51% with the smaller $\gamma$.
# - **Some cures harm healthy agents.** TDC and TDRC [make their values less accurate](#tdc-and-tdrc-raise-the-relative-error-of-healthy-agents). LayerNorm showed no harm, but that test is weak: our healthy agents do not clearly beat their own untrained networks.
# - **A stabilised agent need not be a good one.** Even the best cures beat the untrained network on only about two agents in three. On two tasks, [every cure has a lower mean return than the untrained network](#on-two-tasks-the-untrained-network-has-the-highest-return). Most of these agents learn from a small, fixed batch, and a cure cannot supply the missing data.
#
# The study has limits. Its confidence intervals treat the agents as independent, apply to this mix of tasks, and are not widened for multiple comparisons. Each cure had one or two strengths, and no two cures were combined. [The next chapter](16_forecast.ipynb#which-cure-to-try) shows how to choose a cure for one particular agent.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert live["no cure"][0] > 10 and all(size < 2 for size, _ in list(live.values())[1:])
assert live["weight decay 10"][1] < 20 and live["LayerNorm"][1] > 50

stabilised = {cure: int(stays_healthy(diverging, cure).sum()) for cure in cures}
assert len(diverging["task"]) == 100 and len(healthy["task"]) == 50
for cure in ("LayerNorm", "TDC", "TDRC", "residual mix"):
    assert stabilised[cure] >= 94 and beats(diverging, cure, "no learning").low > 0.5
    assert 0.6 < beats(diverging, cure, "no learning").mean < 0.67
    assert beats(healthy, cure, "no cure").high > 0.5
assert beats(healthy, "LayerNorm", "no cure").mean > 0.5
others = [
    "weight decay 1",
    "weight decay 10",
    "period 1000",
    "Polyak 0.005",
    "5-step returns",
    "γ × 0.9",
]
assert [stabilised[cure] for cure in others] == [32, 93, 86, 39, 63, 51]
assert beats(diverging, "weight decay 10", "no learning").mean < 0.5
assert round(beats(healthy, "weight decay 10", "no cure").mean, 1) == 0.2
assert np.mean(diverging["data"] == "online") < 0.1
fates = zoo.Fates(results.load(results.STORED / "zoo.npz"))
online = fates["data"] == "online"
assert [fates.diverged[each].mean().round(2) for each in (online, ~online)] == [
    0.07,
    0.25,
]
assert beats(healthy, "no learning", "no cure").high > 0.5

# %% [markdown]
# ## Audits
#
# These sections give the checks and the detailed results behind the chapter's claims.

# %% [markdown] tags=["fold"]
# ### Our TDC and emphatic TD reproduce the published curves

# %% [markdown]
# [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) plot the mean updates of TDC and emphatic TD on the star, in their sections 11.7 and 11.8. We remake both figures with their learning rates. Those are 0.005 and 0.05 for TDC's two models, and 0.03 for emphatic TD, whose emphasis builds up from zero. The code halves each, because our loss is $\delta^2$ and theirs is $\tfrac12\delta^2$.

# %%
update = update_on(star, 0.005 / 2, **gradient_td(speed=10))
run = train_update(
    update,
    [Phase("semi", 1001)],
    watch=lambda model: model.q.weight[0].tolist(),
    watch_every=1,
)
by_method = {"TDC": run.watched}

w, m, path = star.q.weight[0].detach().numpy(), np.zeros(7), []
for _ in range(1001):
    path.append(w)
    m = 1 / 7 + star.gamma * m.sum() * np.eye(7)[6]  # all lead to the central state
    update = TDUpdate.q_learning(linear_q(star.batch, w), star.batch, 0.99, weights=m)
    w = w + 0.03 / 2 * m.sum() * update.force()
by_method["Emphatic TD"] = np.array(path)


# %% tags=["hide-input"]
def labelled(ax, y, label, colour, below=False, **line):
    ax.plot(y, color=colour, **line)
    where = dict(ha="right", va="top" if below else "bottom")
    ax.text(1000, y[-1] + (-0.25 if below else 0.15), label, fontsize=9, **where)


titles = [
    "TDC: the value error stays near 2",
    "Emphatic TD: the value error falls to 0",
]
figure, axes = views.panels(2, height=3.8)
value_error, bellman_error = {}, {}
for ax, title, (name, w) in zip(axes, titles, by_method.items(), strict=True):
    values = w @ star.batch.states.T
    value_error[name] = np.sqrt((values**2).mean(1))
    bellman_error[name] = np.sqrt(((values - 0.99 * values[:, 6:]) ** 2).mean(1))
    for label, column in {"w₁ to w₆": 0, "w₇": 6, "w₈": 7}.items():
        labelled(ax, w[:, column], label, style.GREY, below=column == 7, linewidth=1)
    labelled(ax, value_error[name], "value error", style.INK, True, linewidth=2)
    if name == "TDC":
        error = bellman_error[name]
        labelled(ax, error, "projected Bellman error", style.PURPLE, True, linewidth=2)
    ylabel = "parameter, or root-mean-square error"
    style.finish(ax, title, xlabel="training step", ylabel=ylabel, ylim=(-5, 11.5))
views.show(
    figure,
    "TDC takes the projected Bellman error to zero, and leaves the value error near 2. Emphatic TD oscillates, and takes the value error to zero.",
)

# %% [markdown]
# <a id="fig-published-curves"></a>
# **Sutton and Barto's curves, remade.** As they report, TDC's projected Bellman error falls to nearly zero, while its value error stays at almost 2. Emphatic TD oscillates, and then converges to the true values.

# %% [markdown]
# The checks below also compare the parameters at one step of each run with independent values. We computed those from the update rules of [Shangtong Zhang's public reproduction](https://github.com/ShangtongZhang/reinforcement-learning-an-introduction) of the two figures.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert bellman_error["TDC"][-1] < 0.01 and 1.9 < value_error["TDC"][-1] < 2
assert value_error["Emphatic TD"][-1] < 1e-3
assert (np.diff(np.sign(np.diff(by_method["Emphatic TD"][:300, 7]))) != 0).sum() >= 2
# w₁, w₇ and w₈ by Zhang's rules. His TDC takes the seven states in turn, not at once.
assert np.allclose(by_method["TDC"][-1, [0, 6, 7]], [2.136, 6.628, -2.338], atol=0.05)
assert np.allclose(
    by_method["Emphatic TD"][100, [0, 6, 7]], [2.245539, 5.791915, -3.679554], atol=1e-5
)

# %% [markdown] tags=["fold"]
# ### A long period can make stable TD diverge

# %% [markdown]
# Fitted value iteration can diverge where plain TD converges. One transition is enough to show it.

# %% tags=["hide-input"]
views.show(
    views.mdp_diagram(
        {"value\nw": (0, 0), "value\n−2w": (2.6, 0)},
        [("value\nw", "value\n−2w", "r = 0")],
    ),
    "One transition, with no reward, from a state of value w to a state of value −2w.",
)

# %% [markdown]
# <a id="fig-w-to-minus-2w"></a>
# **From $w$ to $-2w$.** The two states have the features 1 and −2, and share one parameter, $w$. The discount is $\gamma = 0.9$.

# %%
from rlbias_core.mdp import Transitions

flip = Transitions([1.0], [0], [0.0], [-2.0], [False])
flipping = counterexamples.Counterexample(linear_q(flip, [0]), flip, gamma=0.9)
for period in (1, 500):
    verdict = stability(update_on(flipping, 0.01, refresh_every=period)).verdict
    print(f"With a period of {period}, the update is {verdict}.")

# %% [markdown]
# Plain TD is stable here, since $K = 1 + 2\gamma = 2.8$ is positive. But an exact fit sets $w$ to its target, $-2\gamma w$. So each long period multiplies $w$ by −1.8.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [is_stable(flipping, refresh_every=k) for k in (1, 500)] == [True, False]

# %% [markdown] tags=["fold"]
# ### The zoo draws its settings at random

# %% [markdown]
# An agent's seed draws its settings from this table. An entry that is listed twice is twice as likely.

# %% tags=["hide-input"]
meanings = {
    "data": "what collects the data: random actions, a fixed policy, that policy with a tenth of its actions random (narrow), or the agent itself (online)",
    "rows": "the transitions in the fixed batch, or the random ones with which an online agent starts",
    "width": "the ReLU units in each hidden layer",
    "layer_norm": "whether the hidden layers have LayerNorm",
    "double": "whether a DQN uses double Q-learning, or a critic's target uses the lesser of two critics",
    "period": "the target-update period; 1 means no target network",
    "gamma": "the discount",
    "reward_scale": "a factor on every reward",
    "lr": "the learning rate",
    "huber": "whether the loss is the Huber loss, and not the squared TD error",
}
rows = []
for name, choices in zoo.CHOICES.items():
    rows.append((name, ", ".join(map(str, choices)), meanings[name]))
views.table(["setting", "drawn from", "meaning"], rows)

# %% [markdown]
# Half of the agents train with those settings for 10,000 steps. The other half train for 20,000 steps with a long lag: a period of 100, 250, 1,000 or 2,000, or Polyak averaging with $\tau$ = 0.005 or 0.02. A third of that half use three-step returns.

# %% [markdown] tags=["fold"]
# ### The agents and cures were fixed before the study ran

# %% [markdown]
# **What was fixed in advance.** We fixed the agents, the cures, their strengths, what to record and the threshold for a healthy run before the study ran. We chose the other summaries afterwards. In particular, we first scaled each task's returns and averaged them. One task, Ant, dominated that mean, so we compared each agent with itself instead.
#
# **The agents.** We drew them at random from the zoo's agents that have no LayerNorm, have at most 128 units in a layer, and were within the bound at step 200. The healthy ones come from tasks on which some agent diverged.
#
# **The cures.**
#
# - The mix's $\omega = 0.8$ and the weight decay of 1 were the best strengths in a pilot study of 20 other agents.
# - Weight decay is applied separately from Adam's update, as in the optimiser AdamW. That bounds each parameter by about $1/\zeta$.
# - TDC and TDRC fit their second model to the last hidden layer, at the agent's own learning rate.
# - The mix, TDC and TDRC compute their correction from the model's own target, even if a target network computes the main target.
# - The two target networks replace the agent's own.
# - The 5-step returns are not corrected by importance sampling.
#
# The command `rlbias reproduce cures` repeats the study, in about an hour and a half on one core.

# %% [markdown] tags=["fold"]
# ### Weight decay leaves inaccurate values, and a long lag leaves rising ones

# %% [markdown]
# A run can stay healthy because its divergence is only delayed, or because its values never left zero. Two more measures detect those cases.
#
# - A healthy run is **still rising** if its normalised \|Q\| grew by over 50% in the second half of the run.
# - The **relative error** is $|Q - G| / (|Q| + |G|)$. Here $Q$ is the agent's prediction at the start of an episode, and $G$ is the discounted return that it then earned, in at most 200 steps. The relative error is near 1 for values that diverged and for values that never left zero. It is exactly 1 if the sign is wrong.
#
# A cure that changes $\gamma$ is judged by its own $G$ and its own value bound.


# %% tags=["hide-input"]
def still_rising(agents, cure):
    sizes = agents["sizes"][stays_healthy(agents, cure), cures.index(cure)]
    return proportion(sizes[:, -1] > 1.5 * sizes[:, sizes.shape[1] // 2 - 1])


def relative_errors(agents, cure):
    q, g = (agents[name][:, cures.index(cure)] for name in ("predicted", "earned"))
    return np.abs(q - g) / (np.abs(q) + np.abs(g))


def error_of(agents, cure):
    return bootstrap(relative_errors(agents, cure), bounds=(0, 1))


def cell(found, form=".0%"):
    """An estimate whose interval stays on one line. A control is not compared with itself."""
    mean, interval = format(found, form).split(" ", 1)
    return (
        ""
        if found.low == found.high
        else mean + " " + interval.replace(" ", "\N{NO-BREAK SPACE}")
    )


views.table(
    [
        "100 diverging agents",
        "stabilised",
        "of those, still rising",
        "mean relative error",
        "beat their uncured run",
    ],
    [
        (
            cure,
            cell(proportion(stays_healthy(diverging, cure))),
            "" if cure == "no cure" else cell(still_rising(diverging, cure)),
            cell(error_of(diverging, cure), ".2f"),
            cell(beats(diverging, cure, "no cure")),
        )
        for cure in order
    ],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert (
    error_of(diverging, "weight decay 10").low > error_of(diverging, "LayerNorm").high
)
assert still_rising(diverging, "period 1000").mean > 0.85

# %% [markdown] tags=["fold"]
# ### TDC and TDRC raise the relative error of healthy agents

# %% [markdown]
# A cure is often applied before anyone knows whether it is needed. TDC raises the healthy agents' mean [relative error](#weight-decay-leaves-inaccurate-values-and-a-long-lag-leaves-rising-ones) from 0.60 to 0.77, and TDRC raises it too. For the mix's relative error, and for the returns under all three of these cures, the result is inconclusive: harm is neither shown nor ruled out.

# %% tags=["hide-input"]
views.table(
    [
        "50 healthy agents",
        "stay healthy",
        "mean relative error",
        "beat their uncured run",
    ],
    [
        (
            cure,
            cell(proportion(stays_healthy(healthy, cure))),
            cell(error_of(healthy, cure), ".2f"),
            cell(beats(healthy, cure, "no cure")),
        )
        for cure in order
    ],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [round(error_of(healthy, cure).mean, 2) for cure in ("no cure", "TDC")] == [
    0.6,
    0.77,
]
for cure in ("TDC", "TDRC"):
    rise = relative_errors(healthy, cure) - relative_errors(healthy, "no cure")
    assert bootstrap(rise).low > 0, cure

# %% [markdown] tags=["fold"]
# ### On two tasks the untrained network has the highest return

# %% [markdown]
# The table gives the mean return of the diverging agents, on the five tasks that have ten or more of them. An episode has at most 200 steps, and the two pendulums are the inverted ones. On Ant and HalfCheetah, every cure has a lower mean return than the untrained network.

# %% tags=["hide-input"]
from rlbias_core.problems.control import return_bounds

tasks, counts = np.unique(diverging["task"], return_counts=True)
tasks = tasks[counts >= 10]
bounds = {task: return_bounds({"task": task, "max_steps": 200}) for task in tasks}
names = [
    task[:-3].replace("Inverted", "").replace("Double", "Double ") for task in tasks
]
rows = []
for cure in order:
    returns = diverging["returns"][:, cures.index(cure)]
    means = [
        bootstrap(returns[diverging["task"] == task], bounds=bounds[task])
        for task in tasks
    ]
    rows.append((cure, *(cell(each, ".0f") for each in means)))
views.table(["mean return", *names], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert len(tasks) == 5
for task in ("Ant-v5", "HalfCheetah-v5"):
    assert (
        cures[diverging["returns"][diverging["task"] == task].mean(0).argmax()]
        == "no learning"
    )

# %% [markdown]
# ## What held
#
# - **The residual mix and TDC are stable if their correction is strong enough,** and then they are slow. TDC leaves the TD fixed points where they are, and the mix does not. Neither can tell a solution with true values from one with false values.
# - **Emphatic TD is exact in expectation.** But it needs a transition from every state that the policy reaches, and its variance can be infinite.
# - **A target network changes the dynamics, and not the fixed point.** A long enough lag cures a model that can fit any values, if the batch has a transition from every next state. Otherwise it may only delay divergence, or even cause it.
# - **Enough weight decay always makes a linear model converge, but to the wrong values.**
# - **LayerNorm has the weakest linear theory, yet on our networks no other cure did clearly better.** It is one line of code, so try it first. The mix, TDC and TDRC did about as well, for more work. On [a second set of agents](16_forecast.ipynb#the-ranking-beats-always-choosing-layernorm-but-not-the-mix), LayerNorm failed to stabilise one in six, while the mix did as well as here.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# The example $w \to 2w$, drawn in [Chapter 12's diagram](12_counterexamples.ipynb#fig-w-to-2w), has one transition with no reward, from the value $w$ to the value $2w$. Let $\gamma = 0.9$. Find the least share $\omega$ of the residual gradient that makes $w = 0$ stable, and the least weight decay $\zeta$ that does. Can any target-update period make it stable?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The TD error is $\delta = (1 - 2\gamma)\, w$. The prediction has the gradient 1, and the target has the gradient $2\gamma$. So the mix has the force
#
# $$
# F = -2\,(1 - 2\gamma)(1 - 2\gamma\omega)\, w .
# $$
#
# The first bracket is negative, so stability needs the second to be negative too: $\omega > 1 / (2\gamma) = 0.556$. With weight decay the force is
#
# $$
# F = \big(2\,(2\gamma - 1) - \zeta\big)\, w ,
# $$
#
# so stability needs $\zeta > 1.6$. No period helps. With one parameter, the matrix $S$ in [the update over one period](#eq-preconditioner) is a positive number, which cannot change the sign of the force.

# %%
example = counterexamples.w_to_2w()
example = replace(example, q=linear_q(example.batch, [0]))
for nudge, expected in ((-0.01, False), (0.01, True)):
    assert is_stable(example, penalty=residual_mix(1 / 1.8 + nudge)) == expected
    assert is_stable(example, weight_decay=1.6 + nudge) == expected
assert not any(is_stable(example, refresh_every=k) for k in (10, 1000))
print(f"ω > {1 / 1.8:.3f}, or ζ > 1.6. No period helps.")

# %% [markdown]
# ### Exercise 2: implement
#
# **GTD2** is another gradient-TD method. It puts the second model's prediction $c$ in place of $\delta$ in *both* terms of [the corrected force](#eq-correction), which becomes $-2\,\mathbb{E}[c\,\nabla\delta]$. Write GTD2 as a `penalty`. Check that it is stable at the saddle, and that it finds the true values of the A-split.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The penalty has three terms.
#
# 1. The term $2c\,\delta$, with a stop-gradient on $c$, gives the force $-2c\,\nabla\delta$.
# 2. The term $(c - \delta)^2$, with a stop-gradient on $\delta$, trains the second model.
# 3. `TDUpdate` always adds the semi-gradient's loss, so the penalty subtracts it.


# %%
def gtd2(model, rows):
    c, delta = taken(model.h, rows), taken(model, rows) - target(model, rows)
    usual = (taken(model, rows) - target(model, rows).detach()).square()
    fit = (c - delta.detach()).square()
    return (2 * c.detach() * delta + fit - usual).mean()


cure = dict(wrap=WithSecondModel, penalty=gtd2)
values = values_after(update_on(split, 0.2, **cure), 1000)
assert is_stable(on_it, **cure) and np.allclose(values, [0.5, 0.5, 1, 0], atol=1e-3)
print(f"GTD2 is stable at the saddle, and gives B the value {values[2]:.3f}.")

# %% [markdown]
# ### Exercise 3: explore
#
# Give Baird's star a target-update period of 50, and lower the learning rate from 0.1 to 0.001. Use [the phase diagram](#fig-phase-diagram) to predict the learning rate at which the update becomes unstable. What period would a learning rate of 0.001 need?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The star is stable when $k\eta$ exceeds about 0.4. With $k = 50$, it becomes unstable below about $\eta = 0.4 / 50 = 0.008$. A learning rate of 0.001 needs a period of about $0.4 / 0.001 = 400$.

# %%
rates = (0.1, 0.03, 0.01, 0.003, 0.001)
stable = [lr for lr in rates if is_stable(at_zero, lr, refresh_every=50)]
assert stable == [0.1, 0.03, 0.01] and is_stable(at_zero, 0.001, refresh_every=400)
print(f"With a period of 50, these learning rates are stable: {stable}.")

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), sections 11.7 to 11.9, derive gradient-TD and emphatic TD for sampled trajectories, and discuss their variance.
# - [Zhang et al. (2021)](https://arxiv.org/abs/2101.08862) prove that TD with both a target network and a ridge penalty converges, to a regularised fixed point.
# - [Fellows et al. (2023)](https://arxiv.org/abs/2302.12537) and [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give conditions under which a target network alone makes TD converge.
# - [Gallici et al. (2024)](https://arxiv.org/abs/2407.04811) build a Q-learning agent on LayerNorm, with no target network and no replay buffer.
