"""Compute the report on a policy."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from rlbias_core._checks import Array, check_fits, count, number
from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.parameters import count_trainable, trainable
from rlbias_core.diagnose.angles import angle_between, compact, compare, stands_out, unknown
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
        env: A ``FiniteMDP``, for an exact report; or an id, factory or environment, as in ``train_policy``, whose
            actions are a ``Discrete`` or a ``Box``; or ``Episodes`` that this policy has played, so that no more are
            needed. If a rollout cut some of those short, the policy needs its critic.
        policy: A torch module, as in ``train_policy``, or an ``ActorCritic``, such as ``policy_of(model)``, whose
            critic values what follows a time limit. For a ``FiniteMDP`` it sees one-hot states; there it may also be
            a function from ``theta`` to probabilities ``(S, A)``.
        theta: That function's parameters.
        gamma: The discount; by default the MDP's own, or the critic's, or 0.99.
        episodes: How many to play, at least 10.
        max_steps: Where to cut a sampled episode short; by default, at the environment's own limit.
        steps: The most steps for which to follow each exact update. If it has not converged by then, it is undecided.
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
        gamma = number("gamma", gamma, 0, 1)
        rows = min(len(env.starts) if isinstance(env, Episodes) else count("episodes", episodes, 10), GROUPS)
        trainable(policy, "policy")
        check_fits("The two updates' samples", 16 * rows * count_trainable(policy), "Use fewer episodes.")
        if not isinstance(env, Episodes):
            played = collect(env, policy, episodes, max_steps=max_steps, seed=seed)
            return _sampled(played, policy, gamma, np.ones(len(played)))
        has_critic = isinstance(policy, ActorCritic) and policy.gamma == gamma
        return _sampled(env, policy, gamma, _as_whole_episodes(env, has_critic))
    if isinstance(env, FiniteMDP) and not isinstance(policy, nn.Module) and theta is not None:
        return _exact(env, policy, theta, steps)
    raise ValueError(
        "policy must be a torch module with no theta or, for a FiniteMDP, a function with its theta. "
        "For a model of Stable-Baselines3, pass rlbias_core.sb3.policy_of(model)."
    )


def _sampled(played: Episodes, policy: nn.Module, gamma: float, shares: Array) -> PolicyReport:
    gradients = partial(sampled_gradients, policy, played, gamma, groups=GROUPS)
    score_functions = gradients("uniform", advantages=np.ones(len(played)))
    if not np.isfinite(score_functions.sum()):
        raise ValueError(
            "policy gives a log-probability, or a gradient of it, that is not finite for one of its own actions. "
            "If it squashes them, return a TransformedDistribution. If it masks some, set their logits with "
            "masked_fill."
        )
    (score_functions,) = compact(score_functions)

    advantages = shares * fitted_advantages(policy, played, gamma)
    unbiased = gradients("discounted", advantages=advantages)
    bias = gradients("uniform", advantages=advantages)
    begun = np.count_nonzero(played.time == 0)  # the other records are the later parts of episodes
    mean_biased, mean_unbiased = (len(played.starts) / begun * table.mean(0) for table in (bias, unbiased))
    bias -= unbiased
    bias, unbiased = compact(bias, unbiased)
    biased = unbiased + bias

    obstacle = _obstacle(score_functions, played.totals(gamma), biased, unbiased)
    angle, ratio, noise = unknown() if obstacle else compare(biased, unbiased)
    return PolicyReport(
        biased=mean_biased,
        unbiased=mean_unbiased,
        angle=angle,
        ratio=ratio,
        noise=noise,
        gamma=gamma,
        episodes=len(played.starts),
        truncated=int(played.truncated.sum()),
        visits=np.bincount(played.time, shares) / begun,
        ends={},
        critic_gamma=policy.gamma if isinstance(policy, ActorCritic) else None,
        obstacle=obstacle,
        mean_return=float(played.rewards @ shares / begun),
    )


def _as_whole_episodes(played: Episodes, has_critic: bool) -> Array:
    """Return how much each of a user's steps must count, for them to stand for whole episodes, or refuse them.

    A rollout may hold some times t more often than episodes do. Kaplan and Meier's estimate says how often they do.
    """
    steps = np.bincount(played.time)
    if steps[0] < 10:
        raise ValueError(
            f"The rollouts must hold the starts of at least 10 episodes, but hold {steps[0]}. Record more."
        )
    if not steps.all():
        raise ValueError(
            f"The rollouts hold no step at t = {steps.argmin()}, though they hold later ones. Record more."
        )
    last_times = played.time[played.last_steps]
    if not has_critic and (last_times[played.truncated] < last_times.max()).any():
        raise ValueError(
            "Some episodes were cut short before any time limit, so their returns are incomplete. Pass the policy as "
            "an ActorCritic with this gamma, or pass whole episodes."
        )
    survivors = steps - np.bincount(last_times[~played.truncated], minlength=len(steps))
    return np.append(1, survivors[:-1] / steps[1:]).cumprod()[played.time]


def _obstacle(score_functions: Array, returns: Array, biased: Array, unbiased: Array) -> Obstacle:
    # ∇ ln π has mean zero. If these episodes plainly deny that, no mean over them can be trusted.
    if stands_out(score_functions, widen=3):
        return "unexplored"
    if np.ptp(returns) == 0:  # any gradient is then the critic's error, or the baseline's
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
