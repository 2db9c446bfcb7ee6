# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MuJoCo and the spread of bias
#
# The paper's largest study takes its best remedy, RMSProp with the KL term, to five tasks. It also measures the bias directly, as the distance between a biased and an unbiased update from the same start.
# **Does the remedy shrink that distance, and does the distance matter to the return?**

# %% tags=["hide-input"]
import copy

import numpy as np
import torch

from rlbias_core import results, views
from rlbias_core.policy import filled, final_return, relative_spread
from rlbias_core.problems import control
from rlbias_core.statistics import bootstrap
from rlbias_core.views import explorers

study = results.load(results.STORED / "tasks.npz")
PENDULUM, REACHER, SWIMMER, HOPPER, DOUBLE = control.TASKS
FIX = "RMSProp + KL"
presets = {}
for task in control.TASKS:
    arms = ["biased, SGD", "unbiased, SGD", f"biased, {FIX}", f"unbiased, {FIX}"]
    presets[task.removesuffix("-v5")] = [f"{task}: {arm}" for arm in arms]
explorers.results_explorer(study, presets=presets)

# %% [markdown]
# <a id="fig-tasks-explorer"></a>
# **Stored runs on five tasks,** with 20 seeds for each arm, and 40 on Reacher. `rlbias reproduce tasks` remakes them. A mean hides the collapses, so look at the single seeds too.

# %% [markdown]
# ## The tasks

# %% tags=["hide-input"]
views.Picture(
    (results.STORED / "tasks-strips.png").read_bytes(),
    "Six frames from each task: a pole on a cart, an arm, a swimmer, a hopper and a double pole.",
)

# %% [markdown]
# <a id="fig-tasks"></a>
# **What the remedy learns.** One episode of the first seed of "biased, RMSProp + KL", acting on its mean action. Only the single pendulum is solved. The swimmer makes one stroke and stops, and the hopper leans forward until it falls.

# %% [markdown]
# These are Gymnasium's v5 tasks, simulated by MuJoCo and cut at 200 steps; Reacher keeps its own 50. The protocol is that of [Chapter 9](09_corrections.ipynb#the-protocol), with the settings of the paper's Table 1:

# %% tags=["hide-input"]
table_1 = [
    (task.removesuffix("-v5"), f"{c.lr:g}", c.episodes, c.lr_decay, c.decay_every)
    for task, c in control.TASKS.items()
]
header = ["task", "learning rate, lr", "episodes an epoch, N"]
header += ["factor of decay, d", "epochs between decays, e"]
views.table(header, table_1)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert [row[1:] for row in table_1] == [
    ("0.0003", 10, 0.8, 30),
    ("0.0001", 20, 0.9, 50),
    ("0.0001", 5, 0.95, 30),
    ("0.0001", 5, 0.95, 30),
    ("5e-05", 20, 0.95, 30),
]

# %% [markdown]
# The paper does not say how many epochs it ran. **Our 300 are few by modern standards:** at most 1.2 million steps, with no learned baseline. On Reacher and the double pendulum every arm is still improving at the end, so there we measure how fast each learns, and not where it would stop.
#
# ## Performance
#
# The paper has five seeds, which resolve only a very large effect. We used five as a pilot, which the table includes, and chose the number by [Chapter 9's rule](09_corrections.ipynb#bias-or-step-size). On four tasks the remedy gained about two thirds of a standard deviation or more, which takes 20 seeds.
# Reacher, where the paper finds the bias harmful, has 40, which resolve half a standard deviation, and the matched control too.
#
# We ask three questions of each task, which makes fifteen intervals. At 95% each, one may well miss by chance. **Bonferroni's correction** shares the 5% among them, so that all fifteen hold together with a chance of at least 95%. A star marks those that leave out zero even then.


# %% tags=["hide-input"]
def final(task, arm, measure="returns"):
    return final_return(study[f"{task}: {arm}"][measure])


def gain_by_seed(task, arm, over, measure="returns"):
    return final(task, arm, measure) - final(task, over, measure)


