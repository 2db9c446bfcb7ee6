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
# Two updates that reinforcement learning uses every day are not the gradient of anything. Q-learning holds its target fixed while it
# differentiates. Policy-gradient methods drop a factor of $\gamma^t$. Both usually work. **What do they optimise instead, and when does it matter?**

# %% tags=["hide-input"]
from rlbias_core.views import explorers

explorers.landscape_explorer()

# %% [markdown]
# Both stars minimise the Bellman loss, and gradient descent (red) is content with either. Q-learning's update (blue) moves on another landscape, where one of them is a saddle. Click to release both from anywhere.
#
# This book rebuilds two papers from their equations and tests what they claim:
#
# - Yin, Wen, Liu and Luo (2024), [*Probing Implicit Bias in Semi-gradient Q-learning*](https://arxiv.org/abs/2406.08148).
# - Pan, Ye, Duan, Fu, Yang, He and Sun (2023), [*Revisiting Estimation Bias in Policy Gradients for Deep Reinforcement Learning*](https://arxiv.org/abs/2301.08442).
#
# You need Q-learning and calculus. You need not have read the papers, or met a Fokker–Planck equation.
#
# ## What held
#
# **Part I, on Q-learning, holds, with caveats.**
#
# - The semi-gradient does turn minima of the loss into saddles. A small matrix finds them, and gives the rate of escape (Chapters [3](03_saddles.ipynb) and [5](05_switching.ipynb)).
# - That the other solution is a *global* minimum depends on where the picture's walls are ([Chapter 4](04_trust.ipynb)).
# - A large network does escape at the paper's seeds, but that is not the rule: of 9 other runs that reached a solution, 0 left it ([Chapter 6](06_grid_world.ipynb)).
#
# **In Part II, on policy gradients, the observations hold better than their explanation.**
#
# - When a policy cannot tell two distant states apart, the missing $\gamma^t$ can cost over half of the return ([Chapter 7](07_alias.ipynb)).
# - On the paper's pendulum the gain from $\gamma^t$ is real. But under our reading of the protocol, a biased update with the same step size gains at least as much ([Chapter 9](09_corrections.ipynb)).
# - RMSProp and a KL term do rescue training there. They do not remove the bias ([Chapter 9](09_corrections.ipynb)).
# - On the paper's other four tasks, with 20 seeds or more, that remedy clearly gains on two, and $\gamma^t$ on none. The paper claims a gain from $\gamma^t$ on one of them, Reacher ([Chapter 10](10_tasks.ipynb)).
#
# The [replication report](replication.md) gives the verdict on each figure, lemma and theorem. **Part III** puts the same questions to [classic counterexamples](11_counterexamples.ipynb), predicts [how long noisy Q-learning stays](12_noise.ipynb) at a solution, finds that [the solution it keeps](13_good.ipynb) tends to be the lower one, and is the better one only about half of the time, tests a [forecast of divergence](14_forecast.ipynb) on 540 agents, and asks whether [PPO needs its $\gamma^t$](15_ppo.ipynb). **Part IV** turns to [your own agent](16_your_agent.ipynb).
#
# ## Run it
#
# With Python 3.11 to 3.14 and `make`, in a clone of the repository:
#
# ```sh
# make book   # run every chapter, and build these pages in _build/html
# make lab    # open the chapters in JupyterLab
# make test   # unit tests, then every chapter under nbval
# ```
#
# The explorers work in these pages, with no kernel and no network. The chapters check their results with `assert`, so the book does not build if one fails. The package behind it, `rlbias_core`, installs on its own with `pip install .`; see the [API reference](api.md).
