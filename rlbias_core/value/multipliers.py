"""The exact linear map of SGD's steps near a fixed point, with momentum and a target network.

Let x and y be the deviations of the model's and the target network's parameters from it. To first order the force is
J₀x + (J − J₀)y, where J is its Jacobian if the target follows the model, and J₀ if it is frozen. SGD's velocity v is
linear in that force, so one step multiplies (x, v, y) by a matrix. After K steps, y moves a share τ of the way to x.
The eigenvalues of that whole period's matrix are its *multipliers*, and the point is stable if all are below 1 in size.

With no momentum and τ = 1, the period multiplies x by I + SJ, where S = η Σₖ (I + ηJ₀)ᵏ over k < K. So a target
network is a preconditioner, and a long period gives fitted Q-iteration.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._waiting import interruptibly
from rlbias_core.value.optimizers import Group


@dataclass(frozen=True)
class Momentum:
    """SGD's rule for a force f: v ← momentum · v + gain · f, and then x ← x + lr · (of_velocity · v + of_force · f).

    Each setting is one number, or one for each coordinate.
    """

    lr: Any
    momentum: Any = 0.0
    gain: Any = 1.0
    of_velocity: Any = 1.0
    of_force: Any = 0.0

    @staticmethod
    def of(group: Group) -> "Momentum":
        """Read the settings of one of an optimiser's groups. For Adam, this is its running mean of the gradient."""
        lr = float(group["lr"])
        if "betas" in group:
            beta = float(group["betas"][0])
            return Momentum(lr, beta, gain=1 - beta)
        momentum = group["momentum"]
        if group.get("nesterov"):
            return Momentum(lr, momentum, of_velocity=momentum, of_force=1.0)
        return Momentum(lr, momentum, gain=1 - group.get("dampening", 0) if momentum else 1.0)


def multipliers(
    jacobian: Array, rule: Momentum, frozen: Array | None = None, period: int = 1, tau: float = 1.0
) -> Array:
    """Return the multipliers of one period. They are infinite if its matrix overflows.

    Args:
        jacobian: J, shape ``(..., n, n)``.
        rule: The optimiser's.
        frozen: J₀, if there is a target network.
        period: K.
        tau: τ.
    """
    n = jacobian.shape[-1]
    has_velocity = np.any(rule.momentum)
    # Each of x, v and y is written as the matrix that picks it out of the state. The new state is then their stack.
    state = np.eye(n * (1 + has_velocity + (frozen is not None)))
    x = state[:n]
    v = state[n : 2 * n] if has_velocity else 0 * x
    y = state[-n:]
    lr, momentum, gain, of_velocity, of_force = (np.reshape(setting, (-1, 1)) for setting in vars(rule).values())

    force = jacobian @ x if frozen is None else frozen @ x + (jacobian - frozen) @ y
    new_v = momentum * v + gain * force
    new_x = x + lr * (of_velocity * new_v + of_force * force)
    parts = [new_x, new_v] if has_velocity else [new_x]
    step = np.concatenate(parts if frozen is None else [*parts, y], axis=-2)

    matrix = interruptibly(_power, step, period)
    if not np.isfinite(matrix).all():
        return np.full(matrix.shape[:-1], np.inf)
    if frozen is not None:
        matrix[-n:] += tau * (matrix[:n] - matrix[-n:])
    return interruptibly(np.linalg.eigvals, matrix)


def multipliers_of_modes(eigenvalues: Array, rule: Momentum) -> Array:
    """Return the multipliers of one step, with no target network and one rule for all. Eigenmodes then decouple."""
    return multipliers(eigenvalues[:, None, None], rule).ravel()


def _power(step: Array, period: int) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        power = np.linalg.matrix_power(step, period)
    return np.where(np.abs(power) < 1e200, power, np.inf)
