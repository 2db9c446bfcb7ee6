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
# Off-policy TD can diverge, and there are many ways to stop it. **Which of them work, and what does each one cost?**
#
# Here is the saddle of [Chapter 3](03_saddles.ipynb) again. Runs that start above it leave for infinity. Pick a cure, turn up its strength, and watch the landscape. One closes the way out, one moves the solutions, and one only slows the clock.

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
    own, ahead, taken = phi[STATE], 0.9 * phi[NEXT], np.eye(2)[ACTION]
    if ridge is not None:  # with TDC's second model at its fit
        mix = 0.005 / (0.005 + ridge)
    follows = [(NEXT[:, None] == STATE) & (a == ACTION) for a in (0, 1)]
    shares = np.array(
        [np.linalg.solve(np.eye(6) - emphasis * f.T, DATA) for f in follows]
    )
    shares /= shares.sum(1, keepdims=True)

    def errors(theta, lagged):
        return own * theta[..., ACTION] + 0.1 - ahead * lagged.max(-1, keepdims=True)

    def step(theta, lagged):
        greedy = theta.argmax(-1)
        slopes = 2 * shares[greedy] * errors(theta, lagged)
        correction = mix * (slopes @ ahead)[..., None] * np.eye(2)[greedy]
        return -(slopes * own) @ taken + correction - decay * theta

    # A target network keeps this share of the motion: see its section.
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
        rest = probe - np.linalg.solve(jacobian, force(probe))
        if rest[side] > rest[1 - side] - 1e-9:
            points[tuple(rest.round(6))] = np.linalg.eigvals(jacobian).real.max() < 0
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
        "Past ω = 0.69 the saddle attracts, and the way out is closed.",
    ),
    "TDRC, down to TDC": family(
        "ridge",
        "β = {}",
        [1, 0.1, 0.01, 0.003, 0.001, 0],
        "With the usual ridge of 1 this is plain TD. With none it is the residual gradient.",
    ),
    "emphatic TD, given all moves": family(
        "emphasis",
        "{} in place of γ",
        [0, 0.03, 0.1, 0.3, 0.6, 0.9],
        "The weight passes to moves that the batch lacks, and they remove the saddle.",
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
        "A smaller rate flattens the landscape, and the saddle stays.",
    ),
    "weight decay": family(
        "decay",
        "ζ = {}",
        [0, 0.001, 0.003, 0.006, 0.01, 0.02],
        "Past ζ = 0.0045 nothing diverges, and the solution is dragged towards zero.",
    ),
    "features of equal length": family(
        "power",
        "{:.0%} of the way",
        [0, 0.2, 0.4, 0.6, 0.8, 1],
        "As the lengths even out, the saddle leaves, and the states come to look alike.",
    ),
}
labels = dict(menu="Cure", dial="Strength", x="θ(a₁)", y="θ(a₂)", error="TD error")
explorers.scene_explorer(
    scenes, Grid([(-8, 5), (-8, 5)], 40), 2**-7, steps=STEPS, labels=labels
)

# %% [markdown]
# <a id="fig-cures-explorer"></a>
# **Seven cures on one saddle.** The batch is that of Figure 4 of [Yin et al. (2024)](https://arxiv.org/abs/2406.08148). Left: the effective landscape, with six runs. Right: each run's root-mean-square TD error on the batch. A line that climbs is diverging. One that levels off has found a fixed point that is no longer a solution.

# %% [markdown]
# ## Two test problems
#
# [Chapter 11](11_convergence.ipynb#why-on-policy-data-are-safe) showed that linear TD is stable if its matrix $K = \Phi^\top D\,(I - \gamma P)\,\Phi$ is positive definite. Each cure changes one part of that matrix.
#
# | Cure | What it changes |
# |---|---|
# | The residual mix, TDC and TDRC | The left factor, $\Phi^\top$: the direction in which an error is corrected |
# | Emphatic TD | The state distribution, $D$ |
# | A target network | It multiplies $K$ by another matrix |
# | Weight decay | It adds a multiple of $I$ |
# | LayerNorm | The features, $\Phi$ |
# | $n$-step returns, or a smaller $\gamma$ | The bootstrap, $\gamma P$, as in [an exercise there](11_convergence.ipynb#exercises) |
#
# We run each on [Baird's star](12_counterexamples.ipynb#bairds-star), whose true values are 0, and on the explorer's batch, whose true values are about −0.19, from just above its saddle. (The star has one direction that changes no value. We ignore it throughout, so an inverse means a pseudo-inverse.) `try_on_both` trains for 2,000 steps, and reports the value that is furthest from zero. A cure will be nothing more than its arguments.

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
    sizes = {}
    for name, problem, lr in (("star", star, 0.01), ("saddle", saddle, 0.5)):
        update = update_on(problem, lr, **cure)
        sizes[name] = [max(values_after(update, 1000), key=abs) for _ in range(2)]
        print("{:6}: {:.3g} halfway, and {:.3g} at the end".format(name, *sizes[name]))
    return sizes


tried = {"no cure": try_on_both()}

