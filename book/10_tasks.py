# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # MuJoCo and the bias spread
#
# Pan et al.'s largest study takes their best remedy, RMSProp with KL regularisation ([Chapter 9](09_corrections.ipynb#the-three-remedies)), to five control tasks. In this chapter "the remedy" means that pair. They also try to measure the bias directly, by the **bias spread**: the distance between two policies, trained from one start by the biased and by the unbiased update.
#
# **Does the remedy work because it reduces the bias?** The argument has three steps.
#
# 1. The remedy raises the return on most of the tasks.
# 2. The bias spread seems to say why. Relative to how far the policy moves, the remedy reduces it on all five.
# 3. But the bias spread also counts the [lower effective learning rate](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) that comes with the weights $\gamma^t$. On the one task where we isolate that part, the remedy removes it, and we detect no reduction in the rest.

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
# **Stored runs on five tasks.** Each arm, or experimental condition, has 20 seeds, or 40 on Reacher. Lines are means, with 95% confidence bands. A mean hides the runs that collapse, so look at the single seeds too. `rlbias reproduce tasks` remakes the runs.

# %% [markdown]
# ## The tasks
#
# The tasks come from the library Gymnasium (version 5 of each), and run in the physics simulator **MuJoCo**. Two balance a pole on a cart: Chapter 8's single pendulum, and a double one. Reacher moves the tip of a jointed limb to a target. Swimmer and Hopper earn reward by moving forwards. We cut each episode at 200 time steps, except that Reacher keeps its own limit of 50.

# %% tags=["hide-input"]
views.Picture(
    (results.STORED / "tasks-strips.png").read_bytes(),
    "Six frames from each task: a pole on a cart, a limb, a swimmer, a hopper and a double pole.",
)

# %% [markdown]
# <a id="fig-tasks"></a>
# **What the biased update learns with the remedy.** Each row is one episode of the first seed's final policy, taking its mean action. Only the single pendulum is solved. The swimmer makes one stroke and stops, and the hopper leans forward until it falls.

# %% [markdown]
# The protocol is [Chapter 9's](09_corrections.ipynb#the-protocol), with [each task's settings](#the-settings-are-the-published-ones) from Pan et al. They do not say how many epochs they ran. **Our 300 epochs are few by modern standards:** at most 1.2 million time steps, with no learned baseline. On Reacher and the double pendulum, every arm is still improving at the end. There we measure how fast each arm learns, and not the return to which it would converge.
#
# ## The remedy raises the return on most tasks

# %% tags=["hide-input"]
figure = views.five_tasks(study)
figure.axes[0].set_title(
    "On most tasks the remedy\n(dashed) beats SGD (solid)", fontsize=11
)
views.show(
    figure,
    "Learning curves on five tasks. With RMSProp and KL, the biased and the unbiased update both learn much faster than with SGD, except on Reacher. Unbiased SGD is clearly ahead of biased SGD only on the single pendulum.",
)

# %% [markdown]
# <a id="fig-task-returns"></a>
# **Returns on the five tasks** (the top row of Pan et al.'s Figure 6). Lines are means over 20 seeds, or 40 on Reacher, after a five-epoch moving average. The matched control, on Reacher only, is the biased update at the unbiased update's effective learning rate.