def gain(*comparison, **options):
    return bootstrap(gain_by_seed(*comparison), **options)


def starred(task, pair):
    strict = gain(task, *pair, level=1 - 0.05 / 15, resamples=40_000)
    return strict.low > 0 or strict.high < 0


pairs = {
    "gain from γᵗ": ("unbiased, SGD", "biased, SGD"),
    "gain from the remedy": (f"biased, {FIX}", "biased, SGD"),
    "gain from γᵗ, with the remedy": (f"unbiased, {FIX}", f"biased, {FIX}"),
}
gains = [{t: gain(t, *pair) for t in control.TASKS} for pair in pairs.values()]
stars = [{t for t in control.TASKS if starred(t, pair)} for pair in pairs.values()]

rows = []
for task in control.TASKS:
    row = [task.removesuffix("-v5"), f"{final(task, 'biased, SGD').mean():.1f}"]
    for column, clear in zip(gains, stars, strict=True):
        row.append(f"{column[task]:+.1f}" + (" ★" if task in clear else ""))
    rows.append(row)
views.table(["task", "biased SGD", *pairs], rows)

# %% [markdown]
# Brackets hold the plain 95% intervals. A row has 20 seeds throughout, or 40 for Reacher.
#
# **The remedy works, as the paper observed.** It gains a great deal on both pendulums and Hopper, and perhaps a little on Swimmer. On Reacher its gain is inconclusive, and could be up to about 13. None of its 240 runs collapsed.
#
# **A gain from $\gamma^t$ appears only on the pendulum.** The paper finds a large one there and on Reacher, and claims none elsewhere. The pendulum's has no star, but these are the first 20 of Chapter 9's 400 seeds, which confirm it and trace it to the step size.
# On Reacher we can rule out a gain above 1 *after 300 epochs*, in which training gains over 30. On Swimmer $\gamma^t$ loses a little, and on Hopper it seems to lose, though without a star. With the remedy it loses a little on Reacher.
#
# A smaller step can hurt as well as help. Here is Reacher's control:

# %% tags=["hide-input"]
size = gain(REACHER, "matched, SGD", "biased, SGD")
direction = gain(REACHER, "unbiased, SGD", "matched, SGD")
views.table(
    ["Reacher, 40 seeds", "final return"],
    [
        ("the smaller step: matched − biased", f"{size:+.1f}"),
        ("the correction: unbiased − matched", f"{direction:+.1f}"),
    ],
)

# %% [markdown]
# Reacher is still learning when the run ends, and the smaller step slows it. So these runs cannot say which update would end higher. What the correction itself does in them is inconclusive: it could lose 10, or gain 8.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
budgets = [c["epochs"] * c["episodes"] * c["max_steps"] for c in study.config.values()]
assert max(budgets) == 1_200_000

pilot = {t: gain_by_seed(t, *pairs["gain from the remedy"])[:5] for t in control.TASKS}
assert sum(x.mean() > 2 / 3 * x.std(ddof=1) for x in pilot.values()) == 4

chapter_9 = results.load(results.STORED / "corrections.npz")
for arm in pairs["gain from γᵗ"]:
    same_seeds = final_return(chapter_9[arm]["returns"][:20])
    assert np.array_equal(final(PENDULUM, arm), same_seeds)

harm, cure, left = gains
assert stars == [{SWIMMER}, {PENDULUM, HOPPER, DOUBLE}, {REACHER}]
assert {t for t in cure if cure[t].low < 0} == {REACHER}
assert round(float(cure[REACHER].high)) == 13
statuses = np.concatenate([study[arm]["status"] for arm in study.arms if FIX in arm])
assert (statuses == "finished").sum() == len(statuses) == 240

