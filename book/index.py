# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Hidden bias in reinforcement learning
#
# Most reinforcement learning uses one of two updates, Q-learning or the policy gradient. Each is taught as a way to optimise an objective. But as they are usually programmed, neither is in general the gradient of anything. This book has one thesis:
#
# > **Both everyday updates are semi-gradients, with Jacobians that are not symmetric.** A *semi-gradient* differentiates one part of an objective, and treats another part as a constant. Q-learning does not differentiate through its *target*. The policy gradient, once its factor $\gamma^t$ is left out, does not differentiate through its *state distribution*, which says how often the agent is in each state. The Jacobian (the matrix of derivatives) of a gradient is always symmetric, so neither update is the gradient of any loss.

# %% tags=["hide-input"]
import numpy as np

from rlbias_core import views

# Each objective takes the parameter twice. The update treats the second as a constant.
examples = {
    "Q-learning": (lambda w, fixed: -((w - 1.8 * fixed) ** 2), 1.0, (-0.5, 2.2)),
    "The policy gradient": (lambda p, fixed: (p + fixed) * (1 - p) / 2, 0.4, (0, 0.8)),
}
labels = [
    ("weight w", "minus the squared TD error", "target"),
    ("probability p of an action", "undiscounted return", "state distribution"),
]
figure, axes = views.panels(2, height=3.7)
for ax, title, (xlabel, ylabel, part) in zip(axes, examples, labels, strict=True):
    f, start, span = examples[title]
    x = np.linspace(*span, 400)
    hills = {
        "the objective": (f(x, x), views.style.VERMILION),
        f"with the {part} fixed": (f(x, start), views.style.BLUE),
    }
    here = (start, f(start, start))
    for label, (y, colour) in hills.items():
        ax.plot(x, y, color=colour, label=label)
        arrow = {"arrowstyle": "-|>", "color": colour, "lw": 2.5}
        ax.annotate("", (x[y.argmax()], here[1]), here, arrowprops=arrow)
    ax.plot(*here, "ko", label="the present parameter")
    views.style.finish(ax, title, xlabel=xlabel, ylabel=ylabel)
    views.style.legend(ax, loc="lower center")
axes[0].set_ylim(-3, 0.3)
axes[1].set_ylim(0.2, 0.255)
views.show(
    figure,
    "In each panel two curves cross at the present parameter, and their maxima lie on "
    "opposite sides of it.",
)

# %% [markdown]
# **Each update climbs the wrong curve.** Each panel is a problem with one parameter, and each arrow points to the maximum of its curve. The gradient climbs the objective, in orange. The semi-gradient climbs the blue curve, on which one part of the objective keeps its present value, and here that leads the opposite way. After each step the blue curve is redrawn through the new point. [The conclusion](19_conclusion.ipynb) derives both panels.
#
# That TD learning is not a gradient method has been known since Barnard (1993). For the policy gradient it was shown by [Nota and Thomas (2019)](https://arxiv.org/abs/1906.07073), who also called it a semi-gradient. We set the two side by side.
#
# Both updates usually work. We ask what they do instead of optimising, when that matters, and what to do about it. Here is a first example to play with.

# %% tags=["hide-input"]
from rlbias_core.views import explorers

explorers.landscape_explorer()