# %% [markdown]
# ## Baird's residual mix
#
# The semi-gradient is fast and may diverge. The residual gradient is slow and cannot. [Baird (1995)](https://doi.org/10.1016/B978-1-55860-377-6.50013-X) mixes them, by letting a share $\omega$ of the gradient through the target:
#
# <a id="eq-correction"></a>
#
# $$
# F = -2\,\mathbb{E}\big[\,\delta\, \nabla Q(s, a) - c\, \nabla \text{target}\,\big], \qquad c = \omega\, \delta .
# $$
#
# At $\omega = 1$ the matrix is symmetric and positive definite. Its eigenvalues move continuously with $\omega$, so some $\omega$ below 1 is enough. The extra term descends $\omega\,\delta^2$ with a stop-gradient on the *prediction*. So it is a `penalty`: a function of the model and the transitions, which `TDUpdate` adds to the loss. Each transition's `discounts` is $\gamma$, or 0 if it ends an episode.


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
# Both stay bounded. The star needs only $\omega > 0.105$. The saddle needs $\omega > 0.69$, which is $\phi(s_1) / \gamma\phi(s_3)$, so no one small share suits every problem.
#
# **Its price.** It takes on the faults of the residual gradient. It is slow: the star's values are still above 3. It makes the saddle attract, although no policy has those values. And with one sample of each random move, it shifts the fixed point. Here is [the A-split](12_counterexamples.ipynb#what-the-residual-gradient-gets-wrong), in which state B is worth exactly 1.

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
# The mix goes wrong on random moves because $\delta$ and $\nabla\text{target}$ share one draw of $s'$. *Gradient-TD* methods avoid [double sampling](11_convergence.ipynb#it-needs-two-samples-of-each-move) by learning the mean of $\delta$ with a second model.
#
# They descend [the projected Bellman error](11_convergence.ipynb#what-that-point-means), which is zero at the TD fixed point. Write $g = \mathbb{E}[\delta\phi]$ and $C = \mathbb{E}[\phi\phi^\top]$. That error is $g^\top C^{-1} g$, and $g$ has the derivative $\mathbb{E}[\phi\,(\phi - \gamma\phi')^\top]$. So half of its gradient is
#
# $$
# \mathbb{E}\big[(\phi - \gamma\phi')\,\phi^\top\big]\, h
# = \mathbb{E}\big[\,\delta\phi - (\phi^\top h)\, \gamma\phi'\,\big],
# \qquad h = C^{-1} g .
# $$
#
# The last step uses $\mathbb{E}[\phi\phi^\top]\, h = g$, and $\phi'$ is the next state's features. Now $h$ is just the least-squares fit of $\delta$ on the features. So this is [the same force](#eq-correction) again, with the *prediction* of $\delta$ as its $c$. It is called **TDC**, for TD with gradient correction, and is due to [Sutton et al. (2009)](https://doi.org/10.1145/1553374.1553501). The second model learns alongside the first, usually at a higher `speed`.
#
# **TDRC**, from [Ghiassian et al. (2020)](https://arxiv.org/abs/2007.00611), adds a ridge $\beta |h|^2$ to that fit, and gives both models one step size. A large $\beta$ takes $h$ to zero, which is plain TD again.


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
# TDC is stable on both, and finds the true values of the A-split. But like the mix, it settles on the saddle itself, which is a TD fixed point with false, positive values.
#
# **Its price** is a second model, and speed. Where the features can fit every TD error, TDC is the residual gradient with two samples, and just as slow. Now add TDRC's ridge.

# %%
tried["TDRC, β = 1"] = try_on_both(**gradient_td(ridge=1))

# %% [markdown]
# It holds the star too, but **it fails on the saddle.** The ridge shrinks $c$ to $\delta \cdot C / (C + \beta)$, and there $C$ is only 0.005. So $\beta = 1$ leaves plain TD, and it takes $\beta < 0.0022$ to pass the mix's threshold. The usual ridge assumes features of about unit size.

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
# The last two cures changed the update. This one keeps the semi-gradient, and repairs the data. [Chapter 11's balance](11_convergence.ipynb#why-on-policy-data-are-safe) failed because some states were used as targets more often than they were corrected. So let each state hand its weight on to the states that it bootstraps from, discounted by $\gamma$. The new weights $m$ are the **emphasis**:
#
# <a id="eq-emphasis"></a>
#
# $$
# m = \mu + \gamma P^\top m = (I - \gamma P^\top)^{-1} \mu .
# $$
#
# With $m$ in place of $\mu$, each bracket of that balance is $\tfrac12\big((1 - \gamma)\, m + \mu\big)$, which is positive. So the update is stable, for any features and any $\mu$, provided that the policy is fixed and the data hold a move out of every state that it reaches. This is the emphatic TD of [Sutton et al. (2016)](https://jmlr.org/papers/v17/14-488.html), and in the package it is only a choice of weights.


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
# It gives the star's seventh state 99% of the weight, and the values head for the truth. **On the saddle it does nothing.** The weight should pass to the move out of $s_3$, and the batch has no such move. No reweighting can supply missing data. In [the explorer](#fig-cures-explorer) we hand it the other four transitions, and the dial takes the place of $\gamma$ in the emphasis. There the saddle disappears.
#
# **Its price** is variance. An agent does not know $P$, so it estimates $m / \mu$ along its trajectory, by the *follow-on trace* $M_t = 1 + \gamma \rho_{t-1} M_{t-1}$. Here $\rho$ is the *importance-sampling ratio*: the chance of the last action under the policy that is being valued, over its chance under the one that acted. On the star, the data take the move to the seventh state one time in seven. So $\rho$ is 7 on that move, and 0 on any other. Its mean is 1, so that of $M_t$ should settle at $1 / (1 - \gamma) = 100$.