assert {t for t in harm if harm[t].low > 0} == {PENDULUM} and left[REACHER].high < 0
assert {t for t in harm if harm[t].high < 0} == {SWIMMER, HOPPER}
curve = filled(study[f"{REACHER}: biased, SGD"]["returns"]).mean(0)
assert harm[REACHER].high < 1 and curve[-10:].mean() - curve[0] > 30
for arm in study.arms:
    if arm.startswith((REACHER, DOUBLE)):
        curves = filled(study[arm]["returns"])
        assert bootstrap(curves[:, -10:].mean(1) - curves[:, -60:-50].mean(1)).low > 3
assert size.high < 0 and np.round([direction.low, direction.high]).tolist() == [-10, 8]

# %% [markdown]
# ## The spread of bias
#
# Returns show the bias only after it has built up over a whole run. The paper's Figure 4 sketches a more direct probe. Copy a policy, and train the twins for one epoch on the same episodes, one with $\gamma^t$ and one without.
# Then measure how far the biased twin $\pi'$ is from the unbiased $\pi$, by the *expected absolute ratio deviation* over those episodes (the paper's equation 25):
#
# <a id="eq-eard"></a>
#
# $$
# \mathrm{EARD} = \mathbb{E} \left| \frac{\pi(a \mid s)}{\pi'(a \mid s)} - 1 \right| .
# $$
#
# A distance of 0.1 says that the twins' probabilities of an action differ by about a tenth. Two runs from one seed start alike and play the same first episodes, so they are such twins. We compare them on ten fresh episodes from their common start.

# %%
from rlbias_core.policy import PolicyNetwork, collect, train_policy

played = collect(PENDULUM, PolicyNetwork(4, 1), episodes=10, max_steps=200)
states = torch.tensor(played.observations)
actions = torch.tensor(played.actions)

log_pi = {}
for weighting in ("discounted", "uniform"):
    config = control.config(epochs=1, weighting=weighting)
    twin = train_policy(PENDULUM, config, seed=0).policy
    log_pi[weighting] = twin(states).log_prob(actions)

ratio = (log_pi["discounted"] - log_pi["uniform"]).exp()
print(f"EARD after one epoch: {(ratio - 1).abs().mean():.4f}")

# %% [markdown]
# The paper makes two pairs of twins at each epoch of a run. One pair is trained with the remedy, and ends $\mathrm{dis}_1$ apart. The other is trained with SGD, and ends $\mathrm{dis}_2$ apart.

# %% tags=["hide-input"]
figure, ax = views.panels(height=3.0)
box = {"boxstyle": "round,pad=0.4", "fc": "#F0F0F0", "ec": views.style.INK}
centred = {"ha": "center", "va": "center", "fontsize": 9}
ax.text(
    0,
    3.2,
    "the run's policy at this epoch,\nand the episodes that it played",
    bbox=box,
    **centred,
)
for side, optimiser, name in ((-2.4, FIX, "dis₁"), (2.4, "SGD", "dis₂")):
    for x, update in ((side - 1.2, "unbiased"), (side + 1.2, "biased")):
        colour = views.style.colour_of(update, views.style.INK)
        arrow = {"arrowstyle": "-|>", "color": colour, "lw": 2}
        ax.annotate("", (x, 1.55), (x / 4, 2.7), arrowprops=arrow)
        ax.text(x, 1.1, f"{update},\n{optimiser}", bbox=box | {"ec": colour}, **centred)
    span = {"arrowstyle": "<|-|>", "color": views.style.INK}
    ax.annotate("", (side - 1.2, 0.35), (side + 1.2, 0.35), arrowprops=span)
    ax.text(side, 0.05, name, **centred)
ax.set(xlim=(-5, 5), ylim=(-0.2, 3.7))
ax.axis("off")
views.show(
    figure,
    "One policy branches into four copies. The distance between the unbiased and the biased copy is dis 1 with the remedy, and dis 2 with SGD.",
)

# %% [markdown]
# <a id="fig-four-copies"></a>
# **The probe** (after Figure 4 of Pan et al.). Each arrow is one epoch of training, on the same episodes. The four copies are then thrown away, and the run goes on.