# %% [markdown]
# The table compares the arms' final returns, seed by seed, with 95% confidence intervals. Pan et al. ran five seeds, which can detect only a very large difference. We used five as a pilot, to [choose our number of seeds](#a-pilot-study-set-the-number-of-seeds), and the table includes them.
#
# Three comparisons on five tasks make fifteen intervals, so one may well exclude zero by accident. This is the problem of **multiple comparisons**. **Bonferroni's correction** widens the intervals, by dividing the 5% probability of error among them. All fifteen then hold together with a probability of at least 95%. A star marks each gain or loss that excludes zero even after that widening.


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
views.table(["task", "biased SGD: final return", *pairs], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
budgets = [c["epochs"] * c["episodes"] * c["max_steps"] for c in study.config.values()]
assert max(budgets) == 1_200_000

chapter_9 = results.load(results.STORED / "corrections.npz")
for arm in pairs["gain from γᵗ"]:
    same_seeds = final_return(chapter_9[arm]["returns"][:20])
    assert np.array_equal(final(PENDULUM, arm), same_seeds)

with_sgd, remedied, with_remedy = gains
assert stars == [{SWIMMER}, {PENDULUM, HOPPER, DOUBLE}, {REACHER}]
assert {t for t in remedied if remedied[t].low < 0} == {REACHER}
assert round(float(remedied[REACHER].high)) == 13
statuses = np.concatenate([study[arm]["status"] for arm in study.arms if FIX in arm])
assert (statuses == "finished").sum() == len(statuses) == 240

assert {t for t in with_sgd if with_sgd[t].low > 0} == {PENDULUM} and with_remedy[
    REACHER
].high < 0
assert {t for t in with_sgd if with_sgd[t].high < 0} == {SWIMMER, HOPPER}
curve = filled(study[f"{REACHER}: biased, SGD"]["returns"]).mean(0)
assert with_sgd[REACHER].high < 1 and curve[-10:].mean() - curve[0] > 30
for arm in study.arms:
    if arm.startswith((REACHER, DOUBLE)):
        curves = filled(study[arm]["returns"])
        assert bootstrap(curves[:, -10:].mean(1) - curves[:, -60:-50].mean(1)).low > 3

# %% [markdown]
# **The remedy works, as Pan et al. observed.** It gains a great deal on both pendulums and on Hopper, and perhaps a little on Swimmer. On Reacher its gain is inconclusive, and could be up to about 13. None of its 240 runs collapsed.
#
# **The correction, $\gamma^t$, shows a gain only on the single pendulum.** That gain has no star. But these are the first 20 of [Chapter 9's](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) 400 seeds, which confirm the gain and trace it to the effective learning rate. On Swimmer $\gamma^t$ loses a little. On Hopper it seems to lose, though without a star. Combined with the remedy, it loses a little on Reacher.
#
# Pan et al. report a large gain from $\gamma^t$ on the single pendulum and on Reacher, and claim none elsewhere. On Reacher we can rule out a gain in final return above 1, where training itself gains over 30. But that holds only *after 300 epochs*, and [our runs end too soon](#on-reacher-the-runs-end-too-soon-to-rank-the-updates) to say which update would finish higher.
#
# ## The bias spread seems to explain the gain
#
# Returns reveal a bias only after it has accumulated over a whole run. Pan et al. therefore measure its effect within one epoch. They train two copies of a policy on the same episodes: $\pi$ with $\gamma^t$, and $\pi'$ without. The bias spread is the distance between the copies, measured over those episodes by the **expected absolute ratio deviation**, EARD (their equation 25):
#
# <a id="eq-eard"></a>
#
# $$
# \mathrm{EARD} = \mathbb{E} \left| \frac{\pi(a \mid s)}{\pi'(a \mid s)} - 1 \right| .
# $$
#
# An EARD of 0.1 says that the two policies' probabilities of an action differ by about 10%. Two runs from one seed start with the same network and play the same first episodes, so after one epoch they are such a pair of copies. Here we compare them on ten fresh episodes, played by the network that they started from:

# %%
from rlbias_core.policy import PolicyNetwork, collect, train_policy

played = collect(PENDULUM, PolicyNetwork(4, 1), episodes=10, max_steps=200)
states = torch.tensor(played.observations)
actions = torch.tensor(played.actions)

log_pi = {}
for weighting in ("discounted", "uniform"):
    config = control.config(epochs=1, weighting=weighting)
    trained = train_policy(PENDULUM, config, seed=0).policy
    log_pi[weighting] = trained(states).log_prob(actions)

ratio = (log_pi["discounted"] - log_pi["uniform"]).exp()
print(f"EARD after one epoch: {(ratio - 1).abs().mean():.4f}")

# %% [markdown]
# At each epoch of a run, Pan et al. train two such pairs. The bias spread is $\mathrm{dis}_1$ with the remedy, and $\mathrm{dis}_2$ with plain SGD.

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
    ax.text(side, 0.05, f"bias spread {name}", **centred)
ax.text(-3.7, 2.45, "one epoch of\ntraining each", **centred)
ax.set(xlim=(-5, 5), ylim=(-0.2, 3.7))
ax.axis("off")
views.show(
    figure,
    "One policy branches into four copies. The distance between the unbiased and the biased copy is dis 1 with the remedy, and dis 2 with SGD.",
)

# %% [markdown]
# <a id="fig-four-copies"></a>
# **How the bias spread is measured** (after Pan et al.'s Figure 4). All four copies train on the same episodes. They are then discarded, and the run goes on.

# %% [markdown]
# Pan et al. summarise the two bias spreads by their **contrast**, which they call dis%. It is no percentage, but lies between −1 and 1. It is negative if the remedy has the smaller bias spread:
#
# <a id="eq-contrast"></a>
#
# $$
# \mathrm{dis\%} = \frac{\mathrm{dis}_1 - \mathrm{dis}_2}{\mathrm{dis}_1 + \mathrm{dis}_2} .
# $$
#
# `bias_spread` trains all four copies, each with a new optimiser. It calls $\mathrm{dis}_1$ `corrected`, and $\mathrm{dis}_2$ `plain`. Here it is at epoch 20 of a run of unbiased SGD:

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
# The last line is a control of ours. It shows that two *unbiased* copies also end apart, if they draw their samples in different orders. To keep [that noise](#the-order-of-the-samples-matters-about-as-much-as-the-bias-or-more) out of the bias spread, our four copies share one order. Pan et al. do not say whether theirs did.
#
# The table averages dis% over the epochs of each unbiased SGD run, and then over the seeds. Its last column is the same kind of contrast for the **policy change**: the EARD between an unbiased copy and its start. That column is positive if the remedy changes the policy more than SGD does.


# %% tags=["hide-input"]
def over_seeds(task, first, second):
    """Contrast two distances, as dis% does, and average over each run's epochs."""
    runs = study[f"{task}: unbiased, SGD"]
    return bootstrap(np.nanmean(relative_spread(runs[first], runs[second]), axis=1))


spread = {t: over_seeds(t, "corrected", "plain") for t in control.TASKS}
moved = {t: over_seeds(t, "corrected_step", "plain_step") for t in control.TASKS}
rows = [(t.removesuffix("-v5"), f"{spread[t]:+.2f}", f"{moved[t]:+.2f}") for t in moved]
views.table(["task", "dis%", "policy change, remedy against SGD"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
stored = study[f"{PENDULUM}: unbiased, SGD"]["returns"]
assert np.allclose(run.returns[:2], stored[0, :2])

assert {t for t in spread if spread[t].high < 0} == {PENDULUM, REACHER}
assert spread[SWIMMER].low > 0
assert all(-0.05 < spread[t].low < 0 < spread[t].high for t in (HOPPER, DOUBLE))
assert {t for t in moved if moved[t].low > 0} == {REACHER, SWIMMER, HOPPER, DOUBLE}

# %% [markdown]
# Pan et al. report a negative dis% on all five tasks. We find it on two, the single pendulum and Reacher. On Hopper and the double pendulum it is inconclusive, but no lower than −0.05. On Swimmer it is positive.
#
# But dis% may be unfair to the remedy. By the last column, on four tasks the remedy changes the policy more than SGD does, and two copies that move further also end further apart. So we divide each bias spread by its own policy change, and compute dis% again. We thought of this after seeing the pilot, so we leave the pilot's five seeds out.


# %% tags=["hide-input"]
def per_policy_change(task):
    runs = study[f"{task}: unbiased, SGD"]
    # An epoch that overflowed has no ratio.
    with np.errstate(invalid="ignore", over="ignore"):
        shares = [runs[kind] / runs[f"{kind}_step"] for kind in ("corrected", "plain")]
    return np.nanmean(relative_spread(*shares), axis=1)[5:]


fair = {task: bootstrap(per_policy_change(task)) for task in control.TASKS}
contrasts = {
    "As defined: negative on two tasks": spread,
    "Per policy change: negative on all five": fair,
}

figure, axes = views.panels(2, height=2.9)
for ax, (title, by_task) in zip(axes, contrasts.items(), strict=True):
    named = {
        t.removesuffix("-v5").replace("Inverted", ""): x for t, x in by_task.items()
    }
    label = "dis% (negative favours the remedy)"
    views.draw_intervals(ax, named, title=title, xlabel=label, xlim=(-0.6, 0.55))
    if by_task is fair:
        for row, each in enumerate(named.values()):
            ax.text(0.02, row, f"{each:.2f}", va="center", fontsize=8)
views.show(
    figure,
    "As Pan et al. define it, dis% is negative only on the single pendulum and Reacher. Divided by the policy change, it is below −0.3 on all five tasks.",
)

# %% [markdown]
# <a id="fig-spread"></a>
# **Relative to the policy change, the remedy reduces the bias spread on every task.** Means with 95% confidence intervals. The first panel has 20 seeds, or 40 on Reacher. The second has 15, or 35.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert all(each.mean < -0.3 and each.high < 0 for each in fair.values())
assert [len(per_policy_change(task)) for task in fair] == [15, 35, 15, 15, 15]

# %% [markdown]
# Now dis% is negative on all five tasks: every mean is below −0.3, and every interval is below zero. It is tempting to conclude, as Pan et al. do, that the remedy reduces the bias.
#
# ## The bias spread also measures the learning rate
#
# [Chapter 9](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) showed that $\gamma^t$ does two things: it changes the update's direction, and it lowers the effective learning rate. Either effect moves the two copies apart, but only the change of direction corrects the bias. RMSProp divides each gradient by its typical magnitude, which cancels a constant factor in the sample weights. RMSProp could therefore reduce the bias spread without touching the bias.
#
# A third copy, trained as the matched control, separates the two effects. It differs from the biased copy only in its effective learning rate, and from the unbiased copy only in its direction. We train all three for one epoch of Swimmer, from a new network, on 20 seeds. We chose this analysis, too, after seeing the results.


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
rmsprop = np.array([distances(seed, **remedy) for seed in range(20)])

figure, (left, right) = views.panels(2, height=3.0)
ends = {"biased": (4, 0), "matched": (1.8, 0), "unbiased": (1.5, 1)}
for (name, end), offset in zip(ends.items(), (-12, -12, 12), strict=True):
    colour = views.style.colour_of(name, views.style.INK)
    arrow = {"arrowstyle": "-|>", "color": colour, "lw": 2, "shrinkB": 0}
    left.annotate("", end, (0, 0), arrowprops=arrow)
    views.style.label_at(left, end, name, (0, offset), colour)
left.plot([1.8, 1.5, 4], [0, 1, 0], ":", color=views.style.INK)
left.plot([1.8, 1.8, 4, 4], [-0.4, -0.5, -0.5, -0.4], ":", color=views.style.INK)
notes = {
    "start": (0, -0.2),
    "bias spread": (3.05, 0.7),
    "direction": (2.15, 0.3),
    "learning rate": (2.9, -0.7),
}
for note, place in notes.items():
    left.text(*place, note, ha="center", va="center", fontsize=9)
views.style.finish(
    left, "Sketch: the bias spread has two parts", xlim=(-0.4, 4.4), ylim=(-1.1, 1.6)
)
left.axis("off")

optimisers = [("SGD", sgd, views.style.GREY), (FIX, rmsprop, views.style.GREEN)]
for (name, runs, colour), shift in zip(optimisers, (-0.18, 0.18), strict=True):
    x = np.arange(3) + shift
    right.bar(x, runs[:, :3].mean(0), 0.34, color=colour, label=name)
    views.draw_estimates(right, x, [bootstrap(each) for each in runs.T[:3]])
right.set_xticks(range(3), ["bias spread", "learning rate\nalone", "direction\nalone"])
views.style.finish(
    right,
    "The remedy removes only the learning rate's part",
    ylabel="distance (EARD)",
    ylim=(0, 0.019),
)
right.legend(fontsize=8, loc="upper center")
views.show(
    figure,
    "A sketch of the biased, matched and unbiased updates as arrows, and the distances between their tips. Under SGD, most of the bias spread comes from the learning rate. With the remedy that part is zero, and the part from the direction is larger.",
)

# %% [markdown]
# <a id="fig-two-parts"></a>
# **The two parts of the bias spread,** after one epoch of Swimmer. Bars are means over 20 seeds, with 95% confidence intervals. The parts are sides of a triangle, so they need not add up to the whole.

# %% tags=["hide-input"]
names = [
    "bias spread: unbiased to biased",
    "learning rate alone: matched to biased",
    "direction alone: unbiased to matched",
    "direction alone ÷ policy change",
]
rows = [
    (name, f"{bootstrap(a):.4f}", f"{bootstrap(b):.4f}")
    for name, a, b in zip(names, sgd.T, rmsprop.T, strict=True)
]
views.table(["EARD, 20 seeds", "SGD", FIX], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert bootstrap(sgd[:, 1] - sgd[:, 2]).low > 0 and rmsprop[:, 1].max() < 1e-4
assert bootstrap(rmsprop[:, 2] - sgd[:, 2]).low > 0
change = bootstrap(rmsprop[:, 3] - sgd[:, 3])
assert -sgd[:, 3].mean() / 6 < change.low < 0 < change.high

# %% [markdown]
# Under SGD, more of the bias spread comes from the effective learning rate than from the direction. The remedy removes the learning rate's part, as would simply lowering the biased copy's learning rate.
#
# The direction's part is the bias itself, with the variance that unequal sample weights add. With the remedy this part is larger, because the policy changes more. Relative to the policy change, we cannot tell the remedy from SGD, and we can rule out a reduction of more than a sixth. **So a smaller bias spread does not show that the remedy reduces the bias.**
#
# ## Audits
#
# These folded sections give our settings, and the details behind the averages above.

# %% [markdown] tags=["fold"]
# ### The settings are the published ones

# %% [markdown]
# The table is printed from the settings that we ran, and agrees with Pan et al.'s Table 1. The learning rate is multiplied by the factor $d$ every $e$ epochs.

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

# %% [markdown] tags=["fold"]
# ### A pilot study set the number of seeds

# %% [markdown]
# We chose the number of seeds by [Chapter 9's rule](09_corrections.ipynb#a-lower-effective-learning-rate-explains-the-gain) for statistical power. In the pilot of five seeds, on four tasks, the remedy's mean gain was about two thirds of its standard deviation over seeds, or more. Detecting such a gain takes 20 seeds.
#
# Pan et al. find the bias harmful on Reacher. So we gave it 40 seeds, which can detect half a standard deviation, and we added the matched control.

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
pilot = {t: gain_by_seed(t, *pairs["gain from the remedy"])[:5] for t in control.TASKS}
assert sum(x.mean() > 2 / 3 * x.std(ddof=1) for x in pilot.values()) == 4

# %% [markdown] tags=["fold"]
# ### On Reacher, the runs end too soon to rank the updates

# %% [markdown]
# A lower effective learning rate can hurt as well as help. The matched control splits the effect of $\gamma^t$ on Reacher into its two parts:

# %% tags=["hide-input"]
rate = gain(REACHER, "matched, SGD", "biased, SGD")
direction = gain(REACHER, "unbiased, SGD", "matched, SGD")
views.table(
    ["Reacher, 40 seeds", "change in final return"],
    [
        ("learning rate alone: matched − biased", f"{rate:+.1f}"),
        ("direction alone: unbiased − matched", f"{direction:+.1f}"),
    ],
)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert rate.high < 0 and np.round([direction.low, direction.high]).tolist() == [-10, 8]

# %% [markdown]
# The Reacher agents are still learning when the runs end, and the lower effective learning rate slows them. So these runs cannot say which update would finish higher. The effect of the direction alone is inconclusive: it could lower the final return by 10, or raise it by 8.

# %% [markdown] tags=["fold"]
# ### The sign of the contrast can change during training

# %% tags=["hide-input"]
figure = views.five_tasks(study, "dis%")
figure.axes[0].set_title("Only on Reacher is dis%\nnegative throughout", fontsize=11)
views.show(
    figure,
    "dis% over 300 epochs. It is always negative on Reacher, and always positive on Swimmer. On the two pendulums and Hopper it starts positive, and then decreases.",
)

# %% [markdown]
# <a id="fig-contrast-curves"></a>
# **dis% at each epoch** (after the bottom row of Pan et al.'s Figure 6), with a five-epoch moving average. Below zero, the remedy has the smaller bias spread. On Hopper and the double pendulum, a mean near zero hides a decrease during training.

# %% [markdown] tags=["fold"]
# ### The order of the samples matters about as much as the bias, or more

# %% [markdown]
# As a scale for the bias spread, take the distance between two unbiased SGD copies that differ only in the order of their samples.

# %% tags=["hide-input"]
figure = views.five_tasks(study, "distances")
figure.axes[0].set_title(
    "Sample order alone moves\nSGD about as far as\nthe bias, or more", fontsize=10
)
views.show(
    figure,
    "The two bias spreads over 300 epochs, on five tasks. The distance from reordering the samples lies mostly near or above SGD's bias spread.",
)

# %% [markdown]
# <a id="fig-distances"></a>
# **The two bias spreads, and the control** (after the bottom row of Pan et al.'s Figure 6). Lines are means of the logarithm over seeds, with a five-epoch moving average.

# %% [markdown]
# The table contrasts the control with SGD's bias spread, in the manner of [the formula for dis%](#eq-contrast). The contrast is positive if the order of the samples moves the policy further than the bias does.

# %% tags=["hide-input"]
noise = {t: over_seeds(t, "noise", "plain") for t in control.TASKS}
rows = [(task.removesuffix("-v5"), f"{each:+.2f}") for task, each in noise.items()]
views.table(["task", "sample order against bias spread"], rows)

# %% mystnb={"code_prompt_hide": "Hide checks", "code_prompt_show": "Show checks"} tags=["hide-cell"]
assert {t for t in noise if noise[t].low < 0} == {SWIMMER} and noise[SWIMMER].high > 0

# %% [markdown]
# In an average epoch of SGD, reordering the samples moves the policy further than the bias does on four tasks, and about as far on Swimmer. But this noise averages out over the epochs, and the bias does not.

# %% [markdown]
# ## What held
#
# - **The remedy's gain in Pan et al.'s Figure 6 holds** on four tasks, though on Swimmer it is small and does not survive Bonferroni's correction. On Reacher it is inconclusive.
# - **Their claim that SGD does far better on Reacher with $\gamma^t$ is inconclusive.** We see no gain within our 300 epochs, but those agents are still improving, and Pan et al. may have run longer. At the same effective learning rate, a gain of up to 8 is not ruled out. On the single pendulum, Chapter 9 traces the gain to the effective learning rate.
# - **The negative dis% holds on two tasks.** It is inconclusive on Hopper and the double pendulum, and does not hold on Swimmer. Relative to the policy change, it holds on all five.
# - **But dis% does not isolate the bias.** It also counts the lower effective learning rate, which RMSProp cancels. And in an average epoch, the bias moves the policy about as far as the order of the samples does, or less.
# - **Our choices.** We keep those of Chapter 9. We measure the bias spread along runs of unbiased SGD, with one order of samples and a new optimiser for each copy.
#
# ## Exercises
#
# Each runs in about a second.
#
# ### Exercise 1: derive
#
# Two Gaussian policies have the same standard deviation, and their means are $\Delta$ standard deviations apart. Show that for a small $\Delta$, the distance given by [the EARD formula](#eq-eard) is about $\Delta \sqrt{2 / \pi}$, or $0.8\,\Delta$. (This $\pi$ is the number.)

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Measure actions in standard deviations, and put the two means at $\Delta$ and 0. An action $z$ of the second policy is then a standard Gaussian. The ratio of the two densities at $z$ is
#
# $$
# \frac{e^{-(z - \Delta)^2 / 2}}{e^{-z^2 / 2}} = e^{\Delta z - \Delta^2 / 2} \approx 1 + \Delta z .
# $$
#
# So the EARD is about $\Delta\, \mathbb{E}|z| = \Delta \sqrt{2 / \pi}$.

# %%
from scipy.stats import norm

shift = 0.05
z = np.random.default_rng(0).normal(size=1_000_000)
measured = np.abs(norm.pdf(z, loc=shift) / norm.pdf(z) - 1).mean()
assert np.isclose(measured, shift * np.sqrt(2 / np.pi), rtol=0.01)
print(f"At Δ = {shift}, the distance is {measured / shift:.2f} Δ.")

# %% [markdown]
# ### Exercise 2: implement
#
# Write Bonferroni's correction yourself. Simulate 2,000 studies, each of 15 comparisons on 20 seeds, in which every true difference is zero. Test each comparison with Student's $t$ test, at the 5% level. How often does a study report at least one significant difference, with and without Bonferroni's correction?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# Each test is wrong with probability 0.05, and the 15 tests are independent. So a study reports a difference with probability $1 - 0.95^{15}$, which is over a half. Bonferroni's correction tests each comparison at the level $0.05 / 15$. The probability that any of them is wrong is then at most $15 \times 0.05 / 15 = 0.05$.

# %%
from scipy.stats import ttest_1samp


def finds_something(differences, level):
    """For each study, whether any of its comparisons is significant."""
    return (ttest_1samp(differences, 0, axis=-1).pvalue < level).any(-1)


nothing = np.random.default_rng(0).normal(size=(2000, 15, 20))
plain = finds_something(nothing, 0.05).mean()
corrected = finds_something(nothing, 0.05 / 15).mean()
assert abs(plain - (1 - 0.95**15)) < 0.04 and abs(corrected - 0.05) < 0.015
print(f"{plain:.0%} of the time without it, and {corrected:.0%} with it.")

# %% [markdown]
# ### Exercise 3: explore
#
# The unbiased update's objective is the discounted return, which the study stores as `"discounted_returns"`. Compare unbiased with biased SGD by that measure. On which tasks is the confidence interval for the gain from $\gamma^t$ above zero?

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# The interval is above zero only on the single pendulum, as it was for the undiscounted return.

# %%
comparison = ("unbiased, SGD", "biased, SGD", "discounted_returns")
gains = {task: gain(task, *comparison) for task in control.TASKS}
assert {task for task in gains if gains[task].low > 0} == {PENDULUM}
views.table(["task", "gain from γᵗ"], [(t, f"{x:+.1f}") for t, x in gains.items()])

# %% [markdown]
# ### Exercise 4: explore
#
# What should the bias spreads $\mathrm{dis}_1$ and $\mathrm{dis}_2$ be at $\gamma = 1$? What about the control, which reorders the samples? Check with `bias_spread`.

# %% [markdown] tags=["fold"]
# #### Answer

# %% [markdown]
# At $\gamma = 1$ every weight $\gamma^t$ is 1, so the two updates are the same. The copies also share one order of samples, so both bias spreads are exactly zero. The control changes that order, and so stays positive.

# %%
undiscounted = bias_spread(run.policy, played, control.config(gamma=1))
assert undiscounted.plain == undiscounted.corrected == 0 < undiscounted.noise
print(f"dis₁ = dis₂ = 0, and the control is {undiscounted.noise:.3f}.")

# %% [markdown]
# ## Further reading
#
# - [Agarwal et al. (2021)](https://arxiv.org/abs/2108.13264) show that conclusions from a few seeds can change once they are given confidence intervals, and say what to report over many tasks.
# - [Colas et al. (2018)](https://arxiv.org/abs/1806.08295) compare the $t$ test with the bootstrap, and say where each misleads.
# - [Wang et al. (2025)](https://arxiv.org/abs/2503.22244) bound the distance between the biased and the unbiased update, and show that it vanishes as $\gamma$ nears 1. That is one reason to expect the bias to cost little at $\gamma = 0.99$.