# %%
rng = np.random.default_rng(0)
trace, traces = 0.0, []
for ratio in 7.0 * (rng.random(1_000_000) < 1 / 7):
    trace = 1 + star.gamma * ratio * trace
    traces.append(trace)
print(f"Its mean should be 100. Over a million steps it is {np.mean(traces):.1f}.")

# %% [markdown]
# Nearly all of the mean lies in streaks too rare to be seen: each further 7 makes the trace 6.9 times as large, and is 7 times as rare. Its variance is infinite. The cure is exact on average, and no run of practical length is average.
#
# ### Against the published curves
#
# [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html) plot the mean updates of TDC and emphatic TD on the star. We remake those figures with their step sizes: 0.005 and 0.05 for TDC, and 0.03 for emphatic TD, whose emphasis builds up from zero.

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
    m = 1 / 7 + star.gamma * m.sum() * np.eye(7)[6]  # all moves lead to the seventh
    update = TDUpdate.q_learning(linear_q(star.batch, w), star.batch, 0.99, weights=m)
    w = w + 0.03 / 2 * m.sum() * update.force()
by_method["Emphatic TD"] = np.array(path)

# %% tags=["hide-input"]
from rlbias_core import views

figure, axes = views.panels(2)
value_error, bellman_error = {}, {}
for ax, (name, w) in zip(axes, by_method.items(), strict=True):
    values = w @ star.batch.states.T
    value_error[name] = np.sqrt((values**2).mean(1))
    bellman_error[name] = np.sqrt(((values - 0.99 * values[:, 6:]) ** 2).mean(1))
    lines = {"w₁ to w₆": w[:, 0], "w₇": w[:, 6], "w₈": w[:, 7]}
    dashed = {"value error (root)": value_error[name]}
    if name == "TDC":
        dashed["projected Bellman error (root)"] = bellman_error[name]
    views.curves(
        ax, range(1001), lines, dashed=dashed, title=name, xlabel="step", ylim=(-5, 17)
    )
views.show(
    figure,
    "TDC takes the projected Bellman error to zero, and leaves the value error near 2. Emphatic TD oscillates, and takes the value error to zero.",
)

# %% [markdown]
# <a id="fig-published-curves"></a>
# **Sutton and Barto's curves, remade.** TDC's are in their section 11.7, and emphatic TD's in 11.8. As they report, TDC's projected Bellman error falls to nearly zero while its value error stays at almost 2, and emphatic TD oscillates and then finds the true values. The folded cell also compares the weights, at one step of each run, with what we got from the update rules of [Shangtong Zhang's public reproduction](https://github.com/ShangtongZhang/reinforcement-learning-an-introduction) of the two figures.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert bellman_error["TDC"][-1] < 0.01 and 1.9 < value_error["TDC"][-1] < 2
assert value_error["Emphatic TD"][-1] < 1e-3
assert (np.diff(np.sign(np.diff(by_method["Emphatic TD"][:300, 7]))) != 0).sum() >= 2
# w₁, w₇ and w₈ by Zhang's rules. His TDC takes the seven states in turn, not at once.
assert np.allclose(by_method["TDC"][-1, [0, 6, 7]], [2.136, 6.628, -2.338], atol=0.05)
assert np.allclose(
    by_method["Emphatic TD"][100, [0, 6, 7]], [2.245539, 5.791915, -3.679554], atol=1e-5
)

assert round(emphatic(star).batch.weights[6], 2) == 0.99
assert np.allclose(emphatic(saddle).batch.weights, 0.5) and np.mean(traces) < 15
assert is_stable(emphatic(at_zero))
for cure in (
    "residual mix",
    "TDRC, down to TDC",
    "emphatic TD, given all moves",
    "weight decay",
):
    weakest, *_, strongest = scenes[cure].values()
    assert weakest.errors.max() > 1000 and strongest.errors[:, -1].max() < 1
    assert {attracts for _, attracts in strongest.points} == {True}

# %% [markdown]
# ## Target networks
#
# A *target network* is a lagging copy of the model, which supplies the targets. It is either refreshed every $k$ steps, or moved a share $\tau$ of the way after each, which is *Polyak averaging*.
#
# While the targets are frozen, training is plain regression. Its Hessian is $H = 2\,\Phi^\top D \Phi$, so each step multiplies the gap to the best fit by $I - \eta H$. Add up $k$ such steps, and a period takes $u = \theta - \theta_\text{TD}$ to
#
# <a id="eq-preconditioner"></a>
#
# $$
# u \leftarrow (I - 2SK)\, u, \qquad S = \eta \sum_{j < k} (I - \eta H)^j .
# $$
#
# **A target network is a preconditioner:** it replaces the step size by a matrix $S$, and leaves the fixed point where it was. For short periods $S \approx k\eta$, which is TD. For long ones, if the steps do not overshoot, $S \to H^{-1}$, and each period applies $\Pi T$ once, as in [the projection picture](11_convergence.ipynb#fig-projection). That limit is called *fitted value iteration*. Polyak averaging has a lag of about $1/\tau$ steps, and follows the same fits in small moves.