# %% [markdown]
# The contrast of the two distances is negative if the remedy feels the bias less:
#
# <a id="eq-contrast"></a>
#
# $$
# \mathrm{dis\%} = \frac{\mathrm{dis}_1 - \mathrm{dis}_2}{\mathrm{dis}_1 + \mathrm{dis}_2} .
# $$
#
# `bias_spread` makes all four copies. Here it is at epoch 20 of an unbiased SGD run.

# %%
from rlbias_core.policy import bias_spread, relative_spread

config = control.config(epochs=20, weighting="discounted")
run = train_policy(PENDULUM, config, seed=0)
played = collect(PENDULUM, run.policy, episodes=10, max_steps=200)
probe = bias_spread(run.policy, played, config, epoch=20)

print(f"dis₁ = {probe.corrected:.3f}, dis₂ = {probe.plain:.3f}")
print(f"dis% = {relative_spread(probe.corrected, probe.plain):+.2f}")
print(f"Two unbiased copies, with their samples in another order: {probe.noise:.3f}")

# %% [markdown]
# The last line is our control. Two *unbiased* copies also end apart, if they draw their samples in a different order. So our four copies share one order. The paper does not say whether its copies did. Each also starts with a new optimiser.

# %% tags=["hide-input"]
views.show(
    views.five_tasks(study),
    "For each of five tasks: the four learning curves, the three distances, and dis% over the epochs.",
)

# %% [markdown]
# <a id="fig-spread"></a>
# **Returns and distances on the five tasks** (Figure 6 of Pan et al.). For each task: the returns; the two distances, with the control; and dis%. Bands are 95% intervals over 20 seeds, or 40 on Reacher, after a five-epoch moving average.

# %% [markdown]
# The table averages three contrasts over each run, and then over the seeds. Each has the form of [the paper's contrast](#eq-contrast): it runs from −1 to 1, and is positive if the first thing is the larger. A *step* is the distance that an unbiased copy moved from its start.


# %% tags=["hide-input"]
def over_seeds(task, first, second):
    """Contrast two distances, as dis% does, and average over each run's epochs."""
    runs = study[f"{task}: unbiased, SGD"]
    return bootstrap(np.nanmean(relative_spread(runs[first], runs[second]), axis=1))