# %% [markdown]
# **Q-learning's implicit bias.** This model has two parameters, and its loss is zero at both stars. Gradient descent on the loss (orange) can converge to either. Q-learning (blue) moves on a different landscape, on which one star is a *saddle*: runs come near it and then turn away. Such a preference among equally good fits is called an **implicit bias**. Click anywhere to start both updates there.
#
# ## How to read it
#
# You need Q-learning and policy gradients at the level of Sutton and Barto, calculus, eigenvalues, and a little NumPy and PyTorch. The book teaches the rest, in the terms that the literature uses, and each chapter needs only those before it. Each ends with exercises and their answers.
#
# | Part | What it does |
# |---|---|
# | [I. Semi-gradient Q-learning](01_bellman_loss.ipynb) | Builds a landscape for an update that has no loss, and finds which minima of the loss become saddles. It reproduces [Yin et al. (2024)](https://arxiv.org/abs/2406.08148) |
# | [II. Policy gradients](07_alias.ipynb) | Derives the policy gradient, and shows that dropping its $\gamma^t$ gives it the wrong state distribution, and [makes it a semi-gradient](07_alias.ipynb#the-biased-update-is-a-semi-gradient). It reproduces [Pan et al. (2023)](https://arxiv.org/abs/2301.08442) |
# | [III. Why it works, and when it fails](11_convergence.ipynb) | Proves that linear, on-policy TD converges. Then come the classic counterexamples, the effect of noisy rewards, and whether the implicit bias helps |
# | [IV. What to do](15_cures.ipynb) | Derives and measures the cures for divergence, forecasts it, puts $\gamma^t$ into PPO, diagnoses [your own agent](18_your_agent.ipynb), and [concludes](19_conclusion.ipynb) |
#
# For the idea alone, read Chapters [1](01_bellman_loss.ipynb), [7](07_alias.ipynb) and [19](19_conclusion.ipynb). You need not have read the papers. The [terms and notation](notation.md) are on one page.
#
# ## What held
#
# We tested the claims of both papers as we reproduced them. The [replication report](replication.md) gives the verdict on each figure, lemma and theorem.
#
# **On Q-learning, the claims of Yin et al. hold, with caveats.**
#
# - Q-learning does turn some minima of its loss into saddles. The eigenvalues of its Jacobian say which, and how fast training leaves them (Chapters [3](03_saddles.ipynb) and [5](05_switching.ipynb)).
# - Whether the minimum that remains is the lowest point of the landscape depends on how much of the plane is drawn ([Chapter 4](04_trust.ipynb)).
# - A large network does leave a zero of its loss with their random seeds, but that is not the rule. Of 9 other runs that reached a zero, none left it ([Chapter 6](06_grid_world.ipynb)).
# - The implicit bias need not help. In linear models with up to four features, it tends to favour the fit with lower values, which has the better policy only about half of the time. The large network, the one time that it left, went to higher values ([Chapter 14](14_good.ipynb)).
# - Linear TD converges on on-policy data ([Chapter 11](11_convergence.ipynb)). Off-policy it can diverge, and we tried ten cures on diverging networks. Four cures stabilised nearly all the networks and let them learn, and layer normalisation is the simplest ([Chapter 15](15_cures.ipynb)).
#
# **On policy gradients, the observations of Pan et al. hold better than their explanation.**
#
# - When a policy cannot tell apart two states that are many steps from each other, leaving out $\gamma^t$ can cost over half of the discounted return ([Chapter 7](07_alias.ipynb)).
# - On their pole-balancing task, putting $\gamma^t$ back does raise the return. But $\gamma^t$ also makes each update smaller. Under our reading of their protocol, making the update smaller without $\gamma^t$ gains as much ([Chapter 9](09_corrections.ipynb)).
# - The RMSProp optimiser and a penalty on changing the policy do rescue training there, as they say, but do not remove the bias ([Chapter 9](09_corrections.ipynb)).
# - On their other four tasks, with 20 seeds or more, that pair of remedies clearly gains on two, and $\gamma^t$ on none. They report a gain from $\gamma^t$ on one of the four, Reacher, where our runs of 300 epochs end too soon to refute it ([Chapter 10](10_tasks.ipynb)).
#
# ## Run it
#
# The interactive figures, or *explorers*, work in these pages, with no Python and no network. Each chapter checks its results in folded cells, so the book does not build if one fails.
#
# To run one chapter, save its notebook with the download button at the top of its page. Its first cell gives the one command that installs the package, `rlbias_core`.
#
# To run them all, use Python 3.11 to 3.14 in a clone of the repository:
#
# ```sh
# make book   # run every chapter, and build these pages in _build/html
# make lab    # open the chapters in JupyterLab
# ```
#
# There are also [commands without `make`](developing.md#without-make).