# %%
tried["a period of 100"] = try_on_both(refresh_every=100)
tried["Polyak, τ = 0.01"] = try_on_both(tau=0.01)

# %% [markdown]
# The star's model can fit any seven values, so $\Pi$ does nothing, and fitted value iteration multiplies the largest error by at most $\gamma$. A long enough lag must then cure it. `stability` gives the factor by which a step multiplies the worst error, so we can ask how long is enough.

# %%
from rlbias_core.value import stability

for period in (10, 38, 39, 100):
    judged = stability(update_on(at_zero, 0.01, refresh_every=period))
    print(f"k = {period:3}: {judged.verdict}, with a factor of {judged.multiplier:.6f}")

# %% tags=["hide-input"]
kernel = 2 / 7 * star.batch.states @ star.batch.states.T  # H, acting on the values
backup, same = 0.99 * np.eye(7)[[6] * 7], np.eye(7)


def factor(lr, period=1, tau=1.0):
    """The most that one period multiplies the star's values and their lagging copy by."""
    left = np.linalg.matrix_power(same - lr * kernel, period)
    model = np.hstack([left, (same - left) @ backup])
    lagged = tau * model + (1 - tau) * np.hstack([0 * same, same])
    return np.abs(np.linalg.eigvals(np.vstack([model, lagged]))).max()


def phase(lr, **lag):
    if lr * np.linalg.eigvalsh(kernel).max() > 2:
        return "the steps overshoot"
    return "converges" if factor(lr, **lag) < 1 else "diverges"


grid = Grid([(-3, 0), (0, 3)], 72)
figure, axes = views.panels(2, height=4.1)
kinds = {
    "Periodic": ("log₁₀ period k", lambda lag: {"period": round(lag)}),
    "Polyak": ("log₁₀ (1 / τ)", lambda lag: {"tau": 1 / lag}),
}
for ax, (title, (ylabel, lag_of)) in zip(axes, kinds.items(), strict=True):
    names = [phase(lr, **lag_of(lag)) for lr, lag in 10 ** grid.points.reshape(-1, 2)]
    views.draw_regions(
        ax, grid, names, title=title, xlabel="log₁₀ step size η", ylabel=ylabel
    )
views.show(
    figure,
    "The star converges above a falling diagonal line, on which the lag times the step size is constant, and left of the step size at which steps overshoot.",
)

# %% [markdown]
# <a id="fig-phase-diagram"></a>
# **The phase diagram of Baird's star.** The boundary is nearly the line $k\eta = 0.4$, or $\eta / \tau = 0.25$. What counts is how much of the regression gets done between refreshes. So **lowering the learning rate can make a stable agent diverge,** unless the period grows to match. On the right of each panel, the frozen regression itself overshoots.

# %% [markdown]
# **Its price** is time: values can move only one backup in each period. And it is no cure in general. On the saddle $H$ is a multiple of $I$, so $S$ is just a smaller step size, and the runs diverge more slowly. A short trial would mistake that for a cure. A long period can even do harm. Take one transition from the feature 1 to the feature −2.

# %%
from rlbias_core.mdp import Transitions

flip = Transitions([1.0], [0], [0.0], [-2.0], [False])
flipping = counterexamples.Counterexample(linear_q(flip, [0]), flip, gamma=0.9)
for period in (1, 500):
    verdict = stability(update_on(flipping, 0.01, refresh_every=period)).verdict
    print(f"With a period of {period}, it is {verdict}.")

# %% [markdown]
# TD has $K = 1 + 1.8$, and is stable. But each exact fit multiplies the weight by −1.8.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [is_stable(at_zero, refresh_every=k) for k in (38, 39)] == [False, True]
assert [is_stable(at_zero, 0.001, refresh_every=k) for k in (100, 380, 400)] == [
    False,
    False,
    True,
]
assert [is_stable(flipping, refresh_every=k) for k in (1, 500)] == [True, False]
assert [is_stable(at_zero, 0.001, tau=0.001 / x) for x in (0.23, 0.27)] == [False, True]
assert not any(is_stable(on_it, 0.5, refresh_every=k) for k in (10, 1000, 100_000))
for lr, period, tau in ((0.01, 10, 1), (0.2, 3, 1), (0.01, 1, 0.1), (0.05, 1, 0.01)):
    judged = stability(update_on(at_zero, lr, refresh_every=period, tau=tau))
    assert np.isclose(judged.multiplier**period, factor(lr, period, tau))

# %% [markdown]
# ## Weight decay
#
# Weight decay adds $-\zeta\theta$ to the force. That lowers every eigenvalue of the Jacobian by $\zeta$, so it cures any linear problem once $\zeta$ passes the top one. That is 0.4785 on the star, and 0.0045 on the saddle.

# %%
tried["weight decay, ζ = 0.6"] = try_on_both(weight_decay=0.6)

# %% [markdown]
# The star looks cured for free, but only because its true values are zero, which is where the decay pulls. On the saddle it has erased the values.
#
# **Its price** is the fixed point, which moves to $(K + \tfrac12\zeta I)^{-1} b$. Let each of the star's moves pay 1, so that every state is worth 100.