spread = {t: over_seeds(t, "corrected", "plain") for t in control.TASKS}
step = {t: over_seeds(t, "corrected_step", "plain_step") for t in control.TASKS}
noise = {t: over_seeds(t, "noise", "plain") for t in control.TASKS}
rows = [
    (t.removesuffix("-v5"), *(f"{each[t]:+.2f}" for each in (spread, step, noise)))
    for t in control.TASKS
]
header = ["task", "dis%", "remedy's step against SGD's", "sample order against bias"]
views.table(header, rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
stored = study[f"{PENDULUM}: unbiased, SGD"]["returns"]
assert np.allclose(run.returns[:2], stored[0, :2])

assert {t for t in spread if spread[t].high < 0} == {PENDULUM, REACHER}
assert spread[SWIMMER].low > 0
assert all(-0.05 < spread[t].low < 0 < spread[t].high for t in (HOPPER, DOUBLE))
assert {t for t in step if step[t].low > 0} == {REACHER, SWIMMER, HOPPER, DOUBLE}
assert {t for t in noise if noise[t].low < 0} == {SWIMMER} and noise[SWIMMER].high > 0

# %% [markdown]
# The paper reports a negative dis% on all five tasks. We find it on two, the pendulum and Reacher. On Hopper and the double pendulum it is inconclusive, but no lower than −0.05. On Swimmer it is positive.
#
# The last column gives the scale. In an average epoch of SGD, merely reordering the samples moves the policy further than the bias does on four tasks, and about as far on Swimmer. But that noise averages away over the epochs, and the bias does not.
#
# ### What the distance measures
#
# The middle column suggests that dis% is unfair to the remedy, whose steps are longer on four tasks: twins that go further also end further apart. So divide each distance by its own step. We thought of that after seeing the pilot, so we leave its five seeds out.


# %% tags=["hide-input"]
def per_step(task):
    runs = study[f"{task}: unbiased, SGD"]
    with np.errstate(
        invalid="ignore", over="ignore"
    ):  # an epoch that overflowed has no ratio
        shares = [runs[kind] / runs[f"{kind}_step"] for kind in ("corrected", "plain")]
    return np.nanmean(relative_spread(*shares), axis=1)[5:]


fair = {task: bootstrap(per_step(task)) for task in control.TASKS}
rows = [(t.removesuffix("-v5"), len(per_step(t)), f"{fair[t]:+.2f}") for t in fair]
views.table(["task", "seeds", "dis%, per length of step"], rows)

# %% [markdown]
# Now the paper's sign holds on all five: every mean is below −0.3, and every interval below zero. But recall from [Chapter 9](09_corrections.ipynb#bias-or-step-size) that $\gamma^t$ both turns the step and shrinks it. A shorter step in the same direction is a distance too, and RMSProp, which divides by the size of the gradient, cancels just that part.
# The matched control separates them: it has the biased direction, and the unbiased update's weight. We train one epoch of Swimmer from a new network, on 20 seeds. This analysis too was chosen afterwards.


# %% tags=["hide-input"]
def one_epoch(seed, weighting, **remedy):
    """Return the change in ln π on the epoch's own samples, which the seed fixes."""
    seen = []

    def keep(epoch, policy, played):
        seen.extend([copy.deepcopy(policy), played])

    config = control.config(SWIMMER, epochs=1, weighting=weighting, **remedy)
    trained = train_policy(SWIMMER, config, seed, watch=keep).policy
    start, played = seen
    states = torch.tensor(played.observations)
    actions = torch.tensor(played.actions)
    change = trained(states).log_prob(actions) - start(states).log_prob(actions)
    return change.sum(1).detach().numpy()


def eard(first, second):
    return np.abs(np.expm1(first - second)).mean()


def distances(seed, **remedy):
    biased = one_epoch(seed, "uniform", **remedy)
    matched = one_epoch(seed, "matched", **remedy)
    unbiased = one_epoch(seed, "discounted", **remedy)
    turn = eard(unbiased, matched)
    return eard(unbiased, biased), eard(matched, biased), turn, turn / eard(unbiased, 0)


remedy = {"optimizer": "rmsprop", "kl": control.KL}
sgd = np.array([distances(seed) for seed in range(20)])
fixed = np.array([distances(seed, **remedy) for seed in range(20)])

names = [
    "the paper's: unbiased to biased",
    "size alone: matched to biased",
    "direction alone: unbiased to matched",
    "direction alone, per length of step",
]
rows = [
    (name, f"{bootstrap(a):.4f}", f"{bootstrap(b):.4f}")
    for name, a, b in zip(names, sgd.T, fixed.T, strict=True)
]
views.table(["distance, 20 seeds", "SGD", FIX], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(each.mean < -0.3 and each.high < 0 for each in fair.values())
assert bootstrap(sgd[:, 1] - sgd[:, 2]).low > 0 and fixed[:, 1].max() < 1e-4
assert bootstrap(fixed[:, 2] - sgd[:, 2]).low > 0
change = bootstrap(fixed[:, 3] - sgd[:, 3])
assert -sgd[:, 3].mean() / 6 < change.low < 0 < change.high

# %% [markdown]
# Under SGD, more of the paper's distance comes from size than from direction. The remedy erases the first part, as lowering the biased twin's rate alone would. The second part is the bias, with the noise of uneven weights. With the remedy's longer steps it is larger. Per length of step we cannot tell the remedy from SGD, and can rule out that the remedy cuts it by more than a sixth.
#
# ## What held
#
# - **The remedy's gain in the paper's Figure 6 holds** on four tasks, though Swimmer's is small and has no star. On Reacher it is inconclusive.
# - **That SGD does far better on Reacher with $\gamma^t$ is inconclusive.** It does not within our 300 epochs, but those agents are still improving, and the paper may have run longer. At the same step size, a gain of up to 8 is not ruled out. On the pendulum, Chapter 9 traces the gain to the step size.
# - **The negative dis% holds on two tasks.** It is inconclusive on Hopper and the double pendulum, and does not hold on Swimmer. Per length of step, it holds on all five.
# - **But dis% does not isolate the bias.** It also counts the shrinking of the step, which RMSProp cancels. And in an average epoch, the bias moves the policy about as far as the order of the samples does, or less.
# - **Our choices.** Those of Chapter 9; the shared order of samples; new optimisers for each probe; and unbiased SGD as the run that is probed.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# Two Gaussian policies have the same spread, and their means differ by $\Delta$ spreads. Show that for a small $\Delta$, [their distance](#eq-eard) is about $\Delta \sqrt{2 / \pi}$, or $0.8\,\Delta$.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
# In units of the spread, put the means at Δ and 0, so that an action is z ~ N(0, 1).
# The ratio is exp(Δz − Δ²/2) ≈ 1 + Δz. So the distance is Δ E|z| = Δ √(2/π).
from scipy.stats import norm

shift = 0.05
z = np.random.default_rng(0).normal(size=1_000_000)
measured = np.abs(norm.pdf(z, loc=shift) / norm.pdf(z) - 1).mean()
assert np.isclose(measured, shift * np.sqrt(2 / np.pi), rtol=0.01)
print(f"At Δ = {shift}, the distance is {measured / shift:.2f} Δ.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write Bonferroni's correction yourself. Draw 2,000 studies, each of 15 comparisons on 20 seeds, in which nothing has any effect. How often does a study find something, with and without the correction? Use Student's $t$ test.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
from scipy.stats import ttest_1samp


def finds_something(differences, chance):
    """For each study, whether any of its comparisons is significant."""
    return (ttest_1samp(differences, 0, axis=-1).pvalue < chance).any(-1)


nothing = np.random.default_rng(0).normal(size=(2000, 15, 20))
plain = finds_something(nothing, 0.05).mean()
corrected = finds_something(nothing, 0.05 / 15).mean()
assert abs(plain - (1 - 0.95**15)) < 0.04 and abs(corrected - 0.05) < 0.015
print(f"{plain:.0%} of the time without it, and {corrected:.0%} with it.")

# %% [markdown]
# ### Exercise 3: explore
#
# The unbiased update aims at the discounted return, which the study stores as `"discounted_returns"`. Score the SGD arms by that. On which tasks does $\gamma^t$ now clearly gain?

# %% [markdown] tags=["fold"]
# #### Answer

# %%
comparison = ("unbiased, SGD", "biased, SGD", "discounted_returns")
gains = {task: gain(task, *comparison) for task in control.TASKS}
assert {task for task in gains if gains[task].low > 0} == {PENDULUM}
print("Only on the pendulum, as before.")
views.table(["task", "gain from γᵗ"], [(t, f"{x:+.1f}") for t, x in gains.items()])

# %% [markdown]
# ### Exercise 4: explore
#
# What should both distances be at $\gamma = 1$? Check with `bias_spread`.

# %% [markdown] tags=["fold"]
# #### Answer

# %%
undiscounted = bias_spread(run.policy, played, control.config(gamma=1))
assert undiscounted.plain == undiscounted.corrected == 0 < undiscounted.noise
print("Exactly zero, as the copies share one order. The control is not.")

# %% [markdown]
# ## Further reading
#
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show that conclusions from a few seeds can change once they are given intervals, and what to report over many tasks.
# - [Colas et al. (2018)](https://arxiv.org/abs/1806.08295) compare the $t$ test with the bootstrap, and say where each misleads.
# - [Wang et al. (2025)](https://arxiv.org/abs/2503.22244) bound the distance between the two updates, and show that it vanishes as $\gamma$ nears 1. That is one reason to expect a small cost at 0.99.
