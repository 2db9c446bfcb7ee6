"""Compute the report on a policy."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, count, number
from rlbias_core._torch.modes import with_gradients
from rlbias_core.diagnose.angles import angle_between, compare, stands_out, unknown
from rlbias_core.diagnose.policy_report import Obstacle, PolicyReport
from rlbias_core.mdp import FiniteMDP
from rlbias_core.policy import (
    ActorCritic,
    Episodes,
    as_table,
    ascend,
    collect,
    exact_gradient,
    fitted_advantages,
    sampled_gradients,
)
from rlbias_core.policy.estimator import WEIGHTINGS
from rlbias_core.policy.exact import TablePolicy
from rlbias_core.statistics import Interval

GROUPS = 200  # more episodes than this are averaged in groups, to bound the memory


@with_gradients
def diagnose_policy(
    env: Any,
    policy: nn.Module | TablePolicy,
    theta: ArrayLike | None = None,
    *,
    gamma: float | None = None,
    episodes: int = 200,
    max_steps: int | None = None,
    steps: int = 2000,
    seed: int = 0,
) -> PolicyReport:
    """Report what dropping γᵗ does to a policy's update. The policy is left untouched.

    Args:
        env: A ``FiniteMDP``, for an exact report; or an id, factory or environment, as in ``train_policy``.
            Its actions are a ``Discrete`` or a ``Box``.
        policy: A torch module, as in ``train_policy``, or an ``ActorCritic``, such as ``policy_of(model)``, whose
            critic values what follows a time limit. For a ``FiniteMDP`` it sees one-hot states; there it may also be
            a function from ``theta`` to probabilities ``(S, A)``.
        theta: That function's parameters.
        gamma: The discount; by default the MDP's own, or the critic's, or 0.99.
        episodes: How many to sample, at least 10.
        max_steps: Where to cut a sampled episode short; by default, at the environment's own limit.
        steps: The most steps for which to follow each exact update. An end not reached by then is undecided.
        seed: For the episodes.

    Example:
        >>> from rlbias_core.problems import alias
        >>> example = alias.corridor(gamma=0.5)
        >>> round(diagnose_policy(example.mdp, example.policy, theta=0.4).lost, 4)
        0.0139
    """
    if isinstance(env, FiniteMDP) and gamma is not None:
        env = FiniteMDP(transitions=env.transitions, rewards=env.rewards, start=env.start, gamma=gamma)
    if isinstance(policy, nn.Module) and theta is None:
        if isinstance(env, FiniteMDP):
            return _exact(env, *as_table(env, policy), steps)
        if gamma is None:
            gamma = policy.gamma if isinstance(policy, ActorCritic) else 0.99
        return _sampled(env, policy, number("gamma", gamma, 0, 1), count("episodes", episodes, 10), max_steps, seed)
    if isinstance(env, FiniteMDP) and not isinstance(policy, nn.Module) and theta is not None:
        return _exact(env, policy, theta, steps)
    raise ValueError(
        "policy must be a torch module with no theta or, for a FiniteMDP, a function with its theta. "
        "For a model of Stable-Baselines3, pass rlbias_core.sb3.policy_of(model)."
    )


def _sampled(
    env: Any, policy: nn.Module, gamma: float, episodes: int, max_steps: int | None, seed: int
) -> PolicyReport:
    played = collect(env, policy, episodes, max_steps=max_steps, seed=seed)
    advantages = fitted_advantages(policy, played, gamma)
    biased = sampled_gradients(policy, played, gamma, "uniform", groups=GROUPS, advantages=advantages)
    unbiased = sampled_gradients(policy, played, gamma, "discounted", groups=GROUPS, advantages=advantages)
    if not np.isfinite(biased).all():
        raise ValueError(
            "policy gives a log-probability, or a gradient of it, that is not finite for one of its own actions. "
            "If it squashes them, return a TransformedDistribution. If it masks some, set their logits with "
            "masked_fill."
        )
    obstacle = _obstacle(policy, played, gamma, biased, unbiased)
    angle, ratio, noise = unknown() if obstacle else compare(biased, unbiased)
    return PolicyReport(
        biased=biased.mean(0),
        unbiased=unbiased.mean(0),
        angle=angle,
        ratio=ratio,
        noise=noise,
        gamma=gamma,
        episodes=episodes,
        truncated=int(played.truncated.sum()),
        visits=np.bincount(played.time) / episodes,
        ends={},
        critic_gamma=policy.gamma if isinstance(policy, ActorCritic) else None,
        obstacle=obstacle,
        mean_return=float(played.totals().mean()),
    )


def _obstacle(policy: nn.Module, played: Episodes, gamma: float, biased: Array, unbiased: Array) -> Obstacle:
    # ∇ ln π has mean zero. If these episodes plainly deny that, no mean over them can be trusted.
    scores = sampled_gradients(policy, played, gamma, "uniform", groups=GROUPS, advantages=np.ones(len(played)))
    if stands_out(scores, widen=3):
        return "unexplored"
    if np.ptp(played.totals(gamma)) == 0:  # any gradient is then the critic's error, or the baseline's
        return "even"
    return "stalled" if stands_out(unbiased) and not stands_out(biased) else ""


def _exact(mdp: FiniteMDP, policy: TablePolicy, theta: ArrayLike, steps: int) -> PolicyReport:
    biased = exact_gradient(mdp, policy, theta, "uniform")
    unbiased = exact_gradient(mdp, policy, theta, "discounted")
    ratio = np.linalg.norm(biased) / np.linalg.norm(unbiased) if np.linalg.norm(unbiased) else np.nan
    return PolicyReport(
        biased=biased,
        unbiased=unbiased,
        angle=_no_width(angle_between(biased, unbiased)),
        ratio=_no_width(ratio),
        noise=0.0,
        gamma=mdp.gamma,
        episodes=0,
        truncated=0,
        visits=np.empty(0),
        ends={name: ascend(mdp, policy, theta, weighting, steps=steps) for name, weighting in WEIGHTINGS.items()},
        best=float(mdp.start @ mdp.optimal_values()) if mdp.gamma < 1 else np.nan,
    )


def _no_width(value: float | np.floating) -> Interval:
    return Interval(*np.full(3, value))