# %%
paid = replace(star, batch=replace(star.batch, rewards=np.ones(7)))
decayed = {}
for decay in (0.52, 0.6, 1):
    decayed[decay] = values_after(update_on(paid, 0.1, weight_decay=decay), 3000)
    low, high = decayed[decay].min(), decayed[decay].max()
    print(f"With ζ = {decay}, the values settle between {low:.1f} and {high:.1f}.")

# %% [markdown]
# The answer is set by $\zeta$, and not by the problem. Some decay lands near 100, but you would need the answer to choose it. [Manek and Kolter (2022)](https://papers.neurips.cc/paper_files/paper/2022/hash/e78457d4a04b8565f1fe5077df13cddb-Abstract-Conference.html) give problems in which no amount of it gives useful values.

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
own, ahead = star.batch.states, star.batch.next_states
for decay, values in decayed.items():
    matrix = own.T @ (own - 0.99 * ahead) / 7 + decay / 2 * np.eye(8)
    assert np.allclose(values, own @ np.linalg.solve(matrix, own.mean(0)), atol=0.01)
assert decayed[0.52].min() > 150 and decayed[1].max() < 15

# %% [markdown]
# ## LayerNorm
#
# Take one transition, and step along its features $\phi$. The prediction rises by $|\phi|^2$, and the target by $\gamma\,\phi^\top\phi'$, which is at most $\gamma\,|\phi|\,|\phi'|$. **So a transition can only outrun itself if its next state has the longer features.** That is what happens in $w \to 2w$, and on the saddle, where $\phi(s_3)$ is 1.6 times $\phi(s_1)$. If all features have one length, it cannot.


# %%
def of_equal_length(problem, length=1.0):
    def scaled(features):
        lengths = np.linalg.norm(features, axis=1, keepdims=True)
        return length * features / lengths

    batch = problem.batch
    batch = replace(
        batch, states=scaled(batch.states), next_states=scaled(batch.next_states)
    )
    return replace(problem, batch=batch)


tried["features of equal length"] = try_on_both(
    of_equal_length(star, 5**0.5), of_equal_length(saddle)
)

# %% [markdown]
# The saddle is gone. **The price** is whatever the length knew. With one feature that was everything: all states now look alike, and get the value of a walk with no end, −1. And **the star is not cured at all,** since its features already have one length, $\sqrt5$. There no transition outruns itself. Six of them raise the seventh state's value together.
#
# So LayerNorm is no theorem here. It matters because of what a ReLU network does without it. Such a network is nearly homogeneous: twice the input, or twice the weights of one layer, gives twice the features. Next states at the edge of the data therefore have the longest features. And as the values grow, so do the weights, the features, and the rate of growth itself. *LayerNorm* rescales each hidden layer to a fixed length, and so cuts both links. We measure them on a small DQN that learns CartPole from a batch of random play. Its *Huber loss* is a square for small errors, and a straight line for large ones.

# %%
from rlbias_core.problems import zoo

dqn = zoo.Recipe("CartPole-v1", data="random", period=20, huber=True)
scales, steps = np.geomspace(0.1, 100, 13), range(100, 3001, 100)
by_scale, by_step = {}, {}


def mean_length(q, states):
    return q[:-1](states).norm(dim=1).mean().item()  # of the last hidden layer


for name, layer_norm in (("without LayerNorm", False), ("with LayerNorm", True)):
    agent = zoo.Agent(replace(dqn, layer_norm=layer_norm))
    update = agent.update()
    q, states = update.model, update.rows["states"]
    by_step[name] = []
    for step in steps:
        agent.train(100)
        by_step[name].append(mean_length(q, states))
        if step == 200:
            by_scale[name] = [mean_length(q, scale * states) for scale in scales]

# %% tags=["hide-input"]
figure, (left, right) = views.panels(2)
axis = dict(yscale="log", ylabel="length of the features")
views.curves(
    left,
    scales,
    by_scale,
    xscale="log",
    xlabel="the states, scaled by",
    title="Further out, at step 200",
    **axis,
)
views.curves(right, steps, by_step, xlabel="step", title="As it trains", **axis)
views.show(
    figure,
    "Without LayerNorm the features grow in proportion to the input, and a thousandfold during training. With it they change little.",
)

# %% [markdown]
# <a id="fig-lengths"></a>
# **LayerNorm bounds the features.** Their length still varies, by a factor of two or three, since a learnt gain and a ReLU come after it. A value is at most that length times the last layer's, so only that layer and the gain can make it large. [Yue et al. (2023)](https://arxiv.org/abs/2310.04411) trace offline divergence to such extrapolation, and [Gallici et al. (2024)](https://arxiv.org/abs/2407.04811) give conditions under which TD with LayerNorm provably converges.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert np.allclose(np.linalg.norm(star.batch.states, axis=1), 5**0.5)
assert round(batch.next_states[1, 0] / batch.states[1, 0], 1) == 1.6
assert np.allclose(values_after(update_on(of_equal_length(saddle), 0.5)), -1)
for lengths in (by_scale, by_step):
    plain, normalised = (max(each) / min(each) for each in lengths.values())
    assert plain > 30 and normalised < 3
assert max(by_step["without LayerNorm"]) > 1000 * min(by_step["without LayerNorm"])

# %% [markdown]
# ## The linear cures, side by side


# %% tags=["hide-input"]
def in_words(halfway, end):
    return f"{'diverges' if abs(end) > 1.1 * abs(halfway) else 'holds'} ({end:.3g})"


prices = [
    "",
    "slow; wrong values on random moves",
    "slow; a second model",
    "its ridge must suit the features",
    "needs the missing moves; huge variance",
    "slow; may only delay, or even harm",
    "slow; may only delay",
    "wrong values",
    "loses what the length knew",
]
verdicts = {
    name: [in_words(*each) for each in sizes.values()] for name, sizes in tried.items()
}
views.table(
    ["cure (and the last value)", "star", "saddle", "price"],
    [
        (name, *found, price)
        for (name, found), price in zip(verdicts.items(), prices, strict=True)
    ],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
holds = ["".join(each[0] for each in pair) for pair in verdicts.values()]
assert holds == ["dd", "hh", "hh", "hd", "hd", "hd", "hd", "hh", "dh"]

# %% [markdown]
# ## Which cure works on real agents?
#
# Linear theory says what each cure can do. To see what it does for a network, we need many agents that diverge. Our **zoo** has 720, on 14 Gymnasium tasks, each with two hidden layers and Adam. Some are DQNs. On a task with continuous actions, a DQN pushes one control fully, or none. The others are *critics*, which take a continuous action as an input, and learn beside an *actor* that seeks their best one. Each agent's seed draws the rest at random; an entry that is listed twice is twice as likely.

# %% tags=["hide-input"]
meanings = {
    "data": "who acts: random play, a fixed policy, that policy with a tenth of its actions random (narrow), or the agent itself (online)",
    "rows": "the size of that batch, or of the online agent's random start",
    "width": "of each of two hidden ReLU layers",
    "layer_norm": "whether they have LayerNorm, which standardises a layer's outputs",
    "double": "double Q-learning, or the lesser of two critics",
    "period": "steps between refreshes of the target network; 1 is none",
    "gamma": "the discount",
    "reward_scale": "multiplies every reward",
    "lr": "Adam's rate",
    "huber": "the Huber loss, or the squared error",
}
rows = []
for name, choices in zoo.CHOICES.items():
    rows.append((name, ", ".join(map(str, choices)), meanings[name]))
views.table(["setting", "drawn from", "meaning"], rows)

# %% [markdown]
# Half of the agents train like that for 10,000 steps. The other half train for 20,000 with a **slow target**: a period of 100, 250, 1,000 or 2,000, or Polyak averaging at 0.005 or 0.02. A third of those use three-step returns.
#
# An agent's **size** is its largest $|Q|$, as a share of the largest value that its rewards allow, $r_\text{max} / (1 - \gamma)$. A fit can overshoot a little, so in this study we count it as **in range** while that is at most 2, and **healthy** if it stays so. It has **diverged** once its size reaches 10. That befell 7% of the agents that learn online, and 25% of those with a fixed batch.
#
# Here is the CartPole agent from above, with a few cures. The zoo's learners are written in NumPy for speed, and the package's tests check their steps against penalties like those above.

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
    live[name] = size, score = agent.size(), agent.test(episodes=8)[0]
    print(f"{name:16} size {size:8.2f}, return {score:3.0f} of 200")

# %% [markdown]
# So staying in range is not enough: an agent that learns nothing does that too.
#
# ### The study
#
# We took 100 of the zoo's diverging agents and 50 of its healthy ones, at random among those with no LayerNorm, at most 128 units a layer, and a size of at most 1 at step 200. The healthy ones are from tasks on which some agent diverged. Each was trained again from its start, for 20,000 steps, with each of ten cures. Then its greedy policy played 8 episodes. A run that diverged was stopped, and played as it was.
#
# There are two controls. **No cure** is the same agent on other minibatches, as every rerun is. **No learning** is its untrained network. The agents, the cures, their strengths and what to record were fixed before the study ran. So was the test of range; the other summaries were settled afterwards. `rlbias reproduce cures` makes it again, in about an hour and a half on one core.
#
# - The mix has $\omega = 0.8$. That and a weight decay of 1 were the best in a pilot on 20 other agents. The decay is applied apart from Adam's step, as in AdamW, which bounds each weight by about $1/\zeta$.
# - TDC and TDRC fit their second model to the last hidden layer, with the agent's own step size. Like the mix, they correct with the model's own target, even if a target network gives the main one.
# - The two target networks replace the agent's own. The 5-step returns are not corrected by importance sampling.
# - Emphatic TD is absent. Its ratio $\rho$ is zero wherever the data's action is not the greedy one, which for a deterministic actor is everywhere.

# %%
from rlbias_core import results
from rlbias_core.statistics import bootstrap, proportion

study = results.load(results.STORED / "cures.npz")
diverging, healthy = study["diverged"], study["healthy"]
cures = diverging["cures"][0].tolist()


def in_range(agents, cure):
    return np.nanmax(agents["sizes"][:, cures.index(cure)], axis=1) <= 2


def beats(agents, cure, control):
    """The share of agents with the higher return. A tie counts as a half."""
    own, other = (agents["returns"][:, cures.index(each)] for each in (cure, control))
    return bootstrap((1 + np.sign(own - other)) / 2, bounds=(0, 1))


print(f"Uncured, {proportion(in_range(diverging, 'no cure')):.0%} stay in range.")

# %% tags=["hide-input"]
order = sorted(
    cures, key=lambda cure: (cure.startswith("no "), -in_range(diverging, cure).mean())
)
measures = {
    "Diverging agents:\nstay in range": lambda cure: proportion(
        in_range(diverging, cure)
    ),
    "Diverging agents:\nbeat no learning": lambda cure: beats(
        diverging, cure, "no learning"
    ),
    "Healthy agents:\nbeat no cure": lambda cure: beats(healthy, cure, "no cure"),
}
figure, axes = views.panels(3, height=4.2, sharey=True)
for ax, (title, measure) in zip(axes, measures.items(), strict=True):
    found = {cure: measure(cure) for cure in order}
    axis = dict(title=title, xlim=(-0.03, 1.03), xlabel="share of the agents")
    views.draw_intervals(ax, found, zero=False, **axis)
    if "beat" in title:
        ax.axvline(0.5, color=views.style.GREY, linestyle="--")
views.show(
    figure,
    "LayerNorm, TDC, TDRC and the residual mix keep nearly all agents in range, and they learn. Strong weight decay keeps them in range too, but they do no better than untrained networks, and it harms healthy agents.",
)

# %% [markdown]
# <a id="fig-cures-study"></a>
# **Ten cures and two controls,** with 95% intervals. A good cure is to the right in all three panels. The dashed line is no difference. The last two panels compare each agent's return with its own under a control, since the tasks' returns have no common scale. (We first scaled each task's returns and averaged them, but one task, Ant, swamped that mean.)

# %% [markdown]
# Two more measures tell a cure from an impostor. Values that are **still rising** ended more than half as large again as they were halfway, among the runs in range. The **relative error** compares the agent's prediction $Q$ at the start of an episode with the discounted return $G$ that it then earned, as $|Q - G| / (|Q| + |G|)$. That is near 1 both for values that have diverged and for values that never left zero, and exactly 1 for the wrong sign. $G$ stops after 200 steps. A cure that changes $\gamma$ is judged by its own $G$ and its own range.


# %% tags=["hide-input"]
def still_rising(agents, cure):
    sizes = agents["sizes"][in_range(agents, cure), cures.index(cure)]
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
        "in range",
        "still rising",
        "relative error",
        "beat no cure",
    ],
    [
        (
            cure,
            cell(proportion(in_range(diverging, cure))),
            "" if cure == "no cure" else cell(still_rising(diverging, cure)),
            cell(error_of(diverging, cure), ".2f"),
            cell(beats(diverging, cure, "no cure")),
        )
        for cure in order
    ],
)

# %% tags=["hide-input"]
views.table(
    ["50 healthy agents", "in range", "relative error", "beat no cure"],
    [
        (
            cure,
            cell(proportion(in_range(healthy, cure))),
            cell(error_of(healthy, cure), ".2f"),
            cell(beats(healthy, cure, "no cure")),
        )
        for cure in order
    ],
)

# %% [markdown]
# Here are the returns themselves, on the five tasks that have ten or more of the diverging agents. An episode has at most 200 steps, and the two pendulums are the inverted ones.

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

# %% [markdown]
# ### What the study says
#
# - **Four cures work.** LayerNorm, TDC, TDRC and the residual mix each keep 94% or more in range, and each then beats the untrained network more often than not. The study cannot rank these four by range. LayerNorm showed no harm to the healthy agents. That test is weak, though: healthy only means in range, and these agents do not clearly beat their own untrained networks.
# - **Weight decay only stops the learning.** At 1 it holds a third of the agents. At 10 it holds 93%, but their relative error stays high, they do not beat untrained networks, and four in five healthy agents get worse.
# - **A slow target may only delay.** A period of 1,000 holds 86%. But these runs then have only 20 backups, and nearly all are still rising, so the study cannot tell a cure from a delay. Polyak's usual rate has a fifth of that lag, and holds 39%.
# - **Less bootstrapping helps about half:** 63% for 5-step returns, and 51% for a smaller $\gamma$.
# - **TDC and TDRC spoil a healthy agent's values.** Under TDC the relative error rises from 0.60 to 0.77. For the mix, and for the returns of all three, harm is neither shown nor ruled out.
# - **In range is not good.** Even the best cures beat an untrained network for only about two agents in three. Most of these agents learn from a small, fixed batch, and on Ant and HalfCheetah they do worse than an untrained network with any cure. A cure stops the divergence, and cannot supply the missing data.
#
# The intervals treat agents as independent, are for this mix of tasks, and are not widened for the number of comparisons. Each cure had one or two strengths, and none was combined with another. [The next chapter](16_forecast.ipynb#which-cure-to-try) tries cures on one agent of your own.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert live["no cure"][0] > 10 and all(size < 2 for size, _ in list(live.values())[1:])
assert live["weight decay 10"][1] < 20 and live["LayerNorm"][1] > 50

held = {cure: int(in_range(diverging, cure).sum()) for cure in cures}
assert len(diverging["task"]) == 100 and len(healthy["task"]) == 50 and len(tasks) == 5
for cure in ("LayerNorm", "TDC", "TDRC", "residual mix"):
    assert held[cure] >= 94 and beats(diverging, cure, "no learning").low > 0.5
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
assert [held[cure] for cure in others] == [32, 93, 86, 39, 63, 51]
assert (
    error_of(diverging, "weight decay 10").low > error_of(diverging, "LayerNorm").high
)
assert beats(diverging, "weight decay 10", "no learning").mean < 0.5
assert round(beats(healthy, "weight decay 10", "no cure").mean, 1) == 0.2
assert still_rising(diverging, "period 1000").mean > 0.85
assert [round(error_of(healthy, cure).mean, 2) for cure in ("no cure", "TDC")] == [
    0.6,
    0.77,
]
for cure in ("TDC", "TDRC"):
    rise = relative_errors(healthy, cure) - relative_errors(healthy, "no cure")
    assert bootstrap(rise).low > 0, cure
for task in ("Ant-v5", "HalfCheetah-v5"):
    assert (
        cures[diverging["returns"][diverging["task"] == task].mean(0).argmax()]
        == "no learning"
    )
assert np.mean(diverging["data"] == "online") < 0.1
fates = zoo.Fates(results.load(results.STORED / "zoo.npz"))
online = fates["data"] == "online"
assert [fates.diverged[each].mean().round(2) for each in (online, ~online)] == [
    0.07,
    0.25,
]
assert beats(healthy, "no learning", "no cure").high > 0.5

# %% [markdown]
# ## What held
#
# - **The mix and TDC are safe if they are strong enough,** and then they are slow. TDC keeps the TD fixed points where they are, and the mix does not. Neither can tell a true solution from a false one. Emphatic TD is exact on average, but needs the missing moves, and its variance can be infinite.
# - **A target network changes the path and not the destination.** With a long enough lag it cures a model that can fit any values, if the batch has a move out of every next state. Elsewhere it may only delay, or even harm.
# - **Enough weight decay always holds a linear model, at the wrong values.**
# - **LayerNorm has the weakest linear theory, and on our networks nothing did clearly better.** It is one line of code, so try it first. The mix, TDC and TDRC did about as well, for more work. On [a second set of agents](16_forecast.ipynb#which-cure-to-try) LayerNorm failed for one in six, and the mix did not slip.
#
# ## Exercises
#
# Each runs in a few seconds.
#
# ### Exercise 1: derive
#
# In [the example $w \to 2w$](12_counterexamples.ipynb), find the least share $\omega$ of the residual gradient, and the least weight decay $\zeta$, that make $w = 0$ attract at $\gamma = 0.9$. Can any target period do so?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# With the mix, F = −2 (1 − 2γ)(1 − 2γω) w, so ω must pass 1 / 2γ.
# With decay, F = (2 (2γ − 1) − ζ) w, so ζ must pass 1.6.
# With one parameter, S is a positive number, and changes no sign.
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
# *GTD2* is TDC's sibling. It uses the second model's prediction $c$ in place of $\delta$ in *both* terms of the force, which becomes $-2\,\mathbb{E}[c\,\nabla\delta]$. Write it as a penalty. Check that it is stable on the saddle, and finds the true values of the A-split.

# %% [markdown] tags=["fold"]
# #### Answer


# %%
def gtd2(model, rows):
    c, delta = taken(model.h, rows), taken(model, rows) - target(model, rows)
    own_loss = (taken(model, rows) - target(model, rows).detach()).square()
    fit = (c - delta.detach()).square()
    return (2 * c.detach() * delta + fit - own_loss).mean()  # cancel the usual loss


cure = dict(wrap=WithSecondModel, penalty=gtd2)
values = values_after(update_on(split, 0.2, **cure), 1000)
assert is_stable(on_it, **cure) and np.allclose(values, [0.5, 0.5, 1, 0], atol=1e-3)
print(f"It is stable on the saddle, and gives B the value {values[2]:.3f}.")

# %% [markdown]
# ### Exercise 3: explore
#
# Give the star a period of 50, and lower the step size from 0.1 to 0.001. Predict from [the phase diagram](#fig-phase-diagram) where it turns unstable. What period would the smallest step need?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
rates = (0.1, 0.03, 0.01, 0.003, 0.001)
stable = [lr for lr in rates if is_stable(at_zero, lr, refresh_every=50)]
assert stable == [0.1, 0.03, 0.01] and is_stable(at_zero, 0.001, refresh_every=400)
print("Below about 0.4 / 50 = 0.008. A step of 0.001 needs a period of about 400.")

# %% [markdown]
# ## Further reading
#
# - [Sutton and Barto (2018)](http://incompleteideas.net/book/the-book-2nd.html), sections 11.7 to 11.9, derive gradient-TD and emphatic TD for sampled trajectories, and discuss their variance.
# - [Zhang et al. (2021)](https://arxiv.org/abs/2101.08862) prove that a target network *with* a ridge converges, to a regularised fixed point.
# - [Fellows et al. (2023)](https://arxiv.org/abs/2302.12537) and [Che et al. (2024)](https://arxiv.org/abs/2405.21043) give conditions under which a target network is enough.
# - [Gallici et al. (2024)](https://arxiv.org/abs/2407.04811) build a Q-learning agent on LayerNorm, with no target network and no replay buffer.
